"""The tree of binary splits that leads to one of a node's states, or to a cell of its range.

A split may have rules: states of the parents in which it has always gone the same way.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pgmbayes.data.schema import Array, Discrete, Variable
from pgmbayes.stored import Stored

MOST_STATES = 40
"""Up to this many states, a node's tree follows their order or their likeness."""

SURPRISE = 20.0
"""A rule needs no exception where independence would have given this many."""

EXCEPTION_PRIOR = (0.1, 1.0)
"""The Beta prior of the chance that a row breaks a rule. After ``n`` rows with no exception its
mean is ``0.1 / n``, and the upper end of its interval is near ``1 / n``."""


@dataclass(frozen=True, eq=False)
class Tree(Stored, kind="adaptive tree"):
    """Splits in preorder. Split ``s`` parts the leaves ``start:cut`` from ``cut:stop``.

    ``spans`` has the shape ``(splits, 3)``. ``leaves`` gives each code's position as a leaf.
    """

    spans: Array
    leaves: Array

    def __len__(self) -> int:
        return len(self.spans)

    @cached_property
    def children(self) -> list[tuple[int, int]]:
        """Each split's left and right child: a split's number, or ``~leaf``."""
        return [
            (s + 1 if cut - start > 1 else ~start, s + cut - start if stop - cut > 1 else ~cut)
            for s, (start, cut, stop) in enumerate(self.spans.tolist())
        ]

    @property
    def root(self) -> int:
        return 0 if len(self) else ~0

    def routes(self, leaf: Array) -> list[tuple[Array, Array]]:
        """Return, for each split, the rows that reach it and whether each goes to the right."""
        order = np.argsort(leaf, kind="stable")
        ends = self.ends(leaf[order]).tolist()
        return [(order[a:c], np.arange(a, c) >= b) for a, b, c in ends]

    def ends(self, leaf: Array) -> Array:
        """Return each split's first row, its first that goes right, and the end of its rows.

        The rows are sorted by leaf. One that lies half a leaf before a cut goes right, and ends.
        """
        return np.searchsorted(leaf, self.spans - np.array([0, 0.5, 0.5]))

    def counts(self, leaf: Array, weights: Array) -> Array:
        """Return the weight that goes left and right at each split, ``(splits, 2)``."""
        below = np.append(0, np.bincount(leaf, weights, len(self.leaves)).cumsum())
        return np.diff(below[self.spans], axis=1).clip(0)


def grown(size: int, cut_of: Callable[[int, int], int | None]) -> tuple[Array, Array]:
    """Split ``0:size`` for as long as ``cut_of(start, stop)`` names a cut.

    Return the spans over the resulting leaves, and the item at which each leaf starts.
    """
    spans, waiting = [], [(0, size)]
    while waiting:
        start, stop = waiting.pop()
        if stop - start > 1 and (cut := cut_of(start, stop)) is not None:
            spans.append((start, cut, stop))
            waiting += [(cut, stop), (start, cut)]
    starts = np.array(sorted([0, *(cut for _, cut, _ in spans)]))
    return np.searchsorted(starts, np.array(spans, int).reshape(-1, 3)), starts


def halving(counts: Array) -> Callable[[int, int], int]:
    """Return the rule that cuts a span where it parts the counts most evenly."""
    below = np.append(0, np.cumsum(counts))

    def cut_of(start: int, stop: int) -> int:
        middle = (below[start] + below[stop]) / 2
        return start + 1 + int(np.argmin(np.abs(below[start + 1 : stop] - middle)))

    return cut_of


def ordered_tree(counts: Array, hurdle: bool = False) -> Tree:
    """Return the tree that halves ordered states. A ``hurdle`` parts off the first at the root."""
    halve = halving(counts + 1e-3)
    spans, _ = grown(len(counts), lambda a, b: 1 if hurdle and a == 0 else halve(a, b))
    return Tree(spans, np.arange(len(counts)))


def clustered_tree(counts: Array, centres: Array) -> Tree:
    """Return a tree in which states whose parents look alike are parted last.

    ``centres`` holds the mean of the parents' terms in each state, ``(states, terms)``.
    """
    from scipy.cluster.hierarchy import linkage

    groups = [[state] for state in np.argsort(-counts, kind="stable").tolist()]
    if len(groups) < 3 or not centres.shape[1]:
        return ordered_tree(counts)
    points = [counts[group] @ centres[group] / (counts[group].sum() + 1) for group in groups]
    merges = linkage(np.array(points), "ward")[:, :2].astype(int)
    for left, right in merges:
        groups.append(groups[left] + groups[right])
    leaves = np.argsort(groups[-1])
    place: list[int] = leaves.tolist()
    cuts = {
        (place[groups[left][0]], place[groups[right][-1]] + 1): place[groups[right][0]]
        for left, right in merges
    }
    return Tree(grown(len(counts), lambda a, b: cuts[a, b])[0], leaves)


@dataclass(frozen=True, eq=False)
class Rule(Stored, kind="adaptive rule"):
    """``table`` has an axis for each of ``parents``, and holds -1 for left, 1 for right, or 0."""

    split: int
    parents: tuple[int, ...]
    table: Array


def directions(rules: Sequence[Rule], columns: Sequence[Array], rows: Array) -> Array:
    """Return where one split's rules send some rows: -1, 1, or 0 if they are silent or disagree."""
    left, right = np.zeros((2, len(rows)), bool)
    for rule in rules:
        said = rule.table[tuple(columns[p][rows].astype(np.intp) for p in rule.parents)]
        left, right = left | (said < 0), right | (said > 0)
    return right.astype(int) - left


def find_rules(
    routes: Mapping[int, tuple[Array, Array]],
    parents: Sequence[Variable],
    columns: Sequence[Array],
    weights: Array,
) -> list[Rule]:
    """Return the rules of some splits, given the rows that reach each and whether they go right.

    A rule reads one parent, or two where they decide every row. A negative code is an empty
    cell, and such a row says nothing of a rule that reads it.
    """
    sizes = {i: len(p) for i, p in enumerate(parents) if isinstance(p, Discrete)}
    if not sizes or not routes:
        return []
    # All the parents' states are numbered in a row, and an empty cell has the number after them.
    starts, found = np.cumsum([0, *sizes.values()]), []
    codes = np.array([columns[i] for i in sizes], np.int32)
    states = np.where(codes < 0, np.int32(starts[-1]), codes + starts[:-1, None].astype(np.int32))
    for split, (rows, right) in routes.items():
        own = weights[rows]
        if min(own @ right, own @ ~right) >= SURPRISE:
            at = codes.take(rows, axis=1), states.take(rows, axis=1), right, own
            found += [Rule(split, *rule) for rule in _split_rules(sizes, starts, *at)]
    return found


def _split_rules(
    sizes: Mapping[int, int],
    starts: Array,
    codes: Array,
    states: Array,
    right: Array,
    weights: Array,
) -> list[tuple[tuple[int, ...], Array]]:
    """Return the parents and the table of each rule at one split."""
    share, names, count = weights @ right / weights.sum(), list(sizes), starts[-1] + 1

    def decides(counts: Array) -> bool:
        """Say whether some parents decide every row, and have few enough states to be believed."""
        filled, rare = np.count_nonzero(counts), counts.sum(axis=0)[counts.any(axis=0)] <= 1
        enough = counts.sum() >= max(10 * filled, 2 * SURPRISE)
        return enough and not counts.all(axis=0).any() and rare.sum() <= 0.01 * weights.sum()

    cells, found = (states + count * right).ravel(), list[tuple[tuple[int, ...], Array]]()
    every = np.bincount(cells, np.tile(weights, len(sizes)), 2 * count).reshape(2, -1)[:, :-1]
    for i in np.flatnonzero(np.logical_or.reduceat(~every.all(axis=0), starts[:-1])).tolist():
        counts = every[:, starts[i] : starts[i + 1]]
        if decides(counts):
            return [((names[i],), np.sign(counts[1] - counts[0]).astype(np.int8))]
        table = ((counts[0] == 0) & (counts[1] * (1 - share) >= SURPRISE)).astype(np.int8)
        table -= (counts[1] == 0) & (counts[0] * share >= SURPRISE)
        if table.any():
            found.append(((names[i],), table))
    few = [i for i, name in enumerate(names) if sizes[name] <= MOST_STATES][:30]
    sample = slice(None, None, max(1, len(right) // 200))
    for a, b in _unmixed_pairs(codes[few, sample], right[sample]):
        pair, both = (names[few[a]], names[few[b]]), codes[[few[a], few[b]]]
        shape = 2, sizes[pair[0]], sizes[pair[1]]
        cells = np.ravel_multi_index((right, *both.clip(0)), shape)
        counts = np.bincount(cells, weights * (both >= 0).all(axis=0), np.prod(shape)).reshape(
            shape
        )
        if decides(counts):
            return [(pair, np.sign(counts[1] - counts[0]).astype(np.int8))]
    return found


def _unmixed_pairs(codes: Array, right: Array) -> list[list[int]]:
    """Return the pairs of parents in whose states no rows go both ways. ``codes`` is by parent."""
    if len(codes) < 2:
        return []
    sizes = codes.max(axis=1).clip(0) + 1
    starts, owner = sizes.cumsum() - sizes, np.repeat(np.arange(len(codes)), sizes)
    marks = (np.arange(len(owner)) - starts[owner] == codes[owner].T).astype(np.float32)
    lefts, rights = marks[~right], marks[right]
    mixed = (lefts.T @ lefts > 0) & (rights.T @ rights > 0)
    for axis in (0, 1):
        mixed = np.logical_or.reduceat(mixed, starts, axis)
    return np.argwhere(np.triu(~mixed, 1)).tolist()
