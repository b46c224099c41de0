"""PIST and PEST, compared with classical MDS."""

import numpy as np
import pytest

from nodesim.analysis.network_reference.flop_formulas import count_pist_flops
from nodesim.analysis.network_reference.motion import MotionModel
from nodesim.reproduction.network_tracking.harness import LeaderHarness
from nodesim.reproduction.network_tracking.trials import Trial
from tests.estimators.network.fixtures import (
    compute_aligned_rmse_m,
    create_harness,
    make_random_points,
    run_protected_round,
    run_static_rounds,
)

SLOW_MOTION, FAST_MOTION = MotionModel(0.1, 0.1), MotionModel(1.0, 1.0)


@pytest.mark.parametrize("name", ["pist", "pest"])
@pytest.mark.parametrize(
    "trial_options",
    [
        {"node_count": 10, "motion": SLOW_MOTION},
        {"node_count": 10, "motion": SLOW_MOTION, "snr_db": 70},
        {"node_count": 50},
        {"node_count": 30, "size_m": (100, 10), "snr_db": 50},
        {"node_count": 30, "size_m": (60, 60, 30)},
    ],
)
def test_rmse_matches_classical_mds(name, trial_options):
    trial = Trial(seed=11, **trial_options)
    expected_m = trial.compute_rmse_m(trial.run_classical_mds())
    # Tracking slightly smooths an axis of small extent, which classical MDS cannot do.
    min_ratio = 0.85 if "size_m" in trial_options else 0.98
    assert min_ratio < trial.compute_rmse_m(trial.run_estimator(name)) / expected_m < 1.02


def test_modified_pest_tracks_fast_nodes():
    trial = Trial(10, 11, snr_db=70, motion=FAST_MOTION)
    classical_m = trial.compute_rmse_m(trial.run_classical_mds())
    assert trial.compute_rmse_m(trial.run_estimator("pest")) > 1.5 * classical_m
    assert trial.compute_rmse_m(trial.run_estimator("pest", inner_steps=5)) < 1.05 * classical_m


def test_pist_costs_at_most_one_fifth_of_published_flops():
    trial = Trial(200, 11, steps=5)
    harness = LeaderHarness("pist", trial.create_site())
    maps = [run_protected_round(harness, item.pairs, item.ranges_m) for item in trial.snapshots]
    flops = [item.total_flops - item.integrity_flops for item in maps[1:]]
    assert 1.5 * 200**2 <= min(flops) <= max(flops) <= count_pist_flops(200) / 5


@pytest.mark.parametrize("seed", range(5))
def test_first_map_is_accurate(seed):
    points_m = make_random_points(16, seed)
    (first,) = run_static_rounds(
        create_harness("pist", points_m, budget=1500), points_m, 1, sigma_m=0.03
    )
    assert compute_aligned_rmse_m(first.positions_m, points_m) < 0.06


@pytest.mark.parametrize("name", ["pist", "pest"])
def test_missing_links_break_algorithm_2_but_not_default(name):
    trial = Trial(50, 11, max_range_m=40)
    assert trial.compute_rmse_m(trial.run_estimator(name, missing_links="paper")) > 10
    assert (
        trial.compute_rmse_m(trial.run_estimator(name)) < 1.45 * trial.compute_posterior_bound_m()
    )


def test_algorithm_2_tolerates_few_missing_links():
    trial = Trial(50, 11, max_range_m=110, motion=SLOW_MOTION)
    assert len(trial.snapshots[-1].pairs) < 50 * 49 / 2
    maps = trial.run_estimator("pist", missing_links="paper", relaxation=0.5, inner_steps=2)
    assert trial.compute_rmse_m(maps) < 1.5


def test_collinear_nodes_give_finite_map():
    points_m = np.column_stack([np.linspace(0, 100, 8), np.full(8, 50.0)])
    maps = run_static_rounds(create_harness("pist", points_m), points_m, 20, sigma_m=0.01)
    assert compute_aligned_rmse_m(maps[-1].positions_m, points_m) < 1
