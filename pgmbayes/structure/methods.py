"""Run any search: on the caller's table, or on a resample of its rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar

from pgmbayes.data.parent_set import parent_sets_of
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Label, Schema
from pgmbayes.data.sources import Dataset
from pgmbayes.data.statistics.pairs import Attributes, Pairs
from pgmbayes.data.statistics.sufficient import summarise
from pgmbayes.errors import Advice, DataError
from pgmbayes.families.hazards import Hazards
from pgmbayes.families.prior import Prior
from pgmbayes.structure.durations import Durations, in_memory
from pgmbayes.structure.scores import restricted
from pgmbayes.structure.search import Parents, Search, in_column_order, parents_of

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class SearchedRows:
    """Some rows that a search reads as it would a ``Dataset``."""

    rows: Rows
    target: Label | None

    @property
    def schema(self) -> Schema:
        return self.rows.schema

    def total(self, function: Callable[[Rows], T]) -> T:
        return function(self.rows.with_class(self.target))


@dataclass(frozen=True, eq=False)
class SearchResult:
    """Each node's parents and, from a search for a forest, the statistics of all the pairs.

    ``families`` are those of the search, without options that name parents which were not chosen.
    """

    parents: Parents
    pairs: Pairs | None = None
    families: Any = None


def find_structure(table: Dataset | SearchedRows, search: Search, prior: Prior) -> SearchResult:
    """Check the constraints against the table, and run the search."""
    schema, target = table.schema, table.target
    search.require_target(target)
    if schema.durations:
        return _with_durations(table, search, prior)
    search.require_feasible(schema, target)
    if search.method == "naive":
        return SearchResult({name: (target,) for name in schema if name != target})
    if search.is_forest:
        from pgmbayes.structure.forests import learn_forest

        Attributes(schema, target).require_countable()
        pairs = table.total(partial(Pairs.of, target=target))
        design = None if table.rows is None else table.rows.design
        return SearchResult(learn_forest(pairs, search, prior, design), pairs)
    if search.method == "notears":
        from pgmbayes.structure.notears import joint_parent_set, notears

        moments: Any = table.total(partial(summarise, parent_set=joint_parent_set(schema)))
        l1 = 0.1 if search.l1 is None else search.l1
        threshold = 0.3 if search.threshold is None else search.threshold
        return SearchResult(notears(schema, moments, search, l1, threshold))
    if table.rows is None:
        raise DataError(
            f"The method {search.method!r} reads the rows many times, so it needs them in memory.",
            Advice(
                "Learn from a sample of them, and pass all the rows and model.dag to fit.",
                shell="Pass --rows if they fit there. Or fit a sample, and then all the rows "
                "with that model as --dag.",
            ),
        )
    parents = _from_rows(table.rows.with_class(target), target, search, prior)
    families = search.families
    if isinstance(families, Mapping):
        chosen = parent_sets_of(schema, parents)
        families = {n: restricted(own, chosen[schema[n].name]) for n, own in families.items()}
    return SearchResult(parents, families=families)


def _with_durations(table: Dataset | SearchedRows, search: Search, prior: Prior) -> SearchResult:
    """Search among the other columns. A duration is no parent, so its own are chosen apart."""
    rows, target, durations = in_memory(table.rows), table.target, table.schema.durations
    if target in durations and search.is_forest:
        raise DataError(
            f"The method {search.method!r} makes the target a parent, and the censored duration "
            f"{target!r} cannot be one.",
            Advice("Use {method}.", method="hill-climb"),
        )
    parent_sets_of(rows.schema, parents_of(search.require))
    columns = {name: own for name, own in rows.columns.items() if name not in durations}
    schema = replace(rows.schema, variables=tuple(rows.schema[name] for name in columns), skips=())
    arcs: dict[str, Any] = {
        key: own and tuple(a for a in own if not any(rows.schema[n].censoring for n in a))
        for key, own in vars(search).items()
        if key in ("require", "forbid", "start")
    }
    auto = search.families == "auto"
    families = dict.fromkeys(rows.schema, "auto") if auto else dict(search.families or {})
    stated = {name: prior.nodes.get(name, families.pop(name, None)) for name in durations}
    rest = replace(search, **arcs, families="auto" if auto else families or None)
    others = replace(rows, schema=schema, columns=columns, shared=(), censored={})
    parents: Parents = {}
    if columns:
        nodes = {name: own for name, own in prior.nodes.items() if name in columns}
        table = SearchedRows(others, target if target in schema else None)
        found = find_structure(table, rest, replace(prior, nodes=nodes))
        parents, families = found.parents, families if auto else dict(found.families or {})
    for name, family in stated.items():
        required = [target] if search.is_forest else []
        required += parents_of(search.require).get(name, ())
        allowed = [n for n in columns if (n, name) not in search.forbid and name != search.root]
        most = search.max_parents
        if search.is_forest:
            most = max(len(set(required)), 1 + (search.method != "naive"))
        chosen: Any = [*required, *allowed]
        if tabled := family is None or isinstance(family, Hazards) or most is not None:
            cuts = getattr(family, "cuts", {})
            own = Durations.of(rows, name, search.score)
            chosen = own.best([*required, *cuts], allowed, most, cuts)
        if tabled and (family is None or isinstance(family, Hazards)):
            family = Hazards({parent: cuts for parent, cuts in chosen.items() if cuts})
        parents[name] = tuple(dict.fromkeys(chosen))
        families |= {} if name in prior.nodes else {name: family}
    families = {n: own for n, own in families.items() if not auto or n not in prior.nodes}
    return SearchResult(in_column_order(parents, rows.schema), families=families)


def _from_rows(rows: Rows, target: Label | None, search: Search, prior: Prior) -> Parents:
    """Run a search over all DAGs. They load only now, since they need Numba."""
    from pgmbayes.structure import exact, hill_climb, local_scores, pc

    if search.method == "pc":
        return in_column_order(pc.pc_stable(rows, search), rows.schema)
    run = exact.best_dag if search.method == "exact" else hill_climb.hill_climb
    return in_column_order(run(*local_scores.prepared(rows, target, search, prior)), rows.schema)
