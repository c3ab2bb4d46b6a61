"""Where a graphical editor should show each node."""

from collections.abc import Sequence

import networkx as nx

from pgmbayes.formats.interchange.draft import Node


def positions(nodes: Sequence[Node]) -> dict[str, tuple[int, int]]:
    """The top left corner of each node in pixels, parents first and above their children."""
    graph = nx.DiGraph()
    graph.add_nodes_from(node.name for node in nodes)
    graph.add_edges_from((parent, node.name) for node in nodes for parent in node.parents)
    return {
        name: (20 + 160 * across, 20 + 100 * down)
        for down, generation in enumerate(nx.topological_generations(graph))
        for across, name in enumerate(generation)
    }
