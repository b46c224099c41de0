"""The example plugin works in every command, inside the defences."""

import pytest

import nodesim
from tests.estimators.multilateration.fixtures import (
    DEFENCES,
    DELAY_ATTACK,
    LMS,
    count_checks,
    load_scenario,
)
from tests.interface.support import run_cli
from tests.logs.fixtures import compute_baseline_rmse_m, create_log
from tests.target.back_ends import needs_arm

pytestmark = pytest.mark.parametrize("number_format", ["f32", "q16"])


@pytest.fixture
def scenario(tmp_path, number_format):
    overrides = {"defences": DEFENCES, "attacks": [DELAY_ATTACK | {"start_s": 1.5}]}
    return load_scenario(tmp_path, overrides | {"cpu.number_format": number_format})


def test_run_excludes_and_names_the_attacker(scenario):
    result = nodesim.run(scenario)
    summary = result.summary
    assert summary["estimator"] == LMS
    assert summary["position"]["rmse_m"] < 0.04
    assert summary["position"]["update_rate_hz"] > 9
    assert summary["budget"]["saturations"] == 0
    assert summary["detection"]["true_positive_rate"] > 0.95
    assert summary["detection"]["false_positive_rate"] < 0.01
    assert count_checks(result) == [len(result.estimates)] * 5
    statuses = result.estimates.filter(result.estimates["time_s"] > 1.7)["status"]
    assert set(statuses) == {"rejected"}


def test_sweep_varies_an_option(scenario, tmp_path):
    vary = {"localization.options.threshold_m": [0.25, 20]}
    table = nodesim.sweep(scenario, vary, out=tmp_path / "sweep", jobs=1).results
    robust_m, unbounded_m = table.sort(*vary)["position.rmse_m"]
    assert robust_m < 0.04 < 0.3 < unbounded_m


def test_assessment_scores_each_defence(scenario):
    scores = nodesim.assess(scenario, seeds=1, tuning_seeds=2, jobs=1).scores
    attacked = scores.filter(scores["threat"] == "attacks")
    alarm_rates = dict(attacked.select("defence", "alarm_rate").iter_rows())
    assert {"offset", "speed", "consistency", "verifiable", "own"} < set(alarm_rates)
    assert alarm_rates["verifiable"] > 0.9
    assert alarm_rates["speed"] > 0.3
    assert alarm_rates["status"] < 0.1


def test_replay_with_an_outlier_anchor_matches_least_squares_without_it(tmp_path, number_format):
    log = create_log(duration_s=10)
    log.range_m[log.anchor == "A6"] += 3
    files = log.write_files(tmp_path)
    cli_result = run_cli(
        *("replay", files["ranges"], "--anchors", files["anchors"], "--truth", files["truth"]),
        *("--estimator", LMS, "--set", f"cpu.number_format={number_format}", "-o", tmp_path / "r"),
    )
    assert cli_result.status == 0, cli_result.err
    result = nodesim.Result(tmp_path / "r")
    log.keep_rows(log.anchor != "A6")
    del log.anchors_m["A6"]
    assert len(result.estimates) >= 99
    expected_m = compute_baseline_rmse_m(log)
    assert result.summary["position"]["rmse_m"] == pytest.approx(expected_m, rel=0.1)
    suspects = result.suspects
    assert set(suspects.filter(suspects["probability"] > 0.5)["id"]) == {"A6"}


def test_profile_attributes_flops_to_the_plugin(scenario):
    (run,) = nodesim.profile(scenario, nodes="sink")["runs"]
    (node,) = run["nodes"]
    functions = [row for row in node["functions"] if row["file"].endswith("lms.py")]
    assert sum(row["flops"]["mean"] * row["steps"] for row in functions) > 0.9 * node["flops"]
    assert any(row["file"].endswith("estimate_checks.py") for row in node["functions"])
    assert run["position"]["rmse_m"] < 0.04


@needs_arm
def test_exported_c_matches_the_emulation(scenario, tmp_path):
    summary = nodesim.build(scenario, "sink", tmp_path / "c", verify=True, steps=400)
    assert summary["verify"]["mismatches"] == 0
    assert summary["verify"]["max_step_instructions"] > 20_000  # a fix is among the steps
    source = (tmp_path / "c" / "firmware.c").read_text()
    assert "compute_median_residual" in source
    assert "check_estimates" in source
