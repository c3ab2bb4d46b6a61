"""The part of a number that its parents nearly determine, as a total or a second measurement is.

A histogram of the number itself would be too coarse for such a relation, since a cell must hold
several rows. So the histogram is then of the residual about a robust regression.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from pgmbayes.data.rounding import FEWEST_ROWS, copies
from pgmbayes.data.schema import Array
from pgmbayes.families.terms import Basis, Terms
from pgmbayes.stored import Stored

TIGHT = 0.35
"""A trend is tried if its typical residual is less than this part of the number's own spread."""

MOST_ROWS, MOST_FACTORS, MOST_TERMS = 4000, 8, 120
"""The rows that choose a trend, the terms whose products it may have, and all its terms."""

SETTLED = 0.005
"""A robust fit ends when its scale changes by this part."""

REACH = 1e4
"""A straight line goes on for this many standard deviations of its parent."""

HALF = 0.501
"""Rounding adds this and drops the fraction, so that an exact half goes up on every machine."""


@dataclass(frozen=True, eq=False)
class Trend(Stored, kind="adaptive trend"):
    """The number is ``max(floor, trend + residual)``, in standard units.

    The trend is ``terms @ coefficients``. Where the number has a grid, the trend is rounded to
    ``origin`` plus a multiple of ``step``, so that residuals are whole steps. The coefficients are
    fixed: their uncertainty lies in the residual's own regressions, on the same terms.
    """

    terms: Terms
    coefficients: Array
    origin: float = 0.0
    step: float = 0.0
    floor: float | None = None

    def at(self, columns: Sequence[Array]) -> Array:
        """Return the trend at the parents' values."""
        return self.of(self.terms.design(columns, len(columns[0])))

    def of(self, design: Any, library: Any = np) -> Any:
        """Return the trend in each row of a design, which is NumPy's or PyTensor's."""
        found = design @ self.coefficients
        if not self.step:
            return found
        return self.origin + self.step * library.floor((found - self.origin) / self.step + HALF)


def find_trend(
    terms: Terms, columns: list[Array], x: Array, weights: Array
) -> tuple[Trend, list[tuple[int, ...]]] | None:
    """Return a number's trend, or None if no regression is tight.

    With it come the ``terms``, alone or in products, that carry its uncertainty.
    """
    pairs = zip(terms.bases, columns, strict=True)
    bases = [_with_line(basis, column, x, weights) for basis, column in pairs]
    some = slice(None, None, 1 + len(x) // MOST_ROWS)
    columns, x, weights = [column[some] for column in columns], x[some], weights[some]
    mains = Terms(tuple(bases), np.empty((0, 2), int))
    design = mains.design(columns, len(x))
    ends = np.cumsum([1, *(len(basis.names) for basis in bases)])
    lines = [int(end) - 1 for end in ends[1:]]
    chosen = _chosen(design, x, weights, lines)[0]
    numbers = [line for line, basis in zip(lines, bases, strict=True) if basis.knots is not None]
    states = [term for term in chosen[1:] if bases[mains.parents[term][0]].knots is None]
    numbers.sort(key=lambda term: term not in chosen)
    factors = sorted([*numbers[:MOST_FACTORS], *states[:MOST_FACTORS]])
    products = np.array(list(combinations_with_replacement(factors, 2)), int).reshape(-1, 2)
    # Without rows of its own, a product stands in for a main effect, and is wild where both occur.
    held = np.ones(design.T.shape, bool)
    held[states] = (design[:, states] != np.median(design[:, states], axis=0)).T
    products = products[
        (held[products[:, 0]] & held[products[:, 1]]) @ copies(weights) >= FEWEST_ROWS
    ]
    design = np.vstack([design.T, design.T[products[:, 0]] * design.T[products[:, 1]]]).T
    chosen, coefficients = _chosen(design, x, weights, lines)
    left, own = np.abs(x - design[:, chosen] @ coefficients), np.abs(x - np.median(x))
    typical = np.median if np.median(own) > 0 else np.mean
    if len(chosen) == 1 or typical(left) >= TIGHT * typical(own) * (1 - len(chosen) / len(x)):
        return None
    used = [
        (t,) if t < len(mains) else tuple(products[t - len(mains)].tolist()) for t in chosen[1:]
    ]
    return Trend(*_pruned(mains, used, coefficients)), _carriers(terms, used)


def looked_up(terms: Terms, parent: int, values: Array) -> Trend:
    """Return the trend of a number that has one of ``values`` in each state of a parent."""
    bases = list(terms.bases)
    bases[parent] = Basis(values[:, None], None, ("line",), 1)
    mains = Terms(tuple(bases), np.empty((0, 2), int))
    return Trend(*_pruned(mains, [(mains.parents.index((parent,)),)], np.array([0.0, 1.0])))


def _with_line(basis: Basis, column: Array, x: Array, weights: Array) -> Basis:
    """Add a last column: a number itself, or the value that all the rows of a state share."""
    names = (*basis.names, "line")
    if basis.knots is not None:
        knots = np.r_[-REACH, basis.knots, REACH]
        table = np.pad(basis.table, ((1, 1), (0, 0)), mode="edge")
        return Basis(np.column_stack([table, knots]), knots, names, basis.plain)
    size = len(basis.table)
    low, high = np.full(size, np.inf), np.full(size, -np.inf)
    np.minimum.at(low, column, x)
    np.maximum.at(high, column, x)
    shared = (low == high) & (np.bincount(column, copies(weights), size) >= FEWEST_ROWS)
    # A few states may share a value by chance. It must be the rule.
    line = np.where(shared, low, 0) * (weights @ shared[column] > weights.sum() / 2)
    return Basis(np.column_stack([basis.table, line]), None, names, basis.plain)


def _chosen(design: Array, x: Array, weights: Array, lines: list[int]) -> tuple[list[int], Array]:
    """Return the terms of a stepwise regression in which wild rows count little, and its fit."""
    most, price = min(MOST_TERMS, len(x) // 4), np.log(weights.sum() * design.shape[1])
    chosen = [0, *lines][: max(most, 1)]
    for _ in range(2):
        trust = weights * _robust(design[:, chosen], x, weights)[1]
        both = np.vstack([design.T, x])
        both *= np.sqrt(trust)
        gram, rows = both @ both.T, weights.sum()
        least = 1e-13 * gram[-1, -1]
        inverse = np.linalg.pinv(gram[np.ix_(chosen, chosen)], hermitian=True)
        fit = inverse @ gram[chosen, -1]
        variance = max(gram[-1, -1] - fit @ gram[chosen, -1], least) / max(rows - len(chosen), 1)
        clear = fit**2 > price * variance * np.diag(inverse)
        waiting = [term for term, kept in zip(chosen, clear, strict=True) if kept or not term]
        # Each chosen term adds a row to a Cholesky factor, and leaves less of the other terms.
        chosen, scales, factor = [], np.diag(gram), np.zeros((max(most, 1), len(gram)))
        left, cross = scales.copy(), gram[-1].copy()
        while len(chosen) < len(factor):
            gains = ((left > 1e-9 * scales) * cross**2 / np.maximum(left, 1e-300))[:-1]
            term = waiting.pop(0) if (forced := bool(waiting)) else int(gains.argmax())
            needed = max(price * max(left[-1] - gains[term], least), least * rows)
            if not forced and gains[term] * (rows - len(chosen)) <= needed:
                break
            if left[term] > 1e-9 * scales[term]:
                row = (gram[term] - factor[:, term] @ factor) / np.sqrt(left[term])
                factor[len(chosen)], left, cross = row, left - row**2, cross - row * row[-1]
                chosen.append(term)
    return chosen, _robust(design[:, chosen], x, weights)[0]


def _robust(design: Array, x: Array, weights: Array) -> tuple[Array, Array]:
    """Return coefficients under the Geman-McClure loss, and each row's weight in their fit.

    The scale follows the median residual, so a relation that holds in most rows is found exactly.
    """
    trust = np.ones(len(x))
    coefficients = np.zeros(design.shape[1])
    residual, last = x, np.inf
    for _ in range(12):
        scaled = design.T * (weights * trust)
        coefficients += np.linalg.lstsq(scaled @ design, scaled @ residual, rcond=1e-12)[0]
        residual = x - design @ coefficients
        scale = max(6 * np.median(np.abs(residual)), 1e-9)
        trust = 1 / (1 + (residual / scale) ** 2) ** 2
        if abs(scale - last) < SETTLED * scale:
            break
        last = scale
    return coefficients, trust


def _pruned(mains: Terms, used: list[tuple[int, ...]], fit: Array) -> tuple[Terms, Array]:
    """Return terms with only the columns that are used, and their coefficients."""
    kept = sorted({0, *(term for factors in used for term in factors)})
    bases, start = [], 1
    for basis in mains.bases:
        own = [term - start for term in kept if start <= term < start + len(basis.names)]
        start += len(basis.names)
        knots = basis.knots if own or basis.knots is None else basis.knots[[0, -1]]
        table = basis.table[: len(basis.table if knots is None else knots), own]
        bases.append(replace(basis, table=table, knots=knots, names=("",) * len(own), plain=0))
    pairs = [factors for factors in used if len(factors) == 2]
    products = np.searchsorted(kept, np.array(pairs, int).reshape(-1, 2))
    coefficients = np.append(fit[0], np.zeros(len(kept) - 1 + len(pairs)))
    for factors, coefficient in zip(used, fit[1:], strict=True):
        place = len(kept) + pairs.index(factors) if factors in pairs else kept.index(factors[0])
        coefficients[place] = coefficient
    return Terms(tuple(bases), products), coefficients


def _carriers(terms: Terms, used: list[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """Return the ``terms`` that are most like those of a trend, which also counts the lines."""
    like, names = [[0]], terms.names
    for parent, basis in enumerate(terms.bases):
        own = [term for term in range(terms.mains) if terms.parents[term] == (parent,)]
        straight = [term for term in own if names[term].endswith("(untransformed)")]
        like += [*([term] for term in own), [] if basis.knots is None else [own[0], *straight]]
    found = {(term,) for factors in used for factor in factors for term in like[factor]}
    pairs = [[like[factor][:1] for factor in factors] for factors in used if len(factors) == 2]
    return sorted(found | {(*a, *b) for a, b in pairs if a and b})
