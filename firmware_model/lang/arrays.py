"""Floating-point implementations of the array built-ins. Callers validate the lengths."""

from firmware_model.lang.builtins import sqrt
from firmware_model.lang.intrinsics import count_ops, move_array
from firmware_model.lang.op_counters import Op
from firmware_model.lang.types import Vec


def count_dot_product_ops(count: int) -> None:
    """Count the operations of a dot product of length `count`, in any number format."""
    count_ops(Op.MUL, count)
    count_ops(Op.ADD, count)
    count_ops(Op.MEMORY, 2 * count)
    count_ops(Op.INT, count)
    count_ops(Op.BRANCH, count)


def compute_dot(a: Vec, b: Vec) -> float:
    count_dot_product_ops(len(a))
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def compute_norm(a: Vec) -> float:
    return sqrt(compute_dot(a, a))


def copy_array[Items: (bytearray, list[int], list[float])](target: Items, source: Items) -> None:
    count_ops(Op.MEMORY, 2 * len(target))
    move_array(target, source)
