"""Predicts a fix's FLOPs from earlier fixes, by number of ranges."""

from dataclasses import dataclass

from firmware_model.hal import UNLIMITED_FLOPS, Io
from firmware_model.lang import Long, Longs

MARGIN_SHIFT = 3  # a margin of 1/8, for branches that depend on the data


@dataclass
class CostModel:
    flops_by_count: Longs  # the measured maximum plus the margin; 0 until measured
    min_count: int
    unmeasured_count: int = 0  # the range count of the previous slice's fix, or 0

    def record_last_slice(self, io: Io) -> None:
        if self.unmeasured_count > 0:
            flops = io.last_slice_flops + (io.last_slice_flops >> MARGIN_SHIFT)
            count = self.unmeasured_count
            self.flops_by_count[count] = max(self.flops_by_count[count], flops)
            self.unmeasured_count = 0

    def limit_range_count(self, io: Io, count: int) -> int:
        """Reduce `count` until a fix fits one budget period, or to below `min_count`."""
        while count >= self.min_count and self.predict_flops(io, count) > io.flop_budget:
            count -= 1
        return count

    def predict_flops(self, io: Io, count: int) -> Long:
        """Return the FLOPs to reserve for `count` ranges: at least a whole budget if unknown."""
        flops = self.flops_by_count
        if flops[count] > 0 or io.flop_budget >= UNLIMITED_FLOPS:
            return flops[count]
        lower, upper = count, count
        while lower > 0 and flops[lower] == 0:
            lower -= 1
        while upper < len(flops) and flops[upper] == 0:
            upper += 1
        if upper == len(flops):
            return max(flops[lower], io.flop_budget)
        if lower == 0 and count == self.min_count:
            return min(flops[upper], io.flop_budget)  # measure it before giving up
        # Linear interpolation is an upper bound on a convex cost.
        return flops[lower] + (flops[upper] - flops[lower]) * (count - lower) // (upper - lower)
