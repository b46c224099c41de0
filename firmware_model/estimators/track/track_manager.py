"""Track management for one tag: initialization, validation, output and restart."""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.estimators.common.constants import MILLION, NEVER_US, NO_INDEX
from firmware_model.estimators.common.links import Link, LinkTable, Tag, find_link
from firmware_model.estimators.common.motion import MotionFilter
from firmware_model.estimators.fix.problem import AnchorMeasurement
from firmware_model.estimators.fix.tracker import FixTracker
from firmware_model.estimators.track.biases import MAX_ANOMALY_SCORE, LinkBias
from firmware_model.estimators.track.filter import MAX_MOTION_VARIANCE, RangeFilter
from firmware_model.estimators.track.gaussian import RANGE_SIGMA, SIGMAS_PER_UNIT
from firmware_model.estimators.track.tuning import Tuning
from firmware_model.hal import Io
from firmware_model.lang import Long, Longs, Size, hypot, ratio, scaled, sqrt
from firmware_model.outputs import UNKNOWN, Estimate, Status, publish_estimate, publish_suspect

MAX_COAST_US = 3 * MILLION
MAX_LATENCY_US = MILLION
BURST_WINDOW_DIVISOR = 10
ADAPTATION_INTERVAL_US = 90_000
AUDIT_INTERVAL_US = MILLION
AUDIT_RETRY_US = 150_000
# While the gate rejects half of the links, the track coasts, since glitches occur in bursts.
MAX_REJECTED_EPOCHS = 2  # consecutive; then one conflicting OK fix drops the track
REJECTION_TIMEOUT_US = MILLION  # after this, the track is dropped regardless
MAX_FAILED_AUDITS = 3  # consecutive conflicting OK fixes that restart the track
LOST_SIGMA_M = 2.0
AUDIT_SIGMAS = 5
MAX_SPEED_MPS = 1000.0


def initialize_residual(
    link_bias: LinkBias, fix_tracker: FixTracker, tag: Tag, measurement: AnchorMeasurement
) -> None:
    """Initialize a link's residual from a valid single fix, so an outlier starts downweighted."""
    link_bias.postfit_residual_m = 0.0
    if (
        tag.is_tracked
        and abs(tag.motion.time_us - link_bias.history.previous_us)
        <= fix_tracker.selector.max_age_us
    ):
        distance_m = fix_tracker.solver.problem.compute_distance_m(
            tag.motion.position_m, measurement.anchor_m
        )
        link_bias.postfit_residual_m = ratio(link_bias.history.previous_mm, 1000) - distance_m


def is_unreliable(fix: Estimate) -> bool:
    return fix.status != Status.OK and fix.status != Status.UNCONVERGED


def reset_fix_priors(links: LinkTable, tag: Tag) -> None:
    """Make the next single fix independent; `robust` would otherwise favour its previous one."""
    tag.is_tracked = False
    tag.motion.reset_state()
    for link in tag.links:
        link.attack_probability_ppm = links.prior_attack_probability_ppm


@dataclass
class TrackManager:
    filter: RangeFilter
    min_ranges: int  # in the single fix that starts a track
    is_tracking: bool = False  # otherwise single fixes are published
    is_initialized: bool = False  # the filter has been initialized from the single fix
    is_calibrated: bool = False  # offset, scale and biases persist across a restart
    needs_audit: bool = False  # a single fix is requested, to validate the track
    is_ambiguous: bool = False  # no single fix has ruled out a mirror solution
    is_updated: bool = False  # since the last estimate
    has_dropped_ranges: bool = False  # because of the FLOP budget
    acquisition_start_us: Long = NEVER_US  # time of the first single fix without a track
    rejected_epochs: int = 0
    accepted_us: Long = NEVER_US  # the last epoch that was not rejected
    failed_audits: int = 0
    audit_interval_us: Long = 0
    audited_us: Long = NEVER_US
    origin_um: Annotated[Longs, Size(3)] = field(default_factory=lambda: [0] * 3)  # the filter's
    published_um: Annotated[Longs, Size(3)] = field(default_factory=lambda: [0] * 3)
    published_sigma_um: Long = 0
    inlier_count: int = 0  # links, in the last estimate

    def has_pending_output(self) -> bool:
        return self.is_updated or self.has_dropped_ranges

    def find_or_add_link(self, anchor_index: int, time_us: Long) -> int:
        """Return the index of the anchor's link, reusing an idle one, or NO_INDEX if none is
        free.
        """
        free_index = NO_INDEX
        for index, link_bias in enumerate(self.filter.link_biases):
            if link_bias.anchor_index == anchor_index:
                return index
            if free_index == NO_INDEX or link_bias.anchor_index == NO_INDEX:
                if time_us - link_bias.history.latest_us > MAX_COAST_US:
                    free_index = index
                if link_bias.anchor_index == NO_INDEX:
                    break
        if free_index != NO_INDEX:
            link_bias = self.filter.link_biases[free_index]
            link_bias.anchor_index = anchor_index
            link_bias.predicted_us = NEVER_US
            link_bias.history.latest_us = NEVER_US
            link_bias.history.previous_us = NEVER_US
        return free_index

    def process_range(
        self,
        tuning: Tuning,
        fix_tracker: FixTracker,
        tag: Tag,
        link: Link,
        measurement: AnchorMeasurement,
    ) -> None:
        """Process one range. `measurement` is the range of `link`, converted to metres."""
        range_filter = self.filter
        index = self.find_or_add_link(link.anchor_index, link.time_us)
        if index == NO_INDEX or link.time_us < range_filter.link_biases[index].history.latest_us:
            return
        link_bias = range_filter.link_biases[index]
        # Ranges in one burst, or one exchange reported by both nodes, have correlated noise.
        if (
            link.time_us - link_bias.history.latest_us
            > fix_tracker.selector.max_age_us // BURST_WINDOW_DIVISOR
        ):
            range_filter.noise.update_sigma(
                link_bias.history, link.time_us, link.range_mm, 2 * MAX_COAST_US
            )
        range_filter.belief.unit_m = SIGMAS_PER_UNIT * hypot(
            range_filter.noise.get_sigma_m(), tuning.noise_floor_m
        )
        if not self.is_tracking:
            return
        link_bias.has_alarm = link.has_alarm
        self.sync_origin(tag)
        if not self.is_initialized:
            self.initialize_filter(tuning, tag.motion)
        if link.time_us - range_filter.time_us > min(
            max(fix_tracker.selector.max_age_us, MILLION), MAX_COAST_US
        ):
            self.drop_track(tag)
        elif link.has_alarm:
            link_bias.anomaly_score = MAX_ANOMALY_SCORE
        elif range_filter.time_us - link.time_us <= MAX_LATENCY_US:
            if link_bias.predicted_us == NEVER_US:
                initialize_residual(link_bias, fix_tracker, tag, measurement)
            measurement.is_suspected = (
                2 * find_link(tag, link.anchor_index).attack_probability_ppm > MILLION
            )
            range_filter.predict_state(link.time_us)
            range_filter.fuse_range(
                tuning, fix_tracker.solver.problem, measurement, link_bias, link.time_us
            )
            if measurement.has_rate and not link_bias.is_gated:
                range_filter.fuse_rate(tuning, fix_tracker.solver.problem, measurement)
            self.is_updated = True

    def sync_origin(self, tag: Tag) -> None:
        """Adopt the origin of `tag`, which single fixes move when anchors leave the site."""
        for axis in range(self.filter.axis_count):
            if tag.origin_um[axis] != self.origin_um[axis] and self.is_initialized:
                shift_m = ratio(tag.origin_um[axis] - self.origin_um[axis], MILLION)
                self.filter.belief.mean[axis] -= shift_m
                self.filter.position_m[axis] -= shift_m
            self.origin_um[axis] = tag.origin_um[axis]

    def initialize_filter(self, tuning: Tuning, motion: MotionFilter) -> None:
        if not self.is_calibrated:
            self.filter.reset_calibration(tuning)
        self.filter.reset_motion(tuning, motion.time_us, motion.position_m, motion.velocity_mps)
        self.is_initialized = True
        self.is_calibrated = True
        self.accepted_us = motion.time_us

    def drop_track(self, tag: Tag) -> None:
        """Drop the track. If the next ranges fit several positions, the nearest is selected."""
        self.is_tracking = False
        tag.is_tracked = False
        tag.motion.restart_track(self.filter.position_m, LOST_SIGMA_M)
        tag.motion.time_us = self.filter.time_us

    def publish_track(
        self,
        io: Io,
        tuning: Tuning,
        fix_tracker: FixTracker,
        links: LinkTable,
        tag: Tag,
        now_us: Long,
    ) -> None:
        """Publish the estimate and the suspects, unless the track has been lost."""
        range_filter = self.filter
        estimate = tag.estimate
        estimate.age_us = now_us - range_filter.time_us
        log_start = io.log_length
        link_count = 0
        gated_count = 0
        inlier_count = 0
        for link_bias in range_filter.link_biases:
            is_recent = (
                range_filter.time_us - link_bias.history.latest_us
                <= fix_tracker.selector.max_age_us
            )
            if is_recent and link_bias.predicted_us != NEVER_US:
                probability_ppm = int(scaled(link_bias.compute_outlier_probability(), MILLION))
                attack_ppm = probability_ppm
                if fix_tracker.nlos.is_enabled:
                    attack_fraction = link_bias.compute_attack_fraction(fix_tracker.nlos)
                    attack_ppm = int(scaled(attack_fraction, probability_ppm))
                anchor_address = links.anchors[link_bias.anchor_index].address
                publish_suspect(io, estimate.subject, anchor_address, attack_ppm, estimate.age_us)
                link_count += 1
                gated_count += int(link_bias.is_gated)
                inlier_count += int(2 * probability_ppm < MILLION)
        if self.detect_track_loss(link_count, gated_count) or not self.is_state_valid(fix_tracker):
            io.log_length = log_start
            self.is_tracking = False
            self.is_calibrated = False
            reset_fix_priors(links, tag)
            return

        estimate.status = self.determine_status(link_count, inlier_count)
        if estimate.status == Status.INCONSISTENT and (
            self.is_ambiguous or range_filter.noise.is_implausible()
        ):
            io.log_length = log_start  # no trusted position exists to blame an anchor from
        self.inlier_count = inlier_count
        self.write_estimate(estimate)
        publish_estimate(io, estimate)
        range_filter.decay_calibration(tuning)
        is_uncertain = (
            inlier_count < link_count or self.is_ambiguous or self.has_left_site(fix_tracker)
        )
        self.needs_audit = (
            is_uncertain and range_filter.time_us - self.audited_us >= self.audit_interval_us
        )
        if self.needs_audit:
            reset_fix_priors(links, tag)
            # Audit fixes run only on suspect data, so their noise estimate would absorb an attack.
            # Until one has confirmed the track, it must absorb the offset that the filter removes.
            if fix_tracker.noise.is_adaptive and not self.is_ambiguous:
                fix_tracker.noise.sigma_m = min(
                    fix_tracker.noise.sigma_m, RANGE_SIGMA * range_filter.belief.unit_m
                )
        if range_filter.time_us - range_filter.process_noise.updated_us >= ADAPTATION_INTERVAL_US:
            range_filter.process_noise.updated_us = range_filter.time_us
            range_filter.process_noise.update_density(tuning)

    def has_left_site(self, fix_tracker: FixTracker) -> bool:
        for axis in range(self.filter.axis_count):
            offset_um = self.published_um[axis] - self.origin_um[axis] - fix_tracker.centre_um[axis]
            if abs(offset_um) > fix_tracker.recentre_threshold_um:
                return True
        return False

    def detect_track_loss(self, link_count: int, gated_count: int) -> bool:
        if 2 * gated_count < max(link_count, 1):
            self.rejected_epochs = 0
            self.accepted_us = self.filter.time_us
            return False
        self.rejected_epochs += 1
        if self.rejected_epochs < MAX_REJECTED_EPOCHS:
            return False
        self.audit_interval_us = 0
        return self.filter.time_us - self.accepted_us > REJECTION_TIMEOUT_US

    def is_state_valid(self, fix_tracker: FixTracker) -> bool:
        range_filter = self.filter
        for axis in range(range_filter.axis_count):
            is_position_valid = (
                abs(range_filter.belief.mean[axis]) < fix_tracker.solver.problem.limit_m
            )
            is_velocity_valid = (
                abs(range_filter.belief.mean[range_filter.axis_count + axis]) < MAX_SPEED_MPS
            )
            if not (
                is_position_valid
                and is_velocity_valid
                and range_filter.belief.covariance[axis][axis] > 0.0
            ):
                return False
        return range_filter.is_healthy

    def determine_status(self, link_count: int, inlier_count: int) -> Status:
        axis_count = self.filter.axis_count
        if inlier_count < link_count and (
            inlier_count <= axis_count or 2 * inlier_count <= link_count
        ):
            return Status.INCONSISTENT
        if self.rejected_epochs > 0 or self.filter.noise.is_implausible():
            return Status.INCONSISTENT
        if self.has_dropped_ranges:
            return Status.UNCONVERGED
        if (
            link_count < axis_count
            or self.filter.belief.compute_trace(0, axis_count) > 0.9 * MAX_MOTION_VARIANCE
        ):
            return Status.UNDERDETERMINED
        return Status.AMBIGUOUS if self.is_ambiguous else Status.OK

    def write_estimate(self, estimate: Estimate) -> None:
        range_filter = self.filter
        covariance = range_filter.belief.covariance
        self.published_sigma_um = 0
        for axis in range(range_filter.axis_count):
            coordinate_um = scaled(range_filter.belief.mean[axis], MILLION)
            estimate.position_um[axis] = self.origin_um[axis] + coordinate_um
            estimate.velocity_umps[axis] = scaled(
                range_filter.belief.mean[range_filter.axis_count + axis], MILLION
            )
            estimate.sigma_um[axis] = scaled(
                sqrt(covariance[axis][axis]) * range_filter.belief.unit_m, MILLION
            )
            self.published_um[axis] = estimate.position_um[axis]
            self.published_sigma_um = max(self.published_sigma_um, estimate.sigma_um[axis])
        correlation = covariance[0][1] / sqrt(covariance[0][0]) / sqrt(covariance[1][1])
        estimate.correlation_xy_ppm = scaled(min(max(correlation, -0.9999), 0.9999), MILLION)

    def start_track(self, fix: Estimate, range_count: int) -> None:
        """Start a track from `fix`, if it is determined. Integer arithmetic only: no FLOPs."""
        if fix.sigma_um[0] == UNKNOWN or range_count < self.min_ranges:
            return
        self.is_tracking = True
        self.is_initialized = False
        self.needs_audit = False
        self.is_ambiguous = self.is_ambiguous or is_unreliable(fix)
        self.acquisition_start_us = NEVER_US
        self.audit_interval_us = 0
        self.rejected_epochs = 0
        self.failed_audits = 0

    def audit_track(self, fix: Estimate, inlier_count: int) -> None:
        """Compare the track with a single fix from the same ranges."""
        self.needs_audit = False
        self.audited_us = self.filter.time_us
        self.audit_interval_us = min(
            2 * self.audit_interval_us + AUDIT_RETRY_US // 3, AUDIT_INTERVAL_US
        )
        # A track with fewer inliers than the fix gets no tolerance for its own uncertainty.
        track_sigma_um = self.published_sigma_um if inlier_count <= self.inlier_count else Long(0)
        is_consistent = True
        for axis in range(self.filter.axis_count):
            tolerance_um = AUDIT_SIGMAS * (fix.sigma_um[axis] + track_sigma_um)
            if abs(fix.position_um[axis] - self.published_um[axis]) > tolerance_um:
                is_consistent = False
            fix.position_um[axis] = self.published_um[axis]
        if fix.status != Status.OK:
            return
        was_ambiguous = self.is_ambiguous
        self.is_ambiguous = False
        if is_consistent:
            self.failed_audits = 0
            return
        self.failed_audits += 1
        self.audit_interval_us = AUDIT_RETRY_US
        if was_ambiguous or self.failed_audits >= MAX_FAILED_AUDITS:
            self.is_tracking = False
            self.is_calibrated = False
        elif self.rejected_epochs >= MAX_REJECTED_EPOCHS:
            self.is_tracking = False  # gated ranges cannot have corrupted the calibration
