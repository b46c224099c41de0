"""Delays beyond the counter's half period, runaway nodes and extreme cycle costs."""

import pytest

import nodesim
from firmware_model.lang.op_counters import Op
from tests.engine.probe import TIMER_NOTE
from tests.engine.support import (
    build_scenario,
    get_notes,
    make_node,
    make_pair,
    make_probe,
    read_table,
    run_scenario,
)

FIRMWARE = """
from dataclasses import dataclass
from firmware_model.hal import TICK_MASK, Event, Io, Work, ticks_from_us
from firmware_model.lang import Long

@dataclass
class State:
    deadline: Long = 0

def step(io: Io, state: State) -> None:
    {body}
"""
ZERO_CYCLES = {op.name.lower(): 0 for op in Op}


def run_firmware(directory, body, **tables):
    file = directory / "main.py"
    file.write_text(FIRMWARE.format(body=body))
    return run_scenario(
        [make_node("N", "peer", 0, firmware=f"{file}:step", cpu={"interpreted": True})], **tables
    )


def count_timers(result):
    return len(get_notes(result, TIMER_NOTE)["value"])


def test_the_longest_timer_fires_on_time():
    result = run_scenario(
        [make_probe("A", 0, first_us=8_600_000, period_us=8_600_000)], duration_s=40
    )
    times_s = get_notes(result, TIMER_NOTE)["time_ps"] / 1e12
    assert times_s == pytest.approx([8.6, 17.2, 25.8, 34.4], rel=1e-4)


@pytest.mark.parametrize("delay_s", [8.7, 10, 17, 20, 600])
@pytest.mark.parametrize(("key", "field"), [("period_us", "timer_at"), ("tx_delay_us", "send_at")])
def test_a_delay_beyond_half_the_counter_period_is_a_located_fault(delay_s, key, field):
    sender = make_probe("A", 0, first_us=0, length=12, **{key: round(delay_s * 1e6)})
    with pytest.raises(nodesim.InputError, match=rf"probe\.py:\d+: node A at .*{field}.*8\.6 s"):
        run_scenario([sender], duration_s=0.01)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("io.timer_at = ticks_from_us(20_000_000) + io.now", r"main\.py:11: node N .*8\.6 s"),
        (
            "state.deadline = io.now + ticks_from_us(10_000_000)\n"
            "    io.timer_at = state.deadline & TICK_MASK",
            r"main\.py:10: node N .*10\.0 s ahead, or 7\.2 s in the past",
        ),
    ],
)
def test_other_forms_of_a_long_timer_are_faults(tmp_path, body, message):
    with pytest.raises(nodesim.InputError, match=message):
        run_firmware(tmp_path, body, duration_s=0.001)


def test_an_overloaded_node_may_fall_seconds_behind_its_deadlines(tmp_path):
    body = (
        "if io.event == Event.BOOT: state.deadline = io.now\n"
        "    state.deadline += ticks_from_us(1000)\n"
        "    io.timer_at = state.deadline & TICK_MASK"
    )
    result = run_firmware(tmp_path, body, duration_s=5, cpu={"clock_mhz": 0.01})
    assert 100 < len(read_table(result, "steps")["event"]) < 1000  # of 5,000 deadlines


@pytest.mark.parametrize("body", ["io.timer_at = io.now", "io.work = Work.NOW"])
def test_a_runaway_node_ends_the_run_with_its_name(tmp_path, body):
    with pytest.raises(nodesim.InputError, match=r"main\.py:10: node N .*runaway"):
        run_firmware(tmp_path, body, duration_s=0.1)


def test_the_step_limit_is_a_rate_and_can_be_raised():
    assert (
        count_timers(run_scenario([make_probe("A", 0, first_us=0, period_us=25)], duration_s=3))
        > 100_000
    )
    nodes = [make_probe("A", 0, first_us=0, period_us=10)]
    with pytest.raises(nodesim.InputError, match=r"engine\.max_steps_per_s"):
        run_scenario(nodes, duration_s=1)
    assert (
        count_timers(run_scenario(nodes, duration_s=1, engine={"max_steps_per_s": 200_000}))
        > 90_000
    )


def test_a_process_that_never_advances_time_ends_the_run(monkeypatch):
    monkeypatch.setattr("nodesim.engine.environment.MAX_PROCESS_EVENTS_PER_MS", 1000)

    def run_loop(delay_s):
        def wait_repeatedly():
            for _ in range(5000):
                yield simulation.wait(delay_s)

        simulation = nodesim.Simulation(build_scenario(make_pair(), duration_s=0.1))
        simulation.env.process(wait_repeatedly())
        simulation.run()

    run_loop(1e-5)
    with pytest.raises(RuntimeError, match="runaway process"):
        run_loop(0)


@pytest.mark.parametrize(
    ("protocol", "cpu", "defences"),
    [
        ("ds-twr", {"cycles": ZERO_CYCLES}, {}),
        ("broadcast", {"cycles": ZERO_CYCLES, "clock_mhz": 0.5}, {}),
        ("broadcast", {"cycles": ZERO_CYCLES | {"call": 700}}, {}),
        ("ds-twr", {"cycles": {"long_mul": 2000}}, {"authentication": "frames"}),
    ],
)
def test_no_frame_is_late_with_extreme_cycle_costs(protocol, cpu, defences):
    nodes = [make_node(f"A{index}", "anchor", 3 * index, index % 2) for index in range(8)]
    nodes.append(make_node("T", "tag", 10, 5))
    result = run_scenario(
        nodes, duration_s=3, ranging={"protocol": protocol}, cpu=cpu, defences=defences
    )
    assert len(read_table(result, "refusals")["node"]) == 0
    assert result.summary["ranging"]["ranges"] > 0


def test_a_processor_too_slow_to_schedule_a_frame_is_refused():
    with pytest.raises(nodesim.InputError, match=r"8\.6 s ahead; raise cpu\.clock_mhz"):
        run_scenario(make_pair(), cpu={"cycles": {"memory": 1e6}})
