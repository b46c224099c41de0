"""Exported C contains no key and no MIC function: the board defines both."""

import re
import subprocess

import pytest

import nodesim
from tests.target.back_ends import STRICT_FLAGS, needs_arm, needs_gcc

FIRMWARE_FILES = ("firmware.h", "firmware.c", "arithmetic.h", "state.c")
MAIN_SOURCE = '#include "firmware.h"\nint main(void) { firmware_step(&firmware); return 0; }\n'
GET_KEY_SOURCE = """
const uint8_t *board_get_key(uint16_t address) {
    static const uint8_t key[16] = {7};
    return address < 100 ? key : 0;
}
"""
COMPUTE_MIC_SOURCE = """
uint32_t board_compute_mic(const uint8_t *key, const uint8_t *data, uint32_t length) {
    return key[0] + data[length - 1];
}
"""


@pytest.fixture(scope="module")
def sink_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sink")
    nodesim.build("spoofing", "sink", directory, steps=400)
    return directory


def link_program(directory, source, executable):
    command = ["gcc", *STRICT_FLAGS, "firmware.c", "state.c", "-xc", "-", "-lm", "-o", executable]
    return subprocess.run(command, cwd=directory, input=source, capture_output=True, text=True)


def test_the_emulators_checksum_is_only_in_check_c(sink_directory):
    seed, multiplier = 0x5EA1_C0DE, 0x0100_0193
    pattern = re.compile(f"secret|{seed}|{seed:x}|{multiplier}|{multiplier:x}", re.IGNORECASE)
    assert [
        name for name in FIRMWARE_FILES if pattern.search((sink_directory / name).read_text())
    ] == []
    assert pattern.search((sink_directory / "check.c").read_text())


@needs_gcc
@pytest.mark.parametrize(
    ("board_source", "undefined"),
    [
        ("", {"board_get_key", "board_compute_mic"}),
        (GET_KEY_SOURCE, {"board_compute_mic"}),
        (GET_KEY_SOURCE + COMPUTE_MIC_SOURCE, set()),
    ],
    ids=["neither", "key", "both"],
)
def test_linking_requires_a_key_and_a_mic(sink_directory, tmp_path, board_source, undefined):
    process = link_program(sink_directory, MAIN_SOURCE + board_source, tmp_path / "node")
    assert set(re.findall(r"board_\w+", process.stderr)) == undefined
    assert (process.returncode == 0) == (not undefined)


@needs_gcc
@pytest.mark.parametrize(
    ("replacement", "expected"),
    [
        ("return key;", "400 steps as recorded"),
        ("key[0] ^= address == 0; return key;", "is not as recorded"),
        ("return address == 0 ? NULL : key;", "is not as recorded"),
    ],
    ids=["recorded key", "wrong key", "no key"],
)
def test_test_vectors_depend_on_the_boards_keys(sink_directory, tmp_path, replacement, expected):
    """Address 0 is an anchor, whose records the sink checks end to end."""
    source = (sink_directory / "check.c").read_text().replace("return key;", replacement)
    assert link_program(sink_directory, source, tmp_path / "check").stderr == ""
    assert expected in subprocess.run([tmp_path / "check"], capture_output=True, text=True).stdout


@needs_arm
def test_verify_passes_with_authentication(tmp_path):
    summary = nodesim.build("spoofing", "T1", tmp_path, steps=200, verify=True)
    assert summary["board_functions"] == ["board_get_key", "board_compute_mic"]
    assert (summary["verify"]["steps"], summary["verify"]["mismatches"]) == (200, 0)


@needs_gcc
def test_replay_counters_without_authentication_need_no_key(tmp_path):
    overrides = {"defences.authentication": "off"}
    summary = nodesim.build("spoofing", "R", tmp_path, steps=10, overrides=overrides)
    assert summary["board_functions"] == []
    assert link_program(tmp_path, MAIN_SOURCE, tmp_path / "node").returncode == 0


def test_an_insider_is_exported_with_its_defences_enabled(tmp_path):
    summary = nodesim.build("spoofing", "A3", tmp_path, steps=10)
    assert ".is_muted" not in (tmp_path / "state.c").read_text()
    assert summary["omitted_attacks"] == ["attacks.0"]
