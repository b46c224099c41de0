"""Detection of ranging rounds in a log that has no round markers."""

import numpy as np

from nodesim.log_replay.recording import US_PER_S, Recording
from nodesim.trace import IntArray

# The round period is estimated from a prefix of the log, so later rows cannot change earlier
# estimates.
PREFIX_REPEAT_COUNT = 100
MIN_ROUND_S = 0.02
MIN_GAP_PERIODS, MIN_EPOCH_PERIODS = 0.3, 0.6
MAX_ESTIMATE_INTERVAL_US = US_PER_S  # while ranges are arriving


class RoundDetector:
    def __init__(self, recording: Recording) -> None:
        self._time_us = recording.time_us
        link_ids = recording.link_ids
        link_order = np.argsort(link_ids, kind="stable")
        is_same_link = link_ids[link_order[1:]] == link_ids[link_order[:-1]]
        # For each range, the index of the next range on the same link.
        self._next_on_link = np.full(len(link_ids), len(link_ids))
        self._next_on_link[link_order[:-1][is_same_link]] = link_order[1:][is_same_link]

        indices = np.flatnonzero(self._next_on_link < len(link_ids))
        indices = indices[self._time_us[self._next_on_link[indices]] > self._time_us[indices]]
        indices = indices[np.argsort(self._next_on_link[indices])]
        # Bursts bias the first repeats towards short intervals, so use at least one second of the
        # log.
        first_second_count = np.searchsorted(self._time_us[self._next_on_link[indices]], US_PER_S)
        indices = indices[: max(PREFIX_REPEAT_COUNT, int(first_second_count))]
        self.prefix_row_count = (
            int(self._next_on_link[indices[-1]]) + 1 if len(indices) else len(link_ids)
        )
        self.round_s = _estimate_round_s(
            self._time_us[self._next_on_link[indices]] - self._time_us[indices]
        )

    def find_epoch_ends(self, period_s: float) -> IntArray:
        """Return the index of each epoch's last range.

        An epoch ends about `period_s` after its start: at a gap or, failing that, when a link
        repeats. Epochs therefore align with the log's rounds, regardless of clock drift and lost
        ranges.
        """
        time_us = self._time_us
        period_us = period_s * US_PER_S
        max_duration_us = min(1.25 * period_us, max(period_us, MAX_ESTIMATE_INTERVAL_US))
        min_ends = np.searchsorted(time_us, time_us + 0.75 * period_us)
        max_ends = np.searchsorted(time_us, time_us + max_duration_us)
        first_repeats = np.minimum.accumulate(self._next_on_link[::-1])[::-1]
        gap_ends = np.flatnonzero(np.diff(time_us, append=np.inf) > MIN_GAP_PERIODS * period_us) + 1
        min_gap_ends = np.searchsorted(time_us, time_us + MIN_EPOCH_PERIODS * period_us)
        next_gap_ends = gap_ends[np.searchsorted(gap_ends, min_gap_ends)]
        next_starts = np.where(
            next_gap_ends <= max_ends, next_gap_ends, np.clip(first_repeats, min_ends, max_ends)
        )
        next_starts = np.searchsorted(time_us, np.append(time_us, time_us[-1] + 1)[next_starts])
        ends, start = [], 0
        while start < len(time_us):
            start = next_starts.item(start)
            ends.append(start - 1)
        return np.array(ends, dtype=np.int64)

    def measure_mean_round_s(self, epoch_ends: IntArray) -> float:
        """Return the mean period of the whole log's rounds, which `round_s` only approximates."""
        if self.round_s == MIN_ROUND_S:  # an epoch may span several of the log's rounds
            intervals_us = np.diff(self._time_us[epoch_ends])
        else:
            rows = np.flatnonzero(self._next_on_link < len(self._next_on_link))
            intervals_us = self._time_us[self._next_on_link[rows]] - self._time_us[rows]
        intervals_us = intervals_us[np.rint(intervals_us / (self.round_s * US_PER_S)) == 1]
        return (
            round(float(intervals_us.mean()) / US_PER_S, 9) if len(intervals_us) else self.round_s
        )

    def is_continuous(self) -> bool:
        """Return whether ranges are spread evenly in time, not grouped in rounds with idle gaps."""
        gaps_us = np.diff(self._time_us[: self.prefix_row_count])
        idle_gaps_us = gaps_us[gaps_us > 0.75 * self.round_s * US_PER_S]
        return bool(idle_gaps_us.sum() < 0.5 * gaps_us.sum())


def _estimate_round_s(gaps_us: IntArray) -> float:
    """Return the median interval between ranges on a link, excluding repeats within a burst."""
    if not len(gaps_us):
        return 1.0
    round_gaps_us = gaps_us[gaps_us > np.quantile(gaps_us, 0.9) / 10]
    return max(float(f"{np.median(round_gaps_us) / US_PER_S:.2g}"), MIN_ROUND_S)
