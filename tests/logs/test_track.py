import numpy as np
import pytest

from tests.logs.fixtures import (
    ANCHORS_M,
    compute_baseline_rmse_m,
    compute_circle_positions,
    compute_rms,
    create_log,
    create_static_path,
    get_errors_m,
)

COPLANAR_ANCHORS_M = {name: (*position, 3.0) for name, position in ANCHORS_M.items()}
CLUSTERED_ANCHORS_M = {"A1": (0, -1), "A2": (0, 0), "A3": (0, 1), "A4": (-2, 1)}
FORMATS = ["f64", "f32", "q16"]


def compute_circle_positions_3d(time_s):
    return compute_circle_positions(time_s, (6, 4.5, 1.0))


def replay_with_format(number_format, log, directory, **options):
    result = log.run_replay(directory, overrides={"cpu.number_format": number_format}, **options)
    assert result.summary["budget"]["saturations"] == 0
    return result


@pytest.mark.parametrize("number_format", FORMATS)
@pytest.mark.parametrize(("noise_m", "rate_hz"), [(0.05, 10), (0.5, 10), (0.05, 40)])
def test_rmse_is_below_least_squares_with_unknown_noise(tmp_path, number_format, noise_m, rate_hz):
    log = create_log(noise_m=noise_m, rate_hz=rate_hz)
    result = replay_with_format(number_format, log, tmp_path)
    assert result.summary["estimator"] == "track"
    assert compute_rms(get_errors_m(result)) < 0.8 * compute_baseline_rmse_m(log)


def test_low_rate_rmse_matches_least_squares(tmp_path):
    log = create_log(
        COPLANAR_ANCHORS_M,
        {"T": compute_circle_positions_3d},
        rate_hz=1,
        duration_s=150,
        noise_m=0.2,
    )
    position = log.run_replay(tmp_path, height_m=1).summary["position"]
    assert position["rmse_m"] < 1.1 * compute_baseline_rmse_m(log)


@pytest.mark.parametrize("number_format", FORMATS)
def test_outliers_of_either_sign_are_rejected(tmp_path, number_format):
    log = create_log()
    baseline_rmse_m = compute_baseline_rmse_m(log)
    is_outlier = log.rng.random(len(log.range_m)) < 0.05
    log.range_m[is_outlier] += log.rng.choice([-150_000, -4, -1, 2, 30, 9000], is_outlier.sum())
    assert (
        compute_rms(get_errors_m(replay_with_format(number_format, log, tmp_path), start_s=1))
        < baseline_rmse_m
    )


@pytest.mark.parametrize("number_format", FORMATS)
def test_common_offset_and_scale_are_estimated(tmp_path, number_format):
    log = create_log(duration_s=60)
    log.range_m = 1.01 * log.range_m + 0.4
    assert compute_baseline_rmse_m(log) > 0.15
    assert (
        compute_rms(get_errors_m(replay_with_format(number_format, log, tmp_path), start_s=20))
        < 0.06
    )


@pytest.mark.parametrize(
    "path",
    [create_static_path(16, 12), lambda time_s: compute_circle_positions(time_s, (16, 12), 2, 0.5)],
)
def test_weakly_observable_offset_and_scale_cause_no_drift(tmp_path, path):
    log = create_log(paths={"T": path}, duration_s=900, noise_m=0.1)
    assert compute_rms(
        get_errors_m(log.run_replay(tmp_path), start_s=750)
    ) < compute_baseline_rmse_m(log)


@pytest.mark.parametrize("bias_m", [2, -2])
def test_ramped_range_bias_is_rejected(tmp_path, bias_m):
    log = create_log(duration_s=70, noise_m=0.03)
    log.range_m += (log.anchor == "A2") * bias_m * np.clip(log.time_s - 10, 0, None) / 60
    assert compute_rms(get_errors_m(log.run_replay(tmp_path), start_s=40)) < 0.06


def test_first_fix_waits_for_complete_round(tmp_path):
    log = create_log(
        CLUSTERED_ANCHORS_M, {"T": create_static_path(30, 2)}, duration_s=3, noise_m=0.03
    )
    log.keep_rows((log.anchor != "A4") | (log.time_s > 0.3))
    result = log.run_replay(tmp_path)
    assert result.estimates["time_s"][0] < 0.4
    assert get_errors_m(result).max() < 3


def test_nlos_link_is_excluded_and_flagged(tmp_path):
    log = create_log()
    log.range_m[(log.anchor == "A2") & (log.time_s > 10)] += 1.5
    result = log.run_replay(tmp_path)
    assert get_errors_m(result, start_s=1).max() < 0.2
    suspects = result.suspects.filter(result.suspects["time_s"] > 11)
    assert set(suspects.filter(suspects["probability"] > 0.5)["id"]) == {"A2"}


@pytest.mark.parametrize("number_format", FORMATS)
def test_track_is_reacquired_after_position_jump(tmp_path, number_format):
    def compute_jump_positions(time_s):
        return np.where(time_s[:, None] < 10, (2.0, 2.0), (10.0, 7.0))

    result = replay_with_format(
        number_format, create_log(paths={"T": compute_jump_positions}, duration_s=15), tmp_path
    )
    assert get_errors_m(result, start_s=10.5).max() < 0.2


def test_tag_without_ranges_is_stale_then_reacquired(tmp_path):
    log = create_log(
        paths={"T": compute_circle_positions, "U": create_static_path(3, 3)},
        noise_m=0.03,
        duration_s=60,
    )
    log.keep_rows((log.tag == "U") | (log.time_s < 5) | ((log.time_s > 10) & (log.time_s < 15)))
    errors = log.run_replay(tmp_path).table("errors").filter(id="T")
    time_s = errors["time_s"]
    assert set(errors.filter(time_s.is_between(5.5, 10))["status"]) == {"stale"}
    assert errors.filter(time_s.is_between(10.2, 15))["error_m"].max() < 0.2
    assert time_s.max() < 46  # the track has timed out


def test_outlier_burst_on_half_of_links_is_rejected(tmp_path):
    log = create_log(
        CLUSTERED_ANCHORS_M, {"T": create_static_path(15, 2)}, duration_s=10, noise_m=0.03
    )
    log.range_m[np.isin(log.anchor, ["A1", "A4"]) & (abs(log.time_s - 5.17) < 0.2)] -= 4
    assert get_errors_m(log.run_replay(tmp_path)).max() < 1.5


def test_track_recovers_from_mirrored_initial_fix(tmp_path):
    """A4's initial ranges match the tag's reflection in the line of the other three anchors."""
    log = create_log(
        CLUSTERED_ANCHORS_M, {"T": create_static_path(30, 2)}, duration_s=10, noise_m=0.03
    )
    log.range_m[(log.anchor == "A4") & (log.time_s < 2)] -= np.hypot(32, 1) - np.hypot(28, 1)
    result = log.run_replay(tmp_path)
    assert get_errors_m(result, end_s=1.9).min() > 50
    assert get_errors_m(result, start_s=3.5).max() < 3


def test_collinear_anchors_are_ambiguous_without_side_option(tmp_path):
    log = create_log({"A1": (0, 0), "A2": (6, 0), "A3": (12, 0)}, duration_s=10)
    assert set(log.run_replay(tmp_path).estimates["status"]) == {"ambiguous"}
    result_with_side = log.run_replay(tmp_path, overrides={"localization.side": "+y"})
    assert set(result_with_side.estimates["status"]) == {"ok"}
    assert compute_rms(get_errors_m(result_with_side)) < 0.1


@pytest.mark.parametrize("anchor_count", [3, 6])
def test_coplanar_anchors_work_with_default_options(tmp_path, anchor_count):
    log = create_log(
        dict(list(COPLANAR_ANCHORS_M.items())[:anchor_count]), {"T": compute_circle_positions_3d}
    )
    result = log.run_replay(tmp_path)
    assert result.summary["position"]["rmse_m"] < 0.09
    assert result.summary["position"]["availability"] > 0.99
    assert result.estimates["z_m"].median() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("estimator", ["track", "robust"])
def test_off_plane_height_is_ambiguous_without_side_option(tmp_path, estimator):
    anchors_m = {"A1": (0, 0, 0), "A2": (4.5, 0, 0), "A3": (4.5, 9.6, 0), "A4": (0, 9.6, 0)}
    log = create_log(anchors_m, {"T": create_static_path(2.25, 4.8, 3)}, duration_s=3, noise_m=0)
    for overrides, status, z_m in [({}, "ambiguous", -3), ({"localization.side": "+z"}, "ok", 3)]:
        estimates = log.run_replay(tmp_path, estimator=estimator, overrides=overrides).estimates
        assert set(estimates["status"]) == {status}
        positions_m = estimates.select("x_m", "y_m", "z_m")
        np.testing.assert_allclose(positions_m, [[2.25, 4.8, z_m]] * 30, atol=0.02)


@pytest.mark.parametrize("number_format", ["f32", "q16"])
def test_errors_are_invariant_to_large_translation(tmp_path, number_format):
    shift_m = np.array([4.5e6, 1.6e7])
    shifted_m = {name: position + shift_m for name, position in ANCHORS_M.items()}
    shifted_log = create_log(
        shifted_m, {"T": lambda time_s: compute_circle_positions(time_s) + shift_m}, duration_s=5
    )
    reference_log = create_log(duration_s=5)
    shifted_m, reference_m = (
        get_errors_m(replay_with_format(number_format, log, tmp_path))
        for log in (shifted_log, reference_log)
    )
    np.testing.assert_allclose(shifted_m, reference_m, atol=0.001)


def test_covariance_is_consistent_with_errors(tmp_path):
    estimates = create_log(duration_s=60).run_replay(tmp_path).estimates
    error_vectors_m = estimates.select("x_m", "y_m").to_numpy() - compute_circle_positions(
        estimates["time_s"]
    )
    covariances = estimates.select(
        "var_xx_m2", "var_xy_m2", estimates["var_xy_m2"].alias("var_yx_m2"), "var_yy_m2"
    )
    inverses = np.linalg.inv(covariances.to_numpy().reshape(-1, 2, 2))
    nees = np.einsum("ni,nij,nj->n", error_vectors_m, inverses, error_vectors_m)
    assert np.mean(nees < 5.99) > 0.95
    assert np.median(nees) > 1.39 / 9  # sigma is overestimated by less than a factor of 3


@pytest.mark.parametrize("budget", [0, 1500, 6000, 15_000, 40_000])
@pytest.mark.parametrize("anchors_m", [ANCHORS_M, COPLANAR_ANCHORS_M], ids=["2-D", "3-D"])
def test_flop_budget_is_never_exceeded(tmp_path, anchors_m, budget):
    path = compute_circle_positions if anchors_m is ANCHORS_M else compute_circle_positions_3d
    log = create_log(anchors_m, {"T": path, "U": lambda time_s: path(-time_s)}, duration_s=20)
    log.range_m[log.rng.random(len(log.range_m)) < 0.05] += 2
    summary = log.run_replay(tmp_path, overrides={"cpu.flop_budget": budget}).summary
    assert summary["budget"]["overruns"] == 0
    assert summary["budget"]["max_flops_per_period"] <= budget
    if budget >= 15_000:
        assert summary["position"]["median_m"] < 0.15
