"""`nodesim run` and `nodesim scenarios`, and the files that remain after a failed run."""

import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import nodesim
from nodesim.analysis.summary import flatten_summary
from tests.interface.support import (
    SCENARIO_FILE,
    make_file_size_limiter,
    run_cli,
    start_command,
    wait_until,
)

REQUIRED_METRICS = """
trace_hash sim_time_s cpu_time_s frames.sent frames.received network.max_hops position.rmse_m
position.availability budget.max_flops_per_period budget.overruns budget.saturations
detection.true_positive_rate detection.false_positive_rate
"""


def test_run_prints_summary_and_writes_rerunnable_directory(reference_run):
    cli_result = run_cli("run", SCENARIO_FILE, "--json")
    summary = json.loads(cli_result.out)
    assert (cli_result.status, cli_result.err) == (0, "")
    assert summary == json.loads(Path("runs/hall-1/summary.json").read_text())
    assert all(flatten_summary(summary)[name] is not None for name in REQUIRED_METRICS.split())
    rerun = nodesim.run("runs/hall-1")
    assert (
        summary["trace_hash"] == rerun.summary["trace_hash"] == reference_run.summary["trace_hash"]
    )


def test_summary_lists_attacker():
    assert "Attackers  A3, named in" in run_cli("run", SCENARIO_FILE).out


def test_seed_and_set_options_override_scenario(reference_run):
    summary = json.loads(
        run_cli("run", SCENARIO_FILE, "--seed=2", "--set=duration_s=1", "--json").out
    )
    assert (summary["seed"], summary["sim_time_s"]) == (2, 1)


def test_result_is_overwritten_only_with_force(reference_run):
    shutil.copytree(reference_run.directory, "run")
    rejected = run_cli("run", SCENARIO_FILE, "-o", "run", "--seed", 2)
    assert (rejected.status, nodesim.Result("run").summary["seed"]) == (2, 1)
    assert "--force" in rejected.err
    assert run_cli("run", SCENARIO_FILE, "-o", "run", "--seed", 2, "--force").status == 0
    assert nodesim.Result("run").summary["seed"] == 2


@pytest.mark.parametrize("command", ["run", "check"])
def test_error_after_loading_reports_line_and_writes_nothing(command):
    shutil.copy(SCENARIO_FILE.with_name("anchors.csv"), ".")
    Path("hall.toml").write_text(SCENARIO_FILE.read_text().replace('["A3"]', '["A33"]'))
    cli_result = run_cli(command, "hall.toml")
    assert (cli_result.status, cli_result.out) == (2, "")
    assert cli_result.err.startswith("error: hall.toml:22: attacks.0.nodes")
    assert not Path("runs").exists()


def test_terminal_escapes_in_name_are_escaped():
    cli_result = run_cli(
        "run", SCENARIO_FILE, "--set", r'name="[red]\u001b[2J<b>"', "--set=duration_s=0.2"
    )
    assert cli_result.out.startswith(r"[red]\x1b[2J<b>: ")


def test_every_bundled_scenario_can_be_copied_and_checked():
    for name in json.loads(run_cli("scenarios", "--json").out):
        assert run_cli("scenarios", name, "-o", name).status == 0
        assert run_cli("check", f"{name}/{name}.toml").status == 0


@pytest.mark.parametrize("arguments", [["--help"], ["check", str(SCENARIO_FILE)]])
def test_help_and_check_import_no_slow_modules(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "nodesim", *arguments]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "typer" in modules
    assert not modules & {"numba", "polars", "plotly", "scipy"}


def test_sigint_leaves_readable_trace_marked_truncated(reference_run):
    trace = Path("run/trace.msgpack")
    with start_command("run", SCENARIO_FILE, "--set", "duration_s=1e6", "-o", "run") as process:
        wait_until(lambda: trace.exists() and trace.stat().st_size > 100_000)
        process.send_signal(signal.SIGINT)
        _, err = process.communicate(timeout=60)
    assert process.returncode == 130
    assert "Traceback" not in err
    assert "truncated" in run_cli("export", "run", "--csv", "tables", "--pcap", "run.pcap").err
    assert run_cli("report", "run").status == run_cli("explain", "run").status == 0
    assert nodesim.Result("run").summary["position"]["scored"] > 0


@pytest.mark.parametrize("has_previous", [True, False])
def test_full_disk_is_reported_and_keeps_previous_result_or_partial_trace(
    reference_run, has_previous
):
    if has_previous:
        shutil.copytree(reference_run.directory, "run")
    arguments = ("run", SCENARIO_FILE, "--seed", 2, "-o", "run", "--force")
    with start_command(*arguments, preexec_fn=make_file_size_limiter(20_000)) as process:
        _, err = process.communicate()
    assert process.returncode == 2
    assert "free space" in err
    assert "Traceback" not in err
    saved_summary = nodesim.Result("run").summary
    assert saved_summary == reference_run.summary if has_previous else not saved_summary["complete"]
    assert [path.name for path in Path("run").glob(".*")] == [".nodesim.json"]


def test_opening_a_run_executes_no_user_code(reference_run):
    shutil.copytree(reference_run.directory, "run")
    Path("run/node.py").write_text("open('ran', 'w')")
    Path("run/scenario.toml").write_text('[[nodes]]\nid = "A"\nfirmware = "node.py:step"')
    for command in (["report"], ["explain"], ["export", "--csv", "tables"]):
        assert run_cli(*command, "run").status == 0
    assert not list(Path().rglob("ran"))
