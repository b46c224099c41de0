"""Extensions for code that the same compiler builds for the host, such as the radio kernel.

Firmware may not use them, because they access memory outside a node's block.
"""

import ctypes
import math
from dataclasses import dataclass
from typing import Annotated, TypeAlias, TypeVar

from firmware_model.lang.types import Long

Item = TypeVar("Item")


@dataclass(frozen=True)
class External:
    """Marks a field that holds the address of externally owned memory."""


# An int64 address and an int64 length. Usually bound to a NumPy array, which may be replaced.
Table: TypeAlias = Annotated[list[Item], External()]
Buffer: TypeAlias = Annotated[bytearray, External()]
# An int64 address of one dataclass.
Ref: TypeAlias = Annotated[Item, External()]


def call_entry_point(entry: Long, block: Long) -> Long:
    """Call the entry point at address `entry` on `block`. A nonzero result indicates a fault."""
    return int(ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(entry)(block))


def prefetch_memory(record: object, offset_bytes: int) -> None:
    """Prefetch the memory `offset_bytes` from the start of `record`, which may be past its end.

    This has no observable effect.
    """


def floor_to_long(x: float) -> Long:
    return math.floor(x)
