"""Installs each attack's rules, schedules its processes and records its attackers in the trace."""

from collections.abc import Generator
from pathlib import Path
from types import ModuleType

import numpy as np
import simpy

from firmware_model.units import NEVER_PS, ps_from_s
from nodesim.attacks import ProcessGenerator
from nodesim.engine.attack_context import EngineContext
from nodesim.engine.attack_rules import install_rules
from nodesim.engine.control import Controller
from nodesim.engine.kernel.state import NO_INDEX
from nodesim.planning import Plan
from nodesim.planning.attacks import collect_results
from nodesim.scenario.attack_loader import convert_plugin_errors
from nodesim.trace import TraceWriter
from nodesim.world.attack_schedule import AttackSchedule


def schedule_attacks(
    simulation: object, plan: Plan, controller: Controller, trace: TraceWriter
) -> None:
    """`simulation` is only passed on to the attacks."""
    install_rules(controller, plan.attacks)
    script_modules: dict[Path, ModuleType] = {}  # module state lasts for one run
    for attack in plan.attacks:
        schedule = attack.schedule
        intervals_ps = schedule.compute_intervals_ps(ps_from_s(plan.deployment.scenario.duration_s))
        for address in attack.attackers or [NO_INDEX]:
            labels = np.broadcast_to([address, schedule.index], intervals_ps.shape)
            trace.append_rows("attackers", np.hstack([labels, intervals_ps]))
        context = EngineContext(simulation, plan, controller, schedule, script_modules)
        with convert_plugin_errors(schedule.user_file):
            results = schedule.plugin.create_processes(context)
            generators = collect_results(results, Generator, "create_processes")  # type: ignore[type-abstract]
        for generator in generators:
            controller.env.process(_run_on_schedule(context, schedule, generator))


def _run_on_schedule(
    context: EngineContext, schedule: AttackSchedule, generator: ProcessGenerator
) -> Generator[simpy.Event]:
    yield context.create_timeout(schedule.start_ps)
    process = context.start_process(generator)
    if schedule.end_ps < NEVER_PS:
        yield context.create_timeout(schedule.end_ps - schedule.start_ps)
        if process.is_alive:
            process.interrupt()
