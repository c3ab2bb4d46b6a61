"""The empty cells of rows in a forest, and the discrete nodes' share of a pass through it.

Rows come first here, ``(rows, classes, draws)``, so that a look-up copies one run of memory.
A hidden cell with many states and no hidden neighbour is summed out a few rows at a time, since a
message for every such row would not fit in the cache.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.inference.factors.factor import probabilities
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.logs import LOWEST, log

UNDERFLOW = -700.0
"""The log of a number that float64 still holds in full."""
FEWEST_STATES, TILE_CELLS = 11, 15_000
"""With fewer states, a message is as quick. A tile stays in the cache."""


@dataclass(frozen=True, eq=False)
class Gaps:
    """``parent_of`` has children first, and gives the class node for a node with no other parent.

    ``seen[node]`` marks the rows that have it. ``hidden[node]`` lists those, if any, in which it
    is empty and a descendant is not; in the rest it is barren. ``lone[node]`` has the rows
    that were taken out of those, to be summed by themselves.
    """

    columns: Mapping[Label, Array]
    class_node: Label
    parent_of: Mapping[Label, Label]
    seen: Mapping[Label, Array]
    hidden: Mapping[Label, Array]
    lone: Mapping[Label, Array] = field(default_factory=dict)

    def places(self, name: Label, rows: Array) -> Array:
        """The positions of some of a node's hidden rows among all of them."""
        return np.searchsorted(self.hidden[name], rows)


def gaps_in(rows: Rows, class_node: Label, parent_of: Mapping[Label, Label]) -> Gaps:
    seen = {name: rows.observed(name) for name in parent_of}
    seen[class_node] = np.ones(len(rows), bool)
    hidden, below = dict[Label, Array](), dict[Label, Array]()
    for name, parent in parent_of.items():
        informs = seen[name]
        if name in below:
            if (empty := np.flatnonzero(below[name] > informs)).size:
                hidden[name] = empty
            informs = informs | below.pop(name)
        below[parent] = below[parent] | informs if parent in below else informs
    return Gaps(rows.columns, class_node, parent_of, seen, hidden)


class Message:
    """What its children tell a hidden node: ``product * exp(logs)``, with its states last.

    Multiplying is far cheaper than adding logs and taking them back. ``least`` bounds the log of
    the product's positive entries, and the product moves into ``logs`` before it can underflow.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape, self.least = shape, 0.0
        self.logs: Array | None = None

    @cached_property
    def product(self) -> Array:
        return np.ones(self.shape)

    def multiply(self, places: Array | None, factor: Array, least: float) -> None:
        if self.least + least < UNDERFLOW:
            self._into_logs()
        if places is None and "product" not in vars(self) and factor.shape == self.shape:
            self.product = factor
        elif places is None:
            self.product *= factor
        else:
            self.product[places] *= factor
        self.least += least

    def add_logs(self, places: Array, logs: Array) -> None:
        if self.logs is None:
            self.logs = np.zeros(self.shape)
        self.logs[places] += logs

    def rescale(self, least: float) -> Array | None:
        """Leave only a product, which can take one more factor. Returns the log taken out of it."""
        if self.logs is None and self.least + least >= UNDERFLOW:
            return None
        logs = self._into_logs()
        peak = logs.max(axis=-1, initial=LOWEST)
        self.product, self.logs = np.exp(logs - peak[..., None]), None
        return peak

    def _into_logs(self) -> Array:
        logs = log(self.product)
        self.logs = logs if self.logs is None else self.logs + logs
        self.product[:], self.least = 1.0, 0.0
        return self.logs


@dataclass(frozen=True, eq=False)
class Table:
    """A node's table in the layouts that a pass reads. ``cell`` is ``(classes, draws)``.

    ``array`` is ``(parent's states, own states, *cell)``, where an axis not used has length 1. A
    padded axis has a first state that says nothing, which is where ``EMPTY + 1`` points.
    """

    array: Array
    cell: tuple[int, ...]

    @cached_property
    def least(self) -> float:
        return math.log(self.array.min(initial=1.0, where=self.array > 0))

    @cached_property
    def logs(self) -> Array:
        """``(padded parent's states x padded own states, *cell)``."""
        padded = np.zeros((len(self.array) + 1, self.array.shape[1] + 1, *self.cell))
        padded[1:, 1:] = log(self.array)
        return padded.reshape(-1, *self.cell)

    @cached_property
    def by_state(self) -> Array:
        """``(padded own states, *cell, parent's states)``."""
        padded = np.ones((self.array.shape[1] + 1, *self.array.shape[2:], len(self.array)))
        padded[1:] = self.array.transpose(1, 2, 3, 0)
        return padded

    @cached_property
    def by_parent(self) -> Array:
        """``(parent's states, *cell, own states)``."""
        return np.ascontiguousarray(self.array.transpose(0, 2, 3, 1))


class TablePass:
    def __init__(self, parameters: Parameters, gaps: Gaps) -> None:
        self.parameters, self.gaps, self.sizes = parameters, gaps, parameters.graph.sizes
        prior = log(probabilities(gaps.class_node, parameters, {}, (gaps.class_node,)))[:, 0]
        self.total = np.empty((len(gaps.seen[gaps.class_node]), len(prior), parameters.width))
        self.total[:] = prior
        self.messages: dict[Label, Message] = {}

    def message(self, name: Label) -> Message:
        if name not in self.messages:
            shape = (len(self.gaps.hidden[name]), *self.total.shape[1:], self.sizes[name])
            self.messages[name] = Message(shape)
        return self.messages[name]

    def run(self) -> Array:
        gaps = self.gaps
        for name, parent in gaps.parent_of.items():
            if name not in self.sizes or not (name in gaps.hidden or gaps.seen[name].any()):
                continue
            table = self.table(name, parent)
            self.look_up(name, parent, table)
            if parent in gaps.hidden:
                codes = gaps.columns[name][gaps.hidden[parent]]
                told = table.by_state.take(codes + 1, 0, mode="clip")
                self.message(parent).multiply(None, told, table.least)
            if name in gaps.hidden:
                self.sum_out(name, parent, table)
        for name, rows in gaps.lone.items():
            self.sum_alone(name, rows)
        return self.total

    def table(self, name: Label, parent: Label) -> Table:
        """One network's tables are kept, since every run of rows reads them."""
        parameters, class_node = self.parameters, self.gaps.class_node

        def make() -> Table:
            scope = (name, class_node) if parent == class_node else (parent, name, class_node)
            array = probabilities(name, parameters, {}, scope)[..., 0, :]
            return Table(array[None] if parent == class_node else array, self.total.shape[1:])

        return parameters.kept((Table, name, class_node), make) if parameters.width == 1 else make()

    def look_up(self, name: Label, parent: Label, table: Table) -> None:
        """Add a parent set's log term in the rows that have all of it."""
        columns = table.array.shape[1] + 1
        kind = np.min_scalar_type(-len(table.logs) - 1)
        cell = np.add(self.gaps.columns[name], columns + 1, dtype=kind)
        if parent != self.gaps.class_node:
            cell += np.multiply(self.gaps.columns[parent], columns, dtype=kind)
        self.total += table.logs.take(cell, 0, mode="clip")

    def parent_codes(self, parent: Label, rows: Array) -> Array:
        gaps = self.gaps
        return np.zeros(len(rows), int) if parent == gaps.class_node else gaps.columns[parent][rows]

    def sum_alone(self, name: Label, rows: Array) -> None:
        """Sum over a hidden node in rows that have its parent, and no hidden child."""
        parent = self.gaps.parent_of[name]
        factors = [(self.table(name, parent).by_parent, self.parent_codes(parent, rows))]
        for child in self.parameters.graph.children[name]:
            codes = self.gaps.columns[child][rows].astype(np.intp)
            factors.append((self.table(child, name).by_state, codes + 1))
        self.total[rows] = self.total.take(rows, 0) + log_sums(factors, self.total.shape[1:])

    def sum_out(self, name: Label, parent: Label, table: Table) -> None:
        """Pass on what a hidden node's children have told it."""
        gaps, rows, message = self.gaps, self.gaps.hidden[name], self.messages.pop(name)
        scale, own = message.rescale(table.least), table.by_parent
        codes = self.parent_codes(parent, rows)
        logs = log(np.einsum("...x,...x->...", own.take(codes, 0, mode="clip"), message.product))
        if len(both := np.flatnonzero(codes < 0)):
            logs[both] = 0.0
            summed = message.product[both].transpose(1, 2, 0, 3) @ own.transpose(1, 2, 3, 0)
            places, least = gaps.places(parent, rows[both]), message.least + table.least
            self.message(parent).multiply(places, summed.transpose(2, 0, 1, 3), least)
        self.total[rows] = self.total.take(rows, 0) + (logs if scale is None else logs + scale)


def summable(parameters: Parameters, class_node: Label) -> list[Label]:
    """Return the wide nodes that have only discrete children, whose product cannot underflow."""
    sizes, children = parameters.graph.sizes, parameters.graph.children

    def is_safe(name: Label) -> bool:
        tables = map(parameters.table, (name, *children[name]))
        return sum(math.log(t.min(initial=1.0, where=t > 0)) for t in tables) >= UNDERFLOW

    def make() -> list[Label]:
        wide = (n for n in sizes if n != class_node and sizes[n] >= FEWEST_STATES)
        return [n for n in wide if children[n] and sizes.keys() >= set(children[n]) and is_safe(n)]

    return parameters.kept((summable, class_node), make) if parameters.width == 1 else []


def set_apart(
    gaps: Gaps, names: Sequence[Label], children: Mapping[Label, Sequence[Label]]
) -> Gaps:
    """Move from ``hidden`` to ``lone`` the rows in which these nodes have no hidden neighbour."""
    hidden, lone = dict(gaps.hidden), {}
    for name in filter(gaps.hidden.__contains__, names):
        rows, alone = hidden.pop(name), gaps.seen[gaps.parent_of[name]].copy()
        for child in filter(gaps.hidden.__contains__, children[name]):
            alone[gaps.hidden[child]] = False
        if (apart := alone[rows]).any():
            lone[name] = rows[apart]
        if not apart.all():
            hidden[name] = rows[~apart]
    return replace(gaps, hidden=hidden, lone=lone)


def log_sums(factors: Sequence[tuple[Array, Array]], cell: tuple[int, ...]) -> Array:
    """Return the log of a product, summed over its last axis, as ``(rows, *cell)``.

    Each of two or more factors is a table, and the place on its first axis for each row.
    """
    (first, places), *middle, (last, last_places) = factors
    sums = np.empty((len(places), *cell))
    step = max(1, TILE_CELLS // (math.prod(cell) * first.shape[-1]))
    for start in range(0, len(sums), step):
        some = slice(start, start + step)
        product = first.take(places[some], 0, mode="clip")
        for table, at in middle:
            product = product * table.take(at[some], 0, mode="clip")
        sums[some] = np.vecdot(product, last.take(last_places[some], 0, mode="clip"))
    return log(sums)
