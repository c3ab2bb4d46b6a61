"""The particles for some questions under one set of evidence, and what each particle answers.

In a network of tables the proposal looks ahead to the evidence. Mini-bucket elimination (Dechter
and Rish, 2003) is variable elimination that splits any bucket whose table would be too large.
Drawing the variables in the reverse order then follows the posterior closely, however unlikely the
evidence. Where no bucket is split, it follows it exactly.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial
from itertools import groupby, islice
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pgmbayes.data.rows import code_type
from pgmbayes.data.schema import Array, Continuous, Label
from pgmbayes.inference.density import mean_of
from pgmbayes.inference.engines.simulation import EDGE, Particles, chosen_states, conditional
from pgmbayes.inference.engines.sobol import uniform_batches
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.factor import factor_of, mass_between
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import clusters_for, needed_nodes
from pgmbayes.inference.planning.triangulation import unbounded_order
from pgmbayes.inference.source import Ask
from pgmbayes.logs import log, log_sum

BUCKET_CELLS, ALL_CELLS = (2**20, 2**18, 2**16), 2**23
"""A mini-bucket may have the first of these sizes under which all of them fit, or else the last."""
BATCH = 4096
"""The number of particles that are drawn at a time."""


class _Logs(NamedTuple):
    """A table of logs, whose axes are in the order of elimination."""

    scope: tuple[Label, ...]
    table: Array


class _Step(NamedTuple):
    """One variable's bucket: each mini-bucket's product, and the message that it sent."""

    name: Label
    products: list[_Logs]
    messages: list[_Logs]


@dataclass(frozen=True, eq=False)
class Proposal:
    """A mini-bucket proposal for ``nodes``, which are the evidence and its ancestors."""

    nodes: frozenset[Label]
    steps: Sequence[_Step]
    log_bound: float

    def draw(self, columns: dict[Label, Array], levels: Iterator[Array], count: int) -> Array:
        """Fill in the hidden nodes, and return the particles' log weights."""
        total = np.full(count, self.log_bound)
        for name, products, messages in reversed(self.steps):
            cells = [_cells(message, columns) for message in messages]
            pairs = zip(products, cells, strict=True)
            rows = [p.table.reshape(len(p.table), -1).take(cell, axis=1) for p, cell in pairs]
            weights = math.prod(rows[1:], start=rows[0])
            codes = chosen_states(weights, next(levels))
            columns[name] = codes.astype(code_type(len(weights)))
            if len(products) > 1:
                total += log(weights.sum(axis=0))
        return total


def _proposal_for(mean: Parameters, evidence: Evidence) -> Proposal | None:
    """Return the proposal, or None if there is no evidence or not all that it needs are tables."""
    graph = mean.graph
    nodes = frozenset(needed_nodes(graph, evidence, ()))
    if not nodes or not all(map(graph.is_table, nodes)):
        return None
    factors = [factor_of(cluster, mean, evidence) for cluster in clusters_for(graph, evidence, ())]
    order = unbounded_order([factor.scope for factor in factors], graph.sizes)
    turn = {name: place for place, name in enumerate(order)}
    buckets = defaultdict[int, list[_Logs]](list)
    for factor in factors:
        scope = tuple(sorted(factor.scope, key=turn.__getitem__))
        table = factor.logs[..., 0, 0].transpose([factor.scope.index(name) for name in scope])
        buckets[turn[scope[0]] if scope else -1].append(_Logs(scope, table))
    scopes, steps = [factor.scope for factor in factors], []
    cells = partial(_cells_in_all, scopes, turn, graph.sizes)
    most = next((most for most in BUCKET_CELLS if cells(most) <= ALL_CELLS), BUCKET_CELLS[-1])
    for place, name in enumerate(order):
        bucket = buckets.pop(place)
        parts = _split([logs.scope for logs in bucket], graph.sizes, most)
        products = [_product([bucket[i] for i in part], turn, graph.sizes) for _, part in parts]
        products = _matched(products) if len(products) > 1 else products
        messages = [
            _Logs(p.scope[1:], log_sum(p.table * len(products), 0) / len(products))
            for p in products
        ]
        for message in messages:
            buckets[turn[message.scope[0]] if message.scope else -1].append(message)
        given = [
            _Logs(p.scope, np.exp(p.table - np.where(m.table > -np.inf, m.table, 0.0)))
            for p, m in zip(products, messages, strict=True)
        ]
        steps.append(_Step(name, given, messages))
    return Proposal(nodes, steps, float(sum(constant.table for constant in buckets[-1])))


def _split(
    scopes: Sequence[Collection[Label]], sizes: Mapping[Label, int], most: int
) -> list[tuple[set[Label], list[int]]]:
    """Put each table, largest first, into the first mini-bucket that has room for it."""
    parts: list[tuple[set[Label], list[int]]] = []
    for i in sorted(range(len(scopes)), key=lambda i: -math.prod(sizes[n] for n in scopes[i])):
        for scope, members in parts:
            joined = scope.union(scopes[i])
            if joined == scope or math.prod(sizes[name] for name in joined) <= most:
                scope.update(scopes[i])
                members.append(i)
                break
        else:
            parts.append((set(scopes[i]), [i]))
    return parts


def _cells_in_all(
    scopes: Sequence[Collection[Label]],
    turn: Mapping[Label, int],
    sizes: Mapping[Label, int],
    most: int,
) -> int:
    """Return the cells of all mini-buckets together, from their scopes alone."""
    buckets, cells = defaultdict[int, list[Collection[Label]]](list), 0
    for own in scopes:
        buckets[min(map(turn.__getitem__, own), default=-1)].append(own)
    for name, place in turn.items():
        for scope, _ in _split(buckets[place], sizes, most):
            cells += math.prod(sizes[other] for other in scope)
            scope.remove(name)
            buckets[min(map(turn.__getitem__, scope), default=-1)].append(scope)
    return cells


def _product(part: list[_Logs], turn: Mapping[Label, int], sizes: Mapping[Label, int]) -> _Logs:
    scope = tuple(sorted({name for logs in part for name in logs.scope}, key=turn.__getitem__))
    shaped = (t.reshape([sizes[n] if n in own else 1 for n in scope]) for own, t in part[::-1])
    return _Logs(scope, np.asarray(sum(shaped)))


def _matched(products: list[_Logs]) -> list[_Logs]:
    """Make the mini-buckets agree on the variables that they share (Liu and Ihler, 2011)."""
    shared, count = set(products[0].scope).intersection(*(p.scope for p in products)), len(products)
    axes = [tuple(i for i, name in enumerate(p.scope) if name not in shared) for p in products]
    own = [log_sum(p.table * count, a) / count for p, a in zip(products, axes, strict=True)]
    mean = sum(own) / count
    shifts = (mean - np.where(logs > -np.inf, logs, 0.0) for logs in own)
    return [
        _Logs(p.scope, p.table + np.expand_dims(shift, a))
        for p, a, shift in zip(products, axes, shifts, strict=True)
    ]


def _cells(message: _Logs, columns: Mapping[Label, Array]) -> Array:
    cell = np.zeros(1, np.intp)
    for name, size in zip(message.scope, np.shape(message.table), strict=True):
        cell = cell * size + columns[name]
    return cell


@dataclass(frozen=True, eq=False)
class Sampler:
    """Draws particles from the mean network. The same question always gets the same ones."""

    mean: Parameters
    evidence: Evidence
    asks: Sequence[Ask] = ()
    seed: int = 0
    kept: Collection[Label] = field(default=(), kw_only=True)
    """Other nodes for which the particles must have values."""
    effort: ClassVar[int] = 1
    """The factor on the usual limit to the number of particles."""
    subgroups: ClassVar[int] = 1
    """An answer rests on about one particle in this many."""

    @cached_property
    def needed(self) -> list[Label]:
        return needed_nodes(self.mean.graph, self.evidence, self.asked)

    @cached_property
    def leaves(self) -> set[Label]:
        return set(self.needed).difference(*(self.mean.graph.parents[n] for n in self.needed))

    @cached_property
    def asked(self) -> set[Label]:
        return {name for ask in self.asks for name in ask.names}.union(self.kept)

    @cached_property
    def summed(self) -> set[Label]:
        """The nodes that are asked about and not simulated: this last step is summed exactly."""
        able = [n for a in self.asks if a.event or len(a.names) == 1 for n in a.names]
        able += [ask.names[0] for ask in self.asks if ask.cuts is not None]
        return self.leaves.intersection(able).difference(self.evidence.names)

    @cached_property
    def nodes(self) -> list[Label]:
        """The nodes that particles have values for, apart from those that ``do`` sets."""
        return [name for name in self.needed if name not in self.summed]

    @cached_property
    def proposal(self) -> Proposal | None:
        return _proposal_for(self.mean, self.evidence)

    def levels(self) -> Iterator[Array]:
        """Return batch after batch of uniform numbers, with a row for each hidden node."""
        hidden = sum(name not in self.evidence.values for name in self.nodes)
        return uniform_batches(hidden, BATCH, self.seed)

    def batches(self) -> Iterator[Particles]:
        return (self._proposed(self.mean, levels) for levels in self.levels())

    def particles(self, batches: int) -> Particles:
        """Return the first batches as one."""
        return Particles.joined(list(islice(self.batches(), batches)))

    def from_draws(self, draws: Parameters, count: int) -> tuple[Particles, Array]:
        """Return particles of the predictive, and the draw that each follows."""
        draw = np.arange(count) * draws.size // count
        pairs = zip(draw.reshape(-1, BATCH), self.levels(), strict=False)
        return Particles.joined([self._proposed(draws, levels, own) for own, levels in pairs]), draw

    def _proposed(
        self, parameters: Parameters, levels: Array, draw: Array | None = None
    ) -> Particles:
        """Return a batch. The proposal's tables are the means, which are their predictive too."""
        if self.proposal is None:
            return self.forward(parameters, levels, draw)
        stream, particles = iter(levels), self.unfilled(BATCH)
        logs = self.proposal.draw(particles.columns, stream, BATCH)
        rest = [name for name in self.nodes if name not in self.proposal.nodes]
        return filled(replace(particles, log_weights=logs), parameters, rest, stream, draw)

    def forward(
        self, parameters: Parameters, levels: Array, draw: Array | None = None
    ) -> Particles:
        """Return particles by likelihood weighting, at the given uniform numbers.

        A mean may rest on rare values, so a number that is asked about is drawn more often in its
        tails, at the levels ``sin(pi u / 2)^2``, and weighted down there.
        """
        particles = self.unfilled(levels.shape[1])
        for place, name in enumerate(filter(particles.hidden.get, self.nodes)):
            if name not in self.mean.graph.sizes and list(self.asks) == [Ask((name,))]:
                angles, levels = np.pi * levels[place], levels.copy()
                levels[place] = np.sin(angles / 2).clip(EDGE, 1 - EDGE) ** 2
                particles = replace(particles, log_weights=np.log(np.pi / 2 * np.sin(angles)))
        return filled(particles, parameters, self.nodes, levels, draw)

    def unfilled(self, count: int) -> Particles:
        """Return particles that hold the evidence. A leaf's range is summed unless it is asked."""
        evidence = self.evidence
        particles = Particles.of_evidence(self.mean.graph, evidence, self.nodes, count)
        summed = (self.leaves - self.asked).intersection([*evidence.likelihoods, *evidence.ranges])
        return replace(particles, summed=dict.fromkeys(summed, True))

    def for_reweighting(self, particles: Particles) -> Particles:
        """Return the particles from which the draws' deviations are measured."""
        return particles

    def shape(self, ask: Ask) -> list[int]:
        """Return the length of each axis of an answer."""
        ranges = {name: len(cuts) + 1 for name, cuts in (ask.cuts or {}).items()}
        sizes = self.mean.graph.sizes
        return [2] if ask.event else [sizes.get(n) or ranges.get(n, 1) for n in ask.names]

    @cached_property
    def outputs(self) -> list[int]:
        """The number of outputs of each answer."""
        return [math.prod(self.shape(ask)) for ask in self.asks]

    def values(
        self, parameters: Parameters, particles: Particles, draw: Array | None = None
    ) -> Iterator[Array]:
        """Yield each particle's answer to each question, ``(outputs, particles, 1 or draws)``.

        A question that comes several times in a row is worked out once.
        """
        columns = particles.columns
        given_parents = lru_cache(1)(lambda name: conditional(parameters, name, columns, draw))
        for _, (ask, *repeats) in groupby(self.asks, id):
            first = parameters.graph.schema[ask.names[0]]
            last = {name: given_parents(name) for name in ask.names if name in self.summed}
            if ask.event:
                parts = (self._chance(ask.event, n, last.get(n), columns) for n in ask.names)
                inside = np.minimum(math.prod(parts, start=np.ones((1, 1))), 1.0)
                found = np.stack([inside, 1 - inside])
            elif isinstance(first, Continuous) and last:
                found = mean_of(first, last[first.name])[None]
            elif isinstance(first, Continuous):
                found = first.for_mean(columns[first.name])[None, :, None]
            else:
                cell, size = np.zeros(1, np.intp), 1
                for name, states in [*zip(ask.names, self.shape(ask), strict=True)][len(last) :]:
                    cuts, own = (ask.cuts or {}).get(name), columns[name]
                    cell = cell * states + (own if cuts is None else np.searchsorted(cuts, own))
                    size *= states
                found = (cell == np.arange(size)[:, None])[..., None].astype(float)
                if last:
                    found = last[first.name].probabilities[:, None] * found
                    found = found.reshape(-1, *found.shape[2:])
            found = np.broadcast_to(found, (len(found), len(particles), found.shape[-1]))
            yield from [found] * (1 + len(repeats))

    def stacked(
        self, parameters: Parameters, particles: Particles, draw: Array | None = None
    ) -> Array:
        """Return all ``values`` as ``(outputs, particles)``, where each particle has one draw."""
        values = (own[..., 0] for own in self.values(parameters, particles, draw))
        return np.vstack([np.zeros((0, len(particles))), *values])

    def _chance(self, event: Evidence, name: Label, last: Any, columns: Mapping) -> Array:
        """Return the probability of one variable's part of an event."""
        if name in event.likelihoods:
            mask = event.likelihoods[name]
            return np.tensordot(mask[:, 0], last.probabilities, 1) if last else mask[columns[name]]
        low, high = self.mean.graph.ends(event, name)
        if last is None:
            return ((low < columns[name]) & (columns[name] <= high))[:, None]
        return mass_between(last, low, high)


def filled(
    particles: Particles,
    parameters: Parameters,
    names: Sequence[Label],
    levels: Iterable[Array],
    draw: Array | None,
) -> Particles:
    """Fill in some nodes, of which each hidden one takes the next row of ``levels``."""
    rows = dict(zip(filter(particles.hidden.get, names), levels, strict=False))
    return particles.fill(parameters, names, lambda name, which: rows[name][which], draw)
