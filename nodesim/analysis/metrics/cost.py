"""Resource metrics: FLOPs, CPU time, memory and energy."""

from typing import Any

import numpy as np

from firmware_model.hal import UNLIMITED_FLOPS
from firmware_model.units import PS_PER_S
from nodesim.analysis.run import Run
from nodesim.analysis.streaming import compute_ratio
from nodesim.analysis.truth import FloatArray
from nodesim.trace import IntArray

# Maps each `totals` column of time in a state to the NodeInfo field of that state's power.
POWER_FIELDS = {
    "transmit_ps": "transmit_mw",
    "listen_ps": "listen_mw",
    "sleep_ps": "sleep_mw",
    "busy_ps": "cpu_mw",
}


def compute_budget_metrics(run: Run) -> dict[str, Any]:
    totals = run.totals
    peaks, budgets = totals["max_flops_per_period"], totals["flop_budget"]
    has_data = len(peaks) > 0
    busiest_index = int(peaks.argmax()) if has_data else 0
    is_limited = (budgets > 0) & (budgets < UNLIMITED_FLOPS)
    has_limit = has_data and budgets[busiest_index] < UNLIMITED_FLOPS
    metrics = {
        "max_flops_per_period": int(peaks.max(initial=0)),
        "busiest_node": run.ids[totals["node"][busiest_index]] if has_data else None,
        "flop_budget": int(budgets[busiest_index]) if has_limit else None,
        "max_use": float((peaks[is_limited] / budgets[is_limited]).max())
        if is_limited.any()
        else None,
        "overruns": int(totals["overruns"].sum()),
        "saturations": int(totals["saturations"].sum()),
        "total_flops": int(totals["flops"].sum()),
        "max_cpu_load": float((totals["busy_ps"] / _compute_on_ps(run)).max(initial=0)),
        "max_ram_bytes": int(totals["ram_bytes"].max(initial=0)),
    }
    if not has_data:
        return dict.fromkeys(metrics)
    if is_estimator_counted(run):
        return metrics
    # The others omit the estimator, and would look like a result in a comparison.
    return dict.fromkeys(metrics) | {name: metrics[name] for name in ("overruns", "saturations")}


def is_estimator_counted(run: Run) -> bool:
    # A replay stored without the header field has only the function's label.
    return run.header.is_estimator_counted and not run.header.estimator.startswith("python:")


def compute_energy_metrics(run: Run) -> dict[str, Any]:
    power_mw = compute_mean_power_mw(run)
    has_data = run.header.kind == "emulation" and power_mw.any()
    # A node that is off for part of the run drains its battery at the rate it has while on.
    on_power_mw = power_mw * run.end_ps / _compute_on_ps(run)
    battery_lives_h = [
        battery_mwh / node_power_mw
        for node, node_power_mw in zip(run.totals["node"], on_power_mw.tolist(), strict=True)
        if (battery_mwh := run.header.nodes[node].battery_mwh) and node_power_mw
    ]
    total_mj = float(power_mw.sum()) * run.duration_s
    metrics = {
        "total_mj": total_mj,
        "per_range_mj": compute_ratio(total_mj, run.trace.count_rows("ranges")),
        "mean_power_mw": compute_ratio(power_mw.sum(), len(power_mw)),
        "max_power_mw": float(on_power_mw.max(initial=0)),
        "battery_life_h": min(battery_lives_h, default=None),
    }
    return metrics if has_data else dict.fromkeys(metrics)


def _compute_on_ps(run: Run) -> IntArray:
    """How long the node of each row of the totals was on; the whole run if it never was."""
    power = run.trace.read_table("power")
    off_ps = np.zeros(len(run.ids), np.int64)
    np.add.at(off_ps, power["node"], (1 - 2 * power["on"]) * (run.end_ps - power["time_ps"]))
    on_ps = run.end_ps - off_ps[run.totals["node"]]
    return np.where(on_ps > 0, on_ps, max(run.end_ps, 1))


def compute_mean_power_mw(run: Run) -> FloatArray:
    """Return the mean power for each row of `run.totals`."""
    nodes = [run.header.nodes[node] for node in run.totals["node"]]
    energy_mj = np.zeros(len(nodes))
    for column, power_field in POWER_FIELDS.items():
        energy_mj += run.totals[column] / PS_PER_S * [getattr(node, power_field) for node in nodes]
    return energy_mj / max(run.duration_s, 1 / PS_PER_S)
