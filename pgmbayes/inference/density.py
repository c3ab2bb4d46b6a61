"""The distribution of a number.

The engines give it as shapes in standard units: a ``Mixture``, a ``Blend`` or a ``Histogram``. A
``Density`` mixes such shapes and answers in the user's units.
"""

import bisect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import scipy

from pgmbayes.budget import runs
from pgmbayes.data.schema import Array, Continuous, Label
from pgmbayes.data.transforms import normal_rule
from pgmbayes.families.distributions import Student
from pgmbayes.families.protocol import Distribution
from pgmbayes.inference.evidence import BESIDE
from pgmbayes.inference.factors.parameters import Parameters
from pgmbayes.inference.summaries import kish_size, lattice, quantiles, resampled

MOST_COMPONENTS = 2**17
POINTS = 2**16
"""The number of evenly spaced quantiles that give a spread for which there is no formula."""
REACH = 7
"""The mean of a transformed number leaves out the tails beyond this many standard units."""


class Shape(Protocol):
    def cdf(self, z: Array) -> Array:
        """Return the probability of at most each of a flat array of values."""

    def pdf(self, z: Array) -> Array:
        """Return the density at each of a flat array of values."""

    def mean_square(self, variable: Continuous, centre: float) -> float:
        """Return ``E[(value - centre)^2]`` in the user's units."""


@dataclass(frozen=True, eq=False)
class Mixture:
    """A finite mixture of normals and Student's t, whose weights are above 0 and sum to 1."""

    weights: Array
    components: Student

    @staticmethod
    def of(array: Array, most: int | None = None) -> "Mixture":
        """Take ``(4, components)``: weights, locations, scales and degrees of freedom."""
        weights, *others = array[:, array[0] > 0]
        if most is not None and len(weights) > most:
            kept, weights = np.unique(resampled(weights, most), return_counts=True)
            others = [other[kept] for other in others]
        return Mixture(weights / weights.sum(), Student(*others))

    def cdf(self, z: Array) -> Array:
        return _mixed(self.weights, self.components.cdf, z)

    def pdf(self, z: Array) -> Array:
        return _mixed(self.weights, lambda at: np.exp(self.components.logpdf(at)), z)

    def mean_square(self, variable: Continuous, centre: float) -> float:
        location, scale, dof = vars(self.components).values()
        if not variable.affine:
            means, within = self.components.moments(variable)
            return float(self.weights @ (within + (means - centre) ** 2))
        if (dof <= 2).any():
            return float("inf")
        within = (variable.scale * scale) ** 2 / (1 - 2 / dof)
        return float(self.weights @ (within + (variable.decode(location) - centre) ** 2))


@np.errstate(over="ignore")
def _mixed(weights: Array, function: Callable[[Array], Array], z: Array) -> Array:
    """Return the weighted sum, at each of ``z``, of a function that has an axis of components."""
    parts = (function(z[some, None]) @ weights for some in runs(len(z), len(weights)))
    return np.concatenate([np.zeros(0), *parts])


@dataclass(frozen=True, eq=False)
class Blend:
    """A node's own CPD, mixed over rows of its parents and over draws by ``weights``."""

    parameters: Parameters
    name: Label
    parents: Mapping[Label, Array]
    weights: Array

    @staticmethod
    def of(
        parameters: Parameters, name: Label, columns: Mapping[Label, Array], weights: Array
    ) -> "Blend":
        """Take ``weights`` as ``(rows, 1 or draws)``. Among many rows, use some of the draws."""
        rows = np.flatnonzero(weights.sum(axis=1) > 1e-13 * weights.sum())
        step = -(-parameters.size // max(1, MOST_COMPONENTS // len(rows)))
        some = parameters.take(slice(None, None, step))
        weights = np.broadcast_to(weights[rows, ::step], (len(rows), some.size))
        parents = {parent: columns[parent][rows] for parent in parameters.graph.parents[name]}
        return Blend(some, name, parents, weights / weights.sum())

    @cached_property
    def _distribution(self) -> Distribution:
        return self.parameters.distribution(self.name, self.parents)

    def cdf(self, z: Array) -> Array:
        return self._weighted(self._distribution.cdf, z + BESIDE / 2)

    def pdf(self, z: Array) -> Array:
        return self._weighted(lambda at: np.exp(self._distribution.logpdf(at)), z)

    def mean_square(self, variable: Continuous, centre: float) -> float:
        by_row, draws = self.weights.sum(axis=1), self.parameters.size
        rows = resampled(by_row, max(256, POINTS // draws))
        parents = {name: column[rows] for name, column in self.parents.items()}
        levels = lattice(len(rows) * draws).reshape(-1, draws)
        values = variable.for_mean(self.parameters.distribution(self.name, parents).ppf(levels))
        weights = self.weights[rows] / by_row[rows, None]
        return float(np.average((values - centre) ** 2, weights=weights))

    def _weighted(self, function: Callable[[Any], Array], z: Array) -> Array:
        if len(self.weights) > 1 or self.parents:
            return np.array([(function(at) * self.weights).sum() for at in z])
        return _mixed(self.weights[0], function, z)


@dataclass(frozen=True, eq=False)
class Histogram:
    """Masses that are spread evenly from ``lows`` to ``highs``. Equal ends make a point mass.

    The density at a value is the mass within ``reach`` of it, over that stretch's length.
    """

    lows: Array
    highs: Array
    masses: Array
    reach: float

    @staticmethod
    def of(variable: Continuous, values: Array, weights: Array) -> "Histogram":
        """Take weighted particles. Their density is smoothed by the usual rule for a box kernel."""
        values, weights = values[weights > 0], weights[weights > 0]
        width = np.ptp(quantiles(values, weights, np.array([0.1, 0.9]))) or np.ptp(values) or 1.0
        step = lattice_step(variable, values)
        reach = step / 2 if step else 0.6 * width * kish_size(weights) ** -0.2
        return Histogram(values, values, weights, float(reach))

    @cached_property
    def _knots(self) -> tuple[Array, Array]:
        order = np.lexsort([self.highs, self.lows])
        above = np.cumsum(self.masses[order]) / self.masses.sum()
        knots = np.column_stack([self.lows[order] - BESIDE / 2, self.highs[order] - BESIDE / 4])
        levels = np.column_stack([np.append(0.0, above[:-1]), above])
        return np.maximum.accumulate(knots.ravel()), levels.ravel()

    def cdf(self, z: Array) -> Array:
        return np.interp(z, *self._knots)

    def pdf(self, z: Array) -> Array:
        return (self.cdf(z + self.reach) - self.cdf(z - self.reach)) / (2 * self.reach)

    def mean_square(self, variable: Continuous, centre: float) -> float:
        values = variable.for_mean((self.lows + self.highs) / 2)
        return float(np.average((values - centre) ** 2, weights=self.masses))


def lattice_step(variable: Continuous, values: Array) -> float | None:
    """Return one unit of the user's in standard units, if some values are all whole numbers."""
    shown = variable.decode(values)
    whole = variable.affine and np.abs(shown - np.round(shown)).max(initial=0.0) < 1e-6
    return 1 / variable.scale if whole else None


@dataclass(frozen=True, eq=False)
class Density:
    """A mean, and the weighted shapes that are worked out only when more than it is wanted."""

    variable: Continuous
    mean: float
    make: Callable[[], Sequence[tuple[float, Shape]]]

    @staticmethod
    def mixed(pairs: Sequence[tuple[float, "Density"]]) -> "Density":
        """Return the mixture of some densities, whose weights sum to 1."""
        return Density(
            pairs[0][1].variable,
            sum(weight * density.mean for weight, density in pairs),
            lambda: [(a * b, shape) for a, d in pairs if a > 0 for b, shape in d.shapes],
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return Density, (self.variable, self.mean, partial(list, self.shapes))

    @cached_property
    def shapes(self) -> Sequence[tuple[float, Shape]]:
        return self.make()

    @property
    def sd(self) -> float:
        squares = (w * shape.mean_square(self.variable, self.mean) for w, shape in self.shapes)
        return float(np.sqrt(sum(squares)))

    def cdf(self, x: Array) -> Array:
        return self._cdf(self.variable.boundary(x.ravel(), True)).reshape(x.shape)

    def pdf(self, x: Array) -> Array:
        """Return the density or, for a count, the probability of each value."""
        points, variable = x, self.variable
        z, short = (variable.boundary(points.ravel(), included) for included in (True, False))
        if variable.whole:
            return (self._cdf(z) - self._cdf(short)).reshape(points.shape)
        inside, found = ~np.isinf(z) & ~np.isinf(short), np.zeros(len(z))
        standard = sum(weight * shape.pdf(z[inside]) for weight, shape in self.shapes)
        found[inside] = standard * np.exp(variable.log_jacobian(z[inside]))
        return found.reshape(points.shape)

    def quantile(self, level: float) -> float:
        first = self.shapes[0][1]
        smooth = all(isinstance(shape, Mixture) for _, shape in self.shapes)
        if not smooth and self._is_count:
            return self._whole_quantile(level)
        centre, unit = 0.0, 1.0
        if isinstance(first, Mixture):
            centre = float(first.weights @ first.components.location)
            unit = first.components.scale.min()

        def excess(steps: float) -> float:
            return float(self._cdf(np.array([centre + unit * steps]))[0]) - level

        reach = 1.0
        while (excess(-reach) > 0 or excess(reach) < 0) and reach < 1e300:
            reach *= 8
        tolerance = 2e-12 if smooth else BESIDE / 8
        z = centre + unit * scipy.optimize.brentq(
            excess, -reach, reach, (), tolerance, maxiter=2000
        )
        value = float(self.variable.decode(z))
        at_point_mass = not smooth and abs(value - round(value)) < BESIDE * self.variable.scale
        return float(round(value)) if at_point_mass else value

    @cached_property
    def _is_count(self) -> bool:
        """Whether the mass around the mean lies on whole numbers, and none between them."""
        if not np.isfinite(self.mean):
            return False
        levels = self.cdf(np.floor(self.mean) + np.array([-0.999, -0.001, 0.001, 0.999, 1.001]))
        steps = np.diff(levels)
        return bool(steps[1] + steps[3] > 1e-6 and steps[0] + steps[2] < 1e-13)

    def _whole_quantile(self, level: float) -> float:
        def reached(value: int) -> bool:
            return bool(self.cdf(np.array(value + 0.001)) >= level)

        middle, reach = round(self.mean), 4
        while (reached(middle - reach) or not reached(middle + reach)) and reach < 2**50:
            reach *= 4
        values = range(middle - reach, middle + reach)
        return float(values.start + bisect.bisect_left(values, True, key=reached))

    def _cdf(self, z: Array) -> Array:
        return np.minimum(sum(weight * shape.cdf(z) for weight, shape in self.shapes), 1.0)


def mean_of(variable: Continuous, distribution: Distribution) -> Array:
    """Return the mean in the user's units of a distribution in standard units."""
    if variable.affine:
        return variable.decode(distribution.mean())
    if isinstance(distribution, Student):
        return distribution.moments(variable)[0]
    scores, weights = normal_rule(24)
    kept = np.abs(scores) < REACH
    pairs = zip(scipy.special.ndtr(scores[kept]), weights[kept] / weights[kept].sum(), strict=True)
    # The exponential of a heavy tail has no mean, so a tail ends where a Gaussian's is left out.
    median = distribution.ppf(0.5)
    values = ((w, np.clip(distribution.ppf(p), median - REACH, median + REACH)) for p, w in pairs)
    return np.asarray(sum(w * variable.for_mean(z) for w, z in values))
