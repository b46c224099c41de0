"""Table I of the paper: FLOPs for one snapshot of `n` nodes in `d` dimensions, as printed.

A multiplication or division counts as one FLOP, a square root as twelve, and an addition as zero.
"""


def count_pest_flops(n: float, d: float = 2) -> float:
    return 4 * d * n**2 + (5 * d**2 + d) * n + 2 * d**3 + 6 * d**2 + 24


def count_pist_flops(n: float, d: float = 2) -> float:
    return 4 * d * n**2 + (5 * d**2 + d) * n + d**3 + 24


def sum_pist_flop_terms(n: float, d: float = 2) -> float:
    """Return the sum of the entries in PIST's row, which is about half of its printed total."""
    return 2 * d * n**2 + (4 * d**2 + d) * n + d**3 + 24


def count_ekf_flops(n: float, d: float = 2) -> float:
    return (
        d / 2 * n**5
        + (5 * d**2 / 2 - d) * n**4
        + (28 * d**3 - 5 * d**2 / 2 + 2 * d) * n**3
        + (52 * d**2 + 11 * d / 2 + 2) * n**2
        - (6 * d + 2) * n
    )


def count_ukf_flops(n: float, d: float = 2) -> float:
    return (
        n**6 / 8
        + (7 * d / 2 - 3 / 8) * n**5
        + (6 * d**2 - 3 * d + 19 / 8) * n**4
        + (16 * d**3 / 3 - 8 * d**2 + 73 * d / 2 - 33 / 8) * n**3
        + (d**2 - 33 * d + 19 / 2) * n**2
        + (d - 3 / 2) * n
    )
