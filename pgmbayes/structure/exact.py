"""Maxima, sums and draws over all DAGs, by dynamic programming over subsets of the nodes.

A subset is a bit mask. Node ``j`` has the parent sets ``masks[starts[j]:starts[j + 1]]``, each
with a log weight in ``scores``, and a DAG's weight is the product of its sets' weights. The best
DAG follows Silander and Myllymäki (2006). The sums are those of Tian and He (2009), which count
each DAG once however many orders it has. The draws follow Talvitie, Vuoksenmaa and Koivisto (2019).
Importing this module loads Numba.
"""

import math
from dataclasses import dataclass
from itertools import chain, combinations

import numpy as np

from pgmbayes.compiling import compiled
from pgmbayes.data.schema import Array, Schema
from pgmbayes.errors import Advice, TooLarge
from pgmbayes.progress import progress
from pgmbayes.structure.local_scores import LocalScores, Places, ragged
from pgmbayes.structure.search import Parents, Search

MOST_VARIABLES = 21
MOST_SETS = 1_200_000

NEGLIGIBLE = -45.0
"""A term this many nats below the largest is lost to rounding, so it is skipped."""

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
    for node in best_order(within(masks, lists.scores, lists.starts, True)):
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


@compiled(nogil=True)
def _log_add(a: float, b: float) -> float:
    high, low = max(a, b), min(a, b)
    return high + math.log(1 + math.exp(low - high)) if low > high + NEGLIGIBLE else high


@compiled(nogil=True)
def within(masks: Array, scores: Array, starts: Array, best: bool) -> Array:
    """Return, by node and subset, the log weight of the node's parent sets inside the subset.

    That is their sum or, with ``best``, their maximum.
    """
    nodes = len(starts) - 1
    logs, sums = np.full((nodes, 1 << nodes), -np.inf), np.empty(1 << nodes)
    for node in range(nodes):
        own = logs[node]
        for s in range(starts[node], starts[node + 1]):
            own[masks[s]] = max(own[masks[s]], scores[s])
        if not best:
            sums.fill(0.0)
            for s in range(starts[node], starts[node + 1]):
                if scores[s] > own[masks[s]] + NEGLIGIBLE:
                    sums[masks[s]] += math.exp(scores[s] - own[masks[s]])
            for subset in range(1 << nodes):
                if sums[subset] > 1:
                    own[subset] += math.log(sums[subset])
        for other in range(nodes):
            for subset in range(1 << nodes):
                if other != node and subset >> other & 1 and not subset >> node & 1:
                    a, b = own[subset], own[subset ^ 1 << other]
                    own[subset] = max(a, b) if best else _log_add(a, b)
    return logs


@compiled(nogil=True)
def _roots(logs: Array, totals: Array, rest: int, subsets: Array, terms: Array) -> int:
    """List each subset of ``rest``, and the log weight of the DAGs that have it among their roots.

    The DAGs are on ``rest``, and may take parents from outside it. Return the number of subsets.
    """
    outside, count = len(totals) - 1 - rest, 1
    subsets[0], terms[0] = 0, 0.0
    for node in range(len(logs)):
        if rest >> node & 1:
            own = logs[node, outside]
            for i in range(count):
                subsets[count + i], terms[count + i] = subsets[i] | 1 << node, terms[i] + own
            count *= 2
    for i in range(1, count):
        terms[i] += totals[rest ^ subsets[i]]
    return count


@compiled(nogil=True)
def _signs(size: int) -> Array:
    """Return 1 for each mask with an odd number of members, and -1 for the others."""
    signs = np.full(size, -1.0)
    for mask in range(1, size):
        signs[mask] = -signs[mask & mask - 1]
    return signs


@compiled(nogil=True)
def dag_totals(logs: Array) -> Array:
    """Return the log weight of all DAGs on each subset, by inclusion and exclusion of roots.

    No term exceeds the total, so the alternating sum loses little precision.
    """
    size = logs.shape[1]
    totals, terms, subsets = np.zeros(size), np.empty(size), np.empty(size, np.int64)
    signs = _signs(size)
    for rest in range(1, size):
        count = _roots(logs, totals, rest, subsets, terms)
        top, total, single = -np.inf, 0.0, 1
        while single < count:
            top, single = max(top, terms[single]), 2 * single
        for i in range(1, count):
            if terms[i] > top + NEGLIGIBLE:
                total += signs[i] * math.exp(terms[i] - top)
        totals[rest] = top + math.log(total)
    return totals


@compiled(nogil=True)
def arc_probabilities(logs: Array, totals: Array) -> Array:
    """Return the probability of each arc, parents by children, by differentiating the total.

    ``closed[rest]`` is the probability that no arc leaves ``rest``. ``alone`` is the probability
    that ``rest`` is exactly a node and its descendants, so that any other node may be its parent.
    """
    nodes, size = logs.shape
    closed, terms, subsets = np.zeros(size), np.empty(size), np.empty(size, np.int64)
    found, signs = np.zeros((nodes, nodes)), _signs(size)
    closed[size - 1] = 1.0
    for rest in range(size - 1, 0, -1):
        if closed[rest] < 1e-18:
            continue
        count, outside = _roots(logs, totals, rest, subsets, terms), size - 1 - rest
        for i in range(1, count):
            log = terms[i] - totals[rest]
            terms[i] = signs[i] * closed[rest] * math.exp(log) if log > NEGLIGIBLE else 0.0
            closed[rest ^ subsets[i]] += terms[i]
        for child in range(nodes - 1, -1, -1):
            if rest >> child & 1:
                count, alone = count // 2, 0.0
                for i in range(count):
                    alone += terms[count + i]
                    terms[i] += terms[count + i]
                for parent in range(nodes):
                    if alone != 0 and outside >> parent & 1:
                        without = logs[child, outside ^ 1 << parent] - logs[child, outside]
                        found[parent, child] -= alone * math.expm1(without)
    return found


@compiled(nogil=True)
def _pick(weights: Array, count: int, level: float) -> int:
    total, last = 0.0, 0
    for i in range(count):
        total += weights[i]
    total *= level
    for i in range(count):
        if weights[i] > 0:
            total, last = total - weights[i], i
            if total < 0:
                break
    return last


@compiled(nogil=True)
def draw_dag(
    masks: Array, scores: Array, starts: Array, logs: Array, totals: Array, rng: np.random.Generator
) -> Array:
    """Draw a DAG exactly, and return the place of each node's set.

    It draws the roots, then the roots of what is left, and so on. Each node of such a layer takes
    its parents from the earlier layers, with at least one from the last of them.
    """
    nodes, size = logs.shape
    terms, subsets = np.empty(size), np.empty(size, np.int64)
    chosen, weights = np.empty(nodes, np.int64), np.empty(len(masks))
    rest, last = size - 1, 0
    while rest:
        count, outside = _roots(logs, totals, rest, subsets, terms), size - 1 - rest
        terms[0] = totals[rest]
        for i in range(count):
            terms[i] = math.exp(terms[i] - totals[rest])
        bit = 1
        for node in range(nodes):
            if rest >> node & 1:
                # From "among the roots" to "exactly the roots", each with a parent in `last`.
                joined = 1.0
                if last and logs[node, outside] > -np.inf:
                    joined = -math.expm1(logs[node, outside ^ last] - logs[node, outside])
                for i in range(count):
                    if i & bit:
                        terms[i ^ bit] -= terms[i]
                        terms[i] *= joined
                bit *= 2
        terms[0] = 0.0
        layer = subsets[_pick(terms, count, rng.random())]
        possible = layer != 0
        for node in range(nodes):
            if layer >> node & 1:
                first, sets = starts[node], starts[node + 1] - starts[node]
                for s in range(sets):
                    mask, log = masks[first + s], scores[first + s] - logs[node, outside]
                    fits = not mask & rest and (last == 0 or mask & last != 0)
                    weights[s] = math.exp(log) if fits and log > NEGLIGIBLE else 0.0
                chosen[node] = first + _pick(weights, sets, rng.random())
                possible &= weights[chosen[node] - first] > 0
        # Rounding error can give an impossible layer a tiny weight. The draw then starts again.
        rest, last = (rest ^ layer, layer) if possible else (size - 1, 0)
    return chosen


@compiled(nogil=True)
def best_order(logs: Array) -> Array:
    """Return an order of the nodes that the best DAG follows, from the maxima of ``within``."""
    nodes, size = logs.shape
    best, last = np.full(size, -np.inf), np.zeros(size, np.int8)
    best[0] = 0.0
    for subset in range(1, size):
        for node in range(nodes - 1, -1, -1):
            if subset >> node & 1:
                before = subset ^ 1 << node
                if best[before] + logs[node, before] > best[subset] + 1e-7:
                    best[subset], last[subset] = best[before] + logs[node, before], node
    order, subset = np.empty(nodes, np.int64), size - 1
    for place in range(nodes - 1, -1, -1):
        order[place] = last[subset]
        subset ^= 1 << order[place]
    return order
