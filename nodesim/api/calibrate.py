"""Calibration of the radio and channel models from recorded ranges."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from nodesim.analysis.calibration.model import fit_model
from nodesim.analysis.calibration.robust import estimate_robust_sigma_m
from nodesim.analysis.calibration.samples import compare_with_truth
from nodesim.errors import InputError
from nodesim.log_replay.diagnostics import check_anchor_positions, collect_notes
from nodesim.log_replay.recording import Recording, read_recording
from nodesim.output import OutputFile, Ownership
from nodesim.scenario.bundle import to_toml
from nodesim.scenario.schema.calibration import Calibration
from nodesim.schema_types import MAX_COORDINATE_M

FILE_HEADER_TEMPLATE = """\
# Fitted by `nodesim calibrate` to {ranges:,} ranges on {links:,} links.
# Their errors: median {median_m:.3f} m, sigma {spread_m:.3f} m, 95% within {p95_m:.3f} m.
# Use it with `nodesim replay --calibration FILE`, or with `calibration = "FILE"` in a scenario.

"""


@dataclass(frozen=True)
class CalibrationResult:
    summary: dict[str, Any]  # `radio` and `channel` as in the file, and `log`
    toml: str

    def __repr__(self) -> str:
        return self.toml


def calibrate(
    ranges: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    truth: str | PathLike[str],
    anchors: str | PathLike[str] | None = None,
    height_m: float | None = None,
    columns: Mapping[str, str] | None = None,
    rate_hz: float | None = None,
    force: bool = False,
) -> CalibrationResult:
    """Fit offsets, scale, noise, NLOS links and outliers, and write them to `out` as TOML.

    `height_m` is the tags' z if `truth` has no z column. The other parameters are as for `replay`.
    """
    if height_m is not None and not abs(height_m) <= MAX_COORDINATE_M:
        raise InputError(f"--height-m: got {height_m}, but it must be a height in metres.")
    with ExitStack() as stack:
        output = None
        if out is not None:
            output = stack.enter_context(
                OutputFile(
                    out,
                    "calibration",
                    inputs=[ranges, truth, anchors],
                    force=force,
                    recognize=_recognize_calibration,
                )
            )
        anchors_file = None if anchors is None else Path(anchors)
        recording = read_recording(Path(ranges), anchors_file, Path(truth), columns, rate_hz)
        result = _fit_recording(recording, height_m)
        if output:
            output.write(result.toml)
    return result


def _recognize_calibration(directory: Path, name: str) -> Ownership:
    """Classify a file that no manifest lists by its first line."""
    prefix = FILE_HEADER_TEMPLATE.partition("{")[0].encode()
    with (directory / name).open("rb") as stream:
        return Ownership.UNVERIFIED if stream.read(len(prefix)) == prefix else Ownership.FOREIGN


def _fit_recording(recording: Recording, height_m: float | None) -> CalibrationResult:
    # Ground truth overrides an anchor's declared position.
    declared_anchors = {
        node: track for node, track in recording.anchors.items() if node not in recording.truth
    }
    check_anchor_positions(replace(recording, anchors=declared_anchors))
    samples = compare_with_truth(recording, height_m)
    fit = fit_model(samples)
    _validate_fit(fit.tables, recording.path)

    notes = [*collect_notes(recording), *fit.notes]
    if unscored_count := len(recording.range_m) - len(samples.link_index):
        notes.append(
            f"{unscored_count:,} ranges have no true position at one end, and are excluded"
        )
    log_metrics = {
        "ranges": len(samples.link_index),
        "links": len(samples.link_endpoints),
        "median_m": float(np.median(samples.error_m)),
        "spread_m": estimate_robust_sigma_m(samples.error_m),
        "p95_m": float(np.quantile(np.abs(samples.error_m), 0.95)),
        "noise_m": fit.range_noise_m,
        "glitch_share": fit.glitch_fraction,
        "skipped_rows": sum(skipped.rows for skipped in recording.skipped),
        "notes": notes,
    }
    toml = FILE_HEADER_TEMPLATE.format(**log_metrics) + to_toml(fit.tables).decode()
    return CalibrationResult(fit.tables | {"log": log_metrics}, toml)


def _validate_fit(tables: dict[str, dict[str, Any]], ranges_file: Path) -> None:
    try:
        Calibration.model_validate(tables)
    except ValidationError as error:
        first_error = error.errors()[0]
        raise InputError(
            f"{ranges_file}: the fit gives {'.'.join(map(str, first_error['loc']))} = "
            f"{first_error['input']:g}, which is outside the valid range. Check that the ranges "
            "and the truth use the same units, time base and ids."
        ) from None
