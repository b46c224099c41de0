"""The paper's baselines: an extended and an unscented Kalman filter over all nodes at once.

The state is the positions of the nodes that are not anchors, and then their velocities.
"""

from dataclasses import dataclass

import numpy as np

from nodesim.analysis.network_reference.bounds import (
    INITIAL_VELOCITY_VARIANCE,
    MIN_DISTANCE_M,
    compute_fisher_information,
    predict_covariance,
    update_covariance,
)
from nodesim.analysis.network_reference.motion import MotionModel
from nodesim.analysis.truth import FloatArray, Mask
from nodesim.trace import IntArray

CENTRE_WEIGHT = 2.0  # covariance weight for (alpha, beta, kappa) = (1, 2, 0); its mean weight is 0


@dataclass(frozen=True)
class RangeMeasurements:
    pairs: IntArray
    ranges_m: FloatArray
    sigmas_m: FloatArray


class ExtendedKalmanFilter:
    def __init__(
        self, motion: MotionModel, anchors: Mask, initial_m: FloatArray, variance_m2: float
    ) -> None:
        self._motion, self._free_mask = motion, ~anchors
        self._size = initial_m[self._free_mask].size
        self._state = np.concatenate([initial_m[self._free_mask].ravel(), np.zeros(self._size)])
        self._covariance = np.diag(np.repeat([variance_m2, INITIAL_VELOCITY_VARIANCE], self._size))

    def process_ranges(self, known_m: FloatArray, measurements: RangeMeasurements) -> FloatArray:
        """Return the map updated with `measurements`.

        `known_m` has a row per node, but only the anchors' are read.
        """
        self._update_state(known_m, measurements)
        map_m = self._get_positions_m(known_m, self._state)
        self._state[: self._size] += self._motion.step_s * self._state[self._size :]
        self._state[self._size :] *= self._motion.damping
        self._covariance = predict_covariance(self._covariance, self._motion)
        return map_m

    def _update_state(self, known_m: FloatArray, measurements: RangeMeasurements) -> None:
        """Update in information form, which takes O(N^3) operations where the paper counts
        O(N^5).
        """
        points_m = self._get_positions_m(known_m, self._state)
        free_mask = np.repeat(self._free_mask, points_m.shape[1])
        information = compute_fisher_information(
            points_m, measurements.pairs, measurements.sigmas_m
        )
        self._covariance = update_covariance(
            self._covariance, information[np.ix_(free_mask, free_mask)]
        )
        first, second = measurements.pairs.T
        offsets_m = points_m[first] - points_m[second]
        lengths_m = np.maximum(np.linalg.norm(offsets_m, axis=1), MIN_DISTANCE_M)
        weighted_residuals = (measurements.ranges_m - lengths_m) / (
            lengths_m * measurements.sigmas_m**2
        )
        gradient = np.zeros_like(points_m)
        np.add.at(gradient, first, offsets_m * weighted_residuals[:, None])
        np.subtract.at(gradient, second, offsets_m * weighted_residuals[:, None])
        self._state += self._covariance[:, : self._size] @ gradient[self._free_mask].ravel()

    def _get_positions_m(self, known_m: FloatArray, states: FloatArray) -> FloatArray:
        """Return all nodes' positions for one state or a batch of `states`."""
        batch_shape = states.shape[:-1]
        maps_m = np.broadcast_to(known_m, (*batch_shape, *known_m.shape)).copy()
        maps_m[..., self._free_mask, :] = states[..., : self._size].reshape(
            *batch_shape, -1, known_m.shape[1]
        )
        return maps_m


class UnscentedKalmanFilter(ExtendedKalmanFilter):
    def _update_state(self, known_m: FloatArray, measurements: RangeMeasurements) -> None:
        covariance_root = np.linalg.cholesky(len(self._state) * self._covariance).T
        offsets = np.vstack([np.zeros(len(self._state)), covariance_root, -covariance_root])
        maps_m = self._get_positions_m(known_m, self._state + offsets)
        first, second = measurements.pairs.T
        ranges_m = np.linalg.norm(maps_m[:, first] - maps_m[:, second], axis=2)
        expected_m = ranges_m[1:].mean(axis=0)
        weights = np.r_[
            CENTRE_WEIGHT, np.full(2 * len(covariance_root), 1 / (2 * len(covariance_root)))
        ]
        weighted_m = (ranges_m - expected_m) * weights[:, None]
        innovation_covariance = weighted_m.T @ (ranges_m - expected_m) + np.diag(
            measurements.sigmas_m**2
        )
        gain = np.linalg.solve(innovation_covariance, weighted_m.T @ offsets).T
        self._state += gain @ (measurements.ranges_m - expected_m)
        covariance = self._covariance - gain @ innovation_covariance @ gain.T
        self._covariance = (covariance + covariance.T) / 2
