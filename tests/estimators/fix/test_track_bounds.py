"""No slice of the `track` filter costs more than its FLOP bound."""

import pytest

from firmware_model.hal import Work
from nodesim.reproduction.secure_fix.harness import FixHarness, RoundResult
from nodesim.world.processors import FLOP_WEIGHTS
from tests.estimators.fix.fixtures import (
    TagSimulation,
    make_delay_bias,
    make_perimeter_anchors,
    run_slice,
    start_epoch,
)


@pytest.mark.parametrize("convention", FLOP_WEIGHTS)
@pytest.mark.parametrize("size_m", [(60, 40), (60, 40, 6)])
def test_filter_slices_are_within_bounds(size_m, convention):
    anchors_m = make_perimeter_anchors(60, 40)
    if len(size_m) == 3:
        anchors_m[::2, 2] = 6.0
    simulation = TagSimulation(anchors_m, size_m, bias_m=make_delay_bias({0, 3}, start_s=1.0))
    site = simulation.build_site(options={"flop_weights": FLOP_WEIGHTS[convention]})
    harness = FixHarness("track", site)
    simulation.run_rounds(harness, 3)
    scheduler, driver, range_flops = harness.estimator, harness.node.driver, []
    for epoch in range(4, 30):
        for measurement in simulation.generate_ranges(0.1 * epoch):
            harness.add_range(*measurement)
        start_epoch(harness)
        work = Work.NOW
        while work == Work.NOW:
            has_range = driver.port.range_queue.count > 0
            is_publishing = scheduler.unpublished_count > 0
            work = run_slice(harness, RoundResult())
            if has_range:
                range_flops.append(driver.io.last_slice_flops)
            elif is_publishing:
                assert 0 < driver.io.last_slice_flops <= scheduler.bounds.publish.fixed
    # These ranges do not take the longest path, which also limits every variance.
    assert max(range_flops) <= scheduler.bounds.tracked_range.fixed < 2 * max(range_flops)
