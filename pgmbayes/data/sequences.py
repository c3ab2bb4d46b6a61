"""A table in long form as sequences of evenly spaced slices, and as windows over them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.coding import encode
from pgmbayes.data.design import FEWEST_DEGREES, Design
from pgmbayes.data.frames import as_frame
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Discrete, Label, Schema
from pgmbayes.data.timeline import FIRST, Summary, Timeline
from pgmbayes.data.times import as_times, full_column
from pgmbayes.errors import Advice, DataError, listing, plain, warn

FEWEST_SEQUENCES = 20
"""With fewer sequences, stretches of time serve as the clusters by which errors are counted."""

SHORTEST_STRETCH = 8
"""A stretch has as many windows as there are stretches, and at least this many."""

LEAST_ADJACENT = 0.25
"""If a smaller share of a sequence's rows are one step apart, the times are taken as irregular."""

MOST_SLICES_PER_ROW = 100
"""Gaps that make more slices than this for each row come from a mistyped time."""

TOLERANCE = 0.02
"""How far a time may lie from its slice, in steps. Months that are written as 1990.08 pass."""

_EVEN_TIMES = (
    "Round the times to a common step, with one row for each. To count visits whatever their "
    "spacing, number them with groupby(...).cumcount() and pass that column as the time."
)


@dataclass(frozen=True, eq=False)
class Slices:
    """The slices of all sequences, end to end. A gap is a slice that has no row.

    ``row`` has each slice's position in the table, or -1. ``labels``, ``lengths`` and the times
    at which they ``begin`` are by sequence.
    """

    timeline: Timeline
    row: Array
    labels: pd.Index
    lengths: Array
    begin: Array

    @classmethod
    def of(cls, frame: pd.DataFrame, timeline: Timeline, find_step: bool = False) -> "Slices":
        """Put a table's rows in order. With ``find_step``, the times also give the clock."""
        if not len(frame):
            raise DataError("The table has no rows. A sequence needs at least one.")
        codes, labels = _sequences(frame, timeline.sequence)
        if timeline.time is None:
            times = pd.Series(codes).groupby(codes).cumcount().to_numpy(float)
        else:
            column = full_column(frame, timeline.time, "time")
            times, unit = as_times(column, None if find_step else timeline.unit)
            timeline = replace(timeline, unit=unit)
        steps = np.diff(codes)
        is_sorted = ((steps > 0) | ((steps == 0) & (np.diff(times) > 0))).all()
        order = np.arange(len(times)) if is_sorted else np.lexsort((times, codes))
        codes, times = codes[order], times[order]
        follows, gaps = np.diff(codes) == 0, np.diff(times)

        def pair(wrong: Array) -> str:
            at = order[wrong.argmax() :][:2]
            one, other = (str(own) for own in frame[timeline.time].iloc[at])
            whose = f" of {timeline.sequence} = {plain(labels[codes[wrong.argmax()]])!r}"
            shown = one if one == other else f"{one} and {other}"
            return shown if timeline.sequence not in frame.columns else shown + whose

        if (twice := follows & (gaps == 0)).any():
            raise DataError(
                f"Two rows have the same time in {timeline.time!r}: {pair(twice)}.",
                Advice("If there are several sequences, name them with {clusters}.", clusters=...)
                if timeline.sequence is None
                else ""
                if timeline.sequence in frame.columns
                else f"If there are several sequences, add the column {timeline.sequence!r}.",
                "Keep one row for each time of a sequence.",
            )
        if find_step:
            timeline = replace(timeline, step=_step(gaps[follows], timeline))
        steps = np.rint(gaps / timeline.step)
        if (uneven := follows & (abs(gaps / timeline.step - steps.clip(1)) > TOLERANCE)).any():
            raise DataError(
                f"The times in {timeline.time!r} are irregular: {pair(uneven)} are not a whole "
                f"number of steps of {step_of(timeline)} apart.",
                _EVEN_TIMES,
            )
        if find_step and np.mean(steps[follows] == 1) < LEAST_ADJACENT:
            raise DataError(
                f"The times in {timeline.time!r} are irregular: the shortest step is "
                f"{step_of(timeline)}, and only {np.mean(steps[follows] == 1):.0%} of the rows "
                "follow the one before by that step.",
                _EVEN_TIMES,
            )
        steps = np.where(follows, steps, 1)
        if steps.sum() > MOST_SLICES_PER_ROW * (len(frame) + 100):
            raise DataError(
                f"The times {pair(steps == steps.max())} in {timeline.time!r} are "
                f"{steps.max():,.0f} steps apart. Correct them, or make two sequences of that one."
            )
        places = np.append(0, np.cumsum(steps)).astype(np.intp)
        row, first = np.full(places[-1] + 1, -1), np.append(True, ~follows)
        row[places] = order
        return cls(timeline, row, labels, np.diff(places[first], append=len(row)), times[first])

    @cached_property
    def starts(self) -> Array:
        """The position of each sequence's first slice."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def sequence(self) -> Array:
        """Each slice's sequence."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def t(self) -> Array:
        """Each slice's number in its sequence, from 0."""
        return np.arange(len(self.row)) - self.starts[self.sequence]

    @cached_property
    def times(self) -> Array:
        """Each slice's time, in the timeline's unit."""
        return self.begin[self.sequence] + self.timeline.step * self.t

    @property
    def of_rows(self) -> Array:
        """The slice of each row of the table."""
        filled = np.flatnonzero(self.row >= 0)
        found = np.empty_like(filled)
        found[self.row[filled]] = filled
        return found

    @property
    def ends(self) -> dict[Label, float]:
        """The last time of each sequence."""
        last = self.begin + self.timeline.step * (self.lengths - 1)
        return dict(zip(self.labels.tolist(), last.tolist(), strict=True))

    def padded(self, before: int, after: Any) -> "Slices":
        """Return the sequences with gaps at their ends. ``after`` may differ by sequence."""
        if not before and not np.any(after):
            return self
        lengths = self.lengths + before + after
        row = np.full(lengths.sum(), -1)
        row[(np.cumsum(lengths) - lengths)[self.sequence] + before + self.t] = self.row
        begin = self.begin - before * self.timeline.step
        return replace(self, row=row, lengths=lengths, begin=begin)

    def by_length(self) -> Iterator[Array]:
        """Yield the slices of the sequences that are equally long, as ``(sequences, length)``."""
        for length in np.unique(self.lengths):
            yield self.starts[self.lengths == length, None] + np.arange(length)

    def laid_out(self, rows: Rows) -> Rows:
        """Return a table's rows by slice. A constant fills its sequence, and a gap is empty."""
        present = self.row >= 0
        if not self.timeline.constant and present.all():
            return rows if (np.diff(self.row) == 1).all() else rows.take(self.row)
        nearest = np.maximum.accumulate(np.where(present, np.arange(len(present)), 0))
        laid = rows.take(self.row[nearest])
        columns, numbers = dict(laid.columns), dict(laid.numbers)
        for name in rows.schema:
            source = np.where(present, self.row, -1)
            if name in self.timeline.constant:
                source = self._of_constant(rows, name)[self.sequence]
            columns[name] = _taken(rows.columns[name], source)
            if name in numbers:
                numbers[name] = _taken(rows.numbers[name], source)
        return replace(laid, columns=columns, numbers=numbers)

    def changes(self, rows: Rows, name: Label) -> bool:
        """Say whether any sequence has two different values of a variable."""
        places = self._recording(rows, name)
        values = rows.numbers.get(name, rows.columns[name])[self.row[places]]
        return bool(((values[1:] != values[:-1]) & (np.diff(self.sequence[places]) == 0)).any())

    def _recording(self, rows: Rows, name: Label) -> Array:
        return np.flatnonzero((self.row >= 0) & rows.observed(name)[self.row])

    def _of_constant(self, rows: Rows, name: Label) -> Array:
        """Return the last row of each sequence that records a variable, or -1."""
        if self.changes(rows, name):
            warn(
                f"The model takes {name!r} as constant within a sequence, and in these rows it "
                "changes. Each sequence's latest value stands for all of them."
            )
        places, last = self._recording(rows, name), np.full(len(self.lengths), -1)
        np.maximum.at(last, self.sequence[places], places)
        return np.where(last >= 0, self.row[last], -1)

    def shifted(self, column: Array, steps: int) -> Array:
        """Return each slice's earlier value, which is empty before a sequence starts."""
        return _taken(column, np.where(self.t >= steps, np.arange(len(column)) - steps, -1))

    def past(self, values: Array, summary: Summary) -> Array:
        """Return each slice's summary of some values. It passes over those that are NaN."""
        known = ~np.isnan(values)
        sums = pd.DataFrame({"count": known * 1.0, "total": np.where(known, values, 0.0)})
        count, total = sums.groupby(self.sequence).cumsum().to_numpy().T
        means = total / np.where(count > 0, count + summary.shrinkage, np.nan)
        if (later := count > summary.span).any():
            seeded = pd.Series(
                np.where(later, values, np.where(known & (count == summary.span), means, np.nan))
            )
            options: Any = {"alpha": summary.gain(summary.span), "adjust": False, "ignore_na": True}
            means = np.where(later, seeded.groupby(self.sequence).ewm(**options).mean(), means)
        return self.shifted(means, 1)


def _taken(column: Array, places: Array) -> Array:
    """Return some of a column's cells, with an empty one for the place -1."""
    empty = np.nan if column.dtype.kind == "f" else EMPTY
    return np.where(places >= 0, column[places], empty).astype(column.dtype)


def _sequences(frame: pd.DataFrame, column: Label) -> tuple[Array, pd.Index]:
    """Return each row's sequence, and their names. Rows that name none are one sequence."""
    if column is None or column not in frame.columns:
        return np.zeros(len(frame), np.intp), pd.Index([0])
    codes, labels = pd.factorize(full_column(frame, column, "sequence"), sort=True)
    return codes, pd.Index(labels.tolist(), tupleize_cols=False)


def _step(gaps: Array, timeline: Timeline) -> float:
    """Return the shortest time between two rows of a sequence, without its rounding error."""
    if not len(gaps):
        raise DataError(
            f"No sequence has more than one time in {timeline.time!r}, so the rows show no change.",
            Advice("Check {clusters}, or leave out {time}.", clusters=..., time=...),
        )
    return float(np.median(gaps[gaps < gaps.min() * (1 + 2 * TOLERANCE)]))


def step_of(timeline: Timeline) -> str:
    """Return the time between two slices in words, such as "3 months"."""
    unit = timeline.unit.removeprefix("elapsed ")
    if unit == "number":
        return f"{timeline.step:g}"
    return f"{timeline.step:g} {unit}{'' if timeline.step == 1 else 's'}"


def with_timeline(schema: Schema, frame: pd.DataFrame, slices: Slices) -> Schema:
    """Return a table's schema with its timeline, and with the columns that no sequence changes."""
    rows = encode(frame, schema, None)[0]
    constant = tuple(n for n in schema if rows.observed(n).any() and not slices.changes(rows, n))
    timeline = replace(slices.timeline, constant=constant, ends=slices.ends, learned=len(frame))
    return replace(schema, timeline=timeline)


def description_of_time(schema: Schema) -> list[str]:
    """Return the sentences that say how a fitted model's rows stand in time, if they do."""
    if (timeline := schema.timeline) is None or timeline.time is None:
        return []
    whose = "" if timeline.sequence is None else f", within each {timeline.sequence!r}"
    lags = "the row" if timeline.lags == 1 else f"the {timeline.lags} rows"
    lines = [
        f"The rows follow each other in steps of {step_of(timeline)} in {timeline.time!r}{whose}, "
        f"and each may depend on {lags} before it. The lagged nodes' own CPDs "
        + (f"under {FIRST} " if FIRST in schema else "")
        + "are those of the first slice."
    ]
    if timeline.constant:
        lines.append(f"No sequence changes in {listing(timeline.constant)}.")
    if known := [name for name in timeline.clocks if name in schema]:
        lines.append(f"The time alone decides {listing(known)}, and a forecast carries that on.")
    if summed := dict.fromkeys(own.name for own in timeline.summaries.values()):
        lines.append(f"The whole past of {listing(summed)} counts too, by the nodes past(...).")
    if timeline.omitted:
        lines.append(
            f"The rows show that {listing(timeline.omitted)} may depend on more of the past than "
            "this model uses."
        )
    return lines


def holds_sequences(schema: Schema, data: Any) -> bool:
    """Say whether a table is in long form. One that has lagged columns holds windows instead."""
    timeline = schema.timeline
    return timeline is not None and not any(map(timeline.is_past, as_frame(data).columns))


def of_one_slice(schema: Schema) -> Schema:
    """Return the schema of a table in long form, which has none of the window's earlier values."""
    if (timeline := schema.timeline) is None:
        return schema
    variables = tuple(own for name, own in schema.items() if not timeline.is_past(name))
    return replace(schema, variables=variables, timeline=None)


def summed_values(rows: Rows, summary: Summary, variable: Any) -> Array:
    """Return what a summary averages, in the standard units of its ``variable``."""
    column = rows.columns[summary.name]
    if summary.state is None:
        return column
    return np.where(column == EMPTY, np.nan, variable.encode(column == summary.state))


def summary_column(rows: Rows, slices: Slices, summary: Summary, variable: Any) -> Array:
    """Return a summary's code in each slice. It passes over empty cells."""
    if not isinstance(variable, Discrete):
        return slices.past(summed_values(rows, summary, variable), summary)
    codes, several = rows.columns[summary.name].astype(np.int16), len(variable) - 1
    highest = pd.Series(codes).groupby(slices.sequence).cummax().to_numpy()
    lowest = pd.Series(np.where(codes == EMPTY, several, codes)).groupby(slices.sequence).cummin()
    return slices.shifted(np.where(lowest < highest, several, highest).astype(np.int8), 1)


def windows(rows: Rows, slices: Slices, schema: Schema, continued: bool = False) -> Rows:
    """Return a row for each slice of a table, with its earlier values beside it.

    A window across a gap shows no transition, and is left out. A hidden node links all the slices
    of a sequence, so it keeps every one. If the table is ``continued`` from an earlier one, a
    sequence that was in that counts only from its new times on, and has no first window.
    """
    timeline = slices.timeline
    lags = timeline.lags
    slices = slices.padded(0, np.maximum(lags + 1 - slices.lengths, 0))
    laid = slices.laid_out(rows)
    columns, numbers = dict(laid.columns), dict(laid.numbers)
    for label, (name, steps) in timeline.earlier.items():
        if name in columns:
            columns[label] = slices.shifted(columns[name], steps)
        if name in numbers:
            numbers[label] = slices.shifted(numbers[name], steps)
    for label, summary in timeline.summaries.items():
        columns[label] = summary_column(laid, slices, summary, schema[label])
    laid = replace(laid, schema=schema, columns=columns, numbers=numbers)
    if FIRST not in schema:
        return replace(laid, design=None, clusters=None, slices=slices.t)
    first, present = slices.t == lags, slices.row >= 0
    follows = np.any([np.roll(present, steps) for steps in range(1, lags + 1)], axis=0)
    kept = (slices.t >= lags) & present & follows
    if continued:
        ends = slices.labels.map(timeline.ends or {}).to_numpy(float, na_value=-np.inf)
        first &= (ends == -np.inf)[slices.sequence] & (timeline.ends is not None)
        kept &= slices.times > ends[slices.sequence] + timeline.step / 2
    columns[FIRST], kept = first.astype(np.int8), kept | first
    return (laid if laid.design else _in_stretches(laid, slices, kept)).take(kept)


def _in_stretches(rows: Rows, slices: Slices, kept: Array) -> Rows:
    """Take stretches of time as clusters, since neighbouring windows are not independent."""
    size = max(int(np.sqrt(kept.sum())), SHORTEST_STRETCH)
    keys = slices.sequence * len(kept) + (slices.t - slices.timeline.lags) // size
    _, firsts, codes = np.unique(keys[kept], return_index=True, return_inverse=True)
    firsts, clusters = np.flatnonzero(kept)[firsts], np.zeros(len(kept), np.intp)
    clusters[kept], degrees = codes, float(max(len(firsts) - 1, FEWEST_DEGREES))
    if len(firsts) <= FEWEST_DEGREES:
        return rows
    labels = tuple(f"{slices.labels[slices.sequence[i]]} {slices.times[i]}" for i in firsts)
    design = Design(
        slices.timeline.time,
        None,
        np.zeros(len(firsts), np.intp),
        degrees,
        labels=labels,
        stretches=True,
    )
    return replace(rows, design=design, clusters=clusters)
