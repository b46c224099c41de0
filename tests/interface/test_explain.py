"""`nodesim explain` finds the frames from which a range was computed."""

import json
from pathlib import Path

import pytest

import nodesim
from tests.interface.support import SCENARIO_FILE, run_cli

PAIR_SCENARIO = """
duration_s = 2
radio = { timestamp_noise_ps = 0, cfo_noise_ppm = 0, loss = 0.2 }
ranging = { reply_delay_us = 1000 }
localization = { estimator = "none" }
nodes = [
  { id = "T", role = "tag", position_m = [0, 0], clock_ppm = -10 },
  { id = "A", role = "anchor", position_m = [1, 0], clock_ppm = 10 },
]
"""


def run_pair(protocol):
    Path("pair.toml").write_text(PAIR_SCENARIO)
    return nodesim.run("pair.toml", "run", overrides={"ranging.protocol": protocol})


def test_default_selection_is_fix_with_largest_error(reference_run):
    fix = json.loads(run_cli("explain", reference_run.directory, "--json").out)["fix"]
    assert fix["error_m"] == pytest.approx(reference_run.summary["position"]["max_m"], abs=1e-6)


def test_fix_lists_ranges_of_its_round(reference_run):
    fix = reference_run.explain("T2", at_s=2.5)["fix"]
    assert [row["to"] for row in fix["ranges"]] == [f"A{number}" for number in range(1, 7)]
    assert max(fix["suspicion"], key=fix["suspicion"].get) == "A3"


def test_attacked_range_reports_delayed_frame_and_bias(reference_run):
    explanation = reference_run.explain(range_only=True)["range"]
    delays = [(frame["type"], frame["attack_delay_ns"]) for frame in explanation["frames"]]
    assert delays == [("poll", 0), ("response", 10), ("final", 0)]
    assert explanation["added_by_attack_m"] == pytest.approx(1.499, abs=0.003)
    assert (
        "delayed 10 ns by an attack" in run_cli("explain", reference_run.directory, "--range").out
    )


def test_negative_range_is_attributed_to_clock_offset():
    explanation = run_pair("ss-twr").explain()["range"]
    assert (explanation["formula"], explanation["range_m"]) == (
        "ss-twr",
        pytest.approx(-1.998, abs=0.005),
    )
    assert explanation["by_formula_m"]["ss-twr-cfo"] == pytest.approx(1, abs=0.005)
    assert explanation["frames"][1]["offset_ppm"] == pytest.approx(20, abs=0.01)


@pytest.mark.parametrize("protocol", ["ds-twr", "ss-twr-cfo", "broadcast"])
def test_every_range_is_matched_despite_frame_loss(protocol):
    run = run_pair(protocol)
    assert len(run.ranges) > 3
    for time_s in run.ranges["time_s"]:
        assert run.explain("T", "A", at_s=time_s)["range"]["formula"]


def test_custom_frames_are_listed():
    frames = nodesim.run("own-firmware").explain()["range"]["frames"]
    assert [frame["type"] for frame in frames] == ["type 0x30", "type 0x31"]


def test_ranges_are_explained_without_frame_trace():
    nodesim.run(SCENARIO_FILE, "run", overrides={"trace.level": "results"})
    assert "holds no frames" in run_cli("explain", "run").out


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--node=X"], "has no node X"),
        (["--at-s=nan"], "the run lasts from 0 to 3 s"),
        (["--node=A1", "--node=A2"], "no range of A1 with A2"),
    ],
)
def test_unknown_node_time_or_link_is_reported(reference_run, options, message):
    cli_result = run_cli("explain", reference_run.directory, *options)
    assert cli_result.status == 2
    assert message in cli_result.err
