"""The parts of the likelihood: statistics of whole parent sets, and gaps that empty cells leave.

A row's probability is a product over parent sets. Those that it observes in full go into the
statistics. An empty cell with no observed descendant sums to 1. The other parent sets fall into
clusters, joined by the empty cells that they share, and rows with the same cluster form one gap.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import TopologicalSorter
from typing import Any

import networkx as nx
import numpy as np

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.data.timeline import Timeline, lag
from pgmbayes.errors import require_choice
from pgmbayes.families.counting import statistics_of
from pgmbayes.inference.likelihood import alike
from pgmbayes.posterior.record import Record


@dataclass(frozen=True, eq=False)
class Gap:
    """Weighted rows whose likelihood is the product of ``parent_sets``, with ``hidden`` summed out.

    The rows have columns only for the parent sets' other members.
    """

    hidden: tuple[Label, ...]
    parent_sets: tuple[ParentSet, ...]
    rows: Rows

    @property
    def nodes(self) -> list[Label]:
        return [parent_set.name for parent_set in self.parent_sets]


@dataclass(frozen=True, eq=False)
class Chain(Gap):
    """Sequences whose windows are linked by hidden nodes. ``rows`` has each sequence's weight.

    Each of the ``pieces`` is a gap over some windows, with their places among all. ``starts`` marks
    the first window of each sequence. A window's hidden cells ``after`` are those that the next
    knows as ``before``. ``owners`` names the node whose CPD a first slice shares.
    """

    pieces: Sequence[tuple[Gap, Array]]
    owners: Mapping[Label, Label]
    before: tuple[Label, ...]
    after: tuple[Label, ...]
    starts: Array


@dataclass(frozen=True, eq=False)
class Observed:
    """The likelihood is that of the statistics times that of the gaps.

    ``gaps`` hold only tables and Gaussians, which the kernels sum and integrate exactly.
    ``general_gaps`` hold some other family, so they need PyMC.
    """

    statistics: Mapping[Label, Any]
    gaps: Sequence[Gap] = ()
    general_gaps: Sequence[Gap] = ()
    scales: Mapping[Label, float] = field(default_factory=dict)
    """In a survey or with clusters, the factor on the weights of each node that is in some gap."""
    widenings: Mapping[Label, float] = field(default_factory=dict)
    """The design effects that those factors leave out, and that the draws must be given."""

    @property
    def touched(self) -> set[Label]:
        """The nodes whose CPD is in some gap."""
        return {name for gap in (*self.gaps, *self.general_gaps) for name in gap.nodes}

    def components(self, nodes: Collection[Label]) -> list[list[Label]]:
        """Group some nodes so that the groups are independent in the posterior."""
        sets, groups = nx.utils.UnionFind(), defaultdict(list)
        for gap in (*self.gaps, *self.general_gaps):
            sets.union(*gap.nodes)
        for name in nodes:
            groups[sets[name]].append(name)
        return list(groups.values())

    def of(self, nodes: Collection[Label]) -> "Observed":
        """Return the likelihood of some whole components."""
        gaps = ([g for g in own if g.nodes[0] in nodes] for own in (self.gaps, self.general_gaps))
        return replace(self, gaps=next(gaps), general_gaps=next(gaps))

    def without(self, nodes: Collection[Label]) -> "Observed":
        """Return the likelihood given some nodes' values, in which their CPDs have no part.

        A gap in which such a node is empty cannot be summed without its CPD, so it is dropped.
        """

        def rest(gaps: Sequence[Gap]) -> list[Gap]:
            return [
                replace(gap, parent_sets=tuple(p for p in gap.parent_sets if p.name not in nodes))
                for gap in gaps
                if not any(name in nodes for name in gap.hidden)
                if any(name not in nodes and name not in gap.hidden for name in gap.nodes)
            ]

        statistics = {name: own for name, own in self.statistics.items() if name not in nodes}
        gaps: Any = {"gaps": rest(self.gaps), "general_gaps": rest(self.general_gaps)}
        return replace(self, statistics=statistics, **gaps) if nodes else self

    def coupled(self, record: Record) -> list[int]:
        """The column positions of the nodes whose likelihood is not that of the record's own."""
        touched = self.touched
        return [
            position
            for position, (name, own) in enumerate(record.effective.items())
            if name in touched or not np.isclose(own.rows, self.statistics[name].rows, rtol=1e-12)
        ]


def observed_data(record: Record, missing: str, by_moments: bool = True) -> Observed:
    """What each parent set has in full, or with ``"marginalize"`` all that was observed.

    With ``by_moments``, rows that lack only Gaussian numbers are replaced by a few weighted rows.
    """
    require_choice("missing", missing, ["available", "marginalize"])
    if missing == "available":
        return Observed(record.effective)
    rows = record.rows_for('missing="marginalize"')
    if rows.slices is not None:
        return chained(record, rows)
    statistics = {
        name: statistics_of(record.families[name], parent_set, rows)
        for name, parent_set in record.parent_sets.items()
    }
    others = set(record.general)
    gaps = list(_gaps(record, rows.take(rows.frequencies > 0), others, by_moments))
    exact = [gap for gap in gaps if others.isdisjoint(gap.nodes)]
    found = Observed(statistics, exact, [gap for gap in gaps if others.intersection(gap.nodes)])
    if rows.sampling is None and not rows.clustered:
        return found
    from pgmbayes.fitting.augmentation import with_own_sizes

    squares = replace(rows, weights=rows.squares, sampling=None, design=None, clusters=None)
    return with_own_sizes(record, found, observed_data(replace(record, rows=squares), missing))


def never_observed(record: Record, observed: Observed) -> list[Variable]:
    """Return the variables that are summed out of some row, and recorded in none."""
    hidden = {name for gap in (*observed.gaps, *observed.general_gaps) for name in gap.hidden}
    summed = [variable for name, variable in record.schema.items() if name in hidden]
    return [v for v in summed if not record.rows_for("This").observed(v.name).any()]


def linked(
    parent_sets: Sequence[ParentSet], hidden: Collection[Label]
) -> Iterator[tuple[tuple[Label, ...], tuple[ParentSet, ...]]]:
    """The groups of parent sets that hidden variables join, each after its hidden variables."""
    sets = nx.utils.UnionFind()
    for parent_set in parent_sets:
        sets.union(parent_set.name, *(p.name for p in parent_set.parents if p.name in hidden))
    groups = defaultdict(list)
    for parent_set in parent_sets:
        groups[sets[parent_set.name]].append(parent_set)
    for group in groups.values():
        yield tuple(own.name for own in group if own.name in hidden), tuple(group)


def needed_cells(record: Record, rows: Rows) -> dict[Label, Array]:
    """Mark, by node, the rows in which it or a descendant is recorded."""
    needed = {name: rows.observed(name) for name in record.parent_sets}
    for name in reversed(list(nx.topological_sort(record.dag))):
        for parent in record.dag.pred[name]:
            needed[parent] = needed[parent] | needed[name]
    return needed


def _gaps(record: Record, rows: Rows, others: set[Label], by_moments: bool) -> Iterator[Gap]:
    names = list(record.parent_sets)
    needed = needed_cells(record, rows)
    # 0 is an empty cell that sums to 1, 1 an empty cell to sum over, and 2 a value.
    roles = np.stack([needed[name].astype(np.int8) + rows.observed(name) for name in names], axis=1)
    incomplete = np.flatnonzero((roles == 1).any(axis=1))
    found = defaultdict(list)
    for pattern, members in zip(*_grouped(roles[incomplete]), strict=True):
        hidden = {names[i] for i in np.flatnonzero(pattern == 1)}
        near = hidden | {child for name in hidden for child in record.dag.succ[name]}
        parent_sets = [
            record.parent_sets[names[i]] for i in np.flatnonzero(pattern) if names[i] in near
        ]
        for own, cluster in linked(parent_sets, hidden):
            found[own, tuple(parent_set.name for parent_set in cluster)].append(incomplete[members])
    for (own, nodes), positions in found.items():
        cluster = tuple(record.parent_sets[name] for name in nodes)
        numbers = all(isinstance(rows.schema[name], Continuous) for name in own)
        quadratic = by_moments and numbers and others.isdisjoint(nodes)
        yield Gap(own, cluster, _merged(rows, np.concatenate(positions), own, cluster, quadratic))


def _grouped(keys: Array) -> tuple[Array, list[Array]]:
    """The distinct rows of a matrix, and the positions of each."""
    distinct, which = np.unique(keys, axis=0, return_inverse=True)
    order = np.argsort(which.ravel(), kind="stable")
    return distinct, np.split(order, np.cumsum(np.bincount(which.ravel())))[:-1]


def _merged(
    rows: Rows,
    positions: Array,
    hidden: tuple[Label, ...],
    parent_sets: tuple[ParentSet, ...],
    quadratic: bool,
) -> Rows:
    """As few weighted rows as have the same likelihood.

    Equal rows become one. Where the log likelihood is ``quadratic`` in the numbers, rows that
    agree on their states need only keep their mean and covariance.
    """
    members = dict.fromkeys(v for f in parent_sets for v in (*f.parents, f.node))
    known = [v for v in members if v.name not in hidden]
    durations = [v.name for v in known if v.censoring]
    cells = [*(rows.columns[v.name] for v in known), *map(rows.is_censored, durations)]
    values = np.stack([column[positions] for column in cells], axis=1, dtype=float)
    numeric = np.array([quadratic and isinstance(v, Continuous) for v in known])
    frequencies = rows.frequencies[positions]
    if numeric.any():
        groups = _grouped(np.where(numeric, 0, values))[1]
        parts = [_sigma_points(values[group], frequencies[group], numeric) for group in groups]
        points, weights = map(np.concatenate, zip(*parts, strict=True))
    else:
        points, which = np.unique(values, axis=0, return_inverse=True)
        weights = np.bincount(which.ravel(), frequencies)
    columns = {
        v.name: column.astype(np.intp) if isinstance(v, Discrete) else column
        for v, column in zip(known, points.T, strict=False)
    }
    marks = dict(zip(durations, points.T[len(known) :] > 0, strict=True))
    return Rows(rows.schema, columns, weights, censored=marks)


def _sigma_points(values: Array, weights: Array, numeric: Array) -> tuple[Array, Array]:
    """Two rows per numeric column, with the weight, mean and covariance of them all."""
    size = int(numeric.sum())
    if len(values) <= 2 * size:
        return values, weights
    mean = np.average(values[:, numeric], axis=0, weights=weights)
    deviations = (values[:, numeric] - mean) * np.sqrt(weights / weights.sum())[:, None]
    steps = np.sqrt(size) * np.linalg.qr(deviations, mode="r")
    points = values[: 2 * size].copy()
    points[:, numeric] = mean + np.concatenate([steps, -steps])
    return points, np.full(2 * size, weights.sum() / (2 * size))


def chained(record: Record, rows: Rows) -> Observed:
    """Return the likelihood of a dynamic model's rows, which are all the slices in order.

    Each sequence is one product over its slices, from which the circuit sums the hidden states by
    the forward algorithm. Other empty cells are summed out within their slice. A CPD is left out of
    a slice in which one of its earlier or constant parents is empty.
    """
    timeline, schema = record.schema.timeline, record.schema
    assert timeline is not None
    assert rows.slices is not None
    changing, lags = timeline.changing(schema), timeline.lags
    first, owners, columns = _first_window(record, rows, timeline)
    wide = Rows(Schema(tuple(own.node for own in first.values())), columns)
    later = {name: record.parent_sets[name] for name in changing}
    hidden = [own.name for own in schema.hidden if own.name not in timeline.constant]
    linking = [name for name in hidden if lag(name) in schema]
    shared = [own.name for own in schema.hidden if own.name in timeline.constant]
    before = (*shared, *(lag(name, steps + 1) for name in linking for steps in range(lags)))
    after = (*shared, *(lag(n, steps) if steps else n for n in linking for steps in range(lags)))
    ends = np.flatnonzero(rows.slices >= lags)
    pieces = [
        (piece, places)
        for sets, which in ((first, rows.slices[ends] == lags), (later, rows.slices[ends] > lags))
        for piece, places in _pieces(
            sets, wide.take(ends[which]), np.flatnonzero(which), {*before, *after}
        )
    ]
    starts = rows.slices[ends] == lags
    sequences = Rows(schema, {"": np.zeros(starts.sum())}, rows.frequencies[ends[starts]])
    sets = tuple(record.parent_sets.values())
    chain = Chain((*hidden, *shared), sets, sequences, pieces, owners, before, after, starts)
    none = rows.take(slice(0))
    return Observed(
        {n: statistics_of(record.families[n], own, none) for n, own in record.parent_sets.items()},
        [chain],
    )


def _first_window(
    record: Record, rows: Rows, timeline: Timeline
) -> tuple[dict[Label, ParentSet], dict[Label, Label], dict[Label, np.ndarray]]:
    """Return the CPDs of a sequence's first window, the owners of those it shares, and its columns.

    A variable that has no lagged node has its usual CPD in the first slices too.
    """
    sets, owners, columns = dict(record.parent_sets), {}, dict(rows.columns)
    for name in timeline.changing(record.schema):
        for steps in range(1, timeline.lags + 1) if lag(name) not in record.schema else ():
            own = record.parent_sets[name]
            node, *parents = (
                v if v.name in timeline.constant else replace(v, name=lag(v.name, steps))
                for v in (own.node, *own.parents)
            )
            sets[node.name], owners[node.name] = ParentSet(node, tuple(parents)), name
            columns[node.name] = np.roll(rows.columns[name], steps)
    return sets, owners, columns


def _pieces(
    sets: Mapping[Label, ParentSet], rows: Rows, places: np.ndarray, linking: set[Label]
) -> Iterator[tuple[Gap, np.ndarray]]:
    """Yield a gap for each pattern of empty cells, with the places of its windows."""
    names = list(rows.schema)
    order = TopologicalSorter({name: own.names[1:] for name, own in sets.items()}).static_order()
    order = [name for name in order if name in sets]  # type: ignore[assignment]
    seen = np.column_stack([rows.observed(name) for name in names])
    for group in alike(seen):
        known = {name for name, own in zip(names, seen[group[0]], strict=True) if own}
        usable, kept = known | linking, list[ParentSet]()
        for name in order:
            if usable.issuperset(sets[name].names[1:]):
                usable.add(name)
                kept.append(sets[name])
        needed = known | linking
        for own in reversed(kept):
            needed |= set(own.names) if own.name in needed else set()
        empty = tuple(name for name in names if name in needed - known)
        gap = Gap(empty, tuple(own for own in kept if own.name in needed), rows.take(group))
        yield gap, places[group]
