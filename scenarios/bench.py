"""Minimal benchmark firmware that sends 50-byte frames at random times."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated

from firmware_model.hal import BROADCAST, TICK_MASK, TICKS_PER_SECOND, Event, Io
from firmware_model.lang import Ints, Long, Size
from firmware_model.stack.frames import (
    FCS_BYTES,
    SEQUENCE_AT,
    TYPE_AT,
    FrameType,
    received_source,
    write_header,
)

LOG_WORDS = 0
FRAME_LENGTH = 50 - FCS_BYTES
TICKS_PER_MS = TICKS_PER_SECOND // 1000
REPLY_TICKS = TICKS_PER_MS // 2
DISCOVERY_BEACON_COUNT = 2  # sent before a node starts ranging
MAX_NEIGHBOURS = 64


class BenchFrameType(IntEnum):
    BEACON = FrameType.USER
    POLL = FrameType.USER + 1
    RESPONSE = FrameType.USER + 2
    FINAL = FrameType.USER + 3


@dataclass
class State:
    ranges: bool = False
    timer_count: int = 0
    received_count: int = 0
    rng_state: Long = 0
    checksum: Long = 0
    neighbour_count: int = 0
    neighbours: Annotated[Ints, Size(MAX_NEIGHBOURS)] = field(
        default_factory=lambda: [0] * MAX_NEIGHBOURS
    )


def step(io: Io, state: State) -> None:
    if io.event == Event.RECEIVED:
        handle_frame(io, state)
    elif io.event == Event.TIMER:
        if not state.ranges or state.timer_count < DISCOVERY_BEACON_COUNT:
            send_frame(io, BROADCAST, BenchFrameType.BEACON, state.timer_count)
        elif state.neighbour_count > 0:
            peer = state.neighbours[state.timer_count % state.neighbour_count]
            send_frame(io, peer, BenchFrameType.POLL, state.timer_count)
        state.timer_count += 1
        io.timer_at = (
            io.now + 90 * TICKS_PER_MS + draw_random_ticks(state, 20 * TICKS_PER_MS)
        ) & TICK_MASK
    else:
        state.rng_state = io.seed
        io.timer_at = (io.now + draw_random_ticks(state, 100 * TICKS_PER_MS)) & TICK_MASK


def handle_frame(io: Io, state: State) -> None:
    source, frame_type = received_source(io), io.rx[TYPE_AT]
    state.received_count += 1
    state.checksum += source + io.rx[SEQUENCE_AT] + io.rx_stamp
    if not state.ranges:
        return
    if frame_type == BenchFrameType.BEACON:
        add_neighbour(state, source)
    elif frame_type != BenchFrameType.FINAL and not io.radio_busy:
        send_frame(io, source, frame_type + 1, io.rx[SEQUENCE_AT])
        io.send_at = (io.rx_stamp + REPLY_TICKS) & TICK_MASK


def add_neighbour(state: State, address: int) -> None:
    for index in range(state.neighbour_count):
        if state.neighbours[index] == address:
            return
    if state.neighbour_count < MAX_NEIGHBOURS:
        state.neighbours[state.neighbour_count] = address
        state.neighbour_count += 1


def send_frame(io: Io, destination: int, frame_type: int, sequence: int) -> None:
    if not io.radio_busy:
        write_header(io, destination, frame_type, sequence)
        io.tx_length = FRAME_LENGTH


def draw_random_ticks(state: State, limit_ticks: Long) -> Long:
    state.rng_state = ((state.rng_state & 0x7FFFFFFF) * 1103515245 + 12345) & 0x7FFFFFFF
    return ((state.rng_state >> 8) * limit_ticks) >> 23
