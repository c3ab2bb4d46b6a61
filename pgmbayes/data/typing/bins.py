"""A number's histogram, which adds across chunks, and its bins, point masses and groups."""

import bisect
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from numbers import Integral
from typing import Self, TypeAlias

import numpy as np

from pgmbayes.data.rounding import FEWEST_ROWS, round_between
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.data.transforms import Groups
from pgmbayes.errors import DataError

Binning: TypeAlias = int | str | Iterable[float]
"""A number of bins, ``"auto"``, or the cuts themselves."""

MAX_INTERVALS = 2**16

MOST_GROUPS = 32
"""The most groups of equal frequency. Point masses and tails may add some."""

GROUPS_PER_ROOT = 0.4
"""The groups of equal frequency, over the cube root of the rows."""

BOUNDS = (-1, 0, 1, 100)
"""A point mass at one of these is taken to end the column, as it does a share or a correlation."""

ARC_COST = 0.25
"""The number of groups is chosen so that MDL charges an arc this many nats a row."""

COARSEST = 0.15
"""Whatever the cost, a group is split if it holds this share of the column's variance."""


@dataclass(frozen=True, eq=False)
class Histogram:
    """Sorted intervals ``[low, high]`` and their rows; one per value until there are too many.

    Beyond that, values that differ only in their last ``dropped`` bits share an interval. The
    result does not depend on how the rows were ordered or cut into chunks.
    """

    low: Array
    high: Array
    rows: Array
    dropped: int = 0

    @classmethod
    def of(cls, values: Array, weights: Array | None) -> "Histogram":
        order = None if weights is None else np.argsort(values)
        found = (np.sort(values) if order is None else values[order]) + 0.0
        rows = np.ones(len(found)) if weights is None else weights[order].astype(float)
        return _coarsened(found, found, rows, 0)

    @property
    def values(self) -> Array:
        """The middle of each interval."""
        return (self.low + self.high) / 2

    def quantiles(self, levels: list[float]) -> Array:
        totals = np.cumsum(self.rows)
        places = np.searchsorted(totals, np.multiply(levels, totals[-1]))
        return (self.low[places] + self.high[places]) / 2

    def moments(self, values: Array) -> tuple[float, float]:
        """Return the mean and the variance over the rows, given a number for each interval."""
        weights = self.rows / self.rows.sum()
        mean = weights @ values
        return float(mean), float(weights @ (values - mean) ** 2)

    def thinned(self, count: int) -> "Histogram":
        """Merge neighbours at their mean into about ``count`` values, least of all in the tails."""
        if (size := len(self.rows)) <= count:
            return self
        places = (size - 2) * np.sin(np.linspace(0, np.pi / 2, count)) ** 2
        starts = np.unique(np.r_[0, 1 + places.astype(int), size - 1])
        rows = np.add.reduceat(self.rows, starts)
        values = np.add.reduceat(self.values * self.rows, starts) / rows
        values = values.clip(self.low[starts], np.maximum.reduceat(self.high, starts))
        return Histogram(values, values, rows)

    def __add__(self, other: Self) -> "Histogram":
        low = np.concatenate([self.low, other.low])
        order = np.argsort(low, kind="stable")
        high = np.concatenate([self.high, other.high])[order]
        rows = np.concatenate([self.rows, other.rows])[order]
        return _coarsened(low[order], high, rows, max(self.dropped, other.dropped))


def _coarsened(low: Array, high: Array, rows: Array, dropped: int) -> Histogram:
    if not len(low):
        return Histogram(low, high, rows, dropped)
    bits = low.view(np.uint64)
    changes = bits[1:] ^ bits[:-1]
    if len(changes) >= MAX_INTERVALS:
        least_kept = np.partition(changes, -MAX_INTERVALS)[-MAX_INTERVALS]
        dropped = max(dropped, int(least_kept).bit_length())
    starts = np.flatnonzero(np.append(True, changes >= np.uint64(1 << dropped)))
    if len(starts) == len(low):
        return Histogram(low, high, rows, dropped)
    lasts = np.append(starts[1:], len(low)) - 1
    high = low[lasts] if high is low else np.maximum.reduceat(high, starts)
    return Histogram(low[starts], high, np.add.reduceat(rows, starts), dropped)


def cuts_for(name: Label, binning: Binning, histogram: Histogram) -> tuple[float, ...]:
    """The cuts that a caller's ``bins`` asks for. ``"auto"`` is the cube root of the rows."""
    if isinstance(binning, str) and binning == "auto":
        return _equal_frequency(histogram, max(2, round(histogram.rows.sum() ** (1 / 3))))
    if isinstance(binning, Integral) and int(binning) >= 2:
        return _equal_frequency(histogram, int(binning))
    if isinstance(binning, Iterable) and not isinstance(binning, str):
        cuts = np.array(list(binning))
        if cuts.ndim == 1 and cuts.dtype.kind in "iuf" and (np.diff(cuts) > 0).all():
            return tuple(cuts[np.isfinite(cuts)].astype(float).tolist())
    raise DataError(
        f"The bins of {name!r} must be a whole number from 2 up, 'auto', or a list of rising "
        f"cuts, not {binning!r}."
    )


def _equal_frequency(histogram: Histogram, bins: int) -> tuple[float, ...]:
    """Cuts midway between values. A value with a bin's share of the rows gets a bin to itself."""
    rows = histogram.rows
    gaps = np.arange(len(rows) - 1)
    if len(rows) > bins:
        tied = np.zeros(len(rows), bool)
        while ((share := rows[~tied].sum() / (bins - tied.sum())) <= rows[~tied]).any():
            tied |= rows >= share
        capped = np.minimum(rows, share)
        place = np.floor((np.cumsum(capped) - capped / 2) / share)
        gaps = np.flatnonzero((np.diff(place) > 0) | tied[1:] | tied[:-1])
        while len(gaps) >= bins:
            sizes = np.add.reduceat(rows, np.append(0, gaps + 1))
            gaps = np.delete(gaps, np.argmin(sizes[1:] + sizes[:-1]))
    return tuple(midway(histogram.high[gaps], histogram.low[gaps + 1]).tolist())


def midway(below: Array, above: Array) -> Array:
    """Return a round cut near the middle of each gap."""
    return np.array(list(map(round_between, below.tolist(), above.tolist())), float)


def bin_labels(cuts: tuple[float, ...]) -> tuple[str, ...]:
    """Each bin's interval, with as many digits as tell the cuts apart."""
    digits = next(d for d in range(6, 18) if len({f"{c:.{d}g}" for c in cuts}) == len(cuts))
    edges = ["-inf", *(f"{cut:.{digits}g}" for cut in cuts), "inf"]
    return tuple(f"({a}, {b}{')' if b == 'inf' else ']'}" for a, b in pairwise(edges))


def point_masses(histogram: Histogram) -> Array:
    """Return which values are point masses: five times as common as both their neighbours.

    Rounding makes ties too, but among neighbours alike. Zero at the low end needs 1% of the rows,
    and any other value 5%. A value with 30% of the rows is a point mass whatever its neighbours.
    """
    rows = histogram.rows
    padded, fraction = np.pad(rows, 1), rows / rows.sum()
    common = fraction >= 0.05
    common[0] |= histogram.high[0] == 0 and fraction[0] >= 0.01
    spike = common & (rows >= 5 * np.maximum(padded[:-2], padded[2:]))
    return (spike | (fraction >= 0.3)) & (rows >= FEWEST_ROWS) & (histogram.low == histogram.high)


def grouped(
    name: Label, histogram: Histogram, whole: bool, masses: Array, classes: int = 2
) -> Discrete:
    """Return the variable whose states are groups of values. Each of ``masses`` is one group."""
    values, rows = histogram.values, histogram.rows
    size = max(rows.sum(), np.e)
    most = round(1 + np.sqrt(2 * ARC_COST * size / (max(classes, 2) * np.log(size))))
    starts = _split_tails(_first_starts(name, histogram, masses, most), values, rows, most)
    if len(starts) == 1:  # One group would be open at both ends.
        starts = np.array([0, len(rows) // 2])
    least, greatest = histogram.low[starts], histogram.high[np.append(starts[1:], len(rows)) - 1]
    sizes = np.add.reduceat(rows, starts)
    if whole:
        cuts, lows, highs = _whole_ends(least, greatest, masses[starts])
    else:
        single = masses[starts] | ((least == greatest) & ((sizes >= FEWEST_ROWS) | (least == 0)))
        cuts, lows, highs = _real_ends(least, greatest, single)
    means = np.clip(np.add.reduceat(rows * values, starts) / sizes, least, greatest)
    means = np.where(sizes < FEWEST_ROWS, rough_means(means, lows, highs), means)
    if whole:  # Half a row lies one step further, so that a later, wider value is possible.
        means += 0.5 * (np.isinf(highs) & (means == lows)) / (sizes + 1)
        means -= 0.5 * (np.isinf(lows) & (means == highs)) / (sizes + 1)
    for end, way in ((0, -1), (-1, 1)) if not whole else ():
        # A tied extreme is no bound, so a group without rows lies beyond it.
        if lows[end] == highs[end] and (value := lows[end]) not in BOUNDS:
            limit = _limits(least[0], greatest[-1], whole)[end]
            step = min(np.ptp(means) / 8, abs(limit - value) / 2)
            low, high = sorted([value, limit])
            cut = value if way > 0 else np.nextafter(value, -np.inf)
            new = zip(
                (cuts, lows, highs, means, sizes),
                (cut, low, high, value + way * step, 0.5),
                strict=True,
            )
            cuts, lows, highs, means, sizes = (
                np.r_[old, x] if way > 0 else np.r_[x, old] for old, x in new
            )
    groups = Groups(
        _ends(lows),
        _ends(highs),
        tuple(means.tolist()),
        tuple((sizes / sizes.sum()).tolist()),
        whole,
        (float(least[0]), float(greatest[-1])),
    )
    labels = _labels(lows, highs, whole)
    return Discrete(name, labels, tuple(cuts.tolist()), ordered=True, groups=groups)


def rough_means(means: Array, lows: Array, highs: Array) -> Array:
    """Round each mean's distance from its group's nearer end to a power of 2.

    The exact mean of a group of few rows would give their values away.
    """
    distances = np.where(means - lows <= highs - means, means - lows, means - highs)
    with np.errstate(divide="ignore"):
        rough = np.sign(distances) * 2.0 ** np.round(np.log2(np.abs(distances)))
    return means - distances + rough


def _whole_ends(least: Array, greatest: Array, single: Array) -> tuple[Array, Array, Array]:
    """Return the cuts and each group's ends. Every whole number between them is in some group."""
    cuts = np.where(single[1:], least[1:] - 1, np.floor(midway(greatest[:-1], least[1:])))
    cuts = np.where(single[:-1], greatest[:-1], cuts)
    bottom, top = _limits(least[0], greatest[-1], whole=True)
    return cuts + 0.5, np.append(bottom, cuts + 1), np.append(cuts, top)


def _real_ends(least: Array, greatest: Array, single: Array) -> tuple[Array, Array, Array]:
    """Return the cuts and each group's ends. A wide group reaches up to a neighbouring mass."""
    cuts = midway(greatest[:-1], least[1:])
    cuts = np.where(single[:-1] & ~single[1:], greatest[:-1], cuts)
    before_mass = single[1:] & ~single[:-1]
    ends = np.where(before_mass, least[1:], cuts)
    bottom, top = _limits(least[0], greatest[-1], whole=False)
    return (
        np.where(before_mass, np.nextafter(least[1:], -np.inf), cuts),
        np.where(single, least, np.append(bottom, ends)),
        np.where(single, greatest, np.append(ends, top)),
    )


def _limits(low: float, high: float, whole: bool) -> tuple[float, float]:
    """Return the bounds that a column's range suggests: it keeps its sign, or is a proportion."""
    if low >= 0:
        return 0.0, 1.0 if high <= 1 and not whole else np.inf
    return -np.inf, 0.0 if high <= 0 else np.inf


def _first_starts(name: Label, histogram: Histogram, masses: Array, most: int) -> Array:
    """Return where each group begins: the point masses alone, the rest in equal frequencies."""
    starts = [np.zeros(1, int), np.flatnonzero(masses), np.flatnonzero(masses[:-1]) + 1]
    rest = Histogram(histogram.low[~masses], histogram.high[~masses], histogram.rows[~masses])
    if rest.rows.sum() >= 2 * FEWEST_ROWS:
        number = min(round(GROUPS_PER_ROOT * rest.rows.sum() ** (1 / 3)), most - masses.sum())
        number = int(np.clip(number, 3, MOST_GROUPS))
        firsts = np.searchsorted(rest.low, cuts_for(name, number, rest), side="right")
        starts.append(np.flatnonzero(~masses)[firsts])
    return np.unique(np.concatenate(starts))


def _split_tails(starts: Array, values: Array, rows: Array, most: int) -> Array:
    """Split the widest group at its mean while it holds over ``1 / sqrt(N)`` of the variance.

    What varies inside a group cannot depend on other columns, so that part must shrink as the
    intervals do. Once there are ``most`` groups, only those above ``COARSEST`` are split.
    """

    @cache
    def split(first: int, stop: int) -> tuple[float, int]:
        """Return a group's sum of squares, and where it divides; 0 if it has too few rows."""
        mean = np.average(values[first:stop], weights=rows[first:stop])
        scatter = float(rows[first:stop] @ (values[first:stop] - mean) ** 2)
        below = np.cumsum(rows[first:stop])
        places = first + 1 + np.flatnonzero(np.minimum(below, below[-1] - below) >= FEWEST_ROWS)
        place = np.searchsorted(values, mean, side="right")
        return scatter, int(np.clip(place, places[0], places[-1])) if len(places) else 0

    edges, total = [*starts.tolist(), len(rows)], split(0, len(rows))[0]
    while True:
        splits = [split(first, stop) for first, stop in pairwise(edges)]
        scatter, place = max((own for own in splits if own[1]), default=(0.0, 0))
        share = max(1 / np.sqrt(rows.sum()), COARSEST if len(splits) >= most else 0)
        if scatter <= share * total:
            return np.array(edges[:-1])
        bisect.insort(edges, place)


def _ends(ends: Array) -> tuple[float | None, ...]:
    return tuple(None if np.isinf(end) else end for end in ends.tolist())


def _labels(lows: Array, highs: Array, whole: bool) -> tuple[str, ...]:
    """Return labels such as ``0``, ``1 to 3`` and ``over 3.5``, with digits enough to differ."""

    def label(low: float, high: float, digits: int) -> str:
        first, last = (f"{end:.0f}" if whole else f"{end:.{digits}g}" for end in (low, high))
        if low == high:
            return first
        if np.isinf(low):
            return f"up to {last}"
        if np.isinf(high):
            return f"{first} or more" if whole else f"over {first}"
        return f"{first} to {last}"

    for digits in range(4, 18):
        labels = tuple(label(low, high, digits) for low, high in zip(lows, highs, strict=True))
        if len(set(labels)) == len(labels):
            break
    return labels
