"""An adaptive CPD's distribution in each row and draw, and the gradient of its log density."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pgmbayes.budget import runs
from pgmbayes.data.schema import Array
from pgmbayes.families.adaptive.cells import TOLERANCE, Cells
from pgmbayes.families.adaptive.form import SHARED_BLOCK, Form
from pgmbayes.families.adaptive.tree import directions
from pgmbayes.families.distributions import States
from pgmbayes.families.protocol import Values

DRAWS_AT_ONCE = 32
"""The coefficients of this many draws stay in the cache."""


@dataclass(frozen=True, eq=False)
class Splits:
    """The probabilities of a tree's splits, worked out only for the rows that need them.

    With ``draw``, each row follows the one draw named there, and results have a single column.
    """

    form: Form
    values: Values
    columns: Sequence[Array]
    draw: Array | None = None

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The number of rows and of draws."""
        if self.draw is not None:
            return len(self.draw), 1
        draws = max((len(array) for array in self.values.values()), default=1)
        return len(self.columns[0]) if self.columns else 1, draws

    @cached_property
    def design(self) -> Array:
        return self.form.terms.design(self.columns, self.shape[0])

    @cached_property
    def location(self) -> Array:
        """The shared predictor, ``(rows, draws)``."""
        if self.shape[1] == 1:
            found = self.single[SHARED_BLOCK][:, None].copy()
        else:
            found = self.design[:, 1:] @ self.values["shared"].T
        return self._with_states(found, SHARED_BLOCK, slice(None))

    def _with_states(self, odds: Array, split: int, rows: Array | slice) -> Array:
        """Add the random intercepts of some rows at a split, in place."""
        if effects := self.form.effects:
            for slots in effects.slots(split, self.columns, rows).values():
                if self.draw is None:
                    odds += self.values["state"][:, slots].T
                else:
                    odds += self.values["state"][self.draw[rows], slots, None]
        return odds

    def at(self, by_draw: Array, rows: Array | slice = slice(None)) -> Array:
        """Lay out an array whose first axis is of draws as ``(1, draws)``, or as ``(rows, 1)``."""
        return by_draw[None] if self.draw is None else by_draw[self.draw[rows], None]

    @cached_property
    def single(self) -> dict[int, Array]:
        """With one draw for each row, the shared predictor and the splits' own terms, by split."""
        draw = np.zeros(self.shape[0], np.intp) if self.draw is None else self.draw
        splits = np.flatnonzero(self.form.widths > 1).tolist()
        splits += [SHARED_BLOCK] if "shared" in self.values else []
        # Particles that branch from one row are neighbours, and often have the same parents.
        is_new = np.diff(draw, prepend=-1) != 0
        for column in self.columns:
            is_new[1:] |= column[1:] != column[:-1]
        distinct = np.flatnonzero(is_new)
        found = np.empty((len(distinct), len(splits)))
        for some in runs(len(distinct), len(self.form.terms)):
            rows = distinct[some]
            design = self.form.terms.design([own[rows] for own in self.columns], len(rows))
            for span, coefficients in self._by_draw(splits, draw[rows]):
                np.matmul(design[span], coefficients.T, out=found[some][span])
        found = found if is_new.all() else found[is_new.cumsum() - 1]
        return dict(zip(splits, found.T, strict=True))

    def _by_draw(self, splits: list[int], draw: Array) -> Iterator[tuple[slice, Array]]:
        """Yield each run of rows with one draw, and its coefficients as ``(splits, terms)``."""
        starts = np.flatnonzero(np.diff(draw, prepend=-1))
        spans = list(map(slice, starts.tolist(), [*starts[1:].tolist(), len(draw)]))
        matrices = np.zeros((min(len(starts), DRAWS_AT_ONCE), len(splits), len(self.form.terms)))
        for some in runs(len(starts), 1, DRAWS_AT_ONCE):
            used = draw[starts[some]]
            for place, split in enumerate(splits):
                own = self.values["shared"] if split == SHARED_BLOCK else self._own(split)
                first = int(split == SHARED_BLOCK)
                matrices[: len(used), place, first : first + own.shape[1]] = own[used]
            yield from zip(spans[some], matrices, strict=False)

    def _own(self, split: int) -> Array:
        start = self.form.offsets[split]
        return self.values["own"][:, start : start + self.form.widths[split]]

    def right(self, split: int, rows: Array) -> Array:
        """Return the probability of going right, ``(rows, draws)`` or ``(1, draws)``."""
        form, width = self.form, self.form.widths[split]
        if not width:
            return self.at(self.values["right"][:, form.offsets[split]], rows)
        if width == 1:
            odds = self.at(self._own(split)[:, 0], rows) + np.zeros((len(rows), 1))
        elif self.shape[1] == 1:
            odds = self.single[split][rows, None]
        else:
            odds = self.design.T[:width].take(rows, axis=1).T @ self._own(split).T
        odds = self._with_states(odds, split, rows)
        if form.loadings[split]:
            odds += form.loadings[split] * self.location.take(rows, axis=0)
        found = np.exp(np.negative(odds, out=odds).clip(-30, 30, out=odds), out=odds)
        np.reciprocal(np.add(found, 1, out=found), out=found)
        if split in form.rules_by_split:
            said = directions(form.rules_by_split[split], self.columns, rows)
            exception = self.values["exception"][:, list(form.rules_by_split).index(split)]
            exception, said = self.at(exception, rows), said[:, None]
            found = np.where(said < 0, exception, np.where(said > 0, 1 - exception, found))
        return found

    def _right_of(self, split: int, entries: Array, columns: int) -> Array:
        """Return ``right`` at flat entries of an argument with one column, or one per draw."""
        rows, draw = np.divmod(entries, columns) if columns > 1 else (entries, None)
        rows = rows * (self.shape[0] > 1)
        if draw is None or self.shape[1] == 1:
            found = self.right(split, rows)
            return found if len(found) == len(rows) else found.repeat(len(rows), axis=0)
        rows, which = np.unique(rows, return_inverse=True)
        return np.broadcast_to(self.right(split, rows), (len(rows), columns))[which, draw, None]

    def masses(self, leaf: Array, cumulative: bool = False) -> tuple[Array, Array]:
        """Return the probability of each leaf and, if asked, that of the leaves before it."""
        shape = np.broadcast_shapes(leaf.shape, self.shape)
        leaf = np.broadcast_to(leaf, (shape[0], leaf.shape[1]))
        order = np.argsort(leaf.astype(np.min_scalar_type(len(self.form.tree))), None, "stable")
        ends = np.searchsorted(leaf.ravel()[order], self.form.tree.spans)
        mass = np.ones((leaf.size, shape[1] // leaf.shape[1]))
        before = np.zeros(mass.shape)
        for split in np.flatnonzero(ends[:, 2] > ends[:, 0]).tolist():
            start, cut, stop = ends[split].tolist()
            right = self._right_of(split, order[start:stop], leaf.shape[1])
            mass[start:cut] *= 1 - right[: cut - start]
            if cumulative:
                before[cut:stop] += mass[cut:stop] * (1 - right[cut - start :])
            mass[cut:stop] *= right[cut - start :]
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        return mass[back].reshape(shape), (before[back] if cumulative else before).reshape(shape)

    def descend(self, levels: Array) -> tuple[Array, Array]:
        """Return the leaf in which each level falls, and the level within that leaf."""
        shape, tree = np.broadcast_shapes(levels.shape, self.shape), self.form.tree
        within = np.broadcast_to(levels, shape).astype(float).ravel()
        leaf = np.zeros(len(within), np.intp)
        waiting = [(tree.root, np.arange(len(within)), within.copy())]
        while waiting:
            split, entries, level = waiting.pop()
            if split < 0:
                leaf[entries], within[entries] = ~split, level
            elif len(entries):
                right = self._right_of(split, entries, shape[1])[:, 0]
                over, (lower, upper) = level - (1 - right), tree.children[split]
                low, high = np.flatnonzero(over <= 0), np.flatnonzero(over > 0)
                waiting.append((lower, entries[low], level[low] / (1 - right[low])))
                waiting.append((upper, entries[high], over[high] / right[high]))
        return leaf.reshape(shape), within.reshape(shape)

    def average(self, by_leaf: Callable[[int], Array], split: int) -> Array:
        """Return the mean below a split, of a quantity that is known for each leaf."""
        if split < 0:
            return by_leaf(~split)
        left, right = (self.average(by_leaf, child) for child in self.form.tree.children[split])
        return left + self.right(split, np.arange(self.shape[0])) * (right - left)

    def states(self) -> States:
        """Return the distribution of a discrete node."""
        found = self.leaves()
        return States(np.log(found.clip(1e-300, out=found), out=found))

    def leaves(self) -> Array:
        """Return the probability of each state or cell, ``(codes, rows, draws)``."""
        tree, rows = self.form.tree, np.arange(self.shape[0])
        found, codes = np.empty((len(tree.leaves), *self.shape)), np.argsort(tree.leaves)
        waiting = [(tree.root, np.ones((1, 1)))]
        while waiting:
            split, so_far = waiting.pop()
            if split < 0:
                found[codes[~split]] = so_far
                continue
            right = self.right(split, rows)
            sides = (so_far * (1 - right), so_far * right)
            waiting += zip(tree.children[split], sides, strict=True)
        return found


@dataclass(frozen=True, eq=False)
class Histogram:
    """A number's distribution: the splits choose a cell, and the cell gives the value."""

    splits: Splits
    cells: Cells

    @cached_property
    def tails(self) -> Array:
        found = np.ones((max(map(len, self.splits.values.values()), default=1), 2))
        found[:, self.cells.open] = self.splits.values.get("tail", 1.0)
        return found

    @cached_property
    def trend(self) -> Array | float:
        """What is added to the cells' values in each row."""
        trend = self.splits.form.trend
        return trend.at(self.splits.columns)[:, None] if trend else 0.0

    @cached_property
    def floor(self) -> float:
        trend = self.splits.form.trend
        return -np.inf if trend is None or trend.floor is None else trend.floor

    def logpdf(self, x: Any) -> Array:
        x = np.atleast_2d(x) - self.trend
        within = self.cells.logpdf(x, self.splits.at(self.tails))
        return np.log(self.splits.masses(self.cells.of(x))[0]) + within

    def cdf(self, x: Any) -> Array:
        x = np.atleast_2d(x)
        cell, within = self.cells.cdf(x - self.trend, self.splits.at(self.tails))
        mass, before = self.splits.masses(cell, cumulative=True)
        return np.minimum(before + mass * within, x + TOLERANCE >= self.floor)

    def masses_between(self, ends: Array) -> Array:
        """Return the mass below, between and above some rising ends, ``(spans, rows, draws)``.

        It is for a duration's periods, which have no trend, and no tail that depends on a draw.
        """
        cell, within = self.cells.cdf(ends, np.ones(2))
        below = (cell + within - np.arange(len(self.cells.atoms))[:, None]).clip(0, 1)
        return np.tensordot(np.diff(below, prepend=0, append=1).T, self.splits.leaves(), 1)

    def ppf(self, levels: Any) -> Array:
        cell, within = self.splits.descend(np.atleast_2d(levels))
        found = self.cells.ppf(cell, within, self.splits.at(self.tails))
        return np.maximum(self.trend + found, self.floor)

    def mean(self) -> Array:
        splits, means = self.splits, self.cells.means(self.tails)

        def by_leaf(leaf: int) -> Array:
            return np.maximum(self.trend + splits.at(means[leaf]), self.floor)

        return np.broadcast_to(splits.average(by_leaf, splits.form.tree.root), splits.shape)


def gradient(splits: Splits, x: Array, weights: Array) -> Values:
    """Under one draw, return the gradient of ``weights @ logpdf(x)`` by each parameter.

    A regression's part is attenuated, so that it stands for the mean gradient over all draws.
    """
    form = splits.form
    leaf = form.leaf(residual := form.residual(x, splits.columns))
    # In the order of their leaves, the rows that reach a split are one run of the design.
    order = np.argsort(leaf, kind="stable")
    splits = replace(splits, columns=[column[order] for column in splits.columns])
    floor, weights = form.trend.floor if form.trend else None, weights[:, order]
    # A value that the floor has raised says nothing of how long the tails are.
    free, x = floor is None or x[order] > floor + TOLERANCE, residual[order]
    found = {key: np.zeros((len(weights), *a.shape[1:])) for key, a in splits.values.items()}
    shared = np.zeros(len(x))

    def add_states(split: int, rows: slice, residual: Array) -> None:
        for slots in (
            form.effects.slots(split, splits.columns, rows).values() if form.effects else ()
        ):
            np.add.at(found["state"].T, slots, (weights[:, rows] * residual).T)

    for split, (first, cut, stop) in enumerate(form.tree.ends(leaf[order]).tolist()):
        rows, places = slice(first, stop), np.arange(first, stop)
        chance, width = splits.right(split, places)[:, 0], form.widths[split]
        residual, start = (places >= cut) - chance, form.offsets[split]
        if not width:
            found["right"][:, start] = weights[:, rows] @ residual / (chance * (1 - chance))
            continue
        if split in form.rules_by_split:
            said = directions(form.rules_by_split[split], splits.columns, places)
            slope = weights[:, rows] @ (-said * residual / (chance * (1 - chance)))
            found["exception"][:, list(form.rules_by_split).index(split)] = slope
            residual = residual * (said == 0)
        residual = residual * form.attenuation[split]
        shared[rows] += form.loadings[split] * residual
        add_states(split, rows, residual)
        terms = splits.design[rows, :width]
        found["own"][:, start : start + width] = (weights[:, rows] * residual) @ terms
    add_states(SHARED_BLOCK, slice(None), shared)
    if "shared" in found:
        found["shared"] = (weights * shared) @ splits.design[:, 1:]
    if form.cells and "tail" in found:
        depths, length = np.array(form.cells.beyond(x))[form.cells.open], splits.values["tail"].T
        found["tail"] = weights @ (free * (depths > 0) * (depths - length) / length**2).T
    return found
