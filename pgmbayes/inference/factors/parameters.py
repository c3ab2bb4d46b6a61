"""The numbers that the engine runs on: one network, many draws, or the average of the draws.

Inside the engine the batch axes come last, ``(*variables, rows, draws)``, so that NumPy's inner
loops run along them and not along a variable's two or three states.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import scipy

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Label
from pgmbayes.families.abilities import Differentiable
from pgmbayes.families.cpd import (
    SMALLEST_DRAW,
    Categorical,
    Cpd,
    LinearGaussian,
    Parametric,
    SparseCategorical,
)
from pgmbayes.families.distributions import LOG_2PI, log_student
from pgmbayes.families.normal_inverse_gamma import (
    NormalInverseGamma,
    covariance_root,
)
from pgmbayes.families.protocol import Distribution
from pgmbayes.inference.planning.graph import Graph, reachable
from pgmbayes.logs import LOWEST, log, log_sum

Pick: TypeAlias = Callable[[Array], Array]
"""Takes an array over ``(*configurations, draws)`` to the cells and the layout that are wanted."""

MOST_REWEIGHTED = 200
"""With more parameters than this, reweighting would leave too few effective particles."""

WIDEST = 1e150
"""Under a very vague prior, a cell without rows draws variances that overflow. A regression with a
greater variance than this says nothing, so it is taken to have this one and no coefficients."""


def _unknown(node: Label) -> None:
    return None


@dataclass(frozen=True, eq=False)
class Parameters:
    """``size`` draws of every CPD. ``drawn(node)`` has them on its first axis, in standard units.

    A CPD with a single draw stands for all of them. Probabilities below ``floor`` are raised to it.
    """

    graph: Graph
    drawn: Callable[[Label], Any]
    size: int = 1
    floor: float = 0.0
    exact: Callable[[Label], Any] = field(default=_unknown, kw_only=True)
    """A node's closed-form posterior, where a predictive has one; else None."""
    _kept: dict[Label, Any] = field(default_factory=dict, init=False, repr=False)
    _sparse: set[Label] = field(default_factory=set, init=False, repr=False)

    @staticmethod
    def of(graph: Graph, cpds: Mapping[Label, Cpd]) -> "Parameters":
        """Take the owners' CPDs, which all have one leading axis of draws or all have none."""
        cpds = {name: cpds[graph.owner(name)] for name in graph.parent_sets}
        general = frozenset(name for name, cpd in cpds.items() if isinstance(cpd, Parametric))
        graph = graph if general == graph.general else replace(graph, general=general)
        name, parent_set = next(iter(graph.parent_sets.items()))
        if isinstance(cpd := cpds[name], Parametric):
            first = cpd.family.parameters(cpd.parent_set)[0]
            drawn = cpd.values[first.key].ndim > len(first.shape)
        else:
            array = cpd.probabilities if isinstance(cpd, Categorical) else cpd.coefficients
            drawn = array.ndim > len(parent_set.shape)
        if drawn:
            return Parameters.of_draws(graph, cpds.__getitem__, cpd.size)
        return Parameters(graph, partial(indexed, cpds.__getitem__, np.newaxis))

    @staticmethod
    def of_draws(graph: Graph, drawn: Callable[[Label], Cpd], size: int) -> "Parameters":
        """Take a way to each owner's draws. Nodes that share a CPD get the same draws."""
        return Parameters(graph, partial(_of_owner, graph, drawn), size, SMALLEST_DRAW)

    @cached_property
    def mean(self) -> "Parameters":
        """The one network whose parameters are the means of the draws."""
        return Parameters(self.graph, self._mean_cpd)

    def _mean_cpd(self, node: Label) -> Cpd:
        key = ("mean", self.graph.owner(node))
        return self.kept(key, lambda: self.drawn(node).average().take(None))

    def take(self, which: slice | Array) -> "Parameters":
        """Return some of the draws."""
        size = len(np.arange(self.size)[which])
        return Parameters(self.graph, partial(indexed, self.drawn, which), size, self.floor)

    def thinned(self, most: int) -> "Parameters":
        """Return at most ``most`` draws, evenly spaced."""
        return self.take(slice(None, None, -(-self.size // most)))

    def distribution(self, node: Label, columns: Mapping[Label, Array]) -> Distribution:
        """Return a node's distribution given its parents' columns, for each row and draw."""
        return self.drawn(node).distribution(*self.inputs(node, columns))

    def inputs(
        self, node: Label, columns: Mapping[Label, Array]
    ) -> tuple[ParentSet, dict[Label, Array]]:
        """Return the parent set of a node's CPD, and the node's parents under that set's names."""
        parent_set = getattr(self.drawn(node), "parent_set", self.graph.parent_sets[node])
        pairs = zip(parent_set.parents, self.graph.parents[node], strict=True)
        return parent_set, {own.name: columns[parent] for own, parent in pairs}

    def first_order(self, nodes: Sequence[Label]) -> list[Label]:
        """Return those of some nodes that simulation takes by their gradients.

        That is all that have one, if together they have too many parameters to reweight by.
        """
        cpds = {node: self.mean.drawn(node) for node in nodes if node in self.graph.general}
        able = [node for node, cpd in cpds.items() if isinstance(cpd.family, Differentiable)]
        count = sum(array.size for node in able for array in cpds[node].arrays.values())
        return able if count > MOST_REWEIGHTED else []

    @property
    def width(self) -> int:
        """The length of the draws axis of a result."""
        return self.size

    def __getstate__(self) -> dict[str, Any]:
        return {n: value for n, value in vars(self).items() if n != "mean"} | {"_kept": {}}

    def depth(self, node: Label) -> int:
        """The length of the draws axis of ``regression(node)``."""
        return self.size

    def kept(self, key: Label, make: Callable[[], Any]) -> Any:
        """Return something that is derived from these numbers, and made on first use."""
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def table(self, node: Label) -> Array:
        """A discrete node's probabilities, ``(*configurations, states, draws)``."""
        if node not in self._kept:
            self._kept[node] = self._table(node)
        return self._kept[node]

    def _table(self, node: Label) -> Array:
        if isinstance(cpd := self.drawn(node), SparseCategorical):
            self._sparse.add(node)
        return (table := cpd.probabilities).transpose(*range(1, table.ndim), 0)

    def floor_of(self, node: Label) -> float:
        """Return the floor of a node's table, which is 0 if the table's zeros are stated."""
        self.table(node)
        return 0.0 if node in self._sparse else self.floor

    def regression(self, node: Label) -> tuple[Array, Array]:
        """Coefficients ``(1 + k, *configurations, draws)`` and variances like one of them."""
        if node not in self._kept:
            cpd = self._regression(node)
            coefficients, variance = cpd.coefficients, cpd.variance
            if (vague := variance > WIDEST).any():
                coefficients = np.where(vague[..., None], 0.0, coefficients)
                variance = np.minimum(variance, WIDEST)
            arrays = coefficients.swapaxes(0, -1), np.moveaxis(variance, 0, -1)
            self._kept[node] = tuple(map(np.ascontiguousarray, arrays))
        return self._kept[node]

    def _regression(self, node: Label) -> LinearGaussian:
        return self.drawn(node)

    def log_density(self, node: Label, pick: Pick, parents: Sequence[Array], value: Array) -> Array:
        """``ln p(value | parents)`` for a continuous node whose continuous parents are known."""
        coefficients, variance = self.regression(node)
        residual, variance = value - linear(coefficients, pick, parents), pick(variance)
        return self.over_draws(-0.5 * (np.log(variance) + LOG_2PI + residual * residual / variance))

    def over_draws(self, logs: Array) -> Array:
        """A continuous factor's log for each draw, as it enters the product of all factors."""
        return logs

    def parts(self, step: int) -> Iterator["Parameters"]:
        """The same draws, ``step`` at a time."""
        if step >= self.width:
            yield self
            return
        drawn = cache(self.drawn)
        for start in range(0, self.size, step):
            some = partial(indexed, drawn, slice(start, start + step))
            yield Parameters(self.graph, some, min(step, self.size - start), self.floor)


def linear(coefficients: Array, pick: Pick, parents: Sequence[Array]) -> Array:
    """``coefficients @ [1, *parents]``."""
    total = pick(coefficients[0])
    for slope, parent in zip(coefficients[1:], parents, strict=True):
        total = total + pick(slope) * parent
    return total


def _of_owner(graph: Graph, drawn: Callable[[Label], Cpd], node: Label) -> Cpd:
    return drawn(graph.owner(node))


def indexed(drawn: Callable[[Label], Cpd], which: Any, node: Label) -> Cpd:
    """Some of a node's draws; or, for None, a single CPD with an axis of draws put in front."""
    cpd = drawn(node)
    return cpd if which is not None and cpd.size == 1 else cpd.take(which)


RESIDUALS_AT_ONCE = 2**15
"""This number of residuals stays in the cache through the five passes over them."""
MOST_POINTS = 4096
NEIGHBOURS = 16
ROUNDS = 6


@dataclass(frozen=True, eq=False)
class Predictive(Parameters):
    """Parameters whose factors are ``E[factor]``, so that results have a single "draw".

    ``exact(node)`` is a node's closed-form posterior, or None. It gives the Dirichlet mean and
    Student's t. A hidden continuous parent has no closed form; its block is averaged over
    stratified points of the closed-form posteriors, so that no answer depends on a seed. Each
    parameter takes normal scores in an order of its own. Those of nearby nodes are made
    uncorrelated, since chance correlations would be most of an average's error.
    """

    @property
    def width(self) -> int:
        return 1

    def depth(self, node: Label) -> int:
        return self._strata.get(node, self.size)

    def _table(self, node: Label) -> Array:
        exact = self.exact(node)
        if exact is None:
            return np.maximum(self.drawn(node).probabilities.mean(axis=0), self.floor)[..., None]
        return exact.expected().probabilities[..., None]

    def _regression(self, node: Label) -> LinearGaussian:
        if node not in self._strata:
            return self.drawn(node)
        return _stratified(self.exact(node), self._scores[node])

    def log_density(self, node: Label, pick: Pick, parents: Sequence[Array], value: Array) -> Array:
        exact = self.exact(node)
        if exact is None:
            return log_mean_density(*self.regression(node), pick, parents, value)
        alpha = exact.alpha[..., None]
        location, spread = student(exact, pick, parents)
        logs = value - location
        logs *= logs
        logs /= spread
        np.log1p(logs, out=logs)
        logs *= pick(-alpha - 0.5)
        logs += pick(log_student(2 * alpha, 0.5 / alpha, 0.0)) - 0.5 * np.log(spread)
        return logs

    def over_draws(self, logs: Array) -> Array:
        return log_sum(logs, -1)[..., None] - math.log(logs.shape[-1])

    @cached_property
    def _touching(self) -> Mapping[Label, list[Label]]:
        """The continuous nodes, joined where one is the other's parent."""
        graph = self.graph
        around = {name: (*graph.parents[name], *graph.children[name]) for name in graph.rank}
        return {n: [*filter(graph.is_gaussian, around[n])] for n in around if graph.is_gaussian(n)}

    @cached_property
    def _components(self) -> list[tuple[list[Label], int]]:
        """The sets of nodes that can share a block and have closed forms, with their points."""
        placed, found = set[Label](), []
        for name in (name for name in self._touching if name not in placed):
            placed |= (nodes := reachable([name], self._touching.__getitem__))
            names = sorted(nodes, key=self.graph.rank.__getitem__)
            if None not in (posteriors := [self.exact(node) for node in nodes]):
                found.append((names, _points_for(posteriors)))
        return found

    @cached_property
    def _strata(self) -> Mapping[Label, int]:
        return {name: points for names, points in self._components for name in names}

    @cached_property
    def _scores(self) -> Mapping[Label, Array]:
        scores: dict[Label, Array] = {}
        for names, points in self._components:
            widths = {name: self.graph.parent_sets[name].shape[-1] for name in names}
            scores |= normal_scores(self._touching, widths, points // 4)
        return scores


def student(exact: NormalInverseGamma, pick: Pick, parents: Sequence[Array]) -> tuple[Array, Array]:
    """The predictive's location, and ``dof * scale^2 = 2 beta (1 + x' kappa^-1 x)``."""
    twice_beta = 2 * exact.beta[..., None]
    root = np.linalg.inv(np.linalg.cholesky(exact.kappa)) * np.sqrt(twice_beta)[..., None]
    root = np.moveaxis(root, (-2, -1), (0, 1))[..., None]
    spread = pick(twice_beta)
    for row in range(len(root)):
        spread = spread + linear(root[row, : row + 1], pick, parents[:row]) ** 2
    return linear(np.moveaxis(exact.mean, -1, 0)[..., None], pick, parents), spread


def log_mean_density(
    coefficients: Array, variance: Array, pick: Pick, parents: Sequence[Array], value: Array
) -> Array:
    """``ln mean p(value | parents, draw)`` as ``(*scope, rows, 1)``; NaN where a number is empty.

    ``coefficients`` and ``variance`` are laid out as ``Parameters.regression`` gives them. Rows
    that repeat a point, as rounded measurements do, share its work.
    """
    draws = variance.shape[-1]
    cells = pick(np.arange(variance.size // draws).reshape(*variance.shape[:-1], 1))
    columns = np.stack(np.broadcast_arrays(cells, *parents, value), axis=-1)
    known = ~np.isnan(columns).any(axis=-1)
    points, back = np.unique(columns[known], axis=0, return_inverse=True)
    coefficients = coefficients.reshape(len(coefficients), -1, draws)
    variance, found = variance.reshape(-1, draws), np.empty(len(points))
    for start, stop in pairwise(np.flatnonzero(np.diff(points[:, 0], prepend=-1, append=-1))):
        cell = int(points[start, 0])
        found[start:stop] = _in_cell(coefficients[:, cell], variance[cell], points[start:stop, 1:])
    logs = np.full(known.shape, np.nan)
    logs[known] = found[back.ravel()]
    return logs


def _in_cell(coefficients: Array, variance: Array, points: Array) -> Array:
    """For one configuration, at ``(points, parents and then the node)``."""
    weight = (2 * variance) ** -0.5
    terms = np.vstack([-weight * coefficients, weight])
    points = np.column_stack([np.ones(len(points)), points])
    totals, peaks = np.empty((2, len(points)))
    step = max(1, RESIDUALS_AT_ONCE // len(weight))
    for start in range(0, len(points), step):
        some = slice(start, start + step)
        squares = points[some] @ terms
        np.square(squares, out=squares)
        squares.min(axis=1, initial=-LOWEST, out=peaks[some])
        np.subtract(peaks[some, None], squares, out=squares)
        totals[some] = np.exp(squares, out=squares) @ weight
    return log(totals / (len(weight) * np.sqrt(np.pi))) - peaks


def _points_for(posteriors: Sequence[NormalInverseGamma]) -> int:
    """Return the number of points: a multiple of 4, and larger if many rows lie in small cells."""

    def needed(rows: Array) -> float:
        each = np.maximum(2**17 / rows**2, np.minimum(2**15 / rows, 64))
        return np.average(each.clip(max=MOST_POINTS), weights=rows)

    return 4 * math.ceil(max(needed(np.maximum(2 * own.alpha, 1.0)) for own in posteriors) / 4)


def normal_scores(
    neighbours: Mapping[Label, Sequence[Label]], widths: Mapping[Label, int], count: int
) -> dict[Label, Array]:
    """``(1 + width, count)`` by node: its variance's scores, then its coefficients'."""
    rng = np.random.default_rng(0)
    scores: dict[Label, Array] = {}
    for node, width in widths.items():
        reached = _nearest(neighbours, node, 4 * NEIGHBOURS)
        near = [scores[other] for other in reached if other in scores][:NEIGHBOURS]
        own = [_uncorrelated([theirs[0] for theirs in near], count, rng)]
        taken = [row for theirs in near for row in theirs[1:]]
        for _ in range(width):
            own.append(_uncorrelated(own[1:] + taken, count, rng))
        scores[node] = np.array(own)
    return scores


def _nearest(neighbours: Mapping[Label, Sequence[Label]], node: Label, most: int) -> list[Label]:
    """Return the first nodes that a breadth-first search from ``node`` reaches."""
    found = [node]
    for name in found:
        found += [other for other in neighbours[name][: 2 * most + 1] if other not in found]
        if len(found) > most:
            break
    return found[1 : most + 1]


def _stratified(exact: NormalInverseGamma, scores: Array) -> LinearGaussian:
    """Regressions at the scores and at their three mirror images in variance and coefficients.

    The images make the coefficients' mean exact, and leave them uncorrelated with any variance.
    """
    count = scores.shape[1]
    scores = np.tile(scores, 4)
    scores[0] *= np.repeat([1, 1, -1, -1], count)
    scores[1:] *= np.repeat([1, -1, 1, -1], count)
    # The inverse is slow, and cells with equally many rows share it.
    (distinct, at), (alphas, cell) = (
        np.unique(array, return_inverse=True) for array in (scores[0], exact.alpha.ravel())
    )
    gammas = scipy.special.gammainccinv(alphas, scipy.special.ndtr(distinct)[:, None])
    gammas = gammas.clip(WIDEST**-1.5)[at][:, cell]
    variance = exact.beta / gammas.reshape(-1, *exact.alpha.shape)
    noise = np.moveaxis(covariance_root(exact.kappa) @ scores[1:], -1, 0)
    return LinearGaussian(exact.mean + np.sqrt(variance)[..., None] * noise, variance)


def _uncorrelated(others: Sequence[Array], count: int, rng: np.random.Generator) -> Array:
    """Scores of unit variance, orthogonal to as many of ``others`` as leaves them near normal."""
    sizes = _sizes(count)
    scores = rng.permutation(sizes) * np.copysign(1.0, rng.random(count) - 0.5)
    if not (others := others[: 3 * count // 4]):
        return scores
    basis = np.linalg.qr(np.transpose(others)).Q
    for _ in range(ROUNDS):
        scores = scores - basis @ (scores @ basis)
        scores = np.copysign(sizes[np.abs(scores).argsort().argsort()], scores)
    rest = scores - basis @ (scores @ basis)
    length = math.sqrt(rest @ rest / count)
    return rest / length if length > 0.1 else scores


@cache
def _sizes(count: int) -> Array:
    """Midpoints of the half-normal's strata, stretched toward its second and fourth moments."""
    middles = scipy.special.ndtri(0.5 + (np.arange(count) + 0.5) / (2 * count))
    sizes = middles + np.geomspace(1e-6, 0.05, 400)[:, None] * middles**5
    sizes /= np.sqrt(np.mean(sizes**2, axis=1, keepdims=True))
    return sizes[np.abs(np.mean(sizes**4, axis=1) - 3).argmin()].copy()
