"""Discrete nodes: their kernels, and how a table is packed for them.

A row of probabilities comes from stick-breaking, under a Dirichlet prior and multinomial counts. A
hierarchical prior adds hyperparameters, and its table's rows are integrated out.

Where empty cells prevent that, a pooled row is ``g / sum g`` for independent
``g ~ Gamma(concentration * shared + count)``. Times the Dirichlet-multinomial term, that is the
row's prior times its counts' likelihood. Each ``ln g`` is a warp of ``x`` that follows the shape
``a`` of its Gamma, so there is no funnel.
"""

import math

import numpy as np
from scipy import special

from pgmbayes.data.schema import Array
from pgmbayes.data.statistics.sufficient import Counts
from pgmbayes.families.hierarchical import CONCENTRATION_LOG_SD, HierarchicalDirichlet
from pgmbayes.fitting.packed.kernels import (
    Layout,
    kernel,
    linear_warps,
    logit_warps,
    records,
    softplus,
)

CELL = np.dtype([("logit", np.int64), ("place", np.int64), ("alpha", float), ("count", float)])
"""A cell takes a fraction of what is left of its row, with logit ``x[logit]``; the row's last cell
has ``logit = -1`` and takes the rest. Its log probability is ``theta[place]``. A cell
with ``alpha = 0`` is impossible, and takes no part."""

LOG_ZERO = -1e30
"""Stands for minus infinity, which would make NaN of a sum whose terms are all impossible."""

FUNNEL = np.dtype(
    [("moved", np.int64), ("driver", np.int64)]
    + [(name, float) for name in ("center", "narrow", "wide", "power", "shift")]
)
"""The less the rows scatter, the better they pin the shared row down. So the distance of
``x[moved]`` from ``center`` is multiplied by the root of
``narrow + (wide - narrow) logistic(power x[driver] + shift)``."""

NORMAL = np.dtype([("source", np.int64), ("place", np.int64), ("mean", float), ("sd", float)])
"""``theta[place] = x[source]``, with a Normal prior."""

POOLED_COUNT = np.dtype(
    [("concentration", np.int64), ("shared", np.int64), ("count", float), ("times", float)]
)
"""``times ln(Gamma(a + count) / Gamma(a))``, a term of the Dirichlet-multinomial likelihood, with
``ln a = theta[concentration] + theta[shared]``; a row's total has ``shared = -1``."""

LARGEST_LOG_CONCENTRATION = 28.0
"""Past it, differences of ``ln Gamma`` drown in rounding and make false modes that trap a chain
during tuning. The prior leaves nothing out there, so the density is cut off."""

POOLED_ROW = np.dtype(
    [(name, np.int64) for name in ("states", "source", "place", "concentration", "shared", "cell")]
)
"""Where a row starts in ``x``, in ``theta`` and in one flat array of counts."""


@kernel
def break_sticks(cells: Array, x: Array, theta: Array, fractions: Array) -> float:
    """Fill the log probabilities and each break's fraction. Return the log density.

    The prior is ``prod p^(alpha - 1)``, the likelihood ``prod p^count``, the Jacobian ``prod p``.
    """
    total, rest = 0.0, 0.0
    for cell in cells:
        if cell.alpha == 0:
            theta[cell.place] = LOG_ZERO
            continue
        if cell.logit < 0:
            log_p, rest = rest, 0.0
        else:
            shortfall, fractions[cell.logit] = softplus(x[cell.logit])
            log_p = rest + (x[cell.logit] - shortfall)
            rest -= shortfall
        theta[cell.place] = log_p
        total += (cell.alpha + cell.count) * log_p
    return total


@kernel
def break_sticks_backward(cells: Array, fractions: Array, by_theta: Array, by_x: Array) -> None:
    """Fill the gradient by the logits, given other terms' gradient by the log probabilities."""
    later = 0.0
    for i in range(len(cells) - 1, -1, -1):
        cell = cells[i]
        if cell.alpha == 0:
            continue
        weight = cell.alpha + cell.count + by_theta[cell.place]
        if cell.logit < 0:
            later = weight
        else:
            later += weight
            by_x[cell.logit] = weight - later * fractions[cell.logit]


@kernel
def _widening(funnel: np.void, x: Array) -> tuple[float, float]:
    """The factor, and the derivative of its log by the driver."""
    logistic = softplus(funnel["power"] * x[funnel["driver"]] + funnel["shift"])[1]
    span = funnel["wide"] - funnel["narrow"]
    variance = funnel["narrow"] + span * logistic
    return math.sqrt(variance), span * logistic * (1 - logistic) * funnel["power"] / (2 * variance)


@kernel
def place_hyperparameters(funnels: Array, normals: Array, x: Array, theta: Array) -> float:
    """Open the funnels in ``x`` and fill ``theta``. Return the log prior and Jacobian."""
    total = 0.0
    for funnel in funnels:
        factor = _widening(funnel, x)[0]
        x[funnel.moved] = funnel.center + (x[funnel.moved] - funnel.center) * factor
        total += math.log(factor)
    for normal in normals:
        theta[normal.place] = x[normal.source]
        total -= ((x[normal.source] - normal.mean) / normal.sd) ** 2 / 2
    return total


@kernel
def place_hyperparameters_backward(
    funnels: Array, normals: Array, x: Array, by_theta: Array, by_x: Array
) -> None:
    """Turn the gradient into one by ``x`` as it was before the funnels."""
    for normal in normals:
        pull = (normal.mean - x[normal.source]) / normal.sd**2
        by_x[normal.source] = by_theta[normal.place] + pull
    for funnel in funnels:
        factor, rate = _widening(funnel, x)
        by_x[funnel.driver] += rate * (1 + by_x[funnel.moved] * (x[funnel.moved] - funnel.center))
        by_x[funnel.moved] *= factor


@kernel
def digamma(a: float) -> float:
    """By recurrence up to 8 and then the asymptotic series, to about 1e-11."""
    total = 0.0
    while a < 8:
        total, a = total - 1 / a, a + 1
    r = 1 / (a * a)
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r / 240)))
    return total + math.log(a) - 0.5 / a - series


@kernel
def observe_pooled_counts(pooled_counts: Array, theta: Array, by_theta: Array) -> float:
    """Return the Dirichlet-multinomial log likelihood, and add its gradient.

    ``Gamma(a) = Gamma(a + 1) / a`` keeps it finite where ``a`` underflows.
    """
    total, previous, a, start, start_slope = 0.0, math.nan, 0.0, 0.0, 0.0
    for term in pooled_counts:
        if theta[term.concentration] > LARGEST_LOG_CONCENTRATION:
            return -math.inf
        log_a = theta[term.concentration] + (theta[term.shared] if term.shared >= 0 else 0.0)
        if log_a != previous:
            previous, a = log_a, math.exp(log_a)
            start, start_slope = math.lgamma(a + 1), digamma(a + 1)
        total += term.times * (log_a + math.lgamma(a + term.count) - start)
        slope = term.times * (1 + a * (digamma(a + term.count) - start_slope))
        by_theta[term.concentration] += slope
        if term.shared >= 0:
            by_theta[term.shared] += slope
    return total


@kernel
def log_gamma_variate(x: float, a: float) -> tuple[float, float, float, float]:
    """``ln g``, its derivative by ``x``, and the softplus in it with its derivative.

    ``x`` is standard normal as ``a`` grows, and standard logistic as it shrinks.
    """
    tail, logistic = softplus(-x)
    scale = 1 / math.sqrt(a + 1)
    return math.log(a + 1) + x * scale - tail / a, scale + logistic / a, tail, logistic


@kernel
def place_rows(rows: Array, counts: Array, x: Array, theta: Array) -> float:
    """Fill the log probabilities. Return the log density of ``x`` given the hyperparameters."""
    total = 0.0
    for row in rows:
        peak, mass = -math.inf, 0.0
        for k in range(row.states):
            a = math.exp(theta[row.concentration] + theta[row.shared + k]) + counts[row.cell + k]
            log_g, slope, _, _ = log_gamma_variate(x[row.source + k], a)
            total += a * log_g - math.exp(log_g) - math.lgamma(a) + math.log(slope)
            theta[row.place + k], peak = log_g, max(peak, log_g)
        for k in range(row.states):
            mass += math.exp(theta[row.place + k] - peak)
        for k in range(row.states):
            theta[row.place + k] = theta[row.place + k] - peak - math.log(mass)
    return total


@kernel
def place_rows_backward(
    rows: Array, counts: Array, x: Array, theta: Array, by_theta: Array, by_x: Array
) -> None:
    """Fill the gradient by ``x``, and add that by the hyperparameters."""
    for row in rows:
        by_row = 0.0
        for k in range(row.states):
            by_row += by_theta[row.place + k]
        for k in range(row.states):
            pseudo = math.exp(theta[row.concentration] + theta[row.shared + k])
            a, score = pseudo + counts[row.cell + k], x[row.source + k]
            log_g, slope, tail, logistic = log_gamma_variate(score, a)
            by_log_g = by_theta[row.place + k] - by_row * math.exp(theta[row.place + k])
            by_log_g += a - math.exp(log_g)
            by_x[row.source + k] = by_log_g * slope - logistic * (1 - logistic) / (a * slope)
            narrowing = a / (2 * (a + 1) ** 1.5)
            by_log_a = by_log_g * (a / (a + 1) - score * narrowing + tail / a)
            by_log_a += a * (log_g - digamma(a)) - (narrowing + logistic / a) / slope
            by_theta[row.concentration] += by_log_a * pseudo / a
            by_theta[row.shared + k] += by_log_a * pseudo / a


def pack_table(layout: Layout, alpha: Array, counts: Array) -> dict[str, Array]:
    """Add some rows of a table. Return the places of their log probabilities."""
    places = layout.take(*counts.shape)
    _pack_rows(layout, places, alpha, counts, alpha + counts)
    return {"log_p": places}


def pack_pooled_table(
    layout: Layout, prior: HierarchicalDirichlet, counts: Counts, keep_rows: bool
) -> dict[str, Array]:
    """Add the hyperparameters and the counts' likelihood with the rows integrated out; and the
    rows themselves if something else depends on them. Return the places."""
    table = counts.table.reshape(-1, len(prior.alpha))
    log_guess, weights = _guess(prior, table)
    places = {"log_shared": layout.take(len(prior.alpha)), "log_concentration": layout.take()}
    shared, concentration = places.values()
    driver = layout.add("warps", linear_warps(log_guess, 0.7, 1))
    mean, sd = np.log(prior.median), CONCENTRATION_LOG_SD
    layout.add("normals", records(NORMAL, source=driver, place=concentration, mean=mean, sd=sd))
    moved, warps = _pack_rows(layout, shared, prior.alpha, 0 * weights, weights)
    layout.add("funnels", _funnels(moved, driver, warps["center"], prior, table, log_guess))
    for place, column in zip([*shared, -1], [*table.T, table.sum(axis=1)], strict=True):
        count, times = np.unique(column[column > 0], return_counts=True)
        terms = {"count": count, "times": times if place >= 0 else -times}
        layout.add(
            "pooled_counts",
            records(POOLED_COUNT, concentration=concentration, shared=place, **terms),
        )
    if keep_rows:
        places["log_p"] = layout.take(*counts.table.shape)
        starts = {
            "source": layout.add("warps", linear_warps(0, 1, table.size)),
            "place": places["log_p"].ravel(),
            "cell": layout.add("counts", table.ravel()),
        }
        starts = {name: positions[:: len(shared)] for name, positions in starts.items()}
        hyper = {"concentration": concentration, "shared": shared[0]}
        layout.add("rows", records(POOLED_ROW, states=len(shared), **starts, **hyper))
    return places


def _pack_rows(
    layout: Layout, places: Array, alpha: Array, counts: Array, weights: Array
) -> tuple[Array, Array]:
    """Add rows whose posterior is near Dirichlet(weights). Return their logits and warps.

    The lightest cell breaks off first, so that at most one side of each break is hard.
    """
    states = places.shape[-1]
    order = np.argsort(weights.reshape(-1, states), axis=1, kind="stable")
    places, alpha, counts, weights = (
        np.take_along_axis(array.reshape(-1, states), order, axis=1)
        for array in (places, alpha, counts, weights)
    )
    rest = np.cumsum(weights[:, :0:-1], axis=1)[:, ::-1]
    breaks = alpha[:, :-1] > 0
    warps = logit_warps(weights[:, :-1][breaks], rest[breaks])
    logits, padded = layout.add("warps", warps), np.full(alpha.shape, -1)
    padded[:, :-1][breaks] = logits
    layout.add("cells", records(CELL, logit=padded, place=places, alpha=alpha, count=counts))
    return logits, warps


def _guess(prior: HierarchicalDirichlet, table: Array) -> tuple[float, Array]:
    """Roughly the most probable log concentration, and the shared row's weights there.

    A cell counts toward the shared row as often as a Chinese restaurant process opens a table.
    """
    offsets = np.linspace(-6, 6, 25)
    concentration = prior.median * np.exp(offsets)[:, None]
    weights = prior.alpha + np.minimum(table, 1).sum(axis=0)
    for _ in range(4):
        a = (concentration * weights / weights.sum(axis=-1, keepdims=True))[:, None]
        weights = prior.alpha + (a * (special.digamma(a + table) - special.digamma(a))).sum(axis=1)
    scores = (special.gammaln(a + table) - special.gammaln(a)).sum(axis=(1, 2))
    scores -= (
        special.gammaln(concentration + table.sum(axis=1)) - special.gammaln(concentration)
    ).sum(axis=1)
    best = np.argmax(scores - (offsets / CONCENTRATION_LOG_SD) ** 2 / 2)
    return float(np.log(concentration[best, 0])), weights[best]


def _funnels(
    moved: Array,
    driver: Array,
    center: Array,
    prior: HierarchicalDirichlet,
    table: Array,
    log_guess: float,
) -> Array:
    """Rows count toward the shared row as once each at concentration 0, and in full at infinity."""
    totals = table.sum(axis=1)
    wide, narrow = (1 / (prior.alpha.sum() + n.sum()) for n in (np.minimum(totals, 1), totals))
    here = narrow + (wide - narrow) / (1 + np.exp(log_guess))
    variances = {"narrow": narrow / here, "wide": wide / here}
    return records(
        FUNNEL, moved=moved, driver=driver, center=center, power=-1, shift=0, **variances
    )
