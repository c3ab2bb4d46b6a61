"""What a family of CPDs must provide, and how it describes its parameters.

A family works in codes and standard units: a state is its position, and a number is centred and
scaled. ``Values`` have one leading axis of draws, and results have the shape ``(rows, draws)``.
Labels, shapes and units all follow from its ``Parameter`` objects. What a family may provide
besides is in ``abilities``.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, ClassVar, Protocol, Self, TypeAlias

import numpy as np

from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array, Discrete, Label
from pgmbayes.errors import require_choice
from pgmbayes.stored import Stored

Values: TypeAlias = Mapping[str, Array]
"""A node's parameters in standard units, each under its ``Parameter.key``, with draws in front."""

SUPPORTS = ("real", "positive", "probability", "simplex", "ordered")

Columns: TypeAlias = Mapping[Label, Array]
"""An array of shape ``(rows,)`` for each parent, with no empty cell."""


@dataclass(frozen=True)
class Axis:
    """An axis that is not a variable's states, such as the terms of a regression.

    Parameters
    ----------
    name : str
        What the axis is called in ``idata``.
    states : tuple
        A label for each place along it.

    Examples
    --------
    >>> len(pb.Axis("term", ("intercept", "slope")))
    2
    """

    name: str
    states: tuple[Label, ...]

    def __len__(self) -> int:
        return len(self.states)


@dataclass(frozen=True, eq=False)
class Parameter:
    """One array of a node's parameters.

    Parameters
    ----------
    name : str
        Its name in ``values``, in labels and in the PyMC model.
    axes : list
        Discrete variables, or ``Axis`` objects.
    support : str, default "real"
        Or ``"positive"``, ``"probability"`` or, along the last axis, ``"simplex"``, ``"ordered"``.
    scale, offset
        The user sees ``scale * standard + offset``. A ``scale`` with two axes is a matrix that
        acts on the last axis.
    in_logs : bool, default False
        Whether the values hold logs, which keep what a tiny probability would round away.
    hyper : bool, default False
        Whether it belongs to the prior, so that the CPD does not depend on it.
    titles : list or function, optional
        Labels in place of the usual ones, one for each entry in C order.
    fixed : array of bool, optional
        The entries that the prior fixes, such as probabilities that are stated to be 0.

    Examples
    --------
    >>> pb.Parameter("slope", [pb.Axis("term", ("age", "dose"))]).shape
    (2,)
    """

    name: str
    axes: Sequence[Discrete | Axis] = ()
    support: str = "real"
    scale: Any = 1.0
    offset: Any = 0.0
    in_logs: bool = False
    hyper: bool = False
    titles: Sequence[str] | Callable[[], Sequence[str]] | None = None
    fixed: Array | None = None

    def __post_init__(self) -> None:
        require_choice("support", self.support, SUPPORTS)

    @property
    def key(self) -> str:
        return f"log_{self.name}" if self.in_logs else self.name

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def free(self) -> int:
        """The number of entries that can vary, as a row of probabilities sums to 1."""
        if self.fixed is not None:
            rows = (~self.fixed).any(axis=-1).sum() if self.support == "simplex" else 0
            return int((~self.fixed).sum() - rows)
        return self.size - (self.size // self.shape[-1] if self.support == "simplex" else 0)

    @property
    def unitless(self) -> bool:
        return np.ndim(self.scale) < 2 and bool(np.all(self.scale == 1)) and not np.any(self.offset)

    def in_user_units(self, stored: Array) -> Array:
        """Convert what ``Values`` hold to what the user sees."""
        return self.shown(np.exp(stored) if self.in_logs else stored)

    def shown(self, standard: Any) -> Any:
        """Convert an array or a tensor from standard units to the user's."""
        if np.ndim(self.scale) == 2:
            return standard @ self.scale.T + self.offset
        return standard if self.unitless else self.scale * standard + self.offset

    def in_standard_units(self, shown: Array) -> Array:
        """Convert what the user sees to what ``Values`` hold."""
        centred = shown - self.offset
        if np.ndim(self.scale) == 2:
            flat = np.linalg.solve(self.scale, centred.reshape(-1, len(self.scale)).T)
            return flat.T.reshape(centred.shape)
        with np.errstate(divide="ignore"):
            return np.log(centred / self.scale) if self.in_logs else centred / self.scale

    def labels(self, parent_set: ParentSet) -> list[str]:
        """Return a label for each entry in C order, such as ``slope(weight | sex=male)``."""
        if self.titles is not None:
            return list(self.titles() if callable(self.titles) else self.titles)
        return [f"{self.name}({parent_set.name}{cell})" for cell in conditions(self.axes)]


def fixed_cells(alpha: Array) -> Array | None:
    """Mark the probabilities that pseudo-counts of 0 fix at 0 or 1, if there are any."""
    if not isinstance(alpha, np.ndarray) or alpha.all():
        return None
    return (alpha == 0) | (np.count_nonzero(alpha, axis=-1, keepdims=True) == 1)


def conditions(axes: Sequence[Discrete | Axis]) -> list[str]:
    """Return ``" | a=1, b=2"`` for each cell of some axes in C order, or ``""`` for no axes."""
    choices = [
        [
            f"{axis.name}={state}" if isinstance(axis, Discrete) else str(state)
            for state in axis.states
        ]
        for axis in axes
    ]
    return [f" | {', '.join(cell)}" if cell else "" for cell in product(*choices)]


class Distribution(Protocol):
    """A node's distribution in each row and draw, such as a frozen continuous one of SciPy.

    Its arrays have the shape ``(rows, draws)``, or ``(1, draws)`` for a node with no parents, and
    arguments broadcast against that. A discrete node's is a ``States``.
    """

    def logpdf(self, x: Any, /) -> Any:
        """Return the log density per standard unit, or the log probability of a state's code."""

    def cdf(self, x: Any, /) -> Any:
        """Return the probability of a value of at most ``x``."""

    def ppf(self, levels: Any, /) -> Any:
        """Return the quantiles at ``levels``. At uniform levels, they are a simulation."""

    def mean(self) -> Any:
        """Return the expected value in standard units."""


def log_likelihood_of(found: Distribution, x: Array, censored: Array | None = None) -> Array:
    """Return the log density at each row's value or, if it is censored, the log mass above it."""
    logs = found.logpdf(x[:, None])
    if censored is None or not censored.any():
        return logs
    return np.where(censored[:, None], np.log(np.maximum(1 - found.cdf(x[:, None]), 1e-300)), logs)


class PyMCNode(Protocol):
    """The place of one node in a PyMC model that is being built."""

    def add(self, name: str, distribution: Any, *arguments: Any, **options: Any) -> Any:
        """Add a parameter with a prior in standard units, such as ``add("sd", pm.HalfNormal, 1)``.

        Return its tensor in standard units. The model shows it in the user's units, under the
        name ``<name>_<node>`` and with the dimensions that the family's description gives.
        With ``in_user_units=True``, the prior itself is stated in the user's units.
        """

    def add_normal(self, name: str, mean: Any, root: Array, factor: Any = 1.0) -> Any:
        """Add a parameter that is Gaussian along its last axis, and return its tensor.

        In standard units it has this ``mean`` and the covariance ``factor^2 root root'``.
        """


class Family(Stored, ABC):
    """A kind of CPD together with its prior.

    To add one, write a frozen dataclass that extends this class. Its fields are its prior and its
    options. Labels, tables, plots, ``idata`` and saved files all follow from ``parameters``.
    """

    whole: ClassVar[bool] = False
    """Whether the node is a count, whose values are the whole numbers from zero up."""

    censors: ClassVar[bool] = False
    """Whether the node may be a censored duration. Its PyMC distribution then needs a log CDF."""

    def refusal(self, parent_set: ParentSet) -> str | None:
        """Say why this family cannot have this node or these parents, or return None if it can."""
        return None

    def resolved(self, parent_set: ParentSet, rows: Rows | None = None) -> Self:
        """Return the family with everything filled in that depends on the node or on its rows.

        The other methods are called on the result. ``rows`` have the node and all its parents,
        and are given only to a family that has no additive statistics.
        """
        return self

    def outlasted(self, x: Array) -> Array:
        """Return the times that rows which were censored at ``x`` count as having outlasted."""
        return x

    def in_user_units(self, parent_set: ParentSet) -> Self:
        """Return a resolved family as its user would state it."""
        return self

    @abstractmethod
    def parameters(self, parent_set: ParentSet) -> Sequence[Parameter]:
        """Describe each array of parameters: its name, axes, support and units."""

    @abstractmethod
    def distribution(self, parent_set: ParentSet, values: Values, parents: Columns) -> Distribution:
        """Return the node's distribution given its parents, for each row and each draw."""

    @abstractmethod
    def draw_prior(self, parent_set: ParentSet, draws: int, rng: np.random.Generator) -> Values:
        """Return independent draws of the parameters from the prior."""

    @abstractmethod
    def pymc_prior(self, parent_set: ParentSet, node: PyMCNode) -> Mapping[str, Any]:
        """Add the parameters to the PyMC model, and return their tensors under their names."""

    @abstractmethod
    def pymc_distribution(
        self, parent_set: ParentSet, tensors: Mapping[str, Any], parents: Mapping[Label, Any]
    ) -> tuple[Any, Mapping[str, Any]]:
        """Return a PyMC distribution and its keywords, for the node given tensors of its parents.

        The parents are vectors of codes and standard units. The distribution is over the node's
        codes or, for a number, over ``center + scale * standard``: the user's units, or
        the scale of its transform.
        """
