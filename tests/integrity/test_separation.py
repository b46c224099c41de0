from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import least_squares
from scipy.stats import chi2

from firmware_model.integrity.separation import CHI_SQUARED_QUANTILES, RADIUS_SIGMAS
from tests.integrity.harness import SIGMA_M, Harness, draw_fix

RISK = 1e-4


def test_constants_are_chi_squared_quantiles():
    degrees = np.arange(1, len(CHI_SQUARED_QUANTILES) + 1)
    assert pytest.approx(chi2.isf(RISK, degrees), abs=1e-3) == CHI_SQUARED_QUANTILES
    assert pytest.approx(chi2.isf(RISK, 2) ** 0.5, abs=1e-3) == RADIUS_SIGMAS


@pytest.mark.parametrize("number_format", ["f32", "q16"])
@pytest.mark.parametrize("axis_count", [2, 3])
def test_level_covers_the_error_under_collusion(axis_count, number_format):
    harness, rng = Harness(axis_count, number_format), np.random.default_rng(77)
    bounded_count = exceeded_count = 0
    for spare_count, fault_count in [(2, 1), (4, 2), (6, 4), (10, 4)] * 150:
        side_m = rng.choice([30, 200])
        *fix, error_m = draw_fix(rng, axis_count, axis_count + spare_count, fault_count, side_m)
        level_m = harness.compute_level_m(*fix, fault_count)
        bounded_count += level_m < np.inf
        exceeded_count += error_m > level_m
    assert exceeded_count == 0
    assert bounded_count > 450


def compute_level_by_multistart(offsets_m, ranges_m, fault_count):
    level_m = 0
    for subset in map(list, combinations(range(len(ranges_m)), len(ranges_m) - fault_count)):
        anchors_m, subset_m = offsets_m[subset], ranges_m[subset]
        for start_m in [(0, 0), (40, 0), (-40, 0), (0, 40), (0, -40)]:
            fit = least_squares(
                lambda s, a, r: (np.linalg.norm(a - s, axis=1) - r) / SIGMA_M,
                start_m,
                args=(anchors_m, subset_m),
                method="lm",
            )
            if 2 * fit.cost <= chi2.isf(RISK, len(subset) - 2):
                radius_m = RADIUS_SIGMAS / np.linalg.svd(fit.jac)[1][-1]
                level_m = max(level_m, np.hypot(*fit.x) + radius_m)
    return level_m


def test_level_matches_a_multistart_search():
    harness, rng = Harness(2, "f32"), np.random.default_rng(5)
    fixes = [draw_fix(rng, 2, 5, 1)[:2] for _ in range(40)]
    ratios = np.array(
        [harness.compute_level_m(*fix, 1) / compute_level_by_multistart(*fix, 1) for fix in fixes]
    )
    assert ratios.min() > 0.97
    assert np.quantile(ratios, 0.9) < 1.1


def test_collinear_anchors_give_the_distance_to_the_mirror_solution():
    offsets_m = np.array([[-10, 3], [-3, 3], [4, 3], [12, 3]], float)
    level_m = Harness(2, "f32").compute_level_m(offsets_m, np.hypot(*offsets_m.T), 0)
    assert 6 < level_m < 6.3
