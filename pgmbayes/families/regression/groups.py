"""Random intercepts: a block of coefficients for the groups of a parent, with one fitted variance.

The log likelihood is expanded to second order, and the intercepts are eliminated from it group by
group, so that the cost is linear in the rows and the groups. The derivatives are averaged over each
intercept's uncertainty (Opper and Archambeau, 2009). Those at the joint mode would put the variance
far too low where groups are small.

With several predictors, each group's intercepts are rotated so that both their prior and their
likelihood are diagonal. Such ``rotated`` intercepts lie in one vector, parent after parent.

Importance weights would multiply over the groups, so draws come from short Markov chains on the
exact posterior, in coordinates that the expansion makes nearly standard normal. One Metropolis step
moves the coefficients and the standard deviation between groups, and carries the intercepts along.
A second proposes a new intercept for every group, and judges each by its own rows.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.special import ndtri

from pgmbayes.data.design import sum_by
from pgmbayes.data.schema import Array
from pgmbayes.families.abilities import Approximation
from pgmbayes.families.regression.likelihood import (
    BATCH_CELLS,
    Derivatives,
    LogPosterior,
    inverse_root,
)
from pgmbayes.families.shrinkage import Level, solve_intercepts, update_factors

MAX_STEPS, UPDATES = 60, 8
TOLERANCE = 0.01
"""The fit ends when a step's squared length, in posterior standard deviations, is below this."""


@dataclass(frozen=True, eq=False)
class Expansion:
    """The log posterior near ``point``, as a quadratic in the step ``d`` and the intercepts ``w``.

    Without the intercepts' prior it is ``slope d + scores w - w cross d`` less half of
    ``d curvature d + precision w^2 + w between w``. ``between`` joins the groups of two parents.
    """

    point: Array
    slope: Array
    curvature: Array
    scores: Array
    precision: Array
    between: sparse.csr_array
    cross: Array
    rotation: Array
    """It takes each group's rotated intercepts to the predictors', ``(groups, k, k)``."""
    loadings: sparse.csr_array
    """The change of each predictor in each row with each rotated intercept."""


@dataclass(frozen=True, eq=False)
class Intercepts:
    """The approximate posterior of the intercepts, and each parent's ``sds`` between groups."""

    target: LogPosterior
    sds: Array
    means: Array
    variances: Array
    """Both have the shape ``(groups, predictors)``."""

    @cached_property
    def places(self) -> list[slice]:
        """The groups of each parent."""
        ends = np.cumsum([0, *(count for _, count in self.target.groups)]).tolist()
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def codes(self) -> Array:
        """The groups of each row, ``(rows, parents)``."""
        pairs = zip(self.target.groups, self.places, strict=True)
        return np.column_stack([own.astype(np.intp) + place.start for (own, _), place in pairs])

    def by_row(self, values: Array) -> Array:
        """Add up ``(groups, predictors)`` over each row's groups, to ``(predictors, rows)``."""
        return values.T.take(self.codes.T, axis=1).sum(axis=1)

    def nodes(self) -> tuple[Array, Array]:
        """Return shifts of the predictors ``(k, nodes, rows)`` and weights, to average over."""
        size = self.means.shape[1]
        reach = max(3, size)
        steps = np.sqrt(reach) * np.c_[np.zeros(size), np.eye(size), -np.eye(size)]
        weights = np.r_[1 - size / reach, np.full(2 * size, 0.5 / reach)]
        return steps[:, :, None] * np.sqrt(self.by_row(self.variances))[:, None], weights

    def expansion(self, point: Array) -> tuple[Expansion, Array]:
        """Return the expansion at a point and these means, and the means when rotated."""
        target, (groups, size) = self.target, self.means.shape
        found, every = self.derivatives(point), range(size)
        curvatures = np.array([[found.curvature(i, j) for j in every] for i in every])
        slope, curvature = target.derivatives(point, found)
        sums = sum(sum_by(own, curvatures.T, groups) for own in self.codes.T)
        root = np.linalg.cholesky(target.likelihood.correlation)
        precision, axes = np.linalg.eigh(root.T @ sums @ root)
        rotation, precision = root @ axes, precision.ravel().clip(0)
        rotated = (self.means[:, None] @ np.linalg.inv(root).T @ axes).ravel()

        entries = rotation[self.codes].transpose(2, 0, 1, 3)
        columns = np.broadcast_to(size * self.codes[:, :, None] + np.arange(size), entries.shape)
        starts = np.arange(0, entries.size + 1, size * len(self.places))
        shape = len(starts) - 1, groups * size
        loadings = sparse.csr_array((entries.ravel(), columns.ravel(), starts), shape)
        mixed = np.reshape(found.mixed_curvature, (size, -1, len(target.design)))
        by_predictor = [
            np.vstack([*(target.design.T * own for own in row), extras]).T
            for row, extras in zip(curvatures, mixed, strict=True)
        ]
        cross, between = loadings.T @ np.vstack(by_predictor), sparse.csr_array(shape[1:] * 2)
        if len(self.places) > 1:
            weights = sparse.bmat([[sparse.diags_array(own) for own in row] for row in curvatures])
            between = sparse.csr_array(loadings.T @ weights @ loadings)
            between -= sparse.diags_array(between.diagonal())
        scores = loadings.T @ found.slope.ravel() + precision * rotated + between @ rotated
        system = slope + rotated @ cross, curvature, scores, precision, between, cross
        return Expansion(point, *system, rotation, loadings), rotated

    def derivatives(self, point: Array) -> Derivatives:
        """Return the likelihood's derivatives, averaged over the intercepts."""
        (found, extras), (shifts, weights) = self.target.predictors(point), self.nodes()
        shifted = (found + self.by_row(self.means)) + shifts.swapaxes(0, 1)
        each = [self.target.likelihood.derivatives(own, extras) for own in shifted]
        slopes, curvatures, *others = zip(*each, strict=True)

        def mean(parts: Iterable[Array]) -> Any:
            return sum(weight * part for weight, part in zip(weights, parts, strict=True))

        curvature = cache(lambda i, j: mean(own(i, j) for own in curvatures))
        return Derivatives(mean(slopes), curvature, *map(mean, others))


@dataclass(frozen=True, eq=False)
class GroupFit:
    """A regression with random intercepts. ``root`` is that of ``Laplace``, with them summed out.

    ``pull`` is the fall of each rotated intercept's mean with each other parameter.
    """

    mode: Array
    root: Array
    intercepts: Intercepts
    expansion: Expansion
    pull: Array
    determined: float
    """How many parameters the intercepts and their standard deviations count for."""
    log_evidence: float
    """What they add to the log marginal likelihood."""

    def followed(self, steps: Array) -> Array:
        """Return how the intercepts' means follow steps in the rest, ``(steps, groups, k)``."""
        rotated = (-steps @ self.pull.T).reshape(len(steps), *self.intercepts.means.shape)
        return np.einsum("gja,sga->sgj", self.expansion.rotation, rotated)


def fit_groups(
    target: LogPosterior,
    point: Array,
    start: Intercepts | None = None,
    weights: Array | None = None,
) -> GroupFit:
    """Take Newton's steps in all the coefficients, and MacKay's in the variances, in turn.

    With a survey's ``weights``, one for each group, a group's prior counts as often as its rows do
    (Pfeffermann and others, 1998). The variances then stay those of the ``start``.
    """
    counts, size = [count for _, count in target.groups], target.likelihood.predictors
    if start is None:
        zeros = np.zeros((sum(counts), size))
        start = Intercepts(target, np.full(len(counts), target.group_sd / 3), zeros, zeros)
    state = Intercepts(target, start.sds, start.means, start.variances)
    parent = np.repeat(np.arange(len(counts)), size * np.array(counts))
    level = Level(parent, (state.sds / target.group_sd) ** 2, None)
    base = np.full(len(parent), target.group_sd**2)
    copies = 1.0 if weights is None else np.repeat(weights, size)
    for step in range(MAX_STEPS):
        (near, before), prior = state.expansion(point), copies * state.sds[parent] ** -2.0
        diagonal, right = near.precision + prior, np.c_[near.cross, near.scores]
        solved = solve_intercepts(near.between + sparse.diags_array(diagonal), right, 1e-6)
        pull, alone = solved[:, :-1], solved[:, -1]
        root = inverse_root(near.curvature - near.cross.T @ pull)
        move = root @ ((near.slope - alone @ near.cross) @ root)
        change = alone - pull @ move - before
        length = _step_length(state, near, before, prior, move, change)
        point, rotated = point + length * move, before + length * change
        distance = np.sum(np.linalg.solve(root, move) ** 2) + np.mean(diagonal * change**2)

        # The variances are updated on each group's own quadratic, which needs no rows.
        scores, shared = rotated * diagonal, (((pull @ root).T * diagonal) ** 2).sum(axis=0)
        alone, determined = copies / diagonal, near.precision / diagonal
        for _ in range(UPDATES if weights is None else 0):
            alone = 1 / (near.precision + 1 / (base * level.factors[parent]))
            variances = alone + shared * alone**2
            determined = (1 - variances / (base * level.factors[parent])).clip(0)
            update_factors(base, [level], (scores * alone) ** 2, determined)
        sds = target.group_sd * np.sqrt(level.factors)
        information = 1 + 2 * np.bincount(parent, determined**2)
        distance += information @ np.log(sds / state.sds) ** 2
        means, spread = (
            (own @ values.reshape(-1, size, 1))[..., 0]
            for own, values in ((near.rotation, rotated), (near.rotation**2, alone))
        )
        state = Intercepts(target, sds, means, spread)
        if step and distance < TOLERANCE:
            break
    evidence = -(prior @ rotated**2 + np.log(diagonal / prior).sum()) / 2
    evidence += np.sum(np.log(4 * level.factors / information) - level.factors) / 2
    return GroupFit(point, root, state, near, pull, determined.sum() + len(counts), evidence)


def _step_length(
    state: Intercepts, near: Expansion, before: Array, prior: Array, move: Array, change: Array
) -> float:
    """Halve a step until the averaged log posterior does not fall."""
    target, (shifts, weights) = state.target, state.nodes()

    def height(length: float) -> float:
        point, rotated = near.point + length * move, before + length * change
        found, extras = target.predictors(point)
        found = (found + (near.loadings @ rotated).reshape(found.shape))[:, None] + shifts
        with np.errstate(all="ignore"):
            rows = target.likelihood.total(found, np.tile(extras, (len(weights), 1))) @ weights
        return rows + target.log_prior(point[None])[0] - prior @ rotated**2 / 2

    start = height(0.0)
    return next((own for own in 0.5 ** np.arange(30) if height(own) >= start), 0.0)


CHAINS, ROUND, MOST_ROUNDS = 32, 8, 12
"""The chains, and the draws of each in a round of tuning. Tuning ends when nothing changes."""

MOST_CORRELATION, MOST_THINNING = 0.6, 16
"""The chains are thinned until successive draws are correlated by no more than this."""

WANTED, LEAST = 0.2, 0.1
"""The effective part of the draws below which they are drawn again, and are unreliable."""

ACCEPTANCE = 0.4
"""If fewer proposals are accepted, they are made closer to the last draw."""

PROPOSAL_SCALE = 0.85
"""An intercept's proposal is Student's t with 2 degrees of freedom and this scale. A group whose
outcomes are all alike has the prior's wide tail, in which a lighter proposal would stick."""

GROUPS_MARGIN = 100
"""Single precision must be enough for this many times the rows of the largest group."""

GRID_DEPTH = 12.0
"""The grid of a standard deviation reaches this many nats below its mode."""


@dataclass(eq=False)
class _Chains:
    """The state, with the chains on the last axis. ``logs`` are those of the groups' sds."""

    fit: GroupFit
    points: Array
    logs: Array
    rotated: Array

    def __post_init__(self) -> None:
        target = self.target = self.fit.intercepts.target
        likelihood, rows = target.likelihood, len(target.design)
        # Only the rows of one group are added up in this precision, and the groups in double.
        most = max(np.bincount(codes, likelihood.weights).max() for codes, _ in target.groups)
        self.dtype = replace(likelihood, weights=np.array([GROUPS_MARGIN * most])).batch_type
        self.rotated = self.rotated.astype(self.dtype)
        self.found: Array = np.empty((rows, CHAINS), self.dtype)
        loadings, self.parts = self.fit.expansion.loadings.astype(self.dtype), []
        places = np.arange(loadings.shape[0]).reshape(-1, rows)
        for start in range(0, rows, BATCH_CELLS // CHAINS):
            part = slice(start, start + BATCH_CELLS // CHAINS)
            own = replace(
                likelihood, response=likelihood.response[part], weights=likelihood.weights[part]
            )
            design: Array = np.ascontiguousarray(target.design[part], self.dtype)
            self.parts.append((part, own, design, loadings[places[:, part].ravel()]))

    def by_row(self, points: Array, rotated: Array) -> Array:
        """Return what each row adds to the log likelihood, ``(rows, chains)``, in batches."""
        coefficients, extras = self.target.split(points.T)
        coefficients = coefficients.transpose(1, 2, 0).astype(self.dtype, order="C")
        for part, likelihood, design, loadings in self.parts:
            found = design @ coefficients
            found += (loadings @ rotated).reshape(found.shape)
            if self.target.offset is not None:
                found += self.target.offset[:, part, None]
            self.found[part] = likelihood.by_row(found.swapaxes(1, 2), extras).T
        return self.found


class _Steps:
    """The two steps for one parent's intercepts, given those of any others."""

    def __init__(self, chains: _Chains, parent: int) -> None:
        near, state, dtype = chains.fit.expansion, chains.fit.intercepts, chains.dtype
        (codes, count), size = chains.target.groups[parent], state.means.shape[1]
        self.chains, self.parent, self.size = chains, parent, size
        self.place = slice(size * state.places[parent].start, size * state.places[parent].stop)
        weights: Array = chains.target.likelihood.weights.astype(dtype)
        self.members = sparse.csr_array(
            (weights, (codes, np.arange(len(codes)))), (count, len(codes))
        )
        self.between = near.between[self.place]
        self.cross: Array = near.cross[self.place].astype(dtype)
        self.precision: Array = near.precision[self.place, None].astype(dtype)
        self.totals: Array | None = None
        self._make_grid(np.log(state.sds[parent]))
        self.center, self.root = np.zeros((1 + len(near.point), 1)), np.eye(1 + len(near.point))
        self.whitening, self.step, self.visited = self.root, 1.0, list[Array]()

    def _given_others(self) -> tuple[Array, Array]:
        """Return the expansion's slope and scores at the other parents' intercepts."""
        near, rotated = self.chains.fit.expansion, self.chains.rotated
        slope, scores = near.slope[:, None], near.scores[self.place, None]
        if len(self.chains.logs) > 1:
            slope = slope - near.cross.T @ rotated + self.cross.T @ rotated[self.place]
            scores = scores - self.between @ rotated
        return slope, scores.astype(self.chains.dtype)

    def _make_grid(self, mode: float) -> None:
        """Tabulate the expansion's marginal of the log sd, and the covariance at each value."""
        near, target = self.chains.fit.expansion, self.chains.target
        cross, precision = near.cross[self.place], near.precision[self.place]
        slope, scores = (own.mean(axis=1, dtype=float) for own in self._given_others())

        def node(log: float) -> tuple[float, float, Array]:
            variances = 1 / (precision + np.exp(-2 * log))
            root = inverse_root(near.curvature - cross.T * variances @ cross)
            white = (slope - variances * scores @ cross) @ root
            gain = variances @ scores**2 + np.sum(white**2)
            volume = np.linalg.slogdet(root)[1] - np.log1p(precision * np.exp(2 * log)).sum() / 2
            return log, gain / 2 + volume + _log_prior(log, target.group_sd), root

        nodes = [node(mode)]
        least = 0.25 / np.sqrt(1 + 2 * np.sum((precision / (precision + np.exp(-2 * mode))) ** 2))
        for side in (-1, 1):
            for distance in least * np.cumsum(1.15 ** np.arange(60)):
                nodes.append(node(mode + side * distance))
                if not nodes[-1][1] > max(own[1] for own in nodes) - GRID_DEPTH:
                    break
        nodes.sort(key=lambda own: own[0])
        logs, heights, roots = map(np.array, zip(*nodes, strict=True))
        self.roots, self.inverses = roots, np.linalg.inv(roots)
        mass = np.exp((heights - heights.max()).clip(-25)) * np.gradient(logs)
        edges, levels = (logs[1:] + logs[:-1]) / 2, ndtri(mass.cumsum()[:-1] / mass.sum())
        # The map between the log sd and its normal score is linear in each cell, and goes on so.
        reach = 1e4 * np.ptp(edges) / np.ptp(levels)
        self.edges = np.r_[edges[0] - reach, edges, edges[-1] + reach]
        self.levels = np.r_[levels[0] - 1e4, levels, levels[-1] + 1e4]
        stretches = np.diff(self.edges) / np.diff(self.levels)
        self.volumes = np.linalg.slogdet(roots)[1] + np.log(stretches)

    def _given_sd(self, logs: Array, slope: Array, scores: Array) -> tuple[Array, Array, Array]:
        """Return each chain's cell, its whitened mean step, and the intercepts' variances."""
        cell = np.searchsorted(self.edges[1:-1], logs)
        variances = 1 / (self.precision + np.exp(-2 * logs).astype(scores.dtype))
        right = slope - self.cross.T @ (variances * scores)
        return cell, np.einsum("cji,jc->ic", self.roots[cell], right), variances

    def _means(self, points: Array, scores: Array, variances: Array) -> Array:
        step = points - self.chains.fit.expansion.point[:, None]
        return variances * (scores - self.cross @ step.astype(scores.dtype))

    def _totals(self, points: Array, own: Array) -> Array:
        """Return each group's log likelihood, had this parent the intercepts ``own``."""
        others = self.chains.rotated
        rotated = np.vstack([others[: self.place.start], own, others[self.place.stop :]])
        return self.members @ self.chains.by_row(points, rotated)

    def _height(self, points: Array, logs: Array, own: Array, sds: Array, totals: Array) -> Array:
        """Return the log posterior, with the Jacobian from the intercepts to their scores."""
        target = self.chains.target
        rest = target.log_prior(points.T) + target.likelihood.constant(target.split(points.T)[1])
        rest += totals.sum(axis=0, dtype=float) + np.log(sds).sum(axis=0, dtype=float)
        prior = (own * own).sum(axis=0, dtype=float) * np.exp(-2 * logs) / 2 + len(own) * logs
        return rest - prior + _log_prior(logs, target.group_sd)

    def move(self, rng: np.random.Generator, tuning: bool) -> None:
        """Take both steps."""
        chains, origin = self.chains, self.chains.fit.expansion.point[:, None]
        points, logs, own = chains.points, chains.logs[self.parent], chains.rotated[self.place]
        totals = self.totals if len(chains.logs) == 1 else None
        totals = self._totals(points, own) if totals is None else totals
        slope, scores = self._given_others()
        cell, middle, variances = self._given_sd(logs, slope, scores)
        means, sds = self._means(points, scores, variances), np.sqrt(variances)
        white = np.einsum("cij,jc->ic", self.inverses[cell], points - origin) - middle
        place = np.vstack([np.interp(logs, self.edges, self.levels), white])
        before, noise = self._height(points, logs, own, sds, totals), (own - means) / sds
        before += self.volumes[cell]

        new_place, ratio = self._proposed(place, rng)
        new_logs = np.interp(new_place[0], self.levels, self.edges)
        cell, middle, variances = self._given_sd(new_logs, slope, scores)
        new_points = origin + np.einsum("cij,jc->ic", self.roots[cell], middle + new_place[1:])
        new_means, new_sds = self._means(new_points, scores, variances), np.sqrt(variances)
        new = new_means + new_sds * noise
        new_totals = self._totals(new_points, new)
        ratio += self._height(new_points, new_logs, new, new_sds, new_totals) + self.volumes[cell]
        accepted = ratio - before > -rng.exponential(size=CHAINS)
        kept = np.flatnonzero(~accepted)
        for old, proposed in zip(
            (place, points, own, means, sds, totals),
            (new_place, new_points, new, new_means, new_sds, new_totals),
            strict=True,
        ):
            proposed[:, kept] = old[:, kept]
        chains.points, logs[accepted] = new_points, new_logs[accepted]
        if tuning:
            self.step = min(1.0, self.step * np.exp(accepted.mean() - ACCEPTANCE))
            self.visited.append(new_place)
        self._move_intercepts(new, noise, new_means, new_sds, new_totals, rng)

    def _proposed(self, place: Array, rng: np.random.Generator) -> tuple[Array, Array]:
        """Take a Crank-Nicolson step that keeps a Student's t. Return Hastings's log ratio too."""
        white, df = self.whitening @ (place - self.center), 20 + 4 * len(place)
        before = df + (white**2).sum(axis=0)
        noise = rng.standard_normal(white.shape)
        noise *= np.sqrt(before / rng.chisquare(df + len(place), CHAINS))
        white = np.sqrt(1 - self.step**2) * white + self.step * noise
        ratio = (df + len(place)) / 2 * np.log((df + (white**2).sum(axis=0)) / before)
        return self.center + self.root @ white, ratio

    def _move_intercepts(
        self,
        own: Array,
        noise: Array,
        means: Array,
        sds: Array,
        totals: Array,
        rng: np.random.Generator,
    ) -> None:
        chains, dtype = self.chains, own.dtype
        level = 2 * rng.random(own.shape, dtype) - 1
        scores = level * np.sqrt(2 / (1 - level * level))
        new, noise = means + sds * PROPOSAL_SCALE * scores, noise / PROPOSAL_SCALE
        new_totals = self._totals(chains.points, new)
        ratio = (own * own - new * new) * (np.exp(-2 * chains.logs[self.parent]) / 2).astype(dtype)
        ratio += 1.5 * np.log((2 + scores * scores) / (2 + noise * noise))
        ratio = ratio.reshape(-1, self.size, CHAINS).sum(axis=1) + new_totals - totals
        accepted = ratio > np.log(1 - rng.random(ratio.shape, dtype))
        chains.rotated[self.place] = np.where(accepted.repeat(self.size, axis=0), new, own)
        self.totals = np.where(accepted, new_totals, totals)

    def tune(self) -> bool:
        """Move the proposal to the last round's moments, where chance does not explain the gap.

        Say whether some gap was so large that another round is needed.
        """
        trace = self.whitening @ (np.array(self.visited[len(self.visited) // 4 :]) - self.center)
        white, self.visited = np.hstack(list(trace)), []
        sds = white.std(axis=1) + 1e-9
        errors = trace.mean(axis=0).std(axis=1) / sds / np.sqrt(CHAINS) + 1e-9
        limit, shift = np.sqrt(2 + 2 * np.log(len(white))), white.mean(axis=1) / sds
        gaps = np.abs([shift, np.sqrt(2) * np.log(sds)]) / errors
        shift, scales = np.where(gaps > limit, [shift * sds, sds.clip(0.5)], [[0.0], [1.0]])
        correlations = np.atleast_2d(np.cov(white / sds[:, None], bias=True))
        by_chance = 2 * limit**2 * np.outer(errors, errors)
        correlations *= correlations**2 > by_chance.clip(max=0.8)
        variances, axes = np.linalg.eigh(correlations)
        self.center = self.center + self.root @ shift[:, None]
        self.root = (self.root * scales) @ (axes * np.sqrt(variances.clip(0.1))) @ axes.T
        self.whitening = np.linalg.inv(self.root)
        return bool((gaps > limit + 1).any())


def _log_prior(logs: Array | float, scale: float) -> Array:
    """Return the log density of the log of a half-normal standard deviation, less a constant."""
    return logs - np.exp(2 * logs) / (2 * scale**2)


def effective_draws(trace: Array) -> float:
    """Return the least effective sample size in ``(chains, an even length, parameters)``.

    The means of half-chains vary as those of that many independent draws would.
    """
    means = trace.reshape(2 * len(trace), -1, trace.shape[2]).mean(axis=1)
    return float(len(means) * np.min(trace.var(axis=(0, 1)) / means.var(axis=0)))


def metropolis(fit: GroupFit, draws: int, rng: np.random.Generator) -> Approximation:
    """Draw the ``points``, ``sds`` ``(draws, parents)`` and ``effects`` ``(draws, groups, k)``."""
    state, rotation = fit.intercepts, fit.expansion.rotation
    noise = rng.standard_normal((*state.means.shape, CHAINS))
    start = state.means[..., None] + np.sqrt(state.variances)[..., None] * noise
    points, logs = (np.tile(own[:, None], CHAINS) for own in (fit.mode, np.log(state.sds)))
    chains = _Chains(fit, points, logs, np.linalg.solve(rotation, start).reshape(-1, CHAINS))
    steps, thinning = [_Steps(chains, parent) for parent in range(len(logs))], 1

    def advanced(tuning: bool) -> Array:
        with np.errstate(all="ignore"):
            for step in steps * thinning:
                step.move(rng, tuning)
        return np.vstack([chains.points, chains.logs]).T

    for passed in range(MOST_ROUNDS):
        trace = np.array([advanced(tuning=True) for _ in range(ROUND)])
        changed = any([step.tune() for step in steps])  # noqa: C419 (every step is tuned)
        moves = (np.diff(trace, axis=0) ** 2).mean(axis=(0, 1)) / 2
        slow = (moves < (1 - MOST_CORRELATION) * trace.var(axis=(0, 1))).any()
        if passed and slow and thinning < MOST_THINNING and (passed > 3 or not changed):
            thinning *= 2
        elif passed and not changed:
            break

    length = 2 * max(-(-draws // (2 * CHAINS)), ROUND)
    kept = np.linspace(0, CHAINS * length - 1, draws).round().astype(int)
    trace = np.empty((CHAINS, length, trace.shape[2]))
    effects = np.empty((draws, *state.means.shape))
    while True:
        for time in range(length):
            trace[:, time], now = advanced(tuning=False), np.flatnonzero(kept % length == time)
            own = chains.rotated[:, kept[now] // length].T.reshape(len(now), *state.means.shape)
            effects[now] = np.einsum("gja,cga->cgj", rotation, own)
        effective = effective_draws(trace)
        if thinning == MOST_THINNING or effective > WANTED * CHAINS * length:
            break
        thinning = min(4 * thinning, MOST_THINNING)
    reliable = bool(effective > max(LEAST * CHAINS * length, 3 * CHAINS))
    found, size = trace.reshape(CHAINS * length, -1)[kept], len(fit.mode)
    details = {"effective_draws": float(min(effective, draws)), "thinning": thinning}
    values = {"points": found[:, :size], "sds": np.exp(found[:, size:]), "effects": effects}
    return Approximation(values, "Laplace with Metropolis steps", np.nan, reliable, details)
