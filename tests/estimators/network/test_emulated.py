"""The network trackers on the full stack, with ranges computed from emulated timestamps."""

import math

import pytest
import tomli_w

import nodesim


def run_scenario(scenario, **settings):
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    return nodesim.run(nodesim.load(scenario, overrides)).summary


def write_scenario(directory, count, size_m, **tables):
    peers = {"id": "P", "count": count, "mobility": {"kind": "waypoint", "speed_mps": 1.0}}
    scenario = {"duration_s": 20, "world": {"size_m": size_m}, "nodes": [peers], **tables}
    (file := directory / "site.toml").write_text(tomli_w.dumps(scenario))
    return file


@pytest.mark.parametrize("number_format", ["q16", "f32", "f64"])
def test_swarm_rmse_matches_classical_mds(number_format):
    summary = run_scenario("swarm", cpu__number_format=number_format)
    position, budget = summary["position"], summary["budget"]
    assert position["rmse_m"] == pytest.approx(position["rmse_classical_mds_m"], rel=0.1)
    assert position["availability"] > 0.98
    assert (budget["overruns"], budget["saturations"]) == (0, 0)
    assert budget["max_use"] > 0.7


def test_swarm_stays_accurate_with_frame_loss():
    position = run_scenario("swarm", radio__loss=0.05)["position"]
    assert position["rmse_m"] < 1.1 * position["rmse_classical_mds_m"]
    assert position["availability"] > 0.9


def test_one_third_budget_degrades_swarm_without_overrun():
    full, reduced = run_scenario("swarm"), run_scenario("swarm", cpu__flop_budget=1000)
    assert reduced["position"]["rmse_m"] > 2 * full["position"]["rmse_m"]
    assert reduced["position"]["by_status"]["ok"] == 0
    assert reduced["budget"]["overruns"] == 0


@pytest.mark.parametrize(("loss", "max_rmse_m"), [(0.0, 0.2), (0.2, 0.4)])
def test_mesh_is_localized_without_anchors(loss, max_rmse_m):
    position = run_scenario("mesh", duration_s=15, radio__loss=loss)["position"]
    assert position["rmse_ok_m"] < max_rmse_m
    by_status = position["by_status"]
    assert by_status["ok"] + by_status["unverified"] > 0.5 * position["expected"]
    assert by_status["ok"] > 0.3 * position["expected"]


def test_static_network_metrics_are_consistent(tmp_path):
    file = write_scenario(tmp_path, 12, [20, 20], localization={"estimator": "pist"})
    position = run_scenario(file, nodes__0__mobility={"kind": "static"})["position"]
    assert position["alignment"] == "each-step"
    assert position["rmse_m"] == pytest.approx(position["rmse_classical_mds_m"], rel=0.05)
    assert position["bound_m"] < position["rmse_m"] < 2 * position["bound_m"]
    assert position["rmse_m"] <= position["rmse_fixed_frame_m"] < 1.2 * position["rmse_m"]
    assert position["prmse_m"] == pytest.approx(position["rmse_m"] * math.sqrt(12))


def test_stress_compensates_for_motion_between_ranges(tmp_path):
    position = run_scenario(
        write_scenario(tmp_path, 16, [30, 30], radio={"range_m": 50}, ranging={"period_ms": 500})
    )
    assert position["position"]["rmse_m"] < position["position"]["rmse_classical_mds_m"] / 2


def test_stress_detects_attackers(tmp_path):
    attack = {"kind": "delay", "nodes": ["P3", "P7"], "delay_ns": 20, "start_s": 3}
    tables = {"radio": {"range_m": 50}, "ranging": {"period_ms": 500}, "attacks": [attack]}
    detection = run_scenario(write_scenario(tmp_path, 16, [30, 30], **tables))["detection"]
    assert detection["named"] == ["P3", "P7"]
    assert detection["false_positive_rate"] < 0.01
