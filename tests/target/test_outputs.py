"""`build` and `profile` preserve inputs, foreign files and earlier output."""

import pytest

from nodesim.output import OutputDirectory
from nodesim.scenario.loading import find_scenario_file
from tests.interface.support import make_file_size_limiter, run_cli, start_command

OPTIONS = {"build": ["--node", "tag1", "--steps", 40], "profile": ["--set", "duration_s=1"]}
pytestmark = pytest.mark.parametrize(
    ("command", "file_name"), [("build", "state.c"), ("profile", "nodes.csv")]
)


def get_arguments(command, directory, scenario="own-firmware"):
    return [command, scenario, *OPTIONS[command], "-o", directory, "--force"]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def test_an_input_is_not_overwritten(tmp_path, command, file_name):
    source = find_scenario_file("own-firmware")
    (tmp_path / "ping.py").write_bytes(source.with_name("ping.py").read_bytes())
    (tmp_path / "input.toml").write_bytes(source.read_bytes())
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / file_name).hardlink_to(tmp_path / "input.toml")
    cli_result = run_cli(*get_arguments(command, tmp_path / "out", tmp_path / "input.toml"))
    assert cli_result.status == 2
    assert f"{file_name}: is an input" in cli_result.err
    assert read_files(tmp_path / "out") == {file_name: source.read_bytes()}


def test_foreign_and_edited_files_are_kept(tmp_path, command, file_name):
    (tmp_path / "notes.txt").write_text("notes")
    for _ in range(2):
        assert run_cli(*get_arguments(command, tmp_path)).status == 0
    (tmp_path / file_name).write_text("edited")
    expected = read_files(tmp_path)
    assert run_cli(*get_arguments(command, tmp_path)).status == 2
    assert read_files(tmp_path) == expected
    assert expected["notes.txt"] == b"notes"


def test_a_full_disk_keeps_the_earlier_output(tmp_path, command, file_name):
    assert run_cli(*get_arguments(command, tmp_path)).status == 0
    expected = read_files(tmp_path)
    limit = make_file_size_limiter(max(map(len, expected.values())) // 2)
    with start_command(*get_arguments(command, tmp_path), preexec_fn=limit) as process:
        _, errors = process.communicate()
    assert process.returncode != 0
    assert str(tmp_path) in errors
    assert read_files(tmp_path) == expected


def test_a_concurrent_writer_is_refused(tmp_path, command, file_name):
    with OutputDirectory(tmp_path, command) as output:
        output.write(file_name, "first")
        cli_result = run_cli(*get_arguments(command, tmp_path))
    assert cli_result.status == 2
    assert "another nodesim command" in cli_result.err
    assert (tmp_path / file_name).read_text() == "first"
