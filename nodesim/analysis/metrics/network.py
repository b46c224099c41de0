"""Metrics of frame reception, and of range delivery to the host."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from firmware_model.outputs import Note
from firmware_model.units import PS_PER_MS
from nodesim.analysis.data_age import DataAges
from nodesim.analysis.run import Run
from nodesim.analysis.streaming import LatestValues, StreamingStatistics, compute_ratio
from nodesim.trace.tables import ReceptionStatus, TransmitError

DROP_NOTES = (Note.QUEUE_FULL, Note.REPORT_EXPIRED, Note.DUPLICATE)


def compute_frame_metrics(run: Run) -> dict[str, Any]:
    totals = run.totals
    has_data = run.header.kind == "emulation" and len(totals["node"]) > 0
    status_counts = {
        status.name.lower(): int(totals[f"fate_{status.name.lower()}"].sum())
        for status in ReceptionStatus
    }
    received = status_counts.pop("received")
    error_counts: Counter[int] = Counter()
    for rows in run.trace.iter_chunks("refusals", "refusal"):
        error_counts.update(rows["refusal"].tolist())
    metrics = {
        "sent": int(totals["frames_sent"].sum()),
        "received": received,
        "lost_share": compute_ratio(
            sum(status_counts.values()), received + sum(status_counts.values())
        ),
        "channel_load": compute_ratio(totals["channel_busy_ps"].max(initial=0), run.end_ps),
        "tampered": run.trace.count_rows("tampering"),
        "lost": status_counts,
        "refused": {error.name.lower(): error_counts[error] for error in TransmitError},
    }
    return metrics if has_data else dict.fromkeys(metrics)


def compute_network_metrics(run: Run) -> dict[str, Any]:
    latency, ages = StreamingStatistics(), DataAges(run)
    latency_by_hops: dict[int, StreamingStatistics] = defaultdict(StreamingStatistics)
    for rows in run.iter_published("deliveries"):
        latency_ms = (rows["ready_ps"] - rows["time_ps"]) / PS_PER_MS
        latency.add_values(latency_ms)
        ages.add_deliveries(rows)
        for hops in np.unique(rows["hops"]).tolist():
            latency_by_hops[hops].add_values(latency_ms[rows["hops"] == hops])
    ages.close()
    has_host = run.header.kind == "emulation" and run.header.host is not None
    range_count = sum(len(rows["node"]) for rows in run.iter_published("ranges")) if has_host else 0
    return {
        "max_hops": max([*latency_by_hops, *_get_final_hop_counts(run)], default=None),
        "delivered": latency.count if has_host else None,
        "delivered_share": compute_ratio(latency.count, range_count),
        "latency_median_ms": latency.compute_quantile(0.5),
        "latency_p95_ms": latency.compute_quantile(0.95),
        "age_mean_ms": compute_ratio(sum(ages.area_ms2.values()), sum(ages.span_ms.values())),
        "dropped": _count_dropped_records(run),
        "by_hops": {
            str(hops): {
                "delivered": sample.count,
                "latency_median_ms": sample.compute_quantile(0.5),
                "age_mean_ms": compute_ratio(ages.area_ms2[hops], ages.span_ms[hops]),
            }
            for hops, sample in sorted(latency_by_hops.items())
        },
    }


def _get_final_hop_counts(run: Run) -> list[int]:
    hops = LatestValues(len(run.ids), -1)
    for rows in run.iter_published("routes"):
        has_parent = (rows["parent"] >= 0) & (rows["parent"] < len(run.ids))
        hops.swap_values(rows["node"], np.where(has_parent, rows["hops"], -1))
    return [int(count) for count in hops.values if count >= 0]


def _count_dropped_records(run: Run) -> dict[str, int]:
    dropped = dict.fromkeys(DROP_NOTES, 0)
    for rows in run.iter_published("notes"):
        for note in DROP_NOTES:
            dropped[note] += int(rows["value"][rows["code"] == note].sum())
    return {note.name.lower(): count for note, count in dropped.items()}
