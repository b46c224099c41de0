"""`nodesim calibrate`."""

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
from nodesim.cli.options import ForceOption, JsonOption
from nodesim.cli.terminal import print_json, print_text
lazy from nodesim.api.calibrate import calibrate
lazy from nodesim.datafiles import parse_columns


def run_command(
    ranges: RangesArgument,
    truth: Annotated[Path, TRUTH_OPTION],
    anchors: AnchorsOption = None,
    height_m: Annotated[
        float | None, typer.Option(metavar="H", help="The tags' z, if --truth has none.")
    ] = None,
    columns: ColumnsOption = None,
    rate_hz: RateHzOption = None,
    out: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="FILE", help="Also save the TOML here.")
    ] = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit offsets, scale and noise to a log, and print them as TOML for replays and scenarios."""
    result = calibrate(
        ranges,
        out,
        truth=truth,
        anchors=anchors,
        height_m=height_m,
        columns=parse_columns(columns or ()),
        rate_hz=rate_hz,
        force=force,
    )
    print_notes(result.summary["log"]["notes"])
    if as_json:
        print_json(result.summary)
    else:
        print_text(result.toml.rstrip())
