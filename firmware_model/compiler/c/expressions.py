"""Prints typed expressions as C, preserving their evaluation order."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import Protocol

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.c.comments import format_comment
from firmware_model.compiler.c.declarations import Declarations, format_literal
from firmware_model.compiler.c.effects import EffectAnalysis
from firmware_model.compiler.c.names import Namespace
from firmware_model.compiler.tree import Const, Expr, Operation
from firmware_model.lang.op_counters import Op


class Precedence(IntEnum):
    """C operator precedence. Levels are merged where compilers warn about missing parentheses."""

    CONDITIONAL = 0
    LOGICAL = 1
    BITWISE = 2
    COMPARISON = 3
    SUM = 4
    PRODUCT = 5
    PREFIX = 6
    ATOM = 7


# Each operator's precedence, and the minimum precedence of its left and right operands.
_INFIX = {
    **dict.fromkeys("+-", (Precedence.SUM, Precedence.SUM, Precedence.PRODUCT)),
    **dict.fromkeys("*/", (Precedence.PRODUCT, Precedence.PRODUCT, Precedence.PREFIX)),
    **dict.fromkeys(
        ("&", "|", "^", "<<", ">>"), (Precedence.BITWISE, Precedence.PREFIX, Precedence.PREFIX)
    ),
    **dict.fromkeys(
        ("<", "<=", ">", ">=", "==", "!="), (Precedence.COMPARISON, Precedence.SUM, Precedence.SUM)
    ),
}
_PREFIX = {"negate": "-", "~": "~", "not": "!"}
_HELPERS = {"//": "floor_divide", "%": "modulo", "<<": "shift_left", ">>": "shift_right"}


@dataclass(frozen=True)
class CodeFragment:
    text: str
    precedence: Precedence = Precedence.ATOM

    def format_operand(self, min_precedence: Precedence) -> str:
        return self.text if self.precedence >= min_precedence else f"({self.text})"


class TranslationUnit(Protocol):
    """The state shared by all functions of a program."""

    declarations: Declarations
    effects: EffectAnalysis

    def count_flops(self, op_counts: Counter[Op]) -> int: ...

    def resolve_call(self, call: tree.Call) -> tuple[str, int]:
        """Return the C function's name and the number of arguments of `call` that it takes."""
        ...


class ExpressionPrinter:
    def __init__(self, unit: TranslationUnit, function: tree.Function) -> None:
        self.unit = unit
        self.declarations = unit.declarations
        self.namespace = Namespace()
        self.names = {name: self.namespace.allocate_variable(name) for name in function.variables}
        self.hoisted_statements: list[str] = []  # emitted before the current statement
        self.previous_value = ""  # the C expression for `PreviousValue`
        self._comma_operands: list[str] | None = None  # hoisted code inside a conditional operand

    def allocate_name(self, preferred_name: str) -> str:
        return self.namespace.allocate_variable(preferred_name)

    def store_temporary(
        self, declaration: Callable[[str], str], text: str, name: str = ""
    ) -> CodeFragment:
        """Evaluate `text` into a temporary before the current expression."""
        name = name or self.allocate_name("temp")
        if self._comma_operands is None:
            self.hoisted_statements.append(f"{declaration(name)} = {text};")
        else:
            self.hoisted_statements.append(f"{declaration(name)};")
            self._comma_operands.append(f"{name} = {text}")
        return CodeFragment(name)

    def format_isolated(self, node: Expr) -> CodeFragment:
        """Format `node`, which is evaluated more or less often than its enclosing statement."""
        outer_operands, self._comma_operands = self._comma_operands, []
        code = self.format_value(node)
        comma_operands, self._comma_operands = self._comma_operands, outer_operands
        return (
            CodeFragment(f"({', '.join([*comma_operands, code.text])})") if comma_operands else code
        )

    def format_operands(
        self, nodes: Sequence[Expr], later_nodes: Sequence[Expr] = ()
    ) -> list[CodeFragment]:
        codes = []
        for index, node in enumerate(nodes):
            code = self.format_value(node)
            needs_hoisting = self.unit.effects.is_order_dependent(
                node, [*nodes[index + 1 :], *later_nodes]
            )
            needs_hoisting = needs_hoisting and not isinstance(node, tree.Bind)
            codes.append(self._store_node(node, code) if needs_hoisting else code)
        return codes

    def format_value(self, node: Expr) -> CodeFragment:
        match node:
            case Const():
                return self._format_constant(node)
            case tree.Local():
                return CodeFragment(self.names[node.name])
            case tree.PreviousValue():
                return CodeFragment(self.previous_value, Precedence.PREFIX)
            case tree.Bind():
                return self._store_node(
                    node, self.format_value(node.args[0]), self.names[node.name]
                )
            case tree.Member() | tree.Item():
                return self._format_load(node)
            case Operation():
                return self._format_operation(node)
            case tree.Call():
                name, count = self.unit.resolve_call(node)
                return _format_call(
                    name, self.format_operands([strip_widening(arg) for arg in node.args[:count]])
                )
            case tree.Counted():
                if flops := self.unit.count_flops(node.op_counts):
                    assert self._comma_operands is not None
                    self._comma_operands.append(f"SPEND({flops})")
                return self.format_value(node.args[0])
            case tree.Logical():
                return self._format_logical(node)
        condition = self.format_value(node.args[0]).format_operand(Precedence.COMPARISON)
        first, second = (
            self.format_isolated(branch).format_operand(Precedence.COMPARISON)
            for branch in node.args[1:]
        )
        return CodeFragment(f"{condition} ? {first} : {second}", Precedence.CONDITIONAL)

    def format_lvalue(self, node: Expr) -> str:
        """Format the field or item `node` as a C lvalue."""
        owner = node.args[0]
        if isinstance(node, tree.Member):
            assert isinstance(owner.type, dt.Struct)
            name = self.declarations.get_field_name(owner.type, node.field.name)
            if _get_storage_type(owner):
                return f"{self.format_lvalue(owner)}.{name}"
            return f"{self.format_value(owner).format_operand(Precedence.ATOM)}->{name}"
        storage_type, index = _get_storage_type(owner), strip_widening(node.args[1])
        if isinstance(storage_type, dt.Array) and not self.unit.effects.is_order_dependent(
            owner, [index]
        ):
            items = self.format_lvalue(owner)
            if storage_type.length is None:
                items = f"ITEMS({self.declarations.get_type_name(storage_type.item)}, {items})"
            return f"{items}[{self.format_value(index).text}]"
        span, index_code = self.format_operands([owner, index])
        return f"{span.format_operand(Precedence.ATOM)}.at[{index_code.text}]"

    def _store_node(self, node: Expr, code: CodeFragment, name: str = "") -> CodeFragment:
        return self.store_temporary(
            lambda temporary: self.declarations.format_variable(node.type, temporary),
            code.text,
            name,
        )

    def _format_constant(self, node: Const) -> CodeFragment:
        text = format_literal(node.value, node.type)
        if node.label[:1].isalpha() and node.type != dt.BOOL and node.label.upper() != "INF":
            is_fixed = isinstance(node.type, dt.Real) and node.type.fraction_bits is not None
            label = f"{node.label}_{node.type.name}" if is_fixed else node.label
            text = self.declarations.declare_constant(label, text)
        elif node.label and node.value and text[-1].isdigit():
            text = f"{text} {format_comment(node.label)[0]}"
        if node.type == dt.LONG and dt.INT.is_in_range(int(node.value)):
            return CodeFragment(f"(int64_t){text}", Precedence.PREFIX)
        return CodeFragment(text, Precedence.PREFIX if text.startswith("-") else Precedence.ATOM)

    def _format_load(self, node: Expr) -> CodeFragment:
        lvalue, storage_type = self.format_lvalue(node), _get_storage_type(node)
        if isinstance(storage_type, dt.Struct):
            return CodeFragment(f"&{lvalue}", Precedence.PREFIX)
        if not isinstance(storage_type, dt.Array):
            return CodeFragment(lvalue)
        if storage_type.length is None:
            return CodeFragment(
                f"{self.declarations.declare_full_span_helper(storage_type)}(&{lvalue})"
            )
        return CodeFragment(
            f"({self.declarations.declare_span_type(storage_type)})"
            f"{{{lvalue}, {storage_type.length}}}",
            Precedence.PREFIX,
        )

    def _format_logical(self, node: tree.Logical) -> CodeFragment:
        first = node.args[0]
        is_chain = isinstance(first, tree.Logical) and first.name == node.name
        left = self.format_value(first).format_operand(
            Precedence.LOGICAL if is_chain else Precedence.COMPARISON
        )
        right = self.format_isolated(node.args[1]).format_operand(Precedence.COMPARISON)
        return CodeFragment(
            f"{left} {'&&' if node.name == 'and' else '||'} {right}", Precedence.LOGICAL
        )

    def _format_operation(self, node: Operation) -> CodeFragment:
        name, first = node.name, node.args[0]
        if name == "convert":
            return self._format_conversion(first, node.type)
        if (
            name == "len"
            and isinstance(storage_type := _get_storage_type(first), dt.Array)
            and not storage_type.length
        ):
            return CodeFragment(f"{self.format_lvalue(first)}.length")
        is_infix = name in _INFIX and (name not in _HELPERS or isinstance(node.args[1], Const))
        if is_infix:
            left, right = self.format_operands([first, strip_widening(node.args[1])])
            precedence, left_precedence, right_precedence = _INFIX[name]
            return CodeFragment(
                f"{left.format_operand(left_precedence)} {name} "
                f"{right.format_operand(right_precedence)}",
                precedence,
            )
        if name in _PREFIX:
            return CodeFragment(
                _PREFIX[name] + self.format_value(first).format_operand(Precedence.ATOM),
                Precedence.PREFIX,
            )
        args = self.format_operands([strip_widening(arg) for arg in node.args])
        match name, node.args:
            case "len", _:
                return CodeFragment(f"{args[0].format_operand(Precedence.ATOM)}.length")
            case "result", (_, Const(value=index)):
                return CodeFragment(f"{args[0].format_operand(Precedence.ATOM)}.item{index}")
            case "results", _:
                items = ", ".join(arg.text for arg in args)
                return CodeFragment(
                    f"({self.declarations.get_type_name(node.type)}){{{items}}}", Precedence.PREFIX
                )
            case "span", (Expr(type=dt.Array() as array), *_):
                return _format_call(self.declarations.declare_subspan_helper(array), args)
            case "move", _:
                target, source = (arg.text for arg in args)
                size = f"(size_t){target}.length * sizeof *{target}.at"
                return CodeFragment(f"memmove({target}.at, {source}.at, {size})")
            case "saturated", _:
                return CodeFragment(
                    f"(void){args[0].format_operand(Precedence.PREFIX)}, firmware_saturations++",
                    Precedence.CONDITIONAL,
                )
        return _format_call(f"{_HELPERS.get(name, name)}_{_get_type_suffix(first.type)}", args)

    def _format_conversion(self, operand: Expr, target_type: dt.Type) -> CodeFragment:
        source, target = _get_type_suffix(operand.type), _get_type_suffix(target_type)
        if isinstance(operand, Operation) and operand.name == "floor":
            return _format_call(f"floor_{source}", [self.format_value(operand.args[0])])
        code = self.format_value(operand)
        if source[0] == "f" or (source, target) == ("i64", "f32"):
            return _format_call(
                f"{target_type.name.lower().replace('f32', 'float')}_from_{source}", [code]
            )
        return CodeFragment(
            f"({self.declarations.get_type_name(target_type)}){code.format_operand(Precedence.PREFIX)}",
            Precedence.PREFIX,
        )


def strip_widening(node: Expr) -> Expr:
    """Return `node` without its int-to-Long conversion, for contexts where C converts
    implicitly.
    """
    if node.type != dt.LONG:
        return node
    if isinstance(node, Const) and dt.INT.is_in_range(int(node.value)):
        return replace(node, type=dt.INT)
    is_widening = isinstance(node, Operation) and node.name == "convert"
    return node.args[0] if is_widening and node.args[0].type == dt.INT else node


def _get_storage_type(node: Expr) -> dt.Type | None:
    if isinstance(node, tree.Member):
        return node.field.type
    return node.storage_type if isinstance(node, tree.Item) else None


def _get_type_suffix(number_type: dt.Type) -> str:
    if number_type in (dt.F32, dt.F64):
        return number_type.name
    return "i64" if number_type == dt.LONG else "i32"


def _format_call(function: str, args: Sequence[CodeFragment]) -> CodeFragment:
    return CodeFragment(f"{function}({', '.join(arg.text for arg in args)})")
