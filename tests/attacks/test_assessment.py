"""Detection thresholds and metrics, on synthetic trials and on emulated runs."""

import json

import numpy as np
import polars as pl
import pytest
from scipy.stats import norm

import nodesim
from nodesim.analysis.security.assessment import BASELINE_NAME, AssessmentTables, ThreatCase
from nodesim.analysis.security.scores import Detector, Trial
from nodesim.cli import main
from nodesim.errors import InputError
from nodesim.report.assessment import build_metric_matrix
from tests.attacks import fixtures


def make_trial(scores, error_m=0.0, status_flagged=False, expected_count=None):
    fix_count = len(next(iter(scores.values())))
    return Trial(
        subject=np.arange(fix_count) % 2,
        since_onset_s=np.arange(fix_count) / 10,
        position_m=np.zeros((fix_count, 2)),
        error_m=np.broadcast_to(error_m, fix_count),
        status_flagged=np.broadcast_to(status_flagged, fix_count),
        scores={name: np.array(values, float) for name, values in scores.items()},
        expected_count=expected_count or fix_count,
        false_positive_rate=None,
    )


def test_thresholds_and_detection_match_the_gaussian_case():
    def make_gaussian_trial(seed, mean):
        first, second = np.random.default_rng(seed).normal(10, 1, (2, 100_000))
        return make_trial({"one": first + mean, "two": second})

    detector = Detector([make_gaussian_trial(0, 0)], ["one", "two"], 0.01)
    assert detector.thresholds["one"] == pytest.approx(10 + norm.isf(0.01), abs=0.04)
    for defence in ("one", "two", "all"):
        assert detector.flag_fixes(make_gaussian_trial(1, 0), defence).mean() == pytest.approx(
            0.01, abs=0.0015
        )
    false_alarm_rates = np.array([0.01, 0.1])
    detection_rates = detector.compute_roc("one", [make_gaussian_trial(2, 2)], false_alarm_rates)
    assert detection_rates == pytest.approx(norm.sf(norm.isf(false_alarm_rates) - 2), abs=0.015)


def test_status_flags_count_toward_false_alarm_rate():
    scores = {"one": np.arange(1000)}
    assert (
        Detector([make_trial(scores, status_flagged=scores["one"] < 4)], ["one"], 0.01).thresholds[
            "one"
        ]
        == 993
    )
    assert (
        Detector([make_trial(scores, status_flagged=scores["one"] < 40)], ["one"], 0.01).thresholds[
            "one"
        ]
        == 999
    )


def test_rates_include_refused_and_missing_fixes():
    detector = Detector([make_trial({"one": [1, 1]})], ["one"], 0.01)
    errors_m, status_flagged = [0.1, 0.9, 5, 0.6, 7, 0], [False] * 4 + [True, False]
    attacked = make_trial({"one": [0, 0, 2, 0, 0, 2]}, errors_m, status_flagged, expected_count=10)
    _, metrics = detector.iter_metrics(attacked, harmful_m=0.5)
    assert metrics == {
        "defence": "one",
        "alarm_rate": 0.3,
        "refused_rate": 0.5,
        "undetected_error_rate": 0.2,
        "largest_undetected_m": 0.9,
        "time_to_alarm_s": pytest.approx(0.35),
        "honest_blamed_rate": None,
    }


def test_zero_misses_in_200_runs_is_reported_as_upper_bound():
    clean_trials = [make_trial({"one": [0, 0]})] * 200
    tables = AssessmentTables(
        [ThreatCase(BASELINE_NAME, trials=clean_trials)],
        range(200),
        Detector(clean_trials, ["one"], 0.01),
        0.5,
    )
    assert build_metric_matrix(tables, "undetected_error_rate")[1] == [
        [BASELINE_NAME, "0 (<1.49%)", "0 (<1.49%)"]
    ]


def test_bundled_assessment_reports_detection_rate_per_defence(tmp_path, capsys):
    threat_names = ("delayed responses", "delayed polls", "slow collusion", "relay alters")
    threats = [
        candidate.model_dump()
        for candidate in nodesim.load("spoofing").threats
        if candidate.name in threat_names
    ]
    for attack in (threat["attacks"][0] for threat in threats):
        attack.update({"start_s": 2} | ({"ramp_s": 1} if attack["ramp_s"] else {}))
    scenario = fixtures.build_scenario(threats=threats, duration_s=5)
    assessment = nodesim.assess(scenario, tmp_path / "first", seeds=2, tuning_seeds=8, jobs=1)

    def get_alarm_rate(threat, defence, **filters):
        return assessment.scores.filter(threat=threat, defence=defence, **filters)[
            "alarm_rate"
        ].item()

    assert get_alarm_rate(BASELINE_NAME, "all") < 0.05
    assert get_alarm_rate("delayed polls", "offset") > 0.95
    assert get_alarm_rate("delayed responses", "offset", size=10) == 0
    assert get_alarm_rate("delayed responses", "suspects", size=10) > 0.95
    assert get_alarm_rate("relay alters", "trailer") > 0.9
    assert assessment.shifts.filter(defence="status")["largest_undetected_m"].max() > 0.5
    costs = {row["defence"]: row for row in assessment.costs.iter_rows(named=True)}
    assert costs["trailer"]["airtime_per_fix_us"] > 1.05 * costs["none"]["airtime_per_fix_us"]
    assert all(
        row["cpu_per_fix_us"] > costs["none"]["cpu_per_fix_us"] for row in [*costs.values()][1:]
    )
    assert "Largest undetected shift" in (tmp_path / "first/report.html").read_text()

    options = ["--seeds=2", "--tuning-seeds=8", "--jobs=1", "--json", "-o", str(tmp_path / "again")]
    with pytest.raises(SystemExit, match="0"):
        main(["assess", str(tmp_path / "first"), *options])
    cli_scores = pl.DataFrame(
        json.loads(capsys.readouterr().out)["scores"], assessment.scores.schema
    )
    assert cli_scores.equals(assessment.scores)
    with pytest.raises(InputError, match="already exists"):
        nodesim.assess(scenario, tmp_path / "first")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"threats": [], "attacks": []}, "nothing to assess"),
        ({"threats.0.attacks.0.nodes": ["B1"]}, "threats.0.attacks.0.nodes.*no node 'B1'"),
        ({"threats.0.vary": "delay_us"}, "cannot have delay_us"),
        ({"threats.0.values": []}, "both vary and values"),
        ({"threats.1.name": "delayed responses"}, "name .* is already in use"),
        ({"localization.estimator": "none"}, "requires an estimator"),
    ],
)
def test_invalid_assessment_is_rejected_before_any_run(overrides, message):
    with pytest.raises(InputError, match=message):
        nodesim.assess("spoofing", overrides=overrides)
