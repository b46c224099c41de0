"""Counters and sequence numbers at their wrap points, and across reboots."""

import pytest

import nodesim
from firmware_model.hal import TICKS_PER_SECOND
from nodesim.errors import InputError
from tests.attacks import fixtures
from tests.engine.support import build_scenario, make_node, read_table

DAY_TICKS = 86_400 * TICKS_PER_SECOND
NODES = [make_node("sink", "relay", 0), make_node("A", "anchor", 20), make_node("T", "tag", 30)]


def run_with_action(loaded, action, at_s=1):
    """`action(simulation)` is a generator, started at `at_s`."""
    simulation = nodesim.Simulation(loaded)

    def start_action():
        yield simulation.wait(at_s)
        yield from action(simulation)

    simulation.env.process(start_action())
    return simulation.run()


def reboot_node(simulation, handle):
    handle.power_off()
    yield simulation.wait(0.01)
    handle.power_on()


@pytest.mark.parametrize(
    ("sent_count", "boot_count"), [(2**20 - 10, 0), (2**28 - 10, 0), (2**33, 0), (0, 4095)]
)
def test_frame_counters_increase_across_a_reboot(sent_count, boot_count):
    counters = []

    def record_counters(tag):
        while True:
            frame = yield tag.transmission()
            counters.append(int.from_bytes(frame.data[-9:-4], "little"))

    def advance_and_reboot(simulation):
        tag = simulation.node("T1")
        simulation.env.process(record_counters(tag))
        tag.state.seal.tx_count += sent_count
        simulation.blocks[simulation.ids.index("T1")].args[0].boots = boot_count
        yield simulation.wait(0.5)
        yield from reboot_node(simulation, tag)

    result = run_with_action(fixtures.build_scenario(duration_s=3), advance_and_reboot)
    assert counters == sorted(set(counters))
    assert counters[0] > sent_count
    assert result.summary["security"]["replayed_frames"] == 0
    assert len(fixtures.select_rows_after(result.ranges).filter(**{"from": "T1"})) > 40


def test_an_exhausted_frame_counter_is_a_fault():
    def exhaust_counter(simulation):
        simulation.node("T1").state.seal.tx_count = 2**40 - 5
        yield simulation.wait(0)

    with pytest.raises(InputError, match=r"node T1 .* frame counter is exhausted"):
        run_with_action(fixtures.build_scenario(duration_s=2), exhaust_counter)


def test_reports_are_acknowledged_when_the_batch_number_wraps():
    def advance_batches(simulation):
        simulation.node("A").state.link.reports.last_batch_id = 0xFFFF - 3
        yield simulation.wait(0)

    loaded = build_scenario(NODES, localization={"host": "sink"}, duration_s=3)
    result = run_with_action(loaded, advance_batches)
    expected = nodesim.run(loaded).summary
    assert result.summary["frames"]["sent"] == expected["frames"]["sent"]
    assert result.summary["network"]["dropped"] == expected["network"]["dropped"]


@pytest.mark.parametrize("distance", [10, 70])
def test_ranges_are_delivered_when_a_reboot_reuses_sequence_numbers(distance):
    """The origin restarts `distance` numbers before the last one that the host has received."""

    def reboot_origin(simulation):
        anchor = simulation.node("A")
        sequence = anchor.state.link.range_sequence
        yield from reboot_node(simulation, anchor)
        yield simulation.wait(0.001)
        anchor.state.link.range_sequence = (sequence - distance) % 8192

    loaded = build_scenario(NODES, localization={"host": "sink"}, duration_s=12)
    result = run_with_action(loaded, reboot_origin, at_s=8)
    range_count = len(read_table(result, "ranges")["time_ps"])
    assert range_count > 110
    assert result.summary["network"]["delivered"] >= range_count - 4


def run_with_uptime(uptime_days):
    """The host's state after a run that it starts with this uptime, and the result."""
    simulation = nodesim.Simulation(fixtures.build_scenario(duration_s=3))
    station = simulation.node("sink").state.link.context
    station.now_ticks = uptime_days * DAY_TICKS
    return station, simulation.run()


@pytest.mark.parametrize("uptime_days", [170, 1400])
def test_the_estimators_clock_does_not_overflow(uptime_days):
    station, result = run_with_uptime(uptime_days)
    assert station.now_ticks > uptime_days * DAY_TICKS
    assert abs(station.port.now_us - station.now_ticks * 10**6 // TICKS_PER_SECOND) <= 1
    assert fixtures.select_rows_after(result.table("errors"))["error_m"].max() < 0.2


def test_single_sided_range_times_do_not_overflow():
    scenario = fixtures.build_scenario(duration_s=2, ranging__protocol="ss-twr-cfo")
    simulation = nodesim.Simulation(scenario)
    simulation.node("T1").state.link.context.now_ticks = 1000 * DAY_TICKS
    times_s = simulation.run().table("ranges").filter(**{"from": "T1"})["time_s"]
    assert 0 < times_s.min() < times_s.max() < 2


def test_uptime_past_the_64_bit_clock_is_a_fault():
    with pytest.raises(InputError, match="uptime exceeds 4 years"):
        run_with_uptime(1500)
