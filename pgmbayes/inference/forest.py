"""Many rows through a forest, whatever cells are empty in each.

Apart from one ``hub``, such as the class of an ABN, every node has at most one parent. A row then
costs one look-up per node, and messages pass only where its cells are empty, from the leaves up.
Arrays are ``(hub's states, rows, draws)``.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.inference.blocks import Equation, log_integral, rotate
from pgmbayes.inference.factors import equation_of, log_density, probabilities
from pgmbayes.inference.graph import Graph
from pgmbayes.inference.logs import LOWEST, log
from pgmbayes.inference.parameters import Parameters

CACHED_CELLS = 2**18
"""The running total is read and written once per node, so it should stay in the cache."""


def is_forest(graph: Graph, hub: Label) -> bool:
    """Whether ``hub`` is a discrete root, and no node has two other parents."""
    if hub not in graph.sizes or graph.parents[hub]:
        return False
    return all(len(parents) - (hub in parents) <= 1 for parents in graph.parents.values())


def log_joint(parameters: Parameters, rows: Rows, hub: Label) -> Array:
    """``ln P(hub, the row's other cells)`` in standard units."""
    graph = parameters.graph
    parent_of = {
        name: next((parent for parent in graph.parents[name] if parent != hub), hub)
        for name in reversed(list(graph.rank))
        if name != hub
    }
    total = np.empty((graph.sizes[hub], len(rows), parameters.width))
    for some in _chunks(parameters, rows, hub):
        chunk, start = rows.take(some), 0
        for part in parameters.parts(max(1, CACHED_CELLS // (len(total) * len(chunk)))):
            total[:, some, start : start + part.width] = _Pass(part, chunk, hub, parent_of).run()
            start += part.width
    return total


def _chunks(parameters: Parameters, rows: Rows, hub: Label) -> Iterator[slice]:
    """Runs of rows of about equal cost. A row costs more where a predictive averages draws."""
    graph = parameters.graph
    step = max(1, CACHED_CELLS // graph.sizes[hub])
    costs = np.ones(len(rows) if graph.schema.continuous else 0, int)
    for node in graph.schema.continuous:
        depth = parameters.depth(node.name) // parameters.width
        if not parameters.closed_form(node.name):
            np.maximum(costs, depth, out=costs)
        elif graph.dag.succ[node.name]:
            np.maximum(costs, np.isnan(rows.columns[node.name]) * (depth // 4), out=costs)
    if costs.max(initial=1) == 1:
        starts = list(range(0, len(rows), step))
    else:
        starts = np.flatnonzero(np.diff(np.cumsum(costs) // step, prepend=-1)).tolist()
    return map(slice, starts, [*starts[1:], len(rows)])


class _Pass:
    """One chunk of rows. ``hidden[node]`` are the rows in which it is empty and yet not barren."""

    def __init__(
        self, parameters: Parameters, rows: Rows, hub: Label, parent_of: dict[Label, Label]
    ) -> None:
        self.parameters, self.rows, self.hub, self.parent_of = parameters, rows, hub, parent_of
        self.sizes = parameters.graph.sizes
        self.total = np.empty((self.sizes[hub], len(rows), parameters.width))
        self.messages: dict[Label, Array] = {}
        self.seen = {name: rows.observed(name) for name in parent_of}
        self.seen[hub] = np.ones(len(rows), bool)
        self.hidden: dict[Label, Array] = {}
        below: dict[Label, Array] = {}
        for name, parent in parent_of.items():
            informs = self.seen[name]
            if name in below:
                if (rows_hidden := np.flatnonzero(below[name] > informs)).size:
                    self.hidden[name] = rows_hidden
                informs = informs | below.pop(name)
            below[parent] = below[parent] | informs if parent in below else informs

    def run(self) -> Array:
        self.total[:] = log(probabilities(self.hub, self.parameters, {}, (self.hub,)))
        for name, parent in self.parent_of.items():
            if self.seen[name].any():
                self.total += self.where_complete(name, parent)
                if parent in self.hidden:
                    places = np.flatnonzero(self.seen[name][self.hidden[parent]])
                    self.send(name, parent, places, None)
            if name in self.hidden:
                self.sum_out(name, parent)
        return self.total

    def where_complete(self, name: Label, parent: Label) -> Array:
        """A family's log term in the rows that have all of it, and 0 in the others."""
        columns = self.rows.columns
        if name not in self.sizes:
            logs = log_density(name, self.parameters, columns, (self.hub,))
            logs[:, np.flatnonzero(~(self.seen[name] & self.seen[parent]))] = 0.0
            return logs
        scope = (self.hub, name) if parent == self.hub else (self.hub, parent, name)
        logs = log(probabilities(name, self.parameters, {}, scope))[..., 0, :]
        # Each variable gets a first state whose term is 0, which is where EMPTY + 1 points.
        padded = np.zeros((len(logs), *(size + 1 for size in logs.shape[1:-1]), logs.shape[-1]))
        padded[:, *[slice(1, None)] * (len(scope) - 1)] = logs
        cell = np.add(columns[name], 1, dtype=np.min_scalar_type(-padded[0, ..., 0].size))
        if parent != self.hub:
            cell += np.add(columns[parent], 1, dtype=cell.dtype) * padded.shape[2]
        return padded.reshape(len(logs), -1, logs.shape[-1]).take(cell, axis=1, mode="clip")

    def sum_out(self, name: Label, parent: Label) -> None:
        """Pass on what a hidden node's children have told it."""
        rows, message = self.hidden[name], self.messages.pop(name)
        known = self.seen[parent][rows]
        if not known.all():
            places = np.searchsorted(self.hidden[parent], rows[~known])
            self.send(name, parent, places, message.compress(~known, axis=-2))
            rows, message = rows[known], message.compress(known, axis=-2)
        if len(rows):
            values = {parent: self.rows.columns[parent][rows]}
            self.total[:, rows] += self.term(name, values, (self.hub,), message)

    def send(self, name: Label, parent: Label, places: Array, message: Array | None) -> None:
        """Tell a parent, at some of its hidden rows, of a child that is observed or has a message.

        A discrete node's message is a log for each of its states. A continuous node's is an
        ``Equation``: its term, constant and log scale.
        """
        rows, discrete = self.hidden[parent], parent in self.sizes
        if parent not in self.messages:
            first = self.sizes[parent] if discrete else 3
            draws = self.parameters.width if discrete else self.parameters.depth(parent)
            self.messages[parent] = np.zeros((first, len(self.total), len(rows), draws))
        if not len(places):
            return
        held = self.messages[parent]
        values = {name: self.rows.columns[name][rows[places]]} if message is None else {}
        if discrete:
            held[:, :, places] += self.term(name, values, (parent, self.hub), message)
            return
        told = self.equation(name, values, (self.hub,), message)
        pivot, rest = rotate(_equation(parent, held.take(places, axis=2)), told, parent)
        held[0][:, places], held[1][:, places] = pivot.terms[parent], pivot.constant
        held[2][:, places] = pivot.log_scale + rest.log_value

    def term(
        self, name: Label, values: dict[Label, Any], scope: tuple[Label, ...], message: Array | None
    ) -> Array:
        """The log of a node's CPD times its message, with the node summed out."""
        parameters = self.parameters
        if name not in self.sizes:
            if message is None:
                return log_density(name, parameters, values, scope)
            return parameters.settled(self.equation(name, values, scope, message).log_value)
        if message is None:
            return log(probabilities(name, parameters, values, scope))
        table = probabilities(name, parameters, values, (name, *scope))
        peak = message.max(axis=0, initial=LOWEST)
        return log(np.einsum("x...,x...->...", table, np.exp(message - peak))) + peak

    def equation(
        self, name: Label, values: dict[Label, Any], scope: tuple[Label, ...], message: Array | None
    ) -> Equation:
        own = equation_of(name, self.parameters, values, scope)
        if message is None:
            return own
        pivot, rest = rotate(own, _equation(name, message), name)
        return Equation(rest.terms, rest.constant, rest.log_scale + log_integral(pivot, name))


def _equation(name: Label, message: Array) -> Equation:
    return Equation({name: message[0]}, message[1], message[2])
