"""An attack changes only the links that it targets, and an invalid attack is rejected."""

import pytest

import nodesim
from nodesim.errors import InputError
from tests.attacks import fixtures

A3_KEYS = {"nodes": ["A3"]}
OUTSIDER_KEYS = {"position_m": [15, 10]}
NO_OP_ATTACKS = [
    A3_KEYS | {"kind": "delay", "delay_ns": 0},
    A3_KEYS | OUTSIDER_KEYS | {"kind": "delay", "delay_ns": 0, "latency_ns": 100},
    A3_KEYS | {"kind": "delay", "delay_ns": 10, "share": 0},
    A3_KEYS | {"kind": "stamps", "reply_error_ns": 0},
    A3_KEYS | {"kind": "early-peak", "advance_ns": 10, "chance": 0},
    A3_KEYS | {"kind": "carrier-offset", "offset_ppm": 0},
    A3_KEYS | {"kind": "doppler", "rate_mps": 0},
    A3_KEYS | {"kind": "collude", "targets": ["T"], "shift_m": [0, 0]},
    A3_KEYS | {"kind": "position", "shift_m": [0, 0]},
    A3_KEYS | {"kind": "sybil", "identities": []},
    {"kind": "relay", "nodes": ["R"], "action": "alter", "add_m": 0},
    OUTSIDER_KEYS | {"kind": "jam", "chance": 0},
    OUTSIDER_KEYS | {"kind": "replay", "delay_ms": 1, "chance": 0},
    OUTSIDER_KEYS | {"kind": "wormhole", "far_end_m": [0, 0], "chance": 0},
]
ALL_ATTACK_KINDS = [
    A3_KEYS | {"kind": "delay", "delay_ns": 5, "distribution": "exponential"},
    {"kind": "stamps", "nodes": ["A2"], "reply_error_ns": 3},
    A3_KEYS | {"kind": "early-peak", "advance_ns": 10, "chance": 0.1, "loss": 0.5},
    A3_KEYS | {"kind": "carrier-offset", "offset_ppm": 3, "on_s": 0.2, "off_s": 0.2},
    A3_KEYS | {"kind": "doppler", "rate_mps": 3},
    A3_KEYS | {"kind": "collude", "targets": ["T"], "points_m": [[1, 1], [2, 2]], "end_s": 3},
    A3_KEYS | {"kind": "position", "shift_m": [1, 0], "end_s": 3},
    A3_KEYS | {"kind": "sybil", "identities": ["A5"]},
    {"kind": "relay", "nodes": ["R"], "action": "hold", "hold_s": 0.3, "chance": 0.2},
    {"kind": "relay", "nodes": ["R"], "action": "alter", "add_m": 1, "chance": 0.2, "end_s": 3},
    {"kind": "false-route", "nodes": ["A1"]},
    OUTSIDER_KEYS | {"kind": "jam", "chance": 0.02},
    OUTSIDER_KEYS | {"kind": "replay", "delay_ms": 1, "chance": 0.02},
    OUTSIDER_KEYS | {"kind": "wormhole", "far_end_m": [80, 0], "chance": 0.02},
    {"kind": "process", "nodes": ["A7"], "script": "adaptive.py:creep", "end_s": 3},
]


def compute_trace_hash(*attacks, **overrides):
    return fixtures.run_scenario(*attacks, **overrides).summary["trace_hash"]


def test_zero_strength_attacks_do_not_change_trace():
    assert compute_trace_hash(*NO_OP_ATTACKS) == compute_trace_hash()


def test_passive_listener_does_not_change_trace():
    simulation, observations = nodesim.Simulation(fixtures.build_scenario()), []

    def record_transmissions(node):
        suspects = simulation.follow("suspects")
        while True:
            frame = yield node.transmission()
            observations.append((frame.data, len(suspects.read()["suspect"])))

    for node_id in simulation.ids:
        simulation.env.process(record_transmissions(simulation.node(node_id)))
    summary = simulation.run().summary
    assert summary["trace_hash"] == compute_trace_hash()
    assert len(observations) == summary["frames"]["sent"]
    assert sum(count for _, count in observations) > 1000


@pytest.mark.parametrize(
    "attack",
    [
        A3_KEYS | {"kind": "delay", "delay_ns": 20, "distribution": "exponential"},
        A3_KEYS | {"kind": "collude", "targets": ["T"], "shift_m": [3, 0]},
        {"kind": "jam", "position_m": [0, 0], "reach_m": 1, "frames": ["final"]},
    ],
)
def test_attack_does_not_change_noise_of_other_links(attack):
    victim = "A3" if "nodes" in attack else "A1"
    clean, attacked = fixtures.run_scenario().ranges, fixtures.run_scenario(attack).ranges
    assert not clean.filter(to=victim).equals(attacked.filter(to=victim))
    clean, attacked = (
        ranges.filter(ranges["to"] != victim).drop("time_s") for ranges in (clean, attacked)
    )
    assert clean.equals(attacked)


def test_all_attack_kinds_give_same_trace_in_both_engine_modes():
    result = fixtures.run_scenario(*ALL_ATTACK_KINDS)
    assert set(result.table("tampering")["attack"]) == set(range(len(ALL_ATTACK_KINDS)))
    assert result.summary["trace_hash"] == compute_trace_hash(
        *ALL_ATTACK_KINDS, engine__mode="per-event"
    )
    assert "Alarms" in result.report(result.directory / "report.html").read_text()


@pytest.mark.parametrize(
    ("attack", "message"),
    [
        (A3_KEYS | {"kind": "dleay", "delay_ns": 1}, "delay"),
        (A3_KEYS | {"kind": "delay", "delay_sn": 1}, "delay_ns"),
        ({"kind": "delay", "nodes": ["B3"], "delay_ns": 0}, "no node 'B3'"),
        (A3_KEYS | {"kind": "delay", "delay_ns": 1, "end_s": 1}, "later than start_s"),
        (
            A3_KEYS | {"kind": "delay", "delay_ns": 1, "on_s": 1},
            "off_s: off_s is required with on_s",
        ),
        (
            A3_KEYS | {"kind": "delay", "delay_ns": 1, "sigma_ns": 1},
            "is valid only with distribution",
        ),
        (
            A3_KEYS | {"kind": "delay", "delay_ns": 1, "reach_m": 1},
            "position_m: position_m is required",
        ),
        (A3_KEYS | {"kind": "position", "shift_m": [1, 2, 3]}, "the world is 2-D"),
        (A3_KEYS | {"kind": "collude", "targets": ["T"]}, "exactly one of shift_m and points_m"),
        (A3_KEYS | {"kind": "sybil", "identities": ["T1"]}, "must be a stationary node"),
        ({"kind": "position", "nodes": ["R"], "shift_m": [1, 2]}, "announces no position"),
        ({"kind": "relay", "nodes": ["sink"], "action": "drop"}, "forwards no records"),
        ({"kind": "relay", "nodes": ["R"], "action": "hold"}, "hold_s: hold_s is required"),
        (A3_KEYS | {"kind": "process", "script": "adaptive.py:crawl"}, "must define `def crawl"),
        (A3_KEYS | {"kind": "process", "script": "adaptive.py:creep", "options": {"x": 1}}, "'x'"),
    ],
)
def test_invalid_attack_error_names_the_cause(attack, message):
    with pytest.raises(InputError, match=message):
        fixtures.run_scenario(attack)
