"""Graphs whose rigidity is known from theorems."""

import networkx as nx
import pytest

from nodesim.analysis.rigidity import classify_rigidity


def make_overlapping_cliques(shared_node_count):
    return nx.compose(
        nx.complete_graph(6),
        nx.complete_graph(range(6 - shared_node_count, 12 - shared_node_count)),
    )


@pytest.mark.parametrize(
    ("graph", "dimensions", "expected"),
    [
        (nx.cycle_graph(4), 2, "flexible"),
        (nx.diamond_graph(), 2, "rigid"),
        (nx.complete_bipartite_graph(3, 3), 2, "rigid"),
        (nx.wheel_graph(40), 2, "unique"),
        (nx.complete_graph(2), 3, "unique"),
        (make_overlapping_cliques(1), 2, "flexible"),
        (make_overlapping_cliques(2), 2, "rigid"),
        (make_overlapping_cliques(3), 2, "unique"),
        (make_overlapping_cliques(3), 3, "rigid"),
        (nx.complete_bipartite_graph(5, 5), 3, "rigid"),  # Connelly's example
        (nx.wheel_graph(1000), 2, None),
    ],
)
def test_rigidity_class_matches_known_graphs(graph, dimensions, expected):
    assert classify_rigidity(graph, dimensions) == expected
