"""Answers that are averaged over a population's rows: post-stratification, or standardisation.

Under each draw, the answer is ``sum_r w_r E[outcome | row r, evidence]``. The rows' weights are the
population's own, whatever probability the network gives to them.
"""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pgmbayes.budget import runs
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.errors import ImpossibleEvidence
from pgmbayes.inference import routes
from pgmbayes.inference.density import Density
from pgmbayes.inference.engines import importance
from pgmbayes.inference.engines.sampler import BATCH, Sampler, filled
from pgmbayes.inference.engines.simulation import Particles
from pgmbayes.inference.engines.sobol import uniform_batches
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.likelihood import alike
from pgmbayes.inference.planning.plan import Engine
from pgmbayes.inference.planning.pruning import focused
from pgmbayes.inference.question import Number, Question
from pgmbayes.inference.source import Accuracy, Ask, Found, Source
from pgmbayes.inference.summaries import kish_size, resampled
from pgmbayes.logs import log, normalised

MOST_ROWS = 4096
"""The draws answer for at most this many rows. The mean network answers for the rest."""
PARTICLES, MORE_PARTICLES, FEWEST_EFFECTIVE = 32, 128, 16
"""A row has PARTICLES of its own, or MORE_PARTICLES if fewer than FEWEST_EFFECTIVE would count."""
OFFSETS = object()
"""The key of the particles' column that takes the differences between rows out of the answers."""
STAND_INS = 24
"""The answers of at most this many known groups show how a new one may differ."""
FEWEST_DEGREES = 4
"""The degrees of freedom of a new group's answer, where the known groups seem alike."""


class NewGroups(NamedTuple):
    """The rows ``inside`` groups of a ``column`` that the sample lacks, and each one's share."""

    column: Label
    inside: Array
    shares: Mapping[Label, float]


def standardised(
    source: Source,
    evidence: Evidence,
    ask: Ask,
    rows: Rows,
    engine: Engine,
    new: NewGroups | None = None,
) -> Found:
    """Return the mean of the rows' answers, by their weights. Empty cells are summed out.

    The predictive of a number is only its mean, as ``(1,)``.
    """
    average = partial(_average, source, evidence, ask, engine)
    if new is None:
        return average(rows)
    unseen = rows.take(new.inside)
    found = _of_new_groups(source, ask, partial(average, group=new.column), unseen, new)
    share = unseen.frequencies.sum() / rows.frequencies.sum()
    known = [] if new.inside.all() else [(1 - share, average(rows.take(~new.inside)))]
    return _summed(source, [(share, found), *known])


def _of_new_groups(
    source: Source, ask: Ask, average: Callable[[Rows], Found], rows: Rows, new: NewGroups
) -> Found:
    """Return the mean answer of the known groups, with the uncertainty of being other groups.

    In each draw, each new group departs from that mean as known ones do, chosen at random. The
    known groups are a sample, so their mean has an error too, and their spread Student's tails.
    """
    found, variable = average(rows), rows.schema[new.column]
    assert isinstance(variable, Discrete)
    if source.draws is None or found.drawing is None:
        return found
    count, size = len(variable) - variable.new_state - variable.empty_as_state, source.draws.size
    rng, drawn = np.random.default_rng(0), []
    for code in rng.permutation(count)[:STAND_INS]:
        columns = {**rows.columns, new.column: np.full(len(rows), code)}
        own: Any = average(replace(rows, columns=columns))
        drawn.append(own.drawing())
    used, departures = len(drawn), np.array(drawn) - np.mean(drawn, axis=0)
    # The less each known group's rows say of it, the less they all say of the spread.
    known = (departures.mean(axis=-1) ** 2).sum() / max((departures**2).mean(axis=-1).sum(), 1e-300)
    degrees = max(min(used - 1, (count - 1) * known**2), min(used - 1, FEWEST_DEGREES))
    departures *= np.sqrt(used / (used - 1) * degrees / rng.chisquare(degrees, size))

    def departure(rng: np.random.Generator) -> Array:
        """Blend two known groups, since one alone could never be beyond them all."""
        picks = rng.integers(used, size=(2, size))
        return departures[picks, :, np.arange(size)].sum(axis=0).T / np.sqrt(2)

    total = found.drawing() + np.sqrt(_error_of_mean(source.draws, new.column)) * departure(rng)
    for label, share in new.shares.items():
        # A label has the same stand-ins in every question, so that their draws line up.
        total += share * departure(np.random.default_rng(zlib.crc32(str(label).encode())))
    return found._replace(drawing=np.clip(total, *_bounds(source, ask)).copy)


def _error_of_mean(draws: Parameters, column: Label) -> float:
    """Return the variance of the known groups' mean that the draws lack, as a part of a group's."""
    graph = draws.graph
    if graph.parents[column] or column in graph.general:
        return 1 / graph.sizes[column]
    shares = draws.table(column)
    return max(float((shares.mean(axis=1) ** 2 - shares.var(axis=1)).sum()), 0.0)


def _bounds(source: Source, ask: Ask) -> tuple[float, float]:
    return (0, 1) if ask.event or ask.names[0] in source.graph.sizes else (-np.inf, np.inf)


def _average(
    source: Source,
    evidence: Evidence,
    ask: Ask,
    engine: Engine,
    rows: Rows,
    group: Label | None = None,
) -> Found:
    """Return the average over some rows. With ``group``, the rows are not of the groups it names.

    What they have of that column's children is then set and not observed, since it says nothing of
    those groups. A known school has its own sector, which a new one need not share.
    """
    names = [name for name in rows.schema if name not in evidence.cut]
    shares, parents = rows.frequencies / rows.frequencies.sum(), source.graph.parents
    seen, parts = np.column_stack([rows.observed(name) for name in names]), []
    for which in alike(seen):
        columns = {names[i]: rows.columns[names[i]][which] for i in np.flatnonzero(seen[which[0]])}
        own = evidence.only(set(evidence.names) - set(columns))
        values = {**own.values, **{name: column[0] for name, column in columns.items()}}
        settled = {n for n in values if group in parents[n] and {*parents[n]} <= {group, *values}}
        own, share = replace(own, values=values, cut=own.cut | settled), shares[which].sum()
        parts.append((share, _of_rows(source, own, ask, columns, shares[which] / share, engine)))
    return _summed(source, parts)


def _summed(source: Source, parts: list[tuple[float, Any]]) -> Found:
    """Add up some answers, each times its share."""
    predictive = np.sum([share * found.predictive for share, found in parts], axis=0)
    accuracy = parts[0][1].accuracy
    if len(parts) > 1:
        pairs = [(share, found.accuracy) for share, found in parts]
        accuracy = Accuracy.mixed(pairs, np.zeros((len(predictive), 0)))
    if source.draws is None:
        return Found(predictive, None, accuracy)
    drawn = np.sum([share * found.drawing() for share, found in parts], axis=0)
    return Found(predictive, drawn.copy, accuracy)


def _of_rows(
    source: Source,
    evidence: Evidence,
    ask: Ask,
    columns: Mapping[Label, Array],
    shares: Array,
    engine: Engine,
) -> Found:
    """Return the average over some rows, which all have the same cells. The evidence has one's."""
    evidence = focused(source.graph, evidence, ask.names)
    if columns:
        distinct = np.unique(np.column_stack(list(columns.values())), True, True, axis=0)
        columns = {name: column[distinct[1]] for name, column in columns.items()}
        shares = np.bincount(distinct[2].ravel(), shares)
    asked = (evidence.within(ask.event), ()) if ask.event else (evidence, ask.names)
    if engine.simulates or not routes.is_exact(source, *asked):
        sampler = _RowSampler(source.main.mean, evidence, [ask], source.seed, columns, shares)
        run = importance.converged_run(source, sampler)
        found = run.found(ask, run.rows[0])
        is_number = isinstance(found.predictive, Density)
        return found._replace(predictive=np.array([found.predictive.mean])) if is_number else found
    average = partial(_exact, evidence, ask, engine, columns)
    few = shares
    if len(shares) > MOST_ROWS and source.draws is not None:
        few = np.bincount(resampled(shares, MOST_ROWS), minlength=len(shares)) / MOST_ROWS
    mean = source.main.mean
    shift = 0.0 if few is shares else average(shares, mean) - average(few, mean)
    bounds = _bounds(source, ask)
    outputs = np.clip(average(few, source.main) + shift, *bounds)
    if source.draws is None:
        return Found(outputs[:, 0], None)
    drawn = np.clip(average(few, source.draws) + shift, *bounds) if source.point else outputs
    drawn = np.broadcast_to(drawn, (len(drawn), source.draws.size))
    closed = source.point and all(source.point.exact(n) is not None for n in source.graph.rank)
    errors = None if closed else source.errors_of_draws(np.zeros(drawn.shape[1]), drawn).copy
    return Found(outputs.mean(axis=1), drawn.copy, Accuracy(errors=errors))


def _exact(
    evidence: Evidence,
    ask: Ask,
    engine: Engine,
    columns: Mapping[Label, Array],
    shares: Array,
    parameters: Parameters,
) -> Array:
    """Return the weighted mean of the rows' exact answers, as ``(outputs, width)``."""
    graph, used, total = parameters.graph, np.flatnonzero(shares), []
    groups, event = ((), ask.event) if ask.event else ((ask.names,), Evidence())
    cells = Question(graph, evidence.within(event), groups, engine, whole=True).cells(parameters)
    for some in runs(len(used), max(cells, 8) * parameters.size, 2**22):
        values = {name: column[used[some]] for name, column in columns.items()}
        known = replace(evidence, values={**evidence.values, **values})
        question = Question(graph, known, groups, engine, whole=True)
        log_total, *arrays = question.run(parameters)
        if not (log_total.max(axis=-1) > -np.inf).all():
            raise ImpossibleEvidence(
                "Some rows of the population have probability zero together with the evidence. "
                "Correct them, or leave them out."
            )
        if ask.event:
            joint = replace(question, evidence=known.within(ask.event)).run(parameters)[0]
            inside = np.exp(np.fmin(joint - log_total, 0.0))
            outputs = np.array([inside, 1 - inside])
        elif ask.names[0] in graph.sizes:
            outputs = arrays[0]
        else:
            outputs = Number(question, 0, parameters, arrays[0]).means()[None]
        total.append((outputs * shares[used[some], None]).sum(axis=-2))
    return np.sum(total, axis=0)


@dataclass(frozen=True, eq=False)
class _RowSampler(Sampler):
    """Gives each row, drawn by its share, a run of particles whose weights sum to one."""

    columns: Mapping[Label, Array] = field(default_factory=dict)
    shares: Array = field(default_factory=lambda: np.ones(1))

    proposal = None
    effort = 8

    @cached_property
    def each(self) -> int:
        """The number of particles in a row's run."""
        pilot = self._runs(self.mean, next(self._levels(PARTICLES)), None, PARTICLES)
        sizes = kish_size(pilot.weights.reshape(-1, PARTICLES))
        return PARTICLES if np.median(sizes) >= FEWEST_EFFECTIVE else MORE_PARTICLES

    def levels(self) -> Iterator[Array]:
        """Return the uniform numbers, with one more row that holds each particle's row."""
        return self._levels(self.each)

    def _levels(self, each: int) -> Iterator[Array]:
        picks = uniform_batches(1, BATCH // each, self.seed + 1)
        starts = np.cumsum(self.shares)[:-1]
        for levels, (pick,) in zip(super().levels(), picks, strict=False):
            yield np.vstack([levels, np.repeat(np.searchsorted(starts, pick), each)])

    def forward(
        self, parameters: Parameters, levels: Array, draw: Array | None = None
    ) -> Particles:
        return self._runs(parameters, levels, draw, self.each)

    def _runs(
        self, parameters: Parameters, levels: Array, draw: Array | None, each: int
    ) -> Particles:
        particles = self.unfilled(levels.shape[1])
        for name, column in self.columns.items():
            particles.columns[name][:] = column[levels[-1].astype(np.intp)]
        particles = filled(particles, parameters, self.nodes, levels[:-1], draw)
        weights = np.nan_to_num(normalised(particles.log_weights.reshape(-1, each), -1))
        return replace(particles, log_weights=log(weights).ravel())

    def for_reweighting(self, particles: Particles) -> Particles:
        """Give all rows the same mean answer, so that a draw's taste for a row changes nothing."""
        weights = particles.weights.reshape(-1, self.each)
        values = self.stacked(self.mean, particles).reshape(-1, *weights.shape)
        sums = (values * weights).sum(axis=-1)
        offsets = sums.sum(axis=1, keepdims=True) - sums / np.maximum(weights.sum(axis=1), 1e-300)
        columns = {**particles.columns, OFFSETS: np.repeat(offsets.T, self.each, axis=0)}
        particles = replace(particles, cells=replace(particles.cells, columns=columns))
        # The first few particles, which stand for all when they are thinned, span all the rows.
        return particles.take(np.random.default_rng(self.seed).permutation(len(particles)))

    def values(
        self, parameters: Parameters, particles: Particles, draw: Array | None = None
    ) -> Iterator[Array]:
        (values,), offsets = super().values(parameters, particles, draw), particles.columns
        yield values + offsets[OFFSETS].T[..., None] if OFFSETS in offsets else values
