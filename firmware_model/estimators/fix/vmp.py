"""`vmp`: variational message passing, after Li, Ma, Yang and Wong.

Each iteration updates the anchors' labels, the attack beliefs and the tag. The anchors' errors are
marginalized out of their messages to the tag, which converges in a few iterations where sequential
updates need a hundred. `vmp_published.py` implements the original schedule.
"""

from dataclasses import dataclass, replace

from firmware_model.estimators.fix import factory
from firmware_model.estimators.fix.beliefs import AnchorBeliefs, AttackBelief
from firmware_model.estimators.fix.gauss_newton import GaussNewtonRefiner
from firmware_model.estimators.fix.normal_equations import create_normal_equations
from firmware_model.estimators.fix.problem import (
    AnchorMeasurement,
    FixProblem,
    Hypothesis,
    compute_half_square,
)
from firmware_model.estimators.fix.settings import FixSettings
from firmware_model.estimators.fix.solver import Solver
from firmware_model.estimators.fix.vmp_published import FLAT_CFO_SIGMA_HZ, PublishedVmpRefiner
from firmware_model.plugins.estimator import EstimatorPlugin, NoOptions
from firmware_model.site import EstimatorInstance, Site


@dataclass
class MeanFieldModel:
    attack: AttackBelief
    anchors: AnchorBeliefs
    tag_uncertainty_cost: float = 0.0

    def reset_model(self, problem: FixProblem) -> None:
        self.attack.reset_belief(problem)

    def prepare_iteration(self, problem: FixProblem, sigma_m: float) -> None:
        self.attack.update_belief(problem)
        self.attack.prepare_labelling(sigma_m, sigma_m)
        # On average, the tag's variance along a line of sight is this fraction of a range's.
        self.tag_uncertainty_cost = (
            0.5 * problem.axis_count / max(problem.measurement_count, problem.axis_count)
        )

    def compute_weights(self, measurement: AnchorMeasurement) -> None:
        self.attack.label_measurement(measurement, self.tag_uncertainty_cost)
        if measurement.has_rate:
            measurement.rate_weight = 1.0
            measurement.log_scale -= compute_half_square(measurement.normalized_rate_residual)

    def finalize_solution(self, problem: FixProblem, solution: Hypothesis) -> None:
        """Update the attack and anchor beliefs from the merged labels."""
        self.attack.reset_belief(problem)
        for index in range(problem.measurement_count):
            measurement = problem.measurements[index]
            problem.compute_residual(measurement, solution.position_m)
            self.attack.accumulate_label(
                self.attack.compute_attack_residual(measurement),
                solution.attack_probabilities[index],
            )
            self.anchors.update_correction(problem, index, solution)
        self.attack.update_belief(problem)


def create_solver(settings: FixSettings) -> Solver:
    """Return a solver for single fixes, without link tables or tracking."""
    if settings.get_option("variant") == "paper":
        return _create_published_solver(settings)
    model = MeanFieldModel(settings.create_attack_belief(), settings.create_anchor_beliefs())
    refiner = GaussNewtonRefiner(model, create_normal_equations(settings.unknown_count))
    return factory.create_solver(settings, refiner)


def _create_published_solver(settings: FixSettings) -> Solver:
    options = {**settings.site.options}
    options["offset_sigma_hz"] = settings.get_option("offset_sigma_hz", FLAT_CFO_SIGMA_HZ)
    settings = FixSettings(replace(settings.site, options=options))
    # Each error is updated with the others fixed, so its gain depends only on the Doppler noise.
    anchors = settings.create_anchor_beliefs()
    doppler_variance = settings.doppler_sigma_mps**2
    anchors.velocity_variance_fraction = 1 - doppler_variance / (
        doppler_variance + settings.anchor_sigma_mps**2
    )
    anchors.cfo_variance_fraction = 1 - doppler_variance / (
        doppler_variance + settings.cfo_sigma_mps**2
    )
    refiner = PublishedVmpRefiner(
        settings.create_attack_belief(),
        anchors,
        [0.0] * settings.capacity,
        settings.doppler_sigma_mps,
    )
    solver = factory.create_solver(settings, refiner)
    solver.is_search_enabled = False
    return solver


def create_estimator(site: Site, subject: int | None, options: NoOptions) -> EstimatorInstance:
    settings = FixSettings(site)
    return factory.create_estimator(settings, subject, create_solver(settings))


PLUGIN = EstimatorPlugin(create_estimator)
