"""Removes a split or mirrored section from the map, so that it is placed again.

Verification stops at the edge of such a section, where links stay inconsistent. Nodes there
withdraw their positions, and the withdrawal spreads through unverified nodes only. The map then
grows back from the verified ones. The timeout doubles each time, since NLOS can look the same.
"""

from dataclasses import dataclass

from firmware_model.estimators.network.distributed.bend_control import FIRST_CUT_HOPS
from firmware_model.estimators.network.distributed.messages import LayerState, PlacementState
from firmware_model.estimators.network.distributed.neighbour_table import NeighbourTable

WITHDRAWN_SCORE = -1  # in the message of an unplaced node
MIN_TIMEOUT_ROUNDS = 4
MAX_TIMEOUT_ROUNDS = 256
HOLD_ITERATIONS = 6  # lets the withdrawal get ahead of the new placements
MIN_WITHDRAWN_NEIGHBOURS = 2  # so that one neighbour cannot start a withdrawal


@dataclass
class SectionRepair:
    timeout_rounds: int = MIN_TIMEOUT_ROUNDS
    conflict_rounds: int = 0
    hold_iterations: int = 0

    def record_round(self, is_verified: bool, has_conflict: bool) -> None:
        self.conflict_rounds = max(self.conflict_rounds + (1 if has_conflict else -1), 0)
        if is_verified:
            self.timeout_rounds = max(self.timeout_rounds - 1, MIN_TIMEOUT_ROUNDS)

    def should_withdraw(
        self, neighbours: NeighbourTable, layer: LayerState, placed_rounds: int
    ) -> bool:
        if layer.is_verified or layer.hops < FIRST_CUT_HOPS:
            return False
        if placed_rounds < self.timeout_rounds:  # so that one withdrawal cannot circulate
            return False
        withdrawn_count, row = 0, neighbours.row
        for link_index in range(row.count):
            message = neighbours.get_message(link_index)
            withdrawn_count += int(
                message.placement_state == PlacementState.UNPLACED
                and message.score == WITHDRAWN_SCORE
                and message.time_us >= neighbours.cutoff_us
            )
        return (
            self.conflict_rounds >= self.timeout_rounds
            or withdrawn_count >= max(MIN_WITHDRAWN_NEIGHBOURS, layer.upper_link_count)
            or (withdrawn_count > 0 and self.conflict_rounds > 0)
        )

    def start_hold(self) -> None:
        self.conflict_rounds, self.hold_iterations = 0, HOLD_ITERATIONS
        self.timeout_rounds = min(2 * self.timeout_rounds, MAX_TIMEOUT_ROUNDS)
