"""`replay` and `calibrate` never lose an input, a foreign file or an earlier output."""

import os
import resource
import signal
from contextlib import contextmanager

import pytest

import nodesim
from nodesim.errors import InputError
from nodesim.output import OutputDirectory, OutputFile
from tests.logs.fixtures import create_log


@pytest.fixture
def files(tmp_path):
    return create_log(duration_s=2).write_files(tmp_path)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def estimate_centre(epoch):
    return {"T": (6, 4.5)}


def run_command(command, files, directory):
    if command == "replay":
        return nodesim.replay(**files, out=directory, estimator=estimate_centre, force=True)
    return nodesim.calibrate(**files, out=directory / "radios.toml", force=True)


@contextmanager
def limit_file_size(byte_count):
    """Make writes fail as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)


@pytest.mark.parametrize(
    ("command", "name"), [("replay", "summary.json"), ("calibrate", "radios.toml")]
)
def test_output_that_is_an_input_is_rejected(files, tmp_path, command, name):
    os.link(files["truth"], tmp_path / name)
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=rf"{name}: .*input"):
        run_command(command, files, tmp_path)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize(
    ("command", "name"), [("replay", "scenario.toml"), ("calibrate", "radios.toml")]
)
def test_foreign_files_are_unchanged(files, tmp_path, command, name):
    (tmp_path / "report.html").write_text("foreign")
    (tmp_path / name).write_text("# foreign")
    before = read_files(tmp_path)
    with pytest.raises(InputError, match=name):
        run_command(command, files, tmp_path)
    assert read_files(tmp_path) == before

    (tmp_path / name).unlink()
    del before[tmp_path / name]
    for _ in range(2):
        run_command(command, files, tmp_path)
    assert read_files(tmp_path).items() > before.items()


@pytest.mark.parametrize(
    ("command", "byte_count"), [("replay", 200), ("replay", 2500), ("calibrate", 200)]
)
def test_full_disk_leaves_the_earlier_output(files, tmp_path, command, byte_count):
    run_command(command, files, tmp_path / "out")
    before = read_files(tmp_path)
    files = create_log(duration_s=3, seed=2).write_files(tmp_path / "second")
    before |= read_files(tmp_path / "second")
    with pytest.raises(OSError, match="too large"), limit_file_size(byte_count):
        run_command(command, files, tmp_path / "out")
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("command", ["replay", "calibrate"])
def test_concurrent_writer_is_rejected(files, tmp_path, command):
    directory = tmp_path / "out"
    run_command(command, files, directory)
    before = read_files(directory)
    first_writer = (
        OutputDirectory(directory, "run")
        if command == "replay"
        else OutputFile(directory / "radios.toml", "calibration", force=True)
    )
    with first_writer, pytest.raises(InputError, match="another nodesim command"):
        run_command(command, files, directory)
    assert read_files(directory) == before
