"""A model or a posterior as it is handed over: without what rests on too few rows.

Tables and Gaussians lose some statistics. Regressions and averages, which that cannot protect, are
fitted again to rows in which some cells are emptied.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, cast

import numpy as np

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Discrete, Label, Schema
from pgmbayes.data.statistics.sufficient import (
    Counts,
    LifeTable,
    Moments,
    count_cells,
    effective,
    summarise,
)
from pgmbayes.disclosure.cells import SmallCells, summed
from pgmbayes.disclosure.regressions import without_rare_terms
from pgmbayes.disclosure.statistics import (
    Withholding,
    converted,
    emptied,
    recentred,
    with_rare_share,
    without_rare_states,
)
from pgmbayes.errors import Advice, DataError, listing
from pgmbayes.families.abilities import Conjugate
from pgmbayes.families.adaptive.rounding import FINE, RoundedDraws
from pgmbayes.families.counting import statistics_of
from pgmbayes.families.dirichlet import Dirichlet
from pgmbayes.families.hazards import Hazards
from pgmbayes.families.prior import resolve
from pgmbayes.families.protocol import Values
from pgmbayes.families.regression.family import Regression
from pgmbayes.inference.misfit import Misfit
from pgmbayes.model import Model
from pgmbayes.model.quick import quick_posterior, with_estimated_misfit
from pgmbayes.posterior.average import Average
from pgmbayes.posterior.classes import HiddenClasses
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record

MOST_UNROUNDED = 500_000
"""A page has room for this many changed numbers of an analysis's draws. More are rounded again."""


@dataclass(frozen=True, eq=False)
class Withheld:
    """A model or a posterior that is safe to hand over, and how it differs from the original."""

    result: Any
    nodes: list[Label] = field(default_factory=list)
    """The nodes whose parameters differ."""
    emptied: Mapping[Label, Array] = field(default_factory=dict)
    """For tables and Gaussians, the configurations whose rows were withheld."""


def withheld(rule: SmallCells) -> Withheld:
    """Apply a rule to its model or posterior. One with nothing to withhold stays as it is."""
    found = _without_small_groups(rule, _withheld(rule))
    if found.result is rule.source:
        return found
    return replace(found, result=with_record(found.result, found.result.record, rule.source))


def with_record(result: Any, record: Record, original: Any) -> Any:
    """Return a model or a posterior with a record that has no rows, and what those rows gave."""
    record = replace(record, rows=None, sample=None, subsample=None)
    if classes := record.attached(HiddenClasses):  # A mode's class may be a single distant row.
        record = record.with_attached(replace(classes, centres={}))
    if (shared := original.record.shared_errors).places:
        record = record.with_attached(shared)
    if misfit := with_estimated_misfit(original).record.attached(Misfit):
        record = record.with_attached(misfit)
    return Model(record) if isinstance(result, Model) else replace(result, record=record)


def _withheld(rule: SmallCells) -> Withheld:
    if isinstance(rule.source, Average):
        return _average(rule)
    if rule.record.adaptive:
        new, drawn = without_rare_terms(rule)
        numbers = sum(array.size for own in drawn.values() for array in own.values())
        exact = rule.on_page and numbers <= MOST_UNROUNDED
        for name, own in getattr(rule.source, "approximations", {}).items():
            if name in drawn and isinstance(own.values, RoundedDraws) and not exact:
                size, finer = new.statistics[name].rows, 1.0 if rule.on_page else FINE
                drawn[name] = own.values.changed_to(drawn[name], size, finer)
        return Withheld(_with_draws(rule.source, new, drawn) if drawn else rule.source, list(drawn))
    record, tabled = _without_small_life_tables(rule)
    counted = Counts | Moments | LifeTable
    fitted = [n for n, own in record.statistics.items() if not isinstance(own, counted)]
    rows = None
    if fitted and record.size and record.rows is not None:
        rows = _rows_for_regressions(rule, fitted)
        if changed := _differing(rows, rule.rows):
            record = replace(record.with_rows(rows), rows=None, attachments=record.attachments)
    else:
        _require_no_rare_states(rule, fitted)
        changed = []
    kept = Withholding(record, rule)
    if not (changed := [*changed, *kept.changed, *tabled]):
        return Withheld(rule.source)

    def moments(name: Label) -> Moments:
        own = kept.baselines[name]
        return own if rows is None or name not in fitted else _moments(rows, name)

    # Without the rows, a regression cannot follow its parents into other units.
    fixed = {p.name for name in fitted if rows is None for p in record.parent_sets[name].parents}
    fixed |= {name for name, own in record.statistics.items() if isinstance(own, LifeTable)}
    schema = _recentred(record.schema, set(changed) - fixed, moments)
    rows = rows and _in_units(rows, schema)
    nodes = [
        name
        for name, own in record.parent_sets.items()
        if name in changed or any(schema[parent.name] != parent for parent in own.parents)
    ]
    new = _record(record, schema, kept.statistics, kept.baselines, nodes, rows)
    return Withheld(_posterior(rule, new, nodes, fitted, kept.emptied, rows), nodes, kept.emptied)


def _without_small_groups(rule: SmallCells, found: Withheld) -> Withheld:
    """Draw the random intercepts of small groups anew, as those of groups that have no rows.

    Such an intercept would give its rows back. The other parameters rest on all the groups, so they
    stay, and a study of pairs does not lose every row.
    """
    source, drawn, rng = found.result, {}, np.random.default_rng(0)
    if not isinstance(source, Posterior) or isinstance(source, Average):
        return found
    for name, family in source.record.families.items():
        if isinstance(family, Regression) and not rule.rare.keys().isdisjoint(family.groups):
            parent_set = source.record.parent_sets[name]
            values = drawn[name] = dict(source._draws_of(name))
            prior = family.draw_prior(parent_set, source.size, rng)
            for parent, (sd, key) in family.group_keys.items():
                new = prior[key].T * (values[sd] / prior[sd])
                values[key] = np.where(np.c_[rule.rare.get(parent, False)], new, values[key].T).T
    if not drawn:
        return found
    nodes = list(dict.fromkeys([*found.nodes, *drawn]))
    return Withheld(_with_draws(source, source.record, drawn), nodes, found.emptied)


def _without_small_life_tables(rule: SmallCells) -> tuple[Record, list[Label]]:
    """Empty the life tables of too few rows, and centre their priors on the others."""
    record, changed = rule.record, list[Label]()
    for name, own in rule.record.statistics.items():
        if not isinstance(own, LifeTable):
            continue
        # A survey's effective size is never more than its respondents.
        sizes = effective(own).counts.count.max(axis=-1) if record.sampling else own.count
        parent_set = record.parent_sets[name]
        sizes = rule.heads(np.asarray(sizes), parent_set.discrete, parent_set.names)
        of_people = not rule.people.isdisjoint(parent_set.names)
        if (small := np.asarray(rule.few(sizes) | of_people)).any():
            own, changed = own.without(small), [*changed, name]
            family = cast(Hazards, record.families[name]).centred_on(own.counts.table)
            record = replace(
                record,
                statistics={**record.statistics, name: own},
                baselines={**record.baselines, name: own}
                if not own.count.ndim
                else record.baselines,
                families={**record.families, name: family},
                prior=replace(record.prior, nodes={**record.prior.nodes, name: family}),
            )
    return record, changed


def _differing(rows: Rows, original: Rows) -> list[Label]:
    old = original.columns
    return [n for n in rows.schema if not np.array_equal(rows.columns[n], old[n], equal_nan=True)]


def _moments(rows: Rows, name: Label) -> Any:
    return summarise(rows, ParentSet(rows.schema[name]))


def _require_no_rare_states(rule: SmallCells, fitted: list[Label]) -> None:
    """Refuse a page of regressions that would have to be fitted again, if there are no rows."""
    own = [_without_groups(rule.record, name) for name in fitted if rule.on_page]
    members = dict.fromkeys(v.name for one in own for v in (one.node, *one.parents))
    if rare := [name for name in members if name in rule.rare]:
        raise DataError(
            f"Some states of {listing(rare)} have fewer than {rule.fewest} rows, and this model "
            "keeps no rows from which to fit its regressions without them. Write the page from "
            "the fit itself.",
            Advice("For readers who may see single rows, pass {small_cells}.", small_cells=True),
        )


def _recentred(schema: Schema, names: Collection[Label], moments: Callable) -> Schema:
    variables = (
        own if isinstance(own, Discrete) or name not in names else recentred(own, moments(name))
        for name, own in schema.items()
    )
    return replace(schema, variables=tuple(variables))


def _record(
    old: Record, schema: Schema, statistics: Any, baselines: Any, nodes: Any, rows: Rows | None
) -> Record:
    """Return a record of the kept statistics. Default priors come from the rows, so they change."""
    parent_sets, target = old.parent_sets_in(schema), old.target
    statistics, baselines, families = dict(statistics), dict(baselines), dict(old.families)
    for name in nodes:
        own = old.parent_sets[name]
        statistics[name] = converted(statistics[name], own, schema)
        baselines[name] = converted(baselines[name], own.baseline(target), schema)
        families[name] = resolve(
            old.prior, parent_sets[name], target, statistics[name], baselines[name], rows
        )
    counted = {"statistics": statistics, "baselines": baselines, "pairs": None, "rows": None}
    return replace(old, schema=schema, parent_sets=parent_sets, families=families, **counted)


def _posterior(
    rule: SmallCells,
    record: Record,
    nodes: list[Label],
    fitted: list[Label],
    small: Mapping[Label, Array],
    rows: Rows | None,
) -> Any:
    """Return the source with a new record, and with new draws wherever it holds some."""
    source = rule.source
    if isinstance(source, Model):
        return Model(record)
    drawn = {
        name: _redrawn(rule, record, name, small.get(name))
        for name in nodes
        if name not in fitted and source._exact(name) is None
    }
    if again := [name for name in fitted if name in nodes]:
        found = quick_posterior(
            replace(record, rows=rows), source.size, source.seed or 0, source.missing
        )
        drawn |= {name: found._draws_of(name) for name in again}
    return _with_draws(source, record, drawn)


def _with_draws(source: Any, record: Record, drawn: Mapping[Label, Values]) -> Any:
    if isinstance(source, Model):
        return Model(record)
    if not source._has_chains:
        changed = {n: replace(source.approximations[n], values=own) for n, own in drawn.items()}
        return replace(source, record=record, approximations={**source.approximations, **changed})
    by_chain = {
        name: {key: array.reshape(*source._shape, *array.shape[1:]) for key, array in own.items()}
        for name, own in drawn.items()
    }
    return replace(source, record=record, values={**source.values, **by_chain})


def _redrawn(rule: SmallCells, record: Record, name: Label, small: Array | None) -> Values:
    """Draw a node from its new closed form or, if it has none, redraw its emptied configurations.

    Hyperparameters are dropped, as they are estimated from all the configurations.
    """
    source: Posterior = rule.source
    family, parent_set = record.families[name], record.parent_sets[name]
    statistics, rng = record.statistics[name], np.random.default_rng(record.schema.positions[name])
    if isinstance(family, Conjugate) and source._independent:
        return family.updated(statistics).draw_prior(parent_set, source.size, rng)
    prior, draws, found = (
        family.draw_prior(parent_set, source.size, rng),
        source._draws_of(name),
        {},
    )
    pairs = zip(source.record.parameters(name, False), record.parameters(name, False), strict=True)
    for old, new in pairs:
        own = draws[old.key]
        own = own if new.unitless else new.in_standard_units(old.in_user_units(own))
        if small is not None and tuple(new.axes[: small.ndim]) == parent_set.discrete:
            mask = small.reshape(small.shape + (1,) * (len(new.axes) - small.ndim))
            own = np.where(mask, prior[new.key], own)
        found[new.key] = own
    if rule.on_page and name in rule.rare and "log_p" in found:
        spread = Dirichlet(statistics.table + 1 / len(rule.rare[name]))
        fresh = spread.draw_prior(parent_set, source.size, rng)["log_p"]
        logs = np.where(rule.rare[name], fresh, found["log_p"])
        found["log_p"] = logs - np.logaddexp.reduce(logs, axis=-1, keepdims=True)
    return found


def _average(rule: SmallCells) -> Withheld:
    """Count every structure again on the same emptied rows, and empty its small cells."""
    source, record, rng = rule.source, rule.record, np.random.default_rng(0)
    sets = rule.sets_and_baselines
    rows, changed = None, []
    if record.rows is not None:
        rows = _rows_for_averages(rule)
        changed = _differing(rows, rule.rows)
    counted, small = {}, {}
    for own in sets:
        if changed:
            assert rows is not None
            found = statistics_of(record.families[own.name], own, rows)
        else:
            found = rule.statistics(own)
        small[own] = rule.small(own, found)
        found = without_rare_states(emptied(found, small[own]), own.name, rule, rng)
        counted[own] = with_rare_share(found, own.name, rule)
    changed += [own.name for own in sets if small[own].any()]
    changed += list(rule.rare) if rule.on_page else []
    if not changed:
        return Withheld(source)
    statistics = {name: counted[own] for name, own in record.parent_sets.items()}
    baselines = {n: counted[own.baseline(record.target)] for n, own in record.parent_sets.items()}
    schema = _recentred(record.schema, changed, baselines.__getitem__)
    new = _record(record, schema, statistics, baselines, record.schema, None)
    average = replace(source, record=new)._with_statistics(
        {p: converted(s, p, schema) for p, s in counted.items()}
    )
    nodes = [name for name in schema if name in changed]
    return Withheld(average, nodes, {name: small[record.parent_sets[name]] for name in nodes})


def _rows_for_regressions(rule: SmallCells, fitted: list[Label]) -> Rows:
    """Empty what follows a small cell, and move a page's rare outcomes to rows chosen at random.

    A cell is emptied because of its row's states, which stay known. That is missing at random, so
    what is fitted to the other cells is still a posterior of the same population.
    """
    import networkx as nx

    record, rng = rule.record, np.random.default_rng(0)
    rows = rule.rows
    for name in rule.order:
        below = nx.descendants(record.dag, name)
        if name not in fitted and below.isdisjoint(fitted):
            continue
        for variables in _cells_of(rule, name, name in fitted):
            small = rule.few(rule.heads(count_cells(rule.counted(rows), variables), variables))
            small |= any(variable.name in rule.people for variable in variables)
            rows = _without_cells(rows, [name, *below], _inside(rows, variables, small))
        if rule.on_page and name in fitted and name in rule.rare:
            column = rows.columns[name].copy()
            holders = np.flatnonzero(rule.rare[name][column] & (column != EMPTY))
            places = holders if len(holders) >= rule.fewest else np.flatnonzero(column != EMPTY)
            column[places] = rng.permutation(column[places])
            moved = column != rows.columns[name]
            rows = _without_cells(
                replace(rows, columns={**rows.columns, name: column}), below, moved
            )
    return rows


def _without_groups(record: Record, name: Label) -> ParentSet:
    """Return a node with those of its parents that have no random intercept."""
    family, parent_set = record.families[name], record.parent_sets[name]
    return family.with_terms(parent_set) if isinstance(family, Regression) else parent_set


def _cells_of(rule: SmallCells, name: Label, is_fitted: bool) -> Iterator[tuple[Discrete, ...]]:
    """Yield the sets of parents for whose states a node has parameters of their own."""
    parent_set, family = _without_groups(rule.record, name), rule.record.families[name]
    if not is_fitted:
        if not isinstance(parent_set.node, Discrete):
            yield parent_set.discrete
        return
    yield from ((parent,) for parent in parent_set.discrete)
    for pair in family.pairs(parent_set) if isinstance(family, Regression) else ():
        yield tuple(parent for parent in parent_set.discrete if parent.name in pair)


def _rows_for_averages(rule: SmallCells) -> Rows:
    """Empty the rows that one structure's small cells and another's totals would isolate."""
    record = rule.record
    rows = rule.rows
    numbers = [variable.name for variable in record.schema.continuous]
    attributes = [name for name in record.schema if name != record.target]
    while True:
        before = rows
        for own in rule.parent_sets:
            if own.parents and (isolated := _isolated(rule, rows, own)).any():
                rows = _without_cells(
                    rows, numbers if own.name in numbers else attributes, isolated
                )
        if rows is before:
            return rows


def _isolated(rule: SmallCells, rows: Rows, parent_set: ParentSet) -> Array:
    """Mark the rows of the small cells that are few even together, within their class."""
    statistics, axes = summarise(rule.counted(rows), parent_set), parent_set.discrete
    small = rule.small(parent_set, statistics)
    pool = summed(
        small * statistics.count, axes, parent_set.baseline(rule.record.target).discrete, axes
    )
    return _inside(rows, axes, small & rule.few(pool)) & rows.observed(parent_set.name)


def _inside(rows: Rows, variables: tuple[Discrete, ...], cells: Array) -> Array:
    cell, complete = rows.cells(variables)
    return complete & np.ravel(cells)[np.where(complete, cell, 0)]


def _without_cells(rows: Rows, names: Iterable[Label], which: Array) -> Rows:
    columns, numbers = dict(rows.columns), dict(rows.numbers)
    for name in names if which.any() else ():
        empty = EMPTY if isinstance(rows.schema[name], Discrete) else np.nan
        columns[name] = np.where(which, empty, columns[name]).astype(columns[name].dtype)
        if name in numbers:
            numbers[name] = np.where(which, np.nan, numbers[name])
    return replace(rows, columns=columns, numbers=numbers) if which.any() else rows


def _in_units(rows: Rows, schema: Schema) -> Rows:
    """Return the rows in the standard units of another schema."""
    columns = dict(rows.columns)
    for old, new in zip(rows.schema.continuous, schema.continuous, strict=True):
        columns[old.name] = (old.center - new.center + old.scale * columns[old.name]) / new.scale
    return replace(rows, schema=schema, columns=columns)
