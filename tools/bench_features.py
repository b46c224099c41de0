"""Benchmark start-up, every feature, the commands and large networks.

    uv run python tools/bench_features.py [start] [features] [commands] [scale]

Each measurement runs in a new process or on seeds that were not used for tuning.
"""

import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from pathlib import Path
from typing import Any

import nodesim
from nodesim.scenario.builtin_scenarios import list_builtin_scenarios

SEED = 9001
AREA_PER_NODE_M2 = 138  # about 20 neighbours
Overrides = dict[str, Any]


def run_command(*cli_args: object, **environment: str) -> tuple[float, float, str]:
    """Run nodesim with `cli_args`. Return wall time in seconds, peak memory in MB and stdout."""
    started_s = time.perf_counter()
    arguments = [sys.executable, "-m", "nodesim", *map(str, cli_args)]
    with subprocess.Popen(
        arguments, stdout=subprocess.PIPE, env=os.environ | environment
    ) as process:
        assert process.stdout is not None
        stdout = process.stdout.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: nodesim {' '.join(arguments[3:])}")
    return time.perf_counter() - started_s, usage.ru_maxrss / 1000, stdout


def measure_median_time_s(*cli_args: object, **environment: str) -> float:
    return statistics.median(run_command(*cli_args, **environment)[0] for _ in range(5))


def to_cli_options(overrides: Overrides) -> list[str]:
    return [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]


def benchmark_start() -> None:
    cache = {"NODESIM_CACHE_DIR": str(Path("cache").absolute())}
    print(f"the first run        {run_command('run', 'warehouse', **cache)[0]:6.2f} s")
    print(f"a warm run           {measure_median_time_s('run', 'warehouse', **cache):6.2f} s")
    print(f"check                {measure_median_time_s('check', 'warehouse'):6.2f} s")
    print(f"--help               {measure_median_time_s('--help'):6.2f} s")
    example = list_builtin_scenarios()["own-firmware"]
    Path("mine.toml").write_text(example.read_text())
    for reply_us in (400, 450):
        source = example.with_name("ping.py").read_text()
        Path("ping.py").write_text(source.replace("REPLY_US = 400", f"REPLY_US = {reply_us}"))
        edited_s = run_command("run", "mine.toml", **cache)[0]
    print(f"after editing a step {edited_s:6.2f} s")


def iter_variants() -> Iterator[tuple[str, Overrides]]:
    yield from ((name, {}) for name in list_builtin_scenarios() if not name.startswith("bench"))
    warehouse_grid: list[tuple[str, list[Any]]] = [
        ("ranging.protocol", ["ss-twr", "ss-twr-cfo", "sds-twr", "broadcast"]),
        ("mac.kind", ["aloha"]),
        ("channel.model", ["path-loss"]),
        ("clock.wander_ppm", [0.01]),
        ("nodes.13.mobility.kind", ["random-walk"]),
        ("localization.estimator", ["none", "robust", "track"]),
        ("localization.on_tags", [True]),
        ("cpu.number_format", ["f64", "q16"]),
        ("trace.level", ["results"]),
        ("engine.mode", ["per-event"]),
    ]
    yield from (("warehouse", {key: value}) for key, values in warehouse_grid for value in values)
    yield "warehouse", {"mac.kind": "csma", "radio.senses_carrier": True}
    yield from (("swarm", {"localization.estimator": name}) for name in ("pest", "stress"))


def benchmark_features() -> None:
    print("times real time: the event loop, and all of nodesim.run")
    for name, overrides in iter_variants():
        scenario = nodesim.load(name, overrides, SEED)
        nodesim.run(scenario, overrides={"duration_s": 0.01})
        started_s = time.process_time()
        summary = nodesim.run(scenario).summary
        cpu_times_s = (summary["cpu_time_s"], time.process_time() - started_s)
        speeds = "".join(f"{scenario.duration_s / cpu_time_s:9,.0f}" for cpu_time_s in cpu_times_s)
        print(f"{speeds}  {name} {' '.join(to_cli_options(overrides))}")


def benchmark_commands() -> None:
    for duration_s in (20, 200, 2000):
        run_directory, table_directory = f"run-{duration_s}", Path(f"tables-{duration_s}")
        duration_option = f"--set=duration_s={duration_s}"
        inputs = (
            "--anchors",
            table_directory / "anchors.csv",
            "--truth",
            table_directory / "truth.csv",
        )
        command_lines: dict[str, tuple[object, ...]] = {
            "run": ("run", "warehouse", duration_option, "--seed", SEED, "-o", run_directory),
            "report": ("report", run_directory),
            "export --csv": ("export", run_directory, "--csv", table_directory),
            "export --pcap": ("export", run_directory, "--pcap", f"{run_directory}.pcap"),
            "export --timeline": ("export", run_directory, "--timeline", f"{run_directory}.json"),
            "explain": ("explain", run_directory),
            "replay": ("replay", table_directory / "ranges.csv", *inputs),
            "calibrate": ("calibrate", table_directory / "ranges.csv", *inputs),
            "profile": ("profile", "warehouse", duration_option),
        }
        print(f"warehouse for {duration_s} s")
        for name, cli_args in command_lines.items():
            if duration_s == 20 and name in ("replay", "profile"):
                run_command(*cli_args)  # compiles
            wall_s, peak_mb, _ = run_command(*cli_args)
            print(f"  {name:18} {wall_s:6.2f} s {peak_mb:6.0f} MB")


def benchmark_scale() -> None:
    run_command("run", "mesh", "--set=duration_s=0.01")
    sizes = ((100, 40, 5), (1000, 40, 5), (1000, 400, 5), (10_000, 40, 5), (10_000, 40, 3))
    for node_count, duration_s, iterations in sizes:
        overrides = {
            "nodes.0.count": node_count,
            "world.size_m": [math.sqrt(node_count * AREA_PER_NODE_M2)] * 2,
            # Waypoint mobility would concentrate nodes at the centre.
            "nodes.0.mobility.kind": "random-walk",
            "radio.range_m": 30,
            "ranging.protocol": "broadcast",
            "ranging.period_ms": 1000,
            "localization.turns": iterations,
            "mac.kind": "aloha",
            "trace.level": "results",
            "duration_s": duration_s,
        }
        wall_s, peak_mb, stdout = run_command("run", "mesh", "--json", *to_cli_options(overrides))
        loop_s = json.loads(stdout)["cpu_time_s"]
        print(
            f"{node_count:6,} nodes, {iterations} turns, for {duration_s:3} s: "
            f"event loop {loop_s:6.2f} s, whole command {wall_s:6.2f} s, {peak_mb:5.0f} MB"
        )


def main() -> None:
    # Run `benchmark_features` last: a child's peak memory includes that of this process.
    benchmarks: list[Callable[[], None]] = [
        benchmark_start,
        benchmark_commands,
        benchmark_scale,
        benchmark_features,
    ]
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for benchmark in benchmarks:
            if benchmark.__name__.removeprefix("benchmark_") in sys.argv[1:] or not sys.argv[1:]:
                benchmark()


if __name__ == "__main__":
    main()
