"""The arguments and options of the commands that read recorded ranges."""

from pathlib import Path
from typing import Annotated

import typer

from nodesim.cli.terminal import print_warning

RangesArgument = Annotated[
    Path,
    typer.Argument(
        metavar="RANGES", help="A table of time_s,from,to,range_m, or a DWM1001 les or lec log."
    ),
]
AnchorsOption = Annotated[
    Path | None, typer.Option("--anchors", metavar="FILE", help="A table of id,x_m,y_m[,z_m].")
]
TRUTH_OPTION = typer.Option("--truth", metavar="FILE", help="A table of time_s,id,x_m,y_m[,z_m].")
ColumnsOption = Annotated[
    list[str] | None,
    typer.Option(
        "--columns", metavar="NAME=HEADING", help="Map columns, as in range_mm=dist,from=tag."
    ),
]
RateHzOption = Annotated[
    float | None,
    typer.Option(
        "--rate-hz", help="Lines per second in a DWM1001 log without timestamps. Default: 1."
    ),
]


def print_notes(notes: list[str]) -> None:
    for note in notes:
        print_warning(f"note: {note}.")
