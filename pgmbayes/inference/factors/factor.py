"""Factors: the CPDs of a cluster with the evidence put in.

Hidden Gaussian nodes are integrated out one at a time by Givens rotations. This is a sparse QR
factorisation whose entries are arrays over configurations, rows and draws. It never forms a
precision matrix, so a nearly deterministic node loses no digits, and a chain or a tree of hidden
nodes costs time in proportion to its length. Any other CPD needs values for its numeric parents.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pgmbayes.data.schema import Array, Label
from pgmbayes.families.distributions import LOG_2PI, Student
from pgmbayes.families.protocol import Distribution
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Parameters, Pick, student
from pgmbayes.inference.planning.graph import Cluster
from pgmbayes.logs import log


@dataclass(frozen=True, eq=False)
class Equation:
    """The function ``exp(log_scale - (sum(terms[x] * x) - constant)^2 / 2)`` of hidden nodes."""

    terms: Mapping[Label, Array]
    constant: Array
    log_scale: Any = 0.0

    @property
    def log_value(self) -> Array:
        """Its log, once it has no terms left."""
        return self.log_scale - 0.5 * self.constant**2


@dataclass(frozen=True, eq=False)
class Block:
    """Hidden nodes given the evidence, and the log density of that evidence.

    Each of ``pivots`` gives a node in terms of later ones and a standard normal of its own.
    ``rest`` has the equations of any nodes that were kept.
    """

    log_density: Array
    pivots: Mapping[Label, Equation]
    rest: Sequence[Equation] = ()

    def normal(self, terms: Mapping[Label, Any]) -> tuple[Array, dict[Label, Array]]:
        """The mean of ``sum(terms[x] * x)``, and its loading on each pivot's standard normal."""
        pending, mean, loadings = dict(terms), np.zeros(()), {}
        for name, pivot in self.pivots.items():
            if name in pending:
                loading = loadings[name] = pending.pop(name) / pivot.terms[name]
                mean = mean + loading * pivot.constant
                for other, term in pivot.terms.items():
                    if other != name:
                        pending[other] = pending.get(other, 0.0) - loading * term
        return mean, loadings

    def marginal(self, name: Label) -> Student:
        """Return the normal distribution of one hidden node."""
        mean, loadings = self.normal({name: 1.0})
        return Student(mean, np.sqrt(sum(loading**2 for loading in loadings.values())))


def integrate(
    equations: Sequence[Equation], hidden: Sequence[Label], kept: Sequence[Label] = ()
) -> Block:
    """Integrate the product of the equations over the hidden nodes, in their order.

    The ``kept`` nodes are not integrated out, and are left with at most one equation each.
    """
    place = {name: place for place, name in enumerate((*hidden, *kept))}
    waiting = defaultdict[int, list[Equation]](list)

    def file(equation: Equation) -> None:
        waiting[min(map(place.__getitem__, equation.terms), default=-1)].append(equation)

    for equation in equations:
        file(equation)

    def pivot_of(name: Label) -> Equation:
        pivot, *others = waiting.pop(place[name])
        for other in others:
            pivot, rest = rotate(pivot, other, name)
            file(rest)
        return pivot

    pivots, total = {}, np.zeros(())
    for name in hidden:
        pivot = pivots[name] = pivot_of(name)
        total = total + pivot.log_scale + 0.5 * LOG_2PI - np.log(np.abs(pivot.terms[name]))
    rest = [pivot_of(name) for name in kept if waiting[place[name]]]
    return Block(sum((equation.log_value for equation in waiting[-1]), total), pivots, rest)


def rotate(first: Equation, second: Equation, name: Label) -> tuple[Equation, Equation]:
    """Two equations with the same product as these two, of which the second lacks ``name``."""
    length, cos, sin = _angle(first.terms[name], second.terms[name])
    kept, rest = {name: length}, {}
    for other in {**first.terms, **second.terms}:
        if other != name:
            x, y = first.terms.get(other, 0.0), second.terms.get(other, 0.0)
            kept[other], rest[other] = cos * x + sin * y, cos * y - sin * x
    return (
        Equation(kept, cos * first.constant + sin * second.constant, first.log_scale),
        Equation(rest, cos * second.constant - sin * first.constant, second.log_scale),
    )


def integral(first: Equation, second: Equation, name: Label) -> Equation:
    """The integral of two equations' product over ``name``, the only node of the second.

    It is the second result of ``rotate`` times the integral of the first, at half the work.
    """
    length, cos, sin = _angle(first.terms[name], second.terms[name])
    terms = {other: sin * -term for other, term in first.terms.items() if other != name}
    log_scale = first.log_scale + 0.5 * LOG_2PI + second.log_scale - np.log(length)
    return Equation(terms, cos * second.constant - sin * first.constant, log_scale)


def _angle(a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The length of ``(a, b)``, and the cosine and sine of its angle, which is 0 at length 0."""
    length = np.sqrt(a * a + b * b)
    if length.min(initial=1.0) > 0:
        return length, a / length, b / length
    idle = length == 0
    return length, (a + idle) / (length + idle), b / (length + idle)


class Factor(NamedTuple):
    """``table`` has shape ``(*scope, rows, draws)``, where any axis may have length 1.

    A factor with densities in it holds their logs, and says so with ``in_logs``.
    """

    scope: tuple[Label, ...]
    table: Array
    in_logs: bool = False

    @property
    def logs(self) -> Array:
        return self.table if self.in_logs else log(self.table)


def factor_of(cluster: Cluster, parameters: Parameters, evidence: Evidence) -> Factor:
    """Return the factor of a cluster's CPDs, or of its soft evidence."""
    if not cluster.members:
        return Factor(cluster.scope, evidence.likelihoods[cluster.scope[0]][..., None])
    name, values = cluster.members[0], evidence.values
    general = name in parameters.graph.general
    if not cluster.continuous and not general:
        return Factor(cluster.scope, probabilities(name, parameters, values, cluster.scope))
    # A value so far out that its square overflows has density 0, which the callers report.
    with np.errstate(over="ignore", invalid="ignore"):
        if general:
            logs = parameters.over_draws(_log_factor(name, parameters, evidence, cluster.scope))
        elif cluster.hidden:
            logs = _log_block(cluster, parameters, evidence)
        else:
            logs = log_density(name, parameters, values, cluster.scope)
    return Factor(cluster.scope, logs, in_logs=True)


def _log_block(cluster: Cluster, parameters: Parameters, evidence: Evidence) -> Array:
    """Return the log density of a block's observations, times the mass of its one range."""
    values, bounded = evidence.values, [n for n in cluster.hidden if n in evidence.ranges]
    if not bounded:
        return parameters.over_draws(block_of(cluster, parameters, values).log_density)
    (name,) = bounded
    ends = parameters.graph.ends(evidence, name)
    if (alone := student_of(cluster, parameters, values)) is not None:
        return alone.log_mass(*ends)
    block = block_of(cluster, parameters, values)
    return parameters.over_draws(block.log_density + block.marginal(name).log_mass(*ends))


def student_of(
    cluster: Cluster, parameters: Parameters, values: Mapping[Label, Any]
) -> Student | None:
    """Return the closed-form predictive of a block that is one node, or None if there is none."""
    name = cluster.members[0]
    exact = parameters.exact(name) if len(cluster.members) == 1 else None
    if exact is None:
        return None
    pick = picker(name, parameters, values, cluster.scope)
    location, spread = student(exact, pick, _known_parents(name, parameters, values))
    dof = pick(2 * exact.alpha[..., None])
    return Student(location, np.sqrt(spread / dof), dof)


def probabilities(
    name: Label, parameters: Parameters, values: Mapping[Label, Any], scope: tuple[Label, ...]
) -> Array:
    """A discrete node's table at the observed ``values``, over ``(*scope, rows, draws)``."""
    table = restricted(parameters.graph.axes[name], values, scope, parameters.table(name))
    return np.maximum(table, floor, order="C") if (floor := parameters.floor_of(name)) else table


def log_density(
    name: Label, parameters: Parameters, values: Mapping[Label, Any], scope: tuple[Label, ...]
) -> Array:
    """Return the log density of a Gaussian node that is observed with its continuous parents."""
    parents = _known_parents(name, parameters, values)
    pick = picker(name, parameters, values, scope)
    return parameters.log_density(name, pick, parents, _column(values[name]))


def _known_parents(name: Label, parameters: Parameters, values: Mapping[Label, Any]) -> list[Array]:
    """The values of a node's continuous parents, each ``(rows, 1)``."""
    return [
        _column(values[parent.name]) for parent in parameters.graph.parent_sets[name].continuous
    ]


def block_of(cluster: Cluster, parameters: Parameters, values: Mapping[Label, Any]) -> Block:
    """A cluster's hidden continuous nodes given the evidence, per configuration of its scope."""
    equations = [equation_of(name, parameters, values, cluster.scope) for name in cluster.members]
    return integrate(equations, cluster.hidden)


def equation_of(
    name: Label, parameters: Parameters, values: Mapping[Label, Any], scope: tuple[Label, ...]
) -> Equation:
    """A continuous node's CPD as ``(node - regression) / sd ~ N(0, 1)``."""
    coefficients, variance = parameters.regression(name)
    pick, weight = picker(name, parameters, values, scope), variance**-0.5
    parents = (parent.name for parent in parameters.graph.parent_sets[name].continuous)
    terms = {name: weight} | dict(zip(parents, -weight * coefficients[1:], strict=True))
    constant = pick(weight * coefficients[0])
    for other in [other for other in terms if other in values]:
        constant = constant - pick(terms.pop(other)) * _column(values[other])
    log_scale = pick(np.log(weight / np.sqrt(2 * np.pi)))
    return Equation({other: pick(term) for other, term in terms.items()}, constant, log_scale)


def picker(
    name: Label, parameters: Parameters, values: Mapping[Label, Any], scope: tuple[Label, ...]
) -> Pick:
    """Return a function that restricts an array over a node's axes to the observed values."""
    return partial(restricted, parameters.graph.axes[name], values, scope)


def restricted(
    axes: tuple[Label, ...], values: Mapping[Label, Any], scope: tuple[Label, ...], array: Array
) -> Array:
    """An array over ``(*axes, draws)`` at the observed values, as ``(*scope, rows, draws)``."""
    if axes == scope:
        return array[..., None, :]
    seen = [place for place, axis in enumerate(axes) if axis not in scope]
    kept = [axes.index(axis) for axis in scope if axis in axes]
    shape = [array.shape[axes.index(axis)] if axis in axes else 1 for axis in scope]
    codes, draws = [values[axes[place]] for place in seen], array.shape[-1]
    array = array.transpose(*kept, *seen, -1)
    if codes and isinstance(codes[0], np.ndarray) and draws < len(codes[0]):
        # For many rows, one flat index is several times as fast as an index per axis.
        cell = np.ravel_multi_index(codes, array.shape[len(kept) : -1], mode="clip")
        return array.reshape(*shape, -1, draws).take(cell, axis=-2, mode="clip")
    return array[..., *codes, :].reshape(*shape, -1, draws)


def _column(value: Any) -> Array:
    return np.asarray(value).reshape(-1, 1)


def _log_factor(
    name: Label, parameters: Parameters, evidence: Evidence, scope: tuple[Label, ...]
) -> Array:
    """Return the node's log factor under each draw, as ``(*scope, rows, draws)``.

    It is the log of each state's probability, of an observation's density, or of a range's mass.
    """
    graph, values = parameters.graph, evidence.values
    hidden = tuple(other for other in scope if other != name)
    known = [other for other in (*graph.parents[name], name) if other in values]
    columns, shape = spread(graph.sizes, hidden, {other: values[other] for other in known})
    found: Any = parameters.distribution(name, columns)
    if name in scope:
        logs = found.log_probabilities
        logs = np.broadcast_to(logs, (len(logs), math.prod(shape), logs.shape[-1]))
        return np.moveaxis(logs.reshape(len(logs), *shape, -1), 0, -3)
    if name in values:
        logs = found.logpdf(columns[name][:, None])
    else:
        logs = log(mass_between(found, *graph.ends(evidence, name)))
    return np.broadcast_to(logs, (math.prod(shape), logs.shape[-1])).reshape(*shape, -1)


def spread(
    sizes: Mapping[Label, int], hidden: tuple[Label, ...], known: Mapping[Label, Any]
) -> tuple[dict[Label, Array], tuple[int, ...]]:
    """Return flat columns over each configuration of ``hidden`` and each row, and their shape."""
    shape = (*(sizes[name] for name in hidden), max(map(np.size, known.values()), default=1))
    arrays = dict(zip(hidden, np.indices(shape, sparse=True), strict=False)) | dict(known)
    return {name: np.broadcast_to(array, shape).ravel() for name, array in arrays.items()}, shape


def mass_between(distribution: Distribution, low: Any, high: Any) -> Array:
    """Return ``P(low < value <= high)`` for each row and draw."""
    if np.all(high == math.inf):
        return np.maximum(1.0 - distribution.cdf(low), 0.0)
    below = 0.0 if np.all(low == -math.inf) else distribution.cdf(low)
    return np.maximum(distribution.cdf(high) - below, 0.0)
