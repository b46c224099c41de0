import shutil
from pathlib import Path

import pytest

from tests.interface.support import SCENARIO_FILE


@pytest.fixture
def project_directory(tmp_path, monkeypatch):
    """The working directory, with a commented scenario `hall.toml` and its `anchors.csv`."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(SCENARIO_FILE.with_name("anchors.csv"), ".")
    text = SCENARIO_FILE.read_text().replace("duration_s = 3", "# A comment\nduration_s = 2")
    Path("hall.toml").write_text(text)
    return tmp_path
