"""Converts the plan to the settings of one node's stack."""

import math

from firmware_model.plugins.mac import compute_max_consecutive_losses
from firmware_model.port import Port
from firmware_model.site import Role
from firmware_model.stack import records
from firmware_model.stack.context import StackContext
from firmware_model.stack.frame_specs import build_type_mask
from firmware_model.stack.frames import FrameType
from firmware_model.stack.neighbours import Neighbour
from firmware_model.stack.settings import (
    NodeSettings,
    RadioSettings,
    ReportSettings,
    TimingSettings,
)
from firmware_model.units import ticks_from_ps
from nodesim.planning.plan import Plan

RECORD_TIMEOUT_ROUNDS = 20
# Custom firmware can replace the protocol with one that uses any of these.
STANDARD_RANGING_TYPES = range(FrameType.POLL, FrameType.BEACON)


def build_stack_context(plan: Plan, address: int, port: Port) -> StackContext:
    return StackContext(
        _build_node_settings(plan, address),
        _build_radio_settings(plan, address),
        _build_timing_settings(plan),
        build_report_settings(plan, address),
        plan.link_timing.record_format,
        [Neighbour() for _ in range(plan.network.topology.table_size)],
        port,
    )


def _build_node_settings(plan: Plan, address: int) -> NodeSettings:
    network, node_spec = plan.network, plan.deployment.node_specs[address]
    is_root = address == network.root
    return NodeSettings(
        role=node_spec.role,
        is_mobile=node_spec.is_mobile,
        node_count=len(network.roles),
        is_root=is_root,
        has_host=network.host is not None,
        has_local_estimator=address in network.estimating_nodes,
        is_forwarder=address not in network.sleeping_nodes,
        reports_pose=address in plan.deployment.position_announcers,
        requests_results=(
            network.returns_results and not is_root and address in plan.assignment.subjects
        ),
    )


def _build_radio_settings(plan: Plan, address: int) -> RadioSettings:
    radio, timing = plan.deployment.radio, plan.network.timing
    ranging_types = [*STANDARD_RANGING_TYPES, *(frame.code for frame in plan.ranging.frames)]
    return RadioSettings(
        preamble_ticks=ticks_from_ps(radio.preamble_ps),
        send_granularity_ticks=radio.send_granularity_ticks,
        antenna_delay_ticks=plan.deployment.get_configured_antenna_ticks(address),
        ranging_type_mask=build_type_mask(ranging_types),
        timestamp_bytes=timing.timestamp_bytes,
        trailer_bytes=timing.trailer_bytes,
        carrier_khz=round(radio.carrier_mhz * 1000),
    )


def _build_timing_settings(plan: Plan) -> TimingSettings:
    network, span, lead_ps = plan.network, plan.ranging.span, plan.link_timing.lead_ps
    round_ticks, timeout_rounds = ticks_from_ps(plan.schedule.round_ps), plan.timeout_rounds
    exchange_ps = max(span.channel_ps - lead_ps, span.owner_ps) - network.radio.preamble_ps
    return TimingSettings(
        round_ticks=round_ticks,
        lead_ticks=ticks_from_ps(lead_ps),
        message_lead_ticks=ticks_from_ps(plan.schedule.message_lead_ps),
        exchange_ticks=ticks_from_ps(exchange_ps),
        neighbour_timeout_ticks=round(round_ticks * timeout_rounds),
        root_timeout_ticks=round(round_ticks * (2 * timeout_rounds + network.topology.max_hops)),
        periods_per_round=plan.period_count,
        awaits_replies=span.owner_ps > 0,
    )


def build_report_settings(plan: Plan, address: int) -> ReportSettings:
    network, load, policy = plan.network, plan.load, plan.schedule.report_policy
    round_ticks = ticks_from_ps(plan.schedule.round_ps)
    record_timeout_ticks = round_ticks * (RECORD_TIMEOUT_ROUNDS + network.topology.max_hops)
    own_records, all_records = load.records_per_round[address], load.records_per_round.sum()
    fraction = 1.0 if network.roles[address] == Role.RELAY else load.forwarded_fraction
    handled_records = min(2 * (own_records + fraction * all_records), all_records)
    records_per_report = plan.link_timing.records_per_report
    pitch_ps = plan.demand.compute_report_pitch_ps(plan.schedule.guard_ps or 0)
    return ReportSettings(
        report_ticks=ticks_from_ps(plan.link_timing.report_span.owner_ps),
        report_interval_ticks=ticks_from_ps(pitch_ps),
        report_hold_ticks=round(round_ticks * policy.hold_rounds),
        record_timeout_ticks=record_timeout_ticks,
        max_retries=plan.deployment.scenario.mac.retries,
        # A report fails if it or its acknowledgement is lost.
        max_failures=compute_max_consecutive_losses(1 - (1 - plan.loss_probability) ** 2),
        records_per_report=records_per_report,
        records_per_round=max(math.ceil(handled_records), records_per_report),
        age_shift=(record_timeout_ticks // records.MAX_AGE).bit_length(),
        uses_spare_slots=policy.uses_spare_slots,
        retries_in_window=policy.retries_in_window,
        grants_slots=policy.grants_slots,
    )
