"""The fit of one node in the distributed tracker: momentum, and a convex loss for large maps."""

from dataclasses import dataclass, field

from firmware_model.estimators.network.distributed.neighbour_table import NeighbourTable
from firmware_model.estimators.network.fit import MIN_LINK_LENGTH, LinkResidual, NodeFit
from firmware_model.estimators.network.node import NodeState
from firmware_model.estimators.network.noise import NoiseModel
from firmware_model.estimators.network.units import (
    MAX_COORDINATE,
    Fraction,
    Length,
    Point,
    clamp_magnitude,
    create_zero_point,
)
from firmware_model.lang import copy, ratio, sqrt

PRIOR_SIGMA_SCALE = 1.6  # with so few steps, a node already stays near its prediction
# Neighbours may step simultaneously. Over-relaxation is then unstable, but momentum is not.
RELAXATION = 1.0
DAMPED_RELAXATION = 0.75
MOMENTUM = 0.4
LARGE_MAP_MOMENTUM = 0.3  # it also amplifies the errors that bend a map
MAX_NORMALIZED_RESIDUAL = 7.0  # within the range of a `Fraction`


@dataclass
class PeerFit(NodeFit):
    """In a large map, few links may join two sections. If outliers lost all their weight, those
    sections could separate, so the loss is Huber's there, and only a biased node has an excess
    sigma.
    """

    is_large_map: bool = False
    max_momentum: Fraction = MOMENTUM
    peer_count: int = 1  # other nodes that range
    previous_position: Point = field(default_factory=create_zero_point)
    previous_step: Point = field(default_factory=create_zero_point)  # of the last iteration

    def reset_history(self, neighbours: NeighbourTable) -> None:
        for axis in range(3):
            self.previous_step[axis] = 0.0
        if self.is_large_map:
            for link_index in range(neighbours.row.prepared_count):
                neighbours.row.terms[link_index].mean_residual = 0.0

    def step_node(
        self,
        node: NodeState,
        neighbours: NeighbourTable,
        noise: NoiseModel,
        updates_error_model: bool,
        is_last: bool,
        has_momentum: bool,
    ) -> None:
        """Take one step. Momentum accelerates the map's low-frequency modes, so a node that is
        linked to all others has none.
        """
        is_damped = is_last or not has_momentum or 2 * neighbours.placed_count > self.peer_count
        relaxation: Fraction = DAMPED_RELAXATION if is_damped else RELAXATION
        copy(self.previous_position, 0, node.position, 0, 3)
        self.relax_node(
            node, neighbours.row, neighbours.nodes, noise, updates_error_model, relaxation
        )
        if self.is_large_map and node.bias == 0.0:
            node.excess_sigma = 0.0
        if not has_momentum:
            return
        unlinked_fraction: Fraction = ratio(
            max(self.peer_count - neighbours.placed_count, 0), self.peer_count
        )
        momentum: Fraction = unlinked_fraction * self.max_momentum
        for axis in range(self.dimensions):
            coordinate: Length = node.position[axis] + self.previous_step[axis] * momentum
            node.position[axis] = clamp_magnitude(coordinate, MAX_COORDINATE)
            self.previous_step[axis] = node.position[axis] - self.previous_position[axis]

    def _compute_weights(self, noise: NoiseModel) -> None:
        NodeFit._compute_weights(self, noise)
        if not self.is_large_map:
            return
        for index in range(self.link_count):
            entry = self.residuals[index]
            if abs(entry.residual) > entry.sigma:
                # Huber's weight is the geometric mean of the inlier's and the outlier's.
                inlier_weight: Fraction = self.reference_sigma / (
                    entry.sigma + noise.slope * entry.distance
                )
                squared_weight: Fraction = inlier_weight * entry.weight
                entry.weight = sqrt(squared_weight)
                weighted_residual: Length = entry.residual * entry.weight
                limit: Length = min(self.reference_sigma, 1.0) * MAX_NORMALIZED_RESIDUAL
                entry.normalized_residual = (
                    clamp_magnitude(weighted_residual, limit) / self.reference_sigma
                )
                entry.direction_scale = entry.weight / max(entry.distance, MIN_LINK_LENGTH)


def create_peer_fit(
    dimensions: int, max_links: int, node_count: int, is_large_map: bool
) -> PeerFit:
    return PeerFit(
        dimensions,
        [LinkResidual()] * max_links,
        PRIOR_SIGMA_SCALE,
        is_large_map=is_large_map,
        max_momentum=LARGE_MAP_MOMENTUM if is_large_map else MOMENTUM,
        peer_count=node_count - 1,
    )
