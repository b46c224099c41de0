"""Small layouts with exact solutions, and helpers that run a tracker one slice at a time."""

from types import SimpleNamespace

import numpy as np

from firmware_model.estimators.network.stages import UpdateStage
from firmware_model.hal import Work
from firmware_model.outputs import COLUMNS, Note, Output
from nodesim.analysis.network_reference.mds import compute_aligned_errors_m, compute_rms
from nodesim.analysis.network_reference.motion import find_links
from nodesim.reproduction.network_tracking.harness import (
    LeaderHarness,
    MeshHarness,
    create_epoch_event,
    create_peer_site,
    create_range_events,
    decode_estimates,
)
from nodesim.runtime.harness import FIRST_COLUMN

DISTRIBUTED = "stress-distributed"
SQUARE_M = (100.0, 100.0)


def make_random_points(count, seed=0, size_m=SQUARE_M):
    return np.random.default_rng(seed).uniform(0, size_m, (count, len(size_m)))


def make_lattice(columns, rows, spacing_m=10.0, seed=0):
    """Return grid points with jitter, so that no three are collinear."""
    points_m = spacing_m * (np.indices((columns, rows)).reshape(2, -1).T + 0.5)
    return points_m + np.random.default_rng(seed).uniform(-0.3, 0.3, points_m.shape) * spacing_m


def create_harness(name, points_m, number_format="f64", size_m=None, **settings):
    size_m = size_m or (100.0,) * points_m.shape[1]
    options = {key: settings.pop(key) for key in ["budget"] if key in settings}
    site = create_peer_site(len(points_m), size_m, 0.5, **settings)
    if name == DISTRIBUTED:
        return MeshHarness(site, "f32" if number_format == "f64" else number_format, **options)
    return LeaderHarness(name, site, number_format, **options)


def run_static_rounds(harness, points_m, round_count, max_range_m=np.inf, sigma_m=0.0, absent=()):
    """Return the maps of `round_count` rounds in which the nodes are stationary."""
    pairs, distances_m = find_links(points_m, max_range_m)
    keep_mask = ~np.isin(pairs, absent).any(axis=1)
    rng = np.random.default_rng(harness.now_us)
    return [
        harness.run_round(pairs[keep_mask], rng.normal(distances_m[keep_mask], sigma_m))
        for _ in range(round_count)
    ]


def run_protected_round(harness, pairs, ranges_m):
    """Run a leader's round, and return its map with the levels and their cost."""
    harness.now_us += round(harness.site.round_s * 1e6)
    initial_flops = harness.leader.account.counted_flops
    events = [create_range_events(harness.now_us, pairs, ranges_m)]
    rows = harness.runner.run_events(np.vstack([*events, create_epoch_event(harness.now_us)]))
    estimates = rows[rows[:, 0] == Output.ESTIMATE, FIRST_COLUMN:]
    notes = rows[rows[:, 0] == Output.NOTE, FIRST_COLUMN:]
    levels_um = estimates[:, COLUMNS[Output.ESTIMATE].index("protection_level_um")]
    levels_m = np.full(len(harness.site.roles), np.inf)
    levels_m[estimates[:, 0]] = np.where(levels_um < 0, np.inf, levels_um / 1e6)
    decoded = decode_estimates(harness.site, rows, 0)
    return SimpleNamespace(
        positions_m=decoded.positions_m,
        statuses=decoded.statuses,
        levels_m=levels_m,
        integrity_flops=notes[notes[:, 0] == Note.INTEGRITY_FLOPS, 1].sum(),
        total_flops=harness.leader.account.counted_flops - initial_flops,
    )


def compute_aligned_rmse_m(map_m, points_m):
    return compute_rms(compute_aligned_errors_m(map_m[None], points_m[None]))


def compute_unaligned_rmse_m(map_m, other_m):
    """Return the RMS distance between `map_m` and `other_m`, without alignment."""
    return compute_rms(np.linalg.norm(map_m - other_m, axis=1))


def iterate_slices(board, get_bound):
    """Complete the node's work, granting exactly enough FLOPs for one slice at a time.

    Yield each slice's FLOP bound, and the floating-point operation counts that it executed.
    """
    io, counts = board.block.args[0], board.block.op_counters.counts

    def run_slice(flops_left):
        initial_counts = np.array(list(counts)[:8])
        io.flops_left, io.log_length = flops_left, 0
        board.program.run_block(board.block)
        return np.array(list(counts)[:8]) - initial_counts

    io.work = Work.NOW
    while io.work != Work.NONE:
        bound = get_bound() if io.work == Work.AFTER_REFILL else 0
        yield bound, run_slice(bound)


def get_leader_flop_bound(network):
    cost = network.costs[network.stage]
    if network.stage == UpdateStage.GROW and network.candidate_address >= 0:
        return (
            cost.visit.fixed + cost.visit.per_item * network.rows[network.candidate_address].count
        )
    is_finished = network.stage == UpdateStage.GROW or network.cursor >= network.rigidity.node_count
    if not cost.visits_nodes or is_finished:
        return cost.finish.fixed
    link_count = network.rows[network.rigidity.order[network.cursor]].count
    return cost.visit.fixed + cost.visit.per_item * link_count
