"""A sweep and a replay that release 0.1.0 stored. Never regenerate them."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

import nodesim
from tests.interface.support import run_cli

SWEEP = Path(__file__).with_name("sweep-format-1")
REPLAY = Path(__file__).with_name("replay-format-1")


def test_stored_sweep_opens_with_every_row_and_column(tmp_path):
    directory = shutil.copytree(SWEEP, tmp_path / "sweep")
    stored, opened = pl.read_csv(SWEEP / "results.csv"), nodesim.SweepResult(directory).results
    assert set(stored.columns) <= set(opened.columns)
    assert sorted(opened["position.rmse_m"]) == sorted(stored["position.rmse_m"])
    assert run_cli("report", directory).status == 0
    assert nodesim.load(directory).attacks[0].kind == "delay"


def test_stored_replay_is_scored_as_it_was(tmp_path):
    directory = shutil.copytree(REPLAY, tmp_path / "replay")
    stored = json.loads((REPLAY / "summary.json").read_text())
    result = nodesim.Result(directory)
    assert result.summary["position"]["rmse_m"] == pytest.approx(stored["position"]["rmse_m"])
    assert len(result.ranges) == stored["ranging"]["ranges"]
    assert run_cli("report", directory).status == 0
