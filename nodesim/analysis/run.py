"""A view of a trace for metrics, reports and exports."""

from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from firmware_model.units import PS_PER_S
from nodesim.analysis.truth import AttackIntervals, GroundTruth, Mask
from nodesim.errors import InputError
from nodesim.trace import Columns, Trace
from nodesim.trace.encoding import concatenate_chunks, select_rows
from nodesim.trace.tables import ADDRESS_COLUMNS, PUBLISHED_TABLES


class Run:
    def __init__(self, trace_file: Path, directory_owner: object = None) -> None:
        # Keeps a temporary directory from being removed while the trace is read.
        self._directory_owner = directory_owner
        self.trace = Trace(trace_file)
        self.header = self.trace.header
        self.ids = [node.id for node in self.header.nodes]

    @cached_property
    def end_ps(self) -> int:
        """The end time of the run, or the time of the last row of a truncated trace."""
        if self.trace.footer is not None:
            return round(self.trace.footer.sim_time_s * PS_PER_S)
        time_columns = [
            ("frames", "start_ps"),
            *((name, "time_ps") for name in PUBLISHED_TABLES.values()),
        ]
        max_times_ps = (
            int(chunk[column].max())
            for table, column in time_columns
            for chunk in self.trace.iter_chunks(table, column)
        )
        return max(max_times_ps, default=0)

    @property
    def duration_s(self) -> float:
        return self.end_ps / PS_PER_S

    @cached_property
    def truth(self) -> GroundTruth:
        return GroundTruth(self.trace)

    @cached_property
    def attackers(self) -> AttackIntervals:
        return AttackIntervals(self.trace)

    @cached_property
    def totals(self) -> Columns:
        """One row per node; empty if the trace is truncated."""
        return self.trace.read_table("totals")

    def iter_published(self, table: str) -> Iterator[Columns]:
        """Yield chunks of the rows of `table` whose `ready_ps` is within the run."""
        for chunk in self.trace.iter_chunks(table):
            mask = chunk["ready_ps"] <= self.end_ps
            for column in chunk.keys() & ADDRESS_COLUMNS:  # drop rows with an invalid address
                mask &= (chunk[column] >= 0) & (chunk[column] < len(self.ids))
            if mask.any():
                yield chunk if mask.all() else select_rows(chunk, mask)

    def read_published(self, table: str) -> Columns:
        return concatenate_chunks(self.iter_published(table), self.trace.get_column_names(table))

    def filter_rows(self, table: str, predicate: Callable[[Columns], Mask]) -> Columns:
        chunks = (select_rows(rows, predicate(rows)) for rows in self.trace.iter_chunks(table))
        return concatenate_chunks(chunks, self.trace.get_column_names(table))

    def get_address(self, node_id: str) -> int:
        if node_id not in self.ids:
            known_ids = ", ".join(self.ids[:20]) + (", ..." if len(self.ids) > 20 else "")
            raise InputError(
                f"{self.trace.file}: has no node {node_id}. Its nodes are {known_ids}."
            )
        return self.ids.index(node_id)

    def require_frames(self, purpose: str) -> None:
        if self.header.kind == "replay":
            raise InputError(f"{self.trace.file}: a replay has no frames, which {purpose} needs.")
        if self.header.trace_level == "results":
            raise InputError(
                f"{self.trace.file}: holds no frames, which {purpose} needs. "
                "Run again with --set trace.level=frames."
            )
