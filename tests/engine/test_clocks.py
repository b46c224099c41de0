"""Counters, oscillators and timestamps: wraparound, quantization, calibration and long runs."""

import numpy as np
import pytest
from scipy import stats

import nodesim
from firmware_model.outputs import Note
from tests.engine.probe import TIMER_NOTE
from tests.engine.support import (
    NOISELESS,
    TICK_M,
    TICKS_PER_S,
    build_scenario,
    get_notes,
    get_range_errors_m,
    get_ranges_m,
    make_pair,
    make_probe,
    read_table,
    run_scenario,
)

WRAP_TICKS = 1 << 40
RESULTS_TRACE = {"level": "results"}


@pytest.mark.parametrize("wrapping_node", ["tag", "anchor"])
@pytest.mark.parametrize("after_frame", [0, 1])
def test_counter_wraparound_in_any_interval_does_not_affect_range(wrapping_node, after_frame):
    def run_exchanges(start_ticks):
        endpoints = {"tag": {"clock_ppm": 7}, "anchor": {"clock_ppm": -4}}
        endpoints[wrapping_node]["clock_start_ticks"] = start_ticks
        result = run_scenario(make_pair(**endpoints), radio=NOISELESS, duration_s=0.5)
        frames = read_table(result, "frames")
        return result, frames["rmarker_ps"][frames["frame_type"] <= 0x23][6:9]

    _, times_ps = run_exchanges(0)
    wrap_ps = times_ps[after_frame] + 500_000_000
    result, times_ps = run_exchanges(WRAP_TICKS - round(wrap_ps * 1e-12 * TICKS_PER_S))
    assert times_ps[after_frame] + 1e8 < wrap_ps < times_ps[after_frame + 1] - 1e8
    assert len(get_ranges_m(result)) >= 4
    assert np.abs(get_range_errors_m(result)).max() < 0.005


@pytest.mark.parametrize("protocol", ["ds-twr", "ss-twr-cfo", "broadcast"])
def test_75_minutes_of_wraparounds_give_no_outlier(protocol):
    ranging = {"protocol": protocol}
    result = run_scenario(
        make_pair(), radio=NOISELESS, ranging=ranging, duration_s=75 * 60, trace=RESULTS_TRACE
    )
    assert len(get_ranges_m(result)) > 44_990
    assert np.abs(get_range_errors_m(result)).max() < 0.005


def test_initial_counter_values_span_full_range():
    start_ticks = get_notes(
        run_scenario([make_probe("P", 0, keys={"count": 40}, first_us=0)]), TIMER_NOTE
    )["value"]
    assert start_ticks.min() < 0.2 * WRAP_TICKS
    assert start_ticks.max() > 0.8 * WRAP_TICKS


def test_32_bit_timestamps_accept_50_ms_and_reject_70_ms():
    tables = {"radio": {"stamp_bits": 32, **NOISELESS}, "duration_s": 20}
    result = run_scenario(
        make_pair(), ranging={"reply_delay_us": 50_000, "period_ms": 120}, **tables
    )
    assert np.abs(get_range_errors_m(result)).max() < 0.005
    for ranging in ({"reply_delay_us": 70_000}, {"protocol": "broadcast", "period_ms": 70}):
        with pytest.raises(nodesim.InputError, match=r"67\.216 ms"):
            run_scenario(make_pair(), ranging=ranging, **tables)


def test_intervals_beyond_32_bit_wraparound_are_discarded_and_counted():
    radio = {"stamp_bits": 32, "loss": 0.3, **NOISELESS}
    ranging = {"protocol": "broadcast", "period_ms": 50}
    result = run_scenario(make_pair(), radio=radio, ranging=ranging, duration_s=100)
    assert len(get_notes(result, Note.STAMP_WRAPPED)["node"]) > 100
    assert np.abs(get_range_errors_m(result)).max() < 0.005


@pytest.mark.parametrize(
    ("omits_mask", "min_error_m", "mean_m"), [(False, 0, 0), (True, -1.199, -0.599)]
)
def test_delayed_transmission_truncates_low_nine_bits(omits_mask, min_error_m, mean_m):
    nodes = [
        make_probe("A", 0, first_us=0, period_us=4000, length=10),
        make_probe("B", 10, sends_replies=True, omits_mask=omits_mask),
    ]
    result = run_scenario(nodes, radio=NOISELESS, clock={"tolerance_ppm": 0}, duration_s=2.1)
    errors_m = get_range_errors_m(result)[:512]
    assert len(errors_m) == 512
    observed_m = (errors_m.min(), errors_m.mean(), errors_m.max())
    assert observed_m == pytest.approx((min_error_m, mean_m, 0), abs=0.005)


def test_unconfigured_antenna_delays_add_154_metres():
    radio = {"configured_antenna_delay_ticks": 0, **NOISELESS}
    errors_m = get_range_errors_m(
        run_scenario(make_pair(), radio=radio, clock={"tolerance_ppm": 0})
    )
    assert errors_m == pytest.approx(154.23, abs=0.01)


def test_10_excess_antenna_delay_ticks_subtract_4_69_cm():
    nodes = make_pair(tag={"configured_antenna_delay_ticks": 16_446})
    assert get_range_errors_m(run_scenario(nodes, radio=NOISELESS)).mean() == pytest.approx(
        -0.0469, abs=0.001
    )


def test_link_bias_persists_after_averaging():
    channel = {"links": [{"nodes": ["T", "A"], "bias_m": 0.15}]}
    errors_m = get_range_errors_m(
        run_scenario(make_pair(), channel=channel, duration_s=1001, trace=RESULTS_TRACE)
    )
    assert len(errors_m) >= 10_000
    assert errors_m.mean() == pytest.approx(0.15, abs=0.002)


def test_negative_range_keeps_sign_and_timestamps():
    nodes = make_pair(1, tag={"clock_ppm": -10}, anchor={"clock_ppm": 10})
    result = run_scenario(
        nodes, radio=NOISELESS, ranging={"protocol": "ss-twr"}, localization={"host": "A"}
    )
    assert get_ranges_m(result) == pytest.approx(-1.998, abs=TICK_M)
    assert result.summary["ranging"]["negative"] == len(get_ranges_m(result))
    assert "poll" in str(result.explain(range_only=True))


def compute_local_times_s(timers):
    """Return the node's elapsed local time at each row of `timers`."""
    return (
        np.cumsum(np.diff(timers["value"], prepend=timers["value"][0]) % WRAP_TICKS) / TICKS_PER_S
    )


@pytest.mark.parametrize("period_us", [20_000, 8_000_000])
def test_30_ppm_clock_gains_108_ms_per_hour_at_any_timer_period(period_us):
    fast_node = make_probe("P", 0, keys={"clock_ppm": 30}, first_us=0, period_us=period_us)
    timers = get_notes(run_scenario([fast_node], duration_s=3610, trace=RESULTS_TRACE), TIMER_NOTE)
    true_s = (timers["time_ps"] - timers["time_ps"][0]) * 1e-12
    assert np.interp(3600, true_s, compute_local_times_s(timers) - true_s) == pytest.approx(
        0.108, abs=1e-9
    )


def test_clock_is_continuous_across_frequency_change():
    timer_node = make_probe("P", 0, keys={"clock_ppm": 100}, first_us=0, period_us=1000)
    simulation = nodesim.Simulation(build_scenario([timer_node], duration_s=2))

    def change_frequency():
        yield simulation.wait(1.0004)
        simulation.node("P").set_clock_ppm(-300)

    simulation.env.process(change_frequency())
    timers = get_notes(simulation.run(), TIMER_NOTE)
    true_s, start_s = timers["time_ps"] * 1e-12, timers["time_ps"][0] * 1e-12
    drift_s = 100e-6 * (np.minimum(true_s, 1.0004) - start_s) - 300e-6 * (true_s - 1.0004).clip(0)
    assert compute_local_times_s(timers) == pytest.approx(
        true_s - start_s + drift_s, abs=1e-10, rel=0
    )


def test_wander_is_frequency_random_walk():
    group = make_probe("P", 0, keys={"count": 400}, first_us=0, period_us=1_000_000)
    clock = {"tolerance_ppm": 0, "wander_ppm": 0.01}
    timers = get_notes(
        run_scenario([group], clock=clock, duration_s=101.5, trace=RESULTS_TRACE), TIMER_NOTE
    )
    order = np.argsort(timers["node"], kind="stable")
    true_s = np.diff(timers["time_ps"][order].reshape(400, -1)) * 1e-12
    errors_ppm = 1e6 * (
        np.diff(timers["value"][order].reshape(400, -1)) % WRAP_TICKS / TICKS_PER_S / true_s - 1
    )
    assert errors_ppm[:, 100].std() == pytest.approx(0.1, rel=0.12)
    assert errors_ppm[:, 25].std() == pytest.approx(0.05, rel=0.12)


def test_range_precision_is_unchanged_after_30_days():
    join_events = [{"kind": "join", "nodes": ["A", "T"], "at_s": 30 * 86_400}]
    nodes = make_pair(tag={"clock_ppm": 13}, anchor={"clock_ppm": -8})
    for tables in ({"duration_s": 2}, {"duration_s": 30 * 86_400 + 2, "events": join_events}):
        assert get_ranges_m(run_scenario(nodes, radio=NOISELESS, **tables)) == pytest.approx(
            10, abs=TICK_M
        )


def test_timestamp_noise_is_gaussian_including_tails():
    nodes = [make_probe("A", 0, first_us=0, period_us=1000, length=10), make_probe("B", 0)]
    tables = {"radio": {"timestamp_noise_ps": 10_000}, "clock": {"tolerance_ppm": 0}}
    result = run_scenario(nodes, duration_s=200, **tables)
    rx_timestamps = read_table(result, "receptions")["rx_stamp"]
    differences = (
        rx_timestamps - read_table(result, "frames")["tx_stamp"][: len(rx_timestamps)]
    ) % WRAP_TICKS
    noise = (differences - differences.mean()) / (10_000e-12 * TICKS_PER_S)
    assert stats.kstest(noise, "norm").pvalue > 0.001
    assert (np.abs(noise) > 3.5).sum() == pytest.approx(len(noise) * 4.65e-4, rel=0.35)
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.01
