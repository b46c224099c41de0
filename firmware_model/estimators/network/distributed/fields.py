"""Signed little-endian message fields.

A node reads far more often than it writes, so reads use small functions at fixed offsets.
"""

from firmware_model.lang import Bytes
from firmware_model.port import Message

MAX_EXPONENT = 13
MAX_MANTISSA = (1 << 11) - 1
MAX_MAGNITUDE = 31 << 18


def append_int(message: Message, value: int, size: int) -> None:
    """Append `value` as a signed integer of `size` bytes, saturating on overflow."""
    max_value = 0x7FFFFFFF >> 32 - 8 * size
    clamped = max(-max_value - 1, min(value, max_value))
    for index in range(size):
        message.data[message.length + index] = (clamped >> 8 * index) & 0xFF
    message.length += size


def append_compressed(message: Message, value: int) -> None:
    """Append a `value` of up to 24 bits in two bytes: a 12-bit mantissa and a 4-bit exponent."""
    exponent = 0
    while abs(value) >> exponent > MAX_MANTISSA and exponent < MAX_EXPONENT:
        exponent += 1
    append_int(message, max(-MAX_MANTISSA, min(value >> exponent, MAX_MANTISSA)) << 4 | exponent, 2)


def append_magnitude(message: Message, value: int) -> None:
    """Append a non-negative `value` in one byte, as a float with five significant bits."""
    clamped, exponent = min(value, MAX_MAGNITUDE), 0
    while clamped >> exponent > 31 << 4:
        exponent += 1
    message.data[message.length] = (exponent << 4) + ((clamped >> exponent) + 8 >> 4)
    message.length += 1


def read_magnitude(data: Bytes, offset: int) -> int:
    exponent = max((data[offset] >> 4) - 1, 0)
    return data[offset] - (exponent << 4) << exponent + 4


def pack_flag(value: int, flag: bool) -> int:
    """Return a non-negative `value` with `flag` as its sign."""
    return ~value if flag else value


def unpack_flag(packed: int) -> tuple[int, bool]:
    return (~packed if packed < 0 else packed), packed < 0


def read_int8(data: Bytes, offset: int) -> int:
    return (data[offset] ^ 0x80) - 0x80


def read_int16(data: Bytes, offset: int) -> int:
    return read_int8(data, offset + 1) << 8 | data[offset]


def read_int24(data: Bytes, offset: int) -> int:
    return read_int16(data, offset + 1) << 8 | data[offset]


def read_int32(data: Bytes, offset: int) -> int:
    return read_int24(data, offset + 1) << 8 | data[offset]


def read_compressed(data: Bytes, offset: int) -> int:
    packed = read_int16(data, offset)
    return packed >> 4 << min(packed & 15, MAX_EXPONENT)
