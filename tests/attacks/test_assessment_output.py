"""`assess` loses no file: inputs, foreign files, a full disk and a concurrent writer."""

import errno
import shutil

import pytest

import nodesim
from nodesim.errors import InputError
from nodesim.output import OutputDirectory
from nodesim.report.page import Page
from tests.attacks import fixtures
from tests.output.test_transaction import read_tree


def run_assessment(output_directory, scenario=None, **options):
    attack = {"kind": "delay", "nodes": ["A3"], "delay_ns": 20}
    scenario = scenario or fixtures.build_scenario(attack, **fixtures.NO_DEFENCES)
    options |= {"seeds": 1, "tuning_seeds": 1, "jobs": 1, "force": True}
    return nodesim.assess(scenario, output_directory, **options)


def test_input_scenario_is_not_replaced(tmp_path):
    run_assessment(tmp_path)
    before = read_tree(tmp_path)
    with pytest.raises(InputError, match=r"scenario\.toml"):
        run_assessment(tmp_path, tmp_path / "scenario.toml", seed=2)
    assert read_tree(tmp_path) == before


def test_foreign_files_are_listed_and_kept(tmp_path):
    for name in ("scores.csv", "report.html"):
        (tmp_path / name).write_text("foreign")
    with pytest.raises(InputError, match=r"(?s)scores\.csv.*report\.html"):
        run_assessment(tmp_path)
    assert read_tree(tmp_path) == {"scores.csv": b"foreign", "report.html": b"foreign"}


def test_full_disk_keeps_the_earlier_output(tmp_path, monkeypatch):
    run_assessment(tmp_path)
    before = read_tree(tmp_path)

    def raise_disk_full(_page):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Page, "render_html", raise_disk_full)  # after the tables are written
    with pytest.raises(OSError, match="No space"):
        run_assessment(tmp_path, seed=2)
    shutil.rmtree(tmp_path / "unfinished-runs")
    assert read_tree(tmp_path) == before


def test_concurrent_writer_is_refused(tmp_path):
    with OutputDirectory(tmp_path, "assessment") as output:
        output.write("scores.csv", "first")
        with pytest.raises(InputError, match="another"):
            run_assessment(tmp_path)
    assert (tmp_path / "scores.csv").read_text() == "first"
