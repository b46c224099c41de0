"""Estimates ranging and report traffic, assuming that unplaced nodes are uniformly distributed."""

import math
from dataclasses import dataclass

import numpy as np

from firmware_model.plugins.ranging import RangingPlan
from firmware_model.site import Role
from nodesim.planning.role_assignment import RoleAssignment
from nodesim.world.deployment import Deployment
from nodesim.world.geometry import FloatArray, IndexArray, find_pairs_within

MAX_FULL_TABLE_NODES = 128  # up to this node count, the neighbour table holds every node
DEFAULT_MAX_ANCHORS = 32  # per tag and round
PROBES_PER_SIDE = 24
ROUTE_STRETCH = 1.5  # ratio of route length to straight-line distance
PEAK_TO_MEAN_LOAD = 1.5  # ratio of a busy node's load to the mean
MEAN_HOP_FRACTION = 0.45  # ratio of mean to maximum hops, with the host in a corner


@dataclass(frozen=True)
class RecordLoad:
    """The report traffic of one round. Arrays are indexed by address."""

    max_range_count: int  # in the whole network
    records_per_round: FloatArray  # the expected number of ranges and poses that a node produces
    record_hops: FloatArray  # a busy node's records, times their expected hop count
    forwarded_fraction: float  # of all records, through one busy node


class Traffic:
    """Expected traffic per round. Arrays are indexed by address."""

    def __init__(self, deployment: Deployment, assignment: RoleAssignment) -> None:
        self._deployment, self._assignment = deployment, assignment
        self._roles = np.full(len(deployment.node_specs), -1)
        self._roles[assignment.stack_nodes] = [
            deployment.node_specs[address].role for address in assignment.stack_nodes
        ]
        self._anchors = np.flatnonzero(self._roles == Role.ANCHOR)
        self._anchors_m = np.array(
            [deployment.declared_m[node] for node in self._anchors.tolist()]
        ).reshape(-1, 3)
        self._anchors_are_static = not any(
            deployment.node_specs[node].is_mobile for node in self._anchors
        )
        corners_m = np.vstack([deployment.space.lower_m, deployment.space.upper_m, self._anchors_m])
        self.lower_m, self.upper_m = corners_m.min(axis=0), corners_m.max(axis=0)

        size_m, max_range_m = self.upper_m - self.lower_m, deployment.radio.nominal_range_m
        # Relays may lie outside the mobility area, on the route to a distant host.
        configured_m = (
            deployment.space.get_configured_position(deployment.node_specs[node])
            for node in assignment.stack_nodes
        )
        corners_m = np.vstack(
            [corners_m, *(position_m for position_m in configured_m if position_m is not None)]
        )
        self.diagonal_m = float(np.linalg.norm(np.ptp(corners_m, axis=0)))
        diameter_hops = math.ceil(ROUTE_STRETCH * self.diagonal_m / max_range_m)
        self.max_hops = (
            1
            if self.diagonal_m <= max_range_m
            else max(min(diameter_hops, self._node_count - 1), 1)
        )
        self._central_coverage, self._mean_coverage = _compute_coverage_fractions(
            size_m, max_range_m
        )
        # Includes some shadowing gain.
        self._probe_range_m = math.sqrt(max_range_m * deployment.radio.range_m)
        self._max_anchors_in_range, self._anchor_coverage = self._probe_anchors()
        self.root_hops = self._compute_root_hops()

        self.table_size = deployment.scenario.mac.max_neighbours or self._compute_table_size()
        self.partner_counts, self._expected_exchanges = self._estimate_partners()
        self.typical_range_m = min(max_range_m, self.diagonal_m) / math.sqrt(2)

    @property
    def _node_count(self) -> int:
        return len(self._assignment.stack_nodes)

    def _count_nodes(self, *roles: Role) -> int:
        return int(np.isin(self._roles, roles).sum())

    def _estimate_max_in_range(self, count: int | IndexArray, sigmas: float = 3) -> IndexArray:
        expected = count * self._central_coverage
        upper_bound: IndexArray = np.ceil(expected + sigmas * np.sqrt(expected) + 1).astype(
            np.int64
        )
        return np.minimum(count, upper_bound)

    def _probe_anchors(self) -> tuple[int, FloatArray]:
        """Return the maximum anchors in range of one position, and each anchor's site coverage."""
        anchor_count = len(self._anchors)
        if not anchor_count or not self._anchors_are_static or anchor_count > MAX_FULL_TABLE_NODES:
            fractions = np.full(anchor_count, self._mean_coverage)
            return int(self._estimate_max_in_range(anchor_count)), fractions
        x_m, y_m = np.linspace(self.lower_m[:2], self.upper_m[:2], PROBES_PER_SIDE).T
        probes_m = np.dstack(np.meshgrid(x_m, y_m)).reshape(-1, 2)
        probes_m = np.vstack([probes_m, self._anchors_m[:, :2]])
        offsets_m = probes_m[:, None] - self._anchors_m[:, :2]
        is_in_range = np.hypot(offsets_m[..., 0], offsets_m[..., 1]) <= self._probe_range_m
        return int(is_in_range.sum(axis=1).max()), is_in_range.mean(axis=0)

    def _compute_table_size(self) -> int:
        address_count = max(self._assignment.stack_nodes, default=0) + 1
        if address_count <= MAX_FULL_TABLE_NODES:
            return address_count
        return min(address_count, int(1.5 * self._estimate_max_in_range(self._node_count)) + 8)

    @property
    def links_per_node(self) -> int:
        """The maximum number of links that an estimator must store for one node."""
        ranging_node_count = self._count_nodes(Role.ANCHOR, Role.TAG, Role.PEER)
        return max(1, min(self.table_size, ranging_node_count - 1))

    def _estimate_partners(self) -> tuple[IndexArray, FloatArray]:
        """Return the maximum and the expected number of links that each node initiates."""
        candidates = np.zeros(len(self._roles), np.int64)
        peers = np.flatnonzero(self._roles == Role.PEER)
        for parity in (0, 1):
            same_parity, other_parity = peers[peers % 2 == parity], peers[peers % 2 != parity]
            candidates[same_parity] = (
                np.arange(len(same_parity))
                + len(other_parity)
                - other_parity.searchsorted(same_parity)
            )
        candidates[peers] += self._count_nodes(Role.ANCHOR, Role.TAG)
        # A node with more neighbours than this serves them round-robin.
        partners, expected = (
            self._estimate_max_in_range(candidates, sigmas=1),
            candidates * self._mean_coverage,
        )

        limit = self._deployment.scenario.ranging.max_partners
        tags = self._roles == Role.TAG
        partners[tags] = min(self._max_anchors_in_range, limit or DEFAULT_MAX_ANCHORS)
        expected[tags] = self._anchor_coverage.sum()
        return partners, expected.astype(np.float64)

    def estimate_load(self, ranging: RangingPlan) -> RecordLoad:
        max_ranges, expected_ranges = self.partner_counts, self._expected_exchanges.copy()
        if ranging.ranges_per_slot is not None:
            max_ranges = np.minimum(max_ranges, ranging.slot_counts * ranging.ranges_per_slot)
            expected_ranges = np.minimum(expected_ranges, max_ranges)
        records = self._estimate_own_records(expected_ranges, ranging.responder_computes)
        forwarders = max(self._mean_coverage * (self._node_count - 1) / 2, 1.0)
        return RecordLoad(
            int(max_ranges.sum()),
            records,
            record_hops=PEAK_TO_MEAN_LOAD * records * max(MEAN_HOP_FRACTION * self.max_hops, 1),
            forwarded_fraction=min(PEAK_TO_MEAN_LOAD * (1 - self._mean_coverage) / forwarders, 1.0),
        )

    def _estimate_own_records(self, records: FloatArray, responder_computes: bool) -> FloatArray:
        """Move `records`, the ranges that each node initiates, to their reporters; add poses."""
        if responder_computes:
            tags, peers = self._roles == Role.TAG, self._roles == Role.PEER
            peer_records = records[peers].sum()
            tag_records = records[tags].sum() / max(self._anchor_coverage.sum(), 1e-9)
            records[tags] = 0.0
            non_peers = np.isin(self._roles, (Role.ANCHOR, Role.TAG))
            to_non_peers = min(self._count_nodes(Role.PEER) * self._mean_coverage, peer_records)
            records[non_peers] += to_non_peers
            records[self._anchors] += tag_records * self._anchor_coverage
            if peers.any():
                records[peers] = (
                    max(peer_records - to_non_peers * non_peers.sum(), 0.0) / peers.sum()
                )
        for address in self._anchors.tolist():
            # A pose is twice as long.
            records[address] += 2 * self._deployment.node_specs[address].is_mobile
        return records

    def _compute_root_hops(self) -> IndexArray:
        """Return each node's hop count from the root through anchors, or -1 if unknown."""
        root_hops = np.full(len(self._roles), -1)
        root = self._assignment.root
        if root is not None:
            root_hops[root] = 0
        if root is not None and self._roles[root] == Role.ANCHOR and self._anchors_are_static:
            links = find_pairs_within(self._anchors_m, self._deployment.radio.nominal_range_m)
            first, second = self._anchors[np.array(links)]
            while len(frontier := second[(root_hops[first] >= 0) & (root_hops[second] < 0)]):
                root_hops[frontier] = root_hops.max() + 1
        return root_hops


def _compute_coverage_fractions(size_m: FloatArray, max_range_m: float) -> tuple[float, float]:
    """Return the fraction of the site in range of its centre, and of an average position."""
    if np.linalg.norm(size_m) <= max_range_m:
        return 1.0, 1.0
    # Midpoints of a grid over the possible offsets, in one quadrant of the floor plan.
    steps = (np.arange(PROBES_PER_SIDE) + 0.5) / PROBES_PER_SIDE
    sides_m = np.maximum(size_m[:2], 1e-3)
    fractions = []
    for spans_m, is_central in ((sides_m / 2, True), (sides_m, False)):
        extent_fraction = np.minimum(max_range_m / spans_m, 1.0)
        x, y = np.meshgrid(steps * extent_fraction[0], steps * extent_fraction[1])
        density = 1.0 if is_central else 4 * (1 - x) * (1 - y)
        is_in_range = np.hypot(x * spans_m[0], y * spans_m[1]) <= max_range_m
        fractions.append(float((is_in_range * density).mean() * extent_fraction.prod()))
    return fractions[0], fractions[1]
