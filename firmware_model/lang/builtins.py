"""Plain Python versions of the built-in functions.

The compiler substitutes a version for each number format.
"""

import math
import sys

from firmware_model.lang.types import Long, Vec

MAX_EXPONENT = math.log(sys.float_info.max)


def sqrt(x: float) -> float:
    """Return the square root of `x`, or 0 if `x` is negative."""
    return 0.0 if x < 0.0 else math.sqrt(x)


def exp(x: float) -> float:
    return math.inf if x > MAX_EXPONENT else math.exp(x)


def log(x: float) -> float:
    """Return the natural logarithm of `x`, or the lowest representable value if `x` <= 0."""
    return -math.inf if x <= 0.0 else math.log(x)


def hypot(x: float, y: float, z: float = 0.0) -> float:
    """Return the Euclidean norm of (`x`, `y`, `z`). Fixed point sums the squares in 64 bits."""
    return math.sqrt(x * x + y * y + z * z)


def dot(a: Vec, b: Vec, count: int | None = None) -> float:
    """Return the dot product of the first `count` elements of `a` and `b` (default: all).

    Fixed point rounds once, after accumulation.
    """
    return sum(a[i] * b[i] for i in range(len(a) if count is None else count))


def norm(a: Vec, count: int | None = None) -> float:
    """Return the Euclidean norm of `a`. Fixed point takes the square root of the 64-bit sum."""
    return math.sqrt(dot(a, a, count))


def ratio(numerator: Long, denominator: Long) -> float:
    """Return `numerator / denominator` as a real. Either may exceed the number format's range."""
    return numerator / denominator


def scaled(x: float, factor: int) -> Long:
    """Return `x * factor` rounded to an integer, which may exceed the number format's range."""
    return math.floor(x * factor + 0.5)


def copy[Array: (bytearray, list[int], list[float])](
    target: Array, target_start: int, source: Array, source_start: int, count: int
) -> None:
    """Copy `count` elements from `source` to `target`, which have one type and may overlap."""
    target[target_start : target_start + count] = source[source_start : source_start + count]
