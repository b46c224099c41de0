"""Extended experiments: sparse, leaderless and attacked networks, and fixed point."""

import numpy as np
import polars as pl

from nodesim.analysis.network_reference.mds import compute_rms
from nodesim.report.figure import create_line_figure
from nodesim.reproduction.network_tracking.harness import LeaderHarness, MeshHarness
from nodesim.reproduction.network_tracking.paper import ALGORITHM_2, Row
from nodesim.reproduction.network_tracking.trials import Trial, aggregate_runs, stack_positions
from nodesim.reproduction.results import Experiment

# (node count, maximum range in metres).
SPARSE_NETWORKS = ((50, 80), (50, 40), (100, 25), (200, 25), (200, 17))
MESSAGE_LOSS = 0.2
RANGE_LOSS = 1 - (1 - MESSAGE_LOSS) ** 3  # a range needs three frames
ALARM_THRESHOLD = 0.5


def run_sparse_networks(run_count: int, seed: int) -> Experiment:
    run_count = run_count // 7 + 1
    rows: list[Row] = []
    for node_count, max_range_m in SPARSE_NETWORKS:
        for run in range(run_count):
            trial = Trial(node_count, (seed, run), max_range_m)
            bound_m = trial.compute_posterior_bound_m()
            leaderless = MeshHarness(trial.create_site(), message_loss=MESSAGE_LOSS, seed=run)
            lossy = MeshHarness(
                trial.create_site(), message_loss=MESSAGE_LOSS, range_loss=RANGE_LOSS, seed=run
            )
            methods = {
                ALGORITHM_2: trial.run_estimator("pist", missing_links="paper"),
                "pist": trial.run_estimator("pist"),
                "stress": trial.run_estimator("stress"),
                "stress-distributed": trial.run_harness(leaderless),
                "all frames lossy": trial.run_harness(lossy),
            }
            rows += [
                {
                    "network": f"{node_count} nodes, {max_range_m} m",
                    "method": name,
                    "degree": trial.mean_degree,
                    "rmse_m": trial.compute_rmse_m(estimates),
                    "times_bound": trial.compute_rmse_m(estimates) / bound_m,
                    "node_flops": float(np.median([estimate.flops for estimate in estimates]))
                    / node_count,
                }
                for name, estimates in methods.items()
            ]
    table = aggregate_runs(rows, "network", "method")
    title = "Sparse networks, with and without a leader"
    figure = create_line_figure(title, table, "network", "times_bound", series="method", log_y=True)
    description = (
        f"{run_count} runs of walking nodes at 30 dB, against the posterior bound. The distributed "
        f"tracker starts cold, and loses {MESSAGE_LOSS:.0%} of its messages. With all frames as "
        f"lossy, it loses {RANGE_LOSS:.0%} of its ranges too, which the bound does not allow for."
    )
    summary_table = table.pivot("method", index="network", values="times_bound")
    return Experiment("sparse", title, description, table, [figure], summary_table)


def run_delay_attacks(run_count: int, seed: int) -> Experiment:
    run_count = run_count // 4 + 1
    rows: list[Row] = []
    for node_count, max_range_m in ((50, np.inf), (100, 40)):
        for malicious_fraction, attacked_link_fraction in (
            (0.0, 0.0),
            (0.3, 0.0),
            (0.0, 0.1),
            (0.3, 0.1),
        ):
            for run in range(run_count):
                trial = Trial(
                    node_count,
                    (seed, run),
                    max_range_m,
                    steps=60,
                    scored_steps=30,
                    malicious_fraction=malicious_fraction,
                    attacked_link_fraction=attacked_link_fraction,
                )
                estimates = trial.run_estimator("stress")
                is_flagged = (
                    np.array([estimate.attack_probabilities for estimate in estimates[-30:]])
                    > ALARM_THRESHOLD
                )
                row = {
                    "nodes": node_count,
                    "malicious": malicious_fraction,
                    "bad_links": attacked_link_fraction,
                    "rmse_m": trial.compute_rmse_m(estimates),
                    "times_bound": trial.compute_rmse_m(estimates)
                    / trial.compute_snapshot_bound_m(),
                    "named_share": is_flagged[:, ~trial.is_benign].mean()
                    if malicious_fraction
                    else None,
                    "false_alarm_share": is_flagged[:, trial.is_benign].mean(),
                }
                rows.append(row)
    description = (
        f"{run_count} runs of `stress` on walking nodes at 30 dB: 50 fully connected, or 100 with "
        "a reach of 40 m. An attack adds 10 m to a range, give or take 3. Errors are the honest "
        "nodes', against the snapshot bound with the attacked links left out."
    )
    table = aggregate_runs(rows, "nodes", "malicious", "bad_links")
    return Experiment("attacks", "Delay attacks", description, table)


def run_large_network(run_count: int, seed: int) -> Experiment:
    rows: list[Row] = []
    for estimator, max_range_m in (("pist", np.inf), ("stress", 25), ("stress", 10)):
        steps = 60 if estimator == "stress" else 6
        trial = Trial(1000, (seed, 0), max_range_m, steps=steps, scored_steps=steps // 2)
        bound_m = trial.compute_snapshot_bound_m(stride=steps // 4 + 1)
        f64_positions_m = stack_positions(trial.run_estimator(estimator))
        harness = LeaderHarness(estimator, trial.create_site(), "q16")
        q16_positions_m = stack_positions(trial.run_harness(harness))
        row = {
            "method": estimator,
            "degree": round(trial.mean_degree),
            "rmse_m": trial.compute_rmse_m(f64_positions_m),
            "times_bound": trial.compute_rmse_m(f64_positions_m) / bound_m,
            "rmse_q16_m": trial.compute_rmse_m(q16_positions_m),
            "q16_apart_m": compute_rms(
                trial.compute_errors_m(q16_positions_m) - trial.compute_errors_m(f64_positions_m)
            ),
            "saturations": harness.leader.block.op_counters.saturations,
        }
        rows.append(row)
    description = (
        "One run of 1000 walking nodes at 30 dB, in f64 and q16, against the snapshot bound."
    )
    return Experiment("large", "A thousand nodes, and fixed point", description, pl.DataFrame(rows))
