"""One question under many draws, as a chain of matrix products.

The order of the products is a binary tree. It starts as variable elimination, and simulated
annealing on its rotations improves it (Kalachev, Panteleev and Yung, 2021). In that search, sets of
variables are the bits of an integer.

Here the draws come first, ``(draws, *variables)``, as a posterior holds them, so that each draw's
product is one call to BLAS.
"""

import math
import random
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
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

    def eliminate(self, wanted: int) -> None:
        """For each variable in turn, join the tables that have it, smallest first."""
        masks, left = self.masks, set(range(len(self.masks)))
        for bit in [*(1 << place for place in range(len(self.sizes))), 0]:
            bucket = [node for node in sorted(left) if masks[node] & bit == bit & ~wanted == bit]
            while len(bucket) > 1:
                bucket.sort(key=lambda node: -self.size(masks[node]))
                first, second, needed = bucket.pop(), bucket.pop(), wanted
                left -= {first, second}
                for node in left:
                    needed |= masks[node]
                self.children[len(masks)] = first, second
                bucket.append(len(masks))
                left.add(len(masks))
                masks.append((masks[first] | masks[second]) & needed)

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
    """How the table at ``place`` becomes a stack of matrices, with the draws first.

    It is ``table.reshape(shape).transpose(axes).reshape(matrices)``, and then perhaps transposed.
    """

    place: int
    shape: tuple[int, ...]
    axes: tuple[int, ...]
    matrices: tuple[int, ...]
    transposed: bool = False


class Pairing(NamedTuple):
    """Each step multiplies two tables, and puts the product after the factors and earlier ones.

    ``cost`` is in nanoseconds for one draw, and ``cells`` is the largest table's size.
    """

    steps: list[tuple[Operand, Operand]]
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
    tree.eliminate(sum(bits[name] for name in wanted))
    tree.anneal(draws)
    held = {leaf: list(scope) for leaf, scope in enumerate(scopes)}
    steps, places = [], {leaf: leaf for leaf in held}

    def operand(node: int, *groups: Sequence[Label]) -> Operand:
        shape = [sizes[name] for name in held[node]]
        axes = [1 + held[node].index(name) for group in groups for name in group]
        matrices = [math.prod(sizes[name] for name in group) for group in groups]
        return Operand(places[node], (-1, *shape), (0, *axes), (-1, *matrices))

    for node in tree.upward():
        # The larger table keeps the order of its variables, so that it moves in long runs.
        small, large = sorted(tree.children[node], key=lambda child: tree.size(tree.masks[child]))
        shared = [name for name in held[large] if name in held[small]]
        batch = [name for name in shared if bits[name] & tree.masks[node]]
        summed = [name for name in shared if name not in batch]
        rows, columns = ([n for n in held[own] if n not in shared] for own in (small, large))
        right = operand(large, batch, summed, columns)
        if summed and held[large][-1] in summed:
            right = operand(large, batch, columns, summed)._replace(transposed=True)
        steps.append((operand(small, batch, rows, summed), right))
        held[node], places[node] = batch + rows + columns, len(places)
    return Pairing(steps, operand(node, wanted), tree.total(), max(map(tree.size, tree.masks)))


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
        for place, pair in enumerate(pairing.steps, len(factors)):
            left, right = (_arranged(tables, operand) for operand in pair)
            tables[place] = left @ right if left.shape[-1] > 1 else left * right
        joint[some] = _arranged(tables, pairing.result)
    total = joint.sum(axis=1)
    if not total.min() > LEAST_TOTAL:
        return None
    return (np.log(total) + sum(peaks))[None], (joint.T / total).reshape(*shape, 1, width)


def _arranged(tables: dict[int, Array], operand: Operand) -> Array:
    place, shape, axes, matrices, transposed = operand
    array = tables.pop(place).reshape(shape).transpose(axes).reshape(matrices)
    return array.swapaxes(-1, -2) if transposed else array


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
