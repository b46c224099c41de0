"""Tests on the public logs, which must be in the directory named by NODESIM_DATA."""

import os
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import pytest

import nodesim
from tools.real_logs import LOGS, TOLERANCE, measure_rmse_m, predict_second_half

DATA_DIRECTORY = Path(os.environ.get("NODESIM_DATA", ""))
pytestmark = pytest.mark.skipif(
    not (DATA_DIRECTORY / LOGS[0].name).is_dir(), reason="no NODESIM_DATA"
)


def test_default_rmse_is_below_baselines():
    ratios = {log: measure_rmse_m(DATA_DIRECTORY, log) / log.baseline_m for log in LOGS}
    assert {log.name: ratio for log, ratio in ratios.items() if ratio > log.max_ratio} == {}
    assert geometric_mean(ratios.values()) <= 0.6


@pytest.mark.parametrize("name", ["cmu_plaza2", "cuhksz_fast", "michigan_pairs_4"])
def test_calibrated_emulation_predicts_held_out_errors(tmp_path, name):
    (log,) = (log for log in LOGS if log.name == name)
    measured_m, emulated_m = predict_second_half(DATA_DIRECTORY, log, tmp_path)
    np.testing.assert_allclose(emulated_m, measured_m, rtol=TOLERANCE)


def test_raw_dwm1001_log_matches_csv_estimates():
    directory = DATA_DIRECTORY / "seamk_dwm1001_les"
    raw_result = nodesim.replay(directory / "raw" / "decawavedatafloor.txt")
    csv_result = nodesim.replay(directory / "ranges.csv", anchors=directory / "anchors.csv")
    assert raw_result.estimates.equals(csv_result.estimates)
