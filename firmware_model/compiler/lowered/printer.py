"""Prints a function of the typed tree as lowered code.

Lowered code keeps the source's variables, branches and loops. Every operation is a call to a
monomorphic primitive, which minimizes numba's type inference.
"""

import math
import zlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.lowered import access, arithmetic, control
from firmware_model.compiler.lowered.primitive import I32, I64, POINTER, Primitive, get_llvm_type
from firmware_model.compiler.memory.scalars import Scalar
from firmware_model.compiler.tree import Const, Expr
from firmware_model.lang import fixed
from firmware_model.lang.op_counters import Op

BLOCK_PARAMETER = "__block"  # first parameter: the header's address
COUNTS_PARAMETER = "__tally"  # second: local counters, added to the header's on return
_SITE_BITS = 20
_MAX_UNCHECKED_ITERATIONS = 16  # constant loops up to this length skip the iteration check

# Receives each fixed-point result in the interpreter, with its file and line, and returns it.
ResultObserver = Callable[[str, int, dt.Real, int], int]


@dataclass
class LoweredFunction:
    function: tree.Function
    lines: list[str] = field(default_factory=list)
    source_lines: list[int] = field(default_factory=list)  # source line of each line
    llvm_types: dict[str, str] = field(default_factory=dict)  # by variable name
    primitives: dict[str, Primitive] = field(default_factory=dict)
    checks: dict[int, tree.Check] = field(default_factory=dict)  # by site
    counted_ops: set[int] = field(default_factory=set)

    @property
    def text(self) -> str:
        return "\n".join(self.lines)


def lower_function(
    function: tree.Function, observer: ResultObserver | None = None
) -> LoweredFunction:
    return _Printer(function, observer).lowered


class _Printer:
    def __init__(self, function: tree.Function, observer: ResultObserver | None) -> None:
        self.observer = None if function.is_runtime else observer
        self.lowered = LoweredFunction(function)
        self.lowered.llvm_types = {BLOCK_PARAMETER: POINTER, COUNTS_PARAMETER: POINTER}
        self.lowered.llvm_types |= {
            name: get_llvm_type(type_) for name, type_ in function.variables.items()
        }
        self.line = function.line
        self.depth = 0
        self.previous_value = ""  # the expression for `PreviousValue` in the current update
        self._emit_line(
            "def "
            f"{function.symbol}("
            f"{', '.join([BLOCK_PARAMETER, COUNTS_PARAMETER, *function.parameters])}):"
        )
        self._emit_block(function.body)
        if function.result == dt.VOID:
            self._emit_line("    return 0")
        elif not isinstance(function.body[-1], tree.Return):
            self._emit_line("    while True: pass")  # unreachable, which numba cannot infer

    def _emit_line(self, text: str) -> None:
        self.lowered.lines.append("    " * self.depth + text)
        self.lowered.source_lines.append(self.line)

    def _format_primitive_call(self, primitive: Primitive, *args: str) -> str:
        self.lowered.primitives[primitive.name] = primitive
        return f"{primitive.name}({', '.join(args)})"

    def _register_check(self, check: tree.Check | None) -> tuple[str, ...]:
        """Register `check` and return its extra arguments.

        They contain no line number, so moving code does not invalidate the cache.
        """
        if check is None:
            return ()
        site = zlib.crc32(self.lowered.function.symbol.encode()) << _SITE_BITS | len(
            self.lowered.checks
        )
        self.lowered.checks[site] = check
        return BLOCK_PARAMETER, str(site)

    def _store_temporary(self, text: str, llvm_type: str) -> str:
        name = f"{tree.TEMPORARY_PREFIX}kept{len(self.lowered.llvm_types)}"
        self.lowered.llvm_types[name] = llvm_type
        self._emit_line(f"{name} = {text}")
        return name

    def _emit_block(self, statements: list[tree.Stmt]) -> None:
        self.depth += 1
        for index, statement in enumerate(statements):
            # A `Count` takes the next statement's line, so that a debugger does not stop at it.
            is_count = isinstance(statement, tree.Count) and statement is not statements[-1]
            self.line = statements[index + is_count].line
            self._emit_statement(statement)
        if not statements:
            self._emit_line("pass")
        self.depth -= 1

    def _emit_statement(self, statement: tree.Stmt) -> None:
        match statement:
            case tree.Assign():
                self._emit_assignment(statement)
            case tree.Count(multiplier=None):
                self._emit_line(
                    self._format_primitive_call(
                        control.make_count(self._register_counts(statement.op_counts)),
                        COUNTS_PARAMETER,
                    )
                )
            case tree.Count(multiplier=Expr() as multiplier):
                ((op, _),) = self._register_counts(statement.op_counts)
                self._emit_line(
                    self._format_primitive_call(
                        control.make_dynamic_count(op),
                        COUNTS_PARAMETER,
                        self._format_value(multiplier),
                    )
                )
            case tree.If():
                self._emit_if(statement)
            case tree.Evaluate():
                self._emit_line(self._format_value(statement.value))
            case tree.Return(value=value):
                self._emit_line(f"return {self._format_value(value) if value else 0}")
            case tree.For():
                self._emit_for(statement)
            case tree.While(condition=condition):
                # Python would compile the condition of a `while` twice.
                self._emit_line("while True:")
                if not (isinstance(condition, Const) and condition.value):
                    self._emit_line(f"    if not {self._format_value(condition)}: break")
                self._emit_iteration_check(statement.iteration_check, "0", "1", indent="    ")
                self._emit_block(statement.body)
            case tree.Fail():
                arguments = self._register_check(statement.check)
                call = self._format_primitive_call(control.FAIL, *arguments)
                self._emit_line(f"while True: {call}")
            case tree.Break():
                self._emit_line("break")
            case tree.Continue():
                self._emit_line("continue")
            case tree.Breakpoint():
                self._emit_line("breakpoint()")

    def _emit_if(self, statement: tree.If) -> None:
        self._emit_line(f"if {self._format_value(statement.condition)}:")
        self._emit_block(statement.body)
        if statement.else_body:
            self._emit_line("else:")
            self._emit_block(statement.else_body)

    def _register_counts(self, op_counts: Counter[Op]) -> control.OpCounts:
        self.lowered.counted_ops.update(map(int, op_counts))
        return tuple(sorted((int(op), amount) for op, amount in op_counts.items()))

    def _emit_assignment(self, statement: tree.Assign) -> None:
        target = statement.target
        if isinstance(target, tree.Local):
            self._emit_line(f"{target.name} = {self._format_value(statement.value)}")
            return
        base, storage_type, *offsets = self._resolve_address(target)
        assert isinstance(storage_type, Scalar)
        if statement.is_update:
            base = base if base.isidentifier() else self._store_temporary(base, POINTER)
            self.previous_value = self._format_primitive_call(
                access.make_load(storage_type, *offsets), base
            )
        self._emit_line(
            self._format_primitive_call(
                access.make_store(storage_type, *offsets), self._format_value(statement.value), base
            )
        )

    def _emit_iteration_check(
        self, iteration_check: tree.Check | None, start: str, stop: str, indent: str = ""
    ) -> None:
        if iteration_check is not None:
            self._emit_line(
                indent
                + self._format_primitive_call(
                    control.CONSUME_ITERATIONS, *self._register_check(iteration_check), start, stop
                )
            )

    def _emit_for(self, loop: tree.For) -> None:
        is_unit_step = isinstance(loop.step, Const) and abs(loop.step.value) == 1
        llvm_type = get_llvm_type(loop.variable.type)
        # A larger step could overflow past `stop`.
        counter_type = llvm_type if is_unit_step else I64
        counter = self._store_temporary(self._format_value(loop.start), counter_type)
        stop, step = (
            self._format_value(bound)
            if isinstance(bound, Const)
            else self._store_temporary(self._format_value(bound), llvm_type)
            for bound in (loop.stop, loop.step)
        )
        iteration_check = None if _is_short_loop(loop) else loop.iteration_check
        if is_unit_step:
            comparison = arithmetic.make_operation(">=" if step == "1" else "<=", llvm_type, 2)
            exit_condition = self._format_primitive_call(comparison, counter, stop)
            if tree.find_exit_jumps(loop.body) <= {tree.Continue}:
                self._emit_iteration_check(
                    iteration_check, *((counter, stop) if step == "1" else (stop, counter))
                )
                iteration_check = None
        else:
            exit_condition = self._format_primitive_call(
                control.IS_LOOP_FINISHED, counter, stop, step
            )
        self._emit_line("while True:")
        self._emit_line(f"    if {exit_condition}: break")
        self._emit_line(f"    {loop.variable.name} = {counter}")
        increment = control.make_loop_increment(counter_type)
        self._emit_line(f"    {counter} = {self._format_primitive_call(increment, counter, step)}")
        self._emit_iteration_check(iteration_check, "0", "1", indent="    ")
        self._emit_block(loop.body)

    def _resolve_address(self, node: Expr) -> tuple[str, dt.Type, int, int | None]:
        """Return the base address, storage type, byte offset and in-struct field offset of
        `node`.
        """
        if isinstance(node, tree.Item):
            primitive = access.make_item_address(node.storage_type.size, node.check is not None)
            args = (*map(self._format_value, node.args), *self._register_check(node.check))
            return self._format_primitive_call(primitive, *args), node.storage_type, 0, None
        assert isinstance(node, tree.Member)
        owner, offset = node.args[0], node.field.offset
        while isinstance(owner, tree.Member) and isinstance(owner.field.type, dt.Struct):
            offset, owner = offset + owner.field.offset, owner.args[0]
        return self._format_value(owner), node.field.type, offset, node.field.offset

    def _format_value(self, node: Expr) -> str:
        match node:
            case tree.Local():
                return node.name
            case Const(value=value):
                return repr(value).replace("inf", "1e999") if math.isinf(value) else repr(value)
            case tree.Member() | tree.Item():
                base, storage_type, *offsets = self._resolve_address(node)
                if isinstance(storage_type, dt.Struct) and offsets[0] == 0:
                    return base
                return self._format_primitive_call(access.make_load(storage_type, *offsets), base)
            case tree.Operation():
                return self._format_operation(node)
            case tree.PreviousValue():
                return self.previous_value
        args = [self._format_value(arg) for arg in node.args]
        match node:
            case tree.Call(function=function):
                if function.python_function is fixed.compute_isqrt:
                    return self._format_primitive_call(arithmetic.FLOOR_SQRT, *args)
                return self._format_observed_call(
                    node, f"{function.symbol}({', '.join([BLOCK_PARAMETER, *args])})"
                )
            case tree.Counted():
                counter = control.make_count(
                    self._register_counts(node.op_counts), get_llvm_type(node.type)
                )
                return self._format_primitive_call(counter, COUNTS_PARAMETER, *args)
            case tree.Logical():
                return f"({args[0]} {node.name} {args[1]})"
            case tree.Bind():
                return f"({node.name} := {args[0]})"
        assert isinstance(node, tree.Conditional)
        return f"({args[1]} if {args[0]} else {args[2]})"

    def _format_observed_call(self, call: tree.Call, text: str) -> str:
        if not (self.observer and call.function.is_runtime and isinstance(call.type, dt.Real)):
            return text
        python_impl = partial(self.observer, self.lowered.function.file, self.line, call.type)
        return self._format_primitive_call(
            Primitive(f"__watch{len(self.lowered.primitives)}", I32, (I32,), "", python_impl), text
        )

    def _format_operation(self, node: tree.Operation) -> str:
        args = [self._format_value(arg) for arg in node.args]
        first_type = node.args[0].type
        llvm_type, result = get_llvm_type(first_type), get_llvm_type(node.type)
        match node.name, first_type:
            case "convert", _:
                is_noop = llvm_type == result or (
                    result == I64 and isinstance(first_type, dt.Integer)
                )
                return (
                    args[0]
                    if is_noop
                    else self._format_primitive_call(
                        arithmetic.make_conversion(llvm_type, result), *args
                    )
                )
            case "reinterpret", _:
                return self._format_primitive_call(
                    arithmetic.make_bitcast(llvm_type, result), *args
                )
            case "len", _:
                return self._format_primitive_call(access.LENGTH, *args)
            case "span", dt.Array(item=item):
                primitive = access.make_subspan(item.size, node.check is not None)
                return self._format_primitive_call(
                    primitive, *args, *self._register_check(node.check)
                )
            case "move", dt.Array(item=item):
                return self._format_primitive_call(access.make_move(item.size), *args)
            case "results", _:
                items = tuple(get_llvm_type(arg.type) for arg in node.args)
                return self._format_primitive_call(
                    arithmetic.make_result_tuple(result, items), *args
                )
            case "result", _:
                return self._format_primitive_call(
                    arithmetic.make_result_extraction(llvm_type, int(args[1]), result), args[0]
                )
            case "saturated", _:
                return self._format_primitive_call(
                    control.RECORD_SATURATION, BLOCK_PARAMETER, *args
                )
            case "prefetch", _:
                return self._format_primitive_call(control.PREFETCH, *args)
            case "call", _:
                return self._format_primitive_call(control.CALL_ENTRY, *args)
        if node.check is not None:
            args[1] = self._format_primitive_call(
                arithmetic.make_divisor_check(llvm_type), args[1], *self._register_check(node.check)
            )
        return self._format_primitive_call(
            arithmetic.make_operation(node.name, llvm_type, len(args)), *args
        )


def _is_short_loop(loop: tree.For) -> bool:
    if not (isinstance(loop.start, Const) and isinstance(loop.stop, Const)):
        return False
    return (
        isinstance(loop.step, Const)
        and abs(loop.stop.value - loop.start.value) <= _MAX_UNCHECKED_ITERATIONS
    )
