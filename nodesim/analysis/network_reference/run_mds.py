"""The classical MDS baseline, computed from a run's ranges at the times of its maps."""

import numpy as np

from firmware_model.units import PS_PER_MS, PS_PER_S
from nodesim.analysis.network_reference.mds import (
    compute_aligned_errors_m,
    compute_rms,
    solve_classical_mds,
)
from nodesim.analysis.run import Run
from nodesim.analysis.truth import FloatArray
from nodesim.trace import IntArray

MAX_NODES = 300
MAX_MATRIX_ENTRIES = 200_000  # total over all matrices; above it, the times are subsampled
MAX_AGE_ROUNDS = 6
CLOCK_TOLERANCE_PS = PS_PER_MS  # a map has the time of its latest range, on a different clock


def compute_mds_rmse_m(run: Run, map_times_ps: IntArray) -> float | None:
    """Return the MDS RMSE from each pair's latest range, or None unless all pairs have one at half
    of `map_times_ps`.
    """
    header = run.header
    nodes = np.flatnonzero([node.role != "relay" for node in header.nodes])
    if not header.dimensions < len(nodes) <= MAX_NODES or not len(map_times_ps):
        return None
    map_times_ps = map_times_ps[:: 1 + len(map_times_ps) * len(nodes) ** 2 // MAX_MATRIX_ENTRIES]
    ranges_m = _get_latest_ranges_m(run, nodes, map_times_ps)
    is_complete = ~np.isnan(ranges_m).any(axis=(1, 2))
    if 2 * is_complete.sum() < len(map_times_ps):
        return None
    map_times_ps = map_times_ps[is_complete]
    dimensions = header.dimensions if header.height_m is None else 2
    truth_m = run.truth.get_positions_m(
        np.tile(nodes, len(map_times_ps)), map_times_ps.repeat(len(nodes))
    )
    truth_m = truth_m.reshape(len(map_times_ps), len(nodes), 3)[..., :dimensions]
    is_known = ~np.isnan(truth_m.sum(axis=2))
    errors_m = compute_aligned_errors_m(
        solve_classical_mds(ranges_m[is_complete], dimensions), truth_m, is_known
    )
    return None if np.isnan(errors_m).all() else compute_rms(errors_m)


def _get_latest_ranges_m(run: Run, nodes: IntArray, map_times_ps: IntArray) -> FloatArray:
    """Return a range matrix for each of `map_times_ps`, with NaN for a pair without a recent
    range.
    """
    node_count = len(nodes)
    index = np.zeros(len(run.ids), np.int64)
    index[nodes] = np.arange(node_count)
    # The last matrix collects ranges after the last map.
    shape = (len(map_times_ps) + 1, node_count, node_count)
    ranges_m, times_ps = np.zeros(shape), np.full(shape, np.iinfo(np.int64).min)
    for rows in run.iter_published("ranges"):
        endpoints = np.sort(index[[rows["initiator"], rows["responder"]]], axis=0)
        cells = (np.searchsorted(map_times_ps + CLOCK_TOLERANCE_PS, rows["time_ps"]), *endpoints)
        np.maximum.at(times_ps, cells, rows["time_ps"])
        is_newest = times_ps[cells] == rows["time_ps"]
        ranges_m[tuple(part[is_newest] for part in cells)] = rows["range_mm"][is_newest] / 1e3
    newest_ps = np.maximum.accumulate(times_ps[:-1])
    steps = np.arange(len(map_times_ps))[:, None, None]
    sources = np.maximum.accumulate(np.where(times_ps[:-1] == newest_ps, steps, 0))
    ranges_m = np.take_along_axis(ranges_m, sources, axis=0)
    oldest_ps = map_times_ps - MAX_AGE_ROUNDS * run.header.round_s * PS_PER_S
    upper_m: FloatArray = np.triu(
        np.where(newest_ps < oldest_ps[:, None, None], np.nan, ranges_m), 1
    )
    return upper_m + upper_m.transpose(0, 2, 1)
