"""Online estimation of a track's measurement noise and process noise."""

from dataclasses import dataclass, field

from firmware_model.estimators.common.constants import MILLION, NEVER_US
from firmware_model.estimators.common.vectors import Vector, create_zero_vector
from firmware_model.estimators.track.tuning import Tuning
from firmware_model.lang import Long, dot, exp, hypot, log, norm, ratio

MAD_PER_SIGMA = 0.6745  # the median absolute value of a standard Gaussian
MAX_SAMPLE_COUNT = 75
MAX_RANGE_MM = 20_000_000
MIN_NOISE_M = 0.003
MAX_NOISE_M = 100.0
JUMP_SIGMAS = 2.0  # of the maximum sigma
MIN_JUMP_COUNT = 4
MAX_JUMP_COUNT = 12
MANOEUVRE_MPS2 = 2.0
TARGET_MEDIAN_INNOVATION = 0.5  # in sigmas; below a Gaussian's, since the priors are wide
SCALE_STEP = 0.1
MIN_SCALE = 0.1

MIN_PROCESS_NOISE_M2PS3 = 0.003
MAX_PROCESS_NOISE_M2PS3 = 100.0
MEAN_REVERSION_RATE = 0.01  # towards the default value, per update
MAX_CORRECTION_SIGMAS = 3.0
CORRECTION_DECAY = 0.5
CORRECTION_GAIN = (1 - CORRECTION_DECAY**2) ** 0.5


@dataclass
class RangeHistory:
    """A link's last two ranges."""

    latest_us: Long = NEVER_US
    previous_us: Long = NEVER_US
    latest_mm: int = 0
    previous_mm: int = 0

    def add_range(self, time_us: Long, range_mm: int) -> None:
        self.previous_us = self.latest_us
        self.previous_mm = self.latest_mm
        self.latest_us = time_us
        self.latest_mm = max(-MAX_RANGE_MM, min(range_mm, MAX_RANGE_MM))


@dataclass
class RangeNoiseEstimator:
    """A running median of each range's residual from interpolating its neighbours in time.

    Neither a lost track nor a slow attack can raise it. At a low ranging rate, manoeuvres do, so
    the filter's innovations may scale it down by at most the error that a manoeuvre could cause.
    """

    sigma_m: float
    min_sigma_m: float
    max_sigma_m: float
    sample_count: int = 0
    jump_count: int = 0  # recent residuals beyond JUMP_SIGMAS, less those within
    manoeuvre_error_m: float = 0.0
    scale: float = 1.0  # the fraction of `sigma_m` that the filter's innovations support

    def get_sigma_m(self) -> float:
        sigma_m = max(self.sigma_m * self.scale, self.sigma_m - self.manoeuvre_error_m)
        return min(max(sigma_m, self.min_sigma_m), self.max_sigma_m)

    def is_implausible(self) -> bool:
        """Return whether the ranges scatter more than any plausible noise and manoeuvre."""
        return (
            self.jump_count >= MIN_JUMP_COUNT
            or self.sigma_m - self.manoeuvre_error_m >= self.max_sigma_m
        )

    def update_scale(self, normalized_innovation: float, redundancy: float) -> None:
        step = 1.0 + SCALE_STEP * redundancy
        if abs(normalized_innovation) > TARGET_MEDIAN_INNOVATION:
            self.scale = min(self.scale * step, 1.0)
        else:
            self.scale = max(self.scale / step, MIN_SCALE)

    def update_sigma(
        self, history: RangeHistory, time_us: Long, range_mm: int, max_span_us: Long
    ) -> None:
        start_us = history.previous_us
        start_mm = history.previous_mm
        history.add_range(time_us, range_mm)
        span_us = time_us - start_us
        if span_us <= 0 or span_us > max_span_us:
            return
        elapsed_us = history.previous_us - start_us
        interpolated_mm = start_mm + (history.latest_mm - start_mm) * elapsed_us // span_us
        residual_m = ratio(min(abs(history.previous_mm - interpolated_mm), 1_000_000), 1000)
        fraction = ratio(elapsed_us, span_us)
        span_s = ratio(span_us, MILLION)
        self.manoeuvre_error_m = MANOEUVRE_MPS2 / 8 * span_s * span_s
        is_jump = residual_m - self.manoeuvre_error_m > JUMP_SIGMAS * self.max_sigma_m
        self.jump_count = max(0, min(self.jump_count + (1 if is_jump else -1), MAX_JUMP_COUNT))
        median_m = MAD_PER_SIGMA * hypot(1.0, fraction, 1.0 - fraction) * self.sigma_m
        self.sample_count = min(self.sample_count + 1, MAX_SAMPLE_COUNT)
        step = 1.0 + ratio(3, 2 * self.sample_count + 4)
        if residual_m > median_m:
            self.sigma_m = min(self.sigma_m * step, MAX_NOISE_M)
        else:
            self.sigma_m = max(self.sigma_m / step, self.min_sigma_m)


@dataclass
class ProcessNoiseEstimator:
    """Process noise that rises while velocity corrections are aligned, and falls if they
    alternate.
    """

    density_m2ps3: float
    updated_us: Long = NEVER_US
    correction: Vector = field(default_factory=create_zero_vector)  # since the last update
    correction_sigma: float = 0.0  # as predicted by the filter
    smoothed_correction: Vector = field(default_factory=create_zero_vector)

    def update_density(self, tuning: Tuning) -> None:
        sigma = max(self.correction_sigma, norm(self.correction) / MAX_CORRECTION_SIGMAS, 0.001)
        for axis in range(3):
            self.correction[axis] /= sigma
        log_step = tuning.process_noise_gain * dot(self.correction, self.smoothed_correction)
        log_step += MEAN_REVERSION_RATE * (
            log(tuning.process_noise_m2ps3) - log(self.density_m2ps3)
        )
        self.density_m2ps3 = min(
            max(self.density_m2ps3 * exp(log_step), MIN_PROCESS_NOISE_M2PS3),
            MAX_PROCESS_NOISE_M2PS3,
        )
        for axis in range(3):
            self.smoothed_correction[axis] = (
                CORRECTION_DECAY * self.smoothed_correction[axis]
                + CORRECTION_GAIN * self.correction[axis]
            )
            self.correction[axis] = 0.0
        self.correction_sigma = 0.0
