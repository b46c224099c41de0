"""`exp` and `log` in f32, compared with NumPy's in f64."""

import math
from dataclasses import dataclass

import numpy as np

from firmware_model.lang import Vec, exp, log
from tests.compiler.support import run_once


@dataclass
class Samples:
    exponents: Vec
    numbers: Vec


def apply_exp_and_log(samples: Samples) -> None:
    for i in range(len(samples.numbers)):
        samples.exponents[i] = exp(samples.exponents[i])
        samples.numbers[i] = log(samples.numbers[i])


def compute_results(exponents, numbers):
    samples = run_once(
        apply_exp_and_log, Samples(list(exponents), list(numbers)), number_format="f32"
    ).args[0]
    return np.array(samples.exponents), np.array(samples.numbers)


def test_results_are_within_three_ulps():
    rng = np.random.default_rng(0)
    exponents = np.float32([*rng.uniform(-103, 88.7, 3000), *rng.normal(0, 1, 3000)]).tolist()
    numbers = np.float32(
        [*np.exp(rng.uniform(-103, 88, 3000)), *rng.uniform(0.5, 2, 3000)]
    ).tolist()
    expected = np.exp(exponents), np.log(numbers)
    for actual, exact in zip(compute_results(exponents, numbers), expected, strict=True):
        assert (np.abs(actual - exact) <= 3 * np.spacing(np.abs(exact, dtype=np.float32))).all()


def test_special_values_follow_ieee_754():
    inf, nan = math.inf, math.nan
    powers, logs = compute_results([0, -inf, inf, 88.8, -200, nan], [1, 0, inf, -1, -inf, nan])
    np.testing.assert_array_equal(powers, [1, 0, inf, inf, 0, nan])
    np.testing.assert_array_equal(logs, [0, -inf, inf, -inf, -inf, nan])
