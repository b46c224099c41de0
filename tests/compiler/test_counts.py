"""Operation counts, compared with those of an instrumented float on the unmodified source."""

import math
import operator
from collections import Counter
from dataclasses import dataclass

import pytest

from firmware_model.lang import Mat, Vec, dot, exp, hypot, log, norm, sqrt
from firmware_model.lang.op_counters import REAL_OP_CLASS_COUNT, Op
from tests.compiler.support import load_module, run_once, run_step

op_counts = Counter()


def _make_counting_operator(op, function, swapped=False):
    def apply_operator(*args):
        op_counts[op] += 1
        operands = [float.__float__(arg) if isinstance(arg, CountingFloat) else arg for arg in args]
        result = function(*(reversed(operands) if swapped else operands))
        return result if isinstance(result, bool) else CountingFloat(result)

    return apply_operator


class CountingFloat(float):
    __add__ = __radd__ = _make_counting_operator(Op.ADD, operator.add)
    __mul__ = __rmul__ = _make_counting_operator(Op.MUL, operator.mul)
    __sub__, __rsub__ = (
        _make_counting_operator(Op.ADD, operator.sub),
        _make_counting_operator(Op.ADD, operator.sub, True),
    )
    __truediv__ = _make_counting_operator(Op.DIV, operator.truediv)
    __rtruediv__ = _make_counting_operator(Op.DIV, operator.truediv, True)
    __lt__, __gt__ = (
        _make_counting_operator(Op.COMPARE, operator.lt),
        _make_counting_operator(Op.COMPARE, operator.gt),
    )
    __neg__, __abs__ = (
        _make_counting_operator(Op.COMPARE, operator.neg),
        _make_counting_operator(Op.COMPARE, abs),
    )


@dataclass
class Problem:
    matrix: Mat
    vector: Vec
    scratch: Vec
    score: float


def compute_weight(residual: float) -> float:
    if abs(residual) < 0.35 or (residual > 0.0 and residual * residual > 0.8):
        return exp(-residual)
    return log(1.0 + abs(residual)) if residual < -0.6 else residual / 2.0


def run_iterations(problem: Problem) -> None:
    for _ in range(4):
        for i, row in enumerate(problem.matrix):
            problem.scratch[i] = dot(row, problem.vector)
        length = norm(problem.scratch)
        for i in range(len(problem.scratch)):
            problem.vector[i] = problem.scratch[i] / length
            if problem.vector[i] < -0.7:
                continue
            problem.score += compute_weight(problem.vector[i])
            if problem.score > 5.0:
                break
        while length > 1.0:
            length = sqrt(length) - 0.25
        problem.score = max(problem.score - hypot(length, problem.score, length) * 0.1, length)


def make_problem(number_type):
    rows = [[2, -1, 0.5, 1], [-1, 3, 0.25, 0], [0.5, 0.25, -4, 2], [1, 0, 2, 1.5]]
    matrix = [list(map(number_type, row)) for row in rows]
    return Problem(
        matrix, list(map(number_type, [1, -0.5, 0.3, 0.1])), [number_type(0)] * 4, number_type(0)
    )


@pytest.fixture
def reference_counts(monkeypatch):
    for name, op in (("sqrt", Op.SQRT), ("exp", Op.EXP), ("log", Op.LOG)):
        monkeypatch.setitem(globals(), name, _make_counting_operator(op, getattr(math, name)))
    # Inside norm and hypot.
    monkeypatch.setattr(math, "sqrt", _make_counting_operator(Op.SQRT, math.sqrt))
    op_counts.clear()
    run_iterations(make_problem(CountingFloat))
    monkeypatch.undo()
    return [op_counts[op] for op in range(REAL_OP_CLASS_COUNT)]


@pytest.mark.parametrize("interpreted", [False, True])
@pytest.mark.parametrize("number_format", ["f64", "f32", "q16"])
def test_counts_match_instrumented_float(reference_counts, number_format, interpreted):
    block = run_once(
        run_iterations, make_problem(float), number_format=number_format, interpreted=interpreted
    )
    assert all(reference_counts[: Op.CONVERT])
    assert block.op_counters.counts[:REAL_OP_CLASS_COUNT] == reference_counts


def test_counts_are_equal_in_every_number_format():
    first, *others = (
        run_once(run_iterations, make_problem(float), number_format=name).op_counters.counts[:]
        for name in ("f64", "f32", "q16")
    )
    assert others == [first, first]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("y = hypot(x - y, y - x)", {Op.ADD: 3, Op.MUL: 2, Op.SQRT: 1}),
        ("y = ratio(n, n + 1)", {Op.DIV: 1, Op.INT: 1}),
        ("w = scaled(x, 1000)", {Op.CONVERT: 1}),
        ("y = x * n", {Op.MUL: 1, Op.CONVERT: 1}),
        ("y = 2.0 * math.pi / sqrt(3.0)", {}),
        (
            "w = Long(n) * n // 10 + n // 3",
            {Op.LONG_MUL: 1, Op.LONG_DIV: 1, Op.LONG: 1, Op.INT_DIV: 1},
        ),
        ("n = n // 4 % 8", {Op.INT: 2}),
        ("s.n += 1", {Op.MEMORY: 2, Op.INT: 1}),
        ("n = s.n + s.n; w = n * n + n * n", {Op.MEMORY: 1, Op.INT: 3}),
        ("n = s.n; s.n = 1; n = s.n", {Op.MEMORY: 3}),
        ("y = x * x + x * x", {Op.MUL: 2, Op.ADD: 1}),
        ("b = n > 0 and x * x > y", {Op.INT: 1, Op.BRANCH: 1}),
        ("y = x * x if n == 0 else x / y", {Op.INT: 1, Op.BRANCH: 1, Op.MUL: 1}),
        ("for _ in range(7): y += x", {Op.ADD: 7, Op.INT: 7, Op.BRANCH: 7}),
    ],
)
def test_construct_has_expected_op_counts(tmp_path, line, expected):
    source = f"""
        @dataclass
        class State:
            n: int
        def step(s: State) -> None:
            n, w, x, y = 0, Long(0), 1.0, 2.0
            {line}
    """
    counts = run_step(load_module(tmp_path, source), interpreted=True).op_counters.counts
    assert {Op(op): count for op, count in enumerate(counts) if count} == expected


def test_counts_are_zero_when_counting_is_disabled():
    assert not any(run_once(run_iterations, make_problem(float), counted=False).op_counters.counts)
