"""Runs a `Peer` in each message slot, within the FLOP budget, and publishes its position.

A round's first iteration starts a fit, every iteration takes one step, and the last finishes it. A
tight budget first reduces the iterations, and then the links.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.flop_budget import BudgetDecision, check_budget, get_flop_weights
from firmware_model.estimators.network.anchors import (
    compute_anchor_rank,
    compute_anchor_sigmas_m,
    compute_horizontal_range_mm,
    create_declared_pose,
)
from firmware_model.estimators.network.distributed.anchor_alignment import (
    MAX_CORRESPONDENCES,
    AnchorAlignment,
    AnchorCorrespondence,
)
from firmware_model.estimators.network.distributed.bend_control import create_bend_controller
from firmware_model.estimators.network.distributed.bootstrap import Bootstrap
from firmware_model.estimators.network.distributed.drift_control import create_drift_controller
from firmware_model.estimators.network.distributed.layers import create_root_election
from firmware_model.estimators.network.distributed.messages import (
    NO_ADDRESS,
    PeerMessage,
)
from firmware_model.estimators.network.distributed.neighbour_table import create_neighbour_table
from firmware_model.estimators.network.distributed.partition_detection import (
    create_partition_detector,
)
from firmware_model.estimators.network.distributed.peer import Peer
from firmware_model.estimators.network.distributed.peer_fit import PeerFit, create_peer_fit
from firmware_model.estimators.network.distributed.protection import create_protection_monitor
from firmware_model.estimators.network.distributed.range_sharing import create_range_sharing
from firmware_model.estimators.network.distributed.site_shape import is_corridor, is_large_map
from firmware_model.estimators.network.distributed.slices import (
    SliceKind,
    is_optional,
)
from firmware_model.estimators.network.flop_bounds import assume_node_step
from firmware_model.estimators.network.links import (
    STALE_ROUNDS,
    get_link_timeout_us,
    get_max_links,
    is_plausible,
)
from firmware_model.estimators.network.node import export_estimate
from firmware_model.estimators.network.node_placement import NodePlacement
from firmware_model.estimators.network.noise import create_noise_model
from firmware_model.estimators.network.procrustes import ProcrustesAlignment
from firmware_model.estimators.network.units import compute_site_scale
from firmware_model.hal import Io, Work
from firmware_model.lang import ITEM_COUNT, FlopBound, Long, assume_fields, declare_flop_bound, unit
from firmware_model.outputs import (
    ESTIMATE_WORDS,
    NOTE_WORDS,
    SUSPECT_WORDS,
    UNKNOWN,
    Estimate,
    Note,
    Status,
    publish_estimate,
    publish_note,
    publish_protection_level,
    publish_suspect,
)
from firmware_model.plugins.estimator import EstimatorPlugin, NoOptions
from firmware_model.port import Port
from firmware_model.site import EstimatorInstance, Role, Site

DEFAULT_ITERATIONS = 5
DENSITY_WEIGHT = 0.3
MIN_LINKS = 4


@dataclass
class AnchorHeight:
    address: int = 0
    relative_height_mm: Long = 0


@dataclass
class DistributedEstimator:
    peer: Peer
    bounds: list[FlopBound]  # by slice kind, as functions of the link count
    heights: list[AnchorHeight]  # empty unless the other nodes are at one known height
    iterations_per_round: int
    timeout_us: Long
    estimate: Estimate = field(default_factory=Estimate)
    slice_kind: int = SliceKind.NONE
    epoch: int = 0
    message_slot: int = 0
    iteration_count: int = 0  # in this epoch
    has_started_fit: bool = False
    has_finished_fit: bool = False
    has_solved_cut: bool = False
    has_checked_integrity: bool = False
    is_estimate_pending: bool = False
    is_last_iteration: bool = False
    is_budget_limited: bool = False

    @unit
    def work(self, io: Io, port: Port) -> Work:
        self._drain_queues(io, port)
        if self.is_estimate_pending and (
            port.epoch != self.epoch or port.message_slot != self.message_slot
        ):
            self._publish_outputs(io, port)
        if port.epoch != self.epoch:
            self.epoch, self.iteration_count, self.slice_kind = port.epoch, 0, SliceKind.NONE
            self.has_started_fit, self.has_finished_fit = False, False
            self.has_solved_cut, self.has_checked_integrity = False, False
            self.peer.end_round()
        if port.message_slot != self.message_slot:
            self.message_slot = port.message_slot
            self.iteration_count += 1
            self.slice_kind = SliceKind.WRITE_MESSAGE if self.has_finished_fit else SliceKind.PLAN
        spent_flops = Long(0)
        while self.slice_kind != SliceKind.NONE:
            if self._is_slice_needed(port.now_us):
                flops = self._compute_slice_flops(self.slice_kind)
                is_check = self.slice_kind == SliceKind.CHECK_INTEGRITY
                if is_check and spent_flops > 0:
                    return Work.NOW  # a step of its own, so that its cost is counted apart
                decision = BudgetDecision.RUN
                if flops > 0:
                    decision = check_budget(
                        io, port, spent_flops + flops, self._compute_reserve_flops()
                    )
                if decision == BudgetDecision.RUN:
                    spent_flops += flops
                    self._execute_slice(io, port, port.epoch_flops_left - spent_flops)
                    if is_check:
                        self.slice_kind += 1
                        return Work.NOW
                elif spent_flops > 0:
                    return Work.NOW  # the bounds overestimate the cost, so retry in a new slice
                elif decision == BudgetDecision.WAIT:
                    return Work.AFTER_REFILL
            self.slice_kind += 1
        return Work.NONE

    def _drain_queues(self, io: Io, port: Port) -> None:
        peer = self.peer
        if peer.address == NO_ADDRESS:
            peer.address = self.estimate.subject = io.address
            peer.partition_detector.assign_witness_bit(io.address)
        while port.pose_queue.count > 0:
            pose = port.poses[port.pose_queue.pop()]
            if pose.address == io.address:
                peer.declared_pose.update_pose(pose)
        while port.range_queue.count > 0:
            measurement = port.ranges[port.range_queue.pop()]
            peer_address = (
                measurement.responder
                if measurement.initiator == io.address
                else measurement.initiator
            )
            if is_plausible(measurement.range_mm, peer.scale):
                time_us = min(measurement.time_us, port.now_us)
                dz_mm = self._get_height_mm(peer_address) - self._get_height_mm(io.address)
                range_mm = compute_horizontal_range_mm(max(measurement.range_mm, 0), dz_mm)
                peer.neighbours.record_range(peer_address, range_mm, time_us, peer.scale)
        while port.message_queue.count > 0:
            peer.handle_message(port.messages[port.message_queue.pop()])

    def _get_height_mm(self, address: int) -> Long:
        for height in self.heights:
            if height.address == address:
                return height.relative_height_mm
        return Long(0)

    def _compute_slice_flops(self, slice_kind: int) -> int:
        return self.bounds[slice_kind].compute_flops(self.peer.neighbours.row.prepared_count)

    def _compute_reserve_flops(self) -> Long:
        """Return the FLOPs that an optional slice must leave for the rest of the fit."""
        if self.has_finished_fit or not is_optional(self.slice_kind):
            return Long(0)
        iterations_left = max(self.iterations_per_round - self.iteration_count + 1, 1)
        return iterations_left * self._compute_slice_flops(
            SliceKind.RELAX
        ) + self._compute_slice_flops(SliceKind.FINISH_FIT)

    def _is_slice_needed(self, now_us: Long) -> bool:
        peer = self.peer
        if self.slice_kind <= SliceKind.START_FIT:
            # A node that ranges last in the round waits one iteration for its neighbours' ranges.
            lacks_ranges = 4 * (now_us - peer.neighbours.row.newest_us) > 3 * peer.scale.round_us
            can_wait = self.iteration_count == 1 and self.iterations_per_round > 2
            return not (self.has_started_fit or (lacks_ranges and can_wait))
        if self.slice_kind == SliceKind.WRITE_MESSAGE:
            return True
        if not self.has_started_fit:
            return False
        if self.slice_kind == SliceKind.REFRESH_TERMS:
            return peer.neighbours.has_updated_links
        if self.slice_kind == SliceKind.SOLVE_CUT:
            return not self.has_solved_cut and peer.is_beyond_cut()
        if self.slice_kind > SliceKind.FINISH_FIT:
            is_applicable = self.slice_kind != SliceKind.SUM_CUT or peer.is_beyond_cut()
            return self.is_estimate_pending and is_applicable
        if self.slice_kind <= SliceKind.PLACE_NODE:
            return self.slice_kind == SliceKind.START_ITERATION or peer.needs_placement()
        if self.slice_kind == SliceKind.ALIGN:
            return (
                peer.node.is_placed
                and not peer.is_absolute()
                and peer.anchor_alignment.should_solve()
            )
        return peer.node.is_placed and (
            self.slice_kind == SliceKind.RELAX or self.is_last_iteration
        )

    def _choose_links(self, port: Port) -> None:
        """Select as many links as the epoch's budget covers for two iterations."""
        row = self.peer.neighbours.row
        row.remove_expired(port.now_us - self.timeout_us)
        fixed_flops, per_link_flops = Long(0), Long(1)
        for slice_kind in range(SliceKind.WRITE_MESSAGE):
            is_expected = (
                slice_kind != SliceKind.ALIGN
                and not is_optional(slice_kind)
                and (slice_kind != SliceKind.PLACE_NODE or self.peer.needs_placement())
            )
            run_count = (
                min(self.iterations_per_round, 2)
                if slice_kind == SliceKind.RELAX
                else int(is_expected)
            )
            fixed_flops += self.bounds[slice_kind].fixed * run_count
            per_link_flops += self.bounds[slice_kind].per_item * run_count
        max_links = max((port.epoch_flops_left - fixed_flops) // per_link_flops, MIN_LINKS)
        row.prepared_count = int(min(max_links, row.count))
        self.is_budget_limited = row.prepared_count < row.count
        if self.is_budget_limited:
            self.peer.neighbours.sort_placed_first(self.peer.local_header.origin_node)

    def _execute_slice(self, io: Io, port: Port, spare_flops: Long) -> None:
        peer = self.peer
        if self.slice_kind == SliceKind.PLAN:
            self._choose_links(port)
        elif self.slice_kind == SliceKind.START_ITERATION:
            peer.start_iteration()
        elif self.slice_kind == SliceKind.START_FIT:
            row = peer.neighbours.row
            peer.start_fit(
                max(row.newest_us, port.now_us - peer.scale.round_us), row.prepared_count
            )
            self.has_started_fit = True
        elif self.slice_kind == SliceKind.REFRESH_TERMS:
            peer.refresh_terms()
        elif self.slice_kind == SliceKind.PLACE_NODE:
            peer.place_node()
        elif self.slice_kind == SliceKind.ALIGN:
            peer.align_to_anchors()
        elif self.slice_kind == SliceKind.RELAX:
            is_over_budget = spare_flops < self._compute_slice_flops(
                SliceKind.RELAX
            ) + self._compute_slice_flops(SliceKind.FINISH_FIT)
            self.is_last_iteration = (
                is_over_budget or self.iteration_count >= self.iterations_per_round
            )
            self.is_budget_limited = self.is_budget_limited or (
                is_over_budget and self.iteration_count < self.iterations_per_round
            )
            peer.relax_node(self.is_last_iteration)
            peer.update_local_message()
        elif self.slice_kind == SliceKind.FINISH_FIT:
            peer.finish_fit()
            peer.update_local_message()
            self.has_finished_fit, self.is_estimate_pending = True, True
        elif self.slice_kind == SliceKind.SOLVE_CUT:
            peer.solve_cut()
            self.has_solved_cut = True
        elif self.slice_kind == SliceKind.SUM_CUT:
            peer.sum_cut_equations()
        elif self.slice_kind == SliceKind.CHECK_INTEGRITY:
            peer.update_protection_level()
            self.has_checked_integrity = True
        elif self.slice_kind == SliceKind.PUBLISH:
            self._publish_outputs(io, port)
        else:
            peer.write_message(port.tx_message, port.now_us)

    def _publish_outputs(self, io: Io, port: Port) -> None:
        peer, estimate = self.peer, self.estimate
        self.is_estimate_pending = False
        estimate.age_us = port.now_us - peer.map_us
        publish_suspect(io, io.address, io.address, peer.attack_probability_ppm, estimate.age_us)
        if peer.local_message.is_anchor:
            return
        export_estimate(peer.node, peer.scale, estimate, True)
        estimate.status = peer.determine_status()
        if peer.map_us - peer.neighbours.row.newest_us > STALE_ROUNDS * peer.scale.round_us:
            estimate.status = Status.STALE
        elif self.is_budget_limited and estimate.status == Status.OK:
            estimate.status = Status.UNCONVERGED
        row = io.log_length
        publish_estimate(io, estimate)
        protection = peer.protection
        publish_protection_level(io, row, protection.level_um, protection.alert_limit_um, UNKNOWN)
        if self.has_checked_integrity:
            publish_note(io, Note.INTEGRITY_FLOPS, io.last_slice_flops)


def create_estimator(site: Site, subject: int | None, options: NoOptions) -> EstimatorInstance:
    if subject is None:
        raise ValueError(
            "it runs on every node, and cannot run on a host. Use the `stress` estimator."
        )
    if sum(role != Role.RELAY for role in site.roles) < 2:
        raise ValueError("it needs at least two nodes that are not relays. Add peers.")
    scale = compute_site_scale(site)
    dimensions, max_links = scale.dimensions, get_max_links(site)
    iterations_per_round = site.options.get("turns") or DEFAULT_ITERATIONS
    anchor_rank = compute_anchor_rank(site, dimensions)
    min_sigma_m = (
        compute_anchor_sigmas_m(site, dimensions)[-1] / 2 if anchor_rank == dimensions else 1e9
    )
    partition_detector = create_partition_detector(site, iterations_per_round)
    peer = Peer(
        scale=scale,
        neighbours=create_neighbour_table(max_links),
        noise=create_noise_model(site, scale),
        fit=create_peer_fit(
            dimensions, max_links, partition_detector.node_count, is_large_map(site)
        ),
        bootstrap=Bootstrap(
            NodePlacement(dimensions, DENSITY_WEIGHT),
            discovery_iterations=max(iterations_per_round, 2),
        ),
        partition_detector=partition_detector,
        drift_controller=create_drift_controller(site),
        anchor_alignment=AnchorAlignment(
            ProcrustesAlignment(dimensions),
            correspondences=[AnchorCorrespondence()]
            * (min(len(site.anchors_m), MAX_CORRESPONDENCES) if anchor_rank else 0),
            min_minor_sigma=scale.to_units(min_sigma_m),
        ),
        declared_pose=create_declared_pose(site, scale, subject),
        local_message=PeerMessage(is_anchor=bool(anchor_rank) and subject in site.anchors_m),
        anchor_geometry_status=Status.AMBIGUOUS if 0 < anchor_rank < dimensions else Status.OK,
        protection=create_protection_monitor(site, scale, partition_detector.node_count),
        bend_controller=create_bend_controller(site),
        range_sharing=create_range_sharing(site, scale),
        is_corridor=is_corridor(site),
        root_election=create_root_election(site),
    )
    heights = [
        AnchorHeight(anchor, round(1000 * (position_m[2] - site.height_m)))
        for anchor, position_m in site.anchors_m.items()
        if site.height_m is not None
    ]
    tracker = DistributedEstimator(
        peer,
        _declare_slice_bounds(site, peer),
        heights,
        iterations_per_round,
        get_link_timeout_us(site, scale),
    )
    return EstimatorInstance(
        tracker,
        ESTIMATE_WORDS + SUSPECT_WORDS + NOTE_WORDS,
        iterations_per_round,
    )


def _declare_slice_bounds(site: Site, peer: Peer) -> list[FlopBound]:
    common = assume_node_step(peer.scale.dimensions)
    common |= assume_fields(
        PeerFit,
        dimensions=peer.scale.dimensions,
        link_count=ITEM_COUNT,
        is_large_map=peer.fit.is_large_map,
    )
    common |= assume_fields(
        AnchorAlignment, count=range(len(peer.anchor_alignment.correspondences) + 1)
    )
    return [
        declare_flop_bound(
            DistributedEstimator._execute_slice,
            get_flop_weights(site),
            common | assume_fields(DistributedEstimator, slice_kind=slice_kind),
        )
        for slice_kind in SliceKind
    ]


PLUGIN = EstimatorPlugin(create_estimator, needs_anchors=False, is_distributed=True)
