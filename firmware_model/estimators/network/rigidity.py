"""Determines which nodes the links locate uniquely. Integer only; rerun when the topology changes.

Starting from the node of highest degree, it repeatedly selects the node with the most links to
those already selected. While that count exceeds the number of dimensions, each node has a unique
position. The test is sufficient, not necessary: it may flag a sparse network that is in fact rigid.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.common.constants import NO_INDEX
from firmware_model.estimators.network.links import AdjacencyRow
from firmware_model.lang import Ints, Long
from firmware_model.outputs import Status


@dataclass
class NodeRigidity:
    rank: int = NO_INDEX  # its index in `RigidityAnalysis.order`, once selected
    support_count: int = 0  # links to nodes selected before it
    status: Status = Status.OK
    is_anchor: bool = False


@dataclass
class RigidityAnalysis:
    dimensions: int = 2
    nodes: list[NodeRigidity] = field(default_factory=list)  # by address
    anchors: Ints = field(default_factory=list)  # empty unless they fix the frame
    order: Ints = field(default_factory=list)  # the selected nodes, then their frontier
    node_count: int = 0  # nodes that have links
    link_count: int = 0
    reached_count: int = 0
    identity_prefix_length: int = 0  # leading ranks that equal their addresses
    component_count: int = 0
    main_component_size: int = 0  # of the first component
    rigid_anchor_count: int = 0  # in that component
    max_deficit: int = 0  # the most supporting links that any node so far has lacked

    def start_analysis(self, rows: list[AdjacencyRow]) -> None:
        self.node_count, self.link_count, self.reached_count, self.identity_prefix_length = (
            0,
            0,
            0,
            0,
        )
        (
            self.component_count,
            self.main_component_size,
            self.rigid_anchor_count,
            self.max_deficit,
        ) = 0, 0, 0, 0
        for address, node in enumerate(self.nodes):
            node.rank, node.support_count = NO_INDEX, 0
            self.link_count += rows[address].count
            if rows[address].count > 0:
                self.node_count += 1
            rows[address].snapshot_count = rows[address].count
        self.link_count //= 2

    def is_complete(self) -> bool:
        return 2 * self.link_count == self.node_count * (self.node_count - 1)

    def select_next_node(self, rank: int, rows: list[AdjacencyRow]) -> None:
        if rank == self.reached_count:
            self._start_component(rows)
        best_index = rank
        for index in range(rank + 1, self.reached_count):
            if self._compute_score(self.order[index], rows) > self._compute_score(
                self.order[best_index], rows
            ):
                best_index = index
        address = self.order[best_index]
        self.order[best_index] = self.order[rank]
        self.order[rank] = address
        node = self.nodes[address]
        node.rank = rank
        self.identity_prefix_length += int(self.identity_prefix_length == rank == address)
        node.status = self._classify_node(node)
        row = rows[address]
        for link_index in range(row.snapshot_count):
            peer_address = row.links[link_index].peer_address
            if not (node.is_anchor and self.nodes[peer_address].is_anchor):
                self._add_support(peer_address)
        if node.is_anchor:  # anchors constrain each other, with or without ranges
            for anchor in self.anchors:
                if rows[anchor].snapshot_count > 0:
                    self._add_support(anchor)

    def _compute_score(self, address: int, rows: list[AdjacencyRow]) -> Long:
        node = self.nodes[address]
        degree = 0 if node.is_anchor else rows[address].snapshot_count
        return (Long(node.support_count) << 32) + (degree << 16) - address

    def _start_component(self, rows: list[AdjacencyRow]) -> None:
        best_address = NO_INDEX
        for address, node in enumerate(self.nodes):
            is_unvisited = node.rank == NO_INDEX and rows[address].snapshot_count > 0
            if is_unvisited and (
                best_address == NO_INDEX
                or self._compute_score(address, rows) > self._compute_score(best_address, rows)
            ):
                best_address = address
        self.order[self.reached_count] = best_address
        self.reached_count += 1
        self.component_count += 1

    def _add_support(self, address: int) -> None:
        node = self.nodes[address]
        if node.rank != NO_INDEX:
            return
        if node.support_count == 0:
            self.order[self.reached_count] = address
            self.reached_count += 1
        node.support_count += 1

    def _classify_node(self, node: NodeRigidity) -> Status:
        if self.component_count > 1:
            return Status.DISCONNECTED
        self.main_component_size += 1
        required_support = min(node.rank, self.dimensions + 1)
        self.rigid_anchor_count += int(node.is_anchor and node.support_count >= required_support)
        self.max_deficit = max(self.max_deficit, required_support - node.support_count)
        if self.max_deficit == 0:
            return Status.OK
        return Status.AMBIGUOUS if self.max_deficit == 1 else Status.UNDERDETERMINED
