"""The cells of a number's histogram: its distribution inside each, and how the rows choose them."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import TypeAlias

import numpy as np
from scipy.special import ndtri, stdtrit

from pgmbayes.data.rounding import (
    FEWEST_ROWS,
    are_common,
    copies,
    distinct_numbers,
    round_between,
    round_length,
)
from pgmbayes.data.schema import Array, Continuous
from pgmbayes.families.adaptive.tree import grown, halving
from pgmbayes.stored import Stored

TOLERANCE = 1e-12
"""Two values this close in standard units are the same tied value."""

OUTSIDE = -25.0
"""What the log density loses beyond a closed end, where it is negligible but not impossible."""

NEAREST = 1e-9
"""A value in a bounded tail is at least this part of the tail's span above the bound."""

Grid: TypeAlias = tuple[float, float, int]

FEWEST_IN_CELL = 6
"""A cell with no more rows than this is not cut again."""

FEW_ROWS = 15
"""With fewer rows in all, the cells follow their noise. They may then be half as large, the tails
are lengthened, and a row counts for as little at a split as in a tail."""

NARROW = 2.0**-14
"""Off a grid, a point mass has a cell that reaches this far to each side, in standard units."""

WIDE_GAP = 3.0
"""A gap is left empty if it is this many times as wide as the five values on each side of it."""

FAR = 12.0
"""Zero bounds a lower tail of positive values, unless it lies this many mean lengths away."""

TAIL_TRUST = 0.4
"""A tail's few rows set the prior of its length too, and its true shape is not known to be
exponential. So each counts for less than a row. This was chosen on the outer 1% of 40 values."""


@dataclass(frozen=True, eq=False)
class Cells(Stored, kind="adaptive cells"):
    """Cell ``c`` holds ``edges[c] < x <= edges[c + 1]``, in standard units.

    A cell is a point mass at ``atoms[c]`` or, where that is NaN, uniform. An infinite end cell is
    an exponential tail, whose mean length is a parameter; ``excess`` holds the training rows'
    mean lengths. ``grid`` is ``(origin, step, decimals)`` in the user's units where every value
    is a multiple of a step, as whole numbers are. Values are then rounded to it.

    With a ``floor``, the lower tail is exponential in ``span * log(x - floor)``, where ``span`` is
    the distance from its edge to the floor. That is a power law, which never passes the floor.
    ``trust`` is what a row counts for in the posterior of its tail's length.

    The methods take ``tails``, the two mean lengths in each draw, of the shape ``(..., draws, 2)``.
    """

    edges: Array
    atoms: Array
    excess: Array
    grid: Grid | None
    center: float
    scale: float
    floor: float | None = None
    trust: float = 1.0

    @cached_property
    def span(self) -> float:
        """The distance from the lower tail's edge to its floor."""
        return np.inf if self.floor is None else float(self.edges[1] - self.floor)

    @cached_property
    def least(self) -> float:
        """The value below which nothing is expected."""
        return float(self.edges[0]) if self.floor is None else self.floor

    @cached_property
    def open(self) -> Array:
        """Whether the lower and the upper end is a tail."""
        return np.isinf(self.edges[[0, -1]])

    @cached_property
    def widths(self) -> Array:
        """Each cell's width, with 1 for a tail."""
        return np.nan_to_num(np.diff(self.edges), posinf=1.0)

    def of(self, x: Array) -> Array:
        """Return the cell of each value. One beyond a closed end belongs to the end cell."""
        return np.searchsorted(self.edges[1:-1], x)

    def beyond(self, x: Array) -> tuple[Array, Array]:
        """Return how far each value lies inside the lower and the upper tail, or zero."""
        low = np.maximum(self.edges[1] - x, 0)
        if self.floor is not None:
            low = -self.span * np.log1p(-np.minimum(low / self.span, 1 - NEAREST))
        return low, np.maximum(x - self.edges[-2], 0)

    def logpdf(self, x: Array, tails: Array) -> Array:
        """Return the log density given the cell. A point mass is spread over its cell."""
        found = -np.log(self.widths[self.of(x)])
        found = found + OUTSIDE * ((x < self.least) | (x > self.edges[-1]))
        if self.floor is not None:
            found = found + self.beyond(x)[0] / self.span * (x >= self.floor)
        for end in np.flatnonzero(self.open):
            length, depth = tails[..., end], self.beyond(x)[end]
            found = found - np.where(depth > 0, depth / length + np.log(length), 0)
        return found

    def cdf(self, x: Array, tails: Array) -> tuple[Array, Array]:
        """Return each value's cell, and the probability of at most that value given the cell."""
        x = x + TOLERANCE
        if self.grid is not None:
            origin, step, _ = self.grid
            steps = np.floor((self.center + self.scale * x - origin) / step)
            x = (origin + step * (steps + 0.5) - self.center) / self.scale
        cell = self.of(x)
        with np.errstate(invalid="ignore"):
            found = ((x - self.edges[cell]) / self.widths[cell]).clip(0, 1)
        found = np.where(np.isnan(self.atoms[cell]), found, x >= self.atoms[cell])
        low, high = self.beyond(x)
        if self.open[0]:
            found = np.where(cell == 0, np.exp(-low / tails[..., 0]) * (x > self.least), found)
        if self.open[1]:
            found = np.where(cell == len(self.atoms) - 1, -np.expm1(-high / tails[..., 1]), found)
        return cell, found

    def ppf(self, cell: Array, levels: Array, tails: Array) -> Array:
        """Return the quantiles at ``levels`` inside the given cells."""
        levels = levels.clip(1e-9, 1 - 1e-9)
        x = self.edges[cell] + levels * self.widths[cell]
        if self.open[0]:
            tail = tails[..., 0] * np.log(levels)
            if self.floor is not None:
                tail = self.span * np.maximum(np.expm1(tail / self.span), NEAREST - 1)
            x = np.where(cell == 0, self.edges[1] + tail, x)
        if self.open[1]:
            tail = self.edges[-2] - tails[..., 1] * np.log1p(-levels)
            x = np.where(cell == len(self.atoms) - 1, tail, x)
        if self.grid is not None:
            origin, step, decimals = self.grid
            steps = np.round((self.center + self.scale * x - origin) / step)
            x = (np.round(origin + step * steps, decimals) - self.center) / self.scale
        return np.where(np.isnan(self.atoms[cell]), x, self.atoms[cell])

    def means(self, tails: Array) -> Array:
        """Return the mean inside each cell, ``(cells, draws)``."""
        middles = np.where(np.isnan(self.atoms), self.edges[:-1] + self.widths / 2, self.atoms)
        found = np.repeat(middles[:, None], len(tails), axis=1)
        if self.grid is not None:
            step = self.grid[1] / self.scale
            tails = step / 2 + step / np.expm1(np.minimum(step / tails, 500))
        if self.open[0]:
            found[0] = self.edges[1] - tails[:, 0] / (1 + tails[:, 0] / self.span)
        if self.open[1]:
            found[-1] = self.edges[-2] + tails[:, 1]
        return found


def cut_number(
    node: Continuous,
    x: Array,
    weights: Array,
    resolution: float,
    grid: Grid | None,
    zero: float | None,
    narrow: float = NARROW,
) -> Cells:
    """Halve a number's rows until a cell spans ``resolution`` on the scale of normal scores.

    So cells hold ever fewer rows towards the tails. A value that many rows share gets a cell of
    its own, which reaches ``narrow`` or half a step to each side. Every other value down to
    ``zero`` stays possible: a wide gap, or the range beyond a tied end, is a cell with no rows.
    With no rows at all, the cells are those of a standard normal sample.
    """
    if not len(x):
        x, weights = ndtri(np.linspace(0.02, 0.98, 25)), np.ones(25)
    values, which = distinct_numbers(x)
    counts = np.bincount(which, np.maximum(weights, 1e-12) / min(1, weights.mean()))
    ties = np.bincount(which, copies(weights))
    step = grid[1] / node.scale if grid else 0.0
    spread = round_length(float(np.sqrt(np.cov(values, aweights=counts, ddof=0))) or 1 / 8)
    heavy = are_common(counts, ties)
    wide = _wide_gaps(values, ties, heavy, max(spread / 10, 1.5 * step))
    starts = _starts(counts, heavy[:-1] | heavy[1:] | wide, resolution)
    stops = np.append(starts[1:], len(values))
    tied = (stops - starts == 1) & (ties[starts] >= FEWEST_ROWS)

    def snapped(edge: float, least: float, most: float) -> float:
        """Move an edge to halfway between two points of the grid, and keep it between two rows."""
        if not step:
            return edge
        edge = least + step * (np.floor((edge - least) / step) + 0.5)
        return float(np.clip(edge, least + step / 2, most - step / 2))

    def edge_of(cell: int, side: int) -> float:
        """Return the edge of a cell that takes no more room than its own rows need."""
        end = stops[cell] - 1 if side > 0 else starts[cell]
        value, inside = values[end], values[np.clip(end - 4 * side, 0, len(values) - 1)]
        beside = values[end + side] if 0 <= end + side < len(values) else value + side * 4096
        room = abs(beside - value) / 4
        if tied[cell]:
            reach = min(narrow, round_length(room))
            return float(value + side * (step * (reach // step + 0.5) if step else reach))
        edge = round_between(value, value + side * min(abs(value - inside) / 2 or room, room))
        return snapped(edge, *sorted([value, beside]))

    edges, atoms = [-np.inf], []
    if len(starts) == 1 and not tied[0]:  # One value in a few rows gives no more than a scale.
        edges.append(snapped(round_between(values[0], values[0] + spread), values[0], np.inf))
        atoms.append(np.nan)
    for cell, start in enumerate(starts.tolist()):
        before = cell > 0 and tied[cell - 1]
        if cell and not (before or tied[cell] or wide[start - 1]):
            edges.append(
                snapped(round_between(*values[start - 1 : start + 1]), *values[start - 1 :][:2])
            )
        elif cell or tied[0]:
            apart = cell > 0 and (wide[start - 1] or (before and tied[cell]))
            own = [edge_of(cell - 1, 1)] if before or apart else []
            own += [edge_of(cell, -1)] if tied[cell] or apart else []
            own = own[:1] if own[-1] - own[0] <= step / 2 else own
            edges += own
            atoms += [np.nan] * (len(own) - (cell > 0))
        atoms.append(values[start] if tied[cell] else np.nan)
    if tied[-1]:
        edges.append(edge_of(len(starts) - 1, 1))
        atoms.append(np.nan)
    found = Cells(np.r_[edges, np.inf], np.array(atoms), np.ones(2), grid, node.center, node.scale)
    return _with_ends(found, values, counts, ties, zero, max(spread / 2, step))


def _wide_gaps(values: Array, ties: Array, heavy: Array, least: float) -> Array:
    """Mark the gaps between neighbouring values that part the rows into clusters."""
    place, gaps, below = np.arange(len(values)), np.diff(values), ties.cumsum()[:-1]
    under = np.where(heavy, 0, values - values[np.maximum(place - 4, 0)])
    over = np.where(heavy, 0, values[np.minimum(place + 4, len(values) - 1)] - values)
    wide = gaps > np.maximum(WIDE_GAP * np.maximum(under[:-1], over[1:]), least)
    return wide & (np.minimum(below, ties.sum() - below) >= FEWEST_ROWS)


def _starts(counts: Array, parted: Array, resolution: float) -> Array:
    """Return the first value of each cell, given the gaps at which a cell must end."""
    below = np.append(0, counts.cumsum())
    fewest = FEWEST_IN_CELL / 2 if below[-1] < FEW_ROWS else FEWEST_IN_CELL
    scores, halve = ndtri(below / below[-1]), halving(counts)

    def inside(first: int, last: int) -> Array:
        def cut_of(start: int, stop: int) -> int | None:
            start, stop = first + start, first + stop
            wide = scores[stop] - scores[start] > resolution
            worthwhile = wide and below[stop] - below[start] > fewest
            return halve(start, stop) - first if worthwhile or stop - start == len(counts) else None

        return first + grown(last - first, cut_of)[1]

    runs = pairwise([0, *(np.flatnonzero(parted) + 1).tolist(), len(counts)])
    return np.concatenate([inside(*run) for run in runs])


def _with_ends(
    cells: Cells, values: Array, counts: Array, ties: Array, zero: float | None, unseen: float
) -> Cells:
    """Bound the lower end at ``zero``, and measure the tails. An empty one is ``unseen`` long."""
    edges, atoms, grid, floor = cells.edges.copy(), cells.atoms, cells.grid, None

    def lengths(cells: Cells) -> Array:
        found = np.full(2, unseen)
        for end, depths in enumerate(cells.beyond(values)):
            if (inside := depths > 0).any():
                length = np.average(depths[inside], weights=counts[inside])
                found[end] = length if ties[inside].sum() >= FEWEST_ROWS else round_length(length)
        return found

    if zero is not None:
        half = grid[1] / cells.scale / 2 if grid else 0.0
        if values[0] > zero + half + TOLERANCE:
            near = edges[1] - FAR * lengths(cells)[0] < zero
            floor = zero - half if near or (grid and not grid[2]) else None
            if floor is not None and edges[1] <= floor:
                edges, atoms, floor = edges[1:], atoms[1:], None
        elif values[0] > edges[1]:
            edges, atoms = edges[1:], atoms[1:]
        else:
            edges[0] = zero - half - TOLERANCE
    cells = replace(cells, edges=edges, atoms=atoms, floor=floor)
    # A handful of rows understate the spread as often as not. Student's t says by how much.
    stretch = stdtrit(max(ties.sum() - 1, 1), 0.97) / ndtri(0.97) if ties.sum() < FEW_ROWS else 1
    return replace(cells, excess=stretch * lengths(cells), trust=TAIL_TRUST)


def grid_of(node: Continuous, x: Array) -> Grid | None:
    """Return the coarsest decimal grid that holds all the values, unless it is very fine.

    A step of more than one in the last digit must rest on enough values to be no accident.
    """
    values = node.center + node.scale * distinct_numbers(x)[0]
    for decimals in range(4 if len(values) else 0):
        scaled = values * 10**decimals
        whole = np.round(scaled)
        slack = 1e-5 * min(1, 100 * node.scale * 10**decimals)
        if np.abs(whole).max() < 1e9 and np.abs(scaled - whole).max() < slack:
            digits = np.gcd.reduce(np.diff(whole).astype(np.int64)) if len(values) >= 8 else 1
            origin, step = float(whole[0] % digits) / 10**decimals, float(digits) / 10**decimals
            return (origin, step, decimals) if step > 1e-6 * node.scale else None
    return None


def zero_of(node: Continuous, x: Array, grid: Grid | None) -> float | None:
    """Return the least value that a column with no negative value can have, in standard units."""
    zero = -node.center / node.scale
    if not len(x) or x.min() < zero - TOLERANCE:
        return None
    return zero + (grid[0] / node.scale if grid else 0.0)
