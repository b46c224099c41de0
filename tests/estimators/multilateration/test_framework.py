"""What a fix function gets from the framework: geometry, timing, budgets and error messages."""

import numpy as np
import pytest

import nodesim
from tests.estimators.multilateration.fixtures import (
    IMPORTS,
    LEAST_SQUARES,
    LMS,
    load_scenario,
    write_plugin,
)
from tests.logs.fixtures import (
    ANCHORS_M,
    compute_baseline_rmse_m,
    compute_circle_positions,
    create_log,
    get_errors_m,
)

ANCHORS_3D_M = {
    name: (*position_m, z_m)
    for (name, position_m), z_m in zip(ANCHORS_M.items(), (8, 0, 8, 0, 3, 6), strict=True)
}
PATHS_3D = {"T": lambda time_s: compute_circle_positions(time_s, (6, 4.5, 2))}


@pytest.fixture(scope="module")
def least_squares(tmp_path_factory):
    return write_plugin(tmp_path_factory.mktemp("plugin"), LEAST_SQUARES)


def test_3d_fix_matches_least_squares(tmp_path, least_squares):
    log = create_log(ANCHORS_3D_M, PATHS_3D, duration_s=10)
    overrides = {"localization.range_sigma_m": 0.05}
    result = log.run_replay(tmp_path, estimator=least_squares, overrides=overrides)
    estimates = result.estimates
    error_m = estimates["x_m", "y_m", "z_m"].to_numpy() - PATHS_3D["T"](estimates["time_s"])
    rmse_m = np.sqrt(np.mean(np.sum(error_m[:, :2] ** 2, axis=1)))
    assert rmse_m == pytest.approx(compute_baseline_rmse_m(log, axes=3), rel=0.03)
    assert np.abs(error_m[:, 2]).max() < 0.2
    assert set(result.run.trace.read_table("estimates")["sigma_x_um"]) == {50_000}
    assert (result.suspects["probability"] == 0.25).sum() == len(estimates)


def test_2d_function_uses_a_known_height(tmp_path):
    log = create_log(ANCHORS_3D_M, PATHS_3D, duration_s=5, noise_m=0.001)
    result = log.run_replay(tmp_path, estimator=LMS, height_m=2)
    assert get_errors_m(result).max() < 0.04
    assert result.suspects["probability"].max() < 0.2
    with pytest.raises(nodesim.InputError, match=r"cannot solve for 3 axes; set localization\.h"):
        log.run_replay(tmp_path, estimator=LMS)


def test_slow_rounds_use_no_earlier_range(tmp_path, least_squares):
    """Least squares has no outlier rejection, and the tag moves 15 m between rounds."""
    overrides = {"ranging.period_ms": 10_000, "duration_s": 300, "radio.range_m": 22}
    overrides["defences"] = {"consistency": True, "consistency_limit_m": 0.1}
    result = nodesim.run(load_scenario(tmp_path, overrides, least_squares))
    assert "rejected" not in result.estimates["status"]
    suspect_counts = result.suspects.group_by("time_s").len()["len"]
    assert suspect_counts.min() < suspect_counts.max()  # anchors go out of range
    assert len(get_errors_m(result)) > 75
    assert result.summary["position"]["p95_m"] < 0.08


def test_moving_anchors_are_followed_on_a_tag(tmp_path):
    overrides = {
        "localization.host": None,
        "localization.on_tags": True,
        **{f"nodes.A{n}.mobility": {"kind": "waypoint", "speed_mps": 3} for n in range(1, 9)},
    }
    summary = nodesim.run(load_scenario(tmp_path, overrides)).summary
    assert summary["position"]["update_rate_hz"] > 8
    assert summary["position"]["p95_m"] < 0.1


def test_small_budget_is_shared_without_overruns(tmp_path):
    unlimited = nodesim.run(load_scenario(tmp_path)).summary
    budget = unlimited["budget"]["max_flops_per_period"] // 2  # three tags, so 1.5 fixes
    result = nodesim.run(load_scenario(tmp_path, {"cpu.flop_budget": budget}))
    assert result.summary["budget"]["overruns"] == 0
    assert result.summary["position"]["rmse_m"] < 0.04
    fix_counts = result.estimates.group_by("id").len()["len"]
    assert len(fix_counts) == 3
    assert 9 <= fix_counts.min() <= fix_counts.max() <= 11


def test_budget_below_one_fix_uses_fewer_ranges(tmp_path):
    result = nodesim.run(load_scenario(tmp_path, {"cpu.flop_budget": 4000}))
    assert result.summary["budget"]["overruns"] == 1  # the first fix, whose cost was unknown
    assert set(result.estimates["status"][1:]) == {"unconverged"}
    assert len(get_errors_m(result)) > 20
    assert result.summary["position"]["median_m"] < 0.05


def test_missing_ranges_give_a_status_and_no_position(tmp_path):
    paths = {"T": compute_circle_positions, "U": compute_circle_positions}
    log = create_log(paths=paths, duration_s=9)
    is_kept = (log.time_s < 3) | ((log.time_s < 6) & np.isin(log.anchor, ["A1", "A2", "A3"]))
    log.keep_rows(is_kept | (log.tag == "U"))
    estimates = log.run_replay(tmp_path, estimator=LMS).estimates
    estimates = estimates.filter(estimates["id"] == "T")
    assert list(estimates["status"].unique(maintain_order=True)) == [
        "ok",
        "underdetermined",
        "stale",
    ]
    assert estimates.filter(estimates["status"] != "ok")["x_m"].is_null().all()


def test_collinear_anchors_are_ambiguous(tmp_path):
    log = create_log(
        {f"A{index}": (3 * index, 0) for index in range(5)}, duration_s=2, noise_m=0.01
    )
    assert set(log.run_replay(tmp_path, estimator=LMS).estimates["status"]) == {"ambiguous"}


def create_source(body, signature="(ranges: Ranges, fix: Fix) -> Status", tail=""):
    return (
        f"{IMPORTS}def solve{signature}:\n    {body}\n    return Status.OK\n"
        f"PLUGIN = create_plugin(solve)\n{tail}"
    )


def test_nan_and_infinity_are_not_published(tmp_path):
    source = create_source("fix.position_m[1] = float(ranges.subject & 1) / fix.position_m[2]")
    log = create_log(paths=dict.fromkeys("TU", compute_circle_positions), duration_s=1)
    estimates = log.run_replay(tmp_path, estimator=write_plugin(tmp_path, source)).estimates
    assert set(estimates["id", "status", "y_m"].rows()) == {
        (name, "inconsistent", None) for name in "TU"
    }


FACTORY_SOURCE = (
    "from firmware_model.plugins.estimator import EstimatorPlugin\n"
    "from firmware_model.site import EstimatorInstance\n"
    "PLUGIN = EstimatorPlugin({})\n"
)
FAULTY_PLUGINS = [
    ("PLUGINS = 1", r"does not define PLUGIN\. Did you mean PLUGINS"),
    ("PLUGIN = 1", "must be an EstimatorPlugin or a function, got int"),
    (FACTORY_SOURCE.format(""), r"mine\.py:3: TypeError: .*create_estimator"),
    (FACTORY_SOURCE.format("lambda *_: 1 / 0"), r"mine\.py:3: ZeroDivisionError"),
    (FACTORY_SOURCE.format("lambda *_: None"), r"mine\.py: .* EstimatorInstance, got NoneType"),
    (FACTORY_SOURCE.format("lambda *_: EstimatorInstance(1, 1)"), r"work\(io, port\), got int"),
    (FACTORY_SOURCE.format("print, dict"), "options_type must be a dataclass"),
    (create_source("pass", "(ranges)"), r"mine\.py:6: TypeError: write the function as"),
    (create_source("values = [1]"), r"mine\.py:4: "),
    (create_source("ranges.scratch[ranges.count][0] = 1.0"), r"mine\.py:4.* index \d"),
]


@pytest.mark.parametrize(("source", "message"), FAULTY_PLUGINS, ids=range(len(FAULTY_PLUGINS)))
def test_faulty_plugin_gives_a_located_error(tmp_path, source, message):
    estimator = write_plugin(tmp_path, source)
    with pytest.raises(nodesim.InputError, match=message):
        create_log(duration_s=1).run_replay(tmp_path, estimator=estimator)
    with pytest.raises(nodesim.InputError, match=message):
        nodesim.run(load_scenario(tmp_path, estimator=estimator))


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (LMS, {"threshold": 1}, r"options\.threshold: unknown option.* are threshold_m"),
        (LMS, {"threshold_m": "wide"}, r"options\.threshold_m: .*valid number"),
        ("robust", {"threshold_m": 1}, "It takes none"),
        ("none", {"threshold_m": 1}, "options requires an estimator"),
    ],
    ids=["unknown", "type", "bundled", "none"],
)
def test_invalid_options_are_rejected(tmp_path, estimator, options, message):
    with pytest.raises(nodesim.InputError, match=message):
        nodesim.run(load_scenario(tmp_path, {"localization.options": options}, estimator))
