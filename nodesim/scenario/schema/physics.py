"""The schema of the physical model: world, radio, channel and clocks."""

from typing import Annotated, Literal

from pydantic import Field

from nodesim.schema_types import Length, NodeId, Point, SchemaModel, UnitInterval

Milliamps = Annotated[float, Field(ge=0, le=1e4)]
AntennaTicks = Annotated[float, Field(ge=0, le=65_535)]
Bias = Annotated[float, Field(ge=-1000, le=1000)]
Ppm = Annotated[float, Field(ge=-500, le=500)]


class World(SchemaModel):
    size_m: Annotated[list[Length], Field(min_length=2, max_length=3)] | None = None
    """The size of the area in which nodes are placed and move; three numbers for 3-D. Default: an
    area that encloses the given positions, or 20 x 20.
    """
    corner_m: Point | None = None
    """The minimum corner of that area. Default: the origin, unless the nodes are elsewhere."""


class Radio(SchemaModel):
    """Every key but `loss` defaults to the profile's value."""

    profile: Literal["dw3000", "dw1000", "narrowband", "ideal"] = "dw3000"
    range_m: Length | None = None
    """r0: the maximum communication range. With path loss, the range of the link budget."""
    loss: UnitInterval = 0.0
    """Independent probability of losing each reception."""
    timestamp_noise_ps: Annotated[float, Field(ge=0, le=1e6)] | None = None
    """Standard deviation of a receive timestamp."""
    cfo_noise_ppm: Annotated[float, Field(ge=0, le=50)] | None = None
    """Standard deviation of a carrier frequency offset (CFO) measurement."""
    carrier_mhz: Annotated[float, Field(ge=100, le=20_000)] | None = None
    data_rate_kbps: Annotated[float, Field(ge=10, le=10_000)] | None = None
    """110, 850 or 6800 on the UWB profiles."""
    preamble_symbols: Annotated[int, Field(ge=8, le=4096)] | None = None
    sfd_symbols: Annotated[int, Field(ge=1, le=64)] | None = None
    prf_mhz: Literal[16, 64] | None = None
    max_frame_bytes: Annotated[int, Field(ge=64, le=1023)] | None = None
    """Including the FCS: 127, or up to 1023 with the extended header."""
    stamp_bits: Literal[32, 40] | None = None
    """The number of bits of each timestamp that ranging frames carry."""
    send_granularity_ticks: Literal[1, 2, 4, 8, 16, 32, 64, 128, 256, 512] | None = None
    """A delayed transmission's time is rounded down to a multiple of this."""
    antenna_delay_ticks: AntennaTicks | None = None
    """The true antenna delay, for both transmission and reception."""
    configured_antenna_delay_ticks: AntennaTicks | None = None
    """The correction applied to timestamps. Default: each node's nominal true delay."""
    antenna_delay_error_ticks: Annotated[float, Field(ge=0, le=1000)] = 0.0
    """Standard deviation of each node's true delay about the nominal one."""
    senses_carrier: bool | None = None
    turnaround_us: Annotated[float, Field(ge=2, le=10_000)] | None = None
    """The time from a transmit request to the earliest start of the preamble."""
    reports_doppler: bool | None = None
    """Whether range reports to the host include the Doppler shift."""
    tx_power_dbm: Annotated[float, Field(ge=-60, le=40)] | None = None
    sensitivity_dbm: Annotated[float, Field(ge=-150, le=-20)] | None = None
    transmit_ma: Milliamps | None = None
    listen_ma: Milliamps | None = None
    sleep_ma: Milliamps | None = None
    supply_v: Annotated[float, Field(gt=0, le=50)] | None = None
    wake_up_us: Annotated[float, Field(ge=0, le=1e5)] | None = None
    """The time from the end of sleep until the radio can receive."""


class Wall(SchemaModel):
    """A vertical wall between two points of the floor plan."""

    from_m: Point
    to_m: Point
    bias_m: Annotated[float, Field(ge=0, le=100)] = 0.3
    """Added to every path that crosses it."""
    loss_db: Annotated[float, Field(ge=0, le=200)] = 5.0
    """Applies only to the path-loss model."""


class LinkBias(SchemaModel):
    nodes: Annotated[list[NodeId], Field(min_length=2, max_length=2)]
    bias_m: Bias


class Channel(SchemaModel):
    model: Literal["disk", "path-loss"] = "disk"
    path_loss_exponent: Annotated[float, Field(ge=1.5, le=6)] = 2.0
    shadowing_db: Annotated[float, Field(ge=0, le=20)] = 0.0
    """Standard deviation of each link's static gain."""
    capture_db: Annotated[float, Field(gt=0, le=100)] | Literal["off"] = 6.0
    """With path loss, a frame is received if it exceeds all overlapping frames by this margin."""
    capture_shift_ps: Annotated[float, Field(ge=-1e5, le=1e5)] = 0.0
    """Added to the timestamp of a frame that is received despite an overlap."""
    noise_ps_per_m: Annotated[float, Field(ge=0, le=1000)] = 0.0
    """Timestamp noise proportional to distance, added in quadrature."""
    blocked_share: UnitInterval = 0.0
    """The fraction of links that are NLOS (non-line-of-sight) for the whole run."""
    blocked_bias_m: Annotated[float, Field(ge=0, le=100)] = 0.5
    """The mean excess path length of an NLOS link, which is exponentially distributed."""
    link_bias_sigma_m: Annotated[float, Field(ge=0, le=100)] = 0.0
    """Standard deviation of each link's static, zero-mean bias."""
    outlier_share: UnitInterval = 0.0
    """The probability that a receiver timestamps a reflection instead of the first path."""
    outlier_m: Annotated[float, Field(ge=0, le=1e4)] = 2.0
    """The mean excess path length of a reflection, which is exponentially distributed."""
    range_scale: Annotated[float, Field(ge=0.5, le=2)] = 1.0
    """A factor applied to every path length in timestamps."""
    range_offset_m: Bias = 0.0
    """Added to every range."""
    node_offsets_m: dict[str, Bias] = {}
    """Added to the ranges of the nodes with these ids. Unknown ids are ignored."""
    node_offset_sigma_m: Annotated[float, Field(ge=0, le=100)] = 0.0
    """Standard deviation of the random offset of every other node."""
    walls: Annotated[list[Wall], Field(max_length=1000)] = []
    links: Annotated[list[LinkBias], Field(max_length=10_000)] = []


class Clock(SchemaModel):
    tolerance_ppm: Annotated[float, Field(ge=0, le=500)] | None = None
    """The bound on each node's random frequency error. Default: 20, or 0 with the ideal radio."""
    wander_ppm: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Random walk of the frequency, per square root of a second."""
    warm_up_ppm: Annotated[float, Field(ge=0, le=100)] = 0.0
    """The bound on each oscillator's random frequency drift, which is linear over `warm_up_s`."""
    warm_up_s: Annotated[float, Field(ge=0.1, le=1e6)] = 60.0
