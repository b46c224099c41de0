"""Type rules, costs and constant folding for operators and conversions."""

import math
import operator
from collections.abc import Callable
from typing import Any

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.errors import CompileError
from firmware_model.compiler.frontend.number_formats import PENDING, create_real_lowering
from firmware_model.compiler.frontend.scope import Scope
from firmware_model.compiler.tree import Check, Conditional, Const, Expr, Operation
from firmware_model.lang.op_counters import Op

PYTHON_OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
    "**": operator.pow,
    "<<": operator.lshift,
    ">>": operator.rshift,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "~": operator.invert,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "not": operator.not_,
    "negate": operator.neg,
    "abs": abs,
    "min": min,
    "max": max,
}
_REAL_COSTS = {"+": Op.ADD, "-": Op.ADD, "*": Op.MUL, "/": Op.DIV} | dict.fromkeys(
    ("negate", "abs", "min", "max"), Op.COMPARE
)
_LONG_COSTS = {"*": Op.LONG_MUL, "//": Op.LONG_DIV, "%": Op.LONG_DIV}
_INT_COSTS = {"//": Op.INT_DIV, "%": Op.INT_DIV}
_SHIFT_GUARD_COST = (Op.INT, Op.BRANCH)  # range check of a variable shift count
_MAX_FOLDED_EXPONENT = 1000
_CONSTANT_OVERFLOW_ERROR = "this constant is too large; integers have at most 64 bits"


def make_constant(value: object, label: str = "", min_type: dt.Type = dt.INT) -> Const:
    if isinstance(value, bool):
        return Const(dt.BOOL, int(value), label)
    if isinstance(value, int):
        if value.bit_length() > _MAX_FOLDED_EXPONENT:
            raise CompileError(_CONSTANT_OVERFLOW_ERROR)
        # A value wider than 64 bits may still fold to one that fits; `_convert_integer` rejects the
        # rest.
        fits_int32 = dt.INT.is_in_range(value) and min_type != dt.LONG
        return Const(dt.INT if fits_int32 else dt.LONG, int(value), label)
    if isinstance(value, float) and not math.isnan(value):
        return Const(PENDING, float(value), label)
    raise CompileError(
        f"{label or repr(value)} is not a number, so firmware cannot use it as a constant; store "
        "data in a field of the state"
    )


def fold_constants(function: Callable[..., Any], *args: Const) -> Const:
    values = [bool(arg.value) if arg.type == dt.BOOL else arg.value for arg in args]
    growth_operands = {operator.pow: values[1:], operator.lshift: values[1:]} | dict.fromkeys(
        (math.factorial, math.comb, math.perm), values
    )
    if any(abs(value) > _MAX_FOLDED_EXPONENT for value in growth_operands.get(function, ())):
        raise CompileError(_CONSTANT_OVERFLOW_ERROR)
    try:
        result = function(*values)
    except (ArithmeticError, ValueError, TypeError) as error:
        raise CompileError(f"cannot evaluate this constant: {error}") from None
    # A constant that is a Long only because of its magnitude does not widen a small result.
    has_explicit_long = any(
        arg.type == dt.LONG and dt.INT.is_in_range(int(arg.value)) for arg in args
    )
    return make_constant(result, min_type=dt.LONG if has_explicit_long else dt.INT)


def to_constants(*args: Expr) -> list[Const] | None:
    constants = [arg for arg in args if isinstance(arg, Const)]
    return constants if len(constants) == len(args) else None


def is_real(value: Expr) -> bool:
    return isinstance(value.type, dt.Real)


def format_type(type_: dt.Type) -> str:
    return "float" if type_ == PENDING else type_.name


class OperatorTranslator:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.real_lowering = create_real_lowering(scope)

    def apply_operator(self, name: str, *args: Expr) -> Expr:
        """Apply the arithmetic or bitwise operator `name`, or abs, min or max, to `args`."""
        _require_numbers(name, args)
        if constants := to_constants(*args):
            return fold_constants(PYTHON_OPERATORS[name], *constants)
        if name == "**":
            return self._make_square(*args)
        if name == "/" and not any(map(is_real, args)):
            conversions = (Op.CONVERT for arg in args if not isinstance(arg, Const))
            return Operation(PENDING, "ratio", args=args, cost=(Op.DIV, *conversions))
        if not any(map(is_real, args)):
            return self._make_integer_operation(name, args)
        if name not in _REAL_COSTS:
            raise CompileError(
                f"{name} requires integer operands; convert with int() or scaled() first"
            )
        reals = tuple(map(self.to_real, args))
        return Operation(PENDING, name, args=reals, cost=(_REAL_COSTS[name],))

    def make_comparison(self, name: str, left: Expr, right: Expr) -> Expr:
        _require_numbers(name, (left, right))
        if constants := to_constants(left, right):
            return fold_constants(PYTHON_OPERATORS[name], *constants)
        if is_real(left) or is_real(right):
            args = self.real_lowering.align_operands(self.to_real(left), self.to_real(right))
            return Operation(dt.BOOL, name, args=args, cost=(Op.COMPARE,))
        common_type = _get_common_integer_type((left, right))
        args = (_convert_integer(left, common_type), _convert_integer(right, common_type))
        return Operation(
            dt.BOOL, name, args=args, cost=(Op.LONG if common_type == dt.LONG else Op.INT,)
        )

    def to_bool(self, value: Expr) -> Expr:
        if value.type == dt.BOOL:
            return value
        if not isinstance(value.type, dt.Integer | dt.Real):
            raise CompileError(f"{value.type.name} has no truth value; compare a number")
        return self.make_comparison("!=", value, make_constant(0))

    def make_negation(self, value: Expr) -> Expr:
        if isinstance(value, Const):
            return make_constant(not value.value)
        return Operation(dt.BOOL, "not", args=(value,))

    def make_conditional(self, condition: Expr, first: Expr, second: Expr) -> Expr:
        if is_real(first) or is_real(second):
            first, second = self.to_real(first), self.to_real(second)
            return Conditional(PENDING, args=(condition, first, second), cost=(Op.BRANCH,))
        common_type = first.type
        if isinstance(common_type, dt.Integer) and common_type != second.type:
            common_type = _get_common_integer_type((first, second))
        branches = (self.coerce_value(first, common_type), self.coerce_value(second, common_type))
        return Conditional(common_type, args=(condition, *branches), cost=(Op.BRANCH,))

    def to_real(self, value: Expr) -> Expr:
        if is_real(value):
            return value
        _require_numbers("float", (value,))
        if isinstance(value, Const):
            return fold_constants(float, value)
        return Operation(PENDING, "convert", args=(value,), cost=(Op.CONVERT,))

    def to_integer(self, value: Expr, integer_type: dt.Integer) -> Expr:
        """Convert `value` explicitly: a real truncates towards zero, and an integer wraps."""
        _require_numbers(integer_type.name, (value,))
        if isinstance(value, Const):
            return Const(
                integer_type,
                integer_type.wrap_value(int(fold_constants(int, value).value)),
                value.label,
            )
        if is_real(value):
            return self.real_lowering.lower_truncation(value, integer_type, (Op.CONVERT,))
        return _convert_integer(value, integer_type)

    def coerce_value(self, value: Expr, target_type: dt.Type) -> Expr:
        """Convert `value` implicitly to `target_type`, never discarding high bits or a fraction."""
        if isinstance(target_type, dt.Real) and isinstance(value.type, dt.Integer | dt.Real):
            return self.real_lowering.resolve_format(self.to_real(value), target_type)
        if isinstance(target_type, dt.Integer) and isinstance(value.type, dt.Integer):
            if target_type == dt.BOOL and value.type != dt.BOOL:
                raise CompileError(
                    f"expected a bool, got {value.type.name}; write a comparison, or bool(...)"
                )
            if target_type == dt.INT and not _is_int32_range(value):
                raise CompileError(
                    "this Long may not fit in a 32-bit int; "
                    "declare its destination as Long, or write int(...) to keep the low bits"
                )
            return _convert_integer(value, target_type)
        if value.type != target_type:
            hint = "; convert it with int() or scaled()" if is_real(value) else ""
            raise CompileError(f"expected {target_type.name}, got {format_type(value.type)}{hint}")
        return value

    def require_integer(self, value: Expr) -> Expr:
        """Coerce `value` to an int or a Long."""
        return self.coerce_value(value, dt.LONG if value.type == dt.LONG else dt.INT)

    def resolve_pending(self, value: Expr) -> Expr:
        return self.real_lowering.resolve_format(value) if value.type == PENDING else value

    def share_value(self, value: Expr) -> tuple[Expr, Expr]:
        return (
            (value, value)
            if isinstance(value, Const)
            else self.scope.share_value(self.resolve_pending(value))
        )

    def _make_square(self, base: Expr, exponent: Expr) -> Expr:
        if not (isinstance(exponent, Const) and exponent.value == 2):
            raise CompileError(
                "the only supported power is ** 2; multiply, shift, or use sqrt, exp and log"
            )
        return self.apply_operator("*", *self.share_value(base))

    def _make_integer_operation(self, name: str, args: tuple[Expr, ...]) -> Expr:
        if name in ("&", "|", "^") and all(arg.type == dt.BOOL for arg in args):
            return Operation(dt.BOOL, name, args=args, cost=(Op.INT,))
        common_type = _get_common_integer_type(args)
        right_constant = args[-1].value if isinstance(args[-1], Const) else None
        if (
            name in ("<<", ">>")
            and right_constant is not None
            and not 0 <= right_constant < 8 * common_type.size
        ):
            raise CompileError(
                f"a shift by {right_constant} discards all {8 * common_type.size} bits of this "
                f"{common_type.name}; shift a Long(...), by 0 to 63"
            )
        check = None
        if name in ("//", "%"):
            if right_constant == 0:
                raise CompileError("integer division by zero")
            if right_constant is None and not self.scope.is_runtime:
                check = Check(self.scope.line, "integer division by zero")
            elif (
                right_constant is not None
                and right_constant > 0
                and int(right_constant).bit_count() == 1
            ):
                operand = (
                    int(right_constant).bit_length() - 1
                    if name == "//"
                    else int(right_constant) - 1
                )
                name, args = ">>" if name == "//" else "&", (args[0], make_constant(operand))
        cost = (
            _LONG_COSTS.get(name, Op.LONG)
            if common_type == dt.LONG
            else _INT_COSTS.get(name, Op.INT)
        )
        operands = tuple(_convert_integer(arg, common_type) for arg in args)
        guard_cost = _SHIFT_GUARD_COST if name in ("<<", ">>") and right_constant is None else ()
        return Operation(common_type, name, check, args=operands, cost=(cost, *guard_cost))


def _require_numbers(name: str, args: tuple[Expr, ...]) -> None:
    for arg in args:
        if not isinstance(arg.type, dt.Integer | dt.Real):
            raise CompileError(
                f"{name} requires numbers, got {arg.type.name}; use its fields or items"
            )


def _get_common_integer_type(args: tuple[Expr, ...]) -> dt.Integer:
    return dt.LONG if any(arg.type == dt.LONG for arg in args) else dt.INT


def _convert_integer(value: Expr, integer_type: dt.Integer) -> Expr:
    if isinstance(value, Const):
        number = int(value.value)
        # Constants up to 2**64 are bit patterns, such as a hash's multiplier.
        if not dt.LONG.min_value <= number < 1 << 64:
            raise CompileError(f"{value.label or number} does not fit in a 64-bit Long")
        return Const(integer_type, integer_type.wrap_value(number), value.label)
    return (
        value if value.type == integer_type else Operation(integer_type, "convert", args=(value,))
    )


def _is_int32_range(value: Expr) -> bool:
    """Return whether the integer `value` provably fits in 32 bits, regardless of its type."""
    if isinstance(value, Const):
        return dt.INT.is_in_range(int(value.value))
    if value.type != dt.LONG:
        return True
    if isinstance(value, Operation) and value.name in ("&", "%"):
        limit = value.args[1]
        return _is_int32_range(limit) and (
            value.name == "%" or (isinstance(limit, Const) and limit.value >= 0)
        )
    if isinstance(value, Operation) and value.name == "convert":
        return value.args[0].type in (dt.INT, dt.BOOL)
    return False
