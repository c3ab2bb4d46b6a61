"""Predictions with intervals for many rows: of a number, and of class probabilities.

A number's predictive is a mixture of Gaussians, or its own CPD mixed over draws and particles.

Where a row has the class's whole Markov blanket, its log joint is linear in some features: an
indicator of each table's cell, and the products of pairs among each regression's variables.
A draw is then a vector of weights for each class, so one matrix product serves all rows and draws.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgmbayes.budget import cores, in_order, one_thread, runs
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label
from pgmbayes.families.distributions import Student
from pgmbayes.inference.density import mean_of
from pgmbayes.inference.engines.rows import (
    Branches,
    by_effective_size,
    counted_cpds,
    row_particles,
    shared_levels,
)
from pgmbayes.inference.engines.simulation import Cells, Particles, conditional
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import SMALLEST_DRAW, Parameters
from pgmbayes.inference.likelihood import alike, log_likelihood
from pgmbayes.inference.question import Number, Question
from pgmbayes.inference.source import Source
from pgmbayes.inference.summaries import lattice, quantiles, resampled
from pgmbayes.logs import normalised

MOST_COMPONENTS, MOST_DRAWS = 256, 1000
"""The most Gaussians, and the most draws of a general CPD, that give an interval's ends."""
LAST_PARTICLES, LAST_DRAWS = 32, 32
BISECTIONS = 12
MAX_WEIGHTS = 2**23
FEATURES_PER_NODE = 200
"""With more, most of the product is spent on zeros, and look-ups are quicker."""
MAX_TERMS = 1e6
"""The terms cancel, and a row whose terms add up to more could be off by over 1e-10."""
FEATURE_CELLS, CACHED_CELLS = 2**20, 2**18


def predicted(ensemble: Ensemble, rows: Rows, variable: Continuous, prob: float) -> Array:
    """Return the mean and the interval's ends in the user's units, as ``(3, rows)``.

    The rows' own cells of the variable must be empty. An impossible row gives NaN. A censored
    duration has its median too, in a fourth row.
    """
    levels, first = np.array([1 - prob, 1 + prob]) / 2, ensemble.members[0][0]
    levels = np.append(levels, 0.5) if variable.censoring else levels
    if first.graph.general:
        found = _general(first.main, rows, variable, levels)
    else:
        found = np.empty((3, len(rows)))
        for some in runs(len(rows), MOST_COMPONENTS, 2**22):
            found[:, some] = _gaussian(ensemble.members, rows.take(some), variable, levels)
    found[1:] = variable.decode(found[1:])
    return found


def _gaussian(
    members: Sequence[tuple[Source, float]], rows: Rows, variable: Continuous, levels: Array
) -> Array:
    """Each row's predictive is a mixture, to which every member adds its components."""
    logs = np.zeros((1, len(rows)))
    if len(members) > 1:
        logs = np.array([log_likelihood(own.main, rows)[:, 0] + weight for own, weight in members])
    means, parts, most = np.zeros(len(rows)), [], max(4, MOST_COMPONENTS // len(members))
    for (source, _), weights in zip(members, normalised(logs, 0), strict=True):
        mean, components = _components(source, rows, variable, most)
        components[0] *= weights[:, None]
        means += weights * mean
        parts.append(components)
    return np.array([means, *mixture_ends(np.concatenate(parts, axis=-1), levels)])


def mixture_ends(components: Array, levels: Array) -> Array:
    """Return the quantiles ``(levels, rows)`` of mixtures that are ``(4, rows, components)``."""
    if components.shape[-1] > 4 * MOST_COMPONENTS:
        components = _thinned(components, MOST_COMPONENTS)
    weights, *others = components
    mixed, used = Student(*others), weights > 1e-12
    ends = []
    for level in levels:
        own = mixed.ppf(level)
        low, high = np.where(used, own, np.inf).min(1), np.where(used, own, -np.inf).max(1)
        ends.append(_solved(mixed, weights, level, *(np.where(used.any(1), [low, high], np.nan))))
    return np.array(ends)


def _components(source: Source, rows: Rows, variable: Continuous, most: int) -> tuple[Array, Array]:
    """Return each row's mean, and its components as ``(4, rows, components)``.

    Rows share a plan when the same cells matter in them.
    """
    parameters, graph, whole = source.main, source.graph, source.point is None
    counted, names = counted_cpds(graph, Cells.of_rows(rows), variable.name, whole), [*graph.rank]
    used = {n: np.any([counted[n], *(counted[c] for c in graph.children[n])], 0) for n in names}
    seen = np.column_stack([used[name] & rows.observed(name) for name in names])
    cut = seen & ~np.column_stack([counted[name] for name in names])
    means, found, widest = np.empty(len(rows)), np.ones((4, len(rows), most)), 1
    found[0], found[3] = 0.0, np.inf
    for group in alike(np.hstack([seen, cut])):
        known, fixed = ([names[i] for i in np.flatnonzero(own[group[0]])] for own in (seen, cut))
        evidence = Evidence(dict.fromkeys(known), cut=frozenset(fixed))
        question = Question(graph, evidence, ((variable.name,),), whole=whole)
        for some in runs(len(group), question.cells(parameters) * parameters.width, 2**21):
            which = group[some]
            values = {name: rows.columns[name][which] for name in known}
            question = replace(question, evidence=replace(evidence, values=values))
            log_total, array = question.run(parameters)
            weights = normalised(log_total, -1)
            means[which] = (Number(question, 0, parameters, array).means() * weights).sum(axis=-1)
            array = np.stack(np.broadcast_arrays(array[0] * weights, *array[1:])).swapaxes(1, 2)
            array = array.reshape(4, array.shape[1], -1)
            if array.shape[-1] > most:
                array = _thinned(array, most)
            found[:, which, : array.shape[-1]], widest = array, max(widest, array.shape[-1])
    return means, found[..., :widest]


def _thinned(array: Array, most: int) -> Array:
    """Resample each row's components in the order of their locations, which keeps their spread."""
    array = np.take_along_axis(array, array[1].argsort(axis=-1)[None], -1)
    total = array[0].sum(axis=-1, keepdims=True)
    array = np.take_along_axis(array, resampled(np.nan_to_num(array[0]) + 1e-300, most)[None], -1)
    array[0] = total / most
    return array


def _solved(distribution: Any, weights: Array, level: float, low: Array, high: Array) -> Array:
    """Return each row's quantile of a mixture along the last axis, from ends that enclose it."""
    if weights.shape[-1] == 1:
        return (low + high) / 2

    def excess(x: Array) -> Array:
        return (distribution.cdf(x[:, None]) * weights).sum(axis=-1) - level

    under, over = excess(low), excess(high)
    for _ in range(BISECTIONS):
        short = (found := excess(middle := (low + high) / 2)) < 0
        low, under = np.where(short, middle, low), np.where(short, found, under)
        high, over = np.where(short, high, middle), np.where(short, over, found)
    return low + (high - low) * np.clip(-under / np.maximum(over - under, 1e-300), 0, 1)


def _general(parameters: Parameters, rows: Rows, variable: Continuous, levels: Array) -> Array:
    """Return the mean and the ends from the node's own CPD, or else from particles."""
    graph, name, found = parameters.graph, variable.name, np.empty((1 + len(levels), len(rows)))
    cells, none = Cells.of_rows(rows), np.zeros(len(rows), bool)
    counted = counted_cpds(graph, cells, name, whole=False)
    leaf = ~np.any([none, *(counted[child] for child in graph.children[name])], axis=0)
    parents = row_particles(graph, cells, {**counted, name: none}, name)
    open_parents = np.any([none, *(parents.hidden[p] for p in graph.parents[name])], axis=0)
    direct = np.flatnonzero(leaf & ~open_parents)
    for some in runs(len(direct), parameters.size, 2**19):
        columns = parents.family(graph, name, direct[some])
        found[:, direct[some]] = _given_parents(parameters, variable, columns, levels)
    itself = row_particles(graph, cells, counted, None)
    for ends, particles, marked, times in (
        (_from_parents, parents, leaf & open_parents, 1),
        (_from_values, itself, ~leaf, 8),
    ):
        simulate = partial(_simulated, parameters, partial(ends, parameters, variable, levels))
        for which, own in by_effective_size(
            graph, particles, np.flatnonzero(marked), simulate, times
        ):
            found[:, which] = own
    return found


def _given_parents(
    parameters: Parameters, variable: Continuous, columns: Any, levels: Array
) -> Array:
    """The predictive of a node with all its parents is its CPD, mixed over the draws."""
    name, some, count = variable.name, parameters.thinned(MOST_DRAWS), len(columns[variable.name])
    found, few = (conditional(own, name, columns) for own in (some, parameters.thinned(8)))
    every = found if some.size == parameters.size else conditional(parameters, name, columns)
    results = [np.broadcast_to(mean_of(variable, every).mean(axis=-1), count)]
    weights = np.full((count, some.size), 1 / some.size)
    for level in levels:
        tail = min(level, 1 - level) / 2
        low, high = few.ppf(level - tail).min(axis=-1), few.ppf(level + tail).max(axis=-1)
        low, high = np.broadcast_to(low - 0.01, count), np.broadcast_to(high + 0.01, count)
        end = _solved(found, weights, level, low, high) if some.size > 1 else few.ppf(level)[:, 0]
        # Next to a point mass, the quantile is that point.
        step = (high - low)[:, None] / 2**BISECTIONS
        under, over = (few.cdf(end[:, None] + sign * step) for sign in (-1, 1))
        nearest = few.ppf(np.clip((under + over) / 2, 1e-12, 1 - 1e-12))[:, 0]
        results.append(np.where(np.abs(nearest - end) <= step[:, 0], nearest, end))
    return np.array(results)


def _simulated(
    parameters: Parameters, summary: Callable, rows: Particles, count: int
) -> tuple[Array, Array]:
    """Return the mean and the ends from ``count`` particles for each row, and their sizes."""
    graph = parameters.graph
    branches = Branches.of(parameters.mean, rows, graph.rank, count, shared_levels(graph, count))
    (means, ends), weights = summary(branches), branches.weights
    results = [(branches.by_row(means, 0) * weights).sum(axis=-1), *ends]
    return np.where(weights.any(axis=-1), results, np.nan), branches.sizes(weights)


def _from_parents(
    parameters: Parameters, variable: Continuous, levels: Array, branches: Branches
) -> tuple[Array, Array]:
    """With the hidden parents simulated, take the node's own CPD under some of the draws."""
    name, some, particles = variable.name, parameters.thinned(LAST_DRAWS), branches.particles
    means = mean_of(variable, conditional(parameters.mean, name, particles.columns))[:, 0]
    order, repeats = np.lexsort([means, branches.row]), max(1, LAST_DRAWS // some.size)
    weights = branches.by_row(branches.weights[branches.row, branches.place][order], 0)
    chosen = order[branches.resampled(weights, np.full(LAST_PARTICLES, 0.5))]
    found = conditional(some, name, particles.family(some.graph, name, np.repeat(chosen, repeats)))
    spread = lattice(LAST_PARTICLES * repeats * some.size).reshape(-1, some.size)
    values = found.ppf(np.tile(spread, (len(chosen), 1))).reshape(len(chosen), -1)
    return means, np.quantile(values, levels, 1, method="inverted_cdf")


def _from_values(
    parameters: Parameters, variable: Continuous, levels: Array, branches: Branches
) -> tuple[Array, Array]:
    """The node is simulated too, since observed cells depend on it."""
    values = branches.particles.columns[variable.name]
    return variable.for_mean(values), quantiles(
        branches.by_row(values, 0), branches.weights, levels
    )


def class_ends(
    parameters: Parameters, rows: Rows, target: Label, shift: Array, prob: float
) -> Array:
    """Return the intervals' ends as ``(2, rows, classes)``, with NaN for the rows left undone.

    Every CPD is a table or a linear Gaussian. ``shift`` is added to the log joints, which are
    ``(classes, rows, draws)``.
    """
    graph, draws = parameters.graph, parameters.size
    classes = graph.sizes[target]
    blanket = [p for name, p in graph.parent_sets.items() if target in (name, *graph.parents[name])]
    ends = np.full((2, len(rows), classes), np.nan)
    width = sum(math.prod(map(len, _indexed_by(p, target))) * len(_pairs(p)[0]) for p in blanket)
    if width > FEATURES_PER_NODE * len(blanket) or width * classes * draws > MAX_WEIGHTS:
        return ends
    weights = np.concatenate([_weights(parameters, p, target) for p in blanket])
    largest = np.abs(weights).max(axis=(1, 2))
    weights = weights.reshape(width, classes * draws)
    step, few = max(1, FEATURE_CELLS // width), max(1, CACHED_CELLS // (classes * draws))

    def of_rows(features: Array) -> Array:
        joint = (features @ weights).reshape(len(features), classes, draws)
        joint += shift.swapaxes(0, 1)
        return sorted_ends(normalised(joint, 1), prob)

    with one_thread():
        for start in range(0, len(rows), step):
            some = rows.take(slice(start, start + step))
            with np.errstate(over="ignore", invalid="ignore"):
                features = np.hstack([_features(some, p, target) for p in blanket])
                usable = np.flatnonzero(np.abs(features) @ largest < MAX_TERMS)
            parts = [usable[first : first + few] for first in range(0, len(usable), few)]
            found = in_order(of_rows, (features[which] for which in parts), cores())
            for which, own in zip(parts, found, strict=True):
                ends[:, start + which] = own
    return ends


def sorted_ends(draws: Array, prob: float) -> Array:
    """Return the central interval along the last axis, which is sorted in place.

    These are ``np.quantile``'s values. NumPy sorts several times as fast as it selects them.
    """
    draws.sort(axis=-1)
    last = draws.shape[-1] - 1
    places = last * np.array([1 - prob, 1 + prob]) / 2
    below = places.astype(int)
    low, high = draws[..., below], draws[..., np.minimum(below + 1, last)]
    return np.moveaxis(low + (high - low) * (places - below), -1, 0)


def _axes(parent_set: ParentSet) -> Sequence[Discrete]:
    node = parent_set.node
    return (*parent_set.discrete, node) if isinstance(node, Discrete) else parent_set.discrete


def _indexed_by(parent_set: ParentSet, target: Label) -> list[Discrete]:
    return [variable for variable in _axes(parent_set) if variable.name != target]


def _pairs(parent_set: ParentSet) -> tuple[Array, ...]:
    """Return the pairs among ``(1, *parents, node)``. A table has only ``(1, 1)``."""
    discrete = isinstance(parent_set.node, Discrete)
    return np.triu_indices(1 if discrete else 2 + len(parent_set.continuous))


def _weights(parameters: Parameters, parent_set: ParentSet, target: Label) -> Array:
    """Return one node's weights as ``(cells * pairs, classes, draws)``."""
    if isinstance(parent_set.node, Discrete):
        terms = np.log(np.maximum(parameters.table(parent_set.name), SMALLEST_DRAW))[None]
    else:
        coefficients, variance = parameters.regression(parent_set.name)
        residual = np.concatenate([-coefficients, np.ones_like(coefficients[:1])])
        first, second = _pairs(parent_set)
        terms = -residual[first] * residual[second] / variance
        terms[first == second] /= 2
        terms[0] -= np.log(variance) / 2
    place = 1 + [variable.name for variable in _axes(parent_set)].index(target)
    terms = np.moveaxis(terms, (0, place), (-3, -2))
    terms = terms.reshape(-1, *terms.shape[-2:])
    return np.broadcast_to(terms, (*terms.shape[:2], parameters.size))


def _features(rows: Rows, parent_set: ParentSet, target: Label) -> Array:
    """Return one node's features as ``(rows, cells * pairs)``. An empty cell gives NaN."""
    indexed_by = _indexed_by(parent_set, target)
    cell, complete = rows.cells(indexed_by)
    values = [np.where(complete, 1.0, np.nan)]
    if not isinstance(parent_set.node, Discrete):
        values += [rows.columns[v.name] for v in (*parent_set.continuous, parent_set.node)]
    stacked, (first, second) = np.column_stack(values), _pairs(parent_set)
    features = np.zeros((len(rows), math.prod(map(len, indexed_by)), len(first)))
    features[np.arange(len(rows)), cell * complete] = stacked[:, first] * stacked[:, second]
    return features.reshape(len(rows), -1)
