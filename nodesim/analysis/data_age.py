"""The age of the latest range that the host has from each reporter, integrated over time."""

from collections import defaultdict
from functools import cached_property

import numpy as np

from firmware_model.units import PS_PER_MS, PS_PER_S
from nodesim.analysis.run import Run
from nodesim.analysis.streaming import LatestValues
from nodesim.analysis.time_index import PowerStates
from nodesim.analysis.truth import Mask
from nodesim.trace import Columns, IntArray
from nodesim.trace.encoding import select_rows

MIN_IDLE_ROUNDS = 2.5  # a shorter gap between deliveries is not tested for idleness
IDLE_SAMPLE_COUNT = 5
GAPS_PER_BATCH = 1024


class DataAges:
    """A reporter that is off, or has no ranging partner in reach, has nothing to report.

    Its last range then counts for one round only. Every other gap is an outage, and counts whole.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._round_ps = run, round(run.header.round_s * PS_PER_S)
        self._last = {
            name: LatestValues(len(run.ids), -1) for name in ("ready_ps", "time_ps", "hops")
        }
        self.area_ms2: dict[int, float] = defaultdict(float)
        self.span_ms: dict[int, float] = defaultdict(float)

    def add_deliveries(self, rows: Columns) -> None:
        replaced = {
            column: latest.swap_values(rows["reporter"], rows[column])
            for column, latest in self._last.items()
        }
        self._integrate_ages(
            replaced | {"reporter": rows["reporter"], "until_ps": rows["ready_ps"]}
        )

    def close(self) -> None:
        reporters = np.arange(len(self._run.ids))
        held = {column: latest.values for column, latest in self._last.items()}
        until_ps = np.full(len(reporters), self._run.end_ps)
        self._integrate_ages(held | {"reporter": reporters, "until_ps": until_ps})

    def _integrate_ages(self, held: Columns) -> None:
        held = select_rows(held, held["hops"] >= 0)
        span_ps = held["until_ps"] - held["ready_ps"]
        gaps = np.flatnonzero(span_ps > MIN_IDLE_ROUNDS * self._round_ps)
        for start in range(0, len(gaps) if self._can_be_idle else 0, GAPS_PER_BATCH):
            batch = gaps[start : start + GAPS_PER_BATCH]
            is_idle = self._is_idle(
                held["reporter"][batch], held["ready_ps"][batch], span_ps[batch]
            )
            span_ps[batch[is_idle]] = self._round_ps
        span_ms = span_ps / PS_PER_MS
        mean_age_ms = (held["ready_ps"] - held["time_ps"]) / PS_PER_MS + span_ms / 2
        for hops in np.unique(held["hops"]).tolist():
            chosen = held["hops"] == hops
            self.area_ms2[hops] += float((mean_age_ms * span_ms)[chosen].sum())
            self.span_ms[hops] += float(span_ms[chosen].sum())

    @property
    def _can_be_idle(self) -> bool:
        trace = self._run.trace
        return trace.count_rows("power") > 0 or trace.count_rows("truth") > len(self._run.ids)

    def _is_idle(self, reporters: IntArray, start_ps: IntArray, span_ps: IntArray) -> Mask:
        """Whether each reporter had no partner during most of its gap."""
        run, links = self._run, self._reported_links
        first, end = (links.searchsorted((reporters + step) * len(run.ids)) for step in (0, 1))
        gaps = np.repeat(np.arange(len(reporters)), end - first)
        offsets = np.arange(len(gaps)) - gaps.searchsorted(gaps)
        nodes, partners = np.divmod(links[first[gaps] + offsets], len(run.ids))
        busy_counts = np.zeros(len(reporters))
        for share in (np.arange(IDLE_SAMPLE_COUNT) + 0.5) / IDLE_SAMPLE_COUNT:
            time_ps = (start_ps + (share * span_ps).astype(np.int64))[gaps]
            can_range = self._power.is_on(nodes, time_ps) & self._power.is_on(partners, time_ps)
            if run.header.reach_m:
                can_range &= (
                    run.truth.compute_distances_m(nodes, partners, time_ps) <= run.header.reach_m
                )
            busy_counts += np.bincount(gaps, can_range, len(reporters)) > 0
        is_idle: Mask = (2 * busy_counts < IDLE_SAMPLE_COUNT) & (end > first)
        return is_idle

    @cached_property
    def _power(self) -> PowerStates:
        return PowerStates(self._run.trace.read_table("power"))

    @cached_property
    def _reported_links(self) -> IntArray:
        """Sorted `reporter * node_count + partner`, for every link that gave a range."""
        links = np.zeros(0, np.int64)
        for rows in self._run.iter_published("ranges"):
            partners = rows["initiator"] + rows["responder"] - rows["node"]
            links = np.union1d(links, rows["node"] * len(self._run.ids) + partners)
        return links
