"""Arithmetic primitives. Each is defined for all inputs, and none raises."""

import ctypes
import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.frontend.operators import PYTHON_OPERATORS
from firmware_model.compiler.lowered.primitive import (
    DOUBLE,
    FLOAT,
    I32,
    I64,
    POINTER,
    Primitive,
    Trap,
    format_parameter_name,
    format_trap_check,
    format_type_label,
)
from firmware_model.lang import builtins, intrinsics

_MNEMONICS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "/": "div",
    "//": "quotient",
    "%": "modulo",
    "&": "and",
    "|": "or",
    "^": "xor",
    "~": "invert",
    "<<": "left",
    ">>": "right",
    "<": "lt",
    "<=": "le",
    ">": "gt",
    ">=": "ge",
    "==": "eq",
    "!=": "ne",
}
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_INTEGER_TYPES = {I32: dt.INT, I64: dt.LONG}

# In these templates, T is the operand type and W its width. Each stores its result in %r.
_FLOOR_DIVISION = (
    "%flip = icmp eq T %b, -1; %by = select i1 %flip, T 1, T %b; "  # INT_MIN / -1 traps
    "%whole = sdiv T %a, %by; %rest = srem T %a, %by; %signs = xor T %rest, %b; "
    "%inexact = icmp ne T %rest, 0; %opposed = icmp slt T %signs, 0; "
    "%over = and i1 %inexact, %opposed; "
)
_INTEGER_BODIES = {
    **{name: f"%r = {_MNEMONICS[name]} T %a, %b" for name in "+-*&|^"},
    "negate": "%r = sub T 0, %a",
    "~": "%r = xor T %a, -1",
    "not": "%r = xor T %a, 1",
    "abs": "%r = call T @llvm.abs(T %a, i1 false)",
    "min": "%r = call T @llvm.smin(T %a, T %b)",
    "max": "%r = call T @llvm.smax(T %a, T %b)",
    "<<": "%fits = icmp ult T %b, W; %moved = shl T %a, %b; %r = select i1 %fits, T %moved, T 0",
    ">>": "%most = sub T W, 1; %by = call T @llvm.umin(T %b, T %most); %r = ashr T %a, %by",
    **{
        name: f"%both = call {{T, i1}} @llvm.s{mnemonic}.with.overflow(T %a, T %b); "
        "%flag = extractvalue {T, i1} %both, 1; %r = zext i1 %flag to T"
        for name, mnemonic in (("has_sum_overflow", "add"), ("has_difference_overflow", "sub"))
    },
    "//": _FLOOR_DIVISION + "%down = sext i1 %over to T; %floor = add T %whole, %down; "
    "%negated = sub T 0, %a; %r = select i1 %flip, T %negated, T %floor",
    "%": _FLOOR_DIVISION + "%up = select i1 %over, T %b, T 0; %r = add T %rest, %up",
}
_REAL_BODIES = {
    **{name: f"%r = f{_MNEMONICS[name]} T %a, %b" for name in "+-*/"},
    "negate": "%r = fneg T %a",
    "abs": "%r = call T @llvm.fabs(T %a)",
    "floor": "%r = call T @llvm.floor(T %a)",
    "min": "%second = fcmp olt T %b, %a; %r = select i1 %second, T %b, T %a",
    "max": "%second = fcmp ogt T %b, %a; %r = select i1 %second, T %b, T %a",
    "sqrt": "%below = fcmp olt T %a, 0.0; %x = select i1 %below, T 0.0, T %a; "
    "%r = call T @llvm.sqrt(T %x)",
    "exp": "%r = call T @llvm.exp(T %a)",
    "log": "%below = fcmp olt T %a, 0.0; %x = select i1 %below, T 0.0, T %a; "
    "%r = call T @llvm.log(T %x)",
}


def _divide_ieee(a: float, b: float) -> float:
    return a / b if b != 0 else a * math.copysign(math.inf, b)


_REAL_FUNCTIONS: dict[str, Callable[..., Any]] = PYTHON_OPERATORS | {
    "/": _divide_ieee,
    "floor": lambda a: float(math.floor(a)) if math.isfinite(a) else a,
    "sqrt": builtins.sqrt,
    "exp": builtins.exp,
    "log": builtins.log,
}


def _get_integer_function(name: str, bits: int) -> Callable[..., Any]:
    if name == "<<":
        return lambda a, b: a << b if 0 <= b < bits else 0
    if name == ">>":
        return lambda a, b: a >> b if 0 <= b < bits else a >> bits
    return PYTHON_OPERATORS.get(name) or getattr(intrinsics, name)


def _wrap_result_type(llvm_type: str, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `function` with its result wrapped or rounded to `llvm_type`."""
    if llvm_type == DOUBLE:
        return function
    ctype: Any = {I32: ctypes.c_int32, I64: ctypes.c_int64, FLOAT: ctypes.c_float}[llvm_type]
    return lambda *args: ctype(function(*args)).value


@cache
def make_operation(name: str, llvm_type: str, operand_count: int) -> Primitive:
    mnemonic = _MNEMONICS.get(name, name)
    result = llvm_type
    if name in COMPARISONS:
        signed_predicate = mnemonic if name in ("==", "!=") else f"s{mnemonic}"
        ordered_predicate = "une" if name == "!=" else f"o{mnemonic}"
        comparison = (
            f"icmp {signed_predicate}"
            if llvm_type in _INTEGER_TYPES
            else f"fcmp {ordered_predicate}"
        )
        body = f"%holds = {comparison} T %a, %b; %r = zext i1 %holds to i32"
        result, python_impl = I32, PYTHON_OPERATORS[name]
    elif llvm_type in _INTEGER_TYPES:
        body = _INTEGER_BODIES[name].replace(" W", f" {llvm_type[1:]}")
        python_impl = _wrap_result_type(llvm_type, _get_integer_function(name, int(llvm_type[1:])))
    else:
        body = _REAL_BODIES[name]
        python_impl = _wrap_result_type(llvm_type, _REAL_FUNCTIONS[name])
    body = f"{body}; ret {result} %r".replace("T", llvm_type)
    return Primitive(
        f"__{mnemonic}_{llvm_type}", result, (llvm_type,) * operand_count, body, python_impl
    )


def _truncate_saturating(value: float, integer: dt.Integer) -> int:
    return 0 if math.isnan(value) else int(max(integer.min_value, min(value, integer.max_value)))


def _round_to_f32(value: int) -> float:
    """Round `value` to f32 directly; converting through a Python float would round twice."""
    return float(np.int64(value).astype(np.float32))


@cache
def make_conversion(source: str, target: str) -> Primitive:
    """Return the primitive that converts `source` to `target`.

    Integers wrap. Reals truncate towards zero and saturate, and NaN becomes 0.
    """
    if source not in _INTEGER_TYPES:
        body = f"%r = call {target} @llvm.fptosi.sat({source} %a)"
        python_impl = _wrap_result_type(
            target, lambda value: _truncate_saturating(value, _INTEGER_TYPES[target])
        )
    elif target in _INTEGER_TYPES:
        body = f"%r = {'sext' if target == I64 else 'trunc'} {source} %a to {target}"
        python_impl = _wrap_result_type(target, int)
    else:
        body = f"%r = sitofp {source} %a to {target}"
        python_impl = _round_to_f32 if target == FLOAT else float
    return Primitive(
        f"__{source}_to_{target}", target, (source,), f"{body}; ret {target} %r", python_impl
    )


@cache
def make_bitcast(source: str, target: str) -> Primitive:
    body = f"%r = bitcast {source} %a to {target}; ret {target} %r"
    python_impl = intrinsics.from_bits if target == FLOAT else intrinsics.to_bits
    return Primitive(f"__{source}_as_{target}", target, (source,), body, python_impl)


@cache
def make_divisor_check(llvm_type: str) -> Primitive:
    """Return the primitive that returns its operand, or traps if the operand is zero."""

    def check_divisor(value: int, _: int, site: int) -> int:
        if value == 0:
            raise Trap(site, 0, 0)
        return value

    body = (
        f"%ok = icmp ne {llvm_type} %a, 0; {format_trap_check('%ok', '%b', '%c')}; ret "
        f"{llvm_type} %a"
    )
    return Primitive(
        f"__divisor_{llvm_type}", llvm_type, (llvm_type, POINTER, I64), body, check_divisor
    )


@cache
def make_result_tuple(llvm_type: str, items: tuple[str, ...]) -> Primitive:
    body, aggregate = "", "poison"
    for index, item in enumerate(items):
        value = f"{item} {format_parameter_name(index)}"
        body += f"%with{index} = insertvalue {llvm_type} {aggregate}, {value}, {index}; "
        aggregate = f"%with{index}"
    name = f"__results_{format_type_label(llvm_type)}"
    return Primitive(
        name, llvm_type, items, f"{body}ret {llvm_type} {aggregate}", lambda *values: values
    )


@cache
def make_result_extraction(llvm_type: str, index: int, item: str) -> Primitive:
    body = f"%r = extractvalue {llvm_type} %a, {index}; ret {item} %r"
    name = f"__result{index}_{format_type_label(llvm_type)}"
    return Primitive(name, item, (llvm_type,), body, lambda values: values[index])


# For an operand below 2**62, the double-precision root is exact or one too large.
FLOOR_SQRT = Primitive(
    "__floor_sqrt",
    I64,
    (I64,),
    "%real = sitofp i64 %a to double; %root = call double @llvm.sqrt(double %real); "
    "%guess = fptosi double %root to i64; %square = mul i64 %guess, %guess; "
    "%over = icmp sgt i64 %square, %a; %down = sext i1 %over to i64; "
    "%r = add i64 %guess, %down; ret i64 %r",
    math.isqrt,
)
