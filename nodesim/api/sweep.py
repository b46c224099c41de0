"""Parameter sweeps: many runs of one scenario."""

from collections.abc import Iterable
from contextlib import closing
from functools import cached_property
from pathlib import Path

import polars as pl

from nodesim.analysis.statistics import Requirement, aggregate_metrics, evaluate_requirements
from nodesim.api.progress import Progress
from nodesim.api.result import StrPath, write_report
from nodesim.errors import InputError
from nodesim.report.figure import Figure
from nodesim.report.formatting import escape_control_characters
from nodesim.report.sweep_page import SweepView, build_sweep_figures, build_sweep_page, plot_metric
from nodesim.report.tables import write_csv
from nodesim.scenario import Overrides, ScenarioSource, load
from nodesim.sweeps.cluster import run_on_cluster
from nodesim.sweeps.directory import SWEEP_KIND, open_sweep
from nodesim.sweeps.local import (
    check_job_count,
    create_scratch_directory,
    get_job_count,
    run_locally,
)
from nodesim.sweeps.plan import GridSpec, SweepPlan
from nodesim.sweeps.store import STATISTICS_FILE, ResultStore, read_complete_lines, read_manifest
from nodesim.sweeps.worker import precompile_task
from nodesim.trace.run_directory import RESULTS_FILE, ScratchDirectory

TEXT_COLUMNS = ("status", "error", "name", "version", "trace_hash", "budget.busiest_node")


class SweepResult:
    """`SweepResult(folder)` opens a complete or partial sweep.

    `require` replaces its requirements.
    """

    def __init__(self, folder: StrPath, require: Iterable[str] = ()) -> None:
        self.directory = Path(folder).absolute()
        self._manifest = read_manifest(Path(folder))
        self._requirements = _parse_requirements(list(require) or self._manifest.require)
        self._scratch: object = None  # prevents removal of a temporary directory

    @cached_property
    def results(self) -> pl.DataFrame:
        """One row per run, as in `results.csv`."""
        file = self.directory / RESULTS_FILE
        try:
            content = read_complete_lines(file)
            header = content.partition(b"\n")[0].decode().split(",")
            string_columns = {name: pl.String for name in TEXT_COLUMNS if name in header}
            frame = pl.read_csv(content, infer_schema_length=None, schema_overrides=string_columns)
            return frame.sort("variant", "seed")
        except pl.exceptions.PolarsError, UnicodeDecodeError:
            raise InputError(
                f"{file}: not as nodesim wrote it. Restore it, or move it away and sweep again."
            ) from None

    @cached_property
    def summary(self) -> pl.DataFrame:
        """One row per variant and metric: `runs`, `mean`, and the 95% interval `low` to `high`."""
        return aggregate_metrics(self.results, list(self._manifest.vary))

    @cached_property
    def verdicts(self) -> pl.DataFrame:
        """One row per variant: `runs`, `failed`, a column for each requirement, and `passed`."""
        if len(self.summary):
            for requirement in self._requirements:
                requirement.check_metric(self.results.columns)
        return evaluate_requirements(
            self.results, self.summary, list(self._manifest.vary), self._requirements
        )

    @cached_property
    def view(self) -> SweepView:
        manifest, planned_runs = self._manifest, len(self._manifest.seeds)
        for values in manifest.vary.values():
            planned_runs *= len(values)
        frames = self.results, self.summary, self.verdicts
        return SweepView(manifest.name, [*manifest.vary], self._requirements, planned_runs, *frames)

    @cached_property
    def figures(self) -> dict[str, Figure]:
        """The report's plots, by metric."""
        return build_sweep_figures(self.view)

    def figure(self, metric: str, against: str | None = None) -> Figure:
        for name, valid_names in ((metric, self.view.metrics), (against, [None, *self.view.keys])):
            if name not in valid_names:
                raise InputError(f"{self.directory}: the sweep has no metric or varied key {name}.")
        return plot_metric(self.view, metric, against)

    def report(self, file: StrPath | None = None) -> Path:
        """Write the HTML report to `file`, by default in the sweep directory."""
        return write_report(build_sweep_page(self.view), file, self.directory, SWEEP_KIND)

    def __repr__(self) -> str:
        return escape_control_characters(f"{self.view.name}: {self.view.headline}")


def sweep(
    scenario: ScenarioSource,
    vary: GridSpec = (),
    seeds: int | Iterable[int] = 1,
    out: StrPath | None = None,
    *,
    jobs: int | None = None,
    scheduler: str | None = None,
    overrides: Overrides | None = None,
    seed: int | None = None,
    require: Iterable[str] = (),
    force: bool = False,
) -> SweepResult:
    """Run every combination of the values in `vary`, each with the same seeds.

    `vary` maps dotted keys to values. `seeds` is a list, or a count of consecutive seeds from the
    scenario's. Calling it again with the same `out` resumes the sweep. `scheduler` is a Dask
    cluster's address.
    """
    check_job_count(jobs)
    requirements = _parse_requirements(require)
    plan = SweepPlan(load(scenario, overrides, seed), vary, seeds)
    scratch = None
    if out is None:
        scratch = ScratchDirectory()
        out = scratch.directory
    with open_sweep(Path(out), plan, list(map(str, requirements)), force=force) as output:
        _run_remaining_tasks(plan, ResultStore(output, plan), requirements, jobs, scheduler)
        result = SweepResult(output.directory)
        with output.open(STATISTICS_FILE) as stream:
            write_csv(result.summary, stream)
    # The tables are cached, so a later sweep into `out` does not change this result.
    result.directory, result._scratch = Path(out).absolute(), scratch
    return result


def _run_remaining_tasks(
    plan: SweepPlan,
    store: ResultStore,
    requirements: list[Requirement],
    jobs: int | None,
    scheduler: str | None,
) -> None:
    total_count, seeds = len(plan.variants) * len(plan.seeds), set(plan.seeds)
    finished_count = sum(seed in seeds for _, seed in store.finished)
    if finished_count == total_count:
        return
    tasks = plan.iter_tasks(store.finished)
    with Progress() as progress, create_scratch_directory() as scratch_directory:
        if scheduler:
            outcomes = run_on_cluster(plan, tasks, scheduler, progress.report_compilation)
        else:
            jobs = get_job_count(jobs, total_count - finished_count)
            for task in plan.get_build_tasks() if jobs > 1 else ():
                precompile_task(task, progress.report_compilation)
            outcomes = run_locally(tasks, jobs, scratch_directory)
        progress.update_bar("Sweeping", finished_count, total_count)
        with closing(outcomes):
            for completed, outcome in enumerate(outcomes, finished_count + 1):
                store.add_outcome(outcome)
                failure_text = f", {store.failure_count} failed" if store.failure_count else ""
                progress.update_bar(
                    "Sweeping",
                    completed,
                    total_count,
                    f"{completed} of {total_count} runs{failure_text}",
                )
                for requirement in requirements if outcome.metrics else ():
                    requirement.check_metric(outcome.metrics)


def _parse_requirements(expressions: Iterable[str]) -> list[Requirement]:
    return list(
        dict.fromkeys(
            map(
                Requirement.from_text,
                [expressions] if isinstance(expressions, str) else expressions,
            )
        )
    )
