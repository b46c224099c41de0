"""The derivation of one fix or range, as data and as text."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from firmware_model.hal import TICKS_PER_SECOND
from firmware_model.units import PS_PER_S, ps_from_s
from nodesim.analysis import exchanges
from nodesim.analysis.exchanges import ExchangeFrame, Row, get_row
from nodesim.analysis.fix_inputs import find_fix_ranges, find_fix_suspects
from nodesim.analysis.fixes import ScoredFixes, compute_range_errors_m, get_status_name
from nodesim.analysis.run import Run
from nodesim.analysis.truth import FloatArray
from nodesim.errors import InputError
from nodesim.report.formatting import (
    align_columns,
    format_metric,
    get_frame_type_name,
    resolve_plurals,
)
from nodesim.trace import Columns

Explanation = dict[str, Any]


def explain_measurement(
    run: Run, ids: Sequence[str], at_s: float | None, *, range_only: bool
) -> Explanation:
    """Return a `fix` with the worst `range` that it used, or only a range if there is no fix."""
    if len(set(ids)) > 2:
        raise InputError(
            f"--node: got {len(set(ids))} ids; specify one node, or the two endpoints of a link."
        )
    nodes = list(map(run.get_address, dict.fromkeys(ids)))
    target_ps = None
    if at_s is not None:
        start_s, end_s = run.header.start_s, run.header.start_s + run.duration_s
        if not start_s <= at_s <= end_s:
            raise InputError(f"--at-s {at_s}: the run lasts from {start_s:.12g} to {end_s:.12g} s.")
        target_ps = ps_from_s(at_s - start_s)
    selected_fix = (
        None if range_only or len(nodes) == 2 else exchanges.select_fix(run, nodes, target_ps)
    )
    if selected_fix is None:
        range_row = exchanges.select_range(run, nodes, target_ps)
        if range_row is None:
            node_text = f" of {' with '.join(ids)}" if ids else ""
            raise InputError(f"{run.trace.file}: has no range{node_text}, so nothing to explain.")
        return {"fix": None, "range": _describe_range(run, range_row)}
    fixes, index = selected_fix
    fix_row = get_row(fixes.rows, index)
    suspect_rows = find_fix_suspects(run, fix_row)
    ranges = find_fix_ranges(run, fix_row, suspect_rows)
    fix = _describe_fix(run, fixes, index, suspect_rows) | {"ranges": _describe_ranges(run, ranges)}
    abs_errors_m = np.nan_to_num(np.abs(compute_range_errors_m(run, ranges)))
    worst_range = (
        _describe_range(run, get_row(ranges, int(abs_errors_m.argmax())))
        if len(abs_errors_m)
        else None
    )
    return {"fix": fix, "range": worst_range}


def _describe_fix(run: Run, fixes: ScoredFixes, index: int, suspect_rows: Columns) -> Explanation:
    row = get_row(fixes.rows, index)
    probabilities = zip(
        suspect_rows["suspect"], suspect_rows["probability_ppm"].tolist(), strict=True
    )
    is_aligned = run.header.anchorless and not np.isnan(fixes.aligned_m[index, 0])
    return {
        "id": run.ids[row["subject"]],
        "time_s": _to_run_time_s(run, row["time_ps"]),
        "computed_by": run.ids[row["node"]],
        "status": get_status_name(row["status"]),
        "estimate_m": _to_coordinates(
            run, (fixes.aligned_m if is_aligned else fixes.estimate_m)[index]
        ),
        "aligned": bool(is_aligned),
        "truth_m": _to_coordinates(run, fixes.truth_m[index]),
        "error_m": _round_or_none(fixes.error_m[index]),
        "suspicion": {
            run.ids[node]: probability_ppm / 1e6 for node, probability_ppm in probabilities
        },
    }


def _describe_ranges(run: Run, ranges: Columns) -> list[Explanation]:
    errors_m = compute_range_errors_m(run, ranges)
    rows = (get_row(ranges, index) for index in range(len(errors_m)))
    return [
        {
            "from": run.ids[row["initiator"]],
            "to": run.ids[row["responder"]],
            "time_s": _to_run_time_s(run, row["time_ps"]),
            "range_m": row["range_mm"] / 1e3,
            "true_m": _round_or_none(row["range_mm"] / 1e3 - error_m),
            "error_m": _round_or_none(error_m),
        }
        for row, error_m in zip(rows, errors_m, strict=True)
    ]


def _describe_range(run: Run, range_row: Row) -> Explanation:
    (explanation,) = _describe_ranges(
        run, {name: np.array([value]) for name, value in range_row.items()}
    )
    endpoints = [range_row["initiator"], range_row["responder"]]
    errors_m = compute_range_errors_m(run, exchanges.read_node_ranges(run, endpoints))
    errors_m = errors_m[~np.isnan(errors_m)]
    exchange_frames = exchanges.find_exchange_frames(run, range_row)
    frames = [_describe_frame(run, frame) for frame in exchange_frames]
    explanation |= {"computed_by": run.ids[range_row["node"]], "link": None, "frames": frames}
    explanation["frames_recorded"] = run.trace.count_rows("frames") > 0
    if len(errors_m):
        statistics = {"bias_m": float(errors_m.mean()), "spread_m": float(errors_m.std())}
        explanation["link"] = {"ranges": len(errors_m), **statistics}
    is_alternating = all(
        previous.receiver == current.sender for previous, current in pairwise(exchange_frames)
    )
    return (
        explanation | _recompute_range(exchange_frames, explanation["range_m"])
        if is_alternating and exchange_frames[1:]
        else explanation
    )


def _recompute_range(exchange_frames: list[ExchangeFrame], published_m: float) -> Explanation:
    by_formula_m = exchanges.evaluate_range_formulas_m(exchange_frames)
    matching_formulas = [name for name, range_m in by_formula_m.items() if range_m == published_m]
    undelayed_m = exchanges.evaluate_range_formulas_m(
        [frame.remove_attack_delay() for frame in exchange_frames]
    )
    return {
        "intervals_ticks": exchanges.compute_intervals_ticks(exchange_frames),
        "by_formula_m": by_formula_m,
        "formula": matching_formulas[-1] if matching_formulas else None,
        "added_by_attack_m": round(published_m - undelayed_m[matching_formulas[-1]], 3)
        if matching_formulas
        else None,
    }


def _describe_frame(run: Run, frame: ExchangeFrame) -> Explanation:
    return {
        "frame": frame.frame,
        "type": get_frame_type_name(run.header, frame.frame_type),
        "from": run.ids[frame.sender],
        "to": run.ids[frame.receiver],
        "time_s": _to_run_time_s(run, frame.rmarker_ps),
        "tx_stamp": frame.tx_timestamp,
        "rx_stamp": frame.rx_timestamp,
        "offset_ppm": frame.offset_ppt / 1e6,
        "overlapped": frame.overlapped,
        "attack_delay_ns": frame.attack_delay_ps / 1e3,
    }


def _to_run_time_s(run: Run, time_ps: int) -> float:
    return round(run.header.start_s + time_ps / PS_PER_S, 6)


def _round_or_none(value_m: float) -> float | None:
    return None if np.isnan(value_m) else round(float(value_m), 6)


def _to_coordinates(run: Run, position_m: FloatArray) -> list[float] | None:
    coordinates = position_m[: run.header.dimensions]
    return coordinates[~np.isnan(coordinates)].round(3).tolist() or None


def format_explanation(explanation: Explanation) -> str:
    parts = [_format_fix(explanation["fix"])] if explanation["fix"] else []
    parts += [_format_range(explanation["range"])] if explanation["range"] else []
    return "\n\n".join("\n".join(lines) for lines in parts)


def _format_fix(fix: Explanation) -> Iterator[str]:
    error = "" if fix["error_m"] is None else f"{format_metric('error_m', fix['error_m'])} off, "
    yield f"Fix of {fix['id']} at {fix['time_s']:.3f} s: {error}{fix['status']}"
    alignment_text = ", with its map fitted to the truth" if fix["aligned"] else ""
    if fix["estimate_m"]:
        yield f"  {fix['computed_by']} put it at {tuple(fix['estimate_m'])} m{alignment_text}"
    if fix["truth_m"]:
        yield f"  It was at {tuple(fix['truth_m'])} m"
    yield resolve_plurals(f"  {len(fix['ranges'])} range(s) used:")
    rows = [["with", "time_s", "range_m", "error", "suspicion" if fix["suspicion"] else ""]]
    for range_row in fix["ranges"]:
        neighbour = range_row["to" if range_row["from"] == fix["id"] else "from"]
        probability = (
            format_metric("_share", fix["suspicion"].get(neighbour)) if fix["suspicion"] else ""
        )
        numbers = f"{range_row['time_s']:.4f}", f"{range_row['range_m']:.3f}"
        rows.append(
            [neighbour, *numbers, format_metric("error_m", range_row["error_m"]), probability]
        )
    yield from align_columns(rows if fix["ranges"] else [], indent="    ")


def _format_range(explanation: Explanation) -> Iterator[str]:
    line = f"Range {explanation['from']} to {explanation['to']} at {explanation['time_s']:.4f} s: "
    line += f"{explanation['range_m']:.3f} m"
    if explanation["true_m"] is not None:
        line += (
            f" for a true {explanation['true_m']:.3f} m, "
            f"{format_metric('error_m', explanation['error_m'])} off"
        )
    yield line
    if explanation["frames"]:
        yield from _format_timestamps(explanation)
    elif explanation["frames_recorded"]:
        yield "  No such exchange went straight between these nodes. Did another radio send it?"
    else:
        yield "  The trace holds no frames."
    if link := explanation["link"]:
        bias, sigma = (format_metric(name, link[name]) for name in ("bias_m", "spread_m"))
        yield f"  This link's {link['ranges']:,} ranges: bias {bias}, spread {sigma}"


def _format_timestamps(explanation: Explanation) -> Iterator[str]:
    rows = [["frame", "type", "from", "to", "time_s", "tx_stamp", "rx_stamp", "offset_ppm", ""]]
    for frame in explanation["frames"]:
        notes = ["overlapped by another frame"] if frame["overlapped"] else []
        if delay_ns := frame["attack_delay_ns"]:
            direction = "delayed" if delay_ns > 0 else "advanced"
            notes.append(f"{direction} {abs(delay_ns):g} ns by an attack")
        rows.append([*(str(frame[name]) for name in rows[0][:-1]), ", ".join(notes)])
    yield from align_columns(rows, indent="  ")
    if "by_formula_m" not in explanation:
        return
    poll = explanation["frames"][0]
    for name, ticks in explanation["intervals_ticks"].items():
        kind, _, endpoint = name.partition("_")
        duration = f"{ticks:,} ticks = {ticks / TICKS_PER_SECOND * 1e6:,.4f} us"
        yield (
            f"  {kind.capitalize()} time of {poll['from' if endpoint == 'a' else 'to']}: {duration}"
        )
    yield "  These timestamps give: " + ", ".join(
        f"{range_m:.3f} m by {name}" + (" (used)" if name == explanation["formula"] else "")
        for name, range_m in explanation["by_formula_m"].items()
    )
    if not explanation["formula"]:
        yield (
            "  None is the published range: the firmware differs, or a frame held other timestamps."
        )
    if explanation["added_by_attack_m"]:
        yield f"  The attack added {format_metric('_m', explanation['added_by_attack_m'])}"
