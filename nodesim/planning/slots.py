"""Each node's slot demand per round, independent of the MAC."""

import numpy as np

from firmware_model.plugins.mac import RoundDemand, SlotDemand, SlotSpan
from firmware_model.plugins.network import CountArray, NetworkSpec
from firmware_model.plugins.ranging import RangingPlan
from firmware_model.site import EstimatorInstance, Role
from firmware_model.stack import records
from firmware_model.stack.beacons import BEACON_LENGTH
from firmware_model.stack.frames import BODY_AT
from firmware_model.stack.schedule import SlotType
from nodesim.planning.timing import LinkTiming
from nodesim.planning.traffic import RecordLoad


def build_round_demand(
    network: NetworkSpec,
    ranging: RangingPlan,
    link_timing: LinkTiming,
    load: RecordLoad,
    position_announcers: set[int],
    subject_count: int,
    peer_estimator: EstimatorInstance | None,
) -> RoundDemand:
    """`peer_estimator` runs on every estimating node, and broadcasts messages."""
    message_counts, message_length = np.zeros(len(network.roles), np.int64), BODY_AT
    if peer_estimator is not None:
        message_counts[list(network.estimating_nodes)] = peer_estimator.message_slots_per_round
        message_length = min(BODY_AT + peer_estimator.max_message_bytes, network.timing.max_length)
    return RoundDemand(
        beacons=_build_beacon_demands(network, ranging, position_announcers),
        ranging=SlotDemand(
            SlotType.RANGING,
            ranging.span,
            ranging.slot_counts * network.count_by_role(*Role),
            ranging.wakes_sleeping_nodes,
        ),
        messages=SlotDemand(
            SlotType.MESSAGE,
            SlotSpan(network.timing.compute_airtime_ps(message_length)),
            message_counts,
        ),
        reports=SlotDemand(
            SlotType.REPORT,
            link_timing.report_span,
            _count_report_slots(network, link_timing.records_per_report, load, subject_count),
            wakes_sleeping_nodes=network.returns_results,
        ),
        lead_ps=link_timing.lead_ps,
        records_per_round=load.records_per_round,
    )


def _build_beacon_demands(
    network: NetworkSpec, ranging: RangingPlan, position_announcers: set[int]
) -> tuple[SlotDemand, ...]:
    plain_span = SlotSpan(network.timing.compute_airtime_ps(BEACON_LENGTH))
    counts = network.count_by_role(*Role)
    if network.host is not None:  # beacons build the routes, and poses travel in reports
        return (SlotDemand(SlotType.BEACON, plain_span, counts),)
    pose_span = SlotSpan(network.timing.compute_airtime_ps(BEACON_LENGTH + records.POSE_BYTES))
    pose_counts = counts * np.isin(np.arange(len(counts)), list(position_announcers))
    sync_counts = network.count_by_role(*ranging.announced_roles) * (1 - pose_counts)
    return (
        SlotDemand(SlotType.BEACON, plain_span, counts - pose_counts - sync_counts),
        SlotDemand(SlotType.BEACON, pose_span, pose_counts),
        SlotDemand(SlotType.BEACON, plain_span, sync_counts, is_for_sync_only=True),
    )


def _count_report_slots(
    network: NetworkSpec, records_per_report: int, load: RecordLoad, subject_count: int
) -> CountArray:
    if network.host is None:
        return np.zeros(len(network.roles), np.int64)
    is_reporter = network.count_by_role(*Role)
    is_reporter[network.host] = network.returns_results
    if network.report_slots:
        return is_reporter * network.report_slots
    delivery_probability = max((1 - network.radio.loss) ** 2, 0.1)
    frames = load.record_hops / records_per_report
    if network.returns_results:  # worst case: one frame per result
        frames += subject_count * load.forwarded_fraction
        frames[network.host] = subject_count
    slot_counts: CountArray = np.maximum(np.ceil(frames / delivery_probability), 1).astype(np.int64)
    return is_reporter * slot_counts
