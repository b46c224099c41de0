"""The typed tree, which the front end produces and the printers consume.

Every conversion is explicit, and fixed-point arithmetic is lowered to calls to `lang.fixed`.
Operands are evaluated from left to right.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from firmware_model.compiler.datatypes import Field, Type
from firmware_model.lang.op_counters import Op

Cost = tuple[Op, ...]


@dataclass(frozen=True)
class Check:
    """A run-time check. `message` may use {index}, {length} and {iteration_limit}."""

    line: int
    message: str


@dataclass(eq=False)
class Expr:
    type: Type
    args: tuple[Expr, ...] = field(default=(), kw_only=True)
    cost: Cost = field(default=(), kw_only=True)  # excluding the operands


@dataclass(eq=False)
class Const(Expr):
    value: int | float  # the raw integer, in fixed point
    label: str = ""  # the constant's name in the source


@dataclass(eq=False)
class Local(Expr):
    name: str


@dataclass(eq=False)
class Bind(Expr):
    """Evaluates to its operand, and stores it in the local `name` for reuse."""

    name: str


@dataclass(eq=False)
class Member(Expr):
    """A field of the struct `args[0]`."""

    field: Field


@dataclass(eq=False)
class Item(Expr):
    """The subscript expression `args[0][args[1]]`."""

    storage_type: Type
    check: Check | None


@dataclass(eq=False)
class PreviousValue(Expr):
    """The assignment target's value before the update: the left operand of `+=`."""


@dataclass(eq=False)
class Operation(Expr):
    """An operator, a conversion or a built-in function, defined in `lowered.arithmetic`."""

    name: str
    check: Check | None = None


@dataclass(eq=False)
class Call(Expr):
    function: Function


@dataclass(eq=False)
class Logical(Expr):
    """A short-circuit `and` or `or`."""

    name: str


@dataclass(eq=False)
class Conditional(Expr):
    """The conditional expression `args[1] if args[0] else args[2]`."""


@dataclass(eq=False)
class Counted(Expr):
    """Evaluates to its operand, and adds `op_counts` to the counters on each evaluation."""

    op_counts: Counter[Op]


@dataclass(eq=False)
class Stmt:
    line: int


@dataclass(eq=False)
class Assign(Stmt):
    """Evaluates `value` before `target`, or `target` first if `is_update` is set."""

    target: Expr
    value: Expr
    is_update: bool = False  # `value` uses `PreviousValue`


@dataclass(eq=False)
class Evaluate(Stmt):
    value: Expr


@dataclass(eq=False)
class Return(Stmt):
    value: Expr | None


@dataclass(eq=False)
class If(Stmt):
    condition: Expr
    body: list[Stmt]
    else_body: list[Stmt]


@dataclass(eq=False)
class While(Stmt):
    condition: Expr
    body: list[Stmt]
    iteration_check: Check | None


@dataclass(eq=False)
class For(Stmt):
    """A loop over `range(start, stop, step)`, whose arguments are evaluated once."""

    variable: Local
    start: Expr
    stop: Expr
    step: Expr
    body: list[Stmt]
    iteration_check: Check | None


@dataclass(eq=False)
class Break(Stmt):
    pass


@dataclass(eq=False)
class Continue(Stmt):
    pass


@dataclass(eq=False)
class Fail(Stmt):
    """Raises a fault for a failed firmware assertion."""

    check: Check


@dataclass(eq=False)
class Breakpoint(Stmt):
    pass


@dataclass(eq=False)
class Count(Stmt):
    """Adds `op_counts` to the counters, multiplied by `multiplier` if it is set."""

    op_counts: Counter[Op]
    multiplier: Expr | None = None


@dataclass(eq=False)
class Function:
    """A Python function, specialised on the types of its struct and array arguments."""

    python_function: Callable[..., Any]
    symbol: str  # unique within its program, and stable across processes
    file: str
    line: int
    parameters: list[str]
    variables: dict[str, Type]  # includes the parameters
    result: Type
    body: list[Stmt]
    callees: list[Function]
    is_unit: bool
    is_runtime: bool  # part of the arithmetic runtime, whose cost the caller counts


TEMPORARY_PREFIX = "__"


def get_expressions(statement: Stmt) -> tuple[Expr, ...]:
    """Return the expressions directly in `statement`, in evaluation order."""
    match statement:
        case Assign(target=target, value=value):
            return (target, value) if statement.is_update else (value, target)
        case Evaluate(value=Expr() as value) | Return(value=Expr() as value):
            return (value,)
        case If() | While():
            return (statement.condition,)
        case For():
            return (statement.start, statement.stop, statement.step)
        case Count(multiplier=Expr() as multiplier):
            return (multiplier,)
    return ()


def get_child_blocks(statement: Stmt) -> tuple[list[Stmt], ...]:
    if isinstance(statement, If):
        return (statement.body, statement.else_body)
    return (statement.body,) if isinstance(statement, While | For) else ()


def walk_statements(block: list[Stmt]) -> Iterator[Stmt]:
    for statement in block:
        yield statement
        for child_block in get_child_blocks(statement):
            yield from walk_statements(child_block)


def walk_expression(expression: Expr) -> Iterator[Expr]:
    """Yield every node of `expression` in post-order."""
    for operand in expression.args:
        yield from walk_expression(operand)
    yield expression


def find_exit_jumps(block: list[Stmt]) -> set[type[Stmt]]:
    """Return the jump statement types through which control may exit `block` early."""
    jumps: set[type[Stmt]] = set()
    for statement in block:
        if isinstance(statement, Break | Continue | Return):
            jumps.add(type(statement))
        for child_block in get_child_blocks(statement):
            child_jumps = find_exit_jumps(child_block)
            jumps |= child_jumps if isinstance(statement, If) else child_jumps & {Return}
    return jumps


def find_reachable_functions(root: Function, include_units: bool = True) -> list[Function]:
    """Return `root` and its transitive callees, callees first."""
    visited: dict[Function, None] = {}

    def visit_function(function: Function) -> None:
        for callee in function.callees:
            if callee not in visited and (include_units or not callee.is_unit):
                visit_function(callee)
        visited[function] = None

    visit_function(root)
    return list(visited)
