"""Primitives for operation counting, loops and faults."""

import ctypes
from functools import cache
from typing import Any

from firmware_model.compiler.lowered.primitive import (
    I32,
    I64,
    POINTER,
    Primitive,
    Trap,
    format_alias_metadata,
    format_trap_check,
    format_type_label,
)
from firmware_model.compiler.memory.header import OFFSETS
from firmware_model.lang import host

OpCounts = tuple[tuple[int, int], ...]  # (operation class, count) pairs
COUNTER_BYTES = 8

_get_word = ctypes.c_int64.from_address


def format_word_increment(base: str, offset: int, amount: str, prefix: str = "header") -> str:
    """Return IR that adds `amount` to a word of the header or of a function's local counters."""
    word = f"%{prefix}{offset}"
    alias_metadata = format_alias_metadata(word[1:])
    return (
        f"{word}.at = getelementptr inbounds i8, ptr {base}, i64 {offset}; "
        f"{word}.old = load i64, ptr {word}.at, {alias_metadata}; "
        f"{word}.new = add i64 {word}.old, {amount}; "
        f"store i64 {word}.new, ptr {word}.at, {alias_metadata}"
    )


def _format_counts_name(op_counts: OpCounts) -> str:
    return "_".join(f"{op}x{amount}" for op, amount in op_counts)


@cache
def make_count(op_counts: OpCounts, passthrough_type: str | None = None) -> Primitive:
    """Return the primitive that adds `op_counts` and passes through any `passthrough_type`
    value.
    """

    def add_counts(counters: int, value: Any = None) -> Any:
        for op, amount in op_counts:
            _get_word(counters + op * COUNTER_BYTES).value += amount
        return value

    name = f"__count_{_format_counts_name(op_counts)}"
    body = "; ".join(
        format_word_increment("%a", op * COUNTER_BYTES, str(amount)) for op, amount in op_counts
    )
    if passthrough_type is None:
        return Primitive(name, I32, (POINTER,), f"{body}; ret i32 0", add_counts)
    name = f"{name}_{format_type_label(passthrough_type)}"
    return Primitive(
        name,
        passthrough_type,
        (POINTER, passthrough_type),
        f"{body}; ret {passthrough_type} %b",
        add_counts,
    )


@cache
def make_dynamic_count(op: int) -> Primitive:
    def add_count(counters: int, multiplier: int) -> None:
        _get_word(counters + op * COUNTER_BYTES).value += multiplier

    body = f"{format_word_increment('%a', op * COUNTER_BYTES, '%b')}; ret i32 0"
    return Primitive(f"__count_{op}_times", I32, (POINTER, I64), body, add_count)


def _record_saturation(block: int, _: int) -> None:
    _get_word(block + OFFSETS["saturations"]).value += 1


RECORD_SATURATION = Primitive(
    "__saturated",
    I32,
    (POINTER, I64),
    f"{format_word_increment('%a', OFFSETS['saturations'], '1')}; ret i32 0",
    _record_saturation,
)


def _consume_iterations(block: int, site: int, start: int, stop: int) -> None:
    remaining = _get_word(block + OFFSETS["iterations_left"])
    iterations = max(stop - start, 0)
    if iterations > remaining.value:
        raise Trap(site, 0, 0)
    remaining.value -= iterations


# Deducts the iterations from a start to a stop from the remaining iteration limit.
CONSUME_ITERATIONS = Primitive(
    "__burn",
    I32,
    (POINTER, I64, I64, I64),
    f"%at = getelementptr inbounds i8, ptr %a, i64 {OFFSETS['iterations_left']}; %fuel = load "
    f"i64, ptr %at, {format_alias_metadata('fuel')}; %stop = call i64 @llvm.smax(i64 %c, i64 %d); "
    "%turns = sub i64 %stop, %c; %ok = icmp uge i64 %fuel, %turns; "
    f"{format_trap_check('%ok', '%a', '%b')}; %left = sub i64 %fuel, %turns; store i64 %left, ptr "
    f"%at, {format_alias_metadata('fuel')}; ret i32 0",
    _consume_iterations,
)


def _raise_trap(_: int, site: int) -> None:
    raise Trap(site, 0, 0)


FAIL = Primitive(
    "__fail",
    I32,
    (POINTER, I64),
    f"{format_trap_check('false', '%a', '%b')}; ret i32 0",
    _raise_trap,
)


@cache
def make_loop_increment(llvm_type: str) -> Primitive:
    """Return the primitive that increments a loop counter, which cannot overflow."""
    body = f"%r = add nsw {llvm_type} %a, %b; ret {llvm_type} %r"
    return Primitive(
        f"__advance_{llvm_type}", llvm_type, (llvm_type, llvm_type), body, lambda a, b: a + b
    )


# Tests whether a loop counter has reached its stop, for a step of either sign.
IS_LOOP_FINISHED = Primitive(
    "__finished",
    I32,
    (I64, I64, I64),
    "%down = icmp slt i64 %c, 0; %above = icmp sge i64 %a, %b; %below = icmp sle i64 %a, %b; "
    "%done = select i1 %down, i1 %below, i1 %above; %r = zext i1 %done to i32; ret i32 %r",
    lambda counter, stop, step: counter <= stop if step < 0 else counter >= stop,
)

PREFETCH = Primitive(
    "__prefetch",
    I32,
    (POINTER, I32),
    "%at = getelementptr i8, ptr %a, i32 %b; "
    "call void @llvm.prefetch(ptr %at, i32 0, i32 3, i32 1); ret i32 0",
    lambda *_: 0,
)

CALL_ENTRY = Primitive(
    "__call_entry",
    I64,
    (I64, I64),
    "%entry = inttoptr i64 %a to ptr; %r = call i64 %entry(i64 %b); ret i64 %r",
    host.call_entry_point,
)
