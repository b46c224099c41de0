"""The priors of each link's two biases, and its anomaly score."""

from dataclasses import dataclass, field

from firmware_model.estimators.common.constants import MILLION, NEVER_US, NO_INDEX
from firmware_model.estimators.fix.nlos import NlosClassifier
from firmware_model.estimators.fix.problem import clip_magnitude
from firmware_model.estimators.track.adaptive_noise import RangeHistory
from firmware_model.estimators.track.gaussian import (
    Q22,
    RANGE_SIGMA,
    RANGE_VARIANCE,
    Gaussian,
    compute_clamped_square,
)
from firmware_model.estimators.track.tuning import Tuning
from firmware_model.lang import Long, hypot, ratio

MAX_GAP_US = 100 * MILLION
STATIONARY_TIMEOUT_US = 30 * MILLION
NEGATIVE_BIAS_WEIGHT = 0.3  # persistent negative biases are rarer than positive ones
MIN_JUMP = 2 * RANGE_SIGMA
SUSPECT_SIGMAS = 4.0  # a persistent error of this size gives an attack probability of 0.5
MAX_ANOMALY_SCORE = 4.0


@dataclass
class LinkBias:
    """One link. Its persistent bias is state `state_index`, and its transient bias the next."""

    state_index: int
    anchor_index: int = NO_INDEX
    history: RangeHistory = field(default_factory=RangeHistory)
    predicted_us: Long = NEVER_US  # NEVER_US: the states are uninitialized
    prior_variance: Q22 = 0.0  # of the persistent bias
    postfit_residual_m: float = 0.0  # of the last range
    anomaly_score: float = 0.0  # smoothed, without bias compensation; 1 is the suspect threshold
    excess_m: float = 0.0  # of the last range, without bias compensation
    has_alarm: bool = False  # a defence has flagged the last range
    is_gated: bool = False
    stationary_distance_m: float = 0.0  # the distance at `stationary_since_us`
    stationary_since_us: Long = NEVER_US

    def detect_stationary(self, distance_m: float, unit_m: float, time_us: Long) -> bool:
        if (
            self.stationary_since_us == NEVER_US
            or abs(distance_m - self.stationary_distance_m) > unit_m
        ):
            self.stationary_distance_m = distance_m
            self.stationary_since_us = time_us
        return time_us - self.stationary_since_us > STATIONARY_TIMEOUT_US

    def predict_biases(self, tuning: Tuning, belief: Gaussian, time_us: Long) -> None:
        transient_index = self.state_index + 1
        stationary_variance: Q22 = RANGE_VARIANCE * tuning.transient_sigma * tuning.transient_sigma
        if self.predicted_us == NEVER_US:
            self.prior_variance = RANGE_VARIANCE * tuning.bias_sigma * tuning.bias_sigma
            self.anomaly_score = 0.0
            self.stationary_since_us = NEVER_US
            belief.reset_state(self.state_index, 0.0, self.prior_variance)
            belief.reset_state(transient_index, 0.0, stationary_variance)
        else:
            gap_s: Q22 = ratio(min(time_us - self.predicted_us, MAX_GAP_US), MILLION)
            decay: Q22 = gap_s / (gap_s + tuning.bias_time_constant_s)
            belief.decay_state(self.state_index, 1.0 - decay, self.prior_variance)
            transient_bias = belief.mean[transient_index] / belief.unit_m
            stationary_variance += tuning.transient_growth * compute_clamped_square(
                max(transient_bias, -NEGATIVE_BIAS_WEIGHT * transient_bias)
            )
            decay = gap_s / (gap_s + tuning.transient_time_constant_s)
            belief.decay_state(transient_index, 1.0 - decay, stationary_variance)
        self.predicted_us = time_us
        jump: Q22 = compute_clamped_square(self.postfit_residual_m / belief.unit_m) - MIN_JUMP**2
        belief.apply_variance_floor(transient_index, tuning.jump_gain * jump)

    def update_prior(self, tuning: Tuning, belief: Gaussian) -> None:
        """Update the persistent bias's heavy-tailed prior, which is heavier on the positive
        side.
        """
        bias_m = (
            belief.mean[self.state_index]
            + tuning.transient_coupling * belief.mean[self.state_index + 1]
        )
        magnitude_m = max(bias_m, -tuning.negative_bias_weight * bias_m)
        target_variance = belief.compute_student_variance(
            self.state_index, tuning.bias_sigma, tuning.bias_dof, magnitude_m
        )
        self.prior_variance = belief.replace_prior(
            self.state_index, self.prior_variance, target_variance
        )

    def update_anomaly_score(
        self, innovation_m: float, prediction_sigma: float, unit_m: float
    ) -> None:
        """Update the score without subtracting estimated biases, so slow attacks stay
        detectable.
        """
        self.excess_m = innovation_m
        threshold_m = hypot(SUSPECT_SIGMAS * RANGE_SIGMA, 2.0 * prediction_sigma) * unit_m
        score = clip_magnitude(innovation_m, MAX_ANOMALY_SCORE * threshold_m) / threshold_m
        self.anomaly_score += 0.5 * (score - self.anomaly_score)

    def compute_outlier_probability(self) -> float:
        odds = self.anomaly_score * self.anomaly_score
        odds *= odds
        return odds / (1.0 + odds)

    def compute_attack_fraction(self, nlos: NlosClassifier) -> float:
        """Return the probability that the link, if it is an outlier, is not NLOS."""
        if self.has_alarm or self.anomaly_score < 0.0:
            return 1.0
        return nlos.compute_attack_fraction(max(self.excess_m, 0.0))
