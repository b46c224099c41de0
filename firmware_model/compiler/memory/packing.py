"""Serializes dataclass instances to the bytes of a block."""

import dataclasses
import struct
import typing
from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import cache
from typing import Any

import numpy as np

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.annotations import get_field_annotations, split_annotation
from firmware_model.compiler.errors import CompileError, PackError
from firmware_model.compiler.memory.scalars import Scalar, get_ctype, get_encoder
from firmware_model.compiler.memory.views import ArrayView, get_table_descriptor
from firmware_model.lang.flop_bounds import BoundDeclaration, FlopBound
from firmware_model.lang.host import External
from firmware_model.lang.types import Size

MAX_BLOCK_BYTES = dt.INT.max_value  # descriptors hold 32-bit offsets

type BoundDeriver = Callable[[BoundDeclaration], FlopBound]


class BlockBuilder:
    """A block under construction. Arrays sized at run time are appended at its end."""

    def __init__(self, size: int, derive_bound: BoundDeriver) -> None:
        self.data = bytearray(size)
        self.derive_bound = derive_bound
        self.tables: dict[int, object] = {}  # referenced external arrays, by offset

    def reserve_bytes(self, size: int, alignment: int) -> int:
        start = dt.align_offset(len(self.data), alignment)
        if start + size > MAX_BLOCK_BYTES:
            raise PackError(
                f"an array of {size:,} bytes makes the state larger than 2 GB; use shorter lists"
            )
        self.data += bytes(start + size - len(self.data))
        return start


Packer = Callable[[BlockBuilder, int, Any], None]


@cache
def get_packer(storage_type: dt.Type) -> Packer:
    if isinstance(storage_type, dt.Struct):
        return _make_struct_packer(storage_type)
    if isinstance(storage_type, dt.Array):
        return (
            _make_table_packer(storage_type)
            if storage_type.external
            else _make_array_packer(storage_type)
        )
    assert not isinstance(storage_type, dt.ResultTuple)
    write_raw, encode_value = (
        struct.Struct(get_ctype(storage_type)._type_).pack_into,
        get_encoder(storage_type),
    )
    return lambda builder, offset, value: write_raw(builder.data, offset, encode_value(value))


def _make_struct_packer(storage_type: dt.Struct) -> Packer:
    members = [
        (name, member.offset, get_packer(member.type))
        for name, member in storage_type.fields.items()
    ]

    def pack_struct(builder: BlockBuilder, offset: int, value: Any) -> None:
        if type(value) is not storage_type.cls:
            raise PackError(f"expected a {storage_type.name}, got a {type(value).__name__}")
        for name, member_offset, pack_member in members:
            try:
                pack_member(builder, offset + member_offset, getattr(value, name, None))
            except PackError as error:
                error.path = f".{name}{error.path}"
                raise

    def pack_bound(builder: BlockBuilder, offset: int, value: Any) -> None:
        if isinstance(value, FlopBound) and value.declaration:
            try:
                value = builder.derive_bound(value.declaration)
            except CompileError as error:
                raise PackError(str(error)) from None
        pack_struct(builder, offset, value)

    return pack_bound if storage_type.cls is FlopBound else pack_struct


def _make_table_packer(storage_type: dt.Array) -> Packer:
    def pack_table(builder: BlockBuilder, offset: int, array: Any) -> None:
        struct.pack_into(
            "qq", builder.data, offset, *get_table_descriptor(storage_type.item, array)
        )
        builder.tables[offset] = array

    return pack_table


def _make_array_packer(storage_type: dt.Array) -> Packer:
    item, pack_item = storage_type.item, get_packer(storage_type.item)
    size, alignment = item.size, dt.get_alignment(item)
    is_repeatable = isinstance(item, dt.Struct) and all(
        map(_is_inline_numeric, item.fields.values())
    )

    def pack_array(builder: BlockBuilder, offset: int, values: Any) -> None:
        if not isinstance(values, Sequence | np.ndarray | ArrayView):
            raise PackError(f"expected a {storage_type.name}, got {values!r}")
        start = offset
        if storage_type.length is None:
            start = builder.reserve_bytes(len(values) * size, alignment)
            struct.pack_into("ii", builder.data, offset, start - offset, len(values))
        elif len(values) != storage_type.length:
            raise PackError(f"{len(values)} items do not match its Size({storage_type.length})")
        if isinstance(item, Scalar) and (raw := _pack_in_bulk(item, values)) is not None:
            builder.data[start : start + len(raw)] = raw
            return
        for index, value in enumerate(values):
            item_offset = start + index * size
            if is_repeatable and index and _is_equal_instance(value, values[index - 1]):
                builder.data[item_offset : item_offset + size] = builder.data[
                    item_offset - size : item_offset
                ]
                continue
            try:
                pack_item(builder, item_offset, value)
            except PackError as error:
                error.path = f"[{index}]{error.path}"
                raise

    return pack_array


def _is_inline_numeric(member: dt.Field) -> bool:
    storage_type = member.type
    while isinstance(storage_type, dt.Array) and storage_type.length:
        storage_type = storage_type.item
    return isinstance(storage_type, dt.Integer | dt.Real)


def _is_equal_instance(value: Any, other: Any) -> bool:
    """Return whether `value` equals `other`.

    Most tables start with many equal entries, and comparing is faster than packing.
    """
    try:
        return type(value) is type(other) and bool(vars(value) == vars(other))
    except TypeError, ValueError:  # it has slots, or holds NumPy arrays
        return False


def _pack_in_bulk(item: Scalar, values: Any) -> bytes | None:
    """Return the bytes of `values`, or None if the items must be packed individually."""
    try:
        if item == dt.BYTE and isinstance(values, bytes | bytearray):
            return bytes(values)
        if isinstance(item, dt.Real) and item.fraction_bits is not None:
            raw = np.rint(np.ldexp(values, item.fraction_bits))
            is_in_range = raw.ndim == 1 and np.all(np.abs(raw) <= dt.INT.max_value)
            return raw.astype(np.int32).tobytes() if is_in_range else None
        if item in (dt.INT, dt.LONG, dt.F64):
            return struct.pack(f"{len(values)}{get_ctype(item)._type_}", *values)
    except struct.error, TypeError, ValueError:
        pass
    return None


def create_zeroed[State](cls: type[State]) -> State:
    """Return an instance of `cls` in which every field without a default is zero or empty."""
    if not dataclasses.is_dataclass(cls):
        raise CompileError(f"{cls.__name__} is not a dataclass; decorate it with @dataclass")
    annotations = get_field_annotations(cls)
    zero_values = {
        member.name: _create_zero_value(annotations[member.name])
        for member in dataclasses.fields(cls)
        if member.init and member.default is member.default_factory is dataclasses.MISSING
    }
    return cls(**zero_values)


def _create_zero_value(annotation: Any, outer_sizes: tuple[Size, ...] = ()) -> Any:
    """Return the zero value of `annotation`, or None if it has none; translation rejects that."""
    base_type, markers = split_annotation(annotation)
    sizes = (*(marker for marker in markers if isinstance(marker, Size)), *outer_sizes)
    length = sizes[0].length if sizes else 0
    if External() in markers:
        return None
    if base_type is bytearray:
        return bytearray(length)
    if typing.get_origin(base_type) is list:
        return [_create_zero_value(typing.get_args(base_type)[0], sizes[1:]) for _ in range(length)]
    if isinstance(base_type, type) and issubclass(base_type, IntEnum):
        return min(base_type, key=abs)
    if isinstance(base_type, type) and dataclasses.is_dataclass(base_type):
        return create_zeroed(base_type)
    return base_type() if base_type in (int, float, bool) else None
