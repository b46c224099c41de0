"""The input and result types of a Python estimator, in the user's times, ids and coordinates."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import ArrayLike


class Measurement(NamedTuple):
    time_s: float
    initiator: str
    responder: str
    range_m: float


class AnchorMotion(NamedTuple):
    time_s: float  # of the position in `Epoch.anchors_m`
    velocity_mps: tuple[float, ...]


@dataclass(frozen=True)
class Epoch:
    time_s: float
    ranges: list[Measurement]  # since the previous epoch, in order of time; never empty
    anchors_m: dict[str, tuple[float, ...]]  # as declared, or as last reported
    height_m: float | None  # of every tag, if known
    dimensions: int = 2
    range_sigma_m: float | None = None  # None if unknown
    anchor_sigma_m: float = 0.0
    anchor_motions: dict[str, AnchorMotion] = field(default_factory=dict)  # moving anchors only
    # Withheld from `ranges`, because the CFO check or the speed gate raised an alarm.
    flagged_ranges: list[Measurement] = field(default_factory=list)
    settings: Mapping[str, Any] = field(default_factory=dict)  # the `localization` table

    def locate_anchor(self, anchor_id: str, time_s: float) -> tuple[float, ...]:
        """Return the anchor's position, extrapolated to `time_s` at its reported velocity."""
        position_m, motion = self.anchors_m[anchor_id], self.anchor_motions.get(anchor_id)
        if motion is None:
            return position_m
        return tuple(
            coordinate_m + speed_mps * (time_s - motion.time_s)
            for coordinate_m, speed_mps in zip(position_m, motion.velocity_mps, strict=True)
        )


@dataclass(frozen=True)
class Fix:
    """A node's estimated position."""

    position_m: ArrayLike
    time_s: float | None = None  # default: the mean time of the node's ranges in the epoch
    covariance_m2: ArrayLike | None = None  # with a row and a column for each coordinate
    attack_probabilities: Mapping[str, float] | None = None  # by the suspected node's id


# Returns a position or a `Fix` for each node that it can locate.
EstimatorFunction = Callable[[Epoch], Mapping[str, ArrayLike | Fix] | None]
