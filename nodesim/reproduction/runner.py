"""Parallel execution of a paper's experiments."""

from collections.abc import Callable, Sequence

import joblib

from nodesim.api.progress import Progress
from nodesim.reproduction.results import Experiment

MAX_WORKERS = 4


def run_experiments(
    functions: Sequence[Callable[[int, int], Experiment]],
    trials: int,
    seed: int,
    progress: Progress,
) -> list[Experiment]:
    parallel = joblib.Parallel(min(joblib.cpu_count(), MAX_WORKERS), return_as="generator")
    experiments: list[Experiment] = []
    progress.update_bar("Reproducing", 0, len(functions))
    for experiment in parallel(joblib.delayed(function)(trials, seed) for function in functions):
        experiments.append(experiment)
        progress.update_bar("Reproducing", len(experiments), len(functions))
    return experiments
