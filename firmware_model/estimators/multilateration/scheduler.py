"""The estimator that a node runs: one fix per slice, for each tag in round-robin order."""

from dataclasses import dataclass

from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.estimators.common.links import get_index
from firmware_model.estimators.multilateration.anchors import AnchorPoses
from firmware_model.estimators.multilateration.cost_model import CostModel
from firmware_model.estimators.multilateration.rounds import RoundBuffer
from firmware_model.estimators.multilateration.solver import FixSolver, PositionUm
from firmware_model.hal import Io, Work
from firmware_model.lang import Ints, Long, copy, unit
from firmware_model.outputs import Status
from firmware_model.port import Port


@dataclass
class TagState:
    address: int
    buffer: RoundBuffer
    last_position_um: PositionUm  # of the last `OK` fix
    last_arrival_us: Long = NEVER_US


@dataclass
class MultilaterationScheduler:
    solver: FixSolver
    costs: CostModel
    tags: list[TagState]
    anchors: list[AnchorPoses]
    tag_indices: Ints  # by address
    anchor_indices: Ints
    round_us: Long
    stale_timeout_us: Long
    epoch: int = 0
    pending_count: int = 0  # tags still to visit in this epoch
    tag_index: int = 0  # persists across epochs, so that a small budget starves no tag

    @unit
    def work(self, io: Io, port: Port) -> Work:
        self.costs.record_last_slice(io)
        self._drain_queues(port)
        if port.epoch != self.epoch:
            self.epoch = port.epoch
            self.pending_count = len(self.tags)
        if self.pending_count == 0:
            return Work.NONE
        if not self._process_tag(io, port, self.tags[self.tag_index]):
            return Work.AFTER_REFILL
        self.pending_count -= 1
        self.tag_index = (self.tag_index + 1) % len(self.tags)
        return Work.NOW

    def _drain_queues(self, port: Port) -> None:
        while port.pose_queue.count > 0:
            pose = port.poses[port.pose_queue.pop()]
            anchor_index = get_index(self.anchor_indices, pose.address)
            if anchor_index != NO_INDEX:
                self.anchors[anchor_index].record_pose(pose)
        while port.range_queue.count > 0:
            measurement = port.ranges[port.range_queue.pop()]
            tag_index = get_index(self.tag_indices, measurement.initiator)
            anchor_index = get_index(self.anchor_indices, measurement.responder)
            if tag_index == NO_INDEX:
                tag_index = get_index(self.tag_indices, measurement.responder)
                anchor_index = get_index(self.anchor_indices, measurement.initiator)
            if tag_index != NO_INDEX and anchor_index != NO_INDEX:
                self.tags[tag_index].buffer.add_range(anchor_index, measurement, self.round_us)
                self.tags[tag_index].last_arrival_us = port.now_us

    def _process_tag(self, io: Io, port: Port, tag: TagState) -> bool:
        """Publish the estimate of `tag` if one is due, or return False to wait for FLOPs."""
        solver = self.solver
        round_index = tag.buffer.select_round(port.now_us, self.round_us)
        if round_index == NO_INDEX:
            silence_us = port.now_us - tag.last_arrival_us
            if tag.last_arrival_us != NEVER_US and silence_us > self.stale_timeout_us:
                solver.publish_status(io, tag.address, Status.STALE)
            return True
        ranging_round = tag.buffer.rounds[round_index]
        count = self.costs.limit_range_count(io, ranging_round.count)
        if ranging_round.count < self.costs.min_count:
            solver.publish_status(io, tag.address, Status.UNDERDETERMINED)
        elif count < self.costs.min_count:
            solver.publish_status(io, tag.address, Status.UNCONVERGED)
        elif self.costs.predict_flops(io, count) > io.flops_left:
            return False
        else:
            solver.load_round(ranging_round, self.anchors, count)
            solver.reset_fix(tag.address, tag.last_position_um)
            status = solver.function.solve_fix(solver.ranges, solver.fix)
            if status == Status.OK and count < ranging_round.count:
                status = Status.UNCONVERGED
            if solver.publish_fix(io, status, port.now_us) and status == Status.OK:
                copy(tag.last_position_um, 0, solver.estimate.position_um, 0, 3)
            self.costs.unmeasured_count = count
        tag.buffer.mark_used(round_index, port.now_us)
        return True
