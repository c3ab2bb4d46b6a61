"""A population to average over and the subgroups of a table of answers, from the user's labels."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise, product
from numbers import Real
from typing import Any, TypeVar

import numpy as np
import pandas as pd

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
from pgmbayes.inference.engines.population import NewGroups
from pgmbayes.inference.estimate import Estimate
from pgmbayes.inference.events import Range
from pgmbayes.inference.evidence import Evidence, NotApplicable, is_name, items_of
from pgmbayes.inference.observed import matching
from pgmbayes.inference.planning.graph import Graph
from pgmbayes.progress import progress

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
