import pytest

import nodesim
from tests.golden.cases import SITE

ROLES = ("ranges", "anchors", "truth")


def run_scenario(scenario, **settings):
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    return nodesim.run(nodesim.load(scenario, overrides))


def export_log_files(result, directory):
    result.export_csv(directory)
    return {role: directory / f"{role}.csv" for role in ROLES}


@pytest.mark.parametrize("estimator", ["robust", "track"])
def test_replay_of_exported_ranges_matches_run_accuracy(tmp_path, estimator):
    run = run_scenario("warehouse", localization__estimator=estimator)
    replay = nodesim.replay(**export_log_files(run, tmp_path), estimator=estimator)
    # The run is configured with the noise level, while the replay estimates it. A few sharp turns
    # dominate the RMSE.
    for metric, tolerance in {"rmse_m": 0.15, "median_m": 0.05, "availability": 0.01}.items():
        expected = run.summary["position"][metric]
        assert replay.summary["position"][metric] == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize("number_format", ["f32", "q16"])
def test_track_estimator_runs_in_scenario(number_format):
    settings = {"localization__estimator": "track", "cpu__number_format": number_format}
    summary = run_scenario("warehouse", **settings).summary
    assert summary["position"]["rmse_m"] < 0.03
    assert summary["position"]["availability"] > 0.98
    assert summary["detection"]["true_positive_rate"] > 0.95
    assert summary["detection"]["false_positive_rate"] < 0.01
    assert summary["budget"]["overruns"] == summary["budget"]["saturations"] == 0


def test_track_is_accurate_with_anchors_outside_site_bounds():
    overrides = {"duration_s": 60, "attacks": [], "nodes__T__mobility__velocity_mps": [20, 20]}

    def compute_mean_rmse_m(name):
        runs = (
            run_scenario("convoy", localization__estimator=name, seed=seed, **overrides)
            for seed in (1, 2, 3)
        )
        return sum(run.summary["position"]["rmse_m"] for run in runs) / 3

    assert compute_mean_rmse_m("track") < compute_mean_rmse_m("robust") < 1


def test_calibration_recovers_emulated_channel(tmp_path):
    channel = {
        "range_scale": 1.01,
        "range_offset_m": 0.3,
        "outlier_share": 0.02,
        "outlier_m": 3.0,
        "node_offsets_m": {"A3": 0.25, "A6": -0.25},
    }
    run = run_scenario("warehouse", channel=channel, attacks=[], radio__timestamp_noise_ps=400)
    fit = nodesim.calibrate(**export_log_files(run, tmp_path)).summary
    assert fit["radio"]["timestamp_noise_ps"] == pytest.approx(400, rel=0.05)
    assert fit["channel"]["range_scale"] == pytest.approx(1.01, abs=0.001)
    for key in ("range_offset_m", "outlier_share", "outlier_m"):
        assert fit["channel"][key] == pytest.approx(channel[key], rel=0.15)
    for name, offset_m in fit["channel"]["node_offsets_m"].items():
        assert offset_m == pytest.approx(channel["node_offsets_m"].get(name, 0), abs=0.03)


def test_replay_assigns_the_addresses_of_the_run(tmp_path):
    run = nodesim.run(SITE, overrides={"duration_s": 1})
    run_ids = [node.id for node in run.run.header.nodes]
    assert run_ids.index("T1") < run_ids.index("sink")
    (tmp_path / "ranges.csv").write_text(
        "time_s,from,to,range_m\n" + "".join(f"0,{name},z,5\n" for name in reversed(run_ids))
    )
    replay = nodesim.replay(tmp_path / "ranges.csv", estimator=lambda epoch: {})
    assert [node.id for node in replay.run.header.nodes] == [*run_ids, "z"]
