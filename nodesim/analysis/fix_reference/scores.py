"""An estimator's metrics on a set of trials."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from nodesim.analysis.fix_reference.trials import BoolArray, FixEstimates, FloatArray, Trials

CHI_SQUARE_95 = -2 * math.log(0.05)


@dataclass(frozen=True)
class Score:
    rmse_m: float
    median_m: float | None = None
    p95_m: float | None = None
    velocity_rmse_mps: float | None = None
    inside_ellipse_share: float | None = None
    labels_right_share: float | None = None
    true_positive_rate: float | None = None
    false_positive_rate: float | None = None
    flops: float | None = None
    saturations: int | None = None


def score_fixes(trials: Trials, fixes: FixEstimates) -> Score:
    errors_m = fixes.position_m - trials.position_m
    median_m, p95_m = np.quantile(np.linalg.norm(errors_m, axis=1), [0.5, 0.95]).tolist()
    metrics: dict[str, Any] = {"flops": fixes.flops, "saturations": fixes.saturations}
    if fixes.velocity_mps is not None:
        metrics["velocity_rmse_mps"] = compute_rms(fixes.velocity_mps - trials.velocity_mps)
    if fixes.covariance_m2 is not None:
        whitened = (np.linalg.pinv(fixes.covariance_m2) @ errors_m[..., None])[..., 0]
        metrics["inside_ellipse_share"] = _compute_true_fraction(
            (whitened * errors_m).sum(axis=1) < CHI_SQUARE_95
        )
    if fixes.attack_probabilities is not None:
        flagged = fixes.attack_probabilities > 0.5
        metrics["labels_right_share"] = _compute_true_fraction(flagged == trials.malicious)
        metrics["true_positive_rate"] = _compute_true_fraction(flagged[trials.malicious])
        metrics["false_positive_rate"] = _compute_true_fraction(flagged[~trials.malicious])
    return Score(compute_rms(errors_m), median_m, p95_m, **metrics)


def compute_rms(errors: FloatArray) -> float:
    return float(np.sqrt((errors**2).sum(axis=-1).mean()))


def _compute_true_fraction(mask: BoolArray) -> float | None:
    return float(mask.mean()) if mask.size else None
