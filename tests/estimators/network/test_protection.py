"""Protection levels on a leader's map: their validity, tightness, cost and budget."""

import numpy as np
import pytest
import tomli_w
from scipy.linalg import orthogonal_procrustes

import nodesim
from firmware_model.outputs import Status
from nodesim.analysis.network_reference.motion import find_links
from tests.estimators.network.fixtures import (
    create_harness,
    make_lattice,
    make_random_points,
    run_protected_round,
)

SIGMA_M = 0.03


def run_rounds(harness, points_m, round_count, max_range_m=np.inf, sigma_m=SIGMA_M):
    pairs, distances_m = find_links(points_m, max_range_m)
    rng = np.random.default_rng(harness.now_us)
    return [
        run_protected_round(harness, pairs, rng.normal(distances_m, sigma_m))
        for _ in range(round_count)
    ]


def compute_errors_m(result, points_m):
    """Return the errors in the frame of the `ok` nodes or, without any, of all nodes."""
    mask = result.statuses == Status.OK
    if not mask.any():
        mask = np.isfinite(result.positions_m[:, 0])
    centred_m = result.positions_m - result.positions_m[mask].mean(axis=0)
    targets_m = points_m - points_m[mask].mean(axis=0)
    rotation, _ = orthogonal_procrustes(centred_m[mask], targets_m[mask])
    return np.linalg.norm(centred_m @ rotation - targets_m, axis=1)


def compute_least_squares_sigmas_m(points_m, max_range_m):
    """Return each node's RMS error in the dense least-squares solution."""
    pairs, distances_m = find_links(points_m, max_range_m)
    directions = (points_m[pairs[:, 0]] - points_m[pairs[:, 1]]) / distances_m[:, None]
    jacobian = np.zeros((len(pairs), *points_m.shape))
    jacobian[np.arange(len(pairs)), pairs[:, 0]] = directions
    jacobian[np.arange(len(pairs)), pairs[:, 1]] = -directions
    variances = np.square(np.linalg.pinv(jacobian.reshape(len(pairs), -1), rtol=1e-9)).sum(axis=1)
    return SIGMA_M * np.sqrt(variances.reshape(points_m.shape).sum(axis=1))


def run_scenario(directory, **scenario):
    (file := directory / "site.toml").write_text(tomli_w.dumps(scenario))
    return nodesim.run(nodesim.load(file)).summary


@pytest.mark.parametrize(
    ("name", "number_format"), [("stress", "f32"), ("stress", "q16"), ("pist", "q16")]
)
@pytest.mark.parametrize(
    ("points_m", "max_range_m"),
    [
        (make_lattice(4, 4), np.inf),
        (make_lattice(9, 5), 25),
        (make_random_points(30, size_m=(30, 30, 30)), 28),
    ],
)
def test_level_covers_error_and_is_near_least_squares_bound(
    name, number_format, points_m, max_range_m
):
    harness = create_harness(name, points_m, number_format, range_sigma_m=SIGMA_M)
    maps = run_rounds(harness, points_m, 10, max_range_m)[2:]
    bounds_m = 4.29 * compute_least_squares_sigmas_m(points_m, max_range_m)
    for result in maps:
        assert (result.statuses == Status.OK).mean() > 0.9
        assert (compute_errors_m(result, points_m) <= result.levels_m).all()
        assert 0.9 < np.median(result.levels_m / bounds_m) < 2.5
    assert harness.leader.block.op_counters.saturations == 0


@pytest.mark.parametrize("max_range_m", [25, np.inf])
@pytest.mark.parametrize("anchor_sigma_m", [0.0, 0.3])
def test_level_refers_to_anchor_frame(max_range_m, anchor_sigma_m):
    points_m, anchors = make_lattice(7, 7), [0, 6, 42, 48]
    declared_m = np.random.default_rng(0).normal(points_m, anchor_sigma_m)
    harness = create_harness(
        "stress",
        points_m,
        anchors_m={anchor: (*declared_m[anchor], 0.0) for anchor in anchors},
        anchor_sigma_m=anchor_sigma_m,
        range_sigma_m=SIGMA_M,
    )
    result = run_rounds(harness, points_m, 10, max_range_m)[-1]
    errors_m = np.delete(np.linalg.norm(result.positions_m - points_m, axis=1), anchors)
    assert (errors_m <= np.delete(result.levels_m, anchors)).all()
    assert (np.delete(result.statuses, anchors) == Status.OK).all() == (anchor_sigma_m == 0)


@pytest.mark.parametrize(
    ("offset_m", "expected_status"), [(0.02, Status.UNVERIFIED), (4.0, Status.OK)]
)
def test_node_with_collinear_neighbours_is_unverified(offset_m, expected_status):
    line_m = [(0, 45), (15, 45 + offset_m), (30, 45)]
    points_m = np.vstack([make_lattice(3, 4), line_m, [(14, 58)]])
    pairs, distances_m = find_links(points_m)
    keep_mask = (pairs[:, 1] < 15) | (pairs[:, 0] >= 12)
    harness = create_harness("stress", points_m, range_sigma_m=SIGMA_M)
    for _ in range(5):
        result = run_protected_round(harness, pairs[keep_mask], distances_m[keep_mask])
    assert list(result.statuses) == [Status.OK] * 15 + [expected_status]


@pytest.mark.parametrize("seed", range(4))
def test_no_wrong_position_is_ok_in_corridor(seed):
    points_m = make_random_points(60, seed, (150, 12))
    harness = create_harness("stress", points_m, size_m=(150, 12), range_sigma_m=SIGMA_M)
    maps = run_rounds(harness, points_m, 8, 20)
    assert (maps[-1].statuses == Status.OK).any()
    for result in maps:
        assert not (compute_errors_m(result, points_m) > result.levels_m).any()


def test_cost_per_node_does_not_grow_with_map_size():
    flops_per_node = []
    for side in (8, 24):
        points_m = make_lattice(side, side)
        harness = create_harness(
            "stress", points_m, size_m=(10 * side,) * 2, range_sigma_m=0.01, max_neighbours=32
        )
        result = run_rounds(harness, points_m, 3, 25, 0.01)[-1]
        assert (result.statuses == Status.OK).mean() > 0.95
        flops_per_node.append(result.integrity_flops / len(points_m))
    assert flops_per_node[1] < 1.5 * flops_per_node[0]


def test_budget_limits_check_but_not_estimate():
    points_m = make_lattice(4, 4)
    runs = {}
    for budget in (4000, 12_000, 10**7):
        harness = create_harness("pist", points_m, "q16", budget=budget, range_sigma_m=SIGMA_M)
        runs[budget] = run_rounds(harness, points_m, 40)
        assert harness.leader.account.overruns == 0
    assert np.array_equal(runs[12_000][-1].positions_m, runs[10**7][-1].positions_m)
    assert sum(result.integrity_flops for result in runs[4000]) == 0
    assert (runs[4000][-1].statuses == Status.UNVERIFIED).all()
    assert (runs[12_000][2].statuses == Status.UNVERIFIED).all()
    assert (runs[10**7][2].statuses == Status.OK).all()
    for result in runs[12_000][-10:]:
        assert (result.statuses == Status.OK).all()
        assert (compute_errors_m(result, points_m) <= result.levels_m).all()
    assert (
        runs[10**7][-1].total_flops - runs[10**7][-1].integrity_flops == runs[4000][-1].total_flops
    )


def test_carried_level_ends_when_node_moves():
    points_m = make_lattice(4, 4)
    harness = create_harness("pist", points_m, "q16", budget=12_000, range_sigma_m=SIGMA_M)
    assert (run_rounds(harness, points_m, 30)[-1].statuses == Status.OK).all()
    points_m[5] += 0.4
    (result,) = run_rounds(harness, points_m, 1)
    assert list(np.flatnonzero(result.statuses != Status.OK)) == [5]


def test_large_map_does_not_stay_folded(tmp_path):
    summary = run_scenario(
        tmp_path,
        seed=3,
        duration_s=60,
        world={"size_m": [200, 100]},
        ranging={"period_ms": 1000},
        trace={"level": "results"},
        nodes=[{"id": "P", "count": 200}],
    )
    assert summary["position"]["median_m"] < 0.03
    assert summary["integrity"]["ok_rate"] > 0.7
    assert summary["integrity"]["hazardous_count"] == 0


def test_levels_cover_motion_between_ranges(tmp_path):
    integrity = run_scenario(
        tmp_path,
        duration_s=20,
        world={"size_m": [40, 40]},
        radio={"range_m": 60},
        ranging={"period_ms": 500},
        localization={"estimator": "pist"},
        nodes=[{"id": "P", "count": 16, "mobility": {"kind": "waypoint", "speed_mps": 1.0}}],
    )["integrity"]
    assert integrity["bounded_rate"] > 0.95
    assert integrity["misleading_rate"] <= 0.002
    assert integrity["flops_per_estimate"] > 0
