"""Memory access primitives. In Python, a struct is an address and an array is a `Span`."""

import ctypes
from functools import cache
from operator import index as address_of
from typing import Any, NamedTuple

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.lowered.primitive import (
    I32,
    I64,
    POINTER,
    SPAN,
    Primitive,
    Trap,
    format_alias_metadata,
    format_trap_check,
    get_llvm_type,
)
from firmware_model.compiler.memory.scalars import Scalar, get_ctype
from firmware_model.compiler.memory.views import locate_array


class Span(NamedTuple):
    address: int
    length: int


def _format_span_return(items: str, length: str) -> str:
    return (
        f"%half = insertvalue {SPAN} poison, ptr {items}, 0; "
        f"%span = insertvalue {SPAN} %half, i32 {length}, 1; ret {SPAN} %span"
    )


def _get_memory_type(storage_type: Scalar) -> str:
    return "i8" if storage_type.size == 1 else get_llvm_type(storage_type)


def _get_alias_name(storage_type: Scalar, field_offset: int | None) -> str:
    """Return the alias class name. Only items, or fields at the same offset, can alias."""
    suffix = "item" if field_offset is None else f"field{field_offset}"
    return f"{_get_memory_type(storage_type)}_{suffix}"


@cache
def make_load(storage_type: dt.Type, offset: int, field_offset: int | None) -> Primitive:
    """Return the primitive that loads a `storage_type` at `offset` bytes from an address."""
    address_ir = f"%at = getelementptr inbounds i8, ptr %a, i64 {offset}"
    if isinstance(storage_type, dt.Struct):
        body = f"{address_ir}; ret ptr %at"
        return Primitive(
            f"__at{offset}", POINTER, (POINTER,), body, lambda base: address_of(base) + offset
        )
    if isinstance(storage_type, dt.Array):
        return _make_array_load(storage_type, offset, address_ir)
    assert not isinstance(storage_type, dt.ResultTuple)
    llvm_type, alias_name, read_scalar = (
        get_llvm_type(storage_type),
        _get_alias_name(storage_type, field_offset),
        get_ctype(storage_type).from_address,
    )
    widen_opcode = "zext" if storage_type.size == 1 else "bitcast"
    body = (
        f"{address_ir}; %cell = load {_get_memory_type(storage_type)}, ptr %at, "
        f"{format_alias_metadata(alias_name)}; %r = {widen_opcode} "
        f"{_get_memory_type(storage_type)} %cell to {llvm_type}; ret {llvm_type} %r"
    )

    def load_value(base: int) -> Any:
        return read_scalar(address_of(base) + offset).value

    return Primitive(f"__load{offset}_{alias_name}", llvm_type, (POINTER,), body, load_value)


def _make_array_load(storage_type: dt.Array, offset: int, address_ir: str) -> Primitive:
    alias_metadata = format_alias_metadata("descriptor")
    if storage_type.length is not None:
        name, body = (
            f"inline{storage_type.length}",
            _format_span_return("%at", str(storage_type.length)),
        )
    else:
        name = "table" if storage_type.external else "array"
        items_ir = (
            f"%items = load ptr, ptr %at, {alias_metadata}"
            if storage_type.external
            else (
                f"%gap = load i32, ptr %at, {alias_metadata}; %items = getelementptr i8, ptr %at, "
                "i32 %gap"
            )
        )
        word_type = I64 if storage_type.external else I32
        narrow_opcode = "trunc nuw nsw" if storage_type.external else "bitcast"
        body = (
            f"{items_ir}; %next = getelementptr inbounds {word_type}, ptr %at, i64 1; %word = "
            f"load {word_type}, ptr %next, {alias_metadata}, !range "
            f"!{{{word_type} 0, {word_type} {1 << 31}}}; %length = {narrow_opcode} {word_type} "
            f"%word to i32; {_format_span_return('%items', '%length')}"
        )

    def load_span(base: int) -> Span:
        return Span(*locate_array(storage_type, address_of(base) + offset))

    return Primitive(f"__{name}_at{offset}", SPAN, (POINTER,), f"{address_ir}; {body}", load_span)


@cache
def make_store(storage_type: Scalar, offset: int, field_offset: int | None) -> Primitive:
    llvm_type, alias_name, read_scalar = (
        get_llvm_type(storage_type),
        _get_alias_name(storage_type, field_offset),
        get_ctype(storage_type).from_address,
    )
    narrow_opcode = "trunc" if storage_type.size == 1 else "bitcast"
    body = (
        f"%at = getelementptr inbounds i8, ptr %b, i64 {offset}; %cell = {narrow_opcode} "
        f"{llvm_type} %a to {_get_memory_type(storage_type)}; store "
        f"{_get_memory_type(storage_type)} %cell, ptr %at, {format_alias_metadata(alias_name)}; "
        "ret i32 0"
    )

    def store_value(value: Any, base: int) -> None:
        read_scalar(address_of(base) + offset).value = value

    return Primitive(f"__store{offset}_{alias_name}", I32, (llvm_type, POINTER), body, store_value)


_UNPACK_SPAN_IR = (
    f"%items = extractvalue {SPAN} %a, 0; %short = extractvalue {SPAN} %a, 1; "
    "%length = zext nneg i32 %short to i64"
)


def _format_item_address(size: int) -> str:
    return f"%at = getelementptr inbounds [{size} x i8], ptr %items, i64 %b"


@cache
def make_item_address(size: int, checked: bool) -> Primitive:
    """Return the primitive for an item's address.

    If `checked`, it also takes a block and a site.
    """

    def get_item_address(array: Span, index: int, _: int = 0, site: int = 0) -> int:
        if checked and not 0 <= index < array.length:
            raise Trap(site, index, array.length)
        return array.address + index * size

    if not checked:
        body = f"{_UNPACK_SPAN_IR}; {_format_item_address(size)}; ret ptr %at"
        return Primitive(f"__item{size}", POINTER, (SPAN, I64), body, get_item_address)
    body = (
        f"{_UNPACK_SPAN_IR}; %ok = icmp ult i64 %b, %length; "
        f"{format_trap_check('%ok', '%c', '%d', '%b', '%length')}; {_format_item_address(size)}; "
        "ret ptr %at"
    )
    return Primitive(
        f"__checked_item{size}", POINTER, (SPAN, I64, POINTER, I64), body, get_item_address
    )


@cache
def make_subspan(size: int, checked: bool) -> Primitive:
    """Return the primitive for a subspan from a start and a count. A negative count means 0."""

    def get_subspan(array: Span, start: int, count: int, _: int = 0, site: int = 0) -> Span:
        count = max(count, 0)
        if checked and count and not 0 <= start <= array.length - count:
            raise Trap(site, start if start < 0 else start + count - 1, array.length)
        return Span(array.address + start * size, count)

    count = f"{_UNPACK_SPAN_IR}; %count = call i64 @llvm.smax(i64 %c, i64 0)"
    return_ir = (
        f"{_format_item_address(size)}; %few = trunc i64 %count to i32; "
        f"{_format_span_return('%at', '%few')}"
    )
    if not checked:
        return Primitive(
            f"__span{size}", SPAN, (SPAN, I64, I64), f"{count}; {return_ir}", get_subspan
        )
    body = (
        f"{count}; %room = sub i64 %length, %count; %before = icmp slt i64 %b, 0; "
        "%after = icmp sgt i64 %b, %room; %outside = or i1 %before, %after; "
        "%empty = icmp eq i64 %count, 0; %ok = select i1 %outside, i1 %empty, i1 true; "
        "%end = add i64 %b, %count; %last = sub i64 %end, 1; "
        "%index = select i1 %before, i64 %b, i64 %last; "
        f"{format_trap_check('%ok', '%d', '%e', '%index', '%length')}; {return_ir}"
    )
    return Primitive(
        f"__checked_span{size}", SPAN, (SPAN, I64, I64, POINTER, I64), body, get_subspan
    )


@cache
def make_move(size: int) -> Primitive:
    body = (
        f"{_UNPACK_SPAN_IR}; %source = extractvalue {SPAN} %b, 0; %bytes = mul i64 %length, "
        f"{size}; call void @llvm.memmove(ptr %items, ptr %source, i64 %bytes, i1 false); ret i32 "
        "0"
    )

    def move_items(target: Span, source: Span) -> None:
        ctypes.memmove(target.address, source.address, target.length * size)

    return Primitive(f"__move{size}", I32, (SPAN, SPAN), body, move_items)


LENGTH = Primitive(
    "__length", I32, (SPAN,), f"%r = extractvalue {SPAN} %a, 1; ret i32 %r", lambda a: a.length
)
