"""Exact questions in codes, and their answers as arrays with a last axis of draws.

A posterior's draws are solved in chunks. A long pass uses every core and shows its progress.
"""

import bisect
import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from pgmbayes.budget import chunk, cores, require_room
from pgmbayes.data.schema import Array, Continuous, Label
from pgmbayes.errors import ImpossibleEvidence
from pgmbayes.families.distributions import Student
from pgmbayes.inference.density import Blend, Mixture, Shape, mean_of
from pgmbayes.inference.engines.pairwise import Pairing
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.factor import Block, block_of, factor_of, spread, student_of
from pgmbayes.inference.factors.parameters import Parameters, Predictive
from pgmbayes.inference.planning.graph import Cluster, Graph, block_around
from pgmbayes.inference.planning.plan import (
    TREE,
    Engine,
    Plan,
    Scope,
    joined,
    plan_for,
    working_cells,
)
from pgmbayes.logs import normalised
from pgmbayes.progress import progress

PHRASES_SHOWN = 12
PAIRED_DRAWS = 64
"""Tables that are only paired are views, and their products are split further."""
T = TypeVar("T")
SHARED_SECONDS, SHOWN_SECONDS = 0.1, 1.0
"""Work that is expected to take this long is shared among threads, and shows its progress."""
CELLS_AT_ONCE = 2**26
DRAWING_PART = 0.3


@dataclass(frozen=True, eq=False)
class Question:
    """The joint distribution of each group of unobserved variables, given one row of evidence.

    A group is discrete, except that its last variable may be continuous. With ``whole``, the
    separated nodes are kept, so that ``solve`` gives all of ``P(evidence)``.
    """

    graph: Graph
    evidence: Evidence
    groups: tuple[Scope, ...]
    engine: Engine = TREE
    whole: bool = False

    @cached_property
    def blocks(self) -> dict[Label, Cluster]:
        """The block of each continuous variable that is asked about."""
        graph, evidence = self.graph, self.evidence
        names = [group[-1] for group in self.groups if group and group[-1] not in graph.sizes]
        if not names:
            return {}
        needed = graph.ancestral([*evidence.values, *evidence.ranges], evidence.cut) - evidence.cut
        return {name: block_around(graph, evidence, [name], needed) for name in names}

    @cached_property
    def plan(self) -> Plan:
        scopes: dict[Scope, Scope] = {(name,): own.scope for name, own in self.blocks.items()}
        spread_out = (group[:-1] + scopes.get(group[-1:], group[-1:]) for group in self.groups)
        wanted = tuple(tuple(dict.fromkeys(own)) for own in spread_out) if scopes else self.groups
        return plan_for(self.graph, self.evidence, wanted, self.engine, whole=self.whole)

    def solve(self, parameters: Parameters) -> tuple[Array, list[Array]]:
        """The plan's share of ``ln P(evidence)`` as ``(draws,)``, and an array per group.

        A discrete group's is ``(*group, draws)``. With a continuous variable it is a mixture,
        ``(4, components, draws)``: weights, locations, scales and degrees of freedom in standard
        units. The components run over the group's discrete variables slowest. For a general
        number it is the table of its hidden parents, which ``Number`` reads.
        """
        plan, width = self.plan, parameters.width
        if width > 1:
            for scope in plan.wanted:
                cells = width * math.prod(self.graph.sizes[name] for name in scope)
                require_room(cells, f"It is {width:,} draws of a table over", scope)
        pairing = plan.pairing(width)
        cells = self.cells(parameters, pairing)

        def one_row(part: Parameters) -> list[Array]:
            return [array[..., 0, :] for array in self.run(part, pairing)]

        if width == 1:
            log_total, *arrays = one_row(parameters)
            return log_total, arrays
        step = max(chunk(cells), PAIRED_DRAWS if pairing and not plan.computed else 1)
        parts, seconds = list(parameters.parts(step)), plan.seconds(width)
        solved = _over_parts(one_row, parts, plan.nodes, seconds, chunk(cells) * cells)
        log_total, *arrays = (joined(parts, own) for own in zip(*solved, strict=True))
        return log_total, arrays

    def cells(self, parameters: Parameters, pairing: Pairing | None = None) -> int:
        """Return the numbers held at once for one row and one of the results' draws."""
        blocks = [working_cells(block, parameters) for block in self.blocks.values()]
        return self.plan.cells(parameters, pairing) + max(blocks, default=0)

    def run(self, parameters: Parameters, pairing: Pairing | None = None) -> list[Array]:
        """Return what ``solve`` does as one list, for many rows: their axis is the last but one."""
        log_total, tables = self.plan.run(parameters, self.evidence, pairing)
        results = [log_total, *tables]
        # Neighbours often share a block, and keeping only the last one bounds the memory.
        integrated = lru_cache(1)(
            lambda cluster: block_of(cluster, parameters, self.evidence.values)
        )
        for place, group in enumerate(self.groups if self.blocks else ()):
            if group[-1] in self.blocks and self.graph.is_gaussian(group[-1]):
                results[1 + place] = self._mixture(place, tables[place], parameters, integrated)
        return results

    @np.errstate(over="ignore", invalid="ignore")
    def _mixture(
        self,
        place: int,
        weights: Array,
        parameters: Parameters,
        integrated: Callable[[Cluster], Block],
    ) -> Array:
        """A component per configuration of a group's scope and, in a predictive, per draw."""
        name, scope = self.groups[place][-1], self.plan.wanted[place]
        cluster, values = self.blocks[name], self.evidence.values
        averaged = isinstance(parameters, Predictive)
        found = student_of(cluster._replace(scope=scope), parameters, values)
        if found is None:
            block = integrated(cluster._replace(scope=scope))
            found = block.marginal(name)
            if averaged:
                weights = weights * normalised(block.log_density, -1)
        stacked = np.stack(np.broadcast_arrays(weights, found.location, found.scale, found.dof))
        if averaged:
            stacked = stacked.swapaxes(-1, -2)[..., None]
        return stacked.reshape(4, -1, *stacked.shape[-2:])

    def require_possible(self, parameters: Parameters, log_total: Array) -> None:
        """Refuse evidence of probability zero, also where it is separated from the question."""
        if log_total.max() > -np.inf:
            rest = self.plan.remainder
            tables = (cluster for cluster in rest.clusters if not cluster.continuous)
            factors = (factor_of(cluster, parameters, self.evidence) for cluster in tables)
            if all(factor.in_logs or factor.table.all() for factor in factors):
                return
            rest.cells(parameters)  # This refuses a block that is too large.
            if rest.run(parameters, self.evidence)[0].max() > -np.inf:
                return
        raise impossible(parameters, self.evidence)


def impossible(parameters: Parameters, evidence: Evidence) -> ImpossibleEvidence:
    """The error for evidence of probability zero. Of a long list it names the first at fault."""
    schema = parameters.graph.schema
    phrases = evidence.phrases(schema)
    text = f"The evidence has probability zero: {sentence(phrases)}."
    if len(phrases) > PHRASES_SHOWN and not parameters.graph.general and not evidence.ranges:
        names = evidence.names

        def ruled_out(last: int) -> bool:
            asked = Question(parameters.graph, evidence.only(names[: last + 1]), (), whole=True)
            return bool(asked.solve(parameters)[0].max() == -np.inf)

        first = bisect.bisect_left(range(len(names) - 1), True, key=ruled_out)
        text += f" In column order, it becomes impossible with {phrases[first]}."
    return ImpossibleEvidence(f"{text} Correct or leave out a part of it.")


def sentence(phrases: Sequence[str]) -> str:
    more = len(phrases) - PHRASES_SHOWN
    return ", ".join(phrases[:PHRASES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


@dataclass(frozen=True, eq=False)
class Number:
    """The ``array`` that a question gave for its group at ``place``, with its axis of rows."""

    question: Question
    place: int
    parameters: Parameters
    array: Array

    @property
    def variable(self) -> Continuous:
        variable = self.question.graph.schema[self.question.groups[self.place][0]]
        assert isinstance(variable, Continuous)
        return variable

    def means(self) -> Array:
        """Return the mean in the user's units, as ``(rows, draws)``."""
        variable, parameters = self.variable, self.parameters
        if parameters.graph.is_gaussian(variable.name):
            return (self.array[0] * mean_of(variable, Student(*self.array[1:]))).sum(axis=0)
        columns, shape = self._parents()
        means = mean_of(variable, parameters.distribution(variable.name, columns))
        means = means.reshape(*shape, -1)
        means = means.mean(axis=-1, keepdims=True) if parameters.width == 1 else means
        return (self.array * means).sum(axis=tuple(range(len(shape) - 1)))

    def shape(self, weights: Array, most: int | None = None) -> Shape:
        """Return the mixture over rows and draws, which count by ``weights``."""
        name = self.variable.name
        if self.parameters.graph.is_gaussian(name):
            stacked = np.stack(np.broadcast_arrays(self.array[0] * weights, *self.array[1:]))
            return Mixture.of(stacked.reshape(4, -1), most)
        columns, shape = self._parents()
        weights = self.array * weights
        if shape[-1] == 1:
            weights = weights.sum(axis=-2, keepdims=True)
        weights = np.broadcast_to(weights, (*shape, weights.shape[-1]))
        return Blend.of(self.parameters, name, columns, weights.reshape(-1, weights.shape[-1]))

    def _parents(self) -> tuple[dict[Label, Array], tuple[int, ...]]:
        graph, values = self.question.graph, self.question.evidence.values
        known = {p: values[p] for p in graph.parents[self.variable.name] if p in values}
        return spread(graph.sizes, self.question.plan.wanted[self.place], known)


def _over_parts(
    solve: Callable[[Parameters], T],
    parts: Sequence[Parameters],
    nodes: Sequence[Label],
    seconds: float,
    cells: int,
) -> list[T]:
    """Solve each part, which holds ``cells`` numbers, once the CPDs of ``nodes`` are drawn."""
    if seconds < SHARED_SECONDS:
        return [solve(part) for part in parts]
    threads = min(cores(), max(1, CELLS_AT_ONCE // max(1, cells)))
    found, shown = [], seconds > SHOWN_SECONDS
    with progress("Asking every draw", 1, shown) as advance, ThreadPoolExecutor(threads) as pool:
        # The parts share their draws, so this makes each node's just once.
        for _ in pool.map(parts[0].drawn, nodes):
            advance(DRAWING_PART / len(nodes))
        for result in pool.map(solve, parts):
            found.append(result)
            advance((1 - DRAWING_PART) / len(parts))
    return found
