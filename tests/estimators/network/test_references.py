"""The host's baselines and bounds, compared with textbook formulas and Monte Carlo estimates."""

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes
from scipy.optimize import least_squares
from scipy.spatial.distance import pdist, squareform

from nodesim.analysis.network_reference import flop_formulas
from nodesim.analysis.network_reference.bounds import (
    PosteriorBound,
    compute_fisher_information,
    compute_snapshot_bound_m,
)
from nodesim.analysis.network_reference.filters import (
    ExtendedKalmanFilter,
    RangeMeasurements,
    UnscentedKalmanFilter,
)
from nodesim.analysis.network_reference.mds import align_maps_m, compute_rms, solve_classical_mds
from nodesim.analysis.network_reference.motion import (
    RANDOM_WALK,
    MotionModel,
    find_links,
    generate_walk_tracks,
)
from tests.estimators.network.fixtures import compute_aligned_rmse_m, make_random_points

ANCHOR_MASK = np.arange(6) < 3


@pytest.mark.parametrize("size_m", [(100, 100), (50, 50, 20)])
def test_classical_mds_recovers_exact_distances(size_m):
    points_m = make_random_points(10, size_m=size_m)
    map_m = solve_classical_mds(squareform(pdist(points_m)), len(size_m))
    assert pdist(map_m) == pytest.approx(pdist(points_m), abs=1e-9)


def test_rigid_alignment_matches_scipy():
    map_m, truth_m = make_random_points(8, 1), make_random_points(8, 2)
    rotation, _ = orthogonal_procrustes(map_m - map_m.mean(0), truth_m - truth_m.mean(0))
    expected_m = (map_m - map_m.mean(0)) @ rotation + truth_m.mean(0)
    assert align_maps_m(map_m[None], truth_m[None])[0] == pytest.approx(expected_m)


def test_least_squares_attains_snapshot_bound():
    points_m, rng = make_random_points(6), np.random.default_rng(0)
    pairs, distances_m = find_links(points_m)
    errors_m = []
    for ranges_m in rng.normal(distances_m, 0.1, (150, len(pairs))):
        fit = least_squares(
            lambda x, r=ranges_m: pdist(x.reshape(-1, 2)) - r, points_m.ravel(), method="lm"
        )
        errors_m.append(compute_aligned_rmse_m(fit.x.reshape(-1, 2), points_m))
    bound_m = compute_snapshot_bound_m(compute_fisher_information(points_m, pairs, 0.1), 2)
    assert compute_rms(np.array(errors_m)) == pytest.approx(bound_m, rel=0.08)


def test_chain_graph_has_infinite_bound():
    chain = np.column_stack([np.arange(4), np.arange(1, 5)])
    assert (
        compute_snapshot_bound_m(compute_fisher_information(make_random_points(5), chain, 0.1), 2)
        == np.inf
    )


def test_ekf_matches_textbook_update():
    points_m, rng = make_random_points(6), np.random.default_rng(0)
    pairs, distances_m = find_links(points_m)
    ranges_m, sigmas_m = rng.normal(distances_m, 0.3), rng.uniform(0.1, 0.5, len(pairs))
    start_m = points_m + ~ANCHOR_MASK[:, None] * rng.normal(0, 1, points_m.shape)
    perturbations = 1e-6 * np.eye(12)[6:].reshape(6, 6, 2)
    jacobian = (
        np.array(
            [pdist(start_m + perturbation) - pdist(start_m) for perturbation in perturbations]
        ).T
        / 1e-6
    )
    gain = 4 * jacobian.T @ np.linalg.inv(4 * jacobian @ jacobian.T + np.diag(sigmas_m**2))
    expected_m = start_m[3:].ravel() + gain @ (ranges_m - pdist(start_m))
    kalman = ExtendedKalmanFilter(RANDOM_WALK, ANCHOR_MASK, start_m, 4.0)
    map_m = kalman.process_ranges(points_m, RangeMeasurements(pairs, ranges_m, sigmas_m))
    assert map_m[3:].ravel() == pytest.approx(expected_m, abs=1e-4)


@pytest.mark.parametrize("filter_class", [ExtendedKalmanFilter, UnscentedKalmanFilter])
def test_filters_attain_posterior_bound(filter_class):
    rng, motion = np.random.default_rng(3), MotionModel(0.1, 0.05, 0.95)
    tracks_m = make_random_points(6, 4) + generate_walk_tracks(rng, 6, 600, (1e6, 1e6), motion)
    tracks_m += make_random_points(6, 4) - tracks_m[0]
    kalman, bound = (
        filter_class(motion, ANCHOR_MASK, tracks_m[0], 1.0),
        PosteriorBound(motion, 6, 2, ANCHOR_MASK),
    )
    errors_m, bounds_m = [], []
    for points_m in tracks_m:
        pairs, distances_m = find_links(points_m)
        measured = RangeMeasurements(pairs, rng.normal(distances_m, 0.1), np.full(len(pairs), 0.1))
        errors_m.append(
            np.linalg.norm(kalman.process_ranges(points_m, measured) - points_m, axis=1)[3:]
        )
        bounds_m.append(
            bound.update_bound(points_m, compute_fisher_information(points_m, pairs, 0.1))
        )
    assert compute_rms(np.array(errors_m[50:])) == pytest.approx(
        compute_rms(np.array(bounds_m[50:])), rel=0.15
    )


def test_flop_formulas_match_paper_totals():
    assert flop_formulas.count_pist_flops(200) == 324_432
    assert flop_formulas.count_pest_flops(200) == 324_464
    assert flop_formulas.sum_pist_flop_terms(200) == 163_632
    assert flop_formulas.count_ekf_flops(50) == pytest.approx(3.9e8, rel=0.02)
    assert flop_formulas.count_ukf_flops(50) == pytest.approx(4.2e9, rel=0.02)
