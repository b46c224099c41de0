"""exp and log in f32, written in the firmware subset so that all back ends are bit-identical.

Both are accurate to 3 ULP.
"""

import math

from firmware_model.lang.intrinsics import from_bits, to_bits

MANTISSA_BITS = 23
EXPONENT_BIAS = 127
SQRT_HALF_BITS = 0x3F3504F3
MIN_NORMAL = 2.0**-126
LOG2_E = 1 / math.log(2)
LN2_HIGH = 45426 / 65536  # few enough bits that its product with an exponent is exact
LN2_LOW = math.log(2) - LN2_HIGH


def compute_power_of_two(exponent: int) -> float:
    return from_bits((exponent + EXPONENT_BIAS) << MANTISSA_BITS)


def compute_exp(x: float) -> float:
    """Return exp(`x`), by range reduction to a power of two and a Taylor series."""
    if not x < 89.0:
        return x + math.inf
    if x < -104.0:
        return 0.0
    binary_exponent = int(x * LOG2_E + (0.5 if x > 0.0 else -0.5))
    remainder = x - binary_exponent * LN2_HIGH - binary_exponent * LN2_LOW
    series = 1 / 24 + remainder * (1 / 120 + remainder * (1 / 720 + remainder * (1 / 5040)))
    series = 1.0 + remainder * (
        1.0 + remainder * (1 / 2 + remainder * (1 / 6 + remainder * series))
    )
    half_exponent = binary_exponent >> 1  # 2**binary_exponent may not be a normal number
    return (
        series
        * compute_power_of_two(half_exponent)
        * compute_power_of_two(binary_exponent - half_exponent)
    )


def compute_log(x: float) -> float:
    """Return log(`x`), by reduction to a mantissa m and the series of 2 atanh((m - 1) / (m +
    1)).
    """
    if x <= 0.0:
        return -math.inf
    if not x < math.inf:
        return x
    subnormal_shift = 0
    if x < MIN_NORMAL:
        subnormal_shift = MANTISSA_BITS
        x *= compute_power_of_two(subnormal_shift)
    binary_exponent = (to_bits(x) - SQRT_HALF_BITS) >> MANTISSA_BITS
    mantissa = from_bits(to_bits(x) - (binary_exponent << MANTISSA_BITS))
    quotient = (mantissa - 1.0) / (mantissa + 1.0)
    square = quotient * quotient
    series = 2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7 + square * (2 / 9))))
    exponent = float(binary_exponent - subnormal_shift)
    return exponent * LN2_HIGH + (exponent * LN2_LOW + quotient * series)
