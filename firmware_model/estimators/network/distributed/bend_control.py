"""Measures and corrects the map's global bend, which steps of single nodes barely reduce.

A cut is the set of links between two adjacent layers. Each node broadcasts the normal equations of
its links to the layer above. From those of its neighbours in the same layer, it solves for the
horizontal rigid motion that best fits the cut. These motions are accumulated outwards from the
root, so one pass moves everything beyond a cut as one body. Their sigmas are accumulated likewise,
for the protection level.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.network.distributed.fields import MAX_MAGNITUDE
from firmware_model.estimators.network.distributed.messages import (
    INFORMATION_STEPS,
    MAX_LAYER,
    QUANTA_PER_UNIT,
    QUANTUM,
    CutEquations,
    PeerMessage,
    QuantizedPoint,
    create_quantized_point,
)
from firmware_model.estimators.network.distributed.neighbour_table import NeighbourTable
from firmware_model.estimators.network.distributed.site_shape import (
    MAX_STIFF_HOPS,
    estimate_diameter_hops,
    is_corridor,
)
from firmware_model.estimators.network.fit import NodeFit
from firmware_model.estimators.network.node import MAX_SPEED, NodeState
from firmware_model.estimators.network.noise import NoiseModel
from firmware_model.estimators.network.units import (
    Accumulator,
    Fraction,
    Length,
    clamp_magnitude,
)
from firmware_model.lang import Long, ratio, scaled, sqrt
from firmware_model.site import Site

FIRST_CUT_HOPS = 2  # the root and its neighbours are one layer
MAX_RESIDUAL_DIVISOR = 20  # residuals are clipped at the mean range over this
MAX_CUT_LINKS = 16  # per node
MAX_ARM = 3.0  # mean ranges
SHIFT_REGULARIZATION = 0.5  # in links
ROTATION_REGULARIZATION = 0.05  # in links, at an arm of one mean range
MAX_ROTATION = 0.05
MAX_SHIFT = 0.03
MAX_CORRECTION_QUANTA = QUANTA_PER_UNIT >> 4
QUANTUM_BITS = 24
PROPORTIONAL_GAIN = 0.75
# In an open site, adjacent sectors would rotate apart, and tear the map far from the root.
OPEN_SITE_ROTATION_PERCENT = 30
PREVIOUS_ERROR_WEIGHT = 0.7  # below one, which gives integral action
FULL_GAIN_RATIO = 3.0  # the correction is full from a track gain of 1 over this
CORRIDOR_VELOCITY_DECAY = 0.05
FULL_DECAY_HOPS = 10.0
OPEN_SITE_DECAY_RATIO = 1.75
OPEN_SITE_MEAN_DECAY_RATIO = 0.5


@dataclass
class RigidBodyEquations:
    """Normal equations for a shift (x, y) and a rotation (r), with right-hand sides (e)."""

    weight: Fraction = 1.0  # of each node, which keeps the sums in range at any degree
    xx: Accumulator = 0.0
    xy: Accumulator = 0.0
    yy: Accumulator = 0.0
    xr: Accumulator = 0.0
    yr: Accumulator = 0.0
    rr: Accumulator = 0.0
    xe: Length = 0.0
    ye: Length = 0.0
    re: Length = 0.0

    def reset_sums(self, node_count: int) -> None:
        self.weight = ratio(8, max(node_count, 8))
        self.xx, self.xy, self.yy, self.xr, self.yr, self.rr = 0.0, 0.0, 0.0, 0.0, 0.0, 0.0
        self.xe, self.ye, self.re = 0.0, 0.0, 0.0

    def add_equations(
        self, cut: CutEquations, x: Fraction, y: Fraction, max_information: int, max_residual: Long
    ) -> None:
        """Add a node that moves by (`x`, `y`) per unit of rotation.

        Its weight and its residual are limited, in case it lies.
        """
        information = cut.xx + cut.yy
        if Long(cut.xy) * cut.xy > Long(cut.xx + 1) * (cut.yy + 1):
            return
        weight: Fraction = ratio(max_information, max(max(information, max_information), 1))
        weight *= self.weight
        max_rhs = max_residual * information // INFORMATION_STEPS
        scale: Fraction = weight * (1 / INFORMATION_STEPS)
        xx: Accumulator = cut.xx * scale
        xy: Accumulator = cut.xy * scale
        yy: Accumulator = cut.yy * scale
        xe: Length = int(max(-max_rhs, min(cut.xe, max_rhs))) * QUANTUM
        ye: Length = int(max(-max_rhs, min(cut.ye, max_rhs))) * QUANTUM
        xe *= weight
        ye *= weight
        xr: Accumulator = xx * x + xy * y
        yr: Accumulator = xy * x + yy * y
        self.xx += xx
        self.xy += xy
        self.yy += yy
        self.xr += xr
        self.yr += yr
        self.rr += xr * x + yr * y
        self.xe += xe
        self.ye += ye
        self.re += xe * x + ye * y


@dataclass
class TrimmedMean:
    """A mean without the lowest and highest of three or more values, in case a neighbour lies."""

    total: Long = 0
    lowest: Long = 0
    highest: Long = 0

    def reset_sum(self) -> None:
        self.total, self.lowest, self.highest = 0, 1 << 62, -(1 << 62)

    def add_value(self, value: Long) -> None:
        self.total += value
        self.lowest, self.highest = min(self.lowest, value), max(self.highest, value)

    def compute_mean(self, count: int) -> Long:
        if count < 3:
            return self.total // count
        return (self.total - self.lowest - self.highest) // (count - 2)


@dataclass
class BendController:
    rotation_percent: int  # of the layer above's rotation that this layer inherits
    # Per round. They damp the low-frequency modes that the velocity filter integrates.
    velocity_decay: Fraction
    mean_velocity_decay: Fraction  # of the neighbourhood's mean
    means: list[TrimmedMean] = field(default_factory=lambda: [TrimmedMean() for _ in range(3)])
    sums: RigidBodyEquations = field(default_factory=RigidBodyEquations)
    # The motion of this node's own cut, and its sigmas, in quanta.
    shift: QuantizedPoint = field(default_factory=create_quantized_point)
    rotation: int = 0
    shift_sigma: int = MAX_MAGNITUDE
    rotation_sigma: int = MAX_MAGNITUDE
    previous_error: QuantizedPoint = field(default_factory=create_quantized_point)

    def clear_motion(self) -> None:
        self.shift[0], self.shift[1], self.rotation = 0, 0, 0
        self.shift_sigma, self.rotation_sigma = MAX_MAGNITUDE, MAX_MAGNITUDE

    def sum_cut_equations(
        self, fit: NodeFit, neighbours: NeighbourTable, noise: NoiseModel, message: PeerMessage
    ) -> None:
        """Set `message.cut` from the last step's residuals on the links to the layer above."""
        zero: Accumulator = 0.0
        xx, xy, yy = zero, zero, zero
        xe: Length = 0.0
        ye: Length = 0.0
        max_residual: Length = noise.mean_range * (1 / MAX_RESIDUAL_DIVISOR)
        for index in range(fit.link_count):
            entry = fit.residuals[index]
            if neighbours.get_message(entry.link_index).layer.hops < message.layer.hops:
                x: Fraction = entry.dx * entry.direction_scale
                y: Fraction = entry.dy * entry.direction_scale
                residual: Length = clamp_magnitude(entry.residual, max_residual) * entry.weight
                xx += x * x
                xy += x * y
                yy += y * y
                xe += x * residual
                ye += y * residual
        cut = message.cut
        cut.hops = message.layer.hops
        cut.xx, cut.xy = int(scaled(xx, INFORMATION_STEPS)), int(scaled(xy, INFORMATION_STEPS))
        cut.yy = int(scaled(yy, INFORMATION_STEPS))
        cut.xe, cut.ye = int(scaled(xe, QUANTA_PER_UNIT)), int(scaled(ye, QUANTA_PER_UNIT))

    def solve_cut(
        self,
        node: NodeState,
        neighbours: NeighbourTable,
        noise: NoiseModel,
        message: PeerMessage,
    ) -> None:
        """Solve for the rigid motion about `node` of the nearby nodes in its layer."""
        hops = message.layer.hops
        mean_range: Length = max(noise.mean_range, 2.0**-12)
        max_offset: Length = mean_range * MAX_ARM
        sums = self.sums
        max_information = min(neighbours.placed_count, MAX_CUT_LINKS) * INFORMATION_STEPS
        max_residual = scaled(min(mean_range, 1.0), QUANTA_PER_UNIT) // MAX_RESIDUAL_DIVISOR
        sums.reset_sums(neighbours.placed_count + 1)
        if message.cut.hops == hops:
            sums.add_equations(message.cut, 0.0, 0.0, max_information, max_residual)
        for link_index in range(neighbours.row.prepared_count):
            index = neighbours.row.terms[link_index].peer_index
            peer, cut = neighbours.nodes[index], neighbours.messages[index].cut
            if peer.is_placed and cut.hops == hops:
                # The neighbour's displacement per unit of rotation.
                x: Fraction = (
                    clamp_magnitude(node.position[1] - peer.position[1], max_offset) / mean_range
                )
                y: Fraction = (
                    clamp_magnitude(peer.position[0] - node.position[0], max_offset) / mean_range
                )
                sums.add_equations(cut, x, y, max_information, max_residual)
        # Gaussian elimination, of x and then y.
        xx: Accumulator = sums.xx + sums.weight * SHIFT_REGULARIZATION
        y_factor: Accumulator = sums.xy / xx
        x_arm: Accumulator = sums.xr / xx
        min_pivot: Accumulator = sums.weight * SHIFT_REGULARIZATION
        yy: Accumulator = max(sums.yy - y_factor * sums.xy, 0.0) + min_pivot
        yr: Accumulator = sums.yr - y_factor * sums.xr
        ye: Length = sums.ye - y_factor * sums.xe
        y_arm: Accumulator = yr / yy
        rr: Accumulator = max(sums.rr - x_arm * sums.xr - y_arm * yr, 0.0)
        rr += sums.weight * ROTATION_REGULARIZATION
        re: Length = sums.re - x_arm * sums.xe - y_arm * ye
        arc: Length = clamp_magnitude(re / rr, mean_range * MAX_ROTATION)
        shift_y: Length = clamp_magnitude(ye / yy - y_arm * arc, MAX_SHIFT)
        shift_x: Length = sums.xe / xx - y_factor * shift_y - x_arm * arc
        # A static map bends slowly, so a full correction would only add the noise of one round.
        gain: Fraction = min(node.gain * FULL_GAIN_RATIO, 1.0)
        gain *= gain
        gain_quanta = scaled(gain, QUANTA_PER_UNIT)
        self.shift[0] = int(scaled(clamp_magnitude(shift_x, MAX_SHIFT), gain_quanta))
        self.shift[1] = int(scaled(shift_y, gain_quanta))
        rotation: Fraction = arc / mean_range
        self.rotation = int(scaled(rotation, gain_quanta))
        sigma_fraction: Fraction = gain * 0.4 + 0.6  # a static map averages several rounds
        sigma: Length = noise.level * sigma_fraction
        arc_variance: Accumulator = sums.weight / rr
        arc_sigma: Length = min(sigma, mean_range * 0.0625) * sqrt(arc_variance)
        rotation = arc_sigma / mean_range
        self.rotation_sigma = int(scaled(rotation, QUANTA_PER_UNIT))
        shift_variance: Accumulator = sums.weight / xx + sums.weight / yy
        shift_sigma: Length = min(sigma, 1.0) * sqrt(shift_variance)
        self.shift_sigma = int(scaled(shift_sigma + arc_sigma, QUANTA_PER_UNIT))

    def accumulate_motion(
        self, neighbours: NeighbourTable, message: PeerMessage, unit_mm: int
    ) -> None:
        """Add this cut's motion to the mean of the layer above. Integer arithmetic only."""
        layer, row = message.layer, neighbours.row
        zero = Long(0)
        shift_sigma, rotation_sigma, count = zero, zero, 0
        for mean in self.means:
            mean.reset_sum()
        for link_index in range(row.prepared_count):
            index = row.terms[link_index].peer_index
            peer = neighbours.messages[index]
            if (
                peer.layer.hops < layer.hops
                and peer.layer.root_address == layer.root_address
                and neighbours.nodes[index].is_placed
            ):
                count += 1
                dx = Long(message.position[0]) - peer.position[0]
                dy = Long(message.position[1]) - peer.position[1]
                self.means[0].add_value(peer.bend[0] - (peer.bend[2] * dy >> QUANTUM_BITS))
                self.means[1].add_value(peer.bend[1] + (peer.bend[2] * dx >> QUANTUM_BITS))
                self.means[2].add_value(Long(peer.bend[2]))
                rotation_sigma += peer.layer.rotation_sigma
                shift_sigma += (
                    peer.layer.shift_sigma
                    + Long(peer.layer.rotation_sigma) * row.links[link_index].range_mm // unit_mm
                )
        layer.upper_link_count = min(count, MAX_LAYER)
        if layer.hops < FIRST_CUT_HOPS or count == 0:
            message.bend[0], message.bend[1], message.bend[2] = 0, 0, 0
            layer.shift_sigma = 0 if layer.hops < FIRST_CUT_HOPS else MAX_MAGNITUDE
            layer.rotation_sigma = layer.shift_sigma
            return
        message.bend[0] = _clamp_correction(self.means[0].compute_mean(count) + self.shift[0])
        message.bend[1] = _clamp_correction(self.means[1].compute_mean(count) + self.shift[1])
        upper_rotation = self.means[2].compute_mean(count) * self.rotation_percent // 100
        message.bend[2] = _clamp_correction(upper_rotation + self.rotation)
        layer.shift_sigma = int(min(shift_sigma // count + self.shift_sigma, MAX_MAGNITUDE))
        layer.rotation_sigma = int(
            min(rotation_sigma // count + self.rotation_sigma, MAX_MAGNITUDE)
        )

    def apply_correction(self, node: NodeState, message: PeerMessage) -> None:
        """Correct the bend through the velocity, so that neighbours can predict the correction."""
        for axis in range(2):
            correction: Length = message.bend[axis] * QUANTUM
            previous: Length = self.previous_error[axis] * QUANTUM
            correction -= previous * PREVIOUS_ERROR_WEIGHT
            velocity: Length = (
                node.velocity[axis] * (1.0 - self.velocity_decay) + correction * PROPORTIONAL_GAIN
            )
            node.velocity[axis] = clamp_magnitude(velocity, MAX_SPEED)
            self.previous_error[axis] = message.bend[axis]


def _clamp_correction(quanta: Long) -> int:
    return int(max(-MAX_CORRECTION_QUANTA, min(quanta, MAX_CORRECTION_QUANTA)))


def create_bend_controller(site: Site) -> BendController:
    excess_hops = max(estimate_diameter_hops(site) - MAX_STIFF_HOPS, 0.0)
    decay = CORRIDOR_VELOCITY_DECAY * min(excess_hops / (FULL_DECAY_HOPS - MAX_STIFF_HOPS), 1.0)
    if is_corridor(site):
        return BendController(100, decay, decay)
    return BendController(
        OPEN_SITE_ROTATION_PERCENT,
        OPEN_SITE_DECAY_RATIO * decay,
        OPEN_SITE_MEAN_DECAY_RATIO * decay,
    )
