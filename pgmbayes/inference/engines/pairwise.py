"""One question under many draws, as a chain of matrix products.

The order of the products is a binary tree. It starts as variable elimination, and simulated
annealing on its rotations improves it (Kalachev, Panteleev and Yung, 2021). In that search, sets of
variables are the bits of an integer.

Here the draws come first, ``(draws, *variables)``, as a posterior holds them, so that each draw's
product is one call to BLAS.
"""

import heapq
import math
import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from pgmbayes.budget import runs
from pgmbayes.data.schema import Array, Label
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.factor import factor_of, restricted
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import Cluster

PER_CELL, PER_PRODUCT, PER_MATRIX = 1.5, 0.1, 40.0
"""Roughly the nanoseconds to move a cell, to multiply and add, and to start on a matrix."""
PER_MOVE, SEARCH_PART, MOST_MOVES = 2000.0, 0.08, 400_000
"""The search takes about this part of the time that the products will."""
HOTTEST, COLDEST = 0.5, 0.02
CACHED_CELLS = 2**18
LEAST_TOTAL = 1e-200
"""No factor exceeds 1, so whatever underflows on the way is nothing beside a total this large."""


class _ProductTree:
    """The leaves are the factors. ``masks`` holds the variables of each node's table."""

    def __init__(self, masks: list[int], sizes: list[int]) -> None:
        self.masks, self.sizes, self.children = masks, sizes, dict[int, tuple[int, int]]()
        self.size = cache(self._size)

    def _size(self, mask: int) -> int:
        size = 1
        while mask:
            size *= self.sizes[place := mask.bit_length() - 1]
            mask ^= 1 << place
        return size

    def cost(self, first: int, second: int, kept: int) -> float:
        size = self.size
        moved = PER_CELL * (size(first) + size(second) + size(kept))
        return moved + PER_PRODUCT * size(first | second) + PER_MATRIX * size(first & second & kept)

    def total(self) -> float:
        masks = self.masks
        return sum(self.cost(masks[a], masks[b], masks[n]) for n, (a, b) in self.children.items())

    def anneal(self, draws: int) -> None:
        """Turn ``(a b) c`` into ``(a c) b`` if that is cheaper, and at first also if it is not."""
        masks, children, cost, nodes = self.masks, self.children, self.cost, list(self.children)
        uniform, total = random.Random(0).random, self.total()
        best, progress = (total, dict(children), list(masks)), 0.0
        while progress < 1:
            progress += 1 / min(MOST_MOVES, SEARCH_PART * best[0] * draws / PER_MOVE)
            inner, c = children[top := nodes[int(uniform() * len(nodes))]]
            if c in children and (inner not in children or uniform() < 0.5):
                inner, c = c, inner
            if inner not in children:
                continue
            a, b = children[inner][:: 1 if uniform() < 0.5 else -1]
            kept = (masks[a] | masks[c]) & (masks[b] | masks[top])
            before = cost(masks[a], masks[b], masks[inner]) + cost(
                masks[inner], masks[c], masks[top]
            )
            after = cost(masks[a], masks[c], kept) + cost(kept, masks[b], masks[top])
            heat = HOTTEST * (COLDEST / HOTTEST) ** progress
            if after <= before or math.log(after / before) < -heat * math.log(1 - uniform()):
                children[inner], children[top], masks[inner] = (a, c), (inner, b), kept
                if (total := total + after - before) < 0.999 * best[0]:
                    best = total, dict(children), list(masks)
        _, self.children, self.masks = best

    def upward(self) -> list[int]:
        """Return the products, each after those that it multiplies."""
        nodes, waiting = [], [len(self.masks) - 1]
        while waiting:
            if (node := waiting.pop()) in self.children:
                nodes.append(node)
                waiting += self.children[node]
        return nodes[::-1]


class Operand(NamedTuple):
    """How a table becomes a stack of matrices, with the draws first.

    It is ``table.reshape(shape).transpose(axes).reshape(matrices)``, and then perhaps transposed.
    """

    shape: tuple[int, ...]
    axes: tuple[int, ...]
    matrices: tuple[int, ...]
    transposed: bool = False

    def of(self, table: Array) -> Array:
        """Return the table as its stack of matrices."""
        stack = table.reshape(self.shape).transpose(self.axes).reshape(self.matrices)
        return stack.mT if self.transposed else stack

    def put(self, table: Array, left: Array, right: Array) -> None:
        """Fill a contiguous table, so that its stack of matrices is a product of two others."""
        stack = times(right.mT, left.mT) if self.transposed else times(left, right)
        view = table.reshape(self.shape).transpose(self.axes)
        view[...] = stack.reshape(view.shape)


def times(left: Array, right: Array, out: Array | None = None) -> Array:
    """Multiply two stacks of matrices. Where nothing is summed, broadcasting is quicker."""
    return (np.matmul if left.shape[-1] > 1 else np.multiply)(left, right, out)


def products(
    scopes: Sequence[tuple[Label, ...]],
    order: Iterable[Label],
    sizes: Mapping[Label, int],
    wanted: Collection[Label] = (),
) -> Iterator[tuple[int, int, list[Label]]]:
    """For each variable in turn, join the tables that have it, smallest first; then all the rest.

    Yield the places of the smaller and the larger table, and the variables that their product
    keeps. It takes the next place. A variable that is not ``wanted`` must be in two tables.
    """
    holders = {name: {-1} if name in wanted else set() for name in order}
    held: dict[int, Sequence[Label]] = dict(enumerate(scopes))
    for place, scope in held.items():
        for name in scope:
            holders[name].add(place)
    place, size = len(held), sizes.__getitem__
    for bucket in chain((own for own in holders.values() if -1 not in own), [held]):
        heap = sorted([(math.prod(map(size, held[table])), table) for table in bucket])
        while len(heap) > 1:
            pair, kept = (heapq.heappop(heap)[1], heapq.heappop(heap)[1]), []
            for name in {*held.pop(pair[0]), *held.pop(pair[1])}:
                (others := holders[name]).difference_update(pair)
                if others:
                    others.add(place)
                    kept.append(name)
            yield *pair, kept
            heapq.heappush(heap, (math.prod(map(size, kept)), place))
            held[place], place = kept, place + 1


def operands(
    small: tuple[Label, ...], large: tuple[Label, ...], kept: Collection[Label], sizes: Mapping
) -> tuple[Operand, Operand, tuple[Label, ...]]:
    """Return two tables' scopes as stacks of matrices, and the scope of their product.

    The larger table keeps the order of its variables, so that it moves in long runs.
    """
    batch, summed, columns = list[Label](), list[Label](), list[Label]()
    for name in large:
        (columns if name not in small else batch if name in kept else summed).append(name)
    rows = [name for name in small if name not in large]
    transposed = bool(summed) and large[-1] == summed[-1]
    last = (columns, summed) if transposed else (summed, columns)
    left = _operand(small, sizes, (batch, rows, summed))
    return left, _operand(large, sizes, (batch, *last), transposed), (*batch, *rows, *columns)


def _operand(scope: tuple, sizes: Mapping, groups: Sequence, transposed: bool = False) -> Operand:
    """Return the layout of a table that has one axis for each group of its variables."""
    axes, matrices = [0], [-1]
    for group in groups:
        cells = 1
        for name in group:
            axes.append(1 + scope.index(name))
            cells *= sizes[name]
        matrices.append(cells)
    return Operand((-1, *map(sizes.__getitem__, scope)), tuple(axes), tuple(matrices), transposed)


class Pairing(NamedTuple):
    """Each step multiplies the tables at two places, and puts the product at a third.

    ``cost`` is in nanoseconds for one draw, and ``cells`` is the largest table's size.
    """

    steps: list[tuple[int, Operand, int, Operand, int]]
    result: Operand
    cost: float
    cells: int


def pairing_for(
    scopes: Sequence[tuple[Label, ...]],
    wanted: tuple[Label, ...],
    order: Iterable[Label],
    sizes: Mapping[Label, int],
    draws: int,
) -> Pairing:
    """Return a cheap way from some factors to their product over ``wanted``.

    Each of the other variables must be in at least two factors.
    """
    bits = {name: 1 << place for place, name in enumerate(order)}
    tree = _ProductTree([sum(bits[n] for n in scope) for scope in scopes], [sizes[n] for n in bits])
    for first, second, kept in products(scopes, bits, sizes, wanted):
        tree.children[len(tree.masks)] = first, second
        tree.masks.append(sum(bits[name] for name in kept))
    tree.anneal(draws)
    held, steps = dict(enumerate(scopes)), []
    for node in tree.upward():
        small, large = sorted(tree.children[node], key=lambda child: tree.size(tree.masks[child]))
        kept = [name for name in held[large] if bits[name] & tree.masks[node]]
        left, right, held[node] = operands(held[small], held[large], kept, sizes)
        steps.append((small, left, large, right, node))
    result = _operand(held[node], sizes, [wanted])
    return Pairing(steps, result, tree.total(), max(map(tree.size, tree.masks)))


@np.errstate(under="ignore")
def contract(
    pairing: Pairing,
    clusters: Sequence[Cluster],
    wanted: tuple[Label, ...],
    parameters: Parameters,
    evidence: Evidence,
) -> tuple[Array, Array] | None:
    """Return the log total, ``(1, draws)``, and the distribution, ``(*wanted, 1, draws)``.

    The result is None if the evidence is too unlikely for plain probabilities.
    """
    factors, peaks = zip(*(_entered(c, parameters, evidence) for c in clusters), strict=True)
    shape, width = [parameters.graph.sizes[name] for name in wanted], parameters.width
    joint = np.empty((width, math.prod(shape)))
    for some in runs(width, pairing.cells, CACHED_CELLS):
        tables = {place: f[some] if len(f) > 1 else f for place, f in enumerate(factors)}
        for first, left, second, right, place in pairing.steps:
            tables[place] = times(left.of(tables.pop(first)), right.of(tables.pop(second)))
        joint[some] = pairing.result.of(tables[place])
    total = joint.sum(axis=1)
    if not total.min() > LEAST_TOTAL:
        return None
    return (np.log(total) + sum(peaks))[None], (joint.T / total).reshape(*shape, 1, width)


def _entered(cluster: Cluster, parameters: Parameters, evidence: Evidence) -> tuple[Array, Array]:
    """Return a factor with no entry above 1, and the log of what it was divided by."""
    graph, scope = parameters.graph, cluster.scope
    if cluster.members and graph.is_table(cluster.members[0]):
        name = cluster.members[0]
        table = restricted(graph.axes[name], evidence.values, scope, parameters.table(name))
        return np.moveaxis(table[..., 0, :], -1, 0), np.zeros(1)
    logs = factor_of(cluster, parameters, evidence).logs[..., 0, :]
    peak = logs.max(axis=tuple(range(len(scope))), initial=-1e300)
    shape = [*(graph.sizes[name] for name in scope), len(peak)]
    return np.moveaxis(np.broadcast_to(np.exp(logs - peak), shape), -1, 0), peak
