"""Credible intervals by the delta method, with no pass over the draws.

An interval is that of the Beta distribution with a probability's first-order mean and variance
(Van Allen, Singh, Greiner and Hooper, 2008). Two calibrations of the mean network give the gradient
in every parameter. By Fisher's identity, ``d ln P(e) / d theta = E[d ln p(x) / d theta | e]``. So
the derivative of ``P(q | e)`` is ``P(q | e)`` times that expected score given ``q, e``, less the
one given ``e``.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from pgmbayes.budget import require_room, runs
from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import Advice, PgmBayesError, listing, warn
from pgmbayes.families.cpd import Units
from pgmbayes.families.dirichlet import Dirichlet
from pgmbayes.families.normal_inverse_gamma import NormalInverseGamma
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.factor import block_of, equation_of
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import Cluster, Graph, needed_nodes
from pgmbayes.inference.planning.plan import Plan, plan_for
from pgmbayes.inference.question import Question
from pgmbayes.inference.source import Source

SLOW_SECONDS = 4.0
WIDE_LOG_ODDS, NOTED = 1.0, 1e-3
SMALL_TREE = 2**13
"""A tree with more cells takes one event at a time, since a short last axis slows NumPy down."""


def point_to_delta(
    source: Source, evidence: Evidence, names: tuple[Label, ...], plan: Plan
) -> None:
    """Warn before a long pass over the draws, where the delta method would spare it."""
    seconds = plan.seconds(source.draws.size) if source.point and source.draws else 0.0
    if seconds > SLOW_SECONDS and obstacle(source, evidence, names) is None:
        warn(
            f"This interval asks each of {source.main.size:,} draws, which is roughly "
            f"{float(f'{seconds:.1g}'):,.0f} s of work.",
            Advice(
                "Pass {interval} for a first-order interval at once, or take fewer draws.",
                interval="delta",
            ),
        )


def obstacle(source: Source, evidence: Evidence, names: tuple[Label, ...]) -> str | None:
    """Return what keeps the delta method from a question, if anything does."""
    graph = source.graph
    if source.correlated:
        return "the errors that clusters share"
    if numbers := [name for name in (*names, *evidence.ranges) if name not in graph.sizes]:
        return f"a question about the number {numbers[0]!r}, or a range of it"
    general = [name for name in needed_nodes(graph, evidence, names) if name in graph.general]
    return f"the CPD of {general[0]!r}, which is no table and no Gaussian" if general else None


@dataclass(frozen=True, eq=False)
class DeltaIntervals:
    """The lower and upper ends of intervals about some discrete variables."""

    source: Source
    evidence: Evidence
    names: tuple[Label, ...]
    prob: float

    def of_events(self, events: Mapping[Label, Array]) -> tuple[Array, Array]:
        mean, variance, largest = moments(self.source, self.evidence, events)
        # Very uncertain odds that no one table decides are a product of many terms, whose tail is
        # far longer than a Beta's. That matters if the tail reaches a probability worth noting.
        with np.errstate(all="ignore"):
            sd, rare = np.sqrt(variance) / (mean * (1 - mean)), np.minimum(mean, 1 - mean)
            poor = (sd > WIDE_LOG_ODDS) & (largest < variance / 2) & (rare * np.exp(2 * sd) > NOTED)
        if poor.any():
            warn(
                f"The delta interval of {listing(self.names)} may be much too narrow: many CPDs "
                "together make the odds very uncertain.",
                Advice("Leave out {interval}.", interval="delta"),
            )
        return beta_ends(mean, variance, self.prob)

    def of_states(self) -> tuple[Array, Array]:
        """Each joint state is an event, with the last variable fastest."""
        sizes = [self.source.graph.sizes[name] for name in self.names]
        count = math.prod(sizes)
        require_room(count * max(sizes), "The delta method takes each joint state of", self.names)
        codes = zip(self.names, sizes, np.unravel_index(np.arange(count), sizes), strict=True)
        return self.of_events({n: own == np.arange(size)[:, None] for n, size, own in codes})

    def of_mean(self, values: Array) -> tuple[Array, Array]:
        """Scaled to run from 0 to 1, the states' values are an event, and their mean its chance."""
        least, span = values.min(), np.ptp(values) or 1.0
        lower, upper = self.of_events({self.names[0]: (values[:, None] - least) / span})
        return least + span * lower, least + span * upper


def beta_ends(mean: Array, variance: Array, prob: float) -> tuple[Array, Array]:
    """Return the equal-tailed interval of the Beta distributions with these moments."""
    rare, sure = np.minimum(mean, 1 - mean), ~(variance > 0) | (mean <= 0) | (mean >= 1)
    with np.errstate(all="ignore"):
        # No Beta has a variance past mean (1 - mean), but a linear function can.
        size = np.clip(rare * (1 - rare) / variance - 1, 1e-3, 1e12 / np.sqrt(rare))
        levels = np.array([[1 - prob], [1 + prob]]) / 2
        ends = scipy.special.betaincinv(size * rare, size * (1 - rare), levels)
    lower, upper = np.where(sure, mean, np.where(mean <= 0.5, ends, 1 - ends[::-1]))
    return np.minimum(lower, mean), np.maximum(upper, mean)


def moments(
    source: Source, evidence: Evidence, events: Mapping[Label, Array]
) -> tuple[Array, Array, Array]:
    """Return each event's probability in the mean network, its variance, and one table's part.

    That part is the largest that any single table has of the variance.

    An event is a column of each of the ``(states, events)`` arrays, with weights from 0 to 1.
    """
    count, centre, values = next(iter(events.values())).shape[1], source.centre, evidence.values
    observed = (weights[values[name]] for name, weights in events.items() if name in values)
    fixed = math.prod(observed, start=np.ones(count))
    if not (events := {name: weights for name, weights in events.items() if name not in values}):
        return fixed, np.zeros(count), np.zeros(count)

    def within(weights: Mapping[Label, Array]) -> Evidence:
        return evidence.within(Evidence(likelihoods=weights))

    anything = within({name: np.ones((len(w), 1)) for name, w in events.items()})
    clusters = plan_for(source.graph, anything, tuple((name,) for name in events)).clusters
    plan = plan_for(source.graph, anything, tuple(cluster.scope for cluster in clusters))
    log_total, before = plan.run(centre, anything)
    (mean, variance, largest), cells = np.zeros((3, count)), plan.cells(centre)
    for some in runs(count, cells, 2**19 if cells <= SMALL_TREE else 0):
        logs, after = plan.run(centre, within({n: w[:, some] for n, w in events.items()}))
        mean[some] = np.exp(np.minimum(logs - log_total, 0.0))[:, 0] * fixed[some]
        linear = np.zeros((len(mean[some]), 1))
        for cluster, given_event, given_evidence in zip(clusters, after, before, strict=True):
            # By Fisher's identity, with the events where the derivatives have their draws.
            change = (given_event - given_evidence).swapaxes(-1, -2) * mean[some]
            for name, gradients in _scores(cluster, change, centre, evidence):
                if not cluster.continuous:
                    table, (counts,) = centre.table(name), gradients
                    ratio = np.divide(counts, table, np.zeros(counts.shape), where=table > 0)
                    gradients = (ratio - counts.sum(axis=-2, keepdims=True),)
                if (own := _closed_form(source, name, *gradients)) is not None:
                    variance[some] += own
                else:
                    terms = np.add.reduce(list(_by_draw(source, name, gradients)))
                    linear, own = linear + terms, terms.var(axis=1)
                if not cluster.continuous:
                    largest[some] = np.maximum(largest[some], own)
        variance[some] += linear.var(axis=1)
    return mean, variance, largest


def _scores(
    cluster: Cluster, change: Array, parameters: Parameters, evidence: Evidence
) -> Iterator[tuple[Label, tuple[Array, ...]]]:
    """Yield each member with the change in its table's counts, or in its equation's scores.

    For a regression those are shaped like ``parameters.regression(name)``, in standard units. With
    the residual ``z`` in sds, they are ``z x / sd`` and ``(z^2 - 1) / (2 var)``.
    """
    graph, values, scope = parameters.graph, evidence.values, cluster.scope

    def by_cell(name: Label, factor: Any = 1.0) -> Array:
        axes, array = graph.axes[name], (change * factor)[..., 0, :]
        kept = [scope.index(axis) for axis in axes if axis in scope]
        summed = np.einsum(array, range(len(scope) + 1), [*kept, len(scope)])
        cells = np.zeros((*(graph.sizes[axis] for axis in axes), summed.shape[-1]))
        cells[tuple(values.get(axis, slice(None)) for axis in axes)] = summed
        return cells

    if not cluster.continuous:
        yield from ((name, (by_cell(name),)) for name in cluster.members)
        return
    block = block_of(cluster, parameters, values)
    for name in cluster.members:
        equation = equation_of(name, parameters, values, scope)
        mean, loadings = block.normal(equation.terms)
        products = [z := mean - equation.constant]
        for parent in (own.name for own in graph.parent_sets[name].continuous):
            centre, own = (values[parent], {}) if parent in values else block.normal({parent: 1.0})
            products.append(z * centre + sum(loadings[x] * own[x] for x in own))
        square = by_cell(name, z * z + sum(loading**2 for loading in loadings.values()) - 1)
        variance, linear = parameters.regression(name)[1], [by_cell(name, p) for p in products]
        yield name, (linear / np.sqrt(variance), square / (2 * variance))


def _closed_form(source: Source, name: Label, *gradients: Array) -> Array | None:
    """Return the variance of a linear function of a CPD, if its posterior has a closed form."""
    exact, count = source.point and source.point.exact(name), gradients[0].shape[-1]
    if isinstance(exact, Dirichlet):
        weights = source.centre.table(name)[..., 0] / (exact.alpha.sum(-1, keepdims=True) + 1)
        return weights.ravel() @ (gradients[0] ** 2).reshape(-1, count)
    if not isinstance(exact, NormalInverseGamma):
        return None
    (slopes, spread), variance = gradients, source.centre.regression(name)[1]
    slopes = np.moveaxis(slopes, 0, -2)
    terms = variance * (slopes * np.linalg.solve(exact.kappa, slopes)).sum(axis=-2)
    # The variance is taken on the log scale, on which it has moments however few the rows.
    terms += (spread * variance) ** 2 * scipy.special.polygamma(1, exact.alpha)[..., None]
    return terms.reshape(-1, count).sum(axis=0)


def _by_draw(source: Source, name: Label, gradients: tuple[Array, ...]) -> Iterator[Array]:
    """Yield the terms of a linear function of a CPD's draws, each as ``(events, draws)``."""
    assert source.draws is not None
    is_table = name in source.graph.sizes
    arrays = (source.draws.table(name),) if is_table else source.draws.regression(name)
    for gradient, array in zip(gradients, arrays, strict=True):
        yield gradient.reshape(-1, gradient.shape[-1]).T @ array.reshape(-1, array.shape[-1])


def derivatives(
    parameters: Parameters, evidence: Evidence, target: Label, code: int
) -> dict[Label, Array]:
    """For each node that can matter, ``(parameters, draws)`` in the user's units.

    A table's cells come in C order. When one moves, the others of its row move against it in
    proportion, so that the row still sums to 1. A regression has its coefficients in C order, then
    its variances.
    """
    graph = parameters.graph
    require_derivatives(graph, evidence, target)
    state = (np.arange(graph.sizes[target]) == code)[:, None]
    weights = evidence.likelihoods.get(target, np.ones(state.shape))
    without, within = (
        replace(evidence, likelihoods={**evidence.likelihoods, target: likelihood})
        for likelihood in (weights, weights * state)
    )
    clusters = [p for p in plan_for(graph, without, ((target,),)).clusters if p.members]
    groups = ((target,), *(cluster.scope for cluster in clusters))
    answer, *before = Question(graph, without, groups).solve(parameters)[1]
    after = Question(graph, within, groups).solve(parameters)[1][1:]
    found = {}
    for cluster, given_query, given_evidence in zip(clusters, after, before, strict=True):
        change = (answer[code] * (given_query - given_evidence))[..., None, :]
        for name, scores in _scores(cluster, change, parameters, evidence):
            convert: Any = _in_user_units if cluster.continuous else _of_table
            found[name] = convert(name, parameters, *scores)
    return {name: found[name] for name in graph.parent_sets if name in found}


def require_derivatives(graph: Graph, evidence: Evidence, target: Label) -> None:
    """Refuse a question that takes more than tables, linear Gaussians and observed values."""
    needed = set(needed_nodes(graph, evidence, [target]))
    if general := [name for name in graph.schema if name in graph.general & needed]:
        raise PgmBayesError(
            f"Derivatives need tables and linear Gaussians, and {listing(general)} has another "
            "kind of CPD. On a posterior, use variance_by_cpd(). tornado() moves any tables."
        )
    if evidence.ranges:
        raise PgmBayesError(
            f"Derivatives take a value for {listing(evidence.ranges)}, and not a range. Give one."
        )


def _of_table(name: Label, parameters: Parameters, counts: Array) -> Array:
    table = np.maximum(parameters.table(name), parameters.floor)
    # Summing the other cells, and not subtracting from 1, keeps the digits of a dominant one.
    others = 1 - np.eye(table.shape[-2])
    rest = np.maximum(others @ table, parameters.floor)
    return (counts / table - others @ counts / rest).reshape(-1, counts.shape[-1])


def _in_user_units(name: Label, parameters: Parameters, slopes: Array, spreads: Array) -> Array:
    units = Units(parameters.graph.parent_sets[name])
    slopes = np.einsum("i...d,ij->...jd", slopes, units.inverse / units.scale)
    return np.vstack([a.reshape(-1, a.shape[-1]) for a in (slopes, spreads / units.scale**2)])
