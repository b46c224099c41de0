"""Attributes saturations to source lines by re-running a step in the interpreter."""

import math
from dataclasses import dataclass, replace

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.lowered.control import RECORD_SATURATION
from firmware_model.compiler.lowered.interpreter import Interpreter
from firmware_model.compiler.lowered.printer import lower_function
from firmware_model.compiler.memory.block import Block
from firmware_model.compiler.program import Program
from firmware_model.lang.fixed import OVERFLOW_MAGNITUDE
from firmware_model.lang.types import MAX_FRACTION_BITS

_UNBOUNDED = OVERFLOW_MAGNITUDE >> 1  # rounding may have halved the overflow sentinel


@dataclass
class Saturation:
    """The range of results in one format on one line. It is infinite after x / 0, log(0), etc."""

    file: str
    line: int
    fraction_bits: int
    count: int = 0
    min_value: float = math.inf
    max_value: float = -math.inf

    @property
    def max_safe_fraction_bits(self) -> int | None:
        """The maximum fraction bits that can represent the observed range, or None."""
        max_magnitude = max(-self.min_value, self.max_value)
        if math.isinf(max_magnitude):
            return None
        bits = min(MAX_FRACTION_BITS - math.frexp(max_magnitude)[1], self.fraction_bits - 1)
        return bits if bits >= 0 else None


class SaturationTracer:
    def __init__(self, program: Program) -> None:
        self._by_location: dict[tuple[str, int, int], Saturation] = {}
        self._unclamped: int | None = None
        functions = [
            lower_function(function, self._observe_result)
            for function in tree.find_reachable_functions(program.root)
        ]
        for lowered in functions:
            lowered.primitives[RECORD_SATURATION.name] = replace(
                RECORD_SATURATION, python_impl=self._record_unclamped
            )
        self._interpreter = Interpreter(functions, program.layout, program.options.iteration_limit)

    @property
    def saturations(self) -> list[Saturation]:
        """The saturations, in descending order of count."""
        saturated = (saturation for saturation in self._by_location.values() if saturation.count)
        return sorted(saturated, key=lambda saturation: -saturation.count)

    def trace_step(self, block: Block) -> None:
        """Run one step on `block` and record its saturations."""
        self._interpreter.entry(block.address)
        if error := self._interpreter.errors.pop(block.address, None):
            raise error

    def _record_unclamped(self, _block: int, unclamped: int) -> None:
        self._unclamped = unclamped

    def _observe_result(self, file: str, line: int, real: dt.Real, raw: int) -> int:
        bits = real.fraction_bits or 0
        key = (file, line, bits)
        if key not in self._by_location:
            self._by_location[key] = Saturation(*key)
        saturation, unclamped, self._unclamped = self._by_location[key], self._unclamped, None
        value = math.ldexp(raw if unclamped is None else unclamped, -bits)
        if unclamped is not None:
            saturation.count += 1
            if not 0 < abs(unclamped) < _UNBOUNDED:
                value = math.copysign(math.inf, unclamped)
        saturation.min_value, saturation.max_value = (
            min(saturation.min_value, value),
            max(saturation.max_value, value),
        )
        return raw
