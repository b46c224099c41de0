"""Runs a node's step, and applies its requests once its CPU time and FLOPs are accounted for.

A handler (boot, timer or frame) pre-empts a background slice, and delays the slice's end by its own
duration.
"""

from firmware_model.hal import CANCEL_TIMER, KEEP_TIMER, SEND_NOW, TICK_MASK, Event, Work
from firmware_model.lang import Long
from firmware_model.lang.host import call_entry_point
from firmware_model.stack.frames import TYPE_AT
from firmware_model.units import NEVER_PS, PS_PER_S
from nodesim.engine.kernel import oscillators, prefetch, transmission
from nodesim.engine.kernel.interference import set_listening
from nodesim.engine.kernel.kinematics import update_navigation
from nodesim.engine.kernel.pools import allocate_frame
from nodesim.engine.kernel.queue import EventKind, push_event
from nodesim.engine.kernel.state import NO_INDEX, KernelState
from nodesim.engine.kernel.state.control import StopReason
from nodesim.engine.kernel.state.nodes import Node
from nodesim.engine.kernel.trace_rows import publish_log, record_step
from nodesim.runtime import cpu_accounting
from nodesim.runtime.cpu_accounting import OverrunPolicy

WORK_TIME_SHIFT = 24  # 17 us of node CPU time count as one event towards a pause
MAX_TIMER_LAG_TICKS = 1 << 36  # 1.08 s; a deadline further in the past is a wrapped long delay


def handle_timer(state: KernelState, node: Node) -> None:
    if node.timer_ps != state.now_ps:
        return
    node.timer_ps = NEVER_PS
    if state.cpu.exceeds_cache:
        prefetch.prefetch_firmware(node)
    oscillators.advance_oscillator(state, node.oscillator)
    event = Event.BOOT if node.booting else Event.TIMER
    if (
        not node.booting
        and oscillators.time_to_ticks(node.oscillator, state.now_ps) < node.timer_ticks
    ):
        arm_timer(state, node, state.now_ps + 1)  # the oscillator has slowed since arming
        return
    node.booting = False
    _count_step(state, node)
    if node.has_navigation:
        update_navigation(state, node)
    if state.physics.senses_carrier:
        node.io.channel_busy = state.now_ps < state.channel.radios[node.address].busy_until_ps
    run_step(state, node, event)


def handle_work(state: KernelState, node: Node) -> None:
    if node.work_ps != state.now_ps:
        return
    node.work_ps = NEVER_PS
    if state.cpu.exceeds_cache and not node.slice.running:
        prefetch.prefetch_firmware(node)
    oscillators.advance_oscillator(state, node.oscillator)
    if node.slice.running:
        _end_slice(state, node)
    elif node.account.free_ps > state.now_ps:
        _schedule_work(state, node, node.account.free_ps)
    elif node.io.work != Work.NONE:
        _count_step(state, node)
        run_step(state, node, Event.WORK)


def _count_step(state: KernelState, node: Node) -> None:
    """Halt the run if custom firmware schedules more than `max_steps_per_s` steps for itself."""
    node.window_step_count += 1
    if node.window_step_count > state.cpu.max_steps_per_s:
        elapsed_ps = state.now_ps - node.window_start_ps
        if node.has_custom_firmware and elapsed_ps < PS_PER_S:
            _stop_kernel(state, node, StopReason.RUNAWAY)
            state.control.argument = float(elapsed_ps)
        node.window_step_count = 0
        node.window_start_ps = state.now_ps


def run_step(state: KernelState, node: Node, event: Event) -> None:
    io, account, costs = node.io, node.account, state.cpu.costs[node.cost_index]
    start_ps = max(state.now_ps, account.free_ps)
    now_ticks = oscillators.time_to_ticks(node.oscillator, start_ps)
    cpu_accounting.advance_period(account, costs, start_ps)
    io.event = event
    io.now = now_ticks & TICK_MASK
    io.radio_busy = start_ps < node.radio_free_ps
    io.flops_left = cpu_accounting.get_flops_left(account, costs)
    if call_entry_point(node.entry, node.block) != 0:
        _stop_kernel(state, node, StopReason.FAULT)
        return

    duration_ps, flops = cpu_accounting.measure_step(account, costs, node.op_counters)
    state.control.work_done += 1 + (duration_ps >> WORK_TIME_SHIFT)
    end_ps = start_ps + duration_ps
    budget_ready_ps = cpu_accounting.charge_flops(account, costs, flops)
    if budget_ready_ps > 0 and costs.overrun == OverrunPolicy.FAIL:
        _stop_kernel(state, node, StopReason.OVERRUN)
        return
    if event == Event.WORK:
        _start_slice(state, node, now_ticks, end_ps, budget_ready_ps, flops)
        if io.work == Work.CALL_PYTHON:
            _stop_kernel(state, node, StopReason.PYTHON_CALL)
    else:
        account.free_ps = end_ps
        if node.slice.running and start_ps < node.slice.end_ps:
            node.slice.end_ps += duration_ps
        if state.trace.traces_frames:
            record_step(state, node, event, start_ps, end_ps, flops)
        if io.tx_length != 0 or io.log_length != node.slice.log_words:
            _send_and_publish(state, node, now_ticks, start_ps, max(end_ps, budget_ready_ps))
        if io.work != Work.NONE and not node.slice.running:
            _request_slice(state, node, end_ps)
    if io.timer_at != KEEP_TIMER:
        _set_timer(state, node, now_ticks, end_ps)
    if io.listening != node.listening:
        set_listening(state, node, io.listening, end_ps)


def _stop_kernel(state: KernelState, node: Node, reason: StopReason) -> None:
    state.control.stop_reasons |= reason
    state.control.operand = node.address


def _extract_tx_frame(state: KernelState, node: Node, now_ticks: Long) -> tuple[int, Long]:
    """Return the index of the frame that `node` requested, or NO_INDEX, and its send time."""
    io = node.io
    length, send_at = io.tx_length, io.send_at
    io.tx_length = 0
    io.send_at = SEND_NOW
    if not TYPE_AT <= length <= len(io.tx):
        if length != 0:
            _stop_kernel(state, node, StopReason.BAD_FRAME)
            state.control.argument = float(length)
        return NO_INDEX, Long(0)
    index = allocate_frame(state, node.address, io.tx, 0, length)
    if send_at == SEND_NOW:
        return index, transmission.AS_SOON_AS_POSSIBLE
    return index, oscillators.unwrap_ticks(send_at, now_ticks)


def _send_and_publish(
    state: KernelState, node: Node, now_ticks: Long, start_ps: Long, ready_ps: Long
) -> None:
    index, send_ticks = _extract_tx_frame(state, node, now_ticks)
    if index != NO_INDEX:
        transmission.request_transmission(state, node, index, send_ticks, ready_ps)
    if ready_ps != NEVER_PS:
        publish_log(state, node, node.slice.log_words, node.io.log_length, start_ps, ready_ps)
    node.io.log_length = node.slice.log_words  # keep a running slice's rows in the log


def _start_slice(
    state: KernelState,
    node: Node,
    now_ticks: Long,
    end_ps: Long,
    budget_ready_ps: Long,
    flops: Long,
) -> None:
    pending_slice = node.slice
    pending_slice.running = True
    pending_slice.start_ps = state.now_ps
    pending_slice.end_ps = end_ps
    pending_slice.dropped = budget_ready_ps == NEVER_PS
    pending_slice.budget_ready_ps = Long(0) if pending_slice.dropped else budget_ready_ps
    pending_slice.flops = flops
    pending_slice.log_words = node.io.log_length
    index, send_ticks = _extract_tx_frame(state, node, now_ticks)
    pending_slice.frame_index = index
    pending_slice.send_ticks = send_ticks
    if not state.cpu.costs[node.cost_index].preemptive:
        node.account.free_ps = end_ps
    _schedule_work(state, node, max(end_ps, pending_slice.budget_ready_ps))


def _end_slice(state: KernelState, node: Node) -> None:
    pending_slice = node.slice
    if pending_slice.end_ps > state.now_ps:
        _schedule_work(state, node, pending_slice.end_ps)
        return
    if state.trace.traces_frames:
        record_step(
            state,
            node,
            Event.WORK,
            pending_slice.start_ps,
            pending_slice.end_ps,
            pending_slice.flops,
        )
    ready_ps = NEVER_PS if pending_slice.dropped else state.now_ps
    if pending_slice.frame_index != NO_INDEX:
        transmission.request_transmission(
            state, node, pending_slice.frame_index, pending_slice.send_ticks, ready_ps
        )
    if not pending_slice.dropped:
        publish_log(state, node, 0, pending_slice.log_words, pending_slice.start_ps, ready_ps)
    node.io.log_length = 0
    node.io.last_slice_flops = pending_slice.flops
    pending_slice.log_words = 0
    pending_slice.running = False
    if node.io.work != Work.NONE:
        _request_slice(state, node, state.now_ps)


def _request_slice(state: KernelState, node: Node, earliest_ps: Long) -> None:
    if node.io.work == Work.AFTER_REFILL:
        earliest_ps = max(earliest_ps, node.account.period_end_ps)
    if earliest_ps < node.work_ps:
        _schedule_work(state, node, earliest_ps)


def _schedule_work(state: KernelState, node: Node, time_ps: Long) -> None:
    node.work_ps = time_ps
    push_event(state, time_ps, EventKind.WORK, node.address)


def _set_timer(state: KernelState, node: Node, now_ticks: Long, earliest_ps: Long) -> None:
    timer_at = node.io.timer_at
    node.io.timer_at = KEEP_TIMER
    if timer_at == CANCEL_TIMER:
        node.timer_ps = NEVER_PS
    else:
        deadline_ticks = oscillators.unwrap_ticks(timer_at, now_ticks)
        if now_ticks - deadline_ticks > MAX_TIMER_LAG_TICKS and node.has_custom_firmware:
            _check_timer_lag(state, node, deadline_ticks, now_ticks)
        node.timer_ticks = deadline_ticks
        arm_timer(state, node, earliest_ps)


def _check_timer_lag(state: KernelState, node: Node, deadline_ticks: Long, now_ticks: Long) -> None:
    """An overloaded node handles events late, so measure from when its event or timer was due."""
    due_ticks = oscillators.time_to_ticks(node.oscillator, state.now_ps)
    if node.io.event == Event.TIMER or node.timer_ps != NEVER_PS:
        due_ticks = min(due_ticks, node.timer_ticks)
    if due_ticks - deadline_ticks > MAX_TIMER_LAG_TICKS:
        _stop_kernel(state, node, StopReason.BAD_TIMER)
        state.control.argument = float(now_ticks - deadline_ticks)


def arm_timer(state: KernelState, node: Node, earliest_ps: Long) -> None:
    time_ps = max(oscillators.ticks_to_time(node.oscillator, node.timer_ticks, 0.0), earliest_ps)
    if time_ps != node.timer_ps:
        node.timer_ps = time_ps
        push_event(state, time_ps, EventKind.TIMER, node.address)
