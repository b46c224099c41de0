"""The latest range on each of a node's links. Integer arithmetic only."""

from dataclasses import dataclass, field

from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.estimators.network.units import MAX_RANGE, Fraction, Length, SiteScale
from firmware_model.lang import Long
from firmware_model.site import Site

NO_UPDATE = -(1 << 30)
STALE_ROUNDS = 2
DEFAULT_TIMEOUT_ROUNDS = 6
MIN_RANGE_MM = -1000  # noise can make a range slightly negative


@dataclass
class Link:
    time_us: Long = NEVER_US
    peer_address: int = 0
    range_mm: int = 0


@dataclass
class LinkTerm:
    """A link's term in the fit. Stored separately from `Link`, for memory locality."""

    peer_index: int = 0
    is_fresh: bool = False  # measured since the last update
    length: Length = 0.0  # the range, extrapolated to the map's time
    noise_inflation: Length = 0.0  # added to its sigma
    mean_residual: Fraction = 0.0  # the running mean of its residual, in sigmas


@dataclass
class AdjacencyRow:
    """One node's links, unordered."""

    links: list[Link] = field(default_factory=list)
    terms: list[LinkTerm] = field(default_factory=list)
    count: int = 0
    snapshot_count: int = 0  # the link count at the last rigidity analysis
    prepared_count: int = 0  # links whose terms are set
    last_index: int = 0  # the index last written
    oldest_us: Long = NEVER_US  # a lower bound on the links' times
    newest_us: Long = NEVER_US
    new_pair_count: int = 0  # links to lower addresses that have a range for the next update
    has_all_pairs: bool = False  # all such links have a range for this update
    prepared_us: Long = NEVER_US  # `newest_us`, when the terms were last set
    has_updated_means: bool = False  # the terms' mean residuals include these ranges

    def find_link(self, peer_address: int) -> int:
        """Return the index of the link to `peer_address`, or NO_INDEX.

        Ranges arrive in a similar order in every round, so the search starts after `last_index`.
        """
        index = self.last_index
        for _ in range(self.count):
            index = index + 1 if index + 1 < self.count else 0
            if self.links[index].peer_address == peer_address:
                return index
        return NO_INDEX

    def is_full(self) -> bool:
        return self.count == len(self.links)

    def add_link(self, peer_address: int, range_mm: int, time_us: Long) -> int:
        link = self.links[self.count]
        link.peer_address, link.range_mm, link.time_us = peer_address, range_mm, time_us
        self.terms[self.count].mean_residual = 0.0
        self.count += 1
        return self.count - 1

    def store_range(self, index: int, range_mm: int, time_us: Long) -> None:
        link = self.links[index]
        self.last_index = index
        if time_us >= link.time_us:
            link.range_mm = range_mm
            link.time_us = time_us
            self.oldest_us = min(self.oldest_us, time_us)
            self.newest_us = max(self.newest_us, time_us)

    def remove_expired(self, cutoff_us: Long) -> int:
        """Remove the links last measured before `cutoff_us`, and return their number."""
        if self.oldest_us >= cutoff_us:
            return 0
        self.oldest_us = self.newest_us
        removed_count = 0
        for index in range(self.count - 1, -1, -1):
            link = self.links[index]
            if link.time_us >= cutoff_us:
                self.oldest_us = min(self.oldest_us, link.time_us)
                continue
            removed_count += 1
            self.count -= 1
            self.prepared_count = 0
            self.swap_links(index, self.count)
        return removed_count

    def swap_links(self, index: int, other_index: int) -> None:
        """Swap two links. Their terms must be prepared again afterwards."""
        link, other_link = self.links[index], self.links[other_index]
        link.peer_address, other_link.peer_address = other_link.peer_address, link.peer_address
        link.time_us, other_link.time_us = other_link.time_us, link.time_us
        link.range_mm, other_link.range_mm = other_link.range_mm, link.range_mm
        term, other_term = self.terms[index], self.terms[other_index]
        term.peer_index, other_term.peer_index = other_term.peer_index, term.peer_index
        term.mean_residual, other_term.mean_residual = other_term.mean_residual, term.mean_residual


@dataclass
class PairHistory:
    """The history of one entry of the full range matrix, which only dynamic MDS stores."""

    previous_mm: int = 0
    update_index: int = NO_UPDATE  # the first update that uses the current range


def get_pair_index(first_address: int, second_address: int) -> int:
    """Return the pair's index in a row-major lower triangle."""
    high = max(first_address, second_address)
    return (high * (high - 1) >> 1) + min(first_address, second_address)


def is_plausible(range_mm: int, scale: SiteScale) -> bool:
    return MIN_RANGE_MM <= range_mm <= MAX_RANGE * scale.unit_mm


def get_max_links(site: Site) -> int:
    return max(1, min(site.max_neighbours, len(site.roles) - 1))


def create_adjacency_row(capacity: int) -> AdjacencyRow:
    return AdjacencyRow([Link()] * capacity, [LinkTerm()] * capacity)


def get_link_timeout_us(site: Site, scale: SiteScale) -> int:
    rounds = site.options.get("link_timeout_rounds") or DEFAULT_TIMEOUT_ROUNDS
    return int(rounds * scale.round_us)
