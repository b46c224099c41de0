"""The Cramer-Rao bound on a run's maps, from one round of ranges on every link in range."""

import math

import numpy as np

from nodesim.analysis.network_reference.bounds import (
    compute_fisher_information,
    compute_snapshot_bound_m,
)
from nodesim.analysis.run import Run

SAMPLE_COUNT = 10
LARGE_NETWORK_NODES = 150  # networks of this size or more are sampled less often
LARGE_NETWORK_SAMPLE_COUNT = 2
MAX_NODES = 500


def compute_map_bound_m(run: Run) -> float | None:
    """Return the RMS of the bound over sampled times, or None if the network is never rigid."""
    header = run.header
    roles = np.array([node.role for node in header.nodes])
    nodes = np.flatnonzero(roles != "relay")
    if header.predicted_range_rmse_m is None or len(nodes) > MAX_NODES:
        return None
    roles = roles[nodes]
    first, second = np.triu_indices(len(nodes), 1)
    # A peer ranges with every node, and a tag with anchors.
    is_ranging_pair = (roles[first] != roles[second]) | (roles[first] == "peer")
    anchors = None if header.anchorless else roles == "anchor"
    dimensions = header.dimensions if header.height_m is None else 2
    sample_count = SAMPLE_COUNT if len(nodes) < LARGE_NETWORK_NODES else LARGE_NETWORK_SAMPLE_COUNT
    bounds_m = []
    for time_ps in np.linspace(0, run.end_ps, sample_count, dtype=np.int64):
        points_m = run.truth.get_positions_m(nodes, np.full(len(nodes), time_ps))[:, :dimensions]
        distances_m = np.linalg.norm(points_m[first] - points_m[second], axis=1)
        is_link = is_ranging_pair & (distances_m <= (header.reach_m or math.inf))
        pairs = np.column_stack([first[is_link], second[is_link]])
        information = compute_fisher_information(points_m, pairs, header.predicted_range_rmse_m)
        bounds_m.append(compute_snapshot_bound_m(information, dimensions, anchors))
    finite_m = [bound_m for bound_m in bounds_m if math.isfinite(bound_m)]
    return float(np.sqrt(np.mean(np.square(finite_m)))) if finite_m else None
