import json

import polars as pl
import pytest

import nodesim
from nodesim.cli import main


def test_command_writes_tables_plots_and_claim_results(tmp_path, capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["reproduce", "secure-fix", "--trials", "20", "-o", str(tmp_path)])
    assert "does not hold: ELSA manages only 87%." in capsys.readouterr().out
    summary = json.loads((tmp_path / "summary.json").read_text())
    for name, rows in summary["experiments"].items():
        assert len(pl.read_csv(tmp_path / f"{name}.csv")) == len(rows)
    median_m = {row["method"]: row["median_m"] for row in summary["experiments"]["under_attack"]}
    assert median_m["robust"] < median_m["vmp-paper"] < median_m["WLS1"]
    assert "Figure 6" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("paper", "options", "message"),
    [
        ("secure_fix", {}, "Choose one of secure-fix"),
        ("secure-fix", {"trials": 0}, "out of range"),
        ("secure-fix", {"trials": 10**9}, "out of range"),
        ("secure-fix", {"seed": -1}, "negative"),
    ],
)
def test_invalid_arguments_are_rejected(paper, options, message):
    with pytest.raises(nodesim.InputError, match=message):
        nodesim.reproduce(paper, **options)


@pytest.mark.parametrize(("file", "force"), [("summary.json", False), ("trace.msgpack", True)])
def test_existing_result_is_not_overwritten(tmp_path, file, force):
    (tmp_path / file).write_text("mine")
    with pytest.raises(nodesim.InputError, match=r"already exists|contains a run"):
        nodesim.reproduce("secure-fix", tmp_path, force=force)
    assert (tmp_path / file).read_text() == "mine"
