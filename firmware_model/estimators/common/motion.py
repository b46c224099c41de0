"""A constant-velocity Kalman filter over one tag's fixes.

It provides the velocity, and the initial estimate for the next fix. It never smooths a published
position, so one bad fix cannot corrupt the next. All axes share one covariance, stored in
square-root form.
"""

from dataclasses import dataclass, field
from typing import Protocol

from firmware_model.estimators.common.vectors import Vector, create_zero_vector
from firmware_model.lang import Long, Vec, copy, hypot, norm, sqrt

PROCESS_NOISE_MPS = 1.0  # velocity random walk, over one second
INITIAL_SPEED_SIGMA_MPS = 4.0
MANOEUVRE_FRACTION = 0.2  # of the speed: a margin for manoeuvres not yet observed
MANOEUVRE_SIGMAS = 4.0
MAX_MANOEUVRE_MPS = 40.0  # a larger change is a jump, not a manoeuvre


class Space(Protocol):
    axis_count: int

    def compute_distance_m(self, first_m: Vec, second_m: Vec, /) -> float: ...


@dataclass
class MotionFilter:
    time_us: Long = 0
    fix_count: int = 0  # since the last restart, saturating at 2
    position_m: Vector = field(default_factory=create_zero_vector)
    velocity_mps: Vector = field(default_factory=create_zero_vector)
    speed_sigma_mps: float = INITIAL_SPEED_SIGMA_MPS
    correlated_sigma_m: float = 0.0  # the part of the position sigma correlated with the velocity
    independent_sigma_m: float = 0.0  # the remainder
    time_since_fix_s: float = 0.0

    def reset_state(self) -> None:
        self.fix_count = 0
        self.speed_sigma_mps = INITIAL_SPEED_SIGMA_MPS
        for axis in range(3):
            self.velocity_mps[axis] = 0.0

    def restart_track(self, position_m: Vec, sigma_m: float) -> None:
        self.reset_state()
        self.fix_count = 1
        copy(self.position_m, 0, position_m, 0, 3)
        self.correlated_sigma_m = 0.0
        self.independent_sigma_m = sigma_m
        self.time_since_fix_s = 0.0

    def compute_sigma_m(self) -> float:
        return hypot(self.correlated_sigma_m, self.independent_sigma_m)

    def compute_drift_mps(self) -> float:
        """Return the growth rate of an old range's error, after velocity compensation."""
        return hypot(self.speed_sigma_mps, MANOEUVRE_FRACTION * norm(self.velocity_mps))

    def predict_state(self, axis_count: int, elapsed_s: float) -> None:
        for axis in range(axis_count):
            self.position_m[axis] += self.velocity_mps[axis] * elapsed_s
        process_noise_mps = PROCESS_NOISE_MPS * sqrt(elapsed_s)
        previous_sigma_mps = self.speed_sigma_mps
        self.speed_sigma_mps = hypot(previous_sigma_mps, process_noise_mps)
        self.independent_sigma_m = hypot(
            self.independent_sigma_m,
            self.correlated_sigma_m * (process_noise_mps / self.speed_sigma_mps),
        )
        self.correlated_sigma_m *= previous_sigma_mps / self.speed_sigma_mps
        self.correlated_sigma_m += self.speed_sigma_mps * elapsed_s
        self.time_since_fix_s += elapsed_s

    def update_position(
        self, space: Space, position_m: Vec, sigma_m: float, is_reliable: bool
    ) -> None:
        """Apply a position fix.

        An innovation beyond the gate restarts the filter, unless the fix `is_reliable` and a
        manoeuvre explains it.
        """
        innovation_m = space.compute_distance_m(self.position_m, position_m)
        exceeds_gate = innovation_m > MANOEUVRE_SIGMAS * hypot(self.compute_sigma_m(), sigma_m)
        is_manoeuvre = is_reliable and innovation_m < MAX_MANOEUVRE_MPS * self.time_since_fix_s
        if self.fix_count == 0 or (exceeds_gate and not is_manoeuvre):
            self.restart_track(position_m, sigma_m)
            return
        if exceeds_gate:
            self.correlated_sigma_m = innovation_m
            self.speed_sigma_mps = innovation_m / self.time_since_fix_s
        conditional_sigma_m = hypot(self.independent_sigma_m, sigma_m)
        innovation_sigma_m = hypot(self.correlated_sigma_m, conditional_sigma_m)
        noise_fraction = sigma_m / innovation_sigma_m
        correlated_fraction = self.correlated_sigma_m / innovation_sigma_m
        for axis in range(space.axis_count):
            error_m = position_m[axis] - self.position_m[axis]
            self.position_m[axis] += error_m * (1.0 - noise_fraction * noise_fraction)
            self.velocity_mps[axis] += (
                error_m / innovation_sigma_m * correlated_fraction * self.speed_sigma_mps
            )
        self.speed_sigma_mps = max(
            self.speed_sigma_mps * (conditional_sigma_m / innovation_sigma_m), 0.001
        )
        self.correlated_sigma_m *= noise_fraction * (sigma_m / conditional_sigma_m)
        self.independent_sigma_m *= sigma_m / conditional_sigma_m
        self.time_since_fix_s = 0.0
        self.fix_count = 2

    def update_velocity(self, axis_count: int, velocity_mps: Vec, sigma_mps: float) -> None:
        innovation_mps = hypot(
            velocity_mps[0] - self.velocity_mps[0], velocity_mps[1] - self.velocity_mps[1]
        )
        if self.fix_count < 2 or innovation_mps > MANOEUVRE_SIGMAS * hypot(
            self.speed_sigma_mps, sigma_mps
        ):
            copy(self.velocity_mps, 0, velocity_mps, 0, 3)
            self.speed_sigma_mps = sigma_mps
            self.independent_sigma_m = self.compute_sigma_m()
            self.correlated_sigma_m = 0.0
            self.fix_count = 2
            return
        innovation_sigma_mps = hypot(self.speed_sigma_mps, sigma_mps)
        sigma_ratio = self.speed_sigma_mps / innovation_sigma_mps
        for axis in range(axis_count):
            normalized_innovation = (
                velocity_mps[axis] - self.velocity_mps[axis]
            ) / innovation_sigma_mps
            self.position_m[axis] += normalized_innovation * sigma_ratio * self.correlated_sigma_m
            self.velocity_mps[axis] += normalized_innovation * sigma_ratio * self.speed_sigma_mps
        self.speed_sigma_mps *= sigma_mps / innovation_sigma_mps
        self.correlated_sigma_m *= sigma_mps / innovation_sigma_mps
