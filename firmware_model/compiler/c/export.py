"""Assembles the C files for a program and one block."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import groupby
from pathlib import PurePath
from string import Template

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.c.comments import format_comment
from firmware_model.compiler.c.declarations import INDENT, Declarations, format_literal
from firmware_model.compiler.c.effects import EffectAnalysis
from firmware_model.compiler.c.expressions import ExpressionPrinter
from firmware_model.compiler.c.state import ScalarSlot, StatePrinter
from firmware_model.compiler.c.statements import FunctionPrinter, indent_lines
from firmware_model.compiler.memory.block import Block
from firmware_model.compiler.program import Program
from firmware_model.lang import arrays, fixed
from firmware_model.lang.op_counters import Op

# The last argument of these functions is a constant shift. Each shift value gets a wrapper, in
# which it is constant-folded.
_SHIFT_SPECIALIZED = (fixed.multiply_saturating, fixed.rescale_value)
_LINKAGE: dict[object, str] = {
    **dict.fromkeys(
        (*_SHIFT_SPECIALIZED, fixed.saturate_int32, arrays.count_dot_product_ops), "INLINE"
    ),
    fixed.clamp_overflow: "COLD",
}


@dataclass(frozen=True)
class Replacement:
    """C that is exported instead of a Python function's body, which only the emulator runs."""

    origin: Callable[..., object]
    body: tuple[str, ...]  # statements that use the parameters of `origin`
    header: tuple[str, ...]  # lines of firmware.h: the declarations of `symbols`
    symbols: tuple[str, ...]  # the external functions that `body` calls


@dataclass(frozen=True)
class Export:
    files: dict[str, str]  # by file name
    scalar_slots: list[ScalarSlot]  # every scalar in `Firmware`, by offset
    replacements: list[Replacement]  # those that the program calls


def export_c(
    program: Program,
    block: Block,
    flop_weights: Sequence[int],
    constants: Mapping[str, int] | None = None,
    replacements: Sequence[Replacement] = (),
) -> Export:
    """Export `program` as C, with `block` as the initial state.

    `constants` are defined in the header for callers of the step function.
    """
    unit = _TranslationUnit(program.root, flop_weights, replacements)
    declarations = unit.declarations
    for name, value in (constants or {}).items():
        declarations.declare_constant(name, format_literal(value, dt.LONG), public=True)
    for argument in block.layout.arguments:
        declarations.get_type_name(argument.type)
    root = unit.get_function_name(program.root)
    state = StatePrinter(block, declarations)
    call = f"{root}({', '.join(f'&self->{name}' for name in state.argument_names)});"
    is_void = program.root.result == dt.VOID
    replacement_headers = [
        line for template in unit.replacements.values() for line in template.header
    ]
    parts = {
        "members": indent_lines(state.members),
        "initialiser": indent_lines(state.initialiser),
        "result": [declarations.format_variable(program.root.result, "").strip()],
        "call": [call if is_void else f"return {call}"],
        "public": [*declarations.public_macros, *declarations.public, *replacement_headers],
        "private": [*sorted(declarations.private_macros), "", *declarations.private],
        "arithmetic": unit.arithmetic,
        "prototypes": [prototype for _, prototype, _ in unit.definitions],
        "functions": unit.format_functions_by_file(),
    }
    texts = {name: "\n".join(lines) for name, lines in parts.items()}
    templates = (files(__package__) / "templates").iterdir()
    rendered_files = {
        template.name: Template(template.read_text("utf-8")).substitute(texts)
        for template in templates
    }
    cells = sorted(state.scalar_slots, key=lambda slot: slot.offset)
    return Export(rendered_files, cells, list(unit.replacements.values()))


class _TranslationUnit:
    """Prints each function at its first call, so that no unused function is emitted."""

    def __init__(
        self, root: tree.Function, flop_weights: Sequence[int], replacements: Sequence[Replacement]
    ) -> None:
        self.effects = EffectAnalysis()
        self.arithmetic: list[str] = []
        self.definitions: list[tuple[tree.Function, str, list[str]]] = []
        self._flop_weights = dict(zip(Op, flop_weights, strict=False))
        self._names: dict[object, str] = {}
        self.declarations = Declarations()
        functions = tree.find_reachable_functions(root)
        origins = {function.python_function for function in functions}
        self.replacements = {each.origin: each for each in replacements if each.origin in origins}
        for replacement in self.replacements.values():
            self.declarations.names.used_names.update(replacement.symbols)
        for function in functions:
            self.declarations.names.used_names |= ExpressionPrinter(
                self, function
            ).namespace.used_names

    def count_flops(self, op_counts: Counter[Op]) -> int:
        return sum(self._flop_weights.get(op, 0) * amount for op, amount in op_counts.items())

    def resolve_call(self, call: tree.Call) -> tuple[str, int]:
        name, count = self.get_function_name(call.function), len(call.args)
        shift = call.args[-1] if call.function.python_function in _SHIFT_SPECIALIZED else None
        if isinstance(shift, tree.Const):
            return self._specialize_shift(call.function, int(shift.value)), count - 1
        return name, count

    def get_function_name(self, function: tree.Function) -> str:
        if function in self._names:
            return self._names[function]
        qualified_name = function.python_function.__qualname__.rpartition("<locals>.")[2]
        preferred_name = (
            qualified_name
            if "." in qualified_name
            else f"{PurePath(function.file).stem}.{qualified_name}"
        )
        name = self._names[function] = self.declarations.names.allocate_name(
            preferred_name.replace("._", ".")
        )
        printer = FunctionPrinter(self, function)
        linkage = _LINKAGE.get(function.python_function, "static")
        signature = f"{linkage} {printer.format_signature(name)}"
        if replacement := self.replacements.get(function.python_function):
            lines = ["", f"{signature} {{", *indent_lines(replacement.body), "}"]
        else:
            lines = ["", *printer.format_definition(signature)]
        if function.is_runtime:
            self.arithmetic += lines
        else:
            self.definitions.append((function, f"{signature};", lines))
        return name

    def format_functions_by_file(self) -> list[str]:
        lines = []
        ordered = sorted(self.definitions, key=lambda entry: (entry[0].file, entry[0].line))
        for file, definitions in groupby(ordered, lambda entry: entry[0].file):
            lines += ["", *format_comment(f"---- {'/'.join(PurePath(file).parts[-2:])} ----")]
            lines += [line for *_, definition in definitions for line in definition]
        return lines

    def _specialize_shift(self, function: tree.Function, shift: int) -> str:
        if (function, shift) not in self._names:
            generic_name, parameters = self._names[function], function.parameters[:-1]
            suffix = f"down{shift}" if shift >= 0 else f"up{-shift}"
            name = self.declarations.names.allocate_name(f"{generic_name}_{suffix}")
            self._names[function, shift] = name
            declarations = (
                self.declarations.format_variable(function.variables[parameter], parameter)
                for parameter in parameters
            )
            self.arithmetic += [
                "",
                f"static inline int32_t {name}({', '.join(declarations)}) {{",
                f"{INDENT}return {generic_name}({', '.join(parameters)}, {shift});",
                "}",
            ]
        return self._names[function, shift]
