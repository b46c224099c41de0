"""Short runs that cover every bundled scenario, protocol, MAC, attack, estimator and defence."""

import hashlib
import json
import tempfile
from pathlib import Path

import nodesim
from nodesim.trace.tables import TABLES

SITE = Path(__file__).with_name("site.toml")
HASHES_FILE = Path(__file__).with_name("hashes.json")
# Without these costs, timing is independent of how firmware is split into functions and fields.
FLOP_CYCLES_ONLY = {"cpu.cycles": {"int": 0, "memory": 0, "branch": 0, "call": 0}}
BENCHMARKS = ("scenario/bench-beacon", "scenario/bench-ranging")  # they publish no ranges
ANCHORED_ESTIMATORS = ("vmp", "robust", "track")
ANCHORLESS_ESTIMATORS = ("pist", "pest", "stress", "stress-distributed")
SCENARIO_DURATIONS_S = {
    "bench-beacon": 1,
    "bench-ranging": 1,
    "convoy": 4,
    "drones": 2,
    "mesh": 8,
    "own-firmware": 2,
    "processor-choice": 4,
    "spoofing": 22,
    "swarm": 8,
    "warehouse": 10,
}
ATTACKS = {
    "delay": {"nodes": ["A3"], "delay_ns": 10, "sigma_ns": 2, "distribution": "gaussian"},
    "stamps": {"nodes": ["A3"], "reply_error_ns": 10},
    "early-peak": {"nodes": ["A3"], "advance_ns": 20, "chance": 0.5},
    "carrier-offset": {"nodes": ["A3"], "offset_ppm": 10},
    "doppler": {"nodes": ["A3"], "rate_mps": 5},
    "collude": {"nodes": ["A3", "A4"], "targets": ["T1"], "shift_m": [2, 0]},
    "position": {"nodes": ["A3"], "shift_m": [2, 1]},
    "jam": {"position_m": [10, 6], "chance": 0.2, "reactive": True},
    "replay": {"position_m": [10, 6], "delay_ms": 3, "chance": 0.2},
    "wormhole": {"position_m": [2, 6], "far_end_m": [48, 6], "reach_m": 8},
    "sybil": {"nodes": ["A1"], "identities": ["A3"]},
    "relay": {"nodes": ["R"], "action": "alter", "add_m": 2},
    "false-route": {"nodes": ["A3"]},
}
ALL_DEFENCES = {
    "offset_check": True,
    "max_speed_mps": 3,
    "consistency": True,
    "verifiable": True,
    "replay_counters": True,
    "authentication": "end-to-end",
}


def list_emulations():
    """Yield each emulation's name, scenario and overrides."""
    for name, duration_s in SCENARIO_DURATIONS_S.items():
        yield f"scenario/{name}", name, {"duration_s": duration_s}
    for protocol in ("ds-twr", "ss-twr", "ss-twr-cfo", "sds-twr", "broadcast"):
        for mac in ("tdma", "aloha", "csma"):
            overrides = {"ranging.protocol": protocol, "mac.kind": mac}
            yield f"stack/{protocol}/{mac}", SITE, overrides | {"radio.senses_carrier": True}
    for kind, keys in ATTACKS.items():
        yield f"attack/{kind}", SITE, {"attacks": [{"kind": kind, "start_s": 1, **keys}]}
    for estimator in ANCHORED_ESTIMATORS + ANCHORLESS_ESTIMATORS:
        scenario, overrides = SITE, {"localization.estimator": estimator}
        if estimator in ANCHORLESS_ESTIMATORS:
            scenario = "swarm"
            overrides |= {"duration_s": 8, "cpu.flop_budget": "unlimited"}
        if estimator == "stress-distributed":
            scenario = "mesh"
            overrides |= {"nodes.P.count": 20, "world.size_m": [40, 40]}
        for number_format in ("f32", "q16"):
            name = f"estimator/{estimator}/{number_format}"
            yield name, scenario, overrides | {"cpu.number_format": number_format}
    yield "option/defences", SITE, {"defences": ALL_DEFENCES}
    yield "option/budget", SITE, {"cpu.flop_budget": 3000, "cpu.scheduling": "loop"}
    yield "option/return-results", SITE, {"localization.return_results": True}
    yield "option/sleep", SITE, {"nodes.T.sleep": True}
    yield "option/reboot", SITE, {"events": [{"kind": "reboot", "nodes": ["R"], "at_s": 1}]}


EMULATIONS = {name: (scenario, overrides) for name, scenario, overrides in list_emulations()}
REPLAYS = {
    "replay/track": ("track", {}),
    "replay/robust": ("robust", {}),
    "replay/budget": ("robust", {"cpu.flop_budget": 3000}),
}
CASE_NAMES = [*EMULATIONS, *REPLAYS]


def run_case(name, extra_overrides):
    if name in EMULATIONS:
        scenario, overrides = EMULATIONS[name]
        return nodesim.run(scenario, overrides=overrides | extra_overrides)
    estimator, overrides = REPLAYS[name]
    with tempfile.TemporaryDirectory() as directory:
        tables = Path(directory, "tables")
        nodesim.run(SITE, overrides=FLOP_CYCLES_ONLY).export_csv(tables)
        return nodesim.replay(
            tables / "ranges.csv",
            anchors=tables / "anchors.csv",
            estimator=estimator,
            overrides=overrides | extra_overrides,
        )


def hash_table(trace, table):
    digest = hashlib.sha256()
    for name, column in trace.read_table(table).items():
        if name in ("protection_level_um", "max_faulty_anchors") and (column < 0).all():
            continue  # no estimate has a protection level
        digest.update(column.astype("<i8").tobytes())
    return digest.hexdigest()[:8]


def compute_hashes(name):
    """Return the full trace's hash, and each table's hash when only FLOPs take time."""
    result = run_case(name, FLOP_CYCLES_ONLY)
    trace = result.run.trace
    assert trace.count_rows("totals" if name in BENCHMARKS else "ranges") > 0
    # `totals` counts every operation, so any firmware edit changes it.
    tables = [table for table in sorted(TABLES) if table != "totals" and trace.count_rows(table)]
    table_hashes = {table: hash_table(trace, table) for table in tables}
    return {"trace_hash": run_case(name, {}).summary["trace_hash"], **table_hashes}


def read_hashes():
    return json.loads(HASHES_FILE.read_text())
