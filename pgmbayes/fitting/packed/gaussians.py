"""Gaussian nodes: a regression per group of rows, on axes along which its posterior factorises.

On those axes the coefficients ``u`` have independent priors ``N(u0, v)``, where ``v`` is the
variance, 1, or a pooled ``tau^2``. Each is sampled as a standard score of its distribution given
the variance and ``v``, which leaves no funnel however many rows the group has.
"""

import math

import numpy as np

from pgmbayes.data.schema import Array
from pgmbayes.families.hierarchical import TAU_LOG_SD, TAU_MEDIAN
from pgmbayes.families.semi_conjugate import PrincipalAxes
from pgmbayes.fitting.packed.kernels import Layout, kernel, linear_warps, log_gamma_warps, records
from pgmbayes.fitting.packed.tables import FUNNEL, NORMAL

CONJUGATE, FIXED = -1, -2
"""In place of the position of ``ln tau``: ``v`` is the variance, or 1."""

GROUP = np.dtype(
    [(name, np.int64) for name in ("width", "precision", "scores", "variance", "coefficients")]
    + [(name, np.int64) for name in ("tau", "shared", "axes")]
    + [(name, float) for name in ("alpha", "beta", "count", "floor")]
)
"""``precision`` and ``scores`` are positions in ``x``; ``variance``, ``coefficients``, ``tau`` and
``shared`` in ``theta``; ``axes`` is where the group's numbers start in one flat array. Those are,
per axis ``i``: stretch, target, the prior mean of coefficient ``i``, the axis as coefficients, and
the axis in the prior's whitened coordinates, which are the shared coefficients' too."""


@kernel
def _prior_scale(group: np.void, theta: Array, log_precision: float) -> tuple[float, float]:
    """The variance's reciprocal, and that of ``v``."""
    precision = math.exp(log_precision)
    if group["tau"] >= 0:
        return precision, math.exp(-2 * theta[group["tau"]])
    return precision, precision if group["tau"] == CONJUGATE else 1.0


@kernel
def _prior_mean(group: np.void, axes: Array, at: int, theta: Array) -> float:
    mean = 0.0
    if group["tau"] >= 0:
        for j in range(group["width"]):
            mean += axes[at + 3 + group["width"] + j] * theta[group["shared"] + j]
    return mean


@kernel
def regress(groups: Array, axes: Array, x: Array, theta: Array) -> float:
    """Fill the coefficients and log variances. Return log prior, likelihood and Jacobian."""
    total = 0.0
    for group in groups:
        width, log_precision = group.width, x[group.precision]
        precision, tightness = _prior_scale(group, theta, log_precision)
        theta[group.variance] = -log_precision
        for j in range(width):
            theta[group.coefficients + j] = axes[group.axes + j * (3 + 2 * width) + 2]
        squares, shrinkage = group.floor, 1.0
        for i in range(width):
            at = group.axes + i * (3 + 2 * width)
            stretch, target, u0 = axes[at], axes[at + 1], _prior_mean(group, axes, at, theta)
            spread = 1 / (tightness + precision * stretch * stretch)
            center = (tightness * u0 + precision * stretch * target) * spread
            u = center + x[group.scores + i] * math.sqrt(spread)
            for j in range(width):
                theta[group.coefficients + j] += axes[at + 3 + j] * u
            squares += (target - stretch * u) ** 2
            total -= tightness * (u - u0) ** 2 / 2
            shrinkage *= tightness * spread
            if shrinkage < 1e-100:
                total, shrinkage = total + math.log(shrinkage) / 2, 1.0
        total += math.log(shrinkage) / 2
        total += group.alpha * log_precision - group.beta * precision
        total += (group.count * log_precision - squares * precision) / 2
    return total


@kernel
def regress_backward(
    groups: Array, axes: Array, x: Array, theta: Array, by_theta: Array, by_x: Array
) -> None:
    """Fill the gradient by ``x``, and add that by ``ln tau`` and the shared coefficients."""
    for group in groups:
        width = group.width
        precision, tightness = _prior_scale(group, theta, x[group.precision])
        by_log_precision = group.alpha + group.count / 2 - by_theta[group.variance]
        by_log_precision -= (group.beta + group.floor / 2) * precision
        by_log_tightness = 0.0
        for i in range(width):
            at = group.axes + i * (3 + 2 * width)
            stretch, target, u0 = axes[at], axes[at + 1], _prior_mean(group, axes, at, theta)
            spread = 1 / (tightness + precision * stretch * stretch)
            center = (tightness * u0 + precision * stretch * target) * spread
            step = x[group.scores + i] * math.sqrt(spread)
            residual, gap = target - stretch * (center + step), center + step - u0
            by_u = precision * stretch * residual - tightness * gap
            for j in range(width):
                by_u += axes[at + 3 + j] * by_theta[group.coefficients + j]
            by_x[group.scores + i] = by_u * math.sqrt(spread)
            prior_weight, widening = tightness * spread, (1 + by_u * step) / 2
            pull = by_u * prior_weight * (u0 - center)
            by_log_tightness += pull + (1 - tightness * gap * gap) / 2 - widening * prior_weight
            by_log_precision -= pull + precision * residual**2 / 2 + widening * (1 - prior_weight)
            if group.tau >= 0:
                by_u0 = tightness * gap + by_u * prior_weight
                for j in range(width):
                    by_theta[group.shared + j] += axes[at + 3 + width + j] * by_u0
        if group.tau >= 0:
            by_theta[group.tau] -= 2 * by_log_tightness
        elif group.tau == CONJUGATE:
            by_log_precision += by_log_tightness
        by_x[group.precision] = by_log_precision


def pack_gaussian(
    layout: Layout, axes: PrincipalAxes, alpha: Array, beta: Array, spread: str
) -> dict[str, Array]:
    """Add some of a node's regressions. Return the places of their parameters."""
    conjugate, width, shape = spread == "variance", axes.mean.shape[-1], alpha + axes.count / 2
    if conjugate:
        rate = beta + (axes.floor + (axes.target**2 / (1 + axes.stretch**2)).sum(axis=-1)) / 2
    else:
        rate = shape * axes.likeliest_variance(alpha, beta)
    places = {"coef": layout.take(*axes.mean.shape), "log_sigma2": layout.take(len(shape))}
    if spread == "pooled":
        places |= _pack_pool(layout, axes, rate / shape)
    numbers = np.stack([axes.stretch, axes.target, axes.mean], axis=-1)
    numbers = np.concatenate([numbers, axes.basis.mT, axes.rotation.mT], axis=-1)
    groups = records(
        GROUP,
        width=width,
        precision=layout.add("warps", log_gamma_warps(shape, rate)),
        scores=layout.add("warps", linear_warps(0, 1, axes.mean.size))[::width],
        variance=places["log_sigma2"],
        coefficients=places["coef"][:, 0],
        tau=places.get("log_tau", CONJUGATE if conjugate else FIXED),
        shared=places.get("shared_scores", [0])[0],
        axes=layout.add("axes", numbers)[:, 0, 0],
        alpha=alpha,
        beta=beta,
        count=axes.count,
        floor=axes.floor,
    )
    layout.add("groups", groups)
    return places


def _pack_pool(layout: Layout, axes: PrincipalAxes, variance: Array) -> dict[str, Array]:
    """Add ``ln tau`` and the shared coefficients, which are whitened by their prior."""
    center, tau, informed = _guess(axes, variance)
    places = {"shared_scores": layout.take(len(center)), "log_tau": layout.take()}
    shape = np.array([1 + informed.sum() / 2])
    # tau^-2 is roughly a Gamma variable, and ln tau is minus half its log.
    warp = log_gamma_warps(shape, shape * tau**2)
    warp["center"], warp["scale"] = warp["center"] / -2, warp["scale"] / -2
    driver = layout.add("warps", warp)
    moved = layout.add("warps", linear_warps(center, 1, len(center)))
    prior = {"mean": np.log(TAU_MEDIAN), "sd": TAU_LOG_SD}
    layout.add("normals", records(NORMAL, source=driver, place=places["log_tau"], **prior))
    layout.add(
        "normals", records(NORMAL, source=moved, place=places["shared_scores"], mean=0, sd=1)
    )
    information = np.einsum("gji,gi->j", axes.rotation**2, axes.stretch**2 / variance[:, None])
    opening = {
        "narrow": 1 / (1 + information),
        "wide": 1,
        "shift": -np.log(np.maximum(informed, 1)),
    }
    layout.add(
        "funnels", records(FUNNEL, moved=moved, driver=driver, center=center, power=2, **opening)
    )
    return places


def _guess(axes: PrincipalAxes, variance: Array) -> tuple[Array, float, Array]:
    """Roughly the shared coefficients, ``tau``, and how many groups inform each coefficient."""
    center, tau = np.zeros(axes.mean.shape[-1]), TAU_MEDIAN
    for _ in range(10):
        weight = axes.stretch / (variance[:, None] + (tau * axes.stretch) ** 2)
        precision = np.einsum("gji,gi,gki->jk", axes.rotation, weight * axes.stretch, axes.rotation)
        pull = np.einsum("gji,gi->j", axes.rotation, weight * axes.target)
        center = np.linalg.solve(np.eye(len(center)) + precision, pull)
        informed = tau**2 * precision.diagonal()
        gaps = tau**2 * weight * (axes.target - axes.stretch * (center @ axes.rotation))
        tau = np.sqrt(((gaps**2).sum() + TAU_MEDIAN * tau) / (informed.sum() + 1))
    return center, tau, informed
