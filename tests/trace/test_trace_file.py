"""Round-trip, truncation and corruption tests for the trace file."""

import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from nodesim.errors import InputError
from nodesim.trace import TABLES, Header, NodeInfo, Trace, TraceWriter
from nodesim.trace.writer import CHUNK_ROWS

SEEDED_SETTINGS = settings(derandomize=True, deadline=None, database=None)
HEADER = Header(
    kind="emulation",
    name="hall",
    seed=1,
    nodes=(NodeInfo("A", "anchor", (0.0, 1.0, 0.0)), NodeInfo("T", "tag")),
    dimensions=2,
    origin_m=(0, 0, 0),
    lower_m=(0, 0, 0),
    upper_m=(10, 10, 0),
    duration_s=1,
    period_s=0.1,
    round_s=0.1,
    estimator="none",
    anchorless=False,
    host=0,
    subjects=(1,),
    trace_level="frames",
)
POWER_ROWS = np.array([[0, 5, 0], [1, 1 << 40, 1]])
TRUTH_ROWS = np.array([[0, 0, -3, 70_000, 0], [1, 9, 4, 5, 0]])


def write_trace(file, *batches):
    writer = TraceWriter(file, HEADER)
    for table, rows in batches:
        writer.append_rows(table, rows)
    writer.close(sim_time_s=1, cpu_time_s=0.5)
    return writer.hash


def read_rows(trace, table):
    return np.column_stack(list(trace.read_table(table).values()))


@SEEDED_SETTINGS
@given(rows=arrays(np.int64, st.tuples(st.integers(0, 9), st.just(len(TABLES["power"])))))
def test_int64_rows_round_trip(tmp_path_factory, rows):
    file = tmp_path_factory.getbasetemp() / "any.msgpack"
    written_hash = write_trace(file, ("power", rows))
    trace = Trace(file)
    assert np.array_equal(read_rows(trace, "power"), rows)
    assert (trace.header, trace.footer.trace_hash) == (HEADER, written_hash)


def test_a_long_table_is_read_in_bounded_chunks(tmp_path):
    rows = np.arange(3 * 200_000).reshape(-1, 3)
    write_trace(tmp_path / "t", *(("power", part) for part in np.array_split(rows, 7)))
    trace = Trace(tmp_path / "t")
    assert np.array_equal(read_rows(trace, "power"), rows)
    assert max(len(chunk["on"]) for chunk in trace.iter_chunks("power", "on")) <= CHUNK_ROWS


def test_hash_depends_on_rows_but_not_on_batching(tmp_path):
    expected_hash = write_trace(tmp_path / "t", ("power", POWER_ROWS), ("truth", TRUTH_ROWS))
    assert expected_hash == write_trace(
        None, ("power", POWER_ROWS[:1]), ("truth", TRUTH_ROWS), ("power", POWER_ROWS[1:])
    )
    assert expected_hash != write_trace(None, ("power", POWER_ROWS[::-1]), ("truth", TRUTH_ROWS))


def test_file_is_plain_msgpack_stream(tmp_path):
    write_trace(tmp_path / "t", ("power", POWER_ROWS))
    with (tmp_path / "t").open("rb") as stream:
        header, chunk, body, end = msgpack.Unpacker(stream)
    assert (header["version"], chunk["chunk"]["rows"], end["end"]["sim_time_s"]) == (1, 2, 1)
    assert len(body) == 2 * sum(chunk["chunk"]["widths"])


def try_read_trace(file):
    try:
        trace = Trace(file)
        return trace, [read_rows(trace, table) for table in ("power", "truth")]
    except InputError as error:
        return None, str(error)


def test_truncated_trace_is_read_to_last_complete_chunk(tmp_path):
    write_trace(tmp_path / "t", ("power", POWER_ROWS), ("truth", TRUTH_ROWS))
    content, row_counts = (tmp_path / "t").read_bytes(), []
    for length in [0, 1, *range(len(content) - 330, len(content))]:
        (tmp_path / "truncated").write_bytes(content[:length])
        trace, result = try_read_trace(tmp_path / "truncated")
        assert "not a nodesim trace" in result if trace is None else trace.footer is None
        row_counts.append(-1 if trace is None else sum(map(len, result)))
    assert row_counts == sorted(row_counts)
    assert set(row_counts) == {-1, 0, 2, 4}


def test_bit_flip_causes_no_silent_corruption(tmp_path):
    write_trace(tmp_path / "t", ("power", POWER_ROWS), ("truth", TRUTH_ROWS))
    content, original = (tmp_path / "t").read_bytes(), Trace(tmp_path / "t")
    for offset in [*range(0, len(content) - 330, 7), *range(len(content) - 330, len(content))]:
        corrupted = bytearray(content)
        corrupted[offset] ^= 1 << offset % 8
        (tmp_path / "corrupted").write_bytes(corrupted)
        trace, result = try_read_trace(tmp_path / "corrupted")
        if trace is not None and trace.footer is not None:
            assert (trace.header, trace.footer) == (original.header, original.footer)
            assert [rows.tolist() for rows in result] == [POWER_ROWS.tolist(), TRUTH_ROWS.tolist()]


def test_newer_format_is_rejected_with_version(tmp_path):
    (tmp_path / "t").write_bytes(msgpack.packb({"format": "nodesim-trace", "version": 2}))
    with pytest.raises(InputError, match=r"has format 2.*Upgrade nodesim"):
        Trace(tmp_path / "t")


@SEEDED_SETTINGS
@given(content=st.binary(max_size=40))
def test_arbitrary_bytes_are_rejected(tmp_path_factory, content):
    file = tmp_path_factory.getbasetemp() / "other.msgpack"
    file.write_bytes(content)
    with pytest.raises(InputError, match="not a nodesim trace"):
        Trace(file)
