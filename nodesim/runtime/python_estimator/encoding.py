"""Validates a Python estimator's return value, and encodes it as the columns of trace rows."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from firmware_model.outputs import COLUMNS, UNKNOWN, Output, Status
from nodesim.datafiles.cells import FloatArray
from nodesim.runtime.python_estimator.epoch import Fix
from nodesim.schema_types import MAX_COORDINATE_M

US_PER_S = 1_000_000

_format_value = reprlib.Repr(maxother=200, maxstring=80).repr


class ResultError(ValueError):
    """An invalid return value. The caller adds the function's location and the epoch's time."""


class EncodedFix(NamedTuple):
    time_us: int
    estimate: list[int]  # the columns of `Output.ESTIMATE`
    suspects: list[list[int]]  # the columns of each `Output.SUSPECT`


@dataclass(frozen=True)
class FixEncoder:
    addresses: Mapping[str, int]  # by node id
    origin_m: FloatArray
    start_s: float  # the user's time at `time_us` 0

    def encode_results(
        self, results: object, default_times_us: Sequence[int], max_time_s: float
    ) -> list[EncodedFix]:
        """Encode a function's return value. `default_times_us` is indexed by address."""
        if not isinstance(results, Mapping | None):
            raise _create_result_error(f"a {type(results).__name__}")
        fixes = []
        for name, result in (results or {}).items():
            if name not in self.addresses:
                raise _create_result_error(f"the unknown node id {_format_value(name)}")
            address = self.addresses[name]
            fix = result if isinstance(result, Fix) else Fix(result)
            fixes.append(
                EncodedFix(
                    default_times_us[address]
                    if fix.time_s is None
                    else self._encode_time_us(name, fix.time_s, max_time_s),
                    [address, *self._encode_estimate(name, fix)],
                    [[address, *columns] for columns in self._encode_suspects(fix)],
                )
            )
        return fixes

    def _encode_time_us(self, name: str, time_s: float, max_time_s: float) -> int:
        if not (isinstance(time_s, Real) and self.start_s - 1e-6 <= time_s <= max_time_s):
            raise _create_field_error(
                f"time_s = {_format_value(time_s)} for {name}",
                f"a time on the epoch's clock, from {self.start_s:.12g} to {max_time_s:.12g} s",
            )
        return max(round((float(time_s) - self.start_s) * US_PER_S), 0)

    def _encode_estimate(self, name: str, fix: Fix) -> list[int]:
        """Return the estimate's columns after `subject`."""
        point_m = _convert_to_array(fix.position_m)
        if point_m.shape not in ((2,), (3,)) or not (np.abs(point_m) <= MAX_COORDINATE_M).all():
            raise _create_result_error(f"{name!r}: {_format_value(fix.position_m)}")
        local_m = point_m - self.origin_m[: len(point_m)]
        values = dict(zip(("x_um", "y_um", "z_um"), local_m.tolist(), strict=False))
        if fix.covariance_m2 is not None:
            covariance_m2 = _convert_to_array(fix.covariance_m2)
            if not _is_covariance(covariance_m2, len(point_m)):
                raise _create_field_error(
                    f"covariance_m2 = {_format_value(fix.covariance_m2)} for {name}",
                    f"a finite, symmetric, positive semidefinite {len(point_m)} x {len(point_m)} "
                    "matrix",
                )
            sigmas_m = np.sqrt(np.abs(np.diag(covariance_m2)))
            values |= zip(("sigma_x_um", "sigma_y_um", "sigma_z_um"), sigmas_m, strict=False)
            correlation = covariance_m2[0, 1] / (sigmas_m[0] * sigmas_m[1] or 1.0)
            values["correlation_xy_ppm"] = np.clip(correlation, -1, 1)
        words = {column: round(value * 1e6) for column, value in values.items()}
        words["status"] = Status.OK
        return [words.get(column, UNKNOWN) for column in COLUMNS[Output.ESTIMATE][1:]]

    def _encode_suspects(self, fix: Fix) -> list[list[int]]:
        probabilities = {} if fix.attack_probabilities is None else fix.attack_probabilities
        if not isinstance(probabilities, Mapping) or not all(
            name in self.addresses and isinstance(value, Real | np.bool_) and 0 <= value <= 1
            for name, value in probabilities.items()
        ):
            raise _create_field_error(
                f"attack_probabilities = {_format_value(probabilities)}",
                "a dict from node ids to numbers from 0 to 1",
            )
        return [[self.addresses[name], round(value * 1e6)] for name, value in probabilities.items()]


def _create_field_error(description: str, expected: str) -> ResultError:
    return ResultError(f"returned a Fix with {description}. Expected {expected}.")


def _create_result_error(description: str) -> ResultError:
    return ResultError(
        f"returned {description}. Return a dict from node ids to two or three finite "
        "coordinates, and omit the nodes without a fix."
    )


def _convert_to_array(values: ArrayLike) -> FloatArray:
    """Return an empty array if `values` is not an array of real numbers."""
    try:
        return np.zeros(0) if np.iscomplexobj(values) else np.array(values, dtype=np.float64)
    except TypeError, ValueError, OverflowError:
        return np.zeros(0)


def _is_covariance(matrix: FloatArray, size: int) -> bool:
    if matrix.shape != (size, size) or not (np.abs(matrix) <= MAX_COORDINATE_M**2).all():
        return False
    tolerance = 1e-6 * np.abs(matrix).max()
    is_symmetric = np.abs(matrix - matrix.T).max() <= tolerance
    return bool(is_symmetric and np.linalg.eigvalsh(matrix)[0] >= -tolerance)
