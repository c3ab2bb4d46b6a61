"""A CPD's sufficient statistics. They add across chunks of rows with ``+``.

A survey's statistics hold weighted totals on one common scale, so that cells can be merged and
compared. They also hold each cell's ``typical`` weight, ``sum w^2 / sum w``. A posterior is made
from ``effective(statistics)``, in which each configuration counts as its own effective size.
Where the rows come in clusters, the typical weight includes the configuration's design effect.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias

import numpy as np

from pgmbayes.data.frames import added
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Variable
from pgmbayes.stored import Stored

OVERSTATED, FEWEST_IN_STATE = 1.25, 5
"""Kish's size gives way to a smaller one if it understates the variance of a state's share by this
factor, and the state has at least this many effective rows."""


@dataclass(frozen=True, eq=False)
class Counts(Stored, kind="counts"):
    """How many rows fall in each cell: ``table`` has shape ``(*configurations, states)``."""

    table: Array
    log_jacobian: float = 0.0
    """For a grouped number, the rows' total log density inside their groups."""
    typical: Array | None = None
    """A survey's typical weight in each cell, in the shape of ``table``."""

    @property
    def count(self) -> Array:
        """The rows in each configuration of the parents."""
        return self.table.sum(axis=-1)

    @property
    def rows(self) -> float:
        return float(self.table.sum())

    def __add__(self, other: Self) -> "Counts":
        table = self.table + other.table
        jacobian = self.log_jacobian + other.log_jacobian
        return Counts(table, jacobian, _merged_typical(self, other, table))

    def __getitem__(self, cells: Any) -> "Counts":
        typical = None if self.typical is None else self.typical[cells]
        return Counts(self.table[cells], typical=typical)

    @property
    def squares(self) -> Array:
        """The sum of squared weights in each cell."""
        return self.table if self.typical is None else self.table * self.typical

    @property
    def own_scale(self) -> Array:
        """The factor that takes each configuration to its effective size.

        That is Kish's, ``(sum w)^2 / sum w^2``, unless the weights depend on the node itself. A
        state of share ``p`` has the variance that the weight ``(1 - p) * its typical weight + p *
        that of the other states`` would give. The worst state then decides the size.
        """
        count, squares = self.count[..., None], self.squares
        total, share = squares.sum(axis=-1, keepdims=True), ratio(self.table, count)
        own, others = ratio(squares, self.table), ratio(total - squares, count - self.table)
        enough = ratio(self.table, own) >= FEWEST_IN_STATE - 1e-9
        worst = (enough * ((1 - share) * own + share * others)).max(axis=-1)
        kish = ratio(total, count)[..., 0]
        return ratio(np.ones(()), np.where(worst > OVERSTATED * kish, worst, kish))

    def scaled(self, factor: Array) -> "Counts":
        """Return the frequencies that come of multiplying each configuration's weights."""
        return Counts(self.table * factor[..., None], self.log_jacobian)

    def reshaped(self, configurations: tuple[int, ...]) -> "Counts":
        return Counts(self.table.reshape(*configurations, self.table.shape[-1]))


@dataclass(frozen=True, eq=False)
class Moments(Stored, kind="moments"):
    """Centred moments of ``k`` continuous parents and, last, the node, in standard units.

    ``count`` has shape ``configurations``, ``mean`` adds ``(k + 1,)``, and ``scatter``, the sum
    of products of deviations from the mean, adds ``(k + 1, k + 1)``. An empty cell holds zeros.
    """

    count: Array
    mean: Array
    scatter: Array
    log_jacobian: float = 0.0
    """For a transformed node, the rows' total log slope of the transform."""
    typical: Array | None = None
    """A survey's typical weight in each cell, in the shape of ``count``."""
    slope_precision: Array | None = None
    """With clusters, each cell's design effect over that of each of its slopes, ``(..., k)``."""

    @property
    def rows(self) -> float:
        return float(self.count.sum())

    def __add__(self, other: Self) -> "Moments":
        """Chan's formulas, which never subtract one large sum from another."""
        count = np.asarray(self.count + other.count)
        fraction = ratio(other.count, count)
        step = other.mean - self.mean
        between = (self.count * fraction)[..., None, None] * outer(step)
        return Moments(
            count,
            self.mean + fraction[..., None] * step,
            self.scatter + other.scatter + between,
            self.log_jacobian + other.log_jacobian,
            _merged_typical(self, other, count),
        )

    def __getitem__(self, cells: Any) -> "Moments":
        count = np.asarray(self.count[cells])
        typical = None if self.typical is None else np.asarray(self.typical[cells])
        return Moments(count, self.mean[cells], self.scatter[cells], typical=typical)

    @property
    def squares(self) -> Array:
        """The sum of squared weights in each cell."""
        return self.count if self.typical is None else self.count * self.typical

    @property
    def own_scale(self) -> Array:
        """The factor that takes each configuration to Kish's size, ``(sum w)^2 / sum w^2``."""
        return ratio(self.count, self.squares)

    def scaled(self, factor: Array) -> "Moments":
        """Return the frequencies that come of multiplying each configuration's weights."""
        count, scatter = np.asarray(self.count * factor), self.scatter * factor[..., None, None]
        return Moments(count, self.mean * (count > 0)[..., None], scatter, self.log_jacobian)

    def sharpened(self, precision: Array) -> "Moments":
        """Spread out the parents, so that each slope's variance falls by its ``precision``.

        The least-squares line and the residual sum of squares stay as they are.
        """
        inner, across = self.scatter[..., :-1, :-1], self.scatter[..., :-1, -1:]
        slopes = np.linalg.pinv(inner, 1e-12, hermitian=True) @ across
        added = inner * (outer(np.sqrt(precision)) - 1)
        identity = np.broadcast_to(np.eye(inner.shape[-1]), inner.shape)
        line = np.concatenate([identity, slopes], axis=-1)
        return replace(self, scatter=self.scatter + line.mT @ added @ line)

    def reshaped(self, configurations: tuple[int, ...]) -> "Moments":
        width = self.mean.shape[-1]
        return Moments(
            self.count.reshape(configurations),
            self.mean.reshape(*configurations, width),
            self.scatter.reshape(*configurations, width, width),
        )

    def pooled(self, axes: tuple[int, ...]) -> "Moments":
        """Merge the cells along some axes of ``count``, which stay, with length 1."""
        axes = tuple(axis % self.count.ndim for axis in axes)
        count = np.asarray(self.count.sum(axes, keepdims=True))
        mean = (ratio(self.count, count)[..., None] * self.mean).sum(axes, keepdims=True)
        between = self.count[..., None, None] * outer(self.mean - mean)
        return Moments(count, mean, (self.scatter + between).sum(axes, keepdims=True))

    def without_parents(self) -> "Moments":
        """The moments of the node alone, on the same rows and in the same cells."""
        return Moments(self.count, self.mean[..., -1:], self.scatter[..., -1:, -1:])

    def products(self) -> tuple[Array, Array]:
        """``X'X`` and ``X'y`` per cell, where ``X`` is a column of ones and then the parents."""
        mean = np.concatenate([np.ones_like(self.mean[..., :1]), self.mean], axis=-1)
        sums = self.count[..., None, None] * outer(mean)
        sums[..., 1:, 1:] += self.scatter
        return sums[..., :-1, :-1], sums[..., :-1, -1]

    def residual_squares(self, coefficients: Array) -> Array:
        """``sum (y - X b)^2`` per cell, for coefficients ``(..., *configurations, 1 + k)``."""
        slopes = coefficients[..., 1:]
        contrast = np.concatenate([-slopes, np.ones_like(coefficients[..., :1])], axis=-1)
        within = np.einsum("...i,...ij,...j->...", contrast, self.scatter, contrast)
        offset = (contrast * self.mean).sum(axis=-1) - coefficients[..., 0]
        return np.asarray(np.maximum(within, 0) + self.count * offset**2)


@dataclass(frozen=True, eq=False)
class LifeTable(Stored, kind="life-table"):
    """Of a censored duration: the rows that end in each period, and those that outlast it.

    ``counts`` has the shape ``(*groups, periods, 2)``, and ``count`` has the rows of each group.
    """

    counts: Counts
    count: Array

    @property
    def rows(self) -> float:
        return float(self.count.sum())

    def __add__(self, other: Self) -> "LifeTable":
        return LifeTable(self.counts + other.counts, np.asarray(self.count + other.count))

    def without(self, groups: Array) -> "LifeTable":
        """Return the table in which the marked groups have no rows."""
        table = self.counts.table * ~groups[..., None, None]
        typical = None if self.counts.typical is None else self.counts.typical * (table > 0)
        return LifeTable(Counts(table, typical=typical), np.asarray(self.count * ~groups))


Statistics: TypeAlias = Counts | Moments


def effective(statistics: Any) -> Any:
    """Return statistics with each configuration at its own size, if weights or clusters say so."""
    if isinstance(statistics, LifeTable) and statistics.counts.typical is not None:
        return replace(statistics, counts=effective(statistics.counts))
    if not isinstance(statistics, Counts | Moments) or statistics.typical is None:
        return statistics
    scaled = statistics.scaled(statistics.own_scale)
    precision = getattr(statistics, "slope_precision", None)
    return scaled if precision is None else scaled.sharpened(precision)  # type: ignore[union-attr]


def _merged_typical(first: Statistics, second: Statistics, total: Array) -> Array | None:
    if first.typical is None and second.typical is None:
        return None
    return ratio(first.squares + second.squares, total)


def ratio(numerator: Array, denominator: Array) -> Array:
    """Division in which anything over 0 is 0."""
    result = np.zeros(np.broadcast_shapes(np.shape(numerator), np.shape(denominator)))
    return np.divide(numerator, denominator, out=result, where=denominator != 0)


def outer(vectors: Array) -> Array:
    """The outer product of each vector on the last axis with itself."""
    return vectors[..., :, None] * vectors[..., None, :]


def is_transformed(variable: Variable) -> bool:
    """Say whether the Jacobian between a variable's codes and its values differs between rows."""
    return not variable.affine if isinstance(variable, Continuous) else variable.groups is not None


def transform_terms(rows: Rows, variable: Variable) -> Array:
    """Return each row's weighted part of ``log_jacobian``, which is 0 for an empty cell."""
    scaling = rows.observed(variable.name) * ParentSet(variable).log_scale
    return rows.frequencies * (rows.log_jacobian(variable.name) + scaling)


def log_units(statistics: Statistics, parent_set: ParentSet) -> float:
    """Return what turns the rows' log density in codes into that in the user's units."""
    return float(statistics.log_jacobian - statistics.rows * parent_set.log_scale)


def summarise(rows: Rows, parent_set: ParentSet) -> Statistics:
    """Return the statistics of the rows that have the node and all its parents."""
    statistics = summarise_codes(rows, parent_set)
    if not is_transformed(parent_set.node):
        return statistics
    terms = transform_terms(rows, parent_set.node)
    for parent in parent_set.parents:
        terms *= rows.observed(parent.name)
    return replace(statistics, log_jacobian=float(terms.sum()))


def count_cells(rows: Rows, variables: tuple[Discrete, ...]) -> Array:
    """Return the weighted counts of the rows that have all the variables, with an axis for each."""
    cell, complete = rows.cells(variables)
    weights = None if rows.weights is None else rows.weights[complete]
    shape = tuple(map(len, variables))
    return np.bincount(cell[complete], weights, math.prod(shape)).astype(float).reshape(shape)


def summarise_codes(rows: Rows, parent_set: ParentSet) -> Statistics:
    if isinstance(parent_set.node, Discrete):
        axes = (*parent_set.discrete, parent_set.node)
        table = count_cells(rows, axes)
        if rows.sampling is None:
            return Counts(table)
        squares = count_cells(replace(rows, weights=rows.squares), axes)
        return Counts(table, typical=ratio(squares, table))
    cell, complete = rows.cells(parent_set.discrete)
    values = np.stack([rows.columns[v.name] for v in (*parent_set.continuous, parent_set.node)])
    complete &= ~np.isnan(values).any(axis=0)
    found = _moments(
        values[:, complete], cell[complete], rows.frequencies[complete], parent_set.configurations
    )
    if rows.sampling is None:
        return found
    squares = np.bincount(cell[complete], rows.squares[complete], found.count.size)
    return replace(found, typical=ratio(squares.reshape(found.count.shape), found.count))


def reduced(statistics: Statistics, parent_set: ParentSet, smaller: ParentSet) -> Statistics:
    """Return a node's statistics without some of its parents, on the same rows.

    The axis of a discrete parent that is dropped stays, with length 1.
    """
    axes = tuple(
        i for i, parent in enumerate(parent_set.discrete) if parent not in smaller.discrete
    )
    if isinstance(statistics, Counts):
        return Counts(statistics.table.sum(axes, keepdims=True))
    kept = [i for i, parent in enumerate(parent_set.continuous) if parent in smaller.continuous]
    kept.append(-1)
    scatter = statistics.scatter[..., kept, :][..., kept]
    return Moments(statistics.count, statistics.mean[..., kept], scatter).pooled(axes)


def _moments(values: Array, cell: Array, weights: Array, shape: tuple[int, ...]) -> Moments:
    size, width = math.prod(shape), len(values)
    count = np.bincount(cell, weights, size).astype(float)
    mean = np.stack([ratio(np.bincount(cell, weights * x, size), count) for x in values], axis=-1)
    deviations = values - mean.T[:, cell]
    scatter = np.empty((size, width, width))
    if size < width**2:  # one matrix product per cell, or else one pass per pair of columns
        for place in range(size):
            inside = cell == place
            scatter[place] = (deviations[:, inside] * weights[inside]) @ deviations[:, inside].T
    else:
        for i, j in zip(*np.triu_indices(width), strict=True):
            products = np.bincount(cell, weights * deviations[i] * deviations[j], size)
            scatter[:, i, j] = scatter[:, j, i] = products
    return Moments(count, mean, scatter).reshaped(shape)


@dataclass(frozen=True, eq=False)
class Tally:
    """Each node's statistics given its parents and given its baseline, and the rows counted."""

    statistics: Mapping[Label, Statistics]
    baselines: Mapping[Label, Statistics]
    size: float

    @classmethod
    def of(
        cls, rows: Rows, parent_sets: Mapping[Label, ParentSet], target: Label | None
    ) -> "Tally":
        size = float(rows.frequencies.sum())
        return cls.gathered(partial(summarise, rows), parent_sets, target, size)

    @classmethod
    def gathered(
        cls,
        statistics_of: Callable[[ParentSet], Statistics],
        parent_sets: Mapping[Label, ParentSet],
        target: Label | None,
        size: float,
    ) -> "Tally":
        statistics = {name: statistics_of(parent_set) for name, parent_set in parent_sets.items()}
        baselines = {
            name: statistics[name] if baseline == parent_set else statistics_of(baseline)
            for name, parent_set in parent_sets.items()
            for baseline in [parent_set.baseline(target)]
        }
        return cls(statistics, baselines, size)

    def __add__(self, other: Self) -> "Tally":
        return Tally(**added(vars(self), vars(other)))
