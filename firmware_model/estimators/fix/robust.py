"""`robust`: a fixed, wide attack model that also covers shortened ranges and forged Doppler."""

import math
from dataclasses import dataclass

from firmware_model.estimators.fix import factory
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
from firmware_model.lang import exp, hypot, log
from firmware_model.plugins.estimator import EstimatorPlugin, NoOptions
from firmware_model.site import EstimatorInstance, Site

# Most attacks are delays. The rest are zero-mean with twice the sigma, and half of those forge
# Doppler.
LOG_DELAY_WEIGHT = math.log(0.6)
LOG_OUTLIER_WEIGHT = math.log(0.4)
LOG_HALF = math.log(0.5)
FORGED_SIGMA_MPS = 15.0
FAST_PATH_LOG_ODDS = 4.6  # above these inlier log odds, the attack components are not evaluated
REJECTION_SIGMAS = 5.0  # of the outlier component; a larger residual gets zero weight


@dataclass
class MixtureModel:
    """A Gaussian mixture. Each sigma ratio is the inlier sigma over the component's sigma."""

    mean_m: float = 0.0
    delay_sigma_m: float = 1.0
    delay_sigma_ratio: float = 0.0
    delay_log_peak: float = 0.0
    outlier_sigma_m: float = 1.0
    outlier_sigma_ratio: float = 0.0
    outlier_log_peak: float = 0.0
    rejection_threshold_m: float = 0.0
    inlier_log_threshold: float = 0.0

    def reset_model(self, problem: FixProblem) -> None:
        self.mean_m = problem.attack_mean_m

    def prepare_iteration(self, problem: FixProblem, sigma_m: float) -> None:
        log_sigma = log(sigma_m)
        self.delay_sigma_m = hypot(problem.attack_sigma_m, sigma_m)
        self.delay_sigma_ratio = sigma_m / self.delay_sigma_m
        self.delay_log_peak = LOG_DELAY_WEIGHT + log_sigma - log(self.delay_sigma_m)
        self.outlier_sigma_m = hypot(2.0 * problem.attack_sigma_m, sigma_m)
        self.outlier_sigma_ratio = sigma_m / self.outlier_sigma_m
        self.outlier_log_peak = LOG_OUTLIER_WEIGHT + log_sigma - log(self.outlier_sigma_m)
        self.rejection_threshold_m = REJECTION_SIGMAS * self.outlier_sigma_m
        self.inlier_log_threshold = self.delay_log_peak + FAST_PATH_LOG_ODDS

    def compute_weights(self, measurement: AnchorMeasurement) -> None:
        log_inlier = measurement.inlier_log_odds - compute_half_square(
            measurement.normalized_residual
        )
        rate_cost = (
            compute_half_square(measurement.normalized_rate_residual)
            if measurement.has_rate
            else 0.0
        )
        if log_inlier - rate_cost > self.inlier_log_threshold:
            self.accept_inlier(measurement, log_inlier, rate_cost)
        elif abs(measurement.residual_m) > self.rejection_threshold_m:
            self.reject_outlier(measurement)
        else:
            self.evaluate_mixture(measurement, log_inlier, rate_cost)

    def evaluate_mixture(
        self, measurement: AnchorMeasurement, log_inlier: float, rate_cost: float
    ) -> None:
        delay_residual = (measurement.residual_m - self.mean_m) / self.delay_sigma_m
        outlier_residual = measurement.residual_m / self.outlier_sigma_m
        log_delay = self.delay_log_peak - compute_half_square(delay_residual)
        log_outlier = self.outlier_log_peak - compute_half_square(outlier_residual)
        log_scale = max(log_inlier, log_delay, log_outlier)

        forged_weight = 0.0
        forged_sigma_ratio = 0.0
        if measurement.has_rate:
            sigma_mps = measurement.rate_sigma_mps
            forged_sigma_ratio = sigma_mps / hypot(sigma_mps, FORGED_SIGMA_MPS)
            log_outlier += LOG_HALF
            log_forged = (
                log_outlier
                + rate_cost
                - compute_half_square(measurement.normalized_rate_residual * forged_sigma_ratio)
            )
            log_scale = max(log_scale, log_forged)
            forged_weight = exp(log_forged - log_scale) * forged_sigma_ratio
        inlier_weight = exp(log_inlier - log_scale)
        delay_weight = exp(log_delay - log_scale)
        outlier_weight = exp(log_outlier - log_scale) + forged_weight
        total_weight = inlier_weight + delay_weight + outlier_weight

        measurement.log_scale = log_scale - rate_cost
        measurement.scaled_likelihood = total_weight
        measurement.attack_probability = 1.0 - inlier_weight / total_weight
        inlier_weight *= measurement.inverse_sigma_ratio
        delay_weight *= self.delay_sigma_ratio
        outlier_weight *= self.outlier_sigma_ratio
        measurement.weighted_residual = (
            inlier_weight * measurement.normalized_residual
            + delay_weight * delay_residual
            + outlier_weight * outlier_residual
        ) / total_weight
        measurement.weight = (
            inlier_weight * measurement.inverse_sigma_ratio
            + delay_weight * self.delay_sigma_ratio
            + outlier_weight * self.outlier_sigma_ratio
        ) / total_weight
        if measurement.has_rate:
            measurement.rate_weight = 1.0 - forged_weight / total_weight * (
                1.0 - forged_sigma_ratio * forged_sigma_ratio
            )

    def accept_inlier(
        self, measurement: AnchorMeasurement, log_inlier: float, rate_cost: float
    ) -> None:
        measurement.log_scale = log_inlier - rate_cost
        measurement.scaled_likelihood = 1.0
        measurement.attack_probability = exp(self.delay_log_peak - log_inlier)
        measurement.weighted_residual = (
            measurement.inverse_sigma_ratio * measurement.normalized_residual
        )
        measurement.weight = measurement.inverse_sigma_ratio * measurement.inverse_sigma_ratio
        measurement.rate_weight = 1.0

    def reject_outlier(self, measurement: AnchorMeasurement) -> None:
        measurement.log_scale = self.outlier_log_peak - compute_half_square(REJECTION_SIGMAS)
        measurement.scaled_likelihood = 1.0
        measurement.attack_probability = 1.0
        measurement.weighted_residual = 0.0
        measurement.weight = 0.0
        measurement.rate_weight = 0.0

    def finalize_solution(self, problem: FixProblem, solution: Hypothesis) -> None:
        """Do nothing: the model is fixed, so an attacker cannot poison it."""


def create_solver(settings: FixSettings) -> Solver:
    """Return a solver for single fixes, without link tables or tracking."""
    refiner = GaussNewtonRefiner(MixtureModel(), create_normal_equations(settings.unknown_count))
    return factory.create_solver(settings, refiner)


def create_estimator(site: Site, subject: int | None, options: NoOptions) -> EstimatorInstance:
    settings = FixSettings(site)
    return factory.create_estimator(settings, subject, create_solver(settings))


PLUGIN = EstimatorPlugin(create_estimator)
