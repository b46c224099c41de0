"""Prints a block as one C struct and its initializer, with an identical memory layout."""

import ctypes
import math
import textwrap
from dataclasses import dataclass
from typing import NamedTuple

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.c.declarations import INDENT, Declarations, format_literal
from firmware_model.compiler.c.names import KEYWORDS, Namespace
from firmware_model.compiler.c.statements import indent_lines
from firmware_model.compiler.memory.block import Block
from firmware_model.compiler.memory.scalars import Scalar, get_ctype
from firmware_model.compiler.memory.views import locate_array

_LINE_WIDTH = 88


class ScalarSlot(NamedTuple):
    path: str  # the C member path within `Firmware`
    offset: int
    storage_type: Scalar


@dataclass(frozen=True)
class _Member:
    name: str
    storage_type: dt.Type
    address: int


class StatePrinter:
    """The struct's members are the program's arguments, followed by the items of each `Array`."""

    def __init__(self, block: Block, declarations: Declarations) -> None:
        self._declarations = declarations
        self._end_address = block.address + len(block.memory)
        self._names = Namespace(KEYWORDS)
        members = self._members = [
            _Member(
                self._names.allocate_variable(argument.name),
                argument.type,
                block.address + argument.offset,
            )
            for argument in block.layout.arguments
        ]
        self.argument_names = [member.name for member in members]
        self.initialiser: list[str] = []
        self.scalar_slots: list[ScalarSlot] = []
        for member in members:  # the list grows as arrays are found
            value = self._format_value(member.storage_type, member.address, member.name)
            self.initialiser += _format_entry(f".{member.name}", value)

    @property
    def members(self) -> list[str]:
        lines, end_address = [], self._members[0].address
        for member in sorted(self._members, key=lambda member: member.address):
            if member.address != dt.align_offset(
                end_address, dt.get_alignment(member.storage_type)
            ):
                lines.append(
                    f"char {self._names.allocate_name('padding')}[{member.address - end_address}];"
                )
            lines.append(f"{self._declarations.format_member(member.storage_type, member.name)};")
            end_address = member.address + member.storage_type.size
        if end_address < self._end_address:
            lines.append(
                f"char {self._names.allocate_name('padding')}[{self._end_address - end_address}];"
            )
        return lines

    def _format_value(self, storage_type: dt.Type, address: int, path: str) -> list[str]:
        """Return the initializer lines for the value at `address`; none if it is all zeros."""
        if isinstance(storage_type, dt.Struct):
            entries = []
            for name, member in storage_type.fields.items():
                field = self._declarations.get_field_name(storage_type, name)
                value = self._format_value(member.type, address + member.offset, f"{path}.{field}")
                entries += _format_entry(f".{field}", value)
            return _wrap_in_braces(entries)
        if isinstance(storage_type, dt.Array):
            if storage_type.length is None:
                return [self._format_descriptor(storage_type, address, path)]
            return self._format_items(storage_type.item, storage_type.length, address, path)
        assert isinstance(storage_type, Scalar)
        self._add_scalar_slot(path, address, storage_type)
        return [self._format_scalar(storage_type, address)] * any(
            ctypes.string_at(address, storage_type.size)
        )

    def _add_scalar_slot(self, path: str, address: int, storage_type: Scalar) -> None:
        self.scalar_slots.append(ScalarSlot(path, address - self._members[0].address, storage_type))

    def _format_descriptor(self, storage_type: dt.Array, address: int, path: str) -> str:
        start, length = locate_array(storage_type, address)
        if length == 0:
            return f"{{{start - address}, 0}}"
        name = self._names.allocate_variable(path.replace("]", ""))
        self._members.append(_Member(name, dt.Array(storage_type.item, length), start))
        return f"ARRAY({path}, {name}, {length})"

    def _format_items(self, item: dt.Type, length: int, address: int, path: str) -> list[str]:
        addresses = range(address, address + length * item.size, item.size)
        if not isinstance(item, Scalar):
            values = (
                self._format_value(item, item_address, f"{path}[{item_index}]")
                for item_index, item_address in enumerate(addresses)
            )
            return _wrap_in_braces(
                [
                    line
                    for item_index, value_lines in enumerate(values)
                    for line in _format_entry(f"[{item_index}]", value_lines)
                ]
            )
        for index, item_address in enumerate(addresses):
            self._add_scalar_slot(f"{path}[{index}]", item_address, item)
        used_bytes = len(ctypes.string_at(address, length * item.size).rstrip(b"\0"))
        read_scalar = get_ctype(item).from_address
        literals = (
            f"{format_literal(read_scalar(item_address).value, item)},"
            for item_address in addresses
            if item_address < address + used_bytes
        )
        return _wrap_in_braces(
            textwrap.wrap(" ".join(literals), _LINE_WIDTH, break_on_hyphens=False)
        )

    def _format_scalar(self, storage_type: Scalar, address: int) -> str:
        raw = get_ctype(storage_type).from_address(address).value
        if (
            isinstance(storage_type, dt.Integer)
            and storage_type.enum
            and raw in list(storage_type.enum)
        ):
            return self._declarations.declare_enum_member(storage_type.enum(raw))
        if isinstance(storage_type, dt.Real) and storage_type.fraction_bits is not None:
            return (
                f"{format_literal(raw, storage_type)} /* "
                f"{math.ldexp(raw, -storage_type.fraction_bits):.6g} */"
            )
        return format_literal(raw, storage_type)


def _format_entry(designator: str, value: list[str]) -> list[str]:
    if not value:
        return []
    lines = [f"{designator} = {value[0]}", *value[1:]]
    return [*lines[:-1], lines[-1] + ","]


def _wrap_in_braces(entries: list[str]) -> list[str]:
    if not entries:
        return []
    single_line = " ".join(entries).removesuffix(",")
    if len(single_line) < _LINE_WIDTH - 6 * len(INDENT):
        return [f"{{{single_line}}}"]
    return ["{", *indent_lines(entries), "}"]
