"""Back ends on which a recording can be replayed."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

from firmware_model.compiler import Options, translate_program
from nodesim.target.board import get_replay_sources
from nodesim.target.project import export_node
from nodesim.target.recording import Recorder, read_op_counters
from nodesim.target.toolchain import COMPILER, cross_compile
from nodesim.target.verification import find_mismatches
from nodesim.world.processors import FLOP_WEIGHTS

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
needs_arm = pytest.mark.skipif(not shutil.which(COMPILER), reason=f"needs {COMPILER}")
STRICT_FLAGS = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]


class PythonBackEnd:
    def __init__(self, recording, *, interpreted):
        self.program = recording.program.create_variant(interpreted=interpreted)
        self.recording, self.block = recording, recording.initial_block.copy()
        self.state = self.block.state

    def run_step(self):
        initial_counts = read_op_counters(self.block)
        self.program.run_block(self.block)
        step_counts = read_op_counters(self.block) - initial_counts
        return self.recording.compute_flops(step_counts), step_counts[-1]


class HostCBackEnd:
    """Host build without -fwrapv, so that UBSan reports undefined behaviour on stderr."""

    def __init__(self, recording, export, directory, flags=()):
        directory.mkdir()
        for name, text in get_replay_sources(export).items():
            (directory / name).write_text(text)
        command = ["gcc", *STRICT_FLAGS, *flags, "-fsanitize=undefined", "-shared", "-fPIC"]
        sources = ["firmware.c", "state.c", "stubs.c"]
        subprocess.run([*command, *sources, "-o", "node.so"], cwd=directory, check=True)
        library = self.library = ctypes.CDLL(str(directory / "node.so"))
        self.firmware = (ctypes.c_uint8 * len(recording.initial_block.state)).in_dll(
            library, "firmware"
        )
        self.state = np.ctypeslib.as_array(self.firmware)
        self.counters = [
            ctypes.c_uint.in_dll(library, f"firmware_{name}") for name in ("flops", "saturations")
        ]

    def run_step(self):
        for counter in self.counters:
            counter.value = 0
        self.library.firmware_step(self.firmware)
        return tuple(counter.value for counter in self.counters)


def verify_on_cortex(recording, mcu, export=None, optimisation="-Os"):
    """Replay `recording` on `mcu`, assert no mismatches, and return the emulator and image."""
    from nodesim.target.cortex import CortexEmulator

    export = export or export_node(recording)
    image = cross_compile(get_replay_sources(export), mcu, optimisation)
    core = CortexEmulator(image, len(recording.initial_block.state))
    assert find_mismatches(recording, core, export.scalar_slots) == []
    return core, image


def record_calls(function, state, number_format, call_count=1, interpreted=True):
    program = translate_program(function, (state,), Options(number_format, interpreted))
    recorder = Recorder(program, program.create_block(state), FLOP_WEIGHTS["all"])
    for _ in range(call_count):
        assert recorder.record_step() >= 0
    return recorder.recording
