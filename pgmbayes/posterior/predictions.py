"""Predictions for many rows, from a posterior.

Joints are ``ln P(class, observed attributes)`` with densities in the user's units. Whatever the
rows hold in the predicted column is ignored.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cache, partial, reduce
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.budget import runs
from pgmbayes.data.cells import count_rows
from pgmbayes.data.coding import code_table
from pgmbayes.data.frames import as_frame, is_dask, map_rows
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import EMPTY, Array, Continuous, Discrete, Label, Schema, Variable
from pgmbayes.data.skips import has_empty_state, skipped
from pgmbayes.errors import (
    Advice,
    DataError,
    ImpossibleEvidence,
    PgmBayesError,
    listing,
    require_share,
    warn,
)
from pgmbayes.families.cpd import state_index
from pgmbayes.families.normal_inverse_gamma import nearest_conjugate
from pgmbayes.inference import likelihood, routes
from pgmbayes.inference.engines import row_intervals
from pgmbayes.inference.engines.row_intervals import class_ends, sorted_ends
from pgmbayes.inference.events import GroupMixture
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.factors.parameters import SMALLEST_DRAW, Predictive
from pgmbayes.inference.misfit import reach, row_variances, widened_shares
from pgmbayes.inference.planning.plan import ELIMINATION, TREE, joined, plan_for
from pgmbayes.inference.source import Source
from pgmbayes.inference.summaries import kish_size, resampled, warn_if_few
from pgmbayes.inference.survival import Knots, duration_in, end_of, require_time
from pgmbayes.logs import log, log_sum, normalised
from pgmbayes.posterior.base import BasePosterior

INTERVAL_CELLS = 2**21
"""The draws of this many class probabilities are held at once."""

MOST_PERIODS = 50
"""About this many cells of a duration are held for each row and draw."""

FEWEST_RECORDED = 100
"""A variable that is recorded in fewer rows may tie its children's CPDs closely to each other."""


def class_log_joint(posterior: BasePosterior, rows: Rows) -> Array:
    """Return the posterior predictive joint, ``(rows, classes)``."""
    return _predictive(posterior, rows, class_of(posterior.schema, posterior.target), None, True)[0]


def predict(
    posterior: BasePosterior, data: Any, variable: Label | None, prob: float
) -> pd.DataFrame:
    """Return a number's mean and predictive interval, or the likeliest state, for each row."""
    require_share("prob", prob)
    node = _predicted(posterior.schema, posterior.target if variable is None else variable)
    index, rows = rows_to_predict(data, posterior.schema, node)
    found = _predictions(posterior, node, index, rows, prob)
    for skip in rows.schema.skips:
        if skip.name == node.name and not has_empty_state(rows.schema, skip):
            found = found.mask(np.broadcast_to(skipped(rows, skip)[:, None], found.shape))
    return found


def _predictions(
    posterior: BasePosterior, node: Variable, index: pd.Index, rows: Rows, prob: float
) -> pd.DataFrame:
    if isinstance(node, Continuous):
        ensemble = posterior._ensemble
        if ensemble.members[0][0].point is None and (near := projection(posterior)):
            ensemble = replace(ensemble, members=[(Source(near), 0.0)])
        found = row_intervals.predicted(ensemble, rows, node, prob)
        _require_possible(np.isfinite(found[1:]).all(axis=0))
        if math.isinf(end := end_of(node)):
            return pd.DataFrame(found[:3].T, index, ["mean", "lower", "upper"])
        _, lower, upper, median = found
        bounds = {"lower": np.minimum(lower, end), "upper": np.where(upper > end, np.inf, upper)}
        return pd.DataFrame({"median": np.where(median > end, np.nan, median), **bounds}, index)
    table = class_probabilities(_predictive(posterior, rows, node, None, False)[0])
    if node.groups:
        number = GroupMixture(node.groups, table.T)
        lower, upper = (number.quantile((1 + sign * prob) / 2) for sign in (-1, 1))
        return pd.DataFrame(
            {"mean": table @ node.groups.means, "lower": lower, "upper": upper}, index
        )
    best = np.arange(len(rows)), table.argmax(axis=1)
    lower, upper = (end[best] for end in _ends(posterior, rows, node, None, prob))
    states = state_index(node)[best[1]]
    return pd.DataFrame(
        {"state": states, "probability": table[best], "lower": lower, "upper": upper}, index
    )


def predict_risk(
    posterior: BasePosterior, data: Any, time: float, variable: Label | None, prob: float
) -> pd.DataFrame:
    """Return each row's chance that a duration has ended by a time, with its interval."""
    require_share("prob", prob)
    schema, ensemble = posterior.schema, posterior._ensemble
    node = duration_in(schema, variable)
    require_time(node, "time", time)
    index, rows = rows_to_predict(data, schema, node)
    source: Any = Knots(node, np.array([-1.0, time])).spans(ensemble.members[0][0])
    empty = {**rows.columns, node.name: np.full(len(rows), EMPTY, np.int8)}
    spans, found = replace(rows, schema=source.schema, columns=empty), np.empty((3, len(rows)))
    for some in runs(len(rows), posterior.size * MOST_PERIODS, 4 * INTERVAL_CELLS):
        joint = likelihood.log_joint(source.draws, spans.take(some), node.name, whole=False)
        risks = class_probabilities(joint.T, np.arange(len(rows))[some])[..., 0].T
        found[0, some], found[1:, some] = risks.mean(axis=-1), sorted_ends(risks.copy(), prob)
    if ensemble.misfit is not None:
        variances = row_variances(ensemble.misfit, [ensemble.members[0][0].graph], node.name, rows)
        found[1:] = widened_shares(found[0], found[1], found[2], reach(variances, prob))
    return pd.DataFrame(found.T, index, ["risk", "lower", "upper"])


def predict_proba(
    posterior: BasePosterior, data: Any, class_prior: Any = None, variable: Label | None = None
) -> Any:
    """Return a frame of predictive class probabilities; for a Dask frame, a lazy one."""
    target = class_of(posterior.schema, posterior.target if variable is None else variable)
    prior = _log_class_prior(target, class_prior)
    if is_dask(data):
        each = partial(predict_proba, posterior, class_prior=class_prior, variable=variable)
        return map_rows(data, lambda part: each(part).rename_axis(columns=None), target.states)
    index, rows = rows_to_predict(data, posterior.schema, target)
    joint, ess = _predictive(posterior, rows, target, prior, whole=False)
    frame = _class_frame(class_probabilities(joint), index, target)
    if ess is not None:
        frame.attrs["ess"] = ess
    return frame


def predict_interval(
    posterior: BasePosterior,
    data: Any,
    prob: float,
    class_prior: Any = None,
    variable: Label | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the ends of each class probability's equal-tailed interval over the draws."""
    require_share("prob", prob)
    target = class_of(posterior.schema, posterior.target if variable is None else variable)
    index, rows = rows_to_predict(data, posterior.schema, target)
    lower, upper = _ends(posterior, rows, target, _log_class_prior(target, class_prior), prob)
    return _class_frame(lower, index, target), _class_frame(upper, index, target)


def _ends(
    posterior: BasePosterior, rows: Rows, target: Discrete, prior: Array | None, prob: float
) -> Array:
    """Return the intervals' ends as ``(2, rows, classes)``."""
    shift, first = _shift(posterior, target, prior, by_draw=True), posterior._members[0][0]._batch
    if len(posterior._members) == 1 and not first.graph.general:
        ends = class_ends(first, rows, target.name, shift, prob)
    else:
        ends = np.full((2, len(rows), len(target)), np.nan)
    rest = np.flatnonzero(np.isnan(ends[0, :, 0]))
    for some in runs(len(rest), posterior.size * len(target), INTERVAL_CELLS):
        joint = _drawn(posterior, rows.take(rest[some]), target, False) + shift
        drawn = class_probabilities(joint.T, rest[some])
        ends[:, rest[some]] = sorted_ends(np.moveaxis(drawn, 0, -1), prob)
    ensemble = posterior._ensemble
    if ensemble.misfit is None:
        return ends
    graphs = [source.graph for source, _ in ensemble.members]
    variances = row_variances(ensemble.misfit, graphs, target.name, rows)
    if not variances.any():
        return ends
    point = class_probabilities(_predictive(posterior, rows, target, prior, False)[0])
    return np.array(widened_shares(point, ends[0], ends[1], reach(variances, prob)[:, None]))


def _predicted(schema: Schema, name: Label | None) -> Variable:
    if name is None:
        raise PgmBayesError(
            "This model has no target to predict.",
            Advice(
                "Name a variable, learn or fit it with {target}, or use query().",
                shell="Fit it with {target}.",
                target=...,
            ),
        )
    return schema[name]


def class_of(schema: Schema, target: Label | None) -> Discrete:
    if target in schema.durations:
        raise PgmBayesError(f"Variable {target!r} is a duration. Use predict_risk() or predict().")
    if isinstance(variable := _predicted(schema, target), Continuous):
        raise PgmBayesError(f"Variable {target!r} is a number, and has no classes. Use predict().")
    return variable


def rows_to_predict(data: Any, schema: Schema, target: Variable) -> tuple[pd.Index, Rows]:
    """Return the caller's index, and the rows in codes without the predicted column."""
    frame = as_frame(data)
    return frame.index, code_table(frame, schema, skip=[target.name])


def class_probabilities(joint: Array, positions: Array | None = None) -> Array:
    """Normalise log joints ``(..., rows, classes)``. ``positions`` are the rows' in their table."""
    possible = np.isfinite(joint.max(axis=-1))
    _require_possible(possible.all(axis=tuple(range(possible.ndim - 1))), positions)
    return normalised(joint, -1)


def _require_possible(possible: Array, positions: Array | None = None) -> None:
    if not possible.all():
        row = possible.argmin() if positions is None else positions[possible.argmin()]
        raise ImpossibleEvidence(
            f"Row {row + 1:,} has probability zero under every class: a number in it is too far "
            "from the training data. Correct it, or leave its cell empty."
        )


def _class_frame(values: Array, index: pd.Index, target: Discrete) -> pd.DataFrame:
    return pd.DataFrame(values, index, state_index(target).rename(None), copy=False)


def _log_class_prior(target: Discrete, class_prior: Any) -> Array | None:
    """The log of the caller's class shares: a dict by class, or a list in the classes' order."""
    if class_prior is None:
        return None
    if isinstance(class_prior, Mapping | pd.Series):
        by_code = {target.code(state): share for state, share in class_prior.items()}
        class_prior = [by_code[code] for code in sorted(by_code)]
    try:
        shares = np.array(class_prior, float)
    except (TypeError, ValueError):
        shares = np.zeros(0)
    if shares.shape != (len(target),) or not (shares.min() >= 0 and 0 < shares.sum() < np.inf):
        raise DataError(
            f"The class prior needs a share for each of {listing(target.states)}, "
            f"none negative and not all 0, and it is {class_prior!r}."
        )
    return log(shares / shares.sum())


def _shift(posterior: BasePosterior, target: Discrete, prior: Array | None, by_draw: bool) -> Array:
    """Return ``ln prior - ln P(class)`` as ``(classes, 1, draws)``: it swaps one for the other."""
    if prior is None:
        return np.zeros((1, 1, 1))
    solve = partial(routes.marginals, names=[target.name])
    own: Any = posterior._ensemble.mixed(Evidence(), TREE, solve)[0]
    probabilities = own.drawing() if by_draw else own.predictive[:, None]
    return (prior[:, None] - np.log(np.maximum(probabilities, SMALLEST_DRAW)))[:, None]


def _drawn(posterior: BasePosterior, rows: Rows, target: Discrete, whole: bool) -> Array:
    """Return each draw's log joint, ``(classes, rows, draws)``."""
    joint = partial(likelihood.log_joint, rows=rows, target=target.name, whole=whole)
    joints = [joint(member._batch) for member, _ in posterior._members]
    return joints[0] if len(joints) == 1 else np.concatenate(joints, axis=-1)


def _predictive(
    posterior: BasePosterior, rows: Rows, target: Discrete, prior: Array | None, whole: bool
) -> tuple[Array, float | None]:
    """Return the predictive joint and, for a mean over draws, the rows' least effective size."""
    members, size, first = posterior._members, posterior.size, posterior._members[0][0]._source
    _warn_if_unsupported(first, rows, target)
    # With general CPDs, weighting every row by every draw would cost far more than it changes.
    near = None if first.point else projection(posterior)
    if first.point or near or first.graph.general:
        total = log_sum(np.array([weight for _, weight in members]), 0)
        joint = partial(
            likelihood.log_joint, rows=rows, target=target.name, whole=whole or len(members) > 1
        )
        points = (
            (own._source.point or near or _averaged(own), weight - total) for own, weight in members
        )
        found = reduce(
            np.logaddexp, (joint(p) + weight if weight else joint(p) for p, weight in points)
        )
        return (found if prior is None else found + _shift(posterior, target, prior, False))[
            ..., 0
        ].T, None
    shift = _shift(posterior, target, prior, by_draw=True)
    mean, ess = np.empty((len(target), len(rows))), np.empty(len(rows))
    for some in runs(len(rows), size * len(target), INTERVAL_CELLS):
        drawn = _drawn(posterior, rows.take(some), target, True) + shift
        if target.hidden and not whole:
            # The rows to class are mostly those of the fit, whose draws have seen them already.
            _require_possible(np.isfinite(totals := log_sum(drawn, 0)).all(axis=-1))
            drawn -= totals
        mean[:, some] = log_sum(drawn, -1) - math.log(size)
        ess[some] = kish_size(normalised(log_sum(drawn, 0), -1))
    least = float(ess.min(initial=size))
    warn_if_few(least, size, f"the worst of these {len(rows):,} rows")
    return mean.T, least


def _averaged(posterior: BasePosterior) -> Predictive:
    return Predictive(posterior._batch.graph, posterior._drawn, posterior.size)


def _warn_if_unsupported(source: Source, rows: Rows, target: Discrete) -> None:
    """Warn of the rows in which the target's own parents are in states that no training row had."""
    unseen = source.unseen and source.unseen(target.name)
    if unseen is None or not unseen.ndim:
        return
    cell, complete = rows.cells(source.graph.parent_sets[target.name].discrete)
    if count := int(unseen.ravel()[cell[complete]].sum()):
        warn(
            f"The prediction for {count_rows(count)} rests on table rows with no data: the "
            f"parents of {target.name!r} are in states that no training row had together, so the "
            "prior alone speaks.",
            Advice(
                "Give it fewer parents, or a regression family with {families}.", families="auto"
            ),
        )


def projection(posterior: BasePosterior) -> Predictive | None:
    """Return the predictive of a mixture of closed forms, if its variables are recorded enough.

    Its independent CPDs stand in for the dependent ones, since weighting every draw by every row is
    slow, and a long row leaves few draws with any weight. The network nearest to the posterior
    predictive has that predictive's own conditionals: given a configuration of its parents, a CPD's
    draws count by the probability that they give to it. A regression's draws are then replaced by
    the nearest closed form, so that a row costs one Student's t and not a density for each draw.
    """
    draws, counted = posterior._batch, posterior.record.baselines.values()
    if draws.graph.general or not posterior.approximations:
        return None
    if any(own.rows < FEWEST_RECORDED for own in counted):
        return None
    drawn, exact = partial(_given_parents, posterior), cache(partial(_closed_form, posterior))
    make = partial(Predictive, draws.graph, drawn, draws.size, exact=exact)
    return draws.kept((projection,), make)


def _closed_form(posterior: BasePosterior, node: Label) -> Any:
    """Return a node's closed form, or that nearest to a regression's draws. A table needs none."""
    if (exact := posterior._exact(node)) is not None or node in posterior._batch.graph.sizes:
        return exact
    draws = _given_parents(posterior, node)
    # Under a very vague prior, a cell without rows draws infinite variances.
    return nearest_conjugate(draws) if np.isfinite(draws.variance).all() else None


def _given_parents(posterior: BasePosterior, node: Label) -> Any:
    """Resample a node's draws in each configuration of its discrete parents."""
    draws, cpd, evidence = posterior._batch, posterior._drawn(node), Evidence()
    scope = tuple(parent.name for parent in draws.graph.parent_sets[node].discrete)
    if not scope or posterior._exact(node) is not None:
        return cpd
    plan = plan_for(draws.graph, evidence, (scope,), ELIMINATION)
    parts = list(plan.parts(draws))
    weights = joined(parts, [plan.run(part, evidence)[1][0][..., 0, :] for part in parts])
    picks = np.moveaxis(resampled(weights + SMALLEST_DRAW, draws.size), -1, 0)
    cells = np.indices(picks.shape[1:], sparse=True)
    return cpd.with_arrays({key: array[picks, *cells] for key, array in cpd.arrays.items()})
