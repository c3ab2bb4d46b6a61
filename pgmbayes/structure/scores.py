"""Structure scores of one family: what parents add to a node's log-likelihood, and their cost.

Tables and linear Gaussians are scored from their sufficient statistics. ``forests`` and
``local_scores`` compute the same scores for many families at once.

A parent set is always compared with a smaller one on the same rows, those in which the larger is
complete. Otherwise a mostly empty parent would win by discarding rows.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from pgmbayes.data.design import Design
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Discrete, Label, Variable
from pgmbayes.data.statistics.sufficient import Counts, Moments, Statistics, ratio, reduced
from pgmbayes.errors import Advice, PgmBayesError
from pgmbayes.families.abilities import Conjugate
from pgmbayes.families.default_priors import pooled_variance, residuals, scaled_regression
from pgmbayes.families.normal_inverse_gamma import has_spread, least_squares, residual_variance
from pgmbayes.families.prior import Prior, for_weighing, resolve, unpooled


def penalty(score: str, parameters: Any, rows: Any) -> Any:
    """The cost of some free parameters: one nat each for AIC, and ``ln(N) / 2`` for MDL."""
    return parameters if score == "aic" else parameters * np.log(np.maximum(rows, 1)) / 2


def cluster_penalty(score: str, between: Any, rows: Any, design: Design | None) -> Any:
    """What clusters add to the cost of parameters, of which ``between`` vary only among clusters.

    Such a parameter has one observation in each cluster, and the log-likelihood counts that
    observation once for each of the cluster's rows. Its cost is counted in the same way (Lumley
    and Scott, 2015). A marginal likelihood takes the description length's, which is its limit.
    """
    if design is None:
        return 0.0
    each = penalty(score, design.size, rows / design.size) - penalty(score, 1, rows)
    return between * np.maximum(each, 0)


def between_clusters(design: Design | None, variable: Variable) -> float:
    """Return a variable's states beyond the first, or 1 for a number, times its correlation."""
    correlation = 0.0 if design is None else design.correlations.get(variable.name, 0.0)
    return correlation * (len(variable) - 1 if isinstance(variable, Discrete) else 1)


def parameters_between(
    design: Design | None, node: Variable, configurations: Any, slopes: Any
) -> Any:
    """Return how many of a CPD's parameters count as varying only among clusters.

    The correlation of a product of columns is the product of theirs (Moulton, 1986). So
    ``configurations`` is the product of ``1 + between_clusters`` over the discrete parents, and
    ``slopes`` the sum of ``between_clusters`` over the others.
    """
    own = between_clusters(design, node)
    return configurations * own * (1 if isinstance(node, Discrete) else 1 + slopes + own)


def surcharge(
    score: str, design: Design | None, rows: float, parent_set: ParentSet, smaller: ParentSet | None
) -> float:
    """Return what clusters add to the cost of a CPD, or of its parents beyond a smaller set's."""

    def between(own: ParentSet) -> float:
        cells = math.prod(1 + between_clusters(design, parent) for parent in own.discrete)
        slopes = sum(between_clusters(design, parent) for parent in own.continuous)
        return float(parameters_between(design, own.node, cells, slopes))

    added = between(parent_set) - (0 if smaller is None else between(smaller))
    return float(cluster_penalty(score, added, rows, design))


def too_scant(rows: Any, fullest: Any, parameters: Any) -> Any:
    """Whether empty cells leave a node and its parents too few rows to be trusted with an arc.

    That is under half the rows of its fullest member, and under ten for each free parameter. With
    that few, noise would win arcs, and the child would be learned from those rows alone.
    """
    return (2 * rows < fullest) & (rows < 10 * parameters)


def categorical_log_likelihood(table: Array) -> Array:
    """``sum n ln(n / N)`` over the last axis."""
    rows, xlogy = table.sum(axis=-1), scipy.special.xlogy
    return np.asarray(xlogy(table, table).sum(axis=-1) - xlogy(rows, rows))


def gaussian_likelihood_gain(moments: Moments, coefficients: Array, variance: Array) -> Array:
    """How far each cell's own regression raises the log-likelihood above a given one.

    A cell with too few rows or no spread has no bounded likelihood, and adds nothing.
    """
    own = residual_variance(moments, least_squares(moments))
    counted = has_spread(moments) & (variance > 0)
    own, variance = np.where(counted, own, 1.0), np.where(counted, variance, 1.0)
    squares = np.maximum(moments.residual_squares(coefficients), moments.count * own)
    twice = moments.count * (np.log(variance / own) - 1) + squares / variance
    return np.where(counted, twice / 2, 0.0)


def likelihood_gain(statistics: Statistics, parent_set: ParentSet, smaller: ParentSet) -> float:
    """A CPD's maximum log-likelihood, less that of the node with only some of its parents."""
    if parent_set == smaller:
        return 0.0
    fewer = reduced(statistics, parent_set, smaller)
    if isinstance(statistics, Counts) and isinstance(fewer, Counts):
        own, other = (categorical_log_likelihood(c.table).sum() for c in (statistics, fewer))
        return float(own - other)
    assert isinstance(statistics, Moments)
    assert isinstance(fewer, Moments)
    fitted = least_squares(fewer)
    coefficients = np.zeros((*fewer.count.shape, parent_set.shape[-1]))
    coefficients[..., [True, *(p in smaller.continuous for p in parent_set.continuous)]] = fitted
    return float(
        gaussian_likelihood_gain(statistics, coefficients, residual_variance(fewer, fitted)).sum()
    )


def penalised_gain(
    score: str, statistics: Statistics, parent_set: ParentSet, smaller: ParentSet
) -> float:
    """Return the likelihood gain, less the cost of the added parameters."""
    added = parent_set.free_parameters - smaller.free_parameters
    return likelihood_gain(statistics, parent_set, smaller) - float(
        penalty(score, added, statistics.rows)
    )


def gain(
    score: str,
    prior: Prior,
    target: Label | None,
    statistics: Statistics,
    parent_set: ParentSet,
    smaller: ParentSet,
) -> float:
    """How much better a parent set scores than the node with only some of its parents."""
    if score != "bayes":
        return penalised_gain(score, statistics, parent_set, smaller)
    fewer = reduced(statistics, parent_set, smaller).reshaped(smaller.configurations)
    own, other = (
        log_evidence(prior, target, *a) for a in [(statistics, parent_set), (fewer, smaller)]
    )
    return own - other


def log_evidence(
    prior: Prior, target: Label | None, statistics: Statistics, parent_set: ParentSet
) -> float:
    """Return a CPD's log marginal likelihood, in standard units.

    A default prior that was fitted to each row of a CPD would flatter the CPDs with many rows. So
    here a table has the pseudo-count 1, and all of a number's regressions share one prior.
    """
    resolved: Any = conjugate_prior(prior, parent_set)
    if prior.pooling == "backoff":
        smaller = parent_set.baseline(target)
        baseline = reduced(statistics, parent_set, smaller).reshaped(smaller.configurations)
        resolved = resolve(for_weighing(prior), parent_set, target, statistics, baseline)
    elif isinstance(statistics, Moments) and prior.is_default(parent_set.node):
        variance = pooled_variance(*(part.sum() for part in residuals(statistics)))
        resolved = scaled_regression(variance, parent_set.shape[-1])
    return float(resolved.log_marginal_likelihood(statistics).sum())


def conjugate_prior(prior: Prior, parent_set: ParentSet) -> Conjugate:
    """Return a CPD's prior without pooling. It must have a closed-form marginal likelihood."""
    try:
        resolved = unpooled(prior, parent_set)
    except PgmBayesError as error:
        if parent_set.name not in prior.nodes:
            raise
        raise PgmBayesError(
            f"Weighing structures tries {parent_set.name!r} under other parents, so its own "
            "prior must suit any parents; one from model.prior suits that model's DAG alone. "
            f"{error}"
        ) from None
    if not isinstance(resolved, Conjugate):
        raise PgmBayesError(
            f"Structures are weighed by a closed-form marginal likelihood, which the prior of "
            f"{parent_set.name!r} does not have.",
            Advice(
                "Weigh the structures of learn(data, method='hill-climb'), whose priors are "
                "conjugate. fit(data, model.dag, prior=...) then takes any prior.",
                shell="Use a model that the fit command made with --method hill-climb and its "
                "default priors.",
            ),
        )
    return resolved


def description_length(
    parent_sets: Mapping[Label, ParentSet],
    target: Label | None,
    statistics: Mapping[Label, Statistics],
    baselines: Mapping[Label, Statistics],
) -> float:
    """``-loglik + (k / 2) ln N`` in nats: each node alone, less the gains of its parents."""
    total = 0.0
    for name, parent_set in parent_sets.items():
        alone, smaller = ParentSet(parent_set.node), parent_set.baseline(target)
        baseline = baselines[name]
        total += penalty("mdl", alone.free_parameters, baseline.rows)
        total -= baseline.log_jacobian
        total -= _log_likelihood_alone(reduced(baseline, smaller, alone), alone)
        total -= penalised_gain("mdl", baseline, smaller, alone)
        total -= penalised_gain("mdl", statistics[name], parent_set, smaller)
    return float(total)


def _log_likelihood_alone(statistics: Statistics, parent_set: ParentSet) -> float:
    if isinstance(statistics, Counts):
        return float(categorical_log_likelihood(statistics.table).sum())
    if not has_spread(statistics).all():
        return 0.0
    variance = ratio(statistics.scatter[..., 0, 0], statistics.count).item()
    return statistics.rows * (-(np.log(2 * np.pi * variance) + 1) / 2 - parent_set.log_scale)
