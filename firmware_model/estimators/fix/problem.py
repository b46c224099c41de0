"""The data of one fix: measurements, priors and hypotheses.

Lengths stay in metres and are never squared. Standard deviations are combined with `hypot`, and
residuals are normalized first, so that q16 covers millimetre noise in a site of kilometres.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.common.vectors import Vector, create_zero_vector
from firmware_model.lang import Vec, hypot

MIN_DISTANCE_M = 0.0001  # keeps directions finite when a tag coincides with an anchor
MAX_NORMALIZED_RESIDUAL = 30.0
MIN_SIGMA_FRACTION = 1 / MAX_NORMALIZED_RESIDUAL
MAX_HYPOTHESES = 7  # the last is reserved for a mirror solution


@dataclass
class AnchorMeasurement:
    """One anchor's measurements. The caller sets the first group of fields."""

    anchor_m: Vector = field(default_factory=create_zero_vector)
    anchor_mps: Vector = field(default_factory=create_zero_vector)
    range_m: float = 0.0
    rate_mps: float = 0.0  # from Doppler, positive when receding
    has_rate: bool = False
    inverse_sigma_ratio: float = 1.0  # the problem's sigma over this range's; at most 2
    inlier_log_odds: float = 0.0  # the prior for this fix
    is_suspected: bool = False  # probably an outlier a priori, so not counted as a new outlier

    # Evaluated at the current hypothesis. Normalized residuals are in units of sigma.
    distance_m: float = 0.0
    direction: Vector = field(default_factory=create_zero_vector)
    residual_m: float = 0.0
    normalized_residual: float = 0.0
    normalized_rate_residual: float = 0.0
    rate_sigma_mps: float = 1.0

    # Outputs of the attack model. The likelihood is `scaled_likelihood * exp(log_scale)`.
    attack_probability: float = 0.0
    weight: float = 0.0
    weighted_residual: float = 0.0
    rate_weight: float = 0.0
    log_scale: float = 0.0
    scaled_likelihood: float = 1.0

    # For scoring starting points.
    gate_m: float = 0.0
    outlier_cost: float = 0.0


@dataclass
class Hypothesis:
    """A candidate position of the tag, with the attack probabilities that it implies."""

    position_m: Vector = field(default_factory=create_zero_vector)
    velocity_mps: Vector = field(default_factory=create_zero_vector)
    cfo_mps: float = 0.0  # the tag's CFO, as an equivalent range rate
    sigma_m: Vector = field(default_factory=create_zero_vector)
    correlation_xy: float = 0.0
    attack_probabilities: Vec = field(default_factory=list)  # by measurement
    log_weight: float = 0.0
    inlier_count: int = 0  # ranges accepted
    new_outlier_count: int = 0  # ranges rejected that were not already suspected
    has_converged: bool = False


@dataclass
class FixProblem:
    measurements: list[AnchorMeasurement] = field(default_factory=list)
    measurement_count: int = 0  # entries of `measurements` in use
    axis_count: int = 2  # axes estimated; a known height is `prior_m[2]`
    is_3d: bool = False  # distances include the z axis
    has_rates: bool = False
    false_inlier_margin: int = 0  # ranges that may fit a wrong position by chance

    noise_m: float = 1.0  # sigma of an inlier range, including the anchor's position error
    anchor_sigma_m: float = 0.0
    has_uncertain_anchors: bool = False  # anchor errors are large enough to bias ranges and Doppler
    # Sigma of a range rate, including the anchor's velocity error and CFO.
    rate_noise_mps: float = 1.0
    attack_mean_m: float = 10.0
    attack_sigma_m: float = 10.0

    prior_m: Vector = field(default_factory=create_zero_vector)
    prior_sigma_m: float = 1.0
    speed_sigma_mps: float = 1.0
    cfo_sigma_mps: float = 1.0
    limit_m: float = 1.0  # upper bound on ranges and coordinates

    def compute_distance_m(self, source_m: Vec, target_m: Vec) -> float:
        if self.is_3d:
            return hypot(
                target_m[0] - source_m[0], target_m[1] - source_m[1], target_m[2] - source_m[2]
            )
        return hypot(target_m[0] - source_m[0], target_m[1] - source_m[1])

    def compute_direction(self, source_m: Vec, target_m: Vec, direction: Vec) -> float:
        """Set `direction` to the unit vector from `source_m` to `target_m`; return the distance."""
        dx_m = target_m[0] - source_m[0]
        dy_m = target_m[1] - source_m[1]
        if self.is_3d:
            dz_m = target_m[2] - source_m[2]
            distance_m = max(hypot(dx_m, dy_m, dz_m), MIN_DISTANCE_M)
            direction[2] = dz_m / distance_m
        else:
            distance_m = max(hypot(dx_m, dy_m), MIN_DISTANCE_M)
        direction[0] = dx_m / distance_m
        direction[1] = dy_m / distance_m
        return distance_m

    def compute_residual(self, measurement: AnchorMeasurement, position_m: Vec) -> None:
        measurement.distance_m = self.compute_direction(
            position_m, measurement.anchor_m, measurement.direction
        )
        measurement.residual_m = measurement.range_m - measurement.distance_m

    def compute_prior_cost(self, position_m: Vec) -> float:
        return compute_half_square(
            normalize_residual(
                self.compute_distance_m(position_m, self.prior_m), self.prior_sigma_m
            )
        )

    def is_conclusive(self, inlier_count: int, new_outlier_count: int) -> bool:
        """Return whether `inlier_count` rules out every other position except a mirror solution.

        Another position can share `axis_count` of the inliers, and fit all of the outliers.
        """
        if inlier_count <= self.axis_count or 2 * inlier_count <= self.measurement_count:
            return False
        return (
            new_outlier_count == 0
            or inlier_count >= 2 * new_outlier_count + self.axis_count + self.false_inlier_margin
        )


def clip_magnitude(value: float, limit: float) -> float:
    if abs(value) <= limit:
        return value
    return limit if value > 0.0 else -limit


def normalize_residual(residual: float, sigma: float) -> float:
    """Return `residual / sigma`, clamped so that its square cannot overflow."""
    if abs(residual) * MIN_SIGMA_FRACTION <= sigma:
        return residual / sigma
    return MAX_NORMALIZED_RESIDUAL if residual > 0.0 else -MAX_NORMALIZED_RESIDUAL


def compute_half_square(value: float) -> float:
    return 0.5 * value * value
