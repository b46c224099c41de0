"""A content-addressed disk cache of compiled code."""

import hashlib
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

lazy import filelock

MAX_CACHE_BYTES = 256_000_000

_CHECKSUM_BYTES = hashlib.sha256().digest_size
_ENTRY_NAME = re.compile(r"[0-9a-f]{40}(\.\d+\.tmp)?")  # a killed worker can leave a staging file
_LOCK_DIRECTORY = "locks"
_LOCK_POLL_INTERVAL_S = 0.005


def get_cache_directory() -> Path:
    if override := os.environ.get("NODESIM_CACHE_DIR"):
        return Path(override).absolute() / "code"
    import platformdirs

    return platformdirs.user_cache_path("nodesim") / "code"


def is_writable(directory: Path) -> bool:
    try:
        (directory / _LOCK_DIRECTORY).mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return False
    return True


@dataclass(frozen=True)
class Cache:
    directory: Path

    def read_entry(self, key: str) -> bytes | None:
        """Return the entry for `key`, or None if it is missing or corrupt."""
        file = self.directory / key
        try:
            entry = file.read_bytes()
        except OSError:
            return None
        with suppress(OSError):
            os.utime(file)  # the modification time orders entries for eviction
        content = entry[_CHECKSUM_BYTES:]
        return content if entry[:_CHECKSUM_BYTES] == _compute_checksum(key, content) else None

    def write_entry(self, key: str, content: bytes) -> None:
        staging_file = self.directory / f"{key}.{os.getpid()}.tmp"
        try:
            staging_file.write_bytes(_compute_checksum(key, content) + content)
            staging_file.replace(staging_file.with_name(key))
        finally:
            staging_file.unlink(missing_ok=True)

    @contextmanager
    def lock_entry(self, key: str, blocking: bool) -> Iterator[bool]:
        """Yield whether this process holds the exclusive lock for `key`. Locks do not nest."""
        # Lock files cannot be deleted safely, so keys share 256 of them.
        lock = filelock.FileLock(self.directory / _LOCK_DIRECTORY / key[:2], fallback_to_soft=False)
        with ExitStack() as stack:
            try:
                stack.enter_context(
                    lock.acquire(blocking=blocking, poll_interval=_LOCK_POLL_INTERVAL_S)
                )
                is_locked = True
            except OSError:  # already locked, or the file system does not support locks
                is_locked = blocking
            yield is_locked

    def evict_entries(self) -> None:
        """Delete the least recently used entries until the rest fit in `MAX_CACHE_BYTES`.

        No lock is needed: a process that misses an evicted entry compiles it again.
        """
        entries = []
        for file in self.directory.glob("*"):
            if _ENTRY_NAME.fullmatch(file.name):
                with suppress(OSError):
                    status = file.stat()
                    entries.append((status.st_mtime_ns, status.st_size, file))
        total_bytes = 0
        for _, size_bytes, file in sorted(entries, reverse=True):
            total_bytes += size_bytes
            if total_bytes > MAX_CACHE_BYTES:
                with suppress(OSError):
                    file.unlink()


def _compute_checksum(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()
