"""The arguments of a fix function. Coordinates are relative to the median of the anchors used."""

from dataclasses import dataclass, field
from typing import Protocol

from firmware_model.estimators.common.vectors import Vector, create_zero_vector
from firmware_model.lang import Ints, Mat, Vec
from firmware_model.outputs import Status

UNSET = -1.0


@dataclass
class Ranges:
    """One tag's ranges from one round. The first `count` items of each array are valid.

    If the tag's height is known, `ranges_m` is projected onto its plane, and `axis_count` is 2.
    Only `scratch` may be modified.
    """

    axis_count: int  # the coordinates to solve for; the others are 0
    sigma_m: float  # of a range
    ranges_m: Vec
    anchors_m: list[Vector]
    anchor_addresses: Ints
    alarms: Ints  # the `port.Alarm` bits that defences set on each range
    scratch: Mat  # `scratch_rows` arrays of the same length as `ranges_m`
    count: int = 0
    subject: int = 0


@dataclass
class Fix:
    """The result of a fix function. All but `position_m` is optional."""

    attack_probabilities: Vec  # by range; if unset, residual / (residual + outlier_threshold_m)
    # On entry, the tag's last `OK` position, or else a point among the anchors.
    position_m: Vector = field(default_factory=create_zero_vector)
    sigma_m: Vector = field(default_factory=create_zero_vector)  # by axis
    outlier_threshold_m: float = 0.0  # on entry, five times `Ranges.sigma_m`
    check_score: float = UNSET  # published as `Check.OWN`; above 1 is an alarm


class FixFunction(Protocol):
    """A user's function, bound to its options."""

    def solve_fix(self, ranges: Ranges, fix: Fix) -> Status: ...
