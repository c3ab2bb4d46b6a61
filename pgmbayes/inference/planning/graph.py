"""A network's structure as inference reads it, and the parts of it that a question needs.

Those parts are clusters, each of which becomes one factor. The cutset holds the hidden numbers that
the junction tree cannot integrate out.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from pgmbayes.data.parent_set import ParentSet, dag_of
from pgmbayes.data.schema import Label, Schema
from pgmbayes.inference.evidence import Evidence

if TYPE_CHECKING:
    import networkx as nx

T = TypeVar("T")

PLANS_KEPT = 256


@dataclass(frozen=True, eq=False)
class Graph:
    """The parent sets, with the look-ups that planning needs and the plans made so far.

    The ``general`` nodes are those whose CPD is neither a table nor a linear-Gaussian equation.

    A node has a CPD of its own unless ``owners`` maps it to the node whose CPD it shares. The two
    must have the same states and units, and so must their parents, which are matched by position.
    """

    schema: Schema
    parent_sets: Mapping[Label, ParentSet]
    general: frozenset[Label] = frozenset()
    owners: Mapping[Label, Label] = field(default_factory=dict)
    _plans: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self.schema, dict(self.parent_sets), self.general, dict(self.owners))

    @cached_property
    def dag(self) -> "nx.DiGraph":
        return dag_of(self.parent_sets)

    @cached_property
    def rank(self) -> Mapping[Label, int]:
        """Each node's place in an order that has parents first, and otherwise follows columns."""
        # This is networkx's lexicographical sort, but importing that takes longer than a query.
        positions, rank = self.schema.positions, dict[Label, int]()
        waiting = {name: len(parents) for name, parents in self.parents.items()}
        ready = sorted((positions[name], name) for name, count in waiting.items() if not count)
        while ready:
            name = heapq.heappop(ready)[1]
            rank[name] = len(rank)
            for child in self.children[name]:
                waiting[child] -= 1
                if not waiting[child]:
                    heapq.heappush(ready, (positions[child], child))
        return rank

    @cached_property
    def parents(self) -> Mapping[Label, tuple[Label, ...]]:
        return {name: tuple(p.name for p in own.parents) for name, own in self.parent_sets.items()}

    @cached_property
    def children(self) -> Mapping[Label, list[Label]]:
        children: dict[Label, list[Label]] = {name: [] for name in self.parents}
        for name, parents in self.parents.items():
            for parent in parents:
                children[parent].append(name)
        return children

    @cached_property
    def sizes(self) -> Mapping[Label, int]:
        """The number of states of each discrete node. Continuous nodes are absent."""
        return {variable.name: len(variable) for variable in self.schema.discrete}

    @cached_property
    def axes(self) -> Mapping[Label, tuple[Label, ...]]:
        """The discrete variables that index each node's CPD: parents, then a discrete node."""
        return {
            name: tuple(other for other in (*parents, name) if other in self.sizes)
            for name, parents in self.parents.items()
        }

    def owner(self, node: Label) -> Label:
        """Return the node under whose name a node's CPD is kept."""
        return self.owners.get(node, node)

    def is_table(self, node: Label) -> bool:
        """Say whether a node's CPD is a table of probabilities."""
        return node in self.sizes and node not in self.general

    def is_gaussian(self, node: Label) -> bool:
        """Say whether a node's CPD is a linear-Gaussian equation."""
        return node not in self.sizes and node not in self.general

    def ancestral(self, nodes: Iterable[Label], cut: Collection[Label] = ()) -> set[Label]:
        """The nodes and their ancestors, in the graph without the arcs into ``cut``."""
        return reachable(nodes, lambda name: () if name in cut else self.parents[name])

    def descendants(self, node: Label | None) -> list[Label]:
        """Return a node and its descendants, parents first. There are none of None."""
        found = reachable([] if node is None else [node], self.children.__getitem__)
        return sorted(found, key=self.rank.__getitem__)

    def ends(self, evidence: Evidence, node: Label) -> tuple[float, float]:
        """Return the evidence's range of a node as ``low < value <= high`` in standard units."""
        return evidence.ends(self.schema[node], point_masses=node in self.general)

    def remembered(self, key: Hashable, make: Callable[[], T]) -> T:
        """The plan for ``key``, made on first use. The least recently used ones are dropped."""
        plan = self._plans.pop(key, None) or make()
        self._plans[key] = plan
        if len(self._plans) > PLANS_KEPT:
            self._plans.pop(next(iter(self._plans.copy())), None)
        return plan


def reachable(starts: Iterable[T], steps: Callable[[T], Iterable[T]]) -> set[T]:
    """``starts`` and all that repeated ``steps`` lead to."""
    found = set(starts)
    frontier = list(found)
    while frontier:
        for other in steps(frontier.pop()):
            if other not in found:
                found.add(other)
                frontier.append(other)
    return found


MOST_CONFIGURATIONS = 2**14
"""The most configurations of its hidden parents for which a general CPD is tabulated."""


class Cluster(NamedTuple):
    """CPDs that make one factor over the unobserved discrete variables of ``scope``.

    It is a single node, or a block: the ``hidden`` continuous nodes that touch each other, with
    their children. Both lists have children first. Soft evidence is a cluster with no members.
    """

    members: tuple[Label, ...]
    scope: tuple[Label, ...]
    hidden: tuple[Label, ...] = ()
    continuous: bool = False


def clusters_for(graph: Graph, evidence: Evidence, wanted: Iterable[Label]) -> list[Cluster]:
    """The clusters of the evidence, the ``wanted`` nodes and their ancestors.

    Every other node is barren: its CPD sums to 1, whatever the rest. The numeric parents of a
    general node must have values.
    """
    ordered = needed_nodes(graph, evidence, wanted)
    needed, clusters, placed = set(ordered), [], set[Label]()
    for name in ordered:
        if name in placed:
            continue
        if name in evidence.values or not graph.is_gaussian(name):
            scope = tuple(filterfalse(evidence.values.__contains__, graph.axes[name]))
            if name in graph.sizes or not _hidden_parents(graph, evidence, name):
                clusters.append(Cluster((name,), scope, continuous=name not in graph.sizes))
        else:
            clusters.append(block_around(graph, evidence, [name], needed))
            placed.update(clusters[-1].members)
    return clusters + [Cluster((), (name,)) for name in evidence.likelihoods]


def block_around(
    graph: Graph, evidence: Evidence, nodes: Iterable[Label], needed: Collection[Label]
) -> Cluster:
    """The block of some continuous nodes. Of the children, it takes those that are ``needed``."""

    def touching(name: Label) -> list[Label]:
        children = () if name in evidence.values else graph.children[name]
        return _hidden_parents(graph, evidence, name) + [c for c in children if c in needed]

    members = sorted(reachable(nodes, touching), key=graph.rank.__getitem__, reverse=True)
    axes = dict.fromkeys(axis for name in members for axis in graph.axes[name])
    return Cluster(
        tuple(members),
        tuple(axis for axis in axes if axis not in evidence.values),
        tuple(name for name in members if name not in evidence.values),
        continuous=True,
    )


def split_separated(
    clusters: Sequence[Cluster], scopes: Iterable[tuple[Label, ...]]
) -> tuple[list[Cluster], list[Cluster]]:
    """The clusters that unobserved variables join to ``scopes``, and those that only scale them."""
    neighbours = defaultdict[Label, list[Label]](list)
    for cluster in clusters:
        for name in cluster.scope[1:]:
            neighbours[name].append(cluster.scope[0])
            neighbours[cluster.scope[0]].append(name)
    joined = reachable((name for scope in scopes for name in scope), neighbours.__getitem__)
    return (
        [cluster for cluster in clusters if not joined.isdisjoint(cluster.scope)],
        [cluster for cluster in clusters if joined.isdisjoint(cluster.scope)],
    )


def _hidden_parents(graph: Graph, evidence: Evidence, name: Label) -> list[Label]:
    return [p for p in graph.parents[name] if p not in graph.sizes and p not in evidence.values]


def needed_nodes(graph: Graph, evidence: Evidence, names: Iterable[Label]) -> list[Label]:
    """Return the nodes whose CPDs a question takes in, parents first."""
    needed = graph.ancestral([*evidence.names, *names], evidence.cut) - evidence.cut
    return sorted(needed, key=graph.rank.__getitem__)


def focused(graph: Graph, evidence: Evidence, names: Collection[Label]) -> Evidence:
    """Return evidence that gives the same answers about ``names``, through the fewest CPDs.

    An observed node whose own CPD only scales the answer is set, as by ``do``.
    """
    needed, values = set(needed_nodes(graph, evidence, names)), evidence.values

    def cpds_of(name: Label) -> list[Label]:
        return [name, *(child for child in graph.children[name] if child in needed)]

    def neighbours(name: Label) -> set[Label]:
        return {n for cpd in cpds_of(name) for n in (cpd, *graph.parents[cpd]) if n not in values}

    hidden = reachable((name for name in names if name not in values), neighbours)
    counted = {cpd for name in hidden for cpd in cpds_of(name)}
    return replace(evidence.only(hidden), values=values, cut=frozenset(values.keys() - counted))


def cutset_for(graph: Graph, evidence: Evidence, names: Collection[Label]) -> list[Label]:
    """Return the hidden numbers that must be given values before the rest is exact.

    They are the numeric parents of general nodes, and the general numbers that have children. A
    block of Gaussians takes one range by its cdf, or none if it is itself asked about.
    """
    needed = needed_nodes(graph, evidence, names)
    within = set(needed)
    hidden = [name for name in needed if name not in graph.sizes and name not in evidence.values]
    found = []
    for name in hidden:
        children = within.intersection(graph.children[name])
        bounded = name in names and name in evidence.ranges
        if children & graph.general or (name in graph.general and (children or bounded)):
            found.append(name)
    for name in hidden:
        if name in evidence.ranges and name not in found and graph.is_gaussian(name):
            known = replace(evidence, values={**evidence.values, **dict.fromkeys(found, 0.0)})
            block = block_around(graph, known, [name], within).hidden
            if any(n in names or (n != name and n in evidence.ranges) for n in block):
                found.append(name)
    return sorted(found, key=graph.rank.__getitem__)


def general_cells(graph: Graph, evidence: Evidence, names: Iterable[Label]) -> float:
    """Return the cells of the general CPDs' factors for one draw, or infinity if too many."""
    total = 0
    for name in graph.general.intersection(needed_nodes(graph, evidence, names)):
        hidden = [axis for axis in graph.axes[name] if axis not in evidence.values]
        if math.prod(graph.sizes[axis] for axis in hidden if axis != name) > MOST_CONFIGURATIONS:
            return math.inf
        total += math.prod(graph.sizes[axis] for axis in hidden)
    return total
