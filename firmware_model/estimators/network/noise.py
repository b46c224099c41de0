"""Estimates the range noise from residuals: its level, its growth with range, and an offset."""

from dataclasses import dataclass, field

from firmware_model.estimators.network.units import (
    EPSILON,
    Accumulator,
    Fraction,
    Length,
    SiteScale,
    clamp_magnitude,
)
from firmware_model.lang import Long, ratio, sqrt
from firmware_model.site import Site

# Above this, a link's weight is inversely proportional to its squared residual.
OUTLIER_SIGMAS = 2.0
POSITIVE_SKEW_GAIN = 0.5
NEGATIVE_SKEW_GAIN = 0.25
NOMINAL_TAIL_FRACTION = 0.025
SKEW_RATE = 4.0
MEDIAN_SIGMAS = 0.675
LEVERAGE_CORRECTION = 0.42
INCONSISTENT_SIGMAS = 4.0
INCONSISTENT_FRACTION = 0.15  # of the mean range, if no noise level is configured
INITIAL_NOISE_FRACTION = 0.25
MIN_SIGMA_M = 0.001  # ranges have millimetre resolution
MIN_SIGMA_UNITS = 2.0**-18
MAX_PROPORTIONAL_FRACTION = 0.7
PROPORTIONAL_RATE = 2.0
OFFSET_PRIOR_M = 0.25
# The map's scale absorbs an offset; the residuals retain 1 part in this many.
OFFSET_ATTENUATION = 10.0
OFFSET_WINDOW = 30  # maps
MAX_OFFSET_M = 1.0
MIN_ATTACK_M = 0.3  # one nanosecond; antenna delays vary by nearly as much


@dataclass
class ResidualStatistics:
    """Counts of residuals relative to their expected median. Each link counts once per end."""

    link_count: Long = 0
    suspect_link_count: Long = 0
    sample_count: Long = 0  # fresh links between nodes that are not suspects
    below_median_count: Long = 0
    long_count: Long = 0  # links longer than the mean
    long_below_median_count: Long = 0
    significant_count: Long = 0  # residuals above half the median
    tail_count: Long = 0  # large positive residuals

    def add_sample(self, is_below_median: bool, is_long: bool, is_tail: bool) -> None:
        self.sample_count += 1
        self.below_median_count += int(is_below_median)
        self.long_count += int(is_long)
        self.long_below_median_count += int(is_below_median) & int(is_long)
        self.tail_count += int(is_tail)

    def reset_counts(self) -> None:
        self.link_count, self.suspect_link_count, self.sample_count, self.significant_count = (
            0,
            0,
            0,
            0,
        )
        self.below_median_count, self.long_count, self.long_below_median_count, self.tail_count = (
            0,
            0,
            0,
            0,
        )


@dataclass
class NoiseModel:
    """A range's sigma is `base_sigma + slope * range`, which is `level` at the mean range."""

    floor: Length = EPSILON
    is_configured: bool = False  # `floor` is the radio's configured noise
    offset_prior_sigma: Length = 0.0
    max_offset: Length = 0.0
    min_attack: Length = 0.0

    mean_range: Length = 0.0
    level: Length = 0.0
    statistics: ResidualStatistics = field(default_factory=ResidualStatistics)
    leverage: Fraction = 0.0
    skew: Fraction = 1.0  # 0 for symmetric errors, 1 for the long positive tail of NLOS
    tail_fraction: Fraction = 0.0
    residual_scale: Fraction = 1.0  # residual sigma over noise sigma
    proportional_fraction: Fraction = 0.0  # the fraction of `level` that is proportional to range
    base_sigma: Length = EPSILON
    slope: Fraction = 0.0
    offset: Length = 0.0  # common to all ranges
    offset_sample_count: int = 0  # maps averaged

    def reset_level(self) -> None:
        """Reset the level to a value so large that the first fit is ordinary least squares."""
        self.level = self.mean_range * INITIAL_NOISE_FRACTION
        self.update_coefficients()

    def update_coefficients(self) -> None:
        self.level = max(min(self.level, self.mean_range), self.floor)
        proportional_sigma: Length = self.level * self.proportional_fraction
        self.base_sigma = self.level - proportional_sigma
        self.slope = proportional_sigma / max(self.mean_range, self.level)

    def set_leverage(self, unknown_count: int, link_count: int) -> None:
        """Set the mean leverage: a fit absorbs one degree of freedom per unknown."""
        self.leverage = ratio(max(0, min(8 * unknown_count, 7 * link_count)), 8 * link_count)
        self.residual_scale = sqrt(1.0 - self.leverage)

    def update_level(self) -> bool:
        """Move the level towards the median residual's estimate, and return whether it is
        stable.
        """
        statistics, previous_level = self.statistics, self.level
        relative_error: Fraction = 0.0
        if 3 * statistics.suspect_link_count > 2 * statistics.link_count:
            relative_error = 0.25
        elif statistics.sample_count > 0:
            relative_error = self.leverage * LEVERAGE_CORRECTION + 0.5
            relative_error -= ratio(statistics.below_median_count, statistics.sample_count)
            self.tail_fraction = ratio(statistics.tail_count, statistics.sample_count)
            covariance = (
                statistics.below_median_count * statistics.long_count
                - statistics.long_below_median_count * statistics.sample_count
            )
            proportional_step: Fraction = ratio(
                covariance, statistics.sample_count * statistics.sample_count
            )
            self.proportional_fraction = max(
                0.0,
                min(
                    self.proportional_fraction + proportional_step * PROPORTIONAL_RATE,
                    MAX_PROPORTIONAL_FRACTION,
                ),
            )
        sampling_error: Fraction = ratio(1, statistics.sample_count + 1)
        sampling_error = sqrt(sampling_error)
        shrinkage: Fraction = abs(relative_error) / (abs(relative_error) + sampling_error)
        relative_error *= shrinkage
        if statistics.sample_count > 0 and statistics.significant_count == 0:
            relative_error = -0.4
        relative_error = max(-0.5, min(relative_error, 0.5))
        factor: Accumulator = (1.0 + relative_error) / (1.0 - relative_error)
        self.level *= factor
        self.update_coefficients()
        statistics.reset_counts()
        scaled_change: Length = abs(self.level - previous_level) * 5
        return scaled_change < previous_level

    def compute_outlier_slopes(self) -> tuple[Fraction, Fraction]:
        """Return an outlier's sigma per unit of residual, for positive and negative residuals."""
        return (
            1 / OUTLIER_SIGMAS + self.skew * POSITIVE_SKEW_GAIN,
            self.skew * NEGATIVE_SKEW_GAIN - 1 / OUTLIER_SIGMAS,
        )

    def update_skew(self) -> None:
        skew_step: Fraction = (self.tail_fraction - NOMINAL_TAIL_FRACTION) * SKEW_RATE
        self.skew = max(0.0, min(self.skew + skew_step, 1.0))

    def update_offset(self, mean_residual: Length, link_count: int) -> None:
        """Update the common offset, most of which the map's scale absorbs.

        The prior shrinks the estimate when links are few or noisy, since their errors may never
        average out.
        """
        attenuation: Accumulator = OFFSET_ATTENUATION / (1.0 - min(self.leverage, 0.5))
        max_level: Length = self.offset_prior_sigma * 8
        variance_ratio: Accumulator = min(self.level, max_level) / self.offset_prior_sigma
        variance_ratio *= variance_ratio
        variance_ratio *= attenuation
        variance_ratio /= link_count
        offset_error: Length = clamp_magnitude(mean_residual, self.max_offset) * attenuation
        offset_error /= variance_ratio + 1.0
        prior_weight: Fraction = variance_ratio / (variance_ratio + 1.0)
        offset_error -= self.offset * prior_weight
        self.offset_sample_count = min(self.offset_sample_count + 1, OFFSET_WINDOW)
        self.offset = clamp_magnitude(
            self.offset + offset_error / (self.offset_sample_count + 1), self.max_offset
        )

    def exceeds_expected(self, sigmas: Accumulator, motion_error: Length) -> bool:
        """Return whether the level exceeds `sigmas` times the expected noise, plus `motion_error`.

        The expected noise is the configured one, or else a bound for any radio.
        """
        expected: Length = self.mean_range * (INCONSISTENT_FRACTION / INCONSISTENT_SIGMAS)
        if self.is_configured:
            expected = self.floor
        limit: Length = motion_error + expected * sigmas
        return self.level > limit


def create_noise_model(site: Site, scale: SiteScale) -> NoiseModel:
    floor_m = max(site.range_sigma_m or 0.0, MIN_SIGMA_M)
    return NoiseModel(
        floor=max(scale.to_units(floor_m), MIN_SIGMA_UNITS),
        is_configured=site.range_sigma_m is not None,
        offset_prior_sigma=max(scale.to_units(OFFSET_PRIOR_M), EPSILON),
        max_offset=scale.to_units(MAX_OFFSET_M),
        min_attack=scale.to_units(MIN_ATTACK_M * (1 if site.range_sigma_m else 2)),
    )
