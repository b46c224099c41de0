"""Recorded steps of bundled firmware produce identical state on every back end."""

import dataclasses

import pytest

import nodesim
from firmware_model.lang.op_counters import Op
from nodesim.api.build import record_node
from nodesim.api.progress import Progress
from nodesim.api.variants import apply_export_scheduling
from nodesim.planning import Plan
from nodesim.planning.estimators import get_plugin, resolve_estimator
from nodesim.scenario.registry import ESTIMATORS
from nodesim.target.board import STACK_RESERVE_BYTES
from nodesim.target.project import export_node
from nodesim.target.verification import find_mismatches
from nodesim.world.processors import predict_instruction_count
from tests.target.back_ends import (
    HostCBackEnd,
    PythonBackEnd,
    needs_arm,
    needs_gcc,
    verify_on_cortex,
)

ESTIMATOR, PROTOCOL = "localization.estimator", "ranging.protocol"
ON_TAGS = {"localization.host": None, "localization.on_tags": True}
CSMA = {"mac.kind": "csma", "radio.senses_carrier": True}
DEFENCES = {
    **dict.fromkeys(("offset_check", "consistency", "verifiable", "replay_counters"), True),
    "max_speed_mps": 3,
    "authentication": "end-to-end",
}
NO_BUDGET = {"cpu.flop_budget": "unlimited"}
CASES = {
    "pist": ("swarm", "leader", {}),
    "own": ("own-firmware", "tag1", {}),
    "robust": ("warehouse", "T1", {ESTIMATOR: "robust", **ON_TAGS}),
    "vmp": ("warehouse", "sink", {"attacks.0.start_s": 0.5}),
    "doppler": ("convoy", None, {}),
    "track": ("warehouse", "sink", {ESTIMATOR: "track", PROTOCOL: "ss-twr-cfo"}),
    "pest": ("swarm", "leader", {ESTIMATOR: "pest", **CSMA, **NO_BUDGET}),
    "stress": ("processor-choice", "leader", {"cpu.flop_budget": 20_000}),
    "stress-distributed": (
        *("processor-choice", "P1"),
        {ESTIMATOR: "stress-distributed", "localization.host": None},
    ),
    "defences": ("warehouse", "sink", {"defences": DEFENCES}),
    "relay": ("warehouse", "A3", {PROTOCOL: "sds-twr", "mac.kind": "aloha"}),
    "bench": ("bench-ranging", "N1", {}),
}
STEP_COUNT = 700
# The target error for predicted instruction counts is 25%. GCC inlines and constant-folds these
# nodes' small functions.
TOLERANCE_OVERRIDES = {
    ("bench", "m0plus", "q16"): 0.65,
    ("bench", "m4f", "q16"): 0.65,
    ("own", "m4f", "q16"): 0.3,
}


def record_case(name, number_format="q16", steps=STEP_COUNT):
    source, node, overrides = CASES[name]
    scenario = nodesim.load(source, {"cpu.number_format": number_format} | overrides)
    scenario = apply_export_scheduling(scenario)
    plan = Plan(scenario)
    address = (
        plan.deployment.node_table.get_address(node, "")
        if node
        else max(plan.assignment.estimating_nodes)
    )
    return record_node(scenario, address, steps, Progress())


def mark_exhaustive(*cases):
    return [pytest.param(*case, marks=pytest.mark.exhaustive) for case in cases]


def test_cases_cover_every_estimator():
    assert {name for name in ESTIMATORS if get_plugin(resolve_estimator(name))} <= set(CASES)


@pytest.mark.parametrize("interpreted", [False, True])
def test_recorded_inputs_reproduce_outputs_without_engine(interpreted):
    recording = record_case("pist", steps=300)
    slots = export_node(recording).scalar_slots
    assert recording.counts[Op.MUL] > 0
    assert (
        find_mismatches(recording, PythonBackEnd(recording, interpreted=interpreted), slots) == []
    )

    corrupted_steps = [
        dataclasses.replace(step, inputs=recording.steps[0].inputs) for step in recording.steps
    ]
    recording.steps[1:3] = corrupted_steps[1:3]
    assert find_mismatches(recording, PythonBackEnd(recording, interpreted=False), slots)


@needs_gcc
@needs_arm
@pytest.mark.parametrize(
    ("name", "number_format"),
    [
        ("own", "q16"),
        *mark_exhaustive(*((name, "q16") for name in CASES if name != "own")),
        *mark_exhaustive(*((name, "f32") for name in ("own", "pist", "vmp", "track", "stress"))),
        *mark_exhaustive(("vmp", "f64")),
    ],
)
def test_all_back_ends_agree(tmp_path, capfd, name, number_format):
    recording = record_case(name, number_format)
    export = export_node(recording)
    if name not in ("relay", "bench"):
        assert recording.counts[Op.MUL] > 0
    host = HostCBackEnd(recording, export, tmp_path / "c", ["-O1"])
    for back_end in (PythonBackEnd(recording, interpreted=True), host):
        assert find_mismatches(recording, back_end, export.scalar_slots) == []
    assert capfd.readouterr().err == ""
    errors = []
    for mcu in ("m0plus", "m4f"):
        core, _ = verify_on_cortex(recording, mcu, export)
        assert core.stack_bytes <= STACK_RESERVE_BYTES
        predicted = predict_instruction_count(
            mcu, number_format, recording.counts, len(recording.steps)
        )
        errors.append(abs(predicted / sum(core.instruction_counts) - 1))
        assert errors[-1] <= TOLERANCE_OVERRIDES.get((name, mcu, number_format), 0.25)
    if max(errors) > 0.25:
        pytest.xfail(f"the states match, but the cost model error is {max(errors):.0%}")


@needs_arm
@pytest.mark.exhaustive
def test_robust_tag_fits_64_kb_flash_and_16_kb_ram():
    core, image = verify_on_cortex(record_case("robust"), "m0plus")
    assert image.flash_bytes <= 64 * 1024
    assert image.static_ram_bytes + core.stack_bytes <= 16 * 1024
