"""Per-link range statistics. A link id is lower_address * node_count + higher_address."""

import math

import numpy as np

from firmware_model.site import Role
from firmware_model.stack.neighbours import is_initiator_of_pair
from nodesim.analysis.run import Run
from nodesim.analysis.truth import FloatArray, Mask
from nodesim.trace import Columns, IntArray
from nodesim.world.geometry import find_pairs_within

POSITION_SAMPLE_COUNT = 16
PAIR_SEARCH_STRIDE = 4  # in position samples
MIN_IN_RANGE_FRACTION = 0.5
RANGING_ROLE_MATRIX = np.array(
    [
        [is_initiator_of_pair(a, 0, b, 1) or is_initiator_of_pair(b, 1, a, 0) for b in Role]
        for a in Role
    ]
)


class LinkStatistics:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._link_ids = np.zeros(0, np.int64)
        # Rows: range counts at the lower and the higher address; the errors' count, sum and sum of
        # squares.
        self._sums = np.zeros((5, 0))

    def __len__(self) -> int:
        return len(self._link_ids)

    @property
    def range_count(self) -> int:
        return int(self._sums[:2].sum())

    def add_ranges(self, rows: Columns, error_m: FloatArray) -> None:
        low = np.minimum(rows["initiator"], rows["responder"])
        high = np.maximum(rows["initiator"], rows["responder"])
        link_ids, index = np.unique(low * len(self._run.ids) + high, return_inverse=True)
        new_ids = link_ids[~np.isin(link_ids, self._link_ids, assume_unique=True)]
        if len(new_ids):
            indices = np.searchsorted(self._link_ids, new_ids)
            self._link_ids = np.insert(self._link_ids, indices, new_ids)
            self._sums = np.insert(self._sums, indices, 0, axis=1)
        at_high, is_scored, error_m = (
            rows["node"] == high,
            ~np.isnan(error_m),
            np.nan_to_num(error_m),
        )
        terms = (~at_high, at_high, is_scored, error_m, error_m**2)
        indices = np.searchsorted(self._link_ids, link_ids)
        self._sums[:, indices] += [np.bincount(index, term) for term in terms]

    def compute_bias_and_noise_m(self) -> tuple[float | None, float | None]:
        """Return the RMS of the links' mean errors, and the standard deviation about those
        means.
        """
        counts, sums_m, squares_m2 = self._sums[2:, self._sums[2] > 0]
        degrees_of_freedom = (counts - 1).sum()
        if not degrees_of_freedom:
            return None, None
        noise_m2 = max((squares_m2 - sums_m**2 / counts).sum() / degrees_of_freedom, 0)
        bias_m2 = ((sums_m**2 / counts).sum() - len(counts) * noise_m2) / counts.sum()
        return math.sqrt(max(bias_m2, 0)), math.sqrt(noise_m2)

    def compute_rates_hz(self) -> FloatArray:
        """Return the ranging rate while in range, for each link that is in range for at least half
        of the run.

        A link without ranges has rate 0. Both endpoints may compute a range, so the higher count is
        used.
        """
        run, counts = self._run, self._sums[:2].max(axis=0, initial=0)
        if not (len(self) and run.end_ps):
            return np.zeros(0)
        if not run.header.reach_m:
            return np.asarray(counts / run.duration_s)
        addresses = np.arange(len(run.ids))
        times_ps = (
            run.end_ps * (np.arange(POSITION_SAMPLE_COUNT) + 0.5) / POSITION_SAMPLE_COUNT
        ).astype(np.int64)
        positions_m = run.truth.get_positions_m(
            np.tile(addresses, POSITION_SAMPLE_COUNT), times_ps.repeat(len(addresses))
        )
        positions_m = np.nan_to_num(positions_m).reshape(POSITION_SAMPLE_COUNT, -1, 3)
        unranged_ids = np.setdiff1d(
            self._find_links_in_range(positions_m, run.header.reach_m), self._link_ids
        )
        low, high = np.divmod(np.r_[self._link_ids, unranged_ids], len(run.ids))
        fraction = np.zeros(len(low))
        for position_m in positions_m:
            fraction += (
                np.square(position_m[low] - position_m[high]).sum(axis=1) <= run.header.reach_m**2
            )
        fraction /= POSITION_SAMPLE_COUNT
        is_eligible = fraction >= MIN_IN_RANGE_FRACTION
        counts = np.r_[counts, np.zeros(len(unranged_ids))]
        return np.asarray(counts[is_eligible] / (fraction[is_eligible] * run.duration_s))

    def _find_links_in_range(self, positions_m: FloatArray, max_range_m: float) -> IntArray:
        roles = np.array([Role[node.role.upper()] for node in self._run.header.nodes])
        link_ids = []
        for position_m in positions_m[PAIR_SEARCH_STRIDE // 2 :: PAIR_SEARCH_STRIDE]:
            low, high = find_pairs_within(position_m, max_range_m)
            is_ranging_pair: Mask = (low < high) & RANGING_ROLE_MATRIX[roles[low], roles[high]]
            link_ids.append(low[is_ranging_pair] * len(roles) + high[is_ranging_pair])
        return np.concatenate(link_ids)
