"""Prints a function of the typed tree as C."""

import inspect
from collections.abc import Iterable
from functools import partial

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.c.comments import CommentReader, format_comment
from firmware_model.compiler.c.declarations import INDENT
from firmware_model.compiler.c.expressions import (
    CodeFragment,
    ExpressionPrinter,
    Precedence,
    TranslationUnit,
    strip_widening,
)
from firmware_model.compiler.c.scopes import ScopeAnalysis, get_assigned_name
from firmware_model.compiler.tree import Const, Expr, Local, Operation

_COMPOUND_OPERATORS = ("+", "-", "*", "/", "&", "|", "^")


def indent_lines(lines: Iterable[str]) -> list[str]:
    return [INDENT + line for line in lines]


class FunctionPrinter:
    def __init__(self, unit: TranslationUnit, function: tree.Function) -> None:
        self.unit = unit
        self.function = function
        self.expressions = ExpressionPrinter(unit, function)
        self.scopes = ScopeAnalysis(function)
        self.comments = CommentReader(function.file, function.line)

    def format_signature(self, name: str) -> str:
        parameters = ", ".join(map(self._format_declaration, self.function.parameters)) or "void"
        return self.unit.declarations.format_variable(self.function.result, f"{name}({parameters})")

    def format_definition(self, signature: str) -> list[str]:
        names = self.expressions.names
        unused = [name for name in self.function.parameters if name not in self.scopes.read_names]
        body = self._format_block(self.function.body, self.scopes.locals)
        return [
            *format_comment(inspect.cleandoc(self.function.python_function.__doc__ or "")),
            f"{signature} {{",
            *indent_lines(f"(void){names[name]};" for name in unused),
            *body,
            "}",
        ]

    def _format_declaration(self, name: str) -> str:
        type_ = self.function.variables[name]
        return self.unit.declarations.format_variable(type_, self.expressions.names[name])

    def _format_block(self, statements: list[tree.Stmt], undeclared: set[str]) -> list[str]:
        declarations, deferred_names = self.scopes.assign_declarations(statements, undeclared)
        lines = []
        for statement in statements:
            if not isinstance(statement, tree.Count):
                lines += self.comments.read_through_line(statement.line)
            new_names = declarations.get(statement, [])
            is_declaration = (
                isinstance(statement, tree.Assign) and get_assigned_name(statement) in new_names
            )
            for name in [] if is_declaration else new_names:
                is_scalar = not isinstance(self.function.variables[name], dt.Array | dt.ResultTuple)
                lines.append(f"{self._format_declaration(name)} = {'0' if is_scalar else '{0}'};")
            outer_hoisted, self.expressions.hoisted_statements = (
                self.expressions.hoisted_statements,
                [],
            )
            statement_lines = self._format_statement(statement, deferred_names, is_declaration)
            lines += self.expressions.hoisted_statements + statement_lines
            self.expressions.hoisted_statements = outer_hoisted
        return indent_lines(lines)

    def _format_statement(
        self, statement: tree.Stmt, undeclared: set[str], is_declaration: bool
    ) -> list[str]:
        format_value = self.expressions.format_value
        match statement:
            case tree.Assign(target=Local() as target):
                return [self._format_local_assignment(target, statement.value, is_declaration)]
            case tree.Assign():
                return [self._format_store(statement)]
            case tree.Evaluate():
                return [self._format_discarded(statement.value)]
            case tree.Return(value=None):
                return ["return;"]
            case tree.Return(value=Expr() as result):
                if result.type == dt.VOID:
                    return [self._format_discarded(result), "return;"]
                return [f"return {format_value(strip_widening(result)).text};"]
            case tree.If():
                return self._format_if(statement, undeclared)
            case tree.While():
                condition = self.expressions.format_isolated(statement.condition).text
                return [
                    f"while ({condition}) {{",
                    *self._format_block(statement.body, undeclared),
                    "}",
                ]
            case tree.For():
                return self._format_for(statement, undeclared)
            case tree.Count():
                return self._format_flop_count(statement)
            case tree.Fail():
                return [f"FIRMWARE_FAULT(); {format_comment(statement.check.message.format())[0]}"]
            case tree.Break():
                return ["break;"]
            case tree.Continue():
                return ["continue;"]
        return []  # a breakpoint

    def _format_flop_count(self, count: tree.Count) -> list[str]:
        flops = self.unit.count_flops(count.op_counts)
        if not flops:
            return []
        if count.multiplier is None:
            return [f"SPEND({flops});"]
        return [f"SPEND_EACH({flops}, {self.expressions.format_value(count.multiplier).text});"]

    def _format_discarded(self, node: Expr) -> str:
        code = self.expressions.format_value(node)
        has_side_effects = isinstance(node, tree.Call) or node.type == dt.VOID
        return (
            f"{code.text};"
            if has_side_effects
            else f"(void){code.format_operand(Precedence.PREFIX)};"
        )

    def _format_local_assignment(self, target: Local, value: Expr, is_declaration: bool) -> str:
        if target.name not in self.scopes.read_names:
            return self._format_discarded(value)
        name = self.expressions.names[target.name]
        if is_declaration:
            text = self.expressions.format_value(strip_widening(value)).text
            return f"{self._format_declaration(target.name)} = {text};"
        first = value.args[0] if value.args else None
        return self._format_assignment(
            name, value, isinstance(first, Local) and first.name == target.name
        )

    def _format_store(self, statement: tree.Assign) -> str:
        target, value, expressions = statement.target, statement.value, self.expressions
        assert isinstance(target, tree.Member | tree.Item)
        storage_type = target.field.type if isinstance(target, tree.Member) else target.storage_type
        address_effect, effect = (
            self.unit.effects.get_effect(*target.args),
            self.unit.effects.get_effect(value),
        )
        if not statement.is_update:
            (code,) = expressions.format_operands([strip_widening(value)], later_nodes=target.args)
            return f"{expressions.format_lvalue(target)} = {_format_narrowing(code, storage_type)};"
        lvalue = expressions.format_lvalue(target)
        # The lvalue is emitted twice, which would repeat its counting or calls.
        has_side_effects = any(
            isinstance(node, tree.Call | tree.Counted) for node in tree.walk_expression(target)
        )
        if has_side_effects or address_effect.has_conflict(effect):
            item_type = self.unit.declarations.get_type_name(storage_type)
            lvalue = (
                "*"
                + expressions.store_temporary(
                    lambda name: f"{item_type} *{name}", f"&{lvalue}"
                ).text
            )
        expressions.previous_value = lvalue
        if storage_type == dt.BYTE or effect.writes:
            return f"{lvalue} = {_format_narrowing(expressions.format_value(value), storage_type)};"
        starts_with_target = bool(value.args) and isinstance(value.args[0], tree.PreviousValue)
        return self._format_assignment(lvalue, value, starts_with_target)

    def _format_assignment(self, lvalue: str, value: Expr, starts_with_target: bool) -> str:
        if (
            starts_with_target
            and isinstance(value, Operation)
            and value.name in _COMPOUND_OPERATORS
        ):
            return (
                f"{lvalue} {value.name}= "
                f"{self.expressions.format_value(strip_widening(value.args[1])).text};"
            )
        return f"{lvalue} = {self.expressions.format_value(strip_widening(value)).text};"

    def _format_if(self, statement: tree.If, undeclared: set[str]) -> list[str]:
        condition = self.expressions.format_value(statement.condition).text
        lines = [f"if ({condition}) {{", *self._format_block(statement.body, undeclared)]
        else_lines = self._format_block(statement.else_body, undeclared)
        if not else_lines:
            return [*lines, "}"]
        dedented = [line.removeprefix(INDENT) for line in else_lines]
        top_level_lines = [line for line in dedented if not line.startswith((" ", "} else"))]
        if dedented[0].startswith("if (") and top_level_lines == [dedented[0], "}"]:
            return [*lines, f"}} else {dedented[0]}", *dedented[1:]]
        return [*lines, "} else {", *else_lines, "}"]

    def _format_for(self, loop: tree.For, undeclared: set[str]) -> list[str]:
        expressions, variable = self.expressions, loop.variable
        name = expressions.names[variable.name]
        step_value = loop.step.value if isinstance(loop.step, Const) else None
        is_counter = variable.name in self.scopes.counters
        # A larger step could overflow past `stop`.
        counter_type = variable.type if step_value in (1, -1) else dt.LONG
        is_direct = is_counter and counter_type == variable.type
        counter = name if is_direct else expressions.allocate_name(f"next_{name}")

        bounds = [strip_widening(bound) for bound in (loop.start, loop.stop, loop.step)]
        start, stop, step = (
            code.format_operand(Precedence.SUM) for code in expressions.format_operands(bounds)
        )
        format_declaration = partial(self.unit.declarations.format_variable, counter_type)
        setup, body, preamble = [f"{format_declaration(counter)} = {start}"], loop.body, []
        iteration_flops = self._get_iteration_flops(loop)
        if not _is_loop_invariant(bounds[1], loop):
            temporary = expressions.allocate_name(f"{name}_stop")
            if iteration_flops:
                expressions.store_temporary(format_declaration, stop, temporary)
            else:
                setup.append(f"{temporary} = {stop}")
            stop = temporary
        if iteration_flops:
            iterations = f"max_i32({stop}, {start})" + f" - {start}" * (start != "0")
            body, preamble = body[1:], [f"SPEND_EACH({iteration_flops}, {iterations});"]
        if step_value is None:
            setup.append(f"{(temporary := expressions.allocate_name(f'{name}_step'))} = {step}")
            step, test = temporary, f"{temporary} < 0 ? {counter} > {stop} : {counter} < {stop}"
        else:
            test = f"{counter} {'>' if step_value < 0 else '<'} {stop}"
        increment = {1: "++", -1: "--"}.get(int(step_value or 0), f" += {step}")

        prologue = []
        if not is_direct and variable.name in self.scopes.read_names:
            target = self._format_declaration(variable.name) if is_counter else name
            prologue = [f"{target} = {counter};", *[f"(void){name};"] * is_counter]
        return [
            *preamble,
            f"for ({', '.join(setup)}; {test}; {counter}{increment}) {{",
            *indent_lines(prologue),
            *self._format_block(body, undeclared),
            "}",
        ]

    def _get_iteration_flops(self, loop: tree.For) -> int:
        """Return the FLOPs per iteration that can be counted before `loop`, or 0 if none can.

        This requires an iteration count that is known on entry.
        """
        first = loop.body[0] if loop.body else None
        is_simple = loop.variable.type == dt.INT and isinstance(loop.start, Const | Local)
        is_simple = is_simple and isinstance(loop.step, Const) and loop.step.value == 1
        if not is_simple or tree.find_exit_jumps(loop.body) - {tree.Continue}:
            return 0
        return (
            self.unit.count_flops(first.op_counts)
            if isinstance(first, tree.Count) and not first.multiplier
            else 0
        )


def _format_narrowing(code: CodeFragment, storage_type: dt.Type) -> str:
    return (
        f"(uint8_t){code.format_operand(Precedence.PREFIX)}"
        if storage_type == dt.BYTE
        else code.text
    )


def _is_loop_invariant(bound: Expr, loop: tree.For) -> bool:
    """Return whether `bound` can be re-evaluated in every iteration of `loop`."""
    if isinstance(bound, Operation) and bound.name == "len":
        bound = bound.args[0]
    assigned_names = set(map(get_assigned_name, tree.walk_statements([loop])))
    return isinstance(bound, Const) or (
        isinstance(bound, Local) and bound.name not in assigned_names
    )
