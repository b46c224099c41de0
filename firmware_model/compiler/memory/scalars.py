"""The in-memory representation of scalars."""

import ctypes
import math
import operator
from collections.abc import Callable
from functools import cache
from typing import Any

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler.errors import PackError

Scalar = dt.Integer | dt.Real | dt.Reference

_INTEGER_CTYPES = {1: ctypes.c_uint8, 4: ctypes.c_int32, 8: ctypes.c_int64}


def get_ctype(storage_type: Scalar) -> Any:
    """Return the ctypes type for the raw value of `storage_type`."""
    if storage_type in (dt.F64, dt.F32):
        return ctypes.c_double if storage_type == dt.F64 else ctypes.c_float
    return _INTEGER_CTYPES[storage_type.size]


@cache
def get_encoder(storage_type: Scalar) -> Callable[[Any], int | float]:
    """Return a function that encodes a Python value, raising `PackError` if it is out of range."""
    if isinstance(storage_type, dt.Reference):
        return lambda address: _encode_integer(0 if address is None else address, dt.LONG)
    if isinstance(storage_type, dt.Integer):
        return lambda value: _encode_integer(value, storage_type)
    return lambda value: _encode_real(value, storage_type)


@cache
def get_decoder(storage_type: dt.Integer | dt.Real) -> Callable[[Any], Any] | None:
    """Return a function that decodes a raw value, or None if no conversion is needed."""
    if isinstance(storage_type, dt.Real):
        bits = storage_type.fraction_bits
        return None if bits is None else lambda raw: math.ldexp(raw, -bits)
    if storage_type.enum is not None:
        members = {member.value: member for member in storage_type.enum}
        return lambda raw: members.get(raw, raw)
    return bool if storage_type == dt.BOOL else None


def _encode_integer(value: Any, storage_type: dt.Integer) -> int:
    try:
        number = int(value) if storage_type is dt.BOOL else operator.index(value)
    except TypeError:
        raise PackError(f"{value!r} is not an integer") from None
    if not storage_type.min_value <= number <= storage_type.max_value:
        hint = "; declare the field as Long" if storage_type == dt.INT else ""
        raise PackError(f"{number} does not fit in {storage_type.name}{hint}")
    return number


def _encode_real(value: Any, storage_type: dt.Real) -> int | float:
    try:
        number = math.ldexp(value, storage_type.fraction_bits or 0)
    except TypeError:
        raise PackError(f"{value!r} is not a number") from None
    except OverflowError:
        raise PackError(f"{value!r} is too large for {storage_type.name}") from None
    if storage_type.fraction_bits is None:
        if (
            storage_type == dt.F32
            and math.isinf(ctypes.c_float(number).value)
            and math.isfinite(number)
        ):
            raise PackError(f"{value!r} is too large for f32")
        return number
    if math.isinf(number):
        return dt.INT.max_value if number > 0 else dt.INT.min_value
    # Accept the upper limit itself, such as 1.0 in q31, which is within one rounding error.
    if not dt.INT.min_value <= number <= dt.INT.max_value + 1:
        limit = 1 << (31 - storage_type.fraction_bits)
        raise PackError(
            f"{value!r} does not fit in {storage_type.name}, whose limit is {limit}; use fewer "
            "fraction bits, or a larger unit"
        )
    return min(round(number), dt.INT.max_value)
