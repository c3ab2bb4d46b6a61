"""Every parameter's draws against its exact marginal distribution.

Draws are compared on the scale of the exact CDF, where a right sampler's are uniform however
skewed the parameter is: their mean must be 1/2, and their mean squared distance from it 1/12.
"""

import numpy as np
import pandas as pd
from scipy.special import betainc, betaln

from pgmbayes.checks.findings import Findings, judged, rows_of, standard_score
from pgmbayes.checks.references import References, constant_nodes
from pgmbayes.cpds.dirichlet import Dirichlet
from pgmbayes.data.schema import Array, Label
from pgmbayes.errors import listing
from pgmbayes.posterior.diagnostics import effective_size
from pgmbayes.posterior.draws import by_parameter, logits, parameter_block, slices
from pgmbayes.posterior.sampled import SampledPosterior

QUARTILES = np.array([0.25, 0.5, 0.75])

CENSORED = 1e-14
"""Where some probabilities were rounded to 0, all below this are known only to be so small."""


def check_closed_form(sampled: SampledPosterior, exact: References) -> Findings:
    """Two rows per parameter. They show the median and the interquartile range."""
    constant = constant_nodes(sampled.record)
    nodes = [name for name in (*exact.closed, *exact.integrated) if name not in constant]
    skipped = [
        f"Closed form: not run for {listing(names)}, as {reason}."
        for reason, names in exact.lacking.items()
    ]
    return Findings(judged([row for n in nodes for row in _compared(sampled, exact, n)]), skipped)


def beta_cdf(odds: Array, a: Array, b: Array) -> Array:
    """The Beta(a, b) CDF at logits, always from the nearer end, which rounding has not touched."""
    upper = odds > 0
    log_x = -np.logaddexp(0, np.abs(odds))
    near, far = np.where(upper, b, a), np.where(upper, a, b)
    tail = betainc(near, far, np.exp(log_x))
    if (tiny := log_x < -600).any():
        near, far = near[tiny], far[tiny]
        tail[tiny] = np.exp(near * log_x[tiny] - np.log(near) - betaln(near, far))
    return np.where(upper, 1 - tail, tail)


def table_shares(log_p: Array, alpha: Array) -> Array:
    """Each cell's exact CDF at its draws, for ``alpha`` that broadcasts against ``log_p``."""
    odds, rest = logits(log_p), alpha @ (1 - np.eye(alpha.shape[-1]))
    if not np.isinf(log_p).any():
        return beta_cdf(odds, alpha, rest)
    bound, noise = -np.log(CENSORED), np.random.default_rng(0).random(odds.shape)
    shares = beta_cdf(np.clip(odds, -bound, bound), alpha, rest)
    return np.select(
        [odds < -bound, odds > bound], [shares * noise, 1 - (1 - shares) * noise], shares
    )


def uniformity(shares: Array) -> tuple[Array, Array]:
    """Standard scores of the location and the spread of ``(parameters, chains, draws)``."""
    scores = []
    for gaps, variance in ((shares - 1 / 2, 1 / 12), ((shares - 1 / 2) ** 2 - 1 / 12, 1 / 180)):
        ess = np.concatenate([effective_size(gaps[some]) for some in slices(gaps)])
        # Draws that all lie beyond the distribution have equal shares, and so no ESS.
        ess = np.where(np.isnan(ess), gaps[0].size, ess)
        scores.append(standard_score(gaps.mean(axis=(1, 2)), variance, ess))
    return scores[0], scores[1]


def _compared(sampled: SampledPosterior, exact: References, node: Label) -> list[pd.DataFrame]:
    values, marginals = sampled.values[node], exact.marginals(node)
    block = parameter_block(sampled.record.families[node], values)
    flat = block.draws.reshape(len(block.draws), -1)
    quartiles = [marginal.ppf(QUARTILES[:, None]) for marginal in marginals]
    if isinstance(posterior := exact.closed.get(node), Dirichlet):
        shares = by_parameter(table_shares(values["log_p"], posterior.alpha))
    else:
        parts = zip(marginals, np.split(flat, [quartiles[0].shape[1]]), strict=True)
        shares = np.concatenate([m.cdf(part.T).T for m, part in parts]).reshape(block.draws.shape)
    location, spread = uniformity(shares)
    ours, theirs = np.quantile(np.sort(flat), QUARTILES, axis=1), np.concatenate(quartiles, axis=1)
    widths = {"sampled": ours[2] - ours[0], "exact": theirs[2] - theirs[0]}
    return [
        rows_of(node, block.labels, "location", sampled=ours[1], exact=theirs[1], score=location),
        rows_of(node, block.labels, "spread", **widths, score=spread),
    ]
