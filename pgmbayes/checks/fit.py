"""The fit check: a posterior predictive check of the answers that a user would ask for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.checks.findings import spaced
from pgmbayes.checks.fit_report import Exhibits, FitReport, remedies_for
from pgmbayes.checks.held_out import DRAWS, LOSS, Predictions, compare_predictions, held_out
from pgmbayes.checks.predictive import MOST_COLUMNS
from pgmbayes.checks.references import require_posterior
from pgmbayes.checks.replicates import completed_sample, replicates_of
from pgmbayes.checks.row_likelihood import are_training_rows
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import Advice, DataError, listing, seed_of
from pgmbayes.families.abilities import HasEquation
from pgmbayes.inference.subgroups import (
    SMALLEST_SUBGROUP,
    Comparisons,
    Features,
    Grid,
    Subgroup,
    Table,
    chosen_rows,
    emptied_selectively,
    features_of,
    holds_numbers,
    pairs_of,
    table_of,
    unweighted,
)
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record

MOST_ROWS, MOST_CELLS = 10_000, 1_000_000
"""A larger table is checked on a random part of its rows."""

REPLICATES, SHOWN = 10, 1_500
"""The numbers of simulated tables, and of dots in the picture."""

MOST_PREDICTED, MOST_TARGETS, MOST_WORK = 3_000, 24, 20_000_000
"""The most rows and columns that are predicted, and the most probabilities that this may take."""

MOST_SPREADS = 12
"""The most Gaussians, beside a target, whose spread is checked."""


def check_fit(
    posterior: Posterior, data: Any = None, *, seed: int | np.random.Generator = 0
) -> FitReport:
    """Test whether a model suits some rows. ``check`` asks if it was computed rightly.

    Shares and means in subgroups, and each column's shape, are compared with tables simulated from
    the posterior. Held-out predictions of the target, or else of each column, are compared with
    the base rate and with their own confidence. So is a number's spread given its parents.

    Parameters
    ----------
    posterior : Posterior
        Any posterior.
    data : table, optional
        New rows, or the training rows of a model that keeps none. The default is the kept rows.
    seed : int or Generator, default 0
        Fixes the simulation, and which rows of a long table are used.

    Returns
    -------
    FitReport
        It has ``passed``, ``findings``, ``remedies``, ``table`` and ``plot()``.

    Examples
    --------
    >>> penguins = pb.load_example("penguins")
    >>> naive = pb.learn(penguins, target="species", method="naive").conjugate()
    >>> pb.check_fit(naive).verdicts["subgroups"]
    'failed'
    """
    given = posterior = require_posterior(posterior, "check_fit")
    record = given.record
    record.require_separate_rows("The fit check")
    rng, rows = np.random.default_rng(seed_of(seed)), record.rows_for("The fit check", data)
    training = data is None or are_training_rows(record, rows)
    whole, rows = rows, rows.with_class(record.target)
    posterior = posterior._with_size(DRAWS)
    ranked = sorted(record.schema, key=lambda name: name != record.target)
    names = spaced(ranked, MOST_COLUMNS)
    most = min(MOST_ROWS, MOST_CELLS // len(names))
    chosen = chosen_rows(rows, most, rng, "The fit check")
    sample = unweighted(rows, chosen)
    if posterior.missing == "marginalize":
        sample = completed_sample(posterior, whole, most, rng)
    real = table_of(sample, names, rng)
    features = {name: features_of(sample, real, name) for name in names}
    skipped = []
    if len(names) < len(ranked):
        skipped.append(f"Of {len(ranked):,} columns, {len(names)} were compared.")
    if unfair := emptied_selectively(Grid(_singles(features), (), real)):
        skipped.append(
            f"Shares and means of {listing(unfair, 5)} were not compared, as their cells are more "
            "often empty in some subgroups."
        )
        features = {name: own for name, own in features.items() if name not in unfair}

    size = int(np.clip(len(sample), 1_500, max(400_000 // len(ranked), 200)).clip(max=5_000))
    replicates = replicates_of(posterior, REPLICATES, size, rng, rows)
    made = [table_of(own, names, rng) for own in replicates]
    new_rows = 0.0 if training else len(sample) / max(record.size, len(sample) / 1e3)
    outcomes = [feature for own in features.values() for feature in own.outcomes]
    shapes = [feature for own in features.values() for feature in own.shape]
    subgroups = _subgroups(features, record.target, rng)
    by_subgroup, by_shape = (
        Comparisons.of(Grid(groups, own, real, sample.sampling, sample), made, new_rows)
        for groups, own in ((subgroups, outcomes), ([()], shapes))
    )
    method, predictions = _predictions(posterior, rows, rng.permutation(chosen), training, rng)
    judged = {n: own for n, own in predictions.items() if _outcome(record) in (None, n)}
    # The totals of clusters already hold the copies of their respondents.
    copies = None if rows.clustered else sample.sampling
    design_effect = 1.0 if copies is None else float(copies.mean())
    losses = compare_predictions(predictions, new_rows, record.size, judged, design_effect)

    parts = {"subgroups": by_subgroup.table(), "shape": by_shape.table(), "prediction": losses}
    table = _ordered(parts, len(sample))
    outlines = {"subgroups": _outline(by_subgroup), "shape": _outline(by_shape)}
    outlines["prediction"] = _outline_of_losses(losses, method)
    if losses.empty:
        skipped.append("Prediction: not run, as too few rows have a column and all its parents.")
    failed = table[~table["passed"]]
    # The allowance for misfit is estimated from shares and means of the training rows.
    allowed = training and (failed["check"] != "prediction").any() and bool(given._misfit.columns)
    remedies = tuple(remedies_for(failed, record, training, allowed))
    exhibits = _exhibits(table, by_subgroup, made, judged, rows, rng)
    return FitReport(
        table, len(sample), outlines, remedies, tuple(skipped), exhibits, bool(allowed)
    )


def _outcome(record: Record) -> Label | None:
    """Return the target, unless it is hidden, so that no prediction of it can be judged."""
    return None if record.target in (v.name for v in record.schema.hidden) else record.target


def _singles(features: Mapping[Label, Features]) -> list[Subgroup]:
    return [(condition,) for own in features.values() for condition in own.conditions]


def _subgroups(
    features: Mapping[Label, Features], target: Label | None, rng: np.random.Generator
) -> list[Subgroup]:
    """Return every single condition and some pairs, half of them with the target."""
    singles = _singles(features)
    pairs = pairs_of([one for (one,) in singles], target, rng)
    return singles + [singles[i] + singles[j] for i, j in pairs]


def _predictions(
    posterior: Posterior, rows: Rows, chosen: Array, training: bool, rng: np.random.Generator
) -> tuple[str, dict[Label, Predictions]]:
    """Predict the target and the Gaussians, or else some columns, in as many rows as is quick."""
    record, graph = posterior.record, posterior._members[0][0]._batch.graph
    names, most = [record.target], MOST_PREDICTED
    if _outcome(record) is None:
        children = [name for name in graph.rank if graph.parents[name]] or list(graph.rank)
        names, most = spaced(children[::-1], MOST_TARGETS), MOST_PREDICTED // 3
    elif graph.general and not all(rows.take(chosen).observed(n).all() for n in graph.rank):
        most //= 6  # Each row with an empty cell is simulated by itself.
    if _outcome(record) is not None:
        gaussians = [n for n, own in record.families.items() if isinstance(own, HasEquation)]
        names += spaced([name for name in gaussians if name != record.target], MOST_SPREADS)
    states = max(graph.sizes.get(name, 1) for name in names)
    if (timeline := record.schema.timeline) is not None:  # A trend has no spread to judge.
        names = [name for name in names if name not in timeline.clocks]
    most = min(most, max(MOST_WORK // (DRAWS * states * 4), 2 * SMALLEST_SUBGROUP))
    return held_out(posterior, rows, chosen[:most], names, training, rng)


def _ordered(parts: Mapping[str, pd.DataFrame], rows: int) -> pd.DataFrame:
    tables = [own.assign(check=name) for name, own in parts.items() if len(own)]
    if not tables:
        raise DataError(
            f"The fit check needs at least {SMALLEST_SUBGROUP} values of a column that varies, and "
            f"these {rows:,} rows have none such.",
            Advice("Pass more as {data}.", data=...),
        )
    table = pd.concat([own.astype({"column": object}) for own in tables], ignore_index=True)
    order = np.lexsort((-table["score"].abs() / table["limit"], table["passed"]))
    return table.iloc[order].reset_index(drop=True)


def _outline(found: Comparisons) -> str:
    tested, failed = found.tested.sum(), found.failed.sum()
    count = f"{failed:,}" if failed else "none"
    return f"{count} of {tested:,} shares and means are off" if tested else ""


def _outline_of_losses(table: pd.DataFrame, method: str) -> str:
    if table.empty or (losses := table[table["quantity"] == LOSS]).empty:
        return ""
    about = "log loss" if len(losses) == 1 else f"mean log loss of {len(losses)} columns"
    ours, base = losses["model"].mean(), losses["observed"].mean()
    return f"{about} {ours:.3f} {method}, against {base:.3f} for the base rate"


def _exhibits(
    table: pd.DataFrame,
    found: Comparisons,
    made: Sequence[Table],
    predictions: Mapping[Label, Predictions],
    rows: Rows,
    rng: np.random.Generator,
) -> Exhibits:
    cells = np.flatnonzero(found.tested & ~found.grid.means)
    worst = cells[np.argsort(-np.abs(found.score.flat[cells]))[:5]]
    cells = np.union1d(rng.permutation(cells)[:SHOWN], worst)
    shares = np.array([own.flat[cells] for own in (found.model, found.observed, found.failed)])
    name = [*table["column"][table["check"] == "shape"], next(iter(found.grid.real))][0]
    real, variable = found.grid.real[name], rows.schema[name]
    values = real[~np.isnan(real)], np.concatenate([own[name] for own in made])
    states = None if holds_numbers(variable) else getattr(variable, "states", None)
    return Exhibits(shares, name, values, states, predictions)
