"""The tested examples in the manual of release 0.1.0 still run. Never edit them."""

from pathlib import Path

import pytest

from tests.interface import test_docs

PAGES = sorted(Path(__file__).with_name("examples").glob("*.md"))


@pytest.mark.exhaustive
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_released_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test_docs.test_examples_run(page)
