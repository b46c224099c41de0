"""Helpers that build small scenarios from dictionaries and read their traces."""

from pathlib import Path

import numpy as np

import nodesim
from nodesim.scenario import Scenario

LIGHT_M_PER_S = 299_792_458
TICKS_PER_S = 128 * 499_200_000
TICK_M = LIGHT_M_PER_S / TICKS_PER_S
NOISELESS = {"timestamp_noise_ps": 0, "cfo_noise_ppm": 0}
PROBE_FIRMWARE = f"{Path(__file__).with_name('probe.py')}:step"


def build_scenario(nodes, overrides=None, **tables):
    tables.setdefault("localization", {}).setdefault("estimator", "none")
    return nodesim.load(Scenario.model_validate({"nodes": nodes, **tables}), overrides)


def run_scenario(nodes, overrides=None, **tables):
    return nodesim.run(build_scenario(nodes, overrides, **tables))


def make_node(name, role, x_m, y_m=0, **keys):
    return {"id": name, "role": role, "position_m": [x_m, y_m], **keys}


def make_pair(distance_m=10, tag=None, anchor=None):
    return [
        make_node("A", "anchor", 0, **anchor or {}),
        make_node("T", "tag", distance_m, **tag or {}),
    ]


def make_probe(name, x_m, y_m=0, keys=None, **state):
    return make_node(name, "peer", x_m, y_m, firmware=PROBE_FIRMWARE, state=state, **keys or {})


def read_table(result, table):
    """Return the trace table named `table`, as integer arrays by column."""
    return result.run.trace.read_table(table)


def get_ranges_m(result):
    values_m = read_table(result, "ranges")["range_mm"] / 1000
    assert len(values_m) > 0
    return values_m


def get_range_errors_m(result):
    ranges = read_table(result, "ranges")
    true_m = result.run.truth.compute_distances_m(
        ranges["initiator"], ranges["responder"], ranges["time_ps"]
    )
    return get_ranges_m(result) - true_m


def get_notes(result, code):
    note_rows = read_table(result, "notes")
    return {name: column[note_rows["code"] == code] for name, column in note_rows.items()}


def compute_standard_error(values):
    return np.std(values) / np.sqrt(len(values))
