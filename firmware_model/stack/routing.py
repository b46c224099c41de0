"""The collection tree: each node selects a parent from the beacons that it receives.

A route is valid only while the root's beacon sequence number keeps increasing along it, which
breaks loops. A node with a route never switches to a neighbour with a higher hop count, which
prevents most loops.
"""

from dataclasses import dataclass

from firmware_model.hal import Io
from firmware_model.outputs import publish_route
from firmware_model.stack.context import StackContext
from firmware_model.stack.neighbours import NO_ADDRESS, NO_ROUTE

HOP_COST = 16
MOBILITY_COST = 4
SWITCH_HYSTERESIS = 4  # a new parent's cost must be lower by more than this
UNRESPONSIVE_COST = 3 * HOP_COST
UNUSABLE_COST = 1 << 20
MAX_BACKLOG = 24  # a backlog of HOP_COST represents one round's reports


@dataclass
class Route:
    parent_index: int = NO_ADDRESS  # index into the neighbour table
    parent_address: int = NO_ADDRESS
    hops: int = NO_ROUTE

    def set_as_host(self, io: Io) -> None:
        self._update_route(io, NO_ADDRESS, 0)

    def evaluate_neighbour(self, io: Io, context: StackContext, index: int) -> None:
        """Update the route after a beacon from the neighbour at `index`."""
        if self.hops == 0:
            return
        if index == self.parent_index and context.neighbours[index].hops >= self.hops:
            self.select_parent(io, context)
        elif index == self.parent_index or self._compute_cost(
            io, context, index
        ) < self._compute_switch_threshold(io, context):
            self._set_parent(io, context, index)

    def select_parent(self, io: Io, context: StackContext) -> None:
        if self.hops == 0:
            return
        best_cost = self._compute_switch_threshold(io, context)
        best_index = self.parent_index if best_cost < UNUSABLE_COST else NO_ADDRESS
        for index in range(len(context.neighbours)):
            cost = self._compute_cost(io, context, index)
            if cost < best_cost:
                best_index, best_cost = index, cost
        self._set_parent(io, context, best_index)

    def _compute_switch_threshold(self, io: Io, context: StackContext) -> int:
        if (
            self.parent_index == NO_ADDRESS
            or context.neighbours[self.parent_index].address != self.parent_address
        ):
            return UNUSABLE_COST
        cost = self._compute_cost(io, context, self.parent_index)
        return cost if cost == UNUSABLE_COST else cost - SWITCH_HYSTERESIS

    def _set_parent(self, io: Io, context: StackContext, index: int) -> None:
        self.parent_index = index
        if index == NO_ADDRESS:
            self._update_route(io, NO_ADDRESS, NO_ROUTE)
        else:
            parent = context.neighbours[index]
            self._update_route(io, parent.address, parent.hops + 1)

    def _update_route(self, io: Io, parent_address: int, hops: int) -> None:
        if parent_address != self.parent_address or hops != self.hops:
            self.parent_address = parent_address
            self.hops = hops
            publish_route(io, parent_address, -1 if hops == NO_ROUTE else hops)

    def _compute_cost(self, io: Io, context: StackContext, index: int) -> int:
        neighbour = context.neighbours[index]
        if (
            neighbour.hops >= NO_ROUTE - 1
            or neighbour.is_child
            or neighbour.route_expiry_ticks < context.now_ticks
        ):
            return UNUSABLE_COST
        if neighbour.hops > self.hops and index != self.parent_index:
            return UNUSABLE_COST  # its route may pass through this node
        # The last term balances children across parents of otherwise equal cost.
        cost = (
            neighbour.hops * HOP_COST + neighbour.backlog + ((io.address ^ neighbour.address) & 3)
        )
        if neighbour.is_mobile:
            cost += MOBILITY_COST
        if neighbour.failure_count >= context.reporting.max_failures:
            cost += UNRESPONSIVE_COST
        return cost
