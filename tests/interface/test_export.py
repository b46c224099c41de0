"""Exported tables, captures and timelines, each read by an independent parser."""

import json
import shutil
import subprocess
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nodesim
from nodesim.report.capture import compute_fcs
from tests.interface.support import SCENARIO_FILE, run_cli


def test_exported_tables_reproduce_summary_rmse(reference_run):
    assert run_cli("export", reference_run.directory, "--csv", "out").status == 0
    truth, estimates = (pl.read_csv(f"out/{name}.csv") for name in ("truth", "estimates"))
    squared_errors = []
    for row in estimates.iter_rows(named=True):
        path = truth.filter(id=row["id"])
        true_m = [np.interp(row["time_s"], path["time_s"], path[axis]) for axis in ("x_m", "y_m")]
        if row["status"] not in ("underdetermined", "stale"):
            squared_errors.append((row["x_m"] - true_m[0]) ** 2 + (row["y_m"] - true_m[1]) ** 2)
    assert np.sqrt(np.mean(squared_errors)) == pytest.approx(
        reference_run.summary["position"]["rmse_m"], abs=1e-5
    )
    assert (
        pl.read_csv("out/anchors.csv").rows()
        == pl.read_csv(SCENARIO_FILE.parent / "anchors.csv").rows()
    )
    assert pl.read_csv("out/suspects.csv").columns[:3] == ["time_s", "id", "probability"]
    ranges = pl.read_csv("out/ranges.csv")
    assert ranges.columns[:4] == ["time_s", "from", "to", "range_m"]
    assert len(ranges) == reference_run.summary["ranging"]["ranges"]


def test_export_writes_nothing_if_any_output_exists(reference_run):
    Path("mine.json").write_text("mine")
    cli_result = run_cli(
        "export", reference_run.directory, "--csv", "out", "--timeline", "mine.json"
    )
    assert (cli_result.status, Path("mine.json").read_text(), Path("out").exists()) == (
        2,
        "mine",
        False,
    )


def test_pcap_export_requires_frame_trace():
    nodesim.run(SCENARIO_FILE, "run", overrides=["trace.level=results", "duration_s=0.5"])
    assert "trace.level=frames" in run_cli("export", "run", "--pcap", "run.pcap").err


@pytest.mark.parametrize(
    ("frame", "fcs"), [(b"123456789".hex(), "8921"), ("418800cade0200010001", "b14f")]
)
def test_fcs_matches_known_vectors(frame, fcs):
    assert compute_fcs(bytes.fromhex(frame)).hex() == fcs


@pytest.mark.skipif(not shutil.which("tshark"), reason="needs tshark")
def test_tshark_decodes_every_frame_with_valid_fcs(reference_run):
    run_cli("export", reference_run.directory, "--pcap", "run.pcap")
    fields = ("frame.protocols", "wpan.fcs_ok", "wpan.src16", "frame.time_epoch")
    command = ["tshark", "-n", "-r", "run.pcap", "-T", "fields", *(f"-e{name}" for name in fields)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    protocols, fcs_flags, sources, times = zip(*map(str.split, lines), strict=True)
    frames = reference_run.table("frames")
    assert set(protocols) == {"wpan:data"}
    assert set(fcs_flags) <= {"1", "True"}
    assert [reference_run.run.ids[int(source, 16)] for source in sources] == frames[
        "node"
    ].to_list()
    assert list(map(float, times)) == pytest.approx(frames["start_s"].to_list(), abs=2e-9)


def test_timeline_has_every_frame_and_no_overlapping_spans():
    run = nodesim.run(SCENARIO_FILE, "run", overrides=["mac.kind=aloha", "radio.loss=0.1"])
    assert run_cli("export", "run", "--timeline", "run.json").err == ""
    events = json.loads(Path("run.json").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            spans[event["tid"]].append((event["ts"], event["ts"] + event["dur"]))
    counts = Counter(tracks[thread] for thread, thread_spans in spans.items() for _ in thread_spans)
    frames = run.summary["frames"]
    assert (counts["transmit"], counts["receive"]) == (frames["sent"], frames["received"])
    assert sum(e["name"] == "lost: collision" for e in events) == frames["lost"]["collision"] > 0
    for thread_spans in spans.values():
        assert all(end <= start + 1e-6 for (_, end), (start, _) in pairwise(sorted(thread_spans)))
