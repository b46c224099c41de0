"""Per-step cost profiling of a run, by node and by function."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from firmware_model.compiler import Program, build_programs
from firmware_model.compiler.saturations import SaturationTracer
from firmware_model.compiler.tree import Function
from firmware_model.hal import Event
from firmware_model.lang import arrays
from firmware_model.lang.op_counters import OP_CLASS_COUNT, REAL_OP_CLASS_COUNT, Op
from nodesim.engine.emulation import CompileCallback, Emulation
from nodesim.engine.node_images import convert_compile_errors
from nodesim.target.step_hooks import StepHook
from nodesim.world.processors import STEP_ENTRY_CYCLES, Processor

Row = dict[str, Any]
CALL_COUNT_COLUMN = OP_CLASS_COUNT  # follows the operation counts in each row
_CONSECUTIVE_TRACE_COUNT = 16  # later saturating steps are sampled at a decreasing rate


class Profiler:
    """Step profiler. Run inside `install_step_hooks(emulation, profiler.hooks)`, then
    `get_rows`.
    """

    def __init__(
        self,
        emulation: Emulation,
        addresses: Iterable[int],
        on_compile: CompileCallback | None = None,
    ) -> None:
        self._emulation = emulation
        self._programs = {
            node_address: emulation.programs[node_address].create_variant(profiled=True)
            for node_address in addresses
        }
        with convert_compile_errors():
            build_programs(dict.fromkeys(self._programs.values()), on_compile)
        # Most steps have the same counts as an earlier step, so store only distinct counts.
        self._steps: dict[int, Counter[tuple[int, bytes, bytes]]] = defaultdict(Counter)
        self._tracers: dict[Program, _SampledTracer] = {}
        self.hooks = {address: self._create_hook(address) for address in self._programs}

    def _create_hook(self, address: int) -> StepHook:
        program, block = self._programs[address], self._emulation.blocks[address]
        function_counts, io, steps = program.function_counts, block.args[0], self._steps[address]
        calls = function_counts[:, CALL_COUNT_COLUMN]
        function_counts[:] = 0

        def count_step(block_address: int) -> int:
            event, result = io.event, program.entry_function(block_address)
            (called_indices,) = calls.nonzero()
            steps[
                event, called_indices.tobytes(), function_counts.take(called_indices, 0).tobytes()
            ] += 1
            function_counts[called_indices] = 0
            return result

        if not program.options.number_format.startswith("q"):
            return count_step
        tracer = self._tracers.setdefault(program, _SampledTracer(program))
        snapshot, op_counters = block.copy(), block.op_counters

        def count_and_trace(block_address: int) -> int:
            snapshot.memory[:] = block.memory
            saturations, result = op_counters.saturations, count_step(block_address)
            if op_counters.saturations != saturations and tracer.should_sample():
                tracer.tracer.trace_step(snapshot)
            return result

        return count_and_trace

    def get_saturations(self) -> list[Row]:
        """Return saturations by source line, from a sample of the saturating steps."""
        rows = (
            saturation
            for tracer in self._tracers.values()
            for saturation in tracer.iter_saturations()
        )
        return sorted(rows, key=lambda row: -row["times"])

    def get_rows(self, address: int) -> tuple[list[Row], list[Row]]:
        """Return the costs of node `address`: step costs by event, and self costs by function."""
        functions = [lowered.function for lowered in self._programs[address].functions]
        processor = self._emulation.plan.deployment.processors[address]
        by_event: dict[int, list[tuple[np.ndarray, int]]] = defaultdict(list)
        by_function: dict[int, list[tuple[np.ndarray, int]]] = defaultdict(list)
        for (event, called_indices, packed_counts), occurrences in self._steps[address].items():
            function_counts = np.frombuffer(packed_counts, np.int64).reshape(
                -1, CALL_COUNT_COLUMN + 1
            )
            by_event[event].append((function_counts.sum(axis=0), occurrences))
            for index, counts in zip(
                np.frombuffer(called_indices, np.intp).tolist(), function_counts, strict=True
            ):
                by_function[index].append((counts, occurrences))
        step_rows = [
            {
                "name": Event(event).name.lower(),
                **_summarize_costs(samples, processor, STEP_ENTRY_CYCLES),
            }
            for event, samples in sorted(by_event.items())
        ]
        function_rows = [
            {**_get_source_location(functions[index]), **_summarize_costs(samples, processor, 0)}
            for index, samples in by_function.items()
        ]
        return step_rows, sorted(function_rows, key=lambda row: -row["total_cycles"])


class _SampledTracer:
    """Traces a sample of the saturating steps, because tracing uses the slow interpreter."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._step_count = self._skip_until = 0

    @cached_property
    def tracer(self) -> SaturationTracer:
        return SaturationTracer(self._program)

    def should_sample(self) -> bool:
        self._step_count += 1
        is_sampled = self._step_count > self._skip_until
        if is_sampled:
            self._skip_until = self._step_count + self._step_count // _CONSECUTIVE_TRACE_COUNT
        return is_sampled

    def iter_saturations(self) -> Iterator[Row]:
        for saturation in self.tracer.saturations if self._step_count else ():
            bits = saturation.max_safe_fraction_bits
            yield {
                "file": saturation.file,
                "line": saturation.line,
                "format": f"q{saturation.fraction_bits}",
                "times": saturation.count,
                "lowest": saturation.min_value if math.isfinite(saturation.min_value) else None,
                "highest": saturation.max_value if math.isfinite(saturation.max_value) else None,
                "holding_format": None if bits is None else f"q{bits}",
            }


def _get_source_location(function: Function) -> Row:
    name = "dot and norm" if function.python_function is arrays.count_dot_product_ops else None
    return {
        "name": name or function.python_function.__qualname__,
        "file": "/".join(Path(function.file).parts[-2:]),
        "line": function.line,
    }


def _summarize_costs(
    samples: list[tuple[np.ndarray, int]], processor: Processor, entry_cycles: int
) -> Row:
    count_rows, occurrences = (np.array(column) for column in zip(*samples, strict=True))
    counts = count_rows[:, :OP_CLASS_COUNT]
    cycles = counts @ processor.cycles + entry_cycles
    flops = counts[:, :REAL_OP_CLASS_COUNT] @ processor.flop_weights
    columns = np.column_stack([flops, cycles, cycles / processor.clock_mhz, counts])
    flop_stats, cycle_stats, time_stats, *op_stats = compute_column_stats(columns, occurrences)
    total_cycles = float(cycles @ occurrences)
    return {
        "steps": int(occurrences.sum()),
        "calls": int(count_rows[:, CALL_COUNT_COLUMN] @ occurrences),
        "flops": flop_stats,
        "cycles": cycle_stats,
        "time_us": time_stats,
        "operations": {
            op.name.lower(): stats for op, stats in zip(Op, op_stats, strict=True) if stats["worst"]
        },
        "total_cycles": total_cycles,
        "energy_mj": total_cycles / processor.clock_mhz / 1e6 * processor.active_mw,
    }


def compute_column_stats(columns: np.ndarray, occurrences: np.ndarray) -> list[dict[str, float]]:
    """Return the mean, 99th percentile and maximum of `columns`, weighted by `occurrences`."""
    p99 = np.quantile(columns, 0.99, axis=0, weights=occurrences, method="inverted_cdf")
    statistics = np.array(
        [occurrences @ columns / occurrences.sum(), p99, columns.max(axis=0)]
    ).round(3)
    return [
        dict(zip(("mean", "p99", "worst"), stats, strict=True)) for stats in statistics.T.tolist()
    ]
