"""Benchmark sweeps: speed-up with two jobs, overhead per run and peak memory.

Run on an idle machine with at least two cores and a warm compile cache.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import nodesim

SHORT_RUN_OVERRIDES: dict[str, float] = {"duration_s": 0.2, "nodes.D.count": 2}


def run_sweep_command(*arguments: str) -> tuple[float, int]:
    """Run a sweep. Return its wall time in seconds and its largest process's peak memory in MB."""
    with tempfile.TemporaryDirectory() as directory:
        command = [sys.executable, "-m", "nodesim", "sweep", *arguments, "-o", directory]
        started_s = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return time.perf_counter() - started_s, usage.ru_maxrss >> 10


def benchmark_two_jobs() -> None:
    arguments = ("warehouse", "--set=duration_s=100", "--seeds=240")
    one_job_s, two_jobs_s = (run_sweep_command(*arguments, f"--jobs={jobs}")[0] for jobs in (1, 2))
    print(
        f"one job {one_job_s:.1f} s, two jobs {two_jobs_s:.1f} s: {one_job_s / two_jobs_s:.2f} "
        "times as fast"
    )


def benchmark_overhead(run_count: int = 200) -> None:
    cases = {
        "3 nodes": ("drones", SHORT_RUN_OVERRIDES),
        "warehouse": ("warehouse", {"duration_s": 1.0}),
    }
    for name, (scenario, overrides) in cases.items():
        loaded = nodesim.load(scenario, overrides)
        nodesim.sweep(loaded)
        with tempfile.TemporaryDirectory() as directory:
            started_s = time.process_time()
            for seed in range(run_count):
                nodesim.run(loaded, Path(directory, str(seed)), seed=seed)
            standalone_ms = (time.process_time() - started_s) / run_count * 1e3
        started_s = time.process_time()
        results = nodesim.sweep(loaded, seeds=run_count, jobs=1).results
        sweep_ms = (time.process_time() - started_s) / run_count * 1e3
        loop_ms = results["cpu_time_s"].to_numpy().mean() * 1e3
        print(
            f"{name}: {sweep_ms:.1f} ms of CPU a run in a sweep, {standalone_ms:.1f} ms on its "
            f"own, {loop_ms:.1f} ms in the event loop"
        )


def benchmark_memory() -> None:
    settings = [f"--set={key}={value}" for key, value in SHORT_RUN_OVERRIDES.items()]
    for run_count in (1000, 10_000):
        wall_s, peak_mb = run_sweep_command("drones", *settings, f"--seeds={run_count}", "--jobs=2")
        print(f"{run_count:,} short runs: {wall_s:.1f} s, peak {peak_mb} MB")


if __name__ == "__main__":
    # Measure memory first: a child's peak includes this process's memory at fork time.
    for benchmark in (benchmark_memory, benchmark_two_jobs, benchmark_overhead):
        if benchmark.__name__.removeprefix("benchmark_") in sys.argv[1:] or len(sys.argv) == 1:
            benchmark()
