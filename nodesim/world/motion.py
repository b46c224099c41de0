"""Piecewise-linear trajectories, generated in batches during the run."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from nodesim.datafiles import read_tracks
from nodesim.errors import SettingError
from nodesim.scenario.node_table import NodeSpec
from nodesim.scenario.schema import Scenario
from nodesim.scenario.schema.nodes import (
    ConstantVelocityMobility,
    PathMobility,
    RandomWalkMobility,
    TraceMobility,
    WaypointMobility,
)
from nodesim.schema_types import MAX_DURATION_S
from nodesim.world import streams
from nodesim.world.geometry import FloatArray, Space

PathVertices = FloatArray  # one row per vertex: time_s, x_m, y_m, z_m

BATCH_SIZE = 32
WALK_STEP_S = 0.5
MIN_SEGMENT_S = 1e-3
MAX_VERTICES_PER_S = 200_000


class Trajectory:
    """One node's trajectory. The node is stationary after the last vertex."""

    def __init__(
        self, initial_vertices: PathVertices, pending_batches: Iterator[PathVertices] | None = None
    ) -> None:
        self._vertices = initial_vertices
        self._pending_batches = pending_batches

    @classmethod
    def from_position(cls, position_m: FloatArray, time_s: float = 0.0) -> Trajectory:
        return cls(np.array([[time_s, *position_m]]))

    def advance_window(self, start_s: float, end_s: float) -> PathVertices:
        """Return the vertices that span `start_s` to `end_s`, and discard earlier ones."""
        while self._pending_batches is not None and self._vertices[-1, 0] < end_s:
            batch = next(self._pending_batches, None)
            if batch is None:
                self._pending_batches = None
            else:
                self._vertices = np.concatenate([self._vertices, batch])
        times_s = self._vertices[:, 0]
        first_index = max(int(times_s.searchsorted(start_s, side="right")) - 1, 0)
        count = int(times_s.searchsorted(end_s)) + 1 - first_index
        self._vertices = self._vertices[first_index:]
        return self._vertices[: max(count, 1)]


def interpolate_position(vertices: PathVertices, time_s: float) -> FloatArray:
    return np.array([np.interp(time_s, vertices[:, 0], vertices[:, axis]) for axis in (1, 2, 3)])


def build_trajectories(
    scenario: Scenario, space: Space, node_specs: list[NodeSpec]
) -> list[Trajectory]:
    _check_vertex_rate(space, node_specs)
    files = {
        spec.group.mobility.file
        for spec in node_specs
        if isinstance(spec.group.mobility, TraceMobility)
    }
    tracks = {file: read_tracks(scenario.resolve_path(file)) for file in files}
    return [_build_trajectory(scenario.seed, space, node_spec, tracks) for node_spec in node_specs]


def _check_vertex_rate(space: Space, node_specs: list[NodeSpec]) -> None:
    segment_m = float(np.linalg.norm(space.size_m)) / 3
    vertices_per_s = 0.0
    for node_spec in node_specs:
        mobility = node_spec.group.mobility
        if isinstance(mobility, WaypointMobility) and mobility.speed_mps > 0:
            vertices_per_s += 1 / max(
                segment_m / mobility.speed_mps + mobility.pause_s, MIN_SEGMENT_S
            )
        if vertices_per_s > MAX_VERTICES_PER_S:
            raise SettingError(
                f"{node_spec.key}.mobility.speed_mps",
                f"the nodes would pass more than {MAX_VERTICES_PER_S:,} waypoints per second; "
                "reduce speed_mps, or increase world.size_m",
            )


def _build_trajectory(
    seed: int, space: Space, node_spec: NodeSpec, tracks: dict[str, dict[str, FloatArray]]
) -> Trajectory:
    mobility, key = node_spec.group.mobility, f"{node_spec.key}.mobility"
    lower_m, upper_m = space.get_bounds(node_spec)
    start_m = space.get_configured_position(node_spec)
    if isinstance(mobility, TraceMobility):
        return _build_recorded_trajectory(space, node_spec, tracks[mobility.file], f"{key}.file")
    if isinstance(mobility, PathMobility):
        return _build_path_trajectory(space, mobility, start_m, key)
    if start_m is None:
        fractions = [streams.draw_uniform(seed, node_spec.id, f"place {axis}") for axis in "xyz"]
        start_m = lower_m + (upper_m - lower_m) * fractions
    start = np.array([[0.0, *start_m]])
    if isinstance(mobility, ConstantVelocityMobility):
        velocity_mps = space.parse_vector(mobility.velocity_mps, f"{key}.velocity_mps")
        step = WALK_STEP_S * np.array([1.0, *velocity_mps])
        step_indices = np.arange(1, BATCH_SIZE + 1)[:, None]
        return Trajectory(
            start,
            (
                start + step * (step_indices + batch_offset)
                for batch_offset in itertools.count(0, BATCH_SIZE)
            ),
        )
    if isinstance(mobility, WaypointMobility | RandomWalkMobility) and mobility.speed_mps > 0:
        rng = streams.create_rng(seed, node_spec.id, "motion")
        if isinstance(mobility, WaypointMobility):
            return Trajectory(start, _generate_waypoints(mobility, start[0], lower_m, upper_m, rng))
        return Trajectory(start, _generate_random_walk(mobility, start_m, lower_m, upper_m, rng))
    return Trajectory(start)


def _generate_waypoints(
    mobility: WaypointMobility,
    last_vertex: FloatArray,
    lower_m: FloatArray,
    upper_m: FloatArray,
    rng: np.random.Generator,
) -> Iterator[PathVertices]:
    while True:
        points_m = rng.uniform(lower_m, upper_m, (BATCH_SIZE, 3))
        lengths_m = np.linalg.norm(np.diff(points_m, axis=0, prepend=[last_vertex[1:]]), axis=1)
        durations_s = np.clip(lengths_m / mobility.speed_mps, MIN_SEGMENT_S, MAX_DURATION_S)
        if mobility.pause_s > 0:
            points_m = points_m.repeat(2, axis=0)
            pauses_s = np.full(BATCH_SIZE, max(mobility.pause_s, MIN_SEGMENT_S))
            durations_s = np.column_stack([durations_s, pauses_s]).ravel()
        batch = np.column_stack([last_vertex[0] + durations_s.cumsum(), points_m])
        yield batch
        last_vertex = batch[-1]


def _generate_random_walk(
    mobility: RandomWalkMobility,
    unbounded_m: FloatArray,
    lower_m: FloatArray,
    upper_m: FloatArray,
    rng: np.random.Generator,
) -> Iterator[PathVertices]:
    """Yield an unbounded random walk folded into the box, which equals reflection at its walls."""
    size_m = upper_m - lower_m
    is_free_axis = size_m > 0
    axis_speed_mps = mobility.speed_mps / math.sqrt(is_free_axis.sum()) * is_free_axis
    correlation = math.exp(-WALK_STEP_S / mobility.turn_time_s)
    decay = correlation ** np.arange(1, BATCH_SIZE + 1)[:, None]
    velocity_mps = axis_speed_mps * rng.standard_normal(3)
    for step_count in itertools.count(0, BATCH_SIZE):
        innovations_mps = (
            axis_speed_mps * math.sqrt(1 - correlation**2) * rng.standard_normal((BATCH_SIZE, 3))
        )
        velocities_mps = decay * (velocity_mps + (innovations_mps / decay).cumsum(axis=0))
        path_m = unbounded_m + WALK_STEP_S * velocities_mps.cumsum(axis=0)
        velocity_mps, unbounded_m = velocities_mps[-1], path_m[-1]
        reflected_m = upper_m - np.abs(
            (path_m - lower_m) % np.where(is_free_axis, 2 * size_m, 1) - size_m
        )
        times_s = WALK_STEP_S * (step_count + np.arange(1, BATCH_SIZE + 1))
        yield np.column_stack([times_s, np.where(is_free_axis, reflected_m, lower_m)])


def _build_path_trajectory(
    space: Space, path: PathMobility, start_m: FloatArray | None, key: str
) -> Trajectory:
    points_m = np.array(
        [space.parse_vector(point, f"{key}.points_m.{i}") for i, point in enumerate(path.points_m)]
    )
    if path.times_s is None:
        if start_m is not None:
            points_m = np.vstack([start_m, points_m])
        if path.loop:
            points_m = np.vstack([points_m, points_m[0]])
        durations_s = np.linalg.norm(np.diff(points_m, axis=0), axis=1) / path.speed_mps
        vertices = np.column_stack([np.append(0.0, durations_s.cumsum()), points_m])
        vertices = vertices[np.append(True, durations_s > 0)]
    else:
        if len(path.times_s) != len(points_m) or (np.diff(path.times_s) <= 0).any():
            raise SettingError(
                f"{key}.times_s", "times_s must have one time per point, in increasing order"
            )
        if path.loop and (points_m[0] != points_m[-1]).any():
            raise SettingError(f"{key}.points_m", "a loop with times_s must end at its first point")
        vertices = np.column_stack([path.times_s, points_m])
    loop_duration_s = vertices[-1, 0] - vertices[0, 0]
    if not path.loop or loop_duration_s < MIN_SEGMENT_S:
        return Trajectory(vertices)
    loop_offset = np.array([loop_duration_s, 0, 0, 0])
    return Trajectory(
        vertices, (vertices[1:] + loop_index * loop_offset for loop_index in itertools.count(1))
    )


def _build_recorded_trajectory(
    space: Space, node_spec: NodeSpec, tracks: dict[str, FloatArray], key: str
) -> Trajectory:
    if node_spec.id not in tracks:
        first_ids = ", ".join(list(tracks)[:8])
        raise SettingError(
            key, f"the file has no rows for {node_spec.id!r}; its first ids are {first_ids}"
        )
    track = tracks[node_spec.id][:, : 1 + space.dimensions]
    if track.shape[1] <= space.dimensions and node_spec.group.height_m is None:
        raise SettingError(key, "the world is 3-D; add a z_m column, or set the group's height_m")
    vertices = np.full((len(track), 4), node_spec.group.height_m or 0.0)
    vertices[:, : track.shape[1]] = track
    # A log's time origin is arbitrary; the run starts at the file's first row.
    vertices[:, 0] -= min(rows[0, 0] for rows in tracks.values())
    return Trajectory(vertices[np.append(True, np.diff(vertices[:, 0]) > 0)])
