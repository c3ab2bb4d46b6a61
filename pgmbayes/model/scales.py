"""Which numbers ``transform="auto"`` changes, in the light of the rest of the model.

A column's own histogram proposes its scale. But it is the column given its parents that must be
Gaussian, and a prior or a coefficient that is stated in the user's units needs those units.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

import numpy as np
import pandas as pd

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Continuous, Discrete, Label, Schema, Variable
from pgmbayes.data.sources import Dataset
from pgmbayes.data.statistics.sufficient import Moments, Tally, ratio, summarise
from pgmbayes.data.timeline import lag
from pgmbayes.data.typing.options import ColumnOptions
from pgmbayes.data.typing.scales import WORTHWHILE, Scales
from pgmbayes.errors import Advice, DataError
from pgmbayes.families.abilities import HasTable
from pgmbayes.families.counting import complete_rows
from pgmbayes.families.normal_inverse_gamma import most_likely_gaussian
from pgmbayes.families.prior import Prior
from pgmbayes.structure.scores import description_length, penalty

ROWS = 5_000
"""The most rows on which a number's two forms are compared."""

TIGHT = math.log(2)
"""Tied values stay Gaussian only for this gain in nats per row, which halves a prediction's sd."""

FINE, SKEWNESS = 3.0, 0.2
"""Unless they are a Gaussian whose sd is ``FINE`` whole units or more. Beyond chance, its residuals
may have this skewness, and twice as much excess kurtosis."""

PERSISTENT = 0.85
"""Above this autocorrelation, a step is about as small as a group is wide, so none are made."""

Parents = Mapping[Label, tuple[Label, ...]]


def transformed(
    dataset: Dataset, options: ColumnOptions, prior: Prior, families: Any, dag: Parents | None
) -> Dataset:
    """Return the dataset with each number on its scale. ``dag`` is None if it is to be learned."""
    stated = _stated_scales(prior, dataset.schema, options)
    if options.transform is None or not dataset.schema.continuous:
        return dataset
    assert dataset.survey is not None
    scales = Scales(dataset.schema, dataset.survey, options, _persistent(dataset))
    kept = _in_stated_units(dataset.schema, prior, families, dag)
    schema = scales.schema(kept)
    free = scales.automatic.difference(options.grouped)
    if changed := {name for name in free if schema[name] != dataset.schema[name]}:
        schema = scales.schema(kept | _better_as_they_are(dataset, schema, scales, changed, dag))
    return replace(dataset, schema=schema.with_variables(stated.values()))


def changed_for_shape(as_read: Dataset, schema: Schema, options: ColumnOptions) -> set[Label]:
    """Return the numbers that were bent or grouped of their own accord, and could be Gaussian.

    Point masses could not, nor whole numbers that are too coarse for a few Gaussians side by side.
    """
    import networkx as nx

    assert as_read.survey is not None
    scales, found = Scales(as_read.schema, as_read.survey, options), set()
    for name in scales.automatic.difference(options.grouped):
        variable, plain = schema[name], cast(Continuous, as_read.schema[name])
        coarse = scales.is_tied(name) and plain.scale < 3 * FINE
        if isinstance(variable, Discrete) or variable.curved:
            found |= set() if coarse or scales.has_masses(name) else {name}
    graph = nx.DiGraph(list(options.arcs))
    tables = (name for name in graph if isinstance(schema[name], Discrete) and name not in found)
    return found.difference(*(nx.ancestors(graph, name) for name in list(tables)))


def _persistent(dataset: Dataset) -> list[Label]:
    """Return the clocks, and the numbers whose ranks closely follow those of one slice before."""
    if dataset.slices is None or (rows := dataset.rows) is None:
        return []
    names = [own.name for own in rows.schema.continuous if lag(own.name) in rows.schema]
    ranks = {name: pd.Series(rows.columns[name]).rank() for name in [*names, *map(lag, names)]}
    with np.errstate(all="ignore"):
        found = [name for name in names if ranks[name].corr(ranks[lag(name)]) > PERSISTENT]
    return [*found, *dataset.slices.timeline.clocks]


def _stated_scales(prior: Prior, schema: Schema, options: ColumnOptions) -> dict[Label, Variable]:
    """Return the scales that a prior's numbers are on, refusing a ``transform`` that differs."""
    carried = (v for family in prior.nodes.values() for v in getattr(family, "scales", ()))
    found = {v.name: v for v in (*carried, *prior.scales)}
    found = {name: v for name, v in found.items() if isinstance(schema.get(name), Continuous)}
    for name, variable in list(found.items()):
        choice = options.transform_of(name)
        if isinstance(variable, Discrete):
            suits = choice is not None
        else:
            suits = variable.transform is not None and choice in ("auto", variable.transform.curve)
        if suits:
            continue
        if prior.nodes and (isinstance(variable, Discrete) or variable.curved):
            raise DataError(
                f"The prior is stated for {name!r} on another scale ({variable}).",
                Advice(
                    "Leave out {transform}, or take a prior that was fitted with it.", transform=...
                ),
            )
        del found[name]
    return found


def _in_stated_units(
    schema: Schema, prior: Prior, families: Any, dag: Parents | None
) -> set[Label]:
    """Return the nodes that have a regression of the user's, with all that may be their parents."""
    if isinstance(families, str):
        return set(schema)
    own = {**prior.nodes, **(families if isinstance(families, Mapping) else {})}
    nodes = {name for name, family in own.items() if not isinstance(family, HasTable)}
    if dag is None:
        return set(schema) if nodes else set()
    return nodes.union(*(dag.get(name, ()) for name in nodes))


def _better_as_they_are(
    dataset: Dataset, schema: Schema, scales: Scales, changed: set[Label], dag: Parents | None
) -> set[Label]:
    """Return the changed numbers that belong to a regression which is better without the change.

    So a tight linear relation is neither bent nor cut into groups, and a column that is Gaussian
    within distant classes is not taken for a skewed one.
    """
    target = dataset.target
    plain, scaled = (replace(dataset, schema=own).sample(ROWS) for own in (dataset.schema, schema))
    plain, scaled = plain.with_class(target), scaled.with_class(target)
    size = dataset.survey.rows if dataset.survey else 0
    kept: set[Label] = set()
    for name, parents in (dag or _likely_parents(plain, target)).items():
        members = changed.intersection((name, *parents))
        if not members or not isinstance(node := plain.schema[name], Continuous) or node.censoring:
            continue
        if isinstance(schema[name], Discrete) and dag:
            table = ParentSet(schema[name], tuple(schema[parent] for parent in parents))
            if table.free_parameters > size and any(p in members for p in parents):
                kept |= members
                continue
        if scales.has_masses(name) and name in members:
            continue
        # A point mass has a probability where a Gaussian has a density, so it is not compared.
        numbers = [p for p in parents if isinstance(plain.schema[p], Continuous)]
        of_class = (target,) if target in parents else ()
        network: dict[Label, tuple[Label, ...]] = {
            p: of_class for p in numbers if not scales.has_masses(p)
        }
        network[name] = parents
        tied = any(
            scales.has_masses(one)
            or (scales.is_tied(one) and not _is_gaussian(plain, one, network))
            for one in members
        )
        before, after = (_length(own, network, target, not tied) for own in (plain, scaled))
        if after - before > plain.frequencies.sum() * (TIGHT if tied else -WORTHWHILE):
            kept |= members
    return kept


def _is_gaussian(rows: Rows, name: Label, network: Parents) -> bool:
    """Say whether a whole number is a finely rounded Gaussian given its parents."""
    node: Any = rows.schema[name]
    parent_set = ParentSet(node, tuple(rows.schema[parent] for parent in network[name]))
    rows, moments = complete_rows(rows, parent_set), summarise(rows, parent_set)
    assert isinstance(moments, Moments)
    fitted, cell = most_likely_gaussian(moments), rows.cells(parent_set.discrete)[0]
    design = [np.ones(len(rows)), *(rows.columns[p.name] for p in parent_set.continuous)]
    means = (fitted.coefficients.reshape(-1, len(design))[cell] * np.transpose(design)).sum(axis=1)
    sds = np.sqrt(np.ravel(fitted.variance))[cell]
    if not len(rows) or np.median(sds) * node.scale < FINE:
        return False
    scores, size = (rows.columns[name] - means) / sds, rows.frequencies.sum()
    skewness, kurtosis = (np.average(scores**p, weights=rows.frequencies) for p in (3, 4))
    limit = SKEWNESS + 2 * math.sqrt(6 / size)
    return bool(abs(skewness) <= limit and abs(kurtosis - 3) <= 2 * limit)


def _length(rows: Rows, network: Parents, target: Label | None, charged: bool) -> float:
    """Return the description length of some nodes, without their parameters unless ``charged``.

    An arc from a number to groups is reversed.
    """
    schema, parents = rows.schema, {name: list(own) for name, own in network.items()}
    for name, own in network.items():
        for parent in own if isinstance(schema[name], Discrete) else ():
            if isinstance(schema[parent], Continuous):
                parents[name].remove(parent)
                parents.get(parent, []).append(name)
    sets = {n: ParentSet(schema[n], tuple(schema[p] for p in own)) for n, own in parents.items()}
    counted = Tally.of(rows, sets, target)
    length = description_length(sets, target, counted.statistics, counted.baselines)
    parameters = sum(own.free_parameters for own in sets.values())
    return length if charged else length - penalty("mdl", parameters, counted.size)


def _likely_parents(rows: Rows, target: Label | None) -> Parents:
    """Give each number the class, and the one other column that explains most of its variance."""
    names = [variable.name for variable in rows.schema.continuous if not variable.censoring]
    values = np.nan_to_num([rows.columns[name] for name in names]) * np.sqrt(rows.frequencies)
    products = values @ values.T
    explained = list(
        ratio(products**2, products.diagonal()[:, None]) * ~np.eye(len(names), dtype=bool)
    )
    others = [v for v in rows.schema.discrete if v.name != target and 10 * len(v) <= len(rows)]
    for variable in others:
        members = rows.columns[variable.name] == np.arange(len(variable))[:, None]
        members = members * np.sqrt(rows.frequencies)
        explained.append(ratio((members @ values.T) ** 2, (members**2).sum(1)[:, None]).sum(0))
    candidates = [*names, *(variable.name for variable in others)]
    first = () if target is None or target in rows.schema.durations else (target,)
    best = [candidates[place] for place in np.argmax(explained, axis=0)]
    return {n: first if p == n else (*first, p) for n, p in zip(names, best, strict=True)}
