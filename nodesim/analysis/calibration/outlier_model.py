"""Maximum-likelihood fit of a Gaussian with an exponential delay added to a fraction of the
samples.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_ndtr, logit

from nodesim.analysis.calibration.robust import MIN_SIGMA_M
from nodesim.analysis.truth import FloatArray

MAX_SAMPLE_SIZE = 10_000  # larger samples are reduced to this many quantiles
MIN_SAMPLE_SIZE = 8  # for fitting the exponential tail
MIN_LOG_LIKELIHOOD_GAIN = 3.0  # required to accept the tail's two parameters
# A fixed, wide Cauchy component absorbs glitches of either sign that fit neither other component.
GLITCH_FRACTION = 0.002
GLITCH_SIGMAS = 20.0
MAX_DELAY_M = 100.0
INITIAL_DELAYS = (3.0, 30.0)  # in standard deviations


@dataclass(frozen=True)
class OutlierModel:
    mean_m: float
    sigma_m: float
    outlier_fraction: float = 0.0
    delay_m: float = 0.0  # the mean
    glitch_fraction: float = 0.0


def fit_outlier_model(
    values_m: FloatArray, max_fraction: float, weights: Mapping[float, float]
) -> OutlierModel:
    """Fit `values_m`. `weights` maps each possible multiplier of the delay to its probability."""
    count = len(values_m)
    if count > MAX_SAMPLE_SIZE:
        values_m = np.sort(values_m)[
            ((np.arange(MAX_SAMPLE_SIZE) + 0.5) * count // MAX_SAMPLE_SIZE).astype(int)
        ]
    # Delays are positive, so the lower quantiles give the Gaussian's standard deviation.
    low_m, median_m = np.quantile(values_m, [0.1, 0.5])
    scale_m = max(float(median_m - low_m) / 1.28, MIN_SIGMA_M)
    values = (values_m - median_m) / scale_m
    glitch_log_density = np.log(
        GLITCH_FRACTION / math.pi * GLITCH_SIGMAS / (GLITCH_SIGMAS**2 + values**2)
    )

    def compute_log_density(parameters: FloatArray) -> FloatArray:
        sigma = math.exp(parameters[1])
        normalized_residuals = (values - parameters[0]) / sigma
        density: FloatArray = -0.5 * normalized_residuals**2 - math.log(
            sigma * math.sqrt(2 * math.pi)
        )
        if len(parameters) > 2:
            fraction = float(expit(parameters[2]))
            density += math.log(1 - fraction)
            for multiple, probability in weights.items():
                ratio = 1 / (multiple * math.exp(parameters[3]))
                delayed_density = ratio * (0.5 * ratio - normalized_residuals) + log_ndtr(
                    normalized_residuals - ratio
                )
                density = np.logaddexp(
                    density, delayed_density + math.log(fraction * probability * ratio / sigma)
                )
        return density

    def minimize_cost(
        initial_parameters: list[float], bounds: list[tuple[float, float]]
    ) -> tuple[float, list[float]]:
        solution = minimize(
            lambda parameters: (
                -np.logaddexp(compute_log_density(parameters), glitch_log_density).mean()
            ),
            initial_parameters,
            method="L-BFGS-B",
            bounds=bounds,
        )
        return float(solution.fun), solution.x.tolist()

    gaussian_bounds = [(-5.0, 5.0), (math.log(0.25), math.log(10.0))]
    cost, best_parameters = minimize_cost([0.0, 0.0], gaussian_bounds)
    if count >= MIN_SAMPLE_SIZE:
        max_delay = max(MAX_DELAY_M / scale_m, 2.0)
        tail_bounds = [(-12.0, float(logit(max_fraction))), (0.0, math.log(max_delay))]
        initial_points = (
            [0.0, 0.0, -3.0, math.log(min(delay, max_delay))] for delay in INITIAL_DELAYS
        )
        tail_cost, tail_parameters = min(
            minimize_cost(initial_point, gaussian_bounds + tail_bounds)
            for initial_point in initial_points
        )
        if (cost - tail_cost) * len(values) > MIN_LOG_LIKELIHOOD_GAIN:
            best_parameters = tail_parameters

    sigma_m = math.exp(best_parameters[1]) * scale_m
    has_tail = len(best_parameters) > 2
    return OutlierModel(
        mean_m=float(median_m) + best_parameters[0] * scale_m,
        sigma_m=sigma_m,
        outlier_fraction=float(expit(best_parameters[2])) if has_tail else 0.0,
        delay_m=min(math.exp(best_parameters[3]) * sigma_m, MAX_DELAY_M) if has_tail else 0.0,
        glitch_fraction=float(
            np.mean(glitch_log_density > compute_log_density(np.array(best_parameters)))
        ),
    )
