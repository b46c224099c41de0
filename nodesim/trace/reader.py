"""The trace reader. Tables are loaded lazily, and nothing in the file is executed."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, BinaryIO, Literal

import msgpack
from pydantic import BaseModel, Field, TypeAdapter

from nodesim.errors import InputError
from nodesim.trace.encoding import (
    FORMAT_NAME,
    FORMAT_VERSION,
    Columns,
    compute_checksum,
    concatenate_chunks,
    unpack_columns,
)
from nodesim.trace.header import Header
from nodesim.trace.tables import TABLES
from nodesim.trace.writer import CHUNK_ROWS

MAX_OBJECT_BYTES = 64 << 20
# Raised by malformed msgpack, or by valid msgpack with the wrong structure.
_DECODE_ERRORS = (msgpack.UnpackException, ValueError, TypeError, KeyError)


@dataclass(frozen=True)
class Footer:
    trace_hash: str
    sim_time_s: float
    cpu_time_s: float


class _ChunkLayout(BaseModel):
    table: str
    rows: Annotated[int, Field(gt=0, le=CHUNK_ROWS)]
    bases: list[int]
    widths: list[Literal[0, 1, 2, 4, 8]]


class _ChunkEntry(BaseModel):
    chunk: _ChunkLayout
    bytes: Annotated[int, Field(gt=0)]
    crc32: int
    offset: int


class Trace:
    """A trace file. `footer` is None if it is truncated; its complete chunks are still readable."""

    def __init__(self, file: Path) -> None:
        self.file = Path(file)
        self.footer: Footer | None = None
        self._chunks: dict[str, list[_ChunkEntry]] = defaultdict(list)
        with self.file.open("rb") as stream:
            self.header, self._columns = self._read_header(stream)
            self._index_chunks(stream)

    def count_rows(self, table: str) -> int:
        return sum(entry.chunk.rows for entry in self._chunks[table])

    def read_table(self, table: str, *columns: str) -> Columns:
        """Read `columns` of `table`, or all of its columns."""
        return concatenate_chunks(
            self.iter_chunks(table, *columns), columns or self.get_column_names(table)
        )

    def get_column_names(self, table: str) -> tuple[str, ...]:
        """Return the column names of `table` in the file. A table newer than the file is empty."""
        return self._columns[table] if table in self._columns else TABLES[table]

    def iter_chunks(self, table: str, *columns: str) -> Iterator[Columns]:
        """Yield `columns` of `table` in chunks of at most CHUNK_ROWS rows."""
        names = self.get_column_names(table)
        if missing := set(columns) - set(names):
            raise InputError(
                f"{self.file}: the table {table} has no column {min(missing)}. "
                "Run the scenario again with this version of nodesim."
            )
        requested = columns or names
        # Small chunks are merged, because callers have a per-chunk overhead.
        pending: list[Columns] = []
        pending_row_count = 0
        with self.file.open("rb") as stream:
            for entry in self._chunks[table]:
                chunk = entry.chunk
                if pending_row_count + chunk.rows > CHUNK_ROWS:
                    yield concatenate_chunks(pending, requested)
                    pending, pending_row_count = [], 0
                layout = list(zip(names, chunk.bases, chunk.widths, strict=True))
                pending.append(
                    unpack_columns(
                        self._read_chunk_data(stream, entry), chunk.rows, layout, requested
                    )
                )
                pending_row_count += chunk.rows
        if pending:
            yield concatenate_chunks(pending, requested)

    def _read_chunk_data(self, stream: BinaryIO, entry: _ChunkEntry) -> bytes:
        stream.seek(entry.offset)
        body = stream.read(entry.bytes)
        if compute_checksum(vars(entry.chunk), body) != entry.crc32:
            raise InputError(
                f"{self.file}: corrupt near byte {entry.offset}. Run the scenario again."
            )
        data: bytes = msgpack.unpackb(body)
        return data

    def _read_header(self, stream: BinaryIO) -> tuple[Header, dict[str, tuple[str, ...]]]:
        try:
            preamble = _read_object(stream)
            if preamble["format"] != FORMAT_NAME:
                raise ValueError(preamble["format"])
            if preamble["version"] > FORMAT_VERSION:
                raise InputError(
                    f"{self.file}: this trace has format {preamble['version']}, and this nodesim "
                    f"reads up to format {FORMAT_VERSION}. Upgrade nodesim to open it."
                )
            if preamble["crc32"] != compute_checksum(
                {key: preamble[key] for key in ("header", "tables")}
            ):
                raise ValueError(preamble["crc32"])
            return _get_header_adapter().validate_python((preamble["header"], preamble["tables"]))
        except _DECODE_ERRORS:
            raise InputError(
                f"{self.file}: not a nodesim trace, or its header is corrupt. "
                "Run the scenario again."
            ) from None

    def _index_chunks(self, stream: BinaryIO) -> None:
        size_bytes = self.file.stat().st_size
        try:
            while "end" not in (item := _read_object(stream)):
                entry = _ChunkEntry(**item, offset=stream.tell())
                chunk = entry.chunk
                is_consistent = (
                    len(chunk.bases) == len(chunk.widths) == len(self._columns[chunk.table])
                )
                if not is_consistent or entry.offset + entry.bytes > size_bytes:
                    return
                self._chunks[chunk.table].append(entry)
                stream.seek(entry.offset + entry.bytes)
            footer = item["end"]
            if item["crc32"] == compute_checksum(footer):
                self.footer = Footer(
                    str(footer["trace_hash"]),
                    float(footer["sim_time_s"]),
                    float(footer["cpu_time_s"]),
                )
        except _DECODE_ERRORS:
            return


@cache
def _get_header_adapter() -> TypeAdapter[tuple[Header, dict[str, tuple[str, ...]]]]:
    return TypeAdapter(tuple[Header, dict[str, tuple[str, ...]]])


def _read_object(stream: BinaryIO) -> Any:
    """Read one msgpack object, and position `stream` immediately after it."""
    start = stream.tell()
    unpacker = msgpack.Unpacker(stream, read_size=4096, max_buffer_size=MAX_OBJECT_BYTES)
    item = unpacker.unpack()
    stream.seek(start + unpacker.tell())
    return item
