"""How far a query's answer depends on the prior, found by fitting again under other priors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pgmbayes.checks.replicates import record_of, unwarned
from pgmbayes.data.statistics.sufficient import Tally
from pgmbayes.errors import Advice, DataError, PgmBayesError, listing, seed_of, warn
from pgmbayes.families.abilities import Additive, Scalable
from pgmbayes.families.counting import tally
from pgmbayes.families.prior import Prior, require_applicable, stated
from pgmbayes.inference import queries
from pgmbayes.inference.ensemble import Ensemble
from pgmbayes.inference.evidence import Evidence
from pgmbayes.inference.summaries import equal_tailed
from pgmbayes.model.quick import quick_posterior
from pgmbayes.posterior.base import evidence_for
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record

STRENGTHS = {"a quarter as strong": 0.25, "four times as strong": 4.0}

DRAWS = 4000

Refit = Sequence[tuple[Posterior, float]]
"""A posterior for each structure, with its log weight."""


def prior_sensitivity(
    source: Any,
    variable: Any,
    given: Any = None,
    *,
    priors: Mapping[str, Prior] | None = None,
    soft: Any = None,
    do: Any = None,
    prob: float = 0.94,
    seed: int | np.random.Generator = 0,
) -> pd.DataFrame:
    """Answer a query under several priors, on the same structure and rows.

    Parameters
    ----------
    source : Model or Posterior
        A posterior is fitted again by the method that made it, and an average keeps its
        structures and their weights. A model takes ``model.posterior()``.
    variable : label, list or dict
        What ``query`` takes, or an event as ``probability`` takes it.
    given, soft, do : dict or Series, optional
        The evidence, as ``query`` takes it.
    priors : dict of Prior, optional
        Other priors by label. A node keeps a regression family unless the prior names it. The
        default is the model's own prior with a quarter and with four times its imagined rows.
    prob : float, default 0.94
        The probability inside the intervals.
    seed : int or Generator, default 0
        Fixes the draws of the new fits.

    Returns
    -------
    DataFrame
        By prior, the model's own first: each state's ``probability`` or a number's ``mean``, its
        credible interval, and the ``shift`` from the first answer.

    Examples
    --------
    >>> model = pb.learn(pb.load_example("penguins"), target="species")
    >>> found = pb.prior_sensitivity(model, "species", {"island": "Dream"})
    >>> bool(found["shift"].abs().max() < 0.05)
    True
    """
    record, seed = record_of(source, "prior_sensitivity"), seed_of(seed)
    evidence = evidence_for(record, given, soft, do)
    changes = _changes(getattr(source, "_fitted", source).record, priors)
    # Draws that were pooled over imputations cannot be repeated, so all three are fitted alike.
    repeatable = isinstance(source, Posterior) and (
        source._independent or not source.approximations
    )
    first = source._members if repeatable else _refit(source, lambda own: own, seed)
    tables = {"as fitted": _table(unwarned(first), variable, evidence, prob)}
    for label, change in changes.items():
        tables[label] = _table(unwarned(_refit(source, change, seed)), variable, evidence, prob)
    own, others = tables["as fitted"].iloc[:, 0], [tables[label] for label in changes]
    if priors is None and others[0].equals(others[1]) and any(others[0].lower < others[0].upper):
        warn(
            "The priors that this answer depends on have no strength that can be scaled, so the "
            "shifts of 0 show nothing. Pass priors= to compare others."
        )
    shifted = {label: table.assign(shift=table.iloc[:, 0] - own) for label, table in tables.items()}
    return pd.concat(shifted, names=["prior"])


def _table(ensemble: Ensemble, variable: Any, evidence: Evidence, prob: float) -> pd.DataFrame:
    if isinstance(variable, Mapping | pd.Series):
        found = queries.probability(ensemble, variable, evidence, prob=prob)
        row = [found.mean, found.lower, found.upper]
        return pd.DataFrame([row], [found.title], ["probability", "lower", "upper"])
    answer = queries.query(ensemble, variable, evidence, prob=prob)
    if not answer.continuous:
        return answer.table[["probability", "lower", "upper"]]
    row = [answer.mean, *map(float, equal_tailed(answer.draws.to_numpy()[:, 0], prob))]
    return pd.DataFrame([row], answer.draws.columns, ["mean", "lower", "upper"])


def _changes(record: Record, priors: Any) -> dict[str, Callable[[Record], Record]]:
    """Return what turns a record into one with each of the other priors."""
    if priors is None:
        fixed = record.lacking(Scalable)
        way = "Give its family the method stronger(factor), or pass priors=."
        if len(fixed) == len(record.families):
            raise PgmBayesError(f"The prior of {listing(fixed)} cannot be scaled. {way}")
        if fixed:
            warn(f"The prior of {listing(fixed)} cannot be scaled, so it stays as it is. {way}")
        return {label: partial(_scaled, factor) for label, factor in STRENGTHS.items()}
    if not isinstance(priors, Mapping) or "as fitted" in priors:
        raise PgmBayesError(
            'priors takes a dict by label, such as {"weak": pb.Prior(alpha=0.1)}. '
            'The label "as fitted" is taken.'
        )
    for prior in priors.values():
        require_applicable(prior, record.schema)
    return {label: partial(_under, prior) for label, prior in priors.items()}


def _scaled(factor: float, record: Record) -> Record:
    own = record.families.items()
    scaled = {name: f.stronger(factor) if isinstance(f, Scalable) else f for name, f in own}
    return replace(record, families=scaled)


def _under(prior: Prior, record: Record) -> Record:
    kept = {name: record.prior.nodes[name] for name in record.lacking(Additive)}
    prior = replace(prior, nodes={**kept, **prior.nodes})
    families = {name: stated(prior, own) for name, own in record.parent_sets.items()}
    counted = Tally(record.statistics, record.baselines, record.size)
    if any(isinstance(own, Additive) == (name in kept) for name, own in families.items()):
        rows = record.rows_for("Another family").with_class(record.target)
        counted = tally(rows, record.parent_sets, families, record.target)
    new = Record.of(
        record.schema, record.parent_sets, record.target, counted, prior, rows=record.rows
    )
    return replace(record, families=new.families, prior=prior, **vars(counted))


def _refit(source: Any, change: Callable[[Record], Record], seed: int) -> Refit:
    """Fit each structure of a model or posterior again, after a change to its record."""
    if isinstance(source, Posterior) and source._fitted is not source:
        return [(source._like(own), log) for own, log in _refit(source._fitted, change, seed)]
    summed_out = getattr(source, "missing", None) == "marginalize"
    if source.record.rows is None and (summed_out or source.record.lacking(Additive)):
        raise DataError(
            "To be fitted under other priors, this model needs its rows, and it keeps none.",
            Advice("Fit it to a table in memory, or save it with {rows}.", rows=True),
        )
    if isinstance(source, Posterior) and source._has_chains:
        from pgmbayes.fitting.sampler import sample

        (chains, draws), options = source._shape, sampling_options(source)
        return [(sample(change(source.record), draws, chains=chains, seed=seed, **options), 0.0)]
    if not isinstance(source, Posterior):
        return [(quick_posterior(change(source.record), DRAWS, seed, "auto"), 0.0)]
    missing = source.missing
    return [
        (quick_posterior(change(member.record), member.size, seed + place, missing), log)
        for place, (member, log) in enumerate(source._members)
    ]


def sampling_options(source: object) -> dict[str, Any]:
    """Return the keywords of ``sample`` that repeat a sampled posterior's run."""
    settings = source._settings if isinstance(source, Posterior) else {}
    if extension := settings.get("extension"):
        raise PgmBayesError(
            f"These draws are of a PyMC model that was extended with {extension}, which cannot be "
            "fitted again from here. Sample it yourself, or pass the model without the extension."
        )
    names = ("missing", "backend", "tune", "target_accept")
    return {name: settings[name] for name in names if settings.get(name)}
