"""Compatibility with a stored format 1 run directory. Never regenerate the stored files."""

import json
import shutil
from pathlib import Path

import pytest

import nodesim
from tests.interface.support import run_cli

GOLDEN_DIRECTORY = Path(__file__).with_name("format-1")


@pytest.fixture
def run_directory(tmp_path):
    return shutil.copytree(GOLDEN_DIRECTORY, tmp_path / "run")


def test_commands_read_format_1(run_directory, tmp_path):
    outputs = [f"--{kind}={tmp_path / kind}" for kind in ("csv", "pcap", "timeline")]
    for command in (["report"], ["explain"], ["export", *outputs]):
        result = run_cli(*command, run_directory)
        assert (result.status, result.err) == (0, "")
    assert nodesim.load(run_directory).attacks[0].delay_ns == 10


@pytest.mark.parametrize("summary", [None, "{}"], ids=["no summary", "an emptied summary"])
def test_recomputed_metrics_match_stored_summary(run_directory, summary):
    (run_directory / "summary.json").unlink()
    if summary:
        (run_directory / "summary.json").write_text(summary)
    expected, actual = (
        json.loads((GOLDEN_DIRECTORY / "summary.json").read_text()),
        nodesim.Result(run_directory).summary,
    )
    assert (actual["trace_hash"], actual["frames"]["sent"]) == (
        expected["trace_hash"],
        expected["frames"]["sent"],
    )
    for section, name in (("position", "rmse_m"), ("detection", "true_positive_rate")):
        assert actual[section][name] == pytest.approx(expected[section][name])
