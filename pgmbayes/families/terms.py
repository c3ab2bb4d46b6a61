"""The terms of a regression: slopes, contrasts, curves and products, and the design that they make.

A basis turns one parent into columns of the design. Its ``at`` returns ``(columns, rows)``, and
takes the array library as ``xp``, so that NumPy and PyTensor share one formula.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, reduce
from itertools import groupby, pairwise, product
from numbers import Real
from operator import mul
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Variable
from pgmbayes.families.protocol import Columns
from pgmbayes.stored import Stored

INTERCEPT = "(intercept)"

MOST_INDICATORS = 80
"""Up to this many states, a parent has a term for each. With more, it has a random intercept."""


def mean_and_sd(values: Array, weights: Array) -> tuple[float, float]:
    """Return the weighted mean and standard deviation, which is 1 where the values do not vary."""
    if not (total := weights.sum()):
        return 0.0, 1.0
    mean = weights @ values / total
    sd = np.sqrt(weights @ (values - mean) ** 2 / total)
    return float(mean), float(sd) if sd > 1e-12 * abs(mean) else 1.0


def middle_and_range(values: Array, weights: Array) -> tuple[float, float]:
    """Return the rounded median, and the range of the middle 70%, which ties never make zero."""
    values, _, levels = _distinct_values(values, weights, 0.0)
    if len(values) < 2:
        return 0.0, 1.0
    low, middle, high = np.interp([0.15, 0.5, 0.85], levels, values)
    return round_middle(float(middle), float(high - low)), float(high - low)


def round_middle(middle: float, spread: float) -> float:
    """Round a median to about a thirtieth of a spread, so that it is no row's own value."""
    step = 2.0 ** np.round(np.log2(spread / 32))
    return float(step * np.round(middle / step))


def _distinct_values(values: Array, weights: Array, even: float) -> tuple[Array, Array, Array]:
    """Return the distinct values, their proportions and their quantile levels.

    A value's level is the middle of its weight. The fraction ``even`` of all the weight is first
    divided equally among the values, which moves quantiles out into a sparse tail.
    """
    values, position = np.unique(values, return_inverse=True)
    proportions = np.bincount(position, weights) / weights.sum()
    mass = ((1 - even) * proportions * len(values) + even) / len(values)
    return values, proportions, np.cumsum(mass) - mass / 2


@dataclass(frozen=True, eq=False)
class Slope(Stored, kind="slope term"):
    """A number, centred and scaled on the rows of the fit."""

    parent: Label
    center: float = 0.0
    scale: float = 1.0
    width: ClassVar[int] = 1

    def at(self, x: Any, xp: Any = np) -> Any:
        return ((x - self.center) / self.scale)[None]

    def labels(self, variable: Any) -> list[str]:
        return [variable.formula]

    def from_user(self, variable: Variable) -> Array:
        """Return the matrix that takes ``[1, the user's number]`` to the column."""
        assert isinstance(variable, Continuous)
        shift = variable.center / variable.scale + self.center
        return np.array([[-shift], [1 / variable.scale]]) / self.scale


@dataclass(frozen=True, eq=False)
class AsinhSlope(Slope, kind="asinh term"):
    """A number as ``asinh((x - middle) / spread)``: straight near the median, then a log."""

    middle: float = 0.0
    spread: float = 1.0

    @classmethod
    def fitted(cls, parent: Label, values: Array, weights: Array) -> Self:
        middle, spread = middle_and_range(values, weights)
        bent = np.arcsinh((values - middle) / spread)
        return cls(parent, *mean_and_sd(bent, weights), middle, spread)

    def at(self, x: Any, xp: Any = np) -> Any:
        return super().at(xp.arcsinh((x - self.middle) / self.spread), xp)

    def labels(self, variable: Any) -> list[str]:
        name, middle = variable.formula, variable.center + variable.scale * self.middle
        spread = variable.scale * self.spread
        return [f"asinh(({name} {'+' if middle < 0 else '-'} {abs(middle):.4g}) / {spread:.4g})"]

    def from_user(self, variable: Variable) -> Array:
        return super().from_user(Continuous(self.parent))


@dataclass(frozen=True, eq=False)
class Contrasts(Stored, kind="contrasts term"):
    """A discrete parent, centred on the ``proportions`` of its states.

    The contrasts are orthogonal, and scaled so that independent coefficients of variance 1 give
    every difference of two states the variance 1. No state is therefore special in the prior.
    """

    parent: Label
    proportions: Array

    @property
    def width(self) -> int:
        return len(self.proportions) - 1

    @cached_property
    def table(self) -> Array:
        """The columns' values in each state, from Helmert's contrasts."""
        table = _helmert(self.width)
        return table - self.proportions @ table

    def at(self, x: Any, xp: Any = np) -> Any:
        return _look_up(self.table, x, xp)

    def labels(self, variable: Any) -> list[str]:
        return [f"{self.parent}={state}" for state in variable.states[1:]]

    def from_user(self, variable: Variable) -> Array:
        """Return the matrix that takes ``[1, an indicator of each later state]`` to the columns."""
        return np.concatenate([self.table[:1], self.table[1:] - self.table[0]])


@lru_cache(32)
def _helmert(width: int) -> Array:
    state, column = np.arange(width + 1)[:, None], np.arange(1, width + 1)
    return (column * (state == column) - (state < column)) / np.sqrt(2 * column * (column + 1))


@dataclass(frozen=True, eq=False)
class Basis(Stored, kind="adaptive basis"):
    """One parent's columns as a table, each centred on the training rows.

    ``table`` has a column per name, and a row per state or per knot. A number's columns are
    linear between its ``knots`` and level beyond them. The first ``plain`` columns are the
    parent's main effect, and the others bend it. The last ``ties`` of those mark single values.
    """

    table: Array
    knots: Array | None
    names: tuple[str, ...]
    plain: int
    ties: int = 0

    @property
    def width(self) -> int:
        return len(self.names)

    def at(self, x: Any, xp: Any = np) -> Any:
        if self.knots is None:
            return _look_up(self.table, x, xp)
        table = self.table.T
        if xp is not np:  # This form has a gradient in ``x``, but costs a step for every knot.
            passed = xp.clip((x - self.knots[:-1, None]) / np.diff(self.knots)[:, None], 0, 1)
            return table[:, :1] + xp.dot(np.diff(table), passed)
        # Counting the knots below each value has no branches, so it is quicker than a search.
        below = (x >= self.knots[1:-1, None]).view(np.uint8)
        knot = below.sum(axis=0, dtype=np.min_scalar_type(len(below))).astype(np.intp)
        found = self._slopes.take(knot, axis=1)
        found *= np.minimum(np.maximum(x, self.knots[0]), self.knots[-1]) - self.knots[knot]
        found += table.take(knot, axis=1)
        return found

    @cached_property
    def _slopes(self) -> Array:
        return np.diff(self.table.T) / np.diff(np.asarray(self.knots))


def _look_up(table: Array, codes: Any, xp: Any) -> Any:
    return table.T.take(codes.astype(np.intp), axis=1) if xp is np else xp.as_tensor(table)[codes].T


@dataclass(frozen=True, eq=False)
class Curve(Stored, kind="curve term"):
    """What a smooth function of a number adds to a straight line.

    It is a natural cubic spline in ``asinh((x - center) / scale)``, which draws in a long tail.
    Independent coefficients of variance 1 give the prior that penalises the squared second
    derivative, and a curve of variance 1 over the rows. The columns are uncorrelated with the
    number itself, so that its slope keeps its meaning.
    """

    parent: Label
    center: float
    scale: float
    knots: Array
    mixing: Array
    held: bool = False
    """Whether it stays level beyond the rows' range, as it does beside an ``AsinhSlope``."""

    @classmethod
    def fitted(cls, slope: Slope, values: Array, weights: Array, knots: int) -> Self | None:
        """Place the knots at quantiles. Return None for fewer than three distinct values."""
        center, scale = middle_and_range(values, weights)
        values, proportions, levels = _distinct_values(values, weights, 0.25)
        if len(values) < 3:
            return None
        places = np.interp(np.linspace(levels[0], levels[-1], knots), levels, values)
        places = np.arcsinh(((values if len(values) <= knots else places) - center) / scale)
        # Values that differ only in their last digits become equal on this scale.
        if len(places := np.unique(places)) < 3:
            return None
        if len(values) > knots or proportions.min() * weights.sum() < FEWEST_ROWS:
            places = _round_knots(places)

        natural = np.linalg.svd(np.vander(places, 2))[0][:, 2:]
        penalty = natural.T @ np.abs(places[:, None] - places) ** 3 @ natural
        roughness, directions = np.linalg.eigh(penalty)
        kept = roughness > 1e-10 * roughness[-1]
        mixing = np.zeros((3 + len(places), 1 + kept.sum()))
        mixing[2, 0] = 4.0
        mixing[3:, 1:] = natural @ directions[:, kept] / np.sqrt(roughness[kept])

        raw = _spline(values, center, scale, places, np) * np.sqrt(proportions)[:, None]
        held = isinstance(slope, AsinhSlope)
        line = [0, 2 if held else 1]
        products = raw[:, line].T @ raw
        mixing[line] -= np.linalg.lstsq(products[:, line], products @ mixing)[0]
        columns = raw @ mixing
        variances, axes = (part[..., ::-1] for part in np.linalg.eigh(columns.T @ columns))
        mixing = mixing @ axes[:, variances > 1e-8 * variances[0]] / np.sqrt(variances.sum())
        mixing *= np.where(raw[-1] @ mixing < 0, -1, 1)
        return cls(slope.parent, center, scale, places, mixing, held)

    def rounded(self) -> Self:
        """Return nearly the same columns, on knots that are no rows' own values."""
        center = round_middle(self.center, self.scale)
        knots = _round_knots(self.knots)
        bent = np.linspace(knots[0] - 0.5, knots[-1] + 0.5, 400)
        values = center + self.scale * np.sinh(bent)
        raw = _spline(values, center, self.scale, knots, np)
        mixing = np.linalg.lstsq(raw, self.at(values).T)[0]
        return replace(self, center=center, knots=knots, mixing=mixing)

    @property
    def width(self) -> int:
        return self.mixing.shape[1]

    def at(self, x: Any, xp: Any = np) -> Any:
        if self.held:
            x = xp.clip(x, *(self.center + self.scale * np.sinh(self.knots[[0, -1]])))
        return (_spline(x, self.center, self.scale, self.knots, xp) @ self.mixing).T

    def labels(self, variable: Any) -> list[str]:
        return [f"curve {place + 1} of {self.parent}" for place in range(self.width)]


def _round_knots(places: Array) -> Array:
    """Round rising knots to a part of the gaps beside them, and the outer two outwards.

    Quantiles are rows' own values, and the outer ones are the least and the greatest.
    """
    gaps = np.diff(places)
    steps = 2.0 ** np.floor(np.log2(np.minimum(np.r_[gaps[0], gaps], np.r_[gaps, gaps[-1]]) / 2))
    counts = np.round(places / steps)
    counts[0], counts[-1] = np.ceil(places[0] / steps[0]) - 1, np.floor(places[-1] / steps[-1]) + 1
    return counts * steps


def _spline(values: Any, center: float, scale: float, knots: Array, xp: Any) -> Any:
    straight = ((values - center) / scale)[:, None]
    bent = xp.arcsinh(straight)
    distance = abs(bent - knots)
    return xp.concatenate([xp.ones_like(bent), straight, bent, distance * distance * distance], 1)


class Block(NamedTuple):
    """The columns of one basis, or those of the interaction of two."""

    bases: tuple[Any, ...]
    place: slice

    @property
    def parents(self) -> tuple[Label, ...]:
        return tuple(basis.parent for basis in self.bases)

    @property
    def kind(self) -> type | None:
        """The class of the basis, or None for an interaction."""
        return type(self.bases[0]) if len(self.bases) == 1 else None


@dataclass(frozen=True, eq=False)
class Terms(Stored, kind="adaptive terms"):
    """An intercept, the columns of each basis, and then products.

    Row ``j`` of ``products`` names the two earlier terms whose product is the next term. An
    adaptive node has one ``Basis`` for each parent, in order. Other bases name their parents.
    """

    bases: tuple[Any, ...] = ()
    products: Array = field(default_factory=lambda: np.empty((0, 2), int))

    @classmethod
    def of(
        cls,
        parents: Iterable[Variable],
        columns: Columns,
        weights: Array,
        smooth: Iterable[Label] = (),
        asinh: Iterable[Label] = (),
    ) -> Self:
        """Return a slope or contrasts for each parent, and then the curves of ``smooth``.

        The rows, of which there may be none, give only centres, scales and knots.
        """
        main = {parent.name: main_term(parent, columns[parent.name], weights) for parent in parents}
        main |= {name: AsinhSlope.fitted(name, columns[name], weights) for name in asinh}
        slopes = {name: term for name, term in main.items() if isinstance(term, Slope)}
        knots = int(min(max(weights.sum() ** (1 / 3), 6), 14))
        curves = [Curve.fitted(slopes[name], columns[name], weights, knots) for name in smooth]
        return cls(tuple(basis for basis in (*main.values(), *curves) if basis and basis.width))

    def with_interactions(self, pairs: Iterable[tuple[Label, Label]]) -> Self:
        """Add the product of each main term of one parent with each of the other, for each pair."""
        if not (pairs := list(pairs)):
            return self
        terms = np.arange(self.mains)
        main = {b.parents[0]: terms[b.place] for b in self.blocks if b.kind not in (Curve, None)}
        added = [own for a, b in pairs for own in product(main.get(a, ()), main.get(b, ()))]
        return replace(self, products=np.vstack([self.products, *added]))

    @cached_property
    def mains(self) -> int:
        """The number of terms that are not products."""
        return 1 + sum(basis.width for basis in self.bases)

    def __len__(self) -> int:
        return self.mains + len(self.products)

    @cached_property
    def factors(self) -> list[list[int]]:
        """For each term, the terms that are no products and of which it is the product."""
        found = [[term] for term in range(self.mains)]
        for a, b in self.products.tolist():
            found.append(found[a] + found[b])
        return found

    @cached_property
    def parents(self) -> list[tuple[int, ...]]:
        """The positions of the bases on which each term depends."""
        owner = [-1, *(i for i, basis in enumerate(self.bases) for _ in range(basis.width))]
        return [(), *(tuple(sorted({owner[term] for term in own})) for own in self.factors[1:])]

    @cached_property
    def blocks(self) -> list[Block]:
        """The runs of terms, after the intercept, that depend on the same bases."""
        runs = [list(run) for _, run in groupby(range(1, len(self)), self.parents.__getitem__)]
        return [
            Block(tuple(self.bases[i] for i in self.parents[run[0]]), slice(run[0], run[-1] + 1))
            for run in runs
        ]

    @cached_property
    def bends(self) -> Array:
        """Whether each term of a ``Basis`` bends a main effect."""
        each = [np.arange(basis.width) >= basis.plain for basis in self.bases]
        return np.concatenate([[False], *each])

    @cached_property
    def ties(self) -> Array:
        """Whether each term of a ``Basis`` marks one value of a number."""
        each = [np.arange(basis.width)[::-1] < basis.ties for basis in self.bases]
        return np.concatenate([[False], *each])

    def design(
        self, columns: Columns | Sequence[Array], rows: int | None = None, dtype: Any = float
    ) -> Array:
        """Return the terms at the parents' values, ``(rows, terms)``. No parents give one row."""
        if isinstance(columns, Mapping):
            rows = rows or max(map(len, columns.values()), default=1)
            columns = [columns[basis.parent] for basis in self.bases]
        found, end = np.empty((len(self), len(columns[0]) if rows is None else rows), dtype), 1
        found[0] = 1
        for basis, column in zip(self.bases, columns, strict=True):
            start, end = end, end + basis.width
            found[start:end] = basis.at(column)
        for term, (a, b) in enumerate(self.products.tolist(), end):
            np.multiply(found[a], found[b], out=found[term])
        return found.T

    def tensor(self, columns: Sequence[Any]) -> Any:
        """Return the design, given a PyTensor vector for each basis."""
        import pytensor.tensor as pt

        pairs = zip(self.bases, map(pt.as_tensor, columns), strict=True)
        blocks = [basis.at(x, pt) for basis, x in pairs if basis.width]
        mains = pt.concatenate([pt.ones((1, columns[0].shape[0])), *blocks])
        most = max(map(len, self.factors))
        padded = np.array([own + [0] * (most - len(own)) for own in self.factors])
        return (mains if most == 1 else reduce(mul, (mains[own] for own in padded.T))).T

    @property
    def names(self) -> list[str]:
        """The name of each term, from those that each ``Basis`` has."""
        return self._joined(["intercept", *(name for own in self.bases for name in own.names)])

    def labels(self, parent_set: ParentSet) -> tuple[str, ...]:
        """Return a name for each of the user's coefficients, such as ``age * sex=male``."""
        variables = {parent.name: parent for parent in parent_set.parents}
        each = [label for own in self.bases for label in own.labels(variables[own.parent])]
        return tuple(self._joined([INTERCEPT, *each]))

    def _joined(self, mains: list[str]) -> list[str]:
        return [" * ".join(mains[term] for term in own) for own in self.factors]

    def to_user(self, parent_set: ParentSet) -> Array:
        """Return the matrix that takes the design's coefficients to the user's.

        The user's are per unit of each number, and against the first state of each discrete
        parent. Their intercept is the predictor where every number is zero, apart from the curves.
        """
        variables, matrix = {own.name: own for own in parent_set.parents}, np.eye(len(self))
        for (basis, *others), place in self.blocks:
            if not others and not isinstance(basis, Curve):
                own = basis.from_user(variables[basis.parent])
                matrix[0, place], matrix[place, place] = own[0], own[1:]
        if not len(self.products):
            return matrix
        # A product of two sums of the user's terms is a sum of products of those terms.
        term_of = np.add.outer(*[np.arange(self.mains)] * 2)
        term_of[tuple(self.products.T)] = np.arange(self.mains, len(self))
        for term, pair in enumerate(self.products, self.mains):
            both = np.outer(*matrix[: self.mains, pair].T)
            matrix[term_of[both != 0], term] = both[both != 0]
        return matrix


def has_order(variable: Variable) -> bool:
    """Say whether a variable's states are declared ordered, are bins, or are rising numbers."""
    if not isinstance(variable, Discrete) or variable.empty_as_state:
        return False
    if variable.ordered or variable.cuts is not None:
        return True
    states: Any = variable.states
    return all(isinstance(s, Real) for s in states) and all(a < b for a, b in pairwise(states))


def main_term(parent: Variable, column: Array, weights: Array) -> Slope | Contrasts:
    """Return the slope of a number, or the contrasts of a discrete parent."""
    if not isinstance(parent, Discrete):
        return Slope(parent.name, *mean_and_sd(column, weights))
    counts = np.bincount(column, weights, len(parent)) if len(column) else np.ones(len(parent))
    return Contrasts(parent.name, counts / counts.sum())
