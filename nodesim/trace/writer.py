"""The trace writer, which streams rows to a file and hashes them."""

import hashlib
from collections import defaultdict
from pathlib import Path

import numpy as np

from nodesim.trace.encoding import (
    FORMAT_NAME,
    FORMAT_VERSION,
    IntArray,
    compute_checksum,
    pack_columns,
    pack_object,
)
from nodesim.trace.header import Header
from nodesim.trace.tables import TABLES

FLUSH_THRESHOLD_WORDS = 1 << 18
CHUNK_ROWS = 1 << 16
HASH_DIGITS = 32


class TraceWriter:
    """Writes a trace. If `file` is None, rows are only hashed."""

    def __init__(self, file: Path | None, header: Header) -> None:
        self.header = header
        self._digests = {table: hashlib.sha256() for table in sorted(TABLES)}
        self.hash_only_tables: frozenset[str] = frozenset()
        self._nonempty_tables: set[str] = set()
        self._pending: dict[str, list[IntArray]] = defaultdict(list)
        self._pending_words = 0
        self._stream = None if file is None else Path(file).open("wb")  # noqa: SIM115
        preamble = {"format": FORMAT_NAME, "version": FORMAT_VERSION}
        contents = {"header": _header_to_dict(header), "tables": TABLES}
        try:
            self._write_bytes(
                pack_object(preamble | contents | {"crc32": compute_checksum(contents)})
            )
        except OSError:
            self.abort_trace()
            raise

    def append_rows(self, table: str, rows: IntArray) -> None:
        """Append `rows` of shape (n, columns) to `table`.

        The caller may reuse the array afterwards.
        """
        if not len(rows):
            return
        if rows.shape[1:] != (len(TABLES[table]),):
            raise ValueError(f"{table} has {len(TABLES[table])} columns, not {rows.shape[1:]}")
        rows = np.ascontiguousarray(rows, dtype="<i8")
        self._digests[table].update(rows.data)
        self._nonempty_tables.add(table)
        if self._stream is not None and table not in self.hash_only_tables:
            self._pending[table].append(rows.copy())
            self._pending_words += rows.size
            if self._pending_words >= FLUSH_THRESHOLD_WORDS:
                self._flush_pending()

    @property
    def hash(self) -> str:
        """The hash of all appended rows, independent of the append order across tables."""
        digest = hashlib.sha256()
        for table in sorted(self._nonempty_tables):
            digest.update(table.encode() + self._digests[table].digest())
        return digest.hexdigest()[:HASH_DIGITS]

    def close(self, *, sim_time_s: float, cpu_time_s: float) -> None:
        self._flush_pending()
        times = {"sim_time_s": float(sim_time_s), "cpu_time_s": float(cpu_time_s)}
        footer = {"trace_hash": self.hash, **times}
        self._write_bytes(pack_object({"end": footer, "crc32": compute_checksum(footer)}))
        self.abort_trace()

    def abort_trace(self) -> None:
        """Flush and close the file without a footer, as a truncated trace. No-op after `close`."""
        if self._stream is not None:
            try:
                with self._stream:
                    self._flush_pending()
            finally:
                self._stream = None

    def _flush_pending(self) -> None:
        # Flush all tables together, so that in a truncated trace they end at about the same time.
        pending, self._pending, self._pending_words = self._pending, defaultdict(list), 0
        for table, parts in pending.items():
            rows = parts[0] if len(parts) == 1 else np.concatenate(parts)
            for start in range(0, len(rows), CHUNK_ROWS):
                self._write_chunk(table, rows[start : start + CHUNK_ROWS])

    def _write_chunk(self, table: str, rows: IntArray) -> None:
        bases, widths, data = pack_columns(rows)
        body = pack_object(data)
        layout = {"table": table, "rows": len(rows), "bases": bases, "widths": widths}
        metadata = {"chunk": layout, "bytes": len(body), "crc32": compute_checksum(layout, body)}
        self._write_bytes(pack_object(metadata), body)

    def _write_bytes(self, *parts: bytes) -> None:
        if self._stream is not None:
            self._stream.writelines(parts)
            self._stream.flush()


def _header_to_dict(header: Header) -> dict[str, object]:
    # `dataclasses.asdict` copies deeply, which takes seconds for the largest networks.
    records = {
        name: list(map(vars, getattr(header, name))) for name in ("nodes", "attacks", "frames")
    }
    return vars(header) | records
