"""How the rows were sampled: in clusters, within strata. Errors are drawn a cluster at a time."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from pgmbayes.data.cells import distinct
from pgmbayes.data.schema import EMPTY, Array, Label
from pgmbayes.data.timeline import Timeline
from pgmbayes.data.times import as_times, full_column
from pgmbayes.errors import Advice, DataError, listing, warn
from pgmbayes.stored import Stored

FEWEST_DEGREES = 2
"""With fewer degrees of freedom, the variation between clusters cannot be measured."""

MOST_DIRECTIONS = 512
"""More clusters are folded into this many sums with random signs, which keeps the cost linear.
That adds about 3% of noise to a standard error, and no bias to a variance."""


@dataclass(frozen=True, eq=False)
class Design(Stored, kind="design"):
    """The clusters of a table. Without a ``column``, each row is a cluster of its stratum.

    ``strata`` has each cluster's stratum as a code, after lone clusters were put together.
    ``degrees`` is the number of clusters less that of strata, or fewer if they are unequal.
    ``labels`` and ``stratum_labels`` are the user's, by cluster, and None stands for an empty
    cell. A file holds them only if it is asked to.
    """

    column: Label | None
    stratum_column: Label | None
    strata: Array
    degrees: float
    inner: tuple[Label, ...] = ()
    """The columns of smaller groups that lie within the clusters."""
    detected: bool = False
    labels: tuple[Label, ...] = ()
    stratum_labels: tuple[Label, ...] = ()
    size: float = 1.0
    """The mean, over the rows, of the number of rows in their cluster."""
    correlations: Mapping[Label, float] = field(default_factory=dict)
    """Each variable's intraclass correlation, from 0 to 1."""
    stretches: bool = False
    """Whether the clusters are stretches of time."""
    clock: Timeline | None = None
    """Outside a dynamic model: the column of times, whose ``step`` is the length of a stretch."""

    @property
    def count(self) -> int:
        """The number of clusters."""
        return len(self.strata)

    @property
    def columns(self) -> list[Label]:
        """The columns that say which cluster and stratum a row is in."""
        return [name for name in (self.column, self.stratum_column) if name is not None]

    def __str__(self) -> str:
        strata = f"{self.strata.max() + 1:,} strata of {self.stratum_column!r}"
        if self.column is None:
            return f"The rows were sampled one by one, within {strata}."
        if self.stretches:
            found = (
                f"The rows were found to follow each other in {self.clock.time!r}. "
                if self.clock
                else ""
            )
            return f"{found}Intervals allow for dependence within {self.count:,} stretches of time."
        within = "" if self.stratum_column is None else f", within {strata}"
        text = f"The rows come in {self.count:,} clusters of {self.column!r}{within}."
        if self.inner:
            text += f" The groups of {listing(self.inner)} lie within them."
        if self.detected:
            text += " That was found from the table, and not stated."
        return f"{text} Intervals count clusters, and not rows."

    def ties(self, given: Iterable[Label] = ()) -> bool:
        """Say whether the rows of a cluster depend on each other, given some of their columns."""
        return self.column is not None and self.column not in given

    def centred(self, totals: Array) -> Array:
        """Return clusters' totals (clusters, ...) less their stratum's mean.

        They are scaled by ``sqrt(n / (n - 1))`` for a stratum of ``n`` clusters, so that their sum
        of squares is the usual estimate of the variance of the grand total.
        """
        flat, sizes = totals.reshape(self.count, -1), np.bincount(self.strata)[:, None]
        means = sum_by(self.strata, flat, len(sizes)) / sizes
        scaled = (flat - means[self.strata]) * np.sqrt(sizes / np.maximum(sizes - 1, 1))[
            self.strata
        ]
        return scaled.reshape(totals.shape)

    def errors(self, totals: Array, draws: int, seed: int) -> Array:
        """Draw the sampling error (draws, ...) of a sum of clusters' totals (clusters, ...).

        This is the large-sample form of a Bayesian bootstrap of whole clusters within strata,
        with Student's tails. Each draw gives every cluster a multiplier with a mean of 1, and the
        error is ``(multipliers - 1) @ totals``. Calls with the same ``draws`` and ``seed`` use
        the same multipliers, so the errors of different nodes are correlated as they should be.
        """
        flat = self.folded(self.centred(totals).reshape(self.count, -1))
        drawn = _student(draws, len(flat), self.degrees, seed) @ flat
        return drawn.reshape(draws, *totals.shape[1:])

    def multipliers(self, draws: int, seed: int) -> Array:
        """Return the multipliers of ``errors`` less 1, (draws, clusters)."""
        drawn = _student(draws, min(self.count, MOST_DIRECTIONS), self.degrees, seed)
        if self.count > MOST_DIRECTIONS:
            directions, signs = self._folds()
            drawn = drawn[:, directions] * signs.T
        return self.centred(drawn.T).T

    def folded(self, centred: Array) -> Array:
        """Return at most ``MOST_DIRECTIONS`` rows with nearly the same cross-products."""
        if self.count <= MOST_DIRECTIONS:
            return centred
        directions, signs = self._folds()
        return sum_by(directions, signs * centred, MOST_DIRECTIONS)

    @cached_property
    def merged(self) -> tuple["Design", Array]:
        """A design with at most about ``MOST_DIRECTIONS`` clusters, and where each of these went.

        A union of independent clusters of one stratum is a cluster too.
        """
        each = max(2, MOST_DIRECTIONS // (self.strata.max() + 1))
        within = pd.Series(self.strata).groupby(self.strata).cumcount().to_numpy() % each
        merged, codes = np.unique(self.strata * each + within, return_inverse=True)
        degrees = min(self.degrees, len(merged) - self.strata.max() - 1)
        return Design(self.column, self.stratum_column, merged // each, degrees), codes

    def _folds(self) -> tuple[Array, Array]:
        """Return the direction into which each cluster is folded, and its sign there."""
        rng = np.random.default_rng(0)
        signs = rng.choice([-1.0, 1.0], (self.count, 1))
        return rng.permutation(self.count) % MOST_DIRECTIONS, signs

    def codes(self, frame: pd.DataFrame) -> Array:
        """Return the cluster of each row of a table, with ``EMPTY`` for a new or unnamed one."""
        keys = [self.labels]
        if len(set(self.labels)) < len(self.labels):
            keys.append(self.stratum_labels)
        names = self.columns[: len(keys)]
        if not self.labels or any(name not in frame.columns for name in names):
            return np.full(len(frame), EMPTY)
        known = {key: code for code, key in enumerate(zip(*keys, strict=True))}
        cells = (labels[codes] for codes, labels in (_coded(frame[name]) for name in names))
        return np.array([known.get(key, EMPTY) for key in zip(*cells, strict=True)], np.intp)

    def frame(self, codes: Array) -> pd.DataFrame:
        """Return the columns of the design for some rows' clusters."""
        kept = {self.column: self.labels, self.stratum_column: self.stratum_labels}
        return pd.DataFrame({name: _objects(kept[name])[codes] for name in self.columns})

    def of_rows(self, frame: pd.DataFrame) -> tuple["Design", Array]:
        """Return the same kind of design for another table, and its rows' clusters."""
        if self.clock is not None and self.column not in frame.columns:
            times = as_times(full_column(frame, self.clock.time, "time"), self.clock.unit)[0]
            frame = pd.DataFrame({self.column: (times // self.clock.step).astype(np.int64)})
        if absent := [name for name in self.columns if name not in frame.columns]:
            raise DataError(
                f"The rows lack the column {listing(absent)}, which says what group each is in. "
                "Add it. A label that the model has seen stands for the same group."
            )
        design, codes = _design(frame, self.column, self.stratum_column)
        kept = ("inner", "detected", "stretches", "clock")
        return replace(design, **{name: getattr(self, name) for name in kept}), codes


def sum_by(codes: Array, values: Array, count: int) -> Array:
    """Add up the rows of ``values`` (rows, ...) by their codes, which gives (count, ...)."""
    from scipy.sparse import csc_array

    rows = len(codes)
    members = csc_array((np.ones(rows), codes, np.arange(rows + 1)), (count, rows))
    flat = values.reshape(rows, int(np.prod(values.shape[1:])))
    return (members @ flat).reshape(count, *values.shape[1:])


@lru_cache(maxsize=1)
def _student(draws: int, size: int, degrees: float, seed: int) -> Array:
    """Draw from a multivariate Student's t with independent directions and unit scale."""
    rng = np.random.default_rng([seed, size])
    scales = np.sqrt(degrees / rng.chisquare(degrees, (draws, 1)))
    return rng.standard_normal((draws, size)) * scales


def design_of(
    frame: pd.DataFrame,
    clusters: Sequence[Label],
    strata: Label | None,
    detected: bool = False,
    sizes: Array | None = None,
) -> tuple[Design, Array]:
    """Return the design that some columns of a table state, and each row's cluster.

    Nested ``clusters`` are taken at the outermost level. If the column of ``strata`` is among
    them, the clusters are numbered afresh in each stratum. A row may stand for ``sizes`` rows.
    """
    levels = [name for name in clusters if name != strata]
    column = _outermost(frame, levels) if levels else None
    if column is not None and strata is not None and strata not in clusters:
        _require_within_strata(frame, column, strata)
    design, codes = _design(frame, column, strata)
    if design.count - design.strata.max() - 1 < FEWEST_DEGREES:
        raise DataError(
            f"The rows come in only {design.count:,} of the groups of {design.columns[0]!r}, which "
            "is too few to measure how groups differ.",
            Advice(
                "To answer about these groups alone, pass {clusters} and keep it as a variable.",
                clusters=False,
            ),
        )
    _doubt(design, np.bincount(codes, sizes).astype(int))
    inner = tuple(name for name in levels if name != column)
    return replace(design, inner=inner, detected=detected), codes


def _objects(labels: Sequence[Label]) -> Array:
    return np.fromiter(labels, object, len(labels))


def _coded(column: pd.Series) -> tuple[Array, Array]:
    """Return a column's codes and its sorted labels. An empty cell has the last label, None."""
    codes, values = distinct(column)
    used, codes = np.unique(codes, return_inverse=True)
    labels = [None if code == EMPTY else values[code] for code in used.tolist()]
    keys = [
        (0, v, "") if isinstance(v, int | float) else (1 + (v is None), 0, str(v)) for v in labels
    ]
    order = sorted(range(len(labels)), key=keys.__getitem__)
    return np.argsort(order)[codes], _objects(labels)[order]


def _design(frame: pd.DataFrame, column: Label, strata: Label) -> tuple[Design, Array]:
    rows = len(frame)
    own, labels = (np.arange(rows), None) if column is None else _coded(frame[column])
    outer, names = (np.zeros(rows, np.intp), None) if strata is None else _coded(frame[strata])
    _, first, codes = np.unique(own * rows + outer, return_index=True, return_inverse=True)
    merged = _without_lone_clusters(outer[first])
    design = Design(
        column,
        strata,
        merged,
        degrees_of(merged, np.bincount(codes).astype(float)),
        labels=() if labels is None else tuple(labels[own[first]]),
        stratum_labels=() if names is None else tuple(names[outer[first]]),
    )
    return design, codes


def degrees_of(strata: Array, variances: Array) -> float:
    """Return Satterthwaite's degrees of freedom, for clusters with totals of these variances."""
    evenness = variances.mean() ** 2 / (variances**2).mean()
    return float(max((len(strata) - strata.max() - 1) * evenness, FEWEST_DEGREES))


def _without_lone_clusters(strata: Array) -> Array:
    """Put the strata that have one cluster together or, if there is one, with the next smallest.

    The differences between the merged strata then count as error, which widens the intervals.
    """
    sizes = np.bincount(strata)
    merged, lone = np.arange(len(sizes)), np.count_nonzero(sizes == 1)
    if lone:
        smallest = np.argsort(sizes, kind="stable")[: max(lone, 2)]
        merged[smallest] = smallest[0]
    return np.unique(merged[strata], return_inverse=True)[1]


def lies_within(inner: pd.Series, outer: pd.Series) -> bool:
    """Say whether each value of one column occurs with a single value of another."""
    (own, _), (other, _) = distinct(inner), distinct(outer)
    both = (own != EMPTY) & (other != EMPTY)
    found = pd.DataFrame({"inner": own[both], "outer": other[both]}).drop_duplicates()
    return found["inner"].is_unique


def _outermost(frame: pd.DataFrame, levels: Sequence[Label]) -> Label:
    """Return the column of the largest groups, or refuse columns that are crossed."""
    for outer in levels:
        if all(lies_within(frame[name], frame[outer]) for name in levels if name != outer):
            return outer
    for outer in levels:
        others = [frame[name] for name in levels if name != outer]
        if all(
            lies_within(own, frame[outer]) or _counts_within(own, frame[outer]) for own in others
        ):
            return outer
    raise DataError(
        f"The groups of {listing(levels)} are crossed, and not nested, so none of them holds the "
        "others.",
        Advice("Name the one whose groups were sampled, as in {clusters}.", clusters=levels[0]),
    )


def _counts_within(inner: pd.Series, outer: pd.Series) -> bool:
    """Say whether a column numbers the members of each outer group from the same start."""
    (own, _), (other, labels) = _coded(inner), _coded(outer)
    pairs = pd.DataFrame({"inner": own, "outer": other}).drop_duplicates().groupby("outer")["inner"]
    gaps = (pairs.max() + 1 - pairs.size()).sum()
    return bool(gaps <= pairs.size().sum() / 4) and own.max() < max(len(labels), 3)


def _require_within_strata(frame: pd.DataFrame, column: Label, strata: Label) -> None:
    """Refuse labels that recur in several strata, unless they plainly count afresh in each."""
    inner, outer = frame[column], frame[strata]
    if not lies_within(inner, outer) and not _counts_within(inner, outer):
        raise DataError(
            f"Some labels of {column!r} occur in several strata of {strata!r}.",
            Advice(
                "If each stratum numbers its own clusters, pass {clusters} too.",
                clusters=[strata, column],
            ),
            Advice("If a cluster has rows in several of them, leave out {strata}.", strata=...),
        )


def _doubt(design: Design, sizes: Array) -> None:
    """Warn of the rows and the strata that had to be put together."""
    for name, labels, kind in (
        (design.column, design.labels, "cluster"),
        (design.stratum_column, design.stratum_labels, "stratum"),
    ):
        if None in labels:
            rows = sizes[pd.isna(_objects(labels))].sum()
            warn(
                f"Column {name!r} is empty in {rows:,} of the rows. They count as one {kind}, "
                "which may widen the intervals. Give each of them its label to avoid that."
            )
    if len(set(design.stratum_labels)) > design.strata.max() + 1:
        warn(
            f"Some strata of {design.stratum_column!r} have a single cluster, which shows no "
            "variation. They were merged with each other or with the next smallest, so the "
            "intervals may be too wide. Merge each with a similar stratum to avoid that."
        )
