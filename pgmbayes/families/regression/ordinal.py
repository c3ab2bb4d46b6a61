"""Proportional-odds regression, for a node whose states have an order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import lgamma
from typing import Any, ClassVar, Self

import numpy as np

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.families.distributions import States
from pgmbayes.families.protocol import Axis, Columns, Parameter, PyMCNode, Values
from pgmbayes.families.regression.family import Regression
from pgmbayes.families.regression.likelihood import Derivatives, Likelihood, sigmoid, softplus
from pgmbayes.families.regression.logistic import states_of
from pgmbayes.families.terms import has_order


@dataclass(frozen=True, kw_only=True, repr=False)
class Ordinal(Regression, kind="ordinal"):
    """A node with ordered states: ``P(node <= k) = sigmoid(cutpoint[k] - predictor)``.

    Its ``baseline`` is the probability of each state in an average row. The cutpoints follow from
    it, and are shown for a row in which every number is zero and every parent has its first state.

    Parameters
    ----------
    pseudo_count : float, default 1
        Each state's weight in the Dirichlet prior of the baseline.
    smooth, interactions, asinh, groups, shrink, exempt, coefficient_sd, shrinkage_sd, terms, sds
        As in `Logistic`.

    Examples
    --------
    >>> pb.Ordinal(interactions=[("age", "sex")])
    Ordinal(proportional-odds regression; 'age' interacts with 'sex')
    """

    pseudo_count: float = 1.0
    intercept_sd: ClassVar[float] = 0.0  # type: ignore[misc]
    first_column: ClassVar[int] = 1

    @property
    def description(self) -> str:
        return "proportional-odds regression"

    def refusal(self, parent_set: ParentSet) -> str | None:
        node, name = parent_set.node, parent_set.name
        if isinstance(node, Discrete) and len(node) > 2 and not has_order(node):
            return (
                f"Ordinal needs states that have an order, and those of {name!r} have none. Make "
                "the column a pd.Categorical with ordered=True, or use Logistic."
            )
        return super().refusal(parent_set)

    def parameters(self, parent_set: ParentSet) -> Sequence[Parameter]:
        name, states = parent_set.name, states_of(parent_set)
        titles = [f"baseline({name}={state})" for state in states]
        cuts = [f"cutpoint({name}<={state})" for state in states[:-1]]
        return [
            *([self.coefficients(parent_set)] if self.terms.bases else []),
            Parameter("baseline", (Axis("state", states),), "simplex", titles=titles),
            Parameter("cutpoint", (Axis("cut", states[:-1]),), "ordered", hyper=True, titles=cuts),
            *self.group_parameters(parent_set),
        ]

    def likelihood(self, parent_set: ParentSet, column: Array, weights: Array) -> Likelihood:
        codes, states = column.astype(np.intp), len(states_of(parent_set))
        return _Cumulative(codes, weights, states, self.pseudo_count)

    def values(self, parent_set: ParentSet, coefficients: Array, extras: Array) -> Values:
        logs, slopes = _log_baseline(extras), coefficients[:, 0]
        at_zero = slopes @ self.terms.to_user(parent_set)[0, 1:]
        return {
            **({"coefficient": slopes} if self.terms.bases else {}),
            "baseline": np.exp(np.maximum(logs, -700)),
            "cutpoint": cuts_of(logs)[0][:, 1:-1] - at_zero[:, None],
        }

    def unbounded(self, values: Values) -> Array:
        return np.log(values["baseline"][:, 1:] / values["baseline"][:, :1])

    def predictors(self, parent_set: ParentSet, values: Values, parents: Columns) -> Array:
        no_slopes = {"coefficient": values["baseline"][:, :0]}
        return super().predictors(parent_set, {**no_slopes, **values}, parents)

    def given_predictors(self, parent_set: ParentSet, values: Values, found: Array) -> States:
        cuts, gaps = (part.T[:, None] for part in cuts_of(np.log(values["baseline"])))
        return States(gaps - softplus(found - cuts[1:]) - softplus(cuts[:-1] - found))

    def stronger(self, factor: float) -> Self:
        return replace(super().stronger(factor), pseudo_count=self.pseudo_count * factor)

    def pymc_prior(self, parent_set: ParentSet, node: PyMCNode) -> Mapping[str, Any]:
        import pymc as pm

        tensors = dict(super().pymc_prior(parent_set, node))
        counts = np.full(len(states_of(parent_set)), float(self.pseudo_count))
        tensors["baseline"] = node.add("baseline", pm.Dirichlet, counts)
        cuts = _cut_tensor(tensors["baseline"])
        if self.terms.bases:
            cuts -= tensors["coefficient"] @ self.terms.to_user(parent_set)[0, 1:]
        return {**tensors, "cutpoint": node.add("cutpoint", pm.Deterministic, cuts)}

    def pymc_distribution(
        self, parent_set: ParentSet, tensors: Mapping[str, Any], parents: Mapping[Label, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        import pymc as pm
        import pytensor.tensor as pt

        baseline = tensors["baseline"]
        if not self.terms.bases and not self.groups:
            return pm.Categorical, {"p": baseline}
        # The product form of ``cuts_of``. A difference of two sigmoids would round to zero.
        above = self.pymc_predictor(tensors, parents)[:, None] - _cut_tensor(baseline)
        gaps = pt.log(baseline / (pt.cumsum(baseline) * pt.cumsum(baseline[::-1])[::-1]))
        edge = pt.zeros_like(above[:, :1])
        upper = pt.concatenate([pt.softplus(above), edge], axis=1)
        lower = pt.concatenate([edge, pt.softplus(-above)], axis=1)
        return pm.Categorical, {"logit_p": gaps - upper - lower}


def _cut_tensor(baseline: Any) -> Any:
    import pytensor.tensor as pt

    return pt.log(pt.cumsum(baseline)[:-1]) - pt.log(pt.cumsum(baseline[::-1])[::-1][1:])


@dataclass(frozen=True, eq=False)
class _Cumulative(Likelihood):
    """The likelihood of ordered codes. The extras are the baseline's log odds against state 0."""

    states: int = 2
    pseudo_count: float = 1.0
    single_rows = 100_000

    @cached_property
    def _counts(self) -> Array:
        return np.bincount(self.response, self.weights, self.states)

    def start(self, design: Array) -> Array:
        logs = np.log(self._counts + self.pseudo_count)
        return np.r_[np.zeros(design.shape[1]), logs[1:] - logs[0]]

    def by_row(self, found: Array, extras: Array) -> Array:
        cuts = cuts_of(_log_baseline(extras))[0].astype(found.dtype)
        losses = softplus(found[0] - cuts[:, 1:].take(self.response, axis=1))
        losses += softplus(cuts.take(self.response, axis=1) - found[0])
        return np.negative(losses, out=losses)

    def constant(self, extras: Array) -> Array:
        return cuts_of(_log_baseline(extras))[1] @ self._counts

    def derivatives(self, found: Array, extras: Array) -> Derivatives:
        codes, weights, counts, size = self.response, self.weights, self._counts, self.states
        (logs,) = _log_baseline(extras[None])
        cuts, baseline = cuts_of(logs[None])[0][0], np.exp(logs)
        over, under = sigmoid(found[0] - cuts[1:][codes]), sigmoid(cuts[codes] - found[0])
        bend_over, bend_under = weights * over * (1 - over), weights * under * (1 - under)

        def by_cut(upper: Array, lower: Array) -> Array:
            return np.bincount(codes, upper, size)[:-1] + np.bincount(codes, lower, size)[1:]

        # A cut is log(F) - log(S), for the baseline's sums F up to it and S beyond it. The
        # gradient of such a log, in the logs of the baseline, is the baseline within the sum.
        inside = np.tri(size - 1, size)
        before, beyond = (m * baseline / (m @ baseline)[:, None] for m in (inside, 1 - inside))
        jacobian, pull = before - beyond, by_cut(weights * over, -weights * under)
        curvature = (jacobian.T * by_cut(bend_over, bend_under)) @ jacobian
        for parts, factors in (
            (before, pull - counts[:-1]),
            (beyond, -pull - counts[1:]),
            (baseline[None], np.array([-counts[0] - counts[-1] + counts.sum()])),
        ):
            curvature += (parts.T * factors) @ parts - np.diag(factors @ parts)
        padded = np.zeros((size - 1, size + 1))
        padded[:, 1:-1] = jacobian[:, 1:].T
        upper, lower = padded[:, 1:].take(codes, axis=1), padded.take(codes, axis=1)
        gaps = (
            np.eye(size) - np.vstack([before, baseline]) - np.vstack([baseline, beyond]) + baseline
        )
        return Derivatives(
            (weights * (under - over))[None],
            lambda *_: bend_over + bend_under,
            weights * (gaps.T[1:].take(codes, axis=1) + upper * over - lower * under),
            curvature[1:, 1:],
            -(upper * bend_over + lower * bend_under)[None],
        )

    def draw_extras(self, draws: int, rng: np.random.Generator) -> Array:
        # This gives the logs of gamma variates without underflow, however small the shape is.
        shape = (draws, self.states)
        logs = np.log(rng.gamma(self.pseudo_count + 1, size=shape))
        logs -= rng.exponential(size=shape) / self.pseudo_count
        return logs[:, 1:] - logs[:, :1]

    def log_prior(self, extras: Array) -> Array:
        constant = lgamma(self.states * self.pseudo_count) - self.states * lgamma(self.pseudo_count)
        return constant + self.pseudo_count * _log_baseline(extras).sum(axis=1)

    def prior_derivatives(self, extras: Array) -> tuple[Array, Array]:
        later, total = np.exp(_log_baseline(extras[None])[0, 1:]), self.states * self.pseudo_count
        return self.pseudo_count - total * later, total * (np.diag(later) - np.outer(later, later))


def _log_baseline(extras: Array) -> Array:
    """Return the log probabilities of the states, from their log odds against the first."""
    logs = np.concatenate([np.zeros((len(extras), 1)), extras], axis=1)
    return logs - np.logaddexp.reduce(logs, axis=1, keepdims=True)


def cuts_of(logs: Array) -> tuple[Array, Array]:
    """Return the cuts from -inf to inf, and the log of each state's factor ``gap``.

    State ``k`` has the probability ``gap * sigmoid(cuts[k + 1] - x) * sigmoid(x - cuts[k])`` at
    the predictor ``x``. Unlike a difference of sigmoids, that keeps its digits in the tails.
    """
    at_most = np.logaddexp.accumulate(logs, axis=1)
    at_least = np.logaddexp.accumulate(logs[:, ::-1], axis=1)[:, ::-1]
    edge = np.full((len(logs), 1), np.inf)
    return np.hstack([-edge, at_most[:, :-1] - at_least[:, 1:], edge]), logs - at_most - at_least
