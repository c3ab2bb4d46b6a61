"""What rows that come in clusters are worth to one node.

The fit takes the rows as independent, so that it describes all rows of the population. What the
clusters change is how far it may be trusted. Each split's residuals have a correlation within
clusters, which is measured on clusters that were held out of the fit, since a regression on a few
clusters can follow each of them. From it follows each coefficient's design effect (Kish, 1965):
about 1 for a term that varies within clusters, and up to their size for one that is constant in
them. A coefficient's prior counts that many times as strongly against the rows.

The draws take their error from two sources. One is the held-out residuals, added up by cluster and
multiplied at random, as in a jackknife. That holds whatever varies between clusters, slopes too,
and the multipliers are the same in all nodes. But it knows nothing of a direction in which few
clusters have rows. The other source is noise with the measured correlation, which has full rank.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, TypeAlias

import numpy as np
from scipy.special import log_expit

from pgmbayes.data.design import Design, sum_by
from pgmbayes.data.frames import added
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rounding import copies
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.data.statistics.clustered import Cells, cells_of
from pgmbayes.families.adaptive.fit import Fit
from pgmbayes.families.adaptive.terms import column_scores

Noise: TypeAlias = Callable[[int, slice, slice], Array]
"""Random scores at a split, in some of its rows and their sites, as ``(rows, draws)``."""

FOLDS = 10
"""The clusters are held out in this many parts."""

IMAGINED_PAIRS = 30
"""A split's correlation is pooled with the node's as if that came from this many pairs of rows."""


OBSERVED, MODELLED = 0.6, 0.4
"""The parts of the two sources in the variance of the draws."""

FEW_CLUSTERS = 5
"""With this many clusters on its rarer side, a plain split's own design effect counts for half."""

FOUND_SCORE = 3.0
"""A product that the rows find is kept if its score is this many standard errors, by cluster."""


def pair_sums(clusters: Array, weights: Array, values: Array) -> float:
    """Return the sum of the products of ``values`` over all pairs of rows in the same cluster."""
    totals = np.bincount(clusters, weights * values)
    return float(totals @ totals - (weights * values) ** 2 @ (1 / copies(weights)))


def companions(clusters: Array, weights: Array) -> float:
    """Return the mean number of other rows in a row's cluster, among some rows."""
    alone = weights**2 @ (1 / copies(weights))
    return pair_sums(clusters, weights, np.ones(len(weights))) / max(alone, 1e-300)


def correlation_in(rows: Rows, name: Label) -> float:
    """Return a column's correlation within clusters: the largest of its ``column_scores``."""
    found = cells_of(rows, ParentSet(rows.schema[name]))
    if found is None or found[0].companions[0] < 1e-9:
        return 0.0
    scores = column_scores(found[0].rows, name)
    return float(found[0].correlations(scores).max()) if scores.size else 1.0


def effect_on_mean(rows: Rows, name: Label) -> float:
    """Return how many of a column's rows are worth one independent row."""
    correlation = correlation_in(rows, name)
    return 1 + correlation * Cells.whole(rows).companions[0] if correlation else 1.0


def follows_clusters(rows: Rows, name: Label) -> bool:
    """Say whether most of a column's variation lies between clusters."""
    return correlation_in(rows, name) > 0.5


def value_by_cluster(rows: Rows, name: Label) -> Array | None:
    """Return each cluster's value of a column, if every cluster has exactly one."""
    if rows.design is None or rows.design.column is None or rows.clusters is None:
        return None
    known = rows.observed(name)
    clusters, x = rows.clusters[known], rows.columns[name][known]
    seen, first = np.unique(clusters, return_index=True)
    if len(seen) < rows.design.count or len(x) < 2 * len(seen):
        return None
    return x[first] if (x[first][clusters] == x).all() else None


def once_per_cluster(clusters: Any, x: Array, weights: Array) -> tuple[Array, Array]:
    """Return the values that each cluster has, and their weights as a survey would have them.

    A value that the rows of one cluster repeat is no tie, since no other cluster will have it.
    """
    pairs = np.unique(x, return_inverse=True)[1] * (clusters.max(initial=0) + 1) + clusters
    _, first, which = np.unique(pairs, return_index=True, return_inverse=True)
    totals = np.bincount(which, weights)
    # Whole weights would count as copies of a value.
    return x[first], totals * (1 - 1e-9) * totals.sum() / max(float(totals @ totals), 1e-300)


@dataclass(frozen=True, eq=False)
class Dependence:
    """The correlation within clusters at each split of a fit, and in its shared predictor.

    ``odds`` has each site's log odds from a fit without its cluster, once they are known.
    """

    by_split: Array
    shared: float
    odds: Array | None = None

    @classmethod
    def of(cls, fit: Fit) -> "Dependence":
        """Measure the correlations on held-out clusters."""
        own, weights = fit.regressions, fit.site_weights.astype(float)
        odds = held_out_odds(fit, held_out_means(fit))
        residuals, sds = fit.sites.shift - fit.sites.precision * odds, np.sqrt(fit.sites.precision)
        cross, pairs = np.transpose(
            [
                [pair_sums(fit.clusters[rows], weights[part], v[part]) for v in (residuals, sds)]
                for rows, part in zip(own.rows, own.parts, strict=True)
            ]
        )
        imagined = IMAGINED_PAIRS * np.average(sds**2, weights=weights + 1e-300)
        pooled = np.clip(cross.sum() / max(pairs.sum(), 1e-9), 0, 1)
        by_split = ((cross + imagined * pooled) / (pairs + imagined + 1e-300)).clip(0, 1)
        rows = _by_row(fit, residuals, 1), np.sqrt(_by_row(fit, sds**2, 2))
        above, below = (pair_sums(fit.clusters, fit.weights, own) for own in rows)
        return cls(by_split, float(np.clip(above / max(below, 1e-9), 0, 1)), odds)

    def design_effects(self, fit: Fit) -> Array:
        """Return the design effect of each coefficient."""
        own, precision = fit.regressions, fit.sites.precision
        at = fit.clusters, fit.weights, _by_row(fit, precision, 2)
        found = [_design_effects(own.design[:, : 1 + own.shared], *at, self.shared)[1:]]
        for rows, part, width, correlation in zip(
            own.rows, own.parts, own.widths, self.by_split, strict=True
        ):
            at = fit.clusters[rows], fit.site_weights[part], precision[part]
            found.append(_design_effects(own.design[rows, :width], *at, correlation))
        return 1 + (np.concatenate(found) - 1) * fit.expansion

    def impose(self, fit: Fit, prior: Array) -> None:
        """Make a fit count clusters, given the ``prior`` variances of its coefficients.

        Its rows count less by the mean design effect of the coefficients that they determine, so
        that the variance of its log odds is about right. The priors make up each one's difference.
        """
        effects, (common, *grams) = self.design_effects(fit), fit.sums().grams
        information = np.concatenate([common.diagonal()[1:], *map(np.diagonal, grams)])
        information = information * fit.form.design_effect * prior[: len(effects)]
        determined = information / (effects + information) + 1e-12
        fit.discount(float(np.average(effects, weights=determined)), effects)

    def log_score(self, fit: Fit) -> float:
        """Return the log probability of the held-out clusters' ways at the splits."""
        assert self.odds is not None
        moderated = self.odds / np.sqrt(1 + np.pi / 8 * fit.odds[1])
        return float(fit.site_weights @ log_expit(fit.sites.sign * moderated))

    def noise(
        self, fit: Fit, multipliers: Array, independent: Noise, rng: np.random.Generator
    ) -> Noise:
        """Return the sites' random scores, given those that ``independent`` rows would have.

        ``multipliers`` are the clusters', (draws, clusters).
        """
        assert self.odds is not None
        sites, multipliers = fit.sites, np.ascontiguousarray(multipliers.T)
        observed, variances = sites.gradients(self.odds), _by_row(fit, sites.precision, 2)
        spread, slope = (
            pair_sums(fit.clusters, fit.weights, own) for own in (np.sqrt(variances), variances)
        )
        # A shift of the shared predictor that has this variance gives the measured correlation.
        shift = float(np.sqrt(self.shared * max(spread, 0) / max(slope, 1e-9)))
        common = rng.standard_normal(multipliers.shape, np.float32)

        @cache
        def apart_at(split: int) -> tuple[Array, Array]:
            """Return the clusters that reach a split, and their shifts of that split alone."""
            seen = np.flatnonzero(np.bincount(fit.clusters[fit.regressions.rows[split]]))
            return seen, rng.standard_normal((len(seen), common.shape[1]), np.float32)

        def scores(split: int, rows: slice, part: slice) -> Array:
            clusters, correlation = fit.clusters[rows], float(self.by_split[split])
            shifted = shift * fit.regressions.loadings[split] * sites.precision[part]
            apart = np.sqrt((correlation * sites.precision[part] - shifted**2).clip(0))
            scale = MODELLED**0.5 * sites.weights[part]
            found = independent(split, rows, part) * (MODELLED * (1 - correlation)) ** 0.5
            seen, own = apart_at(split)
            found += own[np.searchsorted(seen, clusters)] * (scale * apart)[:, None]
            found += common[clusters] * (scale * shifted)[:, None]
            found += multipliers[clusters] * (OBSERVED**0.5 * observed[part, None])
            return found

        return scores


def _by_row(fit: Fit, values: Array, power: int) -> Array:
    """Add up in each row the values of the sites that count, times a power of their loadings."""
    return fit.regressions.by_row(values * (fit.sites.weights > 0), power).astype(float)


def _folds(fit: Fit) -> Iterator[tuple[int, Any, Array]]:
    """Yield each fold of clusters that has rows, with their regressions and their sites."""
    folds = fit.clusters % FOLDS
    return ((fold, *fit.regressions.take(folds == fold)) for fold in np.unique(folds).tolist())


def sums_by_fold(fit: Fit) -> dict[int, Any]:
    """Return the sums of the sites in each fold of clusters."""
    curvatures, shifts = fit.sites.curvatures, fit.sites.weights * fit.sites.shift
    return {fold: held.sums(curvatures[at], shifts[at]) for fold, held, at in _folds(fit)}


def held_out_means(fit: Fit) -> dict[int, Array]:
    """Return the coefficients' means under the sites of all the folds but each."""
    folds = added(sums_by_fold(fit), fit.rest.get("folds"))
    total = reduce(added, folds.values())
    return {fold: fit.solved(total - own).mean for fold, own in folds.items()}


def held_out_odds(fit: Fit, means: Mapping[int, Array]) -> Array:
    """Return each site's mean log odds under the ``held_out_means`` of its fold."""
    found = np.zeros_like(fit.sites.shift)
    for fold, held, sites in _folds(fit):
        found[sites] = held.odds(means[fold])
    return found


def _design_effects(
    terms: Array, clusters: Array, weights: Array, variances: Array, correlation: float
) -> Array:
    """Return the design effect of each column of ``terms``, of which the first is the intercept."""
    curvatures = weights * variances.astype(float) + 1e-300
    centred = terms - np.append(0, curvatures @ terms[:, 1:] / curvatures.sum())
    seen, which = np.unique(clusters, return_inverse=True)
    totals = sum_by(which, centred * (weights * np.sqrt(variances))[:, None], len(seen))
    alone = (weights * curvatures / copies(weights)) @ centred**2
    return np.maximum(1 + correlation * ((totals**2).sum(axis=0) / (alone + 1e-12) - 1), 1)


def confirmed(
    fit: Fit, products: Sequence[tuple[int, int]], splits: Array
) -> list[tuple[int, int]]:
    """Return the products whose score stands out against its variation between clusters."""
    best = np.zeros(len(products))
    columns = fit.regressions.design[:, np.array(products, int).reshape(-1, 2)].prod(axis=2)
    for own in fit.residuals(splits):
        weights: Array = own.curvature + 1e-30
        terms: Array = columns[own.rows]
        centred = terms - weights @ terms / weights.sum()
        clusters = fit.clusters[own.rows]
        totals = sum_by(clusters, centred * own.gradient[:, None], clusters.max() + 1)
        best = np.maximum(best, totals.sum(axis=0) ** 2 / ((totals**2).sum(axis=0) + 1e-300))
    return [pair for pair, score in zip(products, best, strict=True) if score > FOUND_SCORE**2]


def sides_by_cluster(fit: Fit, count: int) -> Array:
    """Return the weights and their squares at each plain split, ``(2, splits, 2, clusters)``."""
    found = np.zeros((2, len(fit.form.tree), 2 * count))
    for split, (rows, right) in enumerate(fit.routes):
        if not fit.form.widths[split]:
            cells, weights = right * count + fit.clusters[rows], fit.weights_at(split, rows)
            squares = weights**2 / copies(weights)
            found[:, split] = [np.bincount(cells, own, 2 * count) for own in (weights, squares)]
    return found.reshape(2, -1, 2, count)


def plain_splits(fit: Fit, design: Design, multipliers: Array) -> tuple[Array, Array, float]:
    """Return the design effect of each split that is a plain probability, and its random errors.

    The errors are (draws, splits), in any unit. Last comes the correlation over all the splits,
    to which a split is pooled as far as few clusters go its rarer way.
    """
    found, errors, sums = [], [], np.full(2, 1e-9)
    sizes = np.bincount(design.strata)
    for split, (rows, right) in enumerate(fit.routes):
        clusters, weights = fit.clusters[rows], fit.weights_at(split, rows)
        others, squared = fit.rest["by cluster"][:, split] if fit.rest else np.zeros((2, 2, 1))
        share = (weights @ right + others[1].sum()) / max(weights.sum() + others.sum(), 1e-300)
        variance, residuals = share * (1 - share), right - share
        pairs = pair_sums(clusters, weights, np.ones(len(weights)))
        sums += pair_sums(clusters, weights, residuals), variance * pairs
        if fit.form.widths[split]:
            continue
        seen, which = np.unique(clusters, return_inverse=True)
        totals, by_side = np.bincount(which, weights * residuals), np.array([-share, 1 - share])
        if fit.rest:
            totals = np.bincount(seen, totals, design.count) + by_side @ others
            seen = np.arange(design.count)
        strata, counts = design.strata[seen], np.maximum(sizes, 2)
        squares, means = (np.bincount(strata, own, len(sizes)) for own in (totals**2, totals))
        observed = (squares - means**2 / counts) @ (counts / (counts - 1))
        own = weights**2 / copies(weights)
        rarer = min(len(np.unique(which[side])) for side in (right, ~right))
        alone = own @ residuals**2 + np.sum(by_side**2 @ squared)
        companions = fit.expansion * pairs / max(own.sum(), 1e-300)
        found.append((observed / max(alone, 1e-300), companions, rarer))
        errors.append(multipliers[:, seen] @ totals)
    correlation = float(np.clip(sums[0] / sums[1], 0, 1))
    observed, others, rarer = np.reshape(found, (-1, 3)).T
    trust = rarer / (rarer + FEW_CLUSTERS)
    effects = trust * observed + (1 - trust) * (1 + correlation * others)
    return effects, np.reshape(errors, (-1, len(multipliers))).T, correlation
