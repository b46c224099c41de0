"""Instruments a function with one `Count` for each straight-line run of statements."""

from collections import Counter

from firmware_model.compiler import tree
from firmware_model.compiler.frontend import common_subexpressions
from firmware_model.compiler.frontend.common_subexpressions import ExpressionKey
from firmware_model.lang.op_counters import Op

_ITERATION_COST = (Op.INT, Op.BRANCH)


def instrument_block(
    block: list[tree.Stmt], line: int, available: set[ExpressionKey], entry_cost: tree.Cost = ()
) -> list[tree.Stmt]:
    """Insert `Count` statements into `block`. The expressions in `available` cost nothing."""
    count_statement = tree.Count(line, Counter(entry_cost))
    result: list[tree.Stmt] = [count_statement]
    for statement in block:
        _count_statement(statement, count_statement.op_counts, available)
        result.append(statement)
        if tree.find_exit_jumps([statement]):
            count_statement = tree.Count(statement.line, Counter())
            result.append(count_statement)
    return [
        instrumented
        for instrumented in result
        if not isinstance(instrumented, tree.Count) or instrumented.op_counts
    ]


def _count_statement(
    statement: tree.Stmt, op_counts: Counter[Op], available: set[ExpressionKey]
) -> None:
    if not isinstance(statement, tree.While):
        target = statement.target if isinstance(statement, tree.Assign) else None
        for expression in tree.get_expressions(statement):
            _count_expression(
                expression, op_counts, available, is_store_target=expression is target
            )
    if not tree.get_child_blocks(statement):
        common_subexpressions.invalidate_expressions(
            available, common_subexpressions.get_store_invalidations(statement)
        )
        return
    invalidated = common_subexpressions.collect_invalidations(statement)
    if isinstance(statement, tree.If):
        op_counts[Op.BRANCH] += 1
        statement.body = instrument_block(statement.body, statement.line, set(available))
        statement.else_body = instrument_block(statement.else_body, statement.line, set(available))
    common_subexpressions.invalidate_expressions(available, invalidated)
    if isinstance(statement, tree.While | tree.For):
        loop_available = set(available)
        if isinstance(statement, tree.While):
            statement.condition = _instrument_expression(
                statement.condition, loop_available, (Op.BRANCH,)
            )
        iteration_cost = _ITERATION_COST if isinstance(statement, tree.For) else ()
        statement.body = instrument_block(
            statement.body, statement.line, loop_available, iteration_cost
        )


def _count_expression(
    expression: tree.Expr,
    op_counts: Counter[Op],
    available: set[ExpressionKey],
    is_store_target: bool = False,
) -> None:
    value = (
        common_subexpressions.get_expression_key(expression)
        if expression.cost and not is_store_target
        else None
    )
    if value in available:
        return
    op_counts.update(expression.cost)
    is_conditional = isinstance(expression, tree.Logical | tree.Conditional)
    unconditional = expression.args[:1] if is_conditional else expression.args
    for operand in unconditional:
        _count_expression(operand, op_counts, available)
    if isinstance(expression, tree.Logical):
        expression.args = (*unconditional, _instrument_expression(expression.args[1], available))
    elif is_conditional:
        branch_available = set(available), set(available)
        expression.args = (
            *unconditional,
            *map(_instrument_expression, expression.args[1:], branch_available, strict=True),
        )
        available.intersection_update(*branch_available)
    common_subexpressions.invalidate_expressions(
        available, common_subexpressions.get_call_invalidations(expression)
    )
    if value:
        available.add(value)


def _instrument_expression(
    expression: tree.Expr, available: set[ExpressionKey], extra_cost: tree.Cost = ()
) -> tree.Expr:
    """Count `expression` separately, as it may run more or less often than the enclosing code."""
    op_counts = Counter(extra_cost)
    _count_expression(expression, op_counts, available)
    return tree.Counted(expression.type, op_counts, args=(expression,)) if op_counts else expression
