"""The compiler's types and their memory layout, which matches a C compiler's."""

import re
from dataclasses import dataclass, field
from enum import IntEnum

from firmware_model.compiler.errors import CompileError
from firmware_model.lang.types import MAX_FRACTION_BITS

DESCRIPTOR_BYTES = 8  # an int32 offset from the descriptor to the items, and an int32 length
ADDRESS_BYTES = 8


@dataclass(frozen=True)
class Integer:
    name: str
    size: int
    min_value: int
    max_value: int
    enum: type[IntEnum] | None = None

    def is_in_range(self, value: int) -> bool:
        return self.min_value <= value <= self.max_value

    def wrap_value(self, value: int) -> int:
        return (value - self.min_value) % (self.max_value - self.min_value + 1) + self.min_value


BOOL = Integer("bool", 1, 0, 1)
BYTE = Integer("byte", 1, 0, 255)
INT = Integer("int", 4, -(1 << 31), (1 << 31) - 1)
LONG = Integer("Long", 8, -(1 << 63), (1 << 63) - 1)


@dataclass(frozen=True)
class Real:
    name: str
    size: int
    fraction_bits: int | None = None  # None in floating point


F64 = Real("f64", 8)
F32 = Real("f32", 4)


def make_fixed_point(fraction_bits: int) -> Real:
    return Real(f"q{fraction_bits}", 4, fraction_bits)


def parse_number_format(name: str) -> Real:
    if name in (F64.name, F32.name):
        return F64 if name == F64.name else F32
    if re.fullmatch(r"q\d\d?", name) and int(name[1:]) <= MAX_FRACTION_BITS:
        return make_fixed_point(int(name[1:]))
    raise CompileError(f"{name!r} is not a number format; use f64, f32, or q0 to q31")


@dataclass(frozen=True)
class Array:
    """Stored inline if `length` is set, else through a descriptor or, if `external`, an address."""

    item: Type
    length: int | None = None
    external: bool = False

    @property
    def name(self) -> str:
        return "bytearray" if self.item == BYTE else f"list[{self.item.name}]"

    @property
    def size(self) -> int:
        if self.length is not None:
            return self.length * self.item.size
        return 2 * ADDRESS_BYTES if self.external else DESCRIPTOR_BYTES


@dataclass(frozen=True)
class Field:
    name: str
    type: Type
    offset: int


@dataclass(eq=False)
class Struct:
    """A dataclass with the concrete classes of its fields. Equal structs are interned."""

    cls: type
    fields: dict[str, Field] = field(repr=False)
    size: int
    alignment: int
    signature: str  # identifies the struct; independent of the number format

    @property
    def name(self) -> str:
        return self.cls.__name__


@dataclass(frozen=True)
class Reference:
    """The address of a struct outside the block."""

    target: Struct
    size = ADDRESS_BYTES

    @property
    def name(self) -> str:
        return f"Ref[{self.target.name}]"


@dataclass(frozen=True)
class ResultTuple:
    """The types of a function's multiple return values. The empty tuple represents None."""

    items: tuple[Type, ...]
    size = 0

    @property
    def name(self) -> str:
        return f"tuple[{', '.join(item.name for item in self.items)}]" if self.items else "None"


VOID = ResultTuple(())

type Type = Integer | Real | Array | Struct | Reference | ResultTuple


def get_alignment(storage_type: Type) -> int:
    if isinstance(storage_type, Struct):
        return storage_type.alignment
    if isinstance(storage_type, Array):
        return (
            storage_type.size // 2
            if storage_type.length is None
            else get_alignment(storage_type.item)
        )
    return storage_type.size


def align_offset(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def compute_struct_layout(cls: type, members: dict[str, Type]) -> Struct:
    fields = {}
    end_offset = 0
    for name, storage_type in members.items():
        fields[name] = Field(
            name, storage_type, align_offset(end_offset, get_alignment(storage_type))
        )
        end_offset = fields[name].offset + storage_type.size
    alignment = max(map(get_alignment, members.values()), default=1)
    inner_signatures = ",".join(filter(None, map(_get_inner_signature, members.values())))
    signature = f"{cls.__qualname__}({inner_signatures})"
    # C has no empty structs, so a struct without fields occupies one byte.
    return Struct(cls, fields, align_offset(max(end_offset, 1), alignment), alignment, signature)


def _get_inner_signature(storage_type: Type) -> str:
    while isinstance(storage_type, Array):
        storage_type = storage_type.item
    return storage_type.signature if isinstance(storage_type, Struct) else ""


def get_signature(value: Type) -> str:
    if isinstance(value, Array):
        return f"[{get_signature(value.item)};{value.length};{value.external}]"
    return value.signature if isinstance(value, Struct) else value.name


def get_value_type(storage_type: Type) -> Type:
    """Return the type of the value loaded from a field or item of `storage_type`."""
    if isinstance(storage_type, Integer):
        return storage_type if storage_type in (BOOL, LONG) else INT
    if isinstance(storage_type, Array):
        return Array(storage_type.item)
    return storage_type.target if isinstance(storage_type, Reference) else storage_type


def is_self_contained(storage_type: Type) -> bool:
    """Return whether `storage_type` is position-independent, so its bytes can be copied."""
    if isinstance(storage_type, Struct):
        return all(is_self_contained(member.type) for member in storage_type.fields.values())
    if isinstance(storage_type, Array) and not storage_type.external:
        return storage_type.length is not None and is_self_contained(storage_type.item)
    return True


def is_external(storage_type: Type) -> bool:
    return isinstance(storage_type, Reference) or (
        isinstance(storage_type, Array) and storage_type.external
    )
