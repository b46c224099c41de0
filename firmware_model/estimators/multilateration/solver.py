"""One fix: converts a round to the fix function's arguments, calls it and publishes the result."""

from dataclasses import dataclass
from typing import Annotated

from firmware_model.estimators.common.constants import MILLION
from firmware_model.estimators.multilateration.anchors import AnchorPoses
from firmware_model.estimators.multilateration.interface import UNSET, Fix, FixFunction, Ranges
from firmware_model.estimators.multilateration.rounds import RangingRound
from firmware_model.hal import Io
from firmware_model.lang import Long, Longs, Size, Vec, copy, hypot, ratio, scaled, sqrt, unit
from firmware_model.outputs import (
    ALARM_PPM,
    UNKNOWN,
    Check,
    Estimate,
    Status,
    publish_check,
    publish_estimate,
    publish_suspect,
)

type PositionUm = Annotated[Longs, Size(3)]

OUTLIER_SIGMAS = 5.0
MAX_OFFSET_UM = 1000 * 1000 * MILLION
MAX_SCORE_PPM = 1000 * ALARM_PPM


@dataclass
class FixSolver:
    function: FixFunction
    ranges: Ranges
    fix: Fix
    estimate: Estimate
    anchors_um: list[PositionUm]  # this and the next two: by range
    measured_ranges_m: Vec  # before projection
    height_offsets_m: Vec  # of the anchors from a known height, else 0
    origin_um: PositionUm  # z stays at the known height, or UNKNOWN in 2-D
    centre_z_um: Long
    time_us: Long = 0  # the mean time of the loaded ranges

    @unit
    def load_round(
        self, ranging_round: RangingRound, anchors: list[AnchorPoses], max_count: int
    ) -> None:
        """Load the `max_count` shortest ranges of `ranging_round`."""
        ranges, count, total_offset_us = self.ranges, 0, Long(0)
        keeps_all = max_count == ranging_round.count
        for index in range(ranging_round.count):
            if keeps_all or ranging_round.count_shorter_ranges(index) < max_count:
                stored = ranging_round.ranges[index]
                anchor = anchors[stored.anchor_index]
                anchor.compute_position(stored.time_us, self.anchors_um[count])
                ranges.anchor_addresses[count] = anchor.latest.address
                ranges.alarms[count] = stored.alarms
                self.measured_ranges_m[count] = ratio(stored.range_mm, 1000)
                total_offset_us += stored.time_us - ranging_round.oldest_us
                count += 1
        ranges.count = count
        self.time_us = ranging_round.oldest_us + total_offset_us // count
        for axis in range(ranges.axis_count):
            # Small coordinates suit fixed point, and a minority of anchors cannot move a median.
            self.origin_um[axis] = self._find_median_um(axis)
            for index in range(count):
                offset_um = self.anchors_um[index][axis] - self.origin_um[axis]
                ranges.anchors_m[index][axis] = ratio(offset_um, MILLION)
        copy(ranges.ranges_m, 0, self.measured_ranges_m, 0, count)
        if ranges.axis_count == 2 and self.origin_um[2] != UNKNOWN:
            self._project_ranges()

    def _find_median_um(self, axis: int) -> Long:
        """Return the lower median of the loaded anchors' coordinates on `axis`."""
        count, median_um = self.ranges.count, Long(1 << 62)
        for index in range(count):
            coordinate_um, rank = self.anchors_um[index][axis], 0
            for other_index in range(count):
                rank += int(self.anchors_um[other_index][axis] <= coordinate_um)
            if 2 * rank >= count:
                median_um = min(median_um, coordinate_um)
        return median_um

    def _project_ranges(self) -> None:
        for index in range(self.ranges.count):
            height_m = ratio(abs(self.anchors_um[index][2] - self.origin_um[2]), MILLION)
            range_m = self.measured_ranges_m[index]
            self.height_offsets_m[index] = height_m
            # Two roots, because the square of a range can saturate in fixed point.
            self.ranges.ranges_m[index] = sqrt(range_m - height_m) * sqrt(range_m + height_m)

    @unit
    def reset_fix(self, subject: int, last_position_um: Longs) -> None:
        fix, ranges = self.fix, self.ranges
        ranges.subject = subject
        fix.outlier_threshold_m = OUTLIER_SIGMAS * ranges.sigma_m
        fix.check_score = UNSET
        for index in range(ranges.count):
            fix.attack_probabilities[index] = UNSET
        for axis in range(3):
            fix.sigma_m[axis] = UNSET
            fix.position_m[axis] = 0.0
        if last_position_um[0] != UNKNOWN:
            for axis in range(ranges.axis_count):
                fix.position_m[axis] = ratio(last_position_um[axis] - self.origin_um[axis], MILLION)
        elif ranges.axis_count == 3:
            fix.position_m[2] = ratio(self.centre_z_um - self.origin_um[2], MILLION)

    @unit
    def publish_fix(self, io: Io, status: Status, now_us: Long) -> bool:
        """Publish the function's result, and return whether it has a position."""
        fix, estimate, axis_count = self.fix, self.estimate, self.ranges.axis_count
        if status in (Status.UNDERDETERMINED, Status.STALE, Status.DISCONNECTED):
            self.publish_status(io, self.ranges.subject, status)
            return False
        estimate.position_um[2] = self.origin_um[2]
        for axis in range(axis_count):
            offset_um = _to_millionths(fix.position_m[axis], MAX_OFFSET_UM)
            if abs(offset_um) == MAX_OFFSET_UM:  # the function diverged
                self.publish_status(io, self.ranges.subject, Status.INCONSISTENT)
                return False
            estimate.position_um[axis] = self.origin_um[axis] + offset_um
            sigma_um = _to_millionths(fix.sigma_m[axis], MAX_OFFSET_UM)
            estimate.sigma_um[axis] = UNKNOWN if sigma_um < 0 else sigma_um
        estimate.subject = self.ranges.subject
        estimate.status = status
        estimate.age_us = now_us - self.time_us
        publish_estimate(io, estimate)
        self._publish_suspects(io)
        score_ppm = _to_millionths(fix.check_score, MAX_SCORE_PPM)
        if score_ppm >= 0:
            publish_check(io, estimate.subject, Check.OWN, int(score_ppm), estimate.age_us)
        return True

    def _publish_suspects(self, io: Io) -> None:
        fix, ranges, estimate = self.fix, self.ranges, self.estimate
        threshold_um = max(_to_millionths(fix.outlier_threshold_m, MAX_OFFSET_UM), 1)
        for index in range(ranges.count):
            probability_ppm = _to_millionths(fix.attack_probabilities[index], MILLION)
            if probability_ppm < 0:
                residual_um = abs(_to_millionths(self._compute_residual_m(index), MAX_OFFSET_UM))
                probability_ppm = residual_um * MILLION // (residual_um + threshold_um)
            address = ranges.anchor_addresses[index]
            publish_suspect(io, estimate.subject, address, int(probability_ppm), estimate.age_us)

    def _compute_residual_m(self, index: int) -> float:
        anchor_m, position_m = self.ranges.anchors_m[index], self.fix.position_m
        dz_m = self.height_offsets_m[index]
        if self.ranges.axis_count == 3:
            dz_m = position_m[2] - anchor_m[2]
        distance_m = hypot(position_m[0] - anchor_m[0], position_m[1] - anchor_m[1], dz_m)
        return self.measured_ranges_m[index] - distance_m

    def publish_status(self, io: Io, subject: int, status: Status) -> None:
        """Publish an estimate without a position."""
        estimate = self.estimate
        estimate.subject = subject
        estimate.status = status
        estimate.age_us = 0
        for axis in range(3):
            estimate.position_um[axis] = UNKNOWN
            estimate.sigma_um[axis] = UNKNOWN
        publish_estimate(io, estimate)


def _to_millionths(value: float, limit: Long) -> Long:
    """Return `value` in millionths, clamped to `limit` in magnitude. NaN becomes `limit`."""
    if value != value:
        return limit
    return max(-limit, min(scaled(value, MILLION), limit))
