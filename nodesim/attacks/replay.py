"""The `replay` attack."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import Field

from firmware_model.units import PS_PER_MS, PS_PER_NS
from nodesim.attacks.context import AttackContext, InterceptedFrame, ProcessGenerator
from nodesim.attacks.plugin import OutsiderAttack
from nodesim.attacks.retransmission import retransmit_frames


class ReplayAttack(OutsiderAttack):
    """An outsider records frames and retransmits them."""

    kind: Literal["replay"]
    delay_ms: Annotated[float, Field(gt=0, le=1e7)]
    """The time from the end of the original frame to the start of the copy."""
    clock_ppm: Annotated[float, Field(ge=-500, le=500)] = 0.0
    """The frequency error of the outsider's oscillator."""

    def create_processes(self, context: AttackContext) -> Iterator[ProcessGenerator]:
        position_m = context.parse_point(self.position_m, "position_m")
        delay_ps = max(self.delay_ms * PS_PER_MS, self.latency_ns * PS_PER_NS)

        def get_timing(frame: InterceptedFrame, _sender: int) -> tuple[float, float]:
            return context.compute_airtime_ps(len(frame.data)) + delay_ps, self.clock_ppm

        return retransmit_frames(self, context, position_m, position_m, get_timing)
