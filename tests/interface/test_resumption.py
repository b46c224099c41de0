"""`assess` and the budget search resume with the results of an uninterrupted command."""

import os
import shutil
import signal
from pathlib import Path

import pytest

from nodesim.sweeps import snapshot, worker
from tests.interface.support import SCENARIO_FILE, run_cli, start_command, wait_until
from tests.output.support import limit_file_size, read_tree

ASSESS = ("assess", "hall.toml", "--seeds=4", "--tuning-seeds=4")
SEARCH = ("profile", "hall.toml", "--node=T1", "--target-rmse-m=0.5", "--seeds=1")
CHECKPOINT = "unfinished-runs/checkpoint.bin"
parametrize_commands = pytest.mark.parametrize(
    "command", [ASSESS, SEARCH], ids=["assess", "search"]
)


class RunCounter:
    """Runs a command in this process, and counts the emulations of its workers."""

    def __init__(self, monkeypatch):
        self._run_task = worker._run_task
        monkeypatch.setattr(worker, "_run_task", self._count_run)

    def run_command(self, *arguments, interrupt_after=None, on_run=lambda: None):
        self._run_count, self._limit, self._on_run = 0, interrupt_after, on_run
        self.result = run_cli(*arguments, "--jobs=1")
        self._limit = None
        assert self.result.status == (0 if interrupt_after is None else 130), self.result.err
        return self._run_count

    def _count_run(self, *arguments):
        if self._run_count == self._limit:
            raise KeyboardInterrupt
        self._run_count += 1
        self._on_run()
        return self._run_task(*arguments)


@pytest.fixture
def counter(monkeypatch):
    for file in (SCENARIO_FILE, SCENARIO_FILE.with_name("anchors.csv")):
        shutil.copy(file, ".")
    return RunCounter(monkeypatch)


def move_anchor():
    Path("anchors.csv").write_text(Path("anchors.csv").read_text().replace("20,12", "20,13"))


@parametrize_commands
def test_command_resumes_in_its_default_directory(counter, command):
    total_count = counter.run_command(*command, "-o", "expected")
    counter.run_command(*command, interrupt_after=3)
    assert "The same command resumes in runs/hall-" in counter.result.err
    counter.run_command(*command, interrupt_after=2)
    assert counter.run_command(*command) == total_count - 5
    (directory,) = Path("runs").iterdir()
    assert read_tree(directory) == read_tree("expected")
    assert "unfinished-runs" not in read_tree(directory)


@parametrize_commands
@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_parallel_command_resumes_after_a_signal(counter, command, stop_signal):
    command = (*command, "--seeds=16" if command is ASSESS else "--seeds=2")
    checkpoint = Path("out", CHECKPOINT)
    with start_command(*command, "--jobs=2", "-o", "out") as process:
        wait_until(lambda: checkpoint.exists() and checkpoint.stat().st_size > 1000)
        os.killpg(process.pid, stop_signal)
        assert "Traceback" not in process.communicate()[1]
    resumed_count = counter.run_command(*command, "-o", "out")
    assert 0 < resumed_count < counter.run_command(*command, "-o", "expected")
    assert read_tree("out") == read_tree("expected")


@parametrize_commands
@pytest.mark.parametrize("change", ["key", "file", "source"])
def test_changed_input_reuses_no_run(counter, command, change, monkeypatch):
    counter.run_command(*command, "-o", "out", interrupt_after=3)
    if change == "key":
        command = (*command, "--set=radio.loss=0.001")
    elif change == "file":
        move_anchor()
    else:
        monkeypatch.setattr(snapshot, "compute_code_fingerprint", lambda: "another version")
    run_count = counter.run_command(*command, "-o", "out")
    assert run_count == counter.run_command(*command, "-o", "expected")
    assert read_tree("out") == read_tree("expected")


def test_changed_scoring_option_reuses_no_run(counter):
    counter.run_command(*ASSESS, "-o", "out", interrupt_after=10)
    command = (*ASSESS, "--harmful-m=0.01")
    run_count = counter.run_command(*command, "-o", "out")
    assert run_count == counter.run_command(*command, "-o", "expected")


@pytest.mark.parametrize("damage", [lambda data: data[:-5], lambda data: data[:-5] + b"wrong"])
def test_record_damaged_by_a_crash_is_run_again(counter, damage):
    total_count = counter.run_command(*ASSESS, "-o", "expected")
    counter.run_command(*ASSESS, "-o", "out", interrupt_after=3)
    checkpoint = Path("out", CHECKPOINT)
    checkpoint.write_bytes(damage(checkpoint.read_bytes()))
    checkpoint.with_name(".nodesim.json").unlink()  # a crash leaves no manifest
    counter.run_command(*ASSESS, "-o", "out", interrupt_after=2)
    assert counter.run_command(*ASSESS, "-o", "out") == total_count - 4
    assert read_tree("out") == read_tree("expected")


def test_forced_command_keeps_the_earlier_output_and_resumes_after_a_full_disk(counter):
    total_count = counter.run_command(*ASSESS, "-o", "out")
    before = read_tree("out")
    command = (*ASSESS, "--seed=2", "--force", "-o", "out")
    counter.run_command(*command, interrupt_after=3)
    assert read_tree("out").items() > before.items()
    with limit_file_size(Path("out", CHECKPOINT).stat().st_size + 100):
        assert "too large" in run_cli(*command, "--jobs=1").err
    assert counter.run_command(*command) == total_count - 3
    assert read_tree("out") != before


def test_foreign_file_at_the_checkpoint_path_is_kept(counter):
    checkpoint = Path("out", CHECKPOINT)
    checkpoint.parent.mkdir(parents=True)
    checkpoint.write_text("foreign")
    assert "no record of writing it" in run_cli(*ASSESS, "--force", "-o", "out").err
    assert checkpoint.read_text() == "foreign"


@parametrize_commands
def test_edit_during_the_runs_has_no_effect(counter, command):
    counter.run_command(*command, "-o", "expected")
    counter.run_command(*command, "-o", "out", on_run=move_anchor)
    assert read_tree("out") == read_tree("expected")


def test_assessment_runs_the_estimator_source_that_it_stores(counter):
    source = "def solve(epoch):\n    return {'T1': (1.0, 1.0), 'T2': (1.0, 1.0)}\n"
    estimator_file = Path("mine.py")
    estimator_file.write_text(source)
    command = (*ASSESS, "--set=localization.estimator=mine.py:solve")
    counter.run_command(*command, "-o", "expected")
    edited_source = source.replace("1.0", "9.0")
    counter.run_command(
        *command, "-o", "out", on_run=lambda: estimator_file.write_text(edited_source)
    )
    assert read_tree("out") == read_tree("expected")
    counter.run_command(*command, "-o", "edited")
    assert read_tree("edited")["runs.csv"] != read_tree("expected")["runs.csv"]


@pytest.mark.usefixtures("counter")
def test_failed_run_stops_a_parallel_assessment_with_one_located_error():
    Path("mine.py").write_text("def solve(epoch):\n    return 1 / 0\n")
    options = ("--set=localization.estimator=mine.py:solve", "--jobs=2", "-o", "out")
    with start_command(*ASSESS, *options) as process:
        (message,) = process.communicate()[1].splitlines()
    assert message.startswith("error: mine.py:2: ")
    assert (process.returncode, Path("out").exists()) == (2, False)
