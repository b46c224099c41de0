"""Which links and fixes the attacks affected, from the frames and records that they touched."""

from functools import cached_property
from weakref import WeakKeyDictionary, proxy

import numpy as np

from firmware_model.units import NEVER_PS, PS_PER_MS, PS_PER_S
from nodesim.analysis.run import Run
from nodesim.analysis.security.labels import NO_ATTACK, RangeLabels, list_range_frame_types
from nodesim.analysis.time_index import NOT_FOUND, TimeIndex, take_rows
from nodesim.analysis.truth import Mask
from nodesim.attacks import Labelling
from nodesim.trace import Columns, IntArray
from nodesim.trace.encoding import concatenate_chunks, select_rows
from nodesim.trace.tables import RECORD_FRAME_TYPE

MAX_ROUTE_HOPS = 32
# An exchange's last frame can follow the time of its range, and so of the fix, by this much.
MAX_EXCHANGE_LAG_PS = 5 * PS_PER_MS

_cache: WeakKeyDictionary[Run, Exposure] = WeakKeyDictionary()


def get_exposure(run: Run) -> Exposure:
    if run not in _cache:
        _cache[run] = Exposure(proxy(run))  # a strong reference would keep the key alive
    return _cache[run]


class Exposure:
    """Labels follow `tampering`, so every selector of an attack applies to them.

    Two labellings apply throughout the attack's intervals instead: NODES, to each of the node's
    links, and OPAQUE, if the attack touches no ranging frame, to every fix.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._round_ps = run, round(run.header.round_s * PS_PER_S)
        tampering, intervals = run.trace.read_table("tampering"), run.attackers.rows
        self._labellings = {attack.index: attack.labelling for attack in run.header.attacks}
        self._range_types = list_range_frame_types(run)
        on_links = set(tampering["attack"][np.isin(tampering["frame_type"], self._range_types)])
        scheduled = np.unique(intervals["attack"]).tolist()
        # Traces of earlier versions do not record the labelling.
        self._opaque = [
            attack
            for attack in scheduled
            if self._labellings.get(attack, Labelling.OPAQUE) == Labelling.OPAQUE
            and attack not in on_links
        ]
        self._node_attacks = self._find_attacks(Labelling.NODES)
        node_wide = [*self._opaque, *self._node_attacks]
        # A relay rewrites whole reports, but only the records that it labels are affected.
        is_record = tampering["frame_type"] == RECORD_FRAME_TYPE
        is_rewrite = ~is_record & np.isin(tampering["attack"], tampering["attack"][is_record])
        self._tampering = select_rows(
            tampering, ~is_rewrite & ~np.isin(tampering["attack"], node_wide)
        )
        self._node_wide_intervals = select_rows(intervals, np.isin(intervals["attack"], node_wide))
        started = intervals["attack"][intervals["start_ps"] < run.end_ps]
        effective = [*node_wide, *np.unique(tampering["attack"])]
        self.ineffective_attacks: list[int] = np.setdiff1d(started, effective).tolist()

    def find_onsets_ps(
        self, subjects: IntArray, suspects: IntArray, time_ps: IntArray, ready_ps: IntArray
    ) -> IntArray:
        """For each assessment: when the attack on its link began, or NEVER_PS if it was clean.

        A link is attacked if its latest range at the estimator is. A node that is assessed on all
        of its links (subject == suspect) is attacked if it is in the `nodes` of an attack that
        has just touched one of them.
        """
        onsets_ps = self._find_interval_starts_ps(self._node_wide_intervals, suspects, time_ps)
        ranges, by_link = self._tampered_link_ranges
        rows = by_link.find_latest(self._number_links(subjects, suspects), ready_ps)
        onsets_ps = np.minimum(onsets_ps, take_rows(ranges["onset_ps"], rows, NEVER_PS))
        if len(own := np.flatnonzero(subjects == suspects)):
            ranges, by_owner = self._owned_ranges
            after_ps = ready_ps[own] - self._round_ps * 3 // 2
            rows = by_owner.find_between(suspects[own], after_ps, ready_ps[own])
            onsets_ps[own] = np.minimum(
                onsets_ps[own], take_rows(ranges["onset_ps"], rows, NEVER_PS)
            )
        return onsets_ps

    def is_attacked(self, subjects: IntArray, time_ps: IntArray) -> Mask:
        """Whether an attack touched the subject's links, or their reports, in this round."""
        until_ps = time_ps + min(self._round_ps // 10, MAX_EXCHANGE_LAG_PS)
        rows = self._touches.find_between(subjects, until_ps - self._round_ps, until_ps)
        intervals = select_rows(
            self._node_wide_intervals, np.isin(self._node_wide_intervals["attack"], self._opaque)
        )
        intervals["node"] = np.zeros_like(intervals["node"])
        starts_ps = self._find_interval_starts_ps(intervals, np.zeros_like(subjects), time_ps)
        is_attacked: Mask = (rows != NOT_FOUND) | (starts_ps < NEVER_PS)
        return is_attacked

    def is_exposed(self, subjects: IntArray, time_ps: IntArray) -> Mask:
        """Whether a running attack can act indirectly: through a track, or a jointly solved map."""
        is_active = self._run.attackers.is_any_active(time_ps)
        if any(self._run.header.nodes[node].role == "peer" for node in self._run.header.subjects):
            return is_active
        is_exposed: Mask = is_active & (self._touches.find_latest(subjects, time_ps) != NOT_FOUND)
        return is_exposed

    def _find_attacks(self, labelling: Labelling) -> list[int]:
        return [attack for attack, value in self._labellings.items() if value == labelling]

    def _number_links(self, nodes: IntArray, others: IntArray) -> IntArray:
        links: IntArray = np.minimum(nodes, others) * len(self._run.ids) + np.maximum(nodes, others)
        return links

    @staticmethod
    def _find_interval_starts_ps(
        intervals: Columns, nodes: IntArray, time_ps: IntArray
    ) -> IntArray:
        """The start of an interval that each node is in, or NEVER_PS."""
        starts_ps = np.full(len(nodes), NEVER_PS)
        for attack in np.unique(intervals["attack"]):  # one attack's intervals do not overlap
            own = select_rows(intervals, intervals["attack"] == attack)
            rows = TimeIndex(own["node"], own["start_ps"]).find_latest(nodes, time_ps)
            rows[take_rows(own["end_ps"], rows, 0) <= time_ps] = NOT_FOUND
            starts_ps = np.minimum(starts_ps, take_rows(own["start_ps"], rows, NEVER_PS))
        return starts_ps

    @cached_property
    def _tampered_link_ranges(self) -> tuple[Columns, TimeIndex]:
        """The ranges of every link that was ever attacked, by link and arrival at the estimator."""
        run, tampering = self._run, self._tampering
        is_loss = np.isin(tampering["attack"], self._find_attacks(Labelling.LOSSES))
        tampering = select_rows(
            tampering, np.isin(tampering["frame_type"], self._range_types) & ~is_loss
        )
        tampered_links = np.unique(self._number_links(tampering["sender"], tampering["receiver"]))
        parts = []
        for rows in run.iter_published("ranges") if len(tampered_links) else ():
            links = self._number_links(rows["initiator"], rows["responder"])
            parts.append(select_rows(rows, np.isin(links, tampered_links)))
        ranges = concatenate_chunks(parts, run.trace.get_column_names("ranges"))
        ranges["attack"] = RangeLabels(run, tampering).find_attacks(ranges)
        ranges["onset_ps"] = np.where(ranges["attack"] == NO_ATTACK, NEVER_PS, ranges["time_ps"])
        ranges["arrival_ps"] = self._find_arrivals_ps(ranges)
        links = self._number_links(ranges["initiator"], ranges["responder"])
        return ranges, TimeIndex(links, ranges["arrival_ps"])

    def _find_arrivals_ps(self, ranges: Columns) -> IntArray:
        """When each range reached the estimator. NEVER_PS if its report was lost."""
        run = self._run
        if not (len(ranges["node"]) and run.trace.count_rows("deliveries")):
            return ranges["ready_ps"]
        by_sequence = TimeIndex(
            ranges["sequence"] * len(run.ids) + ranges["node"], ranges["time_ps"]
        )
        arrivals_ps = np.full(len(ranges["node"]), NEVER_PS)
        for rows in run.iter_published("deliveries"):
            keys = rows["sequence"] * len(run.ids) + rows["reporter"]
            found = by_sequence.find_latest(keys, rows["ready_ps"])
            np.minimum.at(arrivals_ps, found[found >= 0], rows["ready_ps"][found >= 0])
        return arrivals_ps

    @cached_property
    def _owned_ranges(self) -> tuple[Columns, TimeIndex]:
        """The attacked ranges, by arrival and by the end that is in the attack's `nodes`."""
        ranges, intervals = self._tampered_link_ranges[0], self._run.attackers.rows
        owners = {attack.index: attack.nodes for attack in self._run.header.attacks}
        parts = []
        for attack in np.setdiff1d(ranges["attack"], [NO_ATTACK]).tolist():
            nodes = [*owners.get(attack, ()), *intervals["node"][intervals["attack"] == attack]]
            for end in ("initiator", "responder"):
                is_owned = (ranges["attack"] == attack) & np.isin(ranges[end], nodes)
                parts.append(select_rows(ranges | {"node": ranges[end]}, is_owned))
        owned = concatenate_chunks(parts, ("node", "arrival_ps", "onset_ps"))
        return owned, TimeIndex(owned["node"], owned["arrival_ps"])

    @cached_property
    def _touches(self) -> TimeIndex:
        """By node, the times at which an attack touched one of its links or of their ranges."""
        tampering, intervals = self._tampering, self._node_wide_intervals
        nodes, times_ps = [tampering["sender"], tampering["receiver"]], [tampering["time_ps"]] * 2
        transport = select_rows(tampering, ~np.isin(tampering["frame_type"], self._range_types))
        hops = TimeIndex(
            self._number_links(transport["sender"], transport["receiver"]), transport["time_ps"]
        )
        has_transport_attack = len(transport["time_ps"]) > 0
        is_needed = has_transport_attack or len(self._node_attacks) > 0
        for rows in self._run.iter_published("ranges") if is_needed else ():
            is_touched = np.zeros(len(rows["node"]), np.bool_)
            if has_transport_attack:
                is_touched |= self._is_route_attacked(rows, hops)
            for end in (rows["initiator"], rows["responder"]):
                is_touched |= (
                    self._find_interval_starts_ps(intervals, end, rows["time_ps"]) < NEVER_PS
                )
            nodes += [rows["initiator"][is_touched], rows["responder"][is_touched]]
            times_ps += [rows["time_ps"][is_touched]] * 2
        return TimeIndex(np.concatenate(nodes), np.concatenate(times_ps))

    def _is_route_attacked(self, ranges: Columns, hops: TimeIndex) -> Mask:
        """Whether a hop of each range's route was attacked in the round after the range."""
        parents, by_node = self._routes
        is_attacked = np.zeros(len(ranges["node"]), np.bool_)
        pending, nodes = np.arange(len(is_attacked)), ranges["node"]
        for _ in range(MAX_ROUTE_HOPS):
            time_ps = ranges["time_ps"][pending]
            next_nodes = take_rows(parents, by_node.find_latest(nodes, time_ps), NOT_FOUND)
            links = self._number_links(nodes, next_nodes)
            is_hit = hops.find_between(links, time_ps, time_ps + self._round_ps) != NOT_FOUND
            is_attacked[pending[is_hit]] = True
            continues = ~is_hit & (next_nodes != NOT_FOUND)
            pending, nodes = pending[continues], next_nodes[continues]
            if not len(pending):
                break
        return is_attacked

    @cached_property
    def _routes(self) -> tuple[IntArray, TimeIndex]:
        """A node that loses its route keeps its last parent: an attack may be the cause."""
        routes = self._run.read_published("routes")
        parents = routes["parent"]
        is_valid = (parents >= 0) & (parents < len(self._run.ids)) & (parents != routes["node"])
        routes = select_rows(routes, is_valid)
        return routes["parent"], TimeIndex(routes["node"], routes["time_ps"])
