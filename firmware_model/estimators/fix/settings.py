"""Parameters of a site's fixes, derived at setup from its radio, size and options."""

import math
from dataclasses import dataclass
from typing import Any

from firmware_model.estimators.fix.beliefs import AnchorBeliefs, AnchorCorrection, AttackBelief
from firmware_model.hal import TICKS_PER_SECOND
from firmware_model.site import Role, Site

SPEED_OF_LIGHT_MPS = 299_792_458.0
MIN_SIGMA_M = SPEED_OF_LIGHT_MPS / TICKS_PER_SECOND / 2  # timestamps are quantized to ticks
INITIAL_SIGMA_M = 0.1
# Bounds on an estimated sigma: the largest of these applies.
MAX_SIGMA_M = 1.0
MAX_SIGMA_FRACTION_OF_ANCHOR_EXTENT = 0.1
MAX_SIGMA_PER_DECLARED_SIGMA = 3.0
MAX_FAST_ROUND_S = 1.0  # up to this, the velocity extrapolates any usable range
MAX_RANGE_M = 5000.0  # margin beyond the site; a few such lengths must fit q16
MIN_RATE_SIGMA_MPS = 0.02
MAX_RATE_SIGMA_MPS = 8.0  # noisier Doppler is less informative than two fixes

DEFAULT_ATTACK_RATE = 0.2
ATTACK_FRACTION_OF_SIDE = 0.1
ATTACK_SIGMAS = 10.0
SPEED_SIGMA_MPS = math.sqrt(1000)
CFO_SIGMA_HZ = 0.725


@dataclass(frozen=True)
class FixSettings:
    site: Site

    def get_option(self, key: str, default: Any = None) -> Any:
        value = self.site.options.get(key)
        return default if value is None else value

    @property
    def anchor_addresses(self) -> list[int]:
        declared = {address for address, role in enumerate(self.site.roles) if role == Role.ANCHOR}
        return sorted(declared | set(self.site.anchors_m))

    @property
    def capacity(self) -> int:
        """The maximum number of ranges in one fix."""
        return max(1, min(self.site.max_neighbours, len(self.anchor_addresses)))

    @property
    def axis_count(self) -> int:
        return 2 if self.site.height_m is not None else self.site.dimensions

    @property
    def is_3d(self) -> bool:
        return self.site.dimensions == 3

    @property
    def unknown_count(self) -> int:
        return 2 * self.axis_count + 1 if self.uses_doppler else self.axis_count

    @property
    def centre_m(self) -> list[float]:
        corners = zip(self.site.lower_m, self.site.upper_m, strict=True)
        x_m, y_m, z_m = ((lower + upper) / 2 for lower, upper in corners)
        if self.site.height_m is not None:
            z_m = self.site.height_m
        return [x_m, y_m, z_m if self.is_3d else 0.0]

    @property
    def side_m(self) -> float:
        corners = zip(self.site.lower_m, self.site.upper_m, strict=True)
        return max(1.0, *(upper - lower for lower, upper in corners))

    @property
    def limit_m(self) -> float:
        corners = (self.site.lower_m, self.site.upper_m, *self.site.anchors_m.values())
        max_coordinate_m = max(abs(coordinate) for corner in corners for coordinate in corner)
        max_range_m = min(self.site.reach_m or 0.0, MAX_RANGE_M)
        return max(
            200.0, max_coordinate_m + max(2 * self.side_m, max_range_m) + 10 * self.range_sigma_m
        )

    @property
    def range_sigma_m(self) -> float:
        sigma_m = self.site.range_sigma_m
        return INITIAL_SIGMA_M if sigma_m is None else max(sigma_m, MIN_SIGMA_M)

    @property
    def max_range_sigma_m(self) -> float:
        """The bound on an estimated sigma. Corrupt ranges must not raise it, so it ignores the
        site's size, which a replay derives from them.
        """
        coordinates_by_axis = zip(*self.site.anchors_m.values(), strict=True)
        extent_m = max((max(axis) - min(axis) for axis in coordinates_by_axis), default=self.side_m)
        return max(
            MAX_SIGMA_M,
            MAX_SIGMA_FRACTION_OF_ANCHOR_EXTENT * extent_m,
            MAX_SIGMA_PER_DECLARED_SIGMA * math.hypot(self.range_sigma_m, self.anchor_sigma_m),
        )

    @property
    def anchor_sigma_m(self) -> float:
        return self.site.anchor_sigma_m

    @property
    def has_uncertain_anchors(self) -> bool:
        return self.anchor_sigma_m > 0.01 * self.side_m

    @property
    def has_slow_rounds(self) -> bool:
        return self.site.round_s > MAX_FAST_ROUND_S

    @property
    def has_nlos(self) -> bool:
        return self.site.nlos_probability > 0 and self.site.nlos_mean_m > 0

    @property
    def attack_rate(self) -> float:
        return float(self.get_option("attack_rate", DEFAULT_ATTACK_RATE))

    @property
    def attack_scale_m(self) -> float:
        return max(ATTACK_FRACTION_OF_SIDE * self.side_m, ATTACK_SIGMAS * self.range_sigma_m)

    @property
    def attack_mean_m(self) -> float:
        return float(self.get_option("attack_mean_m", self.attack_scale_m))

    @property
    def attack_sigma_m(self) -> float:
        return float(self.get_option("attack_sigma_m", self.attack_scale_m))

    @property
    def wavelength_m(self) -> float:
        return SPEED_OF_LIGHT_MPS / self.site.carrier_hz if self.site.carrier_hz else 0.0

    @property
    def doppler_sigma_mps(self) -> float:
        return max((self.site.doppler_sigma_hz or 0.0) * self.wavelength_m, MIN_RATE_SIGMA_MPS)

    @property
    def uses_doppler(self) -> bool:
        has_doppler = self.site.doppler_sigma_hz is not None and self.wavelength_m > 0
        return has_doppler and self.doppler_sigma_mps <= MAX_RATE_SIGMA_MPS

    @property
    def cfo_sigma_mps(self) -> float:
        cfo_sigma_hz = float(self.get_option("offset_sigma_hz", CFO_SIGMA_HZ))
        return max(cfo_sigma_hz * self.wavelength_m, MIN_RATE_SIGMA_MPS)

    @property
    def anchor_sigma_mps(self) -> float:
        return self.site.anchor_velocity_sigma_mps

    @property
    def rate_noise_mps(self) -> float:
        return math.hypot(self.doppler_sigma_mps, self.anchor_sigma_mps, self.cfo_sigma_mps)

    def create_attack_belief(self) -> AttackBelief:
        """Return the attack prior: the paper's strength for configured values, weak for
        defaults.
        """
        return AttackBelief(
            prior_rate=self.attack_rate,
            prior_log_odds=math.log((1 - self.attack_rate) / self.attack_rate),
            prior_mean_sigma_ratio=0.5 if self.get_option("attack_mean_m") is None else 0.1,
            prior_shape=5.0 if self.get_option("attack_sigma_m") is None else 100.0,
        )

    def create_anchor_beliefs(self) -> AnchorBeliefs:
        return AnchorBeliefs(
            corrections=[AnchorCorrection() for _ in range(self.capacity)],
            velocity_variance_fraction=(self.anchor_sigma_mps / self.rate_noise_mps) ** 2,
            cfo_variance_fraction=(self.cfo_sigma_mps / self.rate_noise_mps) ** 2,
        )
