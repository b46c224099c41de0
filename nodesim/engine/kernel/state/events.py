"""The event queue's storage."""

from dataclasses import dataclass

from firmware_model.lang import Long
from firmware_model.lang.host import Table


@dataclass
class QueueEntry:
    time_ps: Long
    key: Long


@dataclass
class EventState:
    queue: Table[QueueEntry]
    queue_length: int
    queue_limit: int
