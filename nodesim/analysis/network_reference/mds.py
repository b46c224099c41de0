"""Classical multidimensional scaling, and the error of a map after rigid alignment."""

import numpy as np

from nodesim.analysis.alignment import align_steps
from nodesim.analysis.truth import FloatArray, Mask
from nodesim.trace import IntArray


def build_range_matrix(node_count: int, pairs: IntArray, ranges_m: FloatArray) -> FloatArray:
    matrix = np.zeros((node_count, node_count))
    matrix[pairs[:, 0], pairs[:, 1]] = matrix[pairs[:, 1], pairs[:, 0]] = ranges_m
    return matrix


def solve_classical_mds(ranges_m: FloatArray, dimensions: int = 2) -> FloatArray:
    """Return the positions for the range matrix `ranges_m`, or for each matrix in a batch."""
    squares = ranges_m**2
    squares -= squares.mean(axis=-1, keepdims=True)
    squares -= squares.mean(axis=-2, keepdims=True)
    eigenvalues, eigenvectors = np.linalg.eigh(squares / -2)
    lengths_m = np.sqrt(np.maximum(eigenvalues[..., None, -dimensions:], 0))
    points_m: FloatArray = eigenvectors[..., -dimensions:] * lengths_m
    return points_m


def align_maps_m(
    maps_m: FloatArray, truth_m: FloatArray, node_mask: Mask | None = None
) -> FloatArray:
    """Rigidly align `maps_m`, indexed by step, node and axis, to `truth_m` on the nodes in
    `node_mask`.
    """
    step_count, node_count, dimensions = truth_m.shape
    fit_mask = ~np.isnan(maps_m[..., 0]) & (True if node_mask is None else node_mask)
    aligned_m = align_steps(
        maps_m.reshape(-1, dimensions),
        truth_m.reshape(-1, dimensions),
        np.repeat(np.arange(step_count), node_count),
        fit_mask.ravel(),
    )
    return aligned_m.reshape(truth_m.shape)


def compute_aligned_errors_m(
    maps_m: FloatArray, truth_m: FloatArray, node_mask: Mask | None = None
) -> FloatArray:
    errors_m: FloatArray = np.linalg.norm(
        align_maps_m(maps_m, truth_m, node_mask) - truth_m, axis=2
    )
    return errors_m


def compute_rms(errors_m: FloatArray) -> float:
    """Return the RMS of `errors_m`, ignoring NaN."""
    return float(np.sqrt(np.nanmean(np.square(errors_m))))
