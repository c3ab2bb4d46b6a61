"""Family scores for a search over all DAGs, each computed once."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from pgmbayes.cpds.prior import Prior
from pgmbayes.data.family import MAX_CELLS, Family
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Discrete, Label
from pgmbayes.data.statistics import Moments, Statistics, summarise
from pgmbayes.structure.scores import (
    categorical_log_likelihood,
    gain,
    penalised_gain,
    penalty,
    too_scant,
)

ParentSet = tuple[int, ...]

BATCH_CELLS = 200_000
JOINT_CONFIGURATIONS = 32
JOINT_CELLS = 50_000_000


@dataclass(frozen=True, eq=False)
class LocalScores:
    """A family's score is its gain over the node alone, on the rows in which it is complete.

    Variables go by their place in the schema, and a set of parents is a sorted tuple.
    """

    rows: Rows
    score: str
    prior: Prior
    target: Label | None
    _known: dict[tuple[int, ParentSet], float] = field(default_factory=dict)

    def of(self, child: int, parent_sets: list[ParentSet]) -> list[float]:
        for parents in parent_sets:
            if (child, parents) not in self._known:
                self._known[child, parents] = self._scored(child, parents)
        return [self._known[child, parents] for parents in parent_sets]

    def changes(self, child: int, parents: ParentSet, others: list[int]) -> Array:
        """How the score changes when each of ``others`` joins the parents or leaves them."""
        toggled = [tuple(sorted(set(parents) ^ {other})) for other in others]
        if self.score != "bayes" and child in self._complete_codes:
            new = [
                (other, key)
                for other, key in zip(others, toggled, strict=True)
                if other not in parents and (child, key) not in self._known
            ]
            self._count_additions(child, parents, new)
        current, *scores = self.of(child, [parents, *toggled])
        return np.array(scores) - current

    def _scored(self, child: int, parents: ParentSet) -> float:
        variables = self.rows.schema.variables
        family = Family(variables[child], tuple(variables[parent] for parent in parents))
        alone, smaller = Family(family.node), family.baseline(self.target)
        no_gain = float(alone.free_parameters - family.free_parameters)
        if math.prod(family.shape) > MAX_CELLS // 10:
            return no_gain
        statistics = self._statistics(family)
        fullest = max(self._observed[place] for place in (child, *parents))
        if too_scant(statistics.rows, fullest, family.free_parameters):
            return no_gain
        if self.score == "bayes":
            return gain("bayes", self.prior, self.target, statistics, family, alone)
        own = penalised_gain(self.score, statistics, family, smaller)
        if smaller == alone:
            return own
        return own + penalised_gain(self.score, self._statistics(smaller), smaller, alone)

    def _statistics(self, family: Family) -> Statistics:
        """Numbers with no empty cell are sliced from their joint moments, when those are few."""
        places = self._complete_numbers
        members = [variable.name for variable in (*family.continuous, family.node)]
        cells = math.prod(family.configurations)
        if cells > JOINT_CONFIGURATIONS or not all(name in places for name in members):
            return summarise(self.rows, family)
        joint, kept = self._joint(family.discrete), [places[name] for name in members]
        return Moments(joint.count, joint.mean[..., kept], joint.scatter[..., kept, :][..., kept])

    @cached_property
    def _observed(self) -> list[float]:
        return [float(self.rows.frequencies @ self.rows.observed(n)) for n in self.rows.schema]

    @cached_property
    def _complete_numbers(self) -> dict[Label, int]:
        names = [v.name for v in self.rows.schema.continuous if self.rows.observed(v.name).all()]
        return {name: place for place, name in enumerate(names)}

    @cached_property
    def _joint(self) -> Callable[[tuple[Discrete, ...]], Moments]:
        numbers = [self.rows.schema[name] for name in self._complete_numbers]

        @lru_cache(max(1, JOINT_CELLS // (JOINT_CONFIGURATIONS * len(numbers) ** 2)))
        def joint(discrete: tuple[Discrete, ...]) -> Any:
            return summarise(self.rows, Family(numbers[-1], (*discrete, *numbers[:-1])))

        return joint

    @cached_property
    def _complete_codes(self) -> dict[int, Array]:
        """The discrete columns with no empty cell."""
        columns = {
            place: self.rows.columns[variable.name]
            for place, variable in enumerate(self.rows.schema.variables)
            if isinstance(variable, Discrete)
        }
        return {place: codes for place, codes in columns.items() if codes.min() != EMPTY}

    def _count_additions(
        self, child: int, parents: ParentSet, additions: list[tuple[int, ParentSet]]
    ) -> None:
        """The same scores as ``_scored`` for complete discrete columns, from shared work."""
        codes, variables = self._complete_codes, self.rows.schema.variables
        additions = [(other, key) for other, key in additions if other in codes]
        if not additions or not all(parent in codes for parent in parents):
            return
        family = Family(variables[child], tuple(variables[parent] for parent in parents))
        assert isinstance(family.node, Discrete)
        size, states = math.prod(family.shape), len(family.node)
        sizes = np.array([len(variables[other]) for other, _ in additions])  # type: ignore[arg-type]
        if size * sizes.sum() > BATCH_CELLS:
            return
        cell = self.rows.cells((*family.discrete, family.node))[0].astype(np.int32)
        tables = [
            np.bincount(codes[other] * np.int32(size) + cell, self.rows.weights, size * width)
            for (other, _), width in zip(additions, sizes, strict=True)
        ]
        cells = categorical_log_likelihood(np.concatenate(tables).reshape(-1, states).astype(float))
        own = np.add.reduceat(cells, (np.cumsum(sizes) - sizes) * size // states)
        alone = tables[0].reshape(-1, states).sum(axis=0)
        added = (sizes * size // states - 1) * (states - 1)
        scores = own - categorical_log_likelihood(alone) - penalty(self.score, added, alone.sum())
        self._known.update(
            zip(((child, key) for _, key in additions), scores.tolist(), strict=True)
        )
