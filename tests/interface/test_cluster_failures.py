"""A sweep raises `InputError` when its workers or its scheduler fail."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import nodesim
from nodesim.sweeps import cluster as cluster_module
from tests.interface.support import SCENARIO_FILE, wait_until

distributed = pytest.importorskip("distributed")
RESULTS_FILE = Path("out/results.csv")


def remove_workers(cluster):
    cluster.scale(0)


def close_scheduler(cluster):
    cluster.close()


@pytest.mark.parametrize(
    ("inject_failure", "message"),
    [(remove_workers, "no worker for 1 s"), (close_scheduler, "connection was lost|no worker")],
)
def test_cluster_failure_ends_the_sweep_and_keeps_its_results(inject_failure, message, monkeypatch):
    monkeypatch.setattr(cluster_module, "LOST_WORKER_TIMEOUT_S", 1, raising=False)
    monkeypatch.setattr(cluster_module, "CONNECT_TIMEOUT_S", 3)
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        ThreadPoolExecutor() as executor,
        distributed.LocalCluster(n_workers=1, **options) as cluster,
    ):
        address = cluster.scheduler_address
        sweep = executor.submit(
            nodesim.sweep, SCENARIO_FILE, seeds=10_000, out="out", scheduler=address
        )
        wait_until(
            lambda: sweep.done() or (RESULTS_FILE.exists() and ",ok," in RESULTS_FILE.read_text())
        )
        inject_failure(cluster)
        with pytest.raises(nodesim.InputError, match=message):
            sweep.result(timeout=120)
    assert set(nodesim.SweepResult("out").results["status"]) == {"ok"}
