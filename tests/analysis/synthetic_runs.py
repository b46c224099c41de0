"""Synthetic traces whose metrics have closed-form values."""

import numpy as np

from firmware_model.outputs import UNKNOWN
from nodesim.analysis.run import Run
from nodesim.trace import TABLES, Header, NodeInfo, TraceWriter

PS_PER_S = 10**12
PS_PER_MS = 10**9
A, B, T, U = range(4)


def create_synthetic_run(file, tables, duration_s=1.0, *, complete=True, **header):
    """Write a trace with anchors A and B and tags T and U at 10 rounds per second, and open it.

    `tables` maps each table name to a list of rows, which are dicts keyed by column.
    """
    anchors = [NodeInfo("A", "anchor", (0, 0, 0)), NodeInfo("B", "anchor", (10, 0, 0))]
    default_header = {
        "kind": "emulation",
        "name": "synthetic",
        "seed": 1,
        "nodes": (*anchors, NodeInfo("T", "tag"), NodeInfo("U", "tag")),
        "dimensions": 2,
        "origin_m": (0, 0, 0),
        "lower_m": (0, 0, 0),
        "upper_m": (10, 10, 0),
        "duration_s": duration_s,
        "period_s": 0.1,
        "round_s": 0.1,
        "estimator": "robust",
        "anchorless": False,
        "host": A,
        "subjects": (T, U),
        "trace_level": "results",
    }
    writer = TraceWriter(file, Header(**default_header | header))
    for table, rows in tables.items():
        fill_value = UNKNOWN if table == "estimates" else 0
        cells = [[row.get(column, fill_value) for column in TABLES[table]] for row in rows]
        writer.append_rows(table, np.array(cells, np.int64))
    if complete:
        writer.close(sim_time_s=duration_s, cpu_time_s=0)
    writer.abort_trace()
    return Run(file)


def make_position_row(node, time_ps, x_m, y_m):
    return {"node": node, "time_ps": time_ps, "x_um": round(x_m * 1e6), "y_um": round(y_m * 1e6)}


def make_output_row(time_ps, latency_ps=0, node=A, **columns):
    return {"node": node, "time_ps": time_ps, "ready_ps": time_ps + latency_ps, **columns}


def make_fix_row(subject, time_ps, x_m, y_m, status=0, latency_ps=0):
    return make_position_row(A, time_ps, x_m, y_m) | make_output_row(
        time_ps, latency_ps, subject=subject, status=status
    )


def make_range_row(initiator, responder, time_ps, range_m):
    endpoints = {"initiator": initiator, "responder": responder}
    return make_output_row(time_ps, node=responder, range_mm=round(range_m * 1e3), **endpoints)
