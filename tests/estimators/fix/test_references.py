from dataclasses import replace

import numpy as np
import pytest

from nodesim.analysis.fix_reference import baselines
from nodesim.analysis.fix_reference.bounds import compute_bayesian_bound
from nodesim.analysis.fix_reference.optimum import McmcSampler, compute_posterior_mean
from nodesim.analysis.fix_reference.scores import score_fixes
from nodesim.analysis.fix_reference.trials import TrialConfig, generate_trials
from nodesim.reproduction.secure_fix.methods import run_method

CLEAN_TRIALS = generate_trials(TrialConfig(attack_rate=0.0), 400, seed=5)
ATTACKED_TRIALS = generate_trials(TrialConfig(), 200, seed=5)


def test_bound_for_anchor_ring_matches_closed_form():
    setting = TrialConfig(attack_rate=0.0, anchor_sigma_m=0.0, doppler_sigma_hz=None)
    angles = np.arange(10) * np.pi / 5
    ring_m = 30 * np.column_stack([np.cos(angles), np.sin(angles)])
    trials = replace(
        generate_trials(setting, 1, seed=0), anchors_m=ring_m[None], position_m=np.zeros((1, 2))
    )
    information = 10 / 2 + setting.prior_sigma_m**-2  # on each axis
    assert compute_bayesian_bound(trials).rmse_m == pytest.approx(np.sqrt(2 / information))


@pytest.mark.parametrize(("method", "max_ratio"), [("WLS1", 1.08), ("WLS2", 1.25)])
def test_least_squares_approaches_bound_without_attack(method, max_ratio):
    metrics, bound = (
        score_fixes(CLEAN_TRIALS, run_method(method, CLEAN_TRIALS)),
        compute_bayesian_bound(CLEAN_TRIALS),
    )
    assert 0.92 < metrics.rmse_m / bound.rmse_m < max_ratio
    assert 0.92 < metrics.velocity_rmse_mps / bound.velocity_rmse_mps < max_ratio


@pytest.mark.parametrize("method", ["SLOT", "ELSA"])
def test_grid_search_error_is_limited_by_cell_size(method):
    cell_error_m = 100 / baselines.GRID_CELLS_PER_SIDE / np.sqrt(6)
    assert (
        cell_error_m
        < score_fixes(CLEAN_TRIALS, run_method(method, CLEAN_TRIALS)).rmse_m
        < 1.5 * cell_error_m
    )


def test_methods_rank_in_expected_order_under_attack():
    order = ("Bayes optimum", "LMedS", "SLOT", "SLOT-20", "WLS1")
    medians_m = [
        score_fixes(ATTACKED_TRIALS, run_method(method, ATTACKED_TRIALS)).median_m
        for method in order
    ]
    assert medians_m == sorted(medians_m)


def test_grid_posterior_mean_matches_mcmc():
    trials = generate_trials(TrialConfig(anchor_sigma_m=0.4), 30, seed=5)
    grid_fixes = compute_posterior_mean(trials.config, trials.observations)
    chains = McmcSampler(
        trials.config, trials.observations, trials.position_m, np.random.default_rng(0)
    )
    differences_m = np.linalg.norm(chains.run_chains().position_m - grid_fixes.position_m, axis=1)
    assert np.median(differences_m) < 0.2 * score_fixes(trials, grid_fixes).median_m + 0.1
