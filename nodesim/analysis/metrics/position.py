"""Position error and fix availability metrics."""

import math
from collections import Counter
from typing import Any

import numpy as np

from firmware_model.outputs import Note, Status
from firmware_model.units import PS_PER_MS, PS_PER_S
from nodesim.analysis.alignment import GlobalAlignment
from nodesim.analysis.fix_reference.run_bound import compute_fix_bounds_m
from nodesim.analysis.fixes import get_status_name, iter_scored_fixes
from nodesim.analysis.network_reference.run_bound import compute_map_bound_m
from nodesim.analysis.network_reference.run_mds import compute_mds_rmse_m
from nodesim.analysis.no_fix import explain_no_fix
from nodesim.analysis.run import Run
from nodesim.analysis.streaming import LatestValues, StreamingStatistics, compute_ratio
from nodesim.analysis.truth import FloatArray
from nodesim.trace import IntArray


def compute_position_metrics(run: Run) -> dict[str, Any]:
    usable_errors, all_errors, ok_errors, horizontal_errors, latency, bound, map_times = (
        StreamingStatistics() for _ in range(7)
    )
    statuses = Counter({get_status_name(status): 0 for status in Status})
    availability, global_alignment = _Availability(run), GlobalAlignment()
    for fixes in iter_scored_fixes(run):
        rows, error_m = fixes.rows, fixes.error_m
        all_errors.add_values(error_m)
        usable_errors.add_values(error_m[fixes.usable])
        ok_errors.add_values(error_m[rows["status"] == Status.OK])
        horizontal_errors.add_values(fixes.horizontal_error_m[fixes.usable])
        bound.add_values(compute_fix_bounds_m(run, fixes))
        latency.add_values((rows["ready_ps"] - rows["time_ps"])[fixes.usable] / PS_PER_MS)
        availability.add_fixes(rows["subject"][fixes.usable], rows["ready_ps"][fixes.usable])
        for code, count in zip(*np.unique(rows["status"], return_counts=True), strict=True):
            statuses[get_status_name(int(code))] += int(count)
        if run.header.anchorless:
            is_scored = fixes.usable & ~np.isnan(error_m)
            global_alignment.add_points(fixes.estimate_m[is_scored], fixes.truth_m[is_scored])
            map_times.add_values(np.unique(rows["time_ps"][is_scored] // PS_PER_MS).astype(float))
    expected, missing = availability.count_fixes()
    map_times_ps = (np.unique(map_times.values).astype(np.int64) + 1) * PS_PER_MS
    fix_counts, is_emulated = availability.get_fix_counts(), run.header.kind == "emulation"
    has_rates = len(fix_counts) > 0 and run.end_ps > 0
    has_no_fix = len(fix_counts) > 0 and not latency.count
    return {
        "update_rate_hz": float(fix_counts.mean() / run.duration_s) if has_rates else None,
        "requested_rate_hz": 1 / run.header.period_s if has_rates and is_emulated else None,
        "update_rate_worst_hz": float(fix_counts.min() / run.duration_s) if has_rates else None,
        "unlocated_node_count": int((fix_counts == 0).sum()) if has_rates else None,
        "no_fix_reason": explain_no_fix(run, statuses) if has_no_fix else None,
        "fallback_share": _compute_fallback_share(run),
        "rmse_m": usable_errors.rms,
        "bound_m": compute_map_bound_m(run)
        if usable_errors.count and not bound.count
        else bound.rms,
        "prmse_m": usable_errors.rms and usable_errors.rms * math.sqrt(len(run.header.subjects)),
        "rmse_classical_mds_m": compute_mds_rmse_m(run, map_times_ps),
        "median_m": usable_errors.compute_quantile(0.5),
        "p95_m": usable_errors.compute_quantile(0.95),
        "max_m": usable_errors.maximum,
        "rmse_horizontal_m": horizontal_errors.rms,
        "rmse_ok_m": ok_errors.rms,
        "rmse_with_refused_m": all_errors.rms,
        "alignment": "each-step" if run.header.anchorless else "anchors",
        "rmse_fixed_frame_m": global_alignment.rmse_m,
        "availability": compute_ratio(expected - missing, expected),
        "expected": expected,
        "missing": missing,
        "published": statuses.total(),
        "refused": statuses.total() - latency.count,
        "scored": usable_errors.count,
        "by_status": dict(statuses),
        "latency_median_ms": latency.compute_quantile(0.5),
        "latency_p95_ms": latency.compute_quantile(0.95),
    }


def _compute_fallback_share(run: Run) -> float | None:
    """The share of maps that `stress` solved in place of `pist` or `pest`."""
    uses_fallback = StreamingStatistics()
    for rows in run.iter_published("notes"):
        uses_fallback.add_values(rows["value"][rows["code"] == Note.FALLBACK].astype(float))
    return uses_fallback.mean


class _Availability:
    """Counts the rounds in which a node had no usable fix, from the gaps between its fixes.

    Unlike time bins, gaps are independent of the phase of the host's rounds.
    """

    def __init__(self, run: Run) -> None:
        self._run = run
        self._round_ps = run.header.round_s * PS_PER_S
        self._last_ps = LatestValues(len(run.ids), initial=0)
        self._missed_counts = np.zeros(len(run.ids))
        self._fix_counts = np.zeros(len(run.ids))

    def add_fixes(self, subjects: IntArray, ready_ps: IntArray) -> None:
        gaps_ps = ready_ps - self._last_ps.swap_values(subjects, ready_ps)
        self._missed_counts += np.bincount(
            subjects, self._count_missed_rounds(gaps_ps), len(self._missed_counts)
        )
        self._fix_counts += np.bincount(subjects, minlength=len(self._fix_counts))

    def get_fix_counts(self) -> FloatArray:
        """The number of usable fixes of each subject."""
        return self._fix_counts[list(self._run.header.subjects)]

    def count_fixes(self) -> tuple[int, int]:
        """Return the expected and missing fix counts.

        The run may end before its last round is solved.
        """
        round_count = max(math.ceil(round(self._run.end_ps / self._round_ps, 6)) - 1, 1)
        missed = self._missed_counts + self._count_missed_rounds(
            self._run.end_ps - self._last_ps.values
        )
        missed = np.clip(
            missed, round_count - self._fix_counts, round_count - (self._fix_counts > 0)
        )
        expected = np.minimum(missed + self._fix_counts, round_count + 1)
        subjects = list(self._run.header.subjects)
        return int(expected[subjects].sum()), int(missed[subjects].sum())

    def _count_missed_rounds(self, gaps_ps: IntArray) -> FloatArray:
        round_count: FloatArray = np.rint(gaps_ps / self._round_ps)
        return np.maximum(round_count - 1, 0)
