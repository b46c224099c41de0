"""Broadcast ranging, with one frame per node and round.

Each frame carries its TX timestamp, and the latest RX timestamps for some of the sender's
neighbours. Two frames from a neighbour, with a local frame between them, form an asymmetric
double-sided exchange.
"""

import math
from dataclasses import dataclass, field, replace
from typing import Annotated

from firmware_model.hal import BROADCAST, Io
from firmware_model.lang import Long, Size, unit
from firmware_model.plugins.mac import SlotSpan
from firmware_model.plugins.network import NetworkSpec
from firmware_model.plugins.ranging import RangingPlan, RangingPlugin
from firmware_model.ranging import formulas
from firmware_model.site import Role
from firmware_model.stack.beacons import decode_identity, encode_identity
from firmware_model.stack.context import StackContext
from firmware_model.stack.frame_specs import describe_frame
from firmware_model.stack.frames import (
    BODY_AT,
    SEQUENCE_AT,
    FrameType,
    get,
    get_signed,
    get_uint16,
    put,
    put_uint16,
    received_type,
)
from firmware_model.stack.link import LinkLayer
from firmware_model.stack.neighbours import NO_ADDRESS, Neighbour, is_initiator_of_pair

IDENTITY_OFFSET = BODY_AT
TIMESTAMP_OFFSET = IDENTITY_OFFSET + 1
# A record: address, sequence number, RX timestamp and, if Doppler is reported, the CFO.
RECORD_SEQUENCE_OFFSET = 2
RECORD_TIMESTAMP_OFFSET = 3
CFO_BYTES = 4
TX_HISTORY_LENGTH = 8
UNITS_PER_RECORD = 40  # an upper bound on the work of writing one
RATE_TOLERANCE_SHIFT = 9  # two clocks differ by less than 0.2%
TIMESTAMP_TOLERANCE_TICKS = 1 << 18
MAX_ROUND_TRIP_TICKS = 1 << 26  # a round trip at a range of 150 km


def get_record_size(timestamp_bytes: int, has_doppler: bool) -> int:
    return RECORD_TIMESTAMP_OFFSET + timestamp_bytes + (CFO_BYTES if has_doppler else 0)


@dataclass
class TimestampPair:
    """A neighbour's frame: its TX time on the sender's clock, and its RX time on the local one."""

    tx_ticks: Long = 0
    rx_ticks: Long = 0

    def is_consistent_with(self, tx_ticks: Long, rx_ticks: Long, context: StackContext) -> bool:
        """Return whether `tx_ticks` and `rx_ticks` have advanced equally, within tolerance."""
        elapsed_ticks = rx_ticks - self.rx_ticks
        tolerance_ticks = (elapsed_ticks >> RATE_TOLERANCE_SHIFT) + TIMESTAMP_TOLERANCE_TICKS
        mask = (Long(1) << (8 * context.radio.timestamp_bytes)) - 1
        return (
            tx_ticks - self.tx_ticks - elapsed_ticks + tolerance_ticks
        ) & mask < 2 * tolerance_ticks


@dataclass
class RxHistory:
    address: int = NO_ADDRESS
    sequence: int = 0
    cfo_ppt: int = 0
    is_unreported: bool = False
    latest: TimestampPair = field(default_factory=TimestampPair)
    previous: TimestampPair = field(default_factory=TimestampPair)


@dataclass
class TxRecord:
    sequence: int = -1
    tx_ticks: Long = 0


@dataclass
class BroadcastRanging:
    both_ends_compute: bool  # otherwise only the initiator does, which halves the records
    rx_histories: list[RxHistory]  # parallel to the neighbour table
    tx_history: Annotated[list[TxRecord], Size(TX_HISTORY_LENGTH)] = field(
        default_factory=lambda: [TxRecord() for _ in range(TX_HISTORY_LENGTH)]
    )
    sequence: int = -1
    cursor: int = 0  # the neighbour index at which the last full frame ended

    @unit
    def start_exchange(self, io: Io, link: LinkLayer) -> bool:
        context = link.context
        self.sequence = (context.draw_uint16() if self.sequence < 0 else self.sequence + 1) & 0xFF
        tx_record = self.tx_history[self.sequence % TX_HISTORY_LENGTH]
        tx_record.sequence = self.sequence
        tx_record.tx_ticks = context.predict_tx_timestamp(link.send_ticks)
        io.tx[IDENTITY_OFFSET] = encode_identity(context)
        put(io.tx, TIMESTAMP_OFFSET, tx_record.tx_ticks, context.radio.timestamp_bytes)

        length = TIMESTAMP_OFFSET + context.radio.timestamp_bytes
        size = get_record_size(
            context.radio.timestamp_bytes, context.record_format.doppler_bytes > 0
        )
        for _ in range(len(self.rx_histories)):
            if length + size + context.radio.trailer_bytes > len(io.tx):
                break
            self.cursor = self.cursor + 1 if self.cursor + 1 < len(self.rx_histories) else 0
            history = self.rx_histories[self.cursor]
            if (
                history.is_unreported
                and context.neighbours[self.cursor].expiry_ticks > context.now_ticks
            ):
                history.is_unreported = False
                _put_record(io, context, history, length)
                length += size
        context.send_frame(io, BROADCAST, FrameType.BROADCAST, length, link.send_ticks)
        io.tx[SEQUENCE_AT] = self.sequence
        return True

    @unit
    def handle_frame(self, io: Io, link: LinkLayer) -> None:
        context = link.context
        first_record_offset = TIMESTAMP_OFFSET + context.radio.timestamp_bytes
        is_complete = (
            received_type(io) == FrameType.BROADCAST and io.rx_length >= first_record_offset
        )
        if not is_complete or context.node.role == Role.RELAY:
            return
        sender, history = (
            context.neighbours[link.sender_index],
            self.rx_histories[link.sender_index],
        )
        decode_identity(sender, io.rx[IDENTITY_OFFSET])
        tx_ticks, rx_ticks = (
            get(io.rx, TIMESTAMP_OFFSET, context.radio.timestamp_bytes),
            context.get_rx_ticks(io),
        )
        is_known = history.address == sender.address
        is_consistent = is_known and history.latest.is_consistent_with(tx_ticks, rx_ticks, context)
        if not is_consistent:
            if (
                is_known
                and rx_ticks - history.latest.rx_ticks < context.timing.neighbour_timeout_ticks
            ):
                return  # a delayed duplicate
            history.address = sender.address
            history.latest.rx_ticks = 0
        else:
            size = get_record_size(
                context.radio.timestamp_bytes, context.record_format.doppler_bytes > 0
            )
            for offset in range(first_record_offset, io.rx_length - size + 1, size):
                if get_uint16(io.rx, offset) == io.address:
                    self._compute_range(io, link, sender, history, offset)
                    break
        history.sequence = io.rx[SEQUENCE_AT]
        history.cfo_ppt = io.rx_offset_ppt
        history.is_unreported = is_consistent and (
            is_initiator_of_pair(sender.role, sender.address, context.node.role, io.address)
            or (self.both_ends_compute and _is_local_initiator(io, context, sender))
        )
        history.previous.tx_ticks = history.latest.tx_ticks
        history.previous.rx_ticks = history.latest.rx_ticks
        history.latest.tx_ticks = tx_ticks
        history.latest.rx_ticks = rx_ticks

    def _compute_range(
        self, io: Io, link: LinkLayer, sender: Neighbour, history: RxHistory, offset: int
    ) -> None:
        """Compute a range from the record at `offset`.

        The received frame is the final, the local frame that the record references is the response,
        and the neighbour's frame before that is the poll.
        """
        context = link.context
        sequence = io.rx[offset + RECORD_SEQUENCE_OFFSET]
        response = self.tx_history[sequence % TX_HISTORY_LENGTH]
        poll = history.latest if history.latest.rx_ticks < response.tx_ticks else history.previous
        if response.sequence != sequence or not 0 < poll.rx_ticks < response.tx_ticks:
            return
        reply_b = response.tx_ticks - poll.rx_ticks
        round_b = context.get_rx_ticks(io) - response.tx_ticks
        if not context.check_timestamp_span(io, sender.address, max(reply_b, round_b)):
            return
        mask = (Long(1) << (8 * context.radio.timestamp_bytes)) - 1
        peer_rx_ticks = get(io.rx, offset + RECORD_TIMESTAMP_OFFSET, context.radio.timestamp_bytes)
        round_a = (peer_rx_ticks - poll.tx_ticks) & mask
        reply_a = (
            get(io.rx, TIMESTAMP_OFFSET, context.radio.timestamp_bytes) - peer_rx_ticks
        ) & mask
        if (
            abs(round_a - reply_b)
            > ((reply_b + round_b) >> RATE_TOLERANCE_SHIFT) + MAX_ROUND_TRIP_TICKS
        ):
            return  # the record references an older local frame with the same sequence number

        if context.record_format.doppler_bytes > 0:
            cfo_ppt = get_signed(
                io.rx, offset + RECORD_TIMESTAMP_OFFSET + context.radio.timestamp_bytes, 4
            )
            link.measurement.doppler_mhz = formulas.compute_doppler_mhz(
                cfo_ppt, io.rx_offset_ppt, context.radio.carrier_khz
            )
        is_initiator = _is_local_initiator(io, context, sender)
        initiator = io.address if is_initiator else sender.address
        responder = sender.address if is_initiator else io.address
        range_mm = formulas.compute_asymmetric_mm(round_a, reply_a, round_b, reply_b)
        link.submit_range(io, initiator, responder, range_mm, response.tx_ticks)


def _is_local_initiator(io: Io, context: StackContext, neighbour: Neighbour) -> bool:
    return is_initiator_of_pair(context.node.role, io.address, neighbour.role, neighbour.address)


def _put_record(io: Io, context: StackContext, history: RxHistory, offset: int) -> None:
    put_uint16(io.tx, offset, history.address)
    io.tx[offset + RECORD_SEQUENCE_OFFSET] = history.sequence
    put(
        io.tx,
        offset + RECORD_TIMESTAMP_OFFSET,
        history.latest.rx_ticks,
        context.radio.timestamp_bytes,
    )
    if context.record_format.doppler_bytes > 0:
        put(
            io.tx,
            offset + RECORD_TIMESTAMP_OFFSET + context.radio.timestamp_bytes,
            history.cfo_ppt,
            CFO_BYTES,
        )


def plan_ranging(network: NetworkSpec, options: object) -> RangingPlan:
    timing, topology = network.timing, network.topology
    records_offset = TIMESTAMP_OFFSET + timing.timestamp_bytes
    record_size = get_record_size(timing.timestamp_bytes, network.radio.reports_doppler)
    record_capacity = (timing.max_length - records_offset) // record_size

    def compute_length(neighbour_count: int) -> int:
        return records_offset + min(neighbour_count, record_capacity) * record_size

    frame = describe_frame(FrameType.BROADCAST, compute_length(topology.links_per_node))
    return RangingPlan(
        frames=(replace(frame, tx_timestamp_offset=TIMESTAMP_OFFSET),),
        span=SlotSpan(timing.compute_airtime_ps(compute_length(topology.table_size))),
        slot_counts=network.count_by_role(Role.ANCHOR, Role.TAG, Role.PEER),
        # The time of the middle frame is uniformly distributed.
        sigma_m=network.timestamp_sigma_m / 2 * math.sqrt(5 / 3),
        ranges_per_slot=None,
        neighbours_per_frame=record_capacity,
        shares_results=network.is_distributed,
        measures_doppler=True,
        wakes_sleeping_nodes=True,
        announced_roles=(Role.PEER,),
        start_units=UNITS_PER_RECORD * record_capacity,
        intervals_span_round=True,
    )


def create_protocol(network: NetworkSpec, plan: RangingPlan, options: object) -> BroadcastRanging:
    histories = [RxHistory() for _ in range(network.topology.table_size)]
    return BroadcastRanging(plan.shares_results, histories)


PLUGIN = RangingPlugin(plan_ranging, create_protocol)
