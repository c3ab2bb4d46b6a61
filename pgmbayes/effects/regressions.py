"""The two CPDs behind an effect: the exposure given the confounders, and the outcome given both.

Curves and interactions are shrunk, and a shrunk confounder is only partly adjusted for. So the
exposure's fitted mean, the propensity score, is one more parent of the outcome, and its slope is
not shrunk. What bias remains is then a product of the errors of the two regressions.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from pgmbayes.data.design import sum_by
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Variable
from pgmbayes.effects.study import Derived, Study
from pgmbayes.errors import Advice, TooLarge
from pgmbayes.families.regression.choice import with_chosen_terms
from pgmbayes.families.regression.count import LogLinear
from pgmbayes.families.regression.family import Regression
from pgmbayes.families.regression.laplace import Laplace, laplace
from pgmbayes.families.regression.likelihood import Sample
from pgmbayes.families.regression.linear import Linear
from pgmbayes.families.regression.logistic import Logistic
from pgmbayes.families.terms import Contrasts, Curve, mean_and_sd

MOST_STATES = 12
MOST_CURVES, MOST_MODIFIERS = 12, 150
"""With at most ``MOST_CURVES`` numbers, each gets a curve. With at most ``MOST_MODIFIERS``
coefficients, every parent interacts with the exposure. Otherwise the rows choose the terms."""

UNDERSMOOTHING, FREE_LEVELS = 3.0, 10.0
"""The factors on the prior scales of a dose's curve, and of each state's level under a log link."""

LOG_LINK_MARGIN = 4.0
"""By how much a log link must beat the identity in Mallows's Cp."""

MOST_STEPS, TOLERANCE = 25, 1e-4
"""A fit within groups is repeated until no row's linear predictor moves by more than this."""


@dataclass(frozen=True, eq=False)
class Fit:
    """A regression at its posterior mode. The node's mean is ``shift + unit * inverse link``.

    In a fit within groups, ``shift`` or ``unit`` has the level of each row's group, and the columns
    of the design are taken less their ``centres`` in that group. ``shares`` has each row's part in
    its group's level.
    """

    family: Regression
    laplace: Laplace
    sample: Sample
    link: str = "identity"
    unit: float | Array = 1.0
    shift: float | Array = 0.0
    centres: float | Array = 0.0
    shares: float | Array = 0.0

    @cached_property
    def coefficients(self) -> Array:
        """The mode, ``(predictors, columns)``."""
        return self.laplace.target.split(self.laplace.mode[None])[0][0]

    @cached_property
    def covariance(self) -> Array:
        """The covariance of the coefficients."""
        return self.laplace.covariance[: self.coefficients.size, : self.coefficients.size]

    @cached_property
    def leverage(self) -> Array:
        """How far each row's fitted mean follows its own outcome."""
        design = self.laplace.target.design
        variances = (design @ self.covariance * design).sum(axis=1)
        return variances * self.laplace.derivatives.curvature(0, 0) + self.shares

    def design(self, columns: Mapping[Label, Array]) -> Array:
        """Return the design of the fitted rows, with some of their columns replaced."""
        return self.family.terms.design({**self.sample.parents, **columns}) - self.centres

    def means(self, design: Array) -> tuple[Array, Array]:
        """Return the node's mean in each row, and its derivative in the predictor."""
        found = design @ self.coefficients[0]
        if self.link == "logit":
            return special.expit(found), special.expit(found) * special.expit(-found)
        if self.link == "log":
            return (self.unit * np.exp(found),) * 2
        return self.shift + self.unit * found, np.full(len(found), self.unit)

    @cached_property
    def fitted(self) -> Array:
        return self.means(self.laplace.target.design)[0]

    @cached_property
    def slopes(self) -> Array:
        return self.means(self.laplace.target.design)[1]


@dataclass(frozen=True, eq=False)
class Regressors:
    """The parents of the outcome with their columns, and the pairs of them that interact.

    The pairs in ``shrunk`` have fitted prior scales, and those in ``free`` do not.
    """

    parents: list[Variable]
    columns: dict[Label, Array]
    shrunk: list[tuple[Label, Label]]
    free: list[tuple[Label, Label]]

    @classmethod
    def of(cls, study: Study, scores: Array | None) -> "Regressors":
        """Take the exposure, the confounders, the subgroups and the ``propensities``, if any."""
        rows, plan, exposure = study.rows, study.plan, study.plan.exposure
        parents: list[Variable] = [rows.schema[name] for name in (exposure, *plan.confounders)]
        found = cls(parents, {parent.name: rows.columns[parent.name] for parent in parents}, [], [])
        scores = np.empty((0, 0)) if scores is None else scores[1:] if len(scores) == 2 else scores
        derived = [found.add("the propensity score", score) for score in scores]
        # An effect that is asked for in a subgroup is not shrunk towards that of the others.
        found.free.extend((exposure, name) for name in derived if plan.among)
        for name, members in study.members.items():
            if not isinstance(rows.schema[name], Discrete):
                name = found.add("a subgroup", np.argmax(members, axis=0), len(members))
            found.free.extend((other, name) for other in (exposure, *derived))
        widths = [len(parent) - 1 if isinstance(parent, Discrete) else 1 for parent in parents]
        # Within groups, the exposure often never meets some confounders' values, such as the years
        # before a law. An interaction with them would leave the effect to the prior.
        every = widths[0] * sum(widths[1:]) <= MOST_MODIFIERS and plan.within is None
        clusters = rows.design and rows.design.column
        names = [parent.name for parent in parents[1:] if parent.name != clusters]
        found.shrunk.extend((exposure, name) for name in names if every or name in derived)
        return found

    def add(self, what: str, column: Array, states: int | None = None) -> Label:
        """Add a derived number, or a column of codes for some ``states``. Return its name."""
        name = Derived(what, len(self.parents))
        self.parents.append(Discrete(name, tuple(range(states))) if states else Continuous(name))
        self.columns[name] = column
        return name

    def fit(self, family: Regression, sample: Sample, **terms: Any) -> Fit:
        """Regress the node of a sample on these parents, of which the exposure is the first."""
        name = Derived("the outcome")
        node = Discrete(name, (0, 1)) if isinstance(family, Logistic) else Continuous(name)
        terms |= {"interactions": [*self.shrunk, *self.free], "exempt": self.free, "shrink": False}
        return fitted(family, ParentSet(node, tuple(self.parents)), sample, **terms)


def propensities(study: Study) -> Array:
    """Return each row's probability of each compared state, or its expected dose, ``(k, rows)``."""
    rows, exposure, names = study.rows, study.exposure, study.plan.confounders
    parents, weights = tuple(rows.schema[name] for name in names), rows.frequencies
    columns = {name: rows.columns[name] for name in names}
    if study.clusters is not None and (design := rows.design) is not None:
        # An exposure that whole clusters get has as many cases as there are clusters.
        alike = design.correlations.get(exposure.name, 0.0)
        weights = weights / (1 + (design.size - 1) * alike) if alike > 0.5 else weights
    if not isinstance(exposure, Discrete):
        sample = sample_of(study, rows.columns[exposure.name], columns, weights)
        return fitted(Linear(), ParentSet(exposure, parents), sample).fitted[None]
    if len(study.arms) > MOST_STATES:
        raise TooLarge(
            f"{exposure.name!r} has {len(study.arms)} states to compare, and the limit is "
            f"{MOST_STATES}.",
            Advice("List some of them in {values}, or merge the rare ones.", values=...),
        )
    # The states that are not compared count as one.
    codes = np.select(study.arms, range(len(study.arms)), len(study.arms))
    node = Discrete(exposure.name, tuple(range(codes.max() + 1)))
    fit = fitted(Logistic(), ParentSet(node, parents), sample_of(study, codes, columns, weights))
    found = np.vstack([np.zeros(len(rows)), fit.coefficients @ fit.laplace.target.design.T])
    return special.softmax(found, axis=0)[: len(study.arms)]


def outcome_regression(study: Study, scores: Array | None, event: Array | None = None) -> Fit:
    """Regress the outcome, or some other ``event``, on the `Regressors`."""
    regressors, frequencies = Regressors.of(study, scores), study.rows.frequencies
    outcome, weights = study.outcome, frequencies * study.known
    if event is not None:
        outcome, weights = event, frequencies
    elif study.dropouts is not None:
        outcome, weights = study.dropouts.filled, frequencies

    def fit_with(family: Regression, unit: float = 1.0) -> Fit:
        fit = regressors.fit(family, sample_of(study, outcome / unit, regressors.columns, weights))
        fit = _loosened(fit, study.plan.exposure, regressors.free)
        fit = replace(fit, unit=unit) if fit.link == "log" else fit
        return fit if study.within is None else _within(fit, study.within)

    # With a level for each small group a logistic regression is biased, and a linear one is not.
    if (study.is_event or event is not None) and study.within is None:
        return fit_with(Logistic())
    linear, (mean, sd) = fit_with(Linear()), mean_and_sd(outcome, weights)
    variance = np.average((outcome - linear.fitted) ** 2, weights=weights)
    if study.is_event or not study.never_negative or sd < mean / 2 or variance < 1e-6 * sd**2:
        return linear
    # In this unit the outcome's variance equals its mean, as Poisson's likelihood expects.
    log = fit_with(LogLinear(), variance / mean)
    return log if _gain(log, linear, outcome, weights) > LOG_LINK_MARGIN else linear


def sample_of(
    study: Study, node: Array, columns: Mapping[Label, Array], weights: Array, cases: Any = ...
) -> Sample:
    """Return the rows of a regression. ``cases`` says which row of the study each comes from."""
    if study.clusters is None:
        return Sample(node, columns, weights)
    return Sample(node, columns, weights, study.rows.design, study.clusters[cases])


def fitted(family: Regression, parent_set: ParentSet, sample: Sample, **terms: Any) -> Fit:
    """Fit a regression with some ``terms``, and with the others that the rows support."""
    terms.setdefault("smooth", len(parent_set.continuous) <= MOST_CURVES)
    family, found = with_chosen_terms(family, parent_set, sample, **terms)
    if isinstance(family, Linear):
        return Fit(family, found, sample, unit=family.scale, shift=family.center)
    return Fit(family, found, sample, "log" if family.has_log_link else "logit")


def _within(pooled: Fit, groups: Array) -> Fit:
    """Fit the same terms again with a free level for each group (fixed effects).

    The levels are profiled out, so the cost does not grow with their number. Under a log link that
    is the conditional Poisson likelihood, which is consistent however small the groups are.
    """
    fit, raw, count = pooled, pooled.laplace.target.design, groups.max() + 1
    target, weights = pooled.laplace.target, pooled.sample.weights
    response = target.likelihood.response

    def shares_of(sizes: Array) -> Array:
        return sizes / np.maximum(np.bincount(groups, sizes), 1e-300)[groups]

    mode = pooled.laplace.mode
    for _ in range(MOST_STEPS):
        slopes = fit.coefficients[0]
        sizes = np.exp(raw[:, 1:] @ slopes[1:]) if pooled.link == "log" else 1.0
        shares = shares_of(weights * sizes)
        centres = sum_by(groups, shares[:, None] * raw, count)[groups]
        design, level = raw - centres, np.bincount(groups, shares_of(weights) * response)[groups]
        if pooled.link == "log":
            expected = np.bincount(groups, shares_of(weights) * np.exp(design @ slopes))[groups]
            level = np.maximum(level, 1e-12) / np.maximum(expected, 1e-12)
            changed = {"response": response / level, "weights": weights * level}
            fit = replace(fit, unit=pooled.unit * level)
        else:
            changed = {"response": response - level}
            fit = replace(fit, shift=pooled.shift + pooled.unit * level)
        likelihood = replace(target.likelihood, **changed)  # type: ignore[arg-type]
        found = laplace(replace(target, design=design, likelihood=likelihood), mode)
        fit, mode = replace(fit, laplace=found, centres=centres, shares=shares), found.mode
        if np.abs(design @ (fit.coefficients[0] - slopes)).max() < TOLERANCE:
            break
    return fit


def _loosened(fit: Fit, exposure: Label, free: list[tuple[Label, Label]]) -> Fit:
    """Weaken the priors that would pull the compared means towards each other.

    The scale that predicts best would flatten the real bends of a dose's curve. Under a log link,
    a state whose outcomes are nearly all zero says too little to overcome even a weak prior.
    """
    target, terms = fit.laplace.target, fit.family.terms
    sds = target.sds.copy()
    for block in terms.blocks:
        parents, place = block.parents, block.place
        if block.kind is Curve and parents == (exposure,):
            sds[place] *= UNDERSMOOTHING
        elif fit.link == "log" and (
            ((parents in free or parents[::-1] in free) and exposure in parents)
            or (block.kind is Contrasts and any(parents[0] in pair for pair in [[exposure], *free]))
        ):
            sds[place], sds[0] = FREE_LEVELS * sds[place], FREE_LEVELS * target.sds[0]
    if (sds == target.sds).all():
        return fit
    return replace(fit, laplace=laplace(replace(target, sds=sds), fit.laplace.mode))


def _gain(log: Fit, linear: Fit, outcome: Array, weights: Array) -> float:
    """Compare two fits of the mean by Mallows's Cp, with variances in proportion to the mean."""
    least = np.average(outcome, weights=weights) / 10
    precision = weights / np.maximum((log.fitted + linear.fitted) / 2, least)
    ours, theirs = (precision @ (outcome - fit.fitted) ** 2 for fit in (log, linear))
    spent = log.laplace.determined.sum() - linear.laplace.determined.sum()
    left = weights.sum() - np.sum(linear.shares)
    return float((theirs - ours) / min(ours, theirs) * left - 2 * spent)
