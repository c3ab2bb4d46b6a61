"""A question about an effect, and a completed table as the arrays that answer it.

The question has an outcome, the exposure's values to compare, and any subgroups.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pgmbayes.data.design import lies_within
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label, Schema, Variable, is_number
from pgmbayes.data.typing.options import names_in
from pgmbayes.data.weights import to_effective_size
from pgmbayes.errors import Advice, DataError, listing, plain
from pgmbayes.inference import population
from pgmbayes.inference.cautions import matching
from pgmbayes.inference.events import Range, state_values
from pgmbayes.inference.evidence import code_event

MOST_VALUES, MOST_SUBGROUPS = 200, 60
FEWEST_CHANGING = 3
GRID, CENTRAL = 21, (0.05, 0.95)
"""A number's curve has about ``GRID`` points, between the ``CENTRAL`` quantiles."""


@dataclass(frozen=True, repr=False)
class Derived:
    """The name of a column that is computed from others. It equals no name of the user's."""

    what: str
    of: Any = None

    def __repr__(self) -> str:
        return self.what


GROUP = Derived("the group")
"""The column, outside the schema, of the groups within which rows are compared."""


def labels_of(schema: Schema, subgroups: Mapping[Label, list[Any]]) -> dict[Label, tuple[str, ...]]:
    """Return the labels of each column's subgroups, such as ``sex = male``."""
    own = subgroups.items()
    return {name: tuple(in_words(schema, {name: one}) for one in parts) for name, parts in own}


def columns_in(outcome: Any) -> tuple[Label, ...]:
    """Return the columns that an event or an option speaks of."""
    if hasattr(outcome, "items"):
        return tuple(plain(name) for name, _ in outcome.items())
    return names_in(outcome)


def outcome_columns(outcome: Any) -> tuple[Label, ...]:
    """Return the columns of an outcome, in which a tuple is the name of one column."""
    return (outcome,) if isinstance(outcome, tuple) else columns_in(outcome)


def require_roles(outcome: Any, exposure: Any, given: Any, others: Mapping[str, Any]) -> None:
    """Refuse a column that has two parts in the question. ``others`` has columns by keyword."""
    if isinstance(outcome, list | set) or not outcome_columns(outcome):
        raise DataError("outcome is one column, for its mean, or an event such as {'died': 'yes'}.")
    if exposure is None or (pd.api.types.is_list_like(exposure) and type(exposure) is not tuple):
        raise DataError(
            "exposure is the name of one column.", Advice("Its values go in {values}.", values=...)
        )
    if given is not None and not hasattr(given, "items"):
        raise DataError(f"given takes a dict by column, such as {{'sex': 'male'}}, not {given!r}.")
    if exposure in outcome_columns(outcome):
        raise DataError(f"{exposure!r} is both the exposure and the outcome. Change one.")
    for keyword, names in others.items():
        if both := [name for name in names if name in (exposure, *outcome_columns(outcome))]:
            role = "exposure" if both[0] == exposure else "outcome"
            raise DataError(f"{both[0]!r} is the {role}, so it cannot be in {keyword} as well.")


def event_of(schema: Schema, outcome: Any) -> Any:
    """Return the outcome as an event, or None for a mean. The mean of 0 and 1 is a probability."""
    if hasattr(outcome, "items"):
        return outcome
    variable = schema[outcome]
    if not isinstance(variable, Discrete) or is_number(variable):
        return None
    if (numbers := state_values(variable)) is None or variable.empty_as_state:
        raise DataError(
            f"The outcome {outcome!r} has no mean, since its states are "
            f"{listing(variable.states, 4)}.",
            Advice(
                "Ask about one of them, as in {outcome}.", outcome={outcome: variable.states[-1]}
            ),
        )
    return {outcome: variable.states[numbers.argmax()]} if sorted(numbers) == [0, 1] else None


def in_words(schema: Schema, event: Any) -> str:
    return " and ".join(code_event(schema, event).phrases(schema))


def exposure_values(variable: Variable, values: Any, rows: Rows | None) -> tuple[Any, ...]:
    """Return the values to compare: by default every state, or a grid over a number's middle."""
    name = variable.name
    if values is None:
        values = _grid(variable, rows) if is_number(variable) else _states(variable, rows)
        if len(values) < 2:
            raise DataError(f"The exposure {name!r} does not vary, so nothing can be compared.")
    values = names_in(values)
    if not 2 <= len(values) <= MOST_VALUES:
        raise DataError(
            f"An effect compares from 2 to {MOST_VALUES} values of {name!r}, and there are "
            f"{len(values):,}.",
            Advice("List them in {values}, with the reference first.", values=...),
        )
    if any(isinstance(value, Range | list) for value in values):
        raise DataError(
            f"Each of values is one value of {name!r}.",
            Advice("To compare ranges of a number, cut it with {bins}.", bins={name: 3}),
        )
    codes = [variable.code(value) for value in values]
    if isinstance(variable, Discrete) and not is_number(variable):
        values = tuple(variable.states[int(code)] for code in codes)
    if len(set(values)) < len(values):
        raise DataError(f"The values of {name!r} are {listing(values)}. Name each of them once.")
    if len(set(codes)) < len(codes):
        shared = max(codes, key=codes.count)
        alike = [value for value, code in zip(values, codes, strict=True) if code == shared]
        raise DataError(
            f"The network holds {name!r} in groups, and cannot tell {listing(alike)} apart, so it "
            "would show no effect whatever the rows say.",
            Advice("Use pb.effect on the table, or fit with {transform}.", transform={name: None}),
        )
    return values


def _states(variable: Any, rows: Rows | None) -> list[Label]:
    states = variable.states[: len(variable) - variable.empty_as_state]
    codes = () if rows is None else set(rows.columns[variable.name].tolist())
    return [state for code, state in enumerate(states) if rows is None or code in codes]


def _grid(variable: Any, rows: Rows | None) -> list[float]:
    """Return round numbers between the central quantiles, or one from each of a number's groups."""
    if isinstance(variable, Discrete):
        groups: Any = variable.groups
        codes = np.searchsorted(np.cumsum(groups.proportions), np.linspace(*CENTRAL, GRID))
        middles = np.unique(groups.quantile(codes, np.full(GRID, 0.5))).tolist()
        rounded = [float(f"{middle:.3g}") for middle in middles]
        before, after = np.searchsorted(variable.cuts or (), [middles, rounded])
        return rounded if (before == after).all() else middles
    if rows is None:
        low, high = np.clip(
            variable.decode(np.array([-1.645, 1.645])), *variable.range or [None] * 2
        )
        whole = variable.whole
    else:
        numbers, weights = _recorded(rows, variable.name)
        low, high = np.quantile(numbers, CENTRAL, weights=weights, method="inverted_cdf")
        low, high = (low, high) if high > low else (numbers.min(), numbers.max())
        whole = bool(np.allclose(numbers, numbers.round(), 0, 1e-9) and high - low > 0.5)
    if not high > low:
        return []
    least = max((high - low) / GRID / 1.4, float(whole))
    power = int(np.floor(np.log10(least)))
    step = next(s * 10.0**power for s in (1, 2, 5, 10) if s * 10.0**power >= least)
    grid = step * np.arange(np.ceil(low / step - 1e-6), np.floor(high / step + 1e-6) + 1)
    return [round(x) if power >= 0 else round(x, -power) + 0.0 for x in grid.tolist()]


def _recorded(rows: Rows, name: Label) -> tuple[Array, Array]:
    known = rows.observed(name)
    return rows.values(name)[known], rows.frequencies[known]


def subgroups_of(schema: Schema, by: Any, rows: Rows | None) -> dict[Label, list[Any]]:
    """Return each column's subgroups as for any answer, without the states that no row has."""
    found = population.subgroups_of(schema, by, rows)
    for name in found:
        if not is_number(schema[name]) and (not hasattr(by, "items") or by[name] is None):
            found[name] = _states(schema[name], rows)
    if (count := sum(map(len, found.values()))) > MOST_SUBGROUPS:
        raise DataError(
            f"by makes {count:,} subgroups, and the limit is {MOST_SUBGROUPS}. Merge rare states, "
            "or name fewer columns."
        )
    return found


@dataclass(frozen=True)
class Plan:
    """What is asked. ``given`` picks the rows, and ``among`` the exposures to average over.

    ``within`` is the column of the groups within which rows are compared, if they are, and
    ``up_to`` is the horizon of a restricted mean.
    """

    outcome: Any
    exposure: Label
    values: tuple[Any, ...]
    confounders: tuple[Label, ...]
    given: Mapping[Label, Any]
    among: Mapping[Label, Any]
    subgroups: Mapping[Label, list[Any]]
    sampling: bool
    within: Label | None = None
    up_to: float | None = None


@dataclass(frozen=True, eq=False)
class Dropouts:
    """An outcome whose empty cells are ``filled`` with their expected values.

    ``chances`` are those of being recorded. A recorded row also stands for the residuals of
    ``1 / chance - 1`` empty ones, and ``residuals`` has that part. ``errors`` has the change in
    the sum of the two for each independent error of the regression, ``(rows, errors)``. They
    cancel over the rows, unless some kind of row is never recorded.
    """

    filled: Array
    chances: Array
    residuals: Array
    errors: Array


@dataclass(frozen=True, eq=False)
class Study:
    """Rows in which only the outcome may be empty."""

    plan: Plan
    rows: Rows
    dropouts: Dropouts | None = None

    @classmethod
    def of(cls, plan: Plan, rows: Rows) -> Self:
        """Keep the rows that are given, and refuse a study that has nothing to compare."""
        rows = rows.take(inside(rows, plan.given))
        if not inside(rows, plan.among).any():
            wanted = in_words(rows.schema, {**plan.given, **plan.among})
            raise DataError(f"No row has {wanted}. Widen given.")
        study = cls(plan, to_effective_size(rows, None) if plan.sampling else rows)
        for value, arm in zip(plan.values, study.arms, strict=False):
            if not (arm & study.known).any():
                raise DataError(
                    f"No row has both {plan.exposure} = {value} and an outcome, so that value "
                    "cannot be compared. Leave it out of values."
                )
        study.require_variation()
        if not np.ptp(rows.columns[plan.exposure][study.known]):
            raise DataError(f"The exposure {plan.exposure!r} does not vary in these rows.")
        if study.within is not None:
            study._require_changes(study.within)
        return study

    def require_variation(self) -> None:
        if not self.known.any() or not np.ptp(self.outcome[self.known]):
            raise DataError("The outcome is the same in every row, so nothing can change it.")

    def _require_changes(self, groups: Array) -> None:
        name, within = self.plan.exposure, self.plan.within
        count = len(np.unique(groups[self.compared]))
        if count < FEWEST_CHANGING or not self.populations:
            raise DataError(
                f"{name!r} changes within {count} of the groups of {within!r}, which is too few "
                "for an effect within groups.",
                Advice("To compare whole groups, pass {clusters} instead.", clusters=within),
            )
        if lies_within(pd.Series(groups[self.known]), pd.Series(self.outcome[self.known])):
            raise DataError(
                f"The outcome never changes within a group of {within!r}, so those groups say "
                "nothing of an effect within them.",
                Advice("To compare whole groups, pass {clusters} instead.", clusters=within),
            )
        for value, arm in zip(self.plan.values, self.arms, strict=False):
            if not (arm & self.known & self.compared).any():
                raise DataError(
                    f"No group of {within!r} has both {name} = {value} and another value, so that "
                    "value cannot be compared within groups. Leave it out of values."
                )

    @property
    def within(self) -> Array | None:
        """The code of the group within which each row is compared, if the question has groups."""
        return self.rows.columns.get(GROUP)

    @property
    def clusters(self) -> Array | None:
        """The code of each row's cluster, if the rows were sampled in clusters."""
        design = self.rows.design
        return None if design is None or design.column is None else self.rows.clusters

    @cached_property
    def compared(self) -> Array:
        """The rows that have a comparison: within groups, those whose group changes exposure."""
        if self.within is None:
            return np.ones(len(self.rows), bool)
        exposure = pd.Series(self.rows.columns[self.plan.exposure]).where(self.known)
        return exposure.groupby(self.within).transform("nunique").to_numpy() > 1

    @property
    def exposure(self) -> Variable:
        return self.rows.schema[self.plan.exposure]

    @property
    def is_event(self) -> bool:
        return event_of(self.rows.schema, self.plan.outcome) is not None

    @cached_property
    def known(self) -> Array:
        """Which rows have an outcome."""
        return has_outcome(self.rows, self.plan)

    @cached_property
    def never_negative(self) -> bool:
        """Whether no recorded outcome is below zero."""
        return bool(self.outcome[self.known].min() >= 0)

    @cached_property
    def outcome(self) -> Array:
        """Whether the event happened, or the number in the user's units. It is 0 where unknown."""
        rows, name = self.rows, self.plan.outcome
        if self.is_event:
            return inside(rows, event_of(rows.schema, name)).astype(np.intp)
        variable = rows.schema[name]
        if isinstance(variable, Discrete):
            numbers: Any = state_values(variable)
            return np.where(self.known, numbers[rows.columns[name]], 0.0)
        numbers = np.nan_to_num(rows.values(name))
        # A zero comes back from its standard units with a rounding error.
        return np.where(np.abs(numbers) < 1e-12 * abs(variable.center), 0.0, numbers)

    @cached_property
    def codes(self) -> list[Any]:
        """The compared values, as codes or in standard units."""
        return [self.exposure.code(value) for value in self.plan.values]

    @cached_property
    def arms(self) -> list[Array]:
        """The rows that have each compared state. A numeric exposure has none."""
        column = self.rows.columns[self.plan.exposure]
        return [column == code for code in self.codes if isinstance(self.exposure, Discrete)]

    def cells(self, label: str) -> list[Array]:
        """Return, for each compared value, the rows of a group that have it and an outcome."""
        column, known = self.rows.columns[self.plan.exposure], self.groups[label] & self.known
        return [known & (np.abs(column - code) < 1e-9) for code in self.codes]

    @cached_property
    def members(self) -> dict[Label, list[Array]]:
        """For each column of ``by``, the rows of each of its subgroups."""
        own = self.plan.subgroups.items()
        return {name: [inside(self.rows, {name: one}) for one in parts] for name, parts in own}

    @cached_property
    def groups(self) -> dict[str, Array]:
        """All the compared rows under "", and then each subgroup's under its name."""
        found = {
            label: members & self.compared
            for name, labels in labels_of(self.rows.schema, self.plan.subgroups).items()
            for label, members in zip(labels, self.members[name], strict=True)
        }
        return {"": self.compared} | {label: own for label, own in found.items() if own.any()}

    @cached_property
    def populations(self) -> dict[str, Array]:
        """The rows of each group that its means are averaged over, unless it has none."""
        among = inside(self.rows, self.plan.among)
        return {label: own & among for label, own in self.groups.items() if (own & among).any()}

    @cached_property
    def population_weights(self) -> Array:
        """Each row's share of each of the ``populations``, ``(populations, rows)``."""
        weights = np.array(list(self.populations.values())) * self.rows.frequencies
        return weights / weights.sum(axis=1, keepdims=True)

    @cached_property
    def copies(self) -> Array:
        """How many independent cases each row is. A survey's respondent is one."""
        return np.ones(len(self.rows)) if self.plan.sampling else self.rows.frequencies


def inside(rows: Rows, event: Any) -> Array:
    """Say which rows are known to be in an event. An event about nothing holds them all."""
    return (
        matching(rows, code_event(rows.schema, event)) if len(event) else np.ones(len(rows), bool)
    )


def has_outcome(rows: Rows, plan: Plan) -> Array:
    return rows.complete(outcome_columns(plan.outcome))
