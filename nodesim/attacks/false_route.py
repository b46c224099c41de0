"""The `false-route` attack."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Literal

from pydantic import Field

from nodesim.attacks.context import AttackContext, InterceptedFrame, ProcessGenerator
from nodesim.attacks.plugin import PulsedAttack
lazy from firmware_model.stack import beacons
lazy from firmware_model.stack.frames import FrameType


class FalseRouteAttack(PulsedAttack):
    """Insiders advertise a short, idle route to attract reports."""

    kind: Literal["false-route"]
    hops: Annotated[int, Field(ge=0, le=30)] = 0
    """The advertised hop count to the host."""

    def create_processes(self, context: AttackContext) -> Iterator[ProcessGenerator]:
        def rewrite_beacon(address: int, frame: InterceptedFrame) -> None:
            beacon = context.strip_trailer(frame)
            if frame.frame_type == FrameType.BEACON and len(beacon) >= beacons.BEACON_LENGTH:
                beacon[beacons.HOPS_OFFSET], beacon[beacons.BACKLOG_OFFSET] = self.hops, 0
                context.rewrite_and_sign(address, frame, beacon)

        for address in context.nodes:
            yield context.intercept_frames(address, partial(rewrite_beacon, address))
