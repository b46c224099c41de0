"""Procrustes alignment of a map to reference points: the anchors, or the previous map.

It takes three passes over the nodes: `accumulate_centroids`, `accumulate_covariance` and, after
`solve_rotation`, `transform_point`.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.network.eigen import get_sweep_count, rotate_rows, set_identity
from firmware_model.estimators.network.units import (
    EPSILON,
    MAX_COORDINATE,
    Fraction,
    Length,
    Matrix,
    Point,
    clamp_magnitude,
    create_zero_matrix,
    create_zero_point,
)
from firmware_model.lang import copy, hypot, sqrt

MIRROR_MARGIN = 1.000001  # a reflection must fit better by more than rounding error


@dataclass
class ProcrustesAlignment:
    dimensions: int = 2
    point_count: int = 0
    extent: Length = 0.0
    handedness_margin: Fraction = 0.0
    map_mean: Point = field(default_factory=create_zero_point)
    reference_mean: Point = field(default_factory=create_zero_point)
    offset: Point = field(default_factory=create_zero_point)
    # Map axis by reference axis.
    cross_covariance: Matrix = field(default_factory=create_zero_matrix)
    rotated_covariance: Matrix = field(default_factory=create_zero_matrix)
    rotation: Matrix = field(default_factory=create_zero_matrix)

    def reset_sums(self) -> None:
        self.point_count = 0
        self.extent = EPSILON
        set_identity(self.cross_covariance, 0.0)

    def accumulate_centroids(self, point: Point, reference: Point) -> None:
        self.point_count += 1
        weight: Fraction = 1 / self.point_count
        for axis in range(self.dimensions):
            self.map_mean[axis] += (point[axis] - self.map_mean[axis]) * weight
            self.reference_mean[axis] += (reference[axis] - self.reference_mean[axis]) * weight
            self.extent = max(self.extent, abs(point[axis]) + abs(reference[axis]))

    def accumulate_covariance(self, point: Point, reference: Point) -> None:
        for column in range(self.dimensions):
            target: Fraction = (reference[column] - self.reference_mean[column]) / self.extent
            target /= self.point_count
            for row in range(self.dimensions):
                source: Fraction = (point[row] - self.map_mean[row]) / self.extent
                self.cross_covariance[row][column] += source * target

    def solve_rotation(self) -> None:
        mirrored_trace = self._maximize_trace(-1.0)
        direct_trace = self._maximize_trace(1.0)
        self.handedness_margin = abs(direct_trace - mirrored_trace)
        threshold: Fraction = direct_trace * MIRROR_MARGIN
        if mirrored_trace > threshold:
            self._maximize_trace(-1.0)

    def compute_minor_sigma(self) -> Length:
        """Return the points' standard deviation along their minor axis."""
        relative_sigma: Fraction = self.handedness_margin * 0.5
        relative_sigma = sqrt(relative_sigma)
        return relative_sigma * self.extent

    def transform_point(self, point: Point) -> None:
        for axis in range(self.dimensions):
            self.offset[axis] = point[axis] - self.map_mean[axis]
        for row in range(self.dimensions):
            coordinate = self.reference_mean[row]
            for axis in range(self.dimensions):
                coordinate += self.rotation[row][axis] * self.offset[axis]
            point[row] = clamp_magnitude(coordinate, MAX_COORDINATE)

    def _maximize_trace(self, handedness: Fraction) -> Fraction:
        """Maximize the trace of `rotation @ cross_covariance` by plane rotations, and return it."""
        last_axis = self.dimensions - 1
        set_identity(self.rotation, 1.0)
        self.rotation[last_axis][last_axis] = handedness
        for axis in range(self.dimensions):
            copy(self.rotated_covariance[axis], 0, self.cross_covariance[axis], 0, 3)
        for axis in range(self.dimensions):
            self.rotated_covariance[last_axis][axis] *= handedness
        for _ in range(2 * get_sweep_count(self.dimensions) - 1):
            for p in range(last_axis):
                for q in range(p + 1, self.dimensions):
                    self._rotate_plane(p, q)
        return (
            self.rotated_covariance[0][0]
            + self.rotated_covariance[1][1]
            + self.rotated_covariance[2][2]
        )

    def _rotate_plane(self, p: int, q: int) -> None:
        upper_row, lower_row = self.rotated_covariance[p], self.rotated_covariance[q]
        cos: Fraction = upper_row[p] + lower_row[q]
        sin: Fraction = lower_row[p] - upper_row[q]
        for _ in range(2):  # the first normalization may have had few significant bits
            magnitude: Fraction = hypot(cos, sin)
            if magnitude <= 0.0:
                return
            cos /= magnitude
            sin /= magnitude
        rotate_rows(upper_row, lower_row, cos, sin, self.dimensions)
        rotate_rows(self.rotation[p], self.rotation[q], cos, sin, self.dimensions)
