"""The report of an assessment."""

from dataclasses import replace
from typing import Any

import polars as pl

from nodesim.analysis.security.assessment import AssessmentTables
from nodesim.report.figure import (
    Figure,
    create_axis,
    create_line_figure,
    create_panel_layout,
    escape_label,
    format_axis_id,
)
from nodesim.report.formatting import format_metric
from nodesim.report.page import Page

TextMatrix = tuple[list[str], list[list[str]]]

ALARM_INTERVAL_COLUMNS = ("alarm_low_rate", "alarm_high_rate")
SHIFT_COLUMN = "largest_undetected_m"
MAX_PANELS = 9
CDF_HEIGHT_PX = 560
DEFENCES_NOTE = (
    "A fix is flagged by the estimator's status, or if the defence's score exceeds its threshold. "
    "`status` is the estimator's status alone, `suspects` adds its attacker probabilities, "
    "`trailer` is authentication and replay counters, and `all` is every score together. "
    "All defences run concurrently, so what one drops or flags also helps the others."
)


def build_metric_matrix(tables: AssessmentTables, metric: str) -> TextMatrix:
    """Return the headings and rows of `metric`, with a row per attack and a column per defence."""
    defence_count = len(tables.detector.defences)
    rows = [
        [case.label, *(_format_cell(row, metric) for row in part.iter_rows(named=True))]
        for case, part in zip(tables.cases, tables.scores.iter_slices(defence_count), strict=True)
    ]
    return ["attack", *tables.detector.defences], rows


def _format_cell(row: dict[str, Any], metric: str) -> str:
    """Format `metric`. A zero rate gets a bound from the run count, as one run's fixes are not
    independent.
    """
    if metric.endswith("_rate") and row[metric] == 0:
        return f"0 (<{format_metric(metric, row[metric.replace('_rate', '_high_rate')])})"
    return format_metric(metric, row[metric])


def get_metric_titles(tables: AssessmentTables) -> dict[str, str]:
    return {
        "undetected_error_rate": (
            f"Unflagged fixes with error over {format_metric('_m', tables.harmful_m)}"
        ),
        "alarm_rate": "Fixes flagged",
        "largest_undetected_m": "The largest error that was not flagged",
        "time_to_alarm_s": "Time to the first alarm, where there was one",
    }


def build_assessment_page(
    name: str, headline: str, tables: AssessmentTables, costs: pl.DataFrame
) -> Page:
    page, figures = Page(name, headline), build_assessment_figures(tables)
    page.add_note(DEFENCES_NOTE.replace("`", '"'))
    for metric, title in get_metric_titles(tables).items():
        page.add_heading(title)
        page.add_table(*build_metric_matrix(tables, metric))
    page.add_note(
        "A zero rate shows its 95% upper bound. scores.csv has every confidence interval."
    )
    page.add_heading("Refused fixes and falsely flagged nodes")
    estimator_scores = tables.scores.gather_every(len(tables.detector.defences))
    labels = pl.Series([case.label for case in tables.cases])
    page.add_data_frame(
        estimator_scores.select(labels.alias("attack"), "refused_rate", "honest_blamed_rate")
    )
    page.add_figures(figures.values(), wide=True)
    page.add_heading("Thresholds")
    page.add_note(
        "As multiples of the firmware's thresholds; for all, a rank among the clean scores."
    )
    page.add_data_frame(tables.thresholds)
    page.add_heading("Cost")
    page.add_note("Summed over all nodes, in one clean run with that defence alone.")
    page.add_data_frame(costs)
    return page


def build_assessment_figures(tables: AssessmentTables) -> dict[str, Figure]:
    figures = _plot_shift_maps(tables) | {
        "roc": _plot_roc_curves(tables),
        "error_cdf": _plot_error_cdf(tables),
    }
    sized_cases = [case for case in tables.cases if case.size is not None]
    for threat, key in {case.threat: case.size_key or "size" for case in sized_cases}.items():
        data = tables.scores.filter(pl.col("threat") == threat).rename({"size": key}).sort(key)
        figures[f"detection: {threat}"] = create_line_figure(
            f"Detection against magnitude: {threat}",
            data,
            key,
            "alarm_rate",
            series="defence",
            interval=ALARM_INTERVAL_COLUMNS,
        )
        figures[f"error: {threat}"] = create_line_figure(
            f"Largest undetected error against magnitude: {threat}",
            data,
            key,
            "largest_undetected_m",
            series="defence",
        )
    return figures


def _plot_roc_curves(tables: AssessmentTables) -> Figure:
    """Plot the ROC curves of the attacks on which the defences differ most."""
    curves = tables.curves
    deviations = curves.group_by("case", maintain_order=True).agg(pl.col("alarm_rate").std())
    plotted_cases = deviations.top_k(MAX_PANELS, by="alarm_rate")["case"].to_list()
    return create_line_figure(
        "ROC",
        curves.filter(pl.col("case").is_in(plotted_cases)),
        "false_alarm_rate",
        "alarm_rate",
        series="defence",
        panels="case",
        markers=False,
        caption=(
            f"{len(plotted_cases)} of {len(deviations)} attacks: those whose curves differ most."
        ),
    )


def _plot_error_cdf(tables: AssessmentTables) -> Figure:
    figure = create_line_figure(
        "Position error: distribution",
        tables.errors,
        "error_m",
        "cumulative_share",
        series="case",
        log_x=True,
        markers=False,
        caption="All fixes under attack, flagged ones too. Double-click a name to see it alone.",
    )
    return replace(figure, layout=figure.layout | {"height": CDF_HEIGHT_PX})


def _plot_shift_maps(tables: AssessmentTables) -> dict[str, Figure]:
    shifts, defences = tables.shifts, tables.detector.defences
    defended_shifts = shifts.filter(pl.col("defence") == defences[-1])
    max_shifts = defended_shifts.group_by("threat", maintain_order=True).agg(
        pl.col(SHIFT_COLUMN).max()
    )
    threats = max_shifts.sort(SHIFT_COLUMN, descending=True, nulls_last=True)["threat"].head(
        MAX_PANELS
    )
    return {
        "shift_by_threat": _plot_shift_map(
            defended_shifts,
            "threat",
            threats.to_list(),
            f'The worst threats, against "{defences[-1]}".',
        ),
        "shift_by_defence": _plot_shift_map(shifts, "defence", defences, "Over all threats."),
    }


def _plot_shift_map(
    shifts: pl.DataFrame, panel_column: str, names: list[str], caption: str
) -> Figure:
    shifts = shifts.group_by(panel_column, "x_m", "y_m", maintain_order=True).agg(
        pl.col(SHIFT_COLUMN).max()
    )
    traces = []
    for panel_number, name in enumerate(names, 1):
        cells = shifts.filter(pl.col(panel_column) == name)
        traces.append(
            {
                "x": cells["x_m"].to_list(),
                "y": cells["y_m"].to_list(),
                "z": cells[SHIFT_COLUMN].to_list(),
            }
            | {"type": "heatmap", "name": escape_label(name), "coloraxis": "coloraxis"}
            | {
                "xaxis": format_axis_id("x", panel_number),
                "yaxis": format_axis_id("y", panel_number),
            }
        )
    scale = {"cmin": 0, "cmax": shifts[SHIFT_COLUMN].max(), "colorbar": {"title": {"text": "m"}}}
    layout = create_panel_layout(names, create_axis("x_m"), create_axis("y_m"))
    layout["coloraxis"] = scale | {"colorscale": "Viridis"}
    caption += " By true position, over all seeds and magnitudes."
    return Figure(f"Largest undetected shift, by {panel_column}", shifts, traces, layout, caption)
