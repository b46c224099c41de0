"""`nodesim report`."""

from pathlib import Path
from typing import Annotated

import typer

from nodesim.cli.options import JsonOption, RequireOption, StartTimeOption
from nodesim.cli.terminal import open_result, print_json, print_text
from nodesim.errors import InputError
lazy import nodesim
lazy from nodesim.trace.run_directory import RESULTS_FILE


def run_command(
    directory: Annotated[
        Path, typer.Argument(metavar="RUN_OR_SWEEP", help="A run or sweep directory.")
    ],
    from_s: StartTimeOption = None,
    require: RequireOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a self-contained report.html into the directory."""
    if (directory / RESULTS_FILE).exists():
        file = nodesim.SweepResult(directory, require or ()).report()
    elif require:
        raise InputError(
            f"--require: {directory} is not a sweep. Targets are for a sweep's variants."
        )
    else:
        file = open_result(directory).report(timeline_from_s=from_s)
    if as_json:
        print_json({"report": str(file)})
    else:
        print_text(f"Wrote {file}")
