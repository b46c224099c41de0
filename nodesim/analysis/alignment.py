"""Procrustes alignment of a map to ground truth: rotation, reflection and translation, without
scaling.
"""

import math

import numpy as np

from nodesim.analysis.truth import FloatArray, Mask
from nodesim.trace import IntArray


def assign_step_indices(subjects: IntArray, time_ps: IntArray, round_ps: int) -> IntArray:
    """Return each estimate's map index.

    A new map starts when a subject repeats or after a gap of half a round.
    """
    steps = []
    step, previous_ps = -1, -math.inf
    seen: set[int] = set()
    for subject, row_time_ps in zip(subjects.tolist(), time_ps.tolist(), strict=True):
        if subject in seen or row_time_ps - previous_ps > round_ps / 2:
            step, seen = step + 1, set()
        seen.add(subject)
        previous_ps = row_time_ps
        steps.append(step)
    return np.array(steps, np.int64)


def align_steps(
    points: FloatArray, targets: FloatArray, steps: IntArray, fit_mask: Mask
) -> FloatArray:
    """Align each step's `points` to `targets`, fitting on `fit_mask`.

    A step with fewer than two such points is NaN.
    """
    step_count, dimensions = int(steps.max()) + 1, points.shape[1]
    fit_steps = steps[fit_mask]
    counts = np.bincount(fit_steps, minlength=step_count)

    def compute_step_means(rows: FloatArray) -> FloatArray:
        sums = [np.bincount(fit_steps, column, step_count) for column in rows.T]
        means: FloatArray = np.column_stack(sums) / np.maximum(counts, 1)[:, None]
        return means

    centred = points - compute_step_means(points[fit_mask])[steps]
    target_centres = compute_step_means(targets[fit_mask])[steps]
    products = centred[fit_mask, :, None] * (targets - target_centres)[fit_mask, None, :]
    cross_covariance = compute_step_means(products.reshape(-1, dimensions * dimensions)).reshape(
        -1, dimensions, dimensions
    )
    left, _, right = np.linalg.svd(cross_covariance)
    aligned: FloatArray = np.einsum("ni,nij->nj", centred, (left @ right)[steps]) + target_centres
    aligned[counts[steps] < 2] = np.nan
    return aligned


class GlobalAlignment:
    """The residual error after one alignment of all points, computed from running sums."""

    def __init__(self) -> None:
        self._count = 0
        self._reference = np.zeros(6)  # keeps the sums small for large map-projection coordinates
        self._sums = np.zeros(6)
        self._products = np.zeros((6, 6))

    def add_points(self, points: FloatArray, targets: FloatArray) -> None:
        """Accumulate `points` and `targets` of shape (n, 3). z is ignored where either is NaN."""
        combined = np.hstack([points, targets])
        combined[np.isnan(combined).any(axis=1), 2::3] = 0
        if not self._count and len(combined):
            self._reference = combined[0].copy()
        combined -= self._reference
        self._count += len(combined)
        self._sums += combined.sum(axis=0)
        self._products += combined.T @ combined

    @property
    def rmse_m(self) -> float | None:
        if not self._count:
            return None
        mean = self._sums / self._count
        scatter = self._products / self._count - np.outer(mean, mean)
        singular_value_sum = np.linalg.svd(scatter[:3, 3:], compute_uv=False).sum()
        return math.sqrt(max(np.trace(scatter) - 2 * singular_value_sum, 0))
