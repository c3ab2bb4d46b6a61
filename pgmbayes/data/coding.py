"""A table's labels and numbers as the codes of a schema.

Later rows are also checked here against the training rows, for mistyped names and distant values.
"""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.data.cells import (
    bare_spelling,
    blank_marks,
    count_rows,
    distinct,
    frequencies,
    numbers,
    spelling,
)
from pgmbayes.data.cells import plain as plain_value
from pgmbayes.data.censoring import read_status, require_durations
from pgmbayes.data.frames import as_frame
from pgmbayes.data.rows import Rows, code_type
from pgmbayes.data.schema import (
    EMPTY,
    Array,
    Censoring,
    Continuous,
    Discrete,
    Label,
    Schema,
    Variable,
)
from pgmbayes.data.skips import with_unanswered_gates
from pgmbayes.data.statistics.sufficient import is_transformed
from pgmbayes.data.transforms import Groups
from pgmbayes.data.typing.survey import ends_of, plainly_codes
from pgmbayes.errors import Advice, DataError, listing, plain, warn

Unseen = dict[Label, list[Label]]

_COPIES_ON_WRITE = int(pd.__version__.partition(".")[0]) >= 3
"""Before pandas 3, an edit of a frame would reach the codes that were taken from it uncopied."""


def code_table(
    data: Any, schema: Schema, *, weights: Label | None = None, skip: Collection[Label] = ()
) -> Rows:
    """Rows to predict or score. Absent and skipped columns, and unseen states, become empty.

    An unseen group of a random intercept is a new group instead.
    """
    rows, unseen = code_with_unseen(data, schema, weights, skip)
    warn_of_unseen(schema, unseen)
    return rows


def code_with_unseen(
    data: Any, schema: Schema, weights: Label | None = None, skip: Collection[Label] = ()
) -> tuple[Rows, Unseen]:
    """Return those rows and, without a warning of them, each column's unseen values."""
    frame = without_marks(as_frame(data), schema)
    unwanted = {*skip, *(variable.name for variable in schema.hidden)}
    _warn_of_absent_columns(frame, schema, [name for name in schema if name not in unwanted])
    rows, unseen = encode(frame, schema, weights if weights in frame.columns else None, skip)
    doubt_ranges(rows)
    return rows, unseen


def warn_of_unseen(schema: Schema, unseen: Unseen) -> None:
    if unseen := {
        n: own for n, own in unseen.items() if not getattr(schema[n], "new_state", False)
    }:
        scaled = {name: None for name in unseen if is_transformed(schema[name])}
        way = Advice("A number takes any value if it is fitted with {transform}.", transform=scaled)
        warn(
            f"These values were not seen in training, and count as empty: {_described(unseen)}.",
            *([way] if scaled else []),
        )


def _warn_of_absent_columns(frame: pd.DataFrame, schema: Schema, wanted: list[Label]) -> None:
    """Warn of absent variables that the table seems to have under other names."""
    absent = [name for name in wanted if _find(frame, name, schema) is None]
    if near := near_columns(frame, schema, absent):
        warn(
            f"The table lacks {near}. An absent column counts as empty, so rename the column if "
            "it is the one meant."
        )
    elif absent and absent == wanted and len(frame.columns):
        warn(
            f"None of the table's columns ({listing(frame.columns)}) is among the model's "
            f"({listing(wanted)}), so every row counts as empty."
        )


def without_marks(frame: pd.DataFrame, schema: Schema) -> pd.DataFrame:
    """The frame with the cells empty that hold one of the schema's marks."""
    marks = {name: own for name, own in schema.marks.items() if name in frame.columns}
    return blank_marks(frame, marks) if marks else frame


def code_training(frame: pd.DataFrame, schema: Schema, weights: Label | None) -> Rows:
    """Rows to learn from. Every column must be there, and every state known."""
    hidden = [variable.name for variable in schema.hidden]
    if taken := [name for name in hidden if name in frame.columns and frame[name].notna().any()]:
        raise DataError(f"The model's {listing(taken)} is hidden. Drop that column.")
    needed = [
        *(name for name in schema if name not in hidden),
        *([] if weights is None else [weights]),
    ]
    needed += [status for censoring in schema.durations.values() for status in censoring.when]
    if absent := [name for name in needed if name not in frame.columns]:
        near = near_columns(frame, schema, absent)
        advice = (
            f"The table lacks {near}: rename it." if near else "Add it; its cells may be empty."
        )
        raise DataError(f"The rows lack the column {listing(absent)}. {advice}")
    frame = without_marks(frame, schema)
    rows, unseen = encode(frame, schema, weights)
    if unseen:
        unseen = encode(frame[rows.frequencies > 0], schema, None, set(schema) - set(unseen))[1]
    if unseen:
        for name in filter(lambda name: is_transformed(schema[name]), unseen):
            schema[name].code(unseen[name][0])  # This raises the error that names the scale.
        raise DataError(
            f"These values are not among the model's states: {_described(unseen)}.",
            Advice(
                "Declare every state when you first learn or fit, as in {levels}.",
                levels={name: _with_states(schema[name], new) for name, new in unseen.items()},
            ),
        )
    return rows if rows.weights is None or rows.weights.all() else rows.take(rows.weights > 0)


def _with_states(variable: Variable, new: list[Label]) -> list[Any]:
    """Return a variable's states and some new ones, with ``...`` in place of very many."""
    assert isinstance(variable, Discrete)
    old = variable.states[: len(variable) - variable.empty_as_state]
    return [*old, *new] if len(old) + len(new) <= 20 else [..., *new[:5]]


def encode(
    frame: pd.DataFrame, schema: Schema, weights: Label | None, skip: Collection[Label] = ()
) -> tuple[Rows, Unseen]:
    """The coded rows and, by column, the values that are not among the states."""
    columns, unseen, shared, grouped, censored = {}, {}, [], {}, {}
    for name, variable in schema.items():
        column = None if name in skip else _find(frame, name, schema)
        if column is not None and variable.censoring is not None:
            column, censored[name] = _duration(frame, name, column, variable.censoring)
        if column is None:
            columns[name] = _empty_column(variable, len(frame))
        elif isinstance(variable, Continuous) and variable.affine:
            columns[name] = variable.encode(numbers(name, column))
        elif isinstance(variable, Continuous) or variable.groups is not None:
            columns[name], values, new = _transformed(variable, numbers(name, column))
            if new:
                unseen[name] = new
            if isinstance(variable, Discrete):
                grouped[name] = values
        elif variable.cuts is not None:
            columns[name] = _binned(variable, column)
        else:
            columns[name], new = _coded(variable, column)
            if new:
                unseen[name] = new
            if not columns[name].flags.owndata:
                shared.append(column)
    counts = None if weights is None else frequencies(frame, weights).copy()
    rows = Rows(schema, columns, counts, tuple(shared), grouped, censored=censored)
    return with_unanswered_gates(rows), unseen


def _duration(
    frame: pd.DataFrame, name: Label, column: pd.Series, censoring: Censoring
) -> tuple[pd.Series, Array]:
    """Return a duration's times, and which are censored. A time with an empty status is empty.

    In a table that has no status column, the times are the true ones.
    """
    times, censored = numbers(name, column), np.zeros(len(frame), bool)
    require_durations(name, times)
    if any(status in frame.columns for status in censoring.when):
        censored, unknown = read_status(frame.reindex(columns=list(censoring.when)), censoring)
        times = np.where(unknown, np.nan, times)
    return pd.Series(times), censored & ~np.isnan(times)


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
        return codes.astype(code_type(len(variable)), copy=not _COPIES_ON_WRITE), []
    unknown = [i for i, position in enumerate(lookup) if position == EMPTY]
    present: list[int] = np.intersect1d(unknown, codes).tolist() if unknown else []
    table = np.array([*lookup, _empty_code(variable)], code_type(len(variable)))
    if variable.new_state:
        table[unknown] = len(variable) - 1
    return table[codes], [values[i] for i in present]


def _positions(variable: Discrete, values: list[Label]) -> list[int]:
    """Each value's state: itself or, failing that, the only state that is spelled like it."""
    positions = [variable.codes.get(value, EMPTY) for value in values]
    for key in (spelling, bare_spelling):
        if EMPTY in positions:
            alike = _by_spelling(variable, key)
            positions = [
                alike.get(key(value), EMPTY) if position == EMPTY else position
                for value, position in zip(values, positions, strict=True)
            ]
    return positions


def _by_spelling(variable: Discrete, key: Callable[[Label], str]) -> dict[str, int]:
    spellings = [key(state) for state in variable.states]
    uses = Counter(spellings)
    return {text: code for code, text in enumerate(spellings) if uses[text] == 1}


def _transformed(variable: Variable, values: Array) -> tuple[Array, Array, list[Label]]:
    """Return the codes, the values that the variable's scale allows, and the other values."""
    if isinstance(variable, Continuous):
        codes = variable.encode(values)
        allowed = ~np.isnan(codes)
    else:
        assert variable.groups is not None
        allowed = variable.groups.allows(values)
        codes = np.where(allowed, np.searchsorted(variable.cuts or (), values), EMPTY)
        codes = codes.astype(code_type(len(variable)))
    others = np.unique(values[~allowed & ~np.isnan(values)]).tolist()
    return codes, np.where(allowed, values, np.nan), others


def _binned(variable: Discrete, column: pd.Series) -> Array:
    """Raw numbers to their bins. A cell that holds a bin's own label is taken as it is."""
    codes = np.full(len(column), _empty_code(variable), code_type(len(variable)))
    if isinstance(column.dtype, pd.CategoricalDtype | pd.StringDtype) or column.dtype == object:
        codes, unknown = _coded(variable, column)
        if not unknown:
            return codes
        column = column.astype(object).where(codes == EMPTY)
    values = numbers(variable.name, column)
    variable.require_within_limits(values)
    found = np.searchsorted(variable.cuts or (), values)
    return np.where(np.isnan(values), codes, found).astype(codes.dtype)


def _described(unseen: Unseen) -> str:
    return "; ".join(f"{listing(values, 5)} in column {name!r}" for name, values in unseen.items())


def near_columns(frame: pd.DataFrame, schema: Schema, absent: list[Label]) -> str:
    """Describe the absent variables whose names are nearly those of unused columns."""

    def letters(name: Label) -> str:
        return re.sub(r"[\W_]", "", bare_spelling(name))

    if not absent:
        return ""
    known = {*schema, *map(str, schema), *(name for name, _ in schema.left_out)}
    known.update(status for censoring in schema.durations.values() for status in censoring.when)
    # Names that differ in their digits, as x10 and x11 do, are different columns.
    spare: dict[str, dict[str, Label]] = {}
    for name in (name for name in frame.columns if name not in known):
        spare.setdefault(re.sub(r"\D", "", str(name)), {})[letters(name)] = name
    pairs = []
    for name in absent:
        others, own = spare.get(re.sub(r"\D", "", str(name)), {}), letters(name)
        near = difflib.get_close_matches(own, others, 1, 0.82)
        near = near or [text for text in others if len(own) > 2 and sorted(text) == sorted(own)]
        pairs += [f"{plain(name)!r} but has {plain(others[text])!r}" for text in near[:1]]
    return "; ".join(pairs[:8])


def far_outside(variable: Continuous | Groups, values: Array) -> Array:
    """Return which numbers lie beyond the training range by more than half of its width."""
    if variable.range is None:
        return np.zeros(np.shape(values), bool)
    low, high = variable.range
    margin = max((high - low) / 2, 1e-9 * abs(high))
    return (values < low - margin) | (values > high + margin)


def require_no_codes(frame: pd.DataFrame, schema: Schema) -> None:
    """Refuse further rows to learn from, if they hold a code such as -999 that the first lacked."""
    found = {}
    for name, variable in schema.items():
        scale = variable if isinstance(variable, Continuous) else variable.groups
        if scale is not None and name in frame.columns:
            values = numbers(name, blank_marks(frame[[name]], schema.marks.get(name)).iloc[:, 0])
            ends = ends_of(values := values[~np.isnan(values)])
            far = [value for value in sorted(ends) if far_outside(scale, np.array(value))]
            if codes := [plain_value(v) for v in far if plainly_codes([v], ends, len(values))]:
                found[name] = codes
    if found:
        where = "; ".join(f"{listing(codes)} in {name!r}" for name, codes in found.items())
        raise DataError(
            f"These values lie far outside the model's rows, as codes for a missing value do: "
            f"{where}.",
            Advice("If they mean that, read the table with {empty}.", empty=found),
            Advice(
                "If they are true values, fit all rows with {continuous}.", continuous=list(found)
            ),
        )


def doubt_ranges(rows: Rows) -> None:
    """Give one warning for all the numbers that lie far outside their training range."""
    found = []
    for variable in rows.schema.continuous:
        codes = rows.columns[variable.name]
        far = codes[far_outside(variable, variable.decode(codes))]
        if len(far) and variable.range is not None:
            farthest = variable.decode(far[np.abs(far).argmax()])
            found.append(
                f"{variable.name!r} reaches {farthest:g} where training ran from "
                f"{variable.range[0]:g} to {variable.range[1]:g} ({count_rows(len(far))})"
            )
    if found:
        more = f"; and so on in {len(found) - 8:,} more columns" if len(found) > 8 else ""
        warn(
            f"Some numbers lie far outside the training range: {'; '.join(found[:8])}{more}. The "
            "answers for those rows rest on no data. Check the units, and empty any cell that "
            "holds a code for a missing value."
        )
