"""The order of the columns, and each one's parents among those before it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import networkx as nx
import numpy as np

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.errors import Advice, StructureError, listing
from pgmbayes.families.adaptive.clustering import companions, correlation_in, follows_clusters
from pgmbayes.families.adaptive.terms import column_scores, marks_groups
from pgmbayes.families.adaptive.tree import MOST_STATES
from pgmbayes.structure.search import Parents, Search, parents_of

MOST_PARENTS, MOST_PREDICTORS = 24, 100
"""The most parents of an ordinary node and of the target, unless the caller sets a limit."""

MOSTLY_EMPTY = 0.5
"""A column with a greater part empty comes last, where few rows need its imputed values."""

MOST_ROWS, MOST_COMPARED = 20_000, 200
"""The most rows that measure associations, and the most scores that test a number for groups."""


@dataclass(frozen=True, eq=False)
class Associations:
    """The correlations of all columns' ``column_scores``, and each column's part of that matrix.

    ``groups`` are the numbers whose values stand for groups of rows. ``chance`` is the squared
    correlation that two independent scores have on average, for each pair of columns.
    """

    correlations: Array
    parts: Mapping[Label, slice]
    chance: Array
    groups: frozenset[Label]

    @classmethod
    def of(cls, rows: Rows) -> "Associations":
        rows = rows.take(np.unique(np.linspace(0, len(rows) - 1, MOST_ROWS).astype(int)))
        blocks = [column_scores(rows, name) for name in rows.schema]
        ends = pairwise(np.cumsum([0, *(block.shape[1] for block in blocks)]).tolist())
        scores, weights, groups = np.hstack(blocks), rows.frequencies, set()
        scaled = scores * np.sqrt(weights)[:, None]
        scaled /= np.linalg.norm(scaled, axis=0)
        parts = {name: slice(*own) for name, own in zip(rows.schema, ends, strict=True)}
        for name in (variable.name for variable in rows.schema.continuous):
            known = rows.observed(name)
            if follows_clusters(rows, name) or name in rows.schema.durations:
                continue
            others = np.delete(scores[:, :MOST_COMPARED], parts[name], axis=1)[known]
            if marks_groups(rows.columns[name][known], others, weights[known]):
                groups.add(name)
        chance = np.ones((len(parts), len(parts)))
        if rows.clusters is not None:
            within = np.array([correlation_in(rows, name) for name in parts])
            chance += np.outer(within, within) * companions(rows.clusters, weights)
        return cls(scaled.T @ scaled, parts, chance / weights.sum(), frozenset(groups))

    @cached_property
    def _pairs(self) -> Array:
        """Each pair's sum of squared correlations, less what chance gives."""
        member = np.zeros((len(self.correlations), len(self.parts)))
        for place, part in enumerate(self.parts.values()):
            member[part, place] = 1
        return member.T @ (self.correlations**2 - member @ self.chance @ member.T) @ member

    def with_others(self, name: Label) -> dict[Label, float]:
        """Return how strongly each other column is associated with one."""
        found = dict(zip(self.parts, self._pairs[list(self.parts).index(name)], strict=True))
        return {other: value for other, value in found.items() if other != name}


def choose_parents(rows: Rows, target: Label | None, search: Search) -> Parents:
    """Return each node's parents, with the nodes in an order that has parents first.

    A column with one state, or with no value, is not among them, since it shows no dependence.
    """
    constant = [variable.name for variable in rows.schema.discrete if len(variable) == 1]
    constant += [name for name in rows.schema if not rows.observed(name).any()]
    if joined := [name for name in constant if any(name in arc for arc in search.require)]:
        raise StructureError(
            f"Column {listing(joined)} never varies, so it can have no arc. Take it out of require."
        )
    associations, required = Associations.of(rows), parents_of(search.require)
    order = _order(rows, associations, _precedence(rows, search), target)
    order = [name for name in order if name not in constant]
    found: Parents = {}
    for place, name in enumerate(order):
        kept, usual = required.get(name, ()), MOST_PREDICTORS if name == target else MOST_PARENTS
        most = max(usual, len(kept)) if search.max_parents is None else search.max_parents
        if len(kept) > most:
            raise StructureError(
                f"{name!r} is required to have the parents {listing(kept)}, but "
                f"the limit is {most}.",
                Advice("Raise {max_parents}, or require fewer arcs.", max_parents=...),
            )
        # A few scores say too little of a column with many states to drop it as a parent.
        strength = associations.with_others(name) | dict.fromkeys(_many_states(rows), np.inf)
        free = [p for p in order[:place] if p not in kept and (p, name) not in search.forbid]
        free = [p for p in free if p not in rows.schema.durations]
        chosen = {*kept, *sorted(free, key=lambda p: -strength[p])[: most - len(kept)]}
        found[name] = tuple(parent for parent in order[:place] if parent in chosen)
    return found


def _many_states(rows: Rows) -> dict[Label, int]:
    return {v.name: len(v) for v in rows.schema.discrete if len(v) > MOST_STATES}


def _precedence(rows: Rows, search: Search) -> nx.DiGraph:
    """Return the required arcs and, where possible, the reverse of each forbidden one.

    A pair that may not be joined one way can then be joined the other way.
    """
    graph = nx.DiGraph(search.require)
    graph.add_nodes_from(rows.schema)
    for parent, child in search.forbid:
        free = child not in rows.schema.durations and (child, parent) not in search.forbid
        if free and not nx.has_path(graph, parent, child):
            graph.add_edge(child, parent)
    return graph


def _order(
    rows: Rows, associations: Associations, graph: nx.DiGraph, target: Label | None
) -> list[Label]:
    """Put discrete columns first, then numbers that stand for groups, and then other numbers.

    Columns with many states lead, from the largest: as a parent, such a column costs a coefficient
    for each state, and as a child a regression. A censored duration comes last, as it is no parent.

    The next column is the one that those before it explain least. One that is nearly a function of
    others so comes late, where its small errors can mislead no other node. Among numbers that stand
    for groups it is the one most associated with the rest, whose order means most. The residual
    correlations are updated as in a pivoted Cholesky factorisation.
    """
    residual, parts, order = associations.correlations.copy(), associations.parts, list[Label]()
    central = {name: sum(associations.with_others(name).values()) for name in parts}
    waiting, states = dict(graph.in_degree), _many_states(rows)

    def tier(name: Label) -> tuple[float, ...]:
        empty = float(np.average(~rows.observed(name), weights=rows.weights))
        return (
            name not in rows.schema.durations,
            -empty * (empty > MOSTLY_EMPTY),
            name != target,
            states.get(name, 0),
            isinstance(rows.schema[name], Discrete),
            name in associations.groups,
        )

    def priority(name: Label) -> float:
        block = residual[parts[name], parts[name]]
        if name in associations.groups or not block.size:
            unexplained = float(name not in associations.groups)
        elif len(block) > 1 and isinstance(rows.schema[name], Discrete):
            unexplained = np.linalg.eigvalsh(block)[0]
        else:
            unexplained = block.trace() / len(block)
        return round(float(unexplained + 1e-3 * central[name]), 9)

    tiers = {name: tier(name) for name in parts}
    while waiting:
        ready = [name for name in parts if waiting.get(name) == 0]
        first = max(map(tiers.__getitem__, ready))
        name = max((name for name in ready if tiers[name] == first), key=priority)
        order.append(name)
        del waiting[name]
        for child in graph.successors(name):
            waiting[child] -= 1
        cross = residual[:, parts[name]]
        block = cross[parts[name]]
        residual -= cross @ np.linalg.solve(block + 1e-6 * np.eye(len(block)), cross.T)
    return order
