"""VMP's nuisance parameters: the attack's rate, mean and variance, and the anchors' errors."""

from dataclasses import dataclass, field

from firmware_model.estimators.common.vectors import Vector, create_zero_vector
from firmware_model.estimators.fix.problem import (
    AnchorMeasurement,
    FixProblem,
    Hypothesis,
    clip_magnitude,
    compute_half_square,
    normalize_residual,
)
from firmware_model.lang import dot, exp, hypot, log, norm, sqrt

PRIOR_PSEUDO_COUNT = 10.0  # the weight of the prior rate, in labels
MAX_ATTACK_SIGMAS = 4.0  # larger attack residuals are clamped


def compute_digamma(value: float) -> float:
    """Approximate the digamma function, to within 0.01 for any positive `value`."""
    shifted = value + 0.5
    return log(shifted) + 0.033 / shifted / shifted - 1.0 / value


@dataclass
class AttackBelief:
    """A Beta for the rate, a Gaussian for the mean, and a Gamma for the precision."""

    prior_rate: float
    prior_log_odds: float  # of a range being an inlier
    prior_mean_sigma_ratio: float  # the mean's prior sigma over the attack's sigma
    prior_shape: float

    rate: float = 0.0
    mean_m: float = 0.0
    mean_sigma_m: float = 0.0
    sigma_m: float = 1.0
    log_odds_shift: float = 0.0  # added to each anchor's inlier log odds, from the estimated rate

    # Sufficient statistics of this iteration. Residuals are from `mean_m`, in units of `sigma_m`.
    label_count: int = 0
    expected_attackers: float = 0.0
    residual_sum: float = 0.0
    squared_residual_sum: float = 0.0

    total_sigma_m: float = 1.0
    inverse_sigma_ratio: float = 0.0
    log_peak: float = 0.0

    def reset_belief(self, problem: FixProblem) -> None:
        self.mean_m = problem.attack_mean_m
        self.sigma_m = problem.attack_sigma_m
        self.total_sigma_m = hypot(self.sigma_m, problem.noise_m)
        self.clear_statistics()

    def clear_statistics(self) -> None:
        self.label_count = 0
        self.expected_attackers = 0.0
        self.residual_sum = 0.0
        self.squared_residual_sum = 0.0

    def accumulate_label(self, normalized_residual: float, attack_probability: float) -> None:
        self.label_count += 1
        self.expected_attackers += attack_probability
        self.residual_sum += attack_probability * normalized_residual
        self.squared_residual_sum += attack_probability * normalized_residual * normalized_residual

    def update_belief(self, problem: FixProblem) -> None:
        """Update the three beliefs from the labels accumulated since the last call."""
        expected_attackers = self.expected_attackers
        attack_count = PRIOR_PSEUDO_COUNT * self.prior_rate + expected_attackers
        total_count = PRIOR_PSEUDO_COUNT + self.label_count
        self.rate = attack_count / total_count
        self.log_odds_shift = (
            compute_digamma(total_count - attack_count)
            - compute_digamma(attack_count)
            - self.prior_log_odds
        )

        prior_sigma_m = self.prior_mean_sigma_ratio * problem.attack_sigma_m
        sigma_ratio = prior_sigma_m / self.total_sigma_m
        precision = 1.0 + expected_attackers * sigma_ratio * sigma_ratio
        prior_residual = (problem.attack_mean_m - self.mean_m) / self.total_sigma_m
        shift = (prior_residual + self.residual_sum * sigma_ratio * sigma_ratio) / precision
        self.mean_m += shift * self.total_sigma_m
        self.mean_sigma_m = prior_sigma_m / sqrt(precision)

        scatter = self.squared_residual_sum - shift * (
            2.0 * self.residual_sum - expected_attackers * shift
        )
        scatter = max(scatter, 0.0) + expected_attackers * sigma_ratio * sigma_ratio / precision
        scale = self.sigma_m / problem.attack_sigma_m
        shape = self.prior_shape + 0.5 * expected_attackers
        variance = (self.prior_shape + 0.5 * scatter * scale * scale) / shape
        self.sigma_m = problem.attack_sigma_m * sqrt(min(variance, 25.0))
        self.clear_statistics()

    def prepare_labelling(self, inlier_sigma_m: float, added_sigma_m: float) -> None:
        """Precompute the labelling terms. `added_sigma_m` is the noise on top of an attack."""
        self.total_sigma_m = hypot(self.sigma_m, added_sigma_m)
        self.inverse_sigma_ratio = inlier_sigma_m / self.total_sigma_m
        uncertainty_cost = (
            compute_half_square(self.mean_sigma_m / self.total_sigma_m) + 0.25 / self.prior_shape
        )
        self.log_peak = (
            log(inlier_sigma_m) - log(self.total_sigma_m) - uncertainty_cost - self.log_odds_shift
        )

    def label_measurement(self, measurement: AnchorMeasurement, uncertainty_cost: float) -> None:
        """Set the attack probability and weights of `measurement`.

        `uncertainty_cost` is half the predicted range's variance, divided by the noise variance.
        """
        normalized_residual = self.compute_attack_residual(measurement)
        log_inlier = (
            measurement.inlier_log_odds
            - compute_half_square(measurement.normalized_residual)
            - uncertainty_cost
        )
        log_attack = self.log_peak - compute_half_square(normalized_residual)
        log_attack -= uncertainty_cost * self.inverse_sigma_ratio * self.inverse_sigma_ratio
        measurement.log_scale = max(log_inlier, log_attack)
        likelihood_ratio = exp(-abs(log_inlier - log_attack))
        measurement.scaled_likelihood = 1.0 + likelihood_ratio
        self.apply_label(
            measurement,
            (likelihood_ratio if log_inlier > log_attack else 1.0) / measurement.scaled_likelihood,
        )
        self.accumulate_label(normalized_residual, measurement.attack_probability)

    def compute_attack_residual(self, measurement: AnchorMeasurement) -> float:
        """Return the normalized residual of `measurement` under the attack distribution."""
        return (
            clip_magnitude(
                measurement.residual_m - self.mean_m, MAX_ATTACK_SIGMAS * self.total_sigma_m
            )
            / self.total_sigma_m
        )

    def apply_label(self, measurement: AnchorMeasurement, attack_probability: float) -> None:
        """Compute the message from a range to its two nodes' positions, given its label."""
        inlier_weight = (1.0 - attack_probability) * measurement.inverse_sigma_ratio
        attack_weight = attack_probability * self.inverse_sigma_ratio
        measurement.attack_probability = attack_probability
        measurement.weight = (
            inlier_weight * measurement.inverse_sigma_ratio
            + attack_weight * self.inverse_sigma_ratio
        )
        measurement.weighted_residual = (
            inlier_weight * measurement.normalized_residual
            + attack_weight * self.compute_attack_residual(measurement)
        )


@dataclass
class AnchorCorrection:
    """Corrections to an anchor's reported position and velocity, and its CFO."""

    position_m: Vector = field(default_factory=create_zero_vector)
    velocity_mps: Vector = field(default_factory=create_zero_vector)
    cfo_mps: float = 0.0


@dataclass
class AnchorBeliefs:
    corrections: list[AnchorCorrection]  # by measurement
    # The fractions of a Doppler residual's variance due to these two errors.
    velocity_variance_fraction: float
    cfo_variance_fraction: float
    tangential_mps: Vector = field(default_factory=create_zero_vector)

    def update_correction(self, problem: FixProblem, index: int, solution: Hypothesis) -> None:
        """Attribute part of the residuals at `solution` to the anchor at `index`."""
        measurement = problem.measurements[index]
        correction = self.corrections[index]
        sigma_ratio = problem.anchor_sigma_m / problem.noise_m
        radial_m = (
            (1.0 - solution.attack_probabilities[index])
            * sigma_ratio
            * sigma_ratio
            * measurement.residual_m
        )
        correction.cfo_mps = 0.0
        for axis in range(3):
            correction.position_m[axis] = radial_m * measurement.direction[axis]
            correction.velocity_mps[axis] = 0.0
        if measurement.has_rate:
            self.apply_rate_correction(problem, measurement, correction, solution)

    def apply_rate_correction(
        self,
        problem: FixProblem,
        measurement: AnchorMeasurement,
        correction: AnchorCorrection,
        solution: Hypothesis,
    ) -> None:
        """Apply the Doppler residual, which includes bearing error and so shifts the anchor too."""
        tangential_mps = self.tangential_mps
        for axis in range(3):
            tangential_mps[axis] = measurement.anchor_mps[axis] - solution.velocity_mps[axis]
        radial_mps = dot(tangential_mps, measurement.direction)
        angle = problem.anchor_sigma_m / hypot(measurement.distance_m, problem.anchor_sigma_m)
        for axis in range(3):
            tangential_mps[axis] = angle * (
                tangential_mps[axis] - radial_mps * measurement.direction[axis]
            )
        sigma_mps = hypot(problem.rate_noise_mps, norm(tangential_mps))
        normalized_residual = normalize_residual(
            measurement.rate_mps - solution.cfo_mps - radial_mps, sigma_mps
        )
        anchor_residual_mps = (
            normalized_residual * problem.rate_noise_mps * (problem.rate_noise_mps / sigma_mps)
        )
        correction.cfo_mps = self.cfo_variance_fraction * anchor_residual_mps
        for axis in range(3):
            normalized_tangential = tangential_mps[axis] / sigma_mps
            correction.position_m[axis] += (
                normalized_residual * normalized_tangential * problem.anchor_sigma_m
            )
            correction.velocity_mps[axis] = (
                self.velocity_variance_fraction * anchor_residual_mps * measurement.direction[axis]
            )
