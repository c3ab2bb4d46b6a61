"""Independent priors on a linear-Gaussian CPD's coefficients and variance."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from pgmbayes.cpds.hyperparameters import brief, coefficient_means, finite, positive, spread
from pgmbayes.cpds.units import Units
from pgmbayes.data.family import Family
from pgmbayes.data.schema import Array
from pgmbayes.data.statistics import Moments


@dataclass(frozen=True, eq=False, init=False, repr=False)
class SemiConjugate:
    """Each coefficient ``~ N(mean, sd^2)`` and, independently, ``variance ~ IG(alpha, beta)``.

    The intercept comes first. One number for ``mean`` is the intercept's, with the slopes at 0.
    One number for ``sd`` holds for every coefficient. In full, the shapes are
    ``(*configurations, 1 + k)`` for those two and ``configurations`` for ``alpha`` and ``beta``.
    Each conditional posterior has a closed form; the joint one does not, so it is sampled.
    """

    mean: Array
    sd: Array
    alpha: Array
    beta: Array

    def __init__(self, mean: ArrayLike, sd: ArrayLike, alpha: ArrayLike, beta: ArrayLike) -> None:
        object.__setattr__(self, "mean", finite("mean", mean))
        object.__setattr__(self, "sd", positive("sd", sd))
        object.__setattr__(self, "alpha", positive("alpha", alpha))
        object.__setattr__(self, "beta", positive("beta", beta))

    def resolved(self, family: Family) -> "SemiConjugate":
        """A prior in the user's units, in standard units and with numbers for every cell.

        It is the user's coefficients that are independent, so ``sd`` stays theirs, divided by the
        node's scale. ``root`` gives the covariance of the standard ones.
        """
        units = Units(family)
        return SemiConjugate(
            units.standard_coefficients(coefficient_means(self.mean, family)),
            spread("sd", self.sd, family.shape, family) / units.scale,
            spread("alpha", self.alpha, family.configurations, family),
            spread("beta", self.beta, family.configurations, family) / units.scale**2,
        )

    def in_user_units(self, family: Family) -> "SemiConjugate":
        """The inverse of ``resolved``."""
        units = Units(family)
        return SemiConjugate(
            units.user_coefficients(self.mean),
            self.sd * units.scale,
            self.alpha,
            self.beta * units.scale**2,
        )

    def root(self, family: Family) -> Array:
        """``R`` per cell, such that a resolved prior's coefficients have covariance ``R R'``."""
        return Units(family).inverse * self.sd[..., None, :]

    def given_variance(
        self, family: Family, moments: Moments, variance: Array
    ) -> tuple[Array, Array]:
        """The mean and covariance of the coefficients' Normal posterior at a known variance."""
        root, (xx, xy) = self.root(family), moments.products()
        noise = variance[..., None, None]
        precision = np.eye(root.shape[-1]) + root.mT @ xx @ root / noise
        covariance = root @ np.linalg.solve(precision, root.mT)
        pull = (xy[..., None] - xx @ self.mean[..., None]) / noise
        return self.mean + (covariance @ pull)[..., 0], covariance

    def given_coefficients(self, moments: Moments, coefficients: Array) -> tuple[Array, Array]:
        """The shape and scale of the variance's Inverse-Gamma posterior at known coefficients."""
        squares = moments.residual_squares(coefficients)
        return self.alpha + moments.count / 2, self.beta + squares / 2

    def __repr__(self) -> str:
        return (
            f"SemiConjugate(mean={brief(self.mean, core=1)}, sd={brief(self.sd, core=1)}, "
            f"alpha={brief(self.alpha)}, beta={brief(self.beta)})"
        )
