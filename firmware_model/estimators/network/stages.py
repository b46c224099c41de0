"""The stages of an update on the leader, and upper bounds on their cost.

A stage visits each node in order, and then finishes by selecting the next stage. The leader can
yield between any two of these steps, so an update can span many budget periods.
"""

from dataclasses import dataclass
from enum import IntEnum

from firmware_model.lang import FlopBound


class UpdateStage(IntEnum):
    IDLE = 0
    # Common to all trackers.
    EXPIRE = 1
    RIGIDITY = 2
    CENTRE = 3
    CORRELATE = 4
    TRANSFORM = 5
    EXPORT = 6
    # Tracker-specific stages start here.
    PLAN = 7
    # Stress.
    PREDICT = 8
    PREPARE = 9
    SAVE = 10
    PATHS = 11
    PROJECT = 12
    PIN = 13
    MULTILATERATE = 14
    SWEEP = 15
    SCORE = 16
    RESTORE = 17
    FILTER = 18
    GROW = 19
    # Subspace iteration.
    BASIS = 20
    PRODUCT = 21
    ORTHONORMALIZE = 22
    FACTOR = 23
    EMBED = 24
    ACCEPT = 25


@dataclass
class StageCost:
    visit: FlopBound  # for each node, as a function of its link count
    finish: FlopBound
    visits_nodes: bool  # if False, the stage has only its finishing step
    link_time_eighths: int  # CPU time per link, even without FLOPs, in eighths of a sweep's
