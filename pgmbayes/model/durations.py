"""The families of a model's censored durations, and their follow-up when more rows come."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgmbayes.data.censoring import end_of_follow_up, marks_of_events
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Label, is_number
from pgmbayes.data.sources import Dataset, InMemory
from pgmbayes.errors import Advice, warn
from pgmbayes.families.adaptive.family import Adaptive
from pgmbayes.families.hazards import Hazards
from pgmbayes.families.prior import Prior, stated
from pgmbayes.inference.survival import followed_to
from pgmbayes.posterior.record import Record
from pgmbayes.structure.durations import Durations, in_memory
from pgmbayes.structure.search import Parents


def with_default_families(prior: Prior, families: Any, dataset: Dataset, dag: Parents) -> Prior:
    """Give each duration that has no family life tables or, if they are too coarse, `Adaptive`."""
    nodes = dict(prior.nodes)
    for name in dataset.schema.durations:
        if name in nodes or (families is not None and name in families) or families == "auto":
            continue
        durations = Durations.of(in_memory(dataset.rows), name)
        counted = all(p in dataset.schema and not is_number(dataset.schema[p]) for p in dag[name])
        tabled = counted and (len(dag[name]) < 2 or durations.affords(dict.fromkeys(dag[name], ())))
        nodes[name] = Hazards() if tabled else Adaptive()
    return replace(prior, nodes=nodes) if dataset.schema.durations else prior


def with_life_tables(
    prior: Prior, parent_sets: Mapping[Label, ParentSet], rows: Rows | None
) -> Prior:
    """Choose the cuts, the periods and the prior that each `Hazards` leaves to the rows."""
    nodes = dict(prior.nodes)
    for name, family in prior.nodes.items():
        if isinstance(family, Hazards) and family.alpha is None:
            stated(prior, parent_set := parent_sets[name])
            durations = Durations.of(in_memory(rows), name)
            cuts = durations.best(parent_set.names[1:], stated=family.cuts)
            family = Hazards({parent: own for parent, own in cuts.items() if own})
            nodes[name] = family.for_rows(parent_set, durations.rows)
    return prior if nodes == prior.nodes else replace(prior, nodes=nodes)


def with_follow_up(record: Record, new: Dataset) -> Record:
    """Return a record that has taken in new rows, with its curves run on as far as they go."""
    variables, nodes, rows = dict(record.schema), dict(record.prior.nodes), record.rows
    for name, old in record.schema.durations.items():
        if isinstance(new.source, InMemory) and set(old.when) <= set(new.source.frame):
            marks_of_events(name, old, new.source.frame)
        own, end = rows or new.sample(), followed_to(variables[name])
        last = end_of_follow_up(own.values(name), own.is_censored(name), own.frequencies)
        if last is None or (old.last is not None and last <= end * (1 + 1e-9)):
            continue
        if rows is None:
            warn(
                f"The new rows follow {name!r} beyond {end:.10g}, where its curves still end.",
                Advice("To extend them, save the model with {rows}.", rows=True),
            )
            continue
        last = float(np.format_float_positional(last, 12, fractional=False))
        variables[name] = replace(variables[name], censoring=replace(old, last=last))
        if isinstance(family := nodes[name], Hazards):
            nodes[name] = Hazards(family.cuts)
    if rows is None or all(own is record.schema[name] for name, own in variables.items()):
        return record
    record = record.with_variables(variables.values())
    rows = replace(rows, schema=record.schema)
    prior = with_life_tables(replace(record.prior, nodes=nodes), record.parent_sets, rows)
    tables = {n: own for n, own in prior.nodes.items() if isinstance(own, Hazards)}
    return replace(record, prior=prior, families={**record.families, **tables}).with_rows(rows)
