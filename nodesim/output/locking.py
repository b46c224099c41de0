"""Lock files that exist only while they are held, or after their holder was killed."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

lazy import filelock


class LockHeldError(Exception):
    """Another process or thread holds the lock."""


@contextmanager
def hold_lock(file: Path, *, blocking: bool) -> Iterator[None]:
    # Not thread-local: a `Simulation` may be created and run in different threads.
    lock = filelock.FileLock(file, thread_local=False, blocking=blocking, poll_interval=0.01)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise LockHeldError from None
    try:
        yield
    finally:
        # On Windows filelock deletes the file. On POSIX it must be deleted before the release;
        # filelock retries if the inode that it locked has been unlinked.
        try:
            if sys.platform != "win32":
                file.unlink(missing_ok=True)
        finally:
            lock.release()
