"""Metrics of flagged and undetected attacks, at the firmware's own thresholds."""

from typing import Any

import numpy as np

from firmware_model.outputs import Note
from nodesim.analysis.run import Run
from nodesim.analysis.security.detections import (
    HARMFUL_ERROR_M,
    collect_detections,
    label_fixes,
    read_drop_notes,
)
from nodesim.analysis.streaming import compute_ratio

FIX_METRICS = ("attacked_fixes", "flagged_rate", "false_flag_rate", "undetected_error_rate")


def compute_security_metrics(run: Run) -> dict[str, Any]:
    """Return the security metrics.

    A fix is flagged by its status, a suspect or a defence's alarm.
    """
    codes = read_drop_notes(run)["code"]
    metrics: dict[str, Any] = {
        **dict.fromkeys((*FIX_METRICS, "largest_undetected_m")),
        "forged_frames": int((codes == Note.FORGED_FRAME).sum()),
        "forged_records": int((codes == Note.FORGED_RECORD).sum()),
        "replayed_frames": int((codes == Note.REPLAYED_FRAME).sum()),
    }
    if not (any(map(run.trace.count_rows, ("attackers", "tampering", "checks")))):
        return metrics
    fixes = collect_detections(run)
    (attacked, exposed), flagged = label_fixes(run, fixes, HARMFUL_ERROR_M), fixes.flagged
    undetected_m = fixes.error_m[attacked & ~flagged & ~np.isnan(fixes.error_m)]
    return metrics | {
        "attacked_fixes": int(attacked.sum()),
        "flagged_rate": compute_ratio(flagged[attacked].sum(), attacked.sum()),
        "false_flag_rate": compute_ratio(flagged[~exposed].sum(), (~exposed).sum()),
        "undetected_error_rate": compute_ratio(
            (undetected_m > HARMFUL_ERROR_M).sum(), attacked.sum()
        ),
        "largest_undetected_m": float(undetected_m.max()) if len(undetected_m) else None,
    }
