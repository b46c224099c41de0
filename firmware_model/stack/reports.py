"""Reports: frames of records, acknowledged hop by hop and retransmitted until acknowledged.

If the MAC allows it, a node with nothing more to send grants the rest of its window to its parent.
Slots thus move upstream with the records, to the tree's bottleneck.
"""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.hal import SEND_NOW, Io
from firmware_model.lang import Ints, Long, Size, copy
from firmware_model.outputs import Note, publish_note
from firmware_model.port import RangeMeasurement
from firmware_model.stack import records
from firmware_model.stack.context import StackContext
from firmware_model.stack.delivery import DuplicateFilter, deliver_pose, deliver_range_record
from firmware_model.stack.frames import BODY_AT, FrameType, get_signed, get_uint16, put_uint16
from firmware_model.stack.neighbours import NO_ADDRESS, Neighbour
from firmware_model.stack.records import RecordKind, RecordQueue, get_record_size
from firmware_model.stack.routing import HOP_COST, MAX_BACKLOG, Route

BATCH_ID_OFFSET = BODY_AT
GRANTED_SLOTS_OFFSET = BATCH_ID_OFFSET + 2
FIRST_RECORD_OFFSET = GRANTED_SLOTS_OFFSET + 1
ACK_LENGTH = BATCH_ID_OFFSET + 2
MAX_GRANTED_SLOTS = 0xFF


@dataclass
class ReportTransport:
    upstream: RecordQueue
    downstream: RecordQueue
    duplicate_filters: list[DuplicateFilter]  # on the host, by origin
    # Next hop by origin, set by its request; empty if results are not returned.
    reverse_routes: Ints
    last_batch_id: int = 0
    is_sending_downstream: bool = False
    own_position_mm: Annotated[Ints, Size(3)] = field(default_factory=lambda: [0] * 3)
    scratch: RangeMeasurement = field(default_factory=RangeMeasurement)

    def compute_backlog(self, context: StackContext) -> int:
        backlog = HOP_COST * self.upstream.queue.count // context.reporting.records_per_round
        return min(backlog, MAX_BACKLOG)

    def is_due(self, context: StackContext) -> bool:
        queue = self.upstream.queue
        if self.downstream.queue.count > 0 or queue.count >= context.reporting.records_per_report:
            return True
        if queue.count == 0:
            return False
        return (
            context.now_ticks - self.upstream.times_ticks[queue.head]
            >= context.reporting.report_hold_ticks
        )

    def is_awaiting_ack(self) -> bool:
        return self.upstream.in_flight_count + self.downstream.in_flight_count > 0

    def send_report(
        self, io: Io, context: StackContext, route: Route, send_ticks: Long, spare_slots: int
    ) -> int:
        """Send a report, alternating upstream and downstream; return the spare slots retained."""
        has_downstream = self.downstream.queue.count > self.downstream.uncommitted_count
        has_upstream = self.upstream.queue.count > 0 and route.parent_index != NO_ADDRESS
        self.is_sending_downstream = has_downstream and not (
            has_upstream and self.is_sending_downstream
        )
        if self.is_sending_downstream:
            if self._drop_expired(io, context, self.downstream):
                self._send_batch(io, context, self.downstream, self._get_next_hop(0), send_ticks)
            return spare_slots
        if not has_upstream:
            return 0
        if self.upstream.in_flight_count > 0 and self.upstream.destination == route.parent_address:
            parent = context.neighbours[route.parent_index]
            parent.failure_count += 1
            if parent.failure_count == context.reporting.max_failures:
                route.select_parent(io, context)  # which leaves no time to transmit in this slot
                return spare_slots
        if not self._drop_expired(io, context, self.upstream):
            return spare_slots
        self._send_batch(io, context, self.upstream, route.parent_address, send_ticks)
        is_last = self.upstream.in_flight_count == self.upstream.queue.count and not has_downstream
        # A retry retains its slots, to detect a failed parent quickly.
        can_grant = context.reporting.grants_slots and self.upstream.attempt_count == 1
        if is_last and can_grant and route.hops > 1:
            io.tx[GRANTED_SLOTS_OFFSET] = min(spare_slots, MAX_GRANTED_SLOTS)
            return 0
        return spare_slots

    def _drop_expired(self, io: Io, context: StackContext, record_queue: RecordQueue) -> bool:
        """Drop records that have expired or exhausted their retries; return whether any remain."""
        max_retries = context.reporting.max_retries
        # The node has moved, and a newer result is queued after this one.
        if self.is_sending_downstream:
            max_retries = min(max_retries, context.reporting.max_failures - 1)
        if record_queue.in_flight_count > 0 and record_queue.attempt_count > max_retries:
            publish_note(io, Note.REPORT_EXPIRED, record_queue.in_flight_count)
            record_queue.remove_records(record_queue.in_flight_count)
        record_queue.remove_expired(io, context.now_ticks - context.reporting.record_timeout_ticks)
        return record_queue.queue.count > record_queue.uncommitted_count

    def _get_next_hop(self, record_index: int) -> int:
        offset = self.downstream.queue.get_index(record_index) * self.downstream.stride
        return self.reverse_routes[get_uint16(self.downstream.data, offset + records.ORIGIN_OFFSET)]

    def _send_batch(
        self,
        io: Io,
        context: StackContext,
        record_queue: RecordQueue,
        destination: int,
        send_ticks: Long,
    ) -> None:
        # A retry repeats the same records, for duplicate detection.
        pending_count = record_queue.in_flight_count
        if pending_count == 0:
            pending_count = record_queue.queue.count - record_queue.uncommitted_count
            self.last_batch_id = (self.last_batch_id + 1) & 0xFFFF
            record_queue.batch_id = self.last_batch_id
            record_queue.attempt_count = 0
        length, count = FIRST_RECORD_OFFSET, 0
        while count < pending_count:
            index = record_queue.queue.get_index(count)
            size = get_record_size(
                context.record_format,
                record_queue.data[index * record_queue.stride] & records.KIND_MASK,
            )
            has_other_destination = (
                self.is_sending_downstream and self._get_next_hop(count) != destination
            )
            if length + size + context.radio.trailer_bytes > len(io.tx) or has_other_destination:
                break
            copy(io.tx, length, record_queue.data, index * record_queue.stride, size)
            half_units = (send_ticks - record_queue.times_ticks[index]) >> (
                context.reporting.age_shift - 1
            )
            age = max(Long(0), min((half_units + 1) >> 1, Long(records.MAX_AGE)))
            put_uint16(io.tx, length + records.AGE_OFFSET, int(age))
            length += size
            count += 1
        record_queue.in_flight_count = count
        record_queue.attempt_count += 1
        record_queue.destination = destination
        put_uint16(io.tx, BATCH_ID_OFFSET, record_queue.batch_id)
        io.tx[GRANTED_SLOTS_OFFSET] = 0
        context.send_frame(io, destination, FrameType.REPORT, length, send_ticks)
        context.busy_until_ticks = (
            send_ticks - context.radio.preamble_ticks + context.reporting.report_ticks
        )

    def receive_ack(self, io: Io, sender: Neighbour) -> None:
        if io.rx_length != ACK_LENGTH:
            return
        batch_id = get_uint16(io.rx, BATCH_ID_OFFSET)
        # An idle outbox keeps its last batch number, which recurs when `batches` wraps.
        is_downward = self.downstream.in_flight_count > 0 and batch_id == self.downstream.batch_id
        record_queue = self.downstream if is_downward else self.upstream
        if batch_id == record_queue.batch_id and sender.address == record_queue.destination:
            record_queue.remove_records(record_queue.in_flight_count)
            sender.failure_count = 0

    def receive_report(self, io: Io, context: StackContext, sender: Neighbour) -> int:
        """Acknowledge and process a report, and return the number of slots that `sender`
        granted.
        """
        if io.rx_length < FIRST_RECORD_OFFSET:
            return 0
        batch_id = get_uint16(io.rx, BATCH_ID_OFFSET)
        put_uint16(io.tx, BATCH_ID_OFFSET, batch_id)
        context.send_frame(io, sender.address, FrameType.ACK, ACK_LENGTH, SEND_NOW)
        is_duplicate = batch_id == sender.last_batch_id
        sender.last_batch_id = batch_id
        received_ticks = context.get_rx_ticks(io)
        offset, count = FIRST_RECORD_OFFSET, 0
        while offset < io.rx_length:
            size = get_record_size(context.record_format, io.rx[offset] & records.KIND_MASK)
            if offset + size > io.rx_length:
                break
            if (
                not is_duplicate
                and get_uint16(io.rx, offset + records.ORIGIN_OFFSET) < context.node.node_count
            ):
                age_ticks = (
                    Long(get_uint16(io.rx, offset + records.AGE_OFFSET))
                    << context.reporting.age_shift
                )
                self._handle_record(
                    io, context, sender.address, offset, size, received_ticks - age_ticks
                )
            offset += size
            count += 1
        if is_duplicate:
            publish_note(io, Note.DUPLICATE, count)
        return io.rx[GRANTED_SLOTS_OFFSET]

    def _handle_record(
        self, io: Io, context: StackContext, sender: int, offset: int, size: int, time_ticks: Long
    ) -> None:
        kind = io.rx[offset] & records.KIND_MASK
        origin = get_uint16(io.rx, offset + records.ORIGIN_OFFSET)
        returns_results = len(self.reverse_routes) > 0
        if kind == RecordKind.REQUEST and returns_results:
            self.reverse_routes[origin] = sender
        if kind != RecordKind.RESULT and len(self.duplicate_filters) == 0:
            _forward_record(io, self.upstream, offset, size, time_ticks)
        elif kind == RecordKind.RANGE:
            deliver_range_record(
                io, context, self.duplicate_filters[origin], self.scratch, offset, time_ticks
            )
        elif kind == RecordKind.POSE:
            deliver_pose(io, context, origin, io.rx, offset + records.BODY_OFFSET, time_ticks)
        elif kind == RecordKind.RESULT and origin == io.address:
            for axis in range(3):
                self.own_position_mm[axis] = get_signed(
                    io.rx, offset + records.BODY_OFFSET + 4 * axis, 4
                )
            publish_note(io, Note.RESULT_RECEIVED, (io.rx[offset] >> records.HOPS_SHIFT) + 1)
        elif (
            kind == RecordKind.RESULT
            and returns_results
            and self.reverse_routes[origin] != NO_ADDRESS
        ):
            _forward_record(io, self.downstream, offset, size, time_ticks)


def _forward_record(
    io: Io, record_queue: RecordQueue, offset: int, size: int, time_ticks: Long
) -> None:
    if size <= record_queue.stride:
        queue_offset = record_queue.allocate_record(io, time_ticks)
        copy(record_queue.data, queue_offset, io.rx, offset, size)
        if io.rx[offset] >> records.HOPS_SHIFT < records.MAX_HOPS:
            record_queue.data[queue_offset] += 1 << records.HOPS_SHIFT
