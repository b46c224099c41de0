"""The attacks that each defence detects, and those that it misses."""

import itertools

import numpy as np
import pytest
from scipy.spatial import Delaunay

from firmware_model.defences.verification import (
    UNVERIFIABLE_MM,
    AnchorBearing,
    FixVerifier,
    compute_isqrt,
)
from tests.attacks import fixtures
from tests.engine.support import get_range_errors_m, make_pair, read_table, run_scenario

OUTSIDER_KEYS = {"position_m": [5, 0]}


def measure_offset_alarms(protocol, *attacks, **tables):
    keys = {"ranging": {"protocol": protocol}, "defences": {"offset_check": True}, "duration_s": 3}
    result = run_scenario(make_pair(10), attacks=list(attacks), **keys | tables)
    return (read_table(result, "ranges")["alarms"][1:] != 0).mean(), get_range_errors_m(result)


@pytest.mark.parametrize(
    ("frames", "is_detected"),
    [(["poll"], True), (["final"], True), (["response"], False), (["poll", "final"], False)],
)
def test_offset_check_detects_delay_only_on_poll_or_final_alone(frames, is_detected):
    attack = {
        "kind": "delay",
        "nodes": ["A", "T"],
        "delay_ns": 10,
        "frames": frames,
    } | OUTSIDER_KEYS
    alarm_rate, errors_m = measure_offset_alarms("ds-twr", attack)
    assert alarm_rate == is_detected
    assert errors_m.mean() == pytest.approx(0.7495 if is_detected else 1.499, abs=0.02)


@pytest.mark.parametrize("protocol", ["ss-twr-cfo", "ds-twr", "broadcast"])
def test_offset_check_detects_forged_cfo_without_false_alarms(protocol):
    attack = {"kind": "carrier-offset", "nodes": ["A", "T"], "offset_ppm": -1.5}
    assert measure_offset_alarms(protocol, attack | OUTSIDER_KEYS)[0] == 1
    assert measure_offset_alarms(protocol, attack)[0] == 0  # insiders do not report themselves
    clock = {"wander_ppm": 0.01, "warm_up_ppm": 3, "warm_up_s": 10}
    radio = {"loss": 0.2, "stamp_bits": 40 if protocol == "broadcast" else 32}
    assert measure_offset_alarms(protocol, clock=clock, radio=radio, duration_s=100)[0] == 0


@pytest.mark.parametrize("protocol", ["ss-twr-cfo", "ds-twr", "broadcast"])
@pytest.mark.parametrize("mcu", ["m0plus", "m4f"])
def test_defences_cause_no_late_frames_or_false_alarms(protocol, mcu):
    keys = {"ranging__protocol": protocol, "ranging__reply_delay_us": None, "cpu__mcu": mcu}
    keys["ranging__period_ms"] = 100 if protocol == "broadcast" and mcu == "m4f" else 300
    result = fixtures.run_scenario(localization__return_results=True, duration_s=10, **keys)
    summary = result.summary
    assert not any(summary["frames"]["refused"].values())
    assert not any(summary["frames"]["lost"].values())
    assert summary["network"]["delivered_share"] > 0.95
    assert len(result.table("notes").filter(code=5)) > 0.5 * summary["position"]["scored"]
    assert (
        fixtures.compute_alarm_rate(result, "offset")
        == fixtures.compute_alarm_rate(result, "speed")
        == 0
    )


def test_speed_gate_detects_step_temporarily_and_misses_ramp():
    attack = {"kind": "delay", "nodes": ["A2"], "delay_ns": 40}
    checks = fixtures.run_scenario(attack, duration_s=8).table("checks").filter(check="speed")
    alarm_times_s = checks.filter(checks["score_ppm"] > 1e6)["time_s"] - fixtures.ATTACK_START_S
    assert 0 < alarm_times_s.min() < 0.2
    assert 6 / 4.5 < alarm_times_s.max() < 6 / 1.5  # 6 m at 3 m/s, plus or minus the tags' speed
    assert (
        fixtures.compute_alarm_rate(
            fixtures.run_scenario(attack | {"ramp_s": 6}, duration_s=8), "speed"
        )
        == 0
    )


@pytest.mark.parametrize(("attacker_count", "expected_rate"), [(2, 0), (3, 1)])
def test_consistency_check_with_eight_anchors_accepts_two_attackers_not_three(
    attacker_count, expected_rate
):
    result = fixtures.run_scenario(
        {"kind": "delay", "nodes": fixtures.ANCHORS[1 : 2 * attacker_count : 2], "delay_ns": 20}
    )
    assert fixtures.compute_alarm_rate(result, "consistency") == pytest.approx(
        expected_rate, abs=0.05
    )


def test_verifiable_multilateration_detects_delay_but_not_range_reduction():
    attack = {"kind": "collude", "nodes": fixtures.ANCHORS, "targets": ["T1"], "shift_m": [1, 0]}
    tag = {"id": "T1", "role": "tag", "position_m": [12, 8]}
    delayed, shortened = (
        fixtures.run_scenario(attack | {"method": method, "ramp_s": 0.3}, nodes__T=tag)
        for method in ("delay", "stamps")
    )
    assert fixtures.compute_alarm_rate(delayed, "verifiable") == 1
    assert "ok" not in fixtures.select_rows_after(delayed.estimates)["status"]
    shifted_fixes = fixtures.select_rows_after(shortened.table("errors"), 3)
    assert (shifted_fixes["status"] == "ok").all()
    assert shifted_fixes["error_m"].mean() == pytest.approx(1, abs=0.05)
    outside = fixtures.run_scenario(nodes__T=tag | {"position_m": [12, -2]})
    assert set(fixtures.select_rows_after(outside.estimates)["status"]) == {"rejected"}


@pytest.mark.parametrize("dimensions", [2, 3])
def test_fix_checks_match_delaunay_and_exhaustive_subset_search(dimensions):
    rng, inside_flags = np.random.default_rng(dimensions), []
    for _ in range(150):
        anchor_count = int(rng.integers(dimensions + 2, 9))
        anchors_mm = rng.integers(-20_000, 20_000, (anchor_count, 3)) * (np.arange(3) < dimensions)
        errors_mm = rng.integers(-900, 900, anchor_count)
        evidence = FixVerifier(
            dimensions, [AnchorBearing() for _ in range(anchor_count)], [0] * anchor_count
        )
        for anchor_mm, error_mm in zip(anchors_mm.tolist(), errors_mm.tolist(), strict=True):
            evidence.add_range(anchor_mm, int(np.linalg.norm(anchor_mm)) + error_mm)
        inside_flags.append(
            Delaunay(anchors_mm[:, :dimensions]).find_simplex(np.zeros(dimensions)) >= 0
        )
        assert evidence.get_max_residual_mm() == (
            abs(errors_mm).max() if inside_flags[-1] else UNVERIFIABLE_MM
        )
        attacker_count = max(
            k for k in range(anchor_count) if anchor_count >= 2 * k + dimensions + 1
        )
        subsets = itertools.combinations(errors_mm**2, anchor_count - attacker_count)
        assert evidence.compute_trimmed_rms_mm() == int(np.sqrt(min(map(np.mean, subsets))))
    assert 0.2 < np.mean(inside_flags) < 0.8
    assert [compute_isqrt(square) for square in (0, 1, 3, 4, 3 << 58)] == [0, 1, 1, 2, 929_887_696]


def test_replay_counters_reject_replays_and_survive_reboot():
    attack = {"kind": "replay", "position_m": [15, 10], "frames": ["report"], "delay_ms": 300.7}
    result = fixtures.run_scenario(attack | {"nodes": ["A1"]}, ranging__period_ms=250, duration_s=6)
    replayed_frames = result.table("frames")
    replayed_frames = replayed_frames.filter(replayed_frames["node"].is_null()).select("frame")
    receptions = result.table("receptions").join(replayed_frames, "frame").filter(fate="received")
    assert result.summary["security"]["replayed_frames"] == len(receptions) > 5
    rebooted = fixtures.run_scenario(events=[{"kind": "reboot", "nodes": ["A1", "R"], "at_s": 1}])
    assert rebooted.summary["security"]["replayed_frames"] == 0
    assert len(fixtures.select_rows_after(rebooted.ranges).filter(to="A1")) > 50


ALTER_ATTACK = {"kind": "relay", "nodes": ["R"], "action": "alter", "add_m": 3, "targets": ["T1"]}


@pytest.mark.parametrize("level", ["off", "frames", "end-to-end"])
def test_only_end_to_end_authentication_detects_altered_ranges(level):
    result = fixtures.run_scenario(ALTER_ATTACK, defences__authentication=level)
    fixes = fixtures.select_rows_after(result.table("errors"), 2.6)
    attacked_ranges = result.table("range_labels").drop_nulls("attack")
    assert set(attacked_ranges["from"]) == {"T1"}
    assert fixes.filter(id="T2")["error_m"].max() < 0.2
    assert result.summary["security"]["forged_frames"] == 0
    if level == "end-to-end":
        assert result.summary["security"]["forged_records"] == len(attacked_ranges) > 100
        assert set(fixes.filter(id="T1")["status"]) == {"stale"}
    else:
        assert fixes.filter(id="T1")["error_m"].mean() > 1


@pytest.mark.parametrize(("level", "error_m"), [("off", 2), ("frames", 0)])
def test_sybil_majority_shifts_fix_unless_frames_are_authenticated(level, error_m):
    stolen_ids = ["A2", "A3", "A5", "A6", "A7"]
    sybil = {"kind": "sybil", "nodes": ["R"], "identities": stolen_ids, "start_s": 0}
    collusion = {
        "kind": "collude",
        "nodes": stolen_ids,
        "targets": ["T"],
        "shift_m": [0, 2],
        "start_s": 0,
    }
    tag = {"id": "T", "role": "tag", "position_m": [12, 8]}
    result = fixtures.run_scenario(sybil, collusion, defences__authentication=level, nodes__T=tag)
    assert fixtures.select_rows_after(result.table("errors"))["error_m"].median() == pytest.approx(
        error_m, abs=0.1
    )
    assert (result.summary["security"]["forged_frames"] > 0) == (level == "frames")


def test_relay_drops_configured_fraction_and_forwards_stale_records():
    relay = {"kind": "relay", "nodes": ["R"], "start_s": 0}
    drop_result = fixtures.run_scenario(relay | {"action": "drop", "chance": 0.3}, duration_s=10)
    assert drop_result.summary["network"]["delivered_share"] == pytest.approx(0.7, abs=0.03)
    tag = {"id": "T", "role": "tag", "position_m": [5, 8]}
    tag["mobility"] = {"kind": "constant", "velocity_mps": [2, 0]}
    hold_attack = relay | {"action": "hold", "hold_s": 0.95}
    hold_result = fixtures.run_scenario(
        hold_attack, nodes__T=tag, defences__authentication="frames"
    )
    fixes = fixtures.select_rows_after(hold_result.table("errors")).filter(status="ok")
    assert fixes["error_m"].median() == pytest.approx(2, abs=0.1)
    assert (
        fixtures.run_scenario(hold_attack, nodes__T=tag).summary["network"]["delivered_share"] == 0
    )


@pytest.mark.parametrize(("mac", "loss"), [("tdma", 0.3), ("aloha", 0.1)])
def test_defences_reject_no_valid_record_on_lossy_channel(mac, loss):
    keys = {"mac__kind": mac, "radio__loss": loss, "ranging__period_ms": 500, "duration_s": 200}
    summary = fixtures.run_scenario(trace__level="results", **keys).summary
    assert summary["network"]["delivered_share"] > 0.5
    assert summary["security"]["forged_records"] == summary["security"]["replayed_frames"] == 0


def test_false_route_makes_attacker_the_parent():
    def get_parents(*attacks):
        routes = fixtures.run_scenario(*attacks).table("routes").unique("node", keep="last")
        return set(routes.filter(routes["node"].is_in(fixtures.ANCHORS[1:]))["parent"])

    assert get_parents() == {"R"}
    assert get_parents({"kind": "false-route", "nodes": ["A1"]}) == {"A1"}


@pytest.mark.parametrize("on_tags", [False, True])
def test_false_position_shifts_fixes_but_not_ranges(on_tags):
    attack = {"kind": "position", "nodes": fixtures.ANCHORS, "shift_m": [2, -1], "end_s": 4}
    keys = {"localization": {"on_tags": True}} if on_tags else {}
    result = fixtures.run_scenario(
        attack | {"ramp_s": 0.5}, duration_s=6, ranging__period_ms=150, **keys
    )
    errors = result.table("errors")
    attack_errors = errors.filter(errors["time_s"].is_between(3.3, 3.8))
    assert attack_errors["error_m"].mean() == pytest.approx(5**0.5, abs=0.05)
    assert fixtures.select_rows_after(errors, 5.3)["error_m"].max() < 0.2
    assert result.summary["ranging"]["max_m"] < 0.15
