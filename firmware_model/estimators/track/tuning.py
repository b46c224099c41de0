"""The filter's parameters. Lengths without a unit are multiples of the estimated range noise."""

from dataclasses import dataclass


@dataclass
class Tuning:
    # Noise common to successive ranges, which differencing cannot observe.
    noise_floor_m: float = 0.048
    range_dof: float = 4.0  # degrees of freedom of a range's two-sided Student's t distribution

    # Errors common to all ranges of a tag.
    offset_sigma: float = 1.0
    offset_dof: float = 2.0
    scale_per_m: float = 0.06
    calibration_time_constant_s: float = 120.0

    # Each link has a persistent bias, which may be a large NLOS delay, and a transient bias.
    bias_sigma: float = 0.55
    bias_dof: float = 1.0
    # The fraction of the transient bias counted towards the persistent one.
    transient_coupling: float = 0.15
    # At 0, a shortened range would be attributed to the other links.
    negative_bias_weight: float = 0.5
    bias_time_constant_s: float = 240.0
    transient_sigma: float = 0.57
    transient_time_constant_s: float = 0.9
    transient_growth: float = 0.7  # a transient bias adds this fraction of its square to its prior
    jump_gain: float = 0.4  # the same, for a large post-fit residual
    # A link this much too short is excluded, if fixes also suspect it.
    exclusion_threshold: float = 0.5

    # The velocity is a random walk, with adaptive process noise.
    process_noise_m2ps3: float = 0.25
    process_noise_gain: float = 0.12
    manoeuvre_sigmas: float = 2.2  # two consecutive links beyond this indicate a manoeuvre
