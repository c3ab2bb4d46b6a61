"""The family and the terms that ``families="auto"`` gives a node.

The column's values say which families are possible. They are then compared by the log likelihood
that each is expected to have on new rows: its maximum less its number of parameters (Akaike).
Curves and interactions are screened from one fit without them.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.design import sum_by
from pgmbayes.data.parent_set import MAX_CELLS, ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Variable
from pgmbayes.data.statistics.sufficient import Counts, summarise_codes
from pgmbayes.errors import TooLarge
from pgmbayes.families.distributions import LOG_2PI
from pgmbayes.families.normal_inverse_gamma import least_squares
from pgmbayes.families.protocol import Distribution
from pgmbayes.families.regression.count import Count, nearest_counts
from pgmbayes.families.regression.family import Regression
from pgmbayes.families.regression.laplace import ROUGH, Laplace, carried
from pgmbayes.families.regression.likelihood import Sample, inverse_root
from pgmbayes.families.regression.linear import Linear, is_positive
from pgmbayes.families.regression.logistic import Logistic
from pgmbayes.families.regression.ordinal import Ordinal
from pgmbayes.families.shrinkage import log_bayes_factor
from pgmbayes.families.terms import Curve, Terms, has_order, middle_and_range

MARGIN = 3.0
"""The nats by which a family must beat a simpler one."""

MARGIN_PER_ROW = 0.005
"""What a log scale or heavy tails must also gain in each row, since they change the fitted mean."""

LEAST_KURTOSIS = 3.1
"""Below this kurtosis of the residuals Student's t cannot gain that much, and is not tried."""

MEAN_ERRORS = 2.0
"""The standard errors by which a family's fitted mean may miss that of the rows."""

SCALES = np.array([0.03, 0.1, 0.3, 1.0])
"""A term's Bayes factor is averaged over these prior scales."""

LONG_TAIL = 2.5
"""A long tail reaches this many central ranges from the median. For a normal, that is 5 sds."""

ASINH_MARGIN = 3.0
ROWS_PER_COEFFICIENT = 15
LOG_BAYES_FACTOR = 1.5
MAX_ADDED = 150
"""The most coefficients that curves add, and the most that interactions add."""


def choose_family(parent_set: ParentSet, rows: Rows) -> Regression | None:
    """Return a resolved regression for a node, or None where its conjugate default suits it."""
    node, sample = parent_set.node, Sample.of(parent_set, rows)
    groups = Logistic().with_groups(parent_set, sample.design).groups
    must = isinstance(node, Discrete) and bool(parent_set.continuous)
    if not len(sample.weights) or (isinstance(node, Discrete) and len(node) < 2):
        return Logistic() if must else None
    if isinstance(node, Discrete) and len(parent_set.parents) < 2 and not (must or groups):
        return None
    try:
        best = _Contest(parent_set, sample, groups).winner()
    except TooLarge:
        if must:
            raise
        return None
    has_rival = not (must or groups) and not isinstance(best.family, Count)
    if has_rival and best.expected < _expected_per_cell(parent_set, rows) + MARGIN:
        return None
    return best.family


def family_for_column(variable: Variable, rows: Rows) -> Regression:
    """Return an unresolved family that suits a column by itself, and is linear in any parents."""
    alone = ParentSet(variable)
    sample = Sample.of(alone, rows)
    if isinstance(variable, Discrete):
        return Ordinal() if has_order(variable) and len(variable) > 2 else Logistic()
    if not len(sample.weights):
        return Linear()
    return replace(_Contest(alone, sample).winner().family, sds=None)


@dataclass(frozen=True, eq=False)
class _Entry:
    """A fitted family, with its distribution in each row at the posterior mode."""

    family: Regression
    log_likelihood: float
    parameters: float
    distribution: Distribution

    @property
    def expected(self) -> float:
        return self.log_likelihood - self.parameters


@dataclass(frozen=True, eq=False)
class _Contest:
    parent_set: ParentSet
    sample: Sample
    groups: tuple[Label, ...] = ()

    @property
    def size(self) -> float:
        return float(self.sample.weights.sum())

    def winner(self) -> _Entry:
        node = self.parent_set.node
        return self._for_states(node) if isinstance(node, Discrete) else self._for_number(node)

    def _entry(self, family: Regression) -> _Entry:
        parent_set, sample = self.parent_set, self.sample
        family, fit = with_chosen_terms(replace(family, groups=self.groups), parent_set, sample)
        values = family.at_mode(parent_set, fit)
        distribution = family.distribution(parent_set, values, sample.parents)
        return _Entry(family, fit.log_likelihood, fit.determined.sum() + fit.others, distribution)

    def _for_states(self, node: Discrete) -> _Entry:
        """Ordered states are ordinal, unless BIC rejects proportional odds."""
        if len(node) == 2 or not has_order(node):
            return self._entry(Logistic())
        ordinal = self._entry(Ordinal())
        try:
            free = self._entry(Logistic())
        except TooLarge:
            return ordinal
        return free if free.expected > ordinal.expected + self._price(free, ordinal) else ordinal

    def _for_number(self, node: Continuous) -> _Entry:
        column, weights = self.sample.node, self.sample.weights
        best = normal = self._entry(Linear())
        ties = np.bincount(pd.factorize(column)[0], weights)
        if len(ties) == 1:
            return normal
        others = []
        if node.affine and is_positive(node, column).all():
            others += [self._entry(Linear(log=True, errors=e)) for e in ("normal", "gamma")]
        # Student's t would close in on a value that many rows share.
        squares = (column[:, None] - normal.distribution.mean()) ** 2
        heavy = self._average(squares**2) > LEAST_KURTOSIS * self._average(squares) ** 2
        if heavy and ties.max() < 0.2 * self.size:
            others.append(self._entry(Linear(errors="student")))
        others = [entry for entry in others if self._keeps_mean(entry)]
        needed = normal.expected + MARGIN + MARGIN_PER_ROW * self.size
        if others and (other := max(others, key=lambda entry: entry.expected)).expected > needed:
            best = other
        counts, valid = nearest_counts(node, column)
        if not node.affine or not valid.all() or counts.max() > 1e9:
            return best
        count = self._count(counts)
        half = 0.5 / node.scale
        negative = self._average(best.distribution.cdf(np.array([[node.encode(-0.5)]])))
        mass = np.subtract(*(best.distribution.cdf(column[:, None] + s) for s in (half, -half)))
        # The tails of a distribution function round to 0 and 1, where the density still holds.
        density = best.distribution.logpdf(column[:, None])
        rounded = np.where(mass > 1e-10, np.log(np.maximum(mass, 1e-10) * node.scale), density)
        rival = self._average(rounded) * self.size - best.parameters
        # Whole numbers that stay far from zero, such as ages, are counts only if that plainly fits.
        margin = -MARGIN if counts.min() <= 1 else MARGIN + MARGIN_PER_ROW * self.size
        return count if negative > 0.02 or count.expected > rival + margin else best

    def _count(self, counts: Array) -> _Entry:
        best = self._entry(Count())
        options = (True, "varying") if self.parent_set.parents else (True,)
        for zeros in options if counts.min() == 0 else ():
            inflated = self._entry(Count(extra_zeros=zeros))
            if inflated.expected > best.expected + self._price(inflated, best):
                best = inflated
        return best

    def _price(self, larger: _Entry, smaller: _Entry) -> float:
        """Return the margin that turns Akaike's criterion into BIC, for two nested families."""
        added = max(0, larger.parameters - smaller.parameters)
        return MARGIN + added * max(0, math.log(self.size) / 2 - 1)

    def _keeps_mean(self, entry: _Entry) -> bool:
        """Say whether the residuals average zero, as those of least squares do.

        Student's t misses the mean of skewed errors, and so does a normal on a log scale if the
        logs are skewed. With many rows, that would put a narrow interval around a wrong mean.
        """
        means, node = entry.distribution.mean(), self.parent_set.node
        residuals = self.sample.node[:, None] - means
        if isinstance(entry.family, Linear) and entry.family.log and isinstance(node, Continuous):
            residuals = residuals / np.maximum(means + node.center / node.scale, 1e-15)
        mean, square = self._average(residuals), self._average(residuals**2)
        return mean**2 * self.size <= MEAN_ERRORS**2 * square

    def _average(self, by_row: Array) -> float:
        weights = self.sample.weights
        return float(weights @ np.broadcast_to(by_row[:, 0], weights.shape) / self.size)


def with_chosen_terms(
    family: Regression, parent_set: ParentSet, sample: Sample, **terms: Any
) -> tuple[Regression, Laplace]:
    """Choose the main terms, and then add the supported curves and the supported interactions.

    A long-tailed number enters on an asinh scale if it fits better. Under a log link it always
    does, since the exponential of a straight line would give its extreme rows absurd means. The
    main effects get fitted scales if the rows are few for their number, or strain the weak prior.

    Return the family and its fit. It has the stated ``terms`` in any case. A term that is added is
    still shrunk, so one that was added by chance costs little.
    """

    def changed(**options: Any) -> tuple[Regression, Laplace]:
        new = replace(family, **options).prepared(parent_set, sample)
        (coefficients,), (extras,) = fit.target.split(fit.mode[None])
        start = carried(family, coefficients, extras, new)
        return new, new.shrunk_fit(parent_set, sample, start, ROUGH)

    others = family.with_terms(parent_set)
    long = [parent.name for parent in others.continuous if _has_long_tail(sample, parent.name)]
    family = replace(family, asinh=long if family.has_log_link else [])
    family = family.prepared(parent_set, sample)
    fit = family.shrunk_fit(parent_set, sample, None, ROUGH)
    for name in [] if family.has_log_link else long:
        bent = changed(asinh=[*family.asinh, name])
        if bent[1].log_likelihood > fit.log_likelihood + ASINH_MARGIN:
            family, fit = bent
    (coefficients,), _ = fit.target.split(fit.mode[None])
    sizes = np.abs(coefficients / fit.target.sds)[:, 1 - family.first_column :]
    crowded = sizes.size > max(5, sample.weights.sum() / ROWS_PER_COEFFICIENT)
    if (shrink := bool(crowded or (sizes > 2).any())) or terms:
        family, fit = changed(**{"shrink": shrink, **terms})

    smooth, pairs = family.smoothed(parent_set), family.pairs(parent_set)
    numbers = [parent.name for parent in others.continuous if parent.name not in smooth]
    bases = Terms.of(others.parents, sample.parents, sample.weights, numbers, family.asinh).bases
    curves = [(basis,) for basis in bases if isinstance(basis, Curve)]
    if chosen := _supported(family.terms, fit, sample, curves):
        family, fit = changed(smooth=[*smooth, *(name for (name,) in chosen)])
    present, main = set(map(frozenset, pairs)), bases[: len(bases) - len(curves)]
    products = [(a, b) for a, b in combinations(main, 2) if {a.parent, b.parent} not in present]
    if chosen := _supported(family.terms, fit, sample, products):
        family, fit = changed(interactions=[*pairs, *chosen])
    return replace(family, sds=fit.target.sds), fit


def _has_long_tail(sample: Sample, name: Label) -> bool:
    middle, spread = middle_and_range(sample.parents[name], sample.weights)
    return bool(np.abs(sample.parents[name] - middle).max() > LONG_TAIL * spread)


def _supported(
    terms: Terms, fit: Laplace, sample: Sample, candidates: Sequence[tuple[Any, ...]]
) -> list[tuple[Label, ...]]:
    """Return the parents of the candidates with the largest Bayes factors, within ``MAX_ADDED``.

    A candidate is one basis, or the two bases of an interaction.
    """
    predictors = fit.target.likelihood.predictors
    sizes = {own: predictors * math.prod(basis.width for basis in own) for own in candidates}
    candidates = [own for own in candidates if sizes[own] <= MAX_ADDED]
    if not candidates:
        return []
    found, design = fit.derivatives, terms.design(sample.parents)
    columns = {own: own.at(sample.parents[own.parent]) for own in set(chain(*candidates))}
    evidence = np.zeros((len(candidates), len(SCALES)))
    for place, slope in enumerate(found.slope):
        # Each predictor is taken by itself, in coordinates where its rows have equal information.
        root = np.sqrt(np.maximum(found.curvature(place, place), 1e-12))[:, None]
        known = design * root
        known = known @ inverse_root(known.T @ known + 1e-9 * np.eye(known.shape[1]))
        for row, bases in zip(evidence, candidates, strict=True):
            new = root.T
            for basis in bases:
                new = (new[:, None] * columns[basis]).reshape(-1, len(root))
            new = (new - new @ known @ known.T).T
            information, axes = np.linalg.eigh(new.T @ new)
            scores, effect = (axes.T @ new.T * (slope / root[:, 0])).T, 1.0
            if sample.design is not None and sample.clusters is not None:
                totals = sample.design.centred(sum_by(sample.clusters, scores, sample.design.count))
                effect = np.maximum((totals**2).sum(axis=0) / np.maximum(information, 1e-12), 1)
            test = scores.sum(axis=0) / effect, information / effect
            row += log_bayes_factor(*test, SCALES[:, None] ** 2).sum(axis=1)
    support = np.logaddexp.reduce(evidence, axis=1) - np.log(len(SCALES))
    order = np.argsort(-support, kind="stable")
    order = order[support[order] > LOG_BAYES_FACTOR + np.log(len(candidates)) / 2]
    order = order[np.cumsum([sizes[candidates[place]] for place in order]) <= MAX_ADDED]
    return [tuple(basis.parent for basis in candidates[place]) for place in np.sort(order)]


def _expected_per_cell(parent_set: ParentSet, rows: Rows) -> float:
    """Return the log likelihood, in standard units, that is expected on as many new rows.

    A table leaves each row out in turn, with a pseudo-count of 1. A Gaussian takes Akaike's
    criterion as Hurvich and Tsai corrected it for few rows. A cell with too few rows for that
    counts as the standard normal that its prior is centred on.
    """
    if math.prod(parent_set.shape) > MAX_CELLS:
        return -np.inf
    if isinstance(found := summarise_codes(rows, parent_set), Counts):
        counts, left_out = found.table, np.minimum(found.table, 1)
        totals = found.count[..., None] - left_out + counts.shape[-1]
        return float(np.sum(counts * np.log((counts - left_out + 1) / totals)))
    free, cells = parent_set.shape[-1] + 1, found.reshaped((-1,))
    few, many = cells[cells.count < free + 3], cells[cells.count >= free + 3]
    variance = many.residual_squares(least_squares(many)) / many.count + 1e-12
    fitted = many.count @ (np.log(variance) + 1 + 2 * free / (many.count - free - 1))
    return -(fitted + few.residual_squares(0 * few.mean).sum() + cells.rows * LOG_2PI) / 2
