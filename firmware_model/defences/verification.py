"""Two tests of a fix against its ranges: MMSE consistency and verifiable multilateration."""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.lang import Long, Longs, Size

MAX_LENGTH_MM = 1 << 29
DIRECTION_SCALE = 1 << 15
UNVERIFIABLE_MM = 1 << 30


def compute_isqrt(square: Long) -> Long:
    """Return the integer square root of `square`, rounded down."""
    root = Long(1)
    while root < 1 << 31 and root * root < square:
        root <<= 2
    while root > 0 and root * root > square:
        root = (root + square // root) >> 1
    return root


def clip_mm(length_mm: Long) -> Long:
    return max(Long(-MAX_LENGTH_MM), min(length_mm, Long(MAX_LENGTH_MM)))


@dataclass
class AnchorBearing:
    """The direction from the fix to an anchor."""

    direction: Annotated[Longs, Size(3)] = field(default_factory=lambda: [0] * 3)


@dataclass
class FixVerifier:
    axis_count: int
    bearings: list[AnchorBearing]
    residuals_mm: Longs  # absolute values, in ascending order
    count: int = 0

    def add_range(self, anchor_vector_mm: Longs, range_mm: int) -> None:
        """Add `range_mm`, given `anchor_vector_mm`, the vector from the fix to its anchor."""
        squared_distance = Long(0)
        for axis in range(3):
            squared_distance += anchor_vector_mm[axis] * anchor_vector_mm[axis]
        distance_mm = compute_isqrt(squared_distance)
        for axis in range(self.axis_count):
            component = anchor_vector_mm[axis] * DIRECTION_SCALE // (distance_mm + 1)
            self.bearings[self.count].direction[axis] = component
        residual_mm = min(abs(range_mm - distance_mm), Long(1 << 24))
        index = self.count
        while index > 0 and self.residuals_mm[index - 1] > residual_mm:
            self.residuals_mm[index] = self.residuals_mm[index - 1]
            index -= 1
        self.residuals_mm[index] = residual_mm
        self.count += 1

    def compute_trimmed_rms_mm(self) -> Long:
        """Return the RMS residual, excluding the largest residuals.

        The number excluded is the maximum number of outliers for which the fix stays unique.
        """
        if self.count <= self.axis_count:
            return Long(UNVERIFIABLE_MM)
        inlier_count = self.count - (self.count - self.axis_count - 1) // 2
        sum_of_squares = Long(0)
        for index in range(inlier_count):
            sum_of_squares += self.residuals_mm[index] * self.residuals_mm[index]
        return compute_isqrt(sum_of_squares // inlier_count)

    def get_max_residual_mm(self) -> Long:
        """Return the largest residual, if a triangle (tetrahedron) of anchors encloses the fix."""
        if self.count <= self.axis_count or not self._is_enclosed():
            return Long(UNVERIFIABLE_MM)
        return self.residuals_mm[self.count - 1]

    def _is_enclosed(self) -> bool:
        """Return whether the fix is inside the anchors' convex hull.

        If it is outside, some plane through the fix and two anchors has all others on one side.
        """
        for first_index in range(self.count):
            u = self.bearings[first_index].direction
            if self.axis_count == 2 and not self._is_split_by(u[1], -u[0], Long(0)):
                return False
            for second_index in range(first_index if self.axis_count == 3 else 0):
                v = self.bearings[second_index].direction
                x, y = u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2]
                if not self._is_split_by(x, y, u[0] * v[1] - u[1] * v[0]):
                    return False
        return True

    def _is_split_by(self, normal_x: Long, normal_y: Long, normal_z: Long) -> bool:
        has_positive, has_negative = False, False
        for index in range(self.count):
            direction = self.bearings[index].direction
            projection = normal_x * direction[0] + normal_y * direction[1] + normal_z * direction[2]
            has_positive = has_positive or projection > 0
            has_negative = has_negative or projection < 0
            if has_positive and has_negative:
                return True
        return False
