"""A window's network repeated over many slices, whose nodes share its CPDs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np

from pgmbayes.budget import require_memory
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Discrete, Label, Schema
from pgmbayes.data.timeline import FIRST, Timeline, lag
from pgmbayes.errors import Advice, PgmBayesError, StructureError, listing, require_whole
from pgmbayes.families.cpd import Categorical, Cpd, LinearGaussian, SparseCategorical
from pgmbayes.inference.diagram import Diagram
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import Graph

SUMMARY_VARIANCE = 1e-14
"""A summary of the past is a function of its parents, and the engines need a variance above 0."""

BYTES_PER_NODE = 3_000


def timeline_of(schema: Schema, purpose: str) -> Timeline:
    """Return the timeline of a dynamic network, and refuse any other."""
    if schema.timeline is None:
        raise PgmBayesError(
            f"{purpose} needs a dynamic network, and this one has no lags.",
            Advice("Fit the model with {time}.", time=...),
        )
    return schema.timeline


def window_of(ensemble: Ensemble) -> Parameters:
    """Return the draws of a dynamic posterior's window, or the numbers of a dynamic network."""
    if len(ensemble.members) > 1:
        timeline_of(ensemble.schema, "Following a model through time")
        raise PgmBayesError(
            "An average over structures cannot be followed through time.",
            Advice("Use model.posterior().", shell="Leave out --average."),
        )
    source = ensemble.members[0][0]
    return source.draws or source.main


@dataclass(frozen=True, eq=False)
class Unrolling:
    """The first ``slices`` slices of the network of a ``window``, with nodes ``(name, t)``."""

    window: Graph
    slices: int

    def __post_init__(self) -> None:
        timeline_of(self.window.schema, "Unrolling")
        require_whole("slices", self.slices, 1)
        needed = BYTES_PER_NODE * self.slices * len(self.window.schema)
        require_memory(needed, f"Unrolling {self.slices:,} slices", "Take fewer slices.")

    @property
    def timeline(self) -> Timeline:
        return timeline_of(self.window.schema, "Unrolling")

    @cached_property
    def places(self) -> Mapping[Label, tuple[Label, int]]:
        """For each node, the window's node that has its CPD, and the slice where that window ends.

        ``FIRST`` is a node only if some CPD has no table or equation from which to drop it.
        """
        timeline, window = self.timeline, self.window
        first = timeline.origin + timeline.lags
        found: dict[Label, tuple[Label, int]] = {}
        if window.general.intersection(window.children.get(FIRST, ())):
            found[FIRST] = FIRST, first
        for name in (name for name in window.schema if name in timeline.constant):
            at_end = timeline.changing(window.parents[name])
            found[name] = name, self.slices - 1 if at_end else first
        changing = timeline.changing(window.schema)
        for t in range(timeline.origin, self.slices):
            if t > timeline.origin:
                found |= {(name, t): (name, t) for name in timeline.summaries}
            for name in changing:
                if t < first and lag(name, first - t) in timeline.earlier:
                    found[name, t] = lag(name, first - t), first
                elif t >= 0:
                    found[name, t] = name, t
        return found

    def node(self, name: Label, t: int) -> Label:
        """Return the node that a window's node stands for, when the window ends at ``t``."""
        if name in self.timeline.constant or name == FIRST:
            return name
        name, steps = self.timeline.earlier.get(name, (name, 0))
        return name, t - steps

    def _parents(self, node: Label) -> list[Label]:
        name, t = self.places[node]
        if summary := self.timeline.summaries.get(name):
            return [own for own in [(summary.name, t - 1), (name, t - 1)] if own in self.places]
        own = [p for p in self.window.parents[name] if p != FIRST or name in self.window.general]
        for parent in (p for p in own if self.node(p, t) not in self.places):
            needed = lag(name, self.timeline.origin + self.timeline.lags - t)
            raise StructureError(
                f"In slice {t}, {name!r} has no {parent!r} to depend on. Give {needed!r} a table, "
                "which is the distribution of that slice."
            )
        return [self.node(parent, t) for parent in own]

    @cached_property
    def graph(self) -> Graph:
        """The structure, in which a node shares the CPD of the first that has the same one."""
        window = self.window
        variables = {n: replace(window.schema[own], name=n) for n, (own, _) in self.places.items()}
        parent_sets = {
            node: ParentSet(variable, tuple(variables[parent] for parent in self._parents(node)))
            for node, variable in variables.items()
        }
        firsts, owners = dict[Label, Label](), dict[Label, Label]()
        for node, (name, _) in self.places.items():
            if (
                name not in self.timeline.summaries
                and (owner := firsts.setdefault(name, node)) != node
            ):
                owners[node] = owner
        general = window.general - {FIRST, *self.timeline.summaries}
        general = frozenset(node for node, (name, _) in self.places.items() if name in general)
        return Graph(Schema(tuple(variables.values())), parent_sets, general, owners)

    def cpd(self, node: Label, drawn: Callable[[Label], Cpd]) -> Cpd:
        """Return a node's CPD, from those of the window. All have an axis of draws."""
        name = self.places[node][0]
        if name == FIRST:
            return SparseCategorical(np.array([[0.0, 1.0]]))
        if name in self.timeline.summaries:
            return self._summing(node)
        return _at_start(self.window.parent_sets[name], drawn(name))

    def _summing(self, node: Label) -> Cpd:
        parent_set = self.graph.parent_sets[node]
        summary, variable = self.timeline.summaries[self.places[node][0]], parent_set.node
        latest, *before = parent_set.parents
        if isinstance(variable, Discrete):
            codes = np.indices(parent_set.configurations)
            found = np.where(codes[0] == codes[-1], codes[0], len(variable) - 1)
            return SparseCategorical(np.eye(len(variable))[found][None])
        gain, rows = summary.gain(self.places[node][1] - self.timeline.origin), []
        kept = [1 - gain for _ in before]
        if isinstance(latest, Discrete):
            for state in range(len(latest)):
                rows.append([gain * variable.code(float(state == summary.state)), *kept])
        coefficients = np.array([rows] if rows else [[0.0, gain, *kept]])
        return LinearGaussian(coefficients, np.full(coefficients.shape[:-1], SUMMARY_VARIANCE))

    def parameters(self, window: Parameters) -> Parameters:
        """Return the same draws as a window's, for every node."""
        graph, size = self.graph, window.size

        @cache
        def of_owner(node: Label) -> Cpd:
            cpd = self.cpd(node, window.drawn)
            return cpd if cpd.size == size else cpd.take(np.zeros(size, int))

        return Parameters(graph, lambda node: of_owner(graph.owner(node)), size, window.floor)

    def diagram(self, window: Diagram) -> Diagram:
        """Return the decisions and utilities of every slice. A decision knows those before it.

        A utility whose parents are all constant counts once.
        """
        decisions, utilities = {}, {}
        for name, known in window.decisions.items():
            for t in [0] if name in self.timeline.constant else range(self.slices):
                nodes = [self.node(parent, t) for parent in known]
                nodes += [(other, t - 1) for other in window.decisions if t]
                own = dict.fromkeys(node for node in nodes if node in self.places)
                decisions[self.node(name, t)] = tuple(own)
        for name, utility in window.utilities.items():
            once = {name}.union(utility.parents) - set(self.timeline.constant) == {name}
            once = once or name in self.timeline.constant
            for t in [self.slices - 1] if once else range(self.slices):
                parents = tuple(self.node(parent, t) for parent in utility.parents)
                if all(parent in self.places for parent in parents):
                    utilities[name if once else (name, t)] = replace(utility, parents=parents)
        return Diagram(decisions, utilities, causal=window.causal)


def _at_start(parent_set: ParentSet, cpd: Cpd) -> Cpd:
    """Return the part of a table or an equation that holds in a sequence's first window."""
    axes = [parent.name for parent in parent_set.discrete]
    if FIRST not in axes or not isinstance(cpd, Categorical | LinearGaussian):
        return cpd
    return cpd.with_arrays({k: a.take(1, 1 + axes.index(FIRST)) for k, a in cpd.arrays.items()})


def at_start(network: Any) -> Any:
    """Return a dynamic network without ``FIRST``, whose lagged nodes are only the first slices."""
    if FIRST not in network.schema:
        return network
    if summaries := network.schema.timeline.summaries:
        raise PgmBayesError(
            f"A temporal plate has no place for {listing(summaries, 3)}, which sums up the whole "
            "past. Write network.unroll(slices), or fit a DAG that has only lags."
        )
    parent_sets, cpds = {}, {}
    for name, own in network.parent_sets.items():
        if FIRST in own.names[1:] and name in network._source.graph.general:
            raise PgmBayesError(
                f"The first slice of {name!r} is a regression, which has no table to write. Keep "
                "it as a saved model, or fit one of tables and Gaussians."
            )
        if name != FIRST:
            parent_sets[name] = ParentSet(
                own.node, tuple(p for p in own.parents if p.name != FIRST)
            )
            cpds[name] = _at_start(own, network._source.main.drawn(name)).take(0)
    schema = replace(network.schema, variables=tuple(own.node for own in parent_sets.values()))
    return replace(network, schema=schema, parent_sets=parent_sets, cpds=cpds, unseen={})
