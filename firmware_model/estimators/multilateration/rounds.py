"""Groups each tag's ranges into rounds by their measurement times. Integer arithmetic only.

An epoch can end in the middle of a tag's round, and reports arrive late and out of order, so the
arrival time does not identify a range's round.
"""

from dataclasses import dataclass

from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.lang import Long
from firmware_model.port import RangeMeasurement


@dataclass
class StoredRange:
    time_us: Long = 0
    anchor_index: int = 0
    range_mm: int = 0
    alarms: int = 0


@dataclass
class RangingRound:
    """At most one range per anchor. They span less than a round, with no gap of half a round."""

    ranges: list[StoredRange]
    count: int = 0
    oldest_us: Long = NEVER_US
    newest_us: Long = NEVER_US
    has_unused_ranges: bool = False

    def find_range(self, anchor_index: int) -> int:
        for index in range(self.count):
            if self.ranges[index].anchor_index == anchor_index:
                return index
        return NO_INDEX

    def add_range(self, anchor_index: int, measurement: RangeMeasurement, round_us: Long) -> bool:
        """Store `measurement`, or return False if it belongs to another round."""
        time_us, half_round_us = measurement.time_us, round_us >> 1
        if self.count == 0:
            self.oldest_us = time_us
            self.newest_us = time_us
        oldest_us, newest_us = min(self.oldest_us, time_us), max(self.newest_us, time_us)
        gap_us = max(self.oldest_us - time_us, time_us - self.newest_us)
        if gap_us > half_round_us or newest_us - oldest_us >= round_us:
            return False
        index = self.find_range(anchor_index)
        if index == NO_INDEX:
            if self.count == len(self.ranges):
                return True
            index = self.count
            self.count += 1
        elif abs(time_us - self.ranges[index].time_us) > half_round_us:
            return False
        elif time_us < self.ranges[index].time_us:
            return True
        stored = self.ranges[index]
        stored.time_us = time_us
        stored.anchor_index = anchor_index
        stored.range_mm = measurement.range_mm
        stored.alarms = measurement.alarms
        self.oldest_us = oldest_us
        self.newest_us = newest_us
        self.has_unused_ranges = True
        return True

    def count_shorter_ranges(self, index: int) -> int:
        """Return the rank of range `index` by length. Ties rank in order of index."""
        range_mm, rank = self.ranges[index].range_mm, 0
        for other_index in range(self.count):
            other_mm = self.ranges[other_index].range_mm
            rank += int(other_mm < range_mm or (other_mm == range_mm and other_index < index))
        return rank


@dataclass
class RoundBuffer:
    """A tag's two latest rounds."""

    rounds: list[RangingRound]
    current_index: int = 0
    last_use_us: Long = NEVER_US

    def add_range(self, anchor_index: int, measurement: RangeMeasurement, round_us: Long) -> None:
        current, previous = self.rounds[self.current_index], self.rounds[1 - self.current_index]
        if current.add_range(anchor_index, measurement, round_us):
            return
        if measurement.time_us >= current.newest_us:
            self.current_index = 1 - self.current_index
            previous.count = 0
        previous.add_range(anchor_index, measurement, round_us)

    def select_round(self, now_us: Long, round_us: Long) -> int:
        """Return the index of the round for the next fix, or NO_INDEX if no fix is due."""
        current, previous = self.rounds[self.current_index], self.rounds[1 - self.current_index]
        if current.count < previous.count:  # the current round may be incomplete
            if previous.has_unused_ranges and now_us - previous.newest_us < 2 * round_us:
                return 1 - self.current_index
            if 4 * (now_us - self.last_use_us) < 3 * round_us:
                return NO_INDEX
        return self.current_index if current.has_unused_ranges else NO_INDEX

    def mark_used(self, index: int, now_us: Long) -> None:
        """Mark round `index` and any earlier round as used."""
        self.rounds[index].has_unused_ranges = False
        self.rounds[1 - self.current_index].has_unused_ranges = False
        self.last_use_us = now_us
