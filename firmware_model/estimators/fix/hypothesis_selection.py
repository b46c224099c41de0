"""Merges the hypotheses into one solution, with a consistent covariance and a status."""

from dataclasses import dataclass, field

from firmware_model.estimators.common.vectors import Vector, create_zero_vector
from firmware_model.estimators.fix.problem import FixProblem, Hypothesis
from firmware_model.lang import Vec, exp, hypot, sqrt
from firmware_model.outputs import Status

# Too small to resolve a mirror ambiguity: it only selects the solution to report.
OUTSIDE_COST = 1.5
WRONG_SIDE_COST = 12.0
MIN_LOG_WEIGHT = -9.0
AMBIGUITY_THRESHOLD = 0.05
DISTINCT_SIGMAS = 4.0
MAX_DILUTION = 50.0  # position sigma over range sigma


@dataclass
class SelectionPrior:
    """Prior knowledge other than ranges. It weights hypotheses, and never moves them."""

    lower_m: Vector = field(default_factory=create_zero_vector)
    upper_m: Vector = field(default_factory=create_zero_vector)
    side_axis: int = 0
    side_sign: float = 0.0  # of the tags' side of the anchors, along that axis; 0 if unknown
    # Hypotheses within this radius of the problem's prior continue a track, and get the bonus.
    track_radius_m: float = 0.0
    track_bonus: float = 0.0

    def is_near_track(self, problem: FixProblem, position_m: Vec) -> bool:
        return problem.compute_distance_m(position_m, problem.prior_m) < self.track_radius_m

    def compute_log_weight(self, problem: FixProblem, position_m: Vec) -> float:
        log_weight = self.track_bonus if self.is_near_track(problem, position_m) else 0.0
        for axis in range(problem.axis_count):
            if not self.lower_m[axis] <= position_m[axis] <= self.upper_m[axis]:
                log_weight -= OUTSIDE_COST
                break
        if self.side_sign != 0.0:
            mean_offset_m = 0.0
            for index in range(problem.measurement_count):
                anchor_m = problem.measurements[index].anchor_m
                mean_offset_m += (
                    position_m[self.side_axis] - anchor_m[self.side_axis]
                ) / problem.measurement_count
            if mean_offset_m * self.side_sign < 0.0:
                log_weight -= WRONG_SIDE_COST
        return log_weight


def record_labels(problem: FixProblem, hypothesis: Hypothesis) -> None:
    hypothesis.inlier_count = 0
    hypothesis.new_outlier_count = 0
    for index in range(problem.measurement_count):
        measurement = problem.measurements[index]
        hypothesis.attack_probabilities[index] = measurement.attack_probability
        if measurement.attack_probability < 0.5:
            hypothesis.inlier_count += 1
        elif not measurement.is_suspected:
            hypothesis.new_outlier_count += 1


def has_same_labels(problem: FixProblem, first: Hypothesis, second: Hypothesis) -> bool:
    for index in range(problem.measurement_count):
        if abs(first.attack_probabilities[index] - second.attack_probabilities[index]) > 0.5:
            return False
    return True


def is_distinct(problem: FixProblem, solution: Hypothesis, candidate: Hypothesis) -> bool:
    for axis in range(problem.axis_count):
        delta_m = abs(candidate.position_m[axis] - solution.position_m[axis])
        if delta_m > DISTINCT_SIGMAS * min(solution.sigma_m[axis], candidate.sigma_m[axis]):
            return True
    return False


def merge_candidate(
    problem: FixProblem, solution: Hypothesis, candidate: Hypothesis, weight_fraction: float
) -> None:
    """Merge `candidate` into `solution`.

    A mirror solution only increases the covariance, because the midpoint is not a solution.
    """
    mixing_weight = 0.0 if has_same_labels(problem, solution, candidate) else weight_fraction
    offset_scale = sqrt(weight_fraction * (1.0 - mixing_weight))
    retained_correlation = solution.correlation_xy
    added_correlation = 1.0
    for axis in range(problem.axis_count):
        delta_m = candidate.position_m[axis] - solution.position_m[axis]
        sigma_m = hypot(solution.sigma_m[axis], offset_scale * delta_m)
        if axis < 2:
            retained_correlation *= solution.sigma_m[axis] / sigma_m
            added_correlation *= offset_scale * delta_m / sigma_m
        solution.sigma_m[axis] = sigma_m
        solution.position_m[axis] += mixing_weight * delta_m
        solution.velocity_mps[axis] += mixing_weight * (
            candidate.velocity_mps[axis] - solution.velocity_mps[axis]
        )
    solution.correlation_xy = retained_correlation + added_correlation
    for index in range(problem.measurement_count):
        solution.attack_probabilities[index] += weight_fraction * (
            candidate.attack_probabilities[index] - solution.attack_probabilities[index]
        )


def merge_hypotheses(
    problem: FixProblem, hypotheses: list[Hypothesis], count: int, best_index: int
) -> bool:
    """Merge all hypotheses into the best by weight, and return whether the fix is ambiguous."""
    solution = hypotheses[best_index]
    total_weight = 1.0
    distinct_weight = 0.0
    for index in range(count):
        candidate = hypotheses[index]
        relative_log_weight = candidate.log_weight - solution.log_weight
        if index != best_index and relative_log_weight > MIN_LOG_WEIGHT:
            weight = exp(relative_log_weight)
            total_weight += weight
            if is_distinct(problem, solution, candidate):
                distinct_weight += weight
            merge_candidate(problem, solution, candidate, weight / total_weight)
    return distinct_weight > AMBIGUITY_THRESHOLD * total_weight


def determine_status(problem: FixProblem, solution: Hypothesis, is_ambiguous: bool) -> Status:
    """Return the status of a fix that ran to completion."""
    if solution.inlier_count <= problem.axis_count:
        return Status.INCONSISTENT if solution.new_outlier_count > 0 else Status.UNDERDETERMINED
    if 2 * solution.inlier_count < problem.measurement_count:
        return Status.INCONSISTENT
    if is_ambiguous:
        return Status.AMBIGUOUS
    for axis in range(problem.axis_count):
        if solution.sigma_m[axis] > MAX_DILUTION * problem.noise_m:
            return Status.UNDERDETERMINED
    return Status.OK if solution.has_converged else Status.UNCONVERGED
