"""Medium access and routing: slot synchronization, the routing tree, retries and route repair."""

import networkx as nx
import numpy as np
import pytest

import nodesim
from firmware_model.outputs import Note
from nodesim.planning import Plan
from tests.engine.support import (
    build_scenario,
    get_notes,
    make_node,
    make_pair,
    read_table,
    run_scenario,
)

PS_PER_S = 10**12


def make_relay_chain(relay_count=4, offsets_m=(0,)):
    """Return a sink, a chain of relays 25 m apart, and an anchor and a tag at the far end."""
    relay_nodes = [
        make_node(f"R{hop}{offset_m}", "relay", 25 * hop, offset_m)
        for hop in range(1, relay_count + 1)
        for offset_m in offsets_m
    ]
    end_m = 25 * (relay_count + 1)
    end_nodes = [make_node("A", "anchor", end_m), make_node("T", "tag", end_m + 10)]
    return [make_node("sink", "relay", 0), *relay_nodes, *end_nodes]


def compute_delivery_ratio(result, from_s, until_s):
    """Return the fraction delivered of the ranges computed between `from_s` and `until_s`.

    Sequence numbers do not wrap in these runs.
    """
    ranges, deliveries = read_table(result, "ranges"), read_table(result, "deliveries")
    delivered_keys = list(
        zip(deliveries["reporter"].tolist(), deliveries["sequence"].tolist(), strict=True)
    )
    assert len(set(delivered_keys)) == len(delivered_keys)
    in_window = (ranges["time_ps"] > from_s * PS_PER_S) & (ranges["time_ps"] < until_s * PS_PER_S)
    sent_keys = set(zip(ranges["node"][in_window], ranges["sequence"][in_window], strict=True))
    return len(sent_keys & set(delivered_keys)) / len(sent_keys)


@pytest.mark.parametrize("mac", ["tdma", "aloha"])
@pytest.mark.parametrize("seed", range(4))
def test_learned_hop_counts_match_networkx(mac, seed):
    nodes = [
        {"id": "A", "role": "anchor", "count": 14},
        make_node("R1", "relay", 20, 35),
        {"id": "S", "role": "relay", "count": 11},
        {"id": "T", "role": "tag", "count": 3},
    ]
    tables = {"world": {"size_m": [100, 70]}, "mac": {"kind": mac}, "seed": seed}
    ranging = {"period_ms": 200 if mac == "tdma" else 2000}
    duration_s = 60 * ranging["period_ms"] / 1000
    result = run_scenario(
        nodes, localization={"host": "R1"}, ranging=ranging, duration_s=duration_s, **tables
    )
    positions_m = result.run.truth.get_positions_m(np.arange(29), np.zeros(29, int))
    graph = nx.random_geometric_graph(29, 30, pos=dict(enumerate(positions_m)))
    expected = nx.single_source_shortest_path_length(graph, result.run.get_address("R1"))
    routes = read_table(result, "routes")
    assert dict(zip(routes["node"].tolist(), routes["hops"].tolist(), strict=True)) == expected
    assert max(expected.values()) >= 3


@pytest.mark.parametrize("mac", ["tdma", "aloha"])
def test_99_percent_of_reports_cross_five_lossy_hops_exactly_once(mac):
    tables = {"radio": {"loss": 0.1}, "mac": {"kind": mac}, "duration_s": 300}
    result = run_scenario(make_relay_chain(), localization={"host": "sink"}, **tables)
    assert set(read_table(result, "deliveries")["hops"]) == {5}
    assert compute_delivery_ratio(result, 2, 295) >= 0.99
    assert result.summary["network"]["dropped"]["duplicate"] > 100


@pytest.mark.parametrize("mac", ["tdma", "aloha"])
@pytest.mark.parametrize("hop", [1, 2, 3])
def test_route_is_repaired_within_ten_periods(mac, hop):
    tables = {"localization": {"host": "sink"}, "mac": {"kind": mac}, "duration_s": 10}
    nodes = make_relay_chain(3, offsets_m=(0, 5))
    baseline = run_scenario(nodes, **tables)
    routes = read_table(baseline, "routes")
    before_failure = routes["time_ps"] < 5 * PS_PER_S
    parents = dict(
        zip(routes["node"][before_failure], routes["parent"][before_failure], strict=True)
    )
    relay = baseline.run.get_address("A")
    for _ in range(4 - hop):
        relay = parents[relay]
    failure = {"kind": "fail", "nodes": [baseline.run.ids[relay]], "at_s": 5}
    result = run_scenario(nodes, events=[failure], **tables)
    deliveries = read_table(result, "deliveries")
    assert deliveries["ready_ps"][deliveries["time_ps"] > 5 * PS_PER_S].min() < 6 * PS_PER_S
    assert compute_delivery_ratio(result, 5, 9) == 1


def test_routing_tree_adapts_to_moving_nodes():
    nodes = [{"id": "P", "count": 30, "mobility": {"kind": "waypoint", "speed_mps": 3}}]
    tables = {"world": {"size_m": [70, 70]}, "ranging": {"protocol": "broadcast", "period_ms": 200}}
    result = run_scenario(
        [*nodes, make_node("sink", "relay", 20, 20)], localization={"host": "sink"}, **tables
    )
    assert len(read_table(result, "routes")["node"]) > 60
    assert result.summary["network"]["max_hops"] >= 3
    assert compute_delivery_ratio(result, 1, 8) > 0.99


@pytest.mark.parametrize("loss", [0, 0.2])
def test_slots_stay_synchronized_over_five_hops_with_100_ppm_oscillators(loss):
    clock = {"tolerance_ppm": 100, "wander_ppm": 0.02, "warm_up_ppm": 10}
    tables = {"clock": clock, "radio": {"loss": loss}, "duration_s": 600}
    frames = run_scenario(make_relay_chain(), localization={"host": "sink"}, **tables).summary[
        "frames"
    ]
    assert frames["sent"] > 80_000
    assert frames["lost"]["collision"] == frames["lost"]["half_duplex"] == 0
    assert not any(frames["refused"].values())


def test_nodes_disconnected_from_root_use_local_time():
    nodes = [make_node("A", "anchor", 0), make_node("B", "anchor", 500), make_node("T", "tag", 510)]
    result = run_scenario(nodes, localization={"host": "A"}, duration_s=20)
    assert result.summary["ranging"]["ranges"] > 120
    assert result.summary["network"]["delivered"] == 0


@pytest.mark.parametrize("name", ["sink", "R20", "A", "T"])
def test_network_recovers_from_reboot(name):
    events = [{"kind": "reboot", "nodes": [name], "at_s": 4.03}]
    result = run_scenario(make_relay_chain(), localization={"host": "sink"}, events=events)
    delivery_times_s = read_table(result, "deliveries")["time_ps"] / PS_PER_S
    assert ((delivery_times_s > 6) & (delivery_times_s < 9)).sum() == 30


def test_node_transmits_only_between_join_and_failure():
    events = [
        {"kind": "join", "nodes": ["T"], "at_s": 3},
        {"kind": "fail", "nodes": ["T"], "at_s": 7},
    ]
    result = run_scenario(make_pair(), events=events)
    frames = read_table(result, "frames")
    sent_s = frames["start_ps"][frames["node"] == 1] / PS_PER_S
    assert 3 < sent_s.min() < 3.2
    assert 6.9 < sent_s.max() < 7
    totals = read_table(result, "totals")
    assert totals["listen_ps"][1] + totals["transmit_ps"][1] == 4 * PS_PER_S


def test_full_queue_drops_oldest_record_and_counts_it():
    nodes = [
        make_node("sink", "relay", 0),
        make_node("A", "anchor", 25),
        make_node("T", "tag", 40, count=8),
    ]
    result = run_scenario(nodes, localization={"host": "sink"}, mac={"queue_records": 3})
    summary = result.summary
    dropped = summary["network"]["dropped"]["queue_full"]
    assert dropped > 400
    assert 0 <= summary["ranging"]["ranges"] - dropped - summary["network"]["delivered"] <= 3


@pytest.mark.parametrize(("frame_bytes", "records_per_frame"), [(64, 4), (127, 9), (1023, 30)])
def test_records_are_packed_and_split_to_fit_frames(frame_bytes, records_per_frame):
    nodes = [
        make_node("sink", "relay", 0),
        make_node("A", "anchor", 25),
        make_node("T", "tag", 40, count=30),
    ]
    tables = {"radio": {"max_frame_bytes": frame_bytes}, "ranging": {"period_ms": 1000}}
    result = run_scenario(nodes, localization={"host": "sink"}, **tables)
    frames = read_table(result, "frames")
    assert frames["length"][frames["frame_type"] == 0x27].max() == 13 + 12 * records_per_frame
    assert compute_delivery_ratio(result, 0, 8) == 1


def test_results_are_returned_to_tags():
    overrides = {"localization.return_results": True, "duration_s": 4}
    simulation = nodesim.Simulation("warehouse", overrides=overrides)
    result = simulation.run()
    result_notes = get_notes(result, Note.RESULT_RECEIVED)
    assert result_notes["value"].max() >= 2
    for name in ("T1", "T2", "T3", "T4"):
        tag = simulation.node(name)
        assert (result_notes["node"] == tag.address).sum() > 32
        reported_m = np.array(tag.state.link.reports.own_position_mm[:2]) / 1000
        assert reported_m + result.run.header.origin_m[:2] == pytest.approx(tag.position_m, abs=0.8)


def test_carrier_sense_reduces_frame_loss():
    def measure_loss_rate(mac):
        tables = {"radio": {"profile": "ideal"}, "ranging": {"protocol": "broadcast"}}
        result = run_scenario(
            [{"id": "P", "count": 30}], mac={"kind": mac}, cpu={"mcu": "m7"}, **tables
        )
        return result.summary["frames"]["lost_share"]

    assert measure_loss_rate("csma") < measure_loss_rate("aloha") / 2


def test_csma_requires_radio_with_carrier_sense():
    with pytest.raises(nodesim.InputError, match=r"mac\.kind.*has no carrier sense"):
        run_scenario(make_pair(), mac={"kind": "csma"})


def test_long_round_spans_several_periods():
    result = run_scenario([{"id": "P", "count": 12}], duration_s=20)
    ranging = result.summary["ranging"]
    assert ranging["round_s"] == pytest.approx(0.2)  # 66 exchanges of over 2 ms
    assert ranging["link_rate_worst_hz"] == pytest.approx(5, rel=0.03)


@pytest.mark.parametrize("mcu", ["m0plus", "m4f", "m33", "m7"])
@pytest.mark.parametrize("protocol", ["ss-twr-cfo", "ds-twr", "broadcast"])
@pytest.mark.parametrize("radio", [{}, {"profile": "narrowband", "range_m": 30}])
def test_minimum_reply_delay_causes_no_late_frames_on_any_mcu(mcu, protocol, radio):
    nodes = [{"id": "P", "count": 24, "mobility": {"kind": "waypoint", "speed_mps": 2}}]
    tables = {"world": {"size_m": [60, 40]}, "localization": {"host": "P1"}, "radio": radio}
    base_scenario = build_scenario(
        nodes, ranging={"protocol": protocol}, cpu={"mcu": mcu}, **tables
    )
    min_reply_ps = Plan(base_scenario).ranging.min_reply_ps
    overrides = {"ranging.reply_delay_us": min_reply_ps / 1e6} if min_reply_ps else {}
    frames = nodesim.run(base_scenario, overrides=overrides).summary["frames"]
    assert frames["refused"] == {"late": 0, "radio_busy": 0, "over_budget": 0}
    assert frames["lost"]["collision"] == frames["lost"]["half_duplex"] == 0


@pytest.mark.parametrize("protocol", ["ds-twr", "broadcast"])
def test_tag_sleep_extends_battery_life_without_losing_ranges(protocol):
    def run_with_sleep(sleep):
        nodes = make_pair(tag={"sleep": sleep, "battery_mah": 200})
        ranging = {"protocol": protocol, "period_ms": 1000}
        return run_scenario(
            nodes, ranging=ranging, localization={"host": "A"}, duration_s=300
        ).summary

    awake, asleep = run_with_sleep(False), run_with_sleep(True)
    assert asleep["network"]["delivered"] == awake["network"]["delivered"] >= 298
    assert awake["energy"]["battery_life_h"] == pytest.approx(200 / 68, rel=0.01)
    assert asleep["energy"]["battery_life_h"] > 50 * awake["energy"]["battery_life_h"]


def test_large_networks_default_to_aloha():
    large = nodesim.load("mesh", {"nodes.0.count": 5000, "world.size_m": [830, 830]})
    assert large.mac.kind == "aloha"
    assert nodesim.load(large, {"nodes.0.count": 50}).mac.kind == "tdma"
    assert nodesim.load(large, {"mac.kind": "tdma"}).mac.kind == "tdma"
    with pytest.raises(nodesim.InputError, match=r"mac\.kind.*slots require that duration"):
        Plan(nodesim.load("mesh", {"radio.stamp_bits": 32, "ranging.period_ms": 20}))
