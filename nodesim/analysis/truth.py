"""Ground truth: node positions and attack intervals at any time."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from firmware_model.outputs import UNKNOWN
from firmware_model.units import NEVER_PS, PS_PER_S
from nodesim.trace import Columns, IntArray, Trace
from nodesim.trace.encoding import concatenate_chunks, select_rows

FloatArray = NDArray[np.float64]
Mask = NDArray[np.bool_]

WINDOW_ROWS = 1 << 19


def from_micro(values: IntArray) -> FloatArray:
    """Convert micrometres to metres, or parts per million to a fraction. UNKNOWN becomes NaN."""
    return np.where(values == UNKNOWN, np.nan, values / 1e6)


def get_positions_m(rows: Columns) -> FloatArray:
    return from_micro(np.column_stack([rows["x_um"], rows["y_um"], rows["z_um"]]))


class GroundTruth:
    """Positions in world coordinates. A log's truth is NaN outside its times and in its gaps.

    A long run's is held a stretch of time at a time.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.is_known = trace.count_rows("truth") > 0
        self._is_emulated = trace.header.kind == "emulation"
        nodes = trace.header.nodes
        self._declared_m = np.array([node.anchor_m or (np.nan,) * 3 for node in nodes])
        window_count = trace.count_rows("truth") // WINDOW_ROWS + 1 if self._is_emulated else 1
        self._window_ps = max(round(trace.header.duration_s * PS_PER_S) // window_count, 1)
        # A truncated trace covers less than `duration_s`.
        if window_count > 1 and trace.footer is None:
            latest_ps = max(
                np.median(rows["time_ps"]) for rows in trace.iter_chunks("truth", "time_ps")
            )
            self._window_ps = max(int(latest_ps) // window_count, 1)
        self._edges_ps = [
            -NEVER_PS,
            *(self._window_ps * n for n in range(1, window_count)),
            NEVER_PS,
        ]
        self._get_paths = lru_cache(maxsize=2)(self._load_window)

    def iter_windows(self) -> Iterator[tuple[int, int, Trajectories]]:
        """Yield each window's start time, end time and trajectories."""
        for window_index, (start_ps, end_ps) in enumerate(pairwise(self._edges_ps)):
            yield start_ps, end_ps, self._get_paths(window_index)

    def get_positions_m(self, nodes: IntArray, time_ps: IntArray) -> FloatArray:
        """Return a row of x, y and z in metres for each pair of `nodes` and `time_ps`."""
        if len(self._edges_ps) == 2:
            return self._get_paths(0).interpolate_positions_m(nodes, time_ps)
        window_indices = np.clip(time_ps // self._window_ps, 0, len(self._edges_ps) - 2)
        position_m = np.empty((len(nodes), 3))
        for window_index in np.flatnonzero(np.bincount(window_indices)).tolist():
            in_window = window_indices == window_index
            position_m[in_window] = self._get_paths(window_index).interpolate_positions_m(
                nodes[in_window], time_ps[in_window]
            )
        return position_m

    def _load_window(self, window_index: int) -> Trajectories:
        columns = self._trace.get_column_names("truth")
        if not self._is_emulated:
            rows = self._trace.read_table("truth")
            order = np.lexsort((rows["time_ps"], rows["node"]))
            return Trajectories(select_rows(rows, order), self._declared_m, extrapolate=False)
        start_ps, end_ps = self._edges_ps[window_index : window_index + 2]
        parts = (
            _select_window_vertices(chunk, start_ps, end_ps)
            for chunk in self._trace.iter_chunks("truth")
        )
        rows = _select_window_vertices(concatenate_chunks(parts, columns), start_ps, end_ps)
        return Trajectories(rows, self._declared_m, extrapolate=True)

    def compute_distances_m(
        self, nodes: IntArray, other_nodes: IntArray, time_ps: IntArray
    ) -> FloatArray:
        return compute_lengths_m(
            self.get_positions_m(nodes, time_ps) - self.get_positions_m(other_nodes, time_ps)
        )


def _select_window_vertices(rows: Columns, start_ps: int, end_ps: int) -> Columns:
    """Return each node's path vertices from `start_ps` to `end_ps`, plus one on either side.

    Vertices are written in advance. If a node's path then changes, the new vertices replace those
    written earlier for the same or a later time.
    """
    order = np.argsort(rows["node"].astype(np.uint16), kind="stable")
    node, time_ps = rows["node"][order], rows["time_ps"][order]
    is_rewind = (node[1:] == node[:-1]) & (time_ps[1:] <= time_ps[:-1])
    is_current = np.ones(len(node), np.bool_)
    for rerouted_node in np.unique(node[1:][is_rewind]):
        first, end = np.searchsorted(node, (rerouted_node, rerouted_node + 1))
        earliest_later_ps = np.minimum.accumulate(time_ps[first + 1 : end][::-1])[::-1]
        is_current[first : end - 1] = time_ps[first : end - 1] < earliest_later_ps
    order, node, time_ps = order[is_current], node[is_current], time_ps[is_current]
    is_needed, is_segment = np.ones(len(node), np.bool_), node[1:] == node[:-1]
    is_needed[:-1] &= ~(is_segment & (time_ps[1:] <= start_ps))
    is_needed[1:] &= ~(is_segment & (time_ps[:-1] >= end_ps))
    return select_rows(rows, order[is_needed])


class Trajectories:
    """Piecewise-linear paths, with vertices sorted by node and then by time."""

    def __init__(self, rows: Columns, declared_m: FloatArray, *, extrapolate: bool) -> None:
        self.node, self.time_ps, self.position_m = (
            rows["node"],
            rows["time_ps"],
            get_positions_m(rows),
        )
        self._declared_m, self._extrapolate = declared_m, extrapolate
        self._bounds = np.searchsorted(self.node, np.arange(len(declared_m) + 1))
        # A combined node and time key lets one binary search serve all nodes.
        self._stride_ps = 2.0 * float(np.abs(self.time_ps).max(initial=0)) + PS_PER_S
        self._keys = self.node * self._stride_ps + self.time_ps

    def find_moving_nodes(self) -> IntArray:
        has_moved = (np.abs(np.diff(self.position_m, axis=0)) > 0).any(axis=1)
        nodes: IntArray = np.unique(self.node[1:][has_moved & (np.diff(self.node) == 0)])
        return nodes

    def interpolate_positions_m(self, nodes: IntArray, time_ps: IntArray) -> FloatArray:
        if not len(self.node):
            return self._declared_m[nodes]
        first, last = self._bounds[nodes], self._bounds[nodes + 1] - 1
        indices = np.searchsorted(self._keys, nodes * self._stride_ps + time_ps, "right") - 1
        before = np.minimum(np.maximum(indices, first), last)
        after = np.minimum(before + 1, last)
        elapsed_ps = time_ps - self.time_ps[before]
        span_ps = self.time_ps[after] - self.time_ps[before]
        fraction = np.clip(elapsed_ps / np.maximum(span_ps, 1), 0, 1)[:, None]
        start_m = self.position_m.take(before, axis=0)
        position_m: FloatArray = start_m + fraction * (
            self.position_m.take(after, axis=0) - start_m
        )
        if not self._extrapolate:  # a single row is a surveyed point, valid at all times
            position_m[elapsed_ps == 0] = start_m[elapsed_ps == 0]  # also where a gap follows
            position_m[((elapsed_ps < 0) | (elapsed_ps > span_ps)) & (first < last)] = np.nan
        is_missing = first > last
        position_m[is_missing] = self._declared_m[nodes[is_missing]]
        return position_m


def compute_lengths_m(vectors_m: FloatArray) -> FloatArray:
    """Return the length of each of `vectors_m`, in the horizontal plane where z is NaN."""
    squares = vectors_m * vectors_m
    lengths: FloatArray = np.sqrt(squares[:, 0] + squares[:, 1] + np.fmax(squares[:, 2], 0))
    return lengths


class AttackIntervals:
    def __init__(self, trace: Trace) -> None:
        self.rows = trace.read_table("attackers")
        self.nodes: IntArray = np.unique(self.rows["node"][self.rows["node"] >= 0])

    def is_active(self, nodes: IntArray, time_ps: IntArray) -> Mask:
        active = np.zeros(len(nodes), np.bool_)
        for node in np.intersect1d(self.nodes, nodes):
            node_mask = nodes == node
            active[node_mask] = self._is_in_intervals(self.rows["node"] == node, time_ps[node_mask])
        return active

    def is_any_active(self, time_ps: IntArray) -> Mask:
        """Return whether any attacker, including an outsider, is active at each of `time_ps`."""
        return self._is_in_intervals(slice(None), time_ps)

    def _is_in_intervals(self, intervals: Mask | slice, time_ps: IntArray) -> Mask:
        started_count, ended_count = (
            np.sort(self.rows[edge][intervals]).searchsorted(time_ps, "right")
            for edge in ("start_ps", "end_ps")
        )
        return started_count > ended_count
