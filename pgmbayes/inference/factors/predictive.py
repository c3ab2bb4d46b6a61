"""The posterior predictive of independent CPDs: every factor averaged over its parameters.

Where neighbouring regressions have no closed form together, fixed parameter values stand for their
posteriors. Each parameter takes stratified normal scores in an order of its own. The scores of
nearby nodes are made uncorrelated, since chance correlations would be most of an average's error.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
import scipy

from pgmbayes.data.schema import Array, Label
from pgmbayes.families.distributions import log_student
from pgmbayes.families.normal_inverse_gamma import (
    LinearGaussian,
    NormalInverseGamma,
    covariance_root,
)
from pgmbayes.inference.factors.parameters import Parameters, Pick, linear
from pgmbayes.inference.planning.graph import reachable
from pgmbayes.logs import LOWEST, log, log_sum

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
    stratified points of the closed-form posteriors, so that no answer depends on a seed.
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
        touching: dict[Label, list[Label]] = {
            name: [] for name in graph.rank if graph.is_gaussian(name)
        }
        for name, own in touching.items():
            for child in filter(touching.__contains__, graph.children[name]):
                own.append(child)
                touching[child].append(name)
        return touching

    def _components(self) -> Iterator[set[Label]]:
        placed = set[Label]()
        for name in self._touching:
            if name not in placed:
                yield (nodes := reachable([name], self._touching.__getitem__))
                placed |= nodes

    @cached_property
    def _strata(self) -> Mapping[Label, int]:
        """The number of points of each node. Nodes that can share a block have equally many."""
        strata: dict[Label, int] = {}
        for nodes in self._components():
            posteriors = [self.exact(node) for node in nodes]
            if None not in posteriors:
                strata |= dict.fromkeys(nodes, _points_for(posteriors))
        return strata

    @cached_property
    def _scores(self) -> Mapping[Label, Array]:
        scores: dict[Label, Array] = {}
        for nodes in self._components():
            names = sorted(nodes, key=self.graph.rank.__getitem__)
            if names[0] in self._strata:
                widths = {name: self.graph.parent_sets[name].shape[-1] for name in names}
                scores |= normal_scores(self._touching, widths, self._strata[names[0]] // 4)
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
    variance = exact.beta / gammas[at][:, cell].reshape(-1, *exact.alpha.shape)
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
