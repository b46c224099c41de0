"""Compiler options."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Options:
    number_format: str = "f64"  # the format of `float`: f64, f32, or q0 to q31
    interpreted: bool = False  # run in Python for pdb, with identical results and counts
    counted: bool = True
    profiled: bool = False  # also count per function, in `Program.function_counts`
    checked: bool = True  # check array bounds and `iteration_limit`
    host: bool = False  # allow `lang.host` and unbounded loops
    iteration_limit: int = 500_000_000  # maximum loop iterations per call
