"""``analyze``: from a table to a posterior, with its arcs' strengths and notes on what was done."""

from collections.abc import Iterable
from copy import copy
from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from pgmbayes.analysis.screening import (
    doubt_codes,
    doubt_few_values,
    doubt_skipped_groups,
    require_few_columns,
    require_room,
    with_next_counts,
)
from pgmbayes.data.frames import is_path
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Label
from pgmbayes.data.sequences import description_of_time
from pgmbayes.data.sources import Dataset, open_source
from pgmbayes.data.subsample import Subsample, most_held
from pgmbayes.data.typing.options import (
    DESIGN,
    ColumnKeywords,
    ColumnOptions,
    takes_column_keywords,
)
from pgmbayes.errors import listing, require_whole, seed_of, worded
from pgmbayes.families.adaptive.clustering import effect_on_mean, value_by_cluster
from pgmbayes.families.adaptive.family import Adaptive
from pgmbayes.families.cpd import Parametric
from pgmbayes.families.prior import Prior
from pgmbayes.families.terms import MOST_INDICATORS
from pgmbayes.fitting.sweeps import log_density
from pgmbayes.model import dynamics
from pgmbayes.model.learning import model_of
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Analysis, Record
from pgmbayes.structure.dags import Arc
from pgmbayes.structure.ordering import choose_parents
from pgmbayes.structure.search import Search

STRENGTH_ROWS = 400
"""The number of rows on which the strength of each arc is measured."""

FEW_PARENTS, PILOT, WEAK = 8, 5, 0.04
"""A node with more parents first tries one row in ``PILOT``, which is enough for a ``WEAK`` arc."""


@takes_column_keywords
def analyze(
    data: Any,
    target: Label | None = None,
    *,
    seed: int | np.random.Generator = 0,
    draws: int = 500,
    require: Iterable[Arc] = (),
    forbid: Iterable[Arc] = (),
    max_parents: int | None = None,
    stream: bool | None = None,
    **columns: Unpack[ColumnKeywords],
) -> Posterior:
    """Describe a table by a network whose credible intervals hold on real data.

    Each column is regressed on those before it, with curves and interactions that grow with the
    rows. Numbers may be skewed or tied, and rows with empty cells are used. It is a preset of
    `fit`: it orders the columns, gives each node the `Adaptive` family, and takes the posterior.
    With ``clusters``, answers are about the population of groups unless they are given one group.

    Parameters
    ----------
    data : DataFrame or path
        A pandas, Polars or Dask DataFrame, a table file, or a folder of files, with at most 1,000
        columns. In a long table the forms are chosen on a sample, and then fitted to all the rows.
    target : label, optional
        The column to predict, discrete or numeric. It comes last and gets the richest regression.
    seed : int or Generator, default 0
        The source of randomness.
    draws : int, default 500
        The number of draws from the posterior.
    require, forbid : list of (parent, child) pairs
        Arcs that the network must have, and arcs that it may not have.
    max_parents : int, optional
        The most parents of a node. By default it is 24, and 100 for the target.
    stream : bool, optional
        As in `fit`.

    Returns
    -------
    Posterior
        It answers questions without the rows. Printed, it says what was done. Its ``model.arcs``
        gives the strength of each arc.

    Examples
    --------
    >>> penguins = pb.load_example("penguins")[["species", "sex", "body_mass_g"]]
    >>> posterior = pb.analyze(penguins, target="sex")
    >>> posterior.query("sex", {"species": "Gentoo", "body_mass_g": 5800})["male"] > 0.9
    True
    """
    seed = seed_of(seed)
    require_whole("draws", draws, 1)
    search = Search.of(method="hill-climb", require=require, forbid=forbid, max_parents=max_parents)
    options = ColumnOptions.of(
        target, columns, numeric_target=True, imputed_target=True, regressions=True
    )
    dataset = _dataset(data, options, search, stream, columns)
    schema, target, rows = dataset.schema, dataset.target, _typical_rows(dataset)
    search = dynamics.within_time(search, schema)
    search.require_feasible(schema, target)
    require_room(rows, draws)
    doubt_few_values(rows)
    doubt_codes(rows)
    doubt_skipped_groups(schema, target)
    parents = dynamics.with_first(choose_parents(rows, target, search), schema)
    model = model_of(dataset, parents, Prior(), dict.fromkeys(parents, Adaptive()), sampled=True)
    return with_account(model.posterior(seed=seed, draws=draws), list(parents), model.record)


def _dataset(
    data: Any, options: ColumnOptions, search: Search, stream: bool | None, columns: Any
) -> Dataset:
    """Open a table and decide its variables. One that is fitted whole is read into memory."""
    if is_path(data) and (options.time is not None or (options.strata and not options.clusters)):
        stream = stream or False
    source = open_source(data, columns["empty"], stream, columns["reading"])
    require_few_columns(width := len(options.used(source.columns)))
    has_design = bool(options.having(*DESIGN)) or options.time is not None
    source = source.held(most_held(width, has_design))
    arcs = [name for arc in (*search.require, *search.forbid) for name in arc]
    options = dynamics.of_one_row(options, arcs, source.columns)
    dataset = Dataset.surveyed(source, options, columns["empty"], clustered=True)
    if options.time is not None:
        dataset = dynamics.in_windows(dataset, options.lags)
    schema = with_next_counts(_typical_rows(dataset), dataset.target)
    dataset = dataset if schema is dataset.schema else replace(dataset, schema=schema)
    return dynamics.with_past(dataset, regressions=True)


def _typical_rows(dataset: Dataset) -> Rows:
    """Return the rows that count or, of a long table, a sample that stands for them."""
    rows: Any = dataset.subsample.representative() if dataset.subsample else dataset.rows
    return rows if rows.frequencies.all() else rows.take(rows.frequencies > 0)


def with_account(posterior: Any, order: list[Label], fitted: Record) -> Posterior:
    """Add the arcs' strengths and the notes, given the record that the posterior was drawn from."""
    start = fitted.checkpoint
    strengths = {} if start is None else _strengths(posterior, order, start.filled)
    posterior = replace(posterior, record=posterior.record.with_attached(Analysis(strengths)))
    return replace(posterior, notes=_notes(posterior, order, fitted.long))


def _strengths(
    posterior: Posterior, order: list[Label], rows: Rows
) -> dict[tuple[Label, Label], float]:
    """Measure every arc on a sample of the rows."""
    rng, found = np.random.default_rng(0), dict[tuple[Label, Label], float]()
    chances = rows.frequencies / rows.frequencies.sum()
    some, others = (
        rows.take(w).columns for w in rng.choice(len(rows), (2, STRENGTH_ROWS), p=chances)
    )
    levels = (np.arange(STRENGTH_ROWS)[:, None] + 0.5) / STRENGTH_ROWS
    for name in order:
        cpd: Any = posterior._drawn(name)
        if parents := [parent.name for parent in cpd.parent_set.parents]:
            # The copy unpacks its own draws, which are then let go.
            cpd = replace(cpd, values=copy(cpd.values)).average().take(None)
            drawn = {**some, name: cpd.distribution(cpd.parent_set, some).ppf(levels)[:, 0]}
            changes = {}
            if len(parents) > FEW_PARENTS:
                changes = _changes(cpd, parents, drawn, others, STRENGTH_ROWS // PILOT)
                parents = [parent for parent in parents if changes[parent] > WEAK]
            changes |= _changes(cpd, parents, drawn, others, STRENGTH_ROWS) if parents else {}
            found |= {(parent, name): own for parent, own in changes.items()}
    return found


def _changes(
    cpd: Parametric, parents: list[Label], some: Any, others: Any, count: int
) -> dict[Label, float]:
    """Return the mean of ``max(0, 1 - q / p)`` over ``count`` rows, for each parent's swap."""
    rows = slice(None, None, STRENGTH_ROWS // count)
    stacked = {own: np.tile(some[own][rows], len(parents) + 1) for own in cpd.parent_set.names}
    for place, parent in enumerate(parents, 1):
        stacked[parent][place * count : (place + 1) * count] = others[parent][rows]
    logs = log_density(cpd, stacked).reshape(-1, count)
    changes = -np.expm1(np.minimum(logs[1:] - logs[0], 0))
    return dict(zip(parents, changes.mean(axis=1).tolist(), strict=True))


def _notes(posterior: Any, order: list[Label], long: Subsample | None) -> tuple[str, ...]:
    """Say what was done, in a sentence or two for each step that applied to this table."""
    record, target = posterior.record, posterior.target
    rows = long.rows if long else record.rows.take(record.rows.frequencies > 0)
    count, worth = (long.count, long.size) if long else (len(rows), rows.frequencies.sum())
    forms = {name: record.families[name].form for name in order}
    size, arcs, column = len(forms), record.strengths, record.design and record.design.column
    if (timeline := record.schema.timeline) is not None:
        forms = {name: form for name, form in forms.items() if not timeline.is_past(name)}
        arcs = arcs[arcs["child"].isin(list(forms))]
    whom = (
        "all those before it" if len(arcs) == size * (size - 1) // 2 else "some of those before it"
    )
    last = f", with {target!r} last" if target is not None and list(forms)[-1:] == [target] else ""
    lines = [
        f"The columns were put in an order{last}, and each was regressed on {whom}, with curves "
        "and interactions. Weak dependences were shrunk and not dropped. An arc shows no cause."
    ]
    lines = [*description_of_time(record.schema), *lines]
    if count > len(rows):
        lines.append(
            f"The order, the curves and the interactions were chosen on a sample of {len(rows):,} "
            f"rows that has the rare states and the extremes, and then fitted to all {count:,}."
        )
    if len(strong := arcs[arcs["strength"] >= 0.05].head(5)):
        shown = ", ".join(f"{a} -> {b} ({value:.2f})" for a, b, value in strong.to_numpy())
        more = worded("model.arcs has them all.")
        lines.append(f"The strongest arcs, from 0 to 1, are {shown}. {more}".strip())
    if numbers := [name for name, form in forms.items() if form.cells]:
        lines.append(
            f"No bell curve was assumed for {listing(numbers)}: a number has a histogram that "
            "depends on its parents, and keeps its tied values."
        )
    if tight := [name for name, form in forms.items() if form.trend]:
        lines.append(
            f"Other columns nearly determine {listing(tight)}, so the histogram there is of the "
            "residual about a regression."
        )
    if many := [
        v.name for v in rows.schema.discrete if len(v) > MOST_INDICATORS and v.name != column
    ]:
        lines.append(
            f"Each state of {listing(many)} has its own effect on the columns after it, partly "
            "pooled with those of the other states."
        )
    if ruled := [name for name, form in forms.items() if form.rules]:
        lines.append(
            f"Some values of {listing(ruled)} never occur with some states of other columns. That "
            "was kept as a rule, with a tiny chance of an exception."
        )
    empty = (long or rows).gaps
    if gaps := [name for name in rows.schema if name in forms and empty[name]]:
        cells = sum(empty[name] for name in gaps)
        noun, verb = ("cells", "were") if cells > 1 else ("cell", "was")
        times = posterior.approximations[gaps[0]].details.get("imputations")
        done = f"imputed {times} times" if times else "summed out"
        lines.append(
            f"The {cells:,} empty {noun} in {listing(gaps)} {verb} {done}, and no row was dropped. "
            "This assumes that whether a cell is empty depends only on recorded values."
        )
    if any(form.sampling for form in forms.values()):
        lines.append(
            f"By their sampling weights, the {count:,} rows are worth {worth:,.0f} drawn with "
            "equal chances. Intervals are wider where the weights are large."
        )
    if record.design is not None:
        lines.append(" ".join([str(record.design), *_cluster_notes(record, rows, forms)]))
    if (widest := np.sqrt(max([1, *(form.dispersion for form in forms.values())])) - 1) >= 0.01:
        lines.append(
            f"The draws were widened by up to {widest:.0%}, for what the regressions miss."
        )
    sampled = record.design.columns if record.design else []
    left_out = (f"Left out: {n!r} ({why})." for n, why in rows.schema.left_out if n not in sampled)
    return (*lines, *left_out)


def _cluster_notes(record: Record, rows: Rows, names: Iterable[Label]) -> list[str]:
    """Say what the clusters cost, and how to ask about one. No cluster is named."""
    design: Any = record.design
    if (column := design.column) is None or design.stretches or record.schema.timeline:
        return []
    if column in record.schema:
        return ["Each has its own effect on the columns after it, partly pooled with the others'."]
    constant = [name for name in names if value_by_cluster(rows, name) is not None]
    effects = {name: effect_on_mean(rows, name) for name in names if name not in constant}
    found = [f"Each cluster has one value of {listing(constant)}."] if constant else []
    if effects:
        name = max(effects, key=effects.__getitem__)
        found.append(
            "Of the columns that vary within clusters, the largest design effect is "
            f"{effects[name]:.1f}, for {name!r}."
        )
    return [
        *found,
        f"Answers are about all rows of the population, unless they are given one {column!r}.",
        *filter(None, [worded("between_groups() says how much the clusters differ.")]),
    ]
