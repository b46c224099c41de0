"""Range errors that are not attacks: corrupt ranges, a common offset and NLOS."""

import numpy as np
import pytest

import nodesim
from tests.estimators.fix.logs import add_noise_m, replay_ranges

ROOM_M = [(0, 0), (9, 0), (9, 7), (0, 7)]
HALL_M = [(0, 0), (5, 0), (10, 0), (10, 4), (10, 8), (5, 8), (0, 8), (0, 4)]

parametrize_estimator = pytest.mark.parametrize("estimator", ["robust", "vmp", "track"])


def get_position_m(time_s):
    return 4.5 + 3 * np.cos(0.2 * time_s), 3.5 + 2.5 * np.sin(0.2 * time_s)


def get_accepted_mask(result):
    return result.estimates["status"].is_in(["ok", "unverified"]).to_numpy()


def has_geometry_note(result):
    return any(
        "contradict the anchors' geometry" in note for note in result.summary["log"]["notes"]
    )


@parametrize_estimator
@pytest.mark.parametrize("anchor_count", [3, 4])
@pytest.mark.parametrize("start_s", [0, 10])
def test_corrupt_ranges_are_never_accepted(tmp_path, estimator, anchor_count, start_s):
    def measure_range_m(distance_m, rng, anchor, time_s):
        return rng.uniform(-100, 100) if time_s >= start_s else rng.normal(distance_m, 0.03)

    result, _ = replay_ranges(
        tmp_path, estimator, ROOM_M[:anchor_count], get_position_m, measure_range_m
    )
    is_corrupt = result.estimates["time_s"].to_numpy() > start_s - 0.05
    assert not get_accepted_mask(result)[is_corrupt].any()
    assert get_accepted_mask(result).sum() >= 9.5 * start_s
    assert has_geometry_note(result)
    assert result.summary["detection"]["named"] == []


@parametrize_estimator
def test_estimator_recovers_from_corrupt_ranges(tmp_path, estimator):
    def measure_range_m(distance_m, rng, anchor, time_s):
        return rng.uniform(1, 100) if time_s < 5 else rng.normal(distance_m, 0.03)

    result, errors_m = replay_ranges(
        tmp_path, estimator, ROOM_M, get_position_m, measure_range_m, round_count=300
    )
    assert get_accepted_mask(result)[-100:].all()
    assert errors_m[-100:].max() < 0.15


@parametrize_estimator
@pytest.mark.parametrize("offset_m", [-0.4, 0.55])
def test_common_offset_is_estimated(tmp_path, estimator, offset_m):
    def measure_range_m(distance_m, *arguments):
        return add_noise_m(distance_m + offset_m, *arguments)

    result, errors_m = replay_ranges(tmp_path, estimator, ROOM_M, get_position_m, measure_range_m)
    assert get_accepted_mask(result).mean() > 0.95
    assert np.sqrt(np.mean(errors_m[50:] ** 2)) < 0.05
    assert not has_geometry_note(result)


@parametrize_estimator
def test_declared_nlos_is_not_an_attack(estimator):
    def get_detection(**localization):
        overrides = {"channel.blocked_share": 0.3, "duration_s": 12}
        overrides["localization"] = {"estimator": estimator, "host": "sink", **localization}
        return nodesim.run(nodesim.load("warehouse", overrides)).summary["detection"]

    declared, undeclared = get_detection(), get_detection(blocked_share=0)
    assert undeclared["false_positive_rate"] > 0.05
    assert declared["false_positive_rate"] < undeclared["false_positive_rate"] / 5
    assert declared["true_positive_rate"] > 0.95
    assert declared["named"] == ["A3", "A9"]


@pytest.mark.parametrize("estimator", ["robust", "track"])
@pytest.mark.parametrize(
    ("bias_m", "overrides", "expected_ids"),
    [
        (0.45, {}, []),
        (0.45, {"localization.blocked_share": 0}, ["A2"]),
        (-0.45, {}, ["A2"]),
        (3.0, {}, ["A2"]),
    ],
)
def test_replay_separates_nlos_from_attacks(tmp_path, estimator, bias_m, overrides, expected_ids):
    def measure_range_m(distance_m, rng, anchor, time_s):
        return rng.normal(distance_m + bias_m * (anchor == 2 and time_s > 3), 0.03)

    result, errors_m = replay_ranges(
        tmp_path, estimator, HALL_M, get_position_m, measure_range_m, overrides=overrides
    )
    assert result.summary["detection"]["named"] == expected_ids
    assert np.median(errors_m) < 0.05
