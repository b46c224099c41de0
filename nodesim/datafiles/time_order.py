"""Detection of clock restarts, as distinct from out-of-order rows."""

import numpy as np
from numpy.typing import NDArray

from nodesim.datafiles.cells import FloatArray
from nodesim.datafiles.table import TextTable

MAX_BACKWARD_FRACTION = 0.25  # of time steps; above it, the file is not ordered by time
MIN_INTERLEAVED_ROWS = 3


def check_time_order(
    table: TextTable, rows: NDArray[np.int64], time_s: FloatArray, series: NDArray[np.int64]
) -> None:
    """Reject `rows` if sorting them by time would interleave two recordings.

    `series` is each row's link or node. Sorted, reversed, grouped and shuffled files are valid,
    and so are late rows and blocks of rows that do not overlap in time.
    """
    steps_s = np.diff(time_s[rows])
    if (steps_s >= 0).all() or (steps_s <= 0).all():
        return
    rows = rows[np.argsort(series[rows], kind="stable")]
    times_s, is_same_series = time_s[rows], np.diff(series[rows]) == 0
    directions = np.sign(np.diff(times_s)) * is_same_series
    if directions.sum() < 0:  # newest row first
        times_s, directions = -times_s, -directions
    if (directions < 0).sum() > MAX_BACKWARD_FRACTION * np.count_nonzero(directions):
        return

    # A run is a maximal sequence of one series' rows in which time does not decrease.
    bounds = np.r_[0, np.flatnonzero((directions < 0) | ~is_same_series) + 1, len(rows)]
    is_long = np.diff(bounds) >= MIN_INTERLEAVED_ROWS
    runs = np.flatnonzero(is_long[:-1] & is_long[1:] & is_same_series[bounds[1:-1] - 1]) + 1
    runs = runs[times_s[bounds[runs] + MIN_INTERLEAVED_ROWS - 1] <= times_s[bounds[runs] - 1]]
    for run in runs[np.argsort(rows[bounds[runs]])]:
        previous_start, start, end = bounds[run - 1 : run + 2]
        previous_s, current_s = times_s[previous_start:start], times_s[start:end]
        is_inside = (current_s >= previous_s[0]) & (current_s <= previous_s[-1])
        if (
            len(np.unique(np.searchsorted(previous_s, current_s[is_inside])))
            >= MIN_INTERLEAVED_ROWS
        ):
            row, previous_row = rows[start], rows[start - 1]
            raise table.create_error(
                row,
                f"time restarts at {time_s[row]:.12g} s, after {time_s[previous_row]:.12g} s on "
                f"line {table.line_numbers[previous_row]}, so two recordings would be interleaved. "
                "Split the file there or, if it is one recording, sort it by time",
            )
    if len(backward_rows := rows[1:][directions < 0]):
        table.notes.append(
            f"{table.path}, line {table.line_numbers[backward_rows.min()]}: time steps back, and "
            "the rows are sorted by time. If the clock restarted there, split the file"
        )
