"""Linear regression with normal, Student's t or gamma errors. Discrete parents are terms."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Continuous, Label
from pgmbayes.errors import DataError, PgmBayesError, require_choice
from pgmbayes.families.distributions import LOG_2PI, Student, log_student
from pgmbayes.families.protocol import Distribution, Parameter, Values
from pgmbayes.families.regression.family import Regression
from pgmbayes.families.regression.likelihood import Derivatives, Extra, Likelihood, Sample
from pgmbayes.families.terms import mean_and_sd

MAX_LOG = 300.0
"""Logs are cut off here, so that a value from a heavy tail can still be squared."""

LARGE_SHAPE = 1e3
"""Beyond this, Stirling's series is more exact than a difference of large numbers."""

LOG_SIGMA = -0.7
LOG_DF = 2.0
LEAST_VARIANCE = 1e-12
"""It is added to the errors' variance, so that an exact relation has a proper posterior."""


@dataclass(frozen=True, kw_only=True, repr=False)
class Linear(Regression, kind="linear"):
    """A number that is the predictor plus an error of scale ``sigma``.

    The default Gaussian CPD has a regression for each configuration of the discrete parents. Here
    they are terms of one regression, so there can be many of them. The priors are in standard
    deviations of the node, or of its log.

    Parameters
    ----------
    errors : {"normal", "student", "gamma"}, default "normal"
        Student's t errors have a fitted number of degrees of freedom, ``df``, and resist outliers.
        Gamma errors need ``log=True``. The predictor is then the log of the node's mean, and
        ``sigma`` is its coefficient of variation.
    log : bool, default False
        Whether the regression is of the log of the node, which must then be positive. Answers are
        still in the node's units. With Student's t errors as well, the node's mean is infinite.
    sigma_sd : float, default 1.5
        The prior standard deviation of the log of ``sigma``, around half the node's.
    df_sd : float, default 1
        The prior standard deviation of the log of ``df``, around 2.
    smooth, interactions, asinh, groups, shrink, exempt, coefficient_sd, intercept_sd, shrinkage_sd
        As in `Logistic`.
    terms, sds, center, scale
        Fitting fills these in.

    Examples
    --------
    >>> pb.Linear(log=True)
    Linear(linear regression on a log scale)
    """

    errors: str = "normal"
    log: bool = False
    sigma_sd: float = 1.5
    df_sd: float = 1.0
    center: float = field(default=0.0, compare=False)
    scale: float = field(default=1.0, compare=False)

    node_type: ClassVar[type] = Continuous

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("errors", self.errors, ("normal", "student", "gamma"))
        if self.errors == "gamma" and not self.log:
            raise PgmBayesError("Gamma errors multiply the mean, so they need log=True as well.")

    @property
    def description(self) -> str:
        scale = " on a log scale" if self.log else ""
        errors = {"student": " with Student's t errors", "gamma": " with gamma errors"}
        return f"linear regression{scale}{errors.get(self.errors, '')}"

    @property
    def has_log_link(self) -> bool:
        return self.log

    @property
    def _heavy(self) -> bool:
        return self.errors == "student"

    @property
    def extras(self) -> tuple[Extra, ...]:
        sigma = Extra("sigma", LOG_SIGMA, self.sigma_sd)
        return (sigma, Extra("df", LOG_DF, self.df_sd)) if self._heavy else (sigma,)

    def refusal(self, parent_set: ParentSet) -> str | None:
        if self.log and isinstance(parent_set.node, Continuous) and not parent_set.node.affine:
            return f"{parent_set.name!r} has both a transform and log=True. Keep one of the two."
        return super().refusal(parent_set)

    def prepared(self, parent_set: ParentSet, sample: Sample) -> Self:
        """Also fill in ``center`` and ``scale``, which standardise the response."""
        center, scale = mean_and_sd(self._response(parent_set, sample.node), sample.weights)
        return replace(super().prepared(parent_set, sample), center=center, scale=scale)

    def parameters(self, parent_set: ParentSet) -> Sequence[Parameter]:
        shared, sigma, *others = super().parameters(parent_set)
        return [shared, replace(sigma, scale=self.user_units(parent_set)[1]), *others]

    def likelihood(self, parent_set: ParentSet, column: Array, weights: Array) -> Likelihood:
        response = self._response(parent_set, column)
        jacobian = parent_set.log_scale * weights.sum() - response @ weights if self.log else 0.0
        jacobian -= np.log(self.scale) * weights.sum()
        standard = (response - self.center) / self.scale
        if self.errors == "gamma":
            return _GammaErrors(standard, weights, jacobian, self.scale, extras=self.extras)
        return _Errors(standard, weights, jacobian, extras=self.extras)

    def given_predictors(self, parent_set: ParentSet, values: Values, found: Array) -> Distribution:
        node = parent_set.node
        assert isinstance(node, Continuous)
        location = self.center + self.scale * found[0]
        scale = self.scale * np.sqrt(values["sigma"] ** 2 + LEAST_VARIANCE)
        if self.errors == "gamma":
            return _Gamma(node, location, scale**-2)
        errors = Student(location, scale, values.get("df", np.inf))
        return _Response(errors, node if self.log else None)

    def pymc_distribution(
        self, parent_set: ParentSet, tensors: Mapping[str, Any], parents: Mapping[Label, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        import pymc as pm

        center, scale = self.user_units(parent_set)
        options = {
            "mu": center + scale * self.pymc_predictor(tensors, parents),
            "sigma": scale * pm.math.sqrt(tensors["sigma"] ** 2 + LEAST_VARIANCE),
        }
        if self.errors == "gamma":
            shape = options["sigma"] ** -2
            return pm.Gamma, {"alpha": shape, "beta": shape * pm.math.exp(-options["mu"])}
        if not self._heavy:
            return pm.LogNormal if self.log else pm.Normal, options
        from pgmbayes.families.pymc_distributions import LogStudentT

        return LogStudentT if self.log else pm.StudentT, {"nu": tensors["df"], **options}

    def _response(self, parent_set: ParentSet, column: Array) -> Array:
        """Return the node in standard units or, on a log scale, the log of the user's values."""
        node = parent_set.node
        assert isinstance(node, Continuous)
        if not self.log:
            return column
        values = node.center + node.scale * column
        if not is_positive(node, column).all():
            least = values.min() if values.min() < -1e-12 * node.scale else 0
            raise DataError(
                f"A log scale needs positive values, but {node.name!r} has the value {least:.6g}. "
                "Leave out log=True, or use Count if it is a count."
            )
        return np.log(values)

    def user_units(self, parent_set: ParentSet) -> tuple[float, float]:
        """Return the centre and scale of the response in the user's units, or in their logs."""
        node = parent_set.node
        assert isinstance(node, Continuous)
        if self.log:
            return self.center, self.scale
        return node.center + node.scale * self.center, node.scale * self.scale


@dataclass(frozen=True, eq=False)
class _Response:
    """A number in standard units that has the distribution ``student``.

    If ``log_of`` is a variable, it is the log of that variable's values that has it.
    """

    student: Student
    log_of: Continuous | None

    def logpdf(self, x: Any) -> Array:
        response = self._response(x)
        density = self.student.logpdf(response)
        if self.log_of is None:
            return density
        return density + np.log(self.log_of.scale) - np.where(np.isinf(response), 0, response)

    def cdf(self, x: Any) -> Array:
        return self.student.cdf(self._response(x))

    def ppf(self, levels: Any) -> Array:
        response = self.student.ppf(levels)
        if self.log_of is None:
            return response
        return self.log_of.encode(np.exp(np.minimum(response, MAX_LOG)))

    def mean(self) -> Array:
        """Return the mean. A t with at most 1 degree of freedom has none, and gives its centre."""
        location, scale = self.student.location, self.student.scale
        if self.log_of is None:
            return location
        if np.isfinite(self.student.dof).any():
            return np.full(location.shape, np.inf)
        mean = np.exp(np.minimum(location + scale**2 / 2, MAX_LOG))
        return self.log_of.encode(self.log_of.tempered(mean))

    def _response(self, x: Any) -> Array:
        if self.log_of is None:
            return x
        with np.errstate(divide="ignore"):
            return np.log(np.maximum(self.log_of.center + self.log_of.scale * x, 0))


def is_positive(variable: Continuous, standard: Array) -> Array:
    """Say which values are above zero in the user's units by more than standardising rounds off."""
    return variable.center + variable.scale * standard > 1e-15 * abs(variable.center)


@dataclass(frozen=True, eq=False)
class _Gamma:
    """The user's values have the mean ``exp(log_mean)`` and the variance ``mean**2 / shape``."""

    variable: Continuous
    log_mean: Array
    shape: Array

    @property
    def _mean(self) -> Array:
        return np.exp(np.clip(self.log_mean, -MAX_LOG, MAX_LOG))

    def logpdf(self, x: Any) -> Array:
        values = self.variable.decode(x)
        possible = (values > 0) & (values < np.inf)
        logs = np.log(np.where(possible, values, 1))
        ratios = np.minimum(logs - self.log_mean, MAX_LOG)
        density = _gamma_peak(self.shape) - self.shape * (np.expm1(ratios) - ratios) - logs
        return np.where(possible, density + np.log(self.variable.scale), -np.inf)

    def cdf(self, x: Any) -> Array:
        values = np.maximum(self.variable.decode(x), 0)
        return scipy.special.gammainc(self.shape, self.shape * values / self._mean)

    def ppf(self, levels: Any) -> Array:
        ratios = scipy.special.gammaincinv(self.shape, levels) / self.shape
        return self.variable.encode(self._mean * ratios)

    def mean(self) -> Array:
        return self.variable.encode(self.variable.tempered(self._mean))


def _gamma_peak(shape: Array) -> Array:
    """Return the log density of the log of a gamma variate, at the log of its mean."""
    exact = shape * (np.log(shape) - 1) - scipy.special.gammaln(shape)
    return np.where(shape < LARGE_SHAPE, exact, np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape))


def _gamma_peak_derivatives(shape: float) -> tuple[float, float]:
    """Return the first two derivatives of ``_gamma_peak`` in the log of the shape."""
    if shape >= LARGE_SHAPE:
        return 0.5 + 1 / (12 * shape), -1 / (12 * shape)
    first = shape * (np.log(shape) - scipy.special.digamma(shape))
    return first, first + shape * (1 - shape * scipy.special.polygamma(1, shape))


@dataclass(frozen=True, eq=False)
class _Errors(Likelihood):
    """The likelihood of a standardised number. The extras are the logs of sigma and of any df."""

    log_jacobian: float = 0.0

    def start(self, design: Array) -> Array:
        """Return least squares, reweighted against outliers if the errors are Student's t."""
        weights, ridge = self.weights, 1e-8 * self.weights.mean() * np.eye(design.shape[1])
        for _ in range(1 if len(self.extras) == 1 else 10):
            weighted = design.T * weights
            solution = np.linalg.solve(weighted @ design + ridge, weighted @ self.response)
            squares = (self.response - design @ solution) ** 2
            variance = weights @ squares / weights.sum() + LEAST_VARIANCE
            weights = self.weights * 5 / (4 + squares / variance)
        if len(self.response) <= design.shape[1] + 1:
            return super().start(design)
        return np.r_[solution, np.log(variance) / 2, self.extra_prior[0][1:]]

    def by_row(self, found: Array, extras: Array) -> Array:
        variance, df = np.exp(2 * extras[:, :1]) + LEAST_VARIANCE, np.exp(extras[:, 1:])
        squares = self.response - found[0]
        np.square(squares, out=squares)
        if df.size:
            squares /= df * variance
            np.log1p(squares, out=squares)
        squares *= -(df + 1) / 2 if df.size else -0.5 / variance
        return squares

    def constant(self, extras: Array) -> Array:
        variance = np.exp(2 * extras[:, 0]) + LEAST_VARIANCE
        peak = log_student(np.exp(extras[:, 1]), 1.0, 0.0) if extras[:, 1:].size else -LOG_2PI / 2
        return self.log_jacobian + (peak - np.log(variance) / 2) * self.weights.sum()

    def derivatives(self, found: Array, extras: Array) -> Derivatives:
        size, residual = 1 + len(extras), self.response - found[0]
        variance = np.exp(2 * extras[0]) + LEAST_VARIANCE
        squares, df = residual**2 / variance, np.exp(extras[-1])
        # Student's t is a normal in which each row has the weight ``trust``.
        trust, far = ((df + 1) / (df + squares), squares / (df + squares)) if size == 3 else (1, 0)
        slopes, curvatures = np.zeros((size, len(squares))), np.zeros((size, size, len(squares)))
        slopes[0], slopes[1] = trust * residual / variance, trust * squares - 1
        curvatures[0, 0] = trust * (1 - 2 * far) / variance
        curvatures[0, 1] = 2 * slopes[0] * (1 - far)
        curvatures[1, 1] = 2 * trust * squares * (1 - far)
        if size == 3:
            digamma, trigamma = (
                np.subtract(*scipy.special.polygamma(n, [(df + 1) / 2, df / 2])) for n in (0, 1)
            )
            change = (1 - far) * (1 - trust)
            own = df * (digamma - np.log1p(squares / df))
            slopes[2] = (own + slopes[1]) / 2
            curvatures[0, 2], curvatures[1, 2] = -change * residual / variance, -change * squares
            curvatures[2, 1] = curvatures[1, 2]
            curvatures[2, 2] = -(own + df**2 * trigamma / 2 + df * far + change * squares) / 2
        return self._collected(slopes, curvatures, variance)

    def _collected(self, slopes: Array, curvatures: Array, variance: float) -> Derivatives:
        """Go from the log of the whole error scale, which has a floor, to the log of sigma."""
        stretch = 1 - LEAST_VARIANCE / variance
        curvatures[1] *= stretch
        curvatures[:, 1] *= stretch
        curvatures[1, 1] -= 2 * stretch * (1 - stretch) * slopes[1]
        slopes[1] *= stretch
        return Derivatives.by_row(slopes, curvatures, self.weights)


@dataclass(frozen=True, eq=False)
class _GammaErrors(_Errors):
    """The response is the log of a gamma variate in units of ``scale``, as is the predictor.

    The predictor is the log of the mean, and ``scale * sigma`` is the coefficient of variation.
    """

    scale: float = 1.0

    def _shape(self, extras: Array) -> Array:
        return 1 / (self.scale**2 * (np.exp(2 * extras[:, 0]) + LEAST_VARIANCE))

    def by_row(self, found: Array, extras: Array) -> Array:
        ratios = self.scale * (self.response - found[0])
        ratios -= np.expm1(ratios)
        ratios *= self._shape(extras)[:, None]
        return ratios

    def constant(self, extras: Array) -> Array:
        peak = _gamma_peak(self._shape(extras)) + np.log(self.scale)
        return self.log_jacobian + peak * self.weights.sum()

    def derivatives(self, found: Array, extras: Array) -> Derivatives:
        variance = np.exp(2 * extras[0]) + LEAST_VARIANCE
        shape, ratios = 1 / (self.scale**2 * variance), self.scale * (self.response - found[0])
        excess, (first, second) = np.expm1(ratios), _gamma_peak_derivatives(shape)
        loss, slope = shape * (excess - ratios), shape * self.scale * excess
        curvatures = [[(1 + excess) / variance, 2 * slope], [2 * slope, 4 * (loss - second)]]
        return self._collected(
            np.array([slope, 2 * (loss - first)]), np.array(curvatures), variance
        )
