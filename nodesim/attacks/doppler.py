"""The `doppler` attack."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from firmware_model.units import LIGHT_M_PER_S
from nodesim.attacks.context import PlanningContext
from nodesim.attacks.plugin import LinkAttack
from nodesim.attacks.rules import EffectKind, FrameRule


class DopplerAttack(LinkAttack):
    """Insiders forge the CFO in both directions, imitating a Doppler shift."""

    kind: Literal["doppler"]
    rate_mps: Annotated[float, Field(ge=-1e4, le=1e4)]
    """Added to the range rate; positive is receding."""

    def has_effect(self) -> bool:
        return self.rate_mps != 0

    def create_rules(self, context: PlanningContext) -> Iterator[FrameRule]:
        cfo_ppm = -1e6 * self.rate_mps / LIGHT_M_PER_S
        yield FrameRule(EffectKind.CFO, cfo_ppm=cfo_ppm, direction="both")
