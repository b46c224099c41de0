"""The `firmware` attack."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from nodesim.attacks.context import PlanningContext
from nodesim.attacks.plugin import AttackPlugin, Labelling
from nodesim.attacks.rules import ALL_FRAMES, EffectKind, FrameRule


class FirmwareAttack(AttackPlugin):
    """Labels `nodes` and their frames as malicious. Their own `firmware` implements the attack."""

    kind: Literal["firmware"]

    labelling: ClassVar[Labelling] = Labelling.OPAQUE

    def create_rules(self, context: PlanningContext) -> Iterator[FrameRule]:
        yield FrameRule(EffectKind.LABEL, frames=ALL_FRAMES)
