"""Frame timing and reception, compared with values derived from IEEE 802.15.4."""

import math

import pytest

from nodesim.scenario.schema.physics import Channel, Radio
from nodesim.trace.tables import ReceptionStatus, TransmitError
from nodesim.world.radios import build_radio_model
from tests.engine.probe import BUSY_NOTE
from tests.engine.support import get_notes, make_node, make_probe, read_table, run_scenario


@pytest.mark.parametrize(
    ("rate_kbps", "preamble", "sfd", "length", "chips", "total_us", "rmarker_us"),
    [
        (6800, 128, 8, 12, 89_056, 178.40, 138.40),
        (6800, 128, 8, 24, 95_200, 190.71, 138.40),
        (6800, 128, 8, 41, 103_904, 208.14, 138.40),
        (6800, 128, 8, 42, 107_488, 215.32, 138.40),
        (6800, 128, 8, 127, 157_152, 314.81, 138.40),
        (850, 256, 8, 20, 251_360, 503.53, 268.65),
        (110, 1024, 64, 12, 1_228_544, 2461.03, 1107.18),
    ],
)
def test_frame_duration_matches_chip_count(
    rate_kbps, preamble, sfd, length, chips, total_us, rmarker_us
):
    radio = {"data_rate_kbps": rate_kbps, "preamble_symbols": preamble, "sfd_symbols": sfd}
    sender = make_probe("S", 0, first_us=0, length=length - 2)
    frames = read_table(
        run_scenario([sender], radio={"profile": "dw1000", **radio}, duration_s=0.1), "frames"
    )
    (start_ps,), (rmarker_ps,), (end_ps,) = (
        frames[f"{edge}_ps"] for edge in ("start", "rmarker", "end")
    )
    assert (end_ps - start_ps) * 499.2e-6 == pytest.approx(chips, abs=0.01)
    assert (end_ps - start_ps) / 1e6 == pytest.approx(total_us, abs=0.005)
    assert (rmarker_ps - start_ps) / 1e6 == pytest.approx(rmarker_us, abs=0.005)


def test_16_mhz_prf_has_shorter_preamble_symbols():
    radio = build_radio_model(Radio(profile="dw1000", prf_mhz=16), Channel())
    assert radio.preamble_ps == pytest.approx(136 * 496 / 499.2e-6, abs=1)


@pytest.mark.parametrize(("rate_kbps", "max_range_m"), [(6800, 31.7), (850, 70.9)])
def test_link_budget_determines_max_range(rate_kbps, max_range_m):
    nodes = [
        make_probe("S", 0, first_us=0, length=10),
        make_probe("inside", max_range_m - 0.1),
        make_probe("outside", max_range_m + 0.1),
    ]
    tables = {"radio": {"data_rate_kbps": rate_kbps}, "channel": {"model": "path-loss"}}
    result = run_scenario(nodes, duration_s=0.1, **tables)
    assert [result.run.ids[address] for address in read_table(result, "receptions")["node"]] == [
        "inside"
    ]


def test_frames_are_received_only_within_range_m():
    nodes = [
        make_probe("A", 0, first_us=0, length=10),
        make_probe("B", 18, 24),
        make_probe("C", 30.001, first_us=5000, length=10, destination=0),
    ]
    receptions = read_table(
        run_scenario(nodes, radio={"range_m": 30}, duration_s=0.1), "receptions"
    )
    assert list(zip(receptions["node"], receptions["fate"], strict=True)) == [
        (1, ReceptionStatus.RECEIVED),
        (0, ReceptionStatus.OUT_OF_RANGE),
    ]


def test_reception_is_delayed_by_time_of_flight():
    result = run_scenario(
        [make_probe("A", 0, first_us=0, length=10), make_probe("B", 29.9792458)], duration_s=0.1
    )
    flight_ps = read_table(result, "receptions")["end_ps"] - read_table(result, "frames")["end_ps"]
    assert flight_ps.tolist() == [100_000]


def test_transmitting_node_receives_no_frames():
    nodes = [make_probe("A", 0, first_us=0, length=10), make_probe("B", 5, first_us=100, length=10)]
    assert (
        read_table(run_scenario(nodes, duration_s=0.1), "receptions")["fate"].tolist()
        == [ReceptionStatus.HALF_DUPLEX] * 2
    )


@pytest.mark.parametrize(
    ("tx_delay_us", "work_us", "is_sent"), [(3000, 0, False), (5000, 0, True), (5000, 1000, False)]
)
def test_frame_is_late_if_preamble_cannot_start_in_time(tx_delay_us, work_us, is_sent):
    def run_sender(iterations):
        sender = make_probe(
            "S", 0, first_us=0, length=10, tx_delay_us=tx_delay_us, integer_iterations=iterations
        )
        radio = {"profile": "dw1000", "data_rate_kbps": 110, "preamble_symbols": 4096}
        result = run_scenario([sender], radio=radio, duration_s=0.1)
        steps = read_table(result, "steps")
        return result, (steps["end_ps"] - steps["start_ps"])[-1] / 1e6

    iteration_us = (run_sender(1000)[1] - run_sender(0)[1]) / 1000
    result, step_us = run_sender(math.ceil(work_us / iteration_us))
    assert result.summary["frames"]["sent"] == is_sent
    refusals = read_table(result, "refusals")
    assert refusals["refusal"].tolist() == ([] if is_sent else [TransmitError.LATE])
    if not is_sent:
        preamble_us, turnaround_us = 4233.3, 10
        shortfall_us = step_us + turnaround_us + preamble_us - tx_delay_us
        assert refusals["shortfall_ps"][0] / 1e6 == pytest.approx(shortfall_us, abs=0.5)


def test_pure_aloha_delivery_ratio_matches_theory():
    state = {"first_us": 0, "period_us": 100_000, "poisson": True, "length": 10, "destination": 0}
    tags = make_probe("T", 5, keys={"count": 100}, **state)
    result = run_scenario([make_probe("A", 0), tags], duration_s=105, trace={"level": "results"})
    frames = result.summary["frames"]
    assert frames["sent"] > 100_000
    assert frames["received"] / frames["sent"] == pytest.approx(0.702, abs=0.01)
    assert frames["lost"]["collision"] == frames["sent"] - frames["received"]


def test_tdma_serves_100_tags_without_loss():
    nodes = [make_node("A", "anchor", 7, 7), {"id": "T", "role": "tag", "count": 100}]
    ranging = {"protocol": "ss-twr-cfo", "reply_delay_us": 400}
    summary = run_scenario(
        nodes, world={"size_m": [14, 14]}, ranging=ranging, duration_s=10
    ).summary
    assert summary["frames"]["lost_share"] == 0
    assert summary["ranging"]["links"] == 100
    assert summary["ranging"]["link_rate_worst_hz"] > 9.7


@pytest.mark.parametrize(("gap_db", "captured_count"), [(10, 1), (3, 0)])
@pytest.mark.parametrize("weak_first_us", [0, 100])
def test_stronger_frame_is_captured_above_threshold(gap_db, captured_count, weak_first_us):
    nodes = [
        make_probe("A", 0),
        make_probe("strong", 3, first_us=50, length=10, destination=0),
        make_probe(
            "weak", -3 * 10 ** (gap_db / 20), first_us=weak_first_us, length=10, destination=0
        ),
    ]
    result = run_scenario(nodes, channel={"model": "path-loss", "capture_db": 6}, duration_s=0.1)
    receptions, senders = read_table(result, "receptions"), read_table(result, "frames")["node"]
    assert receptions["overlapped"].tolist() == [1, 1]
    assert (
        senders[receptions["frame"][receptions["fate"] == ReceptionStatus.RECEIVED]].tolist()
        == [1] * captured_count
    )


@pytest.mark.parametrize(("profile", "senses_carrier"), [("narrowband", True), ("dw3000", False)])
def test_carrier_sense_depends_on_radio_profile(profile, senses_carrier):
    nodes = [make_probe("A", 0, first_us=0, length=100), make_probe("B", 5, first_us=250)]
    result = run_scenario(nodes, radio={"profile": profile}, duration_s=0.1)
    assert get_notes(result, BUSY_NOTE)["node"].tolist() == [1] * senses_carrier
