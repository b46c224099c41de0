"""Multilaterates a node from its placed neighbours, to join a map or to escape a local minimum.

The ranges determine the node's position along its neighbours' major axes. On the minor axis they
give two mirror solutions, and the residuals select one. Any number of neighbours is supported.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.network.eigen import EigenSolver, set_identity
from firmware_model.estimators.network.links import AdjacencyRow
from firmware_model.estimators.network.node import NodeState
from firmware_model.estimators.network.noise import NoiseModel
from firmware_model.estimators.network.units import (
    EPSILON,
    MAX_COORDINATE,
    Fraction,
    Length,
    Point,
    clamp_magnitude,
    create_zero_point,
)
from firmware_model.lang import copy, dot, hypot, sqrt

MIN_AXIS_VARIANCE = 2.0**-14  # as a fraction of the squared length scale
MAX_RESIDUAL_FRACTION = 0.25  # of the mean range; larger residuals are clipped
FLIP_MARGIN = 0.06  # of the mean range, for a node whose ranges cannot resolve the flip
IMPROVEMENT_RATIO = 0.7


def compute_mean_residual(
    point: Point, bias: Length, row: AdjacencyRow, nodes: list[NodeState], noise: NoiseModel
) -> Length:
    """Return the mean absolute residual of a node at `point`."""
    max_residual: Length = noise.mean_range * MAX_RESIDUAL_FRACTION
    weight: Fraction = 1 / max(row.prepared_count, 1)
    mean_residual: Length = 0.0
    for link_index in range(row.prepared_count):
        term = row.terms[link_index]
        peer = nodes[term.peer_index]
        if peer.is_placed:
            peer_position = peer.position
            distance: Length = hypot(
                point[0] - peer_position[0],
                point[1] - peer_position[1],
                point[2] - peer_position[2],
            )
            residual = abs(term.length - distance - bias - peer.bias - noise.offset)
            mean_residual += min(residual, max_residual) * weight
    return mean_residual


@dataclass
class NodePlacement:
    dimensions: int = 2
    # A node on the denser side would have more neighbours, so that side is penalized.
    density_weight: Fraction = 0.0
    density_centre: Point = field(default_factory=create_zero_point)
    eigen: EigenSolver = field(default_factory=EigenSolver)
    centre: Point = field(default_factory=create_zero_point)  # of the neighbours
    # From `centre`, in units of `length_scale`.
    offset: Point = field(default_factory=create_zero_point)
    rhs: Point = field(default_factory=create_zero_point)
    # The position, without its minor-axis component.
    base_point: Point = field(default_factory=create_zero_point)
    candidate: Point = field(default_factory=create_zero_point)
    best_position: Point = field(default_factory=create_zero_point)
    # Along the minor axis, away from `density_centre`.
    outward_normal: Point = field(default_factory=create_zero_point)
    inner_penalty: Length = 0.0
    length_scale: Length = EPSILON
    neighbour_count: int = 0
    best_residual: Length = 0.0
    mirror_residual: Length = 0.0  # of the worse mirror solution
    height: Length = 0.0  # of the mirror solutions above `base_point`

    def place_node(
        self, node: NodeState, row: AdjacencyRow, nodes: list[NodeState], noise: NoiseModel
    ) -> None:
        """Place `node`, or move it if another position fits significantly better."""
        self.search_position(row, nodes, noise)
        if node.is_placed:
            threshold: Length = compute_mean_residual(node.position, node.bias, row, nodes, noise)
            signed_height: Length = 0.0
            for axis in range(self.dimensions):
                signed_height += (
                    node.position[axis] - self.base_point[axis]
                ) * self.outward_normal[axis]
            max_penalty: Length = min(-signed_height, self.height) * self.density_weight
            if signed_height < 0.0:
                threshold += min(self.inner_penalty, max_penalty)
            threshold *= IMPROVEMENT_RATIO
            if self.neighbour_count == self.dimensions:
                threshold -= noise.mean_range * FLIP_MARGIN
            if self.neighbour_count < self.dimensions or self.best_residual >= threshold:
                return
        self.assign_position(node)

    def assign_position(self, node: NodeState) -> None:
        copy(node.position, 0, self.best_position, 0, 3)
        node.bias, node.excess_sigma = 0.0, 0.0
        node.position_sigma = self.best_residual
        node.is_placed, node.has_prediction, node.is_tracked = True, False, False

    def search_position(self, row: AdjacencyRow, nodes: list[NodeState], noise: NoiseModel) -> None:
        """Set `best_position`, breaking a mirror tie away from `density_centre`."""
        self._compute_centre(row, nodes)
        squared_distance = self._accumulate_equations(row, nodes, noise)
        self.eigen.diagonalize_matrix(self.dimensions)
        copy(self.base_point, 0, self.centre, 0, 3)
        minor_axis = 0
        for axis in range(self.dimensions - 1):
            if not self.eigen.matrix[axis][axis] > MIN_AXIS_VARIANCE:
                break
            component = self._solve_axis(minor_axis)
            squared_distance -= component * component
            self._shift_point(self.base_point, minor_axis, component)
            minor_axis += 1
        height: Length = sqrt(max(squared_distance, 0.0))
        self.height = height * self.length_scale
        outward_offset: Length = 0.0
        for axis in range(self.dimensions):
            outward_offset += (
                self.centre[axis] - self.density_centre[axis]
            ) * self.eigen.eigenvectors[minor_axis][axis]
        component = self._solve_axis(minor_axis)
        if outward_offset < 0.0:
            height = -height
        self.best_residual = MAX_COORDINATE
        outer_residual = self._evaluate_candidate(minor_axis, height, 0.0, row, nodes, noise)
        for axis in range(self.dimensions):
            direction = self.eigen.eigenvectors[minor_axis][axis]
            self.outward_normal[axis] = -direction if outward_offset < 0.0 else direction
        weight: Fraction = self.neighbour_count / max(row.prepared_count, 1)
        weight *= self.density_weight
        self.inner_penalty = min(abs(outward_offset), noise.mean_range) * weight
        penalty = self.inner_penalty
        if self.neighbour_count > self.dimensions:
            self.mirror_residual = max(
                outer_residual,
                self._evaluate_candidate(minor_axis, -height, penalty, row, nodes, noise),
            )
            is_inner = (component < 0.0) != (outward_offset < 0.0)
            self._evaluate_candidate(
                minor_axis, component, penalty if is_inner else 0.0, row, nodes, noise
            )

    def _compute_centre(self, row: AdjacencyRow, nodes: list[NodeState]) -> None:
        self.neighbour_count = 0
        for axis in range(3):
            self.centre[axis], self.rhs[axis] = 0.0, 0.0
        for link_index in range(row.prepared_count):
            peer = nodes[row.terms[link_index].peer_index]
            if peer.is_placed:
                self.neighbour_count += 1
                for axis in range(self.dimensions):
                    self.centre[axis] += (
                        peer.position[axis] - self.centre[axis]
                    ) / self.neighbour_count
        self.length_scale = EPSILON
        for link_index in range(row.prepared_count):
            peer = nodes[row.terms[link_index].peer_index]
            if peer.is_placed:
                self.length_scale = max(self.length_scale, row.terms[link_index].length)
                for axis in range(self.dimensions):
                    self.length_scale = max(
                        self.length_scale, abs(peer.position[axis] - self.centre[axis])
                    )

    def _accumulate_equations(
        self, row: AdjacencyRow, nodes: list[NodeState], noise: NoiseModel
    ) -> Length:
        """Sum the linearized range equations, and return the squared distance from `centre`."""
        covariance = self.eigen.matrix
        set_identity(covariance, 0.0)
        weight: Fraction = 1 / max(self.neighbour_count, 1)
        squared_distance: Length = 0.0
        for link_index in range(row.prepared_count):
            peer = nodes[row.terms[link_index].peer_index]
            if not peer.is_placed:
                continue
            length = row.terms[link_index].length - peer.bias - noise.offset
            squared_difference: Length = (
                clamp_magnitude(length, self.length_scale) / self.length_scale
            )
            squared_difference *= squared_difference
            for axis in range(self.dimensions):
                self.offset[axis] = (peer.position[axis] - self.centre[axis]) / self.length_scale
                squared_difference -= self.offset[axis] * self.offset[axis]
            squared_distance += squared_difference * weight
            for axis in range(self.dimensions):
                weighted_offset: Fraction = self.offset[axis] * weight
                self.rhs[axis] -= weighted_offset * squared_difference
                for column in range(self.dimensions):
                    covariance[axis][column] += weighted_offset * self.offset[column]
        return squared_distance

    def _solve_axis(self, axis: int) -> Length:
        variance = max(self.eigen.matrix[axis][axis], MIN_AXIS_VARIANCE)
        projected_rhs: Length = dot(self.rhs, self.eigen.eigenvectors[axis])
        limit: Length = variance * 4
        return clamp_magnitude(projected_rhs, limit) / (variance + variance)

    def _shift_point(self, point: Point, axis: int, distance: Length) -> None:
        distance *= self.length_scale
        for coordinate in range(self.dimensions):
            shifted: Length = (
                point[coordinate] + distance * self.eigen.eigenvectors[axis][coordinate]
            )
            point[coordinate] = clamp_magnitude(shifted, MAX_COORDINATE)

    def _evaluate_candidate(
        self,
        axis: int,
        height: Length,
        penalty: Length,
        row: AdjacencyRow,
        nodes: list[NodeState],
        noise: NoiseModel,
    ) -> Length:
        copy(self.candidate, 0, self.base_point, 0, 3)
        self._shift_point(self.candidate, axis, height)
        residual = compute_mean_residual(self.candidate, 0.0, row, nodes, noise) + penalty
        if residual < self.best_residual:
            self.best_residual = residual
            copy(self.best_position, 0, self.candidate, 0, 3)
        return residual
