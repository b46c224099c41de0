import numpy as np
import pytest

from firmware_model.outputs import Status
from nodesim.errors import SettingError
from nodesim.planning.estimators import create_bundled_estimator
from nodesim.reproduction.secure_fix.harness import FixHarness
from tests.estimators.fix.fixtures import (
    ROUND_S,
    TagSimulation,
    make_delay_bias,
    make_perimeter_anchors,
    make_site,
)

parametrize_estimator = pytest.mark.parametrize("name", ["robust", "vmp"])


def make_warehouse_simulation(**overrides):
    return TagSimulation(make_perimeter_anchors(60, 40), (60, 40), **overrides)


@parametrize_estimator
@pytest.mark.parametrize("number_format", ["f64", "f32", "q16"])
def test_attackers_starting_mid_run_are_detected(name, number_format):
    simulation = make_warehouse_simulation(
        tags=3, max_range_m=42, loss=0.05, bias_m=make_delay_bias({1, 4}, start_s=3)
    )
    harness = FixHarness(name, simulation.build_site(), number_format)
    true_positive_rate, false_positive_rate = simulation.run_rounds(
        harness, 60
    ).compute_alarm_rates()
    assert len(simulation.estimates) == 3 * 60
    assert simulation.compute_rmse_m() < 0.05
    assert true_positive_rate > 0.95
    assert false_positive_rate < 0.01
    assert harness.block.op_counters.saturations == 0


@parametrize_estimator
@pytest.mark.parametrize(
    ("size_m", "anchor_count", "sigma_m", "max_rmse_m"),
    [(5, 4, 0.03, 0.06), (5, 8, 1.0, 1.0), (500, 32, 0.0, 0.01), (3000, 8, 3.0, 3.5)],
)
def test_fixed_point_needs_no_tuning_at_any_scale(name, size_m, anchor_count, sigma_m, max_rmse_m):
    bias_m = make_delay_bias({1}, max(1.5, 20 * sigma_m), start_s=1)
    simulation = TagSimulation(
        make_perimeter_anchors(size_m, size_m, anchor_count),
        (size_m, size_m),
        sigma_m,
        bias_m=bias_m,
    )
    harness = FixHarness(name, simulation.build_site(), "q16")
    assert simulation.run_rounds(harness, 50).compute_rmse_m() < max_rmse_m
    assert simulation.get_status_fraction(Status.OK) > 0.9
    assert simulation.compute_alarm_rates()[0] > 0.9
    assert harness.block.op_counters.saturations == 0


@parametrize_estimator
def test_confidence_ellipse_has_nominal_coverage_without_attack(name):
    simulation = make_warehouse_simulation(tags=4)
    assert (
        0.92
        < simulation.run_rounds(FixHarness(name, simulation.build_site()), 150).compute_coverage()
        < 0.98
    )


def test_tracking_estimates_velocity():
    simulation = make_warehouse_simulation()
    simulation.run_rounds(FixHarness("robust", simulation.build_site()), 60)
    errors_mps = [
        estimate.velocity_mps[:2]
        - (
            simulation.get_true_position_m(8, estimate.time_s)
            - simulation.get_true_position_m(8, estimate.time_s - 0.01)
        )[:2]
        / 0.01
        for estimate in simulation.estimates[5:]
    ]
    assert np.isnan(simulation.estimates[0].velocity_mps).all()
    assert np.median(np.linalg.norm(errors_mps, axis=1)) < 0.25


@parametrize_estimator
def test_tag_without_ranges_becomes_stale_and_is_reacquired(name):
    simulation = make_warehouse_simulation()
    harness = FixHarness(name, simulation.build_site())
    simulation.run_rounds(harness, 20).run_rounds(harness, 50, skip_ranges=True).run_rounds(
        harness, 20
    )
    outage_estimates = [
        estimate for result in simulation.rounds[20:70] for estimate in result.estimates
    ]
    assert {estimate.status for estimate in outage_estimates} == {Status.STALE}
    assert outage_estimates[0].time_s < 20 * ROUND_S + 0.5
    recovered_estimates = simulation.rounds[70].estimates
    assert recovered_estimates[0].status == Status.OK
    assert simulation.compute_rmse_m(recovered_estimates) < 0.2


def test_late_and_reversed_ranges_use_their_measurement_time():
    simulation = make_warehouse_simulation(sigma_m=0.01)
    harness = FixHarness("robust", simulation.build_site())
    delayed_ranges = []
    for step in range(40):
        measurements = list(simulation.generate_ranges(step * ROUND_S))
        for time_s, tag, anchor, range_m in measurements[4:] + delayed_ranges:
            harness.add_range(time_s, anchor, tag, range_m)
        delayed_ranges = measurements[:4]
        simulation.estimates += harness.end_round((step + 0.9) * ROUND_S).estimates
    assert simulation.estimates[-1].time_s == pytest.approx(measurements[-1][0])
    # The tag moves 0.2 m while a range is delayed.
    assert simulation.compute_rmse_m(simulation.estimates[5:]) < 0.03


@parametrize_estimator
@pytest.mark.parametrize("sigma_m", [0.005, 0.03, 1.0])
def test_unknown_noise_sigma_is_estimated(name, sigma_m):
    simulation = make_warehouse_simulation(
        sigma_m=sigma_m, tags=2, bias_m=make_delay_bias({2}, 8.0)
    )
    harness = FixHarness(name, simulation.build_site(sigma_m=None), "q16")
    true_positive_rate, false_positive_rate = simulation.run_rounds(
        harness, 80
    ).compute_alarm_rates()
    assert harness.estimator.tracker.noise.sigma_m == pytest.approx(sigma_m, rel=0.2, abs=0.003)
    assert true_positive_rate > 0.95
    assert false_positive_rate < 0.01


@parametrize_estimator
@pytest.mark.parametrize("configured_sigma_m", [0.03, None])
def test_slow_ramp_does_not_inflate_noise_estimate(name, configured_sigma_m):
    def compute_ramp_m(anchor, time_s):
        return 0.02 * max(time_s - 5, 0) * (anchor in (1, 4))

    simulation = make_warehouse_simulation(bias_m=compute_ramp_m)
    simulation.run_rounds(FixHarness(name, simulation.build_site(sigma_m=configured_sigma_m)), 400)
    assert np.linalg.norm(simulation.compute_errors_m(), axis=1).max() < 0.25
    for estimate in simulation.estimates[-50:]:
        assert {
            anchor
            for anchor, probability in estimate.attack_probabilities.items()
            if probability > 0.5
        } == {1, 4}


def test_minority_of_distant_anchor_positions_does_not_shift_origin():
    simulation = make_warehouse_simulation()
    harness = FixHarness("robust", simulation.build_site(), "q16")
    for anchor in (1, 2, 5):
        harness.add_pose(0.0, anchor, np.array([1e6, -1e6]), np.zeros(2))
    assert simulation.run_rounds(harness, 10).compute_rmse_m() < 0.1


def test_attack_probability_decays_after_attack_ends():
    simulation = make_warehouse_simulation(
        bias_m=lambda anchor, time_s: 2.0 * (anchor == 3 and time_s < 2)
    )
    simulation.run_rounds(FixHarness("robust", simulation.build_site()), 25)
    assert simulation.estimates[19].attack_probabilities[3] > 0.99
    assert simulation.estimates[24].attack_probabilities[3] < 0.01


def test_estimator_on_tag_locates_only_that_tag():
    simulation = make_warehouse_simulation(tags=3)
    simulation.run_rounds(FixHarness("robust", simulation.build_site(), subject=9), 3)
    assert [estimate.subject for estimate in simulation.estimates] == [9, 9, 9]


def test_site_without_anchors_or_tags_is_rejected():
    with pytest.raises(SettingError, match="requires anchors"):
        create_bundled_estimator("robust", make_site([], (10, 10)))
    with pytest.raises(SettingError, match="no node to locate"):
        create_bundled_estimator("vmp", make_site(make_perimeter_anchors(10, 10), (10, 10), tags=0))


def test_two_flagged_anchors_trigger_full_search_every_tenth_fix():
    def count_expensive_fixes(attackers):
        simulation = make_warehouse_simulation(bias_m=make_delay_bias(attackers))
        flops = [
            result.flops
            for result in simulation.run_rounds(
                FixHarness("robust", simulation.build_site()), 45
            ).rounds[5:]
        ]
        return sum(round_flops > 3 * np.median(flops) for round_flops in flops)

    assert count_expensive_fixes({3}) == 0
    assert count_expensive_fixes({3, 6}) == 4
