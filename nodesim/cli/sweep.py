"""`nodesim sweep`."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer

from nodesim.cli.options import (
    ForceOption,
    JobsOption,
    JsonOption,
    OutOption,
    RequireOption,
    ScenarioArgument,
    SeedOption,
    SetOption,
    reserve_output_directory,
)
from nodesim.cli.terminal import (
    print_json,
    print_output_location,
    print_table,
    print_text,
    print_warning,
)
from nodesim.errors import GateError, InputError
from nodesim.report.formatting import resolve_plurals
lazy import nodesim
lazy from nodesim.report.sweep_page import SweepView
lazy from nodesim.sweeps.plan import SweepPlan
lazy from nodesim.sweeps.store import find_resumable_directory

MAX_ROWS = 30


def run_command(
    scenario: ScenarioArgument,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=A,B", help="Values to try. Repeatable.")
    ] = None,
    seeds: Annotated[int, typer.Option(metavar="N", help="Number of seeds per variant.")] = 1,
    jobs: JobsOption = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask cluster.")
    ] = None,
    require: RequireOption = None,
    out: OutOption = None,
    settings: SetOption = None,
    seed: SeedOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a grid of variants on each seed. Repeating the command resumes the sweep."""
    loaded_scenario = nodesim.load(scenario, settings, seed)
    name = f"{loaded_scenario.name}-sweep"
    with reserve_output_directory(
        out or find_resumable_directory(name, SweepPlan(loaded_scenario, vary or (), seeds)), name
    ) as directory:
        try:
            result = nodesim.sweep(
                loaded_scenario,
                vary or (),
                seeds,
                directory,
                jobs=jobs,
                scheduler=scheduler,
                require=require or (),
                force=force,
            )
        except KeyboardInterrupt:
            command = "The same command, without --force," if force else "The same command"
            print_warning(f"Stopped. {command} resumes the sweep in {shlex.quote(str(directory))}.")
            raise
    view = result.view
    if as_json:
        print_json(_to_json(view, directory))
    else:
        _print_sweep(view, directory)
    for cause, run_count in view.count_failures()[:3]:
        print_warning(resolve_plurals(f"{run_count} run(s) failed: ") + cause)
    if not len(view.statistics):
        raise InputError(f"{directory}: every run failed. Fix the cause, and add --force.")
    if view.requirements and not view.verdicts["passed"].any():
        raise GateError(view.conclusion)


def _print_sweep(view: SweepView, directory: Path) -> None:
    headings, rows = view.build_overview_table(MAX_ROWS)
    print_text(f"{view.name}: {view.headline}. Means, with 95% intervals:")
    print_table([headings, *(list(map(str, row)) for row in rows)], indent="  ")
    if len(view.verdicts) > MAX_ROWS:
        print_text(f"  ... and {len(view.verdicts) - MAX_ROWS} more")
    if view.requirements:
        print_text(view.conclusion)
        print_table(view.build_passing_table()[: MAX_ROWS + 1], indent="  ")
    print_output_location(directory)


def _to_json(view: SweepView, directory: Path) -> dict[str, Any]:
    variants: dict[int, dict[str, Any]] = {
        row["variant"]: row | {"metrics": {}} for row in view.verdicts.iter_rows(named=True)
    }
    for row in view.statistics.iter_rows(named=True):
        statistics = {column: row[column] for column in ("runs", "mean", "low", "high")}
        variants[row["variant"]]["metrics"][row["metric"]] = statistics
    return {
        "name": view.name,
        "folder": str(directory),
        "runs": len(view.results),
        "failed": view.verdicts["failed"].sum(),
        "variants": list(variants.values()),
    }
