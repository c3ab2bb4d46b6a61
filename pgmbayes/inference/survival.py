"""A censored duration: the limit of its follow-up, and its curves with their bands.

A duration is no parent, so its node can be swapped for one whose states are spans of time. Any
engine then gives the whole curve under every draw, as the answer to one question.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pgmbayes.data.censoring import KaplanMeier
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.display import Displayed
from pgmbayes.errors import Advice, DataError, listing, plain, require_share
from pgmbayes.families.abilities import Moderated
from pgmbayes.families.cpd import Cpd, Parametric
from pgmbayes.families.distributions import States
from pgmbayes.families.protocol import Columns, Values
from pgmbayes.inference.evidence import BESIDE, Evidence
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.source import Source
from pgmbayes.inference.summaries import equal_tailed, figure
from pgmbayes.logs import log


def end_of(variable: Variable) -> float:
    """Return the time beyond which nothing is known of a variable. For most that is infinite."""
    last = None if variable.censoring is None else variable.censoring.last
    return math.inf if last is None else last


def followed_to(variable: Any) -> float:
    """Return the time at which a duration's curve ends, even if none of its rows was censored."""
    return variable.range[1] if math.isinf(end := end_of(variable)) else end


def beyond(variable: Variable, subject: str, *ways: str) -> DataError:
    """Return the refusal of a question whose ``subject`` needs times after the follow-up."""
    return DataError(
        f"The follow-up of {variable.name!r} ends at {followed_to(variable):.10g}, and the rows "
        f"say nothing of later times. So {subject} is not known.",
        *ways,
    )


def no_mean(variable: Variable) -> DataError:
    """Return the refusal of a duration's mean."""
    return beyond(
        variable,
        "its mean",
        Advice(
            "For the mean up to a time, pass {up_to} to expectation or effect.",
            shell="For the mean up to a time, pass {up_to}.",
            up_to=float(f"{end_of(variable):.10g}"),
        ),
    )


def duration_in(schema: Schema, name: Label | None) -> Continuous:
    """Return a censored duration. Without a name, it is the only one."""
    if name is None and len(schema.durations) == 1:
        (name,) = schema.durations
    if name is None and schema.durations:
        raise DataError(f"Name the duration: one of {listing(schema.durations)}.")
    variable = None if name is None else schema[name]
    if not isinstance(variable, Continuous) or variable.censoring is None:
        raise DataError(
            "This model has no censored duration." if name is None else f"{name!r} is no duration.",
            Advice("Name one in {censored} when you fit the model.", censored=...),
        )
    return variable


def require_time(variable: Continuous, option: str, time: Any) -> None:
    """Refuse anything but a time within a duration's follow-up."""
    if not isinstance(time, Real) or not float(time) >= 0:
        raise DataError(f"{option} must be a time from 0 up, not {plain(time)!r}.")
    if float(time) > (end := followed_to(variable)) * (1 + 1e-12):
        raise beyond(
            variable, f"what happens by {float(time):.10g}", f"Ask about {end:.10g} or less."
        )


def require_followed(schema: Schema, asked: Collection[Label], *events: Evidence) -> None:
    """Refuse events that tell late times apart, and questions about several durations at once."""
    if not schema.durations:
        return
    named = {*asked, *(name for event in events for name in event.names if name not in event.cut)}
    if len(both := [name for name in schema.durations if name in named]) > 1:
        raise DataError(
            f"The censored durations {listing(both)} are modelled each by itself, so nothing is "
            "known of how they go together. Ask about one at a time."
        )
    for name in both:
        variable: Any = schema[name]
        for event in events:
            times = [variable.decode(event.values[name])] if name in event.values else []
            if name in event.ranges:
                times += [event.ranges[name].low, event.ranges[name].high]
            if late := [t for t in times if end_of(variable) * (1 + 1e-12) < t < math.inf]:
                raise beyond(
                    variable,
                    f"what happens at {late[0]:.10g}",
                    "The chance of lasting that long lies between 0 and that of lasting beyond "
                    f"{end_of(variable):.10g}. Ask about that time or an earlier one.",
                )


MOST_STEPS = 150
"""A duration whose follow-up has no more possible values than this has a curve of steps."""

PRINTED_TIMES, TABLED_TIMES = 6, 30
"""About this many round times are printed, and are added to the table."""


@dataclass(frozen=True, eq=False, repr=False)
class Survival(Displayed):
    """The chance of lasting beyond each time, with credible bands, for one group or for several.

    The curves end with the follow-up. The bands hold at each time by itself.

    Attributes
    ----------
    variable : label
        The duration.
    times : ndarray
        The times of the table.
    curves : dict
        For each subgroup's label, or for None, its curve and its draws ``(draws, times)``.
    by : tuple
        The columns that make the subgroups.
    observed : dict
        Where the rows are kept, each subgroup's own Kaplan-Meier estimate.

    Examples
    --------
    >>> rows = pd.DataFrame({"days": range(1, 61), "died": [1, 1, 0] * 20})
    >>> curves = pb.analyze(rows, censored={"days": {"died": 0}}).survival("days")
    >>> list(curves.table), curves.at([30])["mean"].round(1).tolist()
    (['mean', 'lower', 'upper'], [0.6])
    """

    variable: Label
    times: Array
    curves: Mapping[Any, tuple[Array, Array]]
    by: tuple[Label, ...] = ()
    prob: float = 0.94
    condition: str = ""
    observed: Mapping[Any, KaplanMeier] = field(default_factory=dict)
    caveats: tuple[str, ...] = ()
    steps: bool = False
    """Whether the curves are level between the times, and not straight."""

    @staticmethod
    def joined(labels: pd.Index, parts: Sequence["Survival"], condition: str) -> "Survival":
        """Return the single curves of some subgroups as one result."""
        first, curves, observed = parts[0], {}, dict[Any, KaplanMeier]()
        for label, part in zip(labels, parts, strict=True):
            weights = between(part.times, first.times, part.steps)
            mean, draws = part.curves[None]
            curves[label] = mean @ weights, draws @ weights
            observed |= {label: part.observed[None]} if part.observed else {}
        by = tuple(labels.names)
        return replace(first, curves=curves, by=by, condition=condition, observed=observed)

    @property
    def uncertain(self) -> bool:
        """Whether it comes from a posterior, and so has bands."""
        return all(len(draws) > 1 for _, draws in self.curves.values())

    @property
    def title(self) -> str:
        """The question, as in ``P(days > t | stage = 2)``."""
        return f"P({self.variable} > t{f' | {self.condition}' if self.condition else ''})"

    @property
    def table(self) -> pd.DataFrame:
        """By subgroup and time: the curve's ``mean``, and its band from ``lower`` to ``upper``."""
        return self.at(self.times)

    def at(self, times: ArrayLike) -> pd.DataFrame:
        """Return the table at other times.

        Parameters
        ----------
        times : number or list
            Times within the follow-up.

        Returns
        -------
        DataFrame
            As ``table``.

        Examples
        --------
        >>> rows = pd.DataFrame({"days": range(1, 61), "died": [1, 1, 0] * 20})
        >>> pb.analyze(rows, censored={"days": {"died": 0}}).survival("days").at([10, 20]).shape
        (2, 3)
        """
        asked = np.atleast_1d(np.asarray(times))
        if asked.dtype.kind not in "iuf" or not ((asked >= 0) & (asked <= self.times[-1])).all():
            raise DataError(
                f"The curve of {self.variable!r} runs from 0 to the end of its follow-up at "
                f"{self.times[-1]:.10g}, so it has no value at {times!r}."
            )
        weights = between(self.times, asked, self.steps)
        found = [
            self._with_band(mean @ weights, draws @ weights) for mean, draws in self.curves.values()
        ]
        return self._frame(found, "mean", pd.Index(asked, name=self.variable))

    def quantile(self, prob: float) -> pd.DataFrame:
        """Return the time by which some share has had the event, with its credible interval.

        Parameters
        ----------
        prob : float
            That share, strictly between 0 and 1.

        Returns
        -------
        DataFrame
            By subgroup: ``time``, ``lower`` and ``upper``. Where the curve does not fall so far
            within the follow-up, ``time`` is NaN, ``upper`` is infinite, and ``lower`` is at most
            the end of the follow-up.

        Examples
        --------
        >>> rows = pd.DataFrame({"days": range(1, 61), "died": [1, 1, 0] * 20})
        >>> curves = pb.analyze(rows, censored={"days": {"died": 0}}).survival("days")
        >>> round(curves.quantile(0.25)["time"].item(), -1)
        20.0
        """
        require_share("prob", prob)
        found = []
        for mean, draws in self.curves.values():
            time, *ends = self._with_band(
                *(self._reaching(c, 1 - prob) for c in (mean[None], draws[:, None]))
            )
            bounds = [np.minimum(ends[0], self.times[-1]), ends[1]] if ends else []
            found.append([np.where(np.isinf(time), np.nan, time), *bounds])
        return self._frame(found, "time", None)

    @property
    def median(self) -> pd.DataFrame:
        """The median time of each subgroup, as `quantile` gives it."""
        return self.quantile(0.5)

    def _reaching(self, curves: Array, level: float) -> Array:
        """Return when each curve along the last axis first falls to a level, or infinity."""
        after = (curves <= level).argmax(axis=-1, keepdims=True)
        before = np.maximum(after - 1, 0)
        high, low = (np.take_along_axis(curves, own, -1) for own in (before, after))
        share = 1.0 if self.steps else (high - level) / np.maximum(high - low, 1e-300)
        found = self.times[before] + share * (self.times[after] - self.times[before])
        return np.where(low <= level, found, np.inf)[..., 0]

    def _with_band(self, mean: Array, draws: Array) -> list[Array]:
        return [mean, *equal_tailed(draws, self.prob, 0)] if self.uncertain else [mean]

    def _frame(
        self, found: Sequence[list[Array]], first: str, times: pd.Index | None
    ) -> pd.DataFrame:
        """Stack each subgroup's columns, under its label and any times."""
        columns = [first, "lower", "upper"][: len(found[0])]
        values = np.vstack([np.column_stack(own) for own in found])
        labels = [label if len(self.by) > 1 else (label,) for label in self.curves]
        count = len(values) // len(labels)
        named = zip(self.by, zip(*labels, strict=True), strict=False)
        levels = [pd.Index(own, name=n, tupleize_cols=False).repeat(count) for n, own in named]
        if times is not None:
            levels.append(times.take(np.tile(np.arange(count), len(labels))))
        levels = levels or [pd.Index([self.variable], tupleize_cols=False)]
        index = pd.MultiIndex.from_arrays(levels) if levels[1:] else levels[0]
        return pd.DataFrame(values, index, columns)

    def __repr__(self) -> str:
        band = f", {100 * self.prob:g}% credible interval" if self.uncertain else ""
        shown = self.at(round_times(self.times[-1], PRINTED_TIMES)[1:])
        median = self.median.rename(columns={"time": "median"})
        lines = [
            self.title + band,
            shown.to_string(float_format=figure, max_rows=60),
            "",
            median.to_string(float_format="{:.5g}".format, na_rep="not reached", max_rows=20),
            f"Nothing is known beyond the end of the follow-up, at {self.times[-1]:.10g}.",
        ]
        return "\n".join([*lines, *self.caveats])


def round_times(end: float, most: int) -> Array:
    """Return zero and at most ``most`` multiples of a round step, up to ``end``."""
    power = math.floor(math.log10(max(end, 1e-300) / most))
    step = next(s * 10.0**power for s in (1, 2, 5, 10, 20) if s * 10.0**power * (most + 1) > end)
    times = np.round(step * np.arange(int(end / step + 1e-9) + 1), -power)
    return times.astype(int) if step >= 1 and end < 1e15 else times


def between(knots: Array, times: Array, steps: bool) -> Array:
    """Return the weights (knots, times) that read a curve off its values at the knots."""
    if steps:
        times = knots[np.searchsorted(knots, times + 1e-9 * knots[-1], side="right") - 1]
    return np.array([np.interp(times, knots, unit) for unit in np.eye(len(knots))])


@dataclass(frozen=True, eq=False)
class Knots:
    """Times between which a duration's curve is straight, from one that every case outlasts.

    If the duration's values are multiples of ``step``, the knots are such values, and the curve
    is straight from one of those to the next.
    """

    variable: Continuous
    times: Array
    step: float = 0.0

    @classmethod
    def of(cls, source: Source, variable: Continuous, extra: Sequence[float] = ()) -> "Knots":
        """Take the edges of the family's periods, or else many times, and add ``extra`` ones."""
        name, end = variable.name, followed_to(variable)
        if (cells := getattr(source.main.drawn(name).family, "periods", None)) is None:
            times = [*np.linspace(0, end, 41), *end * 0.8 ** np.arange(30)]
            return cls(variable, np.unique([-BESIDE * variable.scale, *times, *extra]))
        origin, step, decimals = cells.grid or (0.0, 0.0, 12)
        times, extra = np.minimum(variable.decode(cells.edges[:-1]) - step / 2, end), [*extra, end]
        if step:
            extra = origin + step * np.floor((np.array(extra) - origin) / step + 1e-9)  # type: ignore[assignment]
        else:
            times[0], decimals = -BESIDE * variable.scale, decimals - int(math.log10(end or 1))
        return cls(variable, np.unique(np.round([*times, *extra], decimals)) + 0.0, step)

    @cached_property
    def steps(self) -> bool:
        """Whether the duration has so few values that its curve should be shown as steps."""
        return bool(self.step) and np.ptp(self.times) <= MOST_STEPS * self.step

    @cached_property
    def shown(self) -> Array:
        """The times of a table: the knots and some round times, or all the possible values."""
        first, last = self.times[[0, -1]]
        others = round_times(last, TABLED_TIMES)
        if self.steps:
            others = np.arange(first, last, self.step).round(9)
        return np.unique([0.0, *self.times.clip(0), *others.clip(0), followed_to(self.variable)])

    def _floor(self, times: Any) -> Any:
        """Return the last possible value at or before each of some times."""
        if not self.step:
            return times
        return self.times[0] + self.step * np.floor((times - self.times[0]) / self.step + 1e-9)

    def inside(self, low: float, high: float) -> Array:
        """Mark with 1 the knots after which a span lies in ``low < time <= high``."""
        low, high = self._floor(np.array([low, high])) - 1e-9 * self.variable.scale
        return ((low <= self.times) & (self.times < high)) * 1.0

    def reading(self, times: Array) -> Array:
        """Return the weights (knots, times) that give the curve at some times."""
        return between(self.times, self._floor(times), False)

    def area(self, up_to: float) -> Array:
        """Return the weights of the knots in the restricted mean. ``up_to`` must be among them."""
        floor = self._floor(up_to)
        last = int(np.abs(self.times - floor).argmin())
        widths, weights = np.diff(self.times[: last + 1]), np.zeros(len(self.times))
        weights[:last] += (widths + self.step) / 2
        weights[1 : last + 1] += (widths - self.step) / 2
        weights[0] += self.times[0]
        weights[last] += up_to - floor
        return weights

    def spans(self, source: Source) -> Source:
        """Return the source in which the duration's states are the spans after each knot."""
        old, name = source.graph, self.variable.name
        node = Discrete(name, tuple(range(len(self.times))))
        parent_set = ParentSet(node, old.parent_sets[name].parents)
        schema, parent_sets = old.schema.with_variables([node]), {**old.parent_sets}
        graph = replace(old, schema=schema, parent_sets=parent_sets | {name: parent_set})
        ends = self.variable.encode(self.times[1:]) + BESIDE / 2

        def swapped(parameters: Any) -> Parameters:
            @cache
            def drawn(other: Label) -> Cpd:
                cpd = parameters.drawn(other)
                if other != name:
                    return cpd
                kind: Any = _ModeratedSpans if isinstance(cpd.family, Moderated) else _Spans
                return Parametric(kind(cpd.family, cpd.parent_set, ends), parent_set, cpd.values)

            return parameters and replace(parameters, graph=graph, drawn=drawn)

        return replace(source, point=swapped(source.point), draws=swapped(source.draws))


@dataclass(frozen=True, eq=False)
class _Spans:
    """A duration's family, as the engines see that of the spans between some ``ends``."""

    family: Any
    parent_set: ParentSet
    ends: Array

    def parameters(self, parent_set: ParentSet) -> Any:
        return self.family.parameters(self.parent_set)

    def distribution(self, parent_set: ParentSet, values: Values, parents: Columns) -> States:
        return self._states(self.family.distribution(self.parent_set, values, parents))

    def _states(self, found: Any) -> States:
        if getattr(self.family, "periods", None) is not None:
            return States(log(found.masses_between(self.ends)))
        below = np.array([found.cdf(end) for end in self.ends])
        return States(log(np.diff(below, axis=0, prepend=0, append=1).clip(0)))


class _ModeratedSpans(_Spans):
    def moderated(self, mean: Values) -> Values:
        return self.family.moderated(mean)

    def distribution_by_row(
        self, parent_set: ParentSet, values: Values, parents: Columns, draw: Array
    ) -> States:
        return self._states(self.family.distribution_by_row(self.parent_set, values, parents, draw))
