"""One tag's extended Kalman filter, updated sequentially with each range.

The states are the position, the velocity, an offset and a scale error common to all ranges, and two
biases per link. A range is the scaled distance, plus the offset and the biases.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.common.constants import MILLION, NEVER_US
from firmware_model.estimators.common.vectors import Vector, create_zero_vector
from firmware_model.estimators.fix.problem import AnchorMeasurement, FixProblem, clip_magnitude
from firmware_model.estimators.track.adaptive_noise import (
    ProcessNoiseEstimator,
    RangeNoiseEstimator,
)
from firmware_model.estimators.track.biases import LinkBias
from firmware_model.estimators.track.gaussian import (
    Q22,
    RANGE_SIGMA,
    RANGE_VARIANCE,
    Gaussian,
    compute_clamped_square,
)
from firmware_model.estimators.track.tuning import Tuning
from firmware_model.lang import Long, Vec, dot, hypot, ratio, sqrt

# Bounds that keep every sum of variances within the fixed-point format.
MAX_MOTION_VARIANCE = 80.0
MAX_HEIGHT_VARIANCE = 4.0  # height is unobservable in the anchors' plane
MAX_NOISE_SIGMA = 2.0
MAX_SCALE_DERIVATIVE = 30.0

GATE_SIGMAS = 20.0
INITIAL_VARIANCE = 100 * RANGE_VARIANCE
INITIAL_SPEED_SIGMA_MPS = 1.5
VERTICAL_NOISE_FRACTION = 0.05  # of the horizontal process noise
CURVATURE_WEIGHT = 0.3
MAX_MANOEUVRE_MPS = 4.0  # the maximum velocity change, in addition to a reversal


@dataclass
class RangeFilter:
    belief: Gaussian
    link_biases: list[LinkBias]
    noise: RangeNoiseEstimator
    process_noise: ProcessNoiseEstimator
    axis_count: int
    time_us: Long = NEVER_US  # of the state
    offset_variance: Q22 = 0.0  # of the prior
    # At the time of the current range.
    position_m: Vector = field(default_factory=create_zero_vector)
    is_healthy: bool = True
    calibrated_us: Long = NEVER_US  # when a range last updated the offset and scale
    decayed_us: Long = NEVER_US

    # Of the latest measurement: its innovation in sigmas, and the fraction left after the update.
    normalized_innovation: float = 0.0
    residual_fraction: float = 1.0
    manoeuvre_innovation_m: float = 0.0  # the latest nominal link's innovation, if it was large
    glitch_until_us: Long = NEVER_US

    def reset_calibration(self, tuning: Tuning) -> None:
        offset_index = 2 * self.axis_count
        self.belief.size = 0
        self.offset_variance = RANGE_VARIANCE * tuning.offset_sigma * tuning.offset_sigma
        self.belief.reset_state(offset_index, 0.0, self.offset_variance)
        self.belief.reset_state(offset_index + 1, 0.0, RANGE_VARIANCE)
        for link_bias in self.link_biases:
            link_bias.predicted_us = NEVER_US

    def decay_calibration(self, tuning: Tuning) -> None:
        """Decay the offset and scale, since linearization bias would accumulate over hours."""
        if self.calibrated_us - self.decayed_us < MILLION:
            return
        self.decayed_us = self.calibrated_us
        decay_factor: Q22 = 1.0 - 1.0 / tuning.calibration_time_constant_s
        self.belief.decay_state(2 * self.axis_count, decay_factor, self.offset_variance)
        self.belief.decay_state(2 * self.axis_count + 1, decay_factor, RANGE_VARIANCE)

    def reset_motion(
        self, tuning: Tuning, time_us: Long, position_m: Vec, velocity_mps: Vec
    ) -> None:
        self.time_us = time_us
        self.is_healthy = True
        self.process_noise.density_m2ps3 = max(
            self.process_noise.density_m2ps3, tuning.process_noise_m2ps3
        )
        speed_variance = compute_clamped_square(INITIAL_SPEED_SIGMA_MPS / self.belief.unit_m)
        self.position_m[2] = position_m[2]
        for axis in range(self.axis_count):
            self.belief.reset_state(axis, position_m[axis], INITIAL_VARIANCE)
            self.belief.reset_state(self.axis_count + axis, velocity_mps[axis], speed_variance)
        for link_bias in self.link_biases:
            link_bias.is_gated = False

    def predict_state(self, time_us: Long) -> None:
        if time_us <= self.time_us:
            return
        belief = self.belief
        elapsed_s: Q22 = ratio(time_us - self.time_us, MILLION)
        self.time_us = time_us
        max_variance: Q22 = MAX_MOTION_VARIANCE / max(elapsed_s * elapsed_s, 1.0)
        belief.limit_trace(self.axis_count, self.axis_count, max_variance)
        noise_density = self.process_noise.density_m2ps3 / belief.unit_m / belief.unit_m
        noise_density = min(noise_density, max_variance / max(elapsed_s, 0.1))
        for axis in range(self.axis_count):
            velocity_index = self.axis_count + axis
            belief.integrate_rate(axis, velocity_index, elapsed_s)
            velocity_variance: Q22 = noise_density * elapsed_s
            if axis == 2:
                velocity_variance *= VERTICAL_NOISE_FRACTION
            cross_covariance: Q22 = 0.5 * elapsed_s * velocity_variance
            belief.covariance[velocity_index][velocity_index] += velocity_variance
            belief.covariance[axis][velocity_index] += cross_covariance
            belief.covariance[velocity_index][axis] += cross_covariance
            belief.covariance[axis][axis] += 2 / 3 * elapsed_s * cross_covariance
        belief.limit_trace(2, self.axis_count - 2, MAX_HEIGHT_VARIANCE)
        belief.limit_trace(0, self.axis_count, MAX_MOTION_VARIANCE)

    def fuse_range(
        self,
        tuning: Tuning,
        problem: FixProblem,
        measurement: AnchorMeasurement,
        link_bias: LinkBias,
        time_us: Long,
    ) -> None:
        belief = self.belief
        gap_us = min(max(self.time_us - link_bias.predicted_us, 10_000), MILLION)
        link_bias.predict_biases(tuning, belief, self.time_us)
        noise_sigma = self.linearize_range(problem, measurement, time_us)

        offset_index = 2 * self.axis_count
        scale_derivative = min(measurement.distance_m * tuning.scale_per_m, MAX_SCALE_DERIVATIVE)
        belief.add_derivative(offset_index, 1.0)
        belief.add_derivative(offset_index + 1, scale_derivative)
        innovation_m = (
            measurement.residual_m
            - belief.mean[offset_index]
            - belief.mean[offset_index + 1] * scale_derivative
        )
        is_nominal = (
            abs(link_bias.postfit_residual_m) < belief.unit_m and abs(link_bias.anomaly_score) < 2.0
        )
        link_bias.update_anomaly_score(
            innovation_m, sqrt(belief.compute_predicted_variance()), belief.unit_m
        )
        for bias_index in range(2):
            belief.add_derivative(link_bias.state_index + bias_index, 1.0)
            innovation_m -= belief.mean[link_bias.state_index + bias_index]

        # Offset and scale are unobservable while the tag is stationary. Jitter in the Jacobian
        # would still update them, and they would drift with the position.
        if link_bias.detect_stationary(measurement.distance_m, belief.unit_m, self.time_us):
            belief.first_frozen_index = offset_index
        else:
            self.calibrated_us = self.time_us
        # NLOS never shortens a range, so other links' biases must not absorb a short one.
        is_excluded = (
            measurement.is_suspected and link_bias.anomaly_score < -tuning.exclusion_threshold
        )
        self.normalized_innovation, self.residual_fraction = 0.0, 1.0
        link_bias.is_gated = is_excluded or not self.apply_robust_update(
            tuning, innovation_m, noise_sigma
        )
        link_bias.postfit_residual_m = innovation_m * self.residual_fraction
        if is_nominal:
            self.detect_manoeuvre(tuning, abs(innovation_m), gap_us)
        if not link_bias.is_gated:
            self.noise.update_scale(self.normalized_innovation, self.residual_fraction)
            link_bias.update_prior(tuning, belief)
            self.update_offset_prior(tuning)

    def linearize_range(
        self, problem: FixProblem, measurement: AnchorMeasurement, time_us: Long
    ) -> float:
        """Start a range measurement with its position and velocity Jacobian; return its sigma.

        A late range is compared with the tag's position at `time_us`, when it was measured.
        """
        belief = self.belief
        latency_s: Q22 = ratio(self.time_us - time_us, MILLION)
        for axis in range(self.axis_count):
            self.position_m[axis] = (
                belief.mean[axis] - belief.mean[self.axis_count + axis] * latency_s
            )
        problem.compute_residual(measurement, self.position_m)

        belief.begin_measurement()
        for axis in range(self.axis_count):
            belief.add_derivative(axis, -measurement.direction[axis])
        # Linearization error: the circle departs from its tangent over the position uncertainty.
        tangential_variance = max(
            belief.compute_trace(0, self.axis_count) - belief.compute_predicted_variance(), 0.0
        )
        curvature_sigma = (
            CURVATURE_WEIGHT
            * tangential_variance
            / (measurement.distance_m / belief.unit_m + RANGE_SIGMA)
        )
        latency_sigma = 0.0
        if latency_s > 0.0:
            latency_sigma = (
                latency_s * sqrt(self.process_noise.density_m2ps3 * latency_s / 3) / belief.unit_m
            )
            for axis in range(self.axis_count):
                belief.add_derivative(
                    self.axis_count + axis, measurement.direction[axis] * latency_s
                )
        return min(hypot(RANGE_SIGMA, curvature_sigma, latency_sigma), MAX_NOISE_SIGMA)

    def update_offset_prior(self, tuning: Tuning) -> None:
        """Update the offset's heavy-tailed prior: it is small in most radios, and large in a
        few.
        """
        belief = self.belief
        offset_index = 2 * self.axis_count
        target_variance = belief.compute_student_variance(
            offset_index, tuning.offset_sigma, tuning.offset_dof, belief.mean[offset_index]
        )
        self.offset_variance = belief.replace_prior(
            offset_index, self.offset_variance, target_variance
        )

    def fuse_rate(
        self, tuning: Tuning, problem: FixProblem, measurement: AnchorMeasurement
    ) -> None:
        """Fuse the Doppler shift of the range that was just fused."""
        self.belief.begin_measurement()
        innovation_mps = measurement.rate_mps - dot(measurement.anchor_mps, measurement.direction)
        for axis in range(self.axis_count):
            self.belief.add_derivative(self.axis_count + axis, -measurement.direction[axis])
            innovation_mps += self.belief.mean[self.axis_count + axis] * measurement.direction[axis]
        noise_sigma = problem.rate_noise_mps / self.belief.unit_m
        if noise_sigma < MAX_NOISE_SIGMA:
            self.apply_robust_update(tuning, innovation_mps, max(noise_sigma, 0.1 * RANGE_SIGMA))

    def apply_robust_update(self, tuning: Tuning, innovation: float, noise_sigma: Q22) -> bool:
        """Apply an update with a Student's t weight. Return False if `innovation` is gated out."""
        belief = self.belief
        predicted_variance = belief.compute_predicted_variance()
        noise_variance: Q22 = noise_sigma * noise_sigma
        if not predicted_variance > -0.5 * noise_variance:
            self.is_healthy = False
            return False
        sigma_m = sqrt(predicted_variance + noise_variance) * belief.unit_m
        self.normalized_innovation = clip_magnitude(innovation, GATE_SIGMAS * sigma_m) / sigma_m
        if abs(innovation) > GATE_SIGMAS * sigma_m:
            return False
        inflation = max(
            (tuning.range_dof + self.normalized_innovation * self.normalized_innovation)
            / (tuning.range_dof + 1.0),
            1.0,
        )
        variance: Q22 = predicted_variance + min(noise_variance * inflation, MAX_MOTION_VARIANCE)
        belief.apply_measurement(innovation, variance)
        self.residual_fraction = 1.0 - predicted_variance / variance
        vx_covariance = belief.cross_covariance[self.axis_count]
        vy_covariance = belief.cross_covariance[self.axis_count + 1]
        self.process_noise.correction[0] += vx_covariance / variance * innovation
        self.process_noise.correction[1] += vy_covariance / variance * innovation
        expected_mps = hypot(vx_covariance, vy_covariance) / sqrt(variance) * belief.unit_m
        self.process_noise.correction_sigma = hypot(
            self.process_noise.correction_sigma, expected_mps
        )
        return True

    def detect_manoeuvre(self, tuning: Tuning, innovation_m: float, gap_us: Long) -> None:
        """Inflate the covariance after a manoeuvre, which would otherwise appear as link
        outliers.
        """
        belief = self.belief
        gap_s = ratio(gap_us, MILLION)
        speed_mps = hypot(belief.mean[self.axis_count], belief.mean[self.axis_count + 1])
        if innovation_m > (2.0 * speed_mps + MAX_MANOEUVRE_MPS) * gap_s + belief.unit_m:
            self.glitch_until_us = self.time_us + gap_us // 2  # too large for any manoeuvre
        previous_innovation_m = self.manoeuvre_innovation_m
        self.manoeuvre_innovation_m = (
            innovation_m if abs(self.normalized_innovation) > tuning.manoeuvre_sigmas else 0.0
        )
        position_error = min(previous_innovation_m, self.manoeuvre_innovation_m) / belief.unit_m
        if position_error > 0.0 and self.time_us > self.glitch_until_us:
            for axis in range(self.axis_count):
                belief.apply_variance_floor(axis, compute_clamped_square(position_error))
                belief.apply_variance_floor(
                    self.axis_count + axis, compute_clamped_square(position_error / max(gap_s, 0.2))
                )
