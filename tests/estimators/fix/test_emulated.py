"""The fix estimators on the full stack, with ranges computed from emulated timestamps."""

import os
from pathlib import Path

import numpy as np
import pytest
import tomli_w

import nodesim
from tests.estimators.fix.fixtures import make_perimeter_anchors

GHENT_ANCHORS_FILE = Path(
    os.environ.get("NODESIM_DATA", "absent"), "ghent_iiot19/anchors.csv"
).resolve()
WAYPOINT_MOBILITY = {"kind": "waypoint", "speed_mps": 1.5}


def run_scenario(scenario, **settings):
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    return nodesim.run(nodesim.load(scenario, overrides))


def write_scenario(directory, **tables):
    (file := directory / "site.toml").write_text(tomli_w.dumps({"duration_s": 5} | tables))
    return file


def make_anchors(positions_m):
    return [
        {"id": f"A{index}", "role": "anchor", "position_m": position_m}
        for index, position_m in enumerate(np.asarray(positions_m, float).tolist())
    ]


@pytest.mark.parametrize("name", ["robust", "vmp"])
@pytest.mark.parametrize("number_format", ["f64", "f32", "q16"])
def test_warehouse_rmse_matches_bound(name, number_format):
    settings = {"localization__estimator": name, "cpu__number_format": number_format}
    summary = run_scenario("warehouse", **settings).summary
    position, detection = summary["position"], summary["detection"]
    assert position["rmse_m"] == pytest.approx(position["bound_m"], rel=0.15)
    assert position["rmse_m"] < 0.1
    assert position["availability"] >= 0.95
    assert detection["true_positive_rate"] >= 0.95
    assert detection["false_positive_rate"] <= 0.01
    assert summary["budget"]["saturations"] == 0


def test_reduced_budget_degrades_accuracy_then_availability():
    high, medium, low = (
        run_scenario("warehouse", cpu__flop_budget=budget).summary
        for budget in (50_000, 6000, 2000)
    )
    assert medium["position"]["rmse_m"] > 3 * high["position"]["rmse_m"]
    assert medium["position"]["by_status"]["unconverged"] > 100
    assert medium["position"]["rmse_ok_m"] < 1.3 * high["position"]["rmse_m"]
    assert low["position"]["availability"] < 0.5
    assert medium["budget"]["overruns"] == low["budget"]["overruns"] == 0


def test_convoy_velocity_is_estimated_from_doppler():
    def measure_initial_error_mps(**settings):
        rows = run_scenario("convoy", **settings).table("estimates")[1:4]
        return np.hypot(rows["vx_mps"] - 12, rows["vy_mps"] - 14).mean()

    assert measure_initial_error_mps() < 1.5
    assert measure_initial_error_mps(radio__reports_doppler=False) > 5


def test_convoy_is_tracked_far_from_site_in_fixed_point():
    summary = run_scenario(
        "convoy",
        duration_s=60,
        nodes__1__mobility__velocity_mps=[20, 20],
        cpu__number_format="q16",
    ).summary
    assert summary["position"]["rmse_m"] == pytest.approx(summary["position"]["bound_m"], rel=0.15)
    assert summary["detection"]["named"] == ["A3", "A7"]
    assert summary["budget"]["saturations"] == 0


def test_large_map_coordinates_do_not_affect_f32_rmse(tmp_path):
    def measure_rmse_m(origin_m):
        tag = {"id": "T", "role": "tag", "position_m": np.add(origin_m, [7.0, 4.0]).tolist()}
        nodes = [*make_anchors(make_perimeter_anchors(20, 10)[:, :2] + origin_m), tag]
        return run_scenario(write_scenario(tmp_path, nodes=nodes)).summary["position"]["rmse_m"]

    assert measure_rmse_m([4.5e6, 1.6e7]) == pytest.approx(measure_rmse_m([0, 0]), abs=0.001)


def test_bound_at_square_centre_excludes_attacker(tmp_path):
    nodes = [
        *make_anchors(make_perimeter_anchors(20, 20, 4)[:, :2]),
        {"id": "T", "role": "tag", "position_m": [10, 10]},
    ]
    file = write_scenario(tmp_path, nodes=nodes, radio={"timestamp_noise_ps": 1000})
    sigma_m = 0.29979 * np.sqrt(3 / 8)  # of a double-sided range with equal replies
    assert run_scenario(file).summary["position"]["bound_m"] == pytest.approx(sigma_m, rel=0.01)
    attacked = run_scenario(file, attacks=[{"kind": "delay", "nodes": ["A0"], "delay_ns": 30}])
    assert attacked.summary["position"]["bound_m"] == pytest.approx(1.5**0.5 * sigma_m, rel=0.01)


@pytest.mark.skipif(
    not GHENT_ANCHORS_FILE.exists(), reason="needs the Ghent hall's survey in NODESIM_DATA"
)
@pytest.mark.parametrize("name", ["robust", "vmp"])
@pytest.mark.parametrize(
    ("size_m", "height", "max_rmse_m"),
    [([25, 11], {}, 0.025), ([25, 11, 3], {"height_m": 1.5}, 0.025), ([25, 11, 3], {}, 0.1)],
)
def test_ghent_layout_with_nearly_coplanar_anchors_is_accurate(
    tmp_path, name, size_m, height, max_rmse_m
):
    attackers = [line.split(",")[0] for line in GHENT_ANCHORS_FILE.read_text().splitlines()[3:11:7]]
    file = write_scenario(
        tmp_path,
        duration_s=15,
        world={"size_m": size_m},
        localization={"estimator": name, **height},
        cpu={"number_format": "q16"},
        nodes=[
            {"role": "anchor", "positions_file": str(GHENT_ANCHORS_FILE)},
            {"id": "T", "role": "tag", "count": 3, "mobility": WAYPOINT_MOBILITY, **height},
        ],
        attacks=[{"kind": "delay", "nodes": attackers, "delay_ns": 10, "start_s": 5}],
    )
    summary = run_scenario(file).summary
    assert summary["position"]["rmse_m"] < max_rmse_m
    assert set(summary["detection"]["named"]) == set(attackers)
