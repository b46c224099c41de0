"""Classifies a site by its bounding box and radio range, which determine a map's stiffness."""

import math

from firmware_model.site import Site

MAX_STIFF_HOPS = 6.0  # a smaller map follows its low-frequency modes within a round
MAX_CORRIDOR_WIDTH_HOPS = 2.0


def estimate_diameter_hops(site: Site) -> float:
    diagonal_m = math.dist(site.lower_m, site.upper_m)
    return max(1.0, min(diagonal_m / (site.reach_m or math.inf), len(site.roles)))


def is_large_map(site: Site) -> bool:
    return estimate_diameter_hops(site) > MAX_STIFF_HOPS


def is_corridor(site: Site) -> bool:
    """Return whether the site is long, and so narrow that few links resist a bend."""
    width_m = min(site.upper_m[axis] - site.lower_m[axis] for axis in range(2))
    is_narrow = width_m < MAX_CORRIDOR_WIDTH_HOPS * (site.reach_m or math.inf)
    return is_narrow and is_large_map(site)
