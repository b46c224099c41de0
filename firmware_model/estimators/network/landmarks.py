"""An initial map, using shortest paths to a few landmarks as approximate distances.

Each axis joins two landmarks that are far apart in the residual space of the earlier axes (FastMap:
Faloutsos and Lin, 1995). This takes a few FLOPs per node, and no eigenvectors.
"""

from dataclasses import dataclass

from firmware_model.estimators.network.network import Network
from firmware_model.estimators.network.units import EPSILON, MAX_COORDINATE, Length, clamp_magnitude
from firmware_model.lang import Ints, Long, ratio, sqrt
from firmware_model.port import RingIndices

UNREACHED = (1 << 31) - 1
MAX_PATH_LENGTH = 8  # units


@dataclass
class LandmarkEmbedding:
    paths_mm: Ints  # by address, from the current landmark
    is_queued: list[bool]
    queue: Ints
    queue_indices: RingIndices
    source: int = 0
    farthest_address: int = 0
    farthest_distance: Length = 0.0
    baseline: Length = 0.0  # between the two landmarks of this axis
    # Each axis takes three passes: one to find its first landmark, then one from each landmark.
    pass_count: int = 0

    def start_embedding(self, source: int, is_landmark: bool) -> None:
        """Start at the node farthest from `source`, or at `source` itself if `is_landmark`."""
        self.pass_count = int(is_landmark)
        self._start_paths(source)

    def extend_paths(self, network: Network) -> bool:
        """Relax the edges of one queued node. Return False when all shortest paths are found."""
        address = self.queue[self.queue_indices.pop()]
        self.is_queued[address] = False
        row = network.rows[address]
        for link_index in range(row.snapshot_count):
            link = row.links[link_index]
            path_mm = Long(self.paths_mm[address]) + link.range_mm
            if path_mm < self.paths_mm[link.peer_address]:
                self.paths_mm[link.peer_address] = int(path_mm)
                self._enqueue_node(link.peer_address)
        return self.queue_indices.count > 0

    def project_node(self, network: Network, address: int) -> None:
        node = network.nodes[address]
        node.is_placed = self.paths_mm[address] != UNREACHED
        if not node.is_placed:
            return
        axis, phase = self.pass_count // 3, self.pass_count % 3
        distance = self._compute_residual_distance(network, address, axis)
        if phase == 2:
            first_distance = node.position[axis]
            cosine: Length = (
                clamp_magnitude(first_distance - distance, self.baseline) / self.baseline
            )
            projection: Length = cosine * (first_distance + distance)
            node.position[axis] = clamp_magnitude(projection * 0.5, MAX_COORDINATE)
            return
        node.position[axis] = distance
        if distance >= self.farthest_distance:
            self.farthest_address, self.farthest_distance = address, distance

    def advance_pass(self, dimensions: int) -> bool:
        """Start the next pass, and return False when all axes are complete.

        The last landmark's paths are reused for the first pass of the next axis.
        """
        self.pass_count += 1
        self.baseline = max(self.farthest_distance, EPSILON)
        self.farthest_distance = 0.0
        if self.pass_count % 3 != 0:
            self._start_paths(self.farthest_address)
        return self.pass_count < 3 * dimensions

    def _compute_residual_distance(self, network: Network, address: int, axis_count: int) -> Length:
        """Return a node's distance from the landmark, orthogonal to the first `axis_count` axes."""
        unit_mm = network.scale.unit_mm
        path: Length = ratio(min(self.paths_mm[address], Long(MAX_PATH_LENGTH) * unit_mm), unit_mm)
        path += EPSILON
        residual_fraction: Length = 1.0
        position, landmark = network.nodes[address].position, network.nodes[self.source].position
        for axis in range(axis_count):
            cosine: Length = clamp_magnitude(position[axis] - landmark[axis], path) / path
            residual_fraction -= cosine * cosine
        residual_fraction = sqrt(max(residual_fraction, 0.0))
        return residual_fraction * path

    def _start_paths(self, source: int) -> None:
        for address in range(len(self.paths_mm)):
            self.paths_mm[address] = UNREACHED
        self.source = source
        self.paths_mm[source] = 0
        self._enqueue_node(source)

    def _enqueue_node(self, address: int) -> None:
        if not self.is_queued[address]:
            self.is_queued[address] = True
            self.queue[self.queue_indices.push()] = address


def create_landmark_embedding(node_count: int) -> LandmarkEmbedding:
    return LandmarkEmbedding(
        [0] * node_count, [False] * node_count, [0] * node_count, RingIndices(node_count)
    )
