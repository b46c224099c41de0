"""The trace header: run metadata that precedes the rows."""

from dataclasses import dataclass
from typing import Literal

from firmware_model.stack.frame_specs import FrameSpec, index_frame_specs


@dataclass(frozen=True)
class NodeInfo:
    id: str
    role: str
    anchor_m: tuple[float, float, float] | None = None  # as declared, in world coordinates
    mcu: str | None = None
    number_format: str | None = None
    # Power draw, for energy and battery life.
    transmit_mw: float = 0.0
    listen_mw: float = 0.0
    sleep_mw: float = 0.0
    cpu_mw: float = 0.0
    battery_mwh: float | None = None


@dataclass(frozen=True)
class AttackInfo:
    index: int  # in the scenario's `attacks`
    kind: str
    nodes: tuple[int, ...]  # the insiders, or the nodes whose frames an outsider attacks
    labelling: str  # a value of `nodesim.attacks.Labelling`


@dataclass(frozen=True)
class Header:
    kind: Literal["emulation", "replay"]
    name: str
    seed: int
    nodes: tuple[NodeInfo, ...]  # by address
    dimensions: int
    origin_m: tuple[float, float, float]  # add to `estimates`; `truth` is in world coordinates
    lower_m: tuple[float, float, float]  # the world's bounding box
    upper_m: tuple[float, float, float]
    duration_s: float
    period_s: float  # the FLOP budget period
    round_s: float  # time between epochs: an integer number of periods
    estimator: str
    anchorless: bool  # estimates have an arbitrary coordinate frame, and are aligned before scoring
    host: int | None  # None: no node collects ranges
    subjects: tuple[int, ...]  # the nodes that should get an estimate in every round
    trace_level: str
    reach_m: float | None = None
    range_sigma_m: float | None = None
    predicted_range_rmse_m: float | None = None  # of an unattacked range, from the data sheets
    # Doppler noise as a range rate; None if Doppler is unusable.
    rate_sigma_mps: float | None = None
    anchor_sigma_m: float = 0.0
    height_m: float | None = None
    mirrored: bool = False  # z has a reflection ambiguity, so only x and y are scored
    alert_limit_m: float | None = None  # None in traces that predate protection levels
    start_s: float = 0.0  # the log's time at `time_ps` 0
    attacks: tuple[AttackInfo, ...] = ()  # empty in traces that predate this field
    is_estimator_counted: bool = True  # False for a Python function
    frames: tuple[FrameSpec, ...] = ()  # empty in replays, and in earlier traces

    def get_frame_specs(self) -> dict[int, FrameSpec]:
        """Return the specs of `frames` and of the standard frame types, by code."""
        return index_frame_specs(self.frames)
