"""``hidden=``: nodes that are no columns, the number of their states, and the arcs around them."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from numbers import Integral
from typing import Any, TypeAlias, cast

import numpy as np
import pandas as pd

from pgmbayes.data.cells import by_column
from pgmbayes.data.rows import Rows, code_type
from pgmbayes.data.schema import Discrete, Label, Schema
from pgmbayes.data.sources import Dataset, InMemory, Source
from pgmbayes.data.statistics.sufficient import count_cells, summarise
from pgmbayes.data.typing.options import ColumnOptions
from pgmbayes.errors import Advice, DataError, PgmBayesError, StructureError, listing, plain, warn
from pgmbayes.families.abilities import Conjugate
from pgmbayes.families.cpd import cpd_of
from pgmbayes.families.prior import Prior, class_dirichlet, class_regression
from pgmbayes.inference.likelihood import log_joint
from pgmbayes.logs import normalised
from pgmbayes.model.scales import changed_for_shape
from pgmbayes.network import Network
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.record import Record
from pgmbayes.structure.methods import SearchedRows, find_structure
from pgmbayes.structure.search import Parents, Search

Hidden: TypeAlias = dict[Label, list[Discrete]]
"""Each hidden node, once for every number of states that it may have."""

MOST_STATES, MOST_TRIED = 100, 50

PILOT = 0.25
"""The share of a full search for modes that serves to scale the prior, or to start the arcs."""

MOST_STRUCTURES, NEGLIGIBLE = 8, 1.0
"""The most rounds of structural EM, and the gain in nats that is not worth another search."""


def hidden_nodes(hidden: Any, source: Any = None) -> Hidden:
    """Read the keyword. Without it, a model or a network brings its own hidden nodes."""
    if hidden is None:
        known = getattr(source, "schema", None)
        return {own.name: [own] for own in known.hidden} if isinstance(known, Schema) else {}
    if not isinstance(hidden := by_column(hidden), Mapping):
        raise PgmBayesError(
            f"hidden must give each hidden node its number of states, and it is {hidden!r}.",
            Advice("Write it as {hidden}.", hidden={"kind": 3}),
        )
    found = {plain(name): _variables(plain(name), own) for name, own in hidden.items()}
    if (count := math.prod(map(len, found.values()))) > MOST_TRIED:
        raise PgmBayesError(
            f"hidden asks for {count:,} fits, and the limit is {MOST_TRIED}. Narrow its ranges."
        )
    return found


def _variables(name: Label, states: Any) -> list[Discrete]:
    given = list(states) if pd.api.types.is_list_like(states) else [states]
    if len(given) > 1 and all(isinstance(x, str) for x in given) and len({*given}) == len(given):
        return [Discrete(name, tuple(given), hidden=True)]
    whole = all(isinstance(x, Integral) and not isinstance(x, bool) for x in given)
    if not (given and whole and min(given) >= 1 and max(given) <= MOST_STATES):
        raise PgmBayesError(
            f"The hidden {name!r} takes a number of states from 1 to {MOST_STATES}, a range of "
            f"such numbers to choose from, or a list of the states' names, not {states!r}."
        )
    return [Discrete(name, tuple(range(size)), hidden=True) for size in sorted(set(given))]


def of_columns(options: ColumnOptions, hidden: Hidden, source: Source) -> ColumnOptions:
    """Return the options as they concern the table, which knows nothing of the hidden nodes."""
    if not hidden:
        return options
    if options.censored:
        raise DataError(
            f"A model cannot have both a hidden node and the censored duration "
            f"{listing(options.censored)}. Find the classes among the other columns, or leave them "
            "out."
        )
    if not isinstance(source, InMemory):
        raise DataError(
            "A hidden node needs the rows in memory, so the table cannot be streamed.",
            Advice("Pass {stream}, or a sample of the rows.", stream=False),
        )
    if taken := [name for name in hidden if name in source.columns]:
        raise DataError(
            f"The hidden {listing(taken)} is a column of the table. Give the node another name, or "
            "drop the column. One that is recorded in some rows needs no keyword, as its empty "
            "cells are summed out."
        )
    return replace(
        options,
        target=None if options.target in hidden else options.target,
        only=options.only and tuple(name for name in options.only if name not in hidden),
        arcs=tuple(arc for arc in options.arcs if hidden.keys().isdisjoint(arc)),
    )


def among_columns(parents: Parents, hidden: Hidden, schema: Schema) -> Parents:
    """Return a DAG among the nodes of a schema. Each hidden node must be a parent."""
    for name in hidden:
        if not any(name in own for own in parents.values()):
            raise StructureError(
                f"The hidden {name!r} is the parent of no node in the DAG, so the rows can say "
                "nothing about it. Add arcs from it to the columns that it explains."
            )
    columns = (name for name in parents if name in schema)
    return {name: tuple(p for p in parents[name] if p in schema) for name in columns}


def with_variables(schema: Schema, hidden: Any) -> Schema:
    """Return a schema that has some hidden variables in front."""
    return replace(schema, variables=(*hidden, *schema.variables))


def best_states(
    hidden: Hidden,
    target: Label | None,
    as_read: Dataset,
    scaled: Dataset,
    options: ColumnOptions,
    fitted: Callable[[Dataset], Record | None],
) -> Record:
    """Fit each number of states, and return the fit with the best marginal likelihood.

    Distant classes can make a column look skewed or heavy-tailed, and skew can look like classes.
    So the numbers that ``transform="auto"`` changed for their shape are also tried as they were.
    """
    free = changed_for_shape(as_read, scaled.schema, options)
    straight = tuple(as_read.schema[n] if n in free else v for n, v in scaled.schema.items())
    schemas = [scaled.schema]
    if free:
        schemas.append(replace(scaled.schema, variables=straight))
    records = []
    for variables in product(*hidden.values()):
        tables = (
            replace(scaled, schema=with_variables(s, variables), target=target) for s in schemas
        )
        if found := [record for record in map(fitted, tables) if record is not None]:
            records.append(max(found, key=_marginal_likelihood))
    if not records:
        raise StructureError(
            f"The search gave the hidden {listing(hidden)} no child: the rows do not need it.",
            Advice("To keep it all the same, make it the {target}.", target=next(iter(hidden))),
        )
    best, each = max(records, key=_marginal_likelihood), list(map(_classes, records))
    tried, scores = tuple(c.tried[0] for c in each), np.vstack([c.scores for c in each])
    _warn_of_doubts(best, hidden)
    return best.with_attached(replace(_classes(best), tried=tried, scores=scores))


def _classes(record: Record) -> HiddenClasses:
    return cast(HiddenClasses, record.attached(HiddenClasses))


def _marginal_likelihood(record: Record) -> float:
    return float(_classes(record).found[0, 1])


def _warn_of_doubts(record: Record, hidden: Hidden) -> None:
    for name, own in hidden.items():
        if len(own) > 1 and record.schema[name] == own[-1]:
            warn(
                f"The hidden {name!r} fits best with {len(own[-1])} states, the most that were "
                "tried. Try more. If the fit keeps improving, the classes may only be slices of "
                "something continuous."
            )
    cells = math.prod(len(variable) for variable in record.schema.discrete if not variable.hidden)
    if (
        record.schema.timeline is None
        and not record.schema.continuous
        and record.free_parameters >= cells
    ):
        warn(
            f"The columns can determine only {cells - 1:,} of the {record.free_parameters:,} "
            "parameters, so the classes are not identified, and answers about them rest on the "
            "prior. Use more columns or fewer states."
        )


def with_classes(record: Record) -> Record:
    """Return the record of a given structure with its classes' prior and their modes."""
    from pgmbayes.fitting.modes import find_modes

    record = _with_class_priors(record)
    if not record.schema.continuous:
        return find_modes(record)
    return _refitted(record, find_modes(record, effort=PILOT).statistics)


def _refitted(record: Record, statistics: Mapping[Label, Any], effort: float = 1.0) -> Record:
    """Search again, under the prior that some expected statistics scale and from their mode."""
    from pgmbayes.fitting.modes import find_modes

    return find_modes(_with_class_priors(record, statistics), statistics, effort)


def _with_class_priors(record: Record, statistics: Mapping[Label, Any] | None = None) -> Record:
    """Give the CPDs around hidden nodes default priors that are the same for all their states."""
    others = listing(dict.fromkeys([*record.lacking(Conjugate), *record.general]), 5)
    if others or record.prior.pooling:
        raise PgmBayesError(
            "A hidden node needs every CPD to be a table or a Gaussian, conjugate and unpooled.",
            f"That of {others} is not." if others else "",
            Advice("Leave out {families} and {pooling}.", families=..., pooling=...),
            Advice("To make a number the parent of a category, cut it with {bins}.", bins=...),
        )
    families, rows = dict(record.families), record.rows_for("A hidden node")
    for name, own in record.parent_sets.items():
        if not (own.has_hidden and record.prior.is_default(own.node)):
            continue
        if isinstance(own.node, Discrete):
            families[name] = class_dirichlet(own.shape, count_cells(rows, (own.node,)))
        elif statistics is not None:
            axes = tuple(axis for axis, parent in enumerate(own.discrete) if parent.hidden)
            families[name] = class_regression(statistics[name], axes)
    return replace(record, families=families)


def learned_with_classes(
    dataset: Dataset,
    search: Search,
    prior: Prior,
    record_of: Callable[[Parents], Record],
    earlier: list[Parents],
) -> Record | None:
    """Learn the arcs by structural EM (Friedman, 1997). None says that no node needs the class.

    It alternates between the mode under one structure, and the best structure for the rows that
    this mode completes. Classes soak up what arcs could explain, and arcs what classes could. So it
    starts from no arcs between the columns, and from the last of the structures that ``earlier``
    numbers of states got, or else from the one that suits a single class.
    """
    from pgmbayes.fitting.modes import find_modes

    (variable,), target = dataset.schema.hidden, dataset.target
    roots = tuple(dict.fromkeys(name for name in (target, variable.name) if name is not None))
    naive: Parents = {name: roots for name in dataset.schema if name not in roots}
    if search.method == "naive" and variable.name == target:
        return with_classes(record_of(naive))
    if not earlier and search.is_forest and variable.name == target:
        one = replace(variable, states=variable.states[:1])
        schema = replace(dataset.schema, variables=(one, *dataset.schema.variables[1:]))
        rows = replace(cast(Rows, dataset.rows), schema=schema)
        table = Completed.of(rows, np.ones((1, len(rows))), target)
        earlier.append(find_structure(table, search, prior).parents)
    starts = [naive, *(own for own in earlier[-1:] if own != naive)]
    pilots = [find_modes(_with_class_priors(record_of(own)), effort=PILOT) for own in starts]
    best = None
    for _ in range(MOST_STRUCTURES):
        found = [pair for pilot in pilots for pair in _structures(pilot, search, record_of)]
        if not found:
            break
        parents, record = max(found, key=lambda pair: _marginal_likelihood(pair[1]))
        if best and _marginal_likelihood(record) < _marginal_likelihood(best) + NEGLIGIBLE:
            break
        best = _refitted(record_of(parents), record.statistics)
        earlier.append(parents)
        # If the full search has found a better mode, that may call for other arcs.
        better = _marginal_likelihood(best) > _marginal_likelihood(record) + NEGLIGIBLE
        pilots = [best] if better else []
    return best


def _structures(
    record: Record, search: Search, record_of: Callable[[Parents], Record]
) -> Iterator[tuple[Parents, Record]]:
    """Yield the fit of each round, until a structure recurs or leaves the hidden node idle."""
    seen: list[Parents] = []
    for _ in range(MOST_STRUCTURES):
        table = Completed.by(record)
        parents = find_structure(table, search, record.prior).parents
        idle = not any(record.schema.hidden[0].name in own for own in parents.values())
        if idle or parents in seen:
            return
        seen.append(parents)
        record = record_of(parents)
        counted = {name: summarise(table.rows, own) for name, own in record.parent_sets.items()}
        record = _refitted(record, counted, effort=0)
        yield parents, record


@dataclass(frozen=True, eq=False)
class Completed(SearchedRows):
    """A table to search, with each row once per state of the hidden node, by its probability."""

    @classmethod
    def of(cls, rows: Rows, chances: Any, target: Label | None) -> "Completed":
        states, places = np.nonzero(chances > 1e-4)
        name, some = rows.schema.hidden[0].name, rows.take(places)
        columns = {**some.columns, name: states.astype(code_type(len(chances)))}
        weights = some.frequencies * chances[states, places]
        return cls(replace(some, columns=columns, weights=weights), target)

    @classmethod
    def by(cls, record: Record) -> "Completed":
        """Complete a record's rows at its best mode."""
        if len(record.schema.hidden) > 1:
            raise StructureError("Arcs can be scored with one hidden node, and there are several.")
        families, cpds = cast(Any, record.families), {}
        for name, own in record.parent_sets.items():
            values = families[name].updated(record.statistics[name]).mean_values()
            cpds[name] = cpd_of(families[name], own, values).take(0)
        network, rows = Network(record.schema, record.parent_sets, cpds), record.rows_for("This")
        logs = log_joint(network._source.main, rows, record.schema.hidden[0].name, whole=False)
        return cls.of(rows, normalised(logs[..., 0], 0), record.target)


def class_of_search(hidden: Hidden, search: Search, target: Label | None) -> Label | None:
    """Return the target, which for a forest is by default the hidden node."""
    if len(hidden) > 1:
        raise StructureError(
            f"A search takes one hidden node, and there are {len(hidden)}.",
            Advice("For several, give their arcs to fit.", shell="For several, pass --dag."),
        )
    if hidden and search.method in ("pc", "notears"):
        raise StructureError(
            f"The method {search.method!r} has no score by which to place a hidden node.",
            Advice("Use {method}, or leave the method out.", method="hill-climb"),
        )
    return next(iter(hidden), None) if target is None and search.is_forest else target
