"""The linear-Gaussian CPD of a continuous node, and its conjugate prior.

The node has a regression for each configuration of its discrete parents. ``GaussianFamily`` holds
what does not depend on the prior.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.data.statistics.sufficient import Moments, ratio, summarise
from pgmbayes.errors import Advice, PgmBayesError
from pgmbayes.families.abilities import Kernels
from pgmbayes.families.aligning import (
    Labelled,
    brief,
    cell_axes,
    coefficient_means,
    finite,
    last_axis,
    old_places,
    positive,
    spread,
)
from pgmbayes.families.cpd import LinearGaussian, Units
from pgmbayes.families.dirichlet import pymc_cell, require_few_cells
from pgmbayes.families.distributions import Student
from pgmbayes.families.protocol import (
    Axis,
    Columns,
    Family,
    Parameter,
    PyMCNode,
    Values,
    conditions,
)

NO_SPREAD = 1e-12
"""A variance at or below this share of the one that it is compared with is rounding error."""


class GaussianFamily(Family):
    """The likelihood that all priors on a linear-Gaussian CPD share.

    Its parameters are ``coef``, with the intercept first, and the variance ``sigma2``.
    """

    alpha: Array
    beta: Array

    def refusal(self, parent_set: ParentSet) -> str | None:
        name = parent_set.name
        if isinstance(parent_set.node, Discrete):
            return Advice(
                f"Variable {name!r} is discrete, so its prior cannot be a "
                f"{type(self).__name__}. Give it a Dirichlet, or pass {{continuous}}.",
                continuous=[name],
            )
        require_few_cells(parent_set)
        return None

    def parameters(self, parent_set: ParentSet) -> list[Parameter]:
        name, cells = Units(parent_set).node.formula, parent_set.discrete

        def titles() -> list[str]:
            return [f"variance({name}{cell})" for cell in conditions(cells)]

        variance = Parameter(
            "sigma2", cells, "positive", Units(parent_set).scale ** 2, titles=titles
        )
        return [coefficients("coef", parent_set, cells), variance]

    def equation(self, parent_set: ParentSet, values: Values) -> tuple[Array, Array]:
        return values["coef"], values["sigma2"]

    def distribution(self, parent_set: ParentSet, values: Values, parents: Columns) -> Student:
        return LinearGaussian(*self.equation(parent_set, values)).distribution(parent_set, parents)

    def unpacked(self, statistics: Moments, packed: Values, rng: np.random.Generator) -> Values:
        return {"coef": packed["coef"], "sigma2": np.exp(packed["log_sigma2"])}

    def pymc_variance(self, parent_set: ParentSet, node: PyMCNode) -> Any:
        """Add the variances, which are Inverse-Gamma under every one of these priors."""
        import pymc as pm

        beta = self.beta * Units(parent_set).scale ** 2
        return node.add("sigma2", pm.InverseGamma, self.alpha.copy(), beta, in_user_units=True)

    def statistics(self, parent_set: ParentSet, rows: Rows) -> Any:
        return summarise(rows, parent_set)

    def most_likely(self, statistics: Moments) -> Values:
        found = most_likely_gaussian(statistics)
        return {"coef": found.coefficients[None], "sigma2": found.variance[None]}

    def pymc_distribution(
        self, parent_set: ParentSet, tensors: Mapping[str, Any], parents: Mapping[Label, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        import pymc as pm

        node, cell = Units(parent_set).node, pymc_cell(parent_set, parents)
        coef = tensors["coef"].reshape((-1, parent_set.shape[-1]))[cell]
        mean = coef[..., 0]
        for place, parent in enumerate(parent_set.continuous, 1):
            mean = mean + coef[..., place] * parents[parent.name]
        sd = (tensors["sigma2"] ** 0.5).ravel()[cell]
        return pm.Normal, {"mu": node.center + node.scale * mean, "sigma": node.scale * sd}


def coefficients(
    name: str, parent_set: ParentSet, cells: tuple[Discrete, ...], hyper: bool = False
) -> Parameter:
    """Describe an intercept and slopes for each configuration of ``cells``."""
    units, prefix = Units(parent_set), f"{name} " if hyper else ""
    node = units.node.formula
    terms = [f"intercept({node}" if parent_set.continuous else f"mean({node}"]
    terms += [f"slope({node} on {parent.formula}" for parent in parent_set.continuous]
    return Parameter(
        name,
        (*cells, Axis("term", last_axis(parent_set).states)),
        scale=units.scale * units.matrix,
        offset=units.offset,
        hyper=hyper,
        titles=lambda: [f"{prefix}{term}{cell})" for cell in conditions(cells) for term in terms],
    )


def least_squares(moments: Moments) -> Array:
    """Each cell's coefficients. Where parents are collinear, those with the smallest slopes."""
    sxx, sxy = moments.scatter[..., :-1, :-1], moments.scatter[..., :-1, -1]
    varies = np.einsum("...ii->...i", sxx) > NO_SPREAD * moments.count[..., None]
    sxx = sxx * varies[..., :, None] * varies[..., None, :]
    if sxx.shape[-1] <= 1:
        inverse = ratio(np.ones(()), sxx)
    else:
        inverse = np.linalg.pinv(sxx, rcond=NO_SPREAD, hermitian=True)
    slopes = np.einsum("...ij,...j->...i", inverse, sxy)
    intercept = moments.mean[..., -1] - (slopes * moments.mean[..., :-1]).sum(axis=-1)
    return np.concatenate([intercept[..., None], slopes], axis=-1)


def has_spread(moments: Moments) -> Array:
    """The cells with a bounded likelihood: more rows than coefficients, and a node that varies."""
    enough = moments.count > moments.mean.shape[-1]
    return np.asarray(enough & (moments.scatter[..., -1, -1] > NO_SPREAD * moments.count))


def residual_variance(moments: Moments, coefficients: Array) -> Array:
    """The mean squared residual per cell, with ``r^2`` capped just below 1."""
    floor = NO_SPREAD * moments.scatter[..., -1, -1]
    return ratio(np.maximum(moments.residual_squares(coefficients), floor), moments.count)


def most_likely_gaussian(moments: Moments) -> LinearGaussian:
    """Least squares, with the variance divided by ``n``.

    A cell without spread takes its variance from the regression on all rows together, and a cell
    without rows takes its coefficients from there too.
    """
    pooled = moments.pooled(tuple(range(moments.count.ndim)))
    overall = least_squares(pooled)
    fallback = np.where(has_spread(pooled), residual_variance(pooled, overall), 1.0)
    coefficients = np.where(moments.count[..., None] > 0, least_squares(moments), overall)
    variance = np.where(has_spread(moments), residual_variance(moments, coefficients), fallback)
    return LinearGaussian(coefficients, variance)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class NormalInverseGamma(GaussianFamily, kind="normal-inverse-gamma"):
    """A linear-Gaussian CPD with its conjugate prior.

    The prior is ``variance ~ IG(alpha, beta)`` and ``coefficients ~ N(mean, variance / kappa)``.
    The intercept comes first, and whatever carries labels is matched by label.

    Parameters
    ----------
    mean : number or array
        The coefficients' mean, in full ``(*configurations, 1 + k)`` for ``k`` continuous parents.
        One number is the intercept's, with the slopes at 0.
    kappa : number or array
        How many rows that mean is worth, in full ``(*configurations, 1 + k, 1 + k)``. One number
        multiplies the identity, and a vector is its diagonal.
    alpha, beta : number or array
        The shape and the scale of the variance, in full one for each configuration.

    Examples
    --------
    >>> prior = pb.Prior(nodes={"x": pb.NormalInverseGamma(mean=0, kappa=2, alpha=2, beta=1)})
    >>> rows = pd.DataFrame({"x": [3.5, 4.5]})
    >>> model = pb.fit(rows, {"x": []}, prior=prior, continuous=["x"])
    >>> round(model.conjugate().query("x").mean, 6)
    2.0
    """

    mean: Array
    kappa: Array
    alpha: Array
    beta: Array

    def __init__(
        self, mean: ArrayLike, kappa: ArrayLike, alpha: ArrayLike, beta: ArrayLike
    ) -> None:
        object.__setattr__(self, "mean", finite("mean", mean))
        object.__setattr__(self, "kappa", finite("kappa", kappa))
        object.__setattr__(self, "alpha", positive("alpha", alpha))
        object.__setattr__(self, "beta", positive("beta", beta))
        if self.kappa.ndim < 2:
            positive("kappa", kappa)

    def resolved(self, parent_set: ParentSet, rows: Rows | None = None) -> "NormalInverseGamma":
        """A prior in the user's units, in standard units and with numbers for every cell."""
        units, (*cells, terms) = Units(parent_set), cell_axes(parent_set)
        kappa = self.kappa
        if kappa.ndim < 2 and not isinstance(kappa, Labelled):
            kappa = np.diag(spread("kappa", kappa, [terms], parent_set))
        elif isinstance(kappa, Labelled) and not kappa.is_square(terms):
            kappa = spread("kappa", kappa, [*cells, terms], parent_set)[..., None] * np.eye(
                len(terms)
            )
        kappa = spread("kappa", kappa, [*cells, terms, terms], parent_set)
        standard = units.matrix.T @ kappa @ units.matrix
        if not np.allclose(kappa, kappa.mT, atol=0) or (np.linalg.eigvalsh(standard) <= 0).any():
            raise PgmBayesError(
                f"The prior's kappa for {parent_set} must be symmetric and positive definite. "
                "If it is, subtract the mean from parents that lie very far from 0."
            )
        return NormalInverseGamma(
            units.standard_coefficients(coefficient_means(self.mean, parent_set)),
            standard,
            spread("alpha", self.alpha, cells, parent_set),
            spread("beta", self.beta, cells, parent_set) / units.scale**2,
        )

    def in_user_units(self, parent_set: ParentSet) -> "NormalInverseGamma":
        """The inverse of ``resolved``."""
        units = Units(parent_set)
        return NormalInverseGamma(
            units.user_coefficients(self.mean),
            units.inverse.T @ self.kappa @ units.inverse,
            self.alpha,
            self.beta * units.scale**2,
        )

    def updated(self, moments: Moments) -> "NormalInverseGamma":
        """The posterior. ``beta`` grows by two sums of squares, so nothing cancels."""
        xx, xy = moments.products()
        kappa = self.kappa + xx
        mean = np.linalg.solve(kappa, self.kappa @ self.mean[..., None] + xy[..., None])[..., 0]
        step = mean - self.mean
        surprise = np.einsum("...i,...ij,...j->...", step, self.kappa, step)
        beta = self.beta + (moments.residual_squares(mean) + surprise) / 2
        return NormalInverseGamma(mean, kappa, self.alpha + moments.count / 2, beta)

    def expected(self) -> LinearGaussian:
        """The mean. Where ``alpha <= 1`` the variance has none, and its mode stands in."""
        divisor = np.where(self.alpha > 1, self.alpha - 1, self.alpha + 1)
        return LinearGaussian(self.mean, self.beta / divisor)

    def predictive(self, cell: Array, parents: Array) -> tuple[Array, Array, Array]:
        """Degrees of freedom, location and scale of the Student-t predictive.

        ``cell`` is a flat index over the configurations, and ``parents`` has shape ``(..., k)``.
        Their leading axes broadcast.
        """
        width = self.mean.shape[-1]
        x = np.concatenate([np.ones((*parents.shape[:-1], 1)), parents], axis=-1)
        covariance = np.linalg.inv(self.kappa).reshape(-1, width, width)[cell]
        leverage = np.einsum("...i,...ij,...j->...", x, covariance, x)
        alpha, beta = self.alpha.reshape(-1)[cell], self.beta.reshape(-1)[cell]
        location = (self.mean.reshape(-1, width)[cell] * x).sum(axis=-1)
        return 2 * alpha, location, np.sqrt(beta / alpha * (1 + leverage))

    def mean_values(self) -> Values:
        mean = self.expected()
        return {"coef": mean.coefficients[None], "sigma2": mean.variance[None]}

    def draw(self, draws: int, rng: np.random.Generator) -> LinearGaussian:
        """Return regressions with a leading axis of length ``draws``, made with ``rng``."""
        with np.errstate(divide="ignore", over="ignore"):  # A very vague prior draws infinities.
            variance = self.beta / rng.standard_gamma(self.alpha, (draws, *self.alpha.shape))
        scores = rng.standard_normal((draws, *self.mean.shape))
        noise = np.einsum("...ij,d...j->d...i", covariance_root(self.kappa), scores)
        return LinearGaussian(self.mean + np.sqrt(variance)[..., None] * noise, variance)

    def draw_prior(self, parent_set: ParentSet, draws: int, rng: np.random.Generator) -> Values:
        drawn = self.draw(draws, rng)
        return {"coef": drawn.coefficients, "sigma2": drawn.variance}

    def marginals(self, parent_set: ParentSet) -> list[Any]:
        """The coefficients are Student-t, and the variances Inverse-Gamma."""
        units = Units(parent_set)
        beta, inverse = self.beta * units.scale**2, np.linalg.inv(self.kappa)
        leverage = np.einsum("ij,...jk,ik->...i", units.matrix, inverse, units.matrix)
        scale = np.sqrt((beta / self.alpha)[..., None] * leverage)
        freedom = np.broadcast_to(2 * self.alpha[..., None], scale.shape)
        return [
            _Coefficients(
                units.user_coefficients(self.mean).ravel(), scale.ravel(), freedom.ravel()
            ),
            _Variances(self.alpha.ravel(), np.ravel(beta)),
        ]

    def log_prior(self, values: Values) -> Array:
        gap, variance = values["coef"] - self.mean, values["sigma2"]
        squares = np.einsum("d...i,...ij,d...j->d...", gap, self.kappa, gap)
        power = self.alpha + 1 + gap.shape[-1] / 2
        return (-power * np.log(variance) - (self.beta + squares / 2) / variance)[..., None]

    def stronger(self, factor: float) -> "NormalInverseGamma":
        return NormalInverseGamma(
            self.mean, *(a * factor for a in (self.kappa, self.alpha, self.beta))
        )

    def reordered(self, old: ParentSet, new: ParentSet) -> "NormalInverseGamma":
        """Return the same distribution for another order of the parents, and in their units."""
        shown, cells = self.in_user_units(old), old_places(old.discrete, new.discrete)
        terms = [0, *(1 + place for place in old_places(old.continuous, new.continuous))]
        mean = shown.mean.transpose(*cells, -1)[..., terms]
        kappa = shown.kappa.transpose(*cells, -2, -1)[..., terms, :][..., terms]
        alpha, beta = shown.alpha.transpose(cells), shown.beta.transpose(cells)
        return NormalInverseGamma(mean, kappa, alpha, beta).resolved(new)

    def pymc_prior(self, parent_set: ParentSet, node: PyMCNode) -> Mapping[str, Any]:
        variance = self.pymc_variance(parent_set, node)
        coef = node.add_normal("coef", self.mean, covariance_root(self.kappa), variance**0.5)
        return {"coef": coef, "sigma2": variance}

    def packed(self, kernels: Kernels, statistics: Moments) -> Any:
        return kernels.regression(self, statistics, covariance_root(self.kappa), "variance")

    def log_marginal_likelihood(self, moments: Moments) -> Array:
        """The log density of the rows with the parameters integrated out, per configuration."""
        constant = moments.count / 2 * np.log(2 * np.pi)
        return np.asarray(self.updated(moments)._log_volume() - self._log_volume() - constant)

    def _log_volume(self) -> Array:
        determinant = np.linalg.slogdet(self.kappa).logabsdet
        return scipy.special.gammaln(self.alpha) - self.alpha * np.log(self.beta) - determinant / 2

    def __repr__(self) -> str:
        curved = [v.formula for v in getattr(self, "scales", ()) if getattr(v, "curved", False)]
        return (
            f"NormalInverseGamma(mean={brief(self.mean, core=1)}, "
            f"kappa={brief(self.kappa, core=2)}, "
            f"alpha={brief(self.alpha)}, beta={brief(self.beta)})"
        ) + (f" in terms of {', '.join(curved)}" if curved else "")


def covariance_root(precision: Array) -> Array:
    """``R`` with ``R R'`` the inverse of ``precision``."""
    return np.linalg.inv(np.linalg.cholesky(precision)).mT


class _Coefficients(Student):
    """Student's t, with its standard deviation. ``scipy.stats`` is slow to import."""

    def std(self) -> Array:
        return self.scale * np.sqrt(self.dof * _beyond(self.dof, 2))


@dataclass(frozen=True, eq=False)
class _Variances:
    """Inverse-Gamma distributions."""

    alpha: Array
    beta: Array

    def mean(self) -> Array:
        return self.beta * _beyond(self.alpha, 1)

    def std(self) -> Array:
        return self.mean() * np.sqrt(_beyond(self.alpha, 2))

    def ppf(self, levels: Any) -> Array:
        with np.errstate(divide="ignore", over="ignore"):
            return self.beta / scipy.special.gammainccinv(self.alpha, levels)

    def cdf(self, x: Any) -> Array:
        return scipy.special.gammaincc(self.alpha, self.beta * _beyond(x, 0))


def _beyond(x: Array, least: float) -> Array:
    """Return ``1 / (x - least)``, which is infinite up to ``least``, where a moment has no end."""
    with np.errstate(divide="ignore"):
        return 1 / np.maximum(x - least, 0)


def nearest_conjugate(draws: LinearGaussian) -> NormalInverseGamma:
    """Fit each cell's draws by maximum likelihood, which matches their sufficient statistics.

    The shape is Minka's approximation to the root of ``ln(alpha) - digamma(alpha) = gap``.
    """
    weights = 1 / draws.variance[..., None]
    precision = weights.mean(axis=0)[..., 0]
    gap = np.maximum(np.log(precision) + np.log(draws.variance).mean(axis=0), NO_SPREAD**0.5)
    alpha = (3 - gap + np.sqrt((gap - 3) ** 2 + 24 * gap)) / (12 * gap)
    mean = (weights * draws.coefficients).sum(axis=0) / weights.sum(axis=0)
    errors = np.moveaxis((draws.coefficients - mean) * np.sqrt(weights), 0, -1)
    covariance = errors @ errors.mT / draws.size
    ridge = NO_SPREAD * (1 + covariance) * np.eye(mean.shape[-1])  # The draws may be very few.
    return NormalInverseGamma(mean, np.linalg.inv(covariance + ridge), alpha, alpha / precision)
