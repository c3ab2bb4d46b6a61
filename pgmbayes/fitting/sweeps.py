"""Values for the empty cells: a first guess from similar rows, and Gibbs sweeps under one draw.

In a sweep, ``hidden`` marks by column the cells to draw, and ``needed`` the rows in which a node's
likelihood counts. ``cpds`` have one draw each, and parents come before their children.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.families.adaptive.terms import column_scores
from pgmbayes.families.cpd import Parametric
from pgmbayes.families.protocol import log_likelihood_of
from pgmbayes.structure.ordering import MOST_PARENTS, Associations

MATCHING_SWEEPS, DONORS = 5, 5
"""Matching goes over the columns this many times, and draws from this many nearest rows."""

CANDIDATES = 5
"""A sweep weighs this many values for each empty cell: all the states, if there are no more."""

JOINT_CANDIDATES = 4
"""A row's present cells compete with fresh ones, among this many candidates in all."""

MOST_COPIES = 20
"""An incomplete row with a frequency weight is split into at most this many rows."""


def incomplete(rows: Rows) -> list[Label]:
    """Return the columns that have empty cells."""
    return [name for name in rows.schema if not rows.observed(name).all()]


def separated(rows: Rows) -> Rows:
    """Copy each incomplete row that counts many times, so that its cases can be filled in apart."""
    if rows.weights is None:
        return rows
    gaps = ~rows.complete(rows.schema)
    copies = np.where(gaps, rows.weights.clip(1, MOST_COPIES), 1).astype(int)
    return replace(rows, weights=rows.weights / copies).take(
        np.repeat(np.arange(len(rows)), copies)
    )


def match_donors(rows: Rows, rng: np.random.Generator) -> Rows:
    """Fill each empty cell from a row with a similar prediction (predictive mean matching)."""
    from scipy.spatial import KDTree

    if not (names := incomplete(rows)):
        return rows
    associations = Associations.of(rows)
    scores = {name: np.asfortranarray(column_scores(rows, name)) for name in rows.schema}
    columns = {name: column.copy() for name, column in rows.columns.items()}
    for name in names * MATCHING_SWEEPS:
        known, strength = rows.observed(name), associations.with_others(name)
        if name in rows.schema.durations:  # It is no parent, so its empty cells are never used.
            continue
        if not known.any():
            columns[name][:] = 0
            continue
        others = sorted(strength, key=strength.__getitem__, reverse=True)[:MOST_PARENTS]
        design = np.vstack([np.ones(len(rows)), *(scores[other].T for other in others)]).T
        weighted = design.T * (known * rows.frequencies / rows.frequencies.mean())
        outcome = scores[name] if isinstance(rows.schema[name], Discrete) else scores[name][:, :1]
        gram = weighted @ design + np.eye(design.shape[1])
        predicted = design @ np.linalg.solve(gram, weighted @ outcome)
        # The noise breaks ties, so that rows with the same prediction have different donors.
        predicted = np.hstack([predicted, rng.normal(0, 1e-6, (len(rows), 1))])
        nearest = rng.integers(min(DONORS, known.sum()), size=np.count_nonzero(~known))
        tree = KDTree(predicted[known], 32, balanced_tree=False, compact_nodes=False)
        donors = tree.query(predicted[~known], range(1, DONORS + 1), eps=0.2)[1]
        donors = np.flatnonzero(known)[donors[np.arange(len(donors)), nearest]]
        columns[name][~known], scores[name][~known] = columns[name][donors], scores[name][donors]
    return replace(rows, columns=columns, shared=())


def sweep_columns(
    names: list[Label],
    filled: Rows,
    hidden: Mapping[Label, Array],
    needed: Mapping[Label, Array],
    cpds: Mapping[Label, Parametric],
    rng: np.random.Generator,
) -> Rows:
    """Draw some columns' empty cells again, one after another, given the rest of each row.

    A node with many values keeps its present one among candidates from its own CPD, and one of
    them is chosen by the children's likelihood. That leaves the right distribution unchanged.
    """
    columns = {**filled.columns, **{name: filled.columns[name].copy() for name in names}}
    for name in names:
        gaps, cpd = np.flatnonzero(hidden[name]), cpds[name]
        node = cpd.parent_set.node
        weighed = [own for own in cpds.values() if node in own.parent_set.parents]
        every = isinstance(node, Discrete) and len(node) <= CANDIDATES
        count = len(node) if isinstance(node, Discrete) and every else CANDIDATES
        members = {own for other in (cpd, *weighed) for own in other.parent_set.names}
        # A row's candidates are neighbours, since a CPD need not work out equal parents twice.
        rows = np.repeat(gaps, count)
        trial = {other: columns[other][rows] for other in members}
        if every:
            trial[name], weighed = np.tile(np.arange(count), len(gaps)), [cpd, *weighed]
        else:
            drawn = cpd.distribution(cpd.parent_set, trial).ppf(rng.random((len(rows), 1)))
            trial[name][:] = np.where(np.arange(len(rows)) % count, drawn[:, 0], trial[name])
        logs = rng.gumbel(size=count * len(gaps))
        for own in weighed:
            logs += _counted_logs(own, trial, needed[own.parent_set.name][rows], filled, rows)
        chosen = logs.reshape(-1, count).argmax(axis=1) + count * np.arange(len(gaps))
        columns[name][gaps] = trial[name][chosen]
    return replace(filled, columns=columns)


def sweep_rows(
    filled: Rows,
    hidden: Mapping[Label, Array],
    needed: Mapping[Label, Array],
    cpds: Mapping[Label, Parametric],
    rng: np.random.Generator,
) -> Rows:
    """Draw all of a row's empty cells at once, in the rows that have several.

    Two cells that determine each other, as a question and its follow-up do, cannot change one at a
    time. The present cells are one candidate, and the others are simulated with parents first.
    """
    if not len(rows := np.flatnonzero(np.sum([hidden[name] for name in cpds], axis=0) > 1)):
        return filled
    copies = np.repeat(rows, JOINT_CANDIDATES)
    trial = {name: own[copies] for name, own in filled.columns.items()}
    empty = {name: hidden[name][copies] for name in cpds if hidden[name][rows].any()}
    fresh = np.arange(len(copies)) % JOINT_CANDIDATES > 0
    logs = rng.gumbel(size=len(fresh))
    for name, cpd in cpds.items():
        family = [name, *(parent.name for parent in cpd.parent_set.parents)]
        own = empty.get(name, np.zeros_like(fresh))
        if len(which := np.flatnonzero(own & fresh)):
            given = cpd.distribution(cpd.parent_set, {n: trial[n][which] for n in family})
            trial[name][which] = given.ppf(rng.random((len(which), 1)))[:, 0]
        touched = np.any([own, *(empty[n] for n in family if n in empty)], axis=0)
        logs += _counted_logs(cpd, trial, touched & needed[name][copies] & ~own, filled, copies)
    chosen = logs.reshape(len(rows), -1).argmax(axis=1) + JOINT_CANDIDATES * np.arange(len(rows))
    columns = {**filled.columns, **{name: filled.columns[name].copy() for name in empty}}
    for name in empty:
        columns[name][rows] = trial[name][chosen]
    return replace(filled, columns=columns)


def _counted_logs(
    cpd: Parametric, trial: Mapping[Label, Array], counted: Array, filled: Rows, rows: Array
) -> Array:
    """Return a node's log likelihood in the ``counted`` candidates for some rows, and else 0."""
    found, which = np.zeros(len(rows)), np.flatnonzero(counted)
    if len(which):
        some = slice(None) if len(which) == len(rows) else which
        columns = {name: trial[name][some] for name in cpd.parent_set.names}
        found[some] = log_density(cpd, columns, filled.is_censored(cpd.parent_set.name)[rows[some]])
    return found


def log_density(
    cpd: Parametric, columns: Mapping[Label, Array], censored: Array | None = None
) -> Array:
    """Return a node's log likelihood in each row, under a CPD that has one draw."""
    own = cpd.parent_set
    return log_likelihood_of(cpd.distribution(own, columns), columns[own.name], censored)[:, 0]
