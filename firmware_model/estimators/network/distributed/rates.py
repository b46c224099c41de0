"""The range rate of each link, from its last two ranges.

A newly placed node has no velocity with which to extrapolate old ranges, and a growing map would
inherit the errors. The range rates are used instead until it has one.
"""

from dataclasses import dataclass

from firmware_model.estimators.network.links import AdjacencyRow, Link
from firmware_model.estimators.network.noise import NoiseModel
from firmware_model.estimators.network.units import SiteScale
from firmware_model.lang import Ints, Long, ratio, scaled

UNKNOWN_RATE = 1 << 30
MOVING_SIGMAS = 3
MAX_EXTRAPOLATION_ROUNDS = 4


@dataclass
class RangeRates:
    per_round_mm: Ints  # by a term's `peer_index`

    def update_rate(
        self, index: int, link: Link, range_mm: int, time_us: Long, scale: SiteScale
    ) -> None:
        """Update the rate at `index`. Call this before storing `range_mm` in `link`."""
        elapsed_us = time_us - link.time_us
        if 4 * elapsed_us > scale.round_us:
            rate_mm = Long(range_mm - link.range_mm) * scale.round_us // elapsed_us
            self.per_round_mm[index] = int(max(-scale.unit_mm, min(rate_mm, scale.unit_mm)))

    def are_known(self, row: AdjacencyRow) -> bool:
        known_count = 0
        for link_index in range(row.count):
            known_count += int(self.per_round_mm[row.terms[link_index].peer_index] != UNKNOWN_RATE)
        return 4 * known_count >= 3 * row.count

    def indicates_motion(self, row: AdjacencyRow, noise: NoiseModel, scale: SiteScale) -> bool:
        """Return whether the rates significantly exceed the radio's noise."""
        noise_mm = scaled(noise.floor, scale.unit_mm)
        return noise.is_configured and self._compute_mean_rate_mm(row) > MOVING_SIGMAS * noise_mm

    def extrapolate_terms(self, row: AdjacencyRow, time_us: Long, scale: SiteScale) -> None:
        """Set the terms of `row` for `time_us`."""
        mean_mm, limit_us = (
            self._compute_mean_rate_mm(row),
            MAX_EXTRAPOLATION_ROUNDS * scale.round_us,
        )
        for link_index in range(row.prepared_count):
            link, term = row.links[link_index], row.terms[link_index]
            elapsed_us = max(-limit_us, min(time_us - link.time_us, limit_us))
            rate_mm = Long(self.per_round_mm[term.peer_index])
            inflation_mm = mean_mm * abs(elapsed_us) // scale.round_us
            if rate_mm == UNKNOWN_RATE:
                rate_mm = 0
            else:
                inflation_mm >>= 4
            length_mm = max(link.range_mm + rate_mm * elapsed_us // scale.round_us, 0)
            term.length = ratio(length_mm, scale.unit_mm)
            term.noise_inflation = ratio(min(inflation_mm, scale.unit_mm), scale.unit_mm)

    def _compute_mean_rate_mm(self, row: AdjacencyRow) -> Long:
        total_mm, known_count = Long(0), 0
        for link_index in range(row.count):
            rate_mm = self.per_round_mm[row.terms[link_index].peer_index]
            if rate_mm != UNKNOWN_RATE:
                total_mm += abs(rate_mm)
                known_count += 1
        return total_mm // max(known_count, 1)
