"""What ``transform`` makes of each number: a Gaussian on some scale, or ordered groups."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.data.transforms import Transform
from pgmbayes.data.typing.bins import Histogram, grouped, point_masses
from pgmbayes.data.typing.options import ColumnOptions
from pgmbayes.data.typing.survey import Labels, Survey
from pgmbayes.errors import Advice, DataError

TIED_FRACTION, TIED_ROWS = 0.1, 50
"""Whole numbers are grouped if a row is, on average, equal to this fraction or number of rows."""

HEAVY_TAILS = 2.0
"""A number is grouped if its excess kurtosis is above this on its best scale."""

WORTHWHILE = 0.02
"""The gain in nats per row for which a more elaborate scale is preferred."""

SCORED_VALUES = 2048
"""Scales are compared on a histogram that is thinned to this many values."""

COARSE, NEAR_ZERO = 5.0, 3.0
"""A Gaussian is rounded if its sd is under ``COARSE`` whole units, and kept from going below 0 if
its mean is under ``NEAR_ZERO`` of its sds."""


@dataclass(frozen=True, eq=False)
class Scales:
    """The scales that the columns' own histograms suggest, for a schema that has none yet."""

    plain: Schema
    survey: Survey
    options: ColumnOptions
    persistent: Collection[Label] = ()
    """The numbers that change too little from one time to the next for groups to follow them."""
    _chosen: dict[tuple[Label, str], Variable] = field(default_factory=dict)

    @cached_property
    def _columns(self) -> dict[Label, tuple[Histogram, bool]]:
        """The histogram of each number that varies, and whether its values are whole."""
        factor, found = self.survey.weights.kish_scale if self.options.sampling else 1.0, {}
        for variable in self.plain.continuous:
            column = self.survey.columns.get(variable.name)
            column = column.spelled if isinstance(column, Labels) else column
            if column is not None and column.histogram and column.low < column.high:
                rows = column.histogram.rows * factor
                found[variable.name] = replace(column.histogram, rows=rows), column.whole
        return found

    @cached_property
    def automatic(self) -> set[Label]:
        """The numbers whose scale the user has left to be chosen."""
        return {name for name in self._columns if self.options.transform_of(name) == "auto"}

    def has_masses(self, name: Label) -> bool:
        return name in self._columns and bool(point_masses(self._columns[name][0]).any())

    def is_tied(self, name: Label) -> bool:
        histogram, whole = self._columns[name]
        return whole and _is_tied(histogram.rows)

    def schema(self, kept: Collection[Label]) -> Schema:
        """Return the schema in which the ``kept`` numbers take no scale that is not named.

        A grouped number is discrete, so its parents must be too. They are grouped with it or, if
        one of them is kept as it is, the child stays Gaussian as well.
        """
        import networkx as nx

        kept, found = self.automatic.intersection(kept), dict(self.plain)
        for name in self._columns.keys() - kept:
            if (choice := self.options.transform_of(name)) is not None:
                inherited = choice == "auto" and name in self.options.grouped
                found[name] = self._variable(name, "groups" if inherited else choice)
        graph = nx.DiGraph(arc for arc in self.options.arcs if arc[1] in self._columns)
        for child in [n for n in graph if n in self._columns and isinstance(found[n], Discrete)]:
            above = nx.ancestors(graph, child) & self._columns.keys()
            fixed = above - (self.automatic - kept)
            if child in self.automatic and any(isinstance(found[n], Continuous) for n in fixed):
                found[child] = self.plain[child]
            else:
                found |= {name: self._variable(name, "groups") for name in above}
        return replace(self.plain, variables=tuple(found.values()))

    def _variable(self, name: Label, choice: str) -> Variable:
        if (name, choice) not in self._chosen:
            target = self.plain.get(self.options.target)
            classes = len(target) if isinstance(target, Discrete) else 0
            plain: Any = self.plain[name]
            self._chosen[name, choice] = _variable(
                plain, *self._columns[name], choice, classes, name in self.persistent
            )
        return self._chosen[name, choice]


def _variable(
    plain: Continuous,
    histogram: Histogram,
    whole: bool,
    choice: str,
    classes: int,
    persistent: bool,
) -> Variable:
    masses, transform = point_masses(histogram), None
    if choice == "auto":
        if not (masses.any() or (whole and _is_tied(histogram.rows) and not persistent)):
            transform = _best_transform(histogram, whole, persistent)
    elif choice != "groups":
        transform = _named_transform(plain.name, choice, histogram, whole)
        masses |= np.isnan(transform.forward(histogram.low) + transform.forward(histogram.high))
        transform = None if masses.any() else transform
    if transform is None:
        masses[0] |= whole and histogram.high[0] == 0
        return grouped(plain.name, histogram, whole, masses, classes)
    if transform.curve == "identity":
        near_zero = transform.least == 0 and plain.center < NEAR_ZERO * plain.scale
        coarse = whole and plain.scale < COARSE
        return replace(plain, transform=transform) if coarse or near_zero else plain
    center, variance = histogram.moments(transform.forward(histogram.values))
    return replace(plain, center=center, scale=variance**0.5, transform=transform)


def _is_tied(rows: Array) -> bool:
    others = np.average(rows - 1, weights=rows)
    return bool(others >= min(TIED_ROWS, TIED_FRACTION * (rows.sum() - 1)))


def _named_transform(name: Label, curve: str, histogram: Histogram, whole: bool) -> Transform:
    """Return the scale that the caller named. Values on the edge of its domain are allowed."""
    low, high = histogram.low[0], histogram.high[-1]
    if curve == "asinh":
        return Transform(curve, least=0.0 if whole and low >= 0 else None, whole=whole)
    if low < 0 or (curve == "logit" and high > 100):
        needs = "proportions or percentages" if curve == "logit" else "values that are not negative"
        raise DataError(
            f"The {curve} scale needs {needs}, and {name!r} runs from {low:g} to {high:g}.",
            Advice("Pass {transform}.", transform={name: "auto"}),
        )
    unit = 100.0 if curve == "logit" and high > 1 else 1.0
    return Transform(curve, unit=unit, least=0.0, whole=whole)


def _best_transform(histogram: Histogram, whole: bool, always: bool) -> Transform | None:
    """Return the scale with the best Gaussian likelihood, after a penalty for its parameters.

    Return None if even that scale does not suit the rows, unless one is ``always`` wanted.
    """
    few = histogram.thinned(SCORED_VALUES)
    values, rows = few.values, few.rows
    least = 0.0 if histogram.low[0] >= 0 else None
    cost = WORTHWHILE + np.log(max(rows.sum(), 1)) / (2 * rows.sum())

    def score(candidate: tuple[float, Transform]) -> float:
        parameters, transform = candidate
        y = transform.forward(values)
        if np.isnan(y).any() or (variance := few.moments(y)[1]) <= 0:
            return -np.inf
        slope = transform.log_slope(y) @ rows / rows.sum()
        return float(slope - np.log(variance) / 2 - parameters * cost)

    best = max(_candidates(histogram, whole), key=score)[1]
    return replace(best, least=least, whole=whole) if always or _suits(best, few) else None


def _suits(transform: Transform, histogram: Histogram) -> bool:
    """Say whether a Gaussian on a scale has the rows' tails, and their mean in the user's units."""
    y = transform.forward(histogram.values)
    (center, spread), (mean, variance) = histogram.moments(y), histogram.moments(histogram.values)
    if histogram.moments(((y - center) ** 2 / spread) ** 2)[0] > 3 + HEAVY_TAILS:
        return False
    if transform.curve == "identity":
        return True
    implied = Continuous("", center, spread**0.5, transform=transform).moments(0.0, 1.0)[0]
    error = (variance / histogram.rows.sum()) ** 0.5
    return bool(abs(implied - mean) <= error)


def _candidates(histogram: Histogram, whole: bool) -> Iterator[tuple[float, Transform]]:
    """Yield each scale that is tried, after the number of parameters that it is charged for."""
    quantiles = histogram.quantiles([0, 0.25, 0.75, 1])
    spread = quantiles[2] - quantiles[1] or quantiles[3] - quantiles[0]
    yield 0, Transform("identity")
    if histogram.low[0] > 0:
        yield 0.5, Transform("log")
        if histogram.high[-1] < 1:
            yield 0.5, Transform("logit")
    if histogram.low[0] >= 0:
        for shift in spread * 2.0 ** np.arange(-6, 3):
            yield 1, Transform("log", -max(_rounded(shift), float(whole)))
    # From either end this is like a log, but it also takes later values beyond that end.
    # The origin is rounded, and lies a few rows inside the end, so that it is no row's own value.
    inside = min((FEWEST_ROWS - 0.5) / histogram.rows.sum(), 0.25)
    ends = histogram.quantiles([inside, 1 - inside])
    for origin, unit in product(ends, spread * 2.0 ** np.arange(-3, 3)):
        place = 10 ** np.floor(np.log10(unit))
        yield 2, Transform("asinh", float(np.round(origin / place) * place), _rounded(unit))


def _rounded(number: float) -> float:
    return float(f"{number:.2g}")
