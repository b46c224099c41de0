"""Readers for users' data files: CSV tables and DWM1001 logs."""

from nodesim.datafiles.columns import parse_columns
from nodesim.datafiles.positions import (
    PositionTable,
    read_position_table,
    read_positions,
    read_tracks,
)
from nodesim.datafiles.ranges import RangeLog, read_ranges
from nodesim.datafiles.table import SkippedRows

__all__ = [
    "PositionTable",
    "RangeLog",
    "SkippedRows",
    "parse_columns",
    "read_position_table",
    "read_positions",
    "read_ranges",
    "read_tracks",
]
