"""The `stress` estimator: accuracy relative to the bounds, attacks, and radio faults."""

import os
from pathlib import Path

import numpy as np
import pytest

import nodesim
from firmware_model.estimators.network.stages import UpdateStage
from firmware_model.outputs import Status
from nodesim.analysis.network_reference.bounds import (
    compute_fisher_information,
    compute_snapshot_bound_m,
)
from nodesim.analysis.network_reference.mds import compute_rms
from nodesim.analysis.network_reference.motion import find_links
from nodesim.reproduction.network_tracking.harness import LeaderHarness, create_range_events
from nodesim.reproduction.network_tracking.trials import Trial
from tests.estimators.network.fixtures import (
    compute_aligned_rmse_m,
    create_harness,
    get_leader_flop_bound,
    iterate_slices,
    make_random_points,
    run_static_rounds,
)

DATA_DIRECTORY = Path(os.environ.get("NODESIM_DATA", "absent"))


@pytest.mark.parametrize(("count", "max_range_m"), [(50, 80), (50, 40), (100, 25)])
def test_rmse_is_near_posterior_bound(count, max_range_m):
    trial = Trial(count, 21, max_range_m, steps=60, scored_steps=30)
    assert (
        1
        < trial.compute_rmse_m(trial.run_estimator("stress")) / trial.compute_posterior_bound_m()
        < 1.45
    )


@pytest.mark.parametrize("snr_db", [20, 30, 50, 70])
def test_noise_level_is_estimated_at_any_snr(snr_db):
    trial = Trial(60, 21, 40, snr_db, steps=40, scored_steps=20)
    harness = LeaderHarness("stress", trial.create_site())
    maps = trial.run_harness(harness)
    leader = harness.leader.block.args[1].estimator
    level_m = leader.tracker.noise.level * leader.network.scale.unit_mm / 1000
    true_m = trial.snapshots[-1].distances_m.mean() * 10 ** (-snr_db / 20)
    assert level_m == pytest.approx(true_m, rel=0.3)
    assert trial.compute_rmse_m(maps) < 1.6 * trial.compute_snapshot_bound_m()


@pytest.mark.parametrize(("count", "max_range_m"), [(50, np.inf), (100, 40)])
@pytest.mark.parametrize(("outlier_fraction", "max_bound_ratio"), [(0.0, 1.15), (0.1, 1.5)])
def test_attackers_are_detected_despite_outlier_links(
    count, max_range_m, outlier_fraction, max_bound_ratio
):
    trial = Trial(
        count, 21, max_range_m, steps=60, scored_steps=30,
        malicious_fraction=0.3, attacked_link_fraction=outlier_fraction,
    )  # fmt: skip
    maps = trial.run_estimator("stress")
    is_flagged = np.array([estimate.attack_probabilities for estimate in maps[30:]]) > 0.5
    assert trial.compute_rmse_m(maps) < max_bound_ratio * trial.compute_snapshot_bound_m()
    assert is_flagged[:, ~trial.is_benign].mean() >= (0.9 if outlier_fraction else 0.98)
    assert is_flagged[:, trial.is_benign].mean() < 0.001


def test_attacker_is_flagged_only_during_attack():
    points_m = make_random_points(20)
    harness, rng = create_harness("stress", points_m, range_sigma_m=0.03), np.random.default_rng(0)
    pairs, distances_m = find_links(points_m)
    maps = [
        harness.run_round(pairs, rng.normal(distances_m, 0.03) + delay_m * (pairs == 3).any(axis=1))
        for delay_m in np.repeat([0, 3, 0], 10)
    ]
    is_flagged = np.array([estimate.attack_probabilities for estimate in maps]) > 0.5
    assert is_flagged[12:20, 3].all()
    assert not is_flagged[np.r_[:10, 23:30], 3].any()
    assert not np.delete(is_flagged, 3, axis=1).any()
    assert compute_aligned_rmse_m(maps[19].positions_m, points_m) < 0.05


def make_sparse_network(seed):
    points_m = make_random_points(20, seed)
    pairs, distances_m = find_links(points_m)
    return points_m, pairs, distances_m, np.random.default_rng(seed).random(len(pairs)) > 0.3


@pytest.mark.parametrize("seed", range(3))
def test_stress_decreases_monotonically_with_missing_links(seed):
    points_m, pairs, distances_m, keep_mask = make_sparse_network(seed)
    pairs, distances_m = pairs[keep_mask], distances_m[keep_mask]
    harness = create_harness("stress", points_m, max_sweeps=100)
    harness.run_round(pairs, distances_m)
    network = harness.leader.block.args[1].estimator.network
    tracker = harness.leader.block.args[1].estimator.tracker
    unit_m = network.scale.unit_mm / 1000
    perturbations_m = np.random.default_rng(seed).uniform(-0.35, 0.35, points_m.shape)
    for node, start_m in zip(network.nodes, points_m + perturbations_m - 50, strict=True):
        node.smoothed[0], node.smoothed[1] = start_m / unit_m
        node.mean_innovation = 0.5 / unit_m

    def get_map_m():
        return np.array([list(node.position)[:2] for node in network.nodes]) * unit_m

    harness.runner.run_events(create_range_events(harness.now_us + 500_000, pairs, distances_m))
    harness.leader.block.args[1].port.epoch += 1
    stresses = []
    for _ in iterate_slices(harness.leader, lambda: get_leader_flop_bound(network)):
        # A candidate map is a separate fit, from a cold start.
        if network.stage == UpdateStage.SWEEP and network.cursor == 0 and not tracker.is_candidate:
            lengths_m = np.linalg.norm(np.diff(get_map_m()[pairs], axis=1)[:, 0], axis=1)
            stresses.append(np.square(lengths_m - distances_m).sum())
    assert stresses[0] > 1
    quantization_floor = len(pairs) * 0.0005**2  # ranges are quantized to millimetres
    assert np.diff(np.maximum(stresses, quantization_floor)).max() <= 0
    assert compute_aligned_rmse_m(get_map_m(), points_m) < 0.001


def test_expired_range_does_not_affect_map():
    points_m, pairs, distances_m, keep_mask = make_sparse_network(0)
    final_maps_m = []
    for expired_range_m in (1.0, 300.0):
        harness = create_harness("stress", points_m)
        harness.run_round(
            pairs, np.where(keep_mask, distances_m, expired_range_m), np.where(keep_mask, 0.0, 10.0)
        )
        final_maps_m.append(harness.run_round(pairs[keep_mask], distances_m[keep_mask]).positions_m)
    assert np.array_equal(*final_maps_m)
    assert compute_aligned_rmse_m(final_maps_m[0], points_m) < 0.001


def test_range_outliers_do_not_affect_map():
    points_m, rng = make_random_points(10, size_m=(10, 10)), np.random.default_rng(0)
    harness = create_harness("stress", points_m, size_m=(10, 10))
    pairs, distances_m = find_links(points_m)
    run_static_rounds(harness, points_m, 5, sigma_m=0.05)
    for _ in range(50):
        outliers_m = rng.choice([0, 0, 4, -4500, 3e4], len(pairs), p=[0.45, 0.45, 0.04, 0.03, 0.03])
        latest = harness.run_round(pairs, rng.normal(distances_m, 0.05) + outliers_m)
        assert compute_aligned_rmse_m(latest.positions_m, points_m) < 0.1


def test_common_range_offset_is_estimated():
    trial = Trial(10, 21, snr_db=45, size_m=(12, 12))
    harness = LeaderHarness("stress", trial.create_site())
    maps = [harness.run_round(item.pairs, item.ranges_m + 0.4) for item in trial.snapshots]
    assert trial.compute_rmse_m(maps) < 0.1  # scaling the map instead would give 0.25 m
    assert not any((item.attack_probabilities > 0.5).any() for item in maps[10:])


def test_inconsistent_ranges_are_flagged():
    points_m = make_random_points(12)
    pairs, _ = find_links(points_m)
    harness = create_harness("stress", points_m, range_sigma_m=0.03)
    ranges_m = np.random.default_rng(0).uniform(10, 100, len(pairs))
    maps = [harness.run_round(pairs, ranges_m) for _ in range(10)]
    assert not any((estimate.statuses == Status.OK).any() for estimate in maps)


def test_static_map_error_is_below_snapshot_bound():
    points_m = make_random_points(16)
    maps = run_static_rounds(create_harness("stress", points_m), points_m, 60, sigma_m=0.1)
    errors_m = np.array(
        [compute_aligned_rmse_m(estimate.positions_m, points_m) for estimate in maps[20:]]
    )
    information = compute_fisher_information(points_m, find_links(points_m)[0], 0.1)
    assert compute_rms(errors_m) < 0.85 * compute_snapshot_bound_m(information, 2)


@pytest.mark.skipif(
    not DATA_DIRECTORY.exists(), reason="set NODESIM_DATA to the directory of public logs"
)
@pytest.mark.parametrize(
    ("name", "max_rmse_m"),
    [("michigan_pairs_4", 0.28), ("tiers_swarm_moving", 0.22), ("trento_plant", 0.4)],
)
def test_rmse_on_public_logs_is_within_limit(name, max_rmse_m):
    result = nodesim.replay(
        DATA_DIRECTORY / name / "ranges.csv", truth=DATA_DIRECTORY / name / "truth.csv"
    )
    assert result.summary["position"]["rmse_m"] < max_rmse_m
    assert result.summary["integrity"]["misleading_rate"] < 0.01
