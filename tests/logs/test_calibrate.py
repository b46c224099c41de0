import json
import re
import tomllib

import numpy as np
import pytest

import nodesim
from nodesim.cli import main
from nodesim.errors import InputError
from tests.logs.fixtures import ANCHORS_M, compute_circle_positions, create_log, create_static_path

OFFSETS_M = {"A1": 0.25, "A2": -0.1, "A3": 0.0, "A4": 0.15, "A5": -0.2, "A6": -0.1}
TWO_TAGS = {
    "T": compute_circle_positions,
    "U": lambda time_s: compute_circle_positions(-time_s, radius_m=4),
}


def create_biased_log(seed=1, **options):
    log = create_log(paths=TWO_TAGS, seed=seed, **options)
    log.range_m = 1.02 * log.range_m + 0.3 + np.vectorize(OFFSETS_M.get)(log.anchor)
    return log


def run_calibration(log, directory, **options):
    return nodesim.calibrate(**log.write_files(directory), **options).summary


@pytest.mark.parametrize("glitch_rate", [0, 0.003])
def test_scale_offsets_and_noise_are_recovered(tmp_path, glitch_rate):
    log = create_biased_log()
    is_corrupt = log.rng.random(len(log.range_m)) < glitch_rate
    log.range_m[is_corrupt] += log.rng.choice([-150_000, -5, 9000], is_corrupt.sum())
    summary = run_calibration(log, tmp_path)
    channel = summary["channel"]
    assert channel["range_scale"] == pytest.approx(1.02, abs=0.002)
    assert channel["range_offset_m"] == pytest.approx(0.3, abs=0.015)
    assert channel["node_offsets_m"] == pytest.approx(OFFSETS_M | {"T": 0, "U": 0}, abs=0.01)
    assert summary["log"]["noise_m"] == pytest.approx(1.02 * 0.05, rel=0.05)
    assert summary["log"]["glitch_share"] == pytest.approx(is_corrupt.mean(), abs=0.001)
    assert (channel["blocked_share"], channel["outlier_share"]) == (0, 0)


def test_nlos_bias_is_separated_from_node_offsets(tmp_path):
    rng = np.random.default_rng(2)
    anchors_m = {f"A{index}": rng.uniform(0, 40, 2) for index in range(20)}
    paths = {f"T{index}": create_static_path(*rng.uniform(0, 40, 2)) for index in range(20)}
    log = create_log(anchors_m, paths, duration_s=2, noise_m=0.03)
    is_nlos = rng.random(400) < 0.25
    delays_m = is_nlos * rng.exponential(0.8, 400)
    log.range_m += np.tile(delays_m + rng.normal(0, 0.06, 400), 20)
    channel = run_calibration(log, tmp_path)["channel"]
    assert channel["blocked_share"] == pytest.approx(is_nlos.mean(), rel=0.2)
    assert channel["blocked_bias_m"] == pytest.approx(delays_m[is_nlos].mean(), rel=0.2)
    assert channel["link_bias_sigma_m"] == pytest.approx(0.06, rel=0.2)
    assert max(map(abs, channel["node_offsets_m"].values())) < 0.03
    assert abs(channel["range_offset_m"]) < 0.03


def test_multipath_outliers_are_fitted_per_timestamp(tmp_path):
    log = create_log(paths=TWO_TAGS, duration_s=60)
    shape = (len(log.range_m), 3)
    multipath_m = (log.rng.random(shape) < 0.02) * log.rng.exponential(3.0, shape)
    log.range_m += multipath_m @ [0.25, 0.5, 0.25]
    channel = run_calibration(log, tmp_path)["channel"]
    assert channel["outlier_share"] == pytest.approx(0.02, rel=0.15)
    assert channel["outlier_m"] == pytest.approx(3.0, rel=0.15)


def test_calibration_removes_uncompensated_antenna_delay(tmp_path):
    training_log, validation_log = create_biased_log(), create_biased_log(seed=2)
    training_log.range_m += 154.23
    validation_log.range_m += 154.23
    nodesim.calibrate(**training_log.write_files(tmp_path), out=tmp_path / "site.toml")
    result = validation_log.run_replay(tmp_path, calibration=tmp_path / "site.toml")
    assert abs(result.summary["ranging"]["bias_m"]) < 0.005
    assert result.summary["position"]["rmse_m"] < 0.04


def test_ground_truth_time_offset_is_reported(tmp_path):
    log = create_log(noise_m=0.03)
    log.paths = {"T": lambda time_s: compute_circle_positions(time_s - 0.2)}
    hint_match = re.search(
        r"Adding (\S+) s to the truth", run_calibration(log, tmp_path)["log"]["notes"][0]
    )
    assert float(hint_match[1]) == pytest.approx(-0.2, abs=0.02)


def test_2d_ground_truth_requires_height_option(tmp_path):
    anchors_m = {name: (*position, 3) for name, position in ANCHORS_M.items()}
    files = create_log(anchors_m, {"T": create_static_path(4, 3, 1)}).write_files(tmp_path)
    files["truth"].write_text("id,x_m,y_m\nT,4,3\n")
    with pytest.raises(InputError, match="--height-m"):
        nodesim.calibrate(**files)
    assert abs(nodesim.calibrate(**files, height_m=1).summary["log"]["median_m"]) < 0.01


def test_ranges_in_feet_are_rejected(tmp_path):
    log = create_log()
    log.range_m /= 0.3048
    with pytest.raises(InputError, match=r"range_scale = 3\.2.*units"):
        run_calibration(log, tmp_path)


def test_too_few_ranges_and_too_many_nodes_are_rejected(tmp_path):
    with pytest.raises(InputError, match="a fit needs 10"):
        run_calibration(create_log(duration_s=0.1), tmp_path)
    oversized_log = create_log(
        paths={f"T{index}": create_static_path(1, 2) for index in range(500)}, duration_s=0.1
    )
    with pytest.raises(InputError, match="up to 500"):
        run_calibration(oversized_log, tmp_path)


def test_cli_prints_saved_calibration_and_does_not_overwrite(tmp_path, capsys):
    files, out = create_biased_log(duration_s=5).write_files(tmp_path), tmp_path / "site.toml"

    def run_cli(*arguments):
        inputs = (files["ranges"], "--truth", files["truth"], "--anchors", files["anchors"])
        with pytest.raises(SystemExit) as exit_info:
            main(["calibrate", *map(str, (*inputs, *arguments))])
        return exit_info.value.code, capsys.readouterr().out

    assert run_cli("-o", out) == (0, out.read_text())
    assert json.loads(run_cli("--json")[1])["channel"] == tomllib.loads(out.read_text())["channel"]
    assert run_cli("-o", out)[0] == run_cli("-o", files["truth"], "--force")[0] == 2
    assert run_cli("-o", out, "--force")[0] == 0


def test_empty_calibration_file_is_rejected(tmp_path):
    (tmp_path / "site.toml").touch()
    with pytest.raises(InputError, match=r"site\.toml: is empty"):
        create_log(duration_s=1).run_replay(tmp_path, calibration=tmp_path / "site.toml")


def test_scenario_keys_override_calibration(tmp_path):
    summary = run_calibration(create_biased_log(duration_s=5), tmp_path, out=tmp_path / "site.toml")
    (tmp_path / "hall.toml").write_text(
        'calibration = "site.toml"\nchannel.range_scale = 1.5\n[[nodes]]\nid = "N"\ncount = 3\n'
    )
    scenario = nodesim.load(tmp_path / "hall.toml")
    assert scenario.channel.range_scale == 1.5
    assert scenario.channel.node_offsets_m == summary["channel"]["node_offsets_m"]
    assert scenario.radio.timestamp_noise_ps == summary["radio"]["timestamp_noise_ps"]
