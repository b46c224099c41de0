"""Checks of the planned intervals against the limits of the radio and the stack."""

from firmware_model.hal import MAX_DELAY_TICKS
from firmware_model.plugins.mac import NetworkSchedule
from firmware_model.plugins.network import NetworkSpec
from firmware_model.plugins.ranging import RangingPlan
from firmware_model.stack.schedule import SlotType
from firmware_model.units import PS_PER_MS, PS_PER_S, TICKS_PER_PS
from nodesim.errors import SettingError
from nodesim.planning.timing import LinkTiming
from nodesim.scenario.node_table import NodeSpec
from nodesim.scenario.schema.defences import Defences

MAX_ROUND_PS = 4000 * PS_PER_S  # limit of a beacon's phase field
TIMESTAMP_WRAP_MARGIN = 0.998


def check_delays(network: NetworkSpec, ranging: RangingPlan, link_timing: LinkTiming) -> None:
    delay_ps = max(link_timing.lead_ps, ranging.min_reply_ps)
    if network.host is not None:
        delay_ps = max(delay_ps, link_timing.report_span.responders_ps)
    if delay_ps * TICKS_PER_PS > MAX_DELAY_TICKS:  # half the counter's period
        raise SettingError(
            "cpu",
            f"the stack's handlers need {delay_ps / PS_PER_S:,.1f} s before a frame, but a frame "
            "can be scheduled at most 8.6 s ahead; raise cpu.clock_mhz, or lower cpu.cycles",
        )
    _check_interval(network, "ranging.reply_delay_us", "the reply", ranging.reply_ps)
    _check_interval(network, "ranging.final_delay_us", "the final's delay", ranging.final_ps)


def check_cfo_support(defences: Defences, ranging: RangingPlan) -> None:
    if defences.offset_check and all(frame.tx_timestamp_offset is None for frame in ranging.frames):
        raise SettingError(
            "defences.offset_check",
            "offset_check requires a ranging frame that carries its TX timestamp, but none of the "
            "protocol's frames has a tx_timestamp_offset",
        )


def check_schedule(
    network: NetworkSpec,
    ranging: RangingPlan,
    schedule: NetworkSchedule,
    node_specs: list[NodeSpec],
) -> None:
    for address in sorted(network.sleeping_nodes):
        if all(slot.slot_type != SlotType.SLEEP for slot in schedule.timetables[address]):
            raise SettingError(
                f"{node_specs[address].key}.sleep",
                'sleep requires a MAC that plans sleep intervals, such as mac.kind = "tdma"',
            )
    if schedule.round_ps > MAX_ROUND_PS:
        raise SettingError(
            "ranging.period_ms",
            f"a round would last {schedule.round_ps / PS_PER_S:,.0f} s, and the limit is "
            f"{MAX_ROUND_PS // PS_PER_S:,} s; use fewer nodes or shorter replies",
        )
    if ranging.intervals_span_round and network.stack_nodes:
        key, hint = "ranging.period_ms", "shorten it"
        if schedule.round_ps > network.period_ps:
            key, hint = "mac.kind", 'the slots require that duration; use "aloha" or fewer nodes'
        _check_interval(network, key, "a round", schedule.round_ps, hint)


def _check_interval(
    network: NetworkSpec, key: str, description: str, interval_ps: int, hint: str = "shorten it"
) -> None:
    bits = network.radio.stamp_bits
    wrap_ps = (1 << bits) / TICKS_PER_PS
    if interval_ps > wrap_ps * TIMESTAMP_WRAP_MARGIN:
        hint += ", or set radio.stamp_bits = 40" if bits < 40 else ""
        raise SettingError(
            key,
            f"{description} lasts {interval_ps / PS_PER_MS:g} ms, but {bits}-bit timestamps "
            f"wrap after {wrap_ps / PS_PER_MS:.3f} ms; {hint}",
        )
