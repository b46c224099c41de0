"""Readers for position tables: anchors, node positions, ground truth and motion traces."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from nodesim.datafiles.cells import FloatArray
from nodesim.datafiles.columns import ID, POSITION, TIME, VELOCITY
from nodesim.datafiles.table import SkippedRows, read_table
from nodesim.datafiles.time_order import check_time_order

MAX_COORDINATE_M = 1e8  # large enough for any map projection
MAX_SPEED_MPS = 1e4


@dataclass(frozen=True)
class PositionTable:
    tracks: dict[str, FloatArray]  # in file order: rows of time_s and coordinates, sorted by time
    velocities_mps: dict[str, FloatArray]  # one row per track row, if the file has velocities
    has_times: bool  # if False, each node has one row and is stationary
    has_dates: bool = False
    skipped: tuple[SkippedRows, ...] = ()
    file_headings: frozenset[str] = frozenset()

    @property
    def dimensions(self) -> int:
        return int(next(iter(self.tracks.values())).shape[1]) - 1


def read_position_table(
    path: str | PathLike[str],
    columns: Mapping[str, str] | None = None,
    allow_skipping: bool = False,
) -> PositionTable:
    """Read `[time_s,]id,x_m,y_m[,z_m][,vx_mps,vy_mps[,vz_mps]]`."""
    x, y, z = POSITION
    table = read_table(Path(path), (ID, x, y), (z, TIME, *VELOCITY), columns, allow_skipping)
    table.check_unmapped(z)
    index_by_id: dict[str, int] = {}
    node_indices = table.encode_ids(ID, index_by_id)
    axes = POSITION if z in table else (x, y)
    has_times = TIME in table
    values = np.column_stack(
        [
            table.parse_numbers(TIME) if has_times else np.zeros(len(node_indices)),
            *(table.parse_numbers(axis, MAX_COORDINATE_M) for axis in axes),
        ]
    )
    velocities_mps = np.zeros((len(node_indices), len(axes)))
    for index, axis in enumerate(VELOCITY[: len(axes)]):
        if axis in table:
            velocities_mps[:, index] = np.nan_to_num(
                table.parse_numbers(axis, MAX_SPEED_MPS, required=False)
            )

    rows = table.get_valid_rows()
    check_time_order(table, rows, values[:, 0], node_indices)
    rows = rows[np.lexsort((values[rows, 0], node_indices[rows]))]
    is_repeated = (np.diff(node_indices[rows]) == 0) & (np.diff(values[rows, 0]) == 0)
    is_conflict = is_repeated & np.diff(values[rows], axis=0).any(axis=1)
    node_ids = list(index_by_id)
    if is_conflict.any() and not (has_times and allow_skipping):
        table.check_unmapped(TIME)
        first, second = rows[is_conflict.argmax() :][:2]
        raise table.create_error(
            second,
            f"{node_ids[node_indices[second]]} has a different position on line "
            f"{table.line_numbers[first]}{', at the same time' if has_times else ''}. Keep one of "
            "the two rows",
        )
    conflict_mask = np.zeros(len(node_indices), dtype=bool)
    conflict_mask[rows[1:][is_conflict]] = True
    table.reject_rows(conflict_mask, "a second position for the same time")
    is_duplicate = np.zeros(len(node_indices), dtype=bool)
    is_duplicate[rows[1:][is_repeated]] = True
    table.exclude_rows(is_duplicate, "the same values as an earlier row")
    rows = rows[np.append(True, ~is_repeated)]

    groups = np.split(rows, np.flatnonzero(np.diff(node_indices[rows])) + 1)
    rows_by_id = {node_ids[node_indices[group[0]]]: group for group in groups}
    has_velocities = any(axis in table for axis in VELOCITY)
    return PositionTable(
        tracks={name: values[group] for name, group in rows_by_id.items()},
        velocities_mps={
            name: velocities_mps[group] for name, group in rows_by_id.items() if has_velocities
        },
        has_times=has_times,
        has_dates=table.has_dates,
        skipped=tuple(table.skipped),
        file_headings=table.file_headings,
    )


def read_positions(path: str | PathLike[str]) -> dict[str, tuple[float, ...]]:
    """Return each node's first 2-D or 3-D position in metres, in file order."""
    return {
        name: tuple(track[0, 1:].tolist())
        for name, track in read_position_table(path).tracks.items()
    }


def read_tracks(path: str | PathLike[str]) -> dict[str, FloatArray]:
    """Return each node's rows of time_s and coordinates, sorted by time.

    Dates become seconds since the earliest date in the file.
    """
    position_table = read_position_table(path)
    if position_table.has_dates:
        start_s = min(track[0, 0] for track in position_table.tracks.values())
        for track in position_table.tracks.values():
            track[:, 0] = np.round(track[:, 0] - start_s, 6)
    return position_table.tracks
