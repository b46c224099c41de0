"""Firmware microbenchmarks for `fit_costs.py`, each exercising one operation class."""

from dataclasses import dataclass

from firmware_model.lang import Ints, Long, Longs, Vec, dot, exp, log, scaled, sqrt

KERNEL_COUNT = 17


@dataclass
class Operands:
    kind: int
    x: Vec
    y: Vec
    reals: Vec
    n: Ints
    m: Ints
    longs: Longs
    results: Longs


def run_kernel(operands: Operands) -> None:
    run_arithmetic_kernel(operands.kind, operands.x, operands.y, operands.reals)
    run_function_kernel(operands.kind - 6, operands.x, operands.y, operands.reals, operands.n)
    run_integer_kernel(operands.kind - 12, operands.n, operands.m, operands.longs, operands.results)


def run_arithmetic_kernel(kind: int, x: Vec, y: Vec, out: Vec) -> None:
    if kind == 0:
        for i in range(len(out)):
            out[i] = x[i] + y[i] - out[i]
    elif kind == 1:
        for i in range(len(out)):
            out[i] = x[i] * y[i] * x[i]
    elif kind == 2:
        for i in range(len(out)):
            out[i] = x[i] / y[i]
    elif kind == 3:
        for i in range(len(out)):
            out[i] = min(abs(x[i]), y[i]) if x[i] < out[i] else max(-x[i], y[i])
    elif kind == 4:
        for i in range(len(out)):
            out[i] = dot(x, y, 8)
    elif kind == 5:
        for i in range(len(out)):
            out[i] = ((0.1 * x[i] + 0.3) * x[i] - 0.7) * x[i] + y[i]


def run_function_kernel(kind: int, x: Vec, y: Vec, out: Vec, n: Ints) -> None:
    if kind == 0:
        for i in range(len(out)):
            out[i] = sqrt(y[i])
    elif kind == 1:
        for i in range(len(out)):
            out[i] = exp(x[i])
    elif kind == 2:
        for i in range(len(out)):
            out[i] = log(y[i])
    elif kind == 3:
        for i in range(len(out)):
            out[i] = n[i] & 1023
    elif kind == 4:
        for i in range(len(out)):
            n[i] = int(scaled(y[i], 1000))
    elif kind == 5:
        for i in range(len(out)):
            out[i] += 0.3 * x[i]


def run_integer_kernel(kind: int, n: Ints, m: Ints, longs: Longs, out: Longs) -> None:
    if kind == 0:
        for i in range(len(out)):
            out[i] = n[i] // m[i]
    elif kind == 1:
        for i in range(len(out)):
            out[i] = longs[i] // m[i]
    elif kind == 2:
        for i in range(len(out)):
            out[i] = longs[i] * m[i] * n[i]
    elif kind == 3:
        for i in range(len(out)):
            out[i] = max((longs[i] + out[i]) >> 3, Long(n[i])) - longs[i]
    elif kind == 4:
        for i in range(len(out)):
            n[i] = (n[i] + m[i] ^ n[i] >> 3) * m[i] - i
