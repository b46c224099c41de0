"""The schema of `[cpu]`, and of a node group's overrides."""

from typing import Annotated, Literal

from pydantic import Field

from nodesim.schema_types import SchemaModel

NumberFormat = Annotated[str, Field(pattern=r"^(f64|f32|q([1-9]|[12][0-9]|30))$")]
FlopBudget = Annotated[int, Field(ge=0, le=10**15)] | Literal["unlimited"]
Mcu = Literal["m0plus", "m4f", "m33", "m7"]
Megahertz = Annotated[float, Field(ge=0.01, le=10_000)]
Kilobytes = Annotated[float, Field(gt=0, le=1e7)]
Operation = Literal[
    "add", "mul", "div", "sqrt", "exp", "log", "compare", "convert",
    "int", "int_div", "long", "long_mul", "long_div", "memory", "branch", "call",
]  # fmt: skip
Overrun = Literal["defer", "drop", "fail"]
Scheduling = Literal["preemptive", "loop"]


class Cpu(SchemaModel):
    mcu: Mcu = "m4f"
    clock_mhz: Megahertz | None = None
    """Default: a typical clock frequency for the core."""
    ram_kb: Kilobytes | None = None
    """The RAM limit that `profile` and `build` check.

    Default: that of a typical MCU with this core.
    """
    cycles: dict[Operation, Annotated[float, Field(ge=0, le=1e6)]] = {}
    """Cycle counts for these operation classes, which override the built-in estimates."""
    number_format: NumberFormat = "f32"
    """f64, f32, or qN: 32-bit fixed point with N fractional bits."""
    flop_budget: FlopBudget = "unlimited"
    """Per node and ranging period."""
    flop_convention: Literal["all", "paper"] = "all"
    """`all`: every operation on reals counts as 1 FLOP. `paper`: a multiplication or division
    counts as 1, a square root, exponential or logarithm as 12, and all others as 0.
    """
    overrun: Overrun = "defer"
    scheduling: Scheduling = "preemptive"
    """`loop`: frames and timers wait until a background slice has finished."""
    interpreted: bool = False
    """Interpret the firmware in Python, so that a debugger works. The results are identical."""


class CpuOverride(SchemaModel):
    """A node group's overrides of `[cpu]`."""

    mcu: Mcu | None = None
    clock_mhz: Megahertz | None = None
    ram_kb: Kilobytes | None = None
    number_format: NumberFormat | None = None
    flop_budget: FlopBudget | None = None
    overrun: Overrun | None = None
    scheduling: Scheduling | None = None
    interpreted: bool | None = None
