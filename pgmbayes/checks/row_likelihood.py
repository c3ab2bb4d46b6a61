"""The log likelihood row by row: as a check of the one that a fit uses, and for ArviZ's ``loo``.

The sampler and the closed form read the same statistics, so they would agree on wrong ones. The
rows' side of the check uses none of the code that counts, and selects its own rows.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.budget import chunk, require_memory
from pgmbayes.checks.findings import Findings, rows_of
from pgmbayes.checks.references import require_posterior
from pgmbayes.checks.replicates import levels_of
from pgmbayes.data.censoring import followed
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Label
from pgmbayes.data.sequences import Slices, of_one_slice
from pgmbayes.data.statistics.sufficient import Counts, LifeTable, Moments, log_units
from pgmbayes.data.weights import at_own_sizes
from pgmbayes.errors import Advice, DataError, TooLarge, listing, require_choice
from pgmbayes.families.abilities import Additive, Scored
from pgmbayes.families.counting import as_counted
from pgmbayes.families.cpd import LinearGaussian, cpd_of
from pgmbayes.families.protocol import log_likelihood_of
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.likelihood import log_joint, log_likelihood
from pgmbayes.inference.planning.graph import Graph
from pgmbayes.inference.sequences import tables as sequences
from pgmbayes.libraries import prepare
from pgmbayes.logs import log_sum
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.predictions import class_of
from pgmbayes.posterior.record import Record

ROUNDING, SINGLE_ROUNDING = 1e-9, 1e-5
"""The relative gap that is allowed: for statistics, and for a fit that may use single precision."""

ROWS_AT_ONCE, MOST_REFITTED = 2**16, 2_000
"""A family that keeps no statistics treats all rows alike, so a part of them tests its code."""

FEWEST_ROWS, MOST_ERRORS, MOST_INCOMPLETE = 30, 6.0, 200

NO_ROWS = Advice(
    "Rows: not run, as this model keeps none: it was streamed, or saved without {rows}. A "
    "fault in counting them would pass.",
    shell="Rows: not run, as this model keeps none. A fault in counting them would pass. A model "
    "keeps them if it is made with {rows}.",
    rows=True,
)


def check_rows(posterior: Posterior) -> Findings:
    """Compare every node's likelihood, in every structure that the posterior has."""
    if (kept := posterior.record.rows) is None:
        return Findings([], [NO_ROWS])
    found, seen, uncompared = list[pd.DataFrame](), set[ParentSet](), []
    for member, _ in posterior._members:
        record = member.record
        for name, parent_set in record.parent_sets.items():
            if parent_set in seen or parent_set.has_hidden:
                continue
            seen.add(parent_set)
            if isinstance(record.statistics[name], Counts | Moments):
                found.append(compare_statistics(record, name, kept))
            elif isinstance(record.statistics[name], LifeTable):
                found.append(_compare_life_table(record, name, kept))
            elif (own := _compare_form(member, name, kept)) is not None:
                found.append(own)
            else:
                uncompared.append(name)
    if posterior.missing == "marginalize":
        found += _compare_incomplete_rows(posterior.record, kept)
    sentence = f"Rows: not run for {listing(uncompared, 5)}, as too few have all the parents."
    return Findings(found, [sentence] if uncompared else [])


def with_log_likelihood(posterior: Posterior, data: Any = None, *, of: str = "row") -> Any:
    """Return ``posterior.idata`` with a ``log_likelihood`` group, for ArviZ's ``loo``.

    Parameters
    ----------
    posterior : Posterior
        Any posterior. In an average, each draw is scored under its own structure.
    data : table, optional
        The rows to score. The default is those that the model kept. Rows without a class are left
        out, and a row of weight ``w`` appears ``w`` times.
    of : {"row", "class"}, default "row"
        The density of all that a row observes, with its empty cells summed out; or that of its
        target given the rest.

    Returns
    -------
    InferenceData or DataTree
        The installed ArviZ's container.

    Examples
    --------
    >>> posterior = pb.learn(pb.load_example("penguins"), target="species").conjugate(50)
    >>> pb.with_log_likelihood(posterior).log_likelihood["row"].shape
    (1, 50, 344)
    """
    import xarray as xr

    from pgmbayes.posterior.inference_data import container, groups_of

    require_choice("of", of, ["row", "class"])
    posterior = require_posterior(posterior, "with_log_likelihood")
    record = posterior.record
    record.require_separate_rows("A log likelihood by row")
    rows = record.rows_for("The pointwise log likelihood", data).with_class(record.target)
    logs = np.empty((posterior.size, len(rows := _repeated(rows, posterior.size))))
    step = chunk(posterior.size)
    for start in range(0, len(rows), step):
        some = rows.take(slice(start, start + step))
        logs[:, start : start + step] = np.hstack([
            _of_target(member, some) if of == "class" else log_likelihood(member._batch, some)
            for member, _ in posterior._members
        ]).T  # fmt: skip
    groups = groups_of(posterior.idata)
    coords = {dim: groups["posterior"][dim].values for dim in ("chain", "draw")}
    logs = logs.reshape(*map(len, coords.values()), len(rows))
    coords["observation"] = np.arange(len(rows))
    return container(groups | {"log_likelihood": xr.Dataset({of: (list(coords), logs)}, coords)})


def are_training_rows(record: Record, rows: Rows) -> bool:
    """Say whether some rows are those that a model was fitted to, in any order."""
    sizes = [own.frequencies.sum() for own in (rows, rows.with_class(record.target))]
    if not np.isclose(sizes, record.size, rtol=ROUNDING).any():
        return False
    if (kept := record.rows) is not None:
        ours, theirs = (
            [own.frequencies @ np.nan_to_num(own.columns[name]) for name in record.schema]
            for own in (rows, kept)
        )
        return bool(np.allclose(ours, theirs, atol=ROUNDING * record.size))
    counted = [n for n, own in record.statistics.items() if isinstance(own, Counts | Moments)]
    counted = [name for name in counted if not record.parent_sets[name].has_hidden]
    return all(compare_statistics(record, name, rows)["severity"][0] <= 1 for name in counted)


def compare_statistics(record: Record, node: Label, rows: Rows) -> pd.DataFrame:
    """Compare the log likelihood of counts or moments with the rows', at random parameters.

    Random parameters have no symmetry, so any difference between the two shows.
    """
    parent_set, statistics = record.parent_sets[node], record.statistics[node]
    rng = np.random.default_rng(0)
    if isinstance(statistics, Counts):
        probe: Any = np.log(rng.dirichlet(np.full(parent_set.shape[-1], 2), parent_set.shape[:-1]))
        same_shape = statistics.table.shape == probe.shape
        theirs = np.vdot(statistics.table, probe) if same_shape else np.nan
    else:
        coefficients = rng.normal(size=parent_set.shape)
        variance = np.asarray(rng.uniform(1, 2, parent_set.configurations))
        probe = LinearGaussian(coefficients[None], variance[None])
        squares = statistics.residual_squares(coefficients) / variance
        theirs = -(statistics.count * np.log(2 * np.pi * variance) + squares).sum() / 2
    ours = size = 0.0
    # A survey's squared weights are probed as well. A design effect is no sum over the rows.
    if squared := statistics.typical is not None and not (record.design and record.design.ties()):
        axes = (*parent_set.discrete, parent_set.node)[: statistics.squares.ndim]
        marks = np.asarray(rng.random(statistics.squares.shape))
        theirs += np.vdot(statistics.squares, marks)
    for some in _complete(rows, parent_set, record.target):
        columns = some.columns
        if isinstance(statistics, Counts):
            logs = probe[tuple(columns[v.name] for v in (*parent_set.parents, parent_set.node))]
        else:
            logs = probe.distribution(parent_set, columns).logpdf(columns[node][:, None])[:, 0]
        ours += (some.frequencies * (logs + some.log_jacobian(node))).sum()
        size -= (some.frequencies * logs).sum()
        if squared:
            ours += (some.squares * marks[tuple(columns[v.name] for v in axes)]).sum()
    theirs += log_units(statistics, parent_set)
    return _row(parent_set, "statistics", theirs, ours, ROUNDING * (1 + size + abs(ours)))


def _compare_life_table(record: Record, node: Label, rows: Rows) -> pd.DataFrame:
    """Compare the change in log likelihood between two random sets of hazards, as for counts."""
    table, rng = record.statistics[node].counts.table, np.random.default_rng(0)
    logs = np.log(rng.dirichlet([2, 100], (2, *table.shape[:-1])))
    first, last = _log_likelihood(record, node, {"log_p": logs}, rows)
    change, limit = np.vdot(table, logs[1] - logs[0]), SINGLE_ROUNDING * (1 + abs(first))
    return _row(record.parent_sets[node], "statistics", change, last - first, limit)


def _compare_incomplete_rows(record: Record, rows: Rows) -> list[pd.DataFrame]:
    """Compare the likelihood with empty cells summed out with that of the engine of queries.

    NUTS and data augmentation share the first. It is taken at random parameters, on some rows.
    """
    if record.general:
        return []
    from pgmbayes.fitting.gaps import observed_data
    from pgmbayes.fitting.packed.circuit import Completer

    complete = rows.complete(record.schema)
    places = np.flatnonzero(~complete & (rows.frequencies > 0))
    places = places[:: max(1, -(-len(places) // MOST_INCOMPLETE))]
    rows = rows.take(places if rows.slices is None else _unbroken(record, rows))
    rows = replace(rows, sampling=None, design=None, clusters=None)
    record = replace(record, rows=rows, target=None)
    if not len(rows) or not (gaps := observed_data(record, "marginalize").gaps):
        return []
    rng, values = np.random.default_rng(0), dict[Label, Any]()
    for name, own in record.parent_sets.items():
        if isinstance(record.statistics[name], Counts):
            chances = rng.dirichlet(np.full(own.shape[-1], 2), (2, *own.configurations))
            values[name] = {"log_p": np.log(chances)}
        else:
            variances = rng.uniform(1, 2, (2, *own.configurations))
            values[name] = {"coef": rng.normal(0, 0.5, (2, *own.shape)), "sigma2": variances}
    cpds = {n: cpd_of(record.families[n], record.parent_sets[n], values[n]) for n in values}
    parameters = Parameters.of(Graph(record.schema, record.parent_sets), cpds)
    try:
        if rows.slices is None:
            ours = rows.frequencies @ log_likelihood(parameters, rows)
        else:
            ours = _of_sequences(parameters, rows)
    except TooLarge:
        return []
    completer = Completer(gaps)
    apart = values if rows.slices is None else ()  # A chain has all its CPDs in the circuit.
    theirs = sum(_log_likelihood(record, name, values[name], rows) for name in apart)
    theirs += np.array([completer.circuit(theta)[0] for theta in completer.theta(values)])
    # The two differ by a constant, so it is the change between two draws that is compared.
    limit = SINGLE_ROUNDING * (1 + np.abs(theirs).max())
    row = _row(gaps[0].parent_sets[0], "change", np.diff(theirs)[0], np.diff(ours)[0], limit)
    return [row.assign(node=None, quantity="log likelihood(incomplete rows)")]


def _unbroken(record: Record, rows: Rows) -> slice:
    """Return a hidden Markov model's first slices, as far as no CPD lacks an earlier parent."""
    timeline: Any = record.schema.timeline
    slices: Any = rows.slices
    parents = {parent for own in record.parent_sets.values() for parent in own.parents}
    earlier = [
        p for p in parents if not timeline.changing([p.name]) and not getattr(p, "hidden", 0)
    ]
    later = slices >= timeline.lags
    whole = rows.complete(parent.name for parent in earlier) | ~later
    ends = np.flatnonzero(
        np.logical_and.accumulate(whole)[:MOST_INCOMPLETE] & later[:MOST_INCOMPLETE]
    )
    return slice(ends.max(initial=-1) + 1)


def _of_sequences(parameters: Parameters, rows: Rows) -> Array:
    """Return each draw's log likelihood of slices in order, by the filter that answers use."""
    timeline: Any = rows.schema.timeline
    starts = np.flatnonzero(rows.slices == 0)
    lengths, order = np.diff(starts, append=len(rows)), np.arange(len(rows))
    slices = Slices(timeline, order, pd.Index(starts), lengths, 0 * starts)
    columns = {name: rows.columns[name] for name in of_one_slice(rows.schema)}
    own = Rows(of_one_slice(rows.schema), columns)
    return rows.frequencies[starts + timeline.lags] @ sequences.log_likelihood(
        parameters, slices, own
    )


def _compare_form(posterior: Posterior, node: Label, kept: Rows) -> pd.DataFrame | None:
    """Compare the likelihood that another family was fitted by with the one that queries use."""
    record = posterior.record
    family, parent_set = record.families[node], record.parent_sets[node]
    if not isinstance(family, Additive):
        kept = kept.take(slice(None, None, max(1, -(-len(kept) // MOST_REFITTED))))
        record = replace(record, rows=kept)
    by_pymc = posterior._has_chains or (
        node in posterior.approximations and posterior.approximations[node].method == "NUTS"
    )
    if isinstance(family, Scored):
        values, theirs, _ = family.maximum(parent_set, record.rows_of(node, "The check"))
        ours = _log_likelihood(record, node, values, kept)[0]
        return _row(parent_set, "maximum", theirs, ours, SINGLE_ROUNDING * (1 + abs(ours)))
    if not by_pymc and not isinstance(family, Additive):
        return _compare_with_simulated(posterior, node, kept)
    prepare()
    from pgmbayes.fitting.compiler import pymc_log_likelihood

    # The two differ by a constant, so it is the change between two draws that is compared.
    values = {key: array[[0, -1]] for key, array in posterior._draws_of(node).items()}
    if not isinstance(family, Additive):
        kept = as_counted(family, parent_set, record.rows_of(node, "The check"))
        kept = at_own_sizes(kept, parent_set.discrete)
    elif not isinstance(record.statistics[node], Counts | Moments):
        kept = as_counted(family, parent_set, kept)
    first, last = _log_likelihood(record, node, values, kept)
    change = np.diff(pymc_log_likelihood(record, node, values))[0]
    return _row(parent_set, "change", change, last - first, SINGLE_ROUNDING * (1 + abs(first)))


def _compare_with_simulated(posterior: Posterior, node: Label, kept: Rows) -> pd.DataFrame | None:
    """Test that the rows are as likely under their fit as values simulated from it would be.

    This is all that can be asked of a fit with no second likelihood. It finds only a gross fault.
    """
    parent_set = posterior.record.parent_sets[node]
    rows = next(_complete(kept, parent_set, None), None)
    if rows is None or len(rows) < FEWEST_ROWS:
        return None
    found = posterior._drawn(node).average().take(None).distribution(parent_set, rows.columns)
    made = found.ppf(np.random.default_rng(0).random((len(rows), 1)))
    x, censored = followed(rows, node)
    if censored.any():  # A censored row takes a time that is drawn from beyond its own.
        levels = levels_of(found, x[:, None], np.random.default_rng(1), censored)
        x = np.where(censored, found.ppf(levels)[:, 0], x)
    ours, theirs = (found.logpdf(own)[:, 0] for own in (x[:, None], made))
    weights = rows.frequencies / rows.frequencies.mean()
    error = np.linalg.norm(weights * (ours - theirs)) + 1
    score = max(weights @ (theirs - ours) / error, 0)
    numbers = {"sampled": weights @ theirs, "exact": weights @ ours, "score": score}
    numbers |= {"limit": MOST_ERRORS, "severity": score / MOST_ERRORS}
    return rows_of(node, [f"log likelihood({node})"], "simulated", **numbers)


def _log_likelihood(record: Record, node: Label, values: Mapping[str, Array], rows: Rows) -> Array:
    """Return the sum over the rows under each draw, in standard units."""
    parent_set, total = record.parent_sets[node], np.zeros(len(next(iter(values.values()))))
    for some in _complete(rows, parent_set, record.target):
        parents = {parent.name: some.columns[parent.name] for parent in parent_set.parents}
        found = record.families[node].distribution(parent_set, values, parents)
        x, censored = followed(some, node)
        x = np.where(censored, record.families[node].outlasted(x), x)
        total += some.frequencies @ log_likelihood_of(found, x, censored)
    return total


def _complete(rows: Rows, parent_set: ParentSet, target: Label | None) -> Iterator[Rows]:
    """Yield the rows that have a class, the node and its parents, some at a time."""
    names = {parent_set.name, *(parent.name for parent in parent_set.parents), target} - {None}
    numbers = {name: own for name, own in rows.numbers.items() if name == parent_set.name}
    rows = replace(rows, columns={n: rows.columns[n] for n in names}, numbers=numbers)
    for start in range(0, len(rows), ROWS_AT_ONCE):
        some = rows.take(slice(start, start + ROWS_AT_ONCE))
        known = some.complete(names)
        known &= some.frequencies > 0
        if known.any():
            yield some if known.all() else some.take(known)


def _row(parent_set: ParentSet, test: str, used: float, own: float, limit: float) -> pd.DataFrame:
    quantity = f"log likelihood({parent_set.name})"
    gap = abs(used - own)
    numbers = {"sampled": used, "exact": own, "score": gap, "limit": limit, "severity": gap / limit}
    return rows_of(parent_set.name, [quantity], test, **numbers)


def _repeated(rows: Rows, draws: int) -> Rows:
    count = rows.frequencies.sum()
    purpose = f"The log likelihood of {count:,.0f} rows by {draws:,} draws"
    require_memory(int(8 * draws * count), purpose, "Pass some of the rows as data=.")
    if rows.sampling is not None:
        raise DataError(
            "Leaving one row out takes all rows alike, and a survey's have unequal weights. "
            "Compare the models' predictions of held-out rows, or fit them without the weights."
        )
    if (rows.frequencies % 1).any():
        raise DataError(
            "Leaving one row out needs whole weights, and some are fractions. Round the weights."
        )
    return rows.take(np.repeat(np.arange(len(rows)), rows.frequencies.astype(int)))


def _of_target(posterior: Posterior, rows: Rows) -> Array:
    """Return the log probability of each row's target given the rest, as ``(rows, draws)``."""
    if isinstance(posterior.schema.get(name := posterior.target), Continuous):
        rest = replace(rows, columns={**rows.columns, name: np.full(len(rows), np.nan)})
        return log_likelihood(posterior._batch, rows) - log_likelihood(posterior._batch, rest)
    target = class_of(posterior.schema, posterior.target).name
    joint = log_joint(posterior._batch, rows, target, whole=False)
    return joint[rows.columns[target], np.arange(len(rows))] - log_sum(joint, 0)
