"""Time synchronization and root election.

The root numbers its beacons. Each node propagates the newest sequence number that it has received,
with the phase of the round. If the MAC needs a network time, nodes that receive no root's beacons
elect a fallback root: the one with the lowest rank.
"""

from dataclasses import dataclass

from firmware_model.hal import Io
from firmware_model.lang import Long
from firmware_model.stack.context import StackContext
from firmware_model.stack.schedule import SlotSchedule

PRIMARY_ROOT = 0  # a fallback root's rank is its address plus one
NO_ROOT = 0xFFFF
MAX_SEQUENCE_LAG = 256  # a larger lag means that the root has rebooted
FALLBACK_REPHASE_ROUNDS = 16


@dataclass
class TimeSync:
    root_rank: int = NO_ROOT
    sequence: int = 0
    is_acting_root: bool = False
    last_sync_ticks: Long = 0
    lost_root_rank: int = NO_ROOT
    lost_sequence: int = 0
    hold_down_until_ticks: Long = 0

    def handle_boot(self, context: StackContext, schedule: SlotSchedule) -> None:
        self.last_sync_ticks = context.now_ticks
        self.sequence = context.draw_uint16()
        if context.node.is_root:
            self.root_rank = PRIMARY_ROOT
            self.is_acting_root = True
            schedule.restart_round(context, context.now_ticks + 2 * context.timing.lead_ticks)
        else:
            schedule.randomize_phase(context)

    def become_fallback_root(self, io: Io) -> None:
        self.is_acting_root = True
        self.root_rank = io.address + 1

    def end_round(self, context: StackContext, schedule: SlotSchedule) -> bool:
        """Return whether the root has timed out."""
        if self.is_acting_root:
            self.sequence = (self.sequence + 1) & 0xFFFF
            if (
                self.root_rank != PRIMARY_ROOT
                and context.round_index % FALLBACK_REPHASE_ROUNDS == 0
            ):
                # This node's slots may collide with the primary root's beacons in every round.
                schedule.randomize_phase(context)
        elif context.now_ticks - self.last_sync_ticks > context.timing.root_timeout_ticks:
            self.lost_root_rank = self.root_rank
            self.lost_sequence = self.sequence
            self.hold_down_until_ticks = context.now_ticks + 2 * context.timing.root_timeout_ticks
            self.last_sync_ticks = context.now_ticks
            self.root_rank = NO_ROOT
            return True
        return False

    def update_root(self, context: StackContext, root_rank: int, sequence: int) -> bool:
        """Adopt a neighbour's `root_rank` and `sequence` if they are better; return whether so."""
        if root_rank == self.root_rank:
            is_better = (
                not self.is_acting_root
                and root_rank != NO_ROOT
                and _is_newer(sequence, self.sequence)
            )
        elif root_rank == self.lost_root_rank and context.now_ticks < self.hold_down_until_ticks:
            is_better = root_rank < self.root_rank and _is_newer(sequence, self.lost_sequence)
        else:
            is_better = root_rank < self.root_rank
        if is_better:
            self.root_rank = root_rank
            self.sequence = sequence
            self.is_acting_root = False
            self.last_sync_ticks = context.now_ticks
        return is_better


def _is_newer(sequence: int, known_sequence: int) -> bool:
    return (known_sequence - sequence) & 0xFFFF >= MAX_SEQUENCE_LAG
