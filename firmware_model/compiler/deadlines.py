"""Checks a deadline's delay before a mask discards its high bits.

After `(io.now + delay) & TICK_MASK`, a delay of 20 s cannot be told from one of 2.8 s. The check
is not counted and, like an index check, is not exported as C.
"""

import dataclasses
from dataclasses import replace

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.lowered.printer import LoweredFunction, lower_function

_DEADLINE = tree.Local(dt.LONG, f"{tree.TEMPORARY_PREFIX}deadline")


def flatten_with_deadline_checks(function: tree.Function) -> LoweredFunction:
    """Flatten `function`, checking each store to a field that has `max_delay` metadata."""
    if not any(map(_insert_check, tree.walk_statements(function.body))):
        return lower_function(function)
    variables = function.variables | {_DEADLINE.name: dt.LONG}
    flat = lower_function(
        replace(function, body=_insert_checks(function.body), variables=variables)
    )
    flat.function = function
    return flat


def _insert_checks(block: list[tree.Stmt]) -> list[tree.Stmt]:
    result = []
    for statement in block:
        if isinstance(statement, tree.If):
            statement = replace(statement, else_body=_insert_checks(statement.else_body))
        if isinstance(statement, tree.If | tree.While | tree.For):
            statement = replace(statement, body=_insert_checks(statement.body))
        result += _insert_check(statement) or [statement]
    return result


def _insert_check(statement: tree.Stmt) -> list[tree.Stmt] | None:
    """Return the checked form of `statement` if it stores a timestamp plus a delay."""
    if not isinstance(statement, tree.Assign) or statement.is_update:
        return None
    target, value, line = statement.target, statement.value, statement.line
    if not isinstance(target, tree.Member) or target.type != dt.LONG:
        return None
    owner = target.args[0].type
    if not isinstance(owner, dt.Struct):
        return None
    fields = {each.name: each for each in dataclasses.fields(owner.cls)}
    metadata = fields[target.field.name].metadata
    if "max_delay" not in metadata:
        return None
    deadline, masked = _split_masks(value)
    for term in _list_terms(deadline):
        is_field = isinstance(term, tree.Member) and term.args[0].type == owner
        if is_field and term.field.name in metadata["timestamps"]:  # type: ignore[attr-defined]
            delay = tree.Operation(dt.LONG, "-", args=(_DEADLINE, term))
            limit = tree.Const(dt.LONG, metadata["max_delay"])
            failure = tree.Fail(line, tree.Check(line, f"{target.field.name} {metadata['error']}"))
            return [
                tree.Assign(line, _DEADLINE, deadline),
                tree.If(line, tree.Operation(dt.BOOL, ">", args=(delay, limit)), [failure], []),
                tree.Assign(line, target, masked),
            ]
    return None


def _split_masks(value: tree.Expr) -> tuple[tree.Expr, tree.Expr]:
    """Return `value` without its constant masks, and those masks applied to `_DEADLINE`."""
    match value:
        case tree.Operation(name="&", args=(operand, tree.Const() as mask)):
            deadline, masked = _split_masks(operand)
            return deadline, replace(value, args=(masked, mask))
    return value, _DEADLINE


def _list_terms(value: tree.Expr) -> list[tree.Expr]:
    """Return the terms that are added in `value`."""
    match value:
        case tree.Operation(name="+", args=(left, right)):
            return _list_terms(left) + _list_terms(right)
        case tree.Operation(name="-", args=(left, _)):
            return _list_terms(left)
    return [value]
