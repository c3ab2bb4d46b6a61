"""What every engine takes and returns, before anything is labelled.

An engine takes a ``Source``, which holds the parameters of one structure, and an ``Ask``. It
returns a ``Found``, whose ``Accuracy`` says how it was computed.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, NamedTuple
from uuid import UUID, uuid4

import numpy as np

from pgmbayes.budget import require_room
from pgmbayes.data.schema import Array, Label, Schema
from pgmbayes.families.cpd import Cpd
from pgmbayes.inference.density import Density
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Parameters, Predictive, indexed
from pgmbayes.inference.planning.graph import Graph
from pgmbayes.inference.summaries import batch_errors, even_batches, weighted_residuals
from pgmbayes.logs import normalised

METHODS = ("exact", "quadrature", "simulation")
BATCHES = 20
"""The draws are cut into this many batches, whose spread gives their Monte Carlo error."""


class Ask(NamedTuple):
    """The joint of some discrete variables, one number, or else an ``event`` about the variables.

    An event is answered as a variable with two states: it happens, or it does not. With ``cuts``,
    the joint is simulated, and takes each number that they name in the ranges between its cuts.
    """

    names: tuple[Label, ...]
    event: Evidence | None = None
    cuts: Mapping[Label, Array] | None = None


@dataclass(frozen=True, eq=False)
class Accuracy:
    """How an answer was computed: ``"exact"``, ``"quadrature"`` or ``"simulation"``.

    ``ess`` is the effective number of particles or, in an exact answer, of draws that were
    weighted. ``errors`` gives the independent parts of each output's Monte Carlo error as
    ``(outputs, parts)``, and runs only if the error is read. No error is stated below ``least``.
    """

    method: str = "exact"
    errors: Callable[[], Array] | None = None
    ess: float | None = None
    least: float = 0.0

    @cached_property
    def parts(self) -> Array | None:
        return None if self.errors is None else self.errors()

    @property
    def mcse(self) -> float:
        """The Monte Carlo standard error from particles and draws, the largest over the outputs."""
        if self.parts is None:
            return self.least
        return max(self.least, float(np.linalg.norm(self.parts, axis=1).max()))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"errors": None if self.parts is None else self.parts.copy}

    def of(self, values: Array) -> "Accuracy":
        """Return the accuracy of ``values @ outputs``. ``values`` is a vector or a matrix."""
        errors = self.errors and (lambda: np.atleast_2d(values) @ self.parts)
        return replace(self, errors=errors, least=self.least * float(np.ptp(values)))

    def notes(self) -> list[str]:
        """Return the line, if any, in which a printed answer states its accuracy."""
        error = f"Monte Carlo error {float(f'{self.mcse:.2g}'):g}"
        if self.ess is None:
            return [f"Averaged over the draws with {error}"] if self.mcse else []
        how = "Simulated" if self.method == "simulation" else "Weighted over the draws"
        return [f"{how} with {error}, effective sample size {self.ess:,.0f}"]

    @staticmethod
    def mixed(pairs: "list[tuple[float, Accuracy]]", between: Array) -> "Accuracy":
        """Return the accuracy of a weighted mean of answers, whose errors may all agree.

        ``between`` holds the parts of the error that come from the choice of the answers.
        """

        def errors() -> Array:
            own = [weight * one.parts for weight, one in pairs if one.parts is not None]
            return np.hstack([side_by_side(own).sum(axis=0), between]) if own else between

        return Accuracy(
            max((accuracy.method for _, accuracy in pairs), key=METHODS.index),
            errors,
            min((accuracy.ess for _, accuracy in pairs if accuracy.ess is not None), default=None),
            sum(weight * accuracy.least for weight, accuracy in pairs),
        )


def side_by_side(parts: Sequence[Array]) -> Array:
    """Stack the parts of several answers' errors, with zeros where one has fewer."""
    width = max(own.shape[1] for own in parts)
    return np.array([np.pad(own, [(0, 0), (0, width - own.shape[1])]) for own in parts])


EXACT = Accuracy()


class Computed:
    """Says how a result was computed, from its ``accuracy``."""

    accuracy: Accuracy

    @property
    def method(self) -> str:
        """How it was computed: ``"exact"``, ``"quadrature"`` or ``"simulation"``."""
        return self.accuracy.method

    @property
    def mcse(self) -> float:
        """The Monte Carlo standard error of the mean, or the largest of a probability."""
        return self.accuracy.mcse

    @property
    def ess(self) -> float | None:
        """The effective number of a simulation's particles, or of weighted draws; else None."""
        return self.accuracy.ess


class Found(NamedTuple):
    """The predictive, as ``(*states,)`` or as a density, and a way to each draw's answer.

    ``drawing`` gives ``(states, draws)``, or a number's conditional mean as ``(1, draws)``. It is
    None for a network.
    """

    predictive: Array | Density
    drawing: Callable[[], Array] | None
    accuracy: Accuracy = EXACT


@dataclass(frozen=True, eq=False)
class Source:
    """One structure's numbers.

    A network has only a ``point``. A posterior has ``draws``, and as its point the predictive of
    its CPDs; if those depend on each other it has none, and answers are weighted means of draws.
    ``unseen(node)`` marks the configurations of a node's parents about which nothing is known.
    ``batches`` puts the draws in independent batches, and by default cuts them in their order.
    ``seed`` scrambles the quasi-random numbers of simulated answers.
    """

    point: Parameters | None
    draws: Parameters | None = None
    unseen: Callable[[Label], Array | None] | None = None
    batches: Array | None = None
    seed: int = 0
    correlated: bool = False
    """Whether the draws of different configurations share errors, which the point leaves out."""
    identity: UUID = field(default_factory=uuid4)
    """Tells this source's answers from others, whose draws do not line up with them."""
    effective: int = 40_000
    """The effective number of particles that a network's simulated answers aim at."""

    @staticmethod
    def of_draws(
        draws: Parameters,
        exact: Callable[[Label], Any],
        independent: bool,
        unseen: Callable[[Label], Array | None] | None = None,
        batches: Array | None = None,
        seed: int = 0,
    ) -> "Source":
        """Return a posterior's source. ``exact(node)`` is a node's closed form, or None.

        The predictive averages each factor by itself, which is right only if the CPDs are
        ``independent`` and no two nodes share one. Otherwise answers are averaged over the draws,
        and no configuration is marked as unseen, since it learns from other rows too.
        """
        if not independent or draws.graph.owners:
            return Source(None, draws, None, batches, seed)
        point = Predictive(draws.graph, draws.drawn, draws.size, exact=exact)
        return Source(point, draws, unseen, batches, seed)

    @property
    def main(self) -> Parameters:
        """The parameters that point answers are computed from."""
        main = self.point or self.draws
        assert main is not None
        return main

    @property
    def graph(self) -> Graph:
        return self.main.graph

    @property
    def schema(self) -> Schema:
        return self.graph.schema

    @cached_property
    def centre(self) -> Parameters:
        """The network at the posterior means, for which a closed form draws nothing."""
        return Parameters(self.graph, cache(self._mean_cpd))

    def _mean_cpd(self, node: Label) -> Cpd:
        exact = self.main.exact(node)
        if hasattr(exact, "expected"):
            return exact.expected().take(None)
        return (self.draws or self.main).mean.drawn(node)

    @cached_property
    def batch_of_draw(self) -> Array:
        assert self.draws is not None
        return even_batches(self.draws.size, BATCHES) if self.batches is None else self.batches

    def errors_of_draws(
        self, log_totals: Array, outputs: Array, batches: Array | None = None
    ) -> Array:
        """Return the parts of the error of a mean over draws, each weighted by its evidence."""
        residuals = weighted_residuals(outputs, normalised(log_totals, 0))
        return batch_errors(residuals, self.batch_of_draw if batches is None else batches)

    def errors(
        self, solve: Callable[[Parameters], tuple[Array, Array]], nodes: Iterable[Label]
    ) -> Callable[[], Array] | None:
        """Return the way to the error that the finite draws leave in an answer, or None for none.

        ``solve`` gives the log evidence and the outputs ``(outputs, width)`` under some parameters.
        Where the CPDs are independent, each batch of draws gives an answer of its own, in which
        any closed form is still exact. ``nodes`` are those that the answer takes in.
        """
        point, draws = self.point, self.draws
        if draws is None or self.main.size == 1:
            return None
        if point is None:
            return lambda: self.errors_of_draws(*solve(draws))
        if all(point.exact(node) is not None for node in nodes):
            return None

        def by_batch() -> Array:
            found, batches = [], np.unique(self.batch_of_draw)
            for which in (np.flatnonzero(self.batch_of_draw == batch) for batch in batches):
                drawn = cache(partial(indexed, point.drawn, which))
                log_total, outputs = solve(replace(point, drawn=drawn, size=len(which)))
                found.append((log_total + math.log(len(which)), outputs))
            log_totals, outputs = map(np.hstack, zip(*found, strict=True))
            return self.errors_of_draws(log_totals, outputs, batches)

        return by_batch

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "centre"}


def with_fixed(source: Source, evidence: Evidence, group: Sequence[Label], table: Array) -> Array:
    """Return a group's table with an axis for each of its observed variables too."""
    if len(group) == table.ndim - 1:
        return table
    shape = (*(source.graph.sizes[name] for name in group), table.shape[-1])
    require_room(math.prod(shape), "The answer is a table over", group)
    full = np.zeros(shape)
    full[tuple(evidence.values.get(name, slice(None)) for name in group)] = table
    return full
