"""Forwards each range to the link's other end. Integer arithmetic only.

In broadcast ranging the two ends measure a link at different times, up to a round apart. If they
fitted different ranges, their steps would not cancel, and the net force would bend the map.

The section consists of the negated record count, the ranges' common age, and the records. A record
is an address and the low 16 bits of a range in millimetres.
"""

from dataclasses import dataclass

from firmware_model.estimators.common.constants import NEVER_US
from firmware_model.estimators.network.distributed.fields import append_int, read_int8, read_int16
from firmware_model.estimators.network.distributed.messages import AGE_STEPS
from firmware_model.estimators.network.distributed.neighbour_table import NeighbourTable
from firmware_model.estimators.network.links import is_plausible
from firmware_model.estimators.network.units import SiteScale
from firmware_model.lang import Long
from firmware_model.port import MAX_MESSAGE_BYTES, Message
from firmware_model.site import Site

PREFIX_BYTES = 3
RANGE_BYTES = 2
MAX_AGE_ROUNDS = 3
TIME_TOLERANCE_SHIFT = 9  # times within 1/512 of a round are treated as equal


@dataclass
class RangeSharing:
    scale: SiteScale
    address_bytes: int

    def append_ranges(self, message: Message, neighbours: NeighbourTable, now_us: Long) -> None:
        """Append the newest ranges that this node has measured and not yet forwarded."""
        row, round_us, newest_us = neighbours.row, self.scale.round_us, Long(NEVER_US)
        for link_index in range(row.count):
            if neighbours.link_states[row.terms[link_index].peer_index].is_unshared:
                newest_us = max(newest_us, row.links[link_index].time_us)
        max_length = MAX_MESSAGE_BYTES - self.address_bytes - RANGE_BYTES
        count_offset, record_count = message.length, 0
        if now_us - newest_us > MAX_AGE_ROUNDS * round_us:
            return
        append_int(message, 0, 1)
        append_int(message, int((now_us - newest_us) * AGE_STEPS // round_us), 2)
        cutoff_us = newest_us - (round_us >> TIME_TOLERANCE_SHIFT)
        for link_index in range(row.count):
            link = row.links[link_index]
            state = neighbours.link_states[row.terms[link_index].peer_index]
            if state.is_unshared and link.time_us >= cutoff_us and message.length <= max_length:
                state.is_unshared = False
                record_count += 1
                append_int(message, _wrap_int16(link.range_mm), RANGE_BYTES)
                append_int(message, self._encode_address(link.peer_address), self.address_bytes)
        message.data[count_offset] = -record_count & 0xFF

    def read_range(
        self,
        message: Message,
        offset: int,
        address: int,
        neighbours: NeighbourTable,
        link_index: int,
    ) -> None:
        """Store the range for `address` from the section at `offset`, if it is newer."""
        data, scale, record_bytes = message.data, self.scale, RANGE_BYTES + self.address_bytes
        end_offset = offset + PREFIX_BYTES - read_int8(data, offset) * record_bytes
        encoded_address = self._encode_address(address)
        record_offset = offset + PREFIX_BYTES
        while record_offset < end_offset <= message.length:
            if data[record_offset + RANGE_BYTES] == encoded_address & 0xFF and (
                self.address_bytes == 1
                or read_int16(data, record_offset + RANGE_BYTES) == encoded_address
            ):
                link = neighbours.row.links[link_index]
                age_steps = max(read_int16(data, offset + 1), 0)
                time_us = message.time_us - age_steps * scale.round_us // AGE_STEPS
                change_mm = _wrap_int16(read_int16(data, record_offset) - link.range_mm)
                range_mm = link.range_mm + change_mm
                is_newer = time_us > link.time_us + (scale.round_us >> TIME_TOLERANCE_SHIFT)
                if is_newer and is_plausible(range_mm, scale):
                    neighbours.update_link(link_index, max(range_mm, 0), time_us, scale, False)
                return
            record_offset += record_bytes

    def _encode_address(self, address: int) -> int:
        return address - (1 << 8 * self.address_bytes - 1)


def _wrap_int16(value: int) -> int:
    return (value & 0xFFFF ^ 0x8000) - 0x8000


def create_range_sharing(site: Site, scale: SiteScale) -> RangeSharing:
    return RangeSharing(scale, 1 if len(site.roles) <= 256 else 2)
