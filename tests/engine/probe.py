"""Test firmware configured by its initial state, which exercises one engine feature at a time."""

from dataclasses import dataclass

from firmware_model.hal import BROADCAST, TICK_MASK, Event, Io, Work, ticks_from_us
from firmware_model.lang import Long, hypot, log, ratio, scaled
from firmware_model.outputs import Note, publish_note, publish_range
from firmware_model.ranging.formulas import compute_single_sided_mm
from firmware_model.stack.frames import (
    BODY_AT,
    FrameType,
    get,
    put,
    received_source,
    received_type,
    write_header,
)

TIMER_NOTE = Note.USER
OFFSET_NOTE = Note.USER + 1
SLICE_NOTE = Note.USER + 2
BUSY_NOTE = Note.USER + 3
REPLY_FRAME_TYPE = FrameType.USER + 1
ANTENNA_DELAY_TICKS = 16_436


@dataclass
class State:
    first_us: int = -1  # no timer
    period_us: int = 0  # no repeat
    poisson: bool = False
    length: int = 0  # no frame
    destination: int = BROADCAST
    tx_delay_us: int = 0  # as soon as possible
    integer_iterations: int = 0
    multiplications: int = 0
    slice_multiplications: int = 0
    computes_distance: bool = False
    sends_replies: bool = False
    omits_mask: bool = False
    offset_sign: int = 0
    write_index: int = 0
    corrupts_log: bool = False

    count: int = 0
    rng_state: Long = 0
    value: float = 1.0
    operand: float = 3.0


def step(io: Io, state: State) -> None:
    if io.event == Event.BOOT:
        state.rng_state = io.seed & 0x7FFFFFFF
        if state.first_us >= 0:
            io.timer_at = (io.now + ticks_from_us(state.first_us)) & TICK_MASK
    elif io.event == Event.TIMER:
        handle_timer(io, state)
    elif io.event == Event.WORK:
        run_multiplications(state, state.slice_multiplications)
        publish_note(io, SLICE_NOTE, state.count)
        io.work = Work.NONE
    elif received_type(io) == REPLY_FRAME_TYPE:
        round_ticks = (io.rx_stamp - io.tx_stamp) & TICK_MASK
        offset_ppt = state.offset_sign * io.rx_offset_ppt
        range_mm = compute_single_sided_mm(round_ticks, get(io.rx, BODY_AT, 5), offset_ppt)
        publish_range(io, io.address, received_source(io), range_mm, 0)
        publish_note(io, OFFSET_NOTE, io.rx_offset_ppt)
    elif state.sends_replies:
        send_reply(io, state)


def run_multiplications(state: State, count: int) -> None:
    for _ in range(count):
        state.value *= state.value


def handle_timer(io: Io, state: State) -> None:
    state.count += 1
    publish_note(io, TIMER_NOTE, io.now)
    if io.channel_busy:
        publish_note(io, BUSY_NOTE, 1)
    for iteration in range(state.integer_iterations):
        state.rng_state ^= iteration
    run_multiplications(state, state.multiplications)
    if state.computes_distance:
        state.value = hypot(state.value - state.operand, state.operand - state.value)
    if state.slice_multiplications > 0 and state.count == 1:
        io.work = Work.NOW
    if state.corrupts_log:
        io.log[io.log_length] = 99
        io.log_length += 1
    io.tx[state.write_index] = 0
    if state.length > 0 and not io.radio_busy:
        write_header(io, state.destination, FrameType.USER, state.count)
        io.tx_length = state.length
        if state.tx_delay_us > 0:
            io.send_at = (io.now + ticks_from_us(state.tx_delay_us)) & TICK_MASK
    if state.period_us > 0:
        io.timer_at = (io.now + ticks_from_us(draw_interval_us(state))) & TICK_MASK


def draw_interval_us(state: State) -> Long:
    if not state.poisson:
        return state.period_us
    state.rng_state = (state.rng_state * 1103515245 + 12345) & 0x7FFFFFFF
    interval_us = scaled(-log(ratio(state.rng_state + 1, 1 << 31)), state.period_us)
    return min(interval_us, Long(8_000_000))  # a timer is limited to 8.6 s


def send_reply(io: Io, state: State) -> None:
    """Reply after 1 ms, at a time whose low nine bits cycle through every value."""
    state.count += 1
    tx_ticks = ((io.rx_stamp + ticks_from_us(1000) - ANTENNA_DELAY_TICKS) & -512) | (
        state.count & 511
    )
    reported_ticks = tx_ticks if state.omits_mask else tx_ticks & -512
    write_header(io, received_source(io), REPLY_FRAME_TYPE, 0)
    put(io.tx, BODY_AT, reported_ticks + ANTENNA_DELAY_TICKS - io.rx_stamp, 5)
    io.tx_length = BODY_AT + 5
    io.send_at = tx_ticks & TICK_MASK
