"""The `track` estimator's slice scheduler.

In each epoch it filters the new ranges, publishes each track, and then runs `robust` for the tags
that have no track, or whose track needs an audit.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.estimators.common.links import Link, Tag, get_index
from firmware_model.estimators.fix.problem import AnchorMeasurement
from firmware_model.estimators.fix.scheduler import FixScheduler
from firmware_model.estimators.flop_budget import BudgetDecision, check_budget
from firmware_model.estimators.track.track_manager import (
    TrackManager,
    is_unreliable,
    reset_fix_priors,
)
from firmware_model.estimators.track.tuning import Tuning
from firmware_model.hal import Io, Work
from firmware_model.lang import FlopBound, Long, unit
from firmware_model.outputs import Status, publish_estimate
from firmware_model.port import Port, RangeMeasurement


@dataclass
class TrackBounds:
    tracked_range: FlopBound
    idle_range: FlopBound  # for a tag without a track
    publish: FlopBound


@dataclass
class TrackScheduler:
    fix_scheduler: FixScheduler
    fix_port: Port  # has empty queues: ranges pass through the filter first
    track_managers: list[TrackManager]  # by tag
    tuning: Tuning
    bounds: TrackBounds
    acquisition_timeout_us: Long
    is_filter_enabled: bool  # otherwise only single fixes are published
    link: Link = field(default_factory=Link)
    measurement: AnchorMeasurement = field(default_factory=AnchorMeasurement)
    epoch: int = 0
    backlog: int = 0  # ranges to process before publishing
    unpublished_count: int = 0  # tags remaining in this epoch
    reserve_flops: Long = 0  # of the epoch's budget, not available for ranges
    random_state: int = 0

    @unit
    def work(self, io: Io, port: Port) -> Work:
        while port.pose_queue.count > 0:
            self.fix_scheduler.links.record_pose(port.poses[port.pose_queue.pop()])
        queue = port.range_queue
        if port.epoch != self.epoch and self.unpublished_count == 0:
            self.begin_epoch(port)
        elif 2 * queue.count >= queue.capacity:
            self.backlog = queue.count
        if self.backlog > 0 and queue.count > 0:
            return self.process_range(io, port)
        self.backlog = 0
        while (
            self.unpublished_count > 0
            and not self.track_managers[self.get_next_tag_index()].has_pending_output()
        ):
            self.unpublished_count -= 1
        if self.unpublished_count > 0:
            return self.publish_next_track(io, port)
        return self.run_fix_slice(io, port)

    def begin_epoch(self, port: Port) -> None:
        self.epoch = port.epoch
        self.backlog = port.range_queue.count
        self.unpublished_count = len(self.track_managers)
        self.reserve_flops = 0
        is_acquiring = False
        for index, manager in enumerate(self.track_managers):
            tag = self.fix_scheduler.links.tags[index]
            idle_us = port.now_us - tag.last_arrival_us
            if idle_us > self.fix_scheduler.tracker.track_timeout_us and not tag.has_new_ranges:
                tag.last_arrival_us = NEVER_US  # the tag has left: stop publishing STALE estimates
            elif manager.is_tracking:
                self.reserve_flops += self.bounds.publish.fixed
            elif idle_us <= self.fix_scheduler.stale_timeout_us:
                is_acquiring = True
        if is_acquiring:
            self.reserve_flops += port.epoch_flops_left // 2

    def process_range(self, io: Io, port: Port) -> Work:
        links = self.fix_scheduler.links
        range_measurement = port.ranges[port.range_queue.head]
        tag_index = get_index(links.tag_index, range_measurement.initiator)
        anchor_index = get_index(links.anchor_index, range_measurement.responder)
        if tag_index == NO_INDEX:
            tag_index = get_index(links.tag_index, range_measurement.responder)
            anchor_index = get_index(links.anchor_index, range_measurement.initiator)
        if tag_index != NO_INDEX and anchor_index != NO_INDEX:
            manager = self.track_managers[tag_index]
            bound = self.bounds.tracked_range if manager.is_tracking else self.bounds.idle_range
            flops = bound.fixed
            decision = check_budget(io, port, flops, self.reserve_flops)
            if decision == BudgetDecision.WAIT:
                return Work.AFTER_REFILL
            links.record_range(range_measurement, port.now_us)
            if decision == BudgetDecision.FINALIZE or not self.should_sample_range(port, flops):
                manager.has_dropped_ranges = True
            elif links.anchors[anchor_index].has_position:
                self.load_measurement(range_measurement, anchor_index, links.tags[tag_index])
                fix_tracker = self.fix_scheduler.tracker
                manager.process_range(
                    self.tuning, fix_tracker, links.tags[tag_index], self.link, self.measurement
                )
            links.tags[tag_index].has_new_ranges = not manager.is_tracking
        port.range_queue.pop()
        self.backlog -= 1
        return Work.NOW

    def should_sample_range(self, port: Port, flops: Long) -> bool:
        """Subsample ranges at random if the budget cannot cover all, so that no link is starved."""
        spare_flops = port.epoch_flops_left - self.reserve_flops
        if flops * self.backlog <= spare_flops:
            return True
        self.random_state = (self.random_state * 75 + 74) % 65_537
        return flops * (self.random_state % self.backlog + 1) <= spare_flops

    def load_measurement(
        self, range_measurement: RangeMeasurement, anchor_index: int, tag: Tag
    ) -> None:
        link = self.link
        link.anchor_index = anchor_index
        link.time_us = range_measurement.time_us
        link.range_mm = range_measurement.range_mm
        link.doppler_mhz = range_measurement.doppler_mhz
        link.has_alarm = range_measurement.alarms != 0
        anchors = self.fix_scheduler.links.anchors
        self.fix_scheduler.tracker.load_measurement(
            self.measurement, link, anchors[anchor_index], tag.origin_um
        )

    def get_next_tag_index(self) -> int:
        return len(self.track_managers) - self.unpublished_count

    def publish_next_track(self, io: Io, port: Port) -> Work:
        manager = self.track_managers[self.get_next_tag_index()]
        links = self.fix_scheduler.links
        tag = links.tags[self.get_next_tag_index()]
        if manager.is_tracking and manager.is_updated:
            decision = check_budget(io, port, self.bounds.publish.fixed)
            if decision == BudgetDecision.WAIT:
                return Work.AFTER_REFILL
            if decision == BudgetDecision.RUN:
                manager.publish_track(
                    io, self.tuning, self.fix_scheduler.tracker, links, tag, port.now_us
                )
            else:
                manager.is_tracking = False
            tag.has_new_ranges = manager.needs_audit or not manager.is_tracking
        elif manager.is_tracking and manager.has_dropped_ranges:
            self.fix_scheduler.reuse_last_estimate(tag, Status.UNCONVERGED)
            publish_estimate(io, tag.estimate)
        manager.is_updated = False
        manager.has_dropped_ranges = False
        self.unpublished_count -= 1
        return Work.NOW

    def run_fix_slice(self, io: Io, port: Port) -> Work:
        """Run one slice of `robust`, and discard the rows of an audit or of a premature fix."""
        fix_scheduler = self.fix_scheduler
        self.fix_port.now_us = port.now_us
        self.fix_port.epoch = self.epoch
        self.fix_port.epoch_flops_left = port.epoch_flops_left
        log_start = io.log_length
        work = fix_scheduler.work(io, self.fix_port)
        if io.log_length > log_start:
            index = (fix_scheduler.tag_index + len(self.track_managers) - 1) % len(
                self.track_managers
            )
            manager = self.track_managers[index]
            tag = fix_scheduler.links.tags[index]
            if tag.estimate.status == Status.STALE:
                return work
            if manager.is_tracking:
                io.log_length = log_start
                manager.audit_track(
                    tag.estimate, fix_scheduler.tracker.solver.get_solution().inlier_count
                )
            elif (
                self.is_filter_enabled
                and self.bounds.tracked_range.fixed + self.bounds.publish.fixed <= io.flop_budget
            ):
                range_count = fix_scheduler.tracker.selector.select_ranges(fix_scheduler.links, tag)
                if self.is_premature(manager, tag, range_count):
                    io.log_length = log_start
                else:
                    manager.start_track(tag.estimate, range_count)
                if not manager.is_tracking and not manager.is_calibrated:
                    reset_fix_priors(fix_scheduler.links, tag)
        return work

    def is_premature(self, manager: TrackManager, tag: Tag, range_count: int) -> bool:
        """Return whether to defer an unreliable first fix until more anchors have been ranged.

        A log may start in the middle of a round.
        """
        if manager.acquisition_start_us == NEVER_US:
            manager.acquisition_start_us = tag.last_range_us
        is_within_timeout = (
            tag.last_range_us - manager.acquisition_start_us < self.acquisition_timeout_us
        )
        return is_within_timeout and range_count < len(tag.links) and is_unreliable(tag.estimate)
