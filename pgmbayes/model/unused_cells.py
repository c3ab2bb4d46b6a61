"""Whether the recorded cells that a closed form leaves unused would move its answers.

A CPD's statistics lack the rows in which a parent or the class is empty. Those rows can only add to
what is known of their recorded variables, so no answer moves by more standard errors than the
distribution of those does. That is measured here: each node's shares, or its mean and spread, in
the used rows against all rows, given the class and given each variable near the empty cells.
It needs no fit, so it serves every family.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from statistics import NormalDist
from typing import Any, TypeAlias

import numpy as np

from pgmbayes.data.censoring import log_rank_scores
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Discrete, Label, Variable
from pgmbayes.data.sources import Dataset
from pgmbayes.data.statistics.sufficient import Counts, Moments, ratio, reduced, summarise_codes
from pgmbayes.errors import Advice, DataError, listing, require_choice, warn
from pgmbayes.families.abilities import Conjugate
from pgmbayes.posterior.record import Record
from pgmbayes.stored import Stored

NEGLIGIBLE = 0.25
"""A shift of this many standard errors takes less than 1% from an interval's coverage."""

CHANCE, CHANCE_SHARE = 0.05, 0.1
"""A larger shift is put down to chance if it would come this often when cells are empty completely
at random, in their present share of the rows or in ``CHANCE_SHARE`` of them, whichever is less."""

FEWEST_LOST = 5
"""A class that loses this many rows, and more than it keeps, loses too much precision."""

MOST_CELLS = 10_000
"""A node is compared in at most this many groups of rows at once."""

LEAVE_OUT = Advice("To leave those rows out all the same, pass {missing}.", missing="available")

Comparisons: TypeAlias = dict[tuple[Label, bool, Label | None], tuple[Any, Any]]
"""The statistics of the used rows and of the unused ones, which add across chunks. A key is a node,
whether the unused rows have a class, and the other variable that is given."""


@dataclass(frozen=True)
class Unused(Stored, kind="unused-cells"):
    """The nodes whose unused cells matter. It stands in for the rows of a model that keeps none."""

    nodes: tuple[Label, ...] = ()


def missing_for(record: Record, missing: str | None) -> str:
    """Resolve ``"auto"``: sum the empty cells out if that matters, and refuse if it cannot be.

    A network's own prior may be far from its cases, and then any unused cell can matter.
    """
    missing = "auto" if missing is None else missing
    require_choice("missing", missing, ["auto", "available", "marginalize"])
    if record.schema.hidden:
        if missing == "available":
            raise DataError(
                f"No row has the hidden {listing(v.name for v in record.schema.hidden)}, so it "
                "must be summed out.",
                Advice("Leave out {missing}.", missing="available"),
            )
        record.rows_for("A model with a hidden node")
        return "marginalize"
    if missing != "auto":
        return missing
    if record.rows is not None:
        matter = _short_of_rows(record) if record.elicited else nodes_that_matter(record)
        return "marginalize" if matter else "available"
    if nodes := nodes_that_matter(record):
        raise DataError(
            why_they_matter(nodes),
            "Summing the empty cells out needs the rows, and this model keeps none.",
            Advice(
                "Pass the whole table as data=, or fit it with stream=False and save it with "
                "rows=True.",
                shell="Run fit on the whole table with --rows, which keeps them.",
            ),
            LEAVE_OUT,
        )
    return "available"


def with_expected_statistics(record: Record, missing: str) -> Record:
    """Return a record whose statistics give the maximum-likelihood estimate from every cell."""
    if missing_for(record, missing) == "available":
        return record
    from pgmbayes.fitting.augmentation import expected_statistics
    from pgmbayes.fitting.gaps import never_observed, observed_data

    observed = observed_data(record, "marginalize")
    started = record.elicited or record.schema.hidden
    hidden = [] if started else [v.name for v in never_observed(record, observed)]
    others = dict.fromkeys([*record.lacking(Conjugate), *record.schema.durations])
    if nodes := hidden or [n for n in others if n in observed.touched]:
        raise DataError(
            f"Maximum likelihood cannot sum out the empty cells around {listing(nodes, 5)}.",
            Advice("Use model.posterior(), which does."),
            LEAVE_OUT,
        )
    return replace(record, target=None, statistics=expected_statistics(record, observed))


def why_they_matter(nodes: list[Label]) -> str:
    return (
        f"Leaving out the rows that have {listing(nodes, 5)} but lack a parent or the class would "
        "change the answers."
    )


def nodes_that_matter(record: Record) -> list[Label]:
    """Return the nodes whose unused cells would move answers, or make them much more precise."""
    if record.schema.hidden:
        return [name for name, own in record.parent_sets.items() if own.has_hidden and own.parents]
    if record.rows is not None:
        return _mattering(_compare(record.parent_sets, record.target, record.rows))
    if known := record.attached(Unused):
        return list(known.nodes)
    return _mattering(_compare_statistics(record))


def marked(record: Record) -> Record:
    """Return a record that will remember, once its rows are gone, if their unused cells matter."""
    return record if record.rows is None else _marked(record, nodes_that_matter(record))


def warn_if_lost(record: Record) -> None:
    """Warn before a model is saved without rows that its posterior needs."""
    if record.rows is not None and (nodes := nodes_that_matter(record)):
        warn(
            why_they_matter(nodes),
            "This file will not have those rows.",
            Advice("To update it or find its posterior again, save it with {rows}.", rows=True),
        )


def marked_if_streamed(record: Record, dataset: Dataset, old: Record | None = None) -> Record:
    """Mark a record that keeps no rows with what a table, and any ``old`` rows, leave unused.

    That takes another pass over a table that has unused cells.
    """
    if record.rows is not None:
        return record
    # Many small updates can add up to a shift that none of them shows.
    nodes = [*nodes_that_matter(old), *_mattering(_compare_statistics(record))] if old else []
    all_labelled = record.target is None or (dataset.survey and not dataset.survey.without_class)
    if _short_of_rows(record) or not all_labelled:
        compare = partial(_compare, record.parent_sets, record.target, every=True)
        nodes += _mattering(replace(dataset, target=None).total(compare))
    return _marked(record, nodes)


def _marked(record: Record, nodes: list[Label]) -> Record:
    return record.with_attached(Unused(tuple(dict.fromkeys(nodes))))


def _short_of_rows(record: Record) -> list[Label]:
    """Return the nodes whose statistics lack some rows that have both the node and a class."""
    baselines = record.baselines
    return [n for n, own in record.statistics.items() if own.rows < (1 - 1e-9) * baselines[n].rows]


def _mattering(pairs: Comparisons) -> list[Label]:
    """Return the nodes whose unused rows are many, or unlike the used ones."""
    nodes, found = [], []
    for (node, _, other), (used, unused) in pairs.items():
        if not unused.rows:
            continue
        if used.typical is not None:
            scale = (used + unused).own_scale
            used, unused = used.scaled(scale), unused.scaled(scale)
        starved = (unused.count > used.count) & (unused.count >= FEWEST_LOST)
        if other is None and (starved.any() or unused.rows > used.rows):
            nodes.append(node)
        found.append((node, *_scores(used, unused)))
    count = sum(np.count_nonzero(scores) for _, scores, _ in found)
    limit = -NormalDist().inv_cdf(CHANCE / (2 * max(count, 1)))
    for node, scores, share in found:
        allowed = np.maximum(NEGLIGIBLE, limit * np.sqrt(np.minimum(share, CHANCE_SHARE)))
        if (scores * np.sqrt(share) > allowed).any():
            nodes.append(node)
    return list(dict.fromkeys(nodes))


def _scores(used: Any, unused: Any) -> tuple[Array, Array]:
    """Return standard scores ``(groups + 1, features)``, and the unused share of each group's rows.

    A score is the excess of a feature in the unused rows, over its error when they are a random
    part of the group. The last row pools the groups, as Mantel and Haenszel do. Adding the unused
    rows moves the feature's mean by ``score * sqrt(share)`` standard errors.
    """
    whole = used + unused
    total, lost = (np.reshape(own.count, (-1, 1)) for own in (whole, unused))
    share = ratio(lost, total)
    if isinstance(whole, Counts):
        table = whole.table.reshape(len(total), -1)
        excess = unused.table.reshape(table.shape) - share * table
        # Half a row corrects for continuity, and one in each state for the skew of rare ones.
        slack, spread = 0.5, (table + 1) * (total - table + 1) / (total + 2) ** 2
        variance = spread * (table > 0) * (table < total)
    else:
        spread = ratio(whole.scatter.reshape(-1, 1), total)
        step = (unused.mean - whole.mean).reshape(-1, 1)
        squares = unused.scatter.reshape(-1, 1) + lost * step**2
        mean, square = ratio(lost * step, np.sqrt(spread)), ratio(squares - lost * spread, spread)
        excess, slack, variance = np.hstack([mean, square]), 0.0, (spread > 0) * np.array([1, 2])
    variance = variance * lost * (1 - share)
    excess, variance = (np.vstack([own, own.sum(axis=0)]) for own in (excess, variance))
    scores = ratio(np.maximum(np.abs(excess) - slack, 0), np.sqrt(variance))
    return scores, np.vstack([share, lost.sum() / total.sum()])


def _compare(
    parent_sets: Mapping[Label, ParentSet], target: Label | None, rows: Rows, every: bool = False
) -> Comparisons:
    """Gather the comparisons that have unused rows or, for a chunk of a table, ``every`` one."""
    seen = rows.observed
    gappy = {name for name in parent_sets if every or not seen(name).all()}
    labelled, pairs = seen(target) if target is not None else np.ones(len(rows), bool), {}
    for name, own in parent_sets.items():
        parents = [p for p in own.parents if p.name != target]
        if name == target and not parents:
            continue
        empty = [parent.name for parent in parents if parent.name in gappy]
        if not empty and target not in gappy:
            continue
        used = np.logical_and.reduce([labelled, *map(seen, empty)])
        near = [*parents, *(p for parent in parents for p in parent_sets[parent.name].parents)]
        others = [None, *dict.fromkeys(v for v in near if v.name != target)]
        for has_class, unused in ((True, labelled & ~used), (False, ~labelled)):
            possible = bool(empty) if has_class else target in gappy and name != target
            if possible and (every or (unused & seen(name)).any()):
                classes = list(own.baseline(target).discrete) if has_class else []
                side = np.where(used, 0, np.where(unused, 1, EMPTY))
                for other, pair in _split(rows, own.node, side, classes, others):
                    pairs[name, has_class, other] = pair
    return pairs


def _split(
    rows: Rows, node: Variable, side: Array, classes: list[Discrete], others: list[Any]
) -> Iterator[tuple[Label | None, tuple[Any, Any]]]:
    """Yield a node's statistics on sides 0 and 1, given the class and each other variable."""
    (cell, known), values = rows.cells(classes), rows.columns[node.name]
    if node.censoring:
        scores = log_rank_scores(values, rows.is_censored(node.name), rows.frequencies)
        values = np.where(np.isnan(values), np.nan, scores)
    for other in others:
        if other is None:
            codes, size = np.zeros(len(rows), int), 1
        elif isinstance(other, Discrete):
            codes, size = rows.columns[other.name], len(other)
        else:
            codes, size = rows.columns[other.name] > 0, 2
        groups = size * math.prod(map(len, classes))
        if other is not None and groups > MOST_CELLS:
            continue
        counted = known & (side != EMPTY) & (other is None or rows.observed(other.name))
        group = Discrete((node.name, "group"), tuple(range(2 * groups)))
        column = np.where(counted, side * groups + cell * size + codes, EMPTY)
        own = replace(rows, columns={group.name: column, node.name: values})
        both = summarise_codes(own, ParentSet(node, (group,)))
        yield None if other is None else other.name, (both[:groups], both[groups:])


def _compare_statistics(record: Record) -> Comparisons:
    """Compare each node given the class alone, which is all that statistics allow."""
    pairs: dict[Any, Any] = {}
    for name in _short_of_rows(record):
        own, whole = record.parent_sets[name], record.baselines[name]
        baseline = own.baseline(record.target)
        if isinstance(whole, Counts | Moments) and not baseline.continuous:
            used = reduced(record.statistics[name], own, baseline).reshaped(baseline.configurations)
            pairs[name, True, None] = used, _rest(whole, used)
    return pairs


def _rest(whole: Any, part: Any) -> Any:
    """Return the statistics of the rows that are in the whole and not in the part."""
    if isinstance(whole, Counts):
        return Counts(np.maximum(whole.table - part.table, 0))
    count = np.where(np.isclose(part.count, whole.count, rtol=1e-9), whole.count, part.count)
    return whole + Moments(-count, part.mean, -part.scatter)
