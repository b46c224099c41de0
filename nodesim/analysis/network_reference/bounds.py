"""Cramer-Rao bounds on the per-node RMSE of a map: single-snapshot and posterior."""

import numpy as np

from nodesim.analysis.network_reference.motion import MotionModel
from nodesim.analysis.truth import FloatArray, Mask
from nodesim.trace import IntArray

INITIAL_POSITION_VARIANCE_M2 = 1e4
INITIAL_VELOCITY_VARIANCE = 1.0
MIN_DISTANCE_M = 1e-9
# A mode is unobservable below this fraction of the largest eigenvalue.
SINGULARITY_TOLERANCE = 1e-11


def compute_fisher_information(
    points_m: FloatArray, pairs: IntArray, sigmas_m: FloatArray | float
) -> FloatArray:
    """Return the Fisher information of all coordinates, in node order, for one Gaussian range per
    pair.
    """
    node_count, dimensions = points_m.shape
    first, second = pairs.T
    offsets_m = points_m[first] - points_m[second]
    lengths_m = np.maximum(np.linalg.norm(offsets_m, axis=1), MIN_DISTANCE_M)
    jacobian = offsets_m / (lengths_m * sigmas_m)[:, None]
    blocks = jacobian[:, :, None] * jacobian[:, None, :]
    information = np.zeros((node_count, node_count, dimensions, dimensions))
    np.subtract.at(information, (first, second), blocks)
    np.subtract.at(information, (second, first), blocks)
    information[np.arange(node_count), np.arange(node_count)] = -information.sum(axis=1)
    return information.transpose(0, 2, 1, 3).reshape(
        node_count * dimensions, node_count * dimensions
    )


def compute_snapshot_bound_m(
    information: FloatArray, dimensions: int, anchors: Mask | None = None
) -> float:
    """Return the RMSE bound, or infinity if the network is not rigid.

    Without `anchors`, rigid motions are excluded.
    """
    rigid_dof = dimensions * (dimensions + 1) // 2
    if anchors is not None:
        free_mask = np.repeat(~anchors, dimensions)
        information, rigid_dof = information[np.ix_(free_mask, free_mask)], 0
    eigenvalues = np.linalg.eigvalsh(information)[rigid_dof:]
    if len(eigenvalues) == 0 or eigenvalues[0] <= SINGULARITY_TOLERANCE * eigenvalues[-1]:
        return np.inf
    return float(np.sqrt(np.sum(1 / eigenvalues) * dimensions / len(information)))


class PosteriorBound:
    """The recursive posterior bound for nodes that follow `motion`, evaluated on their true
    tracks.
    """

    def __init__(
        self, motion: MotionModel, node_count: int, dimensions: int, anchors: Mask | None = None
    ) -> None:
        self._motion = motion
        self._is_anchored = anchors is not None
        self._free_mask = np.repeat(
            np.ones(node_count, np.bool_) if anchors is None else ~anchors, dimensions
        )
        self._size = size = int(self._free_mask.sum())
        variances = [INITIAL_POSITION_VARIANCE_M2, INITIAL_VELOCITY_VARIANCE]
        self._covariance = np.diag(np.repeat(variances, size))

    def update_bound(self, points_m: FloatArray, information: FloatArray) -> float:
        size = self._size
        covariance = predict_covariance(self._covariance, self._motion)
        self._covariance = update_covariance(
            covariance, information[np.ix_(self._free_mask, self._free_mask)]
        )
        positions = self._covariance[:size, :size]
        variance = np.trace(positions)
        if not self._is_anchored:
            rigid_basis = _compute_rigid_motion_basis(points_m)
            variance -= np.trace(rigid_basis.T @ positions @ rigid_basis)
        return float(np.sqrt(variance * points_m.shape[1] / size))


def predict_covariance(covariance: FloatArray, motion: MotionModel) -> FloatArray:
    """Propagate `covariance` by one step of `motion`.

    The state is all positions, then all velocities.
    """
    size = len(covariance) // 2
    covariance = covariance.copy()
    for view in (covariance, covariance.T):
        view[:size] += motion.step_s * view[size:]
        view[size:] *= motion.damping
    covariance[size:, size:] += motion.velocity_sigma_mps**2 * np.eye(size)
    return covariance


def update_covariance(covariance: FloatArray, information: FloatArray) -> FloatArray:
    """Return `covariance` after a measurement update with position `information`."""
    size = len(information)
    cross_covariance = covariance[:, :size]
    gain = np.linalg.solve(np.eye(size) + information @ cross_covariance[:size], information)
    updated: FloatArray = covariance - cross_covariance @ gain @ cross_covariance.T
    return (updated + updated.T) / 2


def _compute_rigid_motion_basis(points_m: FloatArray) -> FloatArray:
    """Return an orthonormal basis with one column per translation and rotation."""
    node_count, dimensions = points_m.shape
    motions = [np.tile(translation, node_count) for translation in np.eye(dimensions)]
    for first, second in zip(*np.triu_indices(dimensions, 1), strict=True):
        rotation = np.zeros_like(points_m)
        rotation[:, first], rotation[:, second] = -points_m[:, second], points_m[:, first]
        motions.append(rotation.ravel())
    return np.linalg.qr(np.column_stack(motions))[0]
