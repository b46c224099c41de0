"""A ranging protocol and a MAC that are defined outside the package."""

import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import nodesim
from nodesim import InputError
from tests.engine.support import LIGHT_M_PER_S, build_scenario, make_node, read_table
from tests.interface.support import run_cli

PLUGIN_DIRECTORY = Path(__file__).with_name("plugins")
ANCHORS_M = {"A1": (0, 0), "A2": (12, 0), "A3": (12, 9), "A4": (0, 9)}
TAG_M = (4, 3)
TRUE_RANGES_M = {name: np.hypot(x - TAG_M[0], y - TAG_M[1]) for name, (x, y) in ANCHORS_M.items()}
PROTOCOL, MAC = "ping_pong.py", "equal_slots.py"
LINK_DEFENCES = {"offset_check": True, "replay_counters": True, "authentication": "end-to-end"}


@pytest.fixture
def directory(tmp_path):
    return shutil.copytree(PLUGIN_DIRECTORY, tmp_path / "plugins")


def build_site(overrides=None, directory=PLUGIN_DIRECTORY):
    anchors = [make_node(name, "anchor", *position_m) for name, position_m in ANCHORS_M.items()]
    return build_scenario(
        [*anchors, make_node("T", "tag", *TAG_M)],
        overrides,
        duration_s=3,
        ranging={"protocol": f"{directory / PROTOCOL}:PLUGIN"},
        mac={"kind": f"{directory / MAC}:PLUGIN"},
        localization={"estimator": "robust", "host": "A1"},
    )


def get_mean_errors_m(result, after_s=0):
    ranges = result.table("ranges")
    ranges = ranges.filter(ranges["time_s"] > after_s)
    return {
        name: ranges.filter(to=name)["range_m"].mean() - true_m
        for name, true_m in TRUE_RANGES_M.items()
    }


@pytest.mark.parametrize("radio", [{}, {"reports_doppler": True}])
def test_ranges_and_fixes_match_true_geometry(radio):
    result = nodesim.run(build_site({"radio": radio}))
    assert get_mean_errors_m(result) == pytest.approx(dict.fromkeys(ANCHORS_M, 0), abs=0.03)
    assert "doppler_hz" not in result.table("ranges").columns
    fixes = result.table("estimates").filter(status="ok")
    assert len(fixes) >= 26
    assert (fixes["x_m"].mean(), fixes["y_m"].mean()) == pytest.approx(TAG_M, abs=0.03)


@pytest.mark.parametrize("slot_us", [3000, 4500])
def test_frames_start_at_multiples_of_slot_length(slot_us):
    overrides = {"mac.options.slot_us": slot_us, "clock.tolerance_ppm": 0}
    result = nodesim.run(build_site(overrides))
    start_us = read_table(result, "frames")["start_ps"] / 1e6
    frames = result.table("frames")
    phases = ((start_us - start_us[0] + slot_us / 2) % 100_000) / slot_us - 0.5
    # Five beacons by address, four pings, and one report from the tag, the last of four reporters.
    expected_slots = {
        **{(name, "beacon"): {index} for index, name in enumerate([*ANCHORS_M, "T"])},
        ("T", "ping"): {5, 6, 7, 8},
        ("T", "report"): {12},
    }
    for (name, frame_type), slots in expected_slots.items():
        selected = phases[(frames["node"] == name) & (frames["frame_type"] == frame_type)]
        assert set(selected.round()) == slots
        assert np.abs(selected - selected.round()).max() * slot_us < 2


def test_mac_firmware_controls_channel_access():
    result = nodesim.run(build_site({"mac.options.silent_address": 2}))
    assert set(result.table("frames")["node"]) == {"A1", "A2", "A4", "T"}


@pytest.mark.parametrize("overrides", [{"mac.kind": "aloha"}, {"ranging.protocol": "broadcast"}])
def test_plugins_combine_with_bundled_plugins(overrides):
    errors_m = get_mean_errors_m(nodesim.run(build_site(overrides)))
    assert errors_m == pytest.approx(dict.fromkeys(ANCHORS_M, 0), abs=0.03)


def test_check_reports_frames_and_round():
    prediction = nodesim.check(build_site({"mac.options.slot_us": 10_000}))
    sizes = {name: frame["size_bytes"] for name, frame in prediction["frames"].items()}
    assert (sizes["ping"], sizes["pong"]) == (12, 22)
    assert (prediction["round"]["used_ms"], prediction["round"]["periods"]) == (130, 2)


@pytest.mark.parametrize("selector", [{}, {"frames": ["pong"]}, {"frames": ["response"]}])
def test_attack_selects_and_labels_plugin_frames(selector):
    attack = {"kind": "delay", "nodes": ["A2"], "delay_ns": 20, **selector}
    result = nodesim.run(build_site({"attacks": [attack]}))
    expected_m = dict.fromkeys(ANCHORS_M, 0) | {"A2": 20e-9 * LIGHT_M_PER_S / 2}
    assert get_mean_errors_m(result) == pytest.approx(expected_m, abs=0.03)
    labels = result.table("range_labels")
    assert (labels["attack"].is_not_null() == (labels["to"] == "A2")).all()


@pytest.mark.parametrize("kind", [{"kind": "jam"}, {"kind": "replay", "delay_ms": 1}])
def test_unknown_frame_name_is_rejected(kind):
    attack = {"position_m": [1, 1], "frames": ["pnog"], **kind}
    with pytest.raises(InputError, match=r"attacks\.0\.frames.*no frame 'pnog'.*ping, pong"):
        nodesim.check(build_site({"attacks": [attack]}))


def test_cfo_check_reads_declared_timestamp():
    attack = {"kind": "carrier-offset", "nodes": ["A2"], "offset_ppm": 5, "start_s": 1.5}
    result = nodesim.run(build_site({"defences": LINK_DEFENCES, "attacks": [attack]}))
    ranges = read_table(result, "ranges")
    is_attacked = (ranges["responder"] == 1) & (ranges["time_ps"] > 1.5e12)
    assert is_attacked.sum() > 10
    assert np.array_equal(ranges["alarms"] > 0, is_attacked)


def test_replay_counters_protect_plugin_frames():
    attack = {"kind": "replay", "position_m": [6, 4], "frames": ["pong"], "delay_ms": 0.5}
    exposed, protected = (
        nodesim.run(build_site({"defences": defences, "attacks": [attack]})).summary["ranging"]
        for defences in ({}, LINK_DEFENCES)
    )
    assert exposed["max_m"] > 1000
    assert protected["max_m"] < 0.2


def test_stored_run_is_explained_without_executing_plugins(directory, tmp_path):
    run_directory = tmp_path / "run"
    nodesim.run(build_site(directory=directory), out=run_directory)
    stored_files = [*run_directory.rglob(PROTOCOL), *run_directory.rglob(MAC)]
    assert len(stored_files) == 2
    shutil.rmtree(directory)
    for file in stored_files:
        file.write_text("raise RuntimeError")
    explanation = run_cli("explain", run_directory, "--node", "T", "--node", "A2").out
    assert re.search(r"ping +T +A2.*\n.*pong +A2 +T", explanation)
    assert "by ss-twr-cfo (used)" in explanation
    assert run_cli("report", run_directory).status == 0
    assert '"pong"' in (run_directory / "report.html").read_text()


def test_sweep_varies_option():
    vary = {"ranging.options.bias_mm": [500, 2000]}
    table = nodesim.sweep(build_site(), vary, seeds=1, jobs=1).results
    assert table["ranging.bias_m"].to_list() == pytest.approx([0.5, 2], abs=0.03)


def test_profile_and_verified_build_include_plugins(tmp_path):
    nodesim.profile(build_site(), out=tmp_path / "profile", mcu="m4f", number_format="f32")
    functions = (tmp_path / "profile" / "functions.csv").read_text()
    assert "PingPong.handle_frame" in functions
    assert "SelectiveMac.acquire_channel" in functions
    summary = nodesim.build(build_site(), "T", tmp_path / "c", steps=200, verify=True)
    assert (summary["steps"], summary["verify"]["mismatches"]) == (200, 0)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (PROTOCOL, "PLUGIN = Rang", "PLUGIN = 3 or Rang", "must be a RangingPlugin, got int"),
        (PROTOCOL, "return plan_exchange", "plan_exchange", "a RangingPlan, got NoneType"),
        (PROTOCOL, "def handle_frame", "def handle", "PingPong needs the method handle_frame"),
        (PROTOCOL, "options.bias_mm)", "options.bias)", r"ping_pong.py:\d+: AttributeError"),
        (PROTOCOL, "USER + 1", "USER + 99", r"ping_pong.py:\d+: ValueError: .*out of range"),
        (PROTOCOL, "USER + 1", "USER", "distinct codes and names"),
        (PROTOCOL, "USER + 1", "ACK", "reserved code 0x28"),
        (PROTOCOL, '"pong"', '"beacon"', "the name beacon is reserved"),
        (PROTOCOL, '"pong"', '"<b>"', "frame name '<b>' must match"),
        (PROTOCOL, "BODY_AT + 10", "200", "frame pong has length 200"),
        (PROTOCOL, "=TX_OFFSET", "=18", "offset 18 is outside the payload"),
        (PROTOCOL, "self.bias_mm,", "[1][0],", r"ping_pong.py:\d+: "),
        (MAC, "return create_schedule", "create_schedule", "a NetworkSchedule, got NoneType"),
        (MAC, "(TdmaMac)", "", "SelectiveMac needs the method can_transmit"),
        (MAC, "return SelectiveMac", "return dict", "must return a dataclass instance, got dict"),
        (MAC, "type, offset_ps", "type, 10**9 - offset_ps", "must be in time order"),
        (MAC, "SlotAllocation(slots", "(slots", "invalid slot"),
        (MAC, "demand, timetables,", "demand, {},", "one entry for each address"),
        (MAC, "+= options.slot_us", "+= 1 // 0", r"equal_slots.py:\d+: ZeroDivisionError"),
    ],
)
def test_faulty_plugin_gives_located_error(directory, file, old, new, message):
    source = (directory / file).read_text()
    assert source.count(old) == 1
    (directory / file).write_text(source.replace(old, new))
    with pytest.raises(InputError, match=message) as error:
        nodesim.run(build_site(directory=directory))
    assert file in str(error.value)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"mac.options.slot_ms": 1}, r"mac\.options\.slot_ms.*unknown option"),
        ({"ranging.options.bias_mm": "far"}, r"ranging\.options\.bias_mm.*integer"),
        ({"mac.kind": "tdma", "mac.options.slot_us": 1}, "It takes none"),
        ({"nodes.4.sleep": True}, r"nodes\.4\.sleep.*plans sleep intervals"),
        ({"localization": {"estimator": "stress-distributed"}}, "shares_results is False"),
    ],
)
def test_unsupported_setting_is_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        nodesim.check(build_site(overrides))


def test_cfo_check_requires_declared_timestamp(directory):
    source = (directory / PROTOCOL).read_text()
    (directory / PROTOCOL).write_text(source.replace(", tx_timestamp_offset=TX_OFFSET", ""))
    with pytest.raises(InputError, match=r"defences\.offset_check.*tx_timestamp_offset"):
        nodesim.check(build_site({"defences": LINK_DEFENCES}, directory))
