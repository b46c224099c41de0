"""The scenario schema: the type, default and description of each key."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, PrivateAttr

from nodesim.scenario.schema.attacks import Attack, Threat
from nodesim.scenario.schema.cpu import Cpu
from nodesim.scenario.schema.defences import Defences
from nodesim.scenario.schema.localization import Localization
from nodesim.scenario.schema.nodes import NodeEvent, NodeGroup
from nodesim.scenario.schema.physics import Channel, Clock, Radio, World
from nodesim.scenario.schema.stack import Mac, Ranging
from nodesim.scenario.source_locations import SourceMap
from nodesim.schema_types import MAX_DURATION_S, MAX_NODES, SchemaModel


class TraceOptions(SchemaModel):
    level: Literal["results", "frames"] = "frames"
    """`results` omits frames, receptions and steps, which the timeline, `explain` and packet
    captures need.
    """


class EngineOptions(SchemaModel):
    mode: Literal["kernel", "per-event"] = "kernel"
    """`per-event` makes every frame and timer a SimPy event: slower, with the same trace."""
    max_steps_per_s: Annotated[int, Field(ge=1, le=10**9)] = 50_000
    """A node whose own firmware sustains more timer and background steps than this in an emulated
    second is a runaway, and ends the run."""


class Scenario(SchemaModel):
    format: Literal[1] = 1
    name: Annotated[str, Field(max_length=200)] = "scenario"
    """Default: the file's name."""
    description: Annotated[str, Field(max_length=2000)] = ""
    duration_s: Annotated[float, Field(gt=0, le=MAX_DURATION_S)] = 10.0
    seed: Annotated[int, Field(ge=0, lt=1 << 63)] = 1
    calibration: str | None = None
    """A file from `nodesim calibrate`.

    The scenario's own `radio` and `channel` keys take precedence.
    """
    world: World = World()
    radio: Radio = Radio()
    channel: Channel = Channel()
    clock: Clock = Clock()
    ranging: Ranging = Ranging()
    mac: Mac = Mac()
    localization: Localization = Localization()
    cpu: Cpu = Cpu()
    defences: Defences = Defences()
    trace: TraceOptions = TraceOptions()
    engine: EngineOptions = EngineOptions()
    nodes: Annotated[list[NodeGroup], Field(min_length=1, max_length=MAX_NODES)]
    attacks: Annotated[list[Attack], Field(max_length=1000)] = []
    threats: Annotated[list[Threat], Field(max_length=200)] = []
    events: Annotated[list[NodeEvent], Field(max_length=100_000)] = []

    _directory: Path = PrivateAttr(default_factory=Path)
    _source_map: SourceMap = PrivateAttr(default_factory=SourceMap)
    _estimator_function: Callable[..., Any] | None = PrivateAttr(default=None)  # passed to `run`

    def resolve_path(self, name: str) -> Path:
        """Resolve `name` relative to the scenario's directory."""
        return self._directory / name
