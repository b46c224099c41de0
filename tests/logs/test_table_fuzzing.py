"""Property tests: every table yields finite values or an error that names the file."""

import json
import os
from contextlib import contextmanager

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import nodesim
from nodesim.datafiles import read_position_table, read_ranges
from nodesim.errors import InputError

EXAMPLE_COUNT = int(os.environ.get("NODESIM_EXAMPLES", "150"))
SEEDED_SETTINGS = settings(
    derandomize=True, database=None, deadline=None, max_examples=EXAMPLE_COUNT
)
SLOW_SETTINGS = settings(SEEDED_SETTINGS, max_examples=EXAMPLE_COUNT // 3, phases=[Phase.generate])

EDGE_CASE_CELLS = [
    *(
        "",
        " ",
        "nan",
        "-inf",
        "1e999",
        "1e308",
        "-1e308",
        "1,234",
        "1.234,5",
        "1 000",
        "1_0",
        "0x1",
    ),
    *('"', '"a\nb"', "\0", "#", "# x", "=1+1", "Total", "m", "\ufeff", "\u0663", "\u22121", "<b>"),
    *("2025-01-31", "2025-02-31T00:00", "0001-01-01T00:00+14:00", "9999-12-31T23:59:59Z"),
    *("A1[0.0,0.0,0.0]=1.0", "00A1[0.0,0.0,0.0]=1.0", "AN0", "time_s", "T", "A1"),
]
cells = st.sampled_from(EDGE_CASE_CELLS) | st.floats().map(repr) | st.text(max_size=4)
HEADERS = [
    ["time_s", "from", "to", "range_m"],
    ["time", "from", "to", "range_mm", "doppler_hz"],
    ["id", "x_m", "y_m"],
    ["time_ms", "id", "x_cm", "y_cm", "z_cm", "vx_mps"],
]


@st.composite
def draw_corrupt_table(draw):
    header = draw(st.sampled_from(HEADERS))
    rows = [list(header)]
    rows += (
        [str(row + column) for column in range(len(header))]
        for row in range(draw(st.integers(0, 5)))
    )
    for _ in range(draw(st.integers(0, 4))):
        row = draw(st.sampled_from(rows))
        start = draw(st.integers(0, len(row)))
        row[start : start + draw(st.integers(0, 2))] = [draw(cells)]
    delimiter, line_ending = (
        draw(st.sampled_from(",;\t ")),
        draw(st.sampled_from(["\n", "\r\n", "\r"])),
    )
    return line_ending.join(map(delimiter.join, rows)).encode()


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("tables")


@contextmanager
def suppress_errors_with_path(directory):
    try:
        yield
    except InputError as error:
        if str(directory) not in str(error):
            raise


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(SEEDED_SETTINGS, max_examples=4 * EXAMPLE_COUNT)
@given(draw_corrupt_table() | st.binary(max_size=40), st.booleans())
def test_any_file_is_parsed_or_rejected(directory, content, may_skip):
    file = directory / "table.csv"
    file.write_bytes(content)
    with suppress_errors_with_path(directory):
        log = read_ranges(file)
        assert len(log.range_m)
        assert np.isfinite([log.time_s, log.range_m]).all()
    with suppress_errors_with_path(directory):
        positions = read_position_table(file, allow_skipping=may_skip)
        assert np.isfinite(np.concatenate(list(positions.tracks.values()))).all()


lengths = st.floats(0, 20) | st.sampled_from([0.0, -5.0, 1e-9, 154.0, 3e4, -2e5, 1e7, 1e300])
steps_s = st.sampled_from([0.0, 1e-7, 0.01, 0.01, 0.01, 0.1, 1.0, -0.5, 40.0, 1e5])
coordinates = st.sampled_from([0.0, 0.0, 1e-4, 3.0, 5.0, 10.0, -7.0, 4e4])
ids = st.sampled_from(["A1", "A2", "A3", "A4", "T", "T", "U"])


@st.composite
def draw_degenerate_log(draw):
    """Draw well-formed tables with degenerate geometry and timestamps."""
    rows = draw(st.lists(st.tuples(steps_s, ids, ids, lengths), min_size=1, max_size=12))
    rows *= draw(st.sampled_from([1, 20]))
    times_s = np.cumsum([row[0] for row in rows])
    axes = ["x_m", "y_m", "z_m"][: draw(st.integers(2, 3))]
    positions = {
        name: [draw(coordinates) for _ in axes] for name in ("A1", "A2", "A3", "A4", "T", "U")
    }
    position_rows = [["id", *axes], *([name, *position] for name, position in positions.items())]
    return {
        "ranges": [HEADERS[0], *((t, *row[1:]) for t, row in zip(times_s, rows, strict=True))],
        "anchors": position_rows[: draw(st.integers(2, 5))],
        "truth": position_rows,
    }


def write_tables(directory, tables):
    for role, rows in tables.items():
        (directory / f"{role}.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    return {role: directory / f"{role}.csv" for role in tables}


@pytest.mark.filterwarnings("error::RuntimeWarning")
@SLOW_SETTINGS
@given(draw_degenerate_log(), st.sampled_from(["track", "stress"]))
def test_any_log_is_replayed_or_rejected(directory, tables, estimator):
    with suppress_errors_with_path(directory):
        result = nodesim.replay(**write_tables(directory, tables), estimator=estimator)
        json.dumps(result.summary, allow_nan=False)
        valid_estimates = result.estimates.filter(status="ok")
        assert np.isfinite(valid_estimates.select("x_m", "y_m").to_numpy()).all()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@SLOW_SETTINGS
@given(draw_degenerate_log())
def test_any_log_is_calibrated_or_rejected(directory, tables):
    with suppress_errors_with_path(directory):
        json.dumps(nodesim.calibrate(**write_tables(directory, tables)).summary, allow_nan=False)
