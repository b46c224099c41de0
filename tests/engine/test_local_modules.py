"""The local modules of firmware and scripts are bundled, fingerprinted and reloaded."""

import os
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

import nodesim
from firmware_model.outputs import Note
from nodesim.scenario.bundle import create_bundle
from tests.engine.support import get_notes

SCENARIO = """
duration_s = 0.01
cpu.interpreted = true
[[nodes]]
id = "N"
firmware = "fw/main.py:step"
"""
SCRIPT_ATTACK = """
[[attacks]]
kind = "process"
nodes = ["N"]
script = "attack.py:run"
"""
FIRMWARE = """{imports}
from dataclasses import dataclass
from firmware_model.hal import Io
from firmware_model.outputs import Note, publish_note

@dataclass
class State:
    value: int = 0

def step(io: Io, state: State) -> None:
    publish_note(io, Note.USER, {expression})
"""
SETUP = "def setup(node, site):\n    from lib.tuning import VALUE\n    return State(VALUE)"
TUNING = "fw/lib/tuning.py"
# The firmware's imports, its expression, the file that defines VALUE, and other files.
LAYOUTS = {
    "namespace": ("from lib.tuning import VALUE", "VALUE", TUNING, {}),
    "dotted": ("import lib.tuning", "lib.tuning.VALUE", TUNING, {}),
    "alias": ("import lib.tuning as tuning", "tuning.VALUE", TUNING, {}),
    "package": (
        "from lib import VALUE",
        "VALUE",
        TUNING,
        {"fw/lib/__init__.py": "from .tuning import VALUE"},
    ),
    "star": (
        "from lib import *",
        "tuning.VALUE",
        TUNING,
        {"fw/lib/__init__.py": "__all__ = ['tuning']"},
    ),
    "circular": (
        "from lib.first import VALUE",
        "VALUE",
        TUNING,
        {
            "fw/lib/first.py": "from . import second\nVALUE = second.VALUE",
            "fw/lib/second.py": "from . import first\nfrom .tuning import VALUE",
        },
    ),
    "relative": ("from . import tuning", "tuning.VALUE", "fw/tuning.py", {}),
    "outside": ("from ...common.tuning import VALUE", "VALUE", "../common/tuning.py", {}),
    "beside_scenario": ("from lib import tuning", "tuning.VALUE", "lib/tuning.py", {}),
    "standard_name": ("from queue import VALUE", "VALUE", "fw/queue.py", {}),
    "lazy_name": ("lazy from lib.tuning import VALUE", "VALUE", TUNING, {}),
    "lazy_module": ("lazy import lib.tuning", "lib.tuning.VALUE", TUNING, {}),
    "lazy_submodule": ("lazy from lib import tuning", "tuning.VALUE", TUNING, {}),
    "lazy_siblings": (
        "lazy import lib.tuning\nlazy import lib.other",
        "lib.tuning.VALUE + lib.other.ZERO",
        TUNING,
        {"fw/lib/other.py": "ZERO = 0"},
    ),
    "lazy_package": (
        "from lib import tuning",
        "tuning.VALUE",
        TUNING,
        {"fw/lib/__init__.py": "lazy from . import tuning"},
    ),
    "function_level": (SETUP, "state.value", TUNING, {}),
    "computed": (
        "import importlib\ntuning = importlib.import_module(f'lib.{\"tuning\"}')",
        "tuning.VALUE",
        TUNING,
        {},
    ),
}


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_files(files, directory="source/project"):
    for name, text in files.items():
        file = Path(os.path.normpath(Path(directory, name)))
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(textwrap.dedent(text))
        os.utime(file, (1e9, 1e9))  # a reload must not depend on the modification time
    return Path(directory, "scenario.toml")


def write_project(layout, value, directory="source/project"):
    imports, expression, value_file, other_files = LAYOUTS[layout]
    firmware = FIRMWARE.format(imports=imports, expression=expression)
    files = {"scenario.toml": SCENARIO, "fw/main.py": firmware, value_file: f"VALUE = {value}"}
    return write_files(files | other_files, directory)


def get_note_values(result):
    return get_notes(result, Note.USER)["value"].tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_modules_are_reloaded_and_stored_with_the_run(layout):
    assert get_note_values(nodesim.run(write_project(layout, 1), "first")) == [1]
    assert get_note_values(nodesim.run(write_project(layout, 2))) == [2]
    shutil.rmtree("source")
    assert get_note_values(nodesim.run("first", "second")) == [1]
    assert create_bundle(nodesim.load("second")) == create_bundle(nodesim.load("first"))


def test_an_edit_that_keeps_size_and_modification_time_is_translated():
    for value in (1, 2):
        firmware = FIRMWARE.format(imports="", expression=value)
        scenario = write_files({"scenario.toml": SCENARIO, "fw/main.py": firmware})
        assert get_note_values(nodesim.run(scenario)) == [value]


def test_a_sweep_runs_the_modules_and_does_not_resume_after_an_edit():
    scenario = write_project("package", 1)
    results = nodesim.sweep(scenario, out="out", jobs=1).results
    assert results["trace_hash"].to_list() == [nodesim.run(scenario).summary["trace_hash"]]
    with pytest.raises(nodesim.InputError, match=r"lib/tuning\.py"):
        nodesim.sweep(write_project("package", 2), seeds=2, out="out", jobs=1)


def test_cluster_workers_run_each_version_of_the_modules():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        for value in (1, 2):
            scenario = write_project("function_level", value)
            results = nodesim.sweep(scenario, scheduler=cluster.scheduler_address).results
            assert results["trace_hash"][0] == nodesim.run(scenario).summary["trace_hash"]


def test_packages_of_one_name_stay_separate_within_a_run():
    scenario = write_project("function_level", 1)
    other_firmware = write_project("function_level", 2, "other").resolve().parent / "fw/main.py"
    scenario.write_text(f"{SCENARIO}[[nodes]]\nid = 'O'\nfirmware = '{other_firmware}:step'")
    assert get_note_values(nodesim.run(scenario, "out")) == [1, 2]
    assert get_note_values(nodesim.run("out")) == [1, 2]
    assert "lib" not in sys.modules


def test_a_script_imports_during_the_run_and_keeps_no_state_between_runs():
    script = """
    def run(simulation, node):
        yield simulation.wait(0.001)
        from tools.history import calls
        calls.append(node.id)
        node.state.value = len(calls)
    """
    write_project("namespace", 1)
    files = {"attack.py": script, "tools/history.py": "calls = []"}
    scenario = write_files(files | {"scenario.toml": SCENARIO + SCRIPT_ATTACK})
    for source, output_directory in ((scenario, "out"), (scenario, None), ("out", None)):
        simulation = nodesim.Simulation(source, output_directory)
        simulation.run()
        assert simulation.node("N").state.value == 1


def test_only_imported_local_modules_are_bundled():
    write_project("namespace", 1)
    unused = ["fw/unused.py", "fw/firmware_model/__init__.py", "fw/dataclasses/data.py"]
    scenario = write_files(dict.fromkeys(unused, "1 / 0"))
    assert create_bundle(nodesim.load(scenario)).keys() == {"scenario.toml", "fw/main.py", TUNING}
    assert get_note_values(nodesim.run(scenario)) == [1]


@pytest.mark.parametrize("layout", ["namespace", "function_level"])
def test_an_exception_in_a_package_is_located(layout):
    with pytest.raises(nodesim.InputError, match=r"tuning\.py:1: ZeroDivisionError"):
        nodesim.run(write_project(layout, "1 / 0"))


def test_a_failed_lazy_import_is_located_at_its_use():
    with pytest.raises(nodesim.InputError, match=r"main\.py:11: .*VALUE.*ZeroDivisionError"):
        nodesim.run(write_project("lazy_name", "1 / 0"))


def test_a_module_found_only_through_sys_path_is_rejected(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    imports = "import sys, numpy; sys.path.append(__file__[:-7] + 'lib'); import tuning"
    write_project("namespace", 1)
    scenario = write_files({"fw/main.py": FIRMWARE.format(imports=imports, expression=1)})
    with pytest.raises(nodesim.InputError, match=r"main\.py:1: .*tuning.*from lib import tuning"):
        nodesim.run(scenario)
