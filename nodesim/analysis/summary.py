"""A run's metrics, as stored in `summary.json`."""

from collections.abc import Callable
from typing import Any

from nodesim._version import __version__
from nodesim.analysis.metrics.cost import (
    compute_budget_metrics,
    compute_energy_metrics,
    is_estimator_counted,
)
from nodesim.analysis.metrics.events import summarize_events
from nodesim.analysis.metrics.integrity import compute_integrity_metrics
from nodesim.analysis.metrics.network import compute_frame_metrics, compute_network_metrics
from nodesim.analysis.metrics.position import compute_position_metrics
from nodesim.analysis.metrics.ranging import compute_ranging_metrics
from nodesim.analysis.metrics.security import compute_security_metrics
from nodesim.analysis.run import Run
from nodesim.analysis.security.suspect_metrics import compute_detection_metrics

Summary = dict[str, Any]

# A metric's name ends with its unit. Sweeps and reports include new metrics automatically.
SECTIONS: dict[str, Callable[[Run], Summary]] = {
    "position": compute_position_metrics,
    "integrity": compute_integrity_metrics,
    "detection": compute_detection_metrics,
    "security": compute_security_metrics,
    "events": summarize_events,
    "ranging": compute_ranging_metrics,
    "frames": compute_frame_metrics,
    "network": compute_network_metrics,
    "budget": compute_budget_metrics,
    "energy": compute_energy_metrics,
}


def summarize_run(run: Run) -> Summary:
    header, footer = run.header, run.trace.footer
    return {
        "name": header.name,
        "kind": header.kind,
        "seed": header.seed,
        "version": __version__,
        "estimator": header.estimator,
        "estimator_counted": is_estimator_counted(run),
        "node_count": len(header.nodes),
        "complete": footer is not None,
        "trace_hash": footer and footer.trace_hash,
        "sim_time_s": run.duration_s,
        "cpu_time_s": footer and footer.cpu_time_s,
        **{name: compute_section(run) for name, compute_section in SECTIONS.items()},
    }


def flatten_summary(summary: Summary, prefix: str = "") -> dict[str, Any]:
    """Return the metrics of `summary` under dotted names."""
    flat: dict[str, Any] = {}
    for name, value in summary.items():
        if isinstance(value, dict):
            flat |= flatten_summary(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat
