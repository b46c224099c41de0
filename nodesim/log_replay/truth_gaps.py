"""Find the intervals in which a regularly sampled truth has no samples."""

import numpy as np

from nodesim.datafiles.cells import FloatArray

MIN_GAP_S = 0.5
MIN_GAP_PERIODS = 4
MIN_STEP_COUNT = 3


def mark_gaps(track: FloatArray) -> FloatArray:
    """Insert a row of NaN coordinates into each gap of `track`, to prevent interpolation.

    Irregular rows are waypoints, and a node at one position on both sides is stationary: neither
    has a gap.
    """
    steps_s = np.diff(track[:, 0])
    if len(steps_s) < MIN_STEP_COUNT:
        return track
    period_s = np.quantile(steps_s, 0.5, method="lower")
    if np.mean(np.abs(steps_s - period_s) <= period_s / 2) <= 0.5 and period_s > MIN_GAP_S:
        return track
    is_gap = steps_s > max(MIN_GAP_S, MIN_GAP_PERIODS * period_s)
    indices = np.flatnonzero(is_gap & np.diff(track[:, 1:], axis=0).any(axis=1))
    markers = np.full((len(indices), track.shape[1]), np.nan)
    markers[:, 0] = track[indices, 0] + steps_s[indices] / 2
    return np.insert(track, indices + 1, markers, axis=0)


def get_gaps_s(track: FloatArray) -> list[tuple[float, float]]:
    """Return the start and the end of each gap that `mark_gaps` marked."""
    indices = np.flatnonzero(np.isnan(track[:, 1]))
    return list(zip(track[indices - 1, 0].tolist(), track[indices + 1, 0].tolist(), strict=True))
