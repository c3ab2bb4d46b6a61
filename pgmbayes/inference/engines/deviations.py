"""How each draw's answers differ from the mean network's, on the same particles.

A particle is reweighted by its probability under the draw, over that under the mean network. A
family that has a gradient enters to first order instead, which takes one pass for all draws. Where
the draws are too far apart for reweighting, each is simulated from the same uniform numbers.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import scipy

from pgmbayes.budget import runs
from pgmbayes.data.schema import Array, Label
from pgmbayes.families.abilities import Moderated
from pgmbayes.inference.engines.sampler import BATCH, Sampler
from pgmbayes.inference.engines.simulation import EDGE, Particles
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.summaries import kish_size
from pgmbayes.logs import log_sum, normalised

PILOT_DRAWS, PILOT_PARTICLES = 32, 1024
AVERAGED_DRAWS, AVERAGED_PARTICLES = 128, 1024
LEAST_OVERLAP = 0.15
"""Reweighting needs nine draws in ten to keep this much of the effective sample size."""
LONG_TAIL = 6.0
"""A number has a long tail if its kurtosis is above this. That of an exponential is 9."""
LEAST_FORWARD = 0.02
"""Plain likelihood weighting is of no use when a smaller part of its particles is effective."""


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
    sampler: Sampler
    draws: Parameters
    particles: Particles

    @cached_property
    def _plan(self) -> tuple[list[Label], list[Label], bool]:
        """The nodes that are reweighted, those taken to first order, and whether to simulate."""
        sampler, nodes = self.sampler, self.sampler.nodes
        able, some = self.draws.first_order(nodes), self.particles.thinned(PILOT_PARTICLES)
        fewer = [name for name in able if not self._rests_on_tail(name)]
        for linear in [fewer, able] if fewer != able else [able]:
            rest = [name for name in nodes if name not in linear]
            logs = self._log_weights(rest, some)(self.draws.thinned(PILOT_DRAWS))
            if np.quantile(kish_size(normalised(logs, 0), 0), 0.1) >= LEAST_OVERLAP * some.ess:
                return rest, linear, False
        if sampler.proposal is None or self._forward_works():
            return [], [], True
        tables = [name for name in rest if name in sampler.proposal.nodes]
        return [name for name in rest if name not in tables], linear + tables, False

    def _rests_on_tail(self, name: Label) -> bool:
        """Say whether the answer is the mean of a long tail, which is far from linear in a draw."""
        asks, particles = self.sampler.asks, self.particles
        if [(ask.names, ask.event) for ask in asks] != [
            ((name,), None)
        ] or name in self.draws.graph.sizes:
            return False
        squares = (particles.columns[name] - particles.columns[name] @ particles.weights) ** 2
        return bool(squares**2 @ particles.weights > LONG_TAIL * (squares @ particles.weights) ** 2)

    def _forward_works(self) -> bool:
        sampler = self.sampler
        return sampler.forward(sampler.mean, next(sampler.levels())).ess > LEAST_FORWARD * BATCH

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
        return len(self.sampler.summed) + len(
            self.sampler.nodes if self.simulated else self._plan[0]
        )

    def under_draws(self, count: int) -> tuple[Halves, Halves]:
        """Return the answers of ``count`` particles under the mean network, and under each draw."""
        sampler = self.sampler
        if self.simulated:
            stream = sampler.levels()
            levels = np.hstack([next(stream) for _ in range(-(-count // BATCH))])[:, :count]
            run, cells = partial(self._simulated, levels), count * len(levels) // 8
        else:
            some = self.particles.thinned(count)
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
        return _halves(
            self.sampler.values(parameters, some), log_weights(parameters), parameters.size
        )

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
        some = self.particles.thinned(
            min(len(self.particles), int(3 * self.particles.ess) + BATCH // 8)
        )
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
            slopes = centre.family.gradient(
                parent_set, centre.values, parents, columns[name], weights
            )
            found = np.zeros((len(weights), self.draws.size))
            supports = {own.key: own.support for own in centre.family.parameters(parent_set)}
            for key, slope in slopes.items():
                at, moved = centre.values[key], drawn[key]
                if supports[key] == "probability":
                    # A small chance varies by multiples of itself, and acts through its log.
                    slope, moved = (
                        slope * at * (1 - at),
                        scipy.special.logit(moved.clip(EDGE, 1 - EDGE)),
                    )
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
