"""Example firmware: single-sided two-way ranging to node 0, with two custom frame types."""

from dataclasses import dataclass

from firmware_model.hal import TICK_MASK, TICKS_PER_SECOND, Event, Io, ticks_from_us
from firmware_model.lang import Long, ratio, scaled
from firmware_model.outputs import publish_range
from firmware_model.stack.frames import (
    BODY_AT,
    FrameType,
    get,
    put,
    received_source,
    received_type,
    write_header,
)

PING = FrameType.USER
PONG = FrameType.USER + 1
BASE_ADDRESS = 0  # addresses are assigned in node id order
REPLY_US = 400
ANTENNA_DELAY_TICKS = 16_436  # the radio adds this to a TX timestamp
METRES_PER_KILOTICK = 299_792_458e3 / TICKS_PER_SECOND


@dataclass
class State:
    period_us: int = 100_000  # a scenario can override it: state = { period_us = 50_000 }
    smoothing: float = 0.5
    range_m: float = 0.0
    pong_count: int = 0


def step(io: Io, state: State) -> None:
    if io.event == Event.BOOT and io.address != BASE_ADDRESS:
        set_timer(io, (io.seed & 0x7FFFFFFF) % state.period_us)
    elif io.event == Event.TIMER:
        write_header(io, BASE_ADDRESS, PING, 0)
        io.tx_length = BODY_AT
        set_timer(io, state.period_us)
    elif io.event == Event.RECEIVED and received_type(io) == PING:
        send_pong(io)
    elif io.event == Event.RECEIVED and received_type(io) == PONG:
        update_range(io, state)


def set_timer(io: Io, delay_us: Long) -> None:
    io.timer_at = (io.now + ticks_from_us(delay_us)) & TICK_MASK


def send_pong(io: Io) -> None:
    write_header(io, received_source(io), PONG, 0)
    io.send_at = (io.rx_stamp + ticks_from_us(REPLY_US)) & TICK_MASK
    io.send_at &= -512  # the radio drops the low bits
    put(io.tx, BODY_AT, (io.send_at + ANTENNA_DELAY_TICKS - io.rx_stamp) & TICK_MASK, 4)
    io.tx_length = BODY_AT + 4


def update_range(io: Io, state: State) -> None:
    reply_ticks = get(io.rx, BODY_AT, 4)
    reply_ticks -= reply_ticks * io.rx_offset_ppt // 1_000_000_000_000  # correct for the CFO
    round_trip_ticks = ((io.rx_stamp - io.tx_stamp) & TICK_MASK) - reply_ticks
    range_m = ratio(round_trip_ticks, 2000) * METRES_PER_KILOTICK
    state.range_m += (range_m - state.range_m) * (state.smoothing if state.pong_count > 0 else 1.0)
    state.pong_count += 1
    publish_range(io, io.address, BASE_ADDRESS, int(scaled(state.range_m, 1000)), 0)
