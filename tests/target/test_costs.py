"""Cost model accuracy on emulated cores, and overhead of exported C over directly written C."""

from pathlib import Path

import numpy as np
import pytest

import nodesim
from firmware_model.lang.op_counters import REAL_OP_CLASS_COUNT, Op
from nodesim.scenario.schema.cpu import Cpu
from nodesim.target.toolchain import cross_compile
from nodesim.world.processors import Processor, predict_instruction_count
from tests.target import kernels
from tests.target.back_ends import needs_arm, record_calls, verify_on_cortex

DISTANCE_SOURCE = """
from dataclasses import dataclass
from firmware_model.hal import Event, Io
from firmware_model.lang import hypot

@dataclass
class State:
    x: float = 4.0
    y: float = 6.0
    distance: float = 0.0

def step(io: Io, state: State) -> None:
    if io.event == Event.BOOT:
        state.distance = hypot(state.x - 1.0, state.y - 2.0)
"""
SINGLE_NODE_TOML = (
    'duration_s = 1\n[[nodes]]\nid = "N"\nposition_m = [0, 0]\nfirmware = "distance.py:step"\n'
)

# These exceed the 25% error target and must not regress. docs/profiling.md gives the causes.
TOLERANCE_OVERRIDES = {
    ("gradient_descent", "m4f", "f32"): 0.42,
    ("insertion_sort", "m0plus", "f32"): 0.26,
    ("pack_keys", "m0plus", "q16"): 0.26,
}

parametrize_mcus = pytest.mark.parametrize("mcu", ["m0plus", "m4f"])
parametrize_formats = pytest.mark.parametrize("number_format", ["q16", "f32"])


@needs_arm
@parametrize_mcus
@parametrize_formats
def test_instruction_counts_are_predicted_for_held_out_kernels(mcu, number_format):
    state = kernels.KernelSuite(0, kernels.create_pist_state(), kernels.create_workspace())
    recording = record_calls(
        kernels.run_next_kernel, state, number_format, len(kernels.KERNEL_NAMES)
    )
    core, _ = verify_on_cortex(recording, mcu)
    predicted = [
        predict_instruction_count(mcu, number_format, step.counts) for step in recording.steps
    ]
    errors = dict(
        zip(
            kernels.KERNEL_NAMES,
            abs(np.divide(predicted, core.instruction_counts) - 1),
            strict=True,
        )
    )
    for name, error in errors.items():
        assert error <= TOLERANCE_OVERRIDES.get((name, mcu, number_format), 0.25), name
    if failures := [f"{name} by {error:.0%}" for name, error in errors.items() if error > 0.25]:
        pytest.xfail(f"the cost model exceeds its tolerance: {', '.join(failures)}")


@needs_arm
@parametrize_mcus
@parametrize_formats
@pytest.mark.parametrize("optimisation", ["-Os", pytest.param("-O2", marks=pytest.mark.exhaustive)])
def test_exported_c_overhead_is_at_most_40_percent(mcu, number_format, optimisation):
    from nodesim.target.cortex import CortexEmulator

    recording = record_calls(kernels.run_pist_step, kernels.create_pist_state(), number_format)
    exported, _ = verify_on_cortex(recording, mcu, optimisation=optimisation)
    source = Path(__file__).with_name("pist_direct.c").read_text()
    source = "#define FLOATING\n" * (number_format == "f32") + source
    direct = CortexEmulator(
        cross_compile({"pist.c": source}, mcu, optimisation), len(exported.state)
    )
    direct.state[:] = recording.initial_block.state
    direct.run_step()
    assert np.array_equal(direct.state, exported.state)
    assert exported.instruction_counts[0] <= 1.4 * direct.instruction_counts[0]


@pytest.fixture
def distance_scenario(tmp_path):
    (tmp_path / "distance.py").write_text(DISTANCE_SOURCE)
    (tmp_path / "one.toml").write_text(SINGLE_NODE_TOML)
    return tmp_path / "one.toml"


@pytest.mark.parametrize(("mcu", "cycles"), [("m4f", 19), ("m0plus", 1098)])
def test_distance_cycle_count_matches_published_value(distance_scenario, mcu, cycles):
    summary = nodesim.profile(distance_scenario, mcu=mcu, overrides={"cpu.interpreted": True})
    counts = summary["runs"][0]["nodes"][0]["operations"]
    reals = [counts[op.name.lower()] for op in Op][:REAL_OP_CLASS_COUNT]
    assert reals == [3, 2, 0, 1, 0, 0, 0, 0]
    assert (
        np.dot(reals, Processor.from_settings(Cpu(mcu=mcu)).cycles[:REAL_OP_CLASS_COUNT]) == cycles
    )
    assert summary["cycles_are_estimates"]


def test_distance_requires_budget_of_six_flops(distance_scenario):
    overrides = {"cpu.overrun": "fail", "cpu.interpreted": True}
    result = nodesim.run(distance_scenario, overrides=overrides | {"cpu.flop_budget": 6})
    assert result.summary["budget"]["max_flops_per_period"] == 6
    with pytest.raises(nodesim.GateError, match="has used 6 FLOPs"):
        nodesim.run(distance_scenario, overrides=overrides | {"cpu.flop_budget": 5})


def test_uncountable_call_is_rejected(distance_scenario):
    source = "import math\n" + DISTANCE_SOURCE.replace("= hypot(", "= math.atan2(")
    distance_scenario.with_name("distance.py").write_text(source)
    with pytest.raises(
        nodesim.InputError, match=r"distance.py:15: firmware cannot call math.atan2"
    ):
        nodesim.run(distance_scenario)


@parametrize_mcus
@parametrize_formats
def test_every_operation_has_positive_cost(mcu, number_format):
    assert min(Processor.from_settings(Cpu(mcu=mcu, number_format=number_format)).cycles) >= 0.5
