"""Outlier-robust estimates of medians, standard deviations and slopes."""

import numpy as np

from nodesim.analysis.truth import FloatArray
from nodesim.trace import IntArray

MIN_SIGMA_M = 0.0005  # ranges have millimetre resolution
MAD_TO_SIGMA = 1.4826  # for a Gaussian
STUDENT_DOF = 4.0
SLOPE_ITERATIONS = 10


def estimate_robust_sigma_m(values_m: FloatArray) -> float:
    """Return the standard deviation of a Gaussian with the median absolute deviation of
    `values_m`.
    """
    return MAD_TO_SIGMA * float(np.median(np.abs(values_m - np.median(values_m))))


def compute_group_medians(groups: IntArray, values: FloatArray) -> FloatArray:
    """Return the median of `values` in each group.

    `groups` are numbered from 0, and none is empty.
    """
    sorted_values = values[np.lexsort((values, groups))]
    counts = np.bincount(groups)
    start_indices = np.cumsum(counts) - counts
    medians: FloatArray = (
        sorted_values[start_indices + (counts - 1) // 2]
        + sorted_values[start_indices + counts // 2]
    ) / 2
    return medians


def compute_group_means(groups: IntArray, values: FloatArray) -> FloatArray:
    means: FloatArray = np.bincount(groups, values) / np.bincount(groups)
    return means


def compute_student_weights(normalized_residuals: FloatArray) -> FloatArray:
    weights: FloatArray = (STUDENT_DOF + 1) / (STUDENT_DOF + normalized_residuals**2)
    return weights


def fit_slope_through_origin(inputs: FloatArray, outputs_m: FloatArray) -> tuple[float, float]:
    """Return the robust slope and its precision, which is 0 if all `inputs` are 0."""
    slope = precision = 0.0
    for _ in range(SLOPE_ITERATIONS if inputs.any() else 0):
        residuals_m = outputs_m - slope * inputs
        sigma_m = max(estimate_robust_sigma_m(residuals_m), MIN_SIGMA_M)
        weighted_inputs = compute_student_weights(residuals_m / sigma_m) * inputs / sigma_m**2
        precision = float(weighted_inputs @ inputs)
        slope = float(weighted_inputs @ outputs_m) / precision
    return slope, precision
