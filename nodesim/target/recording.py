"""Recording of one node's steps: the input and output changes to its state."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from firmware_model.compiler import Block, Program
from firmware_model.hal import Event
from firmware_model.units import PS_PER_S
from nodesim.engine.emulation import Emulation
from nodesim.target.step_hooks import install_step_hooks

_POLL_INTERVAL_PS = PS_PER_S // 4


@dataclass(frozen=True)
class Patch:
    """Changed bytes of a node's state."""

    offsets: np.ndarray
    values: np.ndarray

    @classmethod
    def diff_and_update(cls, old: np.ndarray, new: np.ndarray) -> Patch:
        """Return the patch from `old` to `new`, and apply it to `old`."""
        offsets = np.flatnonzero(old != new)
        patch = cls(offsets, new[offsets])
        patch.apply_to(old)
        return patch

    def apply_to(self, state: np.ndarray) -> None:
        state[self.offsets] = self.values


@dataclass(frozen=True)
class RecordedStep:
    inputs: Patch
    outputs: Patch
    counts: np.ndarray  # indexed by operation class
    saturations: int


@dataclass
class Recording:
    program: Program
    initial_block: Block
    flop_weights: Sequence[int]
    steps: list[RecordedStep] = field(default_factory=list)

    @property
    def counts(self) -> list[int]:
        """Operation counts summed over all steps."""
        totals: list[int] = np.sum([step.counts for step in self.steps], axis=0).tolist()
        return totals

    def compute_flops(self, counts: np.ndarray) -> int:
        return int(counts[: len(self.flop_weights)] @ self.flop_weights)


def read_op_counters(block: Block) -> np.ndarray:
    """Return the operation counts of `block`, followed by its saturation count."""
    return np.array([*block.op_counters.counts, block.op_counters.saturations])


class Recorder:
    """Runs and records the steps of a state block."""

    def __init__(self, program: Program, block: Block, flop_weights: Sequence[int]) -> None:
        self.recording = Recording(program, block.copy(), flop_weights)
        self._block = block
        self._previous_state = block.state.copy()

    def record_step(self) -> int:
        block = self._block
        inputs, initial_counts = (
            Patch.diff_and_update(self._previous_state, block.state),
            read_op_counters(block),
        )
        result = self.recording.program.entry_function(block.address)
        outputs, step_counts = (
            Patch.diff_and_update(self._previous_state, block.state),
            read_op_counters(block) - initial_counts,
        )
        self.recording.steps.append(
            RecordedStep(inputs, outputs, step_counts[:-1], int(step_counts[-1]))
        )
        return result


def record_steps(emulation: Emulation, address: int, max_steps: int) -> Recording:
    """Record node `address` until `max_steps` steps, a reboot or the end of the scenario."""
    program, block = emulation.programs[address], emulation.blocks[address]
    recorder = Recorder(program, block, emulation.plan.deployment.processors[address].flop_weights)
    steps, io = recorder.recording.steps, block.args[0]
    is_finished = False

    def handle_step(block_address: int) -> int:
        nonlocal is_finished
        is_finished = (
            is_finished or len(steps) == max_steps or (bool(steps) and io.event == Event.BOOT)
        )
        return program.entry_function(block_address) if is_finished else recorder.record_step()

    with install_step_hooks(emulation, {address: handle_step}):
        while not is_finished and emulation.env.now < emulation.end_ps:
            emulation.env.run(until=min(emulation.env.now + _POLL_INTERVAL_PS, emulation.end_ps))
    return recorder.recording
