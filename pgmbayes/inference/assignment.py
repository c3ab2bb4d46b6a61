"""The most probable states of some discrete variables together."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgmbayes.data.schema import Label
from pgmbayes.errors import PgmBayesError
from pgmbayes.inference import routes
from pgmbayes.inference.engines.elimination import best_assignment
from pgmbayes.inference.engines.sampler import Sampler
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.factor import factor_of
from pgmbayes.inference.planning.graph import clusters_for, cutset_for, general_cells
from pgmbayes.inference.planning.plan import ELIMINATION, working_cells
from pgmbayes.inference.planning.triangulation import triangulate
from pgmbayes.inference.queries import names_in
from pgmbayes.inference.source import EXACT, Accuracy, Ask, Source
from pgmbayes.logs import log

MOST_JOINT = 256
"""Where the best cannot be found exactly, a joint is tabulated up to this number of cells."""
BATCHES, CANDIDATES = 8, 6


@dataclass(frozen=True, repr=False)
class MostProbable:
    """A state for each variable, and the probability of them all together given the evidence.

    Examples
    --------
    >>> best = pb.Network.from_tables({"a": ["x", "y"]}, {}, {"a": [0.2, 0.8]}).most_probable()
    >>> best.assignment, round(best.probability, 2)
    ({'a': 'y'}, 0.8)
    """

    _states: Mapping[Label, Label]
    log_probability: float
    accuracy: Accuracy = EXACT

    @property
    def assignment(self) -> dict[Label, Label]:
        """The state of each variable."""
        return dict(self._states)

    @property
    def probability(self) -> float:
        """The probability of all those states together, given the evidence."""
        return math.exp(self.log_probability)

    def __repr__(self) -> str:
        lines = [f"  {name} = {state}" for name, state in self._states.items()]
        head = f"Most probable, with probability {self.probability:.4g}:"
        return "\n".join([head, *lines, *self.accuracy.notes()])


def most_probable(ensemble: Ensemble, evidence: Evidence, variables: Any = None) -> MostProbable:
    """Maximise over ``variables``, by default all unobserved discrete ones; sum out the rest."""
    graph = (first := ensemble.members[0][0]).graph
    states = {v.name: v.states for v in graph.schema.discrete if v.groups is None}
    names = tuple(states) if variables is None else names_in(graph.schema, variables)
    if continuous := [name for name in names if name not in states]:
        raise PgmBayesError(
            f"Variable {continuous[0]!r} is a number, and has no states to choose among. "
            "Leave it out, then query it given the assignment."
        )
    chosen = [name for name in names if name not in evidence.values]
    if len(ensemble.members) == 1 and _is_exact(first, evidence, chosen):
        (codes, best), accuracy = _exactly(first, evidence, chosen), EXACT
    else:
        codes, best, accuracy = _by_comparison(ensemble, evidence, tuple(chosen))
    return MostProbable({name: states[name][codes[name]] for name in chosen}, best, accuracy)


def _is_exact(source: Source, evidence: Evidence, chosen: list[Label]) -> bool:
    cells = general_cells(source.graph, evidence, chosen) * source.main.size
    affordable = source.point is not None and cells <= routes.MOST_GENERAL_CELLS
    return affordable and not cutset_for(source.graph, evidence, chosen)


def _exactly(source: Source, evidence: Evidence, chosen: list[Label]) -> tuple[dict, float]:
    graph, parameters = source.graph, source.main
    clusters = clusters_for(graph, evidence, chosen)
    scopes = [cluster.scope for cluster in clusters]
    order = triangulate(scopes, graph.sizes, last=set(chosen)).steps
    for cluster in clusters:
        if cluster.continuous:
            working_cells(cluster, parameters)
    total = Ensemble([(source, 0.0)]).require_possible(evidence, ELIMINATION)
    total -= evidence.log_units(graph.schema)
    factors = [factor_of(cluster, parameters, evidence) for cluster in clusters]
    codes, best = best_assignment(factors, list(order), set(chosen))
    return codes, min(best - total, 0)


def _by_comparison(
    ensemble: Ensemble, evidence: Evidence, names: tuple[Label, ...]
) -> tuple[dict, float, Accuracy]:
    """Tabulate a small joint. Of a large one, compare the states that are simulated most often."""
    sizes = [ensemble.members[0][0].graph.sizes[name] for name in names]
    if not names:
        return {}, 0 * ensemble.require_possible(evidence), EXACT
    if math.prod(sizes) <= MOST_JOINT:
        joint: Any = (found := ensemble.answer(evidence, Ask(names))).predictive
        codes = np.unravel_index(joint.argmax(), joint.shape)
        return dict(zip(names, codes, strict=True)), math.log(joint.max()), found.accuracy
    compared = []
    for codes in _candidates(ensemble, evidence, names):
        masks = (np.eye(size)[:, [code]] for size, code in zip(sizes, codes, strict=True))
        event = Evidence(likelihoods=dict(zip(names, masks, strict=True)))
        joint, _, accuracy = ensemble.answer(evidence, Ask(names, event))
        compared.append((dict(zip(names, codes, strict=True)), float(log(joint[0])), accuracy))
    return max(compared, key=lambda candidate: candidate[1])


def _candidates(ensemble: Ensemble, evidence: Evidence, names: tuple[Label, ...]) -> list[Any]:
    """Return the states with the most simulated weight, and the best of the likeliest members."""
    ensemble.require_possible(evidence)
    found = []
    for place in np.argsort(-ensemble.weights(evidence))[:CANDIDATES]:
        source = ensemble.members[place][0]
        if _is_exact(source, evidence, list(names)):
            found.append(tuple(map(_exactly(source, evidence, list(names))[0].get, names)))
            continue
        if _is_exact(at_mean := Source(source.main.mean), evidence, list(names)):
            found.append(tuple(map(_exactly(at_mean, evidence, list(names))[0].get, names)))
        particles = Sampler(source.main.mean, evidence, kept=names).particles(BATCHES)
        stacked = np.column_stack([particles.columns[name] for name in names])
        states, which = np.unique(stacked, axis=0, return_inverse=True)
        best = np.argsort(-np.bincount(which.ravel(), particles.weights))[:CANDIDATES]
        found += list(map(tuple, states[best].tolist()))
    return list(dict.fromkeys(found))
