"""Aligns a map to anchors that are too far apart for any one node to range to enough of them.

Each anchor broadcasts a correspondence: its position in the relative map, and its declared
position. Nodes relay these. A node that has enough of them transforms itself into the anchors'
frame.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.network.distributed.fields import (
    append_int,
    read_int8,
    read_int16,
    read_int32,
)
from firmware_model.estimators.network.distributed.messages import (
    ADDRESS_BIAS,
    NO_ADDRESS,
    QUANTA_PER_UNIT,
    QUANTUM,
    QuantizedPoint,
    create_quantized_point,
)
from firmware_model.estimators.network.procrustes import ProcrustesAlignment
from firmware_model.estimators.network.units import (
    MAX_COORDINATE,
    Length,
    Point,
    clamp_magnitude,
    create_zero_point,
)
from firmware_model.lang import Bytes, copy, scaled
from firmware_model.port import Message

MAX_CORRESPONDENCES = 6
MAX_AGE_ROUNDS = 127


@dataclass
class AnchorCorrespondence:
    origin_node: int = NO_ADDRESS  # of the relative map
    anchor_address: int = 0
    age_rounds: int = 0
    map_position: QuantizedPoint = field(default_factory=create_quantized_point)
    declared_position: QuantizedPoint = field(default_factory=create_quantized_point)

    def write_to(self, message: Message, dimensions: int) -> None:
        append_int(message, self.age_rounds, 1)  # not negative, unlike a count of shared ranges
        append_int(message, self.origin_node - ADDRESS_BIAS, 2)
        append_int(message, self.anchor_address - ADDRESS_BIAS, 2)
        for axis in range(dimensions):
            append_int(message, self.map_position[axis], 4)
            append_int(message, self.declared_position[axis], 4)

    def read_from(self, data: Bytes, offset: int, dimensions: int) -> int:
        """Decode the correspondence at `offset`, and return its end offset."""
        self.origin_node, self.anchor_address = (
            read_int16(data, offset + 1) + ADDRESS_BIAS,
            read_int16(data, offset + 3) + ADDRESS_BIAS,
        )
        self.age_rounds = read_int8(data, offset)
        offset += 5
        for axis in range(dimensions):
            self.map_position[axis], self.declared_position[axis] = (
                read_int32(data, offset),
                read_int32(data, offset + 4),
            )
            offset += 8
        return offset


@dataclass
class AnchorAlignment:
    procrustes: ProcrustesAlignment
    correspondences: list[AnchorCorrespondence]  # empty if the site has too few anchors
    min_minor_sigma: Length  # required of the correspondences, along their minor axis
    origin_node: int = NO_ADDRESS
    count: int = 0
    cursor: int = 0
    is_changed: bool = False
    received: AnchorCorrespondence = field(default_factory=AnchorCorrespondence)
    map_position: Point = field(default_factory=create_zero_point)
    declared_position: Point = field(default_factory=create_zero_point)

    def clear_correspondences(self, origin_node: int) -> None:
        self.origin_node, self.count = origin_node, 0

    def end_round(self) -> None:
        for index in range(self.count):
            correspondence = self.correspondences[index]
            correspondence.age_rounds = min(correspondence.age_rounds + 1, MAX_AGE_ROUNDS)

    def record_anchor(
        self, anchor_address: int, map_position: Point, declared_position: Point
    ) -> None:
        received = self.received
        received.origin_node, received.anchor_address, received.age_rounds = (
            self.origin_node,
            anchor_address,
            0,
        )
        for axis in range(self.procrustes.dimensions):
            received.map_position[axis] = int(scaled(map_position[axis], QUANTA_PER_UNIT))
            received.declared_position[axis] = int(scaled(declared_position[axis], QUANTA_PER_UNIT))
        self._store_received()

    def handle_message(self, message: Message, offset: int) -> None:
        if len(self.correspondences) > 0 and offset < message.length:
            end_offset = self.received.read_from(message.data, offset, self.procrustes.dimensions)
            if end_offset <= message.length and self.received.origin_node == self.origin_node:
                self._store_received()

    def append_correspondence(self, message: Message) -> None:
        if self.count > 0:
            self.cursor = (self.cursor + 1) % self.count
            self.correspondences[self.cursor].write_to(message, self.procrustes.dimensions)

    def should_solve(self) -> bool:
        return self.is_changed and self.count > self.procrustes.dimensions

    def solve_alignment(self) -> bool:
        """Solve `procrustes` for the anchors' frame, and return whether its handedness is
        certain.
        """
        self.is_changed = False
        procrustes = self.procrustes
        procrustes.reset_sums()
        for index in range(2 * self.count):
            correspondence = self.correspondences[index % self.count]
            for axis in range(procrustes.dimensions):
                self.map_position[axis] = clamp_magnitude(
                    correspondence.map_position[axis] * QUANTUM, MAX_COORDINATE
                )
                self.declared_position[axis] = clamp_magnitude(
                    correspondence.declared_position[axis] * QUANTUM, MAX_COORDINATE
                )
            if index < self.count:
                procrustes.accumulate_centroids(self.map_position, self.declared_position)
            else:
                procrustes.accumulate_covariance(self.map_position, self.declared_position)
        procrustes.solve_rotation()
        return procrustes.compute_minor_sigma() >= self.min_minor_sigma or self.count == len(
            self.correspondences
        )

    def _store_received(self) -> None:
        received = self.received
        index = 0
        while (
            index < self.count
            and self.correspondences[index].anchor_address != received.anchor_address
        ):
            index += 1
        if index == len(self.correspondences):
            return
        correspondence = self.correspondences[index]
        if index == self.count:
            self.count += 1
            self.cursor, self.is_changed = index - 1, True
        elif received.age_rounds >= correspondence.age_rounds:
            return
        correspondence.origin_node, correspondence.anchor_address = (
            received.origin_node,
            received.anchor_address,
        )
        correspondence.age_rounds = received.age_rounds
        copy(correspondence.map_position, 0, received.map_position, 0, 3)
        copy(correspondence.declared_position, 0, received.declared_position, 0, 3)
