"""Each attack's effect on ranges, compared with its formula, for random parameters."""

import math

import numpy as np
import pytest

from firmware_model.stack.frames import FrameType
from nodesim.trace.tables import ReceptionStatus
from tests.engine.support import (
    LIGHT_M_PER_S,
    get_range_errors_m,
    get_ranges_m,
    make_node,
    make_pair,
    read_table,
    run_scenario,
)

M_PER_NS = LIGHT_M_PER_S * 1e-9
TWO_WAY_PROTOCOLS = ["ss-twr", "ss-twr-cfo", "sds-twr", "ds-twr"]
PROTOCOLS = [*TWO_WAY_PROTOCOLS, "broadcast"]
TOLERANCE_M = 0.008  # two runs quantize timestamps to ticks differently


def run_link(protocol, *attacks, seed=0, duration_s=1, **tables):
    """Run one tag and one anchor. The noise depends on `seed`, not on `attacks`."""
    rng = np.random.default_rng(seed)
    reply_us, final_us = rng.uniform(500, 3000, 2).round()
    ranging = {"protocol": protocol, "reply_delay_us": reply_us, "final_delay_us": final_us}
    nodes = make_pair(rng.uniform(3, 25))
    keys = {"ranging": ranging, "attacks": list(attacks), "seed": seed, "duration_s": duration_s}
    return run_scenario(nodes, **keys | tables), reply_us, final_us


def measure_attack_bias_m(protocol, *attacks, **keys):
    attacked, reply_us, final_us = run_link(protocol, *attacks, **keys)
    return get_ranges_m(attacked) - get_ranges_m(run_link(protocol, **keys)[0]), reply_us, final_us


def make_delay_attack(sender, delay_ns, *frames, **keys):
    frame_filter = {"frames": list(frames)} if frames else {}
    return {"kind": "delay", "nodes": [sender], "delay_ns": delay_ns, **frame_filter, **keys}


@pytest.mark.parametrize("protocol", TWO_WAY_PROTOCOLS)
@pytest.mark.parametrize("seed", range(3))
def test_range_bias_is_weighted_sum_of_frame_delays(protocol, seed):
    poll_ns, response_ns, final_ns = np.random.default_rng([1, seed]).uniform(0, 60, 3)
    attacks = (
        make_delay_attack("T", poll_ns, "poll"),
        make_delay_attack("A", response_ns, "response"),
        make_delay_attack("T", final_ns, "final"),
    )
    bias_m, reply_us, final_us = measure_attack_bias_m(protocol, *attacks, seed=seed)
    final_weight = {"sds-twr": 0.5, "ds-twr": reply_us / (reply_us + final_us)}.get(protocol, 0)
    expected_m = (
        M_PER_NS * ((1 - final_weight) * poll_ns + response_ns + final_weight * final_ns) / 2
    )
    assert bias_m == pytest.approx(expected_m, abs=TOLERANCE_M)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize(("direction", "expected_m"), [("from", 1.499), ("both", 2.998)])
def test_10_ns_delay_adds_expected_range_bias(protocol, direction, expected_m):
    bias_m, *_ = measure_attack_bias_m(protocol, make_delay_attack("A", 10, direction=direction))
    assert bias_m == pytest.approx(expected_m, abs=TOLERANCE_M)


@pytest.mark.parametrize("protocol", PROTOCOLS)
@pytest.mark.parametrize("attacker", ["A", "T"])
def test_reply_time_error_biases_range_by_half(protocol, attacker):
    for seed, error_ns in enumerate(np.random.default_rng(2).uniform(-50, 50, 2)):
        attack = {"kind": "stamps", "nodes": [attacker], "reply_error_ns": error_ns}
        bias_m, *_ = measure_attack_bias_m(protocol, attack, seed=seed)
        assert bias_m == pytest.approx(-M_PER_NS * error_ns / 2, abs=TOLERANCE_M)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_forged_cfo_biases_only_cfo_corrected_ss_twr(protocol):
    for seed, offset_ppm in enumerate(np.random.default_rng(3).uniform(-40, 40, 2)):
        attack = {"kind": "carrier-offset", "nodes": ["A"], "offset_ppm": offset_ppm}
        bias_m, reply_us, _ = measure_attack_bias_m(protocol, attack, seed=seed)
        expected = LIGHT_M_PER_S * offset_ppm * reply_us * 1e-12 / 2 * (protocol == "ss-twr-cfo")
        assert bias_m == pytest.approx(expected, abs=TOLERANCE_M)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_early_peak_reduces_range_but_not_propagation_delay(protocol):
    advance_ns = np.random.default_rng(4).uniform(100, 300)
    attack = {"kind": "early-peak", "nodes": ["A"], "advance_ns": advance_ns}
    bias_m, *_ = measure_attack_bias_m(protocol, attack)
    assert bias_m == pytest.approx(-M_PER_NS * advance_ns / 2, abs=TOLERANCE_M)
    result, *_ = run_link(protocol, attack)
    frames, receptions = read_table(result, "frames"), read_table(result, "receptions")
    assert (receptions["end_ps"] > frames["end_ps"][receptions["frame"]]).all()


@pytest.mark.parametrize("protocol", ["ss-twr", "ds-twr", "broadcast"])
def test_forged_doppler_changes_doppler_but_not_range(protocol):
    keys = {"radio": {"reports_doppler": True}}
    forged = run_link(protocol, {"kind": "doppler", "nodes": ["A"], "rate_mps": 7.5}, **keys)[0]
    clean = run_link(protocol, **keys)[0]
    doppler_bias_hz = (
        read_table(forged, "ranges")["doppler_mhz"] - read_table(clean, "ranges")["doppler_mhz"]
    ) / 1e3
    assert doppler_bias_hz == pytest.approx(7.5 / LIGHT_M_PER_S * 6489.6e6, abs=0.1)
    assert (get_ranges_m(forged) == get_ranges_m(clean)).all()


def test_random_delays_match_their_distributions():
    def measure_delays_ns(attack):
        bias_m, *_ = measure_attack_bias_m(
            "ds-twr", attack, duration_s=200, trace={"level": "results"}
        )
        return 2 * bias_m / M_PER_NS

    gaussian = measure_delays_ns(make_delay_attack("A", 50, distribution="gaussian", sigma_ns=8))
    assert (gaussian.mean(), gaussian.std()) == pytest.approx((50, 8), abs=0.6)
    assert (
        measure_delays_ns(make_delay_attack("A", 0, distribution="gaussian", sigma_ns=8)).min()
        > -0.06
    )
    exponential = measure_delays_ns(make_delay_attack("A", 20, distribution="exponential"))
    assert (exponential.mean(), np.median(exponential)) == pytest.approx((20, 13.86), rel=0.08)
    early_peak = {"kind": "early-peak", "nodes": ["A"], "advance_ns": 80, "distribution": "uniform"}
    advances_ns = -measure_delays_ns(early_peak | {"chance": 0.25})
    assert (advances_ns > 0.1).mean() == pytest.approx(0.25, abs=0.03)
    assert advances_ns[advances_ns > 0.1].mean() == pytest.approx(40, abs=3)


def test_delay_follows_ramp_duty_cycle_and_end_time():
    attack = make_delay_attack("A", 40, start_s=1, end_s=8, ramp_s=4, on_s=1.5, off_s=0.5)
    bias_m, *_ = measure_attack_bias_m("ds-twr", attack, duration_s=10)
    result, *_ = run_link("ds-twr", attack, duration_s=10)
    elapsed_s = read_table(result, "ranges")["time_ps"] / 1e12 - 1
    is_on = (elapsed_s > 0) & (elapsed_s < 7) & (elapsed_s % 2 < 1.5)
    expected = is_on * np.minimum(elapsed_s / 4, 1) * 20 * M_PER_NS
    assert bias_m == pytest.approx(expected, abs=TOLERANCE_M)
    assert (
        result.run.attackers.is_active(np.zeros(len(is_on), int), (elapsed_s + 1) * 1e12) == is_on
    ).all()


@pytest.mark.parametrize("direction", ["from", "both"])
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_ranges_are_labelled_if_and_only_if_biased(protocol, direction):
    attack = make_delay_attack("A", 30, chance=0.3, direction=direction)
    bias_m, *_ = measure_attack_bias_m(protocol, attack, duration_s=10)
    labels = run_link(protocol, attack, duration_s=10)[0].table("range_labels")["attack"]
    assert labels.is_not_null().to_list() == (bias_m > 0.005).tolist()
    assert 0.2 < labels.is_not_null().mean() < 0.8


def test_outsider_delay_has_path_latency_floor_and_range_limit():
    def measure_errors_m(**keys):
        attack = make_delay_attack("A", keys.pop("delay_ns"), position_m=[4, 3], **keys)
        return get_range_errors_m(
            run_scenario(make_pair(8), attacks=[attack], radio={"profile": "ideal"})
        )

    assert measure_errors_m(delay_ns=1, latency_ns=20) == pytest.approx(
        (2 + 20 * M_PER_NS) / 2, abs=0.01
    )
    assert measure_errors_m(delay_ns=50, latency_ns=20) == pytest.approx(25 * M_PER_NS, abs=0.01)
    assert measure_errors_m(delay_ns=50, reach_m=4.9) == pytest.approx(0, abs=0.01)


ANCHOR_NODES = [
    make_node(f"A{n}", "anchor", *position_m)
    for n, position_m in enumerate([(0, 0), (15, 0), (15, 15), (0, 15)])
]
ANCHOR_IDS = [anchor["id"] for anchor in ANCHOR_NODES]
MOBILE_TAG = make_node("T", "tag", 5, 5, mobility={"kind": "constant", "velocity_mps": [0.5, 0]})


@pytest.mark.parametrize("protocol", ["ss-twr-cfo", "ds-twr", "broadcast"])
@pytest.mark.parametrize("method", ["stamps", "delay"])
@pytest.mark.parametrize(
    ("target_keys", "false_position"),
    [
        ({"shift_m": [2, -3]}, lambda time_s: (7 + 0.5 * time_s, 2)),
        ({"points_m": [[11, 9]]}, lambda time_s: (11, 9)),
        (
            {"points_m": [[5, 5], [5, 7]], "speed_mps": 2},
            lambda time_s: (5, min(5 + 2 * time_s, 7)),
        ),
    ],
)
def test_colluding_ranges_are_consistent_with_false_position(
    protocol, method, target_keys, false_position
):
    attack = {
        "kind": "collude",
        "nodes": ANCHOR_IDS,
        "targets": ["T"],
        "method": method,
        **target_keys,
    }
    result = run_scenario(
        [*ANCHOR_NODES, MOBILE_TAG],
        attacks=[attack],
        ranging={"protocol": protocol, "period_ms": 20},
        radio={"profile": "ideal"},
        duration_s=2,
    )
    assert len(result.ranges) > 300
    for time_s, anchor, range_m in result.ranges.select("time_s", "to", "range_m").rows():
        anchor_m = ANCHOR_NODES[ANCHOR_IDS.index(anchor)]["position_m"]
        expected_m = math.dist(anchor_m, false_position(time_s))
        if method == "delay":
            expected_m = max(expected_m, math.dist(anchor_m, (5 + 0.5 * time_s, 5)))
        assert range_m == pytest.approx(expected_m, abs=0.04 if protocol == "broadcast" else 0.01)


def test_targets_and_share_keys_select_attacked_links():
    def get_attacked_links(seed, **keys):
        attack = {"kind": "delay", "nodes": ANCHOR_IDS, "delay_ns": 20, **keys}
        nodes = [*ANCHOR_NODES, MOBILE_TAG, make_node("U", "tag", 9, 9)]
        ranges = run_scenario(nodes, attacks=[attack], duration_s=0.5, seed=seed).table(
            "range_labels"
        )
        return set(ranges.filter(ranges["error_m"] > 1).select("from", "to").rows())

    assert get_attacked_links(1, targets=["U"]) == {("U", anchor) for anchor in ANCHOR_IDS}
    link_sets = [get_attacked_links(seed, share=0.5) for seed in range(4)]
    assert {len(links) for links in link_sets} == {4}
    assert len(set(map(frozenset, link_sets))) > 1
    assert get_attacked_links(0, share=0.25) < link_sets[0]


def run_jammer(*, nodes=None, duration_s=2, **keys):
    result = run_scenario(
        nodes or make_pair(10), attacks=[{"kind": "jam", **keys}], duration_s=duration_s
    )
    receptions, frames = read_table(result, "receptions"), read_table(result, "frames")
    is_jammed = receptions["fate"] == ReceptionStatus.JAMMED
    assert is_jammed.sum() == len(read_table(result, "tampering")["attack"])
    return (
        is_jammed,
        receptions["node"],
        {name: column[receptions["frame"]] for name, column in frames.items()},
    )


def test_jammer_blocks_only_receivers_in_range():
    is_jammed, receiver, frames = run_jammer(position_m=[12, 0], reach_m=5, start_s=1)
    assert (is_jammed == ((receiver == 1) & (frames["start_ps"] >= 1e12))).all()
    assert is_jammed.any()


def test_periodic_jammer_blocks_frames_overlapping_bursts():
    is_jammed, _, frames = run_jammer(position_m=[5, 0], on_s=1e-4, off_s=1.27e-3, duration_s=10)
    first, last = (np.divmod(frames[edge], 1_370_000_000) for edge in ("start_ps", "end_ps"))
    assert (is_jammed == ((first[1] < 1e8) | (last[0] > first[0]))).all()
    assert 0.1 < is_jammed.mean() < 0.4


@pytest.mark.parametrize(("latency_ns", "expect_jammed"), [(150_000, True), (200_000, False)])
def test_reactive_jammer_requires_latency_below_frame_duration(latency_ns, expect_jammed):
    keys = {"reactive": True, "frames": ["response"], "latency_ns": latency_ns}
    is_jammed, _, frames = run_jammer(position_m=[5, 0], **keys)  # a response lasts 180 us
    assert (is_jammed == (expect_jammed & (frames["frame_type"] == FrameType.RESPONSE))).all()


@pytest.mark.parametrize(("power_db", "expect_jammed"), [(0.5, True), (-0.5, False)])
def test_frame_is_received_when_jammer_is_6_db_weaker(power_db, expect_jammed):
    is_jammed, receiver, _ = run_jammer(position_m=[30, 0], power_db=power_db)  # twice as far as A
    assert is_jammed[receiver == 1].all() == is_jammed.any() == expect_jammed


def test_replayed_frame_has_original_payload_and_attacker_cfo():
    keys = {"position_m": [5, 0], "frames": ["poll"], "delay_ms": 30, "clock_ppm": 40}
    nodes = make_pair(10, anchor={"clock_ppm": 0})
    result = run_scenario(nodes, attacks=[{"kind": "replay", **keys}], duration_s=0.99)
    frames, receptions = read_table(result, "frames"), read_table(result, "receptions")
    is_poll = frames["frame_type"] == FrameType.POLL
    is_replay, is_original = is_poll & (frames["node"] == -1), is_poll & (frames["node"] == 1)
    gap_ps = frames["start_ps"][is_replay] - frames["end_ps"][is_original]
    assert gap_ps == pytest.approx(30e9 + 5e3 / M_PER_NS, abs=3000)
    offsets_ppt = receptions["offset_ppt"][is_replay[receptions["frame"]]]
    assert offsets_ppt == pytest.approx(40e6, abs=0.3e6)
    assert len(offsets_ppt) == len(read_table(result, "tampering")["attack"]) >= 9


@pytest.mark.parametrize("protocol", ["ss-twr-cfo", "ds-twr", "broadcast"])
def test_wormhole_creates_link_without_reducing_propagation_delay(protocol):
    attack = {"kind": "wormhole", "position_m": [0, 3], "far_end_m": [200, 3], "latency_ns": 50}
    keys = {"ranging": {"protocol": protocol}, "mac": {"kind": "aloha"}, "duration_s": 3}
    nodes = [*make_pair(200), make_node("U", "tag", 199, 100)]
    assert len(run_scenario(nodes, **keys).ranges) == 0
    result = run_scenario(nodes, attacks=[attack], **keys)
    assert np.median(get_ranges_m(result)) == pytest.approx(206 + 50 * M_PER_NS, abs=0.05)
    assert result.table("range_labels")["attack"].to_list() == [0] * len(result.ranges)


def test_sybil_identities_share_attacker_position_and_clock():
    attack = {"kind": "sybil", "nodes": ["A0"], "identities": ["A1", "A2"], "start_s": 1}
    result = run_scenario(
        [*ANCHOR_NODES, make_node("T", "tag", 3, 4)], attacks=[attack], duration_s=2
    )
    attacked_ranges = result.ranges.filter(result.ranges["time_s"] > 1.2)
    means_m = dict(attacked_ranges.select("to", "range_m").group_by("to").mean().rows())
    assert means_m == pytest.approx({"A0": 5, "A1": 5, "A2": 5, "A3": 11.4}, abs=0.05)
    receptions, frames = read_table(result, "receptions"), read_table(result, "frames")
    is_selected = (
        (receptions["node"] == 4)
        & (receptions["end_ps"] > 1.01e12)
        & (frames["node"][receptions["frame"]] < 3)
    )
    assert receptions["offset_ppt"][is_selected].std() < 0.1e6
    assert result.summary["detection"]["attackers"] == ["A1", "A2"]
