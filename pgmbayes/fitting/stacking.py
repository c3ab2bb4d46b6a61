"""All tables and Gaussians of a network as a few PyMC variables, and one likelihood.

PyTensor's work grows with the size of the graph, and not with that of its arrays. So the rows of
all tables with the same number of states are one ``Dirichlet``, all variances are one
``InverseGamma`` and all coefficients one ``Normal``. A node is only some places in one vector.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pymc.distributions.transforms import _default_transform

from pgmbayes.data.schema import Array, Label
from pgmbayes.data.statistics.sufficient import Counts, Moments, log_units
from pgmbayes.errors import PgmBayesError
from pgmbayes.families.abilities import Conjugate, HasTable
from pgmbayes.families.cpd import SMALLEST_DRAW
from pgmbayes.families.normal_inverse_gamma import covariance_root
from pgmbayes.families.protocol import Values
from pgmbayes.families.semi_conjugate import made_up_rows
from pgmbayes.fitting.variables import in_user_units
from pgmbayes.logs import log
from pgmbayes.posterior.inference_data import STACKED, Names
from pgmbayes.posterior.record import Record

ZERO, ONE = 0, 1
"""The places of the two constants, for probabilities that the prior fixes."""


class Stack:
    """The parameters of some tables and Gaussians as one vector, in standard units.

    ``places`` has, by node and parameter, an array of places in the shape of that parameter.
    ``starts`` has a central value for each stacked variable. If the stack is ``guarded``, those
    refuse to be drawn from their priors.
    """

    def __init__(self, record: Record, guarded: bool = False) -> None:
        self.record, self._variable = record, _undrawable if guarded else _plain
        self.places: dict[Label, dict[str, Array]] = defaultdict(dict)
        self.starts: dict[str, Array] = {}
        self._parts: list[Any] = [np.array([0.0, 1.0])]
        self._positive, self._part_of = np.ones(2, bool), np.zeros(2, int)

    def add_priors(self, statistics: Mapping[Label, Any]) -> None:
        """Add the stacked priors of some conjugate nodes to the PyMC model that is open."""
        families = self.record.families
        tables = {n: own for n, own in statistics.items() if isinstance(families[n], HasTable)}
        self._add_tables(tables)
        if gaussians := {n: own for n, own in statistics.items() if n not in tables}:
            self._add_gaussians(gaussians)

    def add_tensors(self, tensors: Mapping[Label, Mapping[str, Any]]) -> None:
        """Take in those tables and Gaussians whose priors are variables of their own."""
        for name, own in tensors.items():
            if name not in self.record.general:
                for p in self.record.parameters(name, hyper=False):
                    self.places[name][p.name] = self._add(own[p.name], p.shape, p.support != "real")

    @property
    def vector(self) -> Any:
        return pt.concatenate(self._parts)

    @property
    def theta(self) -> Any:
        """The vector with the logs of its probabilities and variances. A 0 has a finite log."""
        vector, positive = self.vector, self._positive
        logs = pt.log(vector * positive + np.where(positive, SMALLEST_DRAW, 1.0))
        return logs if positive.all() else logs + vector * ~positive

    def named(self, labels: Names) -> dict[Label, Mapping[str, Any]]:
        """Add a ``Deterministic`` for each parameter so far. Return them in standard units."""
        tensors = defaultdict[Label, dict[str, Any]](dict)
        for name in (name for name in self.record.schema if name in self.places):
            for p in self.record.parameters(name):
                own, label = self._at(self.places[name][p.name]), labels.of(name, p.name)
                shown = own if p.unitless else in_user_units(p, own)
                shown = pm.Deterministic(label, shown, dims=labels.dims[label] or None)
                tensors[name][p.name] = shown if p.unitless else own
        return dict(tensors)

    def values(self, node: Label, vectors: Array) -> Values:
        """Return a node's parameters from draws of ``vector``."""
        own = {p: vectors[..., self.places[node][p.name]] for p in self.record.parameters(node)}
        return {p.key: log(draws) if p.in_logs else draws for p, draws in own.items()}

    def likelihood(self, statistics: Mapping[Label, Any]) -> tuple[Any, Array]:
        """Return terms that sum to the log likelihood, and the position of each term's node.

        A table has ``n ln p`` for each cell. A Gaussian has ``-(n ln v + |R b - z|^2 / v) / 2`` for
        each configuration, where ``[R z]`` is a square root of the products of ``[X y]``.
        """
        theta, constants = self.theta, np.zeros(len(statistics))
        weights, owners = np.zeros(len(self._positive)), np.zeros(len(self._positive), int)
        roots, coefficients, variances = [], [], []
        for number, (name, own) in enumerate(statistics.items()):
            constants[number] = log_units(own, self.record.parent_sets[name])
            if isinstance(own, Counts):
                places, counts = self.places[name]["p"], own.table
            else:
                places, counts = self.places[name]["sigma2"], -own.count / 2
                constants[number] -= own.rows * np.log(2 * np.pi) / 2
                roots.append(made_up_rows(own))
                coefficients.append(self.places[name]["coef"].reshape(places.size, -1))
                variances.append(places.ravel())
            weights[places], owners[places] = counts * (places > ONE), number
        terms, whose = [constants, weights * theta], [np.arange(len(statistics)), owners]
        if roots:
            design, places = _padded([root[..., :-1] for root in roots]), np.concatenate(variances)
            fitted = (design * _gather(theta, _padded(coefficients))[:, None, :]).sum(axis=-1)
            squares = ((fitted - _padded([root[..., -1] for root in roots])) ** 2).sum(axis=-1)
            terms.append(-squares * pt.exp(-theta[places]) / 2)
            whose.append(owners[places])
        return pt.concatenate(terms), np.concatenate(whose)

    def _at(self, places: Array) -> Any:
        """Return some entries of the vector, as a function of only the parts that hold them."""
        used = np.unique(self._part_of[places])
        entries = np.flatnonzero(np.isin(self._part_of, used))
        return _gather(pt.concatenate([self._parts[i] for i in used]), entries.searchsorted(places))

    def _add(self, tensor: Any, shape: tuple[int, ...], positive: bool) -> Array:
        """Append a tensor to the vector, and return its places."""
        places = len(self._positive) + np.arange(np.prod(shape, dtype=int))
        self._part_of = np.append(self._part_of, np.full(len(places), len(self._parts)))
        self._parts.append(pt.as_tensor(tensor).ravel())
        self._positive = np.append(self._positive, np.full(len(places), positive))
        return places.reshape(shape)

    def _add_tables(self, counts: Mapping[Label, Counts]) -> None:
        """Add a Dirichlet for each number of possible states that some row of a table has."""
        priors: dict[Label, Any] = {name: self.record.families[name] for name in counts}
        by_size = defaultdict[int, dict[Label, Array]](dict)
        for name, prior in priors.items():
            possible = prior.alpha > 0
            sizes = possible.sum(axis=-1, keepdims=True)
            self.places[name]["p"] = np.where(possible, ONE, ZERO)
            for size in np.unique(sizes[sizes > 1]):
                by_size[int(size)][name] = possible & (sizes == size)
        for size, cells in sorted(by_size.items()):
            label = f"{STACKED}p{size}"
            alpha = np.concatenate([priors[n].alpha[own] for n, own in cells.items()])
            seen = np.concatenate([counts[n].table[own] for n, own in cells.items()])
            rows = self._variable(pm.Dirichlet, label, alpha.reshape(-1, size))
            places = self._add(rows, alpha.shape, True)
            for name, own in cells.items():
                self.places[name]["p"][own], places = np.split(places, [own.sum()])
            totals = (alpha + seen).reshape(-1, size)
            self.starts[label] = totals / totals.sum(axis=-1, keepdims=True)

    def _add_gaussians(self, moments: Mapping[Label, Moments]) -> None:
        """Add the variances and, given them, the coefficients on the axes of ``_rotation``."""
        parts = defaultdict(list)
        for name, own in moments.items():
            prior: Any = self.record.families[name]
            (axes, spread), central = _rotation(prior.kappa, own), prior.updated(own).expected()
            for key, mean in (("mean", prior.mean), ("start", central.coefficients)):
                parts[key].append(np.linalg.solve(axes, mean[..., None]))
            parts["spread"].append(spread)
            parts["alpha"].append(prior.alpha)
            parts["beta"].append(prior.beta)
            parts["variance"].append(central.variance)
            parts["axes"].append(axes.reshape(-1, *axes.shape[-2:]))
        axes = _padded(parts.pop("axes"))
        flat = {key: np.concatenate([np.ravel(a) for a in own]) for key, own in parts.items()}
        # A configuration with fewer coefficients than the widest has rows of zeros.
        used = axes.any(axis=-1)
        variance = self._variable(pm.InverseGamma, f"{STACKED}sigma2", flat["alpha"], flat["beta"])
        sd = flat["spread"] * pt.sqrt(variance)[np.nonzero(used)[0]]
        rotated = self._variable(pm.Normal, f"{STACKED}coef", flat["mean"], sd)
        self.starts |= {variance.name: flat["variance"], rotated.name: flat["start"]}
        padded = _gather(rotated, used * (used.cumsum().reshape(used.shape) - 1))
        coefficients = self._add((axes * padded[:, None, :]).sum(axis=-1), used.shape, False)
        variances, first = self._add(variance, (len(used),), True), 0
        for name in moments:
            *cells, width = shape = self.record.parent_sets[name].shape
            rows = slice(first, first := first + np.prod(cells, dtype=int))
            self.places[name]["coef"] = coefficients[rows, :width].reshape(shape)
            self.places[name]["sigma2"] = variances[rows].reshape(cells)


def _plain(distribution: Any, label: str, *arguments: Any) -> Any:
    return distribution(label, *arguments)


def _undrawable(distribution: Any, label: str, *arguments: Any) -> Any:
    """Add a variable that has a density but, like ``pymc.Flat``, cannot be simulated.

    A posterior's ``idata`` lacks the stacked variables. Predictive sampling would silently draw
    them from their priors, and compute every parameter from those.
    """

    def refuse(*_: Any, **__: Any) -> None:
        raise PgmBayesError(
            "The stacked priors of to_pymc(observed=False) can be sampled but not simulated, and "
            "only this model's own pymc.sample has draws of them. For predictive sampling from a "
            "posterior's idata or from the prior, leave observed out."
        )

    example, core = distribution.dist(*arguments), "(k)" if distribution is pm.Dirichlet else "()"
    return pm.CustomDist(
        label,
        *arguments,
        random=refuse,
        logp=lambda value, *own: pm.logp(distribution.dist(*own), value),
        support_point=lambda _, __, *own: support_point(distribution.dist(*own)),
        signature=f"{','.join([core] * len(arguments))}->{core}",
        class_name=distribution.__name__,
        default_transform=_default_transform(example.owner.op, example),
    )


def stackable(record: Record, nodes: Collection[Label]) -> list[Label]:
    """Return those nodes whose prior is a Dirichlet or a Normal-Inverse-Gamma."""
    others = {*record.lacking(Conjugate), *record.general}
    return [name for name in nodes if name not in others]


def _rotation(kappa: Array, moments: Moments) -> tuple[Array, Array]:
    """Return ``A`` and ``s`` such that the prior of ``w = A^-1 coef`` has the sd ``s * sigma``.

    The entries of ``w`` are independent under the prior, so they are a plain ``Normal``. Of all
    such axes, these are the ones on which the parents are uncorrelated too, as in a regression on
    the QR decomposition. They do not depend on the node's own values.
    """
    root = covariance_root(kappa)
    information, axes = np.linalg.eigh(root.mT @ moments.products()[0] @ root)
    spread = np.sqrt(1 + np.maximum(information, 0))
    return root @ axes / spread[..., None, :], spread


def _padded(arrays: list[Array]) -> Array:
    """Join arrays along their first axis, with zeros where their other axes are short."""
    most: Any = np.max([array.shape for array in arrays], axis=0)
    ends = ([(0, 0), *((0, gap) for gap in (most - a.shape).tolist()[1:])] for a in arrays)
    return np.concatenate([np.pad(*pair) for pair in zip(arrays, ends, strict=True)])


def _gather(vector: Any, places: Array) -> Any:
    """Index with a flat array, for which PyTensor has compiled code on every backend."""
    return vector[places.ravel()].reshape(places.shape)
