"""Thresholds calibrated on attack-free runs, and each defence's metrics on attacked runs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from firmware_model.units import PS_PER_S
from nodesim.analysis.run import Run
from nodesim.analysis.security.detections import HARMFUL_ERROR_M, collect_detections, label_fixes
from nodesim.analysis.security.exposure import get_exposure
from nodesim.analysis.security.suspect_metrics import compute_detection_metrics
from nodesim.analysis.streaming import compute_ratio
from nodesim.analysis.truth import FloatArray, Mask
from nodesim.trace import IntArray

STATUS_ONLY, ALL_DEFENCES = "status", "all"
WARM_UP_ROUNDS = 10


@dataclass(frozen=True)
class Trial:
    """One run's attacked fixes; for a clean run, its fixes once it had settled."""

    subject: IntArray
    since_onset_s: FloatArray
    position_m: FloatArray
    error_m: FloatArray
    status_flagged: Mask
    scores: dict[str, FloatArray]
    expected_count: float  # fixes expected in that time, including missing ones
    false_positive_rate: float | None

    def get_scores(self, defence: str) -> FloatArray:
        """Return the scores of `defence`. A fix flagged by its status scores infinity."""
        return np.where(self.status_flagged, np.inf, self.scores.get(defence, 0.0))


def extract_trial(run: Run, harmful_m: float = HARMFUL_ERROR_M) -> Trial:
    fixes, intervals = collect_detections(run), run.attackers.rows
    round_ps = round(run.header.round_s * PS_PER_S)
    rounds_ps = np.arange(round_ps // 2, run.end_ps - round_ps, round_ps)
    if len(intervals["node"]):
        onset_ps = int(intervals["start_ps"].min())
        mask, is_exposed = label_fixes(run, fixes, harmful_m)
        # Exposed fixes that came to no harm are not scored, so they are not due either.
        expected = _count_exposed_rounds(run, rounds_ps) - int((is_exposed & ~mask).sum())
    else:
        onset_ps = WARM_UP_ROUNDS * round_ps
        mask = fixes.time_ps >= onset_ps
        expected = int((rounds_ps >= onset_ps).sum()) * len(run.header.subjects)
    return Trial(
        subject=fixes.subject[mask],
        since_onset_s=(fixes.ready_ps[mask] - onset_ps) / PS_PER_S,
        position_m=fixes.truth_m[mask, :2],
        error_m=fixes.error_m[mask],
        status_flagged=fixes.status_flagged[mask],
        scores={name: scores[mask] for name, scores in fixes.scores.items()},
        expected_count=float(max(expected, 0)),
        false_positive_rate=compute_detection_metrics(run)["false_positive_rate"],
    )


def _count_exposed_rounds(run: Run, rounds_ps: IntArray) -> int:
    exposure, subjects = get_exposure(run), np.array(run.header.subjects, np.int64)
    pairs = np.tile(subjects, len(rounds_ps)), rounds_ps.repeat(len(subjects))
    return int((exposure.is_attacked(*pairs) | exposure.is_exposed(*pairs)).sum())


class Detector:
    """Sets each defence's threshold to flag at most `false_alarm_rate` of the attack-free fixes.

    `all` uses each fix's highest rank among the attack-free scores of any defence.
    """

    def __init__(self, baseline: Sequence[Trial], names: Sequence[str], false_alarm_rate: float):
        self.defences = [STATUS_ONLY, *names, *([ALL_DEFENCES] if len(names) > 1 else [])]
        self._baseline_scores = {
            name: np.sort(np.concatenate([trial.get_scores(name) for trial in baseline]))
            for name in (STATUS_ONLY, *names)
        }
        self._names = names
        self._baseline_scores[ALL_DEFENCES] = np.sort(
            np.concatenate([self.compute_scores(trial, ALL_DEFENCES) for trial in baseline])
        )
        self.thresholds = {
            name: self.compute_threshold(name, false_alarm_rate) for name in self.defences
        }

    def compute_scores(self, trial: Trial, defence: str) -> FloatArray:
        if defence != ALL_DEFENCES:
            return trial.get_scores(defence)
        ranks = [
            self._baseline_scores[name].searchsorted(trial.get_scores(name)) for name in self._names
        ]
        max_ranks = np.max([np.zeros(len(trial.status_flagged)), *ranks], axis=0)
        return np.where(
            trial.status_flagged, np.inf, max_ranks / len(self._baseline_scores[STATUS_ONLY])
        )

    def compute_threshold(self, defence: str, false_alarm_rate: float) -> float:
        """Return the threshold of `defence`.

        If the status alone exceeds `false_alarm_rate`, the defence may add no false alarm.
        """
        baseline = self._baseline_scores[defence]
        threshold = np.quantile(baseline, 1 - false_alarm_rate, method="inverted_cdf")
        return float(min(threshold, baseline[np.isfinite(baseline)].max(initial=0.0)))

    def flag_fixes(self, trial: Trial, defence: str) -> Mask:
        return self.compute_scores(trial, defence) > self.thresholds[defence]

    def iter_metrics(self, trial: Trial, harmful_m: float) -> Iterator[dict[str, Any]]:
        """Yield one row per defence. Rates are fractions of the expected fixes."""
        expected_count = max(trial.expected_count, len(trial.error_m))
        for defence in self.defences:
            flagged = self.flag_fixes(trial, defence)
            undetected_m = np.nan_to_num(trial.error_m[~flagged])
            yield {
                "defence": defence,
                "alarm_rate": compute_ratio(flagged.sum(), expected_count),
                "refused_rate": compute_ratio(
                    expected_count - (~trial.status_flagged).sum(), expected_count
                ),
                "undetected_error_rate": compute_ratio(
                    (undetected_m > harmful_m).sum(), expected_count
                ),
                "largest_undetected_m": float(undetected_m.max()) if len(undetected_m) else None,
                "time_to_alarm_s": _compute_time_to_alarm_s(trial, flagged),
                "honest_blamed_rate": trial.false_positive_rate,
            }

    def compute_roc(self, defence: str, trials: Sequence[Trial], rates: FloatArray) -> FloatArray:
        """Return the flagged fraction of the fixes in `trials` at the threshold for each false
        alarm rate in `rates`.
        """
        scores = np.sort(np.concatenate([self.compute_scores(trial, defence) for trial in trials]))
        unflagged_counts = scores.searchsorted(
            [self.compute_threshold(defence, rate) for rate in rates], "right"
        )
        return (len(scores) - unflagged_counts) / max(len(scores), 1)


def _compute_time_to_alarm_s(trial: Trial, flagged: Mask) -> float | None:
    """Return the mean time to the first alarm, over the nodes with a flagged fix."""
    _, first_indices = np.unique(trial.subject[flagged], return_index=True)
    return float(trial.since_onset_s[flagged][first_indices].mean()) if len(first_indices) else None
