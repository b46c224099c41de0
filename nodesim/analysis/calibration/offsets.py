"""The systematic range errors: a scale, a common offset, and an offset for each node.

All ranges of a link share its bias, so each link is one observation regardless of its row count.
Bias common to a node's links is attributed to the node, and the remainder to each link.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from nodesim.analysis.calibration.robust import (
    MIN_SIGMA_M,
    compute_group_means,
    compute_group_medians,
    compute_student_weights,
    estimate_robust_sigma_m,
    fit_slope_through_origin,
)
from nodesim.analysis.calibration.samples import RangeSamples
from nodesim.analysis.truth import FloatArray

# Parameter layout; the scale error is scale - 1.
OFFSET_INDEX, SCALE_ERROR_INDEX, NODE_SLICE = 0, 1, slice(2, None)
ITERATION_COUNT = 40
SCALE_PRIOR_SIGMA = 0.01  # the prior is heavy-tailed: some radios have a 7% scale error
SCALE_PRIOR_DOF = 2.0
# Where a node's offset is not separable from its only link's bias, these initial ratios set the
# split.
INITIAL_NODE_SIGMA_RATIO, INITIAL_LINK_SIGMA_RATIO = 3.0, 0.3
DISTANCE_BIN_COUNT = 20
MIN_BIN_WIDTH_M = 0.5
MIN_BINS_PER_LINK = 4  # distance bins that a link must span to contribute its own scale estimate


@dataclass(frozen=True)
class OffsetFit:
    scale: float
    common_offset_m: float
    node_offsets_m: FloatArray
    node_sigma_m: float
    # Each link's residual bias, rescaled for the part that the fit absorbed.
    link_residuals_m: FloatArray


def fit_offsets(samples: RangeSamples) -> OffsetFit:
    motion_scale_error, motion_precision = _estimate_scale_error(samples)
    distance_m = compute_group_means(samples.link_index, samples.distance_m)
    distance_change_m = samples.distance_m - distance_m[samples.link_index]
    bias_m = compute_group_medians(
        samples.link_index, samples.error_m - motion_scale_error * distance_change_m
    )
    design = _build_design_matrix(samples, distance_m)

    initial_sigma_m = max(estimate_robust_sigma_m(bias_m), MIN_SIGMA_M)
    node_sigma_m, link_sigma_m = (
        INITIAL_NODE_SIGMA_RATIO * initial_sigma_m,
        INITIAL_LINK_SIGMA_RATIO * initial_sigma_m,
    )
    scale_variance = SCALE_PRIOR_SIGMA**2
    robust_weights = compute_student_weights((bias_m - np.median(bias_m)) / node_sigma_m)
    for _ in range(ITERATION_COUNT):
        weights = robust_weights / link_sigma_m**2
        precisions = np.full(design.shape[1], node_sigma_m**-2)
        precisions[[OFFSET_INDEX, SCALE_ERROR_INDEX]] = 0.0, 1 / scale_variance + motion_precision
        information_vector = design.T @ (weights * bias_m)
        information_vector[SCALE_ERROR_INDEX] += motion_precision * motion_scale_error
        information = (design.T @ design.multiply(weights[:, None])).toarray()
        covariance = np.linalg.inv(information + np.diag(precisions))
        parameters = covariance @ information_vector
        residual_m = bias_m - design @ parameters
        residual_dof = np.maximum(1 - weights * _compute_fitted_variances(design, covariance), 1e-6)

        # Each variance is its sum of squares divided by its effective degrees of freedom.
        node_dof = 1 - covariance.diagonal()[NODE_SLICE] / node_sigma_m**2
        node_sigma_m = _estimate_sigma_m(parameters[NODE_SLICE] ** 2, node_dof)
        link_sigma_m = _estimate_sigma_m(robust_weights * residual_m**2, residual_dof)
        robust_weights = compute_student_weights(
            np.sqrt((residual_m / link_sigma_m) ** 2 + 1 - residual_dof)
        )
        second_moment = (
            parameters[SCALE_ERROR_INDEX] ** 2 + covariance[SCALE_ERROR_INDEX, SCALE_ERROR_INDEX]
        )
        scale_variance = (SCALE_PRIOR_DOF * SCALE_PRIOR_SIGMA**2 + second_moment) / (
            SCALE_PRIOR_DOF + 1
        )
    return OffsetFit(
        scale=1 + float(parameters[SCALE_ERROR_INDEX]),
        common_offset_m=float(parameters[OFFSET_INDEX]),
        node_offsets_m=parameters[NODE_SLICE],
        node_sigma_m=node_sigma_m,
        link_residuals_m=residual_m / np.sqrt(residual_dof),
    )


def _estimate_scale_error(samples: RangeSamples) -> tuple[float, float]:
    """Return the within-link slope of error against distance, and its precision.

    Errors at one position are correlated, so each distance bin counts once.
    """
    width_m = max(float(np.ptp(samples.distance_m)) / DISTANCE_BIN_COUNT, MIN_BIN_WIDTH_M)
    bins = ((samples.distance_m - samples.distance_m.min()) / width_m).astype(np.int64)
    keys, cell_index = np.unique(
        samples.link_index * (DISTANCE_BIN_COUNT + 1) + bins, return_inverse=True
    )
    link = keys // (DISTANCE_BIN_COUNT + 1)
    distance_m = compute_group_medians(cell_index, samples.distance_m)
    error_m = compute_group_medians(cell_index, samples.error_m)
    is_moving = np.bincount(link)[link] >= MIN_BINS_PER_LINK
    return fit_slope_through_origin(
        (distance_m - compute_group_medians(link, distance_m)[link])[is_moving],
        (error_m - compute_group_medians(link, error_m)[link])[is_moving],
    )


def _build_design_matrix(samples: RangeSamples, distance_m: FloatArray) -> csr_array:
    """Return one row per link with four nonzero entries: the offset, the scale error and two
    nodes.
    """
    link_count = len(distance_m)
    values = np.ones((link_count, 4))
    values[:, SCALE_ERROR_INDEX] = distance_m
    columns = np.column_stack(
        [np.tile([OFFSET_INDEX, SCALE_ERROR_INDEX], (link_count, 1)), samples.link_endpoints + 2]
    )
    return csr_array((values.ravel(), columns.ravel(), 4 * np.arange(link_count + 1)))


def _compute_fitted_variances(design: csr_array, covariance: FloatArray) -> FloatArray:
    values, columns = design.data.reshape(-1, 4), design.indices.reshape(-1, 4)
    blocks = covariance[columns[:, :, None], columns[:, None, :]]
    variances: FloatArray = np.einsum("li,lij,lj->l", values, blocks, values)
    return variances


def _estimate_sigma_m(squares_m2: FloatArray, degrees_of_freedom: FloatArray) -> float:
    return max(float(np.sqrt(squares_m2.sum() / max(degrees_of_freedom.sum(), 1e-9))), MIN_SIGMA_M)
