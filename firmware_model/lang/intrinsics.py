"""Intrinsics that the compiler's arithmetic runtime needs beyond the firmware subset."""

import struct

from firmware_model.lang.op_counters import Op
from firmware_model.lang.types import Long


def count_ops(op: Op, count: int) -> None:
    """Count `count` operations of class `op`, where `count` is known only at run time."""


def record_saturation(unclamped: Long) -> None:
    """Count a saturation. `unclamped` is the raw value that overflowed, or 0 if undefined."""


def has_sum_overflow(a: int, b: int) -> bool:
    """Return whether `a + b` overflows 32 bits. This maps to the processor's overflow flag."""
    return not -(1 << 31) <= a + b < 1 << 31


def has_difference_overflow(a: int, b: int) -> bool:
    return has_sum_overflow(a, -b)


def move_array[Items: (bytearray, list[int], list[float])](target: Items, source: Items) -> None:
    """Copy `source` to `target`, which have the same length and may overlap."""
    target[:] = source


def to_bits(x: float) -> int:
    """Return the bit pattern of `x` as an f32."""
    return int(struct.unpack("i", struct.pack("f", x))[0])


def from_bits(bits: int) -> float:
    return float(struct.unpack("f", struct.pack("i", bits))[0])
