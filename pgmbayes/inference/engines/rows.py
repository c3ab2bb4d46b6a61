"""Many rows through a network with general CPDs: their likelihoods and their completions.

A CPD whose node and parents are all exact is a plain factor. A few hidden discrete cells are summed
over exactly. Any other row gets particles of its own, which are one until they differ.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from pgmbayes.budget import runs
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.inference.engines.simulation import (
    EDGE,
    EVEN_ENOUGH,
    Cells,
    Levels,
    Particles,
    chosen_states,
    conditional,
)
from pgmbayes.inference.engines.sobol import uniform_batches
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.factor import factor_of
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.planning.graph import Cluster, Graph
from pgmbayes.inference.summaries import GOLDEN, kish_size
from pgmbayes.logs import LOWEST, log, log_sum, normalised

MOST_COMPLETIONS, MOST_WORK = 1024, 2**18
"""A row is summed exactly up to this number of completions, and of terms over all draws."""
ROW_WORK, FEWEST_PARTICLES, MOST_PARTICLES = 2**13, 32, 512
"""A row's first particles number ROW_WORK over the nodes and arcs, within these limits."""
GROWTH, TRIES, WANTED_PART = 8, 3, 0.25
"""A row is tried again with more particles until this part of its first number is effective."""
REWEIGHTED = 16
"""The number of a row's particles that say how each draw differs from the mean network."""
CANDIDATES = 64
"""The fewest particles among which a draw picks a row's completion."""


def log_joint(parameters: Parameters, cells: Cells, target: Label | None, whole: bool) -> Array:
    """Return ``ln P(target, the row's other cells)`` as ``(states, rows, draws)``.

    It is in standard units. With no target, there is one state.
    """
    graph = parameters.graph
    counted = counted_cpds(graph, cells, target, whole)
    rows = row_particles(graph, cells, counted, target)
    direct = {name: counted[name] & ~rows.active[name] for name in graph.rank}
    total = _factors(parameters, cells.columns, direct, target)
    completions, work = np.ones(len(rows)), np.zeros(len(rows))
    for name in graph.rank:
        completions = np.where(rows.hidden[name], graph.sizes.get(name, np.inf), 1) * completions
        completions = np.minimum(completions, 2 * MOST_COMPLETIONS)
        work += rows.active[name] * (1 + len(graph.parents[name]))
    few = (completions <= MOST_COMPLETIONS) & (completions * work * parameters.size <= MOST_WORK)
    if parameters.size > parameters.width and parameters.first_order(list(graph.rank)):
        few[:] = False  # To average such large CPDs over the draws costs far more than it changes.
    summed = np.flatnonzero(few & (work > 0))
    terms = int(completions[summed].max(initial=1)) * len(total) * parameters.width
    for some in runs(len(summed), terms, 2**21):
        which, counts = summed[some], completions[summed[some]].astype(int)
        total[:, which] += _summed(parameters, target, rows.take(which), counts)
    simulate, others = partial(_simulated, parameters, target), np.flatnonzero(~few & (work > 0))
    for which, logs in by_effective_size(graph, rows, others, simulate, states=len(total)):
        total[:, which] += logs
    return total


def completed(
    parameters: Parameters, rows: Rows, rng: np.random.Generator
) -> tuple[list[dict[Label, Array]], Array]:
    """Return a set of complete columns for each draw, and each row's effective sample size.

    A row's hidden cells are simulated many times from the mean network, and some candidates are
    kept by how well they explain its other cells. Each draw then picks one by its own
    probabilities. Cells on which nothing observed depends are drawn last, directly. A censored
    time stays as it was recorded.
    """
    graph, draws, cells = parameters.graph, parameters.size, Cells.of_rows(rows)
    counted, sizes = counted_cpds(graph, cells, None, whole=True), np.full(len(rows), np.inf)
    particles = row_particles(graph, cells, counted, None)
    columns = {name: np.tile(column, (draws, 1)) for name, column in rows.columns.items()}
    which = np.flatnonzero(np.any(list(particles.hidden.values()), axis=0))
    pick = partial(_picked, parameters, rng)
    for done, found in by_effective_size(graph, particles, which, pick, times=2):
        sizes[done] = found[-1, :, 0]
        for name, values in zip(graph.rank, found, strict=False):
            columns[name][:, done] = values.T
    barren = {name: np.tile(~counted[name], draws) for name in graph.rank}
    draw = np.repeat(np.arange(draws), len(rows))
    flat = Cells({name: column.reshape(-1) for name, column in columns.items()})
    rest = Particles(flat, barren, barren, np.zeros(len(draw)))
    rest.fill(parameters, graph.rank, partial(_uniform, rng), draw)
    for name in cells.ranges:
        columns[name][:, rows.observed(name)] = rows.columns[name][rows.observed(name)]
    return [{name: column[at] for name, column in columns.items()} for at in range(draws)], sizes


def counted_cpds(graph: Graph, cells: Cells, target: Label, whole: bool) -> dict[Label, Array]:
    """Return, by node, the rows in which its CPD counts.

    Barren nodes are left out and, unless ``whole``, so are the CPDs that cannot move the target.
    """
    counted = {name: cells.known(name) | (name == target) for name in graph.rank}
    for name in reversed(list(graph.rank)):
        for parent in graph.parents[name]:
            counted[parent] |= counted[name]
    return counted if whole else _joined(graph, cells, counted, target)


def row_particles(
    graph: Graph, cells: Cells, counted: Mapping[Label, Array], target: Label | None
) -> Particles:
    """Return one unfilled particle for each row. The target's cell is left for the caller to set.

    A counted CPD is active where its node or one of its parents is hidden.
    """
    hidden = {name: counted[name] & ~cells.exact(name) & (name != target) for name in graph.rank}
    active = {
        name: counted[name] & np.any([hidden[n] for n in (name, *graph.parents[name])], axis=0)
        for name in graph.rank
    }
    summed = {
        name: hidden[name] & ~np.any([counted[child] for child in graph.children[name]], axis=0)
        for name in (*cells.ranges, *cells.likelihoods)
    }
    return Particles(cells, active, hidden, np.zeros(len(cells)), summed)


def by_effective_size(
    graph: Graph,
    rows: Particles,
    which: Array,
    simulate: Callable[[Particles, int], tuple[Array, Array]],
    times: int = 1,
    states: int = 1,
) -> Iterator[tuple[Array, Array]]:
    """Yield some rows with their results, whose second axis is of rows, until all are done.

    ``simulate`` takes rows and a number of particles, and gives results and effective sizes. It
    may copy each particle for ``states`` states. Rows start with ``times`` the usual number.
    """
    work = sum(1 + len(parents) for parents in graph.parents.values())
    usual = np.clip(2 ** np.floor(np.log2(ROW_WORK / work)), FEWEST_PARTICLES, MOST_PARTICLES)
    first = times * int(usual)
    for attempt in range(TRIES):
        count, again = first * GROWTH**attempt, [which[:0]]
        for some in runs(len(which), count * len(graph.rank) * states, 2**22):
            results, sizes = simulate(rows.take(which[some]), count)
            done = (sizes >= WANTED_PART * first) | (attempt == TRIES - 1)
            again.append(which[some][~done])
            yield which[some][done], results[:, done]
        which = np.concatenate(again)


@dataclass(frozen=True, eq=False)
class Branches:
    """At most ``count`` distinct particles for each row. ``row`` has the row of each, in order.

    A row starts as one particle, which branches at each hidden cell. Its weights sum to an estimate
    of its likelihood. A particle is worth ``samples`` independent ones, or infinitely many if all
    its cells' states were listed.
    """

    particles: Particles
    row: Array
    samples: Array
    count: int
    levels: Levels

    @staticmethod
    def of(
        mean: Parameters, rows: Particles, names: Iterable[Label], count: int, levels: Levels
    ) -> "Branches":
        """Fill in some nodes of one unfilled particle for each row."""
        found = Branches(rows, np.arange(len(rows)), np.full(len(rows), np.inf), count, levels)
        for name in names:
            active, hidden = ({name: own[name][found.row]} for own in (rows.active, rows.hidden))
            particles = replace(found.particles, active=active, hidden=hidden, summed={})
            found = replace(found, particles=particles)._branched(mean, name)
        cells, logs = found.particles.cells, found.particles.log_weights
        particles = replace(rows.take(found.row), cells=cells, log_weights=logs)
        return replace(found, particles=particles)

    @cached_property
    def lengths(self) -> Array:
        """The number of particles of each row."""
        return np.bincount(self.row)

    @cached_property
    def place(self) -> Array:
        """Each particle's place among those of its row."""
        return _counted(self.lengths)[1]

    def by_row(self, values: Array, fill: float) -> Array:
        """Lay out an array whose last axis is of particles as ``(..., rows, most particles)``."""
        shape = (*values.shape[:-1], len(self.lengths), self.lengths.max())
        found = np.full(shape, fill, values.dtype)
        found[..., self.row, self.place] = values
        return found

    @cached_property
    def weights(self) -> Array:
        """The weights ``by_row``, which sum to 1 in each row that is possible."""
        return normalised(self.by_row(self.particles.log_weights, -np.inf), -1)

    def sizes(self, weights: Array) -> Array:
        """Return each row's effective sample size, given weights ``by_row``."""
        squares = (weights**2 / self.by_row(self.samples, 1.0)).sum(axis=-1)
        return weights.sum(axis=-1) / np.maximum(squares, 1e-300)

    def resampled(self, weights: Array, offsets: Array) -> Array:
        """Return ``(rows, strata)`` particles, chosen by weights ``by_row`` at some offsets."""
        above = np.cumsum(weights[self.row, self.place] + 1e-12)
        ends = np.append(0, above[np.cumsum(self.lengths) - 1])[:, None]
        levels = (np.arange(offsets.shape[-1]) + offsets) / offsets.shape[-1]
        return np.searchsorted(above, ends[:-1] + np.diff(ends, axis=0) * levels)

    def copied(self, marked: Array, states: Array | int = 0) -> tuple["Branches", Array, Array]:
        """Divide the marked particles' weights among copies, up to ``count`` in each row.

        Heavier particles get more copies, and in a crowded, uneven row light ones may get none.
        Where ``states`` is above 0 there are that many copies, each with the whole weight. With
        the result come each copy's number, and the number of its particle's copies.
        """
        is_even = kish_size(self.weights) > EVEN_ENOUGH * self.lengths
        kept = (is_even | (2 * self.lengths <= self.count))[:, None]
        spare = self.count - kept * self.lengths[:, None]
        logs = np.maximum(self.particles.log_weights, LOWEST)  # An impossible row keeps some too.
        weights = normalised(self.by_row(logs, -np.inf), -1)
        reached = np.floor(spare * weights.cumsum(axis=1) + 0.5).astype(np.intp)
        times = (kept + np.diff(reached, prepend=0))[self.row, self.place]
        # A light particle that outlives the others of its stretch takes the weight of them all.
        light = np.minimum(self.count * weights + kept, 1.0)[self.row, self.place]
        shares = np.where(marked & (states == 0), times * light, 1.0)
        times = np.where(states > 0, states, np.where(marked, times, 1))
        parent, number = _counted(times)
        particles = self.particles.take(parent)
        particles = replace(particles, log_weights=particles.log_weights - np.log(shares[parent]))
        samples = self.samples[parent] / times[parent]
        samples = np.where((marked & (states == 0))[parent], np.minimum(samples, 1.0), samples)
        found = replace(self, particles=particles, row=self.row[parent], samples=samples)
        return found, number, times[parent]

    def _branched(self, mean: Parameters, name: Label) -> "Branches":
        """List a hidden cell's states where there is room, and otherwise draw it in strata."""
        if not (hidden := self.particles.hidden[name]).any():
            return replace(self, particles=self.particles.fill(mean, [name], self.levels))
        states = 0 if name in self.particles.cells.likelihoods else mean.graph.sizes.get(name, 0)
        has_room = self.lengths * states <= self.count
        copies, number, times = self.copied(hidden, states * (hidden & has_room[self.row]))
        particles, column = copies.particles, copies.particles.columns[name]
        listed = particles.hidden[name] & has_room[copies.row] & (states > 0)
        column[listed] = number[listed]
        levels = (number + self.levels(name, copies.place - number)) / times
        particles = replace(particles, hidden={name: particles.hidden[name] ^ listed})
        logs = particles.fill(mean, [name], lambda _, which: levels[which]).log_weights
        first = np.flatnonzero((number == 0) | (column != np.roll(column, 1)))
        alike = np.diff(first, append=len(column))
        merged = replace(copies.particles.take(first), log_weights=logs[first] + np.log(alike))
        samples = copies.samples[first] * alike
        return replace(self, particles=merged, row=copies.row[first], samples=samples)


def _counted(times: Array) -> tuple[Array, Array]:
    """Return each item's position some times over, and the numbers of those copies from 0."""
    item = np.repeat(np.arange(len(times)), times)
    return item, np.arange(len(item)) - (np.cumsum(times) - times)[item]


def shared_levels(graph: Graph, count: int) -> Levels:
    """Return Sobol' points by a particle's place in its row, so that all rows share them."""
    (table,) = graph.remembered(
        ("levels", count), lambda: [next(uniform_batches(len(graph.rank), count))]
    )
    return lambda name, places: table[graph.rank[name], places]


def _uniform(rng: np.random.Generator, name: Label, which: Array) -> Array:
    return np.maximum(rng.random(len(which)), EDGE)


def _joined(
    graph: Graph, cells: Cells, needed: Mapping[Label, Array], target: Label | None
) -> dict[Label, Array]:
    """Return the needed CPDs that a chain of unobserved cells joins to the target."""
    seen = {name: cells.exact(name) & (name != target) for name in graph.rank}
    joined = {name: np.full(len(cells), name == target) for name in graph.rank}
    counted = {name: np.zeros(len(cells), bool) for name in graph.rank}
    order, changed = list(graph.rank), True
    while changed:
        changed, order = False, order[::-1]
        for name in order:
            members = (name, *graph.parents[name])
            new = needed[name] & ~counted[name] & np.any([joined[n] for n in members], axis=0)
            if new.any():
                changed = True
                counted[name] |= new
                for member in members:
                    joined[member] |= new & ~seen[member]
    return counted


def _factors(
    parameters: Parameters,
    columns: Mapping[Label, Array],
    masks: Mapping[Label, Array],
    target: Label | None,
) -> Array:
    """Return the sum of each node's log factor over the rows that its mask marks."""
    graph, count = parameters.graph, len(next(iter(masks.values())))
    total = np.zeros((graph.sizes.get(target, 1), count, parameters.width))
    for name, mask in masks.items():
        members, marked = (*graph.parents[name], name), np.flatnonzero(mask)
        scope = (target,) if target in members else ()
        cluster = Cluster((name,), scope, continuous=name not in graph.sizes)
        for some in runs(len(marked), len(total) * max(parameters.size, 32), 2**20):
            evidence = Evidence({n: columns[n][marked[some]] for n in members if n != target})
            total[:, marked[some]] += factor_of(cluster, parameters, evidence).logs
    return total


def _summed(
    parameters: Parameters, target: Label | None, rows: Particles, completions: Array
) -> Array:
    """Sum over every way to fill in the rows' hidden discrete cells."""
    row, number = _counted(completions)
    filled, starts = rows.take(row), np.flatnonzero(number == 0)
    for name, size in parameters.graph.sizes.items():
        hidden = filled.hidden[name]
        number[hidden], filled.columns[name][hidden] = np.divmod(number[hidden], size)
    logs = _factors(parameters, filled.columns, filled.active, target)
    for name, weights in filled.cells.likelihoods.items():
        logs += np.where(filled.hidden[name][:, None], log(weights)[filled.columns[name]], 0.0)
    return np.logaddexp.reduceat(logs, starts, axis=1)


def _simulated(
    parameters: Parameters, target: Label | None, unfilled: Particles, count: int
) -> tuple[Array, Array]:
    """Return the rows' estimates from ``count`` particles each, and their effective numbers."""
    mean, graph, rows = parameters.mean, parameters.graph, len(unfilled)
    states, after = graph.sizes.get(target, 1), graph.descendants(target)
    before, levels = [name for name in graph.rank if name not in after], shared_levels(graph, count)
    found = Branches.of(mean, unfilled, before, count, levels)
    if (later := sum((unfilled.hidden[n] for n in after), np.zeros(rows)) > 0).any():
        found = found.copied(later[found.row])[0]
    common = particles = found.particles
    if target is not None:
        # Every state goes on from the same particles, so that their errors mostly cancel.
        own = conditional(mean, target, common.columns).probabilities[..., 0]
        own = np.where(common.active[target], own, 1.0)
        state, copy = np.divmod(np.arange(states * len(common)), len(common))
        particles = replace(common.take(copy), log_weights=(common.log_weights + log(own)).ravel())
        particles.columns[target][:] = state
        place = found.place[copy]
        particles = particles.fill(mean, after[1:], lambda name, at: levels(name, place[at]))
    logs = particles.log_weights.reshape(states, -1)
    by_row = found.by_row(logs, -np.inf)
    total, weights = log_sum(by_row, -1)[..., None], normalised(log_sum(by_row, 0), -1)
    if parameters.width == 1:
        return total, found.sizes(weights)
    # A row with few particles has them all reweighted, and any other a sample of them.
    is_few = found.lengths <= REWEIGHTED
    offsets = (0.5 + GOLDEN * np.arange(REWEIGHTED)) % 1  # Even steps would follow Sobol's pattern.
    picks = np.bincount(found.resampled(weights, offsets).ravel(), minlength=len(common))
    shares = np.where(is_few[found.row], weights[found.row, found.place] + 1e-300, picks)
    chosen = np.flatnonzero(shares)
    own = np.log(shares[chosen]) + log(normalised(logs[:, chosen], 0) + 1e-300)
    starts = np.searchsorted(found.row[chosen], np.arange(rows + 1))
    total = total - np.logaddexp.reduceat(own, starts[:-1], axis=1)[..., None]
    changes = np.empty((states, rows, parameters.width))
    for some in runs(rows, states * parameters.width * len(chosen) // rows, 2**21):
        part = slice(starts[some.start], starts[some.stop])
        every = (chosen[part] + len(common) * np.arange(states)[:, None]).ravel()
        ratios = particles.take(every).reweighting(mean, after)(parameters)
        ratios = ratios.reshape(states, len(every) // states, -1) + own[:, part, None]
        ratios = ratios + common.take(chosen[part]).reweighting(mean, before)(parameters)
        changes[:, some] = np.logaddexp.reduceat(ratios, starts[some] - part.start, axis=1)
    return total + changes, found.sizes(weights)


def _picked(
    parameters: Parameters, rng: np.random.Generator, rows: Particles, count: int
) -> tuple[Array, Array]:
    """Return each draw's completion as ``(nodes + 1, rows, draws)``, and the effective sizes.

    The last entry of the first axis repeats the effective sizes.
    """
    names, mean, draws = list(parameters.graph.rank), parameters.mean, parameters.size
    found = Branches.of(mean, rows, names, count, partial(_uniform, rng))
    kept, row = max(CANDIDATES, min(count, 2 * draws)), np.arange(len(rows))[:, None]
    chosen = found.resampled(found.weights, rng.random((len(rows), kept)))
    distinct, copies = np.unique(chosen, return_inverse=True)
    ratios = found.particles.take(distinct).reweighting(mean, names)(parameters)[copies]
    picks = chosen_states(normalised(ratios, 1).swapaxes(0, 1), rng.random((len(rows), draws)))
    values = [found.particles.columns[name][chosen[row, picks]] for name in names]
    sizes = found.sizes(found.weights)
    return np.array([*values, np.broadcast_to(sizes[:, None], picks.shape)]), sizes
