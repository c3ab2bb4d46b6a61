"""More rows, or other rows, for a model whose structure, states and resolved prior stay.

A family whose form follows the rows is chosen again. Rows that the prior rules out are refused.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgmbayes.data.cells import frequencies
from pgmbayes.data.coding import require_no_codes
from pgmbayes.data.frames import is_path, sample_size, some_of
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rounding import reach_of
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.data.skips import still_holding
from pgmbayes.data.sources import (
    Dataset,
    InMemory,
    counted,
    declared_weights,
    frame_for_design,
    open_source,
)
from pgmbayes.data.statistics.clustered import with_correlations
from pgmbayes.data.statistics.pairs import Pairs
from pgmbayes.data.statistics.sufficient import Tally
from pgmbayes.data.transforms import Transform
from pgmbayes.errors import Advice, DataError, listing, plain, warn
from pgmbayes.families.abilities import Additive
from pgmbayes.families.counting import tally
from pgmbayes.families.cpd import Categorical, Cpd, cpd_of
from pgmbayes.families.prior import needed
from pgmbayes.inference.likelihood import log_likelihood
from pgmbayes.inference.misfit import Misfit
from pgmbayes.model.durations import with_follow_up
from pgmbayes.model.dynamics import continued
from pgmbayes.model.grouped import with_further_groups
from pgmbayes.model.inheriting import dataset_of_cases
from pgmbayes.model.unused_cells import marked_if_streamed
from pgmbayes.network import Network
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.record import Record

MOST_SHOWN, MOST_LISTED = 5, 20


def updated(
    old: Record, data: Any, stream: bool | None, reading: Mapping[str, Any] | None
) -> Record:
    """Return the record of the old rows and the new ones together."""
    if old.schema.hidden:
        old.rows_for("A model with a hidden node")
        stream = stream or False
    old = with_further_groups(old, data, reading)
    if old.design is not None and old.rows is None:
        raise DataError(
            "A model with clusters or strata needs its earlier rows to take in new ones, since "
            "they may be of the same groups. This one was saved without them.",
            Advice("Fit all the rows together, or save the model with {rows}.", rows=True),
        )
    dataset = dataset_for(old, data, stream, reading)
    if old.schema.timeline is not None:
        old, dataset = continued(old, dataset)
    if old.sampling and dataset.weights is None:
        raise DataError(
            f"This model was fitted with the sampling weights {old.weights!r}, and the new rows "
            "have no such column. Add it, with 1 in every row if they are a simple random sample."
        )
    if isinstance(dataset.source, InMemory):
        require_no_codes(dataset.source.frame, old.schema)
    require_possible(old, dataset.rows, dataset.source, dataset.weights)
    rows = None if old.rows is None or dataset.rows is None else old.rows + dataset.rows
    for name in old.lacking(Additive):
        needed(rows, old.families[name], old.parent_sets[name])
    if rows is not None and rows.design is not None:  # Design effects do not add up.
        rows = with_correlations(rows)
        old = replace(old, design=rows.design)
        total = tally(rows.with_class(old.target), old.parent_sets, old.families, old.target)
    else:
        total = Tally(old.statistics, old.baselines, old.size) + tally_of(old, dataset)
    pairs = old.pairs and old.pairs + dataset.total(partial(Pairs.of, target=old.target))
    schema = old.schema if dataset.rows is None else _widened(dataset.rows)
    record = replace(old, schema=schema, pairs=pairs, rows=rows, **vars(total))
    if rows is None and old.attached(Misfit):
        record = replace(record, sample=_sample(old, dataset, total.size))
    return marked_if_streamed(with_follow_up(_unbounded(record, dataset), dataset), dataset, old)


def _unbounded(record: Record, dataset: Dataset) -> Record:
    """Take the floor or the rounding from a plain number whose new values contradict it."""
    plain = [v for v in record.schema.continuous if v.transform and not v.curved]
    new, changed = dataset.sample() if plain and dataset.rows is None else dataset.rows, {}
    for variable in plain:
        assert new is not None
        codes = new.columns[variable.name][new.observed(variable.name)]
        values = variable.center + variable.scale * codes
        if not np.allclose(values, variable.decode(codes), 0, 1e-6 * variable.scale):
            values = np.append(values, variable.range or ())
            ends = float(values.min()), float(values.max())
            changed[variable.name] = replace(variable, transform=Transform("identity"), range=ends)
    return record.with_variables(changed.values()) if changed else record


def _sample(old: Record, dataset: Dataset, size: float) -> Rows | None:
    """Return rows to estimate the misfit from, if they can stand for all the ``size`` rows."""
    earlier, rows = old.sample if old.rows is None else old.rows, dataset.sample()
    if earlier is None and old.size > size / 5:
        return None
    rows = rows if earlier is None else earlier + rows
    return rows.take(some_of(len(rows), sample_size(len(old.schema))))


def replaced(old: Record, data: Any) -> Record:
    """Return the record of the same structure and prior on other rows."""
    old = with_further_groups(old, data)
    dataset = dataset_for(old, data) if old.elicited else None
    rows = old.rows_for("This", data) if dataset is None or dataset.rows is None else dataset.rows
    require_possible(old, rows, dataset and dataset.source, dataset and dataset.weights)
    return old.with_rows(rows)


def dataset_for(
    record: Record, data: Any, stream: bool | None = None, reading: Mapping[str, Any] | None = None
) -> Dataset:
    """Open a table under a model's schema and weights."""
    if record.elicited:
        source = open_source(data, stream=bool(stream), reading=reading)
        return dataset_of_cases(source, record)
    if (record.design or record.schema.timeline) and is_path(data):
        stream = stream or False
    source = open_source(data, stream=stream, reading=reading)
    weights, sampling = record.weights, record.sampling
    if weights not in source.columns:
        weights, sampling = declared_weights(source, record.schema)
        if weights is None and record.weights is not None:
            warn(f"The new rows have no column of weights {record.weights!r}, so each counts once.")
    dataset = Dataset(source, record.schema, record.target, weights, sampling)
    if record.design is None or (
        dataset.slices and record.design.column == dataset.slices.timeline.time
    ):
        return dataset
    design, clusters = record.design.of_rows(counted(frame_for_design(source), weights))
    return replace(dataset, design=design, clusters=clusters)


def tally_of(record: Record, dataset: Dataset) -> Tally:
    """Return the statistics of a table for a model's CPDs."""
    own: dict[str, Any] = {"parent_sets": record.parent_sets, "families": dict(record.families)}
    return dataset.total(partial(tally, **own, target=record.target))


def _widened(rows: Rows) -> Schema:
    """Return the rows' schema, with each number's training range stretched to hold them."""

    def widened(variable: Variable) -> Variable:
        if not isinstance(variable, Continuous) or variable.range is None:
            return variable
        values = np.append(rows.values(variable.name), variable.range)
        integers = variable.integers and not (np.abs(values - values.round()) > 1e-6).any()
        ends = float(np.nanmin(values)), float(np.nanmax(values))
        return replace(
            variable, range=ends, reach=variable.reach and reach_of(*ends), integers=integers
        )

    variables = tuple(map(widened, rows.schema.variables))
    return replace(rows.schema, variables=variables, skips=still_holding(rows))


def relearned(record: Record) -> Record:
    """Return the record with each adapting family chosen on the rows that it now holds.

    A model that has found the modes of its hidden nodes searches for them again.
    """
    if record.schema.hidden and record.size and (record.attached(HiddenClasses) or record.elicited):
        from pgmbayes.fitting.modes import find_modes

        return find_modes(record)
    if not record.adapting:
        return record
    from pgmbayes.fitting.chunks import with_chosen_forms

    return with_chosen_forms(replace(record, checkpoint=None))


def on_other_rows(old: Record, new: Record) -> Record:
    """Return ``new``, relearned unless its rows are the training rows of ``old`` given again.

    Those are as many as before, and still centre every number at zero.
    """
    if new.schema.hidden:
        return relearned(new)
    rows = new.rows_for("This")
    sums = [rows.frequencies @ np.nan_to_num(rows.columns[v.name]) for v in rows.schema.continuous]
    same_size = np.isclose([new.size, rows.frequencies.sum()], old.size).any()
    return new if same_size and np.allclose(sums, 0, atol=1e-6 * old.size) else relearned(new)


def require_possible(
    record: Record, rows: Rows | None, source: Any = None, weights: Label | None = None
) -> None:
    """Refuse rows that have probability 0 under the prior. They are named as in ``source``."""
    nodes = [name for name in record.prior.nodes if record.fixed(name).any()]
    if rows is None or not nodes or not len(rows):
        return
    support = _support(record, nodes)
    if not len(wrong := np.flatnonzero(_impossible(support, rows) & (rows.frequencies > 0))):
        return
    labels = np.arange(len(rows))
    if (frame := getattr(source, "frame", None)) is not None:
        labels = frame.index if weights is None else frame.index[frequencies(frame, weights) > 0]
    lines = [
        f"  row {plain(labels[row])!r}: {', '.join(_conflict(support, rows.take(row[None])))}"
        for row in wrong[:MOST_SHOWN]
    ]
    if len(wrong) > MOST_SHOWN:
        lines.append(f"  and rows {listing(labels[wrong[MOST_SHOWN:]], MOST_LISTED)}")
    raise DataError(
        f"The prior rules out {len(wrong):,} of the rows, as its probabilities of 0 make these "
        "cells impossible together:\n" + "\n".join(lines) + "\nRows go by the table's index, which "
        "for a file starts at 0. Correct or drop them, or put a small probability for the 0."
    )


def _support(record: Record, nodes: list[Label]) -> Network:
    """Return the CPDs that have zeros. Any state of their other parents is possible."""
    parent_sets, cpds = dict[Label, ParentSet](), dict[Label, Cpd]()
    for parent in (parent for name in nodes for parent in record.parent_sets[name].discrete):
        parent_sets[parent.name] = ParentSet(parent)
        cpds[parent.name] = Categorical(np.full(len(parent), 1 / len(parent)))
    for name in nodes:
        family: Any = record.families[name]
        parent_sets[name] = record.parent_sets[name]
        cpds[name] = cpd_of(family, parent_sets[name], family.mean_values()).take(0)
    schema = Schema(tuple(own for name, own in record.schema.items() if name in cpds))
    return Network(schema, {name: parent_sets[name] for name in schema}, cpds)


def _impossible(support: Network, rows: Rows) -> Array:
    names = list(support.schema)
    stacked = np.column_stack([rows.columns[name] for name in names])
    distinct, which = np.unique(stacked, axis=0, return_inverse=True)
    some = Rows(support.schema, dict(zip(names, distinct.T, strict=True)))
    return ~(log_likelihood(support._source.main, some)[which.ravel(), 0] > -np.inf)


def _conflict(support: Network, row: Rows) -> Iterator[str]:
    """Yield some of a row's cells that are impossible together, none of which can be spared."""
    columns = {name: row.columns[name] for name in support.schema}
    for name in (name for name in support.schema if row.observed(name)[0]):
        fewer = columns | {name: np.full(1, EMPTY)}
        if _impossible(support, Rows(support.schema, fewer))[0]:
            columns = fewer
        else:
            variable = support.schema[name]
            assert isinstance(variable, Discrete)
            yield f"{name} = {variable.states[columns[name][0]]}"
