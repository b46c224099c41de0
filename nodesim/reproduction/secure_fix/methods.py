"""The compared methods, run on the same trials and scored identically."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import polars as pl

from nodesim.analysis.fix_reference import baselines
from nodesim.analysis.fix_reference.bounds import compute_bayesian_bound
from nodesim.analysis.fix_reference.optimum import compute_posterior_mean
from nodesim.analysis.fix_reference.scores import Score, score_fixes
from nodesim.analysis.fix_reference.trials import FixEstimates, Observations, TrialConfig, Trials
from nodesim.reproduction.secure_fix.batch import solve_trials

Row = dict[str, Any]

BUNDLED_METHODS = ("robust", "vmp")
PAPER_METHOD = "vmp-paper"
OPTIMUM = "Bayes optimum"
BOUND = "bound"
PAPER_BASELINES = ("WLS1", "WLS2", "SLOT", "SLOT-20", "ELSA")
PRACTICAL_METHODS = (*BUNDLED_METHODS, PAPER_METHOD, *PAPER_BASELINES, "LMedS")
LABEL_ERROR_RATE = 0.2

_HOST_SOLVERS: dict[str, Callable[[TrialConfig, Observations], FixEstimates]] = {
    "WLS1": baselines.solve_wls1,
    "WLS2": baselines.solve_wls2,
    "ELSA": baselines.solve_elsa,
    "LMedS": baselines.solve_lmeds,
    OPTIMUM: compute_posterior_mean,
}


def run_method(method: str, trials: Trials) -> FixEstimates:
    """Solve `trials` with `method`. As in the paper, only SLOT receives the attacker labels."""
    setting, observed, labels = trials.config, trials.observations, trials.malicious
    if method == "SLOT-20":
        labels = labels ^ (np.random.default_rng(0).random(labels.shape) < LABEL_ERROR_RATE)
    if method.startswith("SLOT"):
        return baselines.solve_slot(setting, observed, labels)
    if method in _HOST_SOLVERS:
        return _HOST_SOLVERS[method](setting, observed)
    return solve_trials(method, setting, observed)


def compare_methods(trials: Trials, methods: Iterable[str], **labels: object) -> list[Row]:
    """Return a row of metrics for each of `methods`, and one for the Bayesian bound."""
    scores = {method: score_fixes(trials, run_method(method, trials)) for method in methods}
    scores[BOUND] = compute_bayesian_bound(trials)
    return [create_row(method, metrics, **labels) for method, metrics in scores.items()]


def create_row(method: str, metrics: Score, **labels: object) -> Row:
    return {**labels, "method": method, **asdict(metrics)}


def create_table(rows: list[Row]) -> pl.DataFrame:
    """Convert `rows` to a data frame, dropping metrics that are null for every method."""
    frame = pl.DataFrame(rows, infer_schema_length=None)
    return frame.drop(field.name for field in fields(Score) if frame[field.name].is_null().all())
