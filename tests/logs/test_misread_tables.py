"""No row of a table is dropped, merged or reinterpreted without a note or an error."""

import numpy as np
import pytest

from nodesim.datafiles import parse_columns, read_position_table, read_positions, read_ranges
from nodesim.errors import InputError

HEADER = "time_s,from,to,range_m"
ROWS = [
    f"{round_index / 10:.1f},T,A{anchor},{3 + anchor + round_index / 1000:.3f}"
    for round_index in range(120)
    for anchor in range(3)
]


@pytest.fixture
def write_table(tmp_path):
    def write_lines(*lines, ending="\n"):
        path = tmp_path / "table.csv"
        path.write_text("\n".join(lines) + ending)
        return path

    return write_lines


def list_skipped(log):
    return [(each.cause, each.rows, each.first_line) for each in log.skipped]


@pytest.mark.parametrize(
    "notes", [{50: '"door open'}, {50: '"door open', 60: '"door closed'}, {50: '"', 51: '"'}]
)
def test_unclosed_quote_is_a_located_error(write_table, notes):
    rows = (f"{row},{notes.get(index, '')}" for index, row in enumerate(ROWS))
    with pytest.raises(InputError, match=r"line 52: a quote .* is not closed"):
        read_ranges(write_table(f"{HEADER},note", *rows))


def test_unclosed_quote_in_a_comment_is_a_located_error(write_table):
    with pytest.raises(InputError, match="line 3: a quote"):
        read_positions(write_table("id,x_m,y_m", "A,0,0", '# moved,"east', "B,1,1"))


def test_multiline_note_is_one_cell(write_table):
    log = read_ranges(write_table(f"{HEADER},note", f'{ROWS[0]},"door\nopen, briefly"', *ROWS[1:3]))
    assert (log.line_numbers.tolist(), log.skipped) == ([3, 4, 5], ())


@pytest.mark.parametrize("heading", ["range_m", "range_cm", "range_mm"])
@pytest.mark.parametrize("cell", ["0", "0.00", "-1", "-9999", "65535", "4294967295"])
def test_sentinel_ranges_are_skipped_and_counted(write_table, heading, cell):
    rows = ["0,T,A,5", f"1,T,A,{cell}", f"2,T,A,{cell}", "3,T,A,-2"]
    log = read_ranges(write_table(f"time_s,from,to,{heading}", *rows))
    assert log.time_s.tolist() == [0, 3]
    assert list_skipped(log) == [(f"a range of {float(cell):.0f} (no measurement)", 2, 3)]


def test_range_beyond_32_bits_is_skipped_and_counted(write_table):
    log = read_ranges(write_table(HEADER, "0,T,A,5", "1,T,A,3e9"))
    assert list_skipped(log) == [("a range beyond 2000 km", 1, 3)]


@pytest.mark.parametrize(
    ("heading", "mapping"),
    [("z", "z_m=z"), ("height_m", "z_m=height_m"), ("Altitude (cm)", "z_cm=altitude_cm")],
)
def test_unmapped_height_is_named_and_its_hint_works(write_table, heading, mapping):
    path = write_table(f"id,x_m,y_m,{heading}", "A,1,2,600" if "cm" in heading else "A,1,2,6")
    with pytest.raises(InputError, match=rf"line 1: column .* is not read.*--columns {mapping}"):
        read_position_table(path)
    assert read_position_table(path, parse_columns([mapping])).tracks["A"].tolist() == [
        [0, 1, 2, 6]
    ]


def test_unmapped_time_is_named(write_table):
    with pytest.raises(InputError, match="--columns time_ms=t_ms"):
        read_position_table(
            write_table("t_ms,id,x_m,y_m", "0,T,1,2", "100,T,1,3"), allow_skipping=True
        )


@pytest.mark.parametrize(
    ("header", "mapping"),
    [
        ("timestamp_ms,from,to,range_mm", "time_ms=timestamp_ms"),
        ("millis,tag,anchor,distanceMm", "time_ms=millis,from=tag,to=anchor,range_mm=distanceMm"),
    ],
)
def test_hint_keeps_the_unit(write_table, header, mapping):
    path = write_table(header, "1500,T,A,4250")
    with pytest.raises(InputError, match=rf"--columns {mapping}\.$"):
        read_ranges(path)
    log = read_ranges(path, parse_columns([mapping]))
    assert (log.time_s[0], log.range_m[0]) == (1.5, 4.25)


def test_mapping_to_another_unit_is_rejected(write_table):
    path = write_table("timestamp_ms,from,to,range_m", "1500,T,A,4")
    with pytest.raises(InputError, match="Write time_ms=timestamp_ms"):
        read_ranges(path, {"time_s": "timestamp_ms"})


@pytest.mark.parametrize(
    ("rows", "line"),
    [(ROWS[:150] + ROWS, 152), (ROWS + ROWS[30:45], 362), ((ROWS[:90] + ROWS)[::-1], 362)],
)
def test_clock_restart_is_a_located_error(write_table, rows, line):
    with pytest.raises(InputError, match=f"line {line}: time restarts"):
        read_ranges(write_table(HEADER, *rows))


def test_clock_restart_in_truth_is_a_located_error(write_table):
    rows = [f"{index + offset_s},T,{index},0" for offset_s in (0, 0.5) for index in range(10)]
    with pytest.raises(InputError, match="line 12: time restarts"):
        read_position_table(write_table("time_s,id,x_m,y_m", *rows), allow_skipping=True)


def test_step_back_without_overlap_is_noted(write_table):
    (note,) = read_ranges(write_table(HEADER, *ROWS[180:], *ROWS[:90])).notes
    assert "line 182: time steps back" in note


REORDERED_ROWS = {
    "shuffled": np.random.default_rng(1).permutation(ROWS).tolist(),
    "grouped by anchor": sorted(ROWS, key=lambda row: row.split(",")[2]),
    "sorted as text": sorted(ROWS),
    "blocks swapped": ROWS[180:] + ROWS[:180],
    "late batch": ROWS[:60] + ROWS[90:150] + ROWS[60:90] + ROWS[150:],
}


@pytest.mark.parametrize("rows", REORDERED_ROWS.values(), ids=REORDERED_ROWS)
def test_reordered_rows_are_not_a_restart(write_table, rows):
    assert len(read_ranges(write_table(HEADER, *rows)).range_m) == len(ROWS)


@pytest.mark.parametrize("short_row", ["1 T A  80", "1 T A 80 ", "1\tT A 80"])
def test_short_space_separated_row_is_skipped_and_counted(write_table, short_row):
    log = read_ranges(write_table("time_s from to range_m quality", "0 T A 4.5 80", short_row))
    assert log.range_m.tolist() == [4.5]
    assert list_skipped(log) == [("fewer cells than the header", 1, 3)]


def test_short_row_is_skipped_if_a_numeric_column_is_missing(write_table):
    rows = ["0,T,A,4.5,80", "1,T,A,80", "2,T,A,4.6,81"]
    assert read_ranges(write_table(f"{HEADER},quality", *rows)).range_m.tolist() == [4.5, 4.6]


def test_short_row_is_read_if_a_note_is_missing(write_table):
    rows = ["0,T,A,4.5,start", "1,T,A,4.6", "2,T,A,4.7,end"]
    assert read_ranges(write_table(f"{HEADER},note", *rows)).range_m.tolist() == [4.5, 4.6, 4.7]


def test_truncated_last_row_is_skipped_and_counted(write_table):
    log = read_ranges(write_table(HEADER, *ROWS[:20], "0.6,T,A2,5.", ending=""))
    assert list_skipped(log) == [("a truncated range", 1, 22)]


def test_rows_above_the_header_are_counted(write_table):
    log = read_ranges(write_table("Hall 3", *ROWS[:4], HEADER, *ROWS[4:]))
    assert list_skipped(log) == [("no header above", 4, 2)]
    with pytest.raises(InputError, match="line 1: a data row is above the header"):
        read_positions(write_table("A,0,0", "id,x_m,y_m", "B,1,1"))


def test_second_header_with_another_unit_is_a_located_error(write_table):
    with pytest.raises(InputError, match="line 362: a second header has 'range_mm'"):
        read_ranges(write_table(HEADER, *ROWS, "time_s,from,to,range_mm", "20,T,A0,3000"))


def test_thousands_separator_beside_hundreds_is_ambiguous(write_table):
    with pytest.raises(InputError, match="line 3: time_s '1,000' could be"):
        read_ranges(write_table(HEADER, "999,T,A,4", '"1,000",T,A,4'))


@pytest.mark.parametrize(
    "lines",
    [
        ["# time_s from to range_m", "1.5 T A 4.25", "2.5 T A 4.5"],
        ["# time_s from to range_m", HEADER, "1.5,T,A,4.25", "2.5,T,A,4.5"],
        ["Time (sec),from,to,Range (meters)", "1.5 s,T,A,4.25 m", "2.5 s,T,A,4.5m"],
        ["time,from,to,range_m", "23:59:59.5,T,A,4.25", "00:00:00.5,T,A,4.5"],
        ["time,from,to,range_m", "2025/03/04 12:00:01,T,A,4.25", "2025/03/04 12:00:02,T,A,4.5"],
    ],
)
def test_header_and_cell_spellings_give_the_same_values(write_table, lines):
    log = read_ranges(write_table(*lines))
    assert (np.diff(log.time_s).tolist(), log.range_m.tolist()) == ([1], [4.25, 4.5])
