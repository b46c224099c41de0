"""Frame rules: the effects of an attack that the kernel applies in compiled code."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from typing import Literal, get_args

Direction = Literal["from", "to", "both"]

ALL_FRAMES = ("*",)
MAX_SHIFT_NS = 1e9
MAX_CFO_PPM = 500
MAX_POWER_DB = 100


class EffectKind(IntEnum):
    LABEL = 0  # only record the frame, whose bytes are already modified
    DELAY = 1
    TIMESTAMP = 2  # shift the RX timestamp without delaying the frame
    CFO = 3
    DROP = 4
    JAM = 5
    REACTIVE_JAM = 6


class Distribution(IntEnum):
    """The distribution of an effect's magnitude."""

    GAUSSIAN = 0  # constant if `sigma_ns` is 0
    EXPONENTIAL = 1
    UNIFORM = 2  # from 0 to the magnitude
    STEERING = 3  # the shift that makes the range consistent with the target's false position


@dataclass(frozen=True)
class FrameRule:
    """An effect on the frames from or to the attack's `nodes`.

    The attack's schedule, ramp, `targets`, `chance` and outsider's radio apply to every rule.
    """

    effect: EffectKind
    _: KW_ONLY
    shift_ns: float = 0.0  # for DELAY and TIMESTAMP
    sigma_ns: float = 0.0
    cfo_ppm: float = 0.0  # for CFO
    distribution: Distribution = Distribution.GAUSSIAN
    direction: Direction = "from"
    frames: Sequence[str] | None = None  # None means the ranging protocol's frames
    probability: float = 1.0
    power_db: float | None = None  # of a jammer, relative to a node; None always succeeds
    false_offset_m: Sequence[float] | None = None  # for STEERING, from the true position

    def __post_init__(self) -> None:
        # The kernel has no checks of its own.
        for name, value, choices in (
            ("effect", self.effect, tuple(EffectKind)),
            ("distribution", self.distribution, tuple(Distribution)),
            ("direction", self.direction, get_args(Direction)),
        ):
            if value not in choices:
                raise ValueError(f"FrameRule: {name}={value!r} must be one of {choices}")
        is_shift = self.effect in (EffectKind.DELAY, EffectKind.TIMESTAMP)
        max_ns, max_ppm = MAX_SHIFT_NS * is_shift, MAX_CFO_PPM * (self.effect == EffectKind.CFO)
        min_ns = -max_ns if self.effect == EffectKind.TIMESTAMP else 0
        for name, number, lower, upper in (
            ("shift_ns", self.shift_ns, min_ns, max_ns),
            ("sigma_ns", self.sigma_ns, 0, max_ns),
            ("cfo_ppm", self.cfo_ppm, -max_ppm, max_ppm),
            ("probability", self.probability, 0, 1),
            ("power_db", self.power_db or 0, -MAX_POWER_DB, MAX_POWER_DB),
        ):
            if not lower <= number <= upper:
                allowed = f"from {lower:g} to {upper:g}" if upper else "0"
                raise ValueError(
                    f"FrameRule: {name}={number} must be {allowed} for "
                    f"EffectKind.{EffectKind(self.effect).name}"
                )
        if self.distribution == Distribution.STEERING and not is_shift:
            raise ValueError("FrameRule: STEERING requires the effect DELAY or TIMESTAMP")
        if isinstance(self.frames, str) or (self.frames is not None and not self.frames):
            raise ValueError(f"FrameRule: frames={self.frames!r} must be a list of frame names")
