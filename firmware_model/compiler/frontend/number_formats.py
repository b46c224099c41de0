"""Assigns a number format to each operation on reals.

The format of a product depends on its destination, so such an expression stays `PENDING` until it
is used. `resolve_format` then lowers it to floating-point operations or to calls to `lang.fixed`.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.frontend.scope import Scope
from firmware_model.compiler.tree import Conditional, Const, Cost, Expr, Operation
from firmware_model.lang import arrays, fixed, float32

PENDING = dt.Real("float", 0)

_FORMAT_PRESERVING: dict[str, Callable[..., Any] | None] = {
    "+": fixed.add_saturating,
    "-": fixed.subtract_saturating,
    "negate": fixed.negate_saturating,
    "abs": fixed.compute_abs,
    "min": None,
    "max": None,
}
_MAX_CONSTANT_FRACTION_BITS = 62


def make_int_constant(value: int) -> Const:
    return Const(dt.INT, value)


class FloatLowering:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.real = scope.real

    def resolve_format(self, value: Expr, target_format: dt.Real | None = None) -> Expr:
        """Return `value` in `target_format`, or in its inferred format if that is None."""
        if value.type != PENDING:
            return value
        if isinstance(value, Const):
            with np.errstate(over="ignore"):
                rounded = float(np.float32(value.value)) if self.real == dt.F32 else value.value
            return Const(self.real, float(rounded), value.label)
        args = tuple(map(self.resolve_format, value.args))
        name = value.name if isinstance(value, Operation) else ""
        if name in ("dot", "norm"):
            return self.scope.make_call(getattr(arrays, f"compute_{name}"), args, value.cost)
        if name in ("exp", "log") and self.real == dt.F32:
            return self.scope.make_call(getattr(float32, f"compute_{name}"), args, value.cost)
        if name == "hypot":
            squares = [self._make_operation("*", *self.scope.share_value(arg)) for arg in args]
            total = squares[0]
            for square in squares[1:]:
                total = self._make_operation("+", total, square)
            return self._make_operation("sqrt", total, cost=value.cost)
        if name == "ratio":
            converted = (self._make_operation("convert", arg) for arg in args)
            return self._make_operation("/", *converted, cost=value.cost)
        return replace(value, type=self.real, args=args)

    def infer_format(self, value: Expr) -> dt.Real:
        return self.real

    def align_operands(self, left: Expr, right: Expr) -> tuple[Expr, Expr]:
        return self.resolve_format(left), self.resolve_format(right)

    def lower_truncation(self, value: Expr, integer_type: dt.Integer, cost: Cost) -> Expr:
        return Operation(integer_type, "convert", args=(self.resolve_format(value),), cost=cost)

    def lower_floor(self, value: Expr, cost: Cost) -> Expr:
        return self.lower_truncation(
            self._make_operation("floor", self.resolve_format(value)), dt.LONG, cost
        )

    def lower_scaled(self, value: Expr, factor: Expr, cost: Cost) -> Expr:
        product = self._make_operation(
            "*", self.resolve_format(value), self._make_operation("convert", factor)
        )
        return self.lower_floor(self._make_operation("+", product, Const(self.real, 0.5)), cost)

    def _make_operation(self, name: str, *args: Expr, cost: Cost = ()) -> Expr:
        return Operation(self.real, name, args=args, cost=cost)


class FixedPointLowering:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.default_bits = _get_fraction_bits(scope.real)

    def resolve_format(self, value: Expr, target_format: dt.Real | None = None) -> Expr:
        """Return `value` in `target_format`, or in its inferred format if that is None."""
        return self._convert_to_format(
            value,
            self._infer_fraction_bits(value)
            if target_format is None
            else _get_fraction_bits(target_format),
        )

    def infer_format(self, value: Expr) -> dt.Real:
        return dt.make_fixed_point(self._infer_fraction_bits(value))

    def align_operands(self, left: Expr, right: Expr) -> tuple[Expr, Expr]:
        """Return integer expressions that compare like the reals `left` and `right`."""
        left, right = self._resolve_comparand(left, right), self._resolve_comparand(right, left)
        max_bits = max(_get_fraction_bits(left.type), _get_fraction_bits(right.type))
        if left.type == right.type:
            return left, right
        return _widen_to_long(left, max_bits), _widen_to_long(right, max_bits)

    def lower_truncation(self, value: Expr, integer_type: dt.Integer, cost: Cost) -> Expr:
        value = self._resolve_for_integer(value)
        result = self._call_routine(
            fixed.truncate_to_int,
            dt.INT,
            cost,
            value,
            make_int_constant(_get_fraction_bits(value.type)),
        )
        return (
            result if integer_type == dt.INT else Operation(integer_type, "convert", args=(result,))
        )

    def lower_floor(self, value: Expr, cost: Cost) -> Expr:
        value = self._resolve_for_integer(value)
        wide_value = Operation(dt.LONG, "convert", args=(value,))
        return Operation(
            dt.LONG,
            ">>",
            args=(wide_value, Const(dt.LONG, _get_fraction_bits(value.type))),
            cost=cost,
        )

    def lower_scaled(self, value: Expr, factor: Expr, cost: Cost) -> Expr:
        value = self._resolve_for_integer(value)
        return self._call_routine(
            fixed.scale_to_long,
            dt.LONG,
            cost,
            value,
            factor,
            make_int_constant(_get_fraction_bits(value.type)),
        )

    def _resolve_for_integer(self, value: Expr) -> Expr:
        return self._resolve_factor(value) if _is_conversion(value) else self.resolve_format(value)

    def _infer_fraction_bits(self, value: Expr, target_bits: int | None = None) -> int:
        """Infer the fraction bits of `value`.

        Sums use their coarsest operand; products and functions use `target_bits`.
        """
        target_bits = self.default_bits if target_bits is None else target_bits
        if value.type != PENDING:
            return _get_fraction_bits(value.type)
        terms = _get_same_format_operands(value)
        if terms is None:
            return target_bits
        variable_terms = [term for term in terms if not isinstance(term, Const)]
        bits = min(
            (self._infer_fraction_bits(term, target_bits) for term in variable_terms),
            default=target_bits,
        )
        constants = [term.value for term in terms if isinstance(term, Const)]
        # If a constant overflows the operands' format, the sum falls back towards `target_bits`.
        if any(
            math.isfinite(number) and _get_max_fraction_bits(number) < bits for number in constants
        ):
            return min(bits, target_bits)
        return bits

    def _convert_to_format(self, value: Expr, bits: int) -> Expr:
        if isinstance(value, Const) and value.type == PENDING:
            is_in_range = math.isinf(value.value) or _get_max_fraction_bits(value.value) >= bits
            return (
                _quantize_constant(value, bits)
                if is_in_range
                else self._saturate_constant(value, bits)
            )
        if value.type == PENDING:
            value = self._lower_pending(value, bits)
        shift = _get_fraction_bits(value.type) - bits
        if shift == 0:
            return value
        return self._call_routine(
            fixed.rescale_value, dt.make_fixed_point(bits), (), value, make_int_constant(shift)
        )

    def _saturate_constant(self, value: Const, bits: int) -> Expr:
        raw = round(
            max(-fixed.OVERFLOW_MAGNITUDE, min(value.value * 2.0**bits, fixed.OVERFLOW_MAGNITUDE))
        )
        return self._call_routine(
            fixed.saturate_int32, dt.make_fixed_point(bits), (), Const(dt.LONG, raw)
        )

    def _lower_pending(self, value: Expr, target_bits: int) -> Expr:
        if isinstance(value, Conditional):
            branches = (self._convert_to_format(branch, target_bits) for branch in value.args[1:])
            return Conditional(
                dt.make_fixed_point(target_bits), args=(value.args[0], *branches), cost=value.cost
            )
        assert isinstance(value, Operation)
        if value.name not in _FORMAT_PRESERVING:
            routine, *args = self._select_routine(value, target_bits)
            return self._call_routine(routine, dt.make_fixed_point(target_bits), value.cost, *args)
        bits = self._infer_fraction_bits(value, target_bits)
        terms = tuple(self._convert_to_format(term, bits) for term in value.args)
        routine_for_format = _FORMAT_PRESERVING[value.name]
        if routine_for_format is None:
            return replace(value, type=dt.make_fixed_point(bits), args=terms)
        return self._call_routine(routine_for_format, dt.make_fixed_point(bits), value.cost, *terms)

    def _select_routine(self, value: Operation, bits: int) -> tuple[Any, ...]:
        """Return the routine that computes `value` with `bits` fraction bits, and its arguments."""
        name, args = value.name, value.args
        if name == "convert":
            return fixed.rescale_value, args[0], make_int_constant(-bits)
        if name == "ratio":
            return fixed.divide_saturating, *args, make_int_constant(bits)
        if name in ("dot", "norm"):
            operand_bits = [
                _get_fraction_bits(arg.type.item) for arg in args if isinstance(arg.type, dt.Array)
            ]
            if name == "dot":
                return fixed.compute_dot, *args, make_int_constant(sum(operand_bits) - bits)
            return fixed.compute_norm, *args, make_int_constant(2 * (bits - operand_bits[0]))
        if name == "hypot":
            common_bits = self._infer_fraction_bits(Operation(PENDING, "+", args=args))
            components = [self._convert_to_format(arg, common_bits) for arg in args] + [
                make_int_constant(0)
            ]
            return fixed.compute_hypot, *components[:3], make_int_constant(2 * (bits - common_bits))
        args = tuple(map(self._resolve_factor, args))
        operand_bits = [_get_fraction_bits(arg.type) for arg in args]
        if name == "*":
            return fixed.multiply_saturating, *args, make_int_constant(sum(operand_bits) - bits)
        if name == "/":
            return (
                fixed.divide_saturating,
                *args,
                make_int_constant(bits + operand_bits[1] - operand_bits[0]),
            )
        if name == "sqrt":
            return fixed.compute_sqrt, *args, make_int_constant(2 * bits - operand_bits[0])
        return (
            getattr(fixed, f"compute_{name}"),
            *args,
            make_int_constant(operand_bits[0]),
            make_int_constant(bits),
        )

    def _resolve_factor(self, value: Expr) -> Expr:
        """Resolve an operand with a free format. Constants and integers keep full precision."""
        if isinstance(value, Const) and value.type == PENDING:
            return _quantize_constant(value, _get_exact_fraction_bits(value.value))
        if _is_conversion(value):
            integer_value = value.args[0]
            if integer_value.type == dt.LONG:
                return self._call_routine(
                    fixed.saturate_int32, dt.make_fixed_point(0), value.cost, integer_value
                )
            return Operation(
                dt.make_fixed_point(0), "convert", args=(integer_value,), cost=value.cost
            )
        return self.resolve_format(value)

    def _resolve_comparand(self, value: Expr, other: Expr) -> Expr:
        """Resolve `value`, one operand of a comparison, with enough range to represent `other`."""
        if _is_conversion(value):
            return self._resolve_factor(value)
        if isinstance(value, Const) and value.type == PENDING:
            bits = self._infer_fraction_bits(other)
            return _quantize_constant(
                value, bits if math.isinf(value.value) else _fit_fraction_bits(value, bits)
            )
        other_bits = self.default_bits
        if isinstance(other, Const) and other.type == PENDING:
            other_bits = (
                _fit_fraction_bits(other, other_bits) if math.isfinite(other.value) else other_bits
            )
        elif not _is_conversion(other):
            other_bits = self._infer_fraction_bits(other)
        return self._convert_to_format(
            value, self._infer_fraction_bits(value, min(self.default_bits, other_bits))
        )

    def _call_routine(
        self, routine: Callable[..., Any], result: dt.Type, cost: Cost, *args: Expr
    ) -> Expr:
        declared = self.scope.functions.get_parameter_types(routine).values()
        types = [parameter or dt.Array(dt.INT) for parameter in declared]
        return replace(self.scope.make_call(routine, args, cost, types), type=result)


def create_real_lowering(scope: Scope) -> FloatLowering | FixedPointLowering:
    return FloatLowering(scope) if scope.real.fraction_bits is None else FixedPointLowering(scope)


def _get_fraction_bits(real: dt.Type) -> int:
    assert isinstance(real, dt.Real)
    assert real.fraction_bits is not None
    return real.fraction_bits


def _get_same_format_operands(value: Expr) -> tuple[Expr, ...] | None:
    """Return the operands of `value` if it has the same format as they do, else None."""
    if isinstance(value, Conditional):
        return value.args[1:]
    return value.args if isinstance(value, Operation) and value.name in _FORMAT_PRESERVING else None


def _is_conversion(value: Expr) -> bool:
    return value.type == PENDING and isinstance(value, Operation) and value.name == "convert"


def _get_max_fraction_bits(number: float) -> int:
    """Return the maximum fraction bits with which `number` fits in 32 bits."""
    return 31 - math.frexp(number)[1] if number else _MAX_CONSTANT_FRACTION_BITS


def _fit_fraction_bits(constant: Const, bits: int) -> int:
    return max(0, min(bits, _get_max_fraction_bits(constant.value)))


def _get_exact_fraction_bits(number: float) -> int:
    """Return the minimum fraction bits that represent `number` as precisely as 32 bits allow."""
    if math.isinf(number):
        return 0
    required_bits = float(number).as_integer_ratio()[1].bit_length() - 1
    return max(-31, min(required_bits, _get_max_fraction_bits(number), _MAX_CONSTANT_FRACTION_BITS))


def _quantize_constant(value: Const, bits: int) -> Const:
    raw = round(max(dt.INT.min_value, min(value.value * 2.0**bits, dt.INT.max_value)))
    if raw == 0 and value.value != 0:  # a guard such as max(x, 1e-9) must stay nonzero
        raw = 1 if value.value > 0 else -1
    return Const(dt.make_fixed_point(bits), raw, value.label or repr(value.value))


def _widen_to_long(value: Expr, bits: int) -> Expr:
    shift = bits - _get_fraction_bits(value.type)
    if isinstance(value, Const):
        return Const(dt.LONG, int(value.value) << shift, value.label)
    wide_value = Operation(dt.LONG, "convert", args=(value,))
    return (
        Operation(dt.LONG, "<<", args=(wide_value, Const(dt.LONG, shift))) if shift else wide_value
    )
