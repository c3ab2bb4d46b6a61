"""What a question takes as known, from the user's labels to codes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.marks import is_marked
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable, is_empty
from pgmbayes.errors import DataError, listing


@dataclass(frozen=True, eq=False)
class Evidence:
    """Observations and interventions, for one row or for many rows that observe the same nodes.

    ``values`` holds codes and standard units: one number each, or an array over the rows.
    ``cut`` names those of them that were set by ``do``. ``likelihoods`` is soft evidence, with
    shape ``(states, rows)``.
    """

    values: Mapping[Label, Any] = field(default_factory=dict)
    likelihoods: Mapping[Label, Array] = field(default_factory=dict)
    cut: frozenset[Label] = frozenset()

    def only(self, names: Collection[Label]) -> "Evidence":
        """The interventions, and what is observed of some of the variables."""
        values = {n: value for n, value in self.values.items() if n in names or n in self.cut}
        return Evidence(values, {n: v for n, v in self.likelihoods.items() if n in names}, self.cut)

    def require_open(self, name: Label) -> None:
        """Refuse a question about a variable that this evidence settles."""
        if name in self.values:
            raise DataError(f"Variable {name!r} is asked about and also fixed. Leave one out.")

    def log_units(self, schema: Schema) -> float:
        """What turns the log density of the observations from standard units into the user's."""
        seen = (schema[name] for name in self.values if name not in self.cut)
        return -float(sum(np.log(v.scale) for v in seen if isinstance(v, Continuous)))

    def phrases(self, schema: Schema) -> list[str]:
        """One row's evidence in the user's words, a phrase per variable."""
        phrases = []
        for name, value in self.values.items():
            phrase = f"{name} = {_shown(schema[name], value)}"
            phrases.append(f"do({phrase})" if name in self.cut else phrase)
        return phrases + [f"soft({name})" for name in self.likelihoods]


def code_evidence(schema: Schema, given: Any = None, soft: Any = None, do: Any = None) -> Evidence:
    """The user's evidence in column order. In ``given``, an empty or marked value is a gap."""
    cells = ((name, _unmarked(schema, name, value)) for name, value in _items("given", given))
    observed = {
        name: schema[name].code(value)
        for name, value in cells
        if not _says_nothing(schema[name], value)
    }
    forced = {name: schema[name].code(value) for name, value in _items("do", do)}
    likelihoods = {name: _likelihood(schema[name], value) for name, value in _items("soft", soft)}
    names = [*observed, *forced, *likelihoods]
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise DataError(f"Variable {twice!r} is in more than one of given, soft and do. Keep one.")
    values = observed | forced
    ordered = {name: values[name] for name in sorted(values, key=schema.positions.__getitem__)}
    return Evidence(ordered, likelihoods, frozenset(forced))


def _items(argument: str, mapping: Any) -> list[tuple[Label, Any]]:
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
    absent = [state for code, state in enumerate(variable.states) if code not in coded]
    if absent:
        raise DataError(
            f"Soft evidence on {name!r} gives no likelihood for {listing(absent)}. "
            "Give one for every state; 0 rules a state out."
        )
    for weight in coded.values():
        if not isinstance(weight, Real | np.bool_) or not 0 <= float(weight) < np.inf:
            raise DataError(
                f"Soft evidence on {name!r} takes finite likelihoods of 0 or more, not {weight!r}."
            )
    return np.array([[coded[code]] for code in range(len(variable))], float)


def _shown(variable: Variable, value: Any) -> str:
    if isinstance(variable, Discrete):
        return str(variable.states[value])
    return f"{variable.center + variable.scale * value:.10g}"
