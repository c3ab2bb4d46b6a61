"""Many rows through a forest, whatever cells are empty in each.

Apart from one ``hub``, such as the class of an ABN, every node has at most one parent. A row then
costs one look-up per node, and messages pass only where its cells are empty, from the leaves up.
"""

from collections.abc import Iterator

import numpy as np

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.inference.forest_regressions import RegressionPass
from pgmbayes.inference.forest_tables import TablePass
from pgmbayes.inference.gaps import gaps_in
from pgmbayes.inference.graph import Graph
from pgmbayes.inference.parameters import Parameters

CACHED_CELLS = 2**17
"""The running total is read and written once per node, so it should stay in the cache."""


def is_forest(graph: Graph, hub: Label) -> bool:
    """Whether ``hub`` is a discrete root, and no node has two other parents."""
    if hub not in graph.sizes or graph.parents[hub]:
        return False
    return all(len(parents) - (hub in parents) <= 1 for parents in graph.parents.values())


def log_joint(parameters: Parameters, rows: Rows, hub: Label) -> Array:
    """``ln P(hub, the row's other cells)`` in standard units, as ``(states, rows, draws)``."""
    graph = parameters.graph
    parent_of = {
        name: next((parent for parent in graph.parents[name] if parent != hub), hub)
        for name in reversed(list(graph.rank))
        if name != hub
    }
    total = np.empty((graph.sizes[hub], len(rows), parameters.width))
    for some in _chunks(parameters, rows, hub):
        gaps, start = gaps_in(rows.take(some), hub, parent_of), 0
        for part in parameters.parts(max(1, CACHED_CELLS // total[:, some, 0].size)):
            # No discrete node has a continuous parent, so the continuous ones can all go first.
            tables = TablePass(part, gaps)
            densities = RegressionPass(part, gaps, tables).run()
            total[:, some, start : start + part.width] = tables.run().swapaxes(0, 1) + densities
            start += part.width
    return total


def _chunks(parameters: Parameters, rows: Rows, hub: Label) -> Iterator[slice]:
    """Runs of rows of about equal cost. A row costs more where a predictive averages draws."""
    graph = parameters.graph
    step = max(1, CACHED_CELLS // graph.sizes[hub])
    costs = np.ones(len(rows) if graph.schema.continuous else 0, int)
    for node in graph.schema.continuous:
        depth = parameters.depth(node.name) // parameters.width
        if not parameters.closed_form(node.name):
            np.maximum(costs, depth, out=costs)
        elif graph.dag.succ[node.name] and depth >= 8:
            np.maximum(costs, np.isnan(rows.columns[node.name]) * (depth // 4), out=costs)
    if costs.max(initial=1) == 1:
        starts = list(range(0, len(rows), step))
    else:
        starts = np.flatnonzero(np.diff(np.cumsum(costs) // step, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(rows)])
