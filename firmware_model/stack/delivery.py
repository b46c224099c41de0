"""At-most-once delivery of records to the estimator's port."""

from dataclasses import dataclass

from firmware_model.hal import Io, Work
from firmware_model.lang import Bytes, Long
from firmware_model.outputs import UNKNOWN, Note, publish_delivery, publish_note
from firmware_model.port import RangeMeasurement, RingIndices
from firmware_model.stack import records
from firmware_model.stack.context import StackContext
from firmware_model.stack.frames import get_signed, get_uint16, put_signed, put_uint16

WINDOW_SIZE = 63
REBOOT_SEQUENCE_LAG = 1024
RESTART_GAP_ROUNDS = 2


@dataclass
class DuplicateFilter:
    """A sliding window of one origin's sequence numbers. A retry may arrive by another route."""

    newest_sequence: int = 0
    received_mask: Long = 0  # bit n: `newest_sequence - n` has been received
    latest_ticks: Long = 0  # the latest measurement time of an accepted record

    def accept_sequence(self, sequence: int, time_ticks: Long, round_ticks: Long) -> bool:
        lag = (self.newest_sequence - sequence) & records.SEQUENCE_MASK
        # A retry has the time of its original. An old number with a later time means that the
        # origin has rebooted, or that its numbers have wrapped during an outage.
        gap_ticks = RESTART_GAP_ROUNDS * round_ticks if lag < WINDOW_SIZE else Long(0)
        if lag <= REBOOT_SEQUENCE_LAG and time_ticks > self.latest_ticks + gap_ticks:
            self.received_mask = 0
        if self.received_mask == 0 or lag > REBOOT_SEQUENCE_LAG:
            shift = (sequence - self.newest_sequence) & records.SEQUENCE_MASK
            retained_mask = (
                self.received_mask & ((Long(1) << (WINDOW_SIZE - shift)) - 1)
                if shift < WINDOW_SIZE
                else Long(0)
            )
            self.received_mask = (retained_mask << min(shift, WINDOW_SIZE)) | 1
            self.newest_sequence = sequence
            self.latest_ticks = max(self.latest_ticks, time_ticks)
            return True
        bit = Long(1) << lag if lag < WINDOW_SIZE else Long(0)
        is_duplicate = self.received_mask & bit != 0
        self.received_mask |= bit
        return not is_duplicate


def allocate_queue_item(io: Io, queue: RingIndices) -> int:
    """Return the index of a new item in `queue`, and request a slice if it is half full."""
    if queue.count == queue.capacity:
        publish_note(io, Note.QUEUE_FULL, 1)
    if 2 * queue.count >= queue.capacity:
        io.work = Work.NOW
    return queue.push()


def deliver_range(io: Io, context: StackContext, measurement: RangeMeasurement) -> None:
    port = context.port
    if len(port.ranges) > 0:
        item = port.ranges[allocate_queue_item(io, port.range_queue)]
        item.time_us = measurement.time_us
        item.initiator = measurement.initiator
        item.responder = measurement.responder
        item.range_mm = measurement.range_mm
        item.doppler_mhz = (
            measurement.doppler_mhz if context.record_format.doppler_bytes > 0 else UNKNOWN
        )
        item.alarms = measurement.alarms


def deliver_pose(
    io: Io, context: StackContext, address: int, data: Bytes, offset: int, time_ticks: Long
) -> None:
    port = context.port
    if len(port.poses) > 0:
        pose = port.poses[allocate_queue_item(io, port.pose_queue)]
        pose.time_us = port.now_us - context.compute_age_us(time_ticks)
        pose.address = address
        records.get_pose(data, offset, pose)


def deliver_range_record(
    io: Io,
    context: StackContext,
    duplicate_filter: DuplicateFilter,
    scratch: RangeMeasurement,
    offset: int,
    time_ticks: Long,
) -> None:
    """Decode and deliver the range record at `io.rx[offset]`."""
    origin = get_uint16(io.rx, offset + records.ORIGIN_OFFSET)
    peer_address = get_uint16(io.rx, offset + records.BODY_OFFSET)
    sequence_field = get_uint16(io.rx, offset + records.SEQUENCE_OFFSET)
    sequence = sequence_field & records.SEQUENCE_MASK
    if peer_address >= context.node.node_count or peer_address == origin:
        return
    if not duplicate_filter.accept_sequence(sequence, time_ticks, context.timing.round_ticks):
        publish_note(io, Note.DUPLICATE, 1)
        return
    age_us = context.compute_age_us(time_ticks)
    publish_delivery(io, origin, sequence, (io.rx[offset] >> records.HOPS_SHIFT) + 1, age_us)
    is_from_initiator = io.rx[offset] & records.INITIATOR_FLAG != 0
    scratch.time_us = context.port.now_us - age_us
    scratch.initiator = origin if is_from_initiator else peer_address
    scratch.responder = peer_address if is_from_initiator else origin
    scratch.alarms = sequence_field >> records.SEQUENCE_BITS
    scratch.range_mm = get_signed(
        io.rx, offset + records.RANGE_OFFSET, context.record_format.range_bytes
    )
    if context.record_format.doppler_bytes > 0:
        doppler_offset = offset + records.RANGE_OFFSET + context.record_format.range_bytes
        scratch.doppler_mhz = get_signed(io.rx, doppler_offset, context.record_format.doppler_bytes)
    deliver_range(io, context, scratch)


def enqueue_range_record(
    io: Io,
    context: StackContext,
    record_queue: records.RecordQueue,
    measurement: RangeMeasurement,
    sequence: int,
    time_ticks: Long,
) -> None:
    """Encode `measurement` as the record that `deliver_range_record` decodes."""
    data = record_queue.data
    offset = record_queue.create_record(io, records.RecordKind.RANGE, io.address, time_ticks)
    peer_address = measurement.initiator
    if peer_address == io.address:
        peer_address = measurement.responder
        data[offset] |= records.INITIATOR_FLAG
    sequence_field = sequence | (measurement.alarms << records.SEQUENCE_BITS)
    put_uint16(data, offset + records.SEQUENCE_OFFSET, sequence_field)
    put_uint16(data, offset + records.BODY_OFFSET, peer_address)
    put_signed(
        data, offset + records.RANGE_OFFSET, measurement.range_mm, context.record_format.range_bytes
    )
    if context.record_format.doppler_bytes > 0:
        doppler_offset = offset + records.RANGE_OFFSET + context.record_format.range_bytes
        put_signed(
            data, doppler_offset, measurement.doppler_mhz, context.record_format.doppler_bytes
        )
