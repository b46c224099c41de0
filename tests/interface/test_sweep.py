"""Sweeps give identical runs on any number of workers, and lose no run when interrupted."""

import json
import os
import shutil
import signal
from pathlib import Path

import polars as pl
import psutil
import pytest

import nodesim
from tests.interface.support import (
    SCENARIO_FILE,
    make_file_size_limiter,
    run_cli,
    start_command,
    wait_until,
)

SEED_COUNT = 12
GRID_OPTIONS = ["--vary", "radio.loss=0,0.2", "--seeds", SEED_COUNT]
RESULTS_FILE = Path("out/results.csv")


def read_trace_hashes(directory="out"):
    rows = pl.read_csv(Path(directory, "results.csv")).select("radio.loss", "seed", "trace_hash")
    return sorted(rows.rows())


def count_finished_runs():
    return RESULTS_FILE.read_bytes().count(b"\n") - 1 if RESULTS_FILE.exists() else 0


@pytest.fixture(scope="module")
def expected_hashes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep")
    assert run_cli("sweep", SCENARIO_FILE, *GRID_OPTIONS, "--jobs", 1, "-o", directory).status == 0
    return read_trace_hashes(directory)


def test_sweep_run_matches_standalone_run(expected_hashes, reference_run):
    standalone = nodesim.run(SCENARIO_FILE, overrides={"radio.loss": 0.2}, seed=5)
    assert (0.2, 5, standalone.summary["trace_hash"]) in expected_hashes
    assert (0, 1, reference_run.summary["trace_hash"]) in expected_hashes
    assert len({digest for *_, digest in expected_hashes}) == 2 * SEED_COUNT


def test_killed_worker_loses_no_run_and_leaves_no_temporary_files(
    expected_hashes, tmp_path, monkeypatch
):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with start_command("sweep", SCENARIO_FILE, *GRID_OPTIONS, "--jobs", 2, "-o", "out") as sweep:
        wait_until(lambda: count_finished_runs() >= 2)
        children = psutil.Process(sweep.pid).children()
        next(child for child in children if "LokyProcess" in str(child.cmdline())).kill()
        sweep.communicate()
    assert (sweep.returncode, read_trace_hashes()) == (0, expected_hashes)
    assert not list(tmp_path.glob("nodesim-*"))


@pytest.mark.parametrize("stop_signal", [signal.SIGINT, signal.SIGKILL])
def test_interrupted_sweep_resumes_without_repeating_runs(expected_hashes, stop_signal):
    with start_command("sweep", SCENARIO_FILE, *GRID_OPTIONS, "--jobs", 2, "-o", "out") as sweep:
        wait_until(lambda: count_finished_runs() >= 2)
        os.killpg(sweep.pid, stop_signal)
        _, err = sweep.communicate()
    before = RESULTS_FILE.read_text()
    assert "Traceback" not in err
    assert "STILL TO DO" in repr(nodesim.SweepResult("out"))
    assert run_cli("sweep", SCENARIO_FILE, *GRID_OPTIONS, "--jobs", 1, "-o", "out").status == 0
    assert read_trace_hashes() == expected_hashes
    line_pairs = zip(RESULTS_FILE.read_text().split("\n"), before.split("\n"), strict=False)
    # With each run's own CPU time.
    assert all(new_line.startswith(old_line) for new_line, old_line in line_pairs)


def test_sweep_resumes_after_full_disk():
    arguments = (
        "sweep",
        SCENARIO_FILE,
        "--set=duration_s=0.05",
        "--seeds=60",
        "--jobs=1",
        "-o",
        "out",
    )
    with start_command(*arguments, preexec_fn=make_file_size_limiter(15_000)) as sweep:
        _, err = sweep.communicate()
    assert (sweep.returncode, "free space" in err) == (2, True)
    assert 0 < count_finished_runs() < 60
    assert run_cli(*arguments).status == 0
    assert pl.read_csv(RESULTS_FILE)["seed"].to_list() == list(range(1, 61))


def test_cluster_without_shared_disk_tolerates_worker_failure(expected_hashes):
    distributed = pytest.importorskip("distributed")
    loopback_options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    for file in (SCENARIO_FILE, SCENARIO_FILE.with_name("anchors.csv")):
        shutil.copy(file, ".")
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **loopback_options) as cluster,
        start_command(
            "sweep",
            "hall.toml",
            *GRID_OPTIONS,
            "--scheduler",
            cluster.scheduler_address,
            "-o",
            "out",
        ) as sweep,
    ):
        wait_until(RESULTS_FILE.exists)
        for file in ("hall.toml", "anchors.csv", "out/anchors.csv"):
            Path(file).unlink()
        wait_until(lambda: count_finished_runs() >= 2 or sweep.poll() is not None)
        os.kill(cluster.workers[0].pid, signal.SIGKILL)
        assert sweep.communicate()[1] == ""
    assert (sweep.returncode, read_trace_hashes()) == (0, expected_hashes)


def test_resume_rejects_changed_inputs_but_accepts_more_seeds():
    for file in (SCENARIO_FILE, SCENARIO_FILE.with_name("anchors.csv")):
        shutil.copy(file, ".")
    sweep = ("sweep", "hall.toml", "--jobs", 1, "-o", "out")
    assert run_cli(*sweep).status == run_cli(*sweep, "--seeds", 2).status == 0
    before = RESULTS_FILE.read_text()
    assert "scenario.toml changed" in run_cli(*sweep, "--set", "radio.loss=0.1").err
    Path("anchors.csv").write_text(Path("anchors.csv").read_text().replace("20,12", "20,13"))
    assert "anchors.csv changed" in run_cli(*sweep).err
    assert (RESULTS_FILE.read_text(), count_finished_runs()) == (before, 2)


def test_failed_run_is_recorded_and_sweep_continues():
    sweep = nodesim.sweep(SCENARIO_FILE, {"localization.host": ["nobody", "A2"]}, seeds=2, jobs=1)
    assert sweep.results["status"].to_list() == ["failed", "failed", "ok", "ok"]
    assert "no node 'nobody'" in sweep.results["error"][0]
    assert sweep.verdicts["passed"].to_list() == [False, True]


def test_requirements_determine_pass_flags_and_exit_status():
    sweep = (
        "sweep",
        SCENARIO_FILE,
        "--vary",
        "radio.loss=0,0.9",
        "--seeds=2",
        "--jobs=1",
        "--json",
    )
    cli_result = run_cli(*sweep, "--require", "position.availability>0.5")
    assert [variant["passed"] for variant in json.loads(cli_result.out)["variants"]] == [
        True,
        False,
    ]
    assert (cli_result.status, run_cli(*sweep, "--require", "position.rmse_m<0").status) == (0, 1)
    assert [directory.name for directory in Path("runs").iterdir()] == ["hall-sweep-1"]


def test_spreadsheet_formula_is_escaped_in_csv():
    nodesim.sweep(SCENARIO_FILE, {"name": ["=1+1"]}, out="out", overrides={"duration_s": 0.1})
    for table in ("results", "summary"):
        assert pl.read_csv(f"out/{table}.csv")["name"][0] == "'=1+1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--vary", "radio.los=0,1"], "Did you mean loss?"),
        (["--vary", "radio.loss=0,2"], "must be at most 1"),
        (["--vary", "radio.loss=0,,1"], "a value is missing"),
        (["--seeds", 10**12], "exceeds the limit"),
        (["--seeds", 0], "at least one seed"),
    ],
)
def test_invalid_sweep_is_rejected_before_any_run(options, message):
    cli_result = run_cli("sweep", SCENARIO_FILE, *options, "-o", "out")
    assert (cli_result.status, message in cli_result.err, Path("out").exists()) == (2, True, False)
