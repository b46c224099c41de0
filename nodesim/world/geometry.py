"""The bounding box in which nodes are placed and move, and neighbour search within it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from nodesim.errors import SettingError
from nodesim.scenario.node_table import NodeSpec, NodeTable
from nodesim.scenario.schema.physics import World
from nodesim.schema_types import MAX_EXTENT_M

FloatArray = NDArray[np.float64]
IndexArray = NDArray[np.int64]

DEFAULT_SIDE_M = 20.0
MIN_SIDE_M = 2.0
MAX_PAIRS = 20_000_000  # of neighbouring nodes


@dataclass(frozen=True)
class Space:
    """Points always have three coordinates; in 2-D the third is zero."""

    dimensions: int
    lower_m: FloatArray
    upper_m: FloatArray

    @property
    def size_m(self) -> FloatArray:
        return self.upper_m - self.lower_m

    def parse_vector(self, values: list[float] | tuple[float, ...], key: str) -> FloatArray:
        if len(values) != self.dimensions:
            raise SettingError(
                key,
                f"got {len(values)} coordinates, but the world is {self.dimensions}-D; give "
                f"{self.dimensions}, or set world.size_m to {len(values)} numbers",
            )
        return np.array([*values, 0.0][:3])

    def get_configured_position(self, node_spec: NodeSpec) -> FloatArray | None:
        if node_spec.position_m is None:
            return None
        configured_m = node_spec.position_m
        if node_spec.group.positions_file is not None:
            configured_m = configured_m[: self.dimensions]
        if len(configured_m) < self.dimensions and node_spec.group.height_m is not None:
            configured_m = (*configured_m, node_spec.group.height_m)
        source_key = "position_m" if node_spec.group.positions_file is None else "positions_file"
        return self.parse_vector(configured_m, f"{node_spec.key}.{source_key}")

    def get_bounds(self, node_spec: NodeSpec) -> tuple[FloatArray, FloatArray]:
        """Return the lower and upper position bounds of `node_spec`."""
        if node_spec.group.height_m is None:
            return self.lower_m, self.upper_m
        if self.dimensions == 2:
            raise SettingError(
                f"{node_spec.key}.height_m",
                "height_m requires a 3-D world; set world.size_m to 3 numbers",
            )
        lower_m, upper_m = self.lower_m.copy(), self.upper_m.copy()
        lower_m[2] = upper_m[2] = node_spec.group.height_m
        return lower_m, upper_m


def build_space(world_config: World, node_table: NodeTable) -> Space:
    configured_m = [
        node_spec.position_m
        for node_spec in node_table.node_specs
        if node_spec.position_m is not None
    ]
    dimensions = (
        len(world_config.size_m) if world_config.size_m else max(map(len, configured_m), default=2)
    )
    space = Space(dimensions, np.zeros(3), np.zeros(3))
    positions_m = [space.get_configured_position(node_spec) for node_spec in node_table.node_specs]
    points_m = np.array([point for point in positions_m if point is not None]).reshape(-1, 3)
    if len(points_m) and np.ptp(points_m, axis=0).max() > MAX_EXTENT_M:
        raise SettingError("nodes", f"nodes can be at most {MAX_EXTENT_M / 1000:g} km apart")

    if world_config.size_m:
        size_m = space.parse_vector(world_config.size_m, "world.size_m")
        lower_m = np.zeros(3)
        if len(points_m) and np.abs(points_m.mean(axis=0) - size_m / 2).max() > 2 * size_m.max():
            lower_m = points_m.min(axis=0)  # map coordinates
    else:
        lower_m, size_m = _compute_bounding_box(points_m, dimensions)
    if world_config.corner_m:
        lower_m = space.parse_vector(world_config.corner_m, "world.corner_m")
    return Space(dimensions, lower_m, lower_m + size_m)


def _compute_bounding_box(points_m: FloatArray, dimensions: int) -> tuple[FloatArray, FloatArray]:
    """Return the lower corner and the size of a box that contains `points_m`."""
    axis_mask = (np.arange(3) < dimensions).astype(np.float64)
    if len(points_m) < 2:
        corner_m = points_m[0] if len(points_m) else np.zeros(3)
        return corner_m, DEFAULT_SIDE_M * axis_mask
    lower_m, upper_m = points_m.min(axis=0), points_m.max(axis=0)
    if dimensions == 3 and 0 < lower_m[2] < DEFAULT_SIDE_M:
        lower_m[2] = 0.0  # include the floor below the anchors, on which tags move
    size_m = np.maximum(upper_m - lower_m, MIN_SIDE_M) * axis_mask
    return (lower_m + upper_m - size_m) / 2, size_m


def find_pairs_within(points_m: FloatArray, max_range_m: float) -> tuple[IndexArray, IndexArray]:
    """Return all ordered index pairs of `points_m` at most `max_range_m` apart, sorted.

    The cost is proportional to the number of neighbours.
    """
    cells = np.floor((points_m[:, :2] - points_m[:, :2].min(axis=0)) / max_range_m).astype(np.int64)
    row_length = cells[:, 1].max() + 3
    cell = cells[:, 0] * row_length + cells[:, 1]
    cell_order = np.argsort(cell, kind="stable")
    sorted_cell = cell[cell_order]
    # Three adjacent cells in a grid row are contiguous in the sorted points.
    centre_cells = (cell[:, None] + row_length * np.array([-1, 0, 1])).ravel()
    starts = np.searchsorted(sorted_cell, centre_cells - 1, side="left")
    counts = np.searchsorted(sorted_cell, centre_cells + 1, side="right") - starts
    check_pair_count(int(counts.sum()))
    first = np.repeat(np.arange(len(centre_cells)) // 3, counts)
    second = cell_order[
        np.arange(len(first)) + np.repeat(starts - counts.cumsum() + counts, counts)
    ]
    offsets_m = points_m[first] - points_m[second]
    is_in_range = (np.einsum("ij,ij->i", offsets_m, offsets_m) <= max_range_m**2) & (
        first != second
    )
    pairs = np.sort(first[is_in_range] * len(points_m) + second[is_in_range])
    return pairs // len(points_m), pairs % len(points_m)


def check_pair_count(count: int) -> None:
    if count > MAX_PAIRS:
        raise SettingError(
            "radio.range_m",
            f"more than {MAX_PAIRS:,} pairs of nodes are in or near radio range; use fewer nodes, "
            "a larger world or a shorter range",
        )
