"""A primitive: one operation on plain values, defined both in LLVM and in Python."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.memory.header import OFFSETS

# LLVM type names. A bool is an I32, as is the 0 that represents None.
I32, I64, FLOAT, DOUBLE, POINTER = "i32", "i64", "float", "double", "ptr"
SPAN = "{ptr, i32}"  # an array: item pointer and length


@dataclass(frozen=True, eq=False)
class Primitive:
    name: str  # identifies the same operation in every program
    result: str
    parameters: tuple[str, ...]
    body: str  # LLVM instructions, separated by semicolons; the parameters are %a, %b, ...
    python_impl: Callable[..., Any]

    @property
    def definition(self) -> str:
        parameters = ", ".join(
            f"{llvm_type} {format_parameter_name(index)}"
            for index, llvm_type in enumerate(self.parameters)
        )
        lines = self.body.replace("; ", "\n")
        return f"define {self.result} @{self.name}({parameters}) alwaysinline {{\n{lines}\n}}"


class Trap(BaseException):
    """A failed run-time check in the interpreter. Its arguments are site, index and length."""


def format_parameter_name(index: int) -> str:
    return "%" + chr(ord("a") + index) if index < 16 else f"%a{index}"


def get_llvm_type(value: dt.Type) -> str:
    if isinstance(value, dt.ResultTuple):
        return "{" + ", ".join(map(get_llvm_type, value.items)) + "}" if value.items else I32
    if isinstance(value, dt.Array):
        return SPAN
    if isinstance(value, dt.Struct | dt.Reference):
        return POINTER
    if value in (dt.F64, dt.F32):
        return DOUBLE if value == dt.F64 else FLOAT
    return I64 if value == dt.LONG else I32


def format_type_label(llvm_type: str) -> str:
    """Format `llvm_type` for use in a symbol name."""
    return llvm_type.replace(SPAN, "span").strip("{}").replace(", ", "_")


def format_alias_metadata(name: str) -> str:
    """Return TBAA metadata stating that accesses under `name` alias no other alias class."""
    node = f'!{{!"{name}", !{{!"block"}}}}'
    return f"!tbaa !{{{node}, {node}, i64 0}}"


def format_trap_check(
    condition: str, block: str, site: str, index: str = "0", length: str = "0"
) -> str:
    """Return IR that traps if `condition` is false."""
    return (
        f"br i1 {condition}, label %passed, label %failed; failed:; "
        f"call void @__trap(ptr {block}, i64 {site}, i64 {index}, i64 {length}); "
        "unreachable; passed:"
    )


# A fault longjmps to the entry point, so calls need no fault checks.
TRAP_IR = f"""
declare void @_longjmp(ptr, i32) noreturn nounwind
define void @__trap(ptr %block, i64 %site, i64 %index, i64 %length) cold noinline noreturn {{
  %site.at = getelementptr i8, ptr %block, i64 {OFFSETS["fault_site"]}
  %index.at = getelementptr i8, ptr %block, i64 {OFFSETS["fault_index"]}
  %length.at = getelementptr i8, ptr %block, i64 {OFFSETS["fault_length"]}
  %escape.at = getelementptr i8, ptr %block, i64 {OFFSETS["jump_buffer"]}
  store i64 %site, ptr %site.at
  store i64 %index, ptr %index.at
  store i64 %length, ptr %length.at
  %escape = load ptr, ptr %escape.at
  call void @_longjmp(ptr %escape, i32 1)
  unreachable
}}
"""
