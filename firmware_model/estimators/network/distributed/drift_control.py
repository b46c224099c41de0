"""Limits the map's global translation and rotation, which inter-node ranges cannot observe.

Without anchors, such motion is damped. With anchors, the few links to them constrain a large map
too weakly, so each anchor also broadcasts the map's local error to the nearest nodes.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.network.distributed.messages import (
    MAX_HOPS,
    QUANTA_PER_UNIT,
    QUANTUM,
    PeerMessage,
    QuantizedPoint,
    create_quantized_point,
)
from firmware_model.estimators.network.distributed.neighbour_table import NeighbourTable
from firmware_model.estimators.network.distributed.site_shape import estimate_diameter_hops
from firmware_model.estimators.network.node import MAX_SPEED, NodeState
from firmware_model.estimators.network.noise import NoiseModel
from firmware_model.estimators.network.units import Fraction, Length, Point, clamp_magnitude
from firmware_model.lang import Long, copy, ratio, scaled
from firmware_model.site import Site

DRIFT_DAMPING = 0.12
MAX_STIFF_DIAMETER_HOPS = 8.5  # damping deforms a wider map, so it is reduced
MAX_DAMPING_SIGMAS = 0.12
DEADBAND_SIGMAS = 1.0  # smaller errors are treated as noise
MAX_ANCHOR_ERROR = 0.05
PROPORTIONAL_GAIN = 0.25  # the fraction of the error corrected per round
PREVIOUS_ERROR_WEIGHT = 0.9  # below one, which gives integral action


@dataclass
class DriftController:
    damping: Fraction
    common_speed: Length = 0.0  # the L1 norm of the neighbourhood's mean velocity
    previous_error: QuantizedPoint = field(default_factory=create_quantized_point)

    def damp_drift(
        self,
        node: NodeState,
        neighbours: NeighbourTable,
        noise: NoiseModel,
        dimensions: int,
        decay: Fraction,
    ) -> None:
        """Damp the common velocity, by an amount below the noise, since real motion is damped
        too. A wide map also loses the fraction `decay` of it.
        """
        row = neighbours.row
        limit: Length = noise.level * MAX_DAMPING_SIGMAS
        self.common_speed = 0.0
        for axis in range(dimensions):
            total, count = scaled(node.velocity[axis], QUANTA_PER_UNIT), 1
            for link_index in range(row.prepared_count):
                if neighbours.nodes[row.terms[link_index].peer_index].is_placed:
                    total += neighbours.messages[row.terms[link_index].peer_index].velocity[axis]
                    count += 1
            mean_velocity: Length = ratio(total, Long(QUANTA_PER_UNIT) * count)
            node.velocity[axis] -= clamp_magnitude(mean_velocity * self.damping, limit)
            node.velocity[axis] -= mean_velocity * decay
            self.common_speed += abs(mean_velocity)
            if decay > 0.0 and node.track_length == 0:
                # A new track starts with the frame's local motion, or the map would twist.
                node.velocity[axis] = mean_velocity

    def measure_anchor_error(
        self,
        declared_position: Point,
        node: NodeState,
        noise: NoiseModel,
        local_message: PeerMessage,
        is_reliable: bool,
    ) -> None:
        """Measure the map's error at an anchor, after a fit has moved it to match its
        neighbours.
        """
        local_message.anchor_hops = 0 if is_reliable else MAX_HOPS
        local_message.anchor_shift_sigma = local_message.layer.shift_sigma
        deadband: Length = noise.level * DEADBAND_SIGMAS
        for axis in range(3):
            error = declared_position[axis] - node.position[axis]
            error = clamp_magnitude(error - clamp_magnitude(error, deadband), MAX_ANCHOR_ERROR)
            local_message.anchor_error[axis] = int(scaled(error, QUANTA_PER_UNIT))

    def relay_anchor_error(self, neighbours: NeighbourTable, local_message: PeerMessage) -> None:
        local_message.anchor_hops = MAX_HOPS
        for link_index in range(neighbours.row.prepared_count):
            index = neighbours.row.terms[link_index].peer_index
            peer_message = neighbours.messages[index]
            if (
                neighbours.nodes[index].is_placed
                and peer_message.anchor_hops + 1 < local_message.anchor_hops
            ):
                local_message.anchor_hops = peer_message.anchor_hops + 1
                local_message.anchor_shift_sigma = peer_message.anchor_shift_sigma
                copy(local_message.anchor_error, 0, peer_message.anchor_error, 0, 3)

    def apply_correction(
        self, node: NodeState, local_message: PeerMessage, dimensions: int
    ) -> None:
        """Correct the anchor error through the velocity, so that neighbours can predict it."""
        for axis in range(dimensions):
            error = local_message.anchor_error[axis] if local_message.anchor_hops < MAX_HOPS else 0
            correction: Length = error * (QUANTUM * PROPORTIONAL_GAIN)
            correction -= self.previous_error[axis] * (
                QUANTUM * PROPORTIONAL_GAIN * PREVIOUS_ERROR_WEIGHT
            )
            node.velocity[axis] = clamp_magnitude(node.velocity[axis] + correction, MAX_SPEED)
            self.previous_error[axis] = error


def create_drift_controller(site: Site) -> DriftController:
    return DriftController(
        DRIFT_DAMPING * min(MAX_STIFF_DIAMETER_HOPS / estimate_diameter_hops(site), 1.0) ** 3
    )
