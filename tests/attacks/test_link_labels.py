"""Attack labels follow links: checked against the true range errors and the attacks' selectors."""

import polars as pl
import pytest

import nodesim
from tests.attacks import fixtures

DELAY = {"kind": "delay", "nodes": ["A3"], "delay_ns": 20, "frames": ["response"]}
ON_T1 = {"nodes": ["A3"], "targets": ["T1"]}
# 4 tags at 10 Hz, attacked from 2 s to 4 s. The last round is not solved.
FIXES_PER_TAG = 19


def run_attack(attack, **overrides):
    return fixtures.run_scenario(attack, **fixtures.NO_DEFENCES, **overrides)


@pytest.mark.parametrize(
    "attack",
    [
        DELAY | ON_T1,
        DELAY | ON_T1 | {"position_m": [15, 10]},
        DELAY | ON_T1 | {"frames": ["poll", "final"], "direction": "to"},
        {"kind": "stamps", "reply_error_ns": -20} | ON_T1,
        {"kind": "early-peak", "advance_ns": 10} | ON_T1,
        {"kind": "collude", "shift_m": [-3, 3]} | ON_T1,
    ],
    ids=["delay", "outsider", "inbound", "stamps", "early-peak", "collude"],
)
def test_targeted_attack_is_scored_on_its_link(attack):
    summary = run_attack(attack).summary
    detection, security = summary["detection"], summary["security"]
    assert detection["attacker_assessments"] == pytest.approx(FIXES_PER_TAG, abs=1)
    assert security["attacked_fixes"] == pytest.approx(FIXES_PER_TAG, abs=1)
    assert (detection["true_positive_rate"], detection["named"]) == (1, ["A3"])
    assert (security["flagged_rate"], security["largest_undetected_m"]) == (1, None)
    assert (detection["false_positive_rate"], security["false_flag_rate"]) == (0, 0)


def test_chance_labels_the_ranges_that_are_wrong():
    result = run_attack(DELAY | {"chance": 0.3})
    ranges = result.table("range_labels")
    last_fix_s = result.estimates["time_s"].max()
    wrong_count = len(ranges.filter(pl.col("error_m") > 1, pl.col("time_s") < last_fix_s + 0.001))
    assert wrong_count > 10
    assert result.summary["detection"]["attacker_assessments"] == wrong_count
    assert result.summary["detection"]["true_positive_rate"] == 1


def test_relay_is_scored_on_the_records_that_it_alters():
    attack = {"kind": "relay", "nodes": ["R"], "action": "alter", "add_m": 2, "targets": ["T1"]}
    summary = run_attack(attack).summary
    assert summary["security"]["attacked_fixes"] == pytest.approx(FIXES_PER_TAG, abs=1)
    assert summary["detection"]["attacker_assessments"] == pytest.approx(8 * FIXES_PER_TAG, abs=8)


def test_jammed_frames_attack_fixes_but_falsify_no_range():
    attack = {"kind": "jam", "nodes": ["T1"], "position_m": [15, 10], "frames": ["poll"]}
    summary = run_attack(attack | {"chance": 0.4}).summary
    assert summary["security"]["attacked_fixes"] == pytest.approx(FIXES_PER_TAG, abs=2)
    assert summary["detection"]["attacker_assessments"] == 0


def test_attack_on_reports_affects_every_fix_routed_through_the_hop():
    summary = run_attack(DELAY | {"nodes": ["R"], "frames": ["report"]}).summary
    assert summary["security"]["attacked_fixes"] == pytest.approx(4 * FIXES_PER_TAG, abs=4)
    assert summary["detection"]["attacker_assessments"] == 0


def test_false_position_applies_to_all_links_of_the_anchor():
    summary = run_attack({"kind": "position", "nodes": ["A3"], "shift_m": [3, -3]}).summary
    assert summary["detection"]["attacker_assessments"] == pytest.approx(4 * FIXES_PER_TAG, abs=4)
    assert summary["security"]["attacked_fixes"] == pytest.approx(4 * FIXES_PER_TAG, abs=4)


def test_attack_that_matches_no_frame_is_reported():
    result = run_attack(DELAY | {"frames": ["poll"]})  # anchors send no polls
    assert result.summary["detection"]["true_positive_rate"] is None
    assert result.summary["security"]["attacked_fixes"] == 0
    assert "no frame touched by attacks.0" in repr(result)


def test_report_and_replay_name_a_targeted_attacker(tmp_path):
    result = run_attack(DELAY | ON_T1 | {"start_s": 0})
    suspicion = result.figures["suspicion"].data.filter(id="A3")
    assert suspicion["probability"].median() > 0.9
    result.export_csv(tmp_path)
    replayed = nodesim.replay(tmp_path / "ranges.csv", anchors=tmp_path / "anchors.csv")
    assert replayed.summary["detection"]["named"] == ["A3"]


def test_assess_scores_only_the_attacked_fixes():
    jam = {"kind": "jam", "nodes": ["T1"], "position_m": [15, 10], "frames": ["poll"]}
    attacks = {"delay": DELAY | ON_T1, "jam": jam, "no match": DELAY | {"frames": ["poll"]}}
    threats = [{"name": name, "attacks": [each | {"start_s": 2}]} for name, each in attacks.items()]
    scenario = fixtures.build_scenario(threats=threats, duration_s=6, **fixtures.NO_DEFENCES)
    assessment = nodesim.assess(scenario, seeds=2, tuning_seeds=4, jobs=1)
    scores = {row["threat"]: row for row in assessment.scores.filter(defence="suspects").to_dicts()}
    assert scores["delay"]["alarm_rate"] > 0.95
    assert scores["jam"]["refused_rate"] > 0.95
    assert scores["no match"]["alarm_rate"] is None
    assert assessment.figures
