"""End-to-end tests of the `build` and `compare` commands."""

import json
import shutil
import subprocess

import pytest

import nodesim
from nodesim.target import toolchain
from tests.interface.support import run_cli
from tests.target.back_ends import needs_arm, needs_gcc

TAG_ARGUMENTS = ("own-firmware", "--node", "tag1", "--steps", "40")


@needs_arm
def test_verify_reports_step_count_and_memory_sizes(tmp_path):
    result = run_cli("build", *TAG_ARGUMENTS, "-o", tmp_path, "--verify", "--json")
    summary = json.loads(result.out)
    verification = summary["verify"]
    assert (result.status, verification["steps"], verification["mismatches"]) == (0, 40, 0)
    assert 0 < verification["stack_bytes"] < 1000
    assert summary["state_bytes"] < verification["ram_bytes"] < verification["flash_bytes"]
    assert "the radio drops the low bits" in (tmp_path / "firmware.c").read_text()
    assert ".smoothing = 16384 /* 0.25 */" in (tmp_path / "state.c").read_text()


@needs_arm
def test_mismatch_exits_with_status_1(tmp_path, monkeypatch):
    original_compile = toolchain.cross_compile

    def compile_with_fault(sources, mcu):
        modified_source = sources["firmware.c"].replace("REPLY_US 400", "REPLY_US 401")
        return original_compile(sources | {"firmware.c": modified_source}, mcu)

    monkeypatch.setattr(toolchain, "cross_compile", compile_with_fault)
    result = run_cli(
        "build", "own-firmware", "--node", "base", "--steps", "5", "-o", tmp_path, "--verify"
    )
    assert result.status == 1
    assert "step 1: io.send_at is" in result.err


@needs_gcc
@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_vectors_pass_on_original_source_and_fail_on_modified(tmp_path):
    def run_make_check():
        return subprocess.run(["make", "-s", "check"], cwd=tmp_path, capture_output=True, text=True)

    assert run_cli("build", *TAG_ARGUMENTS, "-o", tmp_path).status == 0
    process = run_make_check()
    assert (process.stdout, process.stderr) == ("40 steps as recorded\n", "")
    source = tmp_path / "firmware.c"
    source.write_text(source.read_text().replace(", 1000, 16)", ", 1001, 16)"))
    assert run_make_check().stdout == "step 2: io_log is not as recorded\n"


def test_a_build_is_not_overwritten(tmp_path):
    (tmp_path / "Makefile").write_text("mine")
    result = run_cli("build", *TAG_ARGUMENTS, "-o", tmp_path)
    assert result.status == 2
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
    assert run_cli("build", *TAG_ARGUMENTS, "-o", tmp_path, "--force").status == 2


def test_missing_compiler_error_has_install_hint(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    result = run_cli("build", *TAG_ARGUMENTS, "-o", tmp_path, "--verify")
    assert result.status == 2
    assert "apt install gcc-arm-none-eabi" in result.err


def test_a_reboot_ends_the_recording(tmp_path):
    reboot = {"events": [{"kind": "reboot", "nodes": ["tag1"], "at_s": 0.5}]}
    assert 5 < nodesim.build("own-firmware", "tag1", tmp_path, overrides=reboot)["steps"] <= 11


def write_summary(directory, name, **sections):
    defaults = {
        "position": {"rmse_m": 0.1, "availability": 1.0, "p95_m": 0.2},
        "budget": {"overruns": 0},
    }
    merged = {key: defaults[key] | sections.get(key, {}) for key in defaults}
    (directory / name).write_text(json.dumps(merged))
    return directory / name


@pytest.mark.parametrize(
    ("changes", "margins", "regressed_metric"),
    [
        ({"position": {"rmse_m": 0.105}}, [], None),
        ({"position": {"rmse_m": 0.106}}, [], "position.rmse_m"),
        ({"position": {"rmse_m": 0.106}}, ["10%"], None),
        ({"position": {"rmse_m": 0.101}}, ["50", "position.rmse_m=0"], "position.rmse_m"),
        ({"position": {"rmse_m": 0.01}}, ["0"], None),
        ({"position": {"rmse_m": None}}, [], "position.rmse_m"),
        ({"position": {"availability": 0.9}}, [], "position.availability"),
        (
            {"position": {"availability": 0.99}},
            ["position.availability=0"],
            "position.availability",
        ),
        ({"position": {"p95_m": 9}}, [], None),
        ({"position": {"p95_m": 9}}, ["position.p95_m=5"], "position.p95_m"),
        ({"position": {"p95_m": 0.1}}, ["position.p95_m=-5"], "position.p95_m"),
        ({"budget": {"overruns": 1}}, ["1000"], "budget.overruns"),
    ],
)
def test_compare_fails_on_regression(tmp_path, changes, margins, regressed_metric):
    files = write_summary(tmp_path, "new.json", **changes), write_summary(tmp_path, "old.json")
    result = run_cli("compare", *files, *(f"--margin={margin}" for margin in margins))
    assert result.status == (1 if regressed_metric else 0)
    assert result.err == (
        f"failed: worse than the baseline in {regressed_metric}\n" if regressed_metric else ""
    )


def test_compare_detects_lower_clock_rate(tmp_path):
    for clock_mhz in (48, 24):
        nodesim.run(
            "own-firmware", tmp_path / str(clock_mhz), overrides={"cpu.clock_mhz": clock_mhz}
        )
    result = run_cli("compare", tmp_path / "24", tmp_path / "48", "--json")
    regressions = [row for row in json.loads(result.out)["figures"] if row["worse"]]
    assert [(row["name"], round(row["change_percent"])) for row in regressions] == [
        ("budget.max_cpu_load", 100)
    ]
    assert run_cli("compare", tmp_path / "48", tmp_path / "24").status == 0


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("{", [], "is not JSON"),
        ("[1]", [], "not a run's summary"),
        ('{"position": {}, "complete": false}', [], "truncated"),
        ('{"position": {"rmse_m": NaN}}', [], "no cost or error metric"),
        (
            '{"position": {"rmse_m": 1}}',
            ["--margin", "position.rmse=1"],
            "Did you mean position.rmse_m",
        ),
        ('{"position": {"rmse_m": 1}}', ["--margin", "nan"], "expected a percentage"),
    ],
)
def test_compare_reports_invalid_input(tmp_path, content, options, message):
    (tmp_path / "old.json").write_text(content)
    result = run_cli(
        "compare", write_summary(tmp_path, "new.json"), tmp_path / "old.json", *options
    )
    assert result.status == 2
    assert message in result.err
