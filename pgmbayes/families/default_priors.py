"""The conjugate priors that are fitted to the rows.

The default priors are free of units, and follow the rows so that they stay weak. Under a back-off
prior, each row of a CPD shrinks toward the node's distribution given the class alone. That
distribution and the strength of the pull are estimated from the statistics.

The constants were chosen on held-out rows. See docs/measurements/accuracy.md.
"""

from typing import Any

import numpy as np
import scipy

from pgmbayes.data.schema import Array
from pgmbayes.data.statistics.sufficient import Counts, Moments
from pgmbayes.families.dirichlet import Dirichlet
from pgmbayes.families.normal_inverse_gamma import (
    NO_SPREAD,
    NormalInverseGamma,
    has_spread,
    least_squares,
)

WEAKEST, STRONGEST = 1.0, 8.0
"""The imagined rows of a table row that contradicts the node's margin, and of one that agrees."""

AGREEMENT, CLOSE = 0.9, 32.0
"""The prior probability that a row agrees with the margin, as a Dirichlet of this strength does."""

LEAST_COUNT = 0.01
"""Below this pseudo-count, a Beta's mean lies outside its own 94% interval."""

KAPPA, SHAPE, SCALE = 1.0, 2.0, 2.0
"""A regression's prior. ``KAPPA`` and ``SCALE`` are multiplied by the residual variance."""

PLAUSIBLE = 0.97
"""A residual variance is drawn toward that of more rows, as far as its limit at this level."""

UNOBSERVED = 0.1
"""The residual variance of a CPD that has no complete row, as under a hidden parent."""

CLASS_ROWS = 2.0
"""The imagined rows of each hidden class. Above 1, the density is 0 where a class is empty."""

STRENGTHS = 2.0 ** np.arange(-1, 11)
"""The strengths tried, in imagined rows. The one with the best marginal likelihood is kept."""


def default_dirichlet(counts: Counts, margin: Array) -> Dirichlet:
    """Centre each row of a table on the node's ``margin``, which holds its counts by state.

    A row's strength lies between ``WEAKEST`` and ``STRONGEST``, by the posterior probability that
    the row agrees with the margin. Where a state is rare, a row that agrees may instead be worth a
    quarter of a case of that state, but no more than a quarter of its own rows: otherwise a row
    without that state would all but rule it out. For the same reason a pseudo-count is at least
    1/2, or an even share of the strength, unless that would move the state's total by over half a
    standard error.
    """
    states, rows = len(margin), counts.count
    if rows.size == 1 or not margin.any():
        return Dirichlet(np.full(counts.table.shape, 1 / states))
    centre = (margin + 1 / states) / (margin.sum() + 1)
    affordable = np.sqrt(margin + 1) / (2 * max(int(np.count_nonzero(rows)), 1))
    floor = np.clip(affordable, LEAST_COUNT, 0.5)

    def prior(strength: Any) -> Dirichlet:
        strength = np.asarray(strength)[..., None]
        return Dirichlet(np.maximum(strength * centre, np.minimum(floor, strength / states)))

    for_rare_states = np.minimum(rows, 1 / centre[margin > 0].min()) / 4
    strongest = np.maximum(np.minimum(STRONGEST, WEAKEST + 2 * rows), for_rare_states)
    agrees, differs = (prior(s).log_marginal_likelihood(counts) for s in (CLOSE, WEAKEST))
    agreement = scipy.special.expit(scipy.special.logit(AGREEMENT) + agrees - differs)
    return prior(WEAKEST * (strongest / WEAKEST) ** agreement)


def default_regression(moments: Moments) -> NormalInverseGamma:
    """Scale the prior of each configuration's regression by its residual variance.

    The coefficients' prior is centred on the column, and is as wide as the column or, where the
    rows lie further off, as their distance. So neither a tight regression nor a distant group
    inflates the variance.
    """
    squares, freedom = residuals(moments)
    pooled = pooled_variance(squares.sum(), freedom.sum()) if moments.rows else UNOBSERVED
    # Rows that are all equal are ties, which say little about the spread of new rows.
    variance = _drawn_toward(pooled, squares, freedom * has_spread(moments))
    prior = scaled_regression(variance, moments.mean.shape[-1])
    distance = (prior.updated(moments).mean ** 2).sum(axis=-1)
    kappa = prior.kappa / np.maximum(distance, 1)[..., None, None]
    return NormalInverseGamma(prior.mean, kappa, prior.alpha, prior.beta)


def class_dirichlet(shape: tuple[int, ...], margin: Array) -> Dirichlet:
    """Return the prior of a table that has a hidden node, which is the same in all its rows.

    It is centred on the node's ``margin``, and worth a row per state, up to ``STRONGEST``. A hidden
    node has no margin, and gets ``CLASS_ROWS`` for each state.
    """
    states = len(margin)
    if not margin.any():
        return Dirichlet(np.full(shape, CLASS_ROWS))
    strength, centre = min(states, STRONGEST), (margin + 1 / states) / (margin.sum() + 1)
    return Dirichlet(np.broadcast_to(strength * np.maximum(centre, 0.5 / states), shape))


def class_regression(expected: Moments, axes: tuple[int, ...]) -> NormalInverseGamma:
    """Give all the states of some hidden parents the weakest default prior of any of them."""
    own = default_regression(expected)
    kappa, beta = (
        np.broadcast_to(a.min(axes, keepdims=True), a.shape) for a in (own.kappa, own.beta)
    )
    return NormalInverseGamma(own.mean, kappa, own.alpha, beta)


def scaled_regression(variance: Array, coefficients: int) -> NormalInverseGamma:
    """Return a prior in standard units for each of some residual variances."""
    variance = np.asarray(variance)
    return NormalInverseGamma(
        np.zeros((*variance.shape, coefficients)),
        KAPPA * variance[..., None, None] * np.eye(coefficients),
        np.full(variance.shape, SHAPE),
        SCALE * variance,
    )


def residuals(moments: Moments) -> tuple[Array, Array]:
    """Return what least squares leaves in each cell, and its degrees of freedom."""
    freedom = np.maximum(moments.count - moments.mean.shape[-1], 0)
    return moments.residual_squares(least_squares(moments)) * (freedom > 0), freedom


def pooled_variance(squares: Array, freedom: Array) -> Array:
    """Return a whole CPD's residual variance, drawn toward the column's variance of 1."""
    return _drawn_toward(1.0, squares, freedom)


def _drawn_toward(variance: Any, squares: Array, freedom: Array) -> Array:
    """Return the value nearest to ``variance`` within a residual variance's confidence limits."""
    some = np.maximum(freedom, 1)
    squares = np.maximum(squares, NO_SPREAD * some)
    low, high = (squares / scipy.special.chdtri(some, p) for p in (1 - PLAUSIBLE, PLAUSIBLE))
    return np.where(freedom >= 1, np.clip(variance, low, high), variance)


def backoff_priors(
    baseline: Dirichlet | NormalInverseGamma, slopes: int
) -> list[Dirichlet] | list[NormalInverseGamma]:
    """A prior for each of ``STRENGTHS``, from the posterior given the class alone.

    No cell imagines more rows than its class really has: the estimate is only worth that many.
    """
    if isinstance(baseline, Dirichlet):
        total = baseline.alpha.sum(axis=-1, keepdims=True)
        return [Dirichlet(baseline.alpha * np.minimum(rows / total, 1)) for rows in STRENGTHS]
    mean = np.concatenate([baseline.mean, np.zeros((*baseline.alpha.shape, slopes))], axis=-1)
    variance = baseline.expected().variance
    return [
        NormalInverseGamma(
            mean, rows[..., None, None] * np.eye(1 + slopes), 1 + rows / 2, variance * rows / 2
        )
        for rows in (np.minimum(strength, baseline.kappa[..., 0, 0]) for strength in STRENGTHS)
    ]
