"""Annealed Gauss-Newton from one initial point, with ranges weighted by an attack model.

The unknowns are the CFO and velocity, if there is Doppler, followed by the position, whose
covariance thus comes from the trailing block of the Cholesky factor. Each unknown is scaled by the
sigma of its measurements.
"""

from dataclasses import dataclass, field
from typing import Annotated, Protocol

from firmware_model.estimators.common.vectors import Vector, create_zero_vector
from firmware_model.estimators.fix.normal_equations import NormalEquations
from firmware_model.estimators.fix.problem import (
    AnchorMeasurement,
    FixProblem,
    Hypothesis,
    clip_magnitude,
    compute_half_square,
    normalize_residual,
)
from firmware_model.lang import Size, Vec, dot, hypot, log, norm

MAX_UNKNOWNS = 7
MAX_ITERATIONS = 40
ITERATIONS_BEFORE_HALVING = 8  # without noise inflation; half steps then break any limit cycle
MIN_INFLATION = 0.5  # in noise sigmas
RATE_COOLING = 0.08
STEP_TOLERANCE = 0.5  # in sigmas of the estimate
MAX_SPEED_MPS = 300.0
MIN_INFORMATION_LOSS = 0.01


class AttackModel(Protocol):
    def reset_model(self, problem: FixProblem) -> None:
        """Discard the parameters estimated from a previous initial point."""
        ...

    def prepare_iteration(self, problem: FixProblem, sigma_m: float) -> None:
        """Prepare for an iteration in which inlier ranges have standard deviation `sigma_m`."""
        ...

    def compute_weights(self, measurement: AnchorMeasurement) -> None:
        """Set the attack probability, weights and likelihood of `measurement` from its
        residuals.
        """
        ...

    def finalize_solution(self, problem: FixProblem, solution: Hypothesis) -> None:
        """Update the model from the final `solution`."""
        ...


@dataclass
class GaussNewtonRefiner:
    model: AttackModel
    equations: NormalEquations
    # The noise is inflated while the estimate may be far off; inflation decays each iteration.
    inflation_m: float = 0.0
    inflation_mps: float = 0.0
    cooling_factor: float = 0.0
    sigma_m: float = 1.0
    rate_sigma_mps: float = 1.0
    iteration_count: int = 0
    uninflated_iterations: int = 0
    position_index: int = 0
    jacobian: Annotated[Vec, Size(MAX_UNKNOWNS)] = field(
        default_factory=lambda: [0.0] * MAX_UNKNOWNS
    )
    relative_mps: Vector = field(default_factory=create_zero_vector)

    def start_refinement(
        self, problem: FixProblem, inflation_m: float, inflation_mps: float, cooling_factor: float
    ) -> None:
        self.set_inflation(problem, inflation_m, inflation_mps)
        self.cooling_factor = cooling_factor
        self.iteration_count = 0
        self.uninflated_iterations = 0
        self.position_index = 1 + problem.axis_count if problem.has_rates else 0
        self.model.reset_model(problem)

    def run_iteration(self, problem: FixProblem, hypothesis: Hypothesis) -> bool:
        """Run one iteration, and return True on convergence or at the iteration limit."""
        self.sigma_m = hypot(problem.noise_m, self.inflation_m)
        self.rate_sigma_mps = hypot(problem.rate_noise_mps, self.inflation_mps)
        self.model.prepare_iteration(problem, self.sigma_m)
        self.equations.reset_system(self.position_index + problem.axis_count)
        self.add_priors(problem, hypothesis)
        curvature = self.add_measurements(problem, hypothesis)
        self.equations.factorize_cholesky(self.position_index, max(curvature, 0.0))
        step = self.equations.solve_system()
        self.apply_step(problem, hypothesis)

        self.iteration_count += 1
        if self.inflation_m == 0.0 and self.inflation_mps == 0.0:
            self.uninflated_iterations += 1
            hypothesis.has_converged = step < STEP_TOLERANCE
        self.set_inflation(
            problem, self.inflation_m * self.cooling_factor, self.inflation_mps * RATE_COOLING
        )
        return hypothesis.has_converged or self.iteration_count == MAX_ITERATIONS

    def set_inflation(self, problem: FixProblem, inflation_m: float, inflation_mps: float) -> None:
        self.inflation_m = inflation_m if inflation_m > MIN_INFLATION * problem.noise_m else 0.0
        self.inflation_mps = 0.0
        if problem.has_rates and inflation_mps > problem.rate_noise_mps:
            self.inflation_mps = inflation_mps

    def add_priors(self, problem: FixProblem, hypothesis: Hypothesis) -> None:
        inverse_sigma_ratio = self.sigma_m / problem.prior_sigma_m
        for axis in range(problem.axis_count):
            normalized_residual = normalize_residual(
                problem.prior_m[axis] - hypothesis.position_m[axis], problem.prior_sigma_m
            )
            self.equations.add_prior(
                self.position_index + axis, inverse_sigma_ratio, normalized_residual
            )
        if problem.has_rates:
            self.equations.add_prior(0, 1.0, -hypothesis.cfo_mps / problem.cfo_sigma_mps)
            inverse_sigma_ratio = problem.rate_noise_mps / problem.speed_sigma_mps
            for axis in range(problem.axis_count):
                normalized_velocity = hypothesis.velocity_mps[axis] / self.rate_sigma_mps
                self.equations.add_prior(
                    1 + axis, inverse_sigma_ratio, -normalized_velocity * inverse_sigma_ratio
                )

    def add_measurements(self, problem: FixProblem, hypothesis: Hypothesis) -> float:
        """Add all measurements, and return the curvature that linearization omits.

        The curvature is significant near the anchors' plane.
        """
        curvature = 0.0
        position_sigma_m = hypot(problem.anchor_sigma_m, self.inflation_m, 0.1 * problem.noise_m)
        for index in range(problem.measurement_count):
            measurement = problem.measurements[index]
            problem.compute_residual(measurement, hypothesis.position_m)
            if problem.has_uncertain_anchors:
                expected_m = hypot(measurement.distance_m, problem.anchor_sigma_m)
                measurement.residual_m = measurement.range_m - expected_m
            measurement.normalized_residual = normalize_residual(
                measurement.residual_m * measurement.inverse_sigma_ratio, self.sigma_m
            )
            if measurement.has_rate:
                self.linearize_rate(problem, measurement, hypothesis, position_sigma_m)
            self.model.compute_weights(measurement)
            self.equations.add_measurement(
                measurement.direction,
                self.position_index,
                measurement.weight,
                -measurement.weighted_residual,
            )
            curvature -= measurement.weighted_residual * (
                self.sigma_m / (measurement.distance_m + self.sigma_m)
            )
            if measurement.has_rate:
                weight = measurement.rate_weight
                if self.inflation_mps > 0.0:
                    # Forged Doppler is not yet detectable, so weight by the range's label.
                    weight = 1.02 - measurement.attack_probability
                self.equations.add_measurement(
                    self.jacobian, 0, weight, weight * measurement.normalized_rate_residual
                )
        return curvature

    def linearize_rate(
        self,
        problem: FixProblem,
        measurement: AnchorMeasurement,
        hypothesis: Hypothesis,
        position_sigma_m: float,
    ) -> None:
        """Set the normalized Doppler residual of `measurement`, and its Jacobian.

        `position_sigma_m` determines the uncertainty of the line of sight.
        """
        axis_count = 3 if problem.is_3d else 2
        tangential_mps = self.relative_mps
        for axis in range(axis_count):
            tangential_mps[axis] = measurement.anchor_mps[axis] - hypothesis.velocity_mps[axis]
        radial_mps = dot(tangential_mps, measurement.direction, axis_count)
        for axis in range(axis_count):
            tangential_mps[axis] -= radial_mps * measurement.direction[axis]
        effective_distance_m = hypot(measurement.distance_m, position_sigma_m)
        angle = position_sigma_m / effective_distance_m
        sigma_mps = hypot(
            self.rate_sigma_mps,
            angle * norm(tangential_mps, axis_count),
            0.7 * angle * angle * radial_mps,
        )
        if problem.has_uncertain_anchors:
            radial_mps *= 1.0 - compute_half_square(angle)
        measurement.rate_sigma_mps = sigma_mps
        measurement.normalized_rate_residual = normalize_residual(
            measurement.rate_mps - hypothesis.cfo_mps - radial_mps, sigma_mps
        )

        inverse_sigma_ratio = -self.rate_sigma_mps / sigma_mps
        tangential_scale = -(self.sigma_m / effective_distance_m) / sigma_mps
        self.jacobian[0] = problem.cfo_sigma_mps / sigma_mps
        for axis in range(problem.axis_count):
            self.jacobian[1 + axis] = inverse_sigma_ratio * measurement.direction[axis]
            self.jacobian[self.position_index + axis] = tangential_scale * tangential_mps[axis]

    def apply_step(self, problem: FixProblem, hypothesis: Hypothesis) -> None:
        step = self.equations.solution
        step_scale = 1.0 if self.uninflated_iterations < ITERATIONS_BEFORE_HALVING else 0.5
        for axis in range(problem.axis_count):
            delta_m = step_scale * self.sigma_m * step[self.position_index + axis]
            hypothesis.position_m[axis] = clip_magnitude(
                hypothesis.position_m[axis] + delta_m, problem.limit_m
            )
        if problem.has_rates:
            hypothesis.cfo_mps += step_scale * problem.cfo_sigma_mps * step[0]
            for axis in range(problem.axis_count):
                delta_mps = step_scale * self.rate_sigma_mps * step[1 + axis]
                hypothesis.velocity_mps[axis] = clip_magnitude(
                    hypothesis.velocity_mps[axis] + delta_mps, MAX_SPEED_MPS
                )

    def evaluate_hypothesis(self, problem: FixProblem, hypothesis: Hypothesis) -> None:
        """Set the covariance and log weight of `hypothesis` from the last iteration's state."""
        log_weight = -problem.compute_prior_cost(hypothesis.position_m)
        for index in range(problem.measurement_count):
            measurement = problem.measurements[index]
            log_weight += measurement.log_scale + log(measurement.scaled_likelihood)
            if measurement.has_rate:
                log_weight -= log(measurement.rate_sigma_mps)
            # A range with an uncertain label has less information than its weight implies.
            attack_probability = measurement.attack_probability
            information_loss = (
                attack_probability
                * (1.0 - attack_probability)
                * measurement.normalized_residual
                * measurement.normalized_residual
            )
            if information_loss > MIN_INFORMATION_LOSS:
                weight_reduction = min(information_loss, measurement.weight)
                self.equations.add_measurement(
                    measurement.direction, self.position_index, -weight_reduction, 0.0
                )
        self.equations.factorize_cholesky(self.equations.size, 0.0)
        for unknown_index in range(self.equations.size):
            log_weight -= log(self.equations.factor[unknown_index][unknown_index])
        if problem.has_rates:
            log_weight -= compute_half_square(
                norm(hypothesis.velocity_mps) / problem.speed_sigma_mps
            )
        hypothesis.log_weight = log_weight
        self.equations.compute_covariance(self.position_index, self.sigma_m, hypothesis)

    def finalize_solution(self, problem: FixProblem, solution: Hypothesis) -> None:
        self.model.finalize_solution(problem, solution)
