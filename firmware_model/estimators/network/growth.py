"""Builds an initial map node by node, deferring a node until its ranges exclude its mirror image.

A section of the map then cannot fold along a line of nearly collinear nodes.
"""

from dataclasses import dataclass

from firmware_model.estimators.network.frontier import Frontier
from firmware_model.estimators.network.network import Network
from firmware_model.estimators.network.node_placement import NodePlacement
from firmware_model.estimators.network.noise import NoiseModel
from firmware_model.estimators.network.units import Length
from firmware_model.lang import ratio

MIN_SEED_HEIGHT = 0.25  # of the mean range
MIRROR_RATIO = 3.0  # of the mirror image's mean residual to the solution's
MIRROR_SIGMAS = 3.0


@dataclass
class MapGrowth:
    frontier: Frontier
    seed_address: int = 0

    def start_growth(self, seed_address: int) -> None:
        self.frontier.clear_nodes()
        self.seed_address = seed_address

    def select_candidate(self) -> int:
        """Return the next node to pass to `place_candidate`, or NO_INDEX if none is left."""
        if self.frontier.accepted_count == 0:
            return self.seed_address
        return self.frontier.pop_candidate()

    def place_candidate(
        self, network: Network, address: int, placement: NodePlacement, noise: NoiseModel
    ) -> None:
        node, row, frontier = network.nodes[address], network.rows[address], self.frontier
        placement.search_position(row, network.nodes, noise)
        if frontier.accepted_count > frontier.dimensions:
            # The mean residuals count each link to an unplaced node as zero.
            threshold: Length = ratio(placement.neighbour_count, max(row.prepared_count, 1))
            threshold *= noise.floor
            threshold *= MIRROR_SIGMAS
            threshold += placement.best_residual * MIRROR_RATIO
            if placement.mirror_residual <= threshold:
                return
        elif frontier.accepted_count > 0:
            min_height: Length = noise.mean_range * MIN_SEED_HEIGHT
            if placement.height < min_height:
                return
        placement.assign_position(node)
        frontier.accept_node(address)
        for link_index in range(row.prepared_count):
            frontier.add_support(row.terms[link_index].peer_index)
