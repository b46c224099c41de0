"""Translates Python statements to typed statements."""

import ast
from collections import Counter

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.errors import CompileError
from firmware_model.compiler.frontend.assignments import AssignmentTranslator
from firmware_model.compiler.frontend.expressions import ExpressionTranslator, make_item
from firmware_model.compiler.frontend.library import make_length
from firmware_model.compiler.frontend.operators import make_constant
from firmware_model.compiler.frontend.scope import Scope
from firmware_model.compiler.tree import Const, Expr, Stmt
from firmware_model.lang import intrinsics
from firmware_model.lang.op_counters import Op

_EXCEPTION_ERROR = "firmware has no exceptions; return a status, or use assert for a fault"
_NESTED_DEFINITION_ERROR = "move this import or definition to the top of the module"
_UNSUPPORTED_MESSAGES: dict[type[ast.AST], str] = {
    **dict.fromkeys((ast.Try, ast.Raise), _EXCEPTION_ERROR),
    **dict.fromkeys(
        (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef), _NESTED_DEFINITION_ERROR
    ),
    **dict.fromkeys(
        (ast.Global, ast.Nonlocal), "firmware has no globals; use a field of the state"
    ),
    ast.Match: "firmware has no match statement; use if and elif",
    ast.With: "firmware has no with statement; call the functions explicitly",
    ast.Delete: "firmware has no del statement; a list has a fixed length, so store an item count",
}


class StatementTranslator:
    def __init__(self, scope: Scope, parameters: list[str], result: dt.Type | None) -> None:
        self.scope = scope
        self.expressions = ExpressionTranslator(scope)
        self.operators = self.expressions.operators
        self.assignments = AssignmentTranslator(self.expressions, set(parameters))
        self.result = result  # None until the first return determines the struct or array type

    def translate_block(self, nodes: list[ast.stmt]) -> list[Stmt]:
        statements = []
        for node in nodes:
            self.scope.line = node.lineno
            statements += self._translate_statement(node)
        return statements

    def _translate_statement(self, node: ast.stmt) -> list[Stmt]:
        line = node.lineno
        match node:
            case ast.Assign(targets=[target]):
                return self.assignments.translate_assignment(target, node.value)
            case ast.Assign():
                return self.assignments.translate_chained_assignment(node.targets, node.value)
            case ast.AugAssign():
                return self.assignments.translate_augmented_assignment(node)
            case ast.AnnAssign():
                return self.assignments.translate_declaration(node)
            case ast.If():
                condition = self.expressions.translate_condition(node.test)
                if isinstance(condition, Const):
                    return self.translate_block(node.body if condition.value else node.orelse)
                return [
                    tree.If(
                        line,
                        condition,
                        self.translate_block(node.body),
                        self.translate_block(node.orelse),
                    )
                ]
            case ast.While(orelse=[_, *_]) | ast.For(orelse=[_, *_]):
                raise CompileError(
                    "a loop cannot have an else; set a flag, or return from the loop"
                )
            case ast.While():
                condition, iteration_check = (
                    self.expressions.translate_condition(node.test),
                    self._make_iteration_check(),
                )
                return [
                    tree.While(line, condition, self.translate_block(node.body), iteration_check)
                ]
            case ast.For():
                return self._translate_for(node)
            case ast.Return():
                return [tree.Return(line, self._translate_return_value(node.value))]
            case ast.Break():
                return [tree.Break(line)]
            case ast.Continue():
                return [tree.Continue(line)]
            case ast.Assert():
                return [self._translate_assert(node)]
            case ast.Pass() | ast.Expr(value=ast.Constant()):
                return []
            case ast.Expr():
                return self._translate_expression_statement(node.value)
        raise CompileError(
            _UNSUPPORTED_MESSAGES.get(type(node), "this statement is not supported in firmware")
        )

    def _resolve_callee(self, node: ast.expr) -> object:
        """Return the nonlocal function that `node` calls, or None if it is not such a call."""
        if isinstance(node, ast.Call) and self.scope.is_nonlocal(node.func):
            return self.scope.resolve_nonlocal(node.func)
        return None

    def _translate_expression_statement(self, node: ast.expr) -> list[Stmt]:
        line = self.scope.line
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            if node.func.id == "breakpoint":
                return [tree.Breakpoint(line)] if self.scope.options.interpreted else []
            if self._resolve_callee(node) is intrinsics.count_ops and self.scope.is_runtime:
                op_counts = Counter([Op(self.scope.resolve_nonlocal(node.args[0]))])
                multiplier = self.expressions.translate_value(node.args[1])
                return (
                    [tree.Count(line, op_counts, multiplier)] if self.scope.options.counted else []
                )
        return [
            tree.Evaluate(
                line, self.operators.resolve_pending(self.expressions.translate_value(node))
            )
        ]

    def _translate_assert(self, node: ast.Assert) -> Stmt:
        text = node.msg.value if isinstance(node.msg, ast.Constant) else ast.unparse(node.test)
        message = f"an assertion failed: {text!s}".replace("{", "{{").replace("}", "}}")
        failure_condition = self.operators.make_negation(
            self.expressions.translate_condition(node.test)
        )
        fail = tree.Fail(node.lineno, tree.Check(node.lineno, message))
        return tree.If(node.lineno, failure_condition, [fail], [])

    def _translate_return_value(self, node: ast.expr | None) -> Expr | None:
        if node is None or (isinstance(node, ast.Constant) and node.value is None):
            if self.result != dt.VOID:
                raise CompileError("this function must return a value")
            return None
        if isinstance(node, ast.Tuple) and isinstance(self.result, dt.ResultTuple):
            if len(node.elts) != len(self.result.items):
                raise CompileError(f"this function is declared to return {self.result.name}")
            values = map(self.expressions.translate_value, node.elts)
            items = tuple(map(self.operators.coerce_value, values, self.result.items, strict=True))
            return tree.Operation(self.result, "results", args=items)
        value = self.expressions.translate_value(node)
        self.result = self.result or self.operators.resolve_pending(value).type
        return self.operators.coerce_value(value, self.result)

    def _make_iteration_check(self) -> tree.Check | None:
        if self.scope.options.host:
            return None
        return self.scope.make_check(
            "iteration limit exceeded: a step may run at most {iteration_limit:,} loop iterations"
        )

    def _translate_for(self, node: ast.For) -> list[Stmt]:
        callee = self._resolve_callee(node.iter)
        args = node.iter.args if isinstance(node.iter, ast.Call) else []
        if callee is range:
            return [self._translate_range_loop(node, args)]
        if callee is enumerate:
            match node.target, node.iter:
                case ast.Tuple(elts=[ast.Name() as index, item]), ast.Call(args=[_], keywords=[]):
                    return self._translate_array_loop(node, args[0], item, index)
            raise CompileError("write this loop as `for index, item in enumerate(items)`")
        if callee in (zip, reversed, sorted):
            raise CompileError(
                "zip, reversed and sorted are not supported; loop over range(), with a step if "
                "necessary, and index the lists"
            )
        return self._translate_array_loop(node, node.iter, node.target, None)

    def _translate_range_loop(self, node: ast.For, args: list[ast.expr]) -> Stmt:
        if not 1 <= len(args) <= 3 or not isinstance(node.target, ast.Name):
            raise CompileError("write this loop as `for index in range(start, stop, step)`")
        bounds = [
            self.operators.require_integer(self.expressions.translate_value(arg)) for arg in args
        ]
        if len(bounds) == 1:
            bounds.insert(0, make_constant(0))
        if len(bounds) == 2:
            bounds.append(make_constant(1))
        if isinstance(bounds[2], Const) and bounds[2].value == 0:
            raise CompileError("the step of a range cannot be zero")
        counter_type = dt.LONG if any(bound.type == dt.LONG for bound in bounds) else dt.INT
        start, stop, step = (self.operators.coerce_value(bound, counter_type) for bound in bounds)
        variable, prologue = self._declare_loop_variable(node.target.id, counter_type)
        iteration_check = self._make_iteration_check()
        body = prologue + self.translate_block(node.body)
        return tree.For(node.lineno, variable, start, stop, step, body, iteration_check)

    def _translate_array_loop(
        self, node: ast.For, items: ast.expr, item: ast.expr, index: ast.Name | None
    ) -> list[Stmt]:
        statements: list[Stmt] = []
        array = self.assignments.store_temporary(
            self.expressions.translate_value(items), statements
        )
        variable, prologue = self._declare_loop_variable(index.id if index else "_", dt.INT)
        prologue.append(self.assignments.translate_store(item, make_item(array, variable, None)))
        iteration_check, stop = self._make_iteration_check(), make_length(array)
        body = prologue + self.translate_block(node.body)
        loop = tree.For(
            node.lineno, variable, make_constant(0), stop, make_constant(1), body, iteration_check
        )
        return [*statements, loop]

    def _declare_loop_variable(
        self, name: str, counter_type: dt.Integer
    ) -> tuple[tree.Local, list[Stmt]]:
        """Return the loop's counter, and the statements that copy it to `name` if that is wider."""
        is_user_variable = name != "_" and not name.startswith(tree.TEMPORARY_PREFIX)
        if is_user_variable and self.scope.variables.setdefault(name, counter_type) == counter_type:
            return tree.Local(counter_type, name), []
        temporary = self.scope.create_temporary(counter_type, "index")
        return temporary, [] if name == "_" else [self.assignments.set_local(name, temporary)]
