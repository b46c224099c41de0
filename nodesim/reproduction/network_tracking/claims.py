"""The paper's claims, evaluated against the experiment tables."""

from collections.abc import Mapping

import polars as pl

from nodesim.reproduction.network_tracking.paper import ALGORITHM_2, MDS, SNRS_DB
from nodesim.reproduction.results import Claim

CITATION = (
    'Jamali-Rad and Leus, "Dynamic Multidimensional Scaling for Low-Complexity Mobile Network '
    'Tracking", IEEE Transactions on Signal Processing, 2012'
)
ASSUMPTIONS = (
    "Errors are per-node RMSE, as medians over the runs. The paper's PRMSE sums over nodes, so it "
    "is larger by the root of their number.",
    "The centring operator has the factor 1/N, which the paper leaves out.",
    "Nodes start at rest and uniformly in 100 m x 100 m. The motion model's alpha is 15.",
    "The anchors are the three nodes that span the largest triangle. Three taken at random are "
    "sometimes nearly in line, and then mirror the map.",
    "PIST and PEST start from the ranges to three far-apart nodes, and take three steps on the "
    "first snapshot. With missing links, Algorithm 2 starts at random.",
    "Modified PEST takes 5 steps. The UKF has (alpha, beta, kappa) = (1, 2, 0).",
)


def evaluate_claims(tables: Mapping[str, pl.DataFrame]) -> list[Claim]:
    def get_metric(table: str, column: str = "rmse_m", **filters: object) -> float:
        return float(tables[table].filter(**filters)[column].item())

    def compute_mds_ratio(table: str, method: str, snr_db: int) -> float:
        method_rmse_m, mds_rmse_m = (
            get_metric(table, "rmse_best_fit_m", method=method_name, snr_db=snr_db)
            for method_name in (method, MDS)
        )
        return method_rmse_m / mds_rmse_m

    max_ratio = max(
        compute_mds_ratio("slow_motion", name, db) for name in ("PIST", "PEST") for db in SNRS_DB
    )
    pest_ratio, modified_pest_ratio = (
        compute_mds_ratio("fast_motion", name, 70) for name in ("PEST", "modified PEST")
    )
    ekf_m, ukf_m = (get_metric("fast_motion", method=name, snr_db=70) for name in ("EKF", "UKF"))
    ekf_divergence_rate, ukf_divergence_rate = (
        tables["slow_motion"].filter(method=name)["lost_share"].to_numpy().mean()
        for name in ("EKF", "UKF")
    )
    small_m, large_m = (
        get_metric("missing_links", "prmse_m", method=ALGORITHM_2, nodes=node_count, reach_m=142)
        for node_count in (10, 200)
    )
    full_m, partial_m = (
        get_metric("missing_links", method=ALGORITHM_2, nodes=50, reach_m=max_range_m)
        for max_range_m in (142, 80)
    )
    missing_fraction = get_metric(
        "missing_links", "missing_share", method=ALGORITHM_2, nodes=50, reach_m=80
    )
    published_flops, measured_flops = (
        get_metric("operations", "flops", method=f"PIST, {kind}", nodes=200)
        for kind in ("printed", "counted")
    )
    return [
        Claim(
            "PIST and PEST are as accurate as classical MDS",
            max_ratio < 1.02,
            f"at most {max_ratio:.3f} times its error, with slow nodes",
        ),
        Claim(
            "PEST falls behind fast nodes at low noise, and modified PEST repairs it",
            pest_ratio > 1.2 and modified_pest_ratio < 1.1,
            f"{pest_ratio:.2f} and {modified_pest_ratio:.2f} times the error of classical MDS, at "
            "70 dB",
        ),
        Claim(
            "Fast nodes hurt the EKF more than the UKF",
            ekf_m > 1.2 * ukf_m,
            f"{ekf_m:.3f} m against {ukf_m:.3f} m, at 70 dB",
        ),
        Claim(
            "A random start often ruins the EKF",
            bool(ekf_divergence_rate > 0.1),
            f"{ekf_divergence_rate:.0%} of runs",
        ),
        Claim(
            "The UKF survives a random start",
            bool(ukf_divergence_rate < 0.1),
            f"{ukf_divergence_rate:.0%} are lost",
        ),
        Claim(
            "The summed error hardly grows with the network",
            large_m < 1.5 * small_m,
            f"{small_m:.1f} m with 10 nodes, {large_m:.1f} m with 200",
        ),
        Claim(
            "A reach of 80 m leaves half of the links missing",
            missing_fraction > 0.4,
            f"{missing_fraction:.0%} are missing",
        ),
        Claim(
            "Algorithm 2 copes with that reach",
            partial_m < 2 * full_m,
            f"{partial_m:.1f} m against {full_m:.1f} m with all links, for 50 nodes",
        ),
        Claim(
            "PIST needs no more FLOPs than Table I says",
            measured_flops <= published_flops,
            f"{measured_flops:,.0f} counted against {published_flops:,.0f} printed, for 200 nodes",
        ),
    ]
