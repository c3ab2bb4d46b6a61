"""The choice of an adaptive node's terms: a few columns for each parent, and their products.

A number's values may stand for groups, as a state's tuition fee stands for the state. Other columns
then jump from one value to the next, which no curve can follow, so each common value gets a term.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
from scipy.special import ndtri

from pgmbayes.budget import runs
from pgmbayes.data.censoring import log_rank_scores
from pgmbayes.data.rounding import FEWEST_ROWS, are_common, copies, distinct_numbers, round_between
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.families.adaptive.propagation import BLOCK, slices
from pgmbayes.families.adaptive.tree import MOST_STATES
from pgmbayes.families.shrinkage import log_bayes_factor
from pgmbayes.families.terms import MOST_INDICATORS, Basis, Terms, has_order

SPREAD = 0.6
"""The standard deviation of a linear term, which makes its slope comparable to a state's effect."""

MOST_CURVES = 12
"""The most cosines of one number."""

RIDGE = 30.0
"""The penalty of the regression that ranks a node's parents, in rows."""

COMMON = 0.02
"""Beside a random intercept, a state with this share of the rows also has a term, for products."""

MOST_GROUPS, CURVES = 48, 7
"""The most values that count as groups, and the polynomial terms that they are tested against."""

LEAST_SHARE = 0.6
"""The common values must hold this part of the rows."""

JUMPS = 2.0
"""The groups' variance about a curve must exceed what chance would give by this factor."""

MOST_DIRECTIONS = 8
"""The number of a discrete column's commonest states that get a contrast."""

SHORTLIST = 4
"""After a rough test of all products, this many for each that may be added are tested exactly."""

THRESHOLD = 0.6
"""A product's log Bayes factor must pass this times the log of the number of candidates."""

MOST_FACTORS = 250
"""The most terms whose products are tested, which keeps the cost of a wide table linear."""


def is_ordinal(variable: Discrete) -> bool:
    """Say whether a variable has three or more states whose order means something."""
    return has_order(variable) and 2 < len(variable) <= MOST_STATES


def states_basis(variable: Discrete, counts: Array, clusters: bool = False) -> Basis:
    """Return a discrete parent's columns. Sampled ``clusters`` have none for single states."""
    shares, size = counts / counts.sum(), len(counts)
    many = size > MOST_INDICATORS or clusters
    shown = [1] if size == 2 else np.flatnonzero((shares >= COMMON * many) & (not clusters))
    table = (np.arange(size)[:, None] == shown) - shares[shown]
    names = tuple(f"{variable.name}={variable.states[state]}" for state in shown)
    if many:
        # Rare states may differ from common ones as a whole, so they are pooled towards their like.
        line = np.log(counts + 1) - shares @ np.log(counts + 1)
        table = np.column_stack([SPREAD * line / max(np.sqrt(shares @ line**2), 0.5), table])
        return Basis(table, None, (f"{variable.name} (frequency)", *names), 1 + len(names))
    if not is_ordinal(variable):
        return Basis(table * (1.2 if size == 2 else 1), None, names, len(names))
    line = np.arange(size) - shares @ np.arange(size)
    line = SPREAD * line / max(np.sqrt(shares @ line**2), 0.5)
    return Basis(np.column_stack([line, table]), None, (str(variable.name), *names), 1)


def number_basis(name: str, x: Array, weights: Array, curves: int, groups: bool) -> Basis:
    """Return a line on the scale that suits the number, cosines of its rank, and its ties.

    It has at most ``curves`` cosines. With ``groups``, each common value counts as a tie.
    """
    values, which = distinct_numbers(x)
    if len(values) < 2:
        return Basis(np.zeros((2, 1)), np.array([-1.0, 1.0]), (name,), 1)
    counts: Array = np.bincount(which, weights) + 1e-9
    rows = np.bincount(which, copies(weights))
    shares, variety = counts / counts.sum(), len(values)
    tied = np.flatnonzero(
        (shares > max(0.08, 4 / variety)) & (counts >= 10) & (rows >= FEWEST_ROWS)
    )
    tied = np.union1d(tied, _common_values(which, weights)) if groups else tied
    knots = _knots(values, shares, rows, tied)
    # Each row is shared between the knots beside it. All that follows reads only these sums.
    place = np.interp(values, knots, np.arange(len(knots)))
    left = np.minimum(place.astype(np.intp), len(knots) - 2)
    parts = np.r_[counts * (left + 1 - place), counts * (place - left)]
    lumps = np.interp(knots, values, shares) * np.isin(knots, values)
    tied, values = np.searchsorted(knots, values[tied]), knots
    counts = np.bincount(np.r_[left, left + 1], parts) + 1e-9
    shares = counts / counts.sum()
    ranks = shares.cumsum() - shares / 2

    def centred(column: Array) -> Array:
        return column - shares @ column

    def standard(column: Array) -> Array:
        return centred(column) / max(np.sqrt(shares @ centred(column) ** 2), 1e-300)

    middle = values[np.searchsorted(ranks, 0.5).clip(max=len(values) - 1)]
    scales = [values]
    for softness in np.sqrt(shares @ centred(values) ** 2) * np.array([1, 0.3, 0.1, 0.01]):
        scales += [np.arcsinh((values - middle) / softness), np.log(values - values[0] + softness)]
    scores = standard(normal_scores(counts))
    fits = np.array([shares @ (standard(scale) * scores) for scale in scales])
    fits[0] += 0.02
    line = standard(scales[int(fits.argmax())])

    count = min(variety - 2, len(values) - 2, curves, max(3, int(1.5 * counts.sum() ** 0.2)))
    # Ties would take up most of the ranks, and leave the other values one bend between them.
    spread = shares - (lumps - max(0.05, 1 / variety)).clip(0)
    place = (spread.cumsum() - spread / 2) / spread.sum()
    bends = {f"curve {k + 1}": np.cos(np.pi * k * place) * 2 / k for k in range(2, count + 2)}
    bends = {"square": standard(line**2).clip(-6, 6) * 0.7, **bends} if count else {}
    if count:
        bends["rank"] = standard(place)
        bends |= {"untransformed": standard(values).clip(-8, 8)} if fits.argmax() else {}
    bends |= {f"tie {i + 1}": 2.0 * (np.arange(len(values)) == at) for i, at in enumerate(tied)}
    columns = [line, *(centred(b) - line * (shares @ (b * line)) for b in bends.values())]
    names = (name, *(f"{name} ({bend})" for bend in bends))
    return Basis(SPREAD * np.column_stack(columns), knots, names, 1, len(tied))


def with_fewer_bends(
    terms: Terms, columns: Sequence[Array], scores: Array, weights: Array, most: int
) -> Terms:
    """Leave curves to the ``most`` numbers that count in a ridge regression of a node's scores.

    The others keep their line, their square and their ties.
    """
    some = slice(None, None, 1 + len(weights) // BLOCK)
    root = np.sqrt(weights[some] / weights.mean())[:, None].astype(np.float32)
    design = terms.design([own[some] for own in columns], dtype=np.float32) * root
    gram = design.T @ design
    fit = np.linalg.solve(gram + RIDGE * np.eye(len(gram)), design.T @ (scores[some] * root))
    parts = slices([1, *(basis.width for basis in terms.bases)])[1:]
    numbers = [j for j, basis in enumerate(terms.bases) if basis.knots is not None]
    numbers.sort(key=lambda j: -np.sum(fit[parts[j]] * (gram[parts[j], parts[j]] @ fit[parts[j]])))
    bases = list(terms.bases)
    for j in numbers[most:]:
        basis = bases[j]
        kept = [k for k in range(basis.width) if k < 2 or k >= basis.width - basis.ties]
        names = tuple(basis.names[k] for k in kept)
        bases[j] = replace(basis, table=basis.table[:, kept], names=names)
    return Terms(tuple(bases))


def _knots(values: Array, shares: Array, rows: Array, tied: Array) -> Array:
    """Return knots near some quantiles, and on and beside the ``tied`` values.

    A knot is a value that many rows share, or else a round number in a gap. Those in gaps lie
    several rows apart, and the outer ones a rounded distance beyond the rows.
    """
    levels = np.r_[0.002, 0.005, 0.01, np.linspace(0.02, 0.98, 33), 0.99, 0.995, 0.998]
    below, last = rows.cumsum(), len(values) - 1
    found, passed = set[float](), 0.0
    places = np.searchsorted(shares.cumsum() - shares / 2, levels).clip(0, last)
    for at in np.unique(places).tolist():
        if rows[at] >= FEWEST_ROWS:
            found.add(values[at])
        elif min(below[at] - passed, below[-1] - below[at]) >= FEWEST_ROWS:
            found.add(round_between(values[at], values[at + 1]))
        else:
            continue
        passed = below[at]
    for at in tied.tolist():
        for near in range(max(at - 1, 0), min(at + 1, last) + 1):
            found.add(
                values[near]
                if rows[near] >= FEWEST_ROWS
                else round_between(values[at], values[near])
            )
    inner = sorted(found) or [round_between(values[0], values[-1])]
    for end, knot, side in (0, inner[0], -1), (last, inner[-1], 1):
        beyond = values[end] + side * abs(values[end] - knot) / 2
        found.add(values[end] if rows[end] >= FEWEST_ROWS else round_between(values[end], beyond))
    return np.array(sorted(found))


def _common_values(which: Array, weights: Array) -> Array:
    """Return the positions of the values that many rows share, given each row's position."""
    counts = np.bincount(which, weights)
    rows = np.bincount(which, copies(weights))
    largest = np.argsort(-counts, kind="stable")[:MOST_GROUPS]
    return np.sort(largest[are_common(counts, rows)[largest]])


def may_mark_groups(x: Array, weights: Array) -> bool:
    """Say whether a number has enough common values, with enough of the rows, to mark groups."""
    which = np.unique(x, return_inverse=True)[1]
    common, counts = _common_values(which, weights), np.bincount(which, weights)
    return len(common) > CURVES + 1 and bool(counts[common].sum() >= LEAST_SHARE * counts.sum())


def marks_groups(x: Array, outcomes: Array, weights: Array) -> bool:
    """Say whether the mean of any outcome jumps between a number's common values.

    ``outcomes`` has the shape ``(rows, k)``. The test is that of lack of fit, against a curve.
    """
    if not (outcomes.size and may_mark_groups(x, weights)):
        return False
    which = np.unique(x, return_inverse=True)[1]
    common, counts = _common_values(which, weights), np.bincount(which, weights)
    centred = outcomes - np.average(outcomes, 0, weights)
    spread = np.maximum(np.average(centred**2, 0, weights), 1e-12)
    sums = np.array([np.bincount(which, weights * own)[common] for own in centred.T]).T
    ranks, root = (counts.cumsum() - counts / 2)[common] / counts.sum(), np.sqrt(counts[common])
    ranks = (ranks - ranks[0]) / np.ptp(ranks)
    curves = np.polynomial.legendre.legvander(2 * ranks - 1, CURVES - 1) * root[:, None]
    means = sums / root[:, None]
    jumps = means - curves @ np.linalg.lstsq(curves, means, rcond=None)[0]
    return bool(((jumps**2).sum(axis=0) / spread).max() > JUMPS * (len(common) - CURVES) + 25)


def normal_scores(counts: Array) -> Array:
    """Return the mean of a standard normal variable over each of some consecutive counts."""
    shares = np.maximum(counts, 1e-6) / np.maximum(counts, 1e-6).sum()
    ends = ndtri(np.append(0, shares.cumsum()).clip(0, 1))
    return -np.diff(np.exp(-(ends**2) / 2)) / np.sqrt(2 * np.pi) / shares


def column_scores(rows: Rows, name: Label) -> Array:
    """Return a few orthonormal functions of a column, ``(rows, k)``. An empty cell gives zeros.

    A number's first is its normal score. A censored duration has only its log-rank score, which is
    its cumulative hazard less its number of events.
    """
    known, weights = rows.observed(name), rows.frequencies / rows.frequencies.mean()
    which = np.unique(rows.columns[name][known], return_inverse=True)[1]
    if not len(which):
        return np.empty((len(rows), 0))
    counts = np.bincount(which, weights[known])
    if (censored := rows.is_censored(name)).any():
        times = np.nan_to_num(rows.columns[name])
        scores = known * log_rank_scores(times, censored, weights * known)
        return scores[:, None] / max(np.sqrt(weights @ scores**2 / counts.sum()), 1e-9)
    if isinstance(rows.schema[name], Discrete):
        table = np.arange(len(counts))[:, None] == np.argsort(-counts)[:MOST_DIRECTIONS]
    else:
        table = normal_scores(counts)[:, None] ** [1, 2]
    table = table - counts @ table / counts.sum()
    table = table[:, : len(counts) - 1]
    root = np.linalg.cholesky(
        table.T * counts @ table / counts.sum() + 1e-12 * np.eye(table.shape[1])
    )
    found = np.zeros((len(rows), table.shape[1]))
    found[known] = np.linalg.solve(root, table.T).T[which]
    return found


@dataclass(frozen=True, eq=False)
class Residuals:
    """One regression's rows, the gradient and curvature of their likelihood, and its prior.

    ``root @ root.T`` is the posterior covariance of its coefficients.
    """

    rows: slice
    gradient: Array
    curvature: Array
    variances: Array
    root: Array

    def blocks(self, design: Array) -> Iterator[tuple[Array, Array, Array]]:
        """Yield the terms of some of the rows at a time, with their gradients and curvatures."""
        for some in runs(len(self.gradient), 1, BLOCK):
            yield design[self.rows][some], self.gradient[some, None], self.curvature[some, None]


def expected_products(
    terms: Terms, strengths: Array, room: int
) -> tuple[list[tuple[int, int]], list[float]]:
    """Return the products of the strongest parents' main effects, and each one's relative size.

    The choice does not look at the products themselves, so their common scale is fitted fairly.
    """
    plain: list[list[int]] = [[] for _ in terms.bases]
    for term in np.flatnonzero(~terms.bends)[1:].tolist():
        plain[terms.parents[term][0]].append(term)
    strongest, size = np.argsort(-strengths, kind="stable")[:30].tolist(), strengths.tolist()
    pairs = sorted(combinations(strongest, 2), key=lambda pair: -size[pair[0]] * size[pair[1]])
    products: list[tuple[int, int]] = []
    sizes: list[float] = []
    for a, b in pairs:
        if len(plain[a]) * len(plain[b]) <= min(room - len(products), room // 2):
            products += [(min(i, j), max(i, j)) for i in plain[a] for j in plain[b]]
            sizes += [(size[a] * size[b]) ** 0.5] * (len(products) - len(sizes))
    return products, np.divide(sizes, np.mean(sizes or 1)).tolist()


def found_products(
    terms: Terms, design: Array, residuals: Sequence[Residuals], effects: Array, room: int
) -> list[tuple[int, int]]:
    """Return the products for which a score test finds more evidence than chance would give.

    A product may have up to four parents. ``effects`` ranks the present terms as factors.
    """
    if not residuals:
        return []
    order = np.array([len(parents) for parents in terms.parents])
    by_effect = np.argsort(-effects, kind="stable")
    right = by_effect[order[by_effect] == 1][:MOST_FACTORS]
    left = np.append(right, by_effect[np.isin(order[by_effect], (2, 3))][:60])
    rough = np.zeros((len(left), len(right)))
    for r in residuals:
        score, information = np.zeros((2, *rough.shape), design.dtype)
        for some, gradient, curvature in r.blocks(design):
            a = some.T[left]
            score += a @ (a[: len(right)].T * gradient)
            a *= a
            information += a @ (a[: len(right)].T * curvature)
        rough += _evidence(score, information, _variance(r), len(residuals))
    candidates = _shortlist(terms, left, right, rough, SHORTLIST * room)
    if not candidates:
        return []
    threshold = np.log(rough.size) * THRESHOLD
    chosen = _forward(design, np.array(candidates), residuals, threshold, room)
    return [candidates[i] for i in chosen]


def _variance(residuals: Residuals) -> float:
    """Return the prior variance at which a candidate is tested, which grows with the others'."""
    return float(max(0.5, np.mean(residuals.variances[1:])))


def _evidence(score: Array, information: Array, variance: float, regressions: int) -> Array:
    """Return the log Bayes factor for a coefficient that each regression has with some chance."""
    factor = log_bayes_factor(score, information, variance)
    return factor if regressions == 1 else np.logaddexp(factor, 0) - np.log(2)


def _shortlist(
    terms: Terms, left: Array, right: Array, rough: Array, most: int
) -> list[tuple[int, int]]:
    """Return the new products that have the greatest ``rough`` evidence."""
    # A term is known by the set of its factors, as the bits of an integer.
    factors = [sum(1 << term for term in set(own)) for own in terms.factors]
    seen, found = set(factors), list[tuple[int, int]]()
    best = np.argpartition(-rough, min(6 * most, rough.size - 1), axis=None)[: 6 * most]
    rows, columns = np.unravel_index(best[np.argsort(-rough.flat[best])], rough.shape)
    for a, b in zip(left[rows].tolist(), right[columns].tolist(), strict=True):
        new = len(found) < most and terms.parents[b][0] not in terms.parents[a]
        if new and factors[a] | factors[b] not in seen:
            seen.add(factors[a] | factors[b])
            found.append((a, b))
    return found


def _forward(
    design: Array, pairs: Array, residuals: Sequence[Residuals], threshold: float, room: int
) -> list[int]:
    """Choose products one at a time, each tested given the design and those chosen before it."""
    scores, informations = [], []
    for r in residuals:
        score, cross, gram = (np.zeros((k, len(pairs))) for k in (1, len(r.root), len(pairs)))
        for some, gradient, curvature in r.blocks(design):
            new = (some.T[pairs[:, 0]] * some.T[pairs[:, 1]]).T
            weighted = new * curvature
            score += gradient.T @ new
            cross += some[:, : len(r.root)].T @ weighted
            gram += new.T @ weighted
        cross = r.root.T @ cross
        scores.append(score[0])
        informations.append(gram - cross.T @ cross)
    score, information = np.array(scores), np.array(informations)
    variance = np.array([_variance(r) for r in residuals])[:, None]
    chosen: list[int] = []
    while len(chosen) < room:
        diagonal = np.einsum("sii->si", information)
        evidence = _evidence(score, diagonal, variance, len(residuals)).sum(axis=0)  # type: ignore[arg-type]
        evidence[chosen] = -np.inf
        best = int(evidence.argmax())
        if evidence[best] < threshold:
            break
        chosen.append(best)
        gain = information[:, best] / (diagonal[:, [best]].clip(0) + 1 / variance)
        score = score - gain * score[:, [best]]
        information = information - gain[:, :, None] * information[:, None, best]
    return chosen
