"""An existing run is replaced only with `force`, and only by a complete run."""

import pytest

from nodesim.errors import InputError
from nodesim.report.page import Page
from nodesim.trace.run_directory import create_numbered_directory
from nodesim.trace.staged_run import StagedRun


def read_directory(directory):
    return {file.name: file.read_bytes() for file in directory.glob("[!.]*")}


def stage_run(directory, text, **options):
    staged_run = StagedRun(directory, {"scenario.toml": text}, **options)
    staged_run.trace_file.write_bytes(text)
    return staged_run


def test_existing_run_or_user_file_is_not_overwritten(tmp_path):
    stage_run(tmp_path / "run", b"old").commit_run({})
    (tmp_path / "scenario.toml").write_text("mine")
    for directory in (tmp_path / "run", tmp_path):
        with pytest.raises(InputError, match="already exists"):
            stage_run(directory, b"new")
    assert (tmp_path / "scenario.toml").read_text() == "mine"
    assert (tmp_path / "run" / "trace.msgpack").read_text() == "old"


def test_two_runs_cannot_share_a_directory(tmp_path):
    first = stage_run(tmp_path, b"same")
    with pytest.raises(InputError, match="another nodesim command"):
        stage_run(tmp_path, b"same", force=True)
    first.close()


def test_forced_run_replaces_existing_run_only_on_completion(tmp_path):
    stage_run(tmp_path, b"old").commit_run({"n": 1})
    Page("Of the old run").write_html(tmp_path / "report.html", "run")
    before = read_directory(tmp_path)
    stage_run(tmp_path, b"new", force=True).close()
    assert read_directory(tmp_path) == before
    stage_run(tmp_path, b"new", force=True).commit_run({})
    expected = {"scenario.toml": b"new", "trace.msgpack": b"new", "summary.json": b"{}\n"}
    assert read_directory(tmp_path) == expected


def test_aborted_run_removes_only_its_own_files(tmp_path):
    (tmp_path / "scenario.toml").write_text("mine")
    stage_run(tmp_path / "new", b"x").close()
    stage_run(tmp_path, b"mine").close()
    assert read_directory(tmp_path) == {"scenario.toml": b"mine"}


def test_default_directories_are_numbered_under_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [create_numbered_directory(name).as_posix() for name in ("hall", "hall", "../<b>/", "")]
    assert names == ["runs/hall-1", "runs/hall-2", "runs/b-1", "runs/scenario-1"]
