"""Linear NOTEARS (Zheng, Aragam, Ravikumar and Xing, 2018): a DAG by continuous optimisation.

With S the covariance in the user's units, it minimises
``tr((I - W)' S (I - W)) / 2 + l1 |W|`` subject to ``h(W) = tr(exp(W * W)) - d = 0``.
"""

import numpy as np
from scipy.linalg import expm
from scipy.optimize import Bounds, minimize

from pgmbayes.budget import one_thread
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Schema
from pgmbayes.data.statistics.sufficient import Moments
from pgmbayes.errors import Advice, DataError, PgmBayesError, TooLarge, listing
from pgmbayes.structure.search import Parents, Search, parents_in, reachability

MAX_COLUMNS = 300
ACYCLIC = 1e-8
MAX_PENALTY = 1e16


def joint_parent_set(schema: Schema) -> ParentSet:
    """The parent set whose moments are those of all the columns, which must be continuous."""
    if schema.discrete:
        names = [variable.name for variable in schema.discrete]
        raise DataError(
            f"NOTEARS takes continuous columns only, and these are discrete: {listing(names)}.",
            Advice(
                "Name them in {ignore} or {continuous}, or use {method}.",
                ignore=...,
                continuous=...,
                method="hill-climb",
            ),
        )
    if len(schema) > MAX_COLUMNS:
        raise TooLarge(
            f"NOTEARS takes at most {MAX_COLUMNS} columns, not {len(schema):,}.",
            Advice("Ignore some, or use {method}.", method="hill-climb"),
        )
    return ParentSet(schema.variables[-1], schema.variables[:-1])


def notears(
    schema: Schema, moments: Moments, search: Search, l1: float, threshold: float
) -> Parents:
    """The arcs whose weights reach ``threshold``, less the weakest of any that close a cycle."""
    if not (l1 >= 0 and threshold >= 0):
        raise PgmBayesError(f"l1 and threshold must be 0 or more, not {l1!r} and {threshold!r}.")
    if moments.rows < 2:
        raise DataError(
            "NOTEARS learns from the rows with no empty cell, and there are fewer than 2.",
            Advice("Ignore the emptiest columns, or use {method}.", method="hill-climb"),
        )
    scales = np.array([variable.scale for variable in schema.continuous])
    covariance = moments.scatter / moments.rows * np.outer(scales, scales)
    required = search.required(schema.variables)
    downstream = reachability(required)
    permitted = search.permitted(schema.variables) & ~downstream.T
    with one_thread():
        weights = np.abs(_optimised(covariance, permitted, np.where(required, 0.0, l1)))
    arcs = required.copy()
    for place in np.argsort(-weights, axis=None, kind="stable"):
        parent, child = np.unravel_index(place, weights.shape)
        if weights[parent, child] < threshold or weights[parent, child] == 0:
            break
        if not downstream[child, parent]:
            arcs[parent, child] = True
            downstream |= np.outer(downstream[:, parent], downstream[child])
    return parents_in(arcs, schema.variables)


def acyclicity(weights: Array) -> tuple[float, Array]:
    """Return ``h(W)``, which is 0 just when the weights form a DAG, and its gradient."""
    walks = expm(weights * weights)
    return float(np.trace(walks)) - len(weights), 2 * weights * walks.T


def _optimised(covariance: Array, permitted: Array, l1: Array) -> Array:
    """An augmented Lagrangian. W is a positive part less a negative one, which smooths ``|W|``."""
    size, free = len(covariance), int(permitted.sum())
    costs = np.tile(l1[permitted], 2)

    def matrix(parts: Array) -> Array:
        weights = np.zeros((size, size))
        weights[permitted] = parts[:free] - parts[free:]
        return weights

    def objective(parts: Array, strength: float, multiplier: float) -> tuple[float, Array]:
        weights = matrix(parts)
        residual = np.eye(size) - weights
        pull = covariance @ residual
        h, slope = acyclicity(weights)
        value = (residual * pull).sum() / 2 + (strength * h / 2 + multiplier) * h + costs @ parts
        gradient = ((strength * h + multiplier) * slope - pull)[permitted]
        return value, np.concatenate([gradient, -gradient]) + costs

    parts, strength, multiplier, cycles = np.zeros(2 * free), 1.0, 0.0, np.inf
    while free and cycles > ACYCLIC and strength < MAX_PENALTY:
        with np.errstate(over="ignore", invalid="ignore"):  # a line search may overshoot
            trial = minimize(
                objective, parts, (strength, multiplier), "L-BFGS-B", True, bounds=Bounds(0, np.inf)
            ).x
            h = acyclicity(matrix(trial))[0]
        if h <= cycles / 4:
            parts, cycles, multiplier = trial, h, multiplier + strength * h
        else:
            strength *= 10
    return matrix(parts)
