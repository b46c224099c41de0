"""Two-way ranging formulas, exact in 64-bit integers.

The initiator measures the round-trip time `round_a` and the reply delay `reply_a`; the responder
measures `reply_b` and `round_b`. A CFO is (peer frequency / local frequency - 1) * 1e12.
"""

from firmware_model.hal import TICKS_PER_SECOND
from firmware_model.lang import Long

FRACTION_BITS = 8  # of a time of flight (ToF)
MM_PER_TICK_Q20 = round(299_792_458_000 * (1 << 20) / TICKS_PER_SECOND)
MAX_TOF = 1 << (28 + FRACTION_BITS)  # 1,260 km
INT32_MAX = (1 << 31) - 1
TRILLION = 10**12


def _convert_tof_to_mm(tof: Long) -> int:
    tof = max(Long(-MAX_TOF), min(tof, Long(MAX_TOF)))
    shift = 20 + FRACTION_BITS
    return int((tof * MM_PER_TICK_Q20 + (1 << (shift - 1))) >> shift)


def compute_single_sided_mm(round_a: Long, reply_b: Long, cfo_ppt: int) -> int:
    """Return the single-sided range. A `cfo_ppt` of zero gives the uncorrected formula."""
    tof = (round_a - reply_b) << FRACTION_BITS
    if cfo_ppt != 0:
        # The reply delay is reply_b / (1 + CFO) local ticks. Split the product to avoid overflow.
        correction_ppt = cfo_ppt - Long(cfo_ppt) * cfo_ppt // TRILLION
        correction = reply_b * (correction_ppt >> 12) + ((reply_b * (correction_ppt & 0xFFF)) >> 12)
        tof += (correction << FRACTION_BITS) // (TRILLION >> 12)
    return _convert_tof_to_mm(tof >> 1)


def compute_symmetric_mm(round_a: Long, reply_a: Long, round_b: Long, reply_b: Long) -> int:
    return _convert_tof_to_mm((round_a - reply_b + round_b - reply_a) << (FRACTION_BITS - 2))


def compute_asymmetric_mm(round_a: Long, reply_a: Long, round_b: Long, reply_b: Long) -> int:
    denominator = max(round_a + reply_a + round_b + reply_b, Long(1))
    # Equal to round_a * round_b - reply_a * reply_b, whose products exceed 63 bits at 47.5 ms.
    numerator = (round_a - reply_b) * round_b + (round_b - reply_a) * reply_b
    if abs(numerator) < 1 << (62 - FRACTION_BITS):
        return _convert_tof_to_mm((numerator << FRACTION_BITS) // denominator)
    return _convert_tof_to_mm(numerator // max(denominator >> FRACTION_BITS, Long(1)))


def compute_doppler_mhz(forward_cfo_ppt: int, reverse_cfo_ppt: int, carrier_khz: int) -> int:
    """Return the Doppler shift in millihertz, positive when receding.

    The oscillator errors cancel in the product of the two frequency ratios.
    """
    round_trip_cfo_ppt = (
        Long(forward_cfo_ppt)
        + reverse_cfo_ppt
        + Long(forward_cfo_ppt) * reverse_cfo_ppt // TRILLION
    )
    shift_mhz = (1_000_000 - round_trip_cfo_ppt * carrier_khz) // 2_000_000
    return int(max(Long(-INT32_MAX), min(shift_mhz, Long(INT32_MAX))))
