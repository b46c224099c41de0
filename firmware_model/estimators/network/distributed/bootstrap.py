"""The distributed cold start: one map is elected, and grows incrementally from its origin node.

A node that knows of no map proposes its own. The proposal with the highest priority floods the
network, and its proposer is placed at the origin. A node is placed once its placed neighbours
determine a unique position. Otherwise it takes an ambiguous position, but only when all of them
grant it, so that no two nodes do so at once. The first few such choices cannot be wrong: they
define the map's axes.
"""

from dataclasses import dataclass

from firmware_model.estimators.network.distributed.messages import (
    MessageHeader,
    PeerMessage,
    PlacementState,
)
from firmware_model.estimators.network.distributed.neighbour_table import NeighbourTable
from firmware_model.estimators.network.node import NodeState
from firmware_model.estimators.network.node_placement import NodePlacement
from firmware_model.estimators.network.noise import NoiseModel
from firmware_model.estimators.network.units import EPSILON, Fraction, Length
from firmware_model.lang import scaled

ABSOLUTE_ORIGIN = 0xFFFF  # the origin node ID of the map in the anchors' frame
MAX_DEGREE = 63
ESTABLISHED_PRIORITY = 63  # added once a map has persisted, so that no new node can preempt it
MAX_PRIORITY = 127

ELECTION_ITERATIONS = 3
GRANT_ITERATIONS = 2
PLACEMENT_TIMEOUT_ITERATIONS = 12  # before taking an ambiguous position
SUFFICIENT_SUPPORT = 4  # neighbours per dimension
SUPPORT_TIMEOUT_ITERATIONS = 4
STRONG_MARGIN = 0.08  # between the mirror solutions' residuals, as a fraction of the mean range
WEAK_MARGIN = 0.03
NEGLIGIBLE_HEIGHT = 0.05  # mirror solutions this close are treated as one
OPTIMAL_HEIGHT = 0.6  # for an ambiguous placement: a wide angle, but many shared neighbours
SCORE_STEPS = 16


@dataclass
class Bootstrap:
    placement: NodePlacement
    discovery_iterations: int  # a new node first listens for an existing map
    idle_iterations: int = 0  # since the last progress
    granted_iterations: int = 0
    support_count: int = 0
    is_origin_candidate: bool = False

    def reset_placement(self, node: NodeState, peer_message: PeerMessage) -> None:
        (
            self.idle_iterations,
            self.granted_iterations,
            self.support_count,
            self.is_origin_candidate,
        ) = 0, 0, 0, False
        node.is_placed, node.is_tracked, node.has_prediction = False, False, False
        for axis in range(3):
            node.position[axis], node.velocity[axis] = 0.0, 0.0
        peer_message.placement_state, peer_message.score = PlacementState.UNPLACED, 0

    def run_election(
        self,
        address: int,
        local_header: MessageHeader,
        node: NodeState,
        peer_message: PeerMessage,
        link_count: int,
    ) -> None:
        """Run one iteration for a node without placed neighbours."""
        self.idle_iterations = self.idle_iterations + 1 if link_count > 0 else 0
        peer_message.score = 0
        if local_header.priority == 0 and self.idle_iterations > self.discovery_iterations:
            local_header.origin_node, local_header.priority = address, min(link_count, MAX_DEGREE)
            self.idle_iterations, self.is_origin_candidate = 0, True
        elif self.is_origin_candidate and self.idle_iterations >= ELECTION_ITERATIONS:
            self.is_origin_candidate = False
            node.is_placed = True
            peer_message.placement_state, peer_message.generation = PlacementState.CONFIRMED, 0

    def try_placement(
        self,
        node: NodeState,
        peer_message: PeerMessage,
        neighbours: NeighbourTable,
        noise: NoiseModel,
    ) -> None:
        """Run one iteration for an unconfirmed node that has placed neighbours."""
        placement, dimensions = self.placement, self.placement.dimensions
        self.idle_iterations = (
            self.idle_iterations + 1
            if neighbours.placed_count <= self.support_count
            else self.idle_iterations // 2
        )
        self.support_count = neighbours.placed_count
        self.granted_iterations = (
            self.granted_iterations + 1 if neighbours.grant_count >= neighbours.placed_count else 0
        )
        placement.search_position(neighbours.row, neighbours.nodes, noise)
        is_seed = (
            neighbours.max_generation < dimensions
            and neighbours.confirmed_count == neighbours.max_generation + 1
        )
        placement_state = (
            PlacementState.CONFIRMED
            if neighbours.confirmed_count == neighbours.placed_count
            else PlacementState.TENTATIVE
        )
        peer_message.score = self._compute_score(neighbours.placed_count, noise)
        if not self._is_unambiguous(neighbours, noise, peer_message.score):
            timeout_iterations = 0 if is_seed else PLACEMENT_TIMEOUT_ITERATIONS
            if (
                node.is_placed
                or self.granted_iterations < GRANT_ITERATIONS
                or self.idle_iterations < timeout_iterations
            ):
                return
            placement_state = PlacementState.CONFIRMED if is_seed else PlacementState.TENTATIVE
        placement.assign_position(node)
        peer_message.placement_state, peer_message.generation = (
            placement_state,
            neighbours.max_generation + 1,
        )
        self.idle_iterations = 0

    def _is_unambiguous(self, neighbours: NeighbourTable, noise: NoiseModel, score: int) -> bool:
        """Return whether the mirror ambiguity is resolved well enough to place the node.

        One wrong flip folds every later placement. Unless the margin is strong, a node waits for
        more support, and for any neighbour that already has more.
        """
        placement, dimensions = self.placement, self.placement.dimensions
        if neighbours.placed_count <= dimensions:
            return False
        margin: Length = (
            placement.mirror_residual - placement.best_residual - placement.best_residual
        )
        margin = min(margin, 0.25) * neighbours.row.prepared_count
        margin /= neighbours.placed_count
        strong_margin: Length = noise.mean_range * STRONG_MARGIN
        has_enough_support = (
            neighbours.placed_count > dimensions + 1 or neighbours.max_generation <= dimensions
        )
        if (
            margin > strong_margin and has_enough_support
        ) or neighbours.placed_count >= SUFFICIENT_SUPPORT * dimensions:
            return True
        weak_margin: Length = noise.mean_range * WEAK_MARGIN
        negligible_height: Length = noise.mean_range * NEGLIGIBLE_HEIGHT
        is_best_candidate = (
            score >= neighbours.best_score or self.idle_iterations >= PLACEMENT_TIMEOUT_ITERATIONS
        )
        timeout_iterations = (
            0
            if margin > strong_margin or neighbours.placed_count == neighbours.row.prepared_count
            else SUPPORT_TIMEOUT_ITERATIONS
        )
        return (
            is_best_candidate
            and self.idle_iterations >= timeout_iterations
            and (margin > weak_margin or placement.height < negligible_height)
        )

    def _compute_score(self, support_count: int, noise: NoiseModel) -> int:
        height: Fraction = min(self.placement.height, noise.mean_range) / (
            noise.mean_range + EPSILON
        )
        height_penalty = int(scaled(abs(height - OPTIMAL_HEIGHT), SCORE_STEPS))
        return (min(support_count, MAX_DEGREE) + 1) * SCORE_STEPS - height_penalty


def has_higher_priority(received_header: MessageHeader, local_header: MessageHeader) -> bool:
    if received_header.priority != local_header.priority:
        return received_header.priority > local_header.priority
    return received_header.priority > 0 and received_header.origin_node > local_header.origin_node
