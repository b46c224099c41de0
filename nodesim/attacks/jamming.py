"""The `jam` attack."""

from collections.abc import Iterator
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from nodesim.attacks.context import PlanningContext
from nodesim.attacks.plugin import Labelling, OutsiderAttack
from nodesim.attacks.rules import ALL_FRAMES, EffectKind, FrameRule


class JammingAttack(OutsiderAttack):
    """Frames are lost at receivers within the jammer's range."""

    kind: Literal["jam"]
    reactive: bool = False
    """The jammer must first detect a frame, and its interference must arrive before the frame
    ends.
    """
    power_db: Annotated[float, Field(ge=-100, le=100)] | None = None
    """Relative to a node's transmit power.

    A frame is received if it exceeds the interference by `channel.capture_db`. Default: every frame
    is lost.
    """

    labelling: ClassVar[Labelling] = Labelling.LOSSES

    def create_rules(self, context: PlanningContext) -> Iterator[FrameRule]:
        effect = EffectKind.REACTIVE_JAM if self.reactive else EffectKind.JAM
        yield FrameRule(effect, frames=self.frames or ALL_FRAMES, power_db=self.power_db)
