"""Summaries of draws and particles: effective sample sizes, errors, quantiles and intervals."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from pgmbayes.data.schema import Array
from pgmbayes.errors import require_share, warn
from pgmbayes.logs import normalised

GOLDEN = (5**0.5 - 1) / 2
FEWEST_EFFECTIVE_DRAWS = 100
BY_DELTA = " (delta method)"


def kish_size(weights: Array, axis: int = -1) -> Array:
    """Return Kish's effective sample size, ``(sum w)^2 / sum w^2``. It is 0 for no weight."""
    return weights.sum(axis) ** 2 / np.maximum((weights**2).sum(axis), 1e-300)


def weighted_residuals(outputs: Array, weights: Array) -> Array:
    """Return each item's weight times its distance from the mean, with rounding errors as 0."""
    outputs = np.where(weights > 0, outputs, 0.0)
    mean = (outputs @ weights)[:, None]
    return np.where(np.isclose(outputs, mean, 1e-12, 0), 0.0, outputs - mean) * weights


def batch_errors(residuals: Array, batches: Array) -> Array:
    """Return the parts ``(outputs, batches)`` of a weighted mean's error, by batch means.

    ``residuals`` are ``weighted_residuals`` of the shape ``(outputs, items)``. ``batches`` numbers
    the items' batches from 0, and those are independent of each other.
    """
    count = int(batches.max()) + 1
    return residuals @ np.eye(count)[batches] * np.sqrt(count / max(1, count - 1))


def even_batches(items: int, count: int) -> Array:
    """Return each item's batch, when they are cut in order into at most ``count`` batches."""
    return np.arange(items) * min(count, items) // items


def resampled(weights: Array, count: int) -> Array:
    """Return ``count`` positions along the last axis by systematic resampling, in rising order."""
    above = np.cumsum(weights, axis=-1)
    reached = np.floor(count * above / above[..., -1:] + 0.5).astype(np.intp)
    positions = np.broadcast_to(np.arange(weights.shape[-1]), weights.shape).ravel()
    times = np.diff(reached, axis=-1, prepend=0).ravel()
    return np.repeat(positions, times).reshape(*weights.shape[:-1], count)


@lru_cache(maxsize=4)
def lattice(count: int) -> Array:
    """Return the midpoints of equal parts of (0, 1), in an order that spreads every run evenly."""
    found = np.empty(count)
    found[np.argsort(np.arange(count) * GOLDEN % 1.0)] = (np.arange(count) + 0.5) / count
    found.flags.writeable = False
    return found


def quantiles(values: Array, weights: Array, levels: Array) -> Array:
    """Return the least values that have each level of the weight at or below them."""
    order = np.argsort(values, axis=-1)
    above = np.cumsum(np.take_along_axis(weights, order, -1), axis=-1)
    places = [(above < level * above[..., -1:]).sum(axis=-1) for level in levels]
    chosen = np.take_along_axis(order, np.stack(places, axis=-1), -1)
    return np.moveaxis(np.take_along_axis(values, chosen, -1), -1, 0)


def equal_tailed(draws: Array, prob: float, axis: int = -1) -> tuple[Array, Array]:
    """Return the lower and upper ends of the central interval along an axis of draws."""
    require_share("prob", prob)
    # A ratio's draws may be infinite, and nothing can be interpolated between those.
    method: Any = "nearest" if np.isinf(draws).any() else "linear"
    lower, upper = np.quantile(draws, [(1 - prob) / 2, (1 + prob) / 2], axis=axis, method=method)
    return lower, upper


def draw_weights(log_evidence: Array) -> tuple[Array, float]:
    """Return how well each draw explains the evidence, and the draws' effective number."""
    weights = normalised(log_evidence, 0)
    ess = float(kish_size(weights))
    warn_if_few(ess, len(weights), "this query")
    return weights, ess


def warn_if_few(ess: float, draws: int, what: str) -> None:
    if ess < FEWEST_EFFECTIVE_DRAWS:
        warn(
            f"This posterior's CPDs depend on each other, so each draw is weighted by how well it "
            f"explains the evidence. For {what} the effective sample size is {ess:.0f} of "
            f"{draws:,} draws. Take more draws before relying on it."
        )


def figures(mean: float, lower: float, upper: float) -> list[str]:
    """Return an estimate and its ends, with fewer decimals if the interval is wide."""
    if not 1 <= upper - lower < 1e12:
        return [figure(value) for value in (mean, lower, upper)]
    decimals = max(0, 2 - math.floor(math.log10(upper - lower)))
    return [f"{value:z.{decimals}f}" for value in (mean, lower, upper)]


def figure(value: float) -> str:
    """Return a number as answers print it."""
    return f"{value:.4f}" if value == 0 or 0.001 <= abs(value) < 1e12 else f"{value:.2e}"
