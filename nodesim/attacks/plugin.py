"""The base classes of attacks. A class's fields are its scenario keys."""

from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated, ClassVar, Literal, NamedTuple, Self

from pydantic import Field

from nodesim.attacks.context import AttackContext, PlanningContext, ProcessGenerator
from nodesim.attacks.rules import FrameRule
from nodesim.errors import SettingError
from nodesim.schema_types import Length, NodeId, Point, SchemaModel, Seconds, UnitInterval

StandardFrameName = Literal[
    "poll", "response", "final", "broadcast", "result", "beacon", "report", "ack", "message"
]
# A ranging plugin can declare further names, so planning checks them.
FrameName = StandardFrameName | str
FrameNames = Annotated[list[FrameName], Field(min_length=1)]
NodeIds = Annotated[list[NodeId], Field(min_length=1)]
IntervalSeconds = Annotated[float, Field(ge=1e-4, le=1e7)]
LatencyNanoseconds = Annotated[float, Field(ge=0, le=1e9)]


class Labelling(StrEnum):
    """Which measurements count as attacked when a run is scored."""

    FRAMES = "frames"  # the ranges whose frames or records the attack touched
    LOSSES = "losses"  # no range is falsified; the fixes that lost a frame are attacked
    NODES = "nodes"  # every link of `nodes`, while the attack is active
    OPAQUE = "opaque"  # as FRAMES, but every fix if the attack touches no ranging frame


class RadioSpec(NamedTuple):
    position_m: Sequence[float]
    max_range_m: float
    latency_ns: float


class AttackPlugin(SchemaModel):
    nodes: NodeIds
    """The attackers, or the nodes whose frames an outsider attacks.

    A group id expands to all of its nodes.
    """
    share: UnitInterval = 1.0
    """The fraction of `nodes` that is used, sampled for each seed."""
    start_s: Seconds = 0.0
    end_s: Seconds | None = None

    labelling: ClassVar[Labelling] = Labelling.FRAMES
    announces_position: ClassVar[bool] = False  # static anchors in `nodes` must send theirs
    targets_key: ClassVar[str] = "targets"

    def check_settings(self, context: PlanningContext) -> None:
        """Raise a `SettingError` for values that are invalid together or in this network."""

    def create_rules(self, context: PlanningContext) -> Iterable[FrameRule]:
        return ()

    def create_processes(self, context: AttackContext) -> Iterable[ProcessGenerator]:
        """Return generators, which are started at `start_s` and interrupted at `end_s`."""
        return ()

    def has_effect(self) -> bool:
        """Whether the magnitude is nonzero. If not, the run is as without the attack."""
        return True

    def is_insider(self) -> bool:
        """Whether `nodes` are the attackers, rather than an outsider's victims."""
        return True

    def get_attackers(self, context: PlanningContext) -> list[int]:
        """Return the addresses that are labelled as attackers."""
        return context.nodes if self.is_insider() else []

    # The subclasses below override these together with the keys that they add.

    def get_target_ids(self) -> list[str] | None:
        return None

    def get_cycle_s(self) -> tuple[float, float]:
        """Return the on and off durations, which are 0 for a continuous attack."""
        return 0.0, 0.0

    def get_ramp_s(self) -> float:
        return 0.0

    def get_probability(self) -> float:
        return 1.0

    def get_radio(self, context: PlanningContext) -> RadioSpec | None:
        return None

    def replace_value(self, name: str, value: float) -> Self:
        """Return a validated copy in which the key `name` has `value`."""
        return self.model_validate(self.model_dump() | {name: value})


def check_dependent_key(key: str, value: object, is_required: bool, condition: str) -> None:
    """Require the scenario key `key` to have a `value` exactly if `is_required`."""
    if (value is not None) != is_required:
        requirement = "is required with" if is_required else "is valid only with"
        raise SettingError(key, f"{key.rpartition('.')[2]} {requirement} {condition}")


class PulsedAttack(AttackPlugin):
    on_s: IntervalSeconds | None = None
    """With `off_s`: the duration of each attack interval in a periodic on/off cycle."""
    off_s: IntervalSeconds | None = None

    def check_settings(self, context: PlanningContext) -> None:
        super().check_settings(context)
        check_dependent_key(f"{context.key}.off_s", self.off_s, self.on_s is not None, "on_s")

    def get_cycle_s(self) -> tuple[float, float]:
        return self.on_s or 0.0, self.off_s or 0.0


class RampedAttack(PulsedAttack):
    ramp_s: Seconds = 0.0
    """The time over which the attack's magnitude rises linearly from zero to its full value."""

    def get_ramp_s(self) -> float:
        return self.ramp_s


class LinkAttack(RampedAttack):
    targets: NodeIds | None = None
    """Attack only the links between `nodes` and these nodes. Default: all links of `nodes`."""
    chance: UnitInterval = 1.0
    """The probability of attacking each frame."""

    def get_target_ids(self) -> list[str] | None:
        return self.targets

    def get_probability(self) -> float:
        return self.chance


class OutsiderRadio(AttackPlugin):
    position_m: Point | None = None
    """The position of an outsider's radio. If omitted, `nodes` are the attackers."""
    reach_m: Length | None = None
    """The transmit and receive range of that radio. Default: the range of the nodes' radios."""
    latency_ns: LatencyNanoseconds = 0.0
    """The minimum reaction time of that radio."""

    def check_settings(self, context: PlanningContext) -> None:
        super().check_settings(context)
        if self.reach_m or self.latency_ns:
            condition = "an outsider's reach_m or latency_ns"
            check_dependent_key(f"{context.key}.position_m", self.position_m, True, condition)
        if self.position_m is not None:
            context.parse_point(self.position_m, "position_m")

    def is_insider(self) -> bool:
        return self.position_m is None

    def get_radio(self, context: PlanningContext) -> RadioSpec | None:
        if self.position_m is None:
            return None
        return RadioSpec(self.position_m, self.get_max_range_m(context), self.latency_ns)

    def get_max_range_m(self, context: PlanningContext) -> float:
        return self.reach_m or context.nominal_range_m


class OutsiderAttack(OutsiderRadio, PulsedAttack):
    nodes: NodeIds | None = None  # type: ignore[assignment]
    """The nodes whose frames are attacked. Default: all nodes."""
    position_m: Point
    """The position of the outsider's radio."""
    frames: FrameNames | None = None
    """Default: all frames."""
    chance: UnitInterval = 1.0
    """The probability of attacking each frame."""

    def check_settings(self, context: PlanningContext) -> None:
        super().check_settings(context)
        context.get_frame_codes(self.frames)

    def get_probability(self) -> float:
        return self.chance
