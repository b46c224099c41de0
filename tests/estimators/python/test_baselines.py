"""`lmeds`, `wls1` and `elsa`, selected by name."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import nodesim
from nodesim import InputError
from nodesim.planning.estimators import resolve_estimator
from nodesim.runtime.python_estimator.epoch import Epoch, Measurement
from tests.logs.fixtures import compute_baseline_rmse_m, create_log, create_static_path

NAMES = ("lmeds", "wls1", "elsa")
LAYOUT = np.array([(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)]) / 2
MAP_ORIGIN_M = np.array([450_000.0, 5_400_000.0])


def create_epoch(anchors_m, tags_m, errors_m, sigma_m, height_m=None):
    ranges_m = np.linalg.norm(tags_m[:, None] - anchors_m, axis=-1) + errors_m
    ranges = [
        Measurement(0.0, f"T{tag}", f"A{anchor}", range_m)
        for (tag, anchor), range_m in np.ndenumerate(ranges_m)
    ]
    anchors = {f"A{index}": tuple(point_m) for index, point_m in enumerate(anchors_m)}
    return Epoch(0.0, ranges, anchors, height_m, anchors_m.shape[1], sigma_m), ranges_m


def locate_tags(name, epoch):
    return resolve_estimator(name).function(epoch)


def compute_errors_m(fixes, tags_m):
    positions_m = [fixes[f"T{index}"].position_m for index in range(len(tags_m))]
    return np.linalg.norm(positions_m - tags_m, axis=1)


@pytest.mark.parametrize("name", ["lmeds", "elsa"])
@pytest.mark.parametrize(("side_m", "sigma_m"), [(2, 0.005), (60, 0.03), (5000, 0.03), (5000, 5)])
def test_attackers_are_excluded_at_any_scale(name, side_m, sigma_m):
    rng = np.random.default_rng(1)
    tags_m = MAP_ORIGIN_M + side_m * rng.uniform(0.05, 0.95, (10, 2))
    errors_m = rng.normal(0, sigma_m, (10, 8))
    errors_m[:, [1, 4]] += 0.1 * side_m
    epoch, _ = create_epoch(MAP_ORIGIN_M + side_m * LAYOUT, tags_m, errors_m, sigma_m)
    fixes = locate_tags(name, epoch)
    assert compute_errors_m(fixes, tags_m).max() < 3 * sigma_m
    assert all(fix.attack_probabilities["A4"] > 0.9 for fix in fixes.values())
    assert np.mean([fix.attack_probabilities["A0"] for fix in fixes.values()]) < 0.25


@pytest.mark.parametrize(("side_m", "sigma_m"), [(2, 0.005), (5000, 5)])
def test_wls1_equals_scipy_least_squares(side_m, sigma_m):
    rng = np.random.default_rng(2)
    anchors_m, tags_m = side_m * LAYOUT, side_m * rng.uniform(-0.5, 1.5, (10, 2))
    epoch, ranges_m = create_epoch(anchors_m, tags_m, rng.normal(0, sigma_m, (10, 8)), sigma_m)
    expected_m = [
        least_squares(lambda x, r: np.linalg.norm(anchors_m - x, axis=1) - r, start, args=(row,)).x
        for start, row in zip(tags_m, ranges_m, strict=True)
    ]
    assert compute_errors_m(locate_tags("wls1", epoch), np.array(expected_m)).max() < 0.01 * sigma_m


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("anchor_indices", [[0, 2, 5], range(8)])
def test_known_height_is_used_even_directly_below_an_anchor(name, anchor_indices):
    anchors_m = np.column_stack([10 * LAYOUT, np.linspace(3, 5, 8)])[list(anchor_indices)]
    tags_m = np.array([(0, 0, 1), (4, 6, 1), (7, 2, 1), (12, 11, 1)])
    epoch, _ = create_epoch(anchors_m, tags_m, 0.0, 0.02, height_m=1.0)
    assert compute_errors_m(locate_tags(name, epoch), tags_m).max() < 0.01


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("error_m", [-2e6, -30, 2e6])
def test_extreme_range_and_coincident_anchors_raise_no_error(name, error_m):
    anchors_m, tags_m = 20 * LAYOUT[[*range(8), 0]], np.array([(7.0, 9.0)])
    epoch, _ = create_epoch(anchors_m, tags_m, np.eye(9)[3] * error_m, 0.03)
    fixes = locate_tags(name, epoch)
    if name == "wls1" or (name == "elsa" and error_m < 0):  # outside the method's attack model
        assert all(np.isfinite(fix.position_m).all() for fix in fixes.values())
    else:
        assert compute_errors_m(fixes, tags_m).max() < 0.02


@pytest.mark.parametrize("name", NAMES)
def test_tag_with_only_collinear_anchors_gets_no_fix(name):
    epoch, _ = create_epoch(20 * LAYOUT, np.array([(7.0, 9.0)]), 0.0, 0.03)
    del epoch.ranges[3:]
    assert locate_tags(name, epoch) == {}


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("noise_m", [0.01, 0.4])
def test_replay_estimates_the_noise(tmp_path, name, noise_m):
    anchors_m = {f"A{index}": tuple(12 * point) for index, point in enumerate(LAYOUT)}
    log = create_log(anchors_m, {"T": create_static_path(4, 3)}, duration_s=3, noise_m=noise_m)
    summary = log.run_replay(tmp_path, estimator=name).summary
    assert (summary["estimator"], summary["estimator_counted"]) == (name, False)
    assert summary["position"]["rmse_m"] < 1.6 * compute_baseline_rmse_m(log)


@pytest.mark.parametrize("name", ["lmeds", "elsa"])
def test_run_extrapolates_moving_anchors_and_names_the_attackers(name):
    overrides = {"duration_s": 2, "attacks.0.start_s": 0}
    summary = nodesim.run("convoy", estimator=name, overrides=overrides).summary
    assert summary["position"]["median_m"] < 2 * summary["position"]["bound_m"]
    assert summary["detection"]["named"] == ["A3", "A7"]


@pytest.mark.parametrize(
    ("anchors_m", "message"),
    [
        (np.array([(0, 0), (5, 0), (9, 0)]), "collinear"),
        (np.array([(0, 0, 1), (5, 0, 2), (0, 5, 3), (5, 5, 1)]), "localization.height_m"),
        (np.array([(0, 0), (5, 0)]), "at least 3 anchors"),
    ],
)
def test_unsupported_site_is_refused(anchors_m, message):
    epoch, _ = create_epoch(anchors_m, np.ones((1, anchors_m.shape[1])), 0.0, 0.03)
    with pytest.raises(InputError, match=message):
        locate_tags("lmeds", epoch)


def test_refusal_names_the_estimator():
    with pytest.raises(InputError, match=r"^elsa: needs at least 3 anchors"):
        nodesim.run("swarm", estimator="elsa")
