"""The most probable states of some discrete variables together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pgmbayes.data.schema import Label
from pgmbayes.errors import PgmBayesError
from pgmbayes.inference.asking import Source, names_in
from pgmbayes.inference.elimination import best_assignment
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors import factor_of
from pgmbayes.inference.plan import ELIMINATION, working_cells
from pgmbayes.inference.pruning import pieces_for
from pgmbayes.inference.triangulation import triangulate


@dataclass(frozen=True, repr=False)
class MostProbable:
    """A state for each variable, and the probability of them all together given the evidence."""

    _states: Mapping[Label, Label]
    log_probability: float

    @property
    def assignment(self) -> dict[Label, Label]:
        return dict(self._states)

    @property
    def probability(self) -> float:
        return math.exp(self.log_probability)

    def __repr__(self) -> str:
        lines = [f"  {name} = {state}" for name, state in self._states.items()]
        return "\n".join([f"Most probable, with probability {self.probability:.4g}:", *lines])


def most_probable(source: Source, evidence: Evidence, variables: Any = None) -> MostProbable:
    """Maximise over ``variables``, by default all unobserved discrete ones; sum out the rest."""
    graph, parameters = source.graph, source.point
    if parameters is None:
        raise PgmBayesError(
            "This posterior's CPDs depend on each other, so its predictive is no network to "
            "maximise over. Use posterior.mean().most_probable(), or query the variables jointly."
        )
    names = tuple(graph.sizes) if variables is None else names_in(graph.schema, variables)
    if continuous := [name for name in names if name not in graph.sizes]:
        raise PgmBayesError(
            f"Variable {continuous[0]!r} is continuous, and no value of it has a probability. "
            "Leave it out, then query it given the assignment."
        )
    chosen = [name for name in names if name not in evidence.values]
    pieces = pieces_for(graph, evidence, chosen)
    order = triangulate([piece.scope for piece in pieces], graph.sizes, last=set(chosen)).steps
    for piece in pieces:
        if piece.continuous:
            working_cells(piece, parameters)
    total = source.require_possible(evidence, ELIMINATION) - evidence.log_units(graph.schema)
    factors = [factor_of(piece, parameters, evidence) for piece in pieces]
    codes, best = best_assignment(factors, list(order), set(chosen))
    states = {v.name: v.states for v in graph.schema.discrete}
    return MostProbable({name: states[name][codes[name]] for name in chosen}, min(best - total, 0))
