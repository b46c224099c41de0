"""`nodesim replay`."""

from pathlib import Path
from typing import Annotated

import typer

from nodesim.cli.log_options import (
    TRUTH_OPTION,
    AnchorsOption,
    ColumnsOption,
    RangesArgument,
    RateHzOption,
    print_notes,
)
from nodesim.cli.options import ForceOption, JsonOption, OutOption, reserve_output_directory
from nodesim.cli.terminal import print_result
lazy from nodesim.api.replay import replay
lazy from nodesim.datafiles import parse_columns


def run_command(
    ranges: RangesArgument,
    anchors: AnchorsOption = None,
    truth: Annotated[Path | None, TRUTH_OPTION] = None,
    estimator: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=(
                "A bundled estimator, or file.py:NAME of a plugin or a function. Default: track "
                "with anchors, else stress."
            ),
        ),
    ] = None,
    height_m: Annotated[
        float | None, typer.Option(metavar="H", help="The tags' z, if known: solve for x and y.")
    ] = None,
    dimensions: Annotated[
        int | None, typer.Option(metavar="2|3", help="Default: the anchors', or 2 without any.")
    ] = None,
    calibration: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Range corrections from `calibrate`.")
    ] = None,
    columns: ColumnsOption = None,
    rate_hz: RateHzOption = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="A localization.*, cpu.* or doppler.* key."
        ),
    ] = None,
    out: OutOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Run a firmware estimator on recorded ranges. Ground truth is used only for scoring."""
    with reserve_output_directory(out, ranges.stem) as directory:
        result = replay(
            ranges,
            directory,
            anchors=anchors,
            truth=truth,
            estimator=estimator,
            height_m=height_m,
            dimensions=dimensions,
            calibration=calibration,
            columns=parse_columns(columns or ()),
            rate_hz=rate_hz,
            overrides=settings,
            force=force,
        )
        print_notes(result.summary["log"]["notes"])
        print_result(result, directory, as_json=as_json)
