"""The prior of a whole network, and how it becomes numbers for each parent set.

The default priors are free of units, and follow the rows so that they stay weak. Under a back-off
prior, each row of a CPD shrinks toward the node's distribution given the class alone. That
distribution and the strength of the pull are estimated from the statistics.

The constants were chosen on held-out rows. See docs/measurements/accuracy.md.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any

import numpy as np
import scipy

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.data.statistics.sufficient import Counts, Moments, Statistics, effective
from pgmbayes.errors import (
    Advice,
    DataError,
    PgmBayesError,
    StructureError,
    require_choice,
    suggestion,
    warn,
)
from pgmbayes.families.abilities import Additive, Conjugate
from pgmbayes.families.aligning import positive
from pgmbayes.families.counting import complete_rows
from pgmbayes.families.dirichlet import Dirichlet
from pgmbayes.families.hierarchical import HierarchicalDirichlet, HierarchicalNormal
from pgmbayes.families.normal_inverse_gamma import (
    NO_SPREAD,
    NormalInverseGamma,
    has_spread,
    least_squares,
)
from pgmbayes.families.protocol import Family
from pgmbayes.families.semi_conjugate import SemiConjugate

WEAKEST, STRONGEST = 1.0, 8.0
"""The imagined rows of a table row that contradicts the node's margin, and of one that agrees."""

AGREEMENT, CLOSE = 0.9, 32.0
"""The prior probability that a row agrees with the margin, as a Dirichlet of this strength does."""

LEAST_COUNT = 0.01
"""Below this pseudo-count, a Beta's mean lies outside its own 94% interval."""

KAPPA, SHAPE, SCALE = 1.0, 2.0, 2.0
"""A regression's prior. ``KAPPA`` and ``SCALE`` are multiplied by the residual variance."""

PLAUSIBLE = 0.97
"""A residual variance is drawn toward that of more rows, as far as its limit at this level."""

UNOBSERVED = 0.1
"""The residual variance of a CPD that has no complete row, as under a hidden parent."""

CLASS_ROWS = 2.0
"""The imagined rows of each hidden class. Above 1, the density is 0 where a class is empty."""

STRENGTHS = 2.0 ** np.arange(-1, 11)
"""The strengths tried, in imagined rows. The one with the best marginal likelihood is kept."""


def default_dirichlet(counts: Counts, margin: Array) -> Dirichlet:
    """Centre each row of a table on the node's ``margin``, which holds its counts by state.

    A row's strength lies between ``WEAKEST`` and ``STRONGEST``, by the posterior probability that
    the row agrees with the margin. Where a state is rare, a row that agrees may instead be worth a
    quarter of a case of that state, but no more than a quarter of its own rows: otherwise a row
    without that state would all but rule it out. For the same reason a pseudo-count is at least
    1/2, or an even share of the strength, unless that would move the state's total by over half a
    standard error.
    """
    states, rows = len(margin), counts.count
    if rows.size == 1 or not margin.any():
        return Dirichlet(np.full(counts.table.shape, 1 / states))
    centre = (margin + 1 / states) / (margin.sum() + 1)
    affordable = np.sqrt(margin + 1) / (2 * max(int(np.count_nonzero(rows)), 1))
    floor = np.clip(affordable, LEAST_COUNT, 0.5)

    def prior(strength: Any) -> Dirichlet:
        strength = np.asarray(strength)[..., None]
        return Dirichlet(np.maximum(strength * centre, np.minimum(floor, strength / states)))

    for_rare_states = np.minimum(rows, 1 / centre[margin > 0].min()) / 4
    strongest = np.maximum(np.minimum(STRONGEST, WEAKEST + 2 * rows), for_rare_states)
    agrees, differs = (prior(s).log_marginal_likelihood(counts) for s in (CLOSE, WEAKEST))
    agreement = scipy.special.expit(scipy.special.logit(AGREEMENT) + agrees - differs)
    return prior(WEAKEST * (strongest / WEAKEST) ** agreement)


def default_regression(moments: Moments) -> NormalInverseGamma:
    """Scale the prior of each configuration's regression by its residual variance.

    The coefficients' prior is centred on the column, and is as wide as the column or, where the
    rows lie further off, as their distance. So neither a tight regression nor a distant group
    inflates the variance.
    """
    squares, freedom = residuals(moments)
    pooled = pooled_variance(squares.sum(), freedom.sum()) if moments.rows else UNOBSERVED
    # Rows that are all equal are ties, which say little about the spread of new rows.
    variance = _drawn_toward(pooled, squares, freedom * has_spread(moments))
    prior = scaled_regression(variance, moments.mean.shape[-1])
    distance = (prior.updated(moments).mean ** 2).sum(axis=-1)
    kappa = prior.kappa / np.maximum(distance, 1)[..., None, None]
    return NormalInverseGamma(prior.mean, kappa, prior.alpha, prior.beta)


def class_dirichlet(shape: tuple[int, ...], margin: Array) -> Dirichlet:
    """Return the prior of a table that has a hidden node, which is the same in all its rows.

    It is centred on the node's ``margin``, and worth a row per state, up to ``STRONGEST``. A hidden
    node has no margin, and gets ``CLASS_ROWS`` for each state.
    """
    states = len(margin)
    if not margin.any():
        return Dirichlet(np.full(shape, CLASS_ROWS))
    strength, centre = min(states, STRONGEST), (margin + 1 / states) / (margin.sum() + 1)
    return Dirichlet(np.broadcast_to(strength * np.maximum(centre, 0.5 / states), shape))


def class_regression(expected: Moments, axes: tuple[int, ...]) -> NormalInverseGamma:
    """Give all the states of some hidden parents the weakest default prior of any of them."""
    own = default_regression(expected)
    kappa, beta = (
        np.broadcast_to(a.min(axes, keepdims=True), a.shape) for a in (own.kappa, own.beta)
    )
    return NormalInverseGamma(own.mean, kappa, own.alpha, beta)


def scaled_regression(variance: Array, coefficients: int) -> NormalInverseGamma:
    """Return a prior in standard units for each of some residual variances."""
    variance = np.asarray(variance)
    return NormalInverseGamma(
        np.zeros((*variance.shape, coefficients)),
        KAPPA * variance[..., None, None] * np.eye(coefficients),
        np.full(variance.shape, SHAPE),
        SCALE * variance,
    )


def residuals(moments: Moments) -> tuple[Array, Array]:
    """Return what least squares leaves in each cell, and its degrees of freedom."""
    freedom = np.maximum(moments.count - moments.mean.shape[-1], 0)
    return moments.residual_squares(least_squares(moments)) * (freedom > 0), freedom


def pooled_variance(squares: Array, freedom: Array) -> Array:
    """Return a whole CPD's residual variance, drawn toward the column's variance of 1."""
    return _drawn_toward(1.0, squares, freedom)


def _drawn_toward(variance: Any, squares: Array, freedom: Array) -> Array:
    """Return the value nearest to ``variance`` within a residual variance's confidence limits."""
    some = np.maximum(freedom, 1)
    squares = np.maximum(squares, NO_SPREAD * some)
    low, high = (squares / scipy.special.chdtri(some, p) for p in (1 - PLAUSIBLE, PLAUSIBLE))
    return np.where(freedom >= 1, np.clip(variance, low, high), variance)


def backoff_priors(
    baseline: Dirichlet | NormalInverseGamma, slopes: int
) -> list[Dirichlet] | list[NormalInverseGamma]:
    """A prior for each of ``STRENGTHS``, from the posterior given the class alone.

    No cell imagines more rows than its class really has: the estimate is only worth that many.
    """
    if isinstance(baseline, Dirichlet):
        total = baseline.alpha.sum(axis=-1, keepdims=True)
        return [Dirichlet(baseline.alpha * np.minimum(rows / total, 1)) for rows in STRENGTHS]
    mean = np.concatenate([baseline.mean, np.zeros((*baseline.alpha.shape, slopes))], axis=-1)
    variance = baseline.expected().variance
    return [
        NormalInverseGamma(
            mean, rows[..., None, None] * np.eye(1 + slopes), 1 + rows / 2, variance * rows / 2
        )
        for rows in (np.minimum(strength, baseline.kappa[..., 0, 0]) for strength in STRENGTHS)
    ]


UNSCALED = NormalInverseGamma(mean=0.0, kappa=KAPPA, alpha=SHAPE, beta=SCALE)
"""The default prior of a centred and scaled number, before the rows have scaled it."""


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """A prior on every CPD. What is stated is used exactly.

    By default a table's rows are centred on the node's own margin, and a number's prior is scaled
    by its residual variance. Both are conjugate, and weak beside the rows.

    Parameters
    ----------
    alpha : float, optional
        The pseudo-count of each cell of every table.
    equivalent_sample_size : float, optional
        In place of ``alpha``, a number of imagined rows that each table's cells share evenly.
    nodes : dict, optional
        A family for single nodes, such as a ``Dirichlet``. It is stated in the user's units, and
        holds whatever the other fields say.
    pooling : str, optional
        ``"backoff"`` or ``"hierarchical"`` lets the rows of each CPD share strength.
    continuous : NormalInverseGamma or SemiConjugate, optional
        The prior of every continuous node, stated on centred and scaled columns.
    scales : tuple, optional
        The transformed variables that ``nodes`` is stated for, as ``model.prior`` fills them in.

    Examples
    --------
    >>> pb.Prior(equivalent_sample_size=10, pooling="backoff")
    Prior(equivalent_sample_size=10, pooling='backoff')
    """

    alpha: float | None = None
    equivalent_sample_size: float | None = None
    nodes: Mapping[Label, Any] = field(default_factory=dict)
    pooling: str | None = None
    continuous: NormalInverseGamma | SemiConjugate | None = None
    scales: tuple[Variable, ...] = ()

    def __post_init__(self) -> None:
        if self.alpha is not None and self.equivalent_sample_size is not None:
            raise PgmBayesError("Give the prior either alpha or equivalent_sample_size, not both.")
        name = "alpha" if self.equivalent_sample_size is None else "equivalent_sample_size"
        if getattr(self, name) is not None:
            if (number := positive(name, getattr(self, name))).ndim:
                raise PgmBayesError(
                    f"The prior's {name} must be one number. For one per state, pass "
                    "nodes={name: Dirichlet([...])}."
                )
            object.__setattr__(self, name, float(number))
        object.__setattr__(self, "nodes", MappingProxyType(dict(self.nodes)))
        require_choice("pooling", self.pooling, [None, "backoff", "hierarchical"])
        if not isinstance(self.continuous, NormalInverseGamma | SemiConjugate | None):
            raise PgmBayesError("continuous must be a NormalInverseGamma or a SemiConjugate.")
        if self.pooling == "backoff" and isinstance(self.continuous, SemiConjugate):
            warn(
                "Backing off needs a conjugate prior, so it pools the tables and leaves the "
                "numbers unpooled.",
                Advice("Use {pooling} to pool both.", pooling="hierarchical"),
            )
        for node, prior in self.nodes.items():
            if not isinstance(prior, Family):
                raise PgmBayesError(
                    f"The prior of {node!r} must be a family, such as pb.Dirichlet(1) or "
                    f"pb.Logistic(), not {prior!r}."
                )

    def is_default(self, variable: Variable) -> bool:
        """Say whether nothing is stated about a variable, so that its prior comes from the rows."""
        if isinstance(variable, Discrete):
            is_stated = self.alpha is not None or self.equivalent_sample_size is not None
        else:
            is_stated = self.continuous is not None
        return not is_stated and variable.name not in self.nodes

    def __reduce__(self) -> tuple[type, tuple]:
        numbers = (self.alpha, self.equivalent_sample_size)
        return Prior, (*numbers, dict(self.nodes), self.pooling, self.continuous, self.scales)

    def __repr__(self) -> str:
        sizes = {"alpha": self.alpha, "equivalent_sample_size": self.equivalent_sample_size}
        parts = [f"{name}={size:g}" for name, size in sizes.items() if size is not None]
        if self.pooling:
            parts.append(f"pooling={self.pooling!r}")
        if self.continuous is not None:
            parts.append(f"continuous={self.continuous!r}")
        if self.nodes:
            lines = "".join(f"    {name!r}: {prior!r},\n" for name, prior in self.nodes.items())
            parts.append(f"nodes={{\n{lines}}}")
        return f"Prior({', '.join(parts)})"


def require_applicable(prior: Prior, schema: Schema) -> None:
    """Refuse a prior that is no ``Prior``, or that names no variable."""
    if not isinstance(prior, Prior):
        raise PgmBayesError(
            f"prior must be a Prior, not {prior!r}. Write Prior(alpha=...) or Prior(nodes={{...}})."
        )
    for name in prior.nodes:
        schema[name]


def with_families(
    prior: Prior, families: Any, parent_sets: Mapping[Label, ParentSet], rows: Rows | None
) -> Prior:
    """Return the prior with the caller's ``families``: a dict by node, or ``"auto"``."""
    if isinstance(families, str) and families == "auto":
        families = {name: "auto" for name in parent_sets if name not in prior.nodes}
    if families is None:
        return prior
    if not hasattr(families, "items"):
        raise PgmBayesError(
            f"families takes 'auto' or a dict such as {{'y': pb.Logistic()}}, not {families!r}."
        )
    nodes = dict(prior.nodes)
    for name, family in families.items():
        if name not in parent_sets:
            raise DataError(f"There is no variable {name!r}. {suggestion(name, parent_sets)}")
        if name in prior.nodes:
            raise PgmBayesError(f"{name!r} is in both families and the prior's nodes. Keep one.")
        if isinstance(family, str) and family == "auto":
            family = _chosen(parent_sets[name], rows)
        if family is not None:
            nodes[name] = family
    for name in {getattr(family, "offset", None) for family in nodes.values()} - {*nodes, None}:
        if (
            rows is not None
            and name in parent_sets
            and (own := _for_offset(parent_sets[name], rows))
        ):
            nodes[name] = own
    return replace(prior, nodes=nodes)


def _for_offset(parent_set: ParentSet, rows: Rows) -> Family | None:
    """Return a family that keeps an exposure positive and its mean right, as no Gaussian would."""
    from pgmbayes.families.regression.linear import Linear, is_positive

    node, family = parent_set.node, Linear(log=True, errors="gamma")
    if not isinstance(node, Continuous) or family.refusal(parent_set):
        return None
    return (
        family
        if is_positive(node, rows.columns[node.name])[rows.observed(node.name)].all()
        else None
    )


def _chosen(parent_set: ParentSet, rows: Rows | None) -> Family | None:
    from pgmbayes.families.regression.choice import choose_family

    if parent_set.node.censoring:
        from pgmbayes.families.adaptive.family import Adaptive

        return Adaptive()
    if rows is None:
        raise DataError(
            "families='auto' needs all the rows in memory, so the table cannot be streamed. Pass "
            "stream=False, or a sample of the rows."
        )
    return choose_family(parent_set, complete_rows(rows, parent_set))


def pseudo_count(prior: Prior, cells: int | Array) -> Array:
    """Return the ``alpha`` of a table of that many cells. By default it is 1, for a score."""
    if prior.equivalent_sample_size is None:
        return np.asarray(prior.alpha or 1.0)
    return np.asarray(prior.equivalent_sample_size / cells)


def stated(prior: Prior, parent_set: ParentSet) -> Family:
    """Return a node's family before it is resolved, refusing one that does not suit the node."""
    if parent_set.name in prior.nodes:
        family = prior.nodes[parent_set.name]
    elif isinstance(parent_set.node, Discrete):
        family = Dirichlet(
            pseudo_count(prior, math.prod(parent_set.shape)) * parent_set.node.prior_weights
        )
    else:
        family = prior.continuous or UNSCALED
    if parent_set.node.censoring and not family.censors:
        raise StructureError(
            f"{parent_set.name!r} is a censored duration, and {type(family).__name__} cannot take "
            "censoring. Give it Adaptive or Hazards, or leave its family to be chosen."
        )
    if reason := family.refusal(parent_set):
        raise StructureError(reason)
    return family


def unpooled(prior: Prior, parent_set: ParentSet) -> Any:
    """Return a node's resolved family, were there no pooling and no rows."""
    family = stated(prior, parent_set)
    if parent_set.name in prior.nodes or isinstance(parent_set.node, Discrete):
        return family.resolved(parent_set)
    parents = [Continuous(p.name) if isinstance(p, Continuous) else p for p in parent_set.parents]
    return family.resolved(ParentSet(Continuous(parent_set.name), tuple(parents)))


def for_weighing(prior: Prior) -> Prior:
    """Return the prior under which pooled structures are weighed, with nothing left to the rows."""
    alpha = prior.alpha or (None if prior.equivalent_sample_size else 1.0)
    return replace(prior, alpha=alpha, continuous=prior.continuous or UNSCALED)


def fitted(prior: Prior, parent_set: ParentSet, statistics: Any, baseline: Any) -> Any:
    """Return a node's resolved family without pooling. A default is fitted to the statistics."""
    if not prior.is_default(parent_set.node):
        return unpooled(prior, parent_set)
    if isinstance(parent_set.node, Continuous):
        return default_regression(statistics)
    return default_dirichlet(statistics, baseline.table.reshape(-1, len(parent_set.node)).sum(0))


def resolve(
    prior: Prior,
    parent_set: ParentSet,
    target: Label | None,
    statistics: Statistics,
    baseline: Statistics,
    rows: Rows | None = None,
) -> Family:
    """Return a node's family in standard units, with a number for every cell."""
    family = stated(prior, parent_set)
    if parent_set.name in prior.nodes:
        if isinstance(family, Additive):
            return family.resolved(parent_set)
        return family.resolved(
            parent_set, complete_rows(needed(rows, family, parent_set), parent_set)
        )
    statistics = effective(statistics)
    flat = fitted(prior, parent_set, statistics, baseline)
    if prior.pooling == "hierarchical":
        return _hierarchical(prior, parent_set, flat)
    smaller = parent_set.baseline(target)
    if prior.pooling is None or not isinstance(flat, Conjugate) or smaller == parent_set:
        return flat
    aligned = tuple(len(p) if p in smaller.parents else 1 for p in parent_set.discrete)
    own = effective(baseline)
    center = _reshaped(fitted(prior, smaller, own, baseline).updated(own), aligned)
    choices: list[Any] = backoff_priors(center, len(parent_set.continuous))
    best = max(choices, key=lambda choice: choice.log_marginal_likelihood(statistics).sum())
    return _spread(best, parent_set)


def needed(rows: Rows | None, family: Family, parent_set: ParentSet) -> Rows:
    """Return the rows, refusing to go on without them."""
    if rows is None:
        raise DataError(
            f"The {type(family).__name__} CPD of {parent_set.name!r} needs all its rows in memory, "
            "so it cannot be streamed, or updated from a model that keeps no rows.",
            Advice(
                "Fit it with {stream}, and save it with rows=True.",
                shell="Make the model again with --rows, in the fit or the analyze command.",
                stream=False,
            ),
        )
    return rows


def _hierarchical(prior: Prior, parent_set: ParentSet, flat: Any) -> Family:
    """Return the family that pools a CPD's rows, or ``flat`` where there is nothing to pool."""
    width = parent_set.shape[-1]
    if math.prod(parent_set.configurations) == 1 or parent_set.free_parameters == 0:
        return flat
    if isinstance(flat, Dirichlet):
        return HierarchicalDirichlet(
            unpooled(prior, parent_set).alpha.reshape(-1, width).mean(axis=0)
        )
    root = flat.root if isinstance(flat, SemiConjugate) else np.eye(width)
    mean, root = flat.mean.reshape(-1, width).mean(axis=0), root.reshape(-1, width, width).mean(0)
    return HierarchicalNormal(mean, root, flat.alpha, flat.beta)


def _reshaped(prior: Any, cells: tuple[int, ...]) -> Any:
    if isinstance(prior, Dirichlet):
        return Dirichlet(prior.alpha.reshape(*cells, -1))
    return NormalInverseGamma(
        prior.mean.reshape(*cells, 1),
        prior.kappa.reshape(*cells, 1, 1),
        prior.alpha.reshape(cells),
        prior.beta.reshape(cells),
    )


def _spread(prior: Any, parent_set: ParentSet) -> Family:
    """A prior that is already in standard units, with a number for every cell."""
    given = Prior(nodes={parent_set.name: prior})
    if isinstance(prior, NormalInverseGamma):
        given = replace(given, nodes={}, continuous=prior)
    return unpooled(given, parent_set)
