"""The leader's model of the network, and the stages common to all trackers."""

from dataclasses import dataclass, field

from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.estimators.network.anchors import DeclaredPose, compute_horizontal_range_mm
from firmware_model.estimators.network.links import (
    AdjacencyRow,
    PairHistory,
    get_pair_index,
    is_plausible,
)
from firmware_model.estimators.network.node import NodeState, export_estimate
from firmware_model.estimators.network.procrustes import ProcrustesAlignment
from firmware_model.estimators.network.rigidity import RigidityAnalysis
from firmware_model.estimators.network.stages import StageCost, UpdateStage
from firmware_model.estimators.network.units import Length, Point, SiteScale, create_zero_point
from firmware_model.lang import Ints, Long, copy
from firmware_model.outputs import Estimate, Status
from firmware_model.port import Port, RangeMeasurement


@dataclass
class NodeOutput:
    """The latest completed result for one node."""

    estimate: Estimate = field(default_factory=Estimate)
    time_us: Long = NEVER_US  # the estimate's time; NEVER_US if there is nothing to publish
    attack_probability_ppm: int = NO_INDEX
    fit_status: Status = Status.OK  # the tracker's status for the current update
    position: Point = field(default_factory=create_zero_point)  # the estimate's, in site units
    previous_position: Point = field(default_factory=create_zero_point)
    has_previous_position: bool = False  # on the same track


@dataclass
class Network:
    scale: SiteScale
    rigidity: RigidityAnalysis
    alignment: ProcrustesAlignment
    nodes: list[NodeState]  # these four are indexed by address
    rows: list[AdjacencyRow]
    declared_poses: list[DeclaredPose]
    outputs: list[NodeOutput]
    pair_ranges_mm: Ints  # these two by `get_pair_index`; empty unless the tracker reads them
    pairs: list[PairHistory]
    costs: list[StageCost]  # by stage
    timeout_us: Long
    has_known_heights: bool
    anchor_geometry_status: Status  # AMBIGUOUS if the anchors are coplanar

    update_count: int = 0  # updates started
    has_topology_changed: bool = True
    max_range_mm: int = 0  # of the ranges since the last update began
    newest_us: Long = NEVER_US
    map_us: Long = NEVER_US  # the reference time of the current update
    previous_us: Long = NEVER_US
    has_velocity: bool = False
    noise_level: Length = 0.0  # this and the next: as the tracker estimated them, or else 0
    range_offset: Length = 0.0
    spare_flops: Long = 0  # available for optional work
    # 1 or 0, for the update under way and for the last map. ABSENT if the tracker has no fallback.
    uses_fallback: int = NO_INDEX
    map_used_fallback: int = NO_INDEX

    stage: UpdateStage = UpdateStage.IDLE
    cursor: int = 0
    candidate_address: int = NO_INDEX  # the next node of the GROW stage
    stage_after_alignment: UpdateStage = UpdateStage.IDLE

    def drain_queues(self, port: Port) -> None:
        while port.pose_queue.count > 0:
            pose = port.poses[port.pose_queue.pop()]
            if 0 <= pose.address < len(self.declared_poses):
                self.declared_poses[pose.address].update_pose(pose)
        while port.range_queue.count > 0:
            self._record_range(port.ranges[port.range_queue.pop()], port.now_us)

    def _record_range(self, measurement: RangeMeasurement, now_us: Long) -> None:
        initiator, responder, range_mm = (
            measurement.initiator,
            measurement.responder,
            measurement.range_mm,
        )
        is_valid_pair = (
            0 <= initiator < len(self.rows)
            and 0 <= responder < len(self.rows)
            and initiator != responder
        )
        if not is_valid_pair or not is_plausible(range_mm, self.scale):
            return
        range_mm = max(range_mm, 0)
        if self.has_known_heights:
            dz_um = (
                self.declared_poses[initiator].position_um[2]
                - self.declared_poses[responder].position_um[2]
            )
            range_mm = compute_horizontal_range_mm(range_mm, dz_um // 1000)
        time_us = max(min(measurement.time_us, now_us), NEVER_US)
        initiator_row, responder_row = self.rows[initiator], self.rows[responder]
        link_index = initiator_row.find_link(responder)
        if len(self.pairs) > 0 and (
            link_index == NO_INDEX or time_us >= initiator_row.links[link_index].time_us
        ):
            index = get_pair_index(initiator, responder)
            pair = self.pairs[index]
            self.rows[max(initiator, responder)].new_pair_count += int(
                pair.update_index <= self.update_count
            )
            pair.previous_mm = range_mm if link_index == NO_INDEX else self.pair_ranges_mm[index]
            self.pair_ranges_mm[index], pair.update_index = range_mm, self.update_count + 1
        if link_index != NO_INDEX:
            initiator_row.store_range(link_index, range_mm, time_us)
            responder_row.store_range(responder_row.find_link(initiator), range_mm, time_us)
        elif (
            not initiator_row.is_full()
            and not responder_row.is_full()
            and self.stage != UpdateStage.EXPIRE
        ):
            _add_link(initiator_row, responder, range_mm, time_us)
            _add_link(responder_row, initiator, range_mm, time_us)
            self.has_topology_changed = True
        self.newest_us = max(self.newest_us, time_us)
        self.max_range_mm = max(self.max_range_mm, range_mm)

    def get_latest_time_us(self, now_us: Long) -> Long:
        return max(self.newest_us, now_us - self.scale.round_us)

    def begin_update(self, now_us: Long) -> None:
        self.update_count += 1
        for address, row in enumerate(self.rows):
            row.has_all_pairs, row.new_pair_count = row.new_pair_count == address, 0
        self.previous_us = self.map_us
        self.map_us = self.get_latest_time_us(now_us)
        self.stage = UpdateStage.EXPIRE

    def is_absolute(self) -> bool:
        return len(self.rigidity.anchors) > 0

    def get_next_address(self) -> int:
        """Return the next node that the stage visits, or NO_INDEX if it is ready to finish."""
        if self.stage == UpdateStage.GROW:
            return self.candidate_address
        if self.costs[self.stage].visits_nodes and self.cursor < self.rigidity.node_count:
            return self.rigidity.order[self.cursor]
        return NO_INDEX

    def compute_stage_flops(self, stage: int) -> Long:
        cost, rigidity = self.costs[stage], self.rigidity
        return (
            Long(cost.visit.fixed) * rigidity.node_count
            + Long(cost.visit.per_item) * 2 * rigidity.link_count
            + cost.finish.fixed
        )

    def start_alignment(self, next_stage: UpdateStage) -> UpdateStage:
        """Start aligning the map to the anchors, or without anchors to the previous map."""
        self.stage_after_alignment = next_stage
        self.alignment.reset_sums()
        return UpdateStage.CENTRE

    def visit_node(self, address: int) -> None:
        node = self.nodes[address]
        if self.stage == UpdateStage.RIGIDITY:
            self.rigidity.select_next_node(self.cursor, self.rows)
        elif self.stage == UpdateStage.EXPORT:
            self._export_node(address)
        elif self.stage == UpdateStage.TRANSFORM:
            self.alignment.transform_point(node.position)
        elif self._is_alignment_reference(address):
            if self.stage == UpdateStage.CENTRE:
                self.alignment.accumulate_centroids(node.position, node.smoothed)
            else:
                self.alignment.accumulate_covariance(node.position, node.smoothed)

    def finish_stage(self) -> UpdateStage:
        if self.stage == UpdateStage.EXPIRE:
            return self._expire_links()
        if self.stage == UpdateStage.RIGIDITY:
            return UpdateStage.PLAN
        if self.stage == UpdateStage.CENTRE:
            return (
                UpdateStage.CORRELATE
                if self.alignment.point_count > 0
                else self.stage_after_alignment
            )
        if self.stage == UpdateStage.CORRELATE:
            self.alignment.solve_rotation()
            return UpdateStage.TRANSFORM
        if self.stage == UpdateStage.EXPORT:
            self.map_used_fallback = self.uses_fallback
        return (
            self.stage_after_alignment if self.stage == UpdateStage.TRANSFORM else UpdateStage.IDLE
        )

    def locate_anchor(self, address: int) -> None:
        node = self.nodes[address]
        self.declared_poses[address].extrapolate_pose(
            self.map_us, self.scale, node.smoothed, node.velocity
        )

    def _expire_links(self) -> UpdateStage:
        for address, row in enumerate(self.rows):
            if row.remove_expired(self.map_us - self.timeout_us) > 0:
                self.has_topology_changed = True
            if row.count == 0:
                self.nodes[address].is_placed = False
                self.nodes[address].is_tracked = False
                self.outputs[address].time_us = NEVER_US
        if not self.has_topology_changed:
            return UpdateStage.PLAN
        self.has_topology_changed = False
        self.rigidity.start_analysis(self.rows)
        return UpdateStage.RIGIDITY

    def _is_alignment_reference(self, address: int) -> bool:
        node_rigidity = self.rigidity.nodes[address]
        node = self.nodes[address]
        if self.is_absolute():
            return node_rigidity.is_anchor and node.is_placed
        return node.is_tracked and node.is_placed and node_rigidity.status != Status.DISCONNECTED

    def _export_node(self, address: int) -> None:
        node_rigidity = self.rigidity.nodes[address]
        if node_rigidity.is_anchor:
            return
        output = self.outputs[address]
        was_located = output.time_us != NEVER_US and output.estimate.status != Status.DISCONNECTED
        export_estimate(self.nodes[address], self.scale, output.estimate, self.has_velocity)
        is_new_track = self.has_velocity and self.nodes[address].track_length == 0
        output.has_previous_position = was_located and not is_new_track
        copy(output.previous_position, 0, output.position, 0, 3)
        copy(output.position, 0, self.nodes[address].smoothed, 0, 3)
        output.time_us = self.map_us
        status = node_rigidity.status
        is_unconstrained = self.rigidity.component_count > 1 and not self.nodes[address].was_rigid
        if status == Status.AMBIGUOUS and is_unconstrained:
            status = Status.UNDERDETERMINED
        if status == Status.OK:
            status = self.anchor_geometry_status
        if self.is_absolute() and self.rigidity.rigid_anchor_count <= self.scale.dimensions:
            status = max(status, Status.UNDERDETERMINED)
        if status == Status.OK or (status == Status.AMBIGUOUS and output.fit_status != Status.OK):
            status = output.fit_status
        output.estimate.status = status


def _add_link(row: AdjacencyRow, peer_address: int, range_mm: int, time_us: Long) -> None:
    link_index = row.add_link(peer_address, range_mm, time_us)
    row.terms[link_index].peer_index = peer_address
    row.store_range(link_index, range_mm, time_us)
