"""Each node's firmware and initial state."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from firmware_model.hal import Io
from firmware_model.nodes import standard
from firmware_model.outputs import DELIVERY_WORDS, NOTE_WORDS, RANGE_WORDS, ROUTE_WORDS
from firmware_model.port import Port, create_port
from firmware_model.site import Role
from firmware_model.stack import records
from firmware_model.stack.context import StackContext
from firmware_model.stack.delivery import DuplicateFilter
from firmware_model.stack.link import LinkLayer
from firmware_model.stack.neighbours import NO_ADDRESS
from firmware_model.stack.reports import ReportTransport
from firmware_model.stack.schedule import Slot, SlotSchedule, SlotType
from firmware_model.units import ticks_from_ps
from nodesim.planning.estimator_replacement import is_estimator_replaced, restore_estimate_checks
from nodesim.planning.link_defences import add_link_defences
from nodesim.planning.plan import Plan
from nodesim.planning.stack_settings import build_stack_context

QUEUED_ROUNDS = 3
MIN_QUEUE_CAPACITY = 16
MAX_RANGE_QUEUE_CAPACITY = 1 << 16


@dataclass(frozen=True)
class FirmwareImage:
    """The step function and initial memory contents of a node."""

    step: Callable[..., Any]
    io: Io
    state: object
    has_custom_estimator: bool = False


def get_image_key(plan: Plan, address: int) -> Hashable:
    """Return the image key of node `address`. Nodes with equal keys differ only in `io.address`."""
    node_spec, assignment = plan.deployment.node_specs[address], plan.assignment
    if address not in plan.schedule.timetables:
        return node_spec.key
    has_own_subject = address in assignment.estimating_nodes and not assignment.is_distributed
    is_unique = address == assignment.root or has_own_subject or node_spec.role == Role.ANCHOR
    is_unique = is_unique or address in plan.deployment.insiders
    return node_spec.key, id(plan.schedule.timetables[address]), address if is_unique else None


def build_image(plan: Plan, address: int) -> FirmwareImage:
    custom_firmware = plan.custom_firmware.get(plan.deployment.node_specs[address].key)
    node, log_words = None, 0
    if address in plan.schedule.timetables:
        node, log_words = _build_standard_node(plan, address)
        node = add_link_defences(node, plan, address)
    frame_bytes = plan.deployment.radio.max_length
    io = Io(
        rx=bytearray(frame_bytes),
        tx=bytearray(frame_bytes),
        log=[0] * (log_words + (custom_firmware.log_words if custom_firmware else 0)),
        flop_budget=plan.deployment.processors[address].flop_budget,
    )
    if custom_firmware is None:
        return FirmwareImage(standard.step, io, node)
    estimator = None if node is None else node.estimator  # `setup` may modify `node`
    state = custom_firmware.create_initial_state(node, plan.site)
    if estimator is None or address not in plan.assignment.estimating_nodes:
        return FirmwareImage(custom_firmware.step, io, state)
    io.log += [0] * restore_estimate_checks(state, plan, address, custom_firmware.log_words)
    return FirmwareImage(custom_firmware.step, io, state, is_estimator_replaced(state, estimator))


def _build_standard_node(plan: Plan, address: int) -> tuple[standard.Node, int]:
    """Return the bundled firmware's state and the log size that it needs, in words."""
    instance = plan.create_node_estimator(address)
    has_estimator = (
        instance is not None or plan.deployment.node_specs[address].key in plan.custom_firmware
    )
    queues = (
        _build_estimator_queues(plan, address)
        if address in plan.network.estimating_nodes and has_estimator
        else create_port(0)
    )
    context = build_stack_context(plan, address, queues)
    slots = [
        Slot(slot_type, ticks_from_ps(offset_ps), ticks_from_ps(random_window_ps), count)
        for slot_type, offset_ps, random_window_ps, count in plan.schedule.timetables[address]
    ]
    slots.append(Slot(SlotType.END_OF_ROUND, ticks_from_ps(plan.schedule.end_ps)))
    link = LinkLayer(
        context,
        SlotSchedule(slots),
        _build_report_queues(plan, address, context),
        plan.mac_plugin.create_mac(plan.network, plan.schedule),
    )
    ranging = plan.ranging_plugin.create_protocol(plan.network, plan.ranging)
    link.slice_guard.is_enabled = plan.deployment.node_specs[address].cpu.scheduling == "loop"

    log_words = RANGE_WORDS + DELIVERY_WORDS + 2 * ROUTE_WORDS + 4 * NOTE_WORDS
    if context.node.has_host:
        words_per_record = NOTE_WORDS + (DELIVERY_WORDS if context.node.is_root else 0)
        log_words += words_per_record * (plan.deployment.radio.max_length // records.BODY_OFFSET)
    if instance is None:
        return standard.Node(link, ranging, standard.NullEstimator()), log_words
    returns_results = plan.deployment.scenario.localization.return_results
    log_words += instance.log_words * (2 if returns_results else 1)
    return standard.Node(link, ranging, instance.estimator), log_words


def _build_estimator_queues(plan: Plan, address: int) -> Port:
    deployment, load = plan.deployment, plan.load
    announcer_count = len(deployment.position_announcers)
    if address == plan.assignment.host:
        # One round's ranges plus a margin, which grows with the uncertainty about the links.
        ranges_per_round = min(2 * load.records_per_round.sum(), 1.25 * load.max_range_count)
        range_capacity = math.ceil(ranges_per_round) + 2 * plan.link_timing.records_per_report
        return create_port(min(range_capacity, MAX_RANGE_QUEUE_CAPACITY), 2 * announcer_count + 2)
    link_count = plan.network.topology.links_per_node
    pose_capacity = 2 * min(announcer_count, link_count)
    return create_port(
        link_count + 2, pose_capacity, link_count + 2 if plan.messages_per_round else 0
    )


def _build_report_queues(plan: Plan, address: int, context: StackContext) -> ReportTransport:
    deployment, assignment = plan.deployment, plan.assignment
    node_count, is_host = len(deployment.node_specs), address == assignment.host
    returns_results = deployment.scenario.localization.return_results
    stride = records.get_record_size(context.record_format, records.RecordKind.RANGE)
    if deployment.position_announcers:
        stride = records.get_record_size(context.record_format, records.RecordKind.POSE)
    default_capacity = max(QUEUED_ROUNDS * context.reporting.records_per_round, MIN_QUEUE_CAPACITY)
    uplink_capacity = deployment.scenario.mac.queue_records or default_capacity
    if assignment.host is None or is_host:
        uplink_capacity = 1
    downlink_capacity = max(QUEUED_ROUNDS * len(assignment.subjects), 1) if returns_results else 1
    return ReportTransport(
        upstream=records.create_record_queue(uplink_capacity, stride),
        downstream=records.create_record_queue(
            downlink_capacity,
            records.get_record_size(context.record_format, records.RecordKind.RESULT),
        ),
        duplicate_filters=[DuplicateFilter() for _ in range(node_count if is_host else 0)],
        reverse_routes=[NO_ADDRESS] * (node_count if returns_results else 0),
    )
