"""The normal approximation at a posterior's mode, and the prior scales that are fitted with it.

A shrunk block of terms has its own variance, around the common scale of its pool, such as all the
interactions. Thus idle blocks shrink each other hard, while a strong one escapes.

The posterior takes the rows as independent, given any random intercepts. Where the scores of
clusters vary more than that allows, each draw gains the excess (Liang and Zeger, 1986). No
direction becomes narrower, since a few clusters can agree by chance.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np

from pgmbayes.data.design import sum_by
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.families.regression.groups import GroupFit, fit_groups
from pgmbayes.families.regression.likelihood import Derivatives, LogPosterior, Sample, inverse_root
from pgmbayes.families.shrinkage import Level, prior_variances, update_factors

MAX_STEPS = 200
TOLERANCE, ROUGH = 1e-7, 0.01
"""The search ends when the squared distance to the mode, in posterior sds, is below the first.
The second is enough to compare fits, since a last step follows that all but squares it."""

CONTRACTION = 0.1
"""A step is sure to be good if it leaves this part of that squared distance."""

REFITS = 8
UPDATES = 12
SCALE_TOLERANCE = 0.05
"""The fit ends when no scale changes by more than this fraction."""


@dataclass(frozen=True, eq=False)
class Laplace:
    """The normal distribution that has the posterior's mode and its curvature there."""

    target: LogPosterior
    mode: Array
    root: Array
    """The covariance is ``root @ root.T``."""
    groups: GroupFit | None = None

    @cached_property
    def covariance(self) -> Array:
        return self.root @ self.root.T

    @cached_property
    def predictors(self) -> tuple[Array, Array]:
        """The predictors at the mode, with the means of any random intercepts, and the extras."""
        found, extras = self.target.predictors(self.mode)
        if self.groups:
            found = found + self.groups.intercepts.by_row(self.groups.intercepts.means)
        return found, extras

    @cached_property
    def derivatives(self) -> Derivatives:
        """The derivatives of the rows' log likelihood at the mode."""
        if self.groups:
            return self.groups.intercepts.derivatives(self.mode)
        return self.target.likelihood.derivatives(*self.predictors)

    @cached_property
    def log_likelihood(self) -> float:
        """The log likelihood at the mode."""
        found, extras = self.predictors
        return float(self.target.likelihood.total(found[:, None], extras[None])[0])

    @property
    def log_evidence(self) -> float:
        """Laplace's approximation to the log marginal likelihood."""
        volume = len(self.mode) * np.log(2 * np.pi) / 2 + np.linalg.slogdet(self.root)[1]
        volume += self.groups.log_evidence if self.groups else 0
        return float(self.log_likelihood + self.target.log_prior(self.mode[None])[0] + volume)

    @property
    def others(self) -> float:
        """How many parameters the extras and any random intercepts count for."""
        extras = len(self.mode) - len(self.target.precision)
        return extras + (self.groups.determined if self.groups else 0)

    @property
    def determined(self) -> Array:
        """For each column of the design, how many of its coefficients the rows determine."""
        size = len(self.target.precision)
        from_prior = (self.covariance[:size, :size] * self.target.precision).sum(axis=1)
        return (1 - from_prior).reshape(self.target.likelihood.predictors, -1).sum(axis=0)


def laplace(
    target: LogPosterior,
    start: Array | None = None,
    near: GroupFit | None = None,
    tolerance: float = TOLERANCE,
) -> Laplace:
    """Return the approximation. Any random intercepts are summed out, starting ``near`` others."""
    point = target.likelihood.start(target.design) if start is None else start
    if not target.groups:
        return newton(target, point, tolerance)
    groups = fit_groups(target, point, near.intercepts if near else None)
    return Laplace(target, groups.mode, groups.root, groups)


def newton(target: LogPosterior, point: Array, tolerance: float = TOLERANCE) -> Laplace:
    """Climb to the mode by Newton's method, and halve any step that does not go up.

    A step that brings the mode much nearer is taken without a look at the height (Deuflhard, 2004).
    """
    root, step, promised = _newton_step(target, point)
    for _ in range(MAX_STEPS):
        if promised < tolerance:
            return Laplace(target, point + step, root)
        length, following = 1.0, None
        with np.errstate(all="ignore"), suppress(np.linalg.LinAlgError):
            following = _newton_step(target, point + step)
        if following is None or not following[2] < CONTRACTION * promised:
            height = target(point[None])[0]
            for length in 0.5 ** np.arange(40):
                if target((point + length * step)[None])[0] > height + 0.1 * length * promised:
                    break
            else:
                break
        point = point + length * step
        root, step, promised = (length == 1 and following) or _newton_step(target, point)
    return Laplace(target, point, root)


def _newton_step(target: LogPosterior, point: Array) -> tuple[Array, Array, float]:
    """Return the covariance's root at a point, the step, and its squared length in sds."""
    slope, curvature = target.derivatives(point)
    root = inverse_root(curvature)
    white = slope @ root
    return root, root @ white, white @ white


def fit_scales(
    target: LogPosterior,
    blocks: Sequence[Array],
    pools: Sequence[Hashable],
    typical: float = 0.5,
    largest: float = 10.0,
    start: Array | None = None,
    tolerance: float = TOLERANCE,
) -> Laplace:
    """Return the Laplace approximation under the fitted scales, which are its ``target.sds``.

    ``blocks`` are the design's columns that are under shrinkage, and ``pools`` names the pool of
    each. A pool's scale is half-normal around ``typical``, and no scale exceeds ``largest``.
    """
    fit = laplace(target, start, None, ROUGH if blocks else tolerance)
    if not blocks:
        return fit
    shrunk, size = np.concatenate(blocks), len(target.precision)
    block = np.repeat(np.arange(len(blocks)), list(map(len, blocks)))
    pool = np.unique([pools.index(own) for own in pools], return_inverse=True)[1][block]
    levels = [Level(pool, np.ones(pool.max() + 1), None), Level(block, np.ones(len(blocks)), 1.0)]
    base, across = np.full(len(shrunk), typical**2), target.across
    for _ in range(REFITS):
        # The updates take the likelihood as quadratic, with the extras fixed, and need no rows.
        whitening, target = np.linalg.inv(fit.root)[:, :size], fit.target
        curvature, before = whitening.T @ whitening, target.sds
        pull, from_rows = curvature @ fit.mode[:size], curvature - target.precision
        effects = design_effects(target, fit.derivatives, fit.root) if target.clusters else 1.0
        for _ in range(UPDATES):
            root = inverse_root(from_rows + target.precision)
            quadratic = Laplace(target, root @ (pull @ root), root)
            coefficients, sds = quadratic.mode.reshape(len(across), -1), target.sds.copy()
            squares = (coefficients * (across @ coefficients)).sum(axis=0)
            # Rows in clusters would determine, and move, a coefficient by this part as much.
            determined = quadratic.determined.clip(0)
            worth = 1 / (effects - (effects - 1) * determined / len(across))
            update_factors(base, levels, (worth**2 * squares)[shrunk], (worth * determined)[shrunk])
            sds[shrunk] = np.sqrt(prior_variances(base, levels)).clip(max=largest)
            target = replace(target, sds=sds)
        starts = np.stack([fit.mode, np.append(quadratic.mode, fit.mode[size:])])
        fit = laplace(target, starts[np.argmax(target(starts))], fit.groups, tolerance)
        if np.abs(np.log(target.sds / before)).max() < SCALE_TOLERANCE:
            break
    return fit


LEVERAGE = (1 / 2, 3 / 8, 5 / 16)
"""The series of ``(1 - h) ** -0.5``. A fit follows each cluster by its leverage ``h``, which hides
that part of its score (Bell and McCaffrey, 2002)."""


def cluster_scores(target: LogPosterior, found: Derivatives, root: Array) -> Array:
    """Return each cluster's pull on the parameters, in coordinates that the posterior whitens."""
    assert target.clusters is not None
    (sampling, codes), design, size = target.clusters, target.design, len(target.precision)

    def summed(slopes: Any) -> Array:
        return np.hstack([sum_by(codes, design * own[:, None], sampling.count) for own in slopes])

    extras = found.extra_slopes.reshape(-1, len(design)).T
    totals = np.hstack([summed(found.slope), sum_by(codes, extras, sampling.count)])
    hidden, every = totals[:, :size], range(len(found.slope))
    # Random intercepts take up most of a cluster's leverage, and the posterior allows for them.
    for factor in () if target.groups else LEVERAGE:
        steps = np.split(hidden @ root[:size] @ root[:size].T, len(every), axis=1)
        moves = [np.einsum("rc,rc->r", design, step[codes]) for step in steps]
        hidden = summed([sum(found.curvature(i, j) * moves[j] for j in every) for i in every])
        totals[:, :size] += factor * hidden
    return totals @ root


def excess_errors(target: LogPosterior, scores: Array, draws: int, seed: int) -> Array:
    """Draw what the posterior lacks of the sampling error, in the coordinates of the ``scores``."""
    assert target.clusters is not None
    sampling = target.clusters[0]
    centred = sampling.centred(scores)
    effects, axes = np.linalg.eigh(centred.T @ centred)
    lacking = np.sqrt(1 - 1 / np.maximum(effects, 1))
    return sampling.errors(scores @ axes * lacking, draws, seed) @ axes.T


def design_effects(target: LogPosterior, found: Derivatives, root: Array) -> Array:
    """Return by what factor clusters raise the sampling variance of each column's coefficients."""
    assert target.clusters is not None
    size, scores = len(target.precision), cluster_scores(target, found, root)
    covariance = root[:size] @ root[:size].T
    clustered = ((target.clusters[0].centred(scores) @ root[:size].T) ** 2).sum(axis=0)
    plain = np.diag(covariance - covariance @ target.precision @ covariance)
    clustered, plain = (own.reshape(-1, len(target.sds)).sum(axis=0) for own in (clustered, plain))
    return np.maximum(clustered / np.maximum(plain, 1e-300), 1)


TESTED_TOGETHER = 12
"""The new parents that are tested in one design. The work grows with their square."""


@dataclass(frozen=True, eq=False)
class Mode:
    """What a search for parents keeps of a resolved regression: its mode, without its rows.

    One pass at the mode gives the score test of each parent to add, and Wald's of each to remove.
    """

    family: Any
    parent_set: ParentSet
    coefficients: Array
    """``(predictors, columns)``."""
    extras: Array
    log_likelihood: float
    parameters: float
    log_evidence: float

    def tests(self, rows: Rows, others: Iterator[tuple[Label, Array]]) -> dict[Label, Array]:
        """Return what each parent is worth, and what each of some ``others`` would be.

        ``others`` yields a name with its columns of the design, ``(columns, rows)``. Each result
        has the gain in log likelihood, the number of parameters, and the part of the gain that a
        marginal likelihood takes back. An option may give a parent other terms, and rules all out.
        """
        if self.family.in_words():
            return {}
        sample = Sample(rows.columns[self.parent_set.name], rows.columns, rows.frequencies)
        target = self.family.log_posterior(self.parent_set, sample)
        point, first = np.append(self.coefficients, self.extras), self.family.first_column
        by_row = target.likelihood.derivatives(*target.predictors(point))
        root = inverse_root(target.derivatives(point, by_row)[1])
        blocks, size = self.family.terms.blocks, self.coefficients.size
        slopes = np.flatnonzero(np.arange(size) % max(len(target.sds), 1) + first)
        widths = {b.parents[0]: b.place.stop - b.place.start for b in blocks}
        covariance = root[slopes] @ root[slopes].T
        found = self._by_parent(widths, point[slopes], covariance, -1)
        while columns := dict(islice(others, TESTED_TOGETHER)):
            found |= self._score_tests(target, by_row, root, columns)
        return found

    def _score_tests(
        self, target: LogPosterior, rows: Derivatives, root: Array, columns: Mapping[Label, Array]
    ) -> dict[Label, Array]:
        design = np.vstack([target.design.T, *columns.values()]).T
        predictors, added = len(self.coefficients), design.shape[1] - len(target.sds)
        sds = np.append(target.sds, np.full(added, self.family.coefficient_sd))
        point = np.append(np.c_[self.coefficients, np.zeros((predictors, added))], self.extras)
        slope, curvature = replace(target, design=design, sds=sds).derivatives(point, rows)
        new = np.zeros(len(point), bool)
        new[: predictors * len(sds)] = np.tile(np.arange(len(sds)) >= len(target.sds), predictors)
        explained = curvature[new][:, ~new] @ root
        information = curvature[new][:, new] - explained @ explained.T
        widths = {name: len(own) for name, own in columns.items()}
        return self._by_parent(widths, slope[new], information, 1)

    def _by_parent(
        self, widths: Mapping[Label, int], estimates: Array, variance: Array, power: int
    ) -> dict[Label, Array]:
        """Test each parent's block of some estimates. The information is ``variance ** power``.

        Where the log likelihood is not concave, the test says nothing and the gain is NaN.
        """
        owner = np.repeat(np.arange(len(widths)), list(widths.values()))
        owner = np.tile(owner, len(self.coefficients))
        sizes, axes = np.linalg.eigh(variance * (owner[:, None] == owner))
        concave, sizes = sizes > 0, np.where(sizes > 0, sizes, 1)
        gains = estimates * (axes / sizes @ (estimates @ axes)) / 2
        gains[axes**2 @ ~concave > 1e-6] = np.nan
        volumes = axes**2 @ np.log(sizes**power * self.family.coefficient_sd**2) / 2
        totals = [np.bincount(owner, own, len(widths)) for own in (gains, None, volumes)]
        return dict(zip(widths, np.transpose(totals), strict=True))


def carried(old: Any, coefficients: Array, extras: Array, new: Any) -> Array:
    """Return a point of the family ``new`` from one of ``old``. Terms that it lacks are zero."""
    first = new.first_column
    known = np.hstack([np.zeros((len(coefficients), first)), coefficients])
    places = {(block.parents, block.kind): block.place for block in old.terms.blocks}
    found = np.zeros((len(known), len(new.terms)))
    found[:, 0] = known[:, 0]
    for block in new.terms.blocks:
        same = known[:, places.get((block.parents, block.kind), slice(0))]
        if same.shape == found[:, block.place].shape:
            found[:, block.place] = same
    return np.append(found[:, first:], extras)
