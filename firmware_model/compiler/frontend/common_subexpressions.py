"""Finds the loads and integer operations that a C compiler eliminates as common subexpressions.

Counting every occurrence would double the cost of code such as `s.items[i - 1]`. Operations on
reals are always counted as written.
"""

from collections.abc import Hashable
from dataclasses import dataclass

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.lang import arrays

# Dependencies of an expression other than named locals.
STORES, CALLS = "a store", "a call"


@dataclass(frozen=True)
class ExpressionKey:
    """Expressions with equal keys are equal at run time until one of `dependencies` changes."""

    structure: Hashable
    dependencies: frozenset[str]


def get_expression_key(node: tree.Expr) -> ExpressionKey | None:
    if isinstance(node, tree.Const):
        return ExpressionKey(node.value, frozenset())
    if isinstance(node, tree.Local):
        return ExpressionKey(node.name, frozenset([node.name]))
    dependencies = {CALLS}
    if isinstance(node, tree.Member | tree.Item):
        name = node.field.name if isinstance(node, tree.Member) else "[]"
        if isinstance(node.type, dt.Integer | dt.Real):  # array addresses are constant
            dependencies.add(STORES)
    elif isinstance(node, tree.Operation) and _is_integer_operation(node):
        name = node.name
    else:
        return None
    structures = []
    for operand in node.args:
        if (key := get_expression_key(operand)) is None:
            return None
        structures.append(key.structure)
        dependencies |= key.dependencies
    return ExpressionKey((name, *structures), frozenset(dependencies))


def get_call_invalidations(node: tree.Expr) -> set[str]:
    """Return the dependencies that `node` invalidates, excluding its operands."""
    if not isinstance(node, tree.Call):
        return set()
    is_arithmetic = (
        node.function.is_runtime and node.function.python_function is not arrays.copy_array
    )
    return set() if is_arithmetic else {CALLS}


def get_store_invalidations(statement: tree.Stmt) -> set[str]:
    """Return the dependencies that `statement` invalidates, excluding its expressions."""
    if isinstance(statement, tree.For):
        return {statement.variable.name}
    if isinstance(statement, tree.Assign):
        if isinstance(statement.target, tree.Item) and statement.target.storage_type == dt.BYTE:
            return {CALLS}  # in C, a byte store may alias any object
        return {statement.target.name if isinstance(statement.target, tree.Local) else STORES}
    return set()


def collect_invalidations(statement: tree.Stmt) -> set[str]:
    invalidated = set()
    for nested_statement in tree.walk_statements([statement]):
        invalidated |= get_store_invalidations(nested_statement)
        for expression in tree.get_expressions(nested_statement):
            invalidated.update(*map(get_call_invalidations, tree.walk_expression(expression)))
    return invalidated


def invalidate_expressions(available: set[ExpressionKey], invalidated: set[str]) -> None:
    if invalidated:
        available -= {key for key in available if key.dependencies & invalidated}


def _is_integer_operation(node: tree.Operation) -> bool:
    is_real = any(isinstance(operand.type, dt.Real) for operand in (node, *node.args))
    return not is_real and isinstance(node.type, dt.Integer) and node.name != "call"
