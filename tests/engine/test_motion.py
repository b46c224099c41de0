"""Nodes follow their mobility models, and ranges and links follow their positions."""

import numpy as np
import pytest

from nodesim.trace.tables import ReceptionStatus
from tests.engine.support import (
    NOISELESS,
    get_range_errors_m,
    make_node,
    make_pair,
    make_probe,
    read_table,
    run_scenario,
)


def get_positions_m(result, address, times_s):
    times_ps = np.rint(np.asarray(times_s) * 1e12).astype(np.int64)
    return result.run.truth.get_positions_m(np.full(len(times_ps), address), times_ps)


def run_mobile_tag(mobility, size_m=(20, 15), duration_s=300, **keys):
    nodes = [
        {"id": "A", "role": "anchor", "position_m": [1] * len(size_m)},
        {"id": "T", "role": "tag", "mobility": mobility, **keys},
    ]
    tables = {"world": {"size_m": list(size_m)}, "radio": NOISELESS, "trace": {"level": "results"}}
    result = run_scenario(nodes, duration_s=duration_s, **tables)
    assert np.abs(get_range_errors_m(result)).max() < 0.005
    return result


@pytest.mark.parametrize("size_m", [(20, 15), (20, 15, 6)])
@pytest.mark.parametrize("kind", ["waypoint", "random-walk"])
def test_random_motion_has_configured_speed_and_covers_world(kind, size_m):
    result = run_mobile_tag({"kind": kind, "speed_mps": 2}, size_m, duration_s=1500)
    positions_m = get_positions_m(result, 1, np.arange(0, 1500, 0.05))[:, : len(size_m)]
    speeds_mps = np.linalg.norm(np.diff(positions_m, axis=0), axis=1) / 0.05
    assert np.sqrt(np.mean(speeds_mps**2)) == pytest.approx(2, rel=0.15)
    assert (positions_m.min(axis=0) >= 0).all()
    assert (positions_m.max(axis=0) <= size_m).all()
    assert (np.ptp(positions_m, axis=0) > 0.9 * np.array(size_m)).all()


def test_tag_keeps_configured_height():
    result = run_mobile_tag({"kind": "waypoint", "pause_s": 2}, (20, 15, 6), height_m=1.2)
    positions_m = get_positions_m(result, 1, np.arange(0, 300, 0.1))
    assert positions_m[:, 2] == pytest.approx(1.2)
    assert 0.1 < (np.diff(positions_m[:, 0]) == 0).mean() < 0.3


def test_looped_path_repeats():
    path = {"kind": "path", "points_m": [[2, 2], [8, 2], [8, 10]], "speed_mps": 2, "loop": True}
    positions_m = get_positions_m(run_mobile_tag(path), 1, [0, 1.5, 7, 12, 241.5])
    assert positions_m[:, :2] == pytest.approx(np.array([[2, 2], [5, 2], [8, 10], [2, 2], [5, 2]]))


def test_timed_path_holds_first_and_last_points():
    path = {"kind": "path", "points_m": [[2, 2], [12, 2]], "times_s": [25, 35]}
    assert get_positions_m(run_mobile_tag(path), 1, [0, 24, 30, 200])[:, 0] == pytest.approx(
        [2, 2, 7, 12]
    )


def test_recorded_track_is_aligned_to_run_start(tmp_path):
    file = tmp_path / "track.csv"
    file.write_text("time_s,id,x_m,y_m\n1700000000,T,3,4\n1700000020,T,13,4\n1700000021,T,13,9\n")
    positions_m = get_positions_m(
        run_mobile_tag({"kind": "trace", "file": str(file)}), 1, [0, 10, 20.5, 99]
    )
    assert positions_m[:, :2] == pytest.approx(np.array([[3, 4], [8, 4], [13, 6.5], [13, 9]]))


def test_large_map_coordinates_do_not_affect_ranges():
    nodes = [make_node("A", "anchor", 4.5e6, 1.6e7), make_node("T", "tag", 4.5e6 + 6, 1.6e7 + 8)]
    assert np.abs(get_range_errors_m(run_scenario(nodes, radio=NOISELESS))).max() < 0.005


def test_link_ends_when_node_moves_out_of_range():
    mobile_keys = {"mobility": {"kind": "constant", "velocity_mps": [4, 0]}}
    last_s = read_table(run_scenario(make_pair(tag=mobile_keys)), "ranges")["time_ps"].max() * 1e-12
    assert 4.9 < last_s <= 5


def test_spatial_grid_finds_every_pair_in_large_mobile_network():
    sender_state = {"first_us": 0, "period_us": 900_000, "poisson": True, "length": 10}
    group = make_probe("P", 0, keys={"count": 150}, **sender_state)
    group |= {"position_m": None, "mobility": {"kind": "waypoint", "speed_mps": 15}}
    result = run_scenario([group], world={"size_m": [250, 250]}, duration_s=24)
    frames, receptions = read_table(result, "frames"), read_table(result, "receptions")
    senders, receivers = (grid.ravel() for grid in np.meshgrid(frames["node"], range(150)))
    frame_numbers, times_ps = np.tile(frames["frame"], 150), np.tile(frames["rmarker_ps"], 150)
    distances_m = result.run.truth.compute_distances_m(senders, receivers, times_ps)
    is_in_range = (distances_m <= 30) & (senders != receivers) & (times_ps < 23.999e12)
    assert is_in_range.sum() > 20_000
    assert ReceptionStatus.OUT_OF_RANGE not in receptions["fate"]
    assert set(frame_numbers[is_in_range] * 150 + receivers[is_in_range]) == set(
        receptions["frame"] * 150 + receptions["node"]
    )
