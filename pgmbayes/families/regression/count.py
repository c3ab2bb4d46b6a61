"""Negative binomial regression, for a number that counts something, with or without extra zeros."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import scipy

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Continuous, Label
from pgmbayes.errors import Advice, DataError, require_choice
from pgmbayes.families.protocol import Axis, Distribution, Parameter, PyMCNode, Values
from pgmbayes.families.regression.family import Regression
from pgmbayes.families.regression.likelihood import (
    Derivatives,
    Extra,
    Likelihood,
    Sample,
    sigmoid,
    softplus,
)
from pgmbayes.families.regression.linear import is_positive
from pgmbayes.families.terms import Slope

ZEROS_IN_WORDS = {
    False: "",
    True: " with extra zeros",
    "varying": " with extra zeros that depend on the parents",
}

SUMMED_COUNTS = 40
MAX_LOG_MEAN = 30.0
"""A mean is cut off at 1e13, beyond which quantiles are no longer whole numbers in a float."""

LEAST_EXPOSURE = 1e-12
"""An offset of zero or less counts as this part of a typical one, and so gives no events."""

LOG_DISPERSION = -1.0
ZEROS_LOG_ODDS = -1.5


@dataclass(frozen=True, kw_only=True, repr=False)
class Count(Regression, kind="count"):
    """A whole number from zero up, which is negative binomial with the mean ``exp(predictor)``.

    Its variance is ``mean + dispersion * mean**2``, so a small dispersion gives the Poisson.

    Parameters
    ----------
    extra_zeros : {False, True, "varying"}, default False
        Whether some rows are zero whatever their mean is (zero inflation). With True their share
        is one number. With "varying" its log odds are a second regression on the same terms.
    offset : label, optional
        A parent that is the exposure, such as years at risk, to which the mean is in proportion.
        It is the positive number itself, not its log. The coefficients are those of the log rate.
    coefficient_sd : float, default 1.5
        As in `Logistic`, for the log of the mean.
    dispersion_sd : float, default 2.5
        The prior standard deviation of the log of the dispersion, around -1.
    zeros_sd : float, default 1.5
        The prior standard deviation of the log odds of an extra zero, around -1.5.
    smooth, interactions, asinh, groups, shrink, exempt, intercept_sd, shrinkage_sd
        As in `Logistic`.
    terms, sds, exposure
        Fitting fills these in.

    Examples
    --------
    >>> pb.Count(extra_zeros=True)
    Count(negative binomial regression with extra zeros)
    """

    extra_zeros: bool | str = False
    coefficient_sd: float = 1.5
    dispersion_sd: float = 2.5
    zeros_sd: float = 1.5
    offset: Label | None = None  # type: ignore[misc]
    exposure: Slope | None = field(default=None, compare=False)

    node_type: ClassVar[type] = Continuous
    whole: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("extra_zeros", self.extra_zeros, tuple(ZEROS_IN_WORDS))

    @property
    def description(self) -> str:
        return "negative binomial regression" + ZEROS_IN_WORDS[self.extra_zeros]

    @property
    def has_log_link(self) -> bool:
        return True

    @property
    def _varying(self) -> bool:
        return self.extra_zeros == "varying"

    @property
    def extras(self) -> tuple[Extra, ...]:
        dispersion = Extra("dispersion", LOG_DISPERSION, self.dispersion_sd)
        if self._varying or not self.extra_zeros:
            return (dispersion,)
        return dispersion, Extra("extra_zeros", ZEROS_LOG_ODDS, self.zeros_sd, "probability")

    def refusal(self, parent_set: ParentSet) -> str | None:
        if isinstance(parent_set.node, Continuous) and not parent_set.node.affine:
            return f"Count takes {parent_set.name!r} as it is. Leave that column out of transform."
        for parent in (own for own in parent_set.parents if own.name == self.offset):
            if not isinstance(parent, Continuous) or not parent.affine:
                return Advice(
                    f"The offset {self.offset!r} must be a plain number. Pass {{continuous}}, and "
                    "give it no bins and no transform.",
                    continuous=[self.offset],
                )
        return super().refusal(parent_set)

    def parts(self, parent_set: ParentSet) -> tuple[Axis, list[str]]:
        if not self._varying:
            return super().parts(parent_set)
        name = str(parent_set.name)
        return Axis("part", ("mean", "extra zeros")), [name, f"extra zero of {name}"]

    def coefficients(self, parent_set: ParentSet) -> Parameter:
        described = super().coefficients(parent_set)
        if self.exposure is None:
            return described
        shift = np.zeros(described.shape)
        shift.flat[0] = -np.log(self.exposure.scale * self._offset_variable(parent_set).scale)
        return replace(described, offset=shift)

    def prepared(self, parent_set: ParentSet, sample: Sample) -> Self:
        """Also fill in ``exposure``, which gives any offset as a multiple of a typical one.

        So the intercept's prior is about a typical row, whatever the offset's unit.
        """
        family = super().prepared(parent_set, sample)
        if self.offset is None:
            return family
        variable, column = self._offset_variable(parent_set), sample.parents[self.offset]
        if not is_positive(variable, column).all():
            raise DataError(
                f"The offset {self.offset!r} of {parent_set.name!r} must be above 0, and some rows "
                "have 0 or less. Pass the exposure itself and not its log, and leave out the rows "
                "that had none."
            )
        typical = np.average(variable.decode(column), weights=sample.weights) if len(column) else 1
        units = -variable.center / variable.scale, float(typical / variable.scale)
        return replace(family, exposure=Slope(self.offset, *units))

    def _offset_variable(self, parent_set: ParentSet) -> Continuous:
        return next(own for own in parent_set.continuous if own.name == self.offset)

    def log_offset(self, parents: Any, xp: Any = np) -> Any:
        if self.exposure is None:
            return None
        return xp.log(xp.maximum(self.exposure.at(parents[self.offset], xp)[0], LEAST_EXPOSURE))

    def likelihood(self, parent_set: ParentSet, column: Array, weights: Array) -> Likelihood:
        node = parent_set.node
        assert isinstance(node, Continuous)
        counts, valid = nearest_counts(node, column)
        if not valid.all():
            raise DataError(
                f"Count needs whole numbers from 0 up, but {node.name!r} has the value "
                f"{node.center + node.scale * column[~valid][0]:.10g}. Mend it, or use Linear."
            )
        log_scale = parent_set.log_scale
        return _CountLikelihood(counts, weights, log_scale, self._varying, extras=self.extras)

    def given_predictors(self, parent_set: ParentSet, values: Values, found: Array) -> Distribution:
        assert isinstance(parent_set.node, Continuous)
        zeros = values.get("extra_zeros", np.zeros(1))
        if self._varying:
            zeros = sigmoid(np.clip(found[1], -700, 35))
        return NegativeBinomial(parent_set.node, found[0], 1 / values["dispersion"], zeros)

    def pymc_coefficients(self, parent_set: ParentSet, node: PyMCNode) -> Any:
        import pymc as pm

        sds = np.tile(self.prior_sds, (2, 1)) if self._varying else self.prior_sds
        return node.add("coefficient", pm.Normal, 0.0, sds)

    def pymc_distribution(
        self, parent_set: ParentSet, tensors: Mapping[str, Any], parents: Mapping[Label, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        import pymc as pm

        found = self.pymc_predictor(tensors, parents)
        zeros = tensors.get("extra_zeros")
        if self._varying:
            found, zeros = found[..., 0], pm.math.sigmoid(found[..., 1])
        options = {"mu": pm.math.exp(found), "alpha": 1 / tensors["dispersion"]}
        if zeros is not None:
            return pm.ZeroInflatedNegativeBinomial, {"psi": 1 - zeros, **options}
        return pm.NegativeBinomial, options


@dataclass(frozen=True, eq=False)
class NegativeBinomial:
    """A negative binomial of variance ``mean + mean**2 / shape``, with a share of extra ``zeros``.

    ``logpdf`` is the log mass plus the log of the variable's scale, so that the usual change from
    standard units to the user's leaves the mass.
    """

    variable: Continuous
    log_mean: Array
    shape: Array
    zeros: Array

    @property
    def _odds(self) -> Array:
        return np.minimum(self.log_mean, MAX_LOG_MEAN) - np.log(self.shape)

    def logpdf(self, x: Any) -> Array:
        counts, valid = nearest_counts(self.variable, x)
        counts, odds = np.where(valid, counts, 0), self._odds
        mass = _log_binomial(counts, self.shape) + np.log1p(-self.zeros)
        mass = mass - counts * np.logaddexp(0, -odds) - self.shape * np.logaddexp(0, odds)
        if self.zeros.any():
            mass = np.where(counts == 0, np.logaddexp(mass, np.log(self.zeros)), mass)
        return np.where(valid, mass + np.log(self.variable.scale), -np.inf)

    def cdf(self, x: Any) -> Array:
        nearest, valid = nearest_counts(self.variable, x)
        counts = np.where(valid, nearest, np.floor(self.variable.center + self.variable.scale * x))
        below = scipy.special.betainc(self.shape, counts.clip(0, 1e30) + 1, sigmoid(-self._odds))
        return np.where(counts < 0, 0.0, self.zeros + (1 - self.zeros) * below)

    def ppf(self, levels: Any) -> Array:
        """Return the least count whose ``cdf`` reaches each level."""
        own = (levels - self.zeros) / (1 - self.zeros)
        arrays = np.broadcast_arrays(own, self.shape, self._odds)
        own, shape, odds = (array.ravel() for array in arrays)
        counts, left = np.where(own < 1, 0, np.inf), np.flatnonzero(own < 1)
        # Most counts are small, and adding up their masses is far quicker than a search.
        chance, mass = sigmoid(odds), np.exp(-shape * softplus(odds))
        missing, mass = own[left], mass[left]
        for count in range(SUMMED_COUNTS):
            more = np.flatnonzero(missing > mass)
            left, missing = left[more], (missing - mass)[more]
            mass = mass[more] * chance[left] * (shape[left] + count) / (count + 1)
            counts[left] = count + 1
        counts[left] = _bisected(own[left], shape[left], sigmoid(-odds[left]))
        return self._standard(counts.reshape(arrays[0].shape))

    def mean(self) -> Array:
        mean = (1 - self.zeros) * np.exp(np.minimum(self.log_mean, MAX_LOG_MEAN))
        return self._standard(self.variable.tempered(mean))

    def _standard(self, counts: Array) -> Array:
        return (counts - self.variable.center) / self.variable.scale


def _bisected(levels: Array, shape: Array, chance: Array) -> Array:
    """Find quantiles of at least ``SUMMED_COUNTS``, by doubling and then by bisection."""
    low, high = np.full(len(levels), SUMMED_COUNTS - 1.0), np.full(len(levels), np.inf)
    while len(left := np.flatnonzero(high - low > 1)):
        trial = np.minimum(2 * low[left], np.floor((low[left] + high[left]) / 2))
        enough = scipy.special.betainc(shape[left], trial + 1, chance[left]) >= levels[left]
        enough |= trial > 2.0**51
        high[left[enough]], low[left[~enough]] = trial[enough], trial[~enough]
    return high


def nearest_counts(variable: Continuous, standard: Any) -> tuple[Array, Array]:
    """Return the nearest whole numbers in the user's units, and which values are counts."""
    values = variable.center + variable.scale * standard
    counts = np.rint(values)
    with np.errstate(invalid="ignore"):
        rounding = 1e-9 * min(variable.scale, 1) + 1e-14 * (abs(variable.center) + np.abs(counts))
        whole = np.abs(values - counts) <= rounding
    return counts, whole & (counts >= 0)


def _log_binomial(counts: Array, shape: Array) -> Array:
    """Return the log of the binomial coefficient ``C(counts + shape - 1, counts)``."""
    return -np.log(counts + shape) - scipy.special.betaln(shape, counts + 1)


@dataclass(frozen=True, kw_only=True, repr=False)
class LogLinear(Count):
    """Poisson's likelihood as a fit of the log of a mean, or of a hazard. It is no CPD.

    The node is any number that is not negative. Poisson's score equations make the fitted means add
    up to the observed ones in every state of a parent, whatever the true distribution is. Those of
    the negative binomial and the gamma do not.
    """

    @property
    def description(self) -> str:
        return "log-linear regression"

    def likelihood(self, parent_set: ParentSet, column: Array, weights: Array) -> Likelihood:
        return _Poisson(column, weights)


@dataclass(frozen=True, eq=False)
class _Poisson(Likelihood):
    def start(self, design: Array) -> Array:
        start = super().start(design)
        start[0] = np.log((self.response @ self.weights + 0.5) / (self.weights.sum() + 0.5))
        return start

    def by_row(self, found: Array, extras: Array) -> Array:
        return self.response * found[0] - np.exp(found[0])

    def derivatives(self, found: Array, extras: Array) -> Derivatives:
        expected = self.weights * np.exp(found[0])
        return Derivatives((self.weights * self.response - expected)[None], lambda *_: expected)


@dataclass(frozen=True, eq=False)
class _CountLikelihood(_Poisson):
    """The likelihood of counts. The first extra is the log of the dispersion.

    The log odds of an extra zero are a second extra or, if ``varying``, a second predictor.
    """

    log_scale: float = 0.0
    varying: bool = False

    @property
    def predictors(self) -> int:
        return 1 + self.varying

    @cached_property
    def _distinct(self) -> tuple[Array, Array, Array]:
        """The distinct counts, each row's place among them, and their weights."""
        places, counts = pd.factorize(self.response, sort=True)
        return counts, places, np.bincount(places, self.weights)

    def by_row(self, found: Array, extras: Array) -> Array:
        shape, odds = np.exp(-extras[:, :1]), found[0] + extras[:, :1]
        loss = softplus(odds)
        odds -= loss
        odds *= self.response
        loss *= shape
        odds -= loss
        if self.varying or len(self.extras) == 2:
            zero = np.flatnonzero(self.response == 0)
            extra, own = found[1] if self.varying else extras[:, 1:], loss.take(zero, axis=1)
            odds[:, zero] = softplus(own + (extra[:, zero] if self.varying else extra)) - own
            odds -= softplus(extra)
        return odds

    def constant(self, extras: Array) -> Array:
        counts, _, totals = self._distinct
        return (_log_binomial(counts, np.exp(-extras[:, :1])) + self.log_scale) @ totals

    def derivatives(self, found: Array, extras: Array) -> Derivatives:
        (counts, places, _), y, size = self._distinct, self.response, len(found) + len(extras)
        shape, odds = np.exp(-extras[0]), found[0] + extras[0]
        chance, loss = sigmoid(odds), softplus(odds)
        ends = np.append(counts, 0) + shape
        digamma, trigamma = (
            (own - own[-1])[places]
            for own in (scipy.special.psi(ends), scipy.special.zeta(2, ends))
        )
        slopes, curvatures = np.zeros((size, len(y))), np.zeros((size, size, len(y)))
        slopes[0] = y - (y + shape) * chance
        slopes[1] = slopes[0] + shape * (loss - digamma)
        curvatures[0, 0] = (y + shape) * chance * (1 - chance)
        curvatures[0, 1] = curvatures[1, 0] = curvatures[0, 0] - shape * chance
        curvatures[1, 1] = curvatures[0, 1] + shape * (loss - digamma - chance - shape * trigamma)
        if size == 3:
            # A zero is a mixture, and ``extra`` is the chance that it is one of the extra zeros.
            log_odds = found[1] if self.varying else extras[1]
            extra, share = (y == 0) * sigmoid(log_odds + shape * loss), sigmoid(log_odds)
            slopes[2] = -1
            curvatures *= 1 - extra
            curvatures -= extra * (1 - extra) * slopes[:, None] * slopes
            curvatures[2, 2] += share * (1 - share)
            slopes *= 1 - extra
            slopes[2] = extra - share
        if self.varying:
            slopes, curvatures = slopes[[0, 2, 1]], curvatures[np.ix_([0, 2, 1], [0, 2, 1])]
        return Derivatives.by_row(slopes, curvatures, self.weights, self.predictors)
