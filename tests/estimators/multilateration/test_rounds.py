"""The grouping of ranges into rounds, and the FLOP prediction, run as plain Python."""

import numpy as np
import pytest

from firmware_model.estimators.common.constants import NO_INDEX
from firmware_model.estimators.multilateration.cost_model import CostModel
from firmware_model.estimators.multilateration.rounds import RangingRound, RoundBuffer, StoredRange
from firmware_model.hal import Io
from firmware_model.port import RangeMeasurement

ROUND_US = 10_000_000
ANCHOR_COUNT = 8


def collect_fixes(arrivals, epoch_offset_us, round_count):
    """Feed (arrival, time, anchor) rows. Return the round numbers of each fix's ranges."""
    buffer = RoundBuffer(
        [RangingRound([StoredRange() for _ in range(ANCHOR_COUNT)]) for _ in range(2)]
    )
    pending, fixes = sorted(arrivals, reverse=True), []
    for now_us in range(epoch_offset_us, round_count * ROUND_US, ROUND_US):
        while pending and pending[-1][0] <= now_us:
            _, time_us, anchor = pending.pop()
            buffer.add_range(anchor, RangeMeasurement(time_us), ROUND_US)
        if (index := buffer.select_round(now_us, ROUND_US)) != NO_INDEX:
            selected = buffer.rounds[index]
            fixes.append([each.time_us // ROUND_US for each in selected.ranges[: selected.count]])
            buffer.mark_used(index, now_us)
    return fixes


def create_bursts(round_count):
    return [
        (number * ROUND_US + 1000 * anchor, anchor)
        for number in range(round_count)
        for anchor in range(ANCHOR_COUNT)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_rounds_are_not_mixed_under_loss_and_reordering(seed):
    rng = np.random.default_rng(seed)
    arrivals = [
        (time_us + int(rng.exponential(ROUND_US / 2)), time_us, anchor)
        for time_us, anchor in create_bursts(100)
        if rng.random() > 0.3
    ]
    fixes = collect_fixes(arrivals, ROUND_US // 2, 100)
    assert len(fixes) > 70
    assert all(len(set(round_numbers)) == 1 for round_numbers in fixes)
    assert fixes == sorted(fixes, key=min)


def test_epoch_inside_a_round_selects_the_previous_complete_round():
    arrivals = [(time_us, time_us, anchor) for time_us, anchor in create_bursts(6)]
    assert collect_fixes(arrivals, 2500, 6)[1:] == [[number] * 8 for number in range(5)]


def test_round_with_a_lost_range_is_not_delayed():
    arrivals = [(time_us, time_us, anchor) for time_us, anchor in create_bursts(3)]
    del arrivals[10]
    assert collect_fixes(arrivals, 9000, 3) == [[0] * 8, [1] * 7, [2] * 8]


@pytest.mark.parametrize("budget", [500, 700, 1500, 3000, 6000])
def test_range_limit_converges_to_a_count_that_fits_the_budget(budget):
    def compute_cost(count):
        return 8 * count**3 + 50

    model, io, costs = CostModel([0] * 9, min_count=4), Io(flop_budget=budget), []
    for _ in range(10):
        if (count := model.limit_range_count(io, 8)) >= 4:
            model.unmeasured_count, io.last_slice_flops = count, compute_cost(count)
            model.record_last_slice(io)
            costs.append(io.last_slice_flops)
    if budget < compute_cost(4):
        assert costs == [compute_cost(8), compute_cost(4)]
    else:
        assert len(costs) == 10
        assert max(costs[1:]) <= budget < 1.125 * compute_cost(count + 2)
