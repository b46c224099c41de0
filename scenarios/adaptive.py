"""Adaptive attacker that maximizes its response delay while avoiding detection.

Unlike a real attacker, it reads the attack probabilities that the host publishes.
"""

from collections.abc import Generator
from typing import Any

import simpy

from firmware_model.stack.frames import FrameType
from nodesim.engine.control import NodeHandle
from nodesim.engine.emulation import Emulation

BACKOFF_FACTOR = 0.8


def creep(
    simulation: Emulation, node: NodeHandle, step_ns: float = 0.02, caution: float = 0.2
) -> Generator[simpy.Event, Any]:
    """Add `step_ns` of delay per response; back off if the attack probability exceeds `caution`."""
    suspects = simulation.follow("suspects")
    delays_ns = dict.fromkeys(simulation.ids, 0.0)
    while True:
        frame = yield node.transmission()
        if frame.frame_type != FrameType.RESPONSE:
            continue
        rows = suspects.read()
        is_flagged = (rows["suspect"] == node.address) & (rows["probability_ppm"] > caution * 1e6)
        for victim in rows["subject"][is_flagged]:
            delays_ns[simulation.ids[victim]] *= BACKOFF_FACTOR
        delays_ns[frame.destination] += step_ns
        frame.delay(delays_ns[frame.destination])
