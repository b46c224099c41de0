"""The bundled `spoofing` scenario, with a shorter duration."""

import nodesim

ANCHORS = [f"A{number}" for number in range(1, 9)]
NO_DEFENCES = {"defences": {}}
ATTACK_START_S = 2


def build_scenario(*attacks, **overrides):
    """Load the scenario with `attacks`. In the keys of `overrides`, `__` represents a dot."""
    defaults = {
        "duration_s": 4,
        "threats": [],
        "channel.blocked_share": 0,
        "attacks": [{"start_s": ATTACK_START_S} | attack for attack in attacks],
    }
    dotted_overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return nodesim.load("spoofing", defaults | dotted_overrides)


def run_scenario(*attacks, **overrides):
    return nodesim.run(build_scenario(*attacks, **overrides))


def select_rows_after(table, after_s=ATTACK_START_S + 0.3):
    rows = table.filter(table["time_s"] > after_s)
    assert len(rows)
    return rows


def compute_alarm_rate(result, check):
    rows = select_rows_after(result.table("checks"))
    return (rows.filter(check=check)["score_ppm"] > 1e6).mean()
