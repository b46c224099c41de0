"""The tables of an assessment: every threat against every defence."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from nodesim.analysis.security.scores import Detector, Trial
from nodesim.analysis.statistics import aggregate_metrics

BASELINE_NAME = "no attack"
KEY_COLUMNS = ("threat", "size", "defence")
RATE_COLUMNS = ("alarm_rate", "undetected_error_rate", "refused_rate", "honest_blamed_rate")
ROC_FALSE_ALARM_RATES = np.r_[0.0, np.geomspace(1e-3, 1, 31)]
MAP_CELL_COUNT = 15  # along the longer side
CDF_PROBABILITIES = np.r_[np.linspace(0.02, 0.98, 49), 0.99, 0.995, 0.999, 1.0]


@dataclass(frozen=True)
class ThreatCase:
    """One threat at one magnitude, with a trial for each seed."""

    threat: str
    size: float | None = None
    size_key: str | None = None
    trials: list[Trial] = field(default_factory=list, repr=False)

    @property
    def label(self) -> str:
        return format_case_label(self.threat, self.size_key, self.size)


def format_case_label(threat: str, size_key: str | None, size: float | None) -> str:
    return threat if size is None else f"{threat}, {size_key} = {size:g}"


@dataclass(frozen=True)
class AssessmentTables:
    cases: Sequence[ThreatCase]  # the first is the attack-free baseline
    seeds: Sequence[int]
    detector: Detector
    harmful_m: float

    @cached_property
    def runs(self) -> pl.DataFrame:
        """One row per case, seed and defence."""
        rows = [
            {"threat": case.threat, "size": case.size, "seed": seed} | metrics
            for case in self.cases
            for seed, trial in zip(self.seeds, case.trials, strict=True)
            for metrics in self.detector.iter_metrics(trial, self.harmful_m)
        ]
        float_columns = ("size", *RATE_COLUMNS, "largest_undetected_m", "time_to_alarm_s")
        return pl.DataFrame(rows, schema_overrides=dict.fromkeys(float_columns, pl.Float64))

    @cached_property
    def scores(self) -> pl.DataFrame:
        """One row per case and defence, with the 95% confidence interval of each rate."""
        scores = self.runs.group_by(KEY_COLUMNS, maintain_order=True).agg(
            pl.col("largest_undetected_m").max(),
            pl.col("time_to_alarm_s").median(),
            runs=pl.len(),
        )
        scores = scores.with_row_index("variant")
        runs = self.runs.join(scores.select("variant", *KEY_COLUMNS), KEY_COLUMNS, nulls_equal=True)
        statistics = aggregate_metrics(runs.select("variant", *RATE_COLUMNS), [])
        for rate in RATE_COLUMNS:
            prefix = rate.removesuffix("_rate")
            names = {"mean": rate, "low": f"{prefix}_low_rate", "high": f"{prefix}_high_rate"}
            rate_statistics = statistics.filter(pl.col("metric") == rate).select("variant", *names)
            scores = scores.join(
                rate_statistics.rename(names), "variant", "left", maintain_order="left"
            )
        return scores.drop("variant")

    @cached_property
    def thresholds(self) -> pl.DataFrame:
        """Thresholds as multiples of the firmware's limit, with their false alarm rates on held-out
        seeds.
        """
        baseline = self.scores.head(len(self.detector.defences))
        return baseline.select(
            "defence",
            threshold=pl.Series(list(self.detector.thresholds.values())),
            false_alarm_rate="alarm_rate",
        )

    @cached_property
    def curves(self) -> pl.DataFrame:
        """ROC curves. Their false alarm rates are also measured on held-out seeds."""
        baseline = {
            defence: self.detector.compute_roc(defence, self.cases[0].trials, ROC_FALSE_ALARM_RATES)
            for defence in self.detector.defences
        }
        return pl.concat(
            pl.DataFrame(
                {
                    "case": case.label,
                    "defence": defence,
                    "false_alarm_rate": baseline[defence],
                    "alarm_rate": self.detector.compute_roc(
                        defence, case.trials, ROC_FALSE_ALARM_RATES
                    ),
                }
            ).unique(maintain_order=True)
            for case in self.cases[1:]
            for defence in self.detector.defences
        )

    @cached_property
    def errors(self) -> pl.DataFrame:
        """Quantiles of the position error, flagged fixes included."""
        parts = []
        for case in self.cases:
            error_m = np.concatenate([trial.error_m for trial in case.trials])
            error_m = error_m[~np.isnan(error_m)]
            quantiles_m = (
                np.quantile(error_m, CDF_PROBABILITIES)
                if len(error_m)
                else np.nan * CDF_PROBABILITIES
            )
            columns = {"threat": case.threat, "case": case.label, "error_m": quantiles_m}
            parts.append(pl.DataFrame(columns | {"cumulative_share": CDF_PROBABILITIES}))
        return pl.concat(parts).drop_nans()

    @cached_property
    def shifts(self) -> pl.DataFrame:
        """The maximum undetected error, by threat, defence and grid cell."""
        trials = [trial for case in self.cases[1:] for trial in case.trials]
        position_m = np.concatenate([trial.position_m for trial in trials])
        error_m = np.concatenate([trial.error_m for trial in trials])
        span_m = np.ptp(position_m, axis=0).max() if len(position_m) else 0.0
        cell_m = float(f"{max(span_m / MAP_CELL_COUNT, 0.1):.1g}")
        x_m, y_m = ((position_m // cell_m + 0.5) * cell_m).T
        threats = pl.Series([case.threat for case in self.cases[1:] for _ in case.trials])
        threats = threats[
            np.repeat(np.arange(len(trials)), [len(case_trial.error_m) for case_trial in trials])
        ]
        columns = {"threat": threats, "x_m": x_m, "y_m": y_m, "error_m": error_m}
        fixes = pl.DataFrame(columns, nan_to_null=True)
        return pl.concat(
            fixes.filter(
                ~np.concatenate([self.detector.flag_fixes(trial, defence) for trial in trials])
            )
            .group_by("threat", "x_m", "y_m")
            .agg(defence=pl.lit(defence), largest_undetected_m=pl.col("error_m").max())
            .sort("threat", "x_m", "y_m")
            for defence in self.detector.defences
        )
