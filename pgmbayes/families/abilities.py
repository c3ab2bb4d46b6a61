"""What a family may be able to do. Code outside this package asks for these, never for a class."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from pgmbayes.data.design import Design
from pgmbayes.data.parent_set import ParentSet
from pgmbayes.data.rows import Rows
from pgmbayes.data.schema import Array
from pgmbayes.families.protocol import Columns, Distribution, Values
from pgmbayes.stored import Stored


class _Remembering(type(Protocol)):  # type: ignore[misc]
    """Python looks for each of a protocol's members at every ``isinstance``, which is slow."""

    def __instancecheck__(cls, instance: Any) -> bool:
        if (key := (cls, type(instance))) not in _KNOWN:
            _KNOWN[key] = super().__instancecheck__(instance)
        return _KNOWN[key]


_KNOWN: dict[tuple[type, type], bool] = {}


@runtime_checkable
class HasTable(Protocol, metaclass=_Remembering):
    """Its parents are discrete and so is its node, so that the junction tree takes its CPD."""

    def table(self, parent_set: ParentSet, values: Values) -> Array:
        """Return the probabilities, ``(draws, *configurations, states)``."""


@runtime_checkable
class HasZeros(Protocol, metaclass=_Remembering):
    """Its prior may make some cells of its table impossible."""

    def possible(self, parent_set: ParentSet) -> Array | None:
        """Mark the cells that are above 0, or return None if all are."""


@runtime_checkable
class HasEquation(Protocol, metaclass=_Remembering):
    """Its node is Gaussian and linear in its continuous parents, so it integrates exactly."""

    def equation(self, parent_set: ParentSet, values: Values) -> tuple[Array, Array]:
        """Return coefficients ``(draws, *configurations, 1 + k)`` and variances."""


@runtime_checkable
class Additive(Protocol, metaclass=_Remembering):
    """Its likelihood needs only statistics that add across rows, so that a table can stream."""

    def statistics(self, parent_set: ParentSet, rows: Rows) -> Any:
        """Return the statistics of the rows that have the node and all its parents."""

    def most_likely(self, statistics: Any) -> Values:
        """Return the maximum-likelihood parameters, as one draw."""


@runtime_checkable
class Conjugate(Protocol, metaclass=_Remembering):
    """Its posterior is a family of the same class."""

    def updated(self, statistics: Any) -> Self:
        """Return the posterior."""

    def mean_values(self) -> Values:
        """Return the mean of each parameter, as one draw."""

    def log_marginal_likelihood(self, statistics: Any) -> Array:
        """Return the rows' log density with the parameters integrated out, per configuration."""

    def marginals(self, parent_set: ParentSet) -> list[Any]:
        """Return a frozen SciPy distribution per ``Parameter``: flat, and in the user's units."""


@runtime_checkable
class ExactRanks(Protocol, metaclass=_Remembering):
    """Its parameters' CDFs need more care than SciPy takes, as they round to 0 or 1."""

    def ranks(self, values: Values) -> list[Array]:
        """Return each parameter's CDF at its draws."""


@runtime_checkable
class Integrable(Protocol, metaclass=_Remembering):
    """It has no conjugate update, but quadrature gives its posterior's marginals."""

    def posterior_marginals(self, parent_set: ParentSet, statistics: Any) -> list[Any]:
        """Return distributions like those of ``Conjugate.marginals``."""


@runtime_checkable
class Conditional(Protocol, metaclass=_Remembering):
    """Given the rest of a draw, each of its parameters has a known distribution."""

    def conditional_ranks(self, statistics: Any, values: Values) -> list[Array]:
        """Return each parameter's conditional CDF at its draws. Right draws make them uniform."""


class Kernels(Protocol):
    """The compiled densities of the fast sampler. Each adds a node, and returns its places."""

    def table(self, prior: Any, counts: Any) -> Any: ...

    def pooled_table(self, prior: Any, counts: Any) -> Any: ...

    def regression(self, prior: Any, moments: Any, root: Array, spread: str) -> Any:
        """``spread`` scales the prior: ``"variance"``, ``"fixed"`` or ``"pooled"``."""


@runtime_checkable
class Packable(Protocol, metaclass=_Remembering):
    """The fast sampler has a kernel for it. Any other family is sampled through its PyMC form."""

    def packed(self, kernels: Kernels, statistics: Any) -> Any:
        """Call the right kernel, and return what it returns."""

    def unpacked(self, statistics: Any, packed: Values, rng: np.random.Generator) -> Values:
        """Return the parameters, from the kernel's draws of shape ``(chains, draws, ...)``."""


@runtime_checkable
class Differentiable(Protocol, metaclass=_Remembering):
    """Its log density has a gradient, so that simulation need not evaluate every draw."""

    def gradient(
        self, parent_set: ParentSet, values: Values, parents: Columns, x: Array, weights: Array
    ) -> Values:
        """Return the gradient of ``weights @ ln p(x | parents)`` at one draw of the parameters.

        ``weights`` is ``(k, rows)``, and the result has ``k`` in place of the axis of draws.
        """


@dataclass(frozen=True, eq=False)
class Approximation(Stored, kind="approximation"):
    """Draws from an approximate posterior. ``pareto_k`` is importance sampling's verdict on it."""

    values: Values
    method: str
    pareto_k: float
    reliable: bool
    details: Mapping[str, Any] = field(default_factory=dict)


@runtime_checkable
class Approximable(Protocol, metaclass=_Remembering):
    """Its posterior can be drawn from without a Markov chain."""

    def approximate(
        self, parent_set: ParentSet, rows: Rows, draws: int, rng: np.random.Generator
    ) -> Approximation:
        """Return draws given weighted rows that have the node and all its parents."""


@runtime_checkable
class HasGroups(Protocol, metaclass=_Remembering):
    """The parents in its ``groups`` have random intercepts, so it can answer about a new group."""

    groups: Any

    def with_groups(self, parent_set: ParentSet, design: Design | None) -> Self:
        """Return the family with all the parents in ``groups`` that it takes as such."""


@runtime_checkable
class Clustered(Protocol, metaclass=_Remembering):
    """Its posterior takes the rows as independent, and its draws can then allow for clusters."""

    def with_cluster_errors(
        self, parent_set: ParentSet, rows: Rows, values: Values, seed: int
    ) -> Values:
        """Return wider draws. Nodes that get the same ``seed`` share the clusters' multipliers."""


@runtime_checkable
class Adapting(Protocol, metaclass=_Remembering):
    """Its rows chose its form, such as a histogram's cells, which other rows may not suit."""

    def adapted(
        self, parent_set: ParentSet, rows: Rows, recorded: Rows, is_target: bool, draft: bool
    ) -> tuple[Self, Any]:
        """Return the family with the form that these rows choose, and the state of that fit.

        ``recorded`` are the same rows before their empty cells were imputed. A ``draft`` is
        quicker, and serves only to impute the rows on which the form is chosen again.
        """

    def usable_rows(self, parent_set: ParentSet, recorded: Rows) -> Array:
        """Mark the rows that it may be fitted to once their empty cells are imputed."""

    def resumed(
        self,
        parent_set: ParentSet,
        rows: Rows,
        state: Any,
        moved: bool,
        draws: int,
        rng: np.random.Generator,
        seed: int = 0,
    ) -> tuple[Approximation, Any]:
        """Return draws and the new state, from the ``state`` of an earlier fit, or from None.

        ``moved`` says that some imputed cells have changed since that fit. Nodes that get the same
        ``seed`` give the rows' clusters the same multipliers.
        """


@runtime_checkable
class Scored(Protocol, metaclass=_Remembering):
    """It has no statistics, but can say how well some parents explain its node."""

    def maximum(self, parent_set: ParentSet, rows: Rows) -> tuple[Values, float, float]:
        """Return the best parameters as one draw, their log likelihood, and their free number."""


@runtime_checkable
class Stepwise(Protocol, metaclass=_Remembering):
    """A search can move it from one set of parents to the next, as it can any `Regression`."""

    def mode(self, parent_set: ParentSet, rows: Rows, near: Any = None) -> Any:
        """Return the fit with its scores and ``tests``, from ``near`` one under other parents."""


@runtime_checkable
class Moderated(Protocol, metaclass=_Remembering):
    """The mean of its parameters gives sharper probabilities than the predictive has."""

    def moderated(self, mean: Values) -> Values:
        """Return the one draw that best stands for the predictive, given the mean of many."""

    def distribution_by_row(
        self, parent_set: ParentSet, values: Values, parents: Columns, draw: Array
    ) -> Distribution:
        """Return each row's distribution under its own ``draw``, with arrays ``(rows, 1)``.

        That one draw is only near the predictive, so simulated answers take all the draws by this.
        """


@runtime_checkable
class Relabellable(Protocol, metaclass=_Remembering):
    """Its prior is independent across configurations, so that two of them can be compared."""

    def log_prior(self, values: Values) -> Array:
        """Return terms that sum to the log prior less a constant, ``(draws, *configurations, k)``.

        For a table the last axis runs over the node's states.
        """


@runtime_checkable
class Scalable(Protocol, metaclass=_Remembering):
    """Its prior can be made stronger or weaker."""

    def stronger(self, factor: float) -> Self:
        """Return the prior that ``factor`` times as many imagined rows would give."""
