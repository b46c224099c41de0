"""The animated map of a run."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from firmware_model.units import PS_PER_S
from nodesim.analysis.fixes import iter_scored_fixes
from nodesim.analysis.run import Run
from nodesim.analysis.security.detections import SUSPECT_THRESHOLD_PPM
from nodesim.analysis.truth import FloatArray, Mask, from_micro
from nodesim.report.figure import (
    BLACK,
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    RED,
    Figure,
    PlotlySpec,
    create_axis,
    escape_label,
)
from nodesim.trace import IntArray

MAX_ANIMATION_FRAMES = 200
MAX_NODES = 1500
MAX_NODE_SAMPLES = 14_000
MAX_LABELS = 40
MAX_AGE_ROUNDS = 2
ELLIPSE_POINTS = 17
ELLIPSE_SIGMAS = 2.4477  # contains 95% of a two-dimensional Gaussian
FRAME_DURATION_MS = 100
# Grid lines could be mistaken for routes.
MAP_AXIS_STYLE = {"showgrid": False, "ticks": "outside", "linecolor": GREY, "mirror": True}


def _create_marker_style(
    name: str, symbol: str, size: int, colour: str, line_width: float = 0
) -> PlotlySpec:
    line = {"width": line_width, "color": colour}
    return {"name": name, "marker": {"symbol": symbol, "size": size, "color": colour, "line": line}}


LAYERS = {
    "routes": {"name": "route to the host", "line": {"color": "#a9b0ba", "width": 1.2}},
    "anchors": _create_marker_style("anchor", "square", 11, BLACK),
    "relays": _create_marker_style("relay", "diamond", 9, GREY),
    "tags_and_peers": _create_marker_style("true position", "circle", 11, "#9fd0ee"),
    "host": _create_marker_style("host", "hexagon-open", 22, GREEN, 1.5),
    "ellipses": {"name": "95% ellipse", "line": {"color": BLUE, "width": 1}},
    "estimates": _create_marker_style("estimate", "x-thin", 7, BLUE, 2),
    "attackers": _create_marker_style("attacking", "square", 12, RED),
    "suspects": _create_marker_style("suspected", "circle-open", 24, ORANGE, 2.5),
    # Transparent markers that offset the id labels from the open markers.
    "ids": _create_marker_style("", "circle", 20, "rgba(0,0,0,0)")
    | {"mode": "markers+text", "textposition": "top right", "showlegend": False},
}


@dataclass
class _Animation:
    """Arrays indexed by animation frame, then by visible node."""

    nodes: IntArray
    time_ps: IntArray
    truth_m: FloatArray
    estimate_m: FloatArray
    ellipse: FloatArray  # two standard deviations and their correlation
    parent: IntArray  # as an index into `nodes`, or -1
    attacking: Mask
    suspected: Mask


def plot_map(run: Run) -> Figure:
    animation = _sample_animation(run)
    frame_layers = [
        _build_frame_layers(run, animation, frame_index)
        for frame_index in range(len(animation.time_ps))
    ]
    used_layers = [
        name for name in LAYERS if any(len(layers[name]["x"]) for layers in frame_layers)
    ]
    frames = [
        {"name": str(frame_index), "data": [layers[name] for name in used_layers]}
        for frame_index, layers in enumerate(frame_layers)
    ]
    # By now routes have formed, and attacks have usually begun.
    initial_frame = len(frame_layers) * 3 // 4
    traces = [_get_layer_style(name) | frame_layers[initial_frame][name] for name in used_layers]
    layout = (
        _create_axes(run, animation)
        | _create_controls(animation.time_ps, initial_frame)
        | {"height": 620, "showlegend": True}
    )
    return Figure(
        "Map",
        _build_data_frame(run, animation),
        traces,
        layout,
        _format_caption(run, animation),
        frames,
    )


def _sample_animation(run: Run) -> _Animation:
    nodes = _select_visible_nodes(run)
    round_ps = run.header.round_s * PS_PER_S
    frame_count = min(MAX_ANIMATION_FRAMES, MAX_NODE_SAMPLES // len(nodes))
    step_ps = round(round_ps * max(np.ceil(run.end_ps / round_ps / frame_count), 1))
    time_ps = np.r_[np.arange(0, max(run.end_ps, 1), step_ps), run.end_ps]
    shape = (len(time_ps), len(nodes))
    sample_nodes, sample_times_ps = np.tile(nodes, shape[0]), np.repeat(time_ps, shape[1])
    animation = _Animation(
        nodes,
        time_ps,
        truth_m=run.truth.get_positions_m(sample_nodes, sample_times_ps)[:, :2].reshape(*shape, 2),
        estimate_m=np.full((*shape, 2), np.nan),
        ellipse=np.full((*shape, 3), np.nan),
        parent=np.full(shape, -1),
        attacking=run.attackers.is_active(sample_nodes, sample_times_ps).reshape(shape),
        suspected=np.zeros(shape, np.bool_),
    )
    column_by_address = np.full(len(run.ids) + 1, -1)  # the last entry is for invalid addresses
    column_by_address[nodes] = np.arange(len(nodes))

    def locate_cells(
        subjects: IntArray, row_time_ps: IntArray
    ) -> tuple[Mask, tuple[IntArray, IntArray]]:
        """Return the mask of rows that are recent at the next frame, and their cells.

        Later rows overwrite earlier ones.
        """
        frame_index = np.minimum(np.searchsorted(time_ps, row_time_ps), shape[0] - 1)
        is_recent = (column_by_address[subjects] >= 0) & (
            time_ps[frame_index] - row_time_ps <= MAX_AGE_ROUNDS * round_ps
        )
        return is_recent, (frame_index[is_recent], column_by_address[subjects[is_recent]])

    for fixes in iter_scored_fixes(run):
        rows = fixes.rows
        is_recent, cells = locate_cells(
            np.where(fixes.usable, rows["subject"], -1), rows["time_ps"]
        )
        is_aligned = run.header.anchorless and run.truth.is_known
        animation.estimate_m[cells] = (fixes.aligned_m if is_aligned else fixes.estimate_m)[
            is_recent, :2
        ]
        if not is_aligned:
            ellipse_parameters = (
                rows["sigma_x_um"],
                rows["sigma_y_um"],
                rows["correlation_xy_ppm"],
            )
            animation.ellipse[cells] = from_micro(np.column_stack(ellipse_parameters))[is_recent]
    votes = np.zeros(shape)
    for rows in run.iter_published("suspects"):
        is_recent, cells = locate_cells(rows["suspect"], rows["time_ps"])
        np.add.at(
            votes,
            cells,
            np.where(rows["probability_ppm"][is_recent] > SUSPECT_THRESHOLD_PPM, 1, -1),
        )
    animation.suspected = votes > 0
    animation.parent = _sample_route_parents(run, time_ps, column_by_address)
    return animation


def _select_visible_nodes(run: Run) -> IntArray:
    """Return up to MAX_NODES nodes, those that start nearest to the centre of the world."""
    nodes = np.arange(len(run.ids))
    centre_m = np.add(run.header.lower_m, run.header.upper_m) / 2
    offset_m = np.abs(run.truth.get_positions_m(nodes, np.zeros_like(nodes)) - centre_m)[:, :2].max(
        axis=1
    )
    return np.sort(np.argsort(offset_m)[:MAX_NODES])


def _sample_route_parents(run: Run, time_ps: IntArray, column_by_address: IntArray) -> IntArray:
    unchanged = -2
    parent = np.full((len(time_ps), int(column_by_address.max()) + 1), unchanged)
    parent[0] = -1
    for rows in run.iter_published("routes"):
        is_visible = column_by_address[rows["node"]] >= 0
        frame_index = np.searchsorted(time_ps[:-1], rows["ready_ps"][is_visible])
        parent_addresses = np.clip(rows["parent"][is_visible], -1, len(run.ids))
        parent[frame_index, column_by_address[rows["node"][is_visible]]] = column_by_address[
            parent_addresses
        ]
    for previous, current in pairwise(parent):
        np.copyto(current, previous, where=current == unchanged)
    return parent


def _build_frame_layers(run: Run, animation: _Animation, frame_index: int) -> dict[str, PlotlySpec]:
    truth_m, estimate_m = animation.truth_m[frame_index], animation.estimate_m[frame_index]
    roles = np.array([run.header.nodes[node].role for node in animation.nodes])
    names = np.array([escape_label(run.ids[node]) for node in animation.nodes])

    def select_points(position_m: FloatArray, mask: Any = True) -> PlotlySpec:
        mask = mask & ~np.isnan(position_m[:, 0])
        return _to_xy_lists(position_m[mask]) | {"text": names[mask].tolist()}

    has_parent = animation.parent[frame_index] >= 0
    links_m = np.stack(
        [truth_m[has_parent], truth_m[animation.parent[frame_index][has_parent]]], axis=1
    )
    return {
        "routes": _join_polylines(links_m),
        "anchors": select_points(truth_m, roles == "anchor"),
        "relays": select_points(truth_m, roles == "relay"),
        "tags_and_peers": select_points(truth_m, (roles != "anchor") & (roles != "relay")),
        "host": select_points(truth_m, animation.nodes == run.header.host),
        "ellipses": _join_polylines(_compute_ellipses(estimate_m, animation.ellipse[frame_index])),
        "estimates": select_points(estimate_m),
        "attackers": select_points(truth_m, animation.attacking[frame_index]),
        "suspects": select_points(truth_m, animation.suspected[frame_index]),
        "ids": select_points(truth_m, len(names) <= MAX_LABELS),
    }


def _compute_ellipses(centre_m: FloatArray, ellipse_parameters: FloatArray) -> FloatArray:
    is_known = ~np.isnan(ellipse_parameters[:, 0])
    sigma_x, sigma_y, correlation = ellipse_parameters[is_known].T[:, :, None]
    phase = np.arccos(np.clip(np.nan_to_num(correlation), -1, 1))
    angle = np.linspace(0, 2 * np.pi, ELLIPSE_POINTS)
    outline_m = np.stack([sigma_x * np.cos(angle), sigma_y * np.cos(angle - phase)], axis=-1)
    ellipses_m: FloatArray = centre_m[is_known, None] + ELLIPSE_SIGMAS * outline_m
    return ellipses_m


def _join_polylines(lines_m: FloatArray) -> PlotlySpec:
    """Join `lines_m` into one trace, with a NaN gap after each line."""
    gaps = np.full((len(lines_m), 1, 2), np.nan)
    return _to_xy_lists(np.concatenate([lines_m, gaps], axis=1).reshape(-1, 2))


def _to_xy_lists(position_m: FloatArray) -> PlotlySpec:
    x_m, y_m = position_m.round(3).T.tolist()
    return {"x": x_m, "y": y_m}


def _get_layer_style(layer: str) -> PlotlySpec:
    style: PlotlySpec = {"type": "scatter", **LAYERS[layer]}
    if "line" in style:
        return style | {"mode": "lines", "hoverinfo": "skip"}
    return {"mode": "markers", "cliponaxis": False} | style


def _create_axes(run: Run, animation: _Animation) -> PlotlySpec:
    points_m = animation.truth_m.reshape(-1, 2)
    # There may be no ground truth, so use the estimates without outliers.
    if run.header.kind == "replay":
        estimates_m = animation.estimate_m[~np.isnan(animation.estimate_m[..., 0])]
        if len(estimates_m):
            points_m = np.vstack([points_m, np.quantile(estimates_m, [0.01, 0.99], axis=0)])
    points_m = points_m[~np.isnan(points_m[:, 0])]
    if not len(points_m):
        points_m = np.array([run.header.lower_m[:2], run.header.upper_m[:2]])
    margin_m = 0.06 * np.ptp(points_m, axis=0).max() + 0.5
    low_m, high_m = points_m.min(axis=0) - margin_m, points_m.max(axis=0) + margin_m
    return {
        "xaxis": create_axis("x_m", range=[low_m[0], high_m[0]], **MAP_AXIS_STYLE),
        "yaxis": create_axis("y_m", range=[low_m[1], high_m[1]], scaleanchor="x", **MAP_AXIS_STYLE),
    }


def _create_controls(time_ps: IntArray, initial_frame: int) -> PlotlySpec:
    def create_command(frames: Any, duration_ms: int, **options: Any) -> PlotlySpec:
        timing = {
            "frame": {"duration": duration_ms, "redraw": False},
            "transition": {"duration": 0},
        }
        return {"method": "animate", "args": [frames, {"mode": "immediate", **timing, **options}]}

    steps = [
        create_command([str(frame_index)], 0) | {"label": f"{row_time_ps / PS_PER_S:.5g} s"}
        for frame_index, row_time_ps in enumerate(time_ps.round(-10).tolist())
    ]
    buttons = [
        create_command(None, FRAME_DURATION_MS, fromcurrent=True) | {"label": "Play"},
        create_command([None], 0) | {"label": "Pause"},
    ]
    placement = {"y": 0, "yanchor": "top", "xanchor": "left"}
    slider = {"x": 0.13, "len": 0.87, "pad": {"t": 30}, "minorticklen": 0, "active": initial_frame}
    menu = {"type": "buttons", "direction": "left", "x": 0, "pad": {"t": 50}, "showactive": False}
    return {
        "sliders": [placement | slider | {"steps": steps, "currentvalue": {"xanchor": "right"}}],
        "updatemenus": [placement | menu | {"buttons": buttons}],
    }


def _build_data_frame(run: Run, animation: _Animation) -> pl.DataFrame:
    ids = [run.ids[node] for node in animation.nodes]
    columns = {
        "time_s": np.repeat(animation.time_ps / PS_PER_S, len(ids)).round(6),
        "id": ids * len(animation.time_ps),
        "x_m": animation.truth_m[..., 0].ravel().round(3),
        "y_m": animation.truth_m[..., 1].ravel().round(3),
        "estimate_x_m": animation.estimate_m[..., 0].ravel().round(3),
        "estimate_y_m": animation.estimate_m[..., 1].ravel().round(3),
        "attacking": animation.attacking.ravel(),
        "suspected": animation.suspected.ravel(),
    }
    return pl.DataFrame(columns, nan_to_null=True)


def _format_caption(run: Run, animation: _Animation) -> str:
    notes = {
        "Each estimate is the latest at that time. Drag to zoom in; double-click to reset.": True,
        "Ellipses are to scale, and may need zooming in.": not np.isnan(animation.ellipse).all(),
        "Top view.": run.header.dimensions == 3,
        "With no anchors, each map is aligned to ground truth.": (
            run.header.anchorless and run.truth.is_known
        ),
        f"Only the central {len(animation.nodes):,} of {len(run.ids):,} nodes are drawn.": (
            len(animation.nodes) < len(run.ids)
        ),
    }
    return " ".join(note for note, applies in notes.items() if applies)
