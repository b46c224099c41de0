"""The result of a run: its summary, tables and plots."""

import json
import os
import shutil
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

lazy import polars as pl

from nodesim._version import __version__
from nodesim.analysis.run import Run
from nodesim.analysis.summary import SECTIONS, Summary, summarize_run
from nodesim.errors import InputError
from nodesim.output import OutputDirectory
from nodesim.report.formatting import escape_control_characters
from nodesim.report.run_summary import format_headline, format_summary_lines
from nodesim.scenario.bundle import Bundle
from nodesim.trace.recognition import list_bundle_files
from nodesim.trace.run_directory import REPORT_FILE, SUMMARY_FILE, TRACE_FILE, find_trace_file
from nodesim.trace.staged_run import RUN_KIND, StagedRun
lazy from nodesim.api.export import export_run
lazy from nodesim.report.explanation import explain_measurement
lazy from nodesim.report.figure import Figure
lazy from nodesim.report.page import Page
lazy from nodesim.report.run_page import build_run_figures, build_run_page
lazy from nodesim.report.tables import build_table

StrPath = str | os.PathLike[str]


class Result:
    """`Result(folder)` opens a run directory, without executing any code in it."""

    def __init__(self, folder: StrPath, *, staged_run: StagedRun | None = None) -> None:
        self.directory = Path(folder).absolute()
        self._trace_file = find_trace_file(Path(folder)).absolute()
        self._staged_run = staged_run  # prevents removal of a temporary directory
        self._expected_hash: str | None = None

    @cached_property
    def run(self) -> Run:
        run = Run(self._trace_file, self._staged_run)
        footer = run.trace.footer
        if self._expected_hash and (footer is None or footer.trace_hash != self._expected_hash):
            raise InputError(
                f"{self.directory}: a later run replaced this result. Give each run its own `out`."
            )
        return run

    @cached_property
    def summary(self) -> Summary:
        file = self.directory / SUMMARY_FILE
        if self.run.trace.footer is None or not file.exists():
            return summarize_run(self.run)
        try:
            saved_summary = dict(json.loads(file.read_bytes()))
        except ValueError, TypeError:
            raise InputError(
                f"{file}: corrupt. Delete it to recompute the summary from the trace."
            ) from None
        is_current = (
            saved_summary.get("version") == __version__ and saved_summary.keys() >= SECTIONS.keys()
        )
        if is_current and saved_summary.get("trace_hash") == self.run.trace.footer.trace_hash:
            return saved_summary
        return saved_summary | summarize_run(self.run)

    def table(self, name: str) -> pl.DataFrame:
        """Return the table `name`: an exported table, `errors`, or a trace table such as
        `receptions`.
        """
        return build_table(self.run, name)

    @property
    def ranges(self) -> pl.DataFrame:
        return self.table("ranges")

    @property
    def anchors(self) -> pl.DataFrame:
        return self.table("anchors")

    @property
    def truth(self) -> pl.DataFrame:
        return self.table("truth")

    @property
    def estimates(self) -> pl.DataFrame:
        return self.table("estimates")

    @property
    def suspects(self) -> pl.DataFrame:
        return self.table("suspects")

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """The report's plots, by name."""
        return build_run_figures(self.run)

    def report(self, file: StrPath | None = None, *, timeline_from_s: float | None = None) -> Path:
        """Write the HTML report to `file`, by default in the run directory."""
        page = build_run_page(self.run, self.summary, timeline_from_s)
        return write_report(page, file, self.directory, RUN_KIND)

    def export_csv(self, folder: StrPath, *, force: bool = False) -> list[Path]:
        return export_run(self.run, csv_directory=Path(folder), force=force).files

    def export_pcap(self, file: StrPath, *, force: bool = False) -> Path:
        return export_run(self.run, pcap_file=Path(file), force=force).files[0]

    def export_timeline(self, file: StrPath, *, from_s: float = 0, force: bool = False) -> float:
        """Write a Perfetto timeline from `from_s`.

        Return its end time in seconds, because a long run is truncated.
        """
        return export_run(self.run, timeline_file=Path(file), from_s=from_s, force=force).end_s

    def explain(
        self, *ids: str, at_s: float | None = None, range_only: bool = False
    ) -> dict[str, Any]:
        """Explain the worst fix or range of the node or link `ids`, or the one nearest to
        `at_s`.
        """
        return explain_measurement(self.run, ids, at_s, range_only=range_only)

    def save(self, folder: StrPath) -> Result:
        """Copy the run to the new directory `folder`, for example to keep a run made without
        `out`.
        """
        if Path(folder).exists():
            raise InputError(f"{folder}: already exists. Choose a new directory.")
        source = self.run.trace.file.parent
        names = [*list_bundle_files(source), REPORT_FILE, TRACE_FILE, SUMMARY_FILE]
        names = [name for name in names if (source / name).is_file()]
        with OutputDirectory(folder, RUN_KIND, names=names) as output:
            for name in names:
                shutil.copyfile(source / name, output.stage_file(name))
        return Result(folder)

    def __repr__(self) -> str:
        lines = [
            f"  {label:<10} {line}" for label, line in format_summary_lines(self.summary).items()
        ]
        return escape_control_characters(
            "\n".join([f"{self.summary['name']}: {format_headline(self.summary)}", *lines])
        )


def record_run(
    write_trace: Callable[[Path], Summary | None],
    files: Bundle,
    output_directory: StrPath | None = None,
    *,
    inputs: Iterable[StrPath | None] = (),
    force: bool = False,
) -> Result:
    """Create a run directory with `files`, the trace that `write_trace` writes, and its summary.

    `write_trace` may return additional summary fields.
    """
    staged_run = StagedRun(output_directory, files, inputs=inputs, force=force)
    with staged_run.close_on_error(keep_trace=True):
        return finish_run(staged_run, write_trace(staged_run.trace_file))


def finish_run(staged_run: StagedRun, extra_fields: Summary | None = None) -> Result:
    summary = summarize_run(Run(staged_run.trace_file)) | (extra_fields or {})
    staged_run.commit_run(summary)
    result = Result(staged_run.directory, staged_run=staged_run)
    # The lock is released, so another run may replace the files before they are read.
    result.summary = json.loads(json.dumps(summary))
    result._expected_hash = summary["trace_hash"]
    return result


def write_report(page: Page, file: StrPath | None, directory: Path, kind: str) -> Path:
    """Write `page`. The default file is recorded as `kind`, and is deleted with that output."""
    default_file = directory / REPORT_FILE
    path = Path(file or default_file)
    return (
        page.write_html(path, kind)
        if path.resolve() == default_file.resolve()
        else page.write_html(path)
    )
