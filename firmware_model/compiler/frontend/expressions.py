"""Translates Python expressions to typed expressions."""

import ast
import inspect
import sys
from collections.abc import Callable
from dataclasses import is_dataclass
from enum import IntEnum
from functools import cache, reduce
from types import FunctionType
from typing import Any

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.errors import CompileError
from firmware_model.compiler.frontend.library import BuiltinTranslator, require_array
from firmware_model.compiler.frontend.operators import (
    OperatorTranslator,
    format_type,
    make_constant,
)
from firmware_model.compiler.frontend.scope import Scope
from firmware_model.compiler.tree import Const, Expr
from firmware_model.lang.op_counters import Op

OPERATOR_NAMES: dict[type[ast.AST], str] = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
    ast.LShift: "<<",
    ast.RShift: ">>",
    ast.BitAnd: "&",
    ast.BitOr: "|",
    ast.BitXor: "^",
    ast.USub: "negate",
    ast.Invert: "~",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.Eq: "==",
    ast.NotEq: "!=",
}
_ALLOCATION_ERROR = "firmware cannot allocate; store a list in the state, and fill it in a loop"
_UNSUPPORTED_MESSAGES: dict[type[ast.AST], str] = {
    **dict.fromkeys((ast.List, ast.ListComp, ast.GeneratorExp), _ALLOCATION_ERROR),
    **dict.fromkeys(
        (ast.Dict, ast.DictComp, ast.Set, ast.SetComp),
        "firmware has no dicts or sets; store a list in the state, and search it in a loop",
    ),
    ast.Tuple: "a tuple can only be returned or unpacked; use one variable for each value",
    ast.Slice: "firmware has no slices; use copy(), or pass the array with a start and a count",
    ast.Lambda: "firmware has no lambdas; define a function at the top of the module",
    ast.JoinedStr: "firmware has no strings; publish numbers instead",
    ast.NamedExpr: "firmware has no := operator; use an assignment statement",
    ast.Starred: "firmware has no * unpacking; list each value explicitly",
    ast.MatMult: "firmware has no @ operator; use dot() on each row",
    **dict.fromkeys((ast.Is, ast.IsNot), "`is` requires an enum member; use == or !="),
}

_get_signature = cache(inspect.signature)


def get_operator_name(node: ast.AST) -> str:
    if type(node) not in OPERATOR_NAMES:
        raise CompileError(_UNSUPPORTED_MESSAGES[type(node)])
    return OPERATOR_NAMES[type(node)]


def get_load_cost(storage_type: dt.Type) -> tree.Cost:
    """Return the cost of loading `storage_type`.

    A struct or inline array needs no memory access.
    """
    is_inline = isinstance(storage_type, dt.Struct) or (
        isinstance(storage_type, dt.Array) and storage_type.length
    )
    return () if is_inline else (Op.MEMORY,)


def make_item(array: Expr, index: Expr, check: tree.Check | None) -> tree.Item:
    storage_type = require_array(array).item
    cost = get_load_cost(storage_type) or (Op.INT,)
    return tree.Item(
        dt.get_value_type(storage_type), storage_type, check, args=(array, index), cost=cost
    )


class ExpressionTranslator:
    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        self.operators = OperatorTranslator(scope)
        self.library = BuiltinTranslator(self.operators)

    def translate_value(self, node: ast.expr) -> Expr:
        """Translate `node`. A real result may be `PENDING` until it is coerced or resolved."""
        outer_line, self.scope.line = self.scope.line, node.lineno
        result = self._translate_node(node)
        self.scope.line = outer_line  # not restored after an error, which is reported at this line
        return result

    def translate_condition(self, node: ast.expr) -> Expr:
        if isinstance(node, ast.BoolOp):
            return self._translate_logical(
                node, [self.translate_condition(operand) for operand in node.values]
            )
        return self.operators.to_bool(self.translate_value(node))

    def _translate_node(self, node: ast.expr) -> Expr:
        match node:
            case ast.Name() | ast.Attribute() if self.scope.is_nonlocal(node):
                label = node.id if isinstance(node, ast.Name) else node.attr
                return _make_named_constant(self.scope.resolve_nonlocal(node), label)
            case ast.Name(id=name):
                if name not in self.scope.variables:
                    raise CompileError(f"{name} is used before assignment; assign it a value first")
                return tree.Local(self.scope.variables[name], name)
            case ast.Attribute():
                return self._translate_attribute(self.translate_value(node.value), node.attr)
            case ast.Constant():
                return make_constant(node.value)
            case ast.Subscript():
                return self._translate_subscript(node)
            case ast.BinOp():
                name = get_operator_name(node.op)
                return self.operators.apply_operator(
                    name, self.translate_value(node.left), self.translate_value(node.right)
                )
            case ast.Compare():
                return self._translate_comparison(node)
            case ast.Call():
                return self._translate_call(node)
            case ast.UnaryOp(op=ast.Not()):
                return self.operators.make_negation(self.translate_condition(node.operand))
            case ast.UnaryOp(op=ast.UAdd()):
                return self.translate_value(node.operand)
            case ast.UnaryOp():
                return self.operators.apply_operator(
                    get_operator_name(node.op), self.translate_value(node.operand)
                )
            case ast.BoolOp():
                operands = [self.translate_value(operand) for operand in node.values]
                if any(operand.type != dt.BOOL for operand in operands):
                    raise CompileError(
                        "`and` and `or` require bool operands; write `a if a != 0 else b`"
                    )
                return self._translate_logical(node, operands)
            case ast.IfExp():
                condition = self.translate_condition(node.test)
                if isinstance(condition, Const):
                    return self.translate_value(node.body if condition.value else node.orelse)
                branches = self.translate_value(node.body), self.translate_value(node.orelse)
                return self.operators.make_conditional(condition, *branches)
        raise CompileError(
            _UNSUPPORTED_MESSAGES.get(type(node), "this expression is not supported in firmware")
        )

    def _translate_logical(self, node: ast.BoolOp, operands: list[Expr]) -> Expr:
        return _join_logical("and" if isinstance(node.op, ast.And) else "or", operands)

    def _translate_attribute(self, base: Expr, name: str) -> Expr:
        struct = _require_struct(base, name)
        if name in struct.fields:
            storage_type = struct.fields[name].type
            if dt.is_external(storage_type):
                self.scope.require_host(f"the type of {struct.name}.{name}")
            return tree.Member(
                dt.get_value_type(storage_type),
                struct.fields[name],
                args=(base,),
                cost=get_load_cost(storage_type),
            )
        attribute = _get_class_attribute(struct, name)
        if isinstance(attribute, property) and attribute.fget is not None:
            return self._translate_function_call(attribute.fget, [base], {})
        return _make_named_constant(attribute, name)

    def _translate_subscript(self, node: ast.Subscript) -> Expr:
        if self.scope.is_nonlocal(node.value):
            return self._translate_constant_subscript(self.scope.resolve_nonlocal(node.value), node)
        array = self.translate_value(node.value)
        index = self.operators.require_integer(self.translate_value(node.slice))
        if isinstance(index, Const) and index.value < 0:
            raise CompileError("firmware has no negative indices; write len(items) - 1")
        name = getattr(node.value, "attr", None) or getattr(node.value, "id", "a row")
        check = self.scope.make_check(
            f"index {{index}} is out of range for {name}, of length {{length}}"
        )
        return make_item(array, index, check)

    def _translate_constant_subscript(self, table: object, node: ast.Subscript) -> Expr:
        index = self.translate_value(node.slice)
        if isinstance(table, tuple) and isinstance(index, Const) and index.type == dt.INT:
            if not -len(table) <= index.value < len(table):
                raise CompileError(
                    f"index {index.value} is out of range for a tuple of length {len(table)}"
                )
            return make_constant(table[int(index.value)])
        raise CompileError(
            "firmware cannot index data outside its state; store a list in the state"
        )

    def _translate_comparison(self, node: ast.Compare) -> Expr:
        left = self.translate_value(node.left)
        if isinstance(node.ops[0], ast.In | ast.NotIn) and len(node.ops) == 1:
            membership = self._translate_membership(left, node.comparators[0])
            return (
                membership
                if isinstance(node.ops[0], ast.In)
                else self.operators.make_negation(membership)
            )
        comparisons = []
        for op, comparator in zip(node.ops, node.comparators, strict=True):
            if isinstance(op, ast.In | ast.NotIn):
                raise CompileError("`in` cannot be chained; join the tests with `and`")
            name = self._get_comparison_name(op, comparator)
            right = reused = self.translate_value(comparator)
            if comparator is not node.comparators[-1]:
                right, reused = self.operators.share_value(right)
            comparisons.append(self.operators.make_comparison(name, left, right))
            left = reused
        return _join_logical("and", comparisons)

    def _get_comparison_name(self, op: ast.cmpop, right: ast.expr) -> str:
        is_identity = isinstance(op, ast.Is | ast.IsNot) and self.scope.is_nonlocal(right)
        if is_identity and isinstance(self.scope.resolve_nonlocal(right), IntEnum):
            return "==" if isinstance(op, ast.Is) else "!="
        return get_operator_name(op)

    def _translate_membership(self, value: Expr, candidates: ast.expr) -> Expr:
        if not isinstance(candidates, ast.Tuple | ast.List | ast.Set) or not candidates.elts:
            raise CompileError("`in` requires a literal tuple, as in (A, B); otherwise use a loop")
        value, reused = self.operators.share_value(value)
        tests = []
        for candidate in candidates.elts:
            tests.append(
                self.operators.make_comparison("==", value, self.translate_value(candidate))
            )
            value = reused
        return _join_logical("or", tests)

    def _translate_call(self, node: ast.Call) -> Expr:
        args: list[Expr] = []
        if self.scope.is_nonlocal(node.func):
            function = self.scope.resolve_nonlocal(node.func)
        elif isinstance(node.func, ast.Attribute):
            args.append(self.translate_value(node.func.value))
            function = _get_class_attribute(
                _require_struct(args[0], node.func.attr), node.func.attr
            )
            if isinstance(function, staticmethod):
                function, args = function.__func__, []
        else:
            raise CompileError("firmware cannot call a variable; call a function by its name")
        if is_dataclass(function):
            raise CompileError(
                "firmware cannot allocate; store an instance in the state and set its fields"
            )
        if function is print:
            raise CompileError("firmware cannot print; use publish_note(), or breakpoint()")
        args += map(self.translate_value, node.args)
        keywords = {
            keyword.arg or "**": self.translate_value(keyword.value) for keyword in node.keywords
        }
        if isinstance(function, type) and issubclass(function, IntEnum):
            function = int
        if callable(function) and (
            builtin_call := self.library.translate_call(function, args, keywords)
        ):
            return builtin_call
        if not isinstance(function, FunctionType) or _is_stdlib_function(function):
            raise CompileError(
                f"firmware cannot call {ast.unparse(node.func)}; "
                "use the functions of firmware_model.lang, or write your own"
            )
        return self._translate_function_call(function, args, keywords)

    def _translate_function_call(
        self, function: Callable[..., Any], args: list[Expr], keywords: dict[str, Expr]
    ) -> Expr:
        parameter_types = self.scope.functions.get_parameter_types(function)
        if keywords or len(args) != len(parameter_types):
            args = _bind_arguments(function, args, keywords)
        for index, (name, target_type) in enumerate(parameter_types.items()):
            if target_type is None:
                args[index] = self.operators.resolve_pending(args[index])
                continue
            try:
                args[index] = self.operators.coerce_value(args[index], target_type)
            except CompileError as error:
                error.reason = f"argument {name} of {function.__name__}: {error.reason}"
                raise
        return self.scope.make_call(function, args, (Op.CALL,))


def _is_stdlib_function(function: FunctionType) -> bool:
    package = function.__module__.partition(".")[0]
    return package in sys.stdlib_module_names and function.__code__.co_filename.startswith(
        ("<frozen", sys.base_prefix)
    )


def _bind_arguments(
    function: Callable[..., Any], args: list[Expr], keywords: dict[str, Expr]
) -> list[Expr]:
    try:
        bound = _get_signature(function).bind(*args, **keywords)
    except TypeError as error:
        raise CompileError(
            f"invalid arguments in the call to {function.__name__}: {error}"
        ) from None
    is_reordered = [name for name in bound.arguments if name in keywords] != list(keywords)
    calls = (node for value in keywords.values() for node in tree.walk_expression(value))
    if is_reordered and any(
        isinstance(call_node, tree.Call) and not call_node.function.is_runtime
        for call_node in calls
    ):
        raise CompileError(
            f"pass the keyword arguments in the order of {function.__name__}'s parameters"
        )
    bound.apply_defaults()
    return [
        arg if isinstance(arg, Expr) else make_constant(arg) for arg in bound.arguments.values()
    ]


def _join_logical(name: str, operands: list[Expr]) -> Expr:
    def join_pair(left: Expr, right: Expr) -> Expr:
        if isinstance(left, Const):
            return right if bool(left.value) == (name == "and") else left
        return tree.Logical(dt.BOOL, name, args=(left, right), cost=(Op.BRANCH,))

    return reduce(join_pair, operands)


def _make_named_constant(value: object, name: str) -> Const:
    label = f"{type(value).__name__}.{value.name}" if isinstance(value, IntEnum) else name
    return make_constant(value, label)


def _require_struct(base: Expr, attribute: str) -> dt.Struct:
    if not isinstance(base.type, dt.Struct):
        hint = "; a list has a fixed length, so set its items by index"
        raise CompileError(
            f"{format_type(base.type)} has no .{attribute} in firmware"
            + (hint if isinstance(base.type, dt.Array) else "")
        )
    return base.type


def _get_class_attribute(struct: dt.Struct, name: str) -> Any:
    try:
        return inspect.getattr_static(struct.cls, name)
    except AttributeError:
        raise CompileError(
            f"{struct.name} has no {name}; its fields are {', '.join(struct.fields)}"
        ) from None
