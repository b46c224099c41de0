"""A copy of one map and its ranges, so that a check can outlast the update that produced them."""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.estimators.network.links import get_max_links
from firmware_model.estimators.network.network import Network
from firmware_model.estimators.network.node import MAX_COAST_ROUNDS
from firmware_model.estimators.network.units import (
    Fraction,
    Length,
    Point,
    SiteScale,
    create_zero_point,
)
from firmware_model.lang import Frac, Size, Vec, copy, hypot, norm, ratio
from firmware_model.outputs import Status
from firmware_model.site import Site

AGE_STEPS_PER_ROUND = 1024
MAX_SAMPLED_LINKS = 16  # per node; any selection gives a valid level
OUTLIER_SIGMAS = 4.0
UNDECLARED_SIGMA_M = 0.1  # real links have lasting biases, which a small map's residuals hide
MAX_SIGMA = 2.0**-4
MAX_SIGMA_RATIO = 16.0  # a noisier link is ignored
MAX_DRIFT = 0.25
ASSUMED_SPEED_MPS = 1.0
MANOEUVRE_FRACTION = 0.5  # of a node's speed
AGE_INFLATION = 0.25  # of a range one round old, as a fraction of its nodes' drifts
MIN_DISTANCE = 2.0**-16

type Direction = Annotated[Vec, Size(3), Frac(28)]


@dataclass
class SnapshotLink:
    peer_address: int = 0
    range_mm: int = 0
    age_steps: int = 0


@dataclass
class SnapshotNode:
    links: list[SnapshotLink]
    link_count: int = 0
    is_captured: bool = False
    is_anchor: bool = False
    status: Status = Status.OK
    position: Point = field(default_factory=create_zero_point)
    velocity: Point = field(default_factory=create_zero_point)
    previous_position: Point = field(default_factory=create_zero_point)
    has_previous_position: bool = False
    bias: Length = 0.0
    drift: Length = 0.0  # the motion per round that `velocity` may miss


@dataclass
class SampledLink:
    """A link, linearized at the snapshot's positions."""

    peer_address: int = 0
    direction: Direction = field(default_factory=create_zero_point)  # from the peer
    distance: Length = 0.0
    residual: Length = 0.0
    sigma: Length = 0.0
    age_rounds: Length = 0.0
    weight: Fraction = 0.0  # the sample's weights sum to 1


@dataclass
class MapSnapshot:
    scale: SiteScale
    nodes: list[SnapshotNode]  # by address
    min_sigma: Length
    unknown_drift: Length  # of a node with no earlier position
    samples: Annotated[list[SampledLink], Size(MAX_SAMPLED_LINKS)]
    sigma: Length = 0.0  # of a new range
    offset: Length = 0.0  # common to all ranges
    sample_count: int = 0
    long_count: int = 0  # outliers, which are not in `samples`
    short_count: int = 0
    gap: Point = field(default_factory=create_zero_point)

    def capture_node(self, network: Network, address: int) -> None:
        """Copy the node at `address`, after its export. This costs no FLOPs."""
        source, row, output = (
            network.nodes[address],
            network.rows[address],
            network.outputs[address],
        )
        node, node_rigidity = self.nodes[address], network.rigidity.nodes[address]
        node.is_captured = node_rigidity.status != Status.DISCONNECTED
        node.is_anchor, node.status = node_rigidity.is_anchor, output.estimate.status
        node.bias, node.link_count = source.bias, row.snapshot_count
        copy(node.position, 0, source.smoothed, 0, 3)
        copy(node.velocity, 0, source.velocity, 0, 3)
        copy(node.previous_position, 0, output.previous_position, 0, 3)
        node.has_previous_position = output.has_previous_position
        round_us = self.scale.round_us
        for link_index in range(node.link_count):
            link, target = row.links[link_index], node.links[link_index]
            age_us = min(network.map_us - link.time_us, MAX_COAST_ROUNDS * round_us)
            age_us = max(age_us, -MAX_COAST_ROUNDS * round_us)
            target.peer_address, target.range_mm = link.peer_address, link.range_mm
            target.age_steps = int(age_us * AGE_STEPS_PER_ROUND // round_us)

    def compute_drift(self, address: int) -> None:
        node, gap = self.nodes[address], self.gap
        for axis in range(3):
            gap[axis] = node.position[axis] - node.previous_position[axis] - node.velocity[axis]
        speed: Length = norm(node.velocity)
        drift: Length = 0.0
        if node.has_previous_position and not node.is_anchor:
            drift = norm(gap)
        node.drift = min(drift + speed * MANOEUVRE_FRACTION, MAX_DRIFT)

    def clear_samples(self) -> None:
        self.sample_count, self.long_count, self.short_count = 0, 0, 0

    def sample_link(self, node: SnapshotNode, link: SnapshotLink) -> None:
        """Append `link` to `samples`, unless it is an outlier or too noisy."""
        peer, sample, gap = self.nodes[link.peer_address], self.samples[self.sample_count], self.gap
        age_rounds: Length = ratio(link.age_steps, AGE_STEPS_PER_ROUND)
        for axis in range(self.scale.dimensions):
            motion: Length = (node.velocity[axis] - peer.velocity[axis]) * age_rounds
            gap[axis] = node.position[axis] - peer.position[axis] - motion
        distance: Length = hypot(gap[0], gap[1], gap[2])
        length: Length = ratio(link.range_mm, self.scale.unit_mm)
        sample.residual, sample.age_rounds = length - self.offset - distance, abs(age_rounds)
        inflation: Length = (node.drift + peer.drift) * sample.age_rounds
        sample.sigma = self.sigma + abs(node.bias + peer.bias) + inflation * AGE_INFLATION
        max_sigma: Length = self.sigma * MAX_SIGMA_RATIO
        if sample.sigma > min(max_sigma, MAX_SIGMA) or distance < MIN_DISTANCE:
            return
        max_residual: Length = sample.sigma * OUTLIER_SIGMAS
        if abs(sample.residual) > max_residual:
            self.long_count += int(sample.residual > 0.0)
            self.short_count += int(sample.residual < 0.0)
            return
        for axis in range(self.scale.dimensions):
            sample.direction[axis] = gap[axis] / distance
        sample.peer_address, sample.distance = link.peer_address, distance
        self.sample_count += 1

    def normalize_weights(self) -> None:
        total: Length = 0.0
        for index in range(self.sample_count):
            sample = self.samples[index]
            sample.weight = self.sigma / sample.sigma
            sample.weight *= sample.weight
            total += sample.weight
        for index in range(self.sample_count):
            self.samples[index].weight /= total


def create_snapshot(site: Site, scale: SiteScale) -> MapSnapshot:
    sigma_m = UNDECLARED_SIGMA_M if site.range_sigma_m is None else site.range_sigma_m
    return MapSnapshot(
        scale=scale,
        nodes=[SnapshotNode([SnapshotLink()] * get_max_links(site)) for _ in site.roles],
        min_sigma=max(scale.to_units(max(sigma_m, 0.001)), 2.0**-18),
        unknown_drift=scale.to_units(ASSUMED_SPEED_MPS * site.round_s),
        samples=[SampledLink() for _ in range(MAX_SAMPLED_LINKS)],
    )
