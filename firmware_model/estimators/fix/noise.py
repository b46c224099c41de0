"""The noise of an inlier range: configured, or estimated from the residuals of fixes."""

from dataclasses import dataclass

from firmware_model.estimators.fix.problem import FixProblem, Hypothesis, normalize_residual
from firmware_model.lang import sqrt

WARM_UP_FIXES = 6  # each of which replaces the estimate
SETTLING_FIXES = 48
# Afterwards the estimate grows at most as time to the power 3/8, slower than a ramp attack.
STEADY_STATE_GAIN = 0.25
MAX_VARIANCE_RATIO = 4.0
MIN_VARIANCE_RATIO = 0.1
FAILURES_BEFORE_RESET = 5
MAX_FIX_COUNT = 4000
MAX_PENALTY = 10
PENALTY_STEP = 2


@dataclass
class NoiseEstimator:
    sigma_m: float
    is_adaptive: bool
    min_sigma_m: float
    max_sigma_m: float
    fix_count: int = 0
    failure_count: int = 0  # consecutive fixes in which most ranges were outliers
    penalty: int = 0  # rises when sigma is doubled or reaches its maximum, and falls with each fit

    def is_implausible(self) -> bool:
        """Return whether recent residuals exceed the noise or its bound, so a fit is chance."""
        return self.penalty > 0

    def set_sigma(self, sigma_m: float) -> None:
        self.sigma_m = min(max(sigma_m, self.min_sigma_m), self.max_sigma_m)
        step = PENALTY_STEP if self.fix_count == 0 or sigma_m >= self.max_sigma_m else -1
        self.penalty = max(0, min(self.penalty + step, MAX_PENALTY))

    def is_underestimated(self) -> bool:
        """Return whether the last fix's outliers are attributed to too low a sigma, not to
        attacks.
        """
        return self.failure_count > 0 and self.fix_count == 0

    def update_sigma(self, problem: FixProblem, solution: Hypothesis) -> None:
        if not self.is_adaptive or problem.measurement_count <= problem.axis_count:
            return
        if (
            solution.inlier_count <= problem.axis_count
            or 2 * solution.inlier_count <= problem.measurement_count
        ):
            self.failure_count += 1
            if self.fix_count < WARM_UP_FIXES or self.failure_count >= FAILURES_BEFORE_RESET:
                self.fix_count = 0
                self.set_sigma(2.0 * self.sigma_m)
            return
        self.failure_count = 0
        self.fix_count = min(self.fix_count + 1, MAX_FIX_COUNT)
        gain = 1.0 / max(self.fix_count - WARM_UP_FIXES, 1)
        if self.fix_count > SETTLING_FIXES:
            gain *= STEADY_STATE_GAIN
        ratio = min(
            max(compute_variance_ratio(problem, solution), MIN_VARIANCE_RATIO), MAX_VARIANCE_RATIO
        )
        self.set_sigma(self.sigma_m * sqrt(1.0 + gain * (ratio - 1.0)))


def compute_variance_ratio(problem: FixProblem, solution: Hypothesis) -> float:
    """Return the ratio of the inlier residuals' variance to the assumed variance."""
    sum_of_squares = 0.0
    for index in range(problem.measurement_count):
        if solution.attack_probabilities[index] < 0.5:
            measurement = problem.measurements[index]
            distance_m = problem.compute_distance_m(solution.position_m, measurement.anchor_m)
            normalized_residual = normalize_residual(
                (measurement.range_m - distance_m) * measurement.inverse_sigma_ratio,
                problem.noise_m,
            )
            sum_of_squares += normalized_residual * normalized_residual
    return sum_of_squares / (solution.inlier_count - problem.axis_count)


def compute_mean_residual_m(problem: FixProblem, solution: Hypothesis) -> float:
    """Return the mean residual of the inliers."""
    sum_m = 0.0
    for index in range(problem.measurement_count):
        if solution.attack_probabilities[index] < 0.5:
            measurement = problem.measurements[index]
            distance_m = problem.compute_distance_m(solution.position_m, measurement.anchor_m)
            sum_m += measurement.range_m - distance_m
    return sum_m / solution.inlier_count
