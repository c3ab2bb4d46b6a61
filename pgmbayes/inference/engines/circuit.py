"""All marginals of a network of tables, from a circuit that is built once and serves any evidence.

Variable elimination multiplies the tables two at a time, and ends with ``P(evidence)``. That is
linear in each table, so a cell times the derivative by it is the probability of the cell and the
evidence (Darwiche, 2003). One pass up the products and one pass down thus give every marginal.

All tables lie in one flat array. A large product is a product of matrices, which never holds its
clique. The small ones at each depth are done together, from a list of their terms.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import TooLarge
from pgmbayes.inference.engines.pairwise import LEAST_TOTAL, Operand, operands, products, times
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.triangulation import Triangulation, triangulate

FEW_TERMS = 1024
"""Up to this number of terms, the calls for a product of matrices take longer than the terms."""
CELLS_PER_NODE = 4000
"""With larger cliques, a second heuristic for the order soon repays its time."""
MOST_CELLS = 2**24
"""With larger cliques, a plan for the evidence at hand is quicker, and needs less memory."""


class _Matrices(NamedTuple):
    """One large product. A large table that no evidence enters is ``fixed``, as its matrices."""

    cells: Sequence[slice]
    operands: Sequence[Operand]
    fixed: Sequence[Array | None]

    def up(self, values: Array) -> tuple[Array, Array]:
        (first, second, product), (left, right) = self.cells, self.fixed
        left = self.operands[0].of(values[first]) if left is None else left
        right = self.operands[1].of(values[second]) if right is None else right
        times(left, right, values[product].reshape(*left.shape[:-1], -1))
        return left, right

    def down(self, derivatives: Array, left: Array, right: Array) -> None:
        above = derivatives[self.cells[2]].reshape(*left.shape[:-1], -1)
        if self.fixed[0] is None:
            self.operands[0].put(derivatives[self.cells[0]], above, right.mT)
        if self.fixed[1] is None:
            self.operands[1].put(derivatives[self.cells[1]], left.mT, above)


class _Terms(NamedTuple):
    """Many small products: the two cells that each term multiplies, and the one that it adds to."""

    first: Array
    second: Array
    product: Array

    def up(self, values: Array) -> tuple[Array, Array]:
        left, right = values[self.first], values[self.second]
        np.add.at(values, self.product, left * right)
        return left, right

    def down(self, derivatives: Array, left: Array, right: Array) -> None:
        above = derivatives[self.product]
        np.add.at(derivatives, self.first, above * right)
        np.add.at(derivatives, self.second, above * left)


@dataclass(frozen=True, eq=False)
class Circuit:
    """The ``tables`` are the first of ``size`` cells, and the ``steps`` fill in the others.

    A variable's evidence enters at the smallest table that has it, and its marginal is read there.
    ``cells`` lists those tables' positive cells, and ``states`` the variable's state in each. The
    states of all variables are numbered together, each variable's within its one of ``spans``.
    """

    tables: Array
    steps: Sequence[_Matrices | _Terms]
    size: int
    cells: Array
    states: Array
    spans: Mapping[Label, slice]
    variable_of_state: Array

    @np.errstate(all="raise")
    def marginals(self, evidence: Evidence, names: Sequence[Label]) -> list[Array] | None:
        """Return each variable's distribution, or None if the evidence needs logarithms."""
        with suppress(FloatingPointError):
            weights, spans = np.ones(len(self.variable_of_state)), self.spans
            for name, code in evidence.values.items():
                weights[spans[name]] = 0.0
                weights[spans[name].start + code] = 1.0
            for name, likelihood in evidence.likelihoods.items():
                weights[spans[name]] *= likelihood[:, 0] / likelihood.max()
            # As one allocation, the memory is reused by the next call and not mapped afresh.
            values, derivatives = np.zeros((2, self.size))
            values[: len(self.tables)], derivatives[-1] = self.tables, 1.0
            np.multiply.at(values, self.cells, weights[self.states])
            held = [step.up(values) for step in self.steps]
            if values[-1] > LEAST_TOTAL:  # The threads of BLAS report no underflow.
                for step in reversed(self.steps):
                    step.down(derivatives, *held.pop())
                joint = values[self.cells] * derivatives[self.cells]
                sums = np.bincount(self.states, joint, len(weights))
                sums /= np.bincount(self.variable_of_state, sums)[self.variable_of_state]
                return [sums[spans[name]] for name in names]
        return None


def circuit_of(parameters: Parameters) -> Circuit | None:
    """Return the circuit of one network of tables, or None if it would be too large."""
    graph, (tables, possible) = parameters.graph, _without_impossible_states(parameters)
    sizes = {name: len(states) for name, states in possible.items()}
    scopes = [tuple([n for n in graph.axes[name] if sizes[n] > 1]) for name in sizes]
    if (order := _order(scopes, sizes)) is None:
        return None
    largest_first = sorted(range(len(tables)), key=lambda place: -len(tables[place]))
    homes = {name: place for place in largest_first for name in scopes[place]}
    for name, size in sizes.items():
        if size == 1 or not graph.children[name]:  # A product sums only what both tables have.
            homes[name] = len(tables)
            scopes.append((name,) if size > 1 else ())
            tables.append(np.ones(size))
    others = set(range(len(tables))).difference(homes.values())
    fixed = {place: tables[place] for place in others if len(tables[place]) > FEW_TERMS}
    tables = [table[:0] if place in fixed else table for place, table in enumerate(tables)]
    flat, starts = np.concatenate(tables), list(accumulate(map(len, tables), initial=0))
    spans, layouts, numbers, end = {}, [], list[int](), 0
    for name, size in sizes.items():
        scope, place = scopes[homes[name]], homes[name]
        stride = math.prod(map(sizes.__getitem__, scope[scope.index(name) + 1 :])) if scope else 1
        layouts.append((starts[place], starts[place + 1], stride, size, len(numbers)))
        numbers += [end + state for state in possible[name]]
        spans[name] = slice(end, end := end + graph.sizes[name])
    cells, states = _positive_cells(flat, *np.array(layouts).T)
    owners = np.arange(len(sizes)).repeat([graph.sizes[name] for name in sizes])
    steps, size = _steps(scopes, starts, fixed, order, sizes)
    return Circuit(flat, steps, size, cells, np.array(numbers)[states], spans, owners)


def _without_impossible_states(parameters: Parameters) -> tuple[list[Array], dict[Label, Any]]:
    """Return the flat tables over the states that can occur, and those states, parents first."""
    graph, tables, possible, fewer = parameters.graph, [], dict[Label, Any](), set()
    for name in graph.rank:
        table = parameters.table(name)[..., 0]
        for axis, parent in enumerate(graph.parents[name]):
            if parent in fewer:
                table = table.take(possible[parent], axis)
        states, possible[name] = table.shape[-1], range(table.shape[-1])
        if np.count_nonzero(table) < table.size:
            possible[name] = table.reshape(-1, states).any(axis=0).nonzero()[0].tolist()
            if len(possible[name]) < states:
                table = table.take(possible[name], -1)
                fewer.add(name)
        tables.append(table.ravel())
    return tables, possible


def _order(scopes: Sequence[tuple[Label, ...]], sizes: Mapping[Label, int]) -> list[Label] | None:
    best = Triangulation({}, MOST_CELLS + 1, ())
    for heuristic in ("min-weight", "weighted-min-fill"):
        with suppress(TooLarge):
            if best.cells > min(MOST_CELLS, CELLS_PER_NODE * len(sizes)):
                best = min(best, triangulate(scopes, sizes, heuristic), key=lambda own: own.cells)
    return list(best.steps) if best.cells <= MOST_CELLS else None


def _steps(
    scopes: Sequence[tuple[Label, ...]],
    starts: Sequence[int],
    fixed: Mapping[int, Array],
    order: Sequence[Label],
    sizes: Mapping[Label, int],
) -> tuple[list[_Matrices | _Terms], int]:
    """Return the products by depth, and the number of cells with the total as the last one."""
    held, starts, depths, terms = list(scopes), list(starts), [0] * len(scopes), cache(_terms)
    small, large = defaultdict[int, list](list), defaultdict[int, list](list)
    for a, b, kept in products(scopes, order, sizes):
        left, right, scope = operands(held[a], held[b], kept, sizes)
        c, cells = len(held), math.prod(map(sizes.__getitem__, scope))
        held.append(scope)
        starts.append(starts[c] + cells)
        depths.append(1 + max(depths[a], depths[b]))
        if cells * left.matrices[-1] <= FEW_TERMS:
            small[depths[c]].append((terms(left, right), (starts[a], starts[b], starts[c])))
        else:
            places = [slice(starts[table], starts[table + 1]) for table in (a, b, c)]
            stacks = [o.of(fixed[t]) if t in fixed else None for t, o in ((a, left), (b, right))]
            large[depths[c]].append(_Matrices(places, (left, right), stacks))
    for depth, together in small.items():
        listed, offsets = zip(*together, strict=True)
        shifts = np.array(offsets).T.repeat([own.shape[1] for own in listed], axis=1)
        large[depth].append(_Terms(*np.concatenate(listed, axis=1) + shifts))
    return [step for depth in sorted(large) for step in large[depth]], starts[-1]


def _terms(one: Operand, other: Operand) -> Array:
    """Return ``(3, terms)``: each term's cell within the two tables and within their product."""
    left, right = (own.of(np.arange(math.prod(own.shape[1:])))[0] for own in (one, other))
    shape = (*left.shape[:2], right.shape[2])
    cells = np.empty((3, left.shape[2], *shape), np.intp)
    cells[0], cells[1] = left.transpose(2, 0, 1)[..., None], right.swapaxes(0, 1)[:, :, None]
    cells[2] = np.arange(math.prod(shape)).reshape(shape)
    return cells.reshape(3, -1)


def _positive_cells(
    flat: Array, start: Array, stop: Array, stride: Array, count: Array, first: Array
) -> tuple[Array, Array]:
    """Return the positive cells of each variable's table, and its states there from ``first``."""
    positive = np.flatnonzero(flat > 0)
    low, high = positive.searchsorted([start, stop])
    own = np.arange(len(start)).repeat(high - low)
    cells = positive[np.arange(len(own)) + (high - np.cumsum(high - low))[own]]
    return cells, first[own] + (cells - start[own]) // stride[own] % count[own]
