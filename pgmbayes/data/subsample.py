"""A random sample of a long table that also has its rare rows, and sums over the other rows.

Each row has a random key that follows from its position, so the sample is the same however the
table is cut into chunks. It holds the rows with the least keys, those with the least in each state
of each column, and those with the most extreme numbers. A key is divided by its row's weight, so a
heavy row is likelier to be held (priority sampling; Duffield, Lund and Thorup, 2007).
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from threading import current_thread, main_thread
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd

from pgmbayes.budget import cores, in_order, runs
from pgmbayes.data.design import degrees_of
from pgmbayes.data.frames import added, sample_size
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.data.statistics.clustered import with_correlations
from pgmbayes.data.statistics.sufficient import Statistics, summarise_codes
from pgmbayes.errors import Advice, DataError, TooLarge
from pgmbayes.progress import progress

Total: TypeAlias = Callable[[Callable[[Rows, int], Any], str], Any]
"""Adds up a function of each chunk's rows and its first row's position, in a task of some name."""

MOST_CELLS = 10_000_000
"""A table with clusters, strata or times is fitted whole up to this size."""

BLOCK_ROWS = 50_000

FEWEST_OF_STATE, MOST_OF_STATE = 2, 200
"""The limits on the rows that are held of each state, and of each end of a number's range."""


@dataclass(frozen=True, eq=False)
class Subsample:
    """The sampled ``rows`` with their own weights, and what is known of all the rows.

    ``limits`` has the score below which a row is held, for each stratum of each of the ``_orders``.
    The table has ``count`` rows that weigh ``size``. ``margins`` are its columns' statistics, and
    ``gaps`` count their empty cells.
    """

    rows: Rows
    limits: list[Array]
    margins: Mapping[Label, Statistics]
    gaps: Mapping[Label, int]
    count: int
    size: float
    total: Total

    @classmethod
    def of(cls, total: Total) -> Self:
        """Draw the sample in one pass over the table."""
        found, by_cluster, *known = total(_first_pass, "Sampling")
        rows = with_correlations(found.rows.take(_held(found.rows, found.keys, found.limits)))
        if rows.design is not None:
            sizes, squares = by_cluster.T
            degrees, typical = degrees_of(rows.design.strata, squares), sizes @ sizes / sum(squares)
            rows = replace(rows, design=replace(rows.design, degrees=degrees, size=float(typical)))
        return cls(rows, found.limits, *known, total=total)  # type: ignore[misc]

    @classmethod
    def if_long(cls, rows: Rows) -> Self | None:
        """Draw the sample of a table in memory, unless that is to be fitted whole."""
        if len(rows) <= most_held(len(rows.schema), rows.design is not None):
            return None
        if rows.design and rows.design.column is None:
            raise TooLarge(
                f"With strata and no clusters, a table may have {MOST_CELLS:,} cells.",
                Advice("Leave out {strata}, which can only widen the intervals.", strata=...),
            )
        if "subsample" not in vars(rows):  # Each record of the same rows asks for it.
            counted = rows if rows.frequencies.all() else rows.take(rows.frequencies > 0)
            vars(rows)["subsample"] = cls.of(partial(_total_in_memory, counted))
        return vars(rows)["subsample"]

    def changed(self, change: Callable[[Rows], Rows]) -> Self:
        """Draw the sample of the table that has each chunk changed."""
        return self.of(partial(_total_changed, self.total, change))

    @property
    def expansion(self) -> float:
        """The weight in the table that an ordinary row of the sample stands for."""
        return max(1.0, float(1 / self.limits[0][0]))

    def chances(self) -> Array:
        """Return the chance that each of the sampled rows had of being held."""
        chances = (
            limit[strata] * self.rows.frequencies if scores is None else scores < limit[strata]
            for (strata, scores, _), limit in zip(_orders(self.rows), self.limits, strict=True)
        )
        return np.max(list(chances), axis=0).clip(max=1)

    def representative(self) -> Rows:
        """Return the rows weighted like a simple random sample, in which rare ones count little."""
        weights = self.rows.frequencies / self.chances() / self.expansion
        sampling = None if self.rows.sampling is None else weights
        return replace(self.rows, weights=weights, sampling=sampling, expansion=self.expansion)

    def over_rest(self, function: Callable[[Rows, int], Any], task: str) -> Any:
        """Add up a function of each block of the other rows, and of a number that names it."""
        found, count = self.total(partial(_of_rest, function, self.limits), task)
        if count != self.count:
            raise DataError(
                f"The table had {self.count:,} rows, and {count:,} when it was read again. It is "
                "read several times, so save it where it does not change."
            )
        return found


def most_held(columns: int, has_design: bool) -> int:
    """Return the most rows that are fitted whole, since a sample of them would save little."""
    return max(2 * sample_size(columns), has_design * MOST_CELLS // max(columns, 1))


def _total_changed(total: Total, change: Callable, function: Callable, task: str) -> Any:
    return total(lambda rows, start: function(change(rows), start), task)


def _total_in_memory(rows: Rows, function: Callable[[Rows, int], Any], task: str) -> Any:
    parts = list(runs(len(rows), 1, sample_size(len(rows.schema))))
    found = None
    with progress(task, len(parts)) as advance:
        for own in in_order(lambda part: function(rows.take(part), part.start), parts, cores()):
            found = added(found, own)
            advance(1)
    return found


@dataclass(frozen=True, eq=False)
class _Candidates:
    """The rows of some chunks that the sample may hold, and those that set its ``limits``."""

    rows: Rows
    keys: Array
    limits: list[Array]

    @classmethod
    def of(cls, rows: Rows, keys: Array) -> Self:
        kept, limits, by_key = np.zeros(len(rows), bool), [], np.argsort(keys)
        for strata, scores, (size, most) in _orders(rows):
            if scores is None:
                order = by_key[np.argsort(strata[by_key], kind="stable")]
            else:
                order = np.argpartition(scores, most) if len(rows) > most else by_key
            sizes = np.bincount(strata, minlength=size)
            ranks = np.arange(len(rows)) - np.repeat(sizes.cumsum() - sizes, sizes)
            kept[order[ranks <= most]] = True
            limits.append(np.full(size, np.inf))
            limits[-1][sizes > most] = (keys if scores is None else scores)[order[ranks == most]]
        return cls(rows.take(kept), keys[kept], limits)

    def __add__(self, other: Self) -> Self:
        rows = self.rows + replace(other.rows, design=self.rows.design)
        return self.of(rows, np.append(self.keys, other.keys))


def _orders(rows: Rows) -> Iterator[tuple[Array, Array | None, tuple[int, int]]]:
    """Yield each way to pick rows: their strata, and their scores if those are not the keys.

    Last come the number of strata, and the number of rows that are held of each.
    """
    whole, size = np.zeros(len(rows), np.int8), sample_size(len(rows.schema))
    yield whole, None, (1, size)
    for name, variable in rows.schema.items():
        x, strata = rows.columns[name], len(variable) + 1 if isinstance(variable, Discrete) else 4
        most = int(np.clip(size / (2 * len(rows.schema) * strata), FEWEST_OF_STATE, MOST_OF_STATE))
        if isinstance(variable, Discrete):
            yield x + 1, None, (strata, most)
        else:
            yield whole + rows.observed(name) + rows.is_censored(name), None, (strata, most)
            yield from ((whole, scores, (1, most)) for scores in (x, -x))


def _keys(rows: Rows, start: int) -> Array:
    hashes = pd.util.hash_array(1 + start + np.arange(len(rows)))
    return hashes / 2.0**64 / rows.frequencies


def _held(rows: Rows, keys: Array, limits: list[Array]) -> Array:
    found = np.zeros(len(rows), bool)
    for (strata, scores, _), limit in zip(_orders(rows), limits, strict=True):
        found |= (keys if scores is None else scores) < limit[strata]
    return found


def _first_pass(rows: Rows, start: int) -> tuple:
    margins = {name: summarise_codes(rows, ParentSet(own)) for name, own in rows.schema.items()}
    by_cluster = rows.design and rows.by_cluster(np.column_stack([rows.frequencies, rows.squares]))
    found = _Candidates.of(rows, _keys(rows, start))
    return found, by_cluster, margins, rows.gaps, len(rows), float(rows.frequencies.sum())


def _of_rest(function: Callable, limits: list[Array], rows: Rows, start: int) -> Any:
    rest = rows.take(~_held(rows, _keys(rows, start), limits))
    # In any other thread, the chunks themselves are being worked on side by side.
    threads = cores() if current_thread() is main_thread() else 1
    blocks = runs(len(rest), 1, min(BLOCK_ROWS, sample_size(len(rows.schema))))
    found = in_order(lambda own: function(rest.take(own), start + own.start), blocks, threads)
    return reduce(added, found, None), len(rows)
