"""Decides which signals a radio receives: half duplex, collisions, capture and sleep."""

from firmware_model.lang import Long
from firmware_model.units import NEVER_PS
from nodesim.engine.kernel.state import NO_INDEX, KernelState
from nodesim.engine.kernel.state.channel import RadioState
from nodesim.engine.kernel.state.nodes import Node
from nodesim.trace.tables import ReceptionStatus


def add_signal(
    state: KernelState, address: int, start_ps: Long, end_ps: Long, power: float, arrival_index: int
) -> None:
    """Add a signal at radio `address`. `arrival_index` is NO_INDEX if it is for another node."""
    radio = state.channel.radios[address]
    status = ReceptionStatus.RECEIVED
    is_overlapped = start_ps < radio.busy_until_ps
    if is_overlapped:
        status = _resolve_collision(state, radio, start_ps, power)
    else:
        radio.strongest_power = power
    radio.channel_busy_ps += max(end_ps - max(start_ps, radio.busy_until_ps), Long(0))
    radio.busy_until_ps = max(radio.busy_until_ps, end_ps)
    if arrival_index == NO_INDEX:
        return
    if start_ps < radio.awake_from_ps:
        status = (
            ReceptionStatus.ASLEEP if state.nodes[address].is_on else ReceptionStatus.POWERED_OFF
        )
    elif start_ps < radio.sending_until_ps:
        status = ReceptionStatus.HALF_DUPLEX
    elif status == ReceptionStatus.RECEIVED:
        radio.locked_arrival = arrival_index
        radio.locked_until_ps = end_ps
    state.transit.arrivals[arrival_index].status = status
    state.transit.arrivals[arrival_index].overlapped = is_overlapped


def _resolve_collision(
    state: KernelState, radio: RadioState, start_ps: Long, power: float
) -> ReceptionStatus:
    """Return the status of an overlapping signal. A locked arrival is always the strongest."""
    capture_ratio = state.physics.capture_ratio
    if start_ps < radio.locked_until_ps:
        state.transit.arrivals[radio.locked_arrival].overlapped = True
        if radio.strongest_power < power * capture_ratio:
            abort_reception(state, radio, start_ps, ReceptionStatus.COLLISION)
    is_captured = power >= radio.strongest_power * capture_ratio
    radio.strongest_power = max(radio.strongest_power, power)
    return ReceptionStatus.RECEIVED if is_captured else ReceptionStatus.COLLISION


def abort_reception(
    state: KernelState, radio: RadioState, time_ps: Long, status: ReceptionStatus
) -> None:
    if time_ps < radio.locked_until_ps:
        state.transit.arrivals[radio.locked_arrival].status = status
        radio.locked_until_ps = 0


def start_transmission(state: KernelState, address: int, end_ps: Long) -> None:
    radio = state.channel.radios[address]
    abort_reception(state, radio, state.now_ps, ReceptionStatus.HALF_DUPLEX)
    radio.sending_until_ps = end_ps
    add_signal(state, address, state.now_ps, end_ps, 0.0, NO_INDEX)


def set_listening(state: KernelState, node: Node, is_listening: bool, time_ps: Long) -> None:
    radio = state.channel.radios[node.address]
    node.listening = is_listening
    if is_listening:
        node.sleep_ps += max(time_ps - node.asleep_since_ps, Long(0))
        radio.awake_from_ps = time_ps + state.physics.wake_up_ps
    else:
        node.asleep_since_ps = max(time_ps, node.radio_free_ps)
        radio.awake_from_ps = NEVER_PS
        abort_reception(state, radio, time_ps, ReceptionStatus.ASLEEP)
