"""`nodesim reproduce`."""

from typing import Annotated

import typer

from nodesim.cli.options import ForceOption, JsonOption, OutOption, reserve_output_directory
from nodesim.cli.terminal import print_json, print_table, print_text
from nodesim.report.formatting import format_metric
lazy import nodesim
lazy from nodesim.reproduction.results import ReproductionResult
lazy from nodesim.trace.run_directory import REPORT_FILE


def run_command(
    paper: Annotated[str, typer.Argument(metavar="PAPER", help="secure-fix or network-tracking.")],
    out: OutOption = None,
    trials: Annotated[
        int | None, typer.Option(metavar="N", help="Random trials per setting.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Random seed of the trials.")] = 1,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a paper's experiments through the firmware estimators, as tables and plots."""
    with reserve_output_directory(out, paper) as directory:
        results = nodesim.reproduce(paper, directory, trials=trials, seed=seed, force=force)
    if as_json:
        print_json(results.summary)
    else:
        _print_results(results)
        print_text(
            f"\nThe full tables are in {directory}, and the plots in {directory / REPORT_FILE}"
        )


def _print_results(results: ReproductionResult) -> None:
    print_text(f"{results.paper}\n{results.trials:,} trials, seed {results.seed}")
    for experiment in results.experiments:
        table = experiment.table if experiment.summary_table is None else experiment.summary_table
        print_text(f"\n{experiment.title}")
        rows = (list(map(format_metric, table.columns, row, strict=True)) for row in table.rows())
        print_table([table.columns, *rows], indent="  ")
    print_text("\nThe paper's claims")
    for claim in results.claims:
        print_text(f"  {claim.verdict}: {claim.claim}\n    {claim.evidence}")
