"""VMP as published, with only its errata corrected, for comparison.

The tag's CFO, velocity and position, and every anchor, are separate factors, updated sequentially
from the prior. CFOs have a flat prior, and the covariance is that of the position factor. It suits
the paper's metre-scale noise; with centimetre noise it seldom converges to the tag's position.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.common.vectors import Vector, create_zero_vector
from firmware_model.estimators.fix.beliefs import AnchorBeliefs, AttackBelief
from firmware_model.estimators.fix.initial_points import compute_triangle_leg
from firmware_model.estimators.fix.normal_equations import NormalEquations, create_normal_equations
from firmware_model.estimators.fix.problem import (
    MAX_NORMALIZED_RESIDUAL,
    AnchorMeasurement,
    FixProblem,
    Hypothesis,
    clip_magnitude,
    normalize_residual,
)
from firmware_model.lang import Vec, dot, norm

FLAT_CFO_SIGMA_HZ = 31.6
WARM_UP_ITERATIONS = 10
WARM_UP_VELOCITY_UPDATES = 5
MAX_ITERATIONS = 500
STEP_TOLERANCE = 0.005  # in measurement sigmas
MAX_STEP = 0.1  # in attack sigmas


def compute_rate_residual_mps(measurement: AnchorMeasurement, hypothesis: Hypothesis) -> float:
    residual_mps = measurement.rate_mps - hypothesis.cfo_mps
    for axis in range(3):
        relative_mps = measurement.anchor_mps[axis] - hypothesis.velocity_mps[axis]
        residual_mps -= relative_mps * measurement.direction[axis]
    return residual_mps


@dataclass
class PublishedVmpRefiner:
    attack: AttackBelief
    anchors: AnchorBeliefs
    anchor_variances: Vec  # summed over the axes, in units of the range variance
    doppler_sigma_mps: float
    sigma_m: float = 1.0  # of a range, excluding anchor error
    tag_variance: float = 0.0
    iteration_count: int = 0
    equations: NormalEquations = field(default_factory=lambda: create_normal_equations(3))
    corrected_anchor_m: Vector = field(default_factory=create_zero_vector)
    rate_jacobian: Vector = field(default_factory=create_zero_vector)
    gradient: Vector = field(default_factory=create_zero_vector)

    def start_refinement(
        self, problem: FixProblem, inflation_m: float, inflation_mps: float, cooling_factor: float
    ) -> None:
        self.iteration_count = 0
        self.sigma_m = max(
            compute_triangle_leg(problem.noise_m, problem.anchor_sigma_m), 0.05 * problem.noise_m
        )
        self.attack.reset_belief(problem)
        for index in range(problem.measurement_count):
            correction = self.anchors.corrections[index]
            correction.cfo_mps = 0.0
            for axis in range(3):
                correction.position_m[axis] = 0.0
                correction.velocity_mps[axis] = 0.0
            self.anchor_variances[index] = 0.0

    def run_iteration(self, problem: FixProblem, hypothesis: Hypothesis) -> bool:
        self.iteration_count += 1
        is_warmed_up = self.iteration_count > WARM_UP_ITERATIONS
        self.update_labels(problem, hypothesis, is_warmed_up)
        step = 0.0
        if (
            problem.has_rates
            and self.iteration_count > WARM_UP_ITERATIONS - WARM_UP_VELOCITY_UPDATES
        ):
            if self.iteration_count > WARM_UP_ITERATIONS - WARM_UP_VELOCITY_UPDATES + 1:
                self.update_cfo(problem, hypothesis)
            step = self.update_velocity(problem, hypothesis)
        step += self.update_position(problem, hypothesis, is_warmed_up)
        if is_warmed_up:
            for index in range(problem.measurement_count):
                self.update_anchor(problem, index, hypothesis)
        hypothesis.has_converged = is_warmed_up and step < STEP_TOLERANCE
        return hypothesis.has_converged or self.iteration_count == MAX_ITERATIONS

    def compute_residual(self, problem: FixProblem, index: int, hypothesis: Hypothesis) -> None:
        measurement = problem.measurements[index]
        shift_m = self.anchors.corrections[index].position_m
        for axis in range(3):
            self.corrected_anchor_m[axis] = measurement.anchor_m[axis] + shift_m[axis]
        measurement.distance_m = problem.compute_direction(
            hypothesis.position_m, self.corrected_anchor_m, measurement.direction
        )
        measurement.residual_m = measurement.range_m - measurement.distance_m
        measurement.normalized_residual = normalize_residual(
            measurement.residual_m * measurement.inverse_sigma_ratio, self.sigma_m
        )

    def update_labels(
        self, problem: FixProblem, hypothesis: Hypothesis, is_warmed_up: bool
    ) -> None:
        self.attack.prepare_labelling(self.sigma_m, 0.0)
        for index in range(problem.measurement_count):
            self.compute_residual(problem, index, hypothesis)
            measurement = problem.measurements[index]
            if is_warmed_up:
                variance = self.tag_variance + self.anchor_variances[index]
                self.attack.label_measurement(measurement, 0.5 * variance)
            else:
                self.attack.apply_label(measurement, self.attack.prior_rate)
        if is_warmed_up:
            self.attack.update_belief(problem)

    def compute_corrected_residual_mps(
        self, problem: FixProblem, index: int, hypothesis: Hypothesis
    ) -> float:
        measurement = problem.measurements[index]
        correction = self.anchors.corrections[index]
        correction_mps = correction.cfo_mps + dot(correction.velocity_mps, measurement.direction)
        return compute_rate_residual_mps(measurement, hypothesis) - correction_mps

    def update_cfo(self, problem: FixProblem, hypothesis: Hypothesis) -> None:
        prior_sigma_ratio = self.doppler_sigma_mps / problem.cfo_sigma_mps
        weight = prior_sigma_ratio * prior_sigma_ratio
        total_mps = -weight * hypothesis.cfo_mps
        for index in range(problem.measurement_count):
            if problem.measurements[index].has_rate:
                total_mps += self.compute_corrected_residual_mps(problem, index, hypothesis)
                weight += 1.0
        hypothesis.cfo_mps += total_mps / weight

    def update_velocity(self, problem: FixProblem, hypothesis: Hypothesis) -> float:
        """Update the velocity, and return the step length in Doppler sigmas."""
        equations = self.equations
        equations.reset_system(problem.axis_count)
        inverse_sigma_ratio = self.doppler_sigma_mps / problem.speed_sigma_mps
        for axis in range(problem.axis_count):
            equations.add_prior(
                axis, inverse_sigma_ratio, -hypothesis.velocity_mps[axis] * inverse_sigma_ratio
            )
        for index in range(problem.measurement_count):
            measurement = problem.measurements[index]
            if measurement.has_rate:
                equations.add_measurement(
                    measurement.direction,
                    0,
                    1.0,
                    -self.compute_corrected_residual_mps(problem, index, hypothesis),
                )
        equations.factorize_cholesky(problem.axis_count, 0.0)
        equations.solve_system()
        for axis in range(problem.axis_count):
            hypothesis.velocity_mps[axis] += equations.solution[axis]
        return norm(equations.solution, problem.axis_count) / self.doppler_sigma_mps

    def linearize_rate(self, problem: FixProblem, index: int, hypothesis: Hypothesis) -> float:
        """Return the normalized Doppler residual; set `rate_jacobian` for the tag's position."""
        measurement = problem.measurements[index]
        correction = self.anchors.corrections[index]
        rate_jacobian = self.rate_jacobian
        for axis in range(3):
            anchor_mps = measurement.anchor_mps[axis] + correction.velocity_mps[axis]
            rate_jacobian[axis] = anchor_mps - hypothesis.velocity_mps[axis]
        radial_mps = dot(rate_jacobian, measurement.direction)
        angle = self.sigma_m / max(measurement.distance_m, 0.1 * self.sigma_m)
        for axis in range(3):
            tangential_mps = rate_jacobian[axis] - radial_mps * measurement.direction[axis]
            rate_jacobian[axis] = -normalize_residual(
                tangential_mps * angle, self.doppler_sigma_mps
            )
        return normalize_residual(
            self.compute_corrected_residual_mps(problem, index, hypothesis), self.doppler_sigma_mps
        )

    def update_position(
        self, problem: FixProblem, hypothesis: Hypothesis, is_warmed_up: bool
    ) -> float:
        """Update the position, and return the step length in range sigmas."""
        equations = self.equations
        equations.reset_system(problem.axis_count)
        for axis in range(problem.axis_count):
            normalized_residual = normalize_residual(
                problem.prior_m[axis] - hypothesis.position_m[axis], problem.prior_sigma_m
            )
            equations.add_prior(axis, self.sigma_m / problem.prior_sigma_m, normalized_residual)
        for index in range(problem.measurement_count):
            measurement = problem.measurements[index]
            # The paper treats a range as equally informative in every direction.
            for axis in range(problem.axis_count):
                equations.information[axis][axis] += measurement.weight
                equations.gradient[axis] -= (
                    measurement.weighted_residual * measurement.direction[axis]
                )
            if is_warmed_up and measurement.has_rate:
                equations.add_measurement(
                    self.rate_jacobian, 0, 1.0, self.linearize_rate(problem, index, hypothesis)
                )
        equations.factorize_cholesky(problem.axis_count, 0.0)
        equations.solve_system()

        step = norm(equations.solution, problem.axis_count)
        unit_m = self.sigma_m
        max_step_m = MAX_STEP * problem.attack_sigma_m
        if is_warmed_up and step * unit_m > max_step_m:
            unit_m = max_step_m / step
        for axis in range(problem.axis_count):
            coordinate_m = hypothesis.position_m[axis] + unit_m * equations.solution[axis]
            hypothesis.position_m[axis] = clip_magnitude(coordinate_m, problem.limit_m)
        equations.compute_covariance(0, self.sigma_m, hypothesis)
        normalized_sigma = normalize_residual(
            norm(hypothesis.sigma_m, problem.axis_count), self.sigma_m
        )
        self.tag_variance = normalized_sigma * normalized_sigma
        return step

    def update_anchor(self, problem: FixProblem, index: int, hypothesis: Hypothesis) -> None:
        measurement = problem.measurements[index]
        correction = self.anchors.corrections[index]
        self.compute_residual(problem, index, hypothesis)
        self.attack.apply_label(measurement, measurement.attack_probability)
        self.update_anchor_position(problem, index, hypothesis)
        if measurement.has_rate:
            self.compute_residual(problem, index, hypothesis)
            residual_mps = compute_rate_residual_mps(measurement, hypothesis)
            radial_mps = self.anchors.velocity_variance_fraction * (
                residual_mps - correction.cfo_mps
            )
            for axis in range(3):
                correction.velocity_mps[axis] = radial_mps * measurement.direction[axis]
            correction.cfo_mps = self.anchors.cfo_variance_fraction * (residual_mps - radial_mps)

    def update_anchor_position(
        self, problem: FixProblem, index: int, hypothesis: Hypothesis
    ) -> None:
        """Update an anchor's position by the Sherman-Morrison formula.

        Its precision is a multiple of the identity plus one outer product.
        """
        measurement = problem.measurements[index]
        shift_m = self.anchors.corrections[index].position_m
        variance_ratio = problem.anchor_sigma_m / self.sigma_m
        variance_ratio *= variance_ratio
        normalized_rate_residual = 0.0
        for axis in range(3):
            self.rate_jacobian[axis] = 0.0
        if measurement.has_rate:
            normalized_rate_residual = self.linearize_rate(problem, index, hypothesis)
        for axis in range(problem.axis_count):
            data_gradient = (
                measurement.weighted_residual * measurement.direction[axis]
                - normalized_rate_residual * self.rate_jacobian[axis]
            )
            self.gradient[axis] = variance_ratio * data_gradient - shift_m[axis] / self.sigma_m
        isotropic_precision = 1.0 + variance_ratio * measurement.weight
        tangential_precision = isotropic_precision + variance_ratio * dot(
            self.rate_jacobian, self.rate_jacobian, problem.axis_count
        )
        rank_one_term = (
            variance_ratio
            / tangential_precision
            * dot(self.rate_jacobian, self.gradient, problem.axis_count)
        )
        for axis in range(problem.axis_count):
            step = (
                self.gradient[axis] - rank_one_term * self.rate_jacobian[axis]
            ) / isotropic_precision
            shift_m[axis] += self.sigma_m * clip_magnitude(step, MAX_NORMALIZED_RESIDUAL)
        self.anchor_variances[index] = (
            variance_ratio / isotropic_precision * (problem.axis_count - 1)
            + variance_ratio / tangential_precision
        )

    def evaluate_hypothesis(self, problem: FixProblem, hypothesis: Hypothesis) -> None:
        hypothesis.log_weight = 0.0

    def finalize_solution(self, problem: FixProblem, solution: Hypothesis) -> None:
        """Do nothing: every belief is already up to date."""
