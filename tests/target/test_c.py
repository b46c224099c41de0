"""Exported C matches the other back ends for arbitrary firmware source."""

import pytest

from firmware_model.compiler import Options, create_zeroed, translate_program
from nodesim.target.project import export_node
from nodesim.target.recording import Recorder
from nodesim.target.verification import find_mismatches
from nodesim.world.processors import FLOP_WEIGHTS
from tests.compiler.random_kernels import generate_source, generate_state
from tests.compiler.support import load_module
from tests.compiler.test_language import ALL_FEATURES_SOURCE, EDGE_CASES_SOURCE
from tests.target.back_ends import (
    HostCBackEnd,
    needs_arm,
    needs_gcc,
    record_calls,
    verify_on_cortex,
)

# Random code contains self-comparisons and multiplications in conditions.
SUPPRESSED_WARNINGS = [
    "-Wno-tautological-compare",
    "-Wno-type-limits",
    "-Wno-bool-compare",
    "-Wno-bool-operation",
    "-Wno-overflow",
]


def record_random_kernel(directory, seed, number_format):
    module = load_module(directory, generate_source(seed), f"k{seed}")
    program = translate_program(
        module.step, (generate_state(module, 0),), Options(number_format, True)
    )
    block = program.create_block(generate_state(module, 0))
    recorder = Recorder(program, block, FLOP_WEIGHTS["all"])
    for state_seed in range(6):
        block.state[:] = program.create_block(generate_state(module, state_seed)).state
        assert recorder.record_step() == 0
    return recorder.recording


def assert_same_on_host(recording, directory, capfd, flags=()):
    export = export_node(recording)
    host = HostCBackEnd(recording, export, directory / "c", flags)
    assert find_mismatches(recording, host, export.scalar_slots) == []
    assert capfd.readouterr().err == ""
    return export


def create_seed_params(default_count, total_count):
    return [
        *range(default_count),
        *(pytest.param(n, marks=pytest.mark.exhaustive) for n in range(default_count, total_count)),
    ]


@needs_gcc
@pytest.mark.parametrize("seed", create_seed_params(2, 20))
@pytest.mark.parametrize("number_format", ["q16", "f32", "f64"])
def test_random_kernels_agree_on_the_host(tmp_path, capfd, number_format, seed):
    assert_same_on_host(
        record_random_kernel(tmp_path, seed, number_format), tmp_path, capfd, SUPPRESSED_WARNINGS
    )


@needs_arm
@pytest.mark.parametrize("seed", create_seed_params(1, 8))
@pytest.mark.parametrize("number_format", ["q16", "f32"])
@pytest.mark.parametrize("mcu", ["m0plus", "m4f"])
def test_random_kernels_agree_on_cortex_m(tmp_path, mcu, number_format, seed):
    core, _ = verify_on_cortex(record_random_kernel(tmp_path, 100 + seed, number_format), mcu)
    assert min(core.instruction_counts) > 0


@needs_gcc
@pytest.mark.parametrize(
    ("source", "number_format"),
    [(ALL_FEATURES_SOURCE, "q16"), (EDGE_CASES_SOURCE, "f32")],
    ids=["all_features", "edge_cases"],
)
def test_all_language_features_are_exported(tmp_path, capfd, source, number_format):
    module = load_module(tmp_path, source)
    recording = record_calls(module.step, create_zeroed(module.State), number_format, call_count=2)
    assert_same_on_host(recording, tmp_path, capfd, ["-O2"])


EDGE_CASE_SOURCE = r'''
    EOF, Node_count, M_PI = 7, 8, 9

    @dataclass
    class Array:
        """Ends early */ int oops; /* and again??/
        on a second line \\"""
        int_: int = 1
        default: int = 2  # a keyword, and a trailing backslash \
        N: int = 3
        größe: int = 4
        _hidden: int = 5
        hidden: int = 6

    @dataclass
    class Nothing:
        pass

    @dataclass
    class State:
        firmware: Array
        nothing: Nothing
        total: int
        rows: list[Ints] = field(default_factory=lambda: [[], [1, 2], []])

    def main(char: Array, unused: int) -> int:
        # Its own comment, with $dollars and %s.
        char.N += 1
        if unused == 99:
            breakpoint()
        return char.N

    def step(self: State) -> None:
        kept, int32_t, firmware_main, q16, memmove = 1, 2, 3, 4, 5
        never_read = main(self.firmware, 0)
        self.total = self.firmware.N + main(self.firmware, kept) * self.firmware.N
        for i in range(3):
            for i in range(len(self.rows[1])):
                self.rows[1][main(self.firmware, 0) & 1] += main(self.firmware, 0) * i
        self.total += i + int32_t * firmware_main - q16 + memmove
        self.total += EOF * Node_count * self.firmware.größe
        assert self.total != M_PI, "a */ in a message, and {braces}"
'''


@needs_gcc
def test_reserved_names_and_comments_are_escaped(tmp_path, capfd):
    module = load_module(tmp_path, EDGE_CASE_SOURCE)
    recording = record_calls(module.step, create_zeroed(module.State), "q16", call_count=2)
    export = assert_same_on_host(recording, tmp_path, capfd)
    assert "/* Its own comment, with $dollars and %s. */" in export.files["firmware.c"]
    assert "int32_t default_;" in export.files["firmware.h"]


@needs_gcc
def test_modified_c_source_reports_mismatched_field(tmp_path):
    module = load_module(tmp_path, ALL_FEATURES_SOURCE)
    recording = record_calls(module.step, module.State(), "q16", call_count=2)
    export = export_node(recording)
    assert "->key = 9;" in export.files["firmware.c"]
    export.files["firmware.c"] = export.files["firmware.c"].replace("->key = 9;", "->key = 8;")
    mismatches = find_mismatches(
        recording, HostCBackEnd(recording, export, tmp_path / "c"), export.scalar_slots
    )
    assert [mismatch.step for mismatch in mismatches] == [0, 1]
    assert mismatches[0].reason.startswith("state_entries[1].key is 8, expected 9")
