"""A plan: all that can be worked out from which variables are known and wanted, without numbers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import require_choice
from pgmbayes.inference import elimination, hugin
from pgmbayes.inference.budget import chunk, require_room
from pgmbayes.inference.cliques import Tree, join_cliques
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors import Factor, factor_of
from pgmbayes.inference.graph import Graph
from pgmbayes.inference.parameters import Parameters
from pgmbayes.inference.pruning import Piece, pieces_for, split_separated
from pgmbayes.inference.triangulation import Order, Triangulation, triangulate

Scope: TypeAlias = tuple[Label, ...]


@dataclass(frozen=True)
class Engine:
    """Which algorithm runs, and in what order it takes the variables."""

    name: str = "junction-tree"
    order: Order = None

    def __post_init__(self) -> None:
        require_choice("engine", self.name, ("junction-tree", "elimination"))


TREE, ELIMINATION = Engine(), Engine("elimination")


@dataclass(frozen=True, eq=False)
class Plan:
    """How to get the distribution of each ``wanted`` scope of unobserved discrete variables.

    The ``separated`` pieces are left out: they scale ``P(evidence)`` and move no answer.
    """

    graph: Graph
    pieces: Sequence[Piece]
    wanted: tuple[Scope, ...]
    engine: Engine
    separated: Sequence[Piece] = ()

    @cached_property
    def triangulation(self) -> Triangulation:
        scopes = [*(piece.scope for piece in self.pieces), *self.wanted]
        alone = self.engine.name == "elimination" and len(self.wanted) == 1
        last = self.wanted[0] if alone else ()
        return triangulate(scopes, self.graph.sizes, self.engine.order, last)

    @cached_property
    def tree(self) -> Tree:
        scopes = [piece.scope for piece in self.pieces]
        return join_cliques(self.triangulation, self.graph.sizes, scopes, self.wanted)

    @cached_property
    def remainder(self) -> "Plan":
        """The plan for the separated pieces' share of ``P(evidence)``."""
        return Plan(self.graph, self.separated, (), Engine(self.engine.name))

    @cached_property
    def continuous(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.continuous]

    def cells(self, parameters: Parameters) -> int:
        """The numbers held at once for one row and one of the results' draws."""
        own = sum(working_cells(piece, parameters) for piece in self.continuous)
        return self.triangulation.cells + len(self.pieces) + own

    def parts(self, parameters: Parameters) -> Iterator[Parameters]:
        """The draws, in chunks that fit in memory."""
        return parameters.parts(chunk(self.cells(parameters)))

    def factors(self, parameters: Parameters, evidence: Evidence) -> list[Factor]:
        return [factor_of(piece, parameters, evidence) for piece in self.pieces]

    def run(self, parameters: Parameters, evidence: Evidence) -> tuple[Array, list[Array]]:
        """The log of the pieces' total, ``(rows, draws)``, and the ``(*scope, rows, draws)``.

        Where the total is 0, so is every probability.
        """
        if self.engine.name == "junction-tree":
            return hugin.propagate(self.tree, self.factors(parameters, evidence))
        order, factors = self.triangulation.steps, self.factors(parameters, evidence)
        found = [elimination.marginal(factors, order, scope) for scope in self.wanted or [()]]
        return found[0][0], [table for _, table in found[: len(self.wanted)]]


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
        pieces = pieces_for(graph, evidence, (name for scope in wanted for name in scope))
        joined, separated = (pieces, []) if whole else split_separated(pieces, wanted)
        return Plan(graph, joined, wanted, engine, separated)

    known = (frozenset(evidence.values), tuple(evidence.likelihoods), evidence.cut)
    return graph.remembered((known, wanted, engine, whole), make)


def working_cells(piece: Piece, parameters: Parameters) -> int:
    """The numbers that a continuous piece holds for one row and one of the results' draws."""
    name = piece.members[0]
    cells = math.prod(parameters.graph.sizes[axis] for axis in piece.scope)
    cells *= 4 * len(piece.members)
    if piece.hidden and not (len(piece.members) == 1 and parameters.exact(name)):
        cells *= parameters.depth(name) // parameters.width
    require_room(cells, f"Continuous {name!r} and its neighbours depend on", piece.scope)
    return cells


def joined(parts: Sequence[Parameters], arrays: Sequence[Array]) -> Array:
    """The results of some chunks of draws as one array, with every draw spelled out."""
    if len(arrays) == 1 and arrays[0].shape[-1] == parts[0].width:
        return arrays[0]
    pairs = zip(parts, arrays, strict=True)
    return np.concatenate([np.broadcast_to(a, (*a.shape[:-1], p.width)) for p, a in pairs], axis=-1)
