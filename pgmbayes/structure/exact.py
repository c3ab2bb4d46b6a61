"""The exact search, and the scored lists of permitted parent sets that it runs on.

The best DAG is found by dynamic programming (Silander and Myllymäki, 2006).
"""

import math
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np

from pgmbayes.data.schema import Array, Schema
from pgmbayes.errors import Advice, TooLarge
from pgmbayes.progress import progress
from pgmbayes.structure import subsets
from pgmbayes.structure.local_scores import LocalScores, Places, ragged
from pgmbayes.structure.search import Parents, Search

MOST_VARIABLES = 21
MOST_SETS = 1_200_000

REGRESSION_COST = 200
"""Fitting a regression takes about as long as scoring this many tables."""


def best_dag(scores: LocalScores, search: Search) -> Parents:
    """Find the best order of the nodes, and give each its best parents among those before it."""
    names = list(scores.rows.schema)
    if len(names) > MOST_VARIABLES:
        raise TooLarge(
            f"The exact search takes at most {MOST_VARIABLES} variables, not {len(names):,}.",
            Advice("Ignore some, or use {method}.", method="hill-climb"),
        )
    permitted = Permitted.of(search, scores.rows.schema)
    if (most := permitted.most_within(scores, MOST_SETS)) < permitted.limit:
        raise TooLarge(
            f"These {len(names)} variables have too many sets of parents for the exact search.",
            Advice("Pass {max_parents}, or use {method}.", max_parents=most, method="hill-climb"),
        )
    lists = ParentLists.complete(scores, permitted)
    masks = lists.masks()
    parents, before = {}, 0
    for node in subsets.best_order(subsets.within(masks, lists.scores, lists.starts, True)):
        own = slice(*lists.starts[node : node + 2])
        usable = np.where(masks[own] & ~before, -np.inf, lists.scores[own])
        smallest_best = own.start + np.argmax(usable >= usable.max() - 1e-9)
        parents[names[node]] = tuple(names[parent] for parent in lists.parents(smallest_best))
        before |= 1 << node
    return parents


@dataclass(frozen=True)
class Permitted:
    """Each node's required parents, the others that it may have, and the most in all."""

    required: list[Places]
    optional: list[Places]
    limit: int

    @classmethod
    def of(cls, search: Search, schema: Schema) -> "Permitted":
        variables = schema.variables
        required = search.required(variables)
        limit = search.require_room(required, variables, "require gives")
        by_child = (
            [tuple(np.flatnonzero(column).tolist()) for column in matrix.T]
            for matrix in (required, search.permitted(variables) & ~required)
        )
        return cls(next(by_child), next(by_child), limit)

    def sets(self, child: int, most: int) -> list[Places]:
        """List a node's sets with up to ``most`` optional parents, the smallest first."""
        required, optional = self.required[child], self.optional[child]
        sizes = self._sizes(child, most)
        return [required + added for size in sizes for added in combinations(optional, size)]

    def cost(self, scores: LocalScores, most: int) -> int:
        """Return the work of scoring all the ``sets``, counted in tables."""
        return sum(
            math.comb(len(optional), size) * cost_of_set(scores, child)
            for child, optional in enumerate(self.optional)
            for size in self._sizes(child, most)
        )

    def most_within(self, scores: LocalScores, budget: float) -> int:
        """Return the most optional parents whose sets can all be scored within a budget."""
        most = 0
        while most < self.limit and self.cost(scores, most + 1) <= budget:
            most += 1
        return most

    def _sizes(self, child: int, most: int) -> range:
        return range(min(most, self.limit - len(self.required[child])) + 1)


def cost_of_set(scores: LocalScores, child: int) -> int:
    return REGRESSION_COST if child in scores.regressions else 1


@dataclass(frozen=True, eq=False)
class ParentLists:
    """The sets of all the nodes, one after another.

    Node ``j`` has the sets ``starts[j]:starts[j + 1]``, and set ``s`` has the parents
    ``members[bounds[s]:bounds[s + 1]]``.
    """

    members: Array
    bounds: Array
    scores: Array
    starts: Array

    @classmethod
    def of(cls, sets: list[list[Places]], scores: list[Array]) -> "ParentLists":
        starts = np.cumsum([0, *map(len, sets)])
        return cls(*ragged(list(chain.from_iterable(sets))), np.concatenate(scores), starts)

    @classmethod
    def complete(cls, scores: LocalScores, permitted: Permitted) -> "ParentLists":
        """Score every permitted set."""
        sets = [permitted.sets(child, permitted.limit) for child in range(len(permitted.optional))]
        return cls.of(sets, scored(scores, sets))

    def masks(self) -> Array:
        """Return each set as a bit mask."""
        return np.diff(np.concatenate([[0], np.cumsum(1 << self.members)])[self.bounds])

    def arcs(self, chosen: Array) -> Array:
        """Return how many of some DAGs have each arc. A DAG is a row with a set for each node."""
        nodes = len(self.starts) - 1
        times, sizes = np.bincount(chosen.ravel(), None, len(self.scores)), np.diff(self.bounds)
        children = np.repeat(np.repeat(np.arange(nodes), np.diff(self.starts)), sizes)
        counts = np.bincount(self.members * nodes + children, np.repeat(times, sizes), nodes**2)
        return counts.reshape(nodes, nodes)

    def parents(self, place: int) -> Places:
        return tuple(self.members[self.bounds[place] : self.bounds[place + 1]].tolist())


def scored(scores: LocalScores, sets: list[list[Places]]) -> list[Array]:
    """Score each node's sets, with a progress bar."""
    found = []
    with progress("Scoring sets of parents", sum(map(len, sets))) as advance:
        for child, own in enumerate(sets):
            step, parts = 20_000 // cost_of_set(scores, child), [np.empty(0)]
            for first in range(0, len(own), step):
                parts.append(scores.of(child, own[first : first + step]))
                advance(len(parts[-1]))
            found.append(np.concatenate(parts))
    return found
