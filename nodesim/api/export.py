"""Exporting a run's tables, packet capture and timeline."""

from pathlib import Path
from typing import NamedTuple

from firmware_model.units import PS_PER_S, ps_from_s
from nodesim.analysis.frame_activity import read_activity
from nodesim.analysis.run import Run
from nodesim.errors import InputError
from nodesim.output import OutputDirectory, OutputFile, open_outputs
from nodesim.report.capture import write_capture
from nodesim.scenario.bundle import SCENARIO_FILE
from nodesim.trace.run_directory import SUMMARY_FILE
lazy from nodesim.report import perfetto, tables


class ExportResult(NamedTuple):
    files: list[Path]
    end_s: float  # of the timeline, if the run does not fit in one; otherwise of the run


def export_run(
    run: Run,
    csv_directory: Path | None = None,
    pcap_file: Path | None = None,
    timeline_file: Path | None = None,
    *,
    from_s: float = 0,
    force: bool = False,
) -> ExportResult:
    """Write the requested exports. All files are checked and staged before any is replaced."""
    if pcap_file or timeline_file:
        run.require_frames("a capture or a timeline")
    csv_names = [f"{name}.csv" for name in tables.EXPORTED_TABLES] if csv_directory else []
    files = [Path(csv_directory or "", name) for name in csv_names]
    files += filter(None, (pcap_file, timeline_file))
    targets = [file.resolve() for file in files]
    for file, target in zip(files, targets, strict=True):
        if targets.count(target) > 1 or any(target in other.parents for other in targets):
            raise InputError(
                f"{file}: two exports use this path. Specify a different path for each."
            )

    trace_file, end_s = run.trace.file, run.duration_s
    inputs = [trace_file, *map(trace_file.with_name, (SUMMARY_FILE, SCENARIO_FILE))]
    csv = pcap = timeline = None
    if csv_directory:
        csv = OutputDirectory(csv_directory, "csv", names=csv_names, inputs=inputs, force=force)
    if pcap_file:
        pcap = OutputFile(pcap_file, "pcap", inputs=inputs, force=force)
    if timeline_file:
        timeline = OutputFile(timeline_file, "timeline", inputs=inputs, force=force)
    with open_outputs(csv, pcap, timeline):
        if csv:
            for name in csv_names:
                with csv.open(name) as stream:
                    tables.write_table(run, name.removesuffix(".csv"), stream)
        if pcap:
            with pcap.open() as stream:
                write_capture(run, stream)
        if timeline:
            activity = read_activity(run, ps_from_s(from_s), run.end_ps, perfetto.MAX_ROWS)
            with timeline.open() as stream:
                perfetto.write_timeline(run, activity, stream)
            end_s = activity.end_ps / PS_PER_S
    return ExportResult(files, end_s)
