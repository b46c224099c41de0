"""The `carrier-offset` attack."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from nodesim.attacks.context import PlanningContext
from nodesim.attacks.plugin import FrameNames, LinkAttack, OutsiderRadio
from nodesim.attacks.rules import Direction, EffectKind, FrameRule


class CarrierOffsetAttack(OutsiderRadio, LinkAttack):
    """Receivers measure a false carrier frequency offset (CFO). Timestamps are unchanged."""

    kind: Literal["carrier-offset"]
    offset_ppm: Annotated[float, Field(ge=-500, le=500)]
    frames: FrameNames | None = None
    """Default: all ranging frames."""
    direction: Direction = "from"

    def check_settings(self, context: PlanningContext) -> None:
        super().check_settings(context)
        context.get_frame_codes(self.frames)

    def has_effect(self) -> bool:
        return self.offset_ppm != 0

    def create_rules(self, context: PlanningContext) -> Iterator[FrameRule]:
        yield FrameRule(
            EffectKind.CFO, cfo_ppm=self.offset_ppm, direction=self.direction, frames=self.frames
        )
