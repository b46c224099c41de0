"""`nodesim explain`."""

from typing import Annotated

import typer

from nodesim.cli.options import JsonOption, RunArgument
from nodesim.cli.terminal import open_result, print_json, print_text
lazy from nodesim.report.explanation import format_explanation


def run_command(
    run: RunArgument,
    node: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Select a node; repeat it to select a link."),
    ] = None,
    at_s: Annotated[
        float | None,
        typer.Option(metavar="T", help="Select the fix or range nearest to this time."),
    ] = None,
    range_only: Annotated[
        bool, typer.Option("--range", help="Explain a range instead of a fix.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """Show the frames and timestamps of one fix or range; by default the one with the largest
    error.
    """
    explanation = open_result(run).explain(*node or (), at_s=at_s, range_only=range_only)
    if as_json:
        print_json(explanation)
    else:
        print_text(format_explanation(explanation))
