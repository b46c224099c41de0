"""Firmware cost profiles by node and function, for several processors and number formats."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from firmware_model.lang.op_counters import REAL_OP_CLASS_COUNT, Op
from nodesim.analysis.run import Run
from nodesim.analysis.run_difference import compute_run_difference
from nodesim.analysis.summary import Summary
from nodesim.api.budget_search import SearchGoal, search_budgets
from nodesim.api.progress import Progress
from nodesim.api.result import StrPath
from nodesim.api.simulation import Simulation
from nodesim.api.variants import OptionValues, create_variants, override_cpu
from nodesim.errors import InputError
from nodesim.output import OutputDirectory, list_scenario_inputs, open_outputs
from nodesim.planning.estimators import require_firmware_estimator
from nodesim.report.profiles import PROFILE_FILES, write_profile
from nodesim.scenario import Overrides, Scenario, ScenarioSource, load, locate_setting_errors
from nodesim.scenario.node_table import NodeTable
from nodesim.sweeps.batch import Batch, open_batch
from nodesim.sweeps.local import check_job_count
from nodesim.sweeps.snapshot import Snapshot
from nodesim.target.board import SCHEDULING
from nodesim.target.profiling import Profiler
from nodesim.target.step_hooks import install_step_hooks
from nodesim.trace.tables import TransmitError
from nodesim.world.processors import Processor

MAX_SEEDS = 1000
_SUMMARY_SECTIONS = ("position", "detection", "budget", "energy")


def profile(
    scenario: ScenarioSource,
    out: StrPath | None = None,
    *,
    mcu: OptionValues = None,
    number_format: OptionValues = None,
    nodes: Iterable[str] = (),
    budgets: bool = False,
    target_rmse_m: float | None = None,
    require: Iterable[str] = (),
    seeds: int = 3,
    jobs: int | None = None,
    overrides: Overrides | None = None,
    seed: int | None = None,
    force: bool = False,
) -> Summary:
    """Run a scenario on each processor in each format, and count the work of `nodes`, or of all.

    With `budgets`, a target or requirements, it also runs each under ever smaller FLOP budgets,
    on `seeds` seeds. `out` gets the summary, its tables and a report. Every node runs without
    pre-emption, as exported C does, whatever `cpu.scheduling` says. Calling it again with the same
    `out` resumes an interrupted search.
    """
    if target_rmse_m is not None and not 0 < target_rmse_m < math.inf:
        raise InputError(f"--target-rmse-m {target_rmse_m}: must be a positive, finite distance.")
    if not 1 <= seeds <= MAX_SEEDS:
        raise InputError(f"--seeds {seeds}: choose from 1 to {MAX_SEEDS:,}.")
    check_job_count(jobs)
    goal = SearchGoal.from_options(target_rmse_m, require)
    loaded_scenario = load(scenario, overrides, seed)
    scenarios = create_variants(loaded_scenario, mcu, number_format)
    with locate_setting_errors(loaded_scenario):
        require_firmware_estimator(loaded_scenario, "profile")
        node_table = NodeTable(loaded_scenario)
    names = [nodes] if isinstance(nodes, str) else list(nodes)
    addresses = node_table.resolve_addresses(names, "--node") or list(range(len(node_table)))
    output = None
    if out is not None:
        inputs = list_scenario_inputs(loaded_scenario)
        output = OutputDirectory(out, "profile", names=PROFILE_FILES, inputs=inputs, force=force)

    search: AbstractContextManager[Batch | None] = nullcontext()
    if budgets or goal.is_set:
        options = {
            "mcu": mcu,
            "number_format": number_format,
            "nodes": names,
            "target_rmse_m": target_rmse_m,
            "require": require,
            "seeds": seeds,
        }
        search = open_batch(Snapshot(loaded_scenario), options, output, jobs)

    with open_outputs(output), search as batch, Progress() as progress:
        runs = [_profile_variant(variant, addresses, progress) for variant in scenarios]
        if batch and not runs[0]["position"]["expected"]:
            raise InputError(
                f"{loaded_scenario.name} locates no node, so there is no error to trade against a "
                "budget. Choose a localization.estimator."
            )
        summary = {
            "name": loaded_scenario.name,
            "seed": loaded_scenario.seed,
            "flop_convention": loaded_scenario.cpu.flop_convention,
            "scheduling": SCHEDULING,
            "cycles_are_estimates": True,
            "runs": runs,
            "trade_off": search_budgets(loaded_scenario, scenarios, goal, seeds, batch, progress)
            if batch
            else None,
        }
        if output is not None:
            write_profile(summary, output)
    return summary


def _profile_variant(scenario: Scenario, addresses: list[int], progress: Progress) -> Summary:
    simulation = Simulation(scenario)
    deployment, cpu = simulation.plan.deployment, scenario.cpu
    profiler = Profiler(simulation, addresses, progress.report_compilation)
    label = f"Profiling {cpu.mcu} in {cpu.number_format}"
    with install_step_hooks(simulation, profiler.hooks):
        result = simulation.run(lambda fraction: progress.update_bar(label, fraction, 1))
    nodes = [_summarize_node(simulation, result.run, profiler, address) for address in addresses]
    busiest_node = max(nodes, key=lambda node: node["cpu_load"])
    is_f64 = all(node_spec.cpu.number_format == "f64" for node_spec in deployment.node_specs)
    busiest_processor = deployment.processors[int(result.run.totals["flops"].argmax())]
    return {
        **{key: busiest_node[key] for key in ("mcu", "clock_mhz", "number_format")},
        "busiest_node": busiest_node["id"],
        "trace_hash": result.summary["trace_hash"],
        "rate_hz": result.summary["ranging"]["rate_hz"],
        "late_replies": result.summary["frames"]["refused"]["late"],
        **{section: result.summary[section] for section in _SUMMARY_SECTIONS},
        "against_f64": None
        if is_f64
        else _compare_with_f64(scenario, busiest_processor, result.run),
        "saturations": profiler.get_saturations(),
        "nodes": nodes,
    }


def _summarize_node(
    simulation: Simulation, run: Run, profiler: Profiler, address: int
) -> dict[str, Any]:
    deployment = simulation.plan.deployment
    cpu, processor = deployment.node_specs[address].cpu, deployment.processors[address]
    totals = {name: int(column[address]) for name, column in run.totals.items()}
    transmit_errors = run.trace.read_table("refusals")
    is_late = (transmit_errors["node"] == address) & (
        transmit_errors["refusal"] == TransmitError.LATE
    )
    steps, functions = profiler.get_rows(address)
    cpu_load = totals["busy_ps"] / run.end_ps
    return {
        "id": simulation.ids[address],
        "mcu": cpu.mcu,
        "clock_mhz": processor.clock_mhz,
        "number_format": cpu.number_format,
        "cpu_load": cpu_load,
        "cpu_power_mw": cpu_load * processor.active_mw,
        "cpu_energy_mj": cpu_load * processor.active_mw * run.duration_s,
        "worst_step_us": max((row["time_us"]["worst"] for row in steps), default=0.0),
        "ram_bytes": totals["ram_bytes"],
        "ram_limit_bytes": processor.ram_bytes,
        "late_replies": int(np.count_nonzero(is_late)),
        **{
            key: totals[key] for key in ("flops", "max_flops_per_period", "overruns", "saturations")
        },
        "operations": {op.name.lower(): totals[f"op_{op.name.lower()}"] for op in Op},
        "steps": steps,
        "functions": functions,
    }


def _compare_with_f64(scenario: Scenario, processor: Processor, run: Run) -> Summary:
    """Compare `run` with an f64 run.

    That run uses the cycle costs of `processor`, so that its frames are the same.
    """
    real_ops = list(Op)[:REAL_OP_CLASS_COUNT]
    cycles = scenario.cpu.cycles | {op.name.lower(): processor.cycles[op] for op in real_ops}
    reference_scenario = override_cpu(
        scenario, {"number_format": "f64", "cycles": cycles, "overrun": "defer"}
    )
    reference = Simulation(reference_scenario).run()
    return compute_run_difference(run, reference.run)
