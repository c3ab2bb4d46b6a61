"""What a chart holds, whoever draws it: marks between two axes, with their words and colours.

A mark with a ``label`` is in the legend. Blue against amber or red stays distinct under the common
kinds of colour blindness.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Literal

import numpy as np

from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.schema import Array

INK, GREY, RULE, FAINT = "#1f2933", "#626d7a", "#c3cad2", "#edf0f3"
BLUE, SKY, MIST = "#0b66a3", "#9cc7e6", "#e4eff8"
AMBER, SAND, CREAM = "#d98e04", "#f3c877", "#fdf1d6"
RED = "#c4470b"
"""For failures only, which also get a mark or a word of their own."""

SERIES = (BLUE, AMBER, "#009e73", "#cc79a7", GREY, SKY)

ROW, BAR, NAMED = 17.0, 0.62, 5
"""A named row's height, the part of it that a bar fills, and how many points a key names."""


@dataclass(frozen=True, eq=False)
class Mark:
    """``x`` and ``y`` are the places that the axes must take in."""

    x: Any
    y: Any
    color: str = BLUE
    _: KW_ONLY
    alpha: float = 1.0
    label: str = ""
    weight: float = 1.4
    dashed: bool = False
    steps: bool = False
    """Whether each height holds until the next place."""


class Line(Mark):
    """Points that are joined, except across a NaN."""


class Band(Mark):
    """The area between the two curves that ``y`` holds."""


class Stairs(Mark):
    """A histogram with the edges ``x`` and the heights ``y``."""


class Outline(Stairs):
    """A histogram that is not filled."""


class Bars(Mark):
    """In each of the rows ``y``, a bar between the two values that ``x`` holds."""


class Rule(Mark):
    """A line across the panel at one value of ``x`` or ``y``, or a strip between two."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Dots(Mark):
    """Points with Matplotlib's marker ``o``, ``s``, ``D``, ``^``, ``v``, ``X`` or ``|``."""

    marker: str = "o"
    size: float = 5.0


@dataclass(frozen=True, eq=False, kw_only=True)
class Cells(Mark):
    """A grid with the edges ``x`` and ``y``, which is darker for ``values`` nearer 1, or blank."""

    values: Array
    limits: tuple[float, float] = (0, 1)


def whiskers(low: Any, high: Any, rows: Any = None, color: str = BLUE, weight: float = 1.6) -> Line:
    """Return a level line between each pair of ends, by default in the rows from the first on."""
    low, high = np.atleast_1d(low, high)
    x = np.column_stack([low, high, np.full(len(low), np.nan)]).ravel()[:-1]
    y = np.repeat(np.arange(len(low)) if rows is None else rows, 3)[:-1]
    return Line(x, y, color, weight=weight)


def intervals(centre: Any, low: Any, high: Any) -> list[Mark]:
    """Return a dot on a line in each named row."""
    return [whiskers(low, high), Dots(centre, np.arange(len(centre)), size=6)]


def bars(end: Any, color: str = SKY, start: float = 0.0, label: str = "") -> Bars:
    """Return a bar in each named row. A NaN leaves its row without one."""
    end = np.asarray(end, float)
    rows = np.flatnonzero(~np.isnan(end))
    return Bars([np.full(len(rows), start), end[rows]], rows, color, label=label)


@dataclass(frozen=True)
class Axis:
    """A limit of None is taken from the marks. ``ticks`` are round values, unless they are named.

    The scale ``"asinh"`` is linear within about ``linear`` of zero, and logarithmic beyond.
    """

    label: object = ""
    limits: tuple[Any, Any] = (None, None)
    scale: Literal["linear", "log", "asinh"] = "linear"
    linear: float = 10.0
    ticks: Mapping[float, str] | None = None
    percent: bool = False
    whole: bool = False

    def fitted(self, values: Iterable[Any]) -> "Axis":
        """Return the axis with both limits, which leave a margin about the values."""
        places = self._stretched(np.concatenate([[], *map(np.ravel, values)]).astype(float))
        places = places[np.isfinite(places)] if np.isfinite(places).any() else np.zeros(1)
        margin = 0.05 * (np.ptp(places) or abs(places[0]) or 1)
        ends = np.array([places.min() - margin, places.max() + margin])
        if self.scale != "linear":
            ends = np.exp(ends) if self.scale == "log" else self.linear * np.sinh(ends)
        low, high = (ends[n] if own is None else own for n, own in enumerate(self.limits))
        return replace(self, limits=(low, high if high != low else low + 1))

    def share(self, values: Any) -> Array:
        """Return how far along the axis some values lie, from 0 to 1."""
        low, high = self._stretched(np.array(self.limits, float))
        return (self._stretched(np.asarray(values, float)) - low) / (high - low)

    def labelled(self, most: int = 5) -> Mapping[float, str]:
        """Return about ``most`` ticks with their texts."""
        if self.ticks is not None:
            return self.ticks
        low, high = sorted(self.limits)
        if self.scale == "linear" or (self.scale == "log" and high < 5 * low):
            step = round_step(high - low, most, self.whole)
            ticks = list(step * np.arange(math.ceil(low / step), high / step + 1e-9))
        else:
            sizes = [k * 10.0**power for k in (1, 5, 2) for power in sorted(range(-9, 10), key=abs)]
            sizes = [size for size in sizes if self.scale == "log" or size >= self.linear / 3]
            ticks = []
            for tick in (0, *(sign * size for size in sizes for sign in (1, -1))):
                if low <= tick <= high and (abs(self.share(ticks) - self.share(tick)) > 0.13).all():
                    ticks.append(tick)
        return {tick: self.text(tick) for tick in sorted(ticks)}

    def text(self, value: float) -> str:
        """Write a tick. A whole number of four digits may be a year, and gets no comma."""
        comma = "" if self.whole and max(map(abs, self.limits)) < 1e4 else ","
        text = f"{100 * value:z.6g}%" if self.percent else f"{value:z{comma}.13g}"
        return text.replace("-", "−")

    def _stretched(self, values: Array) -> Array:
        if self.scale == "log":
            return np.log(np.where(values > 0, values, np.nan))
        return np.arcsinh(values / self.linear) if self.scale == "asinh" else values


HEIGHTS = Axis(limits=(0, None), ticks={})
"""The upright axis of a density or a histogram, of which only the shape matters."""


@dataclass(frozen=True, eq=False)
class Panel:
    """One pair of axes. Named ``rows`` take the place of the upright one, from the top down."""

    title: object
    note: str
    marks: Sequence[Mark]
    x: Axis = field(default_factory=Axis)
    y: Axis = field(default_factory=Axis)
    _: KW_ONLY
    rows: Sequence[object] = ()
    values: Sequence[str] = ()
    """A text to the right of each row."""
    columns: Sequence[object] = ()
    """The names of a matrix's columns, which take the place of the level axis."""
    named: Sequence[tuple[float, float, str]] = ()
    """Points that are numbered, and named in a key."""
    table: Sequence[tuple[str, Sequence[str]]] = ()
    """Lines of text under the ticks of ``x``, each with its colour."""
    height: float = 0.0
    """The height between the axes. By default each row has ``ROW``."""

    @property
    def axes(self) -> tuple[Axis, Axis]:
        """The two axes, with their limits."""
        x, y = self.x.fitted(m.x for m in self.marks), self.y.fitted(m.y for m in self.marks)
        x = Axis(limits=(-0.5, len(self.columns) - 0.5), ticks={}) if self.columns else x
        return x, Axis(limits=(len(self.rows) - 0.5, -0.5), ticks={}) if self.rows else y

    @property
    def depth(self) -> float:
        return self.height or (ROW * len(self.rows) if self.rows else 190.0)

    def callouts(self, across: float) -> list[Array]:
        """Return where each named point's number stands, as an offset that is clear of the rest."""
        size, (x, y) = np.array([across, self.depth]), self.axes
        places = [size * (x.share(a), y.share(b)) for a, b, _ in self.named]
        angles = np.radians(np.arange(90, 450, 30))
        ring = np.column_stack([np.cos(angles), np.sin(angles)])
        offsets, taken = np.concatenate([radius * ring for radius in (15, 27, 39)]), list(places)
        for place in places:
            spots = place + offsets
            clear = np.linalg.norm(spots[:, None] - np.array(taken), axis=-1).min(axis=1)
            inside = ((spots > 5) & (spots < size - 3)).all(axis=1)
            taken.append(spots[np.argmax(np.minimum(clear, 14) * inside)])
        return [spot - place for spot, place in zip(taken[len(places) :], places, strict=True)]


@dataclass(frozen=True, eq=False)
class Panels:
    """Small panels that share a legend, with ``columns`` of them side by side where they fit."""

    panels: Sequence[Panel]
    columns: int = 3


def round_step(span: float, most: int, whole: bool = False) -> float:
    """Return the least of 1, 2 or 5 times a power of ten that cuts a span in ``most`` or fewer."""
    power = 10.0 ** math.floor(math.log10(span / most))
    step = next(k * power for k in (1, 2, 5, 10) if k * power * most >= span * (1 - 1e-9))
    return max(step, 1.0) if whole else step


def round_edges(low: float, high: float, most: int, whole: bool = False) -> Array:
    """Return the edges of even bins of a round width, so that rounded values fill them evenly.

    A bin holds its lower edge. Whole numbers lie half way between two edges.
    """
    step = round_step((high - low) or abs(low) or 1.0, most, whole)
    edges = step * np.arange(math.floor(low / step), math.floor(high / step) + 2)
    return edges - (0.5 if whole else 1e-6 * step)


def bulk_edges(values: Array, most: int, tail: float = 0.01) -> Array:
    """Return ``round_edges`` over all but the share ``tail`` of some values at each end."""
    low, high = np.quantile(values, [tail, 1 - tail])
    return round_edges(low, high, most, bool((values == values.round()).all()))


def merged_edges(edges: Array, values: Array) -> Array:
    """Join neighbouring bins until each is empty or has enough values to show no single one."""
    while len(edges) > 2:
        counts = np.histogram(values, edges)[0]
        if not len(few := np.flatnonzero((counts > 0) & (counts < FEWEST_ROWS))):
            break
        edges = np.delete(edges, few[0] + (counts[few[0] + 1 :].sum() > 0 or few[0] == 0))
    return edges
