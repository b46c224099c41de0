"""A run's plots. Each function returns a `Figure`, or None if the run has no data for it."""

from dataclasses import replace

import numpy as np
import polars as pl

from firmware_model.hal import UNLIMITED_FLOPS
from firmware_model.units import PS_PER_S
from nodesim.analysis.fix_reference.run_bound import compute_fix_bounds_m
from nodesim.analysis.fixes import compute_range_errors_m, iter_scored_fixes
from nodesim.analysis.metrics.network import compute_network_metrics
from nodesim.analysis.run import Run
from nodesim.analysis.security.detections import collect_detections
from nodesim.analysis.streaming import StreamingStatistics
from nodesim.analysis.truth import FloatArray
from nodesim.report.figure import (
    RED,
    Figure,
    create_axis,
    create_bar_figure,
    create_line_figure,
    escape_label,
)
from nodesim.report.tables import build_table
from nodesim.trace import IntArray
from nodesim.trace.encoding import select_rows
from nodesim.trace.tables import ReceptionStatus

MAX_TIME_BINS = 400
CDF_POINTS = 400
MAX_BARS = 40
LONG_TAIL_RATIO = 20
MAX_SUSPECTS = 18


def plot_error_over_time(run: Run) -> Figure | None:
    bins = _TimeBins(run)
    squares, counts, max_errors_m, bound_squares, bound_counts = np.zeros((5, bins.count))
    for fixes in iter_scored_fixes(run):
        error_m = fixes.error_m
        is_scored = fixes.usable & ~np.isnan(error_m)
        index = bins.get_indices(fixes.rows["time_ps"][is_scored])
        squares += np.bincount(index, error_m[is_scored] ** 2, bins.count)
        counts += np.bincount(index, minlength=bins.count)
        np.maximum.at(max_errors_m, index, error_m[is_scored])
        bounds_m = compute_fix_bounds_m(run, fixes)[is_scored]
        bound_squares += np.bincount(index, np.nan_to_num(bounds_m) ** 2, bins.count)
        bound_counts += np.bincount(index, ~np.isnan(bounds_m), bins.count)
    if not counts.any():
        return None
    counts[counts == 0] = np.nan
    lines = {"worst": np.where(counts > 0, max_errors_m, np.nan), "RMS": np.sqrt(squares / counts)}
    if bound_counts.any():
        bound_counts[bound_counts == 0] = np.nan
        lines["bound for one round"] = np.sqrt(bound_squares / bound_counts)
    data = bins.to_data_frame(lines, "nodes", "error_m")
    caption = f"Usable fixes of all nodes, in bins of {bins.step_s:.3g} s. A gap has no fix."
    title, log_y = "Position error over time", _has_long_tail(data["error_m"])
    figure = create_line_figure(
        title, data, "time_s", "error_m", series="nodes", log_y=log_y, markers=False
    )
    return _shade_attacks(run, figure, caption)


def plot_error_cdf(run: Run) -> Figure | None:
    errors = StreamingStatistics()
    for fixes in iter_scored_fixes(run):
        errors.add_values(fixes.error_m[fixes.usable])
    caption = f"The fraction of the {errors.count:,} usable fixes within each error."
    return _plot_cdf("Position error: distribution", errors, caption)


def plot_range_error_cdf(run: Run) -> Figure | None:
    errors = StreamingStatistics()
    for rows in run.iter_published("ranges"):
        errors.add_values(compute_range_errors_m(run, rows))
    caption = f"Measured minus true distance, over {errors.count:,} ranges, attacked ones included."
    return _plot_cdf("Range error: distribution", errors, caption)


def plot_attack_probabilities(run: Run) -> Figure | None:
    probability_sums = np.zeros(len(run.ids))
    for rows in run.iter_published("suspects"):
        probability_sums += np.bincount(
            rows["suspect"], rows["probability_ppm"].clip(0) + 1, len(probability_sums)
        )
    nodes = np.sort(
        [node for node in np.argsort(-probability_sums)[:MAX_SUSPECTS] if probability_sums[node]]
    )
    if not len(nodes):
        return None
    bins = _TimeBins(run)
    means = _compute_max_link_probabilities(run, nodes, bins)
    data = bins.to_data_frame(
        dict(zip((run.ids[address] for address in nodes), means, strict=True)), "id", "probability"
    )
    heatmap_data = {
        "x": data["time_s"].unique().sort().to_list(),
        "y": [escape_label(run.ids[node]) for node in nodes],
        "z": means.round(3).tolist(),
    }
    scale = {"zmin": 0, "zmax": 1, "colorscale": [[0, "#e3edf4"], [1, RED]]}
    colour_bar = {"thickness": 10, "outlinewidth": 0}
    trace = {
        "type": "heatmap",
        "name": "",
        "ygap": 2,
        "colorbar": colour_bar,
        **heatmap_data,
        **scale,
    }
    layout = {
        "xaxis": create_axis("time_s", showgrid=False),
        "yaxis": create_axis("", type="category", autorange="reversed", dtick=1, showgrid=False),
    }
    caption = "Each node's mean attacker probability, on the link where it is highest."
    caption += " White: not assessed."
    if np.count_nonzero(probability_sums) > len(nodes):
        caption += f" The top {len(nodes)}."
    return Figure("Attacker probability", data, [trace], layout, caption)


def _compute_max_link_probabilities(run: Run, nodes: IntArray, bins: _TimeBins) -> FloatArray:
    """Return the highest per-link mean attacker probability, by node and time bin.

    A mean over all links would hide an attack on one of them.
    """
    keys, parts = ("row", "bin", "subject"), []
    for chunk in run.iter_published("suspects"):
        rows = select_rows(chunk, np.isin(chunk["suspect"], nodes))
        cells = {
            "row": nodes.searchsorted(rows["suspect"]),
            "bin": bins.get_indices(rows["time_ps"]),
        }
        frame = pl.DataFrame(rows | cells).group_by(keys)
        parts.append(frame.agg(total=pl.col("probability_ppm").sum() / 1e6, count=pl.len()))
    links = pl.concat(parts).group_by(keys).agg(mean=pl.sum("total") / pl.sum("count"))
    means = np.full((len(nodes), bins.count), np.nan)
    np.fmax.at(means, (links["row"].to_numpy(), links["bin"].to_numpy()), links["mean"].to_numpy())
    return means


def plot_alarms(run: Run) -> Figure | None:
    if not run.trace.count_rows("checks"):
        return None
    fixes, bins = collect_detections(run), _TimeBins(run)
    index = bins.get_indices(fixes.time_ps)
    counts = np.bincount(index, minlength=bins.count)
    flags = {"status": fixes.status_flagged} | {
        name: scores > 1 for name, scores in fixes.scores.items()
    }
    lines = {
        name: np.bincount(index, flagged, bins.count) / np.where(counts > 0, counts, np.nan)
        for name, flagged in flags.items()
    }
    data = bins.to_data_frame(lines, "defence", "alarm_share")
    figure = create_line_figure(
        "Alarms", data, "time_s", "alarm_share", series="defence", markers=False
    )
    return _shade_attacks(
        run, figure, "The fraction of fixes that each defence flags at its own threshold."
    )


def plot_losses(run: Run) -> Figure | None:
    if run.header.kind == "replay" or not len(run.totals["node"]):
        return None
    causes = {
        f"fate_{status.name.lower()}": status.name.lower() for status in ReceptionStatus if status
    }
    loss_counts = build_table(run, "nodes").rename(causes).select("id", *causes.values())
    loss_counts = _select_top_nodes(loss_counts, pl.sum_horizontal(causes.values()))
    observed_causes = [cause for cause in causes.values() if loss_counts[cause].sum()]
    data = loss_counts.unpivot(
        observed_causes or ["collision"], index="id", variable_name="cause", value_name="frames"
    )
    caption = (
        "Frames addressed to each node but not received."
        if observed_causes
        else "No frame was lost."
    )
    caption += _format_truncation_note(run)
    series = "cause" if observed_causes else None
    return create_bar_figure(
        "Losses by cause", data, "id", "frames", series=series, caption=caption
    )


def plot_budget_use(run: Run) -> Figure | None:
    if not len(run.totals["node"]):
        return None
    limit = pl.when(pl.col("flop_budget") < UNLIMITED_FLOPS).then("flop_budget")
    data = build_table(run, "nodes").select("id", "max_flops_per_period", limit, "overruns")
    data = _select_top_nodes(data, pl.col("max_flops_per_period"))
    caption = "Each node's maximum FLOPs in one period." + _format_truncation_note(run)
    figure = create_bar_figure("Budget use", data, "id", "max_flops_per_period", caption=caption)
    if data["flop_budget"].is_null().all():
        return figure
    marker = {"symbol": "line-ew", "size": 14, "line": {"width": 2, "color": RED}}
    limits = {"x": figure.traces[0]["x"], "y": data["flop_budget"].to_list(), "marker": marker}
    traces = [*figure.traces, {"type": "scatter", "mode": "markers", "name": "budget", **limits}]
    return replace(figure, traces=traces, layout=figure.layout | {"showlegend": True})


def plot_power(run: Run) -> Figure | None:
    data = build_table(run, "nodes").select("id", "mean_power_mw")
    if run.header.kind == "replay" or not data["mean_power_mw"].sum():
        return None
    caption = "Each node's radio and processor, over the whole run." + _format_truncation_note(run)
    data = _select_top_nodes(data, pl.col("mean_power_mw"))
    return create_bar_figure("Power", data, "id", "mean_power_mw", caption=caption)


def plot_delay_by_hops(run: Run) -> Figure | None:
    rows = [
        (hops, name, metrics[column])
        for hops, metrics in compute_network_metrics(run)["by_hops"].items()
        for name, column in (("latency", "latency_median_ms"), ("age", "age_mean_ms"))
    ]
    if not rows:
        return None
    data = pl.DataFrame(rows, ["hops", "figure", "time_ms"], orient="row")
    caption = "Median latency to the host, and mean age of each node's latest range at the host."
    return create_line_figure(
        "Delay by hops", data, "hops", "time_ms", series="figure", caption=caption
    )


class _TimeBins:
    """Time bins of an integer number of rounds, so that all bins have the same number of fixes."""

    def __init__(self, run: Run) -> None:
        round_count = max(run.duration_s / run.header.round_s, 1)
        self.step_s = run.header.round_s * np.ceil(round_count / MAX_TIME_BINS)
        self.count = max(int(np.ceil(run.duration_s / self.step_s)), 1)

    def get_indices(self, time_ps: IntArray) -> IntArray:
        index: IntArray = (time_ps / PS_PER_S / self.step_s).astype(np.int64)
        return index.clip(0, self.count - 1)

    def to_data_frame(self, lines: dict[str, FloatArray], series: str, value: str) -> pl.DataFrame:
        time_s = ((np.arange(self.count) + 0.5) * self.step_s).round(6)
        return pl.concat(
            pl.DataFrame({"time_s": time_s, series: name, value: line.round(5)}).fill_nan(None)
            for name, line in lines.items()
        )


def _plot_cdf(title: str, errors: StreamingStatistics, caption: str) -> Figure | None:
    if not errors.count:
        return None
    probabilities = np.linspace(0, 1, CDF_POINTS + 1)
    error_m = np.quantile(errors.values, probabilities).round(5)
    data = pl.DataFrame({"error_m": error_m, "cumulative_share": probabilities})
    log_x = _has_long_tail(data["error_m"])
    x, y = data.columns
    return create_line_figure(title, data, x, y, log_x=log_x, markers=False, caption=caption)


def _has_long_tail(error_m: pl.Series) -> bool:
    """Return whether a few large values of `error_m` would compress the rest on a linear axis."""
    values = error_m.drop_nulls().to_numpy()
    return bool(values.min() >= 0 and values.max() > LONG_TAIL_RATIO * np.median(values) > 0)


def _shade_attacks(run: Run, figure: Figure, caption: str) -> Figure:
    rows = run.attackers.rows
    spans_ps = np.column_stack([rows["start_ps"], rows["end_ps"]]).clip(0, run.end_ps)
    band = {"type": "rect", "yref": "paper", "y0": 0, "y1": 1, "layer": "below"}
    shading = {"fillcolor": RED, "opacity": 0.07, "line": {"width": 0}}
    shapes = [
        band | shading | {"x0": start_s, "x1": end_s}
        for start_s, end_s in (np.unique(spans_ps, axis=0)[:100] / PS_PER_S).tolist()
    ]
    caption += " Attacks are shaded." if shapes else ""
    return replace(figure, layout=figure.layout | {"shapes": shapes}, caption=caption)


def _select_top_nodes(nodes: pl.DataFrame, sort_key: pl.Expr) -> pl.DataFrame:
    return nodes.filter(sort_key.rank("ordinal", descending=True) <= MAX_BARS)


def _format_truncation_note(run: Run) -> str:
    return f" The top {MAX_BARS} nodes." if len(run.ids) > MAX_BARS else ""
