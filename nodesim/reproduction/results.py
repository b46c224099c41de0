"""Results of a reproduction, with their report and file output."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl

from nodesim._version import __version__
from nodesim.output import OutputDirectory
from nodesim.report.figure import Figure
from nodesim.report.page import Page, StatusCell
from nodesim.report.tables import write_csv
from nodesim.trace.run_directory import REPORT_FILE, SUMMARY_FILE, serialize_summary


@dataclass(frozen=True)
class Experiment:
    name: str  # CSV file stem, and key in the summary
    title: str
    description: str
    table: pl.DataFrame  # column names end with their unit
    figures: Sequence[Figure] = ()
    summary_table: pl.DataFrame | None = None  # for the terminal, if `table` is too large


@dataclass(frozen=True)
class Claim:
    """A claim of the paper, evaluated against the measured metrics."""

    claim: str
    holds: bool
    evidence: str

    @property
    def verdict(self) -> StatusCell:
        return StatusCell("holds" if self.holds else "does not hold", self.holds)


@dataclass(frozen=True)
class ReproductionResult:
    paper: str  # authors and title
    trials: int
    seed: int
    experiments: Sequence[Experiment]
    claims: Sequence[Claim]
    assumptions: Sequence[str]  # for parameters that the paper does not specify

    @property
    def summary(self) -> dict[str, Any]:
        return {
            "paper": self.paper,
            "version": __version__,
            "trials": self.trials,
            "seed": self.seed,
            "claims": [asdict(claim) for claim in self.claims],
            "experiments": {
                experiment.name: experiment.table.fill_nan(None).to_dicts()
                for experiment in self.experiments
            },
        }

    def write_files(self, output: OutputDirectory) -> None:
        for experiment in self.experiments:
            with output.open(f"{experiment.name}.csv") as stream:
                write_csv(experiment.table, stream)
        output.write(REPORT_FILE, self.build_page().render_html())
        output.write(SUMMARY_FILE, serialize_summary(self.summary))

    def build_page(self) -> Page:
        page = Page("Reproduction", f"{self.paper}. {self.trials:,} trials, seed {self.seed}.")
        page.add_heading("The paper's claims")
        rows = [(claim.claim, claim.verdict, claim.evidence) for claim in self.claims]
        page.add_table(("claim", "verdict", "evidence"), rows)
        for experiment in self.experiments:
            page.add_heading(experiment.title)
            page.add_note(experiment.description)
            if experiment.figures:
                page.add_figures(experiment.figures)
                with page.add_collapsed_section("Table"):
                    page.add_data_frame(experiment.table)
            else:
                page.add_data_frame(experiment.table)
        page.add_heading("Assumed where the paper is silent")
        for assumption in self.assumptions:
            page.add_paragraph(assumption)
        return page
