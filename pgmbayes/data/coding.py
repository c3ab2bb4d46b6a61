"""A table's labels and numbers to the codes of a schema."""

from collections import Counter
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.cells import distinct, frequencies, numbers, spelling
from pgmbayes.data.frames import as_frame
from pgmbayes.data.marks import blank_marks
from pgmbayes.data.rows import Rows, code_type
from pgmbayes.data.schema import EMPTY, Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.errors import DataError, listing, warn

Unseen = dict[Label, list[Label]]


def code_table(
    data: Any, schema: Schema, *, weights: Label | None = None, skip: Collection[Label] = ()
) -> Rows:
    """Rows to predict or score. Absent and skipped columns, and unseen states, become empty."""
    frame = without_marks(as_frame(data), schema)
    wanted = [name for name in schema if name not in skip]
    if wanted and len(frame.columns) and all(_find(frame, n, schema) is None for n in wanted):
        warn(
            f"None of the table's columns ({listing(frame.columns)}) is among the model's "
            f"({listing(wanted)}), so every row counts as empty."
        )
    rows, unseen = encode(frame, schema, weights if weights in frame.columns else None, skip)
    if unseen:
        warn(f"These values were not seen in training, and count as empty: {_described(unseen)}.")
    return rows


def without_marks(frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """The frame with the cells empty that hold one of the schema's marks."""
    marks = {name: own for name, own in schema.marks.items() if name in frame.columns}
    return blank_marks(frame, marks) if marks else frame


def code_training(
    frame: pd.DataFrame, schema: Schema, target: Label | None, weights: Label | None
) -> Rows:
    """Rows to learn from. Every column must be there, and every state known.

    Rows without a class play no part in choosing the states, so there a new one counts as empty.
    """
    needed = [*schema, *([] if weights is None else [weights])]
    if absent := [name for name in needed if name not in frame.columns]:
        raise DataError(
            f"The rows lack the column {listing(absent)}. Add it; its cells may be empty."
        )
    frame = without_marks(frame, schema)
    rows, unseen = encode(frame, schema, weights)
    if unseen and target not in unseen:
        counted = rows.frequencies > 0
        if target is not None:
            counted &= rows.observed(target)
        unseen = encode(frame[counted], schema, None, set(schema) - set(unseen))[1]
    if unseen:
        name, values = next(iter(unseen.items()))
        raise DataError(
            f"These values are not among the model's states: {_described(unseen)}. Declare every "
            f"state when you first learn or fit, as in levels={{{name!r}: [..., {values[0]!r}]}}."
        )
    return rows if rows.weights is None or rows.weights.all() else rows.take(rows.weights > 0)


def encode(
    frame: pd.DataFrame, schema: Schema, weights: Label | None, skip: Collection[Label] = ()
) -> tuple[Rows, Unseen]:
    """The coded rows and, by column, the values that are not among the states."""
    columns, unseen, shared = {}, {}, []
    for name, variable in schema.items():
        column = None if name in skip else _find(frame, name, schema)
        if column is None:
            columns[name] = _empty_column(variable, len(frame))
        elif isinstance(variable, Continuous):
            columns[name] = (numbers(name, column) - variable.center) / variable.scale
        elif variable.cuts is not None:
            columns[name] = _binned(variable, column)
        else:
            columns[name], new = _coded(variable, column)
            if new:
                unseen[name] = new
            if not columns[name].flags.owndata:
                shared.append(column)
    counts = None if weights is None else frequencies(frame, weights).copy()
    return Rows(schema, columns, counts, tuple(shared)), unseen


def _find(frame: pd.DataFrame, name: Label, schema: Schema) -> pd.Series | None:
    """A variable's column. A file's header can only spell a name such as 0 as text."""
    if name in frame.columns:
        return frame[name]
    spelled = str(name)
    return frame[spelled] if spelled in frame.columns and spelled not in schema else None


def _empty_column(variable: Variable, rows: int) -> Array:
    if isinstance(variable, Continuous):
        return np.full(rows, np.nan)
    return np.full(rows, EMPTY, code_type(len(variable)))


def _empty_code(variable: Discrete) -> int:
    return len(variable) - 1 if variable.empty_as_state else EMPTY


def _coded(variable: Discrete, column: pd.Series) -> tuple[Array, list[Label]]:
    codes, values = distinct(column)
    lookup = _positions(variable, values)
    if not variable.empty_as_state and lookup == list(range(len(values))):
        return codes.astype(code_type(len(variable)), copy=False), []
    unknown = [i for i, position in enumerate(lookup) if position == EMPTY]
    present: list[int] = np.intersect1d(unknown, codes).tolist() if unknown else []
    table = np.array([*lookup, _empty_code(variable)], code_type(len(variable)))
    return table[codes], [values[i] for i in present]


def _positions(variable: Discrete, values: list[Label]) -> list[int]:
    """Each value's state: itself or, failing that, the only state that is spelled like it."""
    if all(value in variable.codes for value in values):
        return [variable.codes[value] for value in values]
    spellings = [spelling(state) for state in variable.states]
    uses = Counter(spellings)
    alike = {text: code for code, text in enumerate(spellings) if uses[text] == 1}
    return [variable.codes.get(value, alike.get(spelling(value), EMPTY)) for value in values]


def _binned(variable: Discrete, column: pd.Series) -> Array:
    """Raw numbers to their bins. A column of the bins' own labels is taken as it is."""
    if isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype) or column.dtype == object:
        codes, unknown = _coded(variable, column)
        if not unknown:
            return codes
    values = numbers(variable.name, column)
    codes = np.searchsorted(variable.cuts or (), values)
    return np.where(np.isnan(values), _empty_code(variable), codes).astype(code_type(len(variable)))


def _described(unseen: Unseen) -> str:
    return "; ".join(f"{listing(values, 5)} in column {name!r}" for name, values in unseen.items())
