"""Timestamps a frame that has ended at all its receivers, and delivers it to their firmware."""

from firmware_model.hal import TICK_MASK, Event
from firmware_model.lang import copy
from firmware_model.lang.host import floor_to_long
from nodesim.engine.kernel import oscillators, prefetch
from nodesim.engine.kernel.pools import free_arrival, free_frame, get_frame_offset
from nodesim.engine.kernel.queue import EventKind, push_event
from nodesim.engine.kernel.rng import draw_bits, to_exponential, to_normal, to_uniform
from nodesim.engine.kernel.state import NO_INDEX, KernelState
from nodesim.engine.kernel.state.control import StopReason
from nodesim.engine.kernel.state.frames import Arrival, FrameBuffer
from nodesim.engine.kernel.state.nodes import Node
from nodesim.engine.kernel.state.trace import TableId
from nodesim.engine.kernel.steps import run_step
from nodesim.engine.kernel.trace_rows import get_row_buffer
from nodesim.trace.tables import ReceptionStatus

MAX_CFO = 2e-3  # limit of `io.rx_offset_ppt`


def deliver_frame(state: KernelState, index: int) -> None:
    frame = state.transit.frames[index]
    if not frame.measured:
        _measure_arrivals(state, frame)
    while frame.first_arrival != NO_INDEX:
        if state.control.stop_reasons != 0:
            push_event(state, state.now_ps, EventKind.DELIVER, index)
            return
        arrival_index = frame.first_arrival
        arrival = state.transit.arrivals[arrival_index]
        frame.first_arrival = arrival.next
        if state.cpu.exceeds_cache and arrival.next != NO_INDEX:
            prefetch.prefetch_firmware(state.nodes[state.transit.arrivals[arrival.next].receiver])
        _receive_frame(state, index, frame, arrival)
        free_arrival(state, arrival_index)
    free_frame(state, index)


def _receive_frame(state: KernelState, index: int, frame: FrameBuffer, arrival: Arrival) -> None:
    node = state.nodes[arrival.receiver]
    io = node.io
    status = arrival.status
    if status == ReceptionStatus.RECEIVED and (not node.is_on or node.booting):
        status = ReceptionStatus.POWERED_OFF
    loss_probability = state.physics.loss_probability
    if (
        status == ReceptionStatus.RECEIVED
        and loss_probability > 0.0
        and to_uniform(draw_bits(frame.key ^ node.key, 1)) < loss_probability
    ):
        status = ReceptionStatus.RANDOM_LOSS
    node.status_counts[status] += 1
    if status == ReceptionStatus.RECEIVED:
        io.rx_stamp = arrival.timestamp
        io.rx_offset_ppt = arrival.offset_ppt
        node.timestamp_checksum = (
            node.timestamp_checksum * 31 + arrival.timestamp + arrival.offset_ppt
        )
    if state.trace.traces_frames:
        rows = get_row_buffer(state, TableId.RECEPTIONS)
        rows.append_three_words(frame.sequence_number, node.address, arrival.end_ps)
        rows.append_word(status)
        is_received = int(status == ReceptionStatus.RECEIVED)
        rows.append_three_words(
            int(arrival.overlapped), is_received * io.rx_stamp, is_received * io.rx_offset_ppt
        )
    if status != ReceptionStatus.RECEIVED:
        return
    io.rx_length = frame.length
    copy(io.rx, 0, state.transit.frame_bytes, get_frame_offset(state, index), frame.length)
    run_step(state, node, Event.RECEIVED)
    if node.watch_receptions:
        state.control.stop_reasons |= StopReason.RECEIVED
        state.control.operand = node.address
        state.control.frame_index = index


def _measure_arrivals(state: KernelState, frame: FrameBuffer) -> None:
    """Measure all arrivals of `frame` in one loop, so that the CPU can pipeline the
    calculations.
    """
    frame.measured = True
    index = frame.first_arrival
    while index != NO_INDEX:
        arrival = state.transit.arrivals[index]
        if arrival.status == ReceptionStatus.RECEIVED:
            _measure_arrival(state, state.nodes[arrival.receiver], frame, arrival)
        index = arrival.next


def _measure_arrival(state: KernelState, node: Node, frame: FrameBuffer, arrival: Arrival) -> None:
    """Compute the RX timestamp at the RMARKER, and the CFO between `node` and the sender."""
    physics, oscillator, key = state.physics, node.oscillator, frame.key ^ node.key
    if oscillator.segment_end_ps <= state.now_ps:
        oscillators.advance_oscillator(state, oscillator)
    delay_ps, cfo = arrival.apparent_tof_ps, 0.0
    if arrival.noise_ps > 0.0 or physics.cfo_noise > 0.0:
        bits = draw_bits(key, 0)
        delay_ps += arrival.noise_ps * to_normal(state, bits)
        cfo = physics.cfo_noise * to_normal(state, bits >> 32)
    if arrival.overlapped:
        delay_ps += physics.capture_shift_ps
    if (
        physics.outlier_probability > 0.0
        and to_uniform(draw_bits(key, 2)) < physics.outlier_probability
    ):
        delay_ps += physics.outlier_ps * to_exponential(draw_bits(key, 3))
    ticks = oscillators.compute_ticks_since_base(
        oscillator, float(frame.rmarker_ps - oscillator.base_ps) + delay_ps
    )
    timestamp = oscillator.base_ticks + floor_to_long(ticks + node.antenna_ticks + 0.5)
    arrival.timestamp = (timestamp - node.configured_antenna_ticks) & TICK_MASK

    rx_frequency = 1.0 + oscillators.get_frequency_error(oscillator, frame.rmarker_ps)
    cfo += frame.frequency * (1.0 - arrival.doppler) / rx_frequency - 1.0
    cfo = max(-MAX_CFO, min(cfo, MAX_CFO))
    arrival.offset_ppt = int(floor_to_long(cfo * 1e12 + 0.5))
