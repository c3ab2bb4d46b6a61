"""What a command is about: a saved model or a network, a table, and evidence typed as text."""

import math
import os
import re
from argparse import Namespace
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pgmbayes.cli import commands, flags
from pgmbayes.cli.flags import number, pair
from pgmbayes.data.cells import AMONG_NUMBERS, USUAL, is_date, spelling
from pgmbayes.data.reading.options import Options
from pgmbayes.data.schema import Discrete, Label, Schema, Variable, is_number
from pgmbayes.errors import DataError, PgmBayesError, warn
from pgmbayes.formats.saved import load
from pgmbayes.inference.events import Range, above, at_least, at_most, below
from pgmbayes.model import Model
from pgmbayes.network import Network
from pgmbayes.posterior.groups import group_column, known_groups
from pgmbayes.structure.dags import is_graph_text

MODEL_FILE = "model.pgmb"
DAG_FILES = (".dot", ".gv", ".dagitty", ".dag", ".txt")
_RANGES = {">": above, ">=": at_least, "<": below, "<=": at_most}


def opened(path: str, **reading: Any) -> Any:
    """Return a network, a model or a posterior. The folder of a fit stands for its model."""
    file = Path(path).expanduser()
    if file.is_dir():
        file /= MODEL_FILE
    if file.suffix != ".pgmb":
        # The parsers of network files are slow to import, and a saved model needs none.
        from pgmbayes.formats.networks import is_network_file, read_network

        if is_network_file(path):
            cases = reading.pop("confidence", None)
            network = read_network(path, **reading)
            return network if cases is None else network.as_prior(default=cases)
    for name in reading:
        warn(f"{commands.flag(name)} has no effect on a saved model. It is for network files.")
    return load(file)


def graph_of(text: str) -> Any:
    """Return a DAG that is spelled out, or else the text, the network or the model in a file."""
    if is_graph_text(text) and not os.path.exists(text):
        return text
    file = Path(text).expanduser()
    if file.suffix.lower() not in DAG_FILES:
        return found if isinstance(found := opened(text), Network) else model_of(found)
    try:
        content = file.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise DataError(f"{text} cannot be read ({error}). Name a file of UTF-8 text.") from None
    if not is_graph_text(content):
        raise DataError(f"{text} holds no DAG. Write one in it, as in dag {{ a -> b }}.")
    return content


def saved(path: str) -> Any:
    """Return a model or a posterior, refusing a plain network."""
    if isinstance(found := opened(path), Network):
        raise PgmBayesError(
            f"{path} is a network with fixed numbers, and this needs a model that was fitted to a "
            f"table. Make one with the fit command and --dag {path}."
        )
    return found


def answering(source: Any, **reading: Any) -> Any:
    """Return what ``opened`` does, with a model's quick posterior in place of the model."""
    found = opened(source, **reading) if isinstance(source, str) else source
    return found.posterior() if isinstance(found, Model) else found


def model_of(found: Any) -> Model:
    """Return a model, or that of a posterior. An average gives the one that was averaged."""
    return Model(getattr(found, "_fitted", found).record)


def askable(source: Any) -> Schema:
    """Return the columns that a question may name: the variables, and an analysis's groups."""
    if isinstance(source, Network) or (column := group_column(source.record)) is None:
        return source.schema
    return Schema((known_groups(source) or Discrete(column, ()), *source.schema.variables))


def reading_for(options: Namespace, variables: Iterable[Variable], **more: Any) -> Options:
    """Return how to read rows for a model's variables, so that all other columns stay as written.

    So does a variable with a state such as ``NA``.
    """
    used = {str(variable.name): variable for variable in variables}
    marks = {*USUAL, *AMONG_NUMBERS}
    text = [name for name, v in used.items() if isinstance(v, Discrete) and marks & set(v.states)]
    keywords: dict[str, Any] = flags.reading(options) | {"text": (*options.text, *text)} | more
    return Options(empty=flags.marks(options.empty), used=tuple(used), **keywords)


def table_in(options: Namespace, name: str) -> Any:
    """Read the table that an argument names, if it was given."""
    from pgmbayes.data.reading.files import read_table

    path, reading = getattr(options, name), flags.reading(options)
    if path is not None:
        return read_table(path, empty=flags.marks(options.empty), **reading)
    for flag in [*reading, "empty"]:
        flags.warn_if_given(options, flag, f"without {commands.flag(name)}")
    return None


def variable_named(schema: Schema, text: str) -> Variable:
    """Return the variable whose name is written as ``text``. The name may be a number."""
    return schema[text if text in schema else next((n for n in schema if str(n) == text), text)]


def state_named(variable: Discrete, text: str) -> Any:
    """Return the state written as ``text``, or else the only one like it in case or value."""
    for same in (str, spelling):
        found = [state for state in variable.states if same(state) == same(text)]
        if len(found) == 1:
            return found[0]
    with suppress(ValueError):
        if variable.cuts is not None or float(text) in variable.codes:
            return float(text)
    return text


def evidence_in(options: Namespace, schema: Schema) -> dict[str, Any]:
    """Return the keywords ``given``, ``soft`` and ``do``."""
    return {
        "given": assignments("--given", options.given, schema),
        "soft": _likelihoods(options.soft, schema),
        "do": assignments("--do", options.do, schema),
    }


def subgroups_in(texts: Sequence[str], schema: Schema) -> dict[Label, Any] | None:
    """Return the keyword ``by``, from bare names, ranges, and lists of states or of cuts."""
    found: dict[Label, Any] = {}
    for text in texts:
        if not is_event(text, schema):
            found[next((name for name in schema if str(name) == text), text)] = None
            continue
        name, _, cuts = text.rpartition("=")
        label = next((own for own in schema if str(own) == name), None)
        if label in schema and is_number(schema[label]):
            own = {label: [number("--by", cut) for cut in cuts.split(",") if cut]}
        else:
            own = assignments("--by", [text], schema)
        for label, value in own.items():
            listed = value if isinstance(value, list) else [value]
            found[label] = [*(found.get(label) or ()), *listed]
    return found or None


def is_event(text: str, schema: Schema) -> bool:
    return all(str(name) != text for name in schema) and bool(re.search("[<=>]", text))


def assignments(flag: str, texts: Sequence[str], schema: Schema) -> dict[Label, Any]:
    """Read ``NAME=VALUE``, ``NAME=STATE,STATE``, ``NAME>LOW`` and ``LOW<NAME<=HIGH``.

    With no value, the cell is empty. Two bounds on one variable make one range.
    """
    bounds = {text: _bounds(flag, text, schema) for text in texts}
    plain = _by_variable(flag, [text for text in texts if not bounds[text]], schema, "island=Dream")
    values = {name: _value(flag, schema[name], text) for name, text in plain.items()}
    for name, bound in (each for own in bounds.values() for each in own):
        values[name] = _narrowed(flag, name, values[name], bound) if name in values else bound
    return values


def _value(flag: str, variable: Variable, text: str) -> Any:
    if not text:
        return None
    if not isinstance(variable, Discrete):
        return text if is_date(text) else number(f"{flag} {variable.name}", text)
    state = state_named(variable, text)
    if state in variable.codes or "," not in text:
        return state
    return [state_named(variable, part.strip()) for part in text.split(",")]


def _bounds(flag: str, text: str, schema: Schema) -> list[tuple[Label, Range]]:
    """Return the ranges that a text states, or none if it gives a value after ``NAME=``."""
    if any(text.startswith(f"{name}=") for name in schema):
        return []
    names = "|".join(map(re.escape, sorted(map(str, schema), key=len, reverse=True)))
    shape = r"(?:(.+?)\s*<(=?)\s*)??({})\s*([<>]=?)\s*(.+)"
    found = re.fullmatch(shape.format(names), text) or re.fullmatch(shape.format("[^<=>]+?"), text)
    if found is None:
        return []
    low, included, name, sign, bound = found.groups()
    variable = variable_named(schema, name)
    sides = [(sign, bound), *([(f">{included}", low)] if low else [])]
    return [(variable.name, _RANGES[sign](_bound(flag, variable, own))) for sign, own in sides]


def _bound(flag: str, variable: Variable, text: str) -> Any:
    with suppress(ValueError):
        return float(text)
    return _value(flag, variable, text)


def _narrowed(flag: str, name: Label, first: Any, second: Range) -> Range:
    if isinstance(first, Range):
        for lower, upper in ((first, second), (second, first)):
            if lower.high == math.inf and upper.low == -math.inf:
                return Range(lower.low, upper.high, lower.low_included, upper.high_included)
    raise PgmBayesError(f"{flag} gives {name!r} more than one value or range. Keep one.")


def _likelihoods(texts: Sequence[str], schema: Schema) -> dict[Label, dict[Any, float]]:
    """Read ``NAME=STATE:LIKELIHOOD,...``, where a state may itself hold commas and colons."""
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
