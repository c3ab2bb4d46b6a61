"""The cells of a censored duration, and the tree of hazards over them.

The follow-up is cut into periods. Split after split, a row either ends in a period or outlasts it,
so a censored row counts at each split that it is known to have passed. Inside a period, further
splits halve its cells. One last cell holds all that lies beyond the follow-up.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import ndtri

from pgmbayes.data.censoring import KaplanMeier
from pgmbayes.data.rounding import FEWEST_ROWS, copies, distinct_numbers, round_between
from pgmbayes.data.schema import Array, Continuous
from pgmbayes.families.adaptive.cells import NARROW, TOLERANCE, Cells, grid_of
from pgmbayes.families.adaptive.tree import Tree, grown, halving

TIED = 0.04
"""A time that has this share of the events, or of the censored rows, is an edge of a cell."""


@dataclass(frozen=True)
class Fineness:
    """When a span of time is cut again.

    It is cut if it has more than ``events`` events and is wider than ``width / events ** 0.25``
    on the scale of their normal scores, or if the rows at risk fall in it by more than ``fall``.
    """

    events: float
    width: float
    fall: float


CELLS, PERIODS = Fineness(6, 1.2, 1.5), Fineness(24, 2.5, 2.5)

EVENTS_PER_GROUP, FEWEST_CELLS = 10, 4
"""Each further group asks for this many more events in a cell, as long as so many cells remain."""


def _starts(times: Array, events: Array, leaving: Array, rows: Array, fineness: Fineness) -> Array:
    """Return the first item of each span, given each item's time, events and rows that leave.

    ``events`` and ``leaving`` are weights, and ``rows`` counts cases. The last entry of
    ``leaving`` is of the rows that outlast every item.
    """
    ended, gone = (np.append(0, np.cumsum(own)) for own in (events, rows))
    at_risk = leaving[::-1].cumsum()[::-1] + leaving.sum() / max(gone[-1], 1)
    scores = ndtri(ended / max(ended[-1], 1e-300))
    width = fineness.width * max(ended[-1], 1) ** -0.25

    def cut_of(start: int, stop: int) -> int | None:
        cuts = np.arange(start + 1, stop)
        cuts = cuts[np.minimum(gone[cuts] - gone[start], gone[stop] - gone[cuts]) >= FEWEST_ROWS]
        if ended[stop] - ended[start] > fineness.events and scores[stop] - scores[start] > width:
            gaps = np.abs(2 * ended[cuts] - ended[start] - ended[stop])
        elif at_risk[start] > fineness.fall * at_risk[stop]:
            gaps = np.abs(np.log(at_risk[cuts] ** 2 / (at_risk[start] * at_risk[stop])))
        else:
            return None
        if not len(cuts):
            return None
        # A cut just after an event would put that event early in its cell, and overstate the risk.
        best = cuts[ended[cuts] == ended[cuts[gaps.argmin()]]] if ended[stop] > ended[start] else []
        if len(best) < 2 or ended[stop] - ended[start] <= fineness.events:
            return int(cuts[gaps.argmin()])
        return int(best[np.abs(2 * times[best] - times[best[0] - 1] - times[best[-1]]).argmin()])

    return grown(len(events), cut_of)[1]


def cut_duration(
    node: Continuous, x: Array, censored: Array, weights: Array, groups: int = 1
) -> Cells:
    """Return the cells of a duration, in standard units, given the rows that have it.

    Each edge is a round number between two rows' times, or lies beside a time that many share. If
    several ``groups`` share no hazards, the cells are wider, so that each has events in most.
    """
    assert node.censoring is not None
    grid, (values, which) = grid_of(node, x), distinct_numbers(x)
    values, last = node.decode(values), node.censoring.last
    if last is None:  # No row is censored, and the last cell is the tail beyond the longest ones.
        last = round_between(*values[[-min(len(values), 2), -1]])
    cases, weights = copies(weights), weights / min(1, weights.mean())
    events, leaving, rows = (np.bincount(which, w) for w in (weights * ~censored, weights, cases))
    count = max(1, int(np.searchsorted(values, last + 1e-9 * node.scale, side="right")))
    leaving = np.append(leaving[:count], leaving[count:].sum())
    each = min(EVENTS_PER_GROUP * (groups - 1), events.sum() / FEWEST_CELLS)
    fineness = replace(CELLS, events=CELLS.events + each)
    starts = _starts(values, events[:count], leaving, rows[:count], fineness)[1:]
    cuts = np.array([*(round_between(*values[at - 1 : at + 1]) for at in starts), last])

    def tied(kind: Array) -> Array:
        total = np.bincount(which, weights * kind)
        common = (total >= TIED * total.sum()) & (np.bincount(which, cases * kind) >= FEWEST_ROWS)
        return values[:count][common[:count]]

    atoms, stops = tied(~censored), tied(censored)
    if grid is None:
        first, reach = -TOLERANCE * node.scale, NARROW * node.scale
        cuts[-1] += reach
    else:
        origin, step, _ = grid
        first, reach = origin - step / 2, step / 2
        cuts = origin + step * (np.floor((cuts - origin) / step + 1e-6) + 0.5)
    inner = np.concatenate([cuts[:-1], atoms - reach, atoms + reach, stops + reach])
    edges = np.sort([first, *inner[(inner > first) & (inner < cuts[-1] - reach / 2)], cuts[-1]])
    edges = edges[np.append(True, np.diff(edges) > reach / 2)]
    beyond = 2 * reach * np.ceil((edges[-1] - edges[0]) / (40 * reach) + 1e-9)
    edges = node.encode(np.append(edges, edges[-1] + beyond))
    points = np.full(len(edges) - 1, np.nan)
    points[np.searchsorted(edges[1:-1], node.encode(atoms))] = node.encode(atoms)
    return Cells(edges, points, np.ones(2), grid, node.center, node.scale)


def hazard_tree(cells: Cells, x: Array, censored: Array, weights: Array) -> Tree:
    """Return the tree that joins a duration's cells into periods."""
    leaf, size = cells.of(x), len(cells.atoms)
    cases, weights = copies(weights), weights / min(1, weights.mean())
    events, leaving, rows = (
        np.bincount(leaf, w, size) for w in (weights * ~censored, weights, cases)
    )
    starts = _starts(cells.edges, events[:-1], leaving, rows[:-1], PERIODS)
    ends, halve = dict(pairwise([*starts.tolist(), size - 1])), halving(events + 1e-3)
    spans = grown(size, lambda start, stop: ends[start] if stop == size else halve(start, stop))[0]
    return Tree(spans, np.arange(size))


def lasting(cells: Cells, x: Array, censored: Array, weights: Array) -> Array:
    """Return Kaplan and Meier's chance of lasting beyond each edge. No cell has quite no mass."""
    curve = KaplanMeier.of(x, censored, weights).at(cells.edges[1:-1])
    masses = -np.diff(np.r_[1, curve, 0]) + 1e-9 * cells.widths / cells.widths.sum()
    return np.append(masses[::-1].cumsum()[::-1], 0)


def survival_of(cells: Cells, x: Array, censored: Array, weights: Array) -> tuple[Array, Array]:
    """Return the curve of ``lasting``, and the events in each cell."""
    events = np.bincount(cells.of(x), weights * ~censored, len(cells.atoms))
    return lasting(cells, x, censored, weights), events


@dataclass(frozen=True, eq=False)
class Passage:
    """How far each row gets in a tree of hazards, and what it counts for at its last splits.

    An event's place is its leaf. A censored row's place lies half a leaf before the end of its
    period, so it goes right at that period's split and reaches no other.

    There it counts for ``f (1 - h) / (1 - f h)``, where ``h`` is the period's hazard and ``f`` the
    share of that which it has outlasted. This gives the score of its likelihood ``1 - f h``.
    Inside a period, censoring hides more late events than early ones, so the events are weighted
    back to the shares that Kaplan and Meier give to the cells.
    """

    places: Array
    shares: Array

    @classmethod
    def of(cls, tree: Tree, cells: Cells, x: Array, censored: Array, survival: Any) -> "Passage":
        """Place some rows, given the ``survival`` of the table that they are from."""
        size, (curve, events) = len(cells.atoms), survival
        bounds = np.r_[0, tree.spans[tree.spans[:, 2] == size, 1], size]
        leaf, within = cells.of(x), cells.cdf(x, np.ones(2))[1]
        period = np.searchsorted(bounds, leaf, side="right") - 1
        before, after = curve[bounds[period]], curve[bounds[period + 1]]
        mass = curve[leaf] - curve[leaf + 1]
        left = curve[leaf] - within * mass
        passed = (before - left) / (before - after) * after / np.maximum(left, 1e-300)
        in_cell, in_period = events[leaf], np.add.reduceat(events, bounds[:-1])[period]
        restored = mass / (before - after) * in_period / np.maximum(in_cell, 1e-300)
        restored = np.where(in_cell > 0, restored, 1.0)
        partial = censored & (leaf < size - 1)
        places = np.where(partial, bounds[period + 1] - 0.5, leaf)
        return cls(places, np.where(partial, passed, np.where(censored, 1.0, restored)))

    def take(self, which: Array) -> "Passage":
        return Passage(self.places[which], self.shares[which])

    def factors(self, tree: Tree, split: int, rows: Array) -> Array:
        """Return what the weights of the rows that reach a split are multiplied by."""
        _, cut, stop = tree.spans[split]
        counts_in_part = (self.places[rows] == cut - 0.5) | (stop < len(tree.leaves))
        return np.where(counts_in_part, self.shares[rows], 1.0)


def hazard_loadings(tree: Tree, curve: Array) -> Array:
    """Return how each split's log odds answer the log of a factor on the hazard at all times.

    Over a span with the cumulative hazard ``H``, that is ``H / (1 - exp(-H))`` for outlasting it,
    and about ``H / 2`` for ending in its later part. ``curve`` is that of ``lasting``.
    """
    start, cut, stop = tree.spans.T
    outlasts = stop == len(tree.leaves)
    hazard = np.log(curve[start] / curve[np.where(outlasts, cut, stop)]).clip(1e-9, 2)
    return np.where(outlasts, hazard / -np.expm1(-hazard), hazard / 2)
