"""The kernel's representation of attacks on frames."""

from dataclasses import dataclass
from typing import Annotated

from firmware_model.lang import Long, Size, Vec
from firmware_model.lang.host import Table
from nodesim.attacks.rules import Distribution, EffectKind
from nodesim.trace.tables import ReceptionStatus


@dataclass
class SteeringTarget:
    """The false position to which colluders steer their victim."""

    is_relative: bool  # relative to the victim's true position
    uses_radio_position: bool  # the colluder's declared position is the rule's `radio_m`
    time_ps: Long
    point_m: Annotated[Vec, Size(3)]
    velocity_m_per_ps: Annotated[Vec, Size(3)]


@dataclass
class Rule:
    """An attack's effect on the frames from or to one node."""

    attack: int
    effect: EffectKind
    distribution: Distribution
    owner: int
    inbound: bool
    peer: int  # the node at the link's other end; NO_INDEX matches any
    frame_types: Long  # from `build_type_mask`
    key: Long
    probability: float
    magnitude: float  # picoseconds, or a ratio of frequencies
    sigma: float
    start_ps: Long
    end_ps: Long
    on_ps: Long
    cycle_ps: Long  # 0 means continuous
    ramp_ps: float
    max_range_m: float  # of an outsider; 0 if the attacker has no radio of its own
    latency_ps: float
    max_distance_ratio: float  # limit on attacker distance / sender distance, from the receiver
    radio_m: Annotated[Vec, Size(3)]
    target: SteeringTarget


@dataclass
class AttackEffect:
    """The sum of the effects on one frame at one receiver."""

    status: ReceptionStatus
    delay_ps: float
    timestamp_shift_ps: float
    cfo_shift: float
    offset_m: Annotated[Vec, Size(3)]  # scratch


@dataclass
class AttackState:
    rules: Table[Rule]
    user_rules: Table[Rule]  # for the frame that a user's process has just intercepted
    user_rule_count: int
    inbound_rule_count: int  # rules on frames to a node, from any sender
    effect: AttackEffect
