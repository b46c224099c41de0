"""Bounds a node's error, relative to the root's neighbourhood, from its links and messages alone.

A node is verified if the verified neighbours that precede it, in order from the root, admit no
other position. That excludes mirrored nodes and sections. Its protection level is then a local
term, for its error relative to its neighbours, plus a global term, for theirs relative to the root.
The multipliers are empirical: they also cover motion between ranges and incomplete convergence.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.network.distributed.bend_control import FIRST_CUT_HOPS
from firmware_model.estimators.network.distributed.bootstrap import ABSOLUTE_ORIGIN
from firmware_model.estimators.network.distributed.fields import MAX_MAGNITUDE
from firmware_model.estimators.network.distributed.messages import (
    MAX_HOPS,
    QUANTA_PER_UNIT,
    LayerState,
    PeerMessage,
)
from firmware_model.estimators.network.distributed.neighbour_table import NeighbourTable
from firmware_model.estimators.network.distributed.site_shape import is_large_map
from firmware_model.estimators.network.eigen import EigenSolver, set_identity
from firmware_model.estimators.network.fit import NodeFit
from firmware_model.estimators.network.node import NodeState
from firmware_model.estimators.network.noise import NoiseModel
from firmware_model.estimators.network.units import (
    Accumulator,
    Fraction,
    Length,
    Point,
    SiteScale,
    create_zero_point,
)
from firmware_model.lang import Long, hypot, ratio, scaled, sqrt
from firmware_model.outputs import UNKNOWN
from firmware_model.site import Site

LOCAL_SIGMAS = 6.0
GLOBAL_SIGMAS = 2
LARGE_MAP_GLOBAL_SIGMAS = 4  # the correction of a large map lags behind its bend
ANCHOR_SIGMAS = 4
INNOVATION_FRACTION = 0.5  # of the last innovation, per round of the ranges' age
MIN_LAG_ROUNDS = 0.3
OUTLIER_FLOORS = 10.0  # a residual is an outlier above this many configured sigmas,
OUTLIER_LEVELS = 4.0  # and this many learned ones
MAX_MIRROR_DILUTION = 4.0
MAX_MIRROR_SIGMA_FRACTION = 0.0625  # of the mean range
CONFLICT_LINK_RATIO = 5  # a conflict is outliers on at least one link in this many
BOUNDED_PERCENT = 80  # of the alert limit: the margin that makes the frame stable
MIN_LINK_FRACTION = 0.5  # of the mean range; shorter links are weighted as if this long
MIN_EIGENVALUE = 2.0**-14
MAX_SIGMA = 0.125


@dataclass
class ProtectionMonitor:
    scale: SiteScale
    peer_count: int  # other nodes that range
    global_sigmas: int
    alert_limit_um: Long
    anchor_margin_um: Long  # for the error of the anchors' declared positions
    level_um: Long = UNKNOWN
    has_conflict: bool = False  # it borders verified nodes, and many of its links are outliers
    is_degenerate: bool = False  # it is collinear or coplanar with all of its neighbours
    has_frame_support: bool = False  # it is the root, and enough neighbours are bounded
    is_within_limit: bool = False
    was_within_limit: bool = False  # in the previous round
    drift_error: Length = 0.0  # the frame's motion between neighbours' estimate times
    eigen: EigenSolver = field(default_factory=EigenSolver)
    row: Point = field(default_factory=create_zero_point)
    norm_row: Point = field(default_factory=create_zero_point)
    link_weight: Fraction = 1.0
    outlier_threshold: Length = 0.0
    residual_sigma: Length = 0.0
    outlier_count: int = 0
    support_count: int = 0  # consistent links to the neighbours that verify this node
    support_outlier_count: int = 0
    anchor_count: int = 0  # consistent links to anchors
    bounded_count: int = 0  # consistent links to neighbours whose level is within the limit

    def announce_frame(self, layer: LayerState) -> None:
        """Announce the root's result at the start of a fit, so that all nodes apply it together."""
        if layer.hops == 0:
            layer.has_frame = self.has_frame_support

    def clear_results(self, layer: LayerState) -> None:
        """Clear the results, which stay cleared if the budget does not cover `update_level`."""
        self.was_within_limit, self.is_within_limit = self.is_within_limit, False
        self.level_um, self.has_conflict = UNKNOWN, False
        layer.is_verified, layer.is_bounded = False, False
        self.has_frame_support = False

    def update_level(
        self,
        node: NodeState,
        fit: NodeFit,
        neighbours: NeighbourTable,
        noise: NoiseModel,
        message: PeerMessage,
        is_absolute: bool,
        is_sound: bool,
    ) -> None:
        """Set `level_um` and the flags of `message.layer`, from the last step of `fit`.

        `is_sound` is whether the estimate's status is `OK` apart from its level.
        """
        layer, dimensions = message.layer, self.scale.dimensions
        self.link_weight = ratio(1, max(fit.link_count, 1))
        floor_threshold: Length = noise.floor * OUTLIER_FLOORS
        level_threshold: Length = noise.level * OUTLIER_LEVELS
        self.outlier_threshold = min(max(floor_threshold, level_threshold), 1.0)
        local_dilution = self._compute_local_dilution(fit, neighbours, layer)
        self.is_degenerate = self.eigen.matrix[dimensions - 1][dimensions - 1] < MIN_EIGENVALUE
        if layer.hops == 0:
            # A few isolated positions would define no frame in which to bound an error.
            min_count = max(fit.link_count // 2 + 1, min(dimensions + 3, fit.link_count - 1))
            self.has_frame_support = self.bounded_count >= min_count
        sigma: Length = min(max(self.residual_sigma, noise.level), MAX_SIGMA)
        layer.is_verified = self._is_position_unique(fit, neighbours, noise, layer, sigma, True)
        self.has_conflict = (
            self.outlier_count >= 2
            and CONFLICT_LINK_RATIO * self.outlier_count >= fit.link_count
            and self.support_count + self.support_outlier_count >= 2
        )
        if self.has_conflict:
            layer.is_verified = False
            return
        # A node that only later nodes verify gets a level, but cannot verify others.
        if not (
            layer.is_verified
            or self._is_position_unique(fit, neighbours, noise, layer, sigma, False)
        ):
            return
        global_quanta = self._compute_global_quanta(message, is_absolute)
        unit_um = Long(self.scale.unit_mm) * 1000
        global_um = global_quanta * unit_um // QUANTA_PER_UNIT
        # Further from the root, the sigmas underestimate a bend that is being corrected.
        if global_quanta >= MAX_MAGNITUDE or global_um > self.alert_limit_um:
            return
        local_sigma: Length = sigma * local_dilution
        innovation: Length = hypot(node.innovation[0], node.innovation[1], node.innovation[2])
        lag_fraction: Fraction = (node.lag_rounds + MIN_LAG_ROUNDS) * INNOVATION_FRACTION
        local_level: Length = local_sigma * LOCAL_SIGMAS + innovation * lag_fraction
        level_um = scaled(local_level + fit.step_length + self.drift_error, unit_um) + global_um
        level_um += self.anchor_margin_um if is_absolute else 0
        self.is_within_limit = is_sound and 100 * level_um <= BOUNDED_PERCENT * self.alert_limit_um
        layer.is_bounded = self.is_within_limit and self.was_within_limit
        if is_absolute or layer.has_frame:
            self.level_um = level_um

    def _compute_global_quanta(self, message: PeerMessage, is_absolute: bool) -> Long:
        sigma = Long(message.layer.shift_sigma)
        if not is_absolute:
            return self.global_sigmas * sigma + abs(message.bend[0]) + abs(message.bend[1])
        if self.anchor_count > self.scale.dimensions:
            return Long(0)
        if message.anchor_hops >= MAX_HOPS:
            return Long(MAX_MAGNITUDE)
        anchor_error = Long(abs(message.anchor_error[0])) + abs(message.anchor_error[1])
        return self.global_sigmas * (sigma + message.anchor_shift_sigma + anchor_error)

    def _compute_local_dilution(
        self, fit: NodeFit, neighbours: NeighbourTable, layer: LayerState
    ) -> Accumulator:
        """Return the dilution from all consistent links, and set their statistics."""
        set_identity(self.eigen.matrix, 0.0)
        residual_norm: Length = 0.0
        self.outlier_count, self.anchor_count, self.bounded_count = 0, 0, 0
        for index in range(fit.link_count):
            entry = fit.residuals[index]
            if abs(entry.residual) > self.outlier_threshold:
                self.outlier_count += 1
                continue
            peer = neighbours.get_message(entry.link_index)
            self.anchor_count += int(_is_pinned(peer))
            self.bounded_count += int(
                peer.layer.is_bounded and peer.layer.root_address == layer.root_address
            )
            residual_norm = hypot(residual_norm, entry.residual)
            self.row[0] = entry.dx * entry.direction_scale
            self.row[1] = entry.dy * entry.direction_scale
            self.row[2] = entry.dz * entry.direction_scale
            self._add_outer_product(self.row, self.link_weight)
        inverse_redundancy: Fraction = ratio(
            1, max(fit.link_count - self.outlier_count - self.scale.dimensions, 1)
        )
        inverse_root: Fraction = sqrt(inverse_redundancy)
        self.residual_sigma = residual_norm * inverse_root
        return self._compute_dilution()

    def _is_position_unique(
        self,
        fit: NodeFit,
        neighbours: NeighbourTable,
        noise: NoiseModel,
        layer: LayerState,
        sigma: Length,
        is_ordered: bool,
    ) -> bool:
        """Return whether the supporting links, with noise `sigma`, exclude any other position.

        Squared ranges are linear in a shift and its squared norm. With that norm as a free
        unknown, which is eliminated here, the solution is unique.
        """
        set_identity(self.eigen.matrix, 0.0)
        min_distance: Length = noise.mean_range * MIN_LINK_FRACTION + MIN_EIGENVALUE
        norm_information: Fraction = 0.0
        self.support_count, self.support_outlier_count = 0, 0
        for axis in range(3):
            self.norm_row[axis] = 0.0
        for index in range(fit.link_count):
            entry = fit.residuals[index]
            peer = neighbours.get_message(entry.link_index)
            if not (_is_pinned(peer) or _is_support(peer.layer, layer, is_ordered)):
                continue
            if abs(entry.residual) > self.outlier_threshold:
                self.support_outlier_count += 1
                continue
            self.support_count += 1
            distance = max(entry.distance, min_distance)
            self.row[0], self.row[1] = entry.dx / distance, entry.dy / distance
            self.row[2] = entry.dz / distance
            self._add_outer_product(self.row, self.link_weight)
            coefficient: Fraction = min_distance / distance
            weighted_coefficient: Fraction = coefficient * self.link_weight
            norm_information += coefficient * weighted_coefficient
            for axis in range(self.scale.dimensions):
                self.norm_row[axis] += self.row[axis] * weighted_coefficient
        norm_scale: Fraction = sqrt(norm_information)
        for axis in range(self.scale.dimensions):
            self.norm_row[axis] /= norm_scale + MIN_EIGENVALUE
        self._add_outer_product(self.norm_row, -1.0)
        dilution = self._compute_dilution()
        mirror_sigma: Length = sigma * dilution
        max_sigma: Length = noise.mean_range * MAX_MIRROR_SIGMA_FRACTION
        # The mirror image of a whole network is congruent to it.
        is_simplex = self.support_count == self.peer_count <= self.scale.dimensions
        is_constrained = dilution < MAX_MIRROR_DILUTION and mirror_sigma < max_sigma
        is_consistent = 3 * self.support_outlier_count <= self.support_count
        return is_consistent and (is_constrained or is_simplex)

    def _add_outer_product(self, row: Point, weight: Fraction) -> None:
        for axis in range(self.scale.dimensions):
            weighted: Fraction = row[axis] * weight
            for column in range(self.scale.dimensions):
                self.eigen.matrix[axis][column] += weighted * row[column]

    def _compute_dilution(self) -> Accumulator:
        """Return the position's sigma on its weakest axis, per unit of range sigma."""
        self.eigen.diagonalize_matrix(self.scale.dimensions)
        last = self.scale.dimensions - 1
        eigenvalue_root: Fraction = sqrt(max(self.eigen.matrix[last][last], MIN_EIGENVALUE))
        weight_root: Fraction = sqrt(self.link_weight)
        return weight_root / eigenvalue_root


def _is_pinned(peer: PeerMessage) -> bool:
    return peer.is_anchor and peer.origin_node == ABSOLUTE_ORIGIN


def _is_support(other: LayerState, layer: LayerState, is_ordered: bool) -> bool:
    """Return whether `other` can verify `layer`. The root's layer verifies itself."""
    if other.root_address != layer.root_address:
        return False
    if layer.hops < FIRST_CUT_HOPS and other.hops < FIRST_CUT_HOPS:
        return True
    is_earlier = other.hops < layer.hops or (
        other.hops == layer.hops and other.upper_link_count > layer.upper_link_count
    )
    return other.is_verified and (is_earlier or not is_ordered)


def create_protection_monitor(site: Site, scale: SiteScale, node_count: int) -> ProtectionMonitor:
    return ProtectionMonitor(
        scale,
        node_count - 1,
        LARGE_MAP_GLOBAL_SIGMAS if is_large_map(site) else GLOBAL_SIGMAS,
        round(1e6 * site.alert_limit_m),
        round(1e6 * ANCHOR_SIGMAS * site.anchor_sigma_m),
    )
