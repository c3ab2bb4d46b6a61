"""CPDs as ``script/families`` takes them: a form, and arrays with draws in front.

The script knows tables, Gaussians and the adaptive family's trees, and ``formulas`` gives it those
of their cells and of the regressions. Any other family is tabulated through its protocol, so a new
family needs nothing here.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.special import ndtr, ndtri, softmax

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete
from pgmbayes.errors import TooLarge
from pgmbayes.explorer.formulas import Lookup, recorded, recorded_regression
from pgmbayes.families.adaptive.cells import Cells
from pgmbayes.families.adaptive.family import Adaptive
from pgmbayes.families.adaptive.form import SHARED_BLOCK, Form
from pgmbayes.families.cpd import Categorical, LinearGaussian, Parametric
from pgmbayes.families.hazards import Hazards, coded_cuts
from pgmbayes.families.protocol import Distribution
from pgmbayes.families.regression.count import LEAST_EXPOSURE
from pgmbayes.families.regression.family import Regression
from pgmbayes.families.terms import Basis, Contrasts, Slope, Terms

Json: TypeAlias = dict[str, Any]

SCORES = np.linspace(-4, 4, 33)
"""A number's quantiles are kept at these normal scores."""

KNOTS = {0: 1, 1: 25, 2: 13, 3: 7}
"""The knots on each axis, by the number of continuous parents."""

PREDICTOR_KNOTS = 65
"""The knots along a regression's predictor."""

MOST_CELLS, MOST_ERROR, CHECKED_ROWS = 50_000, 0.01, 500


def finite(values: Any) -> list[float | None]:
    """Return numbers as JSON can hold them, with None for those that are not finite."""
    return [float(x) if np.isfinite(x) else None for x in np.ravel(values)]


def in_formulas(cpds: Sequence[Any]) -> tuple[Json, list[dict[str, Array]]] | None:
    """Return what some sets of draws of a CPD share, and each set's arrays.

    It is None for a family that the script cannot compute, and that must be tabulated.
    """
    first = cpds[0]
    if isinstance(first, Categorical):
        return {"kind": "Table"}, [{"table": cpd.probabilities} for cpd in cpds]
    if isinstance(first, LinearGaussian):
        return {"kind": "Gaussian"}, [dict(cpd.arrays) for cpd in cpds]
    if type(first.family) is Adaptive:
        return _adaptive(first.family.form, [dict(cpd.values) for cpd in cpds])
    if isinstance(first.family, Hazards):
        # Life tables are a tree whose splits have a probability in each group of the parents.
        family, groups = first.family, []
        for parent, size in zip(first.parent_set.parents, family.alpha.shape, strict=False):
            cuts = family.cuts.get(parent.name)
            groups.append({"cuts": cuts and finite(coded_cuts(parent, cuts)), "size": size})
        right = [{"right": np.exp(cpd.values["log_p"][..., 1])} for cpd in cpds]
        return _adaptive(family._form, right, groups=groups)
    if not isinstance(first.family, Regression):
        return None
    values = {key: np.concatenate([cpd.values[key] for cpd in cpds]) for key in first.values}
    form = _predictors(first)
    if (found := recorded_regression(first.with_arrays(values), form["predictors"])) is None:
        return None
    formulas, constants = found
    parts = np.split(constants, np.cumsum([cpd.size for cpd in cpds])[:-1])
    arrays = [
        {"coefficient": own[:, :0], **_coefficients(cpd), "constants": own}
        for cpd, own in zip(cpds, parts, strict=True)
    ]
    return {"kind": "Regression", **form, "formulas": formulas}, arrays


def _predictors(cpd: Parametric) -> Json:
    """Return what the script needs to compute a regression's predictors."""
    family: Any = cpd.family
    coefficients = cpd.values.get("coefficient", np.empty(0))
    parents, offset = [parent.name for parent in cpd.parent_set.parents], None
    if exposure := getattr(family, "exposure", None):
        place = parents.index(exposure.parent)
        offset = vars(exposure) | {"parent": place, "least": LEAST_EXPOSURE}
    return {
        "terms": _terms(family.terms, parents),
        "first": family.first_column,
        "predictors": coefficients.shape[1] if coefficients.ndim == 3 else 1,
        "groups": [[parents.index(name), key] for name, (_, key) in family.group_keys.items()],
        "offset": offset,
    }


def _coefficients(cpd: Parametric) -> dict[str, Array]:
    """Return the arrays from which the script computes a regression's predictors."""
    return {k: a for k, a in cpd.values.items() if k.startswith(("coefficient", "group_effect"))}


def _terms(terms: Terms, parents: Sequence[Any] = (), decimals: int = 15) -> Json:
    bases = []
    for place, basis in enumerate(terms.bases):
        if isinstance(basis, Slope):
            own = {"kind": "slope", **vars(basis)}
        elif isinstance(basis, Basis | Contrasts):
            own = {"kind": "states", "table": finite(basis.table.round(decimals))}
            if isinstance(basis, Basis) and basis.knots is not None:
                own |= {"kind": "knots", "knots": finite(basis.knots)}
        else:
            own = {"kind": "spline", "table": finite(basis.mixing), "knots": finite(basis.knots)}
            own |= {"center": basis.center, "scale": basis.scale, "held": basis.held}
        parent = parents.index(basis.parent) if parents else place
        bases.append({**own, "parent": parent, "width": basis.width})
    return {"bases": bases, "products": terms.products.ravel(), "width": len(terms)}


def _blocks(form: Form, split: int) -> list[tuple[int, int, Array]]:
    """Return the parent, first slot and states of each block of random intercepts at a split."""
    if (effects := form.effects) is None:
        return []
    spans = zip(effects.parents, effects.spans[split], strict=True)
    return [(parent, a, effects.states[a:b]) for parent, (a, b) in spans if b > a]


def _adaptive(form: Form, arrays: list[Any], **more: Any) -> tuple[Json, list[dict[str, Array]]]:
    exceptions = {split: place for place, split in enumerate(form.rules_by_split)}
    splits = [
        {
            "children": children,
            "cut": form.tree.spans[split, 1],
            "width": form.widths[split],
            "offset": form.offsets[split],
            "loading": form.loadings[split],
            "exception": exceptions.get(split),
            "blocks": _blocks(form, split),
            "rules": [(r.parents, r.table.ravel()) for r in form.rules_by_split.get(split, ())],
        }
        for split, children in enumerate(form.tree.children)
    ]
    terms = _terms(form.terms, decimals=7)
    common = {"terms": terms, "splits": splits, "blocks": _blocks(form, SHARED_BLOCK), **more}
    if (cells := form.cells) is None:
        return {"kind": "AdaptiveStates", **common, "leaves": form.tree.leaves}, arrays
    for own in arrays:
        tails = np.ones((max(map(len, own.values()), default=1), 2))
        tails[:, cells.open] = own.get("tail", 1.0)
        own |= {"tail": tails, "ends": cells.means(tails)[[0, -1]].T}
    trend = form.trend and vars(form.trend) | {"terms": _terms(form.trend.terms)}
    return {"kind": "AdaptiveNumber", **common, **_cells(cells), "trend": trend}, arrays


def _cells(cells: Cells) -> Json:
    """Return the formulas of a number inside its cells, which also take the two tails' lengths."""
    own = replace(cells, edges=cells.edges.view(Lookup), atoms=cells.atoms.view(Lookup))
    ones = np.ones((1, 2))
    return {
        "means": cells.means(ones)[:, 0],
        "cellOf": recorded(own.of),
        "roundedCell": recorded(lambda x: own.cdf(x, ones)[0]),
        "logpdf": recorded(lambda x, *tails: own.logpdf(x, np.stack(tails, -1)), 3),
        "cdf": recorded(lambda x, *tails: own.cdf(x, np.stack(tails, -1))[1], 3),
        "ppf": recorded(lambda c, level, *tails: own.ppf(c, level, np.stack(tails, -1)), 4),
    }


@dataclass(frozen=True, eq=False)
class Grid:
    """A CPD on a grid of its parents or, for a regression with one predictor, along that.

    The page computes a predictor exactly, so such a regression may have any parents. ``mean`` is
    the CPD at its mean parameters, and ``sample`` shows where its parents lie.
    """

    mean: Parametric
    sample: Rows

    @property
    def parent_set(self) -> ParentSet:
        return self.mean.parent_set

    @property
    def is_table(self) -> bool:
        """Whether all is discrete, so that nothing is interpolated."""
        return isinstance(self.parent_set.node, Discrete) and not self.parent_set.continuous

    @property
    def by_predictor(self) -> bool:
        one = np.ndim(self.mean.values.get("coefficient", 0)) == 2
        return isinstance(self.mean.family, Regression) and one and not self.is_table

    @cached_property
    def axes(self) -> list[Array]:
        own, columns = self.parent_set, self.sample.columns
        if self.by_predictor:
            # Other draws than the mean, and rare evidence, reach beyond the sample's predictors.
            low, high = _spanning(self._coordinates()[0], 2)
            margin = max((high - low) / 4, 0.5)
            return [np.linspace(low - margin, high + margin, PREDICTOR_KNOTS)]
        knots = KNOTS.get(len(own.continuous), MOST_CELLS)
        outputs = len(own.node) if isinstance(own.node, Discrete) else 1 + len(SCORES)
        if math.prod(own.configurations) * knots ** len(own.continuous) * outputs > MOST_CELLS:
            raise self._refusal("it has too many parents for that")
        return [
            np.arange(len(parent))
            if isinstance(parent, Discrete)
            else _spanning(columns[parent.name], knots)
            for parent in own.parents
        ]

    @property
    def form(self) -> Json:
        """What all the draws share."""
        shared = {"scores": SCORES, "whole": self.mean.family.whole, "error": self._error()}
        if self.by_predictor:
            return {"kind": "PredictorGrid", "axes": self.axes, **_predictors(self.mean), **shared}
        pairs = zip(self.parent_set.parents, self.axes, strict=True)
        axes = [None if isinstance(parent, Discrete) else axis for parent, axis in pairs]
        return {"kind": "Grid", "axes": axes, **shared}

    def arrays(self, cpd: Parametric) -> dict[str, Array]:
        """Return the numbers that differ between draws."""
        return {"grid": self.tabulated(cpd), **(_coefficients(cpd) if self.by_predictor else {})}

    def tabulated(self, cpd: Parametric) -> Array:
        """Return log probabilities, or a mean and quantiles, as ``(draws, points, outputs)``."""
        points = [x.ravel() for x in np.meshgrid(*self.axes, indexing="ij")]
        found, node = self._distribution(cpd, points), self.parent_set.node
        if isinstance(node, Discrete):
            outputs = [found.logpdf(np.array([[code]])) for code in range(len(node))]
        elif cpd.family.whole:
            outputs = [found.mean(), *(_smoothed_quantile(found, node, z) for z in SCORES)]
        else:
            outputs = [found.mean(), *(found.ppf(np.array([[u]])) for u in ndtr(SCORES))]
        shape = (math.prod(map(len, self.axes)), cpd.size)
        table = np.stack([np.broadcast_to(output, shape) for output in outputs]).T
        return table.clip(-690, 0) if isinstance(node, Discrete) else table

    def _coordinates(self) -> list[Array]:
        """Return where the rows of the sample lie on each axis."""
        family: Any = self.mean.family
        if self.by_predictor:
            found = family.predictors(self.parent_set, self.mean.values, self.sample.columns)
            return [found[0, :, 0]]
        return [self.sample.columns[parent.name] for parent in self.parent_set.parents]

    def _distribution(self, cpd: Any, points: list[Array]) -> Distribution:
        if self.by_predictor:
            predictor = np.repeat(points[0][None, :, None], cpd.size, axis=2)
            return cpd.family.given_predictors(self.parent_set, cpd.values, predictor)
        names = [parent.name for parent in self.parent_set.parents]
        return cpd.distribution(self.parent_set, dict(zip(names, points, strict=True)))

    def _error(self) -> float:
        """Return the largest error of a probability in 99% of typical rows, or refuse the grid."""
        node, (table,) = self.parent_set.node, self.tabulated(self.mean)
        if points := [x[:CHECKED_ROWS] for x in self._coordinates()]:
            shaped = table.reshape(*map(len, self.axes), -1)
            between = RegularGridInterpolator(
                self.axes, shaped, bounds_error=False, fill_value=None
            )
            table = between(np.column_stack(points))
        true = self._distribution(self.mean, points)
        if isinstance(node, Discrete):
            chances = softmax(table, axis=1).T
            errors = [np.exp(true.logpdf(np.array([[k]])))[:, 0] - p for k, p in enumerate(chances)]
        else:
            quantiles = table[:, 1:]
            x = (quantiles[:, :-1] + quantiles[:, 1:]) / 2
            x = node.encode(np.round(node.decode(x)).clip(0)) if self.mean.family.whole else x
            levels = ndtr([np.interp(*row, SCORES) for row in zip(x, quantiles, strict=True)])
            errors = [true.cdf(at[:, None])[:, 0] - u for at, u in zip(x.T, levels.T, strict=True)]
        error = float(np.quantile(np.abs(errors).max(axis=0), 0.99))
        if not error <= MOST_ERROR:
            raise self._refusal(f"that would put its probabilities off by {error:.2f}")
        return error

    def _refusal(self, reason: str) -> TooLarge:
        return TooLarge(
            f"A page cannot run {type(self.mean.family).__name__}, the family of "
            f"{self.parent_set.name!r}, so it must hold that as a grid, and {reason}. Give the "
            "node fewer parents or a built-in family, or use write_report."
        )


def _smoothed_quantile(counts: Distribution, node: Continuous, score: float) -> Array:
    """Return the quantile at a normal score of a continuous number that rounds up to the count.

    Its normal score is that of the count's CDF at each whole number, and linear between them. So
    unlike the count's own quantiles, it moves smoothly with the parents and can be interpolated.
    """
    count = np.round(node.decode(counts.ppf(ndtr(np.array([[score]]))))).clip(1)
    low, high = (
        ndtri(counts.cdf(node.encode(k)).clip(1e-15, 1 - 1e-15)) for k in (count - 1, count)
    )
    return node.encode(count - (high - score) / np.maximum(high - low, 1e-3))


def _spanning(values: Array, knots: int) -> Array:
    low, high = np.quantile(values, [0.0005, 0.9995])
    return np.linspace(low - 1e-6, high + 1e-6, knots)
