"""Export of one node's firmware as C, and its verification on an emulated core."""

from collections.abc import Callable
from typing import Any

from firmware_model.compiler.c.export import Export
from nodesim.analysis.summary import Summary
from nodesim.api.progress import Progress
from nodesim.api.result import StrPath
from nodesim.api.variants import apply_export_scheduling
from nodesim.engine.emulation import Emulation
from nodesim.errors import InputError
from nodesim.output import OutputDirectory, list_scenario_inputs
from nodesim.planning.estimators import require_firmware_estimator
from nodesim.scenario import Overrides, Scenario, ScenarioSource, load, locate_setting_errors
from nodesim.target import toolchain
from nodesim.target.board import get_replay_sources
from nodesim.target.project import PROJECT_FILES, export_node, render_project_files
from nodesim.target.recording import Recording, record_steps
from nodesim.target.verification import find_mismatches
from nodesim.world.deployment import Deployment
from nodesim.world.processors import Processor, predict_instruction_count
lazy from nodesim.target.cortex import CortexEmulator

DEFAULT_STEP_COUNT = 5000
MAX_STEP_COUNT = 1_000_000


def build(
    scenario: ScenarioSource,
    node: str,
    out: StrPath,
    *,
    verify: bool = False,
    steps: int = DEFAULT_STEP_COUNT,
    overrides: Overrides | None = None,
    seed: int | None = None,
    force: bool = False,
) -> Summary:
    """Write a node's firmware, its initial state and its first `steps` steps into `out`, as C99.

    `verify` also cross-compiles it, and replays those steps on the node's core, emulated.
    Every node runs without pre-emption, as exported C does, whatever `cpu.scheduling` says.
    """
    if not 1 <= steps <= MAX_STEP_COUNT:
        raise InputError(f"--steps {steps}: choose from 1 to {MAX_STEP_COUNT:,}.")
    if verify:
        toolchain.require_tools()
    loaded_scenario = apply_export_scheduling(load(scenario, overrides, seed))
    inputs = list_scenario_inputs(loaded_scenario)
    with locate_setting_errors(loaded_scenario):
        require_firmware_estimator(loaded_scenario, "build")
        stage = Deployment(loaded_scenario)
    address = stage.node_table.get_address(node, "--node")
    cpu = stage.node_specs[address].cpu
    loaded_scenario, omitted_attacks = _remove_insider_attacks(stage, address)
    with Progress() as progress:
        with OutputDirectory(
            out, "build", names=PROJECT_FILES, inputs=inputs, force=force
        ) as output:
            recording = record_node(loaded_scenario, address, steps, progress)
            export = export_node(recording)
            files = render_project_files(recording, export, cpu.mcu)
            for name, text in files.items():
                output.write(name, text)
        summary: Summary = {
            "node": node,
            "mcu": cpu.mcu,
            "number_format": cpu.number_format,
            "scheduling": cpu.scheduling,
            "omitted_attacks": omitted_attacks,
            "board_functions": [name for each in export.replacements for name in each.symbols],
            "files": sorted(files),
            "state_bytes": len(recording.initial_block.state),
            "ram_limit_bytes": Processor.from_settings(cpu).ram_bytes,
            "steps": len(recording.steps),
            "verify": None,
        }
        if verify:
            step_count = len(recording.steps)
            summary["verify"] = _verify_export(
                recording,
                export,
                cpu.mcu,
                lambda completed: progress.update_bar("Verifying", completed, step_count),
            )
    return summary


def record_node(scenario: Scenario, address: int, max_steps: int, progress: Progress) -> Recording:
    with locate_setting_errors(scenario):
        emulation = Emulation(scenario, None, progress.report_compilation)
        recording = record_steps(emulation, address, max_steps)
    if not recording.steps:
        raise InputError(
            f"node {emulation.ids[address]} is never powered on in this scenario, so there are no "
            "steps to record. Increase duration_s, or schedule its join event earlier."
        )
    return recording


def _remove_insider_attacks(stage: Deployment, address: int) -> tuple[Scenario, list[str]]:
    """The scenario without the attacks in which node `address` is an insider, and their keys.

    An insider's initial state disables its own defences, and must not reach a board.
    """
    keys = {
        each.index: each.key
        for each in stage.attack_schedules
        if each.is_enabled and each.is_insider and address in each.nodes
    }
    if not keys:
        return stage.scenario, []
    attacks = [
        attack.model_dump(exclude_unset=True, exclude_none=True)
        for index, attack in enumerate(stage.scenario.attacks)
        if index not in keys
    ]
    return load(stage.scenario, {"attacks": attacks}), list(keys.values())


def _verify_export(
    recording: Recording, export: Export, mcu: str, on_step: Callable[[int], None]
) -> dict[str, Any]:
    image = toolchain.cross_compile(get_replay_sources(export), mcu)
    core = CortexEmulator(image, len(recording.initial_block.state))
    counts = recording.counts
    number_format = recording.program.options.number_format
    predicted_count = predict_instruction_count(mcu, number_format, counts, len(recording.steps))
    mismatches = find_mismatches(recording, core, export.scalar_slots, on_step)
    return {
        "steps": len(recording.steps),
        "mismatches": len(mismatches),
        "first_mismatch": f"step {mismatches[0].step}: {mismatches[0].reason}"
        if mismatches
        else None,
        "flash_bytes": image.flash_bytes,
        "stack_bytes": core.stack_bytes,
        "ram_bytes": image.static_ram_bytes + core.stack_bytes,
        "instructions": sum(core.instruction_counts),
        "predicted_instructions": round(predicted_count),
        "max_step_instructions": max(core.instruction_counts, default=0),
    }
