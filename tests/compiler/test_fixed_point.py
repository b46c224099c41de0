"""The compiled fixed-point runtime, compared with exact arithmetic."""

import math
import random
from dataclasses import dataclass
from fractions import Fraction

import pytest

from firmware_model.lang import Ints, Long, Longs, fixed
from tests.compiler.support import load_module, run_once, run_step

INT32_MIN, INT32_MAX = -(1 << 31), (1 << 31) - 1
ROUTINES = ["add", "subtract", "multiply", "divide", "root", "hypot", "exp", "log", "dot", "norm"]


@dataclass
class Cases:
    routine: int
    a: Longs
    b: Longs
    shifts: Ints
    results: Ints
    left: Ints
    right: Ints


def apply_routine(cases: Cases, a: Long, i: int) -> int:
    x, y, shift = int(a), int(cases.b[i]), cases.shifts[i]
    for k in range(len(cases.left)):
        cases.left[k] = x
        cases.right[k] = y if k < 5 else -(y >> 1)
    if cases.routine == 0:
        return fixed.add_saturating(x, y)
    if cases.routine == 1:
        return fixed.subtract_saturating(x, y)
    if cases.routine == 2:
        return fixed.multiply_saturating(x, y, shift)
    if cases.routine == 3:
        return fixed.divide_saturating(a, cases.b[i], shift)
    if cases.routine == 4:
        return fixed.compute_sqrt(a, shift)
    if cases.routine == 5:
        return fixed.compute_hypot(x, y, x, shift)
    if cases.routine == 6:
        return fixed.compute_exp(x, shift >> 5, shift & 31)
    if cases.routine == 7:
        return fixed.compute_log(x, shift >> 5, shift & 31)
    if cases.routine == 8:
        return fixed.compute_dot(cases.left, cases.right, shift)
    return fixed.compute_norm(cases.left, shift)


def apply_to_all(cases: Cases) -> None:
    for i in range(len(cases.a)):
        cases.results[i] = apply_routine(cases, cases.a[i], i)


def compute_exact_root(square, shift):
    return Fraction(math.isqrt(int(max(square, 0) * Fraction(2) ** (shift + 80))), 1 << 40)


def compute_exact_result(routine, a, b, shift):
    scale = Fraction(2) ** shift
    input_scale, output_scale = 2.0 ** (shift >> 5), 2.0 ** (shift & 31)
    return {
        "add": lambda: a + b,
        "subtract": lambda: a - b,
        "multiply": lambda: a * b / scale,
        "divide": lambda: a * scale / b if b else a * (1 << 40),
        "root": lambda: compute_exact_root(a, shift),
        "hypot": lambda: compute_exact_root(2 * a * a + b * b, shift),
        "exp": lambda: math.exp(min(a / input_scale, 50)) * output_scale,
        "log": lambda: math.log(a / input_scale) * output_scale if a > 0 else INT32_MIN,
        "dot": lambda: a * (5 * b - 2 * (b >> 1)) / scale,
        "norm": lambda: compute_exact_root(7 * a * a, shift),
    }[routine]()


@pytest.mark.parametrize("routine", ROUTINES)
def test_results_are_within_one_ulp(routine):
    rng = random.Random(routine)
    bits = 64 if routine in ("divide", "root") else 32
    edges = [0, 1, -1, INT32_MAX, INT32_MIN, 1 << 16, (1 << bits - 1) - 1]

    def draw_operand():
        bit_count = rng.randrange(1, bits)
        return (
            rng.choice(edges)
            if rng.random() < 0.1
            else rng.randrange(-1 << bit_count, 1 << bit_count)
        )

    def draw_shift():
        if routine in ("exp", "log"):
            return rng.randrange(32 * 32)
        return rng.randrange(-31, 63) if routine != "norm" else rng.randrange(-62, 63, 2)

    rows = [(draw_operand(), draw_operand(), draw_shift()) for _ in range(3000)]
    columns = map(list, zip(*rows, strict=True))
    cases = Cases(ROUTINES.index(routine), *columns, [0] * len(rows), [0] * 7, [0] * 7)
    results = run_once(apply_to_all, cases).args[0].results
    # A series, or a sum beyond 64 bits, keeps 30 significant bits.
    relative_tolerance = 2**-29 if routine in ("exp", "log", "dot", "norm", "hypot") else 0
    absolute_tolerance = 1.0 if routine in ("root", "hypot", "norm", "log") else 0.5
    for row, result in zip(rows, results, strict=True):
        expected = min(max(compute_exact_result(routine, *row), INT32_MIN), INT32_MAX)
        assert abs(result - expected) <= absolute_tolerance + relative_tolerance * abs(expected), (
            row
        )


def test_portable_square_root_is_exact():
    rng = random.Random(1)
    roots = [rng.getrandbits(rng.randint(1, 31)) for _ in range(300)] + [INT32_MAX]
    for square in (max(root * root + offset, 0) for root in roots for offset in (-1, 0, root)):
        assert fixed.compute_isqrt(square) == math.isqrt(square)


@dataclass
class Squares:
    values: Longs


def compute_roots(squares: Squares) -> None:
    for i, square in enumerate(squares.values):
        squares.values[i] = fixed.compute_isqrt(square)


def test_host_square_root_is_exact():
    roots = [INT32_MAX - step * 7919 for step in range(3000)]
    squares = [root * root + offset for root in roots for offset in (-1, 0, 2 * root)]
    assert run_once(compute_roots, Squares(squares)).args[0].values == list(
        map(math.isqrt, squares)
    )


@pytest.mark.parametrize(
    ("line", "expected", "saturations"),
    [
        ("s.fine = s.small * s.small", 2.0**-20, 0),
        ("s.fine += s.small * s.small - s.small * 1e-4", 2.0**-20 - 2.0**-10 * 1e-4, 0),
        ("s.coarse = s.large * s.large + s.large * s.large", 2e6, 0),
        ("s.plain = s.large * s.large", 32768, 1),
        ("s.plain = hypot(s.large * 3, s.large * 4)", 5000, 0),
        ("s.plain = s.small * s.many", 1e6 / 1024, 0),
        ("s.plain = s.large / s.many", 1e-3, 0),
        ("s.plain = ratio(Long(s.many) << 30, Long(s.many) << 28)", 4, 0),
        ("s.plain = max(s.plain, 1e-9)", 2.0**-16, 0),
        ("s.plain = -math.inf", -32768, 0),
        ("s.plain = 1e9", 32768, 1),
        ("s.plain = s.large / s.plain", 32768, 1),
        ("s.plain = 1.0 if s.large < 1e9 and s.large < s.many and s.fine < s.large else 0.0", 1, 0),
        ("s.coarse = float(scaled(s.small, 63_897_600_000) - 62_399_000)", 1000, 0),
        ("s.plain = int(-s.large * 0.0015) + math.floor(-s.small) * 10", -11, 0),
    ],
)
def test_intermediate_format_is_derived_from_destination(tmp_path, line, expected, saturations):
    source = f"""
        @dataclass
        class State:
            plain: float
            fine: Annotated[float, Frac(30)]
            coarse: Annotated[float, Frac(4)]
            small: float = 2.0**-10
            large: float = 1000.0
            many: int = 1_000_000
        def step(s: State) -> None:
            {line}
    """
    block = run_step(load_module(tmp_path, source), number_format="q16", interpreted=True)
    name = line.split()[0].removeprefix("s.")
    ulp = 2.0 ** -{"plain": 16, "fine": 30, "coarse": 4}[name]
    result = getattr(block.args[0], name)
    assert result == pytest.approx(expected, abs=ulp)
    assert result != 0
    assert block.op_counters.saturations == saturations
