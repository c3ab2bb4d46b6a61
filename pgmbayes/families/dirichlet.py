"""The CPD of a discrete node with discrete parents, which is a table, and its conjugate prior.

``TableFamily`` holds what does not depend on the prior. The marginals and ranks of a Dirichlet
posterior are exact, also for probabilities that are fixed at 0 or that round to 0 or 1.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from pgmbayes.data.parent_set import MAX_CELLS, ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.data.statistics.sufficient import Counts, ratio, summarise
from pgmbayes.errors import Advice, DataError, PgmBayesError, TooLarge, listing
from pgmbayes.families.abilities import Kernels
from pgmbayes.families.aligning import brief, cell_axes, finite, old_places, spread
from pgmbayes.families.cpd import Categorical
from pgmbayes.families.distributions import States
from pgmbayes.families.protocol import (
    Columns,
    Family,
    Parameter,
    PyMCNode,
    Values,
    conditions,
    fixed_cells,
)
from pgmbayes.logs import log, log_sum

CENSORED = 1e-14
"""Where some probabilities were rounded to 0, all below this are known only to be so small."""


class TableFamily(Family):
    """The likelihood that all priors on a table share. Its parameter is the table ``p``."""

    def refusal(self, parent_set: ParentSet) -> str | None:
        name = parent_set.name
        if not isinstance(parent_set.node, Discrete):
            return (
                f"Variable {name!r} is continuous, so its prior cannot be a {type(self).__name__}. "
                "Give it a NormalInverseGamma or a SemiConjugate."
            )
        if parent_set.continuous:
            parent = parent_set.continuous[0].name
            if parent_set.node.hidden:
                return Advice(
                    f"The hidden {name!r} cannot have the continuous parent {parent!r}. Reverse "
                    "the arc, or pass {bins}.",
                    bins={parent: 5},
                )
            return Advice(
                f"Discrete {name!r} cannot have the continuous parent {parent!r} in a table. "
                "Pass {families} for a logistic CPD, reverse the arc, or pass {bins}.",
                families="auto",
                bins={parent: 5},
            )
        require_few_cells(parent_set)
        return None

    def parameters(self, parent_set: ParentSet) -> list[Parameter]:
        axes = cell_axes(parent_set)

        def titles() -> list[str]:
            given = conditions(parent_set.discrete)
            return [f"P({parent_set.name}={x}{cell})" for cell in given for x in axes[-1].states]

        return [Parameter("p", axes, "simplex", in_logs=True, titles=titles)]

    def table(self, parent_set: ParentSet, values: Values) -> Array:
        return np.exp(values["log_p"])

    def distribution(self, parent_set: ParentSet, values: Values, parents: Columns) -> States:
        return Categorical(self.table(parent_set, values)).distribution(parent_set, parents)

    def statistics(self, parent_set: ParentSet, rows: Rows) -> Any:
        return summarise(rows, parent_set)

    def most_likely(self, statistics: Counts) -> Values:
        return {"log_p": log(most_likely_categorical(statistics).probabilities[None])}

    def pymc_distribution(
        self, parent_set: ParentSet, tensors: Mapping[str, Any], parents: Mapping[Label, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        import pymc as pm

        cell, table = pymc_cell(parent_set, parents), tensors["p"]
        if parent_set.shape[-1] == 2 and self.parameters(parent_set)[0].fixed is None:
            return pm.Bernoulli, {"p": table.ravel()[2 * cell + 1]}
        return pm.Categorical, {"p": table.reshape((-1, parent_set.shape[-1]))[cell]}


def pymc_cell(parent_set: ParentSet, parents: Mapping[Label, Any]) -> Any:
    """Return each row's configuration as one index, which PyTensor follows faster than several."""
    cell = 0
    for parent in parent_set.discrete:
        cell = cell * len(parent) + parents[parent.name]
    return cell


def most_likely_categorical(counts: Counts) -> Categorical:
    """Return ``N(x, pa) / N(pa)``, which is uniform in a configuration that no row has."""
    rows = counts.count[..., None]
    return Categorical(np.where(rows > 0, ratio(counts.table, rows), 1 / counts.table.shape[-1]))


def require_few_cells(parent_set: ParentSet) -> None:
    """Refuse a CPD that has too many configurations to hold numbers for each."""
    if (cells := math.prod(parent_set.shape)) > MAX_CELLS:
        names = listing(parent.name for parent in parent_set.parents)
        raise TooLarge(
            f"The table of {parent_set.name!r} given {names} would have {cells:,} cells, and the "
            f"limit is {MAX_CELLS:,}.",
            Advice(
                "Give it fewer parents, merge rare states, or pass {families} for a regression.",
                families="auto",
            ),
        )


class DirichletRows:
    """The prior of a parameter ``p`` whose rows, along the last axis, are ``Dirichlet(alpha)``."""

    alpha: Array

    def mean_values(self) -> Values:
        return {"log_p": log(self.alpha / self.alpha.sum(axis=-1, keepdims=True))[None]}

    def draw_prior(self, parent_set: ParentSet, draws: int, rng: np.random.Generator) -> Values:
        return {"log_p": self._log_draws(draws, rng)}

    def marginals(self, parent_set: ParentSet) -> list[Any]:
        """Each cell is Beta, except for one that is fixed at 0 or 1."""
        a = self.alpha
        return [_Betas(a.ravel(), (a.sum(axis=-1, keepdims=True) - a).ravel())]

    def pymc_prior(self, parent_set: ParentSet, node: PyMCNode) -> Mapping[str, Any]:
        from pgmbayes.families.pymc_distributions import add_dirichlet

        return {"p": add_dirichlet(node, "p", self.alpha)}

    def ranks(self, values: Values) -> list[Array]:
        return [table_ranks(values["log_p"], self.alpha)]

    def _log_draws(self, draws: int, rng: np.random.Generator) -> Array:
        return log_dirichlet(np.broadcast_to(self.alpha, (draws, *self.alpha.shape)), rng)


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Dirichlet(DirichletRows, TableFamily, kind="dirichlet"):
    """A table with an independent Dirichlet prior on each of its rows.

    Parameters
    ----------
    alpha : number, array, dict, Series or DataFrame
        The pseudo-counts: one for every cell, one per state, or a whole table whose axes are the
        parents in order and then the node. Whatever carries labels is matched by label. A
        pseudo-count of 0 makes its state impossible, and rows that have it are refused.

    Examples
    --------
    >>> rows = pd.DataFrame({"risk": ["low", "high"]})
    >>> prior = pb.Prior(nodes={"risk": pb.Dirichlet({"low": 7, "high": 1})})
    >>> pb.fit(rows, {"risk": []}, prior=prior).conjugate().query("risk")["high"]
    0.2
    """

    alpha: Array

    def __init__(self, alpha: ArrayLike) -> None:
        found = finite("alpha", alpha)
        numbers = np.atleast_1d(found)
        if (numbers < 0).any() or not numbers.any(axis=-1).all():
            raise PgmBayesError(
                "The prior's alpha must be above 0 for some state of every row, and never below "
                f"0, not {numbers.min():g}."
            )
        object.__setattr__(self, "alpha", found)

    def resolved(self, parent_set: ParentSet, rows: Rows | None = None) -> "Dirichlet":
        """Return the same prior with a number for every cell of the table."""
        return Dirichlet(spread("alpha", self.alpha, cell_axes(parent_set), parent_set))

    def possible(self, parent_set: ParentSet) -> Array | None:
        return None if self.alpha.all() else self.alpha > 0

    def parameters(self, parent_set: ParentSet) -> list[Parameter]:
        (table,) = super().parameters(parent_set)
        return [replace(table, fixed=fixed_cells(self.alpha))]

    def most_likely(self, statistics: Counts) -> Values:
        """Return the proportions. A row with no cases is uniform over its possible states."""
        if fixed_cells(self.alpha) is not None:
            unseen = statistics.count[..., None] == 0
            statistics = Counts(statistics.table + unseen * (self.alpha > 0))
        return super().most_likely(statistics)

    def stronger(self, factor: float) -> "Dirichlet":
        return Dirichlet(self.alpha * factor)

    def updated(self, counts: Counts) -> "Dirichlet":
        """Return the posterior, ``alpha + counts``."""
        self._require_possible(counts)
        return Dirichlet(self.alpha + counts.table)

    def expected(self) -> Categorical:
        """Return the mean, which is also the predictive distribution."""
        return Categorical(self.alpha / self.alpha.sum(axis=-1, keepdims=True))

    def draw(self, draws: int, rng: np.random.Generator) -> Categorical:
        """Return tables with a leading axis of length ``draws``, made with ``rng``."""
        return Categorical(np.exp(self._log_draws(draws, rng)))

    def log_prior(self, values: Values) -> Array:
        """Return each cell's term ``(alpha - 1) ln p`` of the prior's log density."""
        possible, log_p = self.alpha > 0, values["log_p"]
        terms = (self.alpha - 1) * np.where(np.isinf(log_p), 0, log_p)
        return np.where(possible == np.isinf(log_p), -np.inf, terms)

    def reordered(self, old: ParentSet, new: ParentSet) -> "Dirichlet":
        """Return the same distribution for another order of the parents."""
        return Dirichlet(self.alpha.transpose(*old_places(old.discrete, new.discrete), -1))

    def packed(self, kernels: Kernels, statistics: Counts) -> Any:
        self._require_possible(statistics)
        return kernels.table(self, statistics)

    def unpacked(self, statistics: Counts, packed: Values, rng: np.random.Generator) -> Values:
        if self.alpha.all():
            return packed
        return {"log_p": np.where(self.alpha > 0, packed["log_p"], -np.inf)}

    def log_marginal_likelihood(self, counts: Counts) -> Array:
        """``ln B(alpha + counts) - ln B(alpha)`` per configuration of the parents."""
        alpha = np.broadcast_to(
            self.alpha, np.broadcast_shapes(self.alpha.shape, counts.table.shape)
        )
        total = alpha.sum(axis=-1)
        own = self.alpha if self.alpha.all() else np.where(self.alpha > 0, self.alpha, 1.0)
        cells = (scipy.special.gammaln(own + counts.table) - scipy.special.gammaln(own)).sum(-1)
        if own is not self.alpha:
            cells = np.where(((alpha == 0) & (counts.table > 0)).any(axis=-1), -np.inf, cells)
        return np.asarray(
            cells + scipy.special.gammaln(total) - scipy.special.gammaln(total + counts.count)
        )

    def _require_possible(self, counts: Counts) -> None:
        if not self.alpha.all() and (counts.table * (self.alpha == 0)).any():
            raise DataError(
                "Some rows have a state whose pseudo-count is 0. Correct them, or give the state a "
                "small pseudo-count.",
                Advice("Fit with {stream} to see which rows they are.", stream=False),
            )

    def __repr__(self) -> str:
        return f"Dirichlet(alpha={brief(self.alpha, core=1)})"


def log_dirichlet(alpha: Array, rng: np.random.Generator) -> Array:
    """The logs of one Dirichlet draw for each row of ``alpha``, however small its entries.

    A Gamma(a) variate underflows for small ``a``, but the log of ``Gamma(a + 1) U^(1/a)`` does not.
    """
    logs = np.log(rng.standard_gamma(alpha + 1))
    scratch = rng.standard_exponential(alpha.shape)
    logs -= np.divide(scratch, np.maximum(alpha, 1e-300), out=scratch)
    if not alpha.all():
        logs[alpha == 0] = -np.inf
    elif (states := alpha.shape[-1]) > 1:
        # A product with ones sums a short last axis several times as fast as ``sum`` does.
        totals = np.exp(logs, out=scratch).reshape(-1, states) @ np.ones(states)
        if 1e-200 < totals.min(initial=1.0) <= totals.max(initial=1.0) < np.inf:
            logs -= np.log(totals).reshape(*alpha.shape[:-1], 1)
            return np.minimum(logs, 0.0, out=logs)
    return np.asarray(scipy.special.log_softmax(logs, axis=-1))


@dataclass(frozen=True, eq=False)
class _Betas:
    """Beta distributions, of which one with ``a = 0`` is exactly 0 and one with ``b = 0`` is 1."""

    a: Array
    b: Array

    def mean(self) -> Array:
        return self.a / (self.a + self.b)

    def std(self) -> Array:
        return np.sqrt(self.mean() * (1 - self.mean()) / (self.a + self.b + 1))

    def ppf(self, levels: Any) -> Array:
        beta = scipy.special.betaincinv(self.a, self.b, levels)
        return np.where(self.std() > 0, beta, self.mean())

    def cdf(self, x: Any) -> Array:
        beta = scipy.special.betainc(self.a, self.b, np.clip(x, 0, 1))
        return np.where(self.std() > 0, beta, x >= self.mean())


def described(distribution: Any, prob: float) -> Array:
    """Return a row per parameter: mean, standard deviation and equal-tailed interval."""
    tail = (1 - prob) / 2
    ends = distribution.ppf(tail), distribution.ppf(1 - tail)
    return np.column_stack([distribution.mean(), distribution.std(), *ends])


def logits(log_p: Array) -> Array:
    """Return ``ln p - ln(1 - p)``, where the largest cell's ``1 - p`` is the others' sum."""
    largest = np.arange(log_p.shape[-1]) == log_p.argmax(axis=-1, keepdims=True)
    others = np.where(largest, -np.inf, log_p)
    return log_p - np.where(largest, log_sum(others, -1)[..., None], np.log1p(-np.exp(others)))


def _beta_cdf(odds: Array, a: Array, b: Array) -> Array:
    """Return the Beta(a, b) CDF at logits, from the nearer end, which rounding has not touched."""
    upper = odds > 0
    log_x = scipy.special.log_expit(-np.abs(odds))
    near, far = np.where(upper, b, a), np.where(upper, a, b)
    tail = scipy.special.betainc(near, far, np.exp(log_x))
    if (tiny := log_x < -600).any():
        near, far = near[tiny], far[tiny]
        tail[tiny] = np.exp(near * log_x[tiny] - np.log(near) - scipy.special.betaln(near, far))
    return np.where(upper, 1 - tail, tail)


def table_ranks(log_p: Array, alpha: Array) -> Array:
    """Return each cell's exact CDF at its draws, for ``alpha`` that broadcasts against them."""
    odds, rest = logits(log_p), alpha @ (1 - np.eye(alpha.shape[-1]))
    free = (alpha > 0) & (rest > 0)
    # A cell that is fixed at 0 or 1 has no rank. It gets 1/2.
    odds, alpha, rest = np.where(free, odds, 0), np.where(free, alpha, 1), np.where(free, rest, 1)
    if not np.isinf(odds).any():
        return _beta_cdf(odds, alpha, rest)
    bound, noise = -np.log(CENSORED), np.random.default_rng(0).random(odds.shape)
    ranks = _beta_cdf(np.clip(odds, -bound, bound), alpha, rest)
    return np.select([odds < -bound, odds > bound], [ranks * noise, 1 - (1 - ranks) * noise], ranks)
