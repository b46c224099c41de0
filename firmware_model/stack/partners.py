"""Round-robin selection of the neighbours that a node polls."""

from dataclasses import dataclass

from firmware_model.hal import Io
from firmware_model.stack.context import StackContext
from firmware_model.stack.neighbours import NO_ADDRESS, is_initiator_of_pair


@dataclass
class PartnerSelector:
    cursor: int = 0  # an index into the neighbours; at most one cycle per round
    visited_count: int = 0
    round_index: int = -1

    def select_partner(self, io: Io, context: StackContext) -> int:
        """Return the next address to poll, or NO_ADDRESS if none remains in this round."""
        if self.round_index != context.round_index:
            self.round_index = context.round_index
            self.visited_count = 0
        role = context.node.role
        while self.visited_count < len(context.neighbours):
            self.visited_count += 1
            self.cursor = self.cursor + 1 if self.cursor + 1 < len(context.neighbours) else 0
            neighbour = context.neighbours[self.cursor]
            is_active = neighbour.expiry_ticks > context.now_ticks
            if is_active and is_initiator_of_pair(
                role, io.address, neighbour.role, neighbour.address
            ):
                return neighbour.address
        return NO_ADDRESS
