"""`nodesim assess`."""

from typing import Annotated, Any

import typer

from nodesim.cli.options import (
    ForceOption,
    JobsOption,
    JsonOption,
    OutOption,
    ScenarioArgument,
    SeedOption,
    SetOption,
    reserve_batch_directory,
)
from nodesim.cli.terminal import print_json, print_table, print_text
lazy import nodesim
lazy from nodesim.report.assessment import build_metric_matrix, get_metric_titles
lazy from nodesim.trace.run_directory import REPORT_FILE


def run_command(
    scenario: ScenarioArgument,
    seeds: Annotated[int, typer.Option(metavar="N", help="Number of runs of each attack.")] = 20,
    tuning_seeds: Annotated[
        int,
        typer.Option(metavar="N", help="Number of attack-free runs that calibrate the thresholds."),
    ] = 100,
    false_alarm_rate: Annotated[
        float, typer.Option(metavar="FRACTION", help="Target false alarm rate of each defence.")
    ] = 0.01,
    harmful_m: Annotated[
        float, typer.Option(metavar="M", help="Position error above which a fix is harmful.")
    ] = 0.5,
    jobs: JobsOption = None,
    out: OutOption = None,
    settings: SetOption = None,
    seed: SeedOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Score each of a scenario's threats against each of its defences."""
    loaded_scenario = nodesim.load(scenario, settings, seed)
    name = f"{loaded_scenario.name}-assessment"
    options: dict[str, Any] = {
        "seeds": seeds,
        "tuning_seeds": tuning_seeds,
        "false_alarm_rate": false_alarm_rate,
        "harmful_m": harmful_m,
    }
    with reserve_batch_directory(out, name, loaded_scenario, options) as directory:
        assessment = nodesim.assess(loaded_scenario, directory, **options, jobs=jobs, force=force)
    if as_json:
        tables = {
            name: getattr(assessment, name).to_dicts() for name in ("scores", "thresholds", "costs")
        }
        print_json({"name": assessment.name, "folder": str(directory), **tables})
        return
    print_text(f"{assessment.name}: {assessment.headline}")
    for metric in ("alarm_rate", "undetected_error_rate"):
        headings, rows = build_metric_matrix(assessment, metric)
        print_text(f"\n{get_metric_titles(assessment)[metric]}")
        print_table([headings, *rows], indent="  ")
    print_text(f"\nThe full tables are in {directory}, and the plots in {directory / REPORT_FILE}")
