"""`Io`: the hardware abstraction layer, and a node's only interface to the simulation.

The engine sets the inputs, calls `step(io, state)`, and executes the requests. A step's
transmissions and outputs take effect only after its CPU time has elapsed and the budget has covered
its FLOPs.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated

from firmware_model.lang import Bytes, Ints, Long, Longs, Size

TICKS_PER_SECOND = 63_897_600_000
TICKS_PER_10_US = 638_976
TICK_MASK = (1 << 40) - 1  # the counter wraps after 17.2 s
MAX_DELAY_TICKS = TICK_MASK >> 1  # 8.6 s; a later deadline would be read as one in the past

BROADCAST = 0xFFFF
UNLIMITED_FLOPS = 1 << 60
SEND_NOW = -1
KEEP_TIMER = -1
CANCEL_TIMER = -2

# The emulator faults on a store of one of these timestamps plus a delay above `max_delay`.
_deadline_metadata = {
    "timestamps": ("now", "rx_stamp", "tx_stamp"),
    "max_delay": MAX_DELAY_TICKS,
    "error": "is set more than 8.6 s ahead, which is half the 40-bit counter's period; "
    "count several shorter timers instead",
}


class Event(IntEnum):
    BOOT = 0
    TIMER = 1
    RECEIVED = 2
    WORK = 3  # a background slice, which timers and frames preempt unless scheduling is "loop"


class Work(IntEnum):
    """When to schedule the node's next background slice."""

    NONE = 0
    NOW = 1
    AFTER_REFILL = 2  # when the next budget period starts
    CALL_PYTHON = 3  # as `NOW`, but the emulator first calls the Python estimator


@dataclass
class Io:
    # Inputs. Times are values of the node's own 40-bit tick counter.
    address: int = 0
    event: Event = Event.BOOT
    now: Long = 0
    seed: Long = 0  # random bits, regenerated at each boot
    boots: int = 0  # non-volatile count of restarts; replay counters add 1 every 2^20 frames

    rx: Bytes = field(default_factory=bytearray)  # 802.15.4 header and payload, without the FCS
    rx_length: int = 0
    rx_offset_ppt: int = 0  # CFO: (sender's carrier / local carrier - 1) * 1e12
    rx_stamp: Long = 0  # RX timestamp: when the RMARKER reached the antenna
    tx_stamp: Long = 0  # TX timestamp: when the last frame's RMARKER left the antenna
    radio_busy: bool = False  # a transmission is pending or in progress
    channel_busy: bool = False  # set on timer events, if the radio supports carrier sense
    # Set on an anchor's timer events: its navigation solution, relative to the site's origin.
    position_mm: Annotated[Ints, Size(3)] = field(default_factory=lambda: [0] * 3)
    velocity_mmps: Annotated[Ints, Size(3)] = field(default_factory=lambda: [0] * 3)

    flop_budget: Long = UNLIMITED_FLOPS  # per budget period
    flops_left: Long = UNLIMITED_FLOPS  # in this period, at the start of the step
    last_slice_flops: Long = 0

    # Requests, cleared after each step.
    tx: Bytes = field(default_factory=bytearray)
    tx_length: int = 0  # a positive length requests a transmission
    # The RMARKER's time, at most 8.6 s ahead; the radio drops the low bits.
    send_at: Long = field(default=SEND_NOW, metadata=_deadline_metadata)
    # At most 8.6 s ahead. A time that has just passed fires at once.
    timer_at: Long = field(default=KEEP_TIMER, metadata=_deadline_metadata)
    log: Longs = field(default_factory=list)  # rows published through `outputs`
    log_length: int = 0

    # Settings, which persist across steps.
    work: Work = Work.NONE
    listening: bool = True


def ticks_from_us(duration_us: Long) -> Long:
    return duration_us * TICKS_PER_10_US // 10


def us_from_ticks(duration_ticks: Long) -> Long:
    return duration_ticks * 10 // TICKS_PER_10_US
