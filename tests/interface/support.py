"""Helpers that run commands in-process or as subprocesses, on one small scenario."""

import contextlib
import io
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from nodesim.cli import main

SCENARIO_FILE = Path(__file__).with_name("hall.toml")


@dataclass
class CliResult:
    status: int
    out: str
    err: str


def run_cli(*arguments):
    out, err, status = io.StringIO(), io.StringIO(), 0
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main(list(map(str, arguments)))
        except SystemExit as exit_error:
            status = exit_error.code
    return CliResult(status, out.getvalue(), err.getvalue())


@contextlib.contextmanager
def start_command(*arguments, module="nodesim", **options):
    """Start the command in a new process group, and kill that group on exit."""
    command = [sys.executable, "-m", module, *map(str, arguments)]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, start_new_session=True, **streams | options) as process:
        try:
            yield process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, 9)


def wait_until(condition, timeout_s=300):
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def make_file_size_limiter(size_bytes):
    """Return a `preexec_fn` that makes writes beyond `size_bytes` fail, as on a full disk."""
    import resource

    return lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, size_bytes))
