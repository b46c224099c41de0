"""The frames in transit."""

from dataclasses import dataclass

from firmware_model.lang import Long
from firmware_model.lang.host import Buffer, Table
from nodesim.engine.kernel.state.channel import Link
from nodesim.trace.tables import ReceptionStatus


@dataclass
class FrameBuffer:
    """A frame, from its send request until its delivery to every receiver."""

    next_free: int
    sender: int
    boot_count: int  # a reboot cancels the frame
    length: int
    destination: int
    first_arrival: int
    exclusive_receiver: int  # set on a copy that an attacker has delayed
    is_reported: bool
    measured: bool
    send_ticks: Long
    sequence_number: Long
    key: Long
    rmarker_ps: Long
    end_ps: Long
    frequency: float  # relative to nominal
    link: Link  # set on a delayed copy


@dataclass
class Arrival:
    """A frame at one radio to which it is addressed."""

    next: int
    receiver: int
    status: ReceptionStatus
    overlapped: bool
    offset_ppt: int
    timestamp: Long
    end_ps: Long
    apparent_tof_ps: float
    noise_ps: float
    doppler: float


@dataclass
class Pool:
    """Tracks a table's free items: a free list, and the items never allocated."""

    first_free: int
    high_water_mark: int
    limit: int  # beyond this, request more capacity


@dataclass
class TransitState:
    frames: Table[FrameBuffer]
    arrivals: Table[Arrival]
    frame_pool: Pool
    arrival_pool: Pool
    frame_bytes: Buffer
    injected: Buffer
    frames_started: Long
