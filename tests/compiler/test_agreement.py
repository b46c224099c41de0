"""Random kernels give identical bytes, including counters, when compiled and when interpreted."""

import numpy as np
import pytest

from firmware_model.compiler import Options, build_programs, translate_program
from tests.compiler.random_kernels import generate_source, generate_state
from tests.compiler.support import load_module

STATE_COUNT = 8


def format_block_values(block):
    """Return a string that is equal exactly when the values are, ignoring the sign of a NaN."""
    return repr((block.args[0], block.op_counters))


@pytest.mark.parametrize(
    ("number_format", "seeds"),
    [
        ("q16", range(3)),
        ("q8", range(3, 4)),
        ("f32", range(4, 7)),
        ("f64", range(7, 9)),
        *(
            pytest.param(name, range(10, 22), marks=pytest.mark.exhaustive)
            for name in ("q16", "q8", "f32", "f64")
        ),
    ],
)
def test_random_kernels_match_between_compiler_and_interpreter(tmp_path, number_format, seeds):
    modules = [load_module(tmp_path, generate_source(seed), f"k{seed}") for seed in seeds]
    program_pairs = [
        [
            translate_program(
                module.step, (generate_state(module, 0),), Options(number_format, interpreted)
            )
            for interpreted in (False, True)
        ]
        for module in modules
    ]
    build_programs(compiled for compiled, _ in program_pairs)
    for module, programs in zip(modules, program_pairs, strict=True):
        for seed in range(STATE_COUNT):
            blocks = [program.create_block(generate_state(module, seed)) for program in programs]
            initial_memory = blocks[0].memory.copy()
            for program, block in zip(programs, blocks, strict=True):
                program.run_block(block)
            assert not np.array_equal(blocks[0].memory, initial_memory)
            assert format_block_values(blocks[0]) == format_block_values(blocks[1])
            if number_format.startswith("q"):
                assert np.array_equal(blocks[0].memory, blocks[1].memory)
