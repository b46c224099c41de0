"""The `early-peak` attack."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from nodesim.attacks.context import PlanningContext
from nodesim.attacks.plugin import FrameNames, LinkAttack, OutsiderRadio
from nodesim.attacks.rules import Direction, Distribution, EffectKind, FrameRule
from nodesim.schema_types import UnitInterval


class EarlyPeakAttack(OutsiderRadio, LinkAttack):
    """An outsider advances the receive timestamps of frames from `nodes`."""

    kind: Literal["early-peak"]
    advance_ns: Annotated[float, Field(ge=0, le=1e4)]
    distribution: Literal["constant", "uniform"] = "constant"
    """`uniform` samples from zero to `advance_ns`."""
    loss: UnitInterval = 0.0
    """The probability that an attempt corrupts the frame."""
    frames: FrameNames | None = None
    """Default: all ranging frames."""
    direction: Direction = "from"

    def check_settings(self, context: PlanningContext) -> None:
        super().check_settings(context)
        context.get_frame_codes(self.frames)

    def has_effect(self) -> bool:
        return bool(self.advance_ns or self.loss)

    def is_insider(self) -> bool:
        return False

    def create_rules(self, context: PlanningContext) -> Iterator[FrameRule]:
        is_uniform = self.distribution == "uniform"
        yield FrameRule(
            EffectKind.TIMESTAMP,
            shift_ns=-self.advance_ns,
            distribution=Distribution.UNIFORM if is_uniform else Distribution.GAUSSIAN,
            direction=self.direction,
            frames=self.frames,
        )
        if self.loss:
            yield FrameRule(
                EffectKind.DROP, direction=self.direction, frames=self.frames, probability=self.loss
            )
