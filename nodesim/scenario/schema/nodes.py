"""The schema of node groups, mobility models and scheduled node events."""

from typing import Annotated, Literal

from pydantic import Field

from nodesim.scenario.schema.cpu import CpuOverride
from nodesim.scenario.schema.physics import AntennaTicks, Bias, Ppm
from nodesim.schema_types import MAX_NODES, Coordinate, NodeId, Point, SchemaModel, Seconds

Speed = Annotated[float, Field(ge=0, le=1000)]


class StaticMobility(SchemaModel):
    kind: Literal["static"] = "static"


class WaypointMobility(SchemaModel):
    """Random waypoint model: straight segments between random points of the world."""

    kind: Literal["waypoint"]
    speed_mps: Speed = 1.0
    pause_s: Seconds = 0.0


class RandomWalkMobility(SchemaModel):
    """A random walk in velocity, with reflecting boundaries."""

    kind: Literal["random-walk"]
    speed_mps: Speed = 1.0
    """The root-mean-square speed."""
    turn_time_s: Annotated[float, Field(ge=0.5, le=1e4)] = 10.0
    """The correlation time of the velocity."""


class PathMobility(SchemaModel):
    """A path through the given points, at a constant speed or at the given times."""

    kind: Literal["path"]
    points_m: Annotated[list[Point], Field(min_length=1, max_length=100_000)]
    speed_mps: Annotated[float, Field(gt=0, le=1000)] = 1.0
    times_s: list[Seconds] | None = None
    loop: bool = False


class ConstantVelocityMobility(SchemaModel):
    """A constant velocity. The node may leave the world."""

    kind: Literal["constant"]
    velocity_mps: Annotated[
        list[Annotated[float, Field(ge=-1000, le=1000)]], Field(min_length=2, max_length=3)
    ]


class TraceMobility(SchemaModel):
    """A trajectory from a table of `time_s,id,x_m,y_m[,z_m]`."""

    kind: Literal["trace"]
    file: str


Mobility = Annotated[
    StaticMobility
    | WaypointMobility
    | RandomWalkMobility
    | PathMobility
    | ConstantVelocityMobility
    | TraceMobility,
    Field(discriminator="kind"),
]


class NodeGroup(SchemaModel):
    id: NodeId | None = None
    """With `count`, the id prefix: T gives T1, T2, ... Not needed with `positions_file`."""
    role: Literal["anchor", "tag", "peer", "relay"] = "peer"
    count: Annotated[int, Field(ge=0, le=MAX_NODES)] | None = None
    position_m: Point | None = None
    """Default: a random position in the world."""
    positions_file: str | None = None
    """A table of `id,x_m,y_m[,z_m]` with one node per row. A 2-D world ignores `z_m`."""
    height_m: Coordinate | None = None
    """In 3-D, the height at which these nodes are placed and move."""
    mobility: Mobility = StaticMobility()
    position_error_m: Annotated[float, Field(ge=0, le=1000)] = 0.0
    """The standard deviation, on each axis, of the constant error in an anchor's declared
    position.
    """
    velocity_error_mps: Annotated[float, Field(ge=0, le=100)] = 0.0
    """The standard deviation, on each axis, of each velocity that a moving anchor reports."""
    clock_ppm: Ppm | None = None
    clock_start_ticks: Annotated[int, Field(ge=0, lt=1 << 40)] | None = None
    """The timestamp counter's value at time 0. Default: random."""
    warm_up_ppm: Ppm | None = None
    antenna_delay_ticks: AntennaTicks | None = None
    configured_antenna_delay_ticks: AntennaTicks | None = None
    range_offset_m: Bias = 0.0
    """Added to all of this node's ranges, as an uncalibrated antenna delay would."""
    sleep: bool = False
    """With TDMA: turn the radio off outside the node's own slots, and do not forward."""
    battery_mah: Annotated[float, Field(gt=0, le=1e9)] | None = None
    cpu: CpuOverride | None = None
    firmware: Annotated[str, Field(pattern=r"^.+\.py:\w+$")] | None = None
    """`file.py:step`, instead of the built-in firmware. The file is executed as Python."""
    state: dict[str, bool | int | float] = {}
    """Initial values for fields of that firmware's state."""


class NodeEvent(SchemaModel):
    kind: Literal["fail", "reboot", "join"]
    """`fail` turns nodes off, `reboot` restarts them, and `join` turns them on: a node whose
    first event is `join` starts off."""
    nodes: Annotated[list[NodeId], Field(min_length=1)]
    at_s: Seconds
