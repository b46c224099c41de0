import os
import re
from datetime import UTC, datetime

import numpy as np
import pytest

from nodesim.datafiles import (
    parse_columns,
    read_position_table,
    read_positions,
    read_ranges,
    read_tracks,
)
from nodesim.datafiles.table import MAX_FILE_BYTES
from nodesim.errors import InputError

HEADER = "time_s,from,to,range_m"
BODY = "0.5,T,A1,4.25\n0.75,T,A2,12.5\n1.5,T,A1,1234.125\n"
VALID_CSV = f"{HEADER}\n{BODY}"
EXPECTED_ROWS = [(0.5, "T", "A1", 4.25), (0.75, "T", "A2", 12.5), (1.5, "T", "A1", 1234.125)]
DECIMAL_COMMA_CSV = VALID_CSV.replace(",", ";").replace(".", ",")
LES_LOG = (
    "CD37[0.00,0.00,0.00]=2.80 1495[0.00,-3.99,2.10]=2.74 le_us=3387 est[1.90,1.96,0.15,91]\n"
    "1495[0.00,-3.99,2.10]=2.75 CD37[0.00,0.00,0.00]=2.76 le_us=3387 est[1.90,1.94,0.24,90]\n"
)
LEC_LOG = (
    "DIST,2,AN0,CD37,0.00,0.00,0.00,2.80,AN1,1495,0.00,-3.99,2.10,2.74,POS,1.90,1.96,0.15,91\n"
    "DIST,2,AN0,1495,0.00,-3.99,2.10,2.75,AN1,CD37,0.00,0.00,0.00,2.76\n"
)


@pytest.fixture
def write_table(tmp_path):
    def write_file(text):
        file = tmp_path / "table.csv"
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
        return file

    return write_file


def get_sorted_rows(log):
    endpoints = (
        [log.ids[index] for index in indices] for indices in (log.initiator, log.responder)
    )
    return sorted(zip(log.time_s.tolist(), *endpoints, log.range_m.tolist(), strict=True))


EQUIVALENT_TABLES = {
    "semicolons": VALID_CSV.replace(",", ";"),
    "tabs": VALID_CSV.replace(",", "\t"),
    "aligned with spaces": VALID_CSV.replace(",", "   "),
    "decimal commas": DECIMAL_COMMA_CSV,
    "quoted decimal commas": '"' + DECIMAL_COMMA_CSV.replace(";", '","').replace("\n", '"\n"')[:-1],
    "grouped digits": DECIMAL_COMMA_CSV.replace("1234", "1.234"),
    "byte-order mark and CRLF": "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
    "title": "Hall 3; from door to window, 2025\n\n" + VALID_CSV,
    "empty rows": VALID_CSV.replace("\n", "\n,,,\n\n"),
    "comments": VALID_CSV + "# battery changed\n",
    "letter case and brackets": f"Time (s),FROM,To,Range [m]\n{BODY}",
    "spaces round cells": VALID_CSV.replace(",", " , "),
    "extra columns": "".join(f"note,{line},-80,\n" for line in VALID_CSV.splitlines()),
    "unsorted": f"{HEADER}\n" + "\n".join(reversed(BODY.splitlines())),
    "joined logs": VALID_CSV.replace("1.5,", f"{HEADER}\n1.5,"),
    "units row": f"{HEADER}\n[s],,,[m]\n{BODY}",
    "totals row": VALID_CSV + "Total,,,1250.875\n",
    "ms and mm": "time_ms,from,to,range_mm\n500,T,A1,4250\n750,T,A2,12500\n1500,T,A1,1234125",
    "cm": "time_s,from,to,range_cm\n0.5,T,A1,425\n0.75,T,A2,1250\n1.5,T,A1,123412.5",
}


@pytest.mark.parametrize("text", EQUIVALENT_TABLES.values(), ids=EQUIVALENT_TABLES)
def test_csv_dialects_parse_to_same_rows(write_table, text):
    assert get_sorted_rows(read_ranges(write_table(text))) == EXPECTED_ROWS


@pytest.mark.parametrize(
    "time", ["2025-03-04T12:00:01.25Z", "2025-03-04 12:00:01.250", "2025-03-04T14:00:01.25+02:00"]
)
def test_iso_timestamps_parse_to_unix_time(write_table, time):
    log = read_ranges(write_table(f"timestamp,from,to,range_m\n{time},T,A1,3\n"))
    assert log.time_s[0] == datetime(2025, 3, 4, 12, 0, 1, 250_000, UTC).timestamp()


@pytest.mark.parametrize(
    "option", ["time_s=t,from=tag,to=base,range_m=dist", "t=time_s,tag=from,base=to,dist=range_m"]
)
def test_column_mapping_accepts_either_direction(write_table, option):
    file = write_table(f"t,Tag,Base,dist\n{BODY}")
    assert get_sorted_rows(read_ranges(file, parse_columns([option]))) == EXPECTED_ROWS


def test_mapped_column_overrides_default_column(write_table):
    file = write_table(f"{HEADER},filtered\n0,T,A1,9,4\n")
    assert read_ranges(file, {"range_m": "filtered"}).range_m.tolist() == [4]


INVALID_TABLES = {
    "line 1: the header has 'time_s', 'from', 'to', 'range', but no range_m": VALID_CSV.replace(
        "range_m", "range"
    ),
    "line 1: there are no rows": HEADER,
    "line 1: no header row": "",
    "line 1: 'range_cm' and 'range_mm' could": "time_s,from,to,range_cm,range_mm\n0,T,A,1,9",
    "line 2: range_m '4,250' could be 4.250 or 4250": "time_s;from;to;range_mm\n0;T;A;4,250",
    "line 2: the row has more cells": VALID_CSV.replace(".", ","),
    "line 2: time_s '0.5' is not a date": VALID_CSV.replace("time_s", "time"),
    "line 2: time_s '04/03/2025 12:00' is not a value": f"{HEADER}\n04/03/2025 12:00,T,A,1",
    "line 3: time_s '2025-03-04T12:01Z' mixes": (
        f"{HEADER}\n2025-03-04T12:00,T,A,1\n2025-03-04T12:01Z,T,A,1"
    ),
    "line 3: range_m '12.5 ft' is not a value": VALID_CSV.replace("12.5", "12.5 ft"),
    "line 3: to '=A2' is not an id": VALID_CSV.replace("A2", "=A2"),
    "line 2: range_m 'mm' is not a value": f"{HEADER}\ns,,,mm\n{BODY}",
    "is not UTF-8": VALID_CSV.encode("utf-16"),
    "line 2: anchor 1495 has moved": LES_LOG.replace("-3.99", "-5.00", 1),
}


@pytest.mark.parametrize(
    ("message", "text"), INVALID_TABLES.items(), ids=range(len(INVALID_TABLES))
)
def test_ambiguous_table_is_rejected_with_line_number(write_table, message, text):
    with pytest.raises(InputError, match=rf"table\.csv.*{re.escape(message)}"):
        read_ranges(write_table(text))


def test_skipped_rows_are_counted_by_cause(write_table):
    valid_rows = "1,T,A1,2.5\n" * 300
    log = read_ranges(
        write_table(f"{HEADER}\n1,T,A1,\n1,T,A1,NaN\n1,T,T,0\n{valid_rows}1,T,A1,2.5.1\n2,T")
    )
    assert len(log.range_m) == 300
    assert {(skipped.cause, skipped.rows, skipped.first_line) for skipped in log.skipped} == {
        ("no range_m", 3, 2),
        ("a range from a node to itself", 1, 4),
        ("an unreadable range_m", 1, 305),
    }


@pytest.mark.parametrize(
    "text", [LES_LOG, LEC_LOG, LEC_LOG.replace(",", ";"), f"dwm> les\r\n{LES_LOG}dwm> "]
)
def test_dwm1001_log_yields_ranges_and_anchors(write_table, text):
    log = read_ranges(write_table(text), rate_hz=10)
    assert get_sorted_rows(log) == [
        (0.0, "T", "1495", 2.74),
        (0.0, "T", "CD37", 2.8),
        (0.1, "T", "1495", 2.75),
        (0.1, "T", "CD37", 2.76),
    ]
    assert log.anchors.tracks["1495"].tolist() == [[0, 0, -3.99, 2.1]]


def test_dwm1001_log_parses_terminal_timestamps_and_counts_corrupt_ranges(write_table):
    first, second = LES_LOG.replace("=2.76", "=#").splitlines()
    log = read_ranges(
        write_table(f"[2025-03-04 12:00:00.0] {first}\n[2025-03-04 12:00:00.5] {second}")
    )
    assert (log.time_s - log.time_s[0]).tolist() == [0, 0, 0.5]
    assert [(skipped.cause, skipped.first_line) for skipped in log.skipped] == [
        ("a damaged range", 2)
    ]


def test_positions_preserve_large_coordinates_and_skip_totals_row(write_table):
    file = write_table(
        "ID;X (m);Y (m)\nB;500 012,25;4 100 003,5\nA;\u22121,5;2\nTotal;500010,75;4100005,5"
    )
    assert read_positions(file) == {"B": (500_012.25, 4_100_003.5), "A": (-1.5, 2.0)}


def test_incomplete_or_conflicting_position_is_rejected(write_table):
    with pytest.raises(InputError, match="line 3: the row has no y_m"):
        read_position_table(write_table("id,x_m,y_m\nA,1,2\nB,1,\n"))
    with pytest.raises(InputError, match="line 4: A has a different position on line 2"):
        read_position_table(write_table("id,x_m,y_m\nA,1,2\nB,0,0\nA,1,3\n"))


def test_iso_motion_trace_is_sorted_and_starts_at_zero(write_table):
    file = write_table(
        "time,id,x_cm,y_cm\n2025-03-04T12:00:02,T,150,0\n2025-03-04T12:00:00,T,50,25\n"
    )
    np.testing.assert_array_equal(read_tracks(file)["T"], [[0, 0.5, 0.25], [2, 1.5, 0]])


def test_oversized_file_is_rejected_before_reading(write_table):
    file = write_table(VALID_CSV)
    os.truncate(file, MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="limit of 500 MB"):
        read_ranges(file)


def test_directory_or_missing_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="not a regular file"):
        read_ranges(tmp_path)
    with pytest.raises(InputError, match=r"absent\.csv: cannot be read"):
        read_ranges(tmp_path / "absent.csv")
