"""The shape of a junction tree: cliques, separators, and where each factor and answer belongs."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from pgmbayes.data.schema import Label
from pgmbayes.inference.triangulation import Triangulation


class Seat(NamedTuple):
    """Where a scope sits in a clique.

    ``table.transpose(inward)[spread]`` lines a table over the scope up with the clique, and
    ``potential.sum(others).transpose(outward)`` is the clique's marginal over the scope.
    """

    clique: int
    inward: tuple[int, ...]
    spread: tuple[slice | None, ...]
    others: tuple[int, ...]
    outward: tuple[int, ...]


@dataclass(eq=False)
class Clique:
    """Variables in order of elimination: ``own`` of them, then the separator toward the root."""

    variables: tuple[Label, ...]
    cells: int
    own: int = 1
    parent: Seat | None = None
    """The separator's seat in the next clique toward the root."""
    factors: list[tuple[int, Seat]] = field(default_factory=list)
    consulted: bool = False
    """Whether an answer is read here or further from the root, so that it must absorb."""

    @property
    def separator(self) -> tuple[Label, ...]:
        return self.variables[self.own :]


@dataclass(frozen=True, eq=False)
class Tree:
    """Cliques, each before its parent. A network in several parts has a root for each.

    ``constants`` are the factors that have no variables, and ``answers`` seats the wanted scopes.
    """

    cliques: Sequence[Clique]
    constants: Sequence[int]
    answers: Sequence[Seat | None]

    @cached_property
    def work(self) -> int:
        """The cells that a calibration touches: each message passes over both of its cliques."""
        ends = ((c, self.cliques[c.parent.clique]) for c in self.cliques if c.parent)
        return sum(clique.cells * (1 + len(clique.factors)) for clique in self.cliques) + sum(
            2 * (child.cells + parent.cells) for child, parent in ends
        )


def join_cliques(
    triangulation: Triangulation,
    sizes: Mapping[Label, int],
    factors: Sequence[tuple[Label, ...]],
    wanted: Sequence[tuple[Label, ...]],
) -> Tree:
    """The tree of a triangulation that has each of the scopes within a clique."""
    cliques = _maximal_cliques(triangulation, sizes)
    members = [set(clique.variables) for clique in cliques]
    holding = defaultdict[Label, list[int]](list)
    for c in sorted(range(len(cliques)), key=lambda c: cliques[c].cells):
        for name in cliques[c].variables:
            holding[name].append(c)

    def smallest(scope: tuple[Label, ...], after: int = -1) -> Seat:
        rarest = min(map(holding.__getitem__, scope), key=len)
        c = next(c for c in rarest if c > after and members[c].issuperset(scope))
        return _seat(scope, c, cliques[c].variables)

    # Any later clique that holds a separator will do, and a small one absorbs it more cheaply.
    for c, clique in enumerate(cliques):
        if clique.separator:
            clique.parent = smallest(clique.separator, after=c)
    for f, scope in enumerate(factors):
        if scope:
            seat = smallest(scope)
            cliques[seat.clique].factors.append((f, seat))
    answers = [smallest(scope) if scope else None for scope in wanted]
    for answer in answers:
        while answer is not None and not cliques[answer.clique].consulted:
            cliques[answer.clique].consulted = True
            answer = cliques[answer.clique].parent
    return Tree(cliques, [f for f, scope in enumerate(factors) if not scope], answers)


def _maximal_cliques(triangulation: Triangulation, sizes: Mapping[Label, int]) -> list[Clique]:
    """A step's clique is not maximal just when it is an earlier one's separator; that one grows."""
    rank = {name: place for place, name in enumerate(triangulation.steps)}
    by_separator: dict[tuple[Label, ...], Clique] = {}
    cliques: dict[Clique, None] = {}
    for name, around in triangulation.steps.items():
        variables = (name, *sorted(around, key=rank.__getitem__))
        if clique := by_separator.pop(variables, None):
            clique.own += 1
            del cliques[clique]
        else:
            clique = Clique(variables, math.prod(map(sizes.__getitem__, variables)))
        cliques[clique] = None
        by_separator[clique.separator] = clique
    return list(cliques)


def _seat(scope: tuple[Label, ...], clique: int, variables: tuple[Label, ...]) -> Seat:
    ordered = [name for name in variables if name in scope]
    return Seat(
        clique,
        (*map(scope.index, ordered), -2, -1),
        tuple([slice(None) if name in scope else None for name in variables]),
        tuple([axis for axis, name in enumerate(variables) if name not in scope]),
        (*map(ordered.index, scope), -2, -1),
    )
