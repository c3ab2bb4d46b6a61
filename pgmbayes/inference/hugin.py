"""Hugin propagation: collect toward the roots, then distribute back.

A clique absorbs from a neighbour through their separator: ``phi* = sum psi_neighbour``, then
``psi' = psi * phi* / phi``, with ``0 / 0 = 0``.

It runs on plain probabilities for as long as the processor reports no underflow, and otherwise on
their logs. Rescaling each message would not be enough: hundreds of children that favour one state
wipe the others out before the children that favour those are heard.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import TypeAlias

import numpy as np

from pgmbayes.data.schema import Array
from pgmbayes.inference.cliques import Tree
from pgmbayes.inference.factors import Factor
from pgmbayes.inference.logs import LOWEST, log, log_sum, normalised

Watcher: TypeAlias = Callable[[int, int, Array, Array, Array], None]
"""Told of each absorption: sender, receiver, the separator before and after, the new potential."""

_SMALLEST = float(np.finfo(float).smallest_subnormal)


@dataclass(frozen=True)
class Arithmetic:
    """How potentials are held. A zero's divisor is raised to ``least``, which makes 0 / 0 = 0."""

    one: float
    least: float
    enter: Callable[[Factor], Array]
    times: Callable[[Array, Array], Array]
    over: Callable[[Array, Array], Array]
    total: Callable[[Array, tuple[int, ...]], Array]
    log: Callable[[Array], Array]
    shares: Callable[[Array, tuple[int, ...]], Array]


def _shares(table: Array, axes: tuple[int, ...]) -> Array:
    return table / np.maximum(np.add.reduce(table, axes), _SMALLEST)


PLAIN = Arithmetic(
    1.0, _SMALLEST, lambda f: f.table, np.multiply, np.divide, np.add.reduce, log, _shares
)
LOGS = Arithmetic(
    0.0, LOWEST, lambda f: f.logs, np.add, np.subtract, log_sum, np.asarray, normalised
)


def propagate(tree: Tree, factors: Sequence[Factor]) -> tuple[Array, list[Array]]:
    """``ln P(evidence)`` as ``(rows, draws)``, and each wanted scope's distribution given it."""
    logs = [factors[f].logs for f in tree.constants]
    if not any(factor.in_logs and factor.scope for factor in factors):
        try:
            with np.errstate(under="raise", over="raise"):
                return _solve(Calibration(tree, factors, PLAIN), logs)
        except FloatingPointError:
            pass
    return _solve(Calibration(tree, factors, LOGS), logs)


def _solve(calibration: "Calibration", logs: list[Array]) -> tuple[Array, list[Array]]:
    log_evidence = sum(logs, calibration.collect())
    calibration.distribute()
    return log_evidence, calibration.answers()


class Calibration:
    """The potentials of one run. An axis that nothing has depended on yet has length 1."""

    def __init__(
        self,
        tree: Tree,
        factors: Sequence[Factor],
        arithmetic: Arithmetic,
        watcher: Watcher | None = None,
    ) -> None:
        self.tree, self.arithmetic, self.watcher = tree, arithmetic, watcher
        self.separators: dict[int, Array] = {}
        self.potentials: list[Array] = []
        for clique in tree.cliques:
            tables = [
                arithmetic.enter(factors[f]).transpose(seat.inward)[seat.spread]
                for f, seat in clique.factors
            ]
            shape = (1,) * (len(clique.variables) + 2)
            self.potentials.append(
                reduce(arithmetic.times, tables) if tables else np.full(shape, arithmetic.one)
            )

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
            potentials[seat.clique] = arithmetic.times(
                potentials[seat.clique], message[seat.spread]
            )
            if self.watcher:
                before = np.array(arithmetic.one)
                self.watcher(c, seat.clique, before, message, potentials[seat.clique])
        return log_total

    def distribute(self, everywhere: bool = False) -> None:
        """Each consulted clique, or else every one, absorbs from its parent."""
        arithmetic, potentials = self.arithmetic, self.potentials
        for c in reversed(self.separators):
            clique = self.tree.cliques[c]
            if (everywhere or clique.consulted) and (seat := clique.parent):
                before = self.separators[c]
                after = self.separators[c] = arithmetic.total(potentials[seat.clique], seat.others)
                update = arithmetic.over(after, np.maximum(before, arithmetic.least))
                potentials[c] = arithmetic.times(potentials[c], update)
                if self.watcher:
                    self.watcher(seat.clique, c, before, after, potentials[c])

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
