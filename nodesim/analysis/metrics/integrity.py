"""Integrity metrics: horizontal errors against protection levels and the alert limit."""

from typing import Any

import numpy as np

from firmware_model.outputs import Note, Status
from nodesim.analysis.fixes import get_protection_levels_m, iter_scored_fixes
from nodesim.analysis.run import Run
from nodesim.analysis.streaming import StreamingStatistics, compute_ratio


def compute_integrity_metrics(run: Run) -> dict[str, Any]:
    alert_limit_m = run.header.alert_limit_m or 0.0  # 0 in a trace without protection levels
    levels_m, fault_counts = StreamingStatistics(), StreamingStatistics()
    published_count = ok_count = scored_count = misleading_count = hazardous_count = 0
    for fixes in iter_scored_fixes(run) if alert_limit_m else ():
        error_m, level_m = fixes.horizontal_error_m, get_protection_levels_m(fixes.rows)
        is_ok = fixes.rows["status"] == Status.OK
        published_count += len(is_ok)
        ok_count += int(is_ok.sum())
        scored_count += int(np.isfinite(error_m).sum())
        misleading_count += int((error_m > level_m).sum())
        hazardous_count += int((is_ok & (error_m > alert_limit_m)).sum())
        is_bounded = np.isfinite(level_m)
        levels_m.add_values(level_m[is_bounded])
        fault_counts.add_values(fixes.rows["max_faulty_anchors"][is_bounded].astype(float))
    fault_count = fault_counts.compute_quantile(0.5)
    flops = sum(
        int(rows["value"][rows["code"] == Note.INTEGRITY_FLOPS].sum())
        for rows in run.iter_published("notes")
    )
    return {
        "ok_rate": compute_ratio(ok_count, published_count),
        "misleading_rate": compute_ratio(misleading_count, scored_count),
        "hazardous_count": hazardous_count if scored_count else None,
        "alert_limit_m": alert_limit_m if published_count else None,
        "bounded_rate": compute_ratio(levels_m.count, published_count),
        "protection_level_median_m": levels_m.compute_quantile(0.5),
        "max_faulty_anchors": None if fault_count is None else round(fault_count),
        "flops_per_estimate": compute_ratio(flops, published_count),
    }
