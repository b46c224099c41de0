"""The operation counters at the start of every node's block, which compiled code updates."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated

from firmware_model.lang.types import Long, Longs, Size


class Op(IntEnum):
    """Operation classes. Operations on reals come first."""

    ADD = 0
    MUL = 1
    DIV = 2
    SQRT = 3
    EXP = 4
    LOG = 5
    COMPARE = 6  # also abs, negation, min and max
    CONVERT = 7  # between a real and an integer
    INT = 8  # 32-bit arithmetic, logic and comparison
    INT_DIV = 9
    LONG = 10
    LONG_MUL = 11
    LONG_DIV = 12
    MEMORY = 13  # a load or a store
    BRANCH = 14
    CALL = 15


REAL_OP_CLASS_COUNT = 8
OP_CLASS_COUNT = 16


@dataclass
class OpCounters:
    """Cumulative counts since the block was created; callers compute differences."""

    counts: Annotated[Longs, Size(OP_CLASS_COUNT)] = field(
        default_factory=lambda: [0] * OP_CLASS_COUNT
    )
    saturations: Long = 0
