"""A plot with its data, and constructors for line and bar plots."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from itertools import cycle
from math import ceil
from pathlib import Path
from typing import Any

import polars as pl
lazy from plotly.graph_objects import Figure as PlotlyFigure

from nodesim.analysis.metric_units import get_unit
from nodesim.output import OutputFile
from nodesim.report.tables import write_csv

PlotlySpec = dict[str, Any]  # Plotly's JSON; constructing graph objects is much slower

# The Okabe-Ito palette, which is colour-blind safe.
BLUE, ORANGE, GREEN, RED, PURPLE, SKY, GREY, BLACK = COLOURS = (
    *("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#8a8f98", "#1c2128"),
)
DASHES = ("solid", "dash", "dot", "dashdot")
# Open symbols keep the markers of overlapping lines visible.
SYMBOLS = ("square", "circle", "diamond-open", "triangle-up-open", "x-open")
PANEL_COLUMNS = 3
PANEL_HEIGHT_PX = 240
DEFAULT_AXIS: PlotlySpec = {
    "gridcolor": "#e8eaed",
    "zeroline": False,
    "automargin": True,
    "exponentformat": "none",
}
DEFAULT_LAYOUT: PlotlySpec = {
    "height": 340,
    "margin": {"l": 60, "r": 20, "t": 30, "b": 50},
    "font": {"family": "system-ui, sans-serif", "size": 12, "color": BLACK},
    "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
    "plot_bgcolor": "white",
    "hovermode": "closest",
}


@dataclass(frozen=True)
class Figure:
    title: str
    data: pl.DataFrame = field(repr=False)
    traces: list[PlotlySpec] = field(repr=False)
    layout: PlotlySpec = field(repr=False)
    caption: str = ""
    frames: Sequence[PlotlySpec] = field(default=(), repr=False)

    @property
    def spec(self) -> PlotlySpec:
        return {
            "data": self.traces,
            "layout": DEFAULT_LAYOUT | self.layout,
            "frames": list(self.frames),
        }

    @property
    def plotly(self) -> Any:
        """A `plotly.graph_objects.Figure`, to show or to restyle."""
        return PlotlyFigure(self.spec)

    def write_csv(self, file: str | Path) -> None:
        """Write `data` to `file`, replacing only an unmodified figure CSV."""
        with OutputFile(file, "figure", force=True) as output, output.open() as stream:
            write_csv(self.data, stream)

    def _ipython_display_(self) -> None:
        self.plotly.show()


def escape_label(text: object) -> str:
    """Escape `text`, because Plotly interprets HTML tags in labels."""
    return escape(str(text), quote=False)


def create_axis(title: str, **settings: Any) -> PlotlySpec:
    """Return an axis for the column `title`, whose suffix is its unit."""
    percent_format = {"tickformat": ".3~%", "hoverformat": ".4~%"} if get_unit(title) == "%" else {}
    return (
        DEFAULT_AXIS
        | {"title": {"text": escape_label(_format_axis_title(title)), "standoff": 8}}
        | percent_format
        | settings
    )


def _format_axis_title(name: str) -> str:
    """Return `name` as an axis title with its unit. Dotted keys and metric names are unchanged."""
    if "." in name:
        return name
    unit = get_unit(name)
    title = name if unit in ("", "%") else f"{name.rpartition('_')[0]} ({unit})"
    return title.replace("_", " ")


def create_line_figure(
    title: str,
    data: pl.DataFrame,
    x: str,
    y: str,
    *,
    series: str | None = None,
    panels: str | None = None,
    interval: tuple[str, str] | None = None,
    reference_column: str | None = None,
    log_x: bool = False,
    log_y: bool = False,
    markers: bool = True,
    caption: str = "",
) -> Figure:
    """Plot `y` against `x`, with a line per value of `series` and a subplot per value of `panels`.

    `interval` names the columns with the limits of the error bars. A string column `x` gives
    unconnected markers. `reference_column` is a column to compare with, such as a prediction.
    """
    is_text = not data[x].dtype.is_numeric()
    names = data[series].unique(maintain_order=True).to_list() if series else [None]
    styles = {name: _get_series_style(index) for index, name in enumerate(names)}
    x_axis = create_axis(x, type="category" if is_text else "log" if log_x else "linear")
    y_axis = create_axis(y, type="log" if log_y else "linear", rangemode="tozero")
    if log_y:
        y_axis["dtick"] = 1  # otherwise minor tick labels between powers of ten look like values
    if log_x:
        x_axis["dtick"] = 1
    if not is_text and data[x].n_unique() <= (12 if log_x else 6):
        x_axis |= {"tickmode": "array", "tickvals": data[x].unique().to_list()}
    parts = _split_by_column(data, panels)
    traces, legend_names = [], set()
    for panel_number, (_, part) in enumerate(parts, 1):
        for name, rows in _split_by_column(part, series):
            trace: PlotlySpec = {
                "type": "scatter",
                "x": [escape_label(value) for value in rows[x]] if is_text else rows[x].to_list(),
                "y": rows[y].to_list(),
                "mode": "markers" if is_text else "lines+markers",
                "name": escape_label(name if series else y),
                "legendgroup": escape_label(name),
                "offsetgroup": escape_label(name),
                "showlegend": series is not None and name not in legend_names,
                "xaxis": format_axis_id("x", panel_number),
                "yaxis": format_axis_id("y", panel_number),
            }
            legend_names.add(name)
            if not markers:  # an isolated point has no line segment, so it still needs a marker
                is_isolated = rows[y].shift(1).is_null() & rows[y].shift(-1).is_null()
                trace["marker"] = {"color": styles[name]["line"]["color"], "line": {"width": 0}}
                trace["marker"] |= {"size": (4 * is_isolated.cast(int)).to_list(), "opacity": 1}
            traces.append(styles[name] | trace | _create_error_bars(rows, y, interval))
            if reference_column:
                reference_marker = styles[name]["marker"] | {"symbol": "circle-open", "size": 14}
                overrides = {
                    "y": rows[reference_column].to_list(),
                    "mode": "markers",
                    "marker": reference_marker,
                }
                traces.append(
                    trace
                    | overrides
                    | {"name": escape_label(reference_column), "showlegend": False}
                )
    layout = create_panel_layout([name for name, _ in parts], x_axis, y_axis)
    if is_text:
        layout |= {"scattermode": "group", "scattergap": 0.6}
    if series:
        layout["legend"] = DEFAULT_LAYOUT["legend"] | {"title": {"text": escape_label(series)}}
        if len(names) > 4:  # legend entries do not wrap beside a title
            layout["legend"]["title"]["side"] = "top"
        if panels:
            layout["legend"] |= {"y": 1, "yref": "container", "yanchor": "top"}
    return Figure(title, data, traces, layout, caption)


def create_bar_figure(
    title: str, data: pl.DataFrame, x: str, y: str, *, series: str | None = None, caption: str = ""
) -> Figure:
    """Plot a bar of height `y` for each value of `x`, stacked by `series`."""
    traces = [
        {
            "type": "bar",
            "x": [escape_label(value) for value in rows[x]],
            "y": rows[y].to_list(),
            "name": escape_label((name or y).replace("_", " ")),
            "marker": {"color": colour},
        }
        for (name, rows), colour in zip(_split_by_column(data, series), cycle(COLOURS))
    ]
    layout = {
        "xaxis": create_axis(x, type="category"),
        "yaxis": create_axis(y, rangemode="nonnegative"),
        "barmode": "stack",
        "showlegend": series is not None,
    }
    return Figure(title, data, traces, layout, caption)


def _split_by_column(data: pl.DataFrame, column: str | None) -> list[tuple[Any, pl.DataFrame]]:
    if column is None:
        return [(None, data)]
    return [(name, rows) for (name,), rows in data.group_by(column, maintain_order=True)]


def _get_series_style(index: int) -> PlotlySpec:
    cycle_index, colour_index = divmod(index, len(COLOURS))
    return {
        "line": {
            "color": COLOURS[colour_index],
            "dash": DASHES[cycle_index % len(DASHES)],
            "width": 1.5,
        },
        "marker": {
            "color": COLOURS[colour_index],
            "symbol": SYMBOLS[index % len(SYMBOLS)],
            "size": 8,
        },
    }


def _create_error_bars(rows: pl.DataFrame, y: str, interval: tuple[str, str] | None) -> PlotlySpec:
    if interval is None:
        return {}
    below, above = rows[y] - rows[interval[0]], rows[interval[1]] - rows[y]
    bars = {"array": above.to_list(), "arrayminus": below.to_list(), "thickness": 1, "width": 3}
    return {"error_y": {"type": "data", "symmetric": False, **bars}}


def format_axis_id(name: str, panel_number: int) -> str:
    return name if panel_number == 1 else f"{name}{panel_number}"


def create_panel_layout(names: list[Any], x_axis: PlotlySpec, y_axis: PlotlySpec) -> PlotlySpec:
    if len(names) <= 1:
        return {"xaxis": x_axis, "yaxis": y_axis}
    column_count = 2 if len(names) in (2, 4) else PANEL_COLUMNS
    row_count = ceil(len(names) / column_count)
    layout: PlotlySpec = {
        "grid": {
            "rows": row_count,
            "columns": column_count,
            "pattern": "independent",
            "xgap": 0.15,
        },
        "height": 120 + row_count * PANEL_HEIGHT_PX,
        "margin": {"l": 60, "r": 20, "t": 70, "b": 50},
        "annotations": [],
    }
    for panel_number, name in enumerate(names, 1):
        no_title: PlotlySpec = {"title": {"text": ""}}
        shared_x, shared_y = ({"matches": axis_id} if panel_number > 1 else {} for axis_id in "xy")
        is_bottom_row, is_leftmost = (
            panel_number > len(names) - column_count,
            panel_number % column_count == 1,
        )
        layout[format_axis_id("xaxis", panel_number)] = (
            x_axis | shared_x | ({} if is_bottom_row else no_title)
        )
        layout[format_axis_id("yaxis", panel_number)] = (
            y_axis | shared_y | ({} if is_leftmost else no_title)
        )
        references = {
            "xref": f"{format_axis_id('x', panel_number)} domain",
            "yref": f"{format_axis_id('y', panel_number)} domain",
        }
        heading = {
            "text": escape_label(name),
            "x": 0.5,
            "y": 1,
            "yanchor": "bottom",
            "showarrow": False,
        }
        layout["annotations"].append(references | heading)
    return layout
