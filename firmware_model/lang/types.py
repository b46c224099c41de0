"""The firmware types. `int` is 32 bits and wraps; `float` is the node's number format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

MAX_SIZE = 1 << 20
MAX_FRACTION_BITS = 31


@dataclass(frozen=True)
class Int64Marker:
    """Marks an integer as 64 bits wide."""


@dataclass(frozen=True)
class Size:
    """Fixes an array's length and stores it inline.

    Other arrays are sized at the start of a run.
    """

    length: int

    def __post_init__(self) -> None:
        if not (isinstance(self.length, int) and 1 <= self.length <= MAX_SIZE):
            raise ValueError(
                f"Size({self.length!r}): length must be an integer from 1 to {MAX_SIZE:,}"
            )


@dataclass(frozen=True)
class Frac:
    """Sets the number of fixed-point fraction bits of a real or an array of reals."""

    bits: int

    def __post_init__(self) -> None:
        if not (isinstance(self.bits, int) and 0 <= self.bits <= MAX_FRACTION_BITS):
            raise ValueError(
                f"Frac({self.bits!r}): bits must be an integer from 0 to {MAX_FRACTION_BITS}"
            )


Long: TypeAlias = Annotated[int, Int64Marker()]
Bytes: TypeAlias = bytearray
Ints: TypeAlias = list[int]
Longs: TypeAlias = list[Long]
Vec: TypeAlias = list[float]
Mat: TypeAlias = list[list[float]]


def unit[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark `function` and its callees as a separately compiled and cached compilation unit."""
    function.__dict__["is_unit"] = True
    return function
