"""Verifies a map's nodes in trilateration order: a node's verified neighbours must locate it."""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.estimators.network.frontier import Frontier
from firmware_model.estimators.network.protection.snapshot import (
    MAX_SAMPLED_LINKS,
    MapSnapshot,
    SnapshotLink,
)
from firmware_model.estimators.network.units import (
    Fraction,
    Length,
    Point,
    create_zero_matrix,
    create_zero_point,
)
from firmware_model.integrity.linear_fit import Vector, create_vector
from firmware_model.integrity.separation import SolutionSeparation
from firmware_model.lang import Frac, Size, Vec, dot, norm

LOCAL_SIGMA_RATIO = 2.0  # also covers the neighbours' position errors
LOCAL_LIMIT_SIGMAS = 16.0
# Solution separation uses the node's plain number format, so lengths are rescaled to suit it.
SCALED_SIGMA = 0.125
MAX_SCALE = 1024.0

type Scale = Annotated[float, Frac(16)]


@dataclass
class Verification:
    frontier: Frontier
    separation: SolutionSeparation
    min_seed_height: Length = 0.0
    # An orthonormal basis of the seed simplex so far.
    seed_axes: Annotated[list[Vec], Size(3), Size(3), Frac(24)] = field(
        default_factory=create_zero_matrix
    )
    offset: Point = field(default_factory=create_zero_point)
    anchor: Vector = field(default_factory=create_vector)

    def accept_node(self, snapshot: MapSnapshot, address: int) -> None:
        node = snapshot.nodes[address]
        self.frontier.accept_node(address)
        for link_index in range(node.link_count):
            self.frontier.add_support(node.links[link_index].peer_address)

    def sample_links(self, snapshot: MapSnapshot, address: int) -> None:
        """Sample the links from `address` to verified nodes. Anchors have their own quota."""
        node = snapshot.nodes[address]
        anchor_count, peer_count = 0, 0
        for link_index in range(node.link_count):
            anchor_count += int(self._is_support(snapshot, node.links[link_index], True))
            peer_count += int(self._is_support(snapshot, node.links[link_index], False))
        peer_quota = min(peer_count, MAX_SAMPLED_LINKS - min(anchor_count, MAX_SAMPLED_LINKS // 2))
        anchor_quota = min(anchor_count, MAX_SAMPLED_LINKS - peer_quota)
        snapshot.clear_samples()
        link_index, rank = -1, -1
        for index in range(MAX_SAMPLED_LINKS):
            if index == anchor_quota + peer_quota:
                break
            if index == anchor_quota:
                link_index, rank = -1, -1
            is_anchor = index < anchor_quota
            if is_anchor:
                next_rank = index * anchor_count // anchor_quota
            else:
                next_rank = (index - anchor_quota) * peer_count // peer_quota
            while rank < next_rank:
                link_index += 1
                rank += int(self._is_support(snapshot, node.links[link_index], is_anchor))
            snapshot.sample_link(node, node.links[link_index])
        snapshot.normalize_weights()

    def _is_support(self, snapshot: MapSnapshot, link: SnapshotLink, is_anchor: bool) -> bool:
        return (
            self.frontier.nodes[link.peer_address].is_accepted
            and snapshot.nodes[link.peer_address].is_anchor == is_anchor
        )

    def has_enough_samples(self, snapshot: MapSnapshot) -> bool:
        """NLOS explains long ranges, but not short ones."""
        return (
            snapshot.sample_count >= self.frontier.get_required_support()
            and snapshot.long_count <= snapshot.sample_count
            and 4 * snapshot.short_count < snapshot.sample_count
        )

    def extend_seed(self, snapshot: MapSnapshot, address: int) -> bool:
        """Return whether `address` is far enough from the span of the nodes verified so far."""
        origin, offset = snapshot.nodes[self.frontier.order[0]].position, self.offset
        axis_count = self.frontier.accepted_count - 1
        for axis in range(3):
            offset[axis] = snapshot.nodes[address].position[axis] - origin[axis]
        for row in range(min(axis_count, 2)):
            projection: Length = dot(offset, self.seed_axes[row])
            for axis in range(3):
                offset[axis] -= projection * self.seed_axes[row][axis]
        height: Length = norm(offset)
        if height <= self.min_seed_height:
            return False
        for axis in range(3):
            self.seed_axes[axis_count][axis] = offset[axis] / height
        return True

    def is_located(self, snapshot: MapSnapshot, first_axis: int) -> bool:
        """Return whether the samples admit only positions near the node's, on two of the axes."""
        separation, dimensions = self.separation, snapshot.scale.dimensions
        scale: Scale = SCALED_SIGMA / max(snapshot.sigma, SCALED_SIGMA / MAX_SCALE)
        separation.clear_ranges()
        for index in range(snapshot.sample_count):
            sample = snapshot.samples[index]
            for axis in range(dimensions):
                component: Length = (
                    sample.direction[(axis + first_axis) % dimensions] * sample.distance
                )
                self.anchor[axis] = component * scale
            length: float = (sample.distance + sample.residual) * scale
            relative_sigma: Fraction = snapshot.sigma / sample.sigma
            sigma: float = SCALED_SIGMA * LOCAL_SIGMA_RATIO / relative_sigma
            separation.add_range(self.anchor, length, sigma, index, False)
        separation.begin_search(0, 0)
        if not separation.is_done:
            separation.test_next_subset()
        return separation.is_bounded and (
            separation.level_m <= separation.sigma_m * LOCAL_LIMIT_SIGMAS
        )
