"""Leaderless detection of whether a node is still connected to the majority of the network.

Up to 31 witness nodes, evenly spaced over the addresses, each own one bit of a mask. Nodes
propagate every bit that they receive. A period is long enough for a bit to cross the site; the mask
is then counted and cleared.
"""

import math
from dataclasses import dataclass

from firmware_model.estimators.network.distributed.messages import MessageHeader
from firmware_model.estimators.network.distributed.site_shape import estimate_diameter_hops
from firmware_model.lang import Ints
from firmware_model.site import Role, Site

MAX_WITNESSES = 31
ANY_PLACED_FLAG = -(1 << 31)  # the most significant bit
PERIOD_MODULUS = 128
ITERATIONS_PER_HOP = 2.5  # propagation time, per radio range along the site's diagonal
MARGIN_ROUNDS = 3


@dataclass
class PartitionDetector:
    witnesses: Ints
    node_count: int  # nodes that range
    period_rounds: int
    elapsed_rounds: int = 0  # in this period
    local_bit: int = 0
    # It has received most witnesses' bits, and no later count disagreed.
    is_in_majority: bool = False

    def assign_witness_bit(self, address: int) -> None:
        for index, witness in enumerate(self.witnesses):
            if witness == address:
                self.local_bit = 1 << index

    def end_round(self, local_header: MessageHeader, is_placed: bool) -> None:
        self.elapsed_rounds += 1
        local_header.witness_mask |= self.local_bit | (ANY_PLACED_FLAG if is_placed else 0)
        self.is_in_majority = self.is_in_majority or (
            not local_header.is_partitioned and self._has_majority(local_header.witness_mask)
        )
        if self.elapsed_rounds >= self.period_rounds:
            self._start_period(local_header, (local_header.period_index + 1) % PERIOD_MODULUS)

    def merge_header(self, local_header: MessageHeader, received_header: MessageHeader) -> None:
        period_lead = (received_header.period_index - local_header.period_index) % PERIOD_MODULUS
        if 0 < 2 * period_lead < PERIOD_MODULUS or (
            2 * period_lead == PERIOD_MODULUS
            and received_header.period_index > local_header.period_index
        ):
            self._start_period(local_header, received_header.period_index)
        if received_header.period_index == local_header.period_index:
            local_header.witness_mask |= received_header.witness_mask

    def _start_period(self, local_header: MessageHeader, period_index: int) -> None:
        """Start a period, and evaluate the previous one's mask unless that period ended early."""
        if 3 * self.elapsed_rounds >= 2 * self.period_rounds:
            self.is_in_majority = self._has_majority(local_header.witness_mask)
            local_header.is_partitioned = not self.is_in_majority
            if local_header.witness_mask & ANY_PLACED_FLAG == 0:
                local_header.priority = 0  # the proposed map was never built, or no longer exists
        local_header.period_index, local_header.witness_mask, self.elapsed_rounds = (
            period_index,
            self.local_bit,
            0,
        )

    def _has_majority(self, witness_mask: int) -> bool:
        present_count = 0
        for index in range(len(self.witnesses)):
            present_count += witness_mask >> index & 1
        return 2 * present_count > len(self.witnesses)


def create_partition_detector(site: Site, iterations_per_round: int) -> PartitionDetector:
    ranging_addresses = [address for address, role in enumerate(site.roles) if role != Role.RELAY]
    witness_count = min(len(ranging_addresses), MAX_WITNESSES)
    return PartitionDetector(
        witnesses=[
            ranging_addresses[index * len(ranging_addresses) // witness_count]
            for index in range(witness_count)
        ],
        node_count=len(ranging_addresses),
        period_rounds=math.ceil(
            ITERATIONS_PER_HOP * estimate_diameter_hops(site) / iterations_per_round
        )
        + MARGIN_ROUNDS,
    )
