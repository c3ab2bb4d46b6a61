"""A network's variables in PyMC: named priors in the user's units, and columns as tensors.

A family works on its own standard scale, so both are converted to that scale and back.
"""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import Transform as ValueTransform
from pytensor.graph.basic import Variable as Tensor
from pytensor.graph.replace import graph_replace
from pytensor.raise_op import CheckAndRaise

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Continuous, Discrete, Label, Variable
from pgmbayes.data.transforms import Groups, Transform
from pgmbayes.families.cpd import SMALLEST_DRAW
from pgmbayes.families.protocol import Family, Parameter
from pgmbayes.posterior.inference_data import Names
from pgmbayes.posterior.record import Record

Tensors = Mapping[Label, Mapping[str, Any]]
"""Each node's parameters in standard units, by name."""


def add_priors(record: Record, labels: Names, nodes: Collection[Label]) -> Tensors:
    """Add some nodes' parameters to the PyMC model that is open."""
    found = {n: _Node(labels, n, {p.name: p for p in record.parameters(n)}) for n in nodes}
    return {n: record.families[n].pymc_prior(record.parent_sets[n], found[n]) for n in nodes}


@dataclass(frozen=True)
class _Node:
    """A node's ``PyMCNode``."""

    labels: Names
    node: Label
    parameters: Mapping[str, Parameter]

    def add(self, name: str, distribution: Any, *arguments: Any, **options: Any) -> Any:
        parameter, label = self.parameters[name], self.labels.of(self.node, name)
        dims, stated_for_user = self.labels.dims[label] or None, options.pop("in_user_units", False)
        if stated_for_user or parameter.unitless:
            if distribution is not pm.Deterministic:
                # If its shape came from the dimensions, PyMC would draw it anew from the prior
                # whenever a posterior's dimensions have other names.
                options.setdefault("shape", parameter.shape)
            shown = distribution(label, *arguments, dims=dims, **options)
            return _in_standard_units(parameter, shown)
        if distribution is pm.Deterministic or _has_tensor(*arguments, *options.values()):
            standard = distribution(f"standard_{label}", *arguments, dims=dims, **options)
            pm.Deterministic(label, parameter.shown(standard), dims=dims)
            return standard
        prior = partial(distribution.dist, *arguments, shape=parameter.shape, **options)
        return _in_standard_units(parameter, _rescaled(label, parameter, prior, dims))

    def add_normal(self, name: str, mean: Any, root: Array, factor: Any = 1.0) -> Any:
        parameter = self.parameters[name]
        upper = np.linalg.qr((_matrix(parameter) @ root).mT, mode="r")
        signs = np.sign(upper.diagonal(axis1=-2, axis2=-1))
        lower, factor = upper.mT * signs[..., None, :], pt.as_tensor(factor)[..., None]
        options: dict[str, Any] = {"mu": pt.as_tensor(parameter.shown(mean)), "in_user_units": True}
        options["default_transform"] = _StandardUnits(parameter)
        if root.shape[-1] == 1:
            return self.add(name, pm.Normal, sigma=factor * lower[..., 0], **options)
        return self.add(name, pm.MvNormal, chol=factor[..., None] * lower, **options)


def _has_tensor(*arguments: Any) -> bool:
    return any(isinstance(argument, Tensor) for argument in arguments)


def _rescaled(label: str, parameter: Parameter, prior: Callable, dims: Any) -> Any:
    """Add a free variable in the user's units, whose ``prior()`` is in standard units.

    Draws in the user's units can then drive the model, whichever sampler made them.
    """
    example, core = prior(), ",".join(f"a{axis}" for axis in range(len(parameter.shape)))
    inner, mixed = _default_transform(example.owner.op, example), np.ndim(parameter.scale) == 2

    def logp(value: Any, _: Any) -> Any:
        standard = _in_standard_units(parameter, value)
        return pm.logp(prior(), standard).sum() - _log_volume(parameter)

    return pm.CustomDist(
        label,
        pt.zeros(parameter.shape),
        dist=lambda *_: parameter.shown(prior()),
        logp=logp,
        support_point=lambda *_: parameter.shown(support_point(prior())),
        signature=f"({core})->({core})",
        class_name="MvNormal" if mixed and title_of(example) == "Normal" else title_of(example),
        default_transform=_StandardUnits(parameter, inner, tuple(example.owner.inputs), whole=True),
        shape=parameter.shape,
        dims=dims,
    )


class _StandardUnits(ValueTransform):
    """Samplers see the parameters of centred and scaled columns, whatever the user's units.

    An ``inner`` transform follows, given its ``inputs``. The Jacobian is that of the ``whole``
    array, or else that of each vector along its last axis.
    """

    name, ndim_supp = "standard", 1

    def __init__(
        self, parameter: Parameter, inner: Any = None, inputs: tuple = (), whole: bool = False
    ) -> None:
        self.parameter, self.inner, self.inputs, self.whole = parameter, inner, inputs, whole
        self.ndim_supp = len(parameter.shape) if whole else 1

    def forward(self, value: Any, *_: Any) -> Any:
        standard = _in_standard_units(self.parameter, value)
        return self.inner.forward(standard, *self.inputs) if self.inner else standard

    def backward(self, value: Any, *_: Any) -> Any:
        standard = self.inner.backward(value, *self.inputs) if self.inner else value
        return self.parameter.shown(standard)

    def log_jac_det(self, value: Any, *_: Any) -> Any:
        if not self.whole:
            volume = np.linalg.slogdet(_matrix(self.parameter)).logabsdet
            return pt.zeros_like(value[..., 0]) + volume
        inner = self.inner.log_jac_det(value, *self.inputs).sum() if self.inner else pt.zeros(())
        return inner + _log_volume(self.parameter)


def _log_volume(parameter: Parameter) -> float:
    """Return the log Jacobian from the whole array in standard units to the user's."""
    scale = parameter.scale
    if np.ndim(scale) == 2:
        return np.linalg.slogdet(scale).logabsdet * parameter.size / len(scale)
    return np.log(np.abs(np.broadcast_to(scale, parameter.shape))).sum()


def _matrix(parameter: Parameter) -> Array:
    scale = parameter.scale
    return scale if np.ndim(scale) == 2 else np.eye(parameter.shape[-1]) * scale


def _in_standard_units(parameter: Parameter, shown: Any) -> Any:
    if parameter.unitless:
        return shown
    centred, scale = shown - parameter.offset, parameter.scale
    return centred @ np.linalg.inv(scale).T if np.ndim(scale) == 2 else centred / scale


_CURVES: Mapping[str, tuple[Callable, Callable, Callable]] = {
    "identity": (lambda u: u, lambda y: y, pt.zeros_like),
    "log": (pt.log, pt.exp, pt.neg),
    "sqrt": (
        lambda u: pt.sign(u) * pt.sqrt(abs(u)),
        lambda y: y * abs(y),
        lambda y: -pt.log(2 * abs(y)),
    ),
    "logit": (pm.math.logit, pt.sigmoid, lambda y: pt.softplus(y) + pt.softplus(-y)),
    "asinh": (pt.arcsinh, pt.sinh, lambda y: math.log(2) - pt.logaddexp(y, -y)),
}
"""Each transform's curve, its inverse and its log slope, as ``data.transforms`` has them."""


def log_density(
    family: Family,
    parent_set: ParentSet,
    tensors: Mapping[str, Any],
    columns: Mapping[Label, Any],
    censored: Array | None = None,
) -> Any:
    """Return each row's log density on the family's own scale, given codes and standard units.

    A ``censored`` row has the log probability of lasting beyond its time.
    """
    if censored is not None and parent_set.node.censoring:
        x, censored = as_counted(family, parent_set.node, columns[parent_set.name], censored)
        columns = {**columns, parent_set.name: x}
    parents = {p.name: _tensor(p, columns[p.name]) for p in parent_set.parents}
    distribution, keywords = family.pymc_distribution(parent_set, tensors, parents)
    if "p" in keywords and any(p.fixed is not None for p in family.parameters(parent_set)):
        # A completion that a stated zero rules out would otherwise make NaN of the gradient.
        keywords = {**keywords, "p": pt.maximum(keywords["p"], SMALLEST_DRAW)}
    node, value = parent_set.node, _tensor(parent_set.node, columns[parent_set.name])
    if isinstance(node, Continuous):
        value = node.center + node.scale * value
    # To derive a density PyMC copies the graph, and would draw the copies of the priors at random.
    blanks = {key: own.type() for key, own in keywords.items() if isinstance(own, Tensor)}
    blank = value.type()
    logs = _logp(own := distribution.dist(**{**keywords, **blanks}), blank)
    if censored is not None and censored.any():
        beyond = pt.maximum(-pt.expm1(pm.logcdf(own, blank)), SMALLEST_DRAW)
        logs = pt.where(censored, pt.log(beyond), logs)
    filled = {blank: value} | {blanks[key]: keywords[key] for key in blanks}
    return graph_replace(logs, filled, strict=False)


def as_counted(family: Family, node: Any, x: Array, censored: Array) -> tuple[Array, Array]:
    """Return a duration's times as its family counts them, and which of them are bounds."""
    x, censored = node.followed(x, censored)
    return np.where(censored, family.outlasted(x), x), censored


def is_whole(distribution: Any) -> bool:
    """Say whether a PyMC variable takes whole numbers."""
    return distribution.dtype.startswith("int")


def title_of(distribution: Any) -> str:
    """Return the name by which PyMC prints a variable's distribution."""
    op = distribution.owner.op
    return getattr(op, "_print_name", [type(op).__name__])[0]


def _tensor(variable: Variable, column: Any) -> Any:
    return pt.as_tensor(column.astype("int64") if isinstance(variable, Discrete) else column)


def _logp(distribution: Any, value: Any) -> Any:
    # A count that comes back from standard units may lie just below its whole number.
    if is_whole(distribution) and not is_whole(value):
        value = pt.round(value).astype(distribution.dtype)
    return pm.logp(distribution, value)


@dataclass(frozen=True)
class Scale:
    """How the user's values of a column relate to those of its family's PyMC distribution.

    This class serves where they are the same: for plain numbers, and for the positions of states.
    """

    variable: Any

    def values(self, rows: Rows) -> Array:
        """Return the column as the user sees it."""
        name = self.variable.name
        plain = isinstance(self.variable, Discrete) and self.variable.groups is None
        return rows.columns[name].astype("int64") if plain else rows.values(name)

    def title(self, own: str) -> str:
        """Return the name of the shown values' distribution, given that of the family's own."""
        return own

    def inward(self, shown: Any) -> Any:
        return shown

    def outward(self, own: Any) -> Any:
        return own

    def log_density(self, distribution: Any, shown: Any) -> Any:
        return _logp(distribution, self.inward(shown))

    def as_parent(self, shown: Any) -> Any:
        """Return codes or standard units."""
        own, variable = self.inward(shown), self.variable
        return own if isinstance(variable, Discrete) else (own - variable.center) / variable.scale


class _NumberedStates(Scale):
    """States that are numbers stand for themselves, so that a rating of 3 is never read as 4."""

    def values(self, rows: Rows) -> Array:
        return np.array(self.variable.states)[super().values(rows)]

    def inward(self, shown: Any) -> Any:
        matches = pt.eq(shown[..., None], np.array(self.variable.states))
        message = f"{self.variable.name!r} takes only the values {self.variable.states}."
        codes = (matches * np.arange(len(self.variable))).sum(axis=-1)
        return CheckAndRaise(ValueError, message)(codes, matches.any(axis=-1).all())

    def outward(self, own: Any) -> Any:
        return pt.as_tensor(np.array(self.variable.states))[own]


class _Transformed(Scale):
    def title(self, own: str) -> str:
        curve = self.variable.transform.curve
        if own == "Normal" and curve in ("log", "logit"):
            return f"{curve.title()}Normal"
        return own if curve == "identity" else f"{own}[{curve}]"

    def inward(self, shown: Any) -> Any:
        transform: Transform = self.variable.transform
        return _CURVES[transform.curve][0]((shown - transform.origin) / transform.unit)

    def outward(self, own: Any) -> Any:
        transform: Transform = self.variable.transform
        shown = transform.origin + transform.unit * _CURVES[transform.curve][1](own)
        if transform.least is not None:
            shown = pt.maximum(shown, transform.least)
        return pt.round(shown) if transform.whole else shown

    def log_density(self, distribution: Any, shown: Any) -> Any:
        transform: Transform = self.variable.transform
        slope = _CURVES[transform.curve][2](self.inward(shown)) - math.log(transform.unit)
        return super().log_density(distribution, shown) + slope


class _Grouped(Scale):
    """The family draws the group, and the value follows the fixed distribution of ``Groups``."""

    def title(self, own: str) -> str:
        return f"{own}[groups]"

    def inward(self, shown: Any) -> Any:
        return pt.gt(shown[..., None], np.array(self.variable.cuts, float)).sum(axis=-1)

    def outward(self, own: Any) -> Any:
        start, sign, rate, width = (pt.as_tensor(part)[own] for part in self._groups._shape)
        level = pm.Uniform.dist(shape=own.shape)
        return self._held(own, start - sign * pt.log1p(level * pt.expm1(-rate * width)) / rate)

    def log_density(self, distribution: Any, shown: Any) -> Any:
        # The log density is linear inside a group, so its value at one point fixes it.
        groups, codes = self._groups, self.inward(shown)
        (lows, highs), (_, sign, rate, _) = groups.ends, groups._shape
        points = np.where(sign > 0, lows, highs)
        lines = (groups.log_density(np.arange(len(points)), points), -rate * sign, points)
        height, slope, point = (pt.as_tensor(part)[codes] for part in lines)
        return _logp(distribution, codes) + height + slope * (self._held(codes, shown) - point)

    @property
    def _groups(self) -> Groups:
        return self.variable.groups

    def _held(self, codes: Any, value: Any) -> Any:
        """Return the nearest values that the groups hold."""
        low, high = (pt.as_tensor(end)[codes] for end in self._groups.ends)
        return pt.clip(pt.round(value) if self._groups.whole else value, low, high)


def scale_of(variable: Variable) -> Scale:
    """Return the scale on which a column is shown."""
    if isinstance(variable, Continuous):
        return Scale(variable) if variable.affine else _Transformed(variable)
    if variable.groups is not None:
        return _Grouped(variable)
    numbered = all(isinstance(state, Real) for state in variable.states)
    if numbered and list(variable.states) != list(range(len(variable))):
        return _NumberedStates(variable)
    return Scale(variable)
