"""The quick route to a posterior: each node by the best method that needs no long run."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pgmbayes.budget import require_draws
from pgmbayes.data.schema import Label
from pgmbayes.data.statistics.sufficient import Tally
from pgmbayes.errors import Advice, listing, require_whole, seed_of, warn
from pgmbayes.families.abilities import Additive, Approximable, Approximation, Conjugate
from pgmbayes.families.counting import as_counted
from pgmbayes.families.prior import Prior
from pgmbayes.families.protocol import Values
from pgmbayes.inference.misfit import Misfit
from pgmbayes.model.unused_cells import missing_for
from pgmbayes.posterior.nodewise import NodewisePosterior
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record
from pgmbayes.posterior.sampled import SampledPosterior

CHAINS, FEWEST_DRAWS = 4, 500

FEWEST_KEPT = 100
"""The draws that a chain keeps at least where all are returned, so that it can be diagnosed."""

NUTS, AUGMENTATION = "NUTS", "data augmentation"
"""The methods whose draws come from ``CHAINS`` Markov chains, one after another."""


def quick_posterior(record: Record, draws: int, seed: Any, missing: str = "available") -> Posterior:
    """Take the closed form, its mixture over completions, a checked approximation, or NUTS."""
    require_whole("draws", draws, 1)
    sizes = {n: sum(p.size for p in record.parameters(n)) for n in record.lacking(Conjugate)}
    # An adapting node's draws are rounded one node at a time, and so are never copied together.
    require_draws(draws, 32 + sum(sizes.values()) - sum(sizes[n] for n in record.adapting) * 3 // 4)
    seed, whole = seed_of(seed), False
    if record.adapting:
        rows = record.long or record.rows_for(f"The posterior of {record.adapting[0]!r}")
        whole = not any(rows.gaps.values())
        # Their forms were chosen with every row, and imputing takes them no long run.
        missing = "marginalize" if missing == "auto" and not whole else missing
    missing = "available" if whole and missing == "auto" else missing_for(record, missing)
    shape, rng = (CHAINS, max(-(-draws // CHAINS), FEWEST_DRAWS)), np.random.default_rng(seed)
    if record.schema.hidden and record.size:
        return _with_hidden(record, (CHAINS, max(-(-draws // CHAINS), FEWEST_KEPT)), seed)
    found, tied, counted = dict[Label, Approximation](), set[Label](), record
    if whole or (
        missing == "marginalize" and (record.lacking(Conjugate) or record.schema.durations)
    ):
        from pgmbayes.fitting.chunks import drawn

        found = drawn(record, draws, np.random.default_rng([seed, len(record.schema)]))
    if missing == "marginalize" and not (record.adaptive and found):
        from pgmbayes.fitting.augmentation import augmented
        from pgmbayes.fitting.gaps import never_observed, observed_data

        observed = observed_data(record, missing, by_moments=False)
        if never_observed(record, observed):
            # Its states must be named alike in all draws, and augmentation would barely move.
            return _sampled(record, list(record.schema), shape, seed, missing)
        tied, counted = observed.touched, replace(record, target=None)
        found |= _thinned(augmented(record, observed, shape, rng), draws, AUGMENTATION)
        for name in (record.schema.variables[i].name for i in observed.coupled(record)):
            if name not in tied and isinstance(family := record.families[name], Conjugate):
                update: Any = family.updated(observed.statistics[name])
                values = update.draw_prior(record.parent_sets[name], draws, rng)
                found[name] = Approximation(values, "closed form on all rows", np.nan, True)
    others = record.lacking(Conjugate)
    for name in (name for name in others if name not in tied and name not in found):
        own = approximated(counted, name, draws, seed)
        # NUTS would take hours over the thousands of parameters of an adapting family.
        if own is not None and (own.reliable or name in record.adapting):
            found[name] = own
    doubts: tuple[str, ...] = ()
    if rough := [name for name, own in found.items() if not own.reliable]:
        doubts = (f"The fit of {listing(rough)} did not converge, so its draws are rough.",)
        warn(doubts[0], Advice("model.sample() draws from the same model with NUTS."))
    if rest := [n for n in record.schema if n not in found and (n in tied or n in others)]:
        sampled = _sampled(record, rest, shape, seed, missing)
        doubts += sampled.caveats
        found |= _thinned(sampled.values, draws, NUTS, not sampled.caveats)
    coupled = bool(tied) or (missing == "marginalize" and bool(record.adapting) and not whole)
    record = record if record.checkpoint is None else replace(record, checkpoint=None)
    for name in record.adapting:
        from pgmbayes.fitting.imputing import compact

        found[name] = compact(record, name, found[name])
    return NodewisePosterior(record, draws, seed, found, coupled, doubts=doubts, missing=missing)


def _with_hidden(record: Record, shape: tuple[int, int], seed: int) -> Posterior:
    """Draw by data augmentation around each mode. Rows of fractional weight need NUTS."""
    from pgmbayes.fitting.augmentation import completable
    from pgmbayes.fitting.gaps import observed_data
    from pgmbayes.fitting.modes import augmented_modes, with_modes

    record = with_modes(record)
    observed = observed_data(record, "marginalize", by_moments=False)
    if set(completable(record, observed)) != observed.touched:
        return _sampled(record, list(record.schema), shape, seed, "marginalize")
    values, remarks = augmented_modes(record, observed, shape, seed)
    settings = {"sampler": AUGMENTATION, "seed": seed, "missing": "marginalize"}
    settings |= {"coupled": observed.coupled(record), "hidden states": " ".join(remarks)}
    posterior = SampledPosterior(record, values, {}, settings)
    for sentence in (*remarks, *posterior.caveats):
        warn(sentence)
    return posterior


def _sampled(
    record: Record, nodes: list[Label], shape: tuple[int, int], seed: int, missing: str
) -> Any:
    from pgmbayes.fitting.sampler import sample_nodes

    return sample_nodes(record, nodes, shape[1], chains=shape[0], seed=seed, missing=missing)


def _thinned(
    chains: Mapping[Label, Values], draws: int, method: str, reliable: bool = True
) -> dict[Label, Approximation]:
    """Keep evenly spaced draws, at the same places for every node."""

    def kept(array: Any) -> Any:
        places = np.linspace(0, array.shape[0] * array.shape[1] - 1, draws).round().astype(int)
        return array[np.divmod(places, array.shape[1])]

    return {
        name: Approximation({key: kept(a) for key, a in own.items()}, method, np.nan, reliable)
        for name, own in chains.items()
    }


def approximated(record: Record, node: Label, draws: int, seed: int) -> Approximation | None:
    """Return a node's own approximation, if its family has one."""
    family, parent_set = record.families[node], record.parent_sets[node]
    if not isinstance(family, Approximable):
        return None
    rows = record.rows_of(node, f"The posterior of {node!r}")
    rng = np.random.default_rng([seed, record.schema.positions[node]])
    found = family.approximate(parent_set, as_counted(family, parent_set, rows), draws, rng)
    return replace(found, values=record.with_cluster_errors(node, found.values, seed))


def with_estimated_misfit(result: Any) -> Any:
    """Return a model or a posterior that holds its misfit, and so needs no rows for it."""
    record, posterior = result.record, result
    if record.attached(Misfit) is None:
        return result
    if not isinstance(result, Posterior):
        if record.lacking(Additive) or (record.rows is None and record.sample is None):
            return result  # Its posterior needs the rows, and they will give the misfit.
        counted = Tally(record.statistics, record.baselines, record.size)
        prior = Prior(nodes={name: record.families[name] for name in record.schema.durations})
        plain = Record.of(record.schema, record.parent_sets, record.target, counted, prior)
        others = {name: plain.families[name] for name in record.lacking(Conjugate)}
        conjugate = replace(record, families={**record.families, **others})
        missing = "available" if record.rows is None else "auto"
        posterior = quick_posterior(conjugate, 4000, 0, missing)
    return replace(result, record=replace(record, sample=None).with_attached(posterior._misfit))
