"""What the caller says about a table's columns."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from functools import wraps
from inspect import Parameter, getdoc, signature
from itertools import product
from typing import Annotated, Any, ParamSpec, TypedDict, TypeVar, get_args

import numpy as np
import pandas as pd

from pgmbayes.data.cells import by_column, plain
from pgmbayes.data.schema import Array, Censoring, Label, is_empty
from pgmbayes.data.typing.bins import Binning, Histogram
from pgmbayes.errors import Advice, DataError, listing, require_choice, require_whole, suggestion
from pgmbayes.errors import plain as plain_scalar

TRANSFORMS = ("auto", "log", "sqrt", "logit", "asinh", "groups")

P = ParamSpec("P")
T = TypeVar("T")


class Role(Enum):
    """What a column is for, if it is no variable. The value is the keyword that gives the role."""

    IGNORED = "ignore"
    FREQUENCY_WEIGHT = "weights"
    SAMPLING_WEIGHT = "sampling_weights"
    STATUS = "censored"
    CLUSTER = "clusters"
    STRATUM = "strata"
    TIME = "time"

    @property
    def phrase(self) -> str:
        """The role, as it follows "cannot be both" in a message."""
        if self in (Role.FREQUENCY_WEIGHT, Role.SAMPLING_WEIGHT):
            return "the weights"
        if self is Role.STATUS:
            return "the mark of censoring"
        return "ignored" if self is Role.IGNORED else f"the {self.value}"


DESIGN = (Role.CLUSTER, Role.STRATUM)
"""The roles whose column is also a variable if the DAG, ``discrete`` or ``levels`` names it."""


class ColumnKeywords(TypedDict, total=False):
    """The keywords that `learn`, `fit`, `analyze` and `effect` share, each with its default.

    Parameters
    ----------
    discrete, continuous, ignore : list of labels
        Columns whose inferred type is overruled, or that are left out.
    empty_as_state : list of labels
        Columns in which an empty cell is a state of its own.
    levels : dict, optional
        A column's states in order, including any that no row has.
    bins : int, "auto", list or dict, optional
        Cuts numbers into states: a count of equally full bins, or the cuts themselves. A dict
        gives them by column.
    weights : label, optional
        A column that says how many times each row occurred.
    sampling_weights : label, optional
        A column of survey weights. Each configuration of a node's parents counts as its own
        effective sample size.
    clusters : label, list of labels or False, optional
        The column that names the groups which were sampled whole, such as schools or people.
        Nested groups are taken at the outermost level. By default a column that plainly names
        groups is taken. With False the rows are independent.
    strata : label, optional
        The column that names the strata within which the clusters, or the rows, were sampled.
    censored : dict, optional
        For each duration, where it is only a lower bound: ``{"days": {"died": 0}}``. The status
        column is then no variable, and questions about the duration are about the true time.
        With False, a column that looks like a duration gets no warning.
    time : label, optional
        The column of evenly spaced times, as numbers or dates. The network is then dynamic: a row
        may depend on the rows before it. ``clusters`` names the sequences, if there are several.
    lags : int, optional
        How many earlier rows that may be. By default it is 1, or the largest `lag` in a DAG.
    merge_spellings : bool, default False
        Whether values that differ only in case, spaces, width or a final stop are one state.
    empty : list or dict
        Further marks for an empty cell, such as ``-999``, for all columns or by column.
    reading : dict, optional
        Further options of `read_table`.
    """

    discrete: Annotated[Iterable[Label], ()]
    continuous: Annotated[Iterable[Label], ()]
    ignore: Annotated[Iterable[Label], ()]
    empty_as_state: Annotated[Iterable[Label], ()]
    levels: Annotated[Mapping[Label, Iterable[Label]] | None, None]
    bins: Annotated[Binning | Mapping[Label, Binning] | None, None]
    weights: Annotated[Label | None, None]
    sampling_weights: Annotated[Label | None, None]
    clusters: Annotated[Label | list[Label] | None, None]
    strata: Annotated[Label | None, None]
    censored: Annotated[Mapping[Label, Mapping[Label, Any]] | None, None]
    time: Annotated[Label | None, None]
    lags: Annotated[int | None, None]
    merge_spellings: Annotated[bool, False]
    empty: Annotated[Any, ()]
    reading: Annotated[Mapping[str, Any] | None, None]


_KEYWORDS = [
    Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
    for name, hint in ColumnKeywords.__annotations__.items()
    for annotation, default in [get_args(hint)]
]
_DEFAULTS: dict[str, Any] = {keyword.name: keyword.default for keyword in _KEYWORDS}


def takes_column_keywords(function: Callable[P, T]) -> Callable[P, T]:
    """Spell out a function's ``**columns: Unpack[ColumnKeywords]`` in its signature and docstring.

    The function receives every keyword, with the defaults filled in.
    """
    own = signature(function)
    named = [p for p in own.parameters.values() if p.kind is not Parameter.VAR_KEYWORD]
    whole = own.replace(parameters=[*named, *_KEYWORDS])

    @wraps(function)
    def call(*args: Any, **keywords: Any) -> T:
        for name in keywords:
            if name not in whole.parameters:
                raise TypeError(f"{call.__name__}() got an unexpected keyword argument {name!r}")
        return function(*args, **_DEFAULTS | keywords)

    shared = (getdoc(ColumnKeywords) or "").partition("----------\n")[2]
    call.__doc__ = (getdoc(function) or "").replace("\nReturns\n", f"{shared}\n\nReturns\n")
    vars(call)["__signature__"] = whole
    return call


@dataclass(frozen=True, eq=False)
class ColumnOptions:
    """The role and the type of each column, as far as the caller or the fitting call states them.

    ``only`` names the nodes of a given DAG. Two fields come from a file: ``text`` names
    the columns that were read as written, and ``categorical``, where chunks hold all text as
    categoricals, those whose categories are the caller's own.
    """

    target: Label | None = None
    discrete: tuple[Label, ...] = ()
    continuous: tuple[Label, ...] = ()
    empty_as_state: tuple[Label, ...] = ()
    levels: Mapping[Label, tuple[Label, ...]] = field(default_factory=dict)
    bins: Binning | Mapping[Label, Binning] | None = None
    roles: Mapping[Label, Role] = field(default_factory=dict)
    """The columns that are no variables."""
    clusters: tuple[Label, ...] | None = ()
    """The columns of nested groups, as they were given. With None they are to be detected."""
    lags: int | None = None
    only: tuple[Label, ...] | None = None
    text: tuple[Label, ...] = ()
    categorical: tuple[Label, ...] | None = None
    merge_spellings: bool = False
    """Whether values that differ only in case, spaces, width or a final stop are one state."""
    numeric_target: bool = False
    """Whether the target is typed like any other column, so that a number stays a number."""
    imputed_target: bool = False
    """Whether rows with an empty target are used like any other."""
    transform: str | Mapping[Label, str | None] | None = None
    arcs: tuple[tuple[Label, Label], ...] = ()
    """The arcs that the network must have."""
    grouped: tuple[Label, ...] = ()
    """The numbers that were grouped in the model from which the DAG comes."""
    regressions: bool | tuple[Label, ...] = ()
    """The columns that are given a regression family, or True if families are chosen for all."""
    censored: Mapping[Label, Censoring] = field(default_factory=dict)
    """The durations, each with what marks a row of it as censored."""
    censoring_stated: bool = True
    """Whether the caller has said which columns are censored, or that none is."""

    @classmethod
    def of(
        cls, target: Label | None, keywords: Mapping[str, Any], transform: Any = None, **more: Any
    ) -> "ColumnOptions":
        """Read some `ColumnKeywords` as callers write them: one name stands for a list of one."""
        given, target = _DEFAULTS | dict(keywords), plain_scalar(target)
        levels, bins = by_column(given["levels"]), by_column(given["bins"])
        if not isinstance(levels, Mapping | None):
            raise DataError("levels must map each column to its states: {'size': ['S', 'M']}.")
        _require_one_name("target", target)
        if given["lags"] is not None:
            require_whole("lags", given["lags"], 1)
            if given["time"] is None:
                raise DataError(Advice("lags needs the rows' order. Pass {time}.", time=...))
        censored = _censored(given["censored"])
        if target in censored:
            more["numeric_target"] = True
        return cls(
            target,
            discrete=names_in(given["discrete"]),
            continuous=names_in(given["continuous"]),
            empty_as_state=names_in(given["empty_as_state"]),
            levels={name: _states(name, states) for name, states in (levels or {}).items()},
            bins=bins,
            roles=_with_statuses(_roles(given), censored),
            censored=censored,
            censoring_stated=given["censored"] is not None,
            clusters=_clusters(given["clusters"]) if given["time"] is None else _sequences(given),
            lags=given["lags"],
            merge_spellings=given["merge_spellings"],
            transform=_transform(by_column(transform), bins),
            **more,
        )

    def having(self, *roles: Role) -> tuple[Label, ...]:
        """Return the columns that have one of some roles."""
        return tuple(name for name, role in self.roles.items() if role in roles)

    @property
    def weights(self) -> Label | None:
        """The column of frequency weights or of sampling weights, if there is one."""
        return next(iter(self.having(Role.FREQUENCY_WEIGHT, Role.SAMPLING_WEIGHT)), None)

    def unnamed(self, columns: Iterable[Label]) -> list[Label]:
        """Return the columns to which the caller has given no role, type or family."""
        named = {self.target, *self.roles, *self.empty_as_state, *self.with_family}
        return [n for n in columns if not (n in named or self.is_discrete(n) or self.is_number(n))]

    def with_clusters(self, names: tuple[Label, ...]) -> "ColumnOptions":
        """Return the options with the clusters that were detected."""
        roles = {**self.roles, **dict.fromkeys(names, Role.CLUSTER)}
        return replace(self, roles=roles, clusters=names)

    @property
    def time(self) -> Label | None:
        """The column of times, if there is one."""
        return next(iter(self.having(Role.TIME)), None)

    @property
    def strata(self) -> Label | None:
        """The column of strata, if there is one."""
        return next(iter(self.having(Role.STRATUM)), None)

    @property
    def sampling(self) -> bool:
        """Whether ``weights`` are a survey's, which say nothing of the sample's size."""
        return Role.SAMPLING_WEIGHT in self.roles.values()

    @property
    def binned(self) -> Mapping[Label, Binning]:
        """The columns that ``bins`` names one by one."""
        return self.bins if isinstance(self.bins, Mapping) else {}

    def binning(self, name: Label) -> Binning | None:
        """How a column is binned if it is a number. Bins for all columns spare the target."""
        if name in self.censored:
            return None
        if isinstance(self.bins, Mapping):
            return self.bins.get(name)
        return None if name == self.target or name in self.transformed else self.bins

    @property
    def transformed(self) -> list[Label]:
        """The columns that ``transform`` names one by one."""
        named = self.transform if isinstance(self.transform, Mapping) else {}
        return [name for name, choice in named.items() if choice is not None]

    @property
    def with_family(self) -> tuple[Label, ...]:
        """The columns that ``families`` names one by one, and whose type it settles."""
        return self.regressions if isinstance(self.regressions, tuple) else ()

    def transform_of(self, name: Label) -> str | None:
        """Return the transform that a column takes if it is a number and has no bins."""
        if name in self.censored:
            return None
        if isinstance(self.transform, Mapping):
            return self.transform.get(name, "auto")
        return None if name in self.with_family else self.transform

    def histogram(self, name: Label, values: Array, weights: Array | None) -> Histogram | None:
        """Return a number's histogram, if bins or a transform may need it."""
        needed = self.binning(name) is not None or self.transform is not None
        return Histogram.of(values, weights) if needed else None

    def is_discrete(self, name: Label) -> bool:
        return name in self.discrete or name in self.levels or self.roles.get(name) in DESIGN

    def declares(self, name: Label) -> bool:
        """Whether a categorical column's categories are the caller's choice of states."""
        return self.categorical is None or name in self.categorical

    def is_number(self, name: Label) -> bool:
        named = self.continuous, self.binned, self.transformed, self.censored
        return any(name in names for names in named)

    def used(self, columns: Sequence[Label]) -> list[Label]:
        """The columns that may become variables, once every option is known to make sense."""
        self._require_known(columns)
        self._require_consistent()
        wanted = set(columns if self.only is None else self.only)
        named = {self.target, *self.discrete, *self.levels, *(self.only or ())}
        others = self.roles.keys() - named.intersection(self.having(*DESIGN))
        return [name for name in columns if name in wanted and name not in others]

    def _require_known(self, columns: Sequence[Label]) -> None:
        named: dict[str, Iterable[Label]] = {
            "target": () if self.target is None else [self.target],
            **{role.value: self.having(role) for role in Role},
            "censored": (*self.censored, *self.having(Role.STATUS)),
            "families": self.with_family,
            "discrete": self.discrete,
            "continuous": self.continuous,
            "empty_as_state": self.empty_as_state,
            "levels": self.levels,
            "bins": self.binned,
            "transform": self.transform if isinstance(self.transform, Mapping) else (),
            "the DAG": self.only or (),
        }
        for option, names in named.items():
            for name in names:
                if name not in columns:
                    raise DataError(
                        f"The table has no column {plain_scalar(name)!r}, which {option} names. "
                        f"{suggestion(name, columns)}",
                        Advice("For a parent that is no column, pass {hidden}.", hidden={name: 3})
                        if option == "the DAG"
                        else "",
                    )

    def _require_consistent(self) -> None:
        groups = {
            "discrete": {*self.discrete, *self.levels},
            "continuous or binned": {*self.continuous, *self.binned},
        }
        transformed, target = set(self.transformed), {self.target}
        clashes = [
            tuple(groups.items()),
            (("transformed", transformed), ("binned", set(self.binned))),
            (("transformed", transformed), ("the target", target)),
            (("transformed", transformed), ("discrete", groups["discrete"])),
        ]
        durations = ("a censored duration", set(self.censored))
        clashes += [
            (durations, ("discrete", groups["discrete"])),
            (durations, ("binned", set(self.binned))),
            (durations, ("transformed", transformed)),
        ]
        groups |= {"the target": target, "in the DAG": set(self.only or ())}
        groups["transformed"] = transformed
        roles = [(role.phrase, set(self.having(role))) for role in Role if role not in DESIGN]
        design = [(role.phrase, set(self.having(role))) for role in DESIGN]
        numbers = [(kind, groups[kind]) for kind in ("continuous or binned", "transformed")]
        clashes += [*product(numbers, design), (("the target", target), design[0])]
        for (first, these), (second, those) in [*product(groups.items(), roles), *clashes]:
            if both := these & those:
                raise _clash(both, first, second)


def names_in(names: Any) -> tuple[Label, ...]:
    """Return the names in an option, which may be a list, a single name or None."""
    if names is None:
        return ()
    if isinstance(names, pd.Series) and names.dtype == bool:
        return tuple(names.index[names])
    return tuple(map(plain_scalar, names if pd.api.types.is_list_like(names) else (names,)))


def _roles(keywords: Mapping[str, Any]) -> dict[Label, Role]:
    """Return the role of each column that a keyword gives one. No column may have two."""
    if keywords["weights"] is not None and keywords["sampling_weights"] is not None:
        raise DataError(
            Advice(
                "Pass {weights} or {sampling_weights}, not both.", weights=..., sampling_weights=...
            ),
            "The first says how many times a row occurs, and the second how many people a "
            "respondent stands for.",
        )
    roles = dict.fromkeys(names_in(keywords["ignore"]), Role.IGNORED)
    for role in Role:
        if (
            role in (Role.IGNORED, Role.STATUS)
            or (given := plain_scalar(keywords[role.value])) is None
        ):
            continue
        names: Iterable[Label] = [given]
        if role is Role.CLUSTER:
            names = dict.fromkeys(_clusters(given) or ())
            if len(names) > 1:  # Beside other levels, the strata say where the labels restart.
                names = [name for name in names if name != keywords["strata"]]
        else:
            _require_one_name(role.value, given)
        for name in names:
            if name in roles:
                raise _clash([name], roles[name].phrase, role.phrase)
            roles[name] = role
    return roles


def _clusters(given: Any) -> tuple[Label, ...] | None:
    """Return the columns that ``clusters`` names, or None if they are to be detected."""
    if given is True:
        raise DataError(
            Advice("You must name the column of the groups, as in {clusters}.", clusters="school")
        )
    if given is None or given is False:
        return None if given is None else ()
    if isinstance(given, pd.Series | np.ndarray):
        _require_one_name("clusters", given)
    return names_in(given)


def _sequences(keywords: Mapping[str, Any]) -> tuple[Label, ...]:
    """Return the column that names the sequences of a dynamic network. None is detected."""
    if keywords["censored"]:
        raise DataError(
            Advice("Pass {time} or {censored}, not both.", time=..., censored=...),
            "In a sequence, an event is a column that says in each row whether it has happened.",
        )
    if len(names := _clusters(keywords["clusters"]) or ()) > 1:
        raise DataError(
            f"With time, clusters is the one column of the sequences, not {listing(names)}. "
            "Join those columns into one."
        )
    return names


def _censored(stated: Any) -> dict[Label, Censoring]:
    """Read ``censored``. One value of a status stands for a list of one."""
    if stated is None or stated is False:
        return {}
    events = stated.values() if isinstance(stated, Mapping) else [None]
    if not all(isinstance(event, Mapping) and event and _are_values(event) for event in events):
        raise DataError(
            "censored must give each duration the status of the rows in which it is only a lower "
            f"bound, and not {stated!r}.",
            Advice("Write it as {censored}.", censored={"days": {"died": 0}}),
        )
    return {
        plain_scalar(name): Censoring({plain_scalar(s): names_in(v) for s, v in event.items()})
        for name, event in stated.items()
    }


def _are_values(event: Mapping[Label, Any]) -> bool:
    listed = [names_in(values) for values in event.values()]
    flat = [value for values in listed for value in values]
    return all(listed) and all(pd.api.types.is_scalar(v) and not is_empty(v) for v in flat)


def _with_statuses(
    roles: dict[Label, Role], censored: Mapping[Label, Censoring]
) -> dict[Label, Role]:
    """Add the columns that mark censoring. A duration that is capped is its own mark."""
    statuses = [s for name, own in censored.items() for s in own.when if s != name]
    for name in statuses:
        if roles.get(name, Role.IGNORED) is not Role.IGNORED:
            raise _clash([name], roles[name].phrase, Role.STATUS.phrase)
    return roles | dict.fromkeys(statuses, Role.STATUS)


def _require_one_name(option: str, name: Any) -> None:
    if pd.api.types.is_list_like(name) and not isinstance(name, tuple):
        raise DataError(
            f"{option} must be the name of one column of the table. If you hold its "
            f"values, pass table.assign(column=values) and {option}='column'."
        )


def _clash(names: Iterable[Label], first: str, second: str) -> DataError:
    copy = " For a trend, add a copy under another name." * (second == Role.TIME.phrase)
    return DataError(
        f"Column {listing(names)} cannot be both {first} and {second}. Choose one.{copy}"
    )


def _transform(transform: Any, bins: Any) -> str | dict[Label, str | None] | None:
    if isinstance(transform, Mapping):
        for choice in transform.values():
            require_choice("transform", choice, [*TRANSFORMS, None])
        return dict(transform)
    if transform is None:
        return None
    if not isinstance(transform, str):
        raise DataError(
            f"transform must be 'auto' or a dict such as {{'income': 'log'}}, not {transform!r}."
        )
    require_choice("transform", transform, TRANSFORMS)
    if transform != "auto" and not isinstance(bins, Mapping | None):
        raise DataError(
            "bins and transform both apply to every number.",
            Advice("Name the columns in one of them, as in {bins}.", bins={"age": 5}),
        )
    return transform


def _states(name: Label, levels: Iterable[Label]) -> tuple[Label, ...]:
    if isinstance(levels, Mapping):
        raise DataError(
            f"The levels of {name!r} must be a list of its values, not a dict. "
            "To rename the values, use Series.map first."
        )
    if isinstance(levels, set | frozenset):
        levels = sorted(levels, key=lambda state: (isinstance(state, str), state))
    levels = getattr(levels, "categories", levels)
    states = tuple(plain(state) for state in levels) if pd.api.types.is_list_like(levels) else ()
    if not states or len(set(states)) < len(states) or any(is_empty(state) for state in states):
        raise DataError(
            f"The levels of {name!r} must be a list of different states, not {levels!r}.",
            Advice(
                "For a state that stands for an empty cell, use {empty_as_state}.",
                empty_as_state=[name],
            ),
        )
    return states
