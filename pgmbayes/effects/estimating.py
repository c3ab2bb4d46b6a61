"""``effect``: from a table to the effect of one column on another."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Unpack
from uuid import uuid4

import numpy as np
import pandas as pd

from pgmbayes.budget import require_draws
from pgmbayes.data.cells import count_rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.data.sources import Dataset, InMemory, counted, open_source
from pgmbayes.data.typing.durations import doubt_durations
from pgmbayes.data.typing.options import (
    ColumnKeywords,
    ColumnOptions,
    names_in,
    takes_column_keywords,
)
from pgmbayes.data.typing.series import find_stretches
from pgmbayes.effects import survival
from pgmbayes.effects.adjustment import Adjustment, adjustment_of
from pgmbayes.effects.empty_cells import Completed, completed, with_dropouts
from pgmbayes.effects.groups import grouping_of, with_groups, within_note
from pgmbayes.effects.overlap import Overlap, overlap_caveats, scarcity_caveats
from pgmbayes.effects.regressions import Fit, outcome_regression, propensities
from pgmbayes.effects.result import Curves, Effect
from pgmbayes.effects.standardising import Standardised, averaged, standardised, with_constant_arms
from pgmbayes.effects.study import (
    Plan,
    Study,
    columns_in,
    event_of,
    exposure_values,
    in_words,
    inside,
    labels_of,
    outcome_columns,
    require_roles,
    subgroups_of,
)
from pgmbayes.errors import (
    Advice,
    DataError,
    plain,
    require_choice,
    require_share,
    require_whole,
    seed_of,
    suggestion,
    warn,
)
from pgmbayes.inference.events import above
from pgmbayes.inference.survival import round_times
from pgmbayes.progress import progress

ASSUMPTIONS = (
    "No common cause of the exposure and the outcome is left unadjusted.",
    "Nothing that is adjusted for is changed by the exposure, and the exposure comes first.",
    "Every kind of row could have had each of the compared exposures (overlap).",
)

CURVE_TIMES = 80
"""A survival curve is tabulated at up to this many round times, beside the ends of its periods."""


@takes_column_keywords
def effect(
    data: Any,
    outcome: Any,
    exposure: Label,
    *,
    adjust: Iterable[Label] | None = None,
    dag: Any = None,
    values: Iterable[Any] | None = None,
    by: Any = None,
    given: Any = None,
    within: Label | None = None,
    up_to: float | None = None,
    prob: float = 0.94,
    seed: int | np.random.Generator = 0,
    draws: int = 4000,
    missing: str = "impute",
    **columns: Unpack[ColumnKeywords],
) -> Effect:
    """Estimate how much an exposure changes an outcome, adjusted for confounders.

    The outcome is regressed on the exposure and the confounders, with curves and interactions.
    Its mean is then averaged over the rows with the exposure set to each value (standardisation).

    Parameters
    ----------
    data : DataFrame or path
        The table. It is read into memory.
    outcome : label or dict
        A column, for its mean, or an event such as ``{"died": "yes"}``, for its probability. If
        it is about a duration that ``censored`` names, the result also has curves and medians.
    exposure : label
        The column whose effect is wanted. It has states, or is a number.
    adjust : list of labels, optional
        The confounders. Pass ``[]`` for a randomised trial. A column that names groups, such as a
        person's number, is taken as ``within``.
    dag : DAG, optional
        A causal graph in any form that `fit` takes, from which the confounders are found. A node
        that is no column counts as unobserved. Beside ``adjust``, it checks that list.
    values : list, optional
        The exposures to compare, with the reference first. By default they are all the states, or
        round numbers between the 5th and 95th percentiles.
    by : label, list or dict, optional
        Columns whose subgroups each get an effect. A number is cut in thirds, or as a dict such as
        ``{"age": [40, 60]}`` says.
    given : dict, optional
        An event that narrows the population. One about the exposure itself gives the effect among
        the exposed.
    within : label, optional
        A column of groups, such as people who were seen several times. Only rows of one group are
        compared (fixed effects), which removes every confounder that is constant in a group.
    up_to : float, optional
        The horizon of a censored duration's restricted mean. By default it is the time up to
        which every compared state has ten rows at risk.
    prob : float, default 0.94
        The probability inside each interval.
    seed : int or Generator, default 0
        The source of randomness.
    draws : int, default 4000
        The number of draws behind each interval.
    missing : {"impute", "drop"}, default "impute"
        Whether rows with empty cells are used, by multiple imputation, or left out with a warning.
        The imputation also uses those of the table's other columns that predict the empty cells,
        unless ``ignore`` names them.

    Returns
    -------
    Effect
        Printed, it gives the estimates, the method and the assumptions.

    Examples
    --------
    >>> penguins = pb.load_example("penguins").dropna()
    >>> found = pb.effect(penguins, "body_mass_g", "sex", adjust=["species"])
    >>> round(found.difference.mean, -1)
    670.0
    """
    seed, exposure, within = seed_of(seed), plain(exposure), plain(within)
    require_share("prob", prob)
    require_whole("draws", draws, 100)
    require_choice("missing", missing, ("impute", "drop"))
    if columns["time"] is not None:
        raise DataError(
            "An effect has no lags, so it does not take time.",
            Advice("For people who were seen several times, pass {within}.", within=...),
            Advice("To allow for a trend, put that column in {adjust}.", adjust=[columns["time"]]),
        )
    # A comparison within groups is an adjustment by itself.
    unsaid = adjust is None and (within is None or dag is not None)
    adjust = None if unsaid else names_in(adjust)
    narrowed = [name for name in columns_in(given) if name != exposure]
    others = {"adjust": adjust or (), "by": columns_in(by), "given": narrowed}
    others["within"] = () if within is None else (within,)
    require_roles(outcome, exposure, given, others)
    source = open_source(data, columns["empty"], False, columns["reading"])
    outcomes, held = outcome_columns(outcome), [*columns_in(by), *narrowed]
    named = {
        "outcome": outcomes,
        "exposure": [exposure],
        "ignore": (ignore := names_in(columns["ignore"])),
    }
    require_columns(named | others, source.columns)
    survival.require_no_status(columns, {*outcomes, exposure, *held, *(adjust or ())})
    adjustment = adjustment_of(adjust, dag, exposure, outcomes, held, source.columns)
    if not isinstance(source, InMemory):
        raise DataError("effect needs the rows in memory. Call compute() on the Dask DataFrame.")
    grouping = grouping_of(
        source.frame, adjustment.names, within, exposure, outcomes, held, columns
    )
    confounders = tuple(dict.fromkeys([*grouping.confounders, *held]))
    options = ColumnOptions.of(
        None,
        columns | grouping.keywords,
        only=(*outcomes, exposure, *confounders),
        regressions=True,
    )
    dataset = Dataset.surveyed(source, replace(options, censoring_stated=True), columns["empty"])
    frame = counted(source.frame, dataset.weights)
    if grouping.detected and dataset.design is None:
        design, clusters = find_stretches(frame, dataset.schema)
        dataset = replace(dataset, design=design, clusters=clusters)
    assert dataset.rows is not None
    if not options.censoring_stated:
        doubt_durations(frame, dataset.schema, options.roles, outcomes)
    schema, rows = dataset.schema, dataset.rows.take(dataset.rows.frequencies > 0)
    rows = with_groups(rows, frame, grouping)
    event_of(schema, outcome)
    event = {} if given is None else dict(given.items())
    among = {exposure: event.pop(exposure)} if exposure in event else {}
    if not len(asked := rows.take(inside(rows, event))):
        raise DataError("No row agrees with given. Widen it.")
    plan = Plan(
        outcome, exposure, exposure_values(schema[exposure], values, asked), confounders, event,
        among, subgroups_of(schema, by, asked), dataset.sampling, grouping.within, up_to,
    )  # fmt: skip
    censored = survival.require_duration(schema, plan, options.censored)
    times = survival.PERIODS[1] if censored else 1
    groups = 1 + sum(map(len, plan.subgroups.values()))
    require_draws(draws, 2 * len(plan.values) * groups * times)
    spared = {*schema, *ignore, *options.roles, dataset.weights, grouping.within}
    spared.update(() if rows.design is None else (*rows.design.columns, *rows.design.inner))
    tables = completed(rows, frame[[n for n in frame if n not in spared]], plan, missing, seed)
    adjustment = replace(adjustment, caveats=(*adjustment.caveats, *grouping.caveats))
    found = _Estimates.of(plan, tables, draws, seed).effect(adjustment, tables, prob)
    if tables.notes:
        warn(" ".join(tables.notes))
    for sentence in found.caveats:
        warn(sentence)
    return found


def require_columns(named: Mapping[str, Iterable[Label]], columns: list[Label]) -> None:
    for keyword, names in named.items():
        for name in names:
            if name not in columns:
                raise DataError(
                    f"The table has no column {name!r}, which {keyword} names. "
                    f"{suggestion(name, columns)}"
                )


@dataclass(frozen=True, eq=False)
class _Estimates:
    """What each completed table gives, ``found`` by population. The rest is of the last table.

    ``scores`` are the propensity scores. ``periods`` and ``chances``, of escaping censoring, come
    with a censored duration.
    """

    found: list[dict[str, Standardised]]
    study: Any
    fit: Fit
    scores: Array | None
    periods: survival.Periods | None
    chances: Array | None

    @classmethod
    def of(cls, plan: Plan, tables: Completed, draws: int, seed: int) -> "_Estimates":
        rng, count, found = np.random.default_rng(seed), len(tables.tables), []
        periods = chances = None
        if tables.tables[0].schema.durations:
            first = survival.with_horizon(survival.FollowUp.of(plan, tables.tables[0]))
            plan, periods = first.plan, survival.Periods.of(first)
        with progress("Estimating the effect", count, shown=count > 1) as advance:
            for rows, part in zip(
                tables.tables, np.bincount(np.arange(draws) % count), strict=True
            ):
                study: Any = (Study if periods is None else survival.FollowUp).of(plan, rows)
                scores = propensities(study) if plan.confounders and plan.within is None else None
                if periods is None:
                    study = with_dropouts(study, scores, tables.predictors)
                    averages = averaged(study, outcome_regression(study, scores))
                else:
                    chances = survival.staying(study)
                    averages = survival.averaged_curves(study, scores, chances, periods)
                own = standardised(study, averages, int(part), rng)
                if periods is None and plan.within is None:
                    own = with_constant_arms(study, scores, own, rng)
                parts = map(Standardised, own.means, own.draws, own.degrees)
                found.append(dict(zip(study.populations, parts, strict=True)))
                advance(1)
        return cls(found, study, averages.fit, scores, periods, chances)

    def effect(self, adjustment: Adjustment, tables: Completed, prob: float) -> Effect:
        """Put the tables' draws together, and say what was done and assumed."""
        study, plan, schema = self.study, self.study.plan, self.study.rows.schema
        labels = [label for label in study.populations if all(label in own for own in self.found)]
        event, given = event_of(schema, plan.outcome), {**plan.given, **plan.among}
        outcome = str(plan.outcome) if event is None else in_words(schema, event)
        words, origin, parts = in_words(schema, given) if given else "", uuid4(), {}
        for label in labels:
            caveats = (
                *adjustment.caveats,
                *overlap_caveats(study, self.scores, label),
                *scarcity_caveats(study, [label] if label else labels),
            )
            asked = Effect(
                outcome, plan.exposure, plan.values, np.empty(0), np.empty(0), event is not None,
                prob, plan.confounders, " and ".join(filter(None, (words, label))),
                float(study.copies @ study.populations[label]), self._observed(label),
                has_ratio=study.never_negative, caveats=caveats, within=plan.within,
                degrees=float(min(own[label].degrees for own in self.found)), origin=origin,
            )  # fmt: skip
            means = np.stack([own[label].means for own in self.found], axis=-1)
            draws = np.concatenate([own[label].draws for own in self.found], axis=-1)
            if self.periods is None:
                parts[label] = _pooled(asked, means[:, 0], draws[:, 0])
            else:
                parts[label] = self._of_curves(asked, label, means, draws)
        whole, by = parts.pop(""), labels_of(schema, plan.subgroups)
        return replace(
            whole,
            subgroups=parts,
            by={name: tuple(label for label in own if label in parts) for name, own in by.items()},
            notes=(*adjustment.notes, *self._method(), *tables.notes),
            assumptions=(*self._assumptions(), *tables.assumptions),
            overlap=None if self.scores is None else Overlap.of(study, self.scores),
        )

    def _of_curves(self, asked: Effect, label: str, means: Array, draws: Array) -> Effect:
        """Return the effect that is asked, with those on the median and at each time."""
        study, periods = self.study, self.periods
        assert periods is not None
        bare = replace(asked, observed=None, outcome=str(study.name), is_event=False)
        last = max(survival.followed_to(study, [label]), *map(survival.round_off, study.bounds))
        over_time = {
            time: _pooled(replace(bare, outcome=words, is_event=True), means[:, at], draws[:, at])
            for at, time in enumerate(periods.ends.tolist())
            if time <= last and time == survival.round_off(time)
            for words in [above(time).phrase(study.name)]
        }
        medians = (periods.median(own[:, periods.ends <= last]) for own in (means, draws))
        median = _pooled(replace(bare, statistic="median"), *medians)
        times = np.union1d(round_times(max(over_time), CURVE_TIMES), list(over_time))
        cells = zip(study.plan.values, study.cells(label) if study.arms else [], strict=False)
        own = {value: study.kaplan_meier(cell) for value, cell in cells if cell.any()}
        curves = Curves(study.name, over_time, median, times, periods.clock.at(times), own)
        caveats = (*asked.caveats, *survival.follow_up_caveats(study, self.chances, label))
        if (horizon := study.plan.up_to) is not None:
            outcome = f"{study.name} up to {horizon:.10g}"
            asked = replace(asked, outcome=outcome, statistic="restricted mean")
        answers = (periods.answer(study, own) for own in (means, draws))
        return _pooled(replace(asked, caveats=caveats, curves=curves), *answers)

    def _observed(self, label: str) -> pd.DataFrame | None:
        """Return the number of rows with each state, and their unadjusted outcome."""
        study, periods = self.study, self.periods
        if not study.arms:
            return None

        def unadjusted(cell: Array) -> float:
            if periods is not None:
                return periods.unadjusted(study, cell)
            return float(np.average(study.outcome[cell], weights=study.rows.frequencies[cell]))

        cells = study.cells(label)
        rows = (np.array(cells) @ study.copies).round().astype(int)
        means = [unadjusted(cell) if cell.any() else np.nan for cell in cells]
        return pd.DataFrame({"rows": rows, "unadjusted": means})

    def _method(self) -> list[str]:
        study, plan = self.study, self.study.plan
        terms = "" if self.scores is None else " with the propensity score, curves and interactions"
        notes = [f"The outcome has a {self.fit.family.description}{terms}."]
        if self.periods is not None:
            notes = [
                f"The hazard has a {self.fit.family.description}{terms}, and the exposure has its "
                f"own effect in each of {len(self.periods.ends)} periods. The duration is censored "
                f"in {count_rows(study.copies @ (study.known & ~study.ended))}."
            ]
        if plan.within is not None:
            notes.append(within_note(study))
        if plan.sampling:
            notes.append(
                "The sampling weights make it an estimate for the population, and leave an "
                f"effective size of {count_rows(study.rows.frequencies.sum())}."
            )
        return notes if study.rows.design is None else [*notes, str(study.rows.design)]

    def _assumptions(self) -> list[str]:
        found, within = list(ASSUMPTIONS), self.study.plan.within
        if within is not None:
            found[0] = (
                f"No common cause of the exposure and the outcome that changes within a group of "
                f"{within!r} is left unadjusted, and earlier outcomes do not change the exposure."
            )
        unit = "row" if self.study.clusters is None else "cluster"
        found.append(
            f"{unit.capitalize()}s are independent, and one row's exposure does not change "
            "another's outcome."
        )
        return found if self.periods is None else [*found, survival.ASSUMPTION]


@np.errstate(invalid="ignore")
def _pooled(effect: Effect, means: Array, draws: Array) -> Effect:
    """Give an effect the figures of some tables, whose ``means`` are ``(values, tables)``."""
    mean, count = means.mean(axis=1), means.shape[1]
    errors = (means - mean[:, None]) / np.sqrt(count * (count - 1)) if count > 1 else None
    return replace(effect, means=mean, draws=draws, errors=errors)
