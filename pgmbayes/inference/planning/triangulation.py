"""Elimination orders by greedy triangulation, and the junction tree that joins their cliques."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple, TypeAlias

from pgmbayes.budget import MAX_CELLS, require_room
from pgmbayes.data.schema import Label
from pgmbayes.errors import PgmBayesError, TooLarge, listing, require_choice

Order: TypeAlias = str | tuple[Label, ...] | None
"""A heuristic's name, the caller's own order, or None for the best heuristic that pays."""

CELLS_PER_TRY = 10_000
"""Another heuristic takes about as long, per variable, as propagating this many cells."""


@dataclass(frozen=True)
class Triangulation:
    """The variables in order of elimination, each with its neighbours at that moment.

    ``cells`` is the size of the maximal cliques together, and ``widest`` is the largest one.
    """

    steps: Mapping[Label, set[Label]]
    cells: int
    widest: tuple[Label, ...]


def triangulate(
    scopes: Sequence[tuple[Label, ...]],
    sizes: Mapping[Label, int],
    order: Order = None,
    last: Collection[Label] = (),
) -> Triangulation:
    """Eliminate every variable of ``scopes``, those of ``last`` after all the others."""
    if order is not None:
        best = _Elimination(scopes, sizes).run(order, last)
    else:
        best = _Elimination(scopes, sizes).run("min-weight", last)
        for heuristic in ("weighted-min-fill", "min-fill"):
            if best.cells > min(CELLS_PER_TRY * len(best.steps), MAX_CELLS):
                other = _Elimination(scopes, sizes).run(heuristic, last)
                best = min(best, other, key=lambda found: found.cells)
    require_room(best.cells, "The largest clique joins", best.widest)
    return best


def unbounded_order(scopes: Sequence[tuple[Label, ...]], sizes: Mapping[Label, int]) -> list[Label]:
    """Return a good order of elimination, however large its cliques."""
    try:
        return list(triangulate(scopes, sizes).steps)
    except TooLarge:
        return list(_Elimination(scopes, sizes).run("min-weight", (), math.inf).steps)


class _Elimination:
    """The moral graph as it shrinks. Variables are numbered, so that ties break the same way."""

    def __init__(self, scopes: Sequence[tuple[Label, ...]], sizes: Mapping[Label, int]) -> None:
        self.names = list(dict.fromkeys(name for scope in scopes for name in scope))
        number = {name: v for v, name in enumerate(self.names)}
        self.sizes = [sizes[name] for name in self.names]
        self.alike = len(set(self.sizes)) == 1
        self.neighbours: list[set[int]] = [set() for _ in self.names]
        for scope in scopes:
            members = [number[name] for name in scope]
            for v in members:
                self.neighbours[v].update(members)
        self.weights = [self.size_of(around) for around in self.neighbours]
        for v, around in enumerate(self.neighbours):
            around.remove(v)

    def size_of(self, variables: Iterable[int]) -> int:
        return math.prod(map(self.sizes.__getitem__, variables))

    def fill(self, v: int, weighted: bool = False) -> float:
        """The edges that eliminating ``v`` would add, counted from both ends.

        If ``weighted``, each counts as the product of its ends' states.
        """
        if self.weights[v] > MAX_CELLS:
            return math.inf
        around, sizes = self.neighbours[v], self.sizes
        missing = map(around.difference, map(self.neighbours.__getitem__, around))
        if self.alike or not weighted:
            return sum(map(len, missing)) - len(around)
        pairs = zip(map(sizes.__getitem__, around), missing, strict=True)
        return sum(size * (sum(map(sizes.__getitem__, own)) - size) for size, own in pairs)

    def score(self, order: str | tuple[Label, ...], last: Collection[Label]) -> Callable:
        if isinstance(order, str):
            heuristics: dict[str, Callable] = {
                "min-weight": self.weights.__getitem__,
                "min-fill": self.fill,
                "weighted-min-fill": partial(self.fill, weighted=True),
            }
            require_choice("order", order, heuristics)
            return heuristics[order]
        place = {name: place for place, name in enumerate(order)}
        absent = [name for name in self.names if name not in place and name not in last]
        if absent:
            raise PgmBayesError(f"The order leaves out {listing(absent)}. Add them to it.")
        return lambda v: place.get(self.names[v], 0)

    def run(
        self, order: str | tuple[Label, ...], last: Collection[Label], most: float | None = None
    ) -> Triangulation:
        """Always take the variable with the lowest score. Stop early once past the budget."""
        score, names, weights = self.score(order, last), self.names, self.weights
        keys: dict[int, tuple] = {
            v: (name in last, score(v), weights[v], v) for v, name in enumerate(names)
        }
        far = order in ("min-fill", "weighted-min-fill")
        heap = sorted(keys.values())
        steps, separators, cells, widest = {}, set(), 0, (0, frozenset[int]())
        while heap and cells <= (most or MAX_CELLS):
            key = heapq.heappop(heap)
            if keys.get(v := key[-1]) is not key:
                continue
            del keys[v]
            around = frozenset(self.neighbours[v])
            steps[names[v]] = {names[u] for u in around}
            if (clique := around | {v}) not in separators:
                cells += weights[v]
                if weights[v] > widest[0]:
                    widest = weights[v], clique
            separators.add(around)
            for u in self.remove(v, far):
                keys[u] = (keys[u][0], score(u), weights[u], u)
                heapq.heappush(heap, keys[u])
        return Triangulation(steps, cells, tuple(names[v] for v in sorted(widest[1])))

    def remove(self, v: int, far: bool) -> set[int]:
        """Join the neighbours of ``v``. Returns them and, if ``far``, all whose fill changed."""
        around = self.neighbours[v]
        changed = set(around)
        for u in around:
            theirs = self.neighbours[u]
            theirs.remove(v)
            self.weights[u] //= self.sizes[v]
            added = around - theirs
            added.remove(u)
            if added:
                for w in added if far else ():
                    changed |= theirs & self.neighbours[w]
                theirs |= added
                self.weights[u] *= self.size_of(added)
        return changed


class Seat(NamedTuple):
    """Where a scope sits in a clique.

    ``table.transpose(inward)[spread]`` lines a table over the scope up with the clique, and
    ``potential.sum(others).transpose(outward)`` is the clique's marginal over the scope.
    """

    clique: int
    inward: tuple[int, ...]
    spread: tuple[slice | None, ...]
    others: tuple[int, ...]
    outward: tuple[int, ...]


@dataclass(eq=False)
class Clique:
    """Variables in order of elimination: ``own`` of them, then the separator toward the root."""

    variables: tuple[Label, ...]
    cells: int
    own: int = 1
    parent: Seat | None = None
    """The separator's seat in the next clique toward the root."""
    factors: list[tuple[int, Seat]] = field(default_factory=list)
    consulted: bool = False
    """Whether an answer is read here or further from the root, so that it must absorb."""

    @property
    def separator(self) -> tuple[Label, ...]:
        return self.variables[self.own :]


@dataclass(frozen=True, eq=False)
class Tree:
    """Cliques, each before its parent. A network in several parts has a root for each.

    ``constants`` are the factors that have no variables, and ``answers`` seats the wanted scopes.
    """

    cliques: Sequence[Clique]
    constants: Sequence[int]
    answers: Sequence[Seat | None]

    @cached_property
    def work(self) -> int:
        """The cells that a calibration touches: each message passes over both of its cliques."""
        ends = ((c, self.cliques[c.parent.clique]) for c in self.cliques if c.parent)
        return sum(clique.cells * (1 + len(clique.factors)) for clique in self.cliques) + sum(
            2 * (child.cells + parent.cells) for child, parent in ends
        )


def join_cliques(
    triangulation: Triangulation,
    sizes: Mapping[Label, int],
    factors: Sequence[tuple[Label, ...]],
    wanted: Sequence[tuple[Label, ...]],
) -> Tree:
    """The tree of a triangulation that has each of the scopes within a clique."""
    cliques = _maximal_cliques(triangulation, sizes)
    members = [set(clique.variables) for clique in cliques]
    holding = defaultdict[Label, list[int]](list)
    for c in sorted(range(len(cliques)), key=lambda c: cliques[c].cells):
        for name in cliques[c].variables:
            holding[name].append(c)

    def smallest(scope: tuple[Label, ...], after: int = -1) -> Seat:
        for c in min(map(holding.__getitem__, scope), key=len):
            if c > after and members[c].issuperset(scope):
                break
        variables = cliques[c].variables
        return Seat(c, *_alignment(tuple(map(variables.index, scope)), len(variables)))

    # Any later clique that holds a separator will do, and a small one absorbs it more cheaply.
    for c, clique in enumerate(cliques):
        if clique.separator:
            clique.parent = smallest(clique.separator, after=c)
    for f, scope in enumerate(factors):
        if scope:
            seat = smallest(scope)
            cliques[seat.clique].factors.append((f, seat))
    answers = [smallest(scope) if scope else None for scope in wanted]
    for answer in answers:
        while answer is not None and not cliques[answer.clique].consulted:
            cliques[answer.clique].consulted = True
            answer = cliques[answer.clique].parent
    return Tree(cliques, [f for f, scope in enumerate(factors) if not scope], answers)


def _maximal_cliques(triangulation: Triangulation, sizes: Mapping[Label, int]) -> list[Clique]:
    """A step's clique is not maximal just when it is an earlier one's separator; that one grows."""
    rank = {name: place for place, name in enumerate(triangulation.steps)}
    by_separator: dict[tuple[Label, ...], Clique] = {}
    cliques: dict[Clique, None] = {}
    for name, around in triangulation.steps.items():
        variables = (name, *sorted(around, key=rank.__getitem__))
        if clique := by_separator.pop(variables, None):
            clique.own += 1
            del cliques[clique]
        else:
            clique = Clique(variables, math.prod(map(sizes.__getitem__, variables)))
        cliques[clique] = None
        by_separator[clique.separator] = clique
    return list(cliques)


@lru_cache(maxsize=4096)
def _alignment(axes: tuple[int, ...], count: int) -> tuple[Any, ...]:
    """Few patterns of axes occur, and working one out is a third of the time of planning."""
    ordered = sorted(axes)
    return (
        (*map(axes.index, ordered), -2, -1),
        tuple(slice(None) if axis in axes else None for axis in range(count)),
        tuple(axis for axis in range(count) if axis not in axes),
        (*map(ordered.index, axes), -2, -1),
    )
