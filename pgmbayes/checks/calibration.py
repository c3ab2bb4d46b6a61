"""Simulation-based calibration: a truth from the prior has a uniform rank in its posterior."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.budget import require_draws
from pgmbayes.checks.replicates import draw_prior, record_of, unwarned, with_gaps_of
from pgmbayes.checks.sensitivity import sampling_options
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label, Variable
from pgmbayes.display import Displayed
from pgmbayes.errors import DataError, listing, plain, require_share, require_whole, seed_of
from pgmbayes.families.abilities import Approximable, Conjugate, HasEquation
from pgmbayes.inference import queries
from pgmbayes.inference.engines.simulation import simulate
from pgmbayes.inference.events import at_most
from pgmbayes.inference.evidence import Evidence, code_evidence
from pgmbayes.inference.likelihood import log_likelihood
from pgmbayes.model.quick import AUGMENTATION, quick_posterior
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record
from pgmbayes.posterior.sampled import SampledPosterior
from pgmbayes.progress import progress

LEVEL = 0.01
"""The chance that a right sampler fails, over all quantities together."""

QUERY, LIKELIHOOD = "the query", "the log likelihood"


@dataclass(frozen=True, eq=False, repr=False)
class Calibration(Displayed):
    """``ranks`` has a row per replicate and a column per quantity: the share of the draws below
    the truth. ``coverage`` is how often the query's ``prob`` interval held its true value."""

    ranks: pd.DataFrame
    coverage: float
    prob: float
    query: str
    divergences: int

    @property
    def table(self) -> pd.DataFrame:
        """A row per quantity, the worst first, with the p-value of its ranks being uniform.

        It is the smaller, doubled, of two Kolmogorov-Smirnov tests: on the ranks, which shows a
        bias, and on their distance from the middle, which shows a wrong spread.
        """
        from scipy import stats

        ranks = self.ranks.to_numpy()
        distance = np.abs(2 * ranks - 1)
        tests = [stats.ks_1samp(r, stats.uniform.cdf, axis=0).pvalue for r in (ranks, distance)]
        p_value = np.minimum(2 * np.minimum(*tests), 1)
        columns = {"mean_rank": ranks.mean(axis=0), "coverage": (distance < self.prob).mean(axis=0)}
        columns |= {"p_value": p_value, "passed": p_value > LEVEL / len(p_value)}
        return pd.DataFrame(columns, self.ranks.columns).sort_values("p_value", kind="stable")

    @property
    def passed(self) -> bool:
        """Whether every quantity had even ranks."""
        return bool(self.table["passed"].all())

    def __repr__(self) -> str:
        table = self.table
        failed = (~table["passed"]).sum()
        verdict = f"FAILED: {failed:,} of" if failed else "passed: none of"
        return (
            f"Calibration {verdict} {len(table):,} quantities had uneven ranks over "
            f"{len(self.ranks):,} replicates, with {self.divergences:,} divergences.\n"
            f"The {self.prob:.0%} interval of {self.query} held the truth {self.coverage:.1%} of "
            f"the time.\nWorst first:\n{table.head(5).to_string(float_format='{:.3g}'.format)}"
        )


def calibrate(
    model: Any,
    replicates: int = 200,
    *,
    rows: int = 50,
    variable: Label | None = None,
    given: Any = None,
    prob: float = 0.94,
    draws: int = 1000,
    seed: int | np.random.Generator = 0,
    **options: Any,
) -> Calibration:
    """Draw a truth from the prior, simulate rows, fit them, and rank the truth; repeatedly.

    Parameters
    ----------
    model : Model or Posterior
        Its structure and its resolved prior stay fixed. A posterior is calibrated by the method
        that made it, and an average on each of its structures in turn. A model is sampled with
        NUTS unless it has regression families, which take ``model.posterior()``.
    replicates : int, default 200
        How many truths to draw.
    rows : int, default 50
        The size of each simulated table. It gets the empty cells of rows that the model kept.
    variable : label or list, optional
        What the query is about: its first state, or its mean. The default is the class.
    given : dict or Series, optional
        The query's evidence, as ``query`` takes it. The default is the last other column.
    prob : float, default 0.94
        The probability inside the query's interval.
    draws : int, default 1000
        The number of draws of each fit.
    seed : int or Generator, default 0
        Fixes every replicate.
    **options
        Keywords of ``model.sample``. With any of them, NUTS is used.

    Returns
    -------
    Calibration
        It has ``passed``, ``table``, ``ranks``, ``coverage`` and ``plot()``.

    Examples
    --------
    >>> model = pb.fit(pb.load_example("penguins")[["species", "sex"]], [("species", "sex")])
    >>> pb.calibrate(model.conjugate(), 30, draws=200).passed
    True
    """
    require_whole("replicates", replicates, 2)
    require_draws(replicates, name="replicates")
    require_whole("rows", rows, 1)
    require_share("prob", prob)
    record, rng = record_of(model, "calibrate"), np.random.default_rng(seed_of(seed))
    record.require_separate_rows("Calibration")
    if record.schema.durations:
        raise DataError(
            f"Calibration cannot simulate the censoring of {listing(record.schema.durations)}, "
            "which is no part of the model. Use pgmbayes.check and pgmbayes.check_fit."
        )
    variable, given = _question(record, variable, given)
    evidence, fit = code_evidence(record.schema, given), _method(model, options)
    records = _structures(model, replicates)
    # Only the CPDs that every structure has can be ranked in every replicate.
    nodes = [n for n, own in record.parent_sets.items() if _in_all(records, n, own)]
    ranks, covered, divergences = [], 0, 0
    with progress("Calibrating", replicates) as advance:
        for own in records:
            truth: Posterior = draw_prior(own, 1, rng)
            data = _rows_from(truth, rows, rng)
            fitted = fit(own.with_rows(data), draws, seed=int(rng.integers(2**32)))
            truth = _named_as(truth, fitted) if own.schema.hidden else truth
            labels, true = _quantities(truth, nodes, data, variable, evidence)
            drawn = _quantities(fitted, nodes, data, variable, evidence)[1]
            below, tied = (drawn < true).sum(axis=1), (drawn == true).sum(axis=1)
            ranks.append((below + (tied + 1) * rng.random(len(true))) / (fitted.size + 1))
            lower, upper = np.quantile(drawn[-1], [(1 - prob) / 2, (1 + prob) / 2])
            covered += bool(lower <= true[-1, 0] <= upper)
            divergences += getattr(fitted, "divergences", None) or 0
            advance(1)
    shown = {name: plain(value) for name, value in given.items()}
    about = f"{variable!r} given {shown}" if shown else repr(variable)
    table = pd.DataFrame(ranks, columns=labels)
    return Calibration(table, covered / replicates, prob, about, divergences)


def _method(source: Any, options: dict[str, Any]) -> Callable[..., Posterior]:
    """Return the function that fits a record, given the number of draws and a seed."""
    record = source.record
    if isinstance(source, Posterior):
        quick = not source._has_chains or source._settings.get("sampler") == AUGMENTATION
        missing = source.missing
    elif record.schema.hidden:
        quick, missing = True, "marginalize"
    else:
        missing = "available"
        others = record.lacking(Conjugate)
        quick = bool(others) and not set(others) & set(record.lacking(Approximable))
    if quick and not options:
        return partial(quick_posterior, missing=missing)
    from pgmbayes.fitting.sampler import sample

    return partial(
        sample, **{"chains": 1, "progressbar": False, **sampling_options(source), **options}
    )


def _named_as(truth: Posterior, fitted: Posterior) -> Posterior:
    """Give a truth's hidden states the names that the same classes have in a fit."""
    from pgmbayes.fitting.gaps import Observed
    from pgmbayes.fitting.modes import relabelled

    both = {
        name: {key: np.vstack([a, truth._draws_of(name)[key]])[None] for key, a in own.items()}
        for name in fitted.schema
        for own in [fitted._draws_of(name)]
    }
    aligned = relabelled(fitted.record, Observed({}), both, 0)[0]
    last = {name: {key: a[:, -1:] for key, a in own.items()} for name, own in aligned.items()}
    return SampledPosterior(truth.record, last, {}, fitted._settings)


def _structures(source: Any, replicates: int) -> list[Record]:
    """Return a record for each replicate. An average's come in proportion to their weights."""
    members = source._members if isinstance(source, Posterior) else [(source, 0.0)]
    ends = np.cumsum(np.exp([log for _, log in members]))
    places = np.searchsorted(ends, (np.arange(replicates) + 0.5) / replicates * ends[-1])
    return [members[place][0].record for place in places]


def _in_all(records: list[Record], node: Label, parent_set: object) -> bool:
    return all(record.parent_sets[node] == parent_set for record in records)


def _question(record: Record, variable: Any, given: Any) -> tuple[Any, Any]:
    if variable is None:
        variable = next(iter(record.schema)) if record.target is None else record.target
    if given is None:
        asked = queries.names_in(record.schema, variable)
        others = [v for v in record.schema.variables if v.name not in asked][-1:]
        given = {v.name: _typical(v, v.name not in record.lacking(HasEquation)) for v in others}
    return variable, given


def _typical(variable: Variable, gaussian: bool) -> Any:
    """Return evidence that is possible under every draw. Only a Gaussian allows any number."""
    if isinstance(variable, Discrete):
        return variable.groups.means[0] if variable.groups else variable.states[0]
    middle = float(variable.decode(0.0))
    return middle if gaussian else at_most(middle)


def _rows_from(truth: Posterior, count: int, rng: np.random.Generator) -> Rows:
    rows, kept = simulate(truth._batch, count, rng), truth.record.rows
    if kept is None or not kept.frequencies.any():
        return rows
    chances = kept.frequencies / kept.frequencies.sum()
    return with_gaps_of(kept.take(rng.choice(len(kept), count, p=chances)), rows)


def _quantities(
    posterior: Posterior, nodes: list[Label], rows: Rows, variable: Any, evidence: Evidence
) -> tuple[list[str], Array]:
    """Return labels and ``(quantities, draws)``.

    The log likelihood among them exposes a fit that ignores the rows.
    """
    record = posterior.record
    pooled = [name for name in nodes if record.parameters(name, hyper=True)]
    blocks = [*map(posterior._labelled, nodes), *(posterior._labelled(n, True) for n in pooled)]
    parameters = [block.draws.reshape(-1, posterior.size) for block in blocks]
    answer = queries.query(unwarned(posterior._members), variable, evidence).draws.to_numpy()[:, 0]
    labels = [*(label for block in blocks for label in block.labels), LIKELIHOOD, QUERY]
    return labels, np.vstack([*parameters, log_likelihood(posterior._batch, rows).sum(0), answer])
