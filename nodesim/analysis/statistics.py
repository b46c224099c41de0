"""Statistics over many runs: means with 95% confidence intervals, and requirements on them."""

import operator
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Self

import polars as pl
from scipy.special import stdtrit

from nodesim.analysis.metric_units import PROPORTION_SUFFIXES, SIGNED_SUFFIXES
from nodesim.analysis.streaming import compute_zero_rate_bound
from nodesim.errors import InputError
from nodesim.scenario.validation import find_closest_match

NON_METRIC_COLUMNS = ("variant", "seed")
COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
COMPARISONS["=="] = operator.eq
_REQUIREMENT_PATTERN = re.compile(
    r"\s*([\w.]+)\s*(<=|>=|==|<|>)\s*([-+]?\d*\.?\d+(?:[eE][-+]?\d+)?)\s*"
)


def aggregate_metrics(results: pl.DataFrame, keys: Sequence[str]) -> pl.DataFrame:
    """Return one row per variant and metric: the run count, the mean and its confidence interval.

    The interval is Student's t over runs, because the fixes within one run are not independent. A
    rate that is 0 (or 1) in all n runs gets the exact binomial bound for n trials instead.
    """
    metrics = [
        name
        for name, dtype in results.schema.items()
        if dtype.is_numeric() and name not in (*NON_METRIC_COLUMNS, *keys)
    ]
    moments = pl.concat(_compute_moments(results, metric) for metric in metrics or ["seed"])
    moments = moments.filter(pl.col("runs") > 0, pl.col("metric") != "seed")
    run_counts = moments["runs"].to_numpy()
    mean, metric = pl.col("mean"), pl.col("metric")
    half_width = pl.col("deviation") * pl.Series(stdtrit(run_counts - 1.0, 0.975) / run_counts**0.5)
    bound = pl.Series(list(map(compute_zero_rate_bound, run_counts)), dtype=pl.Float64)
    is_rate = metric.str.ends_with("_rate")
    floor = (
        pl.when(_has_suffix(metric, SIGNED_SUFFIXES) | (mean < 0)).then(-float("inf")).otherwise(0)
    )
    ceiling = pl.when(_has_suffix(metric, PROPORTION_SUFFIXES)).then(1).otherwise(float("inf"))
    low = pl.when(is_rate & (mean == 1)).then(1 - bound).otherwise(mean - half_width)
    high = pl.when(is_rate & (mean == 0)).then(bound).otherwise(mean + half_width)
    moments = moments.with_columns(low=low.clip(floor), high=high.clip(upper_bound=ceiling))
    variants = results.select("variant", *keys).unique("variant")
    table = variants.join(moments.drop("deviation"), on="variant", maintain_order="right")
    return table.sort("variant", maintain_order=True)


def _compute_moments(results: pl.DataFrame, metric: str) -> pl.DataFrame:
    values = pl.col(metric).cast(pl.Float64)
    return results.group_by("variant").agg(
        metric=pl.lit(metric), runs=values.count(), mean=values.mean(), deviation=values.std()
    )


def _has_suffix(names: pl.Expr, suffixes: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(names.str.ends_with(suffix) for suffix in suffixes)


@dataclass(frozen=True)
class Requirement:
    metric: str
    comparison: str
    limit: float

    @classmethod
    def from_text(cls, text: str) -> Self:
        if not (match := _REQUIREMENT_PATTERN.fullmatch(text)):
            raise InputError(
                f"--require {text}: write a metric, one of {' '.join(COMPARISONS)} and a plain "
                "number, in quotes, as in 'position.rmse_m<=0.1'."
            )
        return cls(match[1], match[2], float(match[3]))

    def check_metric(self, metric_names: Collection[str]) -> None:
        # Which hop counts occur differs from run to run.
        if self.metric not in metric_names and ".by_hops." not in self.metric:
            suggestion = find_closest_match(self.metric, metric_names)
            hint = (
                f"Did you mean {suggestion}?" if suggestion else "Specify a column of results.csv."
            )
            raise InputError(f"--require {self}: runs have no such metric. {hint}")

    def __str__(self) -> str:
        return f"{self.metric}{self.comparison}{self.limit:.12g}"


def evaluate_requirements(
    results: pl.DataFrame,
    statistics: pl.DataFrame,
    keys: Sequence[str],
    requirements: Sequence[Requirement],
) -> pl.DataFrame:
    """Return one row per variant: its run and failure counts, a column for each requirement, and
    `passed`.

    A requirement applies to the mean over the runs, and fails if any run lacks the metric.
    """
    table = results.group_by("variant").agg(
        *(pl.col(key).first() for key in keys),
        runs=pl.len(),
        failed=(pl.col("status") != "ok").sum(),
    )
    for requirement in requirements:
        rows = statistics.filter(pl.col("metric") == requirement.metric)
        rows = rows.select("variant", "mean", measured="runs")
        is_satisfied = COMPARISONS[requirement.comparison](pl.col("mean"), requirement.limit)
        is_met = (is_satisfied & (pl.col("measured") == pl.col("runs"))).fill_null(False)
        table = table.join(rows, on="variant", how="left")
        table = table.with_columns(is_met.alias(str(requirement))).drop("mean", "measured")
    passed = pl.all_horizontal(pl.col("failed") == 0, *map(str, requirements))
    return table.with_columns(passed=passed).sort("variant")
