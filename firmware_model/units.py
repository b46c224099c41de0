"""Planning and engine time is integer picoseconds; a node's time is in ticks."""

from firmware_model.hal import TICKS_PER_SECOND

PS_PER_S = 10**12
PS_PER_MS = 10**9
PS_PER_US = 10**6
PS_PER_NS = 1000
NEVER_PS = (1 << 63) - 1
TICKS_PER_PS = TICKS_PER_SECOND / PS_PER_S
LIGHT_M_PER_S = 299_792_458
PS_PER_M = PS_PER_S / LIGHT_M_PER_S


def ps_from_s(duration_s: float) -> int:
    return round(duration_s * PS_PER_S)


def ps_from_us(duration_us: float) -> int:
    return round(duration_us * PS_PER_US)


def ticks_from_ps(duration_ps: float) -> int:
    return round(duration_ps * TICKS_PER_PS)
