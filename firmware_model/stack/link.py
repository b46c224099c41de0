"""The link layer: runs the slot schedule, and handles beacons, reports and messages."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Protocol

from firmware_model.hal import BROADCAST, TICKS_PER_10_US, TICKS_PER_SECOND, Event, Io, Work
from firmware_model.lang import Long, copy, unit
from firmware_model.outputs import (
    UNKNOWN,
    Note,
    publish_delivery,
    publish_note,
    publish_range,
    set_range_details,
)
from firmware_model.port import MAX_MESSAGE_BYTES, Message, RangeMeasurement
from firmware_model.stack import delivery, records
from firmware_model.stack.beacons import BEACON_LENGTH, receive_beacon, send_beacon
from firmware_model.stack.context import StackContext
from firmware_model.stack.frames import (
    BODY_AT,
    FrameType,
    received_source,
    received_type,
)
from firmware_model.stack.neighbours import NO_ADDRESS, find_or_add_neighbour
from firmware_model.stack.reports import ReportTransport
from firmware_model.stack.routing import Route
from firmware_model.stack.schedule import SlotSchedule, SlotType
from firmware_model.stack.slice_guard import SliceGuard
from firmware_model.stack.time_sync import TimeSync

REQUEST_INTERVAL_ROUNDS = 4
MAX_UPTIME_TICKS = 4 * 365 * 86_400 * TICKS_PER_SECOND  # `now_ticks` overflows after 4.57 years


class RangingAction(IntEnum):
    """The action that the link layer delegates to the ranging protocol."""

    NONE = 0
    START = 1  # a slot, with its RMARKER at `send_ticks`
    RECEIVE = 2  # a frame from the neighbour at `sender_index`


class MacProtocol(Protocol):
    """The on-node half of a MAC: a dataclass in the firmware subset."""

    def can_transmit(self, link: LinkLayer) -> bool:
        """Return whether the node may use its slots, and sleep between them."""
        ...

    def acquire_channel(self, io: Io, link: LinkLayer) -> bool:
        """Return True to transmit from `link.start_ticks`, which this method may change.

        Before returning False, call `defer_slot` or `advance_slot` of `link.schedule`.
        """
        ...

    def end_round(self, link: LinkLayer) -> None:
        """Add any shift of the next round to `link.schedule.round_start_ticks`."""
        ...

    def handle_beacon(self, io: Io, link: LinkLayer, has_newer_time: bool) -> None:
        """Handle a received beacon, after it has updated the root and the neighbour table."""
        ...

    def handle_root_timeout(self, io: Io, link: LinkLayer) -> None: ...

    def get_slice_deadline_ticks(self, link: LinkLayer) -> Long:
        """Return the time by which a slice that cannot be pre-empted must have ended."""
        ...


@dataclass
class LinkLayer:
    context: StackContext
    schedule: SlotSchedule
    reports: ReportTransport
    mac: MacProtocol
    time_sync: TimeSync = field(default_factory=TimeSync)
    route: Route = field(default_factory=Route)
    slice_guard: SliceGuard = field(default_factory=SliceGuard)
    tx_message: Message = field(default_factory=Message)
    # For `submit_range`: the ranging protocol sets its Doppler shift, and a defence its alarms.
    measurement: RangeMeasurement = field(
        default_factory=lambda: RangeMeasurement(doppler_mhz=UNKNOWN)
    )
    start_ticks: Long = 0  # the start of the current slot's preamble
    send_ticks: Long = 0  # and its RMARKER
    sender_index: int = NO_ADDRESS
    range_sequence: int = 0

    @unit
    def handle_event(self, io: Io) -> RangingAction:
        """Handle a boot, timer or frame event, and return the ranging protocol's action."""
        context = self.context
        self.read_clock(io)
        if io.event == Event.RECEIVED:
            return self._handle_frame(io)
        action = RangingAction.NONE
        if io.event == Event.BOOT:
            self._handle_boot(io)
        elif context.now_ticks >= self.schedule.get_wake_ticks(context):
            action = self._handle_slot(io)
        self.schedule.arm_timer(io, context, force=True)
        if self.slice_guard.is_deferred:
            self.slice_guard.resume_slice(io)
        return action

    def read_clock(self, io: Io) -> None:
        self.context.read_clock(io)
        if len(self.context.port.ranges) > 0:
            # `us_from_ticks` multiplies by 10 first, which overflows after 167 days of uptime.
            self.context.port.now_us = (self.context.now_ticks >> 3) * 5 // (TICKS_PER_10_US >> 4)

    def _handle_boot(self, io: Io) -> None:
        context = self.context
        context.now_ticks += 1 << 50  # so that past times are never negative
        context.random_state = int(io.seed & 0x7FFFFFFF)
        context.frame_sequence = context.draw_uint16() & 0xFF
        self.reports.last_batch_id = context.draw_uint16()
        self.range_sequence = context.draw_uint16() & records.SEQUENCE_MASK
        self.time_sync.handle_boot(context, self.schedule)
        if self.is_host():
            self.route.set_as_host(io)

    def is_host(self) -> bool:
        return self.context.node.is_root and self.context.node.has_host

    def _handle_slot(self, io: Io) -> RangingAction:
        context, schedule = self.context, self.schedule
        slot_type = schedule.get_slot_type()
        if slot_type == SlotType.MESSAGE and not schedule.is_estimator_notified:
            schedule.is_estimator_notified = True
            context.port.message_slot += 1
            io.work = Work.NOW
            return RangingAction.NONE
        should_send = self._has_pending_frame(slot_type) and self.mac.can_transmit(self)
        self.start_ticks = schedule.get_start_ticks()
        if should_send and not self.mac.acquire_channel(io, self):
            return RangingAction.NONE
        self.send_ticks = self.start_ticks + context.radio.preamble_ticks
        retained_slots = 0
        if should_send and slot_type == SlotType.BEACON:
            self._send_beacon(io)
        elif should_send and slot_type == SlotType.MESSAGE:
            self._send_message(io)
        elif should_send and slot_type == SlotType.REPORT:
            spare_slots = schedule.count_remaining_slots()
            retained_slots = self.reports.send_report(
                io, context, self.route, self.send_ticks, spare_slots
            )
        elif slot_type == SlotType.WAKE:
            io.listening = True
        elif slot_type == SlotType.SLEEP:
            is_synchronized = (
                context.now_ticks - self.time_sync.last_sync_ticks
                < context.timing.neighbour_timeout_ticks
            )
            io.listening = not (is_synchronized and self.mac.can_transmit(self))
        if slot_type == SlotType.END_OF_ROUND:
            self.mac.end_round(self)
        schedule.advance_slot(context)
        if retained_slots > 0:
            schedule.extend_report_window(context, retained_slots, self.send_ticks)
        if slot_type == SlotType.END_OF_ROUND:
            self._end_round(io)
        return (
            RangingAction.START
            if should_send and slot_type == SlotType.RANGING
            else RangingAction.NONE
        )

    def _has_pending_frame(self, slot_type: SlotType) -> bool:
        if slot_type == SlotType.REPORT:
            # Where frames can collide, a missing acknowledgement ends the window.
            should_back_off = self.schedule.window_slots > 0 and self.reports.is_awaiting_ack()
            can_continue = self.context.reporting.retries_in_window or not should_back_off
            return can_continue and self.reports.is_due(self.context)
        if slot_type == SlotType.MESSAGE:
            return self.tx_message.length > 0
        return slot_type in (SlotType.BEACON, SlotType.RANGING)

    def await_replies(self) -> None:
        """Mark the node as busy until the exchange that it has just started is complete."""
        if self.context.timing.awaits_replies:
            self.context.busy_until_ticks = self.send_ticks + self.context.timing.exchange_ticks

    @unit
    def use_spare_slot(self, io: Io) -> None:
        if self.context.reporting.uses_spare_slots:
            self.reports.send_report(io, self.context, self.route, self.send_ticks, 0)

    def _end_round(self, io: Io) -> None:
        context = self.context
        assert context.now_ticks < MAX_UPTIME_TICKS, "uptime exceeds 4 years: the node must reboot"
        context.round_index = (context.round_index + 1) & 0xFFFFFF
        if self.time_sync.end_round(context, self.schedule):
            self.mac.handle_root_timeout(io, self)
        if len(context.port.ranges) > 0:
            context.port.start_epoch(io, context.timing.periods_per_round)
            io.work = Work.NOW
        if context.node.has_host:
            self.route.select_parent(io, context)
        if context.node.requests_results and context.round_index % REQUEST_INTERVAL_ROUNDS == 1:
            self.reports.upstream.create_record(
                io, records.RecordKind.REQUEST, io.address, context.now_ticks
            )

    def _send_beacon(self, io: Io) -> None:
        context, record_queue = self.context, self.reports.upstream
        backlog = self.reports.compute_backlog(context)
        if context.node.reports_pose and context.node.has_host and not self.is_host():
            offset = record_queue.create_record(
                io, records.RecordKind.POSE, io.address, context.now_ticks
            )
            records.put_pose(
                record_queue.data, offset + records.BODY_OFFSET, io.position_mm, io.velocity_mmps
            )
        elif context.node.reports_pose:
            records.put_pose(io.tx, 0, io.position_mm, io.velocity_mmps)
            delivery.deliver_pose(io, context, io.address, io.tx, 0, context.now_ticks)
        send_beacon(
            io, context, self.schedule, self.time_sync, self.route, backlog, self.send_ticks
        )

    def _send_message(self, io: Io) -> None:
        capacity = len(io.tx) - BODY_AT - self.context.radio.trailer_bytes
        length = min(self.tx_message.length, capacity)
        copy(io.tx, BODY_AT, self.tx_message.data, 0, length)
        self.context.send_frame(io, BROADCAST, FrameType.MESSAGE, BODY_AT + length, self.send_ticks)
        self.tx_message.length = 0

    def _handle_frame(self, io: Io) -> RangingAction:
        context = self.context
        frame_type, source = received_type(io), received_source(io)
        is_stack_frame = context.is_stack_frame(frame_type)
        if not is_stack_frame or source >= context.node.node_count or source == io.address:
            return RangingAction.NONE
        if frame_type == FrameType.MESSAGE:
            self._receive_message(io, source)
            return RangingAction.NONE
        self.sender_index = find_or_add_neighbour(context.neighbours, source, context.now_ticks)
        if self.sender_index == NO_ADDRESS:
            publish_note(io, Note.TABLE_FULL, source)
            return RangingAction.NONE
        sender = context.neighbours[self.sender_index]
        sender.expiry_ticks = context.now_ticks + context.timing.neighbour_timeout_ticks
        if context.is_ranging_frame(frame_type):
            return RangingAction.RECEIVE
        if frame_type == FrameType.REPORT:
            granted_slots = self.reports.receive_report(io, context, sender)
            if granted_slots > 0:
                self.schedule.extend_report_window(context, granted_slots, context.get_rx_ticks(io))
                self.schedule.arm_timer(io, context, force=False)
        elif frame_type == FrameType.ACK:
            self.reports.receive_ack(io, sender)
        elif io.rx_length >= BEACON_LENGTH:
            has_newer_time = receive_beacon(io, context, self.time_sync, sender)
            self.mac.handle_beacon(io, self, has_newer_time)
            if context.node.has_host:
                self.route.evaluate_neighbour(io, context, self.sender_index)
        return RangingAction.NONE

    def _receive_message(self, io: Io, source: int) -> None:
        port = self.context.port
        if len(port.messages) > 0:
            message = port.messages[delivery.allocate_queue_item(io, port.message_queue)]
            message.time_us = port.now_us - self.context.compute_age_us(
                self.context.get_rx_ticks(io)
            )
            message.sender = source
            message.length = min(io.rx_length - BODY_AT, MAX_MESSAGE_BYTES)
            copy(message.data, 0, io.rx, BODY_AT, message.length)

    @unit
    def submit_range(
        self,
        io: Io,
        initiator: int,
        responder: int,
        range_mm: int,
        time_ticks: Long,
        is_computed_locally: bool = True,
    ) -> None:
        """Publish a range taken at `time_ticks`, and pass it to the estimator or the host.

        A range that the other end computed goes only to this node's estimator.
        """
        context, measurement = self.context, self.measurement
        measurement.initiator = initiator
        measurement.responder = responder
        measurement.range_mm = range_mm
        age_us = context.compute_age_us(time_ticks)
        measurement.time_us = context.port.now_us - age_us
        if context.node.has_local_estimator:
            delivery.deliver_range(io, context, measurement)
        if not is_computed_locally:
            return
        self.range_sequence = (self.range_sequence + 1) & records.SEQUENCE_MASK
        column = publish_range(io, initiator, responder, range_mm, age_us)
        set_range_details(
            io, column, self.range_sequence, measurement.doppler_mhz, measurement.alarms
        )
        if self.is_host():
            publish_delivery(io, io.address, self.range_sequence, 0, age_us)
        elif context.node.has_host:
            delivery.enqueue_range_record(
                io, context, self.reports.upstream, measurement, self.range_sequence, time_ticks
            )
