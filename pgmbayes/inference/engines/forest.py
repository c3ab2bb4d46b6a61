"""Many rows through a forest, whatever cells are empty in each.

Apart from one class node, as in an ABN, every node has at most one parent. A row then costs one
look-up per node, and messages pass only where its cells are empty, from the leaves up.

Tables are read as ``(rows, classes, draws)``, so that a look-up copies one run of memory. A hidden
cell with many states and no hidden neighbour is summed out a few rows at a time, within the cache.

Numbers are held as ``(classes, rows, draws)``. What its children tell a hidden one is an
``Equation`` per row: its term, constant and log scale along a first axis. Many blocks of hidden
Gaussians go to the compiled ``block_kernel`` instead.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pgmbayes.budget import cores, in_order
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.inference.factors.factor import (
    Equation,
    equation_of,
    integral,
    log_density,
    picker,
    probabilities,
    rotate,
)
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import Graph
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


CACHED_CELLS = 2**17
"""The running total is read and written once per node, so it should stay in the cache."""
ARRAYS_AT_ONCE = 8
"""A rotation holds about this many arrays over a hidden number's rows and parameter values."""
WORTH_LOADING = 2**21
"""With fewer hidden cells times classes times parameter values, NumPy takes under 0.2 s."""
LARGEST_VALUE = 1e100
"""The kernel takes no value whose square could overflow."""


def is_forest(graph: Graph, class_node: Label) -> bool:
    """Whether ``class_node`` is a discrete root, and no node has two other parents."""
    if class_node not in graph.sizes or graph.parents[class_node]:
        return False
    return all(len(parents) - (class_node in parents) <= 1 for parents in graph.parents.values())


def log_joint(parameters: Parameters, rows: Rows, class_node: Label) -> Array:
    """``ln P(class, the row's other cells)`` in standard units, as ``(states, rows, draws)``."""
    graph = parameters.graph
    parent_of = {
        name: next((parent for parent in graph.parents[name] if parent != class_node), class_node)
        for name in reversed(list(graph.rank))
        if name != class_node
    }
    total = np.empty((graph.sizes[class_node], len(rows), parameters.width))
    step = max(1, CACHED_CELLS // graph.sizes[class_node])
    starts = range(0, len(rows), step)
    for some, gaps, compiled in _chunks(parameters, rows, class_node, parent_of, starts):
        start = 0
        for part in parameters.parts(max(1, CACHED_CELLS // total[:, some, 0].size)):
            # No discrete node has a continuous parent, so the continuous ones can all go first.
            tables = TablePass(part, gaps)
            densities = _RegressionPass(part, gaps, tables).run(compiled)
            total[:, some, start : start + part.width] = tables.run().swapaxes(0, 1) + densities
            start += part.width
    return total


def _chunks(
    parameters: Parameters,
    rows: Rows,
    class_node: Label,
    parent_of: Mapping[Label, Label],
    starts: range,
    decided: bool | None = None,
) -> Iterator[tuple[slice, Gaps, bool]]:
    """Yield runs of rows, and whether the kernel takes them.

    A run is split where a hidden node has many states or, in NumPy, many parameter values. Its
    parts keep the choice that was ``decided`` for it.
    """
    sizes = parameters.graph.sizes
    for start in starts:
        stop = min(start + starts.step, starts.stop)
        gaps = gaps_in(rows.take(slice(start, stop)), class_node, parent_of)
        gaps = set_apart(gaps, summable(parameters, class_node), parameters.graph.children)
        chunks = len(rows) // (stop - start)
        compiled = _worth_compiling(parameters, gaps, chunks) if decided is None else decided
        arrays = 0 if compiled or parameters.width > 1 else ARRAYS_AT_ONCE
        cells = {n: sizes.get(n) or arrays * parameters.depth(n) or 1 for n in gaps.hidden}
        held = max((len(at) * cells[name] for name, at in gaps.hidden.items()), default=0)
        if (parts := sizes[class_node] * held // CACHED_CELLS) > 1 and starts.step > 1:
            shorter = range(start, stop, math.ceil((stop - start) / parts))
            yield from _chunks(parameters, rows, class_node, parent_of, shorter, compiled)
        else:
            yield slice(start, stop), gaps, compiled


class _RegressionPass:
    """``tables`` is told what concerns the hidden discrete parents."""

    def __init__(self, parameters: Parameters, gaps: Gaps, tables: TablePass) -> None:
        self.parameters, self.gaps, self.tables = parameters, gaps, tables
        self.sizes = parameters.graph.sizes
        self.total = np.zeros((self.sizes[gaps.class_node], len(tables.total), parameters.width))
        self.messages: dict[Label, Array] = {}

    @np.errstate(over="ignore", invalid="ignore")
    def run(self, compiled: bool = False) -> Array:
        """A value so far out that its square overflows has density 0, which the callers report.

        If ``compiled``, a kernel integrates the hidden nodes out, and no messages pass.
        """
        gaps = self.gaps
        for name, parent in gaps.parent_of.items():
            if name in self.sizes:
                continue
            if (complete := gaps.seen[name] & gaps.seen[parent]).any():
                logs = log_density(name, self.parameters, gaps.columns, (gaps.class_node,))
                logs[:, np.flatnonzero(~complete)] = 0.0
                self.total += logs
            if parent in gaps.hidden and (parent in self.sizes or not compiled):
                self.tell(name, parent, np.flatnonzero(gaps.seen[name][gaps.hidden[parent]]), None)
            if name in gaps.hidden and not compiled:
                self.integrate_out(name, parent)
        for name, (rows, logs) in _block_logs(self.parameters, gaps).items() if compiled else ():
            parent = gaps.parent_of[name]
            count = int((known := gaps.seen[parent][rows]).sum())
            self.total[:, rows[known], 0] += logs[:count].T
            if count < len(rows):
                by_state = logs[count:].reshape(len(rows) - count, self.sizes[parent], -1, 1)
                places = gaps.places(parent, rows[~known])
                self.tables.message(parent).add_logs(places, np.moveaxis(by_state, 1, -1))
        return self.total

    def integrate_out(self, name: Label, parent: Label) -> None:
        """Pass on what a hidden node's children have told it."""
        gaps, rows, message = self.gaps, self.gaps.hidden[name], self.messages.pop(name)
        known = gaps.seen[parent][rows]
        if not known.all():
            self.tell(name, parent, gaps.places(parent, rows[~known]), message.compress(~known, 2))
        if known.any():
            # Dropping the other rows' results is cheaper than copying the message without them.
            values, scope = {parent: gaps.columns[parent][rows]}, (gaps.class_node,)
            self.total[:, rows[known]] += self.term(name, values, scope, message)[:, known]

    def tell(self, name: Label, parent: Label, places: Array, message: Array | None) -> None:
        """Tell a parent, in some of its hidden rows, of a child that is seen or has a message."""
        if not len(places):
            return
        rows, class_node = self.gaps.hidden[parent], self.gaps.class_node
        values = {name: self.gaps.columns[name][rows[places]]} if message is None else {}
        if parent in self.sizes:
            logs = self.term(name, values, (parent, class_node), message)
            self.tables.message(parent).add_logs(places, logs.transpose(2, 1, 3, 0))
            return
        told = self.equation(name, values, (class_node,), message)
        if (held := self.messages.get(parent)) is not None:
            told, rest = rotate(_equation(parent, held.take(places, 2)), told, parent)
            told = Equation(told.terms, told.constant, told.log_scale + rest.log_value)
        else:
            shape = (3, len(self.total), len(rows), self.parameters.depth(parent))
            held = self.messages[parent] = np.zeros(shape)
        for part, array in enumerate((told.terms[parent], told.constant, told.log_scale)):
            held[part][:, places] = array

    def term(
        self, name: Label, values: dict[Label, Any], scope: tuple[Label, ...], message: Array | None
    ) -> Array:
        """The log of a node's CPD times its message, if no continuous parent is hidden."""
        if message is None:
            return log_density(name, self.parameters, values, scope)
        return self.parameters.over_draws(self.equation(name, values, scope, message).log_value)

    def equation(
        self, name: Label, values: dict[Label, Any], scope: tuple[Label, ...], message: Array | None
    ) -> Equation:
        """A node's CPD or, if it has a message, the integral of their product over the node."""
        own = equation_of(name, self.parameters, values, scope)
        return own if message is None else integral(own, _equation(name, message), name)


def _equation(name: Label, message: Array) -> Equation:
    return Equation({name: message[0]}, message[1], message[2])


def _worth_compiling(parameters: Parameters, gaps: Gaps, chunks: int) -> bool:
    """Say whether the kernel pays, for ``chunks`` chunks of such rows and the earlier ones."""
    sizes = parameters.graph.sizes
    held = sum(len(at) * parameters.depth(n) for n, at in gaps.hidden.items() if n not in sizes)
    work, earlier = held * sizes[gaps.class_node], parameters.kept((_worth_compiling,), Counter)
    earlier["work"] += work
    if parameters.width > 1 or not held or earlier["work"] + work * (chunks - 1) < WORTH_LOADING:
        return False
    numbers = (gaps.columns[name] for name in gaps.parent_of if name not in sizes)
    return not any((np.abs(column) > LARGEST_VALUE).any() for column in numbers)


def _block_logs(parameters: Parameters, gaps: Gaps) -> dict[Label, tuple[Array, Array]]:
    """Return, for each node at the top of some blocks, their rows and their log densities.

    Those are ``(rows, classes)`` where its parent is known. They are followed by
    ``(rows, states, classes)``, flattened, for the rows where a discrete parent is hidden.
    """
    sizes, classes = parameters.graph.sizes, parameters.graph.sizes[gaps.class_node]
    block_of: dict[Label, Array] = {}
    entry_of: dict[Label, Array] = {}
    equations, entries, values, blocks, tops = [], [], [], [], {}
    start = made = entered = 0
    for name, parent in reversed(list(gaps.parent_of.items())):
        if name in sizes or not (name in gaps.hidden or parent in block_of):
            continue
        equations.append(equation := _flat_equation(parameters, name, parent, gaps.class_node))
        rows = gaps.hidden.get(name, np.zeros(0, np.intp))
        on_top = gaps.seen[parent][rows] | (parent in sizes)
        count, own = int(on_top.sum()), np.empty((2, len(rows)), np.intp)
        own[:, on_top] = np.arange(count) + np.array([[made], [entered]])
        entries.append(_stacked(count, own[0, on_top], start, own[1, on_top], 1))
        values.append(np.zeros(count) if parent in sizes else gaps.columns[parent][rows[on_top]])
        which, cell = _cells(gaps, parent, rows[on_top], len(equation))
        top = start + cell * equation[0].size
        blocks.append(_stacked(len(which), made + which, 0, top, parameters.depth(name)))
        tops[name], made, entered = rows[on_top], made + count, entered + count
        if parent in block_of:
            places = gaps.places(parent, rows[~on_top])
            own[:, ~on_top] = block_of[parent][places], entered + np.arange(len(places))
            seen = np.flatnonzero(gaps.seen[name][gaps.hidden[parent]])
            places = np.concatenate([places, seen])
            hidden = np.arange(len(places)) < len(places) - len(seen)
            above = block_of[parent][places], start, entry_of[parent][places]
            entries.append(_stacked(len(places), *above, hidden))
            values.append(np.where(hidden, 0.0, gaps.columns[name][gaps.hidden[parent][places]]))
            entered += len(places)
        if len(rows):
            block_of[name], entry_of[name] = own
        start += equation.size
    flat = np.concatenate([equation.ravel() for equation in equations])
    logs = _solved(flat, *_sorted(*map(np.hstack, (entries, values, blocks))), classes)
    pieces = np.split(logs, np.cumsum([own.shape[1] for own in blocks])[:-1])
    return {name: (tops[name], own) for name, own in zip(tops, pieces, strict=True) if len(own)}


def _solved(
    equations: Array, members: Array, values: Array, blocks: Array, order: Array, classes: int
) -> Array:
    """Run the kernel on every core, and put its results back in the blocks' first order."""
    from pgmbayes.inference.engines.block_kernel import log_means

    def solve(some: Array) -> Array:
        return log_means(equations, members, values, some, classes)

    # The first block loads the kernel in this thread, where Ctrl-C can stop a compilation.
    logs, first = np.empty((len(blocks), classes)), solve(blocks[:1])
    parts = filter(len, np.array_split(blocks[1:], 2 * cores()))
    logs[order] = np.concatenate([first, *in_order(solve, parts, cores())])
    return logs


def _stacked(count: int, *rows: Array | int) -> Array:
    stacked = np.empty((len(rows), count), np.intp)
    for place, row in enumerate(rows):
        stacked[place] = row
    return stacked


def _cells(gaps: Gaps, parent: Label, rows: Array, states: int) -> tuple[Array, Array]:
    """Return a place in ``rows`` and a state of the parent for each density that is wanted."""
    known = gaps.seen[parent][rows]
    hidden = np.flatnonzero(~known)
    codes = gaps.columns[parent][rows[known]] if states > 1 else np.zeros(known.sum(), np.intp)
    return (
        np.concatenate([np.flatnonzero(known), hidden.repeat(states)]),
        np.concatenate([codes, np.arange(len(hidden) * states) % states]),
    )


def _sorted(entries: Array, values: Array, blocks: Array) -> tuple[Array, Array, Array, Array]:
    """Put each block's members together, children first, and alike blocks next to each other."""
    block, start, parent, hidden = entries
    order = len(block) - 1 - np.argsort(block[::-1], kind="stable")
    counts, place = np.bincount(block), np.empty(len(order), np.intp)
    firsts, place[order] = counts.cumsum() - counts, np.arange(len(order))
    members = np.column_stack([start, place[parent] - firsts[block], hidden])[order]
    # Any hash will do, since the kernel compares the members themselves.
    hashes = np.add.reduceat((members[:, 0] * 0x9E3779B1 >> 7) ** 2, firsts)[blocks[0]]
    blocks[0], blocks[1] = firsts[blocks[0]], counts[blocks[0]]
    alike = np.argsort((blocks[2] << 16) + hashes % 65521)
    return members, values[order], np.ascontiguousarray(blocks.T[alike]), alike


def _flat_equation(parameters: Parameters, name: Label, parent: Label, class_node: Label) -> Array:
    """Return a node's CPD as the kernel reads it: ``(parent's states, 4, classes, values)``."""

    def make() -> Array:
        (coefficients, variance), sizes = parameters.regression(name), parameters.graph.sizes
        scope = (parent, class_node) if parent in sizes and parent != class_node else (class_node,)
        pick, weight = picker(name, parameters, {}, scope), variance**-0.5
        slope = 0 * weight if parent in sizes else weight * coefficients[1]
        states = sizes[parent] if len(scope) > 1 else 1
        found = np.empty((states, 4, sizes[class_node], parameters.depth(name)))
        for place, array in enumerate((weight, weight * coefficients[0], slope, np.log(weight))):
            found[:, place] = pick(array)[..., 0, :]
        return found

    return parameters.kept((_flat_equation, name, class_node), make)
