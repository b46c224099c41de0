"""Scenario loading: parsed values, overrides and error messages."""

import tomllib

import numpy as np
import pytest

from nodesim.errors import InputError
from nodesim.scenario import load
from nodesim.scenario.bundle import create_bundle, write_bundle
from nodesim.scenario.node_table import NodeTable
from nodesim.scenario.parsing import MAX_FILE_BYTES
from nodesim.scenario.source_locations import SourceMap

SCENARIO_TOML = """\
duration_s = 2

[radio]
range_m = 25

[[nodes]]
id = "A"
role = "anchor"
count = 4

[[nodes]]
id = "T"
role = "tag"
mobility = { kind = "waypoint", speed_mps = 1.5 }

[[attacks]]
kind = "delay"
nodes = ["A3"]
delay_ns = 10
"""


@pytest.fixture
def write_file(tmp_path):
    def write_content(content=SCENARIO_TOML, name="hall.toml"):
        file = tmp_path / name
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    return write_content


def get_load_error(*arguments):
    with pytest.raises(InputError) as error_info:
        load(*arguments)
    return str(error_info.value)


def test_load_parses_values_and_derives_name(write_file):
    scenario = load(write_file())
    assert (scenario.name, scenario.duration_s, scenario.radio.range_m) == ("hall", 2, 25)
    assert [node_spec.id for node_spec in NodeTable(scenario).node_specs] == [
        "A1",
        "A2",
        "A3",
        "A4",
        "T",
    ]


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + SCENARIO_TOML.encode(),
        SCENARIO_TOML.replace("\n", "\r\n"),
        SCENARIO_TOML.replace("\n", "\r"),
        SCENARIO_TOML.replace("= 4", "= 4e0"),
    ],
    ids=["byte-order mark", "CRLF", "CR", "integral float"],
)
def test_equivalent_encodings_load_identically(write_file, content):
    assert load(write_file(content)).model_dump() == load(write_file()).model_dump()


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("range_m", "range", ":4: radio.range: unknown key. Did you mean range_m?"),
        ("range_m", "range_km", "Did you mean range_m?"),
        ("range_m = 25", "seed = 2", ":4: radio.seed: unknown key here. Move it to the top"),
        ("range_m = 25", "period_ms = 5", "Did you mean ranging.period_ms?"),
        ("25", "-1", ":4: radio.range_m: got -1, but it must be above 0."),
        ("25", "nan", ":4: radio.range_m: got nan, but it must be a finite number."),
        ("25", '"25 m"', "must be a plain number"),
        ("25", "25,5", ":4: not valid TOML"),
        ("count = 4", "count = true", ":9: nodes.0.count: got true"),
        ("count = 4", "count = 2.5", "must be an integer"),
        ('"tag"', '"Tag"', "Did you mean 'tag'?"),
        ('"waypoint"', '"waypoints"', ":14: nodes.1.mobility.kind: got 'waypoints'"),
        ("speed_mps", "speed", ":14: nodes.1.mobility.speed: unknown key. Did you mean speed_mps?"),
        ("delay_ns = 10", "delay_ns = -1", ":19: attacks.0.delay_ns: got -1"),
        ('"T"', '"<script>"', ":12: nodes.1.id: got '<script>', but it must be a name"),
        ('"T"', '"=1+1"', "must be a name"),
        ("count = 4", 'positions_file = "a.csv"', ":9: nodes.0.positions_file: there is no file"),
        ("duration_s = 2", "duration_s = 1e30", "must be at most 8,640,000"),
        ("duration_s = 2", "format = 2\nnew = 1", ":1: format: this scenario has format 2"),
        ("[radio]", "[radio]\n[radio]", "Define each key and table only once."),
    ],
)
def test_error_reports_location_and_cause(write_file, old, new, expected):
    file = write_file(SCENARIO_TOML.replace(old, new))
    message = get_load_error(file)
    assert message.startswith(str(file))
    assert expected in message


def test_all_errors_are_reported_together(write_file):
    assert (
        len(
            get_load_error(
                write_file(SCENARIO_TOML.replace("25", "0").replace("tag", "tog"))
            ).splitlines()
        )
        == 2
    )


def test_non_scenario_input_is_rejected(write_file):
    assert "Add a [[nodes]] table" in get_load_error(write_file(""))
    assert "not UTF-8" in get_load_error(write_file(SCENARIO_TOML.encode("utf-16")))
    assert "Did you mean swarm?" in get_load_error("swram")


@pytest.mark.parametrize(
    "text",
    ["a = " + "[" * 100_000, "a = " + "[" * 50 + "]" * 50, "a" + ".a" * 500_000 + " = 1"],
    ids=["unclosed", "lists", "key"],
)
def test_deep_nesting_is_rejected(write_file, text):
    assert "nested more than" in get_load_error(write_file(text))


def test_oversized_file_or_network_is_rejected(write_file):
    assert "larger than the limit" in get_load_error(write_file(b"#" * (MAX_FILE_BYTES + 1)))
    assert "at most 50,000" in get_load_error(write_file(), ["nodes.A.count=1_000_000_000"])


def test_overrides_set_nested_keys(write_file):
    settings = ["attacks.0.delay_ns=30", "nodes.A.count=6", "mac.kind=aloha", "world.size_m=[9,8]"]
    scenario = load(write_file(), settings, seed=7)
    assert (scenario.attacks[0].delay_ns, scenario.nodes[0].count) == (30, 6)
    assert (scenario.mac.kind, scenario.world.size_m, scenario.seed) == ("aloha", [9, 8], 7)


def test_overrides_do_not_mutate_source_scenario(write_file):
    first = load(write_file())
    second = load(first, {"nodes.T.mobility.speed_mps": np.float32(3), "radio.range_m": None})
    assert (second.nodes[1].mobility.speed_mps, second.radio.range_m) == (3, None)
    assert (first.nodes[1].mobility.speed_mps, first.radio.range_m) == (1.5, 25)


def test_reload_preserves_default_table_kind(write_file):
    assert load(load(write_file()), ["nodes.A.count=5"]).nodes[0].mobility.kind == "static"


def test_numeric_node_id_is_converted_to_string(write_file):
    scenario = load(
        write_file(SCENARIO_TOML.replace('"T"', "7")), ["localization.host=7", "nodes.7.role=peer"]
    )
    assert (scenario.localization.host, scenario.nodes[1].id) == ("7", "7")
    assert scenario.nodes[1].role == "peer"


@pytest.mark.parametrize(
    ("setting", "expected"),
    [
        ("radio.loss", "write KEY=VALUE"),
        ("radio.loss=2", "--set radio.loss: got 2"),
        ("radoi.loss=0", "--set radoi: unknown key. Did you mean radio?"),
        ("attacks.3.delay_ns=1", "attacks has 1 item(s), and none is 3"),
        ("duration_s.x=1", "duration_s is not a table or a list"),
        ("radio..loss=1", "not a key"),
    ],
)
def test_invalid_override_is_reported(write_file, setting, expected):
    assert expected in get_load_error(write_file(), [setting])


def test_bundle_is_relocatable(write_file, tmp_path):
    write_file("id,x_m,y_m\nB1,0,0\nB2,5,0\n", "data/anchors.csv")
    write_file("import helper\n", "node.py")
    write_file("X = 1\n", "helper.py")
    text = SCENARIO_TOML.replace("count = 4", 'positions_file = "data/anchors.csv"')
    scenario = load(write_file(text), {"nodes.T.firmware": "node.py:step"})
    write_bundle(create_bundle(scenario), tmp_path / "elsewhere")
    relocated = load(tmp_path / "elsewhere")
    firmware = relocated.resolve_path(relocated.nodes[1].firmware.removesuffix(":step"))
    assert firmware.with_name("helper.py").read_text() == "X = 1\n"
    assert firmware.is_relative_to(tmp_path / "elsewhere")
    assert NodeTable(relocated).node_specs[1].position_m == (5, 0)
    assert create_bundle(relocated) == create_bundle(scenario)


def test_source_map_handles_strings_comments_and_nested_tables():
    text = '''\
note = """
[fake]
x = 1"""  # y = [
[[a]]
list = [
  1,  # ]
  { "b.c" = 2, d = 1979-05-27 07:32:00 },
]
[[a]]
[a.inner]
'key' = 3
'''
    assert tomllib.loads(text)
    keys = ("note", "a.0.list.0", "a.0.list.1.d", "a.1", "a.1.inner.key", "a.1.absent", "fake")
    locations = [SourceMap("f", text).format_location(key) for key in keys]
    assert locations == ["f:1", "f:6", "f:7", "f:9", "f:11", "f:9", "f"]


def test_users_file_takes_precedence_over_a_bundled_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    overrides = {"localization.estimator": "lms.py:PLUGIN"}
    assert load("spoofing", overrides).localization.estimator == "lms.py:PLUGIN"
    (tmp_path / "lms.py").touch()
    estimator = load("spoofing", overrides).localization.estimator
    assert estimator == f"{tmp_path / 'lms.py'}:PLUGIN"
