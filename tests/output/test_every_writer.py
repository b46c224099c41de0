"""No command loses data to an input path, foreign files, a full disk or a concurrent writer."""

import os
import shutil
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import polars as pl
import pytest

import nodesim
from nodesim.output import OutputDirectory
from nodesim.reproduction.papers import EXPERIMENT_NAMES, PAPERS
from nodesim.reproduction.results import Experiment, ReproductionResult
from tests.interface.support import run_cli
from tests.logs.fixtures import create_log
from tests.output.support import limit_file_size, read_tree

STORED_RUN = Path(__file__).parents[1] / "trace" / "format-1"
STORED_SWEEP = Path(__file__).with_name("sweep-format-1")
LOG_ARGUMENTS = "log/ranges.csv --anchors log/anchors.csv --truth log/truth.csv"
TRACE_FILE = "run/trace.msgpack"


@dataclass(frozen=True)
class WriterCase:
    action: str | Callable  # a command line, or a Python call
    output_file: str  # one of the files that it writes
    input_file: str | None

    def run_action(self):
        """Return the error message, or None after a success."""
        if isinstance(self.action, str):
            cli_result = run_cli(*self.action.split())
            assert cli_result.status in (0, 2)
            return cli_result.err if cli_result.status else None
        try:
            self.action()
        except (nodesim.InputError, OSError) as error:
            return str(error)
        return None


def save_figure():
    nodesim.Result("run").figures["error_cdf"].write_csv("out/figure.csv")


WRITERS = {
    "run": WriterCase("run hall.toml -o out --force", "out/scenario.toml", "hall.toml"),
    "replay": WriterCase(
        f"replay {LOG_ARGUMENTS} -o out --force", "out/summary.json", "log/truth.csv"
    ),
    "sweep": WriterCase(
        "sweep hall.toml --jobs 1 -o out --force", "out/results.csv", "anchors.csv"
    ),
    "assess": WriterCase(
        "assess hall.toml --seeds 1 --tuning-seeds 1 --jobs 1 -o out --force",
        "out/scores.csv",
        "anchors.csv",
    ),
    "profile": WriterCase(
        "profile hall.toml --node T1 -o out --force", "out/nodes.csv", "anchors.csv"
    ),
    "build": WriterCase(
        "build hall.toml --node T1 --steps 5 -o out --force", "out/Makefile", "hall.toml"
    ),
    "calibrate": WriterCase(
        f"calibrate {LOG_ARGUMENTS} -o out/a.toml --force", "out/a.toml", "log/ranges.csv"
    ),
    "export-csv": WriterCase("export run --csv out --force", "out/truth.csv", TRACE_FILE),
    "export-pcap": WriterCase("export run --pcap out/a --force", "out/a", "run/summary.json"),
    "export-timeline": WriterCase("export run --timeline out/a --force", "out/a", TRACE_FILE),
    "export-all": WriterCase(
        "export run --csv out --pcap out/a --timeline out/b --force", "out/b", TRACE_FILE
    ),
    "report": WriterCase("report run", "run/report.html", TRACE_FILE),
    "report-sweep": WriterCase("report sweep", "sweep/report.html", "sweep/results.csv"),
    "report-file": WriterCase(lambda: nodesim.Result("run").report("out/a"), "out/a", TRACE_FILE),
    "figure": WriterCase(save_figure, "out/figure.csv", TRACE_FILE),
    "reproduce": WriterCase("reproduce secure-fix -o out --force", "out/learning.csv", None),
    "scenarios": WriterCase("scenarios own-firmware -o out --force", "out/ping.py", "hall.toml"),
}
parametrize_writers = pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)


@pytest.fixture(autouse=True)
def _create_inputs(project_directory, monkeypatch):
    shutil.copytree(STORED_RUN, "run")
    shutil.copytree(STORED_SWEEP, "sweep")
    create_log(duration_s=5).write_files(Path("log"))
    Path("out").mkdir()
    # The real experiments take a minute, and write nothing themselves.
    experiments = [Experiment("learning", "", "", pl.DataFrame({"rmse_m": [1.0]}))]
    monkeypatch.setattr(
        import_module(PAPERS["secure-fix"]),
        "reproduce_paper",
        lambda trials, seed, _: ReproductionResult("", trials, seed, experiments, [], []),
    )


@pytest.mark.parametrize("create_link", [os.link, os.symlink])
@pytest.mark.parametrize("name", [name for name in WRITERS if WRITERS[name].input_file])
def test_an_output_path_that_is_an_input_is_refused(name, create_link):
    writer = WRITERS[name]
    create_link(Path(writer.input_file).absolute(), writer.output_file)
    before = read_tree()
    error = writer.run_action()
    assert error
    assert writer.output_file in error or writer.input_file in error
    assert read_tree() == before


@parametrize_writers
def test_force_replaces_earlier_output_but_no_foreign_or_modified_file(writer):
    file = Path(writer.output_file)
    file.write_text("foreign")
    file.with_name("notes.txt").write_text("foreign")
    before = read_tree()
    assert writer.output_file in (writer.run_action() or "")
    assert read_tree() == before

    file.unlink()
    assert writer.run_action() is None
    names = read_tree().keys()
    assert writer.run_action() is None
    assert read_tree().keys() == names
    assert {path.name for path in Path().rglob(".*")} == {".nodesim.json"}
    assert file.with_name("notes.txt").read_text() == "foreign"

    file.write_bytes(file.read_bytes() + b"# edited\n")
    before = read_tree()
    assert "was modified" in (writer.run_action() or "")
    assert read_tree() == before


@parametrize_writers
def test_a_full_disk_leaves_the_earlier_output_unchanged(writer):
    inputs = read_tree()
    assert writer.run_action() is None
    if writer is WRITERS["scenarios"]:  # identical files are not written again
        Path(writer.output_file).unlink()
    size_bytes = max(len(data or "") for name, data in read_tree().items() if name not in inputs)
    before = read_tree()
    with limit_file_size(size_bytes * 3 // 4):
        error = writer.run_action()
    assert "too large" in (error or "")
    after = read_tree()
    assert {name: after.get(name) for name in before} == before
    assert all(name.startswith("out/unfinished-") for name in after.keys() - before)
    assert writer.run_action() is None


@parametrize_writers
def test_a_concurrent_writer_is_refused(writer, monkeypatch):
    """The second writer starts when the first is about to commit."""
    commit, errors = OutputDirectory.commit, []

    def start_second_writer(output, **options):
        monkeypatch.setattr(OutputDirectory, "commit", commit)
        before = read_tree()
        with ThreadPoolExecutor(1) as pool:
            errors.append(pool.submit(writer.run_action).result())
        assert read_tree() == before
        commit(output, **options)

    monkeypatch.setattr(OutputDirectory, "commit", start_second_writer)
    assert writer.run_action() is None
    assert "another nodesim command" in errors[0]
    assert Path(writer.output_file).stat().st_size


def test_save_refuses_an_existing_path_and_leaves_nothing_on_a_full_disk():
    result, before = nodesim.Result("run"), read_tree()
    for path in ("run", "log"):
        with pytest.raises(nodesim.InputError, match="already exists"):
            result.save(path)
    with limit_file_size(5000), pytest.raises(OSError, match="too large"):
        result.save("saved")
    assert read_tree() == before
    result.save("saved")
    assert read_tree("saved").items() > read_tree("run").items()
    assert run_cli("run", "hall.toml", "-o", "saved", "--force").status == 0


@pytest.mark.exhaustive
@pytest.mark.parametrize("paper", EXPERIMENT_NAMES)
def test_reproduce_checks_the_tables_that_it_writes(paper, monkeypatch):
    monkeypatch.undo()
    results = nodesim.reproduce(paper, trials=2)
    assert {experiment.name for experiment in results.experiments} == {*EXPERIMENT_NAMES[paper]}
