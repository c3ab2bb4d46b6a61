"""Each node's exact posterior, where it has one, and a table that sets it beside the draws."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np
import pandas as pd

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.schema import Array, Label
from pgmbayes.data.statistics.sufficient import ratio
from pgmbayes.errors import PgmBayesError, kind_of
from pgmbayes.families.abilities import (
    Additive,
    Approximable,
    Conditional,
    Conjugate,
    Integrable,
    Scored,
)
from pgmbayes.families.dirichlet import described
from pgmbayes.families.protocol import Values
from pgmbayes.model.description import most_likely
from pgmbayes.model.quick import CHAINS
from pgmbayes.posterior.draws import described_draws, effective_size, labelled_draws
from pgmbayes.posterior.nodewise import NodewisePosterior, require_closed_form
from pgmbayes.posterior.posterior import Posterior
from pgmbayes.posterior.record import Record
from pgmbayes.posterior.sampled import SampledPosterior

NO_CLOSED_FORM = "the family has none"
POOLED = "the prior is hierarchical"
"""The reasons why a node has no exact posterior."""

DRAWS, MOST_WORK = 1000, 3e9
"""The draws in each chain of a mixture, and the most work that is spent on them."""


@dataclass(frozen=True, eq=False)
class References:
    """``closed`` has closed-form posteriors, in the draws' standard units. ``integrated`` has the
    marginals that quadrature gives, and the ``approximable`` nodes have an approximation of their
    own. ``mixtures`` has draws ``(chains, draws, ...)`` from the mixture of closed forms over the
    completions of the table. ``lacking`` gives, by reason, the nodes that have none of these."""

    record: Record
    closed: Mapping[Label, Any]
    integrated: Mapping[Label, list[Any]]
    lacking: Mapping[str, list[Label]]
    approximable: Sequence[Label] = ()
    mixtures: Mapping[Label, Values] = field(default_factory=dict)

    def marginals(self, node: Label) -> list[Any]:
        """Distributions with ``cdf`` and ``ppf`` over a node's parameters, in the user's units."""
        if node in self.closed:
            return self.closed[node].marginals(self.record.parent_sets[node])
        return list(self.integrated.get(node, ()))


def references(posterior: Posterior, against: object = None) -> References:
    """Return the exact posteriors of the draws' own model, or else those of ``against``."""
    record = posterior.record
    if against is not None:
        return _borrowed(record, against)
    closed, integrated, lacking, approximable = {}, {}, dict[str, list[Label]](), []
    (coupled, reason), counted = posterior._coupling, record.effective
    mixtures: dict[Label, Values] = {}
    if posterior.missing == "marginalize" and coupled and not record.adaptive:
        counted, mixtures, coupled, reason = _with_every_cell(posterior, coupled, reason)
    for name, prior in record.families.items():
        statistics: Any = counted[name]
        if name in mixtures:
            continue
        if name in coupled:
            lacking.setdefault(reason, []).append(name)
        elif isinstance(prior, Conjugate):
            closed[name] = prior.updated(statistics)
        elif isinstance(prior, Integrable):
            integrated[name] = prior.posterior_marginals(record.parent_sets[name], statistics)
        elif isinstance(prior, Approximable):
            approximable.append(name)
        else:
            why = POOLED if isinstance(prior, Conditional) else NO_CLOSED_FORM
            lacking.setdefault(why, []).append(name)
    return References(record, closed, integrated, lacking, approximable, mixtures)


def _with_every_cell(
    posterior: Posterior, coupled: list[Label], reason: str
) -> tuple[Mapping[Label, Any], dict[Label, Values], list[Label], str]:
    """Return the statistics of all rows, the mixtures, and the nodes that have neither, and why.

    The mixture's chains start at the sampler's last draws, so that both are in the same modes.
    """
    record, settings = posterior.record, posterior._settings
    if record.rows is None or settings.get("extension"):
        return record.effective, {}, coupled, reason
    from pgmbayes.fitting.augmentation import augmented, completable
    from pgmbayes.fitting.gaps import observed_data
    from pgmbayes.fitting.modes import augmented_modes

    observed, mixtures = observed_data(record, "marginalize", by_moments=False), {}
    if not posterior._has_chains:
        reason += "; a check of a sampled posterior compares NUTS with their mixture"
    elif record.schema.hidden and set(completable(record, observed)) == observed.touched:
        mixtures = augmented_modes(
            record, observed, (CHAINS, DRAWS), (settings.get("seed") or 0) + 1
        )[0]
        mixtures = {name: own for name, own in mixtures.items() if name in observed.touched}
    elif not settings.get("hidden states"):
        last = np.resize(np.arange(posterior._shape[0]), CHAINS)
        chains = cast(SampledPosterior, posterior).values
        start = {n: {k: a[last, -1] for k, a in v.items()} for n, v in chains.items()}
        rng = np.random.default_rng(0)
        mixtures = augmented(record, observed, (CHAINS, DRAWS), rng, start, MOST_WORK)
        reason += ", and data augmentation cannot draw from their posterior or mixes too slowly"
    without = observed.touched.union(record.lacking(Conjugate))
    return observed.statistics, mixtures, [name for name in coupled if name in without], reason


def constant_nodes(record: Record) -> list[Label]:
    """The nodes with one state, whose probability is 1 in every draw."""
    return [variable.name for variable in record.schema.discrete if len(variable) == 1]


def require_posterior(posterior: object, call: str) -> Posterior:
    """Refuse anything but a posterior."""
    if not isinstance(posterior, Posterior):
        raise PgmBayesError(
            f"{call} takes a posterior, and this is a {kind_of(posterior)}. Pass it the "
            "result of model.sample(), model.posterior() or pb.analyze()."
        )
    return posterior._fitted


def _borrowed(record: Record, against: object) -> References:
    if not (isinstance(against, NodewisePosterior) and against.missing == "marginalize"):
        against = require_closed_form(against, "against")
    ours, theirs = _outline(record), _outline(against.record)
    for name in ours | theirs:
        if ours.get(name) != theirs.get(name):
            raise PgmBayesError(
                f"against must be the same network, and it differs at {name!r}, in being there, "
                "in its parents or in its states. Fit it with pb.fit(data, model.dag)."
            )
    closed, mixtures = {}, {}
    for name, parent_set in record.parent_sets.items():
        if name not in against.approximations:
            closed[name] = _aligned(against, parent_set)
        elif against.record.parent_sets[name] == parent_set:
            mixtures[name] = against._chains_of(name, CHAINS)
        else:
            raise PgmBayesError(
                f"against has draws of {name!r} in other units or another order of its parents. "
                "Pass model.conjugate(data=...) of the model that was sampled."
            )
    return References(record, closed, {}, {}, (), mixtures)


def _outline(record: Record) -> dict[Label, tuple]:
    return {
        name: (
            getattr(parent_set.node, "states", None),
            {parent.name for parent in parent_set.parents},
        )
        for name, parent_set in record.parent_sets.items()
    }


def _aligned(against: NodewisePosterior, parent_set: ParentSet) -> Conjugate:
    """A node's posterior in another parent set's units and order of parents."""
    theirs = against.record.parent_sets[parent_set.name]
    if theirs == parent_set:
        return against._exact(parent_set.name)
    return against._exact(parent_set.name).reordered(theirs, parent_set)


def compare(sampled: Posterior, prob: float = 0.94) -> pd.DataFrame:
    """Set the maximum-likelihood, closed-form and sampled estimates side by side.

    Parameters
    ----------
    sampled : Posterior
        The result of ``model.sample()`` or ``model.posterior_from()``.
    prob : float, default 0.94
        The probability inside the intervals.

    Returns
    -------
    DataFrame
        A row per parameter. ``rows`` is how many rows its group has; with none, ``mle`` is the
        fallback. Both come from the rows that have the whole family. The ``conjugate`` columns
        come from quadrature for a semi-conjugate node, and from the mixture of conjugate updates
        where empty cells were summed out. They are NaN where there is no such answer. ``gap`` is
        ``(sampled - conjugate) / mcse``. It is a guide and not a test, as the mean of a very
        skewed parameter can be several errors off.

    Examples
    --------
    >>> model = pb.fit(pb.load_example("penguins"), [("species", "island")])
    >>> list(pb.compare(model.sample(200, seed=1)).columns[:3])
    ['rows', 'mle', 'conjugate']
    """
    if not isinstance(sampled, SampledPosterior):
        raise PgmBayesError(
            "compare sets a sampler's draws beside the exact answers, and this "
            f"{kind_of(sampled)} has none. Pass it the result of model.sample() or "
            "model.posterior_from(), or use summary()."
        )
    record, exact, summary = sampled.record, references(sampled), sampled.summary(prob)
    blocks = []
    for name in record.schema:
        estimates = estimates_of(record, name)
        found = [described(marginal, prob) for marginal in exact.marginals(name)]
        if name in exact.mixtures:
            described_as = record.parent_sets[name], record.parameters(name, hyper=False)
            draws = labelled_draws(*described_as, exact.mixtures[name]).draws
            found = [described_draws(draws, prob)]
            errors = np.nan_to_num(found[0][:, 1] / np.sqrt(effective_size(draws)))
        else:
            errors = np.zeros(len(estimates))
        unknown = np.full((len(estimates), 4), np.nan)
        blocks.append(np.hstack([estimates, np.concatenate(found or [unknown]), errors[:, None]]))
    blocks.append(np.full((len(summary) - sum(map(len, blocks)), 7), np.nan))
    rows, mle, mean, sd, lower, upper, theirs = np.concatenate(blocks).T
    # Draws understate the spread of a parameter whose large values are rare.
    error = np.fmax(summary["mcse"], np.where(np.isfinite(sd), sd, 0) / np.sqrt(summary["ess"]))
    error = np.hypot(error, np.nan_to_num(theirs))
    columns = {"rows": rows, "mle": mle}
    columns |= {"conjugate": mean, "conjugate_lower": lower, "conjugate_upper": upper}
    columns |= {"sampled": summary["mean"]}
    columns |= {"sampled_lower": summary["lower"], "sampled_upper": summary["upper"]}
    gap = ratio((summary["mean"] - mean).to_numpy(), error.to_numpy())
    return pd.DataFrame(columns | {"mcse": error, "gap": gap}, summary.index)


def estimates_of(record: Record, node: Label) -> Array:
    """Return a row per parameter: the rows behind it, and its maximum-likelihood estimate."""
    family, count = record.families[node], np.asarray(record.effective[node].count)
    fitted = isinstance(family, Additive) or (
        isinstance(family, Scored) and record.rows is not None
    )
    values, rows = most_likely(record, node) if fitted else {}, []
    for parameter in record.parameters(node, hyper=False):
        shown = parameter.in_user_units(values[parameter.key]) if fitted else np.nan
        by_cell = parameter.shape[: count.ndim] == count.shape
        counts = np.repeat(
            count if by_cell else count.sum(), parameter.size // (count.size if by_cell else 1)
        )
        rows.append(np.column_stack(np.broadcast_arrays(counts, np.ravel(shown))))
    return np.concatenate(rows)
