"""Graph rigidity: whether exact ranges on the links determine the nodes' positions.

These are the rank tests of Asimow and Roth, and of Gortler, Healy and Thurston, at random
positions. They test the graph's generic rigidity, and ignore degenerate layouts.
"""

from typing import Literal

import networkx as nx
import numpy as np

from nodesim.analysis.truth import FloatArray
from nodesim.trace import IntArray

MAX_NODES = 300
Rigidity = Literal["flexible", "rigid", "unique"]


def classify_rigidity(graph: nx.Graph, dimensions: int) -> Rigidity | None:
    """Classify `graph` as `flexible`, locally `rigid` or globally rigid (`unique`).

    Return None if it is too large to test.
    """
    node_count = len(graph)
    if 2 * graph.number_of_edges() == node_count * (node_count - 1):
        return "unique"
    if node_count <= dimensions + 1 or min(degree for _, degree in graph.degree) < dimensions:
        return "flexible"
    if node_count > MAX_NODES:
        return None
    links = np.array(nx.convert_node_labels_to_integers(graph).edges)
    rng = np.random.default_rng(0)
    points = rng.standard_normal((node_count, dimensions))
    edge_vectors = points[links[:, 0]] - points[links[:, 1]]
    stiffness = _build_laplacian(
        links, edge_vectors[:, :, None] * edge_vectors[:, None, :], node_count
    )
    if _compute_nullity(stiffness) > dimensions * (dimensions + 1) // 2:
        return "flexible"
    # Random tensions minus their non-equilibrium component form an equilibrium stress.
    tensions = rng.standard_normal(len(links))
    forces = _build_laplacian(links, tensions[:, None, None], node_count) @ points
    displacements = (np.linalg.pinv(stiffness, 1e-10, True) @ forces.ravel()).reshape(points.shape)
    tensions -= ((displacements[links[:, 0]] - displacements[links[:, 1]]) * edge_vectors).sum(
        axis=1
    )
    stress = _build_laplacian(links, tensions[:, None, None], node_count)
    return "unique" if _compute_nullity(stress) == dimensions + 1 else "rigid"


def _build_laplacian(links: IntArray, blocks: FloatArray, node_count: int) -> FloatArray:
    block_size = blocks.shape[1]
    matrix = np.zeros((node_count, node_count, block_size, block_size))
    matrix[links[:, 0], links[:, 1]] = matrix[links[:, 1], links[:, 0]] = -blocks
    matrix[np.arange(node_count), np.arange(node_count)] = -matrix.sum(axis=1)
    return matrix.transpose(0, 2, 1, 3).reshape(node_count * block_size, node_count * block_size)


def _compute_nullity(symmetric_matrix: FloatArray) -> int:
    return int((np.abs(np.linalg.eigvalsh(symmetric_matrix)) < 1e-8).sum())
