"""An analysis of clustered rows, fitted again with each group's own effects in every node."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from pgmbayes.analysis.analyzing import with_account
from pgmbayes.data.parent_set import parent_sets_of
from pgmbayes.data.rows import Rows, code_type
from pgmbayes.data.schema import Label, Schema
from pgmbayes.errors import Advice, DataError, PgmBayesError
from pgmbayes.families.adaptive.clustering import value_by_cluster
from pgmbayes.families.adaptive.family import Adaptive
from pgmbayes.families.dirichlet import Dirichlet
from pgmbayes.fitting.chunks import with_chosen_forms
from pgmbayes.model.quick import quick_posterior
from pgmbayes.posterior.groups import group_column, group_variable, without_groups
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Analysis
from pgmbayes.structure.ordering import MOST_PARENTS


def with_group_term(posterior: Any) -> Posterior:
    """Return the posterior of the same network, with the groups as a parent of all its nodes.

    The groups' own table counts their rows, so that an answer about several groups is of the rows
    that those groups have. A column that is constant within groups is looked up from the group,
    and is a parent of the others, so that a group is pooled towards those that are like it.
    """
    record = posterior.record
    if (column := group_column(record)) is None:
        raise PgmBayesError(
            "Only an analysis of rows in clusters has a second network for single groups.",
            Advice("Call analyze with {clusters}.", clusters=...),
        )
    if record.rows is None and record.subsample is None:
        raise DataError(*without_groups(column))
    group, old = group_variable(record.design), record.schema
    left_out = tuple(own for own in old.left_out if own[0] != column)
    schema = replace(old, variables=(group, *old.variables), left_out=left_out)
    grouped = partial(_with_groups, schema)
    kept = None if record.rows is None else grouped(record.rows)
    long = record.subsample.changed(grouped) if kept is None else None
    rows = long.rows if long else grouped(record.rows)
    constant = [name for name in record.adapting if value_by_cluster(rows, name) is not None]
    parents: dict[Label, tuple[Label, ...]] = dict.fromkeys(constant, (column,))
    known = [name for name in constant if name not in old.durations][:MOST_PARENTS]
    for name in (name for name in record.adapting if name not in constant):
        parents[name] = (column, *dict.fromkeys([*known, *record.parent_sets[name].names[1:]]))
    order = sorted(parents, key=lambda name: len(parents[name]))
    parent_sets, table = parent_sets_of(schema, parents), Dirichlet(np.full(len(group), 0.01))
    counts = long.margins[column] if long else table.statistics(parent_sets[column], rows)
    record = replace(
        record,
        schema=schema,
        parent_sets=parent_sets,
        rows=kept,
        subsample=long,
        families={column: table, **record.families, **dict.fromkeys(parents, Adaptive())},
        statistics={column: counts, **record.statistics},
        baselines={column: counts, **record.baselines},
    ).with_attached(Analysis({}))
    record = with_chosen_forms(record)
    found = quick_posterior(record, posterior.size, getattr(posterior, "seed", None) or 0, "auto")
    return with_account(found, order, record)


def _with_groups(schema: Schema, rows: Any) -> Rows:
    """Return the rows with their clusters as the first variable of a schema."""
    codes = rows.clusters.astype(code_type(rows.design.count))
    return replace(rows, schema=schema, columns={rows.design.column: codes, **rows.columns})
