"""Replay of recorded ranges through an estimator."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from firmware_model.compiler import CompileError, FirmwareFault, PackError
from nodesim.analysis.summary import Summary
from nodesim.api.progress import Progress
from nodesim.api.result import Result, StrPath, record_run
from nodesim.errors import InputError, SettingError
from nodesim.log_replay.diagnostics import collect_notes
from nodesim.log_replay.firmware import FirmwareReplay
from nodesim.log_replay.function import FunctionReplay
from nodesim.log_replay.plan import Settings, create_plan
from nodesim.log_replay.recording import read_recording
from nodesim.log_replay.trace_output import write_trace
from nodesim.planning.estimators import (
    ESTIMATOR_KEY,
    NO_ESTIMATOR,
    PythonEstimator,
    resolve_estimator,
    wrap_function,
)
from nodesim.runtime.python_estimator.epoch import EstimatorFunction
from nodesim.scenario import Overrides
from nodesim.scenario.bundle import SCENARIO_FILE, to_toml
from nodesim.scenario.calibration import read_calibration
from nodesim.scenario.overrides import apply_override, parse_overrides
from nodesim.scenario.registry import ESTIMATORS
from nodesim.scenario.source_locations import SourceMap
from nodesim.scenario.sources import SourceTree
from nodesim.scenario.validation import validate_model


def replay(
    ranges: StrPath,
    out: StrPath | None = None,
    *,
    anchors: StrPath | None = None,
    truth: StrPath | None = None,
    estimator: str | EstimatorFunction | None = None,
    height_m: float | None = None,
    dimensions: int | None = None,
    calibration: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    rate_hz: float | None = None,
    overrides: Overrides | None = None,
    force: bool = False,
) -> Result:
    """Feed a log to an estimator, and score the result if there is `truth`.

    `estimator` is a bundled one's name, `file.py:NAME` of a plugin or a function, or a function.
    A function takes an `Epoch` and returns a position or a `Fix` by id. The default is `track`
    with anchors, else `stress`.
    `overrides` sets `localization.*`, `cpu.*` and `doppler.*`. `columns` maps our headings to the
    files', and `rate_hz` is the lines a second of a DWM1001 log that has no times.
    """
    if dimensions not in (None, 2, 3):
        raise InputError(f"--dimensions: got {dimensions}, but it must be 2 or 3.")
    override_values = parse_overrides(overrides)
    if isinstance(estimator, str):
        override_values["localization.estimator"] = estimator
    if height_m is not None:
        override_values["localization.height_m"] = height_m
    settings = _build_settings(override_values)

    files = {"ranges": ranges, "anchors": anchors, "truth": truth, "calibration": calibration}
    paths = {role: Path(file) for role, file in files.items() if file is not None}
    recording = read_recording(
        paths["ranges"], paths.get("anchors"), paths.get("truth"), columns, rate_hz
    )
    if calibration is not None:
        recording = recording.apply_calibration(read_calibration(paths["calibration"]).channel)
    name = settings.localization.estimator or ("track" if recording.anchors else "stress")
    options = settings.localization.options
    resolved = (
        wrap_function(estimator, options)
        if callable(estimator)
        else resolve_estimator(name, options)
    )
    function = resolved if isinstance(resolved, PythonEstimator) else None
    source_file = resolved.source_file
    source_files = SourceTree(source_file, Path.cwd()).sources if source_file else {}
    plan = create_plan(recording, settings, resolved, dimensions)

    def write_replay_trace(trace_file: Path) -> Summary:
        is_compiled = not (function or settings.cpu.interpreted)
        with _convert_firmware_errors(resolved.name), Progress(enabled=is_compiled) as progress:
            runner = (
                FunctionReplay(plan, function)
                if function
                else FirmwareReplay(plan, settings.cpu, progress.report_compilation)
            )
            write_trace(
                trace_file,
                plan,
                settings.cpu,
                runner,
                lambda fraction: progress.update_bar("Replaying", fraction, 1),
            )
        notes = [*collect_notes(recording), *plan.notes]
        if runner.dropped_ranges:
            notes.append(f"a full queue lost {runner.dropped_ranges:,} ranges. Raise the budget")
        log_metrics = {
            "rows": len(recording.time_us),
            "skipped_rows": sum(skipped.rows for skipped in recording.skipped),
            "skipped": [asdict(skipped) for skipped in recording.skipped],
            "epochs": len(plan.epoch_ends),
            "notes": notes,
        }
        return {"log": log_metrics}

    inputs = {role: path.name for role, path in paths.items()}
    resolved_settings = settings.model_dump(mode="json", exclude_none=True)
    resolved_settings["localization"]["estimator"] = resolved.name
    return record_run(
        write_replay_trace,
        {SCENARIO_FILE: to_toml({"replay": inputs} | resolved_settings)},
        out,
        inputs=[*paths.values(), *source_files],
        force=force,
    )


@contextmanager
def _convert_firmware_errors(estimator_name: str) -> Iterator[None]:
    try:
        yield
    except (CompileError, FirmwareFault) as error:
        raise InputError(str(error)) from None
    except PackError as error:
        raise InputError(f"{estimator_name}: its initial state cannot be stored: {error}") from None


def _build_settings(override_values: dict[str, Any]) -> Settings:
    data: dict[str, Any] = {}
    keys = tuple(apply_override(data, key, value) for key, value in override_values.items())
    settings = validate_model(Settings, data, SourceMap("replay", overridden_keys=keys))
    if settings.localization.estimator == NO_ESTIMATOR:
        raise SettingError(ESTIMATOR_KEY, f"choose one of {', '.join(ESTIMATORS)}.")
    return settings
