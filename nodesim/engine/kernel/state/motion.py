"""The nodes' trajectories."""

from dataclasses import dataclass
from typing import Annotated

from firmware_model.lang import Long, Size, Vec
from firmware_model.lang.host import Table


@dataclass
class PathVertex:
    time_ps: Long
    position_m: Annotated[Vec, Size(3)]


@dataclass
class MotionSegment:
    """The current linear segment of a node's trajectory."""

    start_ps: Long
    end_ps: Long
    position_m: Annotated[Vec, Size(3)]
    velocity_m_per_ps: Annotated[Vec, Size(3)]
    next_vertex: int
    end_vertex: int


@dataclass
class MotionState:
    segments: Table[MotionSegment]
    vertices: Table[PathVertex]
