"""The `stamps` attack."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from nodesim.attacks.context import PlanningContext
from nodesim.attacks.plugin import LinkAttack
from nodesim.attacks.rules import EffectKind, FrameRule


class TimestampAttack(LinkAttack):
    """Insiders falsify their timestamps."""

    kind: Literal["stamps"]
    reply_error_ns: Annotated[float, Field(ge=-1e5, le=1e5)]
    """Added to the reported reply time: 10 ns shortens a range by 1.5 m."""

    def has_effect(self) -> bool:
        return self.reply_error_ns != 0

    def create_rules(self, context: PlanningContext) -> Iterator[FrameRule]:
        # To claim a longer reply time, a node reports an earlier RX timestamp.
        yield FrameRule(EffectKind.TIMESTAMP, shift_ns=-self.reply_error_ns, direction="to")
