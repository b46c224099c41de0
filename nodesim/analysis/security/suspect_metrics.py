"""Detection metrics: the nodes that estimators flagged, compared with the true attackers."""

from collections import Counter
from typing import Any

import numpy as np

from firmware_model.units import NEVER_PS, PS_PER_S
from nodesim.analysis.run import Run
from nodesim.analysis.security.detections import SUSPECT_THRESHOLD_PPM
from nodesim.analysis.security.exposure import get_exposure
from nodesim.analysis.streaming import compute_ratio
from nodesim.analysis.truth import Mask
from nodesim.trace.encoding import select_rows

MAX_IDS_LISTED = 100
MIN_LINK_ASSESSMENTS = 20


def compute_detection_metrics(run: Run) -> dict[str, Any]:
    """An assessment is one node's probability in one fix, and is labelled by their link.

    An attacker's assessment on a link that it leaves alone is neither a positive nor a negative.
    """
    node_count, exposure = len(run.ids), get_exposure(run)
    positives, true_positives, negatives, false_positives, alarm_counts = (
        np.zeros(node_count, np.int64) for _ in range(5)
    )
    onset_ps, first_alarm_ps = np.full((2, node_count), NEVER_PS)
    for rows in run.iter_published("suspects"):
        suspect, time_ps = rows["suspect"], rows["time_ps"]
        alarm = rows["probability_ppm"] > SUSPECT_THRESHOLD_PPM
        onsets_ps = exposure.find_onsets_ps(rows["subject"], suspect, time_ps, rows["ready_ps"])
        attacking = onsets_ps < NEVER_PS
        is_honest = ~attacking & ~run.attackers.is_active(suspect, time_ps)
        positives += np.bincount(suspect[attacking], minlength=node_count)
        true_positives += np.bincount(suspect[attacking & alarm], minlength=node_count)
        negatives += np.bincount(suspect[is_honest], minlength=node_count)
        false_positives += np.bincount(suspect[is_honest & alarm], minlength=node_count)
        alarm_counts += np.bincount(suspect[alarm], minlength=node_count)
        is_true_positive = attacking & alarm
        np.minimum.at(first_alarm_ps, suspect[is_true_positive], rows["ready_ps"][is_true_positive])
        np.minimum.at(onset_ps, suspect[attacking], onsets_ps[attacking])

    intervals = select_rows(run.attackers.rows, run.attackers.rows["node"] >= 0)
    delays_s = (first_alarm_ps - onset_ps)[true_positives > 0] / PS_PER_S
    attacked = np.isin(np.arange(node_count), intervals["node"][intervals["start_ps"] < run.end_ps])
    is_flagged = (2 * true_positives > positives) | (2 * false_positives > negatives)
    has_labels = run.header.kind == "emulation"  # a replayed log has no attacker labels
    if not has_labels:
        is_flagged[_find_link_suspects(run)] = True

    def get_ids(mask: Mask) -> list[str]:
        return [run.ids[node] for node in np.flatnonzero(mask)[:MAX_IDS_LISTED]]

    return {
        "true_positive_rate": compute_ratio(true_positives.sum(), positives.sum()),
        "false_positive_rate": compute_ratio(false_positives.sum(), negatives.sum())
        if has_labels
        else None,
        "attacker_assessments": int(positives.sum()),
        "honest_assessments": int(negatives.sum()) if has_labels else 0,
        "alarms": int(alarm_counts.sum()),
        "time_to_alarm_s": float(delays_s.mean()) if len(delays_s) else None,
        "attackers_never_named": int((attacked & (true_positives == 0)).sum()),
        "honest_nodes_blamed": int(((false_positives > 0) & ~attacked).sum())
        if has_labels
        else None,
        "attackers": get_ids(attacked),
        "named": get_ids(is_flagged),
        "ineffective_attacks": exposure.ineffective_attacks,
    }


def _find_link_suspects(run: Run) -> list[int]:
    """The nodes that one subject's fixes mostly blame, whatever the other subjects' fixes say."""
    totals: Counter[int] = Counter()
    alarms: Counter[int] = Counter()
    for rows in run.iter_published("suspects"):
        links = rows["subject"] * len(run.ids) + rows["suspect"]
        totals.update(links.tolist())
        alarms.update(links[rows["probability_ppm"] > SUSPECT_THRESHOLD_PPM].tolist())
    return [
        link % len(run.ids)
        for link, count in alarms.items()
        if 2 * count > totals[link] >= MIN_LINK_ASSESSMENTS
    ]
