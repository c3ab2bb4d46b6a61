"""The scales of a number that is not Gaussian as it stands: monotone transforms, and groups.

The explorer records these formulas by running them on symbols, which ``np.asarray`` would refuse.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np

from pgmbayes.stored import Stored


class _Curve(NamedTuple):
    """An increasing function, its inverse, and the log of its slope given its result."""

    forward: Callable
    inverse: Callable
    log_slope: Callable


_CURVES = {
    "identity": _Curve(np.positive, np.positive, np.zeros_like),
    "log": _Curve(np.log, np.exp, np.negative),
    "sqrt": _Curve(np.sqrt, lambda y: y * np.abs(y), lambda y: -np.log(2 * np.abs(y))),
    "logit": _Curve(
        lambda p: np.log(p) - np.log1p(-p),
        lambda y: 1 / (1 + np.exp(-y)),
        lambda y: np.abs(y) + 2 * np.log1p(np.exp(-np.abs(y))),
    ),
    "asinh": _Curve(np.arcsinh, np.sinh, lambda y: -np.log(np.cosh(y))),
}


@dataclass(frozen=True)
class Transform(Stored, kind="transform"):
    """The scale ``curve((x - origin) / unit)``.

    On the way back, a value is rounded if the column is ``whole``, and raised to ``least`` if it
    is below that. This is how counts stay whole and amounts are never negative.
    """

    curve: str
    origin: float = 0.0
    unit: float = 1.0
    least: float | None = None
    whole: bool = False

    @np.errstate(all="ignore")
    def forward(self, x: Any) -> Any:
        """Return values on this scale. A value that the column cannot have gives NaN."""
        x = np.add(x, 0.0)
        y = _CURVES[self.curve].forward((x - self.origin) / self.unit)
        unbounded = self.curve == "identity" or not self.whole
        possible = np.isfinite(self.log_slope(y) + y) & ((x >= self._floor) | unbounded)
        return np.where(possible, y, np.nan)

    @np.errstate(over="ignore")
    def inverse(self, y: Any, *, rounded: bool = True) -> Any:
        """Return values of this scale in the user's units."""
        x = np.maximum(self.origin + self.unit * _CURVES[self.curve].inverse(y), self._floor)
        return np.round(x) + 0.0 if self.whole and rounded else x

    @np.errstate(all="ignore")
    def log_slope(self, y: Any) -> Any:
        """Return ``ln dy/dx`` at values of this scale."""
        return _CURVES[self.curve].log_slope(y) - math.log(self.unit)

    @np.errstate(all="ignore")
    def boundary(self, x: Any, included: bool = True) -> Any:
        """Return the point below which a value is under ``x``, or at it if included."""
        x = np.add(x, 0.0)
        nothing = x < self._floor if included else x <= self._floor
        if self.whole:
            x = np.floor(x) + 0.5 if included else np.ceil(x) - 0.5
        u = (x - self.origin) / self.unit
        y = _CURVES[self.curve].forward(u)
        return np.where(nothing, -np.inf, np.where(np.isnan(y), np.sign(u) * np.inf, y))

    def formula(self, name: object) -> str:
        """Return the scale as text, such as ``log(income + 2)``."""
        text = str(name)
        if self.origin:
            text = f"{text} {'-' if self.origin > 0 else '+'} {abs(self.origin):.6g}"
        if self.unit != 1:
            text = f"({text}) / {self.unit:.6g}" if self.origin else f"{text} / {self.unit:.6g}"
        return text if self.curve == "identity" else f"{self.curve}({text})"

    @property
    def _floor(self) -> float:
        return -math.inf if self.least is None else self.least


@cache
def normal_rule(points: int = 40) -> tuple[Any, Any]:
    """Return the nodes and weights of the Gauss-Hermite rule for a standard normal distribution."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return nodes, weights / weights.sum()


@dataclass(frozen=True)
class Groups(Stored, kind="groups"):
    """Each group's least and greatest value, its mean, and its proportion of the training rows.

    The group is a state with a Dirichlet prior, so a point mass is simply a group of one value.
    Inside a wider group the density is exponential, or for whole numbers geometric, with the mean
    of the training rows that fell there. That has the greatest entropy for that mean.

    None stands for an end that is open. ``range`` holds the extremes of the training rows.
    Methods that take ``codes`` broadcast them against their other argument.
    """

    lows: tuple[float | None, ...]
    highs: tuple[float | None, ...]
    means: tuple[float, ...]
    proportions: tuple[float, ...]
    whole: bool
    range: tuple[float, float] = field(compare=False)

    @cached_property
    def ends(self) -> tuple[Any, Any]:
        """The arrays of least and of greatest values, infinite where open."""
        lows, highs = np.array(self.lows, float), np.array(self.highs, float)
        return np.where(np.isnan(lows), -np.inf, lows), np.where(np.isnan(highs), np.inf, highs)

    @cached_property
    def variances(self) -> Any:
        """The variance inside each group."""
        _, _, rate, width = self._shape
        inside = _variance(rate, width) - (_variance(rate, 1.0) if self.whole else 0)
        return np.where(self._single, 0.0, np.maximum(inside, 0))

    def allows(self, x: Any) -> Any:
        """Say which values lie between the first group's least and the last group's greatest."""
        return (x >= self.ends[0][0]) & (x <= self.ends[1][-1])

    def cdf(self, x: Any, included: bool = True) -> Any:
        """Return each group's probability under ``x``, and at it if included: ``(groups, ...)``."""
        x = np.add(x, 0.0)
        codes = np.arange(len(self.means)).reshape(-1, *[1] * x.ndim)
        start, sign, rate, width = (part[codes] for part in self._shape)
        at_point = x >= self.ends[0][codes] if included else x > self.ends[0][codes]
        if self.whole:
            x = np.floor(x) + 0.5 if included else np.ceil(x) - 0.5
        near = np.expm1(-rate * np.clip(sign * (x - start), 0, width)) / np.expm1(-rate * width)
        return np.where(self._single[codes], at_point, np.where(sign > 0, near, 1 - near))

    def log_density(self, codes: Any, x: Any) -> Any:
        """Return the log density of values in their groups; for whole numbers, the log probability.

        A value is taken as the nearest one that its group holds.
        """
        start, sign, rate, width = (part[codes] for part in self._shape)
        x = np.clip(np.round(x) if self.whole else x, self.ends[0][codes], self.ends[1][codes])
        peak = np.log(-np.expm1(-rate)) + rate / 2 if self.whole else np.log(rate)
        logs = peak - rate * sign * (x - start) - np.log(-np.expm1(-rate * width))
        return np.where(self._single[codes], 0.0, logs)

    def quantile(self, codes: Any, levels: Any) -> Any:
        """Return quantiles inside groups. At uniform levels, they are a simulation."""
        start, sign, rate, width = (part[codes] for part in self._shape)
        near = np.minimum(np.where(sign > 0, levels, 1 - levels), 1 - 1e-16)
        x = start - sign * np.log1p(near * np.expm1(-rate * width)) / rate
        x = np.clip(np.round(x) if self.whole else x, self.ends[0][codes], self.ends[1][codes])
        return x + 0.0

    @cached_property
    def _single(self) -> Any:
        return self.ends[0] == self.ends[1]

    @cached_property
    def _shape(self) -> tuple[Any, Any, Any, Any]:
        """The denser end of each group, the direction away from it, the rate, and the width.

        A whole number is a rounded one, so its group reaches half a unit further on each side.
        """
        (lows, highs), means, half = self.ends, np.array(self.means), self.whole / 2
        sign = np.where(means - lows <= highs - means, 1.0, -1.0)
        end = np.where(sign > 0, lows, highs)
        width = np.where(self._single, 1.0, highs - lows + 2 * half)
        distance = np.where(self._single, 0.25, np.abs(means - end))
        distance = np.maximum(distance, np.where(np.isinf(width), 0, 1e-12 * width))
        # Bisect on the log of the rate. Below the lower limit, the density is flat.
        lower = np.log(1e-3 / np.where(np.isinf(width), distance, width))
        upper = np.log(2 / distance)
        for _ in range(50):
            rate = np.exp(middle := (lower + upper) / 2)
            flat = _mean(rate, width) - (_mean(rate, 1.0) if self.whole else 0) > distance
            lower, upper = np.where(flat, middle, lower), np.where(flat, upper, middle)
        return end - sign * half, sign, rate, width


def _mean(rate: Any, width: Any) -> Any:
    """Return the mean of an exponential distribution that is cut off at ``width``."""
    reach = np.minimum(rate * width, 700)
    return (1 - reach / np.expm1(reach)) / rate


def _variance(rate: Any, width: Any) -> Any:
    """Return the variance of an exponential distribution that is cut off at ``width``."""
    reach = np.minimum(rate * width, 700) / 2
    return (1 - (reach / np.sinh(reach)) ** 2) / rate**2
