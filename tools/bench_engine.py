"""Benchmark receptions per CPU second against ns-3 and wsnsimpy, with identical nodes and traffic.

    uv run --group bench python tools/bench_engine.py [--nodes 200,1000] [--wsnsimpy]

Install ns-3 from Debian: apt-get install g++ libns3-dev libgsl-dev libsqlite3-dev
"""

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import nodesim
from nodesim.scenario import Scenario
from nodesim.world.deployment import Deployment

SIDE_LENGTHS_M = {200: 153, 1000: 362}  # about 20 neighbours each
LIBRARIES = ("spectrum", "propagation", "mobility", "network", "core")
IDEAL_CLOCKS = {"clock.tolerance_ppm": 0, "radio.timestamp_noise_ps": 0, "radio.cfo_noise_ppm": 0}
# Simulated node-seconds per program, enough to amortize the discovery beacons of `ranging`.
NODE_SECONDS = {"nodesim": 100_000, "spectrum": 4000, "lean": 40_000, "wsnsimpy": 2000}

Counts = tuple[int, int, float]  # frames sent, frames received, CPU seconds


@dataclass(frozen=True)
class Workload:
    name: str
    node_count: int

    def load_scenario(self, duration_s: float, overrides: dict[str, int]) -> Scenario:
        layout = {
            "nodes.0.count": self.node_count,
            "world.size_m": [SIDE_LENGTHS_M[self.node_count]] * 2,
        }
        return nodesim.load(f"bench-{self.name}", {**layout, "duration_s": duration_s, **overrides})

    def get_positions_m(self) -> list[tuple[float, float]]:
        deployment = Deployment(self.load_scenario(1, {}))
        return [
            tuple(deployment.get_start_position_m(address)[:2].tolist())
            for address in range(self.node_count)
        ]


def run_nodesim(workload: Workload, overrides: dict[str, int], duration_s: float) -> Counts:
    summary = nodesim.run(workload.load_scenario(duration_s, overrides)).summary
    return summary["frames"]["sent"], summary["frames"]["received"], summary["cpu_time_s"]


def run_ns3(program: Path, model: str, workload: Workload, duration_s: float) -> Counts:
    positions = "\n".join(f"{x_m} {y_m}" for x_m, y_m in workload.get_positions_m())
    command = [str(program), model, workload.name, str(duration_s)]
    process = subprocess.run(command, input=positions, text=True, capture_output=True, check=True)
    sent, received, cpu_s, _ = process.stdout.split()
    return int(sent), int(received), float(cpu_s)


def run_wsnsimpy(workload: Workload, duration_s: float) -> Counts:
    import peer_wsnsimpy

    return peer_wsnsimpy.run_benchmark(
        workload.get_positions_m(), workload.name == "ranging", duration_s
    )


def build_ns3(directory: Path) -> Path:
    source, program = Path(__file__).with_name("peer_ns3.cc"), directory / "peer_ns3"
    libraries = [f"-lns3-{name}" for name in LIBRARIES]
    subprocess.run(["g++", "-O2", "-std=c++17", source, "-o", program, *libraries], check=True)
    return program


def measure_steady_rate(run: Callable[[float], Counts], duration_s: float) -> tuple[float, float]:
    """Return receptions per CPU second and per frame sent, excluding a 0.5 s warm-up."""
    warmup_counts, total_counts = run(0.5), run(0.5 + duration_s)
    sent, received, cpu_s = (
        end - start for start, end in zip(warmup_counts, total_counts, strict=True)
    )
    return received / cpu_s, received / sent


def compare_simulators(
    workload: Workload, ns3: Path, repetitions: int, with_wsnsimpy: bool
) -> None:
    runners: dict[str, tuple[Callable[[float], Counts], int]] = {
        "nodesim": (partial(run_nodesim, workload, {}), NODE_SECONDS["nodesim"]),
        "nodesim, ideal clocks": (
            partial(run_nodesim, workload, IDEAL_CLOCKS),
            NODE_SECONDS["nodesim"],
        ),
        "ns-3 spectrum": (partial(run_ns3, ns3, "spectrum", workload), NODE_SECONDS["spectrum"]),
        "ns-3 lean": (partial(run_ns3, ns3, "lean", workload), NODE_SECONDS["lean"]),
    }
    if with_wsnsimpy:
        runners["wsnsimpy"] = (partial(run_wsnsimpy, workload), NODE_SECONDS["wsnsimpy"])
    measurements: dict[str, list[tuple[float, float]]] = {name: [] for name in runners}
    # interleaved, so that background load affects all programs equally.
    for _ in range(repetitions):
        for name, (run, node_seconds) in runners.items():
            measurements[name].append(measure_steady_rate(run, node_seconds / workload.node_count))
    # Use each program's maximum rate, since background load can only reduce it.
    rates = {name: max(rate for rate, _ in runs) for name, runs in measurements.items()}
    print(f"bench-{workload.name}, {workload.node_count} nodes")
    for name, rate in rates.items():
        variant = "nodesim" if name == "ns-3 spectrum" else "nodesim, ideal clocks"
        ratio = "" if name.startswith("nodesim") else f"; {variant}: {rates[variant] / rate:.1f}x"
        receptions_per_frame = measurements[name][0][1]
        print(
            f"  {name:22} {rate / 1e3:9,.1f} thousand a second, {receptions_per_frame:5.2f} a "
            f"frame{ratio}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", default="200,1000", help="200, 1000 or both")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--wsnsimpy", action="store_true", help="takes minutes at 1000 nodes")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        ns3 = build_ns3(Path(directory))
        for node_count in map(int, arguments.nodes.split(",")):
            for name in ("beacon", "ranging"):
                compare_simulators(
                    Workload(name, node_count), ns3, arguments.rounds, arguments.wsnsimpy
                )


if __name__ == "__main__":
    main()
