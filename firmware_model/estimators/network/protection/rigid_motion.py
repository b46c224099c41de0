"""Removes from the shifts the rigid motion that best fits a set of reference nodes.

It takes three passes: `accumulate_means` and `accumulate_moments` over the reference nodes and,
after `solve_rotation`, `subtract_motion` over all.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.network.eigen import set_identity
from firmware_model.estimators.network.protection.snapshot import Direction
from firmware_model.estimators.network.protection.symmetric import (
    COLUMN_COUNT,
    Columns,
    SymmetricSystem,
    clear_columns,
    create_columns,
)
from firmware_model.estimators.network.units import (
    EPSILON,
    Fraction,
    Length,
    Matrix,
    Point,
    create_zero_matrix,
    create_zero_point,
)
from firmware_model.lang import copy, norm, ratio


@dataclass
class RigidMotion:
    """Plane `p` is spanned by axes `p` and `p + 1`, modulo 3. A 2-D map has only plane 0."""

    dimensions: int
    plane_count: int
    point_count: int = 0
    extent: Length = EPSILON  # bounds every node's distance from `centre`
    centre: Point = field(default_factory=create_zero_point)
    offset: Point = field(default_factory=create_zero_point)
    arm: Direction = field(default_factory=create_zero_point)  # from `centre`, over `extent`
    translation: Columns = field(default_factory=create_columns)
    covariance: Matrix = field(default_factory=create_zero_matrix)  # of the arms
    rotation: SymmetricSystem = field(default_factory=SymmetricSystem)  # a row per plane

    def reset_sums(self) -> None:
        self.point_count, self.extent = 0, EPSILON
        clear_columns(self.translation)
        clear_columns(self.rotation.columns)
        set_identity(self.covariance, 0.0)

    def include_position(self, position: Point, origin: Point) -> None:
        """Widen `extent` for a node at `position`. `origin` is any one node's position."""
        for axis in range(self.dimensions):
            self.offset[axis] = position[axis] - origin[axis]
        distance: Length = norm(self.offset)
        self.extent = max(self.extent, distance + distance)

    def accumulate_means(self, position: Point, shifts: Columns) -> None:
        self.point_count += 1
        weight: Fraction = ratio(1, self.point_count)
        for axis in range(self.dimensions):
            self.centre[axis] += (position[axis] - self.centre[axis]) * weight
            means = self.translation[axis]
            for column in range(COLUMN_COUNT):
                means[column] += (shifts[axis][column] - means[column]) * weight

    def accumulate_moments(self, position: Point, shifts: Columns) -> None:
        arm, means = self.arm, self.translation
        weight: Fraction = ratio(1, self.point_count)
        self._compute_arm(position)
        for axis in range(self.dimensions):
            weighted: Fraction = arm[axis] * weight
            for other_axis in range(self.dimensions):
                self.covariance[axis][other_axis] += weighted * arm[other_axis]
        for plane in range(self.plane_count):
            next_axis, torques = (plane + 1) % 3, self.rotation.columns[plane]
            first_arm: Fraction = arm[plane] * weight
            second_arm: Fraction = arm[next_axis] * weight
            for column in range(COLUMN_COUNT):
                torques[column] += first_arm * (
                    shifts[next_axis][column] - means[next_axis][column]
                )
                torques[column] -= second_arm * (shifts[plane][column] - means[plane][column])

    def spans_all_axes(self, scratch: SymmetricSystem) -> bool:
        """Return whether the reference nodes exclude a reflection."""
        clear_columns(scratch.columns)
        for axis in range(self.dimensions):
            copy(scratch.matrix[axis], 0, self.covariance[axis], 0, 3)
        return scratch.solve_columns(self.dimensions)

    def solve_rotation(self) -> bool:
        covariance, inertia = self.covariance, self.rotation.matrix
        trace: Fraction = covariance[0][0] + covariance[1][1] + covariance[2][2]
        for plane in range(self.plane_count):
            for other_plane in range(self.plane_count):
                inertia[plane][other_plane] = -covariance[(plane + 2) % 3][(other_plane + 2) % 3]
            inertia[plane][plane] += trace
        return self.rotation.solve_columns(self.plane_count)

    def subtract_motion(self, position: Point, shifts: Columns) -> None:
        self._compute_arm(position)
        for axis in range(self.dimensions):
            for column in range(COLUMN_COUNT):
                shifts[axis][column] -= self.translation[axis][column]
        for plane in range(self.plane_count):
            next_axis, angles = (plane + 1) % 3, self.rotation.columns[plane]
            for column in range(COLUMN_COUNT):
                shifts[next_axis][column] -= angles[column] * self.arm[plane]
                shifts[plane][column] += angles[column] * self.arm[next_axis]

    def _compute_arm(self, position: Point) -> None:
        for axis in range(self.dimensions):
            offset: Length = position[axis] - self.centre[axis]
            self.arm[axis] = offset / self.extent
