"""Frame contents, and the nodes' transmit, receive and CPU activity over time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from nodesim.analysis.run import Run
from nodesim.errors import InputError
from nodesim.trace import Columns
from nodesim.trace.encoding import concatenate_chunks, select_rows

WORD_BYTES = 8


def iter_frames_with_bytes(run: Run) -> Iterator[tuple[Columns, list[bytes]]]:
    """Yield chunks of `frames` rows with each frame's bytes, excluding the FCS."""
    words = run.trace.iter_chunks("frame_words")
    buffer = b""
    for frames in run.trace.iter_chunks("frames"):
        end_offsets = np.cumsum(-(-frames["length"] // WORD_BYTES)) * WORD_BYTES
        while len(buffer) < end_offsets[-1] and (word_chunk := next(words, None)) is not None:
            buffer += word_chunk["word"].astype("<i8").tobytes()
        is_complete = end_offsets <= len(buffer)  # all True unless the trace is truncated
        spans = zip(
            np.r_[0, end_offsets[:-1]][is_complete].tolist(),
            frames["length"].tolist(),
            strict=False,
        )
        yield (
            select_rows(frames, is_complete),
            [buffer[start : start + length] for start, length in spans],
        )
        buffer = buffer[end_offsets[-1] :]


@dataclass(frozen=True)
class FrameActivity:
    """The trace rows in a time window. Receptions include columns of their frame."""

    frames: Columns
    receptions: Columns
    steps: Columns
    transmit_errors: Columns
    start_ps: int
    end_ps: int


def read_activity(run: Run, start_ps: int, end_ps: int, max_rows: int) -> FrameActivity:
    """Return the activity from `start_ps` to `end_ps`, shortening the window if a table exceeds
    `max_rows`.
    """
    if not 0 <= start_ps <= min(end_ps, run.end_ps):
        raise InputError(
            f"{run.trace.file}: has nothing in the requested time window. Choose a start time "
            f"between 0 and {run.duration_s:g} s."
        )
    rows_by_table = {}
    for table, time_column in (
        ("frames", "start_ps"),
        ("receptions", "end_ps"),
        ("steps", "start_ps"),
    ):
        parts, row_count = [], 0
        for chunk in run.trace.iter_chunks(table):
            parts.append(
                select_rows(
                    chunk, (chunk[time_column] >= start_ps) & (chunk[time_column] <= end_ps)
                )
            )
            row_count += len(parts[-1][time_column])
            if row_count > max_rows:
                break
        rows_by_table[table] = concatenate_chunks(parts, run.trace.get_column_names(table))
        if row_count > max_rows:
            end_ps = int(np.partition(rows_by_table[table][time_column], max_rows)[max_rows])
    frames, steps = (
        select_rows(rows_by_table[table], rows_by_table[table]["start_ps"] <= end_ps)
        for table in ("frames", "steps")
    )
    frames = select_rows(frames, np.argsort(frames["frame"]))
    receptions = rows_by_table["receptions"]
    receptions = select_rows(
        receptions, np.isin(receptions["frame"], frames["frame"]) & (receptions["end_ps"] <= end_ps)
    )
    sent_frames = select_rows(frames, np.searchsorted(frames["frame"], receptions["frame"]))
    receptions |= {
        "sender": sent_frames["node"],
        "frame_type": sent_frames["frame_type"],
        "start_ps": receptions["end_ps"] - (sent_frames["end_ps"] - sent_frames["start_ps"]),
    }
    transmit_errors = run.filter_rows(
        "refusals", lambda rows: (rows["time_ps"] >= start_ps) & (rows["time_ps"] <= end_ps)
    )
    return FrameActivity(
        frames, receptions, steps, select_rows(transmit_errors, slice(max_rows)), start_ps, end_ps
    )
