"""The event queue: a binary heap ordered by time, then key, so that ties are deterministic."""

from enum import IntEnum

from firmware_model.lang import Long
from nodesim.engine.kernel.state import KernelState
from nodesim.engine.kernel.state.control import StopReason
from nodesim.engine.kernel.state.events import QueueEntry


class EventKind(IntEnum):
    """An event's key is its kind shifted by `KIND_SHIFT`, plus the index of its frame or node."""

    DELIVER = 0
    TRANSMIT = 1
    WORK = 2
    TIMER = 3


KIND_SHIFT = 32


def _is_before(entry: QueueEntry, time_ps: Long, key: Long) -> bool:
    return entry.time_ps < time_ps or (entry.time_ps == time_ps and entry.key < key)


def _set_entry(entry: QueueEntry, time_ps: Long, key: Long) -> None:
    entry.time_ps = time_ps
    entry.key = key


def push_event(state: KernelState, time_ps: Long, kind: EventKind, index: int) -> None:
    queue = state.events.queue
    key = (Long(kind) << KIND_SHIFT) | index
    vacant_index = state.events.queue_length
    state.events.queue_length += 1
    if state.events.queue_length > state.events.queue_limit:
        state.control.stop_reasons |= StopReason.CAPACITY
    while vacant_index > 0:
        parent = queue[(vacant_index - 1) >> 1]
        if _is_before(parent, time_ps, key):
            break
        _set_entry(queue[vacant_index], parent.time_ps, parent.key)
        vacant_index = (vacant_index - 1) >> 1
    _set_entry(queue[vacant_index], time_ps, key)


def remove_first_event(state: KernelState) -> None:
    queue = state.events.queue
    state.events.queue_length -= 1
    size = state.events.queue_length
    time_ps, key = queue[size].time_ps, queue[size].key
    vacant_index = 0
    child_index = 1
    while child_index < size:
        # The slot past the end still holds the moved entry, so reading it is harmless.
        child_index += int(
            _is_before(queue[child_index + 1], queue[child_index].time_ps, queue[child_index].key)
        )
        if not _is_before(queue[child_index], time_ps, key):
            break
        _set_entry(queue[vacant_index], queue[child_index].time_ps, queue[child_index].key)
        vacant_index = child_index
        child_index = 2 * vacant_index + 1
    _set_entry(queue[vacant_index], time_ps, key)
