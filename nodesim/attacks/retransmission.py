"""A radio without keys that retransmits received frames later or at another position."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from firmware_model.units import PS_PER_M
from nodesim.attacks.context import AttackContext, InterceptedFrame, ProcessGenerator, Vector
from nodesim.attacks.plugin import OutsiderAttack
from nodesim.attacks.rules import ALL_FRAMES

# Maps a frame and its sender to the copy's delay after the start of reception, in ps, and its clock
# offset in ppm.
RetransmitTiming = Callable[[InterceptedFrame, int], tuple[float, float]]


def retransmit_frames(
    attack: OutsiderAttack,
    context: AttackContext,
    rx_position_m: Vector,
    tx_position_m: Vector,
    get_timing: RetransmitTiming,
) -> Iterator[ProcessGenerator]:
    max_range_m = attack.get_max_range_m(context)
    codes = context.get_frame_codes(attack.frames or ALL_FRAMES)

    def resend_frame(frame: InterceptedFrame, wait_ps: float, clock_ppm: float) -> ProcessGenerator:
        yield context.create_timeout(math.ceil(wait_ps))
        context.inject_frame(frame.data, tx_position_m, clock_ppm, max_range_m)

    def capture_frame(
        sender: int, draw_uniform: Callable[[], float], frame: InterceptedFrame
    ) -> None:
        if codes is not None and frame.frame_type not in codes:
            return
        distance_m = math.dist(context.get_position_m(sender), rx_position_m)
        if distance_m <= max_range_m and draw_uniform() < attack.chance:
            wait_ps, clock_ppm = get_timing(frame, sender)
            context.start_process(resend_frame(frame, distance_m * PS_PER_M + wait_ps, clock_ppm))

    for sender in context.nodes:
        draw_uniform = context.create_rng(sender).random
        yield context.intercept_frames(sender, partial(capture_frame, sender, draw_uniform))
