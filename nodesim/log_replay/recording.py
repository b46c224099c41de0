"""Merging of a log's files into one node set and one time base."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from nodesim.datafiles import PositionTable, RangeLog, SkippedRows, read_position_table, read_ranges
from nodesim.datafiles.cells import FloatArray
from nodesim.datafiles.columns import build_heading_map
from nodesim.errors import InputError
from nodesim.log_replay.node_ids import format_ids, match_one_to_one, resolve_spellings
from nodesim.log_replay.truth_gaps import mark_gaps
from nodesim.scenario.node_table import get_natural_sort_key
from nodesim.scenario.schema.physics import Channel
from nodesim.schema_types import MAX_DURATION_S
from nodesim.trace import IntArray

US_PER_S = 1_000_000
MAX_NODES = 2000
HASH_MULTIPLIER = 2_654_435_761


@dataclass(frozen=True)
class Recording:
    """A parsed log, with addresses assigned in id order and ranges sorted by time.

    Results are therefore independent of the row order of every input file.
    """

    path: Path
    ids: tuple[str, ...]
    start_s: float  # log timestamp of the first range
    time_us: IntArray
    initiator: IntArray
    responder: IntArray
    range_m: FloatArray
    doppler_hz: FloatArray | None
    # Keyed by address: rows of seconds since `start_s` and two or three coordinates.
    anchors: dict[int, FloatArray]
    anchor_velocities_mps: dict[int, FloatArray]
    truth: dict[int, FloatArray]  # a row of NaN coordinates marks a gap
    skipped: tuple[SkippedRows, ...]
    notes: tuple[str, ...] = ()
    anchors_path: Path | None = None  # None if the log itself gives the anchors
    truth_path: Path | None = None

    @cached_property
    def ranged_addresses(self) -> list[int]:
        """The nodes that have at least one range."""
        counts = np.bincount(np.concatenate([self.initiator, self.responder]))
        return [int(address) for address in np.flatnonzero(counts)]

    @property
    def link_ids(self) -> IntArray:
        """An id for each range's unordered node pair."""
        lower_address = np.minimum(self.initiator, self.responder)
        link_ids: IntArray = lower_address * len(self.ids) + np.maximum(
            self.initiator, self.responder
        )
        return link_ids

    def compute_anchor_velocities_mps(self, address: int) -> FloatArray:
        """Return a velocity per row of the anchor's track: logged, or a backward difference."""
        if address in self.anchor_velocities_mps:
            return self.anchor_velocities_mps[address]
        steps = np.diff(self.anchors[address], axis=0)
        return np.pad(steps[:, 1:] / np.maximum(steps[:, :1], 1e-6), ((1, 0), (0, 0)))

    def apply_calibration(self, channel: Channel) -> Recording:
        """Return a copy with the offsets and scale of `channel` removed from the ranges."""
        link_ids = (name for link in channel.links for name in link.nodes)
        matches = match_one_to_one({*channel.node_offsets_m, *link_ids}, self.ids)
        by_id = {matches.get(name): value for name, value in channel.node_offsets_m.items()}
        offsets_m = np.array([by_id.get(name, 0.0) for name in self.ids])
        notes = list(self.notes)
        absent = [self.ids[i] for i in self.ranged_addresses if self.ids[i] not in by_id]
        if by_id and absent:
            notes.append(f"the calibration has no node_offsets_m for {format_ids(absent)}")
        bias_m = channel.range_offset_m + offsets_m[self.initiator] + offsets_m[self.responder]
        for link in channel.links:
            is_endpoint = np.isin(self.ids, [matches.get(name, name) for name in link.nodes])
            bias_m += link.bias_m * (is_endpoint[self.initiator] & is_endpoint[self.responder])
        range_m = (self.range_m - bias_m) / channel.range_scale
        return replace(self, range_m=range_m, notes=tuple(notes))


def read_recording(
    ranges: Path,
    anchors: Path | None = None,
    truth: Path | None = None,
    columns: Mapping[str, str] | None = None,
    rate_hz: float | None = None,
) -> Recording:
    if rate_hz is not None and not 1e-3 <= rate_hz <= 1e3:
        raise InputError(f"--rate-hz: got {rate_hz}, but it must be from 0.001 to 1000.")
    log = read_ranges(ranges, columns, rate_hz)
    _check_time_span(log)
    anchor_table = read_position_table(anchors, columns) if anchors else log.anchors
    anchor_ids = list(anchor_table.tracks) if anchor_table else []
    canonical_ids = resolve_spellings(log, anchor_ids)
    if len(canonical_ids) > MAX_NODES:
        raise InputError(
            f"{log.path}: the log and its anchors have {len(canonical_ids):,} nodes; the limit is "
            f"{MAX_NODES:,}. Check the `from` and `to` columns."
        )
    ids = tuple(sorted(set(canonical_ids.values()), key=get_natural_sort_key))
    address_by_id = {name: address for address, name in enumerate(ids)}
    addresses = {alias: address_by_id[name] for alias, name in canonical_ids.items()}

    start_s = float(log.time_s.min())
    time_us = np.rint((log.time_s - start_s) * US_PER_S).astype(np.int64)
    log_addresses = np.array([addresses[name] for name in log.ids])
    initiator, responder = log_addresses[log.initiator], log_addresses[log.responder]
    range_m = log.range_m
    # Order simultaneous repeats by a hash of the range. Sorting by value would put the maximum
    # last.
    range_hashes = np.rint(range_m * 1000).astype(np.int64) * HASH_MULTIPLIER % (1 << 32)
    order = np.lexsort(((initiator * len(ids) + responder) << 32 | range_hashes, time_us))

    notes = list(log.notes)
    if respelled := [
        f"{alias} as {name}" for alias, name in canonical_ids.items() if alias != name
    ]:
        notes.append(f"{log.path}: ids are read as the anchors spell them: {format_ids(respelled)}")
    anchor_addresses = {name: addresses[name] for name in anchor_ids}
    recording = Recording(
        path=log.path,
        ids=ids,
        start_s=start_s,
        time_us=time_us[order],
        initiator=initiator[order],
        responder=responder[order],
        range_m=range_m[order],
        doppler_hz=None if log.doppler_hz is None else log.doppler_hz[order],
        anchors=_build_tracks(anchor_table, anchor_addresses, start_s) if anchor_table else {},
        anchor_velocities_mps={
            addresses[name]: rows
            for name, rows in (anchor_table.velocities_mps if anchor_table else {}).items()
        },
        truth={},
        skipped=log.skipped + (anchor_table.skipped if anchor_table else ()),
        notes=tuple(notes),
        anchors_path=anchors,
    )
    if anchor_table:
        _check_overlap(anchors or ranges, recording.anchors, log)
    file_headings = log.file_headings | (
        anchor_table.file_headings if anchor_table else frozenset()
    )
    if truth is not None:
        truth_table = read_position_table(truth, columns, allow_skipping=True)
        recording = _add_truth(recording, truth, truth_table, log)
        file_headings |= truth_table.file_headings
    _check_mapped_headings(columns or {}, file_headings)
    return recording


def _add_truth(
    recording: Recording, path: Path, position_table: PositionTable, log: RangeLog
) -> Recording:
    addresses = {name: address for address, name in enumerate(recording.ids)}
    matches = match_one_to_one(position_table.tracks, recording.ids)
    matched_addresses = {name: addresses[node_id] for name, node_id in matches.items()}
    tracks = _build_tracks(position_table, matched_addresses, recording.start_s)
    _check_overlap(path, tracks, log)
    notes = list(recording.notes)
    if unmatched := [name for name in position_table.tracks if name not in matches]:
        notes.append(f"{path}: ignored ids that are not in the log: {format_ids(unmatched)}")
    return replace(
        recording,
        truth={address: mark_gaps(track) for address, track in tracks.items()},
        truth_path=path,
        skipped=recording.skipped + position_table.skipped,
        notes=tuple(notes),
    )


def _check_time_span(log: RangeLog) -> None:
    if np.ptp(log.time_s) > MAX_DURATION_S:
        outlier_index = np.abs(log.time_s - np.median(log.time_s)).argmax()
        raise InputError(
            f"{log.path}, line {log.line_numbers[outlier_index]}: with the time "
            f"{log.time_s[outlier_index]:g} s, the log spans over {MAX_DURATION_S // 86_400} "
            "days. Correct the row, or name the column time_ms, time_us or time_ns if that is "
            "its unit."
        )


def _check_mapped_headings(columns: Mapping[str, str], file_headings: frozenset[str]) -> None:
    for file_heading, heading in build_heading_map(columns).items():
        if file_heading not in file_headings:
            raise InputError(
                f"--columns: {heading} is mapped to {file_heading!r}, but no file has that column."
            )


def _build_tracks(
    position_table: PositionTable, addresses: Mapping[str, int], start_s: float
) -> dict[int, FloatArray]:
    """`addresses` selects the nodes, by their ids in `position_table`."""
    tracks = {}
    for name, address in addresses.items():
        rows = position_table.tracks[name]
        times_s = np.round(rows[:, 0] - start_s, 6) if len(rows) > 1 else np.zeros(1)
        tracks[address] = np.column_stack([times_s, rows[:, 1:]])
    return tracks


def _check_overlap(file: Path, tracks: dict[int, FloatArray], log: RangeLog) -> None:
    if not tracks:
        raise InputError(
            f"{file}: has none of the nodes of {log.path}, which are {', '.join(log.ids[:10])}"
            f"{', ...' if len(log.ids) > 10 else ''}. Use the same ids in both files."
        )
    start_s, span_s = log.time_s.min(), np.ptp(log.time_s)
    first_s = min(rows[0, 0] for rows in tracks.values())
    last_s = max(rows[-1, 0] for rows in tracks.values())
    if last_s < 0 or first_s > span_s or max(-first_s, last_s) > MAX_DURATION_S:
        raise InputError(
            f"{file}: its timestamps span {start_s + first_s:.12g} to {start_s + last_s:.12g} s, "
            f"but those of {log.path} span {start_s:.12g} to {start_s + span_s:.12g} s. Use the "
            "same clock and time unit in both files."
        )
