"""Back-off priors: each row of a CPD shrinks toward the node's distribution given the class alone.

That distribution and the strength of the pull are estimated from the statistics. Given those
estimates the prior is an ordinary conjugate one.
"""

import numpy as np

from pgmbayes.cpds.dirichlet import Dirichlet
from pgmbayes.cpds.normal_inverse_gamma import NormalInverseGamma
from pgmbayes.data.schema import Array
from pgmbayes.data.statistics import Counts, Moments

STRENGTHS = 2.0 ** np.arange(-1, 11)
"""The strengths tried, in imagined rows. The one with the best marginal likelihood is kept."""


def toward_categorical(center: Array, strength: float | Array) -> Dirichlet:
    """``strength`` imagined rows, shared among the states as the probabilities ``center`` are."""
    return Dirichlet(np.asarray(strength)[..., None] * center)


def toward_gaussian(
    baseline: NormalInverseGamma, parents: int, strength: float | Array
) -> NormalInverseGamma:
    """``strength`` imagined rows from ``baseline``, the posterior of a node with no slopes."""
    strength = np.asarray(strength)
    mean = np.concatenate([baseline.mean, np.zeros((*baseline.alpha.shape, parents))], axis=-1)
    kappa = strength[..., None, None] * np.eye(1 + parents)
    variance = baseline.expected().variance
    return NormalInverseGamma(mean, kappa, 1 + strength / 2, variance * strength / 2)


def candidates(
    baseline: Dirichlet | NormalInverseGamma, statistics: Counts | Moments
) -> list[Dirichlet] | list[NormalInverseGamma]:
    """A prior for each of ``STRENGTHS``. The baseline's cells broadcast against the statistics'."""
    if isinstance(baseline, Dirichlet):
        center = baseline.expected().probabilities
        return [toward_categorical(center, strength) for strength in STRENGTHS]
    assert isinstance(statistics, Moments)
    parents = statistics.mean.shape[-1] - 1
    return [toward_gaussian(baseline, parents, strength) for strength in STRENGTHS]
