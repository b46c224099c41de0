"""Runs a tracker on the leader, in slices within the FLOP budget, and publishes its map."""

from dataclasses import dataclass
from typing import Protocol

from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.estimators.flop_budget import BudgetDecision, check_budget
from firmware_model.estimators.network.links import (
    STALE_ROUNDS,
)
from firmware_model.estimators.network.network import Network
from firmware_model.estimators.network.node import extrapolate_estimate
from firmware_model.estimators.network.protection.monitor import ProtectionMonitor
from firmware_model.estimators.network.stages import UpdateStage
from firmware_model.hal import Io, Work
from firmware_model.lang import Long, unit
from firmware_model.outputs import (
    Note,
    Status,
    publish_estimate,
    publish_note,
    publish_protection_level,
    publish_suspect,
)
from firmware_model.port import Port

OUTPUTS_PER_SLICE = 16
LINKS_PER_SLICE = 512
CHECK_TIMEOUT_DIVISOR = 2  # a map waits for its own check during this fraction of a round
STEP_OVERHEAD_LINKS = 8  # the fixed cost of a step, in addition to its node's links


class NetworkTracker(Protocol):
    def visit_node(self, network: Network, address: int) -> None:
        """Run the current stage for the node at `address`."""
        ...

    def finish_stage(self, network: Network) -> UpdateStage:
        """Finish the current stage, and return the next."""
        ...


@dataclass
class LeaderEstimator:
    """Runs the updates. If one outlasts its epoch, the previous map is published meanwhile."""

    network: Network
    tracker: NetworkTracker
    monitor: ProtectionMonitor
    epoch: int = 0
    epoch_start_us: Long = 0
    check_deadline_us: Long = 0
    is_output_pending: bool = False  # for this epoch
    is_output_deferred: bool = False  # this epoch's map is ready, and waits for the check
    is_late: bool = False  # the current update started in an earlier epoch
    next_output_index: int = NO_INDEX  # while publishing
    output_time_us: Long = NEVER_US  # of the map being published
    is_map_current: bool = False  # that map was computed in this epoch

    @unit
    def work(self, io: Io, port: Port) -> Work:
        network = self.network
        self.monitor.charge_previous_slice(io)
        if self.next_output_index != NO_INDEX:
            self._publish_batch(io, port)
            return Work.NOW
        if port.epoch != self.epoch and self.is_output_pending:
            self._prepare_output(port, False)
            self.next_output_index = 0
            return Work.NOW
        # Leave ranges queued while possible, so that an update uses one consistent set.
        if (
            network.stage == UpdateStage.IDLE
            or 2 * port.range_queue.count >= port.range_queue.capacity
        ):
            network.drain_queues(port)
        if self.is_output_deferred:
            self._await_check(io, port)
            return Work.NOW
        if port.epoch == self.epoch and network.stage == UpdateStage.IDLE:
            if not self.is_output_pending:
                return self._continue_check(io, port)
        elif port.epoch != self.epoch:
            self.epoch, self.epoch_start_us = port.epoch, port.now_us
            self.is_output_pending = True
            self.is_late = network.stage != UpdateStage.IDLE
            if not self.is_late:
                network.begin_update(port.now_us)
        decision = self._run_steps(io, port)
        if decision == BudgetDecision.WAIT:
            return Work.AFTER_REFILL
        if decision == BudgetDecision.FINALIZE:
            if not self.is_output_pending:
                return Work.NONE
            self._prepare_output(port, network.stage == UpdateStage.IDLE and not self.is_late)
            self.is_output_deferred = self.is_map_current and self.monitor.is_running()
            self.check_deadline_us = port.now_us + network.scale.round_us // CHECK_TIMEOUT_DIVISOR
            if not self.is_output_deferred:
                self.next_output_index = 0
        return Work.NOW

    def _await_check(self, io: Io, port: Port) -> None:
        """Run a slice of the check or, if it has finished or must wait, start publishing."""
        if (
            port.epoch != self.epoch
            or port.now_us > self.check_deadline_us
            or not self.monitor.is_running()
            or self.monitor.run_slice(io, port) != BudgetDecision.RUN
        ):
            self.is_output_deferred, self.next_output_index = False, 0

    def _continue_check(self, io: Io, port: Port) -> Work:
        if not self.monitor.is_running():
            return Work.NONE
        decision = self.monitor.run_slice(io, port)
        if decision == BudgetDecision.RUN:
            return Work.NOW
        # Leave the budget period in which the next epoch starts to that epoch's update.
        is_early = 2 * (port.now_us - self.epoch_start_us) < self.network.scale.round_us
        has_spare_period = is_early and port.epoch_flops_left > io.flop_budget
        if decision == BudgetDecision.WAIT and has_spare_period:
            return Work.AFTER_REFILL
        return Work.NONE

    def _run_steps(self, io: Io, port: Port) -> BudgetDecision:
        """Run steps. Return RUN if more can run immediately, or FINALIZE if none can this epoch."""
        network = self.network
        spent_flops = Long(0)
        link_count = 0
        while network.stage != UpdateStage.IDLE and link_count < LINKS_PER_SLICE:
            cost = network.costs[network.stage]
            address = network.get_next_address()
            is_visiting = address != NO_INDEX
            degree = network.rows[max(address, 0)].count
            flops = cost.visit.compute_flops(degree) if is_visiting else cost.finish.fixed
            decision = check_budget(io, port, spent_flops + flops)
            if decision != BudgetDecision.RUN:
                # The bounds overestimate the cost, so retry in a new slice with the actual count.
                return decision if link_count == 0 else BudgetDecision.RUN
            spent_flops += flops
            link_count += STEP_OVERHEAD_LINKS + (degree * cost.link_time_eighths >> 3)
            if is_visiting:
                self._visit_node(address)
            else:
                network.spare_flops = port.epoch_flops_left - spent_flops
                self._finish_stage()
                if network.stage == UpdateStage.EXPORT:
                    self.monitor.start_capture(io.flop_budget)
        return BudgetDecision.FINALIZE if network.stage == UpdateStage.IDLE else BudgetDecision.RUN

    def _visit_node(self, address: int) -> None:
        network = self.network
        if network.stage < UpdateStage.PLAN:
            network.visit_node(address)
            self.monitor.capture_node(network, address)
        else:
            self.tracker.visit_node(network, address)
        network.cursor += 1

    def _finish_stage(self) -> None:
        network = self.network
        if self.is_late:
            network.spare_flops = 0
        if network.stage < UpdateStage.PLAN:
            self.monitor.finish_capture(network)
            network.stage = network.finish_stage()
        elif network.rigidity.node_count == 0:
            network.stage = UpdateStage.IDLE
        else:
            network.stage = self.tracker.finish_stage(network)
        network.cursor = 0

    def _prepare_output(self, port: Port, is_map_current: bool) -> None:
        network = self.network
        self.is_output_pending = False
        self.is_map_current = is_map_current
        self.output_time_us = max(network.map_us, network.newest_us)
        if not is_map_current:
            self.output_time_us = network.get_latest_time_us(port.now_us)

    def _publish_batch(self, io: Io, port: Port) -> None:
        network = self.network
        if self.next_output_index == 0:
            self.monitor.select_levels(network, self.is_map_current)
        end = min(self.next_output_index + OUTPUTS_PER_SLICE, len(network.outputs))
        for address in range(self.next_output_index, end):
            output = network.outputs[address]
            if output.time_us == NEVER_US:
                continue
            estimate = output.estimate
            extrapolate_estimate(estimate, self.output_time_us - output.time_us, network.scale)
            output.time_us = self.output_time_us
            estimate.age_us = port.now_us - self.output_time_us
            idle_us = self.output_time_us - network.rows[address].newest_us
            if not self.is_map_current:
                estimate.status = max(estimate.status, Status.UNCONVERGED)
            elif idle_us > STALE_ROUNDS * network.scale.round_us:
                estimate.status = Status.STALE
            row, level_um = io.log_length, self.monitor.compute_level_um(network, estimate)
            publish_estimate(io, estimate)
            publish_protection_level(io, row, level_um, self.monitor.check.alert_limit_um, 0)
            if output.attack_probability_ppm != NO_INDEX:
                publish_suspect(
                    io, address, address, output.attack_probability_ppm, estimate.age_us
                )
        self.next_output_index = end if end < len(network.outputs) else NO_INDEX
        if self.next_output_index != NO_INDEX:
            return
        self.monitor.publish_flops(io)
        if network.map_used_fallback != NO_INDEX:
            publish_note(io, Note.FALLBACK, network.map_used_fallback)
