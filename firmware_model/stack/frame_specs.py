"""Descriptions of frame types, for planning, attacks, defences and analysis."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

from firmware_model.stack.frames import FIRST_MASKED_TYPE, LAST_MASKED_TYPE, FrameType

ExchangeStep = Literal["poll", "response", "final"]
EXCHANGE_STEPS: tuple[ExchangeStep, ...] = get_args(ExchangeStep)
FRAME_NAME_PATTERN = r"[a-z][a-z0-9_-]{0,31}"


@dataclass(frozen=True)
class FrameSpec:
    """One frame type. Lengths and offsets count from the start of the 802.15.4 header."""

    code: int
    name: str
    length: int = 0  # the maximum, without the trailer and the FCS
    # The steps of an exchange that its timestamps serve as. Empty if they enter no range.
    steps: tuple[ExchangeStep, ...] = ()
    # Of the TX timestamps in the payload: this frame's, and that of the sender's previous frame.
    tx_timestamp_offset: int | None = None
    previous_tx_timestamp_offset: int | None = None

    def __post_init__(self) -> None:
        if not FIRST_MASKED_TYPE < self.code <= LAST_MASKED_TYPE:
            raise ValueError(
                f"frame type {self.code:#04x} is out of range; use {FrameType.USER:#04x} "
                f"(FrameType.USER) to {LAST_MASKED_TYPE:#04x}"
            )
        if not re.fullmatch(FRAME_NAME_PATTERN, self.name):
            raise ValueError(f"frame name {self.name!r} must match {FRAME_NAME_PATTERN}")
        if not set(self.steps) <= set(EXCHANGE_STEPS):
            raise ValueError(f"steps must be a tuple of {EXCHANGE_STEPS}, got {self.steps!r}")


def describe_frame(frame_type: FrameType, length: int = 0) -> FrameSpec:
    """Return the spec of a standard frame type."""
    name = frame_type.name.lower()
    steps = tuple(step for step in EXCHANGE_STEPS if name == step)
    if frame_type == FrameType.BROADCAST:
        steps = EXCHANGE_STEPS
    return FrameSpec(int(frame_type), name, length, steps)


def index_frame_specs(specs: Iterable[FrameSpec]) -> dict[int, FrameSpec]:
    """Return `specs` by code, over the standard types, which any firmware may send."""
    standard_specs = (describe_frame(code) for code in FrameType if code != FrameType.USER)
    return {spec.code: spec for spec in (*standard_specs, *specs)}


def select_frame_types(specs: Iterable[FrameSpec], names: Iterable[str]) -> set[int]:
    """Return the codes of the frames whose name, or one of whose steps, is in `names`."""
    selected_names = set(names)
    return {spec.code for spec in specs if selected_names & {spec.name, *spec.steps}}


def build_type_mask(codes: Iterable[int]) -> int:
    return sum(1 << (code - FIRST_MASKED_TYPE) for code in set(codes))
