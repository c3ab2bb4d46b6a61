"""A node with its parents: the unit that statistics, priors and CPDs are all shaped by."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import networkx as nx

from pgmbayes.data.schema import Continuous, Discrete, Label, Schema, Variable
from pgmbayes.errors import StructureError, TooLarge, listing

MAX_CELLS = 50_000_000
"""The most parameters in one CPD: 400 MB as a single table."""


@dataclass(frozen=True)
class Family:
    """Every array about a family has one axis per discrete parent, in the parents' order."""

    node: Variable
    parents: tuple[Variable, ...] = ()

    @property
    def name(self) -> Label:
        return self.node.name

    @cached_property
    def discrete(self) -> tuple[Discrete, ...]:
        """The discrete parents."""
        return tuple(parent for parent in self.parents if isinstance(parent, Discrete))

    @cached_property
    def continuous(self) -> tuple[Continuous, ...]:
        """The continuous parents."""
        return tuple(parent for parent in self.parents if isinstance(parent, Continuous))

    @cached_property
    def configurations(self) -> tuple[int, ...]:
        """The number of states of each discrete parent."""
        return tuple(len(parent) for parent in self.discrete)

    @cached_property
    def shape(self) -> tuple[int, ...]:
        """Of the probabilities, or of the coefficients with the intercept first."""
        last = len(self.node) if isinstance(self.node, Discrete) else 1 + len(self.continuous)
        return (*self.configurations, last)

    @property
    def free_parameters(self) -> int:
        """A row of probabilities sums to 1; a regression also has a variance."""
        each = self.shape[-1] + (-1 if isinstance(self.node, Discrete) else 1)
        return math.prod(self.configurations) * each

    @property
    def log_scale(self) -> float:
        """What one row's log density loses on the way from standard units to the user's."""
        return math.log(self.node.scale) if isinstance(self.node, Continuous) else 0.0

    def baseline(self, target: Label | None) -> "Family":
        """The node given the class alone or, where the class is not its parent, given nothing."""
        return Family(self.node, tuple(p for p in self.parents if p.name == target))

    def __str__(self) -> str:
        given = ", ".join(str(parent.name) for parent in self.parents)
        return f"{self.name} | {given}" if given else str(self.name)


def families_of(schema: Schema, parents: Mapping[Label, Iterable[Label]]) -> dict[Label, Family]:
    """Each variable's family in column order, refusing parents that make no network."""
    families = {
        name: Family(node, tuple(schema[parent] for parent in parents.get(name, ())))
        for name, node in schema.items()
    }
    require_acyclic(dag_of(families))
    for family in families.values():
        _require_supported(family)
    return families


def dag_of(families: Mapping[Label, Family]) -> nx.DiGraph:
    """The frozen graph of some families. Each node's predecessors keep the parents' order."""
    dag = nx.DiGraph()
    dag.add_nodes_from(families)
    dag.add_edges_from((p.name, name) for name, family in families.items() for p in family.parents)
    return nx.freeze(dag)


def require_acyclic(graph: nx.DiGraph) -> None:
    """Refuse a graph with a cycle, and show the cycle."""
    if not nx.is_directed_acyclic_graph(graph):
        cycle = [arc[0] for arc in nx.find_cycle(graph)]
        path = " -> ".join(repr(name) for name in [*cycle, cycle[0]])
        raise StructureError(f"The arcs form a cycle: {path}. Remove or reverse one of them.")


def _require_supported(family: Family) -> None:
    names = [parent.name for parent in family.parents]
    if len(set(names)) < len(names):
        raise StructureError(
            f"The parents of {family.name!r} are {listing(names)}. Name each of them once."
        )
    if isinstance(family.node, Discrete) and family.continuous:
        parent = family.continuous[0].name
        raise StructureError(
            f"Discrete {family.name!r} cannot have the continuous parent {parent!r}. "
            f"Reverse the arc, or pass bins={{{parent!r}: 5}}."
        )
    if math.prod(family.shape) > MAX_CELLS:
        raise TooLarge(
            f"The table of {family.name!r} given {listing(names)} would have "
            f"{math.prod(family.shape):,} cells, and the limit is {MAX_CELLS:,}. "
            "Give it fewer parents, or merge rare states."
        )
