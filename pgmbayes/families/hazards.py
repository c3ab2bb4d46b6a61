"""The conjugate CPD of a censored duration: a life table for each group of its parents."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import scipy

from pgmbayes.data.censoring import followed, log_rank_scores
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Variable, is_number
from pgmbayes.data.statistics.clustered import design_effect
from pgmbayes.data.statistics.sufficient import Counts, LifeTable, ratio
from pgmbayes.data.typing.bins import bin_labels
from pgmbayes.errors import Advice, PgmBayesError, listing
from pgmbayes.families.abilities import Kernels
from pgmbayes.families.adaptive.cells import Cells
from pgmbayes.families.adaptive.distribution import Histogram, Splits
from pgmbayes.families.adaptive.form import Form
from pgmbayes.families.adaptive.periods import cut_duration
from pgmbayes.families.adaptive.tree import Tree, grown
from pgmbayes.families.counting import RowCount, complete_rows
from pgmbayes.families.dirichlet import Dirichlet, DirichletRows, most_likely_categorical
from pgmbayes.families.protocol import (
    Axis,
    Columns,
    Family,
    Parameter,
    Values,
    conditions,
)
from pgmbayes.families.terms import Terms
from pgmbayes.logs import log

MOST_GROUPS = 10_000

IMAGINED_EVENTS, FEWEST_IMAGINED = 1.0, 2.0
"""A group's prior is worth the rows that would have this many events, and at least this many."""

LEAST_COUNTS = 0.02, 0.25
"""The least pseudo-counts of ending in a period and of outlasting it."""


@dataclass(frozen=True, eq=False, repr=False)
class Hazards(DirichletRows, Family, kind="hazards"):
    """The CPD of a censored duration that has a closed form: a life table for each group.

    The follow-up is cut into periods. In each group of the parents, the chance of ending in each
    period has a Beta prior, which is weak and centred on the curve of all the rows. So a group's
    curve is close to its own Kaplan-Meier estimate, and hazards need not be proportional. A
    censored row counts up to the nearer end of its period. For many parents, use `Adaptive`.

    Parameters
    ----------
    cuts : dict, optional
        Where each parent that is a number is cut into groups. By default the rows choose.
    periods, alpha : optional
        The periods and the prior. Leave them out, since `fit` chooses them from the rows.

    Examples
    --------
    >>> rows = pd.DataFrame({"days": range(1, 61), "died": [0, 1, 1] * 20})
    >>> rows["age"] = 20 + 5 * ((rows["days"] + 4) // 5)
    >>> families = {"days": pb.Hazards(cuts={"age": [50]})}
    >>> model = pb.fit(rows, {"days": ["age"]}, censored={"days": {"died": 0}}, families=families)
    >>> round(model.conjugate().probability({"days": pb.above(48)}, {"age": 70}).mean, 1)
    0.5
    """

    cuts: Mapping[Label, Sequence[float]] = field(default_factory=dict)
    periods: Cells = None  # type: ignore[assignment]
    alpha: Array = None  # type: ignore[assignment]

    censors: ClassVar[bool] = True

    def __post_init__(self) -> None:
        try:
            cuts = {
                n: tuple(np.unique(np.array(own, float)).tolist()) for n, own in self.cuts.items()
            }
        except (AttributeError, TypeError, ValueError):
            cuts = {None: ()}
        if not all(own and np.isfinite(own).all() for own in cuts.values()):
            raise PgmBayesError(
                f"cuts must list each number's cuts, as in {{'age': [50, 70]}}, not {self.cuts!r}."
            )
        object.__setattr__(self, "cuts", cuts)

    def refusal(self, parent_set: ParentSet) -> str | None:
        name, numbers = parent_set.name, [p.name for p in parent_set.parents if is_number(p)]
        if parent_set.node.censoring is None:
            return Advice(
                f"Hazards is for a censored duration. Name {name!r} in {{censored}}.", censored=...
            )
        if others := [parent for parent in self.cuts if parent not in numbers]:
            return f"Hazards cuts {listing(others)}, which is no number among {name!r}'s parents."
        if self.alpha is not None and self.alpha.ndim - 2 != len(parent_set.parents):
            return f"The life tables of {name!r} are for other parents. Pass a new Hazards()."
        return None

    def for_rows(self, parent_set: ParentSet, rows: Rows) -> "Hazards":
        """Return the family with periods and a prior from some rows. Numbers must have cuts."""
        node, shape = parent_set.node, tuple(map(len, self._axes(parent_set)))
        assert isinstance(node, Continuous)
        if math.prod(shape) > MOST_GROUPS:
            raise PgmBayesError(
                f"{node.name!r} would have {math.prod(shape):,} life tables, and the limit is "
                f"{MOST_GROUPS:,}.",
                Advice("Give it fewer parents, or pass {families}.", families="auto"),
            )
        rows = rows.take(rows.observed(node.name))
        times = rows.columns[node.name], rows.is_censored(node.name), rows.frequencies
        periods = cut_duration(node, *times, math.prod(shape))
        if node.censoring and node.censoring.last is None:
            periods = replace(periods, edges=np.append(periods.edges[:-1], np.inf))
        family = replace(self, periods=periods)
        return family.centred_on(family._table(parent_set, complete_rows(rows, parent_set)))

    def centred_on(self, table: Array) -> "Hazards":
        """Return the family with a weak prior about the curve of all a life table's groups."""
        ended, lasted = table.reshape(-1, *table.shape[-2:]).sum(axis=0).T
        hazards = (ended + 0.1) / (ended + lasted + 1)
        curve = np.cumprod(1 - hazards)
        imagined = max(FEWEST_IMAGINED, IMAGINED_EVENTS / (1 - curve[-1])) * curve
        alpha = np.column_stack([imagined * hazards / (1 - hazards), imagined])
        alpha = np.maximum(alpha, LEAST_COUNTS)
        return replace(self, alpha=np.tile(alpha, (*table.shape[:-2], 1, 1)))

    def resolved(self, parent_set: ParentSet, rows: Rows | None = None) -> Self:
        """Return the family with its periods in the node's own standard units."""
        node, old = parent_set.node, self.periods
        assert isinstance(node, Continuous)
        if (old.center, old.scale) == (node.center, node.scale):
            return self
        edges, atoms = (node.encode(old.center + old.scale * z) for z in (old.edges, old.atoms))
        moved = replace(old, edges=edges, atoms=atoms, center=node.center, scale=node.scale)
        return replace(self, periods=moved)

    def _axes(self, parent_set: ParentSet) -> list[Any]:
        """Return an axis for each parent: its states, or its ranges."""
        return [
            Axis(f"{p.name}_range", tuple(f"{p.name} in {own}" for own in bin_labels(tuple(cuts))))
            if (cuts := self.cuts.get(p.name))
            else p
            for p in parent_set.parents
        ]

    def _groups(self, parent_set: ParentSet, columns: Columns) -> Array:
        """Return each row's flat place among the life tables."""
        found = np.zeros(1, np.intp)
        for parent, axis in zip(parent_set.parents, self._axes(parent_set), strict=True):
            codes = ranges_of(parent, columns[parent.name], self.cuts.get(parent.name))
            found = found * len(axis) + codes
        return found

    def parameters(self, parent_set: ParentSet) -> list[Parameter]:
        name, cells, groups = parent_set.name, self.periods, self._axes(parent_set)
        start = cells.center - (cells.grid[1] / 2 if cells.grid else 0)
        ends = [f"{start + cells.scale * edge:z.6g}" for edge in cells.edges[1:-1]]
        axes = *groups, Axis("period", tuple(ends)), Axis("outcome", ("ended", "lasted"))

        def titles() -> list[str]:
            so_far = ["", *(f", {name} > {end}" for end in ends[:-1])]
            return [
                f"P({name} {sign} {end}{(group + lasted).replace(', ', ' | ', not group)})"
                for group in conditions(groups)
                for end, lasted in zip(ends, so_far, strict=True)
                for sign in ("<=", ">")
            ]

        return [Parameter("p", axes, "simplex", in_logs=True, titles=titles)]

    @cached_property
    def _form(self) -> Form:
        """A tree in which each split parts one period from all that follows."""
        size = len(self.periods.atoms)
        tree, none = (
            Tree(grown(size, lambda start, _: start + 1)[0], np.arange(size)),
            np.zeros(size - 1),
        )
        terms = Terms((), np.empty((0, 2), int))
        return Form(tree, self.periods, terms, none.astype(int), none, (), none + 1, hazards=True)

    def distribution(self, parent_set: ParentSet, values: Values, parents: Columns) -> Histogram:
        return self.distribution_by_row(parent_set, values, parents, None)

    def distribution_by_row(
        self, parent_set: ParentSet, values: Values, parents: Columns, draw: Array | None
    ) -> Histogram:
        """Return each row's distribution, which with ``draw`` follows the draw named there."""
        groups = self._groups(parent_set, parents)
        groups = groups if draw is None else np.broadcast_to(groups, len(draw))
        return Histogram(_ByGroup(self._form, values, [groups], draw), self.periods)

    def moderated(self, mean: Values) -> Values:
        """Return the mean hazards, which are independent and so give the predictive exactly."""
        return mean

    def outlasted(self, x: Array) -> Array:
        """Return the nearer end of each censored time's period."""
        cell, within = self.periods.cdf(x, np.ones(2))
        return self.periods.edges[np.minimum(cell + (within >= 0.5), len(self.periods.atoms) - 1)]

    def _table(self, parent_set: ParentSet, rows: Rows) -> Array:
        """Return the weight that ends in each period or outlasts it, (*groups, periods, 2)."""
        cells, shape = self.periods, tuple(map(len, self._axes(parent_set)))
        x, censored = rows.columns[parent_set.name], rows.is_censored(parent_set.name)
        passed = np.where(censored, np.searchsorted(cells.edges, self.outlasted(x)), cells.of(x))
        size = len(cells.atoms)
        places = self._groups(parent_set, rows.columns) * size + passed
        ended, leaving = (
            np.bincount(places, own, math.prod(shape) * size).reshape(*shape, size)
            for own in (rows.frequencies * ~censored, rows.frequencies)
        )
        return np.stack([ended[..., :-1], leaving[..., :0:-1].cumsum(axis=-1)[..., ::-1]], axis=-1)

    def statistics(self, parent_set: ParentSet, rows: Rows) -> Any:
        """Return the `LifeTable`. Of a baseline, which has fewer parents, only the rows count."""
        rows, family = complete_rows(rows, parent_set), self.resolved(parent_set)
        if len(parent_set.parents) < self.alpha.ndim - 2:
            return RowCount(float(rows.frequencies.sum()))
        table, typical = family._table(parent_set, rows), None
        groups = np.broadcast_to(self._groups(parent_set, rows.columns), len(rows))
        count = np.bincount(groups, rows.frequencies, table[..., 0, 0].size)
        tied = len(rows) and rows.design and rows.design.ties(parent_set.names[1:])
        if tied or rows.sampling is not None:
            typical = ratio(family._table(parent_set, replace(rows, weights=rows.squares)), table)
            if tied:
                typical *= design_effect_of(rows, parent_set.name, groups)
        return LifeTable(Counts(table, typical=typical), count.reshape(table.shape[:-2]))

    def most_likely(self, statistics: LifeTable) -> Values:
        """Return the life tables' own hazards. A period with no row at risk has the prior's."""
        unseen = statistics.counts.count[..., None] == 0
        table = Counts(statistics.counts.table + unseen * self.alpha)
        return {"log_p": log(most_likely_categorical(table).probabilities[None])}

    def maximum(self, parent_set: ParentSet, rows: Rows) -> tuple[Values, float, float]:
        """Return the best hazards, the rows' log likelihood, and the number that are free."""
        counts, cells = (statistics := self.statistics(parent_set, rows)).counts, self.periods
        x, censored = followed(rows, parent_set.name)
        total = scipy.special.xlogy(
            counts.table, ratio(counts.table, counts.count[..., None])
        ).sum()
        total += (rows.frequencies * ~censored) @ cells.logpdf(x, np.ones(2))
        return self.most_likely(statistics), float(total), float(np.count_nonzero(counts.count))

    def updated(self, statistics: LifeTable) -> Self:
        return replace(self, alpha=self.alpha + statistics.counts.table)

    def log_marginal_likelihood(self, statistics: LifeTable) -> Array:
        """Return the rows' log density in each group. An event is spread over its period."""
        periods = Dirichlet(self.alpha).log_marginal_likelihood(statistics.counts).sum(axis=-1)
        return periods - statistics.counts.table[..., 0] @ np.log(self.periods.widths[:-1])

    def stronger(self, factor: float) -> Self:
        return replace(self, alpha=self.alpha * factor)

    def packed(self, kernels: Kernels, statistics: LifeTable) -> Any:
        return kernels.table(self, statistics.counts)

    def unpacked(self, statistics: LifeTable, packed: Values, rng: np.random.Generator) -> Values:
        return packed

    def pymc_distribution(
        self, parent_set: ParentSet, tensors: Mapping[str, Any], parents: Mapping[Label, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        import pytensor.tensor as pt

        from pgmbayes.families.adaptive.symbolic import histogram

        logs = pt.log(tensors["p"])
        ended, lasted = logs[..., 0], logs[..., 1].cumsum(axis=-1)
        parts = [ended[..., :1], ended[..., 1:] + lasted[..., :-1], lasted[..., -1:]]
        own = (ranges_of(p, parents[p.name], self.cuts.get(p.name)) for p in parent_set.parents)
        return histogram(self.periods, parent_set.node, pt.concatenate(parts, -1)[tuple(own)])

    def __repr__(self) -> str:
        cuts = [f"cuts={dict(self.cuts)!r}"] if self.cuts else []
        periods = [] if self.periods is None else [f"periods={len(self.periods.atoms) - 1}"]
        return f"Hazards({', '.join(cuts + periods)})"


@dataclass(frozen=True, eq=False)
class _ByGroup(Splits):
    """The splits of some life tables. The one column holds each row's group."""

    @cached_property
    def _lasting(self) -> Array:
        """The chance of outlasting each period, (periods, groups, draws)."""
        logs = self.values["log_p"][..., 1]
        return np.exp(logs.reshape(len(logs), -1, logs.shape[-1]).T).clip(1e-300, 1 - 1e-15)

    def right(self, split: int, rows: Array) -> Array:
        chances, groups = self._lasting[split], self.columns[0][rows]
        return chances[groups] if self.draw is None else chances[groups, self.draw[rows], None]


def ranges_of(parent: Variable, column: Any, cuts: Sequence[float] | None) -> Any:
    """Return the range of each of a parent's codes or standard units, in NumPy or in PyTensor."""
    return (column[..., None] > coded_cuts(parent, cuts)).sum(axis=-1) if cuts else column


def coded_cuts(parent: Variable, cuts: Sequence[float]) -> Array:
    """Return a number's cuts among its standard units, or among the codes of its groups."""
    if isinstance(parent, Discrete):
        return np.searchsorted(parent.cuts or (), cuts, side="right") - 0.5
    return parent.boundary(np.array(cuts)) + 1e-9


def design_effect_of(rows: Rows, name: Label, groups: Array) -> float:
    """Return how many times clusters inflate the variance of a duration's curve over all groups.

    Each group takes that factor, since their errors add up wherever a cluster spans several.
    """
    scores = np.zeros(len(rows))
    for inside in (groups == group for group in np.unique(groups[rows.frequencies > 0])):
        times = rows.columns[name], rows.is_censored(name), rows.frequencies
        scores[inside] = log_rank_scores(*(own[inside] for own in times))
    return design_effect(rows, scores[:, None])
