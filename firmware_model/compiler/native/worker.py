"""A worker process that compiles into the cache. Every worker receives all jobs and locks each.

It reads the cache and the units from standard input, and prints each completed job's key.
"""

import gc
import pickle
import sys

from firmware_model.compiler.native.cache import Cache
from firmware_model.compiler.native.jobs import FunctionJob, UnitJob
from firmware_model.compiler.native.linking import link_unit


def _compile_function(job: FunctionJob) -> bytes:
    from firmware_model.compiler.native.lowering import lower_to_llvm_ir

    return lower_to_llvm_ir(job).encode()


def _ensure_compiled(cache: Cache, job: FunctionJob | UnitJob, blocking: bool) -> bytes | None:
    """Return the result of `job`, or None if it is locked elsewhere and `blocking` is false."""
    function_irs = []
    if isinstance(job, UnitJob):
        for function in job.functions:
            _ensure_compiled(cache, function, blocking=False)
        function_irs = [
            (_ensure_compiled(cache, function, blocking=True) or b"").decode()
            for function in job.functions
        ]
    with cache.lock_entry(job.key, blocking) as is_locked:
        if not is_locked:
            return None
        content = cache.read_entry(job.key)
        if content is None:
            content = (
                link_unit(job, function_irs) if isinstance(job, UnitJob) else _compile_function(job)
            )
            cache.write_entry(job.key, content)
    print(job.key, flush=True)
    return content


def main() -> None:
    gc.disable()  # garbage collection would take a fifth of this process's run time
    cache, units = pickle.load(sys.stdin.buffer)
    try:
        for blocking in (False, True):
            for unit in units:
                _ensure_compiled(cache, unit, blocking)
    except OSError as error:
        sys.exit(f"{cache.directory}: {error.strerror}; free some disk space there")


if __name__ == "__main__":
    main()
