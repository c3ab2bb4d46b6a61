"""A table in codes: what statistics are counted from and predictions are made for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pgmbayes.data.schema import EMPTY, Array, Discrete, Label, Schema


@dataclass(frozen=True, eq=False)
class Rows:
    """One array per variable of the schema.

    A discrete column holds codes of the smallest signed integer type that fits, with ``EMPTY``
    for an empty cell. A continuous one holds standard units, with NaN. ``weights`` says how many
    times each row counts; None means once.
    """

    schema: Schema
    columns: Mapping[Label, Array]
    weights: Array | None = None
    shared: tuple[pd.Series, ...] = ()
    """The caller's columns whose codes are used uncopied. While they are held here, pandas copies
    before it writes to them, so later edits of the frame do not reach these rows."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def frequencies(self) -> Array:
        """How many times each row counts."""
        return np.ones(len(self)) if self.weights is None else self.weights

    def observed(self, name: Label) -> Array:
        """Which rows have a value for a variable."""
        column = self.columns[name]
        return column != EMPTY if isinstance(self.schema[name], Discrete) else ~np.isnan(column)

    def cells(self, variables: Sequence[Discrete]) -> tuple[Array, Array]:
        """Each row's flat index in a table over ``variables``, and whether it has them all."""
        cell = np.zeros(len(self), np.intp)
        complete = np.ones(len(self), bool)
        for variable in variables:
            codes = self.columns[variable.name]
            cell *= len(variable)
            cell += codes
            complete &= codes != EMPTY
        return cell, complete

    def take(self, which: Array | slice) -> "Rows":
        """Some of the rows, by slice, mask or position."""
        columns = {name: column[which] for name, column in self.columns.items()}
        weights = None if self.weights is None else self.weights[which]
        return Rows(self.schema, columns, weights, self.shared if isinstance(which, slice) else ())

    def with_class(self, target: Label | None) -> "Rows":
        """The rows in which the class, if there is one, is observed."""
        if target is None or (observed := self.observed(target)).all():
            return self
        return self.take(observed)

    def __add__(self, other: "Rows") -> "Rows":
        columns = {
            name: np.concatenate([column, other.columns[name]])
            for name, column in self.columns.items()
        }
        if self.weights is None and other.weights is None:
            return Rows(self.schema, columns)
        return Rows(self.schema, columns, np.concatenate([self.frequencies, other.frequencies]))

    def to_frame(self) -> pd.DataFrame:
        """The rows under the user's labels and units."""
        columns = [
            pd.Categorical.from_codes(self.columns[name], pd.Index(v.states, tupleize_cols=False))
            if isinstance(v, Discrete)
            else v.center + v.scale * self.columns[name]
            for name, v in self.schema.items()
        ]
        names = pd.Index(list(self.schema), tupleize_cols=False)
        return pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis="columns")


def code_type(states: int) -> np.dtype:
    """The smallest signed integer type that holds the codes of so many states."""
    return np.min_scalar_type(-states - 1)
