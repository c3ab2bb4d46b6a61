"""What a saved file holds when it is not asked to hold the rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from pgmbayes.data.nesting import Nestings
from pgmbayes.data.rounding import round_range
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Discrete, Label, Variable
from pgmbayes.data.statistics.pairs import Attributes, Pairs
from pgmbayes.data.statistics.sufficient import Counts
from pgmbayes.data.typing.identifiers import may_be_people
from pgmbayes.disclosure.cells import FEWEST_SAVED, Handover, SmallCells, with_variables
from pgmbayes.disclosure.posteriors import with_record, withheld
from pgmbayes.errors import Advice, listing, warn
from pgmbayes.posterior.average import Average
from pgmbayes.posterior.groups import known_groups
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record

MOST_CELLS, MOST_COLUMNS = 20_000_000, 1000
"""The largest design whose leverages are worked out."""


def for_file(source: Any, small_cells: bool) -> Any:
    """Return a model or a posterior from which no row can be rebuilt."""
    rule, result, nodes = SmallCells(source, on_page=False), source, []
    if not small_cells:
        found = withheld(rule)
        result, nodes = found.result, found.nodes
        if found.nodes:
            unit = "people" if rule.headcounts else "rows"
            warn(
                f"Some statistics of {listing(found.nodes)} come from one or two {unit}, and would "
                "give them away. The file leaves them out, so a loaded model answers from "
                "the prior there, and slightly differently elsewhere.",
                Advice("To keep them, pass {small_cells}.", small_cells=True),
            )
        if found.nodes and isinstance(source, Posterior) and source.notes:
            # An analysis has no empty configuration, by which an answer would know to warn.
            doubt = (
                f"This analysis was saved without the states of {listing(rule.rare)} that have one "
                "or two rows. Its answers given such a state rest on no data."
            )
            result = replace(result, doubts=(*result.doubts, doubt))
    record = result.record
    if record.pairs is not None and not small_cells and _isolate_rows(record.pairs, rule):
        if isinstance(result, Average) and result.counted is None:
            counted = {own: result._statistics(own) for own in rule.sets_and_baselines}
            result = result._with_statistics(counted)
        record = replace(record, pairs=None)
    if (timeline := record.schema.timeline) is not None and not small_cells:
        record = replace(
            record, schema=replace(record.schema, timeline=replace(timeline, ends=None))
        )
    if record.design is not None and not small_cells:
        strata = np.sort(record.design.strata)  # Their order may be that of the rows.
        design = replace(record.design, strata=strata, labels=(), stratum_labels=())
        record = replace(record, design=design)
    record = _rounded(record, rule, None if small_cells else record.size, nodes)
    if source.record.rows is not None and (nestings := _nestings(rule)).outer_codes:
        record = record.with_attached(nestings)
    return with_record(result, record, source)


def groups_for_file(source: Any, everything: bool) -> Any:
    """Return an analysis's network of single groups, or None if a file is not to hold it.

    The effects of a group that is one person are that person's own figures.
    """
    groups = known_groups(source) if isinstance(source, Posterior) else None
    if groups is None:
        return None
    people = may_be_people(groups.name, groups.states, source.record.size)
    return None if people and not everything else source.by_group


def _rounded(record: Record, rule: SmallCells, judged: float | None, nodes: list[Label]) -> Record:
    """Round each number's range, so that it is neither the least nor the greatest row's value."""
    earlier, ranges = Handover.of(record), {}

    def rounded(variable: Any) -> Variable:
        name, own = variable.name, variable.groups if isinstance(variable, Discrete) else variable
        if own is None or own.range is None:
            return variable
        ranges[name] = (
            own.range if earlier.ranges.get(name) == own.range else round_range(*own.range)
        )
        new: Any = replace(own, range=ranges[name])
        return new if own is variable else replace(variable, groups=new)

    record, counts = with_variables(record, rounded), earlier.counts
    if rule.record.rows is not None:
        uncounted = (n for n in rule.state_counts if not isinstance(record.baselines[n], Counts))
        counts = {name: rule.state_counts[name] for name in uncounted}
    withheld = tuple(dict.fromkeys((*earlier.withheld, *nodes)))
    return record.with_attached(Handover(counts, ranges, judged, withheld, rule.headcounts))


def _nestings(rule: SmallCells) -> Nestings:
    """Return which groups lie within which, unless they may be people or have few rows."""
    record = rule.record
    columns = record.schema.discrete
    groups = [own.name for own in columns if not may_be_people(own.name, own.states, record.size)]
    found = Nestings.of(rule.rows, groups).outer_codes.items()
    kept = {pair: np.where(rule.rare.get(pair[0], False), EMPTY, codes) for pair, codes in found}
    return Nestings(kept, record.size)


def _isolate_rows(pairs: Pairs, rule: SmallCells) -> bool:
    """Say whether some combination of the pairs' statistics is about one or two rows alone.

    It would give all those rows' values. The rows settle this where they are kept and not too many.
    """
    if rule.headcounts:  # Any number of rows may be one person's.
        return True
    rows, attributes = rule.record.rows, pairs.attributes
    width = int(attributes.starts[-1]) + 2 * len(attributes.continuous)
    if rows is not None and len(rows) * width <= MOST_CELLS and width <= MOST_COLUMNS:
        return _greatest_leverage(rule.counted(rows), attributes) > 1 / (FEWEST_SAVED - 1) - 1e-6
    if Handover.of(rule.record).size == rule.record.size:
        return False
    return (
        bool(attributes.wide)
        or rule.record.sampling
        or any(rule.few(n).any() for n in _counts(pairs))
    )


def _greatest_leverage(rows: Rows, attributes: Attributes) -> float:
    """Return the largest leverage of a row within its class, in a regression on all attributes.

    A combination of the columns that picks out ``k`` rows gives one of them at least ``1 / k``.
    """
    columns = [np.ones((len(rows), 1))]
    for variable in attributes.all:
        own = rows.columns[variable.name][:, None]
        if isinstance(variable, Discrete):
            columns.append(own == np.arange(len(variable)))
        else:
            columns += [np.nan_to_num(own), np.isnan(own)]
    design, weights, found = np.hstack(columns), rows.frequencies, 0.0
    for code in range(len(attributes.classes)):
        inside = (rows.columns[attributes.target] == code) & (weights > 0)
        own = design[inside]
        inverse = np.linalg.pinv(own.T * weights[inside] @ own, 1e-11, hermitian=True)
        found = max(found, (own @ inverse * own).sum(axis=1).max(initial=0))
    return float(found)


def _counts(pairs: Pairs) -> list[Array]:
    """Return the rows of each class that have any two things: a state, a number, an empty cell."""
    classes, numbers = pairs.classes[:, None, None], pairs.continuous.count
    states = np.diagonal(pairs.counts, axis1=1, axis2=2)[..., None].astype(float)
    recorded = np.diagonal(numbers, axis1=1, axis2=2)[..., None]
    found = [classes, pairs.counts, pairs.mixed.count, numbers]
    found += [states - pairs.mixed.count, recorded - numbers, classes - recorded]
    if len(starts := pairs.attributes.starts[:-1]):
        found.append(states - np.add.reduceat(pairs.counts, starts, 2, float))
        found.append(classes - np.add.reduceat(states, starts, 1))
    return found
