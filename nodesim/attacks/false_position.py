"""The `position` attack."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, Literal

from nodesim.attacks.context import (
    AttackContext,
    InterceptedFrame,
    PlanningContext,
    ProcessGenerator,
    Vector,
)
from nodesim.attacks.plugin import Labelling, RampedAttack
from nodesim.attacks.rules import EffectKind, FrameRule
from nodesim.errors import SettingError
from nodesim.schema_types import Point
lazy from firmware_model.estimators.network.distributed.bootstrap import ABSOLUTE_ORIGIN
lazy from firmware_model.estimators.network.distributed.messages import (
    QUANTA_PER_UNIT,
    MessageHeader,
    PeerMessage,
)
lazy from firmware_model.estimators.network.units import compute_site_scale
lazy from firmware_model.port import Message
lazy from firmware_model.site import Site
lazy from firmware_model.stack.frames import BODY_AT, FrameType

UPDATES_PER_ROUND = 4


class FalsePositionAttack(RampedAttack):
    """Anchors, or peers of `stress-distributed`, announce a false position.

    Ranges are unchanged.
    """

    kind: Literal["position"]
    shift_m: Point
    """The offset from the true position to the announced one."""

    labelling: ClassVar[Labelling] = Labelling.NODES
    announces_position: ClassVar[bool] = True

    def check_settings(self, context: PlanningContext) -> None:
        super().check_settings(context)
        context.parse_point(self.shift_m, "shift_m")

    def has_effect(self) -> bool:
        return any(self.shift_m)

    def create_rules(self, context: PlanningContext) -> Iterator[FrameRule]:
        if context.is_distributed:
            return
        for address in context.nodes:
            if not context.is_anchor(address):
                raise SettingError(
                    f"{context.key}.nodes",
                    f"{context.get_node_id(address)} announces no position; only anchors and the "
                    "peers of the estimator stress-distributed do",
                )
        yield FrameRule(EffectKind.LABEL, frames=["beacon" if context.host is None else "report"])

    def create_processes(self, context: AttackContext) -> Iterator[ProcessGenerator]:
        shift_m = context.parse_point(self.shift_m, "shift_m")
        if not context.is_distributed:
            yield _shift_navigation_input(context, shift_m)
            return
        for address in context.nodes:
            yield context.intercept_frames(
                address, partial(_falsify_message, context, address, shift_m)
            )


def _shift_navigation_input(context: AttackContext, shift_m: Vector) -> ProcessGenerator:
    applied_strength = 0.0
    try:
        while True:
            strength = context.get_strength(context.now_ps)
            context.shift_announced_positions((strength - applied_strength) * shift_m)
            applied_strength = strength
            yield context.create_timeout(context.round_ps // UPDATES_PER_ROUND)
    finally:
        context.shift_announced_positions(-applied_strength * shift_m)


def _falsify_message(
    context: AttackContext, address: int, shift_m: Vector, frame: InterceptedFrame
) -> None:
    if frame.frame_type == FrameType.MESSAGE:
        offset_m = context.get_strength(frame.time_ps) * shift_m
        contents = _shift_message_position(context.strip_trailer(frame), offset_m, context.site)
        context.rewrite_and_sign(address, frame, contents)


def _shift_message_position(frame: bytearray, shift_m: Vector, site: Site) -> bytearray:
    """Return `frame` with the sender's map position offset by `shift_m`."""
    scale, message, header, peer_message = (
        compute_site_scale(site),
        Message(),
        MessageHeader(),
        PeerMessage(),
    )
    length = len(frame) - BODY_AT
    message.data[:length] = frame[BODY_AT:]
    header.read_from(message.data)
    is_absolute = header.origin_node == ABSOLUTE_ORIGIN
    peer_message.read_from(message.data, scale.dimensions, is_absolute)
    for axis in range(scale.dimensions):
        peer_message.position[axis] += round(shift_m[axis] * 1000 / scale.unit_mm * QUANTA_PER_UNIT)
    header.write_to(message)
    peer_message.write_to(message, scale.dimensions, is_absolute)
    return frame[:BODY_AT] + message.data[:length]
