"""TDMA with slots of equal length, in the order of their types and then of their owners."""

from dataclasses import dataclass

from firmware_model.hal import Io
from firmware_model.mac.tdma import TdmaMac
from firmware_model.plugins.mac import MacPlugin, SlotAllocation, create_schedule
from firmware_model.stack.link import LinkLayer


@dataclass
class Options:
    slot_us: int = 3000
    silent_address: int = -1


@dataclass
class SelectiveMac(TdmaMac):
    silent_address: int = -1

    def acquire_channel(self, io: Io, link: LinkLayer) -> bool:
        if io.address == self.silent_address:
            link.schedule.advance_slot(link.context)
        return io.address != self.silent_address


def build_schedule(network, demand, options):
    timetables, offset_ps = {address: [] for address in network.stack_nodes}, 0
    for slots in demand:
        for address in slots.iter_owners():
            timetables[address].append(SlotAllocation(slots.slot_type, offset_ps))
            offset_ps += options.slot_us * 10**6
    return create_schedule(network, demand, timetables, offset_ps)


def create_mac(network, schedule, options):
    return SelectiveMac(silent_address=options.silent_address)


PLUGIN = MacPlugin(build_schedule, create_mac, Options)
