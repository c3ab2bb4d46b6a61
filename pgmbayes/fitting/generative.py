"""A network as a generative PyMC model, with an observed variable for each column.

The variables run over the complete rows, so that they share one dimension and each child follows
its parents. What the other rows say about the parameters is one potential, in the compact form.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import networkx as nx
import numpy as np
import pymc as pm
import pytensor.tensor as pt

from pgmbayes.data.censoring import followed
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import DataError, listing
from pgmbayes.fitting.compiler import Stack, gap_likelihoods, likelihoods, mark_left_out
from pgmbayes.fitting.gaps import observed_data
from pgmbayes.fitting.variables import (
    Scale,
    Tensors,
    add_priors,
    as_counted,
    is_whole,
    scale_of,
    title_of,
)
from pgmbayes.posterior.inference_data import Names, pymc_names
from pgmbayes.posterior.record import Record

MOST_REPEATS = 100_000
"""Whole weights repeat their rows, up to this many rows. Other weights multiply log densities."""

MOST_ROWS = 10_000
"""Above this many complete rows the compact model is the default, as its gradient reads none."""


def suits(record: Record) -> bool:
    """Say whether the rows are kept, and the complete ones are some but not too many."""
    return record.rows is not None and 0 < len(_complete(record.rows)[1]) <= MOST_ROWS


def to_pymc(
    record: Record, *, missing: str = "available", without: Collection[Label] = ()
) -> pm.Model:
    """Return the model in which each column is observed, on the data ``<column>_data``."""
    rows, labels = record.rows_for("to_pymc(observed=True)"), pymc_names(record)
    complete, positions = _complete(rows)
    if hidden := [own.name for own in record.schema.hidden]:
        raise DataError(
            f"No row has the hidden {listing(hidden)}, so the columns cannot be observed variables "
            "given it. Leave out observed=True for the model in which it is summed out."
        )
    if not len(positions):
        emptiest = sorted(rows.schema, key=lambda name: rows.observed(name).sum())
        raise DataError(
            "to_pymc(observed=True) needs some rows with no empty cell, and there are none. Leave "
            f"out the emptiest columns ({listing(emptiest, 3)}), name them in empty_as_state, or "
            "use to_pymc(observed=False)."
        )
    with pm.Model(coords=labels.coords) as model:
        model.add_coord("row", length=len(complete))
        tensors, codes = add_priors(record, labels, record.families), dict[Any, Any]()
        weights = complete.weights
        weights = None if weights is None else pm.Data("row_weight", weights, dims="row")
        for name in nx.lexicographical_topological_sort(record.dag, record.schema.positions.get):
            parent_set, scale = record.parent_sets[name], scale_of(record.schema[name])
            if name in without:
                shown = pm.Data(labels.data[name], scale.values(complete), dims="row")
            else:
                parents = {parent.name: codes[parent.name] for parent in parent_set.parents}
                stated = record.families[name].pymc_distribution(parent_set, tensors[name], parents)
                names = labels.columns[name], labels.data[name]
                own = complete
                if parent_set.node.censoring and parent_set.node.censoring.last is not None:
                    stated, own = _censored(record, name, names[1], *stated, complete)
                shown = _observe(*names, scale, *stated, own, weights)
            codes[name] = scale.as_parent(shown)
        if without:
            pm.Data("row_position", positions, dims="row")
        mark_left_out(record, without)
        if rows.sampling is None and not rows.clustered:
            incomplete = rows.take(~rows.complete(rows.schema) & (rows.frequencies > 0))
            terms = _likelihood(record.with_rows(incomplete), tensors, labels, missing, without)
        else:
            # Configurations count as their effective sizes, which one weight for a row cannot say.
            counted = record.with_rows(replace(complete, sampling=None, design=None, clusters=None))
            terms = _likelihood(record, tensors, labels, missing, without)
            terms += [-term for term in _likelihood(counted, tensors, labels, "available", without)]
        if terms:
            # Setting this to 0 drops the old table's rows, once pymc.set_data has brought new ones.
            weight = pm.Data("incomplete_rows_weight", 1.0)
            pm.Potential("incomplete_rows", weight * pt.add(0, *terms))
    return model


def _complete(rows: Rows) -> tuple[Rows, Array]:
    """Return the complete rows, repeated if their weights allow it, and their positions."""
    positions = np.flatnonzero(rows.complete(rows.schema) & (rows.frequencies > 0))
    weights = rows.frequencies[positions]
    if (weights % 1 == 0).all() and weights.sum() <= max(MOST_REPEATS, len(weights)):
        positions = np.repeat(positions, weights.astype(int))
        return replace(rows.take(positions), weights=None), positions
    return rows.take(positions), positions


@dataclass(frozen=True)
class _Censored:
    """A distribution that takes the keyword ``upper``, at which its values are censored."""

    distribution: Any

    def __call__(self, name: str, *, upper: Any, observed: Any, dims: str, **keywords: Any) -> Any:
        own = self.distribution.dist(**keywords)
        return pm.Censored(name, own, None, upper, observed=observed, dims=dims)

    def dist(self, *, upper: Any, size: Any = None, **keywords: Any) -> Any:
        return pm.Censored.dist(self.distribution.dist(**keywords), None, upper, size=size)


def _censored(
    record: Record, name: Label, data: str, distribution: Any, keywords: Any, rows: Rows
) -> tuple[tuple[Any, Mapping[str, Any]], Rows]:
    """Return a duration's censored distribution, and the rows with the times that it observes.

    The data ``<column>_data_limit`` hold a censored row's own time, and for the others a time just
    after the follow-up.
    """
    node: Any = record.schema[name]
    x, censored = as_counted(record.families[name], node, *followed(rows, name))
    rows = replace(rows, columns={**rows.columns, name: x})
    limits = np.where(censored, rows.values(name), node.censoring.last + 1e-6 * node.scale)
    upper = pm.Data(f"{data}_limit", limits, dims="row")
    return (_Censored(distribution), {**keywords, "upper": upper}), rows


def _observe(
    label: str,
    data: str,
    scale: Scale,
    distribution: Any,
    keywords: Mapping[str, Any],
    rows: Rows,
    weights: Any,
) -> Any:
    """Add a column's variable. It is the family's own distribution wherever that will do."""
    values, example = scale.values(rows), distribution.dist(**keywords)
    if is_whole(scale.outward(example)):
        values = values.round().astype("int64")
    place = {"observed": pm.Data(data, values, dims="row"), "dims": "row"}
    if type(scale) is Scale and weights is None:
        return distribution(label, **keywords, **place)

    def own(arguments: tuple, **options: Any) -> Any:
        return distribution.dist(**dict(zip(keywords, arguments, strict=False)), **options)

    def simulate(*arguments: Any) -> Any:
        return scale.outward(own(arguments, size=arguments[-1]))

    def logp(value: Any, *arguments: Any) -> Any:
        logs = scale.log_density(own(arguments), value)
        return logs if weights is None else arguments[-1] * logs

    # A distribution over states has its probabilities along a last axis.
    cores = ["(k)" if distribution is pm.Categorical else "()" for _ in keywords]
    factors = [] if weights is None else [weights]
    return pm.CustomDist(
        label,
        *keywords.values(),
        *factors,
        dist=simulate,
        logp=logp,
        signature=",".join(cores + ["()"] * len(factors)) + "->()",
        dtype=str(values.dtype),
        class_name=scale.title(title_of(example)),
        **place,
    )


def _likelihood(
    record: Record, tensors: Tensors, labels: Names, missing: str, without: Collection[Label]
) -> list[Any]:
    observed, stack = observed_data(record, missing).without(without), Stack(record)
    needed = observed.touched | {name for name, own in observed.statistics.items() if own.rows > 0}
    stack.add_tensors({name: own for name, own in tensors.items() if name in needed})
    terms = likelihoods(record, observed, tensors, stack, missing)
    return terms + gap_likelihoods(record, observed, tensors, stack, labels)
