"""Replacing runs and sweeps, and what remains after a fault or a crash."""

import json
import shutil
from pathlib import Path

import pytest

import nodesim
from tests.interface.support import run_cli, start_command, wait_until
from tests.logs.fixtures import create_log
from tests.output.support import limit_file_size, read_tree

pytestmark = pytest.mark.usefixtures("project_directory")

STORED_RUN = Path(__file__).parents[1] / "trace" / "format-1"
STORED_SWEEP = Path(__file__).with_name("sweep-format-1")
RUN_ARGUMENTS = ("run", "hall.toml", "-o", "out")
SWEEP_ARGUMENTS = ("sweep", "hall.toml", "--jobs", 1, "-o", "out")
RUN_FILES = {".nodesim.json", "anchors.csv", "scenario.toml", "summary.json", "trace.msgpack"}
FAULTY_FIRMWARE = """\
from dataclasses import dataclass

from firmware_model.hal import TICK_MASK, Event, Io, ticks_from_us
from firmware_model.stack.frames import BODY_AT, FrameType, write_header


@dataclass
class State:
    remaining: int = 6


def step(io: Io, state: State) -> None:
    if io.event == Event.TIMER:
        state.remaining -= 1
        write_header(io, 1, FrameType.USER, 100 // state.remaining)
        io.tx_length = BODY_AT + 1
    if io.event == Event.BOOT or io.event == Event.TIMER:
        io.timer_at = (io.now + ticks_from_us(100_000)) & TICK_MASK
"""
FAULTY_SCENARIO = """\
duration_s = 2
localization.estimator = "none"
cpu.interpreted = true
nodes = [{ id = "A", role = "tag", firmware = "faulty.py:step" }]
"""


def test_export_lists_every_file_of_the_log_that_it_would_overwrite():
    files = create_log(duration_s=2).write_files(Path("log"))
    nodesim.replay(**files, out="out")
    before = read_tree()
    cli_result = run_cli("export", "out", "--csv", "log", "--force")
    assert all(str(file) in cli_result.err for file in files.values())
    assert read_tree() == before


@pytest.mark.parametrize(
    "options",
    [
        "--pcap other/summary.json",
        "--csv out",
        "--pcap a --timeline ./a",
        "--csv tables --pcap tables/truth.csv",
        "--csv tables --timeline tables",
    ],
)
def test_export_does_not_overwrite_other_output(options):
    nodesim.run("hall.toml", "out").save("other")
    before = read_tree()
    assert run_cli("export", "out", *options.split(), "--force").status == 2
    assert read_tree() == before


def test_a_run_in_the_project_directory_keeps_the_users_files():
    Path("report.html").write_text("foreign")
    before = read_tree()
    for _ in range(2):
        assert run_cli("run", "hall.toml", "-o", ".", "--force").status == 0
    assert read_tree().items() > before.items()


def test_a_run_is_repeated_in_place_only_if_its_scenario_is_unchanged():
    run_cli(*RUN_ARGUMENTS)
    assert run_cli("run", "out", "-o", "out", "--force").status == 0
    assert "is an input" in run_cli("run", "out", "--seed", 2, "-o", "out", "--force").err


def test_force_deletes_the_stale_report_of_a_moved_run():
    nodesim.run("hall.toml", "first").report()
    Path("first").rename("out")
    assert run_cli(*RUN_ARGUMENTS, "--seed", 2, "--force").status == 0
    assert read_tree("out").keys() == RUN_FILES


@pytest.mark.parametrize(
    ("source", "command", "backups"),
    [
        (STORED_RUN, RUN_ARGUMENTS, ["anchors.csv", "scenario.toml"]),
        (STORED_SWEEP, SWEEP_ARGUMENTS, ["anchors.csv", "results.csv"]),
    ],
)
def test_force_replaces_a_format_1_directory_and_backs_up_unverifiable_files(
    source, command, backups
):
    shutil.copytree(source, "out")
    run_cli("report", "out")
    Path("out/.nodesim.json").unlink()
    Path("out/notes.txt").write_text("foreign")
    Path("anchors.csv").write_text(Path("anchors.csv").read_text().replace("20,12", "20,11"))
    assert "--force" in run_cli(*command).err
    assert run_cli(*command, "--force").status == 0
    expected = {f"{name}.1.bak": (source / name).read_bytes() for name in backups}
    expected |= {"notes.txt": b"foreign", "anchors.csv": Path("anchors.csv").read_bytes()}
    assert read_tree("out").items() > expected.items()
    assert read_tree("out").keys() == {*read_tree(source), *expected, ".nodesim.json"}


@pytest.mark.parametrize(
    ("source", "command"), [(STORED_RUN, RUN_ARGUMENTS), (STORED_SWEEP, SWEEP_ARGUMENTS)]
)
def test_a_comment_in_a_format_1_scenario_is_not_overwritten(source, command):
    scenario = shutil.copytree(source, Path("out")) / "scenario.toml"
    scenario.write_text("# User comment\n" + scenario.read_text())
    before = read_tree()
    assert "out/scenario.toml" in run_cli(*command, "--force").err
    assert read_tree() == before


@pytest.mark.parametrize("has_earlier_run", [False, True])
def test_a_run_excludes_a_second_process_and_is_cleaned_up_after_a_kill(has_earlier_run):
    if has_earlier_run:
        run_cli(*RUN_ARGUMENTS, "--seed", 2)

    def is_running():
        traces = Path("out").rglob("trace.msgpack")
        return any(trace.stat().st_size > 500_000 for trace in traces)

    with start_command(*RUN_ARGUMENTS, "--set", "duration_s=1e6", "--force") as process:
        wait_until(is_running)
        cli_result = run_cli(*RUN_ARGUMENTS, "--force")
        process.kill()
    assert (cli_result.status, "another nodesim command" in cli_result.err) == (2, True)
    assert nodesim.Result("out").summary["complete"] == has_earlier_run
    assert run_cli(*RUN_ARGUMENTS, "--force").status == 0
    assert read_tree("out").keys() == RUN_FILES


def test_a_run_removes_the_staging_directory_of_a_killed_0_1_run():
    shutil.copytree(STORED_RUN, "out/.new-k2_8xq0z")
    assert run_cli(*RUN_ARGUMENTS).status == 0
    assert read_tree("out").keys() == RUN_FILES


@pytest.mark.parametrize("directory", ["out", "out/failed"])
def test_a_firmware_fault_keeps_the_trace_and_the_earlier_result(directory):
    Path("faulty.py").write_text(FAULTY_FIRMWARE)
    Path("faulty.toml").write_text(FAULTY_SCENARIO)
    if directory != "out":
        run_cli(*RUN_ARGUMENTS)
    earlier = {name: data for name, data in read_tree("out").items() if name != ".nodesim.json"}
    cli_result = run_cli("run", "faulty.toml", "-o", "out", "--force")
    assert (cli_result.status, "faulty.py:15" in cli_result.err) == (2, True)
    assert f"is in {directory}." in cli_result.err
    assert len(nodesim.Result(directory).table("frames")) == 5
    assert nodesim.load(directory).nodes[0].id == "A"
    assert read_tree("out").items() > earlier.items()
    assert run_cli(*RUN_ARGUMENTS, "--force").status == 0
    assert read_tree("out").keys() == RUN_FILES


def test_a_result_raises_after_another_run_replaces_it():
    first = nodesim.run("hall.toml", "out")
    nodesim.run("hall.toml", "out", seed=2, force=True)
    assert first.summary["seed"] == 1
    with pytest.raises(nodesim.InputError, match="a later run replaced"):
        first.table("errors")


def test_force_supersedes_a_simulation_that_has_not_started():
    first = nodesim.Simulation("hall.toml", "out")
    second = nodesim.Simulation("hall.toml", "out", seed=2, force=True)
    with pytest.raises(nodesim.InputError, match="Create a new Simulation"):
        first.run()
    assert second.run().summary["seed"] == 2


def test_an_interrupted_forced_sweep_keeps_the_earlier_results_and_resumes():
    run_cli(*SWEEP_ARGUMENTS)
    earlier = Path("out/results.csv").read_bytes()
    command = (*SWEEP_ARGUMENTS, "--set", "duration_s=0.05", "--seeds", 40)
    with limit_file_size(12_000):
        assert run_cli(*command, "--force").status == 2
    assert Path("out/results.csv").read_bytes() == earlier
    rows = Path("out/unfinished-replacement/results.csv").read_text().splitlines()[:-1]
    assert json.loads(run_cli(*command, "--json").out)["runs"] == 40
    assert len(rows) > 2
    assert Path("out/results.csv").read_text().splitlines()[: len(rows)] == rows
    assert not Path("out/unfinished-replacement").exists()


def test_a_refused_resume_does_not_truncate_results():
    run_cli(*SWEEP_ARGUMENTS)
    Path("out/results.csv").write_text("seed;variant\n1;0")
    assert run_cli(*SWEEP_ARGUMENTS).status == 2
    assert Path("out/results.csv").read_text() == "seed;variant\n1;0"


def test_force_keeps_the_files_of_another_copied_scenario():
    run_cli("scenarios", "own-firmware", "-o", "out")
    assert run_cli("scenarios", "warehouse", "-o", "out", "--force").status == 0
    assert {"ping.py", "own-firmware.toml", "warehouse.toml"} < read_tree("out").keys()
