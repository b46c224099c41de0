"""Splits a program into separately compiled and cached units."""

from collections.abc import Sequence

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.lowered.control import COUNTER_BYTES, format_word_increment
from firmware_model.compiler.lowered.primitive import I32, POINTER, TRAP_IR, get_llvm_type
from firmware_model.compiler.lowered.printer import LoweredFunction
from firmware_model.compiler.memory.block import Layout
from firmware_model.compiler.memory.header import FAULT, OFFSETS
from firmware_model.compiler.native.jobs import (
    BODY_SUFFIX,
    ENTRY_SYMBOL,
    FUNCTION_COUNTS_SYMBOL,
    FunctionJob,
    Signature,
    UnitJob,
)
from firmware_model.compiler.options import Options
from firmware_model.lang.op_counters import OP_CLASS_COUNT

# A function's exclusive counts by class, then its call count.
FUNCTION_COUNT_WORDS = OP_CLASS_COUNT + 1
_JUMP_BUFFER_BYTES = 512  # more than any platform's jmp_buf


def split_into_units(
    functions: Sequence[LoweredFunction], layout: Layout, options: Options
) -> list[UnitJob]:
    """Split `functions`, which end with the entry function, into compilation units.

    A function called by two units is compiled into both. A profiled program is a single unit, with
    one table of per-function counts.
    """
    lowered_by_function = {lowered.function: lowered for lowered in functions}
    jobs = {
        function: _create_function_job(lowered) for function, lowered in lowered_by_function.items()
    }
    entry = functions[-1].function
    units = []
    is_split = not options.profiled
    for root in (
        candidate
        for candidate in lowered_by_function
        if candidate is entry or (candidate.is_unit and is_split)
    ):
        unit_functions = tree.find_reachable_functions(root, include_units=not is_split)
        primitives = {
            name: candidate
            for owner in unit_functions
            for name, candidate in lowered_by_function[owner].primitives.items()
        }
        support_ir = [TRAP_IR, *(primitive.definition for primitive in primitives.values())]
        for row, unit_function in enumerate(unit_functions):
            is_profiled = options.profiled and lowered_by_function[unit_function].counted_ops
            support_ir.append(
                _format_wrapper(lowered_by_function[unit_function], row if is_profiled else None)
            )
        if options.profiled:
            word_count = len(unit_functions) * FUNCTION_COUNT_WORDS
            support_ir.append(
                f"@{FUNCTION_COUNTS_SYMBOL} = global [{word_count} x i64] zeroinitializer"
            )
        if root is entry:
            support_ir.append(_format_entry_point(root, layout, options.iteration_limit))
        units.append(
            UnitJob(
                name=root.python_function.__qualname__,
                exported_symbol=ENTRY_SYMBOL if root is entry else root.symbol,
                functions=tuple(jobs[unit_function] for unit_function in unit_functions),
                support_ir="\n".join(support_ir),
            )
        )
    return units


def _get_signature(function: tree.Function) -> Signature:
    parameters = (get_llvm_type(function.variables[name]) for name in function.parameters)
    return get_llvm_type(function.result), (POINTER, *parameters)


def _create_function_job(lowered: LoweredFunction) -> FunctionJob:
    function = lowered.function
    externals = {
        name: (primitive.result, primitive.parameters)
        for name, primitive in lowered.primitives.items()
    }
    return FunctionJob(
        name=function.python_function.__qualname__,
        symbol=function.symbol,
        text=lowered.text,
        result=get_llvm_type(function.result),
        llvm_types=lowered.llvm_types,
        externals=externals
        | {callee.symbol: _get_signature(callee) for callee in function.callees},
    )


def _format_wrapper(lowered: LoweredFunction, profile_row: int | None) -> str:
    """Return the IR of a wrapper that calls the function body with numba's calling convention.

    The local counters that it allocates are promoted to registers.
    """
    symbol = lowered.function.symbol
    result, llvm_types = _get_signature(lowered.function)
    args = "".join(f", {llvm_type} %arg{index}" for index, llvm_type in enumerate(llvm_types[1:]))
    body_types = ", ".join([POINTER] * 3 + list(llvm_types))
    flushes = [
        f"%own{op}.at = getelementptr i64, ptr %tally, i64 {op}; "
        f"%own{op} = load i64, ptr %own{op}.at; "
        + format_word_increment("%block", op * COUNTER_BYTES, f"%own{op}")
        for op in sorted(lowered.counted_ops)
    ]
    if profile_row is not None:
        amounts = {op: f"%own{op}" for op in sorted(lowered.counted_ops)} | {OP_CLASS_COUNT: "1"}
        for column, amount in amounts.items():
            offset = (profile_row * FUNCTION_COUNT_WORDS + column) * COUNTER_BYTES
            flushes.append(
                format_word_increment(f"@{FUNCTION_COUNTS_SYMBOL}", offset, amount, "tallies")
            )
    flush_ir = "; ".join(flushes).replace("; ", "\n")
    return f"""
declare i32 @{symbol}{BODY_SUFFIX}({body_types})
define {result} @{symbol}(ptr %block{args}) inlinehint nounwind {{
  %slot = alloca {result}
  %tally = alloca [{OP_CLASS_COUNT} x i64]
  store [{OP_CLASS_COUNT} x i64] zeroinitializer, ptr %tally
  call i32 @{symbol}{BODY_SUFFIX}(ptr %slot, ptr null, ptr %block, ptr %tally{args}) alwaysinline
  {flush_ir}
  %result = load {result}, ptr %slot
  ret {result} %result
}}"""


def _format_entry_point(root: tree.Function, layout: Layout, iteration_limit: int) -> str:
    addresses = "\n".join(
        f"%arg{argument.offset} = getelementptr inbounds i8, ptr %block, i64 {argument.offset}"
        for argument in layout.arguments
    )
    args = "".join(f", ptr %arg{argument.offset}" for argument in layout.arguments)
    llvm_type = get_llvm_type(root.result)
    widen_opcode = "sext" if llvm_type == I32 else "bitcast"
    assert root.result == dt.VOID or isinstance(root.result, dt.Integer)
    # On Windows, a null second argument to _setjmp disables stack unwinding. POSIX ignores it.
    return f"""
declare i32 @_setjmp(ptr, ptr) returns_twice nounwind
define i64 @__guarded(ptr %block) noinline {{
  {addresses}
  %result = call {llvm_type} @{root.symbol}(ptr %block{args})
  %wide = {widen_opcode} {llvm_type} %result to i64
  ret i64 %wide
}}
define i64 @{ENTRY_SYMBOL}(ptr %block) nounwind {{
start:
  %buffer = alloca [{_JUMP_BUFFER_BYTES} x i8], align 16
  %fuel.at = getelementptr i8, ptr %block, i64 {OFFSETS["iterations_left"]}
  %escape.at = getelementptr i8, ptr %block, i64 {OFFSETS["jump_buffer"]}
  store i64 {iteration_limit}, ptr %fuel.at
  store ptr %buffer, ptr %escape.at
  %jumped = call i32 @_setjmp(ptr %buffer, ptr null) returns_twice
  %first = icmp eq i32 %jumped, 0
  br i1 %first, label %run, label %done
run:
  %result = call i64 @__guarded(ptr %block)
  br label %done
done:
  %outcome = phi i64 [%result, %run], [{FAULT}, %start]
  store i64 0, ptr %escape.at
  ret i64 %outcome
}}"""
