"""Fixed-point arithmetic on raw integers, written in the firmware subset for every back end.

Results round to nearest and saturate at 32 bits. A `shift` is a difference between fraction bit
counts, which the compiler computes and passes as a constant.
"""

import math

from firmware_model.lang.arrays import count_dot_product_ops
from firmware_model.lang.intrinsics import (
    has_difference_overflow,
    has_sum_overflow,
    record_saturation,
)
from firmware_model.lang.types import Ints, Long

MAX_RAW_VALUE = (1 << 31) - 1
OVERFLOW_MAGNITUDE = 1 << 62  # sentinel for a magnitude too large to compute

ONE_Q30 = 1 << 30
SQRT2_Q30 = round(math.sqrt(2) * ONE_Q30)
LN2_Q46 = round(math.log(2) * (1 << 46))
LOG2_E_Q30 = round(ONE_Q30 / math.log(2))


def clamp_overflow(unclamped: Long, sign: int) -> int:
    """Record a saturation of `unclamped` and return the int32 limit for `sign` (0 or -1)."""
    record_saturation(unclamped)
    return sign ^ MAX_RAW_VALUE


def saturate_int32(wide_value: Long) -> int:
    narrow_value = int(wide_value)
    if narrow_value == wide_value:
        return narrow_value
    return clamp_overflow(wide_value, int(wide_value >> 63))


def rescale_value(wide_value: Long, shift: int) -> int:
    """Return `wide_value / 2**shift`. Ties round up."""
    if shift > 0:
        return saturate_int32(((wide_value >> (shift - 1)) + 1) >> 1)
    shifted = wide_value << -shift
    if shifted >> -shift != wide_value:
        return saturate_int32(OVERFLOW_MAGNITUDE if wide_value > 0 else -OVERFLOW_MAGNITUDE)
    return saturate_int32(shifted)


def add_saturating(a: int, b: int) -> int:
    if has_sum_overflow(a, b):
        return clamp_overflow(Long(a) + b, a >> 31)
    return a + b


def subtract_saturating(a: int, b: int) -> int:
    if has_difference_overflow(a, b):
        return clamp_overflow(Long(a) - b, a >> 31)
    return a - b


def negate_saturating(a: int) -> int:
    return subtract_saturating(0, a)


def compute_abs(a: int) -> int:
    return negate_saturating(a) if a < 0 else a


def multiply_saturating(a: int, b: int, shift: int) -> int:
    if 0 < shift < 62:
        return saturate_int32((Long(a) * b + (Long(1) << (shift - 1))) >> shift)
    return rescale_value(Long(a) * b, shift)


def divide_saturating(a: Long, b: Long, shift: int) -> int:
    """Return `a * 2**shift / b`. Ties round away from zero; 0 / 0 saturates and returns 0."""
    if b == 0:
        if a == 0:
            record_saturation(0)
            return 0
        return saturate_int32(OVERFLOW_MAGNITUDE if a > 0 else -OVERFLOW_MAGNITUDE)
    dividend = abs(max(a, -OVERFLOW_MAGNITUDE - (OVERFLOW_MAGNITUDE - 1)))
    divisor = abs(max(b, -OVERFLOW_MAGNITUDE - (OVERFLOW_MAGNITUDE - 1)))
    if shift < 0:
        doubled_quotient = (dividend // divisor) >> (-shift - 1)
    elif shift < 61 and dividend >> (61 - shift) == 0:
        doubled_quotient = (dividend << (shift + 1)) // divisor
    else:
        doubled_quotient = divide_bitwise(dividend, divisor, shift + 1)
    quotient = (doubled_quotient + 1) >> 1
    return saturate_int32(quotient if (a ^ b) >= 0 else -quotient)


def divide_bitwise(dividend: Long, divisor: Long, bits: int) -> Long:
    """Return `dividend * 2**bits // divisor` by long division, where the product would overflow."""
    quotient = dividend // divisor
    remainder = dividend - quotient * divisor
    for _ in range(bits):
        if quotient >= OVERFLOW_MAGNITUDE >> 1:
            return OVERFLOW_MAGNITUDE
        quotient <<= 1
        if remainder >= divisor - remainder:
            remainder -= divisor - remainder
            quotient += 1
        else:
            remainder <<= 1
    return quotient


def compute_isqrt(square: Long) -> Long:
    """Return the integer square root of `square`, for 0 <= `square` < 2**62.

    The host computes the same result with its square root instruction.
    """
    result = Long(0)
    bit = Long(1) << 60
    while bit > square:
        bit >>= 2
    while bit != 0:
        candidate = result + bit
        result >>= 1
        if square >= candidate:
            square -= candidate
            result += bit
        bit >>= 2
    return result


def compute_sqrt(square: Long, shift: int) -> int:
    """Return the square root of `square * 2**shift`, or 0 if `square` is negative."""
    if square <= 0:
        return 0
    if shift > 62 or square >> (62 - shift) != 0:
        return saturate_int32((compute_isqrt(square >> 2) + 1) << min((shift + 3) >> 1, 31))
    square = square << shift if shift >= 0 else square >> -shift
    floor_root = compute_isqrt(square)
    return saturate_int32(
        floor_root + 1 if square - floor_root * floor_root > floor_root else floor_root
    )


def compute_hypot(x: int, y: int, z: int, shift: int) -> int:
    square = Long(x) * x + Long(y) * y + Long(z) * z
    if square < 0:  # overflowed, at most once
        return compute_sqrt((square >> 2) + OVERFLOW_MAGNITUDE, shift + 2)
    return compute_sqrt(square, shift)


def compute_dot(a: Ints, b: Ints, shift: int) -> int:
    count_dot_product_ops(len(a))
    total = Long(0)
    high_sum = Long(0)  # the same sum shifted right by 32 bits, which cannot overflow
    for i in range(len(a)):
        product = Long(a[i]) * b[i]
        total += product
        high_sum += product >> 32
    if abs(high_sum) < ONE_Q30:
        return rescale_value(total, shift)
    return rescale_value(high_sum, shift - 32)


def compute_norm(a: Ints, shift: int) -> int:
    count_dot_product_ops(len(a))
    total = Long(0)
    high_sum = Long(0)
    for i in range(len(a)):
        square = Long(a[i]) * a[i]
        total += square
        high_sum += square >> 32
    if high_sum < ONE_Q30:
        return compute_sqrt(total, shift)
    carries = ((total >> 32) - high_sum) & 0xFFFFFFFF
    return compute_sqrt(high_sum + carries, shift + 32)


def multiply_q30(a: int, b: int) -> int:
    return int((Long(a) * b + (ONE_Q30 >> 1)) >> 30)


def compute_exp(a: int, fraction_bits: int, result_bits: int) -> int:
    """Return exp(`a`), by range reduction to a power of two and a Taylor series."""
    binary_exponent = ((Long(a) * LOG2_E_Q30 >> fraction_bits) + (ONE_Q30 >> 1)) >> 30
    if binary_exponent > 62:
        return saturate_int32(OVERFLOW_MAGNITUDE)
    if binary_exponent < -34:
        return 0
    remainder = int(
        ((Long(a) << (46 - fraction_bits)) - binary_exponent * LN2_Q46 + (1 << 15)) >> 16
    )
    series = ONE_Q30 // 5040 + multiply_q30(remainder, ONE_Q30 // 40320)
    series = ONE_Q30 // 720 + multiply_q30(remainder, series)
    series = ONE_Q30 // 120 + multiply_q30(remainder, series)
    series = ONE_Q30 // 24 + multiply_q30(remainder, series)
    series = ONE_Q30 // 6 + multiply_q30(remainder, series)
    series = ONE_Q30 // 2 + multiply_q30(remainder, series)
    series = ONE_Q30 + multiply_q30(remainder, series)
    series = ONE_Q30 + multiply_q30(remainder, series)
    return rescale_value(series, 30 - result_bits - int(binary_exponent))


def compute_log(a: int, fraction_bits: int, result_bits: int) -> int:
    """Return log(`a`), by reduction to a mantissa m and the series of 2 atanh((m - 1) / (m +
    1)).
    """
    if a <= 0:
        return saturate_int32(-OVERFLOW_MAGNITUDE)
    binary_exponent = 30 - fraction_bits
    step = 16
    while step > 0:
        if a >> (31 - step) == 0:
            a <<= step
            binary_exponent -= step
        step >>= 1
    one_q30 = Long(ONE_Q30)
    if a > SQRT2_Q30:
        one_q30 <<= 1
        binary_exponent += 1
    ratio_q33 = int(((a - one_q30) << 33) // (a + one_q30))
    square = int(Long(ratio_q33) * ratio_q33 >> 36)
    series = ONE_Q30 // 9 + multiply_q30(square, ONE_Q30 // 11)
    series = ONE_Q30 // 7 + multiply_q30(square, series)
    series = ONE_Q30 // 5 + multiply_q30(square, series)
    series = ONE_Q30 // 3 + multiply_q30(square, series)
    series = ONE_Q30 + multiply_q30(square, series)
    return rescale_value(
        binary_exponent * LN2_Q46 + (Long(ratio_q33) * series >> 16), 46 - result_bits
    )


def truncate_to_int(a: int, fraction_bits: int) -> int:
    """Return the integer part of `a`, truncated towards zero like `int`."""
    return (a + ((a >> 31) & ((1 << fraction_bits) - 1))) >> fraction_bits


def scale_to_long(a: int, factor: Long, fraction_bits: int) -> Long:
    """Return the real `a` times `factor`, rounded to the nearest integer."""
    factor_high = factor >> fraction_bits
    factor_low = factor - (factor_high << fraction_bits)
    return factor_high * a + ((factor_low * a + (Long(1) << fraction_bits >> 1)) >> fraction_bits)
