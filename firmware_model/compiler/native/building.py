"""Obtains each unit's object file from the cache or from workers, and loads programs."""

import ctypes
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import firmware_model
from firmware_model.compiler.errors import CompileError
from firmware_model.compiler.native.cache import Cache, get_cache_directory, is_writable
from firmware_model.compiler.native.jobs import ENTRY_SYMBOL, FunctionJob, UnitJob

# Completed jobs, total jobs, latest job's name.
ProgressCallback = Callable[[int, int, str], object]

_CHARACTERS_PER_WORKER = 30_000  # less lowered code does not amortize a numba import
_MAX_WORKERS = 8


def get_object_files(
    units: Sequence[UnitJob], progress: ProgressCallback | None
) -> dict[str, bytes]:
    """Return the object files of `units`, by unit key."""
    directory = get_cache_directory()
    cache = Cache(directory)
    objects = {unit.key: cache.read_entry(unit.key) for unit in units}
    missing = list({unit.key: unit for unit in units if objects[unit.key] is None}.values())
    if missing:
        error_text = (
            _compile_units(cache, missing, progress) if is_writable(directory) else "read-only"
        )
        if error_text is None:
            objects |= {unit.key: cache.read_entry(unit.key) for unit in missing}
        cache.evict_entries()
    if None in objects.values():  # the cache is read-only, full, or was cleared concurrently
        with tempfile.TemporaryDirectory(prefix="nodesim-") as temp_directory:
            cache = Cache(Path(temp_directory))
            if error_text := _compile_units(cache, missing, progress):
                raise CompileError(f"a compiler worker failed:\n{error_text}")
            objects |= {unit.key: cache.read_entry(unit.key) for unit in missing}
    return {key: content for key, content in objects.items() if content is not None}


def _compile_units(
    cache: Cache, units: list[UnitJob], progress: ProgressCallback | None
) -> str | None:
    """Compile `units` into `cache`. Return the workers' error output if one failed, else None."""
    units = sorted(units, key=lambda unit: -len(unit.support_ir))
    functions = {job.key: job for unit in units for job in unit.functions}
    functions = {key: job for key, job in functions.items() if cache.read_entry(key) is None}
    jobs: dict[str, FunctionJob | UnitJob] = {**functions, **{unit.key: unit for unit in units}}
    character_count = sum(len(job.text) for job in functions.values())
    worker_count = min(
        os.cpu_count() or 1, _MAX_WORKERS, 1 + character_count // _CHARACTERS_PER_WORKER
    )
    job_count = len(jobs)
    if progress:
        progress(0, job_count, units[0].name)
    with ExitStack() as stack:
        error_output = stack.enter_context(tempfile.TemporaryFile("w+"))
        read_fd, write_fd = os.pipe()
        finished_keys = stack.enter_context(os.fdopen(read_fd))
        with os.fdopen(write_fd, "w") as key_output:
            workers = [_start_worker(stack, key_output, error_output) for _ in range(worker_count)]
        request = pickle.dumps((cache, units))
        for worker in workers:
            assert worker.stdin is not None
            with worker.stdin:
                worker.stdin.write(request)
        for line in finished_keys:
            if (job := jobs.pop(line.strip(), None)) and progress:
                progress(job_count - len(jobs), job_count, job.name)
        if any(worker.wait() for worker in workers):
            error_output.seek(0)
            return error_output.read() or "a worker was killed"
    return None


def _start_worker(stack: ExitStack, key_output: Any, error_output: Any) -> subprocess.Popen[bytes]:
    root = str(Path(firmware_model.__file__).parent.parent)
    path = os.pathsep.join(filter(None, [root, os.environ.get("PYTHONPATH")]))
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")
    }
    worker = subprocess.Popen(
        [sys.executable, "-P", "-m", "firmware_model.compiler.native.worker"],
        stdin=subprocess.PIPE,
        stdout=key_output,
        stderr=error_output,
        env=environment | {"PYTHONPATH": path, "OPENBLAS_NUM_THREADS": "1"},
    )
    stack.enter_context(worker)
    stack.callback(worker.kill)
    return worker


class Executable:
    """A program's units, linked in this process's memory."""

    def __init__(self, objects: Sequence[bytes]) -> None:
        import llvmlite.binding as llvm

        from firmware_model.compiler.native.linking import create_target_machine

        if sys.platform == "win32":
            for symbol, export in (("_setjmp", "_setjmp"), ("_longjmp", "longjmp")):
                address = ctypes.cast(ctypes.cdll.msvcrt[export], ctypes.c_void_p).value
                llvm.add_symbol(symbol, address)
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), create_target_machine())
        for content in objects:
            self._engine.add_object_file(llvm.ObjectFileRef.from_data(content))
        self._engine.finalize_object()
        self._objects = objects  # LLVM reads them in place
        self.entry: int = self._engine.get_function_address(ENTRY_SYMBOL)

    def get_symbol_address(self, symbol: str) -> int:
        return int(self._engine.get_global_value_address(symbol))
