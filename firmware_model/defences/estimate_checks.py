"""Checks that wrap any estimator: a speed gate on input ranges, and tests of each fix."""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.defences.verification import FixVerifier, clip_mm
from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.hal import Io, Work
from firmware_model.lang import Ints, Long, Longs, Size, copy, unit
from firmware_model.outputs import (
    ALARM_PPM,
    UNKNOWN,
    Check,
    Output,
    Status,
    get_estimate_position_um,
    get_estimate_status,
    get_estimate_subject,
    get_estimate_velocity_umps,
    get_row_age_us,
    get_row_kind,
    publish_check,
    row_words,
    set_estimate_status,
)
from firmware_model.port import Alarm, Estimator, Port, Pose, RangeMeasurement

DISABLED = -1
MAX_INTERVAL_US = 1 << 30
MAX_SCORE_PPM = 1000 * ALARM_PPM


@dataclass
class LinkState:
    """The latest range of one link, and the latest range that the speed gate accepted."""

    peer_address: int = NO_INDEX
    range_mm: int = 0
    alarms: int = 0
    speed_score_ppm: int = 0
    accepted_range_mm: int = 0
    time_us: Long = NEVER_US
    accepted_time_us: Long = NEVER_US


@dataclass
class SubjectLinks:
    links: list[LinkState]

    def find_or_add_link(self, peer_address: int) -> LinkState:
        """Return the link to `peer_address`.

        A new peer replaces the least recently updated link.
        """
        oldest_index = 0
        for index in range(len(self.links)):
            if self.links[index].peer_address == peer_address:
                return self.links[index]
            if self.links[index].time_us < self.links[oldest_index].time_us:
                oldest_index = index
        link = self.links[oldest_index]
        link.peer_address = peer_address
        link.time_us = NEVER_US
        link.accepted_time_us = NEVER_US
        return link


@dataclass
class EstimateChecker:
    subjects: list[SubjectLinks]
    subject_index: Ints  # by address; empty on a node that locates only itself
    anchors: list[Pose]
    anchor_index: Ints  # by address
    verifier: FixVerifier
    height_mm: int  # used for a fix without a height
    max_age_us: Long
    reports_cfo_check: bool
    speed_margin_mm: int
    max_speed_mmps: int  # this and the two limits may be DISABLED
    consistency_limit_mm: int
    verifiable_limit_mm: int
    anchor_vector_mm: Annotated[Longs, Size(3)] = field(default_factory=lambda: [0] * 3)

    @unit
    def inspect_queues(self, io: Io, port: Port) -> None:
        """Inspect the items queued in `port` without removing them. Idempotent for each item."""
        for offset in range(port.pose_queue.count):
            self._record_pose(port.poses[port.pose_queue.get_index(offset)])
        for offset in range(port.range_queue.count):
            measurement = port.ranges[port.range_queue.get_index(offset)]
            self._record_range(
                self._get_subject_index(io, measurement.initiator),
                measurement.responder,
                measurement,
            )
            self._record_range(
                self._get_subject_index(io, measurement.responder),
                measurement.initiator,
                measurement,
            )

    def _get_subject_index(self, io: Io, address: int) -> int:
        if len(self.subject_index) == 0:
            return 0 if address == io.address else NO_INDEX
        return self.subject_index[address]

    def _record_pose(self, pose: Pose) -> None:
        index = self.anchor_index[pose.address]
        if index != NO_INDEX and pose.time_us > self.anchors[index].time_us:
            anchor = self.anchors[index]
            anchor.time_us = pose.time_us
            copy(anchor.position_mm, 0, pose.position_mm, 0, 3)
            copy(anchor.velocity_mmps, 0, pose.velocity_mmps, 0, 3)

    def _record_range(
        self, subject_index: int, peer_address: int, measurement: RangeMeasurement
    ) -> None:
        if subject_index == NO_INDEX:
            return
        link = self.subjects[subject_index].find_or_add_link(peer_address)
        if measurement.time_us <= link.time_us:
            return
        link.time_us = measurement.time_us
        link.range_mm = measurement.range_mm
        link.alarms = measurement.alarms
        if self.max_speed_mmps == DISABLED:
            return
        link.speed_score_ppm = 0
        elapsed_us = measurement.time_us - link.accepted_time_us
        if elapsed_us < MAX_INTERVAL_US:
            allowed_mm = self.speed_margin_mm + self.max_speed_mmps * elapsed_us // 1_000_000
            link.speed_score_ppm = _compute_score_ppm(
                abs(Long(measurement.range_mm) - link.accepted_range_mm), allowed_mm
            )
        if link.speed_score_ppm > ALARM_PPM:
            measurement.alarms |= Alarm.SPEED
        else:
            link.accepted_time_us = measurement.time_us
            link.accepted_range_mm = measurement.range_mm

    @unit
    def check_estimates(self, io: Io, port: Port, row: int) -> None:
        """Score each fix published from `row` onwards."""
        end = io.log_length
        while row < end:
            kind = get_row_kind(io, row)
            if kind == Output.ESTIMATE and get_estimate_position_um(io, row, 0) != UNKNOWN:
                subject_index = self._get_subject_index(io, get_estimate_subject(io, row))
                if subject_index != NO_INDEX:
                    self._check_fix(
                        io, self.subjects[subject_index], row, port.now_us - get_row_age_us(io, row)
                    )
            row += row_words(kind)

    def _check_fix(self, io: Io, subject: SubjectLinks, row: int, time_us: Long) -> None:
        verifier = self.verifier
        address, age_us = get_estimate_subject(io, row), get_row_age_us(io, row)
        cfo_score_ppm, speed_score_ppm = 0, 0
        verifier.count = 0
        for link in subject.links:
            if abs(time_us - link.time_us) <= self.max_age_us:
                cfo_score_ppm = max(
                    cfo_score_ppm, 2 * ALARM_PPM * int(link.alarms & Alarm.OFFSET != 0)
                )
                speed_score_ppm = max(speed_score_ppm, link.speed_score_ppm)
                if len(verifier.bearings) > 0 and self.anchor_index[link.peer_address] != NO_INDEX:
                    self._add_residual(io, row, link, link.time_us - time_us)
        if self.reports_cfo_check:
            publish_check(io, address, Check.OFFSET, cfo_score_ppm, age_us)
        if self.max_speed_mmps != DISABLED:
            publish_check(io, address, Check.SPEED, speed_score_ppm, age_us)
        if self.consistency_limit_mm != DISABLED:
            score_ppm = _compute_score_ppm(
                verifier.compute_trimmed_rms_mm(), Long(self.consistency_limit_mm)
            )
            _apply_check(io, row, Check.CONSISTENCY, score_ppm)
        if self.verifiable_limit_mm != DISABLED:
            score_ppm = _compute_score_ppm(
                verifier.get_max_residual_mm(), Long(self.verifiable_limit_mm)
            )
            _apply_check(io, row, Check.VERIFIABLE, score_ppm)

    def _add_residual(self, io: Io, row: int, link: LinkState, time_offset_us: Long) -> None:
        """Add the range of `link` to the verifier, with both nodes extrapolated to its time."""
        anchor = self.anchors[self.anchor_index[link.peer_address]]
        extrapolation_us = min(link.time_us - anchor.time_us, Long(MAX_INTERVAL_US))
        for axis in range(3):
            position_um = get_estimate_position_um(io, row, axis)
            velocity_umps = get_estimate_velocity_umps(io, row, axis)
            fix_um = Long(self.height_mm) * 1000 if position_um == UNKNOWN else position_um
            displacement_nm = anchor.velocity_mmps[axis] * extrapolation_us
            if velocity_umps != UNKNOWN:
                displacement_nm -= velocity_umps // 1000 * time_offset_us
            delta_mm = anchor.position_mm[axis] + (displacement_nm - 1000 * fix_um) // 1_000_000
            self.anchor_vector_mm[axis] = clip_mm(delta_mm)
        self.verifier.add_range(self.anchor_vector_mm, link.range_mm)


def _compute_score_ppm(value_mm: Long, limit_mm: Long) -> int:
    return int(min(value_mm * ALARM_PPM // limit_mm, Long(MAX_SCORE_PPM)))


def _apply_check(io: Io, row: int, check: Check, score_ppm: int) -> None:
    publish_check(io, get_estimate_subject(io, row), check, score_ppm, get_row_age_us(io, row))
    if score_ppm > ALARM_PPM and get_estimate_status(io, row) == Status.OK:
        set_estimate_status(io, row, Status.REJECTED)


@dataclass
class CheckedEstimator:
    estimator: Estimator
    checker: EstimateChecker

    def work(self, io: Io, port: Port) -> Work:
        self.checker.inspect_queues(io, port)
        first_row = io.log_length
        work = self.estimator.work(io, port)
        self.checker.check_estimates(io, port, first_row)
        return work
