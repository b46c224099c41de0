"""Combination of the fits into the `[radio]` and `[channel]` keys of a scenario."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from firmware_model.units import PS_PER_M
from nodesim.analysis.calibration.offsets import fit_offsets
from nodesim.analysis.calibration.outlier_model import OutlierModel, fit_outlier_model
from nodesim.analysis.calibration.robust import (
    compute_group_medians,
    estimate_robust_sigma_m,
    fit_slope_through_origin,
)
from nodesim.analysis.calibration.samples import RangeSamples
from nodesim.analysis.truth import FloatArray

# A double-sided range weights the errors of its three receive timestamps by 1/4, 1/2 and 1/4.
TIMESTAMPS_PER_RANGE = 3
TIMESTAMP_WEIGHTS = {0.25: 2 / 3, 0.5: 1 / 3}
RANGE_NOISE_GAIN = math.hypot(0.25, 0.5, 0.25)
MAX_OUTLIER_FRACTION = 0.3  # of ranges; above it, two outliers in one exchange would be common
MAX_NLOS_FRACTION = 0.8
MIN_RANGES_PER_LINK = 6  # needed to separate a link's noise from its bias
# Variance of the median of n values, relative to their variance / n.
MEDIAN_VARIANCE_FACTOR = math.pi / 2
LAG_NOISE_RATIO = 0.8  # a lag is reported if correcting it reduces the noise below this ratio


@dataclass(frozen=True)
class ModelFit:
    tables: dict[str, dict[str, Any]]
    range_noise_m: float
    glitch_fraction: float
    notes: list[str]


def fit_model(samples: RangeSamples) -> ModelFit:
    offsets = fit_offsets(samples)
    unscaled_m = samples.error_m - (offsets.scale - 1) * samples.distance_m
    counts = np.bincount(samples.link_index)
    has_repeats = counts[samples.link_index] >= MIN_RANGES_PER_LINK
    notes = []
    if has_repeats.any():
        noise_m = (
            unscaled_m - compute_group_medians(samples.link_index, unscaled_m)[samples.link_index]
        )[has_repeats]
        noise_fit = fit_outlier_model(noise_m, MAX_OUTLIER_FRACTION, TIMESTAMP_WEIGHTS)
        link_fit = fit_outlier_model(offsets.link_residuals_m, MAX_NLOS_FRACTION, {1.0: 1.0})
        sampling_variance_m2 = (
            MEDIAN_VARIANCE_FACTOR * noise_fit.sigma_m**2 * float(np.median(1 / counts))
        )
        link_fit = replace(
            link_fit, sigma_m=math.sqrt(max(link_fit.sigma_m**2 - sampling_variance_m2, 0.0))
        )
        notes += _detect_time_lag(samples.rate_mps[has_repeats], noise_m)
    else:
        node_offsets_m = offsets.node_offsets_m[samples.link_endpoints].sum(axis=1)[
            samples.link_index
        ]
        noise_fit = fit_outlier_model(
            unscaled_m - offsets.common_offset_m - node_offsets_m,
            MAX_OUTLIER_FRACTION,
            TIMESTAMP_WEIGHTS,
        )
        link_fit = OutlierModel(0.0, 0.0)
        notes.append(f"no link has {MIN_RANGES_PER_LINK} ranges, so links' biases count as noise")
    if len(counts) < len(samples.ids):
        notes.append(
            "with so few links, a blocked one counts as its anchor's offset. "
            "A log with a second tag would tell them apart"
        )

    channel = {
        "range_scale": round(offsets.scale, 6),
        "range_offset_m": _round_length_m(
            offsets.common_offset_m + link_fit.mean_m + noise_fit.mean_m
        ),
        "node_offset_sigma_m": _round_length_m(offsets.node_sigma_m),
        "link_bias_sigma_m": _round_length_m(link_fit.sigma_m),
        "blocked_share": round(link_fit.outlier_fraction, 4),
        **(
            {"blocked_bias_m": _round_length_m(link_fit.delay_m)}
            if link_fit.outlier_fraction
            else {}
        ),
        "outlier_share": round(noise_fit.outlier_fraction / TIMESTAMPS_PER_RANGE, 6),
        **({"outlier_m": _round_length_m(noise_fit.delay_m)} if noise_fit.outlier_fraction else {}),
        "node_offsets_m": dict(
            zip(samples.ids, map(_round_length_m, offsets.node_offsets_m), strict=True)
        ),
    }
    timestamp_noise_ps = noise_fit.sigma_m / RANGE_NOISE_GAIN * PS_PER_M
    radio = {"timestamp_noise_ps": round(timestamp_noise_ps, 1)}
    return ModelFit(
        {"radio": radio, "channel": channel}, noise_fit.sigma_m, noise_fit.glitch_fraction, notes
    )


def _detect_time_lag(rate_mps: FloatArray, noise_m: FloatArray) -> list[str]:
    lead_s, _ = fit_slope_through_origin(rate_mps, noise_m)
    sigma_before_m, sigma_after_m = (
        estimate_robust_sigma_m(noise_m),
        estimate_robust_sigma_m(noise_m - lead_s * rate_mps),
    )
    if sigma_after_m >= LAG_NOISE_RATIO * sigma_before_m:
        return []
    return [
        f"the two files' clocks seem to differ, which counts as noise. Adding {-lead_s:.2g} s to "
        f"the truth's times would take it from {sigma_before_m:.2g} to {sigma_after_m:.2g} m"
    ]


def _round_length_m(length_m: float) -> float:
    return round(float(length_m), 4) + 0.0  # never -0.0
