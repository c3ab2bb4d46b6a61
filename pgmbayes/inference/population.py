"""Answers in subgroups, and answers that are averaged over a population's rows.

That is post-stratification: under each draw, ``sum_r w_r E[outcome | row r, evidence]``. The rows'
weights are the population's own, whatever probability the network gives to them.
"""

import math
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise, product
from numbers import Real
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from pgmbayes.budget import runs
from pgmbayes.data.cells import frequencies
from pgmbayes.data.coding import code_with_unseen, warn_of_unseen
from pgmbayes.data.frames import as_frame
from pgmbayes.data.nesting import Nestings
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Discrete, Label, Schema, is_number
from pgmbayes.data.typing.bins import Histogram, cuts_for
from pgmbayes.errors import (
    Advice,
    DataError,
    ImpossibleEvidence,
    PgmBayesError,
    TooLarge,
    listing,
    plain,
    suggestion,
    warn,
)
from pgmbayes.inference import routes
from pgmbayes.inference.cautions import matching
from pgmbayes.inference.density import Density
from pgmbayes.inference.engines import importance
from pgmbayes.inference.engines.sampler import BATCH, Sampler, filled
from pgmbayes.inference.engines.simulation import Particles
from pgmbayes.inference.engines.sobol import uniform_batches
from pgmbayes.inference.estimate import Estimate
from pgmbayes.inference.events import Range
from pgmbayes.inference.evidence import Evidence, NotApplicable, is_name, items_of
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.likelihood import alike
from pgmbayes.inference.planning.graph import Graph, focused
from pgmbayes.inference.planning.plan import Engine
from pgmbayes.inference.question import Number, Question
from pgmbayes.inference.source import Accuracy, Ask, Found, Source
from pgmbayes.inference.summaries import kish_size, resampled
from pgmbayes.logs import log, normalised
from pgmbayes.progress import progress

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


T = TypeVar("T")

MOST_SUBGROUPS = 100_000

FEWEST_GROUPS = 3
"""With fewer states than this, a column does not show how its groups differ."""


@dataclass(frozen=True, eq=False)
class Population:
    """The rows that an answer is averaged over, with their counts as weights.

    ``frame`` is the caller's table, and ``names`` are those of its columns that the model has.
    In the column ``group`` some rows have one of the ``new`` labels, which no row of the sample
    had. Those cells are empty in ``rows``. ``chosen`` says in words how the rows were narrowed.
    """

    frame: pd.DataFrame
    rows: Rows
    names: tuple[Label, ...]
    group: Label | None = None
    new: tuple[Label, ...] = ()
    chosen: tuple[str, ...] = ()

    @staticmethod
    def of(
        schema: Schema, data: Any, counts: Label | None, asked: Collection[Label], by: Any
    ) -> "Population | None":
        """Code a population. The columns that are ``asked`` about are left to the model."""
        if data is None:
            if counts is not None:
                raise PgmBayesError(
                    Advice(
                        "{counts} names a column of {population}.", counts=counts, population=...
                    )
                )
            return None
        frame = as_frame(data)
        if counts is not None and counts not in frame.columns:
            raise DataError(
                f"The population has no column {counts!r}. {suggestion(counts, frame.columns)}"
            )
        meant = {*schema, *_listed_in(schema, by)}
        meant.update(status for own in schema.durations.values() for status in own.when)
        others = [name for name in frame.select_dtypes("number") if name not in meant]
        if counts is None and others:
            raise DataError(
                f"The population has the numbers {listing(others)}, which the model lacks.",
                Advice(
                    "If one says how many each row stands for, pass {counts}.", counts=others[0]
                ),
                "Otherwise drop them.",
            )
        known = [name for name in asked if name in frame.columns]
        if known and len(known) < len(asked):
            raise DataError(
                f"The population has {listing(known)}, which is a part of the event.",
                Advice("Put it in {given}, or drop it from the population.", given=...),
            )
        skipped = [*asked, *([counts] if counts in schema else [])]
        rows, unseen = code_with_unseen(frame, schema, skip=skipped)
        group, new = _new_groups(schema, unseen)
        if new:
            blank = np.where(frame[group].isin(new), EMPTY, rows.columns[group])
            rows = replace(rows, columns={**rows.columns, group: blank})
        warn_of_unseen(schema, {name: own for name, own in unseen.items() if name != group})
        if bounds := [name for name in schema.durations if rows.is_censored(name).any()]:
            raise DataError(
                f"Some of the population's times in {bounds[0]!r} are censored, so they cannot be "
                "taken as known. Drop that column from the population."
            )
        if not (names := tuple(n for n in schema if n == group or rows.observed(n).any())):
            raise DataError(
                "The population has no value of any column that the answer could depend on. Give "
                f"it some of {listing(name for name in schema if name not in asked)}."
            )
        weights = None if counts is None else frequencies(frame, counts)
        return Population(frame, replace(rows, weights=weights), names, group, new)

    def _take(self, inside: Array) -> "Population":
        return replace(self, frame=self.frame[inside], rows=self.rows.take(inside))

    def narrowed(self, given: Any) -> tuple[dict[Label, Any], "Population"]:
        """Apply the part of ``given`` that the model cannot read, and return the rest of it.

        That part is about the columns that the model lacks, and about new groups.
        """
        rest, found = dict(items_of("given", given)), self
        for name in [name for name in rest if name in self.frame.columns]:
            value, column = rest[name], found.frame[name]
            listed = list(value) if pd.api.types.is_list_like(value) else [value]
            if name in self.rows.schema and not (name == self.group and {*listed} & {*self.new}):
                continue
            inside = value.holds(column) if isinstance(value, Range) else column.isin(listed)
            phrase = _label(name, rest.pop(name))
            phrase = phrase if isinstance(value, Range) else f"{name} = {phrase}"
            found = found._take(inside.to_numpy(bool, na_value=False))
            found = replace(found, chosen=(*found.chosen, phrase))
        return rest, found

    def under(self, evidence: Evidence, graphs: list[Graph]) -> "Population":
        """Return the rows that agree with what the evidence observes."""
        names, schema = set(self.names) - evidence.cut, self.rows.schema
        moved = {n for graph in graphs for cause in evidence.cut for n in graph.descendants(cause)}
        soft = evidence.likelihoods.keys() - evidence.wording.keys()
        if fixed := names & (moved | soft):
            raise DataError(
                f"The population fixes {listing(sorted(fixed, key=str))}, which the intervention "
                "or the soft evidence would change. Drop that from the population."
            )
        observed = replace(evidence, cut=frozenset()).only(names)
        found = self._take(matching(self.rows, observed) & (self.rows.frequencies > 0))
        if not len(found.rows):
            phrases = ", ".join([*self.chosen, *observed.phrases(schema)]) or "a count above zero"
            raise ImpossibleEvidence(f"No row of the population has {phrases}. Leave that out.")
        return replace(found, new=()) if self.group in evidence.cut else found

    def new_groups(self) -> NewGroups | None:
        """Return the rows that are in new groups, if there are any."""
        if not self.new or not (inside := self.frame[self.group].isin(self.new).to_numpy()).any():
            return None
        weights = pd.Series(self.rows.frequencies[inside])
        sizes = weights.groupby(self.frame[self.group].to_numpy(object)[inside], sort=False).sum()
        return NewGroups(self.group, inside, (sizes / sizes.sum()).to_dict())


def _new_groups(
    schema: Schema, unseen: Mapping[Label, list[Label]]
) -> tuple[Label | None, tuple[Label, ...]]:
    """Return the column that has unseen states, and those. Of several, it has the most states."""
    columns = [
        own
        for own in schema.discrete
        if own.name in unseen and len(own) >= FEWEST_GROUPS and own.cuts is None
    ]
    if not columns:
        return None, ()
    name = max(columns, key=len).name
    warn(
        f"No row of the sample has {listing(unseen[name])} in column {name!r}. Each is taken as a "
        "new group, which may differ from the known ones as much as they do from each other."
    )
    return name, tuple(unseen[name])


@dataclass(frozen=True, eq=False)
class Tabulation:
    """One question, to be asked in each subgroup of ``by`` and over the rows of a population.

    ``sample`` has the rows that the model was fitted to, if it keeps them. ``nestings`` says
    which of some columns lie within others.
    """

    schema: Schema
    sample: Rows | None
    nestings: Callable[[list[Label]], Nestings]
    given: Any
    by: Any
    population: Population | None

    def whole(self, ask: Callable[[Any, Population | None], T]) -> T:
        """Ask once. Any part of ``given`` that only the population has selects its rows."""
        if self.population is None:
            return ask(self.given, None)
        return ask(*self.population.narrowed(self.given))

    def estimates(self, ask: Callable[[Any, Population | None], Estimate]) -> Any:
        """Return one estimate or, with ``by``, a table with a row for each subgroup's."""
        if self.by is None:
            return self.whole(ask)
        index, found = self.each(ask)
        columns = ["mean", "lower", "upper"] if found[0].uncertain else ["mean"]
        figures = [[getattr(estimate, column) for column in columns] for estimate in found]
        table = pd.DataFrame(figures, index, columns)
        if caveats := tuple(dict.fromkeys(own for estimate in found for own in estimate.caveats)):
            table.attrs["caveats"] = caveats
        return table

    def each(self, ask: Callable[[Any, Population | None], T]) -> tuple[pd.Index, list[T]]:
        """Return the subgroups' labels and answers. ``ask`` takes evidence and a population.

        Subgroups that are impossible, or that the population lacks, are left out.
        """
        given = dict(items_of("given", self.given))
        index = subgroups_of(self.schema, self.by, self.sample, self.population)
        if twice := [name for name in index if name in given]:
            raise DataError(f"Variable {twice[0]!r} is both in given and in by. Keep one.")
        if not index:
            raise DataError("by names no subgroup. Give it a column, or a list of columns.")
        if (count := math.prod(map(len, index.values()))) > MOST_SUBGROUPS:
            raise TooLarge(
                f"That is {count:,} subgroups, and the limit is {MOST_SUBGROUPS:,}. Name fewer "
                "columns."
            )
        nestings = self.nestings([*given, *index])
        subgroups = [dict(zip(index, own, strict=True)) for own in product(*index.values())]
        # If none is possible, the caller has asked for just those, and the model answers.
        subgroups = [
            own for own in subgroups if nestings.allow(self.schema, given | own)
        ] or subgroups
        labels, found, refusal = [], [], None
        with progress("Asking each subgroup", len(subgroups), len(subgroups) > 50) as advance:
            for own in subgroups:
                try:
                    found.append(replace(self, given=given | own).whole(ask))
                    labels.append(own)
                except (ImpossibleEvidence, NotApplicable) as error:
                    refusal = error
                advance(1)
        if refusal and not found:
            raise refusal
        levels = [
            pd.Index([_label(name, own[name]) for own in labels], name=name, tupleize_cols=False)
            for name in index
        ]
        return pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0], found


def subgroups_of(
    schema: Schema, by: Any, rows: Rows | None, population: Population | None = None
) -> dict[Label, list[Any]]:
    """Return the subgroups of each column of ``by``, as states or ranges.

    A dict may list either. For a number, plain numbers are the cuts between its ranges. By default
    a column has all its states, and a number is cut in the thirds of the population or the rows.
    """
    found: dict[Label, list[Any]] = {}
    for name, listed in _listed_in(schema, by).items():
        if population and name not in schema and name in population.frame.columns:
            column = population.frame[name]
            found[name] = listed or column.dropna().drop_duplicates().sort_values().tolist()
            continue
        variable: Any = schema[name]
        if listed is None and not is_number(variable):
            new = population.new if population and name == population.group else ()
            listed = [*variable.states, *new]
        elif listed is None:
            listed = _thirds(
                name, population.rows if population and name in population.names else rows
            )
        elif not is_number(variable) and not variable.cuts and not population:
            _require_states(variable, listed)
        if (is_number(variable) or variable.cuts) and all(isinstance(x, Real) for x in listed):
            cuts = cuts_for(name, listed, Histogram.of(np.empty(0), None))
            listed = [Range(*ends) for ends in pairwise([-math.inf, *cuts, math.inf])]
        found[name] = listed
    return found


def _require_states(variable: Discrete, listed: list[Any]) -> None:
    """Refuse numbers that were meant as cuts, for a column that was read as states."""
    cuts = [own for own in listed if isinstance(own, Real) and own not in variable.codes]
    if cuts and not variable.new_state:
        raise DataError(
            f"Column {variable.name!r} was read as states, and {listing(cuts)} is none of them.",
            Advice("List its states or, to cut it, pass {continuous}.", continuous=[variable.name]),
        )


def _thirds(name: Label, rows: Rows | None) -> list[float]:
    """Return a number's tertiles, rounded to a fiftieth of its spread."""
    if rows is None or not (known := rows.observed(name)).any():
        raise DataError(
            f"{name!r} is a number, and there are no rows from which to cut it in thirds.",
            Advice("Give its cuts, as in {by}.", by={name: [40, 60]}),
        )
    numbers, levels = rows.values(name)[known], [0.05, 1 / 3, 2 / 3, 0.95]
    weights = rows.frequencies[known]
    low, *thirds, high = np.quantile(numbers, levels, weights=weights, method="inverted_cdf")
    digits = -int(np.floor(np.log10((high - low or np.ptp(numbers) or 1) / 50)))
    return sorted({round(float(cut), digits) + 0.0 for cut in thirds})


def _listed_in(schema: Schema, by: Any) -> dict[Label, list[Any] | None]:
    """Return the columns of ``by``, each with what the caller has listed for it, if anything."""
    if not hasattr(by, "items"):
        return dict.fromkeys(() if by is None else [by] if is_name(schema, by) else map(plain, by))
    found: dict[Label, list[Any] | None] = dict.fromkeys(by.keys())
    for name, own in by.items():
        if isinstance(own, Real) and name in schema and is_number(schema[name]):
            raise DataError(
                Advice(f"Give the cuts of {name!r} as a list, as in {{by}}.", by={name: [40, 60]})
            )
        if own is not None:
            found[name] = list(own) if pd.api.types.is_list_like(own) else [own]
        if found[name] == []:
            raise DataError(f"by lists no subgroup of {name!r}. List some, or give None for all.")
    return found


def _label(name: Label, value: Any) -> Any:
    if isinstance(value, Range):
        return value.phrase(name)
    return ", ".join(map(str, value)) if isinstance(value, list) else value
