"""Translates calls to Python's built-in functions and those of `firmware_model.lang`."""

import inspect
import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.errors import CompileError
from firmware_model.compiler.frontend.number_formats import PENDING
from firmware_model.compiler.frontend.operators import (
    OperatorTranslator,
    fold_constants,
    format_type,
    make_constant,
    to_constants,
)
from firmware_model.compiler.tree import Expr, Item, Member, Operation
from firmware_model.lang import Long, arrays, builtins, host, intrinsics
from firmware_model.lang.op_counters import Op


def require_array(value: Expr) -> dt.Array:
    if not isinstance(value.type, dt.Array):
        raise CompileError(f"expected a list or bytearray, got {format_type(value.type)}")
    return value.type


def make_length(array: Expr) -> Expr:
    require_array(array)
    storage_type = array.field.type if isinstance(array, Member) else None
    if isinstance(storage_type, dt.Array) and storage_type.length and _is_pure_access_path(array):
        return make_constant(storage_type.length)
    return Operation(dt.INT, "len", args=(array,))


def _is_pure_access_path(value: Expr) -> bool:
    """Return whether `value` is a field access path without side effects."""
    while isinstance(value, Member):
        value = value.args[0]
    return not value.args and not isinstance(value, Item)


class BuiltinTranslator:
    """Each handler method has the parameters of the built-in function that it translates."""

    def __init__(self, operators: OperatorTranslator) -> None:
        self.operators = operators
        self.scope = operators.scope

    def translate_call(
        self, function: Any, args: list[Expr], keywords: dict[str, Expr]
    ) -> Expr | None:
        """Return the translated call, or None if `function` is not a built-in."""
        constants = to_constants(*args)
        is_pure = function in _FOLDABLE or getattr(function, "__module__", "") == "math"
        if constants and is_pure and not keywords:
            return fold_constants(function, *constants)
        if function not in _HANDLERS:
            return None
        handler = _HANDLERS[function]
        try:
            return handler(self, *args, **keywords)
        except TypeError:
            try:
                inspect.signature(handler).bind(self, *args, **keywords)
            except TypeError as error:
                raise CompileError(f"invalid arguments in this call: {error}") from None
            raise

    def translate_min_max(self, first: Expr, second: Expr, /, *others: Expr, name: str) -> Expr:
        return reduce(partial(self.operators.apply_operator, name), (first, second, *others))

    def translate_real_function(self, x: Expr, *, name: str, cost: Op) -> Expr:
        return Operation(PENDING, name, args=(self.operators.to_real(x),), cost=(cost,))

    def translate_hypot(self, x: Expr, y: Expr, z: Expr | None = None) -> Expr:
        components = tuple(
            self.operators.to_real(component) for component in (x, y, z) if component is not None
        )
        cost = (Op.MUL,) * len(components) + (Op.ADD,) * (len(components) - 1) + (Op.SQRT,)
        return Operation(PENDING, "hypot", args=components, cost=cost)

    def translate_dot(self, a: Expr, b: Expr, count: Expr | None = None) -> Expr:
        _require_vectors(a, b)
        if count is None:
            a, reused = self.scope.share_value(a)
            count = make_length(reused)
        else:
            bound_count, count = self.scope.share_value(self.operators.require_integer(count))
            a = self._make_span(a, make_constant(0), bound_count)
        b = self._make_span(b, make_constant(0), count)
        return Operation(PENDING, "dot", args=(a, b), cost=(Op.CALL,))

    def translate_norm(self, a: Expr, count: Expr | None = None) -> Expr:
        _require_vectors(a)
        if count is not None:
            a = self._make_span(a, make_constant(0), self.operators.require_integer(count))
        return Operation(PENDING, "norm", args=(a,), cost=(Op.CALL, Op.SQRT))

    def translate_ratio(self, numerator: Expr, denominator: Expr) -> Expr:
        args = (
            self.operators.require_integer(numerator),
            self.operators.require_integer(denominator),
        )
        return Operation(PENDING, "ratio", args=args, cost=(Op.DIV,))

    def translate_scaled(self, x: Expr, factor: Expr) -> Expr:
        x, factor = self.operators.to_real(x), self.operators.require_integer(factor)
        return self.operators.real_lowering.lower_scaled(x, factor, (Op.CONVERT,))

    def translate_floor(self, x: Expr) -> Expr:
        return self.operators.real_lowering.lower_floor(self.operators.to_real(x), (Op.CONVERT,))

    def translate_copy(
        self, target: Expr, target_start: Expr, source: Expr, source_start: Expr, count: Expr
    ) -> Expr:
        item = require_array(target).item
        if item != require_array(source).item or not dt.is_self_contained(item):
            raise CompileError(
                f"cannot copy a {source.type.name} to a {target.type.name}; copy the elements in "
                "a loop"
            )
        count, reused = self.scope.share_value(self.operators.require_integer(count))
        target = self._make_span(target, self.operators.require_integer(target_start), count)
        source = self._make_span(source, self.operators.require_integer(source_start), reused)
        return self.scope.make_call(arrays.copy_array, (target, source), (Op.CALL,))

    def translate_entry_call(self, entry: Expr, block: Expr) -> Expr:
        self.scope.require_host("call_entry_point")
        args = (
            self.operators.coerce_value(entry, dt.LONG),
            self.operators.coerce_value(block, dt.LONG),
        )
        return Operation(dt.LONG, "call", args=args, cost=(Op.CALL,))

    def translate_prefetch(self, record: Expr, offset_bytes: Expr) -> Expr:
        self.scope.require_host("prefetch_memory")
        return Operation(
            dt.VOID, "prefetch", args=(record, self.operators.require_integer(offset_bytes))
        )

    def translate_intrinsic(self, *args: Expr, name: str, result: dt.Type = dt.VOID) -> Expr:
        if not self.scope.is_runtime:
            raise CompileError(
                f"{name} is a compiler intrinsic; use the functions of firmware_model.lang"
            )
        return Operation(result, name, args=args)

    def _make_span(self, array: Expr, start: Expr, count: Expr) -> Expr:
        check = self.scope.make_check(
            "index {index} is out of range for an array of length {length}"
        )
        return Operation(array.type, "span", check, args=(array, start, count))


def _require_vectors(*values: Expr) -> None:
    for value in values:
        if not isinstance(require_array(value).item, dt.Real):
            raise CompileError(f"expected a list[float], got {value.type.name}")


_REAL_FUNCTIONS = {"sqrt": Op.SQRT, "exp": Op.EXP, "log": Op.LOG}
_FOLDABLE = {round, builtins.sqrt, builtins.exp, builtins.log, builtins.hypot}
_HANDLERS: dict[Any, Callable[..., Expr]] = {
    abs: lambda library, x, /: library.operators.apply_operator("abs", x),
    min: partial(BuiltinTranslator.translate_min_max, name="min"),
    max: partial(BuiltinTranslator.translate_min_max, name="max"),
    len: lambda _, array, /: make_length(array),
    int: lambda library, x, /: library.operators.to_integer(x, dt.INT),
    Long: lambda library, x, /: library.operators.to_integer(x, dt.LONG),
    float: lambda library, x, /: library.operators.to_real(x),
    bool: lambda library, x, /: library.operators.to_bool(x),
    **{
        getattr(module, name): partial(
            BuiltinTranslator.translate_real_function, name=name, cost=cost
        )
        for name, cost in _REAL_FUNCTIONS.items()
        for module in (builtins, math)
    },
    builtins.hypot: BuiltinTranslator.translate_hypot,
    math.hypot: BuiltinTranslator.translate_hypot,
    builtins.dot: BuiltinTranslator.translate_dot,
    builtins.norm: BuiltinTranslator.translate_norm,
    builtins.ratio: BuiltinTranslator.translate_ratio,
    builtins.scaled: BuiltinTranslator.translate_scaled,
    builtins.copy: BuiltinTranslator.translate_copy,
    math.floor: BuiltinTranslator.translate_floor,
    host.floor_to_long: BuiltinTranslator.translate_floor,
    host.prefetch_memory: BuiltinTranslator.translate_prefetch,
    host.call_entry_point: BuiltinTranslator.translate_entry_call,
    intrinsics.record_saturation: partial(BuiltinTranslator.translate_intrinsic, name="saturated"),
    intrinsics.move_array: partial(BuiltinTranslator.translate_intrinsic, name="move"),
    **{
        predicate: partial(
            BuiltinTranslator.translate_intrinsic, name=predicate.__name__, result=dt.BOOL
        )
        for predicate in (intrinsics.has_sum_overflow, intrinsics.has_difference_overflow)
    },
    intrinsics.to_bits: partial(
        BuiltinTranslator.translate_intrinsic, name="reinterpret", result=dt.INT
    ),
    intrinsics.from_bits: partial(
        BuiltinTranslator.translate_intrinsic, name="reinterpret", result=dt.F32
    ),
}
