"""Builds each `Epoch` from a host's measurements, and calls a Python estimator with it."""

import inspect
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from types import MappingProxyType

import numpy as np

from firmware_model.site import Site
from nodesim.datafiles.cells import FloatArray
from nodesim.errors import InputError
from nodesim.planning.estimators import PythonEstimator
from nodesim.runtime.python_estimator.encoding import US_PER_S, EncodedFix, FixEncoder, ResultError
from nodesim.runtime.python_estimator.epoch import AnchorMotion, Epoch, Measurement
from nodesim.trace import IntArray


@dataclass(frozen=True)
class RangeColumns:
    """An epoch's ranges, in order of time."""

    time_us: IntArray
    initiator: IntArray
    responder: IntArray
    range_m: FloatArray


@dataclass(frozen=True)
class AnchorState:
    position_m: tuple[float, ...]  # in world coordinates
    motion: AnchorMotion | None = None


class FunctionCaller:
    def __init__(
        self,
        estimator: PythonEstimator,
        ids: Sequence[str],
        site: Site,
        origin_m: FloatArray,
        period_s: float,
        start_s: float = 0.0,
    ) -> None:
        """`start_s` is the user's time at `time_us` 0. A fix may be `period_s` in the future."""
        self._estimator, self._ids, self._site = estimator, ids, site
        self._period_s, self._start_s = period_s, start_s
        self._height_m = None if site.height_m is None else site.height_m + float(origin_m[2])
        addresses = {name: address for address, name in enumerate(ids)}
        self._encoder = FixEncoder(addresses, origin_m, start_s)

    def solve_epoch(
        self,
        time_us: int,
        ranges: RangeColumns,
        anchors: Mapping[int, AnchorState],
        flagged_ranges: RangeColumns | None = None,
    ) -> list[EncodedFix]:
        """Return the function's fixes. `anchors` is indexed by address."""
        site, ids = self._site, self._ids
        time_s = self._start_s + time_us / US_PER_S
        epoch = Epoch(
            time_s=time_s,
            ranges=self._list_measurements(ranges),
            anchors_m={ids[address]: anchor.position_m for address, anchor in anchors.items()},
            height_m=self._height_m,
            dimensions=site.dimensions,
            range_sigma_m=site.range_sigma_m,
            anchor_sigma_m=site.anchor_sigma_m,
            anchor_motions={
                ids[address]: anchor.motion for address, anchor in anchors.items() if anchor.motion
            },
            flagged_ranges=self._list_measurements(flagged_ranges) if flagged_ranges else [],
            settings=MappingProxyType(site.options),
        )
        default_times_us = self._compute_mean_times_us(ranges, time_us)
        try:
            results = self._estimator.function(epoch, **self._estimator.options)
            fixes = self._encoder.encode_results(results, default_times_us, time_s + self._period_s)
        except (Exception, SystemExit) as error:
            raise InputError(self._describe_error(error, time_s)) from error
        if not anchors:  # scoring splits a map wherever its times jump forward
            fixes.sort(key=attrgetter("time_us"), reverse=True)
        return fixes

    def _list_measurements(self, ranges: RangeColumns) -> list[Measurement]:
        return list(
            map(
                Measurement,
                (self._start_s + ranges.time_us / US_PER_S).tolist(),
                (self._ids[address] for address in ranges.initiator.tolist()),
                (self._ids[address] for address in ranges.responder.tolist()),
                ranges.range_m.tolist(),
                strict=True,
            )
        )

    def _compute_mean_times_us(self, ranges: RangeColumns, end_us: int) -> list[int]:
        """Return the mean time of each node's ranges, or `end_us` if it has none."""
        addresses = np.concatenate([ranges.initiator, ranges.responder])
        ages_us = np.tile(end_us - ranges.time_us, 2)
        counts = np.bincount(addresses, minlength=len(self._ids))
        mean_ages_us = np.bincount(addresses, ages_us, len(counts)) / np.maximum(counts, 1)
        times_us: list[int] = (end_us - np.rint(mean_ages_us).astype(np.int64)).tolist()
        return times_us

    def _describe_error(self, error: BaseException, time_s: float) -> str:
        """Locate `error` at the innermost line of the user's code, or else at the function."""
        name = self._estimator.name
        if isinstance(error, InputError):
            return f"{name}: {error}"
        code = getattr(inspect.unwrap(self._estimator.function), "__code__", None)
        location = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""
        if isinstance(error, ResultError):
            return f"{location}{name}, at {time_s:.12g} s: {error}"
        # The first frame is `solve_epoch`, and the second is the function's.
        frames = list(traceback.walk_tb(error.__traceback__))[1:]
        for frame, line in frames:
            file = frame.f_code.co_filename
            if "__user_module__" in frame.f_globals or file == frames[0][0].f_code.co_filename:
                location = f"{file}:{line}: "
        return f"{location}{name}, at {time_s:.12g} s: {type(error).__name__}: {error}"
