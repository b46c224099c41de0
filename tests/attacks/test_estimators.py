"""The bundled estimators with two attackers among eight anchors, and 10% NLOS links."""

import numpy as np
import pytest

from tests.attacks import fixtures

TWO_ATTACKERS = {"nodes": fixtures.ANCHORS, "share": 0.25}
COLLUSION = {"kind": "collude", "targets": ["T"]}


def measure_undetected_error_rate(attack, seeds, after_s, **overrides):
    """Return the fraction of fixes after `after_s` with status "ok" and an error above 0.5 m."""
    rates = []
    for seed in seeds:
        keys = {"channel__blocked_share": 0.1, "trace__level": "results", "seed": seed}
        result = fixtures.run_scenario(
            TWO_ATTACKERS | attack, **fixtures.NO_DEFENCES, **keys, **overrides
        )
        fixes = fixtures.select_rows_after(result.table("errors"), after_s)
        assert (fixes["status"] == "ok").mean() > 0.5
        rates.append(((fixes["status"] == "ok") & (fixes["error_m"] > 0.5)).mean())
    return np.mean(rates)


@pytest.mark.parametrize(
    "attack",
    [
        {"kind": "delay", "delay_ns": 5},
        {"kind": "stamps", "reply_error_ns": 10},
        {"kind": "position", "shift_m": [0, 1]},
        COLLUSION | {"shift_m": [0, 1], "ramp_s": 6},
    ],
)
def test_robust_undetected_error_rate_is_at_most_1_percent(attack):
    assert (
        measure_undetected_error_rate(attack, range(1, 7), fixtures.ATTACK_START_S, duration_s=10)
        <= 0.01
    )


def test_slow_adaptive_attacker_cannot_keep_honest_anchors_flagged():
    options = {"caution": 0.3, "step_ns": 0.015}
    attack = {"kind": "process", "script": "adaptive.py:creep", "options": options}
    assert (
        measure_undetected_error_rate(attack, [2, 4], 20, duration_s=50, nodes__T__mobility=None)
        <= 0.01
    )


@pytest.mark.parametrize("estimator", ["robust", "track"])
@pytest.mark.parametrize("reply_error_ns", [-13, 13])
def test_slow_ramp_causes_no_undetected_errors(estimator, reply_error_ns):
    attack = {"kind": "stamps", "reply_error_ns": reply_error_ns, "ramp_s": 60}
    keys = {"localization__estimator": estimator, "nodes__T__mobility": None}
    assert measure_undetected_error_rate(attack, [1, 2], 50, duration_s=62, **keys) == 0
