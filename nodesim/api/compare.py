"""A regression check that compares a run's cost and error metrics with a baseline."""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from nodesim.analysis.summary import Summary, flatten_summary
from nodesim.api.result import Result, StrPath
from nodesim.errors import InputError
from nodesim.scenario.parsing import read_text
from nodesim.scenario.validation import find_closest_match
from nodesim.trace.run_directory import SUMMARY_FILE

DEFAULT_MARGIN_PERCENT = 5.0
HIGHER_IS_WORSE = (
    "position.rmse_m",
    "detection.false_positive_rate",
    "budget.max_flops_per_period",
    "budget.max_cpu_load",
    "budget.max_ram_bytes",
    "budget.overruns",
    "budget.saturations",
    "frames.refused.late",
    "energy.mean_power_mw",
)
LOWER_IS_WORSE = ("position.availability", "detection.true_positive_rate", "ranging.rate_hz")
_ROUNDING_TOLERANCE = 1e-9

Margins = float | Mapping[str, float] | Iterable[str]
SummarySource = Result | StrPath


def compare(run: SummarySource, baseline: SummarySource, margins: Margins = ()) -> Summary:
    """Compare `run` with `baseline`; each is a `Result`, a run directory or a `summary.json`.

    `margins` is one percentage for all metrics, or percentages by metric, as a mapping or as
    strings such as `position.p95_m=10`. A named metric is checked in addition to the default ones;
    use a negative margin if it must not decrease. The returned `passed` is the overall result.
    """
    run_metrics, baseline_metrics = _load_metrics(run), _load_metrics(baseline)
    margin_by_metric = _parse_margins(margins)
    default_margin = abs(margin_by_metric.pop("", DEFAULT_MARGIN_PERCENT))
    limits = dict.fromkeys(HIGHER_IS_WORSE, default_margin) | dict.fromkeys(
        LOWER_IS_WORSE, -default_margin
    )
    for name, margin in margin_by_metric.items():
        if not _is_number(baseline_metrics.get(name)):
            suggestion = find_closest_match(
                name, [key for key in baseline_metrics if _is_number(baseline_metrics[key])]
            )
            hint = (
                f"Did you mean {suggestion}?"
                if suggestion
                else f"Specify a numeric field of its {SUMMARY_FILE}."
            )
            raise InputError(f"--margin {name}: the baseline has no such metric. {hint}")
        limits[name] = math.copysign(margin, limits.get(name, margin))
    rows = [
        _compare_metric(name, run_metrics.get(name), baseline_metrics[name], margin)
        for name, margin in limits.items()
        if _is_number(baseline_metrics.get(name))
    ]
    if not rows:
        raise InputError(f"{baseline}: has no cost or error metric to compare with.")
    return {"passed": not any(row["worse"] for row in rows), "figures": rows}


def _compare_metric(
    name: str, value: Any, baseline: float, margin_percent: float
) -> dict[str, Any]:
    """Compare `value` with `baseline`.

    A missing value, such as the error of a run without fixes, is a regression.
    """
    value = value if _is_number(value) else None
    regression = (
        math.inf if value is None else math.copysign(1, margin_percent) * (value - baseline)
    )
    change_percent = (
        None if value is None or not baseline else 100 * (value - baseline) / abs(baseline)
    )
    return {
        "name": name,
        "value": value,
        "baseline": baseline,
        "change_percent": change_percent,
        "margin_percent": margin_percent,
        "worse": regression > abs(baseline) * (abs(margin_percent) / 100 + _ROUNDING_TOLERANCE),
    }


def _is_number(value: object) -> bool:
    return type(value) is int or (type(value) is float and math.isfinite(value))


def _load_metrics(source: SummarySource) -> Summary:
    summary: Any = None
    if isinstance(source, Result):
        summary = source.summary
    elif not (path := Path(source)).exists():
        raise InputError(f"{path}: no such run directory or file.")
    elif path.is_dir() and not (path / SUMMARY_FILE).exists():
        summary = Result(path).summary
    else:
        file = path / SUMMARY_FILE if path.is_dir() else path
        try:
            summary = json.loads(read_text(file))
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file}: is not JSON ({error}). Specify a {SUMMARY_FILE}.") from None
    if not isinstance(summary, dict) or "position" not in summary:
        raise InputError(
            f"{source}: is not a run's summary. Specify a run directory or a {SUMMARY_FILE}."
        )
    if summary.get("complete") is False:
        raise InputError(
            f"{source}: the trace is truncated, so its metrics are partial. Run it again."
        )
    return flatten_summary(summary)


def _parse_margins(margins: Margins) -> dict[str, float]:
    """Return percentages by metric name. The default margin has the empty string as its key."""
    pairs: Iterable[tuple[str, object]]
    if isinstance(margins, Mapping):
        pairs = margins.items()
    else:
        texts = [str(margins)] if isinstance(margins, int | float | str) else margins
        pairs = [text.rpartition("=")[::2] for text in texts]
    parsed = {}
    for name, text in pairs:
        try:
            percent = float(str(text).strip().removesuffix("%"))
        except ValueError:
            percent = math.nan
        if not math.isfinite(percent):
            raise InputError(
                f"--margin {text}: expected a percentage, as in 5 or position.rmse_m=10."
            )
        parsed[name.strip()] = percent
    return parsed
