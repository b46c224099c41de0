"""DWM1001 captures with terminal prefixes and transmission errors."""

import math

import numpy as np
import pytest

import nodesim
from nodesim.datafiles import read_ranges
from nodesim.errors import InputError

ANCHORS_M = {"1A2B": (0, 0, 2.2), "3C4D": (8, 0, 2.2), "5E6F": (8, 6, 2.2), "7A8B": (0, 6, 2.2)}
TAG_M = (3, 2, 1)
LINE_COUNT = 30


def format_line(command, declared_m=ANCHORS_M):
    entries = [
        (name, ",".join(f"{value:.2f}" for value in declared_m[name]), math.dist(true_m, TAG_M))
        for name, true_m in ANCHORS_M.items()
    ]
    if command == "les":
        return " ".join(f"{name}[{point}]={range_m:.2f}" for name, point, range_m in entries)
    return "DIST,4," + ",".join(
        f"AN{index},{name},{point},{range_m:.2f}"
        for index, (name, point, range_m) in enumerate(entries)
    )


LES, LEC = format_line("les"), format_line("lec")


@pytest.fixture
def write_log(tmp_path):
    def write_lines(lines):
        path = tmp_path / "shell.txt"
        path.write_bytes("\n".join(lines).encode("latin-1"))
        return path

    return write_lines


def get_line_times_s(log):
    return np.unique(log.time_s) - log.time_s.min()


@pytest.mark.parametrize("line", [LES, LEC])
@pytest.mark.parametrize(
    "prefix",
    [
        "10:15:{s:02}.{ms:03} -> ",
        "2026-03-04 10:15:{s:02},{ms:03} # ",
        "[10:15:{s:02}:{ms:03}] ",
        "[04/03/2026 1:15:{s:02}.{ms:03} PM] ",
        "\x1b[32m2026-03-04T10:15:{s:02}.{ms:03}+01:00 \x1b[0m",
        "17726193{s:02}.{ms:03} ",
        "[2026-03-04 10:15:{s:02}] ",
    ],
)
def test_timestamp_prefix_gives_the_line_times(write_log, prefix, line):
    lines = (prefix.format(s=i // 10, ms=i % 10 * 100) + line for i in range(3, 3 + LINE_COUNT))
    log = read_ranges(write_log(lines))
    assert len(log.range_m) == 4 * LINE_COUNT
    np.testing.assert_allclose(get_line_times_s(log), np.arange(LINE_COUNT) / 10, atol=1e-5)


def test_time_of_day_continues_past_midnight(write_log):
    log = read_ranges(write_log([f"23:59:59.500 -> {LES}", f"00:00:00.250 -> {LES}"]))
    assert get_line_times_s(log).tolist() == [0, 0.75]


def test_assumed_rate_is_stated(write_log):
    path = write_log([LES] * 5)
    assert "1 Hz is assumed" in nodesim.replay(path, height_m=1).summary["log"]["notes"][0]
    assert nodesim.replay(path, height_m=1, rate_hz=10).summary["log"]["notes"] == []


@pytest.mark.parametrize(
    ("clean", "damaged", "lost_count"),
    [
        (LEC, LEC[:-12] + ",AN3,7A8B,0.00,0.00,0.00,0.00", 1),
        (LEC, LEC.replace("8.00,6.00", "8.00,0.60"), 1),
        (LEC, LEC.replace("5E6F", "5E6E"), 1),
        (LEC, LEC.partition(",AN2")[0], 2),
        (LEC, LEC[:-1], 1),
        (LES, LES[:-1], 1),
        (LES, LES[:-3], 1),
        (LES, LES.replace("3C4D", "3\xff\xfe"), 1),
    ],
)
def test_damaged_entry_is_skipped_and_counted(write_log, clean, damaged, lost_count):
    log = read_ranges(write_log([clean] * 20 + [damaged] + [clean] * 9), rate_hz=10)
    assert len(log.range_m) == 4 * LINE_COUNT - lost_count
    assert len(np.unique(log.range_m)) == 4
    assert {each.first_line for each in log.skipped} == {21}
    assert sum(each.rows for each in log.skipped) >= lost_count
    assert {name: tuple(track[0, 1:]) for name, track in log.anchors.tracks.items()} == ANCHORS_M


def test_moved_anchor_is_a_located_error(write_log):
    moved = format_line("lec", ANCHORS_M | {"7A8B": (0, 7, 2.2)})
    with pytest.raises(InputError, match="line 21: anchor 7A8B has moved"):
        read_ranges(write_log([LEC] * 20 + [moved] * 5))


def test_empty_and_joined_rounds_keep_later_times(write_log):
    log = read_ranges(write_log([LEC, "DIST,0", LEC + ",POS,3.00,2.00,1.00,90" + LEC, LEC]))
    assert get_line_times_s(log).tolist() == [0, 2, 3, 4]


def test_spreadsheet_decimal_commas_give_the_same_ranges(write_log):
    expected_m = read_ranges(write_log([LEC])).range_m
    saved = LEC.replace(",", ";").replace(".", ",").replace(",00", "").replace(",20", ",2")
    np.testing.assert_array_equal(read_ranges(write_log([saved])).range_m, expected_m)


def test_unset_anchors_are_named_and_an_anchors_file_replaces_them(write_log, tmp_path):
    path = write_log([format_line("lec", dict.fromkeys(ANCHORS_M, (0, 0, 0)))] * 5)
    with pytest.raises(InputError, match=r"1A2B, 3C4D, 5E6F, 7A8B are all at .*--anchors"):
        nodesim.replay(path, height_m=1)
    rows = (f"{name},{x},{y},{z}" for name, (x, y, z) in ANCHORS_M.items())
    (tmp_path / "anchors.csv").write_text("\n".join(["id,x_m,y_m,z_m", *rows]))
    estimates = nodesim.replay(path, anchors=tmp_path / "anchors.csv", height_m=1).estimates
    np.testing.assert_allclose(estimates.select("x_m", "y_m"), [TAG_M[:2]] * 5, atol=0.02)
