"""The records that reports carry over the collection tree, and a bounded queue of them.

Byte layout:

    0     kind (2 bits), whether the origin initiated the range (1), hop count (5)
    1-2   origin
    3-4   sequence (13 bits), alarms (3)
    5-6   age at the frame's RMARKER, so that clocks need no synchronization
    7-    range: peer address, millimetres, optional Doppler; pose: position, velocity
"""

from dataclasses import dataclass
from enum import IntEnum

from firmware_model.hal import Io
from firmware_model.lang import Bytes, Ints, Long, Longs
from firmware_model.outputs import Note, publish_note
from firmware_model.port import Pose, RingIndices
from firmware_model.stack.frames import get_signed, put_signed, put_uint16
from firmware_model.stack.neighbours import NO_ADDRESS
from firmware_model.stack.settings import RecordFormat

ORIGIN_OFFSET = 1
SEQUENCE_OFFSET = 3
AGE_OFFSET = 5
BODY_OFFSET = 7
RANGE_OFFSET = BODY_OFFSET + 2
KIND_MASK = 3
INITIATOR_FLAG = 4
HOPS_SHIFT = 3
MAX_HOPS = 31
SEQUENCE_BITS = 13
SEQUENCE_MASK = (1 << SEQUENCE_BITS) - 1
MAX_AGE = 0xFFFF
POSITION_BYTES = 3 * 4
POSE_BYTES = POSITION_BYTES + 3 * 3


class RecordKind(IntEnum):
    RANGE = 0
    POSE = 1
    REQUEST = 2  # requests results, and sets up the reverse route to its origin
    RESULT = 3  # a position, routed downstream to the address in the origin field


def get_record_size(record_format: RecordFormat, kind: int) -> int:
    if kind == RecordKind.RANGE:
        return (
            RANGE_OFFSET
            + record_format.range_bytes
            + record_format.doppler_bytes
            + record_format.record_tag_bytes
        )
    if kind == RecordKind.POSE:
        return BODY_OFFSET + POSE_BYTES + record_format.record_tag_bytes
    return BODY_OFFSET + POSITION_BYTES if kind == RecordKind.RESULT else BODY_OFFSET


def put_pose(data: Bytes, offset: int, position_mm: Ints, velocity_mmps: Ints) -> None:
    for axis in range(3):
        put_signed(data, offset + 4 * axis, position_mm[axis], 4)
        put_signed(data, offset + POSITION_BYTES + 3 * axis, velocity_mmps[axis], 3)


def get_pose(data: Bytes, offset: int, pose: Pose) -> None:
    for axis in range(3):
        pose.position_mm[axis] = get_signed(data, offset + 4 * axis, 4)
        pose.velocity_mmps[axis] = get_signed(data, offset + POSITION_BYTES + 3 * axis, 3)


@dataclass
class RecordQueue:
    """Records awaiting a slot. The oldest may be in flight in an unacknowledged report."""

    queue: RingIndices
    stride: int
    data: Bytes
    times_ticks: Longs
    uncommitted_count: int = 0  # the newest records, from a slice that has not completed
    in_flight_count: int = 0
    batch_id: int = 0
    attempt_count: int = 0
    destination: int = NO_ADDRESS

    def allocate_record(self, io: Io, time_ticks: Long) -> int:
        """Allocate a record, dropping the oldest if the queue is full, and return its offset."""
        if self.queue.count == self.queue.capacity:
            publish_note(io, Note.QUEUE_FULL, 1)
            self.remove_records(1)
        index = self.queue.push()
        self.times_ticks[index] = time_ticks
        return index * self.stride

    def create_record(self, io: Io, kind: RecordKind, origin: int, time_ticks: Long) -> int:
        offset = self.allocate_record(io, time_ticks)
        self.data[offset] = kind
        put_uint16(self.data, offset + ORIGIN_OFFSET, origin)
        put_uint16(self.data, offset + SEQUENCE_OFFSET, 0)
        return offset

    def remove_records(self, count: int) -> None:
        self.queue.head = self.queue.get_index(count)
        self.queue.count -= count
        self.in_flight_count = max(self.in_flight_count - count, 0)
        self.uncommitted_count = min(self.uncommitted_count, self.queue.count)

    def remove_expired(self, io: Io, cutoff_ticks: Long) -> None:
        count = 0
        while (
            count < self.queue.count
            and self.times_ticks[self.queue.get_index(count)] < cutoff_ticks
        ):
            count += 1
        if count > 0:
            publish_note(io, Note.REPORT_EXPIRED, count)
            self.remove_records(count)


def create_record_queue(capacity: int, stride: int) -> RecordQueue:
    return RecordQueue(RingIndices(capacity), stride, bytearray(capacity * stride), [0] * capacity)
