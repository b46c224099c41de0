"""A refactoring leaves these hashes unchanged. `python -m tests.golden.update` rewrites them."""

import pytest

from tests.golden.cases import CASE_NAMES, compute_hashes, read_hashes


# The hashes depend on the platform's maths library, so the default test run leaves them out.
@pytest.mark.exhaustive
@pytest.mark.parametrize("name", CASE_NAMES)
def test_trace_matches_golden_hashes(name):
    assert compute_hashes(name) == read_hashes()[name]
