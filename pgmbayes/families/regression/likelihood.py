"""The rows of a regression, and its log posterior with the derivatives.

A point is a flat vector: the coefficients of each predictor in turn, and then the extras. Extras
are a likelihood's other parameters on an unbounded scale, such as the log of a standard deviation.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from pgmbayes.data.design import Design
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete
from pgmbayes.data.weights import at_own_sizes
from pgmbayes.families.counting import complete_rows, is_complete
from pgmbayes.families.protocol import Columns, Distribution

BATCH_CELLS = 100_000
"""The number of rows times points to evaluate at once, which fits in the processor's cache."""

STEP = 1e-4
"""The step of the central differences in a likelihood that has no analytic derivatives."""


@dataclass(frozen=True, eq=False)
class Sample:
    """A node's column, its parents' columns, and a positive weight for each row."""

    node: Array
    parents: Columns
    weights: Array
    design: Design | None = None
    clusters: Array | None = None
    """Each row's cluster in the ``design``, if the rows were sampled so."""

    @classmethod
    def for_posterior(cls, parent_set: ParentSet, rows: Rows | None) -> Self:
        """Take a survey's groups at their own sizes. Scores, which compare parents, do not."""
        if rows is not None and rows.sampling is not None:
            rows = at_own_sizes(complete_rows(rows, parent_set), parent_set.discrete)
        return cls.of(parent_set, rows)

    @classmethod
    def of(cls, parent_set: ParentSet, rows: Rows | None) -> Self:
        """Take the rows that have the node and all its parents.

        Where all the parents are discrete, equal rows of one cluster become one weighted row.
        """
        if rows is None:
            members = parent_set.node, *parent_set.parents
            none = {v.name: np.zeros(0, int if isinstance(v, Discrete) else float) for v in members}
            return cls(none.pop(parent_set.name), none, np.zeros(0))
        kept = np.flatnonzero(is_complete(rows, parent_set) & (rows.frequencies > 0))
        weights, column = rows.frequencies[kept].astype(float), rows.columns[parent_set.name]
        count = rows.design.count if rows.design else 1
        size = math.prod(parent_set.configurations) * len(kept) * count
        if not parent_set.continuous and size < 2**62:
            codes = _ranked(column[kept])
            keys = rows.cells(parent_set.discrete)[0][kept] * (codes.max(initial=0) + 1) + codes
            groups = _ranked(keys if rows.clusters is None else keys * count + rows.clusters[kept])
            weights = np.bincount(groups, weights).astype(float)
            examples = np.empty(len(weights), np.intp)
            examples[groups] = kept
            kept = examples
        columns = {parent.name: rows.columns[parent.name][kept] for parent in parent_set.parents}
        clusters = None if rows.clusters is None else rows.clusters[kept]
        return cls(column[kept], columns, weights, rows.design, clusters)


@dataclass(frozen=True)
class Extra:
    """A parameter beside the coefficients, whose log has the prior ``Normal(mean, sd)``.

    If its ``support`` is ``"probability"``, that prior is on its log odds.
    """

    name: str
    mean: float
    sd: float
    support: str = "positive"

    def value(self, unbounded: Array) -> Array:
        """Return the parameter, given its log or its log odds."""
        return np.exp(unbounded) if self.support == "positive" else sigmoid(unbounded)

    def unbounded(self, value: Array) -> Array:
        """Return the parameter's log, or its log odds."""
        return np.log(value if self.support == "positive" else value / (1 - value))


class Derivatives(NamedTuple):
    """The weighted log likelihood's derivatives. Curvatures are negative second derivatives."""

    slope: Array
    """In the predictors, ``(predictors, rows)``."""
    curvature: Any
    """A function of two predictors' positions that returns ``(rows,)``."""
    extra_slopes: Array = np.zeros((0, 0))
    """In the extras, ``(extras, rows)``."""
    extra_curvature: Array = np.zeros((0, 0))
    mixed_curvature: Array = np.zeros(0)
    """In the predictors and the extras, ``(predictors, extras, rows)``."""

    @classmethod
    def by_row(cls, slopes: Array, curvatures: Array, weights: Array, count: int = 1) -> Self:
        """Collect unweighted derivatives by row, in ``count`` predictors and then the extras."""
        return cls(
            slopes[:count] * weights,
            lambda one, other: curvatures[one, other] * weights,
            slopes[count:] * weights,
            curvatures[count:, count:] @ weights,
            curvatures[:count, count:] * weights,
        )


@dataclass(frozen=True, eq=False)
class Likelihood(ABC):
    """A node's observed values, with each row's weight, as a function of the linear predictors."""

    response: Array
    weights: Array
    extras: tuple[Extra, ...] = field(default=(), kw_only=True)

    single_rows: ClassVar[float] = -1
    """Up to this total weight, single precision gives the log likelihood to about 0.01."""

    @property
    def predictors(self) -> int:
        return 1

    @property
    def correlation(self) -> Array:
        """The prior correlation of one term's coefficients across the predictors."""
        return np.eye(self.predictors)

    @cached_property
    def extra_prior(self) -> tuple[Array, Array]:
        """The means and standard deviations of the extras' independent normal priors."""
        return np.array([e.mean for e in self.extras]), np.array([e.sd for e in self.extras], float)

    @property
    def batch_type(self) -> type:
        """The precision that is enough for importance weights."""
        return np.float32 if self.weights.sum() <= self.single_rows else np.float64

    @abstractmethod
    def by_row(self, found: Array, extras: Array) -> Array:
        """Return ``(points, rows)`` from ``(predictors, points, rows)`` and ``(points, extras)``.

        It is each row's unweighted log likelihood, less any part that is left to ``constant``.
        """

    def constant(self, extras: Array) -> Array | float:
        """Return the part of the log likelihood that does not depend on the predictors."""
        return 0.0

    def total(self, found: Array, extras: Array) -> Array:
        """Return the log likelihood of each point."""
        return self.by_row(found, extras) @ self.weights.astype(found.dtype) + self.constant(extras)

    @abstractmethod
    def derivatives(self, found: Array, extras: Array) -> Derivatives:
        """Differentiate at one point, given ``(predictors, rows)`` and ``(extras,)``."""

    def start(self, design: Array) -> Array:
        """Return the point from which to look for the mode."""
        return np.append(np.zeros(self.predictors * design.shape[1]), self.extra_prior[0])

    def draw_extras(self, draws: int, rng: np.random.Generator) -> Array:
        """Return draws from the extras' prior, ``(draws, extras)``."""
        means, sds = self.extra_prior
        return means + sds * rng.standard_normal((draws, len(means)))

    def log_prior(self, extras: Array) -> Array:
        """Return the extras' log prior density, ``(points,)``."""
        means, sds = self.extra_prior
        return -(((extras - means) / sds) ** 2 / 2 + np.log(np.sqrt(2 * np.pi) * sds)).sum(axis=1)

    def prior_derivatives(self, extras: Array) -> tuple[Array, Array]:
        """Return the slope and the curvature of ``log_prior`` at one point."""
        means, sds = self.extra_prior
        return (means - extras) / sds**2, np.diag(sds**-2.0)


@dataclass(frozen=True, eq=False)
class NumericLikelihood(Likelihood):
    """The likelihood of any distribution with one predictor, differentiated numerically.

    ``distribution`` takes the predictor ``(1, rows, points)`` and the extras ``(points, extras)``.
    """

    distribution: Callable[[Array, Array], Distribution]

    def by_row(self, found: Array, extras: Array) -> Array:
        return self._log_densities(found.transpose(0, 2, 1), extras).T

    def derivatives(self, found: Array, extras: Array) -> Derivatives:
        size = 1 + len(extras)
        steps = STEP * np.stack([np.eye(size), -np.eye(size)])
        # A step up or down along one axis, and then one along another: (2, 2, size, size, size).
        moves = (steps[:, None, :, None] + steps[None, :, None, :]).reshape(-1, size)
        logs = self._log_densities(found[..., None] + moves[:, 0], extras + moves[:, 1:])
        (up, across), (back, down) = logs.T.reshape(2, 2, size, size, -1)
        slopes = np.einsum("iir->ir", up - down) / (4 * STEP)
        return Derivatives.by_row(slopes, (across + back - up - down) / (4 * STEP**2), self.weights)

    def impossible(self) -> Array:
        """Mark the rows outside the support, as seen on both sides of the extras' prior mean."""
        means, sds = self.extra_prior
        extras = means + np.outer([-0.1, 0.1], sds)
        logs = self._log_densities(np.zeros((1, len(self.response), 2)), extras)
        return ~np.isfinite(logs).all(axis=1)

    def _log_densities(self, found: Array, extras: Array) -> Array:
        return np.asarray(self.distribution(found, extras).logpdf(self.response[:, None]))


@dataclass(frozen=True, eq=False)
class LogPosterior:
    """A likelihood, its design, and a centred normal prior with one of ``sds`` for each column.

    A point holds no random intercepts, and calling this object takes them as zero.
    """

    likelihood: Likelihood
    design: Array
    sds: Array
    offset: Array | None = None
    """What is added to the predictors, ``(predictors, rows)``."""
    groups: tuple[tuple[Array, int], ...] = ()
    """For each parent with random intercepts, the rows' codes and the number of its states."""
    group_sd: float = 1.0
    """The scale of the half-normal prior of the standard deviation between a parent's groups."""
    clusters: tuple[Design, Array] | None = None
    """How the rows were sampled, and each one's cluster."""

    @cached_property
    def precision(self) -> Array:
        """The coefficients' prior precision."""
        own = np.diag(self.sds**-2.0)
        return own if self.likelihood.predictors == 1 else np.kron(self.across, own)

    @cached_property
    def across(self) -> Array:
        """The inverse of the prior correlation between the predictors."""
        correlation = self.likelihood.correlation
        return correlation if len(correlation) == 1 else np.linalg.inv(correlation)

    @cached_property
    def _log_volume(self) -> float:
        each = len(self.across) * np.log(2 * np.pi * self.sds**2).sum()
        return each - len(self.sds) * np.linalg.slogdet(self.across)[1]

    def split(self, points: Array) -> tuple[Array, Array]:
        """Return the coefficients ``(points, predictors, columns)`` and the extras."""
        shape = (len(points), self.likelihood.predictors, len(self.sds))
        size = shape[1] * shape[2]
        return points[:, :size].reshape(shape), points[:, size:]

    def predictors(self, point: Array) -> tuple[Array, Array]:
        """Return one point's predictors ``(predictors, rows)``, and its extras."""
        count, size = self.likelihood.predictors, len(self.precision)
        found = point[:size].reshape(count, len(self.sds)) @ self.design.T
        return found if self.offset is None else found + self.offset, point[size:]

    def log_likelihood(self, points: Array, dtype: type = np.float64) -> Array:
        """Return the log likelihood of each point. It is -inf where the arithmetic overflows."""
        coefficients, extras = self.split(points)
        by_predictor: Array = coefficients.transpose(1, 0, 2).astype(dtype)
        design: Array = self.design.T.astype(dtype, copy=False)
        step = max(8, BATCH_CELLS // max(1, len(self.design) * len(by_predictor)))
        total = np.empty(len(points))
        with np.errstate(all="ignore"):
            for part in (slice(start, start + step) for start in range(0, len(points), step)):
                found = by_predictor[:, part] @ design
                if self.offset is not None:
                    found = found + self.offset[:, None]
                total[part] = self.likelihood.total(found, extras[part])
        return np.where(np.isfinite(total), total, -np.inf)

    def log_prior(self, points: Array) -> Array:
        coefficients, extras = self.split(points)
        scaled = coefficients / self.sds
        squares = (scaled * (self.across @ scaled)).sum(axis=(1, 2))
        return self.likelihood.log_prior(extras) - (squares + self._log_volume) / 2

    def __call__(self, points: Array, dtype: type = np.float64) -> Array:
        """Return the log of prior times likelihood for each row of ``points``."""
        return self.log_likelihood(points, dtype) + self.log_prior(points)

    def slope(self, point: Array, found: Derivatives | None = None) -> Array:
        """Return the gradient. The rows' own derivatives may be ``found`` already."""
        found = found or self.likelihood.derivatives(*self.predictors(point))
        size = len(self.precision)
        slope = (found.slope @ self.design).ravel() - self.precision @ point[:size]
        if len(point) == size:
            return slope
        prior = self.likelihood.prior_derivatives(point[size:])[0]
        return np.concatenate([slope, found.extra_slopes.sum(axis=1) + prior])

    def derivatives(self, point: Array, found: Derivatives | None = None) -> tuple[Array, Array]:
        """Return the ``slope`` and the negative Hessian."""
        found = found or self.likelihood.derivatives(*self.predictors(point))
        design, size, width = self.design, len(self.precision), len(self.sds)
        curvature = np.zeros((len(point), len(point)))
        for i, j in combinations_with_replacement(range(len(found.slope)), 2):
            one, other = slice(i * width, (i + 1) * width), slice(j * width, (j + 1) * width)
            block = (design.T * found.curvature(i, j)) @ design
            curvature[one, other] = curvature[other, one] = block
        curvature[:size, :size] += self.precision
        if len(point) > size:
            prior = self.likelihood.prior_derivatives(point[size:])[1]
            curvature[size:, size:] = found.extra_curvature + prior
            curvature[size:, :size] = np.hstack(list(found.mixed_curvature @ design))
            curvature[:size, size:] = curvature[size:, :size].T
        return self.slope(point, found), curvature


def _ranked(values: Array) -> Array:
    """Return each value's place among the distinct ones. Small codes need no sorting."""
    if values.dtype.kind == "i" and values.max(initial=0) < 8 * len(values):
        return (np.cumsum(np.bincount(values) > 0) - 1).take(values)
    return pd.factorize(values, sort=True)[0]


def inverse_root(curvature: Array) -> Array:
    """Return a square root of the inverse. Negative curvature is taken by its absolute value.

    Student's t and the zero-inflated likelihood are not concave, and Newton's step still goes
    uphill with this change.
    """
    try:
        return np.linalg.inv(np.linalg.cholesky(curvature)).T
    except np.linalg.LinAlgError:
        sizes = np.sqrt(np.abs(np.diag(curvature)) + 1e-12)
        values, vectors = np.linalg.eigh(curvature / np.outer(sizes, sizes))
        return vectors / np.sqrt(np.maximum(np.abs(values), 1e-14)) / sizes[:, None]


def softplus(values: Array) -> Array:
    """Return ``log(1 + exp(values))``, several times faster than ``np.logaddexp``."""
    result = np.abs(values)
    np.exp(np.negative(result, out=result), out=result)
    if result.dtype == np.float32:
        # Single precision is asked for only where a small absolute error is enough.
        np.log(result + 1, out=result)
    else:
        np.log1p(result, out=result)
    result += np.maximum(values, 0)
    return result


def sigmoid(values: Array) -> Array:
    """Return ``1 / (1 + exp(-values))`` without overflow."""
    odds = np.exp(np.minimum(values, 40.0))
    odds /= 1 + odds
    return odds
