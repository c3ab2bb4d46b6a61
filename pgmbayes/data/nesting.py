"""Columns whose groups lie within those of another, as schools lie within districts."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Discrete, Label, Schema, is_number
from pgmbayes.stored import Stored

BY_CHANCE = 1e-6
"""Two columns are nested if independent ones would agree as well with at most this probability."""

SCREENED = 256
"""This many rows rule out most pairs of columns, so that the others alone are read in full."""


@dataclass(frozen=True, eq=False)
class Nestings(Stored, kind="nestings"):
    """By inner and outer column: the outer code of each inner state, or ``EMPTY`` if unknown.

    A saved model's were found in ``size`` rows, and are not trusted once it has more.
    """

    outer_codes: Mapping[tuple[Label, Label], Array] = field(default_factory=dict)
    size: float = 0.0

    @classmethod
    def of(cls, rows: Rows, names: Iterable[Label]) -> "Nestings":
        """Find which of some columns lie within others of them."""
        variables = (rows.schema[name] for name in names if name in rows.schema)
        columns = [own for own in variables if isinstance(own, Discrete) and not is_number(own)]
        found = {}
        for inner, outer in _candidates(rows, columns):
            both = rows.complete([inner.name, outer.name])
            own, other = (rows.columns[variable.name][both] for variable in (inner, outer))
            codes = np.full(len(inner), EMPTY)
            codes[own] = other
            if len(own) and (codes[own] == other).all():
                repeats = len(own) - np.count_nonzero(codes != EMPTY)
                if (np.bincount(other).max() / len(other)) ** repeats < BY_CHANCE:
                    found[inner.name, outer.name] = codes
        return cls(found)

    def allow(self, schema: Schema, values: Mapping[Label, Any]) -> bool:
        """Say whether a row could have all of some values."""
        for pair, codes in self.outer_codes.items():
            inner, outer = (_code(schema[name], values.get(name)) for name in pair)
            if EMPTY not in (inner, outer) and codes[inner] not in (EMPTY, outer):
                return False
        return True


def _candidates(rows: Rows, columns: list[Discrete]) -> Iterator[tuple[Discrete, Discrete]]:
    """Yield the pairs of an inner and an outer column that the first rows do not rule out."""
    if not len(rows):
        return
    table = np.array([rows.columns[own.name][:SCREENED] for own in columns])
    for inner, codes in zip(columns, table, strict=True):
        _, first, state = np.unique(codes, return_index=True, return_inverse=True)
        expected = table[:, first[state]]
        differ = (table != expected) & (table != EMPTY) & (expected != EMPTY) & (codes != EMPTY)
        outers = (columns[place] for place in np.flatnonzero(~differ.any(axis=1)))
        yield from ((inner, outer) for outer in outers if outer is not inner)


def _code(variable: Any, value: Any) -> int:
    return variable.codes.get(value, EMPTY) if np.isscalar(value) else EMPTY
