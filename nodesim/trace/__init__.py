"""The run directory and the trace format."""

from nodesim.trace.encoding import Columns, IntArray
from nodesim.trace.header import Header, NodeInfo
from nodesim.trace.reader import Trace
from nodesim.trace.tables import TABLES
from nodesim.trace.writer import TraceWriter

__all__ = ["TABLES", "Columns", "Header", "IntArray", "NodeInfo", "Trace", "TraceWriter"]
