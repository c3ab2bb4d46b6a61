"""Predictions and forecasts for a table in long form: the choice of a pass, and the labels."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.clocks import carried_on
from pgmbayes.data.coding import code_table
from pgmbayes.data.frames import as_frame
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import (
    EMPTY,
    Array,
    Continuous,
    Discrete,
    Label,
    Schema,
    Variable,
    is_number,
)
from pgmbayes.data.sequences import Slices, of_one_slice, summary_column
from pgmbayes.data.timeline import FIRST, Timeline
from pgmbayes.errors import (
    DataError,
    ImpossibleEvidence,
    PgmBayesError,
    TooLarge,
    listing,
    plain,
    require_share,
    require_whole,
)
from pgmbayes.families.cpd import state_index
from pgmbayes.inference.engines.simulation import is_known
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.events import GroupMixture
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.likelihood import alike
from pgmbayes.inference.misfit import SHARE, reach, widened_shares
from pgmbayes.inference.sequences.interface import ExactPass
from pgmbayes.inference.sequences.particles import simulate
from pgmbayes.inference.sequences.steps import Answers, Batch, NotExact, Steps
from pgmbayes.inference.unrolling import timeline_of, window_of

FEW_SLICES = 200
"""A table with more slices than this is worth the loading of the compiled recursion."""

LONGEST_WEIGHED = 50
"""With regression CPDs, the draws are weighted only by sequences up to this length. The cost of
evaluating every draw on every slice is great, and a long sequence leaves few with any weight."""

LARGEST_WEIGHED = 0.2
"""Nor are they weighted by a sequence longer than this share of the training rows. It is likely to
be among those, and to count it twice would make its forecast too narrow."""


def slices_of(frame: pd.DataFrame, timeline: Timeline, in_order: bool = False) -> Slices:
    """Return a table's slices. Rows that are ``in_order`` need no times, as simulated ones lack."""
    if in_order:
        timeline = replace(timeline, time=None, sequence=timeline.sequence or "sequence", step=1.0)
    return Slices.of(frame, timeline).padded(-timeline.origin, 0)


@dataclass(frozen=True, eq=False)
class Prediction:
    """A variable's estimates in some slices, as in `Answers`, and the index that labels those."""

    variable: Variable
    found: Array
    index: pd.Index
    prob: float

    def probabilities(self, which: int = 0) -> pd.DataFrame:
        """Return the states' probabilities, or with 1 and 2 the ends of their intervals."""
        if not isinstance(self.variable, Discrete):
            raise PgmBayesError(
                f"Variable {self.variable.name!r} is a number, and has no states. predict and "
                "forecast give its mean and its interval."
            )
        states = state_index(self.variable).rename(None)
        return pd.DataFrame(self.found[which].T, self.index, states)

    def summary(self) -> pd.DataFrame:
        """Return a number's mean and predictive interval, or the likeliest state."""
        variable, found = self.variable, self.found
        if isinstance(variable, Continuous):
            return pd.DataFrame(found[:, 0].T, self.index, ["mean", "lower", "upper"])
        if variable.groups:
            number = GroupMixture(variable.groups, found[0])
            lower, upper = (number.quantile((1 + sign * self.prob) / 2) for sign in (-1, 1))
            mean = variable.groups.means @ found[0]
            return pd.DataFrame({"mean": mean, "lower": lower, "upper": upper}, self.index)
        best = found[0].argmax(axis=0)
        chance, lower, upper = found[:, best, np.arange(len(best))]
        table = {"state": state_index(variable)[best], "probability": chance}
        return pd.DataFrame(table | {"lower": lower, "upper": upper}, self.index)


def predict(
    ensemble: Ensemble, data: Any, name: Label, past_only: bool, prob: float, credible: bool
) -> Prediction:
    """Filter or smooth a variable in every row of a table.

    A recorded cell is predicted as if the whole column were empty, so that it can be compared with
    its prediction. An empty cell is predicted from all that is recorded.
    """
    request = _Request(ensemble, as_frame(data), name, prob, credible)
    slices, rows = request.slices, request.laid_out(request.slices)
    present, recorded = slices.row >= 0, rows.observed(name)
    answers, column = request.answers(slices), rows.columns[name]
    if recorded.any():
        blank = np.full_like(column, np.nan if column.dtype.kind == "f" else EMPTY)
        without = replace(rows, columns={**rows.columns, name: blank})
        request.run(answers, slices, without, present & recorded, not past_only)
    if (present & ~recorded).any():
        request.run(answers, slices, rows, present & ~recorded, not past_only)
    return request.prediction(answers, slices, slices.of_rows, request.frame.index)


def forecast(
    ensemble: Ensemble,
    data: Any,
    name: Label,
    steps: int,
    prob: float,
    credible: bool,
    in_order: bool = False,
) -> Prediction:
    """Predict a variable in the slices that follow each sequence's last row."""
    require_whole("steps", steps, 1)
    request = _Request(ensemble, as_frame(data), name, prob, credible, in_order)
    if name in request.timeline.constant:
        raise PgmBayesError(
            f"Variable {name!r} is constant within a sequence, so it has no forecast. Use predict."
        )
    slices = request.slices.padded(0, steps)
    asked, answers = slices.t >= request.slices.lengths[slices.sequence], request.answers(slices)
    request.run(answers, slices, request.laid_out(slices), asked, smooth=False)
    names = [request.timeline.sequence or "sequence", "step"]
    index = pd.MultiIndex.from_product([slices.labels, range(1, steps + 1)], names=names)
    return request.prediction(answers, slices, np.flatnonzero(asked), index)


def forecast_table(found: Prediction) -> pd.DataFrame:
    """Return a number's mean and interval, or each state's probability."""
    return found.summary() if is_number(found.variable) else found.probabilities()


@dataclass(frozen=True, eq=False)
class _Request:
    """A question about one variable in the sequences of a table."""

    ensemble: Ensemble
    frame: pd.DataFrame
    name: Label
    prob: float
    credible: bool
    in_order: bool = False

    def __post_init__(self) -> None:
        require_share("prob", self.prob)
        if self.timeline.is_past(self.ensemble.schema[self.name].name):
            raise DataError(f"{self.name!r} is no column of a sequence. Name the variable itself.")

    @property
    def timeline(self) -> Timeline:
        return timeline_of(self.ensemble.schema, "A forecast, a filter or a smoother")

    @cached_property
    def window(self) -> Parameters:
        return window_of(self.ensemble)

    @cached_property
    def slices(self) -> Slices:
        return slices_of(self.frame, self.timeline, self.in_order)

    def laid_out(self, slices: Slices) -> Rows:
        schema, graph = of_one_slice(self.ensemble.schema), self.window.graph
        named = [name for name in (self.timeline.time, self.timeline.sequence) if name is not None]
        # A table that has only its times and sequences asks for the model's own expectations.
        bare = set(self.frame.columns) <= set(named)
        absent = [self.name] if self.name not in self.frame.columns else []
        rows = code_table(self.frame, schema, skip=list(schema) if bare else absent)
        final = [n for n in self.timeline.constant if self.timeline.changing(graph.parents[n])]
        final = [n for name in final for n in graph.descendants(name) if n in schema]
        if used := [name for name in final if name == self.name or rows.observed(name).any()]:
            raise PgmBayesError(
                f"Variable {listing(used)} depends on the last slice, so it belongs to no row. Ask "
                "the network that unroll gives."
            )
        return carried_on(slices.laid_out(rows), self.frame, slices, self.name)

    def answers(self, slices: Slices) -> Answers:
        variable = self.ensemble.schema[self.name]
        return Answers(variable, len(slices.row), self.prob, self.credible)

    def run(self, answers: Answers, slices: Slices, rows: Rows, asked: Array, smooth: bool) -> None:
        seed = self.ensemble.members[0][0].seed
        _run(self.window, self.name, answers, slices, rows, asked, smooth, seed)

    def prediction(
        self, answers: Answers, slices: Slices, places: Array, index: pd.Index
    ) -> Prediction:
        """Label some slices' answers, and widen their credible intervals for the misfit."""
        found = answers.found.take(places, axis=-1)
        if (wrong := np.isnan(found[0]).any(axis=0)).any():
            label = plain(slices.labels[slices.sequence[places[wrong.argmax()]]])
            which = "The sequence" if len(slices.labels) == 1 else f"Sequence {label!r}"
            raise ImpossibleEvidence(
                f"{which} has probability zero. Correct its rows, or leave the cells empty that "
                "are in doubt."
            )
        estimated: Callable[[], Any] | None = self.ensemble.misfit
        if self.credible and estimated and not is_number(answers.variable):
            variance = self.timeline.omitted.get(self.name, 0.0)
            if (misfit := estimated()).columns:
                others = (name for name in misfit.columns if name not in (self.name, FIRST))
                variance += misfit.variance(SHARE, self.name, dict.fromkeys(others, 1.0))
            found[1:] = widened_shares(found[0], found[1], found[2], reach(variance, self.prob))
        return Prediction(answers.variable, found, index, self.prob)


def smoothed(window: Parameters, rows: Rows, name: Label) -> Array:
    """Return a hidden node's probabilities ``(states, rows)`` in a hidden Markov model's rows."""
    schema, starts = window.graph.schema, np.flatnonzero(rows.slices == 0)
    lengths, timeline = np.diff(starts, append=len(rows)), timeline_of(schema, "This")
    slices = Slices(timeline, np.arange(len(rows)), pd.Index(starts), lengths, 0.0 * starts)
    answers = Answers(schema[name], len(rows), 0.94, False)
    own = replace(rows, columns={n: rows.columns[n] for n in of_one_slice(schema)})
    _run(window, name, answers, slices, own, np.ones(len(rows), bool), smooth=True, seed=0)
    return answers.found[0]


def log_likelihood(window: Parameters, slices: Slices, rows: Rows) -> Array:
    """Return ``ln P(the sequence's cells)`` in standard units, as ``(sequences, draws)``."""
    answers, asked = Answers(Continuous(None), 0, 0.94, False), np.zeros(len(rows), bool)
    _run(window, None, answers, slices, rows, asked, smooth=False, seed=0)
    found = np.empty((len(slices.lengths), window.size))
    for last, totals in answers.totals:
        found[slices.sequence[last]] = totals
    return found


def table_log_likelihood(window: Parameters, data: Any) -> float:
    """Return the log density of a table's sequences under a network, in the user's units."""
    schema, frame = window.graph.schema, as_frame(data)
    slices = slices_of(frame, timeline := timeline_of(schema, "This"))
    rows = slices.laid_out(code_table(frame, of_one_slice(schema)))
    units = sum(
        rows.log_jacobian(name)[slices.starts if name in timeline.constant else slice(None)].sum()
        for name in rows.schema
    )
    return float(log_likelihood(window, slices, rows).sum() + units)


def _columns(schema: Schema, slices: Slices, rows: Rows) -> dict[Label, Array]:
    """Add the summaries of the past, each of which is empty after a cell that is."""
    columns = dict(rows.columns)
    for label, summary in timeline_of(schema, "This").summaries.items():
        column = summary_column(rows, slices, summary, schema[label])
        gaps = np.cumsum(empty := ~rows.observed(summary.name)) - empty
        blank = np.nan if column.dtype.kind == "f" else EMPTY
        column[gaps > gaps[slices.starts[slices.sequence]]] = blank
        columns[label] = column
    if FIRST in schema:
        columns[FIRST] = np.ones(len(rows), np.int8)
    return columns


def _run(
    window: Parameters,
    name: Label,
    answers: Answers,
    slices: Slices,
    rows: Rows,
    asked: Array,
    smooth: bool,
    seed: int,
) -> None:
    """Answer some slices exactly where that is affordable, and otherwise by particles.

    If no slice is asked, it is the sequences' likelihoods that are wanted.
    """
    columns, sizes = _columns(window.graph.schema, slices, rows), window.graph.sizes
    steps, is_total = window.kept((Steps,), lambda: Steps.of(window)), not asked.any()
    short, count = slices.lengths.max() <= LONGEST_WEIGHED, len(slices.lengths)
    learned = 0 < steps.timeline.learned * LARGEST_WEIGHED < slices.lengths.max()
    weighted = is_total or ((short or not window.graph.general) and not learned)
    is_long = len(asked) > FEW_SLICES and (asked.mean() > 0.5 or not short)
    if is_long and (is_total or name in sizes):
        from pgmbayes.inference.sequences.chain import Chain

        with suppress(NotExact):
            Chain(steps, slices, columns, sizes, name).run(answers, asked, smooth, weighted)
            return
    exact = ExactPass(answers, sizes, smooth, weighted, count)
    for places in slices.by_length():
        places = places[asked[places].any(axis=1) | is_total]
        batch, left = Batch.of(steps, name, places, asked, columns, weighted), []
        for group in alike(np.hstack([batch.asked, *map(is_known, batch.columns.values())])):
            try:
                exact.run(batch.take(group))
            except NotExact:
                left += group.tolist()
        if left and is_total:
            raise TooLarge(
                "The empty cells of these sequences cannot be summed out exactly. Use log_evidence "
                "on the unrolled network, which may simulate."
            )
        if left:
            batch = Batch.of(steps, name, places[sorted(left)], asked, columns, whole=False)
            simulate(batch, answers, smooth, count, seed)
