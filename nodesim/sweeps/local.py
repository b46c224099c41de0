"""Local execution of tasks with joblib."""

import os
import signal
import tempfile
import threading
import time
import warnings
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures.process import BrokenProcessPool

from joblib import Parallel, cpu_count, delayed, parallel_config

from nodesim.errors import InputError
from nodesim.sweeps.worker import Outcome, Task, execute_task

MAX_ISOLATED_ATTEMPTS = 2
PARENT_POLL_INTERVAL_S = 0.5
WORKER_CRASH_MESSAGE = (
    "the worker process died on every attempt, possibly because it ran out of memory"
)


def create_scratch_directory() -> tempfile.TemporaryDirectory[str]:
    """The parent owns this directory, because a terminated worker cannot delete its own files."""
    return tempfile.TemporaryDirectory(prefix="nodesim-", ignore_cleanup_errors=True)


def run_locally(tasks: Iterator[Task], jobs: int, scratch_directory: str) -> Generator[Outcome]:
    """Yield outcomes in completion order. After a worker crash, retry pending tasks serially."""
    pending_tasks: dict[tuple[int, int], Task] = {}

    def track_pending_tasks() -> Iterator[Task]:
        for task in tasks:
            pending_tasks[task.variant, task.seed] = task
            yield task

    while True:
        try:
            for outcome in _run_in_parallel(track_pending_tasks(), jobs, scratch_directory):
                del pending_tasks[outcome.variant, outcome.seed]
                yield outcome
        except BrokenProcessPool:
            while pending_tasks:
                yield _retry_in_isolation(
                    pending_tasks.pop(next(iter(pending_tasks))), jobs, scratch_directory
                )
        else:
            return


def check_job_count(jobs: int | None) -> None:
    if jobs is not None and jobs < 1:
        raise InputError(f"--jobs: must be at least 1, got {jobs}. Omit it to use every core.")


def get_job_count(jobs: int | None, run_count: int) -> int:
    """Return `jobs`, which defaults to the CPU count, clamped between 1 and `run_count`."""
    return max(min(jobs or cpu_count(), run_count), 1)


def _run_in_parallel(tasks: Iterable[Task], jobs: int, scratch_directory: str) -> Iterator[Outcome]:
    settings = {
        "initializer": _initialize_worker,
        "initargs": (os.getpid(),),
        "inner_max_num_threads": 1,
    }
    with parallel_config(backend="loky", **settings):
        parallel = Parallel(jobs, return_as="generator_unordered", batch_size=1)
    outcomes = parallel(delayed(execute_task)(task, scratch_directory) for task in tasks)
    try:
        for outcome in outcomes:  # noqa: UP028, as `yield from` would close it outside the filter
            yield outcome
    finally:
        # After an error, joblib warns that it cancels the remaining tasks.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            outcomes.close()


def _retry_in_isolation(task: Task, jobs: int, scratch_directory: str) -> Outcome:
    for _ in range(MAX_ISOLATED_ATTEMPTS):
        try:
            (outcome,) = _run_in_parallel([task], jobs, scratch_directory)
        except BrokenProcessPool:
            continue
        return outcome
    return Outcome(task.variant, task.seed, error=WORKER_CRASH_MESSAGE)


def _initialize_worker(parent_pid: int) -> None:
    """Ignore SIGINT, which the parent handles, and exit when `parent_pid` terminates."""

    def monitor_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(PARENT_POLL_INTERVAL_S)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=monitor_parent, daemon=True).start()
