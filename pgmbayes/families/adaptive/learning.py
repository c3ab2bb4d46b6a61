"""The choice of an adaptive node's form from its rows.

An outline has the tree and the main effects, and says which splits depend on the parents. Products
and prior variances are then added by fitting it in stages.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.special import ndtr, ndtri

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete
from pgmbayes.families.adaptive.cells import NARROW, Cells, cut_number, grid_of, zero_of
from pgmbayes.families.adaptive.clustering import (
    FOLDS,
    Dependence,
    confirmed,
    correlation_in,
    effect_on_mean,
    follows_clusters,
    once_per_cluster,
    value_by_cluster,
)
from pgmbayes.families.adaptive.drawing import Subgroups, dispersion, widen
from pgmbayes.families.adaptive.fit import (
    BEND,
    EXPECTED,
    FOUND,
    INTERCEPT,
    MAIN,
    TIE,
    TOLERANCE,
    TREND,
    Fit,
    Shrinkage,
)
from pgmbayes.families.adaptive.form import SPLIT_PRIOR, Form, many_states, state_effects
from pgmbayes.families.adaptive.periods import cut_duration, hazard_loadings, hazard_tree, lasting
from pgmbayes.families.adaptive.terms import (
    MOST_CURVES,
    column_scores,
    expected_products,
    found_products,
    is_ordinal,
    marks_groups,
    may_mark_groups,
    normal_scores,
    number_basis,
    states_basis,
    with_fewer_bends,
)
from pgmbayes.families.adaptive.tree import (
    MOST_STATES,
    Rule,
    Tree,
    clustered_tree,
    directions,
    find_rules,
    ordered_tree,
)
from pgmbayes.families.adaptive.trend import Trend, find_trend, looked_up
from pgmbayes.families.terms import Terms

WIDE = 0.4
"""Beside a shared predictor, a split has its own products if this part of the rows reaches it."""

TIGHT = 0.3
"""No split has its own products if less than this part of the node's spread is unexplained."""

FEWEST_FOR_TREND = 12

FEWEST_ZEROS = 100
"""An amount with this many zeros gets a hurdle: a first split that shares no predictor with the
others. Otherwise a few zeros would drag down a small group whose other amounts are large."""

LOOSE, EXPLAINED, FEW_FOR_SCORES = 0.7, 0.08, 100
"""No trend is sought where a line leaves more than the first part of a number's spread, and the
whole fit gains less than the second part of its log score, on more rows than the third."""

CLEAR_LEAD = 0.3
"""If a trend's main effects lead by this log score in each row, the form without it is given up."""

ENOUGH_ROWS = 1000
"""With fewer rows, the last stage of a fit has a smaller tolerance."""

ROUGH = 0.5
"""The tolerance of a fit to which terms are still to be added, or whose imputed cells will move."""

MOST_ROWS = 20_000
"""The most rows that measure how much of a node's spread is unexplained."""

MANY_ROWS = 20_000
"""Above this, ever finer splits of a number depend on its parents."""

LEAST_LOADING = 0.03
"""A split inside a duration's period that has a smaller loading is a plain probability."""

EXACT = 2.0**-6
"""A residual that many rows share has a cell that reaches this far to each side, in standard units.

The value stays exact. Evidence on it weighs its parents by the density of that cell, which
simulated parents must be able to hit.
"""


@dataclass(frozen=True)
class Effort:
    """The most that a node may have of each thing that makes its fit larger."""

    expected: int = 120
    """Products of strong parents."""
    found: int = 40
    """Products that tests find, in this many ``rounds`` of testing."""
    rounds: int = 2
    curves: int = 48
    """Cosines, among all the parents."""
    bent: int = 10
    """Numbers that have curves. The weaker ones have a line and a square."""
    splits: int = 15
    """Splits of a number that have terms of their own."""


USUAL, THOROUGH, DRAFT = Effort(), Effort(160, 200, 5, 160, 100), Effort(40, 20, 1, splits=7)
"""The effort for most nodes, for the target, and for a form that only imputes."""

LEAN, WIDE_TABLE = Effort(60, 20, splits=7), 300
"""The effort for a table with more columns than this, whose draws would not fit in 8 GB."""


def fit_on(form: Form, parent_set: ParentSet, rows: Rows, survival: Any = None) -> Fit:
    """Return a fit that has not yet run, on rows with no empty cell."""
    columns = [rows.columns[parent.name] for parent in parent_set.parents]
    x, clusters = rows.columns[parent_set.name], _clusters(parent_set, rows)
    censored = rows.is_censored(parent_set.name)
    return Fit(form, columns, x, rows.frequencies, clusters, censored, survival)


def merged(parent_set: ParentSet, rows: Rows) -> Rows:
    """Return one weighted row for all that are equal in a node and its parents, if many are.

    Rows of a survey or of clusters stay apart, as do those with a weight that counts no cases.
    """
    weights = rows.frequencies
    if rows.design or rows.sampling is not None or (weights != np.round(weights)).any():
        return rows
    columns = {name: rows.columns[name] for name in parent_set.names}
    cells = [*columns.values(), rows.is_censored(parent_set.name)]
    keys = sum(map(np.multiply, cells, np.random.default_rng(0).random(len(cells))))
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    if len(rows) < 1000 or len(first) > 0.8 * len(rows):
        return rows
    return replace(replace(rows, columns=columns).take(first), weights=np.bincount(which, weights))


def _group_parent(parent_set: ParentSet, rows: Rows) -> int | None:
    """Return the place of the parent whose states are the rows' clusters, if there is one."""
    names = parent_set.names[1:]
    return names.index(rows.design.column) if rows.design and rows.design.column in names else None


def _clusters(parent_set: ParentSet, rows: Rows) -> Array | None:
    """Return the rows' clusters, unless the node has a term for them that accounts for them."""
    return rows.clusters if _group_parent(parent_set, rows) is None else None


def learn(parent_set: ParentSet, rows: Rows, recorded: Rows, effort: Effort) -> Fit:
    """Choose a node's form and fit it. ``recorded`` are the rows before any cell was filled in.

    A number is fitted as it is, and about a trend if it has one. The better form is kept.
    """
    terms = _main_effects(parent_set, rows, recorded, effort)
    if parent_set.node.censoring and parent_set.node.censoring.last is not None:
        return _Stages(_hazards(parent_set, rows, terms), 1.0, parent_set, rows, effort).finished
    if (lookup := _lookup(parent_set, rows, recorded, terms)) is not None:
        return _Stages(lookup, 1.0, parent_set, rows, effort).finished
    form, noise = outline(parent_set, rows, recorded, terms, effort)
    plain = _Stages(form, noise, parent_set, rows, effort)
    known = recorded.observed(parent_set.name)
    if not (form.cells and parent_set.parents and known.sum() >= FEWEST_FOR_TREND):
        return plain.finished
    if noise > LOOSE and known.sum() > FEW_FOR_SCORES and plain.finished.explained() < EXPLAINED:
        return plain.finished
    columns = [rows.columns[parent.name][known] for parent in parent_set.parents]
    x, weights = rows.columns[parent_set.name][known], rows.frequencies[known]
    if plain.fit.clusters is not None:
        weights = weights / effect_on_mean(recorded, parent_set.name)
    if (found := find_trend(terms, columns, x, weights)) is None:
        return plain.finished
    trend, carriers = found
    usable = rows_of_trend(trend, parent_set, recorded)
    if usable.sum() < FEWEST_FOR_TREND:
        return plain.finished
    rows, recorded = rows.take(usable), recorded.take(usable)
    form, noise = outline(parent_set, rows, recorded, terms, effort, trend)
    residual = _Stages(form, noise, parent_set, rows, effort, carriers)
    if residual.log_score() > plain.log_score() + CLEAR_LEAD:
        return residual.finished
    first, second = plain.finished, residual.finished
    return second if residual.log_score() > plain.log_score() else first


def _lookup(parent_set: ParentSet, rows: Rows, recorded: Rows, terms: Terms) -> Form | None:
    """Return the form of a node that is constant in each cluster, if a parent names the cluster."""
    node, group = parent_set.node, _group_parent(parent_set, rows)
    if group is None or (found := value_by_cluster(recorded, node.name)) is None:
        return None
    values = np.zeros(len(terms.bases[group].table), found.dtype)
    values[rows.columns[parent_set.parents[group].name]] = found[rows.clusters]
    if len(values) > len(found):  # Some states have no rows, and so no value.
        return None
    if isinstance(node, Continuous):
        return outline(parent_set, rows, recorded, terms, USUAL, looked_up(terms, group, values))[0]
    tree = ordered_tree(np.bincount(values, minlength=len(node)))
    sides = (np.where(values < cut, -1, 1).astype(np.int8) for cut in tree.spans[:, 1])
    rules = tuple(Rule(split, (group,), table) for split, table in enumerate(sides))
    ones = np.ones(len(tree))
    return Form(tree, None, terms, ones.astype(int), 0 * ones, rules, ones)


def rows_of_trend(trend: Trend, parent_set: ParentSet, recorded: Rows) -> Array:
    """Mark the rows that have a node and the parents of its trend.

    An imputed value keeps a tight relation only roughly, so the other rows would blur it.
    """
    pairs = zip(parent_set.parents, trend.terms.bases, strict=True)
    names = [parent_set.name, *(parent.name for parent, basis in pairs if basis.names)]
    return recorded.complete(names)


class _Stages:
    """An outline whose main effects are fitted. ``carriers`` are the terms of its trend."""

    def __init__(
        self,
        form: Form,
        noise: float,
        parent_set: ParentSet,
        rows: Rows,
        effort: Effort,
        carriers: Sequence[tuple[int, ...]] = (),
    ) -> None:
        self.fit, self.effort = fit_on(form, parent_set, merged(parent_set, rows)), effort
        self.dependence: Dependence | None = None
        if not len(form.regressions):
            self.fit.run(1)
            return
        self.fit.prior = self.prior = Shrinkage(max(1, np.sqrt(1 - noise**2) / noise))
        plain = np.where(form.terms.bends, BEND, MAIN)
        self.kinds = [INTERCEPT, *np.where(form.terms.ties, TIE, plain)[1:].tolist()]
        self.sizes, reach = [1.0] * len(self.kinds), self.fit.counts().sum(axis=1)
        wide = (reach >= WIDE * rows.frequencies.sum()) & (noise > TIGHT)
        self.full = (form.widths > 1) & (wide | (not form.loadings.any()))
        self.full[np.argsort(-reach, kind="stable")[MOST_STATES:]] = False
        self.full &= not form.hazards  # A period has many rows, but few events to fit products to.
        if self.fit.clusters is not None and rows.design and rows.design.column is not None:
            correlation = correlation_in(rows, parent_set.name)
            self.dependence = Dependence(np.full(len(form.regressions), correlation), correlation)
        for (term,) in (factors for factors in carriers if len(factors) == 1):
            self.kinds[term] = TREND
        self.pairs = [(factors[0], factors[1]) for factors in carriers if len(factors) == 2]
        self._extend(self.pairs, TREND, 6)

    def _extend(
        self, new: Sequence[tuple[int, int]], kind: int, steps: int, sizes: Sequence[float] = ()
    ) -> None:
        fit = self.fit
        if fit.odds is not None:
            fit.advance()
        self.kinds += [kind] * len(new)
        self.sizes += sizes or [1.0] * len(new)
        fit.extend(new, self.full)
        self.prior.arrange(np.array(self.kinds), np.array(self.sizes), fit.form)
        if self.dependence:
            self.dependence.impose(fit, self.prior.variances)
        fit.run(steps, ROUGH)

    def _add_products(self) -> None:
        """Add the products of the strongest parents, and then those that tests find."""
        fit, effort = self.fit, self.effort
        strengths = fit.strengths()[1] + 2 / np.sqrt(fit.weights.sum() / fit.form.design_effect)
        expected = expected_products(fit.form.terms, strengths, effort.expected)
        sizes = {pair: own for pair, own in zip(*expected, strict=True) if pair not in self.pairs}
        self._extend(list(sizes), EXPECTED, 1, list(sizes.values()))
        for _ in range(effort.rounds):
            state = fit.regressions.design, fit.residuals(self.full), fit.strengths()[0]
            new = found_products(fit.form.terms, *state, effort.found // effort.rounds)
            if new := confirmed(fit, new, self.full) if self.dependence else new:
                self._extend(new, FOUND, 1)
            if len(new) < 3:
                break

    @cached_property
    def finished(self) -> Fit:
        """The fit with its products, its prior and its dispersion."""
        fit = self.fit
        if not len(fit.form.regressions):
            return fit
        self.dependence = self.dependence and Dependence.of(fit)
        if len(fit.columns) > 1 and (self.full.any() or fit.regressions.shared):
            self._add_products()
        dependence = self.dependence and Dependence.of(fit)
        fit.advance()
        if dependence:
            dependence.impose(fit, self.prior.variances)
        # With few rows the prior matters most, and its small steps add up.
        fit.run(12, TOLERANCE * np.clip(fit.weights.sum() / ENOUGH_ROWS, 0.2, 1))
        if not fit.converged:
            fit.prior = None
            fit.run(30)
            fit.prior = self.prior
        widen(fit, dispersion(fit, Subgroups.of(fit).sums(fit), fit.weights.sum())[0])
        return fit

    def log_score(self) -> float:
        """Return the fit's log score so far, on clusters that are held out if it has any."""
        if self.dependence:
            self.fit.score = Dependence.of(self.fit).log_score(self.fit)
        return self.fit.log_score()


_BASES: WeakKeyDictionary[Rows, dict[tuple, Any]] = WeakKeyDictionary()
"""What each number of some rows gives as a parent. Its children share it while the rows last."""


def _main_effects(parent_set: ParentSet, rows: Rows, recorded: Rows, effort: Effort) -> Terms:
    """Return the terms that are no products."""
    each, weights = max(2, effort.curves // max(1, len(parent_set.continuous))), rows.frequencies
    known, scores = _BASES.setdefault(rows, {}), cache(lambda: column_scores(rows, parent_set.name))
    bases, group = [], _group_parent(parent_set, rows)
    for place, parent in enumerate(parent_set.parents):
        x, name = rows.columns[parent.name], parent.name
        if isinstance(parent, Discrete):
            counts = np.bincount(x, weights, len(parent)) + 1e-9
            bases.append(states_basis(parent, counts, place == group))
            continue
        if (name,) not in known:
            by_cluster = follows_clusters(recorded, name)
            known[name,] = by_cluster, not by_cluster and may_mark_groups(x, weights)
        by_cluster, groups = known[name,]
        key = name, min(each, MOST_CURVES), groups and marks_groups(x, scores(), weights)
        if key not in known:
            counted = once_per_cluster(rows.clusters, x, weights) if by_cluster else (x, weights)
            known[key] = number_basis(str(name), *counted, *key[1:])
        bases.append(known[key])
    if len(parent_set.continuous) <= effort.bent:
        return Terms(tuple(bases))
    columns = [rows.columns[parent.name] for parent in parent_set.parents]
    return with_fewer_bends(Terms(tuple(bases)), columns, scores(), weights, effort.bent)


def outline(
    parent_set: ParentSet,
    rows: Rows,
    recorded: Rows,
    terms: Terms,
    effort: Effort,
    trend: Trend | None = None,
) -> tuple[Form, float]:
    """Return the form before it has products or a prior, and the part of the spread left over.

    ``recorded`` are the ``rows`` before any empty cell was filled in. Ties and rules rest on
    them alone.
    """
    node, parents, weights = parent_set.node, parent_set.parents, rows.frequencies
    x, columns = rows.columns[node.name], [rows.columns[p.name] for p in parents]
    known, design = recorded.observed(node.name), terms.design(columns, len(x), np.float32)[:, 1:]
    grouping = [columns[parent] for parent in many_states(terms)]
    clusters = _clusters(parent_set, rows)
    cells: Cells | None = None
    hurdle = False
    # A span's bias is in proportion to its squared width, and has to fall as the noise does.
    size = max(len(x), 1) * rows.expansion
    finer = max(1, size / MANY_ROWS) ** 0.25
    ordered = isinstance(node, Continuous) or is_ordinal(node)
    if isinstance(node, Continuous):
        grid = grid_of(node, x[known])
        zero, narrow = zero_of(node, x[known], grid), NARROW
        if trend is not None:
            origin, step = (grid[0] - node.center, grid[1]) if grid else (0.0, 0.0)
            trend = replace(trend, origin=origin / node.scale, step=step / node.scale, floor=zero)
            x = x - trend.at(columns)
            x = trend.step * np.round(x / trend.step) if grid else x.round(9)
            node, grid = replace(node, center=0.0), grid and (0.0, *grid[1:])
            zero, narrow = None, EXACT
        noise = _unexplained(design, x, weights, grouping, clusters)
        resolution = float(np.clip(noise / 2, 0.04, 1.2 * size**-0.25))
        counted = x[known], weights[known] * rows.expansion
        if clusters is not None and follows_clusters(recorded, node.name):
            counted = once_per_cluster(clusters[known], *counted)
        cells = cut_number(node, *counted, resolution, grid, zero, narrow)
        sizes = np.bincount(cells.of(x[known]), weights[known], len(cells.atoms))
        tied = ~np.isnan(cells.atoms)
        hurdle = tied[0] and not tied[1:3].any() and sizes[0] * rows.expansion >= FEWEST_ZEROS
        tree = ordered_tree(sizes, hurdle)
    else:
        noise = _unexplained(design, x, weights, grouping, clusters) if ordered else 1.0
        tree = _tree_of_states(np.bincount(x, weights, len(node)), design, x, weights, ordered)
    leaf = cells.of(x) if cells else tree.leaves[x]
    counts = tree.counts(leaf, weights)
    reach, loadings = counts.sum(axis=1), np.zeros(len(tree))
    widths = np.where(reach > 0, terms.mains, 0)
    if ordered and len(tree) > 1:
        below = np.append(0, np.bincount(leaf, weights, len(tree.leaves)).cumsum() + 1e-9)
        ends = ndtri(below / below[-1]).clip(-8, 8)[tree.spans]
        loadings = _loadings(ends, noise)
        loadings[0] *= not hurdle
        groups = cells is not None and marks_groups(x, design[:, ~terms.bends[1:]], weights)
        most = min(int(effort.splits * finer), MOST_STATES) if cells and not groups else MOST_STATES
        among_largest = reach >= np.sort(reach)[-most:][0]
        widths = np.where(among_largest & (reach >= min(30, reach[0])), terms.mains, 1)
        if cells and not groups:
            coarse = ends[:, 2] - ends[:, 0] > max(noise / 2, 0.06) / finer
            widths = widths * (coarse | (reach > 0.1 * reach[0]))
    widths = widths * (counts > 0).all(axis=1) if parents else np.zeros_like(widths)
    worth = weights if clusters is None else weights / effect_on_mean(recorded, node.name)
    routes = {s: own for s, own in enumerate(tree.routes(leaf[known])) if widths[s] > 1}
    codes = [recorded.columns[parent.name][known] for parent in parents]
    rules = find_rules(routes, parents, codes, worth[known])
    for split in {rule.split for rule in rules}:
        # Where the rules decide every row, a regression would have nothing to learn from.
        own, some = [rule for rule in rules if rule.split == split], routes[split][0]
        if directions(own, columns, np.flatnonzero(known)[some]).all():
            widths[split] = 1
    loadings = loadings * (widths > 0)
    form = Form(tree, cells, terms, widths, loadings, tuple(rules), np.ones(len(tree)), trend=trend)
    layout = widths > 1, bool(loadings.any()), _group_parent(parent_set, rows)
    effects = state_effects(terms, tree, leaf, columns, weights, *layout)
    priors = _gap_priors(tree, leaf) if cells else None
    return replace(form, split_priors=priors, effects=effects), noise


def _hazards(parent_set: ParentSet, rows: Rows, terms: Terms) -> Form:
    """Return the outline of a censored duration.

    The shared predictor makes the hazards proportional. Each period's own main effects let them
    depart from that, as far as the rows show.
    """
    node, weights = parent_set.node, rows.frequencies
    assert isinstance(node, Continuous)
    times = rows.columns[node.name], rows.is_censored(node.name), weights
    cells = cut_duration(node, *times[:2], weights * rows.expansion)
    tree = hazard_tree(cells, *times)
    loadings = hazard_loadings(tree, lasting(cells, *times))
    events = tree.counts(cells.of(times[0]), weights * ~times[1])
    inner = (events > 0).all(axis=1) & (loadings > LEAST_LOADING)
    widths = np.where(tree.spans[:, 2] == len(tree.leaves), terms.mains, inner)
    widths = widths * bool(parent_set.parents)
    form = Form(tree, cells, terms, widths, loadings * (widths > 0), (), np.ones(len(tree)))
    columns = [rows.columns[parent.name] for parent in parent_set.parents]
    leaf, none = cells.of(times[0]), np.zeros(len(tree), bool)
    layout = none, bool(columns), _group_parent(parent_set, rows)
    effects = state_effects(terms, tree, leaf, columns, weights, *layout)
    return replace(form, effects=effects, hazards=True)


def _gap_priors(tree: Tree, leaf: Array) -> Array | None:
    """Return pseudo-counts under which a number's empty inner cells share one between them."""
    cells = np.arange(len(tree.leaves))
    gaps = np.isin(cells, leaf, invert=True) & (cells > 0) & (cells < cells[-1])
    if gaps.sum() < 2:
        return None
    alone = tree.counts(cells, ~gaps * 1.0) == 0
    return np.where(alone, max(SPLIT_PRIOR / gaps.sum(), 0.02), SPLIT_PRIOR)


def _tree_of_states(counts: Array, design: Array, x: Array, weights: Array, ordered: bool) -> Tree:
    # Many states have few rows each. A tree that sorted them by their parents' noise would let the
    # regressions find that noise again.
    if ordered or len(counts) > MOST_STATES:
        return ordered_tree(counts)
    centres = ((x == np.arange(len(counts))[:, None]) * weights.astype(design.dtype)) @ design
    return clustered_tree(counts, centres / np.maximum(counts, 1e-9)[:, None])


def _unexplained(
    design: Array, x: Array, weights: Array, grouping: Sequence[Array], clusters: Array | None
) -> float:
    """Return the leave-one-out error of a ridge regression of a node's normal scores.

    A parent in ``grouping`` enters by the mean score of the other rows in the same state. Rows in
    ``clusters`` are left out a fold of clusters at a time.
    """
    if not design.size:
        return 1.0
    which = np.unique(x, return_inverse=True)[1]
    scores, own = normal_scores(np.bincount(which, weights))[which], np.minimum(weights, 1)
    some = slice(None, None, 1 + len(x) // MOST_ROWS)
    blocks, root = [design[some]], np.sqrt(weights / weights.mean())[some]
    for codes in grouping:
        others = np.bincount(codes, weights * scores)[codes] - own * scores
        blocks.append(
            (others / np.maximum(np.bincount(codes, weights)[codes] - own, 1))[some, None]
        )
    scores, scaled = scores[some] * root, np.hstack(blocks) * root[:, None]
    values, vectors = np.linalg.eigh(scaled.T @ scaled)
    rotated, ridges = scaled @ vectors, np.array([0.01, 1, 100])
    inverses = 1 / (values.clip(0)[:, None] + ridges)
    errors = scores[:, None] - rotated @ (inverses * (scores @ rotated)[:, None])
    errors /= np.maximum(1 - rotated**2 @ inverses, 1e-6)
    for fold in range(0 if clusters is None else FOLDS):
        out = np.flatnonzero(clusters[some] % FOLDS == fold)  # type: ignore[index]
        gram = np.diag(values) - rotated[out].T @ rotated[out]
        cross = scores @ rotated - scores[out] @ rotated[out]
        fits = [np.linalg.solve(gram + ridge * np.eye(len(gram)), cross) for ridge in ridges]
        errors[out] = scores[out, None] - rotated[out] @ np.transpose(fits)
    # The mean absolute error keeps a few wild rows from hiding a tight relation.
    typical = np.abs(errors).mean(axis=0).min() / max(np.abs(scores).mean(), 1e-9)
    return float(np.clip(typical, 0.02, 1))


def _loadings(scores: Array, noise: float) -> Array:
    """Return how each split's log odds would answer a shift of a normal variable's mean.

    ``scores`` are each split's start, cut and stop on that variable's scale, and ``noise`` its
    standard deviation given the parents. A split at the median of the whole range has loading 1.
    """
    ends = ((scores.clip(-8, 8) - scores[:, [1]].clip(-8, 8) * (1 - noise**2)) / noise).clip(
        -30, 30
    )
    ends = ends + np.array([-1e-4, 0, 1e-4])
    ends = np.where(ends[:, [1]] > 0, -ends[:, ::-1], ends)
    mass = np.diff(ndtr(ends), axis=1)
    means = -np.diff(np.exp(-(ends**2) / 2), axis=1) / np.sqrt(2 * np.pi) / mass
    return np.nan_to_num(means[:, 1] - means[:, 0]).clip(0, 3) / np.sqrt(8 / np.pi)
