"""Each failure, reboot and join, with the outage of fixes that followed it."""

from collections import defaultdict
from typing import Any

import numpy as np

from firmware_model.units import NEVER_PS, PS_PER_S
from nodesim.analysis.fixes import is_usable
from nodesim.analysis.run import Run
from nodesim.analysis.security.suspect_metrics import MAX_IDS_LISTED
from nodesim.analysis.streaming import LatestValues
from nodesim.analysis.time_index import PowerStates
from nodesim.trace import Columns
from nodesim.trace.encoding import concatenate_chunks, select_rows

MAX_EVENTS_LISTED = 100
MIN_GAP_ROUNDS = 1.5  # between two fixes; a shorter gap is jitter
MIN_FINAL_GAP_ROUNDS = 2.0  # the run can end before its last round is solved
# Estimators use old ranges for some rounds, so an outage can begin this long after its cause.
MAX_ONSET_ROUNDS = 10


def summarize_events(run: Run) -> dict[str, Any]:
    power = run.trace.read_table("power")
    groups = _group_events(power)
    events: list[dict[str, Any]] = []
    if groups:
        outages = _Outages(run, PowerStates(power))
        times_ps = np.array([*sorted({time_ps for time_ps, _ in groups}), NEVER_PS])
        for (time_ps, kind), nodes in sorted(groups.items()):
            next_ps = int(times_ps[times_ps.searchsorted(time_ps, "right")])
            event = {
                "kind": kind,
                "nodes": [run.ids[node] for node in nodes[:MAX_IDS_LISTED]],
                "at_s": time_ps / PS_PER_S,
            }
            events.append(event | outages.measure_outage(time_ps, next_ps, nodes))
    scored = [event for event in events if event["outage_s"] is not None]
    recoveries_s = [event["recovery_s"] for event in scored]
    return {
        "count": len(events),
        "max_outage_s": max((event["outage_s"] for event in scored), default=None),
        "max_recovery_s": None if None in recoveries_s else max(recoveries_s, default=None),
        "unrecovered_count": recoveries_s.count(None) if scored else None,
        "list": events[:MAX_EVENTS_LISTED],
    }


def _group_events(power: Columns) -> dict[tuple[int, str], list[int]]:
    """The nodes of each time and kind. A reboot is off and on at one time."""
    events: dict[int, list[tuple[int, str]]] = defaultdict(list)
    columns = (power[name].tolist() for name in ("node", "time_ps", "on"))
    for node, time_ps, is_on in zip(*columns, strict=True):
        history = events[node]
        if is_on and history[-1:] == [(time_ps, "fail")] and time_ps:
            history[-1] = (time_ps, "reboot")
        elif is_on and history == [(0, "fail")]:  # a node that joins starts off
            history[-1] = (time_ps, "join")
        else:
            history.append((time_ps, "join" if is_on else "fail"))
    groups = defaultdict(list)
    for node, history in sorted(events.items()):
        for event in history:
            groups[event].append(node)
    return groups


class _Outages:
    """The gaps in each subject's usable fixes. One that lasts to the end has `end_ps` NEVER_PS."""

    def __init__(self, run: Run, power: PowerStates) -> None:
        self._run, self._power = run, power
        self._round_ps = run.header.round_s * PS_PER_S
        subjects = np.array(run.header.subjects, np.int64)
        last_ps, parts = LatestValues(len(run.ids), initial=0), []
        for chunk in run.iter_published("estimates"):
            rows = select_rows(chunk, is_usable(chunk) & np.isin(chunk["subject"], subjects))
            start_ps = last_ps.swap_values(rows["subject"], rows["ready_ps"])
            gaps = {"subject": rows["subject"], "start_ps": start_ps, "end_ps": rows["ready_ps"]}
            parts.append(
                select_rows(gaps, rows["ready_ps"] - start_ps > MIN_GAP_ROUNDS * self._round_ps)
            )
        start_ps = last_ps.values[subjects]
        gaps = {"subject": subjects, "start_ps": start_ps, "end_ps": start_ps * 0 + NEVER_PS}
        parts.append(
            select_rows(gaps, run.end_ps - start_ps > MIN_FINAL_GAP_ROUNDS * self._round_ps)
        )
        self._gaps, self._has_fixes = concatenate_chunks(parts, gaps), bool(start_ps.any())

    def measure_outage(self, time_ps: int, next_ps: int, nodes: list[int]) -> dict[str, Any]:
        """Of the subjects that are on after the event at `time_ps`; the next is at `next_ps`."""
        if not self._run.header.subjects:
            return dict.fromkeys(("affected_node_count", "outage_s", "recovery_s"))
        gaps = self._gaps
        missed_ps = gaps["start_ps"] + self._round_ps  # when the first missing fix was due
        is_affected = missed_ps < min(time_ps + MAX_ONSET_ROUNDS * self._round_ps, next_ps)
        is_affected &= gaps["end_ps"] > time_ps
        if self._has_fixes:  # a node that never has a fix says nothing about another's event
            has_no_fix = (gaps["start_ps"] == 0) & (gaps["end_ps"] == NEVER_PS)
            is_affected &= ~has_no_fix | np.isin(gaps["subject"], nodes)
        gaps = select_rows(gaps, is_affected)
        gaps = select_rows(gaps, self._power.is_on(gaps["subject"], gaps["subject"] * 0 + time_ps))
        lengths_ps = np.minimum(gaps["end_ps"], self._run.end_ps) - gaps["start_ps"].clip(time_ps)
        recovered_ps = int(gaps["end_ps"].max(initial=time_ps))
        return {
            "affected_node_count": len(np.unique(gaps["subject"])),
            "outage_s": int(lengths_ps.max(initial=0)) / PS_PER_S,
            "recovery_s": (recovered_ps - time_ps) / PS_PER_S if recovered_ps < NEVER_PS else None,
        }
