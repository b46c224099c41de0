"""Runs tasks on a Dask cluster."""

import logging
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from itertools import count, islice
from queue import Empty, SimpleQueue
from typing import Any

lazy from distributed import KilledWorker

from nodesim.errors import InputError
from nodesim.extras import format_install_hint
from nodesim.sweeps.local import WORKER_CRASH_MESSAGE
from nodesim.sweeps.plan import SweepPlan
from nodesim.sweeps.snapshot import compute_code_fingerprint
from nodesim.sweeps.worker import OnCompile, Outcome, Task, execute_task, precompile_task

CONNECT_TIMEOUT_S = 10
WORKER_TIMEOUT_S = 600
LOST_WORKER_TIMEOUT_S = 60
POLL_INTERVAL_S = 1
POLLS_BEFORE_WARNING = 3
TASKS_PER_THREAD = 3


def run_on_cluster(
    plan: SweepPlan, tasks: Iterator[Task], address: str, on_compile: OnCompile
) -> Generator[Outcome]:
    """Yield outcomes in completion order. Dask reschedules the tasks of a failed worker."""
    with _connect_client(address) as client:
        cluster = _Cluster(client, address)
        _compile_on_each_host(cluster, plan, on_compile)
        submitted: dict[Any, tuple[int, int]] = {}
        finished: SimpleQueue[Any] = SimpleQueue()

        def submit_tasks() -> None:
            thread_count = max(sum(cluster.get_thread_counts().values()), 1)
            for task in islice(tasks, max(TASKS_PER_THREAD * thread_count - len(submitted), 0)):
                future = client.submit(
                    _verify_and_execute_task, task, compute_code_fingerprint(), pure=False
                )
                submitted[future] = task.variant, task.seed
                future.add_done_callback(finished.put)

        submit_tasks()
        while submitted:
            future = cluster.poll_result(finished.get)
            variant, seed = submitted.pop(future)
            try:
                yield cluster.get_result(future)
            except KilledWorker:
                yield Outcome(variant, seed, error=WORKER_CRASH_MESSAGE)
            submit_tasks()


class _Cluster:
    """Dask waits indefinitely while a cluster has no worker; these waits have a timeout."""

    def __init__(self, client: Any, address: str) -> None:
        self.client = client
        self._address = address

    def get_thread_counts(self) -> dict[str, int]:
        """Return the number of threads by worker address."""
        with suppress(OSError, CancelledError):
            if self.client.status == "running":
                return dict(self.client.nthreads())
        raise self._create_connection_error()

    def get_result(self, future: Any) -> Any:
        # Checked first, since a task's own TimeoutError would be taken for the poll's.
        if error := self.poll_result(future.exception):
            raise error
        return self.poll_result(future.result)

    def poll_result[Result](self, get_result: Callable[..., Result]) -> Result:
        """Poll `get_result(timeout=...)` for as long as the cluster has a worker."""
        while True:
            try:
                return get_result(timeout=POLL_INTERVAL_S)
            except Empty, TimeoutError:
                self.wait_for_worker(LOST_WORKER_TIMEOUT_S)
            except CancelledError:
                raise self._create_connection_error() from None

    def wait_for_worker(self, timeout_s: float) -> None:
        deadline_s = time.monotonic() + timeout_s
        for poll_count in count():
            if self.get_thread_counts():
                return
            if time.monotonic() >= deadline_s:
                raise InputError(
                    f"--scheduler {self._address}: no worker for {timeout_s:g} s. Start some with "
                    f"`dask worker {self._address}`; the same command then resumes the sweep."
                )
            if poll_count == POLLS_BEFORE_WARNING:
                logging.getLogger(__name__).warning(
                    "%s has no worker; waiting up to %g s for one.", self._address, timeout_s
                )
            time.sleep(POLL_INTERVAL_S)

    def _create_connection_error(self) -> InputError:
        return InputError(
            f"--scheduler {self._address}: the connection was lost. The same command resumes."
        )


def _connect_client(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError:
        raise InputError(f"--scheduler needs Dask. {format_install_hint('cluster')}") from None
    try:
        return Client(address, timeout=CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler {address}: cannot connect ({error}). Specify the address that `dask "
            "scheduler` prints, such as tcp://HOST:8786."
        ) from None


def _compile_on_each_host(cluster: _Cluster, plan: SweepPlan, on_compile: OnCompile) -> None:
    cluster.wait_for_worker(WORKER_TIMEOUT_S)
    client, workers = cluster.client, cluster.get_thread_counts()
    hosts = sorted({worker.rpartition(":")[0].partition("://")[2] for worker in workers})
    builds = plan.get_build_tasks()
    for index, task in enumerate(builds):
        on_compile(index, len(builds), "on the cluster")
        submit_options = {"allow_other_workers": True, "pure": False}
        futures = [
            client.submit(precompile_task, task, workers=[host], **submit_options) for host in hosts
        ]
        for future in futures:
            with suppress(KilledWorker):
                cluster.get_result(future)


def _verify_and_execute_task(task: Task, fingerprint: str) -> Outcome:
    if compute_code_fingerprint() != fingerprint:
        raise InputError(
            "--scheduler: a worker has a different version of nodesim. Install the same version "
            "on every host, and restart the workers."
        )
    return execute_task(task)
