"""The buffers for trace rows."""

from dataclasses import dataclass
from enum import IntEnum

from firmware_model.lang import Long
from firmware_model.lang.host import Table


class TableId(IntEnum):
    """The trace tables that the kernel writes, numbered after those of `outputs.Output`."""

    TAMPERING = 7
    REFUSALS = 8
    FRAMES = 9
    FRAME_WORDS = 10
    RECEPTIONS = 11
    STEPS = 12


@dataclass
class RowBuffer:
    words: Table[Long]
    used_words: int
    limit: int
    log_words: int  # length of a row in `io.log`, for published tables
    address_columns: int

    def append_word(self, value: Long) -> None:
        self.words[self.used_words] = value
        self.used_words += 1

    def append_three_words(self, first: Long, second: Long, third: Long) -> None:
        self.append_word(first)
        self.append_word(second)
        self.append_word(third)


@dataclass
class TraceState:
    traces_frames: bool
    row_buffers: list[RowBuffer]
