import numpy as np
import pytest
from scipy.optimize import least_squares

from firmware_model.outputs import Status
from nodesim.reproduction.secure_fix.harness import FixHarness
from tests.estimators.fix.fixtures import (
    TagSimulation,
    compute_single_fix,
    make_perimeter_anchors,
    make_site,
)

pytestmark = [
    pytest.mark.parametrize("name", ["robust", "vmp"]),
    pytest.mark.parametrize("number_format", ["f64", "q16"]),
]
RECTANGLE_M = [(0, 0, 0), (4.5, 0, 0), (4.5, 9.6, 0), (0, 9.6, 0)]


def compute_ranges_m(anchors_m, position_m):
    return np.linalg.norm(np.subtract(anchors_m, position_m), axis=1)


def test_coplanar_anchors_give_ambiguous_status(name, number_format):
    estimate = compute_single_fix(
        name, make_site(RECTANGLE_M, (4.5, 9.6, 0)), [6.0912] * 4, number_format
    )
    assert estimate.status == Status.AMBIGUOUS
    assert abs(estimate.position_m) == pytest.approx([2.25, 4.8, 3], abs=0.01)
    assert estimate.sigma_m[2] > 3


@pytest.mark.parametrize(("side", "height_m"), [("+z", 3), ("-z", -3)])
def test_side_option_resolves_mirror_ambiguity(name, number_format, side, height_m):
    site = make_site(RECTANGLE_M, (4.5, 9.6, 5), options={"side": side})
    estimate = compute_single_fix(name, site, [6.0912] * 4, number_format)
    assert estimate.status == Status.OK
    assert estimate.position_m == pytest.approx([2.25, 4.8, height_m], abs=0.01)


def test_collinear_anchors_stay_ambiguous_while_tracking(name, number_format):
    simulation = TagSimulation(np.array([(x_m, 0, 0) for x_m in range(0, 31, 6)]), (30, 20))
    simulation.run_rounds(FixHarness(name, simulation.build_site(), number_format), 30)
    assert simulation.get_status_fraction(Status.AMBIGUOUS) == 1
    assert simulation.compute_rmse_m() < 0.15  # the mirror solution inside the site is reported


def test_tangent_range_circles_give_exact_fix(name, number_format):
    site = make_site([(69, 0), (0, 50), (0, 80)], (69, 80))
    estimate = compute_single_fix(name, site, [69, 50, 80], number_format)
    assert estimate.position_m[:2] == pytest.approx([0, 0], abs=0.001)


def test_tag_at_anchor_position_is_located(name, number_format):
    anchors_m = make_perimeter_anchors(20, 10)
    site = make_site(anchors_m, (20, 10))
    estimate = compute_single_fix(
        name, site, compute_ranges_m(anchors_m, anchors_m[3]), number_format
    )
    assert estimate.status == Status.OK
    assert estimate.position_m[:2] == pytest.approx(anchors_m[3, :2], abs=0.002)


@pytest.mark.parametrize("range_count", [1, 2])
def test_too_few_ranges_give_underdetermined_status(name, number_format, range_count):
    anchors_m = make_perimeter_anchors(20, 10)
    measured_m = compute_ranges_m(anchors_m, (7, 4, 0))[:range_count]
    estimate = compute_single_fix(name, make_site(anchors_m, (20, 10)), measured_m, number_format)
    assert estimate.status == Status.UNDERDETERMINED


def test_outlier_majority_gives_inconsistent_status(name, number_format):
    anchors_m = make_perimeter_anchors(60, 40)
    measured_m = compute_ranges_m(anchors_m, (20, 15, 0)) + np.array([0, 0, 0, 2, 9, 4, 13, 6])
    estimate = compute_single_fix(name, make_site(anchors_m, (60, 40)), measured_m, number_format)
    assert estimate.status == Status.INCONSISTENT


@pytest.mark.parametrize("error_m", [-4500, -1.5, 1.5, 5000])
def test_fix_matches_least_squares_on_inlier_ranges(name, number_format, error_m):
    rng = np.random.default_rng(3)
    anchors_m = rng.uniform(0, (30, 20, 8), (9, 3))
    measured_m = rng.normal(compute_ranges_m(anchors_m, (11, 7, 2)), 0.03).round(3)
    fit = least_squares(
        lambda position_m: (compute_ranges_m(anchors_m, position_m) - measured_m)[1:] / 0.03,
        (11, 7, 2),
    )
    covariance_m2 = np.linalg.inv(fit.jac.T @ fit.jac)
    sigma_m = np.sqrt(covariance_m2.diagonal())
    measured_m[0] += error_m

    estimate = compute_single_fix(
        name, make_site(anchors_m, (30, 20, 8)), measured_m, number_format
    )
    assert estimate.position_m == pytest.approx(fit.x, abs=0.004)
    assert estimate.sigma_m == pytest.approx(sigma_m, rel=0.02)
    correlation = covariance_m2[0, 1] / (sigma_m[0] * sigma_m[1])
    assert estimate.correlation_xy == pytest.approx(correlation, abs=0.01)
    assert [
        anchor for anchor, probability in estimate.attack_probabilities.items() if probability > 0.5
    ] == [0]
