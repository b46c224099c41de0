"""Each ranging protocol's bias and noise in emulation, compared with the textbook formulas."""

import math
import os
from fractions import Fraction
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from firmware_model.ranging import formulas
from tests.engine.probe import OFFSET_NOTE
from tests.engine.support import (
    LIGHT_M_PER_S,
    NOISELESS,
    TICK_M,
    TICKS_PER_S,
    compute_standard_error,
    get_notes,
    get_range_errors_m,
    get_ranges_m,
    make_pair,
    make_probe,
    read_table,
    run_scenario,
)

C = LIGHT_M_PER_S
TWO_WAY_PROTOCOLS = ("ss-twr", "ss-twr-cfo", "sds-twr", "ds-twr")


def run_exchanges(protocol, distance_m, ppm, reply_s, final_s, radio, rounds=40, **tables):
    period_s = max(0.004, 1.5 * (reply_s + final_s))
    ranging = {"reply_delay_us": reply_s * 1e6, "final_delay_us": final_s * 1e6}
    return run_scenario(
        make_pair(distance_m, tag={"clock_ppm": ppm[0]}, anchor={"clock_ppm": ppm[1]}),
        ranging={"protocol": protocol, "period_ms": period_s * 1000, **ranging},
        radio={"range_m": 300, **radio},
        duration_s=rounds * period_s,
        **tables,
    )


def predict_bias_m(protocol, distance_m, ppm, reply_s, final_s):
    initiator_error, responder_error = ppm[0] * 1e-6, ppm[1] * 1e-6
    return {
        "ss-twr": C * reply_s * (initiator_error - responder_error) / 2
        + distance_m * initiator_error,
        "ss-twr-cfo": distance_m * initiator_error,
        "sds-twr": C * (initiator_error - responder_error) * (reply_s - final_s) / 4,
        "ds-twr": distance_m * (initiator_error + responder_error) / 2,
    }[protocol]


def predict_sigma_m(protocol, reply_s, final_s, timestamp_sigma_s, cfo_sigma):
    reply_fraction = reply_s / (reply_s + final_s)
    return {
        "ss-twr": 0.707 * C * timestamp_sigma_s,
        "ss-twr-cfo": math.hypot(0.707 * C * timestamp_sigma_s, C * reply_s * cfo_sigma / 2),
        "sds-twr": 0.612 * C * timestamp_sigma_s,
        "ds-twr": C
        * timestamp_sigma_s
        / 2
        * math.sqrt(1 + reply_fraction**2 + (1 - reply_fraction) ** 2),
    }[protocol]


@pytest.mark.parametrize(
    ("protocol", "error_m"),
    [("ss-twr", 2.998), ("ss-twr-cfo", 0.0), ("sds-twr", -2.998), ("ds-twr", 0.0)],
)
def test_bias_matches_reference_example(protocol, error_m):
    result = run_exchanges(protocol, 10, (10, -10), 1e-3, 3e-3, NOISELESS)
    assert np.abs(get_ranges_m(result) - 10 - error_m).max() < TICK_M


@pytest.mark.parametrize("protocol", TWO_WAY_PROTOCOLS)
@pytest.mark.parametrize("seed", range(4))
def test_bias_and_noise_match_formulas_on_random_links(protocol, seed):
    rng = np.random.default_rng(seed)
    distance_m, ppm = rng.uniform(1, 250), rng.uniform(-20, 20, 2)
    reply_s, final_s = rng.uniform(4e-4, 8e-3, 2)
    timestamp_sigma_ps, offset_ppm = rng.uniform(50, 400), rng.uniform(0.01, 0.1)
    radio = {"timestamp_noise_ps": timestamp_sigma_ps, "cfo_noise_ppm": offset_ppm}
    result = run_exchanges(
        protocol, distance_m, ppm, reply_s, final_s, radio, rounds=4000, seed=seed
    )
    errors_m = get_ranges_m(result) - distance_m
    expected_m = predict_bias_m(protocol, distance_m, ppm, reply_s, final_s)
    assert errors_m.mean() == pytest.approx(
        expected_m, abs=4 * compute_standard_error(errors_m) + 0.0015
    )
    expected_m = predict_sigma_m(
        protocol, reply_s, final_s, timestamp_sigma_ps * 1e-12, offset_ppm * 1e-6
    )
    assert errors_m.std() == pytest.approx(expected_m, rel=0.05)


def test_default_radio_has_3_cm_range_noise():
    assert get_ranges_m(run_scenario(make_pair(), duration_s=400)).std() == pytest.approx(
        0.03, rel=0.05
    )


@pytest.mark.parametrize("seed", range(3))
def test_broadcast_matches_ds_twr_with_one_frame_per_round(seed):
    rng = np.random.default_rng(seed)
    distance_m, ppm = rng.uniform(1, 250), rng.uniform(-20, 20, 2)
    result = run_exchanges("broadcast", distance_m, ppm, 0.02, 0.02, {}, rounds=4000, seed=seed)
    frames = read_table(result, "frames")
    sent = {name: column[frames["frame_type"] == 0x24] for name, column in frames.items()}
    assert np.bincount(sent["node"]) == pytest.approx([4000, 4000], abs=2)
    reply_s, final_s = np.diff(sent["rmarker_ps"][-3:]) * 1e-12
    errors_m = get_ranges_m(result) - distance_m
    expected_m = predict_bias_m("ds-twr", distance_m, ppm, reply_s, final_s)
    assert errors_m.mean() == pytest.approx(
        expected_m, abs=4 * compute_standard_error(errors_m) + 0.0015
    )
    assert errors_m.std() == pytest.approx(
        predict_sigma_m("ds-twr", reply_s, final_s, 160e-12, 0), rel=0.05
    )


def test_long_exchange_measures_distance_at_response_time():
    mobile_keys = {"mobility": {"kind": "constant", "velocity_mps": [2, 0]}}
    ranging = {"reply_delay_us": 50_000, "period_ms": 200}
    result = run_scenario(
        make_pair(5, tag=mobile_keys), ranging=ranging, radio=NOISELESS, duration_s=5
    )
    ranges = read_table(result, "ranges")
    assert np.abs(get_range_errors_m(result)).max() < TICK_M
    lag_m = 5 + 2 * ranges["ready_ps"] * 1e-12 - get_ranges_m(result)
    assert lag_m == pytest.approx(0.10, abs=TICK_M)


def test_oscillator_warm_up_biases_long_exchanges():
    tag, anchor = {"warm_up_ppm": 10, "clock_ppm": 0}, {"clock_ppm": 0}
    ranging = {"reply_delay_us": 50_000, "period_ms": 200}
    tables = {"ranging": ranging, "radio": NOISELESS, "clock": {"warm_up_s": 100}, "duration_s": 20}
    errors_m = get_range_errors_m(run_scenario(make_pair(tag=tag, anchor=anchor), **tables))
    assert abs(errors_m.mean()) == pytest.approx(0.0187, abs=0.001)


@pytest.mark.parametrize("protocol", [*TWO_WAY_PROTOCOLS, "broadcast"])
def test_two_way_doppler_cancels_oscillator_offsets(protocol):
    tag = {"clock_ppm": 20, "mobility": {"kind": "constant", "velocity_mps": [12, 0]}}
    nodes = make_pair(20, tag=tag, anchor={"clock_ppm": -17})
    ranging = {"protocol": protocol, "period_ms": 10}
    result = run_scenario(nodes, radio={"profile": "narrowband"}, ranging=ranging, duration_s=10)
    doppler_hz = read_table(result, "ranges")["doppler_mhz"] / 1000
    assert doppler_hz.mean() == pytest.approx(
        12 * 2.4e9 / C, abs=4 * compute_standard_error(doppler_hz)
    )
    assert doppler_hz.std() == pytest.approx(2.4e9 * 0.006e-6 / math.sqrt(2), rel=0.1)


@pytest.mark.parametrize(("sign", "error_m"), [(0, 2.998), (1, 0.0), (-1, 5.996)])
def test_cfo_is_sender_frequency_relative_to_receiver(sign, error_m):
    initiator_state = {"first_us": 0, "period_us": 10_000, "length": 10, "offset_sign": sign}
    nodes = [
        make_probe("A", 0, keys={"clock_ppm": 10}, **initiator_state),
        make_probe("B", 10, keys={"clock_ppm": -10}, sends_replies=True),
    ]
    result = run_scenario(nodes, radio=NOISELESS, duration_s=0.2)
    offset_khz = get_notes(result, OFFSET_NOTE)["value"] * 1e-12 * 6489.6e3
    assert offset_khz == pytest.approx(-129.8, abs=0.05)
    assert get_ranges_m(result) - 10 == pytest.approx(error_m, abs=0.005)


@pytest.mark.parametrize("reply_ms", [0.3, 5, 50, 100, 1000])
@pytest.mark.parametrize("ppm", [(20, -20), (-20, 20)])
def test_compiled_arithmetic_is_exact_for_any_reply_delay(reply_ms, ppm):
    result = run_exchanges("ds-twr", 10, ppm, reply_ms / 1000, reply_ms / 1000, {}, rounds=12)
    frames, receptions = read_table(result, "frames"), read_table(result, "receptions")
    is_ranging = frames["frame_type"] <= 0x23
    count = len(get_ranges_m(result))
    sent = frames["tx_stamp"][is_ranging][: 3 * count].reshape(-1, 3)
    received = receptions["rx_stamp"][is_ranging[receptions["frame"]]][: 3 * count].reshape(-1, 3)
    for range_m, tx, rx in zip(get_ranges_m(result), sent.tolist(), received.tolist(), strict=True):
        round_a, reply_a = (rx[1] - tx[0]) % 2**40, (tx[2] - rx[1]) % 2**40
        round_b, reply_b = (rx[2] - tx[1]) % 2**40, (tx[1] - rx[0]) % 2**40
        total = round_a + reply_a + round_b + reply_b
        exact_m = Fraction(round_a * round_b - reply_a * reply_b, total) * Fraction(TICK_M)
        assert abs(range_m - exact_m) < 0.001


@pytest.mark.parametrize(("reply_ms", "naive_rms_m"), [(5, 0.024), (50, 0.26)])
def test_naive_float32_formula_has_centimetre_errors(reply_ms, naive_rms_m):
    rng = np.random.default_rng(1)
    reply_a, reply_b = np.rint(rng.uniform(0.99, 1.01, (2, 2000)) * reply_ms * TICKS_PER_S / 1e3)
    flight_ticks = round(10 / TICK_M)
    intervals = np.array([reply_b + 2 * flight_ticks, reply_a, reply_a + 2 * flight_ticks, reply_b])
    round_a, wait_a, round_b, wait_b = intervals.astype(np.float32)
    naive = (round_a * round_b - wait_a * wait_b) / (round_a + wait_a + round_b + wait_b)
    assert np.sqrt(np.mean((naive - flight_ticks) ** 2)) * TICK_M == pytest.approx(
        naive_rms_m, rel=0.25
    )
    actual_mm = np.array(
        [formulas.compute_asymmetric_mm(*row) for row in intervals.T.astype(int).tolist()]
    )
    assert np.abs(actual_mm / 1000 - flight_ticks * TICK_M).max() < 0.001


def test_formula_matches_hardware_log():
    file = Path(os.environ.get("NODESIM_DATA", "absent"), "ghent_iiot20_twr", "twr.csv")
    if not file.exists():
        pytest.skip("needs the Ghent two-way-ranging log under NODESIM_DATA")
    log = pl.read_csv(file, infer_schema_length=None)
    pairs = [("resp_rx", "poll_tx"), ("final_tx", "resp_rx"), ("final_rx", "resp_tx")]
    intervals = np.array([log[b] - log[a] for b, a in [*pairs, ("resp_tx", "poll_rx")]])
    assert (intervals < 0).any(axis=0).sum() == 19
    actual_m = (
        np.array([formulas.compute_asymmetric_mm(*row) for row in (intervals.T % 2**40).tolist()])
        / 1e3
    )
    speed_ratio = 299_702_547 / C  # the device's speed of light in air
    assert np.abs(actual_m * speed_ratio - log["range_m"].to_numpy()).max() < 0.005
