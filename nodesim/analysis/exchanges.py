"""Lookup of one fix or range in a run, and of the frames and timestamps that produced it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from firmware_model.hal import BROADCAST, TICK_MASK
from firmware_model.ranging import double_sided, single_sided
from firmware_model.stack.frames import FIRST_MASKED_TYPE
from firmware_model.units import PS_PER_S, ticks_from_ps
from nodesim.analysis.fixes import ScoredFixes, compute_range_errors_m, iter_scored_fixes
from nodesim.analysis.run import Run
from nodesim.analysis.truth import FloatArray, Mask
from nodesim.trace import Columns
from nodesim.trace.encoding import concatenate_chunks, select_rows
from nodesim.trace.tables import ReceptionStatus

Row = dict[str, int]
MAX_CUSTOM_FRAMES = 3


@dataclass(frozen=True)
class ExchangeFrame:
    """One frame of a ranging exchange, with its transmit and receive timestamps."""

    frame: int
    frame_type: int
    sender: int
    receiver: int
    rmarker_ps: int
    tx_timestamp: int
    rx_timestamp: int
    offset_ppt: int
    overlapped: bool
    attack_delay_ps: int

    def remove_attack_delay(self) -> ExchangeFrame:
        return replace(self, rx_timestamp=self.rx_timestamp - ticks_from_ps(self.attack_delay_ps))


def select_fix(
    run: Run, nodes: Sequence[int], target_ps: int | None
) -> tuple[ScoredFixes, int] | None:
    """Return the chunk and index of the fix nearest to `target_ps`, or else of the usable fix with
    the largest error.
    """
    best_score, selected = -np.inf, None
    for fixes in iter_scored_fixes(run):
        eligible = fixes.usable | (target_ps is not None)
        if nodes:
            eligible &= np.isin(fixes.rows["subject"], nodes)
        scores = _score_rows(fixes.rows, fixes.error_m, eligible, target_ps)
        if scores.max() > best_score:
            best_score, selected = scores.max(), (fixes, int(scores.argmax()))
    return selected


def select_range(run: Run, nodes: Sequence[int], target_ps: int | None) -> Row | None:
    """Return the range nearest to `target_ps`, or else with the largest error, that has all `nodes`
    as endpoints.
    """
    best_score, selected = -np.inf, None
    for rows in run.iter_published("ranges"):
        scores = _score_rows(
            rows,
            np.abs(compute_range_errors_m(run, rows)),
            _get_endpoint_mask(rows, nodes),
            target_ps,
        )
        if scores.max() > best_score:
            best_score, selected = scores.max(), get_row(rows, int(scores.argmax()))
    return selected


def read_node_ranges(run: Run, nodes: Sequence[int]) -> Columns:
    chunks = (
        select_rows(rows, _get_endpoint_mask(rows, nodes)) for rows in run.iter_published("ranges")
    )
    return concatenate_chunks(chunks, run.trace.get_column_names("ranges"))


def get_row(rows: Columns, index: int) -> Row:
    return {name: int(column[index]) for name, column in rows.items()}


def find_exchange_frames(run: Run, range_row: Row) -> list[ExchangeFrame]:
    """Return the poll, response and any final of `range_row`.

    For frame types without a spec, return the last MAX_CUSTOM_FRAMES frames before the range.
    """
    local_node = range_row["node"]
    remote_node = range_row["initiator"] + range_row["responder"] - local_node
    sent, received = (
        _read_received_frames(run, local_node, remote_node),
        _read_received_frames(run, remote_node, local_node),
    )
    combined = concatenate_chunks([sent, received], sent)
    specs = run.header.get_frame_specs()
    if not np.isin(combined["frame_type"], list(specs)).any():
        age_ps = range_row["ready_ps"] - combined["end_ps"]
        recent = np.flatnonzero((age_ps >= 0) & (age_ps < run.header.round_s * PS_PER_S / 2))
        latest = recent[np.argsort(-age_ps[recent])][-MAX_CUSTOM_FRAMES:]
        return [_create_exchange_frame(run, get_row(combined, index)) for index in latest]
    sent, received = (
        select_rows(rows, np.isin(rows["frame_type"], list(specs))) for rows in (sent, received)
    )
    if not (len(sent["frame"]) and len(received["frame"])):
        return []
    sent_index = int(np.abs(sent["rmarker_ps"] - range_row["time_ps"]).argmin())
    next_index = int(np.searchsorted(received["rmarker_ps"], sent["rmarker_ps"][sent_index]))
    sent_steps = specs[sent["frame_type"][sent_index]].steps
    if len(sent_steps) > 1:  # the peer may have deferred its timestamp to a later frame
        last_index = int(np.searchsorted(received["end_ps"], range_row["ready_ps"])) - 1
    else:
        last_index = next_index
    selections = [(received, next_index - 1), (sent, sent_index), (received, last_index)]
    if sent_steps == ("poll",):
        selections = selections[1:]
    if not all(0 <= index < len(rows["frame"]) for rows, index in selections):
        return []
    return [_create_exchange_frame(run, get_row(rows, index)) for rows, index in selections]


def compute_intervals_ticks(frames: Sequence[ExchangeFrame]) -> dict[str, int]:
    """Return the round and reply times.

    A sends the poll and B responds; each interval is on one node's clock.
    """
    poll, response, *finals = frames
    intervals = {
        "round_a": response.rx_timestamp - poll.tx_timestamp,
        "reply_b": response.tx_timestamp - poll.rx_timestamp,
    }
    for final in finals:
        intervals["round_b"] = final.rx_timestamp - response.tx_timestamp
        intervals["reply_a"] = final.tx_timestamp - response.rx_timestamp
    return {name: ticks & TICK_MASK for name, ticks in intervals.items()}


def evaluate_range_formulas_m(frames: Sequence[ExchangeFrame]) -> dict[str, float]:
    intervals = compute_intervals_ticks(frames)
    ranges_mm = single_sided.evaluate_formulas_mm(
        intervals["round_a"], intervals["reply_b"], frames[1].offset_ppt
    )
    if "round_b" in intervals:
        ranges_mm |= double_sided.evaluate_formulas_mm(**intervals)
    return {name: range_mm / 1e3 for name, range_mm in ranges_mm.items()}


def _score_rows(
    rows: Columns, error_m: FloatArray, eligible: Mask, target_ps: int | None
) -> FloatArray:
    scores = np.nan_to_num(error_m) if target_ps is None else -np.abs(rows["time_ps"] - target_ps)
    return np.where(eligible, scores, -np.inf)


def _get_endpoint_mask(rows: Columns, nodes: Sequence[int]) -> Mask:
    mask = np.ones(len(rows["node"]), np.bool_)
    for node in nodes:
        mask &= (rows["initiator"] == node) | (rows["responder"] == node)
    return mask


def _read_received_frames(run: Run, sender: int, receiver: int) -> Columns:
    """Return the ranging frames that `receiver` received from `sender`, in time order."""
    untimed_types = [code for code, spec in run.header.get_frame_specs().items() if not spec.steps]

    def is_on_link(rows: Columns) -> Mask:
        is_addressed = np.isin(rows["destination"], (receiver, BROADCAST))
        frame_types = rows["frame_type"]
        is_ranging = (frame_types > FIRST_MASKED_TYPE) & ~np.isin(frame_types, untimed_types)
        on_link: Mask = (rows["node"] == sender) & is_ranging
        return on_link & is_addressed

    def is_received(rows: Columns) -> Mask:
        at_receiver: Mask = (rows["node"] == receiver) & (rows["fate"] == ReceptionStatus.RECEIVED)
        return at_receiver & np.isin(rows["frame"], frames["frame"])

    frames = run.filter_rows("frames", is_on_link)
    received = run.filter_rows("receptions", is_received)
    _, frame_indices, reception_indices = np.intersect1d(
        frames["frame"], received["frame"], return_indices=True
    )
    endpoints = {
        "sender": frames["node"][frame_indices],
        "receiver": received["node"][reception_indices],
    }
    return select_rows(frames, frame_indices) | select_rows(received, reception_indices) | endpoints


def _create_exchange_frame(run: Run, row: Row) -> ExchangeFrame:
    def is_tampered(rows: Columns) -> Mask:
        on_link = (rows["sender"] == row["sender"]) & (rows["receiver"] == row["receiver"])
        mask: Mask = on_link & (rows["time_ps"] == row["start_ps"])
        return mask

    copied_columns = ("frame", "frame_type", "sender", "receiver", "rmarker_ps")
    return ExchangeFrame(
        **{name: row[name] for name in (*copied_columns, "offset_ppt")},
        tx_timestamp=row["tx_stamp"],
        rx_timestamp=row["rx_stamp"],
        overlapped=bool(row["overlapped"]),
        attack_delay_ps=int(run.filter_rows("tampering", is_tampered)["delay_ps"].sum()),
    )
