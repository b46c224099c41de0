"""`nodesim compare`."""

from pathlib import Path
from typing import Annotated

import typer

from nodesim.cli.options import JsonOption
from nodesim.cli.terminal import print_json, print_table
from nodesim.errors import GateError
from nodesim.report.formatting import MISSING_VALUE_TEXT, format_metric
lazy import nodesim

MarginsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--margin",
        metavar="[METRIC=]PERCENT",
        help="Allowed regression of all metrics, or of one. Default: 5. Repeatable.",
    ),
]


def run_command(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run directory or a summary.json.")],
    baseline: Annotated[
        Path, typer.Argument(metavar="BASELINE", help="The run or summary.json to compare with.")
    ],
    margins: MarginsOption = None,
    as_json: JsonOption = False,
) -> None:
    """Fail if a run's cost or error is worse than a baseline's."""
    comparison = nodesim.compare(run, baseline, margins or ())
    if as_json:
        print_json(comparison)
    else:
        rows = [
            [
                row["name"],
                format_metric(row["name"], row["value"]),
                format_metric(row["name"], row["baseline"]),
                MISSING_VALUE_TEXT
                if row["change_percent"] is None
                else f"{row['change_percent']:+.1f}%",
                f"{row['margin_percent']:+g}%",
                "WORSE" if row["worse"] else "ok",
            ]
            for row in comparison["figures"]
        ]
        print_table([["metric", "run", "baseline", "change", "margin", ""], *rows])
    if not comparison["passed"]:
        regressed_names = ", ".join(row["name"] for row in comparison["figures"] if row["worse"])
        raise GateError(f"worse than the baseline in {regressed_names}")
