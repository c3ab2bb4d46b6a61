"""What a search was asked for, and the arcs that this leaves it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from pgmbayes.data.parent_set import parent_sets_of
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.errors import (
    Advice,
    DataError,
    PgmBayesError,
    StructureError,
    require_choice,
    require_share,
    require_whole,
)
from pgmbayes.stored import Stored
from pgmbayes.structure.dags import Arc, arcs_from

Parents: TypeAlias = dict[Label, tuple[Label, ...]]

FOREST_METHODS = ("abn", "abn-cmi", "tan", "naive")
METHODS = (*FOREST_METHODS, "hill-climb", "exact", "pc", "notears")
SCORES = ("mdl", "aic", "bayes")

_METHODS_OF_OPTION = {
    "max_parents": ("hill-climb", "exact"),
    "start": ("hill-climb",),
    "families": ("hill-climb", "exact"),
    "significance": ("pc",),
    "l1": ("notears",),
    "threshold": ("notears",),
}


@dataclass(frozen=True)
class Search(Stored, kind="search"):
    """A method with its score, the caller's constraints and its own options.

    It holds all that is needed to repeat the search on other rows. An option that the caller
    left out is None.
    """

    method: str = "abn"
    score: str = "mdl"
    root: Label | None = None
    require: tuple[Arc, ...] = ()
    forbid: tuple[Arc, ...] = ()
    max_parents: int | None = None
    start: tuple[Arc, ...] | None = None
    families: Any = field(default=None, hash=False)
    significance: float | None = None
    l1: float | None = None
    threshold: float | None = None

    @classmethod
    def of(cls, require: Any = (), forbid: Any = (), start: Any = None, **options: Any) -> "Search":
        """Build a search from the keywords of ``learn``, with arcs in any accepted form."""
        return cls(
            require=arcs_from("require", require),
            forbid=arcs_from("forbid", forbid),
            start=None if start is None else arcs_from("start", start),
            **options,
        )

    def __post_init__(self) -> None:
        require_choice("method", self.method, METHODS)
        require_choice("score", self.score, SCORES)
        for option, methods in _METHODS_OF_OPTION.items():
            if getattr(self, option) is not None and not self.takes(option):
                raise PgmBayesError(
                    f"{option} is an option of method={' or '.join(map(repr, methods))}, not of "
                    f"{self.method!r}. Change the method, or leave the option out."
                )
        if not isinstance(self.families, Mapping | None) and self.families != "auto":
            raise PgmBayesError(
                "families must be 'auto' or a dict such as {'y': pb.Logistic()}, not "
                f"{self.families!r}."
            )
        if self.max_parents is not None:
            require_whole("max_parents", self.max_parents, 0)
        if self.significance is not None:
            require_share("significance", self.significance)
        if clash := [arc for arc in self.require if arc in self.forbid]:
            raise StructureError(f"{_arrow(clash[0])} is both required and forbidden. Choose one.")
        for arc in self.require:
            if arc[1] == self.root and not self.is_forest:
                raise _root_with_parent(arc)

    def takes(self, option: str) -> bool:
        """Say whether the method has one of the options that only some methods have."""
        return self.method in _METHODS_OF_OPTION[option]

    @property
    def is_forest(self) -> bool:
        return self.method in FOREST_METHODS

    @property
    def needs_rows(self) -> bool:
        """Whether the method reads the rows many times, so that they cannot be streamed."""
        return not self.is_forest and self.method != "notears"

    def require_target(self, target: Label | None) -> None:
        """Refuse a search for a forest that has no class."""
        if self.is_forest and target is None:
            raise DataError(
                f"The method {self.method!r} needs a class column.",
                Advice(
                    "Pass {target}, or {method}, which needs none.", target=..., method="hill-climb"
                ),
            )

    def require_feasible(self, schema: Schema, target: Label | None) -> None:
        """Refuse constraints that name no variable, or that no network of this kind can meet."""
        for name in [*(name for arc in self.forbid + self.require for name in arc), self.root]:
            if name is not None:
                schema[name]
        parent_sets_of(schema, parents_of(self.require))
        if self.method not in _METHODS_OF_OPTION["families"]:
            self.require_supported(schema, self.require)
        if self.is_forest:
            self._require_forest(target)

    def require_supported(self, schema: Schema, arcs: Iterable[Arc]) -> None:
        """Refuse an arc from a number into a discrete node whose CPD is a table."""
        for parent, child in arcs:
            if isinstance(schema[parent], Continuous) and not self._takes_numbers(schema[child]):
                if getattr(schema[child], "groups", None):
                    raise StructureError(
                        f"The number {child!r} is held in groups, which cannot have the "
                        f"continuous parent {parent!r}.",
                        Advice("Reverse the arc, or pass {transform}.", transform={child: None}),
                    )
                raise StructureError(
                    f"Discrete {child!r} cannot have the continuous parent {parent!r}.",
                    Advice("Reverse the arc, or pass {bins}.", bins={parent: 5}),
                    Advice(
                        "Or use {method} with {families}.", method="hill-climb", families="auto"
                    ),
                )

    def require_room(self, arcs: Array, variables: Sequence[Variable], options: str) -> int:
        """Return the most parents of a node, and refuse some ``options`` whose arcs give more."""
        limit = len(variables) if self.max_parents is None else self.max_parents
        for variable, count in zip(variables, arcs.sum(axis=0), strict=True):
            if count > limit:
                raise StructureError(
                    f"{options} {variable.name!r} {count} parents, but the limit is {limit}.",
                    Advice("Raise {max_parents}, or drop some of those arcs.", max_parents=...),
                )
        return limit

    def _takes_numbers(self, child: Variable) -> bool:
        regressed = self.families == "auto" or child.name in (self.families or ())
        return regressed or not isinstance(child, Discrete)

    def _require_forest(self, target: Label | None) -> None:
        if self.root == target:
            raise StructureError(
                f"{target!r} is the class, which is already a parent of every attribute. root "
                "names the attribute at the top of the attribute tree: choose one, or leave it out."
            )
        into_class = [arc for arc in self.require if arc[1] == target]
        for arc in into_class + [arc for arc in self.forbid if arc[0] == target]:
            raise StructureError(
                f"The constraint on {_arrow(arc)} cannot be met: the class is a parent of every "
                "attribute.",
                Advice("Drop it, ignore the column, or use {method}.", method="hill-climb"),
            )
        between = [arc for arc in self.require if arc[0] != target]
        if between and self.method == "naive":
            raise StructureError(
                f"Naive Bayes has no arcs between attributes, such as {_arrow(between[0])}.",
                Advice("Use {method}.", method="abn"),
            )
        for child, parents in parents_of(between).items():
            if child == self.root:
                raise _root_with_parent((parents[0], child))
            if len(parents) > 1:
                raise StructureError(
                    f"{child!r} is required to have the parents {parents[0]!r} and "
                    f"{parents[1]!r}, but a forest allows one besides the class.",
                    Advice("Drop one, or use {method}.", method="hill-climb"),
                )

    def required(self, variables: Sequence[Variable]) -> Array:
        """A boolean matrix, parents by children."""
        return arc_matrix(self.require, variables)

    def permitted(self, variables: Sequence[Variable]) -> Array:
        """A boolean matrix, parents by children, of the arcs that a network may have."""
        discrete = np.array([isinstance(v, Discrete) for v in variables], bool)
        takes_numbers = np.array([self._takes_numbers(v) for v in variables], bool)
        permitted = (discrete[:, None] | takes_numbers) & ~arc_matrix(self.forbid, variables)
        permitted[:, [self.root is not None and v.name == self.root for v in variables]] = False
        np.fill_diagonal(permitted, False)
        return permitted


def parents_of(arcs: Iterable[Arc]) -> Parents:
    """Each child's parents, in the order of the arcs."""
    parents: Parents = {}
    for parent, child in arcs:
        parents[child] = (*parents.get(child, ()), parent)
    return parents


def in_column_order(parents: Mapping[Label, Iterable[Label]], schema: Schema) -> Parents:
    """Sort the nodes, and each node's parents, as the columns are."""
    place = schema.positions.__getitem__
    return {name: tuple(sorted(parents.get(name, ()), key=place)) for name in schema}


def parents_in(matrix: Array, variables: Sequence[Variable]) -> Parents:
    """The parents that a boolean matrix, parents by children, gives each variable."""
    return {
        child.name: tuple(variables[i].name for i in np.flatnonzero(column).tolist())
        for child, column in zip(variables, matrix.T, strict=True)
    }


def arc_matrix(arcs: Iterable[Arc], variables: Sequence[Variable]) -> Array:
    """A boolean matrix, parents by children, of the arcs among some variables."""
    places = {variable.name: place for place, variable in enumerate(variables)}
    matrix = np.zeros((len(places), len(places)), bool)
    for parent, child in arcs:
        if parent in places and child in places:
            matrix[places[parent], places[child]] = True
    return matrix


def reachability(arcs: Array) -> Array:
    """Mark whether a path leads from each node to each other. Every node reaches itself."""
    reaches = (arcs | np.eye(len(arcs), dtype=bool)).astype(np.float32)
    while (further := np.sign(reaches @ reaches)).sum() > reaches.sum():
        reaches = further
    return reaches > 0


def _arrow(arc: Arc) -> str:
    return f"{arc[0]!r} -> {arc[1]!r}"


def _root_with_parent(arc: Arc) -> StructureError:
    return StructureError(
        f"{_arrow(arc)} is required, but the root {arc[1]!r} can have no such parent. "
        "Choose another root, or drop the arc."
    )
