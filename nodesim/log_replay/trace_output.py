"""Trace output for a replay: ranges, ground truth and estimator outputs."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from firmware_model.outputs import UNKNOWN, Output, Status
from firmware_model.units import PS_PER_S, PS_PER_US
from nodesim.log_replay.firmware import FirmwareReplay, to_milli_units
from nodesim.log_replay.function import FunctionReplay
from nodesim.log_replay.plan import ReplayPlan, pad_to_3d
from nodesim.planning.estimators import PythonEstimator
from nodesim.scenario.schema.cpu import Cpu
from nodesim.trace import TABLES, Header, IntArray, NodeInfo, TraceWriter
from nodesim.trace.tables import PUBLISHED_TABLES

STATUS_COLUMN, Z_COLUMN, SIGMA_Z_COLUMN = map(
    TABLES["estimates"].index, ("status", "z_um", "sigma_z_um")
)
IN_PLANE_SIGMAS = 2


def write_trace(
    file: Path,
    plan: ReplayPlan,
    cpu: Cpu,
    replay: FirmwareReplay | FunctionReplay,
    on_progress: Callable[[float], None],
) -> None:
    header = _build_header(plan, cpu)
    host = header.host or 0
    end_ps = int(plan.recording.time_us[-1]) * PS_PER_US
    writer = TraceWriter(file, header)
    try:
        writer.append_rows("truth", _build_truth_rows(plan))
        writer.append_rows("ranges", _build_range_rows(plan))
        started_s = time.process_time()
        for kind, output_rows in replay.iter_outputs():
            if not len(output_rows):
                continue
            rows = np.column_stack([np.full(len(output_rows), host), output_rows])
            if kind == Output.ESTIMATE and plan.mirrored:
                _mark_off_plane_ambiguous(plan, rows)
            writer.append_rows(PUBLISHED_TABLES[kind], rows)
            on_progress(output_rows[-1, 0] / max(end_ps, 1))
            end_ps = max(end_ps, int(output_rows[-1, 1]))
        cpu_time_s = time.process_time() - started_s
        if totals := replay.get_totals():
            row = [(totals | {"node": host}).get(name, 0) for name in TABLES["totals"]]
            writer.append_rows("totals", np.array([row]))
        # Round up, so that the last estimate is within the run's duration.
        writer.close(sim_time_s=(end_ps // PS_PER_US + 1) / 1e6, cpu_time_s=cpu_time_s)
    finally:
        writer.abort_trace()


def _mark_off_plane_ambiguous(plan: ReplayPlan, estimates: IntArray) -> None:
    """Mark `estimates` off the anchor plane as ambiguous: the side was assumed only for
    stability.
    """
    plane_um = 1e6 * np.mean([z_m for _, _, z_m in plan.site.anchors_m.values()])
    is_off_plane = (
        np.abs(estimates[:, Z_COLUMN] - plane_um) > IN_PLANE_SIGMAS * estimates[:, SIGMA_Z_COLUMN]
    )
    estimates[is_off_plane & (estimates[:, STATUS_COLUMN] == Status.OK), STATUS_COLUMN] = (
        Status.AMBIGUOUS
    )


def _build_header(plan: ReplayPlan, cpu: Cpu) -> Header:
    recording, site = plan.recording, plan.site
    host = min(site.anchors_m, default=0)  # the node to which the FLOP budget applies
    declared_m = {
        i: tuple((plan.origin_m + position_m).tolist()) for i, position_m in site.anchors_m.items()
    }
    nodes = (
        NodeInfo(
            id=name,
            role=site.roles[address].name.lower(),
            anchor_m=declared_m.get(address),
            mcu=cpu.mcu if address == host else None,
            number_format=cpu.number_format if address == host else None,
        )
        for address, name in enumerate(recording.ids)
    )
    tracks = [*recording.anchors.values(), *recording.truth.values()]
    points_m = [pad_to_3d(track[:, 1:]) for track in tracks]
    if not recording.truth:
        points_m.append(plan.origin_m + np.array([site.lower_m, site.upper_m]))
    return Header(
        kind="replay",
        name=recording.path.stem,
        seed=0,
        nodes=tuple(nodes),
        dimensions=site.dimensions,
        origin_m=tuple(plan.origin_m.tolist()),
        lower_m=tuple(np.nanmin(np.concatenate(points_m), axis=0).tolist()),
        upper_m=tuple(np.nanmax(np.concatenate(points_m), axis=0).tolist()),
        duration_s=float(recording.time_us[-1]) / 1e6,
        period_s=plan.mean_round_s if plan.period_s == site.round_s else plan.period_s,
        round_s=plan.mean_round_s,
        estimator=plan.estimator,
        is_estimator_counted=not isinstance(plan.resolved_estimator, PythonEstimator),
        anchorless=plan.anchorless,
        host=host,
        subjects=plan.subjects,
        trace_level="results",
        range_sigma_m=site.range_sigma_m,
        height_m=None if site.height_m is None else site.height_m + float(plan.origin_m[2]),
        mirrored=plan.mirrored,
        alert_limit_m=site.alert_limit_m,
        start_s=recording.start_s,
    )


def _build_range_rows(plan: ReplayPlan) -> IntArray:
    recording = plan.recording
    time_ps = recording.time_us * PS_PER_US
    columns = {
        "node": recording.initiator,
        "time_ps": time_ps,
        "ready_ps": time_ps,
        "initiator": recording.initiator,
        "responder": recording.responder,
        "range_mm": to_milli_units(recording.range_m),
        "doppler_mhz": np.full(len(time_ps), UNKNOWN)
        if recording.doppler_hz is None
        else to_milli_units(recording.doppler_hz),
    }
    zeros = np.zeros_like(time_ps)
    return np.column_stack([columns.get(name, zeros) for name in TABLES["ranges"]])


def _build_truth_rows(plan: ReplayPlan) -> IntArray:
    """Return the `truth` rows. An anchor without ground truth uses its reported position."""
    tables = [np.zeros((0, len(TABLES["truth"])))]
    for address, track in sorted((plan.recording.anchors | plan.recording.truth).items()):
        position_um = np.nan_to_num(np.rint(track[:, 1:] * 1e6), nan=UNKNOWN)
        heights = np.full((len(track), 4 - track.shape[1]), UNKNOWN)
        time_ps = np.rint(track[:, 0] * PS_PER_S)
        tables.append(
            np.column_stack([np.full(len(track), address), time_ps, position_um, heights])
        )
    return np.concatenate(tables).astype(np.int64)
