"""A seed determines the trace, and unrelated changes do not affect it."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

import nodesim
from nodesim.engine import kernel_driver
from tests.engine.support import (
    build_scenario,
    get_ranges_m,
    make_pair,
    make_probe,
    read_table,
    run_scenario,
)

SHORT_RUN = {"duration_s": 1.5, "attacks.0.start_s": 0.5}
ADVERSE_CONDITIONS = {
    "mac.kind": "aloha",
    "radio.loss": 0.1,
    "clock.wander_ppm": 0.01,
    "channel.model": "path-loss",
    "channel.shadowing_db": 3,
    "events": [{"kind": "reboot", "nodes": ["sink", "A4"], "at_s": 0.7}],
}


def compute_trace_hash(source, **overrides):
    return nodesim.run(source, overrides=overrides).summary["trace_hash"]


@pytest.mark.parametrize("overrides", [{}, ADVERSE_CONDITIONS])
def test_both_engine_modes_give_same_trace(overrides):
    loaded_scenario = nodesim.load("warehouse", SHORT_RUN | overrides)
    assert compute_trace_hash(loaded_scenario) == compute_trace_hash(
        loaded_scenario, **{"engine.mode": "per-event"}
    )


def test_interpreter_gives_same_trace():
    loaded_scenario = nodesim.load("own-firmware", {"duration_s": 1})
    assert compute_trace_hash(loaded_scenario) == compute_trace_hash(
        loaded_scenario, **{"cpu.interpreted": True}
    )


def test_new_processes_give_same_trace_with_cold_and_warm_cache(tmp_path):
    expected = compute_trace_hash("own-firmware")
    for hash_seed in ("1", "2"):
        environment = {"NODESIM_CACHE_DIR": str(tmp_path / "cache"), "PYTHONHASHSEED": hash_seed}
        command = [sys.executable, "-m", "nodesim", "run", "own-firmware", "--json"]
        output = subprocess.check_output(command, cwd=tmp_path, env=os.environ | environment)
        assert json.loads(output)["trace_hash"] == expected
        assert any((tmp_path / "cache").iterdir())


@pytest.mark.usefixtures("checked_kernel")
def test_table_growth_does_not_change_trace(monkeypatch):
    loaded_scenario = nodesim.load("warehouse", SHORT_RUN | ADVERSE_CONDITIONS)
    expected = compute_trace_hash(loaded_scenario)
    monkeypatch.setattr(kernel_driver, "FLUSH_THRESHOLD_WORDS", 1)
    monkeypatch.setattr(kernel_driver, "INITIAL_POOL_CAPACITY", 1)
    assert compute_trace_hash(loaded_scenario) == expected


def test_different_seeds_give_different_traces():
    assert (
        len(
            {
                compute_trace_hash(build_scenario(make_pair(), duration_s=0.3, seed=n))
                for n in range(30)
            }
        )
        == 30
    )


def test_node_order_does_not_change_trace():
    loaded_scenario = nodesim.load("warehouse", SHORT_RUN | ADVERSE_CONDITIONS)
    reordered = [group.model_dump(exclude_none=True) for group in reversed(loaded_scenario.nodes)]
    assert compute_trace_hash(loaded_scenario, nodes=reordered) == compute_trace_hash(
        loaded_scenario
    )


@pytest.mark.parametrize("mode", ["kernel", "per-event"])
def test_observers_do_not_change_trace(mode):
    loaded_scenario = nodesim.load(
        "warehouse", SHORT_RUN | ADVERSE_CONDITIONS | {"engine.mode": mode}
    )
    simulation, events = nodesim.Simulation(loaded_scenario), []

    def record_events(next_event):
        while True:
            events.append((yield next_event()))

    simulation.env.process(record_events(lambda: simulation.wait(0.001)))
    for name in simulation.ids:
        simulation.env.process(record_events(simulation.node(name).reception))
        simulation.env.process(record_events(simulation.node(name).transmission))
    summary = simulation.run().summary
    assert summary["trace_hash"] == compute_trace_hash(loaded_scenario)
    assert len(events) == 1499 + summary["frames"]["sent"] + summary["frames"]["received"]


def test_distant_node_does_not_change_random_streams_of_others():
    tables = {"mac": {"kind": "aloha"}, "world": {"size_m": [900, 20]}, "duration_s": 3}
    baseline, extended = (
        run_scenario(make_pair(), **tables),
        run_scenario([*make_pair(), make_probe("Z", 800)], **tables),
    )
    assert (
        read_table(baseline, "totals")["frames_sent"].tolist()
        == read_table(extended, "totals")["frames_sent"][:2].tolist()
    )
    assert np.abs(get_ranges_m(baseline) - get_ranges_m(extended)).max() < 0.005
