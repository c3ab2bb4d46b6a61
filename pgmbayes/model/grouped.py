"""The states of a variable whose groups have random intercepts.

A parent with a random intercept has one more state than its rows show, which stands for a new
group. Rows that bring further groups add states before that one.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pgmbayes.data.coding import encode, without_marks
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import code_type
from pgmbayes.data.schema import NEW_STATE, Label, Schema
from pgmbayes.data.sources import Dataset, InMemory, open_source
from pgmbayes.families.abilities import Additive, HasGroups
from pgmbayes.families.counting import tally
from pgmbayes.families.prior import Prior, resolve
from pgmbayes.posterior.record import Record


def with_group_terms(
    dataset: Dataset, prior: Prior, sets: Mapping[Label, ParentSet]
) -> tuple[Dataset, Prior]:
    """Name each random intercept in its family, and give its parent the state for a new group.

    A variable keeps its states if they mean more, or if another stated family is shaped by them.
    """
    grouping, fixed, nodes = set[Label](), {dataset.target}, dict(prior.nodes)
    for name, family in prior.nodes.items():
        groups = ()
        if isinstance(family, HasGroups):
            nodes[name] = family = family.with_groups(sets[name], dataset.design)
            groups = family.groups
        grouping.update(groups)
        fixed.update(set(sets[name].names).difference(groups))
    changed = [
        replace(own, states=(*(s for s in own.states if s != NEW_STATE), NEW_STATE), new_state=True)
        for own in dataset.schema.discrete
        if own.name in grouping - fixed
        if not (own.new_state or own.cuts or own.empty_as_state or own.hidden)
    ]
    dataset = (
        replace(dataset, schema=dataset.schema.with_variables(changed)) if changed else dataset
    )
    return dataset, replace(prior, nodes=nodes) if grouping else prior


def with_further_groups(old: Record, data: Any, reading: Mapping[str, Any] | None = None) -> Record:
    """Return the record with a state for each group that only ``data`` has."""
    grouping = tuple(own for own in old.schema.discrete if own.new_state)
    source = open_source(data, stream=False, reading=reading) if grouping else None
    if not isinstance(source, InMemory):
        return old
    frame = without_marks(source.frame, old.schema)
    if not (unseen := encode(frame, Schema(grouping), None)[1]):
        return old
    changed = [
        replace(own, states=(*own.states[:-1], *unseen[own.name], NEW_STATE))
        for own in grouping
        if own.name in unseen
    ]
    old = old.with_variables(changed)
    schema, sets = old.schema, old.parent_sets
    rows = old.rows or encode(frame, schema, None)[0]
    wider = {own.name: rows.columns[own.name].astype(code_type(len(own))) for own in changed}
    rows = replace(rows, columns={**rows.columns, **wider})
    # The priors of tables and Gaussians have a cell for each group, so they are resolved again.
    counted = tally(rows.with_class(old.target), sets, old.families, old.target)
    families = dict(old.families)
    for name, own in sets.items():
        if isinstance(families[name], Additive) and not unseen.keys().isdisjoint(own.names):
            statistics = counted.statistics[name], counted.baselines[name]
            families[name] = resolve(old.prior, own, old.target, *statistics)
    return replace(old, families=families, rows=old.rows and rows, **vars(counted))
