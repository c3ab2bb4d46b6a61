"""Many rows through a forest, whatever cells are empty in each.

Apart from one ``hub``, such as the class of an ABN, every node has at most one parent. A row then
costs one look-up per node, and messages pass only where its cells are empty, from the leaves up.
"""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.inference.forest_regressions import RegressionPass
from pgmbayes.inference.forest_tables import TablePass
from pgmbayes.inference.gaps import Gaps, gaps_in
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
    step = max(1, CACHED_CELLS // graph.sizes[hub])
    for some, gaps in _chunks(parameters, rows, hub, parent_of, range(0, len(rows), step)):
        start = 0
        for part in parameters.parts(max(1, CACHED_CELLS // total[:, some, 0].size)):
            # No discrete node has a continuous parent, so the continuous ones can all go first.
            tables = TablePass(part, gaps)
            densities = RegressionPass(part, gaps, tables).run()
            total[:, some, start : start + part.width] = tables.run().swapaxes(0, 1) + densities
            start += part.width
    return total


def _chunks(
    parameters: Parameters, rows: Rows, hub: Label, parent_of: Mapping[Label, Label], starts: range
) -> Iterator[tuple[slice, Gaps]]:
    """Runs of rows, split further where a predictive averages a hidden node over many draws."""
    sizes = parameters.graph.sizes
    for start in starts:
        stop = min(start + starts.step, starts.stop)
        gaps = gaps_in(rows.take(slice(start, stop)), hub, parent_of)
        held = (len(at) * parameters.depth(n) for n, at in gaps.hidden.items() if n not in sizes)
        pieces = sizes[hub] * max(held, default=0) // (parameters.width * CACHED_CELLS)
        if pieces > 1 and starts.step > 1:
            shorter = range(start, stop, math.ceil((stop - start) / pieces))
            yield from _chunks(parameters, rows, hub, parent_of, shorter)
        else:
            yield slice(start, stop), gaps
