"""One node of the distributed tracker: message handling, placement and fitting."""

from dataclasses import dataclass, field

from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.estimators.network.anchors import DeclaredPose
from firmware_model.estimators.network.attacker_detection import update_attack_probability
from firmware_model.estimators.network.distributed.anchor_alignment import AnchorAlignment
from firmware_model.estimators.network.distributed.bend_control import (
    FIRST_CUT_HOPS,
    BendController,
)
from firmware_model.estimators.network.distributed.bootstrap import (
    ABSOLUTE_ORIGIN,
    ESTABLISHED_PRIORITY,
    MAX_DEGREE,
    MAX_PRIORITY,
    Bootstrap,
    has_higher_priority,
)
from firmware_model.estimators.network.distributed.drift_control import DriftController
from firmware_model.estimators.network.distributed.exclusion import ExclusionVote
from firmware_model.estimators.network.distributed.fields import read_int8
from firmware_model.estimators.network.distributed.layers import RootElection
from firmware_model.estimators.network.distributed.messages import (
    AGE_STEPS,
    NO_ADDRESS,
    QUANTA_PER_UNIT,
    QUANTUM,
    MessageHeader,
    PeerMessage,
    PlacementState,
)
from firmware_model.estimators.network.distributed.neighbour_table import (
    NeighbourTable,
    encode_state,
)
from firmware_model.estimators.network.distributed.partition_detection import PartitionDetector
from firmware_model.estimators.network.distributed.peer_fit import PeerFit
from firmware_model.estimators.network.distributed.protection import ProtectionMonitor
from firmware_model.estimators.network.distributed.range_sharing import RangeSharing
from firmware_model.estimators.network.distributed.repair import WITHDRAWN_SCORE, SectionRepair
from firmware_model.estimators.network.node import NodeState, compute_elapsed_rounds
from firmware_model.estimators.network.noise import INCONSISTENT_SIGMAS, NoiseModel
from firmware_model.estimators.network.terms import prepare_terms
from firmware_model.estimators.network.units import (
    Accumulator,
    Fraction,
    Length,
    Point,
    SiteScale,
    create_zero_point,
)
from firmware_model.lang import Long, copy, ratio, scaled, sqrt
from firmware_model.outputs import Status
from firmware_model.port import Message

WARM_UP_ROUNDS = 3
RATE_TIMEOUT_ROUNDS = 4  # the longest wait for range rates
UNCONVERGED_STEP_SIGMAS = 2.0
MESSAGE_TIMEOUT_HALF_ROUNDS = 3  # a neighbour that has left would hold this node in place
MAX_MESSAGE_AGE_ROUNDS = 6
MAX_EDGE_OFFSET_QUANTA = 3 * QUANTA_PER_UNIT // 10  # to the neighbours' centroid, per mean range
TRANSITION_ITERATIONS = 16  # for correspondences to reach nodes whose neighbours have aligned


@dataclass
class Peer:
    scale: SiteScale
    neighbours: NeighbourTable
    noise: NoiseModel
    fit: PeerFit
    bootstrap: Bootstrap
    partition_detector: PartitionDetector
    drift_controller: DriftController
    anchor_alignment: AnchorAlignment
    declared_pose: DeclaredPose  # used if it is an anchor
    local_message: PeerMessage
    anchor_geometry_status: Status
    is_corridor: bool
    root_election: RootElection
    protection: ProtectionMonitor
    range_sharing: RangeSharing
    bend_controller: BendController

    is_cut_unsent: bool = False
    repair: SectionRepair = field(default_factory=SectionRepair)
    exclusion_vote: ExclusionVote = field(default_factory=ExclusionVote)
    uses_rates: bool = False  # this fit extrapolates ranges by their rates, not by velocities
    address: int = NO_ADDRESS
    node: NodeState = field(default_factory=NodeState)
    local_header: MessageHeader = field(default_factory=MessageHeader)
    received_header: MessageHeader = field(default_factory=MessageHeader)
    declared_position: Point = field(default_factory=create_zero_point)
    declared_velocity: Point = field(default_factory=create_zero_point)
    map_us: Long = NEVER_US
    filtered_us: Long = NEVER_US
    linked_rounds: int = 0
    placed_rounds: int = 0
    transition_iterations: int = 0
    attack_probability_ppm: int = NO_INDEX

    def handle_message(self, message: Message) -> None:
        row, received_header, local_header = (
            self.neighbours.row,
            self.received_header,
            self.local_header,
        )
        link_index = row.find_link(message.sender)
        if link_index == NO_INDEX:
            return
        row.last_index = link_index
        peer_message = self.neighbours.messages[row.terms[link_index].peer_index]
        received_header.read_from(message.data)
        end_offset = peer_message.read_from(
            message.data, self.scale.dimensions, received_header.origin_node == ABSOLUTE_ORIGIN
        )
        peer_message.origin_node, peer_message.is_new = received_header.origin_node, True
        peer_message.time_us = message.time_us
        if peer_message.placement_state != PlacementState.UNPLACED:
            peer_message.time_us -= peer_message.age * self.scale.round_us // AGE_STEPS
        if end_offset > message.length:
            peer_message.origin_node = NO_ADDRESS
            return
        self.partition_detector.merge_header(local_header, received_header)
        self._update_map_election()
        if end_offset < message.length and read_int8(message.data, end_offset) < 0:
            self.range_sharing.read_range(
                message, end_offset, self.address, self.neighbours, link_index
            )
        else:
            self.anchor_alignment.handle_message(message, end_offset)

    def _update_map_election(self) -> None:
        received_header, local_header = self.received_header, self.local_header
        if (
            received_header.priority <= 0
            or received_header.period_index != local_header.period_index
        ):
            return
        if received_header.is_partitioned != local_header.is_partitioned:
            # A partitioned component has drifted, so its nodes must be placed again.
            if local_header.is_partitioned and received_header.priority > ESTABLISHED_PRIORITY:
                local_header.is_partitioned = False
                self._adopt_map(received_header.origin_node, received_header.priority)
            if local_header.priority > ESTABLISHED_PRIORITY:
                return
        if received_header.origin_node == local_header.origin_node:
            local_header.priority = max(local_header.priority, received_header.priority)
        elif (
            received_header.origin_node == ABSOLUTE_ORIGIN
            and self.node.is_placed
            and self.anchor_alignment.count > 0
        ):
            self.transition_iterations = max(self.transition_iterations, 1)
        elif has_higher_priority(received_header, local_header):
            self._adopt_map(received_header.origin_node, received_header.priority)

    def _adopt_map(self, origin_node: int, priority: int) -> None:
        self.local_header.origin_node, self.local_header.priority = origin_node, priority
        self.bootstrap.reset_placement(self.node, self.local_message)
        self.anchor_alignment.clear_correspondences(origin_node)
        self.placed_rounds, self.transition_iterations = 0, 0

    def is_absolute(self) -> bool:
        return self.local_header.origin_node == ABSOLUTE_ORIGIN and self.local_header.priority > 0

    def end_round(self) -> None:
        self.partition_detector.end_round(self.local_header, self.node.is_placed)
        self.anchor_alignment.end_round()
        self.linked_rounds = self.linked_rounds + 1 if self.neighbours.row.count > 0 else 0
        self.placed_rounds = self.placed_rounds + 1 if self.node.is_placed else 0
        if (
            self.placed_rounds > self.partition_detector.period_rounds
            and self.partition_detector.is_in_majority
        ):
            priority = ESTABLISHED_PRIORITY + min(self.neighbours.row.count, MAX_DEGREE)
            self.local_header.priority = max(self.local_header.priority, priority)

    def start_fit(self, map_us: Long, link_count: int) -> None:
        """Start a fit for time `map_us`, using `link_count` links."""
        neighbours, node, noise, scale = self.neighbours, self.node, self.noise, self.scale
        self.map_us = map_us
        if node.is_tracked:
            elapsed_rounds: Accumulator = compute_elapsed_rounds(self.filtered_us, map_us, scale)
            node.predict_position(elapsed_rounds, noise.level, scale.dimensions)
        if self.local_message.is_anchor:
            self.declared_pose.extrapolate_pose(
                map_us, scale, self.declared_position, self.declared_velocity
            )
        neighbours.row.snapshot_count = neighbours.row.prepared_count = link_count
        self.select_references()
        self.fit.reset_history(neighbours)
        self.exclusion_vote.count_votes(neighbours)
        neighbours.decode_messages(map_us, scale, True)
        noise.mean_range = prepare_terms(
            node, neighbours.row, neighbours.nodes, map_us, scale, noise
        )
        is_warming_up = not node.is_tracked or node.track_length < WARM_UP_ROUNDS
        is_moving = neighbours.rates.indicates_motion(neighbours.row, noise, scale)
        # Until its velocity converges, a node would detect its own motion as an attack.
        self.fit.estimates_bias = not is_moving or self.placed_rounds > WARM_UP_ROUNDS + 1
        # At the edge of a group, a bias is confounded with a shift, and could hide a split.
        offset = self.local_message.centroid_offset
        max_offset = scaled(noise.mean_range, MAX_EDGE_OFFSET_QUANTA)
        if self.is_corridor and abs(offset[0]) + abs(offset[1]) > max_offset:
            self.fit.estimates_bias = False
        self.bend_controller.clear_motion()
        self.protection.announce_frame(self.local_message.layer)
        self.uses_rates = is_warming_up and is_moving
        if self.uses_rates:
            neighbours.rates.extrapolate_terms(neighbours.row, map_us, scale)
            node.lag_rounds = 0.0
        neighbours.clear_updates()

    def refresh_terms(self) -> None:
        """Include the ranges that have arrived since the fit started."""
        neighbours = self.neighbours
        if self.uses_rates:
            neighbours.rates.extrapolate_terms(neighbours.row, self.map_us, self.scale)
        else:
            neighbours.decode_messages(self.map_us, self.scale, False)
            neighbours.refresh_terms(self.node, self.map_us, self.scale)
            self.node.lag_rounds = neighbours.compute_lag_rounds(self.map_us, self.scale)
        neighbours.clear_updates()

    def select_references(self) -> None:
        cutoff_us = self.map_us - MESSAGE_TIMEOUT_HALF_ROUNDS * self.scale.round_us // 2
        self.neighbours.select_references(
            self.address, self.local_header.origin_node, cutoff_us, self.scale.dimensions
        )

    def start_iteration(self) -> None:
        """Make the iteration's state transitions, which cost no FLOPs."""
        neighbours, node, local_message = self.neighbours, self.node, self.local_message
        if self.transition_iterations > 0:
            self.transition_iterations += 1
        has_anchors = len(self.anchor_alignment.correspondences) > 0
        has_enough_anchors = has_anchors and neighbours.anchor_count > self.scale.dimensions
        if self.is_absolute() and self.transition_iterations > TRANSITION_ITERATIONS:
            self.anchor_alignment.clear_correspondences(ABSOLUTE_ORIGIN)
            self.transition_iterations = 0
        elif not self.is_absolute() and (
            has_enough_anchors or self.transition_iterations > TRANSITION_ITERATIONS
        ):
            self._adopt_map(ABSOLUTE_ORIGIN, MAX_PRIORITY)
        if node.is_placed and neighbours.row.count == 0:
            self.bootstrap.reset_placement(node, local_message)
        if self._is_pinned():
            self._pin_to_declared()
        elif node.is_placed and self.repair.should_withdraw(
            neighbours, local_message.layer, self.placed_rounds
        ):
            self.bootstrap.reset_placement(node, local_message)
            self.repair.start_hold()
            self.placed_rounds = 0
        self.select_references()
        if self.repair.hold_iterations > 0:
            self.repair.hold_iterations -= 1
            local_message.score = WITHDRAWN_SCORE if self.repair.hold_iterations > 0 else 0
            return
        if not node.is_placed and neighbours.placed_count == 0 and self._are_links_ready():
            self.bootstrap.run_election(
                self.address, self.local_header, node, local_message, neighbours.row.prepared_count
            )
            if self.anchor_alignment.origin_node != self.local_header.origin_node:
                self.anchor_alignment.clear_correspondences(self.local_header.origin_node)

    def _pin_to_declared(self) -> None:
        copy(self.node.position, 0, self.declared_position, 0, 3)
        self.node.is_placed, self.node.has_prediction, self.node.position_sigma = True, False, 0.0
        self.local_message.placement_state, self.local_message.generation = (
            PlacementState.CONFIRMED,
            self.scale.dimensions,
        )

    def _are_links_ready(self) -> bool:
        has_timed_out = self.linked_rounds >= RATE_TIMEOUT_ROUNDS
        return has_timed_out or self.neighbours.rates.are_known(self.neighbours.row)

    def needs_placement(self) -> bool:
        neighbours, dimensions = self.neighbours, self.scale.dimensions
        if not self.node.is_placed:
            return (
                neighbours.placed_count > 0
                and self._are_links_ready()
                and self.repair.hold_iterations == 0
            )
        can_confirm = (
            self.local_message.placement_state == PlacementState.TENTATIVE
            and neighbours.confirmed_count > dimensions
        )
        lacks_redundancy = (
            neighbours.placed_count == dimensions
            and self.partition_detector.node_count > 2 * (dimensions + 1)
        )
        may_be_flipped = lacks_redundancy or (
            self.node.has_poor_fit and neighbours.placed_count > dimensions
        )
        return can_confirm or (may_be_flipped and not self._is_pinned())

    def place_node(self) -> None:
        neighbours = self.neighbours
        neighbours.decode_messages(self.map_us, self.scale, False)
        for axis in range(self.scale.dimensions):
            self.bootstrap.placement.density_centre[axis] = (
                neighbours.compute_centroid_quanta(axis, True) * QUANTUM
            )
        if self.local_message.placement_state == PlacementState.CONFIRMED:
            self.node.has_poor_fit = False
            self.bootstrap.placement.place_node(
                self.node, neighbours.row, neighbours.nodes, self.noise
            )
        else:
            self.bootstrap.try_placement(self.node, self.local_message, neighbours, self.noise)

    def align_to_anchors(self) -> None:
        if self.anchor_alignment.solve_alignment():
            self.anchor_alignment.procrustes.transform_point(self.node.position)
            self.node.is_tracked, self.node.has_prediction = False, False
            for axis in range(3):
                self.node.velocity[axis] = 0.0
            self.local_header.origin_node, self.local_header.priority = (
                ABSOLUTE_ORIGIN,
                MAX_PRIORITY,
            )
            self.transition_iterations = 1
            self.select_references()

    def relax_node(self, is_last: bool) -> None:
        neighbours, node, noise, fit = self.neighbours, self.node, self.noise, self.fit
        neighbours.decode_messages(self.map_us, self.scale, False)
        updates_error_model = is_last or not node.has_prediction or fit.has_error_model_changed
        if updates_error_model:
            neighbours.average_noise(noise)
            noise.set_leverage(2 * self.scale.dimensions, max(neighbours.placed_count, 1))
        if noise.level <= 0.0:
            noise.reset_level()
        noise.update_coefficients()
        has_momentum = node.is_tracked and not self._is_pinned()
        fit.step_node(node, neighbours, noise, updates_error_model, is_last, has_momentum)
        if updates_error_model:
            noise.update_level()
        if self._is_pinned():
            is_reliable = node.bias == 0.0 and neighbours.placed_count >= self.scale.dimensions
            self.drift_controller.measure_anchor_error(
                self.declared_position, node, noise, self.local_message, is_reliable
            )
            self._pin_to_declared()

    def _is_pinned(self) -> bool:
        return self.local_message.is_anchor and self.is_absolute()

    def finish_fit(self) -> None:
        """Finish the fit, and update the track, the noise model and the attack probability."""
        node, noise, dimensions = self.node, self.noise, self.scale.dimensions
        elapsed_rounds: Accumulator = compute_elapsed_rounds(
            self.filtered_us, self.map_us, self.scale
        )
        self.filtered_us = self.map_us
        dilution: Fraction = ratio(2, max(self.neighbours.placed_count, 2))
        dilution = sqrt(dilution)
        node.update_track(elapsed_rounds, noise.level * dilution, dimensions)
        self.protection.clear_results(self.local_message.layer)
        noise.update_skew()
        self.attack_probability_ppm = update_attack_probability(
            node, noise, self.attack_probability_ppm
        )
        if self.is_absolute():
            self.drift_controller.apply_correction(node, self.local_message, dimensions)
        else:
            self.bend_controller.apply_correction(node, self.local_message)
            self.drift_controller.damp_drift(
                node, self.neighbours, noise, dimensions, self.bend_controller.mean_velocity_decay
            )
        if self._is_pinned():
            copy(node.velocity, 0, self.declared_velocity, 0, 3)
        elif (
            self.local_message.is_anchor
            and self.local_message.placement_state == PlacementState.CONFIRMED
            and node.track_length > 0
        ):
            self.anchor_alignment.record_anchor(self.address, node.position, self.declared_position)

    def is_beyond_cut(self) -> bool:
        return self.node.is_placed and self.local_message.layer.hops >= FIRST_CUT_HOPS

    def solve_cut(self) -> None:
        self.bend_controller.solve_cut(self.node, self.neighbours, self.noise, self.local_message)

    def sum_cut_equations(self) -> None:
        self.bend_controller.sum_cut_equations(
            self.fit, self.neighbours, self.noise, self.local_message
        )
        self.is_cut_unsent = True

    def update_protection_level(self) -> None:
        protection, layer = self.protection, self.local_message.layer
        protection.drift_error = 0.0
        if self.fit.is_large_map and not self.is_absolute():
            # The ranges' mean age is about half the spread of the neighbours' estimate times.
            spread_rounds: Fraction = self.node.lag_rounds + self.node.lag_rounds
            protection.drift_error = self.drift_controller.common_speed * spread_rounds
        protection.update_level(
            self.node,
            self.fit,
            self.neighbours,
            self.noise,
            self.local_message,
            self.is_absolute(),
            self.determine_status() == Status.OK,
        )
        self.exclusion_vote.choose_accused(self.fit, self.neighbours, self.noise)
        # No step leaves a collapsed map, since the gradient across it is zero.
        self.node.has_poor_fit = self.node.has_poor_fit or protection.is_degenerate
        is_settled = (
            self.placed_rounds > self.partition_detector.period_rounds and self.node.bias == 0.0
        )
        self.repair.record_round(layer.is_verified, protection.has_conflict and is_settled)

    def determine_status(self) -> Status:
        node, dimensions = self.node, self.scale.dimensions
        peer_count = self.partition_detector.node_count - 1
        if self.local_header.is_partitioned:
            return Status.DISCONNECTED
        is_unaligned = len(self.anchor_alignment.correspondences) > 0 and not self.is_absolute()
        if is_unaligned or self.neighbours.placed_count < min(dimensions, peer_count):
            return Status.UNDERDETERMINED
        lacks_redundancy = self.neighbours.placed_count < min(dimensions + 1, peer_count)
        if lacks_redundancy or self.local_message.placement_state == PlacementState.TENTATIVE:
            return Status.AMBIGUOUS
        max_step: Length = self.noise.level * UNCONVERGED_STEP_SIGMAS
        if (
            self.fit.step_length > max_step
            or self.local_header.priority <= ESTABLISHED_PRIORITY
            or node.track_length == 0
        ):
            return Status.UNCONVERGED
        if node.is_suspect or self.noise.exceeds_expected(
            INCONSISTENT_SIGMAS, node.mean_innovation
        ):
            return Status.INCONSISTENT
        return self.anchor_geometry_status

    def update_local_message(self) -> None:
        encode_state(self.node, self.noise, self.scale.dimensions, self.local_message)
        self.local_message.time_us = self.map_us
        for axis in range(self.scale.dimensions):
            offset = (
                self.neighbours.compute_centroid_quanta(axis, False)
                - self.local_message.position[axis]
            )
            self.local_message.centroid_offset[axis] = (
                offset if self.neighbours.placed_count > 0 else 0
            )

    def write_message(self, message: Message, now_us: Long) -> None:
        local_message = self.local_message
        if self.is_absolute() and not local_message.is_anchor:
            self.drift_controller.relay_anchor_error(self.neighbours, local_message)
        if self.node.is_placed:
            is_eligible = local_message.placement_state == PlacementState.CONFIRMED
            self.root_election.update_layer(
                self.address, self.neighbours, local_message.layer, is_eligible
            )
            self.bend_controller.accumulate_motion(
                self.neighbours, local_message, self.scale.unit_mm
            )
        local_message.has_cut = (
            self.is_cut_unsent and local_message.cut.hops == local_message.layer.hops
        )
        self.is_cut_unsent = False
        local_message.granted_address = self.neighbours.best_unplaced_address
        local_message.accused_address = self.exclusion_vote.accused_address
        age_us = min(now_us - local_message.time_us, MAX_MESSAGE_AGE_ROUNDS * self.scale.round_us)
        local_message.age = int(max(age_us, 0) * AGE_STEPS // self.scale.round_us)
        self.local_header.write_to(message)
        local_message.write_to(
            message, self.scale.dimensions, self.local_header.origin_node == ABSOLUTE_ORIGIN
        )
        if self.anchor_alignment.count > 0 and not local_message.has_cut:
            self.anchor_alignment.append_correspondence(message)
        else:
            self.range_sharing.append_ranges(message, self.neighbours, now_us)
