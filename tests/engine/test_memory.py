"""A finished run's buffers are freed without waiting for the garbage collector."""

import gc

import pytest

import nodesim
from nodesim.analysis.truth import GroundTruth
from nodesim.engine.kernel_driver import KernelDriver
from tests.engine.support import build_scenario, make_pair


@pytest.fixture(autouse=True)
def disabled_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


def count_instances(*classes):
    return sum(type(each) in classes for each in gc.get_objects())


@pytest.mark.parametrize("mode", ["kernel", "per-event"])
def test_a_run_leaves_no_kernel_in_a_reference_cycle(mode):
    def watch_frames(handle):
        while True:
            yield handle.transmission()

    initial_count = count_instances(KernelDriver)
    simulation = nodesim.Simulation(
        build_scenario(make_pair(), duration_s=0.3, engine={"mode": mode})
    )
    simulation.env.process(watch_frames(simulation.node("T")))
    simulation.run()
    assert count_instances(KernelDriver) == initial_count + 1
    del simulation
    assert count_instances(KernelDriver) == initial_count


def test_a_sweep_retains_nothing_of_its_runs():
    initial_count = count_instances(KernelDriver, GroundTruth)
    results = nodesim.sweep(build_scenario(make_pair(), duration_s=0.3), seeds=5, jobs=1).results
    assert results["status"].to_list() == 5 * ["ok"]
    assert count_instances(KernelDriver, GroundTruth) == initial_count
