"""A small site, and fix functions for it."""

from pathlib import Path

import nodesim
from nodesim.scenario.builtin_scenarios import list_builtin_scenarios

LMS_FILE = list_builtin_scenarios()["spoofing"].with_name("lms.py")
LMS = f"{LMS_FILE}:PLUGIN"
DEFENCES = {"offset_check": True, "max_speed_mps": 3, "consistency": True, "verifiable": True}
ANCHORS_M = [(0, 0), (15, -2), (30, 0), (32, 10), (30, 20), (15, 22), (0, 20), (-2, 10)]

SCENARIO = """
duration_s = 3
world.size_m = [30, 20]
radio.range_m = 60
localization = { host = "sink" }

[[nodes]]
id = "sink"
role = "relay"
position_m = [15, 10]

[[nodes]]
id = "T"
role = "tag"
count = 3
mobility = { kind = "waypoint", speed_mps = 1.5 }
""" + "".join(
    f'[[nodes]]\nid = "A{number}"\nrole = "anchor"\nposition_m = [{x_m}, {y_m}]\n'
    for number, (x_m, y_m) in enumerate(ANCHORS_M, 1)
)
DELAY_ATTACK = {"kind": "delay", "nodes": ["A3"], "delay_ns": 20, "frames": ["response"]}

IMPORTS = """\
from firmware_model.estimators.multilateration import Fix, Ranges, Status, create_plugin
from firmware_model.lang import hypot
"""
# Stress majorization, which converges to the least-squares fix in 2-D and in 3-D.
LEAST_SQUARES = f"""{IMPORTS}
def solve(ranges: Ranges, fix: Fix) -> Status:
    position_m, sum_m = fix.position_m, ranges.scratch[0]
    for _ in range(200):
        sum_m[0], sum_m[1], sum_m[2] = 0.0, 0.0, 0.0
        for index in range(ranges.count):
            anchor_m = ranges.anchors_m[index]
            dx_m, dy_m = position_m[0] - anchor_m[0], position_m[1] - anchor_m[1]
            distance_m = max(hypot(dx_m, dy_m, position_m[2] - anchor_m[2]), 0.001)
            for axis in range(3):
                direction = (position_m[axis] - anchor_m[axis]) / distance_m
                sum_m[axis] += anchor_m[axis] + ranges.ranges_m[index] * direction
        for axis in range(3):
            position_m[axis] = sum_m[axis] / float(ranges.count)
    fix.sigma_m[0] = ranges.sigma_m
    fix.attack_probabilities[0] = 0.25
    return Status.OK

PLUGIN = create_plugin(solve)
"""


def load_scenario(directory: Path, overrides=None, estimator=LMS):
    (directory / "site.toml").write_text(SCENARIO)
    overrides = {"localization.estimator": estimator} | (overrides or {})
    return nodesim.load(directory / "site.toml", overrides)


def write_plugin(directory: Path, source: str) -> str:
    (directory / "mine.py").write_text(source)
    return f"{directory / 'mine.py'}:PLUGIN"


def count_checks(result):
    """Return the number of scores of each `Check`, in order of its value."""
    checks = result.run.trace.read_table("checks")["check"]
    return [int((checks == value).sum()) for value in range(5)]
