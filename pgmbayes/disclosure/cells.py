"""Which states, and which configurations of a node's parents, rest on too few rows.

``Handover`` keeps what this rule needs in a saved file, for the pages and the files that are later
written from it.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any

import numpy as np

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label, Variable
from pgmbayes.data.statistics.sufficient import (
    Counts,
    Moments,
    count_cells,
    effective,
    ratio,
    summarise,
)
from pgmbayes.data.typing.identifiers import names_people
from pgmbayes.disclosure.people import person_of_row, with_hidden_states
from pgmbayes.families.abilities import HasGroups
from pgmbayes.inference.engines.simulation import simulate
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record
from pgmbayes.stored import Stored

FEWEST_SAVED = 3
"""The mean and variance of fewer rows than this determine those rows' values."""

MOST_SIMULATED = 200_000


@dataclass(frozen=True, eq=False)
class SmallCells:
    """The rule for one model or posterior, on a page or in a saved file.

    A page shows nothing from fewer than ``FEWEST_ROWS`` rows. A file must keep its answers, so it
    loses only what would give rows back.
    """

    source: Any
    on_page: bool

    @property
    def record(self) -> Record:
        return self.source.record

    @property
    def fewest(self) -> int:
        return FEWEST_ROWS if self.on_page else FEWEST_SAVED

    def few(self, counts: Array) -> Array:
        """Mark the counts that are too small, and not zero."""
        return (counts > 1e-9) & (counts < self.fewest - 1e-9)

    @cached_property
    def parent_sets(self) -> list[ParentSet]:
        """The parent sets of the model and, for an average, of every structure in it."""
        members = getattr(self.source, "_members", ())
        records = [self.record, *(member.record for member, _ in members)]
        return list(dict.fromkeys(own for one in records for own in one.parent_sets.values()))

    @property
    def sets_and_baselines(self) -> list[ParentSet]:
        """Those parent sets, each followed by its baseline."""
        both = ((own, own.baseline(self.record.target)) for own in self.parent_sets)
        return list(dict.fromkeys(own for pair in both for own in pair))

    @property
    def rows(self) -> Rows:
        """The rows that the model was fitted to. It must keep them."""
        return self.record.rows_for("This").with_class(self.record.target)

    @cached_property
    def order(self) -> list[Label]:
        """The model's variables, each after its parents."""
        sets = self.record.parent_sets.items()
        parents = {name: [parent.name for parent in own.parents] for name, own in sets}
        return list(TopologicalSorter(parents).static_order())

    def statistics(self, parent_set: ParentSet) -> Any:
        """Return the statistics of one of an average's parent sets, or of its baseline."""
        name, record = parent_set.name, self.record
        if parent_set == record.parent_sets[name]:
            return record.statistics[name]
        if parent_set == record.parent_sets[name].baseline(record.target):
            return record.baselines[name]
        return self.source._statistics(parent_set)

    @cached_property
    def hubs(self) -> set[Label]:
        """The parents of most other variables, whose rare state would single out a whole row."""
        arcs = {(parent.name, own.name) for own in self.parent_sets for parent in own.discrete}
        least = max(2, len(self.record.schema) / 2)
        return {name for name, n in Counter(parent for parent, _ in arcs).items() if n >= least}

    def _hubs_of(self, parent_set: ParentSet) -> list[Discrete]:
        return [parent for parent in parent_set.discrete if parent.name in self.hubs]

    @cached_property
    def people(self) -> set[Label]:
        """The variables whose states are people. No page tells them apart."""
        if not self.on_page or not self.record.size:
            return set()
        plain = (variable for variable in self.record.schema.discrete if variable.cuts is None)
        return {own.name for own in plain if names_people(own.name, own.states)}

    @cached_property
    def grouping(self) -> set[Label]:
        """The variables whose states are groups, such as schools. No page names them."""
        families = (own for own in self.record.families.values() if isinstance(own, HasGroups))
        design = self.record.design
        clusters = () if design is None else (design.column, *design.inner)
        return {*clusters, *(name for family in families for name in family.groups)}

    @cached_property
    def headcounts(self) -> Mapping[tuple[tuple[Label, ...], tuple[Label, ...]], Array]:
        """The people in each cell of the tables that the rule reads, up to ``FEWEST_ROWS``.

        A key has a table's axes, and the columns that must be recorded. There are none unless a
        person may have several rows.
        """
        record = self.record
        if self._person is None:
            return Handover.of(record).headcounts if record.rows is None else {}
        tables: list[Any] = [((variable,), ()) for variable in record.schema.discrete]
        for own in self.parent_sets:
            tables += [(own.discrete, own.names), (self._hubs_of(own), own.names)]
        return {_key(*table): self._people_in(*table) for table in tables}

    @cached_property
    def _person(self) -> Array | None:
        return person_of_row(self.record)

    @cached_property
    def _completed(self) -> Rows:
        return with_hidden_states(self.source)

    def _people_in(self, axes: Sequence[Discrete], names: Iterable[Label]) -> Array:
        rows, size = self._completed, math.prod(map(len, axes))
        cells, used = rows.cells(axes)
        used &= rows.complete({*names, self.record.target} - {None})
        pairs = np.unique(self._person[used] * size + cells[used])  # type: ignore[index]
        return np.minimum(np.bincount(pairs % size, minlength=size), FEWEST_ROWS).astype(np.int8)

    @property
    def rows_are_people(self) -> bool:
        """Whether the statistics' counts say how many people they come from."""
        return not (self.record.sampling or self.headcounts)

    def heads(self, counts: Array, axes: Sequence[Discrete], names: Iterable[Label] = ()) -> Array:
        """Lower a table's counts where few people have the rows in which ``names`` are recorded."""
        found = self.headcounts.get(_key(axes, names))
        if found is None and self._person is not None:
            found = self._people_in(axes, names)
        if found is None:
            return counts
        found = found.reshape(counts.shape)
        return np.where(found < FEWEST_ROWS, np.minimum(counts, np.maximum(found, 1)), counts)

    @cached_property
    def state_counts(self) -> dict[Label, Array]:
        """The rows that have each state. A survey's respondent is one row, as is a sequence."""
        record, found = self.record, {}
        saved = Handover.of(record)
        for variable in record.schema.discrete:
            baseline = record.baselines[variable.name]
            if isinstance(baseline, Counts) and (record.rows is None or not record.sampling):
                table = baseline.table
                table = ratio(baseline.table**2, baseline.squares) if record.sampling else table
                found[variable.name] = table.reshape(-1, len(variable)).sum(axis=0)
            elif record.rows is not None:
                found[variable.name] = count_cells(self.counted(record.rows), (variable,))
            elif variable.name in saved.counts:
                found[variable.name] = saved.counts[variable.name]
            else:
                found[variable.name] = self._expected_counts(variable)
            found[variable.name] = self.heads(found[variable.name], (variable,))
        return found

    @cached_property
    def rare(self) -> dict[Label, Array]:
        """A mask of the rare states, for each variable that has some."""
        masks = {
            name: (counts > 0) if name in self.people else self.few(counts)
            for name, counts in self.state_counts.items()
        }
        return {name: mask for name, mask in masks.items() if mask.any()}

    def counted(self, rows: Rows) -> Rows:
        """Return the rows that a model uses, weighted by how many people each one is."""
        rows = rows.with_class(self.record.target)
        if not self.record.sampling:
            return rows
        return replace(rows, weights=np.sign(rows.frequencies), sampling=None)

    def small(self, parent_set: ParentSet, statistics: Counts | Moments) -> Array:
        """Mark the configurations of a node's parents whose statistics must be withheld."""
        counts = statistics.count
        if self.record.sampling and self.record.rows is not None:
            counts = summarise(self.counted(self.record.rows), parent_set).count
        elif self.record.sampling:  # The effective size is never more than the respondents.
            counts = effective(statistics).count
        if isinstance(statistics, Counts) and not self.on_page:
            hubs = self._hubs_of(parent_set)
            if parent_set.parents and not hubs:
                return np.zeros(counts.shape, bool)
            counts = summed(counts, parent_set.discrete, hubs, parent_set.discrete)
            counts = self.heads(counts, hubs, parent_set.names)
        else:
            counts = self.heads(np.asarray(counts), parent_set.discrete, parent_set.names)
        of_people = any(parent.name in self.people for parent in parent_set.discrete)
        return np.asarray((self.few(counts) | of_people) & (statistics.count > 0))

    def _expected_counts(self, variable: Discrete) -> Array:
        """Estimate the counts that a file of version 2 does not hold."""
        if self.simulated is None:
            return np.zeros(len(variable))
        shares = count_cells(self.simulated, (variable,)) / len(self.simulated)
        return shares * self.record.size

    @cached_property
    def simulated(self) -> Rows | None:
        """Rows from the mean network, which stand in for those that a page's model lacks."""
        if not (self.on_page and isinstance(self.source, Posterior) and self.record.size):
            return None
        size = int(min(100 * self.record.size + 1, MOST_SIMULATED))
        return simulate(self.source._at_means()._source.main, size, np.random.default_rng(0))


def _key(axes: Sequence[Discrete], names: Iterable[Label]) -> Any:
    return tuple(axis.name for axis in axes), tuple(names)


def summed(
    table: Array, axes: Sequence[Discrete], kept: Collection[Discrete], onto: Sequence[Discrete]
) -> Array:
    """Sum a table over all its ``axes`` but the ``kept``, and give it the axes of ``onto``."""
    return align_axes(np.sum(table, others(axes, kept), keepdims=True), axes, kept, onto)


def others(axes: Sequence[Discrete], kept: Collection[Discrete]) -> tuple[int, ...]:
    """Return the positions of the axes that are not kept."""
    return tuple(place for place, axis in enumerate(axes) if axis not in kept)


def align_axes(
    table: Array, axes: Sequence[Discrete], kept: Collection[Discrete], onto: Iterable[Discrete]
) -> Array:
    """Reorder a table, whose other axes have length 1, to broadcast over the axes of ``onto``."""
    onto = list(onto)
    order = [axes.index(axis) for axis in onto if axis in kept]
    shape = [len(axis) if axis in kept else 1 for axis in onto]
    return np.asarray(table).transpose(*order, *others(axes, kept)).reshape(shape)


def with_variables(record: Record, change: Callable[[Any], Variable]) -> Record:
    """Return a record with other labels or ranges, on which none of its numbers depend."""
    schema = replace(record.schema, variables=tuple(map(change, record.schema.variables)))
    return replace(record, schema=schema, parent_sets=record.parent_sets_in(schema), rows=None)


@dataclass(frozen=True, eq=False)
class Handover(Stored, kind="handover"):
    """What is remembered of the rows that a file does not hold."""

    counts: Mapping[Label, Array] = field(default_factory=dict)
    """The rows of each state, for the nodes whose statistics do not count them."""
    ranges: Mapping[Label, tuple[float, float]] = field(default_factory=dict)
    """The ranges that have been rounded, so that saving again does not widen them."""
    size: float | None = None
    """The rows that the model had when its pair statistics were found safe."""
    withheld: tuple[Label, ...] = ()
    """The nodes whose statistics lack some rows."""
    headcounts: Mapping[Any, Array] = field(default_factory=dict)
    """``SmallCells.headcounts``, as they were found from the rows."""

    @classmethod
    def of(cls, record: Record) -> "Handover":
        return record.attached(cls) or cls()


@dataclass(frozen=True)
class RawKnots(Stored, kind="raw knots"):
    """Marks a model from a file of version 1 or 2, whose knots and cuts may be rows' own values."""
