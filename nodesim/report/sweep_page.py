"""The report of a sweep."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from nodesim.analysis.statistics import Requirement
from nodesim.report.figure import GREY, Figure, create_line_figure
from nodesim.report.formatting import MISSING_VALUE_TEXT, format_metric, resolve_plurals
from nodesim.report.page import Page, StatusCell

# Metrics shown first. All other metrics that differ between variants follow.
PRIMARY_METRICS = {
    "position.rmse_m": "Position error (RMSE)",
    "position.update_rate_hz": "Usable fixes per second, per node",
    "position.availability": "Fixes available",
    "detection.true_positive_rate": "Attackers detected",
    "detection.false_positive_rate": "False alarms",
    "ranging.rmse_m": "Range error (RMSE)",
    "ranging.link_bias_m": "Link bias (RMS)",
    "ranging.link_noise_m": "Within-link standard deviation of ranges",
    "ranging.link_rate_median_hz": "Update rate of the median link",
    "ranging.link_rate_worst_hz": "Update rate of the worst link",
    "network.delivered_share": "Ranges that reach the host",
    "network.age_mean_ms": "Age of the data at the host",
    "frames.lost_share": "Frames lost",
    "frames.channel_load": "Channel load",
    "budget.max_flops_per_period": "Peak FLOPs in a period",
    "energy.per_range_mj": "Energy per range",
    "energy.battery_life_h": "Minimum battery life",
}
PREDICTED_METRICS = {"ranging.rmse_m": "ranging.predicted_rmse_m"}
# Each entry is a collapsed table with the means of the metrics that match its pattern.
TABLE_PATTERNS = {
    "Frames lost, by cause, and not sent": r"^frames\.(sent$|lost\.|refused\.)",
    "Age of the data at the host, by hops": r"^network\.by_hops\.\d+\.age_mean_ms$",
    "Channel load and energy": r"^(frames\.channel_load|energy\.)",
}
# The position error is always shown with the counts of the fixes that it excludes.
FIX_COLUMNS = (
    *("position.rmse_m", "position.update_rate_hz", "position.availability"),
    *("position.missing", "position.refused"),
)
DETECTION_COLUMNS = ("detection.true_positive_rate", "detection.false_positive_rate")
RANGING_COLUMNS = (
    *("ranging.rmse_m", "ranging.link_rate_median_hz", "ranging.link_rate_worst_hz"),
    "network.delivered_share",
)
MAX_PANELS = 9
MAX_SERIES = 32
MAX_POINTS = 24_000  # total over a page's plots
MAX_FAILURES_LISTED = 20
LOG_SCALE_RATIO = 30


@dataclass(frozen=True)
class SweepView:
    name: str
    keys: Sequence[str]
    requirements: Sequence[Requirement]
    planned_runs: int
    results: pl.DataFrame
    statistics: pl.DataFrame
    verdicts: pl.DataFrame

    @cached_property
    def metrics(self) -> list[str]:
        return self.statistics["metric"].unique(maintain_order=True).to_list()

    @property
    def headline(self) -> str:
        completed_count, failed = len(self.results), self.verdicts["failed"].sum()
        text = f"{completed_count:,} run(s): {len(self.verdicts):,} variant(s), "
        text += f"{self.results['seed'].n_unique():,} seed(s)"
        if completed_count < self.planned_runs:
            text += f"; {self.planned_runs - completed_count:,} runs are STILL TO DO"
        return resolve_plurals(text) + (f"; {failed:,} FAILED" if failed else "")

    @property
    def conclusion(self) -> str:
        targets = " and ".join(map(str, self.requirements))
        return f"{self.verdicts['passed'].sum()} of {len(self.verdicts)} variants meet {targets}."

    def build_passing_table(self) -> list[list[str]]:
        """Return a heading row, then the passing variants grouped by each value of the main key."""
        main_key, *other_keys = _rank_keys(self)
        other_keys = [key for key in self.keys if key in other_keys]
        if not (self.requirements and other_keys):
            return []
        *group_keys, last_key = other_keys
        rows = [[main_key, *other_keys]]
        for (value,), variants in self.verdicts.group_by(main_key, maintain_order=True):
            passed = (
                variants.filter("passed")
                .group_by(main_key, *group_keys, maintain_order=True)
                .agg(last_key)
            )
            for *choices, values in passed.rows():
                is_any = len(values) == variants[last_key].n_unique() > 1
                values_text = "any" if is_any else ", ".join(map(_format_value, values))
                rows.append([*map(_format_value, choices), values_text])
            if not len(passed):
                rows.append([_format_value(value), "none passes", *[""] * len(group_keys)])
        return rows

    def build_overview_table(self, max_rows: int) -> tuple[list[str], list[list[str | StatusCell]]]:
        """Return the headings and one row per variant, with passing variants first."""
        targets = {requirement.metric for requirement in self.requirements}
        default_metrics = (
            FIX_COLUMNS if "position.availability" in self.metrics else RANGING_COLUMNS
        )
        displayed_metrics = [
            name for name in (*default_metrics, *DETECTION_COLUMNS) if name in self.metrics
        ]
        displayed_metrics = [name for name in displayed_metrics if name not in targets]
        variants = self.verdicts
        if targets:
            variants = variants.sort("passed", descending=True, maintain_order=True)
        variants = variants.head(max_rows)
        selected = self.statistics.filter(pl.col("metric").is_in([*targets, *displayed_metrics]))
        statistics_by_key = {
            (row["variant"], row["metric"]): row for row in selected.iter_rows(named=True)
        }
        rows: list[list[str | StatusCell]] = []
        for variant in variants.iter_rows(named=True):
            cells: list[str | StatusCell] = [_format_value(variant[key]) for key in self.keys]
            failed = f" ({variant['failed']} failed)" if variant["failed"] else ""
            cells.append(f"{variant['runs']}{failed}")
            if targets:
                cells.append(StatusCell("pass" if variant["passed"] else "fail", variant["passed"]))
            for target in self.requirements:
                text = _format_estimate(
                    statistics_by_key.get((variant["variant"], target.metric)), variant["runs"]
                )
                cells.append(StatusCell(text, variant[str(target)]))
            cells += [
                _format_estimate(
                    statistics_by_key.get((variant["variant"], metric)), variant["runs"]
                )
                for metric in displayed_metrics
            ]
            rows.append(cells)
        requirement_headings = ["verdict", *map(str, self.requirements)] if targets else []
        return [*self.keys, "runs", *requirement_headings, *displayed_metrics], rows

    def count_failures(self) -> list[tuple[str, int]]:
        """Return the most frequent failure causes with their run counts."""
        causes = self.results.filter(pl.col("status") != "ok")["error"].value_counts(sort=True)
        return [
            (str(cause), run_count) for cause, run_count in causes.head(MAX_FAILURES_LISTED).rows()
        ]


def build_sweep_page(view: SweepView) -> Page:
    page = Page(view.name, view.headline)
    if view.requirements:
        page.add_heading("Which variants meet the targets")
        page.add_paragraph(view.conclusion)
    if passing_table := view.build_passing_table():
        page.add_table(passing_table[0], passing_table[1:])
        page.add_heading("Every variant")
    page.add_table(*view.build_overview_table(len(view.verdicts)))
    page.add_note(
        "Means over the seeds, with 95% confidence intervals; every variant has the same seeds. "
        "Targets apply to the mean. A rate of 0 or 100% in every run has an exact binomial bound."
    )
    if view.count_failures():
        page.add_heading("Failed runs")
        page.add_table(
            ["runs", "cause"],
            [[str(run_count), cause] for cause, run_count in view.count_failures()],
        )
    primary_metrics, other_metrics = _partition_metrics(view)
    figure_capacity = max(MAX_POINTS // max(len(view.verdicts), 1), 1)  # in figures
    page.add_heading("Main metrics")
    page.add_figures(plot_metric(view, metric) for metric in primary_metrics[:figure_capacity])
    sections = [
        (f"Main metrics against {key}", key, primary_metrics) for key in view.keys if view.keys[1:]
    ]
    for heading, key, metrics in [*sections, ("Other metrics", None, other_metrics)]:
        figure_capacity -= len(primary_metrics)
        if metrics[: max(figure_capacity, 0)]:
            with page.add_collapsed_section(heading):
                page.add_figures(
                    plot_metric(view, metric, key) for metric in metrics[:figure_capacity]
                )
    if figure_capacity < len(other_metrics):
        page.add_note("Some plots are omitted to keep this page small. summary.csv has them all.")
    for heading, pattern in TABLE_PATTERNS.items():
        _add_means(page, view, heading, pattern)
    return page


def _add_means(page: Page, view: SweepView, heading: str, pattern: str) -> None:
    rows = view.statistics.filter(pl.col("metric").str.contains(pattern))
    rows = rows.filter((pl.col("mean") != 0).any().over("metric"))
    if len(rows):
        means = rows.pivot("metric", index=["variant", *view.keys], values="mean")
        with page.add_collapsed_section(heading):
            page.add_data_frame(means.drop("variant").with_columns(map(_cast_to_string, view.keys)))


def build_sweep_figures(view: SweepView) -> dict[str, Figure]:
    primary_metrics, other_metrics = _partition_metrics(view)
    return {metric: plot_metric(view, metric) for metric in (*primary_metrics, *other_metrics)}


def plot_metric(view: SweepView, metric: str, x_key: str | None = None) -> Figure:
    """Plot `metric` against `x_key`.

    The first other key selects the line, and the rest the subplot, up to MAX_PANELS.
    """
    data = view.statistics.filter(pl.col("metric") == metric).drop("metric")
    x = x_key or _select_x_key(view, data)
    data = data.rename({"mean": metric})
    predicted_metric = (
        PREDICTED_METRICS.get(metric) if PREDICTED_METRICS.get(metric) in view.metrics else None
    )
    if predicted_metric:
        predicted = view.statistics.filter(metric=predicted_metric).select("variant", theory="mean")
        data = data.join(predicted, on="variant", how="left", maintain_order="left")
    other_keys = [key for key in view.keys if key != x and view.verdicts[key].n_unique() > 1]
    series_keys, panel_keys = other_keys[:1], other_keys[1:]
    while panel_keys and view.verdicts.n_unique(panel_keys) > MAX_PANELS:
        series_keys.append(panel_keys.pop(0))
    series, caption = ", ".join(series_keys) or None, ""
    plotted = data
    if series:
        names = pl.concat_str(map(_cast_to_string, series_keys), separator=", ")
        plotted = plotted.with_columns(names.alias(series))
        if plotted[series].n_unique() > MAX_SERIES:
            visible_series = plotted[series].unique(maintain_order=True).head(MAX_SERIES).to_list()
            plotted = plotted.filter(pl.col(series).is_in(visible_series))
            caption = f"Only the first {MAX_SERIES} lines are drawn."
    if predicted_metric:
        caption += " Open circles are predictions, for a channel with no attack and no NLOS link."
    if panel_keys:
        titles = (f"{key} = " + _cast_to_string(key) for key in panel_keys)
        plotted = plotted.with_columns(panel=pl.concat_str(titles, separator=", "))
    is_numeric = data[x].dtype.is_numeric()
    figure = create_line_figure(
        PRIMARY_METRICS.get(metric, metric),
        plotted.sort(x, maintain_order=True) if is_numeric else plotted,
        x,
        metric,
        series=series,
        panels="panel" if panel_keys else None,
        interval=("low", "high"),
        reference_column="theory" if predicted_metric else None,
        log_x=is_numeric and _needs_log_scale(data[x]),
        log_y=metric.endswith(("_m", "_ms", "_mj", "_hz")) and _needs_log_scale(data[metric]),
        caption=caption,
    )
    return _add_limit_lines(replace(figure, data=data), view.requirements, metric)


def _add_limit_lines(figure: Figure, requirements: Sequence[Requirement], metric: str) -> Figure:
    limits = [target.limit for target in requirements if target.metric == metric]
    if not limits:
        return figure
    style = {"type": "line", "x0": 0, "x1": 1, "line": {"color": GREY, "dash": "dash", "width": 1}}
    shapes = [
        style | {"xref": f"{x_axis} domain", "yref": y_axis, "y0": limit, "y1": limit}
        for x_axis, y_axis in sorted({(trace["xaxis"], trace["yaxis"]) for trace in figure.traces})
        for limit in limits
    ]
    caption = f"The dashed line is the target. {figure.caption}"
    return replace(figure, layout=figure.layout | {"shapes": shapes}, caption=caption)


def _rank_keys(view: SweepView) -> list[str]:
    """Return the varied keys, numeric ones first, then by descending count of distinct values."""

    def get_rank(key: str) -> tuple[bool, int]:
        values = view.verdicts[key]
        return values.dtype.is_numeric() and values.n_unique() > 1, values.n_unique()

    return sorted(view.keys, key=get_rank, reverse=True) or ["variant"]


def _select_x_key(view: SweepView, rows: pl.DataFrame) -> str:
    """Return the numeric key with the largest effect on the means in `rows`."""
    keys = _rank_keys(view)
    effects = {
        key: rows.select(pl.col("mean").mean().over(key).var()).item() or 0
        for key in keys
        if rows[key].dtype.is_numeric() and rows[key].n_unique() > 1
    }
    return max(effects, key=effects.__getitem__, default=keys[0])


def _partition_metrics(view: SweepView) -> tuple[list[str], list[str]]:
    selected = dict.fromkeys([*(target.metric for target in view.requirements), *PRIMARY_METRICS])
    varying_metrics = view.statistics.filter(pl.col("mean").n_unique().over("metric") > 1)["metric"]
    other_metrics = [
        name for name in varying_metrics.unique(maintain_order=True) if name not in selected
    ]
    return [name for name in selected if name in view.metrics], other_metrics


def _needs_log_scale(column: pl.Series) -> bool:
    values = column.drop_nulls().to_list()
    return bool(values) and min(values) > 0 and max(values) >= LOG_SCALE_RATIO * min(values)


def _cast_to_string(key: str) -> pl.Expr:
    return pl.col(key).cast(pl.String).fill_null(_format_value(None))


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "default" if value is None else f"{value:.12g}" if type(value) is float else str(value)


def _format_estimate(row: dict[str, Any] | None, run_count: int) -> str:
    if row is None:
        return MISSING_VALUE_TEXT
    mean, low, high = (
        format_metric(row["metric"], row[column]) for column in ("mean", "low", "high")
    )
    if row["metric"].endswith("_rate") and row["mean"] in (0, 1):
        bound = f"below {high}" if row["mean"] == 0 else f"above {low}"
        return resolve_plurals(f"{mean} in {row['runs']} run(s) ({bound})")
    if low != high:
        mean += f" ({low.split()[0] if low[-2:] == high[-2:] else low} to {high})"
    return mean if row["runs"] == run_count else f"{mean}, in {row['runs']} runs"
