"""Generated tables, and every forest on a few attributes."""

import os
from itertools import product

import networkx as nx
import numpy as np
import pandas as pd

import pgmbayes as pb

UNIFORM = pb.Prior(alpha=1)
"""The prior of the tests that work a table out by hand: one is added to each count."""

STATED = pb.Prior(alpha=1, continuous=pb.NormalInverseGamma(mean=0, kappa=0.1, alpha=1.5, beta=0.2))
"""A prior that leaves nothing to the rows, so that updating is plain conjugate arithmetic."""


def generated(seed, states, rows=300, classes=2, empty=0.0):
    """A class ``c`` and attributes ``x0``, ``x1``... with so many states each; 0 is continuous.

    Every attribute depends on the class and on shared hidden causes, so many arcs compete.
    """
    rng = np.random.default_rng(seed)
    c = rng.integers(classes, size=rows)
    causes = rng.normal(size=(rows, 2))
    table = {"c": np.array([f"class {k}" for k in range(classes)])[c]}
    for i, size in enumerate(states):
        x = (
            causes @ rng.normal(size=2)
            + c * rng.normal()
            + rng.normal(size=rows) * rng.uniform(0.2, 0.8)
        )
        if size:
            x = np.char.add("s", pd.qcut(x, size, labels=False).astype(str))
        table[f"x{i}"] = pd.Series(x).mask(rng.random(rows) < empty)
    return pd.DataFrame(table)


def directed_forests(states):
    """The arcs of each directed forest in which no discrete attribute has a continuous parent."""
    names = [f"x{i}" for i in range(len(states))]
    choices = [
        [None, *(p for p, size in zip(names, states, strict=True) if p != n and (size or not own))]
        for n, own in zip(names, states, strict=True)
    ]
    for parents in product(*choices):
        arcs = [(p, n) for p, n in zip(parents, names, strict=True) if p is not None]
        if nx.is_directed_acyclic_graph(nx.DiGraph(arcs)):
            yield arcs


def with_class(frame, arcs):
    """The arcs of the augmented network."""
    return [("c", name) for name in frame.columns if name != "c"] + list(arcs)


def between_attributes(model):
    return {arc for arc in model.dag.edges if arc[0] != model.target}


def assert_same_model(first, second, rtol=1e-9):
    """The same variables, arcs and posterior."""
    assert list(first.schema) == list(second.schema)
    assert first.schema.discrete == second.schema.discrete
    assert set(first.dag.edges) == set(second.dag.edges)
    np.testing.assert_allclose(first.description_length, second.description_length, rtol=rtol)
    one, other = first.conjugate().summary(), second.conjugate().summary()
    pd.testing.assert_frame_equal(one, other, rtol=rtol, atol=1e-11)


def killing(spread, first_row, fatal_visit, marks):
    """A Dask DataFrame whose worker dies on one visit to the partition that starts at a row.

    Each visit to that partition leaves its process's number in a file under ``marks``.
    """

    def visit(part):
        if len(part) and part.index[0] == first_row:
            visits = len(list(marks.iterdir()))
            (marks / str(visits)).write_text(str(os.getpid()))
            if visits == fatal_visit:
                os._exit(1)
        return part

    return spread.map_partitions(visit, meta=spread._meta)
