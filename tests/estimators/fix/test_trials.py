"""The compiled solvers on random trials.

RMSE is sensitive to rare gross errors, so its limits are relative to another estimator on the same
trials, and absolute limits apply to quantiles.
"""

import numpy as np
import pytest

from firmware_model.estimators.fix.initial_points import get_subset_start
from nodesim.analysis.fix_reference.bounds import compute_bayesian_bound
from nodesim.analysis.fix_reference.scores import score_fixes
from nodesim.analysis.fix_reference.trials import (
    TrialConfig,
    generate_collusion_trials,
    generate_indoor_trials,
    generate_trials,
)
from nodesim.reproduction.secure_fix.batch import solve_trials
from nodesim.reproduction.secure_fix.parameter_estimation import run_parameter_estimation
from nodesim.reproduction.secure_fix.tracking import track_trials

SEED = 2024
parametrize_estimator = pytest.mark.parametrize("name", ["robust", "vmp"])


def evaluate_estimator(name, trials, number_format="f64"):
    return score_fixes(
        trials, solve_trials(name, trials.config, trials.observations, number_format)
    )


@parametrize_estimator
def test_accuracy_and_cost_in_paper_configuration(name):
    trials = generate_trials(TrialConfig(), 4000, SEED)
    metrics = evaluate_estimator(name, trials)
    assert metrics.median_m < 0.54
    assert metrics.p95_m < 1.45
    assert 0.91 < metrics.inside_ellipse_share < 0.97
    assert metrics.velocity_rmse_mps < 1.1 * compute_bayesian_bound(trials).velocity_rmse_mps
    assert metrics.flops < 21_000


@pytest.mark.parametrize(("name", "min_accuracy"), [("robust", 0.98), ("vmp", 0.975)])
def test_attack_label_accuracy_meets_minimum(name, min_accuracy):
    metrics = evaluate_estimator(name, generate_trials(TrialConfig(attack_rate=0.1), 10_000, SEED))
    assert metrics.labels_right_share >= min_accuracy


def test_forged_doppler_biases_vmp_but_not_robust():
    trials = generate_collusion_trials(2000, SEED)
    assert evaluate_estimator("robust", trials).p95_m < 1.7
    assert evaluate_estimator("vmp", trials).p95_m > 10


@parametrize_estimator
def test_rmse_matches_bound_with_centimetre_noise(name):
    trials = generate_indoor_trials(2000, SEED)
    metrics = evaluate_estimator(name, trials)
    assert metrics.rmse_m < 0.033
    assert metrics.rmse_m == pytest.approx(compute_bayesian_bound(trials).rmse_m, rel=0.04)


@parametrize_estimator
@pytest.mark.parametrize(
    "trials", [generate_trials(TrialConfig(), 2000, SEED), generate_indoor_trials(2000, SEED)]
)
def test_fixed_point_matches_f64(name, trials):
    fixed = evaluate_estimator(name, trials, "q16")
    assert fixed.rmse_m == pytest.approx(evaluate_estimator(name, trials).rmse_m, rel=0.02)
    assert fixed.saturations == 0


def test_first_indoor_fix_fits_5000_flop_budget():
    metrics = score_fixes(
        *track_trials("robust", generate_indoor_trials(400, SEED), 1, SEED, 5000, "q16")
    )
    assert metrics.rmse_m < 0.033
    assert metrics.flops < 3000


def test_tracked_fix_costs_under_6500_flops():
    metrics = score_fixes(
        *track_trials("robust", generate_trials(TrialConfig(), 150, SEED), 8, SEED)
    )
    assert metrics.flops < 6500  # 6k over many more tracks
    assert metrics.median_m < 0.6


def test_paper_variant_has_heavy_tail_and_low_coverage():
    metrics = evaluate_estimator("vmp-paper", generate_trials(TrialConfig(), 300, SEED))
    assert 0.6 < metrics.median_m < 1.0
    assert metrics.p95_m > 3
    assert metrics.inside_ellipse_share < 0.2


def test_vmp_estimates_attack_parameters_and_refines_anchors():
    before, after, truth = run_parameter_estimation(200, SEED).table.drop("belief").to_numpy()
    attack, anchors = slice(3), slice(3, None)
    assert np.all(np.abs(after - truth)[attack] < np.abs(before - truth)[attack])
    assert np.all(after[anchors] < 0.95 * before[anchors])


@pytest.mark.parametrize("size", [2, 3])
def test_search_starts_one_subset_from_each_anchor(size):
    for count in range(size, 40):
        stride = max(count // (2 * size), 1)
        start_indices = [
            get_subset_start(number, count, stride, size) % count for number in range(count)
        ]
        assert sorted(start_indices) == list(range(count))
