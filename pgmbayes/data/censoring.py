"""Censored durations: which rows give only a lower bound, and the Kaplan-Meier estimate."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from pgmbayes.data.cells import distinct, frequencies, is_marked, numbers
from pgmbayes.data.rounding import FEWEST_ROWS, copies, round_between
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Censoring, Continuous, Label, Schema
from pgmbayes.data.statistics.sufficient import ratio
from pgmbayes.errors import Advice, DataError, listing


@dataclass(frozen=True, eq=False)
class KaplanMeier:
    """The product-limit estimate of the chance of lasting beyond each time.

    The arrays have an entry for each distinct time. ``events`` and ``at_risk`` are sums of
    weights. A row that is censored at the time of an event is at risk of that event.
    """

    times: Array
    events: Array
    at_risk: Array

    @classmethod
    def of(cls, times: Array, censored: Array, weights: Array | None = None) -> "KaplanMeier":
        """Estimate the curve from rows, which may be weighted. Empty times are left out."""
        weights = np.ones(len(times)) if weights is None else weights
        known = ~np.isnan(times) & (weights > 0)
        steps, which = np.unique(times[known], return_inverse=True)
        leaving = np.bincount(which, weights[known], len(steps))
        events = np.bincount(which, (weights * ~censored)[known], len(steps))
        return cls(steps, events, leaving[::-1].cumsum()[::-1])

    @property
    def curve(self) -> Array:
        """The chance of lasting beyond no time at all, which is 1, and then beyond each time."""
        return np.append(1.0, np.cumprod((1 - self.events / self.at_risk).clip(0)))

    def at(self, times: Array | float) -> Array:
        """Return the chance of lasting beyond some times. After the last row it stays level."""
        return self.curve[np.searchsorted(self.times, times, side="right")]

    def sizes(self, times: Array | float) -> Array:
        """Return the number of uncensored rows that would tell as much of the curve at some times.

        It follows from Greenwood's variance. Beyond the last row it is 0, unless all have ended.
        """
        places, curve = np.searchsorted(self.times, times, side="right"), self.at(times)
        terms = ratio(self.events, self.at_risk * (self.at_risk - self.events))
        variance = curve * np.append(0, terms.cumsum())[places]
        left = np.append(self.at_risk, 0)[np.searchsorted(self.times, times)]
        known = np.where(variance > 0, ratio(1 - curve, variance), left) * (left > 0)
        return np.where(curve > 0, known, self.at_risk[:1].sum())

    def pseudo_values(self, times: Array, censored: Array, steps: Array) -> Array:
        """Return each row's stand-in for its unseen value of ``steps @ (duration > self.times)``.

        These are the infinitesimal-jackknife pseudo-values of the rows that gave the curve. Their
        weighted mean is the estimate, and its variance is found as that of any mean is, with
        weights or in clusters. Without weights, that variance is Greenwood's.
        """
        parts = steps * self.curve[1:]
        later, left = parts[::-1].cumsum()[::-1], self.at_risk - self.events
        slopes = np.divide(later, left, np.zeros(len(left)), where=left > 1e-9 * self.at_risk)
        own = np.searchsorted(self.times, times).clip(max=len(self.times) - 1)
        influence = (slopes * self.events / self.at_risk).cumsum()[own] - ~censored * slopes[own]
        return parts.sum() + self.at_risk[0] * influence


def log_rank_scores(times: Array, censored: Array, weights: Array) -> Array:
    """Return each row's expected events less its own, which is high for a row that lasts long."""
    curve = KaplanMeier.of(times, censored, weights)
    hazard = np.append(0, np.cumsum(curve.events / curve.at_risk))
    return hazard[np.searchsorted(curve.times, times, side="right")] - ~censored


def followed(rows: Rows, name: Label) -> tuple[Array, Array]:
    """Return a column and its marks of censoring. A duration is censored where follow-up ends."""
    variable, both = rows.schema[name], (rows.columns[name], rows.is_censored(name))
    return variable.followed(*both) if isinstance(variable, Continuous) else both


def read_status(frame: pd.DataFrame, censoring: Censoring) -> tuple[Array, Array]:
    """Return which rows are censored, and which have too little of a status to tell."""
    censored, ended = np.ones(len(frame), bool), np.zeros(len(frame), bool)
    for name, values in censoring.when.items():
        codes, found = distinct(frame[name])
        marked = np.append(_among(found, values), False)[codes]
        censored &= marked
        ended |= ~marked & (codes != EMPTY)
    return censored, ~censored & ~ended


def _among(found: list[Label], values: tuple[Label, ...]) -> Array:
    """Say which of a column's values are named. ``0``, ``"0"`` and ``False`` are one value."""
    equal = np.array([value in values for value in found], bool)
    return equal | is_marked(pd.Series(found, dtype=object), list(values))


def telling_rows(
    frame: pd.DataFrame, stated: Mapping[Label, Censoring], weights: Label | None
) -> list[pd.DataFrame]:
    """Return the few rows of a chunk that ``with_censoring`` needs, in a list.

    They have each status, the least time, and the two longest.
    """
    frame = frame if weights is None else frame[frequencies(frame, weights) > 0]
    kept = np.zeros(len(frame), bool)
    for name, censoring in stated.items():
        censored, unknown = read_status(frame, censoring)
        times = np.where(unknown, np.nan, numbers(name, frame[name]))
        ends = np.unique(times[~np.isnan(times)])
        kinds = [np.where(np.isin(times, [*ends[:3], *ends[-2:]]), times, 0), np.isnan(times)]
        kinds += [distinct(frame[own])[0] for own in censoring.when if own != name]
        kept |= pd.Series(censored).groupby([censored, *kinds]).cumcount().to_numpy() < FEWEST_ROWS
    used = {weights, *stated, *(status for own in stated.values() for status in own.when)}
    return [frame.loc[kept, [name in used for name in frame]]]


def with_censoring(
    schema: Schema, stated: Mapping[Label, Censoring], frame: pd.DataFrame, weight: Label | None
) -> Schema:
    """Return the schema in which each duration knows its status and the end of its follow-up."""
    found = dict(schema)
    weights = np.ones(len(frame)) if weight is None else frequencies(frame, weight)
    for name, censoring in stated.items():
        times = numbers(name, frame[name])
        censored, unknown = read_status(frame, censoring)
        times = np.where(unknown, np.nan, times)
        require_durations(name, times)
        ended = marks_of_events(name, censoring, frame)
        if not (~censored & ~np.isnan(times)).any():
            raise DataError(
                f"No row of {name!r} ends in an event, so nothing can be learnt of its length.",
                Advice("Check which status {censored} names as the censored one.", censored=...),
            )
        last = end_of_follow_up(times, censored, weights)
        found[name] = replace(schema[name], censoring=Censoring(censoring.when, last, ended))
    return replace(schema, variables=tuple(found.values()))


def require_durations(name: Label, times: Array) -> None:
    """Refuse times that are negative."""
    if len(negative := np.unique(times[times < 0])):
        raise DataError(
            f"{name!r} is a duration, so it cannot be {listing(negative, 3)}. Correct those cells.",
            Advice("If they mean that it is missing, pass {empty}.", empty=...),
        )


def marks_of_events(name: Label, censoring: Censoring, frame: pd.DataFrame) -> dict[Label, Label]:
    """Return what each status holds after an event. Several kinds of event are refused."""
    ended = dict(censoring.ended)
    for status, values in censoring.when.items():
        codes, found = distinct(frame[status])
        found = [found[code] for code in np.unique(codes[codes != EMPTY])]
        named = _among(found, values)
        events = [value for value, marked in zip(found, named, strict=True) if not marked]
        if status in ended:
            events = [ended[status], *compress(events, ~_among(events, (ended[status],)))]
        elif len(events) > 1 and not named.any() and status != name:
            raise DataError(
                f"No row has {listing(values)} in {status!r}, which holds {listing(found)}.",
                Advice("Name the value of a censored row in {censored}.", censored=...),
            )
        if len(events) > 1 and status != name:
            raise DataError(
                f"{status!r} holds several kinds of event, {listing(events)}, and competing risks "
                f"are not supported. For the time to any of them, make {status!r} say only whether "
                "there was an event. To count the other kinds as censored would overstate the "
                "risk of the one that remains."
            )
        if events and status != name:
            ended[status] = events[0]
    return ended


def as_recorded(table: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """Censor a simulated table's durations where their follow-up ends, and add their statuses."""
    for name, censoring in schema.durations.items():
        late = table[name] > (last := np.inf if censoring.last is None else censoring.last)
        table[name] = table[name].mask(late, last)
        for status, event in censoring.ended.items():
            table[status] = late.map({True: censoring.when[status][0], False: event})
    return table


def end_of_follow_up(times: Array, censored: Array, weights: Array) -> float | None:
    """Return the time beyond which the rows say nothing, or None if none of them is censored.

    It is the longest time if several rows share it, and otherwise a round time just before it.
    """
    known = ~np.isnan(times)
    if not (censored & known).any():
        return None
    values, which = np.unique(times[known], return_inverse=True)
    if len(values) < 2 or copies(weights[known])[which == len(values) - 1].sum() >= FEWEST_ROWS:
        return float(values[-1])
    return round_between(values[-2], values[-1])
