"""Unit tests of `OutputDirectory` and `OutputFile`."""

import errno
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nodesim.errors import InputError
from nodesim.output import ConflictError, OutputDirectory, OutputFile
from tests.output.support import read_tree


def write_files(directory, files, kind="test", **options):
    with OutputDirectory(directory, kind, names=files, **options) as output:
        for name, content in files.items():
            output.write(name, content)


def test_force_replaces_and_prunes_only_unmodified_output_after_a_copy(tmp_path):
    write_files(tmp_path / "first", {"a": "1", "sub/b": "1", "c": "1"})
    copy = shutil.copytree(tmp_path / "first", tmp_path / "copy")
    (copy / "c").write_text("edited")
    (copy / "notes").write_text("foreign")
    with pytest.raises(ConflictError, match="add --force"):
        write_files(copy, {"a": "2"})
    write_files(copy, {"a": "2"}, force=True)
    tree = read_tree(copy)
    del tree[".nodesim.json"]
    assert tree == {"a": b"2", "c": b"edited", "notes": b"foreign"}


def test_one_error_lists_every_conflict(tmp_path):
    directory = tmp_path / "out"
    write_files(directory, dict.fromkeys(["edited", "input", "linked_input", "valid"], "1"))
    write_files(directory, {"other_kind": "1"}, kind="other")
    (directory / "edited").write_text("2")
    (directory / "foreign").write_text("1")
    (directory / "subdirectory").mkdir()
    (directory / "symlink").symlink_to(tmp_path / "missing")
    (tmp_path / "hard_link").hardlink_to(directory / "input")
    (tmp_path / "symlink").symlink_to(directory / "linked_input")
    expected = {"edited", "input", "linked_input", "other_kind", "foreign", "subdirectory"}
    expected |= {"symlink", "../outside", "foreign/child"}
    before = read_tree(tmp_path)
    inputs = [tmp_path / "hard_link", tmp_path / "symlink"]
    with pytest.raises(ConflictError) as exception_info:
        write_files(directory, dict.fromkeys({*expected, "valid"}, "3"), inputs=inputs, force=True)
    assert set(exception_info.value.conflicts) == {directory / name for name in expected}
    assert all(f"{directory / name}:" in str(exception_info.value) for name in expected)
    assert read_tree(tmp_path) == before


def test_a_file_created_during_the_computation_is_a_conflict(tmp_path):
    output = OutputFile(tmp_path / "a", "test", force=True).__enter__()
    output.write("output")
    (tmp_path / "a").write_text("foreign")
    with pytest.raises(ConflictError):
        output.__exit__(None)
    assert read_tree(tmp_path) == {"a": b"foreign"}


def test_an_identical_user_file_is_reused_but_never_owned(tmp_path):
    (tmp_path / "a").write_text("same")
    with OutputDirectory(tmp_path, "test", files={"a": b"same"}):
        pass
    write_files(tmp_path, {"b": "1"}, force=True)
    with pytest.raises(ConflictError):
        write_files(tmp_path, {"a": "other"}, force=True)
    assert (tmp_path / "a").read_text() == "same"


@pytest.mark.parametrize("failing_index", range(7))
@pytest.mark.parametrize("is_crash", [False, True])
def test_a_commit_that_stops_at_any_rename_is_rolled_back(
    tmp_path, monkeypatch, failing_index, is_crash
):
    directory = tmp_path / "out"
    write_files(directory, {"a": "1", "b": "1", "obsolete": "1"})
    before, indices, replace = read_tree(directory), iter(range(100)), os.replace

    def replace_or_fail(source, destination):
        if next(indices) == failing_index:
            shutil.copytree(directory, tmp_path / "crashed")
            raise OSError(errno.ENOSPC, "No space left on device")
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_or_fail)
    with pytest.raises(OSError, match="No space"):
        write_files(directory, {"a": "2", "b": "2", "sub/c": "2"}, force=True)
    if is_crash:
        directory = tmp_path / "crashed"
        write_files(directory, {})
    assert read_tree(directory) == before


def test_a_failure_removes_the_directories_that_it_created(tmp_path):
    with pytest.raises(ZeroDivisionError), OutputDirectory(tmp_path / "a/b", "test") as output:
        output.write("c", str(1 / 0))
    assert read_tree(tmp_path) == {}


def test_a_second_writer_is_refused_through_any_path(tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "out")
    with OutputDirectory(tmp_path / "out", "test") as output:
        output.write("a", "first")
        with pytest.raises(InputError, match="another nodesim command"):
            write_files(tmp_path / "link", {"a": "second"}, force=True)
    assert (tmp_path / "out/a").read_text() == "first"


def test_different_files_in_one_directory_are_written_concurrently(tmp_path):
    def write_file(index):
        for content in ("old", "new"):
            with OutputFile(tmp_path / str(index), "test", force=True) as output:
                output.write(content)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(write_file, range(16)))
    tree = read_tree(tmp_path)
    del tree[".nodesim.json"]
    assert tree == {str(index): b"new" for index in range(16)}


def test_replacement_keeps_the_file_mode(tmp_path):
    write_files(tmp_path, {"a": "1"})
    Path(tmp_path, "a").chmod(0o600)
    write_files(tmp_path, {"a": "2"}, force=True)
    assert Path(tmp_path, "a").stat().st_mode & 0o777 == 0o600


def test_each_user_has_a_separate_manifest_in_a_sticky_directory(tmp_path):
    tmp_path.chmod(0o1700)
    write_files(tmp_path, {"a": "1"})
    write_files(tmp_path, {"a": "2"}, force=True)
    assert read_tree(tmp_path).keys() == {"a", f".nodesim.{os.getuid()}.json"}
