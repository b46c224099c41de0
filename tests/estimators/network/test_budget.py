"""No slice costs more than its FLOP bound, so no budget is exceeded."""

import copy
from itertools import islice

import numpy as np
import pytest

from firmware_model.outputs import Status
from nodesim.reproduction.network_tracking.harness import (
    LeaderHarness,
    MeshHarness,
    create_range_events,
)
from nodesim.reproduction.network_tracking.trials import Trial
from nodesim.world.processors import FLOP_WEIGHTS
from tests.estimators.network.fixtures import get_leader_flop_bound, iterate_slices

parametrize_dimensions = pytest.mark.parametrize("size_m", [(40, 40), (30, 30, 20)])
parametrize_convention = pytest.mark.parametrize("convention", ["all", "paper"])


def make_attacked_trial(size_m, max_range_m=np.inf):
    return Trial(10, 51, max_range_m, 40, steps=14, size_m=size_m, malicious_fraction=0.1)


def get_anchor_positions(trial, count):
    return {address: (*trial.tracks_m[0, address], 0.0)[:3] for address in range(10 - count, 10)}


@parametrize_dimensions
@parametrize_convention
@pytest.mark.parametrize(
    ("name", "max_range_m", "anchor_count", "options"),
    [
        ("stress", 30, 0, {}),
        ("stress", np.inf, 4, {}),
        ("pist", np.inf, 0, {}),
        ("pest", np.inf, 4, {"inner_steps": 2}),
        ("pest", 30, 0, {"missing_links": "paper"}),
    ],
)
def test_leader_slices_are_within_flop_bounds(
    size_m, convention, name, max_range_m, anchor_count, options
):
    trial = make_attacked_trial(size_m, max_range_m)
    site = trial.create_site(
        convention=convention, anchors_m=get_anchor_positions(trial, anchor_count), **options
    )
    harness, rng = LeaderHarness(name, site), np.random.default_rng(0)
    node = harness.leader.block.args[1]
    network = node.estimator.network
    for step, snapshot in enumerate(trial.snapshots):
        ages_s = rng.uniform(0, 0.4, len(snapshot.pairs))
        if step not in (0, 12) and name == "stress":
            harness.run_round(snapshot.pairs, snapshot.ranges_m, ages_s)
            continue
        harness.now_us += 500_000
        harness.runner.run_events(
            create_range_events(harness.now_us, snapshot.pairs, snapshot.ranges_m, ages_s)
        )
        node.port.epoch += 1
        for bound, op_counts in islice(
            iterate_slices(harness.leader, lambda: get_leader_flop_bound(network)), 1500
        ):
            assert op_counts @ FLOP_WEIGHTS[convention] <= bound


@parametrize_dimensions
@parametrize_convention
@pytest.mark.parametrize("anchor_count", [0, 4])
def test_peer_slices_are_within_flop_bounds(size_m, convention, anchor_count):
    trial = make_attacked_trial(size_m, 25)
    harness = MeshHarness(
        trial.create_site(
            convention=convention, anchors_m=get_anchor_positions(trial, anchor_count)
        ),
        "f32",
    )
    for snapshot in trial.snapshots:
        harness.run_round(
            snapshot.pairs, snapshot.ranges_m, np.linspace(0, 0.4, len(snapshot.pairs))
        )
        for board in harness.nodes[::3]:
            clone = copy.copy(board)
            clone.block = board.block.copy()
            port, tracker = clone.block.args[1].port, clone.block.args[1].estimator
            tracker.iterations_per_round, port.epoch, port.message_slot = (
                1,
                port.epoch + 1,
                port.message_slot + 1,
            )
            port.now_us += 100_000

            def get_bound(tracker=tracker):
                bound = tracker.bounds[tracker.slice_kind]
                return bound.fixed + bound.per_item * tracker.peer.neighbours.row.prepared_count

            for bound, op_counts in iterate_slices(clone, get_bound):
                assert op_counts @ FLOP_WEIGHTS[convention] <= bound


@pytest.mark.parametrize(
    ("name", "budgets"),
    [("pist", (700, 2000, 10**6)), ("stress", (8000, 60_000, 10**7)), (None, (2500, 6000, 10**6))],
)
def test_smaller_budget_increases_error_and_flags_estimates(name, budgets):
    trial = Trial(16, 51, snr_db=60, steps=120)
    errors_m, flagged_fractions = [], []
    for budget in budgets:
        site = trial.create_site(convention="all", range_sigma_m=0.05)
        harness = (
            LeaderHarness(name, site, "q16", budget) if name else MeshHarness(site, "q16", budget)
        )
        maps = trial.run_harness(harness)
        for board in harness.nodes:
            assert board.account.overruns == 0
            assert board.account.max_flops_per_period <= budget
        errors_m.append(trial.compute_rmse_m(maps))
        flagged_fractions.append(
            np.mean(
                [~np.isin(each.statuses, (Status.OK, Status.UNVERIFIED)) for each in maps[-50:]]
            )
        )
    assert errors_m[0] > 1.5 * errors_m[-1]
    assert errors_m == sorted(errors_m, reverse=True)
    assert flagged_fractions[0] > 0.9
    assert flagged_fractions[-1] < 0.05
