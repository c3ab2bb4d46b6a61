"""The junction tree of a whole network of tables, kept without its zeros for all marginals.

Evidence only rules more cells out, so the cells that are zero with no evidence can be dropped for
good, as Hugin's compression does. All potentials are then one flat array, and a map gives each cell
its place in a separator: to sum is ``bincount``, and to absorb is a look-up and a product. Small
cliques at the same depth send their messages together.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import TooLarge
from pgmbayes.inference.engines.hugin import POSSIBLE, SMALLEST, Propagation, propagate
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.factor import Factor
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.plan import Engine, Plan, plan_for

SMALL_CLIQUE = 1024
"""Up to this number of cells, the calls take longer than the arithmetic."""
MOST_CELLS, MOST_KEPT = 2**24, 2**20
"""The most cells of a tree, and the most that a sparse one keeps, since its maps are large."""
CELLS_PER_NODE = 2_000
"""For each node, the calls on full tables take about as long as this number of their cells."""
SPARSE_CELL, MAKING = 2.0, 2.0
"""What a sparse cell costs beside a full one, and what making a tree costs beside one question."""
MANY_NODES = 128
"""With more nodes the second question has spent long on planning, and looks for no zeros."""
SMALL_TREE = 200
"""A tree with at most this many cells for each node is as quick to make as a question's plan."""


class _Link(NamedTuple):
    """Some cells of cliques and of their parents, each with its place among the separators'."""

    children: slice | Array
    from_children: Array
    parents: slice | Array
    from_parents: Array
    size: int

    @staticmethod
    def joined(links: Sequence["_Link"]) -> "_Link":
        """Return as one several links, whose cells are slices."""
        *starts, size = accumulate((link.size for link in links), initial=0)
        below, from_below, above, from_above, _ = zip(*links, strict=True)
        return _Link(
            *_gathered(below, from_below, starts), *_gathered(above, from_above, starts), size
        )


@dataclass(frozen=True, eq=False)
class SparseTree:
    """The product of each clique's factors, and the links from the leaves to the roots.

    ``homes`` has the cells of the smallest clique that holds each variable, and its state in each.
    """

    potentials: Array
    links: list[_Link]
    homes: dict[Label, tuple[slice, Array]]
    sizes: Mapping[Label, int]

    @staticmethod
    @np.errstate(under="raise")
    def of(plan: Plan, factors: Sequence[Factor], possible: Propagation | None) -> "SparseTree":
        """Take a plan that wants each variable, and any marks of the cells that can occur."""
        tree, sizes = plan.tree, plan.graph.sizes
        shapes = [tuple([sizes[name] for name in clique.variables]) for clique in tree.cliques]
        kept = (
            [np.arange(clique.cells) for clique in tree.cliques]
            if possible is None
            else [
                _interleaved(_spread(possible.potentials[c][..., 0, 0], own).nonzero()[0])
                for c, own in enumerate(shapes)
            ]
        )
        at = list(map(_reader, shapes, kept))
        cells = [slice(*ends) for ends in pairwise(accumulate(map(len, kept), initial=0))]
        potentials, depths = np.ones(cells[-1].stop), [0] * len(cells)
        levels = defaultdict[tuple[int, int], list[_Link]](list)
        for c, clique in reversed(list(enumerate(tree.cliques))):
            for f, place in clique.factors:
                table = factors[f].table.transpose(place.inward)[place.spread]
                potentials[cells[c]] *= at[c](table[..., 0, 0])
            if (seat := clique.parent) is not None:
                shape, above = shapes[c][clique.own :], seat.clique
                marks = possible.separators[c][..., 0, 0] if possible else np.array(True)
                places = _spread(marks, shape).cumsum().reshape(shape) - 1
                maps = at[c](places[(None,) * clique.own]), at[above](places[seat.spread])
                depths[c], alone = depths[above] + 1, sum(map(len, maps)) > SMALL_CLIQUE
                link = _Link(cells[c], maps[0], cells[above], maps[1], places.item(-1) + 1)
                levels[depths[c], c if alone else -1].append(link)
        ordered = (levels[key] for key in sorted(levels, reverse=True))
        links = [_Link.joined(own) if own[1:] else own[0] for own in ordered]
        homes = {
            name: (cells[seat.clique], at[seat.clique](np.arange(sizes[name])[seat.spread]))
            for (name,), seat in zip(plan.wanted, tree.answers, strict=True)
            if seat
        }
        return SparseTree(potentials, links, homes, sizes)

    @np.errstate(under="raise", over="raise", invalid="raise")
    def marginals(self, evidence: Evidence, names: list[Label]) -> list[Array]:
        """Return each variable's distribution.

        It raises ``FloatingPointError`` if the evidence is impossible, or too unlikely for plain
        probabilities.
        """
        held, sent = self.potentials.copy(), []
        for name, code in evidence.values.items():
            cells, states = self.homes[name]
            held[cells] *= states == code
        for name, weights in evidence.likelihoods.items():
            cells, states = self.homes[name]
            held[cells] *= weights[:, 0][states]
        for children, from_children, parents, from_parents, size in self.links:
            sent.append(message := np.bincount(from_children, held[children], size))
            if isinstance(parents, slice):
                held[parents] *= message[from_parents]
            else:
                np.multiply.at(held, parents, message[from_parents])
        for children, from_children, parents, from_parents, size in reversed(self.links):
            after = np.bincount(from_parents, held[parents], size)
            held[children] *= (after / np.maximum(sent.pop(), SMALLEST))[from_children]
        read, places, owners, spans = self._reading
        sums = np.bincount(places, held[read], len(owners))
        sums /= np.bincount(owners, sums)[owners]
        return [sums[spans[name]] for name in names]

    @cached_property
    def _reading(self) -> tuple[Array, Array, Array, dict[Label, slice]]:
        """The homes' cells, their states, the states' variables, and the variables' states."""
        sizes = [self.sizes[name] for name in self.homes]
        ends = list(accumulate(sizes, initial=0))
        cells, states = zip(*self.homes.values(), strict=True)
        spans = dict(zip(self.homes, map(slice, ends, ends[1:]), strict=True))
        return *_gathered(cells, states, ends[:-1]), np.repeat(range(len(sizes)), sizes), spans


def _gathered(cells: Sequence[slice], maps: Sequence[Array], starts: Any) -> tuple[Array, Array]:
    """Return the positions in some slices, and their maps plus their starts, as two arrays."""
    places = np.concatenate(maps) + np.repeat(starts, list(map(len, maps)))
    return np.concatenate([np.arange(own.start, own.stop) for own in cells]), places


def _reader(shape: tuple[int, ...], kept: Array) -> Callable[[Array], Array]:
    """Return the function that reads, at a clique's kept cells, an array that broadcasts to it.

    Where few cells are kept, a place is the sum of one from the first axes and one from the rest.
    """
    if math.prod(shape) <= 4 * len(kept) + SMALL_CLIQUE:
        return lambda array: _spread(array, shape)[kept]
    half = len(shape) // 2
    first, rest = np.divmod(kept.astype(np.uint32), np.uint32(math.prod(shape[half:])))

    def read(array: Array) -> Array:
        halves = array.shape[:half], array.shape[half:]
        high, low = (np.arange(math.prod(s)).reshape(s) for s in halves)
        places = _spread(high * low.size, shape[:half]).take(first)
        places += _spread(low, shape[half:]).take(rest)
        return array.ravel().take(places)

    return read


def _spread(array: Array, shape: tuple[int, ...]) -> Array:
    """Return an array broadcast to a shape, and flattened."""
    if array.shape != shape:
        array, own = np.empty(shape, array.dtype), array
        array[...] = own
    return array.ravel()


def _interleaved(cells: Array) -> Array:
    """Take the cells from seven places in turn: additions to one sum must wait for each other."""
    if len(cells) <= SMALL_CLIQUE:
        return cells
    even = len(cells) - len(cells) % 7
    return np.concatenate([cells[:even].reshape(7, -1).T.ravel(), cells[even:]])


@dataclass(eq=False)
class KeptTree:
    """Answers from one tree over all variables, which is planned once.

    A small one is made sparse at once. A large one waits for a second question, and is made sparse
    only if that is quicker than slicing the observed variables out of its full tables.
    """

    parameters: Parameters
    _asked: int = field(default=0, init=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return KeptTree, (self.parameters,)

    def marginals(self, evidence: Evidence, names: list[Label]) -> list[Array] | None:
        """Return each variable's distribution, or None if the question needs a plan of its own."""
        if self.parameters.graph.schema.continuous or evidence.cut:
            return None
        self._asked += 1
        if not (self._is_small or (self._asked > 1 and _cells(self._plan) <= MOST_CELLS)):
            return None
        with suppress(FloatingPointError):
            if (self._is_small or self._pays(evidence)) and self._tree:
                return self._tree.marginals(evidence, names)
        factors, rank = [_sliced(own, evidence) for own in self._factors], self._plan.graph.rank
        log_total, tables = propagate(self._plan.tree, factors)
        return [tables[rank[name]][:, 0, 0] for name in names] if log_total > -np.inf else None

    def _planned(self, order: str) -> Plan:
        wanted = tuple([(name,) for name in self.parameters.graph.rank])
        return plan_for(self.parameters.graph, Evidence(), wanted, Engine(order=order), whole=True)

    @cached_property
    def _is_small(self) -> bool:
        return _cells(plan := self._planned("min-weight")) <= SMALL_TREE * len(plan.wanted)

    @cached_property
    def _plan(self) -> Plan:
        if _cells(plan := self._planned("min-weight")) <= CELLS_PER_NODE * len(plan.wanted):
            return plan
        return min(plan, self._planned("weighted-min-fill"), key=_cells)

    @cached_property
    def _factors(self) -> list[Factor]:
        return self._plan.factors(self.parameters, Evidence())

    @cached_property
    def _possible(self) -> tuple[Propagation, float]:
        """The marks of the cells that can occur, and their number."""
        found = Propagation(self._plan.tree, self._factors, POSSIBLE)
        found.collect()
        found.distribute(everywhere=True)
        marks, cliques = found.potentials.items(), found.tree.cliques
        return found, sum(np.count_nonzero(own) / own.size * cliques[c].cells for c, own in marks)

    @cached_property
    def _tree(self) -> SparseTree | None:
        with suppress(FloatingPointError):
            possible = None if self._is_small else self._possible[0]
            return SparseTree.of(self._plan, self._factors, possible)
        return None

    def _pays(self, evidence: Evidence) -> bool:
        """Say whether the sparse tree is quicker, counting its making at the second question."""
        is_early = self._asked == 2 and len(self._plan.wanted) > MANY_NODES
        if is_early or self._possible[1] > MOST_KEPT:
            return False
        sizes = {**self._plan.graph.sizes, **dict.fromkeys(evidence.values, 1)}
        kept = self._possible[1] * (MAKING if self._asked == 2 else 1) * SPARSE_CELL
        sliced = (math.prod(map(sizes.__getitem__, c.variables)) for c in self._plan.tree.cliques)
        return kept <= (calls := CELLS_PER_NODE * len(sizes)) or kept <= calls + sum(sliced)


def _cells(plan: Plan) -> float:
    with suppress(TooLarge):
        return plan.triangulation.cells
    return math.inf


def _sliced(factor: Factor, evidence: Evidence) -> Factor:
    """Return a node's table with its soft evidence, and with one state on each observed axis."""
    (scope, table, _), known = factor, evidence.values
    if scope[-1] in evidence.likelihoods:
        table = table * evidence.likelihoods[scope[-1]][..., None]
    states = [slice(known[n], known[n] + 1) if n in known else slice(None) for n in scope]
    return Factor(scope, table[*states])
