"""Classifies a range outlier as NLOS or as an attack. Estimators downweight both alike."""

import math
from dataclasses import dataclass

from firmware_model.estimators.fix.settings import FixSettings
from firmware_model.lang import exp

MAX_LOG_ODDS = 8.0
# The density of attacks at a small positive error, times the attack sigma.
ATTACK_DENSITY = 0.28


@dataclass
class NlosClassifier:
    """An NLOS excess is exponentially distributed, and attacks are locally uniform."""

    is_enabled: bool = False
    mean_excess_m: float = 1.0
    threshold_m: float = 0.0  # the excess at which both classes are equally probable

    def compute_attack_fraction(self, excess_m: float) -> float:
        """Return the probability of an attack, given an outlier that is `excess_m` too long."""
        margin_m = excess_m - self.threshold_m
        limit_m = MAX_LOG_ODDS * self.mean_excess_m
        if excess_m < 0.0 or margin_m > limit_m:
            return 1.0
        return 1.0 / (1.0 + exp(-max(margin_m, -limit_m) / self.mean_excess_m))


def create_nlos_classifier(settings: FixSettings) -> NlosClassifier:
    if not settings.has_nlos:
        return NlosClassifier()
    site, attack_rate = settings.site, settings.attack_rate
    mean_excess_m = max(site.nlos_mean_m, site.range_sigma_m or 0.0, 0.01)
    nlos_density = (1 - attack_rate) * site.nlos_probability / mean_excess_m
    attack_density = attack_rate * ATTACK_DENSITY / settings.attack_sigma_m
    threshold_m = mean_excess_m * math.log(nlos_density / attack_density)
    return NlosClassifier(True, mean_excess_m, threshold_m)
