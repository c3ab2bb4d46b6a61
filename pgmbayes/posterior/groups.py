"""Questions about single groups, and how much the groups differ.

An analysis of clustered rows describes the population, and the groups' column is no variable of it.
A question or a row that names a known group is passed on to its ``by_group`` posterior.
"""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import wraps
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pgmbayes.budget import runs
from pgmbayes.data.coding import encode
from pgmbayes.data.design import Design
from pgmbayes.data.frames import as_frame, is_dask, map_rows
from pgmbayes.data.schema import EMPTY_STATE, Array, Discrete, Label, Schema, is_empty
from pgmbayes.errors import Advice, DataError, PgmBayesError, require_share, warn
from pgmbayes.inference.density import mean_of
from pgmbayes.inference.engines.simulation import Particles
from pgmbayes.inference.events import state_values
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.posterior.record import Analysis, Record

Method = TypeVar("Method", bound=Callable[..., Any])

PAIRS = 3000
"""The simulated rows, each in two groups, from which the variance between groups is found."""


def group_column(record: Record) -> Label | None:
    """Return the column of an analysis's clusters, if ``by_group`` is what answers about it."""
    design = record.design
    if design is None or design.stretches or design.column in record.schema:
        return None
    return design.column if record.attached(Analysis) and record.schema.timeline is None else None


def group_variable(design: Design) -> Discrete:
    """Return a variable with a state for each cluster, in the order of their codes.

    Where the strata number their clusters afresh, a state reads ``"<stratum>/<cluster>"``.
    """
    states = [EMPTY_STATE if label is None else label for label in design.labels]
    if len(set(states)) < len(states):
        states = list(map(_within_stratum, design.stratum_labels, states))
    return Discrete(design.column, tuple(states))


def known_groups(posterior: Any) -> Discrete | None:
    """Return the groups that an analysis answers about, without fitting their network."""
    record = posterior.record
    if (column := group_column(record)) is None:
        return None
    if "by_group" in vars(posterior):
        return posterior.by_group.schema[column]
    readable = record.rows is not None or record.subsample is not None
    return group_variable(record.design) if readable else None


def _within_stratum(stratum: Any, label: Any) -> str:
    return "/".join(
        str(int(own) if isinstance(own, float) and own.is_integer() else own)
        for own in (stratum, label)
    )


def without_groups(column: Label) -> tuple[str, Advice]:
    """Say why a loaded analysis knows no single group, and how to keep them."""
    return (
        f"This analysis was saved without the groups of {column!r}, which may be people.",
        Advice("To keep them, save it with {small_cells}.", small_cells=True),
    )


def about_groups(method: Method) -> Method:
    """Pass a question on to ``by_group`` if it names the groups' column."""
    signature = inspect.signature(method)

    @wraps(method)
    def routed(self: Any, *arguments: Any, **options: Any) -> Any:
        if (column := group_column(self.record)) is None:
            if options.get("population") is not None:
                _refuse_clusters(self.record, signature.bind(self, *arguments, **options).arguments)
            return method(self, *arguments, **options)
        bound = signature.bind(self, *arguments, **options).arguments
        own = {key: value for key, value in bound.items() if key != "self"}
        if isinstance(given := own.get("given"), Mapping | pd.Series):
            own["given"] = {n: v for n, v in given.items() if n != column or not is_empty(v)}
        if own.get("population") is not None:
            own["population"] = as_frame(own["population"])
        elif isinstance(given, Mapping | pd.Series) and column in own["given"]:
            _require_known(known_groups(self), given[column])
        named = any(_names(value, column) for key, value in own.items() if key != "state")
        return method(_lined_up(self) if named else self, **own)

    return routed  # type: ignore[return-value]


def _refuse_clusters(record: Record, asked: Mapping[str, Any]) -> None:
    """Refuse to pick clusters from a population, if the model does not tell them apart.

    Each would get the interval of all clusters, which is far too narrow for one.
    """
    column = record.design and record.design.column
    if column is None or column in record.schema:
        return
    if _names(asked.get("by"), column) or _names(asked.get("given"), column):
        raise DataError(
            f"This model is of all the groups of {column!r} together, and cannot answer about one.",
            Advice(
                "Use analyze, or keep the column as a variable with {discrete}.", discrete=[column]
            ),
        )


def _require_known(groups: Discrete | None, label: Any) -> None:
    """Refuse a label that no row had, which may be a slip, and say how to ask about a new group."""
    if groups is None or not pd.api.types.is_scalar(label):
        return
    try:
        groups.code(label)
    except DataError as error:
        way = "For a row of a new group, leave it out. For that group's mean, pass "
        shell, population = f"{way}--population with a file that has it.", {groups.name: [label]}
        advice = Advice(way + "{population}.", shell, population=population)
        raise DataError(str(error), advice) from None


def _lined_up(posterior: Any) -> Any:
    """Return ``by_group``, whose estimates can then be combined with the population's.

    The two networks' draws are independent. Their errors agree a little, so the interval of a
    difference is, if anything, too wide.
    """
    found, identity = posterior.by_group, posterior._source.identity
    if found._source.identity != identity and found.size == posterior.size:
        vars(found)["_source"] = replace(found._source, identity=identity)
    return found


def _names(argument: Any, column: Label) -> bool:
    if isinstance(argument, Mapping | pd.Series | pd.DataFrame | list | tuple):
        return column in argument
    return type(argument) is type(column) and argument == column


def by_known_groups(method: Method) -> Method:
    """Pass the rows of a table that are in a known group on to ``by_group``.

    The other rows are of new groups, for which the population's network answers.
    """

    @wraps(method)
    def routed(self: Any, data: Any, *arguments: Any, **options: Any) -> Any:
        def ask(posterior: Any, rows: Any) -> Any:
            return method(posterior, rows, *arguments, **options)

        if (column := group_column(self.record)) is None:
            return ask(self, data)
        if is_dask(data):
            whole = ask(self, data)
            return map_rows(data, lambda part: routed(self, part, *arguments, **options), whole)
        frame, design = as_frame(data), self.record.design
        if column not in frame.columns:
            return ask(self, frame)
        if (variable := known_groups(self)) is None:
            warn(*without_groups(column), "Every row is taken to be of a new group.")
            return ask(self, frame)
        known = encode(frame, Schema((variable,)), None)[0].observed(column)
        if not known.any() and design.stratum_column in frame.columns:
            labels = list(map(_within_stratum, frame[design.stratum_column], frame[column]))
            if (known := pd.Index(labels).isin(variable.states)).any():
                frame = frame.copy()
                frame[column] = labels
        if known.all() or not known.any():
            return ask(self.by_group if known.any() else self, frame)
        order = np.argsort(np.argsort(~known, kind="stable"))
        return _merged(ask(self.by_group, frame[known]), ask(self, frame[~known]), order)

    return routed  # type: ignore[return-value]


def _merged(first: Any, second: Any, order: Array) -> Any:
    """Put the results for two parts of a table back into its order. They may be several tables."""
    if isinstance(first, pd.DataFrame):
        return pd.concat([first, second]).iloc[order]
    return type(first)(_merged(*pair, order) for pair in zip(first, second, strict=True))


def between_groups(posterior: Any, column: Label | None, prob: float) -> pd.DataFrame:
    """Return the standard deviation between groups, and its share, for each child of the groups.

    The variance is half the mean squared change of a row's expected value when the row moves to
    another group. The groups at hand are a sample, so each draw is divided by a chi-squared one.
    """
    require_share("prob", prob)
    record = posterior.record
    if column is None and record.design and not record.design.stretches:
        column = record.design.column
    if column is not None and column == group_column(record):
        return between_groups(posterior.by_group, column, prob)
    if record.design and column in record.design.columns and column not in record.schema:
        raise PgmBayesError(
            f"This model is of all the groups of {column!r} together, and cannot compare them.",
            Advice("Analyze the table with {clusters}, and no time.", clusters=...),
            Advice("Or make that column a parent of a regression, in the DAG of fit."),
        )
    variable = None if column is None else record.schema[column]
    if not isinstance(variable, Discrete) or len(variable) < 3 or not record.dag.out_degree(column):
        raise PgmBayesError(
            "between_groups needs a discrete column with three or more states that is a parent of "
            "another.",
            Advice("Name one, or analyze the table with {clusters}.", clusters=...),
        )
    rng, draws, size = (
        np.random.default_rng(0),
        posterior._batch,
        len(variable) - variable.new_state,
    )
    others = [name for name in draws.graph.rank if name != column]
    rows = Particles.of_evidence(draws.graph, Evidence({column: 0}), others, PAIRS)
    rows.columns[column][:] = rng.permutation(np.arange(max(size, PAIRS)) % size)[:PAIRS]
    here = rows.fill(draws.mean, others, rng).columns
    there = {**here, column: (here[column] + rng.integers(1, size, PAIRS)) % size}
    spread, found = (size - 1) / rng.chisquare(size - 1, draws.size), {}
    for name in record.dag.successors(column):
        parts = [draws.take(some) for some in runs(draws.size, 8 * PAIRS)]
        moves = (_means(own, name, here) - _means(own, name, there) for own in parts)
        between = spread * np.concatenate([(own**2).sum(axis=0).mean(axis=0) for own in moves]) / 2
        residuals = (
            _values(record.schema[name], here[name]) - _means(draws.mean, name, here)[..., 0]
        )
        share = between / (between + (residuals**2).sum(axis=0).mean() + 1e-300)
        levels = [0.5, (1 - prob) / 2, (1 + prob) / 2]
        given = ", ".join(str(own) for own in draws.graph.parents[name] if own != column)
        found[name] = [*np.quantile(between, levels) ** 0.5, *np.quantile(share, levels), given]
    columns = ["sd", "sd_lower", "sd_upper", "icc", "icc_lower", "icc_upper", "given"]
    return pd.DataFrame(found.values(), pd.Index(found, tupleize_cols=False), columns)


def _values(variable: Any, x: Array) -> Array:
    """Return a column as numbers, (k, rows).

    States that are no numbers have an indicator each, scaled so that two count as one would.
    """
    if not isinstance(variable, Discrete):
        return variable.for_mean(x)[None]
    numbers = np.array(variable.groups.means) if variable.groups else state_values(variable)
    if numbers is None or variable.empty_as_state:
        return (x == np.arange(len(variable))[:, None]) / np.sqrt(2)
    return numbers[x][None]


def _means(parameters: Parameters, name: Label, columns: Mapping[Label, Array]) -> Array:
    """Return the expectation of a node's ``_values`` given its parents, (k, rows, draws)."""
    variable, found = parameters.graph.schema[name], parameters.distribution(name, columns)
    if not isinstance(variable, Discrete):
        return mean_of(variable, found)[None]
    states: Any = found
    return np.tensordot(_values(variable, np.arange(len(variable))), states.probabilities, 1)
