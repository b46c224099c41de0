"""Excludes one neighbour whose announced position contradicts its ranges.

A false position can fit a link that is perpendicular to the offset, so one link is weak evidence.
Each node therefore names the neighbour whose link keeps fitting worst, and a node that hears one
name from several neighbours gives that neighbour no weight. No node can exclude another by itself.
"""

from dataclasses import dataclass

from firmware_model.estimators.common.constants import NO_INDEX
from firmware_model.estimators.network.distributed.messages import NO_ADDRESS
from firmware_model.estimators.network.distributed.neighbour_table import NeighbourTable
from firmware_model.estimators.network.fit import NodeFit
from firmware_model.estimators.network.noise import NoiseModel
from firmware_model.estimators.network.units import Length

MIN_RESIDUAL_SIGMAS = 2.5
MIN_VOTES = 3


@dataclass
class ExclusionVote:
    worst_address: int = NO_ADDRESS  # in the last fit
    accused_address: int = NO_ADDRESS  # the worst in the last two fits

    def choose_accused(self, fit: NodeFit, neighbours: NeighbourTable, noise: NoiseModel) -> None:
        worst_address = NO_ADDRESS
        max_residual: Length = noise.level * MIN_RESIDUAL_SIGMAS
        for index in range(fit.link_count):
            entry = fit.residuals[index]
            residual = abs(entry.residual)
            if residual > max_residual:
                max_residual = residual
                worst_address = neighbours.row.links[entry.link_index].peer_address
        self.accused_address = worst_address if worst_address == self.worst_address else NO_ADDRESS
        self.worst_address = worst_address

    def count_votes(self, neighbours: NeighbourTable) -> None:
        """Set `neighbours.excluded_index`. Integer arithmetic only."""
        row, max_votes = neighbours.row, MIN_VOTES - 1
        neighbours.excluded_index = NO_INDEX
        for link_index in range(row.prepared_count):
            address = _get_vote(neighbours, link_index)
            if address == NO_ADDRESS:
                continue
            vote_count = int(address == self.accused_address)
            for other_index in range(link_index, row.prepared_count):
                vote_count += int(_get_vote(neighbours, other_index) == address)
            accused_index = row.find_link(address) if vote_count > max_votes else NO_INDEX
            if accused_index != NO_INDEX:
                max_votes = vote_count
                neighbours.excluded_index = row.terms[accused_index].peer_index


def _get_vote(neighbours: NeighbourTable, link_index: int) -> int:
    index = neighbours.row.terms[link_index].peer_index
    is_current = neighbours.nodes[index].is_placed
    return neighbours.messages[index].accused_address if is_current else NO_ADDRESS
