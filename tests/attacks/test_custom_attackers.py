"""User-defined attackers, written as firmware or as SimPy processes."""

from pathlib import Path

import numpy as np
import pytest

import nodesim
from firmware_model.stack.frames import TYPE_AT
from tests.attacks import fixtures
from tests.engine.support import get_range_errors_m, make_node, make_pair, run_scenario

ADAPTIVE_ATTACK = {"kind": "process", "script": "adaptive.py:creep"}


def test_malicious_firmware_matches_builtin_attack_and_is_labelled():
    nodes = make_pair(
        anchor={"firmware": f"{Path(__file__).with_name('malicious_firmware.py')}:step"}
    )
    result = run_scenario(nodes, attacks=[{"kind": "firmware", "nodes": ["A"]}])
    builtin_result = run_scenario(
        make_pair(), attacks=[{"kind": "stamps", "nodes": ["A"], "reply_error_ns": -10}]
    )
    assert get_range_errors_m(result) == pytest.approx(
        get_range_errors_m(builtin_result), abs=0.008
    )
    assert set(result.table("range_labels")["attack"]) == {0}
    assert result.summary["detection"]["attackers"] == ["A"]


def test_adaptive_attacker_biases_ranges_below_alarm_threshold():
    attack = ADAPTIVE_ATTACK | {"nodes": ["A2"]}
    adaptive_result = fixtures.run_scenario(attack, duration_s=30)
    aggressive = fixtures.run_scenario(attack | {"options": {"caution": 1.0}}, duration_s=30)
    assert adaptive_result.summary["detection"]["true_positive_rate"] < 0.15
    assert aggressive.summary["detection"]["true_positive_rate"] > 0.75
    attacked_ranges = fixtures.select_rows_after(
        adaptive_result.table("range_labels"), 10
    ).drop_nulls("attack")
    assert attacked_ranges["error_m"].mean() > 0.04


def test_attack_script_is_copied_to_run_directory(tmp_path):
    first = nodesim.run(
        fixtures.build_scenario(ADAPTIVE_ATTACK | {"nodes": ["A2"]}), tmp_path / "run"
    )
    assert nodesim.run(tmp_path / "run").summary["trace_hash"] == first.summary["trace_hash"]


@pytest.mark.parametrize("authentication", ["off", "frames"])
def test_randomly_rewritten_frames_crash_no_defence(authentication):
    keys = {"defences__authentication": authentication, "defences__replay_counters": False}
    simulation, rng = nodesim.Simulation(fixtures.build_scenario(**keys)), np.random.default_rng(5)
    rewritten = []

    def corrupt_frames(victim):
        while True:
            frame = yield victim.transmission()
            if rng.random() < 0.1:
                data = bytearray(frame.data + rng.bytes(4 * rng.integers(2)))
                del data[rng.integers(TYPE_AT + 1, 126) :]
                data[rng.integers(TYPE_AT + 1, 200) % len(data)] ^= int(rng.integers(1, 256))
                frame.rewrite(data)
                rewritten.append(frame)

    for node_id in simulation.ids:
        simulation.env.process(corrupt_frames(simulation.node(node_id)))
    result = simulation.run()
    assert set(result.table("tampering")["attack"]) == {-1}
    if authentication == "frames":
        assert result.summary["security"]["forged_frames"] > len(rewritten) / 2
        assert result.summary["ranging"]["max_m"] < 0.15
    else:
        assert result.summary["ranging"]["max_m"] > 1


def test_false_peer_position_changes_messages_but_not_ranges():
    positions_m = [(0, 0), (12, 1), (11, 13), (1, 12), (6, 5), (4, 9)]
    nodes = [
        make_node(f"P{number}", "peer", *position_m)
        for number, position_m in enumerate(positions_m)
    ]
    keys = {"localization": {"estimator": "stress-distributed"}, "duration_s": 6}
    keys["defences"] = {"max_speed_mps": 1}
    attack = {"kind": "position", "nodes": ["P0", "P1"], "shift_m": [3, 0], "start_s": 3}
    clean, attacked = run_scenario(nodes, **keys), run_scenario(nodes, attacks=[attack], **keys)
    assert set(attacked.table("tampering")["frame_type"]) == {"message"}
    assert attacked.summary["ranging"]["max_m"] < 0.15
    assert fixtures.compute_alarm_rate(attacked, "speed") == 0
    errors_m = [
        fixtures.select_rows_after(result.table("errors"), 3)["error_m"].max()
        for result in (clean, attacked)
    ]
    assert errors_m[0] < 0.1 < 0.5 < errors_m[1]
