"""Confidence intervals over runs, compared with SciPy's, and requirement checks."""

import polars as pl
import pytest
from scipy import stats

from nodesim.analysis.statistics import Requirement, aggregate_metrics, evaluate_requirements
from nodesim.errors import InputError


def make_results_table(**columns):
    run_count = len(next(iter(columns.values())))
    return pl.DataFrame({"variant": 0, "seed": range(run_count), "status": "ok", **columns})


def test_confidence_interval_matches_student_t():
    values = [0.11, 0.14, 0.09, 0.12, 0.13]
    (row,) = aggregate_metrics(make_results_table(rmse_m=values), []).iter_rows(named=True)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (row["low"], row["high"]) == pytest.approx(tuple(expected))


def test_zero_rate_has_binomial_upper_bound():
    (row,) = aggregate_metrics(make_results_table(miss_rate=[0.0] * 200), []).iter_rows(named=True)
    expected = stats.binomtest(0, 200, alternative="less").proportion_ci()
    assert (row["low"], row["high"]) == pytest.approx((0, expected.high))


def test_single_run_has_no_confidence_interval():
    assert aggregate_metrics(make_results_table(rmse_m=[0.1]), []).select("low", "high").row(0) == (
        None,
        None,
    )


@pytest.mark.parametrize(
    ("values", "passed"), [([0.05, 0.12], True), ([0.1, 0.12], False), ([0.01, None], False)]
)
def test_requirement_uses_mean_and_fails_on_missing_values(values, passed):
    runs = make_results_table(rmse_m=values)
    table = evaluate_requirements(
        runs, aggregate_metrics(runs, []), [], [Requirement.from_text("rmse_m <= 0.1")]
    )
    assert table["passed"].to_list() == [passed]


def test_requirement_with_unit_suffix_is_rejected():
    with pytest.raises(InputError, match="a plain number"):
        Requirement.from_text("position.rmse_m<10cm")
