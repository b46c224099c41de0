"""Frame transmission, from the send request to propagation to every radio in range."""

from firmware_model.hal import BROADCAST, TICK_MASK
from firmware_model.lang import Long
from firmware_model.lang.host import floor_to_long
from firmware_model.units import NEVER_PS, PS_PER_US
from nodesim.engine.kernel import attacks, interference, oscillators, prefetch
from nodesim.engine.kernel.channel import update_link
from nodesim.engine.kernel.pools import (
    allocate_arrival,
    allocate_frame,
    free_frame,
    get_frame_offset,
)
from nodesim.engine.kernel.queue import EventKind, push_event
from nodesim.engine.kernel.rng import draw_bits
from nodesim.engine.kernel.state import NO_INDEX, KernelState
from nodesim.engine.kernel.state.channel import Link
from nodesim.engine.kernel.state.control import StopReason
from nodesim.engine.kernel.state.frames import FrameBuffer
from nodesim.engine.kernel.state.nodes import Node
from nodesim.engine.kernel.trace_rows import record_frame, record_refusal
from nodesim.trace.tables import ReceptionStatus, TransmitError

AS_SOON_AS_POSSIBLE = -NEVER_PS
MAX_PENDING_FRAMES = 2
MAX_INLINE_DELAY_PS = PS_PER_US  # a longer delay requires a separate copy of the frame
# A frame's noise is keyed by its sender and a coarse time, so that runs which differ in an attack
# or in some lost frames have the same noise on all other frames.
NOISE_TIME_SHIFT = 23


def request_transmission(
    state: KernelState, node: Node, index: int, send_ticks: Long, ready_ps: Long
) -> None:
    """Queue frame `index` at `ready_ps`, for transmission with its RMARKER at `send_ticks`."""
    physics = state.physics
    if ready_ps == NEVER_PS:
        reject_transmission(state, index, state.now_ps, TransmitError.OVER_BUDGET, 0)
        return
    earliest_ps = ready_ps + physics.turnaround_ps
    if node.listening:
        earliest_ps = max(earliest_ps, state.channel.radios[node.address].awake_from_ps)
    else:
        earliest_ps += physics.wake_up_ps
    if send_ticks == AS_SOON_AS_POSSIBLE:
        send_ticks = oscillators.time_to_ticks(node.oscillator, earliest_ps + physics.preamble_ps)
        send_ticks += physics.send_granularity_ticks
    send_ticks &= -physics.send_granularity_ticks
    frame = state.transit.frames[index]
    frame.send_ticks = send_ticks
    _compute_frame_times(state, node, frame)
    start_ps = frame.rmarker_ps - physics.preamble_ps
    if start_ps < earliest_ps:
        reject_transmission(state, index, ready_ps, TransmitError.LATE, earliest_ps - start_ps)
    elif start_ps < node.radio_free_ps or node.pending_frames == MAX_PENDING_FRAMES:
        reject_transmission(state, index, ready_ps, TransmitError.RADIO_BUSY, 0)
    else:
        node.radio_free_ps = frame.end_ps
        node.pending_frames += 1
        push_event(state, start_ps, EventKind.TRANSMIT, index)


def reject_transmission(
    state: KernelState, index: int, time_ps: Long, refusal: TransmitError, shortfall_ps: Long
) -> None:
    record_refusal(state, index, time_ps, refusal, shortfall_ps)
    free_frame(state, index)


def _compute_frame_times(state: KernelState, node: Node, frame: FrameBuffer) -> None:
    frame.rmarker_ps = oscillators.ticks_to_time(
        node.oscillator, frame.send_ticks, node.antenna_ticks
    )
    frame.end_ps = frame.rmarker_ps + state.channel.tail_ps[frame.length]


def transmit_frame(state: KernelState, index: int) -> None:
    """Handle the start of the preamble of frame `index`."""
    frame = state.transit.frames[index]
    sender = state.nodes[frame.sender]
    if frame.exclusive_receiver != NO_INDEX:
        _schedule_delivery(state, index, _start_arrival(state, frame, frame.link, 0.0))
    elif frame.boot_count != sender.boot_count:
        free_frame(state, index)
    elif sender.watch_transmissions and not frame.is_reported:
        frame.is_reported = True
        push_event(state, state.now_ps, EventKind.TRANSMIT, index)
        state.control.stop_reasons |= StopReason.SENDING
        state.control.frame_index = index
    else:
        oscillators.advance_oscillator(state, sender.oscillator)
        # The oscillator may have drifted since the request.
        _compute_frame_times(state, sender, frame)
        sender.pending_frames -= 1
        sender.io.tx_stamp = (frame.send_ticks + sender.configured_antenna_ticks) & TICK_MASK
        interference.start_transmission(state, sender.address, frame.end_ps)
        propagate_frame(state, sender, index, sender.io.tx_stamp)
        if frame.is_reported:
            state.attacks.user_rule_count = 0


def propagate_frame(state: KernelState, sender: Node, index: int, tx_timestamp: Long) -> None:
    frame = state.transit.frames[index]
    frame.sequence_number = state.transit.frames_started
    frame.key = draw_bits(sender.key, frame.rmarker_ps >> NOISE_TIME_SHIFT)
    frame.frequency = 1.0 + oscillators.get_frequency_error(sender.oscillator, frame.rmarker_ps)
    state.transit.frames_started += 1
    sender.frames_sent += 1
    sender.transmit_ps += frame.end_ps - state.now_ps
    if state.trace.traces_frames:
        record_frame(state, index, tx_timestamp)

    start_ps, end_ps, destination = state.now_ps, frame.end_ps, frame.destination
    is_under_attack = attacks.is_attacked(state, sender)
    is_reached = destination >= state.node_count
    last_end_ps = end_ps
    if state.cpu.exceeds_cache:
        prefetch.prefetch_neighbours(state, sender)
    # Iterate in reverse, so that the linked list of arrivals is in address order.
    for link_index in range(sender.end_link - 1, sender.first_link - 1, -1):
        link = state.channel.links[link_index]
        if not link.is_up_to_date:
            update_link(state, sender, link, frame.rmarker_ps)
        if not link.is_in_range:
            continue
        if destination != BROADCAST and destination != link.receiver:
            tof_ps = link.tof_ps
            interference.add_signal(
                state, link.receiver, start_ps + tof_ps, end_ps + tof_ps, link.power, NO_INDEX
            )
            continue
        is_reached = True
        if state.cpu.exceeds_cache:
            prefetch.prefetch_node(state.nodes[link.receiver], prefetch.RECEPTION_BYTES)
        if is_under_attack:
            last_end_ps = max(last_end_ps, _start_attacked_arrival(state, sender, index, link))
        else:
            last_end_ps = max(last_end_ps, _start_arrival(state, frame, link, 0.0))
    if not is_reached:
        _add_lost_arrival(state, frame, destination, ReceptionStatus.OUT_OF_RANGE)
    _schedule_delivery(state, index, last_end_ps)


def _schedule_delivery(state: KernelState, index: int, last_end_ps: Long) -> None:
    if state.transit.frames[index].first_arrival == NO_INDEX:
        free_frame(state, index)
    else:
        push_event(state, last_end_ps, EventKind.DELIVER, index)


def _add_arrival(state: KernelState, frame: FrameBuffer, receiver: int, end_ps: Long) -> int:
    index = allocate_arrival(state)
    arrival = state.transit.arrivals[index]
    arrival.next = frame.first_arrival
    arrival.receiver = receiver
    arrival.end_ps = end_ps
    frame.first_arrival = index
    return index


def _add_lost_arrival(
    state: KernelState, frame: FrameBuffer, receiver: int, status: ReceptionStatus
) -> None:
    arrival = state.transit.arrivals[_add_arrival(state, frame, receiver, frame.end_ps)]
    arrival.status = status
    arrival.overlapped = False


def _start_arrival(state: KernelState, frame: FrameBuffer, link: Link, delay_ps: float) -> Long:
    """Start the arrival of `frame` at the receiver of `link`, and return its end time."""
    tof_ps = link.tof_ps + floor_to_long(delay_ps)
    end_ps = frame.end_ps + tof_ps
    index = _add_arrival(state, frame, link.receiver, end_ps)
    arrival = state.transit.arrivals[index]
    arrival.apparent_tof_ps = link.apparent_tof_ps + delay_ps
    arrival.noise_ps = link.noise_ps
    arrival.doppler = link.doppler
    interference.add_signal(state, link.receiver, state.now_ps + tof_ps, end_ps, link.power, index)
    return end_ps


def _start_attacked_arrival(state: KernelState, sender: Node, index: int, link: Link) -> Long:
    frame = state.transit.frames[index]
    attacks.apply_attack_rules(state, sender, index, link)
    effect = state.attacks.effect
    if effect.status != ReceptionStatus.RECEIVED:
        _add_lost_arrival(state, frame, link.receiver, effect.status)
    elif effect.delay_ps > MAX_INLINE_DELAY_PS:
        _schedule_delayed_copy(state, index, link, floor_to_long(effect.delay_ps + 0.5))
    else:
        end_ps = _start_arrival(state, frame, link, effect.delay_ps)
        state.transit.arrivals[frame.first_arrival].apparent_tof_ps += effect.timestamp_shift_ps
        state.transit.arrivals[frame.first_arrival].doppler -= effect.cfo_shift
        return end_ps
    return frame.end_ps


def _schedule_delayed_copy(state: KernelState, index: int, link: Link, delay_ps: Long) -> None:
    original = state.transit.frames[index]
    start = get_frame_offset(state, index)
    copy_index = allocate_frame(
        state, original.sender, state.transit.frame_bytes, start, original.length
    )
    delayed = state.transit.frames[copy_index]
    delayed.exclusive_receiver = link.receiver
    delayed.sequence_number = original.sequence_number
    delayed.key = original.key
    delayed.frequency = original.frequency
    delayed.rmarker_ps = original.rmarker_ps + delay_ps
    delayed.end_ps = original.end_ps + delay_ps
    delayed.link.receiver = link.receiver
    delayed.link.tof_ps = link.tof_ps
    delayed.link.power = link.power
    delayed.link.apparent_tof_ps = link.apparent_tof_ps + state.attacks.effect.timestamp_shift_ps
    delayed.link.noise_ps = link.noise_ps
    delayed.link.doppler = link.doppler - state.attacks.effect.cfo_shift
    push_event(state, state.now_ps + delay_ps, EventKind.TRANSMIT, copy_index)
