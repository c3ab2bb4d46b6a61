"""A table in codes: what statistics are counted from and predictions are made for."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from pgmbayes.data.design import Design, sum_by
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
    numbers: Mapping[Label, Array] = field(default_factory=dict)
    """The values of grouped numbers, in the user's units. Simulated rows have only the groups."""
    sampling: Array | None = None
    """In a survey, the weight of each row's one respondent. Without it a weight counts cases."""
    design: Design | None = None
    """The clusters and strata in which the rows were sampled, if they were."""
    clusters: Array | None = None
    """Each row's cluster, as a position among those of the ``design``."""
    censored: Mapping[Label, Array] = field(default_factory=dict)
    """By duration, the rows in which the true time is known only to exceed the recorded one."""
    slices: Array | None = None
    """Where a hidden node links the rows in order: each one's number in its sequence."""
    expansion: float = 1.0
    """In a sample of a table that will be fitted whole, the rows that a weight of 1 stands for."""

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    @property
    def frequencies(self) -> Array:
        """How many times each row counts."""
        return np.ones(len(self)) if self.weights is None else self.weights

    @property
    def squares(self) -> Array:
        """Each row's part of the sum of squared weights. A case that a frequency counts adds 1."""
        return self.frequencies if self.sampling is None else self.frequencies * self.sampling

    @property
    def strata(self) -> Array | None:
        """Each row's stratum, as a code."""
        return None if self.design is None else self.design.strata[self.clusters]

    @property
    def clustered(self) -> bool:
        """Whether the rows were sampled in clusters, and not one by one."""
        return self.design is not None and self.design.ties()

    def by_cluster(self, values: Array) -> Array:
        """Add up ``values`` (rows, ...) within clusters, as they are, to give (clusters, ...)."""
        assert self.design is not None
        assert self.clusters is not None
        return sum_by(self.clusters, values, self.design.count)

    def observed(self, name: Label) -> Array:
        """Which rows have a value for a variable."""
        column = self.columns[name]
        return column != EMPTY if isinstance(self.schema[name], Discrete) else ~np.isnan(column)

    @property
    def gaps(self) -> dict[Label, int]:
        """The number of empty cells in each column."""
        return {name: len(self) - int(self.observed(name).sum()) for name in self.schema}

    def is_censored(self, name: Label) -> Array:
        """Which rows have only a lower bound for a variable."""
        return self.censored[name] if name in self.censored else np.zeros(len(self), bool)

    def complete(self, names: Iterable[Label]) -> Array:
        """Which rows have a value for every one of some variables."""
        return np.logical_and.reduce([self.observed(name) for name in names])

    def log_jacobian(self, name: Label) -> Array:
        """Return what turns each row's log density of a code into that of the user's value.

        For a grouped number it is the value's log density inside its group. An empty cell has 0,
        and so has a censored time, whose likelihood is a probability.
        """
        variable, column = self.schema[name], self.columns[name]
        if not isinstance(variable, Discrete):
            bounded = variable.followed(column, self.is_censored(name))[1]
            return np.where(np.isnan(column) | bounded, 0.0, variable.log_jacobian(column))
        if variable.groups is None or name not in self.numbers:
            return np.zeros(len(self))
        values = self.numbers[name]
        return np.where(np.isnan(values), 0.0, variable.groups.log_density(column, values))

    def log_jacobians(self, skip: Label | None = None) -> Array:
        """Return each row's sum of ``log_jacobian`` over the variables, but for one to skip."""
        names = [*(variable.name for variable in self.schema.continuous), *self.numbers]
        return sum((self.log_jacobian(n) for n in names if n != skip), np.zeros(len(self)))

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
        numbers = {name: values[which] for name, values in self.numbers.items()}
        shared = self.shared if isinstance(which, slice) else ()
        sampling = None if self.sampling is None else self.sampling[which]
        clusters = None if self.clusters is None else self.clusters[which]
        censored = {name: marks[which] for name, marks in self.censored.items()}
        slices = None if self.slices is None else self.slices[which]
        more = sampling, self.design, clusters, censored, slices, self.expansion
        return Rows(self.schema, columns, weights, shared, numbers, *more)

    def with_class(self, target: Label | None) -> "Rows":
        """The rows in which the class, if there is one, is observed. A hidden one spares all."""
        if target is None or getattr(self.schema[target], "hidden", False):
            return self
        if (observed := self.observed(target)).all():
            return self
        return self.take(observed)

    def __add__(self, other: "Rows") -> "Rows":
        columns = {
            name: np.concatenate([column, other.columns[name]])
            for name, column in self.columns.items()
        }
        numbers = {
            name: np.concatenate([values, other.numbers[name]])
            for name, values in self.numbers.items()
            if name in other.numbers
        }
        weights = sampling = None
        if self.weights is not None or other.weights is not None:
            weights = np.concatenate([self.frequencies, other.frequencies])
        if self.sampling is not None or other.sampling is not None:
            sampling = np.concatenate(
                [np.ones(len(r)) if r.sampling is None else r.sampling for r in (self, other)]
            )
        censored = {
            name: np.concatenate([self.is_censored(name), other.is_censored(name)])
            for name in {**self.censored, **other.censored}
        }
        both = Rows(self.schema, columns, weights, (), numbers, sampling, censored=censored)
        if self.slices is not None and other.slices is not None:
            return replace(both, slices=np.concatenate([self.slices, other.slices]))
        if self.clusters is None or other.clusters is None:
            return both
        assert self.design is not None
        assert other.design is not None
        if self.design is other.design:
            design, clusters = self.design, np.concatenate([self.clusters, other.clusters])
        else:
            labels = [self.design.frame(self.clusters), other.design.frame(other.clusters)]
            design, clusters = self.design.of_rows(pd.concat(labels))
        return replace(both, design=design, clusters=clusters)

    def values(self, name: Label, rng: np.random.Generator | None = None) -> Array:
        """Return a continuous or grouped number in the user's units, with NaN for an empty cell.

        Where only a value's group is known, ``rng`` draws the value. Without it, the value is its
        group's mean.
        """
        variable, column = self.schema[name], self.columns[name]
        if not isinstance(variable, Discrete):
            return variable.decode(column)
        groups = variable.groups
        assert groups is not None
        if rng is None:
            filled = np.array(groups.means)[column]
        else:
            filled = groups.quantile(column, rng.random(len(column)))
        known = self.numbers.get(name, filled)
        return np.where(column == EMPTY, np.nan, np.where(np.isnan(known), filled, known))

    def to_frame(self, rng: np.random.Generator | None = None) -> pd.DataFrame:
        """Return the rows under the user's labels and units. ``rng`` is that of ``values``."""
        columns = [
            pd.Categorical.from_codes(
                self.columns[name], pd.Index(v.states, tupleize_cols=False), v.ordered
            )
            if isinstance(v, Discrete) and v.groups is None
            else self.values(name, rng)
            for name, v in self.schema.items()
        ]
        names = pd.Index(list(self.schema), tupleize_cols=False)
        return pd.DataFrame(dict(enumerate(columns))).set_axis(names, axis="columns")


def code_type(states: int) -> np.dtype:
    """The smallest signed integer type that holds the codes of this number of states."""
    return np.min_scalar_type(-states - 1)
