"""Each fix with its error, its estimator status and each defence's score."""

from dataclasses import dataclass

import numpy as np

from firmware_model.outputs import ALARM_PPM, Check, Note, Status
from firmware_model.units import PS_PER_S
from nodesim.analysis.fixes import is_usable, iter_scored_fixes
from nodesim.analysis.run import Run
from nodesim.analysis.security.exposure import get_exposure
from nodesim.analysis.truth import FloatArray, Mask
from nodesim.trace import Columns, IntArray
from nodesim.trace.encoding import concatenate_chunks, select_rows

SUSPECT_THRESHOLD_PPM = 500_000
HARMFUL_ERROR_M = 0.5
DROPPED_NOTES = (Note.FORGED_FRAME, Note.REPLAYED_FRAME, Note.FORGED_RECORD)
DROP_ALARM_ROUNDS = 2
_ODD_MULTIPLIER = 1_000_003


@dataclass(frozen=True)
class Detections:
    subject: IntArray
    time_ps: IntArray
    ready_ps: IntArray
    truth_m: FloatArray
    error_m: FloatArray
    status_flagged: Mask  # flagged by the estimator's status
    usable: Mask
    scores: dict[str, FloatArray]  # by defence; above 1 is an alarm at the firmware's threshold

    @property
    def flagged(self) -> Mask:
        flagged: Mask = np.any(
            [self.status_flagged, *(scores > 1 for scores in self.scores.values())], axis=0
        )
        return flagged


def collect_detections(run: Run) -> Detections:
    """Return the detections of `run`.

    The `suspects` score is the sum of a fix's attack probabilities divided by 0.5. `trailer` is an
    alarm if any node recently dropped a forged or replayed frame or record.
    """
    parts = list(iter_scored_fixes(run))
    rows = concatenate_chunks(
        (part.rows for part in parts), run.trace.get_column_names("estimates")
    )
    keys = _compute_fix_keys(rows)
    order = np.argsort(keys)

    def accumulate_scores(name: str, chunk: Columns, values: FloatArray) -> None:
        if len(keys) and len(values):
            query_keys = _compute_fix_keys(chunk)
            fix_indices = order[
                np.searchsorted(keys, query_keys, sorter=order).clip(max=len(keys) - 1)
            ]
            summed = np.bincount(fix_indices, values * (keys[fix_indices] == query_keys), len(keys))
            scores[name] = np.add(scores.get(name, 0.0), summed, dtype=np.float64)

    scores: dict[str, FloatArray] = {}
    for chunk in run.iter_published("suspects"):
        accumulate_scores("suspects", chunk, chunk["probability_ppm"] / SUSPECT_THRESHOLD_PPM)
    for chunk in run.iter_published("checks"):
        for check in Check:
            check_rows = select_rows(chunk, chunk["check"] == check)
            accumulate_scores(check.name.lower(), check_rows, check_rows["score_ppm"] / ALARM_PPM)
    if len(drops_ps := np.sort(read_drop_notes(run)["ready_ps"])):
        since_ps = rows["ready_ps"] - DROP_ALARM_ROUNDS * run.header.round_s * PS_PER_S
        is_recent = drops_ps.searchsorted(rows["ready_ps"]) > drops_ps.searchsorted(since_ps)
        scores["trailer"] = np.where(is_recent, 2.0, 0.0)
    return Detections(
        subject=rows["subject"],
        time_ps=rows["time_ps"],
        ready_ps=rows["ready_ps"],
        truth_m=np.concatenate([np.zeros((0, 3)), *(part.truth_m for part in parts)]),
        error_m=np.concatenate([np.zeros(0), *(part.error_m for part in parts)]),
        status_flagged=~np.isin(rows["status"], (Status.OK, Status.REJECTED)),
        usable=is_usable(rows),
        scores=scores,
    )


def label_fixes(run: Run, fix_indices: Detections, harmful_m: float) -> tuple[Mask, Mask]:
    """The attacked fixes, and the exposed ones, which include them. The rest are clean.

    An exposed fix that is refused or over `harmful_m` off is attacked, so that no harm is hidden.
    """
    exposure = get_exposure(run)
    is_attacked = exposure.is_attacked(fix_indices.subject, fix_indices.time_ps)
    is_exposed = is_attacked | exposure.is_exposed(fix_indices.subject, fix_indices.time_ps)
    return is_attacked | (
        is_exposed & (~fix_indices.usable | (fix_indices.error_m > harmful_m))
    ), is_exposed


def read_drop_notes(run: Run) -> Columns:
    """Return the notes for frames and records dropped by authentication or replay checks."""
    return run.filter_rows("notes", lambda rows: np.isin(rows["code"], DROPPED_NOTES))


def _compute_fix_keys(rows: Columns) -> IntArray:
    """Return a key for each row's fix.

    One slice publishes a fix and its related rows, so they share `ready_ps`.
    """
    return rows["ready_ps"] * _ODD_MULTIPLIER + rows["subject"]
