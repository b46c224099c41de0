"""Rounds so slow that a tag can move much further than the range noise between two ranges."""

from pathlib import Path

import numpy as np
import pytest

import nodesim
from tests.estimators.fix.logs import replay_ranges
from tests.estimators.fix.test_emulated import WAYPOINT_MOBILITY, make_anchors, write_scenario

GRID_M = [(x, y) for x in range(0, 121, 15) for y in range(0, 61, 15)]
ROOM_M = [(0, 0), (20, 0), (20, 15), (0, 15), (10, -2)]
LMS_PLUGIN = f"{Path(__file__).parents[3] / 'scenarios' / 'lms.py'}:PLUGIN"
STATIC_TAG = {"position_m": [7, 5]}
MOBILE_TAG = {"mobility": WAYPOINT_MOBILITY}


def run_tag(directory, estimator, anchors_m, tag, period_s, mac="tdma"):
    file = write_scenario(
        directory,
        duration_s=30 * period_s,
        ranging={"period_ms": 1000 * period_s},
        mac={"kind": mac},
        localization={"estimator": estimator},
        nodes=[*make_anchors(anchors_m), {"id": "T", "role": "tag", **tag}],
    )
    return nodesim.run(file)


@pytest.mark.parametrize("estimator", ["robust", "vmp", "track", LMS_PLUGIN])
@pytest.mark.parametrize("period_s", [2, 10])
def test_anchors_out_of_range_do_not_affect_fix(tmp_path, estimator, period_s):
    position = run_tag(tmp_path, estimator, GRID_M, MOBILE_TAG, period_s).summary["position"]
    assert position["rmse_m"] < 0.05
    assert position["availability"] > 0.95


@pytest.mark.parametrize("estimator", ["robust", "vmp", "track", LMS_PLUGIN])
@pytest.mark.parametrize("period_s", [5, 60])
def test_static_tag_under_aloha_is_accurate_without_alarms(tmp_path, estimator, period_s):
    summary = run_tag(tmp_path, estimator, ROOM_M, STATIC_TAG, period_s, "aloha").summary
    assert summary["position"]["rmse_m"] < 0.06
    assert summary["position"]["availability"] > 0.85
    assert summary["detection"]["alarms"] == 0


def test_fast_tag_under_slow_aloha_is_underdetermined(tmp_path):
    estimates = run_tag(tmp_path, "robust", GRID_M, MOBILE_TAG, 30, "aloha").estimates
    assert (estimates["status"] == "underdetermined").mean() > 0.7
    assert "ok" not in estimates["status"]


def test_velocity_is_published_only_for_frequent_fixes(tmp_path):
    def count_velocities(period_s):
        estimates = run_tag(tmp_path, "robust", GRID_M, MOBILE_TAG, period_s).estimates
        return estimates["vx_mps"].count() if "vx_mps" in estimates else 0

    assert count_velocities(2) > 25
    assert count_velocities(10) == 0


@pytest.mark.parametrize("estimator", ["robust", "vmp", "track"])
def test_sequential_log_follows_relocated_tag(tmp_path, estimator):
    def get_position_m(time_s):
        return (7, 5) if time_s < 303 else (12, 9)

    result, errors_m = replay_ranges(
        tmp_path, estimator, ROOM_M, get_position_m, round_s=30, range_interval_s=6, round_count=20
    )
    is_determined = (result.estimates["status"] != "underdetermined").to_numpy()
    sigmas_m = (result.estimates["var_xx_m2"] + result.estimates["var_yy_m2"]).sqrt().to_numpy()
    assert (errors_m < 5 * sigmas_m)[is_determined].all()
    for indices in (slice(10, 50), slice(60, None)):  # from two rounds after each arrival
        assert is_determined[indices].all()
        assert np.sqrt(np.mean(errors_m[indices] ** 2)) < 0.06


@pytest.mark.parametrize("estimator", ["robust", LMS_PLUGIN])
def test_explanation_lists_ranges_of_one_burst(tmp_path, estimator):
    result = run_tag(tmp_path, estimator, GRID_M, MOBILE_TAG, 10)
    times_s = result.ranges["time_s"]
    expected_s = times_s.filter(times_s.is_between(100, 110))
    ranges = result.explain("T", at_s=100)["fix"]["ranges"]
    assert sorted(row["time_s"] for row in ranges) == pytest.approx(sorted(expected_s), abs=1e-5)


def test_explanation_lists_range_from_earlier_round(tmp_path):
    def measure_range_m(distance_m, rng, anchor, time_s):
        return None if anchor == 2 and time_s > 0.95 else distance_m

    result, _ = replay_ranges(
        tmp_path, "robust", ROOM_M, lambda _: (7, 5), measure_range_m, round_count=11
    )
    ranges = result.explain("T", at_s=1.0)["fix"]["ranges"]
    expected_s = {"A0": 1.0, "A1": 1.0, "A2": 0.9, "A3": 1.0, "A4": 1.0}
    assert {row["to"]: row["time_s"] for row in ranges} == expected_s
