"""The trace file encoding: a stream of msgpack objects.

The first is a map of `format`, `version`, `header` and `tables` (each table's column names). A
chunk is a metadata map followed by one binary object with its concatenated columns. A map with the
key `end` terminates a complete trace. Each map has a `crc32` of itself and its data.
"""

import zlib
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

FORMAT_NAME = "nodesim-trace"
FORMAT_VERSION = 1
WIDTHS_BYTES = (0, 1, 2, 4, 8)

IntArray = NDArray[np.int64]
Columns = dict[str, IntArray]


def select_rows(rows: Columns, selector: NDArray[np.bool_] | slice | IntArray) -> Columns:
    return {name: column[selector] for name, column in rows.items()}


def concatenate_chunks(chunks: Iterable[Columns], columns: Iterable[str]) -> Columns:
    parts, empty = list(chunks), np.zeros(0, np.int64)
    return {name: np.concatenate([empty, *(part[name] for part in parts)]) for name in columns}


def pack_object(item: Any) -> bytes:
    packed: bytes = msgpack.packb(item, default=lambda number: number.tolist())
    return packed


def compute_checksum(metadata: Any, data: bytes = b"") -> int:
    return zlib.crc32(data, zlib.crc32(pack_object(metadata)))


def pack_columns(rows: IntArray) -> tuple[list[int], list[int], bytes]:
    """Encode each column of `rows` as unsigned offsets from its minimum, in the smallest sufficient
    width.

    Return the minima, the widths in bytes, and the data.
    """
    columns = np.ascontiguousarray(rows.T)
    bases, maxima = columns.min(axis=1).tolist(), columns.max(axis=1).tolist()
    widths = [
        next(width for width in WIDTHS_BYTES if maximum - base < 256**width)
        for base, maximum in zip(bases, maxima, strict=True)
    ]
    data = b"".join(
        (column - base).astype(f"<u{width}").data
        for column, base, width in zip(columns, bases, widths, strict=True)
        if width
    )
    return bases, widths, data


def unpack_columns(
    data: bytes,
    row_count: int,
    layout: Sequence[tuple[str, int, int]],
    requested: Collection[str],
) -> Columns:
    """Decode the `requested` columns from `pack_columns` data.

    `layout` has each column's name, base and width.
    """
    columns: Columns = {}
    offset = 0
    for name, base, width in layout:
        if name in requested and width:
            stored = np.frombuffer(data, f"<u{width}", row_count, offset)
            columns[name] = stored.astype(np.int64) + base
        elif name in requested:
            columns[name] = np.full(row_count, base, np.int64)
        offset += width * row_count
    return columns
