from dataclasses import replace

import pytest

from nodesim.engine import kernel_driver


@pytest.fixture
def checked_kernel(monkeypatch):
    """Enable index checks in the kernel, so that an undersized table faults instead of
    overflowing.
    """
    monkeypatch.setattr(
        kernel_driver, "KERNEL_OPTIONS", replace(kernel_driver.KERNEL_OPTIONS, checked=True)
    )
    clear_kernel_cache()
    yield
    clear_kernel_cache()


def clear_kernel_cache():
    kernel_driver.get_kernel_program.cache_clear()
    kernel_driver._get_empty_state_block.cache_clear()
