"""Counter-based random numbers: a draw depends only on its key, never on earlier draws."""

from functools import cache
from statistics import NormalDist

from firmware_model.lang import Long, log
from nodesim.engine.kernel.state import KernelState

# SplitMix64's constants, as signed words.
GAMMA = 0x9E3779B97F4A7C15 - (1 << 64)
FIRST_MULTIPLIER = 0xBF58476D1CE4E5B9 - (1 << 64)
SECOND_MULTIPLIER = 0x94D049BB133111EB - (1 << 64)

BIN_BITS = 10
BIN_COUNT = 1 << BIN_BITS
FRACTION_BITS = 31 - BIN_BITS
MAX_NORMAL = 5.3  # gives the outermost bin the correct mean


def draw_bits(key: Long, counter: Long) -> Long:
    """Return 64 random bits for `key` and `counter`."""
    bits = key + counter * GAMMA
    bits = (bits ^ ((bits >> 30) & ((1 << 34) - 1))) * FIRST_MULTIPLIER
    bits = (bits ^ ((bits >> 27) & ((1 << 37) - 1))) * SECOND_MULTIPLIER
    return bits ^ ((bits >> 31) & ((1 << 33) - 1))


def to_uniform(bits: Long) -> float:
    """Convert `bits` to a uniform sample in the open interval (0, 1)."""
    return (float(bits & ((1 << 52) - 1)) + 0.5) * (1 / (1 << 52))


def to_exponential(bits: Long) -> float:
    return -log(to_uniform(bits))


def to_normal(state: KernelState, bits: Long) -> float:
    """Convert the low 32 of `bits` to a standard normal sample by interpolating the inverse CDF."""
    bin_index = int(bits >> FRACTION_BITS) & (BIN_COUNT - 1)
    fraction = float(bits & ((1 << FRACTION_BITS) - 1)) * (1 / (1 << FRACTION_BITS))
    if bin_index == BIN_COUNT - 1:  # the tail has a separate, finer table
        tail_bin = int(fraction * BIN_COUNT)
        fraction = fraction * BIN_COUNT - tail_bin
        bin_index = BIN_COUNT + 1 + tail_bin
    lower = state.quantiles[bin_index]
    magnitude = lower + (state.quantiles[bin_index + 1] - lower) * fraction
    return magnitude * float(1 - ((bits >> 30) & 2))


@cache
def compute_normal_quantiles() -> tuple[float, ...]:
    """Return the two tables for `to_normal`: quantiles of the half-normal distribution."""
    body_probabilities = [bin_index / BIN_COUNT for bin_index in range(BIN_COUNT)]
    tail_probabilities = [1 - (1 - probability) / BIN_COUNT for probability in body_probabilities]
    quantile = NormalDist().inv_cdf
    return tuple(
        value
        for probabilities in (body_probabilities, tail_probabilities)
        for value in (
            *(quantile((1 + probability) / 2) for probability in probabilities),
            MAX_NORMAL,
        )
    )
