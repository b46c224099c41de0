"""As-of lookups: the latest row with a given key at or before a given time."""

import numpy as np

from nodesim.analysis.truth import Mask
from nodesim.trace import Columns, IntArray

NOT_FOUND = -1


class TimeIndex:
    def __init__(self, keys: IntArray, time_ps: IntArray) -> None:
        # Ranks, because key * duration_ps overflows 64 bits.
        self._keys, key_ranks = np.unique(keys, return_inverse=True)
        self._times_ps, time_ranks = np.unique(time_ps, return_inverse=True)
        self._stride = len(self._times_ps) + 1
        codes = key_ranks * self._stride + time_ranks + 1
        self._order = np.argsort(codes, kind="stable")
        self._codes, self._row_keys, self._row_time_ps = codes[self._order], keys, time_ps

    def find_latest(self, keys: IntArray, until_ps: IntArray) -> IntArray:
        """The row index for each query, or NOT_FOUND. Of simultaneous rows, the last."""
        if not len(self._codes):
            return np.full(len(keys), NOT_FOUND)
        codes = self._keys.searchsorted(keys) * self._stride
        codes += self._times_ps.searchsorted(until_ps, "right")
        positions = self._codes.searchsorted(codes, "right") - 1
        rows = self._order[positions]
        is_match = (self._row_keys[rows] == keys) & (self._row_time_ps[rows] <= until_ps)
        return np.where(is_match, rows, NOT_FOUND)

    def find_between(self, keys: IntArray, after_ps: IntArray, until_ps: IntArray) -> IntArray:
        """As `find_latest`, among the rows later than `after_ps`."""
        rows = self.find_latest(keys, until_ps)
        return np.where(take_rows(self._row_time_ps, rows, 0) > after_ps, rows, NOT_FOUND)


def take_rows(values: IntArray, rows: IntArray, default: int) -> IntArray:
    """`values[rows]`, with `default` where the row index is NOT_FOUND."""
    if not len(values):
        return np.full(len(rows), default)
    return np.where(rows == NOT_FOUND, default, values[rows])


class PowerStates:
    def __init__(self, power: Columns) -> None:
        self._index, self._on = TimeIndex(power["node"], power["time_ps"]), power["on"]

    def is_on(self, nodes: IntArray, time_ps: IntArray) -> Mask:
        is_on: Mask = take_rows(self._on, self._index.find_latest(nodes, time_ps), 1) == 1
        return is_on
