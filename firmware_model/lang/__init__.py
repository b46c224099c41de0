"""The public API of the firmware subset. Every export also runs as plain Python, in float64."""

from firmware_model.lang.builtins import copy, dot, exp, hypot, log, norm, ratio, scaled, sqrt
from firmware_model.lang.flop_bounds import ITEM_COUNT, FlopBound, assume_fields, declare_flop_bound
from firmware_model.lang.types import Bytes, Frac, Ints, Long, Longs, Mat, Size, Vec, unit

__all__ = [
    "ITEM_COUNT",
    "Bytes",
    "FlopBound",
    "Frac",
    "Ints",
    "Long",
    "Longs",
    "Mat",
    "Size",
    "Vec",
    "assume_fields",
    "copy",
    "declare_flop_bound",
    "dot",
    "exp",
    "hypot",
    "log",
    "norm",
    "ratio",
    "scaled",
    "sqrt",
    "unit",
]
