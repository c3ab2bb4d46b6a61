"""Logistic regression, for a node with two or more states."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.families.distributions import States
from pgmbayes.families.protocol import Axis, PyMCNode, Values
from pgmbayes.families.regression.family import Regression
from pgmbayes.families.regression.likelihood import Derivatives, Likelihood, sigmoid, softplus


@dataclass(frozen=True, kw_only=True, repr=False)
class Logistic(Regression, kind="logistic"):
    """A node with two or more states, whose log odds against its first state are a regression.

    The priors are normal and centred on zero. They refer to standardised parents, so no change of
    units and no reordering of states alters them.

    Parameters
    ----------
    smooth : bool or list of parents, default False
        The numbers that have a smooth curve beside their slope. True means all of them.
    interactions : bool or list of pairs of parents, default False
        The pairs that interact. True means every pair. Curves and interactions are shrunk: each
        has a prior scale that is fitted to the rows.
    asinh : list of parents
        Numbers with a long tail, which enter as the asinh of their scaled distance from the median.
        That is nearly straight for most rows, and a log for the extreme ones.
    groups : list of parents
        The parents whose states are groups, such as schools. Each has a random intercept in place
        of contrasts, with a standard deviation that is estimated. So has the column of
        ``clusters``, and any parent with more than 80 states, unless ``exempt`` or
        ``interactions`` names it.
    shrink : bool, default False
        Whether the slopes, and the differences between a parent's states, are shrunk as well.
    exempt : list of parents, and of pairs
        The parents whose own terms are never shrunk, such as an exposure and its confounders, and
        the interactions that are never shrunk.
    coefficient_sd : float, default 2.5
        The prior standard deviation of the change in the predictor per standard deviation of a
        number, and between any two states of a discrete parent. It is also the scale of the
        half-normal prior of the standard deviation between groups.
    intercept_sd : float, default 5
        The prior standard deviation of the predictor in an average row.
    shrinkage_sd : float, default 0.5
        The size that a shrunk term is expected to have before the rows are seen.
    terms, sds
        Fitting fills these in.

    Examples
    --------
    >>> pb.Logistic(smooth=["age"])
    Logistic(logistic regression; smooth in 'age')
    """

    @property
    def description(self) -> str:
        return "logistic regression"

    def parts(self, parent_set: ParentSet) -> tuple[Axis, list[str]]:
        states = states_of(parent_set)[1:]
        return Axis("state", states), [f"{parent_set.name}={state}" for state in states]

    def likelihood(self, parent_set: ParentSet, column: Array, weights: Array) -> Likelihood:
        return _Softmax(column, weights, len(states_of(parent_set)))

    def given_predictors(self, parent_set: ParentSet, values: Values, found: Array) -> States:
        return States(np.concatenate([np.zeros_like(found[:1]), found]) - _log_normaliser(found))

    def scores(
        self, parent_set: ParentSet, values: Values, found: Array, x: Array
    ) -> tuple[Array, Values]:
        likelihood = self.likelihood(parent_set, x, np.ones(len(x)))
        return likelihood.derivatives(found[..., 0], np.zeros(0)).slope, {}

    def pymc_coefficients(self, parent_set: ParentSet, node: PyMCNode) -> Any:
        import pymc as pm

        count, sds = len(states_of(parent_set)) - 1, self.prior_sds
        if count == 1:
            return super().pymc_coefficients(parent_set, node)
        roots = {"rowchol": np.linalg.cholesky(_correlation(count)), "colchol": np.diag(sds)}
        mean = np.zeros((count, len(sds)))
        return node.add("coefficient", pm.MatrixNormal, mean, **roots)

    def pymc_distribution(
        self, parent_set: ParentSet, tensors: Mapping[str, Any], parents: Mapping[Label, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        import pymc as pm
        import pytensor.tensor as pt

        found = self.pymc_predictor(tensors, parents)
        if len(states_of(parent_set)) == 2:
            return pm.Bernoulli, {"logit_p": found}
        return pm.Categorical, {"logit_p": pt.concatenate([0 * found[..., :1], found], axis=-1)}


@dataclass(frozen=True, eq=False)
class _Softmax(Likelihood):
    """The likelihood of codes, with one predictor for each state after the first."""

    states: int = 2
    single_rows = 100_000

    @property
    def predictors(self) -> int:
        return self.states - 1

    @property
    def correlation(self) -> Array:
        return _correlation(self.predictors)

    @cached_property
    def _counts(self) -> Array:
        return self._marks[:, 0] * self.weights

    @cached_property
    def _marks(self) -> Array:
        if self.states == 2:  # The response may then also be a probability.
            return self.response[None, None]
        return self.response == np.arange(1, self.states)[:, None, None]

    def start(self, design: Array) -> Array:
        counts, start = self._counts.sum(axis=1), np.zeros((self.predictors, design.shape[1]))
        start[:, 0] = np.log((counts + 0.5) / (self.weights.sum() - counts.sum() + 0.5))
        return start.ravel()

    def by_row(self, found: Array, extras: Array) -> Array:
        own = found * self._marks.astype(found.dtype)
        own = own[0] if len(own) == 1 else own.sum(axis=0)
        own -= _log_normaliser(found)
        return own

    def total(self, found: Array, extras: Array) -> Array:
        own = (found @ self._counts[:, :, None].astype(found.dtype)).sum(axis=0)[:, 0]
        return own - _log_normaliser(found) @ self.weights.astype(found.dtype)

    def derivatives(self, found: Array, extras: Array) -> Derivatives:
        chances = sigmoid(found) if len(found) == 1 else np.exp(found - _log_normaliser(found))
        expected = chances * self.weights
        return Derivatives(
            self._counts - expected,
            lambda one, other: expected[one] * ((one == other) - chances[other]),
        )


def states_of(parent_set: ParentSet) -> tuple[Label, ...]:
    """Return the states of a discrete node."""
    assert isinstance(parent_set.node, Discrete)
    return parent_set.node.states


def _correlation(predictors: int) -> Array:
    """Differences from a common reference have the correlation 1/2, whichever state that is."""
    return (np.eye(predictors) + 1) / 2


def _log_normaliser(found: Array) -> Array:
    """Return ``log(1 + sum(exp(found)))`` over the first axis."""
    if len(found) == 1:
        return softplus(found[0])
    top = np.maximum(found.max(axis=0), 0)
    return top + np.log(np.exp(-top) + np.exp(found - top).sum(axis=0))
