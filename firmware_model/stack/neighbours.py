"""A bounded neighbour table, in which new neighbours replace expired entries."""

from dataclasses import dataclass

from firmware_model.lang import Long
from firmware_model.site import Role

NO_ADDRESS = -1
NO_ROUTE = 255


@dataclass
class Neighbour:
    address: int = NO_ADDRESS
    role: Role = Role.RELAY  # until the neighbour announces its role
    is_mobile: bool = False
    is_child: bool = False
    hops: int = NO_ROUTE
    backlog: int = 0
    failure_count: int = 0  # consecutive unacknowledged reports
    root_sequence: int = -1
    last_batch_id: int = -1
    expiry_ticks: Long = 0
    route_expiry_ticks: Long = 0


def find_or_add_neighbour(table: list[Neighbour], address: int, now_ticks: Long) -> int:
    """Return the index of `address`, or NO_ADDRESS if `table` is full of unexpired entries."""
    index = address if address < len(table) else address % len(table)
    free_index = NO_ADDRESS
    for _ in range(len(table)):
        neighbour = table[index]
        if neighbour.address == address:
            return index
        if free_index == NO_ADDRESS and neighbour.expiry_ticks <= now_ticks:
            free_index = index
        if neighbour.address == NO_ADDRESS:
            break  # entries are replaced but never emptied, so the probe sequence ends here
        index = index + 1 if index + 1 < len(table) else 0
    if free_index != NO_ADDRESS:
        neighbour = table[free_index]
        neighbour.address = address
        neighbour.role = Role.RELAY
        neighbour.hops = NO_ROUTE
        neighbour.failure_count = 0
        neighbour.last_batch_id = -1
    return free_index


def is_initiator_of_pair(role: Role, address: int, other_role: Role, other_address: int) -> bool:
    """Return whether `address` initiates exchanges with `other_address`.

    Pairs of peers are assigned so that the load is balanced.
    """
    if role == Role.TAG:
        return other_role == Role.ANCHOR
    if role != Role.PEER or other_role == Role.RELAY:
        return False
    if other_role != Role.PEER:
        return True
    return (address < other_address) == ((address + other_address) & 1 == 1)
