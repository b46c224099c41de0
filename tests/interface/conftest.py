import pytest

import nodesim
from tests.interface.support import SCENARIO_FILE


@pytest.fixture(scope="session")
def reference_run(tmp_path_factory):
    """A completed run of the test scenario. Tests must not modify its directory."""
    return nodesim.run(SCENARIO_FILE, tmp_path_factory.mktemp("hall") / "run")


@pytest.fixture(autouse=True)
def empty_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
