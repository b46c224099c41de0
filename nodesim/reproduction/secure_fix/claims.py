"""The paper's claims, evaluated against the experiment tables."""

import polars as pl

from nodesim.report.formatting import format_metric
from nodesim.reproduction.results import Claim
from nodesim.reproduction.secure_fix.methods import OPTIMUM, PAPER_BASELINES, PAPER_METHOD

CITATION = (
    "Li, Ma, Yang and Wong, Secure Localization and Velocity Estimation in Mobile IoT Networks "
    "with Malicious Attacks"
)
ASSUMPTIONS = (
    "The carrier is 2.4 GHz, Doppler readings deviate by 1 Hz, and carrier offsets are in hertz.",
    "Anchors and the target are uniform in the field. Each part of the target's velocity is "
    "uniform within 20 m/s, and its prior position is off by 10 m on each axis.",
    "The attack's mean and precision are drawn afresh for each trial. The prior on its rate "
    "counts for as much as ten labels.",
    "The anchors' position uncertainty is a standard deviation, as in the paper's captions.",
    "The paper's algorithm gives no starting values. Ours starts with ten sweeps of the position.",
    "WLS1, WLS2, SLOT and ELSA are our reconstructions, and not their authors' code. "
    "Neither SLOT nor ELSA models which anchors can be heard.",
)
CLAIMED_VMP_ACCURACY = 0.95
CLAIMED_ELSA_ACCURACY = 0.87
ACCURACY_TOLERANCE = 0.03
MAX_RMSE_GROWTH = 2.0


def evaluate_claims(tables: dict[str, pl.DataFrame]) -> list[Claim]:
    return [
        *_evaluate_identification(tables["identification"]),
        _evaluate_cfo_claim(tables["without_attack"]),
        _evaluate_anchor_error_claim(tables["by_anchor_sigma_m"]),
    ]


def _get_metric_values(table: pl.DataFrame, method: str, column: str = "rmse_m") -> list[float]:
    return table.filter(method=method)[column].to_list()


def _evaluate_identification(table: pl.DataFrame) -> list[Claim]:
    vmp_accuracies, elsa_accuracies = (
        _get_metric_values(table, method, "labels_right_share") for method in (PAPER_METHOD, "ELSA")
    )

    def format_evidence(accuracies: list[float]) -> str:
        high_variance, low_variance = (format_metric("_share", accuracy) for accuracy in accuracies)
        return f"{high_variance} at an attack variance of 100 m², and {low_variance} at 10 m²"

    return [
        Claim(
            "VMP labels 95% of anchors rightly.",
            min(vmp_accuracies) >= CLAIMED_VMP_ACCURACY,
            format_evidence(vmp_accuracies),
        ),
        Claim(
            "ELSA manages only 87%.",
            min(elsa_accuracies) <= CLAIMED_ELSA_ACCURACY + ACCURACY_TOLERANCE,
            format_evidence(elsa_accuracies),
        ),
    ]


def _evaluate_cfo_claim(table: pl.DataFrame) -> Claim:
    rmse_m = {
        method: _get_metric_values(table, method)[0] for method in (PAPER_METHOD, *PAPER_BASELINES)
    }
    return Claim(
        "With no attack, carrier offsets leave weighted least squares last.",
        max(rmse_m, key=rmse_m.__getitem__).startswith("WLS"),
        ", ".join(f"{method} {format_metric('_m', error_m)}" for method, error_m in rmse_m.items()),
    )


def _evaluate_anchor_error_claim(table: pl.DataFrame) -> Claim:
    vmp_rmse_m, optimum_rmse_m = (
        _get_metric_values(table, PAPER_METHOD),
        _get_metric_values(table, OPTIMUM),
    )
    return Claim(
        "VMP loses only slightly as anchors' positions grow uncertain by up to 10 m.",
        vmp_rmse_m[-1] < MAX_RMSE_GROWTH * vmp_rmse_m[0],
        f"its RMSE grows {vmp_rmse_m[-1] / vmp_rmse_m[0]:.1f}-fold, "
        f"and even the Bayes optimum's {optimum_rmse_m[-1] / optimum_rmse_m[0]:.1f}-fold",
    )
