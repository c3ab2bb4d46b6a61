"""Independent priors on a linear-Gaussian CPD's coefficients and variance.

Given the variance, the Normal prior and the likelihood both factorise along the same principal
axes. So the posterior's marginals need only a one-dimensional quadrature over the variance.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array
from pgmbayes.data.statistics.sufficient import Moments
from pgmbayes.families.abilities import Kernels
from pgmbayes.families.aligning import brief, cell_axes, coefficient_means, finite, positive, spread
from pgmbayes.families.cpd import Units
from pgmbayes.families.normal_inverse_gamma import GaussianFamily
from pgmbayes.families.protocol import PyMCNode, Values

POINTS, STRATA = 2000, 256
"""The points of each of two grids over the log variance, and its strata of equal probability."""


@dataclass(frozen=True, eq=False)
class PrincipalAxes:
    """With ``coefficients = mean + basis @ u``, the sum of squared residuals is
    ``floor + sum (target - stretch * u)^2``.

    ``basis`` is the prior's root times the orthogonal ``rotation``, so a prior with covariance
    ``v root root'`` makes ``u ~ N(0, v I)``. Every array has one leading axis of groups.
    """

    mean: Array
    basis: Array
    rotation: Array
    stretch: Array
    target: Array
    floor: Array
    count: Array

    def log_posterior(self, log_variance: Array, alpha: Array, beta: Array) -> Array:
        """The log density, less a constant, of ``(..., groups)`` log variances.

        Their prior is IG(alpha, beta), and ``u ~ N(0, I)`` is integrated out.
        """
        variance = np.exp(log_variance)
        total = variance[..., None] + self.stretch**2
        along = (np.log(total) - log_variance[..., None] + self.target**2 / total).sum(axis=-1)
        shape, rate = alpha + self.count / 2, beta + self.floor / 2
        return -shape * log_variance - rate / variance - along / 2

    def bracket(self, alpha: Array, beta: Array) -> tuple[Array, Array]:
        """Log variances between which every mode of ``log_posterior`` lies."""
        shape, rate = alpha + self.count / 2, beta + self.floor / 2
        unpinned = np.maximum(shape - np.minimum(self.count, self.mean.shape[-1]) / 2, alpha)
        return np.log(rate / shape), np.log((rate + (self.target**2).sum(axis=-1) / 2) / unpinned)

    def likeliest_variance(self, alpha: Array, beta: Array) -> Array:
        """The highest mode of ``log_posterior``. A prior at odds with the data makes two."""
        low, high = self.bracket(alpha, beta)
        for _ in range(5):
            grid = np.linspace(low, high, 65)
            best = self.log_posterior(grid, alpha, beta).argmax(axis=0)
            mode, step = grid[best, np.arange(len(best))], grid[1] - grid[0]
            low, high = mode - step, mode + step
        return np.exp(mode)

    def given(self, variance: Array) -> tuple[Array, Array]:
        """The posterior mean and variance of ``u ~ N(0, I)``, at ``(..., groups)`` variances."""
        total = variance[..., None] + self.stretch**2
        return self.stretch * self.target / total, variance[..., None] / total


def made_up_rows(moments: Moments) -> Array:
    """Return for each group a square matrix with the products of ``[1, parents, node]``."""
    flat = moments.reshaped((-1,))
    (values, vectors), size = np.linalg.eigh(flat.scatter), np.sqrt(flat.count)
    rows = np.zeros((len(size), *np.add(vectors.shape[1:], 1)))
    rows[:, 0, 0], rows[:, 0, 1:] = size, size[:, None] * flat.mean
    rows[:, 1:, 1:] = np.sqrt(np.maximum(values, 0))[..., None] * vectors.mT
    return rows


def principal_axes(moments: Moments, mean: Array, root: Array) -> PrincipalAxes:
    """Return the axes of each group, under a prior with this mean and covariance ``root root'``."""
    width, count = moments.mean.shape[-1], moments.count.reshape(-1)
    mean = np.broadcast_to(mean, moments.mean.shape).reshape(-1, width)
    root = np.broadcast_to(root, moments.scatter.shape).reshape(-1, width, width)
    rows = made_up_rows(moments)
    design, residual = rows[..., :-1], rows[..., -1:] - rows[..., :-1] @ mean[..., None]
    left, stretch, right = np.linalg.svd(design @ root)
    along = (left.mT @ residual)[..., 0]
    return PrincipalAxes(
        mean, root @ right.mT, right.mT, stretch, along[:, :-1], along[:, -1] ** 2, count
    )


@dataclass(frozen=True, eq=False, init=False, repr=False)
class SemiConjugate(GaussianFamily, kind="semi-conjugate"):
    """A linear-Gaussian CPD whose coefficients and variance are independent in the prior.

    Each coefficient is ``N(mean, sd^2)``, and the variance is ``IG(alpha, beta)``. The joint
    posterior has no closed form, so it is sampled. Whatever carries labels is matched by label.

    Parameters
    ----------
    mean, sd : number or array
        In full ``(*configurations, 1 + k)``, with the intercept first. One number for ``mean`` is
        the intercept's, with the slopes at 0. One number for ``sd`` holds for every coefficient.
    alpha, beta : number or array
        The shape and the scale of the variance, in full one for each configuration.
    mixing : array, optional
        The coefficients are ``mean + mixing @ (sd * standard normals)``. A change of origin mixes
        the slopes into the intercept, and ``model.prior`` records that here.

    Examples
    --------
    >>> pb.SemiConjugate(mean=170, sd=10, alpha=2, beta=50)
    SemiConjugate(mean=170, sd=10, alpha=2, beta=50)
    """

    mean: Array
    sd: Array
    alpha: Array
    beta: Array
    mixing: Array | None

    def __init__(
        self,
        mean: ArrayLike,
        sd: ArrayLike,
        alpha: ArrayLike,
        beta: ArrayLike,
        mixing: ArrayLike | None = None,
    ) -> None:
        object.__setattr__(self, "mean", finite("mean", mean))
        object.__setattr__(self, "sd", positive("sd", sd))
        object.__setattr__(self, "alpha", positive("alpha", alpha))
        object.__setattr__(self, "beta", positive("beta", beta))
        object.__setattr__(self, "mixing", None if mixing is None else finite("mixing", mixing))

    def resolved(self, parent_set: ParentSet, rows: Rows | None = None) -> "SemiConjugate":
        """A prior in the user's units, in standard units and with numbers for every cell."""
        units, (*cells, terms) = Units(parent_set), cell_axes(parent_set)
        mixing = np.eye(len(terms)) if self.mixing is None else self.mixing
        return SemiConjugate(
            units.standard_coefficients(coefficient_means(self.mean, parent_set)),
            spread("sd", self.sd, [*cells, terms], parent_set) / units.scale,
            spread("alpha", self.alpha, cells, parent_set),
            spread("beta", self.beta, cells, parent_set) / units.scale**2,
            units.inverse @ spread("mixing", mixing, [terms, terms], parent_set),
        )

    def in_user_units(self, parent_set: ParentSet) -> "SemiConjugate":
        """The inverse of ``resolved``."""
        units = Units(parent_set)
        mixing = units.matrix @ np.asarray(self.mixing)
        return SemiConjugate(
            units.user_coefficients(self.mean),
            self.sd * units.scale,
            self.alpha,
            self.beta * units.scale**2,
            None if np.allclose(mixing, np.eye(len(mixing)), atol=1e-12) else mixing,
        )

    @property
    def root(self) -> Array:
        """``R`` per cell, such that the coefficients have covariance ``R R'``."""
        mixing = np.eye(self.sd.shape[-1]) if self.mixing is None else self.mixing
        return mixing * self.sd[..., None, :]

    def given_variance(self, moments: Moments, variance: Array) -> tuple[Array, Array]:
        """The mean and covariance of the coefficients' Normal posterior at a known variance."""
        root, (xx, xy) = self.root, moments.products()
        noise = variance[..., None, None]
        precision = np.eye(root.shape[-1]) + root.mT @ xx @ root / noise
        covariance = root @ np.linalg.solve(precision, root.mT)
        pull = (xy[..., None] - xx @ self.mean[..., None]) / noise
        return self.mean + (covariance @ pull)[..., 0], covariance

    def given_coefficients(self, moments: Moments, coefficients: Array) -> tuple[Array, Array]:
        """The shape and scale of the variance's Inverse-Gamma posterior at known coefficients."""
        squares = moments.residual_squares(coefficients)
        return self.alpha + moments.count / 2, self.beta + squares / 2

    def stronger(self, factor: float) -> "SemiConjugate":
        sd = self.sd / np.sqrt(factor)
        return replace(self, sd=sd, alpha=self.alpha * factor, beta=self.beta * factor)

    def draw_prior(self, parent_set: ParentSet, draws: int, rng: np.random.Generator) -> Values:
        variance = self.beta / rng.standard_gamma(self.alpha, (draws, *parent_set.configurations))
        noise = (self.root @ rng.standard_normal((draws, *parent_set.shape, 1)))[..., 0]
        return {"coef": self.mean + noise, "sigma2": variance}

    def posterior_marginals(self, parent_set: ParentSet, statistics: Moments) -> list[Any]:
        """Return the posterior of each coefficient and variance, in the user's units."""
        axes, units = principal_axes(statistics, self.mean, self.root), Units(parent_set)
        grid, cumulative = _log_variance_cdf(axes, self.alpha.ravel(), self.beta.ravel())
        strata = Variances(grid, cumulative).ppf((np.arange(STRATA)[:, None] + 0.5) / STRATA)
        (center, spread), basis = axes.given(strata), units.scale * units.matrix @ axes.basis
        means = units.user_coefficients(axes.mean + np.einsum("gij,sgj->sgi", axes.basis, center))
        sds = np.sqrt(np.einsum("gij,sgj->sgi", basis**2, spread))
        return [
            Coefficients(means.reshape(STRATA, -1).T, sds.reshape(STRATA, -1).T),
            Variances(grid + 2 * np.log(units.scale), cumulative),
        ]

    def pymc_prior(self, parent_set: ParentSet, node: PyMCNode) -> Mapping[str, Any]:
        variance = self.pymc_variance(parent_set, node)
        return {"coef": node.add_normal("coef", self.mean, self.root), "sigma2": variance}

    def packed(self, kernels: Kernels, statistics: Moments) -> Any:
        return kernels.regression(self, statistics, self.root, "fixed")

    def __repr__(self) -> str:
        mixing = "" if self.mixing is None else f", mixing={brief(self.mixing, core=2)}"
        return (
            f"SemiConjugate(mean={brief(self.mean, core=1)}, sd={brief(self.sd, core=1)}, "
            f"alpha={brief(self.alpha)}, beta={brief(self.beta)}{mixing})"
        )


@dataclass(frozen=True, eq=False)
class Variances:
    """The CDF of each group's log variance, in the user's units, as ``(points, groups)``."""

    grid: Array
    cumulative: Array

    def mean(self) -> Array:
        return np.trapezoid(np.exp(self.grid), self.cumulative, axis=0)

    def std(self) -> Array:
        return np.sqrt(
            np.trapezoid((np.exp(self.grid) - self.mean()) ** 2, self.cumulative, axis=0)
        )

    def cdf(self, x: Array) -> Array:
        """At ``(values, groups)``."""
        return np.column_stack(list(map(np.interp, np.log(x).T, self.grid.T, self.cumulative.T)))

    def ppf(self, levels: Array | float) -> Array:
        """At one level, or at ``(values, 1)``."""
        pairs = zip(self.cumulative.T, self.grid.T, strict=True)
        return np.exp(np.hstack([np.interp(levels, *pair) for pair in pairs]))


@dataclass(frozen=True, eq=False)
class Coefficients:
    """Equal mixtures of Normals, one for each stratum of the variance: ``(parameters, strata)``."""

    means: Array
    sds: Array

    def mean(self) -> Array:
        return self.means.mean(axis=1)

    def std(self) -> Array:
        return np.sqrt(self.means.var(axis=1) + (self.sds**2).mean(axis=1))

    def cdf(self, x: Array) -> Array:
        """At ``(values, parameters)``."""
        return np.column_stack(list(map(_mixture_cdf, x.T, self.means, self.sds)))

    def ppf(self, levels: Array | float) -> Array:
        """At one level, or at ``(values, 1)``."""
        return np.vectorize(_mixture_ppf, signature="(),(n),(n)->()")(levels, self.means, self.sds)


def _log_variance_cdf(axes: PrincipalAxes, alpha: Array, beta: Array) -> tuple[Array, Array]:
    """One grid is dense at the highest mode and reaches far; the other covers every mode."""
    width, (low, high) = 1 / np.sqrt(alpha + axes.count / 2), axes.bracket(alpha, beta)
    steps = np.sinh(np.linspace(-5.5, 5.5, POINTS))[:, None]
    around = np.log(axes.likeliest_variance(alpha, beta)) + width * steps
    between = np.linspace(low - 5 * width, high + 5 * width, POINTS)
    grid = np.sort(np.concatenate([around, between]), axis=0).clip(-300, 300)
    density = axes.log_posterior(grid, alpha, beta)
    cumulative = scipy.integrate.cumulative_trapezoid(
        np.exp(density - density.max(0)), grid, axis=0, initial=0
    )
    return grid, cumulative / cumulative[-1]


def _mixture_cdf(x: Array | float, means: Array, sds: Array) -> Array:
    return np.asarray(scipy.special.ndtr(np.subtract.outer(x, means) / sds).mean(axis=-1))


def _mixture_ppf(level: float, means: Array, sds: Array) -> float:
    ends = (means - 8 * sds).min(), (means + 8 * sds).max()
    tolerance = 1e-6 * sds.min()
    return scipy.optimize.brentq(
        lambda x: _mixture_cdf(x, means, sds) - level, *ends, xtol=tolerance, maxiter=2000
    )
