"""The offset common to all ranges of a tag, such as an uncalibrated antenna delay."""

from dataclasses import dataclass

from firmware_model.lang import sqrt

MIN_OFFSET_M = 0.15  # a smaller mean residual is typical of link biases
# A fix absorbs part of the offset, so a gain of 1 / count would converge slowly.
GAIN_FACTOR = 3.0
MAX_FIX_COUNT = 400
# Far outside the anchors the offset is unobservable, and this weight returns it to zero.
PRIOR_WEIGHT = 0.01


@dataclass
class RangeOffset:
    offset_m: float = 0.0
    mean_residual_m: float = 0.0  # over the fixes before detection
    fix_count: int = 0
    is_detected: bool = False

    def update_offset(self, residual_m: float, sigma_m: float) -> None:
        """Add the mean `residual_m` of a fix's inliers, whose ranges exclude `offset_m`."""
        self.fix_count = min(self.fix_count + 1, MAX_FIX_COUNT)
        if self.is_detected:
            gain = GAIN_FACTOR / (self.fix_count + GAIN_FACTOR)
            self.offset_m += gain * (residual_m - PRIOR_WEIGHT * self.offset_m)
            return
        self.mean_residual_m += (residual_m - self.mean_residual_m) / self.fix_count
        if abs(self.mean_residual_m) > MIN_OFFSET_M + sigma_m / sqrt(float(self.fix_count)):
            self.is_detected = True
            self.offset_m = self.mean_residual_m
            self.fix_count = 0
