"""An estimator compiled as node firmware, with the driver that runs it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from firmware_model.compiler import Options, build_programs, create_zeroed, translate_program
from firmware_model.hal import Io
from firmware_model.lang.op_counters import OP_CLASS_COUNT, REAL_OP_CLASS_COUNT, Op
from firmware_model.outputs import COLUMNS, ROW_PREFIX_WORDS, Output
from firmware_model.port import Port
from firmware_model.site import EstimatorInstance, Site
from nodesim.errors import InputError
from nodesim.runtime.cpu_accounting import CpuCosts, OverrunPolicy
from nodesim.runtime.cpu_costs import create_overrun_error
from nodesim.runtime.driver import (
    ROW_WORDS,
    Driver,
    EstimatorNode,
    HaltReason,
    process_events,
    run_estimator_step,
)
from nodesim.trace import IntArray

HOST_OPTIONS = Options(host=True, counted=False)
FIRST_COLUMN = 3  # index of the first data column in the driver's rows
# Slices do not advance the time of the events, so an estimator that is never idle would hang.
MAX_SLICES_PER_EVENT = 1 << 24


def create_untimed_costs(site: Site, flop_budget: int) -> CpuCosts:
    """Return the costs of a processor that counts FLOPs as `site` does, and takes no time."""
    flop_weights = list(site.options.get("flop_weights", (1,) * REAL_OP_CLASS_COUNT))
    return CpuCosts([0] * OP_CLASS_COUNT, flop_weights, 0, flop_budget, OverrunPolicy.DEFER, True)


class NodeHarness:
    """One node's estimator. The caller compiles `initial_driver` into a program, and binds it.

    The driver returns early once more than `row_capacity` rows are published.
    """

    def __init__(
        self,
        instance: EstimatorInstance,
        port: Port,
        costs: CpuCosts,
        options: Options,
        row_capacity: int,
        *,
        address: int = 0,
        periods_per_round: int = 1,
        has_latency: bool = False,
    ) -> None:
        io = Io(address=address, flop_budget=costs.flop_budget, log=[0] * instance.log_words)
        node = EstimatorNode(port, instance.estimator)
        self.program = translate_program(run_estimator_step, (io, node), options)
        self.block = self.program.create_block(io, node)
        self.row_capacity = row_capacity
        self._rows = np.zeros((row_capacity + instance.log_words, ROW_WORDS), np.int64)
        self.initial_driver = replace(
            create_zeroed(Driver),
            costs=costs,
            row_words=[ROW_PREFIX_WORDS + len(COLUMNS[kind]) for kind in Output],
            periods_per_round=periods_per_round,
            max_slices_per_event=MAX_SLICES_PER_EVENT,
            has_latency=has_latency,
        )
        self.initial_driver.account.period_ps = self.initial_driver.account.period_end_ps = 1

    def bind_driver(self, driver: Any) -> None:
        """Bind `driver`, the view of `initial_driver` in a state block, to this node."""
        driver.io, driver.port = self.block.args[0], self.block.args[1].port
        driver.op_counters = driver.block_address = self.block.address
        driver.entry_address, driver.rows = self.program.entry, self._rows.ravel()
        self.driver, self.account = driver, driver.account

    def load_events(self, events: IntArray) -> None:
        self.driver.events, self.driver.event_offset = events.ravel(), 0

    def take_rows(self) -> IntArray:
        """Return the rows published since the last call. The next driver run overwrites them."""
        driver = self.driver
        if driver.halt_reason != HaltReason.NONE:
            raise self._create_halt_error()
        row_count, driver.used_row_words = driver.used_row_words // ROW_WORDS, 0
        return self._rows[:row_count]

    def get_totals(self) -> dict[str, int]:
        """Return the counters, keyed by column of the trace's `totals` table."""
        counter_names = ("steps", "busy_ps", "max_flops_per_period", "overruns")
        op_counters = self.block.op_counters
        return {
            **{name: getattr(self.account, name) for name in counter_names},
            **{f"op_{op.name.lower()}": op_counters.counts[op] for op in Op},
            "flops": self.account.counted_flops,
            "saturations": op_counters.saturations,
            "flop_budget": self.driver.costs.flop_budget,
            "ram_bytes": len(self.block.state),
        }

    def _create_halt_error(self) -> Exception:
        driver = self.driver
        if driver.halt_reason == HaltReason.FAULT:
            return self.program.get_fault(self.block)
        location = f"at {driver.port.now_us / 1e6:.6f} s, the estimator"
        if driver.halt_reason == HaltReason.OVERRUN:
            return create_overrun_error(location, self.account, driver.costs)
        return InputError(
            f"{location} returned Work.NOW from {driver.slice_count:,} consecutive slices. Return "
            "Work.NONE when there is no input to process."
        )


class StandaloneHarness:
    """Runs the driver of a node that exchanges no messages."""

    def __init__(
        self, node: NodeHarness, on_compile: Callable[[int, int, str], None] | None = None
    ) -> None:
        self.node = node
        self.program = translate_program(process_events, (node.initial_driver,), HOST_OPTIONS)
        build_programs([node.program, self.program], on_compile)
        self.block = self.program.create_block(node.initial_driver)
        node.bind_driver(self.block.args[0])

    def run_driver(self) -> IntArray:
        """Process the loaded events until `row_capacity` is exceeded. Return the published rows."""
        self.program.run_block(self.block)
        return self.node.take_rows()

    def run_events(self, events: IntArray) -> IntArray:
        """Process all of `events`, and return the published rows."""
        self.node.load_events(events)
        batches = [self.run_driver().copy()]
        while len(batches[-1]) > self.node.row_capacity:
            batches.append(self.run_driver().copy())
        return np.concatenate(batches)
