"""Streaming statistics over chunked tables, in bounded memory."""

import math

import numpy as np
from numpy.typing import NDArray

from nodesim.analysis.truth import FloatArray
from nodesim.trace import IntArray

MAX_STORED_VALUES = 1 << 19
_GOLDEN_RATIO_64 = np.uint64(0x9E3779B97F4A7C15)


class StreamingStatistics:
    """Summary statistics that ignore NaN. Each is None while there are no values.

    Quantiles are exact up to `MAX_STORED_VALUES` values, and use a uniform subsample above that.
    """

    def __init__(self) -> None:
        self.count = 0
        self._sum = self._sum_of_squares = 0.0
        self._maximum = -math.inf
        self._stored_values: list[FloatArray] = []
        self._hashes: list[NDArray[np.uint64]] = []
        self._hash_limit = np.uint64(2**64 - 1)

    def add_values(self, values: FloatArray) -> None:
        values = values[~np.isnan(values)]
        # Subsample by hash: a fixed stride could select the same node in every round.
        hashes = np.arange(self.count, self.count + len(values), dtype=np.uint64) * _GOLDEN_RATIO_64
        self.count += len(values)
        self._sum += float(values.sum())
        self._sum_of_squares += float(np.square(values).sum())
        self._maximum = float(values.max(initial=self._maximum))
        self._store_values(values, hashes)
        while sum(map(len, self._stored_values)) > MAX_STORED_VALUES:
            values, hashes = self.values, np.concatenate(self._hashes)
            self._stored_values, self._hashes = [], []
            self._hash_limit >>= np.uint64(1)
            self._store_values(values, hashes)

    def _store_values(self, values: FloatArray, hashes: NDArray[np.uint64]) -> None:
        mask = hashes <= self._hash_limit
        self._stored_values.append(values[mask])
        self._hashes.append(hashes[mask])

    @property
    def values(self) -> FloatArray:
        return np.concatenate([np.zeros(0), *self._stored_values])

    @property
    def mean(self) -> float | None:
        return self._sum / self.count if self.count else None

    @property
    def rms(self) -> float | None:
        return math.sqrt(self._sum_of_squares / self.count) if self.count else None

    @property
    def standard_deviation(self) -> float | None:
        if not self.count:
            return None
        return math.sqrt(max(self._sum_of_squares / self.count - (self._sum / self.count) ** 2, 0))

    @property
    def maximum(self) -> float | None:
        return self._maximum if self.count else None

    def compute_quantile(self, probability: float) -> float | None:
        return float(np.quantile(self.values, probability)) if self.count else None


class LatestValues:
    """Stores the latest value for each node, across rows and chunks."""

    def __init__(self, node_count: int, initial: int) -> None:
        self.values = np.full(node_count, initial, np.int64)

    def swap_values(self, nodes: IntArray, values: IntArray) -> IntArray:
        """Store each row's value, and return the one that it replaced."""
        if not len(nodes):
            return values
        order = np.argsort(nodes, kind="stable")
        nodes, values = nodes[order], values[order]
        is_boundary = nodes[1:] != nodes[:-1]
        is_first, is_last = np.r_[True, is_boundary], np.r_[is_boundary, True]
        previous = np.empty_like(values)
        previous[order] = np.where(is_first, self.values[nodes], np.roll(values, 1))
        self.values[nodes[is_last]] = values[is_last]
        return previous


def compute_ratio(numerator: float | np.integer, denominator: float | np.integer) -> float | None:
    return float(numerator / denominator) if denominator else None


def compute_zero_rate_bound(trial_count: int) -> float:
    """Return the 95% upper bound on the probability of an event not observed in `trial_count`
    independent trials.
    """
    return float(1 - 0.05 ** (1 / trial_count))
