"""The network as ranging and MAC plugins know it: an installer's knowledge, not ground truth."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firmware_model.plugins.network_timing import RadioSpec, Timing
from firmware_model.site import Role

type CountArray = NDArray[np.int64]  # by address


@dataclass(frozen=True)
class TopologyEstimate:
    """Assumes that nodes without a declared position are uniformly distributed."""

    max_hops: int
    root_hops: CountArray  # through anchors; -1 if unknown
    table_size: int  # the capacity of a node's neighbour table
    links_per_node: int  # the maximum
    partner_counts: CountArray  # the neighbours that a node polls per round, at most


@dataclass(frozen=True)
class ClockSpec:
    rate_sigma: float  # the standard deviation of an oscillator's relative frequency error
    wander_ppm: float
    warm_up_ppm: float
    warm_up_s: float


@dataclass(frozen=True)
class NetworkSpec:
    roles: tuple[Role, ...]  # by address
    stack_nodes: Sequence[int]  # the addresses that run the stack, ascending
    sleeping_nodes: frozenset[int]
    declared_m: Mapping[int, NDArray[np.float64]]  # the anchors' positions, in world coordinates
    root: int | None  # the time reference
    host: int | None  # collects the ranges
    estimating_nodes: frozenset[int]
    is_distributed: bool  # both ends of each link need its range
    returns_results: bool
    period_ps: int
    timing: Timing
    topology: TopologyEstimate
    clock: ClockSpec
    timestamp_sigma_m: float  # of one RX timestamp at a typical distance
    # Scenario keys. None leaves the value to the plugin.
    reply_delay_ps: int | None
    final_delay_ps: int | None
    guard_ps: int | None
    report_slots: int | None

    @property
    def radio(self) -> RadioSpec:
        return self.timing.radio

    def has_role(self, role: Role) -> bool:
        return any(self.roles[address] == role for address in self.stack_nodes)

    def count_by_role(self, *roles: Role) -> CountArray:
        """Return 1 for each stack node that has one of `roles`, and 0 for all other nodes."""
        counts = np.zeros(len(self.roles), np.int64)
        counts[[address for address in self.stack_nodes if self.roles[address] in roles]] = 1
        return counts
