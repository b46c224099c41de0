"""Initial points for refinement: intersections of range circles or spheres, and reflections."""

from dataclasses import dataclass, field

from firmware_model.estimators.common.constants import NO_INDEX
from firmware_model.estimators.common.vectors import Vector, create_zero_vector
from firmware_model.estimators.fix.normal_equations import NormalEquations, create_normal_equations
from firmware_model.estimators.fix.problem import (
    AnchorMeasurement,
    FixProblem,
    Hypothesis,
    clip_magnitude,
    compute_half_square,
)
from firmware_model.lang import copy, dot, log, norm, sqrt

MAX_INITIAL_POINTS = 6
RESIDUAL_SIGMA_RATIO = 1.7  # of inlier residuals at an intersection, in noise sigmas
MIN_SIGMA_FRACTION = 0.00003  # of `limit_m`: the resolution of q16 directions
COST_MARGIN = 6.0  # in log likelihood; candidates further from the best are dropped
MIN_LOG_SIGMA_RATIO = 2.5  # below this log(attack sigma / sigma), attacks often resemble noise
FALSE_INLIER_MARGIN = 3
UNUSED_COST = 1000.0  # marks an empty candidate


@dataclass
class InitialPoint:
    position_m: Vector = field(default_factory=create_zero_vector)
    cost: float = UNUSED_COST
    is_conclusive: bool = False
    is_tried: bool = False


def compute_triangle_leg(hypotenuse_m: float, leg_m: float) -> float:
    if hypotenuse_m <= abs(leg_m):
        return 0.0
    return sqrt(hypotenuse_m - leg_m) * sqrt(hypotenuse_m + leg_m)


def intersect_circles(
    baseline_m: float, first_radius_m: float, second_radius_m: float
) -> tuple[float, float]:
    """Return the circles' intersection, along and perpendicular to the baseline.

    Both coordinates are relative to the first circle's centre.
    """
    axial_m = 0.5 * (
        baseline_m
        + clip_magnitude(first_radius_m - second_radius_m, baseline_m)
        / baseline_m
        * (first_radius_m + second_radius_m)
    )
    return axial_m, compute_triangle_leg(first_radius_m, axial_m)


def get_subset_start(subset_index: int, count: int, stride: int, size: int) -> int:
    """Return the first index of a subset of `size` anchors that are `stride` apart.

    Subsets are ordered so that disjoint ones come first.
    """
    run_length = stride if count % stride == 0 else 1
    run_count = count // run_length
    first_run = subset_index // run_length * size
    if run_count % size == 0:
        first_run += first_run // run_count
    return first_run * run_length + subset_index % run_length


@dataclass
class InitialPointSearch:
    """Intersects minimal subsets of ranges, and keeps the points that best fit all ranges."""

    candidates: list[InitialPoint] = field(
        default_factory=lambda: [InitialPoint() for _ in range(MAX_INITIAL_POINTS)]
    )
    attempt_count: int = 0
    max_attempts: int = 0
    rotation: int = 0  # varies the first anchor, so that truncated searches cover different subsets
    best_cost: float = UNUSED_COST
    sigma_m: float = 1.0
    point_m: Vector = field(default_factory=create_zero_vector)
    centre_m: Vector = field(default_factory=create_zero_vector)
    baseline: Vector = field(default_factory=create_zero_vector)
    lateral_axis: Vector = field(default_factory=create_zero_vector)
    normal_axis: Vector = field(default_factory=create_zero_vector)
    equations: NormalEquations = field(default_factory=lambda: create_normal_equations(3))

    def start_search(self, problem: FixProblem) -> None:
        self.attempt_count = 0
        self.best_cost = UNUSED_COST
        for candidate in self.candidates:
            candidate.cost = UNUSED_COST
            candidate.is_tried = True
        stride_count = max(
            1, min(problem.axis_count, problem.measurement_count // problem.axis_count)
        )
        self.max_attempts = (
            stride_count * problem.measurement_count
            if problem.measurement_count >= problem.axis_count
            else 0
        )

    def set_gates(self, problem: FixProblem) -> None:
        self.sigma_m = max(
            RESIDUAL_SIGMA_RATIO * problem.noise_m, MIN_SIGMA_FRACTION * problem.limit_m
        )
        log_sigma_ratio = log(problem.attack_sigma_m + self.sigma_m) - log(self.sigma_m)
        problem.false_inlier_margin = (
            FALSE_INLIER_MARGIN if log_sigma_ratio < MIN_LOG_SIGMA_RATIO else 0
        )
        for index in range(problem.measurement_count):
            measurement = problem.measurements[index]
            measurement.outlier_cost = max(measurement.inlier_log_odds + log_sigma_ratio, 0.2)
            measurement.gate_m = (
                sqrt(2.0 * measurement.outlier_cost)
                * self.sigma_m
                / measurement.inverse_sigma_ratio
            )

    def try_next_subset(self, problem: FixProblem) -> None:
        """Intersect the next subset of ranges, and score the resulting points."""
        count = problem.measurement_count
        # Anchors are often numbered around a perimeter, so the circles of two that are a quarter of
        # it apart intersect at about a right angle.
        stride = max(count // (2 * problem.axis_count), 1)
        first_index = self.rotation + get_subset_start(
            self.attempt_count % count, count, stride, problem.axis_count
        )
        stride += self.attempt_count // count
        first_measurement = problem.measurements[first_index % count]
        second_measurement = problem.measurements[(first_index + stride) % count]
        if problem.axis_count == 2:
            perpendicular_m = self.intersect_two_ranges(
                problem, first_measurement, second_measurement
            )
        else:
            third_measurement = problem.measurements[(first_index + 2 * stride) % count]
            perpendicular_m = self.intersect_three_ranges(
                problem, first_measurement, second_measurement, third_measurement
            )
        self.attempt_count += 1
        for _ in range(2 if perpendicular_m > 0.0 else 1):
            for axis in range(problem.axis_count):
                coordinate_m = self.centre_m[axis] + perpendicular_m * self.normal_axis[axis]
                self.point_m[axis] = clip_magnitude(coordinate_m, problem.limit_m)
            self.score_point(problem)
            perpendicular_m = -perpendicular_m

    def intersect_two_ranges(
        self,
        problem: FixProblem,
        first_measurement: AnchorMeasurement,
        second_measurement: AnchorMeasurement,
    ) -> float:
        """Set `centre_m` and `normal_axis`, and return the intersections' distance along it."""
        height_m = problem.prior_m[2]
        copy(self.point_m, 0, second_measurement.anchor_m, 0, 2)
        self.point_m[2] = first_measurement.anchor_m[2]
        baseline_m = problem.compute_direction(
            first_measurement.anchor_m, self.point_m, self.baseline
        )
        self.point_m[2] = height_m
        axial_m, perpendicular_m = intersect_circles(
            baseline_m,
            compute_triangle_leg(
                first_measurement.range_m, first_measurement.anchor_m[2] - height_m
            ),
            compute_triangle_leg(
                second_measurement.range_m, second_measurement.anchor_m[2] - height_m
            ),
        )
        for axis in range(2):
            self.centre_m[axis] = first_measurement.anchor_m[axis] + axial_m * self.baseline[axis]
        self.normal_axis[0] = -self.baseline[1]
        self.normal_axis[1] = self.baseline[0]
        return perpendicular_m

    def intersect_three_ranges(
        self,
        problem: FixProblem,
        first_measurement: AnchorMeasurement,
        second_measurement: AnchorMeasurement,
        third_measurement: AnchorMeasurement,
    ) -> float:
        """Intersect three spheres: two meet in a circle, whose plane the third cuts in another."""
        baseline = self.baseline
        lateral_axis = self.lateral_axis
        baseline_m = problem.compute_direction(
            first_measurement.anchor_m, second_measurement.anchor_m, baseline
        )
        axial_m, radius_m = intersect_circles(
            baseline_m, first_measurement.range_m, second_measurement.range_m
        )
        for axis in range(3):
            self.centre_m[axis] = first_measurement.anchor_m[axis] + axial_m * baseline[axis]
            lateral_axis[axis] = third_measurement.anchor_m[axis] - self.centre_m[axis]
        projection_m = dot(lateral_axis, baseline)
        for axis in range(3):
            self.point_m[axis] = third_measurement.anchor_m[axis] - projection_m * baseline[axis]
        baseline_m = problem.compute_direction(self.centre_m, self.point_m, lateral_axis)
        axial_m, perpendicular_m = intersect_circles(
            baseline_m, radius_m, compute_triangle_leg(third_measurement.range_m, projection_m)
        )
        for axis in range(3):
            self.centre_m[axis] += axial_m * lateral_axis[axis]
            next_axis, last_axis = (axis + 1) % 3, (axis + 2) % 3
            self.normal_axis[axis] = (
                baseline[next_axis] * lateral_axis[last_axis]
                - baseline[last_axis] * lateral_axis[next_axis]
            )
        return perpendicular_m

    def score_point(self, problem: FixProblem) -> None:
        """Score `point_m` by truncated least squares, and exit early above the cost limit."""
        cost = min(problem.compute_prior_cost(self.point_m), 2.0 * COST_MARGIN)
        cost_limit = self.best_cost + COST_MARGIN
        inlier_count = 0
        new_outlier_count = 0
        for index in range(problem.measurement_count):
            measurement = problem.measurements[index]
            residual_m = measurement.range_m - problem.compute_distance_m(
                self.point_m, measurement.anchor_m
            )
            if abs(residual_m) < measurement.gate_m:
                gate_fraction = residual_m / measurement.gate_m
                cost += gate_fraction * gate_fraction * measurement.outlier_cost
                inlier_count += 1
            else:
                attack_residual_m = min(
                    abs(residual_m - problem.attack_mean_m), 3 * problem.attack_sigma_m
                )
                cost += measurement.outlier_cost + compute_half_square(
                    attack_residual_m / problem.attack_sigma_m
                )
                if cost > cost_limit:
                    return
                if not measurement.is_suspected:
                    new_outlier_count += 1
        self.insert_candidate(problem, cost, problem.is_conclusive(inlier_count, new_outlier_count))

    def insert_candidate(self, problem: FixProblem, cost: float, is_conclusive: bool) -> None:
        """Store `point_m` in place of a worse candidate nearby, or else of the worst one."""
        replaced = self.candidates[0]
        merge_radius_m = 2.0 * self.sigma_m
        for candidate in self.candidates:
            if candidate.cost == UNUSED_COST:
                replaced = candidate
                candidate.is_tried = False
                break
            if problem.compute_distance_m(self.point_m, candidate.position_m) < merge_radius_m:
                replaced = candidate
                break
            if candidate.cost > replaced.cost:
                replaced = candidate
        if cost < replaced.cost:
            if problem.compute_distance_m(self.point_m, replaced.position_m) >= merge_radius_m:
                replaced.is_tried = False
            copy(replaced.position_m, 0, self.point_m, 0, 3)
            replaced.cost = cost
            replaced.is_conclusive = is_conclusive
            self.best_cost = min(self.best_cost, cost)

    def find_best_untried(self) -> int:
        best_index = NO_INDEX
        min_cost = min(self.best_cost + COST_MARGIN, UNUSED_COST)
        for index, candidate in enumerate(self.candidates):
            if not candidate.is_tried and candidate.cost < min_cost:
                best_index = index
                min_cost = candidate.cost
        return best_index

    def reflect_hypothesis(self, problem: FixProblem, hypothesis: Hypothesis) -> float:
        """Set `point_m` to the reflection of `hypothesis`, and return its mean residual.

        The result is negative unless the inlier anchors are nearly collinear or coplanar.
        """
        min_distance_m = self.fit_mirror_plane(problem, hypothesis)
        plane_normal = self.equations.solution
        normal_length = norm(plane_normal, problem.axis_count)
        if normal_length * problem.limit_m <= 2.0 * min_distance_m:
            return -1.0
        displacement_m = 2.0 * min_distance_m / normal_length
        copy(self.point_m, 0, hypothesis.position_m, 0, 3)
        for axis in range(problem.axis_count):
            self.point_m[axis] += displacement_m * (plane_normal[axis] / normal_length)

        tolerance_m = (3.0 * problem.noise_m + 0.01 * displacement_m) * hypothesis.inlier_count
        total_m = 0.0
        for index in range(problem.measurement_count):
            if hypothesis.attack_probabilities[index] < 0.5:
                measurement = problem.measurements[index]
                distance_m = problem.compute_distance_m(self.point_m, measurement.anchor_m)
                total_m += abs(distance_m - measurement.distance_m)
                if total_m > tolerance_m:
                    return -1.0
        return total_m / hypothesis.inlier_count

    def fit_mirror_plane(self, problem: FixProblem, hypothesis: Hypothesis) -> float:
        """Solve `direction . n = min_distance_m / distance` for `n`, over the inlier anchors.

        The equation is exact if they lie in a plane with normal `n`, at a distance of
        `min_distance_m / |n|`. Returns `min_distance_m`.
        """
        min_distance_m = problem.limit_m
        for index in range(problem.measurement_count):
            measurement = problem.measurements[index]
            problem.compute_residual(measurement, hypothesis.position_m)
            min_distance_m = min(min_distance_m, measurement.distance_m)
        self.equations.reset_system(problem.axis_count)
        for index in range(problem.measurement_count):
            if hypothesis.attack_probabilities[index] < 0.5:
                measurement = problem.measurements[index]
                self.equations.add_measurement(
                    measurement.direction, 0, 1.0, min_distance_m / measurement.distance_m
                )
        self.equations.factorize_cholesky(problem.axis_count, 0.0)
        self.equations.solve_system()
        return min_distance_m
