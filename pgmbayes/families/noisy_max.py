"""The noisy-MAX family, of which noisy-OR is the case with two states.

Each cause that is present, and the leak, gives the node a level on its own, and the node takes the
highest. So the probability of at most a level is a product over the causes. The posterior is drawn
by Laplace's method and importance resampling.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import scipy

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.data.weights import at_own_sizes
from pgmbayes.errors import Advice, DataError, PgmBayesError, listing, suggestion
from pgmbayes.families import elicitation
from pgmbayes.families.abilities import Approximation
from pgmbayes.families.dirichlet import log_dirichlet
from pgmbayes.families.distributions import States
from pgmbayes.families.protocol import (
    Axis,
    Columns,
    Family,
    Parameter,
    PyMCNode,
    Values,
    fixed_cells,
)
from pgmbayes.families.regression.importance import resample
from pgmbayes.families.regression.laplace import newton
from pgmbayes.families.regression.likelihood import BATCH_CELLS

SMALL_TABLE = 256
"""Up to this many cells, inference takes the whole table."""

TINY = 1e-100
"""A probability that is not stated to be 0 never rounds to it."""

STEP = 1e-4

LOG_ZERO = -1e30
"""Stands for minus infinity in a matrix product, where zero times that would be NaN."""


@dataclass(frozen=True, eq=False, repr=False)
class NoisyMax(Family, kind="noisy-max"):
    """A discrete node whose causes each act alone: noisy-OR or, with more states, noisy-MAX.

    Each cause that is present gives the node a level, as does the leak, and the node takes the
    highest. Use it as a table in ``Network.from_tables``, or as a family in ``fit``.

    Parameters
    ----------
    effects : dict by parent, optional
        The probability that this cause alone, without the leak, brings the node about. If the node
        has more than two states, a dict of probabilities by state. If the parent has, either may
        stand in a dict by the parent's state. What is left out has a uniform prior. A probability
        may be a `guess`, whose range then says how many cases it is worth.
    leak : float or dict, optional
        The same, for all causes that are not in the network. A probability of 0 stays 0. In
        ``Network.from_tables`` the default is 0.
    confidence : float or dict by parent and "leak", optional
        The number of cases that each stated effect is worth, by default 10. A parent's may be a
        dict by its state.
    absent : dict by variable, optional
        The state in which a parent, or the node, is absent. By default it is the one that is
        called no, false, absent, none, off, negative, normal or 0.
    levels : list, optional
        The node's states from the absent one up, if that is not their order or its reverse.
    alpha : array
        The pseudo-counts, with a row for each cause and a last one for the leak. Fitting fills
        them in.

    Examples
    --------
    >>> states = dict.fromkeys(["cold", "flu", "fever"], ["no", "yes"])
    >>> fever = pb.NoisyMax({"cold": 0.4, "flu": 0.8}, leak=0.05)
    >>> tables = {"cold": [0.9, 0.1], "flu": [0.95, 0.05], "fever": fever}
    >>> network = pb.Network.from_tables(states, {"fever": ["cold", "flu"]}, tables)
    >>> round(network.query("fever", {"cold": "yes", "flu": "yes"})["yes"], 3)
    0.886
    """

    effects: Any = None
    leak: Any = None
    confidence: Any = None
    absent: Any = None
    levels: Sequence[Label] | None = None
    alpha: Array = field(default_factory=lambda: np.zeros((0, 0)), kw_only=True)

    def __post_init__(self) -> None:
        for name in ("effects", "leak", "confidence", "absent"):
            object.__setattr__(self, name, elicitation.as_dicts(getattr(self, name)))
        for name in ("effects", "absent"):
            if not isinstance(value := getattr(self, name), Mapping | None):
                raise PgmBayesError(f"{name} takes a dict by variable, not {value!r}.")
        if self.confidence is not None:
            elicitation.require_cases(self.confidence)

    def refusal(self, parent_set: ParentSet) -> str | None:
        variables = (parent_set.node, *parent_set.parents)
        if numbers := [v.name for v in variables if not isinstance(v, Discrete)]:
            return Advice(
                f"A NoisyMax needs states, and {listing(numbers)} has none. "
                "Pass {bins}, or use another family such as Logistic.",
                bins={numbers[0]: 3},
            )
        return None

    def resolved(self, parent_set: ParentSet, rows: Rows | None = None) -> "NoisyMax":
        node, effects = _node(parent_set), self.effects or {}
        cases = self.confidence if isinstance(self.confidence, Mapping) else {}
        names = [parent.name for parent in parent_set.parents]
        for keys, more in ((effects, []), (cases, ["leak"]), (self.absent or {}, [node.name])):
            for key in (key for key in keys if key not in names + more):
                raise DataError(f"{key!r} is no parent of {node.name!r}. {suggestion(key, names)}")
        stated = dict(self.absent or {})
        if self.levels:
            stated.setdefault(node.name, self.levels[0])
        absent = {v.name: elicitation.absent_state(v, stated) for v in (*parent_set.discrete, node)}
        off = absent[node.name]
        levels = elicitation.levels_of(node, off, self.levels, node.ordered or rows is None)
        said = self._said(parent_set, absent)
        alpha = np.array([elicitation.pseudo_counts(node, off, *each) for each in said])
        kind = SmallNoisyMax if math.prod(parent_set.shape) <= SMALL_TABLE else NoisyMax
        return kind(self.effects, self.leak, self.confidence, absent, levels, alpha=alpha)

    def stated_in_full(self, parent_set: ParentSet) -> "NoisyMax":
        """Resolve it for a plain network, which needs every effect and has no leak by default."""
        node = _node(parent_set)
        family = replace(self, leak=0 if self.leak is None else self.leak).resolved(parent_set)
        for parent in parent_set.discrete:
            effect = (self.effects or {}).get(parent.name)
            said = elicitation.by_state(parent, family.absent[parent.name], node, effect)
            for state in (state for state, effect in said.items() if effect is None):
                raise DataError(
                    f"The NoisyMax of {node.name!r} has no effect for {parent.name} = {state!r}. "
                    "State it in effects, or learn it from rows with pgmbayes.fit."
                )
        return family

    def stated_cases(self, parent_set: ParentSet) -> Array:
        return np.array([cases for _, cases, _ in self._said(parent_set, self.absent)], float)

    def centred_on(self, parent_set: ParentSet, values: Values, cases: Any = None) -> "NoisyMax":
        node, effects, confidence = _node(parent_set), dict[Label, Any](), dict[Label, Any]()
        rows = values["effect"].reshape(-1, len(node)).tolist()
        *causes, leak = (dict(zip(node.states, row, strict=True)) for row in rows)
        *worth, confidence["leak"] = np.broadcast_to(cases, len(rows)).tolist()
        for (parent, code), effect, n in zip(self._causes(parent_set), causes, worth, strict=True):
            effects.setdefault(parent.name, {})[parent.states[code]] = effect
            confidence.setdefault(parent.name, {})[parent.states[code]] = n
        same = confidence["leak"] if set(worth) <= {confidence["leak"]} else confidence
        return replace(self, effects=effects, leak=leak, confidence=same).resolved(parent_set)

    def stronger(self, factor: float) -> "NoisyMax":
        return replace(self, alpha=self.alpha * factor)

    def mean_values(self) -> Values:
        """Return the prior mean, as one draw."""
        return {"effect": (self.alpha / self.alpha.sum(axis=-1, keepdims=True))[None]}

    def parameters(self, parent_set: ParentSet) -> list[Parameter]:
        node = _node(parent_set)
        causes = [f"only {p.name}={p.states[code]}" for p, code in self._causes(parent_set)]
        axes = (Axis("cause", (*causes, "leak")), node)
        titles = [f"P({node.name}={x} | {cause})" for cause in axes[0].states for x in node.states]
        return [Parameter("effect", axes, "simplex", titles=titles, fixed=fixed_cells(self.alpha))]

    def gate(self, parent_set: ParentSet, values: Values) -> "Gate":
        effect, levels = values["effect"], self._levels(parent_set)
        absent = [parent.code(self.absent[parent.name]) for parent in parent_set.discrete]
        places = np.cumsum([0, *parent_set.configurations])[:-1] + absent - np.arange(len(absent))
        rows = np.insert(effect, places.astype(int), np.eye(len(levels))[levels[0]], axis=-2)
        return Gate(rows, parent_set.configurations, levels, absent)

    def distribution(self, parent_set: ParentSet, values: Values, parents: Columns) -> States:
        levels = self._levels(parent_set)
        logs = log_levels(values["effect"][..., levels], self._present(parent_set, parents))
        return States(logs[np.argsort(levels)])

    def draw_prior(self, parent_set: ParentSet, draws: int, rng: np.random.Generator) -> Values:
        effect = np.exp(log_dirichlet(np.tile(self.alpha, (draws, 1, 1)), rng))
        return {"effect": np.maximum(effect, TINY * (self.alpha > 0))}

    def approximate(
        self, parent_set: ParentSet, rows: Rows, draws: int, rng: np.random.Generator
    ) -> Approximation:
        if not rows.frequencies.any() or (np.count_nonzero(self.alpha, axis=1) == 1).all():
            return Approximation(self.draw_prior(parent_set, draws, rng), "prior", 0.0, True)
        rows = at_own_sizes(rows, parent_set.discrete)
        levels, present = self._levels(parent_set), self._present(parent_set, rows.columns)
        reached = np.argsort(levels)[rows.columns[parent_set.name]]
        present = np.broadcast_to(present, (len(reached), len(self.alpha)))
        target: Any = _GatePosterior.of(self.alpha[:, levels], present, reached, rows.frequencies)
        found = resample(newton(target, np.zeros(target.free.sum())), draws, rng)
        effect = np.exp(target.log_effects(found.values["points"]))[..., np.argsort(levels)]
        return replace(found, values={"effect": np.maximum(effect, TINY * (self.alpha > 0))})

    def pymc_prior(self, parent_set: ParentSet, node: PyMCNode) -> Mapping[str, Any]:
        from pgmbayes.families.pymc_distributions import add_dirichlet

        return {"effect": add_dirichlet(node, "effect", self.alpha)}

    def pymc_distribution(
        self, parent_set: ParentSet, tensors: Mapping[str, Any], parents: Mapping[Label, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        import pymc as pm
        import pytensor.tensor as pt

        levels = self._levels(parent_set)
        logs = pt.log(pt.maximum(pt.cumsum(tensors["effect"][:, levels], axis=-1), 1e-300))
        total = logs[-1]
        if causes := self._causes(parent_set):
            present = pt.stack([pt.eq(parents[p.name], code) for p, code in causes], axis=-1)
            total = total + present.astype(logs.dtype) @ logs[:-1]
        at_most = pt.exp(total)
        steps = pt.concatenate([at_most[..., :1], at_most[..., 1:] - at_most[..., :-1]], axis=-1)
        return pm.Categorical, {"p": pt.clip(steps, 0, 1)[..., np.argsort(levels)]}

    def __repr__(self) -> str:
        stated = {name: getattr(self, name) for name in ("effects", "leak", "confidence")}
        parts = [f"{name}={value!r}" for name, value in stated.items() if value not in (None, {})]
        return f"NoisyMax({', '.join(parts)})"

    def _causes(self, parent_set: ParentSet) -> list[tuple[Discrete, int]]:
        pairs = ((p, code) for p in parent_set.discrete for code in range(len(p)))
        return [(p, code) for p, code in pairs if p.states[code] != self.absent[p.name]]

    def _levels(self, parent_set: ParentSet) -> list[int]:
        return [_node(parent_set).code(state) for state in self.levels or ()]

    def _present(self, parent_set: ParentSet, parents: Columns) -> Array:
        marks = [parents[parent.name] == code for parent, code in self._causes(parent_set)]
        return np.column_stack(np.broadcast_arrays(*marks, np.ones(1)))

    def _said(self, parent_set: ParentSet, absent: Any) -> list[tuple[Any, float, str]]:
        """Return each cause's effect, the cases that were stated for it or 0, and its name."""
        node, said = _node(parent_set), []
        for parent in parent_set.discrete:
            stated = (self.effects or {}).get(parent.name)
            effects = elicitation.by_state(parent, absent[parent.name], node, stated)
            for state, effect in effects.items():
                cases = elicitation.cases_for(effect, self.confidence, parent.name, state)
                said.append((effect, cases, f"The effect of {parent.name} = {state!r}"))
        cases = elicitation.cases_for(self.leak, self.confidence, "leak")
        return [*said, (self.leak, cases, f"The leak of {node.name!r}")]


class SmallNoisyMax(NoisyMax, kind="small-noisy-max"):
    """A resolved ``NoisyMax`` with so few parents that it can be used as a table."""

    def table(self, parent_set: ParentSet, values: Values) -> Array:
        return self.gate(parent_set, values).table()

    def possible(self, parent_set: ParentSet) -> Array | None:
        return None if self.alpha.all() else self.table(parent_set, self.mean_values())[0] > 0


def _node(parent_set: ParentSet) -> Discrete:
    assert isinstance(parent_set.node, Discrete)
    return parent_set.node


@dataclass(frozen=True, eq=False)
class _GatePosterior:
    """A point has the log odds of each possible level against its cause's most probable one.

    ``alpha`` is ``(causes, levels)``. Each row of the data has its causes ``present``, the
    ``level`` that it reached, and a weight.
    """

    alpha: Array
    present: Array
    level: Array
    weights: Array
    batch_type = np.float64

    @staticmethod
    def of(alpha: Array, present: Array, level: Array, weights: Array) -> "_GatePosterior":
        """Merge equal rows."""
        rows, which = np.unique(np.column_stack([present, level]), axis=0, return_inverse=True)
        totals = np.bincount(which.ravel(), weights)
        rows = rows[totals > 0]
        return _GatePosterior(alpha, rows[:, :-1], rows[:, -1].astype(int), totals[totals > 0])

    @property
    def likelihood(self) -> "_GatePosterior":
        return self

    @cached_property
    def free(self) -> Array:
        reference = np.arange(self.alpha.shape[1]) == self.alpha.argmax(axis=1)[:, None]
        return (self.alpha > 0) & ~reference

    def log_effects(self, points: Array) -> Array:
        """Return the log probabilities, ``(points, causes, levels)``."""
        odds = np.tile(np.where(self.alpha > 0, 0.0, -np.inf), (len(points), 1, 1))
        odds[:, self.free] = points
        return scipy.special.log_softmax(odds, axis=-1)

    def __call__(self, points: Array, dtype: Any = None) -> Array:
        """Return the log density of each point, in which the Jacobian raises each power by 1."""
        logs, possible = self.log_effects(points), self.alpha > 0
        total = logs[:, possible] @ self.alpha[possible]
        at_most = np.ascontiguousarray(log_at_most(np.exp(logs)).T)
        step = max(8, BATCH_CELLS // len(self.level))
        for level in np.unique(self.level):
            present, weights = self.present[self.level == level], self.weights[self.level == level]
            if level == 0:
                total += weights @ present @ at_most[0]
                continue
            for start in range(0, len(points), step):
                lower, upper = present @ at_most[level - 1 : level + 1, :, start : start + step]
                total[start : start + step] += weights @ log_between(upper, lower)
        return total

    def slope(self, point: Array) -> Array:
        """Return the gradient, from how often each cause is expected to have given each level."""
        effects = np.exp(self.log_effects(point[None])[0])
        at_most, rows = log_at_most(effects), np.arange(len(self.level))
        products = np.column_stack([np.full(len(rows), -np.inf), self.present @ at_most])
        lower, upper = products[rows, self.level], products[rows, self.level + 1]
        odds = 1 / np.expm1(np.clip(upper - lower, 1e-300, 700))
        by_row = np.zeros_like(products)
        by_row[rows, self.level], by_row[rows, self.level + 1] = -odds, 1 + odds
        by_level = (self.present.T * self.weights) @ by_row[:, 1:]
        by_level /= np.maximum(np.exp(at_most), 1e-100)
        counts = self.alpha + effects * np.cumsum(by_level[:, ::-1], axis=1)[:, ::-1]
        return (counts - effects * counts.sum(axis=1, keepdims=True))[self.free]

    def derivatives(self, point: Array) -> tuple[Array, Array]:
        """Return the gradient, and the curvature from differences of it."""
        steps = STEP * np.eye(len(point))
        changes = np.array([self.slope(point - s) - self.slope(point + s) for s in steps])
        return self.slope(point), (changes + changes.T) / (4 * STEP)


@dataclass(frozen=True, eq=False)
class Gate:
    """A noisy-MAX with numbers in it.

    ``rows`` has the shape ``(..., sum(sizes) + 1, states)``. It holds the distribution of the level
    that each state of each parent gives the node, and last that of the leak. ``levels`` are the
    node's codes from the lowest level up, and ``absent`` has each parent's code without an effect.
    """

    rows: Array
    sizes: Sequence[int]
    levels: Sequence[int]
    absent: Sequence[int] = ()

    def table(self) -> Array:
        """Return the whole table, ``(..., *sizes, states)``."""
        batch, width = self.rows.shape[:-2], self.rows.shape[-1]
        *causes, table = self._by_cause()
        for cause in causes:
            table = higher(table[..., :, None, :], cause[..., None, :, :]).reshape(
                *batch, -1, width
            )
        return table[..., np.argsort(self.levels)].reshape(*batch, *self.sizes, width)

    def chain(self) -> list[Array]:
        """Return a small table for each parent, which together equal the whole one.

        Table ``i`` is that of the highest level among the leak and the parents up to ``i``. Its
        axes are the level before it (except in the first), the parent, and the level after it.
        """
        first, *others, leak = self._by_cause()
        codes, before = np.argsort(self.levels), np.eye(len(self.levels))[:, None, :]
        later = [higher(before, cause[..., None, :, :])[..., codes, :, :] for cause in others]
        return [table[..., codes] for table in (higher(leak, first), *later)]

    def _by_cause(self) -> list[Array]:
        return np.split(self.rows[..., self.levels], np.cumsum(self.sizes), axis=-2)


@runtime_checkable
class HasGate(Protocol):
    """The ability of a family whose CPD is a noisy-MAX, and so splits into small tables."""

    def gate(self, parent_set: ParentSet, values: Values) -> Gate:
        """Return the gate, with whatever axes ``values`` have in front."""

    def stated_cases(self, parent_set: ParentSet) -> Array:
        """Return the cases that each cause, and last the leak, was said to be worth, or 0."""

    def centred_on(self, parent_set: ParentSet, values: Values, cases: Any = None) -> Self:
        """Return the prior whose mean is ``values``, with rows that are worth ``cases``."""


def higher(first: Array, second: Array) -> Array:
    """Return the distribution of the higher of two independent levels, on the last axis.

    It only adds and multiplies, so that a tiny probability keeps its digits.
    """
    below = np.zeros_like(first)
    below[..., 1:] = np.cumsum(first[..., :-1], axis=-1)
    return first * np.cumsum(second, axis=-1) + below * second


def log_at_most(effects: Array) -> Array:
    """Return the log of the cumulative sums along the last axis, exact where they are near 1."""
    above = np.zeros_like(effects)
    above[..., :-1] = np.cumsum(effects[..., :0:-1], axis=-1)[..., ::-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        logs = np.where(above < 0.5, np.log1p(-above), np.log(np.cumsum(effects, axis=-1)))
    return np.maximum(logs, LOG_ZERO)


def log_between(upper: Array, lower: Array) -> Array:
    """Return ``ln(exp(upper) - exp(lower))``."""
    with np.errstate(divide="ignore"):
        logs = upper + np.log(-np.expm1(np.minimum(lower - upper, 0.0)))
    return np.where(upper > LOG_ZERO / 2, logs, -np.inf)


def log_levels(effects: Array, present: Array) -> Array:
    """Return each level's log probability, ``(levels, rows, draws)``.

    ``effects`` is ``(draws, causes, levels)``, and ``present`` marks the causes of each row.
    """
    upper = present @ np.ascontiguousarray(log_at_most(effects).T)
    return log_between(upper, np.concatenate([np.full_like(upper[:1], -np.inf), upper[:-1]]))
