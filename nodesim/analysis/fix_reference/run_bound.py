"""The Bayesian Cramer-Rao bound on each fix of a run, from one round of measurements.

It is for an estimator that hears every anchor in reach, is told which links are attacked, and knows
beforehand only the size of the site. One that averages over rounds can do better.
"""

import numpy as np

from firmware_model.estimators.fix.settings import SPEED_SIGMA_MPS
from firmware_model.units import NEVER_PS, PS_PER_MS, PS_PER_S
from nodesim.analysis.fix_reference.baselines import compute_normal_matrix
from nodesim.analysis.fixes import ScoredFixes
from nodesim.analysis.run import Run
from nodesim.analysis.security.exposure import get_exposure
from nodesim.analysis.truth import FloatArray
from nodesim.trace import IntArray

MAX_LINKS = 20_000  # per chunk of fixes; above it, the fixes are subsampled
VELOCITY_STEP_PS = 10 * PS_PER_MS  # finite-difference step for true velocities
MIN_DISTANCE_M = 1e-6


def compute_fix_bounds_m(run: Run, fixes: ScoredFixes) -> FloatArray:
    """Return the RMSE bound of each usable fix in `fixes`, or NaN where it is not computed."""
    header = run.header
    bounds_m = np.full(len(fixes.usable), np.nan)
    roles = np.array([node.role for node in header.nodes])
    anchors = np.flatnonzero(roles == "anchor")
    range_sigma_m = header.predicted_range_rmse_m
    # Peers also range with each other, which adds information that this bound ignores.
    if range_sigma_m is None or not len(anchors) or "peer" in roles:
        return bounds_m
    selected = np.flatnonzero(fixes.usable & (roles[fixes.rows["subject"]] == "tag"))
    selected = np.random.default_rng(0).permutation(selected)[: 1 + MAX_LINKS // len(anchors)]
    links = _LinkGeometry(
        run, anchors, fixes.rows["subject"][selected], fixes.rows["time_ps"][selected]
    )
    information = links.compute_information(range_sigma_m, fixes.rows["ready_ps"][selected])
    covariances_m2 = np.linalg.inv(information)[:, : links.dimensions, : links.dimensions]
    bounds_m[selected] = np.sqrt(np.trace(covariances_m2, axis1=1, axis2=2))
    return bounds_m


class _LinkGeometry:
    """Tag-to-anchor geometry. Arrays are indexed by fix, anchor and axis."""

    def __init__(self, run: Run, anchors: IntArray, tags: IntArray, time_ps: IntArray) -> None:
        self.run, self.tags, self.time_ps = run, tags, time_ps
        self.shape = len(tags), len(anchors)
        self.anchors = np.tile(anchors, len(tags))
        self.dimensions = run.header.dimensions if run.header.height_m is None else 2
        self.offsets_m = self.compute_offsets_m(time_ps)
        self.distances_m = np.linalg.norm(self.offsets_m, axis=2, keepdims=True).clip(
            MIN_DISTANCE_M
        )
        self.directions = self.offsets_m / self.distances_m
        self.in_range = self.distances_m[..., 0] <= (run.header.reach_m or np.inf)

    def compute_offsets_m(self, time_ps: IntArray) -> FloatArray:
        anchors_m = self.run.truth.get_positions_m(self.anchors, time_ps.repeat(self.shape[1]))
        return (
            anchors_m.reshape(*self.shape, 3)
            - self.run.truth.get_positions_m(self.tags, time_ps)[:, None]
        )

    def compute_information(self, range_sigma_m: float, ready_ps: IntArray) -> FloatArray:
        """Return the Fisher information of the position and, with Doppler, the velocity."""
        header, dimensions = self.run.header, self.dimensions
        tags, time_ps, ready_ps = (
            column.repeat(self.shape[1]) for column in (self.tags, self.time_ps, ready_ps)
        )
        onsets_ps = get_exposure(self.run).find_onsets_ps(tags, self.anchors, time_ps, ready_ps)
        is_attacking = onsets_ps < NEVER_PS
        is_inlier = self.in_range & ~is_attacking.reshape(self.shape)
        weights = is_inlier / (range_sigma_m**2 + header.anchor_sigma_m**2)
        side_m = max(1.0, *np.subtract(header.upper_m, header.lower_m))
        range_information = (
            compute_normal_matrix(self.directions[..., :dimensions], weights)
            + np.eye(dimensions) * 4 / side_m**2
        )
        if header.rate_sigma_mps is None:
            return range_information
        information = self.compute_rate_information(header.rate_sigma_mps)
        information[:, :dimensions, :dimensions] += range_information
        information[:, dimensions:, dimensions:] += np.eye(dimensions) / SPEED_SIGMA_MPS**2
        return information

    def compute_rate_information(self, rate_sigma_mps: float) -> FloatArray:
        relative_mps = (
            (self.compute_offsets_m(self.time_ps + VELOCITY_STEP_PS) - self.offsets_m)
            * PS_PER_S
            / VELOCITY_STEP_PS
        )
        radial_mps = (relative_mps * self.directions).sum(axis=2, keepdims=True)
        rate_jacobian = (relative_mps - radial_mps * self.directions) / self.distances_m
        variances = rate_sigma_mps**2 + self.run.header.anchor_sigma_m**2 * (rate_jacobian**2).sum(
            axis=2
        )
        jacobian = np.block(
            [rate_jacobian[..., : self.dimensions], self.directions[..., : self.dimensions]]
        )
        return compute_normal_matrix(jacobian, self.in_range / variances)
