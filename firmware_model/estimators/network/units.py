"""The trackers' number formats, and the scale that normalizes any site to them.

Lengths are in units of the site's diagonal, relative to its centre. Every real declares its
fraction bits, so all qN formats give the same result at any site size. To preserve this, assign
each product to an annotated variable before multiplying or comparing it.
"""

import math
from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.lang import Frac, Long, Longs, Size, Vec
from firmware_model.site import Site

type Length = Annotated[float, Frac(24)]  # below 128
type Fraction = Annotated[float, Frac(28)]  # below 8
type Accumulator = Annotated[float, Frac(18)]  # below 8192: a sum over one node's links
type Point = Annotated[Vec, Size(3), Frac(24)]
type Fractions = Annotated[Vec, Frac(28)]
type Matrix = Annotated[list[Vec], Size(3), Size(3), Frac(28)]
type Micrometres = Annotated[Longs, Size(3)]

EPSILON = 2.0**-22  # prevents division by zero
MAX_COORDINATE = 16.0
MAX_RANGE = 4  # longer ranges are discarded as invalid
MIN_UNIT_M = 10.0
MAX_UNIT_M = 2e5  # keeps the maximum range in millimetres within an int
MAX_ROUND_US = 1 << 40


def create_zero_point() -> Vec:
    return [0.0] * 3


def create_zero_matrix() -> list[Vec]:
    return [create_zero_point() for _ in range(3)]


def clamp_magnitude(value: Length, limit: Length) -> Length:
    return max(-limit, min(value, limit))


@dataclass
class SiteScale:
    dimensions: int = 2  # number of axes estimated
    unit_mm: int = 1
    round_us: Long = 1
    centre_um: Micrometres = field(default_factory=lambda: [0] * 3)

    def to_units(self, length_m: float) -> float:
        """Convert `length_m` to site units, capped at 1. For use at setup, not in firmware."""
        return min(length_m * 1000 / self.unit_mm, 1.0)


def compute_site_scale(site: Site) -> SiteScale:
    diagonal_m = math.dist(site.lower_m, site.upper_m)
    centre_m = [(low + high) / 2 for low, high in zip(site.lower_m, site.upper_m, strict=True)]
    if site.height_m is not None:
        centre_m[2] = site.height_m
    return SiteScale(
        dimensions=site.dimensions if site.height_m is None else 2,
        unit_mm=round(1000 * min(max(diagonal_m, MIN_UNIT_M), MAX_UNIT_M)),
        round_us=min(max(round(site.round_s * 1e6), 1), MAX_ROUND_US),
        centre_um=[round(1e6 * coordinate) for coordinate in centre_m],
    )
