"""Draws from a posterior by importance resampling, starting from its Laplace approximation.

Many rows leave a posterior only slightly skewed. A normal that is bent to that skew then has such
even weights that a few proposals show it, and its draws need none. Otherwise the normal
approximation is resampled. Where its weights are uneven, as with separated classes or a rare
outcome, the proposal becomes a Student's t and is moved to the weighted moments. The weights are
Pareto-smoothed (Vehtari, Simpson, Gelman, Yao and Gabry, 2024). ArviZ can do that too, but
importing it takes many times as long as the fit that the weights check. Where no proposal is near
enough, the last one gives its coordinates to Hamiltonian Monte Carlo.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pgmbayes.data.schema import Array
from pgmbayes.families.abilities import Approximation
from pgmbayes.families.regression.groups import LEAST, WANTED, effective_draws
from pgmbayes.families.regression.laplace import Laplace
from pgmbayes.families.regression.likelihood import LogPosterior

MOST_SKEWED, MOST_SKEW = 30, 0.7
"""The most parameters of a skewed normal, and the largest third derivative that it may follow."""

PROBES, REACH, EVEN = 32, 1.25, 0.1
"""Its log weights at this many points, drawn this much too wide, may have this sd."""

PILOT = 1_000
ROUNDS = 10
HEAVIEST_DF = 4.0
MAX_PARETO_K = 0.7
MIN_EFFICIENCY = 0.04
"""Below this many effective draws per proposal, a Markov chain is both safer and quicker."""

CHAINS, WARM_UP, ACCEPTED = 10, 30, 0.85
"""The Hamiltonian chains, the moves of each that tune the step, and the acceptance aimed at."""

TRAVEL, MOST_STEPS = 1.6, 20
"""A move lasts about a quarter of a normal's orbit. If that takes more steps, NUTS is safer."""

DIVERGENT = 1000
"""The error in energy at which a move has met a region that the chains cannot explore."""


@dataclass(frozen=True, eq=False)
class Proposal:
    """A multivariate t with this mean and the covariance ``root @ root.T``."""

    mean: Array
    root: Array
    df: float = np.inf

    def weighed(self, target: LogPosterior, count: int, rng: np.random.Generator) -> "Pool":
        """Draw ``count`` points and compute their importance weights."""
        size, df = len(self.mean), self.df
        white = rng.standard_normal((count, size))
        if np.isinf(df):
            density = -(white**2).sum(axis=1) / 2
        else:
            white *= np.sqrt((df - 2) / rng.chisquare(df, (count, 1)))
            density = -(df + size) / 2 * np.log1p((white**2).sum(axis=1) / (df - 2))
        return Pool(self, white, target(self.at(white), target.likelihood.batch_type) - density)

    def at(self, white: Array) -> Array:
        """Return the points that have these uncorrelated coordinates of variance 1."""
        return self.mean + white @ self.root.T


@dataclass(frozen=True, eq=False)
class Pool:
    """Weighted draws from one proposal, in its uncorrelated coordinates."""

    proposal: Proposal
    white: Array
    log_weights: Array

    @cached_property
    def smoothed(self) -> tuple[Array, float]:
        return smoothed(self.log_weights)

    @property
    def pareto_k(self) -> float:
        return self.smoothed[1]

    @property
    def efficiency(self) -> float:
        """The effective number of draws per proposal."""
        return _efficiency(self.smoothed[0]) if np.isfinite(self.pareto_k) else 0.0

    def grown(self, target: LogPosterior, count: int, rng: np.random.Generator) -> "Pool":
        """Return the pool with as many more draws as make ``count``."""
        if count <= len(self.white):
            return self
        more = self.proposal.weighed(target, count - len(self.white), rng)
        white = np.concatenate([self.white, more.white])
        return Pool(self.proposal, white, np.r_[self.log_weights, more.log_weights])

    def adapted(self) -> Proposal:
        """Move the proposal towards the weighted mean and covariance of the draws.

        The weights are tempered until enough draws count. The unweighted moments serve as control
        variates, and a change of covariance that sampling noise could explain is left out.
        """
        count, size = self.white.shape
        if not np.isfinite(self.log_weights.max()):
            return replace(self.proposal, root=self.proposal.root / 4)
        for power in 0.7 ** np.arange(60):
            weights = np.exp(power * (self.log_weights - self.log_weights.max()))
            if _efficiency(weights) > 0.15:
                break
        excess = weights / weights.sum() - 1 / count
        shift = excess @ self.white
        change = (self.white.T * excess) @ self.white - np.outer(shift, shift)
        changes, axes = np.linalg.eigh(change)
        noise = 2 * np.sqrt(size * (excess @ excess))
        factors = np.where(np.abs(changes) > noise, np.maximum(1 + changes, 0.2), 1)
        root = self.proposal.root @ axes * np.sqrt(factors)
        return Proposal(self.proposal.at(shift), root, HEAVIEST_DF + size)


def skewed(fit: Laplace, draws: int, rng: np.random.Generator) -> Approximation | None:
    """Return independent draws of a skewed normal, or None if the posterior is far from one.

    In whitened coordinates, let ``T`` hold the log posterior's third derivatives. For a standard
    normal ``w``, the point ``w + T(w, w) / 6 + trace(T) / 3`` has the posterior's mean and skewness
    to the first order in ``T`` (Cornish and Fisher). A stretch of ``w``, which takes the fourth
    derivatives too, gives it the posterior's covariance to the second order.
    """
    target, size, root = fit.target, len(fit.mode), fit.root
    if not 0 < size <= MOST_SKEWED:
        return None
    changes = np.empty((size, 2, size, size))
    for own, axis in zip(changes, root.T, strict=True):
        curvatures = [target.derivatives(fit.mode + step)[1] for step in (axis, -axis)]
        own[:] = np.eye(size) - root.T @ curvatures @ root
        if not np.abs(own).max() < MOST_SKEW:
            return None
    third = (changes[:, 0] - changes[:, 1]) / 2
    trace, flat = third.trace(axis1=1, axis2=2), third.reshape(size, -1)
    stretch = np.eye(size) + (changes.sum(axis=(0, 1)) + third @ trace) / 4 + flat @ flat.T * 2 / 9
    white = rng.standard_normal((size, PROBES + draws))
    white[:, :PROBES] *= REACH
    bent = stretch @ white
    for own, derivatives in zip(bent, third / 6, strict=True):
        own += np.einsum("ip,ip->p", derivatives @ white, white)
    points = root @ bent
    points += (fit.mode + root @ trace / 3)[:, None]
    points, probes = points.T, white[:, :PROBES]
    jacobians = np.linalg.slogdet(stretch + (third @ probes).transpose(2, 0, 1) / 3)[1]
    logs = target(points[:PROBES], target.likelihood.batch_type)
    logs += (probes**2).sum(axis=0) / 2 + jacobians
    if not (np.isfinite(logs).all() and logs.std() < EVEN):
        return None
    details = {"proposals": PROBES, "effective_draws": float(draws), "distinct_draws": draws}
    values = {"points": points[PROBES:]}
    return Approximation(values, "Laplace with a correction for skew", np.nan, True, details)


def resample(fit: Laplace, draws: int, rng: np.random.Generator) -> Approximation:
    """Return ``draws`` ``points`` from the posterior that ``fit`` approximates.

    Enough points are proposed for their effective number to reach ``draws``, so that few repeat.
    Unreliable ones come from the proposal unweighted, as resampling would repeat a few of them.
    """
    target = fit.target
    if not len(fit.mode):
        return Approximation({"points": np.zeros((draws, 0))}, "Laplace", 0.0, True)
    pool = Proposal(fit.mode, fit.root).weighed(target, PILOT, rng)
    if pool.efficiency > 0.9:
        pool = pool.grown(target, int(draws / pool.efficiency), rng)
    method = "Laplace with importance resampling"
    if pool.efficiency <= 0.9 or pool.pareto_k > 0.5:
        pool, method = _adapted(pool, target, draws, rng), "adaptive importance resampling"

    weights, pareto_k = pool.smoothed
    reliable = pareto_k <= MAX_PARETO_K and pool.efficiency >= MIN_EFFICIENCY
    # The few draws of a sweep of imputation are not worth a warm-up.
    if not reliable and draws >= PILOT and isinstance(target, LogPosterior):
        with np.errstate(all="ignore"):
            if found := _from_chains(pool, target, draws, rng):
                return found
    effective = pool.efficiency * len(weights)
    if reliable:
        # Systematic resampling repeats a point only if its weight is more than one draw's.
        places = np.searchsorted(np.cumsum(weights), (np.arange(draws) + rng.random()) / draws)
        places = rng.permutation(np.minimum(places, len(weights) - 1))
        white, repeats = pool.white[places], np.bincount(places)
        effective = min(effective, draws**2 / float(repeats @ repeats))
    else:
        white, repeats = rng.standard_normal((draws, len(fit.mode))), np.ones(draws, np.intp)
    details = {
        "proposals": len(weights),
        "effective_draws": float(min(effective, draws)),
        "distinct_draws": int(np.count_nonzero(repeats)),
    }
    values = {"points": pool.proposal.at(white)}
    return Approximation(values, method, pareto_k, bool(reliable), details)


def _from_chains(
    pool: Pool, target: LogPosterior, draws: int, rng: np.random.Generator
) -> Approximation | None:
    """Return Hamiltonian draws, or None if the chains fail, or disagree on a mean or a spread."""
    moves, length = _hamiltonian(pool, target, rng), 2 * -(-draws // (2 * CHAINS))
    seen: list[Array] = []
    for thinning in (1, 2, 3):
        seen += itertools.islice(moves, length)
        if len(seen) < thinning * length:
            break
        trace = np.stack(seen[::thinning], axis=1)
        effective = effective_draws(np.dstack([trace, np.abs(trace - trace.mean(axis=(0, 1)))]))
        if effective > (WANTED if thinning < 3 else LEAST) * draws:
            values = {"points": pool.proposal.at(np.vstack(list(trace))[:draws])}
            details = {"effective_draws": min(effective, draws), "thinning": thinning}
            return Approximation(values, "Hamiltonian Monte Carlo", np.nan, True, details)
    return None


def _hamiltonian(pool: Pool, target: LogPosterior, rng: np.random.Generator) -> Iterator[Array]:
    """Yield the chains' places in the proposal's coordinates, until a move diverges."""
    at, root = pool.proposal.at, pool.proposal.root
    white = rng.choice(pool.white, CHAINS, p=pool.smoothed[0])
    heights, step = target(at(white)), len(root) ** -0.25
    slopes = [target.slope(point) @ root for point in at(white)]
    for time in itertools.count():
        for chain, momentum in enumerate(rng.standard_normal(white.shape)):
            place, slope, own = white[chain], slopes[chain], step * rng.uniform(0.5, 1.5)
            energy = momentum @ momentum / 2 - heights[chain]
            for _ in range(min(int(TRAVEL / step) + 1, MOST_STEPS)):
                momentum += own / 2 * slope
                place = place + own * momentum
                slope = target.slope(at(place)) @ root
                momentum += own / 2 * slope
            height = target(at(place)[None])[0]
            error = np.fmin(momentum @ momentum / 2 - height - energy, np.inf)
            if error < rng.exponential():
                white[chain], heights[chain], slopes[chain] = place, height, slope
            if time < WARM_UP:
                step *= np.exp((np.exp(-max(error, 0)) - ACCEPTED) / (2 + time / 3))
            elif error > DIVERGENT or step * MOST_STEPS < TRAVEL:
                return
        if time >= WARM_UP:
            yield white.copy()


def _adapted(pool: Pool, target: LogPosterior, draws: int, rng: np.random.Generator) -> Pool:
    """Adapt until that stops helping. The result is drawn afresh, so that choosing adds no bias."""
    pilot = int(np.clip(30 * pool.white.shape[1], 2 * PILOT, 6 * PILOT))
    best, stalled = 0.0, 0
    for _ in range(ROUNDS):
        pool = pool.adapted().weighed(target, pilot, rng)
        stalled = 0 if pool.efficiency > 1.1 * best else stalled + 1
        best = max(best, pool.efficiency)
        if pool.efficiency > 0.7 or stalled == 2:
            break
    if best < MIN_EFFICIENCY / 2:
        return pool
    pool = _filled(pool.adapted(), pool.efficiency, target, draws, rng)
    if pool.pareto_k > MAX_PARETO_K and pool.efficiency > 2 * MIN_EFFICIENCY:
        heavier = replace(pool.adapted(), df=HEAVIEST_DF)
        return _filled(heavier, pool.efficiency, target, draws, rng)
    return pool


def _filled(
    proposal: Proposal, expected: float, target: LogPosterior, draws: int, rng: np.random.Generator
) -> Pool:
    """Propose enough points for ``draws`` effective ones, starting from an expected efficiency."""
    wanted = max(draws, PILOT)
    pool = proposal.weighed(target, int(wanted / max(expected, MIN_EFFICIENCY)), rng)
    if pool.efficiency < MIN_EFFICIENCY:
        return pool
    return pool.grown(target, int(wanted / pool.efficiency), rng)


def _efficiency(weights: Array) -> float:
    return float(weights.sum() ** 2 / (weights @ weights) / len(weights))


def smoothed(log_weights: Array) -> tuple[Array, float]:
    """Return weights that sum to 1, with their tail replaced by a fitted one, and its shape k.

    The weights have about ``1 / k`` finite moments, and estimates are unreliable above 0.7.
    """
    count = len(log_weights)
    if not np.isfinite(log_weights.max()):
        return np.full(count, 1 / count), np.inf
    weights = np.exp(log_weights - log_weights.max())
    size = int(np.ceil(min(count / 5, 3 * np.sqrt(count))))
    order = np.argsort(weights)
    tail, cutoff = order[-size:], weights[order[-size - 1]]
    excess = weights[tail] - cutoff
    if excess[-1] < 1e-6:
        return weights / weights.sum(), 0.0
    if excess[size // 4] < 1e-100:
        return weights / weights.sum(), np.inf
    shape, scale = _generalised_pareto(excess)
    levels = (np.arange(size) + 0.5) / size
    weights[tail] = np.minimum(cutoff + scale * np.expm1(-shape * np.log1p(-levels)) / shape, 1)
    return weights / weights.sum(), shape


def _generalised_pareto(excess: Array) -> tuple[float, float]:
    """Estimate the shape and scale from sorted values, as Zhang and Stephens (2009) do."""
    count = len(excess)
    points = 30 + int(np.sqrt(count))
    spacing = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    rates = 1 / excess[-1] + spacing / (3 * excess[int(count / 4 + 0.5) - 1])
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    rate = np.average(rates, weights=np.exp(profile - profile.max()))
    shape = np.log1p(-rate * excess).mean()
    # Ten imagined values of shape 1/2 steady the estimate.
    return float((count * shape + 5) / (count + 10)), float(-shape / rate)
