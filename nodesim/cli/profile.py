"""`nodesim profile`."""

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
    reserve_batch_directory,
    reserve_output_directory,
)
from nodesim.cli.terminal import print_json, print_table, print_text
from nodesim.errors import GateError
lazy import nodesim
lazy from nodesim.report.builds import SCHEDULING_NOTE
lazy from nodesim.report.profiles import ESTIMATE_NOTE, format_conclusion, iter_terminal_tables

McuOption = Annotated[
    list[str] | None,
    typer.Option("--mcu", metavar="A,B", help="m0plus, m4f, m33 or m7; m4f@48 sets the MHz."),
]
NumberFormatOption = Annotated[
    list[str] | None, typer.Option("--number-format", metavar="A,B", help="f64, f32 or qN.")
]
NodeOption = Annotated[
    list[str] | None,
    typer.Option("--node", metavar="ID", help="Profile only this node or group. Repeatable."),
]
BudgetsOption = Annotated[
    bool, typer.Option("--budgets", help="Also find the error at each budget.")
]
TargetRmseOption = Annotated[
    float | None,
    typer.Option(
        "--target-rmse-m", metavar="M", help="Find the smallest budget and cheapest processor."
    ),
]
SeedsOption = Annotated[
    int, typer.Option("--seeds", metavar="N", help="Number of runs at each budget.")
]


def run_command(
    scenario: ScenarioArgument,
    mcu: McuOption = None,
    number_format: NumberFormatOption = None,
    node: NodeOption = None,
    budgets: BudgetsOption = False,
    target_rmse_m: TargetRmseOption = None,
    require: RequireOption = None,
    seeds: SeedsOption = 3,
    jobs: JobsOption = None,
    out: OutOption = None,
    settings: SetOption = None,
    seed: SeedOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Count operations, and estimate cycles, memory and energy, by node and function."""
    loaded_scenario = nodesim.load(scenario, settings, seed)
    name = f"{loaded_scenario.name}-profile"
    options: dict[str, Any] = {
        "mcu": mcu,
        "number_format": number_format,
        "nodes": node or (),
        "target_rmse_m": target_rmse_m,
        "require": require or (),
        "seeds": seeds,
    }
    with (
        reserve_batch_directory(out, name, loaded_scenario, options)
        if budgets or target_rmse_m or require
        else reserve_output_directory(out, name)
    ) as directory:
        summary = nodesim.profile(
            loaded_scenario,
            directory,
            **options,
            budgets=budgets,
            jobs=jobs,
            force=force,
        )
    search = summary["trade_off"]
    if as_json:
        print_json(summary)
    else:
        print_text(f"{summary['name']}, seed {summary['seed']}. {ESTIMATE_NOTE}")
        print_text(SCHEDULING_NOTE)
        for table in iter_terminal_tables(summary):
            print_text(f"\n{table.title}")
            print_table([table.headings, *table.rows], "  ")
        if search and search["cheapest"]:
            print_text(f"\n{format_conclusion(search)}")
        print_text(
            f"\nSaved in {directory}: open report.html, or functions.csv for every node and class."
        )
    if search and search["requirements"] and not search["cheapest"]:
        raise GateError(format_conclusion(search))
