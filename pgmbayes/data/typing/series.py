"""Rows that follow each other in time, whose stretches are taken as the clusters by default.

A few long stretches are nearly independent however slowly the dependence fades, and Student's tails
allow for their small number (Ibragimov and Müller, 2010).
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pandas as pd
import scipy

from pgmbayes.data.cells import distinct
from pgmbayes.data.design import Design
from pgmbayes.data.schema import Array, Label, Schema
from pgmbayes.data.sequences import Slices
from pgmbayes.data.timeline import Timeline
from pgmbayes.data.times import as_times
from pgmbayes.data.typing.grouping import (
    FEWEST_CODES,
    MOST_COMPARED,
    MOST_ROWS,
    scores_of,
    time_columns,
)
from pgmbayes.errors import DataError

LEAST_SLOPE, BY_CHANCE = 0.2, 0.01
"""A column depends on its past if its slope on that passes the first, which makes an interval about
a fifth too narrow. The second is the chance that a table of independent rows seems to do so."""

STRETCHES = 12
"""The times are cut into about this many stretches."""


def find_stretches(frame: pd.DataFrame, schema: Schema) -> tuple[Design | None, Array | None]:
    """Return a design and the rows' clusters, if the table is one dependent series or a few."""
    head = frame.iloc[:MOST_ROWS]
    clock = next((own.timeline for own in _orders(head) if _is_dependent(head, schema, own)), None)
    if clock is None or frame[clock.time].isna().any():
        return None, None
    count = len(np.unique(as_times(frame[clock.time], clock.unit)[0]))
    clock = Timeline(time=clock.time, unit=clock.unit, step=clock.step * -(-count // STRETCHES))
    name, no_strata = f"(stretches of {clock.time})", np.zeros(0, np.intp)
    return Design(name, None, no_strata, 0, detected=True, stretches=True, clock=clock).of_rows(
        frame
    )


def _is_dependent(frame: pd.DataFrame, schema: Schema, slices: Slices) -> bool:
    """Say whether a variable that is no time follows its last value, or its recent mean."""
    times, filled = time_columns(frame), slices.row >= 0
    scores = scores_of(frame[[name for name in schema if name in frame and name not in times]])[0]
    now, sequence = pd.DataFrame(scores[slices.row[filled]]), slices.sequence[filled]
    now -= now.groupby(sequence).transform("mean")
    totals = now.groupby(sequence).cumsum() - now
    least = -scipy.special.ndtri(BY_CHANCE / max(2 * now.shape[1], 1))
    for span in (1, -(-slices.lengths.max() // (2 * STRETCHES))):
        past = (totals - totals.groupby(sequence).shift(span, fill_value=0)) / span
        slopes = (now * past).sum() / ((past**2).sum() + 1e-9)
        errors = np.sqrt((now**2 * past**2).sum()) / ((past**2).sum() + 1e-9)
        if (slopes > np.maximum(LEAST_SLOPE, least * errors)).any():
            return True
    return False


def _orders(frame: pd.DataFrame) -> Iterator[Slices]:
    """Yield the ways to read a table as evenly spaced sequences, too few to pass for clusters."""
    for time in time_columns(frame):
        tied = np.bincount(distinct(frame[time])[0] + 1).max()
        others: list[Label] = [None] if tied == 1 else list(frame.columns[:MOST_COMPARED])
        for sequence in others if tied < FEWEST_CODES else ():
            with suppress(DataError, TypeError):  # TypeError: a column of lists
                if sequence is None or tied <= frame[sequence].nunique() < FEWEST_CODES:
                    yield Slices.of(frame, Timeline(time=time, sequence=sequence), find_step=True)
