"""Operation costs: FLOP weights by convention, and estimated cycles on each processor.

No board was measured. tools/fit_costs.py fits instruction counts to exported C in an emulator.
Cycle counts are published values where available, and otherwise instruction counts times cycles per
instruction.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from firmware_model.hal import UNLIMITED_FLOPS
from firmware_model.lang.op_counters import Op
from nodesim.scenario.schema.cpu import Cpu

# In the order of `Op`: add, mul, div, sqrt, exp, log, compare, convert.
FLOP_WEIGHTS = {"all": (1, 1, 1, 1, 1, 1, 1, 1), "paper": (0, 1, 1, 12, 12, 12, 0, 0)}

# Reals in the same order; then int, int div, long, long mul, long div, memory, branch, call.
_INSTRUCTIONS: dict[str, dict[str, tuple[float, ...]]] = {
    "m0plus": {
        "f64": (144, 312, 689, 1040, 5030, 5280, 47.5, 58.7),
        "f32": (74.5, 124, 413, 349, 2290, 1850, 30.3, 56.2),
        "fixed": (11.1, 59.2, 543, 981, 620, 1050, 7.19, 9.65),
        "other": (1.03, 67.6, 6.83, 46.8, 533, 2.02, 2, 3),
    },
    "m4f": {
        "f64": (59.9, 58.9, 592, 837, 1920, 1900, 32.6, 43.6),
        "f32": (1, 1, 2.3, 6.26, 49.8, 43.2, 3.95, 5.5),
        "fixed": (4.93, 9.35, 130, 488, 107, 196, 5.75, 4.14),
        "other": (0.7, 12.3, 3.71, 3.51, 75.2, 1.63, 1, 3),
    },
    "m33": {
        "f64": (59.8, 58.9, 593, 872, 1920, 1910, 32.6, 43.6),
        "f32": (1, 1, 2.31, 6.26, 48.8, 43.2, 3.71, 5.5),
        "fixed": (4.93, 9.35, 131, 487, 107, 197, 5.74, 4.14),
        "other": (0.7, 12.3, 3.71, 3.51, 76.1, 1.63, 1, 3),
    },
    "m7": {
        "f64": (1, 1, 2.48, 5.32, 49.5, 68, 3.13, 5.57),
        "f32": (1, 1, 2.38, 6.31, 48.9, 42, 3.74, 5.56),
        "fixed": (4.97, 9.37, 130, 489, 108, 196, 5.78, 4.2),
        "other": (0.7, 12.4, 3.95, 3.68, 76.8, 1.6, 1, 3),
    },
}
_STEP_INSTRUCTIONS = 5
STEP_ENTRY_CYCLES = 30  # interrupt entry and exit

# For add, mul, div and sqrt: libgcc's averages on M0+, and LLVM's scheduling models elsewhere.
_PUBLISHED_CYCLES: dict[tuple[str, str], tuple[float, ...]] = {
    ("m0plus", "f32"): (102, 166, 475, 460),
    ("m0plus", "f64"): (168, 377, 1190, 1305),
    ("m4f", "f32"): (1, 1, 14, 14),
    ("m33", "f32"): (1, 1, 14, 14),
    ("m7", "f32"): (3, 3, 16, 15),
    ("m7", "f64"): (4, 7, 30, 30),
}


@dataclass(frozen=True)
class Core:
    """A processor core, with the clock rate, power consumption and RAM of a typical part."""

    clock_mhz: float
    active_mw_per_mhz: float
    ram_kb: float
    cycles_per_instruction: float  # assumed, for memory with no wait states


# In ascending order of cost.
CORES = {
    "m0plus": Core(clock_mhz=48, active_mw_per_mhz=0.15, ram_kb=32, cycles_per_instruction=1.4),
    "m4f": Core(clock_mhz=64, active_mw_per_mhz=0.16, ram_kb=128, cycles_per_instruction=1.4),
    "m33": Core(clock_mhz=128, active_mw_per_mhz=0.18, ram_kb=512, cycles_per_instruction=1.3),
    "m7": Core(clock_mhz=400, active_mw_per_mhz=0.9, ram_kb=1024, cycles_per_instruction=1.0),
}


def _get_instruction_counts(mcu: str, number_format: str) -> tuple[float, ...]:
    """Return the instructions per operation class, including amortized surrounding code."""
    format_family = "fixed" if number_format.startswith("q") else number_format
    return _INSTRUCTIONS[mcu][format_family] + _INSTRUCTIONS[mcu]["other"]


def predict_instruction_count(
    mcu: str, number_format: str, counts: Sequence[int], step_count: int = 1
) -> float:
    pairs = zip(counts, _get_instruction_counts(mcu, number_format), strict=True)
    return (
        sum(count * instructions for count, instructions in pairs) + step_count * _STEP_INSTRUCTIONS
    )


@dataclass(frozen=True)
class Processor:
    clock_mhz: float
    active_mw: float
    cycles: tuple[float, ...]  # by operation class
    flop_weights: tuple[int, ...]  # by operation class, for reals only
    flop_budget: int
    ram_bytes: int

    @classmethod
    def from_settings(cls, cpu: Cpu) -> Processor:
        core = CORES[cpu.mcu]
        clock_mhz = cpu.clock_mhz or core.clock_mhz
        instructions = _get_instruction_counts(cpu.mcu, cpu.number_format)
        cycles = [round(count * core.cycles_per_instruction, 1) for count in instructions]
        published_cycles = _PUBLISHED_CYCLES.get((cpu.mcu, cpu.number_format), ())
        cycles[: len(published_cycles)] = published_cycles
        for name, measured_cycles in cpu.cycles.items():
            cycles[Op[name.upper()]] = measured_cycles
        return cls(
            clock_mhz=clock_mhz,
            active_mw=core.active_mw_per_mhz * clock_mhz,
            cycles=tuple(cycles),
            flop_weights=FLOP_WEIGHTS[cpu.flop_convention],
            flop_budget=UNLIMITED_FLOPS if cpu.flop_budget == "unlimited" else cpu.flop_budget,
            ram_bytes=round(1024 * (cpu.ram_kb or core.ram_kb)),
        )

    def cycles_to_ps(self, cycles: float) -> int:
        return round(cycles * 1e6 / self.clock_mhz)

    @property
    def op_ps(self) -> tuple[int, ...]:
        return tuple(self.cycles_to_ps(cycles) for cycles in self.cycles)
