"""Elects a root, and divides the map into layers by hop count from it. Integer arithmetic only.

The root's neighbourhood is the reference for bend correction and for protection levels. It is a
well-connected node, and has no other duty. The claim of a root that has failed counts up to
`max_hops`, and expires.
"""

from dataclasses import dataclass

from firmware_model.estimators.network.distributed.messages import (
    MAX_LAYER,
    NO_ADDRESS,
    LayerState,
)
from firmware_model.estimators.network.distributed.neighbour_table import NeighbourTable
from firmware_model.estimators.network.distributed.site_shape import estimate_diameter_hops
from firmware_model.site import Site

MAX_SCORE = 127
HOP_MARGIN = 8  # for paths that detour around obstacles


@dataclass
class RootElection:
    max_hops: int

    def update_layer(
        self, address: int, neighbours: NeighbourTable, layer: LayerState, is_eligible: bool
    ) -> None:
        """Adopt the best claim among the placed neighbours', or claim the root for `address`."""
        row = neighbours.row
        root_address, score, hops = NO_ADDRESS, 0, MAX_LAYER
        has_frame = False
        for link_index in range(row.prepared_count):
            index = row.terms[link_index].peer_index
            claim = neighbours.messages[index].layer
            if (
                not neighbours.nodes[index].is_placed
                or claim.hops >= self.max_hops
                or claim.root_address == address
            ):
                continue
            is_better = claim.hops < hops
            if claim.root_address != root_address:
                is_better = _is_stronger(claim.root_score, claim.root_address, score, root_address)
            if is_better:
                root_address, score, hops = claim.root_address, claim.root_score, claim.hops
                has_frame = claim.has_frame
        hops = min(hops + 1, MAX_LAYER)
        own_score = row.count
        if layer.root_address == address:
            own_score += own_score // 3 + 2  # hysteresis
        own_score = min(own_score, MAX_SCORE)
        if is_eligible and _is_stronger(own_score, address, score, root_address):
            root_address, score, hops = address, own_score, 0
            has_frame = layer.has_frame and layer.root_address == address
        if root_address != layer.root_address:
            layer.is_verified, layer.is_bounded = False, False
        layer.root_address, layer.root_score, layer.hops = root_address, score, hops
        layer.has_frame = has_frame


def _is_stronger(score: int, address: int, other_score: int, other_address: int) -> bool:
    return score > other_score or (score == other_score and address > other_address)


def create_root_election(site: Site) -> RootElection:
    return RootElection(min(round(2 * estimate_diameter_hops(site)) + HOP_MARGIN, MAX_LAYER))
