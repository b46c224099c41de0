"""The kernel's single entry point."""

from firmware_model.lang import Long
from firmware_model.units import NEVER_PS
from nodesim.engine.kernel import interference, oscillators, prefetch, steps, transmission
from nodesim.engine.kernel.pools import allocate_frame, free_frame
from nodesim.engine.kernel.queue import KIND_SHIFT, EventKind, push_event, remove_first_event
from nodesim.engine.kernel.reception import deliver_frame
from nodesim.engine.kernel.rng import draw_bits
from nodesim.engine.kernel.state import NO_INDEX, KernelState
from nodesim.engine.kernel.state.control import Command, StopReason
from nodesim.engine.kernel.state.nodes import Node
from nodesim.trace.tables import ReceptionStatus

MAX_WORK_PER_CALL = 500_000


def execute_command(state: KernelState) -> int:
    """Execute `state.control.command`, and return the `StopReason` bits."""
    state.control.stop_reasons = 0
    if state.control.command == Command.DRAIN_QUEUE:
        _drain_queue(state)
    elif state.control.command == Command.HANDLE_EVENT:
        _handle_event(state, state.control.operand)
    elif state.control.command == Command.START:
        for address in range(state.node_count):
            if state.nodes[address].is_on:
                _power_on_node(state, state.nodes[address])
    elif state.control.command == Command.POWER_ON:
        _power_on_node(state, state.nodes[int(state.control.operand)])
    elif state.control.command == Command.POWER_OFF:
        _power_off_node(state, state.nodes[int(state.control.operand)])
    elif state.control.command == Command.SET_CLOCK_ERROR:
        _set_clock_error(state, state.nodes[int(state.control.operand)], state.control.argument)
    else:
        _inject_frame(state, state.nodes[state.node_count])
    return state.control.stop_reasons


def _drain_queue(state: KernelState) -> None:
    state.control.work_done = 0
    while (
        state.control.stop_reasons == 0
        and state.events.queue_length > 0
        and state.events.queue[0].time_ps < state.control.horizon_ps
    ):
        state.now_ps = state.events.queue[0].time_ps
        key = state.events.queue[0].key
        remove_first_event(state)
        if state.cpu.exceeds_cache and state.events.queue[0].key >> KIND_SHIFT >= EventKind.WORK:
            prefetch.prefetch_node(state.nodes[int(state.events.queue[0].key)], prefetch.NODE_BYTES)
        _handle_event(state, key)
        if state.control.work_done > MAX_WORK_PER_CALL:
            state.control.stop_reasons |= StopReason.PAUSE


def _handle_event(state: KernelState, key: Long) -> None:
    kind, index = int(key >> KIND_SHIFT), int(key)
    if kind == EventKind.DELIVER:
        deliver_frame(state, index)
    elif kind == EventKind.TRANSMIT:
        transmission.transmit_frame(state, index)
    elif kind == EventKind.WORK:
        steps.handle_work(state, state.nodes[index])
    else:
        steps.handle_timer(state, state.nodes[index])


def _power_on_node(state: KernelState, node: Node) -> None:
    node.is_on = True
    node.booting = True
    node.listening = True
    node.io.seed = draw_bits(node.key, -1 - node.boot_count)
    state.channel.radios[node.address].awake_from_ps = state.now_ps
    node.timer_ps = state.now_ps
    push_event(state, state.now_ps, EventKind.TIMER, node.address)


def _power_off_node(state: KernelState, node: Node) -> None:
    radio = state.channel.radios[node.address]
    if not node.listening:
        interference.set_listening(state, node, True, state.now_ps)  # ends the sleep interval
    radio.awake_from_ps = NEVER_PS
    interference.abort_reception(state, radio, state.now_ps, ReceptionStatus.POWERED_OFF)
    if node.slice.running and node.slice.frame_index != NO_INDEX:
        free_frame(state, node.slice.frame_index)
    node.slice.running = False
    node.slice.log_words = 0
    node.is_on = False
    node.boot_count += 1
    node.pending_frames = 0
    node.radio_free_ps = radio.sending_until_ps
    node.account.free_ps = 0
    node.timer_ps = NEVER_PS
    node.work_ps = NEVER_PS


def _set_clock_error(state: KernelState, node: Node, frequency_error: float) -> None:
    oscillators.advance_oscillator(state, node.oscillator)
    oscillators.rebase_oscillator(node.oscillator, state.now_ps)
    node.oscillator.frequency_error = frequency_error
    if node.timer_ps != NEVER_PS and not node.booting:
        steps.arm_timer(state, node, state.now_ps)


def _inject_frame(state: KernelState, injector: Node) -> None:
    index = allocate_frame(
        state, injector.address, state.transit.injected, 0, len(state.transit.injected)
    )
    frame = state.transit.frames[index]
    frame.rmarker_ps = state.now_ps + state.physics.preamble_ps
    frame.end_ps = frame.rmarker_ps + state.channel.tail_ps[frame.length]
    transmission.propagate_frame(state, injector, index, 0)
