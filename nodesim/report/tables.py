"""A run's tables as polars DataFrames, in user-facing units and with node ids."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from firmware_model.hal import Event
from firmware_model.outputs import UNKNOWN, Check, Status
from firmware_model.units import PS_PER_MS, PS_PER_S
from nodesim.analysis.fixes import (
    compute_range_errors_m,
    get_protection_levels_m,
    get_status_name,
    iter_scored_fixes,
)
from nodesim.analysis.metrics.cost import compute_mean_power_mw
from nodesim.analysis.run import Run
from nodesim.analysis.security.labels import NO_ATTACK, label_ranges
from nodesim.analysis.truth import FloatArray, from_micro, get_positions_m
from nodesim.datafiles.csv_escaping import FORMULA_PREFIX_REGEX
from nodesim.errors import InputError
from nodesim.report.formatting import get_frame_type_name
from nodesim.trace import TABLES, Columns, IntArray
from nodesim.trace.encoding import concatenate_chunks
from nodesim.trace.tables import (
    ADDRESS_COLUMNS,
    PUBLISHED_TABLES,
    RECORD_FRAME_TYPE,
    ReceptionStatus,
    TransmitError,
)

TRUTH_STEP_PS = 50 * PS_PER_MS
MAX_TRUTH_SAMPLES = 1_000_000
NODE_COLUMNS = (*ADDRESS_COLUMNS, "node", "parent", "sender", "receiver", "destination")
CODE_DECODERS: dict[str, Callable[[int], str]] = {
    "fate": lambda code: ReceptionStatus(code).name.lower(),
    "refusal": lambda code: TransmitError(code).name.lower(),
    "event": lambda code: Event(code).name.lower(),
    "check": lambda code: Check(min(max(code, 0), Check.OWN)).name.lower(),
}

DataFrames = Iterator[pl.DataFrame]


def build_table(run: Run, name: str) -> pl.DataFrame:
    """Return the table `name`: an exported table, `errors`, or any table of the trace."""
    if name in TABLE_BUILDERS:
        return pl.concat(TABLE_BUILDERS[name](run))
    if name not in TABLES:
        raise InputError(f"Unknown table {name}. Choose from {', '.join(TABLE_BUILDERS | TABLES)}.")
    is_published = name in PUBLISHED_TABLES.values()
    return decode_rows(
        run, run.read_published(name) if is_published else run.trace.read_table(name)
    )


def write_table(run: Run, name: str, stream: IO[bytes]) -> None:
    for index, frame in enumerate(TABLE_BUILDERS[name](run)):
        write_csv(frame, stream, include_header=not index)


def write_csv(frame: pl.DataFrame, file: Path | IO[bytes], *, include_header: bool = True) -> None:
    """Write `frame` to `file`.

    Text that a spreadsheet would evaluate as a formula gets a leading apostrophe.
    """
    escaped = frame.with_columns(pl.col(pl.String).str.replace(FORMULA_PREFIX_REGEX, "'$1"))
    escaped.write_csv(file, include_header=include_header, float_scientific=False)


def iter_ranges(run: Run) -> DataFrames:
    has_doppler = "doppler_mhz" in _find_populated_columns(run, "ranges")
    for rows in _iter_chunks(run, "ranges"):
        columns = {
            "time_s": _to_run_time_s(run, rows["time_ps"]),
            "from": _get_ids(run, rows["initiator"]),
            "to": _get_ids(run, rows["responder"]),
            "range_m": rows["range_mm"] / 1e3,
        }
        if has_doppler:
            doppler_mhz = rows["doppler_mhz"]
            columns["doppler_hz"] = np.where(doppler_mhz == UNKNOWN, np.nan, doppler_mhz / 1e3)
        yield pl.DataFrame(columns, nan_to_null=True)


def iter_estimates(run: Run) -> DataFrames:
    populated = _find_populated_columns(run, "estimates")
    names = {status.value: get_status_name(status) for status in Status}
    for rows in _iter_chunks(run, "estimates"):
        position_m = get_positions_m(rows) + run.header.origin_m
        if run.header.height_m is not None:
            position_m[:, 2] = run.header.height_m
        status = pl.Series(rows["status"]).replace_strict(
            names, default=get_status_name(-1), return_dtype=pl.String
        )
        columns = _build_position_columns(run, rows["subject"], rows["time_ps"], position_m) | {
            "status": status
        }
        axes = "xyz"[: run.header.dimensions]
        for axis in axes:
            if f"v{axis}_umps" in populated:
                columns[f"v{axis}_mps"] = from_micro(rows[f"v{axis}_umps"])
        if "sigma_x_um" in populated:
            sigma_x, sigma_y, sigma_z = (from_micro(rows[f"sigma_{axis}_um"]) for axis in "xyz")
            correlation = np.nan_to_num(from_micro(rows["correlation_xy_ppm"]))
            columns["var_xx_m2"] = sigma_x**2
            columns["var_xy_m2"] = sigma_x * sigma_y * correlation
            columns["var_yy_m2"] = sigma_y**2
            if "z" in axes and "sigma_z_um" in populated:
                columns["var_zz_m2"] = sigma_z**2
        columns["protection_level_m"] = get_protection_levels_m(rows)
        yield pl.DataFrame(columns, nan_to_null=True)


def iter_suspects(run: Run) -> DataFrames:
    for rows in _iter_chunks(run, "suspects"):
        columns = {
            "time_s": _to_run_time_s(run, rows["time_ps"]),
            "id": _get_ids(run, rows["suspect"]),
            "probability": from_micro(rows["probability_ppm"]),
            "subject": _get_ids(run, rows["subject"]),
        }
        yield pl.DataFrame(columns, nan_to_null=True)


def iter_truth(run: Run) -> DataFrames:
    for nodes, time_ps in _iter_truth_samples(run, np.arange(len(run.ids))):
        columns = _build_position_columns(
            run, nodes, time_ps, run.truth.get_positions_m(nodes, time_ps)
        )
        yield pl.DataFrame(columns, nan_to_null=True).drop_nulls("x_m")


def iter_anchors(run: Run) -> DataFrames:
    node_infos, get_true_positions_m = run.header.nodes, run.truth.get_positions_m
    anchor_nodes = np.flatnonzero(
        [node.role == "anchor" or node.anchor_m is not None for node in node_infos]
    )
    if not any(
        np.isin(paths.find_moving_nodes(), anchor_nodes).any()
        for *_, paths in run.truth.iter_windows()
    ):
        start_ps = np.zeros_like(anchor_nodes)
        declared_m = np.array([node_infos[node].anchor_m or (np.nan,) * 3 for node in anchor_nodes])
        declared_m = declared_m.reshape(-1, 3)
        position_m = np.where(
            np.isnan(declared_m), get_true_positions_m(anchor_nodes, start_ps), declared_m
        )
        yield pl.DataFrame(_build_position_columns(run, anchor_nodes, start_ps, position_m)).drop(
            "time_s"
        )
        return
    for nodes, time_ps in _iter_truth_samples(run, anchor_nodes):
        position_m = get_true_positions_m(nodes, time_ps)
        velocity_mps = (
            np.nan_to_num(get_true_positions_m(nodes, time_ps + PS_PER_MS) - position_m) * 1e3
        )
        columns = _build_position_columns(run, nodes, time_ps, position_m)
        columns |= {"vx_mps": velocity_mps[:, 0].round(6), "vy_mps": velocity_mps[:, 1].round(6)}
        frame = pl.DataFrame(columns, nan_to_null=True).drop_nulls("x_m")
        yield frame.select("id", pl.exclude("id"))


def iter_errors(run: Run) -> DataFrames:
    """Yield each estimate's distance from the ground truth, as the summary computes it."""
    error_m = np.concatenate([np.zeros(0), *(fixes.error_m for fixes in iter_scored_fixes(run))])
    frame = build_table(run, "estimates").select("time_s", "id", "status")
    yield frame.with_columns(error_m=pl.Series(error_m, nan_to_null=True))


def iter_range_labels(run: Run) -> DataFrames:
    """Yield each range with its error and the index of any attack that affected it."""
    rows = run.read_published("ranges")
    attack = pl.Series(label_ranges(run, rows)).replace(NO_ATTACK, None)
    error_m = pl.Series(compute_range_errors_m(run, rows), nan_to_null=True)
    yield build_table(run, "ranges").with_columns(error_m=error_m, attack=attack)


def iter_nodes(run: Run) -> DataFrames:
    """Yield each node's totals."""
    roles = pl.Series([run.header.nodes[node].role for node in run.totals["node"]], dtype=pl.String)
    frame = decode_rows(run, run.totals).rename({"node": "id"}).drop("stamp_checksum")
    yield frame.select(
        "id", roles.alias("role"), pl.exclude("id"), mean_power_mw=compute_mean_power_mw(run)
    )


EXPORTED_TABLES = ("ranges", "anchors", "truth", "estimates", "suspects", "nodes")
TABLE_BUILDERS: dict[str, Callable[[Run], DataFrames]] = {
    "ranges": iter_ranges,
    "anchors": iter_anchors,
    "truth": iter_truth,
    "estimates": iter_estimates,
    "suspects": iter_suspects,
    "errors": iter_errors,
    "range_labels": iter_range_labels,
    "nodes": iter_nodes,
}


def _iter_chunks(run: Run, name: str) -> Iterator[Columns]:
    """Yield the published chunks of `name` after an empty one, so that an empty table still has its
    columns.
    """
    yield concatenate_chunks([], run.trace.get_column_names(name))
    yield from run.iter_published(name)


def _find_populated_columns(run: Run, name: str) -> set[str]:
    return {
        column
        for rows in run.iter_published(name)
        for column, values in rows.items()
        if (values != UNKNOWN).any()
    }


def _iter_truth_samples(run: Run, nodes: IntArray) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield the nodes and times of every path vertex and, in an emulation, of a regular grid, in
    time order.
    """
    stride = 1 + len(nodes) * (run.end_ps // TRUTH_STEP_PS) // MAX_TRUTH_SAMPLES
    grid_ps = np.r_[np.arange(0, run.end_ps, TRUTH_STEP_PS * stride), run.end_ps]
    for start_ps, end_ps, paths in run.truth.iter_windows():
        in_window = pl.col("time").is_between(start_ps, end_ps, closed="left")
        vertex_mask = np.isin(paths.node, nodes)
        samples = pl.DataFrame(
            {"node": paths.node[vertex_mask], "time": paths.time_ps[vertex_mask]}
        )
        if run.header.kind == "emulation":
            times = pl.DataFrame({"time": grid_ps}).filter(in_window)
            grid = pl.DataFrame({"node": nodes}).join(times, how="cross")
            samples = pl.concat([samples.filter(pl.col("time").is_between(0, run.end_ps)), grid])
        samples = samples.filter(in_window).unique().sort("time", "node")
        yield samples["node"].to_numpy(), samples["time"].to_numpy()


def _build_position_columns(
    run: Run, nodes: IntArray, time_ps: IntArray, position_m: FloatArray
) -> dict[str, FloatArray | pl.Series]:
    axes = "xyz"[: run.header.dimensions]
    coordinates = {f"{axis}_m": position_m[:, index].round(6) for index, axis in enumerate(axes)}
    return {"time_s": _to_run_time_s(run, time_ps), "id": _get_ids(run, nodes), **coordinates}


def decode_rows(run: Run, rows: Columns) -> pl.DataFrame:
    def decode_frame_type(code: int) -> str:
        return "record" if code == RECORD_FRAME_TYPE else get_frame_type_name(run.header, code)

    decoders = CODE_DECODERS | {"frame_type": decode_frame_type}
    columns: dict[str, FloatArray | IntArray | pl.Series] = {}
    for name, values in rows.items():
        if name in NODE_COLUMNS:
            columns[name] = _get_ids(run, values)
        elif name.endswith("_ps"):
            columns[name.removesuffix("_ps") + "_s"] = values / PS_PER_S
        elif name in decoders:
            codes, index = np.unique(values, return_inverse=True)
            columns[name] = pl.Series(map(decoders[name], codes.tolist()), dtype=pl.String)[index]
        else:
            columns[name] = values
    return pl.DataFrame(columns)


def _to_run_time_s(run: Run, time_ps: IntArray) -> FloatArray:
    return run.header.start_s + time_ps / PS_PER_S


def _get_ids(run: Run, addresses: IntArray) -> pl.Series:
    """Return the id of each of `addresses`, or null for a non-node address such as broadcast."""
    is_valid = (addresses >= 0) & (addresses < len(run.ids))
    return pl.Series([*run.ids, None]).gather(np.where(is_valid, addresses, len(run.ids)))
