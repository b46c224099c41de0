"""User-defined SimPy processes, and the firmware's robustness to arbitrary frames."""

import numpy as np
import pytest

import nodesim
from firmware_model.stack.frames import FrameType
from tests.engine.support import (
    NOISELESS,
    build_scenario,
    get_range_errors_m,
    get_ranges_m,
    make_node,
    make_pair,
    make_probe,
    read_table,
)

pytestmark = pytest.mark.usefixtures("checked_kernel")


def run_with_process(process, source=None, **tables):
    simulation = nodesim.Simulation(
        source or build_scenario(make_pair(), radio=NOISELESS, duration_s=3, **tables)
    )
    simulation.env.process(process(simulation))
    return simulation.run()


@pytest.mark.parametrize("mode", ["kernel", "per-event"])
def test_process_delays_responses(mode):
    def delay_responses(simulation):
        while True:
            frame = yield simulation.node("A").transmission()
            if frame.frame_type == FrameType.RESPONSE:
                frame.delay(10, "T")

    result = run_with_process(delay_responses, engine={"mode": mode})
    assert get_range_errors_m(result) == pytest.approx(1.499, abs=0.005)
    assert result.summary["frames"]["tampered"] == len(get_ranges_m(result))


def test_process_drops_every_second_final_frame():
    def drop_finals(simulation):
        final_count = 0
        while True:
            frame = yield simulation.node("T").transmission()
            final_count += frame.frame_type == FrameType.FINAL
            if frame.frame_type == FrameType.FINAL and final_count % 2:
                frame.drop()

    summary = run_with_process(drop_finals).summary
    assert summary["frames"]["lost"]["suppressed"] == summary["ranging"]["ranges"] == 15


def test_sent_frame_cannot_be_modified():
    def drop_after_sending(simulation):
        frame = yield simulation.node("A").transmission()
        yield simulation.wait(0.001)
        frame.drop()

    with pytest.raises(nodesim.InputError, match="has already been sent"):
        run_with_process(drop_after_sending)


@pytest.mark.parametrize("speed_mps", [np.inf, 10])
def test_move_to_updates_ground_truth(speed_mps):
    def move_node(simulation):
        yield simulation.wait(1.05)
        simulation.node("T").move_to((0, 20), speed_mps)
        yield simulation.wait(20)
        assert simulation.node("T").position_m == (0, 20)

    mobile_nodes = make_pair(tag={"mobility": {"kind": "waypoint"}})
    for nodes in (make_pair(), mobile_nodes):
        result = run_with_process(move_node, build_scenario(nodes, radio=NOISELESS, duration_s=25))
        assert np.abs(get_range_errors_m(result)).max() < 0.005
        assert get_ranges_m(result)[-200:] == pytest.approx(20, abs=0.005)


@pytest.mark.parametrize("speed_mps", [np.inf, 60])
def test_node_moved_across_large_network_finds_new_neighbours(speed_mps):
    def move_node(simulation):
        yield simulation.wait(1)
        yield simulation.node("T").transmission()
        simulation.node("T").move_to((400, 5), speed_mps)

    idle_nodes = [make_probe(f"Z{number}", 10 * number, 200) for number in range(60)]
    nodes = [*make_pair(), make_node("B", "anchor", 400), *idle_nodes]
    tables = {"radio": NOISELESS, "mac": {"kind": "aloha"}, "duration_s": 9}
    result = run_with_process(move_node, build_scenario(nodes, **tables))
    assert (read_table(result, "ranges")["responder"] == 1).sum() > 10
    assert get_ranges_m(result)[-1] == pytest.approx(5, abs=0.005)


def test_process_reduces_flop_budget():
    def set_zero_budget(simulation):
        yield simulation.wait(1)
        simulation.node("sink").set_flop_budget(0)

    result = run_with_process(set_zero_budget, nodesim.load("warehouse", {"duration_s": 2}))
    estimates = read_table(result, "estimates")
    assert 0.8e12 < estimates["ready_ps"][estimates["status"] == 0].max() < 1.01e12
    assert result.summary["budget"]["overruns"] == 0


def test_simulation_time_stays_integer():
    def yield_timeouts(simulation):
        yield simulation.env.timeout(1.5e9)
        yield simulation.env.timeout(np.int64(7))
        assert (type(simulation.env.now), simulation.env.now) == (int, 1_500_000_007)
        yield simulation.env.timeout(0.5)

    with pytest.raises(ValueError, match="looks like seconds"):
        run_with_process(yield_timeouts)


@pytest.mark.parametrize(
    "overrides",
    [
        {},
        {"ranging.protocol": "ss-twr-cfo", "localization.return_results": True},
        {"ranging.protocol": "broadcast", "mac.kind": "aloha"},
        {"localization.on_tags": True},
    ],
)
def test_firmware_recovers_from_fuzzed_frames(overrides):
    rng = np.random.default_rng(5)

    def inject_fuzzed_frames(simulation):
        payloads = [bytes(20)]
        for name in ("sink", "A3", "T1"):
            simulation.env.process(collect_payloads(simulation.node(name), payloads))
        for _ in range(6000):
            yield simulation.wait(rng.uniform(0, 0.001))
            data = bytearray(payloads[rng.integers(len(payloads))])
            if rng.random() < 0.3:
                data = (data + rng.bytes(125))[: rng.integers(9, 126)]
            for offset in rng.integers(5, len(data), rng.integers(4)):
                data[offset] = rng.choice([0, 1, 0x7F, 0x80, 0xFF, rng.integers(256)])
            simulation.inject(data, rng.uniform(0, 30, 2), rng.uniform(-500, 500))

    def collect_payloads(listener, payloads):
        while True:
            payloads.append((yield listener.reception()).data)

    result = run_with_process(
        inject_fuzzed_frames, nodesim.load("warehouse", {"duration_s": 9, **overrides})
    )
    estimates = read_table(result, "estimates")
    recovered = (estimates["time_ps"] > 8e12) & (estimates["status"] == 0)
    assert recovered.sum() >= 25
