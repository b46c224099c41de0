"""Check that a recording's files agree, and describe what a replay or a calibration omits."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from nodesim.errors import InputError
from nodesim.log_replay.node_ids import format_ids, group_ids
from nodesim.log_replay.recording import US_PER_S, Recording
from nodesim.log_replay.truth_gaps import MIN_GAP_S, get_gaps_s

MAX_COLOCATED_DIFFERENCE_M = 1.0  # between a tag's ranges to two anchors at one position
MIN_REPEATED_SHARE = 0.1
# Two ranges contradict their anchors' distance if they violate the triangle inequality by this
# margin, plus the distance that a tag at this speed covers between them.
TRIANGLE_MARGIN_M = 1.0
MAX_TAG_SPEED_MPS = 10.0
MIN_CONTRADICTION_SHARE = 0.1


def collect_notes(recording: Recording) -> list[str]:
    """Return a note for everything that was skipped, assumed or left unmatched."""
    return [
        *map(str, recording.skipped),
        *recording.notes,
        *_describe_ids(recording),
        *_describe_repeated_times(recording),
        *_describe_contradictions(recording),
        *_describe_truth(recording),
    ]


def check_anchor_positions(recording: Recording) -> None:
    """Reject static anchors that share a position, unless their ranges agree with that."""
    by_position = defaultdict(list)
    for address, track in recording.anchors.items():
        if len(track) == 1:
            by_position[tuple(track[0, 1:].tolist())].append(address)
    for position_m, addresses in by_position.items():
        if len(addresses) < 2:
            continue
        addresses = sorted(set(addresses) & set(recording.ranged_addresses))
        is_unset = len(addresses) > 1 and (len(by_position) == 1 or not recording.anchors_path)
        if is_unset or any(_do_ranges_differ(recording, *pair) for pair in pairwise(addresses)):
            raise InputError(
                f"{recording.anchors_path or recording.path}: anchors "
                f"{format_ids(recording.ids[address] for address in addresses)} are all at "
                f"({', '.join(f'{value:g}' for value in position_m)}). "
                "Give each one's surveyed position in --anchors FILE."
            )


def _do_ranges_differ(recording: Recording, first: int, second: int) -> bool:
    rows = [(recording.initiator == end) | (recording.responder == end) for end in (first, second)]
    address_sums = recording.initiator + recording.responder
    common = np.intersect1d(address_sums[rows[0]] - first, address_sums[rows[1]] - second)
    if not len(common):
        return False
    first_rows = rows[0] & (address_sums == first + common[0])
    second_rows = rows[1] & (address_sums == second + common[0])
    time_us, range_m = recording.time_us, recording.range_m
    second_m = np.interp(time_us[first_rows], time_us[second_rows], range_m[second_rows])
    return bool(np.median(np.abs(range_m[first_rows] - second_m)) > MAX_COLOCATED_DIFFERENCE_M)


def _describe_ids(recording: Recording) -> Iterator[str]:
    ids = recording.ids
    if unused := sorted(recording.anchors.keys() - set(recording.ranged_addresses)):
        yield f"no range involves these anchors: {format_ids(ids[address] for address in unused)}"
    if similar := [" and ".join(group) for group in group_ids(ids).values() if len(group) > 1]:
        yield f"ids that differ only in spelling are read as separate nodes: {format_ids(similar)}"


def _describe_repeated_times(recording: Recording) -> Iterator[str]:
    is_repeat = np.ones(len(recording.time_us) - 1, dtype=bool)
    for column in (recording.time_us, recording.initiator, recording.responder):
        is_repeat &= column[1:] == column[:-1]
    if is_repeat.sum() > MIN_REPEATED_SHARE * len(recording.time_us):
        yield (
            f"{is_repeat.sum():,} ranges repeat a link at the same time, and share one epoch. "
            "If they are separate rounds, save the times with more digits"
        )


def _describe_contradictions(recording: Recording) -> Iterator[str]:
    """Check each tag's consecutive ranges to static anchors against the triangle inequality."""
    positions_m = np.full((len(recording.ids), 3), np.nan)
    for address, track in recording.anchors.items():
        if len(track) == 1:
            positions_m[address] = np.pad(track[0, 1:], (0, 4 - track.shape[1]))
    is_static = ~np.isnan(positions_m[:, 0])
    anchors = np.where(is_static[recording.responder], recording.responder, recording.initiator)
    tags = recording.initiator + recording.responder - anchors
    rows = np.flatnonzero(is_static[anchors] & ~is_static[tags])
    rows = rows[np.argsort(tags[rows], kind="stable")]
    first, second = rows[:-1], rows[1:]
    is_pair = (tags[first] == tags[second]) & (anchors[first] != anchors[second])
    first, second = first[is_pair], second[is_pair]
    baseline_m = np.linalg.norm(positions_m[anchors[first]] - positions_m[anchors[second]], axis=1)
    first_m, second_m = recording.range_m[first], recording.range_m[second]
    violation_m = np.maximum(abs(first_m - second_m) - baseline_m, baseline_m - first_m - second_m)
    interval_s = (recording.time_us[second] - recording.time_us[first]) / US_PER_S
    indices = np.flatnonzero(violation_m > TRIANGLE_MARGIN_M + MAX_TAG_SPEED_MPS * interval_s)
    if len(indices) > MIN_CONTRADICTION_SHARE * len(first):
        index, ids = indices[0], recording.ids
        yield (
            f"the ranges contradict the anchors' geometry in {len(indices) / len(first):.0%} of "
            f"consecutive pairs. For example, {ids[tags[first[index]]]} is {first_m[index]:.4g} m "
            f"from {ids[anchors[first[index]]]} and {second_m[index]:.4g} m from "
            f"{ids[anchors[second[index]]]}, which are {baseline_m[index]:.4g} m apart. Check the "
            "units, the anchors' ids and positions, and the devices' ranging"
        )


def _describe_truth(recording: Recording) -> Iterator[str]:
    if not recording.truth:
        return
    ids, end_s = recording.ids, recording.time_us[-1] / US_PER_S
    if absent := set(recording.ranged_addresses) - {*recording.truth, *recording.anchors}:
        names = format_ids(ids[address] for address in sorted(absent))
        yield f"{recording.truth_path}: has no rows for {names}, which are not scored"
    gaps, uncovered = [], []
    for address, track in sorted(recording.truth.items()):
        gaps += [
            (max(start_s, 0), min(stop_s, end_s), ids[address])
            for start_s, stop_s in get_gaps_s(track)
            if stop_s > 0 and start_s < end_s
        ]
        if len(track) > 1 and max(track[0, 0], end_s - track[-1, 0]) > MIN_GAP_S:
            is_outside = (recording.time_us < (track[0, 0] - MIN_GAP_S) * US_PER_S) | (
                recording.time_us > (track[-1, 0] + MIN_GAP_S) * US_PER_S
            )
            if (
                address in recording.initiator[is_outside]
                or address in recording.responder[is_outside]
            ):
                uncovered.append(ids[address])
    if gaps:
        start_s, stop_s, node_id = min(gaps)
        total_s = sum(stop_s - start_s for start_s, stop_s, _ in gaps)
        subject = "1 gap" if len(gaps) == 1 else f"{len(gaps):,} gaps"
        yield (
            f"{recording.truth_path}: has {subject}, {total_s:.4g} s in total, in which nothing is "
            f"scored. The first is for {node_id}, from {recording.start_s + start_s:.12g} to "
            f"{recording.start_s + stop_s:.12g} s"
        )
    if uncovered:
        yield (
            f"{recording.truth_path}: starts after or ends before the ranges of "
            f"{format_ids(uncovered)}, and nothing is scored outside its times"
        )
