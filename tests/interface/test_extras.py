"""Install hints for extras give a source location, because nodesim is not on PyPI."""

import re
import sys
import tomllib
from pathlib import Path

import pytest

from nodesim.target import toolchain
from tests.interface.support import run_cli

ROOT = Path(__file__).parents[2]
EXTRAS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]


def assert_has_install_commands(text, extra):
    assert extra in EXTRAS
    requirements = re.findall(r"pip install '([^']+)'", text)
    assert requirements == [f".[{extra}]", f"nodesim[{extra}] @ git+URL"]


@pytest.mark.parametrize(("page", "extra"), [("c-export.md", "verify"), ("sweeps.md", "cluster")])
def test_docs_install_an_extra_from_source(page, extra):
    assert_has_install_commands((ROOT / "docs" / page).read_text("utf-8"), extra)


def test_missing_unicorn_error_has_install_hint(tmp_path, monkeypatch):
    monkeypatch.setattr(toolchain, "COMPILER", sys.executable)
    monkeypatch.setitem(sys.modules, "unicorn", None)
    cli_result = run_cli("build", "own-firmware", "--node", "tag1", "--verify", "-o", tmp_path)
    assert cli_result.status == 2
    assert_has_install_commands(cli_result.err, "verify")


def test_missing_dask_error_has_install_hint(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    scheduler = f"inproc://{tmp_path.name}"  # in-process transport: no socket
    cli_result = run_cli(
        "sweep", "own-firmware", "--seeds", 1, "--scheduler", scheduler, "-o", tmp_path
    )
    assert cli_result.status == 2
    assert_has_install_commands(cli_result.err, "cluster")
