"""User-defined step functions: loading, and the locations in their error messages."""

import textwrap
from pathlib import Path

import pytest

import nodesim
from firmware_model.outputs import Note
from tests.engine.support import (
    get_notes,
    get_range_errors_m,
    make_node,
    make_pair,
    make_probe,
    read_table,
    run_scenario,
)

PREAMBLE = """
from dataclasses import dataclass
from firmware_model.hal import Event, Io
from firmware_model.outputs import Note, publish_note
"""
COUNTER_SOURCE = """
@dataclass
class State:
    value: int = 0

def step(io: Io, state: State) -> None:
    publish_note(io, Note.USER, {})
"""


def write_firmware(directory, source, name="step", **keys):
    (directory / "mine.py").write_text(PREAMBLE + textwrap.dedent(source))
    return {"firmware": f"{directory / 'mine.py'}:{name}", "cpu": {"interpreted": True}, **keys}


def get_boot_notes(keys):
    return get_notes(run_scenario([make_node("N", "peer", 0, **keys)]), Note.USER)["value"].tolist()


def test_bundled_example_ranges_with_custom_frames():
    result = nodesim.run("own-firmware")
    assert set(read_table(result, "frames")["frame_type"]) == {0x30, 0x31}
    assert abs(get_range_errors_m(result)).max() < 0.1


def test_edit_to_firmware_or_imported_module_takes_effect(tmp_path):
    for value in (1, 2):
        assert get_boot_notes(write_firmware(tmp_path, COUNTER_SOURCE.format(value))) == [value]
    for value in (3, 4):
        (tmp_path / "beside.py").write_text(f"VALUE = {value}")
        keys = write_firmware(
            tmp_path, "from beside import VALUE\n" + COUNTER_SOURCE.format("VALUE")
        )
        assert get_boot_notes(keys) == [value]


def test_scenario_sets_initial_state(tmp_path):
    assert get_boot_notes(
        write_firmware(tmp_path, COUNTER_SOURCE.format("state.value"), state={"value": 42})
    ) == [42]


def test_setup_embeds_standard_stack_in_custom_firmware(tmp_path):
    source = """
    from firmware_model.nodes import standard

    @dataclass
    class State:
        node: standard.Node
        frames: int = 0

    def setup(node, site):
        return State(node)

    def step(io: Io, state: State) -> None:
        standard.step(io, state.node)
        if io.event == Event.RECEIVED:
            state.frames += 1
            publish_note(io, Note.USER, state.frames)
    """
    result = run_scenario(make_pair(tag=write_firmware(tmp_path, source)), duration_s=0.5)
    assert result.summary["ranging"]["ranges"] == 5
    assert get_notes(result, Note.USER)["value"].tolist() == list(range(1, 11))


@pytest.mark.parametrize(
    ("source", "keys", "message"),
    [
        ("def step(io:", {}, r"mine\.py:5: .*never closed"),
        ("1 / 0", {}, r"mine\.py:5: ZeroDivisionError"),
        ("import sys; sys.exit()", {}, r"mine\.py:5: SystemExit"),
        (COUNTER_SOURCE.format(1), {"name": "stpe"}, "has no function stpe; it has step"),
        ("def step(io): pass", {}, r"mine\.py:5: write the step as"),
        (COUNTER_SOURCE.format("{1: 2}"), {}, r"mine\.py:11: "),
        (COUNTER_SOURCE.format(1), {"state": {"valeu": 1}}, r"state\.valeu.*its fields are value"),
        (
            COUNTER_SOURCE.format(1),
            {"state": {"value": 1 << 40}},
            "initial state of N cannot be stored.*value",
        ),
        (COUNTER_SOURCE.format(1) + "def setup(node, site): return 3", {}, "return a State"),
    ],
)
def test_invalid_firmware_error_reports_location(tmp_path, source, keys, message):
    with pytest.raises(nodesim.InputError, match=message):
        get_boot_notes(write_firmware(tmp_path, source, **keys))


def test_fault_reports_node_time_and_line():
    source = Path(__file__).with_name("probe.py").read_text().splitlines()
    line = 1 + source.index("    io.tx[state.write_index] = 0")
    with pytest.raises(nodesim.InputError, match=rf"probe\.py:{line}: node B at 0\.25.*200"):
        run_scenario(
            [make_probe("A", 0, first_us=0), make_probe("B", 0, first_us=250_100, write_index=200)]
        )


@pytest.mark.parametrize(
    ("state", "message"),
    [({"length": 126}, "tx_length is 126.*9 to 125"), ({"corrupts_log": True}, r"io\.log")],
)
def test_invalid_io_requests_are_rejected(state, message):
    with pytest.raises(nodesim.InputError, match=f"node A at .*{message}"):
        run_scenario([make_probe("A", 0, first_us=0, **state)])
