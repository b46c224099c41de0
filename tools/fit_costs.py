"""Fit the instruction count of each operation class, and print the table.

    python tools/fit_costs.py

Counts are measured in Unicorn on exported C at -Os, for `cost_kernels.py` and the hosts of
`warehouse` and `swarm`. Copy the table to nodesim/world/processors.py; tests/target/test_costs.py
validates it on other firmware. Requires arm-none-eabi-gcc.
"""

import random
from collections.abc import Iterator

import cost_kernels
import numpy as np
from scipy.optimize import lsq_linear

import nodesim
from firmware_model.compiler import Options, translate_program
from firmware_model.lang.op_counters import REAL_OP_CLASS_COUNT
from nodesim.api.build import record_node
from nodesim.api.progress import Progress
from nodesim.scenario.node_table import NodeTable
from nodesim.target.cortex import CortexEmulator
from nodesim.target.project import export_node
from nodesim.target.recording import Recorder, Recording
from nodesim.target.toolchain import CORE_FLAGS, cross_compile
from nodesim.target.verification import find_mismatches
from nodesim.world.processors import FLOP_WEIGHTS

FORMATS = {"f64": "f64", "f32": "f32", "fixed": "q16"}
HOSTS = {"warehouse": "sink", "swarm": "leader"}
HOST_STEPS = 800
OPERAND_COUNT = 40
KERNEL_WEIGHT = 0.3  # per kernel; all steps of a host have a combined weight of 1
# Collinear classes are not identifiable, so each is bounded to a plausible interval: int, int div,
# long, long mul, long div, memory, branch, call and step entry.
DEFAULT_COST_BOUNDS = (1, np.inf)
NON_REAL_COST_BOUNDS = [(0.7, 2), *[DEFAULT_COST_BOUNDS] * 4, (1, 3), (1, 2), (3, 20), (5, 20)]


def record_kernel_steps(number_format: str) -> Recording:
    rng = random.Random(1)
    indices = range(OPERAND_COUNT)
    operands = cost_kernels.Operands(
        kind=0,
        x=[rng.uniform(-5, 5) for _ in indices],
        y=[rng.uniform(0.1, 50) for _ in indices],
        reals=[0.0] * OPERAND_COUNT,
        n=[rng.getrandbits(20) for _ in indices],
        m=[rng.randint(1, 2000) for _ in indices],
        longs=[rng.getrandbits(40) for _ in indices],
        results=[0] * OPERAND_COUNT,
    )
    program = translate_program(cost_kernels.run_kernel, (operands,), Options(number_format))
    block = program.create_block(operands)
    recorder = Recorder(program, block, FLOP_WEIGHTS["all"])
    for kind in range(cost_kernels.KERNEL_COUNT):
        block.args[0].kind = kind
        recorder.record_step()
    return recorder.recording


def iter_recordings() -> Iterator[tuple[int, Recording, bool]]:
    """Yield the number format's index, a recording, and whether it was recorded on a host node."""
    for format_index, number_format in enumerate(FORMATS.values()):
        yield format_index, record_kernel_steps(number_format), False
        for name, node in HOSTS.items():
            scenario = nodesim.load(name, {"cpu.number_format": number_format, "cpu.mcu": "m4f"})
            address = NodeTable(scenario).get_address(node, "node")
            yield format_index, record_node(scenario, address, HOST_STEPS, Progress()), True


def build_equations(
    mcu: str, format_index: int, recording: Recording, is_host: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return weighted equations in the costs of: each format's reals, other classes, step entry."""
    export = export_node(recording)
    core = CortexEmulator(cross_compile(export.files, mcu), len(recording.initial_block.state))
    assert not find_mismatches(recording, core, export.scalar_slots)
    counts = np.array([step.counts for step in recording.steps])
    measured = np.array(core.instruction_counts)
    reals = np.kron(np.eye(len(FORMATS))[format_index], counts[:, :REAL_OP_CLASS_COUNT])
    rows = np.column_stack([reals, counts[:, REAL_OP_CLASS_COUNT:], np.ones(len(counts))])
    # Minimize relative error, weighting a host's long steps above its short ones.
    weights = np.sqrt(measured / measured.sum()) if is_host else np.full(len(rows), KERNEL_WEIGHT)
    return rows * (weights / measured)[:, None], weights


def fit_costs(equations: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    rows, targets = (np.concatenate(part) for part in zip(*equations, strict=True))
    bounds = np.transpose(
        [DEFAULT_COST_BOUNDS] * len(FORMATS) * REAL_OP_CLASS_COUNT + NON_REAL_COST_BOUNDS
    )
    fitted: np.ndarray = lsq_linear(rows, targets, bounds, method="bvls").x
    return fitted


def main() -> None:
    samples = list(iter_recordings())
    for mcu in CORE_FLAGS:
        costs = [
            float(f"{cost:.3g}")
            for cost in fit_costs([build_equations(mcu, *sample) for sample in samples])
        ]
        print(f'"{mcu}": {{')
        for format_index, kind in enumerate((*FORMATS, "other")):
            row = costs[format_index * REAL_OP_CLASS_COUNT :][:REAL_OP_CLASS_COUNT]
            print(f'    "{kind}": ({", ".join(f"{cost:g}" for cost in row)}),')
        print(f"}},  # and {costs[-1]:g} a step", flush=True)


if __name__ == "__main__":
    main()
