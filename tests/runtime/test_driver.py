"""The driver applies the engine's FLOP accounting to an estimator that ignores its budget."""

from dataclasses import dataclass

import numpy as np
import pytest

from firmware_model.compiler import Options
from firmware_model.hal import Io, Work
from firmware_model.outputs import NOTE_WORDS, Note, publish_note
from firmware_model.port import Port, create_port
from firmware_model.site import EstimatorInstance
from firmware_model.units import PS_PER_S
from nodesim.errors import GateError, InputError
from nodesim.runtime.cpu_costs import create_cpu_costs
from nodesim.runtime.driver import EVENT_WORDS, EventKind
from nodesim.runtime.harness import NodeHarness, StandaloneHarness
from nodesim.scenario.schema.cpu import Cpu


@dataclass
class FixedCostEstimator:
    flops_per_slice: int
    next_work: Work
    total: float = 0.0

    def work(self, io: Io, port: Port) -> Work:
        for _ in range(self.flops_per_slice):
            self.total += 1.5
        publish_note(io, Note.USER, io.flops_left)
        return self.next_work


def create_harness(flops_per_slice, next_work=Work.NONE, row_capacity=16, **cpu):
    instance = EstimatorInstance(FixedCostEstimator(flops_per_slice, next_work), NOTE_WORDS)
    costs = create_cpu_costs(Cpu(**cpu))
    return StandaloneHarness(NodeHarness(instance, create_port(4), costs, Options(), row_capacity))


def run_epochs(harness, epoch_count):
    """Run one epoch per second. Return each slice's start, publication time and FLOPs left."""
    events = np.zeros((epoch_count, EVENT_WORDS), np.int64)
    events[:, 0], events[:, 1] = EventKind.EPOCH, np.arange(epoch_count) * 10**6
    rows = harness.run_events(events).tolist()
    return [(row[1] / PS_PER_S, row[2] / PS_PER_S, row[4]) for row in rows]


@pytest.mark.parametrize("row_capacity", [0, 16])
def test_defer_holds_outputs_until_the_budget_covers_the_debt(row_capacity):
    harness = create_harness(250, row_capacity=row_capacity, flop_budget=100)
    # 250 FLOPs are covered in the third period, and 500 at the end of the fifth.
    assert run_epochs(harness, 7) == [(0, 2, 100), (2, 4, 50)]
    totals = harness.node.get_totals()
    assert (totals["overruns"], totals["flops"], totals["max_flops_per_period"]) == (3, 750, 250)


@pytest.mark.parametrize(
    "cpu", [{"flop_budget": 100, "overrun": "drop"}, {"flop_budget": 0, "overrun": "defer"}]
)
def test_outputs_that_the_budget_never_covers_are_dropped(cpu):
    harness = create_harness(101, **cpu)
    assert run_epochs(harness, 4) == []
    assert harness.node.get_totals()["overruns"] == 4


def test_fail_raises_only_above_the_budget():
    harness = create_harness(100, flop_budget=100, overrun="fail")
    assert run_epochs(harness, 2) == [(0, 0, 100), (1, 1, 100)]
    with pytest.raises(GateError, match="101 FLOPs in one period, and its budget is 100"):
        run_epochs(create_harness(101, flop_budget=100, overrun="fail"), 2)


def test_an_estimator_that_is_never_idle_is_an_error():
    harness = create_harness(1, Work.NOW)
    harness.node.driver.max_slices_per_event = 1000
    with pytest.raises(InputError, match=r"Work\.NOW from 1,000 consecutive slices"):
        run_epochs(harness, 2)
