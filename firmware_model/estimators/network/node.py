"""A tracker's state for one node, and the alpha-beta filter that tracks it."""

from dataclasses import dataclass, field

from firmware_model.estimators.network.units import (
    EPSILON,
    MAX_COORDINATE,
    Accumulator,
    Fraction,
    Length,
    Point,
    SiteScale,
    clamp_magnitude,
    create_zero_point,
)
from firmware_model.lang import Long, copy, hypot, ratio, scaled
from firmware_model.outputs import UNKNOWN, Estimate

INITIAL_GAIN = 1.0
MIN_GAIN = 0.05
MAX_VELOCITY_GAIN = 0.7
GAIN_RATE = 0.3
MANOEUVRE_RATIO = 3.0  # an innovation this many times the mean resets the gain
NOISE_MARGIN = 2.0
INNOVATION_SMOOTHING = 0.2
MAX_COAST_ROUNDS = 8
MIN_TRACK_LENGTH = 6
MAX_SPEED = 0.25  # units per round


@dataclass
class NodeState:
    position: Point = field(default_factory=create_zero_point)  # the best fit to the ranges
    bias: Length = 0.0  # added to all of its ranges
    observed_bias: Length = 0.0  # the last fit's bias estimate, even if not significant
    mean_bias: Length = 0.0  # the running mean of `observed_bias`
    excess_sigma: Length = 0.0  # its ranges' noise in excess of the network's
    position_sigma: Length = 0.0  # the remaining uncertainty of its position
    is_suspect: bool = False  # its links are excluded from noise estimation
    is_placed: bool = False
    was_rigid: bool = False  # its links have determined it uniquely, since it joined the map
    is_pinned: bool = False  # an anchor, fixed at its declared position
    has_poor_fit: bool = False  # so many residuals are large that the position may be wrong

    # An alpha-beta filter on `position`, whose gain adapts to the node's motion.
    is_tracked: bool = False
    has_prediction: bool = False  # `predicted` is in the frame of the map being fitted
    predicted: Point = field(default_factory=create_zero_point)
    smoothed: Point = field(default_factory=create_zero_point)
    velocity: Point = field(default_factory=create_zero_point)  # in units per round
    innovation: Point = field(default_factory=create_zero_point)  # of the last prediction
    mean_innovation: Length = 0.0  # the running mean of its norm
    gain: Fraction = INITIAL_GAIN
    track_length: int = 0  # updates since the track started; saturates
    lag_rounds: Fraction = 0.0  # the mean age of its ranges

    def predict_position(
        self, elapsed_rounds: Accumulator, noise_level: Length, dimensions: int
    ) -> None:
        for axis in range(dimensions):
            coordinate: Length = self.smoothed[axis] + self.velocity[axis] * elapsed_rounds
            self.position[axis] = clamp_magnitude(coordinate, MAX_COORDINATE)
            self.predicted[axis] = self.position[axis]
        self.position_sigma = max(self.mean_innovation - noise_level, 0.0)
        self.has_prediction = self.track_length >= MIN_TRACK_LENGTH

    def restart_track(self) -> None:
        copy(self.smoothed, 0, self.position, 0, 3)
        for axis in range(3):
            self.velocity[axis] = 0.0
            self.innovation[axis] = 0.0
        self.gain = INITIAL_GAIN
        self.track_length = 0
        self.is_tracked = True

    def move_track(self, elapsed_rounds: Accumulator, max_jump: Length, dimensions: int) -> None:
        """Move the track so that it predicts `position`, or end it if that exceeds `max_jump`."""
        for axis in range(dimensions):
            coordinate: Length = self.position[axis] - self.velocity[axis] * elapsed_rounds
            if abs(coordinate - self.smoothed[axis]) > max_jump:
                self.is_tracked = False
            self.smoothed[axis] = coordinate

    def update_track(self, elapsed_rounds: Accumulator, fit_sigma: Length, dimensions: int) -> None:
        """Filter the new `position`, which has noise `fit_sigma`, after `elapsed_rounds`."""
        if not self.is_tracked:
            self.restart_track()
            return
        self.track_length = min(self.track_length + 1, MIN_TRACK_LENGTH)
        previous_norm: Length = hypot(self.innovation[0], self.innovation[1], self.innovation[2])
        difference_norm: Length = 0.0
        for axis in range(dimensions):
            self.smoothed[axis] += self.velocity[axis] * elapsed_rounds
            innovation: Length = self.position[axis] - self.smoothed[axis]
            difference_norm = hypot(difference_norm, innovation - self.innovation[axis])
            self.innovation[axis] = innovation
        self._adapt_gain(previous_norm, difference_norm, fit_sigma * NOISE_MARGIN)
        squared_gain: Fraction = self.gain * self.gain
        velocity_gain: Fraction = squared_gain / (2.0 - self.gain)
        velocity_gain = min(velocity_gain, MAX_VELOCITY_GAIN) / max(elapsed_rounds, 1.0)
        # The innovation refers to the time of ranging, so apply the new velocity over the lag.
        position_gain: Fraction = self.gain + velocity_gain * self.lag_rounds
        for axis in range(dimensions):
            coordinate: Length = self.smoothed[axis] + self.innovation[axis] * position_gain
            self.smoothed[axis] = clamp_magnitude(coordinate, MAX_COORDINATE)
            velocity: Length = self.velocity[axis] + self.innovation[axis] * velocity_gain
            self.velocity[axis] = clamp_magnitude(velocity, MAX_SPEED)

    def _adapt_gain(
        self, previous_norm: Length, difference_norm: Length, fit_sigma: Length
    ) -> None:
        """Raise the gain if innovations are correlated (lag); lower it if they alternate
        (noise).
        """
        innovation_norm: Length = hypot(self.innovation[0], self.innovation[1], self.innovation[2])
        joint_norm: Length = hypot(innovation_norm, previous_norm)
        relative_difference: Fraction = difference_norm / (joint_norm + EPSILON)
        correlation: Fraction = 1.0 - relative_difference * relative_difference
        gain_step: Fraction = self.gain * correlation
        self.gain += gain_step * GAIN_RATE
        self.gain = max(MIN_GAIN, min(self.gain, 1.0))
        scaled_norm: Length = innovation_norm / MANOEUVRE_RATIO
        if scaled_norm > self.mean_innovation:
            self.gain = INITIAL_GAIN
        self.mean_innovation += (
            min(innovation_norm, 1.0) - self.mean_innovation
        ) * INNOVATION_SMOOTHING
        # Smooth only the fraction of the innovation that noise explains.
        noise_fraction: Fraction = fit_sigma / (max(self.mean_innovation, fit_sigma) + EPSILON)
        self.gain = max(self.gain, 1.0 - noise_fraction * noise_fraction)


def compute_elapsed_rounds(start_us: Long, end_us: Long, scale: SiteScale) -> Accumulator:
    limit_us = MAX_COAST_ROUNDS * scale.round_us
    return ratio(max(-limit_us, min(end_us - start_us, limit_us)), scale.round_us)


def export_estimate(
    node: NodeState, scale: SiteScale, estimate: Estimate, with_velocity: bool
) -> None:
    """Convert the track of `node` to integers in `estimate`, so publishing costs no FLOPs."""
    unit_um = Long(scale.unit_mm) * 1000
    estimate.position_um[2] = scale.centre_um[2]
    estimate.velocity_umps[2] = 0 if with_velocity else UNKNOWN
    for axis in range(scale.dimensions):
        offset_um = scaled(node.smoothed[axis], unit_um)
        estimate.position_um[axis] = scale.centre_um[axis] + offset_um
        estimate.velocity_umps[axis] = UNKNOWN
        if with_velocity:
            displacement_um = scaled(node.velocity[axis], unit_um)
            estimate.velocity_umps[axis] = displacement_um * 1_000_000 // scale.round_us


def extrapolate_estimate(estimate: Estimate, elapsed_us: Long, scale: SiteScale) -> None:
    """Extrapolate `estimate` by `elapsed_us`, if it has a velocity."""
    coast_us = min(elapsed_us, MAX_COAST_ROUNDS * scale.round_us)
    for axis in range(scale.dimensions):
        if estimate.velocity_umps[axis] != UNKNOWN:
            estimate.position_um[axis] += estimate.velocity_umps[axis] * coast_us // 1_000_000
