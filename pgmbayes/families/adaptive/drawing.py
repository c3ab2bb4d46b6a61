"""Draws of a fitted node's parameters, widened for overdispersion and for survey weights.

The dispersion measures what the regressions still miss in subgroups of the rows, beyond what their
posterior allows for.

A survey's weights sum to the effective sample size of the whole table. That is too many rows for a
group that was seldom sampled, and too few for one that was sampled often. So the draws take the
covariance of the weighted estimate instead: the sandwich ``H^-1 J H^-1`` (Binder, 1983). For
rows that come in clusters or strata, ``clustering`` gives the random score that stands for ``J``.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit, ndtri, stdtrit

from pgmbayes.budget import MAX_CELLS, require_memory
from pgmbayes.data.design import Design
from pgmbayes.data.frames import added
from pgmbayes.data.rounding import FEWEST_ROWS, copies
from pgmbayes.data.schema import Array
from pgmbayes.data.statistics.sufficient import ratio
from pgmbayes.families.adaptive.cells import FEW_ROWS
from pgmbayes.families.adaptive.clustering import Dependence, Noise, companions, plain_splits
from pgmbayes.families.adaptive.fit import Fit
from pgmbayes.families.adaptive.form import TAIL_PRIOR
from pgmbayes.families.adaptive.tree import EXCEPTION_PRIOR
from pgmbayes.families.protocol import Values

SUBGROUPS = 128
"""The number of random subgroups of the rows in which the dispersion is measured."""

NEAR = 0.18
"""Numbers are alike in a subgroup if their ranks differ by less than this part of the rows."""

DOUBT = 0.9
"""The allowance for bias is this times the part of a subgroup's variance that smoothing saves."""

BIAS_ROWS, GROWTH = 300, 0.3
"""Above ``BIAS_ROWS`` rows, the allowance for bias grows as ``rows ** GROWTH``, since bias falls
more slowly than noise."""

SD_RATIOS = np.exp(0.02 * np.sinh(np.linspace(-6.2, 5, 113)))
"""The grid of a standard deviation between groups, over its fitted value. It is finest near 1."""

LARGEST = 3.0
"""The upper limit of the dispersion."""


def draw_parameters(
    fit: Fit, draws: int, rng: np.random.Generator, design: Design | None = None, seed: int = 0
) -> Values:
    """Return draws of every parameter. Those outside the regressions are conjugate.

    With the ``design`` of the fit's clusters, nodes that have the same ``seed`` err together.
    """
    form, size = fit.form, len(fit.solution.mean)
    if (needed := 6 * 8 * draws * size) > MAX_CELLS:
        require_memory(
            needed,
            f"Drawing the {size:,} coefficients of a column {draws:,} times",
            "Take fewer draws, or merge the rare states of the columns that have the most.",
        )
    counts, squares, exceptions, tails = added(totals_of(fit), fit.rest.get("totals"))
    if form.sampling:
        counts = _effective_counts(counts, squares)
    if form.cells and copies(fit.weights).sum() < FEW_ROWS:
        counts = counts * form.cells.trust
    counts, multipliers, correlation = counts[form.widths == 0], None, 0.0
    if design is not None:
        multipliers = design.multipliers(-(-draws // 2), seed).astype(np.float32)
        effects, errors, correlation = plain_splits(fit, design, multipliers)
        # So few rows give the interval that Student's t would (Korn and Graubard, 1998).
        counts = counts / effects[:, None] * (ndtri(0.97) / stdtrit(design.degrees, 0.97)) ** 2
    counts = counts + form.pseudo_counts
    broken = exceptions / form.design_effect + EXCEPTION_PRIOR
    found = {
        "right": rng.beta(counts[:, 1], counts[:, 0], (draws, len(counts))),
        "exception": rng.beta(broken[:, 0], broken[:, 1], (draws, len(broken))),
    }
    if design is not None:
        ranks = np.vstack([errors, -errors])[:draws] + 1e-9 * rng.random((draws, len(counts)))
        np.put_along_axis(found["right"], ranks.argsort(axis=0), np.sort(found["right"], 0), 0)
    found = {name: chances.clip(1e-12, 1 - 1e-12) for name, chances in found.items()}
    found |= _coefficients(fit, draws, rng, multipliers)
    if form.cells:
        cases, weight, squares, depth = tails
        # The draws would give away the depths of a few rows, so their rounded mean stands for them.
        depth = np.where(cases < FEWEST_ROWS, weight * form.cells.excess, depth)
        worth = form.cells.trust * (ratio(weight, squares) if form.sampling else np.ones(2))
        for end, own in enumerate(form.cells.beyond(fit.x)) if correlation else ():
            worth[end] /= 1 + correlation * companions(fit.clusters[own > 0], fit.weights[own > 0])
        scale = (TAIL_PRIOR - 1) * form.cells.excess + worth * depth
        shape = TAIL_PRIOR + worth * weight
        found["tail"] = (scale / rng.gamma(shape, size=(draws, 2)))[:, form.cells.open]
    return {name: array for name, array in found.items() if array.size}


def totals_of(fit: Fit) -> tuple:
    """Return what the conjugate parameters need of a fit's rows, which adds across chunks.

    That is each split's weights and a survey's squared weights, the rules' exceptions, and each
    tail's cases, weights, squared weights and weighted depths.
    """
    weights, tails = fit.weights, None
    if fit.form.cells:
        depths = np.array(fit.form.cells.beyond(fit.x))
        counted = [copies(weights), weights, weights**2] @ (depths.T > 0)
        tails = np.vstack([counted, depths @ weights])
    squares = fit.counts(2) if fit.form.sampling else None
    return fit.counts(), squares, np.reshape(fit.exceptions, (-1, 2)), tails


def _deviations(
    fit: Fit, draws: int, rng: np.random.Generator, multipliers: Array | None
) -> tuple[Array, Array | None]:
    """Return deviations given any intercepts, and what those add, as (coefficients, draws).

    With a survey's weights or clusters' ``multipliers``, they have the sandwich's covariance.
    """
    solution, size = fit.solution, len(fit.variances)
    if not (size and (fit.form.sampling or solution.states or multipliers is not None)):
        return solution.coloured(rng.standard_normal((size, draws), solution.cross.dtype)), None
    scores = _score_noise(fit, draws, rng, multipliers)
    plain = solution.given_states(scores)
    if solution.states is None:
        return plain, None
    # The slowest direction, such as that of the overall mean, is one among all the intercepts.
    more = solution.solved(scores, 0.02 / np.sqrt(len(scores) - size))
    more[:size] -= plain
    return plain, more


def _sd_ratios(fit: Fit, draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Draw each block's standard deviation, as a ratio to the fitted one, (draws, blocks).

    Its prior is half-normal, and its likelihood is that of the intercepts one by one, on a grid.
    The second result is the factor by which each draw changes an intercept's mean and variance.
    """
    from scipy.integrate import cumulative_trapezoid

    effects: Any = fit.form.effects
    solution: Any = fit.solution
    mean, variance = solution.named(solution.mean)["state"], solution.states.variances
    determined = (1 - variance / effects.variances).clip(0, 1 - 1e-9)
    # An intercept's variance is in proportion to 1 / (determined + (1 - determined) / ratio^2).
    logs = (
        np.array(
            [
                np.bincount(effects.blocks, mean**2 / variance / own - np.log(own * ratio**2)) / 2
                for ratio in SD_RATIOS
                for own in [determined + (1 - determined) / ratio**2]
            ]
        ).T
        - SD_RATIOS**2 / 2
    )
    below = cumulative_trapezoid(np.exp(logs - logs.max(axis=1)[:, None]), SD_RATIOS, initial=0)
    ratios = np.transpose([np.interp(rng.random(draws) * own[-1], own, SD_RATIOS) for own in below])
    return ratios, 1 / (determined + (1 - determined) / ratios[:, effects.blocks] ** 2)


def _coefficients(
    fit: Fit, draws: int, rng: np.random.Generator, multipliers: Array | None
) -> dict[str, Array]:
    """Draw the coefficients, widened by the dispersion in all but each split's overall level.

    The rows fix that level whether or not the model is right. Wider draws would flatten the
    predictive, so their centre moves outwards to make up for it.
    """
    form, solution, widening = fit.form, fit.solution, fit.form.dispersion**0.5
    plain, by_states = _deviations(fit, -(-draws // 2), rng, multipliers)
    bias, shift = _bias(fit, plain.shape[1], rng) if fit.rest.get("bias") else (0.0, 0.0)
    wider = (widening - 1) * plain + bias
    deviations, shared = plain + wider, wider[solution.places[0]]
    for split, place, centre in zip(
        form.regressions, solution.places[1:], solution.centres, strict=True
    ):
        deviations[place.start] -= centre[: form.widths[split]] @ wider[place]
        deviations[place.start] -= form.loadings[split] * (centre[1 : 1 + len(shared)] @ shared)
    if by_states is not None:
        by_states[: len(plain)] += deviations
        deviations = by_states
    outwards, found = 1 / fit.whole_dispersion(form.dispersion) - 1, {}
    means = solution.named(solution.mean + shift)
    for name, own in solution.named(np.ascontiguousarray(deviations.T)).items():
        # The draws come in opposite pairs, which average zero.
        centre, paired = means[name] + outwards * form.moderation.get(name, 0.0), [own, -own]
        found[name] = np.concatenate(paired, dtype=float)[:draws]
        if name == "state" and form.effects and form.effects.sds.size:
            ratios, factors = _sd_ratios(fit, draws, rng)
            centre, found[name] = centre * factors, found[name] * np.sqrt(factors)
            found["group_sd"] = ratios * form.effects.sds
        found[name] += centre
    return found


def _bias(fit: Fit, draws: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return deviations for the bias that a long table shows, and a shift of the draws' centre.

    They follow a random score of the rows outside the sample, so they spare the rare states. The
    shift keeps them from flattening the predictive, as in ``Fit.moderation``.
    """
    own, totals = fit.regressions, fit.rest["scores"]
    scores = totals @ rng.standard_normal((totals.shape[1], draws))
    bias = fit.solution.given_states(scores) * fit.rest["bias"] ** 0.5
    variances, chances = np.empty_like(fit.odds[0]), expit(fit.odds[0])
    for part, odds in own.times(bias):
        variances[part] = np.mean(odds**2, axis=1)
    weights = fit.sites.curvatures * fit.at_sites(fit.stands_for)
    return bias, fit.solved(own.sums(weights, weights * variances * (chances - 0.5))).mean


def _effective_counts(counts: Array, squares: Array) -> Array:
    """Rescale each split's weight on either side to the rows that would be as informative.

    ``squares`` are the sums of squared weights. Both have the shape ``(splits, 2)``.
    """
    total = np.maximum(counts.sum(axis=1, keepdims=True), 1e-300)
    overall = squares.sum(axis=1, keepdims=True) / total
    typical = np.where(counts > 0, squares / np.maximum(counts, 1e-300), overall)
    effect = (typical * counts[:, ::-1] / total).sum(axis=1, keepdims=True)
    return counts / np.maximum(effect, 1e-300)


def _score_variances(fit: Fit) -> Array:
    """Return the variance of each site's weighted score.

    A row's weight may depend on the way it went. The typical weights of the two sides are
    compared among the rows that could have gone either way.
    """
    sites, odds = fit.sites, fit.odds[0].astype(float)
    right, found = expit(odds), np.zeros(len(odds))
    for part in fit.regressions.parts:
        weights, chance, side = sites.weights[part], right[part], (sites.sign[part] > 0) * 1
        doubt = weights * np.abs(side - chance)
        mass = np.bincount(side, doubt, 2)
        typical = np.bincount(side, doubt * weights, 2) / mass if mass.all() else np.ones(2)
        expected = weights / typical[side] * (typical[0] * chance + typical[1] * (1 - chance))
        found[part] = weights * sites.precision[part] * expected
    return found


def score_sds(fit: Fit) -> Array:
    """Return the standard deviation of each site's score, were the rows independent."""
    form = fit.form
    spreads = _score_variances(fit) if form.sampling else fit.sites.curvatures / form.design_effect
    return np.sqrt(spreads.clip(0)).astype(np.float32)


def _score_noise(
    fit: Fit, draws: int, rng: np.random.Generator, multipliers: Array | None
) -> Array:
    """Return a random score of the rows and the prior, ``(coefficients, draws)``."""
    form, precisions, sds = fit.form, 1 / fit.variances, score_sds(fit)[:, None]

    def independent(split: int, rows: slice, part: slice) -> Array:
        noise: Array = rng.standard_normal((part.stop - part.start, draws), np.float32)
        return np.multiply(noise, sds[part], out=noise)

    noise: Noise = independent
    if multipliers is not None:
        dependence = Dependence.of(fit)
        noise = dependence.noise(fit, multipliers, independent, rng)
        precisions *= dependence.design_effects(fit) / form.design_effect
    precisions = np.append(precisions, 1 / form.effects.variances if form.effects else [])
    prior = rng.standard_normal((len(precisions), draws)) * np.sqrt(precisions)[:, None]
    if (totals := fit.rest.get("scores")) is not None:
        shape = draws, totals.shape[1]
        prior += totals @ (rng.standard_normal(shape) if multipliers is None else multipliers).T
    return prior + fit.regressions.scores(noise, draws)


@dataclass(frozen=True, eq=False)
class Subgroups:
    """Random subgroups, each of the rows that are like one row in one to four parents.

    Condition ``c`` of group ``g`` puts parent ``parents[c, g]`` between ``bounds[:, c, g]``.
    A group with fewer than four conditions repeats its first.
    """

    parents: Array
    bounds: Array

    @classmethod
    def of(cls, fit: Fit) -> "Subgroups":
        rng, count, some = np.random.default_rng(0), len(fit.columns), fit.sample(2000)
        values = np.array([own[some] for own in fit.columns], np.float32)
        parents = rng.random((count, SUBGROUPS)).argsort(axis=0)[:4]
        unused = np.arange(len(parents))[:, None] > np.arange(SUBGROUPS) // 2 % 4
        parents = np.where(unused, parents[0], parents)
        bounds = np.array([values[parents, rng.integers(values.shape[1], size=SUBGROUPS)]] * 2)
        for parent in (j for j, own in enumerate(fit.form.terms.bases) if own.knots is not None):
            distinct, counts = np.unique(values[parent], return_counts=True)
            ranks, own = (counts.cumsum() - counts) / counts.sum(), parents == parent
            centres = ranks[np.searchsorted(distinct, bounds[0, own])]
            cuts = np.concatenate([[-np.inf], (distinct[1:] + distinct[:-1]) / 2, [np.inf]])
            bounds[:, own] = cuts[np.searchsorted(ranks, [centres - NEAR, centres + NEAR])]
        return cls(parents, bounds)

    def sums(self, fit: Fit) -> Array:
        """Return each split's sums in each group: of the terms by curvature, and of the gradient.

        They add across chunks of a table. Splits that share their rows take turns at the groups.
        """
        own, sites = fit.regressions, fit.sites
        turns = 2 if len(own.widths) > 3 and own.shared else 1
        curvatures, gradients = sites.curvatures, sites.gradients(fit.odds[0])
        found = np.zeros((len(own.widths), SUBGROUPS // turns, own.design.shape[1] + 1))
        for block, pieces in own.blocks:
            values = np.array([column[block] for column in fit.columns], np.float32)
            inside = np.ones((SUBGROUPS, values.shape[1]), bool)
            for parents, low, high in zip(self.parents, *self.bounds[..., None], strict=True):
                inside &= ((some := values[parents]) >= low) & (some <= high)
            members = inside.astype(own.design.dtype)
            for split, rows, part in pieces:
                if own.widths[split] > 1:
                    member = members[split % turns :: turns, rows]
                    found[split, :, :-1] += (member * curvatures[part]) @ own.design[block][rows]
                    found[split, :, -1] += member @ gradients[part]
        return found


def dispersion(fit: Fit, sums: Array, size: float) -> tuple[float, float]:
    """Return the factor by which the posterior's variance falls short in subgroups.

    Take the number of a subgroup's rows that go right at a split. Its sampling variance is
    ``total``, of which the posterior admits ``admitted`` as the variance of the expected number.
    If the model is right, the squared residual has the mean ``total - admitted``. What it has
    beyond that is squared bias, as in small-area estimation (Fay and Herriot, 1979). The rows that
    chose the terms cannot show all of it, so ``DOUBT`` adds to the estimate. A node whose terms
    leave nothing to smooth has dispersion 1. ``sums`` are those of ``Subgroups``, over rows whose
    weights add up to ``size``.

    The second result is what the rows alone show beyond ``LARGEST``. In it, a subgroup counts as
    far as it is smoothed, since one that the terms fit exactly can show no bias.
    """
    own, (common, *roots) = fit.regressions, fit.solution.roots
    plain, saved, smoothed = np.zeros(2), 0.0, np.zeros(2)
    for split in (split for split, width in enumerate(own.widths) if width > 1):
        terms, place = sums[split].astype(common.dtype), own.places[split]
        first = terms[:, : own.widths[split]] @ roots[split]
        cross = fit.solution.cross[place.start - own.shared : place.stop - own.shared]
        through = (own.loadings[split] * terms[:, 1 : 1 + own.shared] - first @ cross) @ common
        admitted, total = (first**2).sum(axis=1) + (through**2).sum(axis=1), sums[split, :, 0]
        weight = fit.total.grams[1 + split][0, 0] / (total + 1)
        excess_and_stated = np.array([sums[split, :, -1] ** 2 - (total - admitted), admitted])
        plain += excess_and_stated @ weight
        smoothed += excess_and_stated @ (weight * (1 - admitted / (total + 1e-9)).clip(0.01))
        saved += weight @ (total - admitted)
    excess, stated = plain
    if stated <= 0:
        return 1.0, 0.0
    doubt = DOUBT * max(1, size / fit.form.design_effect / BIAS_ROWS) ** GROWTH
    factor = np.clip(1 + max(excess, 0) / stated + doubt * saved / (stated + saved), 1, LARGEST)
    return float(factor), max(float(1 + smoothed[0] / smoothed[1] - LARGEST), 0.0)


def widen(fit: Fit, factor: float) -> None:
    """Give a fit's form a dispersion, and the moderation that goes with it."""
    moderation, attenuation = fit.moderation(fit.whole_dispersion(factor))
    fit.form = replace(fit.form, dispersion=factor, moderation=moderation, attenuation=attenuation)
