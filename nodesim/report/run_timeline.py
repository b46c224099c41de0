"""The report's timeline of each node's transmit, receive and CPU activity."""

import numpy as np
import polars as pl

from firmware_model.units import PS_PER_MS, PS_PER_S, ps_from_s
from nodesim.analysis.frame_activity import FrameActivity, read_activity
from nodesim.analysis.run import Run
from nodesim.analysis.truth import FloatArray
from nodesim.report.figure import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    RED,
    Figure,
    PlotlySpec,
    create_axis,
    escape_label,
)
from nodesim.report.tables import decode_rows
from nodesim.trace import Columns
from nodesim.trace.encoding import select_rows
from nodesim.trace.tables import ReceptionStatus

MAX_LANES = 48
MAX_ROWS = 12_000
STYLES = {  # the colour, and the offset within a node's lane
    "transmit": (BLUE, -0.24),
    "receive": (GREEN, 0),
    "lost": (RED, 0),
    "compute": (GREY, 0.24),
}


def plot_timeline(run: Run, start_s: float | None = None) -> Figure | None:
    """Plot from `start_s`.

    The default is the whole run if it is within MAX_ROWS, or else from its midpoint.
    """
    if not run.trace.count_rows("frames"):
        return None
    round_ps = ps_from_s(run.header.round_s)
    middle_ps = run.end_ps // 2 // round_ps * round_ps
    is_within_limit = max(map(run.trace.count_rows, ("frames", "receptions", "steps"))) <= MAX_ROWS
    view_ps = middle_ps if start_s is None else ps_from_s(start_s)
    frame_activity = read_activity(
        run, 0 if is_within_limit and view_ps < run.end_ps else view_ps, run.end_ps, MAX_ROWS
    )
    lanes = run.ids[:MAX_LANES]
    traces, parts = [], []
    for name, all_rows in _group_by_activity(frame_activity).items():
        rows = select_rows(all_rows, all_rows["node"] < MAX_LANES)
        start_ms, end_ms = ((rows[edge] / PS_PER_MS).round(4) for edge in ("start_ps", "end_ps"))
        decoded = decode_rows(run, rows)
        details = _format_details(decoded)
        if name in STYLES:
            traces.append(
                _create_span_trace(name, start_ms, end_ms, rows["node"].astype(float), details)
            )
        elif len(details):
            marker = {"symbol": "x", "size": 8, "color": BLACK}
            points = {"x": start_ms.tolist(), "y": rows["node"].tolist(), "text": details.to_list()}
            traces.append({"name": name, "mode": "markers", "marker": marker, **points})
        spans = {"id": decoded["node"], "start_ms": start_ms, "end_ms": end_ms, "what": details}
        parts.append(pl.DataFrame(spans).with_columns(activity=pl.lit(name)))
    view_ms = [view_ps / PS_PER_MS, min(view_ps + round_ps, frame_activity.end_ps) / PS_PER_MS]
    ticks = {"tickvals": list(range(len(lanes))), "ticktext": list(map(escape_label, lanes))}
    layout = {
        "height": 110 + 26 * max(len(lanes), 4),
        "xaxis": create_axis("time_ms", range=view_ms),
        "yaxis": create_axis("", range=[len(lanes) - 0.5, -0.5], fixedrange=True, **ticks),
    }
    caption = (
        f"Holds {frame_activity.start_ps / PS_PER_S:.4g} to "
        f"{frame_activity.end_ps / PS_PER_S:.4g} s, and starts zoomed to one round. Drag to zoom "
        "in; double-click to zoom out. The report command's --from-s selects another time window."
    )
    if len(lanes) < len(run.ids):
        caption += f" Only the first {len(lanes)} nodes are drawn."
    return Figure("Timeline", pl.concat(parts), traces, layout, caption)


def _group_by_activity(frame_activity: FrameActivity) -> dict[str, Columns]:
    received = frame_activity.receptions["fate"] == ReceptionStatus.RECEIVED
    times = dict.fromkeys(("start_ps", "end_ps"), frame_activity.transmit_errors["time_ps"])
    return {
        "transmit": frame_activity.frames,
        "receive": select_rows(frame_activity.receptions, received),
        "lost": select_rows(frame_activity.receptions, ~received),
        "compute": frame_activity.steps,
        "not sent": frame_activity.transmit_errors | times,
    }


def _format_details(rows: pl.DataFrame) -> pl.Series:
    label_columns = [
        name for name in ("frame_type", "event", "fate", "refusal") if name in rows.columns
    ]
    return rows.select(pl.concat_str(label_columns, separator=", ").str.strip_suffix(", received"))[
        :, 0
    ]


def _create_span_trace(
    name: str, starts: FloatArray, ends: FloatArray, lanes: FloatArray, details: pl.Series
) -> PlotlySpec:
    colour, lane_offset = STYLES[name]
    gaps = np.full(len(starts), np.nan)
    return {
        "type": "scatter",
        "mode": "lines",
        "name": name,
        "x": np.column_stack([starts, ends, gaps]).ravel().tolist(),
        "y": (np.column_stack([lanes, lanes, gaps]) + lane_offset).round(2).ravel().tolist(),
        "text": [text for detail in details for text in (detail, detail, "")],
        "line": {"color": colour, "width": 7, "simplify": False},
        "hoverinfo": "x+text+name",
    }
