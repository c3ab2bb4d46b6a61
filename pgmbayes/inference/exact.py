"""Exact answers: several from one calibration, whose draws are worked out when they are needed."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import accumulate
from typing import Any

import numpy as np

from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import TooLarge
from pgmbayes.inference.delta import point_to_delta
from pgmbayes.inference.density import Density
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.plan import TREE, Engine, Scope
from pgmbayes.inference.planning.pruning import needed_nodes
from pgmbayes.inference.question import Number, Question
from pgmbayes.inference.source import Accuracy, Found, Source, with_fixed
from pgmbayes.inference.summaries import draw_weights

WORK_PER_PLAN = 200_000
"""Past this much work per node, trying other plans adds little to a calibration's time."""


def exact_marginals(
    source: Source, evidence: Evidence, names: list[Label], engine: Engine
) -> list[Found]:
    """Return an answer about each of some variables, from the source's kept tree if it can."""
    planned = partial(_planned, source, evidence, names, engine)
    kept = source.kept_tree if engine == TREE else None
    if kept is None or (tables := kept.marginals(evidence, names)) is None:
        return planned()
    if source.draws is None:
        return [Found(table, None) for table in tables]
    found: Any = cache(planned)
    closed = all(source.main.exact(name) is not None for name in source.graph.rank)

    def errors(place: int) -> Array:
        parts = found()[place].accuracy.parts
        return np.zeros((tables[place].size, 0)) if parts is None else parts

    return [
        Found(
            table,
            partial(lambda place: found()[place].drawing(), place),
            Accuracy(errors=None if closed else partial(errors, place)),
        )
        for place, table in enumerate(tables)
    ]


def _planned(source: Source, evidence: Evidence, names: list[Label], engine: Engine) -> list[Found]:
    """Return the marginals from plans for this evidence, in as few calibrations as pays."""
    groups = tuple([(name,) for name in names])
    whole = Inquiry(source, evidence, groups, engine)
    if groups and whole.work == math.inf:
        # The last node tends to have the most ancestors. If it alone is too large, say so at once.
        last = max(groups, key=lambda group: source.graph.rank[group[0]])
        replace(whole, groups=(last,)).question.plan.cells(source.main)
    return [found for inquiry in list(_affordable(whole)) for found in inquiry.found()]


def _affordable(whole: "Inquiry") -> Iterator["Inquiry"]:
    """Yield one calibration, unless it is too large or far slower than one for each half.

    For half of the nodes more are barren, and the edges between their parents go with them.
    """
    work, half = whole.work, len(whole.groups) // 2
    if half and work > WORK_PER_PLAN * len(whole.question.plan.clusters):
        halves = [replace(whole, groups=g) for g in (whole.groups[:half], whole.groups[half:])]
        if 2 * sum(inquiry.work for inquiry in halves) <= work:
            for inquiry in halves:
                yield from _affordable(inquiry)
            return
    whole.question.plan.cells(whole.source.main)  # This refuses a plan that is too large.
    yield whole


@dataclass(frozen=True, eq=False)
class Inquiry:
    """The distribution of each group of variables. A group is discrete, or it is one number."""

    source: Source
    evidence: Evidence
    groups: tuple[Scope, ...]
    engine: Engine

    @cached_property
    def question(self) -> Question:
        groups, known = self.groups, self.evidence.values
        if any(name in known for group in groups for name in group):
            groups = tuple(tuple(name for name in group if name not in known) for group in groups)
        weighted = self.source.point is None
        return Question(self.source.graph, self.evidence, groups, self.engine, whole=weighted)

    @cached_property
    def drawn(self) -> tuple[Array, list[Array]]:
        assert self.source.draws is not None
        return self.question.solve(self.source.draws)

    def found(self) -> list[Found]:
        source = self.source
        log_total, arrays = self.question.solve(source.point) if source.point else self.drawn
        self.question.require_possible(source.main, log_total)
        weights, ess = draw_weights(log_total) if source.point is None else (None, None)
        asked = [name for group in self.groups for name in group]
        errors = source.errors(self._outputs, needed_nodes(source.graph, self.evidence, asked))
        errors = errors and cache(errors)
        rows: Any = errors and (lambda own: errors()[own])
        sizes = (math.prod(source.graph.sizes.get(n, 1) for n in group) for group in self.groups)
        ends = list(accumulate(sizes, initial=0))
        return [
            Found(
                self._predictive(place, array, weights),
                partial(self._draws, place) if source.draws else None,
                Accuracy("exact", rows and partial(rows, slice(*ends[place : place + 2])), ess),
            )
            for place, array in enumerate(arrays)
        ]

    @cached_property
    def work(self) -> float:
        try:
            return self.question.plan.tree.work
        except TooLarge:
            return math.inf

    def _predictive(self, place: int, array: Array, weights: Array | None) -> Array | Density:
        """``weights`` say how well each draw explains the evidence; None goes with a point."""
        group = self.groups[place]
        if group[0] in self.source.graph.sizes:
            array = with_fixed(self.source, self.evidence, group, array)
            return array[..., 0] if weights is None else array @ weights
        number = Number(self.question, place, self.source.main, array[..., None, :])
        by_draw = np.ones((1, 1)) if weights is None else weights[None]
        mean = float((number.means() * by_draw).sum())
        return Density(number.variable, mean, lambda: [(1.0, number.shape(by_draw))])

    def _draws(self, place: int) -> Array:
        if "drawn" not in vars(self):
            point_to_delta(self.source, self.evidence, self.groups[place], self.question.plan)
        assert self.source.draws is not None
        return self._flat(place, self.drawn[1][place], self.source.draws)

    def _flat(self, place: int, array: Array, parameters: Parameters) -> Array:
        """Return a group's probabilities or its mean, as ``(outputs, width)``."""
        if (group := self.groups[place])[0] not in self.source.graph.sizes:
            return Number(self.question, place, parameters, array[..., None, :]).means()
        return with_fixed(self.source, self.evidence, group, array).reshape(-1, array.shape[-1])

    def _outputs(self, parameters: Parameters) -> tuple[Array, Array]:
        """Return the log evidence, and all the groups' outputs one below the other."""
        drawn = parameters is self.source.draws
        log_total, arrays = self.drawn if drawn else self.question.solve(parameters)
        flat = [self._flat(place, array, parameters) for place, array in enumerate(arrays)]
        return log_total, np.vstack([np.broadcast_to(a, (len(a), parameters.width)) for a in flat])
