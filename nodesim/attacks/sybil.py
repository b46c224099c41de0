"""The `sybil` attack."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from nodesim.attacks.context import (
    AttackContext,
    InterceptedFrame,
    PlanningContext,
    ProcessGenerator,
)
from nodesim.attacks.plugin import AttackPlugin
from nodesim.errors import SettingError
from nodesim.schema_types import NodeId


class SybilAttack(AttackPlugin):
    """One insider's radio impersonates other nodes and replies with their addresses."""

    kind: Literal["sybil"]
    identities: list[NodeId]
    """These nodes must be stationary.

    To spoof a position with them, also list them in a `collude` attack.
    """

    targets_key: ClassVar[str] = "identities"

    def check_settings(self, context: PlanningContext) -> None:
        super().check_settings(context)
        if self.end_s is not None:
            raise SettingError(
                f"{context.key}.end_s", "a Sybil attack lasts until the run ends; omit end_s"
            )
        if len(context.nodes) > 1:
            raise SettingError(
                f"{context.key}.nodes",
                f"a Sybil attack requires one node, got {len(context.nodes)}",
            )
        for address in self.get_attackers(context):
            if context.is_mobile(address) or address in context.nodes:
                raise SettingError(
                    f"{context.key}.identities",
                    f"identity {context.get_node_id(address)} must be a stationary node other than "
                    "the attacker",
                )

    def has_effect(self) -> bool:
        return bool(self.identities)

    def get_target_ids(self) -> list[str]:
        return self.identities

    def get_attackers(self, context: PlanningContext) -> list[int]:
        return context.targets or []

    def create_processes(self, context: AttackContext) -> Iterator[ProcessGenerator]:
        """Run each identity's firmware with the attacker's position, oscillator and key."""
        (sybil,), identities = context.nodes, self.get_attackers(context)

        def track_attacker() -> ProcessGenerator:
            for identity in identities:
                context.get_node(identity).set_clock_ppm(context.get_clock_ppm(sybil))
            while True:
                for identity in identities:
                    position_m = context.get_position_m(sybil)[: context.dimensions]
                    context.get_node(identity).move_to(position_m.tolist())
                if not context.is_mobile(sybil):
                    return
                yield context.create_timeout(context.round_ps)

        def sign_frame(frame: InterceptedFrame) -> None:
            context.rewrite_and_sign(sybil, frame, context.strip_trailer(frame))

        yield track_attacker()
        yield from (context.intercept_frames(identity, sign_frame) for identity in identities)
