"""Pool allocators for frame buffers and arrivals."""

from firmware_model.lang import Bytes, copy
from firmware_model.stack.frames import BODY_AT, DESTINATION_OFFSET, TYPE_AT, get_uint16
from nodesim.engine.kernel.state import NO_INDEX, KernelState
from nodesim.engine.kernel.state.control import StopReason
from nodesim.engine.kernel.state.frames import Pool


def _allocate_unused(state: KernelState, pool: Pool) -> int:
    pool.high_water_mark += 1
    if pool.high_water_mark > pool.limit:
        state.control.stop_reasons |= StopReason.CAPACITY
    return pool.high_water_mark - 1


def allocate_frame(state: KernelState, sender: int, data: Bytes, start: int, length: int) -> int:
    pool = state.transit.frame_pool
    index = pool.first_free
    if index == NO_INDEX:
        index = _allocate_unused(state, pool)
    else:
        pool.first_free = state.transit.frames[index].next_free
    frame = state.transit.frames[index]
    frame.sender = sender
    frame.boot_count = state.nodes[sender].boot_count
    frame.length = length
    frame.destination = get_uint16(data, start + DESTINATION_OFFSET)
    frame.first_arrival = NO_INDEX
    frame.exclusive_receiver = NO_INDEX
    frame.is_reported = False
    frame.measured = False
    copy(state.transit.frame_bytes, get_frame_offset(state, index), data, start, length)
    return index


def free_frame(state: KernelState, index: int) -> None:
    state.transit.frames[index].next_free = state.transit.frame_pool.first_free
    state.transit.frame_pool.first_free = index


def get_frame_offset(state: KernelState, index: int) -> int:
    return index * state.physics.frame_stride


def get_frame_type(state: KernelState, index: int) -> int:
    has_type = state.transit.frames[index].length >= BODY_AT
    return state.transit.frame_bytes[get_frame_offset(state, index) + TYPE_AT] if has_type else 0


def allocate_arrival(state: KernelState) -> int:
    pool = state.transit.arrival_pool
    index = pool.first_free
    if index == NO_INDEX:
        return _allocate_unused(state, pool)
    pool.first_free = state.transit.arrivals[index].next
    return index


def free_arrival(state: KernelState, index: int) -> None:
    state.transit.arrivals[index].next = state.transit.arrival_pool.first_free
    state.transit.arrival_pool.first_free = index
