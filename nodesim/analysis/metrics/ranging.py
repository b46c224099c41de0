"""Range error and per-link update rate metrics."""

from typing import Any

import numpy as np

from nodesim.analysis.fixes import compute_range_errors_m
from nodesim.analysis.links import LinkStatistics
from nodesim.analysis.run import Run
from nodesim.analysis.streaming import StreamingStatistics


def compute_ranging_metrics(run: Run) -> dict[str, Any]:
    errors, absolute_errors, links = (
        StreamingStatistics(),
        StreamingStatistics(),
        LinkStatistics(run),
    )
    negative_count = 0
    for rows in run.iter_published("ranges"):
        negative_count += int((rows["range_mm"] < 0).sum())
        error_m = compute_range_errors_m(run, rows)
        errors.add_values(error_m)
        absolute_errors.add_values(np.abs(error_m))
        links.add_ranges(rows, error_m)
    rates_hz = links.compute_rates_hz()
    link_bias_m, link_noise_m = links.compute_bias_and_noise_m()
    return {
        "round_s": run.header.round_s,
        "rate_hz": 1 / run.header.round_s,
        "ranges": links.range_count,
        "negative": negative_count,
        "links": len(links),
        "link_rate_median_hz": float(np.median(rates_hz)) if len(rates_hz) else None,
        "link_rate_worst_hz": float(rates_hz.min()) if len(rates_hz) else None,
        "bias_m": errors.mean,
        "spread_m": errors.standard_deviation,
        "rmse_m": errors.rms,
        "predicted_rmse_m": run.header.predicted_range_rmse_m if len(links) else None,
        "link_bias_m": link_bias_m,
        "link_noise_m": link_noise_m,
        "p95_m": absolute_errors.compute_quantile(0.95),
        "max_m": absolute_errors.maximum,
    }
