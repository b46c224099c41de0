"""The estimator interface, and the queues that the stack writes and an estimator reads.

Times are microseconds of the node's local clock. Positions are relative to the site's origin.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated, Protocol

from firmware_model.hal import UNLIMITED_FLOPS, Io, Work
from firmware_model.lang import Bytes, Ints, Long, Size

MAX_MESSAGE_BYTES = 96


@dataclass
class RingIndices:
    """The indices of a FIFO ring buffer. The items are stored in a separate list."""

    capacity: int = 0
    head: int = 0
    count: int = 0

    def get_index(self, offset: int) -> int:
        index = self.head + offset
        return index - self.capacity if index >= self.capacity else index

    def push(self) -> int:
        """Allocate and return the index of a new item. A full queue drops its oldest item."""
        if self.count == self.capacity:
            self.pop()
        self.count += 1
        return self.get_index(self.count - 1)

    def pop(self) -> int:
        oldest_index = self.head
        self.head = self.get_index(1)
        self.count -= 1
        return oldest_index


class Alarm(IntEnum):
    """The bits of `RangeMeasurement.alarms`."""

    OFFSET = 1
    SPEED = 2


@dataclass
class RangeMeasurement:
    """One range measurement. With multi-hop routing, measurements arrive late and out of order."""

    time_us: Long = 0
    initiator: int = 0
    responder: int = 0
    range_mm: int = 0
    doppler_mhz: int = 0  # millihertz, positive when receding; `outputs.UNKNOWN` if not measured
    alarms: int = 0  # one bit per defence that flagged this range


@dataclass
class Pose:
    """An anchor's reported position and velocity, which override its declared position."""

    time_us: Long = 0
    address: int = 0
    position_mm: Annotated[Ints, Size(3)] = field(default_factory=lambda: [0] * 3)
    velocity_mmps: Annotated[Ints, Size(3)] = field(default_factory=lambda: [0] * 3)


@dataclass
class Message:
    """A payload that an estimator broadcasts to the estimators of neighbouring nodes."""

    time_us: Long = 0  # arrival time
    sender: int = 0
    length: int = 0
    data: Annotated[Bytes, Size(MAX_MESSAGE_BYTES)] = field(
        default_factory=lambda: bytearray(MAX_MESSAGE_BYTES)
    )


@dataclass
class Port:
    now_us: Long = 0
    # Incremented at the end of each ranging round, to trigger an estimate from the queued data.
    epoch: int = 0
    # Incremented shortly before each slot in which this node can broadcast `tx_message`.
    message_slot: int = 0
    # FLOPs left in this epoch, summed over all budget periods that its round spans.
    epoch_flops_left: Long = UNLIMITED_FLOPS
    has_uncharged_slice: bool = False  # the previous slice is still to be charged to this epoch

    range_queue: RingIndices = field(default_factory=RingIndices)
    ranges: list[RangeMeasurement] = field(default_factory=list)
    pose_queue: RingIndices = field(default_factory=RingIndices)
    poses: list[Pose] = field(default_factory=list)
    message_queue: RingIndices = field(default_factory=RingIndices)
    messages: list[Message] = field(default_factory=list)
    tx_message: Message = field(default_factory=Message)  # sent once, if its length is positive

    def start_epoch(self, io: Io, periods_per_round: int) -> None:
        self.epoch += 1
        self.epoch_flops_left = io.flop_budget
        if io.flop_budget < UNLIMITED_FLOPS // periods_per_round:
            self.epoch_flops_left = io.flop_budget * periods_per_round
        self.has_uncharged_slice = False

    def start_slice(self, io: Io) -> None:
        if self.has_uncharged_slice:
            self.epoch_flops_left = max(self.epoch_flops_left - io.last_slice_flops, Long(0))
        self.has_uncharged_slice = True


def create_port(range_capacity: int, pose_capacity: int = 0, message_capacity: int = 0) -> Port:
    """Return a port whose queues have the given capacities, in items."""
    return Port(
        range_queue=RingIndices(range_capacity),
        ranges=[RangeMeasurement() for _ in range(range_capacity)],
        pose_queue=RingIndices(pose_capacity),
        poses=[Pose() for _ in range(pose_capacity)],
        message_queue=RingIndices(message_capacity),
        messages=[Message() for _ in range(message_capacity)],
    )


class Estimator(Protocol):
    def work(self, io: Io, port: Port) -> Work:
        """Run one short slice, and return when to schedule the next.

        Slices start when `port.epoch` or `port.message_slot` changes, and when a queue is half
        full. A slice never exceeds `io.flops_left`: it returns `Work.AFTER_REFILL` instead. When
        `port.epoch_flops_left` is nearly exhausted, or the next epoch starts, the estimator
        publishes its current best solution with status `UNCONVERGED`.
        """
        ...
