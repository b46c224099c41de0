"""How a replay joins its files, and the times at which it scores estimates."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import nodesim
from nodesim.errors import InputError
from tests.logs.fixtures import (
    ANCHORS_M,
    compute_baseline_rmse_m,
    compute_circle_positions,
    create_log,
    create_static_path,
)


def filter_rows(path, predicate):
    header, *rows = path.read_text().splitlines()
    path.write_text("\n".join([header, *(row for row in rows if predicate(row.split(",")))]))


def test_sentinel_ranges_do_not_bias_a_replay_or_a_calibration(tmp_path):
    log = create_log(duration_s=10)
    is_sentinel = log.rng.random(len(log.range_m)) < 0.3
    log.range_m[is_sentinel] = log.rng.choice([0, -1], is_sentinel.sum())
    files = log.write_files(tmp_path)
    summary = nodesim.replay(**files).summary
    assert summary["log"]["skipped_rows"] == is_sentinel.sum()
    assert summary["position"]["rmse_m"] < 0.08
    assert abs(nodesim.calibrate(**files).summary["channel"]["range_offset_m"]) < 0.03


def test_truth_gap_is_reported_and_not_scored(tmp_path):
    log = create_log(duration_s=10)
    files = log.write_files(tmp_path)
    filter_rows(files["truth"], lambda row: not 2 < float(row[0]) < 7)
    result = nodesim.replay(**files)
    assert result.summary["position"]["scored"] == 50
    assert result.summary["position"]["rmse_m"] < 0.06
    assert "has 1 gap, 5 s in total" in result.summary["log"]["notes"][0]
    calibration_log = nodesim.calibrate(**files).summary["log"]
    assert calibration_log["ranges"] == ((log.time_s <= 2) | (log.time_s >= 7)).sum()


def test_sparse_waypoints_are_interpolated(tmp_path):
    def compute_path_m(time_s):
        return np.column_stack([2 + 0.5 * time_s, np.full(len(time_s), 3)])

    files = create_log(paths={"T": compute_path_m}, duration_s=10).write_files(tmp_path)
    filter_rows(files["truth"], lambda row: float(row[0]) in (0, 0.6, 1.8, 9.96))
    summary = nodesim.replay(**files).summary
    assert (summary["position"]["scored"], summary["log"]["notes"]) == (100, [])


@pytest.mark.parametrize(
    ("declared", "logged"),
    [("08", ["8"]), ("8", ["08", "8.0"]), ("1A2B", ["1A2B", "1a2b"]), ("0x0A2B", ["a2b"])],
)
def test_spellings_of_an_anchor_id_match(tmp_path, declared, logged):
    anchors_m = {declared if name == "A1" else name: point for name, point in ANCHORS_M.items()}
    log = create_log(anchors_m, duration_s=2)
    expected = log.run_replay(tmp_path).estimates
    log.anchor = log.anchor.astype(object)
    log.anchor[log.anchor == declared] = np.resize(logged, 20)
    result = log.run_replay(tmp_path)
    assert result.estimates.equals(expected)
    assert f"{logged[-1]} as {declared}" in result.summary["log"]["notes"][0]


def test_unmatched_ids_are_named(tmp_path):
    log = create_log(duration_s=2)
    log.anchor[log.anchor == "A1"] = "B1"
    notes = "\n".join(log.run_replay(tmp_path).summary["log"]["notes"])
    assert "no range involves these anchors: A1" in notes
    assert "ignores them: B1 to T" in notes


def test_similar_tag_ids_are_named(tmp_path):
    log = create_log(
        paths={"c1": create_static_path(4, 3), "C1": create_static_path(7, 5)}, duration_s=2
    )
    summary = log.run_replay(tmp_path).summary
    assert summary["position"]["rmse_m"] < 0.06
    assert "separate nodes: C1 and c1" in summary["log"]["notes"][0]


def test_calibration_matches_ids_and_names_missing_ones(tmp_path):
    log = create_log(duration_s=2)
    expected_m = log.run_replay(tmp_path).ranges["range_m"]
    log.range_m[log.anchor == "A1"] += 0.5
    (tmp_path / "radios.toml").write_text("[channel.node_offsets_m]\na1 = 0.5\n")
    result = log.run_replay(tmp_path, calibration=tmp_path / "radios.toml")
    np.testing.assert_allclose(result.ranges["range_m"], expected_m)
    assert "no node_offsets_m for A2, A3" in result.summary["log"]["notes"][0]


def test_mapping_of_a_missing_column_is_rejected(tmp_path):
    with pytest.raises(InputError, match="'filtered', but no file has that column"):
        create_log(duration_s=1).run_replay(tmp_path, columns={"range_m": "filtered"})


def test_coincident_anchors_are_rejected_only_if_their_ranges_differ(tmp_path):
    log = create_log(ANCHORS_M | {"A7": (0, 0)}, duration_s=2)
    assert log.run_replay(tmp_path).summary["position"]["rmse_m"] < 0.08
    log.anchors_m["A3"] = log.anchors_m["A4"]
    with pytest.raises(InputError, match=r"anchors A3, A4 are all at \(0, 9\)"):
        log.run_replay(tmp_path)


@pytest.mark.parametrize("rate_hz", [8, 30, 7.3])
def test_complete_rounds_are_fully_available_at_their_true_rate(tmp_path, rate_hz):
    log = create_log(duration_s=119.5 / rate_hz, rate_hz=rate_hz)
    log.time_s = log.time_s.round(3)
    summary = log.run_replay(tmp_path).summary
    assert summary["position"]["availability"] == 1
    assert summary["ranging"]["rate_hz"] == pytest.approx(rate_hz, rel=1e-3)


def test_only_a_configured_processor_delays_a_replay(tmp_path):
    paths = {f"T{index}": create_static_path(1 + index / 20, 4) for index in range(200)}
    files = create_log(paths=paths, duration_s=2).write_files(tmp_path)
    summary = nodesim.replay(**files).summary
    assert summary["sim_time_s"] == pytest.approx(1.96, abs=0.01)
    assert summary["position"]["availability"] == 1
    assert nodesim.replay(**files, overrides={"cpu.mcu": "m4f"}).summary["sim_time_s"] > 2.5


def solve_least_squares(epoch):
    anchors_m = np.array([epoch.anchors_m[each.responder] for each in epoch.ranges])
    ranges_m = np.array([each.range_m for each in epoch.ranges])
    fit = least_squares(lambda point: np.linalg.norm(anchors_m - point, axis=1) - ranges_m, [5, 5])
    return {"T": fit.x}


def test_function_is_scored_at_the_mean_time_of_its_ranges(tmp_path):
    log = create_log(duration_s=3, noise_m=0.01)
    result = log.run_replay(tmp_path, estimator=solve_least_squares)
    np.testing.assert_allclose(result.estimates["time_s"], log.time_s.reshape(30, 6).mean(axis=1))
    expected_m = compute_baseline_rmse_m(log)
    assert result.summary["position"]["rmse_m"] == pytest.approx(expected_m, rel=0.01)


def test_fix_gives_its_time_covariance_and_attack_probabilities(tmp_path):
    def estimate_fix(epoch):
        time_s = epoch.ranges[0].time_s
        position_m = compute_circle_positions([time_s - 1000])[0]
        return {"T": nodesim.Fix(position_m, time_s, [[0.04, 0.01], [0.01, 0.09]], {"A2": 0.75})}

    log = create_log(duration_s=1)
    log.time_s += 1000
    log.paths = {"T": lambda time_s: compute_circle_positions(time_s - 1000)}
    result = log.run_replay(tmp_path, estimator=estimate_fix)
    assert result.summary["position"]["rmse_m"] < 1e-4
    covariances_m2 = result.estimates.select("var_xx_m2", "var_xy_m2", "var_yy_m2")
    np.testing.assert_allclose(covariances_m2, [[0.04, 0.01, 0.09]] * 10, atol=1e-6)
    assert result.suspects.drop("time_s").rows() == [("A2", 0.75, "T")] * 10


def test_estimator_file_imports_the_current_source_of_a_local_package(tmp_path):
    (tmp_path / "lib").mkdir()
    (tmp_path / "mine.py").write_text(
        "from lib.tuning import X_M\ndef solve(epoch):\n    return {'T': (X_M, 0)}\n"
    )
    for x_m in (1, 2):
        (tmp_path / "lib" / "tuning.py").write_text(f"X_M = {x_m}\n")
        result = create_log(duration_s=1).run_replay(
            tmp_path, estimator=f"{tmp_path}/mine.py:solve"
        )
        assert result.estimates["x_m"][0] == x_m


@pytest.mark.parametrize(
    "fields",
    [
        {"time_s": 500},
        {"time_s": float("nan")},
        {"covariance_m2": [[1, 2], [2, 1]]},
        {"covariance_m2": 0.1},
        {"attack_probabilities": {"A9": 0.5}},
        {"attack_probabilities": {"A1": 50}},
    ],
)
def test_invalid_fix_field_is_named(tmp_path, fields):
    with pytest.raises(InputError, match=f"returned a Fix with {next(iter(fields))} ="):
        create_log(duration_s=1).run_replay(
            tmp_path, estimator=lambda epoch: {"T": nodesim.Fix((1, 2), **fields)}
        )
