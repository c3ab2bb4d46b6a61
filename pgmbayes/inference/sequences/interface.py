"""Exact passes over the slices of a sequence, by the interface algorithm (Murphy, 2002).

A message holds what the slices on one side say about the cells that they share with the other
side. It is made of the junction tree's own factors and Gaussian equations, and is reduced by the
same elimination and rotations. For tables this is the forward-backward algorithm, and for
Gaussians a square-root Kalman filter. Where an unobserved number depends on unobserved states, the
message keeps those states, and so grows until the number is next recorded.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pgmbayes.budget import runs
from pgmbayes.data.schema import Array, Label
from pgmbayes.families.distributions import LOG_2PI, Student
from pgmbayes.inference.engines.elimination import summed_out
from pgmbayes.inference.engines.simulation import is_known
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.factor import Equation, Factor, equation_of, factor_of, integrate
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import Cluster
from pgmbayes.inference.planning.triangulation import unbounded_order
from pgmbayes.inference.sequences.steps import (
    Answers,
    Batch,
    Cell,
    Family,
    NotExact,
    weights_of_draws,
)
from pgmbayes.logs import log_sum, normalised

CELLS_AT_ONCE, MOST_CELLS = 2**21, 2**24
"""The numbers in one step's largest array: as is wished, and at most for a single sequence."""

MOST_WORK = 2**27
"""Particles take over if that array, over all of a table's sequences, would be larger than this."""

EQUATION_CELLS = 8
"""What a Gaussian's configuration costs, in cells of a table."""

KEPT_DRAWS = 2**23
"""Smoothing keeps a message for each slice and draw, and thins the draws to keep this many."""


@dataclass(frozen=True, eq=False)
class Message:
    """A product of factors and of equations, whose arrays are ``(*scope, sequences, draws)``."""

    factors: Sequence[Factor] = ()
    scope: tuple[Any, ...] = ()
    equations: Sequence[Equation] = ()


class _TooMany(Exception):
    """A step needs a number of cells for each sequence, and the sequences are too many for it."""


def message_of(parameters: Parameters, family: Family, values: Mapping[Label, Array]) -> Message:
    """Return one CPD as a function of its empty cells. ``values`` has the others, by node."""
    graph, node = parameters.graph, next(iter(family))
    axes = tuple(axis for axis in graph.axes[node] if axis not in values)
    scope = tuple(family[axis] for axis in axes)
    if all(member in graph.sizes or member in values for member in family):
        cluster = Cluster((node,), axes, continuous=node not in graph.sizes)
        return Message([factor_of(cluster, parameters, Evidence(values))._replace(scope=scope)])
    if node in graph.general:
        raise NotExact
    equation = equation_of(node, parameters, values, axes)
    terms: dict[Label, Array] = {family[name]: term for name, term in equation.terms.items()}
    return Message((), scope, [replace(equation, terms=terms)])


def absorbed(
    messages: Iterable[Message],
    keeps: Callable[[Any], bool],
    sizes: Mapping[Label, int],
    afford: Callable[[int], None] = lambda cells: None,
) -> Message:
    """Multiply some messages, and sum or integrate out the cells that are not to be kept.

    ``sizes`` has the states of each variable. ``afford`` is told each array's size beforehand.
    """
    messages = list(messages)
    factors = [factor for own in messages for factor in own.factors]
    scope = tuple(dict.fromkeys(cell for own in messages for cell in own.scope))
    equations = [_along(one, own.scope, scope) for own in messages for one in own.equations]
    if equations:
        afford(EQUATION_CELLS * math.prod(sizes[cell.name] for cell in scope))
        numbers = list(dict.fromkeys(cell for own in equations for cell in own.terms))
        gone, kept = ([cell for cell in numbers if keeps(cell) == side] for side in (False, True))
        block = integrate(equations, gone, kept)
        logs = np.reshape(block.log_density, block.log_density.shape or [1] * (len(scope) + 2))
        factors.append(Factor(scope, logs, in_logs=True))
        varies = np.broadcast_shapes(
            (1,) * logs.ndim, *(a.shape for e in block.rest for a in _arrays(e))
        )
        used = tuple(cell for cell, size in zip(scope, varies, strict=False) if size > 1)
        scope, equations = used, [_along(own, scope, used) for own in block.rest]
    states = {cell: sizes[cell.name] for own in factors for cell in own.scope}  # type: ignore[attr-defined]
    held = tuple(cell for cell in states if keeps(cell) or cell in scope)
    order = [cell for cell in states if cell not in held]
    if len(order) > 1:
        scopes = [held, *(factor.scope for factor in factors)]
        order = [cell for cell in unbounded_order(scopes, states) if cell in order]
    afford(_largest([own.scope for own in factors], order, states))
    return Message([summed_out(factors, order, held)], scope, equations)


def _largest(scopes: list[Any], order: Sequence[Label], sizes: Mapping[Label, int]) -> int:
    """Return the cells of the largest product that an order of elimination makes."""
    largest = math.prod(size for cell, size in sizes.items() if cell not in order)
    for cell in order:
        joined = {other for own in scopes if cell in own for other in own}
        scopes = [*(own for own in scopes if cell not in own), joined - {cell}]
        largest = max(largest, math.prod(sizes[other] for other in joined))
    return largest


def _arrays(equation: Equation) -> list[Array]:
    return list(map(np.asarray, (*equation.terms.values(), equation.constant, equation.log_scale)))


def aligned(array: Array, scope: Sequence[Label], new: Sequence[Label]) -> Array:
    """Return an array with the axes of another scope. An axis that goes must have length 1."""
    if scope == new or not np.ndim(array):
        return array
    order = sorted(range(len(scope)), key=lambda i: new.index(scope[i]) if scope[i] in new else -1)
    shape = [array.shape[scope.index(cell)] if cell in scope else 1 for cell in new]
    return array.transpose(*order, -2, -1).reshape(*shape, *array.shape[-2:])


def _along(equation: Equation, scope: tuple[Label, ...], new: tuple[Label, ...]) -> Equation:
    *terms, constant, log_scale = (aligned(array, scope, new) for array in _arrays(equation))
    return Equation(dict(zip(equation.terms, terms, strict=True)), constant, log_scale)


@dataclass(frozen=True, eq=False)
class ExactPass:
    """Answers batches whose sequences all have the same cells empty, asked and active."""

    answers: Answers
    sizes: Mapping[Label, int]
    smooth: bool
    weighted: bool
    sequences: int
    """The number of sequences in the whole table."""

    def run(self, batch: Batch) -> None:
        """Answer as many sequences at a time as fit in the processor's cache."""
        parameters = batch.steps.parameters
        graph = parameters.graph
        # Finding this out at the last slice would waste the work on all the others.
        for t in range(batch.length if graph.general else 0):
            for family in (own for own in batch.families(t) if next(iter(own)) in graph.general):
                if any(
                    np.isnan(batch.values(c)[0]) for n, c in family.items() if n not in graph.sizes
                ):
                    raise NotExact
        if self.smooth and batch.length * parameters.size > KEPT_DRAWS:
            parameters = parameters.thinned(max(KEPT_DRAWS // batch.length, 1))
        try:
            self._run(batch, parameters)
        except _TooMany as error:
            for some in runs(len(batch), error.args[0], CELLS_AT_ONCE // 2):
                self.run(batch.take(some))

    def _run(self, batch: Batch, parameters: Parameters) -> None:
        steps, asked = batch.steps, batch.asked[0]

        def afford(cells: int) -> None:
            each = cells * parameters.size
            if each > MOST_CELLS or (cells > EQUATION_CELLS and each * self.sequences > MOST_WORK):
                raise NotExact
            if len(batch) > 1 and each * len(batch) > CELLS_AT_ONCE:
                raise _TooMany(each)

        def with_slice(message: Message, t: int, keeps: Callable[[Cell], bool]) -> Message:
            own = []
            for family in batch.families(t):
                columns = {node: batch.values(cell) for node, cell in family.items()}
                values = {node: own for node, own in columns.items() if is_known(own[0])}
                empty = (family[node].name for node in family if node not in values)
                afford(math.prod(self.sizes.get(name, 1) for name in empty))
                own.append(message_of(parameters, family, values))
            return absorbed([message, *own], keeps, self.sizes, afford)

        def answer(t: int, *messages: Message) -> None:
            cell = steps.cell(batch.variable, t)
            found = absorbed(messages, cell.__eq__, self.sizes, afford)
            self._answer(batch.slices[:, t], cell, found, parameters.size)

        message, before = Message(), dict[int, Message]()
        for t in range(np.flatnonzero(asked)[-1] + 1 if asked.any() else batch.length):
            wanted = steps.cell(batch.variable, t)
            message = with_slice(message, t, lambda c: c == wanted or steps.outlasts(c, t))  # noqa: B023
            if asked[t] and self.smooth:
                before[t] = message
            elif asked[t]:
                answer(t, message)
        if not asked.any():
            total = absorbed([message], lambda cell: False, self.sizes).factors[0].table
            self.answers.totals.append((batch.slices[:, -1], total + np.zeros((len(batch), 1))))
        message = Message()
        for t in reversed(range(batch.length)):
            if t in before:
                answer(t, before.pop(t), message)
            if before:
                message = with_slice(message, t, lambda c: c.t is None or c.t < t)  # noqa: B023

    def _answer(self, slices: Array, cell: Cell, message: Message, draws: int) -> None:
        (factor,) = message.factors
        logs = factor.table
        for equation in message.equations:
            equation = _along(equation, message.scope, factor.scope)
            term = equation.terms[cell]
            logs = logs + equation.log_scale + LOG_2PI / 2 - np.log(np.abs(term))
            parts = equation.constant / term, 1 / np.abs(term)
        shape = (*logs.shape[:-2], len(slices), draws)
        logs = np.broadcast_to(logs, shape).reshape(-1, *shape[-2:])
        weights = weights_of_draws(log_sum(logs, 0), self.weighted)
        if not message.equations:
            self.answers.states(slices, normalised(logs, 0), weights)
            return
        weights, location, scale = (
            np.moveaxis(np.broadcast_to(own, shape), -2, 0).reshape(len(slices), -1)
            for own in ((normalised(logs, 0) * weights).reshape(shape), *parts)
        )
        self.answers.mixture(slices, weights, Student(location, scale))
