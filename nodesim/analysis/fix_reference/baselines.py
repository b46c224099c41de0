"""The baseline estimators of the VMP paper, and LMedS.

They are reconstructed from the paper's descriptions, and are not their authors' code.
"""

from collections.abc import Callable
from itertools import combinations

import numpy as np

from nodesim.analysis.fix_reference.trials import (
    SPEED_SIGMA_MPS,
    BoolArray,
    FixEstimates,
    FloatArray,
    Observations,
    TrialConfig,
    compute_lines_of_sight,
    compute_rate_jacobian,
    project_vectors,
    rotate_90_degrees,
)

GRID_CELLS_PER_SIDE = 50
GAUSS_NEWTON_ITERATIONS = 25
INLIER_SIGMAS = 2.5


def compute_normal_matrix(jacobian: FloatArray, weights: FloatArray) -> FloatArray:
    return np.swapaxes(jacobian * weights[..., None], -1, -2) @ jacobian


def _solve_linear(matrix: FloatArray, vector: FloatArray) -> FloatArray:
    return np.asarray(np.linalg.solve(matrix, vector[..., None])[..., 0])


def _compute_gradient(jacobian: FloatArray, weighted_residuals: FloatArray) -> FloatArray:
    return np.asarray((jacobian * weighted_residuals[..., None]).sum(axis=-2))


def solve_wls1(
    config: TrialConfig, observations: Observations, heights_m: FloatArray | None = None
) -> FixEstimates:
    """Solve by iterated weighted least squares, modelling anchor errors but not attacks."""
    prior = np.concatenate([observations.prior_m, np.zeros_like(observations.prior_m)], axis=1)
    prior_weights = np.repeat([config.prior_sigma_m**-2, SPEED_SIGMA_MPS**-2], 2)
    state = prior.copy()
    for iteration in range(GAUSS_NEWTON_ITERATIONS):
        distances_m, directions = compute_lines_of_sight(
            observations.anchors_m, state[:, :2], heights_m
        )
        relative_mps = observations.anchors_mps - state[:, None, 2:]
        rate_jacobian = compute_rate_jacobian(relative_mps, distances_m, directions)
        variances = config.rate_variance + config.anchor_sigma_m**2 * project_vectors(
            rate_jacobian, rate_jacobian
        )
        # The Doppler position gradient is unreliable until the state is approximately known.
        if iteration < 4:
            rate_jacobian = np.zeros_like(rate_jacobian)
        jacobian = np.block(
            [[-directions, np.zeros_like(directions)], [rate_jacobian, -directions]]
        )
        weights = np.hstack([np.full_like(variances, config.inlier_variance_m2), variances]) ** -1
        rate_residuals_mps = observations.rates_mps - project_vectors(relative_mps, directions)
        residuals = np.hstack([observations.ranges_m - distances_m, rate_residuals_mps])
        gradient = _compute_gradient(jacobian, weights * residuals) + prior_weights * (
            prior - state
        )
        update = _solve_linear(
            compute_normal_matrix(jacobian, weights) + np.diag(prior_weights), gradient
        )
        state += update if iteration < 10 else update / 2
    return FixEstimates(state[:, :2], state[:, 2:])


def solve_wls2(config: TrialConfig, observations: Observations) -> FixEstimates:
    """Solve in two closed-form stages: first with |x|^2 and x.v as free unknowns, then
    constrained.
    """
    anchors_m, anchors_mps = observations.anchors_m, observations.anchors_mps
    ranges_m, rates_mps = observations.ranges_m, observations.rates_mps
    one, zero = np.ones_like(ranges_m)[..., None], np.zeros_like(ranges_m)[..., None]
    jacobian = np.block(
        [[-2 * anchors_m, zero, zero, one, zero], [-anchors_mps, -anchors_m, zero, one]]
    )
    values = np.hstack(
        [
            ranges_m**2 - project_vectors(anchors_m, anchors_m),
            ranges_m * rates_mps - project_vectors(anchors_m, anchors_mps),
        ]
    )
    squares_m2 = ranges_m**2 + config.inlier_variance_m2
    rate_variances = squares_m2 * config.rate_variance + (rates_mps * config.range_sigma_m) ** 2
    rate_variances += (SPEED_SIGMA_MPS * config.anchor_sigma_m) ** 2
    weights = np.hstack([4 * squares_m2 * config.inlier_variance_m2, rate_variances]) ** -1
    information = compute_normal_matrix(jacobian, weights)
    unconstrained = _solve_linear(information, _compute_gradient(jacobian, weights * values))

    position_m, velocity_mps = unconstrained[:, :2], unconstrained[:, 2:4]
    constraint_residual = np.zeros_like(unconstrained)
    constraint_residual[:, 4] = unconstrained[:, 4] - project_vectors(position_m, position_m)
    constraint_residual[:, 5] = unconstrained[:, 5] - project_vectors(position_m, velocity_mps)
    constraint_jacobian = np.tile(np.eye(6, 4), (len(observations), 1, 1))
    constraint_jacobian[:, 4, :2] = 2 * position_m
    constraint_jacobian[:, 5] = np.hstack([velocity_mps, position_m])
    weighted = np.swapaxes(constraint_jacobian, 1, 2) @ information
    update = _solve_linear(
        weighted @ constraint_jacobian, (weighted @ constraint_residual[..., None])[..., 0]
    )
    return FixEstimates(position_m + update[:, :2], velocity_mps + update[:, 2:])


def build_grid_m(config: TrialConfig) -> FloatArray:
    """Return the cell centres of the paper's search grid."""
    fractions = (np.arange(GRID_CELLS_PER_SIDE) + 0.5) / GRID_CELLS_PER_SIDE
    return np.asarray(np.dstack(np.meshgrid(fractions, fractions)).reshape(-1, 2) * config.size_m)


def compute_grid_residuals_m(
    cells_m: FloatArray,
    anchors_m: FloatArray,
    ranges_m: FloatArray,
    heights_m: FloatArray | float = 0.0,
) -> FloatArray:
    """Return one trial's range residuals, indexed by cell and anchor."""
    squares_m2 = (cells_m[:, :1] - anchors_m[:, 0]) ** 2 + (cells_m[:, 1:] - anchors_m[:, 1]) ** 2
    return np.asarray(ranges_m - np.sqrt(squares_m2 + heights_m**2))


def _find_best_cells(
    config: TrialConfig,
    observations: Observations,
    compute_cost: Callable[[int, FloatArray], FloatArray],
) -> FloatArray:
    cells_m = build_grid_m(config)
    best_indices = [
        compute_cost(trial, compute_grid_residuals_m(cells_m, anchors_m, ranges_m))
        .sum(axis=1)
        .argmin()
        for trial, (anchors_m, ranges_m) in enumerate(
            zip(observations.anchors_m, observations.ranges_m, strict=True)
        )
    ]
    return cells_m[best_indices]


def solve_slot(config: TrialConfig, observations: Observations, labels: BoolArray) -> FixEstimates:
    """Return the maximum-likelihood grid cell from ranges alone, given the attacker `labels`."""
    means_m = labels * config.attack_mean_m
    variances_m2 = np.where(labels, config.attack_variance_m2, config.range_sigma_m**2)

    def compute_cost(trial: int, residuals_m: FloatArray) -> FloatArray:
        return np.asarray((residuals_m - means_m[trial]) ** 2 / variances_m2[trial])

    return FixEstimates(_find_best_cells(config, observations, compute_cost))


def compute_label_likelihoods(
    config: TrialConfig, residuals_m: FloatArray, added_variance_m2: float = 0.0
) -> tuple[FloatArray, FloatArray]:
    """Return the joint density of each residual with the inlier label, and with the malicious
    label.
    """

    def compute_density(prior: float, mean_m: float, variance_m2: float) -> FloatArray:
        variance_m2 += added_variance_m2
        exponent = np.maximum((residuals_m - mean_m) ** 2 * (-0.5 / variance_m2), -200)
        return np.asarray(np.exp(exponent) * (prior / variance_m2**0.5))

    rate = config.prior_attack_rate
    inlier = compute_density(1 - rate, 0.0, config.range_sigma_m**2)
    return inlier, compute_density(rate, config.attack_mean_m, config.attack_variance_m2)


def solve_elsa(config: TrialConfig, observations: Observations) -> FixEstimates:
    """Return the maximum-likelihood grid cell with the labels marginalized, and test each range
    there.
    """

    def compute_cost(trial: int, residuals_m: FloatArray) -> FloatArray:
        return np.asarray(-np.log(np.add(*compute_label_likelihoods(config, residuals_m))))

    position_m = _find_best_cells(config, observations, compute_cost)
    residuals_m = (
        observations.ranges_m - compute_lines_of_sight(observations.anchors_m, position_m)[0]
    )
    inlier, outlier = compute_label_likelihoods(config, residuals_m)
    return FixEstimates(position_m, attack_probabilities=outlier / (inlier + outlier))


def _intersect_circles_m(observations: Observations, heights_m: FloatArray | None) -> FloatArray:
    """Return both intersections of each pair of range circles, indexed by trial and point."""
    radii_m = observations.ranges_m
    if heights_m is not None:
        radii_m = np.sqrt(np.maximum(radii_m**2 - heights_m**2, 0))
    first, second = np.transpose(list(combinations(range(observations.ranges_m.shape[1]), 2)))
    baselines_m = observations.anchors_m[:, second] - observations.anchors_m[:, first]
    baseline_lengths_m = np.maximum(np.linalg.norm(baselines_m, axis=-1, keepdims=True), 1e-9)
    first_ranges_m, second_ranges_m = radii_m[:, first, None], radii_m[:, second, None]
    along_m = (baseline_lengths_m**2 + first_ranges_m**2 - second_ranges_m**2) / (
        2 * baseline_lengths_m
    )
    perpendicular_m = np.sqrt(np.maximum(first_ranges_m**2 - along_m**2, 0))
    centres_m = observations.anchors_m[:, first] + along_m * baselines_m / baseline_lengths_m
    normals = rotate_90_degrees(baselines_m) / baseline_lengths_m
    return np.hstack([centres_m + perpendicular_m * normals, centres_m - perpendicular_m * normals])


def find_least_median(
    observations: Observations, heights_m: FloatArray | None = None
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return the circle intersection with the least median residual, its absolute residuals, and
    that median.
    """
    points_m = _intersect_circles_m(observations, heights_m)
    distances_m = compute_lines_of_sight(
        observations.anchors_m[:, None], points_m, None if heights_m is None else heights_m[:, None]
    )[0]
    abs_residuals_m = np.abs(observations.ranges_m[:, None] - distances_m)
    # Two residuals are zero at every intersection.
    median_index = min(max(distances_m.shape[-1] // 2, 2), distances_m.shape[-1] - 1)
    medians_m = np.sort(abs_residuals_m)[..., median_index]
    best = np.arange(len(observations)), medians_m.argmin(axis=1)
    return points_m[best], abs_residuals_m[best], medians_m[best]


def solve_lmeds(
    config: TrialConfig, observations: Observations, heights_m: FloatArray | None = None
) -> FixEstimates:
    """Return the result of `find_least_median`, refitted to its inliers."""
    position_m, abs_residuals_m, _ = find_least_median(observations, heights_m)
    inliers = 1.0 * (abs_residuals_m < INLIER_SIGMAS * config.inlier_variance_m2**0.5)
    for _ in range(5):
        distances_m, directions = compute_lines_of_sight(
            observations.anchors_m, position_m, heights_m
        )
        gradient = _compute_gradient(directions, inliers * (distances_m - observations.ranges_m))
        position_m += _solve_linear(
            compute_normal_matrix(directions, inliers) + 0.01 * np.eye(2), gradient
        )
    return FixEstimates(position_m, attack_probabilities=1 - inliers)
