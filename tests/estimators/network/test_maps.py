"""Requirements on every tracker: a stable coordinate frame, anchors, node churn and status
flags.
"""

import numpy as np
import pytest

from firmware_model.outputs import Status
from nodesim.analysis.alignment import GlobalAlignment
from nodesim.analysis.network_reference.motion import find_links
from nodesim.reproduction.network_tracking.harness import UNPUBLISHED, LeaderHarness, MeshHarness
from nodesim.reproduction.network_tracking.trials import Trial, stack_positions
from tests.estimators.network.fixtures import (
    DISTRIBUTED,
    compute_aligned_rmse_m,
    compute_unaligned_rmse_m,
    create_harness,
    make_lattice,
    make_random_points,
    run_static_rounds,
)

parametrize_tracker = pytest.mark.parametrize("name", ["pist", "stress", DISTRIBUTED])


def run_tracker(name, trial, number_format):
    site = trial.create_site()
    harness = (
        MeshHarness(site, number_format)
        if name == DISTRIBUTED
        else LeaderHarness(name, site, number_format)
    )
    return trial.run_harness(harness), sum(
        board.block.op_counters.saturations for board in harness.nodes
    )


@parametrize_tracker
@pytest.mark.parametrize("size_m", [(100, 100), (8, 8), (5000, 5000), (60, 60, 40)])
def test_fixed_point_rmse_matches_floating_point(name, size_m):
    trials = [
        Trial(20, seed, snr_db=40, steps=30, scored_steps=15, size_m=size_m) for seed in range(3)
    ]
    differences = []
    for trial in trials:
        fixed_maps, saturations = run_tracker(name, trial, "q16")
        reference_m = trial.compute_rmse_m(
            run_tracker(name, trial, "f32" if name == DISTRIBUTED else "f64")[0]
        )
        assert reference_m < 0.01 * size_m[0]
        assert saturations == 0
        differences.append(
            abs(trial.compute_rmse_m(fixed_maps) - reference_m) / max(reference_m, 0.1)
        )
    assert np.median(differences) < 0.01


@parametrize_tracker
def test_coordinate_frame_is_stable_while_nodes_move(name):
    trial = Trial(30, 31, snr_db=50, steps=60)
    maps_m = stack_positions(run_tracker(name, trial, "q16")[0])[10:]
    assert np.linalg.norm(np.diff(maps_m, axis=0), axis=2).mean() < 0.8  # nodes move 0.6 m per step
    fit = GlobalAlignment()
    fit.add_points(
        *(np.pad(m.reshape(-1, 2), ((0, 0), (0, 1))) for m in (maps_m, trial.tracks_m[10:]))
    )
    assert fit.rmse_m < 3  # centroid drift is unobservable from ranges


@parametrize_tracker
@pytest.mark.parametrize("max_range_m", [25, np.inf])
def test_node_churn_does_not_shift_map(name, max_range_m):
    points_m = make_lattice(6, 6)
    harness = create_harness(name, points_m, reach_m=min(max_range_m, 150))
    before = run_static_rounds(harness, points_m, 20, max_range_m, 0.02, absent=[0, 20])[-1]
    after = run_static_rounds(harness, points_m, 20, max_range_m, 0.02, absent=[14, 15])[-1]
    assert list(np.flatnonzero(after.statuses != Status.OK)) == [14, 15]
    assert (after.statuses[[14, 15]] == UNPUBLISHED).all()
    assert compute_unaligned_rmse_m(after.positions_m, before.positions_m) < 0.1
    assert compute_aligned_rmse_m(after.positions_m, points_m) < 0.05


@parametrize_tracker
@pytest.mark.parametrize("max_range_m", [25, np.inf])
def test_anchors_give_absolute_coordinates(name, max_range_m):
    points_m = make_lattice(6, 6)
    anchors_m = {corner: (*points_m[corner], 0.0) for corner in (0, 5, 30, 35)}
    harness = create_harness(name, points_m, anchors_m=anchors_m, reach_m=min(max_range_m, 150))
    final_map = run_static_rounds(harness, points_m, 40, max_range_m, 0.02)[-1]
    assert (np.delete(final_map.statuses, list(anchors_m)) == Status.OK).all()
    assert compute_unaligned_rmse_m(final_map.positions_m, points_m) < 0.06


@parametrize_tracker
def test_known_height_reduces_problem_to_2d(name):
    points_m = np.column_stack([make_lattice(3, 4), np.full(12, 1.0)])
    points_m[[0, 3, 8, 11], 2] = 6.0
    anchors_m = {corner: tuple(points_m[corner]) for corner in (0, 3, 8, 11)}
    harness = create_harness(name, points_m, anchors_m=anchors_m, height_m=1.0)
    assert (
        compute_unaligned_rmse_m(run_static_rounds(harness, points_m, 20)[-1].positions_m, points_m)
        < 0.01
    )


@parametrize_tracker
def test_coplanar_anchors_give_ambiguous_status(name):
    points_m = make_random_points(12, size_m=(30, 30, 10))
    points_m[:4] = [(0, 0, 10), (30, 0, 10), (0, 30, 10), (30, 30, 10)]
    harness = create_harness(
        name, points_m, anchors_m={address: tuple(points_m[address]) for address in range(4)}
    )
    assert (
        run_static_rounds(harness, points_m, 20, sigma_m=0.02)[-1].statuses[4:] == Status.AMBIGUOUS
    ).all()


@parametrize_tracker
def test_partition_is_flagged_and_merges_on_reconnection(name):
    points_m = make_lattice(7, 4)
    harness = create_harness(name, points_m, reach_m=25)
    before = run_static_rounds(harness, points_m, 20, 25, 0.02)[-1]
    partitioned_m = points_m.copy()
    partitioned_m[20:] += (200, 0)
    statuses = run_static_rounds(harness, partitioned_m, 25, 25, 0.02)[-1].statuses
    assert (statuses[:20] == Status.OK).all()
    assert (statuses[20:] == Status.DISCONNECTED).all()
    points_m[20:, 1] = 40 - points_m[20:, 1]  # the partition reconnects mirrored
    after = run_static_rounds(harness, points_m, 25, 25, 0.02)[-1]
    assert (after.statuses == Status.OK).all()
    assert compute_aligned_rmse_m(after.positions_m, points_m) < 0.06
    assert compute_unaligned_rmse_m(after.positions_m[:20], before.positions_m[:20]) < 0.5


@parametrize_tracker
@pytest.mark.parametrize(
    ("link_count", "expected_status"), [(1, Status.UNDERDETERMINED), (2, Status.AMBIGUOUS)]
)
def test_underconstrained_node_is_flagged(name, link_count, expected_status):
    points_m = make_lattice(3, 3)
    pairs, distances_m = find_links(points_m)
    keep_mask = (pairs[:, 1] < 8) | (pairs[:, 0] < link_count)
    harness = create_harness(name, points_m)
    final_map = [harness.run_round(pairs[keep_mask], distances_m[keep_mask]) for _ in range(20)][-1]
    assert list(final_map.statuses) == [Status.OK] * 8 + [expected_status]


@parametrize_tracker
@pytest.mark.parametrize("size_m", [(100, 100), (40, 40, 40)])
def test_random_ranges_cause_no_fault_or_saturation(name, size_m):
    rng = np.random.default_rng(0)
    harness = create_harness(name, make_random_points(12, size_m=size_m), "q16", size_m)
    pairs = np.column_stack(np.triu_indices(12, 1))
    for _ in range(150):
        keep_mask = rng.random(len(pairs)) < rng.choice([0.05, 0.5, 1])
        ranges_m = rng.uniform(-0.1, 1, keep_mask.sum()) * rng.choice([0, 0.01, 100, 500, 2e6])
        harness.run_round(pairs[keep_mask], ranges_m, rng.uniform(0, 0.5, keep_mask.sum()))
    assert sum(board.block.op_counters.saturations for board in harness.nodes) == 0
    points_m = make_random_points(12, size_m=size_m)
    final_map = run_static_rounds(harness, points_m, 150, sigma_m=0.02)[-1]
    assert compute_aligned_rmse_m(final_map.positions_m, points_m) < 0.1
