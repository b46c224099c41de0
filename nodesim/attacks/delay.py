"""The `delay` attack."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from nodesim.attacks.context import PlanningContext
from nodesim.attacks.plugin import FrameNames, LinkAttack, OutsiderRadio, check_dependent_key
from nodesim.attacks.rules import Direction, Distribution, EffectKind, FrameRule


class DelayAttack(OutsiderRadio, LinkAttack):
    """Delays frames. An outsider adds at least its extra path delay and its latency."""

    kind: Literal["delay"]
    delay_ns: Annotated[float, Field(ge=0, le=1e9)]
    """The delay, or its mean if it is sampled for each frame."""
    distribution: Literal["constant", "gaussian", "exponential"] = "constant"
    sigma_ns: Annotated[float, Field(ge=0, le=1e9)] | None = None
    """For `gaussian`. Negative samples are clamped to zero."""
    frames: FrameNames | None = None
    """Default: all ranging frames."""
    direction: Direction = "from"
    """Attack the frames from `nodes`, to them, or both."""

    def check_settings(self, context: PlanningContext) -> None:
        super().check_settings(context)
        context.get_frame_codes(self.frames)
        is_gaussian = self.distribution == "gaussian"
        check_dependent_key(
            f"{context.key}.sigma_ns", self.sigma_ns, is_gaussian, 'distribution = "gaussian"'
        )

    def has_effect(self) -> bool:
        return bool(self.delay_ns or self.sigma_ns)

    def create_rules(self, context: PlanningContext) -> Iterator[FrameRule]:
        is_exponential = self.distribution == "exponential"
        yield FrameRule(
            EffectKind.DELAY,
            shift_ns=self.delay_ns,
            sigma_ns=self.sigma_ns or 0.0,
            distribution=Distribution.EXPONENTIAL if is_exponential else Distribution.GAUSSIAN,
            direction=self.direction,
            frames=self.frames,
        )
