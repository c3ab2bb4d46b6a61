"""Variables and their states: the edge between the user's labels and the codes used inside."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from decimal import Decimal, InvalidOperation
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pgmbayes.data.timeline import Timeline
from pgmbayes.data.transforms import Groups, Transform, normal_rule
from pgmbayes.errors import Advice, DataError, listing, plain, suggestion, warn
from pgmbayes.stored import Stored

Label: TypeAlias = Hashable
Array: TypeAlias = NDArray[Any]

EMPTY = -1
"""The code of an empty cell in a discrete column. In a continuous column it is NaN."""

EMPTY_STATE = "(empty)"
"""The label of the last state of a variable whose empty cells mean something."""

NEW_STATE = "(new)"
"""The label of the last state of a variable of groups. It stands for a group that no row was in."""


def is_empty(value: object) -> bool:
    """Whether one value is None, NaN or pandas' NA."""
    return type(value) is not str and pd.api.types.is_scalar(value) and bool(pd.isna(value))


def _number_in(label: object) -> Decimal | None:
    """Return the finite number that a label is or spells, with all the digits of a long code."""
    try:
        number = Decimal(str(label))
    except InvalidOperation:
        return None
    return number if number.is_finite() else None


@dataclass(frozen=True)
class Censoring(Stored, kind="censoring"):
    """What marks a duration as only a lower bound, and how long its rows were followed.

    A row is censored if each column of ``when`` has one of its values. The rows say nothing of
    times beyond ``last``, which is in the user's units, and is None if none of them was censored.
    ``ended`` has the value that those columns hold after an event.
    """

    when: Mapping[Label, tuple[Label, ...]] = field(hash=False)
    last: float | None = field(default=None, compare=False)
    ended: Mapping[Label, Label] = field(default_factory=dict, compare=False)


@dataclass(frozen=True)
class Discrete:
    """A variable with states, which keep the user's type and order.

    A binned number has ``cuts``: its state ``i`` holds ``cuts[i - 1] < x <= cuts[i]``.
    ``ordered`` says that the order of the states means something, as that of ratings does.
    With ``groups`` the bins are internal, and the user gives and gets numbers.

    A network file may state two more things. ``limits`` are the least and the greatest value of a
    binned number. ``aliases`` are, for each state, the other values that stand for it.
    """

    name: Label
    states: tuple[Label, ...]
    cuts: tuple[float, ...] | None = None
    empty_as_state: bool = False
    ordered: bool = False
    groups: Groups | None = None
    limits: tuple[float, float] | None = None
    aliases: tuple[tuple[Label, ...], ...] = ()

    reached_cuts: tuple[float, ...] | None = field(default=None, compare=False)
    """The cuts that a value of the column may equal, if that is known."""
    open_ended: bool = field(default=False, compare=False)
    """Whether the states are just the whole numbers that the rows had, so that others may exist."""
    new_state: bool = field(default=False, compare=False)
    """Whether its states are groups, of which the last stands for any that is not among them."""
    hidden: bool = field(default=False, compare=False)
    """Whether it is no column of the table, so that no row records it."""
    censoring: Censoring | None = None
    """Always None, since a duration is continuous."""

    def __len__(self) -> int:
        return len(self.states)

    @cached_property
    def codes(self) -> Mapping[Label, int]:
        """The position of each state and alias. Equal labels, such as 1 and 1.0, are one state."""
        aliases = {alias: code for code, own in enumerate(self.aliases) for alias in own}
        return aliases | {state: code for code, state in enumerate(self.states)}

    @property
    def prior_weights(self) -> Array:
        """What each state's default pseudo-count is multiplied by. The weights average 1.

        A grouped number's prior is centred on its column, as a Gaussian's is. Equal pseudo-counts
        would pull every mean toward the rare groups of the tail.
        """
        if self.groups is None:
            return np.ones(len(self))
        return len(self) * np.array(self.groups.proportions)

    def code(self, value: object) -> int:
        """Return the position of a state. A binned variable also takes a raw number.

        A number stands for the one state that spells it, and text for the number that it spells.
        """
        if self.empty_as_state and is_empty(value):
            return len(self) - 1
        if self.cuts is not None and isinstance(value, Real) and np.isfinite(float(value)):
            if self.groups is not None and not self.groups.allows(float(value)):
                raise _impossible(self, value)
            self.require_within_limits(np.array([float(value)]))
            return int(np.searchsorted(self.cuts, float(value)))
        if (type(value) is str or isinstance(value, Hashable)) and value in self.codes:
            return self.codes[value]
        if (number := _number_in(value)) is not None:
            alike = [code for code, state in enumerate(self.states) if _number_in(state) == number]
            if len(alike) == 1 and isinstance(value, str) != isinstance(self.states[alike[0]], str):
                return alike[0]
        if self.new_state and pd.api.types.is_scalar(value) and not is_empty(value):
            warn(
                f"No row has {plain(self.name)} = {plain(value)!r}, so it is taken as a new group. "
                f"To ask about one without this warning, give {NEW_STATE!r}."
            )
            return len(self) - 1
        raise DataError(
            f"Variable {plain(self.name)!r} has no state {plain(value)!r}. "
            f"{suggestion(value, self.states)}"
        )

    def with_empty_state(self) -> "Discrete":
        """Return the variable with a last state that stands for an empty cell."""
        states = tuple(state for state in self.states if state != EMPTY_STATE)
        return replace(self, states=(*states, EMPTY_STATE), empty_as_state=True)

    def require_within_limits(self, values: Array) -> None:
        """Refuse numbers that lie in none of the intervals."""
        low, high = self.limits or (-np.inf, np.inf)
        if len(outside := values[(values < low) | (values > high)]):
            raise DataError(
                f"The intervals of {plain(self.name)!r} run from {low:g} to {high:g}, so it cannot "
                f"be {listing(np.unique(outside), 5)}. Correct the value, or widen the intervals."
            )

    def __str__(self) -> str:
        kind = "discrete" if self.cuts is None else "grouped" if self.groups else "binned"
        return f"{'hidden' if self.hidden else kind}: {listing(self.states, most=6)}"


@dataclass(frozen=True)
class Continuous:
    """A number. Inside, it is always in standard units: ``(x - center) / scale``.

    ``range`` holds the least and the greatest value in the training rows, in the user's units.
    With a ``transform``, it is the transformed value that is centred and scaled. ``reach``
    is a round range, well beyond ``range``, outside which values are tempered in a mean.
    """

    name: Label
    center: float = 0.0
    scale: float = 1.0
    range: tuple[float, float] | None = field(default=None, compare=False)
    transform: Transform | None = None
    reach: tuple[float, float] | None = field(default=None, compare=False)
    integers: bool = field(default=False, compare=False)
    """Whether all its training values were whole numbers."""
    censoring: Censoring | None = None
    """That of a duration. The variable is the true time, which some rows only bound."""

    @property
    def affine(self) -> bool:
        """Whether standard units are the user's, only centred and scaled."""
        return self.transform is None

    @property
    def curved(self) -> bool:
        """Whether its CPD is on another scale than the user's. Rounding and a floor are none."""
        return self.transform is not None and self.transform.curve != "identity"

    @property
    def formula(self) -> str:
        """What its coefficients are about, such as ``log(income)``."""
        return self.transform.formula(self.name) if self.transform else str(self.name)

    @property
    def whole(self) -> bool:
        """Whether its values are rounded to whole numbers on the way back."""
        return self.transform is not None and self.transform.whole

    def code(self, value: object) -> float:
        """One of the user's values, in standard units."""
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise DataError(
                f"Variable {plain(self.name)!r} is continuous, so it takes a finite number, "
                f"not {plain(value)!r}."
            )
        if np.isnan(code := float(self.encode(float(value)))):
            raise _impossible(self, value)
        return code

    def encode(self, x: Any) -> Any:
        """Return the user's values in standard units, with NaN for any that it cannot have."""
        return ((self.transform.forward(x) if self.transform else x) - self.center) / self.scale

    def decode(self, z: Any) -> Any:
        """Return values or quantiles in the user's units. For a mean, use ``moments``."""
        y = self.center + self.scale * z
        return self.transform.inverse(y) if self.transform else y

    def boundary(self, x: Any, included: bool = True) -> Any:
        """Return the standard value below which the value is under ``x``, or at it if included."""
        y = self.transform.boundary(x, included) if self.transform else x
        return (y - self.center) / self.scale

    def followed(self, z: Array, censored: Array) -> tuple[Array, Array]:
        """Return standard values and their marks, with a duration censored where follow-up ends."""
        if self.censoring is None or self.censoring.last is None:
            return z, censored
        late = z > (end := self.encode(self.censoring.last)) + 1e-9
        return np.where(late, end, z), censored | late

    def log_jacobian(self, z: Any) -> Any:
        """Return what turns a log density at standard values into one in the user's units."""
        slope = self.transform.log_slope(self.center + self.scale * z) if self.transform else 0.0
        return np.broadcast_to(slope - np.log(self.scale), np.shape(z))

    def tempered(self, x: Any) -> Any:
        """Return what a value in the user's units counts for in a mean.

        Beyond ``reach`` it grows with the log of its distance. The exponential of a heavy tail has
        no mean, and otherwise values that no row comes near would decide the answer.
        """
        if self.reach is None:
            return x
        (low, high), inside = self.reach, np.clip(x, *self.reach)
        if np.array_equal(x, inside):
            return x
        beyond = np.clip((x - inside) / (high - low), -1e300, 1e300)
        return inside + (high - low) * np.sign(beyond) * np.log1p(np.abs(beyond))

    def for_mean(self, z: Any, *, rounded: bool = True) -> Any:
        """Return standard values in the user's units, tempered if the scale is exponential."""
        if self.transform is None:
            return self.decode(z)
        x = self.transform.inverse(self.center + self.scale * z, rounded=rounded)
        return self.tempered(x) if self.transform.curve in ("log", "asinh") else x

    def moments(self, location: Any, sd: Any) -> tuple[Any, Any]:
        """Return the mean and variance in the user's units of Gaussians in standard units."""
        if self.transform is None:
            return self.decode(location), (self.scale * sd) ** 2
        middle = self.for_mean(location, rounded=False)
        first = second = 0.0
        for point, weight in zip(*normal_rule(), strict=True):
            step = self.for_mean(location + point * sd, rounded=False) - middle
            first, second = first + weight * step, second + weight * step**2
        return middle + first, second - first**2

    def __str__(self) -> str:
        if self.censoring is not None and self.censoring.last is not None:
            return f"censored duration: followed up to {self.censoring.last:.6g}"
        kind = "whole number" if self.whole else "continuous"
        if self.curved:
            kind += f", as {self.formula}"
        return f"{kind}: centre {self.center:.4g}, scale {self.scale:.4g}"


Variable: TypeAlias = Discrete | Continuous


def is_number(variable: Variable | None) -> bool:
    """Say whether a variable is a number, be it continuous or fitted in groups."""
    return variable.groups is not None if isinstance(variable, Discrete) else variable is not None


def _impossible(variable: Variable, value: object) -> DataError:
    name = plain(variable.name)
    wider = "asinh" if isinstance(variable, Continuous) and not variable.whole else None
    return DataError(
        f"Variable {name!r} cannot be {plain(value)!r} on the scale that transform gave it "
        f"({variable}).",
        Advice("Correct the value, or fit again with {transform}.", transform={name: wider}),
    )


@dataclass(frozen=True)
class Skip(Stored, kind="skip"):
    """Column ``name`` is not asked where ``gate`` has one of ``codes`` or, if it is a number, is 0.

    ``together`` says that the rows with an empty gate leave the column empty too.
    """

    name: Label
    gate: Label
    codes: tuple[int, ...] | None
    together: bool = True


@dataclass(frozen=True, repr=False)
class Schema(Mapping[Label, Variable]):
    """The variables by name, in column order.

    ``left_out`` says why other columns are not among them. ``marks`` holds, by column, the
    caller's marks for an empty cell, which apply to later rows as they did to the first. ``skips``
    says where a column does not apply. The schema of a dynamic network has a ``timeline``, and
    each lagged node in it is a copy of its variable.
    """

    variables: tuple[Variable, ...]
    left_out: tuple[tuple[Label, str], ...] = field(default=(), compare=False)
    marks: Mapping[Label, tuple[Label, ...]] = field(default_factory=dict, compare=False)
    skips: tuple[Skip, ...] = field(default=(), compare=False)
    timeline: Timeline | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if self.timeline is not None:
            found = {variable.name: variable for variable in self.variables}
            for label, (name, _) in self.timeline.earlier.items():
                if name in found:
                    found[label] = replace(found[name], name=label)
            object.__setattr__(self, "variables", tuple(found.values()))

    @cached_property
    def positions(self) -> Mapping[Label, int]:
        """Each variable's place in column order."""
        return {variable.name: place for place, variable in enumerate(self.variables)}

    @cached_property
    def discrete(self) -> tuple[Discrete, ...]:
        return tuple(v for v in self.variables if isinstance(v, Discrete))

    @cached_property
    def hidden(self) -> tuple[Discrete, ...]:
        """The hidden variables, without their earlier values."""
        earlier = self.timeline.earlier if self.timeline else ()
        return tuple(v for v in self.discrete if v.hidden and v.name not in earlier)

    @cached_property
    def continuous(self) -> tuple[Continuous, ...]:
        return tuple(v for v in self.variables if isinstance(v, Continuous))

    @cached_property
    def durations(self) -> Mapping[Label, Censoring]:
        """The variables that may be censored, each with its censoring."""
        return {v.name: v.censoring for v in self.variables if v.censoring is not None}

    def with_variables(self, changed: Iterable[Variable]) -> "Schema":
        """Return the schema with some variables in place of those that have their names."""
        named = {variable.name: variable for variable in changed}
        return replace(self, variables=tuple(named.get(v.name, v) for v in self.variables))

    def __getitem__(self, name: Label) -> Variable:
        if name not in self:
            for duration, censoring in self.durations.items():
                if isinstance(name, Hashable) and name in censoring.when:
                    raise DataError(
                        f"{plain(name)!r} only marks the rows in which {duration!r} is censored, "
                        f"so it is no variable. Ask for the chance that {duration!r} is at most "
                        "some time."
                    )
            reason = next((why for left, why in self.left_out if left == name), None)
            advice = f"That column was left out: {reason}." if reason else suggestion(name, self)
            raise DataError(f"There is no variable {plain(name)!r}. {advice}")
        return self.variables[self.positions[name]]

    def get(self, name: Label, default: Any = None) -> Any:
        return self.variables[self.positions[name]] if name in self else default

    def __contains__(self, name: object) -> bool:
        return (type(name) is str or isinstance(name, Hashable)) and name in self.positions

    def __iter__(self) -> Iterator[Label]:
        return iter(self.positions)

    def __len__(self) -> int:
        return len(self.variables)

    def __repr__(self) -> str:
        lines = [(str(v.name), str(v)) for v in self.variables]
        lines += [(str(name), f"left out: {reason}") for name, reason in self.left_out]
        width = max((len(name) for name, _ in lines), default=0)
        return "\n".join(f"{name:<{width}}  {text}" for name, text in lines)
