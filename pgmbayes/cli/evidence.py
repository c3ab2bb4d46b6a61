"""Names and values typed as text, matched to a model's own labels."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from pgmbayes.cli.values import number, pair
from pgmbayes.data.cells import spelling
from pgmbayes.data.schema import Discrete, Label, Schema, Variable
from pgmbayes.errors import PgmBayesError


def variable_named(schema: Schema, text: str) -> Variable:
    """A column may be named by a number, and that is typed as text too."""
    return schema[text if text in schema else next((n for n in schema if str(n) == text), text)]


def state_named(variable: Discrete, text: str) -> Any:
    """The state that is written so or, failing that, the only one like it in case or value."""
    for same in (str, spelling):
        found = [state for state in variable.states if same(state) == same(text)]
        if len(found) == 1:
            return found[0]
    with suppress(ValueError):
        if variable.cuts is not None or float(text) in variable.codes:
            return float(text)
    return text


def assignments(flag: str, texts: Sequence[str], schema: Schema) -> dict[Label, Any]:
    """From ``NAME=VALUE``. With no value, the cell is empty."""
    values: dict[Label, Any] = {}
    for name, text in _by_variable(flag, texts, schema, "island=Dream").items():
        variable = schema[name]
        if not text:
            values[name] = None
        elif isinstance(variable, Discrete):
            values[name] = state_named(variable, text)
        else:
            values[name] = number(f"{flag} {name}", text)
    return values


def likelihoods(texts: Sequence[str], schema: Schema) -> dict[Label, dict[Any, float]]:
    """From ``NAME=STATE:LIKELIHOOD,...``, where a state may itself hold commas and colons."""
    example, soft = "test=yes:0.8,no:0.2", {}
    for name, text in _by_variable("--soft", texts, schema, example).items():
        variable = schema[name]
        *parts, rest = re.split(r":\s*([-+.\deE]+)\s*(?:,|$)", text)
        if rest or not parts or not isinstance(variable, Discrete):
            raise PgmBayesError(
                f"--soft takes a discrete variable and a likelihood per state, as in {example}. "
                f"It cannot take {text!r} for {name!r}."
            )
        soft[name] = {
            state_named(variable, state.strip()): number("--soft", likelihood)
            for state, likelihood in zip(parts[::2], parts[1::2], strict=True)
        }
    return soft


def _by_variable(flag: str, texts: Sequence[str], schema: Schema, example: str) -> dict[Label, str]:
    found: dict[Label, str] = {}
    for text in texts:
        # Both a name and a state may hold "=", so the longest name that fits is taken.
        fitting = [str(name) for name in schema if text.startswith(f"{name}=")]
        name = max(fitting, key=len, default=None)
        name, value = (name, text[len(name) + 1 :]) if name else pair(flag, text, example)
        label = variable_named(schema, name).name
        if found.setdefault(label, value) != value:
            raise PgmBayesError(f"{flag} gives {name!r} two different values. Keep one.")
    return found
