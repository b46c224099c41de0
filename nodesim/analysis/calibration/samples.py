"""A log's ranges paired with the true distances."""

from dataclasses import dataclass

import numpy as np

from nodesim.analysis.truth import FloatArray, compute_lengths_m
from nodesim.errors import InputError
from nodesim.log_replay.recording import US_PER_S, Recording
from nodesim.trace import IntArray

MIN_RANGES = 10
MAX_NODES = 500  # the fit inverts a matrix with one row per node
RATE_STEP_S = 0.05


@dataclass(frozen=True)
class RangeSamples:
    """The ranges whose endpoints both have a true position."""

    ids: tuple[str, ...]
    link_endpoints: IntArray  # one row per link, of two indices into `ids`
    link_index: IntArray
    distance_m: FloatArray
    rate_mps: FloatArray  # true range rate
    error_m: FloatArray


def compare_with_truth(recording: Recording, height_m: float | None = None) -> RangeSamples:
    tracks = _get_3d_tracks(recording, height_m)
    time_s = recording.time_us / US_PER_S
    distance_m = _compute_distances_m(recording, tracks, time_s)
    next_distance_m = _compute_distances_m(recording, tracks, time_s + RATE_STEP_S)
    has_truth = ~np.isnan(distance_m)
    if has_truth.sum() < MIN_RANGES:
        raise InputError(
            f"{recording.path}: {has_truth.sum()} ranges have a true position at both ends, and a "
            f"fit needs {MIN_RANGES}. Cover the log's times and nodes with --truth and --anchors."
        )
    links, link_index = np.unique(recording.link_ids[has_truth], return_inverse=True)
    nodes, endpoints = np.unique(np.divmod(links, len(recording.ids)), return_inverse=True)
    if len(nodes) > MAX_NODES:
        raise InputError(
            f"{recording.path}: has {len(nodes):,} nodes with a true position, and a calibration "
            f"supports up to {MAX_NODES}. Restrict --truth to a subset of the nodes."
        )
    return RangeSamples(
        ids=tuple(recording.ids[node] for node in nodes),
        link_endpoints=endpoints.reshape(2, -1).T,
        link_index=link_index,
        distance_m=distance_m[has_truth],
        rate_mps=np.nan_to_num(next_distance_m - distance_m)[has_truth] / RATE_STEP_S,
        error_m=(recording.range_m - distance_m)[has_truth],
    )


def _get_3d_tracks(recording: Recording, height_m: float | None) -> dict[int, FloatArray]:
    """Return rows of time, x, y and z by address. Where z is NaN, distances are horizontal."""
    tracks = recording.anchors | recording.truth
    has_heights = any(np.nan_to_num(track[:, 3:]).any() for track in tracks.values())
    anchors_have_heights = any(track[:, 3:].any() for track in recording.anchors.values())
    if height_m is not None and not has_heights and height_m:
        raise InputError("--height-m: needs the anchors' heights too. Give them a z_m column.")
    for address, track in recording.truth.items():
        if track.shape[1] == 4:
            continue
        if address in recording.anchors:
            tracks[address] = recording.anchors[address]
        elif height_m is not None:
            tracks[address] = np.pad(track, ((0, 0), (0, 1)), constant_values=height_m)
        elif anchors_have_heights:
            raise InputError(
                f"{recording.path}: the anchors have heights, and the truth has none, so the true "
                "distances are unknown. Give --height-m, or a z_m column in the truth."
            )
    return {
        address: np.pad(track, ((0, 0), (0, 4 - track.shape[1])), constant_values=np.nan)
        for address, track in tracks.items()
    }


def _compute_distances_m(
    recording: Recording, tracks: dict[int, FloatArray], time_s: FloatArray
) -> FloatArray:
    endpoints = np.concatenate([recording.initiator, recording.responder])
    position_m = np.full((len(endpoints), 3), np.nan)
    order = np.argsort(endpoints, kind="stable")
    bounds = np.searchsorted(endpoints[order], np.arange(len(recording.ids) + 1))
    for address, track in tracks.items():
        rows = order[bounds[address] : bounds[address + 1]]
        fill_value = np.nan if len(track) > 1 else None  # a single row is a surveyed point
        for axis in range(3):
            position_m[rows, axis] = np.interp(
                time_s[rows % len(time_s)], track[:, 0], track[:, 1 + axis], fill_value, fill_value
            )
    return compute_lengths_m(position_m[: len(time_s)] - position_m[len(time_s) :])
