"""The declared poses of the anchors, which define a map's absolute frame."""

from dataclasses import dataclass, field

import numpy as np

from firmware_model.estimators.network.units import MAX_COORDINATE, Micrometres, Point, SiteScale
from firmware_model.lang import Long, ratio
from firmware_model.port import Pose
from firmware_model.site import Site

# Below this ratio of minor to major sigma, anchors are collinear or coplanar.
MIN_SIGMA_RATIO = 0.01
MAX_EXTRAPOLATION_US = 10_000_000


@dataclass
class DeclaredPose:
    """An anchor's pose. For another node, it holds the height, if heights are known."""

    position_um: Micrometres = field(default_factory=lambda: [0] * 3)
    velocity_umps: Micrometres = field(default_factory=lambda: [0] * 3)
    time_us: Long = 0

    def update_pose(self, pose: Pose) -> None:
        if pose.time_us < self.time_us:
            return
        self.time_us = pose.time_us
        for axis in range(3):
            self.position_um[axis] = Long(pose.position_mm[axis]) * 1000
            self.velocity_umps[axis] = Long(pose.velocity_mmps[axis]) * 1000

    def extrapolate_pose(
        self, time_us: Long, scale: SiteScale, position: Point, velocity: Point
    ) -> None:
        unit_um = Long(scale.unit_mm) * 1000
        limit_um = unit_um * int(MAX_COORDINATE)
        elapsed_ms = (
            max(-MAX_EXTRAPOLATION_US, min(time_us - self.time_us, MAX_EXTRAPOLATION_US)) // 1000
        )
        for axis in range(scale.dimensions):
            speed_mmps = self.velocity_umps[axis] // 1000
            offset_um = self.position_um[axis] + speed_mmps * elapsed_ms - scale.centre_um[axis]
            position[axis] = ratio(max(-limit_um, min(offset_um, limit_um)), unit_um)
            displacement_um = speed_mmps * (scale.round_us // 1000)
            velocity[axis] = ratio(max(-unit_um, min(displacement_um, unit_um)), unit_um)


def compute_horizontal_range_mm(range_mm: int, dz_mm: Long) -> int:
    """Return the horizontal component of `range_mm`, given the height difference `dz_mm`."""
    dz_mm = min(abs(dz_mm), range_mm)
    if dz_mm == 0:
        return range_mm
    squared_range = Long(range_mm) * range_mm - dz_mm * dz_mm
    root = Long(range_mm)
    while root * root > squared_range:
        root = (root + squared_range // root) // 2
    return int(root)


def create_declared_pose(site: Site, scale: SiteScale, address: int) -> DeclaredPose:
    if address not in site.anchors_m:
        return DeclaredPose(list(scale.centre_um))
    return DeclaredPose([round(1e6 * coordinate) for coordinate in site.anchors_m[address]])


def compute_anchor_sigmas_m(site: Site, dimensions: int) -> list[float]:
    """Return the anchors' standard deviations along their principal axes, in descending order."""
    points = np.array(list(site.anchors_m.values()))[:, :dimensions]
    sigmas = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    return [float(sigma) / len(points) ** 0.5 for sigma in sigmas]


def compute_anchor_rank(site: Site, dimensions: int) -> int:
    """Return the number of dimensions that the anchors span, or 0 if they cannot fix the frame."""
    if len(site.anchors_m) <= dimensions:
        return 0
    sigmas = compute_anchor_sigmas_m(site, dimensions)
    rank = sum(sigma > MIN_SIGMA_RATIO * sigmas[0] for sigma in sigmas)
    return rank if rank >= 2 else 0
