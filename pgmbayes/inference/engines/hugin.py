"""Hugin propagation: collect toward the roots, then distribute back.

A clique absorbs from a neighbour through their separator: ``phi* = sum psi_neighbour``, then
``psi' = psi * phi* / phi``, with ``0 / 0 = 0``.

It runs on plain probabilities for as long as the processor reports no underflow, and otherwise on
their logs. Rescaling each message would not be enough: hundreds of children that favour one state
wipe the others out before the children that favour those are heard.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from pgmbayes.data.schema import Array
from pgmbayes.inference.factors.factor import Factor
from pgmbayes.inference.planning.triangulation import Tree
from pgmbayes.logs import LOWEST, log, log_sum, normalised

LARGE = 2048
"""From this many cells, the arithmetic takes longer than the calls that arrange it."""

SMALLEST = float(np.finfo(float).smallest_subnormal)


@dataclass(frozen=True)
class Arithmetic:
    """How potentials are held. A zero's divisor is raised to ``least``, which makes 0 / 0 = 0."""

    one: float
    least: float
    enter: Callable[[Factor], Array]
    times: np.ufunc
    over: np.ufunc
    total: Callable[[Array, tuple[int, ...]], Array]
    log: Callable[[Array], Array]
    shares: Callable[[Array, tuple[int, ...]], Array]


def _sum(table: Array, axes: tuple[int, ...]) -> Array:
    """A large table is summed one run of axes at a time, which keeps the inner loops long."""
    if table.size < LARGE:
        return np.add.reduce(table, axes)
    shape, outer = table.shape, 1
    for summed, run in groupby(range(len(shape)), axes.__contains__):
        length = math.prod(shape[axis] for axis in run)
        if not summed:
            outer *= length
        elif length > 1:
            table, ones = table.reshape(outer, length, -1), np.ones(length)
            table = table[..., 0] @ ones if table.shape[-1] == 1 else ones @ table
    return table.reshape([size for axis, size in enumerate(shape) if axis not in axes])


def _shares(table: Array, axes: tuple[int, ...]) -> Array:
    return table / np.maximum(np.add.reduce(table, axes), SMALLEST)


PLAIN = Arithmetic(1.0, SMALLEST, lambda f: f.table, np.multiply, np.divide, _sum, log, _shares)
LOGS = Arithmetic(
    0.0, LOWEST, lambda f: f.logs, np.add, np.subtract, log_sum, np.asarray, normalised
)


def propagate(tree: Tree, factors: Sequence[Factor]) -> tuple[Array, list[Array]]:
    """``ln P(evidence)`` as ``(rows, draws)``, and each wanted scope's distribution given it."""
    logs = [factors[f].logs for f in tree.constants]
    if not any(factor.in_logs and factor.scope for factor in factors):
        try:
            with np.errstate(under="raise", over="raise"):
                return _solve(Propagation(tree, factors, PLAIN), logs)
        except FloatingPointError:
            pass
    return _solve(Propagation(tree, factors, LOGS), logs)


def _solve(calibration: "Propagation", logs: list[Array]) -> tuple[Array, list[Array]]:
    log_evidence = sum(logs, calibration.collect())
    calibration.distribute()
    return log_evidence, calibration.answers()


class Propagation:
    """The potentials of one run. An axis that nothing has depended on yet has length 1."""

    def __init__(self, tree: Tree, factors: Sequence[Factor], arithmetic: Arithmetic) -> None:
        self.tree, self.arithmetic = tree, arithmetic
        self.separators: dict[int, Array] = {}
        self.potentials: dict[int, Array] = {}
        self._own: set[int] = set()
        for c, clique in enumerate(tree.cliques):
            if not clique.factors:
                self.potentials[c] = np.full((1,) * (len(clique.variables) + 2), arithmetic.one)
            for f, seat in clique.factors:
                self._multiply(c, arithmetic.enter(factors[f]).transpose(seat.inward)[seat.spread])

    def _multiply(self, c: int, table: Array) -> None:
        """In place once a large potential is this run's own array, and no longer a factor's."""
        held = self.potentials.get(c)
        if held is None:
            self.potentials[c] = table
        elif held.size >= LARGE and c in self._own and np.broadcast(held, table).size == held.size:
            self.arithmetic.times(held, table, out=held)
        else:
            self.potentials[c] = self.arithmetic.times(held, table, order="C")
            self._own.add(c)

    def collect(self) -> Array:
        """Each parent absorbs from its children. Returns the log of the roots' totals."""
        arithmetic, potentials = self.arithmetic, self.potentials
        log_total = np.zeros((1, 1))
        for c, clique in enumerate(self.tree.cliques):
            message = arithmetic.total(potentials[c], tuple(range(clique.own)))
            if (seat := clique.parent) is None:
                log_total = log_total + arithmetic.log(message)
                continue
            self.separators[c] = message
            self._multiply(seat.clique, message[seat.spread])
        return log_total

    def distribute(self) -> None:
        """Each consulted clique absorbs from its parent."""
        arithmetic, potentials = self.arithmetic, self.potentials
        for c in reversed(self.separators):
            clique = self.tree.cliques[c]
            if clique.consulted and (seat := clique.parent):
                before = self.separators[c]
                after = self.separators[c] = arithmetic.total(potentials[seat.clique], seat.others)
                update = arithmetic.over(after, np.maximum(before, arithmetic.least))
                self._multiply(c, update)

    def answers(self) -> list[Array]:
        """Each wanted scope's distribution, ``(*scope, rows, draws)``."""
        answers = []
        for seat in self.tree.answers:
            if seat is None:
                answers.append(np.ones((1, 1)))
                continue
            table = self.arithmetic.total(self.potentials[seat.clique], seat.others)
            table = self.arithmetic.shares(table, tuple(range(table.ndim - 2)))
            answers.append(table.transpose(seat.outward))
        return answers
