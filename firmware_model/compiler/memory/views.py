"""Live views of a block, with the dataclasses' attributes and indexing, and reals as floats."""

import ctypes
import inspect
from collections.abc import Callable, Iterator
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.errors import PackError
from firmware_model.compiler.memory.scalars import get_ctype, get_decoder, get_encoder

# Objects that must outlive a view: the block's memory and the arrays bound to its tables, by
# address.
Owners = dict[int, object]
Reader = Callable[[int, Owners], Any]
Writer = Callable[[int, Owners, Any], None]

_DESCRIPTOR = ctypes.c_int32 * 2
_TABLE = ctypes.c_int64 * 2


class StructView:
    __slots__ = ("_address_", "_owners_")
    _struct_: dt.Struct

    def __init__(self, address: int, owners: Owners) -> None:
        self._address_ = address
        self._owners_ = owners

    def __index__(self) -> int:
        return self._address_

    def __repr__(self) -> str:
        fields = (f"{name}={getattr(self, name)!r}" for name in self._struct_.fields)
        return f"{self._struct_.name}({', '.join(fields)})"


class ArrayView:
    __slots__ = ("_owners", "address", "item", "length")

    def __init__(self, item: dt.Type, address: int, length: int, owners: Owners) -> None:
        self.item = item
        self.address = address
        self.length = length
        self._owners = owners

    def __index__(self) -> int:
        return self.address

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Any]:
        read_value, size = get_reader(self.item), self.item.size
        return (
            read_value(self.address + index * size, self._owners) for index in range(self.length)
        )

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            items = [self[item_index] for item_index in range(self.length)[index]]
            return bytearray(items) if self.item == dt.BYTE else items
        return get_reader(self.item)(self._get_item_address(index), self._owners)

    def __setitem__(self, index: int | slice, value: Any) -> None:
        if not isinstance(index, slice):
            get_writer(self.item)(self._get_item_address(index), self._owners, value)
            return
        indices = range(self.length)[index]
        if len(value) != len(indices):
            raise PackError(f"cannot assign {len(value)} items to a slice of length {len(indices)}")
        for item_index, item in zip(indices, list(value), strict=True):
            self[item_index] = item

    def __eq__(self, other: object) -> bool:
        is_comparable = isinstance(other, ArrayView | list | bytes | bytearray)
        return is_comparable and list(self) == list(other)  # type: ignore[call-overload]

    def __bytes__(self) -> bytes:
        return ctypes.string_at(self.address, self.length * self.item.size)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(list(self), dtype)

    def __repr__(self) -> str:
        return repr(self[:])

    def _get_item_address(self, index: int) -> int:
        return self.address + range(self.length)[index] * self.item.size


def locate_array(storage_type: dt.Array, address: int) -> tuple[int, int]:
    """Return the item address and the length of the array stored at `address`."""
    if storage_type.length is not None:
        return address, storage_type.length
    if storage_type.external:
        table = _TABLE.from_address(address)
        return table[0], table[1]
    descriptor = _DESCRIPTOR.from_address(address)
    return address + descriptor[0], descriptor[1]


@cache
def get_reader(storage_type: dt.Type) -> Reader:
    if isinstance(storage_type, dt.Struct):
        return _get_view_class(storage_type)
    if isinstance(storage_type, dt.Array):
        return lambda address, owners: ArrayView(
            storage_type.item, *locate_array(storage_type, address), owners
        )
    assert not isinstance(storage_type, dt.ResultTuple)
    read_scalar = get_ctype(storage_type).from_address
    if isinstance(storage_type, dt.Reference):
        target = _get_view_class(storage_type.target)
        return lambda address, owners: (
            target(read_scalar(address).value, owners) if read_scalar(address).value else None
        )
    if decode_value := get_decoder(storage_type):
        return lambda address, _: decode_value(read_scalar(address).value)
    return lambda address, _: read_scalar(address).value


@cache
def get_writer(storage_type: dt.Type) -> Writer:
    read_value = get_reader(storage_type)

    def write_struct(address: int, owners: Owners, value: Any) -> None:
        view = read_value(address, owners)
        for name in view._struct_.fields:
            setattr(view, name, getattr(value, name))

    def write_items(address: int, owners: Owners, value: Any) -> None:
        read_value(address, owners)[:] = value

    if isinstance(storage_type, dt.Struct):
        return write_struct
    if isinstance(storage_type, dt.Array):
        return _make_table_writer(storage_type.item) if storage_type.external else write_items
    assert not isinstance(storage_type, dt.ResultTuple)
    read_scalar, encode_value = get_ctype(storage_type).from_address, get_encoder(storage_type)

    def write_scalar(address: int, _: Owners, value: Any) -> None:
        read_scalar(address).value = encode_value(value)

    return write_scalar


def _make_table_writer(item: dt.Type) -> Writer:
    def bind_table(address: int, owners: Owners, array: Any) -> None:
        owners[address] = array
        _TABLE.from_address(address)[:] = [*get_table_descriptor(item, array)]

    return bind_table


def get_table_descriptor(item: dt.Type, array: Any) -> tuple[int, int]:
    """Return the address and length with which a Table or Buffer references `array`."""
    if array is None or (not isinstance(array, np.ndarray) and len(array) == 0):
        return 0, 0
    if isinstance(array, ArrayView) and array.item == item:
        return array.address, array.length
    expected_dtype = to_numpy_dtype(item)
    if not isinstance(array, np.ndarray) or array.dtype != expected_dtype.base:
        raise PackError(f"a table of {item.name} requires a NumPy array of {expected_dtype.base}")
    length = array.nbytes // item.size
    if not array.flags.c_contiguous or length > dt.INT.max_value:
        raise PackError("a table requires a contiguous array of fewer than 2**31 items")
    return array.ctypes.data, length


@cache
def to_numpy_dtype(storage_type: dt.Type) -> np.dtype:
    if isinstance(storage_type, dt.Struct):
        fields = storage_type.fields.values()
        return np.dtype(
            {
                "names": [member.name for member in fields],
                "formats": [to_numpy_dtype(member.type) for member in fields],
                "offsets": [member.offset for member in fields],
                "itemsize": storage_type.size,
            }
        )
    if isinstance(storage_type, dt.Array):
        if storage_type.length is not None:
            item = to_numpy_dtype(storage_type.item)
            return np.dtype((item.base, (storage_type.length, *item.shape)))
        if storage_type.external:
            return np.dtype([("address", np.int64), ("length", np.int64)])
        return np.dtype([("offset", np.int32), ("length", np.int32)])
    assert not isinstance(storage_type, dt.ResultTuple)
    return np.dtype(np.bool_ if storage_type == dt.BOOL else get_ctype(storage_type))


def _make_field_property(struct: dt.Struct, member: dt.Field) -> property:
    read_value, write_value, offset = (
        get_reader(member.type),
        get_writer(member.type),
        member.offset,
    )

    def get_field(view: StructView) -> Any:
        return read_value(view._address_ + offset, view._owners_)

    def set_field(view: StructView, value: Any) -> None:
        try:
            write_value(view._address_ + offset, view._owners_, value)
        except PackError as error:
            raise PackError(error.reason, f"{struct.name}.{member.name}") from None

    return property(get_field, set_field)


@cache
def _get_view_class(struct: dt.Struct) -> type[StructView]:
    """Return the view class for `struct`, which also has the dataclass's methods."""
    methods = {
        name: member
        for cls in reversed(inspect.getmro(struct.cls))
        for name, member in vars(cls).items()
        if isinstance(member, FunctionType | property) and not name.startswith("__")
    }
    fields = {name: _make_field_property(struct, member) for name, member in struct.fields.items()}
    namespace = {**methods, **fields, "_struct_": struct, "__slots__": ()}
    return type(struct.name, (StructView,), namespace)
