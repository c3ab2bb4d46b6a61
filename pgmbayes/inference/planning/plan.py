"""A plan: all that can be worked out from which variables are known and wanted, without numbers."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from typing import TypeAlias

import numpy as np

from pgmbayes.budget import chunk, require_room
from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import PgmBayesError, require_choice
from pgmbayes.inference.engines import elimination, hugin, pairwise
from pgmbayes.inference.engines.pairwise import Pairing, pairing_for
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.factor import Factor, factor_of
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import Cluster, Graph, clusters_for, split_separated
from pgmbayes.inference.planning.triangulation import (
    Order,
    Tree,
    Triangulation,
    join_cliques,
    triangulate,
)

Scope: TypeAlias = tuple[Label, ...]

PER_WORK, PER_DRAWN = 0.4e-9, 60e-9
"""Roughly the seconds for a cell of a calibration's work, and to draw a probability."""
PAIRED_SECONDS = 0.05
"""Draws that would take longer in the tree are worth the search for a pairing."""


@dataclass(frozen=True)
class Engine:
    """Which algorithm runs, and in what order it takes the variables."""

    name: str = "junction-tree"
    order: Order = None

    def __post_init__(self) -> None:
        require_choice("engine", self.name, ("junction-tree", "elimination", "simulation"))
        if self.simulates and self.order is not None:
            raise PgmBayesError("engine='simulation' eliminates nothing. Leave out order.")

    @property
    def simulates(self) -> bool:
        return self.name == "simulation"


TREE, ELIMINATION = Engine(), Engine("elimination")


@dataclass(frozen=True, eq=False)
class Plan:
    """How to get the distribution of each ``wanted`` scope of unobserved discrete variables.

    The ``separated`` clusters are left out: they scale ``P(evidence)`` and move no answer.
    """

    graph: Graph
    clusters: Sequence[Cluster]
    wanted: tuple[Scope, ...]
    engine: Engine
    separated: Sequence[Cluster] = ()
    _pairings: dict[int, Pairing | None] = field(default_factory=dict, init=False)

    @cached_property
    def triangulation(self) -> Triangulation:
        scopes = [*(cluster.scope for cluster in self.clusters), *self.wanted]
        alone = self.engine.name == "elimination" and len(self.wanted) == 1
        last = self.wanted[0] if alone else ()
        return triangulate(scopes, self.graph.sizes, self.engine.order, last)

    @cached_property
    def tree(self) -> Tree:
        scopes = [cluster.scope for cluster in self.clusters]
        return join_cliques(self.triangulation, self.graph.sizes, scopes, self.wanted)

    @cached_property
    def remainder(self) -> "Plan":
        """The plan for the separated clusters' share of ``P(evidence)``."""
        return Plan(self.graph, self.separated, (), Engine(self.engine.name))

    @cached_property
    def computed(self) -> list[Cluster]:
        """The clusters whose factors are computed, and not looked up in a table."""
        general = self.graph.general
        return [c for c in self.clusters if c.continuous or not general.isdisjoint(c.members)]

    def cells(self, parameters: Parameters, pairing: Pairing | None = None) -> int:
        """The numbers held at once for one row and one of the results' draws."""
        own = sum(working_cells(cluster, parameters) for cluster in self.computed)
        return (pairing or self.triangulation).cells + len(self.clusters) + own

    def pairing(self, draws: int) -> Pairing | None:
        """Return the matrix products for the draws of one answer, if they beat the tree."""
        if self.engine != TREE or len(self.wanted) > 1 or draws == 1:
            return None
        if draws not in self._pairings:
            scopes, wanted = [c.scope for c in self.clusters], self.wanted[0] if self.wanted else ()
            uses, found = Counter(chain(wanted, *scopes)), None
            seconds = PER_WORK * self.tree.work
            if seconds * draws > PAIRED_SECONDS and len(scopes) > 1 and 1 not in uses.values():
                order = self.triangulation.steps
                found = pairing_for(scopes, wanted, order, self.graph.sizes, draws)
            self._pairings[draws] = found if found and found.cost * 1e-9 < seconds else None
        return self._pairings[draws]

    @cached_property
    def nodes(self) -> list[Label]:
        return [name for cluster in self.clusters for name in cluster.members]

    def seconds(self, draws: int) -> float:
        """Return about how long some draws take on one core. No clock plays a part."""
        pairing, parent_sets = self.pairing(draws), self.graph.parent_sets
        tables = (parent_sets[name].shape for name in self.nodes if name not in self.graph.general)
        each = pairing.cost * 1e-9 if pairing else PER_WORK * self.tree.work
        return draws * (each + PER_DRAWN * sum(map(math.prod, tables)))

    def parts(self, parameters: Parameters) -> Iterator[Parameters]:
        """The draws, in chunks that fit in memory."""
        return parameters.parts(chunk(self.cells(parameters)))

    def factors(self, parameters: Parameters, evidence: Evidence) -> list[Factor]:
        return [factor_of(cluster, parameters, evidence) for cluster in self.clusters]

    def run(
        self, parameters: Parameters, evidence: Evidence, pairing: Pairing | None = None
    ) -> tuple[Array, list[Array]]:
        """The log of the clusters' total, ``(rows, draws)``, and the ``(*scope, rows, draws)``.

        Where the total is 0, so is every probability. A ``pairing`` takes one row.
        """
        if pairing is not None:
            return self._paired(parameters, evidence, pairing)
        if self.engine.name == "junction-tree":
            return hugin.propagate(self.tree, self.factors(parameters, evidence))
        order, factors = self.triangulation.steps, self.factors(parameters, evidence)
        found = [elimination.marginal(factors, order, scope) for scope in self.wanted or [()]]
        return found[0][0], [table for _, table in found[: len(self.wanted)]]

    def _paired(
        self, parameters: Parameters, evidence: Evidence, pairing: Pairing
    ) -> tuple[Array, list[Array]]:
        scope = self.wanted[0] if self.wanted else ()
        found = pairwise.contract(pairing, self.clusters, scope, parameters, evidence)
        if found is not None:
            return found[0], [found[1]] * len(self.wanted)
        parts = list(self.parts(parameters))
        solved = ((total, *rest) for total, rest in (self.run(part, evidence) for part in parts))
        total, *tables = (joined(parts, arrays) for arrays in zip(*solved, strict=True))
        return total, tables


def plan_for(
    graph: Graph,
    evidence: Evidence,
    wanted: tuple[Scope, ...] = (),
    engine: Engine = TREE,
    *,
    whole: bool = False,
) -> Plan:
    """The cached plan for a question. A ``whole`` one keeps all that ``P(evidence)`` needs."""

    def make() -> Plan:
        clusters = clusters_for(graph, evidence, (name for scope in wanted for name in scope))
        joined, separated = (clusters, []) if whole else split_separated(clusters, wanted)
        return Plan(graph, joined, wanted, engine, separated)

    known = (frozenset(evidence.values), tuple(evidence.likelihoods), evidence.cut)
    return graph.remembered((known, tuple(evidence.ranges), wanted, engine, whole), make)


def working_cells(cluster: Cluster, parameters: Parameters) -> int:
    """The numbers that a continuous cluster holds for one row and one of the results' draws."""
    name = cluster.members[0]
    cells = math.prod(parameters.graph.sizes[axis] for axis in cluster.scope)
    cells *= 4 * len(cluster.members)
    if name in parameters.graph.general:
        return cells * (parameters.size // parameters.width)
    if cluster.hidden and not (len(cluster.members) == 1 and parameters.exact(name)):
        cells *= parameters.depth(name) // parameters.width
    require_room(cells, f"Continuous {name!r} and its neighbours depend on", cluster.scope)
    return cells


def joined(parts: Sequence[Parameters], arrays: Sequence[Array]) -> Array:
    """The results of some chunks of draws as one array, with every draw spelled out."""
    if len(arrays) == 1 and arrays[0].shape[-1] == parts[0].width:
        return arrays[0]
    pairs = zip(parts, arrays, strict=True)
    return np.concatenate([np.broadcast_to(a, (*a.shape[:-1], p.width)) for p, a in pairs], axis=-1)
