"""One number with its credible interval: a probability, or a mean."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, TypeAlias
from uuid import UUID, uuid4

import numpy as np

from pgmbayes.data.schema import Array
from pgmbayes.errors import PgmBayesError
from pgmbayes.inference.cautions import Observed
from pgmbayes.inference.misfit import Discrepancy, misfit_notes, widening_of
from pgmbayes.inference.source import EXACT, METHODS, Accuracy, Computed
from pgmbayes.inference.summaries import BY_DELTA, equal_tailed, figures

_Operator: TypeAlias = Callable[["Estimate", Any], "Estimate"]


class _Lazy:
    """A field that may be given as a function, which is called when the field is first read."""

    def __get__(self, owner: Any, kind: Any = None) -> Array:
        if owner is None:
            raise AttributeError("The field has no default.")
        if callable(held := vars(owner)["draws"]):
            held = vars(owner)["draws"] = held()
        return held

    def __set__(self, owner: Any, value: Any) -> None:
        vars(owner)["draws"] = value


def _operators(sign: str, operation: np.ufunc) -> tuple[_Operator, _Operator]:
    """Return the methods for an estimate on the left of an operator, and on its right."""
    return (
        lambda self, other: _combined(sign, operation, self, other),
        lambda self, other: _combined(sign, operation, other, self),
    )


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Computed):
    """A probability or a mean, with its credible interval. ``float(estimate)`` is its ``mean``.

    Estimates from one posterior can be added, subtracted, multiplied and divided, with each other
    or with numbers. That is done draw by draw, so the result has the right interval.

    Attributes
    ----------
    mean : float
        The posterior predictive value.
    draws : ndarray
        The value under each draw. Draws line up across the questions of one posterior. A network
        has one draw, and so no interval.
    lower, upper : float
        The ends of the equal-tailed interval that holds ``prob`` of the draws or, under
        ``interval="delta"``, their first-order approximations. After `learn` or `fit`, both the
        interval and the draws include the network's misfit.
    title : str
        The question in words.
    observed : Observed or None
        Where the model keeps its rows: the subgroup's own ``mean``, ``lower``, ``upper`` and
        number of ``rows``.
    method, mcse, ess
        How it was computed, its Monte Carlo error, and the effective sample size.

    Examples
    --------
    >>> posterior = pb.learn(pb.load_example("penguins"), target="species").conjugate()
    >>> heavy = posterior.probability({"body_mass_g": pb.above(5000)}, {"species": "Gentoo"})
    >>> heavy.lower < heavy.mean < heavy.upper
    True
    >>> (heavy - posterior.probability({"body_mass_g": pb.above(5000)})).lower > 0
    True
    """

    mean: float
    draws: _Lazy = _Lazy()
    prob: float = 0.94
    title: str = ""
    observed: Observed | None = None
    accuracy: Accuracy = EXACT
    caveats: tuple[str, ...] = ()
    _delta: tuple[Array, Array] | None = None
    _widened: tuple[tuple[Array, Array], tuple[Array, Array]] | None = None
    """The interval with the network's misfit, and the network's own."""
    origin: UUID = field(default_factory=uuid4)
    """Estimates with the same origin have draws that line up."""

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"draws": self.draws}

    @property
    def uncertain(self) -> bool:
        """Whether it comes from a posterior, and so has an interval."""
        return self._delta is not None or len(self.draws) > 1

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        if self._widened:
            return self._widened[0]
        return self._delta or equal_tailed(self.draws, self.prob)

    @property
    def widening(self) -> float:
        """The factor by which the network's misfit has widened the interval; 1.0 for none."""
        return widening_of(*self._widened) if self._widened else 1.0

    def _with(self, discrepancy: Discrepancy, outcome: tuple[Any, int]) -> "Estimate":
        """Return the estimate with a discrepancy in its interval and its draws."""
        own = self._ends
        ends = discrepancy.ends(np.array(self.mean), own, self.prob)

        def draws() -> Array:
            return discrepancy.added_to(self.draws[None], [outcome])[0]

        return replace(self, draws=draws, _widened=(ends, own))  # type: ignore[arg-type]

    @property
    def lower(self) -> float:
        """The lower end of the credible interval."""
        return self._ends[0].item()

    @property
    def upper(self) -> float:
        """The upper end of the credible interval."""
        return self._ends[1].item()

    def __float__(self) -> float:
        return self.mean

    __add__, __radd__ = _operators("+", np.add)
    __sub__, __rsub__ = _operators("-", np.subtract)
    __mul__, __rmul__ = _operators("*", np.multiply)
    __truediv__, __rtruediv__ = _operators("/", np.divide)

    def __neg__(self) -> "Estimate":
        return _combined("*", np.multiply, -1, self)

    def __repr__(self) -> str:
        mean, lower, upper = figures(self.mean, self.lower, self.upper)
        head = f"{self.title} = {mean}" if self.title else mean
        if self.uncertain:
            head += f", {100 * self.prob:g}% credible interval {lower} to {upper}"
        lines = [head + BY_DELTA if self._delta else head, *self.accuracy.notes()]
        if self._widened:
            _, lower, upper = figures(self.mean, *(end.item() for end in self._widened[1]))
            lines += misfit_notes(self.widening, f"{lower} to {upper}")
        return "\n".join([*lines, *([str(self.observed)] if self.observed else []), *self.caveats])


@np.errstate(divide="ignore", invalid="ignore")
def _combined(sign: str, operation: np.ufunc, *terms: Any) -> Estimate:
    """Return an operation on two estimates, or on an estimate and a number, draw by draw."""
    if not all(isinstance(term, Estimate | Real) for term in terms):
        return NotImplemented
    estimates = [term for term in terms if isinstance(term, Estimate)]
    uncertain = [estimate for estimate in estimates if estimate.uncertain]
    first = (uncertain or estimates)[0]
    if any(estimate.origin != first.origin for estimate in uncertain):
        raise PgmBayesError(
            "These estimates come from different posteriors, so their draws do not line up. Ask "
            "one posterior both questions."
        )
    means = np.array([float(term) for term in terms])
    mean = float(operation(*means))
    draws = operation(*(getattr(term, "draws", term) for term in terms))
    # Equal terms have a ratio of 1, also where both are zero.
    draws = np.nan_to_num(draws, nan=1.0, posinf=np.inf, neginf=-np.inf)
    errors = np.diag([getattr(term, "mcse", 0.0) for term in terms])
    mcse = float(np.abs(operation(*(means[:, None] + errors)) - mean).sum())
    accuracy = Accuracy(
        max((estimate.method for estimate in estimates), key=METHODS.index),
        ess=min((own.ess for own in estimates if own.ess is not None), default=None),
        least=mcse if mcse > 0 else 0.0,
    )
    title = f" {sign} ".join(_term(term, sign, place) for place, term in enumerate(terms))
    caveats = tuple(dict.fromkeys(text for own in estimates for text in own.caveats))
    found = Estimate(mean, draws, first.prob, title, None, accuracy, caveats, origin=first.origin)
    if len(uncertain) != 1 or (sign == "/" and terms[1] is first):
        return found

    def moved(ends: tuple[Array, Array]) -> tuple[Array, Array]:
        values = (np.ravel(ends) if term is first else float(term) for term in terms)
        return tuple(np.sort(operation(*values)))

    # A linear function of one estimate keeps its own kind of interval.
    delta, widened = first._delta and moved(first._delta), first._widened
    return replace(found, _delta=delta, _widened=widened and (moved(widened[0]), moved(widened[1])))


def _term(term: Any, sign: str, place: int) -> str:
    """Return a term as it stands in a title, in brackets where it might be misread."""
    if not isinstance(term, Estimate):
        return f"{float(term):g}"
    compound = any(f" {own} " in term.title for own in ("+-*/" if sign == "/" and place else "+-"))
    bracketed = compound and (sign in "*/" or (sign == "-" and place))
    return f"({term.title})" if bracketed else term.title or f"{term.mean:g}"
