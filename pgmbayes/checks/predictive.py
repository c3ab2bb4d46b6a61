"""Predictive checks: does the table look like tables that the model would make?"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pgmbayes.budget import require_draws
from pgmbayes.checks.replicates import (
    completed_sample,
    draw_prior,
    levels_of,
    record_of,
    replicates_of,
    with_gaps_of,
)
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label, Schema
from pgmbayes.data.statistics.sufficient import Counts, ratio, summarise
from pgmbayes.display import Displayed
from pgmbayes.errors import DataError, TooLarge, listing, require_whole, seed_of, warn
from pgmbayes.families.cpd import Cpd
from pgmbayes.families.dirichlet import most_likely_categorical
from pgmbayes.families.normal_inverse_gamma import has_spread, most_likely_gaussian
from pgmbayes.inference.subgroups import chosen_rows, commonest
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record

LEVEL = 0.01
"""A statistic is flagged if at most this share of the replicates have any that is as extreme."""

MOST_ROWS, MOST_COLUMNS = 5000, 200
"""A longer table is checked on a random part. A wider one has too many pairs."""

FARTHEST = 1e-12
"""The least level of a quantile that a residual is given."""


@dataclass(frozen=True, eq=False, repr=False)
class PredictiveCheck(Displayed):
    """``table`` has a row per statistic, the most extreme first, and ``replicates`` a column.

    ``lower`` and ``upper`` hold 94% of the replicates. ``p_value`` allows for the number of
    statistics. ``columns`` names the one or two columns that a statistic concerns.
    """

    kind: str
    rows: int
    table: pd.DataFrame
    replicates: pd.DataFrame
    general: tuple[Label, ...] = ()
    """The columns whose CPD is neither a table nor a linear Gaussian."""

    @property
    def passed(self) -> bool:
        """Whether no comparison was flagged."""
        return not self.table["flagged"].any()

    @property
    def findings(self) -> list[str]:
        """What the flagged statistics mean, and what to try, a sentence each."""
        flagged = self.table[self.table["flagged"]]

        def named(*kinds: str) -> list[tuple]:
            return list(dict.fromkeys(flagged["columns"][flagged["kind"].isin(kinds)]))

        sentences = []
        shapes = [name for (name,) in named("skewness", "kurtosis")]
        if own := [name for name in shapes if name not in self.general]:
            sentences.append(
                f"Not Gaussian given its parents: {listing(own)}. Pass transform= or bins=, or "
                "families='auto' in fit or hill climbing."
            )
        if own := [name for name in shapes if name in self.general]:
            sentences.append(
                f"Not of the shape that its family gives: {listing(own)}. Choose another family."
            )
        if pairs := named("dependence"):
            sentences.append(
                f"A dependence is left out: {listing(pairs, 5)}. Add an arc, with pb.fit."
            )
        if margins := [name for (name,) in named("mean", "sd", "share")]:
            sentences.append(
                f"Far from what the {self.kind} predicts: {listing(margins)}. Look at its prior."
            )
        return sentences

    def __repr__(self) -> str:
        flagged = self.table["flagged"].sum()
        shown = self.table.head(6)[["observed", "lower", "upper", "p_value"]]
        head = (
            f"{self.kind.capitalize()} predictive check: {flagged or 'none'} of "
            f"{len(self.table):,} statistics flagged, from {len(self.replicates):,} replicates "
            f"of {self.rows:,} rows."
        )
        table = shown.to_string(float_format="{:.3g}".format, index_names=False)
        return "\n".join([head, *self.findings, "Most extreme first:", table])


def predictive_check(
    source: Any,
    data: Any = None,
    *,
    columns: Iterable[Label] | None = None,
    replicates: int = 200,
    seed: int | np.random.Generator = 0,
) -> PredictiveCheck:
    """Compare the rows with tables simulated from a posterior or, given a model, from its prior.

    A posterior's check tells when a column is not Gaussian or a dependence is left out. A prior's
    tells when it rules the data out.

    Parameters
    ----------
    source : Model or Posterior
        What the tables are simulated from.
    data : table, optional
        The rows to compare. The default is those that the model kept.
    columns : list, optional
        Limits the check to some of the columns.
    replicates : int, default 200
        How many tables to simulate.
    seed : int or Generator, default 0
        Fixes the simulation.

    Returns
    -------
    PredictiveCheck
        It has ``passed``, ``findings``, ``table``, ``replicates`` and ``plot()``.

    Examples
    --------
    >>> model = pb.fit(pb.load_example("penguins"), [("species", "island")])
    >>> pb.predictive_check(model.conjugate(), columns=["species", "island"]).passed
    True
    """
    source = getattr(source, "_fitted", source)
    record = record_of(source, "predictive_check")
    require_whole("replicates", replicates, 100)
    require_draws(replicates, name="replicates")
    columns = [columns] if isinstance(columns, str) else columns
    names = [record.schema[name].name for name in (record.schema if columns is None else columns)]
    if durations := [name for name in names if name in record.schema.durations]:
        names = [name for name in names if name not in durations]
        about = f"A predictive check cannot compare the censored duration {listing(durations)}."
        way = "check_fit compares it with Kaplan-Meier estimates."
        if columns is not None or not names:
            raise DataError(about, way)
        warn(about, "It was left out.", way)
    if not 0 < len(names) <= MOST_COLUMNS:
        raise (TooLarge if names else DataError)(
            f"A predictive check takes 1 to {MOST_COLUMNS} columns, not {len(names):,}. "
            "Choose some with columns=."
        )
    rng, fitted = np.random.default_rng(seed_of(seed)), isinstance(source, Posterior)
    record.require_separate_rows("A predictive check")
    rows = record.rows_for("A predictive check", data)
    if fitted and source.missing == "marginalize":
        rows = completed_sample(source, rows, MOST_ROWS, rng)
    else:
        rows = rows.with_class(record.target)
        chosen = chosen_rows(rows, MOST_ROWS, rng, "A predictive check")
        rows = replace(rows.take(chosen), weights=None)
    measure = _Discrepancies.of(source, rows, list(dict.fromkeys(names)), rng)
    observed = measure(rows)
    drawn = source if fitted else draw_prior(record, replicates, rng)
    made = [
        measure(with_gaps_of(rows, t))
        for t in replicates_of(drawn, replicates, len(rows), rng, rows)
    ]
    values = np.array([list(found.values()) for found in (observed, *made)])
    table = _table(list(observed), values, record.schema)
    ordered = table.sort_values("score", key=np.abs, ascending=False, kind="stable")
    simulated = pd.DataFrame(values[1:], columns=table.index)
    kind = "posterior" if fitted else "prior"
    return PredictiveCheck(kind, len(rows), ordered, simulated, tuple(measure.general))


def _label(kind: str, names: list[Label], schema: Schema) -> str:
    transform = getattr(schema[names[0]], "transform", None) if kind in ("mean", "sd") else None
    return f"{kind}({transform.formula(names[0]) if transform else ', '.join(map(str, names))})"


def _table(keys: list[tuple], values: Array, schema: Schema) -> pd.DataFrame:
    """``values`` is ``(1 + replicates, statistics)``, with the real table's first.

    The p-value is that of the largest standard score in a table (Westfall and Young).
    """
    kinds = np.array([kind for kind, *_ in keys])
    even = np.where(np.isin(kinds, ["sd", "kurtosis"]), np.log(np.maximum(values, 1e-300)), values)
    scores = ratio(even - even.mean(axis=0), even.std(axis=0) * (np.ptp(even, axis=0) > 0))
    extremes = np.where(kinds == "dependence", np.maximum(scores, 0), np.abs(scores))
    p_value = (extremes.max(axis=1, initial=0)[:, None] >= extremes[0]).mean(axis=0)
    lower, upper = np.quantile(values[1:], [0.03, 0.97], axis=0)
    labels = [_label(kind, names, schema) for kind, *names in keys]
    columns = {"kind": kinds, "columns": [key[1:] for key in keys], "observed": values[0]}
    columns |= {"lower": lower, "upper": upper, "score": np.sign(scores[0]) * extremes[0]}
    columns |= {"p_value": p_value, "flagged": p_value <= LEVEL}
    return pd.DataFrame(columns, pd.Index(labels, name="statistic"))


@dataclass(frozen=True, eq=False)
class _Discrepancies:
    """Which statistics to take. ``states`` has each discrete column's codes, commonest first.

    Without ``residuals`` they are each column's mean and standard deviation, on its transformed
    scale if it has one, or the share of its commonest state. With it, also the skewness and
    kurtosis of each number's residuals, and for each pair of columns without an arc, the
    correlation of their residuals within classes.
    """

    record: Record
    columns: Sequence[Label]
    states: Mapping[Label, Array]
    residuals: bool
    general: Mapping[Label, Cpd]
    """The posterior mean of each CPD that is neither a table nor a linear Gaussian."""
    rng: np.random.Generator

    @classmethod
    def of(
        cls, source: object, rows: Rows, columns: Sequence[Label], rng: np.random.Generator
    ) -> "_Discrepancies":
        """Choose the statistics for a posterior or, without residuals, for a model's prior."""
        record, fitted = record_of(source, "A predictive check"), isinstance(source, Posterior)
        states = {v.name: commonest(rows, v) for v in record.schema.discrete}
        general = {}
        if isinstance(source, Posterior):
            own = source._members[0][0]
            cpds = {name: own._drawn(name) for name in columns if name in own._batch.graph.general}
            general = {name: cpd.average().take(None) for name, cpd in cpds.items()}
        return cls(record, columns, states, fitted, general, rng)

    def __call__(self, rows: Rows) -> dict[tuple, float]:
        """Each statistic, under its kind and the columns that it concerns."""
        found: dict[tuple, float] = {}
        for name in self.columns:
            found |= self._margins(rows, name)
        if self.residuals:
            residuals = {
                name: self._residuals(rows, self.record.parent_sets[name]) for name in self.columns
            }
            for name in (name for name in self.columns if name not in self.states):
                found |= _shape(name, residuals[name][:, 0])
            found |= self._dependence(rows, residuals)
        return found

    def _margins(self, rows: Rows, name: Label) -> dict[tuple, float]:
        variable, values = rows.schema[name], rows.columns[name][rows.observed(name)]
        if len(values) < 2:
            return {}
        if isinstance(variable, Discrete):
            return {("share", name): np.mean(values == self.states[name][0])}
        mean, sd = variable.center + variable.scale * values.mean(), variable.scale * values.std()
        return {("mean", name): mean, ("sd", name): sd}

    def _residuals(self, rows: Rows, parent_set: ParentSet) -> Array:
        """``(rows, k)`` residuals from the CPD's own best fit to these rows; 0 where unknown."""
        if parent_set.name in self.general:
            return self._general_residuals(rows, parent_set)
        statistics, cell = summarise(rows, parent_set), rows.cells(parent_set.discrete)[0]
        known = rows.complete(parent_set.names)
        cell, column = np.where(known, cell, 0), rows.columns[parent_set.name]
        if isinstance(statistics, Counts):
            states = self.states[parent_set.name]
            table = most_likely_categorical(statistics).probabilities.reshape(
                -1, parent_set.shape[-1]
            )
            return ((column[:, None] == states) - table[:, states][cell]) * known[:, None]
        cpd = most_likely_gaussian(statistics)
        design = np.column_stack(
            [np.ones(len(rows)), *(rows.columns[p.name] for p in parent_set.continuous)]
        )
        line = (cpd.coefficients.reshape(-1, parent_set.shape[-1])[cell] * design).sum(axis=1)
        scores = (column - line) / np.sqrt(cpd.variance.ravel()[cell])
        return np.where(known & has_spread(statistics).ravel()[cell], scores, 0.0)[:, None]

    def _general_residuals(self, rows: Rows, parent_set: ParentSet) -> Array:
        """Return residuals from the posterior mean. A number's are normal scores of its CDF."""
        name, known = parent_set.name, rows.complete(parent_set.names)
        residuals = np.zeros((len(rows), len(self.states[name]) if name in self.states else 1))
        if not known.any():
            return residuals
        columns = {member: rows.columns[member][known] for member in parent_set.names}
        found, x = self.general[name].distribution(parent_set, columns), columns[name][:, None]
        if name in self.states:
            chances = np.exp([found.logpdf(np.full_like(x, c))[:, 0] for c in self.states[name]])
            residuals[known] = (x == self.states[name]) - chances.T
        else:
            residuals[known] = ndtri(np.clip(levels_of(found, x, self.rng), FARTHEST, 1 - FARTHEST))
        return residuals

    def _dependence(self, rows: Rows, residuals: Mapping[Label, Array]) -> dict[tuple, float]:
        """The root mean square of the correlations, over the classes and the pair's states."""
        target, dag = self.record.target, self.record.dag
        stacked = np.hstack(list(residuals.values()))
        widths = [own.shape[1] for own in residuals.values()]
        classes = rows.columns[target] if target in self.states else np.zeros(len(rows))
        squares = np.zeros((sum(widths),) * 2)
        for code in np.unique(classes):
            own = stacked[classes == code]
            # The added row keeps a state that occurs once from making a correlation of 1.
            own /= np.sqrt(1 + (own * own).sum(axis=0))
            squares += len(own) / len(rows) * (own.T @ own) ** 2
        starts = np.cumsum([0, *widths[:-1]])
        totals = np.add.reduceat(np.add.reduceat(squares, starts, 0), starts, 1)
        strength = np.sqrt(totals / np.outer(widths, widths))
        return {
            ("dependence", first, second): strength[i, j]
            for (i, first), (j, second) in combinations(enumerate(residuals), 2)
            if second not in dag.succ[first] and second not in dag.pred[first]
        }


def _shape(name: Label, scores: Array) -> dict[tuple, float]:
    second, third, fourth = ((scores**power).sum() for power in (2, 3, 4))
    return {
        ("skewness", name): float(ratio(third, second)),
        ("kurtosis", name): float(ratio(fourth, second)),
    }
