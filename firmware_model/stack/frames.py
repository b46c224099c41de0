"""IEEE 802.15.4 data frames with short addresses. The radio adds and checks the FCS."""

from enum import IntEnum

from firmware_model.hal import Io
from firmware_model.lang import Bytes, Long

FRAME_CONTROL = 0x8841
PAN_ID = 0xDECA
SEQUENCE_AT = 2
PAN_OFFSET = 3
DESTINATION_OFFSET = 5
SOURCE_OFFSET = 7
TYPE_AT = 9  # the payload's first byte
BODY_AT = 10
FCS_BYTES = 2
# The frame types that a type mask, an `int`, can hold.
FIRST_MASKED_TYPE = 0x20
LAST_MASKED_TYPE = FIRST_MASKED_TYPE + 30


class FrameType(IntEnum):
    """Frame type codes. User-defined types start at `USER`.

    The codes start at 0x21, which Wireshark does not dissect as another protocol.
    """

    POLL = 0x21
    RESPONSE = 0x22
    FINAL = 0x23
    BROADCAST = 0x24
    RESULT = 0x25  # a computed range, sent to the node that did not compute it
    BEACON = 0x26
    REPORT = 0x27
    ACK = 0x28
    MESSAGE = 0x29
    USER = 0x30


def is_in_type_mask(mask: int, frame_type: int) -> bool:
    is_in_range = FIRST_MASKED_TYPE <= frame_type <= LAST_MASKED_TYPE
    return is_in_range and (mask >> (frame_type - FIRST_MASKED_TYPE)) & 1 != 0


def put_uint16(data: Bytes, offset: int, value: int) -> None:
    data[offset] = value & 0xFF
    data[offset + 1] = (value >> 8) & 0xFF


def get_uint16(data: Bytes, offset: int) -> int:
    return data[offset] | (data[offset + 1] << 8)


def put(data: Bytes, at: int, value: Long, size: int) -> None:
    """Store the low `size` bytes of `value` at offset `at`, in little-endian order."""
    for index in range(at, at + size):
        data[index] = int(value) & 0xFF
        value >>= 8


def get(data: Bytes, at: int, size: int) -> Long:
    value = Long(0)
    for index in range(at + size - 1, at - 1, -1):
        value = (value << 8) | data[index]
    return value


def put_signed(data: Bytes, offset: int, value: int, size: int) -> None:
    """Store `value` as a signed integer of `size` bytes, saturating on overflow."""
    max_value = (Long(1) << (8 * size - 1)) - 1
    put(data, offset, max(-max_value, min(Long(value), max_value)), size)


def get_signed(data: Bytes, offset: int, size: int) -> int:
    sign_bit = Long(1) << (8 * size - 1)
    return int((get(data, offset, size) ^ sign_bit) - sign_bit)


def write_header(io: Io, destination: int, frame_type: int, sequence: int) -> None:
    put_uint16(io.tx, 0, FRAME_CONTROL)
    io.tx[SEQUENCE_AT] = sequence & 0xFF
    put_uint16(io.tx, PAN_OFFSET, PAN_ID)
    put_uint16(io.tx, DESTINATION_OFFSET, destination)
    put_uint16(io.tx, SOURCE_OFFSET, io.address)
    io.tx[TYPE_AT] = frame_type


def received_source(io: Io) -> int:
    return get_uint16(io.rx, SOURCE_OFFSET)


def received_type(io: Io) -> int:
    """Return the received frame's type, or 0 if the frame is too short to contain one."""
    return io.rx[TYPE_AT] if io.rx_length >= BODY_AT else 0
