"""What a question takes as known, from the user's labels to codes.

A question about a column that some rows skip is about the other rows, so ``where_asked`` adds that
condition to the evidence.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.cells import as_number, is_marked
from pgmbayes.data.schema import (
    Array,
    Continuous,
    Discrete,
    Label,
    Schema,
    Skip,
    Variable,
    is_empty,
)
from pgmbayes.data.skips import described, has_empty_state
from pgmbayes.errors import Advice, DataError, listing, plain
from pgmbayes.inference.events import Range, allowed_states, groups_of, mass_in

BESIDE = 1e-7
"""A bound moves this far, in standard units, to pass or to stop short of a point mass at it."""


@dataclass(frozen=True, eq=False)
class Evidence:
    """Observations and interventions, for one row or for many rows that observe the same nodes.

    ``values`` holds codes and standard units: one number each, or an array over the rows.
    ``cut`` names those of them that were set by ``do``. ``likelihoods`` is soft evidence, with
    shape ``(states, rows)``; a set of states is a likelihood of zeros and ones. ``ranges`` bound
    numbers, in the user's units. A grouped number is a discrete node, and ``grouped`` keeps the
    value or range that the user gave for it. ``wording`` has a phrase for each set and range.
    """

    values: Mapping[Label, Any] = field(default_factory=dict)
    likelihoods: Mapping[Label, Array] = field(default_factory=dict)
    cut: frozenset[Label] = frozenset()
    ranges: Mapping[Label, Range] = field(default_factory=dict)
    wording: Mapping[Label, str] = field(default_factory=dict)
    grouped: Mapping[Label, Range] = field(default_factory=dict)

    @property
    def names(self) -> list[Label]:
        """Every variable that the evidence speaks of, in the order of ``phrases``."""
        return [*self.values, *self.likelihoods, *self.ranges]

    def only(self, names: Collection[Label]) -> "Evidence":
        """Return the interventions, and what is observed of some of the variables."""
        return replace(
            self,
            values={n: value for n, value in self.values.items() if n in names or n in self.cut},
            likelihoods={n: weights for n, weights in self.likelihoods.items() if n in names},
            ranges={n: bounds for n, bounds in self.ranges.items() if n in names},
        )

    def given(self, evidence: "Evidence", schema: Schema) -> "Evidence | None":
        """Return what is left to ask of this event, or None if observed values rule it out."""
        likelihoods = dict(self.likelihoods)
        for name in set(self.names) & evidence.values.keys():
            value, variable = evidence.values[name], schema[name]
            if isinstance(variable, Continuous):
                low, high = self.ends(variable, False)
                bounds = self.ranges[name]
                holds = Range(low, high, bounds.low_included, bounds.high_included).holds(value)
            elif name in self.grouped and name in evidence.grouped:
                holds = self.grouped[name].holds(evidence.grouped[name].low)
            else:
                holds = likelihoods[name][value, 0] > 0
            if not holds:
                return None
        for name in self.grouped.keys() & evidence.grouped.keys() - evidence.values.keys():
            groups: Any = groups_of(schema[name])
            both = mass_in(groups, self.grouped[name] & evidence.grouped[name])[:, None]
            likelihoods[name] = both / np.maximum(evidence.likelihoods[name], 1e-300)
        return replace(self, likelihoods=likelihoods).only(set(self.names) - evidence.values.keys())

    def within(self, event: "Evidence") -> "Evidence":
        """Return this evidence together with an event about variables that it does not fix."""
        likelihoods = {n: self.likelihoods.get(n, 1.0) * w for n, w in event.likelihoods.items()}
        ranges = {n: self.ranges.get(n, bounds) & bounds for n, bounds in event.ranges.items()}
        return replace(
            self, likelihoods={**self.likelihoods, **likelihoods}, ranges={**self.ranges, **ranges}
        )

    def ends(self, variable: Variable, point_masses: bool) -> tuple[float, float]:
        """Return a variable's range as ``low < value <= high`` in standard units."""
        assert isinstance(variable, Continuous)
        bounds = self.ranges[variable.name]
        low, high = (
            float(variable.boundary(bound, past)) + (BESIDE if past else -BESIDE) * point_masses
            for bound, past in (
                (bounds.low, not bounds.low_included),
                (bounds.high, bounds.high_included),
            )
        )
        return low, max(low, high)

    def require_open(self, name: Label) -> None:
        """Refuse a question about a variable that this evidence fixes."""
        if name in self.values:
            raise DataError(f"Variable {name!r} is asked about and also fixed. Leave one out.")

    def log_units(self, schema: Schema) -> float:
        """Return what turns the observations' log density from standard units into the user's."""
        total = 0.0
        for name in self.values if schema.continuous or self.grouped else ():
            variable, value = schema[name], self.values[name]
            if name not in self.cut and isinstance(variable, Continuous):
                total += float(variable.log_jacobian(value))
            elif name not in self.cut and name in self.grouped and (groups := groups_of(variable)):
                total += float(groups.log_density(value, self.grouped[name].low))
        return total

    def phrases(self, schema: Schema) -> list[str]:
        """Return one row's evidence in the user's words, a phrase per variable."""
        phrases = []
        for name, value in self.values.items():
            phrase = f"{name} = {_shown(schema[name], value)}"
            phrase = self.grouped[name].phrase(name) if name in self.grouped else phrase
            phrases.append(f"do({phrase})" if name in self.cut else phrase)
        others = [*self.likelihoods, *self.ranges]
        return phrases + [self.wording.get(name, f"soft({name})") for name in others]


def code_evidence(schema: Schema, given: Any = None, soft: Any = None, do: Any = None) -> Evidence:
    """Return the user's evidence in column order. In ``given``, an empty value observes nothing."""
    do = _undated(schema, items_of("do", do))
    observed, events, raw = {}, {}, dict(do)
    for name, value in _undated(schema, items_of("given", given)).items():
        if _is_event(variable := schema[name], value):
            events[name] = value
        elif not _says_nothing(variable, value := _unmarked(schema, name, value)):
            observed[name], raw[name] = variable.code(value), value
    forced = {name: _forced(schema[name], value) for name, value in do.items()}
    likelihoods = {name: _likelihood(schema[name], value) for name, value in items_of("soft", soft)}
    names = [*observed, *events, *forced, *likelihoods]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f"Variable {twice!r} is in more than one of given, soft and do. Keep one.")
    values = observed | forced
    ordered = {name: values[name] for name in sorted(values, key=schema.positions.__getitem__)}
    coded = code_event(schema, events) if events else Evidence()
    likelihoods |= coded.likelihoods
    grouped = {
        name: Range(float(value), float(value), True)
        for name, value in raw.items()
        if groups_of(schema[name]) and isinstance(value, Real) and not is_empty(value)
    }
    cut = frozenset(forced)
    return Evidence(
        ordered, likelihoods, cut, coded.ranges, coded.wording, {**grouped, **coded.grouped}
    )


def code_event(schema: Schema, event: Any) -> Evidence:
    """Return an event as sets of states and ranges. A single value is a set or a range too."""
    items = _undated(schema, items_of("event", event))
    if not items:
        raise DataError("The event is empty. Give a dict such as {'age': pgmbayes.above(60)}.")
    likelihoods, ranges, wording, grouped = {}, {}, {}, {}
    for name in sorted(items, key=schema.positions.__getitem__):
        variable, value = schema[name], items[name]
        if isinstance(variable, Continuous):
            value = ranges[name] = _numeric_range(variable, value)
        elif variable.groups and not isinstance(value, str):
            value = grouped[name] = _numeric_range(variable, value)
            likelihoods[name] = mass_in(variable.groups, value)[:, None]
        else:
            allowed = allowed_states(variable, value if _is_event(variable, value) else [value])
            likelihoods[name] = allowed[:, None].astype(float)
        if isinstance(value, Range):
            wording[name] = value.phrase(name)
        else:
            states = [_shown(variable, code) for code in np.flatnonzero(allowed)]
            listed = ", ".join([*states[:8], "..."] if len(states) > 8 else states)
            wording[name] = f"{name} = {listed}" if len(states) == 1 else f"{name} in {{{listed}}}"
    return Evidence({}, likelihoods, frozenset(), ranges, wording, grouped)


def is_name(schema: Schema, variable: Any) -> bool:
    """Say whether this is meant as one variable. A tuple is, if a column is named so."""
    return isinstance(variable, str) or variable in schema or not isinstance(variable, Iterable)


def _undated(schema: Schema, items: list[tuple[Label, Any]]) -> dict[Label, Any]:
    """Return the values by variable, with any date for a number as its days since 1970."""
    found = {}
    for name, value in items:
        variable = schema[name]
        if isinstance(variable, Discrete) and variable.cuts is None:
            found[variable.name] = value
        elif isinstance(value, Range):
            low, high = as_number(name, value.low), as_number(name, value.high)
            found[variable.name] = replace(value, low=low, high=high)
        else:
            found[variable.name] = as_number(name, value)
    return found


def _is_event(variable: Variable, value: Any) -> bool:
    """Say whether a value is a range or a list. A tuple is a list unless it is a state."""
    if isinstance(value, str | int | float):
        return False
    if isinstance(value, tuple) and isinstance(variable, Discrete) and value in variable.states:
        return False
    listed = pd.api.types.is_list_like(value) and not isinstance(value, Mapping)
    return listed or isinstance(value, Range)


def _numeric_range(variable: Variable, event: Any) -> Range:
    if not _is_event(variable, event):
        Continuous(variable.name).code(event)
        return Range(float(event), float(event), low_included=True)
    if not isinstance(event, Range):
        raise DataError(
            f"Variable {variable.name!r} is a number, so it has no states to list.",
            Advice(
                "Give a range, such as pgmbayes.between(low, high).",
                shell=f"Give a range, such as 'LOW<{variable.name}<=HIGH'.",
            ),
        )
    for bound in (event.low, event.high):
        if not isinstance(bound, Real):
            Continuous(variable.name).code(bound)
    return replace(event, low=float(event.low), high=float(event.high))


def _forced(variable: Variable, value: Any) -> Any:
    if _is_event(variable, value):
        raise DataError(
            f"do sets {variable.name!r} to one value, and {value!r} does not say which. "
            "Ask about each value in turn, or put the event in given."
        )
    return variable.code(value)


def items_of(argument: str, mapping: Any) -> list[tuple[Label, Any]]:
    """Return the entries of an argument that takes a dict or a Series."""
    if mapping is None:
        return []
    if isinstance(mapping, pd.DataFrame):
        raise DataError(f"{argument} takes one row, as a dict or a Series such as table.iloc[0].")
    if not hasattr(mapping, "items"):
        raise DataError(f"{argument} takes a dict by variable, not {mapping!r}.")
    return list(mapping.items())


def _unmarked(schema: Schema, name: Label, value: Any) -> Any:
    """None for one of the user's marks for an empty cell, as in a table."""
    marks = schema.marks.get(name)
    return None if marks and is_marked(pd.Series([value]), list(marks))[0] else value


def _says_nothing(variable: Variable, value: object) -> bool:
    return is_empty(value) and not (isinstance(variable, Discrete) and variable.empty_as_state)


def _likelihood(variable: Variable, by_state: Any) -> Array:
    name = variable.name
    if isinstance(variable, Continuous):
        raise DataError(f"Soft evidence needs states, and {name!r} is continuous. Use given.")
    if not hasattr(by_state, "items"):
        raise DataError(
            f"Soft evidence on {name!r} takes a dict from state to likelihood, not {by_state!r}."
        )
    coded = {variable.code(state): weight for state, weight in by_state.items()}
    if len(coded) < len(by_state):
        raise DataError(f"Soft evidence on {name!r} names a state twice. Give each state once.")
    absent = [state for code, state in enumerate(variable.states) if code not in coded]
    if absent:
        raise DataError(
            f"Soft evidence on {name!r} gives no likelihood for {listing(absent)}. "
            "Give one for every state; 0 rules a state out."
        )
    for weight in coded.values():
        if not isinstance(weight, Real | np.bool_) or not 0 <= float(weight) < np.inf:
            raise DataError(
                f"Soft evidence on {name!r} takes finite likelihoods of 0 or more, "
                f"not {plain(weight)!r}."
            )
    return np.array([[coded[code]] for code in range(len(variable))], float)


def _shown(variable: Variable, value: Any) -> str:
    if isinstance(variable, Discrete):
        return str(variable.states[value])
    number = variable.center + variable.scale * value
    if variable.transform:  # Evidence is taken as it is given, and is not rounded.
        number = replace(variable.transform, least=None, whole=False).inverse(number)
    return f"{0.0 if abs(number) < 1e-12 and variable.transform else float(number):.10g}"


class NotApplicable(DataError):
    """A question about a column in rows that are never asked it."""


def where_asked(schema: Schema, evidence: Evidence, names: Collection[Label]) -> Evidence:
    """Add to the evidence that the named and the observed columns are not skipped."""
    for skip in schema.skips:
        if skip.name not in (*names, *evidence.names) or has_empty_state(schema, skip):
            continue
        if (asked := _asked(schema, skip).given(evidence, schema)) is None:
            raise NotApplicable(
                f"No row records {described(schema, skip)}, so it does not apply there. Leave one "
                "of the two out of the question."
            )
        evidence = _together(evidence, asked)
    return evidence


def event_where_asked(schema: Schema, event: Evidence) -> tuple[Evidence, list[Label]]:
    """Return an event that skipped cells are outside of, and its columns whose gates it lacks."""
    for skip in schema.skips:
        if {skip.name, skip.gate} <= set(event.names) and not has_empty_state(schema, skip):
            event = _together(event, _asked(schema, skip))
    return event, [
        s.name for s in schema.skips if s.name in event.names and s.gate not in event.names
    ]


def _asked(schema: Schema, skip: Skip) -> Evidence:
    if skip.codes is None:
        return code_event(schema, {skip.gate: Range(0.0)})
    states = getattr(schema[skip.gate], "states", ())
    return code_event(schema, {skip.gate: [s for c, s in enumerate(states) if c not in skip.codes]})


def _together(evidence: Evidence, event: Evidence) -> Evidence:
    """Join an event to some evidence, whose own words for a variable are kept."""
    new = [name for name in event.names if name not in evidence.names]
    wording = {**evidence.wording, **{name: event.wording[name] for name in new}}
    grouped = {
        n: evidence.grouped.get(n, r) & r for n, r in event.grouped.items() if n in event.names
    }
    return replace(evidence.within(event), wording=wording, grouped={**evidence.grouped, **grouped})
