"""Unslotted CSMA-CA: ALOHA with carrier sense and exponential backoff, as in IEEE 802.15.4."""

from dataclasses import dataclass

from firmware_model.hal import Io
from firmware_model.lang import Long
from firmware_model.mac import aloha
from firmware_model.plugins.mac import MacPlugin, NetworkSchedule
from firmware_model.plugins.network import NetworkSpec
from firmware_model.stack.link import LinkLayer

MIN_BACKOFF_EXPONENT = 3
MAX_BACKOFF_EXPONENT = 5
MAX_BACKOFFS = 4


@dataclass
class CsmaMac(aloha.AlohaMac):
    def assess_channel(self, io: Io, link: LinkLayer) -> bool:
        context, schedule = link.context, link.schedule
        if not io.channel_busy:
            return True
        if schedule.backoff_count == MAX_BACKOFFS:
            schedule.advance_slot(context)
            return False
        exponent = min(MIN_BACKOFF_EXPONENT + schedule.backoff_count, MAX_BACKOFF_EXPONENT)
        schedule.backoff_count += 1
        unit_count = context.draw_uint16() >> (16 - exponent)
        schedule.defer_slot(context, Long(aloha.BACKOFF_TICKS) * unit_count)
        return False


def create_mac(network: NetworkSpec, schedule: NetworkSchedule, options: object) -> CsmaMac:
    if not network.radio.senses_carrier:
        raise ValueError(
            f"the {network.radio.profile} radio has no carrier sense, which CSMA requires; use "
            '"aloha" or "tdma", the narrowband profile, or set radio.senses_carrier = true'
        )
    return CsmaMac(aloha.create_mac(network, schedule, options).jitter_ticks)


PLUGIN = MacPlugin(aloha.build_schedule, create_mac)
