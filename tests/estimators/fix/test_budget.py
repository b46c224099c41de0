from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from firmware_model.estimators.fix.solver import SolverStage
from firmware_model.hal import Work
from firmware_model.outputs import Status
from nodesim.reproduction.secure_fix.harness import FixHarness, RoundResult
from tests.estimators.fix.fixtures import (
    TagSimulation,
    make_delay_bias,
    make_perimeter_anchors,
    make_site,
    run_slice,
    start_epoch,
)

PAPER_WEIGHTS = (0, 1, 1, 12, 12, 12, 0, 0)
# One FLOP convention per operation group, so that slack in one group's bound cannot mask a
# violation of another's.
GROUP_WEIGHTS = [(1, 0, 0, 0, 0, 0, 1, 1), (0, 1, 1, 0, 0, 0, 0, 0), (0, 0, 0, 1, 1, 1, 0, 0)]
VARIANTS = [("robust", "default"), ("vmp", "default"), ("vmp", "paper")]


def generate_site(rng, options):
    size_m = (40, 30, 6)[: rng.integers(2, 4)]
    anchors_m = rng.uniform(0, size_m, (rng.choice([1, 2, 3, 4, 6, 12]), len(size_m)))
    if rng.random() < 0.3:
        anchors_m[:, -1] = 2.0
    site = make_site(anchors_m, size_m, sigma_m=[None, 0.0, 0.03, 1.0][rng.integers(4)])
    return replace(
        site,
        height_m=1.0 if len(size_m) == 3 and rng.random() < 0.3 else None,
        anchor_sigma_m=rng.choice([0.0, 1.0]),
        carrier_hz=2.4e9,
        doppler_sigma_hz=[None, 0.0, 10.0][rng.integers(3)],
        options=options | {"side": [None, "+x"][rng.integers(2)]},
    )


def add_fuzzed_round(harness, site, rng, time_s):
    """Add ranges from a tag at a random position, with a random fraction of them corrupted."""
    position_m = rng.uniform(0, site.upper_m) if rng.random() < 0.3 else (9.0, 9.0, 0.0)
    corrupt_fraction = rng.choice([0.0, 0.3, 1.0])
    for anchor, anchor_m in site.anchors_m.items():
        range_m = rng.normal(np.linalg.norm(np.subtract(anchor_m, position_m)), 0.03)
        doppler_hz = rng.normal(0, 1)
        if rng.random() < corrupt_fraction:
            range_m, doppler_hz = rng.choice([-2e6, -3, 0, 2e6, *rng.uniform(0, 50, 12)], 2)
        harness.add_range(
            time_s - rng.uniform(0, 0.05), len(site.anchors_m), anchor, range_m, doppler_hz
        )
    harness.add_range(time_s, 60_000, -1, 1.0)


def get_flop_bound(scheduler):
    """Return the FLOP bound of the next slice, and that slice's name."""
    solver = scheduler.tracker.solver
    if not scheduler.is_fix_running:
        return solver.bounds.setup.compute_flops(len(solver.problem.measurements)), "open"
    if solver.stage == SolverStage.DONE:
        return solver.bounds.publish.compute_flops(solver.problem.measurement_count), "close"
    return solver.get_next_slice_flops(), SolverStage(solver.stage).name


@pytest.mark.parametrize(("name", "variant"), VARIANTS)
@pytest.mark.parametrize("weights", GROUP_WEIGHTS)
def test_slice_flops_are_within_bound_for_any_input(name, variant, weights):
    rng = np.random.default_rng(weights)
    visited_stages = set()
    for _ in range(4 if variant == "paper" else 25):
        site = generate_site(rng, {"flop_weights": weights, "variant": variant})
        harness = FixHarness(name, site, rng.choice(["f64", "q16"]))
        for step in range(2 if variant == "paper" else 5):
            add_fuzzed_round(harness, site, rng, 0.1 * step)
            start_epoch(harness)
            result, work = RoundResult(), Work.NOW
            while work == Work.NOW:
                bound, stage = get_flop_bound(harness.estimator)
                work = run_slice(harness, result)
                assert harness.node.driver.io.last_slice_flops <= bound, stage
                visited_stages.add(stage)
            (estimate,) = result.estimates
            assert np.abs(estimate.position_m[:2]).max() < 400
            assert all(
                0 <= probability <= 1 for probability in estimate.attack_probabilities.values()
            )
    assert variant == "paper" or len(visited_stages) == len(SolverStage) + 1


@pytest.mark.parametrize("name", ["robust", "vmp"])
@pytest.mark.parametrize("options", [{}, {"flop_weights": PAPER_WEIGHTS}])
@pytest.mark.parametrize("periods", [1, 4])
def test_budget_is_not_exceeded_and_every_tag_gets_an_estimate(name, options, periods):
    for budget in [1, 40, 300, *np.geomspace(500, 20_000, 8).astype(int)]:
        simulation = TagSimulation(
            make_perimeter_anchors(60, 40),
            (60, 40),
            tags=2,
            bias_m=make_delay_bias({0, 3, 5}),
            seed=budget,
        )
        simulation.run_rounds(
            FixHarness(name, simulation.build_site(options=options), "q16", int(budget), periods),
            16,
        )
        assert sum(result.overruns for result in simulation.rounds) == 0, budget
        assert {estimate.subject for estimate in simulation.estimates} == {8, 9}, budget
        ok_estimates = [
            estimate for estimate in simulation.estimates if estimate.status == Status.OK
        ]
        assert not ok_estimates or simulation.compute_rmse_m(ok_estimates) < 0.15


def test_fix_spans_several_rounds_when_budget_is_small():
    simulations = {}
    for budget in (100, 1200, 5000):
        simulation = TagSimulation(
            make_perimeter_anchors(60, 40), (60, 40), bias_m=make_delay_bias({0, 3})
        )
        simulations[budget] = simulation.run_rounds(
            FixHarness("robust", simulation.build_site(), "f64", budget), 30
        )
    assert simulations[100].get_status_fraction(Status.STALE) == 1
    assert 4 < len(simulations[1200].estimates) < 15
    assert simulations[1200].compute_rmse_m() < 0.05
    assert [len(result.estimates) for result in simulations[5000].rounds] == [1] * 30


def test_tags_are_served_round_robin_when_budget_is_small():
    simulation = TagSimulation(make_perimeter_anchors(60, 40), (60, 40), tags=6)
    simulation.run_rounds(FixHarness("robust", simulation.build_site(), "f64", 5000), 30)
    fix_counts = Counter(
        estimate.subject for estimate in simulation.estimates if estimate.attack_probabilities
    )
    assert len(fix_counts) == 6
    assert max(fix_counts.values()) < 20
    assert max(fix_counts.values()) - min(fix_counts.values()) <= 3


@pytest.mark.parametrize(
    ("completed_count", "second_status"), [(0, Status.OK), (1, Status.UNCONVERGED)]
)
def test_new_epoch_interrupts_any_fix_except_the_first(completed_count, second_status):
    simulation = TagSimulation(make_perimeter_anchors(60, 40), (60, 40), tags=2)
    harness = FixHarness("robust", simulation.build_site())
    for measurement in simulation.generate_ranges(0.0):
        harness.add_range(*measurement)
    start_epoch(harness)
    first_round = RoundResult()
    while len(first_round.estimates) < completed_count:
        run_slice(harness, first_round)
    for _ in range(5):
        run_slice(harness, first_round)
    start_epoch(harness)
    while run_slice(harness, first_round) == Work.NOW:
        pass
    assert [estimate.status for estimate in first_round.estimates] == [Status.OK, second_status]


def test_next_round_ranges_are_deferred_to_their_epoch():
    simulation = TagSimulation(make_perimeter_anchors(60, 40), (60, 40), tags=2)
    harness = FixHarness("robust", simulation.build_site())
    for measurement in simulation.generate_ranges(0.0):
        harness.add_range(*measurement)
    start_epoch(harness)
    result = RoundResult()
    run_slice(harness, result)
    harness.add_range(*next(item for item in simulation.generate_ranges(0.1) if item[1] == 9))
    while run_slice(harness, result) == Work.NOW:
        pass
    assert [item.time_s < 0.1 for item in result.estimates] == [True, True]
