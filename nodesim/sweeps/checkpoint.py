"""The finished runs of an `assess` or a budget search, kept until its output is committed.

The file is append-only: `MAGIC`, the command's fingerprint, then msgpack records of a key, a CRC-32
and a run's results. A key is a hash of all that a run depends on, so no stale record ever matches.
"""

import io
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgpack
import numpy as np

from nodesim.output import OutputDirectory, Ownership
from nodesim.output.transaction import set_os_error_path
from nodesim.trace.run_directory import list_numbered_directories

CHECKPOINT_DIRECTORY = "unfinished-runs"
CHECKPOINT_FILE = "checkpoint.bin"
MAGIC = b"nodesim checkpoint 1\n"
FINGERPRINT_BYTES = 32


def encode_results(results: dict[str, Any]) -> bytes:
    def encode_array(array: np.ndarray) -> msgpack.ExtType:
        np.save(stream := io.BytesIO(), array, allow_pickle=False)
        return msgpack.ExtType(0, stream.getvalue())

    payload: bytes = msgpack.packb(results, default=encode_array)
    return payload


def decode_results(payload: bytes) -> dict[str, Any]:
    results: dict[str, Any] = msgpack.unpackb(
        payload, ext_hook=lambda _, data: np.load(io.BytesIO(data), allow_pickle=False)[()]
    )
    return results


class Checkpoint:
    def __init__(self, output: OutputDirectory, fingerprint: bytes) -> None:
        self._output, self._header = output, MAGIC + fingerprint
        self.file = output.write_in_place(CHECKPOINT_FILE)
        self.earlier_payloads: dict[bytes, bytes] = {}
        if self.file.exists():
            self._load_records()

    def append_record(self, key: bytes, payload: bytes) -> None:
        if not self.file.exists():
            with self._output.rewrite_in_place(CHECKPOINT_FILE) as stream:
                stream.write(self._header)
        with set_os_error_path(self.file), self.file.open("ab") as stream:
            stream.write(msgpack.packb((key, zlib.crc32(payload), payload)))

    def _load_records(self) -> None:
        """Load the valid records, and truncate what a crash or a full disk left after them."""
        valid_bytes = len(self._header)
        with self.file.open("rb") as stream:
            stream.seek(valid_bytes)
            records = msgpack.Unpacker(stream, max_buffer_size=0)
            with suppress(msgpack.UnpackException, ValueError, TypeError):
                for key, checksum, payload in records:
                    if zlib.crc32(payload) != checksum:
                        break
                    self.earlier_payloads[key] = payload
                    valid_bytes = len(self._header) + records.tell()
        os.truncate(self.file, valid_bytes)


@contextmanager
def open_checkpoint(output: OutputDirectory, fingerprint: bytes) -> Iterator[Checkpoint]:
    """Start or resume the checkpoint of `output`. On success, commit `output` and delete it."""
    directory = output.directory.absolute() / CHECKPOINT_DIRECTORY
    with OutputDirectory(
        directory,
        "checkpoint",
        names=[CHECKPOINT_FILE],
        force=True,
        prune=False,
        recognize=_recognize_files,
    ) as checkpoint_output:
        checkpoint = Checkpoint(checkpoint_output, fingerprint)
        yield checkpoint
        output.commit()
        checkpoint.file.unlink(missing_ok=True)
    with suppress(OSError):
        directory.rmdir()


def find_checkpoint(name: str, fingerprint: bytes) -> Path | None:
    """Find the directory under `runs/` in which the command with `fingerprint` was interrupted."""
    for directory in list_numbered_directories(name):
        with suppress(OSError):
            if _read_header(directory / CHECKPOINT_DIRECTORY) == MAGIC + fingerprint:
                return directory
    return None


def _read_header(directory: Path) -> bytes:
    with (directory / CHECKPOINT_FILE).open("rb") as stream:
        return stream.read(len(MAGIC) + FINGERPRINT_BYTES)


def _recognize_files(directory: Path, _name: str) -> Ownership:
    """After a kill, the manifest does not list the file."""
    return Ownership.OWNED if _read_header(directory).startswith(MAGIC) else Ownership.FOREIGN
