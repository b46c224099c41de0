"""Replay of a recording on another back end, without the engine, comparing every state byte."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.c.state import ScalarSlot
from firmware_model.compiler.memory.scalars import get_ctype
from nodesim.target.recording import RecordedStep, Recording

# f64 uses the C library's exp and log, whose last bits vary. All other values must be equal.
F64_TOLERANCE = 1e-9


class CrashError(Exception):
    """A step faulted or did not return."""


class BackEnd(Protocol):
    state: np.ndarray  # writable view of the node's state bytes

    def run_step(self) -> tuple[int, int]:
        """Run one step and return its FLOP count and saturation count."""
        ...


@dataclass(frozen=True)
class Mismatch:
    step: int
    reason: str


def find_mismatches(
    recording: Recording,
    back_end: BackEnd,
    slots: Sequence[ScalarSlot],
    on_step: Callable[[int], object] = lambda _: None,
) -> list[Mismatch]:
    """Replay `recording` on `back_end`, restoring the recorded state to check each step
    independently.
    """
    expected = recording.initial_block.state.copy()
    mismatches = []
    if reason := _compare_states(expected, back_end.state, slots):
        mismatches.append(Mismatch(0, f"in the initial state, {reason}"))
    for index, step in enumerate(recording.steps):
        back_end.state[:] = expected
        step.inputs.apply_to(back_end.state)
        step.inputs.apply_to(expected)
        step.outputs.apply_to(expected)
        try:
            actual_counts = back_end.run_step()
            reason = _compare_states(expected, back_end.state, slots)
            reason = reason or _compare_counts(recording, step, actual_counts)
        except CrashError as error:
            reason = str(error)
        if reason:
            mismatches.append(Mismatch(index, reason))
        on_step(index + 1)
    return mismatches


def find_slots(offsets: np.ndarray, slots: Sequence[ScalarSlot]) -> list[ScalarSlot]:
    """Return the `slots` that contain `offsets`. A padding byte maps to the preceding slot."""
    indices = (
        bisect_right(slots, offset, key=lambda slot: slot.offset) - 1 for offset in offsets.tolist()
    )
    return [slots[index] for index in dict.fromkeys(indices)]


def read_slot(slot: ScalarSlot, state: np.ndarray) -> int | float:
    value: int | float = get_ctype(slot.storage_type).from_buffer(state, slot.offset).value
    return value


def _compare_states(
    expected: np.ndarray, actual: np.ndarray, slots: Sequence[ScalarSlot]
) -> str | None:
    for slot in find_slots(np.flatnonzero(expected != actual), slots):
        expected_value, actual_value = read_slot(slot, expected), read_slot(slot, actual)
        # The sign of a NaN differs between processors.
        is_equivalent = math.isnan(expected_value) and math.isnan(actual_value)
        if slot.storage_type == dt.F64 and not is_equivalent:
            is_equivalent = math.isclose(
                expected_value, actual_value, rel_tol=F64_TOLERANCE, abs_tol=F64_TOLERANCE
            )
        if not is_equivalent:
            return f"{slot.path} is {actual_value}, expected {expected_value} from the emulation"
    return None


def _compare_counts(
    recording: Recording, step: RecordedStep, actual_counts: tuple[int, int]
) -> str | None:
    expected_counts = (recording.compute_flops(step.counts), step.saturations)
    if actual_counts == expected_counts:
        return None
    return (
        f"the FLOP and saturation counts are {actual_counts}, expected {expected_counts} from the "
        "emulation"
    )
