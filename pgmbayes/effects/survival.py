"""The effect of an exposure on a censored duration, from a regression of its hazard.

The follow-up is cut into periods. In each, a row's hazard is that of all the rows, as Kaplan-Meier
estimates it, times a log-linear regression. The exposure has its own coefficient in every period,
so hazards need not be proportional. The curves are then averaged over the rows. Censoring may
depend on the exposure and the confounders, since the regression conditions on them.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from pgmbayes.data.censoring import KaplanMeier
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rounding import FEWEST_ROWS
from pgmbayes.data.schema import Array, Continuous, Label, Schema
from pgmbayes.data.typing.options import ColumnOptions
from pgmbayes.effects.overlap import MOST_UNMATCHED
from pgmbayes.effects.regressions import MOST_CURVES, MOST_MODIFIERS, Regressors, fitted, sample_of
from pgmbayes.effects.standardising import Averages
from pgmbayes.effects.study import Derived, Plan, Study, outcome_columns
from pgmbayes.errors import Advice, DataError, plain
from pgmbayes.families.regression.count import LogLinear
from pgmbayes.inference.events import Range, above, at_most

ASSUMPTION = (
    "Among rows with the same exposure and confounders, those that are censored at a time have the "
    "same outlook as those that stay."
)

PERIODS, MOST_ROW_PERIODS = (5, 16), 500_000
"""Within those limits there are ``sqrt(events) / 2`` periods, and fewer in a very long table."""

PHASES = 4
"""In a subgroup, the exposure's effect has its own level in each of this many runs of periods."""

FEW_AT_RISK = 10
"""The curves end where a compared state has fewer rows than this left, or a fifth of its rows."""

LEAST_FOLLOWED = 0.02
"""A row is out of reach if its chance of escaping censoring up to the horizon is below this."""


@dataclass(frozen=True, eq=False)
class FollowUp(Study):
    """A study of a censored duration. Its ``outcome`` is whether the event came by the horizon."""

    @property
    def name(self) -> Label:
        return outcome_columns(self.plan.outcome)[0]

    @cached_property
    def times(self) -> Array:
        """The recorded times, without the rounding errors of their standard units."""
        times = self.rows.values(self.name)
        return times.round(11 - int(np.log10(np.nanmax(times, initial=0) or 1)))

    @cached_property
    def ended(self) -> Array:
        """Which rows end in the event."""
        return self.known & ~self.rows.is_censored(self.name)

    @property
    def is_event(self) -> bool:
        return True

    @cached_property
    def outcome(self) -> Array:
        return (self.ended & (self.times <= max(self.bounds, default=np.inf))).astype(np.intp)

    @cached_property
    def bounds(self) -> dict[float, float]:
        """The times that are asked about. The event has the chance ``sum(sign * survival)``."""
        if not hasattr(self.plan.outcome, "items"):
            return {} if self.plan.up_to is None else {self.plan.up_to: 1.0}
        asked = self.plan.outcome[self.name]
        low = np.nextafter(asked.low, -np.inf) if asked.low_included else asked.low
        high = asked.high if asked.high_included else np.nextafter(asked.high, -np.inf)
        return {max(low, -1.0): 1.0} | ({high: -1.0} if asked.high < np.inf else {})

    def require_variation(self) -> None:
        if not self.outcome.any():
            by = f" by {max(self.bounds):g}" if self.bounds else ""
            raise DataError(
                f"No row of {self.name!r} ends in an event{by}. Ask about a later time."
            )

    def kaplan_meier(self, rows: Any = ...) -> KaplanMeier:
        return KaplanMeier.of(self.times[rows], ~self.ended[rows], self.rows.frequencies[rows])

    def sides(self, label: str) -> dict[str, Array]:
        """Return the rows of each compared state in a group, under their description."""
        if not self.arms:
            return {label: self.groups[label] & self.known}
        names = (f"{self.plan.exposure} = {value}" for value in self.plan.values)
        cells = zip(names, self.cells(label), strict=True)
        return {" and ".join(filter(None, (name, label))): own for name, own in cells if own.any()}

    def reach(self, rows: Array, at_risk: float) -> float:
        """Return the last time at which some rows have a number of cases at risk.

        If the last few of them all end in the event, none was lost, and they set no limit.
        """
        order = np.flatnonzero(rows)[np.lexsort((self.ended[rows], -self.times[rows]))]
        later = np.cumsum(self.copies[order]) - self.copies[order]
        if self.ended[order[later < FEW_AT_RISK]].all():
            return np.inf
        return float(self.times[order[later < min(at_risk, self.copies[rows].sum() / 5)][-1]])


def require_no_status(columns: Mapping[str, Any], asked: Collection[Label]) -> None:
    """Refuse a question that names the status of a duration, given the column keywords."""
    for name, censoring in ColumnOptions.of(None, columns).censored.items():
        if statuses := [status for status in censoring.when if status != name and status in asked]:
            raise DataError(
                f"{statuses[0]!r} only marks the rows in which {name!r} is censored, so it can be "
                "neither the outcome nor adjusted for.",
                Advice("For the risk by a time, ask {outcome}.", outcome={name: at_most(365)}),
            )


def require_duration(schema: Schema, plan: Plan, censored: Any) -> bool:
    """Say whether the outcome is a censored duration, and refuse any other use of one."""
    name, *others = outcome_columns(plan.outcome)
    for own in schema.durations:
        if own != name or others:
            raise DataError(
                f"{own!r} is censored, so it can only be the outcome, and by itself.",
                Advice("Ask about it as in {outcome}.", outcome={own: above(365)}),
            )
    if name not in schema.durations:
        if censored or plan.up_to is not None:
            raise DataError(
                f"{'censored' if censored else 'up_to'} is for an outcome that is a censored "
                f"duration, and {name!r} is not one.",
                Advice("Name the outcome and its status in {censored}.", censored=...),
            )
        return False
    if plan.within is not None:
        raise DataError(
            f"An effect within the groups of {plan.within!r} is not supported for a censored "
            "duration.",
            Advice("To allow for the groups, pass {clusters} instead.", clusters=plan.within),
        )
    if hasattr(plan.outcome, "items"):
        asked = plan.outcome[name]
        ends = (asked.low, asked.high) if isinstance(asked, Range) else (None,)
        if not all(isinstance(end, Real) for end in ends) or asked.low >= asked.high:
            raise DataError(
                f"An event about the duration {name!r} is a range of times.",
                Advice("One is pb.above(365).", shell=f"One is '{name}>365'."),
            )
        if plan.up_to is not None:
            raise DataError("up_to is for a mean, and the outcome is an event. Leave one out.")
    if plan.up_to is not None and not (isinstance(plan.up_to, Real) and 0 < plan.up_to < np.inf):
        raise DataError(f"up_to must be a time above 0, not {plain(plan.up_to)!r}.")
    return True


@dataclass(frozen=True, eq=False)
class Clock:
    """Time as the cumulative hazard of all the rows, on which their own hazard is 1 throughout."""

    estimate: KaplanMeier

    @cached_property
    def risks(self) -> Array:
        return np.minimum(self.estimate.events / self.estimate.at_risk, 0.95)

    @cached_property
    def readings(self) -> Array:
        """The reading at the start, and then after each distinct time."""
        return np.append(0.0, -np.cumsum(np.log1p(-self.risks)))

    def at(self, times: Any) -> Array:
        return self.readings[np.searchsorted(self.estimate.times, times, side="right")]

    def exits(self, times: Array, ended: Array) -> Array:
        """Return the reading at which each row leaves. An event comes part way through its step."""
        step = np.searchsorted(self.estimate.times, times).clip(max=len(self.risks) - 1)
        risks = self.risks[step].clip(1e-12)
        early = self.readings[step] + (1 + np.log1p(-risks) * (1 - risks) / risks).clip(1e-12)
        return np.where(np.isnan(times), 0, np.where(ended, early, self.readings[step + 1]))


@dataclass(frozen=True, eq=False)
class Periods:
    """The times at which the periods end, and the summaries of a curve that is known at them.

    A curve is ``(values, periods, ...)``. Within a period it has the shape of the ``clock``.
    """

    ends: Array
    clock: Clock

    @classmethod
    def of(cls, study: FollowUp) -> "Periods":
        """Cut at round times, which mostly spread the events evenly, and at the asked times."""
        times, ended, bounds = study.times, study.ended, list(study.bounds)
        clock = Clock(study.kaplan_meier())
        last = max(followed_to(study, [""]), *bounds)
        events = np.sort(times[ended & (times <= last)])
        count = min(float(study.copies @ ended) ** 0.5 / 2, MOST_ROW_PERIODS / len(times))
        levels = 0.75 * np.arange(1, len(events) + 1) / len(events) + 0.25 * events / last
        wanted = np.linspace(0, 1, int(np.clip(count, *PERIODS)) + 1)[1:-1]
        cuts = np.interp(wanted, np.append(levels, 1), np.append(events, last))
        cuts = np.floor(cuts) if (events % 1 == 0).all() else cuts
        ends = np.unique([*map(_rounded_down, cuts), *bounds, *map(round_off, bounds), last])
        return cls(ends[clock.at(ends) > 0], clock)

    @cached_property
    def readings(self) -> Array:
        return np.append(0.0, self.clock.at(self.ends))

    def answer(self, study: FollowUp, curve: Array) -> Array:
        """Return the restricted mean or the chance of the event, whichever is asked."""
        if study.plan.up_to is None:
            steps = self.steps(study)
            before = sum(sign for time, sign in study.bounds.items() if time < self.ends[0])
            return before + np.tensordot(steps, curve, (0, 1))
        times = self.clock.estimate.times
        starts = np.append(0.0, times[times < study.plan.up_to])
        lengths = np.diff(starts, append=study.plan.up_to)
        places = np.interp(
            self.clock.readings[: len(starts)], self.readings, range(len(self.readings))
        )
        # The curve is all but straight over an eighth of a period.
        parts = (8 * places).astype(int)
        totals, moments = np.bincount(parts, lengths), np.bincount(parts, lengths * places)
        logs, found = _logs(curve), np.zeros_like(curve[:, 0])
        for total, moment in zip(totals[totals > 0], moments[totals > 0], strict=True):
            period = min(int(moment / total), len(self.ends) - 1)
            share = moment / total - period
            found += total * np.exp((1 - share) * logs[:, period] + share * logs[:, period + 1])
        return found

    def steps(self, study: FollowUp) -> Array:
        """Return the weights of the curve in the answer, which for a restricted mean are rough."""
        if study.plan.up_to is None:
            return np.array([study.bounds.get(end, 0.0) for end in self.ends])
        return np.diff(self.ends, prepend=0) * (self.ends <= study.plan.up_to)

    def median(self, curve: Array) -> Array:
        """Return the first time at which the curve is a half or less, or else ``inf``."""
        logs = _logs(curve) + np.log(2)
        period = (logs <= 0).argmax(axis=1, keepdims=True).clip(1)
        before, after = (np.take_along_axis(logs, period - back, 1)[:, 0] for back in (1, 0))
        place = period[:, 0] - 1 + before / np.maximum(before - after, 1e-300)
        reading = np.interp(place, range(len(self.readings)), self.readings)
        step = np.searchsorted(self.clock.readings[1:], reading * (1 - 1e-12))
        # A time that few rows share is one row's own, so the curve is taken to slope down to it.
        times, readings = self.clock.estimate.times, self.clock.readings[1:]
        rising = np.flatnonzero(self.clock.risks)
        between = np.interp(reading, np.append(0, readings[rising]), np.append(0, times[rising]))
        found = np.where(self.clock.estimate.events[step] < FEWEST_ROWS, between, times[step])
        return np.where(after <= 0, found, np.inf)

    def unadjusted(self, study: FollowUp, rows: Array) -> float:
        """Return the answer by Kaplan-Meier in some rows."""
        own = study.kaplan_meier(rows)
        if study.plan.up_to is None:
            return float(own.at(np.array(list(study.bounds))) @ list(study.bounds.values()))
        edges = np.r_[0, own.times, np.inf].clip(max=study.plan.up_to)
        return float(np.diff(edges) @ own.curve)


def _logs(curve: Array) -> Array:
    """Return the log of a curve, with its value at the start put in front."""
    return np.insert(np.log(np.maximum(curve, 1e-300)), 0, 0.0, axis=1)


def round_off(time: float) -> float:
    """Undo the step just below a time, by which a range that includes that time is asked."""
    return float(f"{time:.12g}")


def _rounded_down(time: float) -> float:
    """Keep two significant digits."""
    digits = 1 - int(np.floor(np.log10(time or 1)))
    return round(float(np.floor(time * 10.0**digits + 1e-9)) / 10.0**digits, digits)


def followed_to(study: FollowUp, labels: Any, at_risk: float = FEW_AT_RISK) -> float:
    """Return a round time up to which every compared state has rows at risk, in some groups."""
    sides = [rows for label in labels for rows in study.sides(label).values()]
    return _rounded_down(min(np.nanmax(study.times), *(study.reach(own, at_risk) for own in sides)))


def with_horizon(study: FollowUp) -> FollowUp:
    """Give a mean its horizon if it has none, and refuse one that lies beyond the follow-up."""
    if not study.bounds:
        plan = replace(study.plan, up_to=followed_to(study, study.populations))
        return FollowUp.of(plan, study.rows)
    horizon, sides = max(study.bounds), {"": study.known}
    for label in study.populations:
        sides |= study.sides(label)
    for side, rows in sides.items():
        last = study.reach(rows, 1)
        if not side and not study.ended[rows].all():
            last = float(np.nanmax(study.times))
        if horizon > last:
            raise DataError(
                f"No row{' with ' if side else ''}{side} was followed beyond {last:g}, so nothing "
                f"is known of {study.name!r} at {horizon:g}. Ask about an earlier time."
            )
    return study


def staying(study: FollowUp) -> Array | None:
    """Return each row's chance of escaping censoring up to the horizon, ``(values, rows)``.

    Return None if too few rows are censored by then to tell, or if there are no confounders.
    """
    rows, plan, horizon = study.rows, study.plan, max(study.bounds)
    lost = study.known & ~study.ended & (study.times < horizon)
    if not plan.confounders or study.copies @ lost < 2 * FEW_AT_RISK:
        return None
    times = np.minimum(study.times, horizon)
    clock = Clock(KaplanMeier.of(times, ~lost, rows.frequencies))
    spent = clock.exits(times, lost)
    columns = {name: rows.columns[name] for name in (plan.exposure, *plan.confounders)}
    sample = sample_of(study, lost / spent.clip(1e-12), columns, rows.frequencies * spent)
    parents = tuple(rows.schema[name] for name in columns)
    fit = fitted(LogLinear(), ParentSet(Continuous(Derived("censoring")), parents), sample)
    designs = (fit.design({plan.exposure: np.full(len(rows), code)}) for code in study.codes)
    return np.exp([-clock.readings[-1] * fit.means(design)[0] for design in designs])


def follow_up_caveats(study: FollowUp, chances: Array | None, label: str) -> list[str]:
    """Return a warning if few rows, or only some kinds of row, are followed up to the horizon."""
    horizon, faults = max(study.bounds), []
    for side, rows in study.sides(label).items():
        if study.reach(rows, FEW_AT_RISK) < horizon:
            left = study.copies @ (rows & (study.times >= horizon))
            faults.append(f"only {left:,.0f} of the rows{' with ' if side else ''}{side} remain")
    if chances is not None:
        weights = study.rows.frequencies * study.populations[label]
        if (
            part := np.average(chances.min(axis=0) < LEAST_FOLLOWED, weights=weights)
        ) > MOST_UNMATCHED:
            faults.append(
                f"{part:.0%} of the rows are of a kind that is hardly ever followed so long"
            )
    if not faults:
        return []
    return [
        f"The follow-up is thin at {horizon:g}: {'; '.join(faults)}. The estimate leans on the "
        "regression's form there. Consider an earlier time."
    ]


def averaged_curves(
    study: FollowUp, scores: Array | None, chances: Array | None, periods: Periods
) -> Averages:
    """Regress the hazard, and average each exposure's survival curve over the rows."""
    rows, exposure, count = study.rows, study.plan.exposure, len(periods.ends)
    regressors = Regressors.of(study, scores)
    if chances is not None:
        # Like the propensity score, it takes up the bias that a shrunk term would leave.
        regressors.add("the chance of staying", chances.mean(axis=0))
    others = regressors.parents[1:]
    numbers = [parent.name for parent in regressors.parents if isinstance(parent, Continuous)]
    subgroups = {name: np.argmax(own, axis=0) for name, own in study.members.items()}
    states = 1 if isinstance(study.exposure, Continuous) else len(study.exposure)

    def cells(name: Label, codes: Any) -> Array:
        return subgroups[name] * states + (codes if states > 1 else 0)

    sizes = {name: states * len(own) for name, own in study.members.items()}
    joint = {
        name: regressors.add("a cell", cells(name, rows.columns[exposure]), size)
        for name, size in sizes.items()
    }
    fixed, places = dict(regressors.columns), np.arange(count)
    of_time: dict[Label, Array] = {regressors.add("the period", places, count): places}
    regressors.free.extend((exposure, name) for name in of_time if count > 1)
    time = regressors.add("the time", places)
    of_time[time] = places / count
    if sum(1 if isinstance(own, Continuous) else len(own) - 1 for own in others) <= MOST_MODIFIERS:
        regressors.shrunk.extend((parent.name, time) for parent in others)
    if joint:
        phase = regressors.add("the phase", places, PHASES)
        of_time[phase] = places * PHASES // count
        regressors.free.extend((name, phase) for name in joint.values())

    clock = Clock(study.kaplan_meier())
    readings = np.append(0.0, clock.at(periods.ends))
    lengths = np.diff(readings)
    spent = (clock.exits(study.times, study.ended)[:, None] - readings[:-1]).clip(0, lengths)
    cases, period = np.nonzero(spent)
    events = study.ended[cases] & (np.searchsorted(periods.ends, study.times[cases]) == period)
    columns = {name: own[cases] for name, own in fixed.items()}
    columns |= {name: own[period] for name, own in of_time.items()}
    # Poisson's likelihood of a rate, weighted by the time at risk, is that of a constant hazard.
    rates, weights = events / spent[cases, period], rows.frequencies[cases] * spent[cases, period]
    smooth = numbers if len(numbers) <= MOST_CURVES else False
    fit = regressors.fit(
        LogLinear(), sample_of(study, rates, columns, weights, cases), smooth=smooth
    )

    shares, width = study.population_weights, len(fit.covariance)
    means = np.empty((len(shares), len(study.codes), count))
    gradients, pulls = np.empty((width, *means.shape)), np.empty((len(rows), *means.shape))
    for value, code in enumerate(study.codes):
        changed = {exposure: np.full(len(rows), code)}
        changed |= {own: cells(name, code) for name, own in joint.items()}
        hazard, slopes = np.zeros(len(rows)), np.zeros((len(rows), width))
        for place, length in enumerate(lengths):
            now = {name: np.full(len(rows), own[place]) for name, own in of_time.items()}
            design = fit.design(fixed | changed | now)
            added = length * fit.means(design)[0]
            hazard, slopes = hazard + added, slopes + added[:, None] * design
            lasting = np.exp(-hazard)
            means[:, value, place] = shares @ lasting
            gradients[..., value, place] = -(shares * lasting @ slopes).T
            pulls[..., value, place] = shares.T * (lasting[:, None] - means[:, value, place])
    return Averages(fit, means, gradients, pulls, periods.steps(study), cases)
