"""The `wormhole` attack."""

import math
from collections.abc import Iterator
from typing import Literal

from firmware_model.units import PS_PER_M, PS_PER_NS
from nodesim.attacks.context import (
    AttackContext,
    InterceptedFrame,
    PlanningContext,
    ProcessGenerator,
)
from nodesim.attacks.plugin import OutsiderAttack
from nodesim.attacks.retransmission import retransmit_frames
from nodesim.schema_types import Point


class WormholeAttack(OutsiderAttack):
    """Two linked radios each retransmit the frames that the other receives."""

    kind: Literal["wormhole"]
    far_end_m: Point

    def check_settings(self, context: PlanningContext) -> None:
        super().check_settings(context)
        context.parse_point(self.far_end_m, "far_end_m")

    def create_processes(self, context: AttackContext) -> Iterator[ProcessGenerator]:
        near_m = context.parse_point(self.position_m, "position_m")
        far_m = context.parse_point(self.far_end_m, "far_end_m")
        tunnel_ps = math.dist(near_m, far_m) * PS_PER_M + self.latency_ns * PS_PER_NS

        # The signal is relayed as it arrives, so each copy keeps its sender's carrier frequency.
        def get_timing(_frame: InterceptedFrame, sender: int) -> tuple[float, float]:
            return tunnel_ps, context.get_clock_ppm(sender)

        yield from retransmit_frames(self, context, near_m, far_m, get_timing)
        yield from retransmit_frames(self, context, far_m, near_m, get_timing)
