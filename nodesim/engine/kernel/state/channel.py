"""The physical layer: its constants, links and signals."""

from dataclasses import dataclass
from typing import Annotated

from firmware_model.lang import Long, Size, Vec
from firmware_model.lang.host import Table


@dataclass
class PhysicsConfig:
    max_range_m: float
    loss_probability: float
    timestamp_noise_ps: float
    noise_ps_per_m: float
    cfo_noise: float
    range_scale: float
    outlier_probability: float
    outlier_ps: float
    nlos_probability: float
    nlos_bias_m: float
    link_bias_sigma_m: float
    has_static_variation: bool  # links differ in shadowing, NLOS state or bias
    path_loss: bool
    margin_at_1_m_db: float
    path_loss_exponent: float
    shadowing_db: float
    capture_ratio: float
    capture_shift_ps: float
    senses_carrier: bool
    preamble_ps: Long
    turnaround_ps: Long
    wake_up_ps: Long
    send_granularity_ticks: Long
    frame_stride: int
    planar: bool
    segment_ps: Long
    wander_per_segment: float
    warm_up_end_ps: Long


@dataclass
class RadioState:
    """The signals at one radio. Separate from `Node`, because every frame in range accesses it."""

    busy_until_ps: Long
    sending_until_ps: Long
    awake_from_ps: Long
    locked_until_ps: Long
    strongest_power: float  # since the channel was last idle
    channel_busy_ps: Long
    locked_arrival: int  # the arrival currently being received


@dataclass
class Link:
    """A directed link between two nodes that are, or may soon be, in range."""

    receiver: int
    is_initialized: bool  # the static properties have been drawn
    is_static: bool  # neither end moves, so the link is computed once
    is_up_to_date: bool
    is_in_range: bool
    tof_ps: Long
    power: float  # relative to the sensitivity
    apparent_tof_ps: float  # as timestamped, including biases
    noise_ps: float
    doppler: float  # range rate / speed of light
    bias_m: float
    gain_db: float


@dataclass
class Wall:
    from_m: Annotated[Vec, Size(2)]
    to_m: Annotated[Vec, Size(2)]
    bias_m: float
    loss_db: float


@dataclass
class ChannelState:
    radios: Table[RadioState]
    links: Table[Link]
    walls: Table[Wall]
    tail_ps: Table[Long]  # by frame length
