"""The attack plugin interface, and one module for each bundled attack."""

from nodesim.attacks.context import AttackContext, PlanningContext, ProcessGenerator
from nodesim.attacks.plugin import (
    AttackPlugin,
    FrameNames,
    Labelling,
    LinkAttack,
    OutsiderRadio,
    PulsedAttack,
    RampedAttack,
)
from nodesim.attacks.rules import ALL_FRAMES, Direction, Distribution, EffectKind, FrameRule

__all__ = [
    "ALL_FRAMES",
    "AttackContext",
    "AttackPlugin",
    "Direction",
    "Distribution",
    "EffectKind",
    "FrameNames",
    "FrameRule",
    "Labelling",
    "LinkAttack",
    "OutsiderRadio",
    "PlanningContext",
    "ProcessGenerator",
    "PulsedAttack",
    "RampedAttack",
]
