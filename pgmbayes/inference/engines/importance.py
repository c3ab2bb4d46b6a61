"""Answers by importance sampling, with their Monte Carlo error.

Many particles from the mean network give its answer. Each draw's answer is that one, moved by the
draw's deviation on the same particles, so the simulation's noise stays out of the interval.
Where the mean network is only near the predictive, particles from the draws give the estimate.
Particles are added until the error is small beside the posterior's standard deviation.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy

from pgmbayes.budget import one_thread, require_room, runs
from pgmbayes.data.schema import Array, Continuous, Label
from pgmbayes.errors import ImpossibleEvidence, warn
from pgmbayes.families.abilities import Moderated
from pgmbayes.inference.density import Blend, Density, Histogram, Shape
from pgmbayes.inference.engines.sampler import BATCH, Sampler
from pgmbayes.inference.engines.simulation import EDGE, Particles
from pgmbayes.inference.events import Range
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.question import sentence
from pgmbayes.inference.source import Accuracy, Ask, Found, Source
from pgmbayes.inference.summaries import batch_errors, even_batches, kish_size, weighted_residuals
from pgmbayes.logs import log, log_sum, normalised

PILOT_DRAWS, PILOT_PARTICLES = 32, 1024
AVERAGED_DRAWS, AVERAGED_PARTICLES = 128, 1024
LEAST_OVERLAP = 0.15
"""Reweighting needs nine draws in ten to keep this much of the effective sample size."""
LONG_TAIL = 6.0
"""A number has a long tail if its kurtosis is above this. That of an exponential is 9."""
LEAST_FORWARD = 0.02
"""Plain likelihood weighting is of no use when a smaller part of its particles is effective."""


def has_long_tail(values: Array, weights: Array | None = None) -> bool:
    """Say whether the kurtosis of some values is above ``LONG_TAIL``."""
    mean = partial(np.average, weights=weights)
    squares = (values - mean(values)) ** 2
    return bool(mean(squares**2) > LONG_TAIL * mean(squares) ** 2)


class Halves(NamedTuple):
    """Answers ``(2, outputs, draws)`` and log weights ``(2, draws)`` of two halves of particles."""

    means: Array
    log_mass: Array

    @property
    def whole(self) -> tuple[Array, Array]:
        means = (self.means * normalised(self.log_mass, 0)[:, None]).sum(axis=0)
        return means, log_sum(self.log_mass, 0)


@dataclass(frozen=True, eq=False)
class Deviations:
    """How each draw's answers differ from the mean network's, on the same particles.

    A particle is reweighted by its probability under the draw, over that under the mean network. A
    family that has a gradient enters to first order instead, which takes one pass for all draws.
    Where the draws are too far apart for that, each is simulated from the same uniform numbers.
    """

    sampler: Sampler
    draws: Parameters
    particles: Particles

    @cached_property
    def _plan(self) -> tuple[list[Label], list[Label], bool]:
        """The nodes that are reweighted, those taken to first order, and whether to simulate."""
        sampler, nodes = self.sampler, self.sampler.nodes
        able, some = self.draws.first_order(nodes), self.particles.thinned(PILOT_PARTICLES)
        exact: list[list[Label]] = [[]]
        if (tail := self._tail) in able:
            observed = [n for n in sampler.evidence.names if tail in self.draws.graph.parents[n]]
            exact = [[tail, *observed], [tail], []]
        for linear in ([name for name in able if name not in own] for own in exact):
            rest = [name for name in nodes if name not in linear]
            logs = self._log_weights(rest, some)(self.draws.thinned(PILOT_DRAWS))
            if np.quantile(kish_size(normalised(logs, 0), 0), 0.1) >= LEAST_OVERLAP * some.ess:
                return rest, linear, False
        levels, forward = next(sampler.levels()), partial(sampler.forward, sampler.mean)
        if not sampler.proposal or forward(levels).ess > LEAST_FORWARD * BATCH:
            return [], [], True
        tables = [name for name in rest if name in sampler.proposal.nodes]
        return [name for name in rest if name not in tables], linear + tables, False

    @cached_property
    def _tail(self) -> Label | None:
        """The simulated number, if there is one, whose long tail the only answer is the mean of.

        That mean is far from linear in its own CPD, and in those of its observed children.
        """
        for name in set(self.sampler.nodes).difference(self.draws.graph.sizes):
            if list(self.sampler.asks) == [Ask((name,))]:
                values = self.sampler.stacked(self.sampler.mean, self.particles)[0]
                return name if has_long_tail(values, self.particles.weights) else None
        return None

    def _telling(self, count: int) -> Particles:
        """Return about ``count`` particles. A long tail gets more, as draws differ most there."""
        particles, values = self.particles, partial(self.sampler.stacked, self.sampler.mean)
        if self._tail is None:
            return particles.thinned(count)
        centre = values(particles)[0] @ particles.weights
        usual = np.abs(values(particles)[0] - centre) @ particles.weights

        def tilted(some: Particles, power: int) -> Particles:
            logs = np.log(usual + np.abs(values(some)[0] - centre))
            return replace(some, log_weights=some.log_weights + power * logs)

        return tilted(tilted(particles, 1).thinned(count), -1)

    @property
    def simulated(self) -> bool:
        return self._plan[2]

    @property
    def linear(self) -> bool:
        """Whether some node is taken to first order."""
        return bool(self._plan[1])

    @property
    def moderated(self) -> bool:
        """Whether some node's mean CPD is only near its predictive, and too large to reweight."""
        cpds = map(self.sampler.mean.drawn, self.draws.first_order(self.sampler.nodes))
        return any(isinstance(cpd.family, Moderated) for cpd in cpds)

    @property
    def cost(self) -> int:
        """The CPDs that are evaluated for each particle and draw."""
        nodes = self.sampler.nodes if self.simulated else self._plan[0]
        return len(self.sampler.summed) + len(nodes)

    def under_draws(self, count: int) -> tuple[Halves, Halves]:
        """Return the answers of ``count`` particles under the mean network, and under each draw."""
        sampler = self.sampler
        if self.simulated:
            stream = sampler.levels()
            levels = np.hstack([next(stream) for _ in range(-(-count // BATCH))])[:, :count]
            run, cells = partial(self._simulated, levels), count * len(levels) // 8
        else:
            some = self._telling(count)
            run, cells = partial(self._reweighted, some, self._log_weights(self._plan[0], some)), 0
        cells = max(cells, count * max(sampler.outputs, default=1) // 4, count)
        parts = [run(self.draws.take(some)) for some in runs(self.draws.size, cells)]
        return run(sampler.mean), Halves(*(np.concatenate(a, -1) for a in zip(*parts, strict=True)))

    def _log_weights(
        self, nodes: Sequence[Label], some: Particles
    ) -> Callable[[Parameters], Array]:
        ratios = some.reweighting(self.sampler.mean, nodes)
        return lambda parameters: some.log_weights[:, None] + ratios(parameters)

    def _reweighted(self, some: Particles, log_weights: Callable, parameters: Parameters) -> Halves:
        values = self.sampler.values(parameters, some)
        return _halves(values, log_weights(parameters), parameters.size)

    def _simulated(self, levels: Array, parameters: Parameters) -> Halves:
        count, size = levels.shape[1], parameters.size
        draw = np.repeat(np.arange(size), count)
        some = self.sampler.forward(parameters, np.tile(levels, size), draw)
        found = self.sampler.values(parameters, some, draw)
        values = (own.reshape(-1, size, count).swapaxes(1, 2) for own in found)
        return _halves(values, some.log_weights.reshape(size, count).T, size)

    def first_order(self) -> Array:
        """Return the linear nodes' change of each output, and last of the log evidence, by draw.

        It is the covariance of a particle's answer with its change in log probability.
        """
        sampler, mean = self.sampler, self.sampler.mean
        total = np.zeros((sum(sampler.outputs) + 1, self.draws.size))
        if not (nodes := self._plan[1]):
            return total
        count = min(len(self.particles), int(3 * self.particles.ess) + BATCH // 8)
        some = self.particles.thinned(count)
        values = sampler.stacked(mean, some)
        centred = values - (values @ some.weights)[:, None]
        weights = np.vstack([centred, np.ones(len(some))]) * some.weights
        slices = runs(len(some), 1, min(BATCH, -(-len(some) // 2)))
        parts = [(some.take(part), weights[:, part]) for part in slices]
        for name in nodes:
            total += _without_noise(np.array([self._change(name, *part) for part in parts]))
        return total

    def second_order(self, linear: Array) -> tuple[Array, Array, float] | None:
        """Return what the first order misses of the predictive, or None if no node is so taken.

        The predictive has each CPD averaged over its draws, which is close enough to the mean
        network to reweight to. The results are the outputs' change, its error, and the log
        evidence's change. ``linear`` is the result of ``first_order``.
        """
        if not (nodes := self._plan[1]):
            return None
        sampler, some = self.sampler, self.particles.thinned(AVERAGED_PARTICLES)
        which = slice(None, None, -(-self.draws.size // AVERAGED_DRAWS))
        few, logs = self.draws.take(which), some.log_weights[:, None]
        for name in nodes:
            ratios = some.reweighting(sampler.mean, [name])(few)
            logs = logs + log_sum(ratios, -1)[:, None] - np.log(few.size)
        values = list(sampler.values(sampler.mean, some))
        base, found = (_halves(values, own, 1) for own in (some.log_weights[:, None], logs))
        change = np.vstack(found.whole) - np.vstack(base.whole)
        # These few draws are off the mean of all, by as much as the first order says.
        change -= linear[:, which].mean(axis=1, keepdims=True)
        return change[:-1], np.subtract(*(found.means - base.means)) / 2, float(change[-1, 0])

    def _change(self, name: Label, some: Particles, weights: Array) -> Array:
        graph, mean, columns = self.draws.graph, self.sampler.mean, some.columns
        if name in graph.general:
            centre, drawn = mean.drawn(name), self.draws.drawn(name).values
            parent_set, parents = mean.inputs(name, columns)
            at, family = centre.values, centre.family
            slopes = family.gradient(parent_set, at, parents, columns[name], weights)
            found = np.zeros((len(weights), self.draws.size))
            supports = {own.key: own.support for own in family.parameters(parent_set)}
            for key, slope in slopes.items():
                moved = drawn[key]
                if supports[key] == "probability":
                    # A small chance varies by multiples of itself, and acts through its log.
                    slope = slope * at[key] * (1 - at[key])
                    moved = scipy.special.logit(moved.clip(EDGE, 1 - EDGE))
                found += slope.reshape(len(slope), -1) @ moved.reshape(len(moved), -1).T
            return found - found.mean(axis=-1, keepdims=True)
        table, axes = self.draws.table(name), graph.axes[name]
        cells = np.ravel_multi_index([columns[axis] for axis in axes], table.shape[:-1])
        used, place = np.unique(cells, return_inverse=True)
        ratios = table.reshape(-1, table.shape[-1])[used] / mean.table(name).reshape(-1, 1)[used]
        return np.array([np.bincount(place, row, len(used)) for row in weights]) @ (ratios - 1)


def _without_noise(parts: Array) -> Array:
    """Add up changes ``(parts, outputs, draws)``, scaled to the variance that the parts agree on.

    Each parameter's gradient has a Monte Carlo error, and thousands of them would together widen
    an interval several times. Those errors are independent between parts of the particles, so the
    parts' covariances are free of them.
    """
    total, count = parts.sum(axis=0), len(parts)
    if count == 1:
        return total
    whole = (total**2).sum(axis=-1, keepdims=True)
    agreed = (whole - (parts**2).sum(axis=(0, -1))[:, None]) * count / (count - 1)
    return total * np.sqrt(np.clip(agreed / np.maximum(whole, 1e-300), 0, 1))


def _halves(values: Iterable[Array], log_weights: Array, draws: int) -> Halves:
    middle = max(1, len(log_weights) // 2)
    halves = [slice(middle), slice(min(middle, len(log_weights) - 1), None)]
    weights = [normalised(log_weights[half], 0) for half in halves]
    means = [np.zeros((2, 0, draws))]
    for value in values:
        found = [weighted(value[:, half], w) for half, w in zip(halves, weights, strict=True)]
        means.append(np.broadcast_to(found, (2, len(value), draws)))
    log_mass = np.array([log_sum(log_weights[half], 0) for half in halves])
    return Halves(np.concatenate(means, axis=1), np.broadcast_to(log_mass, (2, draws)))


def weighted(values: Array, weights: Array) -> Array:
    """Return the sum over particles of ``(outputs, particles, draws)`` times their weights."""
    if values.shape[-1] == 1:
        return values[..., 0] @ weights
    return np.einsum("knd,nd->kd", values, np.broadcast_to(weights, values.shape[1:]))


FIRST_REWEIGHTING, MOST_REWEIGHTING = 2**24, 2**27
"""The CPDs that are evaluated over all particles and draws, at first and at most."""
BESIDE_GRADIENTS = 2**21
"""The same limit where other nodes go by their gradients, since such large CPDs are slow."""
WANTED_ERROR = 0.2
"""The Monte Carlo error that is aimed at, as a part of the posterior's standard deviation."""
WANTED_EFFECTIVE = 2000
"""The effective particles that a posterior wants. With fewer, no probability's error is taken to be
less than one particle's share."""
GROUPS, FEWEST_REWEIGHTED, RECENTRINGS = 16, 256, 4
FIRST_WORK, MOST_BATCHES, GROWTH = 2**20, 16, 8
"""The first particles number about FIRST_WORK over the nodes and arcs, in up to MOST_BATCHES
batches. Their number may then grow by a factor of GROWTH."""
FEWEST_USABLE, FEWEST_EFFECTIVE = 10, 100
"""An answer is refused below FEWEST_USABLE effective particles, and warns below the other."""
FEWEST_HITS, FEWEST_IN_A_STATE, MOST_REFINED = 100, 10, 8
"""An event, or a state, that fewer effective particles fall in gets particles of its own. Among
many answers that is done only for states that have none, and for at most MOST_REFINED variables."""
BATCHES_ALONE = 32
"""A network has no draws to pay for, so it may always take this number of batches."""
MOST_VALUES = 2**24
WILD, WIDEST_WEIGHTS = 4, 0.5
"""First-order log weights are kept within WILD standard deviations, of at most WIDEST_WEIGHTS."""


@dataclass(frozen=True, eq=False)
class Run:
    """The answers of one set of particles under each draw, with their Monte Carlo error.

    The outputs of all questions are stacked, and ``rows`` says which belong to each.
    """

    source: Source
    sampler: Sampler
    particles: Particles
    times: int = 1
    """The particles from the draws number this many times those from the mean network."""

    def grown(self, factor: int) -> "Run":
        """Return the run with more particles from the draws, and the same deviations."""
        found = replace(self, times=self.times * factor)
        vars(found).update({key: vars(self)[key] for key in ("point", "deviations", "_deviated")})
        return found

    @cached_property
    def rows(self) -> list[slice]:
        ends = accumulate(self.sampler.outputs, initial=0)
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def point(self) -> tuple[Array, Array]:
        """The mean network's outputs, and what each group of particles adds to their error."""
        sampler, weights = self.sampler, self.particles.weights.reshape(GROUPS, -1)
        sums, each = list[Array](), BATCH // GROUPS
        for part in map(self.particles.take, runs(weights.size, 1, BATCH)):
            own = self.particles.weights[len(sums) * BATCH :][:BATCH].reshape(GROUPS, each)
            values = (v.reshape(-1, GROUPS, each) for v in sampler.values(sampler.mean, part))
            sums.append(np.vstack([np.zeros((0, GROUPS)), *(np.vecdot(v, own) for v in values)]))
        totals = np.hstack(sums).reshape(-1, GROUPS, len(sums)).sum(axis=-1)
        residuals = totals - totals.sum(axis=1, keepdims=True) * weights.sum(axis=1)
        return totals.sum(axis=1), residuals * math.sqrt(GROUPS / (GROUPS - 1))

    @cached_property
    def deviations(self) -> Deviations:
        assert self.source.draws is not None
        particles = self.sampler.for_reweighting(self.particles)
        return Deviations(self.sampler, self.source.draws, particles)

    @cached_property
    def from_draws(self) -> tuple[Particles, Array]:
        """Particles from the predictive, and the draw that each follows."""
        return self.sampler.from_draws(self.deviations.draws, self.times * len(self.particles))

    @cached_property
    def _deviated(self) -> tuple[Array, Array, Array, Array]:
        """The first-order changes, and then the results of ``_evaluated``."""
        return (linear := self.deviations.first_order()), *self._evaluated(linear[:-1])

    @cached_property
    def drawn(self) -> tuple[Array, Array, Array]:
        """Each draw's outputs and change of log evidence, and the particles' part of the error."""
        linear, outputs, changes, shared = self._deviated
        errors, before = np.hstack([self.point[1], shared]), outputs @ normalised(changes, 0)
        spread = linear[-1] - log_sum(linear[-1], 0) + math.log(len(changes))
        changes, outputs = changes + spread, self._moved(outputs, linear[:-1])
        if self.deviations.moderated and self.from_draws[0].ess:
            predictive, errors, log_mean = self._predictive(outputs)
            changes = changes - log_sum(changes, 0) + math.log(len(changes)) + log_mean
        elif missed := self.deviations.second_order(linear):
            predictive = self._moved(before[:, None], missed[0])
            errors, changes = np.hstack([errors, missed[1]]), changes + missed[2]
        else:
            return outputs, changes, errors
        for _ in range(RECENTRINGS):
            centre = outputs @ normalised(self.trusted(changes), 0)[:, None]
            outputs = self._rescaled(outputs, centre, predictive)
        return outputs, changes, errors

    def trusted(self, changes: Array) -> Array:
        """Return the draws' log weights in a mean, given their changes of log evidence.

        Far in a tail, a first-order change can give one draw all the weight. Centring on that draw
        would carry all the others, and so the interval, away from the estimate.
        """
        if not self.deviations.linear:
            return changes
        low, middle, high = np.quantile(changes, [0.16, 0.5, 0.84])
        sd = (high - low) / 2
        return (changes - middle).clip(-WILD * sd, WILD * sd) / max(sd / WIDEST_WEIGHTS, 1.0)

    def _predictive(self, outputs: Array) -> tuple[Array, Array, float]:
        """Return the outputs of the draws' own particles, their error, and the evidence's change.

        The error leaves out the spread of the draws' ``outputs``, which is counted apart.
        """
        (particles, draw), draws = self.from_draws, self.deviations.draws
        batches, weights = runs(len(draw), 1, BATCH), particles.weights
        parts = [self.sampler.stacked(draws, particles.take(i), draw[i]) for i in batches]
        stacked = np.hstack(parts)
        predictive = stacked @ weights
        residuals = weighted_residuals(stacked - outputs[:, draw], weights)
        for rows in self._probabilities:
            # A state that these particles all missed keeps what the others found of it.
            predictive[rows] = np.where(predictive[rows] > 0, predictive[rows], self.point[0][rows])
        change = log_sum(particles.log_weights, 0) - log_sum(self.particles.log_weights, 0)
        errors = batch_errors(residuals, even_batches(len(draw), GROUPS))
        return predictive[:, None], errors, float(change) - math.log(self.times)

    def _evaluated(self, linear: Array) -> tuple[Array, Array, Array]:
        """Return what ``drawn`` holds, from only the nodes that are evaluated under each draw."""
        deviations, most = self.deviations, len(self.particles)
        each = deviations.draws.size * max(1, deviations.cost)
        count = min(max(_power_of_two(FIRST_REWEIGHTING / each), FEWEST_REWEIGHTED), most)
        fewest = FEWEST_REWEIGHTED * self.sampler.subgroups
        count = fewest if linear.any() else min(count, 2 * BATCH)
        budget = BESIDE_GRADIENTS if linear.any() else MOST_REWEIGHTING
        while True:
            base, found = deviations.under_draws(count)
            (centre, centre_mass), (means, mass) = base.whole, found.whole
            means = np.where(mass > -np.inf, means, centre)
            outputs = self._rescaled(self.point[0][:, None], centre, means)
            apart = np.subtract(*(found.means - base.means)) / 2
            noise = np.sqrt((apart**2).mean(axis=1))
            enough = self._exceeds(noise, self._moved(outputs, linear)) <= 1
            if enough or count >= most or 4 * count * each > budget:
                changes = mass - centre_mass if centre_mass[0] > -np.inf else np.zeros_like(mass)
                return outputs, changes, apart.mean(axis=1, keepdims=True)
            count = min(4 * count, most)

    @cached_property
    def _probabilities(self) -> list[slice]:
        pairs, sizes = zip(self.sampler.asks, self.rows, strict=True), self.source.graph.sizes
        return [rows for ask, rows in pairs if ask.event or ask.names[0] in sizes]

    def _rescaled(self, outputs: Array, old: Array, new: Array) -> Array:
        """Move outputs as ``old`` moves to ``new``: means by differences, and others by ratios."""
        moved = outputs + new - old
        for rows in self._probabilities:
            ratios = np.where(old[rows] > 0, new[rows] / np.maximum(old[rows], 1e-300), 1.0)
            # The offsets of a population's rows can take a rare state's estimate below zero.
            moved[rows] = normalised(log(outputs[rows] * ratios.clip(0)), 0)
        return moved

    def _moved(self, outputs: Array, changes: Array) -> Array:
        """Add first-order changes of the mean network's outputs.

        Probabilities and the means of positive numbers move in logs, which gives them their skew.
        """
        moved, schema = outputs + changes, self.source.schema
        for ask, rows in zip(self.sampler.asks, self.rows, strict=True):
            point, seen = self.point[0][rows, None], getattr(schema[ask.names[0]], "range", None)
            bound = 30 * np.maximum(point, 1e-300)
            relative = 30 * changes[rows].clip(-bound, bound) / bound
            if rows in self._probabilities:
                moved[rows] = normalised(log(outputs[rows]) + relative, 0)
            elif seen and seen[0] >= 0 and point > 0:
                moved[rows] = outputs[rows] * np.exp(relative)
        return moved

    def _exceeds(self, errors: Array, outputs: Array) -> float:
        """Return how many times as many particles would bring some errors down to the aim."""
        allowed = WANTED_ERROR**2 * outputs.var(axis=1) + 1e-20 * outputs.mean(axis=1) ** 2
        ratios = [
            (errors[rows] ** 2).sum() / max(allowed[rows].sum(), 1e-300) for rows in self.rows
        ]
        return float(np.median(ratios)) if ratios else 0.0

    @property
    def shortfall(self) -> float:
        """How many times as many particles are wanted, by the error that more would lessen."""
        if self.source.draws is None or self.source.draws.size == 1:
            return 0.0
        lessened = self.drawn[2] if self.deviations.moderated else self.point[1]
        return self._exceeds(np.linalg.norm(lessened, axis=1), self.drawn[0])

    @property
    def total(self) -> tuple[Array, Array]:
        """Each draw's log evidence, and the parts of the particles' relative error in its mean."""
        particles, log_mean = self.particles, log_sum(self.particles.log_weights, 0)
        logs = log_mean - math.log(len(particles)) + np.zeros(1)
        if self.source.draws is not None:
            logs = logs + self.drawn[1]
            particles = self.from_draws[0] if self.deviations.moderated else particles
        residuals = particles.weights[None] - 1 / len(particles)
        return logs, batch_errors(residuals, even_batches(len(particles), GROUPS))

    def found(self, ask: Ask, rows: slice) -> Found:
        (point, errors), graph, drawing = self.point, self.source.graph, None
        predictive, errors = point[rows], errors[rows]
        if self.source.draws is not None:
            outputs, changes, errors = self.drawn
            changes = self.trusted(changes)
            predictive, drawing = outputs[rows] @ normalised(changes, 0), outputs[rows].copy
            errors = np.hstack([errors[rows], self.source.errors_of_draws(changes, outputs[rows])])
        # Few particles may all miss a state, and then their spread says nothing of it.
        ess = self.particles.ess
        rough = rows in self._probabilities and (ess < WANTED_EFFECTIVE or not predictive.all())
        accuracy = Accuracy("simulation", errors.copy, ess * self.times, 1 / ess if rough else 0.0)
        if ask.event:
            return Found(predictive, drawing, accuracy)
        if isinstance(variable := graph.schema[ask.names[0]], Continuous):
            density = Density(variable, float(predictive[0]), partial(self._shapes, variable))
            return Found(density, drawing, accuracy)
        return Found(predictive.reshape(self.sampler.shape(ask)), drawing, accuracy)

    def _shapes(self, variable: Continuous) -> list[tuple[float, Shape]]:
        """Return a number's distribution: its own CPD over the particles, or their histogram."""
        sampler, particles, draws = self.sampler, self.particles, self.source.main
        if self.source.draws is not None and self.deviations.moderated:
            particles = self.from_draws[0]
        elif self.source.draws is not None:
            particles = sampler.from_draws(draws.thinned(256), len(particles))[0]
        if variable.name not in sampler.summed:
            values = particles.columns[variable.name]
            return [(1.0, Histogram.of(variable, values, particles.weights))]
        few = particles.thinned(1024)
        draws = (self.source.draws or draws).thinned(64)
        return [(1.0, Blend.of(draws, variable.name, few.columns, few.weights[:, None]))]


def _power_of_two(x: float) -> int:
    return 2 ** max(0, math.floor(math.log2(x)))


@one_thread()
def answers(source: Source, evidence: Evidence, asks: Sequence[Ask]) -> list[Found]:
    """Return an answer to each question, all from the same particles."""
    run = converged_run(source, Sampler(source.main.mean, evidence, asks, source.seed))
    found = [run.found(ask, rows) for ask, rows in zip(asks, run.rows, strict=True)]
    if (event := asks[0].event) and not run.sampler.summed.issuperset(event.names):
        chances: Any = found[0].predictive
        opposite = bool(chances[0] > 0.5)
        rarer = _opposite(event) if opposite else event
        if rarer and chances.min() * run.particles.ess < FEWEST_HITS:
            narrowed = replace(run.sampler, evidence=evidence.within(rarer), asks=())
            if inside := _converged(source, narrowed):
                return [_by_ratio(run, inside, opposite)]
    if source.draws is None or event:
        return found
    least, rare = FEWEST_IN_A_STATE if len(asks) == 1 else 0.5, {}
    for place, ask in enumerate(asks):
        name = ask.names[0]
        if len(ask.names) == 1 and name in source.graph.sizes and name not in run.sampler.summed:
            allowed = evidence.likelihoods.get(name, np.ones((1, 1)))[:, 0] > 0
            chances = found[place].predictive
            rare[place] = allowed & (chances * run.particles.ess < least)
    for place in [place for place, own in rare.items() if own.any()][:MOST_REFINED]:
        if not rare[place].all():
            found[place] = _with_rare_states(run, asks[place], found[place], rare[place])
    return found


@one_thread()
def converged_run(source: Source, sampler: Sampler) -> Run:
    """Return a run with enough particles, or refuse evidence that too few of them agree with."""
    if (run := _converged(source, sampler, FEWEST_USABLE)) is None:
        phrases = sentence(sampler.evidence.phrases(source.graph.schema))
        raise ImpossibleEvidence(
            f"Too few simulated cases agreed with the evidence: {phrases}. It is impossible, or "
            "too unlikely to simulate. Correct or leave out a part of it."
        )
    return run


def _with_rare_states(run: Run, ask: Ask, found: Found, rare: Array) -> Found:
    """Answer again about the states that few particles have, from particles that all have one."""
    event = Evidence(likelihoods={ask.names[0]: rare[:, None].astype(float)})
    narrowed = replace(run.sampler, evidence=run.sampler.evidence.within(event), asks=[ask])
    if (inside := _converged(run.source, narrowed)) is None:
        return found
    parts: Any = _by_ratio(run, inside, False), inside.found(ask, inside.rows[0]), found

    def joined(share: Array, within: Array, whole: Array) -> Array:
        common = (whole.T * ~rare).T
        return share[0] * within + share[1] * common / np.maximum(common.sum(axis=0), 1e-300)

    drawn = joined(*(part.drawing() for part in parts))
    share, within, whole = (part.predictive for part in parts)
    of_share, of_within, of_whole = (part.accuracy.parts for part in parts)
    own = np.outer(within, of_share[0]), share[0] * of_within, of_whole * ~rare[:, None]
    accuracy = replace(found.accuracy, errors=np.hstack(own).copy)
    return Found(joined(share, within, whole), drawn.copy, accuracy)


def _by_ratio(run: Run, inside: Run, opposite: bool) -> Found:
    """Answer about a rare event, or one whose ``opposite`` is rare, from particles ``inside`` it.

    Its probability is that of the event and the evidence together, over that of the evidence.
    """
    source = run.source
    (above, above_errors), (below, below_errors) = inside.total, run.total

    def sides(logs: Array) -> Array:
        chance = np.exp(np.minimum(logs, 0.0))
        return np.array([1 - chance, chance] if opposite else [chance, 1 - chance])

    whole, logs = log_sum(above, 0) - log_sum(below, 0), above - below
    if source.draws is not None and run.deviations.linear:
        below, logs = run.trusted(below), logs - np.median(logs) + whole
        for _ in range(RECENTRINGS):
            logs = logs + whole - log_sum(np.minimum(logs, 0) + below - log_sum(below, 0), 0)
    predictive, drawn = sides(whole), sides(logs)
    errors = np.outer([1, -1], np.hstack([above_errors, below_errors]) * predictive.min())
    if source.draws is not None:
        errors = np.hstack([errors, source.errors_of_draws(below, drawn)])
    accuracy = Accuracy("simulation", errors.copy, min(run.particles.ess, inside.particles.ess))
    return Found(predictive, drawn.copy if source.draws else None, accuracy)


def _opposite(event: Evidence) -> Evidence | None:
    """Return the event that this one does not happen, if that is an event too."""
    if len(event.names) > 1:
        return None
    if event.likelihoods:
        return Evidence(likelihoods={name: 1 - mask for name, mask in event.likelihoods.items()})
    ((name, bounds),) = event.ranges.items()
    above = Range(bounds.high, low_included=not bounds.high_included)
    below = Range(high=bounds.low, high_included=not bounds.low_included)
    if math.isinf(bounds.low) or math.isinf(bounds.high):
        return Evidence(ranges={name: above if math.isinf(bounds.low) else below})
    return None


def log_evidence(source: Source, evidence: Evidence) -> float:
    """Return an estimate of ``ln E[P(evidence | parameters)]`` in standard units."""
    run = _converged(source, Sampler(source.main.mean, evidence, (), source.seed))
    if run is None:
        return -math.inf
    logs = run.total[0]
    return float(log_sum(logs, 0)) - math.log(len(logs))


def _converged(source: Source, sampler: Sampler, least: float = 0) -> Run | None:
    """Return a run with enough particles or the most allowed; None if at most ``least`` count."""
    graph, outputs = source.graph, max(sampler.outputs, default=1)
    widest = sampler.asks[sampler.outputs.index(outputs)].names if sampler.asks else ()
    require_room(outputs * BATCH * 2, "Simulation tabulates", widest)
    work = sum(1 + len(graph.parents[name]) for name in sampler.needed)
    wanted = min(MOST_BATCHES, _power_of_two(FIRST_WORK / BATCH / max(1, work)))
    if source.draws is not None and source.draws.first_order(sampler.needed):
        wanted = min(wanted, 2)
    most = max(wanted * GROWTH * sampler.effort, 1 if source.draws else BATCHES_ALONE)
    most = min(most, _power_of_two(MOST_VALUES / BATCH / outputs))
    batches = list(islice(stream := sampler.batches(), min(wanted, most)))
    run = Run(source, sampler, Particles.joined(batches))
    while (room := most // (len(batches) * run.times)) > 1:
        ess = run.particles.ess
        short = (WANTED_EFFECTIVE if source.draws else source.effective) / max(ess, 1e-300)
        if not (factor := short if short > 1 else run.shortfall) > 1:
            break
        factor = min(_power_of_two(2 * min(factor, GROWTH)), room)
        if short <= 1 and run.deviations.moderated:
            run = run.grown(factor)
        else:
            batches += islice(stream, (factor - 1) * len(batches))
            run = Run(source, sampler, Particles.joined(batches))
    ess = run.particles.ess
    if least < ess < FEWEST_EFFECTIVE:
        warn(
            f"This answer is simulated, and only {ess:.0f} of {len(run.particles):,} particles "
            "count, because the evidence is unlikely. Even its stated error is rough. Leave out "
            "or widen a part of the evidence."
        )
    return run if ess > least else None
