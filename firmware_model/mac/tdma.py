"""TDMA: one timetable for the whole network, synchronized to the root by beacons."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from firmware_model.hal import Io
from firmware_model.lang import Long
from firmware_model.plugins.mac import (
    MESSAGE_LEAD_PS,
    MIN_GUARD_PS,
    MacPlugin,
    NetworkSchedule,
    ReportPolicy,
    RoundDemand,
    SlotAllocation,
    SlotSpan,
    Timetable,
    compute_timeout_rounds,
)
from firmware_model.plugins.network import CountArray, NetworkSpec
from firmware_model.site import Role
from firmware_model.stack.beacons import align_to_beacon
from firmware_model.stack.link import LinkLayer
from firmware_model.stack.schedule import SlotType
from firmware_model.stack.time_sync import NO_ROOT
from firmware_model.units import PS_PER_S, ps_from_us

MAX_SLOTS = 2_000_000
ROLE_ORDER = (Role.RELAY, Role.ANCHOR, Role.PEER, Role.TAG)


@dataclass
class TdmaMac:
    """Transmits at the planned offsets of the root's round. It can run any timetable."""

    unused: bool = False  # C has no empty structures

    def can_transmit(self, link: LinkLayer) -> bool:
        return link.time_sync.root_rank != NO_ROOT

    def acquire_channel(self, io: Io, link: LinkLayer) -> bool:
        return True

    def end_round(self, link: LinkLayer) -> None:
        """Rounds follow each other without a gap."""

    def handle_beacon(self, io: Io, link: LinkLayer, has_newer_time: bool) -> None:
        if has_newer_time:
            align_to_beacon(io, link.context, link.schedule)
        link.schedule.arm_timer(io, link.context, force=False)

    def handle_root_timeout(self, io: Io, link: LinkLayer) -> None:
        link.time_sync.become_fallback_root(io)

    def get_slice_deadline_ticks(self, link: LinkLayer) -> Long:
        return link.schedule.timer_ticks


def compute_guard_ps(network: NetworkSpec, round_ps: int) -> int:
    """Return a guard time that covers propagation, and clock drift until a neighbour times out."""
    if network.guard_ps is not None:
        return network.guard_ps
    clock, hops = network.clock, network.topology.max_hops
    unsynchronized_ps = compute_timeout_rounds(network.radio.loss) * round_ps
    unsynchronized_s = unsynchronized_ps / PS_PER_S
    warm_up_drift_ppm = max(clock.warm_up_ppm, 0.0) / clock.warm_up_s * unsynchronized_s
    rate_error_ppm = warm_up_drift_ppm + 4 * math.hypot(
        network.radio.cfo_noise_ppm * math.sqrt(hops),
        clock.wander_ppm * math.sqrt(unsynchronized_s),
    )
    drift_ps = 2 * rate_error_ppm * 1e-6 * unsynchronized_ps
    return round(MIN_GUARD_PS + 2 * network.timing.max_tof_ps * min(hops, 3) + drift_ps)


class _Planner:
    def __init__(self, network: NetworkSpec, demand: RoundDemand) -> None:
        self._network, self._demand = network, demand
        self._root_hops: list[int] = network.topology.root_hops.tolist()
        self._node_order = sorted(network.stack_nodes, key=self._get_root_distance_key)
        self._wake_up_ps = ps_from_us(network.radio.wake_up_us)
        # A lost record is retried in the next pass.
        self._max_report_passes = 1 + math.ceil(4 * network.radio.loss * network.topology.max_hops)

    def build_schedule(self) -> NetworkSchedule:
        network, demand = self._network, self._demand
        required, round_ps, guard_ps = demand.reports.counts, network.period_ps, 0
        for _ in range(2):  # a longer round needs a longer guard, which may extend the round
            guard_ps = compute_guard_ps(network, round_ps)
            used_ps = self._lay_out_round(required, guard_ps).end_ps
            round_ps = max(math.ceil(used_ps / network.period_ps) * network.period_ps, round_ps)
            if round_ps == network.period_ps:
                break
        extra_slots = self._allocate_spare_report_slots(round_ps - used_ps, guard_ps)
        allocator = self._lay_out_round(required + extra_slots, guard_ps)
        return NetworkSchedule(
            {address: self._build_timetable(allocator, address) for address in network.stack_nodes},
            round_ps,
            used_ps=allocator.end_ps,
            end_ps=allocator.end_ps - demand.lead_ps,
            guard_ps=guard_ps,
            report_policy=ReportPolicy(
                uses_spare_slots=demand.ranging.span.channel_ps >= demand.reports.span.owner_ps,
                retries_in_window=True,
                grants_slots=True,
            ),
        )

    def _allocate_spare_report_slots(self, spare_ps: int, guard_ps: int) -> CountArray:
        """Return extra report slots per node that fill `spare_ps`, up to the useful maximum."""
        required = self._demand.reports.counts
        is_reporter = required > 0
        if self._network.report_slots or not is_reporter.any():
            return np.zeros_like(required)
        slots_per_pass = int(required.max()) + self._network.topology.max_hops
        max_extra_slots = slots_per_pass * self._max_report_passes - 1
        spare_slots = max(spare_ps // self._demand.compute_report_pitch_ps(guard_ps), 0)
        slots_per_node, remainder = divmod(spare_slots, int(is_reporter.sum()))
        extra_slots = is_reporter * min(slots_per_node, max_extra_slots)
        if slots_per_node < max_extra_slots:
            loads = required + self._demand.records_per_round * is_reporter
            extra_slots[np.argsort(-loads, kind="stable")[:remainder]] += 1
        return extra_slots

    def _lay_out_round(self, report_slots: CountArray, guard_ps: int) -> _SlotAllocator:
        network, demand, order = self._network, self._demand, self._node_order
        start_ps = self._wake_up_ps + demand.lead_ps + 2 * guard_ps if network.sleeping_nodes else 0
        allocator = _SlotAllocator(demand.lead_ps, guard_ps, start_ps)
        beacon_spans = {owner: each.span for each in demand.beacons for owner in each.iter_owners()}
        for _, hop_group in groupby(order, key=lambda node: self._get_root_distance_key(node)[:2]):
            for address in hop_group:
                allocator.add_slot(address, SlotType.BEACON, beacon_spans[address])
            # The next nodes must process the beacons that they have just received.
            allocator.add_gap(demand.lead_ps)
        allocator.rx_windows.append((start_ps, allocator.end_ps))
        ranging_from_ps = allocator.channel_free_ps
        # Tags transmit first, so that anchors' frames can complete their ranges in this round.
        for _, role_group in groupby(reversed(order), key=network.roles.__getitem__):
            for address in role_group:
                for _ in range(demand.ranging.counts[address]):
                    allocator.add_slot(address, SlotType.RANGING, demand.ranging.span)
            allocator.add_gap(demand.lead_ps)
        if demand.ranging.wakes_sleeping_nodes:
            allocator.rx_windows.append((ranging_from_ps, allocator.end_ps))
        message_count = demand.messages.counts.max()
        for pass_index in range(message_count):
            allocator.add_gap(MESSAGE_LEAD_PS)
            for address in np.flatnonzero(demand.messages.counts > pass_index).tolist():
                allocator.add_slot(address, SlotType.MESSAGE, demand.messages.span)
        allocator.add_gap(MESSAGE_LEAD_PS if message_count else 0)
        reports_from_ps = allocator.channel_free_ps
        for address, count in self._iter_report_windows(report_slots):
            window_ps = count * demand.compute_report_pitch_ps(guard_ps) - guard_ps
            allocator.add_slot(address, SlotType.REPORT, SlotSpan(window_ps), count)
        if demand.reports.wakes_sleeping_nodes:
            allocator.rx_windows.append((reports_from_ps, allocator.end_ps))
        allocator.add_gap(3 * demand.lead_ps)  # for the end-of-round timer and its handler
        return allocator

    def _iter_report_windows(self, report_slots: CountArray) -> Iterator[tuple[int, int]]:
        """Yield (address, slot count) windows, in passes from the network's edge to the root."""
        pass_count = min(math.ceil(report_slots.max(initial=0) / 2), self._max_report_passes)
        known_depth = [address for address in self._node_order if self._root_hops[address] >= 0]
        unknown_depth = self._node_order[len(known_depth) :]
        for pass_index in range(pass_count):
            counts = -(-report_slots * (pass_index + 1) // pass_count) + (
                -report_slots * pass_index // pass_count
            )
            # Ids often increase along a corridor, in an unknown direction, so alternate the order.
            order = (unknown_depth if pass_index % 2 else unknown_depth[::-1]) + known_depth[::-1]
            yield from ((address, int(counts[address])) for address in order if counts[address])

    def _build_timetable(self, allocator: _SlotAllocator, address: int) -> Timetable:
        allocations, lead_ps = allocator.allocations[address], self._demand.lead_ps
        slots = [allocation for allocation, _ in allocations]
        if address not in self._network.sleeping_nodes:
            return slots
        own_intervals = [(allocation.offset_ps, end_ps) for allocation, end_ps in allocations]
        awake_intervals = sorted(allocator.rx_windows + own_intervals)
        wake_lead_ps = self._wake_up_ps + allocator.guard_ps + lead_ps
        awake_until_ps = awake_intervals[0][1]
        slots.append(SlotAllocation(SlotType.WAKE, awake_intervals[0][0] - wake_lead_ps))
        for start_ps, end_ps in awake_intervals:
            if start_ps - wake_lead_ps > awake_until_ps + 3 * lead_ps:
                slots.append(SlotAllocation(SlotType.SLEEP, awake_until_ps + lead_ps))
                slots.append(SlotAllocation(SlotType.WAKE, start_ps - wake_lead_ps))
            awake_until_ps = max(awake_until_ps, end_ps)
        slots.append(SlotAllocation(SlotType.SLEEP, awake_until_ps + lead_ps))
        return sorted(slots, key=lambda slot: slot.offset_ps)

    def _get_root_distance_key(self, address: int) -> tuple[int, int, int]:
        """Return a sort key by known distance from the root; beacons ascend it, reports descend."""
        if self._root_hops[address] >= 0:
            return 0, self._root_hops[address], address
        return 1, ROLE_ORDER.index(self._network.roles[address]), address


class _SlotAllocator:
    """Allocates channel time sequentially, each slot at its earliest safe start."""

    def __init__(self, lead_ps: int, guard_ps: int, start_ps: int) -> None:
        self.lead_ps, self.guard_ps = lead_ps, guard_ps
        self.channel_free_ps = start_ps
        self.end_ps = start_ps
        # With end times.
        self.allocations: dict[int, list[tuple[SlotAllocation, int]]] = defaultdict(list)
        self.rx_windows: list[tuple[int, int]] = []  # when sleeping nodes must also listen
        self._ready_ps: dict[int, int] = {}

    def add_slot(
        self, address: int, slot_type: SlotType, span: SlotSpan, slot_count: int = 1
    ) -> None:
        start_ps = max(self.channel_free_ps, self._ready_ps.get(address, 0))
        # A slot's frame is queued `lead_ps` early, and would block a frame of the previous slot.
        responders_ps = span.responders_ps + self.lead_ps if span.responders_ps else 0
        self.channel_free_ps = start_ps + max(span.channel_ps, responders_ps) + self.guard_ps
        self._ready_ps[address] = start_ps + span.owner_ps + self.lead_ps + self.guard_ps
        end_ps = start_ps + span.duration_ps + self.guard_ps
        self.end_ps = max(self.end_ps, end_ps)
        self.allocations[address].append(
            (SlotAllocation(slot_type, start_ps, 0, slot_count), end_ps)
        )

    def add_gap(self, duration_ps: int) -> None:
        self.channel_free_ps = self.end_ps = max(self.end_ps, self.channel_free_ps) + duration_ps


def build_schedule(network: NetworkSpec, demand: RoundDemand, options: object) -> NetworkSchedule:
    slot_count = sum(int(each.counts.sum()) for each in demand)
    if slot_count > MAX_SLOTS:
        raise ValueError(
            f"a TDMA round of this network has {slot_count:,} slots, and the limit is "
            f'{MAX_SLOTS:,}; use "aloha", in which distant nodes transmit concurrently'
        )
    return _Planner(network, demand).build_schedule()


def create_mac(network: NetworkSpec, schedule: NetworkSchedule, options: object) -> TdmaMac:
    return TdmaMac()


PLUGIN = MacPlugin(build_schedule, create_mac)
