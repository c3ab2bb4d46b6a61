"""Structure scores of one family: what parents add to a node's log-likelihood, and their cost.

Tables and linear Gaussians are scored from their sufficient statistics. ``forests`` and
``local_scores`` compute the same scores for many families at once. A family that
has no statistics is fitted to the rows.

A parent set is always compared with a smaller one on the same rows, those in which the larger is
complete. Otherwise a mostly empty parent would win by discarding rows.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy

from pgmbayes.data.design import Design
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label, Variable
from pgmbayes.data.statistics.sufficient import Counts, Moments, Statistics, ratio, reduced
from pgmbayes.errors import Advice, PgmBayesError, StructureError, TooLarge
from pgmbayes.families.abilities import Conjugate, Scored, Stepwise
from pgmbayes.families.counting import complete_rows
from pgmbayes.families.hazards import Hazards
from pgmbayes.families.normal_inverse_gamma import has_spread, least_squares, residual_variance
from pgmbayes.families.prior import (
    Prior,
    for_weighing,
    pooled_variance,
    residuals,
    resolve,
    scaled_regression,
    unpooled,
)
from pgmbayes.families.terms import MOST_INDICATORS, main_term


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
    variance = residual_variance(fewer, fitted)
    return float(gaussian_likelihood_gain(statistics, coefficients, variance).sum())


def penalised_gain(
    score: str, statistics: Statistics, parent_set: ParentSet, smaller: ParentSet
) -> float:
    """Return the likelihood gain, less the cost of the added parameters."""
    added = parent_set.free_parameters - smaller.free_parameters
    cost = float(penalty(score, added, statistics.rows))
    return likelihood_gain(statistics, parent_set, smaller) - cost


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
    own = log_evidence(prior, target, statistics, parent_set)
    return own - log_evidence(prior, target, fewer, smaller)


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


SLACK, SHARE = 0.25, 0.1
"""A test may understate a gain by these nats, by this share of it, and by up to the parent's cost.
A state that should have had a few events and has none gains twice what its score test says."""


@dataclass(frozen=True, eq=False)
class RegressionScores:
    """The scores of some nodes. A node alone is fitted once for each pattern of empty cells."""

    families: Mapping[Label, Any]
    rows: Rows
    score: str
    _alone: dict[tuple[Label, bytes], float] = field(default_factory=dict)
    _modes: dict[tuple[Label, frozenset[Label]], Any] = field(default_factory=dict)

    def of(self, parent_set: ParentSet) -> tuple[float, float, float]:
        """Return the gain over the node alone, the weight of its rows, and its free parameters.

        The gain is minus infinity for parents that the family refuses.
        """
        complete = self.rows.complete(parent_set.names)
        rows = self.rows if complete.all() else self.rows.take(complete)
        if not len(rows):
            return -np.inf if parent_set.parents else 0.0, 0.0, 0.0
        pattern = parent_set.name, np.packbits(complete).tobytes()
        if pattern not in self._alone:
            self._alone[pattern] = self._fitted(ParentSet(parent_set.node), rows)[0]
        value, parameters = self._fitted(parent_set, rows)
        size = float(rows.frequencies.sum())
        value -= sum(self._surcharge(parent_set.node, p, size) for p in parent_set.parents)
        return value - self._alone[pattern], size, parameters

    def hopes(self, parent_set: ParentSet, toggled: Sequence[Variable]) -> Array:
        """Return the most that each variable is likely to gain by joining or leaving the parents.

        It is infinite where only a fit can tell. The parents must have been scored.
        """
        found, present = np.full(len(toggled), np.inf), parent_set.names[1:]
        if (mode := self._modes.get((parent_set.name, frozenset(present)))) is None:
            return found
        rows = complete_rows(self.rows, parent_set)
        absent = [v.name for v in toggled if v.name not in present and v.name in self._terms]
        tests = mode.tests(rows, self._columns(absent, rows))
        size = float(rows.frequencies.sum())
        for place, variable in enumerate(toggled):
            if variable.name not in tests:
                continue
            gain, parameters, volume = tests[variable.name].tolist()
            cost = volume if self.score == "bayes" else penalty(self.score, parameters, size)
            cost += self._surcharge(parent_set.node, variable, size)
            if variable.name not in present:
                found[place] = (1 + SHARE) * gain + min(gain, abs(cost)) + SLACK - cost
            elif variable.name not in self._incomplete:  # Its leaving would bring back rows.
                # For a Gaussian, this turns Wald's statistic into the likelihood ratio.
                loss = size / 2 * math.log1p(2 * max(gain, 0) / size)
                found[place] = cost + SLACK - (1 - SHARE) * loss
        return np.where(np.isnan(found), np.inf, found)

    def _surcharge(self, node: Variable, parent: Variable, size: float) -> float:
        design = self.rows.design
        between = between_clusters(design, parent) * between_clusters(design, node)
        return float(cluster_penalty(self.score, between, size, design))

    def _fitted(self, parent_set: ParentSet, rows: Rows) -> tuple[float, float]:
        name, parents = parent_set.name, frozenset(parent_set.names[1:])
        family = restricted(self.families[name], parent_set)
        if family.refusal(parent_set):
            return -np.inf, 0.0
        try:
            if isinstance(family, Stepwise):
                near = (self._modes.get((name, parents ^ {other})) for other in rows.schema)
                mode = family.mode(parent_set, rows, next(filter(None, near), None))
                self._modes[name, parents] = mode
                value, parameters = mode.log_likelihood, mode.parameters
                if self.score == "bayes":
                    return mode.log_evidence, len(mode.family.terms)
            else:
                _, value, parameters = family.resolved(parent_set, rows).maximum(parent_set, rows)
        except TooLarge:
            return -np.inf, 0.0
        return value - float(penalty(self.score, parameters, rows.frequencies.sum())), parameters

    @cached_property
    def _incomplete(self) -> set[Label]:
        return {name for name in self.rows.schema if not self.rows.observed(name).all()}

    @cached_property
    def _terms(self) -> dict[Label, Any]:
        """The slope or the contrasts of each variable that would not get a random intercept."""
        rows, found = self.rows, {}
        groups = [rows.design.column, *rows.design.inner] if rows.design else []
        for name, own in rows.schema.items():
            plain = not isinstance(own, Discrete) or 1 < len(own) <= MOST_INDICATORS
            if plain and name not in groups and (known := rows.observed(name)).any():
                found[name] = main_term(own, rows.columns[name][known], rows.frequencies[known])
        return found

    def _columns(self, names: Sequence[Label], rows: Rows) -> Iterator[tuple[Label, Array]]:
        """Yield the columns that some variables would add to a design. An empty cell is average."""
        for name in names:
            columns = self._terms[name].at(rows.columns[name])
            if name in self._incomplete:
                columns = np.where(rows.observed(name), columns, 0)
            yield name, columns


def scored_families(rows: Rows, families: Any, nodes: Mapping[Label, Any]) -> dict[Label, Any]:
    """Return, by node, the families that score themselves.

    ``families`` is the keyword of ``learn``, and ``nodes`` are the families that the prior names.
    """
    asked = dict.fromkeys(rows.schema, "auto") if families == "auto" else families or {}
    own = {name: _family_for(rows, name, f) for name, f in asked.items() if name not in nodes}
    found = {name: f for name, f in {**own, **nodes}.items() if isinstance(f, Scored)}
    for name, family in found.items():
        alone = ParentSet(rows.schema[name])
        if reason := restricted(family, alone).refusal(alone):
            raise StructureError(reason)
    return found


def _family_for(rows: Rows, name: Label, family: Any) -> Any:
    """Replace ``"auto"`` by the regression that suits the column."""
    if not (isinstance(family, str) and family == "auto"):
        return family
    from pgmbayes.families.regression.choice import family_for_column

    constant = isinstance(variable := rows.schema[name], Discrete) and len(variable) < 2
    return None if constant else family_for_column(variable, rows)


def before_choosing(prior: Prior, families: Any) -> Prior:
    """Return a model's prior without the families that were fitted to its own DAG."""
    scored = [name for name, own in prior.nodes.items() if isinstance(own, Scored)]
    chosen = scored if families == "auto" else families or ()
    chosen = [*chosen, *(name for name, own in prior.nodes.items() if isinstance(own, Hazards))]
    return replace(prior, nodes={n: f for n, f in prior.nodes.items() if n not in chosen})


def restricted(family: Any, parent_set: ParentSet) -> Any:
    """Drop any options that name parents which this set lacks."""
    return family.restricted(parent_set) if hasattr(family, "restricted") else family
