"""The posterior predictive of independent CPDs: every factor averaged over its parameters."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import networkx as nx
import numpy as np
from scipy.special import gammainccinv, ndtr, ndtri, poch

from pgmbayes.cpds.gaussian import LinearGaussian
from pgmbayes.cpds.normal_inverse_gamma import NormalInverseGamma
from pgmbayes.data.schema import Array, Label
from pgmbayes.inference.logs import log_sum
from pgmbayes.inference.parameters import Parameters, Pick, linear

MOST_POINTS = 4096
ROWS_TIMES_POINTS = 32_768
"""Stratified points err by about ``1 / (rows * sqrt(points))``, so more rows need fewer."""


@dataclass(frozen=True, eq=False)
class Predictive(Parameters):
    """Parameters whose factors are ``E[factor]``, so that results have a single "draw".

    ``exact(node)`` is a node's closed-form posterior, or None. It gives the Dirichlet mean and
    Student's t. A hidden continuous parent has no closed form; its block is averaged over
    stratified points of the closed-form posteriors, so that no answer depends on a seed.
    """

    exact: Callable[[Label], Any] = field(kw_only=True)

    @property
    def width(self) -> int:
        return 1

    def depth(self, node: Label) -> int:
        return self._strata.get(node, self.size)

    def closed_form(self, node: Label) -> bool:
        return self.exact(node) is not None

    def _table(self, node: Label) -> Array:
        exact = self.exact(node)
        if exact is None:
            return np.maximum(self.drawn(node).probabilities.mean(axis=0), self.floor)[..., None]
        return exact.expected().probabilities[..., None]

    def _regression(self, node: Label) -> LinearGaussian:
        if node not in self._strata:
            return self.drawn(node)
        rng = np.random.default_rng(self.graph.rank[node])
        return stratified(self.exact(node), self.depth(node), rng)

    def log_density(self, node: Label, pick: Pick, parents: Sequence[Array], value: Array) -> Array:
        exact = self.exact(node)
        if exact is None:
            return super().log_density(node, pick, parents, value)
        alpha = exact.alpha[..., None]
        location, spread = student(exact, pick, parents)
        logs = value - location
        logs *= logs
        logs /= spread
        np.log1p(logs, out=logs)
        logs *= pick(-alpha - 0.5)
        logs += pick(np.log(poch(alpha, 0.5) / math.sqrt(math.pi))) - 0.5 * np.log(spread)
        return logs

    def settled(self, logs: Array) -> Array:
        return log_sum(logs, -1)[..., None] - math.log(logs.shape[-1])

    @cached_property
    def _strata(self) -> Mapping[Label, int]:
        """The number of points of each node. Nodes that can share a block have equally many."""
        continuous = self.graph.dag.subgraph(v.name for v in self.graph.schema.continuous)
        strata: dict[Label, int] = {}
        for nodes in nx.weakly_connected_components(continuous):
            posteriors = [self.exact(node) for node in nodes]
            if None not in posteriors:
                rows = 2 * min(float(posterior.alpha.min()) for posterior in posteriors)
                points = min(ROWS_TIMES_POINTS / rows, MOST_POINTS)
                strata |= dict.fromkeys(nodes, 4 * math.ceil(points / 4))
        return strata


def student(exact: NormalInverseGamma, pick: Pick, parents: Sequence[Array]) -> tuple[Array, Array]:
    """The predictive's location, and ``dof * scale^2 = 2 beta (1 + x' kappa^-1 x)``."""
    twice_beta = 2 * exact.beta[..., None]
    root = np.linalg.inv(np.linalg.cholesky(exact.kappa)) * np.sqrt(twice_beta)[..., None]
    root = np.moveaxis(root, (-2, -1), (0, 1))[..., None]
    spread = pick(twice_beta)
    for row in range(len(root)):
        spread = spread + linear(root[row, : row + 1], pick, parents[:row]) ** 2
    return linear(np.moveaxis(exact.mean, -1, 0)[..., None], pick, parents), spread


def stratified(exact: NormalInverseGamma, points: int, rng: np.random.Generator) -> LinearGaussian:
    """Regressions on a Latin hypercube of normal scores with unit variance.

    Each point comes with its three mirror images in the variance and in the coefficients, so that
    the coefficients' mean is exact.
    """
    count = points // 4
    sizes = ndtri(0.5 + (np.arange(count) + 0.5) / (2 * count))
    sizes /= np.sqrt(np.mean(sizes**2))
    scores = rng.permuted(np.tile(sizes, (1 + exact.mean.shape[-1], 1)), axis=1)
    scores = np.tile(scores * rng.choice([-1.0, 1.0], scores.shape), 4)
    scores[0] *= np.repeat([1, 1, -1, -1], count)
    scores[1:] *= np.repeat([1, -1, 1, -1], count)
    shares = ndtr(scores[0]).reshape(-1, *[1] * exact.alpha.ndim)
    variance = exact.beta / gammainccinv(exact.alpha, shares)
    root = np.linalg.inv(np.linalg.cholesky(exact.kappa)).mT
    noise = np.moveaxis(root @ scores[1:], -1, 0)
    return LinearGaussian(exact.mean + np.sqrt(variance)[..., None] * noise, variance)
