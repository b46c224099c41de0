"""ALOHA: each node distributes its slots at random over its own, unsynchronized round."""

import math
from dataclasses import dataclass

from firmware_model.hal import Io
from firmware_model.lang import Long
from firmware_model.plugins.mac import (
    MESSAGE_LEAD_PS,
    MacPlugin,
    NetworkSchedule,
    ReportPolicy,
    RoundDemand,
    SlotAllocation,
    SlotDemand,
    Timetable,
)
from firmware_model.plugins.network import NetworkSpec
from firmware_model.stack.link import LinkLayer
from firmware_model.stack.schedule import SlotType
from firmware_model.stack.slice_guard import NO_DEADLINE
from firmware_model.units import PS_PER_US, ticks_from_ps

BACKOFF_TICKS = ticks_from_ps(320 * PS_PER_US)
JITTER_FRACTION = 0.05
COLLISION_PROBABILITY = 0.35
REPORT_WINDOWS = 4  # per round
REPORT_WINDOW_SLOTS = 64

type Tasks = list[tuple[SlotType, int]]  # with durations


@dataclass
class AlohaMac:
    jitter_ticks: Long

    def can_transmit(self, link: LinkLayer) -> bool:
        return True

    def acquire_channel(self, io: Io, link: LinkLayer) -> bool:
        context = link.context
        if io.radio_busy or context.now_ticks < context.busy_until_ticks:
            wait_ticks = max(context.busy_until_ticks - context.now_ticks, Long(BACKOFF_TICKS))
            link.schedule.defer_slot(context, wait_ticks)
            return False
        if not self.assess_channel(io, link):
            return False
        link.start_ticks = context.now_ticks + context.timing.lead_ticks
        return True

    def assess_channel(self, io: Io, link: LinkLayer) -> bool:
        """Return True if the channel is clear. Otherwise defer or skip the slot."""
        return True

    def end_round(self, link: LinkLayer) -> None:
        """Without jitter, two nodes whose slots collide would collide in every round."""
        jitter_ticks = Long(0) if link.is_host() else self.jitter_ticks
        link.schedule.round_start_ticks += link.context.draw_ticks(2 * jitter_ticks) - jitter_ticks

    def handle_beacon(self, io: Io, link: LinkLayer, has_newer_time: bool) -> None:
        """Rounds are not synchronized."""

    def handle_root_timeout(self, io: Io, link: LinkLayer) -> None:
        """No fallback root is needed."""

    def get_slice_deadline_ticks(self, link: LinkLayer) -> Long:
        """A frame's time follows its timer, so a delayed timer makes no frame late."""
        return NO_DEADLINE


def compute_jitter_ps(round_ps: int) -> int:
    return round(JITTER_FRACTION * round_ps)


def build_schedule(network: NetworkSpec, demand: RoundDemand, options: object) -> NetworkSchedule:
    slot_demands = [each for each in demand if not each.is_for_sync_only]
    window_counts = (demand.reports.counts > 0) * (network.report_slots or REPORT_WINDOWS)
    columns = [window_counts if each is demand.reports else each.counts for each in slot_demands]
    node_counts = list(zip(*(column.tolist() for column in columns), strict=True))
    tasks = {
        counts: _interleave_tasks(slot_demands, counts, demand.lead_ps)
        for counts in {node_counts[address] for address in network.stack_nodes}
    }
    used_ps = max(map(_sum_durations_ps, tasks.values()), default=0)
    period_count = max(math.ceil(used_ps / (1 - 2 * JITTER_FRACTION) / network.period_ps), 1)
    round_ps = period_count * network.period_ps
    end_ps = round_ps - compute_jitter_ps(round_ps)
    timetables = {counts: _distribute_tasks(each, end_ps) for counts, each in tasks.items()}
    message_count = int(demand.messages.counts.max(initial=1))
    return NetworkSchedule(
        {address: timetables[node_counts[address]] for address in network.stack_nodes},
        round_ps,
        used_ps,
        end_ps,
        message_lead_ps=min(MESSAGE_LEAD_PS, round_ps // (4 * message_count)),
        collision_probability=COLLISION_PROBABILITY,
        report_policy=ReportPolicy(hold_rounds=1 / 3),
    )


def _interleave_tasks(demands: list[SlotDemand], counts: tuple[int, ...], lead_ps: int) -> Tasks:
    """Return one node's tasks, with the task types evenly interleaved."""
    ordered = sorted(
        ((index + (each.slot_type == SlotType.REPORT)) / count, each.slot_type, each.span)
        for each, count in zip(demands, counts, strict=True)
        for index in range(count)
    )
    return [(slot_type, span.duration_ps + lead_ps) for _, slot_type, span in ordered]


def _sum_durations_ps(tasks: Tasks) -> int:
    return sum(duration_ps for _, duration_ps in tasks)


def _distribute_tasks(tasks: Tasks, span_ps: int) -> Timetable:
    slack_ps = (span_ps - _sum_durations_ps(tasks)) // max(len(tasks), 1)
    timetable, offset_ps = [], 0
    for slot_type, duration_ps in tasks:
        slot_count = REPORT_WINDOW_SLOTS if slot_type == SlotType.REPORT else 1
        timetable.append(SlotAllocation(slot_type, offset_ps, slack_ps, slot_count))
        offset_ps += duration_ps + slack_ps
    return timetable


def create_mac(network: NetworkSpec, schedule: NetworkSchedule, options: object) -> AlohaMac:
    return AlohaMac(ticks_from_ps(compute_jitter_ps(schedule.round_ps)))


PLUGIN = MacPlugin(build_schedule, create_mac)
