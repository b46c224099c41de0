"""A node's links, and the latest message from each neighbour."""

from dataclasses import dataclass

from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.estimators.network.distributed.messages import (
    AGE_STEPS,
    FRACTION_STEPS,
    NO_ADDRESS,
    QUANTA_PER_UNIT,
    QUANTUM,
    PeerMessage,
    PlacementState,
)
from firmware_model.estimators.network.distributed.rates import UNKNOWN_RATE, RangeRates
from firmware_model.estimators.network.links import AdjacencyRow, LinkTerm, create_adjacency_row
from firmware_model.estimators.network.node import (
    MAX_COAST_ROUNDS,
    NodeState,
    compute_elapsed_rounds,
)
from firmware_model.estimators.network.noise import NoiseModel
from firmware_model.estimators.network.terms import extrapolate_term
from firmware_model.estimators.network.units import MAX_COORDINATE, Accumulator, SiteScale
from firmware_model.lang import Long, ratio, scaled

MAX_QUANTA = int(MAX_COORDINATE) * QUANTA_PER_UNIT
# Of a neighbour's mean innovation, if its message is from an earlier round.
STALE_SIGMA_FRACTION = 0.5
EXCLUDED_SIGMA = 1.0


@dataclass
class LinkState:
    is_unshared: bool = False  # this node measured the range, and has not forwarded it
    is_updated: bool = False  # the range is newer than the link's term


@dataclass
class NeighbourTable:
    """A link's term holds its index in `nodes` and `messages`, which is stable for its lifetime."""

    row: AdjacencyRow
    nodes: list[NodeState]
    messages: list[PeerMessage]
    rates: RangeRates
    link_states: list[LinkState]
    has_updated_links: bool = False
    excluded_index: int = NO_INDEX  # in `nodes`: the neighbour that has no weight in the fit
    cutoff_us: Long = NEVER_US  # older messages have expired
    # Set by `select_references`, for the neighbours in this node's map.
    placed_count: int = 0
    confirmed_count: int = 0
    anchor_count: int = 0  # in any map, or none
    max_generation: int = 0
    grant_count: int = 0  # neighbours that grant this node an ambiguous placement
    best_unplaced_address: int = NO_ADDRESS
    best_score: int = 0

    def record_range(self, address: int, range_mm: int, time_us: Long, scale: SiteScale) -> None:
        row = self.row
        link_index = row.find_link(address)
        if link_index == NO_INDEX and not row.is_full():
            link_index = row.add_link(address, range_mm, time_us)
            peer_message = self.messages[row.terms[link_index].peer_index]
            peer_message.origin_node, peer_message.is_anchor, peer_message.time_us = (
                NO_ADDRESS,
                False,
                NEVER_US,
            )
            self.rates.per_round_mm[row.terms[link_index].peer_index] = UNKNOWN_RATE
        if link_index != NO_INDEX:
            self.update_link(link_index, range_mm, time_us, scale, True)

    def update_link(
        self, link_index: int, range_mm: int, time_us: Long, scale: SiteScale, is_local: bool
    ) -> None:
        link, index = self.row.links[link_index], self.row.terms[link_index].peer_index
        if time_us >= link.time_us:
            self.link_states[index].is_unshared = is_local
            self.link_states[index].is_updated = self.has_updated_links = True
        self.rates.update_rate(index, link, range_mm, time_us, scale)
        self.row.store_range(link_index, range_mm, time_us)

    def get_message(self, link_index: int) -> PeerMessage:
        return self.messages[self.row.terms[link_index].peer_index]

    def clear_updates(self) -> None:
        self.has_updated_links = False
        for link_index in range(self.row.count):
            self.link_states[self.row.terms[link_index].peer_index].is_updated = False

    def refresh_terms(self, node: NodeState, map_us: Long, scale: SiteScale) -> None:
        """Set the terms of the links whose ranges have arrived since the fit started."""
        for link_index in range(self.row.prepared_count):
            link, term = self.row.links[link_index], self.row.terms[link_index]
            if self.link_states[term.peer_index].is_updated:
                term.length, term.noise_inflation = ratio(link.range_mm, scale.unit_mm), 0.0
                term.is_fresh = True
                age_rounds: Accumulator = compute_elapsed_rounds(link.time_us, map_us, scale)
                extrapolate_term(term, node, self.nodes[term.peer_index], age_rounds)

    def compute_lag_rounds(self, map_us: Long, scale: SiteScale) -> Accumulator:
        """Return the ranges' mean age, with each age limited to one round."""
        total_us = Long(0)
        for link_index in range(self.row.prepared_count):
            total_us += max(0, min(map_us - self.row.links[link_index].time_us, scale.round_us))
        return ratio(total_us, scale.round_us * max(self.row.prepared_count, 1))

    def sort_placed_first(self, origin_node: int) -> None:
        """Move placed neighbours first, for a node whose budget cannot cover all of its links."""
        row, placed_count = self.row, 0
        for link_index in range(row.count):
            peer_message = self.messages[row.terms[link_index].peer_index]
            if (
                peer_message.origin_node == origin_node
                and peer_message.placement_state != PlacementState.UNPLACED
            ):
                row.swap_links(placed_count, link_index)
                placed_count += 1

    def select_references(
        self, address: int, origin_node: int, cutoff_us: Long, dimensions: int
    ) -> None:
        """Select the neighbours to fit against: only confirmed ones, if there are enough."""
        row = self.row
        (
            self.placed_count,
            self.confirmed_count,
            self.anchor_count,
            self.max_generation,
            self.grant_count,
        ) = 0, 0, 0, 0, 0
        best_key, self.cutoff_us = Long(0), cutoff_us
        self.best_unplaced_address = NO_ADDRESS
        for link_index in range(row.count):
            peer_message = self.messages[row.terms[link_index].peer_index]
            is_current = (
                peer_message.origin_node == origin_node and peer_message.time_us >= cutoff_us
            )
            is_placed = is_current and peer_message.placement_state != PlacementState.UNPLACED
            self.nodes[row.terms[link_index].peer_index].is_placed = is_placed
            self.anchor_count += int(peer_message.is_anchor)
            if is_placed and link_index < row.prepared_count:
                self.placed_count += 1
                self.confirmed_count += int(
                    peer_message.placement_state == PlacementState.CONFIRMED
                )
                self.max_generation = max(self.max_generation, peer_message.generation)
                self.grant_count += int(peer_message.granted_address == address)
            elif is_current and not is_placed and peer_message.score > 0:
                sort_key = (Long(peer_message.score) << 16) + row.links[link_index].peer_address
                if sort_key > best_key:
                    best_key, self.best_unplaced_address = (
                        sort_key,
                        row.links[link_index].peer_address,
                    )
        self.best_score = int(best_key >> 16)
        if dimensions < self.confirmed_count < self.placed_count:
            self.placed_count = self.confirmed_count
            for link_index in range(row.prepared_count):
                if (
                    self.messages[row.terms[link_index].peer_index].placement_state
                    != PlacementState.CONFIRMED
                ):
                    self.nodes[row.terms[link_index].peer_index].is_placed = False

    def decode_messages(self, map_us: Long, scale: SiteScale, is_new_time: bool) -> None:
        """Decode new messages into node states, extrapolated to `map_us`."""
        row = self.row
        for link_index in range(row.prepared_count):
            peer_message, node = (
                self.messages[row.terms[link_index].peer_index],
                self.nodes[row.terms[link_index].peer_index],
            )
            peer_message.is_new = peer_message.is_new or is_new_time
            if peer_message.is_new and node.is_placed:
                peer_message.is_new = False
                _decode_message(peer_message, node, map_us, scale)
                if row.terms[link_index].peer_index == self.excluded_index:
                    node.excess_sigma, node.is_suspect = EXCLUDED_SIGMA, True

    def compute_centroid_quanta(self, axis: int, is_two_hop: bool) -> int:
        """Return the placed neighbours' centroid, or if `is_two_hop`, that of their neighbours."""
        total = Long(0)
        for link_index in range(self.row.prepared_count):
            index = self.row.terms[link_index].peer_index
            if self.nodes[index].is_placed:
                peer_message = self.messages[index]
                total += Long(peer_message.position[axis]) + (
                    peer_message.centroid_offset[axis] if is_two_hop else 0
                )
        return int(max(-MAX_QUANTA, min(total // max(self.placed_count, 1), MAX_QUANTA)))

    def average_noise(self, noise: NoiseModel) -> None:
        """Average the noise model with the neighbours', since one node has too few links for it.

        The highest level is limited by the second highest, so that one neighbour cannot inflate it.
        """
        highest_level, second_level = 0, 0
        count = int(noise.level > 0.0)
        level = scaled(noise.level, QUANTA_PER_UNIT)
        proportional_fraction = scaled(noise.proportional_fraction, FRACTION_STEPS) * count
        skew = scaled(noise.skew, FRACTION_STEPS) * count
        for link_index in range(self.row.prepared_count):
            peer_message = self.messages[self.row.terms[link_index].peer_index]
            if (
                self.nodes[self.row.terms[link_index].peer_index].is_placed
                and peer_message.noise_level > 0
            ):
                count += 1
                second_level = max(second_level, min(highest_level, peer_message.noise_level))
                highest_level = max(highest_level, peer_message.noise_level)
                level, proportional_fraction, skew = (
                    level + peer_message.noise_level,
                    proportional_fraction + peer_message.proportional_fraction,
                    skew + peer_message.skew,
                )
        if second_level > 0:
            level -= max(highest_level - 2 * Long(second_level), 0)
        if count > 0:
            noise.level = ratio(level, Long(QUANTA_PER_UNIT) * count)
            noise.proportional_fraction = ratio(proportional_fraction, FRACTION_STEPS * count)
            noise.skew = ratio(skew, FRACTION_STEPS * count)


def _decode_message(
    peer_message: PeerMessage, node: NodeState, map_us: Long, scale: SiteScale
) -> None:
    limit_us = MAX_COAST_ROUNDS * scale.round_us
    age_steps = (
        max(-limit_us, min(map_us - peer_message.time_us, limit_us)) * AGE_STEPS // scale.round_us
    )
    for axis in range(scale.dimensions):
        quanta = peer_message.position[axis] + peer_message.velocity[axis] * age_steps // AGE_STEPS
        node.position[axis] = int(max(-MAX_QUANTA, min(quanta, MAX_QUANTA))) * QUANTUM
        node.velocity[axis] = peer_message.velocity[axis] * QUANTUM
    node.bias, node.excess_sigma = peer_message.bias * QUANTUM, peer_message.excess_sigma * QUANTUM
    node.mean_innovation, node.position_sigma = (
        peer_message.mean_innovation * QUANTUM,
        peer_message.position_sigma * QUANTUM,
    )
    node.is_suspect = peer_message.is_suspect
    if 2 * age_steps > AGE_STEPS:
        node.position_sigma = max(peer_message.mean_innovation - peer_message.noise_level, 0) * (
            QUANTUM * STALE_SIGMA_FRACTION
        )


def encode_state(
    node: NodeState, noise: NoiseModel, dimensions: int, peer_message: PeerMessage
) -> None:
    for axis in range(dimensions):
        peer_message.position[axis] = int(scaled(node.position[axis], QUANTA_PER_UNIT))
        peer_message.velocity[axis] = int(scaled(node.velocity[axis], QUANTA_PER_UNIT))
    peer_message.bias, peer_message.excess_sigma = (
        int(scaled(node.bias, QUANTA_PER_UNIT)),
        int(scaled(node.excess_sigma, QUANTA_PER_UNIT)),
    )
    peer_message.position_sigma, peer_message.mean_innovation = (
        int(scaled(node.position_sigma, QUANTA_PER_UNIT)),
        int(scaled(node.mean_innovation, QUANTA_PER_UNIT)),
    )
    peer_message.noise_level = int(scaled(noise.level, QUANTA_PER_UNIT))
    peer_message.proportional_fraction, peer_message.skew = (
        int(scaled(noise.proportional_fraction, FRACTION_STEPS)),
        int(scaled(noise.skew, FRACTION_STEPS)),
    )
    peer_message.is_suspect = node.is_suspect


def create_neighbour_table(capacity: int) -> NeighbourTable:
    row = create_adjacency_row(capacity)
    row.terms = [LinkTerm(peer_index=index) for index in range(capacity)]
    return NeighbourTable(
        row,
        [NodeState()] * capacity,
        [PeerMessage()] * capacity,
        RangeRates([0] * capacity),
        [LinkState()] * capacity,
    )
