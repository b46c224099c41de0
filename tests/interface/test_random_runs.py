"""Any valid scenario gives finite metrics and every output, or an error that names a key."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import tomli_w
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import nodesim
from nodesim.report.check_summary import format_prediction as format_check_summary
from nodesim.report.explanation import format_explanation


def make_table_strategy(required=None, **optional):
    def to_strategies(keys):
        return {
            key: st.sampled_from(values) if isinstance(values, list) else values
            for key, values in keys.items()
        }

    return st.fixed_dictionaries(to_strategies(required or {}), optional=to_strategies(optional))


def make_group_strategy(name, role):
    mobility_models = [{"kind": "waypoint", "speed_mps": 30}, {"kind": "random-walk"}]
    return make_table_strategy(
        {"id": [name], "role": [role], "count": [4, 1, 0, 2]}, mobility=mobility_models
    )


def make_scenario_strategy(estimators, protocols):
    return make_table_strategy(
        {
            "duration_s": [1.0, 0.31, 1e-9],
            "localization": make_table_strategy({"estimator": estimators}),
            "nodes": st.tuples(
                make_group_strategy("A", "anchor"),
                make_group_strategy("T", "tag"),
                make_group_strategy("P", "peer"),
            ),
        },
        seed=st.integers(0, 99),
        world=make_table_strategy(size_m=[[20, 20], [0.001, 90], [9, 9, 3], [500, 500]]),
        radio=make_table_strategy(loss=[0.3, 1], profile=["ideal", "narrowband"]),
        ranging=make_table_strategy(
            protocol=protocols, period_ms=[1, 5000], reply_delay_us=[10, 1e5]
        ),
        mac=make_table_strategy(kind=["aloha", "csma"]),
        cpu=make_table_strategy(flop_budget=[0, 300], overrun=["drop"]),
        trace=make_table_strategy(level=["results"]),
        attacks=[[{"kind": "delay", "nodes": ["A"], "delay_ns": delay}] for delay in (9, 1e6)],
        events=[[{"kind": "fail", "nodes": ["A"], "at_s": 0}]],
    )


def check_all_outputs(data, directory):
    file = directory / "any.toml"
    file.write_text(tomli_w.dumps(data))
    try:
        prediction = nodesim.check(file)
    except nodesim.InputError as error:
        return str(error).startswith(f"{file}:")
    result = nodesim.run(file)  # a scenario that passes `check` must run
    explanation = {"fix": None, "range": None}
    with suppress(nodesim.InputError):
        explanation = result.explain()
    assert (explanation["range"] is not None) <= (result.summary["ranging"]["ranges"] > 0)
    json.dumps([prediction, result.summary, explanation], allow_nan=False)
    text = format_check_summary(prediction) + repr(result) + format_explanation(explanation)
    tables = "".join(table.read_text() for table in result.export_csv(directory))
    result.report()
    if result.run.header.trace_level == "frames":
        result.export_pcap(directory / "any.pcap")
        result.export_timeline(directory / "any.json")
        json.loads((directory / "any.json").read_text())
    return "nan" not in (text + tables).lower()


@settings(
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=15,
    suppress_health_check=list(HealthCheck),
)
@given(data=make_scenario_strategy(["vmp", "none"], ["ss-twr", "sds-twr"]))
def test_random_scenario_gives_finite_outputs_or_input_error(data):
    with tempfile.TemporaryDirectory() as directory:
        assert check_all_outputs(data, Path(directory))
