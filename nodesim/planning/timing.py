"""Handler and slot durations, computed from frame lengths and processor speeds."""

from collections.abc import Sequence
from dataclasses import dataclass

from firmware_model.lang.op_counters import Op
from firmware_model.plugins.mac import SlotSpan
from firmware_model.plugins.network import NetworkSpec
from firmware_model.plugins.network_timing import RANGE_UNITS, HandlerCost, Timing
from firmware_model.plugins.ranging import RangingPlan
from firmware_model.stack import records
from firmware_model.stack.reports import ACK_LENGTH, FIRST_RECORD_OFFSET
from firmware_model.stack.settings import RecordFormat
from firmware_model.units import PS_PER_M
from nodesim.planning.defences import get_record_tag_bytes, get_trailer_sizes
from nodesim.scenario.schema.cpu import Cpu
from nodesim.scenario.schema.defences import Defences
from nodesim.world.deployment import Deployment
from nodesim.world.processors import STEP_ENTRY_CYCLES, Processor

MAX_THREE_BYTE_RANGE_M = 2000.0  # the field holds 8 km, leaving a margin for attacks
# A short frame is at most this long, plus three timestamps and its trailer.
SHORT_FRAME_BYTES = 16

# Upper bounds on the stack's handlers, in the units of `HandlerCost`. Tests enforce them.
SLOT_UNITS = 400
SLOT_UNITS_PER_NEIGHBOUR = 22
REPORT_UNITS = 350
SENT_RECORD_UNITS = 60
RECEIVED_RECORD_UNITS = 190
OFFSET_CHECK_UNITS = 250
TRAILER_UNITS = 200  # to verify or append a frame's trailer
TAG_UNITS_PER_BYTE = 5
RECORD_TAG_UNITS = 180
# The stack's typical operation mix, which defines one unit of work.
_UNIT_MIX = {
    Op.INT: 0.45,
    Op.MEMORY: 0.6,
    Op.BRANCH: 0.25,
    Op.CALL: 0.07,
    Op.LONG: 0.2,
    Op.LONG_MUL: 0.01,
    Op.LONG_DIV: 0.003,
    Op.INT_DIV: 0.002,
}
PEAK_MIX_RATIO = 2  # no handler has more of one class of operation than this multiple of the mix


@dataclass(frozen=True)
class LinkTiming:
    """The link layer's part of the timing, which depends on the ranging protocol."""

    record_format: RecordFormat
    records_per_report: int
    report_length: int  # of a report that is full of ranges
    report_span: SlotSpan
    lead_ps: int  # the run time of a slot's handler, and of the longest one that may block it


def _estimate_handler_cost(cpu: Cpu, peak_mix: dict[Op, float]) -> HandlerCost:
    processor = Processor.from_settings(cpu)
    op_ps = processor.op_ps
    default_ps = Processor.from_settings(cpu.model_copy(update={"cycles": {}})).op_ps
    increase_ps = sum(max(op_ps[op] - default_ps[op], 0) * share for op, share in peak_mix.items())
    return HandlerCost(
        unit_ps=sum(default_ps[op] * share for op, share in _UNIT_MIX.items()) + increase_ps,
        peak_unit_ps=sum(op_ps[op] * share for op, share in peak_mix.items()),
        entry_ps=processor.cycles_to_ps(STEP_ENTRY_CYCLES),
    )


def _get_tag_units_per_byte(defences: Defences) -> int:
    return TAG_UNITS_PER_BYTE * (defences.authentication != "off")


def build_timing(deployment: Deployment, stack_nodes: Sequence[int], diagonal_m: float) -> Timing:
    radio, defences = deployment.radio, deployment.scenario.defences
    trailer_bytes, byte_units = sum(get_trailer_sizes(defences)), _get_tag_units_per_byte(defences)
    short_frame_bytes = SHORT_FRAME_BYTES + 3 * (radio.stamp_bits // 8) + trailer_bytes
    trailer_units = TRAILER_UNITS * bool(trailer_bytes) + byte_units * short_frame_bytes
    peak_mix = {op: PEAK_MIX_RATIO * share for op, share in _UNIT_MIX.items()}
    if byte_units:
        peak_mix[Op.LONG_MUL] = 1 / TAG_UNITS_PER_BYTE
    node_specs = deployment.node_specs
    cpus = {node_specs[address].key: node_specs[address].cpu for address in stack_nodes}
    distinct_cpus = {Processor.from_settings(cpu): cpu for cpu in cpus.values()}
    return Timing(
        radio,
        tuple(_estimate_handler_cost(cpu, peak_mix) for cpu in distinct_cpus.values()),
        defence_units=2 * trailer_units + OFFSET_CHECK_UNITS * defences.offset_check,
        trailer_bytes=trailer_bytes,
        max_tof_ps=round(min(radio.range_m, 2 * diagonal_m) * PS_PER_M),
    )


def build_link_timing(
    network: NetworkSpec, ranging: RangingPlan, defences: Defences, max_range_m: float
) -> LinkTiming:
    timing = network.timing
    record_format = RecordFormat(
        range_bytes=3 if max_range_m < MAX_THREE_BYTE_RANGE_M else 4,
        doppler_bytes=4 if network.radio.reports_doppler and ranging.measures_doppler else 0,
        record_tag_bytes=get_record_tag_bytes(defences),
    )
    record_bytes = records.get_record_size(record_format, records.RecordKind.RANGE)
    record_count = (timing.max_length - FIRST_RECORD_OFFSET) // record_bytes
    # The defences' extra overhead for a maximum-length frame.
    full_frame_units = _get_tag_units_per_byte(defences) * network.radio.max_length
    if record_format.record_tag_bytes:
        full_frame_units += RECORD_TAG_UNITS * record_count

    slot_units = SLOT_UNITS + SLOT_UNITS_PER_NEIGHBOUR * network.topology.table_size
    slot_units += ranging.start_units
    if network.host is not None:
        slot_units += SENT_RECORD_UNITS * record_count
    blocking_units = RANGE_UNITS + timing.defence_units + 2 * full_frame_units

    receive_units = REPORT_UNITS + RECEIVED_RECORD_UNITS * record_count + full_frame_units
    ack_start_ps = timing.compute_reply_delay_ps(timing.max_length, receive_units)
    channel_ps = ack_start_ps + timing.compute_airtime_ps(ACK_LENGTH) + timing.max_tof_ps
    owner_ps = channel_ps + timing.compute_cpu_time_ps(REPORT_UNITS)
    return LinkTiming(
        record_format,
        records_per_report=record_count,
        report_length=FIRST_RECORD_OFFSET + record_count * record_bytes,
        report_span=SlotSpan(channel_ps, ack_start_ps, owner_ps),
        lead_ps=timing.compute_cpu_time_ps(slot_units + blocking_units) + timing.turnaround_ps,
    )
