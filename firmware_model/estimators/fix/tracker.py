"""Connects a tag's links to the solver: builds the problem, and publishes and stores the
solution.
"""

from dataclasses import dataclass
from typing import Annotated

from firmware_model.estimators.common.constants import MILLION, NEVER_US
from firmware_model.estimators.common.links import Anchor, Link, LinkTable, Tag, find_link
from firmware_model.estimators.common.motion import MotionFilter
from firmware_model.estimators.common.vectors import Vector
from firmware_model.estimators.fix.nlos import NlosClassifier
from firmware_model.estimators.fix.noise import NoiseEstimator, compute_mean_residual_m
from firmware_model.estimators.fix.problem import AnchorMeasurement
from firmware_model.estimators.fix.range_age import RangeSelector
from firmware_model.estimators.fix.solver import Solver
from firmware_model.hal import Io
from firmware_model.lang import Ints, Long, Longs, Size, copy, hypot, log, norm, ratio, scaled, sqrt
from firmware_model.outputs import UNKNOWN, Status, publish_suspect

MAX_EXTRAPOLATION_US = 10_000_000  # of an anchor, from its last pose
MAX_SPEED_MMPS = 300_000

# The stored attack probability is only a prior on the next label. It never reaches 0 or 1, and
# decays by 1/20 per fix.
DECAY_DIVISOR = 20
MAX_ATTACK_PROBABILITY_PPM = 900_000
MIN_ATTACK_PROBABILITY_PPM = 2_000

# A slow attack can make honest anchors suspects, so a periodic audit fix ignores the stored priors.
MIN_SUSPECTS_FOR_AUDIT = 2

# A fix is underdetermined if extrapolation raises the range sigma above both of these.
MAX_AGE_DILUTION = 10.0  # times the sigma of a new range
MAX_AGE_SIGMA_M = 3.0
MAX_VELOCITY_INTERVAL_S = 3.0  # fixes further apart give a mean velocity, not the current one

TRACK_SIGMAS = 6.0
CONFIRMED_TRACK_BONUS = 5.0  # in log odds: enough to rule out a mirror image
TENTATIVE_TRACK_BONUS = 0.7  # only enough to stop the solution alternating between two


def clip_long(value: Long, limit: Long) -> Long:
    return max(-limit, min(value, limit))


@dataclass
class FixTracker:
    solver: Solver
    noise: NoiseEstimator
    selector: RangeSelector
    nlos: NlosClassifier
    centre_m: Vector
    anchor_indices: Ints  # by measurement
    track_timeout_us: Long  # a track is dropped after a longer gap
    limit_um: Long
    centre_um: Annotated[Longs, Size(3)]
    recentre_threshold_um: Long  # anchors further than this from the centre have left the site
    wavelength_um: int  # 0: Doppler is not used
    min_attack_sigma_m: float
    attack_scale: float  # the minimum attack sigma, in noise sigmas
    audit_interval_fixes: int
    audits_resume_us: Long = NEVER_US  # audits are suspended while the node is overloaded
    time_us: Long = 0  # reference time of the fix
    rate_count: int = 0
    is_outdated: bool = False  # the tag's motion between the ranges is large and unknown

    def prepare_fix(self, links: LinkTable, tag: Tag) -> None:
        """Build the problem from the ranges that `selector` has just selected for `tag`."""
        problem = self.solver.problem
        self.time_us = tag.last_range_us
        for axis in range(problem.axis_count):
            self.recentre_origin(links, tag, axis)
        self.predict_prior(tag)
        self.solver.is_auditing = self.is_audit_due(links, tag)
        problem.measurement_count = 0
        self.rate_count = 0
        total_age_us = Long(0)
        for link in tag.links:
            if self.selector.is_selected(links, tag, link):
                total_age_us += self.time_us - link.time_us
                problem.measurement_count += 1

        # Every range is extrapolated to the time of the newest, and downweighted by its age.
        drift_mps = self.selector.constrain_motion(tag.motion)
        base_sigma_m = hypot(self.noise.sigma_m, problem.anchor_sigma_m)
        problem.noise_m = hypot(
            base_sigma_m, drift_mps * ratio(total_age_us // problem.measurement_count, MILLION)
        )
        self.is_outdated = problem.noise_m > max(MAX_AGE_DILUTION * base_sigma_m, MAX_AGE_SIGMA_M)
        if self.noise.is_adaptive:
            attack_sigma_m = max(self.min_attack_sigma_m, self.attack_scale * self.noise.sigma_m)
            problem.attack_sigma_m = attack_sigma_m
        link_index = 0
        for index in range(problem.measurement_count):
            while not self.selector.is_selected(links, tag, tag.links[link_index]):
                link_index += 1
            link, measurement = tag.links[link_index], problem.measurements[index]
            link_index += 1
            anchor = links.anchors[link.anchor_index]
            self.anchor_indices[index] = link.anchor_index
            self.load_measurement(measurement, link, anchor, tag.origin_um)
            if self.noise.is_adaptive:
                measurement.range_m -= tag.range_offset.offset_m
            self.load_attack_prior(measurement, link, anchor, links.prior_attack_probability_ppm)
            if total_age_us > 0:
                age_s = ratio(self.time_us - link.time_us, MILLION)
                sigma_m = hypot(base_sigma_m, drift_mps * age_s)
                self.compensate_age(measurement, tag.motion, age_s, sigma_m)
        problem.has_rates = self.rate_count > 0
        self.solver.start_fix(tag.is_tracked)

    def is_audit_due(self, links: LinkTable, tag: Tag) -> bool:
        suspect_count = 0
        for link in tag.links:
            suspect_count += int(
                2 * link.attack_probability_ppm > MILLION
                and self.selector.is_selected(links, tag, link)
            )
        tag.audit_phase = (tag.audit_phase + 1) % self.audit_interval_fixes
        is_scheduled = tag.audit_phase == tag.estimate.subject % self.audit_interval_fixes
        is_audit_enabled = self.time_us >= self.audits_resume_us
        return (
            is_scheduled
            and is_audit_enabled
            and tag.is_tracked
            and suspect_count >= MIN_SUSPECTS_FOR_AUDIT
        )

    def recentre_origin(self, links: LinkTable, tag: Tag, axis: int) -> None:
        """Recentre `axis` on the nearest anchor outside the site, once most anchors are outside.

        A minority of attackers cannot trigger this.
        """
        shift_um = Long(0)
        vote_balance = 0
        for link in tag.links:
            if self.selector.is_selected(links, tag, link):
                coordinate_um = (
                    links.anchors[link.anchor_index].position_um[axis] - tag.origin_um[axis]
                )
                offset_um = coordinate_um - self.centre_um[axis]
                is_outside = abs(offset_um) > self.recentre_threshold_um
                vote_balance += 1 if is_outside else -1
                if is_outside and (shift_um == 0 or abs(offset_um) < abs(shift_um)):
                    shift_um = offset_um
        if vote_balance <= 0:
            return
        tag.origin_um[axis] += shift_um
        if abs(shift_um) > self.limit_um:
            tag.motion.reset_state()
        else:
            tag.motion.position_m[axis] -= ratio(shift_um, MILLION)

    def predict_prior(self, tag: Tag) -> None:
        """Predict the track to the time of the fix, and use it as the solver's prior."""
        solver = self.solver
        motion = tag.motion
        elapsed_us = self.time_us - motion.time_us
        motion.time_us = self.time_us
        if motion.fix_count == 0 or elapsed_us > self.track_timeout_us:
            motion.reset_state()
            tag.is_tracked = False
            copy(solver.problem.prior_m, 0, self.centre_m, 0, 3)
            solver.selection_prior.track_radius_m = 0.0
            return
        elapsed_s = ratio(elapsed_us, MILLION)
        motion.predict_state(solver.problem.axis_count, elapsed_s)
        copy(solver.problem.prior_m, 0, motion.position_m, 0, 3)
        copy(solver.warm_velocity_mps, 0, motion.velocity_mps, 0, 3)
        solver.warm_inflation_m = min(motion.compute_sigma_m(), solver.problem.prior_sigma_m)
        solver.warm_inflation_mps = motion.speed_sigma_mps
        travel_m = norm(motion.velocity_mps) * elapsed_s
        solver.selection_prior.track_radius_m = (
            TRACK_SIGMAS * solver.warm_inflation_m + 2.0 * travel_m
        )
        solver.selection_prior.track_bonus = (
            CONFIRMED_TRACK_BONUS if tag.is_tracked else TENTATIVE_TRACK_BONUS
        )

    def load_measurement(
        self, measurement: AnchorMeasurement, link: Link, anchor: Anchor, origin_um: Longs
    ) -> None:
        measurement.range_m = ratio(clip_long(Long(link.range_mm) * 1000, self.limit_um), MILLION)
        measurement.inverse_sigma_ratio = 1.0
        measurement.has_rate = self.wavelength_um > 0 and link.doppler_mhz != UNKNOWN
        if measurement.has_rate:
            rate_umps = Long(link.doppler_mhz) * self.wavelength_um // 1000
            measurement.rate_mps = ratio(clip_long(rate_umps, MAX_SPEED_MMPS * 1000), MILLION)
            self.rate_count += 1
        extrapolation_us = clip_long(link.time_us - anchor.time_us, MAX_EXTRAPOLATION_US)
        for axis in range(3 if self.solver.problem.is_3d else 2):
            speed_mmps = clip_long(anchor.velocity_mmps[axis], MAX_SPEED_MMPS)
            coordinate_um = (
                anchor.position_um[axis] - origin_um[axis] + speed_mmps * extrapolation_us // 1000
            )
            measurement.anchor_m[axis] = ratio(clip_long(coordinate_um, self.limit_um), MILLION)
            if measurement.has_rate:
                measurement.anchor_mps[axis] = ratio(speed_mmps, 1000)

    def load_attack_prior(
        self, measurement: AnchorMeasurement, link: Link, anchor: Anchor, prior_ppm: int
    ) -> None:
        probability_ppm = max(
            link.attack_probability_ppm,
            anchor.attack_probability_ppm // 2,
            MIN_ATTACK_PROBABILITY_PPM,
        )
        if self.solver.is_auditing:
            probability_ppm = prior_ppm
        if link.has_alarm or probability_ppm > MAX_ATTACK_PROBABILITY_PPM:
            probability_ppm = MAX_ATTACK_PROBABILITY_PPM
        measurement.inlier_log_odds = log(ratio(MILLION - probability_ppm, probability_ppm))
        measurement.is_suspected = 2 * probability_ppm > MILLION

    def compensate_age(
        self, measurement: AnchorMeasurement, motion: MotionFilter, age_s: float, sigma_m: float
    ) -> None:
        """Shift the anchor by the tag's displacement, so the range is valid at the fix's time."""
        problem = self.solver.problem
        for axis in range(problem.axis_count):
            measurement.anchor_m[axis] += motion.velocity_mps[axis] * age_s
        measurement.inverse_sigma_ratio = min(problem.noise_m, 2.0 * sigma_m) / sigma_m
        measurement.inlier_log_odds += log(measurement.inverse_sigma_ratio)

    def complete_fix(self, io: Io, links: LinkTable, tag: Tag, age_us: Long) -> None:
        """Write the tag's estimate, publish the suspects, and update the state for the next fix."""
        solver = self.solver
        problem = solver.problem
        solution = solver.get_solution()
        has_velocity = (
            tag.motion.time_since_fix_s <= MAX_VELOCITY_INTERVAL_S
            or self.rate_count > problem.axis_count
        )
        if self.is_outdated:
            solver.status = Status.UNDERDETERMINED
        is_near_track = solver.selection_prior.is_near_track(problem, solution.position_m)
        tag.is_tracked = (
            solver.status == Status.OK
            or (solver.status == Status.UNCONVERGED and solver.is_conclusive())
            or (tag.is_tracked and is_near_track and problem.axis_count == solution.inlier_count)
        )
        if solution.inlier_count >= problem.axis_count:
            self.update_motion(tag)
        if solver.hypothesis_count > 0 and not self.is_outdated:
            if not solver.is_truncated or tag.is_tracked:
                self.noise.update_sigma(problem, solution)
            if self.noise.is_adaptive:
                self.selector.set_sigma(scaled(self.noise.sigma_m, 1000))
                if solver.status == Status.OK:
                    residual_m = compute_mean_residual_m(problem, solution)
                    tag.range_offset.update_offset(residual_m, problem.noise_m)
            if self.noise.is_implausible():
                solver.status = Status.INCONSISTENT
            elif not self.noise.is_underestimated():
                self.publish_suspects(io, links, tag, age_us)
        tag.last_fix_us = self.time_us
        self.write_estimate(tag, has_velocity)

    def update_motion(self, tag: Tag) -> None:
        problem = self.solver.problem
        solution = self.solver.get_solution()
        sigma_m = norm(solution.sigma_m, problem.axis_count) * 0.75
        tag.motion.update_position(problem, solution.position_m, sigma_m, tag.is_tracked)
        if self.rate_count > problem.axis_count:
            sigma_mps = problem.rate_noise_mps * sqrt(
                ratio(2 * problem.axis_count, self.rate_count)
            )
            tag.motion.update_velocity(problem.axis_count, solution.velocity_mps, sigma_mps)

    def publish_suspects(self, io: Io, links: LinkTable, tag: Tag, age_us: Long) -> None:
        for index in range(self.solver.problem.measurement_count):
            anchor = links.anchors[self.anchor_indices[index]]
            probability_ppm = int(
                scaled(self.solver.get_solution().attack_probabilities[index], MILLION)
            )
            probability_ppm = max(0, min(probability_ppm, MILLION))
            link = find_link(tag, self.anchor_indices[index])
            attack_ppm = probability_ppm
            if self.nlos.is_enabled and not link.has_alarm:
                attack_ppm = int(scaled(self.compute_attack_fraction(index), probability_ppm))
            publish_suspect(io, tag.estimate.subject, anchor.address, attack_ppm, age_us)
            if tag.is_tracked and link.anchor_index == self.anchor_indices[index]:
                decay_ppm = (links.prior_attack_probability_ppm - probability_ppm) // DECAY_DIVISOR
                link.attack_probability_ppm = probability_ppm + decay_ppm
                anchor.attack_probability_ppm += (
                    probability_ppm - anchor.attack_probability_ppm
                ) // 4

    def compute_attack_fraction(self, index: int) -> float:
        """Return the probability that measurement `index`, if it is an outlier, is not NLOS."""
        problem = self.solver.problem
        measurement = problem.measurements[index]
        position_m = self.solver.get_solution().position_m
        excess_m = measurement.range_m - problem.compute_distance_m(
            position_m, measurement.anchor_m
        )
        if measurement.has_rate and excess_m < 2.0 * problem.noise_m:
            return 1.0  # the range fits, so the outlier is its Doppler shift
        return self.nlos.compute_attack_fraction(excess_m)

    def write_estimate(self, tag: Tag, has_velocity: bool) -> None:
        problem = self.solver.problem
        solution = self.solver.get_solution()
        estimate = tag.estimate
        estimate.status = self.solver.status
        is_determined = solution.inlier_count >= problem.axis_count
        estimate.correlation_xy_ppm = UNKNOWN
        if is_determined:
            correlation_ppm = scaled(solution.correlation_xy, MILLION)
            estimate.correlation_xy_ppm = clip_long(correlation_ppm, MILLION - 100)
        for axis in range(problem.axis_count):
            coordinate_um = scaled(solution.position_m[axis], MILLION)
            estimate.position_um[axis] = tag.origin_um[axis] + coordinate_um
            estimate.sigma_um[axis] = (
                scaled(solution.sigma_m[axis], MILLION) if is_determined else UNKNOWN
            )
            estimate.velocity_umps[axis] = UNKNOWN
            if is_determined and has_velocity and tag.motion.fix_count > 1:
                estimate.velocity_umps[axis] = scaled(tag.motion.velocity_mps[axis], MILLION)
