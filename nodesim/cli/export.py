"""`nodesim export`."""

from pathlib import Path
from typing import Annotated

import typer

from nodesim.cli.options import ForceOption, JsonOption, RunArgument, StartTimeOption
from nodesim.cli.terminal import open_result, print_json, print_text, print_warning
from nodesim.errors import InputError
lazy from nodesim.api.export import export_run


def run_command(
    run: RunArgument,
    csv: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Ranges, anchors, truth, estimates, ...")
    ] = None,
    pcap: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Every frame, for Wireshark.")
    ] = None,
    timeline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Radios and processors, for Perfetto.")
    ] = None,
    from_s: StartTimeOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write a run's tables, a Wireshark capture or a Perfetto timeline."""
    if not (csv or pcap or timeline):
        raise InputError("Nothing to export. Add --csv DIR, --pcap FILE or --timeline FILE.")
    result = open_result(run)
    written_files, end_s = export_run(
        result.run, csv, pcap, timeline, from_s=from_s or 0, force=force
    )
    if end_s < result.run.duration_s:
        print_warning(f"{timeline}: truncated at {end_s:.6g} s. Use --from-s for a later window.")
    if as_json:
        print_json({"files": list(map(str, written_files))})
    else:
        print_text("\n".join(f"Wrote {file}" for file in written_files))
