"""Export of radio and CPU activity as Chrome trace events, for Perfetto."""

import json
from collections.abc import Iterator
from typing import IO

import polars as pl

from firmware_model.hal import Event
from firmware_model.units import PS_PER_US
from nodesim.analysis.frame_activity import FrameActivity
from nodesim.analysis.run import Run
from nodesim.report.tables import decode_rows
from nodesim.trace import Columns
from nodesim.trace.encoding import select_rows
from nodesim.trace.tables import ReceptionStatus

MAX_ROWS = 500_000  # per table: about 150 MB, which a browser can still open
# Handlers pre-empt background work, and spans on one track must not overlap.
TRACK_NAMES = ("transmit", "receive", "handlers", "background work")


def write_timeline(run: Run, activity: FrameActivity, stream: IO[bytes]) -> None:
    received = activity.receptions["fate"] == ReceptionStatus.RECEIVED
    is_work = activity.steps["event"] == Event.WORK
    frame, event = pl.col("frame_type"), pl.col("event")
    lost, not_sent = "lost: " + pl.col("fate"), "not sent: " + pl.col("refusal")
    groups = (
        (activity.frames, "transmit", frame, ["frame", "destination", "length"]),
        (select_rows(activity.receptions, received), "receive", frame, ["frame", "sender"]),
        (select_rows(activity.steps, ~is_work), "handlers", event, ["flops"]),
        (select_rows(activity.steps, is_work), "background work", event, ["flops"]),
        (
            _to_instant_events(select_rows(activity.receptions, ~received)),
            "receive",
            lost,
            ["frame", "sender"],
        ),
        (activity.transmit_errors, "transmit", not_sent, ["frame_type", "shortfall_s"]),
    )
    stream.write(b'{"displayTimeUnit":"ns","traceEvents":[\n')
    stream.write(",\n".join(map(json.dumps, _iter_track_metadata(run))).encode())
    for rows, track, name, details in groups:
        for part in _encode_events(run, rows, track, name, details).iter_slices():
            stream.write(part.select((",\n" + pl.first()).str.join("")).item().encode())
    stream.write(b"\n]}\n")


def _to_instant_events(receptions: Columns) -> Columns:
    """Mark each of `receptions` at its end time, because lost frames overlap each other."""
    return receptions | {"time_ps": receptions["end_ps"]}


def _encode_events(
    run: Run, rows: Columns, track: str, name: pl.Expr, details: list[str]
) -> pl.DataFrame:
    if "time_ps" in rows:
        timing = {"ph": pl.lit("i"), "ts": pl.lit(rows["time_ps"] / PS_PER_US)}
    else:
        start_us, end_us = (pl.lit(rows[edge] // 1000 / 1e3) for edge in ("start_ps", "end_ps"))
        timing = {"ph": pl.lit("X"), "ts": start_us, "dur": (end_us - start_us).round(3)}
    process = pl.lit(rows["node"] + 1)
    thread = process * len(TRACK_NAMES) + TRACK_NAMES.index(track)
    fields = {"name": name, **timing, "pid": process, "tid": thread, "args": pl.struct(details)}
    event = pl.struct(value.alias(key) for key, value in fields.items())
    return decode_rows(run, rows).select(event.struct.json_encode())


def _iter_track_metadata(run: Run) -> Iterator[dict[str, object]]:
    for process, node_id in enumerate(["outsiders", *run.ids]):
        yield {"ph": "M", "name": "process_name", "pid": process, "args": {"name": node_id}}
        for thread, track in enumerate(TRACK_NAMES, process * len(TRACK_NAMES)):
            track_ids = {"pid": process, "tid": thread}
            yield {"ph": "M", "name": "thread_name", **track_ids, "args": {"name": track}}
