"""The order-independent PC algorithm (Colombo and Maathuis, 2014), and its tests of independence.

The tests are likelihood-ratio tests, run for many conditioning sets at once.
"""

import math
from collections.abc import Iterator
from itertools import chain, combinations, count, islice

import networkx as nx
import numpy as np
import scipy

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete
from pgmbayes.errors import Advice, warn
from pgmbayes.families.normal_inverse_gamma import NO_SPREAD
from pgmbayes.progress import progress
from pgmbayes.structure.kernels import likelihood_ratios
from pgmbayes.structure.local_scores import MOST_CELLS, Batches, Places, in_standard_order
from pgmbayes.structure.search import Parents, Search, parents_in

Separations = dict[tuple[int, int], tuple[float, Places]]

SIGNIFICANCE = 0.05
SETS_AT_ONCE = 256
"""A pair is tested given this many sets at a time, and the largest p-value separates it."""

MOST_TABLES = 32
"""Two categories are tested given at most this many sets of each size above 1, from each end."""

CELLS_PER_ROW = 10
"""A node whose table would have more cells than this for each row becomes a root, if that helps."""

FIRST_ROWS = 100
"""Two columns are compared on this many rows, and on all only if they agree there."""

MOST_TESTS = 2_000_000
"""The search stops before a size of conditioning sets that could take more tests than this."""


def pc_stable(rows: Rows, search: Search) -> Parents:
    """Remove the edges that some set separates, direct the colliders, and direct the rest."""
    rows = in_standard_order(rows)
    variables = rows.schema.variables
    permitted, required = search.permitted(variables), search.required(variables)
    joined, copies = permitted | permitted.T, _copies(rows, permitted)
    fixed = required | required.T | copies | copies.T
    spare = np.asarray(copies.any(axis=0))
    joined &= fixed | ~(spare | spare[:, None])
    batches, significance = Batches(rows), search.significance or SIGNIFICANCE
    separations = _separate(batches, joined, fixed, spare, significance)
    arcs = _Arcs(joined)
    stated = (required, copies & ~required.T, joined & ~permitted.T)
    for parent, child in chain.from_iterable(map(np.argwhere, stated)):
        if arcs.allows(parent, child):
            arcs.direct(parent, child)
        else:
            joined[parent, child] = joined[child, parent] = False
    for (x, y), (_, given) in sorted(separations.items(), key=lambda item: -item[1][0]):
        for middle in np.flatnonzero(joined[x] & joined[y]).tolist():
            if middle in given or not (arcs.allows(x, middle) and arcs.allows(y, middle)):
                continue
            # A collider joins the pair again. Without this test, weak links make false ones.
            testable = _usable(batches, x, y)[middle]
            if not testable or p_values(batches, x, y, [(*given, middle)])[0] <= significance:
                arcs.direct(x, middle)
                arcs.direct(y, middle)
    found, logs = arcs.completed(), np.log(batches.sizes.clip(1))
    most = np.log(min(CELLS_PER_ROW * rows.frequencies.sum(), MOST_CELLS))
    for node in np.argsort(-(logs @ found), kind="stable"):
        turned, parents = found.copy(), found[:, node]
        turned[node, parents], turned[parents, node] = True, False
        before, after = logs + logs @ found, logs + logs @ turned
        free = (permitted[node] & ~required[:, node])[parents].all()
        if free and before[node] > most and after[turned[node]].max(initial=0) < before[node]:
            found = turned
    return parents_in(found, variables)


def _separate(
    batches: Batches, joined: Array, fixed: Array, spare: Array, significance: float
) -> Separations:
    """Remove edges from ``joined``, and return each such pair's p-value and separating set.

    The neighbours are frozen for each size of set, so the order of the pairs does not matter.
    No set holds one of the ``spare`` nodes, nor a node that lies on no path between the pair, since
    a smallest separating set has none (Spirtes, Glymour and Scheines, 2000). Otherwise each child
    of a hub would be tested given all sets of the others, until some test lost it by chance.
    """
    found: Separations = {}
    untested = ~joined & ~spare & ~spare[:, None]  # A forbidden arc may still carry a dependence.
    for size in count():
        pools, paths = {}, nx.from_edgelist(np.argwhere(np.triu(joined | untested, 1)).tolist())
        for edges in nx.biconnected_component_edges(paths):
            on_paths = np.isin(np.arange(len(joined)), edges) & ~spare
            for x, y in map(sorted, edges):
                if joined[x, y] and not fixed[x, y]:
                    usable = on_paths & _usable(batches, x, y)
                    pools[x, y] = [_pool(batches, x, y, joined[e] & usable, size) for e in (x, y)]
        tests = sum(math.comb(len(pool), size) for both in pools.values() for pool in both)
        if tests > MOST_TESTS and size > 1:
            warn(
                f"The graph is so dense that PC stopped at conditioning sets of {size - 1}, and "
                "may keep too many arcs.",
                Advice(
                    "Lower {significance}, or use {method}.", significance=..., method="hill-climb"
                ),
            )
            break
        if not tests:
            break
        with progress(f"Testing pairs given {size} others", len(pools)) as advance:
            for (x, y), both in sorted(pools.items()):
                sets = _sets(both[0], both[1], size)
                while some := list(islice(sets, SETS_AT_ONCE)):
                    values = p_values(batches, x, y, some)
                    if values.max() > significance:
                        found[x, y] = float(values.max()), some[values.argmax()]
                        joined[x, y] = joined[y, x] = False
                        break
                advance(1)
    return found


def _copies(rows: Rows, permitted: Array) -> Array:
    """Mark an arc from a column to each other that says the same thing.

    Given its copy, a column is independent of all else, so the tests would drop its true links.
    Only the fullest of such columns is therefore tested, and the others become its children.
    """
    variables, copies = rows.schema.variables, np.zeros_like(permitted)
    known = [rows.observed(variable.name) for variable in variables]
    counts = [own.sum() for own in known]
    order = sorted(range(len(variables)), key=lambda place: -counts[place])
    linked = np.zeros(len(variables), bool)
    for x, y in combinations(order, 2):
        discrete = isinstance(variables[x], Discrete)
        if discrete != isinstance(variables[y], Discrete) or linked[y] or copies[:, x].any():
            continue
        if not (permitted[x, y] or (permitted[y, x] and not linked[x])):
            continue
        both = np.flatnonzero(known[x] & known[y])
        first, second = (rows.columns[variables[place].name] for place in (x, y))
        agree = (_agree(first[some], second[some], discrete) for some in (both[:FIRST_ROWS], both))
        enough = len(both) >= max(3, counts[x] / 2)
        if enough and all(agree) and np.ptp(first[both]) > 0 < np.ptp(second[both]):
            copies[(x, y) if permitted[x, y] else (y, x)] = linked[[x, y]] = True
    pairs = [f"{variables[x].name!r} and {variables[y].name!r}" for x, y in np.argwhere(copies)]
    if pairs:
        warn(
            f"These columns say the same thing: {'; '.join(pairs[:5])}. The second of each pair is "
            "made a child of the first, which gets the links that belong to either."
        )
    return copies


def _agree(first: Array, second: Array, discrete: bool) -> bool:
    """Say whether two columns differ only in the names of their states, or in their units."""
    if discrete:
        pairs = set(zip(first.tolist(), second.tolist(), strict=True))
        return len(pairs) == len({a for a, _ in pairs}) == len({b for _, b in pairs})
    first, second = first - first.mean(), second - second.mean()
    return bool((first @ second) ** 2 >= (1 - 1e-9) * (first @ first) * (second @ second))


def _usable(batches: Batches, x: int, y: int) -> Array:
    """Mark what a pair may be tested given. A table has only discrete parents."""
    usable = (batches.sizes > 0) | (not batches.sizes[x] or not batches.sizes[y])
    usable[x] = usable[y] = False
    return usable


def _pool(batches: Batches, x: int, y: int, neighbours: Array, size: int) -> list[int]:
    """Return the neighbours whose sets are tried. For a table, those that explain the most.

    A neighbour is left out if all its tables would have more cells than rows, and so no power.
    """
    pool, sizes = np.flatnonzero(neighbours), batches.sizes
    if size < 2 or not (sizes[x] and sizes[y]):
        return pool.tolist()
    room = min(batches.rows.frequencies.sum(), MOST_CELLS) / (sizes[x] * sizes[y])
    pool = pool[sizes[pool] * np.sort(sizes[pool])[: size - 1].prod(dtype=float) <= room]
    most = next(m for m in count(size) if math.comb(m + 1, size) > MOST_TABLES)
    if len(pool) > most:
        sets, kept = [(other, x) for other in pool.tolist()], np.ones(len(pool), int)
        gains, freedom = batches.table_gains(y, sets, kept, testing=True)
        pool = np.sort(pool[np.argsort(2 * gains - freedom, kind="stable")[:most]])
    return pool.tolist()


def _sets(first: list[int], second: list[int], size: int) -> Iterator[Places]:
    yield from combinations(first, size)
    known = set(first)
    yield from (own for own in combinations(second, size) if not known.issuperset(own))


class _Arcs:
    """The edges of a skeleton that have been directed so far. They never form a cycle."""

    def __init__(self, joined: Array) -> None:
        self.joined, self.directed = joined, np.zeros_like(joined)
        self.reaches = np.eye(len(joined), dtype=bool)

    def allows(self, parent: int, child: int) -> bool:
        return not self.reaches[child, parent]

    def direct(self, parent: int, child: int) -> None:
        self.directed[parent, child] = True
        self.reaches |= np.outer(self.reaches[:, parent], self.reaches[child])

    def completed(self) -> Array:
        """Direct the other edges so that they add no collider, or few if the tests conflict.

        First come the arcs that Meek's first rule compels. Then sinks are removed one at a time,
        as by Dor and Tarsi (1992), which also obeys his other rules.
        """
        apart = ~self.joined & ~np.eye(len(self.joined), dtype=bool)
        while (onward := self._free() & (self.directed.T @ apart) & ~self.reaches.T).any():
            self.direct(*np.argwhere(onward)[0])
        left, free = np.ones(len(apart), bool), self._free()
        while left.any():
            sinks = np.flatnonzero(left & ~(self.directed & left).any(axis=1))[::-1]
            colliders = [apart[free[s] & left][:, self.joined[s] & left].sum() for s in sinks]
            sink = sinks[np.argmin(colliders)]
            left[sink] = False
            self.directed[:, sink] |= free[sink] & left
        return self.directed

    def _free(self) -> Array:
        return np.asarray(self.joined & ~self.directed & ~self.directed.T)


def p_values(batches: Batches, x: int, y: int, given: list[Places]) -> Array:
    """Test whether ``x`` and ``y`` are independent given each of some sets of one size.

    A test uses the rows that have all its variables. Two discrete variables get the G-test, and
    their sets must be discrete. Otherwise one is a number, and its regressions with and without
    the other are compared. With clusters, a statistic is divided by the pair's design effect (Rao
    and Scott, 1984).
    """
    sizes = batches.sizes
    if sizes[y] and not sizes[x]:
        x, y = y, x
    effect = 1.0
    if (design := batches.rows.design) is not None:
        shares = (design.correlations.get(batches.variables[own].name, 0.0) for own in (x, y))
        effect += (design.size - 1) * math.prod(shares)
    cells = np.maximum(sizes, 1.0)[[(*own, x, y) for own in given]].prod(axis=1)
    fits, found = np.flatnonzero(cells <= MOST_CELLS), np.zeros(len(given))
    sets, tests = [(*given[i], x) for i in fits.tolist()], np.empty((2, len(fits)))
    if sets and sizes[y]:
        gains, tests[1] = batches.table_gains(
            y, sets, np.full(len(sets), len(given[0])), testing=True
        )
        tests[0] = 2 * gains
    else:
        for group in batches.regressions(y, sets, x if sizes[x] else None):
            own = group.moments.count, group.moments.mean, group.moments.scatter, group.columns
            tests[:, group.which] = likelihood_ratios(*own, bool(sizes[x]), NO_SPREAD)
    tail = scipy.special.chdtrc(tests[1], np.maximum(tests[0] / effect, 0))
    found[fits] = np.where(tests[1] > 1e-9, tail, 1.0)
    return found
