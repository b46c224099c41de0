"""The state of each node and of its processor."""

from dataclasses import dataclass
from typing import Annotated

from firmware_model.hal import Io
from firmware_model.lang import Long, Longs, Size, Vec
from firmware_model.lang.host import Ref, Table
from firmware_model.lang.op_counters import OpCounters
from nodesim.runtime.cpu_accounting import CpuAccount, CpuCosts
from nodesim.trace.tables import ReceptionStatus

RECEPTION_STATUS_COUNT = len(ReceptionStatus)


@dataclass
class Oscillator:
    """A counter whose frequency is linear in time within each segment."""

    base_ps: Long
    base_ticks: Long  # not wrapped
    base_fraction: float
    frequency_error: float  # frequency / nominal - 1, at `base_ps`
    slope_per_ps: float
    segment_end_ps: Long
    warm_up_per_ps: float
    key: Long


@dataclass
class Slice:
    """A background step that has run on the host but has not finished in emulated time."""

    running: bool
    dropped: bool
    log_words: int
    frame_index: int
    send_ticks: Long
    start_ps: Long
    end_ps: Long
    budget_ready_ps: Long
    flops: Long


@dataclass
class Node:
    # The fields that a reception uses come first, in as few cache lines as possible.
    entry: Long
    block: Long
    io: Ref[Io]
    op_counters: Ref[OpCounters]
    key: Long
    address: int
    cost_index: int
    prefetch_bytes: int  # size of the block's prefix that most steps access
    rx_offset: int  # offset of `io.rx` in the block
    is_on: bool
    booting: bool
    listening: bool
    has_navigation: bool
    watch_receptions: bool
    watch_transmissions: bool
    oscillator: Oscillator
    account: CpuAccount
    antenna_ticks: float  # the true delay
    configured_antenna_ticks: Long
    radio_free_ps: Long
    timestamp_checksum: Long
    slice: Slice
    status_counts: Annotated[Longs, Size(RECEPTION_STATUS_COUNT)]

    boot_count: int
    pending_frames: int
    has_custom_firmware: bool
    window_step_count: int  # timer and background steps since `window_start_ps`
    window_start_ps: Long
    timer_ticks: Long
    timer_ps: Long
    work_ps: Long
    first_link: int
    end_link: int
    first_rule: int
    end_rule: int
    frames_sent: Long
    transmit_ps: Long
    asleep_since_ps: Long
    sleep_ps: Long
    navigation_offset_m: Annotated[Vec, Size(3)]  # from a true position to the reported one
    velocity_error_mps: float


@dataclass
class CpuState:
    costs: Table[CpuCosts]
    max_steps_per_s: int
    exceeds_cache: bool  # the nodes' memory exceeds the host CPU's cache
