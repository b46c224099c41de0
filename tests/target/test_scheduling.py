"""`profile` and `build` assume the scheduling of exported C, which has no pre-emption."""

import json

import pytest

import nodesim
from tests.interface.support import run_cli

LOOP_OVERRIDES = {"cpu.scheduling": "loop"}
PREEMPTIVE_SINK_OVERRIDES = {"duration_s": 2, "nodes.sink.cpu.scheduling": "preemptive"}


def test_profile_runs_every_node_without_preemption(tmp_path):
    settings = [f"--set={key}={value}" for key, value in PREEMPTIVE_SINK_OVERRIDES.items()]
    cli_result = run_cli("profile", "warehouse", "--node", "T1", *settings, "-o", tmp_path)
    summary = json.loads((tmp_path / "profile.json").read_text())
    loop_hash, preemptive_hash = (
        nodesim.run("warehouse", overrides=overrides).summary["trace_hash"]
        for overrides in ({"duration_s": 2} | LOOP_OVERRIDES, PREEMPTIVE_SINK_OVERRIDES)
    )
    assert summary["runs"][0]["trace_hash"] == loop_hash != preemptive_hash
    assert summary["scheduling"] == "loop"
    for text in (cli_result.out, (tmp_path / "report.html").read_text()):
        assert "exported C has no pre-emption" in text


def test_build_records_without_preemption(tmp_path):
    cli_result = run_cli(
        "build", "warehouse", "--node", "sink", "--steps", 600, "-o", tmp_path / "default"
    )
    nodesim.build("warehouse", "sink", tmp_path / "loop", steps=600, overrides=LOOP_OVERRIDES)
    for name in ("state.c", "vectors.h"):
        is_equal = (tmp_path / "default" / name).read_text() == (
            tmp_path / "loop" / name
        ).read_text()
        assert is_equal, name
    assert "exported C has no pre-emption" in cli_result.out


@pytest.mark.parametrize("name", ["warehouse", "processor-choice"])
def test_slices_delay_no_scheduled_frame(name):
    summary = nodesim.run(name, overrides=LOOP_OVERRIDES).summary
    assert summary["frames"]["refused"]["late"] == 0
    assert summary["position"]["availability"] > 0.98
    assert summary["position"]["rmse_m"] < 0.03


def test_a_tag_starts_no_slice_during_its_exchanges():
    overrides = {"localization.host": None, "localization.on_tags": True, "mac.kind": "aloha"}
    overrides |= {"duration_s": 8, "cpu.mcu": "m0plus", "cpu.number_format": "q16"}
    summary = nodesim.run("warehouse", overrides=overrides | LOOP_OVERRIDES).summary
    assert summary["frames"]["refused"]["late"] == 0
    expected = nodesim.run("warehouse", overrides=overrides).summary["position"]["availability"]
    assert summary["position"]["availability"] > expected - 0.05


def test_the_recommended_settings_meet_the_target_without_preemption():
    overrides = {"duration_s": 4, "nodes.sink.cpu.mcu": "m7", "nodes.sink.cpu.flop_budget": 1}
    scenario = nodesim.load("warehouse", overrides)
    search = nodesim.profile(
        scenario, mcu="m0plus@96,m4f", nodes="T1", target_rmse_m=0.05, seeds=1
    )["trade_off"]
    cheapest = search["cheapest"]
    assert search["curves"][0]["smallest"] is None
    assert "cpu.scheduling=loop" in cheapest["settings"]
    summary = nodesim.run(nodesim.load(scenario, cheapest["settings"])).summary
    assert summary["position"]["rmse_m"] == cheapest["smallest"]["rmse_m"] <= 0.05
    assert summary["position"]["availability"] >= 0.95
    assert summary["frames"]["refused"]["late"] == 0


def test_ram_that_holds_the_state_but_not_the_stack_is_not_recommended():
    overrides = {"duration_s": 1}
    node = nodesim.profile("warehouse", nodes="sink", overrides=overrides)["runs"][0]["nodes"][0]
    overrides["cpu.ram_kb"] = (node["ram_bytes"] + 100) / 1024
    search = nodesim.profile(
        "warehouse", nodes="T1", target_rmse_m=1, seeds=1, overrides=overrides
    )["trade_off"]
    assert any("RAM is" in miss for miss in search["curves"][0]["points"][-1]["misses"])
