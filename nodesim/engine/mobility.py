"""Updates the kernel's motion segments and links as nodes move, and traces the ground truth."""

from collections.abc import Generator

import numpy as np
import simpy

from firmware_model.compiler import get_dtype
from firmware_model.units import NEVER_PS, PS_PER_MS, PS_PER_S, ps_from_s
from nodesim.engine.kernel.channel import RANGE_TOLERANCE_M
from nodesim.engine.kernel.state.channel import Link
from nodesim.engine.kernel.state.motion import MotionSegment, PathVertex
from nodesim.engine.kernel_driver import KernelDriver
from nodesim.trace import TraceWriter
from nodesim.world.deployment import Deployment
from nodesim.world.geometry import FloatArray, IndexArray, check_pair_count, find_pairs_within
from nodesim.world.motion import PathVertices, Trajectory, interpolate_position

WINDOW_PS = 10 * PS_PER_S  # how far ahead path vertices are loaded into the kernel
MAX_ALL_PAIRS_NODES = 48  # up to this node count, every mobile node is linked to all others
RANGE_MARGIN_FRACTION = 0.3  # of the range: the maximum approach between link rebuilds
MIN_RELINK_PS = 10 * PS_PER_MS
JUMP_SPEED_MPS = 10_000.0  # a faster node may appear anywhere, so it is linked to all nodes
MAX_VERTEX_TIME_S = 105 * 86_400.0


class Mobility:
    def __init__(self, deployment: Deployment, driver: KernelDriver, trace: TraceWriter) -> None:
        self._deployment, self._driver, self._trace = deployment, driver, trace
        self._node_count = node_count = len(deployment.node_specs)
        self._trajectories = list(deployment.trajectories)
        self._is_mobile = np.array([node_spec.is_mobile for node_spec in deployment.node_specs])
        self._offsets_m = np.array(
            [deployment.get_range_offset_m(address) for address in range(node_count)]
        )
        self._last_traced_s = np.full(node_count, -1.0)  # time of the last vertex in the trace
        self._window_end_ps = 0
        self._link_biases_m = self._get_configured_biases()
        self._motion_segments = driver.bind_table(
            "segments", np.zeros(node_count + 1, get_dtype(MotionSegment))
        )
        self._motion_segments["end_ps"][node_count] = NEVER_PS
        self._next_update_ps = self._update_links(0)

    def run_updates(self, env: simpy.Environment, end_ps: int) -> Generator[simpy.Event]:
        while self._next_update_ps < end_ps:
            yield env.timeout(self._next_update_ps - env.now)
            now_ps = int(env.now)
            self._next_update_ps = (
                self._update_links(now_ps) if self._is_mobile.any() else now_ps + WINDOW_PS
            )

    def get_position_m(self, address: int, now_ps: int) -> FloatArray:
        first, end = self._vertex_bounds[address : address + 2]
        return interpolate_position(self._vertices[first:end], now_ps / PS_PER_S)

    def redirect_node(
        self, address: int, now_ps: int, target_m: FloatArray, speed_mps: float
    ) -> None:
        """Move node `address` to `target_m` at `speed_mps` from `now_ps`, then stop it."""
        now_s, current_m = now_ps / PS_PER_S, self.get_position_m(address, now_ps)
        travel_s = max(float(np.linalg.norm(target_m - current_m)) / speed_mps, 1e-6)
        self._trajectories[address] = Trajectory(
            np.array([[now_s, *current_m], [now_s + travel_s, *target_m]])
        )
        self._is_mobile[address] = True
        self._last_traced_s[address] = -1.0
        # The update that is already scheduled is early enough for the new window.
        self._load_vertices(now_ps)
        self._rebuild_links(now_ps, self._next_update_ps)

    def set_injector_position(
        self, position_m: FloatArray, now_ps: int, max_range_m: float
    ) -> None:
        self._motion_segments["position_m"][self._node_count] = position_m
        links = self._driver.tables["links"][-self._node_count :]
        links["is_in_range"] = links["is_up_to_date"] = False
        # A link marked up to date stays out of range.
        if max_range_m < self._deployment.radio.range_m:
            offsets_m = self._interpolate_positions_m(now_ps / PS_PER_S) - position_m
            links["is_up_to_date"] = np.linalg.norm(offsets_m, axis=1) > max_range_m

    def _update_links(self, now_ps: int) -> int:
        """Update the vertices and links for `now_ps`, and return the time of the next update."""
        if now_ps >= self._window_end_ps:
            self._load_vertices(now_ps)
        until_ps = self._window_end_ps
        if self._node_count > MAX_ALL_PAIRS_NODES and self._max_speed_mps > 0:
            relink_s = (
                RANGE_MARGIN_FRACTION * self._deployment.radio.range_m / (2 * self._max_speed_mps)
            )
            relink_ps = ps_from_s(min(relink_s, WINDOW_PS / PS_PER_S))
            until_ps = min(until_ps, now_ps + max(relink_ps, MIN_RELINK_PS))
        if now_ps == 0 or self._node_count > MAX_ALL_PAIRS_NODES:
            self._rebuild_links(now_ps, until_ps)
        return until_ps

    def _load_vertices(self, now_ps: int) -> None:
        self._window_end_ps = now_ps + WINDOW_PS
        now_s, end_s = now_ps / PS_PER_S, self._window_end_ps / PS_PER_S
        windows = [
            _clamp_vertex_times(trajectory.advance_window(now_s, end_s), now_s)
            for trajectory in self._trajectories
        ]
        self._vertices = vertices = np.concatenate(windows)
        self._vertex_bounds = np.cumsum([0, *map(len, windows)])
        owners = np.repeat(np.arange(self._node_count), np.diff(self._vertex_bounds))
        times_ps = np.rint(vertices[:, 0] * PS_PER_S).astype(np.int64)

        table = self._driver.bind_table("vertices", np.zeros(len(vertices), get_dtype(PathVertex)))
        table["time_ps"], table["position_m"] = times_ps, vertices[:, 1:]
        segments = self._motion_segments[: self._node_count]
        segments["next_vertex"], segments["end_vertex"] = (
            self._vertex_bounds[:-1],
            self._vertex_bounds[1:],
        )
        segments["end_ps"] = 0

        deltas = np.diff(vertices, axis=0)[np.diff(owners) == 0]
        speeds_mps = np.linalg.norm(deltas[:, 1:], axis=1) / np.maximum(deltas[:, 0], 1e-9)
        is_jump = speeds_mps > JUMP_SPEED_MPS
        self._jumping_nodes = np.unique(owners[1:][np.diff(owners) == 0][is_jump])
        self._max_speed_mps = float(speeds_mps[~is_jump].max(initial=0.0))

        is_new = vertices[:, 0] > self._last_traced_s[owners]
        self._last_traced_s = np.maximum(
            self._last_traced_s, vertices[self._vertex_bounds[1:] - 1, 0]
        )
        positions_um = np.rint(vertices[is_new, 1:] * 1e6).astype(np.int64)
        self._trace.append_rows(
            "truth", np.column_stack([owners[is_new], times_ps[is_new], positions_um])
        )

    def _interpolate_positions_m(self, time_s: float) -> FloatArray:
        vertices, first_indices, last_indices = (
            self._vertices,
            self._vertex_bounds[:-1],
            self._vertex_bounds[1:] - 1,
        )
        passed_counts = np.add.reduceat((vertices[:, 0] <= time_s).astype(np.int64), first_indices)
        start_vertices = vertices[first_indices + np.maximum(passed_counts - 1, 0)]
        end_vertices = vertices[np.minimum(first_indices + passed_counts, last_indices)]
        fraction = (time_s - start_vertices[:, :1]) / np.maximum(
            end_vertices[:, :1] - start_vertices[:, :1], 1e-9
        )
        positions_m: FloatArray = (
            start_vertices[:, 1:] + np.clip(fraction, 0, 1) * (end_vertices - start_vertices)[:, 1:]
        )
        return positions_m

    def _find_candidate_links(self, now_ps: int, until_ps: int) -> tuple[IndexArray, IndexArray]:
        """Return every node pair that may be in range between `now_ps` and `until_ps`."""
        max_range_m = self._deployment.radio.range_m + 2 * RANGE_TOLERANCE_M
        current_m = self._interpolate_positions_m(now_ps / PS_PER_S)
        if self._node_count <= MAX_ALL_PAIRS_NODES:
            is_in_range = np.linalg.norm(current_m[:, None] - current_m, axis=2) <= max_range_m
            is_in_range |= self._is_mobile | self._is_mobile[:, None]
            first, second = np.nonzero(is_in_range & ~np.eye(self._node_count, dtype=np.bool_))
            return first, second
        margin_m = 2 * self._max_speed_mps * (until_ps - now_ps) / PS_PER_S
        first, second = find_pairs_within(current_m, max_range_m + margin_m)
        if not len(self._jumping_nodes):
            return first, second
        check_pair_count(2 * len(self._jumping_nodes) * self._node_count)
        jumping_node, other = (
            grid.ravel() for grid in np.meshgrid(self._jumping_nodes, range(self._node_count))
        )
        endpoints = np.hstack([[first, second], [jumping_node, other], [other, jumping_node]])
        pairs = np.unique(
            (endpoints[0] * self._node_count + endpoints[1])[endpoints[0] != endpoints[1]]
        )
        return pairs // self._node_count, pairs % self._node_count

    def _rebuild_links(self, now_ps: int, until_ps: int) -> None:
        senders, receivers = self._find_candidate_links(now_ps, until_ps)
        node_count, node_link_count = self._node_count, len(senders)
        links = self._driver.bind_table(
            "links", np.zeros(node_link_count + node_count, get_dtype(Link))
        )
        # The injector's are last.
        links["receiver"] = np.concatenate([receivers, np.arange(node_count)])
        node_links = links[:node_link_count]
        node_links["is_static"] = ~(self._is_mobile[senders] | self._is_mobile[receivers])
        common_m = self._deployment.scenario.channel.range_offset_m
        if common_m or self._offsets_m.any():
            node_links["bias_m"] = common_m + self._offsets_m[senders] + self._offsets_m[receivers]
        if self._link_biases_m and node_link_count:
            pairs = senders * node_count + receivers
            configured_pairs = np.array(list(self._link_biases_m))
            indices = np.minimum(pairs.searchsorted(configured_pairs), node_link_count - 1)
            is_linked = pairs[indices] == configured_pairs
            node_links["bias_m"][indices[is_linked]] += np.array(
                list(self._link_biases_m.values())
            )[is_linked]
        bounds = np.append(
            senders.searchsorted(np.arange(node_count + 1)), node_link_count + node_count
        )
        nodes = self._driver.tables["nodes"]
        nodes["first_link"], nodes["end_link"] = bounds[:-1], bounds[1:]

    def _get_configured_biases(self) -> dict[int, float]:
        biases_m: dict[int, float] = {}
        for index, link in enumerate(self._deployment.scenario.channel.links):
            key = f"channel.links.{index}.nodes"
            first, second = (
                self._deployment.node_table.get_address(name, key) for name in link.nodes
            )
            for pair in (first * self._node_count + second, second * self._node_count + first):
                biases_m[pair] = biases_m.get(pair, 0.0) + link.bias_m
        return biases_m


def _clamp_vertex_times(vertices: PathVertices, now_s: float) -> PathVertices:
    """Return `vertices` starting by `now_s` and ending within the int64 picosecond range."""
    if vertices[0, 0] > now_s:
        vertices = np.vstack([[now_s, *vertices[0, 1:]], vertices])
    if vertices[-1, 0] > MAX_VERTEX_TIME_S:
        return np.vstack(
            [vertices[:-1], [MAX_VERTEX_TIME_S, *interpolate_position(vertices, MAX_VERTEX_TIME_S)]]
        )
    return vertices
