"""Grows a set of nodes in trilateration order. Integer arithmetic only."""

from dataclasses import dataclass

from firmware_model.estimators.common.constants import NO_INDEX
from firmware_model.lang import Ints


@dataclass
class FrontierNode:
    support_count: int = 0  # links to accepted nodes
    is_accepted: bool = False
    is_queued: bool = False


@dataclass
class Frontier:
    """A candidate that is not accepted is queued again when it gains a supporting link."""

    dimensions: int
    nodes: list[FrontierNode]  # by address
    queue: Ints
    order: Ints  # the accepted nodes
    queue_length: int = 0
    accepted_count: int = 0

    def clear_nodes(self) -> None:
        self.queue_length, self.accepted_count = 0, 0
        for node in self.nodes:
            node.support_count, node.is_accepted, node.is_queued = 0, False, False

    def accept_node(self, address: int) -> None:
        """Add `address` to the set. The caller then calls `add_support` for each neighbour."""
        self.nodes[address].is_accepted = True
        self.order[self.accepted_count] = address
        self.accepted_count += 1

    def add_support(self, address: int) -> None:
        node = self.nodes[address]
        node.support_count += 1
        if not (node.is_accepted or node.is_queued):
            node.is_queued = True
            self.queue[self.queue_length] = address
            self.queue_length += 1

    def get_required_support(self) -> int:
        """The first nodes form a simplex, so each needs a link to all those before it."""
        return min(self.accepted_count, self.dimensions + 1)

    def pop_candidate(self) -> int:
        """Return the queued node with the most support, or NO_INDEX if none has enough."""
        best_index, best_count = NO_INDEX, self.get_required_support() - 1
        for index in range(self.queue_length):
            node = self.nodes[self.queue[index]]
            if node.support_count > best_count and not node.is_accepted:
                best_index, best_count = index, node.support_count
        if best_index == NO_INDEX:
            return NO_INDEX
        address = self.queue[best_index]
        self.queue_length -= 1
        self.queue[best_index] = self.queue[self.queue_length]
        self.nodes[address].is_queued = False
        return address


def create_frontier(dimensions: int, node_count: int) -> Frontier:
    nodes = [FrontierNode() for _ in range(node_count)]
    return Frontier(dimensions, nodes, [0] * node_count, [0] * node_count)
