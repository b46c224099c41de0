"""Interval arithmetic on integers. An upper limit may be linear in one unknown item count."""

import math
from collections.abc import Callable
from typing import NamedTuple

from firmware_model.compiler import datatypes as dt


class Interval(NamedTuple):
    """The integers from `low` to `high + slope * item_count`, for an `item_count` of 0 or more."""

    low: float
    high: float
    slope: int = 0

    @property
    def maximum(self) -> float:
        return math.inf if self.slope else self.high

    @property
    def is_exact(self) -> bool:
        return self.low == self.maximum


UNKNOWN = Interval(-math.inf, math.inf)
FALSE = Interval(0, 0)
TRUE = Interval(1, 1)
_EITHER = Interval(0, 1)


def join_intervals(a: Interval, b: Interval) -> Interval:
    return Interval(min(a.low, b.low), max(a.high, b.high), max(a.slope, b.slope))


def add_intervals(a: Interval, b: Interval) -> Interval:
    return Interval(a.low + b.low, a.high + b.high, a.slope + b.slope)


def subtract_intervals(a: Interval, b: Interval) -> Interval:
    return Interval(a.low - b.maximum, a.high - b.low, a.slope)


def _multiply(a: Interval, b: Interval) -> Interval:
    if a.slope:
        a, b = b, a
    if min(a.low, b.low) < 0 or math.inf in (a.maximum, b.high):
        return UNKNOWN
    return Interval(a.low * b.low, a.high * b.high, int(a.high) * b.slope)


def _divide(a: Interval, b: Interval) -> Interval:
    if a.low < 0 or a.high == math.inf or b.low <= 0:
        return UNKNOWN
    if a.slope:
        return Interval(0, a.high, a.slope)
    return Interval(a.low // b.maximum, a.high // b.low)


def _shift_right(a: Interval, b: Interval) -> Interval:
    return _divide(a, Interval(2**b.low, 2**b.low)) if b.is_exact and 0 <= b.low < 32 else UNKNOWN


def _take_remainder(_: Interval, b: Interval) -> Interval:
    return Interval(0, b.high - 1, b.slope) if b.low > 0 else UNKNOWN


def _take_minimum(a: Interval, b: Interval) -> Interval:
    # Either operand's upper limit is valid. One that follows the item count is usually tighter.
    limit = min(a, b, key=lambda value: (value.high == math.inf, not value.slope, value.high))
    return Interval(min(a.low, b.low), limit.high, limit.slope)


def _is_less(a: Interval, b: Interval) -> Interval:
    if a.maximum < b.low:
        return TRUE
    return FALSE if a.low >= b.maximum else _EITHER


def _is_equal(a: Interval, b: Interval) -> Interval:
    if a.maximum < b.low or b.maximum < a.low:
        return FALSE
    return TRUE if a.is_exact and b.is_exact else _EITHER


def _negate_truth(a: Interval) -> Interval:
    return _is_equal(a, FALSE)


_OPERATIONS: dict[str, Callable[..., Interval]] = {
    "+": add_intervals,
    "-": subtract_intervals,
    "*": _multiply,
    "//": _divide,
    ">>": _shift_right,
    "%": _take_remainder,
    "&": lambda _, mask: Interval(0, mask.high, mask.slope) if mask.low >= 0 else UNKNOWN,
    "min": _take_minimum,
    "max": lambda a, b: join_intervals(a, b)._replace(low=max(a.low, b.low)),
    "<": _is_less,
    ">": lambda a, b: _is_less(b, a),
    "<=": lambda a, b: _negate_truth(_is_less(b, a)),
    ">=": lambda a, b: _negate_truth(_is_less(a, b)),
    "==": _is_equal,
    "!=": lambda a, b: _negate_truth(_is_equal(a, b)),
    "not": _negate_truth,
    "convert": lambda a: a,
    "len": lambda array: array,  # an array's interval is that of its length
}


def apply_operation(name: str, result_type: dt.Integer, operands: list[Interval]) -> Interval:
    """Return the interval of the `tree.Operation` called `name`; UNKNOWN if it may wrap around."""
    if name not in _OPERATIONS:
        return UNKNOWN
    result = _OPERATIONS[name](*operands)
    is_in_range = result_type.min_value <= result.low and result.high <= result_type.max_value
    return result if is_in_range or name in ("min", "max", "%") else UNKNOWN
