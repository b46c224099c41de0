"""The estimator that a node runs: schedules tags round-robin, and divides the FLOP budget."""

from dataclasses import dataclass

from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.estimators.common.links import LinkTable, Tag
from firmware_model.estimators.fix.solver import SolverStage
from firmware_model.estimators.fix.tracker import FixTracker
from firmware_model.estimators.flop_budget import BudgetDecision, check_budget
from firmware_model.hal import Io, Work
from firmware_model.lang import Long, unit
from firmware_model.outputs import UNKNOWN, Status, publish_estimate
from firmware_model.port import Port

MIN_ITERATIONS = 4  # a smaller quota is raised to cover these, and other tags are deferred
AUDIT_PAUSE_US = 5_000_000


def is_half_full(port: Port) -> bool:
    range_queue, pose_queue = port.range_queue, port.pose_queue
    return 2 * range_queue.count >= range_queue.capacity or 2 * pose_queue.count >= max(
        pose_queue.capacity, 1
    )


@dataclass
class FixScheduler:
    links: LinkTable
    tracker: FixTracker
    stale_timeout_us: Long
    epoch: int = 0
    pending_count: int = 0  # tags still to process in this epoch
    pending_fix_count: int = 0  # pending tags that have new ranges
    tag_index: int = 0  # the next tag to consider
    first_starved_index: int = NO_INDEX  # scheduled first in the next epoch
    is_fix_running: bool = False  # for the tag at `tag_index`
    reserved_flops: Long = 0  # of the epoch's budget, for the other pending tags
    # An epoch's first fix is guaranteed a minimum of FLOPs, even if that takes several rounds.
    is_first_fix: bool = False
    guaranteed_flops: Long = 0

    @unit
    def work(self, io: Io, port: Port) -> Work:
        # Draining the next round's first ranges would advance the fix's time, and require
        # extrapolating all other ranges.
        if self.pending_count == 0 or port.epoch != self.epoch or is_half_full(port):
            self.links.drain_queues(port)
        if self.first_starved_index != NO_INDEX or (
            self.pending_count > 0 and port.epoch != self.epoch
        ):
            self.tracker.audits_resume_us = port.now_us + AUDIT_PAUSE_US
        if self.is_fix_running:
            return self.continue_fix(io, port)
        if port.epoch != self.epoch:
            self.begin_epoch(port)
        if self.pending_count == 0:
            return Work.NONE
        while not self.links.tags[self.tag_index].is_pending:
            self.tag_index = (self.tag_index + 1) % len(self.links.tags)
        return self.begin_fix(io, port, self.links.tags[self.tag_index])

    def begin_epoch(self, port: Port) -> None:
        self.epoch = port.epoch
        self.pending_count = 0
        self.pending_fix_count = 0
        self.is_first_fix = True
        if self.first_starved_index != NO_INDEX:
            self.tag_index = self.first_starved_index
            self.first_starved_index = NO_INDEX
        for tag in self.links.tags:
            has_timed_out = (
                tag.last_arrival_us != NEVER_US
                and port.now_us - tag.last_arrival_us > self.stale_timeout_us
            )
            tag.is_pending = tag.has_new_ranges or has_timed_out
            self.pending_count += int(tag.is_pending)
            self.pending_fix_count += int(tag.has_new_ranges)

    def begin_fix(self, io: Io, port: Port, tag: Tag) -> Work:
        anchor_count = self.tracker.selector.select_ranges(self.links, tag)
        if not tag.has_new_ranges or anchor_count == 0:
            self.reuse_last_estimate(
                tag, Status.UNDERDETERMINED if tag.has_new_ranges else Status.STALE
            )
            return self.finish_tag(io, tag)

        bounds = self.tracker.solver.bounds
        setup_flops = bounds.setup.compute_flops(anchor_count)
        finalize_flops = bounds.finalize[0].compute_flops(anchor_count)
        publish_flops = bounds.publish.compute_flops(anchor_count)
        search_flops = bounds.stages[SolverStage.PREPARE].compute_flops(anchor_count)
        search_flops += bounds.stages[SolverStage.SEARCH].compute_flops(anchor_count)
        is_budget_exhausted = (
            check_budget(io, port, setup_flops, search_flops + finalize_flops + publish_flops)
            == BudgetDecision.FINALIZE
        )
        if (is_budget_exhausted and not self.is_first_fix) or max(
            setup_flops, finalize_flops, publish_flops
        ) > io.flop_budget:
            if self.first_starved_index == NO_INDEX:
                self.first_starved_index = self.tag_index
            is_recent = port.now_us - tag.last_fix_us <= self.stale_timeout_us
            self.reuse_last_estimate(tag, Status.UNCONVERGED if is_recent else Status.STALE)
            return self.finish_tag(io, tag)
        if setup_flops > io.flops_left:
            return Work.AFTER_REFILL

        min_fix_flops = (
            setup_flops
            + MIN_ITERATIONS * bounds.stages[SolverStage.REFINE].compute_flops(anchor_count)
            + finalize_flops
            + publish_flops
        )
        quota_flops = max(port.epoch_flops_left // max(self.pending_fix_count, 1), min_fix_flops)
        self.reserved_flops = max(port.epoch_flops_left - quota_flops, 0)
        self.guaranteed_flops = min_fix_flops if self.is_first_fix else 0
        self.is_first_fix = False
        self.pending_fix_count -= 1
        self.is_fix_running = True
        tag.has_new_ranges = False
        self.tracker.prepare_fix(self.links, tag)
        return Work.NOW

    def continue_fix(self, io: Io, port: Port) -> Work:
        solver = self.tracker.solver
        publish_flops = solver.bounds.publish.compute_flops(solver.problem.measurement_count)
        self.guaranteed_flops -= io.last_slice_flops
        while solver.stage < SolverStage.FINALIZE and not self.can_run_stage(
            io, port, publish_flops
        ):
            solver.skip_stage()

        # FLOPs are reserved for the last two slices, so they may wait but are never skipped.
        if solver.stage == SolverStage.DONE:
            if publish_flops > io.flops_left:
                return Work.AFTER_REFILL
            tag = self.links.tags[self.tag_index]
            tag.estimate.age_us = port.now_us - self.tracker.time_us
            self.tracker.complete_fix(io, self.links, tag, tag.estimate.age_us)
            self.is_fix_running = False
            return self.finish_tag(io, tag)
        if solver.get_next_slice_flops() > io.flops_left:
            return Work.AFTER_REFILL
        solver.run_stage()
        return Work.NOW

    def can_run_stage(self, io: Io, port: Port, publish_flops: int) -> bool:
        """Return whether the budget covers the solver's next slice, now or after a refill."""
        solver = self.tracker.solver
        flops = solver.get_next_slice_flops()
        reserve_flops = solver.get_reserve_flops()
        # Merging the hypotheses is a single slice, so its cost must fit one budget period.
        if flops > io.flop_budget or (
            solver.stage == SolverStage.EVALUATE and reserve_flops > io.flop_budget
        ):
            return False
        if flops + reserve_flops + publish_flops <= self.guaranteed_flops:
            self.epoch = port.epoch
            return True
        decision = check_budget(
            io, port, flops, self.reserved_flops + reserve_flops + publish_flops
        )
        return decision != BudgetDecision.FINALIZE and port.epoch == self.epoch

    def reuse_last_estimate(self, tag: Tag, status: Status) -> None:
        """Reuse the last position of `tag` as its current estimate, with unknown accuracy."""
        self.pending_fix_count -= int(tag.has_new_ranges)
        tag.has_new_ranges = False
        estimate = tag.estimate
        estimate.status = status
        estimate.age_us = 0
        estimate.correlation_xy_ppm = UNKNOWN
        for axis in range(3):
            estimate.velocity_umps[axis] = UNKNOWN
            estimate.sigma_um[axis] = UNKNOWN

    def finish_tag(self, io: Io, tag: Tag) -> Work:
        publish_estimate(io, tag.estimate)
        tag.is_pending = False
        self.pending_count -= 1
        self.tag_index = (self.tag_index + 1) % len(self.links.tags)
        return Work.NOW
