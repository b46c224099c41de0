"""Selects the ranges that are recent enough for a fix.

In a slow round, a tag can move much further than the range noise. The change between a link's
last two ranges measures that motion independently of any fix.
"""

from dataclasses import dataclass

from firmware_model.estimators.common.constants import MILLION, NEVER_US
from firmware_model.estimators.common.links import Link, LinkTable, Tag
from firmware_model.estimators.common.motion import MotionFilter
from firmware_model.lang import Long, norm, ratio

UNBOUNDED_UMPS = 1000 * MILLION
MAX_AGE_ROUNDS = 2.5
CURRENT_AGE_PERCENT = 90  # of a round; an older range is from an earlier one
SPEED_PER_RANGE_RATE = 1.5  # a range rate is only the radial component of the velocity
START_RATIO = 4  # of the newest link's rate to the others'
NOISE_SIGMAS = 2
MAX_NOISE_MM = 200  # a larger sigma is mostly persistent bias, which cancels in a difference


@dataclass
class RangeSelector:
    axis_count: int
    max_age_us: Long  # of a usable range, relative to the tag's newest
    round_us: Long
    has_slow_rounds: bool
    tolerance_mm: Long = 0  # a smaller displacement does not outdate a range
    noise_mm: Long = 0  # a smaller change in a range is not motion

    # Results of the last `select_ranges`.
    selected_age_us: Long = 0
    range_rate_umps: Long = UNBOUNDED_UMPS

    def set_sigma(self, sigma_mm: Long) -> None:
        self.tolerance_mm = NOISE_SIGMAS * sigma_mm
        self.noise_mm = min(self.tolerance_mm, Long(MAX_NOISE_MM))

    def compute_noise_rate_umps(self) -> Long:
        return self.noise_mm * 1000 * MILLION // self.round_us

    def select_ranges(self, links: LinkTable, tag: Tag) -> int:
        """Select the ranges of `tag` for a fix, and return their count. Costs no FLOPs.

        In slow rounds, ranges from earlier rounds are selected only if the tag has not moved
        since, or if the current round has no redundant range.
        """
        self.selected_age_us = self.max_age_us
        self.range_rate_umps = UNBOUNDED_UMPS
        if self.has_slow_rounds:
            current_age_us = self.round_us * CURRENT_AGE_PERCENT // 100
            self.range_rate_umps = self.measure_range_rate_umps(links, tag)
            unchanged_us = self.tolerance_mm * 1000 * MILLION // max(self.range_rate_umps, Long(1))
            self.selected_age_us = min(max(current_age_us, unchanged_us), self.max_age_us)
            if self.count_selected(links, tag) <= self.axis_count:
                self.selected_age_us = self.max_age_us
        return self.count_selected(links, tag)

    def is_selected(self, links: LinkTable, tag: Tag, link: Link) -> bool:
        return (
            tag.last_range_us - link.time_us <= self.selected_age_us
            and links.anchors[link.anchor_index].has_position
        )

    def count_selected(self, links: LinkTable, tag: Tag) -> int:
        count = 0
        for link in tag.links:
            count += int(self.is_selected(links, tag, link))
        return count

    def measure_range_rate_umps(self, links: LinkTable, tag: Tag) -> Long:
        """Return the highest rate of change of the selected ranges, or UNBOUNDED_UMPS.

        One link may be an outlier, except for the newest, which is the first to show new motion.
        """
        highest_umps, second_umps, newest_umps = Long(0), Long(0), Long(UNBOUNDED_UMPS)
        rate_count = 0
        for link in tag.links:
            if not self.is_selected(links, tag, link):
                continue
            if links.anchors[link.anchor_index].time_us != NEVER_US:
                return UNBOUNDED_UMPS  # a mobile anchor may move with the tag
            interval_us = link.time_us - link.previous_time_us
            if interval_us > self.max_age_us:
                continue
            change_mm = abs(Long(link.range_mm) - link.previous_range_mm) - self.noise_mm
            rate_umps = max(change_mm, Long(0)) * 1000 * MILLION // interval_us
            second_umps = max(second_umps, min(highest_umps, rate_umps))
            highest_umps = max(highest_umps, rate_umps)
            if link.time_us == tag.last_range_us:
                newest_umps = rate_umps
            rate_count += 1
        # A mean rate understates the speed of a tag that has only just started to move.
        has_started = newest_umps > START_RATIO * (second_umps + self.compute_noise_rate_umps())
        if rate_count <= self.axis_count or has_started:
            return UNBOUNDED_UMPS
        return min(max(second_umps, newest_umps), Long(UNBOUNDED_UMPS))

    def constrain_motion(self, motion: MotionFilter) -> float:
        """Limit the speed of `motion` by the range rate; return the growth rate of a range's error.

        Without the limit, an error in the velocity shifts old ranges, and so amplifies itself.
        """
        drift_mps = motion.compute_drift_mps()
        if not self.has_slow_rounds or self.range_rate_umps == UNBOUNDED_UMPS:
            return drift_mps
        speed_mps = SPEED_PER_RANGE_RATE * ratio(self.range_rate_umps, MILLION)
        if speed_mps >= drift_mps:
            return drift_mps
        max_speed_mps = speed_mps
        if self.range_rate_umps > 0:  # restore the part that was attributed to noise
            max_speed_mps += SPEED_PER_RANGE_RATE * ratio(self.compute_noise_rate_umps(), MILLION)
        filter_speed_mps = norm(motion.velocity_mps)
        if filter_speed_mps > max_speed_mps:
            for axis in range(3):
                motion.velocity_mps[axis] *= max_speed_mps / filter_speed_mps
        return speed_mps
