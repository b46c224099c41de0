"""Measure how often two malicious anchors of eight cause an undetected error above 0.5 m.

    python tools/two_attackers.py [SEEDS] [KEY=VALUE ...]

Undetected means no alarm and no flagged estimate. Defences are disabled to test the estimator.
"""

import sys
from typing import Any

import polars as pl

import nodesim
from nodesim.report.formatting import align_columns, format_metric

ANCHORS = [f"A{number}" for number in range(1, 9)]
MAGNITUDES_NS = [1, 2, 3, 5, 10, 30]
SHIFTS_M = [0.6, 1, 3]


def build_threats() -> list[dict[str, Any]]:
    def create_threat(name: str, kind: str, grid: dict[str, Any] | None = None, **keys: Any) -> Any:
        vary = next(iter(grid or {}), None)
        values = grid[vary] if grid and vary else []
        attack = {"kind": kind, "nodes": ANCHORS, "share": 0.25, "start_s": 5} | keys
        attack |= {vary: values[0]} if vary else {}
        return {"name": name, "attacks": [attack], "vary": vary, "values": values}

    threats = [
        create_threat("delay", "delay", {"delay_ns": MAGNITUDES_NS}),
        create_threat("delay from the start", "delay", {"delay_ns": [3, 10]}, start_s=0),
        create_threat("random delay", "delay", {"delay_ns": [3, 10]}, distribution="exponential"),
        create_threat("on and off", "delay", {"delay_ns": [3, 10]}, on_s=0.3, off_s=0.7),
        create_threat("ramp", "delay", {"delay_ns": [5, 20]}, ramp_s=25),
        create_threat("stamps", "stamps", {"reply_error_ns": MAGNITUDES_NS}),
        create_threat("stamps, ramp", "stamps", {"reply_error_ns": [5, 20]}, ramp_s=25),
        create_threat("offset", "carrier-offset", {"offset_ppm": [-20, -10, 10]}),
        create_threat("adaptive", "process", script="adaptive.py:creep"),
        create_threat(
            "adaptive, bold", "process", script="adaptive.py:creep", options={"caution": 0.5}
        ),
    ]
    for shift_m in SHIFTS_M:
        collusion_keys: dict[str, Any] = {"targets": ["T"], "shift_m": [0, shift_m]}
        threats += [
            create_threat(f"position {shift_m} m", "position", shift_m=[0, shift_m]),
            create_threat(f"collusion {shift_m} m", "collude", **collusion_keys),
            create_threat(
                f"collusion {shift_m} m from the start", "collude", **collusion_keys, start_s=0
            ),
            create_threat(f"collusion {shift_m} m, ramp", "collude", **collusion_keys, ramp_s=25),
        ]
    # The most effective pairs and shifts in a search of 60, on different seeds.
    for pair, shift in (("A1 A8", [0, 0.65]), ("A1 A3", [0, 0.65]), ("A1 A8", [0.46, 0.46])):
        collusion_keys = {"nodes": pair.split(), "share": 1, "targets": ["T"], "shift_m": shift}
        threats.append(
            create_threat(f"collusion of {pair}, {shift} m", "collude", **collusion_keys)
        )
    return threats


if __name__ == "__main__":
    seeds = int(sys.argv[1]) if len(sys.argv) > 1 else 50
    base = nodesim.load("spoofing", {"threats": build_threats(), "defences": {}, "duration_s": 30})
    assessment = nodesim.assess(base, seeds=seeds, overrides=sys.argv[2:], jobs=1)
    columns = ["alarm_rate", "undetected_error_rate", "undetected_error_high_rate"]
    scores = assessment.scores.filter(pl.col("defence") == "suspects")
    rows = [
        [
            case.label,
            *(format_metric(name, row[name]) for name in (*columns, "largest_undetected_m")),
        ]
        for case, row in zip(assessment.cases, scores.iter_rows(named=True), strict=True)
    ]
    print(
        "\n".join(align_columns([["attack", "flagged", "undetected", "at most", "largest"], *rows]))
    )
