"""Python hooks that intercept the engine's calls to node programs."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from firmware_model.compiler import FAULT
from firmware_model.compiler.lowered.interpreter import ENTRY_TYPE, get_entry_address
from nodesim.engine.emulation import Emulation

# Same signature as a program's entry point: block address to result.
StepHook = Callable[[int], int]


@contextmanager
def install_step_hooks(emulation: Emulation, hooks: Mapping[int, StepHook]) -> Iterator[None]:
    """Replace the nodes' entry points with `hooks`, keyed by address, within the context.

    An exception such as `KeyboardInterrupt` cannot propagate through the compiled kernel. It halts
    the run like a fault and is re-raised on exit.
    """
    exceptions: list[BaseException] = []

    def wrap_hook(hook: StepHook) -> Any:
        return ENTRY_TYPE(lambda block: FAULT if exceptions else hook(block))

    entries = {address: wrap_hook(hook) for address, hook in hooks.items()}
    for address, entry in entries.items():
        emulation.set_entry(address, get_entry_address(entry))
    original_hook = sys.unraisablehook
    sys.unraisablehook = lambda unraisable: exceptions.append(
        unraisable.exc_value or unraisable.exc_type()
    )
    try:
        yield
    finally:
        sys.unraisablehook = original_hook
        for address in entries:
            emulation.set_entry(address, emulation.programs[address].entry)
        if exceptions:
            raise exceptions[0] from None
