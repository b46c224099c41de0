"""The estimator driver: replaces a node's stack, filling the queues and collecting the outputs.

Events, not a clock, start the budget periods, so the account's time is a period index. Written in
the firmware subset and compiled for the host, without operation counting.
"""

from dataclasses import dataclass
from enum import IntEnum

from firmware_model.hal import Io, Work
from firmware_model.lang import Ints, Long
from firmware_model.lang.host import Ref, Table, call_entry_point
from firmware_model.lang.op_counters import OpCounters
from firmware_model.outputs import ESTIMATE_WORDS
from firmware_model.port import Estimator, Port, RingIndices
from firmware_model.units import NEVER_PS, PS_PER_US
from nodesim.runtime import cpu_accounting
from nodesim.runtime.cpu_accounting import CpuAccount, CpuCosts, OverrunPolicy

EVENT_WORDS = 9  # kind, `time_us`, then the fields of a `Pose` or a `RangeMeasurement`
ROW_WORDS = ESTIMATE_WORDS + 1  # kind, `time_ps`, `ready_ps`, then the columns of that kind


class EventKind(IntEnum):
    """Input event types, in processing order for equal timestamps."""

    POSE = 0
    RANGE = 1
    EPOCH = 2  # also starts a budget period
    REFILL = 3  # starts a further budget period of the same epoch


class HaltReason(IntEnum):
    NONE = 0
    FAULT = 1
    OVERRUN = 2
    SLICE_LIMIT = 3  # `max_slices_per_event` slices have run, and the estimator requests another


@dataclass
class EstimatorNode:
    port: Port
    estimator: Estimator


def run_estimator_step(io: Io, node: EstimatorNode) -> None:
    """Run one estimator slice. Only this function's operations are counted."""
    node.port.start_slice(io)
    io.work = node.estimator.work(io, node.port)


@dataclass
class Driver:
    io: Ref[Io]
    port: Ref[Port]
    op_counters: Ref[OpCounters]
    events: Table[Long]
    rows: Table[Long]
    entry_address: Long
    block_address: Long
    costs: CpuCosts
    account: CpuAccount
    row_words: Ints  # row length in the node's log, indexed by output kind
    periods_per_round: int
    max_slices_per_event: int
    has_latency: bool  # whether outputs wait for the processor
    halt_reason: HaltReason
    slice_count: int  # since the last event
    event_offset: Long  # in words
    used_row_words: Long
    slice_start_ps: Long
    budget_ready_period: Long  # if positive, the last slice's outputs are deferred to this period
    busy_until_ps: Long  # time at which the processor becomes idle
    dropped_range_count: Long  # ranges dropped because the queue was full


def process_events(driver: Driver) -> None:
    """Run until `events` is exhausted or `rows` may lack capacity for another slice's output."""
    max_row_words = len(driver.rows) - len(driver.io.log) * ROW_WORDS
    while driver.halt_reason == HaltReason.NONE and driver.used_row_words <= max_row_words:
        if driver.io.work == Work.NOW and driver.budget_ready_period == 0:
            run_slice(driver)
        elif driver.event_offset < len(driver.events):
            dispatch_event(driver, int(driver.event_offset))
            driver.event_offset += EVENT_WORDS
            driver.slice_count = 0
        else:
            return


def dispatch_event(driver: Driver, offset: int) -> None:
    io = driver.io
    port = driver.port
    events = driver.events
    port.now_us = events[offset + 1]
    if events[offset] == EventKind.EPOCH:
        start_period(driver)
        port.start_epoch(io, driver.periods_per_round)
        io.work = Work.NOW
    elif events[offset] == EventKind.REFILL:
        start_period(driver)
    elif events[offset] == EventKind.RANGE:
        driver.dropped_range_count += int(port.range_queue.count == port.range_queue.capacity)
        measurement = port.ranges[reserve_queue_entry(io, port.range_queue)]
        measurement.time_us = port.now_us
        measurement.initiator = int(events[offset + 2])
        measurement.responder = int(events[offset + 3])
        measurement.range_mm = int(events[offset + 4])
        measurement.doppler_mhz = int(events[offset + 5])
    else:
        pose = port.poses[reserve_queue_entry(io, port.pose_queue)]
        pose.time_us = port.now_us
        pose.address = int(events[offset + 2])
        for axis in range(3):
            pose.position_mm[axis] = int(events[offset + 3 + axis])
            pose.velocity_mmps[axis] = int(events[offset + 6 + axis])


def reserve_queue_entry(io: Io, queue: RingIndices) -> int:
    index = queue.push()
    if 2 * queue.count >= queue.capacity and io.work == Work.NONE:
        io.work = Work.NOW
    return index


def start_period(driver: Driver) -> None:
    period = driver.account.period_end_ps
    cpu_accounting.advance_period(driver.account, driver.costs, period)
    if 0 < driver.budget_ready_period <= period:
        driver.budget_ready_period = 0
        driver.busy_until_ps = max(driver.busy_until_ps, driver.port.now_us * PS_PER_US)
        publish_log(driver)
    if driver.io.work == Work.AFTER_REFILL:
        driver.io.work = Work.NOW


def run_slice(driver: Driver) -> None:
    io, account, costs = driver.io, driver.account, driver.costs
    if driver.slice_count == driver.max_slices_per_event:
        driver.halt_reason = HaltReason.SLICE_LIMIT
        return
    driver.slice_count += 1
    io.flops_left = cpu_accounting.get_flops_left(account, costs)
    if call_entry_point(driver.entry_address, driver.block_address) != 0:
        driver.halt_reason = HaltReason.FAULT
        return
    duration_ps, flops = cpu_accounting.measure_step(account, costs, driver.op_counters)
    io.last_slice_flops = flops
    driver.slice_start_ps = driver.port.now_us * PS_PER_US
    driver.busy_until_ps = max(driver.busy_until_ps, driver.slice_start_ps)
    if driver.has_latency:
        driver.busy_until_ps += duration_ps
    ready_period = cpu_accounting.charge_flops(account, costs, flops)
    if ready_period == 0:
        publish_log(driver)
    elif costs.overrun == OverrunPolicy.FAIL:
        driver.halt_reason = HaltReason.OVERRUN
    elif ready_period == NEVER_PS:
        io.log_length = 0
    else:
        driver.budget_ready_period = ready_period


def publish_log(driver: Driver) -> None:
    io = driver.io
    log_offset = 0
    while log_offset < io.log_length:
        row_offset = int(driver.used_row_words)
        word_count = driver.row_words[int(io.log[log_offset])]
        driver.rows[row_offset] = io.log[log_offset]
        driver.rows[row_offset + 1] = driver.slice_start_ps - io.log[log_offset + 1] * PS_PER_US
        driver.rows[row_offset + 2] = driver.busy_until_ps
        for word_index in range(2, word_count):
            driver.rows[row_offset + 1 + word_index] = io.log[log_offset + word_index]
        driver.used_row_words += ROW_WORDS
        log_offset += word_count
    io.log_length = 0
