"""Registry of reproducible papers, and the `reproduce` entry point."""

from contextlib import nullcontext
from importlib import import_module
from pathlib import Path

from nodesim.api.progress import Progress
from nodesim.errors import InputError
from nodesim.output import OutputDirectory
from nodesim.trace.run_directory import REPORT_FILE, RESULTS_FILE, SUMMARY_FILE, TRACE_FILE
lazy from nodesim.reproduction.results import ReproductionResult

# Each module defines `DEFAULT_TRIALS` and `reproduce_paper(trials, seed, progress)`.
PAPERS = {
    "secure-fix": "nodesim.reproduction.secure_fix.experiments",
    "network-tracking": "nodesim.reproduction.network_tracking.experiments",
}
# Each is written as NAME.csv. They are listed so that a conflict is found before the trials.
EXPERIMENT_NAMES = {
    "secure-fix": (
        *("identification", "without_attack", "by_anchor_sigma_m", "by_attack_rate"),
        *("under_attack", "collusion", "number_formats", "learning", "by_budget", "tracking"),
    ),
    "network-tracking": (
        *("convergence", "slow_motion", "fast_motion", "missing_links", "operations"),
        *("sparse", "attacks", "large"),
    ),
}
MAX_TRIALS = 20_000


def reproduce(
    paper: str,
    out: str | Path | None = None,
    *,
    trials: int | None = None,
    seed: int = 1,
    force: bool = False,
    progress: bool = True,
) -> ReproductionResult:
    """Run the experiments of `paper`.

    If `out` is set, write tables, a report and a summary to it.
    """
    if paper not in PAPERS:
        raise InputError(f"{paper}: no such paper. Choose one of {', '.join(PAPERS)}.")
    if trials is not None and not 1 <= trials <= MAX_TRIALS:
        raise InputError(f"trials: {trials} is out of range. Choose from 1 to {MAX_TRIALS:,}.")
    if seed < 0:
        raise InputError(f"seed: {seed} is negative. Choose 0 or more.")
    destination = nullcontext() if out is None else _create_output(paper, Path(out), force=force)
    with destination as output:
        module = import_module(PAPERS[paper])
        with Progress(enabled=progress) as progress_bar:
            result: ReproductionResult = module.reproduce_paper(
                trials or module.DEFAULT_TRIALS, seed, progress_bar
            )
        if output is not None:
            result.write_files(output)
    return result


def _create_output(paper: str, directory: Path, *, force: bool) -> OutputDirectory:
    if (directory / TRACE_FILE).exists() or (directory / RESULTS_FILE).exists():
        raise InputError(f"{directory}: contains a run or a sweep. Choose another directory.")
    names = [*(f"{name}.csv" for name in EXPERIMENT_NAMES[paper]), REPORT_FILE, SUMMARY_FILE]
    return OutputDirectory(directory, "reproduce", names=names, force=force)
