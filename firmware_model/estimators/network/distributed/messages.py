"""The message that a node broadcasts at each iteration. Encoding and decoding are integer only.

A message is a `MessageHeader` and a `PeerMessage`, optionally followed by an `AnchorCorrespondence`
or by shared ranges. Lengths are integer multiples of `QUANTUM`.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated

from firmware_model.estimators.common.constants import NEVER_US
from firmware_model.estimators.network.distributed.fields import (
    MAX_MAGNITUDE,
    append_compressed,
    append_int,
    append_magnitude,
    pack_flag,
    read_compressed,
    read_int8,
    read_int16,
    read_int24,
    read_int32,
    read_magnitude,
    unpack_flag,
)
from firmware_model.lang import Bytes, Ints, Long, Size
from firmware_model.port import Message

QUANTA_PER_UNIT = 1 << 24
QUANTUM = 1 / QUANTA_PER_UNIT
FRACTION_STEPS = 127
AGE_STEPS = 4096  # per round
MAX_HOPS = 31
MAX_LAYER = 127
INFORMATION_STEPS = 256  # per link
BODY_OFFSET = 8
ADDRESS_BIAS = 1 << 15
NO_ADDRESS = -1

type QuantizedPoint = Annotated[Ints, Size(3)]


def create_quantized_point() -> Ints:
    return [0] * 3


class PlacementState(IntEnum):
    UNPLACED = 0
    TENTATIVE = 1  # its position is ambiguous, or derived from an ambiguous one
    CONFIRMED = 2


@dataclass
class MessageHeader:
    """The part of a message that holds network-wide state."""

    origin_node: int = 0  # identifies the map
    priority: int = 0  # of that map in the election; 0 if the sender knows of no map
    period_index: int = 0
    witness_mask: int = 0
    is_partitioned: bool = False

    def write_to(self, message: Message) -> None:
        message.length = 0
        append_int(message, self.origin_node - ADDRESS_BIAS, 2)
        append_int(message, self.priority, 1)
        append_int(message, pack_flag(self.period_index, self.is_partitioned), 1)
        append_int(message, self.witness_mask, 4)

    def read_from(self, data: Bytes) -> None:
        self.origin_node = read_int16(data, 0) + ADDRESS_BIAS
        self.priority, self.witness_mask = read_int8(data, 2), read_int32(data, 4)
        self.period_index, self.is_partitioned = unpack_flag(read_int8(data, 3))


@dataclass
class LayerState:
    """A node's relation to the root, and the uncertainty accumulated on the path from it."""

    root_address: int = NO_ADDRESS
    root_score: int = 0
    has_frame: bool = False  # the root reports that enough of its neighbours are bounded
    hops: int = MAX_LAYER
    is_verified: bool = False  # verified nodes nearer to the root exclude any other position
    is_bounded: bool = False  # its protection level has stayed well within the alert limit
    upper_link_count: int = 0  # links to the layer above
    shift_sigma: int = MAX_MAGNITUDE
    rotation_sigma: int = MAX_MAGNITUDE

    def write_to(self, message: Message) -> None:
        append_int(message, self.root_address + 1 - ADDRESS_BIAS, 2)
        append_int(message, pack_flag(self.root_score, self.has_frame), 1)
        append_int(message, pack_flag(self.hops, self.is_verified), 1)
        append_int(message, pack_flag(self.upper_link_count, self.is_bounded), 1)
        append_magnitude(message, self.shift_sigma)
        append_magnitude(message, self.rotation_sigma)

    def read_from(self, data: Bytes, offset: int) -> int:
        """Decode the state at `offset`, and return its end offset."""
        self.root_address = read_int16(data, offset) + ADDRESS_BIAS - 1
        self.root_score, self.has_frame = unpack_flag(read_int8(data, offset + 2))
        self.hops, self.is_verified = unpack_flag(read_int8(data, offset + 3))
        self.upper_link_count, self.is_bounded = unpack_flag(read_int8(data, offset + 4))
        self.shift_sigma = read_magnitude(data, offset + 5)
        self.rotation_sigma = read_magnitude(data, offset + 6)
        return offset + 7


@dataclass
class CutEquations:
    """The horizontal normal equations of a node's links to the layer above."""

    hops: int = 0  # the node's layer when they were summed
    xx: int = 0
    xy: int = 0
    yy: int = 0
    xe: int = 0
    ye: int = 0

    def write_to(self, message: Message) -> None:
        append_int(message, self.xx, 2)
        append_int(message, self.xy, 2)
        append_int(message, self.yy, 2)
        append_compressed(message, self.xe)
        append_compressed(message, self.ye)

    def read_from(self, data: Bytes, offset: int) -> int:
        """Decode the equations at `offset`, and return their end offset."""
        self.xx, self.yy = abs(read_int16(data, offset)), abs(read_int16(data, offset + 4))
        self.xy = read_int16(data, offset + 2)
        self.xe, self.ye = read_compressed(data, offset + 6), read_compressed(data, offset + 8)
        return offset + 10


@dataclass
class PeerMessage:
    """The part of a message that describes the sender."""

    time_us: Long = NEVER_US  # the time of its position, on the local clock
    origin_node: int = NO_ADDRESS  # of the map that it refers to
    is_new: bool = False
    placement_state: int = PlacementState.UNPLACED
    is_anchor: bool = False
    is_suspect: bool = False
    generation: int = 0  # its depth in the placement order
    score: int = 0  # of an unplaced node: its suitability for extending the map
    # The unplaced neighbour allowed to take an ambiguous position.
    granted_address: int = NO_ADDRESS
    accused_address: int = NO_ADDRESS  # sent in place of `granted_address`, if there is none
    age: int = 0
    position: QuantizedPoint = field(default_factory=create_quantized_point)
    velocity: QuantizedPoint = field(default_factory=create_quantized_point)
    # From it to its neighbours' centroid.
    centroid_offset: QuantizedPoint = field(default_factory=create_quantized_point)
    bias: int = 0
    excess_sigma: int = 0
    position_sigma: int = 0
    mean_innovation: int = 0
    noise_level: int = 0
    proportional_fraction: int = 0
    skew: int = 0
    # The map's error at the nearest anchor.
    anchor_error: QuantizedPoint = field(default_factory=create_quantized_point)
    anchor_hops: int = MAX_HOPS
    anchor_shift_sigma: int = MAX_MAGNITUDE  # that anchor's `layer.shift_sigma`
    layer: LayerState = field(default_factory=LayerState)
    # The shift in x and y and the rotation that would remove the bend between it and the root.
    bend: QuantizedPoint = field(default_factory=create_quantized_point)
    cut: CutEquations = field(default_factory=CutEquations)
    has_cut: bool = False  # `cut` is sent, in place of a correspondence

    def write_to(self, message: Message, dimensions: int, is_absolute: bool) -> None:
        flags = self.placement_state | int(self.is_anchor) << 2 | int(self.is_suspect) << 3
        append_int(message, flags | min(self.generation, 7) << 4 | -int(self.has_cut) << 7, 1)
        if self.placement_state == PlacementState.UNPLACED:
            append_int(message, self.score, 2)
            return
        is_grant = self.granted_address != NO_ADDRESS
        named_address = self.granted_address if is_grant else self.accused_address
        append_int(message, named_address + 1 - ADDRESS_BIAS, 2)
        append_int(message, pack_flag(self.age, is_grant), 2)
        append_compressed(message, self.bias)
        append_compressed(message, self.excess_sigma)
        append_compressed(message, self.position_sigma)
        append_compressed(message, self.mean_innovation)
        append_compressed(message, self.noise_level)
        append_int(message, self.proportional_fraction, 1)
        append_int(message, self.skew, 1)
        for axis in range(dimensions):
            append_int(message, self.position[axis], 4)
            append_int(message, self.velocity[axis], 3)
            append_compressed(message, self.centroid_offset[axis])
        self.layer.write_to(message)
        if self.has_cut:
            self.cut.write_to(message)
        if is_absolute:
            append_int(message, self.anchor_hops, 1)
            append_magnitude(message, self.anchor_shift_sigma)
            for axis in range(dimensions):
                append_compressed(message, self.anchor_error[axis])
        else:
            for axis in range(3):
                append_compressed(message, self.bend[axis])

    def read_from(self, data: Bytes, dimensions: int, is_absolute: bool) -> int:
        """Decode `data`, and return the end offset, which the caller must check against its
        length.
        """
        flags = data[BODY_OFFSET]
        self.placement_state, self.generation = (
            min(flags & 3, PlacementState.CONFIRMED),
            flags >> 4 & 7,
        )
        self.is_anchor, self.is_suspect = flags & 4 != 0, flags & 8 != 0
        self.has_cut = flags & 0x80 != 0
        offset = BODY_OFFSET + 1
        if self.placement_state == PlacementState.UNPLACED:
            self.score = read_int16(data, offset)
            return offset + 2
        named_address = read_int16(data, offset) + ADDRESS_BIAS - 1
        self.age, is_grant = unpack_flag(read_int16(data, offset + 2))
        self.granted_address = named_address if is_grant else NO_ADDRESS
        self.accused_address = NO_ADDRESS if is_grant else named_address
        self.bias, self.excess_sigma = (
            read_compressed(data, offset + 4),
            abs(read_compressed(data, offset + 6)),
        )
        self.position_sigma, self.mean_innovation = (
            abs(read_compressed(data, offset + 8)),
            abs(read_compressed(data, offset + 10)),
        )
        self.noise_level = abs(read_compressed(data, offset + 12))
        self.proportional_fraction, self.skew = (
            data[offset + 14] & FRACTION_STEPS,
            data[offset + 15] & FRACTION_STEPS,
        )
        offset += 16
        for axis in range(dimensions):
            self.position[axis], self.velocity[axis] = (
                read_int32(data, offset),
                read_int24(data, offset + 4),
            )
            self.centroid_offset[axis] = read_compressed(data, offset + 7)
            offset += 9
        offset = self.layer.read_from(data, offset)
        if self.has_cut:
            self.cut.hops, offset = self.layer.hops, self.cut.read_from(data, offset)
        if not is_absolute:
            for axis in range(3):
                self.bend[axis] = read_compressed(data, offset + 2 * axis)
            return offset + 6
        self.anchor_hops, self.anchor_shift_sigma = data[offset], read_magnitude(data, offset + 1)
        for axis in range(dimensions):
            self.anchor_error[axis] = read_compressed(data, offset + 2 + 2 * axis)
        return offset + 2 + 2 * dimensions
