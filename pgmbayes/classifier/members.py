"""The models of a pool: three views of the table, and structures that differ from each other.

The views hold numbers in coarse bins, in fine bins and as they are. The structures are naive Bayes,
forests, forests with second parents, and chains. Each gives every attribute's parents, the class
first, in an order that has parents before children. The class is the first variable of the rows.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain

import networkx as nx
import numpy as np
import pandas as pd
from scipy.special import chdtri

from pgmbayes.data.cells import is_number_dtype, numbers
from pgmbayes.data.coding import code_training, encode
from pgmbayes.data.parent_set import ParentSet, parent_sets_of
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.data.statistics.pairs import Pairs
from pgmbayes.data.statistics.sufficient import Counts, Tally, summarise
from pgmbayes.data.typing.bins import Histogram, bin_labels, cuts_for
from pgmbayes.data.typing.options import ColumnOptions
from pgmbayes.families.normal_inverse_gamma import NormalInverseGamma
from pgmbayes.families.prior import Prior
from pgmbayes.model import Model
from pgmbayes.posterior.record import Record
from pgmbayes.structure.forests import (
    NO_PARENT,
    augmented,
    best_arborescence,
    pair_gains,
    rooted,
    without_noise,
)
from pgmbayes.structure.scores import likelihood_gain
from pgmbayes.structure.search import Parents

BROAD = Prior(alpha=1, continuous=NormalInverseGamma(mean=0.0, kappa=0.1, alpha=1.5, beta=0.2))
"""Members' priors are stated, so that a row that is left out of the counts has not shaped them."""
BACKOFF = replace(BROAD, pooling="backoff")
SHARP = Prior(alpha=1, continuous=NormalInverseGamma(mean=0.0, kappa=0.01, alpha=1.5, beta=0.02))
"""A tenth of the weight of ``BROAD``, so that it lets a number nearly follow from the others."""

DEEP_FORESTS, FINE_FORESTS = 4, 3
MOST_JOINED = 64
"""Of more attributes than this, only those that say most about the class get arcs."""

FALSE_ALARMS = 0.1
"""How many attributes of a table of noise may pass the G-test for relevance."""

MOST_PAIR_CELLS = 4_000_000
MOST_CHAIN_CELLS, MOST_CHAIN_WORK = 3e6, 2e10
"""A chain of p numbers holds ``classes * p^3`` cells, and each row costs as many steps."""

LARGEST_TABLE = 2**17
"""No attribute gets a parent that would give its table more cells than this."""

SHORTLIST = 16
"""The number of candidates for a second parent: the attributes that would be the best first one."""

PULL = 5.0
"""The imagined rows that pull each row of a table toward the table without its last parent."""

MOST_COARSE_BINS, MOST_FINE_BINS = 12, 256


@dataclass(frozen=True, eq=False)
class Views:
    """Each schema starts with the class. The binned ones have every attribute that varies, with
    a state for its empty cells if it has any. ``gaussian`` has the numbers of 3 or more values.
    """

    coarse: Schema
    fine: Schema
    gaussian: Schema

    @classmethod
    def of(
        cls, frame: pd.DataFrame, schema: Schema, options: ColumnOptions, weights: Array
    ) -> "Views":
        """From training rows, and the schema that ``learn`` would give them."""
        root = weights.sum() ** (1 / 3)
        bins = np.clip(np.round([root / 2, 2 * root]), 2, [MOST_COARSE_BINS, MOST_FINE_BINS])
        coarse, fine, gaussian = ([schema[options.target]] for _ in range(3))
        for name, variable in schema.items():
            if name == options.target:
                continue
            if isinstance(variable, Discrete) and not _is_ordered_count(frame[name], options):
                coded = code_training(frame, Schema((variable,)), None)
                coarse.append(_with_gaps(variable, not coded.observed(name).all()))
                fine.append(coarse[-1])
                continue
            values = numbers(name, frame[name])
            seen = ~np.isnan(values)
            histogram = Histogram.of(values[seen], weights[seen])
            for view, count in zip((coarse, fine), bins, strict=True):
                cuts = cuts_for(name, int(count), histogram)
                view.append(_with_gaps(Discrete(name, bin_labels(cuts), cuts), not seen.all()))
            if len(histogram.rows) > 2:
                gaussian.append(_standardised(name, values[seen], weights[seen]))
        return cls(*(_with_variables(schema, _varying(view)) for view in (coarse, fine, gaussian)))

    def __iter__(self) -> Iterator[Schema]:
        return iter((self.coarse, self.fine, self.gaussian))

    @property
    def labelled(self) -> Schema:
        """The attributes that can meet a state that training did not."""
        return Schema(tuple(v for v in self.fine.discrete[1:] if v.cuts is None))

    def code(self, frame: pd.DataFrame, weights: Array | None = None) -> list[Rows]:
        """The rows in each view."""
        return [replace(encode(frame, schema, None)[0], weights=weights) for schema in self]


class Forests:
    """The gain of every arc between some rows' attributes, and the structures that follow."""

    def __init__(self, rows: Rows, prior: Prior) -> None:
        pairs = Pairs.of(rows, rows.schema.variables[0].name)
        self.rows, self.attributes = rows, pairs.attributes
        self.gains = without_noise(pair_gains(pairs, "bayes", prior).gain)

    def disjoint(self, count: int) -> Iterator[Parents]:
        """Yield the best forest by marginal likelihood, then the best without the edges so far."""
        weights = np.where(self.gains > 0, self.gains, -np.inf)
        for _ in range(count):
            forest = best_arborescence(rooted(weights, np.zeros(weights.shape, bool)))[1:] - 1
            children = np.flatnonzero(forest != NO_PARENT)
            weights[forest[children], children] = weights[children, forest[children]] = -np.inf
            yield _parents_first(augmented(self.attributes, forest))

    def pruned(self, forest: Parents) -> Parents:
        """The forest without the arcs that luck can explain."""
        return {
            child: parents if parents[1:] and self._gain(child, parents) > 0 else parents[:1]
            for child, parents in forest.items()
        }

    def deepened(self, forest: Parents) -> Parents:
        """Each child with what predicts it best: no parent, its own, or also one from before it."""
        schema, order = self.rows.schema, list(forest)
        places = np.array([schema.positions[name] - 1 for name in order], int)
        result = dict(forest)
        for rank, (child, parents) in enumerate(forest.items()):
            if len(parents) == 1:
                continue
            best_first = np.argsort(-self.gains[places[:rank], places[rank]], kind="stable")
            choices = [(*parents, order[i]) for i in best_first if order[i] not in parents]
            choices = [choice for choice in choices if _fits(self.rows, child, choice)][:SHORTLIST]
            first = self._gain(child, parents)
            gains = [0, first, *(first + self._gain(child, choice) for choice in choices)]
            result[child] = [parents[:1], parents, *choices][np.round(gains, 6).argmax()]
        return result

    def _gain(self, child: Label, parents: tuple[Label, ...]) -> float:
        """What the last parent adds, less the log of the number of possible arcs.

        Without that cost a wide table has many lucky arcs. They look good on left-out rows too,
        since those rows helped to choose them, and the weights would come to rely on them.
        """
        schema = self.rows.schema
        counts = summarise(self.rows, ParentSet(schema[child], tuple(schema[p] for p in parents)))
        assert isinstance(counts, Counts)
        return held_out_gain(counts.table) - math.log(self.gains.size)


def members(coarse: Rows, fine: Rows, gaussian: Rows) -> Iterator[tuple[int, Model]]:
    """Each distinct model, with the position of the view that it reads."""
    ranked = _by_relevance(coarse)
    forests = Forests(_narrowed(coarse, _affordable(coarse, ranked)), BACKOFF)
    shapes = list(forests.disjoint(DEEP_FORESTS))
    plans = chain(
        [(0, coarse, _naive(coarse), BACKOFF)],
        ((0, coarse, forests.deepened(shape), BACKOFF) for shape in shapes),
        [(1, fine, _naive(fine), BACKOFF)],
        (
            (1, fine, _trimmed(fine, forests.pruned(shape)), BACKOFF)
            for shape in shapes[:FINE_FORESTS]
        ),
        ((2, gaussian, *plan) for plan in _gaussian_plans(gaussian, ranked)),
    )
    seen: set[tuple] = set()
    for view, rows, parents, prior in plans:
        rows = _narrowed(rows, list(parents))
        key = (rows.schema.variables, frozenset(parents.items()))
        if key not in seen and (parents or not seen):
            seen.add(key)
            yield view, _model(rows, parents, prior)


def _gaussian_plans(rows: Rows, ranked: list[Label]) -> Iterator[tuple[Parents, Prior]]:
    target = rows.schema.discrete[0]
    cells = min(MOST_CHAIN_CELLS, MOST_CHAIN_WORK / rows.frequencies.sum()) / len(target)
    names = [name for name in ranked if name in rows.schema]
    if not names:
        return
    names = names[: min(MOST_JOINED, max(2, int(cells ** (1 / 3))))]
    forest = next(Forests(_narrowed(rows, names), BROAD).disjoint(1))
    yield _naive(rows), BROAD
    yield forest, BROAD
    yield _full_chain(target.name, list(forest)), BROAD
    yield _full_chain(target.name, list(forest)[::-1]), SHARP


def _by_relevance(rows: Rows) -> list[Label]:
    """The attributes that clearly depend on the class, strongest first, and then the others.

    Those stay in column order. Ranked, the luckiest noise would come first, and leaving a row out
    of the counts does not undo that luck.
    """
    target, *attributes = rows.schema.variables
    strengths = []
    for variable in attributes:
        parent_set, alone = ParentSet(variable, (target,)), ParentSet(variable)
        found = likelihood_gain(summarise(rows, parent_set), parent_set, alone)
        added = parent_set.free_parameters - alone.free_parameters
        clear = 2 * found > chdtri(added, FALSE_ALARMS / len(attributes))
        strengths.append(round(found - added / 2, 6) if clear else 0.0)
    return [attributes[i].name for i in np.argsort(np.negative(strengths), kind="stable")]


def _affordable(rows: Rows, ranked: list[Label]) -> list[Label]:
    """The first attributes whose pairs can all be counted and scored quickly."""
    target, *attributes = rows.schema.discrete
    sizes = {variable.name: len(variable) for variable in attributes}
    names, states = [], 0
    for name in ranked:
        if not _fits(rows, name, (target.name, name)):
            continue
        if len(target) * (states + sizes[name]) ** 2 <= MOST_PAIR_CELLS:
            names.append(name)
            states += sizes[name]
    return names[:MOST_JOINED]


def _trimmed(rows: Rows, forest: Parents) -> Parents:
    """The forest without the arcs that finer bins make too costly."""
    return {name: own if _fits(rows, name, own) else own[:1] for name, own in forest.items()}


def _model(rows: Rows, parents: Parents, prior: Prior) -> Model:
    target = rows.schema.variables[0].name
    parent_sets = parent_sets_of(rows.schema, parents)
    return Model(
        Record.of(rows.schema, parent_sets, target, Tally.of(rows, parent_sets, target), prior)
    )


def held_out_gain(table: Array) -> float:
    """What the last parent adds to the log probability of each row given all the others.

    ``table`` holds counts ``(..., last parent, node)``.
    """

    def without_row(counts: Array, center: Array | float, pull: float) -> Array:
        others = np.maximum(counts.sum(axis=-1, keepdims=True) - 1, 0)
        return (np.maximum(counts - 1, 0) + pull * center) / (others + pull)

    before = without_row(table.sum(axis=-2, keepdims=True), 1 / table.shape[-1], 1.0)
    return float((table * np.log(without_row(table, before, PULL) / before)).sum())


def _fits(rows: Rows, child: Label, parents: tuple[Label, ...]) -> bool:
    """Say whether the table of a discrete child under these parents is small enough."""
    parent_set = ParentSet(rows.schema[child], tuple(rows.schema[name] for name in parents))
    return math.prod(parent_set.shape) <= LARGEST_TABLE


def _naive(rows: Rows) -> Parents:
    target, *names = rows.schema
    return dict.fromkeys(names, (target,))


def _full_chain(target: Label, order: list[Label]) -> Parents:
    """Every attribute given all before it: on numbers, one full covariance matrix per class."""
    return {name: (target, *order[:rank]) for rank, name in enumerate(order)}


def _parents_first(parents: Parents) -> Parents:
    graph = nx.DiGraph()
    graph.add_nodes_from(parents)
    graph.add_edges_from((parent, child) for child, own in parents.items() for parent in own[1:])
    return {name: parents[name] for name in nx.topological_sort(graph)}


def _narrowed(rows: Rows, names: list[Label]) -> Rows:
    """The rows with only their class and some attributes, which stay in column order."""
    kept = {rows.schema.variables[0].name, *names}
    schema = _with_variables(rows.schema, [v for v in rows.schema.variables if v.name in kept])
    columns: Mapping[Label, Array] = {name: rows.columns[name] for name in schema}
    return replace(rows, schema=schema, columns=columns)


def _is_ordered_count(column: pd.Series, options: ColumnOptions) -> bool:
    """Say whether states are a few whole numbers, whose order is worth keeping by binning them."""
    return is_number_dtype(column) and not options.is_discrete(column.name)


def _with_gaps(variable: Discrete, gaps: bool) -> Discrete:
    return variable.with_empty_state() if gaps else variable


def _standardised(name: Label, values: Array, weights: Array) -> Continuous:
    center = float(np.average(values, weights=weights))
    return Continuous(
        name, center, float(np.average((values - center) ** 2, weights=weights)) ** 0.5
    )


def _varying(variables: list[Variable]) -> list[Variable]:
    return [v for v in variables if isinstance(v, Continuous) or len(v) > 1]


def _with_variables(schema: Schema, variables: list[Variable]) -> Schema:
    marks = {v.name: schema.marks[v.name] for v in variables if v.name in schema.marks}
    return replace(schema, variables=tuple(variables), marks=marks, skips=())
